"""Cohorts from a counting-process table of ``(start, stop]`` rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sksurvjm.cohort._columns import to_field
from sksurvjm.cohort._events import RECURRENCE, Events
from sksurvjm.cohort._frames import as_frame
from sksurvjm.cohort._history import AT_RISK, History
from sksurvjm.cohort._meaning import name_causes, repeats_by_chance
from sksurvjm.cohort._outcome import (
    check_follow_up,
    code_events,
    outcome_frame,
    short_stay,
)
from sksurvjm.cohort._packed import Placed
from sksurvjm.cohort._time import later, time_order
from sksurvjm.cohort._types import Table
from sksurvjm.cohort.tables._clock import Clock
from sksurvjm.cohort.tables._describe import Indicators, describe
from sksurvjm.cohort.tables._events import check_event_names, read_indicator, read_recurrent, tidy_events
from sksurvjm.cohort.tables._rounding import Exits, Rounding, check_rounding
from sksurvjm.cohort.tables._subjects import (
    Subjects,
    check_covariate_names,
    check_outcome_left_out,
    name_list,
)
from sksurvjm.cohort.tables._visits import Visits, account_of, mark_entry
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index, tied_in_single


def from_start_stop(
    table: Table,
    *,
    id: str | Sequence[str],
    start: str,
    stop: str,
    event: str,
    baseline: Sequence[str] = (),
    varying: Sequence[str] = (),
    events: Mapping[str, str] | None = None,
    recurrent: bool | Sequence[str] = False,
    reentered: Sequence[str] = (),
    indicators: Indicators = None,
    event_codes: Mapping[Any, int] | None = None,
    origin: str | date | np.datetime64 | None = None,
    time_unit: str | None = None,
    rounded: str | None = None,
    time_resolution: float | None = None,
    return_account: bool = False,
) -> tuple[Any, ...]:
    """Build `X` and `y`, with one row per subject, from a table of ``(start, stop]`` rows.

    A subject enters at their first start and exits at their last stop, and is not at risk in any gap between
    rows. A value enters the history when it changes, so splitting a row in two changes nothing. A row of
    no length holds no time at risk, but its values and its event count.

    Parameters
    ----------
    table : dataframe
        pandas, Polars or Arrow, with rows in any order.
    id : str or list of str
    start, stop : str
        The ends of each row, on one clock for all of a subject's rows.
    event : str
        Whether the row ends in an event: boolean or 0/1, unless `event_codes` is given.
    baseline : list of str
        Columns with one value per subject.
    varying : list of str
        Columns whose value holds during the row. A missing value leaves the previous one in force.
    events : dict, optional
        Events before the final one, as ``{name: column}``. Each column says whether the row ends in it.
    recurrent : bool or list of str, default=False
        Without `events`, whether follow-up goes on after `event`; each then becomes part of the history.
        With `events`, those of them that leave the state as it is.
    reentered, indicators, event_codes, origin, time_unit, rounded, time_resolution
        As for :func:`make_cohort`.
    return_account : bool, default=False
        Whether to return what became of each row, too.

    Returns
    -------
    X, y : pandas.DataFrame
        As from :func:`make_cohort`. ``y`` describes the end of the last row, and has ``entry`` if anybody
        starts after 0.
    account : pandas.Series
        Only with `return_account`. For each row: "used", "merged" into the row before, or "empty".

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.from_start_stop(sj.datasets.load_heart(), id="id", start="start", stop="stop",
    ...                           event="event", baseline=["age", "surgery"], varying=["transplant"])
    >>> len(X), int(y["event"].sum())
    (103, 75)
    """
    check_rounding(rounded, time_resolution)
    baseline, varying, events = name_list(baseline), name_list(varying), dict(events or {})
    if not events and name_list(recurrent) not in ([], [True], [False]):
        raise ValueError("recurrent= names some of events=, which is not given. If event= recurs, pass True.")
    recurs = bool(recurrent) and not events
    outcome = [stop, event, *events.values()]
    check_covariate_names(baseline, varying)
    check_outcome_left_out([*baseline, *varying], outcome)
    people = Subjects.read(as_frame(table), id, [start, *outcome, *baseline, *varying], "The table")
    if not len(ids := people.ids):
        raise DataError("The table holds no subjects.")
    clock = Clock.read(people, origin, time_unit)
    rows, begins, ends = _sorted_rows(people, clock, start, stop)
    subject = people.position[rows]
    owner, (first, last) = ids[subject], _ends_of_runs(subject)
    causes = code_events(people.table[event].iloc[rows], owner, event_codes)
    _check_rows(owner, begins, ends, causes, subject, recurs)
    marks = [read_indicator(people.table[column].iloc[rows], owner) for column in events.values()]
    happens = np.logical_or.reduce([causes > 0, *marks])
    unplaced = _unplaced_events(begins, ends, first, happens, causes > 0 if recurs else None)
    # Every event says something of the step, so each row that ends in one counts as an exit here.
    ending = happens | last
    recorded = Exits(happens[ending].astype(np.intp), begins[first][subject[ending]], ends[ending])
    rounding = Rounding.read(rounded, time_resolution, recorded, ask=not clock.dated)
    if rounding.grids:  # a step gives a row its length, unless it ends at entry
        unplaced &= ~later(ends, begins[first][subject]) & (not rounding.ahead)
    begins, ends = _lengthened(begins, ends, subject, unplaced & (recurs | ~first | ~last), clock.unit)

    values = {str(name): Placed.present(to_field(people.table[name]).take(rows)) for name in varying}
    history, says_something = _history(ids, subject, begins, ends, values)
    names, own_names = name_causes(event, event_codes)
    if recurs:
        history = history.with_events(_events(subject, ends, [causes > 0], (RECURRENCE,), (True,)))
    elif events:
        check_event_names(named := tuple(map(str, events)), [*names, event])
        listed = _events(subject, ends, marks, named, read_recurrent(recurrent, named, complete=True))
        history = history.with_events(tidy_events(listed, ids))
    entry = begins[first] if later(begins[first], 0.0).any() else None
    history = history if entry is None else mark_entry(history, entry)
    final = {"causes": names, "causes_named": own_names, "final_recurs": recurs}
    at_exit = np.maximum.reduceat(causes * ~later(ends[last][subject], ends), np.flatnonzero(first))
    true = rounding.true_exits(Exits(at_exit, begins[first], ends[last]), recurs=recurs)
    history = rounding.true_history(history, begins[first], true)
    history = describe(history, ids, clock, events, indicators, rounding, reentered, ask=True, **final)
    X = people.cohort(baseline, history)
    y = outcome_frame(
        at_exit, true.time, None if entry is None else true.entry, ids, history.schema, true.after
    )
    if return_account:
        used = says_something | np.roll(happens, 1)
        return X, y, account_of(people.table.index, {"merged": rows, "used": rows[used]})
    return X, y


def _ends_of_runs(subject: Index) -> tuple[Flags, Flags]:
    """Return each subject's first row, and their last."""
    first = np.diff(subject, prepend=-1) > 0
    return first, np.roll(first, -1)


