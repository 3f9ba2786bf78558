"""The Cholesky factor of a sparse matrix, with its determinant, its solves and part of its inverse.

SciPy's sparse solvers give no elements of the inverse, which the gradient of a Laplace approximation needs.
Rows with few neighbours are eliminated one at a time, which is all that nested groups take. What is left of
crossed groups falls into dense blocks, which go to LAPACK.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from sksurvjm.exceptions import DataError
from sksurvjm.hazard import ragged
from sksurvjm.numerics import Array, Flags, Index, kernel

# A row with more neighbours is cheaper in a dense block. The first round spares the most, so it allows more.
_MOST_NEIGHBOURS, _MOST_AT_FIRST = 48, 128
_LARGEST_BLOCK = 5000


class Pattern:
    """Where a symmetric matrix and its factor are not zero, as places in one vector of values.

    The vector has each sparse column from its diagonal down, in order of elimination, and then each block.

    Parameters
    ----------
    graph : sparse array of bool
        Where the matrix is not zero, with the whole diagonal.
    first : ndarray of bool
        Some rows of which no two are neighbours, to eliminate first.
    """

    def __init__(self, graph: sparse.csr_array, first: Flags) -> None:
        self.order, column, row, sizes = _eliminate(graph, first)
        size = len(self.order)
        self.rank, self.n_sparse = np.argsort(self.order), size - sizes.sum()
        own = np.arange(self.n_sparse)
        self._keys = np.sort(np.append(self.rank[column] * size + self.rank[row], own * (size + 1)))
        self.starts, self.rows = (
            np.searchsorted(self._keys, np.arange(self.n_sparse + 1) * size),
            self._keys % size,
        )
        offsets = len(self._keys) + np.cumsum(np.append(0, sizes**2))
        tops = self.n_sparse + np.cumsum(sizes) - sizes
        self.blocks, self.n_values = list(zip(tops, sizes, offsets, strict=False)), int(offsets[-1])
        block, line = ragged(sizes)
        self._line = np.append(0 * own, offsets[block] + line * sizes[block] - tops[block])
        # Eliminating a column changes one value for each pair of its entries below the diagonal.
        owner, depth = ragged(np.diff(self.starts))
        later, earlier = ragged(depth)
        self.targets = self._place(self.rows[later], self.rows[self.starts[owner[later]] + 1 + earlier])

    def place(self, a: Index, b: Index) -> Index:
        """Return the places of some elements of the matrix, which must be in the pattern."""
        a, b = self.rank[a], self.rank[b]
        return self._place(np.maximum(a, b), np.minimum(a, b))

    def _place(self, row: Index, column: Index) -> Index:
        place, few = self._line[row] + column, column < self.n_sparse
        place[few] = np.searchsorted(self._keys, column[few] * len(self.order) + row[few])
        return place

    def dense(self, values: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each block's rows, and a view of it in Fortran's order, with its upper triangle filled."""
        for top, size, offset in self.blocks:
            yield slice(top, top + size), values[offset : offset + size**2].reshape(size, size).T


def _eliminate(graph: sparse.csr_array, first: Flags) -> tuple[Index, Index, Index, Index]:
    """Return an order with little fill, the sparse columns' entries, and the sizes of the dense blocks.

    Each round eliminates the rows that have fewer neighbours than any of those neighbours do.
    """
    from scipy.sparse.csgraph import connected_components

    size, left = len(first), np.arange(len(first))
    # Ties broken in order would take a chain of rows one round each.
    tie = np.random.default_rng(0).permutation(size)
    chosen = first & (np.diff(graph.indptr) <= _MOST_AT_FIRST)
    order, columns, rows = [], [], []
    while True:
        links = graph[chosen][:, ~chosen]
        order.append(left[chosen])
        left, (column, row) = left[~chosen], links.nonzero()
        columns.append(order[-1][column])
        rows.append(left[row])
        graph = (graph[~chosen][:, ~chosen] + links.T @ links).tocsr()
        degree = np.diff(graph.indptr).astype(np.intp)
        if not (degree <= _MOST_NEIGHBOURS).any():
            break
        key = degree * size + tie[left]
        chosen = (key == np.minimum.reduceat(key[graph.indices], graph.indptr[:-1])) & (
            degree <= _MOST_NEIGHBOURS
        )
    block = connected_components(graph, directed=False)[1]
    if (sizes := np.bincount(block)).max(initial=0) > _LARGEST_BLOCK:
        raise DataError(
            f"Besides the cluster column with the most levels, {sizes.max()} levels are all crossed with one "
            f"another, and the limit is {_LARGEST_BLOCK}. Leave out a column, or merge its small levels."
        )
    order.append(left[np.argsort(block, kind="stable")])
    return np.concatenate(order), np.concatenate(columns), np.concatenate(rows), sizes


