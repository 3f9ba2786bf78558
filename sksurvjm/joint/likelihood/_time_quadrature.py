"""Quadrature over time, which turns a hazard into a cumulative hazard.

Follow-up is cut into panels on which the hazard is smooth, and each panel gets Gauss-Legendre points.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from sksurvjm.cohort import count_before, count_up_to
from sksurvjm.hazard import ragged
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import CodedSpells
from sksurvjm.numerics import Array, Index, legendre_rule

_FEWEST_POINTS = 3
# Dividing an interval's events among several hazards needs survival inside each panel.
_FEWEST_UNCERTAIN = 5
# The root of time for a Weibull baseline. A higher one than the last would underflow.
_USUAL_ROOT, _HIGHEST_ROOT = 3, 50
_WIDENING = 1.5


class SmoothPanels(NamedTuple):
    """Pieces of follow-up on which the hazard is smooth, each with the spell (`span`) that it is part of."""

    span: Index
    start: Array
    stop: Array


class TimeQuadrature:
    """Gauss-Legendre points on each panel; a `resolution` above 1 scales their number.

    A Weibull hazard behaves as a power of time at 0, which polynomials fit badly. The rule is then laid out
    in a root of time, where that power is smooth: the cube root, or a higher one if the shape among
    `parameters` is below 2/3.
    """

    def __init__(self, structure: Structure, resolution: float, parameters: Array | None) -> None:
        self.breaks, self.power = structure.breaks, _USUAL_ROOT if structure.singular else 1
        self.structure = structure
        resolution = max(resolution, 1.0)
        shape = 1.0 if parameters is None else structure.least_shape(parameters)
        if shape < 2 / _USUAL_ROOT:
            self.power = int(np.ceil(2 / max(shape, 2 / _HIGHEST_ROOT)))
            # A high root squeezes most of the time into the end of the rule.
            resolution *= np.sqrt(self.power / 2)
        self.most_points = _FEWEST_POINTS + round((6 + 3 * structure.bends) * resolution)

    def panels(self, spans: CodedSpells) -> SmoothPanels:
        """Cut the spans at the times where the hazard is not smooth."""
        low = count_up_to(self.breaks, spans.start)
        counts = np.maximum(count_before(self.breaks, spans.stop) - low, 0) + 1
        span, place = ragged(counts)
        edges, at = np.concatenate([[0], self.breaks, [0]]), low[span] + place
        start = np.where(place == 0, spans.start[span], edges[at])
        return SmoothPanels(span, start, np.where(place == counts[span] - 1, spans.stop[span], edges[at + 1]))

    def points(self, spans: CodedSpells, end: Array) -> tuple[Index, Array, Array, Index]:
        """Return the span, time and weight of each point, and the points in its panel.

        `end` is the end of each subject's whole follow-up.
        """
        span, start, stop = self.panels(spans)
        if self.power > 1:
            share = 1 - np.cbrt(start / stop)
        else:
            share = (stop - start) / (end[spans.subject[span]] - self.structure.origin)
        counts = _FEWEST_POINTS + np.rint((self.most_points - _FEWEST_POINTS) * np.sqrt(share)).astype(
            np.intp
        )
        if self.structure.extended:
            # Its other integrals are less exact too. A Brownian motion's knots have made the panels short.
            rough = any(one.process is not None for one in self.structure.functions.inputs)
            counts = np.maximum(np.rint(self.most_points * share), _FEWEST_POINTS - rough).astype(np.intp)
        if len(self.structure.hazards) > 1:
            counts = np.maximum(counts, _FEWEST_UNCERTAIN * spans.uncertain[span])
        panel, place = ragged(counts)
        size = counts[panel]
        cell = size * self.most_points + place
        nodes, weights = (table.take(cell) for table in _legendre_table(self.most_points))
        return span[panel], *self.scale(start, stop, nodes, weights, panel), size

    def scale(
        self, start: Array, stop: Array, nodes: Array, weights: Array, panel: Index
    ) -> tuple[Array, Array]:
        """Move nodes and weights from (0, 1) onto their panels."""
        low, high = (start ** (1 / self.power), stop ** (1 / self.power)) if self.power > 1 else (start, stop)
        width = (high - low)[panel]
        root = low[panel] + width * nodes
        if self.power == 1:
            return root, width * weights
        slope = root ** (self.power - 1)
        return slope * root, self.power * slope * width * weights


def cut_geometrically(spans: CodedSpells, origin: Array, first: Array, reach: Array) -> CodedSpells:
    """Cut each subject's spans at `first` after their `origin`, then ever farther apart, up to `reach`.

    One panel cannot follow a hazard that grows or dies away by many orders of magnitude. In these, each is
    short next to the time that it took to get there.
    """
    farthest = np.max((reach - origin) / first, initial=1.0)
    cuts = origin[:, None] + first[:, None] * _WIDENING ** np.arange(np.log(farthest) / np.log(_WIDENING))
    edges = np.pad(cuts, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))[spans.subject]
    start, stop = (
        np.maximum(spans.start[:, None], edges[:, :-1]),
        np.minimum(spans.stop[:, None], edges[:, 1:]),
    )
    kept = start < stop
    pieces = spans.where(np.nonzero(kept)[0])
    return pieces._replace(
        start=start[kept], stop=stop[kept], event=pieces.event * (pieces.stop == stop[kept])
    )


@cache
def _legendre_table(most: int) -> Array:
    table = np.zeros((2, most + 1, most))
    for size in range(1, most + 1):
        table[:, size, :size] = legendre_rule(size)
    return table
