"""The increments of one cumulative hazard over pieces of time on which the covariates are constant."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort import count_before, count_up_to, later, upper_edge
from sksurvjm.frailty._record import Hazard
from sksurvjm.frailty.predict._covariate_paths import CovariatePaths
from sksurvjm.hazard import SmoothCurve, StepCurve, ragged
from sksurvjm.numerics import Array, Index, kernel, legendre_rule

# Powers of time are smooth in log time. These are the panels' edges there, counted back from a piece's end.
_DEPTHS, _N_NODES = 0.5 * (1.5 ** np.arange(17) - 1), 8
# Hazards are kept finite however far outside the training data a subject lies.
_MOST_LOG, _MOST = 300.0, 1e60
STEP = 1e-5


def clock_of(hazard: Hazard, time: Array, origin: Array) -> Array:
    """Return study times on a hazard's own clock."""
    if not origin.any():
        return time
    # A time ties with a jump by the rounding of the study clock, which the difference would lose.
    ahead = upper_edge(time) if isinstance(hazard.curve, StepCurve) else time
    return np.where(later(time, origin), ahead - origin, 0)


def relative_hazard(hazard: Hazard, paths: CovariatePaths, row: Index, clock: Array) -> Array:
    """Return a hazard's relative hazard on some rows, at a time on its clock for each."""
    effects = paths.effects[hazard.place][row]
    timing = hazard.covariates.design.time_functions(clock) if effects.shape[1] > 1 else 1.0
    return np.exp(np.minimum(np.sum(effects * timing, axis=1), _MOST_LOG))


@dataclass(frozen=True)
class Perturbation:
    """A change of one hazard by a small `STEP`, from which a slope is found.

    Attributes
    ----------
    hazard : Hazard or None
    direction : callable or None
        Gives the change in any increments of that hazard, per unit step.
    frailty_parameters : ndarray or None
        Changed parameters of its frailty.
    """

    hazard: Hazard | None = None
    direction: Callable[[HazardIncrements], Array] | None = None
    frailty_parameters: Array | None = None

    def amounts(self, increments: HazardIncrements) -> Array:
        """Return a cumulative hazard's rise over each piece of time, in the changed model."""
        if self.direction is None or increments.hazard is not self.hazard:
            return increments.amounts
        changed = increments.amounts + STEP * self.direction(increments)
        return np.where(increments.amounts < _MOST, changed, _MOST)


UNPERTURBED = Perturbation()


