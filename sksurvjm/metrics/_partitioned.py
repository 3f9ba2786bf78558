"""Scoring a cohort that Dask holds: each subject's risk meets their outcome in this process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.cohort import (
    AT_RISK,
    as_frame,
    history_column,
    match_by_id,
    name_list,
    require_columns,
    split_cohort,
    subjects_of,
    with_history,
)
from sksurvjm.exceptions import DataError
from sksurvjm.numerics import Array
from sksurvjm.partitions import Parts, gathered, is_partitioned, partitions_of, refuse, stacked

# The arguments of a metric that may name baseline columns.
_NAMING = ("by", "groups", "follow_up_end")
_BY_SUBJECT = (*_NAMING, "risk", "landmark", "sample_weight")


def gather_study(y: Any, given: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return `y` and a metric's other arguments in this process, with only what a score reads of `X`.

    Whatever has a value for each subject is put in the order of `X`, or else of `y`.
    """
    X: Any = given.get("X")
    if not is_partitioned(y, *(each for own in given.values() for each in _listed(own))):
        return y, dict(given)
    arguments = dict(given)
    if is_partitioned(X):
        refuse("A score", {"censoring=": given.get("censoring") is not None})
        naming = [name for keyword in _NAMING for name in _listed(given.get(keyword))]
        require_columns([own for name in _NAMING if isinstance(own := given.get(name), str)], X.columns)
        named = name_list(name for name in naming if isinstance(name, str) and name in X.columns)
        arguments["X"] = stacked(partitions_of(X).map(_outline, named).compute())
    outcome = gathered(y)
    ids = as_frame(outcome if X is None else arguments["X"]).index
    if X is not None:
        outcome = match_by_id(as_frame(outcome) if hasattr(outcome, "columns") else outcome, ids, "y")
    # Positions mean something only in tables that the user holds, and that have kept their order.
    by_position = not is_partitioned(y) and as_frame(y).index.equals(ids)

    def here(name: str, values: Any) -> Any:
        if isinstance(values, list) and any(np.ndim(each) for each in values if not np.isscalar(each)):
            return [here(name, each) for each in values] if name in _NAMING else here(name, np.array(values))
        if is_partitioned(values) and not hasattr(values, "index"):
            return _beside(X if is_partitioned(X) else y, values, ids, name)
        if is_partitioned(values):
            return match_by_id(gathered(values), ids, name)
        by_subject = isinstance(values, pd.Series | pd.DataFrame) or np.shape(values)[:1] == ids.shape
        return match_by_id(values, ids, name) if by_subject and not by_position else values

    return outcome, arguments | {name: here(name, given[name]) for name in _BY_SUBJECT if name in given}


def _listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


def _beside(table: Any, array: Any, ids: pd.Index, name: str) -> Array:
    """Return a Dask array, which has no ids but those of a Dask data frame that is partitioned as it is."""
    blocks: list[Array] = Parts(list(np.ravel(array.to_delayed()))).compute()
    theirs, edges = subjects_of(table) if is_partitioned(table) else (ids, [])
    if list(map(len, blocks)) != np.diff(np.asarray(edges)).tolist():
        raise DataError(
            f"{name} is a Dask array, which has no ids. Beside it, give X or y as a Dask data frame that is "
            "partitioned as it is."
        )
    return np.concatenate(blocks)[slice(None) if theirs.equals(ids) else theirs.get_indexer(ids)]


def _outline(X: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return some baseline columns, and a history of nothing but events and gaps in risk."""
    if (name := history_column(X := as_frame(X))) is None:
        return X[columns]
    history = split_cohort(X)[1]
    history = replace(history.without(*history.names), packed=None)
    marks = [own for own in history.fields if own == AT_RISK or history.events().names]
    return with_history(
        X[[*columns, name]],
        history.select(np.any([np.zeros(len(history.time), bool), *map(history.recorded, marks)], axis=0)),
    )
