"""Columns of numbers, durations or dates, as times on the study clock."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sksurvjm.cohort._calendar import (
    SECONDS,
    elapsed,
    is_date_only,
    one_date,
    read_dates,
    read_unit,
)
from sksurvjm.cohort._columns import parse_times
from sksurvjm.cohort._meaning import placeholders
from sksurvjm.cohort._time import is_single, later
from sksurvjm.cohort.tables._subjects import Subjects
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index, tied_in_single

_REMEDY = "Times must be numbers (pd.to_numeric) or dates (pd.to_datetime, with origin= and time_unit=)."


@dataclass(frozen=True)
class Times:
    """A column on the study clock, and how finely it was recorded.

    Attributes
    ----------
    single : bool
        Whether it came in single precision.
    day_end : ndarray or None
        For a subject's column of dates with no time of day, when each of those days ends.
    """

    values: Array
    single: bool = False
    day_end: Array | None = None

    def onto(self, other: Times, subject: Index | slice = slice(None), *, same_day: bool = True) -> Times:
        """Move these times onto the subject's `other` time, where its precision cannot tell them apart."""
        by_day = same_day and other.day_end is not None
        if not (self.single or other.single or by_day):
            return self
        target = other.values[subject]
        near = tied_in_single(self.values, target) & (self.single or other.single)
        if by_day and other.day_end is not None:
            near |= (self.values > target) & later(other.day_end[subject], self.values)
        return Times(np.where(near, target, self.values), self.single, self.day_end)


@dataclass
class Clock:
    """Each subject's time 0 (which only dates need) and the unit of time.

    `timed` names the columns of dates that have a time of day in some other partition.
    """

    ids: pd.Index
    origin: pd.Series | None
    unit: str | None
    timed: Collection[Hashable] = ()
    _kinds: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, subjects: Subjects, origin: object, time_unit: str | None) -> Clock:
        """Read the `origin` (a column of dates, or one date for all) and `time_unit` options."""
        unit = read_unit(time_unit)
        if origin is None:
            return cls(subjects.ids, None, unit)
        named = origin in subjects.table.columns
        dates = read_dates(subjects.constant(origin)) if named else pd.Series(one_date(origin), subjects.ids)
        if dates.dtype.kind != "M" or dates.isna().all():
            raise DataError(
                f"origin={origin!r} must be a date, or name a column of dates (pd.to_datetime) among "
                f"{first_few(subjects.table.columns, 30)}."
            )
        if dates.isna().any():
            raise DataError(
                f"{origin!r} is missing for subjects {first_few(subjects.ids[dates.isna()])}; give each an "
                "origin or drop them."
            )
        if named:
            _refuse_placeholders(dates, placeholders(dates, None), subjects.ids)
        return cls(subjects.ids, dates, unit)

    def times(self, column: pd.Series, subject: Index | None = None) -> Times:
        """Return a column on the study clock; `subject` is each row's position, if rows are not subjects."""
        dates = column if is_single(column) else read_dates(column)
        if dates.dtype.kind in "mM" and dates.isna().all():  # whatever its type or time zone
            return Times(np.full(len(column), np.nan))
        if dates.dtype.kind not in "mM":
            times = parse_times(dates, _REMEDY)
            self._kinds |= set() if np.isnan(times).all() else {"numbers"}
            return Times(times, is_single(column))
        if dates.dtype.kind == "M" and self.origin is None:
            raise DataError(
                f"Column {column.name!r} holds dates. Pass origin= (the column with each subject's time 0, "
                'or one date) and time_unit= (such as "years").'
            )
        if self.unit is None:
            raise DataError(
                f'Column {column.name!r} holds dates or durations; pass time_unit= (such as "years").'
            )
        self._kinds.add("dates" if dates.dtype.kind == "M" else "durations")
        if self.origin is None or (dates.dtype.kind == "m" and self.unit not in ("months", "years")):
            return Times(dates.dt.total_seconds().to_numpy() / SECONDS[self.unit])
        origin = self.origin if subject is None else pd.Series(self.origin.array[subject])
        if dates.dtype.kind == "m":  # so that a duration ties with the date at which it ends
            origin = origin.dt.tz_localize(None)
            dates = origin + dates.array
        elif (open_ended := placeholders(dates, self.origin)).any():
            _refuse_placeholders(dates, open_ended, self.ids if subject is None else self.ids[subject])
        whole_days = subject is None and column.name not in self.timed and is_date_only(dates)
        day_end = elapsed(dates, origin, self.unit, extra_days=1) if whole_days else None
        return Times(elapsed(dates, origin, self.unit), False, day_end)

    @property
    def dated(self) -> bool:
        """Whether any column that has been read held dates or durations."""
        return bool(self._kinds - {"numbers"})

    def check_used(self) -> None:
        """Refuse an origin that no column had a use for."""
        if self.origin is not None and "numbers" in self._kinds and "dates" not in self._kinds:
            raise DataError(
                "origin= applies to columns of dates, but no time column holds any. Numbers are taken to be "
                "on the study clock already: drop the option."
            )


def _refuse_placeholders(dates: pd.Series, found: Flags, ids: pd.Index) -> None:
    if found.any():
        raise DataError(
            f"Column {dates.name!r} holds {str(dates[found].iloc[0])[:10]} for subjects "
            f'{first_few(ids[found].unique())}, which is a placeholder for "none" or "still open", not a '
            "date. For an exit, put the last date of follow-up in its place; otherwise correct it, or make "
            "it missing."
        )