class Cholesky:
    """The factor of a positive definite matrix, whose `values` it overwrites; NaN if the matrix is not."""

    def __init__(self, pattern: Pattern, values: Array) -> None:
        self.pattern, self._values = pattern, values
        _factor(values, pattern.starts, pattern.targets)
        self.log_determinant = float(np.log(values[pattern.starts[:-1]]).sum())
        for _, block in pattern.dense(values):
            block[:], failed = lapack.dpotrf(block, clean=0, overwrite_a=1)
            self.log_determinant += np.nan if failed else 2 * np.log(block.diagonal()).sum()

    def solve(self, right: Array) -> Array:
        """Return the inverse times a vector, or times the columns of a matrix."""
        pattern = self.pattern
        x = np.ascontiguousarray(right[pattern.order].reshape(len(right), -1))
        _substitute(self._values, pattern.starts, pattern.rows, x, True)
        for rows, block in pattern.dense(self._values):
            x[rows] = lapack.dpotrs(block, x[rows])[0] if x.size else 0
        _substitute(self._values, pattern.starts, pattern.rows, x, False)
        return x[pattern.rank].reshape(right.shape)

    def inverse(self) -> Array:
        """Return the elements of the inverse that are in the pattern (Takahashi, Fagan and Chen, 1973)."""
        inverse = self._values.copy()
        for _, block in self.pattern.dense(inverse):
            block[:] = lapack.dpotri(block, overwrite_c=1)[0]
        _invert(self._values, self.pattern.starts, self.pattern.targets, inverse)
        return inverse


@kernel
def _factor(values: Array, starts: Index, targets: Index) -> None:
    """Leave ``D`` on the sparse columns' diagonal and ``L`` below it (``L D L'``); update the blocks."""
    pair = 0
    for j in range(len(starts) - 1):
        top = starts[j]
        for a in range(top + 1, starts[j + 1]):
            entry = values[a]
            values[a] = entry / values[top]
            for b in range(top + 1, a + 1):
                values[targets[pair]] -= entry * values[b]
                pair += 1


@kernel
def _substitute(values: Array, starts: Index, rows: Index, x: Array, forward: bool) -> None:
    """Solve in place with the sparse columns: with ``L D`` going forward, and with ``L'`` going back."""
    n = len(starts) - 1
    for step in range(n):
        j = step if forward else n - 1 - step
        for a in range(starts[j] + 1, starts[j + 1]):
            source, target = (j, rows[a]) if forward else (rows[a], j)
            for m in range(x.shape[1]):
                x[target, m] -= values[a] * x[source, m]
        if forward:
            for m in range(x.shape[1]):
                x[j, m] /= values[starts[j]]


@kernel
def _invert(values: Array, starts: Index, targets: Index, inverse: Array) -> None:
    """Fill in the sparse columns of the inverse from the last, given its blocks."""
    end = len(targets)
    for j in range(len(starts) - 2, -1, -1):
        top, stop = starts[j], starts[j + 1]
        end -= (stop - top) * (stop - top - 1) // 2
        pair = end
        for a in range(top + 1, stop):
            total = 0.0
            for b in range(top + 1, a):
                total += inverse[targets[pair]] * values[b]
                inverse[b] -= inverse[targets[pair]] * values[a]
                pair += 1
            inverse[a] = -total - inverse[targets[pair]] * values[a]
            pair += 1
        inverse[top] = 1 / values[top]
        for a in range(top + 1, stop):
            inverse[top] -= values[a] * inverse[a]
