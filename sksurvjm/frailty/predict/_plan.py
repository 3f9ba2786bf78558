"""Plan the product integral from one state: whether it must be split, and where time is cut.

Given the frailty, hazards on the study clock make a Markov chain, which is integrated in one pass. On the gap
clock, or under a frailty of its own, a later state's hazards depend on when it was entered. The integral is
then split at that state, into one for each time of entry. Each such integral is called a *pass*.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.laws import Powered
from sksurvjm.frailty.predict._posterior import N_SAMPLED
from sksurvjm.hazard import Chain, JumpTable, Question, StepCurve
from sksurvjm.numerics import Array, Index

# The cuts of a smooth baseline: from the landmark, from entry to a later state, and for a standard error.
_FINE, _LATER, _ROUGH = 400, 100, 24
# A later state whose time must be cut is entered at no more times than this, and cut at no more jumps.
_MOST_ENTRIES, _MOST_JUMPS = 256, 2000


@dataclass(frozen=True)
class Subchain:
    """Transitions that are integrated in one pass: the whole chain, or the ways out of one state.

    Attributes
    ----------
    chain : Chain
    nodes : ndarray of int or None
        For the ways out of one state, the nodes of the whole chain that its results stand for.
    hazards : list of Hazard
    leads_on : bool
        Whether another pass starts from a state that this one leads to.
    most_entries : int
        For each subject, how many times of entry are kept apart.
    jumps : JumpTable or None
        Those of step baselines, if they can be taken one by one inside the pieces of time.
    cut_at : tuple of (int, ndarray)
        Otherwise, the jumps at which time is cut: each set on the clock of one of the hazards.
    n_cuts : int
        How many cuts are made, at those jumps or, without them, spread over the time.
    """

    chain: Chain
    nodes: Index | None
    hazards: list[Hazard]
    leads_on: bool
    most_entries: int
    jumps: JumpTable | None = None
    cut_at: tuple[tuple[int, Array], ...] = ()
    n_cuts: int = 0


class IntegralPlan:
    """Where a product integral from one state is split, how its time is cut, and how frailties are averaged.

    A `rough` plan has few cuts, which is accurate enough for a standard error.

    Attributes
    ----------
    first : Subchain
        The pass from the landmark.
    later : dict of int to Subchain
        By node of the chain, the pass over a stay that begins after the landmark. Empty for a Markov chain.
    frailties : dict of int to Hazard
        One hazard of each frailty that matters, by `frailty_of`.
    averaging : {"plug-in", "quadrature", "marginal", "sample"}
        How the frailties are dealt with. They are fixed at their means; or one that all hazards share has a
        quadrature; or each is integrated out of its own hazard; or, where a subject can meet the same hazard
        in several stays, they are averaged together over a quasi-random sample.
    n_nodes : int
        Of that quadrature or sample; otherwise 1.
    """

    def __init__(
        self, record: FrailtyRecord, question: Question, chain: Chain, plug_in: bool, rough: bool
    ) -> None:
        self.record, self.question, self.chain, self.rough = record, question, chain, rough
        self.hazards = hazards = [record.hazards[place] for place in chain.place]
        self.frailties = {self.frailty_of(h): h for h in hazards if not h.frailty.law.is_none}
        self.gap_time, self.returns = record.encoding.columns.gap_time, chain.returns
        if plug_in or not self.frailties:
            self.averaging, self.n_nodes = "plug-in", 1
        elif isinstance(law := hazards[0].frailty.law, Powered):
            self.averaging, self.n_nodes = "quadrature", law.n_nodes
        else:
            self.averaging, self.n_nodes = ("sample", N_SAMPLED) if self.returns else ("marginal", 1)
        if self.gap_time:
            self._check_gap_clock()
        ahead = [hazards[k] for k in chain.hazard[chain.source > 0]]
        own_frailty = self.averaging == "marginal" and any(not h.frailty.law.is_none for h in ahead)
        if ahead and (self.gap_time or own_frailty):
            self.first = self._subchain(*chain.stay(0), first=True)
            entered = np.intersect1d(chain.source, chain.target).tolist()
            self.later = {node: self._subchain(*chain.stay(node), first=False) for node in entered}
        else:
            self.first, self.later = self._subchain(chain, None, first=True), {}

    @property
    def renews(self) -> bool:
        """Whether recurrences are counted on a clock that restarts at each."""
        return self.gap_time and bool(self.chain.recurs.any())

    def frailty_of(self, hazard: Hazard) -> int:
        """Return the number of a hazard's frailty."""
        return 0 if self.record.shared else hazard.place

    def array_sizes(self, n_times: int) -> tuple[int, int]:
        """Return about how many numbers the largest array holds for a subject, and for each of their rows."""
        first, later = self.first, self.later.values()
        width = max([self.n_nodes, *(h.frailty.law.n_nodes for h in self.frailties.values())])
        width *= max(len(part.hazards) for part in (first, *later)) or 1
        entries = min(first.n_cuts, max(part.most_entries for part in (first, *later))) + n_times
        entries = 1 if not later else entries if len(later) == 1 else entries * 16
        pieces = first.n_cuts + n_times + entries * max([0, *(part.n_cuts + n_times for part in later)])
        # A smooth baseline under a changing effect has a quadrature rule on every piece.
        ruled = any(
            h.covariates.design.clock and not isinstance(h.curve, StepCurve) for h in self.record.hazards
        )
        return pieces * max(width, 16 * ruled) + 256 * ruled, entries * max(width, 16 * ruled)

    def _check_gap_clock(self) -> None:
        transitions = self.question.transitions
        recurring = {event for _, event in transitions.pairs if transitions.recurrent[event - 1]}
        asked = recurring.intersection(self.question.events)
        if asked and len(recurring) > (1 if self.question.counts else len(asked)):
            raise ValueError(
                'With time_scale="gap" each recurrent event restarts the clock of the others, so one of '
                'several cannot be predicted. Use time_scale="calendar", or give them one name.'
            )
        if self.renews and (self.chain.source.any() or (self.chain.tally >= 0).any()):
            raise ValueError(
                'With time_scale="gap", recurrences are counted only in a state that leads straight to the '
                'final event. Use time_scale="calendar".'
            )
        if self.averaging == "sample":
            raise ValueError(
                'With time_scale="gap", a frailty for each transition cannot be averaged over in states that '
                'are entered again. Pass plug_in=True, or fit with time_scale="calendar" or frailty=None.'
            )

    def _subchain(self, chain: Chain, nodes: Index | None, first: bool) -> Subchain:
        """Choose the cuts for one pass: none where it has a closed form, and the jumps where they are few."""
        hazards = [self.record.hazards[place] for place in chain.place]
        curves = [
            h.curve.counting if recurs else h.curve
            for h, recurs in zip(hazards, chain.recurs, strict=True)
            if isinstance(h.curve, StepCurve)
        ]
        leads_on = nodes is not None and bool(np.isin(nodes[1:], self.chain.source).any())
        changing = any(h.covariates.design.clock for h in hazards)
        most = max(len(h.curve.time) if isinstance(h.curve, StepCurve) else 0 for h in self.record.hazards)
        entries = 4 * _ROUGH if self.rough else max(most, 16 * _MOST_ENTRIES)
        part = Subchain(chain, nodes, hazards, leads_on, entries)
        # A standard error needs cuts wherever the jumps of one hazard weigh unequally.
        if len(hazards) < 2 and not leads_on and not (self.rough and curves and (changing or self.renews)):
            return part
        restarts = self.question.transitions.recurs[chain.place] & self.gap_time
        marginal = self.averaging == "marginal" and any(not h.frailty.law.is_none for h in hazards)
        if curves and not (self.rough or leads_on or changing or marginal or restarts.any()):
            return replace(part, jumps=JumpTable(chain, curves, self.n_nodes))
        fewer = 4 if (self.n_nodes > 1 or self.returns) and not first else 1
        part = replace(part, most_entries=2 * _ROUGH if self.rough else _MOST_ENTRIES // fewer)
        cut_at = tuple(
            (int(some[0]), np.unique(np.concatenate([curves[k].time for k in some])))
            for some in (np.flatnonzero(restarts), np.flatnonzero(~restarts))
            if curves and len(some)
        )
        n_jumps = sum(len(times) for _, times in cut_at)
        competing = not (leads_on or restarts.any() or chain.recurs.any() or chain.source.any())
        if first and competing and not self.rough and n_jumps > _MOST_JUMPS:
            # Each hazard stays exact over a piece, and only the order of the causes within it is lost.
            cuts = _thinned(curves)
            return replace(part, cut_at=((0, cuts),), n_cuts=len(cuts))
        if curves and n_jumps <= (2 * _ROUGH if self.rough else np.inf if first else _MOST_JUMPS // fewer**2):
            return replace(part, cut_at=cut_at, n_cuts=n_jumps)
        return replace(
            part, n_cuts=_ROUGH if self.rough else _FINE if first or (curves and fewer == 1) else _LATER
        )


def _thinned(curves: list[StepCurve]) -> Array:
    """Return some of the jumps' times: at equal steps of hazard, and on both sides of a big jump."""
    time, place = np.unique(np.concatenate([curve.time for curve in curves]), return_inverse=True)
    shares = [curve.jump / np.bincount(curve.stratum, curve.jump)[curve.stratum] for curve in curves]
    share = np.cumsum(np.bincount(place, np.concatenate(shares)))
    crossed = np.diff(np.floor(4 * _MOST_JUMPS * share / share[-1]), prepend=0)
    return time[(crossed > 0) | (np.append(crossed[1:], 2) > 1)]
