"""Times that the user says were rounded, moved onto the clock of true time.

This happens once, as the cohort is built. An event becomes the interval that it stands for, and a visit
takes the time by which it had surely happened. Every model and metric then answers for true time, and none
needs to know which way the times were rounded.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sksurvjm.cohort._grid import Grid, check_step, ramp
from sksurvjm.cohort._history import ENTRY, History
from sksurvjm.cohort._meaning import ask_about_rounding, find_step
from sksurvjm.cohort._time import just_before, later, tied
from sksurvjm.cohort.tables._visits import mark_entry
from sksurvjm.exceptions import check_choice
from sksurvjm.numerics import Array, Flags, Index

# The part of a step by which the true time can be later than the recorded one.
_AHEAD = {"up": 0.0, "nearest": 0.5, "down": 1.0}
# In steps, for times that the outcome's own grid does not describe.
_TOLERANCE = 1e-3


class Exits(NamedTuple):
    """Each subject's `cause` (0 if censored), entry and exit, and the start of any interval (else NaN)."""

    cause: Index
    entry: Array
    time: Array
    after: Array | None = None


def check_rounding(rounded: object, time_resolution: object) -> None:
    """Check the two keywords that state how times were rounded."""
    check_choice("rounded", rounded, (None, *_AHEAD, "exact"))
    if time_resolution is not None:
        check_step(time_resolution, "None or")
        if rounded == "exact":
            raise ValueError('rounded="exact" says that the times have no step; leave out time_resolution.')


