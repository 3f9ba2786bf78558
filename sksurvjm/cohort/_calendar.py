"""Dates as times since an origin, by the calendar."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from sksurvjm.cohort._columns import plain_column
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array

_DAY = 86_400.0
# The months and years here are for durations that start at no date.
SECONDS = {
    "seconds": 1.0,
    "minutes": 60.0,
    "hours": 3600.0,
    "days": _DAY,
    "weeks": 7 * _DAY,
    "months": 365.25 / 12 * _DAY,
    "years": 365.25 * _DAY,
}
_HOUR = np.timedelta64(3600 * 10**6, "us")


def read_unit(time_unit: str | None) -> str | None:
    """Return the name of a unit, which may be given in the singular."""
    unit = None if time_unit is None else f"{str(time_unit).removesuffix('s')}s"
    if unit is not None and unit not in SECONDS:
        raise ValueError(f"time_unit must be one of {first_few(SECONDS, 7)}; got {time_unit!r}.")
    return unit


def read_dates(column: pd.Series) -> pd.Series:
    """Return a plain column, in which any dates or durations have pandas' dtypes."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(np.asarray(column), index=column.index, name=column.name)
    column = plain_column(column)
    kind = infer_dtype(column.dropna()) if column.dtype == object else None
    if kind == "timedelta":
        return pd.to_timedelta(column)
    if kind not in ("date", "datetime"):
        return column
    zones = {str(zone := getattr(value, "tzinfo", None)): zone for value in column.dropna()}
    if len(zones) > 1:
        if "None" in zones:
            raise DataError(
                f"Column {column.name!r} holds times with a time zone and times without. Give them all one."
            )
        zone = "UTC"
    # In nanoseconds, a date such as 9999-12-31 would not get as far as our own error.
    return column.astype("datetime64[us]" if zone is None else pd.DatetimeTZDtype("us", zone))


def one_date(date: object) -> pd.Timestamp | None:
    """Return a date given as an object or as ISO text, or None if it is no date."""
    if isinstance(date, str):
        date = pd.to_datetime(date, format="ISO8601", errors="coerce")
    dates = read_dates(pd.Series([date]))
    return dates.iloc[0] if dates.dtype.kind == "M" and dates.notna().all() else None


def is_date_only(dates: pd.Series) -> bool:
    """Return whether a column of dates holds no time of day."""
    wall = _wall(dates.dropna())
    return bool((wall == wall.astype("datetime64[D]")).all())


def elapsed(dates: pd.Series, origin: pd.Series, unit: str, *, extra_days: int = 0) -> Array:
    """Return the time from each origin to its date, or to `extra_days` after it.

    Days and weeks are those of the origin's time zone, so daylight saving moves nothing. Months and years are
    counted from anniversary to anniversary, with a fraction of the current one; 28 February is the
    anniversary of a later day.
    """
    if (dates.dt.tz is None) != (origin.dt.tz is None):
        raise DataError(
            f"Mixed time zones: {dates.name!r} has {dates.dt.tz} and the origin has {origin.dt.tz}. Give a "
            "zone to the one that has none, with .dt.tz_localize."
        )
    if origin.dt.tz is not None:
        dates = dates.dt.tz_convert(origin.dt.tz)
    if SECONDS[unit] < _DAY:
        end, start = (_wall(d if d.dt.tz is None else d.dt.tz_convert("UTC")) for d in (dates, origin))
    else:
        end, start = _steady_wall(dates), _steady_wall(origin)
    end = end + np.timedelta64(extra_days, "D")
    if unit not in ("months", "years"):
        return (end - start) / np.timedelta64(int(SECONDS[unit]), "s")
    step = 12 if unit == "years" else 1
    known = ~np.isnat(end)
    end = np.where(known, end, start)
    month, day = start.astype("datetime64[M]"), start.astype("datetime64[D]")

    def anniversary(count: NDArray[np.int64]) -> NDArray[np.datetime64]:
        then = month + count * step
        last = (then + 1).astype("datetime64[D]") - 1
        return np.minimum(then.astype("datetime64[D]") + (day - month), last) + (start - day)

    count = (end.astype("datetime64[M]") - month).astype(np.int64) // step
    count -= anniversary(count) > end
    passed = anniversary(count)
    return np.where(known, count + (end - passed) / (anniversary(count + 1) - passed), np.nan)


def _wall(dates: pd.Series) -> NDArray[np.datetime64]:
    """Return what a clock on the wall showed."""
    return dates.dt.tz_localize(None).to_numpy().astype("datetime64[us]")


def _steady_wall(dates: pd.Series) -> NDArray[np.datetime64]:
    """Return wall times that keep their order: the hour that autumn repeats passes at half speed."""
    wall = _wall(dates)
    if dates.dt.tz is None:
        return wall
    first, second = (_wall(dates + shift) == wall for shift in (_HOUR, -_HOUR))
    hour = wall.astype("datetime64[h]")
    return np.where(first | second, hour + (wall - hour + second * _HOUR) // 2, wall)
