"""What is asked of an event history, and which of its transitions bear on the answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from sksurvjm.cohort import Events
from sksurvjm.exceptions import first_few
from sksurvjm.hazard._chain import Chain
from sksurvjm.hazard._endpoint import Cause, Endpoint
from sksurvjm.hazard._transitions import Transitions
from sksurvjm.numerics import Array, Flags, Index

Estimand: TypeAlias = Literal["incidence", "states", "count"]


@dataclass(frozen=True)
class Question:
    """An estimand, in terms of a model's states.

    Attributes
    ----------
    transitions : Transitions
    columns : tuple of int
        For each state, and then for any count, the curve of the answer to which it adds, or -1.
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
        recurring = [code for code, again in enumerate(transitions.recurrent, 1) if again]
        asked, countable = recurring or list(transitions.reentered), [*recurring, *transitions.reentered]
        if cause is not None:
            final, earlier = Endpoint.read(cause, names[:n_causes], n_causes, names[n_causes:])
            asked = [*final, *(names.index(name) + 1 for name in earlier)]
        if estimand == "incidence":
            columns = tuple(1 if code in asked else 2 * (0 < code <= n_causes) for code in codes)
            return cls(transitions, columns, 3, tuple(code for code in asked if code > n_causes))
        if not countable:
            raise ValueError(
                "Expected counts need a model of a recurrent event; build the cohort with "
                "make_cohort(..., events=, recurrent=[...]) or from_start_stop(..., recurrent=True)."
            )
        if not set(asked) <= set(countable) or (cause is None and len(asked) > 1):
            choices = first_few(map(transitions.name, countable), 20)
            raise ValueError(f"cause must name a recurrent event ({choices}); got {cause!r}.")
        return cls(transitions, (*(-1 for _ in codes), 0), 1, tuple(asked), counts=True)

    def chain(self, state: int, had: int = 0) -> Chain:
        """Return the transitions that matter to a subject in a state, who `had` the events of a mask."""
        awaited, counted = ((), self.events) if self.counts else (self.events, ())
        return Chain.from_state(self.transitions, state, had, awaited, counted)

    def answer(self, held: Array) -> Array:
        """Turn what each state holds, of shape (n, n_times, chain.size), into (n, n_columns, n_times)."""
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
        if not (once := [code for code in self.events if self.transitions.once_bit(code)]):
            return np.zeros(n_subjects, dtype=bool)
        events, code = self.transitions.number(events)
        return np.bincount(events.subject[np.isin(code, once)], minlength=n_subjects) > 0

    def unlearned(self, state: Index) -> Flags:
        """Return, by subject and column, the answers that are certain only because no hazard was estimated.

        That is so in a state that no training subject left, and for an event that none of them had.
        """
        transitions, table = self.transitions, np.zeros((len(self.columns), self.n_columns), dtype=bool)
        for code in np.unique(state).tolist() if not self.counts else ():
            if not len(Chain.from_state(transitions, code, 0).place):
                table[code, list(self.columns[1 : transitions.n_causes + 1])] = True
                table[code, self.columns[code] * (code not in self.events)] = not len(self.chain(code).place)
        asked = self.events if self.counts else [c for c, column in enumerate(self.columns) if column == 1]
        if self.events and not any(event in asked for _, event in transitions.pairs):
            table[:, 1 - self.counts] = True
        return table[state]
