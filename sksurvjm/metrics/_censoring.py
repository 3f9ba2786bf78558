"""Inverse-probability-of-censoring weights for the window after a landmark."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from sksurvjm.base import fit_with
from sksurvjm.cohort import count_before, later, structured_outcome
from sksurvjm.exceptions import DataError
from sksurvjm.numerics import Array, Flags, Index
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

    status: Index
    weight: Array
    mass: Array
    covered: bool
    steps: Index | None = None

    def influence(self, contribution: Array) -> Array:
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
    time: Array, event: Index, landmark: Array, horizon: float, mass: Array
) -> CensoringWeights:
    """Weight the subjects at risk at a landmark so that they stand for those censored in the window too.

    The weights are Kaplan-Meier's. An event comes before a censoring at the same time. The probability of
    being uncensored is taken just before an event, and at the horizon for survivors. If follow-up stops
    exactly at the horizon, those who reach it are the survivors.

    Parameters
    ----------
    time, event : ndarray of shape (n,)
        Exit time and cause (0 for censoring), only of subjects at risk at their landmark.
    landmark : ndarray of shape (n,)
        On the clock of `time`.
    horizon : float
    mass : ndarray of shape (n,)
        How many times each subject counts; above 0.
    """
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
    n_lost, n_exposed = _life_table(steps, lost, mass)
    uncensored = np.concatenate([[1.0], np.cumprod(1 - n_lost / n_exposed)])
    return CensoringWeights(status, mass * ~lost / uncensored[steps], mass, covered=True, steps=steps)


def _life_table(steps: Index, lost: Flags, mass: Array) -> tuple[Array, Array]:
    """Count, at each censoring time, those censored then and those who could have been."""
    return np.bincount(steps[lost], mass[lost])[1:].astype(np.float64), _past_each_step(steps, mass)


def _past_each_step(steps: Index, values: Array) -> Array:
    return np.cumsum(np.bincount(steps, values)[:0:-1], dtype=np.float64)[::-1]


@dataclass(frozen=True, eq=False)
class CensoringModel:
    """A user's survival model of the censoring among all who are at risk at one landmark.

    It is fitted once for each horizon, and serves every subgroup, fold and model.
    """

    model: BaseEstimator
    subject: Index
    features: pd.DataFrame
    landmark: Array
    exit: Array
    event: Index
    mass: Array
    fitted: dict[float, BaseEstimator | None] = field(default_factory=dict)

    def weights(
        self, subject: Index, elapsed: Array, horizon: float, own: CensoringWeights
    ) -> CensoringWeights:
        """Return the weights of rows that end at `elapsed` after the landmark, in place of their `own`."""
        if horizon not in self.fitted:
            everyone = censoring_weights(self.exit, self.event, self.landmark, horizon, self.mass)
            lost, time = everyone.weight == 0, _exposed(self.exit - self.landmark, horizon, everyone.status)
            y = structured_outcome(lost, time)
            self.fitted[horizon] = (
                fit_with(clone(self.model), self.features, y, self.mass) if lost.any() else None
            )
        if (fitted := self.fitted[horizon]) is None:
            return own
        seen, uncensored = own.weight > 0, np.ones(len(subject))
        features = self.features.take(np.searchsorted(self.subject, subject[seen])).reset_index(drop=True)
        time = _exposed(elapsed, horizon, own.status)[seen, None]
        uncensored[seen] = conditional_incidence(fitted, features, time, 0.0)[:, 0, 0]
        if not (uncensored > 0).all():
            raise DataError(
                "The censoring model gives some subjects no chance of the follow-up that they had. "
                "Use a simpler model, or a shorter horizon."
            )
        return CensoringWeights(own.status, own.mass * seen / uncensored, own.mass, covered=True)


def _exposed(elapsed: Array, horizon: float, status: Index) -> Array:
    """Return how long each row could have been censored: an event leaves just before its own time."""
    # The margin covers the rounding of times whose origin was far before the landmark.
    return np.minimum(elapsed, horizon) * np.where(status > 0, 1 - 1e-6, 1.0)
