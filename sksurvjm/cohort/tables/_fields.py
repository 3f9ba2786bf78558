"""The measurements of a visit table, held as columns or as one row per test."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort._columns import parse_numbers, plain_column, to_field, trimmed
from sksurvjm.cohort._labels import check_spelling, match_labels
from sksurvjm.cohort._records import Placed
from sksurvjm.cohort.tables._subjects import Subjects
from sksurvjm.exceptions import DataError
from sksurvjm.numerics import Flags

# Up to this many fields, each visit has a place for every one.
_FEW = 12


@dataclass(frozen=True)
class Fields:
    """Each field's values, by the table's rows.

    Attributes
    ----------
    filled : ndarray of bool
        The rows that hold a value.
    other_test : ndarray of bool
        The rows that hold only a test that was not asked for.
    absent : list
        The names that are neither a column nor a test.
    pack : bool
        Whether the fields are so many and so sparse that only the results should be stored.
    """

    values: dict[str, Placed]
    filled: Flags
    other_test: Flags
    absent: list[Hashable]
    pack: bool

    @classmethod
    def read(cls, rows: Subjects, varying: Sequence[Hashable], test: str | None, value: str | None) -> Fields:
        """Read the fields `varying` or, if there are none, every test."""
        table, n = rows.table, len(rows.table)
        tests, other = ({}, np.zeros(n, dtype=bool)) if test is None else _tests(rows, varying, test, value)
        values, absent, filled = {}, [], np.zeros(n, dtype=bool)
        for name in varying or tests:
            if name not in tests and name not in table.columns:
                absent.append(name)
                field = Placed(np.arange(0), pa.array([], pa.float64()))
            else:
                field = tests[name] if name in tests else Placed.present(to_field(table[name]))
            values[str(name)], filled[field.place] = field, True
        # With tests the form goes by their number alone, so that any two batches of patients can be joined.
        sparse = test is not None or 3 * sum(len(field.place) for field in values.values()) < n * len(values)
        return cls(values, filled, other & ~filled, absent, len(values) > _FEW and sparse)


def distinct_labels(column: pd.Series, asked: Sequence[Hashable]) -> tuple[np.ndarray, list[Hashable]]:
    """Return each row's label, as a position (-1 if missing), and the labels. Those `asked` come first.

    A label that differs from one that was asked for only in case, spaces or type is that one.
    """
    codes, seen = pd.factorize(column)
    seen = trimmed(plain_column(pd.Series(np.asarray(seen))))
    found = match_labels(seen, asked)
    others = sorted(seen[found < 0].dropna().unique().tolist(), key=str)
    found[found < 0] = np.append(len(asked) + np.arange(len(others)), -1)[
        match_labels(seen[found < 0], others)
    ]
    labels = [*asked, *others]
    return np.append(found, -1).astype(np.min_scalar_type(-len(labels) - 1))[codes], labels


def _tests(
    rows: Subjects, varying: Sequence[Hashable], test: str, value: str | None
) -> tuple[dict[Hashable, Placed], Flags]:
    """Return the results of each wanted test that the table has, and the rows of other tests."""
    which, names = distinct_labels(rows.table[test], varying)
    if not varying:
        check_spelling(names, f"Column {test!r}")
    results = plain_column(rows.table[value])
    if (unnamed := results.notna().to_numpy() & (which < 0)).any():
        raise DataError(
            f"{test!r} is missing beside a result for subjects {rows.named(unnamed)}; name the test or drop "
            "the row."
        )
    wanted = varying or names
    order = np.argsort(which, kind="stable")  # a radix sort, for integers this small
    bounds = np.cumsum(np.bincount(which + 1, minlength=len(names) + 1))
    numbers = results.to_numpy() if results.dtype.kind in "iuf" else None
    tests = {}
    for name, start, stop in zip(wanted, bounds, bounds[1:], strict=False):
        if start < stop:
            own = order[start:stop]
            if numbers is None:
                field = Placed.present(_result_field(results.iloc[own].rename(name)))
            else:
                field = Placed.present(pa.array(numbers[own].astype(np.float64)))
            tests[name] = field._replace(place=own if len(field.place) == len(own) else own[field.place])
    return tests, which >= len(wanted)


def _result_field(results: pd.Series) -> pa.Array:
    """Return one test's results. A single test with results in words makes the whole column text."""
    if isinstance(results.dtype, pd.CategoricalDtype) and not results.cat.ordered:
        results = results.astype(object)
    results = plain_column(results)
    if results.dtype == object and pd.to_numeric(results.dropna(), errors="coerce").notna().any():
        results = parse_numbers(results)
    return to_field(results)
