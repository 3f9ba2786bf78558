"""The course of subjects through the states, from one state at their landmarks.

Given the frailty, hazards on the study clock make a Markov chain, which is walked once. If a later state's
hazards depend on when it was entered, as on the gap clock or under a frailty of their own, each state is a
stage: it is walked from every time at which it can be entered.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sksurvjm.cohort import just_before
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.laws import Powered
from sksurvjm.frailty.predict._paths import Paths
from sksurvjm.frailty.predict._posterior import Past, Posterior
from sksurvjm.frailty.predict._route import Leg, Route
from sksurvjm.frailty.predict._segments import Segments
from sksurvjm.frailty.predict._timeline import Timeline, at_jumps
from sksurvjm.hazard import Steps, occupancy, spread
from sksurvjm.numerics import Array, Flags, Index


@dataclass(frozen=True)
class Move:
    """A small change of one hazard: other amounts on its segments, or other parameters of its frailty."""

    hazard: Hazard
    amounts: Mapping[Segments, Array]
    parameters: Array | None = None


class Stage:
    """A leg of the route, walked by some subjects from their `start`; `gather` gives each line's mass."""

    def __init__(
        self, course: Course, leg: Leg, subject: Index, start: Array, gather: sparse.csr_array | None = None
    ) -> None:
        self.leg, self.gather, self._route, times = leg, gather, course.route, course.times[subject]
        origins = [course.origin(hazard, subject, start) for hazard in leg.hazards]
        cuts = [at_jumps(start, times, origins[edge], jumps) for edge, jumps in leg.cut_at]
        cuts = cuts or [spread(start, times, leg.n_cuts) if leg.n_cuts else times[:, :0]]
        self.line = line = Timeline(course.paths, subject, start, times, np.hstack(cuts))
        self.segments = list(map(line.segments, leg.hazards, origins, leg.chain.counted))
        self._rates: dict[int, Array] = {}

    def occupancy(self, posteriors: Mapping[int, Posterior], move: Move | None) -> Array:
        """Return each line's states at each node: at its times or, if they lead on, after every piece."""
        leg, line, route, steps = self.leg, self.line, self._route, None
        rates = []
        for edge, own in enumerate(self.segments):
            frailty = route.frailty_of(own.hazard)
            if move is None or frailty == route.frailty_of(move.hazard):
                amounts = (
                    own.risk if leg.jumps else move.amounts.get(own, own.amounts) if move else own.amounts
                )
                rates.append(self._rate(edge, amounts.reshape(line.row.shape), posteriors.get(frailty)))
                self._rates.setdefault(edge, rates[-1])
            else:
                rates.append(self._rates[edge])
        hazards = rates[0][..., None] if len(rates) == 1 else np.stack(rates, axis=3)
        if leg.jumps is not None:
            own = self.segments[0]
            low, high = (ends.reshape(line.row.shape) for ends in own.at_ends(leg.jumps.place))
            steps = Steps(leg.jumps.sizes, low, high, leg.jumps.levels)
        elif leg.cut_at and len(rates) > 1:
            steps = Steps.one_each(hazards)
        every = np.broadcast_to(np.arange(line.edges.shape[1]), line.edges.shape)
        return occupancy(leg.chain, hazards, every if leg.leads_on else line.column, steps)

    def _rate(self, edge: int, amounts: Array, posterior: Posterior | None) -> Array:
        """Return a hazard with its frailty, of shape (n_lines, n_nodes, n_pieces)."""
        if posterior is None:
            return amounts[:, None]
        hazard, line, plug_in = self.leg.hazards[edge], self.line, self._route.plug_in
        if isinstance(posterior.law, Powered):
            multiplier = posterior.nodes[0][:, hazard.power]
            if plug_in:
                mean = np.sum(posterior.nodes[0][:, 0] * posterior.nodes[1], axis=1, keepdims=True)
                multiplier = mean ** posterior.law.powers(posterior.parameters)[hazard.power]
            return np.minimum(amounts[:, None] * multiplier[line.subject, :, None], 1e150)
        if self.gather is not None:
            posterior = posterior.take(line.subject)
        if not (plug_in or self.leg.chain.counted[edge]):
            return posterior.marginal(amounts, line.design)[:, None]
        mean = posterior.law.mean(posterior.cells, posterior.exposure, posterior.parameters, line.design)
        return (np.where(amounts > 0, mean, 0) * amounts)[:, None]


