"""What the training tables held, without any subject's values, and how new tables are held to it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort._columns import parse_numbers
from sksurvjm.cohort._history import UNSCORED, History
from sksurvjm.cohort._labels import label_key, match_labels
from sksurvjm.cohort._nested import split_cohort, with_history
from sksurvjm.cohort._unscored import unscored
from sksurvjm.cohort.tables._profile import Batch, ColumnCounts, Profile, Stages
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Flags, Index
from sksurvjm.partitions import Tally
from sksurvjm.records import require

# A column with more levels, or with a level for every few subjects, may identify them.
_MOST_LEVELS, _SUBJECTS_PER_LEVEL = 1000, 4


@dataclass(frozen=True)
class ColumnType:
    """A baseline column or a visit field.

    Attributes
    ----------
    type : {"number", "text", "category", "ordered", "other"}
    levels : list or None
        None unless it holds labels, of which no others are allowed.
    profile : Profile or None
        None for a column that may take any value, as a cluster may.
    """

    type: str
    levels: list[Hashable] | None = None
    profile: Profile | None = None

    @classmethod
    def learn(cls, column: pd.Series, n_subjects: int, is_open: bool) -> ColumnType:
        """Return the variable that has these values."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            kind, levels = "ordered" if column.cat.ordered else "category", column.cat.categories.tolist()
        elif column.dtype.kind == "O":
            kind, levels = "text", sorted(column.dropna().unique().tolist(), key=str)
        else:
            return cls("number" if column.dtype.kind in "biuf" and column.notna().any() else "other")
        few = len(levels) <= min(max(n_subjects // _SUBJECTS_PER_LEVEL, 3), _MOST_LEVELS)
        return cls(kind, levels if few and not is_open else None)

    def codes(self, column: pd.Series, ids: pd.Index, subject: Index, counts: Flags) -> Index:
        """Return each value's place among the levels, refusing an unknown one of a subject who `counts`."""
        levels = self.levels or []
        codes = match_labels(column, levels)
        if (unknown := (codes < 0) & column.notna().to_numpy() & counts[subject]).any():
            raise DataError(
                f"{column.name!r} holds {first_few(column[unknown].unique())} for subjects "
                f"{first_few(ids[np.unique(subject[unknown])])}, but its levels in training were "
                f"{first_few(levels, 20)}. Recode the value as one of those, or make it missing. If it may "
                f"take new values, as a cluster does, give the Recipe new_levels=[{column.name!r}]."
            )
        return codes


@dataclass(frozen=True)
class TrainingTables:
    """What a recipe learns from the first tables that it makes a cohort of.

    Attributes
    ----------
    baseline, fields : dict of ColumnType
    events : list of str or None
        The names in a table of events, if there was one.
    dated : list
        The columns of times that held dates or durations.
    reach : float or None
        On a clock of plain numbers, the longest follow-up, rounded up to one digit.
    units : dict of str to str
        By test.
    indicators : tuple of str or None
        The fields that are 0 until recorded.
    stages : Stages or None
        Those of the profiles; None in a recipe that was saved without any.
    """

    baseline: dict[Hashable, ColumnType]
    fields: dict[str, ColumnType]
    events: list[str] | None
    dated: list[Hashable]
    reach: float | None
    units: dict[str, str]
    indicators: tuple[str, ...] | None = None
    stages: Stages | None = None

    def conform(self, X: pd.DataFrame, clock: Hashable) -> pd.DataFrame:
        """Return a new cohort with the types and spellings of training; `clock` is its column of times."""
        baseline, history = split_cohort(X)
        ids, given = X.index, history
        counts = pd.isna(unscored(history)) if UNSCORED in history else np.ones(len(X), dtype=bool)
        self._check_history(history, ids, clock)
        for field, variable in self.fields.items():
            history = _conform_field(history, field, variable, ids, counts)
        X = X if history is given else with_history(X, history)
        for name, variable in self.baseline.items():
            column = baseline[name]
            if variable.levels is not None:
                codes = variable.codes(column, ids, np.arange(len(X)), counts)
                coded = pd.Categorical.from_codes(codes, variable.levels, variable.type == "ordered")
                X[name] = np.asarray(coded, dtype=object) if variable.type == "text" else coded
            elif variable.type == "number" and column.dtype.kind not in "biuf":
                X[name] = parse_numbers(column, "It held numbers in training.")
        return X

    def _check_history(self, history: History, ids: pd.Index, clock: Hashable) -> None:
        if self.events is not None:
            names = history.events().names
            if unknown := [
                name for name, k in zip(names, match_labels(names, self.events), strict=True) if k < 0
            ]:
                raise DataError(
                    f"The events table holds {first_few(unknown)}, but training had only "
                    f"{first_few(self.events, 20)}. Rename those events, or drop their rows."
                )
        if self.reach is not None and (far := history.time > 5 * self.reach).any():
            raise DataError(
                f"{clock!r} reaches {history.time.max():g} for subjects "
                f"{first_few(ids[np.unique(history.subject[far])])}, but follow-up in training ended by "
                f"{self.reach:g}, so it seems to be in another unit. Convert it to the unit of training."
            )

    def check_units(self, units: dict[str, str], column: Hashable) -> None:
        """Refuse a test whose results are in another unit than in training."""
        for test, unit in units.items():
            if label_key(known := self.units.get(test, unit)) != label_key(unit):
                raise DataError(
                    f"Column {column!r} gives {test!r} in {unit!r}, but training had it in {known!r}. "
                    "Convert the results to that unit."
                )

    def _after_load(self) -> None:
        for kind in (self.baseline | self.fields).values():
            if (profile := kind.profile) is not None:
                require(
                    self.stages is not None and len(profile.seen) == len(self.stages.starts),
                    "profiles by its stages",
                )
                require(
                    len(profile.shares) in (0, len(kind.levels or profile.edges)),
                    "a share for each level or edge",
                )


def learn_variables(
    total: Callable[..., Any], is_open: Collection[Hashable]
) -> tuple[dict[Hashable, ColumnType], dict[str, ColumnType], Stages]:
    """Return a cohort's baseline columns, its fields and its stages of follow-up.

    ``total(function, *arguments)`` adds a function up over the cohort's batches.
    """
    followed = np.concatenate(total(lambda batch: [batch.followed]))
    stages = Stages.learn(followed)
    exposure, *counted = total(_count_columns, stages)

    def learn(name: Hashable, tally: Tally, counts: ColumnCounts) -> ColumnType:
        kind = ColumnType.learn(tally.values, len(followed), name in is_open)
        if name in is_open:
            return kind
        return replace(kind, profile=Profile.learn(counts, len(followed), exposure, kind.levels))

    columns, fields = ({name: learn(name, *own) for name, own in each.items()} for each in counted)
    return columns, fields, stages


def _count_columns(batch: Batch, stages: Stages) -> tuple[Any, ...]:
    stage, history = stages.of(batch.followed), batch.history

    def count(name: Hashable, values: pd.Series) -> tuple[Tally, ColumnCounts]:
        # One value tells as much about a column of numbers as all of them do.
        values = values.dropna().iloc[:1] if values.dtype.kind in "biuf" else values
        return Tally.of(values.to_frame()), ColumnCounts.of(batch.column(name), stages, stage)

    return (
        stages.exposure(0.0, batch.followed).sum(axis=0),
        {name: count(name, column) for name, column in batch.baseline.items()},
        {name: count(name, history.records(name).values.to_pandas()) for name in history.names},
    )


def _conform_field(
    history: History, name: str, variable: ColumnType, ids: pd.Index, counts: Flags
) -> History:
    if variable.levels is None and (variable.type != "number" or history.is_numeric(name)):
        return history
    records = history.records(name, versions=True)
    column = records.values.to_pandas().rename(name)
    if variable.levels is None:
        return history.with_field(name, parse_numbers(column, "It held numbers in training."), records.visit)
    codes = variable.codes(column, ids, records.subject, counts).astype(np.int32)
    levels = pa.array(variable.levels, None if variable.levels else pa.string())
    values = pa.DictionaryArray.from_arrays(codes, levels, mask=codes < 0, ordered=variable.type == "ordered")
    values = values.dictionary_decode() if variable.type == "text" else values
    return history if values.equals(records.values) else history.with_field(name, values, records.visit)


def units_by_test(
    table: pd.DataFrame, test: Hashable, value: Hashable, unit: Hashable, fields: list[str]
) -> dict[str, str]:
    """Return the one unit in which each test's results are given, for the tests that state any."""
    pairs = table.loc[table[value].notna(), [test, unit]].drop_duplicates().dropna()
    units: dict[str, str] = {}
    for place, given in zip(match_labels(pairs[test], fields), pairs[unit], strict=True):
        if place >= 0 and label_key(given):
            first = units.setdefault(fields[place], str(given).strip())
            if label_key(first) != label_key(given):
                raise DataError(
                    f"Column {unit!r} gives {fields[place]!r} in both {first!r} and {given!r}. Convert the "
                    "results to one unit."
                )
    return units
