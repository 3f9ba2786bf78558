"""Rows of measurements, sorted and merged into one visit per subject and time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sksurvjm.cohort._history import ENTRY, History
from sksurvjm.cohort._time import later
from sksurvjm.exceptions import DataError, first_few

DUPLICATE_RULES = ("error", "first", "last", "mean", "min", "max")
FATES = ("used", "before entry", "at exit", "merged", "after exit", "other test", "empty")


def account_of(index: pd.Index, fates: dict[str, Any]) -> pd.Series:
    """Return the fate of each input row, from the rows that met each fate; a later entry overrides."""
    codes = np.full(len(index), FATES.index("empty"), dtype=np.int8)
    for fate, rows in fates.items():
        codes[rows] = FATES.index(fate)
    return pd.Series(pd.Categorical.from_codes(codes, list(FATES)), index=index, name="fate")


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


def merge_visits(
    ids: pd.Index,
    rows: NDArray[np.intp],
    subject: NDArray[np.intp],
    time: NDArray[np.float64],
    fields: Iterable[tuple[str, pa.Array]],
    duplicates: str = "error",
) -> tuple[History, NDArray[np.intp]]:
    """Return the history made of the chosen `rows` of a table, and the rows merged into another."""
    rows = rows[time_order(subject[rows], time[rows])]
    subject, time = subject[rows], time[rows]
    opens = np.ones(len(rows), dtype=bool)
    opens[1:] = (subject[1:] != subject[:-1]) | later(time[1:], time[:-1])
    offsets = np.zeros(len(ids) + 1, dtype=np.int64)
    np.cumsum(np.bincount(subject[opens], minlength=len(ids)), out=offsets[1:])
    if opens.all():
        return History(offsets, time, {name: field.take(rows) for name, field in fields}), rows[:0]
    visit = np.cumsum(opens) - 1
    owners = ids[subject[opens]]
    merged = {name: _merge_field(name, field, rows, visit, owners, duplicates) for name, field in fields}
    first = np.minimum.reduceat(rows, np.flatnonzero(opens))
    return History(offsets, time[opens], merged), rows[rows != first[visit]]


def _merge_field(
    name: str, field: pa.Array, rows: NDArray[np.intp], visit: NDArray[np.intp], owners: pd.Index, rule: str
) -> pa.Array:
    """Return one value per visit from the rows that share it; `owners` is each visit's id."""
    recorded = field.is_valid().to_numpy(zero_copy_only=False)[rows]
    rows, visit = rows[recorded], visit[recorded]
    starts = np.flatnonzero(np.diff(visit, prepend=-1))
    values = field.take(rows)
    numeric = pa.types.is_floating(field.type)
    codes = (values if numeric else values.dictionary_encode().indices).to_numpy()
    low, high = np.minimum.reduceat(codes, starts), np.maximum.reduceat(codes, starts)
    clash = low != high
    if clash.any() and rule not in ("first", "last") and (rule == "error" or not numeric):
        rules = DUPLICATE_RULES[1:] if numeric else ("first", "last")
        raise DataError(
            f"Column {name!r} has different values at one time for subjects "
            f"{first_few(owners[visit[starts[clash]]].unique())}. Correct them, or choose a rule with "
            f"duplicates= ({first_few(rules)})."
        )
    if rule in ("first", "last") or not clash.any():
        values = field.take((np.maximum if rule == "last" else np.minimum).reduceat(rows, starts))
    elif rule == "mean":
        # A row that merely repeats another is no new measurement, so it carries no weight.
        distinct = pd.DataFrame({"visit": visit, "value": codes}).drop_duplicates()
        values = pa.array(distinct.groupby("visit")["value"].mean().to_numpy())
    else:
        values = pa.array(low if rule == "min" else high)
    source = np.full(len(owners), -1)
    source[visit[starts]] = np.arange(len(starts))
    return values.take(pa.array(source, mask=source < 0))


def ensure_visit(history: History, time: NDArray[np.float64]) -> tuple[History, NDArray[np.intp]]:
    """Return a history with a visit (empty if new) at each subject's time, and where those visits are."""
    n, own = history.n_subjects, time[history.subject]
    earlier = later(own, history.time)
    place = history.offsets[:-1] + np.bincount(history.subject[earlier], minlength=n)
    new = np.ones(n, dtype=bool)
    new[history.subject[~earlier & ~later(history.time, own)]] = False
    added = np.concatenate([[0], np.cumsum(new)])
    source = np.insert(np.arange(len(own)), place[new], -1)
    take = pa.array(source, mask=source < 0)
    fields = {name: field.take(take) for name, field in history.fields.items()}
    return History(
        history.offsets + added, np.insert(history.time, place[new], time[new]), fields
    ), place + added[:-1]


def mark_entry(history: History, entry: NDArray[np.float64]) -> History:
    """Return a history that records each subject's entry, so that it is known where there is no `y`."""
    history, place = ensure_visit(history, entry)
    flag = np.zeros(len(history.time), dtype=bool)
    flag[place] = True
    history.fields[ENTRY] = pa.array(flag, mask=~flag)
    return history
