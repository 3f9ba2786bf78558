"""Reading a ward's tables around the subjects whose rows cannot be read."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from sksurvjm.cohort._as_of import known_at
from sksurvjm.cohort._columns import not_numbers, trimmed
from sksurvjm.cohort._labels import match_labels
from sksurvjm.cohort._nested import split_cohort, with_history
from sksurvjm.cohort._unscored import Reasons, mark_unscored, unscored
from sksurvjm.cohort.tables._reading import Reading
from sksurvjm.cohort.tables._subjects import Subjects
from sksurvjm.cohort.tables._training_tables import ColumnType, TrainingTables
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Flags, Index

# The subject table, and any tables of visits and of events.
Tables: TypeAlias = tuple[pd.DataFrame, pd.DataFrame | None, pd.DataFrame | None]

# If none of this many subjects can be read alone, the fault is in the tables and not in their rows.
_PROBES = 20


class BadValues(NamedTuple):
    """Rows of one of the tables that hold something else than training did for the column or test `name`."""

    name: Hashable
    table: int
    column: Hashable
    rows: Index
    problem: str


def bad_values(
    reading: Reading, unit: str | None, training: TrainingTables, tables: Tables
) -> Iterator[BadValues]:
    """Yield the text among numbers, the unknown levels and the results in another unit."""
    last = 0 if tables[1] is None else 1
    visits = tables[0] if tables[1] is None else tables[1]
    by_test: dict[Hashable, Index] = {}
    if reading.test in visits and reading.value in visits:
        which = match_labels(visits[reading.test], names := list(training.fields))
        by_test = {names[k]: rows for k, rows in pd.Series(which).groupby(which).indices.items() if k >= 0}
    for name, kind in (training.baseline | training.fields).items():
        place, table = (0, tables[0]) if name in training.baseline else (last, visits)
        column = reading.value if name in by_test else name
        if column not in table:
            continue
        rows = by_test.get(name, np.arange(len(table)))
        values = table[column].iloc[rows]
        if (bad := _unlike(values, kind)).any():
            expected = "a number" if kind.levels is None else "a level that training had"
            yield BadValues(name, place, column, rows[bad], f"{name!r} holds {{}}, which is not {expected}")
        if name in by_test and unit in table and (known := training.units.get(str(name))):
            other = _unlike(table[unit].iloc[rows], ColumnType("text", [known])) & values.notna().to_numpy()
            if other.any():
                yield BadValues(
                    name, place, column, rows[other], f"{name!r} holds {{}}, which is not in {known}"
                )


def _unlike(values: pd.Series, kind: ColumnType) -> Flags:
    if kind.levels is None:
        return not_numbers(values) & (kind.type == "number")
    values = trimmed(values.astype(object))
    return values.notna().to_numpy() & (match_labels(values, kind.levels) < 0)


def owners(table: pd.DataFrame, key: str | Sequence[str], ids: pd.Index) -> Index:
    """Return the position in `ids` of each row's subject, whatever its spelling; -1 if it has none there."""
    rows = Subjects.read(table, key, [], "The table")
    found = ids.get_indexer(rows.ids)
    found[found < 0] = match_labels(rows.ids[found < 0], ids)
    return np.append(found, -1)[rows.position]


def without_strays(table: pd.DataFrame, stray: Flags) -> pd.DataFrame:
    """Return a table without the rows of nobody in the subject table, with a warning if there are any."""
    if (n := int(table[stray].notna().any(axis=1).sum())) > 0:
        warnings.warn(f"{n} rows belong to nobody in the subject table, and are left out.", stacklevel=5)
    return table[~stray]


