"""A cohort as it was known at a landmark, or at a date."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sksurvjm.cohort._by_partition import by_partition
from sksurvjm.cohort._calendar import elapsed, one_date, read_dates, read_unit
from sksurvjm.cohort._columns import parse_times
from sksurvjm.cohort._events import RECURRENCE
from sksurvjm.cohort._frames import as_frame, by_subject, read_per_subject
from sksurvjm.cohort._history import PLANNED, UNSCORED, History
from sksurvjm.cohort._meaning import placeholders, visits_are_examinations
from sksurvjm.cohort._nested import split_cohort, with_history
from sksurvjm.cohort._outcome import Outcome, outcome_frame, read_outcome
from sksurvjm.cohort._storage import history_column
from sksurvjm.cohort._time import later, tied
from sksurvjm.cohort._types import Cohort, OutcomeTable, PerSubject
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags
from sksurvjm.partitions import is_partitioned


def as_of(X: Cohort, landmark: PerSubject) -> pd.DataFrame:
    """Return a cohort as it was known at a landmark.

    Visits and events after the landmark are dropped, and so are results that were not yet available. One at
    the landmark is kept. A subject who has no visit there gets an empty one: seen event-free, nothing
    measured. Estimators predict from the last visit, so they predict from the landmark, and none can see past
    it.

    Parameters
    ----------
    X : dataframe
        A cohort, from :func:`make_cohort`, :func:`nest_visits` or :func:`from_start_stop`.
    landmark : float, pandas.Series or array of shape (n_subjects,)
        One time for all, or one per subject. A Series is matched by id, an array by position.

    Returns
    -------
    pandas.DataFrame
        The same subjects and columns, whether or not they were still at risk.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X = sj.nest_visits(sj.datasets.load_pbc(), id="id", visit_time="day", varying=["bili"])
    >>> sj.as_of(X, 300).loc[2, "visits"]
    [{'time': 0.0, 'bili': 1.1}, {'time': 182.0, 'bili': 0.8}, {'time': 300.0, 'bili': None}]
    """
    if is_partitioned(X):
        return by_partition(as_of, locals(), "landmark")
    X = as_frame(X)
    history, times = split_cohort(X)[1], read_landmark(landmark, X.index)
    events = history.events()
    hides = history.hides_events or bool(later(events.time, times[events.subject]).any())
    return with_history(X, replace(known_at(history, times), hides_events=hides))


def known_at(history: History, times: Array) -> History:
    """Return each subject's visits up to a time, ending with one at that time."""
    history = history.without(PLANNED, UNSCORED).select(
        ~later(history.available, times[history.subject]) & ~history.flag(PLANNED)
    )
    history = history.with_visits(np.arange(len(times)), times)[0]
    time = history.time.copy()
    time[history.offsets[1:] - 1] = times  # moves a visit that is at the landmark but for rounding
    return replace(history, time=time)


def read_landmark(landmark: PerSubject, ids: pd.Index) -> Array:
    """Return each subject's landmark, from a number, a Series by id or an array by position."""
    times = read_per_subject(landmark, ids, "landmark")
    if (bad := later(0.0, times)).any():
        raise DataError(
            f"landmark is negative for subjects {first_few(ids[bad])}; follow-up starts at time 0."
        )
    return np.maximum(times, 0)


