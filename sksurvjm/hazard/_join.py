"""The join of expanded rows to the outcome."""

from dataclasses import replace

import numpy as np

from sksurvjm.cohort import RECURRENCE, Events, Outcome, Rows, later, position_after, resolution, tied
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard._landmark_spells import landmark_causes, landmark_spells
from sksurvjm.hazard._snap import snap_to_events
from sksurvjm.hazard._spells import Spells, ragged
from sksurvjm.hazard._transitions import Transitions
from sksurvjm.numerics import Flags, Index


def transitions_of(rows: Rows, outcome: Outcome) -> Transitions:
    """Return every transition that a cohort could make; `Transitions.seen` keeps those that it did."""
    names, recurrent = rows.events.names, rows.events.recurrent
    if rows.kind == "landmark":
        return Transitions.possible(landmark_causes(rows, outcome))
    if RECURRENCE in names:
        return Transitions.possible(outcome.names, (), outcome.names[:1])
    every = Transitions.possible(
        outcome.names,
        names,
        [n for n, again in zip(names, recurrent, strict=True) if again],
        rows.schema.reentered,
    )
    return (
        every
        if rows.schema.state is None
        else every.between_examinations(rows.schema.transitions, outcome.declared)
    )


def join_outcome(rows: Rows, outcome: Outcome, transitions: Transitions | None = None) -> Spells:
    """Cut rows at each subject's entry and exit, and mark their states and the events that end them.

    Events are numbered as in `transitions`: by default, those of the cohort itself.
    """
    if len(outcome.time) != rows.n_subjects:
        raise DataError(f"X has {rows.n_subjects} subjects but y has {len(outcome.time)} rows.")
    if rows.kind == "landmark":
        return landmark_spells(rows, outcome)
    exit = outcome.time[rows.subject]
    row = np.flatnonzero(later(exit, rows.start) & rows.at_risk)
    # Training rows mostly all count, and for millions of rows fresh memory costs more than the arithmetic.
    chosen = slice(None) if len(row) == len(exit) else row
    subject, start, stop, exit = rows.subject[chosen], rows.start[chosen], rows.stop[chosen], exit[chosen]
    leaves = np.flatnonzero(~later(exit, stop))
    _check_follow_up(rows, outcome, subject[leaves])
    stop, event = stop.copy(), np.zeros(len(row), dtype=np.int64)
    stop[leaves], event[leaves] = exit[leaves], outcome.event[subject[leaves]]
    spells = Spells.plain(row, subject, start, stop, event)
    if outcome.entry.any():
        spells, pre_entry = spells.cut(outcome.entry)
        spells = replace(spells, pre_entry=pre_entry)
    if outcome.interval.any():
        spells, certain = spells.cut(outcome.after)
        spells = replace(spells, uncertain=~certain)
    events = rows.events.select(~later(rows.events.time, outcome.time[rows.events.subject]))
    if rows.origin.any():  # the first gap counts from entry
        spells = replace(spells, entered=rows.origin[spells.row], renewed=rows.origin[spells.row])
    if len(events.time):
        spells = _with_events(spells, events, transitions or transitions_of(rows, outcome), outcome)
    start, stop = snap_to_events(spells.start, spells.stop, spells.event > 0)
    return replace(spells, start=start, stop=stop)


def _with_events(spells: Spells, events: Events, transitions: Transitions, outcome: Outcome) -> Spells:
    """Give each event of the history a spell to end, and each spell the state that they left it in."""
    events, code = transitions.number(events)
    changes = ~np.array(transitions.recurrent)[code - 1]
    place = position_after(spells.subject, spells.stop, events.subject, events.time) - 1
    # An event at time 0 or in a gap ends no spell, and a recurrence before entry is not counted.
    ends = (spells.subject[place] == events.subject) & tied(spells.stop[place], events.time)
    ends &= changes | ~spells.pre_entry[place]
    final = spells.event.copy()
    final[place[ends & (code <= transitions.n_causes)]] = 0  # which `y` only repeats
    n_events = np.bincount(place[ends], minlength=len(spells))
    pieces = np.maximum(n_events + (final > 0), 1)
    last = np.cumsum(pieces) - 1
    spells = spells.where(np.repeat(np.arange(len(spells)), pieces))
    spells.event[:] = 0
    spells.event[last] = final
    own = (last - pieces + 1)[place[ends]] + ragged(n_events)[1]
    spells.event[own] = code[ends]

    # Events of one day follow each other within the clock's resolution. The last keeps the recorded time,
    # so that what had happened by the end of that day is as recorded.
    to_come = np.repeat(last, pieces) - np.arange(len(spells))
    if len(early := np.flatnonzero(to_come)):
        step = resolution(np.concatenate([outcome.entry, outcome.time, events.time]))
        room = np.minimum(step, spells.stop[early] - spells.start[early])
        spells.stop[early] -= room * to_come[early] / (to_come[early] + 1)
        spells.start[early + 1] = spells.stop[early]
    time = events.time.copy()
    time[ends] = spells.stop[own]
    events = events._replace(time=time)
    latest = _latest(events, np.ones(len(time), dtype=bool), spells)
    entering = _latest(events, changes, spells)
    entered, renewed = (
        np.where(at < 0, spells.entered, np.maximum(time[at], 0)) for at in (entering, latest)
    )
    state, had = (np.append(each, 0)[entering] for each in (code, transitions.had(events.subject, code)))
    return replace(spells, state=state, had=had, entered=entered, renewed=renewed)


def _latest(events: Events, counted: Flags, spells: Spells) -> Index:
    """Return the place of the last counted event by the start of each spell, or -1."""
    chosen = np.flatnonzero(counted)
    place = position_after(events.subject[chosen], events.time[chosen], spells.subject, spells.start) - 1
    found = np.append(chosen, -1)[place]
    return np.where(events.subject[found] == spells.subject, found, -1)


def _check_follow_up(rows: Rows, outcome: Outcome, at_risk_at_exit: Index) -> None:
    """Check that the rows reach every exit, and that no event falls in a gap."""
    covered = np.zeros(rows.n_subjects)
    covered[rows.subject] = rows.stop  # each subject's last row is written last
    short = later(outcome.time, covered)
    if short.any():
        raise DataError(
            f"The rows of subjects {first_few(rows.ids[short])} end before their exit. Pass the same y as "
            "to fit_transform, or use the rows of transform(X)."
        )
    lost = outcome.event > 0
    lost[at_risk_at_exit] = False
    if lost.any():
        raise DataError(
            f"Subjects {first_few(rows.ids[lost])} have their event inside a gap in risk. Check that y "
            "belongs to this X, or close the gap before the event."
        )
