"""Training data whose event times lie on a coarse grid, as a likelihood needs them.

Three things follow from an event being known only to its step. A smooth baseline takes the step as the
event's interval. Events that must come in an order, and so cannot be intervals, are placed within their
steps. And a value recorded inside a step acts only from its end, for everyone: a case can have no record
after their event, so acting sooner would make any change look protective.
"""

from dataclasses import replace

import numpy as np

from sksurvjm.cohort import (
    RECURRENCE,
    Events,
    Outcome,
    Resolution,
    Rows,
    ask_about_rounding,
    check_step,
    find_resolution,
    later,
    position_after,
    sort_key,
    tied,
)
from sksurvjm.numerics import Array, Flags

_GOLDEN = (np.sqrt(5) - 1) / 2
# In steps: an interval this long is one step, allowing for months of different lengths.
_ONE_STEP = 1.2
# And events this close are in the same step: start-stop rows of no length are given a moment each.
_SAME_STEP = 0.02
# Where in its step a step curve puts equal shares of a rounded event. Halves, thirds and quarters are exact.
WITHIN_STEP = (np.arange(12) + 0.5) / 12


def check_resolution(time_resolution: object) -> None:
    """Refuse an estimator's `time_resolution` unless it is "auto", None or a length of time."""
    if not (time_resolution is None or (isinstance(time_resolution, str) and time_resolution == "auto")):
        check_step(time_resolution, '"auto", None or')


def choose_resolution(
    time_resolution: float | str | None,
    outcome: Outcome,
    events: Events,
    weight: Array,
    sampled: bool,
    needed: bool = True,
) -> Resolution | None:
    """Return the grids of a cohort's event times, or None if they are exact.

    What the cohort states comes first, and then the estimator's `time_resolution`. `events` are those of the
    history. Weights that are counts repeat a time, and `sampled` ones do not. Where a grid would change
    nothing, and so is not `needed`, none is looked for.
    """
    check_resolution(time_resolution)
    schema, failed = outcome.schema, outcome.event > 0
    recorded = np.where(outcome.same_day, outcome.entry, outcome.time)
    step = schema.time_resolution
    if step is None:
        if time_resolution is None or (schema.rounded and isinstance(time_resolution, str)):
            return None
        failed &= ~outcome.interval
        stated = None if isinstance(time_resolution, str) else float(time_resolution)
        if not schema.dated:  # y may have been built by hand
            # Among examinations, to be censored at entry is only to have missed them all.
            telling = (outcome.event > 0) | ~outcome.same_day | (not outcome.interval.any())
            ask_about_rounding(failed[telling], outcome.entry[telling], recorded[telling], stated)
        if stated is not None:
            return Resolution.of_every_time(stated)
        if not needed:
            return None
    elif not schema.in_true_time:
        failed &= ~outcome.interval
    if RECURRENCE in events.names:  # the history has the last event too
        failed[:] = False
    count = (weight > 0).astype(np.float64) if sampled else weight
    subject = np.append(np.flatnonzero(failed), events.subject)
    return find_resolution(
        np.append(recorded[failed], events.time), outcome.entry[subject], count[subject], step
    )


def as_intervals(outcome: Outcome, resolution: Resolution | None) -> Outcome:
    """Return an outcome in which each event on a grid is the step that ends at its time.

    An event on the day of entry is put in the first step, where a smooth hazard can account for it.
    """
    if resolution is None or resolution.tied:
        return outcome
    recorded = np.where(outcome.same_day, outcome.entry, outcome.time)
    width = resolution.width(recorded, outcome.entry) * ((outcome.event > 0) & ~outcome.interval)
    time = np.where(outcome.same_day, np.maximum(recorded + width, outcome.time), outcome.time)
    start = np.where(later(time - width, outcome.entry), time - width, outcome.entry)
    return replace(outcome, time=time, after=np.where(later(time, time - width), start, outcome.after))


