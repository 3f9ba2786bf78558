"""The numerical settings of the integrals, as the tables that the kernels read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sksurvjm.exceptions import check_choice
from sksurvjm.joint.kernels.arrays import Rules
from sksurvjm.numerics import Array, hermite_rule, sobol_rule

# A row's *spread* is the standard deviation of its predictor along an axis. These are the largest spreads
# that each rule integrates to about 1e-5, measured on exp(-z**2 / 2 - a * exp(spread * z)) over amplitudes a:
# first Gauss-Hermite rules by their size, then trapezoid rules with a step of about 1 / spread.
_HERMITE_SPREADS = {3: 0.03, 4: 0.2, 6: 0.4, 8: 0.63, 12: 0.85}
_TRAPEZOID_SPREADS = (1.1, 1.35, 1.6, 2.0, 2.5, 3.2, 4.0, 5.0, 6.5, 8.0, 11.0, 16.0)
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

    def __post_init__(self) -> None:
        check_choice("integration", self.method, ("auto", "sampling"))
        if not (isinstance(self.resolution, Real) and 0.1 <= self.resolution <= 8):
            raise ValueError(f"resolution must be a number from 0.1 to 8; got {self.resolution!r}.")
        if not (isinstance(self.n_samples, Integral) and self.n_samples in 2 ** np.arange(7, 17)):
            raise ValueError(f"n_samples must be a power of two from 128 to 65536; got {self.n_samples!r}.")

    def finer(self) -> Integration:
        """Return settings with about four times the nodes, as far as the limits allow."""
        return replace(self, resolution=min(2 * self.resolution, 8), n_samples=min(4 * self.n_samples, 2**16))

    def rules(self, n_effects: int) -> Rules:
        """Return the kernels' tables."""
        nodes, log_weights, starts = _ladder()
        most_dimensions = _MOST_DIMENSIONS if self.method == "auto" else 0
        samples, support, support_weights = np.zeros((0, 0)), np.zeros((0, 0)), np.zeros((1, 0))
        if self.support is not None:
            support = np.vstack([np.ones(len(self.support.weights)), self.support.points.T])
            support_weights = np.log(self.support.weights)[None]
        elif n_effects > most_dimensions:
            samples = sobol_rule(n_effects, int(self.n_samples))[0].T
        return Rules(
            nodes,
            log_weights,
            starts,
            np.array([*_HERMITE_SPREADS.values(), *_TRAPEZOID_SPREADS]) / self.resolution,
            max(int(_MOST_NODES * self.resolution**2), 4**_MOST_DIMENSIONS),
            most_dimensions,
            np.ascontiguousarray(samples),
            np.ascontiguousarray(support),
            support_weights,
        )


@cache
def _ladder() -> tuple[Array, Array, NDArray[np.int64]]:
    nodes, log_weights = [], []
    for size in _HERMITE_SPREADS:
        points, weights = hermite_rule(size)
        nodes.append(points[:, 0])
        log_weights.append(np.log(weights) + points[:, 0] ** 2 / 2)
    for spread in _TRAPEZOID_SPREADS:
        # A posterior with a steep wall on one side has a long tail on the other, so the grid widens outwards.
        step = 0.88 / spread
        half = round(min(5.3 + 0.8 * spread, 10) / step)
        even = step * np.arange(-half, half + 1)
        nodes.append(even * (1 + (even / 7) ** 4))
        log_weights.append(np.log(step * (1 + 5 * (even / 7) ** 4) / np.sqrt(2 * np.pi)))
    return (
        np.concatenate(nodes),
        np.concatenate(log_weights),
        np.cumsum([0, *map(len, nodes)], dtype=np.int64),
    )
