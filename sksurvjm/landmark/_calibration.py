"""From a learner's scores to the risk of each cause in each bin."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from sksurvjm.landmark._bins import Cells
from sksurvjm.numerics import Array, Index

# The log odds of a cause in a bin where it never happened.
_NEVER = -50.0
_MOST_STEPS = 60


@dataclass(frozen=True)
class Calibration:
    """The log odds of each cause against no event, ``intercept + slope * score``, by cause and bin.

    The intercepts are to a discrete hazard what Breslow's baseline is to Cox's model: with them, as many
    events are expected in each bin as were seen, whatever the learner made of the bin or of class weights.

    Attributes
    ----------
    intercept, slope : ndarray of shape (n_causes, n_bins)
    limits : ndarray of shape (n_causes, 2)
        Scores are clipped to these.
    """

    intercept: Array
    slope: Array
    limits: Array

    @classmethod
    def fit(
        cls,
        scores: Array,
        cells: Cells,
        weight: Array,
        shares: Array,
        *,
        rescale: bool,
        certain: float = np.inf,
    ) -> Calibration:
        """Fit to the `scores` of the cells, a column for each cause; without `rescale` they are log odds.

        `shares` are the causes' shares of the events in each bin, which allow for censoring inside it.
        A score beyond `certain` stands for a probability of 0 or 1.
        """
        n_causes, n_bins = shares.shape
        counts = np.bincount(cells.event * n_bins + cells.bin, weight, (n_causes + 1) * n_bins)
        counts = counts.reshape(-1, n_bins)[1:]
        factor = shares * counts.sum(axis=0) / np.where(counts > 0, counts, 1)
        intercept, slope = np.full(shares.shape, _NEVER), np.ones(shares.shape)
        limits = np.tile([-np.inf, np.inf], (n_causes, 1))
        for k in range(n_causes):
            occurs = counts[k] > 0
            used = np.flatnonzero(np.isin(cells.event, (0, k + 1)) & occurs[cells.bin] & (weight > 0))
            score, place, case = scores[used, k], cells.bin[used], cells.event[used] > 0
            mass, level = weight[used] * np.where(case, factor[k, place], 1), (np.cumsum(occurs) - 1)[place]
            if not rescale:
                intercept[k, occurs] = _logistic(level, np.empty((len(used), 0)), score, case, mass)
                continue
            # A booster's most extreme scores are its least reliable, and must not set the slope.
            limits[k] = np.quantile(score, [0.001, 0.999], weights=mass, method="inverted_cdf")
            if len(graded := score[np.abs(score) < certain]):  # no vote in a forest counts as half a vote
                limits[k] = np.clip(limits[k], graded.min() - np.log(2), graded.max() + np.log(2))
            score = np.clip(score, *limits[k])
            centre = np.average(score, weights=mass)
            scale = np.sqrt(np.average((score - centre) ** 2, weights=mass)) if np.ptp(score) else 1.0
            # A score may matter more early in the window than late, as that of a failure-time model does.
            trend = np.column_stack([np.ones(n_bins), np.arange(n_bins) / n_bins - 0.5 + 0.5 / n_bins])
            coef = _logistic(level, ((score - centre) / scale)[:, None] * trend[place], 0 * score, case, mass)
            slope[k] = trend @ coef[-2:] / scale * occurs
            intercept[k, occurs] = coef[:-2] - slope[k, occurs] * centre
        return cls(intercept, slope * (intercept != _NEVER), limits)

    def risk(self, scores: Array, place: Index) -> Array:
        """Return the risk of each cause in the bins `place`, of the same shape as the scores."""
        odds = self.intercept.T[place] + self.slope.T[place] * np.clip(scores, *self.limits.T)
        return softmax(np.column_stack([np.zeros(len(odds)), odds]), axis=1)[:, 1:]


def _logistic(level: Index, X: Array, offset: Array, case: np.ndarray, weight: Array) -> Array:
    """Return an intercept for each level, then the coefficients of `X`, which have a weak ridge."""
    n_levels = level.max() + 1
    coef = np.zeros(n_levels + X.shape[1])
    # A learner that has memorised its rows says nothing about the intercepts, which then stay at 0.
    ridge = np.append(1e-6 * np.bincount(level, weight), np.full(X.shape[1], 0.25))
    for _ in range(_MOST_STEPS):
        risk = expit(coef[level] + X @ coef[n_levels:] + offset)
        residual, spread = weight * (case - risk), weight * risk * (1 - risk)
        cross = np.array([np.bincount(level, spread * column) for column in X.T]).reshape(-1, n_levels)
        information = np.block([[np.diag(np.bincount(level, spread)), cross.T], [cross, X.T * spread @ X]])
        score = np.append(np.bincount(level, residual), residual @ X) - ridge * coef
        step = np.linalg.solve(information + np.diag(ridge), score)
        coef += np.clip(step, -1, 1)
        if np.abs(step).max() < 1e-9:
            break
    return coef