def allow_for_rounding(rows: Rows, outcome: Outcome, resolution: Resolution | None) -> tuple[Rows, Outcome]:
    """Return the rows and the outcome that a likelihood sums over."""
    if rows.unseen is not None and rows.unseen.has_intervals and rows.kind != "landmark":
        return rows, _after_last_record(replace(as_intervals(outcome, resolution), time=outcome.time), rows)
    if resolution is None:
        return rows, outcome
    events = rows.events.select(~later(rows.events.time, outcome.time[rows.events.subject]))
    recurs = RECURRENCE in events.names  # the event at the exit is then in the history too
    moved = outcome if recurs else as_intervals(outcome, resolution)
    if rows.kind == "landmark":
        return rows, moved
    if resolution.tied and outcome.schema.in_true_time:
        events, moved = _tied_at_middles(events, outcome, resolution)
    elif events.names and not resolution.tied:
        events, moved = _placed_in_steps(rows, events, moved, resolution)
    if recurs:
        at_exit = np.bincount(events.subject, tied(events.time, moved.time[events.subject]), len(moved.time))
        moved = replace(moved, event=moved.event * (at_exit > 0))
    if rows.kind == "start_stop":
        last = tied(rows.stop, outcome.time[rows.subject]) & (np.diff(rows.subject, append=-1) != 0)
        stop = np.where(last, np.maximum(moved.time[rows.subject], rows.stop), rows.stop)
        rows = _acting_from_step_ends(replace(rows, stop=stop), events, outcome.entry, resolution)
    return rows, moved


def _after_last_record(outcome: Outcome, rows: Rows) -> Outcome:
    """Return an outcome whose intervals start no sooner than the last record, which shows the subject alive.

    The likelihood of unseen transitions integrates over such an interval, so nothing is placed within it.
    """
    assert rows.unseen is not None
    free = np.where(np.isfinite(rows.unseen.after), rows.unseen.after, 0).max(axis=1, initial=0)
    after = np.max([outcome.after, free, rows.unseen.last_examination(outcome.time)], axis=0)
    np.maximum.at(after, rows.events.subject, rows.events.time)
    return replace(outcome, after=np.where(later(outcome.time, after), after, outcome.time))


def knot_spans(time: Array, width: Array, resolution: Resolution | None, placed: bool) -> tuple[Array, Array]:
    """Return the ends and widths of the events' intervals, from which a baseline chooses its knots.

    Events that were `placed` within their steps look exact, but show no shape finer than a step.
    """
    if resolution is None or not placed:
        return time, width
    width = np.minimum(resolution.mean_width, 2 * time)
    return time + width / 2, width


def in_one_step(outcome: Outcome, resolution: Resolution) -> Flags:
    """Return the events whose interval is a step of the grid, and not the time between two examinations."""
    return outcome.interval & (outcome.time - outcome.after < _ONE_STEP * resolution.grids[0].step)


def _tied_at_middles(events: Events, outcome: Outcome, resolution: Resolution) -> tuple[Events, Outcome]:
    """Put the events of a cohort that is in true time at the middles of their steps.

    The censored of a step leave there too, so the risk sets are those of the times as they were recorded.
    """

    def middle(time: Array, entry: Array) -> Array:
        half_back = time - resolution.width(time, entry) / 2
        return np.where(later(half_back, entry), half_back, np.minimum((entry + time) / 2, time))

    rounded = in_one_step(outcome, resolution)
    time = np.where(rounded, middle(outcome.time, outcome.entry), outcome.time)
    events = events._replace(
        time=np.minimum(middle(events.time, outcome.entry[events.subject]), time[events.subject])
    )
    events = events.select(np.lexsort((events.kind, events.time, events.subject)))
    return events, replace(outcome, time=time, after=np.where(rounded, time, outcome.after))


