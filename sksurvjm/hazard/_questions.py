"""What is asked of an event history, and which of its transitions bear on the answer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from sksurvjm.cohort import Events
from sksurvjm.exceptions import first_few
from sksurvjm.hazard._endpoint import Cause, Endpoint
from sksurvjm.hazard._transitions import Transitions
from sksurvjm.numerics import Array, Flags, Index

Estimand: TypeAlias = Literal["incidence", "states", "count"]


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
    """An estimand, in terms of a model's states.

    Attributes
    ----------
    transitions : Transitions
    columns : tuple of int
        For each state, the curve of the answer to which it adds, or -1.
    n_columns : int
    events : tuple of int
        The events before the exit that are awaited, or the events that are counted.
    counts : bool
    """

    transitions: Transitions
    columns: tuple[int, ...]
    n_columns: int
    events: tuple[int, ...] = ()
    counts: bool = False

    @classmethod
    def read(cls, transitions: Transitions, estimand: Estimand, cause: Cause | None) -> Question:
        """Return the question that a request's `estimand` and `cause` put to a model."""
        codes, n_causes, names = range(len(transitions.events) + 1), transitions.n_causes, transitions.events
        if estimand == "states":
            if cause is not None or transitions.recurrent[0]:
                raise ValueError("states=True takes no cause, and needs a final event that does not recur.")
            found = transitions.states
            return cls(transitions, tuple(found.index(c) if c in found else -1 for c in codes), len(found))
        if estimand == "incidence" and cause is None:
            return cls(transitions, tuple(code * (code <= n_causes) for code in codes), n_causes + 1)
        asked = recurring = [code for code, again in enumerate(transitions.recurrent, 1) if again]
        if cause is not None:
            final, earlier = Endpoint.read(cause, names[:n_causes], n_causes, names[n_causes:])
            asked = [*final, *(names.index(name) + 1 for name in earlier)]
        if estimand == "incidence":
            columns = tuple(1 if code in asked else 2 * (0 < code <= n_causes) for code in codes)
            return cls(transitions, columns, 3, tuple(code for code in asked if code > n_causes))
        if not recurring:
            raise ValueError(
                "Expected counts need a model of a recurrent event; build the cohort with "
                "make_cohort(..., events=, recurrent=[...]) or from_start_stop(..., recurrent=True)."
            )
        if not set(asked) <= set(recurring) or (cause is None and len(asked) > 1):
            choices = first_few(map(transitions.name, recurring), 20)
            raise ValueError(f"cause must name a recurrent event ({choices}); got {cause!r}.")
        return cls(transitions, tuple((code in asked) - 1 for code in codes), 1, tuple(asked), counts=True)

    def chain(self, state: int) -> Chain:
        """Return the transitions that matter to a subject in a state."""
        transitions = self.transitions
        source, target = np.array(transitions.pairs, dtype=np.intp).T
        # Given the frailty, a recurrence changes nothing else; an outcome that recurs ends at the next.
        ends = (target <= transitions.n_causes) & (not self.counts)
        kept = (~transitions.recurs | ends | np.isin(target, self.events)) & ~np.isin(source, self.events)
        graph = {code: source[kept & (target == code)].tolist() for code in range(len(self.columns))}
        reached, places = {state}, []
        for code in TopologicalSorter(graph).static_order():
            if code in reached:
                places += (own := np.flatnonzero(kept & (source == code)).tolist())
                reached.update(target[own].tolist())
        place = np.array(places, dtype=np.intp)
        counted = np.isin(target[place], self.events) & self.counts
        return Chain(state, len(self.columns), place, source[place], target[place], counted)

    def answer(self, held: Array) -> Array:
        """Turn what each state holds, of shape (n, n_times, n_states), into (n, n_columns, n_times)."""
        out = np.zeros((len(held), self.n_columns, held.shape[1]))
        for code, column in enumerate(self.columns):
            if column >= 0:
                out[:, column] += np.maximum(held[..., code], 0)
        # Dividing by the whole removes the rounding that would keep a certainty from being exactly 1.
        return out if self.counts else out / out.sum(axis=1, keepdims=True)

    def merged(self, by_cause: Array) -> Array:
        """Turn survival and the incidence of each final cause into the answer, if nothing precedes them."""
        if self.columns == tuple(range(self.n_columns)):
            return by_cause
        return Endpoint(tuple(k for k, column in enumerate(self.columns) if column == 1)).curves(by_cause)

    def excluded(self, events: Events, n_subjects: int) -> Flags:
        """Return the subjects who have had the awaited event, if it cannot happen again."""
        if not (once := [code for code in self.events if not self.transitions.recurrent[code - 1]]):
            return np.zeros(n_subjects, dtype=bool)
        events, code = self.transitions.number(events)
        return np.bincount(events.subject[np.isin(code, once)], minlength=n_subjects) > 0

    def unlearned(self, state: Index) -> Flags:
        """Return, by subject and column, the answers that are certain only because no hazard was estimated.

        That is so in a state that no training subject left, and for an event that none of them had.
        """
        table = np.zeros((len(self.columns), self.n_columns), dtype=bool)
        for code in np.unique(state).tolist():
            chain = replace(self, events=()).chain(code)
            if not len(chain.place) and not self.counts:
                table[code, list(self.columns[1 : self.transitions.n_causes + 1])] = True
                table[code, self.columns[code]] = not len(self.chain(code).place)
        if self.events:
            column = self.columns[self.events[0]]
            table[:, column] |= all(self.columns[event] != column for _, event in self.transitions.pairs)
        return table[state]
