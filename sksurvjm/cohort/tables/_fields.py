"""The measurements of a visit table, held as columns or as one row per test."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort._columns import parse_numbers, plain_column, to_field, trimmed
from sksurvjm.cohort._history import History
from sksurvjm.cohort._labels import check_spelling, match_labels
from sksurvjm.cohort._meaning import ask_if_results_are_codes
from sksurvjm.cohort._packed import Placed
from sksurvjm.cohort.tables._subjects import Subjects
from sksurvjm.cohort.tables._visits import Visits
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Flags, Index

# Up to this many fields, each visit has a place for every one.
_FEW = 12
# Fewer rows than this with no value may be results that are pending.
FEWEST_EMPTY = 5


@dataclass(frozen=True)
class Fields:
    """The fields of a visit table.

    Attributes
    ----------
    filled : ndarray of bool
        The rows that hold a value.
    other_test : ndarray of bool
        The rows that hold only a test that was not asked for.
    absent : list
        The names that are neither a column nor a test.
    valueless : list
        The tests that have several rows, and a result in none.
    history : callable
        Returns the history, from the table's `Visits` and each field's rule for duplicates.
    """

    names: list[str]
    filled: Flags
    other_test: Flags
    absent: list[Hashable]
    valueless: list[Hashable]
    history: Callable[[Visits, Mapping[str, str]], History]

    @classmethod
    def read(cls, rows: Subjects, varying: Sequence[Hashable], test: str | None, value: str | None) -> Fields:
        """Read the fields `varying` or, if there are none, every test."""
        table, n = rows.table, len(rows.table)
        tests: dict[Hashable, Placed] = {}
        other = np.zeros(n, dtype=bool)
        valueless: list[Hashable] = []
        if test is not None:
            which, varying, results = _read_tests(rows, varying, test, value)
            other, valueless = which >= len(varying), _valueless(which, varying, results)
            if len(varying) > _FEW and results.dtype.kind in "iuf" and not table.columns.isin(varying).any():
                names, numbers = list(map(str, varying)), results.to_numpy(np.float64)
                counts = np.bincount(which + 1, minlength=len(names) + 1)[1:]
                absent = [name for name, count in zip(varying, counts, strict=False) if not count]
                filled = ~other & ~np.isnan(numbers)
                return cls(
                    names,
                    filled,
                    other,
                    absent,
                    valueless,
                    lambda v, rules: v.results(names, which, numbers, rules),
                )
            tests = _by_test(which, varying, results)
        absent = [name for name in varying if name not in tests and name not in table.columns]
        tests |= dict.fromkeys(absent, Placed(np.arange(0), pa.array([], pa.float64())))
        values = {str(k): tests[k] if k in tests else Placed.present(to_field(table[k])) for k in varying}
        filled = np.zeros(n, dtype=bool)
        for field in values.values():
            filled[field.place] = True
        pack = should_pack(
            len(values), sum(len(field.place) for field in values.values()), n, test is not None
        )
        return cls(
            list(values),
            filled,
            other & ~filled,
            absent,
            valueless,
            lambda v, rules: v.history(values, rules, pack=pack),
        )

    def check_results(self, table: pd.DataFrame, test: str | None) -> None:
        """Refuse a test that is absent, or whose rows are all empty, as diagnoses joined to labs are."""
        if self.absent:
            raise DataError(
                f"{first_few(self.absent)} in varying= is neither a column nor a test; column "
                f"{test!r} holds {first_few(table[test].dropna().unique(), 30)}."
            )
        if self.valueless:
            raise DataError(
                f"The tests {first_few(self.valueless)} have rows but no values. If a row means that it "
                "happened, give those rows the value 1; otherwise leave them out, or name the others in "
                "varying=."
            )


def should_pack(n_fields: int, n_values: int, n_rows: int, are_tests: bool) -> bool:
    """Return whether fields are stored together, as many sparse ones are."""
    # With tests the form goes by their number alone, so that any two batches of patients can be joined.
    return n_fields > _FEW and (are_tests or 3 * n_values < n_rows * n_fields)


def _valueless(which: Index, wanted: Sequence[Hashable], results: pd.Series) -> list[Hashable]:
    if not (missing := results.isna().to_numpy()).any():
        return []
    rows, empty = (np.bincount(own + 1, minlength=len(wanted) + 1)[1:] for own in (which, which[missing]))
    return [name for k, name in enumerate(wanted) if rows[k] == empty[k] >= FEWEST_EMPTY]


def distinct_labels(column: pd.Series, asked: Sequence[Hashable]) -> tuple[Index, list[Hashable]]:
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
    return np.append(found, -1).astype(np.int16 if len(labels) < 2**15 - 1 else np.intp)[codes], labels


def _read_tests(
    rows: Subjects, varying: Sequence[Hashable], test: str, value: str | None
) -> tuple[Index, Sequence[Hashable], pd.Series]:
    """Return each row's test (past the wanted ones if it is another), the wanted tests, and the results."""
    which, names = distinct_labels(rows.table[test], varying)
    if not varying:
        check_spelling(names, f"Column {test!r}")
    results = plain_column(rows.table[value])
    if (unnamed := results.notna().to_numpy() & (which < 0)).any():
        raise DataError(
            f"{test!r} is missing beside a result for subjects {rows.named(unnamed)}; name the test or drop "
            "the row."
        )
    return which, varying or names, results


def _by_test(which: Index, wanted: Sequence[Hashable], results: pd.Series) -> dict[Hashable, Placed]:
    """Return the results of each wanted test that the table has."""
    order = np.argsort(which, kind="stable")  # a radix sort, for integers this small
    bounds = np.cumsum(np.bincount(which + 1, minlength=len(wanted) + 1))
    tests = {}
    for name, start, stop in zip(wanted, bounds, bounds[1:], strict=False):
        if start < stop:
            own = order[start:stop]
            place, values = Placed.present(_result_field(pd.Series(results.array[own], name=name)))
            tests[name] = Placed(own[place], values)
    return tests


def _result_field(results: pd.Series) -> pa.Array:
    """Return one test's results. A single test with results in words makes the whole column text."""
    if isinstance(results.dtype, pd.CategoricalDtype) and not results.cat.ordered:
        results = results.astype(object)
    results = plain_column(results)
    if results.dtype == object and pd.to_numeric(results.dropna(), errors="coerce").notna().any():
        ask_if_results_are_codes(results)
        results = parse_numbers(results)
    return to_field(results)