class HazardIncrements:
    """One cumulative hazard's rise over each piece of time between some `edges`, on the hazard's own clock.

    `edges` has the shape (n, n_pieces + 1), and `row`, the row of the covariate paths on each piece, has
    (n, n_pieces). The attributes are flat. With `counted`, a step baseline adds up expected events.

    Attributes
    ----------
    owner : ndarray of int
        Each piece's subject.
    low, high : ndarray of int
        A step baseline's jumps ``low:high`` are in the piece.
    risk, baseline : ndarray
        The relative hazard, as far as it is constant; and the cumulative baseline, weighted by the rest.
    amounts : ndarray
        Their product: the cumulative hazard, but for the frailty.
    """

    def __init__(
        self,
        hazard: Hazard,
        paths: CovariatePaths,
        subject: Index,
        row: Index,
        edges: Array,
        counted: bool = False,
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
            log_risk = self._set_points(effects)
            baseline = self._sum(np.ones((len(self._mass), 1)), self.low, self.high)[:, 0]
        elif isinstance(curve, StepCurve):
            baseline = curve.up_to(self.stratum, self.high) - curve.up_to(self.stratum, self.low)
        else:
            before, after = self.at_ends(curve.cumulative)
            baseline = after - before
        self.risk, self.baseline = np.exp(np.minimum(log_risk, _MOST_LOG)), np.clip(baseline, 0, 1e100)
        self.amounts = np.minimum(self.risk * self.baseline, _MOST)

    def at_ends(self, read: Callable[[Index, Array], NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return a function of the stratum and the time, at each piece's start and at its stop."""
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

    def slope(self, place: int) -> Array:
        """Return the derivative of the amounts in the parameter at a place of the model's covariance."""
        hazard, function, slope = self.hazard, self.hazard.covariates.design.time_function, 0 * self.risk
        for number in np.flatnonzero(hazard.curve_places == place).tolist():
            slope += self._baseline_slope(number)
        for column in np.flatnonzero(hazard.coef_places == place):
            timed = self.risk * self._timed[:, function[column]] if function[column] else self.amounts
            slope += timed * self._X[self._row, column]
        return slope

    def within(self, low: Index | int, high: Index | int) -> Array:
        """Return the part of each amount that the jumps ``low:high`` make."""
        assert isinstance(self.curve, StepCurve)
        low, high = (np.minimum(np.maximum(ends, low), high) for ends in (self.low, self.high))
        if self._changing:
            return self.risk * self._sum(np.ones((len(self._mass), 1)), low, high)[:, 0]
        return self.risk * self.curve.total(low, high)

    def _baseline_slope(self, number: int) -> Array:
        """Return the derivative of the amounts along one of the baseline's directions."""
        curve = self.curve
        if isinstance(curve, StepCurve) and (block := number - curve.drift.shape[1]) >= 0:
            return self.within(curve.blocks[block], curve.blocks[block + 1])
        if isinstance(curve, StepCurve) and not self._changing:
            return self.risk * curve.direction(number, self.low, self.high)
        return self.risk * self._directions[number]

    @cached_property
    def _directions(self) -> Array:
        curve = self.curve
        if isinstance(curve, StepCurve) or self._changing:
            return self._sum(
                curve.drift if isinstance(curve, StepCurve) else self._basis, self.low, self.high
            ).T
        return np.array(
            [after - before for before, after in map(self._split, curve.directions(*self._points))]
        )

    @cached_property
    def _timed(self) -> Array:
        return self._sum(self._timing, self.low, self.high)

    def _set_points(self, effects: Array) -> Array:
        """Set the points at which changing effects are read, and return the constant part of the log risk."""
        design, curve, n = self.hazard.covariates.design, self.curve, len(self._row)
        if isinstance(curve, SmoothCurve):
            piece, time, width = self._quadrature(curve)
            self._basis = curve.design(self.stratum[piece], time)
            self._mass = width * np.exp(np.minimum(self._basis @ curve.coef, _MOST_LOG))
            self._centred = self._timing = design.time_functions(time)[:, : effects.shape[1]]
            edges = np.searchsorted(piece, np.arange(n + 1))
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
        """Return the piece, time and weight of Gauss nodes, on panels where the hazard is smooth."""
        design = self.hazard.covariates.design
        knots = [time for baseline in curve.baselines for time in baseline.breaks]
        breaks = np.unique([*knots, *design.corners(), *design.knots()])
        start, stop = (
            np.maximum(self._edges[:, :-1], curve.baselines[0].origin).ravel(),
            self._edges[:, 1:].ravel(),
        )
        first = count_up_to(breaks, start)
        sizes = (np.maximum(count_before(breaks, stop) - first, 0) + 1) * later(stop, start)
        piece, place = ragged(sizes)
        edges, at = np.pad(breaks, 1), first[piece] + place
        low = np.where(place == 0, start[piece], edges[at])
        high = np.where(place == sizes[piece] - 1, stop[piece], edges[at + 1])
        depth = np.log1p((high - low) / np.maximum(low, 1e-140 * high))
        part, place = ragged(np.searchsorted(_DEPTHS, depth))
        width = (np.minimum(_DEPTHS[place + 1], depth[part]) - _DEPTHS[place])[:, None]
        nodes, weights = legendre_rule(_N_NODES)
        time = high[part, None] * np.exp(-_DEPTHS[place, None] - width * nodes)
        return np.repeat(piece[part], _N_NODES), time.ravel(), (time * width * weights).ravel()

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
    """Sum ``mass * exp(timing @ effects[g]) * weights`` over each piece's points ``low:high``.

    The pieces of group ``g`` are ``order[groups[g]:groups[g + 1]]``.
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
