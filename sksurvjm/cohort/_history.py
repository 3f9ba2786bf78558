"""The nested visits column of a cohort, as flat arrays."""

from __future__ import annotations

import json
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from sksurvjm.cohort._events import Events
from sksurvjm.cohort._time import later, time_order
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index

VISITS = "visits"
# Enough subjects to meet one with a visit, and few enough to cost nothing.
_LOOKED_AT = 100

# Reserved visit fields; each is absent from a history that has no use for it.
RECURRENCE = "_recurrence"  # true where an event happened at the visit's time
AT_RISK = "_at_risk"  # a step field: false opens a gap in risk, true closes it
PLANNED = "_planned"  # true on a hypothetical visit after the landmark
ENTRY = "_entry"  # true on the visit at the subject's delayed entry
# Followed by an event's name: how many times it happened at the visit's time.
ONCE, RECURS = "_event:", "_recurrent:"
_NOTES = b"sksurvjm"


@dataclass(frozen=True)
class Records:
    """The values of one visit field, sorted by subject and time. None is missing.

    Attributes
    ----------
    visit : ndarray of int
        Each record's position among the history's visits.
    values : pyarrow.Array
        Numbers, booleans, text, or a dictionary whose levels are in their order.
    """

    history: History
    visit: Index
    values: pa.Array

    def __len__(self) -> int:
        return len(self.visit)

    @cached_property
    def subject(self) -> Index:
        """The position of each record's subject."""
        return self.history.subject[self.visit]

    @cached_property
    def time(self) -> Array:
        """When each record was made."""
        return self.history.time[self.visit]

    @cached_property
    def offsets(self) -> Index:
        """Subject ``i`` owns records ``offsets[i]:offsets[i + 1]``."""
        return np.searchsorted(self.visit, self.history.offsets)

    @cached_property
    def numbers(self) -> Array:
        """The values of a numeric or boolean field."""
        return self.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class History:
    """Every subject's visits, end to end and sorted by time within a subject.

    Attributes
    ----------
    offsets : ndarray of shape (n_subjects + 1,)
        Subject ``i`` owns visits ``offsets[i]:offsets[i + 1]``; starts at 0.
    time : ndarray of shape (n_visits,)
    fields : dict of str to pyarrow.Array
        The storage, with an element per visit in each array. Read it through `records`.
    unit : str or None
        The unit of time, if the cohort was told it.
    """

    offsets: NDArray[np.int64]
    time: Array
    fields: dict[str, pa.Array]
    unit: str | None = None
    changes_only: tuple[str, ...] = ()

    def __contains__(self, name: object) -> bool:
        return name in self.fields

    @property
    def n_subjects(self) -> int:
        """The number of subjects."""
        return len(self.offsets) - 1

    @property
    def names(self) -> list[str]:
        """The user's fields, without the reserved ones."""
        return [name for name in self.fields if not is_reserved(name)]

    @cached_property
    def subject(self) -> Index:
        """The position of each visit's subject."""
        return np.repeat(np.arange(self.n_subjects), np.diff(self.offsets))

    def records(self, name: str) -> Records:
        """Return the values of a field, at a cost that follows their number."""
        field = self.fields[name]
        missing = field.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        visit = np.flatnonzero(~missing)
        return Records(self, visit, field.take(visit) if missing.any() else field)

    def field_type(self, name: str) -> pa.DataType:
        """Return the type of a field's values."""
        return self.fields[name].type

    def is_numeric(self, name: str) -> bool:
        """Return whether a field holds numbers or booleans; one of no type at all counts as numeric."""
        kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)
        return any(is_kind(self.field_type(name)) for is_kind in kinds)

    def check_measurements(self, name: str) -> None:
        """Refuse a field whose repeated values were dropped, for a model that needs every measurement."""
        if name in self.changes_only:
            raise DataError(
                f"{name!r} came from start-stop rows, where a value that repeats is no new measurement, so "
                "only its changes were kept. Build the cohort from the measurements themselves, with "
                "make_cohort."
            )

    def flag(self, name: str) -> Flags:
        """Return the visits at which a reserved field is true."""
        if name not in self.fields:
            return np.zeros(len(self.time), dtype=bool)
        return self.fields[name].cast(pa.bool_()).fill_null(False).to_numpy(zero_copy_only=False)

    def recorded(self, name: str) -> Flags:
        """Return the visits at which a field has a value."""
        recorded = np.zeros(len(self.time), dtype=bool)
        recorded[self.records(name).visit] = True
        return recorded

    def numeric(self, name: str) -> Array:
        """Return a numeric or boolean field at every visit, NaN where nothing was recorded."""
        records, values = self.records(name), np.full(len(self.time), np.nan)
        values[records.visit] = records.numbers
        return values

    def entries(self, fill: float = 0.0) -> Array:
        """Return each subject's time of entry, or `fill` if the history marks none."""
        times, entered = np.full(self.n_subjects, fill), self.flag(ENTRY)
        times[self.subject[entered]] = self.time[entered]
        return times

    def events(self) -> Events:
        """Return the events that the history holds."""
        stored = [name for name in self.fields if name == RECURRENCE or name.startswith((ONCE, RECURS))]
        if not stored:
            return Events.none()
        visits = [np.repeat(each.visit, each.numbers.astype(np.intp)) for each in map(self.records, stored)]
        kind = np.repeat(np.arange(len(stored)), [len(each) for each in visits])
        order = np.argsort(visit := np.concatenate(visits), kind="stable")
        return Events(
            self.subject[visit[order]],
            self.time[visit[order]],
            kind[order],
            tuple(name.split(":", 1)[-1] for name in stored),
            tuple(not name.startswith(ONCE) for name in stored),
        )

    def landmarks(self) -> Array:
        """Return each subject's landmark: the last visit that took place, and at least 0."""
        end = self.offsets[1:]
        if PLANNED in self:
            end = end - np.bincount(self.subject[self.flag(PLANNED)], minlength=self.n_subjects)
        seen = end > self.offsets[:-1]
        landmark = np.zeros(self.n_subjects)
        landmark[seen] = np.maximum(self.time[end[seen] - 1], 0)
        return landmark

    def select(self, keep: Flags) -> History:
        """Return the history of the same subjects with only the chosen visits."""
        offsets = np.concatenate([[0], np.cumsum(keep)])[self.offsets]
        mask = pa.array(keep)
        fields = {name: field.filter(mask) for name, field in self.fields.items()}
        return replace(self, offsets=offsets, time=self.time[keep], fields=fields)

    def take(self, subjects: Index) -> History:
        """Return the histories of some subjects, in any order and with repeats; of none, the field types."""
        counts = np.diff(self.offsets)[subjects]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        visit = np.arange(offsets[-1]) + np.repeat(self.offsets[subjects] - offsets[:-1], counts)
        fields = {name: field.take(visit) for name, field in self.fields.items()}
        return replace(self, offsets=offsets, time=self.time[visit], fields=fields)

    def without(self, *names: str) -> History:
        """Return the history without some fields, which it need not have. The visits stay."""
        return replace(self, fields={name: field for name, field in self.fields.items() if name not in names})

    def with_field(self, name: str, values: pa.Array | ArrayLike, visit: Index | None = None) -> History:
        """Return the history with a field added or replaced: a value for every visit, or for those named."""
        field = values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)
        if visit is not None:
            field = spread(field, visit, len(self.time))
        changes_only = tuple(other for other in self.changes_only if other != name)
        return replace(self, fields=self.fields | {name: field}, changes_only=changes_only)

    def with_visits(self, subject: Index, time: Array) -> tuple[History, Index]:
        """Return the history with a visit (empty, if new) at each of these times, and where each one is."""
        order = time_order(subject, time)
        subject, time = subject[order], time[order]
        place = self._first_not_before(subject, time)
        new = place == self.offsets[subject + 1]
        new[~new] = later(self.time[place[~new]], time[~new])
        opens = new.copy()
        opens[1:] &= (subject[1:] != subject[:-1]) | later(time[1:], time[:-1])
        visit = np.empty(len(order), dtype=np.intp)
        visit[order] = place + np.cumsum(opens) - new
        if not opens.any():
            return self, visit
        source = np.insert(np.arange(len(self.time)), place[opens], -1)
        take = pa.array(source, mask=source < 0)
        history = replace(
            self,
            offsets=self.offsets + np.searchsorted(subject[opens], np.arange(self.n_subjects + 1)),
            time=np.insert(self.time, place[opens], time[opens]),
            fields={name: field.take(take) for name, field in self.fields.items()},
        )
        return history, visit

    def _first_not_before(self, subject: Index, time: Array) -> Index:
        """Bisect each subject's own visits, all at once."""
        low, high = self.offsets[subject], self.offsets[subject + 1]
        while len(open := np.flatnonzero(low < high)):
            middle = (low[open] + high[open]) // 2
            before = later(time[open], self.time[middle])
            low[open[before]], high[open[~before]] = middle[before] + 1, middle[~before]
        return low

    def with_records(self, name: str, subject: Index, time: Array, values: pa.Array | ArrayLike) -> History:
        """Return the history with a field added or replaced by these records, at visits old or new."""
        history, visit = self.with_visits(subject, time)
        return history.with_field(name, values, visit)

    def followed_by(self, plan: History) -> History:
        """Return the history with the visits of `plan` after each subject's own, marked as planned."""
        order = np.argsort(np.concatenate([self.subject, plan.subject]), kind="stable")
        fields = {}
        for name, field in self.fields.items():
            planned = plan.fields.get(name, pa.nulls(len(plan.time), field.type))
            fields[name] = pa.concat_arrays([field.cast(planned.type), planned]).take(order)
        fields[PLANNED] = pa.array(order >= len(self.time))
        time = np.concatenate([self.time, plan.time])[order]
        return replace(self, offsets=self.offsets + plan.offsets, time=time, fields=fields)

    def to_column(self) -> pd.api.extensions.ExtensionArray:
        """Return the nested column that a cohort holds."""
        notes = {"unit": self.unit, "changes_only": self.changes_only}
        kinds = [pa.field("time", pa.float64(), metadata={_NOTES: json.dumps(notes)})]
        kinds += [pa.field(name, field.type) for name, field in self.fields.items()]
        visits = pa.StructArray.from_arrays(
            [pa.array(self.time, pa.float64()), *self.fields.values()], fields=kinds
        )
        return pd.arrays.ArrowExtensionArray(pa.LargeListArray.from_arrays(self.offsets, visits))


