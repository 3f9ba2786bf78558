"""Inverse-probability-of-censoring weights for the window after a landmark."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone

from sksurvjm.base import fit_with
from sksurvjm.cohort import RELATIVE_TOLERANCE, count_before, later, structured_outcome
from sksurvjm.exceptions import DataError
from sksurvjm.prediction import conditional_incidence


@dataclass(frozen=True)
class CensoringWeights:
    """How each subject's window ended, and how many subjects each stands for.

    Attributes
    ----------
    status : ndarray of int
        The cause of an event inside the window, otherwise 0.
    weight : ndarray
        The subject's `mass` over the probability of staying under observation until the status was known;
        0 for a subject censored inside the window.
    mass : ndarray
        The subject's sample weight.
    covered : bool
        False if follow-up ends by censoring before the horizon, so that nobody stands for the survivors.
    steps : ndarray of int, optional
        For Kaplan-Meier weights, the number of censoring times at which each subject could be censored.
    """

    status: NDArray[np.int64]
    weight: NDArray[np.float64]
    mass: NDArray[np.float64]
    covered: bool
    steps: NDArray[np.intp] | None = None

    def influence(self, contribution: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each subject's influence on a statistic of the weighted sample.

        `contribution` is the statistic's derivative by the log of each weight. A subject acts through that,
        and through everyone's Kaplan-Meier weights. The weights of a model are taken as known.
        """
        if self.steps is None:
            return contribution
        lost = self.weight == 0
        n_lost, n_exposed = _life_table(self.steps, lost, self.mass)
        affected = _past_each_step(self.steps, contribution) / (n_exposed - n_lost)
        own = np.concatenate([[0.0], affected])
        expected = np.concatenate([[0.0], np.cumsum(affected * n_lost / n_exposed)])
        return contribution + self.mass * (own[self.steps] * lost - expected[self.steps])


def censoring_weights(
    time: ArrayLike,
    event: ArrayLike,
    landmark: ArrayLike,
    horizon: float,
    mass: NDArray[np.float64],
    model: Any = None,
    X: Any = None,
) -> CensoringWeights:
    """Weight the subjects at risk at a landmark so that they stand for those censored in the window too.

    An event comes before a censoring at the same time. The probability of being uncensored is taken just
    before an event, and at the horizon for survivors. If follow-up stops exactly at the horizon, those who
    reach it are the survivors.

    Parameters
    ----------
    time, event : array-like of shape (n,)
        Exit time and cause (0 for censoring), only of subjects at risk at their landmark.
    landmark : float or array-like of shape (n,)
        On the clock of `time`.
    horizon : float
    mass : ndarray of shape (n,)
        How many times each subject counts; above 0.
    model : estimator, optional
        A survival model for flat data, cloned and fitted to the censorings in the window. By default the
        weights are Kaplan-Meier's.
    X : DataFrame of shape (n, n_features), optional
        What `model` may use: flat covariates known at the landmark.
    """
    time, event = np.asarray(time, dtype=np.float64), np.asarray(event, dtype=np.int64)
    landmark = np.asarray(landmark, dtype=np.float64)
    end = landmark + horizon
    survived = later(time, end)
    if not survived.any():
        survived = (event == 0) & ~later(end, time)
    status = np.where(survived, 0, event)
    lost = ~survived & (event == 0)
    if not lost.any():
        return CensoringWeights(status, mass, mass, covered=True)

    # Ties are judged at the size of the times as recorded, not of the time since the landmark.
    clock = time + (landmark.max() - landmark)
    grid, position = np.unique(clock[lost], return_inverse=True)
    steps = np.full(len(time), len(grid))
    steps[lost] = position + 1
    failed = np.flatnonzero(status)
    failed = failed[np.argsort(clock[failed])]  # a search in order stays in the processor's cache
    steps[failed] = count_before(grid, clock[failed])
    if not (steps[~lost] == len(grid)).any():
        return CensoringWeights(status, np.where(lost, 0.0, np.nan), mass, covered=False)
    if model is not None:
        uncensored = _modelled(model, X, np.minimum(time - landmark, horizon), status, lost, mass)
        return CensoringWeights(status, mass * ~lost / uncensored, mass, covered=True)
    n_lost, n_exposed = _life_table(steps, lost, mass)
    uncensored = np.concatenate([[1.0], np.cumprod(1 - n_lost / n_exposed)])
    return CensoringWeights(status, mass * ~lost / uncensored[steps], mass, covered=True, steps=steps)


def _life_table(steps: NDArray[np.intp], lost: NDArray[np.bool_], mass: NDArray) -> tuple[NDArray, NDArray]:
    """Count, at each censoring time, those censored then and those who could have been."""
    return np.bincount(steps[lost], mass[lost])[1:], _past_each_step(steps, mass)


def _past_each_step(steps: NDArray[np.intp], values: NDArray) -> NDArray:
    return np.cumsum(np.bincount(steps, values)[:0:-1])[::-1]


def _modelled(model: Any, X: Any, elapsed: NDArray, status: NDArray, lost: NDArray, mass: NDArray) -> NDArray:
    """Fit the user's model to the censorings, and return each subject's probability of escaping them."""
    # An event leaves the risk set for censoring just before its own time.
    elapsed = np.where(status > 0, elapsed * (1 - 10 * RELATIVE_TOLERANCE), elapsed)
    fitted = fit_with(clone(model), X, structured_outcome(lost, elapsed), mass)
    uncensored = np.where(lost, 1.0, conditional_incidence(fitted, X, elapsed[:, None], 0.0)[:, 0, 0])
    if not (uncensored > 0).all():
        raise DataError(
            "The censoring model gives some subjects no chance of the follow-up that they had. "
            "Use a simpler model, or a shorter horizon."
        )
    return uncensored
