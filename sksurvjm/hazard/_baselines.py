"""The one family of smooth baseline hazards: ``log h0(t) = design(t) @ coef``.

Every member is linear in its coefficients on the log scale, so a likelihood treats them like
covariates. Time is standardised inside `design`; the hazard is per unit of the user's time.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sksurvjm.numerics import Array, count_before, legendre_rule


class Baseline:
    """A baseline hazard.

    Attributes
    ----------
    breaks : ndarray
        The times at which the hazard is not smooth, where a numerical integral should be cut.
    singular : bool
        Whether the hazard can be infinite or infinitely steep at time 0.
    origin : float
        The time from which the hazard accumulates.
    """

    breaks: Array
    origin = 0.0
    singular = False

    @property
    def n_parameters(self) -> int:
        """The number of coefficients."""
        return len(self.names)

    @property
    def names(self) -> list[str]:
        """A label for each coefficient."""
        raise NotImplementedError

    @property
    def constant(self) -> Array:
        """The coefficients whose log hazard is 1 everywhere; a multiple of them rescales the hazard."""
        return np.ones(self.n_parameters)

    def shape(self, coef: Array) -> float:
        """Return the power of time that the cumulative hazard follows near 0; it must be positive."""
        return 1.0

    def design(self, time: ArrayLike) -> Array:
        """Return the basis of the log hazard at positive times, with the basis on a new last axis."""
        raise NotImplementedError

    def cumulative(self, coef: Array, time: ArrayLike) -> tuple[Array, Array]:
        """Return the cumulative hazard from the origin to each of `time` (1-D), and its gradient (n, p)."""
        time = np.maximum(time, self.origin)
        edges, panel = self._panels(time)
        whole = self._integrate(coef, edges[:-1], edges[1:])
        before = np.cumsum(np.vstack([np.zeros(len(coef)), whole]), axis=0)
        gradient = before[panel] + self._integrate(coef, edges[panel], time)
        return gradient @ self.constant, gradient

    def cumulative_hessian(self, coef: Array, time: ArrayLike, weight: Array) -> Array:
        """Return the Hessian of ``weight @ cumulative(coef, time)[0]``."""
        time = np.maximum(time, self.origin)
        edges, panel = self._panels(time)
        beyond = np.cumsum(np.bincount(panel, weight, minlength=len(edges))[::-1])[::-1][1:]
        basis, mass = self._nodes(coef, np.append(edges[:-1], edges[panel]), np.append(edges[1:], time))
        basis = basis.reshape(-1, len(coef))
        return (basis.T * (mass * np.append(beyond, weight)[:, None]).ravel()) @ basis

    def report(self, coef: Array) -> tuple[Array, Array, list[str]]:
        """Return the parameters under `names`, their Jacobian, and the scale of each one's interval."""
        return coef, np.eye(len(coef)), ["linear"] * len(coef)

    def parameters(self, coef: Array) -> dict[str, Any]:
        """Return the parameters as `given_baseline` takes them."""
        raise NotImplementedError

    _n_nodes = 1

    @property
    def _stated_origin(self) -> dict[str, float]:
        return {"origin": self.origin} if self.origin else {}

    def _panels(self, time: Array) -> tuple[Array, NDArray[np.intp]]:
        edges = np.append(self.origin, self.breaks)
        return edges, np.searchsorted(self.breaks, time)

    def _nodes(self, coef: Array, start: Array, stop: Array) -> tuple[Array, Array]:
        nodes, weights = legendre_rule(self._n_nodes)
        width = (stop - start)[:, None]
        basis = self.design(start[:, None] + width * nodes)
        return basis, width * weights * np.exp(basis @ coef)

    def _integrate(self, coef: Array, start: Array, stop: Array) -> Array:
        basis, mass = self._nodes(coef, start, stop)
        return np.einsum("nj,njp->np", mass, basis)


