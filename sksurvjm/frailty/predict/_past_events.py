"""The events that subjects have had, and so the state that they are in and the time since they entered it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sksurvjm.cohort import RECURRENCE, Events, Rows, later, position_after
from sksurvjm.hazard import Transitions
from sksurvjm.numerics import Array, Flags, Index


@dataclass(frozen=True)
class PastEvents:
    """The events of some rows' histories, numbered as a model's `transitions` number them."""

    transitions: Transitions
    events: Events
    code: Index

    @classmethod
    def read(cls, rows: Rows, transitions: Transitions) -> PastEvents:
        """Return the events that a model takes account of."""
        if not transitions.has_history:
            # One hazard serves an event whether or not it recurs in these data.
            if RECURRENCE not in rows.events.names or rows.kind == "landmark":
                return cls(transitions, Events.none(), np.zeros(0, dtype=np.intp))
            transitions = replace(transitions, recurrent=(True, *transitions.recurrent[1:]))
        return cls(transitions, *transitions.number(rows.events))

    @property
    def changes(self) -> Flags:
        """Which events changed the state."""
        return ~np.array(self.transitions.recurrent)[self.code - 1]

    def state(self, subject: Index, time: Array) -> tuple[Index, Index]:
        """Return each subject's state at a time, and the mask of the events that they cannot have again."""
        last, had = (
            self._latest(self.changes, subject, time),
            self.transitions.had(self.events.subject, self.code),
        )
        return np.append(self.code, 0)[last], np.append(had, 0)[last]

    def _latest(self, chosen: Flags, subject: Index, time: Array) -> Index:
        """Return the position of each subject's last chosen event by a time, or -1."""
        if not len(places := np.flatnonzero(chosen)):
            return np.full(len(subject), -1)
        last = position_after(self.events.subject[places], self.events.time[places], subject, time) - 1
        return np.where((last >= 0) & (self.events.subject[places[last]] == subject), places[last], -1)

    def origins(self, rows: Rows, row: Index, gap_time: bool) -> Array:
        """Return when the rows' clocks began: those of the hazards that end a state, and of recurrences."""
        if rows.kind == "landmark" or not gap_time:
            return np.broadcast_to(rows.start[row] if rows.kind == "landmark" else 0.0, (2, len(row)))
        time, kinds = np.append(np.maximum(self.events.time, 0), 0.0), (self.changes, self.code > 0)
        latest = np.array([self._latest(chosen, rows.subject[row], rows.start[row]) for chosen in kinds])
        return np.where(latest < 0, rows.origin[row], time[latest])  # the first gap counts from entry

    def counts(self, subject: Index, start: Array, stop: Array, entry: Array) -> Array:
        """Count, for each transition, the events within each of some spans, which are in order."""
        events, changes, counts = self.events, self.changes, np.zeros((len(self.transitions), len(start)))
        if not len(start) or not len(changes):
            return counts
        # Events of one day follow each other, so each one's state is read from their order.
        last = np.maximum.accumulate(np.where(changes, np.arange(len(changes)), -1))
        last = np.append(-1, last[:-1])
        state = self.code[last] * ((last >= 0) & (events.subject[last] == events.subject))
        span = position_after(subject, stop, events.subject, events.time) - 1
        inside = (subject[span] == events.subject) & later(events.time, start[span])
        inside &= ~later(events.time, stop[span]) & (changes | later(events.time, entry[span]))
        for own, (source, code) in zip(counts, self.transitions.pairs, strict=True):
            own += np.bincount(span[inside & (state == source) & (self.code == code)], minlength=len(start))
        return counts
