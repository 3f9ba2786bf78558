"""What a study's tables say of events that could go unseen: intervals, and states at examinations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path

from sksurvjm.cohort._calendar import read_dates
from sksurvjm.cohort._events import Events
from sksurvjm.cohort._frames import as_frame
from sksurvjm.cohort._history import AFTER, EXAMINED, FREE, History
from sksurvjm.cohort._labels import label_key, match_labels
from sksurvjm.cohort._meaning import ask_about_last_free, placeholders
from sksurvjm.cohort._time import later, tied
from sksurvjm.cohort._types import Table
from sksurvjm.cohort.tables._clock import Clock, Times
from sksurvjm.cohort.tables._events import EventColumns, check_event_names, event_columns
from sksurvjm.cohort.tables._subjects import Subjects
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags

# What a table holds for "never". It cannot be told from a time for new patients, who have no exit to pass.
_NEVER = (9999, 99999, 999999)


class FollowUpEnds(NamedTuple):
    """Each subject's entry and, unless they are new patients, their exit and whether it is an event."""

    entry: Array
    exit: Times | None = None
    failed: Flags | None = None


def with_onsets(
    history: History,
    happened: Events,
    events: Table | EventColumns,
    people: Subjects,
    clock: Clock,
    ends: FollowUpEnds,
) -> History:
    """Return a history with the events that `happened`, and when subjects were last free of each.

    The start of an interval is kept at the visit that found the event, so that `as_of` hides the two
    together.
    """
    ids, in_intervals, visits = people.ids, [], history
    history = history.with_events(happened)
    for name, last_free, has_after in _last_free(events, happened, people, clock):
        kind = happened.names.index(name)
        own, found = happened.select(happened.kind == kind), np.full(len(ids), np.inf)
        found[own.subject] = own.time
        had = np.isfinite(found)
        free = last_free.onto(Times(ends.entry)).onto(replace(last_free, values=found))
        after = (free if ends.exit is None else free.onto(ends.exit)).values
        if happened.recurrent[kind] or len(np.unique(own.subject)) < len(own.subject):
            if has_after:
                raise DataError(
                    f"{name!r} can happen more than once, so an interval does not say how often it did. Give "
                    "the state at each examination, with state= and transitions=."
                )
            continue
        _check_order(name, after, found, ends, ids)
        interval = had & later(found, after)
        if ends.exit is not None and ends.failed is not None:
            at_visit = ~later(after, ends.entry)
            at_visit[visits.subject[tied(visits.time, after[visits.subject])]] = True
            followed = ~had & later(ends.exit.values, ends.entry)
            stated = after[followed], ends.entry[followed], ends.failed[followed]
            if ask_about_last_free(name, *stated, at_visit[interval] & bool(len(visits.time))):
                after = np.where(had, after, np.maximum(visits.landmarks(), ends.entry))
            if has_after:
                # An examination after an extract was not known then, and does not say when the one before
                # was.
                beyond = ~had & later(after, ends.exit.values)
                after = np.where(beyond, np.nan, np.where(had, after, np.fmin(after, ends.exit.values)))
        stays_free = ~had & np.isfinite(after)
        if has_after:
            in_intervals.append(name)
            history = history.with_records(
                AFTER + name, np.flatnonzero(interval), found[interval], after[interval]
            )
        elif ends.exit is not None:
            stays_free &= later(ends.exit.values, after)
        if has_after or stays_free.any():
            subject = np.flatnonzero(stays_free)
            history = history.with_records(FREE + name, subject, after[subject], stays_free[subject])
    if in_intervals:
        # What an examination finds is known at once, so it must be too, however late its results arrive.
        history, visit = history.with_visits(visits.subject, visits.time)
        history = history.with_field(EXAMINED, np.ones(len(visit := np.unique(visit)), dtype=bool), visit)
    return replace(history, schema=replace(history.schema, in_intervals=tuple(in_intervals)))


def _last_free(
    events: Table | EventColumns, happened: Events, people: Subjects, clock: Clock
) -> Iterator[tuple[str, Times, bool]]:
    """Yield an event, each subject's last time free of it or NaN, and whether it has a column `after`."""
    if isinstance(events, Mapping):
        given = event_columns(events)
        for name, time, indicator, after in given:
            if after is None and (indicator is None or sum(other.name == name for other in given) > 1):
                continue
            had = np.zeros(len(people.ids), dtype=bool)
            had[happened.subject[happened.among(name)[happened.kind]]] = True
            contact = _stated_times(people.constant(time), clock)
            free = np.where(had, np.nan, contact.values)
            if after is not None:
                free = np.where(np.isnan(free), _stated_times(people.constant(after), clock).values, free)
            yield name, Times(free, contact.single), after is not None
    elif "after" in (table := as_frame(events)).columns:
        label = "The table of events"
        rows = Subjects.read(table, people.ids.names, ["after"], label).among(people.ids, label)
        times, kind = clock.times(table["after"], rows.position), match_labels(table["event"], happened.names)
        for k in np.unique(kind[(kind >= 0) & ~np.isnan(times.values)]):
            free = np.full(len(people.ids), np.nan)
            np.fmax.at(free, rows.position[kind == k], times.values[kind == k])
            yield happened.names[k], Times(free, times.single), True