@dataclass(frozen=True)
class Ward:
    """Tables whose rows are each matched to one of the subjects `ids`."""

    ids: pd.Index
    tables: Tables
    owners: list[Index]

    @classmethod
    def read(cls, tables: Tables, id: str | Sequence[str]) -> Ward:
        """Match the rows to the subjects, leaving out those that are nobody's."""
        ids = Subjects.read(tables[0], id, [], "The subject table").ids
        found = [np.arange(0) if table is None else owners(table, id, ids) for table in tables]
        kept = (
            None if t is None else without_strays(t, own < 0) for t, own in zip(tables, found, strict=True)
        )
        return cls(ids, tuple(kept), [own[own >= 0] for own in found])  # type: ignore[arg-type]

    def of(self, subjects: Index) -> Tables:
        """Return the rows of some subjects."""
        pairs = zip(self.tables, self.owners, strict=True)
        return tuple(None if t is None else t[np.isin(own, subjects)] for t, own in pairs)  # type: ignore[return-value]

    def without(self, found: Sequence[BadValues]) -> Tables:
        """Return the tables with these values made missing."""
        tables: list[Any] = [None if table is None else table.copy() for table in self.tables]
        for _, place, column, rows, _ in found:
            values = tables[place][column].to_numpy(object, copy=True)
            values[rows] = None
            tables[place][column] = values
        return tables[0], tables[1], tables[2]

    def blame(self, found: Iterator[BadValues]) -> Reasons:
        """Return a reason for each subject who has one of these values."""
        reasons = np.full(len(self.ids), None)
        for _, place, column, rows, problem in found:
            table = self.tables[place]
            assert table is not None
            values = (first_few([value]) for value in table[column].iloc[rows])
            reasons[self.owners[place][rows]] = [value.join(problem.rsplit("{}", 1)) for value in values]
        return reasons

    def read_around(self, read: Callable[[Tables], pd.DataFrame], reasons: Reasons) -> pd.DataFrame:
        """Return the cohort of everyone, in which those who have a reason, or cannot be read, are not scored.

        Halving finds the subjects whose rows are at fault, so every check of the reader serves here too.
        """

        def attempt(subjects: Index) -> pd.DataFrame | DataError:
            try:
                return read(self.of(subjects))
            except DataError as error:
                return error

        def search(subjects: Index, error: DataError) -> None:
            if len(subjects) == 1:
                reasons[subjects] = str(error)
                return
            for half in np.array_split(subjects, 2):
                if isinstance(result := attempt(half), DataError):
                    search(half, result)

        sound = np.flatnonzero(pd.isna(reasons))
        if isinstance(X := attempt(sound), DataError):
            probes = np.linspace(0, len(sound) - 1, _PROBES).astype(np.intp)
            if len(sound) >= _PROBES and all(isinstance(attempt(sound[[k]]), DataError) for k in probes):
                raise X
            search(sound, X)
            X = read(self.of(sound := np.flatnonzero(pd.isna(reasons))))
        return X if len(sound) == len(self.ids) else with_reasons(_with_blanks(X, sound, self.ids), reasons)


def _with_blanks(X: pd.DataFrame, position: Index, ids: pd.Index) -> pd.DataFrame:
    """Return the cohort of all the `ids`, with no values for those whose `position` is not given."""
    history = split_cohort(X)[1]
    counts, source = np.zeros(len(ids), dtype=np.intp), np.full(len(ids), -1)
    counts[position], source[position] = np.diff(history.offsets), np.arange(len(X))
    X = X.astype(dict.fromkeys(X.select_dtypes(bool).columns, np.float64))
    whole = X.reset_index(drop=True).reindex(source).set_axis(ids)
    return with_history(whole, replace(history, offsets=np.append(0, np.cumsum(counts))))


def with_reasons(X: pd.DataFrame, reasons: Reasons) -> pd.DataFrame:
    """Return a cohort in which the subjects who have a reason are not scored, beside any who were not."""
    history = split_cohort(X)[1]
    earlier = unscored(history)
    history = known_at(history, history.landmarks())
    return with_history(X, mark_unscored(history, np.where(pd.isna(earlier), reasons, earlier)))
