"""A hazard that is constant between knots."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard._baselines._base import Baseline, EventTimes, Knots, apart, knot_labels, quantiles
from sksurvjm.numerics import Array, count_before


@dataclass(frozen=True, eq=False)
class Piecewise(Baseline, kind="piecewise"):
    """A constant hazard on each interval ``(knot, next knot]``; exponential when there is no knot."""

    breaks: Array
    origin: float = 0.0
    options: ClassVar[tuple[str, ...]] = ("origin",)
    flexible = True

    @classmethod
    def learn(cls, events: EventTimes, knots: Knots, origin: float) -> Baseline:
        # A piece that ended in the middle of the events' intervals could not be told from the next.
        times, counts = events.time, events.weight
        if not isinstance(knots, np.ndarray):
            pieces = int(np.clip(counts.sum() // 15, 1, 8)) if knots is None else knots + 1
            interior = quantiles(times, counts, np.arange(1, pieces) / pieces)
            if knots is None:
                interior = apart(np.r_[origin, interior, times.max()], events.finest)[1:]
            return Piecewise(interior[interior < times.max()], origin)
        if (empty := np.bincount(count_before(knots, times), minlength=len(knots) + 1) == 0).any():
            raise DataError(
                "No event falls in the baseline's interval that starts at "
                f"{first_few(np.append(origin, knots)[empty])}. Remove or move that knot."
            )
        return Piecewise(knots, origin)

    @classmethod
    def given(cls, parameters: Mapping[str, Any], knots: Knots, origin: float) -> tuple[Baseline, Array]:
        if isinstance(knots, int):
            raise ValueError("A published piecewise baseline needs the list of its knots, not their number.")
        return Piecewise(np.zeros(0) if knots is None else knots, origin), np.log(parameters["rate"])

    @property
    def names(self) -> list[str]:
        if not len(self.breaks):
            return ["log(rate)"]
        edges = knot_labels([self.origin, *self.breaks, np.inf])
        return [f"log(rate) in ({start}, {stop}]" for start, stop in pairwise(edges)]

    def design(self, time: ArrayLike) -> Array:
        return np.eye(len(self.breaks) + 1)[count_before(self.breaks, time)]

    def parameters(self, coef: Array) -> dict[str, Any]:
        rate = np.exp(coef) if len(self.breaks) else float(np.exp(coef[0]))
        return {"rate": rate, **self._stated_origin}


class Exponential(Piecewise, kind="exponential"):
    """Sets up a constant hazard from time 0, as a single piece."""

    options = ()
    flexible = False

    @classmethod
    def learn(cls, events: EventTimes, knots: Knots, origin: float) -> Baseline:
        return Piecewise(np.zeros(0))
