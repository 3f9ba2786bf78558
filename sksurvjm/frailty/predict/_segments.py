"""One hazard, summed over segments of time on which the covariates are constant."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort import count_before, count_up_to, later, upper_edge
from sksurvjm.frailty._record import Hazard
from sksurvjm.frailty.predict._paths import Paths
from sksurvjm.hazard import SmoothCurve, StepCurve, ragged
from sksurvjm.numerics import Array, Index, kernel, legendre_rule

# Powers of time are smooth in log time. These are the panels' edges there, counted back from a segment's end.
_DEPTHS, _N_NODES = 0.5 * (1.5 ** np.arange(17) - 1), 8
# Hazards are kept finite however far outside the training data a subject lies.
_MOST_LOG, _MOST = 300.0, 1e60


def clock_of(hazard: Hazard, time: Array, origin: Array) -> Array:
    """Return study times on a hazard's own clock."""
    if not origin.any():
        return time
    # A time ties with a jump by the rounding of the study clock, which the difference would lose.
    ahead = upper_edge(time) if isinstance(hazard.curve, StepCurve) else time
    return np.where(later(time, origin), ahead - origin, 0)


def relative_hazard(hazard: Hazard, paths: Paths, row: Index, clock: Array) -> Array:
    """Return a hazard's relative hazard on some rows, at a time on its clock for each."""
    effects = paths.effects[hazard.place][row]
    timing = hazard.covariates.design.time_functions(clock) if effects.shape[1] > 1 else 1.0
    return np.exp(np.minimum(np.sum(effects * timing, axis=1), _MOST_LOG))


