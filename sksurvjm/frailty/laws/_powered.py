"""One frailty that acts on recurrences as ``Z``, and on each other event as a power of ``Z``."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from sksurvjm.frailty.laws._law import Cells, Law, Terms, reported_errors
from sksurvjm.inference import Covariance, Estimates
from sksurvjm.numerics import Array, Index, kernel
from sksurvjm.records import stored

_MOST_NODES = 4096
_N_ATOMS = 96
# A node whose log weight is this far below the mode's adds less than the rule's own error.
_NEGLIGIBLE = -23.0


@stored("powered frailty")
@dataclass(frozen=True, eq=False)
class Powered(Law):
    """A gamma or log-normal frailty ``Z = exp(sigma * v)``, with a cell for each of its powers.

    The parameters are ``sigma``, and ``sigma`` times the power on each of `events`. No frailty is then an
    ordinary point, although the powers mean nothing there. Every cluster has ``1 + len(events)`` cells, the
    first for its recurrences.
    """

    name: str = field()
    events: tuple[str, ...]
    noise = 1e-8
    n_nodes = _N_ATOMS

    def __post_init__(self) -> None:
        if self.name not in ("gamma", "lognormal"):
            raise ValueError(
                'Recurrences share their frailty with the other events, which needs frailty="gamma" or '
                f'"lognormal", without random; got {self.name!r}.'
            )
        object.__setattr__(self, "n_parameters", 1 + len(self.events))

    def cells(self, cluster: Index, n_clusters: int, events: Array, power: Index) -> tuple[Cells, Index]:
        """Group rows by cluster and by which power acts on them; return the cells and each row's."""
        size = self.n_parameters
        cell = cluster * size + power
        counts = np.bincount(cell, events, n_clusters * size).astype(np.float64)
        return Cells(counts, np.repeat(np.arange(n_clusters), size), np.empty((len(counts), 0))), cell

    def starts(self, variance: float) -> list[Array]:
        return [np.sqrt(variance) * np.append(1.0, np.full(len(self.events), 0.5))]

    def powers(self, parameters: Array) -> Array:
        """Return the power on each cell, starting with the 1 of the recurrences; NaN without frailty."""
        return parameters / (parameters[0] or np.nan)

    def _moments(self, cells: Cells, hazard: Array, parameters: Array) -> tuple[Array, Array, Array]:
        size = self.n_parameters
        # A last cluster with no data integrates the prior, whose constant is thus never needed.
        events, hazard = (np.append(v, np.zeros(size)).reshape(-1, size) for v in (cells.events, hazard))
        n = len(events)
        summary, means, second = (
            np.full((n, 3), np.nan),
            np.zeros((n, 2 * size)),
            np.zeros((n, 2 * size, 2 * size)),
        )
        if np.abs(parameters).max() < 10:
            _integrate(events, hazard, np.array(parameters), self.name == "gamma", summary, means, second)
        return summary, means, second

    def terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        size, (summary, means, second) = self.n_parameters, self._moments(cells, hazard, parameters)
        weighted = weight[:, None, None] * second[:-1]
        curvature = np.ascontiguousarray(weighted[:, :size, :size])

        def bend(change: Array) -> Array:
            return (curvature @ change.reshape(len(weight), size, -1)).reshape(change.shape)

        return Terms(
            summary[:-1, 0] - summary[-1, 0],
            (weight[:, None] * means[:-1, :size]).ravel(),
            bend,
            -weighted[:, :size, size:].reshape(-1, size),
            means[:-1, size:] - means[-1, size:],
            weighted[:, size:, size:].sum(axis=0) - weight.sum() * second[-1, size:, size:],
        )

    def mean(self, cells: Cells, hazard: Array, parameters: Array, design: Array) -> Array:
        """Return the posterior mean of ``Z``, with shape (n, 1)."""
        return self._moments(cells, hazard, parameters)[1][:-1, :1]

    def _grid(self, cells: Cells, hazard: Array, parameters: Array, size: int) -> tuple[Array, Array]:
        """Return equally spaced values of ``v`` that span each posterior, and their weights."""
        ends, sigma = self._moments(cells, hazard, parameters)[0][:-1, 1:], parameters[0]
        v = ends[:, :1] + np.diff(ends) * np.linspace(0, 1, size)
        height = (
            -(np.expm1(sigma * v) - sigma * v) / sigma**2 if self.name == "gamma" and sigma else -(v**2) / 2
        )
        for kind, loading in enumerate(parameters):
            own = slice(kind, None, len(parameters))
            height += cells.events[own, None] * loading * v - hazard[own, None] * np.exp(loading * v)
        return v, softmax(height, axis=1)

    def atoms(self, cells: Cells, hazard: Array, parameters: Array, design: Array) -> tuple[Array, Array]:
        """Return a quadrature of the posterior: each power of ``Z``, (n, n_parameters, m), and weights."""
        v, weights = self._grid(cells, hazard, parameters, _N_ATOMS)
        return np.exp(parameters[:, None] * v[:, None]), weights

    def posterior(self, cells: Cells, hazard: Array, parameters: Array, level: float) -> pd.DataFrame:
        tails, ends = np.array([1 - level, 1 + level]) / 2, []
        for clusters in np.array_split(np.arange(len(cells.first)), len(cells.first) // 500 + 1):
            group, source = cells.take(clusters)
            v, weights = self._grid(group, hazard[source], parameters, 1000)
            below = np.cumsum(weights, axis=1) - weights / 2
            ends += [np.interp(tails, *pair) for pair in zip(below, v, strict=True)]
        lower, upper = np.sort(np.exp(parameters[0] * np.array(ends)), axis=1).T
        mean = self.mean(cells, hazard, parameters, cells.design)[:, 0]
        return pd.DataFrame({"frailty": mean, "lower": lower, "upper": upper})

    def describe(self, parameters: Array) -> dict[str, Any]:
        powers = self.powers(parameters)[1:]
        power = float(powers[0]) if len(powers) == 1 else pd.Series(powers, self.events, name="power")
        return {"variance": float(parameters[0] ** 2), "power": power}

    def is_degenerate(self, parameters: Array) -> bool:
        return bool(abs(parameters[0]) < 1e-3)

    def summary(self, part: str, parameters: Array, covariance: Covariance) -> Estimates:
        def reported(values: Array) -> Array:
            return np.append(values[0] ** 2, self.powers(values)[1:])

        values, errors = reported(parameters), reported_errors(reported, parameters, covariance)
        names = ["power" + f" [{event}]" * (len(self.events) > 1) for event in self.events]
        scales = ["log"] + ["linear"] * len(names)
        return Estimates(part, ["variance", *names], values, errors.se, scales, errors.df)


@kernel
def _prior(v: float, z: float, sigma: float, gamma: bool) -> tuple[float, float, float]:
    """Return minus the log density of ``v``, less a constant, and two derivatives in sigma."""
    if not gamma:
        return v * v / 2, 0.0, 0.0
    u = sigma * v
    if abs(sigma) > 0.02:
        inverse = 1 / sigma
        value, slope = (z - 1 - u) * inverse * inverse, v * (z - 1) * inverse * inverse
        return (
            value,
            slope - 2 * value * inverse,
            (v * v * z - 4 * slope * sigma + 6 * value) * inverse * inverse,
        )
    # The series of (exp(u) - 1 - u) / u**2, where that cancels.
    value, slope, bend, factor = 0.0, 0.0, 0.0, 1 / 479001600
    for order in range(12, 1, -1):
        value, slope, bend, factor = (
            value * u + factor,
            slope * u + value,
            bend * u + 2 * slope,
            factor * order,
        )
    return v * v * value, v**3 * slope, v**4 * bend


@kernel
def _integrate(
    events: Array, hazard: Array, loading: Array, gamma: bool, summary: Array, means: Array, second: Array
) -> None:
    """Integrate ``v`` out of each cluster, by the trapezoid rule from the mode outwards.

    `summary` gets the log integral and the ends of the rule. `means` gets the posterior means of the cells'
    multipliers and of the parameters' scores. `second` gets their covariances plus the means of the second
    derivatives: the Hessian in minus the hazards and in the parameters.
    """
    size, sigma = len(loading), loading[0]
    steepest = max(loading.max(), -loading.min())
    nodes, mass, values = np.empty(_MOST_NODES), np.empty(_MOST_NODES), np.empty((2 * size, _MOST_NODES))
    centre, ratio, z = np.empty(size), np.empty(size), np.empty(size)
    for i in range(len(events)):
        mode = pull = 0.0
        for c in range(size):
            pull += events[i, c] * loading[c]
        for _ in range(1000):
            slope, precision = pull, 0.0
            for c in range(size):
                centre[c] = np.exp(loading[c] * mode)
                slope -= hazard[i, c] * loading[c] * centre[c]
                precision += hazard[i, c] * loading[c] ** 2 * centre[c]
            slope -= np.expm1(sigma * mode) / sigma if gamma and sigma else mode
            precision += centre[0] if gamma else 1.0
            move = slope / precision
            if not move * slope > 1e-2:
                break
            mode += move / max(1.0, abs(move) * steepest)
        step = 1 / np.sqrt(precision / 0.9 + steepest * steepest / 0.2)
        peak = pull * mode - _prior(mode, centre[0], sigma, gamma)[0]
        for c in range(size):
            peak -= hazard[i, c] * centre[c]
        n, total, prior_bend = 0, 0.0, 0.0
        for side in (1, -1):
            v = mode if side > 0 else mode - step
            growth = 0.0
            for c in range(size):
                ratio[c] = np.exp(side * loading[c] * step)
                z[c] = centre[c] if side > 0 else centre[c] * ratio[c]
                if c and not hazard[i, c] > 0:
                    # This multiplier acts on nothing, and a negative power of a gamma may have no moments.
                    z[c], ratio[c] = 0.0, 1.0
                else:
                    # Where a multiplier grows, its second moment reaches further than the density.
                    growth = max(growth, 2 * side * loading[c])
            while n < _MOST_NODES:
                prior, prior_slope, bend = _prior(v, z[0], sigma, gamma)
                height = pull * v - prior - peak
                for c in range(size):
                    height -= hazard[i, c] * z[c]
                    values[c, n], values[size + c, n] = z[c], v * (events[i, c] - hazard[i, c] * z[c])
                    z[c] *= ratio[c]
                if not height + growth * abs(v - mode) > _NEGLIGIBLE:
                    break
                values[size, n] -= prior_slope
                nodes[n], mass[n] = v, np.exp(height)
                total, prior_bend = total + mass[n], prior_bend + mass[n] * bend
                v, n = v + side * step, n + 1
            summary[i, 2 if side > 0 else 1] = v
        if n == _MOST_NODES:
            continue
        summary[i, 0] = peak + np.log(total * step)
        for k in range(n):
            mass[k] /= total
        for a in range(2 * size):
            mean = 0.0
            for k in range(n):
                mean += mass[k] * values[a, k]
            means[i, a] = mean
            for b in range(a + 1):
                moment, other = 0.0, means[i, b]
                for k in range(n):
                    moment += mass[k] * (values[a, k] - mean) * (values[b, k] - other)
                second[i, a, b] = second[i, b, a] = moment
        for c in range(size):
            once = twice = 0.0
            for k in range(n):
                term = mass[k] * nodes[k] * values[c, k]
                once, twice = once + term, twice + term * nodes[k]
            second[i, c, size + c] += once
            second[i, size + c, size + c] -= hazard[i, c] * twice
        second[i, size, size] -= prior_bend / total
