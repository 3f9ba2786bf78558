"""Rows of measurements, sorted and merged into one visit per subject and time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sksurvjm.cohort._history import ENTRY, History
from sksurvjm.cohort._time import later, time_order
from sksurvjm.exceptions import DataError, first_few

DUPLICATE_RULES = ("error", "first", "last", "mean", "min", "max")
FATES = ("used", "before entry", "at exit", "merged", "after exit", "other test", "empty")


def account_of(index: pd.Index, fates: dict[str, Any]) -> pd.Series:
    """Return the fate of each input row, from the rows that met each fate; a later entry overrides."""
    codes = np.full(len(index), FATES.index("empty"), dtype=np.int8)
    for fate, rows in fates.items():
        codes[rows] = FATES.index(fate)
    return pd.Series(pd.Categorical.from_codes(codes, list(FATES)), index=index, name="fate")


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


def mark_entry(history: History, entry: NDArray[np.float64]) -> History:
    """Return a history that records each subject's entry, so that it is known where there is no `y`."""
    return history.with_records(ENTRY, np.arange(len(entry)), entry, np.ones(len(entry), dtype=bool))