class Segments:
    """A hazard between the `edges` of some lines on its own clock, each segment on one `row` of paths.

    The shapes are (n, n_pieces + 1) and (n, n_pieces), and the attributes are flat. With `counted`, a step
    baseline adds up expected events.

    Attributes
    ----------
    owner : ndarray of int
        Each segment's subject.
    low, high : ndarray of int
        A step baseline's jumps ``low:high`` are in the segment.
    risk, baseline : ndarray
        The relative hazard, as far as it is constant; and the cumulative baseline, weighted by the rest.
    amounts : ndarray
        Their product: the cumulative hazard, but for the frailty.
    """

    def __init__(
        self, hazard: Hazard, paths: Paths, subject: Index, row: Index, edges: Array, counted: bool = False
    ) -> None:
        self.hazard, self.owner, self._edges = hazard, np.repeat(subject, row.shape[1]), edges
        self._strata, row = paths.stratum[row], row.ravel()
        self._X, self._row, self.stratum = paths.X[hazard.place], row, self._strata.ravel()
        curve, effects = hazard.curve, paths.effects[hazard.place]
        self.curve = curve = curve.counting if counted and isinstance(curve, StepCurve) else curve
        self._changing, log_risk = effects.shape[1] > 1, effects[:, 0].take(row)
        if isinstance(curve, StepCurve):
            self.low, self.high = self.at_ends(curve.place)
        if self._changing:
            log_risk = self._lay_out(effects)
            baseline = self._sum(np.ones((len(self._mass), 1)), self.low, self.high)[:, 0]
        elif isinstance(curve, StepCurve):
            baseline = curve.up_to(self.stratum, self.high) - curve.up_to(self.stratum, self.low)
        else:
            before, after = self.at_ends(curve.cumulative)
            baseline = after - before
        self.risk, self.baseline = np.exp(np.minimum(log_risk, _MOST_LOG)), np.clip(baseline, 0, 1e100)
        self.amounts = np.minimum(self.risk * self.baseline, _MOST)

    def at_ends(self, read: Callable[[Index, Array], NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return a function of the stratum and the time, at each segment's start and at its stop."""
        return self._split(read(*self._points))

    @cached_property
    def _points(self) -> tuple[Index, Array]:
        """The strata and times at which the baseline is read; neighbours in one stratum share theirs."""
        strata, edges = self._strata, self._edges
        if (strata == strata[:, :1]).all():
            return np.repeat(strata[:, 0], edges.shape[1]), edges.ravel()
        return np.repeat(strata, 2), np.repeat(edges, 2, axis=1)[:, 1:-1].ravel()

    def _split(self, values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        values = values.reshape(-1, self._edges.shape[1] if len(values) == self._edges.size else 2)
        return values[:, :-1].ravel(), values[:, 1:].ravel()

    def slopes(self, places: Index) -> Iterator[Array]:
        """Yield the derivatives of the amounts in the parameters at some `places` of the covariance.

        The first must be the curve's directions.
        """
        hazard, function, along = self.hazard, self.hazard.covariates.design.time_function, self._directions()
        for place in places:
            slope = self.risk * next(along, 0.0)
            for column in np.flatnonzero(hazard.coef_places == place):
                timed = self.risk * self._timed[:, function[column]] if function[column] else self.amounts
                slope = slope + timed * self._X[self._row, column]
            yield slope

    def within(self, low: Index | int, high: Index | int) -> Array:
        """Return the part of each amount that the jumps ``low:high`` make."""
        assert isinstance(self.curve, StepCurve)
        low, high = np.clip(self.low, low, high), np.clip(self.high, low, high)
        if self._changing:
            return self.risk * self._sum(np.ones((len(self._mass), 1)), low, high)[:, 0]
        return self.risk * self.curve.total(low, high)

    def _directions(self) -> Iterator[Array]:
        curve = self.curve
        if self._changing:
            basis = curve.drift if isinstance(curve, StepCurve) else self._basis
            yield from self._sum(basis, self.low, self.high).T
        elif isinstance(curve, StepCurve):
            yield from curve.directions(self.low, self.high)
        else:
            yield from (after - before for before, after in map(self._split, curve.directions(*self._points)))
        if isinstance(curve, StepCurve):
            for low, high in zip(curve.blocks[:-1], curve.blocks[1:], strict=True):
                yield self.within(low, high) / np.maximum(self.risk, 1e-300)

    @cached_property
    def _timed(self) -> Array:
        return self._sum(self._timing, self.low, self.high)

    def _lay_out(self, effects: Array) -> Array:
        """Set the points at which changing effects are read, and return the constant part of the log risk."""
        design, curve, n = self.hazard.covariates.design, self.curve, len(self._row)
        if isinstance(curve, SmoothCurve):
            segment, time, width = self._quadrature(curve)
            self._basis = curve.design(self.stratum[segment], time)
            self._mass = width * np.exp(np.minimum(self._basis @ curve.coef, _MOST_LOG))
            self._centred = self._timing = design.time_functions(time)[:, : effects.shape[1]]
            edges = np.searchsorted(segment, np.arange(n + 1))
            self.low, self.high, self._effects = edges[:-1], edges[1:], effects[self._row]
            self._order, self._groups = np.arange(n), np.arange(n + 1)
            return np.zeros(n)
        self._mass, self._timing = curve.jump, design.time_functions(curve.time)[:, : effects.shape[1]]
        middle = self._timing[len(curve.time) // 2]
        self._centred = self._timing - middle
        # Rows whose hazards change alike, as in the arms of a trial, share one pass over the jumps.
        rows, first, inverse = np.unique(self._row, return_index=True, return_inverse=True)
        keys = np.column_stack([self.stratum[first], effects[rows, 1:]])
        self._effects, group = np.unique(keys, axis=0, return_inverse=True)
        group = group.ravel()[inverse]
        self._order, self._groups = np.argsort(group), np.append(0, np.cumsum(np.bincount(group)))
        return effects[self._row] @ middle

    def _quadrature(self, curve: SmoothCurve) -> tuple[Index, Array, Array]:
        """Return the segment, time and weight of Gauss nodes, on panels where the hazard is smooth."""
        design = self.hazard.covariates.design
        knots = [time for baseline in curve.baselines for time in baseline.breaks]
        breaks = np.unique([*knots, *design.corners(), *design.knots()])
        start, stop = (
            np.maximum(self._edges[:, :-1], curve.baselines[0].origin).ravel(),
            self._edges[:, 1:].ravel(),
        )
        first = count_up_to(breaks, start)
        sizes = (np.maximum(count_before(breaks, stop) - first, 0) + 1) * later(stop, start)
        segment, place = ragged(sizes)
        edges, at = np.pad(breaks, 1), first[segment] + place
        low = np.where(place == 0, start[segment], edges[at])
        high = np.where(place == sizes[segment] - 1, stop[segment], edges[at + 1])
        depth = np.log1p((high - low) / np.maximum(low, 1e-140 * high))
        part, place = ragged(np.searchsorted(_DEPTHS, depth))
        width = (np.minimum(_DEPTHS[place + 1], depth[part]) - _DEPTHS[place])[:, None]
        nodes, weights = legendre_rule(_N_NODES)
        time = high[part, None] * np.exp(-_DEPTHS[place, None] - width * nodes)
        return np.repeat(segment[part], _N_NODES), time.ravel(), (time * width * weights).ravel()

    def _sum(self, weights: Array, low: Index, high: Index) -> Array:
        out = np.zeros((len(low), weights.shape[1]))
        effects, timing, weights = map(np.ascontiguousarray, (self._effects, self._centred, weights))
        _sum_changing(effects, timing, self._mass, weights, self._order, self._groups, low, high, out)
        return out


@kernel
def _sum_changing(
    effects: Array,
    timing: Array,
    mass: Array,
    weights: Array,
    order: Index,
    groups: Index,
    low: Index,
    high: Index,
    out: Array,
) -> None:
    """Sum ``mass * exp(timing @ effects[g]) * weights`` over each segment's points ``low:high``.

    The segments of group ``g`` are ``order[groups[g]:groups[g + 1]]``.
    """
    running = np.zeros((len(mass) + 1, weights.shape[1]))
    for g in range(len(groups) - 1):
        first, last = len(mass), 0
        for k in range(groups[g], groups[g + 1]):
            if high[order[k]] > low[order[k]]:
                first, last = min(first, low[order[k]]), max(last, high[order[k]])
        for c in range(weights.shape[1]):
            running[first, c] = 0.0
        for j in range(first, last):
            log_risk = 0.0
            for f in range(timing.shape[1]):
                log_risk += effects[g, f] * timing[j, f]
            amount = mass[j] * np.exp(min(log_risk, _MOST_LOG))
            for c in range(weights.shape[1]):
                running[j + 1, c] = running[j, c] + amount * weights[j, c]
        for k in range(groups[g], groups[g + 1]):
            i = order[k]
            for c in range(weights.shape[1] if high[i] > low[i] else 0):
                out[i, c] = running[high[i], c] - running[low[i], c]
