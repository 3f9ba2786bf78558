"""Survival learners that give curves, fitted to landmark rows and read as cumulative incidence."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from sksurvjm.base import innermost, unwrap
from sksurvjm.cohort import count_before, count_up_to, name_list, structured_outcome
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.landmark._inner import fit_clone
from sksurvjm.landmark._libraries import everything_in, last_step, learns_all_causes, parameters
from sksurvjm.landmark._sample import MOST_TIMES, Sample, event_quantiles
from sksurvjm.numerics import Array, Flags
from sksurvjm.prediction import is_lifelines, survival_on_grid
from sksurvjm.records import stored

# A learner of all causes makes a whole prediction for each time at which it is read.
_TIMES_OF_ALL_CAUSES = 24
# Where so many complete windows were to be expected, it is no accident that there are none.
_TOO_MANY_TO_MISS = 10


@stored("curves")
@dataclass(frozen=True)
class Curves:
    """How to read survival learners: one per cause, each censored at the others, or one for all causes.

    Attributes
    ----------
    causes : list of int
        Those that occurred.
    times : ndarray
        Where the curves are read.
    interpolate : bool
        Whether the curves run straight between those times, or are steps.
    strata : list of str
        The columns by which a Cox learner is stratified.
    follow_up : list of (tuple, float)
        Each stratum, with its last training time.
    """

    causes: list[int]
    times: Array
    interpolate: bool
    strata: list[str]
    follow_up: list[tuple[tuple[Hashable, ...], float]]

    @classmethod
    def fit(
        cls, estimator: BaseEstimator, sample: Sample, n_bins: int | None
    ) -> tuple[list[BaseEstimator], Curves]:
        """Fit the learners, on outcome times rounded to at most `n_bins` values if given."""
        time, failed = sample.time, sample.event > 0
        times, smooth = np.unique(np.append(time[failed], time.max())), True
        if n_bins is not None and len(np.unique(time)) > n_bins:
            times = event_quantiles(time, failed, n_bins)
            sample = replace(sample, time=_rounded(time, failed, times))
        elif learns_all_causes(estimator):
            times = event_quantiles(time, failed, _TIMES_OF_ALL_CAUSES)
        elif is_lifelines(innermost(estimator)):
            times = event_quantiles(time, failed, MOST_TIMES)
        else:
            smooth = False
        if stores_curves(estimator) and not np.ptp(sample.time):
            raise DataError(
                f"Every window ends {sample.time[0]:g} after its landmark, and a survival tree needs two "
                "different times. Use a classifier, which needs only how each window ends."
            )
        strata, follow_up = name_list(getattr(innermost(estimator), "strata", None)), []
        if strata and set(strata) <= set(sample.table.columns):
            codes, levels = pd.MultiIndex.from_frame(sample.table[strata].take(sample.row)).factorize()
            ends = pd.Series(sample.time).groupby(codes).max()
            follow_up, times = list(zip(levels.tolist(), ends.tolist(), strict=True)), np.union1d(times, ends)
        return fit_survival(estimator, sample, sample.causes), cls(
            sample.causes, times, smooth, strata, follow_up
        )

    @property
    def values_per_row(self) -> int:
        """How many numbers a prediction for one row holds, but for its answer."""
        return len(self.times)

    def reach(self, features: pd.DataFrame) -> Array:
        """Return how long after the landmark each row's curve is known."""
        if not self.follow_up:
            return np.full(len(features), self.times[-1])
        levels, ends = zip(*self.follow_up, strict=True)
        strata = pd.MultiIndex.from_frame(features[self.strata])
        place = pd.MultiIndex.from_tuples(levels).get_indexer(strata)
        if (place < 0).any():
            raise DataError(
                f"The strata {first_few(strata[place < 0].unique())} of {first_few(self.strata)} were not "
                "seen in training, so have no baseline; merge rare strata into others."
            )
        return np.array(ends)[place]

    def are_given(self, learners: list[BaseEstimator], features: pd.DataFrame) -> bool:
        """Return whether the learners give curves; many have the method but refuse some settings."""
        try:
            self.incidence(learners, features, np.zeros((len(features), 1)))
        except (AttributeError, NotImplementedError, ValueError):
            if not hasattr(learners[0], "predict"):
                raise
            return False
        return True

    def incidence(self, learners: list[BaseEstimator], features: pd.DataFrame, elapsed: Array) -> Array:
        """Return the incidence of `causes`, of shape (n, n_causes, m), at times since the landmark."""
        if learns_all_causes(learners[0]):
            curves = incidence_of_all_causes(learners[0], features, self.times)
        else:
            curves = self._by_cause(learners, features)
        knots = np.append(0.0, self.times)
        left = np.searchsorted(knots, elapsed, side="right")[:, None] - 1
        curves = np.concatenate([np.zeros_like(curves[..., :1]), curves, curves[..., -1:]], axis=2)
        low = np.take_along_axis(curves, left, axis=2)
        if not self.interpolate:
            return low
        share = np.interp(elapsed, knots, np.arange(len(knots)))[:, None] - left
        return np.where(share > 0, low + share * (np.take_along_axis(curves, left + 1, axis=2) - low), low)

    def _by_cause(self, learners: list[BaseEstimator], features: pd.DataFrame) -> Array:
        """Combine the hazards of the causes, which are level past a row's `reach`."""
        hazard = np.zeros((len(features), len(learners), len(self.times)))
        n_known = count_up_to(self.times, self.reach(features))
        for size in np.unique(n_known):
            rows = n_known == size
            for place, model in enumerate(learners):
                final, X = last_step(model, features[rows].reset_index(drop=True))
                survival = survival_on_grid(final, X, self.times[:size])[0]
                hazard[rows, place, :size] = -np.log(np.clip(survival, np.finfo(float).tiny, 1))
        np.maximum.accumulate(hazard, axis=2, out=hazard)
        if len(learners) == 1:
            return -np.expm1(-hazard)
        # Each drop in overall survival is shared among the causes in proportion to their hazards.
        drop = np.diff(-np.expm1(-hazard.sum(axis=1, keepdims=True)), prepend=0)
        jump = np.diff(hazard, prepend=0)
        total = jump.sum(axis=1, keepdims=True)
        return np.cumsum(drop * jump / np.where(total > 0, total, 1), axis=2)


