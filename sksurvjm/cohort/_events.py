"""The events of a history: relapses, admissions and whatever else happens before the exit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sksurvjm.cohort._labels import label_key
from sksurvjm.cohort._time import tied
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index

# The name of the earlier occurrences of a final event that recurs.
RECURRENCE = "_recurrence"


class Events(NamedTuple):
    """The events up to the exit, sorted by subject and time; those of one time are `in_turn`.

    Attributes
    ----------
    subject, time, kind : ndarray of shape (n_events,)
        `kind` is a position in `names` and `recurrent`. An event may be at or before the subject's entry, or
        at their exit, where it precedes the final event.
    names : tuple of str
        The name `RECURRENCE` means that cause 1 itself recurs. An event at the exit is then in `y` too.
    recurrent : tuple of bool
    """

    subject: Index
    time: Array
    kind: Index
    names: tuple[str, ...]
    recurrent: tuple[bool, ...]

    @classmethod
    def none(cls) -> Events:
        """Return the events of a cohort that records none."""
        return cls(np.empty(0, np.intp), np.empty(0), np.empty(0, np.intp), (), ())

    def select(self, which: Index | Flags) -> Events:
        """Return some of the events, under the same names."""
        return self._replace(subject=self.subject[which], time=self.time[which], kind=self.kind[which])

    def recoded(self, names: Sequence[str], recurrent: Sequence[bool]) -> Events:
        """Return the events under the names of a fitted model, some of which new patients may lack."""
        known = {label_key(name): place for place, name in enumerate(names)}
        kind = np.array([known.get(label_key(name), -1) for name in self.names], dtype=np.intp)[self.kind]
        if (kind < 0).any():
            raise DataError(
                f"X holds the events {first_few(self.names[k] for k in np.unique(self.kind[kind < 0]))}, "
                f"but training saw {first_few(names, 20) or 'none'}. Leave the others out of events=."
            )
        events = Events(self.subject, self.time, kind, tuple(names), tuple(recurrent))
        return events.select(np.lexsort((kind, self.time, self.subject))).in_turn()

    def among(self, names: str | Sequence[str] | None) -> Flags:
        """Return, for each of the events' names, whether it is the one or among the several given."""
        given = [names] if isinstance(names, str) else names or ()
        return np.array([name in given for name in self.names], dtype=bool)

    def once(self, reentered: Sequence[str]) -> Flags:
        """Return, for each name, whether the event happens at most once."""
        return np.array(
            [
                not again and name not in reentered
                for name, again in zip(self.names, self.recurrent, strict=True)
            ],
            dtype=bool,
        )

    def repeated(self) -> Index:
        """Return the positions of the events that would lead a subject into the state that they are in."""
        moves = np.flatnonzero(~np.array(self.recurrent, dtype=bool)[self.kind])
        return moves[1:][(np.diff(self.subject[moves]) == 0) & (np.diff(self.kind[moves]) == 0)]

    def in_turn(self) -> Events:
        """Order the events of one time by name, except that a state is left before it is entered again.

        The events must be sorted by subject, time and kind.
        """
        if not len(repeated := self.repeated()):
            return self
        order, changes = np.arange(len(self.kind)), ~np.array(self.recurrent, dtype=bool)[self.kind]
        moves = np.flatnonzero(changes & np.isin(self.subject, self.subject[repeated])).tolist()
        for before, this, after in zip(moves, moves[1:], moves[2:], strict=False):
            stays = (
                self.kind[order[before]] == self.kind[order[this]]
                and self.subject[before] == self.subject[after]
            )
            if stays and tied(self.time[this], self.time[after]):
                order[[this, after]] = order[[after, this]]
        return self.select(order)
