"""Products and factors of small matrices.

At these sizes a call into BLAS costs more than the arithmetic, and would start threads of its own.
"""

import numpy as np

from sksurvjm.joint.kernels.arrays import Array
from sksurvjm.numerics._compile import routine


@routine
def product(a: Array, b: Array) -> Array:
    """Return ``a @ b``."""
    inner, n = b.shape
    out = np.zeros((len(a), n))
    for i in range(len(a)):
        for k in range(0, inner - 2, 3):
            p, q, r = a[i, k], a[i, k + 1], a[i, k + 2]
            for j in range(n):
                out[i, j] += p * b[k, j] + q * b[k + 1, j] + r * b[k + 2, j]
        for k in range(inner - inner % 3, inner):
            p = a[i, k]
            for j in range(n):
                out[i, j] += p * b[k, j]
    return out


@routine
def dots(a: Array, b: Array) -> Array:
    """Return ``a @ b.T``, in half the time if `a` is `b`."""
    m, n, symmetric = len(a), len(b), a is b
    out = np.zeros((m, n))
    # Tiles of 2 by 3 reuse each loaded value. One that overhangs the edge repeats the last line.
    for i0 in range(0, m, 2):
        i1 = min(i0 + 1, m - 1)
        for j0 in range(0, i1 + 1 if symmetric else n, 3):
            j1, j2 = min(j0 + 1, n - 1), min(j0 + 2, n - 1)
            s00 = s01 = s02 = s10 = s11 = s12 = 0.0
            for k in range(a.shape[1]):
                s00 += a[i0, k] * b[j0, k]
                s01 += a[i0, k] * b[j1, k]
                s02 += a[i0, k] * b[j2, k]
                s10 += a[i1, k] * b[j0, k]
                s11 += a[i1, k] * b[j1, k]
                s12 += a[i1, k] * b[j2, k]
            out[i0, j0], out[i0, j1], out[i0, j2] = s00, s01, s02
            out[i1, j0], out[i1, j1], out[i1, j2] = s10, s11, s12
    if symmetric:
        for i in range(m):
            for j in range(i):
                out[j, i] = out[i, j]
    return out


@routine
def transpose(a: Array) -> Array:
    """Return ``a.T``, contiguous."""
    out = np.zeros((a.shape[1], len(a)))
    for i in range(len(a)):
        for j in range(a.shape[1]):
            out[j, i] = a[i, j]
    return out


@routine
def whiten(precision: Array) -> float:
    """Replace a precision matrix by the lower triangular `W` with ``W P W' = I``; return ``log det W``.

    Line and column 0 belong to the constant in ``(1, u)``. They are ignored, and set to 0.
    """
    size, determinant = len(precision), 0.0
    for i in range(size):
        precision[i, 0] = precision[0, i] = 0.0
    # Cholesky, keeping the reciprocal of each diagonal element.
    for i in range(1, size):
        for j in range(1, i + 1):
            total = precision[i, j]
            for k in range(1, j):
                total -= precision[i, k] * precision[j, k]
            precision[i, j] = total * precision[j, j] if j < i else 1 / np.sqrt(total)
        determinant += np.log(precision[i, i])
    for i in range(1, size):
        for j in range(1, i):
            total = 0.0
            for k in range(j, i):
                total += precision[i, k] * precision[k, j]
            precision[i, j], precision[j, i] = -total * precision[i, i], 0.0
    return determinant
