"""Look-ups of what a history had recorded by a time. A record is named by its position; -1 means none."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort import (
    AT_RISK,
    Events,
    History,
    Records,
    label_key,
    later,
    position_after,
    unseen_levels_allowed,
)
from sksurvjm.numerics import Array, Flags, Index

_ANSWERS = dict.fromkeys(("y", "yes", "true", "present"), 1) | dict.fromkeys(
    ("n", "no", "false", "absent"), 0
)


def pick(values: Array, record: Index, fill: float = np.nan) -> Array:
    """Return one value per record, and `fill` for -1."""
    return np.append(values, fill)[record]


def latest(records: Records, subject: Index, time: Array, lag: float = 0.0) -> Index:
    """Return each subject's last record that was made at least `lag` before their time."""
    end = position_after(records.subject, records.time + lag, subject, time)
    return np.where(end > records.offsets[subject], end - 1, -1)


def holds_labels(records: Records) -> bool:
    """Return whether a field holds text or categories."""
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)
    return not any(is_kind(records.values.type) for is_kind in kinds)


def only_when_true(history: History, name: str) -> bool:
    """Return whether a field is recorded only when it holds, as a diagnosis or a prescription is."""
    if not history.is_numeric(name):
        return False
    if len(records := history.records(name)):
        return bool(records.numbers[0] == 1 and (records.numbers == 1).all())
    # The training subjects of a fold may all lack a rare diagnosis.
    return pa.types.is_boolean(records.values.type) or unseen_levels_allowed(name, ())


def ticked_only(history: History, name: str) -> bool:
    """Return whether a text field holds nothing but a word for yes, as a tick box on a form leaves it."""
    if history.is_numeric(name):
        return False
    labels = history.records(name).values.unique().to_pylist()
    return bool(labels) and all(_ANSWERS.get(label_key(label)) for label in labels)


def answers_as_numbers(history: History, names: Iterable[str]) -> History:
    """Return the history with those of these text fields that hold only yes and no as 1 and 0."""
    for name in names:
        records = history.records(name)
        codes, labels = pd.factorize(records.values.to_pandas())
        if None not in (numbers := [_ANSWERS.get(label_key(label)) for label in labels]):
            history = history.with_field(name, np.array(numbers, dtype=np.float64)[codes], records.visit)
    return history


def values_of(records: Records, record: Index, fill: Hashable = None) -> Array | pd.Series:
    """Return records' values as a column of a frame: floats, or else text or categories."""
    if not holds_labels(records):
        return pick(records.numbers, record, np.nan if fill is None else fill)  # type: ignore[arg-type]
    column = records.values.take(pa.array(record, mask=record < 0)).to_pandas()
    if fill is not None and column.dtype == "category" and fill not in column.cat.categories:
        column = column.cat.set_categories([fill, *column.cat.categories])
    # scikit-learn's imputers look for NaN, not for the None that Arrow gives.
    return column.where(record >= 0, np.nan if fill is None else fill)


def last_values(history: History, name: str, subject: Index, time: Array) -> Array | pd.Series:
    """Return each subject's last value of a field up to their time; NaN if there is none."""
    records = history.records(name)
    return values_of(records, latest(records, subject, time))


def not_in_gap(history: History, subject: Index, time: Array) -> Flags:
    """Return where subjects are not in a gap in risk just after their time."""
    if AT_RISK not in history:
        return np.ones(len(subject), dtype=bool)
    return last_values(history, AT_RISK, subject, time) != 0


class Follow(NamedTuple):
    """How windows end as far as a history tells, which is without the entry and the exit.

    Attributes
    ----------
    stop : ndarray of float
        The window's end, or the next target event or gap in risk if that is sooner.
    reached : ndarray of bool
        Whether the target event ends it.
    at_risk : ndarray of bool
        False if it opens in a gap, or after a target event that does not recur.
    """

    stop: Array
    reached: Flags
    at_risk: Flags


def follow(
    history: History, events: Events, target: str | None, subject: Index, start: Array, end: Array
) -> Follow:
    """Follow subjects over ``(start, end]`` for the event named `target`; None is for the final event."""
    at_risk, reached = not_in_gap(history, subject, start), np.zeros(len(subject), dtype=bool)
    if AT_RISK in history:
        gaps = history.records(AT_RISK)
        opens = gaps.numbers == 0
        gap = _next(gaps.subject[opens], gaps.time[opens], subject, start)
        end = np.where(later(gap, end), end, gap)
    if target is not None:
        kind = events.names.index(target)
        events = events.select(events.kind == kind)
        event = _next(events.subject, events.time, subject, start)
        reached = ~later(event, end)
        end = np.where(reached, event, end)
        if not events.recurrent[kind]:
            at_risk &= np.isfinite(event) | ~np.isin(subject, events.subject)
    return Follow(end, reached, at_risk)


def _next(owner: Index, when: Array, subject: Index, time: Array) -> Array:
    """Return when each subject's first item after their time is; infinity if there is none."""
    place = position_after(owner, when, subject, time)
    return np.where(np.append(owner, -1)[place] == subject, np.append(when, np.inf)[place], np.inf)
