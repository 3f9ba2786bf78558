"""Events before the exit, from a long table or from columns of the subject table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from sksurvjm.cohort._columns import trimmed
from sksurvjm.cohort._events import Events
from sksurvjm.cohort._frames import as_frame
from sksurvjm.cohort._labels import check_spelling, label_key, match_labels
from sksurvjm.cohort._meaning import ask_about_equal_rows, usual_order
from sksurvjm.cohort._time import later
from sksurvjm.cohort._types import Table
from sksurvjm.cohort.tables._clock import Clock, Times
from sksurvjm.cohort.tables._fields import distinct_labels
from sksurvjm.cohort.tables._subjects import Subjects, name_list
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Flags, Index

# For each event: its time column, then any indicator and start of its interval; or several such pairs.
EventColumns: TypeAlias = Mapping[str, str | Sequence[str] | Sequence[Sequence[str]]]
_MOST_NAMES = 50


class EventInColumns(NamedTuple):
    """An event's name, and its columns in the subject table."""

    name: str
    time: str
    indicator: str | None = None
    after: str | None = None


def event_columns(events: Table | EventColumns | None) -> list[EventInColumns]:
    """Return the events that the subject table holds."""
    if isinstance(events, Mapping) and {"time", "event"} <= events.keys():
        raise DataError(
            "A dict in events= names columns of the subject table. For a table, use pd.DataFrame."
        )
    pairs = list[EventInColumns]()
    for name, given in events.items() if isinstance(events, Mapping) else ():
        several = isinstance(given, list | tuple) and all(isinstance(each, list | tuple) for each in given)
        for pair in given if several else [given]:
            columns: list[Any] = list(pair) if isinstance(pair, list | tuple) else [pair]
            if len(columns) not in (1, 2, 3):
                raise DataError(
                    f"events[{name!r}] must be the columns (time, indicator) or (time, indicator, after), or "
                    f"a list of such pairs; got {first_few(columns)}."
                )
            pairs.append(EventInColumns(str(name), *columns))
    return pairs


def read_events(
    events: Table | EventColumns,
    recurrent: Sequence[str] | bool,
    people: Subjects,
    clock: Clock,
    exit: Times | None,
    duplicates: str | Mapping[str, str],
) -> Events:
    """Return the events of either form. New patients, who have no `exit`, may lack any of them."""
    asked = [] if isinstance(recurrent, bool) else [str(name) for name in name_list(recurrent)]
    if isinstance(events, Mapping):
        (subject, times, kind, names), stated = _from_columns(events, people, clock), True
        repeats = np.zeros(len(subject), dtype=bool)
    else:
        subject, times, kind, names, stated, repeats = _from_table(events, asked, people, clock)
    time = times.values if exit is None else times.onto(exit, subject).values
    if (bad := ~np.isfinite(time)).any():
        raise DataError(
            f"The time of {names[kind[bad][0]]!r} is missing or infinite for subjects "
            f"{first_few(people.ids[np.unique(subject[bad])])}, who had it; give each event a time."
        )
    if exit is not None and (bad := later(time, exit.values[subject])).any():
        raise DataError(
            f"{names[kind[bad][0]]!r} is after the exit for subjects "
            f"{first_few(people.ids[np.unique(subject[bad])])}. The units or origins of the two times may "
            "differ; if they agree, correct the exit or drop those events."
        )
    recurs = read_recurrent(recurrent, names, complete=exit is not None)
    found = _without_copies(
        Events(subject, time, kind, tuple(names), recurs), repeats, duplicates, people.ids
    )
    found = tidy_events(found, people.ids)
    order = range(len(names)) if stated else usual_order(found, people.ids, ask=exit is not None)
    return found.recoded([names[k] for k in order], [recurs[k] for k in order])


def _without_copies(
    events: Events, repeats: Flags, duplicates: str | Mapping[str, str], ids: pd.Index
) -> Events:
    """Return the events without the rows that repeat another, unless `duplicates` says to count them."""
    rules = (
        {} if isinstance(duplicates, str) else {label_key(name): rule for name, rule in duplicates.items()}
    )
    kept = ~repeats
    for kind in np.unique(events.kind[repeats]):
        name, own = events.names[kind], events.kind == kind
        rule = duplicates if isinstance(duplicates, str) else rules.get(label_key(name))
        if rule == "sum":
            kept |= own
        elif events.recurrent[kind] and rule not in ("first", "last"):
            ask_about_equal_rows(name, events.subject[own], events.time[own], repeats[own], ids)
    return events.select(kept)


def read_recurrent(
    recurrent: Sequence[str] | bool, names: Sequence[str], *, complete: bool
) -> tuple[bool, ...]:
    """Return whether each event recurs."""
    if isinstance(recurrent, bool):
        return (recurrent,) * len(names)
    found = match_labels(asked := name_list(recurrent), names)
    if complete and (found < 0).any():
        raise DataError(
            f"recurrent= names {asked[found.argmin()]!r}, but the events are "
            f"{first_few(names, 20) or 'none'}."
        )
    return tuple(kind in found for kind in range(len(names)))


