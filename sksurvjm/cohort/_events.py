"""The events of a history: relapses, admissions and whatever else happens before the exit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sksurvjm.cohort._labels import label_key
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index

# The name of the earlier occurrences of a final event that recurs.
RECURRENCE = "_recurrence"


class Events(NamedTuple):
    """The events up to the exit, sorted by subject and time; those of one time are in the order of `names`.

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
        return events.select(np.lexsort((kind, self.time, self.subject)))
