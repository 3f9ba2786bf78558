"""One column of a user's table, reduced to numbers, booleans, categories or text."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from sksurvjm.cohort._frames import from_arrow
from sksurvjm.exceptions import DataError, first_few

_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_LOOKS_LIKE_NUMBER = (
    r"\s*[<>≤≥=~]*\s*[-+\u2212]?[.,]?\d[\d.,' \u00a0\u202f]*(?:[eE][-+]?\d+)?\s*[%a-zA-Zµ/]*\s*"
)
# Up to this many whole numbers written as text are the levels of a grade or a stage.
_MOST_CODES = 10
_CONVERT = (
    "Convert it to numbers (pd.to_numeric, or decimal=',' and na_values= when reading the file), or, if the "
    'values are labels, declare that with .astype("category").'
)


def plain_column(column: pd.Series) -> pd.Series:
    """Return a column in a NumPy or category dtype, whichever extension dtype it came in.

    Numbers and booleans with missing values become float64, and text becomes object.
    """
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype) or (isinstance(dtype, np.dtype) and dtype.kind != "O"):
        return column
    if isinstance(dtype, pd.ArrowDtype):
        values = from_arrow(pa.table({"values": column.array.__arrow_array__()}))["values"]
        column = values.set_axis(column.index).rename(column.name)
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "mM":
        return column
    missing = column.isna().to_numpy()
    kind = "empty" if missing.all() else infer_dtype(column[~missing])
    if kind in ("integer", "boolean") and not missing.any():
        values = (
            column.astype(object).infer_objects().to_numpy() if column.dtype == object else column.to_numpy()
        )
    elif kind in (*_NUMBER_KINDS, "boolean"):
        values = np.full(len(column), np.nan)
        values[~missing] = column[~missing].to_numpy(np.float64)
    else:
        values = np.where(missing, np.nan, column.to_numpy(object))
    return pd.Series(values, index=column.index, name=column.name, dtype=values.dtype)


def trimmed(column: pd.Series) -> pd.Series:
    """Return a plain column without spaces around its text; blank text is a missing value."""
    if column.dtype != object:
        return column
    codes, seen = pd.factorize(column.to_numpy())
    labels = np.array(
        [*(v.strip() or np.nan if isinstance(v, str) else v for v in seen), np.nan], dtype=object
    )
    return pd.Series(labels[codes], index=column.index, name=column.name, dtype=object)


def read_column(column: pd.Series, *, codes: bool = False) -> pd.Series:
    """Return a plain column in which numbers are numbers, never text to be coded as categories.

    With `codes`, any number of whole numbers written as text stay text, as the ids of clusters do.
    """
    column = plain_column(column)
    if column.dtype != object:
        return column
    if infer_dtype(column) in ("date", "datetime"):
        return pd.to_datetime(column, utc=True)
    try:
        column = trimmed(column)
        levels = pd.Series([str(value) for value in column.dropna().unique()], dtype=object)
    except TypeError:
        raise DataError(
            f"Column {column.name!r} holds neither numbers nor text; drop or convert it."
        ) from None
    if not codes and infer_dtype(column) not in ("string", "floating", "empty"):
        return parse_numbers(column)  # numbers with some text among them, as spreadsheets give
    numbers = levels[levels.str.fullmatch(_LOOKS_LIKE_NUMBER)]
    if 2 * len(numbers) < len(levels) or not numbers.str.fullmatch(r"[\d\s.,+-]+").any():
        return column
    fractional = numbers.str.contains(r"[.,]\d").any()
    if fractional:
        return parse_numbers(column)
    if not codes and len(levels) > _MOST_CODES:
        unread = levels[pd.to_numeric(levels, errors="coerce").isna()]
        raise _text_error(column.name, unread if len(unread) else levels)
    return column


def parse_numbers(column: pd.Series, remedy: str = _CONVERT) -> pd.Series:
    """Return a column that must hold numbers as float64; blank text is a missing value."""
    column = plain_column(column)
    if column.dtype.kind in "mM":
        raise DataError(
            f"Column {column.name!r} holds dates or durations; turn it into a number, such as years."
        )
    if column.dtype.kind == "c":
        raise DataError(f"Complex data not supported: column {column.name!r} must hold real numbers.")
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    values = column.astype(object)
    numbers = pd.to_numeric(values, errors="coerce").astype(np.float64)
    unread = [value for value in values[numbers.isna()].dropna().unique() if str(value).strip()]
    if unread:
        raise _text_error(column.name, pd.Series(unread), remedy)
    return numbers


def _text_error(name: Hashable, examples: pd.Series, remedy: str = _CONVERT) -> DataError:
    return DataError(
        f"Column {name!r} holds text where numbers are expected, such as {first_few(examples, 3)}. {remedy}"
    )


def to_field(column: pd.Series) -> pa.Array:
    """Return a column as a visit field: float64, boolean, dictionary or string; null where missing."""
    column = read_column(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy(np.int32)
        levels = pa.array(column.cat.categories.tolist())
        return pa.DictionaryArray.from_arrays(codes, levels, mask=codes < 0, ordered=column.cat.ordered)
    if column.dtype == bool:
        return pa.array(column.to_numpy())
    if column.dtype == object:
        return pa.array(column.map(str, na_action="ignore").to_numpy(object), pa.string(), from_pandas=True)
    return pa.array(parse_numbers(column).to_numpy(), from_pandas=True)
