"""Cohorts from a counting-process table of ``(start, stop]`` rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sksurvjm.cohort._clock import Clock
from sksurvjm.cohort._columns import to_field
from sksurvjm.cohort._frames import as_frame
from sksurvjm.cohort._history import AT_RISK, RECURRENCE
from sksurvjm.cohort._outcome import check_follow_up, code_events, outcome_frame
from sksurvjm.cohort._subjects import Subjects, check_covariate_names, check_outcome_left_out, name_list
from sksurvjm.cohort._time import later, time_order
from sksurvjm.cohort._visits import account_of, mark_entry, merge_visits
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Flags


def from_start_stop(
    table: Any,
    *,
    id: str | Sequence[str],
    start: str,
    stop: str,
    event: str,
    baseline: Sequence[str] = (),
    varying: Sequence[str] = (),
    recurrent: bool = False,
    event_codes: Mapping[Any, int] | None = None,
    origin: Any = None,
    time_unit: str | None = None,
    return_account: bool = False,
) -> tuple[Any, ...]:
    """Build `X` and `y`, with one row per subject, from a table of ``(start, stop]`` rows.

    A subject enters at their first start and exits at their last stop, and is not at risk in any gap between
    rows. A value enters the history when it changes, so splitting a row in two changes nothing.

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
    recurrent : bool, default=False
        Whether follow-up goes on after an event. Every event then becomes part of the history.
    event_codes, origin, time_unit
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
    baseline, varying = name_list(baseline), name_list(varying)
    check_covariate_names(baseline, varying)
    check_outcome_left_out(baseline + varying, [stop, event])
    people = Subjects.read(as_frame(table), id, [start, stop, event, *baseline, *varying], "The table")
    if not len(people.ids):
        raise DataError("The table holds no subjects.")
    clock = Clock.read(people, origin, time_unit)
    begins, ends = (clock.times(people.table[name], people.position) for name in (start, stop))
    clock.check_used()
    rows = np.flatnonzero(people.position >= 0)
    check_follow_up(begins[rows], ends[rows], people.ids[people.position[rows]], (start, stop))
    rows = rows[time_order(people.position[rows], begins[rows])]
    subject, begins, ends = people.position[rows], begins[rows], ends[rows]
    causes = code_events(people.table[event].iloc[rows], people.ids[subject], event_codes)
    first, last = np.diff(subject, prepend=-1) > 0, np.diff(subject, append=len(people.ids)) > 0
    _check_rows(people.ids[subject], begins, ends, causes, last, recurrent)

    resumes = ~first & later(begins, np.roll(ends, 1))
    pauses = np.roll(resumes, -1)
    at_start = {str(name): _changes(to_field(people.table[name]).take(rows), subject) for name in varying}
    at_stop = {RECURRENCE: _flag(causes > 0)} if recurrent else {}
    if resumes.any():
        at_start[AT_RISK], at_stop[AT_RISK] = _flag(resumes), _flag(pauses, False)
    opens = first | _any_value(at_start, len(rows))
    # Each row can give two visits, one at either end; those that say nothing are left out.
    visits = np.flatnonzero(np.concatenate([opens, _any_value(at_stop, len(rows))]))
    fields = [(name, _end_to_end(at_start.get(name), at_stop.get(name))) for name in at_start | at_stop]
    history = merge_visits(people.ids, visits, np.tile(subject, 2), np.concatenate([begins, ends]), fields)[0]

    history = replace(history, unit=clock.unit)
    entry = begins[first] if later(begins[first], 0.0).any() else None
    X = people.cohort(baseline, history if entry is None else mark_entry(history, entry))
    y = outcome_frame(causes[last], ends[last], entry, people.ids, event_codes, event, clock.unit)
    if recurrent:
        y.attrs["recurrent"] = True
    if return_account:
        used = opens | (np.roll(causes, 1) > 0)
        return X, y, account_of(people.table.index, {"merged": rows, "used": rows[used]})
    return X, y


def _check_rows(
    ids: pd.Index,
    begins: NDArray[np.float64],
    ends: NDArray[np.float64],
    causes: NDArray[np.int64],
    last: Flags,
    recurrent: bool,
) -> None:
    if (overlap := ~last & later(ends, np.roll(begins, -1))).any():
        raise DataError(
            f"The rows of subjects {first_few(ids[overlap].unique())} overlap. Each must start at or after "
            "the stop of the one before; drop repeated rows, and add up gap times to put them on one clock."
        )
    if not recurrent and (early := ~last & (causes > 0)).any():
        raise DataError(
            f"Subjects {first_few(ids[early].unique())} have rows after an event. Pass recurrent=True if the "
            "event can recur; otherwise mark the event on the last row only, or drop the later rows."
        )
    if recurrent and causes.max() > 1:
        raise DataError("Recurrent events must be of one kind: map the others to 0 in event_codes.")


def _flag(where: Flags, value: bool = True) -> pa.Array:
    return pa.array(np.full(len(where), value), mask=~where)


def _any_value(fields: dict[str, pa.Array], n: int) -> Flags:
    valid = (field.is_valid().to_numpy(zero_copy_only=False) for field in fields.values())
    return np.logical_or.reduce([np.zeros(n, dtype=bool), *valid])


def _changes(field: pa.Array, subject: NDArray[np.intp]) -> pa.Array:
    """Return a field with null in place of each value that repeats the one in force."""
    recorded = np.flatnonzero(field.is_valid().to_numpy(zero_copy_only=False))
    values = field.take(recorded)
    repeats = pc.equal(values[1:], values[:-1]).to_numpy(zero_copy_only=False) & (
        np.diff(subject[recorded]) == 0
    )
    blank = np.zeros(len(field), dtype=bool)
    blank[recorded[1:][repeats]] = True
    return field.take(pa.array(np.arange(len(field)), mask=blank))


def _end_to_end(at_start: Any, at_stop: Any) -> pa.Array:
    """Return a field's values at the starts, then at the stops, with nulls at an end that has none."""
    known = at_stop if at_start is None else at_start
    blank = known.take(pa.nulls(len(known), pa.int64()))
    return pa.concat_arrays([blank if part is None else part for part in (at_start, at_stop)])
