"""The points and weights by which hazards are integrated over time."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort._time import count_before, count_up_to
from sksurvjm.joint._structure import Structure
from sksurvjm.joint._subjects import Spans, spread_out
from sksurvjm.numerics._quadrature import legendre_rule

Array = NDArray[np.float64]
Positions = NDArray[np.intp]
_FEWEST_POINTS = 3


class Panels(NamedTuple):
    """Pieces of spans on which the hazard is smooth."""

    span: Positions
    start: Array
    stop: Array


class TimeRule:
    """Gauss-Legendre points on each panel; `resolution` scales their number.

    A Weibull hazard behaves as a power of time at 0, which polynomials fit badly. The rule is then laid out
    in the cube root of time, where that power is smooth.
    """

    def __init__(self, structure: Structure, resolution: float) -> None:
        self.breaks, self.power = structure.breaks, 3 if structure.singular else 1
        self.most_points = _FEWEST_POINTS + round((6 + 3 * structure.trajectories.bends) * resolution)

    def panels(self, spans: Spans) -> Panels:
        """Cut the spans at the baseline's knots and the lags."""
        low = count_up_to(self.breaks, spans.start)
        counts = np.maximum(count_before(self.breaks, spans.stop) - low, 0) + 1
        span, place = spread_out(counts)
        edges, at = np.concatenate([[0], self.breaks, [0]]), low[span] + place
        start = np.where(place == 0, spans.start[span], edges[at])
        return Panels(span, start, np.where(place == counts[span] - 1, spans.stop[span], edges[at + 1]))

    def points(self, spans: Spans, end: Array) -> tuple[Positions, Array, Array]:
        """Return the span, time and weight of each point; `end` is each subject's whole follow-up."""
        span, start, stop = self.panels(spans)
        share = 1 - np.cbrt(start / stop) if self.power > 1 else (stop - start) / end[spans.subject[span]]
        counts = _FEWEST_POINTS + np.rint((self.most_points - _FEWEST_POINTS) * np.sqrt(share)).astype(
            np.intp
        )
        panel, place = spread_out(counts)
        nodes, weights = (table[counts[panel], place] for table in _legendre_table(self.most_points))
        return span[panel], *self.scale(start, stop, nodes, weights, panel)

    def scale(
        self, start: Array, stop: Array, nodes: Array, weights: Array, panel: Positions
    ) -> tuple[Array, Array]:
        """Move nodes and weights from (0, 1) onto their panels."""
        low, high = (np.cbrt(start), np.cbrt(stop)) if self.power > 1 else (start, stop)
        width = (high - low)[panel]
        root = low[panel] + width * nodes
        if self.power == 1:
            return root, width * weights
        square = root * root
        return square * root, 3 * square * width * weights


@cache
def _legendre_table(most: int) -> Array:
    table = np.zeros((2, most + 1, most))
    for size in range(1, most + 1):
        table[:, size, :size] = legendre_rule(size)
    return table


@cache
def partial_integrals(size: int) -> Array:
    """Return the matrix that maps weighted values at the points to the integral up to each point."""
    legendre = np.polynomial.legendre
    nodes, weights = legendre.leggauss(size)
    lagrange = np.linalg.inv(legendre.legvander(nodes, size - 1))
    return np.ascontiguousarray(
        legendre.legvander(nodes, size) @ legendre.legint(lagrange, lbnd=-1) / weights
    )
