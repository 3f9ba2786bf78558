"""When the landmarks are: at listed times, or at regular steps for as long as anyone is followed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import ENTRY, History, Outcome, Rows, at_risk, count_up_to, tied, upper_edge
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Index
from sksurvjm.records import finite, require

# The effect of the landmark is learned only where so many are at risk. Otherwise one very long stay, with
# its hundreds of rows, would set the trend for everybody.
_ENOUGH_AT_RISK = 10
_MOST_ROWS = 50_000_000


class Followed(NamedTuple):
    """How many are at risk at each multiple of a step, with an item for each partition."""

    times: list[Array]
    n_at_risk: list[Index]
    limits: list[float]  # the first entry and the last exit
    unseen: list[float]  # the longest time from a last visit to an exit

    @classmethod
    def of(cls, every: float, entry: Array, exit: Array, last_visit: Array) -> Followed:
        """Count some subjects."""
        times, n_at_risk = np.unique(regular_times(every, entry, exit)[1], return_counts=True)
        return cls([times], [n_at_risk], [entry.min(), exit.max()], [float(np.max(exit - last_visit))])


@dataclass(frozen=True)
class RollingLandmarks:
    """Landmarks at the multiples of a step. All times count from the origin of the subject's landmarks.

    Attributes
    ----------
    every : float
    earliest, latest : float
        The range of the ``landmark`` feature. Outside it a subject is scored as at the nearer end.
    longest_unseen : float
        The longest time in training from a subject's last visit to their exit. Without `y`, a subject may
        be at risk for that long after theirs.
    """

    every: float
    earliest: float
    latest: float
    longest_unseen: float

    @classmethod
    def learn(cls, every: float, followed: Followed) -> tuple[RollingLandmarks, Array]:
        """Return the rule for some training subjects, and the landmarks at which any of them is at risk."""
        grid, place = np.unique(np.concatenate(followed.times), return_inverse=True)
        n_at_risk = np.bincount(place, np.concatenate(followed.n_at_risk))
        if not len(grid):
            raise ValueError(
                f"No one is at risk at a multiple of every={every:g}: follow-up runs from "
                f"{min(followed.limits):g} to {max(followed.limits):g}. Use a shorter step, or "
                'landmark_origin="entry".'
            )
        if len(enough := grid[n_at_risk >= _ENOUGH_AT_RISK]) < 2:
            enough = grid
        return cls(every, float(enough[0]), float(enough[-1]), max(followed.unseen)), grid

    def _after_load(self) -> None:
        times = self.every, self.earliest, self.latest
        require(finite(*times, least=0) and self.every > 0 and finite(self.longest_unseen), "a positive step")


def regular_times(every: float, start: Array, stop: Array) -> tuple[Index, Array]:
    """Return each multiple of `every` in each ``[start, stop)``, with the position of its span."""
    first = np.floor(start / every)
    count = np.maximum(np.floor(stop / every) - first + 1, 0)
    if count.sum() > _MOST_ROWS:
        raise ValueError(
            f"every={every:g} would make {count.sum():,.0f} rows, and the limit is {_MOST_ROWS:,}. Check its "
            "unit, use a longer step, or take fewer subjects at a time."
        )
    count = count.astype(np.intp)
    span = np.repeat(np.arange(len(count)), count)
    time = (np.arange(len(span)) + (first - np.cumsum(count) + count)[span]) * every
    inside = at_risk(start[span], stop[span], time)
    return span[inside], time[inside]


def on_grid(
    grid: Array, rolling: RollingLandmarks | None, history: History, outcome: Outcome | None, origins: Array
) -> tuple[Array, Index, Index]:
    """Return the grid, and the subject and place in it of each landmark at which one may be at risk."""
    if rolling is None:
        if outcome is None:
            return grid, *np.divmod(np.arange(len(origins) * len(grid)), len(grid))
        followed = at_risk(outcome.entry[:, None], outcome.time[:, None], origins[:, None] + grid)
        return grid, *np.nonzero(followed)  # type: ignore[return-value]
    if outcome is None:
        entry, exit = history.entries(grid[0]), history.landmarks() + rolling.longest_unseen
    else:
        entry, exit = outcome.entry, outcome.time
    subject, time = regular_times(rolling.every, entry - origins, exit - origins)
    # New subjects may be followed at other times than any in training, as on a calendar clock.
    times, position = np.unique(time, return_inverse=True)
    return times if len(times) else grid, subject, position


def entry_origins(history: History, ids: pd.Index, outcome: Outcome | None, delayed: bool) -> Array:
    """Return each subject's entry. If it was `delayed` in training, a history without one is refused."""
    origins = history.entries(np.nan) if delayed or ENTRY in history else np.zeros(history.n_subjects)
    wrong = np.isnan(origins)
    if outcome is not None:
        wrong |= ~tied(origins, outcome.entry)
    if wrong.any():
        raise DataError(
            f'landmark_origin="entry" needs the entry of subjects {first_few(ids[wrong])} in X. '
            "Pass entry_time to make_cohort or nest_visits, and use no landmark before the entry."
        )
    return origins


def since_origin(rows: Rows) -> Array:
    """Return each row's landmark. One on the grid takes its exact value, so that it falls in that stratum."""
    assert rows.grid is not None
    nearest = rows.grid[np.maximum(count_up_to(rows.grid, upper_edge(rows.start) - rows.origin) - 1, 0)]
    return np.where(tied(rows.origin + nearest, rows.start), nearest, rows.start - rows.origin)


def check_trainable(subject: Index, grid: Array, outcome: Outcome) -> None:
    """Refuse landmarks at which there is no `subject` at risk."""
    if not (len(subject) or outcome.partial):
        raise DataError(
            f"No one is at risk at the landmarks {first_few(grid)}: follow-up runs from "
            f"{outcome.entry.min():g} to {outcome.time.max():g}. Check their units or, on an age clock, "
            'pass landmark_origin="entry".'
        )
