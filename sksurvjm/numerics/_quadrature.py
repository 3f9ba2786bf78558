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
def partial_integrals(n_nodes: int) -> NDArray[np.float64]:
    """Return the matrix that maps weighted values at Gauss-Legendre nodes to the integral up to each."""
    legendre = np.polynomial.legendre
    nodes, weights = legendre.leggauss(n_nodes)
    lagrange = np.linalg.inv(legendre.legvander(nodes, n_nodes - 1))
    return np.ascontiguousarray(
        legendre.legvander(nodes, n_nodes) @ legendre.legint(lagrange, lbnd=-1) / weights
    )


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
