"""Functions of subjects, run on each partition of a Dask data frame."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort._frames import ROW, has_ids
from sksurvjm.cohort._outcome import Outcome, SubjectRecords, read_outcome
from sksurvjm.cohort._schema import Schema
from sksurvjm.cohort._storage import COMPETING, attach_schema
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Index
from sksurvjm.partitions import Parts, as_dask, emptied, first_of, gathered, is_partitioned, partitions_of


def with_values(table: Any, **values: Any) -> Parts[Any]:
    """Return each partition of a table with its `shares_of` some values."""
    shares = shares_of(table, **values)
    return Parts.zip(partitions_of(table), *shares)


def shares_of(table: Any, **values: Any) -> list[Parts[Any]]:
    """Return each partition's share of some values, which are by subject or for all.

    A Dask collection that is partitioned as the table is stays where it is. All else is matched by id.
    """
    if not is_partitioned(table):
        raise DataError(
            f"{', '.join(name for name, own in values.items() if is_partitioned(own))} is a Dask collection, "
            "but X is not. If a step of scikit-learn's brought X into memory, leave it out: "
            "LandmarkBuilder(impute=True) and formulas impute, scale and encode by partition."
        )
    parts = partitions_of(table)
    subjects = cache(partial(subjects_of, table))

    def share(name: str, own: Any) -> Parts[Any]:
        if isinstance(own, Parts):
            return own
        if is_partitioned(own) and _pair(parts, partitions_of(own)):
            return partitions_of(own)
        if not np.ndim(own):
            return Parts.of([own] * len(parts))
        ids, edges = subjects()
        own = match_by_id(gathered(own), ids, name)
        return Parts.of(own.iloc[low:high] for low, high in pairwise(edges)).keep()

    return [share(name, own) for name, own in values.items()]


def _pair(parts: Parts[Any], others: Parts[Any]) -> bool:
    """Return whether two collections are partitioned alike, which a filter by a third one undoes.

    One partition shows it. Any later one that differs is refused when it is read.
    """
    return len(parts) == len(others) and first_of(Parts.zip(parts, others), _same_subjects)


def _same_subjects(pair: tuple[pd.DataFrame, Any]) -> bool:
    ids, own = _ids(pair[0]), pair[1]
    return len(ids) == len(own) and (isinstance(own, np.ndarray) or ids.equals(own.index))


def subjects_of(table: Any) -> tuple[pd.Index, Index]:
    """Return the ids of a Dask data frame in its order, and the edges of its partitions among them."""
    each = partitions_of(table).map(_ids).compute()
    first, *others = [own for own in each if len(own)] or each[:1]
    return first.append(others), np.cumsum([0, *map(len, each)])


def match_by_id(values: Any, ids: pd.Index, name: str) -> Any:
    """Return a series or a table in the order of some subjects whom Dask holds.

    Positions are refused, since partitions do not keep the order of the tables that they were made from.
    """
    index = values.index if isinstance(values, pd.Series | pd.DataFrame) else None
    if index is not None and has_ids(index) and index.equals(ids):
        return values
    numbered = index is None or (index.name in (None, ROW) and index.equals(pd.RangeIndex(len(index))))
    if index is None or (numbered and index.names != ids.names):
        raise DataError(
            f"{name} has no ids, and under Dask the subjects have an order of their own. Give it the ids as "
            "its index, or make it from the Dask data frame."
        )
    if not ids.is_unique:
        raise DataError(
            f"The index of X repeats {first_few(ids[ids.duplicated()].unique())}, so {name} cannot be "
            "matched to it. Make the id the index of both, or take both from one Dask data frame."
        )
    if not index.is_unique or (place := index.get_indexer(ids)).min(initial=0) < 0:
        raise DataError(f"Beside a Dask data frame, {name} must have each subject's id once in its index.")
    return values.take(place)


def _ids(table: pd.DataFrame) -> pd.Index:
    """Return the subjects of a cohort, or those of a transformer's rows, which are a level of its index."""
    index = table.index
    if index.names[:2] != ["position", "subject"]:
        return index
    return pd.Index(index.levels[2].tolist()) if index.levels[2].dtype == object else index.levels[2]


def by_partition(function: Callable[..., Any], arguments: Mapping[str, Any], *by_subject: str) -> Any:
    """Return, lazily, a function of `X` that answers for each subject on their own.

    `by_subject` names the other `arguments` that may have a value for each.
    """
    shared = {name: value for name, value in arguments.items() if name not in ("X", *by_subject)}
    # The answer is lazy, so the workers get the model now, before any later fit can change it.
    call = Parts.of([(function, shared, by_subject)]).keep()
    parts = with_values(arguments["X"], **{name: arguments[name] for name in by_subject})
    parts = Parts.zip(parts, call).map(lambda pair: (*pair[0], pair[1]))
    # One partition shows the form of the answer, and finds any fault in the question at once.
    like = first_of(parts, lambda part: emptied(_answer(part)))
    return as_dask(parts.map(_answer, like), like)


def _answer(part: tuple[Any, ...], like: Any = None) -> Any:
    *values, (function, shared, names) = part
    given = dict(zip(("X", *names), values, strict=True))
    return function(**shared, **given) if len(_ids(given["X"])) else like


class WholeOutcome(NamedTuple):
    """What is read from all of `y`, and so cannot be from one partition.

    `stay` is how long those are taken to be followed whose exit is at their entry.
    """

    schema: Schema
    n_causes: int
    stay: float

    @classmethod
    def of(cls, outcome: Outcome) -> WholeOutcome:
        """Return these facts of a whole cohort's outcome."""
        stays = (outcome.time - outcome.entry)[outcome.same_day]
        return cls(outcome.schema, outcome.n_causes, float(stays.max(initial=0)))

    def read(self, y: pd.DataFrame, ids: pd.Index, of: SubjectRecords) -> Outcome:
        """Return one partition's outcome, as it is within the whole."""
        y = attach_schema(y.copy(deep=False), self.schema.without_history())
        y.attrs[COMPETING] = True
        own = read_outcome(y, ids, of)
        self.schema.check_outcome(own.schema)
        time, after = (np.where(own.same_day, own.entry + self.stay, each) for each in (own.time, own.after))
        return replace(own, time=time, after=after, n_causes=self.n_causes, schema=self.schema, partial=True)
