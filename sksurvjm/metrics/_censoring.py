"""Inverse-probability-of-censoring weights for the window after a landmark."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from sksurvjm.base import fit_with
from sksurvjm.cohort import later, structured_outcome
from sksurvjm.exceptions import DataError
from sksurvjm.numerics import Array, Index, ProductLimit, ProductLimitCurve
from sksurvjm.prediction import conditional_incidence


@dataclass(frozen=True)
class CensoringWeights:
    """How each subject's window ended, and how many subjects each stands for.

    Attributes
    ----------
    status : ndarray of int
        The cause of an event inside the window, otherwise 0.
    weight : ndarray
        The sample weight over the probability of staying under observation until the status was known; 0
        for a subject censored inside the window.
    sample_weight : ndarray
        The subject's sample weight.
    covered : bool
        False if follow-up ends by censoring before the horizon, so that nobody stands for the survivors.
    uncensored : ProductLimitCurve, optional
        For Kaplan-Meier weights, the probability of being uncensored.
    """

    status: Index
    weight: Array
    sample_weight: Array
    covered: bool
    uncensored: ProductLimitCurve | None = None

    def influence(self, contribution: Array) -> Array:
        """Return each subject's influence on a statistic of the weighted sample.

        `contribution` is the statistic's derivative by the log of each weight. A subject acts through that,
        and through everyone's Kaplan-Meier weights. The weights of a model are taken as known.
        """
        if (curve := self.uncensored) is None:
            return contribution
        by_step = np.bincount(curve.fit.last, contribution, len(curve.values))
        return contribution - curve.influence(by_step / curve.values)


def censoring_weights(
    time: Array, event: Index, landmark: Array, horizon: float, sample_weight: Array
) -> CensoringWeights:
    """Weight the subjects at risk at a landmark so that they stand for those censored in the window too.

    The weights are Kaplan-Meier's. An event comes before a censoring at the same time. So a subject who is
    censored exactly at the horizon is known to have survived it, and the probability of being uncensored is
    taken just before the event or the horizon.

    Parameters
    ----------
    time, event : ndarray of shape (n,)
        Exit time and cause (0 for censoring), only of subjects at risk at their landmark.
    landmark : ndarray of shape (n,)
        On the clock of `time`.
    horizon : float
    sample_weight : ndarray of shape (n,)
        How many times each subject counts; above 0.
    """
    end = landmark + horizon
    survived = np.where(event == 0, ~later(end, time), later(time, end))
    status = np.where(survived, 0, event)
    lost = ~survived & (event == 0)
    if not lost.any():
        return CensoringWeights(status, sample_weight, sample_weight, covered=True)

    # Ties are judged at the size of the times as recorded, not of the time since the landmark.
    clock = time + (landmark.max() - landmark)
    curve = ProductLimit(
        np.where(survived, np.inf, clock), lost, weight=sample_weight, censored_first=True
    ).occupancy()
    if curve.values[-1] == 0:
        return CensoringWeights(status, np.where(lost, 0.0, np.nan), sample_weight, covered=False)
    return CensoringWeights(
        status, sample_weight * ~lost / curve.values[curve.fit.last], sample_weight, True, curve
    )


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
    sample_weight: Array
    fitted: dict[float, BaseEstimator | None] = field(default_factory=dict)

    def weights(
        self, subject: Index, elapsed: Array, horizon: float, own: CensoringWeights
    ) -> CensoringWeights:
        """Return the weights of rows that end at `elapsed` after the landmark, in place of their `own`."""
        if horizon not in self.fitted:
            everyone = censoring_weights(self.exit, self.event, self.landmark, horizon, self.sample_weight)
            lost, time = everyone.weight == 0, _exposed(self.exit - self.landmark, horizon, everyone.status)
            y = structured_outcome(lost, time)
            self.fitted[horizon] = (
                fit_with(clone(self.model), self.features, y, self.sample_weight) if lost.any() else None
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
        return CensoringWeights(
            own.status, own.sample_weight * seen / uncensored, own.sample_weight, covered=True
        )


def _exposed(elapsed: Array, horizon: float, status: Index) -> Array:
    """Return how long each row could have been censored: an event leaves just before its own time."""
    # The margin covers the rounding of times whose origin was far before the landmark.
    return np.minimum(elapsed, horizon) * np.where(status > 0, 1 - 1e-6, 1.0)