def is_reserved(name: object) -> bool:
    """Return whether a field's name is one that a cohort keeps for its own use."""
    return name in (RECURRENCE, AT_RISK, PLANNED, ENTRY) or str(name).startswith((ONCE, RECURS))


def spread(values: pa.Array, visit: Index, n_visits: int) -> pa.Array:
    """Return values at their visits, and null at every other."""
    source = np.full(n_visits, -1)
    source[visit] = np.arange(len(visit))
    return values.take(pa.array(source, mask=source < 0))


def history_column(X: Any) -> Hashable | None:
    """Return the name of the visits column, found by its type, or None for time-fixed data."""
    if not isinstance(X, pd.DataFrame):
        return None
    found = [name for name, dtype in X.dtypes.items() if _is_history(dtype)]
    if len(found) > 1:
        raise DataError(f"X has several visit histories ({first_few(found)}); keep one.")
    if not found and VISITS in X.columns and _was_history(X[VISITS]):
        raise DataError(
            f"Column {VISITS!r} has lost the type of a visit history. That happens in a CSV file (use "
            "Parquet), and in pd.concat of cohorts whose varying= differ in names, order or types (join the "
            "tables, then call make_cohort)."
        )
    return found[0] if found else None


def _was_history(column: Any) -> bool:
    """Return whether a column holds histories as Python objects, or as their text."""
    if column.ndim != 1 or column.dtype.kind != "O":
        return False
    return any(str(value).startswith("[{'time':") for value in column.iloc[:_LOOKED_AT])


