"""Dask tables with each subject's rows in one partition, and with their text read as in the whole table."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort._columns import plain_column, read_column
from sksurvjm.cohort._frames import as_frame, require_columns
from sksurvjm.cohort._labels import label_key
from sksurvjm.cohort.tables._fields import FEWEST_EMPTY, Fields
from sksurvjm.cohort.tables._reading import Reading
from sksurvjm.cohort.tables._subjects import Subjects, name_list
from sksurvjm.exceptions import DataError
from sksurvjm.partitions import Parts, Tally, is_partitioned, partitions_of, tally_columns

_KEY, _ORDER = "_subject_hash", "_row_order"
# What a column of text means is read from about this many of its rows, among which is every value.
_ROWS_OF_TEXT = 100_000
# The keywords that name columns. Those of the second kind may name a test, or give a date or a rule.
_COLUMNS = ("id", "visit_time", "baseline", "entry_time", "test", "value", "available_time")
_MAY_BE_COLUMNS = ("varying", "origin", "extract", "patient", "event", "event_time", "event_after", "unit")


class Shuffled(NamedTuple):
    """The tables of a study by partition, as (subjects, visits).

    `reading` names every test, and `text` has the columns that are text in the whole table, whose partitions
    hold them as categories so that none reads them as numbers.
    """

    tables: Parts[tuple[pd.DataFrame, pd.DataFrame | None]]
    reading: Reading
    text: list[Hashable]


def shuffle_tables(reading: Reading, subjects: Any, visits: Any, training: bool, as_given: bool) -> Shuffled:
    """Bring each subject's rows together, having read from all partitions what none can tell alone.

    Tables are left `as_given` for a recipe that already knows their columns.
    """
    people, rows = _needed(reading, [subjects] if visits is None else [subjects, visits])
    long = people if rows is None else rows
    meanings: list[Meanings] = [{}, {}]
    if not as_given:
        meanings = [_read_text(people, reading.baseline, codes=True), _read_text(long, reading.varying)]
        reading = reading if reading.test is None else _with_tests(reading, long, training)
    text = [name for own in meanings for name, (_, read) in own.items() if read.dtype == object]
    size, keys = max(people.npartitions, long.npartitions), _keys(reading, rows)
    shuffled = [
        Parts.of([None]) if table is None else partitions_of(_shuffled(table, keys, reading.patient, size))
        for table in (people, rows)
    ]
    return Shuffled(Parts.zip(*shuffled).map(_as_read, *meanings), reading, text)


def _needed(reading: Reading, tables: list[Any]) -> tuple[Any, Any]:
    """Return the tables under Dask with only the columns that are read, which spares Parquet the others."""

    def named(keywords: tuple[str, ...]) -> list[Any]:
        known = {field.name for field in fields(reading)}
        return [
            name for keyword in keywords if keyword in known for name in name_list(getattr(reading, keyword))
        ]

    keys = name_list(reading.id)
    tables = [table if is_partitioned(table) else _one_partition(as_frame(table), keys) for table in tables]
    tables = [
        t.reset_index() if t.index.name in keys and t.index.name not in t.columns else t for t in tables
    ]
    require_columns(keys, tables[0].columns, "The table")
    for table in tables:
        require_columns(_keys(reading, *tables[1:]), table.columns, "The table")
    required = [*named(_COLUMNS), *(reading.varying if reading.test is None else ())]
    require_columns(required, name_list(name for table in tables for name in table.columns), "The table")
    wanted = [*required, *named(_MAY_BE_COLUMNS)]
    people, *rows = (table[[name for name in table.columns if name in wanted]] for table in tables)
    return people, rows[0] if rows else None


def _keys(reading: Reading, visits: Any = None) -> list[str]:
    """Return what brings rows together: the id or, for a table of results that lacks it, the patient."""
    keys = name_list(reading.id)
    by_patient = (
        visits is not None and reading.patient in visits.columns and not set(keys) <= set(visits.columns)
    )
    return name_list(reading.patient) if by_patient else keys


def _one_partition(table: pd.DataFrame, keys: list[str]) -> Any:
    """Return a table of this process under Dask, with its values as they are."""
    import dask
    import dask.dataframe as dd

    if table.index.nlevels > 1:  # which Dask does not take
        levels = {key: table.index.get_level_values(key) for key in keys if key in table.index.names}
        table = table.assign(**{key: own for key, own in levels.items() if key not in table.columns})
        table = table.reset_index(drop=True)
    # Dask would turn every column of objects into text, be they dates, booleans or numbers.
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(table, 1, sort=False)


class Meaning(NamedTuple):
    """A column's distinct values, and what each is read as."""

    seen: pd.Index
    read: pd.Series


Meanings = dict[Hashable, Meaning]