@dataclass(frozen=True)
class Rounding:
    """How a cohort's times were rounded. With no `grids`, no time is moved.

    Attributes
    ----------
    direction : str or None
    step : float or None
    grids : tuple of Grid
        A time that is on none of them is exact.
    """

    direction: str | None = None
    step: float | None = None
    grids: tuple[Grid, ...] = ()

    @classmethod
    def stated(cls, direction: str | None, step: float | None, *found: Grid) -> Rounding:
        """Return the rounding that the keywords state, which is all that is known of new patients."""
        step = None if step is None else float(step)
        if direction not in _AHEAD or (step is None and direction == "up"):
            return cls(direction, step)
        if step is None:
            raise ValueError(
                f"rounded={direction!r} needs time_resolution= here, since a few new patients cannot show "
                "the step. Give the one in the model's schema_, or use a Recipe, which remembers it."
            )
        usual = (Grid(step, from_entry=from_entry, tolerance=_TOLERANCE) for from_entry in (False, True))
        return cls(direction, step, (*found, *usual))

    @classmethod
    def read(cls, direction: str | None, step: float | None, exits: Exits, *, ask: bool) -> Rounding:
        """Return the rounding of a study, finding the step if none is given; `ask` if the way is unclear."""
        if direction is None and ask:
            exact = exits.time if exits.after is None else np.fmin(exits.after, exits.time)
            ask_about_rounding((exits.cause > 0) & (exact == exits.time), exits.entry, exits.time, step)
        if direction not in _AHEAD:
            return cls.stated(direction, step)
        grid = find_step(exits.cause > 0, exits.entry, exits.time, step)
        return cls.stated(direction, grid.step, grid)

    @property
    def ahead(self) -> float:
        """By how much a true time can be later than the recorded one."""
        return _AHEAD[str(self.direction)] * self.grids[0].step if self.grids else 0.0

    def _width(self, time: Array, entry: Array) -> Array:
        """Return the step where a time is on the grid, and 0 where it is exact."""
        return np.any([grid.holds(time, entry) for grid in self.grids], axis=0) * float(self.step or 0)

    def _latest(self, time: Array, entry: Array) -> Array:
        """Return the end of the step that each recorded time stands for."""
        return time + self.ahead * (self._width(time, entry) > 0)

    def last_moment(self, exits: Exits) -> Array:
        """Return the latest time at which something can have been recorded before each exit."""
        if not self.ahead:
            return exits.time
        return np.maximum(exits.time, just_before(self._latest(exits.time, exits.entry)))

    def true_exits(self, exits: Exits, *, recurs: bool = False) -> Exits:
        """Return the exits in true time: an event is its step, and a censored exit is the middle of its.

        An event that `recurs` does not end follow-up, even where it is recorded at the time of the exit.
        """
        if not self.grids:
            return exits
        cause, recorded_entry, time, after = exits
        failed = (cause > 0) & (not recurs)
        width, end = self._width(time, recorded_entry), self._latest(time, recorded_entry)
        entry = self._true_entries(recorded_entry)
        after = time if after is None else np.fmin(after, time)
        after = np.maximum(self._latest(after, recorded_entry) - self._width(after, recorded_entry), entry)
        # An event at entry that was rounded up is put in the first step, where a hazard can account for it.
        end = np.where(later(end, entry), end, entry + width)
        rounded = self._rounded_share(exits, failed)
        lost = time + (self.ahead - self.grids[0].step / 2) * (width > 0) * rounded
        if self.direction == "nearest":  # no event was recorded after the end of the study
            end = np.where(later(time, entry), time + (end - time) * rounded, end)
        time = np.maximum(np.where(failed, end, lost), entry)
        return Exits(cause, entry, time, np.where(failed & later(time, after), after, np.nan))

    def _true_entries(self, entry: Array) -> Array:
        """Move entries on the grid to the middle of their step. One that most subjects share is exact."""
        _, which, counts = np.unique(entry, return_inverse=True, return_counts=True)
        on_grid = self.grids[-2].holds(entry, 0.0) & later(entry, 0.0)
        rounded = ramp(counts[which] / len(entry), 0.9, 0.5) * on_grid
        return entry + (self.ahead - self.grids[0].step / 2) * rounded

    def _rounded_share(self, exits: Exits, failed: Flags) -> Array:
        """Return how far each censored time is a rounded one, and not the exact end of the study."""
        step, lost, had_event = self.grids[0].step, ~failed, exits.cause > 0
        share = np.ones(len(lost))
        # A study may end at one time on the clock, or at one time since entry.
        for time in (exits.time, exits.time - exits.entry):
            which = np.unique(np.round(time / step, 6), return_inverse=True)[1]
            censored, events = np.bincount(which, lost), np.bincount(which, had_event)
            if self.direction == "down":
                # Had they been followed into the next step, events would be recorded at their time or later.
                expected = censored * had_event.sum() / (np.sum(exits.time - exits.entry) / step + len(lost))
                evidence = 8 * np.cumsum(events[::-1])[::-1] / np.maximum(expected, 1e-9)
            else:
                # At the end of a study, all who are still followed are censored at once.
                beyond = len(lost) - np.cumsum(np.bincount(which))
                evidence = np.where(censored > 0, 5 * beyond / np.maximum(censored + beyond, 1), 1)
            share = np.minimum(share, evidence[which])
        return share

    def true_history(self, history: History, entry: Array, exits: Exits | None = None) -> History:
        """Return a history in true time, given the recorded `entry` and any `true_exits`.

        Visits and events move to the end of their step, so that a value never acts on an event of the same
        step. Visits up to entry stay, since those values were known from the start.
        """
        if not self.grids:
            return history
        start, end = (entry, entry + np.inf) if exits is None else (exits.entry, exits.time)

        def moved(subject: Index, time: Array, from_entry: Flags | bool) -> Array:
            followed = later(time, entry[subject]) | tied(time, entry[subject]) & from_entry
            latest = np.minimum(self._latest(time, entry[subject]), end[subject])
            return np.where(followed, latest, np.minimum(time, start[subject]))

        events, visits = history.events(), moved(history.subject, history.time, False)
        # A change of state at a delayed entry is the state in which the subject entered.
        counted = np.array(events.recurrent, bool)[events.kind] | (entry[events.subject] == 0)
        events = events._replace(time=moved(events.subject, events.time, counted & (self.ahead > 0)))
        whole = history.without(ENTRY).at_times(visits)
        whole = whole.with_events(events) if events.names else whole
        return mark_entry(whole, start) if ENTRY in history else whole
