"""Dask tables with each subject's rows in one partition, and with their text read as in the whole table."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort._calendar import is_date_only, read_dates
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


class Meaning(NamedTuple):
    """A column's distinct values, and what each is read as."""

    seen: pd.Index
    read: pd.Series


Meanings = dict[Hashable, Meaning]
Categories = dict[Hashable, pd.CategoricalDtype]


class Shuffled(NamedTuple):
    """The tables of a study by partition, as (subjects, visits).

    `reading` names every test, and `text` has the columns that are text in the whole table, whose partitions
    hold them as categories so that none reads them as numbers. `timed` has the subjects' dates that anywhere
    have a time of day.
    """

    tables: Parts[tuple[pd.DataFrame, pd.DataFrame | None]]
    reading: Reading
    text: list[Hashable]
    timed: list[Hashable]


def shuffle_tables(reading: Reading, subjects: Any, visits: Any, training: bool, as_given: bool) -> Shuffled:
    """Bring each subject's rows together, having read from all partitions what none can tell alone.

    Tables are left `as_given` for a recipe that already knows their columns.
    """
    given = [subjects] if visits is None else [subjects, visits]
    tables = _needed(reading, given)
    keys, size = _keys(reading, *tables[1:]), max(table.npartitions for table in tables)
    categories = [_read_categories(table, keys) for table in tables]
    meanings: list[Meanings] = [{} for _ in tables]
    if not as_given:
        meanings[0] |= _read_text(tables[0], reading.baseline, categories[0], codes=True)
        meanings[-1] |= _read_text(tables[-1], reading.varying, categories[-1])
        reading = reading if reading.test is None else _with_tests(reading, tables[-1], training)
    text = [name for own in meanings for name, (_, read) in own.items() if read.dtype == object]
    shuffled: list[Parts[Any]] = [Parts.of([None])] * 2
    for k, table in enumerate(tables):
        # A cluster's usual shuffle goes through Arrow, which does not take all that pandas may hold.
        method = None if is_partitioned(given[k]) else "tasks"
        keyed = _with_keys(table, keys, reading.patient, categories[k])
        moved = partitions_of(keyed.shuffle(_KEY, npartitions=size, shuffle_method=method))
        shuffled[k] = moved.map(_as_read, categories[k], meanings[k])
    timed = [] if reading.origin is None else partitions_of(tables[0]).total(_timed_columns)
    return Shuffled(Parts.zip(*shuffled), reading, text, timed)


def _timed_columns(table: pd.DataFrame) -> list[Hashable]:
    dates = {name: read_dates(column) for name, column in table.items()}
    return [name for name, own in dates.items() if own.dtype.kind == "M" and not is_date_only(own)]


def _needed(reading: Reading, tables: list[Any]) -> list[Any]:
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
    return [table[[name for name in table.columns if name in wanted]] for table in tables]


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


def _read_text(table: Any, names: Any, categories: Categories, codes: bool = False) -> Meanings:
    """Return what the values mean in each column that is not of numbers or dates."""
    names = [name for name in names if name in table.columns and table.dtypes[name].kind in "OSU"]
    meanings = {}
    for name, tally in partitions_of(table[names]).total(_tally_text).items() if names else ():
        seen = tally.values.astype(object)
        values = seen.astype(categories[name]) if name in categories else tally.values
        copies = np.ceil(tally.count * min(_ROWS_OF_TEXT / max(tally.count.sum(), 1), 1)).astype(np.intp)
        column = read_column(values.repeat(copies).reset_index(drop=True), codes=codes)
        meanings[name] = Meaning(pd.Index(seen, dtype=object), column.take(np.cumsum(copies) - 1))
    return meanings


def _tally_text(table: pd.DataFrame) -> dict[Hashable, Tally]:
    return tally_columns(pd.DataFrame({name: plain_column(column) for name, column in table.items()}))


def _is_category(dtype: Any) -> bool:
    in_arrow = isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)
    return in_arrow or isinstance(dtype, pd.CategoricalDtype)


def _as_category(column: pd.Series) -> pd.Series:
    return plain_column(column).astype("category")


def _read_categories(table: Any, keys: list[str]) -> Categories:
    """Return the type of each column of categories, but for ids, which are too many to list."""
    names = [name for name, dtype in table.dtypes.items() if _is_category(dtype) and name not in keys]
    if not names:
        return {}
    declared = partitions_of(table[names]).total(
        lambda own: {name: [_as_category(own[name]).dtype] for name in names}
    )
    return {name: _common_categories(name, own) for name, own in declared.items()}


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


def _with_keys(table: Any, keys: list[str], patient: str | None, categories: Categories) -> Any:
    """Return a table to shuffle. Dask cannot join categories that differ, so they go as codes."""
    like = {name: object if _is_category(dtype) else dtype for name, dtype in table.dtypes.items()}
    like |= dict.fromkeys(categories, np.int32) | {_KEY: np.int64, _ORDER: np.int64}
    return table.map_partitions(
        _keyed, keys, patient, list(categories.items()), meta=like, enforce_metadata=False
    )


def _keyed(
    table: pd.DataFrame,
    keys: list[str],
    patient: str | None,
    categories: list[tuple[Hashable, pd.CategoricalDtype]],
    partition_info: Any = None,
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
    table = table.assign(**{_KEY: (hashed >> 32).astype(np.int64), _ORDER: order})
    for key in (key for key in keys if _is_category(table[key].dtype)):
        table[key] = plain_column(table[key]).astype(object)
    for name, dtype in categories:
        table[name] = (
            _as_category(table[name]).cat.set_categories(dtype.categories).cat.codes.astype(np.int32)
        )
    return table


def _as_read(table: pd.DataFrame, categories: Categories, meanings: Meanings) -> pd.DataFrame:
    # The rules "first" and "last" go by the order of the rows, which a shuffle does not keep.
    table = table.take(np.argsort(table[_ORDER].to_numpy(), kind="stable")).drop(columns=[_KEY, _ORDER])
    for name, dtype in categories.items():
        table[name] = pd.Categorical.from_codes(table[name], dtype=dtype)
    for name, (seen, read) in meanings.items():
        read = read.astype("category") if read.dtype == object else read
        table[name] = read.array.take(seen.get_indexer(pd.Index(plain_column(table[name]), dtype=object)))
    return table
