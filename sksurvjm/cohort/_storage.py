"""Where a table keeps its schema, so that it survives indexing, joins, Parquet and Polars.

The schema is one JSON text. A cohort's `X` has it in the type of its history: the field ``time`` is an Arrow
extension type, the only kind of metadata that Polars keeps. Beside Polars 1, which cannot read such a type,
it is plain metadata. `y` has it in ``attrs``, where `X` also repeats what it says of the baseline columns. A
join drops those, so a `y` whose meaning only the user could state also has it in a column. A transformer's
rows have it in their index.

Stored cohorts must always open: a note may be added, but none may change its meaning or become required.
"""

import json
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cache, reduce
from importlib.metadata import distributions
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort._schema import Schema
from sksurvjm.exceptions import DataError, first_few

VISITS = "visits"
# The key in ``attrs``, the column of `y`, and the level in the index of a transformer's rows.
SCHEMA = "_schema"
# In ``y.attrs``: the codes are known to be causes, so a sample in which nobody is censored is no mistake.
COMPETING = "competing_causes"
_NAME, _NOTES = b"ARROW:extension:name", b"ARROW:extension:metadata"
# Enough subjects to meet one with a visit, and few enough to cost nothing.
_LOOKED_AT = 100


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


def time_field(schema: Schema, notes: Mapping[str, Any]) -> pa.Field:
    """Return the field ``time`` of a history, which holds the schema and notes on the other fields."""
    text = json.dumps({"schema": schema.stated()} | {name: note for name, note in notes.items() if note})
    extension = {} if _has_polars_1() else {_NAME: "sksurvjm.time"}
    return pa.field("time", pa.float64(), metadata=extension | {_NOTES: text})


@cache
def _has_polars_1() -> bool:
    """Return whether the Polars that is installed is one that panics on an extension type."""
    found = next(iter(distributions(name="polars")), None)
    return found is not None and found.version.startswith("1.")


def read_notes(column: pa.ChunkedArray) -> tuple[Schema, list[dict[str, Any]]]:
    """Return the schema of a history, and the notes of each cohort that ``pd.concat`` joined to make it."""
    types = [column.type, *(chunk.type for chunk in column.chunks)]
    distinct = dict.fromkeys(tuple((kind.value_type.field("time").metadata or {}).items()) for kind in types)
    notes = [_parse_notes(dict(each)) for each in distinct]
    return _joined(Schema.from_stated(each["schema"]) for each in notes), notes


def _parse_notes(metadata: dict[bytes, bytes]) -> dict[str, Any]:
    if _NOTES in metadata:
        return dict(json.loads(metadata[_NOTES]))
    # Version 2 had plain metadata, and version 1 had none.
    notes, levels = (json.loads(metadata.get(key, "{}")) for key in (b"sksurvjm", b"levels"))
    return {**notes, "schema": _from_version_2({"time_unit": notes.get("unit"), "levels": levels})}


def _from_version_2(attrs: Mapping[Hashable, Any]) -> dict[str, Any]:
    """Return the facts that a cohort of version 2 kept, each under a key of its own."""
    levels = attrs.get("levels")
    return {
        "time_unit": attrs.get("time_unit"),
        "causes": attrs.get("event_names", ()),
        "final_recurs": bool(attrs.get("recurrent")),
        "levels": [(name, *each) for name, each in levels.items()] if isinstance(levels, dict) else (),
    }


def _joined(schemas: Iterable[Schema]) -> Schema:
    """Return the schema of tables that were stacked: an indicator in any part is one in the whole."""
    parts = list(schemas)
    whole = reduce(Schema.filled_from, parts)
    for part in parts[1:]:
        whole.check_causes(part)
    if whole.indicators is None:
        return whole
    return replace(whole, indicators=tuple(dict.fromkeys(k for part in parts for k in part.indicators or ())))


def stored_schema(table: pd.DataFrame) -> Schema:
    """Return the schema that a pandas frame carries; an empty one if it carries none."""
    if (name := history_column(table)) is not None:
        return read_notes(table[name].array.__arrow_array__())[0]
    texts = list(table[SCHEMA].dropna().unique()) if SCHEMA in table.columns else []
    if isinstance(table.index, pd.MultiIndex) and SCHEMA in table.index.names:
        texts = list(table.index.levels[table.index.names.index(SCHEMA)])
    if not texts and SCHEMA not in table.attrs:
        return Schema.from_stated(_from_version_2(table.attrs))
    return _joined(Schema.from_stated(json.loads(text)) for text in texts or [table.attrs[SCHEMA]])


def schema_text(schema: Schema) -> str:
    """Return a schema as it is stored."""
    return json.dumps(schema.stated())


def attach_schema(table: pd.DataFrame, schema: Schema, *, is_outcome: bool = False) -> pd.DataFrame:
    """Put a schema on a frame that we have just made, and return the frame."""
    table.attrs[SCHEMA] = text = schema_text(schema)
    stated = (
        (schema.causes_named and len(schema.causes) > 1)
        or (schema.time_unit and not schema.dated)
        or schema.patient
        or schema.rounded
        or schema.time_resolution
    )
    if is_outcome and stated:
        table[SCHEMA] = pd.Categorical.from_codes(np.zeros(len(table), np.int8), [text])
    return table
