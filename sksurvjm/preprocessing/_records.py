"""Look-ups of what a history had recorded by a time. A record is named by its position; -1 means none."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort import (
    AT_RISK,
    Events,
    History,
    Records,
    holds_numbers,
    later,
    position_after,
)
from sksurvjm.numerics import Array, Flags, Index


def pick(values: Array, record: Index, fill: float = np.nan) -> Array:
    """Return one value per record, and `fill` for -1."""
    return np.append(values, fill)[record]


class Arrivals(NamedTuple):
    """A field's records in the order in which they take effect, which a late result can change.

    Attributes
    ----------
    time : ndarray of float
        When each arrival takes effect.
    record, newest : ndarray of int
        The record that arrives, and the most recent one of those that have arrived by then.
    """

    time: Array
    record: Index
    newest: Index

    @classmethod
    def of(cls, records: Records, lag: float = 0.0) -> Arrivals:
        """Return the arrivals of records that act `lag` after their time, or once they are available."""
        if not records.delayed:
            return cls(records.time + lag, order := np.arange(len(records)), order)
        time = np.maximum(records.time + lag, records.available)
        order = np.lexsort((time, records.subject))
        return cls(time[order], order, np.maximum.accumulate(order))

    def latest(self, records: Records, subject: Index, time: Array) -> Index:
        """Return each subject's last arrival by their time."""
        end = position_after(records.subject, self.time, subject, time)
        return np.where(end > records.offsets[subject], end - 1, -1)


def values_of(records: Records, record: Index, fill: Hashable = None) -> Array | pd.Series:
    """Return records' values as a column of a frame: floats, or else text or categories."""
    if holds_numbers(records.values.type):
        return pick(records.numbers, record, np.nan if fill is None else fill)  # type: ignore[arg-type]
    column = records.values.take(pa.array(record, mask=record < 0)).to_pandas()
    if fill is not None and column.dtype == "category" and fill not in column.cat.categories:
        column = column.cat.set_categories([fill, *column.cat.categories])
    # scikit-learn's imputers look for NaN, not for the None that Arrow gives.
    return column.where(record >= 0, np.nan if fill is None else fill)


def last_values(history: History, name: str, subject: Index, time: Array) -> Array | pd.Series:
    """Return each subject's last value of a field up to their time: if none, NaN, or 0 for an indicator."""
    indicator = name in (history.schema.indicators or ())
    records = (history.with_indicators([name]) if indicator else history).records(name, versions=True)
    arrivals = Arrivals.of(records)
    newest = np.append(arrivals.newest, -1)[arrivals.latest(records, subject, time)]
    return values_of(records, newest, 0.0 if indicator else None)


def not_in_gap(history: History, subject: Index, time: Array) -> Flags:
    """Return where subjects are not in a gap in risk just after their time."""
    if AT_RISK not in history:
        return np.ones(len(subject), dtype=bool)
    return last_values(history, AT_RISK, subject, time) != 0


class WindowEnds(NamedTuple):
    """Where each prediction window ends, by the history alone: the entry and the exit are in `y`.

    Attributes
    ----------
    stop : ndarray of float
        The window's end, or the next target event or gap in risk if that is sooner.
    reached : ndarray of bool
        Whether the target event ends it.
    at_risk : ndarray of bool
        False if it opens in a gap, or after a target event that happens once.
    """

    stop: Array
    reached: Flags
    at_risk: Flags


def follow(
    history: History,
    events: Events,
    target: str | Sequence[str] | None,
    subject: Index,
    start: Array,
    end: Array,
) -> WindowEnds:
    """Follow subjects over ``(start, end]`` to the first of any events of the history that `target` names."""
    at_risk, reached = not_in_gap(history, subject, start), np.zeros(len(subject), dtype=bool)
    if AT_RISK in history:
        gaps = history.records(AT_RISK)
        opens = gaps.numbers == 0
        gap = _next(gaps.subject[opens], gaps.time[opens], subject, start)
        end = np.where(later(gap, end), end, gap)
    for kind in np.flatnonzero(events.among(target)):
        own = events.select(events.kind == kind)
        event = _next(own.subject, own.time, subject, start)
        reached |= (sooner := ~later(event, end))
        end = np.where(sooner, event, end)
        if events.once(history.schema.reentered)[kind]:
            at_risk &= np.isfinite(event) | ~np.isin(subject, own.subject)
    return WindowEnds(end, reached, at_risk)


def _next(owner: Index, when: Array, subject: Index, time: Array) -> Array:
    """Return when each subject's first item after their time is; infinity if there is none."""
    place = position_after(owner, when, subject, time)
    return np.where(np.append(owner, -1)[place] == subject, np.append(when, np.inf)[place], np.inf)
