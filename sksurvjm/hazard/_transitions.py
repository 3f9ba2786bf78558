"""The graph of an event history: its states, and the transitions between them.

One event, competing causes, recurrences, illness and death, and states that are entered again are all cases.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path

from sksurvjm.cohort import RECURRENCE, Events, later, match_labels, tied
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard._snap import snap_to_events
from sksurvjm.hazard._spells import Spells
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.records import require

START = "start"


@dataclass(frozen=True)
class Transitions:
    """A directed graph of states, with a hazard on each edge. It may have cycles.

    A subject's state is their last event, apart from the recurrent ones, which are loops. So one number names
    both an event and the state that it leads to: 0 is the first state, 1 to `n_causes` are the causes of the
    final event, and the named events follow, in no order that matters.

    An event that is neither recurrent nor `reentered` happens once. Those who have had it are no longer at
    risk of it, whatever state they go on to.

    Attributes
    ----------
    events : tuple of str
        The names of the events, from number 1.
    n_causes : int
    recurrent : tuple of bool
        For each event, whether it leaves the state as it is. A cause does only if the outcome itself recurs.
    pairs : tuple of (int, int)
        The edges: each transition's state, and its event. A transition's *place* is its position here.
    reentered : tuple of int
        The states that a subject can leave and come back to.
    examined : bool
        Whether the states are seen only at examinations. Nobody is then in state 0, and a recorded change of
        state counts for each transition on the shortest ways between the two.
    """

    events: tuple[str, ...]
    n_causes: int
    recurrent: tuple[bool, ...]
    pairs: tuple[tuple[int, int], ...]
    reentered: tuple[int, ...] = ()
    examined: bool = False

    @classmethod
    def possible(
        cls,
        causes: Sequence[str],
        named: Sequence[str] = (),
        recurrent: Sequence[str] = (),
        reentered: Sequence[str] = (),
    ) -> Transitions:
        """Return every transition among some events; without named events, one for each cause."""
        events = (*causes, *named)
        if START in named or len(set(events)) < len(events):
            raise DataError(
                f"The events {first_few(events, 20)} need names that differ from each other and from "
                f"{START!r}. The final event is named after its column."
            )
        codes = [*range(len(causes) + 1, len(events) + 1), *range(1, len(causes) + 1)]
        states = [0, *(code for code in codes[: len(named)] if events[code - 1] not in recurrent)]
        pairs = tuple((state, code) for state in states for code in codes if code != state)
        again = tuple(state for state in states[1:] if events[state - 1] in reentered)
        return cls(events, len(causes), tuple(name in recurrent for name in events), pairs, again)

    def between_examinations(self, allowed: Sequence[tuple[str, str]], causes: Sequence[str]) -> Transitions:
        """Return the `allowed` transitions, and one from every state to any of the `causes` they omit."""
        source, target = (match_labels(names, self.events) + 1 for names in zip(*allowed, strict=True))
        named = match_labels([name for _, name in allowed], causes) + 1
        stated = set(zip(source.tolist(), np.where(named, 0, target).tolist(), strict=True))
        stated |= {
            (state, code)
            for state, code in zip(source.tolist(), named.tolist(), strict=True)
            if 0 < code <= self.n_causes
        }
        free = set(range(1, self.n_causes + 1)) - set(named.tolist())
        pairs = (pair for pair in self.pairs if pair in stated or (pair[0] and pair[1] in free))
        return replace(self, pairs=tuple(pairs), examined=True)

    def seen(self, spells: Spells) -> Transitions:
        """Return the transitions that happened, with each state after those that lead to it if they allow.

        Without named events these are all the causes, which `check_events` then asks for.
        """
        if not self.has_history:
            return self
        pairs = [pair for pair, count in zip(self.pairs, self.counts(spells), strict=True) if count]
        if self.examined:
            for label, pair in zip(self.labels, self.pairs, strict=True):
                if pair not in pairs and pair[1] > self.n_causes:
                    raise DataError(
                        f"The hazard of {label!r} cannot be identified: no two successive examinations call "
                        "for it. Leave it out of transitions=."
                    )
            return replace(self, pairs=tuple(pairs))
        if not pairs:
            raise DataError("There are no events during follow-up, so no hazard can be estimated.")
        sources = {code: [0, *(s for s, c in pairs if c == code)] for code in self._passing}
        with suppress(CycleError):
            order = list(TopologicalSorter({0: [], **sources}).static_order())
            pairs.sort(key=lambda pair: order.index(pair[0]))
        return replace(self, pairs=tuple(pairs))

    @classmethod
    def named(cls, parts: Sequence[str], recurrent: Sequence[str] = ()) -> Transitions:
        """Return the transitions of a published model, from their `labels`.

        An event that does not recur, and that no transition leaves, is a cause of the final event. A
        state on a cycle can be entered again.
        """
        ends = [(source or START, event) for source, _, event in (p.rpartition(" -> ") for p in parts)]
        events = dict.fromkeys(event for _, event in ends)
        passing = [name for name in events if name in recurrent or name in dict(ends)]
        if unreached := [source for source, _ in ends if source != START and source not in events]:
            raise ValueError(f"No transition leads to the states {first_few(unreached)}.")
        if unknown := [name for name in recurrent if name not in events]:
            raise ValueError(
                f"The recurrent events {first_few(unknown)} are not among {first_few(parts, 20)}."
            )
        every = cls.possible([name for name in events if name not in passing], passing, recurrent)
        code = {name: number for number, name in enumerate((START, *every.events))}
        pairs = tuple((code[source], code[event]) for source, event in ends)
        if len(set(pairs)) < len(pairs) or not set(pairs) <= set(every.pairs):
            raise ValueError(f"The transitions {first_few(parts, 20)} repeat one, or lead a state to itself.")
        graph = replace(every, pairs=pairs)
        return replace(
            graph, reentered=tuple(code for code in graph._passing if code in graph.following(code))
        )

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def has_history(self) -> bool:
        """Whether there are named events before the final one."""
        return len(self.events) > self.n_causes

    @property
    def _passing(self) -> list[int]:
        return [c for c in range(self.n_causes + 1, len(self.events) + 1) if not self.recurrent[c - 1]]

    @property
    def states(self) -> list[int]:
        """The states in which a subject can be found: the first, those passed through, and the final ones."""
        left = dict.fromkeys(
            self._passing if self.examined else [0, *(state for state, _ in self.pairs), *self._passing]
        )
        return [*left, *(code for code in range(1, self.n_causes + 1) if not self.recurrent[code - 1])]

    @property
    def recurs(self) -> Flags:
        """For each transition, whether its event leaves the state as it is."""
        return np.array([self.recurrent[event - 1] for _, event in self.pairs], dtype=bool)

    def following(self, state: int) -> set[int]:
        """Return the states that can be reached from one, by one transition or more."""
        moves = [(source, event) for source, event in self.pairs if not self.recurrent[event - 1]]
        found = set[int]()
        while new := {event for source, event in moves if source == state or source in found} - found:
            found |= new
        return found

    def once_bit(self, event: int) -> int:
        """Return an event's bit in a mask of past events; 0 unless it is a named one that happens once."""
        once = event > self.n_causes and not self.recurrent[event - 1] and event not in self.reentered
        return 1 << (event - self.n_causes - 1) if once else 0

    @cached_property
    def once_after(self) -> list[int]:
        """For each state, the mask of the events that happen once and can follow it."""
        return [sum(map(self.once_bit, self.following(state))) for state in range(len(self.events) + 1)]

    def had(self, subject: Index, code: Index) -> Index:
        """Return, for events in order of subject and time, the mask of those had up to and with each."""
        bits = np.array([0, *map(self.once_bit, range(1, len(self.events) + 1))])[code]
        if not bits.any():
            return bits
        first = np.unique(subject * (len(self.events) + 1) + code, return_index=True)[1]
        bits *= np.bincount(first, minlength=len(bits))
        # A sum of many masks may wrap round, but a difference within one subject is still right.
        running = np.cumsum(bits)
        return running - (running - bits)[np.searchsorted(subject, subject)]

    def name(self, code: int) -> str:
        """Return the name of a state or an event."""
        return self.events[code - 1] if code else START

    @property
    def labels(self) -> list[str]:
        """A name for each transition; without named events, the number of the cause if there are several."""
        if not self.has_history:
            return [str(event) * (self.n_causes > 1) for _, event in self.pairs]
        if not self._passing:
            return [self.name(event) for _, event in self.pairs]
        return [f"{self.name(state)} -> {self.name(event)}" for state, event in self.pairs]

    def parts(self, kind: str = "hazard") -> list[str]:
        """Return each transition's part of a summary, for its coefficients or for another `kind`."""
        if kind == "hazard" and self.has_history:
            return self.labels
        return [f"{kind} {label}" if label else kind for label in self.labels]

    def of(self, place: int) -> str:
        """Return the words that name a transition in a message, such as " of cause 2"."""
        label = self.labels[place]
        return f" of {label!r}" if self.has_history else f" of cause {label}" * bool(label)

    def places_of(self, cause: int | str) -> list[int]:
        """Return the transition of a part of a summary, or all those of an event, by number or name."""
        if np.ndim(cause):
            raise ValueError(f"A hazard is that of one event, so cause must not be a list; got {cause!r}.")
        if (place := int(match_labels([cause], self.parts())[0])) >= 0:
            return [place]
        code = match_labels([cause], self.events)[0] + 1 if isinstance(cause, str) else cause
        if not 0 < code <= (len(self.events) if isinstance(cause, str) else self.n_causes):
            raise self._not_a_part(cause)
        return [place for place, (_, event) in enumerate(self.pairs) if event == code]

    def find(self, cause: int | str) -> int:
        """Return the one place that `places_of` gives."""
        if len(found := self.places_of(cause)) != 1:
            raise self._not_a_part(cause)
        return found[0]

    def _not_a_part(self, cause: int | str) -> ValueError:
        choices = (
            f"one of {first_few(self.parts(), 20)}" if self.has_history else f"from 1 to {self.n_causes}"
        )
        return ValueError(f"cause must be {choices}; got {cause!r}.")

    def number(self, events: Events) -> tuple[Events, Index]:
        """Return a history's events in this model's order, with their numbers; an unknown one is refused."""
        if self.recurrent[0] and RECURRENCE in events.names:
            return events, np.ones(len(events.time), dtype=np.intp)
        events = events.recoded(self.events[self.n_causes :], self.recurrent[self.n_causes :])
        return events, events.kind + self.n_causes + 1

    def at_risk(self, spells: Spells, place: int) -> Flags:
        """Return the spells over which one transition's hazard acts.

        Recurrences before entry do not keep anyone out of a study, and are seldom all recorded, so that time
        says nothing about them.
        """
        state, event = self.pairs[place]
        inside = spells.state == state
        if bit := self.once_bit(event):
            inside &= (spells.had & bit) == 0
        return inside & ~spells.pre_entry if self.recurrent[event - 1] else inside

    def origin(self, spells: Spells, place: int) -> Array:
        """Return, for each spell, the time from which a transition's gap time counts."""
        return spells.renewed if self.recurs[place] else spells.entered

    def spells(self, spells: Spells, place: int, gap_time: bool = False) -> tuple[Flags, Spells]:
        """Return where one transition may be at risk, and those spells on its clock with its event as 1."""
        chosen = self.at_risk(spells, place) | spells.hidden
        own = spells.where(chosen)
        made = (
            self._makes[place, own.state, own.event]
            if own.hidden.any()
            else own.event == self.pairs[place][1]
        )
        own = replace(own, event=made.astype(np.int64))
        if gap_time and (origin := self.origin(own, place)).any():
            start = np.where(tied(own.start, origin), 0, own.start - origin)
            start, stop = snap_to_events(start, own.stop - origin, own.event > 0)
            own = replace(own, start=start, stop=stop)
        return chosen, own

    @cached_property
    def _makes(self) -> Flags:
        """Whether each transition is part of what is recorded as a state and then an event."""
        size, (source, target) = len(self.events) + 1, np.array(self.pairs, dtype=np.intp).reshape(-1, 2).T
        if not self.examined:
            makes = np.zeros((len(self), size, size), dtype=bool)
            makes[np.arange(len(self)), source, target] = True
            return makes
        step = np.zeros((size, size))
        step[source, target] = 1
        far = shortest_path(step)
        return (far.T[source][:, :, None] + 1 + far[target][:, None] == far) & np.isfinite(far)

    def counts(self, spells: Spells, weight: Array | None = None) -> Array:
        """Return how often each transition happened during follow-up; `weight` is by subject."""
        ends = np.flatnonzero((spells.event > 0) & ~spells.pre_entry)
        size = len(self.events) + 1
        cell = spells.state[ends] * size + spells.event[ends]
        table = np.bincount(cell, None if weight is None else weight[spells.subject[ends]], size**2)
        return self._makes.reshape(len(self), -1).astype(np.float64) @ table

    def ends(self, spells: Spells) -> list[Index]:
        """Return, for each transition, the spells that end in it during follow-up."""
        ends = np.flatnonzero((spells.event > 0) & ~spells.pre_entry)
        states, events = spells.state[ends], spells.event[ends]
        return [ends[makes[states, events]] for makes in self._makes]

    def check_events(self, spells: Spells, n_terms: Sequence[int] = (), where: str = "") -> None:
        """Refuse a cause that never happens, and a transition with no more events than coefficients."""
        if not (counts := self.counts(spells)).all():
            check_counts(counts, len(np.unique(spells.subject)), where)
        for label, count, size in zip(self.labels, counts, n_terms if self.has_history else (), strict=False):
            if count <= size:
                raise DataError(
                    f"The transition {label!r} happened {count:g} times, too few for its {size} terms. Give "
                    f"it a shorter formula, as in formula={{{label!r}: '1', ...}}, add a penalty with "
                    "alpha=, or merge its event with another."
                )

    def check_stays(self, events: Events, exit: Array) -> None:
        """Refuse a state that is always left at the time of entering it, and so has no rate of leaving."""
        if not self._passing:
            return
        events, code = self.number(events.select(~later(events.time, exit[events.subject])))
        moves = np.isin(code, self._passing)
        subject, time, code = events.subject[moves], events.time[moves], code[moves]
        left = np.where(np.diff(subject, append=-1) == 0, np.roll(time, -1), exit[subject])
        lasting = set(code[later(left, time)].tolist())
        for label, (state, _) in zip(self.labels, self.pairs, strict=True):
            if state and state not in lasting:
                raise DataError(
                    f"The hazard of {label!r} cannot be identified: every stay in {self.name(state)!r} ends "
                    "when it begins. Leave that event out, or make it a cause of the final event."
                )

    def check_causes(self, n_causes: int) -> None:
        """Refuse an outcome with more causes than a fitted model has."""
        if n_causes > self.n_causes:
            raise DataError(f"y has events of cause {n_causes}, but the model has {self.n_causes}.")

    def check_seen(self, spells: Spells, ids: pd.Index) -> None:
        """Refuse an event during follow-up for which a fitted model has no hazard."""
        ends = np.flatnonzero((spells.event > 0) & ~spells.pre_entry)
        size = len(self.events) + 1
        known = np.flatnonzero(self._makes.any(axis=0))
        again = spells.had[ends] & np.array([0, *map(self.once_bit, range(1, size))])[spells.event[ends]] > 0
        if len(new := ends[again | ~np.isin(spells.state[ends] * size + spells.event[ends], known)]):
            label = f"{self.name(spells.state[new[0]])} -> {self.name(spells.event[new[0]])}"
            raise DataError(
                f"Subjects {first_few(ids[spells.subject[new]].unique())} make transitions that the model "
                f"never saw, such as {label!r}, so it gives them no probability."
            )

    def _after_load(self) -> None:
        events, n = self.events, self.n_causes
        require(0 < n <= len(events) == len(self.recurrent) <= 200, "1 to 200 events, the final causes first")
        possible = self.possible(
            events[:n], events[n:], [e for e, r in zip(events, self.recurrent, strict=True) if r]
        )
        if not possible.has_history:
            require(self.pairs == possible.pairs, "one transition for each cause")
            return
        known = set(self.pairs) & set(possible.pairs)
        require(
            0 < len(known) == len(self.pairs) and not any(self.recurrent[:n]),
            "distinct transitions between states",
        )
        require(set(self.reentered) <= set(self._passing), "states among those that are entered again")


def check_counts(counts: Array | Index, n_subjects: int, where: str = "") -> None:
    """Refuse a cause that never happens, given the number of events of each."""
    if not counts.all():
        which = f" of cause {first_few(np.flatnonzero(counts == 0) + 1)}" if counts.any() else ""
        raise DataError(
            f"There are no events{which}{where} among these {n_subjects} samples, so no hazard can be "
            "estimated. Check the coding of the event, or use more subjects."
        )
