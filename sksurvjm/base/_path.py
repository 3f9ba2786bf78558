"""A planned covariate path, added to a history as hypothetical visits."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import (
    Table,
    as_frame,
    later,
    match_labels,
    parse_times,
    plain_column,
    require_columns,
    split_cohort,
    with_history,
    with_plan,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Index

Path: TypeAlias = Table | Mapping[str, ArrayLike]


@dataclass(frozen=True)
class Plan:
    """Planned visits, each with its subject's position, its time, and a row of `values`."""

    subject: Index
    time: Array
    values: pd.DataFrame

    @classmethod
    def read(cls, path: Path | Plan, ids: pd.Index) -> Plan:
        """Read a user's path: a row applies to the subjects with its id or, if it has none, to all."""
        if isinstance(path, Plan):
            return path
        table = pd.DataFrame(path) if isinstance(path, Mapping) else as_frame(path)
        keys = [name for name in ids.names if name in table.columns]
        require_columns(["time", *table.columns], table.columns, "path")
        row, subject = _rows_of_each_subject(table, ids, keys)
        if plain_column(table["time"]).dtype.kind in "mM":
            raise DataError(
                "path's 'time' holds dates or durations. Give numbers on the study clock: the time since "
                "each subject's origin, in the cohort's unit."
            )
        time = parse_times(table["time"], "Give numbers on the study clock.")
        return cls(subject, time[row], table.drop(columns=["time", *keys]).take(row))

    def take(self, subjects: Index) -> Plan:
        """Return the plan of some subjects, who may repeat."""
        planned = pd.DataFrame({"old": self.subject, "row": np.arange(len(self.subject))})
        pairs = planned.merge(pd.DataFrame({"old": subjects, "new": np.arange(len(subjects))}))
        row = pairs["row"].to_numpy()
        return Plan(pairs["new"].to_numpy(), self.time[row], self.values.take(row))

    def times(self, n_subjects: int) -> Array:
        """Return a row of planned times for each subject, filled up with zeros."""
        place = pd.Series(self.subject).groupby(self.subject).cumcount().to_numpy()
        times = np.zeros((n_subjects, place.max(initial=-1) + 1))
        times[self.subject, place] = self.time
        return times

    def follow(self, X: pd.DataFrame, landmark: Array) -> pd.DataFrame:
        """Return a cohort, already cut at the landmark, followed by the planned visits."""
        history, names, start = split_cohort(X)[1], list(self.values), landmark[self.subject]
        if not names or not set(names) <= set(history.names):
            raise DataError(
                "Beside 'time' and the id, path must hold some of the visit fields "
                f"({first_few(history.names, 30)}); it has {first_few(names, 30) or 'none'}."
            )
        if (bad := ~np.isfinite(self.time) | later(start, self.time)).any():
            raise DataError(
                f"path has a time that is missing or before the landmark for subjects "
                f"{first_few(X.index[self.subject[bad]].unique())}. A plan starts at the landmark or later."
            )
        values = {name: self.values[name] for name in names}
        return with_history(
            X, with_plan(history, X.index, self.subject, np.maximum(self.time, start), values)
        )


def _rows_of_each_subject(table: pd.DataFrame, ids: pd.Index, keys: list[Hashable]) -> tuple[Index, Index]:
    """Return pairs of a row of the path and a subject: by id, or every pair if the path has no ids."""
    if not keys:
        return np.tile(np.arange(len(table)), len(ids)), np.repeat(np.arange(len(ids)), len(table))
    ours, theirs = {"subject": np.arange(len(ids))}, {"row": np.arange(len(table))}
    for key in keys:
        ours[f"id {key}"], levels = pd.factorize(ids.get_level_values(key))
        theirs[f"id {key}"] = match_labels(table[key], levels)
    pairs = pd.DataFrame(theirs).merge(pd.DataFrame(ours))
    if len(unknown := np.setdiff1d(theirs["row"], pairs["row"])):
        raise DataError(
            f"path has ids that X lacks: {first_few(table[keys[0]].iloc[unknown].unique())}; drop their rows."
        )
    return pairs["row"].to_numpy(), pairs["subject"].to_numpy()
