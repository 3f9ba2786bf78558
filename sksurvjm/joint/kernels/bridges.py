"""Measurements of a Brownian motion, given its values at some knots.

Between two knots the motion is their straight line plus a Brownian bridge, and bridges are independent of
each other. A measurement's error is then its noise plus the bridge. A scalar Kalman filter whitens those
errors in one pass, so the work is linear in the measurements. Variances are in units of the noise's, and
`ratio` is that of the motion over one unit of time.
"""

import numpy as np

from sksurvjm.numerics import Array, Index, kernel


@kernel
def _bridge_step(before: float, now: float, width: float) -> tuple[float, float]:
    """Return by how much a bridge shrinks between two shares of its cell, and the variance that it gains."""
    shrink = (1 - now) / (1 - before) if before < 1 else 0.0
    return shrink, (now - before) * shrink * width


@kernel
def bridge_grams(
    columns: Array, cell: Index, share: Array, runs: Index, widths: Array, ratio: Array
) -> tuple[Array, Array]:
    """Return ``X' V^-1 X`` and ``log det V`` for errors of covariance `V`, and their slopes in `ratio`.

    Subject ``i`` has the measurements ``runs[i, 0]:runs[i, 1]``, each at a `share` of the way through a
    `cell`. `X` is their `columns`, followed by a column for each knot that interpolates between them. The
    results' axes are the value or derivative, the subject, and which of the subject's `ratio` it is for.
    """
    (n, n_ratios), own = ratio.shape, columns.shape[1]
    size = own + widths.shape[1] + 1
    gram, log_det = np.zeros((2, n, n_ratios, size, size)), np.zeros((2, n, n_ratios))
    # The filter runs on every column at once. A name with `d_` is a derivative in the ratio.
    mean, d_mean, error, place = np.zeros(own + 2), np.zeros(own + 2), np.zeros(own + 2), np.arange(own + 2)
    for i in range(n):
        for s in range(n_ratios):
            variance = d_variance = 0.0
            for j in range(runs[i, 0], runs[i, 1]):
                fresh = j == runs[i, 0] or cell[j] != cell[j - 1]
                shrink, gained = _bridge_step(0.0 if fresh else share[j - 1], share[j], widths[i, cell[j]])
                shrink = 0.0 if fresh else shrink
                variance = shrink * shrink * variance + ratio[i, s] * gained
                d_variance = shrink * shrink * d_variance + gained
                for a in range(own):
                    error[a] = columns[j, a]
                error[own], error[own + 1] = 1 - share[j], share[j]
                place[own], place[own + 1] = own + cell[j], own + cell[j] + 1
                for a in range(own + 2):
                    mean[a] *= shrink
                    d_mean[a] *= shrink
                    error[a] -= mean[a]
                precision = 1 / (1 + variance)
                gain, d_gain = variance * precision, d_variance * precision * precision
                log_det[0, i, s] += np.log1p(variance)
                log_det[1, i, s] += d_variance * precision
                for a in range(own + 2):
                    for b in range(own + 2):
                        square, cross = error[a] * error[b], d_mean[a] * error[b] + error[a] * d_mean[b]
                        gram[0, i, s, place[a], place[b]] += square * precision
                        gram[1, i, s, place[a], place[b]] -= cross * precision + square * d_gain
                for a in range(own + 2):
                    mean[a] += gain * error[a]
                    d_mean[a] = d_mean[a] * precision + d_gain * error[a]
                variance, d_variance = gain, d_gain
    return gram, log_det


@kernel
def smooth_bridges(
    errors: Array, measured: Index, cell: Index, share: Array, widths: Array, ratio: float
) -> tuple[Array, Array]:
    """Return the mean and variance of one subject's bridges at some sorted times, given their errors.

    Only the times that are `measured` have an error. Each column of `errors` is smoothed by itself, by the
    recursion of Rauch, Tung and Striebel.
    """
    n, size = errors.shape
    mean, variance, shrinks, ahead = np.zeros((n, size)), np.zeros(n), np.zeros(n), np.zeros(n)
    for j in range(n):
        fresh = j == 0 or cell[j] != cell[j - 1]
        shrink, gained = _bridge_step(0.0 if fresh else share[j - 1], share[j], widths[cell[j]])
        shrinks[j] = 0.0 if fresh else shrink
        ahead[j] = shrinks[j] ** 2 * variance[j - 1] + ratio * gained
        gain = measured[j] * ahead[j] / (1 + ahead[j])
        variance[j] = (1 - gain) * ahead[j]
        for a in range(size):
            mean[j, a] = (1 - gain) * shrinks[j] * mean[j - 1, a] + gain * errors[j, a]
    for j in range(n - 2, -1, -1):
        gain = variance[j] * shrinks[j + 1] / ahead[j + 1] if ahead[j + 1] > 0 else 0.0
        variance[j] += gain * gain * (variance[j + 1] - ahead[j + 1])
        for a in range(size):
            mean[j, a] += gain * (mean[j + 1, a] - shrinks[j + 1] * mean[j, a])
    return mean, variance
