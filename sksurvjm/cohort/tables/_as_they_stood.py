"""Tables as they stood at a date, so that a later row cannot be refused."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.cohort._as_of import time_at
from sksurvjm.cohort._calendar import one_date, read_dates
from sksurvjm.cohort._time import later
from sksurvjm.cohort.tables._bad_rows import Tables
from sksurvjm.cohort.tables._clock import Clock
from sksurvjm.cohort.tables._reading import Reading
from sksurvjm.cohort.tables._subjects import Subjects, name_list
from sksurvjm.numerics import Flags


def as_they_stood(reading: Reading, tables: Tables, at: object) -> Tables:
    """Return the tables without the results and events after a date.

    A subject who has no date of origin or of entry gets a later one, and so has not yet entered.
    """
    subjects, measured, happened = tables
    known = reading.available_time or reading.visit_time
    people = Subjects.read(subjects, reading.id, [], "The subject table")
    people, waiting = _with_start(people, reading.origin, at, False)
    people, _ = _with_start(people, reading.entry_time, at, waiting)
    clock = Clock.read(people, reading.origin, reading.time_unit)
    now = time_at(at, clock.origin, people.ids, clock.unit)

    def late(table: pd.DataFrame, time: Hashable, label: str) -> Flags:
        rows = Subjects.read(table, reading.id, [time], label).among(people.ids, label)
        if table[time].dtype.kind in "iuf":  # their unit may be wrong, which must still be refused
            return np.zeros(len(table), dtype=bool)
        return later(clock.times(table[time], rows.position).values, now[rows.position])

    table = people.table
    if measured is not None:
        measured = measured[~late(measured, known, "The visit table")]
    elif reading.visit_time is not None:  # its rows also say who the subjects are
        table, after = table.copy(), late(table, known, "The table")
        for name in table.columns.intersection([*reading.varying, *name_list(reading.value)]):
            table[name] = table[name].mask(after).infer_objects()
    if happened is not None:
        happened = happened[~late(happened, "time", "The table of events")]
    return table, measured, happened


def _with_start(people: Subjects, name: Any, at: object, also: Flags | bool) -> tuple[Subjects, Flags | bool]:
    """Put a day after `at` in a column of dates for those who have none, and `also`; and say for whom."""
    if name not in people.table.columns or (date := one_date(at)) is None:
        return people, also
    dates = read_dates(people.constant(name))
    waiting = dates.isna().to_numpy() | also
    if waiting.all():
        dates = pd.Series(date, dates.index)
    if dates.dtype.kind != "M" or not waiting.any():
        return people, also
    # Two days on is later in every time zone.
    date = date.tz_localize(None).normalize() + pd.Timedelta(days=2)
    date = date.tz_localize(dates.dt.tz, ambiguous=True, nonexistent="shift_forward")
    table = people.table.copy()
    table[name] = dates.mask(waiting, date).array.take(people.position, allow_fill=True)
    return replace(people, table=table), waiting
