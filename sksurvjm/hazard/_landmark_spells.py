"""The spells of landmark rows, whose clock starts at the landmark, and the event that they are about."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort import (
    RECURRENCE,
    Outcome,
    Resolution,
    Rows,
    at_risk,
    later,
    name_list,
    observed_outcome,
    position_after,
    upper_edge,
)
from sksurvjm.hazard._endpoint import Cause, Endpoint, listed
from sksurvjm.hazard._event_times import likely_times
from sksurvjm.hazard._rounded_times import choose_resolution
from sksurvjm.hazard._spells import Spells, ragged
from sksurvjm.numerics import Array, Flags, Index

# The likely times over which an event in an interval is spread.
N_DRAWS = 5


def landmark_spells(rows: Rows, outcome: Outcome) -> Spells:
    """Return one spell for each training row whose subject is at risk at its landmark.

    An event that is known only to lie in an interval is put at one of its likely times.
    """
    return spread_spells(rows, outcome, np.ones(rows.n_subjects), 1)[0]


def spread_spells(
    rows: Rows, outcome: Outcome, weight: Array, n_draws: int = N_DRAWS, resolution: Resolution | None = None
) -> tuple[Spells, Array]:
    """Return the spells of the training rows, and the probability of each.

    A case known only to an interval is spread over `n_draws` likely times, so that a row may have several
    spells. Their probabilities add up to the chance that the subject was still at risk at the landmark.
    `weight` is by subject, and is used only to find those times. With a `resolution`, an event of the
    history that the rows are to learn is spread over its step in the same way.
    """
    outcome = observed_outcome(rows.unseen, outcome, name_list(rows.target), "A landmark model")
    trained = np.flatnonzero(~rows.own & rows.at_risk)
    exit = outcome.time[rows.subject[trained]]
    target = _target(rows)
    if target is not None and outcome.schema.in_true_time:
        resolution = choose_resolution("auto", outcome, rows.events, weight, sampled=True)
    if target is not None and resolution is not None and not resolution.tied:
        row, stop, event = _ends_within_steps(rows, outcome, trained, resolution, n_draws)
        n_copies = np.full(rows.n_subjects, n_draws)
    elif outcome.interval.any():
        unsure = outcome.interval[rows.subject[trained]]
        subject, time = likely_times(rows, outcome, weight, n_draws)
        first, end = np.searchsorted(rows.subject[trained], [subject, subject + 1])
        draw, place = ragged(end - first)
        parts = [
            _ends(rows, outcome, trained[~unsure], exit[~unsure]),
            _ends(rows, outcome, trained[first[draw] + place], time[draw]),
        ]
        row, stop, event = map(np.concatenate, zip(*parts, strict=True))
        n_copies = np.maximum(np.bincount(subject, minlength=rows.n_subjects), 1)
    else:
        row, stop, event = _ends(rows, outcome, trained, exit)
        return _spells(rows, row, stop, event), np.ones(len(row))
    order = np.lexsort((event, stop, row))
    row, stop, event = row[order], stop[order], event[order]
    # Draws that fall after a window all end it in the same way.
    fresh = np.flatnonzero(np.diff([row, stop, event], prepend=-1).any(axis=0))
    share = np.diff(fresh, append=len(row)) / n_copies[rows.subject[row[fresh]]]
    return _spells(rows, row[fresh], stop[fresh], event[fresh]), share


def _spells(rows: Rows, row: Index, stop: Array, event: NDArray[np.int64]) -> Spells:
    return Spells.plain(row, rows.subject[row], np.zeros(len(row)), _elapsed(rows, row, stop), event)


def _target(rows: Rows) -> Flags | None:
    """Return which events of the history the rows are to learn; None if they learn the final event."""
    name = RECURRENCE if RECURRENCE in rows.events.names else rows.target
    return None if name is None else rows.events.among(name)[rows.events.kind]


def _final_codes(rows: Rows, outcome: Outcome) -> NDArray[np.int64]:
    """Return, by code of the final event, 1 if it is among the events to learn and 2 if it competes."""
    return np.array([0, *(2 - (name in name_list(rows.target)) for name in outcome.names)], dtype=np.int64)


def _ends_within_steps(
    rows: Rows, outcome: Outcome, row: Index, resolution: Resolution, n_draws: int
) -> tuple[Index, Array, NDArray[np.int64]]:
    """Return `n_draws` ends of each row, at even places in the step of the next target or final event."""
    row = row[at_risk(outcome.entry[rows.subject[row]], outcome.time[rows.subject[row]], rows.start[row])]
    subject, start, target = rows.subject[row], rows.start[row], _target(rows)
    assert target is not None
    events, exit = rows.events.select(target), outcome.time[subject]
    following = position_after(events.subject, events.time, subject, start)
    time = np.where(
        np.append(events.subject, -1)[following] == subject, np.append(events.time, 0)[following], np.inf
    )
    reached, final = ~later(time, exit), outcome.event[subject]
    event = np.where(
        reached, 1, final > 0 if RECURRENCE in rows.events.names else _final_codes(rows, outcome)[final]
    )
    time = np.minimum(time, exit)
    width = np.where(reached, resolution.width(time, outcome.entry[subject]), exit - outcome.after[subject])
    # A single draw stays at the end of the step, where it gives the right risk at each point of the grid.
    back = (np.arange(n_draws) + 0.5) / n_draws * (n_draws > 1)
    drawn = time[:, None] - np.minimum(width, time - outcome.entry[subject])[:, None] * back
    place, draw = np.nonzero(later(drawn, start[:, None]))
    row, time = row[place], drawn[place, draw]
    inside = ~later(time, rows.stop[row])
    return row, np.where(inside, time, rows.stop[row]), event[place] * inside


def _ends(rows: Rows, outcome: Outcome, row: Index, exit: Array) -> tuple[Index, Array, NDArray[np.int64]]:
    """Return the rows that are followed from their landmark to these exits, and when and how they end."""
    followed = at_risk(outcome.entry[rows.subject[row]], exit, rows.start[row])
    row, exit = row[followed], exit[followed]
    stop = rows.stop[row]
    leaves = ~later(exit, stop)
    event = np.where(leaves, outcome.event[rows.subject[row]], 0)
    if (which := _target(rows)) is not None:
        reached = (rows.count_events(rows.stop, which) > rows.count_events(rows.start, which))[row]
        reached &= ~later(stop, exit)
        if RECURRENCE in rows.events.names:  # the event at the exit is in the history too
            event = np.where(event > 0, event, reached)
        else:  # on one day, the final event comes last
            event = np.where(reached, 1, _final_codes(rows, outcome)[event])
    return row, np.where(leaves, exit, stop), event


def _elapsed(rows: Rows, row: Index, stop: Array) -> Array:
    """Return times since the landmark, equal wherever they differ only by the rounding of the study clock."""
    assert rows.horizon is not None
    start = rows.start[row]
    elapsed = np.full(len(row), rows.horizon)
    if len(early := np.flatnonzero(later(start + rows.horizon, stop))):
        times, place = np.unique(stop[early] - start[early], return_inverse=True)
        ends_run = np.append(np.diff(times) > upper_edge(stop.max()) - stop.max(), True)
        elapsed[early] = times[ends_run][(np.cumsum(ends_run) - ends_run)[place]]
    return elapsed


def landmark_causes(rows: Rows, outcome: Outcome) -> tuple[str, ...]:
    """Return the names of the events that end the spells, in the order of their numbers."""
    if rows.target is None:
        return outcome.names
    trained = np.flatnonzero(~rows.own & rows.at_risk)
    event = _ends(rows, outcome, trained, outcome.time[rows.subject[trained]])[2]
    name = " or ".join(map(str, name_list(rows.target)))
    return (name, "final event") if (event == 2).any() else (name,)


def learned_cause(
    cause: Cause | None, target: str | tuple[str, ...] | None, final: Sequence[str]
) -> Cause | None:
    """Return a question in terms of the causes that a landmark model learned, or refuse it.

    Those are the causes of the `final` event or else, with a `target`, that event and any final one.
    """
    asked = Endpoint(()) if cause is None else Endpoint.read(cause, final, len(final), None)
    if target is None and not asked.earlier:
        return asked.final or None
    if target is not None and asked.matches(Endpoint.read(target, final, len(final), None)):
        return 1
    if target is not None and asked.matches(Endpoint.read([*listed(target), "any"], final, len(final), None)):
        return "any"
    if not asked.earlier:
        raise ValueError(
            f"This landmark model learned {target!r}, and sees the final event only where that comes first. "
            f"Ask for cause={target!r}, or fit a LandmarkBuilder without outcome= for the final event."
        )
    raise ValueError(
        f"This landmark model learned {'the final event' if target is None else repr(target)}, not "
        f"{cause!r}. Fit another with LandmarkBuilder(outcome={cause!r})."
    )
