"""A marker's Brownian motion, as its values at a few knots in each subject's follow-up.

The measurements see the motion exactly, through the bridges between the knots. A hazard sees its value at the
nearest knot, which makes the cumulative hazard a trapezoid rule along the path.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from sksurvjm.cohort import later, sort_key
from sksurvjm.numerics import Array, Index

# The cells between a subject's knots, at `resolution=1`.
N_CELLS = 12


class ProcessGrid(NamedTuple):
    """Each subject's knots, of shape (subjects, cells + 1). The motion is 0 up to the first."""

    knots: Array

    @classmethod
    def over_follow_up(cls, origin: float, entry: Array, end: Array, n_cells: int) -> ProcessGrid:
        """Space knots evenly from the origin to the entry, a third of them at most, and on to the end."""
        end = np.maximum(end, origin)[:, None]
        entry, k = np.clip(entry[:, None], origin, end), np.arange(n_cells + 1)
        late = later(entry, origin)
        share = (entry - origin) / np.where(late, end - origin, 1)
        # The shift keeps round times, such as an entry halfway, off the edge between two counts.
        before = late * np.clip(np.floor(n_cells * share + 0.537), 1, n_cells // 3)
        entry = np.where(late, entry, origin)
        early = origin + (entry - origin) * k / np.maximum(before, 1)
        return cls(np.where(k < before, early, entry + (end - entry) * (k - before) / (n_cells - before)))

    @property
    def edges(self) -> Array:
        """The times at which the nearest knot changes."""
        return (self.knots[:, 1:] + self.knots[:, :-1]) / 2

    def root(self) -> Array:
        """Return the matrices (subjects, knots, cells) that turn standard normals into the knots' values.

        The first normals move the whole path, and the last only its detail, which suits quasi-random points.
        """
        widths = np.maximum(np.diff(self.knots), 0)
        steps = np.sqrt(widths)[:, :, None] * _cosines(widths.shape[1])
        return np.pad(np.cumsum(steps, axis=1), [(0, 0), (1, 0), (0, 0)])

    def locate(self, subject: Index, time: Array) -> tuple[Index, Array]:
        """Return the cell that holds each time, and the share of it that has passed."""
        cell = _count_up_to(self.knots[:, 1:-1], subject, time)
        low, high = self.knots[subject, cell], self.knots[subject, cell + 1]
        return cell, np.clip((time - low) / np.where(high > low, high - low, np.inf), 0, 1)

    def seen(self, paths: Array, subject: Index, time: Array, kind: str) -> Array:
        """Return the ``"value"`` or the ``"area"`` that a hazard sees, of paths (subjects, knots, draws)."""
        nearest = _count_up_to(self.edges, subject, time)
        if kind == "value":
            return paths[subject, nearest]
        starts = np.column_stack([self.knots[:, 0], self.edges])
        whole = np.diff(starts)[:, :, None] * paths[:, :-1]
        reached = np.pad(np.cumsum(whole, axis=1), [(0, 0), (1, 0), (0, 0)])
        return (
            reached[subject, nearest] + (time - starts[subject, nearest])[:, None] * paths[subject, nearest]
        )


def _count_up_to(table: Array, subject: Index, time: Array) -> Index:
    """Return how many of the rising times in each subject's line of `table` are at or before each time."""
    keys = sort_key(np.repeat(np.arange(len(table)), table.shape[1]), table.ravel())
    return np.searchsorted(keys, sort_key(subject, time), side="right") - subject * table.shape[1]


@cache
def _cosines(size: int) -> Array:
    """Return the increments of a random walk's principal components, as orthonormal columns."""
    odd = 2 * np.arange(size) + 1
    return 2 / np.sqrt(2 * size + 1) * np.cos(np.pi * np.outer(odd, odd) / (4 * size + 2))
