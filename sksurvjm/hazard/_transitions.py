"""Which events can follow which: one event, competing causes, recurrences and states are all cases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import numpy as np
import pandas as pd

from sksurvjm.cohort import RECURRENCE, Events, tied
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard._snap import snap_to_events
from sksurvjm.hazard._spells import Spells
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.records import require

START = "start"


@dataclass(frozen=True)
class Transitions:
    """The hazards of a model, each that of one event in one state.

    Events are numbered from 1, as in `Spells.event`. A state has the number of the event that leads to it,
    and the first state is 0.

    Attributes
    ----------
    events : tuple of str
        The causes of the final event, then the named events of the history.
    n_causes : int
    recurrent : tuple of bool
        For each event, whether it leaves the state as it is. A cause does only if the outcome itself recurs.
    pairs : tuple of (int, int)
        The state and the event of each transition.
    """

    events: tuple[str, ...]
    n_causes: int
    recurrent: tuple[bool, ...]
    pairs: tuple[tuple[int, int], ...]

    @classmethod
    def possible(
        cls, causes: Sequence[str], named: Sequence[str] = (), recurrent: Sequence[str] = ()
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
        return cls(events, len(causes), tuple(name in recurrent for name in events), pairs)

    def seen(self, spells: Spells, ids: pd.Index) -> Transitions:
        """Return the transitions that happened, with each state after those that lead to it.

        Without named events these are all the causes, which `check_events` then asks for.
        """
        if not self.has_history:
            return self
        counts = self.counts(spells)
        pairs = [pair for pair, count in zip(self.pairs, counts, strict=True) if count]
        if not pairs:
            raise DataError("There are no events during follow-up, so no hazard can be estimated.")
        sources = {code: [s for s, c in pairs if c == code] for code in self._passing}
        try:
            order = list(
                TopologicalSorter({0: [], **{c: [0, *s] for c, s in sources.items()}}).static_order()
            )
        except CycleError as error:
            raise self._cycle_error(error.args[1], spells, ids) from None
        return replace(self, pairs=tuple(sorted(pairs, key=lambda pair: order.index(pair[0]))))

    @classmethod
    def named(cls, parts: Sequence[str], recurrent: Sequence[str] = ()) -> Transitions:
        """Return the transitions of a published model, from their `labels`.

        An event that does not recur, and that no transition leaves, is a cause of the final event.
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
        try:
            TopologicalSorter({c: [s for s, to in pairs if to == c] for c in every._passing}).prepare()
        except CycleError:
            raise ValueError(f"The transitions {first_few(parts, 20)} lead round in a circle.") from None
        return replace(every, pairs=pairs)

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
        left = dict.fromkeys([0, *(state for state, _ in self.pairs), *self._passing])
        return [*left, *(code for code in range(1, self.n_causes + 1) if not self.recurrent[code - 1])]

    @property
    def recurs(self) -> Flags:
        """For each transition, whether its event leaves the state as it is."""
        return np.array([self.recurrent[event - 1] for _, event in self.pairs], dtype=bool)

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

    def find(self, which: int | str) -> int:
        """Return the place of the one transition that has this part, or this event by number or by name."""
        if which in (parts := self.parts()):
            return parts.index(str(which))
        found = [
            place
            for place, (_, event) in enumerate(self.pairs)
            if which == self.name(event) or (which == event and event <= self.n_causes)
        ]
        if len(found) != 1:
            choices = first_few(parts, 20) if self.has_history else f"from 1 to {self.n_causes}"
            raise ValueError(f"cause must be {'one of ' * self.has_history}{choices}; got {which!r}.")
        return found[0]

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
        return inside & ~spells.pre_entry if self.recurrent[event - 1] else inside

    def origin(self, spells: Spells, place: int) -> Array:
        """Return, for each spell, the time from which a transition's gap time counts."""
        return spells.renewed if self.recurs[place] else spells.entered

    def spells(self, spells: Spells, place: int, gap_time: bool = False) -> tuple[Flags, Spells]:
        """Return where one transition is at risk, and those spells on its clock with its event as 1."""
        chosen = self.at_risk(spells, place)
        own = spells.where(chosen)
        own = replace(own, event=(own.event == self.pairs[place][1]).astype(np.int64))
        if gap_time and (origin := self.origin(own, place)).any():
            start = np.where(tied(own.start, origin), 0, own.start - origin)
            start, stop = snap_to_events(start, own.stop - origin, own.event > 0)
            own = replace(own, start=start, stop=stop)
        return chosen, own

    def counts(self, spells: Spells, weight: Array | None = None) -> Array:
        """Return how often each transition happened during follow-up; `weight` is by subject."""
        ends = np.flatnonzero((spells.event > 0) & ~spells.pre_entry)
        size = len(self.events) + 1
        cell = spells.state[ends] * size + spells.event[ends]
        table = np.bincount(cell, None if weight is None else weight[spells.subject[ends]], size**2)
        return np.array([table[state * size + event] for state, event in self.pairs], dtype=np.float64)

    def ends(self, spells: Spells) -> list[Index]:
        """Return, for each transition, the spells that end in it during follow-up."""
        ends = np.flatnonzero((spells.event > 0) & ~spells.pre_entry)
        states, events = spells.state[ends], spells.event[ends]
        return [ends[(states == state) & (events == event)] for state, event in self.pairs]

    def check_events(self, spells: Spells, n_terms: Sequence[int] = (), where: str = "") -> None:
        """Refuse a cause that never happens, and a transition with no more events than coefficients."""
        counts = self.counts(spells)
        if not counts.all():
            which = f" of cause {first_few(np.flatnonzero(counts == 0) + 1)}" if counts.any() else ""
            raise DataError(
                f"There are no events{which}{where} among these {len(np.unique(spells.subject))} samples, so "
                "no hazard can be estimated. Check the coding of the event, or use more subjects."
            )
        for label, count, size in zip(self.labels, counts, n_terms if self.has_history else (), strict=False):
            if count <= size:
                raise DataError(
                    f"The transition {label!r} happened {count:g} times, too few for its {size} terms. Give "
                    f"it a shorter formula, as in formula={{{label!r}: '1', ...}}, add a penalty with "
                    "alpha=, or merge its event with another."
                )

    def check_causes(self, n_causes: int) -> None:
        """Refuse an outcome with more causes than a fitted model has."""
        if n_causes > self.n_causes:
            raise DataError(f"y has events of cause {n_causes}, but the model has {self.n_causes}.")

    def check_seen(self, spells: Spells, ids: pd.Index) -> None:
        """Refuse an event during follow-up for which a fitted model has no hazard."""
        ends = np.flatnonzero((spells.event > 0) & ~spells.pre_entry)
        size = len(self.events) + 1
        known = [state * size + event for state, event in self.pairs]
        if len(new := ends[~np.isin(spells.state[ends] * size + spells.event[ends], known)]):
            label = f"{self.name(spells.state[new[0]])} -> {self.name(spells.event[new[0]])}"
            raise DataError(
                f"Subjects {first_few(ids[spells.subject[new]].unique())} make transitions that the model "
                f"never saw, such as {label!r}, so it gives them no probability."
            )

    def _cycle_error(self, cycle: list[int], spells: Spells, ids: pd.Index) -> DataError:
        made = [(spells.state == a) & (spells.event == b) for a, b in pairwise(cycle)]
        rare = min(range(len(made)), key=lambda step: made[step].sum())
        source, event = self.name(cycle[rare]), self.name(cycle[rare + 1])
        return DataError(
            f"The states lead round in a circle: {' -> '.join(map(self.name, cycle))} (subjects "
            f"{first_few(ids[spells.subject[made[rare]]])} go from {source!r} to {event!r}). Give that "
            f"step a name of its own, such as {f'{event} after {source}'!r}, or make an event recurrent."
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
        order: TopologicalSorter[int] = TopologicalSorter()
        for state, event in self.pairs:
            order.add(event, *[state] * (not self.recurrent[event - 1]))
        order.prepare()