class Course:
    """The probabilities of the states at `times`, of shape (n, n_times), for subjects on one route."""

    def __init__(self, route: Route, paths: Paths, times: Array) -> None:
        self.route, self.paths, self.times = route, paths, np.maximum(times, paths.landmark[:, None])
        self.pasts = {key: Past(route.record, hazard, paths) for key, hazard in route.frailties.items()}
        self.posteriors = {key: past.posterior() for key, past in self.pasts.items()}
        self.stages = [Stage(self, route.legs[0], np.arange(len(paths)), paths.landmark)]
        self._probes = {own.hazard.place: own for own in self.stages[0].segments}

    @property
    def record(self) -> FrailtyRecord:
        """The model."""
        return self.route.record

    def origin(self, hazard: Hazard, subject: Index, start: Array) -> Array:
        """Return the time from which a hazard's clock counts, on lines that begin at `start`."""
        later_state = self.paths.transitions.pairs[hazard.place][0] != self.route.chain.state
        if later_state and self.record.encoding.columns.gap_time:
            return start
        return self.paths.origin(hazard, self.paths.current[subject])

    def probe(self, hazard: Hazard) -> Segments:
        """Return a hazard on the first stage's pieces, as if its state were entered at the landmark."""
        if hazard.place not in self._probes:
            line = self.stages[0].line
            origin = self.origin(hazard, line.subject, self.paths.landmark)
            self._probes[hazard.place] = line.segments(hazard, origin)
        return self._probes[hazard.place]

    def covered(self) -> Flags:
        """Return, for each time, whether the training follow-up reached it from this state or a later one."""
        line, route = self.stages[0].line, self.route
        stratum, own, beyond = self.paths.stratum[line.row], list[Flags](), list[Flags]()
        for hazard in route.hazards or self.record.hazards:
            origin = self.origin(hazard, line.subject, self.paths.origins[0][self.paths.current])
            known = hazard.curve.covers(stratum, _elapsed(line.edges[:, 1:], origin[:, None]))
            (own if self.paths.transitions.pairs[hazard.place][0] == route.chain.state else beyond).append(
                known
            )
        known = np.any([np.all(own, axis=0), *beyond] if own else beyond, axis=0)
        return line.at_times(np.cumsum(~known & line.lasts, axis=1)) == 0

    def held(self, move: Move | None = None) -> Array:
        """Return what each state holds, as (n, n_times, n_states); the first call must have no `move`."""
        route, posteriors, n = self.route, dict(self.posteriors), len(self.paths)
        if move is not None and (key := route.frailty_of(move.hazard)) in posteriors:
            posteriors[key] = self.pasts[key].posterior(move.amounts, move.parameters)
        mass = posteriors[0].nodes[1] if route.n_nodes > 1 else np.ones((n, 1))
        flows: list[tuple[Stage, Array]] = []
        for number, leg in enumerate(route.legs):
            state = leg.chain.state
            if number:
                sources = [(stage, flow) for stage, flow in flows if state in stage.leg.chain.target]
                inflow = np.vstack([flow[..., state].reshape(-1, route.n_nodes) for _, flow in sources])
                if number == len(self.stages):
                    self.stages.append(self._enter(leg, [stage for stage, _ in sources], inflow.sum(axis=1)))
                gather = self.stages[number].gather
                assert gather is not None
                mass = gather @ inflow
            line = (stage := self.stages[number]).line
            if not leg.hazards:
                return np.eye(leg.chain.size)[np.full(self.times.shape, state)]
            held = stage.occupancy(posteriors, move)
            if leg.leads_on:
                flows.append((stage, (np.diff(held, axis=2) * mass[..., None, None]).transpose(0, 2, 1, 3)))
                held = np.take_along_axis(held, line.column[:, None, :, None], axis=2)
            if not number:
                total = held[:, 0] if route.n_nodes == 1 else np.einsum("na,nats->nts", mass, held)
                continue
            held[..., state] -= 1
            np.add.at(total, line.subject, np.einsum("na,nats->nts", mass, held))
        return total

    def _enter(self, leg: Leg, sources: list[Stage], mass: Array) -> Stage:
        """Return a later stage, with a line for each piece of the `sources` in which its state is entered."""
        subjects, times, passed = [], [], []
        for stage in sources:
            edges, column = stage.line.edges, stage.line.column
            subjects.append(np.repeat(stage.line.subject, edges.shape[1] - 1))
            times.append((edges[:, 1:] if stage.leg.cut_at else (edges[:, 1:] + edges[:, :-1]) / 2).ravel())
            marks = np.zeros(edges.shape, dtype=np.intp)
            np.put_along_axis(marks, column, 1, axis=1)
            passed.append(np.cumsum(marks, axis=1)[:, :-1].ravel())
        # One line is kept even if nobody can enter, so that the stage is never empty.
        used = np.flatnonzero((mass > 0) | (np.arange(len(mass)) == 0))
        subject, time, side = (np.concatenate(values)[used] for values in (subjects, times, passed))
        weight, line = np.maximum(mass[used], 1e-300), np.arange(len(used))
        if (crowded := np.bincount(subject)[subject] > leg.most_lines).any():
            # Entries that are close together, and between the same two times, are joined at their mean.
            start, span = self.paths.landmark[subject], self.times.max(axis=1) - self.paths.landmark
            share = np.sqrt((time - start) / np.maximum(span, 1e-300)[subject])
            key = subject * (leg.most_lines + self.times.shape[1] + 1) + side + share * leg.most_lines // 1
            line = np.unique(np.where(crowded, -1 - key, line), return_inverse=True)[1]
        owner, first = np.zeros(line.max() + 1, dtype=np.intp), np.zeros(line.max() + 1)
        owner[line], first[line] = subject, time
        start = first + np.bincount(line, weight * (time - first[line])) / np.bincount(line, weight)
        gather = sparse.csr_array((np.ones(len(used)), (line, used)), shape=(len(owner), len(mass)))
        return Stage(self, leg, owner, start, gather)


def _elapsed(time: Array, origin: Array) -> Array:
    """Return the time since an origin, less the rounding of the study clock."""
    return just_before(time) - origin if origin.any() else time
