"""The one description of an event history: the stretches of time that a likelihood sums over."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort import later
from sksurvjm.numerics import Array, Flags, Index


@dataclass(frozen=True)
class Spells:
    """Stretches ``(start, stop]`` of constant features and state, sorted by subject and time.

    Gaps in risk and time after exit are left out. A time tied with an event time equals it exactly, so
    plain comparisons give the risk sets. `Transitions.spells` picks those at risk of one transition.

    Attributes
    ----------
    row : ndarray of int
        The position of the spell's features among the rows.
    subject : ndarray of int
    start, stop : ndarray of float
        On the study clock, except that landmark rows count from their landmark and so start at 0.
    event : ndarray of int
        The event that ends the spell, or 0. The causes of the final event are 1, 2, ..., and the named
        events of the history follow. Where the outcome itself recurs, each recurrence is cause 1.
    pre_entry : ndarray of bool
        True before the subject's entry: history, but not time at risk.
    state : ndarray of int
        The last event so far that changed the subject's state, or 0.
    had : ndarray of int
        A mask of the events so far that cannot happen again, by `Transitions.once_bit`.
    entered, renewed : ndarray of float
        When the state was entered, and the time of the last event of any kind. Before any event, both are the
        subject's entry.
    uncertain : ndarray of bool
        True where the subject is not known to be event-free. Their event is somewhere in these spells, and
        the last of them carries its code.
    hidden : ndarray of bool
        True from the first moment at which a transition could go unseen. `state` and `had` are then only what
        is on record, and an event that was found at an examination ends a spell there.
    unwatched : ndarray of int
        A mask, like `had`, of the events that would not have been seen during the spell.
    shows : ndarray of int
        What an examination at the end of the spell found, or 0: the state or else a mask of events.
    """

    row: Index
    subject: Index
    start: Array
    stop: Array
    event: NDArray[np.int64]
    pre_entry: Flags
    state: Index
    had: Index
    entered: Array
    renewed: Array
    uncertain: Flags
    hidden: Flags
    unwatched: Index
    shows: Index

    @classmethod
    def plain(cls, row: Index, subject: Index, start: Array, stop: Array, event: NDArray[np.int64]) -> Spells:
        """Return spells that are all after entry, in the first state, and known exactly."""
        # Views of one zero, since most cohorts never need these arrays.
        never, first, zero = (np.broadcast_to(value, len(row)) for value in (False, np.intp(0), 0.0))
        return cls(
            row, subject, start, stop, event, never, first, first, zero, zero, never, never, first, first
        )

    def __len__(self) -> int:
        return len(self.row)

    def where(self, chosen: Flags | Index) -> Spells:
        """Return the spells that a mask or a list of positions picks."""
        if chosen.dtype == bool and chosen.all():
            return self
        places = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Spells(**{name: _take(values, places) for name, values in vars(self).items()})

    def cut(self, time: Array) -> tuple[Spells, Flags]:
        """Cut each subject's spells in two at their `time`, and return which spells lie before it."""
        own = time[self.subject]
        before = ~later(self.stop, own)
        split = np.flatnonzero(later(own, self.start) & ~before)
        if not len(split):
            return self, before
        spells = self.where(np.insert(np.arange(len(self)), split, split))
        first = split + np.arange(len(split))
        spells.stop[first] = spells.start[first + 1] = own[split]
        spells.event[first] = 0
        return spells, np.insert(before, split, True)

    def since(self, origin: float) -> Spells:
        """Return what lies after a time before which there is no hazard."""
        if not origin:
            return self
        kept = self.where(later(self.stop, origin))
        return replace(kept, start=np.maximum(kept.start, origin))


def ragged(sizes: Index) -> tuple[Index, Index]:
    """Lay groups of the given sizes end to end; return each item's group and its place within it."""
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]


def _take(values: NDArray[Any], places: Flags | Index) -> NDArray[Any]:
    if len(values) > 1 and not values.strides[0]:
        return np.broadcast_to(values[0], len(places))
    return values[places]