@dataclass(frozen=True, eq=False)
class Piecewise(Baseline):
    """A constant hazard on each interval ``(knot, next knot]``; exponential when there is no knot."""

    breaks: Array
    origin: float = 0.0

    @property
    def names(self) -> list[str]:
        if not len(self.breaks):
            return ["log(rate)"]
        edges = _labels([self.origin, *self.breaks, np.inf])
        return [f"log(rate) in ({start}, {stop}]" for start, stop in pairwise(edges)]

    def design(self, time: ArrayLike) -> Array:
        return np.eye(len(self.breaks) + 1)[count_before(self.breaks, time)]

    def parameters(self, coef: Array) -> dict[str, Any]:
        rate = np.exp(coef) if len(self.breaks) else float(np.exp(coef[0]))
        return {"rate": rate, **self._stated_origin}


@dataclass(frozen=True, eq=False)
class Weibull(Baseline):
    """``h0(t) = rate * shape * t ** (shape - 1)``, held as ``coef[0] + coef[1] * log(t / unit)``."""

    unit: float
    breaks = np.zeros(0)
    singular = True

    @property
    def names(self) -> list[str]:
        return ["log(rate)", "shape"]

    @property
    def constant(self) -> Array:
        return np.array([1.0, 0.0])

    def shape(self, coef: Array) -> float:
        return float(coef[1] + 1)

    def design(self, time: ArrayLike) -> Array:
        basis = np.ones((*np.shape(time), 2))
        basis[..., 1] = np.log(np.maximum(np.asarray(time) / self.unit, 1e-300))
        return basis

    def cumulative(self, coef: Array, time: ArrayLike) -> tuple[Array, Array]:
        shape = coef[1] + 1 if coef[1] > -1 else np.nan
        basis = self.design(time)
        total = np.exp(basis @ coef) * np.asarray(time) / shape
        basis[:, 1] -= 1 / shape
        return total, total[:, None] * basis

    def cumulative_hessian(self, coef: Array, time: ArrayLike, weight: Array) -> Array:
        total, gradient = self.cumulative(coef, time)
        hessian = (gradient.T * weight) @ (self.design(time) - [0, 1 / (coef[1] + 1)])
        hessian[1, 1] += weight @ total / (coef[1] + 1) ** 2
        return hessian

    def report(self, coef: Array) -> tuple[Array, Array, list[str]]:
        shape = coef[1] + 1
        jacobian = np.array([[1, -np.log(self.unit) - 1 / shape], [0, 1]])
        log_rate = coef[0] - coef[1] * np.log(self.unit) - np.log(shape)
        return np.array([log_rate, shape]), jacobian, ["linear", "log"]

    def parameters(self, coef: Array) -> dict[str, Any]:
        shape = self.shape(coef)
        return {"rate": float(np.exp(coef[0] - coef[1] * np.log(self.unit)) / shape), "shape": shape}


@dataclass(frozen=True, eq=False)
class Spline(Baseline):
    """A natural cubic spline in time for the log hazard, linear beyond its outer knots.

    Each coefficient is the log hazard at one knot.
    """

    breaks: Array
    origin: float = 0.0
    _n_nodes = 8

    @property
    def names(self) -> list[str]:
        return [f"log(rate) at {knot}" for knot in _labels(self.breaks)]

    @cached_property
    def _basis(self) -> Any:
        from scipy.interpolate import CubicSpline

        spline = CubicSpline(self.breaks, np.eye(len(self.breaks)), bc_type="natural")
        # One straight piece on each side, which the piecewise polynomial then extrapolates.
        first, last = self.breaks[[0, -1]]
        span, flat = last - first, np.zeros(len(self.breaks))
        left = [flat, flat, spline(first, 1), spline(first) - span * spline(first, 1)]
        right = [flat, flat, spline(last, 1), spline(last)]
        spline.extend(np.array(left)[:, None], np.array([first - span]))
        spline.extend(np.array(right)[:, None], np.array([last + span]))
        return spline

    def design(self, time: ArrayLike) -> Array:
        return self._basis(time)

    def parameters(self, coef: Array) -> dict[str, Any]:
        return {"times": self.breaks.copy(), "rate": np.exp(coef), **self._stated_origin}


def _labels(times: Iterable[float]) -> list[str]:
    """Return times as text, with the digits that tell them apart on a clock with a far origin."""
    attempts = ([f"{time:.{digits}g}" for time in times] for digits in range(6, 18))
    return next(labels for labels in attempts if len(set(labels)) == len(labels))
