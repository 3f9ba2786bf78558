"""Event times that were rounded to a coarse grid, as the intervals that they stand for."""

from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from sksurvjm.cohort import Outcome, later
from sksurvjm.exceptions import DataError
from sksurvjm.numerics import Array, Flags

# Forty years of months is still a coarse grid, and two years of days is not.
_MOST_STEPS = 480
# Times on a grid repeat. A few round numbers that all differ may as well be exact.
_MOST_DISTINCT_SHARE = 0.8
# In steps; it lets months pass that were stored as years with a few decimals.
_OFF_GRID = 0.01


class Resolution(NamedTuple):
    """The `step` of a grid, and the share of it `ahead` of a recorded time: 0 if times were rounded up."""

    step: float
    ahead: float


def check_resolution(time_resolution: object) -> None:
    """Refuse a `time_resolution` that is neither "auto", None nor a length of time."""
    number = isinstance(time_resolution, Real) and not isinstance(time_resolution, bool | np.timedelta64)
    named = time_resolution is None or (isinstance(time_resolution, str) and time_resolution == "auto")
    if not (named or (number and np.isfinite(time_resolution) and np.sign(time_resolution) > 0)):  # type: ignore[call-overload]
        raise ValueError(
            'time_resolution must be "auto", None or a positive number on the study clock; got '
            f"{time_resolution!r}."
        )


def find_resolution(
    outcome: Outcome, time_resolution: float | str | None, *, has_history: bool, weight: Array | None = None
) -> Resolution | None:
    """Return how a smooth baseline is to take the event times to be rounded; None if they are exact.

    A cohort that `has_history`, of recurrences or other events before the exit, stays exact, since those
    events cannot be intervals.
    """
    check_resolution(time_resolution)
    if has_history and time_resolution not in ("auto", None):
        raise DataError(
            "time_resolution makes events intervals, but those before the exit must be exact. Leave it out, "
            "or model the final event alone."
        )
    exact, time = _exact(outcome)
    time, entry = time[exact], outcome.entry[exact]
    if time_resolution is None or has_history or not len(time):
        return None
    count = np.ones(len(time)) if weight is None else weight[exact]
    if isinstance(time_resolution, str):
        # On the age clock, it may be the time since entry that was rounded.
        step = _grid_step(time, count.sum()) or _grid_step(time - entry, count.sum())
    else:
        step = float(time_resolution)
    if not step:
        return None
    steps_in = (time - entry) / step
    # Among times rounded up, the true events on the day of entry are far fewer than those of a whole step.
    at_entry = outcome.same_day[exact]
    if at_entry.any() and count @ at_entry >= count @ (~at_entry & (steps_in < 1.5)) / 10:
        return Resolution(step, 1.0)
    return Resolution(step, 0.5 if (np.abs(steps_in % 1 - 0.5) < _OFF_GRID).all() else 0.0)


def with_resolution(outcome: Outcome, resolution: Resolution | None) -> Outcome:
    """Return an outcome whose exact events are intervals of one step, which begin at entry or later."""
    if resolution is None:
        return outcome
    exact, time = _exact(outcome)
    time = time + resolution.step * np.where(outcome.same_day, 1, resolution.ahead)
    after = np.where(later(time - resolution.step, outcome.entry), time - resolution.step, outcome.entry)
    return replace(
        outcome, time=np.where(exact, time, outcome.time), after=np.where(exact, after, outcome.after)
    )


def _exact(outcome: Outcome) -> tuple[Flags, Array]:
    """Return who has an event that is given as one time, and everyone's time as it was recorded."""
    return (outcome.event > 0) & ~outcome.interval, np.where(outcome.same_day, outcome.entry, outcome.time)


def _grid_step(time: Array, n_events: float) -> float | None:
    """Return the step of a coarse grid that holds all the times, if there is one."""
    span = np.ptp(time)
    if not later(time.max(), time.min()):
        return None
    # Differences of times on a far clock carry that clock's rounding.
    distinct = np.unique(np.round((time - time.min()) / span, 7))
    if len(distinct) > min(_MOST_STEPS + 1, _MOST_DISTINCT_SHARE * n_events):
        return None
    steps = distinct * np.arange(1, _MOST_STEPS + 1)[:, None]
    fits = np.flatnonzero((np.abs(steps - np.rint(steps)) < _OFF_GRID).all(axis=1))
    return float(span / (fits[0] + 1)) if len(fits) else None
