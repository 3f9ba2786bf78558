"""Tables from any library, as pandas frames, and values given per subject."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import issparse
from sklearn.utils import check_array

from sksurvjm.cohort._schema import Schema
from sksurvjm.cohort._storage import stored_schema
from sksurvjm.cohort._time import read_times
from sksurvjm.cohort._types import Cohort, OutcomeTable, PerSubject
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array
from sksurvjm.partitions import first_of, gathered, is_partitioned, partitions_of, refuse_caller

# Names the index of a table that came without one, so that its row numbers are never taken for ids.
ROW = "_row"


def as_frame(X: Cohort) -> pd.DataFrame:
    """Return a table as a pandas frame; the columns of an array become ``x0``, ``x1``, ...

    A pandas frame is returned as it is, so the result must not be changed in place.
    """
    if isinstance(X, pd.DataFrame):
        return _as_built(X, from_pandas=True)
    if is_partitioned(X):
        refuse_caller()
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
    table = nw.from_native(
        pa.table(X) if isinstance(X, pa.RecordBatch) else X, eager_only=True, pass_through=True
    )
    if isinstance(table, nw.DataFrame):
        frame = _as_built(from_arrow(_narrowed(table).to_arrow()), from_pandas=False)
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


def read_schema(table: Cohort | OutcomeTable) -> Schema:
    """Return what the data of a cohort mean: its ids, unit of time, events and indicators.

    Parameters
    ----------
    table : dataframe
        `X` or `y`, or the rows that a transformer made of them; in pandas, Polars, Arrow or Dask.

    Returns
    -------
    Schema
        It states nothing for a table that was built by hand.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", event_time="years", event="death",
    ...                       time_unit="years")
    >>> sj.read_schema(y).time_unit
    'years'
    """
    if is_partitioned(table):
        return first_of(partitions_of(table), read_schema)
    return stored_schema(as_frame(table)) if hasattr(table, "columns") else Schema()


def _narrowed(table: nw.DataFrame[Any]) -> nw.DataFrame[Any]:
    """Return a table without integers of 128 bits, which Arrow lacks; as text, if 64 cannot hold them."""
    for name, dtype in table.schema.items():
        if dtype in (nw.Int128, nw.UInt128):
            fits = all(abs(end or 0) < 2**63 for end in (table[name].min(), table[name].max()))
            table = table.with_columns(table[name].cast(nw.Int64 if fits else nw.String))
    return table


def _as_built(X: pd.DataFrame, *, from_pandas: bool) -> pd.DataFrame:
    """Return a cohort with the categories and the index that its schema says it was built with.

    Parquet and Polars lose the order of levels. They, and `reset_index`, also turn the ids into columns,
    where they would be taken for covariates.
    """
    if not X.columns.is_unique:
        return X
    schema = stored_schema(X)
    for name, levels, ordered in schema.levels:
        # In pandas, any type but the one that Parquet gives is the user's own choice.
        changed = name in X and (not from_pandas or isinstance(X[name].dtype, pd.ArrowDtype))
        if changed and X[name].dropna().isin(levels).all():
            X = X.copy(deep=False)
            X[name] = pd.Categorical(X[name].to_numpy(object, na_value=None), list(levels), ordered)
    if schema.ids and X.index.names == [None] and set(schema.ids) <= set(X.columns):
        return X.set_index(list(schema.ids))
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
    values = gathered(values)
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
