"""Dask data frames as `Parts` and back."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from sksurvjm.exceptions import DataError
from sksurvjm.numerics import Index
from sksurvjm.partitions._parts import Parts

T = TypeVar("T")


def is_partitioned(*values: object) -> bool:
    """Return whether any of some values is a Dask collection."""
    return any(hasattr(type(value), "to_delayed") for value in values)


def partitions_of(table: Any) -> Parts[Any]:
    """Return the partitions of a Dask data frame or series."""
    # Dask's optimiser may merge small files, and differently for two tables whose partitions pair.
    return Parts(list(table.to_delayed(optimize_graph=False)))


class _Graph(UserDict[Any, Any]):
    """Tasks that Dask tells apart by their keys, without hashing all the data that they hold."""

    def __dask_tokenize__(self) -> list[str]:
        return sorted(map(str, self))


def as_dask(parts: Parts[Any], like: Any) -> Any:
    """Return frames, series or arrays as one Dask collection, given an empty one that is `like` them."""
    import dask.dataframe as dd
    from dask.highlevelgraph import HighLevelGraph

    if isinstance(like, np.ndarray):
        shape = like.shape[1:]
        flat = parts.map(lambda array: pd.DataFrame(array.reshape(len(array), prod(shape))))
        table = as_dask(flat, pd.DataFrame(like.reshape(0, prod(shape))))
        return table.map_partitions(lambda own: own.to_numpy().reshape(len(own), *shape), meta=like)
    if isinstance(
        like, pd.DataFrame
    ):  # under pandas 3, Dask cannot write a column that it knows only as objects
        like = like.astype(
            dict.fromkeys(like.columns[like.dtypes == np.dtype(object)], pd.Series([""]).dtype)
        )
    # from_delayed would turn every column of objects into text, and can lose tasks when it is nested.
    tasks = parts.tasks()
    graph = _Graph(HighLevelGraph.merge(*(task.dask for task in tasks)))
    return dd.from_graph(graph, like, (None,) * (len(tasks) + 1), [task.key for task in tasks], "sksurvjm")


def emptied(table: Any) -> Any:
    """Return a frame, a series or an array with no rows, and none of their data."""
    if isinstance(table, np.ndarray):
        return table[:0].copy()
    empty = table.iloc[:0].copy()
    if isinstance(index := empty.index, pd.MultiIndex):
        empty.index = pd.MultiIndex([level[:0] for level in index.levels], index.codes, names=index.names)
    return empty


def stacked(tables: Sequence[Any]) -> Any:
    """Return the partitions of a frame, a series or an array as one, with the notes in their ``attrs``."""
    if isinstance(tables[0], np.ndarray):
        return np.concatenate(tables)
    tables = [table for table in tables if len(table)] or tables[:1]
    whole = pd.concat(tables)
    whole.attrs = tables[0].attrs | whole.attrs
    for name, note in whole.attrs.items():
        # Notes on single subjects, such as their landmarks, differ between partitions.
        if any(table.attrs.get(name) != note for table in tables):
            whole.attrs[name] = tuple(np.hstack([table.attrs.get(name, ()) for table in tables]).tolist())
    return whole


def gathered(values: Any) -> Any:
    """Return one value for each subject in this process, whether or not Dask holds them."""
    return stacked(partitions_of(values).compute()) if is_partitioned(values) else values


def first_of(parts: Parts[Any], function: Callable[..., T], *arguments: Any) -> T:
    """Return a function of the first partition with any rows: a table, or a tuple that begins with one."""
    for k in range(len(parts)):
        if found := parts.take([k]).total(_unless_empty, function, arguments):
            return found[0]
    raise DataError("X has no subjects.")


def _unless_empty(part: Any, function: Callable[..., T], arguments: tuple[Any, ...]) -> list[T]:
    return [function(part, *arguments)] if len(part[0] if isinstance(part, tuple) else part) else []


def take_partitioned(table: Any, positions: Index) -> Any:
    """Return the rows of a Dask data frame at some rising positions, each in the partition that it was in."""
    parts = partitions_of(table)
    edges = np.cumsum([0, *parts.map(len).compute()])
    chosen = np.zeros(edges[-1], dtype=bool)
    chosen[positions] = True
    some = Parts.zip(parts, Parts.of(np.split(chosen, edges[1:-1]))).map(lambda part: part[0][part[1]])
    return as_dask(some, parts.take([0]).total(emptied))
