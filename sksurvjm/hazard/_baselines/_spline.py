"""A log hazard that is a natural cubic spline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.cohort import ramp
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard._baselines._base import (
    Baseline,
    EventTimes,
    Knots,
    apart,
    knot_labels,
    quantiles,
    read_increasing,
)
from sksurvjm.hazard._baselines._piecewise import Piecewise
from sksurvjm.numerics import Array
from sksurvjm.records import require


@dataclass(frozen=True, eq=False)
class Spline(Baseline, kind="spline"):
    """A natural cubic spline in time for the log hazard, linear beyond its outer knots.

    Each coefficient is the log hazard at one knot. With a `shift`, the spline is in the logarithm of the time
    since `origin` plus that shift, on which a Weibull hazard is a straight line. That is the default where
    most events are known only to precede one examination. Such data bear few knots, and their risks depend
    most on the hazard before the first of them.
    """

    breaks: Array
    origin: float = 0.0
    shift: float | None = None
    takes = ("rate", "times")
    flexible = True
    options = ("origin", "shift")
    _n_nodes = 8

    @classmethod
    def learn(cls, events: EventTimes, knots: Knots, origin: float) -> Baseline:
        times, shift = events.time, None
        if knots is None:
            everywhere, shift = _default_knots(events, origin)
        elif not isinstance(knots, np.ndarray):
            everywhere = quantiles(events.middle, events.weight, np.linspace(0.025, 0.975, 2 + knots))
        elif len(knots) and not (times.min() < knots[0] and knots[-1] < times.max()):
            raise DataError(
                f"The knots ({first_few(knots)}) must lie between the first and the last event, "
                f"at {times.min():g} and {times.max():g}."
            )
        else:
            everywhere = np.unique(np.concatenate([[times.min()], knots, [times.max()]]))
        # Events at a single time say nothing about the shape.
        return cls(everywhere, origin, shift) if len(everywhere) > 1 else Piecewise(np.zeros(0), origin)

    @classmethod
    def given(cls, parameters: Mapping[str, Any], knots: Knots, origin: float) -> tuple[Baseline, Array]:
        if (shift := parameters.get("shift")) is not None and not 0 < shift < np.inf:
            raise ValueError(f"A spline's shift must be a positive time; got {shift!r}.")
        return cls(read_increasing(parameters["times"]), origin, shift), np.log(parameters["rate"])

    @property
    def names(self) -> list[str]:
        return [f"log(rate) at {knot}" for knot in knot_labels(self.breaks)]

    @cached_property
    def _basis(self) -> Any:
        from scipy.interpolate import CubicSpline

        knots = self._scaled(self.breaks)
        spline = CubicSpline(knots, np.eye(len(self.breaks)), bc_type="natural")
        # One straight piece on each side, which the piecewise polynomial then extrapolates.
        first, last = knots[[0, -1]]
        span, flat = last - first, np.zeros(len(self.breaks))
        left = [flat, flat, spline(first, 1), spline(first) - span * spline(first, 1)]
        right = [flat, flat, spline(last, 1), spline(last)]
        spline.extend(np.array(left)[:, None], np.array([first - span]))
        spline.extend(np.array(right)[:, None], np.array([last + span]))
        return spline

    def design(self, time: ArrayLike) -> Array:
        return self._basis(self._scaled(time))

    def _scaled(self, time: ArrayLike) -> Array:
        """Return times on the scale of the spline."""
        time = np.asarray(time)
        return time if self.shift is None else np.log1p(np.maximum(time - self.origin, 0) / self.shift)

    @property
    def cuts(self) -> Array:
        if self.shift is None:
            return self.breaks
        # A power of time is like a polynomial only over a stretch in which that time grows a few times.
        ladder = np.arange(1.5, float(self._scaled(self.breaks[-1])) + 6, 1.5)
        return np.union1d(self.breaks, self.origin + self.shift * np.expm1(ladder))

    def _after_load(self) -> None:
        super()._after_load()
        require(self.shift is None or 0 < self.shift < np.inf, "a positive shift")

    def parameters(self, coef: Array) -> dict[str, Any]:
        shift = {} if self.shift is None else {"shift": self.shift}
        return {"times": self.breaks.copy(), "rate": np.exp(coef), **self._stated_origin, **shift}


def _default_knots(events: EventTimes, origin: float) -> tuple[Array, float | None]:
    """Return more knots for more events, none closer together than the data can tell apart; and any shift."""
    times, counts = events.middle, events.weight
    # From 0 to 1, as the events that may have come at any time before they were found go from half to most.
    open_ended = np.average(events.width > 0.9 * (events.time - origin), weights=counts)
    vague = float(ramp(open_ended, 0.5, 0.9))
    # Such events say less than exact ones, and mostly came long before the latest examinations.
    size = np.searchsorted([40, 100, 400, 2000], counts.sum() * (1 - 0.95 * vague), "right")
    knots = quantiles(times, counts, np.linspace(0.025, 0.975 - 0.45 * vague, 2 + int(size)))
    if not vague and _starts_with_a_spike(times - origin, counts):
        # Quantiles pass over a brief spike, so the first stretch is cut in three on the log scale.
        early = origin + np.geomspace(knots[0] - origin, knots[1] - origin, 4)[1:-1]
        seen = np.unique(times)
        knots = np.union1d(knots, seen[np.searchsorted(seen, early, "right") - 1])
    knots = apart(knots, events.finest * (1 - 0.8 * vague))
    if len(knots) < 2:
        knots = quantiles(times, counts, [0.025, 0.975])
    # With a large shift the scale is nearly time itself, so the baseline changes smoothly with `vague`.
    return knots, float((knots[0] - origin) / 100 + (knots[-1] - origin) * (1 / vague - 1)) if vague else None


def _starts_with_a_spike(elapsed: Array, counts: Array) -> bool:
    """Return whether the first twentieth of the events came far faster than the next fifth, beyond chance."""
    ends = quantiles(elapsed, counts, [0.05, 0.25])
    if counts.sum() < 100 or len(ends) < 2 or elapsed.min() <= 0:
        return False
    # Half of the events at a tied time count as before it.
    first, both = counts @ (1 + np.sign(ends - elapsed[:, None])) / 2
    ratio = first / ends[0] / ((both - first) / (ends[1] - ends[0]))
    return bool(np.log(ratio / 1.5) > 3 / np.sqrt(first))