def _read_text(table: Any, names: Any, codes: bool = False) -> Meanings:
    """Return what the values mean in each column that is not of numbers or dates."""
    names = [name for name in names if name in table.columns and table.dtypes[name].kind in "OSU"]
    if not names:
        return {}
    meanings, (tallies, declared) = {}, partitions_of(table[names]).total(_tally_text)
    for name, tally in tallies.items():
        values = tally.values
        if name in declared:
            values = values.astype(object).astype(_common_categories(name, declared[name]))
        copies = np.ceil(tally.count * min(_ROWS_OF_TEXT / max(tally.count.sum(), 1), 1)).astype(np.intp)
        column = read_column(values.repeat(copies).reset_index(drop=True), codes=codes)
        meanings[name] = Meaning(pd.Index(tally.values.astype(object)), column.take(np.cumsum(copies) - 1))
    return meanings


def _tally_text(table: pd.DataFrame) -> tuple[dict[Hashable, Tally], dict[Hashable, list[Any]]]:
    """Return each column's tally, and the type of those that are declared to be categories."""
    table = pd.DataFrame({name: plain_column(column) for name, column in table.items()})
    return tally_columns(table), {name: [own] for name, own in table.dtypes.items() if own == "category"}


def _common_categories(name: Hashable, declared: list[pd.CategoricalDtype]) -> pd.CategoricalDtype:
    """Return the categories of a whole column, of which each file may list only its own."""
    widest = max(declared, key=lambda own: len(own.categories))
    listed = [own.categories for own in declared if len(own.categories)]
    if all(widest.categories[widest.categories.isin(own)].equals(own) for own in listed):
        return widest
    if widest.ordered:
        raise DataError(
            f"Column {name!r} is an ordered category, but its partitions list different levels. Give them "
            "all the same, with .astype(pd.CategoricalDtype(levels, ordered=True))."
        )
    return pd.Categorical(listed[0].append(listed[1:])).dtype


def _with_tests(reading: Reading, table: Any, training: bool) -> Reading:
    """Return the keywords with the tests of all partitions, which are checked as one table's would be."""
    require_columns([reading.test, reading.value], table.columns, "The visit table")
    tally = partitions_of(table[[reading.test, reading.value]]).total(_tally_tests)
    rows = tally.rows.take(
        np.repeat(range(len(tally.rows)), np.minimum(tally.count, FEWEST_EMPTY).astype(int))
    )
    rows = rows[rows[reading.test].notna()].reindex(columns=table.columns)
    found = Fields.read(
        Subjects(rows, pd.RangeIndex(1), np.zeros(len(rows), np.intp)),
        reading.varying,
        reading.test,
        reading.value,
    )
    if training:
        found.check_results(rows, reading.test)
    return replace(reading, varying=found.names)


def _tally_tests(table: pd.DataFrame) -> Tally:
    (test, names), (value, results) = table.items()
    return Tally.of(pd.DataFrame({test: plain_column(names), value: np.where(results.notna(), 1.0, np.nan)}))


def _shuffled(table: Any, keys: list[str], patient: str | None, size: int) -> Any:
    like = dict(table.dtypes) | {_KEY: np.int64, _ORDER: np.int64}
    keyed = table.map_partitions(_keyed, keys, patient, meta=like, enforce_metadata=False)
    return keyed.shuffle(_KEY, npartitions=size)


def _keyed(
    table: pd.DataFrame, keys: list[str], patient: str | None, partition_info: Any = None
) -> pd.DataFrame:
    """Number the rows in order, and hash their ids so that those which may be meant alike meet."""
    hashed = np.zeros(len(table), np.uint64)
    for key in keys:
        codes, seen = pd.factorize(table[key])
        if patient in table.columns and table[patient][codes < 0].notna().any():
            raise DataError(
                f"Some rows have a {patient!r} but no {key!r}. Under Dask, give every row its {key!r}, or "
                "drop that column from the visit table to match them all by patient."
            )
        seen = np.asarray(plain_column(pd.Series(np.asarray(seen))))
        seen = (
            seen.astype(float)
            if seen.dtype.kind in "iuf"
            else np.array([*map(repr, map(label_key, seen))], object)
        )
        hashed = 31 * hashed + np.append(pd.util.hash_array(seen), np.uint64(0))[codes]
    order = (partition_info["number"] << 40) + np.arange(len(table))
    return table.assign(**{_KEY: (hashed >> 32).astype(np.int64), _ORDER: order})


def _as_read(tables: tuple[Any, Any], of_subjects: Meanings, of_visits: Meanings) -> tuple[Any, Any]:
    people, rows = tables
    if rows is None:
        return _in_order(people, of_subjects | of_visits), None
    return _in_order(people, of_subjects), _in_order(rows, of_visits)


def _in_order(table: pd.DataFrame, meanings: Mapping[Hashable, tuple[pd.Index, pd.Series]]) -> pd.DataFrame:
    # The rules "first" and "last" go by the order of the rows, which a shuffle does not keep.
    table = table.take(np.argsort(table[_ORDER].to_numpy(), kind="stable")).drop(columns=[_KEY, _ORDER])
    for name, (seen, read) in meanings.items():
        read = read.astype("category") if read.dtype == object else read
        table[name] = read.array.take(seen.get_indexer(plain_column(table[name]).astype(object)))
    return table
