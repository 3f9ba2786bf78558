"""The partition of the time after a landmark into the pieces over which a product integral is taken."""

import numpy as np

from sksurvjm.cohort import later
from sksurvjm.frailty._record import Hazard
from sksurvjm.frailty.predict._covariate_paths import CovariatePaths
from sksurvjm.frailty.predict._increments import HazardIncrements, clock_of
from sksurvjm.numerics import Array, Flags, Index


class TimePartition:
    """The time from each `start` on, cut at its `times`, at any `cuts`, and wherever a covariate changes.

    A subject may have several starts, one for each time at which they could enter a state.

    Attributes
    ----------
    subject : ndarray of int of shape (n,)
    edges : ndarray of shape (n, n_pieces + 1)
    row : ndarray of int of shape (n, n_pieces)
        The row of the covariate paths that is in force on each piece.
    column : ndarray of int of shape (n, n_times)
        How many pieces lie before each time.
    """

    def __init__(
        self, paths: CovariatePaths, subject: Index, start: Array, times: Array, cuts: Array
    ) -> None:
        self.paths, self.subject = paths, subject
        current, end, start = paths.current[subject, None], paths.end[subject, None], start[:, None]
        ahead = current + np.arange((end - current).max())
        last = np.maximum(times.max(axis=1, keepdims=True), start)
        changes = np.where(ahead < end, paths.start.take(ahead, mode="clip"), last)
        edges = np.clip(np.hstack([changes, cuts, times]), start, last)
        order = np.argsort(edges, axis=1, kind="stable")
        self.edges, place = np.take_along_axis(edges, order, axis=1), np.empty_like(order)
        np.put_along_axis(place, order, np.arange(order.shape[1])[None], axis=1)
        self.column = place[:, -times.shape[1] :]
        self.row = np.minimum(current + np.cumsum(order[:, :-1] < ahead.shape[1], axis=1), end) - 1

    @property
    def design(self) -> Array:
        """The random terms' covariates on each piece."""
        return self.paths.design[self.row]

    @property
    def lasts(self) -> Flags:
        """Which pieces have a length."""
        return later(self.edges[:, 1:], self.edges[:, :-1])

    def increments(self, hazard: Hazard, origin: Array, counted: bool = False) -> HazardIncrements:
        """Return a hazard's increments over the pieces; its clock counts from each start's `origin`."""
        clock = clock_of(hazard, self.edges, origin[:, None])
        return HazardIncrements(hazard, self.paths, self.subject, self.row, clock, counted)

    def at_times(self, by_piece: Array | Index) -> Array:
        """Read values at the pieces' ends, on the last axis, at the times asked for; 0 at the start."""
        column = self.column.reshape(len(self.column), *[1] * (by_piece.ndim - 2), -1)
        return np.where(column > 0, np.take_along_axis(by_piece, column - 1, axis=-1), 0.0)


def cuts_at_jumps(start: Array, times: Array, origin: Array, jumps: Array) -> Array:
    """Return cuts at the `jumps`, on a clock that counts from `origin`, between each start and its times."""
    low = np.maximum(np.searchsorted(jumps, start - origin) - 1, 0)
    size = np.max(np.searchsorted(jumps, times.max(axis=1) - origin) - low, initial=0) + 1
    return origin[:, None] + jumps.take(low[:, None] + np.arange(size), mode="clip")
