"""From a learner's scores to the risk of each cause in each bin."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from sksurvjm.landmark._bins import PersonPeriods
from sksurvjm.numerics import Array, Index, maximise

# The log odds of a cause in a bin where it never happened.
_NEVER = -50.0
# Scores that differ by no more are equal but for rounding.
_LEVEL = 1e-10
# With weaker evidence of any effect, choosing a blend would only fit noise, and the plain score is kept.
_LEAST_CHI2 = 20
_MOST_PIECES, _CASES_PER_PIECE = 5, 40
# Against a straight line: never so flat as to tie subjects, nor so steep as to make much of a useless score.
_SLOPES = (0.1, 3.0)


@dataclass(frozen=True)
class ScoreBlend:
    """One score for each cause: a weighted sum of the forms in which a learner gives it, on a rising curve.

    A learner's noise may fill some stretches of its scores and real differences others, as within and between
    two groups. The curve is flat over the first and steep over the second.

    Attributes
    ----------
    limits : ndarray of shape (2, n_causes, n_forms)
        Each form is clipped to these: a booster's most extreme scores are its least reliable.
    weights : ndarray of shape (n_causes, n_forms)
        All of one sign, so that a learner's monotonic constraints hold for the blend too.
    knots, heights : ndarray of shape (n_causes, n_knots)
        The corners of the curve.
    """

    limits: Array
    weights: Array
    knots: Array
    heights: Array

    @classmethod
    def fit(cls, scores: Array, cells: PersonPeriods, weight: Array, certain: float = np.inf) -> ScoreBlend:
        """Find the blend that best predicts the cells; a score beyond `certain` is a risk of 0 or 1."""
        limits, weights = np.empty((2, *scores.shape[1:])), np.empty(scores.shape[1:])
        knots, heights = np.empty((2, len(weights), _MOST_PIECES + 1))
        for k in range(len(weights)):
            occurs = np.isin(cells.bin, cells.bin[cells.event == k + 1])
            used = np.flatnonzero(np.isin(cells.event, (0, k + 1)) & occurs & (weight > 0))
            X, case, mass = scores[used, k], cells.event[used] > 0, weight[used]
            for form, score in enumerate(X.T):
                ends = np.quantile(score, [0.001, 0.999], weights=mass, method="inverted_cdf")
                if len(graded := score[np.abs(score) < certain]):  # no vote in a forest counts as half a vote
                    ends = np.clip(ends, graded.min() - np.log(2), graded.max() + np.log(2))
                limits[:, k, form] = ends
            X, level = np.clip(X, *limits[:, k]), np.unique(cells.bin[used], return_inverse=True)[1]
            weights[k] = _of_one_sign(level, X, case, mass)
            n_cases = len(np.unique(cells.subject[used[case]]))
            if n_cases * np.cov(X @ weights[k], aweights=mass, ddof=0) < _LEAST_CHI2:
                weights[k] = np.arange(X.shape[1]) == X.shape[1] - 1
                knots[k] = heights[k] = np.linspace(limits[0, k, -1], limits[1, k, -1], _MOST_PIECES + 1)
                continue
            score, (low, high) = X @ weights[k], np.sort(limits[:, k] @ weights[k])
            shares = np.arange(1, _MOST_PIECES) / np.clip(n_cases // _CASES_PER_PIECE, 1, _MOST_PIECES)
            inner = np.quantile(score[case], shares[shares < 1], weights=mass[case], method="inverted_cdf")
            knots[k] = np.clip([low, *inner, *[high] * (_MOST_PIECES - len(inner))], low, high)
            slopes = _of_one_sign(level, np.clip(score[:, None], knots[k, :-1], knots[k, 1:]), case, mass)
            heights[k] = np.append(0, np.cumsum(np.clip(slopes, *_SLOPES) * np.diff(knots[k])))
        return cls(limits, weights, knots, heights)

    def __call__(self, scores: Array) -> Array:
        summed = (np.clip(scores, *self.limits) * self.weights).sum(axis=-1)
        return np.column_stack(list(map(np.interp, summed.T, self.knots, self.heights)))


@dataclass(frozen=True)
class HazardCalibration:
    """The log odds of each cause against no event, ``intercept + slope * score``, by cause and bin.

    The intercepts are to a discrete hazard what Breslow's baseline is to Cox's model: with them, as many
    events are expected in each bin as were seen, whatever the learner made of the bin or of class weights.

    Attributes
    ----------
    intercept, slope : ndarray of shape (n_causes, n_bins)
    """

    intercept: Array
    slope: Array

    @classmethod
    def fit(
        cls, scores: Array, cells: PersonPeriods, weight: Array, shares: Array, *, rescale: bool
    ) -> HazardCalibration:
        """Fit to the `scores` of the cells, a column for each cause; without `rescale` they are log odds.

        `shares` are the causes' shares of the events in each bin, which allow for censoring inside it.
        """
        n_causes, n_bins = shares.shape
        counts = np.bincount(cells.event * n_bins + cells.bin, weight, (n_causes + 1) * n_bins)
        counts = counts.reshape(-1, n_bins)[1:]
        factor = shares * counts.sum(axis=0) / np.where(counts > 0, counts, 1)
        intercept, slope = np.full(shares.shape, _NEVER), np.ones(shares.shape)
        for k in range(n_causes):
            occurs = counts[k] > 0
            used = np.flatnonzero(np.isin(cells.event, (0, k + 1)) & occurs[cells.bin] & (weight > 0))
            score, place, case = scores[used, k], cells.bin[used], cells.event[used] > 0
            mass, level = weight[used] * np.where(case, factor[k, place], 1), (np.cumsum(occurs) - 1)[place]
            if not rescale:
                intercept[k, occurs] = _logistic(level, np.empty((len(used), 0)), score, case, mass)
                continue
            X, centre, scale = _standardised(score[:, None], mass)
            # A score may matter more early in the window than late, as that of a failure-time model does.
            trend = np.column_stack([np.ones(n_bins), np.arange(n_bins) / n_bins - 0.5 + 0.5 / n_bins])
            coef = _logistic(level, X * trend[place], 0 * score, case, mass)
            slope[k] = trend @ coef[-2:] / scale * occurs
            intercept[k, occurs] = coef[:-2] - slope[k, occurs] * centre
        return cls(intercept, slope * (intercept != _NEVER))

    def risk(self, scores: Array, place: Index) -> Array:
        """Return the risk of each cause in the bins `place`, of the same shape as the scores."""
        odds = self.intercept.T[place] + self.slope.T[place] * scores
        return softmax(np.column_stack([np.zeros(len(odds)), odds]), axis=1)[:, 1:]


def _of_one_sign(level: Index, X: Array, case: np.ndarray, weight: Array) -> Array:
    """Return the coefficients of `X`, dropping the most negative until none is, or only one is left."""
    kept, coef = np.flatnonzero(np.ptp(X, axis=0) > _LEVEL), np.zeros(X.shape[1])
    X, _, scale = _standardised(X, weight)
    while len(kept):
        coef[kept] = _logistic(level, X[:, kept], np.zeros(len(X)), case, weight)[-len(kept) :]
        if len(kept) == 1 or coef.min() >= 0:
            break
        kept = kept[kept != coef.argmin()]
        coef[:] = 0
    return coef / scale


def _standardised(X: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Return the columns with mean 0 and variance 1, and their means and scales."""
    centre = np.average(X, axis=0, weights=weight)
    scale = np.where(
        np.ptp(X, axis=0) > _LEVEL, np.sqrt(np.average((X - centre) ** 2, axis=0, weights=weight)), 1
    )
    return (X - centre) / scale, centre, scale


def _logistic(level: Index, X: Array, offset: Array, case: np.ndarray, weight: Array) -> Array:
    """Return an intercept for each level, then the coefficients of `X`, which have a weak ridge."""
    n_levels = level.max() + 1
    # A learner that has memorised its rows says nothing about the intercepts, which then stay at 0.
    ridge = np.append(1e-6 * np.bincount(level, weight), np.full(X.shape[1], 0.25))

    def evaluate(coef: Array) -> tuple[float, Array, Array]:
        log_odds = coef[level] + X @ coef[n_levels:] + offset
        risk = expit(log_odds)
        value = weight @ (case * log_odds - np.logaddexp(0, log_odds)) - ridge @ coef**2 / 2
        residual, spread = weight * (case - risk), weight * risk * (1 - risk)
        cross = np.array([np.bincount(level, spread * column) for column in X.T]).reshape(-1, n_levels)
        information = np.block([[np.diag(np.bincount(level, spread)), cross.T], [cross, X.T * spread @ X]])
        score = np.append(np.bincount(level, residual), residual @ X) - ridge * coef
        return float(value), score, information + np.diag(ridge)

    return maximise(evaluate, np.zeros(len(ridge))).x
