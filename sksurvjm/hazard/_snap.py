"""Times that are tied with an event time, made equal to it."""

import numpy as np
from numpy.typing import NDArray

from sksurvjm.cohort import later, upper_edge
from sksurvjm.numerics import Array, Flags

_BUCKETS_PER_EVENT, _MOST_BUCKETS = 64, 2**25
# A bucket is one part in 4 million of a time, and the offset keeps those near 0 wider than a tie.
_TRAILING_BITS, _OFFSET = 30, 2.0**-10


def _bucket(time: Array, n_buckets: int) -> NDArray[np.int64]:
    """Hash times by their leading bits, so that tied times fall in the same or neighbouring buckets."""
    return ((np.abs(time) + _OFFSET).view(np.int64) >> _TRAILING_BITS) & (n_buckets - 1)


def snap_to_events(start: Array, stop: Array, event: Flags) -> tuple[Array, Array]:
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

    def snapped(time: Array) -> Array:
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
