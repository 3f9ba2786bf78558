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
# In steps. Calendar months differ in length, and chance puts no twenty times that near a grid.
_OFF_GRID, _OFF_LONG_GRID, _LONG_GRID = 0.01, 0.15, 20
# A few times that are known better do not make the others exact.
_MOST_STRAY_SHARE = 0.05


class Resolution(NamedTuple):
    """The `step` of a grid, and the share of it `ahead` of a recorded time: 0 if times were rounded up.

    A censored stay that is shorter than `censored_within` was rounded down, by half a step on average.
    """

    step: float
    ahead: float
    censored_within: float = 0.0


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
    exact, recorded = _exact(outcome)
    weight = np.ones(len(exact)) if weight is None else weight
    exact, stay = exact & (weight > 0), recorded - outcome.entry
    if time_resolution is None or has_history or not exact.any():
        return None
    count = weight[exact]
    if isinstance(time_resolution, str):
        # On the age clock, it may be the time since entry that was rounded.
        step = _grid_step(recorded[exact], count) or _grid_step(stay[exact], count)
    else:
        step = float(time_resolution)
    if not step:
        return None
    steps = stay / step
    at_entry, next_step = outcome.same_day, ~outcome.same_day & (steps < 1.5)

    def rounded_down(who: Flags) -> bool:
        # Among times rounded up, the true exits on the day of entry are far fewer than those of a whole step.
        return bool(0 < weight @ (who & at_entry) >= weight @ (who & next_step) / 10)

    if not rounded_down(exact):
        return Resolution(step, 0.5 if _mostly_whole(steps[exact] - 0.5, count, _OFF_GRID) else 0.0)
    if np.ptp(outcome.entry) > step / 2 and _mostly_whole(
        (outcome.entry - outcome.entry.min()) / step, weight, _OFF_GRID
    ):
        # If entry was rounded too, as ages in whole years are, the first step is half as long as the others.
        first, second = weight @ (exact & at_entry), weight @ (exact & next_step)
        if first * (weight @ ~at_entry) < 0.75 * second * weight.sum():
            return Resolution(step, 0.5)
    # Follow-up that ends where no more events are recorded is the end of the study, and is exact.
    within = float(stay[exact].max() + step / 2)
    lost = (outcome.event == 0) & (stay < within)
    rounded = rounded_down(lost) and _mostly_whole(steps[lost], weight[lost], _OFF_LONG_GRID)
    return Resolution(step, 1.0, within * bool(rounded))


def with_resolution(outcome: Outcome, resolution: Resolution | None) -> Outcome:
    """Return an outcome whose exact events are intervals of one step, which begin at entry or later."""
    if resolution is None:
        return outcome
    (exact, recorded), step = _exact(outcome), resolution.step
    time = recorded + step * np.where(outcome.same_day, resolution.ahead or 1, resolution.ahead)
    after = np.where(later(time - step, outcome.entry), time - step, outcome.entry)
    lost = (outcome.event == 0) & (recorded - outcome.entry < resolution.censored_within)
    return replace(
        outcome,
        time=np.select([exact, lost], [time, recorded + step / 2], outcome.time),
        after=np.select([exact, lost], [after, recorded + step / 2], outcome.after),
    )


def _exact(outcome: Outcome) -> tuple[Flags, Array]:
    """Return who has an event that is given as one time, and everyone's time as it was recorded."""
    return (outcome.event > 0) & ~outcome.interval, np.where(outcome.same_day, outcome.entry, outcome.time)


def _mostly_whole(steps: Array, count: Array, tolerance: float) -> bool:
    return bool(count @ (np.abs(steps - np.rint(steps)) > tolerance) <= _MOST_STRAY_SHARE * count.sum())


def _grid_step(time: Array, count: Array) -> float | None:
    """Return the step of the coarsest grid that holds all but a few of the times, if there is one."""
    if not later(time.max(), time.min()):
        return None
    # Differences of times on a far clock carry that clock's rounding.
    _, first, place = np.unique(
        np.round((time - time.min()) / np.ptp(time), 7), return_index=True, return_inverse=True
    )
    if len(first) > min(2 * _MOST_STEPS, _MOST_DISTINCT_SHARE * count.sum()):
        return None
    time, count = time[first], np.bincount(place, count).astype(float)
    # The first and the last time may be strays, which the times that repeat are not.
    repeated = time[count >= max(2, count.sum() / 1000)]
    found = (_step_between(time, count, ends[0], ends[-1]) for ends in (repeated, time) if len(ends) > 1)
    return next((float(f"{step:.12g}") for step in found if step), None)


def _step_between(time: Array, count: Array, first: float, last: float) -> float:
    """Return the longest step that fits the distinct times and leads from `first` to `last`, or 0."""
    sizes = np.arange(1, int(_MOST_STEPS * ((last - first) / np.ptp(time))) + 1)
    steps = (time - first) / (last - first) * sizes[:, None]
    nearest = np.rint(steps)
    long = np.count_nonzero(np.diff(nearest, axis=1), axis=1) >= _LONG_GRID
    off = np.abs(steps - nearest)
    stray = off > np.where(long, _OFF_LONG_GRID, _OFF_GRID)[:, None]
    # Any grid holds its ends and the commonest time, so those are no evidence for it.
    free = ~stray & ((nearest == 0) | (nearest == sizes[:, None]) | (count == count.max()))
    fits = np.flatnonzero(stray @ count <= _MOST_STRAY_SHARE * (~free @ count))
    if not len(fits):
        return 0.0
    # Where most times are early, steps that are nearly right fit too.
    fits = fits[sizes[fits] < 1.2 * sizes[fits[0]]]
    return float((last - first) / sizes[fits[np.argmin(off[fits] @ count)]])
