"""A history as the nested Arrow column of a cohort, and back."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort._history import RESULTS, History
from sksurvjm.cohort._packed import Packed, holds_numbers, with_levels
from sksurvjm.cohort._storage import history_column, read_notes, time_field
from sksurvjm.cohort._time import read_times
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Index

_KINDS = {"number": pa.float64(), "boolean": pa.bool_(), "text": pa.string()}


def with_history(X: pd.DataFrame, history: History) -> pd.DataFrame:
    """Return a cohort with other visits, under the same column name."""
    changed = X.copy(deep=False)
    changed[history_column(X)] = history_to_column(history)
    return changed


def history_to_column(history: History) -> pd.api.extensions.ExtensionArray:
    """Return the nested column that a cohort holds."""
    fields, kinds = history.fields, {}
    if history.packed is not None:
        fields, kinds = {RESULTS: history.packed.results} | fields, history.packed.kinds
    notes = {
        "changes_only": history.changes_only,
        "hides_events": history.hides_events,
        "packed": {name: _kind_of(kind.type) for name, kind in kinds.items()},
        "levels": {
            name: [field.dictionary.to_pylist(), field.type.ordered]
            for name, field in (kinds | fields).items()
            if pa.types.is_dictionary(field.type)
        },
    }
    types = [
        time_field(history.schema, notes),
        *(pa.field(name, field.type) for name, field in fields.items()),
    ]
    arrays = [pa.array(history.time, pa.float64()), *fields.values()]
    visits = pa.StructArray.from_arrays(arrays, fields=types)
    return pd.arrays.ArrowExtensionArray(pa.LargeListArray.from_arrays(history.offsets, visits))


def _kind_of(kind: pa.DataType) -> str:
    return "boolean" if pa.types.is_boolean(kind) else "number" if holds_numbers(kind) else "text"


def split_cohort(X: object) -> tuple[pd.DataFrame, History]:
    """Return a cohort's baseline columns and its history."""
    name = history_column(X)
    if name is None or not isinstance(X, pd.DataFrame):
        raise DataError(
            "X has no visit history. Build X, with one row per subject, by make_cohort (or nest_visits "
            'for new patients). After a scikit-learn transformer, call .set_output(transform="pandas"); '
            'read Parquet with dtype_backend="pyarrow".'
        )
    chunks = X[name].array.__arrow_array__()
    schema, (notes, *other_notes) = read_notes(chunks)
    nested = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    offsets = np.zeros(len(X) + 1, dtype=np.intp)
    np.cumsum(nested.value_lengths().fill_null(0).to_numpy(), out=offsets[1:])
    visits = nested.flatten()
    fields = {field.name: array for field, array in zip(visits.type, visits.flatten(), strict=True)}
    time = _read_times(fields.pop("time"), offsets, X.index)
    results = fields.pop(RESULTS, None)
    kinds = {} if results is None else _packed_kinds(results, notes.get("packed", {}))
    # Parquet keeps neither numbers as levels nor, in a nested column, the order of the levels.
    for field, (levels, ordered) in notes.get("levels", {}).items():
        for holder in (fields, kinds):
            if field in holder:
                holder[field] = with_levels(holder[field], pa.array(levels), ordered)
    packed = None if results is None else Packed(results, kinds)
    thinned = dict.fromkeys(field for each in (notes, *other_notes) for field in each.get("changes_only", ()))
    hides = any(each.get("hides_events") for each in (notes, *other_notes))
    return X.drop(columns=name), History(offsets, time, fields, schema, tuple(thinned), packed, hides)


def _packed_kinds(results: pa.Array, noted: dict[str, str]) -> dict[str, pa.Array]:
    """Return an empty array of each packed field's type. The results name those that no note does."""
    flat = results.flatten()
    names = flat.field("field").dictionary_encode().dictionary.to_pylist()
    if unnoted := [name for name in names if name not in noted]:
        texts = (
            flat.field("field").filter(flat.field("value").is_null()).cast(pa.string()).unique().to_pylist()
        )
        noted = noted | {name: "text" if name in texts else "number" for name in unnoted}
    empty = {kind: pa.array([], type) for kind, type in _KINDS.items()}
    return {name: empty[kind] for name, kind in noted.items()}


def _read_times(field: pa.Array, offsets: Index, ids: pd.Index) -> Array:
    """Check the times of a history, which may have been nested by Polars or DuckDB and not by us."""
    remedy = "make_cohort and nest_visits build a valid history from a table of visits."
    if not (pa.types.is_floating(field.type) or pa.types.is_integer(field.type)):
        raise DataError(f"The visits' 'time' holds {field.type}, but must hold numbers. {remedy}")
    time = read_times(field.to_numpy(zero_copy_only=False))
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
