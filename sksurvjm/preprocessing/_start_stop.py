"""The start-stop rows of a history, and the time at risk in them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from sksurvjm.cohort import (
    RECURRENCE,
    History,
    Outcome,
    Rows,
    Unseen,
    at_risk,
    later,
    position_after,
    require_columns,
    sort_key,
)
from sksurvjm.exceptions import DataError
from sksurvjm.hazard import join_outcome
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.preprocessing._base import (
    VISITS,
    new_frame,
    take_columns,
)
from sksurvjm.preprocessing._history_features import state_names, states
from sksurvjm.preprocessing._records import not_in_gap, values_of
from sksurvjm.preprocessing._steps import StepFunction


def time_at_risk(rows: Rows, outcome: Outcome) -> tuple[Index, dict[str, np.ndarray]]:
    """Return the intervals at risk: the row that each lies in, and its start, stop and events as columns."""
    events = rows.events
    named = bool(set(events.names) - {RECURRENCE})
    # A table has a line for each stretch of time, however many events end it, and keeps the recorded exit.
    spells = join_outcome(
        replace(rows, events=events.none()) if named else rows, replace(outcome, after=outcome.time)
    )
    spells = spells.where(~spells.pre_entry)
    columns: dict[str, np.ndarray] = {"start": spells.start, "stop": spells.stop}
    if outcome.interval.any():
        found = (spells.event > 0) & outcome.interval[spells.subject]
        columns["after"] = np.where(found, outcome.after[spells.subject], spells.stop)
    columns["event"] = spells.event if outcome.n_causes > 1 else spells.event > 0
    if named and not all(events.recurrent):
        columns["state"] = state_names(events, states(events, spells.subject, spells.start)[0])
    for kind, name in enumerate(events.names if named else ()):
        own = events.select(events.kind == kind)
        ends = [position_after(own.subject, own.time, spells.subject, t) for t in (spells.start, spells.stop)]
        if name in columns:
            raise DataError(f"The table would have two columns named {name!r}. Rename that event.")
        columns[name] = ends[1] - ends[0] if events.recurrent[kind] else ends[1] > ends[0]
    return spells.row, columns


def split_history(
    baseline: pd.DataFrame,
    history: History,
    outcome: Outcome | None = None,
    columns: Sequence[str] | None = None,
) -> Rows:
    """Return the start-stop rows of a history that is already read; given the outcome, up to each exit."""
    names = history.names if columns is None else columns
    require_columns(names, history.names, VISITS)
    initial = dict.fromkeys(
        filter(history.is_numeric, set(names) & {*(history.schema.indicators or ())}), 0.0
    )
    steps = [StepFunction(name, history.records(name, versions=True), initial.get(name)) for name in names]
    return split_steps(baseline, history, outcome, steps, np.empty(0))


def split_steps(
    baseline: pd.DataFrame,
    history: History,
    outcome: Outcome | None,
    steps: list[StepFunction],
    cuts: Array,
    cumulative: Sequence[str] = (),
    total: Sequence[str] = (),
    count: Sequence[str] = (),
) -> Rows:
    """Return the rows on which the `steps` are constant, with the running sums of the fields named."""
    changes = [change for step in steps for change in step.changes()]
    if len(cuts):
        everyone = np.arange(history.n_subjects)
        changes.append((np.repeat(everyone, len(cuts)), np.tile(cuts, len(everyone))))
    subject, start, stop, visits = _spans(history, changes)
    if outcome is not None:
        history.check_whole(outcome.time)
        exit = outcome.time[subject]
        leaves = np.flatnonzero(~later(exit, stop))
        stop[leaves] = exit[leaves]
        if not (followed := later(exit, start)).all():
            subject, visits = subject[followed], visits[followed]
            start, stop = start[followed], stop[followed]
    own = at_risk(start, stop, history.landmarks()[subject])

    columns, missing = take_columns(baseline, subject), {}
    for step in steps:
        latest = step.latest(subject, start, visits)
        in_force = step.in_force(latest, start)
        columns.append((step.name, values_of(step.records, in_force, step.initial)))
        if step.initial is None:
            missing[step.name] = in_force < 0
        if step.name in cumulative:
            columns.append((f"{step.name}_cumulative", step.cumulative(latest, start)))
        if step.name in total:
            columns.append((f"{step.name}_total", step.total(latest)))
        if step.name in count:
            columns.append((f"{step.name}_count", step.count(latest, subject)))
    return Rows(
        "start_stop",
        new_frame(columns, pd.RangeIndex(len(subject))),
        baseline.index,
        subject,
        start,
        stop,
        not_in_gap(history, subject, start),
        own,
        history.entries()[subject],
        _patterns(missing, len(subject)),
        events=history.events(),
        unseen=Unseen.of(history),
        schema=history.schema,
    )


def _spans(history: History, changes: list[tuple[Index, Array]]) -> tuple[Index, Array, Array, Index]:
    """Return the rows that time 0, the visits and the changes bound; every event is at a visit.

    They are given as subject, start, stop, and the position just past the visits up to the start.
    """
    subject = np.repeat(np.arange(history.n_subjects), np.diff(history.offsets) + 1)
    start = np.insert(history.time, history.offsets[:-1], 0.0)
    if changes:
        merged = np.concatenate([sort_key(*change) for change in [(subject, start), *changes]])
        merged.sort(kind="stable")  # merges the runs that are already in order
        subject, start = merged.real.astype(np.intp), merged.imag
    start[~later(start, 0)] = 0.0
    kept = np.ones(len(start), dtype=bool)
    kept[:-1] = (subject[1:] != subject[:-1]) | later(start[1:], start[:-1])
    place = np.flatnonzero(kept)
    subject, start = subject.take(place), start.take(place)
    stop = np.roll(start, -1)
    stop[np.flatnonzero(subject[1:] != subject[:-1])] = stop[-1:] = np.inf
    visits = position_after(history.subject, history.time, subject, start) if changes else place - subject
    return subject, start, stop, visits


def _patterns(missing: dict[str, Flags], n_rows: int) -> pd.Categorical:
    """Return, for each row, the tuple of the names that are missing on it."""
    codes = np.zeros(n_rows, dtype=np.intp)
    patterns: list[tuple[str, ...]] = [()]
    for name, lacks in missing.items():
        where = np.flatnonzero(lacks)
        extended, previous = pd.factorize(codes[where])
        codes[where] = len(patterns) + extended
        patterns += [(*patterns[k], name) for k in previous]
    return pd.Categorical.from_codes(codes, pd.Index(patterns, tupleize_cols=False), validate=False)
