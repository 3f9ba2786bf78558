"""One unit's log integrand: reading it, evaluating it at nodes, and finding its mode."""

import math
from typing import NamedTuple

from sksurvjm.joint.kernels.lanes import WIDTH, load, store
from sksurvjm.joint.kernels.layout import (
    ADDRESS,
    CROSS_START,
    CROSS_STOP,
    DATA,
    GROUP,
    OPTION,
    START,
    STOP,
    Tables,
)
from sksurvjm.joint.kernels.matrices import add, add_product, column_dots, copy, empty, product, whiten, zeros
from sksurvjm.joint.kernels.terms import Term, call_shape
from sksurvjm.joint.kernels.views import Matrix, fold, keep_small
from sksurvjm.numerics import routine

# The nodes correct for a centre that is off, so the mode need not be found to more than this.
_MODE_DECREMENT = 1e-2
# One for each lane. Newton's method comes down an exponential one unit at a time, hence the long ones.
_STEP_LENGTHS = (1.0, 0.0, 1 / 16, 1 / 4, 0.6, 2.0, 6.0, 32.0)


class Integrand(NamedTuple):
    """``exp(t' quadratic t / 2 + the terms at coefficients @ t)``, where `t` begins with a 1."""

    quadratic: Matrix
    coefficients: Matrix  # (rows, len(t))
    terms: Matrix  # the unit's lines of `Tables.terms`
    data: Matrix
    n_derivatives: int  # the rows' slopes, then their curvatures, then the terms' cross derivatives


class Unit(NamedTuple):
    """One unit's data and loadings, and its integrand in ``t = (1, u)``."""

    loadings: Matrix  # (columns, 1 + effects)
    gaussian_curvature: Matrix  # (columns, columns): minus the Gram matrix
    design: Matrix  # (rows, columns)
    gaussian_score: Matrix  # (columns, 1 + effects): maps t to the closed-form part's derivative in κ
    integrand: Integrand


@routine
def read_unit(
    scratch: Matrix, tables: Tables[Matrix], unit: int, loadings: Matrix, prior_precision: float
) -> Unit:
    """Return one unit, under the loadings of its group."""
    keep_small()
    columns, group = tables.linear.columns, tables.units[unit, GROUP]
    own = copy(scratch, loadings[group * columns : (group + 1) * columns])
    terms, segments = _folded(tables.terms[unit], CROSS_STOP + 1), _folded(tables.segments[unit], 4)
    curvature, design, row = (
        zeros(scratch, columns, columns),
        zeros(scratch, terms[terms.lines - 1, STOP], columns),
        0,
    )
    for block in range(tables.gaussian.lines):
        first, size = tables.gaussian[block, 0], tables.gaussian[block, 1]
        stored = _folded(tables.gram[unit], tables.gaussian[block, 2])
        add(curvature[first:, first:], stored[first : first + size, :size], -1.0)
    for k in range(segments.lines):
        start, count = segments[k, 0], segments[k, 1]
        add(design[row:, segments[k, 2] :], tables.design[start : start + count, : segments[k, 3]], 1.0)
        row += count
    score, linear = product(scratch, curvature, own), tables.linear[unit]
    add(score, linear.T, 1.0)
    quadratic = product(scratch, own.T, score)
    add_product(quadratic[0], linear, own)
    for a in range(1, own.columns):
        quadratic[a, a] -= prior_precision
    n_derivatives = 2 * row + terms[terms.lines - 1, CROSS_STOP]
    integrand = Integrand(quadratic, product(scratch, design, own), terms, tables.data, n_derivatives)
    return Unit(own, curvature, design, score, integrand)


@routine
def _folded(line: Matrix, columns: int) -> Matrix:
    return fold(line, line.columns // columns, columns, columns)


@routine
def evaluate(scratch: Matrix, integrand: Integrand, nodes: Matrix, exact: bool) -> tuple[Matrix, Matrix]:
    """Return the log integrand at some nodes, and the terms' derivatives there."""
    keep_small()
    x, out = (
        product(scratch, integrand.coefficients, nodes),
        empty(scratch, integrand.n_derivatives, nodes.columns),
    )
    total = column_dots(scratch, nodes, product(scratch, integrand.quadratic, nodes))
    for n in range(0, x.columns, WIDTH):
        store(total, 0, n, load(total, 0, n) * 0.5)
    terms, work = integrand.terms, empty(scratch, 6 * x.lines, x.columns)
    curvature, cross = out[x.lines :], out[2 * x.lines :]
    for k in range(terms.lines):
        rows, data = slice(terms[k, START], terms[k, STOP]), integrand.data[0, terms[k, DATA] :]
        own = cross[terms[k, CROSS_START] : terms[k, CROSS_STOP]]
        term = Term(x[rows], data, total, out[rows], curvature[rows], own, work)
        call_shape(terms[k, ADDRESS], term, terms[k, OPTION], exact)
    return total, out


@routine
def find_mode(scratch: Matrix, integrand: Integrand, guess: Matrix) -> tuple[Matrix, Matrix, float, float]:
    """Return the mode ``(1, u)``, the whitening matrix of the curvature, its determinant, and the log peak.

    The search starts from `guess`, which it overwrites with the mode. Each lane tries another length of the
    step. The determinant is NaN if no mode is found.
    """
    keep_small()
    quadratic, coefficients = integrand.quadratic, integrand.coefficients
    size, rows = quadratic.lines, coefficients.lines
    # The two lines are the last point, and the step from it. The first step leads back to u = 0, in case the
    # guess was for very different loadings.
    path, lengths, root = zeros(scratch, 2, size), empty(scratch, 2, WIDTH), zeros(scratch, size, size)
    for n in range(WIDTH):
        lengths[0, n], lengths[1, n] = 1.0, _STEP_LENGTHS[n]
    for a in range(1, size):
        path[0, a], path[1, a] = guess[0, a], -guess[0, a]
    path[0, 0], kept, shorten = 1.0, scratch[0, 0], 64.0
    for _ in range(200):
        scratch[0, 0] = kept
        tried = product(scratch, path.T, lengths)
        value, derivatives = evaluate(scratch, integrand, tried, False)
        best = 0
        for n in range(WIDTH):
            best = n if value[0, n] > value[0, best] else best
        shorten = shorten / 64 if best == 1 else 1.0
        # Its lines are the gradient, and then the rows' part of the Hessian.
        weighted = empty(scratch, size, rows)
        for j in range(rows):
            weighted[0, j] = derivatives[j, best]
            for a in range(1, size):
                weighted[a, j] = derivatives[rows + j, best] * coefficients[j, a]
        sums = product(scratch, weighted, coefficients)
        add_product(sums, tried[:, best].T, quadratic)
        for a in range(1, size):
            path[0, a], path[1, a] = tried[a, best], 0.0
            for b in range(1, a + 1):
                root[a, b] = -quadratic[a, b] - sums[a, b]
            # Far up an exponential, rounding alone would make the matrix indefinite.
            root[a, a] -= 1e-12 * sums[a, a]
        volume, decrement = whiten(root[1:, 1:]), 0.0
        for a in range(1, size):
            whitened = 0.0
            for b in range(1, a + 1):
                whitened += root[a, b] * sums[0, b]
            decrement += whitened * whitened
            for b in range(1, a + 1):
                path[1, b] += shorten * whitened * root[a, b]
        if decrement < _MODE_DECREMENT or not rows:
            for a in range(size):
                guess[0, a] = path[0, a] = path[0, a] + path[1, a] / shorten
            return path[0], root, volume, value[0, best] + decrement / 2
        if not decrement < math.inf:
            break
    return path[0], root, math.nan, math.nan
