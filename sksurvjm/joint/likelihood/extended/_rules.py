"""Nodes and weights for the standard normal distribution, in any number of dimensions."""

from functools import cache

import numpy as np
from scipy.special import ndtri

from sksurvjm.joint.kernels.lanes import WIDTH
from sksurvjm.numerics import Array, hermite_rule

# A product rule needs this many nodes on each axis to beat sampling, and gains nothing from more than these.
_FEWEST_ON_AXIS, _MOST_ON_AXIS = 4, 48


@cache
def normal_rule(dimensions: int, n_nodes: int) -> tuple[Array, Array]:
    """Return about `n_nodes` nodes as columns, in whole lanes, and the logarithms of their weights.

    They are a product of Gauss-Hermite rules if that has enough on each axis, and otherwise `normal_sample`.
    """
    size = min(int(n_nodes ** (1 / dimensions) + 1e-9), _MOST_ON_AXIS)
    if size < _FEWEST_ON_AXIS:
        return normal_sample(dimensions, n_nodes), np.full(n_nodes, -np.log(n_nodes))
    nodes, weights = hermite_rule(*[size] * dimensions)
    nodes, weights = nodes[weights > 1e-14], weights[weights > 1e-14]
    padding = -len(weights) % WIDTH
    return np.pad(nodes.T, [(0, 0), (0, padding)]), np.pad(
        np.log(weights), (0, padding), constant_values=-np.inf
    )


@cache
def normal_sample(dimensions: int, n_nodes: int) -> Array:
    """Return Sobol points as columns, each with its mirror image, adjusted to have unit covariance.

    The sample is then exact for polynomials up to the third degree. One that is too small for that has unit
    variances only.
    """
    from scipy.stats import qmc

    half = n_nodes // 2
    # Each coordinate takes the middle of one of `half` equal steps, so that none has a freak value.
    points = ndtri((np.floor(qmc.Sobol(dimensions, rng=0).random(half) * half) + 0.5) / half).T
    size, axes = np.linalg.eigh(points @ points.T / half)
    if size[0] > 1e-3:
        points = axes / np.sqrt(size) @ axes.T @ points
    else:
        points = points / np.sqrt(np.mean(points**2, axis=1, keepdims=True))
    return np.hstack([points, -points])


@cache
def reflections(n_copies: int, dimensions: int) -> Array:
    """Return signs (copies, dimensions, 1) under which copies of one sample have different errors."""
    return np.random.default_rng(0).choice([-1.0, 1.0], (n_copies, dimensions, 1))


def noise_rule(dimensions: int, n_nodes: int) -> tuple[Array, Array]:
    """Return the product rule for the noise levels that suits an inner rule of `n_nodes`.

    The nodes are lines, and the middle one is 0. The weights are logarithms, for Lebesgue measure over the
    normal density at 0.
    """
    size = 3 if n_nodes <= 16 else 5 if n_nodes <= 64 else 9 if n_nodes <= 256 else 11
    nodes, weights = hermite_rule(*[min(size, (0, 11, 7, 5)[dimensions])] * dimensions)
    return nodes, np.log(weights) + np.sum(nodes**2, axis=1) / 2
