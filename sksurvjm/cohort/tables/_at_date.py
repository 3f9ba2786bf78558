"""Who, by the subject table, was not in follow-up at a date."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sksurvjm.cohort._outcome import code_events
from sksurvjm.cohort._time import later
from sksurvjm.cohort._unscored import Reasons
from sksurvjm.cohort.tables._clock import Clock, Times
from sksurvjm.cohort.tables._subjects import Subjects
from sksurvjm.numerics import Array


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

    Either column of the outcome may be absent, or empty for those who are still followed.
    """
    reasons, columns = np.full(len(now), None), people.table.columns
    exit = clock.times(people.constant(event_time)) if event_time in columns else Times(now * np.nan)
    # Someone last seen on the day itself is known to have got there.
    left = later(now, exit.values) if exit.day_end is None else ~later(exit.day_end, now)
    reasons[left & np.isfinite(exit.values)] = f"follow-up ended before the date, by {event_time!r}"
    if event in columns:
        status = people.constant(event)
        # An outcome after the date is not read at all; one with no time may have been at any.
        stated = (status.notna() & (status.astype(str).str.strip() != "")).to_numpy()
        past = np.flatnonzero(stated & ~(np.isfinite(exit.values) & later(exit.values, now)))
        if len(past):
            causes = code_events(status.iloc[past], people.ids[past], event_codes)
            reasons[past[causes > 0]] = f"already had the final event, by {event!r}"
    reasons[np.isinf(entry) | later(entry, now)] = "not yet entered"
    return reasons
