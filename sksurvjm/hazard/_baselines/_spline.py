"""A log hazard that is a natural cubic spline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard._baselines._base import (
    Baseline,
    EventTimes,
    Knots,
    knot_labels,
    quantiles,
    read_increasing,
)
from sksurvjm.hazard._baselines._piecewise import Piecewise
from sksurvjm.numerics import Array


@dataclass(frozen=True, eq=False)
class Spline(Baseline, kind="spline"):
    """A natural cubic spline in time for the log hazard, linear beyond its outer knots.

    Each coefficient is the log hazard at one knot.
    """

    breaks: Array
    origin: float = 0.0
    takes = ("rate", "times")
    flexible = True
    _n_nodes = 8

    @classmethod
    def learn(cls, events: EventTimes, knots: Knots, origin: float) -> Baseline:
        times, counts = events.time if isinstance(knots, np.ndarray) else events.middle, events.weight
        if not isinstance(knots, np.ndarray):
            size = np.searchsorted([40, 100, 400, 2000], counts.sum(), "right") if knots is None else knots
            everywhere = quantiles(times, counts, np.linspace(0.025, 0.975, 2 + int(size)))
            if knots is None and _starts_with_a_spike(times - origin, counts):
                # Quantiles pass over a brief spike, so the first stretch is cut in three on the log scale.
                early = origin + np.geomspace(everywhere[0] - origin, everywhere[1] - origin, 4)[1:-1]
                seen = np.unique(times)
                everywhere = np.union1d(everywhere, seen[np.searchsorted(seen, early, "right") - 1])
            if knots is None:
                # Intervals hide any shape that is much finer than they are.
                everywhere = _apart(everywhere, quantiles(events.width, counts, 0.5)[0] / 2)
        elif len(knots) and not (times.min() < knots[0] and knots[-1] < times.max()):
            raise DataError(
                f"The knots ({first_few(knots)}) must lie between the first and the last event, "
                f"at {times.min():g} and {times.max():g}."
            )
        else:
            everywhere = np.unique(np.concatenate([[times.min()], knots, [times.max()]]))
        # Events at a single time say nothing about the shape.
        return cls(everywhere, origin) if len(everywhere) > 1 else Piecewise(np.zeros(0), origin)

    @classmethod
    def given(cls, parameters: Mapping[str, Any], knots: Knots, origin: float) -> tuple[Baseline, Array]:
        return cls(read_increasing(parameters["times"]), origin), np.log(parameters["rate"])

    @property
    def names(self) -> list[str]:
        return [f"log(rate) at {knot}" for knot in knot_labels(self.breaks)]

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


def _apart(knots: Array, least: float) -> Array:
    """Return the outer knots, and those between that are at least some way from their neighbours."""
    kept = [knots[0]]
    for knot in knots[1:-1]:
        if min(knot - kept[-1], knots[-1] - knot) >= least:
            kept.append(knot)
    return np.unique([*kept, knots[-1]])


def _starts_with_a_spike(elapsed: Array, counts: Array) -> bool:
    """Return whether the first twentieth of the events came far faster than the next fifth, beyond chance."""
    ends = quantiles(elapsed, counts, [0.05, 0.25])
    if counts.sum() < 100 or len(ends) < 2 or elapsed.min() <= 0:
        return False
    # Half of the events at a tied time count as before it.
    first, both = counts @ (1 + np.sign(ends - elapsed[:, None])) / 2
    ratio = first / ends[0] / ((both - first) / (ends[1] - ends[0]))
    return bool(np.log(ratio / 1.5) > 3 / np.sqrt(first))
