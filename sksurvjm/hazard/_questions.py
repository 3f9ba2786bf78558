"""What is asked of an event history, and which of its transitions bear on the answer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np

from sksurvjm.cohort import Events, match_labels
from sksurvjm.exceptions import first_few
from sksurvjm.hazard._transitions import Transitions
from sksurvjm.numerics import Array, Flags, Index


class Chain(NamedTuple):
    """The transitions that can follow from a state, with each after all those that lead to its source.

    Attributes
    ----------
    state : int
    size : int
        The number of states, which is one more than the model's events.
    place, source, target : ndarray of int
        Each one's place among the model's transitions, and the states that it joins.
    counted : ndarray of bool
        Whether it only adds to a tally in its target, and leaves the subject where they are.
    """

    state: int
    size: int
    place: Index
    source: Index
    target: Index
    counted: Flags

    def where(self, chosen: Flags) -> Chain:
        """Return some of the transitions."""
        place, source, target = self.place[chosen], self.source[chosen], self.target[chosen]
        return Chain(self.state, self.size, place, source, target, self.counted[chosen])

    def by_state(self) -> list[Chain]:
        """Return the ways out of each state, in order."""
        return [self.where(self.source == s)._replace(state=s) for s in dict.fromkeys(self.source.tolist())]


@dataclass(frozen=True)
class Question:
    """State probabilities, the final event, the first of a named event, or the count of one that recurs.

    Attributes
    ----------
    transitions : Transitions
    columns : tuple of int
        For each state, the column of the answer to which it adds, or -1.
    event : int
        The event that is awaited or counted, or 0.
    counts : bool
    """

    transitions: Transitions
    columns: tuple[int, ...]
    event: int = 0
    counts: bool = False

    @classmethod
    def of_probabilities(cls, transitions: Transitions, event: str | None, states: bool) -> Question:
        """Ask for each state, for an `event` against the final one, or else for the final event's causes."""
        codes, n_causes = range(len(transitions.events) + 1), transitions.n_causes
        if states:
            if event is not None or transitions.recurrent[0]:
                raise ValueError("states=True takes no event, and needs a final event that does not recur.")
            found = transitions.states
            return cls(transitions, tuple(found.index(code) if code in found else -1 for code in codes))
        if event is None:
            return cls(transitions, tuple(code * (code <= n_causes) for code in codes))
        asked = _find(transitions, event, list(codes[n_causes + 1 :]), "an event before the exit")
        return cls(transitions, tuple(1 if c == asked else 2 * (0 < c <= n_causes) for c in codes), asked)

    @classmethod
    def of_counts(cls, transitions: Transitions, event: str | None) -> Question:
        """Ask how often an event recurs; it needs no name if it is the only one that does."""
        codes = [code for code, again in enumerate(transitions.recurrent, 1) if again]
        if not codes:
            raise ValueError(
                "Expected counts need a model of a recurrent event; build the cohort with "
                "make_cohort(..., events=, recurrent=[...]) or from_start_stop(..., recurrent=True)."
            )
        alone = event is None and len(codes) == 1
        asked = codes[0] if alone else _find(transitions, event, codes, "a recurrent event")
        columns = tuple((code == asked) - 1 for code in range(len(transitions.events) + 1))
        return cls(transitions, columns, asked, counts=True)

    @property
    def n_columns(self) -> int:
        """The size of the answer."""
        return max(self.columns) + 1

    def chain(self, state: int) -> Chain:
        """Return the transitions that matter to a subject in a state."""
        transitions = self.transitions
        source, target = np.array(transitions.pairs, dtype=np.intp).T
        # Given the frailty, a recurrence changes nothing else; an outcome that recurs ends at the next.
        ends = (target <= transitions.n_causes) & (not self.counts)
        kept = (~transitions.recurs | ends | (target == self.event)) & (source != (self.event or -1))
        graph = {code: source[kept & (target == code)].tolist() for code in range(len(self.columns))}
        reached, places = {state}, []
        for code in TopologicalSorter(graph).static_order():
            if code in reached:
                places += (own := np.flatnonzero(kept & (source == code)).tolist())
                reached.update(target[own].tolist())
        place = np.array(places, dtype=np.intp)
        counted = (target[place] == self.event) & self.counts
        return Chain(state, len(self.columns), place, source[place], target[place], counted)

    def answer(self, held: Array) -> Array:
        """Turn what each state holds, of shape (n, n_times, n_states), into (n, n_columns, n_times)."""
        out = np.zeros((len(held), self.n_columns, held.shape[1]))
        for code, column in enumerate(self.columns):
            if column >= 0:
                out[:, column] += np.maximum(held[..., code], 0)
        # Dividing by the whole removes the rounding that would keep a certainty from being exactly 1.
        return out if self.counts else out / out.sum(axis=1, keepdims=True)

    def excluded(self, events: Events, n_subjects: int) -> Flags:
        """Return the subjects who have had the awaited event, if it cannot happen again."""
        if not self.event or self.transitions.recurrent[self.event - 1]:
            return np.zeros(n_subjects, dtype=bool)
        events, code = self.transitions.number(events)
        return np.bincount(events.subject[code == self.event], minlength=n_subjects) > 0

    def unlearned(self, state: Index) -> Flags:
        """Return, by subject and column, the answers that are certain only because no hazard was estimated.

        That is so in a state that no training subject left, and for an event that none of them had.
        """
        table = np.zeros((len(self.columns), self.n_columns), dtype=bool)
        for code in np.unique(state).tolist():
            chain = replace(self, event=0).chain(code)
            if not len(chain.place):
                table[code, list(self.columns[1 : self.transitions.n_causes + 1])] = True
                table[code, self.columns[code]] = not len(self.chain(code).place)
        if self.event:
            table[:, 1] = all(event != self.event for _, event in self.transitions.pairs)
        return table[state]


def _find(transitions: Transitions, event: str | None, codes: list[int], what: str) -> int:
    names = [transitions.name(code) for code in codes]
    if event is None or (place := match_labels([event], names)[0]) < 0:
        raise ValueError(
            f"cause must name {what} ({first_few(names, 20) or 'the model has none'}); got {event!r}. The "
            f"final event is {first_few(transitions.events[: transitions.n_causes], 20)}."
        )
    return codes[place]
