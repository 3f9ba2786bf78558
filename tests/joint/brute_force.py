"""The joint likelihood by its definition, on dense grids; it shares no code with the package."""

from itertools import pairwise

import numpy as np
from scipy import stats


def effects_grid(covariance, size=161, reach=8.0):
    """Return points and weights of a trapezoid rule for a normal distribution."""
    axis = np.linspace(-reach, reach, size)
    z = np.stack(np.meshgrid(*[axis] * len(covariance)), axis=-1).reshape(-1, len(covariance))
    weights = stats.norm.pdf(z).prod(axis=1)
    return z @ np.linalg.cholesky(covariance).T, weights / weights.sum()


def time_grid(start, stop, size=60):
    nodes, weights = np.polynomial.legendre.leggauss(size)
    root = (nodes + 1) / 2
    return start + (stop - start) * root**4, (stop - start) * 2 * root**3 * weights


def cumulative(log_hazard, *edges):
    """Integrate ``exp(log_hazard(t))``, which is smooth between the edges."""
    pieces = [time_grid(a, b) for a, b in pairwise(edges) if b > a]
    return sum(weight * np.exp(log_hazard(t)) for piece in pieces for t, weight in zip(*piece, strict=True))


def weibull(t, rate=0.05, shape=1.4):
    return np.log(rate * shape) + (shape - 1) * np.log(t)
