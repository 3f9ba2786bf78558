"""Steps of the extended integral that NumPy does slowly, each for many subjects in one call."""

from functools import partial

import numpy as np

from sksurvjm.joint.kernels.arrays import Indices
from sksurvjm.joint.kernels.lanes import WIDTH, load, store
from sksurvjm.joint.kernels.layout import ADDRESS, CROSS_START, CROSS_STOP, DATA, OPTION, START, STOP
from sksurvjm.joint.kernels.matrices import empty, whiten, with_scratch
from sksurvjm.joint.kernels.terms import Term, call_shape
from sksurvjm.joint.kernels.views import as_views, fold, keep_small
from sksurvjm.numerics import Array, kernel, scratch_kernel


def evaluate_rows(
    x: Array, terms: Indices, data: Array, n_events: Indices, with_curvature: bool
) -> tuple[Array, Array, Array]:
    """Return the log-likelihood of rows whose predictors are `x`, and its two derivatives in each predictor.

    `x` has the shape (subjects, copies, rows, nodes), with whole lanes of nodes. A subject's rows are those
    of their `terms`, then the log hazards of `n_events` events, and then padding. The curvature is never
    positive.
    """
    nodes = x.shape[-1]
    total, slope = np.empty((*x.shape[:2], nodes)), np.empty(x.shape)
    curvature = np.zeros(x.shape if with_curvature else (0, nodes))
    arrays = [array.reshape(-1, nodes) for array in (np.ascontiguousarray(x), total, slope, curvature)]
    indices = np.ascontiguousarray(terms), np.ascontiguousarray(n_events)[None]
    with_scratch(partial(_evaluate_rows, (*arrays, data), indices))
    return total, slope, curvature


@scratch_kernel
def _evaluate_rows(arrays: tuple[Array, ...], indices: tuple[Indices, ...], buffer: Array) -> None:
    keep_small()
    predictors, totals, slopes, curvatures, data = as_views(arrays)
    tables, n_events = as_views(indices)
    scratch, width = as_views((buffer,))[0], CROSS_STOP + 1
    rows, copies, nodes = predictors.lines // totals.lines, totals.lines // tables.lines, totals.columns
    for copy in range(totals.lines):
        scratch[0, 0] = WIDTH
        own = slice(copy * rows, (copy + 1) * rows)
        x, slope, total = predictors[own], slopes[own], totals[copy]
        terms = fold(tables[copy // copies], tables.columns // width, width, width)
        curvature = curvatures[own] if curvatures.lines else empty(scratch, rows, nodes)
        cross, work = (
            empty(scratch, terms[terms.lines - 1, CROSS_STOP], nodes),
            empty(scratch, 6 * rows, nodes),
        )
        first = terms[terms.lines - 1, STOP]
        last = first + n_events[0, copy // copies]
        for n in range(0, nodes, WIDTH):
            store(total, 0, n, 0.0)
            for j in range(first, rows):
                store(slope, j, n, 1.0 * (j < last))
                if j < last:
                    store(total, 0, n, load(total, 0, n) + load(x, j, n))
        for k in range(terms.lines):
            at, crossed = (
                slice(terms[k, START], terms[k, STOP]),
                slice(terms[k, CROSS_START], terms[k, CROSS_STOP]),
            )
            term = Term(
                x[at], data[0, terms[k, DATA] :], total, slope[at], curvature[at], cross[crossed], work
            )
            call_shape(terms[k, ADDRESS], term, terms[k, OPTION], False)


def inverse_roots(precision: Array) -> Array:
    """Return the lower triangular `R` with ``R @ R.T`` the inverse of each matrix; NaN if indefinite."""
    flipped = precision[..., ::-1, ::-1].copy()
    _whiten_each((flipped.reshape(-1, precision.shape[-1]),))
    return np.ascontiguousarray(flipped.swapaxes(-1, -2)[..., ::-1, ::-1])


@scratch_kernel
def _whiten_each(arrays: tuple[Array]) -> None:
    matrices = as_views(arrays)[0]
    for first in range(0, matrices.lines, matrices.columns):
        whiten(matrices[first : first + matrices.columns])


@kernel
def piecewise_polynomials(x: Array, starts: Array, coefficients: Array) -> Array:
    """Return the values and the slopes of some piecewise polynomials, of shape (2, polynomials, points).

    ``coefficients[piece, polynomial]`` multiplies the rising powers of ``x - starts[piece]``. The first piece
    holds below the second's start.
    """
    n_pieces, size, order = coefficients.shape
    out = np.empty((2, size, len(x)))
    for i in range(len(x)):
        piece = 0
        for k in range(1, n_pieces):
            piece += x[i] >= starts[k]
        offset = x[i] - starts[piece]
        for j in range(size):
            value = slope = 0.0
            for power in range(order - 1, -1, -1):
                slope = slope * offset + value
                value = value * offset + coefficients[piece, j, power]
            out[0, j, i], out[1, j, i] = value, slope
    return out
