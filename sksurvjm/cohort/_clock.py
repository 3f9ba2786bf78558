"""Columns of numbers, durations or dates, as times on the study clock."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from sksurvjm.cohort._columns import parse_numbers, plain_column
from sksurvjm.cohort._subjects import Subjects
from sksurvjm.exceptions import DataError, first_few

_DAY = 86_400.0
_SECONDS = {
    "seconds": 1.0,
    "minutes": 60.0,
    "hours": 3600.0,
    "days": _DAY,
    "weeks": 7 * _DAY,
    "months": 365.25 / 12 * _DAY,
    "years": 365.25 * _DAY,
}


@dataclass
class Clock:
    """Each subject's time 0 and the unit of time, either of which only dates and durations need."""

    origin: pd.Series | None
    seconds: float | None
    origin_used: bool = False
    unit_used: bool = False

    @property
    def unit(self) -> str | None:
        """The name of the unit."""
        return next((name for name, seconds in _SECONDS.items() if seconds == self.seconds), None)

    @classmethod
    def read(cls, subjects: Subjects, origin: Any, time_unit: str | None) -> Clock:
        """Read the `origin` (a column of dates, or one date for all) and `time_unit` options."""
        seconds = None if time_unit is None else _SECONDS.get(f"{str(time_unit).removesuffix('s')}s")
        if time_unit is not None and seconds is None:
            raise ValueError(f"time_unit must be one of {first_few(_SECONDS, 7)}; got {time_unit!r}.")
        if origin is None:
            return cls(None, seconds)
        if origin in subjects.table.columns:
            dates = _parse(subjects.constant(origin))
        else:
            date = (
                pd.to_datetime(origin, format="ISO8601", errors="coerce")
                if isinstance(origin, str)
                else origin
            )
            dates = _parse(pd.Series(date, index=subjects.ids, name="origin"))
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
        return cls(dates, seconds)

    def times(
        self, column: pd.Series, subject: NDArray[np.intp] | slice = slice(None)
    ) -> NDArray[np.float64]:
        """Return a column on the study clock; `subject` is each row's position, if rows are not subjects."""
        name = column.name
        column = _parse(column)
        if column.dtype.kind not in "mM":
            return column.to_numpy(np.float64)
        values = column.array
        if column.dtype.kind == "M":
            if self.origin is None:
                raise DataError(
                    f"Column {name!r} holds dates. Pass origin= (the column with each subject's time 0, or "
                    'one date) and time_unit= (such as "years").'
                )
            if str(column.dt.tz) != str(self.origin.dt.tz):
                raise DataError(
                    f"Mixed time zones: {name!r} has {column.dt.tz} and the origin has {self.origin.dt.tz}. "
                    "Put them in one zone with .dt.tz_localize or .dt.tz_convert."
                )
            values = values - self.origin.array[subject]
            self.origin_used = True
        if self.seconds is None:
            raise DataError(f'Column {name!r} holds dates or durations; pass time_unit= (such as "years").')
        self.unit_used = True
        return np.asarray(values.total_seconds()) / self.seconds

    def check_used(self) -> None:
        """Refuse an origin or a unit that no column had a use for."""
        if (self.origin is not None and not self.origin_used) or (self.seconds and not self.unit_used):
            raise DataError(
                "origin= applies to columns of dates, and time_unit= to dates or durations, but no time "
                "column holds any. Numbers are taken to be on the study clock already: drop the option."
            )


def _parse(column: pd.Series) -> pd.Series:
    """Return a time column as numbers, dates or durations."""
    column = plain_column(column)
    if column.dtype.kind in "mM":
        return column
    kind = infer_dtype(column.dropna()) if column.dtype == object else None
    if kind == "timedelta":
        return pd.to_timedelta(column)
    if kind in ("date", "datetime"):
        zones = {str(getattr(value, "tzinfo", None)) for value in column.dropna()}
        if len(zones) > 1:
            raise DataError(
                f"Mixed time zones in {column.name!r}: {first_few(sorted(zones))}. Put them in one zone, as "
                "pd.to_datetime(..., utc=True) does."
            )
        return pd.to_datetime(column)
    return parse_numbers(
        column,
        "Times must be numbers (pd.to_numeric) or dates (pd.to_datetime, with origin= and time_unit=).",
    )