def time_at(at: object, origin: object, ids: pd.Index, unit: str | None, name: str = "at") -> Array:
    """Return each subject's time on the study clock at a date; it is negative before their origin.

    `origin` is one date, a Series by id or an array by position. If it holds numbers, such as calendar years,
    they and `at` are in the unit of the study clock. A date with no time of day takes the origin's zone.
    """
    origin = by_subject(origin, ids, "origin")
    if np.ndim(origin) == 0:
        origin = [one_date(origin) or origin] * len(ids)
    origins = read_dates(pd.Series(origin, name="origin").reset_index(drop=True))
    if len(origins) != len(ids):
        raise DataError(
            f"origin has {len(origins)} values; give one, or one for each of {len(ids)} subjects."
        )
    dated = origins.dtype.kind == "M"
    if (bad := origins.isna().to_numpy() | (dated and placeholders(origins, None))).any():
        raise DataError(
            f"origin is missing, or a placeholder date, for subjects {first_few(ids[bad])}; give each their "
            "date of time 0 (a Series is matched to X by id)."
        )
    if not dated:
        starts = parse_times(
            origins, "Give dates (pd.to_datetime), or numbers in the unit of the study clock."
        )
        return read_per_subject(at, ids, name) - starts
    if (date := one_date(at)) is None:
        raise DataError(f'{name} must be a date, such as "2020-12-31"; got {at!r}.')
    if (unit := read_unit(unit)) is None:
        raise DataError(
            "The cohort does not know its unit of time, so a date cannot be put on its clock. Give "
            "time_unit=, or give origin and at as numbers in that unit."
        )
    if origins.dt.tz is not None:
        if date.tz is None:
            # A time that the clocks skip is when they jump. One that they repeat is its first occurrence,
            # which cannot look ahead.
            date = date.tz_localize(origins.dt.tz, ambiguous=True, nonexistent="shift_forward")
        date = date.tz_convert(origins.dt.tz)
    return elapsed(pd.Series(date, origins.index, name=name), origins, unit)


def as_it_stood(X: Cohort, y: OutcomeTable, now: Array) -> tuple[pd.DataFrame, pd.DataFrame, Flags]:
    """Return `X` and `y` as they stood at each subject's time `now`, and who had entered by then.

    Only those subjects are returned. Later visits and events are gone, and follow-up is censored.
    """
    X = as_frame(X)
    history = None if history_column(X) is None else split_cohort(X)[1]
    outcome = read_outcome(y, X.index, history)
    exit = np.where(outcome.same_day, outcome.entry, outcome.time)
    entered, goes_on = ~later(outcome.entry, now), later(exit, now)
    end = np.where(goes_on, np.maximum(_last_seen(outcome, history, now), outcome.entry), exit)
    event = np.where(goes_on, 0, outcome.event)
    if history is not None:
        arrived = ~later(history.available, np.maximum(now, end)[history.subject])
        history = history.select(~later(history.time, end[history.subject]) & arrived)
        X = with_history(X, history)
        event[history.subject[history.flag(RECURRENCE) & tied(history.time, end[history.subject])]] = 1
    given = (y.dtype.names or ()) if isinstance(y, np.ndarray) else as_frame(y).columns
    after = np.where(outcome.interval & ~goes_on, outcome.after, np.nan) if "after" in given else None
    cut = outcome_frame(
        event, end, outcome.entry if "entry" in given else None, X.index, outcome.schema, after
    )
    if outcome.follow_up_end is not None:
        cut["follow_up_end"] = np.minimum(outcome.follow_up_end, now)
    if (patient := outcome.schema.patient) in given:
        cut[patient] = as_frame(y)[patient].array
    return X[entered], cut[entered], entered


def _last_seen(outcome: Outcome, history: History | None, now: Array) -> Array:
    """Return how long each subject who was still followed at `now` was known to be event-free."""
    known = np.minimum(outcome.after, now)
    if not outcome.interval.any():
        return known
    examined = ~later(outcome.after, outcome.entry)
    last_visit = outcome.entry
    if history is not None:
        examined[history.subject[tied(history.time, outcome.after[history.subject])]] = True
        last_visit = history.select(~later(history.time, known[history.subject])).landmarks()
    looked_for = np.isin(outcome.event, outcome.event[outcome.interval])
    undecided = outcome.ids[later(now, outcome.after) & later(outcome.time, now)]
    # Censoring only the future cases at their last examination would hide events.
    by_visits = visits_are_examinations((examined & outcome.interval)[looked_for], undecided)
    return last_visit if by_visits else known
