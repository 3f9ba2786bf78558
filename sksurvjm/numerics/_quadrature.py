"""Integration rules: Gauss-Legendre on an interval, and rules for the standard normal distribution."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

Rule = tuple[NDArray[np.float64], NDArray[np.float64]]


@cache
def legendre_rule(n_nodes: int) -> Rule:
    """Return Gauss-Legendre nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    return (nodes + 1) / 2, weights / 2


@cache
def hermite_rule(*n_nodes: int) -> Rule:
    """Return a product Gauss-Hermite rule for the standard normal, with `n_nodes` per dimension.

    The nodes have shape (n, dimensions), the last dimension varying fastest. The weights sum to 1.
    """
    nodes, weights = np.zeros((1, 0)), np.ones(1)
    for size in n_nodes:
        axis, mass = np.polynomial.hermite_e.hermegauss(size)
        nodes = np.column_stack([np.repeat(nodes, size, axis=0), np.tile(axis, len(nodes))])
        weights = np.outer(weights, mass / mass.sum()).ravel()
    return nodes, weights


@cache
def sobol_rule(dimensions: int, n_nodes: int) -> Rule:
    """Return a repeatable quasi-random rule for the standard normal; `n_nodes` is a power of two.

    The points come in opposite pairs and are whitened, so the rule is exact up to cubic polynomials.
    """
    from scipy.special import ndtri
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(dimensions, rng=0).random(n_nodes // 2) + 2.0**-31)
    variances, axes = np.linalg.eigh(half.T @ half / len(half))
    half = half @ (axes / np.sqrt(variances)) @ axes.T
    return np.concatenate([half, -half]), np.full(n_nodes, 1 / n_nodes)
