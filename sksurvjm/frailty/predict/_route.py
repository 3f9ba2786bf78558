"""How the transitions ahead of a state are to be walked: in how many legs, and on what pieces of time."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.laws import Powered
from sksurvjm.hazard import Chain, Jumps, Question, StepCurve
from sksurvjm.numerics import Array

# The cuts of a smooth baseline: from the landmark, from entry to a later state, and for a standard error.
_FINE, _LATER, _ROUGH = 400, 100, 24
# A later state whose time must be cut is entered at no more times than this, and cut at no more jumps.
_MOST_ENTRIES, _MOST_JUMPS = 256, 2000


@dataclass(frozen=True)
class Leg:
    """Transitions that are walked together.

    Attributes
    ----------
    chain : Chain
    hazards : list of Hazard
    leads_on : bool
        Whether a later leg starts from one of its targets.
    jumps : Jumps or None
        Those of step baselines, if they can be walked through within the pieces.
    cut_at : list of (int, ndarray)
        Otherwise, the jumps at which to cut: each set on the clock of one of the hazards.
    n_cuts : int
        How many cuts are made, at those jumps or, without them, spread over the time.
    most_lines : int
        For each subject, how many times of entry are kept apart.
    """

    chain: Chain
    hazards: list[Hazard]
    leads_on: bool
    most_lines: int
    jumps: Jumps | None = None
    cut_at: tuple[tuple[int, Array], ...] = ()
    n_cuts: int = 0


class Route:
    """The legs from one state; with `rough`, they are only fine enough for a standard error.

    Attributes
    ----------
    chain : Chain
        The whole of it.
    frailties : dict
        A hazard of each frailty that matters, by `frailty_of`.
    n_nodes : int
        Of a frailty that the hazards share. Any other is integrated out of its one hazard.
    """

    def __init__(
        self, record: FrailtyRecord, question: Question, state: int, plug_in: bool, rough: bool
    ) -> None:
        self.record, self.question, self.plug_in, self.rough = record, question, plug_in, rough
        self.chain = chain = question.chain(state)
        self.hazards = hazards = [record.hazards[place] for place in chain.place]
        self.frailties = {self.frailty_of(h): h for h in hazards if not h.frailty.law.is_none}
        self._shared = any(isinstance(h.frailty.law, Powered) for h in hazards)
        self.n_nodes = hazards[0].frailty.law.n_nodes if self._shared and not plug_in else 1
        self._gap_time = record.encoding.columns.gap_time
        if self._gap_time and any(question.transitions.recurrent[code - 1] for code in question.events):
            others = {
                event
                for _, event in question.transitions.pairs
                if event not in question.events or (question.counts and event != question.events[0])
            }
            if any(question.transitions.recurrent[event - 1] for event in others):
                raise ValueError(
                    'With time_scale="gap" each recurrent event restarts the clock of the others, so one of '
                    'several cannot be predicted. Use time_scale="calendar", or give them one name.'
                )
        ahead = [h for h, source in zip(hazards, chain.source, strict=True) if source != state]
        own_frailty = not self._shared and any(not h.frailty.law.is_none for h in ahead)
        chains = chain.by_state() if ahead and (self._gap_time or own_frailty) else [chain]
        later = [own.state for own in chains[1:]]
        self.legs = [self._leg(own, bool(np.isin(own.target, later).any())) for own in chains]

    def frailty_of(self, hazard: Hazard) -> int:
        """Return the number of a hazard's frailty."""
        return 0 if self.record.shared else hazard.place

    def cost(self, n_times: int) -> tuple[int, int]:
        """Return about how many numbers the largest array holds for a subject, and for each of their rows."""
        width = max([1, *(h.frailty.law.n_nodes for h in self.frailties.values())])
        width *= max(len(leg.hazards) for leg in self.legs) or 1
        entries = min(self.legs[0].n_cuts + n_times, max(leg.most_lines for leg in self.legs) + n_times)
        lines = 1 if len(self.legs) == 1 else entries if len(self.legs) == 2 else entries * 16
        pieces = (
            self.legs[0].n_cuts + n_times + lines * max([0, *(g.n_cuts + n_times for g in self.legs[1:])])
        )
        # A smooth baseline under a changing effect has a quadrature rule on every piece.
        nodes = any(
            h.covariates.design.clock and not isinstance(h.curve, StepCurve) for h in self.record.hazards
        )
        return pieces * max(width, 16 * nodes) + 256 * nodes, lines * max(width, 16 * nodes)

    def _leg(self, chain: Chain, leads_on: bool) -> Leg:
        hazards = [self.record.hazards[place] for place in chain.place]
        curves = [
            h.curve.counting if counted else h.curve
            for h, counted in zip(hazards, chain.counted, strict=True)
            if isinstance(h.curve, StepCurve)
        ]
        first, changing = chain.state == self.chain.state, any(h.covariates.design.clock for h in hazards)
        most = max(len(h.curve.time) if isinstance(h.curve, StepCurve) else 0 for h in self.record.hazards)
        leg = Leg(chain, hazards, leads_on, 4 * _ROUGH if self.rough else max(most, 16 * _MOST_ENTRIES))
        if len(hazards) < 2 and not leads_on and not (self.rough and changing and curves):
            return leg
        recurs = self.question.transitions.recurs[chain.place] & self._gap_time
        marginal = not self._shared and any(not h.frailty.law.is_none for h in hazards)
        if curves and not (self.rough or leads_on or changing or marginal or recurs.any()):
            return replace(leg, jumps=Jumps(curves))
        fewer = 4 if self.n_nodes > 1 and not first else 1
        leg = replace(leg, most_lines=2 * _ROUGH if self.rough else _MOST_ENTRIES // fewer)
        cut_at = tuple(
            (int(edges[0]), np.unique(np.concatenate([curves[edge].time for edge in edges])))
            for edges in (np.flatnonzero(recurs), np.flatnonzero(~recurs))
            if curves and len(edges)
        )
        n_jumps = sum(len(times) for _, times in cut_at)
        competing = not (leads_on or recurs.any() or chain.counted.any() or np.ptp(chain.source))
        if first and competing and not self.rough and n_jumps > _MOST_JUMPS:
            # Each hazard stays exact over a piece, and only the order of the causes within it is lost.
            cuts = _thinned(curves)
            return replace(leg, cut_at=((0, cuts),), n_cuts=len(cuts))
        if curves and n_jumps <= (2 * _ROUGH if self.rough else np.inf if first else _MOST_JUMPS // fewer**2):
            return replace(leg, cut_at=cut_at, n_cuts=n_jumps)
        return replace(
            leg, n_cuts=_ROUGH if self.rough else _FINE if first or (curves and fewer == 1) else _LATER
        )


def _thinned(curves: list[StepCurve]) -> Array:
    """Return some of the jumps' times: at equal steps of hazard, and on both sides of a big jump."""
    time, place = np.unique(np.concatenate([curve.time for curve in curves]), return_inverse=True)
    shares = [curve.jump / np.bincount(curve.stratum, curve.jump)[curve.stratum] for curve in curves]
    share = np.cumsum(np.bincount(place, np.concatenate(shares)))
    crossed = np.diff(np.floor(4 * _MOST_JUMPS * share / share[-1]), prepend=0)
    return time[(crossed > 0) | (np.append(crossed[1:], 2) > 1)]
