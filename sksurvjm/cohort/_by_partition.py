"""Functions of subjects, run on each partition of a Dask data frame."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort._outcome import Outcome, SubjectRecords, read_outcome
from sksurvjm.cohort._schema import Schema
from sksurvjm.cohort._storage import COMPETING, attach_schema
from sksurvjm.exceptions import DataError
from sksurvjm.partitions import Parts, as_dask, emptied, first_of, is_partitioned, partitions_of


def with_values(table: Any, **values: Any) -> Parts[Any]:
    """Return each partition of a table with its share of some values, which are by subject or for all.

    Dask collections pair by partition, pandas' by id, and arrays by position.
    """
    if not is_partitioned(table):
        raise DataError(
            f"{', '.join(name for name, own in values.items() if is_partitioned(own))} is a Dask collection, "
            "but X is not. If a step of scikit-learn's brought X into memory, leave it out: "
            "LandmarkBuilder(impute=True) and formulas impute, scale and encode by partition."
        )
    parts, columns = partitions_of(table), []
    for name, own in values.items():
        if is_partitioned(own):
            columns.append(partitions_of(own))
            if len(columns[-1]) != len(parts):
                raise DataError(
                    f"X has {len(parts)} partitions, but {name} has {len(columns[-1])}. Both need the same "
                    "subjects in each, as make_cohort gives them."
                )
        elif isinstance(own, np.ndarray | list):
            sizes = parts.map(count_subjects).compute()
            if len(own) != sum(sizes):
                raise DataError(f"{name} has {len(own)} values, but X has {sum(sizes)} subjects.")
            columns.append(Parts.of(np.split(np.asarray(own), np.cumsum(sizes)[:-1])))
        else:
            columns.append(Parts.of([own]))
    by_id = [not is_partitioned(own) and isinstance(own, pd.Series | pd.DataFrame) for own in values.values()]
    return Parts.zip(parts, *columns).map(_matched, dict(zip(values, by_id, strict=True)))


def _ids(table: pd.DataFrame) -> pd.Index:
    """Return the subjects of a cohort, or those of a transformer's rows, which are a level of its index."""
    index = table.index
    if index.names[:2] != ["position", "subject"]:
        return index
    return pd.Index(index.levels[2].tolist()) if index.levels[2].dtype == object else index.levels[2]


def count_subjects(table: pd.DataFrame) -> int:
    """Return the number of subjects of a cohort, or of a transformer's rows."""
    return len(_ids(table))


def _matched(part: tuple[Any, ...], by_id: Mapping[str, bool]) -> tuple[Any, ...]:
    table, *values = part
    for k, name in enumerate(by_id):
        if by_id[name]:
            ids, own = _ids(table), values[k]
            if not own.index.is_unique or (place := own.index.get_indexer(ids)).min(initial=0) < 0:
                raise DataError(f"Beside a Dask data frame, {name} must have each id of X once in its index.")
            values[k] = own.take(place)
    return table, *values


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
    return (
        function(**shared, **dict(zip(("X", *names), values, strict=True)))
        if count_subjects(part[0])
        else like
    )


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