def _sorted_rows(people: Subjects, clock: Clock, start: str, stop: str) -> tuple[Index, Array, Array]:
    """Return the rows by subject, start and stop, and else in the table's order; and their two ends."""
    starts, stops = (clock.times(people.table[name], people.position) for name in (start, stop))
    clock.check_used()
    rows = np.flatnonzero(people.position >= 0)
    subject, begins, ends = people.position[rows], starts.values[rows], stops.onto(starts).values[rows]
    check_follow_up(begins, ends, people.ids[subject], (start, stop))
    if (long := later(ends, begins)).all():
        order = time_order(subject, begins)
    else:
        order = np.lexsort((long, Visits.group(people.ids, np.arange(len(rows)), subject, begins).of_row))
    begins, ends = begins[order], np.where(long, ends, begins)[order]
    if starts.single or stops.single:
        joined = ~_ends_of_runs(subject[order])[0] & tied_in_single(begins, np.roll(ends, 1))
        begins = np.where(joined, np.roll(ends, 1), begins)
    return rows[order], begins, ends


def _check_rows(
    ids: pd.Index, begins: Array, ends: Array, causes: Index, subject: Index, recurs: bool
) -> None:
    last = _ends_of_runs(subject)[1]
    if (overlap := ~last & later(ends, np.roll(begins, -1))).any():
        raise DataError(
            f"The rows of subjects {first_few(ids[overlap].unique())} overlap. Each must start at or after "
            "the stop of the one before; drop repeated rows, and add up gap times to put them on one clock."
        )
    highest = np.maximum.reduceat(causes, np.flatnonzero(np.roll(last, 1)))[subject]
    if (
        not recurs
        and (early := (causes > 0) & (later(ends[last][subject], ends) | (causes != highest))).any()
    ):
        raise DataError(
            f"Subjects {first_few(ids[early].unique())} have rows after an event. Pass recurrent=True if the "
            "event can recur; otherwise mark the event on the last row only, and give any earlier ones in "
            "events=, or drop the later rows."
        )
    if recurs and causes.max() > 1:
        raise DataError(
            "Recurrent events in event= must be of one kind. For recurrences and a final event, give each a "
            'column of its own: event="died", events={"admission": "admitted"}, recurrent=["admission"].'
        )


