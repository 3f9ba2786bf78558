"""A cohort's follow-up as the spells from which one observed curve is estimated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import (
    RECURRENCE,
    Events,
    History,
    Outcome,
    Unseen,
    just_before,
    later,
    match_labels,
    observed_outcome,
    position_after,
    sort_key,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard import (
    WITHIN_STEP,
    Cause,
    Endpoint,
    choose_resolution,
    in_one_step,
    join_outcome,
    transitions_of,
)
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.preprocessing import split_history

# The kinds of event that end a spell, beside 0 for censoring.
AWAITED, COMPETING = 1, 2


@dataclass(frozen=True)
class CurveSpells:
    """Stretches ``(start, stop]`` of time at risk, and how each ends.

    Attributes
    ----------
    subject : ndarray of int
    start, after, stop : ndarray of float
        The event is in ``(after, stop]``; `after` is `stop` if its time is exact.
    event : ndarray of int
        0, `AWAITED` or `COMPETING`.
    state, target : ndarray of int
        The state of the spell, and that after its event.
    weight : ndarray of float
    """

    subject: Index
    start: Array
    after: Array
    stop: Array
    event: Index
    state: Index
    target: Index
    weight: Array

    @classmethod
    def from_first_state(
        cls, subject: Index, start: Array, after: Array, stop: Array, event: Index, weight: Array
    ) -> CurveSpells:
        """Return spells in state 0, which every event ends for good; `weight` is by subject."""
        return cls(subject, start, after, stop, event, 0 * event, event, weight[subject])

    def take(self, rows: Flags | Index) -> CurveSpells:
        """Return some of the spells."""
        return CurveSpells(**{name: values[rows] for name, values in vars(self).items()})

    def since(self, landmark: float) -> CurveSpells:
        """Return what follows a landmark."""
        kept = self.take(later(self.stop, landmark))
        return replace(kept, start=np.maximum(kept.start, landmark), after=np.maximum(kept.after, landmark))

    @property
    def has_intervals(self) -> bool:
        """Whether any event is known only to lie in an interval."""
        return bool((self.after < self.stop).any())


class CurveData(NamedTuple):
    """The spells of a cohort, and what their curve means.

    Attributes
    ----------
    spells : CurveSpells
    estimand : {"risk", "count", "state"}
    name : str
        Of the event or the state.
    test : {"log-rank", "Gray", "mean count"} or None
    state : int or None
        The state whose probability is wanted.
    """

    spells: CurveSpells
    estimand: Literal["risk", "count", "state"]
    name: str
    test: str | None
    state: int | None = None


def event_data(
    history: History | None, outcome: Outcome, cause: Cause, weight: Array, landmark: float
) -> CurveData:
    """Return the data for the mean count of an event that recurs, or for the risk of any other."""
    events, causes = Events.none() if history is None else history.events(), outcome.declared
    endpoint = Endpoint.read(
        cause, causes, len(causes), [name for name in events.names if name != RECURRENCE]
    )
    outcome = observed_outcome(
        None if history is None else Unseen.of(history), outcome, endpoint.earlier, "An observed curve"
    )
    name = " or ".join([*endpoint.earlier, *(causes[code - 1] for code in endpoint.final)])
    final, earlier, others = set(endpoint.final), endpoint.earlier, set(range(1, len(causes) + 1))
    if RECURRENCE in events.names:  # cause 1 is then an event of the history
        final, earlier, others = final - {1}, (RECURRENCE,) * (1 in final), others - {1}
    if (
        history is not None
        and not final
        and all(events.recurrent[events.names.index(each)] for each in earlier)
    ):
        return CurveData(_recurrence_spells(history, outcome, earlier, weight), "count", name, "mean count")
    spells = _first_event_spells(history, outcome, Endpoint(tuple(final), earlier), weight, landmark)
    return CurveData(spells, "risk", name, "Gray" if others - final else "log-rank")


def _first_event_spells(
    history: History | None, outcome: Outcome, endpoint: Endpoint, weight: Array, landmark: float
) -> CurveSpells:
    """Follow everyone to the first event of the endpoint, with which the other final events compete."""
    subject, start, stop, final = _time_at_risk(history, outcome)
    after = np.where(final > 0, outcome.after[subject], stop)
    event = np.where(np.isin(final, endpoint.final), AWAITED, COMPETING * (final > 0))
    if history is None or not endpoint.earlier:
        return CurveSpells.from_first_state(subject, start, after, stop, event, weight)
    events = _named(history.events(), endpoint.earlier)
    # An event that can happen again is awaited anew, and any other removes the subject for good.
    ahead = later(events.time, np.maximum(outcome.entry, landmark)[events.subject])
    events = events.select(ahead | events.once(history.schema.reentered)[events.kind])
    first = np.full(len(weight), np.inf)
    np.minimum.at(first, events.subject, events.time)
    first = first[subject]
    ends = ~later(first, stop)
    after, stop, event = (
        np.where(ends, first, after),
        np.where(ends, first, stop),
        np.where(ends, AWAITED, event),
    )
    return CurveSpells.from_first_state(subject, start, after, stop, event, weight).take(later(first, start))


def _recurrence_spells(
    history: History, outcome: Outcome, names: Sequence[str], weight: Array
) -> CurveSpells:
    """Follow everyone to their exit. Each recurrence is a spell of no length that leads back to its state."""
    subject, start, stop, final = _time_at_risk(history, outcome)
    events = _named(history.events(), names)
    holder = position_after(subject, start, events.subject, just_before(events.time)) - 1
    events = events.select(
        (subject[holder] == events.subject) & ~later(events.time, stop[holder]) & (holder >= 0)
    )
    ended = COMPETING * (final > 0)
    event = np.append(ended, np.full(len(events.time), AWAITED))
    start, stop = np.append(start, events.time), np.append(stop, events.time)
    spells = CurveSpells.from_first_state(
        np.append(subject, events.subject), start, stop, stop, event, weight
    )
    return replace(spells, target=(event == COMPETING).astype(np.intp))


def state_data(history: History, outcome: Outcome, name: str, weight: Array) -> CurveData:
    """Return the data for the probability of being in a state."""
    rows = split_history(pd.DataFrame(index=outcome.ids), history, outcome, columns=[])
    outcome = observed_outcome(rows.unseen, outcome, rows.events.names, "An observed curve of states")
    transitions = transitions_of(rows, outcome)
    names = [transitions.name(code) for code in transitions.states]
    if (wanted := int(match_labels([name], names)[0])) < 0:
        raise DataError(f"state={name!r}, but the states are {first_few(names, 20)}.")
    number = np.full(len(transitions.events) + 1, -1)
    number[transitions.states] = np.arange(len(names))
    moves = rows.events.select(~np.array(rows.events.recurrent, bool)[rows.events.kind])
    spells = join_outcome(replace(rows, events=moves), replace(outcome, after=outcome.time), transitions)
    spells = spells.where(~spells.pre_entry)
    target = number[spells.event]
    # Visits cut the spells too, but leave the state as it is.
    opens = _opens(spells.subject, spells.start, spells.stop) | np.roll(target > 0, 1)
    subject, stop, target = spells.subject[opens], spells.stop[np.roll(opens, -1)], target[np.roll(opens, -1)]
    times, state = (spells.start[opens], stop, stop), number[spells.state[opens]]
    own = CurveSpells(subject, *times, AWAITED * (target > 0), state, target, weight[subject])
    return CurveData(own, "state", names[wanted], None, wanted)


def spread_over_steps(spells: CurveSpells, history: History | None, outcome: Outcome) -> CurveSpells:
    """Share each event that the cohort says was rounded evenly over its step.

    Those who enter or are censored in the middle of a step are then at risk for half of it, as in a life
    table. Turnbull's estimate would put the whole step's events after they had left.
    """
    if not outcome.schema.in_true_time:
        return spells
    events = Events.none() if history is None else history.events()
    steps = choose_resolution("auto", outcome, events, np.ones(len(outcome.time)), sampled=True)
    if steps is None or (outcome.interval & ~in_one_step(outcome, steps)).any():
        return spells
    entry, stop, ended = outcome.entry[spells.subject], spells.stop, spells.event > 0
    back = np.minimum(steps.width(stop, entry), stop - entry)
    back = np.where(spells.after < stop, stop - spells.after, back) * ended
    # A spell that begins with an event begins where that event is put.
    follows = np.isin(sort_key(spells.subject, spells.start), sort_key(spells.subject, stop)[ended])
    ahead = np.minimum(steps.width(spells.start, entry), spells.start - entry) * follows
    moves = (back > 0) | (ahead > 0)
    row = np.append(np.flatnonzero(~moves), np.repeat(np.flatnonzero(moves), len(WITHIN_STEP)))
    left = np.append(np.zeros(np.count_nonzero(~moves)), np.tile(1 - WITHIN_STEP, moves.sum()))
    copies = spells.take(row)
    start = copies.start - left * ahead[row]
    stop = np.maximum(copies.stop - left * back[row], start)
    weight = copies.weight / np.where(moves[row], len(WITHIN_STEP), 1)
    return replace(copies, start=start, after=stop, stop=stop, weight=weight)


def _time_at_risk(history: History | None, outcome: Outcome) -> tuple[Index, Array, Array, Index]:
    """Return the subject, start, stop and final event of each stretch between the gaps in risk."""
    if history is None:
        return np.arange(len(outcome.time)), outcome.entry, outcome.time, outcome.event
    rows = split_history(pd.DataFrame(index=outcome.ids), history, outcome, columns=[])
    spells = join_outcome(replace(rows, events=Events.none()), replace(outcome, after=outcome.time))
    spells = spells.where(~spells.pre_entry)
    # The rows are also cut at visits, which mean nothing here.
    opens = _opens(spells.subject, spells.start, spells.stop)
    closes = np.roll(opens, -1)
    event = spells.event[closes].astype(np.intp)
    if RECURRENCE in history:  # cause 1 in y only repeats a recurrence at the exit
        event[event == 1] = 0
    return spells.subject[opens], spells.start[opens], spells.stop[closes], event


def _opens(subject: Index, start: Array, stop: Array) -> Flags:
    """Return the spells that do not carry on from the one before."""
    return np.append(True, (np.diff(subject) != 0) | later(start[1:], stop[:-1]))


def _named(events: Events, names: Sequence[str]) -> Events:
    return events.select(np.isin(events.kind, [events.names.index(name) for name in names]))
