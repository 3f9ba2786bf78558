"""The nested visits column of a cohort, as flat arrays."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sksurvjm.exceptions import DataError, first_few

VISITS = "visits"
# Enough subjects to meet one with a visit, and few enough to cost nothing.
_LOOKED_AT = 100

# Reserved visit fields; each is absent from a history that has no use for it.
RECURRENCE = "_recurrence"  # true where an event happened at the visit's time
AT_RISK = "_at_risk"  # a step field: false opens a gap in risk, true closes it
PLANNED = "_planned"  # true on a hypothetical visit after the landmark
ENTRY = "_entry"  # true on the visit at the subject's delayed entry
RESERVED = (RECURRENCE, AT_RISK, PLANNED, ENTRY)


@dataclass(frozen=True)
class History:
    """Every subject's visits, end to end and sorted by time within a subject.

    Attributes
    ----------
    offsets : ndarray of shape (n_subjects + 1,)
        Subject ``i`` owns visits ``offsets[i]:offsets[i + 1]``; starts at 0.
    time : ndarray of shape (n_visits,)
    fields : dict of str to pyarrow.Array
        One array per visit field other than ``time``; null where nothing was recorded.
    """

    offsets: NDArray[np.int64]
    time: NDArray[np.float64]
    fields: dict[str, pa.Array]

    @property
    def n_subjects(self) -> int:
        """The number of subjects."""
        return len(self.offsets) - 1

    @property
    def names(self) -> list[str]:
        """The user's fields, without the reserved ones."""
        return [name for name in self.fields if name not in RESERVED]

    @cached_property
    def subject(self) -> NDArray[np.intp]:
        """The position of each visit's subject."""
        return np.repeat(np.arange(self.n_subjects), np.diff(self.offsets))

    def flag(self, name: str) -> NDArray[np.bool_]:
        """Return where a reserved field is true."""
        if name not in self.fields:
            return np.zeros(len(self.time), dtype=bool)
        return self.fields[name].fill_null(False).to_numpy(zero_copy_only=False)

    def recorded(self, name: str) -> NDArray[np.bool_]:
        """Return the visits at which a field has a value."""
        return ~self.fields[name].is_null(nan_is_null=True).to_numpy(zero_copy_only=False)

    def numeric(self, name: str) -> NDArray[np.float64]:
        """Return a numeric or boolean field, NaN where nothing was recorded."""
        return self.fields[name].cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    def landmarks(self) -> NDArray[np.float64]:
        """Return each subject's landmark: the last visit that took place, and at least 0."""
        planned = np.bincount(self.subject[self.flag(PLANNED)], minlength=self.n_subjects)
        end = self.offsets[1:] - planned
        seen = end > self.offsets[:-1]
        landmark = np.zeros(self.n_subjects)
        landmark[seen] = np.maximum(self.time[end[seen] - 1], 0)
        return landmark

    def select(self, keep: NDArray[np.bool_]) -> History:
        """Return the history of the same subjects with only the chosen visits."""
        offsets = np.concatenate([[0], np.cumsum(keep)])[self.offsets]
        mask = pa.array(keep)
        return History(offsets, self.time[keep], {k: v.filter(mask) for k, v in self.fields.items()})

    def to_column(self) -> pd.api.extensions.ExtensionArray:
        """Return the nested column that a cohort holds."""
        visits = pa.StructArray.from_arrays([self.time, *self.fields.values()], ["time", *self.fields])
        return pd.arrays.ArrowExtensionArray(pa.LargeListArray.from_arrays(self.offsets, visits))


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
    return X.drop(columns=name), History(offsets, _read_times(fields.pop("time"), offsets, X.index), fields)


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
