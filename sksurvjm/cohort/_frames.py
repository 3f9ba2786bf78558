"""Tables from any library, as pandas frames, and values given per subject."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import issparse
from sklearn.utils import check_array

from sksurvjm.cohort._time import read_times
from sksurvjm.cohort._types import Cohort, PerSubject
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array

# Names the index of a table that came without one, so that its row numbers are never taken for ids.
ROW = "_row"
VISITS = "visits"
# The levels of the category columns that Parquet would give back as plain numbers. They are noted in
# ``X.attrs``, which a ColumnTransformer drops, and on the history's times, which a choice of columns may.
LEVELS = "levels"
# Enough subjects to meet one with a visit, and few enough to cost nothing.
_LOOKED_AT = 100
_ID_NAME = re.compile(r"(patient|subject|person|participant|u?subj|pat|pt|p|e)?[_ .]?id|mrn", re.IGNORECASE)


def as_frame(X: Cohort) -> pd.DataFrame:
    """Return a table as a pandas frame; the columns of an array become ``x0``, ``x1``, ...

    A pandas frame is returned as it is, so the result must not be changed in place.
    """
    if isinstance(X, pd.DataFrame):
        return _with_saved_ids(_with_saved_levels(X, pd.ArrowDtype), by_place=False)
    if issparse(X):
        raise DataError(
            "X is a sparse matrix, but a dense table is needed. Give OneHotEncoder sparse_output=False, or "
            "ColumnTransformer sparse_threshold=0, or call X.toarray()."
        )
    if isinstance(X, pd.Series):
        raise DataError(
            "Expected a table, but got a Series. Double brackets keep a table: X.loc[[id]] for one subject, "
            "X[[name]] for one column."
        )
    table = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(table, nw.DataFrame):
        frame = _with_saved_ids(_with_saved_levels(from_arrow(table.to_arrow()), np.dtype), by_place=True)
    elif not hasattr(X, "__array__") and not isinstance(X, list | tuple):
        raise DataError(
            f"Expected a table in memory (pandas, Polars or Arrow) or a 2-D array; got {type(X).__name__}. "
            "Read a file, or collect a lazy frame, first."
        )
    else:
        array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_features=0)
        frame = pd.DataFrame(array, columns=[f"x{j}" for j in range(array.shape[1])])
    unindexed = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    return frame.rename_axis(ROW) if unindexed else frame


def _with_saved_levels(X: pd.DataFrame, read_as: type) -> pd.DataFrame:
    """Return a cohort that was read from Parquet with the categories that it had when it was built."""
    saved = X.attrs.get(LEVELS) or {}
    for dtype in () if saved else filter(_is_history, X.dtypes):
        notes = dtype.pyarrow_dtype.value_type.field("time").metadata or {}
        saved = json.loads(notes.get(LEVELS.encode(), "{}"))
    for name, (levels, ordered) in saved.items() if X.columns.is_unique else ():
        if name in X and isinstance(X[name].dtype, read_as) and X[name].dropna().isin(levels).all():
            X = X.copy(deep=False)
            X[name] = pd.Categorical(X[name].to_numpy(object, na_value=None), levels, ordered)
    return X


def _with_saved_ids(X: pd.DataFrame, *, by_place: bool) -> pd.DataFrame:
    """Index a cohort by its ids where they have become columns, so that none is a covariate.

    `reset_index` does that, as does a library with no index, which finds them `by_place` after the history.
    """
    if X.index.names != [None] or not X.columns.is_unique or (history := history_column(X)) is None:
        return X
    last = list(X.columns[X.columns.get_loc(history) + 1 :]) if by_place else []
    named = [[name] for name in X.columns if str(name).lower() == "id"]
    ends = [last[: n + 1] for n in range(len(last))]
    # The id may have been moved, and another column added at the end.
    likely = [[name] for name in X.columns if _ID_NAME.fullmatch(str(name)) and name not in last[1:]]
    for keys in [*named, *sorted(likely, key=lambda keys: keys not in ends), *ends]:
        if all(X[key].dtype.kind in "iuO" for key in keys) and (
            keys in named or not X.duplicated(keys).any()
        ):
            return X.set_index(keys)
    return X


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """Return an Arrow table in pandas' own dtypes, but for nested columns such as a history."""
    # Older releases of PyArrow neither convert Polars' unsigned codes nor give back pandas' attrs.
    for place, field in enumerate(table.schema):
        if pa.types.is_dictionary(kind := field.type):
            signed = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
            table = table.set_column(place, field.name, table[place].cast(signed))
    frame = table.to_pandas(types_mapper=_nested_dtype, date_as_object=False)
    frame.attrs = frame.attrs or json.loads((table.schema.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
    # Arrow lists categories as they first appear, which would make the reference level depend on row order.
    # A table from pandas has the order that its author chose.
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered and not table.schema.pandas_metadata:
            frame[name] = frame[name].cat.reorder_categories(dtype.categories.sort_values())
    return frame


def _nested_dtype(kind: pa.DataType) -> pd.ArrowDtype | None:
    return pd.ArrowDtype(kind) if pa.types.is_nested(kind) else None


def history_column(X: object) -> Hashable | None:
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


def _was_history(column: pd.Series) -> bool:
    """Return whether a column holds histories as Python objects, or as their text."""
    if column.ndim != 1 or column.dtype.kind != "O":
        return False
    return any(str(value).startswith("[{'time':") for value in column.iloc[:_LOOKED_AT])


def _is_history(dtype: object) -> bool:
    kind = getattr(dtype, "pyarrow_dtype", None)
    return (
        isinstance(kind, pa.LargeListType | pa.ListType)
        and pa.types.is_struct(kind.value_type)
        and kind.value_type.get_field_index("time") >= 0
    )


def has_ids(index: pd.Index) -> bool:
    """Return whether an index came with the user's table, and was not made up by `as_frame`."""
    return index.name != ROW


def require_columns(names: Iterable[Hashable], available: Iterable[Hashable], table: str = "X") -> None:
    """Check that each named column is present once; `table` says where, for the message."""
    present = Counter(available)
    for name in names:
        if present[name] > 1:
            raise DataError(f"{table} has several columns named {name!r}; rename or drop all but one.")
        if name not in present:
            renamed = [other for other in present if str(other).endswith(f"__{name}")]
            hint = (
                f" An earlier step renamed it to {renamed[0]!r}: use that name, or give the "
                "ColumnTransformer verbose_feature_names_out=False."
                if renamed
                else ""
            )
            raise DataError(
                f"{table} has no column {name!r}; it has {first_few(present, 30) or 'none'}.{hint}"
            )


def by_subject(values: Any, ids: pd.Index, name: str) -> Any:
    """Return a Series in the order of the ids, and anything else as it is."""
    if isinstance(values, pd.Series) and has_ids(ids) and not values.index.equals(ids):
        if not values.index.is_unique:
            raise DataError(f"{name} repeats some ids; give one value per id, or the same index as X.")
        return values.reindex(ids)
    return values


def read_per_subject(values: PerSubject, ids: pd.Index, name: str) -> Array:
    """Return one finite time per subject, from a number, a Series by id, or an array by position."""
    values = by_subject(values, ids, name)
    try:
        if np.asarray(values).dtype.kind in "mM":
            raise TypeError
        numbers = read_times(values)
    except (TypeError, ValueError):
        raise DataError(f"{name} must hold numbers, but got {first_few(np.ravel(values))}.") from None
    if numbers.shape not in ((), (len(ids),)):
        raise DataError(
            f"{name} has shape {numbers.shape}; give one number, or one for each of {len(ids)} subjects."
        )
    numbers = np.full(len(ids), numbers)
    if (bad := ~np.isfinite(numbers)).any():
        raise DataError(
            f"{name} is missing or infinite for subjects {first_few(ids[bad])}; give each a value "
            "(a Series is matched to X by id)."
        )
    return numbers
