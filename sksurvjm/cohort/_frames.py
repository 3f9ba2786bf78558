"""Tables from any library, as pandas frames, and values given per subject."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import check_array

from sksurvjm.exceptions import DataError, first_few

# Names the index of a table that came without one, so that its row numbers are never taken for ids.
ROW = "_row"


def as_frame(X: Any) -> pd.DataFrame:
    """Return a table as a pandas frame; the columns of an array become ``x0``, ``x1``, ...

    A pandas frame is returned as it is, so the result must not be changed in place.
    """
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, pd.Series):
        raise DataError(
            "Expected a table, but got a Series. Double brackets keep a table: X.loc[[id]] for one subject, "
            "X[[name]] for one column."
        )
    table = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(table, nw.DataFrame):
        frame = from_arrow(table.to_arrow())
    elif not hasattr(X, "__array__") and not isinstance(X, list | tuple) and not issparse(X):
        raise DataError(
            f"Expected a table in memory (pandas, Polars or Arrow) or a 2-D array; got {type(X).__name__}. "
            "Read a file, or collect a lazy frame, first."
        )
    else:
        array = check_array(X, dtype=None, ensure_all_finite=False, ensure_min_features=0)
        frame = pd.DataFrame(array, columns=[f"x{j}" for j in range(array.shape[1])])
    unindexed = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    return frame.rename_axis(ROW) if unindexed else frame


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """Return an Arrow table in pandas' own dtypes, but for nested columns such as a history."""
    frame = table.to_pandas(types_mapper=_nested_dtype, date_as_object=False)
    # Arrow lists categories as they first appear, which would make the reference level depend on row order.
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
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


def read_per_subject(values: Any, ids: pd.Index, name: str) -> NDArray[np.float64]:
    """Return one finite number per subject, from a number, a Series by id, or an array by position."""
    if isinstance(values, pd.Series) and has_ids(ids) and not values.index.equals(ids):
        if not values.index.is_unique:
            raise DataError(f"{name} repeats some ids; give one value per id, or the same index as X.")
        values = values.reindex(ids)
    try:
        if np.asarray(values).dtype.kind in "mM":
            raise TypeError
        numbers = np.asarray(values, dtype=np.float64)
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