def _unplaced_events(
    begins: Array, ends: Array, first: Flags, happens: Flags, recurrence: Flags | None
) -> Flags:
    """Return the rows of no length with an event that cannot be put at the end of the row before."""
    empty = ~later(ends, begins)
    opens = first | later(begins, np.roll(ends, 1))
    # The rows that end at one time: one with a length, or the first after a gap, and the empty ones after it.
    head = np.maximum.accumulate(np.where(opens | ~empty, np.arange(len(ends)), 0))
    taken = empty[head]
    if recurrence is not None:
        before: Index = np.cumsum(recurrence) - recurrence
        taken |= before > before[head]
    return happens & empty & taken


def _lengthened(
    begins: Array, ends: Array, subject: Index, rows: Flags, unit: str | None
) -> tuple[Array, Array]:
    """Give some rows of no length a stay below the clock's resolution, which the rows after them lose."""
    if not rows.any():
        return begins, ends
    moves = _ends_of_runs(subject)[0] | later(begins, np.roll(begins, 1))
    before: Index = np.cumsum(rows) - rows
    before -= before[np.maximum.accumulate(np.where(moves, np.arange(len(rows)), 0))]
    stay = short_stay(begins, ends, unit) / (before + rows).max()
    return begins + stay * before, np.where(later(ends, begins), ends, ends + stay * (before + rows))


def _events(
    subject: Index, ends: Array, marks: Sequence[Flags], names: tuple[str, ...], recurrent: tuple[bool, ...]
) -> Events:
    row, kind = np.nonzero(np.column_stack(marks))
    return Events(subject[row], ends[row], kind, names, recurrent)


def _history(
    ids: pd.Index, subject: Index, begins: Array, ends: Array, values: Mapping[str, Placed]
) -> tuple[History, Flags]:
    """Return the changes of value and the gaps in risk, and the rows that begin with either."""
    visits = Visits.group(ids, np.arange(len(subject)), subject, begins)
    history = History(visits.offsets, visits.time, {})
    needed, thinned = np.zeros(len(visits.time), dtype=bool), []
    needed[visits.offsets[:-1]] = True
    for name, by_row in values.items():
        visit, field = visits.field(name, by_row, "last")
        repeats = np.zeros(len(visit), dtype=bool)
        repeats[1:] = pc.equal(field[1:], field[:-1]).to_numpy(zero_copy_only=False)
        repeats[1:] &= np.diff(history.subject[visit]) == 0
        history = history.with_field(name, field.filter(~repeats), visit[~repeats])
        needed[visit[~repeats]] = True
        if repeats.any() and repeats_by_chance(history.records(name)):
            thinned.append(name)
    history = replace(history.select(needed), changes_only=tuple(thinned))
    resumes = ~_ends_of_runs(subject)[0] & later(begins, np.roll(ends, 1))
    if resumes.any():
        row = np.flatnonzero(resumes)
        times = np.column_stack([ends[row - 1], begins[row]]).ravel()
        history, visit = history.with_visits(np.repeat(subject[row], 2), times)
        # A row of no length between two gaps resumes and pauses at one visit, where the later holds.
        stands = np.diff(visit, append=-1) != 0
        history = history.with_field(
            AT_RISK, pa.array(np.tile([False, True], len(row))[stands]), visit[stands]
        )
    return history, needed[visits.of_row] | resumes
