"""Compiled sweeps over rows and event times.

A *table* holds running sums over time, with row 0 all zero, so that what a spell accumulates is
``table[high] - table[low]``. Every sweep carries several columns at once. Positions are made unsigned, which
spares the test for a negative one.
"""

import numpy as np
from numpy import uintp

from sksurvjm.numerics import Array, Index, kernel


@kernel
def accumulate(values: Array, size: Array, previous: Index, tie: Index, share: Array, table: Array) -> None:
    """Fill a table with the running sums of ``size * values`` over the jumps of a baseline.

    Row ``k + 1`` continues row ``previous[k]``. Row ``tie[k]``, unless 0, serves those who fail at a tied
    time: they are exposed to only a `share` of each of its jumps.
    """
    for k in range(len(size)):
        before, slot, weight = uintp(previous[k]), uintp(tie[k]), size[k]
        for j in range(values.shape[1]):
            table[k + 1, j] = table[before, j] + weight * values[k, j]
        if slot:
            source = slot if k and tie[k - 1] == slot else before
            for j in range(values.shape[1]):
                table[slot, j] = table[source, j] + share[k] * weight * values[k, j]


@kernel
def distribute(table: Array, size: Array, previous: Index, tie: Index, share: Array) -> None:
    """Apply the transpose of `accumulate` in place, leaving the result for jump ``k`` in row ``k + 1``."""
    for k in range(len(size) - 1, -1, -1):
        before, slot, weight = uintp(previous[k]), uintp(tie[k]), size[k]
        for j in range(table.shape[1]):
            total = table[k + 1, j]
            table[k + 1, j] = weight * total
            table[before, j] += total
        if slot:
            first = k == 0 or tie[k - 1] != slot
            for j in range(table.shape[1]):
                table[k + 1, j] += share[k] * weight * table[slot, j]
                table[before, j] += first * table[slot, j]


@kernel
def gather(table: Array, low: Index, high: Index, weight: Array, target: Index, out: Array) -> None:
    """Add what each spell accumulates, times its weight, to row `target` of `out`."""
    for i in range(len(weight)):
        a, b, row, w = uintp(low[i]), uintp(high[i]), uintp(target[i]), weight[i]
        for j in range(out.shape[1]):
            out[row, j] += w * (table[b, j] - table[a, j])


@kernel
def scatter(values: Array, low: Index, high: Index, weight: Array, source: Index, table: Array) -> None:
    """Apply the transpose of `gather`, adding to the table."""
    for i in range(len(weight)):
        a, b, row, w = uintp(low[i]), uintp(high[i]), uintp(source[i]), weight[i]
        # Adding and removing a spell that spans nothing would only cost precision.
        if a != b:
            for j in range(values.shape[1]):
                table[b, j] += w * values[row, j]
            if a:
                for j in range(values.shape[1]):
                    table[a, j] -= w * values[row, j]


@kernel
def spanned(table: Array, low: Index, high: Index) -> Array:
    """Return what each spell accumulates of a table with one column."""
    out = np.empty(len(low))
    for i in range(len(low)):
        out[i] = table[uintp(high[i]), 0] - table[uintp(low[i]), 0]
    return out


@kernel
def place_rows(X: Array, place: Index, out: Array) -> None:
    """Set ``out[place] = X``, which NumPy does slowly for short rows. Unlike reads, writes do not wait."""
    for i in range(len(place)):
        row = uintp(place[i])
        for j in range(X.shape[1]):
            out[row, j] = X[i, j]


@kernel
def few_moments(X: Array, weight: Array, total: Array, gram: Array) -> None:
    """Add the weighted sums of a few columns, and of their products, which BLAS is slow at."""
    n, p = X.shape
    columns, weighted = np.empty((p, 256)), np.empty(256)
    for first in range(0, n, 256):
        size = min(256, n - first)
        for i in range(size):
            for a in range(p):
                columns[a, i] = X[first + i, a]
        for a in range(p):
            # A loop that both stores and sums would add in an order that depends on the arrays' addresses.
            for i in range(size):
                weighted[i] = weight[first + i] * columns[a, i]
            part = 0.0
            for i in range(size):
                part += weighted[i]
            total[a] += part
            for b in range(a + 1):
                part = 0.0
                for i in range(size):
                    part += weighted[i] * columns[b, i]
                gram[a, b] = gram[b, a] = gram[a, b] + part


@kernel
def conjugate_step(
    solution: Array, residual: Array, direction: Array, coupled: Array, diagonal: Array, error: Array
) -> Array:
    """Take one conjugate-gradient step for each column, in place, and return its length.

    The matrix times `direction` is ``diagonal * direction - coupled``, and `diagonal` preconditions it.
    `error` is each residual's squared norm. A column that meets negative curvature steps uphill and stops.
    """
    n, m = solution.shape
    length, fresh = np.zeros(m), np.zeros(m)
    for k in range(n):
        for j in range(m):
            coupled[k, j] = diagonal[k] * direction[k, j] - coupled[k, j]
            length[j] += direction[k, j] * coupled[k, j]
    turn = np.zeros(m)
    for j in range(m):
        if error[j] > 0 and length[j] > 0:
            turn[j] = 1 / error[j]
        length[j] = error[j] / abs(length[j]) if length[j] else 0.0
    for k in range(n):
        inverse = 1 / diagonal[k]
        for j in range(m):
            solution[k, j] += length[j] * direction[k, j]
            residual[k, j] -= length[j] * coupled[k, j]
            fresh[j] += residual[k, j] ** 2 * inverse
    for j in range(m):
        error[j] = fresh[j] if turn[j] else 0.0
        turn[j] *= fresh[j]
    for k in range(n):
        inverse = 1 / diagonal[k]
        for j in range(m):
            direction[k, j] = residual[k, j] * inverse + turn[j] * direction[k, j]
    return length
