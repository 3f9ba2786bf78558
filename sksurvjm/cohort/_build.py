"""Cohorts from a subject table and a visit table, or from one long table."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sksurvjm.cohort._clock import Clock
from sksurvjm.cohort._columns import parse_numbers, plain_column, to_field
from sksurvjm.cohort._frames import as_frame, require_columns
from sksurvjm.cohort._history import History
from sksurvjm.cohort._outcome import check_follow_up, check_times, code_events, outcome_frame
from sksurvjm.cohort._subjects import Subjects, check_covariate_names, check_outcome_left_out, name_list
from sksurvjm.cohort._time import later
from sksurvjm.cohort._visits import DUPLICATE_RULES, account_of, mark_entry, merge_visits
from sksurvjm.exceptions import DataError, check_choice, first_few


def make_cohort(
    subjects: Any,
    visits: Any = None,
    *,
    id: str | Sequence[str],
    visit_time: str | None,
    event_time: str,
    event: str,
    baseline: Sequence[str] = (),
    varying: Sequence[str] = (),
    entry_time: str | None = None,
    event_codes: Mapping[Any, int] | None = None,
    origin: Any = None,
    time_unit: str | None = None,
    test: str | None = None,
    value: str | None = None,
    duplicates: str = "error",
    late_visits: str = "error",
    return_account: bool = False,
) -> tuple[Any, ...]:
    """Build `X` and `y`, with one row per subject, from the tables of a study.

    Parameters
    ----------
    subjects : dataframe
        The subject table or, without `visits`, one long table with a row per visit. pandas, Polars or Arrow.
    visits : dataframe, optional
        A row per visit, in any order. A subject need not have any.
    id : str or list of str
        The column, or columns, that identify a subject in both tables.
    visit_time : str or None
        The time of each visit; those before 0 are history. None for a study with no visits.
    event_time : str
        The time of the subject's exit (event or censoring).
    event : str
        Boolean or 0/1, unless `event_codes` is given.
    baseline : list of str
        Columns with one value per subject.
    varying : list of str
        Columns recorded at visits. With `test`, the tests to keep (all, by default) and any such columns.
    entry_time : str, optional
        The time at which each subject came under observation, if that is after 0.
    event_codes : dict, optional
        Maps every value of `event` to 0 (censored) or a cause, such as ``{0: 0, 1: 0, 2: 1}``.
    origin : str or date, optional
        Time 0 for columns of dates: a column of `subjects`, or one date for everybody.
    time_unit : {"seconds", "minutes", "hours", "days", "weeks", "months", "years"}, optional
        The unit that dates and durations are turned into. A year is 365.25 days, and a month a twelfth of it.
    test, value : str, optional
        For results held as ``(id, time, test, value)``: the columns with the test's name and its result.
    duplicates : {"error", "first", "last", "mean", "min", "max"}, default="error"
        What to do with different values of a column at one time. "first" and "last" go by row order.
    late_visits : {"error", "drop"}, default="error"
        What to do with visits after the subject's exit.
    return_account : bool, default=False
        Whether to return what became of each visit row, too.

    Returns
    -------
    X : pandas.DataFrame
        Indexed by id, in order of first appearance: the `baseline` columns, and the history in ``visits``.
    y : pandas.DataFrame
        The same index, with ``event``, ``time`` and, given `entry_time`, ``entry``.
    account : pandas.Series
        Only with `return_account`. For each visit row: "used", "before entry" or "at exit" (all three are
        in the history), "merged" into another row of that time, or left out as "after exit", "other test"
        or "empty".

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age", "trt"], varying=["log_bili", "albumin"])
    >>> X.shape, int(y["event"].sum())
    ((312, 3), 140)
    """
    if late_visits not in ("error", "drop"):
        raise ValueError(f"late_visits must be 'error' or 'drop'; got {late_visits!r}.")
    baseline = name_list(baseline)
    outcome = [event_time, event, *[entry_time] * (entry_time is not None)]
    layout = _Layout(visit_time, name_list(varying), test, value, duplicates)
    people, rows = layout.read(subjects, visits, id, baseline, outcome)
    # A visit table of its own may use the same names for other things.
    check_outcome_left_out(baseline + layout.varying * (visits is None), [event_time, event])
    clock = Clock.read(people, origin, time_unit)

    causes = code_events(people.constant(event), people.ids, event_codes)
    exit = clock.times(people.constant(event_time))
    entry = np.zeros(len(exit)) if entry_time is None else clock.times(people.constant(entry_time))
    check_follow_up(entry, exit, people.ids, (entry_time, event_time))

    time, kept, filled, unwanted = layout.select(rows, clock)
    if unseen := layout.unseen_tests(rows.table):
        raise DataError(
            f"{first_few(unseen)} in varying= is neither a column nor a test; column {test!r} holds "
            f"{first_few(rows.table[test].dropna().unique(), 30)}."
        )
    is_late = later(time[kept], exit[rows.position[kept]])
    # A schedule reshaped from wide to long goes on past the exit, with rows that hold nothing.
    late, kept = kept[is_late & (filled[kept] | (not layout.varying))], kept[~is_late]
    if len(late) and late_visits == "error":
        raise DataError(
            f"{len(late)} visits are after the subject's exit (subjects "
            f"{first_few(people.ids[np.unique(rows.position[late])])}). The units or origins of "
            f'{visit_time!r} and {event_time!r} may differ; if they agree, late_visits="drop" drops those '
            "visits."
        )
    history, merged = layout.history(rows, kept, time)
    history = replace(history, unit=clock.unit)
    X = people.cohort(baseline, history if entry_time is None else mark_entry(history, entry))
    y = outcome_frame(
        causes, exit, None if entry_time is None else entry, people.ids, event_codes, event, clock.unit
    )
    if not return_account:
        return X, y
    subject = rows.position[kept]
    fates = {
        "used": kept,
        "before entry": kept[later(entry[subject], time[kept])],
        "at exit": kept[~later(exit[subject], time[kept])],
        "merged": merged,
        "after exit": late,
        "other test": unwanted,
    }
    return X, y, account_of(rows.table.index, fates)


def nest_visits(
    subjects: Any,
    visits: Any = None,
    *,
    id: str | Sequence[str],
    visit_time: str | None,
    baseline: Sequence[str] = (),
    varying: Sequence[str] = (),
    entry_time: str | None = None,
    origin: Any = None,
    time_unit: str | None = None,
    test: str | None = None,
    value: str | None = None,
    duplicates: str = "error",
) -> pd.DataFrame:
    """Build `X` alone, for new patients whose outcome is not known.

    The parameters are those of :func:`make_cohort`. A test that is named in `varying`, but that none of
    these patients has had, becomes a field with no values.

    Returns
    -------
    X : pandas.DataFrame
        Indexed by id: the `baseline` columns, and the history in ``visits``.
    """
    baseline = name_list(baseline)
    layout = _Layout(visit_time, name_list(varying), test, value, duplicates)
    people, rows = layout.read(subjects, visits, id, baseline, [entry_time] * (entry_time is not None))
    clock = Clock.read(people, origin, time_unit)
    entry = None if entry_time is None else clock.times(people.constant(entry_time))
    time, kept, *_ = layout.select(rows, clock)
    history = layout.history(rows, kept, time)[0]
    if entry is not None:
        check_times(entry, people.ids, entry_time)
        history = mark_entry(history, entry)
    return people.cohort(baseline, replace(history, unit=clock.unit))


@dataclass
class _Layout:
    """Where a visit table keeps its times and its measurements."""

    visit_time: str | None
    varying: list[Any]
    test: str | None
    value: str | None
    duplicates: str

    def read(
        self, subjects: Any, visits: Any, id: Any, baseline: list[Any], outcome: list[Any]
    ) -> tuple[Subjects, Subjects]:
        """Return the subject table, and the visit table with its rows matched to those subjects."""
        check_choice("duplicates", self.duplicates, DUPLICATE_RULES)
        if (self.test is None) != (self.value is None):
            raise ValueError("test= and value= go together: name both columns, or neither.")
        if self.visit_time is None and (visits is not None or self.varying or self.test is not None):
            raise ValueError("visits, varying= and test= need visit_time=, the column with their times.")
        table = as_frame(subjects if visits is None else visits)
        columns = [*name_list(self.visit_time), *self.varying]
        if self.test is not None:
            require_columns([self.test], table.columns, "The visit table")
            self.varying = self.varying or sorted(table[self.test].dropna().unique(), key=str)
            columns = [self.visit_time, self.test, self.value, *(set(self.varying) & set(table.columns))]
        check_covariate_names(baseline, self.varying)
        if visits is None:
            people = rows = Subjects.read(table, id, [*baseline, *outcome, *columns], "The table")
        else:
            people = Subjects.read(as_frame(subjects), id, [*baseline, *outcome], "The subject table")
            rows = _match(Subjects.read(table, id, columns, "The visit table"), people.ids)
        if not len(people.ids):
            raise DataError("The table holds no subjects.")
        return people, rows

    def unseen_tests(self, table: pd.DataFrame) -> list[Hashable]:
        """Return the names in `varying` that the table knows nothing of."""
        tests = set() if self.test is None else set(table[self.test].dropna().unique())
        return [name for name in self.varying if name not in tests and name not in table.columns]

    def select(
        self, rows: Subjects, clock: Clock
    ) -> tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.bool_], NDArray[np.bool_]]:
        """Return every row's time, the rows that are visits, which hold a value, and which another test."""
        table = rows.table
        untimed = self.visit_time is None
        time = np.full(len(table), np.nan) if untimed else clock.times(table[self.visit_time], rows.position)
        clock.check_used()
        filled = np.zeros(len(table), dtype=bool)
        for name in set(self.varying) & set(table.columns):
            filled |= table[name].notna().to_numpy()
        unwanted = np.zeros(len(table), dtype=bool)
        if self.test is not None:
            named, result = table[self.test].notna().to_numpy(), table[self.value].notna().to_numpy()
            if (result & ~named).any():
                raise DataError(
                    f"{self.test!r} is missing beside a result for subjects "
                    f"{first_few(rows.ids[np.unique(rows.position[result & ~named])])}; name the test or "
                    "drop the row."
                )
            wanted = table[self.test].isin(self.varying).to_numpy(bool)
            unwanted = named & ~wanted & ~filled
            filled |= wanted & result
        if (bad := ~np.isfinite(time) & (filled | np.isinf(time))).any():
            raise DataError(
                f"{self.visit_time!r} is missing or infinite at a visit of subjects "
                f"{first_few(rows.ids[np.unique(rows.position[bad])])}; give those visits a time or drop "
                "them."
            )
        return time, np.flatnonzero(np.isfinite(time) & ~unwanted), filled, unwanted

    def history(
        self, rows: Subjects, kept: NDArray[np.intp], time: NDArray[np.float64]
    ) -> tuple[History, NDArray[np.intp]]:
        """Return the history made of the `kept` rows, and the rows that were merged."""
        return merge_visits(rows.ids, kept, rows.position, time, self._fields(rows.table), self.duplicates)

    def _fields(self, table: pd.DataFrame) -> Iterator[tuple[str, pa.Array]]:
        # One at a time: each is as long as the table, which has a row per test.
        which, tests = (
            pd.factorize(table[self.test]) if self.test is not None else (np.empty(0), pd.Index([]))
        )
        for name in self.varying:
            if name not in tests and name in table.columns:
                yield str(name), to_field(table[name])
                continue
            has = which == (tests.get_loc(name) if name in tests else len(tests))
            results = plain_column(table[self.value][has].rename(name))
            # A single test with results in words makes the whole value column text.
            if results.dtype == object and pd.to_numeric(results.dropna(), errors="coerce").notna().any():
                results = parse_numbers(results)
            yield str(name), to_field(results).take(pa.array(np.cumsum(has) - 1, mask=~has))


def _match(rows: Subjects, ids: pd.Index) -> Subjects:
    """Return the visit table with each row's position among the subjects `ids`."""
    found = ids.get_indexer(rows.ids)
    if (found < 0).any():
        raise DataError(
            f"The visit table has {first_few(ids.names)} values that the subject table lacks: "
            f"{first_few(rows.ids[found < 0])} (the subject table has {first_few(ids, 3)}). Add those "
            "subjects, drop their visits, or give the id the same type in both tables."
        )
    return Subjects(rows.table, ids, np.append(found, -1)[rows.position])
