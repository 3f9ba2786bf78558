"""The rules by which the random effects are integrated out.

An integral of few dimensions gets adaptive quadrature: a product of one-dimensional rules, centred at the
subject's posterior mode. One of many dimensions gets quasi-random importance sampling. This file builds the
nodes and weights of both, from which the kernels choose for each subject.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from sksurvjm.exceptions import check_choice
from sksurvjm.joint.kernels.arrays import Blocks, Indices, Rules
from sksurvjm.joint.kernels.lanes import WIDTH
from sksurvjm.joint.kernels.shapes import GAUSSIAN, SHAPES
from sksurvjm.numerics import Array, hermite_rule

# A row's *spread* is the standard deviation of its predictor along an axis. These are the largest spreads
# that each rule integrates to about 1e-5, measured on exp(-z**2 / 2 - a * exp(spread * z)) over amplitudes a:
# first Gauss-Hermite rules by their size, then trapezoid rules with a step of about 1 / spread.
_HERMITE_SPREADS = {3: 0.03, 4: 0.2, 6: 0.4, 8: 0.63, 12: 0.85}
_TRAPEZOID_SPREADS = (1.1, 1.35, 1.6, 2.0, 2.5, 3.2, 4.0, 5.0, 6.5, 8.0, 11.0, 16.0)
_MOST_DIMENSIONS = 4
_MOST_NODES, _FEWEST_NODES = 2048, 3**_MOST_DIMENSIONS
# Heavy tails need so many nodes on each axis that sampling wins sooner. Pilot samples then find the spread.
_MOST_HEAVY_DIMENSIONS, _PILOTS = 2, 3
# Samples are ``scale * l * (1 + stretch * l**2)`` for logistic `l`, whose tails cover those of a skewed
# posterior. Under heavy tails they are stretched, to find the far mode that an outlier can make.
_SAMPLES, _HEAVY_SAMPLES = (0.68, 0.0), (0.68, 0.03)


class Support(NamedTuple):
    """A discrete distribution of the random effects."""

    points: Array  # (n, effects)
    weights: Array


@dataclass(frozen=True)
class Integration:
    """The estimator's `integration`, `resolution` and `n_samples`, and any discrete random effects."""

    method: str = "auto"
    resolution: float = 1.0
    n_samples: int = 1024
    support: Support | None = None

    def __post_init__(self) -> None:
        check_choice("integration", self.method, ("auto", "sampling"))
        if not (isinstance(self.resolution, Real) and 0.1 <= self.resolution <= 8):
            raise ValueError(f"resolution must be a number from 0.1 to 8; got {self.resolution!r}.")
        if not (isinstance(self.n_samples, Integral) and self.n_samples in 2 ** np.arange(7, 17)):
            raise ValueError(f"n_samples must be a power of two from 128 to 65536; got {self.n_samples!r}.")

    def coarse(self) -> Integration:
        """Return settings that are just good enough to find the way to a maximum."""
        return replace(self, resolution=0.3, n_samples=128)

    def finer(self) -> Integration:
        """Return settings with about four times the nodes, as far as the limits allow."""
        return replace(self, resolution=min(2 * self.resolution, 8), n_samples=min(4 * self.n_samples, 2**16))

    def rules(self, blocks: Blocks) -> Rules:
        """Return the nodes, weights and limits from which the kernels build each subject's rule."""
        n_effects = blocks.size - 1
        heavy = any(SHAPES[shape].heavy_tailed for shape in blocks.shape if shape != GAUSSIAN)
        most_dimensions = (
            0 if self.method == "sampling" else _MOST_HEAVY_DIMENSIONS if heavy else _MOST_DIMENSIONS
        )
        most_nodes = max(int(_MOST_NODES * self.resolution**2), _FEWEST_NODES)
        n_samples = int(self.n_samples) * (self.support is None and n_effects > most_dimensions)
        ladder, starts = _ladder(n_samples, *(_HEAVY_SAMPLES if heavy else _SAMPLES))
        support = np.zeros((0, 0))
        if self.support is not None:
            weights = self.support.weights
            support = np.vstack([weights, np.ones(len(weights)), self.support.points.T])
            support = np.ascontiguousarray(np.pad(support, [(0, 0), (0, -len(weights) % WIDTH)]))
        return Rules(
            ladder,
            starts,
            np.array([[*_HERMITE_SPREADS.values(), *_TRAPEZOID_SPREADS]]) / self.resolution,
            np.array([[most_nodes, most_dimensions, _PILOTS * heavy]], np.int64),
            _sobol(n_effects, n_samples),
            support,
        )


@cache
def _ladder(n_samples: int, scale: float, stretch: float) -> tuple[Array, Indices]:
    """Return the one-dimensional rules end to end, from the smallest to the sampler's, and their starts."""
    nodes, weights = [], []
    for size in _HERMITE_SPREADS:
        points, mass = hermite_rule(size)
        nodes.append(points[:, 0])
        weights.append(mass * np.exp(points[:, 0] ** 2 / 2))
    for spread in _TRAPEZOID_SPREADS:
        # A posterior with a steep wall on one side has a long tail on the other, so the grid widens outwards.
        step = 0.88 / spread
        half = round(min(5.3 + 0.8 * spread, 10) / step)
        even = step * np.arange(-half, half + 1)
        nodes.append(even * (1 + (even / 7) ** 4))
        weights.append(step * (1 + 5 * (even / 7) ** 4) / np.sqrt(2 * np.pi))
    share = (np.arange(n_samples) + 0.5) / max(n_samples, 1)
    nodes.append(scale * logit(share) * (1 + stretch * logit(share) ** 2))
    weights.append(scale * (1 + 3 * stretch * logit(share) ** 2) / (share * (1 - share)) / np.sqrt(2 * np.pi))
    node, weight = np.concatenate(nodes), np.concatenate(weights)
    starts = np.cumsum([[0, *map(len, nodes)]], axis=1, dtype=np.int64)
    return np.column_stack([node, weight, weight * np.exp(-(node**2) / 2)]), starts


@cache
def _sobol(dimensions: int, n_samples: int) -> Indices:
    """Return fixed Sobol points, as which of `n_samples` equal steps holds each coordinate."""
    if not n_samples:
        return np.zeros((0, 0), np.int64)
    from scipy.stats import qmc

    return np.ascontiguousarray(qmc.Sobol(dimensions, rng=0).random(n_samples).T * n_samples, np.int64)
