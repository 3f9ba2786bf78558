"""The one family of smooth baseline hazards: ``log h0(t) = design(t) @ coef``.

Every member is linear in its coefficients on the log scale, so a likelihood treats them like
covariates. Time is standardised inside `design`; the hazard is per unit of the user's time.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sksurvjm.exceptions import first_few
from sksurvjm.numerics import Array, legendre_rule
from sksurvjm.records import finite, increasing, require, stored

# The interior knots, or their number, or None to choose them.
Knots = Array | int | None
_MOST_KNOTS = 1000
BASELINES: dict[str, type[Baseline]] = {}


class EventTimes(NamedTuple):
    """Events that each lie within `width` before their `time`, and how often each counts."""

    time: Array
    width: Array
    weight: Array

    @property
    def middle(self) -> Array:
        """The middle of each event's interval."""
        return self.time - self.width / 2

    @property
    def finest(self) -> float:
        """Half of a typical interval. The events cannot show a shape that is finer than that."""
        return float(quantiles(self.width, self.weight, 0.5)[0]) / 2


class Baseline:
    """A baseline hazard.

    Attributes
    ----------
    breaks : ndarray
        The knots: the times at which the hazard is not smooth.
    singular : bool
        Whether the hazard can be infinite or infinitely steep at time 0.
    origin : float
        The time from which the hazard accumulates.
    takes, options : tuple of str
        The parameters by which it is published, and those that may be left out.
    flexible : bool
        Whether it has knots, and so starts at the earliest entry.
    """

    takes: ClassVar[tuple[str, ...]] = ("rate",)
    options: ClassVar[tuple[str, ...]] = ()
    flexible: ClassVar[bool] = False
    breaks: Array
    origin = 0.0
    singular = False

    def __init_subclass__(cls, kind: str) -> None:
        BASELINES[kind] = stored(f"{kind} baseline")(cls)

    @classmethod
    def learn(cls, events: EventTimes, knots: Knots, origin: float) -> Baseline:
        """Return a baseline that suits some events."""
        raise NotImplementedError

    @classmethod
    def given(cls, parameters: Mapping[str, Any], knots: Knots, origin: float) -> tuple[Baseline, Array]:
        """Return the baseline and the coefficients that published `parameters` describe."""
        raise NotImplementedError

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

    @property
    def cuts(self) -> Array:
        """The times at which a numerical integral of the hazard should be cut."""
        return self.breaks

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
        """Return the parameters as `given` takes them; by default, the coefficients by name."""
        return dict(zip(self.names, coef.tolist(), strict=True))

    _n_nodes = 1

    @property
    def _stated_origin(self) -> dict[str, float]:
        return {"origin": self.origin} if self.origin else {}

    def _panels(self, time: Array) -> tuple[Array, NDArray[np.intp]]:
        return np.append(self.origin, self.cuts), np.searchsorted(self.cuts, time)

    def _nodes(self, coef: Array, start: Array, stop: Array) -> tuple[Array, Array]:
        nodes, weights = legendre_rule(self._n_nodes)
        width = (stop - start)[:, None]
        basis = self.design(start[:, None] + width * nodes)
        return basis, width * weights * np.exp(basis @ coef)

    def _integrate(self, coef: Array, start: Array, stop: Array) -> Array:
        basis, mass = self._nodes(coef, start, stop)
        return np.einsum("nj,njp->np", mass, basis)

    def _after_load(self) -> None:
        require(increasing(self.breaks) and len(self.breaks) <= _MOST_KNOTS, "a few increasing knots")
        require(finite(self.origin, least=0), "an origin of 0 or more")


def knot_labels(times: Iterable[float]) -> list[str]:
    """Return times as text, with the digits that tell them apart on a clock with a far origin."""
    attempts = ([f"{time:.{digits}g}" for time in times] for digits in range(6, 18))
    return next(labels for labels in attempts if len(set(labels)) == len(labels))


def quantiles(times: Array, counts: Array, levels: ArrayLike) -> Array:
    """Return the distinct quantiles of the event times."""
    return np.unique(np.quantile(times, np.asarray(levels), weights=counts, method="inverted_cdf"))


def apart(knots: Array, least: float) -> Array:
    """Return the outer knots, and those between that are at least some way from their neighbours."""
    kept = [knots[0]]
    for knot in knots[1:-1]:
        if min(knot - kept[-1], knots[-1] - knot) >= least:
            kept.append(knot)
    return np.unique([*kept, knots[-1]])


def read_increasing(knots: ArrayLike) -> Array:
    """Return a list of knots."""
    given = np.asarray(knots)
    times = given.astype(np.float64) if given.dtype.kind in "iuf" else np.array(np.nan)
    if times.ndim != 1 or not np.all(np.diff(times, prepend=0) > 0) or not np.isfinite(times).all():
        raise ValueError(
            "knots must be a whole number of knots, or a list of positive, increasing times that are numbers "
            f"on the study clock; got {first_few(given.ravel())}."
        )
    return times
