"""One column of a user's table, reduced to numbers, booleans, categories or text."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from sksurvjm.cohort._labels import check_spelling
from sksurvjm.cohort._meaning import CONVERT, text_error, text_is_numbers
from sksurvjm.cohort._time import is_single
from sksurvjm.exceptions import DataError
from sksurvjm.numerics import Array, Flags, from_single

_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
# Text that is missing among words, where "NA" may be sodium and "None" a grade.
_NO_WORD = {"", ".", "nan", "NaN", "<NA>", "#N/A", "\\N"}
# Text that is missing among numbers: ".", and what pandas' read_csv takes for missing.
_NO_NUMBER = {
    *("", ".", "nan", "NaN", "<NA>", "#N/A"),
    *("NA", "N/A", "n/a", "#NA", "#N/A N/A", "NULL", "null", "None"),
    *("-nan", "-NaN", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
}


def plain_column(column: pd.Series) -> pd.Series:
    """Return a column in a NumPy or category dtype, whichever extension dtype it came in.

    Numbers and booleans with missing values become float64, and text becomes object.
    """
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype) or (isinstance(dtype, np.dtype) and dtype.kind != "O"):
        return column
    if isinstance(dtype, pd.ArrowDtype):
        if pa.types.is_nested(dtype.pyarrow_dtype):
            raise DataError(f"Column {column.name!r} holds neither numbers nor text; drop or convert it.")
        values = column.array.__arrow_array__().to_pandas(date_as_object=False)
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
    """Return a plain column without spaces around its text, and with NaN for text that means missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.categories
        if levels.dtype.kind != "O" or (tidy := _trimmed(levels)) == list(levels):
            return column
        codes, kept = pd.factorize(np.array(tidy, dtype=object))
        values = pd.Categorical.from_codes(np.append(codes, -1)[column.cat.codes], kept, column.cat.ordered)
        return pd.Series(values, index=column.index, name=column.name)
    if column.dtype != object:
        return column
    codes, seen = pd.factorize(column.to_numpy())
    labels = np.array([*_trimmed(seen), np.nan], dtype=object)
    return pd.Series(labels[codes], index=column.index, name=column.name, dtype=object)


def _trimmed(labels: Iterable[object]) -> list[object]:
    tidy = [label.strip() if isinstance(label, str) else label for label in labels]
    others = [str(label) for label in tidy if str(label) not in _NO_NUMBER]
    has_number = any(re.fullmatch(r"[-+]?\.?\d[\d.]*", label) for label in others)
    missing = _NO_NUMBER if has_number and not any(label[0].isalpha() for label in others) else _NO_WORD
    return [np.nan if isinstance(label, str) and label in missing else label for label in tidy]


def read_column(column: pd.Series, *, codes: bool = False) -> pd.Series:
    """Return a plain column in which numbers are numbers, labels are labels, and each has one spelling.

    With `codes`, text that could be either stays text, as the ids of clusters do; without, it is refused.
    """
    column = plain_column(column)
    if column.dtype == object and infer_dtype(column) in ("date", "datetime"):
        dates = pd.to_datetime(column, utc=True, errors="coerce")
        if (lost := dates.isna() & column.notna()).any():
            raise DataError(
                f"Column {column.name!r} holds {column[lost].iloc[0]}, which is a placeholder, not a date. "
                "Make it missing."
            )
        return dates
    if column.dtype.kind != "O":
        return column
    try:
        column = trimmed(column)
        levels = column.dropna().unique()
    except TypeError:
        raise DataError(
            f"Column {column.name!r} holds neither numbers nor text; drop or convert it."
        ) from None
    if column.dtype == object and text_is_numbers(column, may_be_codes=codes):
        return parse_numbers(column)
    check_spelling(levels, f"Column {column.name!r}")
    return column


def parse_numbers(column: pd.Series, remedy: str = CONVERT) -> pd.Series:
    """Return a column that must hold numbers as float64; blank text, "." and "NA" are missing."""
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
    if (unread := not_numbers(others := values[numbers.isna()])).any():
        raise text_error(column.name, others[unread].drop_duplicates(), remedy)
    return numbers


def not_numbers(column: pd.Series) -> Flags:
    """Return where a column holds neither a number nor anything that stands for a missing one."""
    if column.dtype.kind in "biuf":
        return np.zeros(len(column), dtype=bool)
    codes, seen = pd.factorize(column.astype(object))
    unread = pd.isna(pd.to_numeric(seen, errors="coerce")) & ~seen.astype(str).str.strip().isin(_NO_NUMBER)
    return np.append(unread, False)[codes]


def parse_times(column: pd.Series, remedy: str = CONVERT) -> Array:
    """Return a column of times given as numbers, without the rounding of single precision."""
    times = parse_numbers(column, remedy).to_numpy(copy=True)
    return from_single(times) if is_single(column) else times


def to_field(column: pd.Series) -> pa.Array:
    """Return a column as a visit field: float64, boolean, dictionary or string; null where missing."""
    column = read_column(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy(np.int32)
        known = column.cat.categories
        levels = pa.array(known.tolist() if known.dtype.kind in "biuf" else list(map(str, known)))
        return pa.DictionaryArray.from_arrays(codes, levels, mask=codes < 0, ordered=column.cat.ordered)
    if column.dtype == bool:
        return pa.array(column.to_numpy())
    if column.dtype == object:
        return pa.array(column.map(str, na_action="ignore").to_numpy(object), pa.string(), from_pandas=True)
    return pa.array(parse_numbers(column).to_numpy(), from_pandas=True)
