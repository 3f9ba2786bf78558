"""The one set of time rules: what counts as tied, at risk and inside a window."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sksurvjm.exceptions import DataError
from sksurvjm.numerics import RELATIVE_TOLERANCE, count_before, count_up_to, later, tied, upper_edge

__all__ = [
    "RELATIVE_TOLERANCE",
    "at_risk",
    "count_before",
    "count_up_to",
    "in_window",
    "later",
    "tied",
    "upper_edge",
]


def at_risk(entry: ArrayLike, time: ArrayLike, landmark: ArrayLike) -> NDArray[np.bool_]:
    """Return who is at risk at a landmark: ``entry <= landmark < time``."""
    return ~later(entry, landmark) & later(time, landmark)


def in_window(time: ArrayLike, landmark: ArrayLike, horizon: ArrayLike) -> NDArray[np.bool_]:
    """Return where a time lies in ``(landmark, landmark + horizon]``."""
    return later(time, landmark) & ~later(time, np.add(landmark, horizon))


def time_order(subject: NDArray[np.intp], time: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the order that sorts rows by subject, then by time."""
    step = np.diff(subject)
    if ((step > 0) | ((step == 0) & (time[1:] >= time[:-1]))).all():
        return np.arange(len(time))
    # Two plain sorts take a fraction of the time of lexsort's two stable ones.
    by_time = np.argsort(time)
    keys = subject[by_time].astype(np.int64) * len(time) + np.arange(len(time))
    keys.sort()
    return by_time[keys % len(time)]


def check_unit(fitted: str | None, given: str | None) -> None:
    """Refuse data in another unit of time than a model's; either unit may be unknown."""
    if fitted is not None and given is not None and fitted != given:
        raise DataError(
            f"The model was fitted to times in {fitted}, but these are in {given}. Build the cohort with "
            f'time_unit="{fitted}".'
        )


def resolution(times: ArrayLike) -> float:
    """Return the smallest step between times that are not tied; infinity if all are."""
    distinct = np.unique(times)
    return float(np.diff(distinct)[later(distinct[1:], distinct[:-1])].min(initial=np.inf))


def just_before(time: ArrayLike) -> NDArray[np.float64]:
    """Return times that are earlier than these, but by little more than rounding."""
    return time - 3 * (upper_edge(time) - time)
