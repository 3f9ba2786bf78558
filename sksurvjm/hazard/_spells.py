"""The join of expanded rows to the outcome: the stretches of time that a likelihood sums over."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort import RELATIVE_TOLERANCE, Outcome, Rows, at_risk, later, upper_edge
from sksurvjm.exceptions import DataError, first_few

_BUCKETS_PER_EVENT, _MOST_BUCKETS = 64, 2**25
_BITS_BELOW_TOLERANCE = 53 + int(np.ceil(np.log2(RELATIVE_TOLERANCE)))


@dataclass(frozen=True)
class Spells:
    """Stretches ``(start, stop]`` of constant features, sorted by subject and time.

    Gaps in risk and time after exit are left out. A time tied with an event time equals it exactly, so
    plain comparisons give the risk sets.

    Attributes
    ----------
    row : ndarray of int
        The position of the spell's features among the rows.
    subject : ndarray of int
    start, stop : ndarray of float
        On the study clock, except that landmark rows count from their landmark and so start at 0.
    event : ndarray of int
        The cause that ends the spell, or 0. A recurrence is cause 1.
    pre_entry : ndarray of bool
        True before the subject's entry: history, but not time at risk.
    """

    row: NDArray[np.intp]
    subject: NDArray[np.intp]
    start: NDArray[np.float64]
    stop: NDArray[np.float64]
    event: NDArray[np.int64]
    pre_entry: NDArray[np.bool_]


def join_outcome(rows: Rows, outcome: Outcome) -> Spells:
    """Cut rows at each subject's entry and exit, and mark those that end in an event."""
    if len(outcome.time) != rows.n_subjects:
        raise DataError(f"X has {rows.n_subjects} subjects but y has {len(outcome.time)} rows.")
    exit = outcome.time[rows.subject]
    if rows.kind == "landmark":
        counts = ~rows.own & at_risk(outcome.entry[rows.subject], exit, rows.start)
    else:
        counts = later(exit, rows.start)
    row = np.flatnonzero(counts & rows.at_risk)
    # Training rows mostly all count, and for millions of rows fresh memory costs more than the arithmetic.
    chosen = slice(None) if len(row) == len(exit) else row
    subject, start, stop, exit = rows.subject[chosen], rows.start[chosen], rows.stop[chosen], exit[chosen]

    leaves = ~later(exit, stop)
    event: NDArray[np.int64] = np.zeros(len(row), dtype=np.int64)
    recurs = np.flatnonzero(rows.recurrence[chosen])
    event[recurs] = ~later(stop[recurs], exit[recurs])
    final = outcome.event[subject[leaves]]
    event[leaves] = np.where(final > 0, final, event[leaves])
    stop = np.where(leaves, exit, stop)

    pre_entry: NDArray[np.bool_] = np.zeros(len(row), dtype=bool)
    if rows.kind == "landmark":
        assert rows.horizon is not None
        stop = np.where(later(start + rows.horizon, stop), stop - start, rows.horizon)
        start = np.zeros(len(row))
    else:
        _check_follow_up(rows, outcome, subject[leaves])
    if rows.kind != "landmark" and outcome.entry.any():
        # The row that holds the entry becomes two spells.
        entry = outcome.entry[subject]
        pre_entry = ~later(stop, entry) & ~leaves
        split = np.flatnonzero(later(entry, start) & ~pre_entry)
        if len(split):
            row, subject = np.insert(row, split, row[split]), np.insert(subject, split, subject[split])
            start, stop = np.insert(start, split + 1, entry[split]), np.insert(stop, split, entry[split])
            event, pre_entry = np.insert(event, split, 0), np.insert(pre_entry, split, True)
        event[pre_entry] = 0
    return Spells(row, subject, *snap_to_events(start, stop, event > 0), event, pre_entry)


def _check_follow_up(rows: Rows, outcome: Outcome, at_risk_at_exit: NDArray[np.intp]) -> None:
    """Check that the rows reach every exit, and that no event falls in a gap."""
    last = np.flatnonzero(np.diff(rows.subject, append=-1))
    covered = np.zeros(rows.n_subjects)
    covered[rows.subject[last]] = rows.stop[last]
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


def _bucket(time: NDArray[np.float64], n_buckets: int) -> NDArray[np.int64]:
    """Hash times by their leading bits, so that tied times fall in the same or neighbouring buckets."""
    return (time.view(np.int64) >> _BITS_BELOW_TOLERANCE) & (n_buckets - 1)


def snap_to_events(
    start: NDArray[np.float64], stop: NDArray[np.float64], event: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Move every time that is tied with an event time onto it."""
    times = np.unique(stop[event])
    if not len(times):
        return start, stop
    # A run of event times, each tied with the next, is one time: the latest of the run.
    ends = np.append(later(times[1:], times[:-1]), True)
    earliest, latest = np.append(times[np.roll(ends, 1)], np.inf), np.append(times[ends], np.inf)
    edges = upper_edge(latest)
    # Most times are near no event, and a table of buckets rules them out far quicker than a binary search.
    n_buckets = min(_BUCKETS_PER_EVENT << len(times).bit_length(), _MOST_BUCKETS)
    near_event = np.zeros(n_buckets, dtype=bool)
    near_event[(_bucket(times, n_buckets)[:, None] + np.arange(-1, 2)) % n_buckets] = True

    def snapped(time: NDArray[np.float64]) -> NDArray[np.float64]:
        near = np.flatnonzero(near_event[_bucket(time, n_buckets)])
        near = near[np.argsort(time[near])]  # a search in order stays in the processor's cache
        run = np.searchsorted(edges, time[near])
        moved = time.copy()
        moved[near] = np.where(later(earliest[run], time[near]), time[near], latest[run])
        return moved

    new_stop = snapped(stop)
    new_start = np.roll(new_stop, 1)
    follows = start == np.roll(stop, 1)
    new_start[~follows] = snapped(start[~follows])
    # A long run can swallow both ends of a very short spell, which then keeps its own start.
    while len(empty := np.flatnonzero((new_start >= new_stop) & (new_start != start))):
        new_start[empty] = start[empty]
        joined = empty[follows[empty]]
        new_stop[joined - 1] = start[joined]
    return new_start, new_stop
