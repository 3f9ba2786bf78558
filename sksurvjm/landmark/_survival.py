"""Survival learners that give curves, fitted to landmark rows and read as cumulative incidence."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import innermost
from sksurvjm.cohort import count_before, count_up_to, structured_outcome
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.landmark._inner import fit_clone
from sksurvjm.landmark._sample import MOST_TIMES, LandmarkSample, event_quantiles
from sksurvjm.learners import adapt, adapt_final, everything_in, last_step
from sksurvjm.numerics import Array, Flags
from sksurvjm.records import stored

# A learner of all causes makes a whole prediction for each time at which it is read.
_TIMES_OF_ALL_CAUSES = 24
# Where so many complete windows were to be expected, it is no accident that there are none.
_TOO_MANY_TO_MISS = 10


@stored("curves")
@dataclass(frozen=True)
class LearnerCurves:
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
    strata: list[Hashable]
    follow_up: list[tuple[tuple[Hashable, ...], float]]

    @classmethod
    def fit(
        cls, estimator: BaseEstimator, sample: LandmarkSample, n_bins: int | None, rolling: bool
    ) -> tuple[list[BaseEstimator], LearnerCurves]:
        """Fit the learners, on outcome times rounded to at most `n_bins` values if given.

        `rolling` landmarks run to the end of follow-up, so it is no news that the last have no whole window.
        """
        time, failed, final = sample.time, sample.event > 0, adapt_final(estimator)
        times, smooth = np.unique(np.append(time[failed], time.max())), True
        if n_bins is not None and len(np.unique(time)) > n_bins:
            times = event_quantiles(time, failed, n_bins)
            sample = replace(sample, time=_rounded(time, failed, times))
        elif final.task == "all causes":
            times = event_quantiles(time, failed, _TIMES_OF_ALL_CAUSES)
        elif final.smooth_curves:
            times = event_quantiles(time, failed, MOST_TIMES)
        else:
            smooth = False
        if stores_curves(estimator) and not np.ptp(sample.time):
            raise DataError(
                f"Every window ends {sample.time[0]:g} after its landmark, and a survival tree needs two "
                "different times. Use a classifier, which needs only how each window ends."
            )
        strata, follow_up = final.strata, []
        if strata and set(strata) <= set(sample.table.columns):
            codes, levels = pd.MultiIndex.from_frame(sample.table[strata].take(sample.row)).factorize()
            ends = pd.Series(sample.time).groupby(codes).max()
            follow_up, times = list(zip(levels.tolist(), ends.tolist(), strict=True)), np.union1d(times, ends)
        keep, columns = _can_be_followed(estimator, sample)
        if columns := [name for name in columns if not (rolling and name == "landmark")]:
            warnings.warn(
                f"{type(innermost(estimator)).__name__} was fitted to {keep.sum():,} of {len(keep):,} "
                f"landmark rows. The others have values of {first_few(columns)} at which nobody was "
                "followed to the horizon, and it cannot learn a whole curve from such rows. Leave out "
                "those features, shorten the horizon, or use a classifier, which learns from every row.",
                stacklevel=2,
            )
        learners = fit_survival(estimator, sample, sample.causes)
        return learners, cls(sample.causes, times, smooth, strata, follow_up)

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

    def incidence(self, learners: list[BaseEstimator], features: pd.DataFrame, elapsed: Array) -> Array:
        """Return the incidence of `causes`, of shape (n, n_causes, m), at times since the landmark."""
        if adapt_final(learners[0]).task == "all causes":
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
                survival = final.survival(X, self.times[:size])[0]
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
    """Return whether a learner, or any that a search may choose, keeps a curve in each leaf."""
    return any(adapt(part).curve_in_each_leaf for part in everything_in(estimator))


def incidence_of_all_causes(model: BaseEstimator, features: pd.DataFrame, times: Array) -> Array:
    """Return the curves of a learner of all causes, of shape (n, n_causes, n_times)."""
    final, X = last_step(model, features)
    # Each time is predicted on its own, so a curve may dip. Sorting it never adds to its error.
    curves = np.sort(np.asarray(final.model.predict_cumulative_incidence(X, times=times))[:, 1:], axis=2)
    return curves / np.maximum(curves[..., -1:].sum(axis=1, keepdims=True), 1)


def fit_survival(estimator: BaseEstimator, sample: LandmarkSample, causes: list[int]) -> list[BaseEstimator]:
    """Fit a copy of a survival learner for each cause, or one for all if it can learn them at once."""
    sample = sample.take(_can_be_followed(estimator, sample)[0])
    if adapt_final(estimator).task == "all causes":
        y = np.empty(len(sample.time), dtype=[("event", np.int64), ("duration", np.float64)])
        y["event"], y["duration"] = np.searchsorted([0, *causes], sample.event), sample.time
        outcomes = [y]
    else:
        outcomes = [structured_outcome(sample.event == k, sample.time) for k in causes]
    return [fit_clone(estimator, sample.features, y, sample.subject, sample.weight) for y in outcomes]


def _can_be_followed(estimator: BaseEstimator, sample: LandmarkSample) -> tuple[Flags, list[Hashable]]:
    """Return the spells that a learner can learn from, and the features that rule the others out.

    A late date of entry allows no follow-up to the horizon. Among the spells that it rules out, a learner
    that weights by the chance of censoring sees only events and takes them to be certain, and a tree's curve
    stays level after its leaf's last exit. A choice of spells by their features alone biases nothing.
    """
    everything = np.ones(len(sample.row), dtype=bool)
    if not any(adapt(part).needs_full_follow_up for part in everything_in(estimator)):
        return everything, []
    features, spared = sample.features, sample.event == 0
    complete = spared & (sample.time == sample.time.max())
    place = (
        pd.factorize(features["landmark"], use_na_sentinel=False)[0]
        if "landmark" in features
        else 0 * sample.row
    )
    overall = complete.sum() / max(spared.sum(), 1)

    def at_landmark(chosen: Flags) -> Array:
        return np.bincount(place, chosen)[place].astype(np.float64)

    def too_many(missed: Flags, chance: Array | float) -> Flags:
        return missed & (at_landmark(missed & spared) * chance > _TOO_MANY_TO_MISS)

    ruled_out: list[tuple[Hashable, Flags]] = [("landmark", too_many(at_landmark(complete) == 0, overall))]
    for name, column in features.select_dtypes(["number", "bool"]).items():
        known = column.notna().to_numpy()
        chance = at_landmark(complete & known) / np.maximum(at_landmark(spared & known), 1)
        for values in (column.astype(np.float64), -column.astype(np.float64)):
            beyond = (values > values.where(complete).groupby(place).transform("max")).to_numpy()
            # Where few complete windows have a value, any feature has rows beyond theirs by chance.
            if too_many(beyond, chance).any():
                ruled_out.append((name, too_many(beyond, np.maximum(chance, overall))))
    keep = ~np.any([rows for _, rows in ruled_out], axis=0)
    if sample.take(keep).causes != sample.causes:
        return everything, []
    return keep, list(dict.fromkeys(name for name, rows in ruled_out if rows.any()))


def _rounded(time: Array, failed: Flags, ends: Array) -> Array:
    """Return the times moved to the ends of their bins."""
    bounds = np.append(0.0, ends)
    k = count_before(ends, time)
    # As in a life table, a censored row counts for a bin only if it lasted through half of it.
    counts = failed | (2 * time >= bounds[k] + ends[k])
    return np.where(counts, ends[k], np.maximum(bounds[k], ends[0] / 2))