def check_event_names(names: Sequence[str], final: Sequence[str] = ()) -> None:
    """Check that events can name states and transitions, beside the `final` event."""
    check_spelling(names, "events=")
    if len(names) > _MOST_NAMES:
        raise DataError(
            f"events= has {len(names)} names ({first_few(names)}), and a model can have at most "
            f"{_MOST_NAMES}. Keep the events to be modelled, and give the others as visit fields, with test= "
            "and value=."
        )
    taken = {label_key(name) for name in final}
    if twice := [name for name in names if label_key(name) in taken]:
        raise DataError(
            f"{twice[0]!r} is the final event, which event= and event_time= give. Leave it out of events=."
        )
    if bad := [name for name in names if label_key(name) in ("start", "") or "->" in name or name[0] == "_"]:
        raise DataError(
            f'An event cannot be called {bad[0]!r}: everyone begins in "start", "->" joins two states, and '
            '"_" opens the names that a cohort keeps for itself. Rename it.'
        )


def read_indicator(column: pd.Series, ids: pd.Index, needed: Flags | bool = True) -> Flags:
    """Return a column that says whether an event happened; it may be missing where it is not `needed`."""
    missing = trimmed(column).isna().to_numpy()
    found = match_labels(column, [0, 1])
    if (bad := np.where(missing, needed, found < 0)).any():
        raise DataError(
            f"Column {column.name!r} holds {first_few(column[bad].unique())} for subjects "
            f"{first_few(ids[bad].unique())}, but must say whether the event happened, as a boolean or 0/1."
        )
    return found == 1


def _from_columns(
    events: EventColumns, people: Subjects, clock: Clock
) -> tuple[Index, Times, Index, list[str]]:
    names = [str(name) for name in events]
    subjects, times, kinds, single = [np.arange(0)], [np.empty(0)], [np.arange(0)], False
    for name, time, indicator, _ in event_columns(events):
        when = people.constant(time)
        had = when.notna().to_numpy()
        if indicator is not None:
            had = read_indicator(people.constant(indicator), people.ids, had)
        read = clock.times(when[had], subject := np.flatnonzero(had))
        subjects.append(subject)
        times.append(read.values)
        kinds.append(np.full(len(subject), names.index(name)))
        single |= read.single
    return np.concatenate(subjects), Times(np.concatenate(times), single), np.concatenate(kinds), names


def _from_table(
    events: Table, asked: Sequence[str], people: Subjects, clock: Clock
) -> tuple[Index, Times, Index, list[str], bool, Flags]:
    label, table = "The table of events", as_frame(events)
    rows = Subjects.read(table, people.ids.names, ["time", "event"], label).among(people.ids, label)
    for name in table.columns:
        if (
            str(name).lower() in ("after", "event_after", "lower")
            and name != "after"
            and table[name].notna().any()
        ):
            raise DataError(
                f"{label} has a column {name!r}. If it starts each event's interval, call it 'after'."
            )
    column = table["event"]
    if (column.dtype.kind in "bf" and column.notna().any()) or set(column.unique()[:3].tolist()) == {0, 1}:
        raise DataError(
            f"Column 'event' of the table of events holds {first_few(column.dropna().unique())}, but must "
            'hold the name of each event, such as "relapse". Keep only the rows of events that happened.'
        )
    stated = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
    kind, labels = distinct_labels(column, list(column.cat.categories) if stated else asked)
    time = clock.times(table["time"], rows.position)
    if (unnamed := (kind < 0) & ~np.isnan(time.values)).any():
        raise DataError(f"{label} has a time but no 'event' for subjects {rows.named(unnamed)}; name each.")
    # A join or a second extract repeats whole rows. Two events of one day differ in some other column.
    read = pd.DataFrame({"subject": rows.position, "kind": kind, "time": time.values})
    alike = read.duplicated(keep=False).to_numpy()
    others = table.drop(columns=[*people.ids.names, "time", "event"], errors="ignore")[alike].astype(str)
    repeats = pd.concat(
        [read[alike], others.set_axis(read.index[alike])], axis=1, ignore_index=True
    ).duplicated()
    row = np.flatnonzero(kind >= 0)
    used, kind = np.unique(kind[row], return_inverse=True)
    names = [str(labels[k]) for k in used]
    if "after" in table.columns:  # a row with that and no time is of a subject who was last seen free of it
        happened = (~np.isnan(time.values) & (time.values != np.inf) | table["after"].isna().to_numpy())[row]
        row, kind = row[happened], kind[happened]
    return (
        rows.position[row],
        Times(time.values[row], time.single),
        kind,
        names,
        stated,
        np.isin(row, repeats.index[repeats]),
    )


def tidy_events(events: Events, ids: pd.Index) -> Events:
    """Return sorted events, in which each that does not recur changes the subject's state."""
    events = events.select(np.lexsort((events.time, events.kind, events.subject)))
    subject, time, kind, names, recurrent = events
    copy = np.zeros(len(time), dtype=bool)
    copy[1:] = (subject[1:] == subject[:-1]) & (kind[1:] == kind[:-1]) & ~later(time[1:], time[:-1])
    events = events.select(~copy | np.array(recurrent, bool)[kind]).recoded(names, recurrent)
    if len(bad := events.repeated()):
        name, bad = names[events.kind[bad[0]]], bad[events.kind[bad] == events.kind[bad[0]]]
        raise DataError(
            f"Subjects {first_few(ids[np.unique(events.subject[bad])])} have {name!r} more than once, with "
            f"no change of state between. Pass recurrent=[{name!r}] if it can recur; otherwise keep only the "
            "first of each."
        )
    return events