def _placed_in_steps(
    rows: Rows, events: Events, outcome: Outcome, resolution: Resolution
) -> tuple[Events, Outcome]:
    """Give each event of a history, and the final one, its expected time within its step.

    A subject's ``k`` events in one step divide it into ``k + 1`` equal parts. Those who die in a step are so
    at risk of other events for only part of it. Where all ``k`` are recurrences, they are staggered over the
    step instead, since a pile at its middle would fall wholly before or wholly after the deaths.
    """
    final = np.flatnonzero(in_one_step(outcome, resolution))
    subject, time = np.append(events.subject, final), np.append(events.time, outcome.time[final])
    entry = outcome.entry[subject]
    width = np.append(
        resolution.width(events.time, entry[: len(events.time)]), (outcome.time - outcome.after)[final]
    )
    recurs = np.append(np.array(events.recurrent, dtype=bool)[events.kind], np.zeros(len(final), dtype=bool))
    order = np.lexsort((time, subject))
    subject, recurs = subject[order], recurs[order]
    time, entry, width = time[order], entry[order], width[order]

    follows = np.diff(subject, prepend=-1) == 0
    opens = ~follows | later(time - _SAME_STEP * width, np.roll(time, 1))
    first, step = np.flatnonzero(opens), np.cumsum(opens) - 1
    size, place = np.bincount(step)[step], np.arange(len(time)) - first[step]
    # The stagger comes from the subject's own record alone, so that no other subject changes it.
    number = np.arange(len(time)) - np.searchsorted(subject, subject)
    seed = (
        np.rint((time - entry) / resolution.step)
        + 2 * number[first][step]
        + 5 * np.bincount(subject)[subject]
    )
    stagger = 0.02 + 0.96 * (seed * _GOLDEN % 1)
    only_recurrences = np.bincount(step, ~recurs)[step] == 0
    position = np.where(only_recurrences, (place + stagger) / size, (place + 1) / (size + 1))

    # No event moves back past entry, past the subject's previous event, or into a gap in risk.
    gaps = np.flatnonzero(~rows.at_risk)
    gap = np.append(gaps, -1)[position_after(rows.subject[gaps], rows.stop[gaps], subject, time) - 1]
    resumed = np.where((gap >= 0) & (rows.subject[gap] == subject), rows.stop[gap], -np.inf)
    previous = np.where(follows, np.roll(time, 1), -np.inf)[first][step]
    earliest = np.minimum(np.max([time - width, entry, previous, resumed], axis=0), time)
    placed = np.empty(len(time))
    placed[order] = earliest + position * (time - earliest)

    n = len(events.time)
    exit, after = outcome.time.copy(), outcome.after.copy()
    exit[final] = after[final] = placed[n:]
    return events._replace(time=placed[:n]), replace(outcome, time=exit, after=after)


def _acting_from_step_ends(rows: Rows, events: Events, entry: Array, resolution: Resolution) -> Rows:
    """Return rows that are cut at some `events`, and whose features change only where a step ends."""
    inside = later(rows.start, entry[rows.subject]) & ~tied(rows.start[:, None], rows.cuts).any(axis=1)
    acts = np.where(inside, resolution.step_end(rows.start, entry[rows.subject]), rows.start)
    if not later(acts, rows.start).any() and np.array_equal(events.time, rows.events.time):
        return rows
    # A later row that is not delayed brings the values of the earlier ones with it.
    acting = np.minimum.accumulate(sort_key(rows.subject, acts)[::-1])[::-1]
    keys = np.unique(
        np.concatenate(
            [sort_key(rows.subject, rows.start), acting, sort_key(events.subject, np.maximum(events.time, 0))]
        )
    )
    subject, start = keys.real.astype(np.intp), keys.imag
    row = position_after(rows.subject, rows.start, subject, start) - 1
    fresh = (np.diff(subject, append=-1) != 0) | later(np.roll(start, -1), start)
    kept = fresh & (row >= 0) & (rows.subject[row] == subject) & later(rows.stop[row], start)
    subject, start, row = subject[kept], start[kept], row[kept]
    source = position_after(rows.subject, acting.imag, subject, start) - 1
    return replace(
        rows,
        features=rows.features.take(source),
        unknown=None if rows.unknown is None else rows.unknown.take(source),
        subject=subject,
        start=start,
        stop=np.where(np.diff(row, append=-1) == 0, np.roll(start, -1), rows.stop[row]),
        at_risk=rows.at_risk[row],
        own=rows.own[row] & (np.diff(row, prepend=-1) != 0),
        origin=rows.origin[row],
        events=events,
    )
