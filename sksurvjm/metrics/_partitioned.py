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
    name_list,
    require_columns,
    split_cohort,
    with_history,
)
from sksurvjm.partitions import gathered, is_partitioned, partitions_of, refuse, stacked

# The arguments of a metric that may name baseline columns.
_NAMING = ("by", "groups", "follow_up_end")


def gather_study(y: Any, given: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return `y` and a metric's other arguments in this process, with only what a score reads of `X`."""
    X: Any = given.get("X")
    y = gathered(y)
    if not is_partitioned(
        X, *(each for own in given.values() for each in (own if isinstance(own, list) else [own]))
    ):
        return y, dict(given)
    ids = as_frame(y).index

    def in_order(values: Any) -> Any:
        """Partitions have their own order of the subjects, so what they hold is matched by id."""
        same = not len(ids.symmetric_difference(values.index)) if not values.index.equals(ids) else False
        return values.loc[ids] if same and values.index.is_unique else values

    def here(values: Any) -> Any:
        if isinstance(values, list) and is_partitioned(*values):
            return list(map(here, values))
        return in_order(gathered(values)) if is_partitioned(values) else values

    arguments = {name: here(values) for name, values in given.items() if name != "X"}
    if not is_partitioned(X):
        return y, arguments | ({"X": X} if "X" in given else {})
    refuse("A score", {"censoring=": given.get("censoring") is not None})
    listed = (own if isinstance(own := given.get(name), list) else [own] for name in _NAMING)
    named = name_list(name for own in listed for name in own if isinstance(name, str) and name in X.columns)
    require_columns([own for name in _NAMING if isinstance(own := given.get(name), str)], X.columns)
    return y, arguments | {"X": in_order(stacked(partitions_of(X).map(_outline, named).compute()))}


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
