"""Cohorts from a subject table and a visit table, or from one long table."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.cohort._types import Table
from sksurvjm.cohort.tables._describe import Indicators
from sksurvjm.cohort.tables._events import EventColumns
from sksurvjm.cohort.tables._partitioned import cohort_by_partition, nest_by_partition, read_tables
from sksurvjm.cohort.tables._reading import Reading
from sksurvjm.partitions import is_partitioned


def make_cohort(
    subjects: Table,
    visits: Table | None = None,
    *,
    id: str | Sequence[str],
    visit_time: str | None = None,
    event_time: str,
    event: str,
    baseline: Sequence[str] = (),
    varying: Sequence[str] = (),
    entry_time: str | None = None,
    entry_at_first_visit: bool = False,
    event_after: str | None = None,
    event_codes: Mapping[Any, int] | None = None,
    events: Table | EventColumns | None = None,
    recurrent: Sequence[str] | bool = (),
    reentered: Sequence[str] = (),
    state: str | None = None,
    transitions: Sequence[Sequence[Any]] = (),
    indicators: Indicators = None,
    origin: str | date | np.datetime64 | None = None,
    time_unit: str | None = None,
    rounded: str | None = None,
    time_resolution: float | None = None,
    test: str | None = None,
    value: str | None = None,
    duplicates: str | Mapping[str, str] = "error",
    late_visits: str = "error",
    available_time: str | None = None,
    patient: str | None = None,
    extract: str | date | np.datetime64 | float | None = None,
    complete_cases: bool | Sequence[str] = False,
    return_account: bool = False,
) -> tuple[Any, ...]:
    """Build `X` and `y`, with one row per subject, from the tables of a study.

    Parameters
    ----------
    subjects : dataframe
        The subject table or, without `visits`, one long table with a row per visit. pandas, Polars or Arrow.
        Dask data frames give `X` and `y` as Dask data frames, partitioned by subject; see :doc:`/dask`.
    visits : dataframe, optional
        A row per visit, in any order. A subject need not have any.
    id : str or list of str
        The column, or columns, that identify a subject in both tables.
    visit_time : str, optional
        The time of each visit; those before 0 are history. A study with no visits needs none.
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
    entry_at_first_visit : bool, default=False
        Whether each subject enters at their first measurement, if that is later. Those who have none before
        their exit never enter, and are left out with a warning.
    event_after : str, optional
        For events that are found at examinations, the last time seen event-free: the event is in
        ``(event_after, event_time]``. Missing, or equal to `event_time`, means exact. For an event before
        the first examination, it is the time of entry. The censored leave at `event_after`, if they have
        one, and otherwise at `event_time`.
    event_codes : dict, optional
        Maps every value of `event` to 0 (censored) or a cause, such as ``{0: 0, 1: 0, 2: 1}``. Text
        names the causes, as in ``{"stayed": 0, "icu": 1, "home": 2}``.
    events : dataframe or dict, optional
        Events up to the exit, such as relapses or admissions, which become part of the history. Either a
        table with the id, ``time`` and ``event`` (a name), or ``{name: (time column, indicator column)}``
        for columns of `subjects`. A time column alone will do if it is missing where there was no event.
        Beside an indicator of 0, the time is the last at which the subject was known to be free of the event;
        if it is empty, that is the exit. For an event that is found at examinations, give ``(time, indicator,
        after)``, or the table a column ``after``: its onset is in ``(after, time]``. See :doc:`/unseen`.
    recurrent : list of str
        The `events` that can happen again and again, and leave the state as it is. Each of the others moves
        the subject to the state of its name, in any order.
    reentered : list of str
        States that can be left and entered again. Those that subjects are seen to come back to need no
        naming. Any other event happens once, and nobody who has had it is at risk of it.
    state : str, optional
        In place of `events`, the visit field that holds the state seen at each examination. What happens
        between examinations is unseen. The final event has its own time, and can follow any state.
    transitions : list of pairs
        With `state`, the moves that can happen in an instant, such as ``[("1", "2"), ("2", "1")]``. If some
        lead to the final event, by its name, it can follow only their states.
    indicators : list of str or dict, optional
        The visit fields that are 0 until they are recorded, such as diagnoses. One that holds only true
        values needs no naming. ``{name: False}`` says that a field is unknown until it is recorded.
    origin : str or date, optional
        Time 0 for columns of dates: a column of `subjects`, or one date for everybody.
    time_unit : {"seconds", "minutes", "hours", "days", "weeks", "months", "years"}, optional
        The unit that times given as numbers are in, and that dates and durations are turned into. Days,
        months and years are the calendar's.
    rounded : {"up", "down", "nearest", "exact"}, optional
        Which way coarse times were rounded; completed years are "down". Each event then becomes the interval
        that it stands for, and each later visit moves to the end of its step, so that every model and metric
        answers for true time. Times off the grid stay exact. By default times are taken at face value: an
        event on a coarse grid lies in the step that ends at its time. "exact" says that none was rounded.
    time_resolution : float, optional
        The step to which times were rounded, on the study clock. By default it is found from the exits.
    test, value : str, optional
        For results held as ``(id, time, test, value)``: the columns with the test's name and its result.
    duplicates : {"error", "first", "last", "mean", "min", "max", "sum"} or dict, default="error"
        What to do with different values of a field at one time; a dict gives a rule for each field that
        needs one. "first" and "last" go by row order; "sum" counts repeated rows too. For equal rows of a
        recurrent event, "sum" counts each and "first" counts them once.
    late_visits : {"error", "drop"}, default="error"
        What to do with visits after the subject's exit.
    available_time : str, optional
        When each row of the visit table could first be seen, as for a laboratory's results. No prediction or
        feature uses a value before then, and the value keeps its own time. A second row for one field and
        time is a correction, to which `duplicates` applies from its arrival.
    patient : str, optional
        Where the subjects are admissions, the column that says whose each is. A visit row with a patient but
        no id goes to each of that patient's admissions that has not ended by then. Folds, splits and the
        metrics' standard errors keep a patient's admissions together.
    extract : date, str or float, optional
        When the tables were extracted: a date, a time on the study clock, or a column of `subjects`. Those
        whose exit is empty or later are censored there, and later subjects, rows and events are left out.
        Metrics then score only the windows that end by it.
    complete_cases : bool or list of str, default=False
        Leave out the subjects who lack any covariate, or any of these, with a warning that says who and why.
        A visit field is lacking if it has no value by the subject's entry; later gaps do not count.
    return_account : bool, default=False
        Whether to return what became of each visit row, too.

    Returns
    -------
    X : pandas.DataFrame
        Indexed by id, in order of first appearance: the `baseline` columns, and the history in ``visits``.
    y : pandas.DataFrame
        The same index, with ``event`` and ``time``; ``entry`` under delayed entry; ``after`` given
        `event_after` or `rounded`; ``follow_up_end`` given `extract`; and the `patient`.
    account : pandas.Series
        Only with `return_account`. For each visit row: "used", "before entry" or "at exit" (all three are
        in the history), "merged" into another row of that time, or left out as "after exit", "other test",
        "after extract", "never entered", "incomplete" or "empty".

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age", "trt"], varying=["log_bili", "albumin"])
    >>> X.shape, int(y["event"].sum())
    ((312, 3), 140)
    """
    reading = Reading.of_call(locals())
    if is_partitioned(subjects, visits):
        return cohort_by_partition(
            read_tables(reading, subjects, visits, events, training=True), return_account
        )
    return reading.cohort(subjects, visits, events, account=return_account)


def nest_visits(
    subjects: Table,
    visits: Table | None = None,
    *,
    id: str | Sequence[str],
    visit_time: str | None = None,
    baseline: Sequence[str] = (),
    varying: Sequence[str] = (),
    entry_time: str | None = None,
    entry_at_first_visit: bool = False,
    events: Table | EventColumns | None = None,
    recurrent: Sequence[str] | bool = (),
    state: str | None = None,
    transitions: Sequence[Sequence[Any]] = (),
    indicators: Indicators = None,
    origin: str | date | np.datetime64 | None = None,
    time_unit: str | None = None,
    rounded: str | None = None,
    time_resolution: float | None = None,
    test: str | None = None,
    value: str | None = None,
    duplicates: str | Mapping[str, str] = "error",
    available_time: str | None = None,
    patient: str | None = None,
) -> pd.DataFrame:
    """Build `X` alone, for new patients whose outcome is not known.

    The parameters are those of :func:`make_cohort`. A test that is named in `varying`, but that none of
    these patients has had, becomes a field with no values. Every patient gets a row, measured or not.
    Times that were `rounded` down or to the nearest step need their `time_resolution` stated.

    Returns
    -------
    X : pandas.DataFrame
        Indexed by id: the `baseline` columns, and the history in ``visits``.

    Examples
    --------
    >>> import pandas as pd
    >>> import sksurvjm as sj
    >>> tests = pd.DataFrame({"id": "Ann", "age": 58, "year": [0, 0.5], "albumin": [3.9, 3.7]})
    >>> X = sj.nest_visits(tests, id="id", visit_time="year", baseline=["age"], varying=["albumin"])
    >>> X.loc["Ann", "visits"]
    [{'time': 0.0, 'albumin': 3.9}, {'time': 0.5, 'albumin': 3.7}]
    """
    reading = Reading.of_call(locals())
    if is_partitioned(subjects, visits):
        shuffled = read_tables(reading, subjects, visits, events, training=False)
        return nest_by_partition(shuffled, partial(shuffled.reading.nest, events=None))
    return reading.nest(subjects, visits, events)
