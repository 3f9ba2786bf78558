"""The numerical settings of the integrals, as the tables that the kernels read."""

from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sksurvjm.joint.kernels.arrays import Rules
from sksurvjm.numerics._quadrature import hermite_rule, sobol_rule

Array = NDArray[np.float64]

# Nodes, and the largest standard deviation of a log hazard for which they integrate to about 1e-5, measured
# on exp(-z**2 / 2 - a * exp(sd * z)) at the worst amplitude a.
_LADDER = {
    3: 0.03,
    4: 0.2,
    6: 0.4,
    8: 0.63,
    12: 0.85,
    16: 1.1,
    22: 1.35,
    30: 1.6,
    44: 2.1,
    64: 2.6,
    100: 3.2,
    160: 4.0,
}
_FARTHEST_NODE = 7.0
_MOST_DIMENSIONS = 4
_MOST_NODES = 2048


class Support(NamedTuple):
    """A discrete distribution of the random effects."""

    points: Array  # (n, effects)
    weights: Array


@dataclass(frozen=True)
class Integration:
    """How the random effects are integrated out."""

    method: str = "auto"
    resolution: float = 1.0
    n_samples: int = 1024
    support: Support | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.method not in ("auto", "sampling"):
            raise ValueError(f"integration must be 'auto' or 'sampling'; got {self.method!r}.")
        if not (isinstance(self.resolution, Real) and 0.1 <= self.resolution <= 8):
            raise ValueError(f"resolution must be a number from 0.1 to 8; got {self.resolution!r}.")
        if not (isinstance(self.n_samples, Integral) and self.n_samples in 2 ** np.arange(7, 17)):
            raise ValueError(f"n_samples must be a power of two from 128 to 65536; got {self.n_samples!r}.")

    def rules(self, n_effects: int) -> Rules:
        """Return the kernels' tables."""
        nodes, log_weights, starts = _hermite_ladder()
        most_dimensions = _MOST_DIMENSIONS if self.method == "auto" else 0
        samples, support, support_weights = np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0)
        if self.support is not None:
            support = np.vstack([np.ones(len(self.support.weights)), self.support.points.T])
            support_weights = np.log(self.support.weights)
        elif n_effects > most_dimensions:
            samples = sobol_rule(n_effects, int(self.n_samples), self.seed)[0].T
        return Rules(
            nodes,
            log_weights,
            starts,
            np.array(list(_LADDER.values())) / self.resolution,
            max(int(_MOST_NODES * self.resolution**2), 4**_MOST_DIMENSIONS),
            most_dimensions,
            np.ascontiguousarray(samples),
            np.ascontiguousarray(support),
            support_weights,
        )


@cache
def _hermite_ladder() -> tuple[Array, Array, NDArray[np.int64]]:
    nodes, log_weights = [], []
    for size in _LADDER:
        points, weights = hermite_rule(size)
        # The outer nodes of a large rule carry no mass; what it offers is a finer spacing.
        near = np.abs(points[:, 0]) < _FARTHEST_NODE
        nodes.append(points[near, 0])
        log_weights.append(np.log(weights[near]) + points[near, 0] ** 2 / 2)
    return (
        np.concatenate(nodes),
        np.concatenate(log_weights),
        np.cumsum([0, *map(len, nodes)], dtype=np.int64),
    )