def _stated_times(column: pd.Series, clock: Clock) -> Times:
    """Return a column of times, with NaN for whatever cannot be one: a placeholder, or a negative number."""
    if (dates := read_dates(column)).dtype.kind == "M":
        column = dates.mask(placeholders(dates, clock.origin))
    times = clock.times(column)
    stated = np.isfinite(times.values) & (times.values >= 0) & (clock.dated | ~np.isin(times.values, _NEVER))
    return Times(np.where(stated, times.values, np.nan), times.single)


def _check_order(name: str, after: Array, found: Array, ends: FollowUpEnds, ids: pd.Index) -> None:
    if (bad := later(after, found)).any():
        raise DataError(
            f"Subjects {first_few(ids[bad])} were last free of {name!r} after it was found, but its onset "
            "lies in (after, time]. Correct them, or swap the two columns."
        )
    if ends.exit is not None and (bad := later(ends.entry, after) & later(found, ends.entry)).any():
        raise DataError(
            f"Subjects {first_few(ids[bad])} were last known to be free of {name!r} before their entry, so "
            "the state in which they entered is not known. Give the time of entry if they were free of it "
            "then, or drop them."
        )


def read_transitions(transitions: object) -> list[tuple[str, str]]:
    """Return the keyword `transitions` as distinct pairs of names."""
    given: list[Any] = list(transitions) if isinstance(transitions, list | tuple | set) else [None]
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in given):
        raise ValueError(
            f'transitions must list pairs of states, such as [("1", "2"), ("2", "1")]; got {transitions!r}.'
        )
    spelled: dict[object, str] = {}
    names = [spelled.setdefault(label_key(state), _state_name(state)) for pair in given for state in pair]
    pairs = list(dict.fromkeys(zip(names[::2], names[1::2], strict=True)))
    if loops := [source for source, target in pairs if source == target]:
        raise ValueError(f"transitions leads {loops[0]!r} to itself. To stay in a state is no transition.")
    return pairs


def _state_name(state: object) -> str:
    """Return a state as text. One empty value is enough to turn a column of grades into floats."""
    return str(int(state) if isinstance(state, float) and state.is_integer() else state)


def with_states(
    history: History,
    field: str,
    pairs: Sequence[tuple[str, str]],
    ids: pd.Index,
    final: Sequence[str] = (),
    failed_at: Array | None = None,
) -> tuple[History, list[str]]:
    """Return a history in which each change of a field is an event, and the states that can be entered again.

    `final` names the causes of the final event, and `failed_at` is its time, or NaN.
    """
    records = history.records(field)
    labels = pd.Series(records.values.to_pylist(), dtype=object)
    named = list(dict.fromkeys(name for pair in pairs for name in pair)) or sorted(
        set(map(_state_name, labels))
    )
    states = [name for name, cause in zip(named, match_labels(named, final), strict=True) if cause < 0]
    check_event_names(states)
    if dead := [source for source, _ in pairs if source not in states]:
        raise DataError(f"transitions leads on from {dead[0]!r}, which is the final event.")
    kind = match_labels(labels, states)
    # A table of states often has a last row for the final event, with a code of its own.
    final_row = failed_at is not None and tied(records.time, failed_at[records.subject])
    if (bad := (kind < 0) & np.logical_not(final_row)).any():
        raise DataError(
            f"{field!r} holds {first_few(labels[bad].unique())} for subjects "
            f"{first_few(ids[np.unique(records.subject[bad])])}, but the states in transitions= are "
            f"{first_few(states, 20)}. Add their transitions, or leave the state empty at those visits."
        )
    known = kind >= 0
    subject, time, visit, kind = (
        records.subject[known],
        records.time[known],
        records.visit[known],
        kind[known],
    )
    follows, before = np.diff(subject, prepend=-1) == 0, np.roll(kind, 1)
    step = np.zeros((len(states), len(states)))
    for source, target in (pair for pair in pairs if pair[1] in states):
        step[states.index(source), states.index(target)] = 1
    reaches = np.isfinite(shortest_path(step)) if pairs else step == 0
    if (bad := follows & ~reaches[before, kind]).any():
        bad &= (before == before[bad][0]) & (kind == kind[bad][0])
        source, target = states[before[bad][0]], states[kind[bad][0]]
        raise DataError(
            f"Subjects {first_few(ids[np.unique(subject[bad])])} go '{source} -> {target}', which "
            f"transitions= forbids, even by way of other states. Add {(source, target)!r}, or correct "
            f"{field!r}."
        )
    new = ~follows | (before != kind)
    history = history.with_field(EXAMINED, np.ones(len(visit), dtype=bool), visit)
    history = history.with_events(
        Events(subject[new], time[new], kind[new], tuple(states), (False,) * len(states))
    )
    schema = replace(history.schema, state=field, transitions=tuple(pairs))
    return replace(history, schema=schema), [states[k] for k in np.flatnonzero(np.diag(step @ reaches))]
