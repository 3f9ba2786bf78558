"""The one family of smooth baseline hazards: ``log h0(t) = design(t) @ coef``.

Every member is linear in its coefficients on the log scale, so a likelihood treats them like
covariates. Time is standardised inside `design`; the hazard is per unit of the user's time.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.numerics import Array, count_before, legendre_rule

SMOOTH_BASELINES = ("exponential", "weibull", "piecewise", "spline")


class Baseline:
    """A baseline hazard.

    Attributes
    ----------
    breaks : ndarray
        The times at which the hazard is not smooth, where a numerical integral should be cut.
    singular : bool
        Whether the hazard can be infinite or infinitely steep at time 0.
    """

    breaks: Array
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
        """Return the cumulative hazard from 0 to each of `time` (1-D), and its gradient (n, p)."""
        time = np.asarray(time, dtype=np.float64)
        edges, panel = self._panels(time)
        whole = self._integrate(coef, edges[:-1], edges[1:])
        before = np.cumsum(np.vstack([np.zeros(len(coef)), whole]), axis=0)
        gradient = before[panel] + self._integrate(coef, edges[panel], time)
        return gradient @ self.constant, gradient

    def cumulative_hessian(self, coef: Array, time: ArrayLike, weight: Array) -> Array:
        """Return the Hessian of ``weight @ cumulative(coef, time)[0]``."""
        time = np.asarray(time, dtype=np.float64)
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

    def _panels(self, time: Array) -> tuple[Array, NDArray[np.intp]]:
        edges = np.append(0.0, self.breaks)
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

    @property
    def names(self) -> list[str]:
        if not len(self.breaks):
            return ["log(rate)"]
        edges = [0, *self.breaks, np.inf]
        return [f"log(rate) in ({edges[k]:g}, {edges[k + 1]:g}]" for k in range(len(edges) - 1)]

    def design(self, time: ArrayLike) -> Array:
        return np.eye(len(self.breaks) + 1)[count_before(self.breaks, time)]

    def parameters(self, coef: Array) -> dict[str, Any]:
        return {"rate": np.exp(coef) if len(self.breaks) else float(np.exp(coef[0]))}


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
    _n_nodes = 8

    @property
    def names(self) -> list[str]:
        return [f"log(rate) at {knot:g}" for knot in self.breaks]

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
        return {"times": self.breaks.copy(), "rate": np.exp(coef)}


def make_baseline(
    kind: str, event_times: ArrayLike, knots: ArrayLike | None = None, weights: ArrayLike | None = None
) -> Baseline:
    """Set up a baseline for the given event times, each counted `weights` times.

    Without `knots` (interior), their number grows with the events, so that a small fold stays stable,
    and they sit at quantiles of the event times.
    """
    times = np.asarray(event_times, dtype=np.float64)
    counts = np.ones(len(times)) if weights is None else np.asarray(weights, dtype=np.float64)
    times, counts = times[counts > 0], counts[counts > 0]

    def quantiles(levels: ArrayLike) -> Array:
        return np.quantile(times, np.asarray(levels), weights=counts, method="inverted_cdf")

    _check_kind(kind, knots)
    if kind == "exponential":
        return Piecewise(np.zeros(0))
    if kind == "weibull":
        return Weibull(float(quantiles(0.5)))
    interior = None if knots is None else _read_knots(knots)
    if kind == "piecewise":
        if interior is None:
            pieces = int(np.clip(counts.sum() // 15, 1, 8))
            interior = np.unique(quantiles(np.arange(1, pieces) / pieces))
            interior = interior[interior < times.max()]
        empty = np.bincount(count_before(interior, times), minlength=len(interior) + 1) == 0
        if empty.any():
            raise DataError(
                "No event falls in the baseline's interval that starts at "
                f"{first_few(np.append(0, interior)[empty])}. Remove or move that knot."
            )
        return Piecewise(interior)
    if interior is None:
        size = 2 + int(np.searchsorted([40, 100, 400, 2000], counts.sum(), side="right"))
        everywhere = np.unique(quantiles(np.linspace(0.025, 0.975, size)))
    else:
        if len(interior) and not (times.min() < interior[0] and interior[-1] < times.max()):
            raise DataError(
                f"The knots ({first_few(interior)}) must lie between the first and the last event, "
                f"at {times.min():g} and {times.max():g}."
            )
        everywhere = np.unique(np.concatenate([[times.min()], interior, [times.max()]]))
    # Events at a single time say nothing about the shape.
    return Spline(everywhere) if len(everywhere) > 1 else Piecewise(np.zeros(0))


def given_baseline(
    kind: str, parameters: Mapping[str, Any], knots: ArrayLike | None = None
) -> tuple[Baseline, Array]:
    """Return the baseline and the coefficients of a published hazard.

    ``"exponential"`` takes ``rate``; ``"weibull"`` takes ``rate`` and ``shape``, for a cumulative hazard
    ``rate * t ** shape``; ``"piecewise"`` takes a ``rate`` per interval between `knots`; ``"spline"``
    takes its knots as ``times`` and the ``rate`` at each.
    """
    _check_kind(kind, knots)
    expected = {"weibull": {"rate", "shape"}, "spline": {"rate", "times"}}.get(kind, {"rate"})
    if set(parameters) != expected:
        raise ValueError(f"The {kind} baseline takes {sorted(expected)}; got {sorted(parameters)}.")
    rate = np.atleast_1d(np.asarray(parameters["rate"], dtype=np.float64))
    shape = float(parameters.get("shape", 1.0))
    if not (np.all(rate > 0) and shape > 0):
        raise ValueError("A baseline's rate and shape must be positive.")
    baseline: Baseline
    if kind == "weibull":
        baseline, coef = Weibull(1.0), np.append(np.log(rate * shape), shape - 1)
    elif kind == "spline":
        baseline, coef = Spline(_read_knots(parameters["times"])), np.log(rate)
    else:
        baseline, coef = Piecewise(_read_knots(() if knots is None else knots)), np.log(rate)
    if len(coef) != baseline.n_parameters:
        raise ValueError(f"This {kind} baseline has the terms {baseline.names}; got {len(rate)} rates.")
    return baseline, coef


def _check_kind(kind: str, knots: ArrayLike | None) -> None:
    check_choice("baseline", kind, SMOOTH_BASELINES)
    if knots is not None and kind in ("exponential", "weibull"):
        raise ValueError(f"The {kind} baseline has no knots; use 'piecewise' or 'spline'.")


def _read_knots(knots: ArrayLike) -> Array:
    times = np.asarray(knots, dtype=np.float64)
    if times.ndim != 1 or not np.all(np.diff(times, prepend=0) > 0) or not np.isfinite(times).all():
        raise ValueError(f"knots must be a list of positive, increasing times; got {knots!r}.")
    return times
