"""Products and factors of small matrices.

At these sizes a call into BLAS costs more than the arithmetic, and would start threads of its own. The
products work in tiles that stay in registers. A tile that would overhang an edge repeats some of its work.
"""

import math

from sksurvjm.joint.kernels.quads import add_times, load, repeat, single, store, total, zero
from sksurvjm.joint.kernels.scratch import empty, flat
from sksurvjm.numerics import Array, array_routine, routine


@array_routine
def product(scratch: Array, a: Array, b: Array) -> Array:
    """Return ``a @ b``."""
    out = empty(scratch, len(a), b.shape[1])
    _product(a, b, out)
    return out


@array_routine
def dots(scratch: Array, a: Array, b: Array) -> Array:
    """Return ``a @ b.T``, in half the time if `a` is `b`."""
    out = empty(scratch, len(a), len(b))
    _dots(a, b, out)
    return out


@array_routine
def scaled(scratch: Array, a: Array, factors: Array) -> Array:
    """Return ``a * factors``, for one line of factors."""
    out = empty(scratch, len(a), a.shape[1])
    for i in range(len(a)):
        multiply(a, i, factors, 0, out, i)
    return out


@array_routine
def transpose(scratch: Array, a: Array) -> Array:
    """Return ``a.T``, contiguous."""
    out = empty(scratch, a.shape[1], len(a))
    for i in range(len(a)):
        for j in range(a.shape[1]):
            out[j, i] = a[i, j]
    return out


@routine
def add(a: Array, b: Array) -> None:
    """Add `b` to `a`."""
    x, y = flat(a), flat(b)
    for k in range(x.size):
        x[k] += y[k]


@routine
def multiply(a: Array, i: int, b: Array, k: int, out: Array, line: int) -> None:
    """Set ``out[line] = a[i] * b[k]``, which must not overlap it."""
    n = out.shape[1]
    if n < 4:
        for j in range(n):
            out[line, j] = a[i, j] * b[k, j]
    else:
        for start in range(0, n, 4):
            j = min(start, n - 4)
            store(out, line, j, add_times(zero(), load(a, i, j), load(b, k, j)))


@routine
def whiten(precision: Array) -> float:
    """Replace a precision matrix by the lower triangular `W` with ``W P W' = I``; return ``det W``.

    Line and column 0 belong to the constant in ``(1, u)``. They are ignored, and set to 0.
    """
    size, determinant = len(precision), 1.0
    for i in range(size):
        precision[i, 0] = precision[0, i] = 0.0
    # Cholesky, keeping the reciprocal of each diagonal element.
    for i in range(1, size):
        for j in range(1, i + 1):
            rest = precision[i, j]
            for k in range(1, j):
                rest -= precision[i, k] * precision[j, k]
            precision[i, j] = rest * precision[j, j] if j < i else 1 / math.sqrt(rest)
        determinant *= precision[i, i]
    for i in range(1, size):
        for j in range(1, i):
            rest = 0.0
            for k in range(j, i):
                rest -= precision[i, k] * precision[k, j]
            precision[i, j], precision[j, i] = rest * precision[i, i], 0.0
    return determinant


@routine
def _product(a: Array, b: Array, out: Array) -> None:
    m, n = out.shape
    if n < 4:
        for i in range(m):
            for j in range(n):
                element = zero()
                for k in range(len(b)):
                    element = add_times(element, single(a, i, k), single(b, k, j))
                out[i, j] = total(element)
        return
    for start in range(0, n, 8):
        j0, j1 = min(start, n - 4), min(start + 4, n - 4)
        for i0 in range(0, m, 3):
            i1, i2 = min(i0 + 1, m - 1), min(i0 + 2, m - 1)
            s00 = s01 = s10 = s11 = s20 = s21 = zero()
            for k in range(len(b)):
                x0, x1, x2 = repeat(a, i0, k), repeat(a, i1, k), repeat(a, i2, k)
                y0, y1 = load(b, k, j0), load(b, k, j1)
                s00, s10, s20 = add_times(s00, x0, y0), add_times(s10, x1, y0), add_times(s20, x2, y0)
                s01, s11, s21 = add_times(s01, x0, y1), add_times(s11, x1, y1), add_times(s21, x2, y1)
            store(out, i0, j0, s00)
            store(out, i0, j1, s01)
            store(out, i1, j0, s10)
            store(out, i1, j1, s11)
            store(out, i2, j0, s20)
            store(out, i2, j1, s21)


@routine
def _dots(a: Array, b: Array, out: Array) -> None:
    (m, n), inner, symmetric = out.shape, a.shape[1], a is b
    for i0 in range(0, m, 2):
        i1 = min(i0 + 1, m - 1)
        for j0 in range(0, i1 + 1 if symmetric else n, 3):
            j1, j2 = min(j0 + 1, n - 1), min(j0 + 2, n - 1)
            s00 = s01 = s02 = s10 = s11 = s12 = zero()
            for k in range(0, inner - 3, 4):
                x0, x1 = load(a, i0, k), load(a, i1, k)
                y0, y1, y2 = load(b, j0, k), load(b, j1, k), load(b, j2, k)
                s00, s01, s02 = add_times(s00, x0, y0), add_times(s01, x0, y1), add_times(s02, x0, y2)
                s10, s11, s12 = add_times(s10, x1, y0), add_times(s11, x1, y1), add_times(s12, x1, y2)
            for k in range(inner - inner % 4, inner):
                x0, x1 = single(a, i0, k), single(a, i1, k)
                y0, y1, y2 = single(b, j0, k), single(b, j1, k), single(b, j2, k)
                s00, s01, s02 = add_times(s00, x0, y0), add_times(s01, x0, y1), add_times(s02, x0, y2)
                s10, s11, s12 = add_times(s10, x1, y0), add_times(s11, x1, y1), add_times(s12, x1, y2)
            out[i0, j0], out[i0, j1], out[i0, j2] = total(s00), total(s01), total(s02)
            out[i1, j0], out[i1, j1], out[i1, j2] = total(s10), total(s11), total(s12)
    if symmetric:
        for i in range(m):
            for j in range(i):
                out[j, i] = out[i, j]
