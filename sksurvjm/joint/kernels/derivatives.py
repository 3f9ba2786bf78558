"""The gradient and Hessian of a unit's log-likelihood in the loadings, by Louis's formula.

The gradient is the posterior mean of the complete-data score. The Hessian is that score's posterior
covariance, plus the posterior mean of the complete-data Hessian. With precise markers those two are large and
nearly cancel, which would magnify any error of integration. So the variable of integration follows the
loadings as the mode does: when loading ``(c, a)`` grows by 1, ``u`` grows by ``shift[c] * t[a]``, where
``t = (1, u)``. That leaves the likelihood as it is, and takes the part that cancels out of both terms.

No inverse of the loadings appears, so a singular covariance of the random effects is an ordinary point.
"""

from typing import NamedTuple

from sksurvjm.joint.kernels.integrand import Unit, evaluate
from sksurvjm.joint.kernels.layout import CROSS_START, CROSS_STOP, START, STOP
from sksurvjm.joint.kernels.matrices import (
    add,
    add_product,
    copy,
    pair_products,
    product,
    scaled,
    whiten,
    zeros,
)
from sksurvjm.joint.kernels.posterior import TILE, UnitPosterior
from sksurvjm.joint.kernels.views import Matrix, fold, keep_small
from sksurvjm.numerics import routine


class Score(NamedTuple):
    """The log integrand's derivative in each column of κ, with `u` following it.

    At a node it is ``linear @ (1, z) + rows @ (the rows' slopes)``.
    """

    shift: Matrix  # (columns, 1 + effects)
    linear: Matrix  # (columns, 1 + dimensions)
    rows: Matrix  # (columns, rows): the derivative of each row's predictor
    mean: Matrix  # (columns, 1 + effects): of the derivative times t
    usual: Matrix  # (second derivatives of the terms, 1): the values from which `shift` is found
    profile: Matrix  # (columns, columns): the second derivative at those values


@routine
def find_score(scratch: Matrix, unit: Unit, posterior: UnitPosterior) -> Score:
    """Return the complete-data score, whose `mean` plus `shift` is the gradient. It uses up `unit`."""
    keep_small()
    loadings, rows = unit.loadings, unit.design.lines
    design, usual = copy(scratch, unit.design.T), copy(scratch, posterior.means[rows:, 0].T)
    for j in range(rows):
        # Any value gives the same derivatives; the mean is steadiest, and the cap keeps `precision` definite.
        usual[0, j] = min(usual[0, j], 0.0)
    profile = unit.gaussian_curvature
    add_product(profile, scaled(scratch, design, usual), unit.design)
    if usual.columns > rows:
        half = _cross_terms(scratch, unit.design, usual[0, rows:], unit.integrand.terms)
        add(profile, half, 1.0)
        add(profile, half.T, 1.0)
    mixed, root = product(scratch, loadings.T, profile), zeros(scratch, loadings.columns, loadings.columns)
    precision = root[1:, 1:]
    add(precision, product(scratch, mixed, loadings)[1:, 1:], -1.0)
    for a in range(precision.lines):
        precision[a, a] += 1.0
    whiten(precision)
    half = product(scratch, root, mixed)
    shift = product(scratch, half.T, root)
    add_product(profile, half.T, half)
    add_product(design, shift, copy(scratch, unit.integrand.coefficients.T))
    add_product(unit.gaussian_score, shift, unit.integrand.quadratic)
    linear = product(scratch, unit.gaussian_score, posterior.basis)
    mean = product(scratch, linear, posterior.moments)
    add_product(mean, design, posterior.means[:rows])
    return Score(
        shift, linear, design, product(scratch, mean, copy(scratch, posterior.basis.T)), usual.T, profile
    )


@routine
def add_second_moments(
    scratch: Matrix, posterior: UnitPosterior, score: Score, count: float, out: Matrix
) -> None:
    """Add ``count * E[(score[c] score[d] + second derivative[c, d]) t[a] t[b]]`` to ``out[cd, ab]``.

    Pairs are numbered as by `pair_products`. The sum over the nodes is taken in pairs of ``(1, z)``, which
    are fewer than those of `t`.
    """
    keep_small()
    nodes, rows, size = posterior.nodes, score.rows.columns, posterior.nodes.lines
    n_pairs = size * (size + 1) >> 1
    moments, second = zeros(scratch, out.lines, n_pairs), zeros(scratch, score.usual.lines, n_pairs)
    kept = scratch[0, 0]
    for start in range(0, nodes.columns, TILE):
        scratch[0, 0] = kept
        part = slice(start, min(start + TILE, nodes.columns))
        some = nodes[:, part]
        derivatives = posterior.derivatives
        if nodes.columns > TILE:
            derivatives = evaluate(scratch, posterior.integrand, some, True)[1]
        first = product(scratch, score.linear, some)
        add_product(first, score.rows, derivatives[:rows])
        pairs = copy(scratch, scaled(scratch, pair_products(scratch, some), posterior.mass[:, part]).T)
        add_product(moments, pair_products(scratch, first), pairs)
        add_product(second, derivatives[rows:], pairs)
    plain, profile = zeros(scratch, 2, n_pairs), zeros(scratch, 1, out.lines)
    _add_pairs(plain, posterior.moments, 0.5)
    add(plain[1], plain[0], -1.0)
    add_product(second, score.usual, plain[1])
    _add_pairs(profile, score.profile, 0.5)
    add_product(moments, profile.T, plain[0])
    add_product(moments, pair_products(scratch, score.rows), second[:rows])
    if second.lines > rows:
        by_row = copy(scratch, score.rows.T)
        kept = scratch[0, 0]
        for pair in range(n_pairs):
            scratch[0, 0] = kept
            half = _cross_terms(scratch, by_row, second[rows:, pair].T, posterior.integrand.terms)
            _add_pairs(moments[:, pair].T, half, 1.0)

    basis, change = posterior.basis, zeros(scratch, n_pairs, out.columns)
    k = m = 0
    for pair in range(n_pairs):
        a = b = 0
        factor = count if m < k else count / 2
        for target in range(basis.lines * (basis.lines + 1) >> 1):
            both = factor * (basis[a, k] * basis[b, m] + basis[a, m] * basis[b, k])
            change[pair, target] = both if pair else both + count * posterior.residual[a, b]
            a, b = (a, b + 1) if b < a else (a + 1, 0)
        k, m = (k, m + 1) if m < k else (k + 1, 0)
    add_product(out, moments, change)


@routine
def _add_pairs(line: Matrix, square: Matrix, factor: float) -> None:
    """Add the lower triangle of ``factor * (square + square.T)`` to a line."""
    keep_small()
    i = k = 0
    for pair in range(line.columns):
        line[0, pair] += factor * (square[i, k] + square[k, i])
        i, k = (i, k + 1) if k < i else (i + 1, 0)


@routine
def _cross_terms(scratch: Matrix, rows: Matrix, cross: Matrix, terms: Matrix) -> Matrix:
    """Return the terms' cross derivatives in κ as `A`, for ``A + A.T``; `rows` maps κ to predictors."""
    keep_small()
    out = zeros(scratch, rows.columns, rows.columns)
    for k in range(terms.lines):
        if terms[k, CROSS_STOP] > terms[k, CROSS_START]:
            own = rows[terms[k, START] : terms[k, STOP]]
            leading = (terms[k, CROSS_STOP] - terms[k, CROSS_START]) // own.lines
            matrix = fold(cross[0, terms[k, CROSS_START] :], leading, own.lines, own.lines)
            add_product(out, own[:leading].T, product(scratch, matrix, own))
    return out
