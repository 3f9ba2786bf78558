"""A planned covariate path, added to a history as hypothetical visits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sksurvjm.cohort import (
    PLANNED,
    History,
    as_frame,
    later,
    merge_visits,
    parse_numbers,
    plain_column,
    require_columns,
    split_cohort,
    to_field,
    with_history,
)
from sksurvjm.exceptions import DataError, first_few


def with_path(X: pd.DataFrame, path: Any, landmark: NDArray[np.float64]) -> pd.DataFrame:
    """Return a cohort, already cut at the landmark, followed by the visits that `path` plans."""
    history = split_cohort(X)[1]
    table = pd.DataFrame(path) if isinstance(path, Mapping) else as_frame(path)
    keys = [name for name in X.index.names if name in table.columns]
    names = [name for name in table.columns if name not in ("time", *keys)]
    require_columns(["time", *names], table.columns, "path")
    if not names or not set(names) <= set(history.names):
        raise DataError(
            "Beside 'time' and the id, path must hold some of the visit fields "
            f"({first_few(history.names, 30)}); it has {first_few(table.columns, 30)}."
        )
    row, subject = _rows_of_each_subject(table, X.index, keys)
    time = parse_numbers(table["time"]).to_numpy()[row]
    if (bad := ~np.isfinite(time) | later(landmark[subject], time)).any():
        raise DataError(
            f"path has a time that is missing or before the landmark for subjects "
            f"{first_few(X.index[subject[bad]].unique())}. A plan starts at the landmark or later."
        )
    fields = ((name, _like(table[name], history.fields[name]).take(row)) for name in names)
    plan = merge_visits(X.index, np.arange(len(row)), subject, np.maximum(time, landmark[subject]), fields)[0]
    return with_history(X, _followed_by(history, plan))


def _rows_of_each_subject(
    table: pd.DataFrame, ids: pd.Index, keys: list[Any]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return pairs of a row of the path and a subject: by id, or every pair if the path has no ids."""
    if not keys:
        return np.tile(np.arange(len(table)), len(ids)), np.repeat(np.arange(len(ids)), len(table))
    ours, theirs = (pd.MultiIndex.from_frame(frame[keys]) for frame in (ids.to_frame(), table))
    distinct = ours.unique()
    planned = pd.DataFrame({"id": distinct.get_indexer(theirs), "row": np.arange(len(table))})
    if (unknown := planned["id"].to_numpy() < 0).any():
        raise DataError(
            f"path has ids that X lacks: {first_few(table[keys[0]][unknown].unique())}; drop their rows."
        )
    pairs = planned.merge(pd.DataFrame({"id": distinct.get_indexer(ours), "subject": np.arange(len(ids))}))
    return pairs["row"].to_numpy(), pairs["subject"].to_numpy()


def _like(column: pd.Series, field: pa.Array) -> pa.Array:
    """Return planned values in the type of the field that they continue."""
    if pa.types.is_dictionary(field.type):
        seen = pd.Index(field.dictionary.to_pylist())
        levels = seen.append(pd.Index(column.dropna().unique().tolist()).difference(seen))
        return to_field(column.astype(object).astype(pd.CategoricalDtype(levels, field.type.ordered)))
    if pa.types.is_floating(field.type) or pa.types.is_boolean(field.type):
        return to_field(parse_numbers(column))
    return to_field(plain_column(column).astype("category")).cast(field.type)


def _followed_by(history: History, plan: History) -> History:
    order = np.argsort(np.concatenate([history.subject, plan.subject]), kind="stable")
    fields = {}
    for name, field in history.fields.items():
        planned = plan.fields.get(name, pa.nulls(len(plan.time), field.type))
        fields[name] = pa.concat_arrays([field.cast(planned.type), planned]).take(order)
    fields[PLANNED] = pa.array(order >= len(history.time))
    return History(history.offsets + plan.offsets, np.concatenate([history.time, plan.time])[order], fields)
