"""Times that are tied with an event time, made equal to it."""

import numpy as np

from sksurvjm.cohort import later, upper_edge
from sksurvjm.numerics import Array, Flags


def snap_to_events(start: Array, stop: Array, event: Flags) -> tuple[Array, Array]:
    """Move every time that is tied with an event time onto it."""
    if not event.any():
        return start, stop
    follows = np.append(False, start[1:] == stop[:-1])
    fresh = np.flatnonzero(~follows)
    # Few times are tied without being equal. A sort finds them far quicker than a search for every time.
    every = np.concatenate([stop, start[fresh]])
    every.sort()
    close = np.flatnonzero((every[1:] > every[:-1]) & ~later(every[1:], every[:-1]))
    if not len(close) or not len(times := np.intersect1d(stop[event], every[np.append(close, close + 1)])):
        return start, stop
    # A run of event times, each tied with the next, is one time: the latest of the run.
    ends = np.append(later(times[1:], times[:-1]), True)
    earliest, latest = np.append(times[np.roll(ends, 1)], np.inf), np.append(times[ends], np.inf)

    def snapped(time: Array) -> Array:
        run = np.searchsorted(upper_edge(latest), time)
        return np.where(later(earliest[run], time), time, latest[run])

    new_stop = snapped(stop)
    new_start = np.roll(new_stop, 1)
    new_start[fresh] = snapped(start[fresh])
    # A long run can swallow both ends of a very short spell, which then keeps its own start.
    while len(empty := np.flatnonzero((new_start >= new_stop) & (new_start != start))):
        new_start[empty] = start[empty]
        joined = empty[follows[empty]]
        new_stop[joined - 1] = start[joined]
    return new_start, new_stop