def stores_curves(estimator: BaseEstimator) -> bool:
    """Return whether a learner keeps a curve in each leaf; scikit-survival's trees mark it by an option."""
    return any("low_memory" in parameters(part) for part in everything_in(estimator))


def incidence_of_all_causes(model: BaseEstimator, features: pd.DataFrame, times: Array) -> Array:
    """Return the curves of a learner of all causes, of shape (n, n_causes, n_times)."""
    final, X = last_step(model, features)
    # Each time is predicted on its own, so a curve may dip. Sorting it never adds to its error.
    curves = np.sort(np.asarray(final.predict_cumulative_incidence(X, times=times))[:, 1:], axis=2)
    return curves / np.maximum(curves[..., -1:].sum(axis=1, keepdims=True), 1)


def fit_survival(estimator: BaseEstimator, sample: Sample, causes: list[int]) -> list[BaseEstimator]:
    """Fit a copy of a survival learner for each cause, or one for all if it can learn them at once."""
    if learns_all_causes(estimator) or stores_curves(estimator):
        followed = sample.take(_can_be_followed(sample))
        sample = followed if followed.causes == sample.causes else sample
    if learns_all_causes(estimator):
        return _fit_all_causes(estimator, sample, causes)
    estimator, features = clone(estimator, safe=False), sample.features
    for part in everything_in(estimator):
        if "fit_baseline_model" in parameters(part):  # Coxnet gives no curves unless asked before the fit
            part.set_params(fit_baseline_model=True)  # type: ignore[attr-defined]
    outcomes = (structured_outcome(sample.event == k, sample.time) for k in causes)
    return [fit_clone(estimator, features, y, sample.subject, sample.weight) for y in outcomes]


def _fit_all_causes(estimator: BaseEstimator, sample: Sample, causes: list[int]) -> list[BaseEstimator]:
    y = np.empty(len(sample.time), dtype=[("event", np.int64), ("duration", np.float64)])
    y["event"], y["duration"] = np.searchsorted([0, *causes], sample.event), sample.time
    model = fit_clone(estimator, sample.features, y, sample.subject, sample.weight)
    if "show_progressbar" in parameters(final := unwrap(model)[1]):  # or every prediction would draw one
        final.set_params(show_progressbar=False)
    return [model]


def _can_be_followed(sample: Sample) -> Flags:
    """Return the spells whose features do not rule out follow-up to the horizon, as a late entry date does.

    Among the others, a learner that weights by the chance of censoring sees only events and takes them
    to be certain, and a tree's curve stays level after its leaf's last exit. A choice by features alone
    biases nothing.
    """
    features, spared = sample.features, sample.event == 0
    complete = spared & (sample.time == sample.time.max())
    landmark = features["landmark"].to_numpy() if "landmark" in features else np.zeros(len(features))
    chance, keep = complete.sum() / max(spared.sum(), 1), np.ones(len(features), dtype=bool)
    for _, column in features.select_dtypes(["number", "bool"]).items():
        for values in (column.astype(np.float64), -column.astype(np.float64)):
            furthest = values.where(complete).groupby(landmark).transform("max").fillna(-np.inf)
            beyond = values > furthest
            expected = (beyond & spared).groupby(landmark).transform("sum") * chance
            keep &= ~(beyond & (expected > _TOO_MANY_TO_MISS)).to_numpy()
    return keep


def _rounded(time: Array, failed: Flags, ends: Array) -> Array:
    """Return the times moved to the ends of their bins."""
    bounds = np.append(0.0, ends)
    k = count_before(ends, time)
    # As in a life table, a censored row counts for a bin only if it lasted through half of it.
    counts = failed | (2 * time >= bounds[k] + ends[k])
    return np.where(counts, ends[k], np.maximum(bounds[k], ends[0] / 2))
