"""Temporary matrices, and their products and factors.

One integral needs some fifty small matrices. At these sizes allocating them, or a call into BLAS, costs more
than the arithmetic. So they are cut one after another from a single buffer, with each line padded to a whole
number of lanes. ``scratch[0, 0]`` is the position of the first free element: a kernel sets it back to release
everything that was cut since.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sksurvjm.joint.kernels.lanes import WIDTH, filled, load, store
from sksurvjm.joint.kernels.views import Matrix, fold, keep_small
from sksurvjm.numerics import Array, routine

Result = TypeVar("Result")
_FIRST_SIZE, _GROWTH = 2**19, 4


class ScratchFull(Exception):
    """The buffer is too small."""


def with_scratch(run: Callable[[Array], Result]) -> Result:
    """Return ``run(scratch)``, starting it again with a larger buffer until one is enough."""
    size = _FIRST_SIZE
    while True:
        buffer = np.empty(size)
        # Lanes that straddle two cache lines are slow to load.
        scratch = buffer[None, -buffer.ctypes.data // buffer.itemsize % WIDTH :]
        scratch[0, 0] = WIDTH
        try:
            return run(scratch)
        except ScratchFull:
            size *= _GROWTH


@routine
def empty(scratch: Matrix, lines: int, columns: int) -> Matrix:
    """Return a matrix whose elements are not set."""
    start, width = int(scratch[0, 0]), (columns + WIDTH - 1) & -WIDTH
    if start + lines * width > scratch.columns:
        raise ScratchFull
    scratch[0, 0] = start + lines * width
    return fold(scratch[0, start:], lines, columns, width)


@routine
def zeros(scratch: Matrix, lines: int, columns: int) -> Matrix:
    """Return a matrix of zeros."""
    keep_small()
    out = empty(scratch, lines, columns)
    for j in range(0, columns, WIDTH):
        for i in range(lines):
            store(out, i, j, 0.0)
    return out


@routine
def add(out: Matrix, a: Matrix, factor: float) -> None:
    """Add ``factor * a`` to the first lines and columns of `out`; both may be any views."""
    keep_small()
    for i in range(a.lines):
        for j in range(a.columns):
            out[i, j] += factor * a[i, j]


@routine
def copy(scratch: Matrix, a: Matrix) -> Matrix:
    """Return any view as a matrix with contiguous, padded lines."""
    keep_small()
    out = empty(scratch, a.lines, a.columns)
    for i in range(a.lines if a.columns else 0):
        store(out, i, (a.columns - 1) & -WIDTH, 0.0)
        for j in range(a.columns):
            out[i, j] = a[i, j]
    return out


@routine
def add_product(out: Matrix, a: Matrix, b: Matrix) -> None:
    """Add ``a @ b`` to `out`; only `a` may be any view."""
    _multiply(out, a, b, True)


@routine
def product(scratch: Matrix, a: Matrix, b: Matrix) -> Matrix:
    """Return ``a @ b``; only `a` may be any view."""
    keep_small()
    out = empty(scratch, a.lines, b.columns)
    _multiply(out, a, b, False)
    return out


@routine
def _multiply(out: Matrix, a: Matrix, b: Matrix, adding: bool) -> None:
    """Four lines at a time stay in registers. Where they would overhang the end, the last is repeated."""
    keep_small()
    last = a.lines - 1
    for i0 in range(0, a.lines, 4):
        i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
        for j in range(0, b.columns, WIDTH):
            s0 = s1 = s2 = s3 = filled(0.0)
            if adding:
                s0, s1, s2, s3 = load(out, i0, j), load(out, i1, j), load(out, i2, j), load(out, i3, j)
            for k in range(b.lines):
                y = load(b, k, j)
                s0, s1, s2, s3 = s0 + a[i0, k] * y, s1 + a[i1, k] * y, s2 + a[i2, k] * y, s3 + a[i3, k] * y
            store(out, i0, j, s0)
            store(out, i1, j, s1)
            store(out, i2, j, s2)
            store(out, i3, j, s3)


@routine
def scaled(scratch: Matrix, a: Matrix, factors: Matrix) -> Matrix:
    """Return ``a * factors``, for one line of factors."""
    keep_small()
    out = empty(scratch, a.lines, a.columns)
    for i in range(a.lines):
        for j in range(0, a.columns, WIDTH):
            store(out, i, j, load(a, i, j) * load(factors, 0, j))
    return out


@routine
def column_dots(scratch: Matrix, a: Matrix, b: Matrix) -> Matrix:
    """Return the line ``(a * b).sum(axis=0)``."""
    keep_small()
    out = empty(scratch, 1, a.columns)
    for j in range(0, a.columns, WIDTH):
        total = filled(0.0)
        for i in range(a.lines):
            total += load(a, i, j) * load(b, i, j)
        store(out, 0, j, total)
    return out


@routine
def pair_products(scratch: Matrix, a: Matrix) -> Matrix:
    """Return ``a[i] * a[k]`` for each ``k <= i``, as line ``i (i + 1) / 2 + k``."""
    keep_small()
    out, i, k = empty(scratch, a.lines * (a.lines + 1) >> 1, a.columns), 0, 0
    for pair in range(out.lines):
        for j in range(0, a.columns, WIDTH):
            store(out, pair, j, load(a, i, j) * load(a, k, j))
        i, k = (i, k + 1) if k < i else (i + 1, 0)
    return out


@routine
def whiten(matrix: Matrix) -> float:
    """Replace a positive definite `P` by the lower triangular `W` with ``W P W' = I``; return ``det W``."""
    keep_small()
    determinant = 1.0
    for i in range(matrix.lines):
        # A line of Cholesky's factor, from the lines of its inverse above; it waits in the upper triangle.
        pivot = matrix[i, i]
        for j in range(i):
            total = 0.0
            for k in range(j + 1):
                total += matrix[j, k] * matrix[i, k]
            matrix[j, i] = total
            pivot -= total * total
        matrix[i, i] = scale = 1 / math.sqrt(pivot)
        determinant *= scale
        for j in range(i):
            total = 0.0
            for k in range(j, i):
                total -= matrix[k, i] * matrix[k, j]
            matrix[i, j], matrix[j, i] = total * scale, 0.0
    return determinant
