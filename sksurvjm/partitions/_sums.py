"""Small summaries of a partition, which add up to what a fit needs to know of all its rows."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import qr

from sksurvjm.numerics import Array, Index

# A column of numbers keeps this many, so a quantile is exact or else right to about one part in this.
_MOST_NUMBERS = 2**16


@dataclass(frozen=True)
class Tally:
    """The distinct rows of a table, and how often each occurs.

    A single column of very many numbers is held as the means of runs of equal count. Its extremes, its mean
    and any common value stay exact.
    """

    rows: pd.DataFrame
    count: Array

    @classmethod
    def of(cls, rows: pd.DataFrame, count: Array | None = None) -> Tally:
        """Count some rows, each once or `count` times."""
        count = np.ones(len(rows)) if count is None else count
        if rows.shape[1] == 1 and rows.dtypes.iloc[0] in (np.float32, np.float64):
            values, count = _runs(rows.to_numpy()[:, 0], count)
            return cls(pd.DataFrame(values, columns=rows.columns), count)
        kind = np.zeros(len(rows), dtype=np.intp)
        for _, column in rows.items():
            codes, seen = pd.factorize(column, use_na_sentinel=False)
            kind = pd.factorize(kind * len(seen) + codes)[0]
        first = np.flatnonzero(np.diff(np.maximum.accumulate(kind), prepend=-1))
        return cls(rows.take(first).reset_index(drop=True), np.bincount(kind, count).astype(np.float64))

    def __add__(self, other: Tally) -> Tally:
        if not (len(self.count) and len(other.count)):  # the types of an empty table mean nothing
            return self if len(self.count) else other
        return Tally.of(pd.concat([self.rows, other.rows]), np.append(self.count, other.count))

    @property
    def values(self) -> pd.Series:
        """The one column."""
        return self.rows.iloc[:, 0]


def tally_columns(table: pd.DataFrame) -> dict[Hashable, Tally]:
    """Return the tally of each column on its own."""
    table = table.reset_index(drop=True)
    return {name: Tally.of(column.to_frame(name)) for name, column in table.items()}


def _runs(values: Array, count: Array) -> tuple[Array, Array]:
    values, place = np.unique(values, return_inverse=True)
    count = np.bincount(place, count).astype(np.float64)
    if len(values) <= _MOST_NUMBERS:
        return values, count
    opens = np.diff((np.cumsum(count) - count / 2) * (_MOST_NUMBERS / count.sum()) // 1, prepend=-1) > 0
    low, *_, high = np.flatnonzero(np.isfinite(values))[[0, -1]]
    opens[: low + 2] = opens[high:] = True
    first = np.flatnonzero(opens)
    total = np.add.reduceat(count, first)
    # Counting from a run's first value keeps that of a run of one to the last bit.
    excess = np.subtract(values, values[first][np.cumsum(opens) - 1], out=np.zeros(len(values)), where=~opens)
    return values[first] + np.add.reduceat(count * excess, first) / total, total


def spanning_rows(matrix: Array, group: Index) -> Index:
    """Return a few rows whose differences within groups span those of all, so that they have its rank."""
    _, first, place = np.unique(group, return_index=True, return_inverse=True)
    if not matrix.size:
        return first
    differences = matrix - matrix[first][place]
    differences /= np.maximum(np.abs(differences).max(axis=0), np.finfo(float).tiny)
    return np.union1d(
        first, qr(differences.T, overwrite_a=True, mode="r", pivoting=True)[1][: matrix.shape[1]]
    )


def condensed(scores: Array) -> Array:
    """Return at most one row for each column, with the same sums of products as these rows."""
    return np.asarray(np.linalg.qr(scores, mode="r"))
