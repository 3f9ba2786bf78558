"""Who, by the subject table, was not in follow-up at a date."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.cohort._calendar import read_dates
from sksurvjm.cohort._meaning import placeholders
from sksurvjm.cohort._outcome import code_events
from sksurvjm.cohort._time import later
from sksurvjm.cohort._unscored import Reasons
from sksurvjm.cohort.tables._clock import Clock, Times
from sksurvjm.cohort.tables._subjects import Subjects
from sksurvjm.numerics import Array, Flags, Index

NOT_ENTERED = "not yet entered"


def why_out(
    people: Subjects,
    clock: Clock,
    now: Array,
    entry: Array,
    event_time: str | None,
    event: str | None,
    event_codes: Mapping[Any, int] | None,
) -> Reasons:
    """Return why each subject was not at risk at their time `now`, or None.

    Either column of the outcome may be absent, or empty for those who are still followed. An exit without the
    event is only the last contact, which in a live table is always in the past.
    """
    reasons, columns = np.full(len(now), None), people.table.columns
    exit = read_exits(people, clock, event_time)
    if event in columns:
        # An outcome after the date is not read at all; one with no time may have been at any.
        past = np.flatnonzero(~(np.isfinite(exit.values) & later(exit.values, now)))
        if len(past):
            had = is_event(people, event, event_codes, past)
            reasons[past[had]] = f"already had the final event, by {event!r}"
    else:
        # Without a status, an exit on an earlier day may have been the event.
        left = later(now, exit.values) if exit.day_end is None else ~later(exit.day_end, now)
        reasons[left & np.isfinite(exit.values)] = f"follow-up ended before the date, by {event_time!r}"
    reasons[np.isinf(entry) | later(entry, now)] = NOT_ENTERED
    return reasons


def read_exits(people: Subjects, clock: Clock, event_time: str | None) -> Times:
    """Return the exits of a live table: NaN if there is none, or a far date that stands for "still open"."""
    if event_time not in people.table.columns:
        return Times(np.full(len(people.ids), np.nan))
    column = people.constant(event_time)
    if clock.origin is not None and (dates := read_dates(column)).dtype.kind == "M":
        ahead = (dates.dt.year > clock.origin.dt.year).to_numpy()
        column = dates.mask(placeholders(dates, clock.origin) & ahead)
    return clock.times(column)


def is_event(people: Subjects, event: str | None, codes: Mapping[Any, int] | None, chosen: Index) -> Flags:
    """Return whether the status of each chosen subject is an event; an empty one is not."""
    one_row_each = len(people.table) == len(people.ids)
    status = people.table[event] if one_row_each else people.constant(event)
    value, seen = pd.factorize(np.asarray(status, dtype=object)[chosen])
    causes = dict(codes or {0: 0, 1: 1})
    if others := [each for each in seen if each not in causes and str(each).strip()]:
        causes |= zip(others, code_events(pd.Series(others, name=event), people.ids, codes), strict=True)
    return np.array([*(causes.get(each, 0) > 0 for each in seen), False])[value]