def _is_history(dtype: Any) -> bool:
    kind = getattr(dtype, "pyarrow_dtype", None)
    return (
        isinstance(kind, pa.LargeListType | pa.ListType)
        and pa.types.is_struct(kind.value_type)
        and kind.value_type.get_field_index("time") >= 0
    )


def split_cohort(X: Any) -> tuple[pd.DataFrame, History]:
    """Return a cohort's baseline columns and its history."""
    name = history_column(X)
    if name is None:
        raise DataError(
            "X has no visit history. Build X, with one row per subject, by make_cohort (or nest_visits "
            'for new patients). After a scikit-learn transformer, call .set_output(transform="pandas"); '
            'read Parquet with dtype_backend="pyarrow".'
        )
    nested = pa.chunked_array(X[name].array.__arrow_array__()).combine_chunks()
    offsets = np.zeros(len(X) + 1, dtype=np.int64)
    np.cumsum(nested.value_lengths().fill_null(0).to_numpy(), out=offsets[1:])
    visits = nested.flatten()
    fields = {field.name: array for field, array in zip(visits.type, visits.flatten(), strict=True)}
    notes = json.loads((visits.type.field("time").metadata or {}).get(_NOTES, "{}"))
    time = _read_times(fields.pop("time"), offsets, X.index)
    history = History(offsets, time, fields, notes.get("unit"), tuple(notes.get("changes_only", ())))
    return X.drop(columns=name), history


def _read_times(field: pa.Array, offsets: NDArray[np.int64], ids: pd.Index) -> NDArray[np.float64]:
    """Check the times of a history, which may have been nested by Polars or DuckDB and not by us."""
    remedy = "make_cohort and nest_visits build a valid history from a table of visits."
    if not (pa.types.is_floating(field.type) or pa.types.is_integer(field.type)):
        raise DataError(f"The visits' 'time' holds {field.type}, but must hold numbers. {remedy}")
    time = field.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    in_order = np.ones(len(time) + 1, dtype=bool)
    in_order[1:-1] = time[1:] >= time[:-1]
    in_order[offsets] = True
    if len(bad := np.flatnonzero(~(in_order[:-1] & np.isfinite(time)))):
        subjects = ids[np.unique(np.searchsorted(offsets, bad, side="right") - 1)]
        raise DataError(
            f"The visits' 'time' is missing, infinite or out of order for subjects {first_few(subjects)}. "
            + remedy
        )
    return time
