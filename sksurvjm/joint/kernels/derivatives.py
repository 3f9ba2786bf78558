"""The gradient and Hessian of the log-likelihood in the loadings, by Louis's formula.

The gradient is the posterior mean of the complete-data score. The Hessian is that score's posterior
covariance, plus the posterior mean of the complete-data Hessian. With precise markers those two are large and
nearly cancel, which would magnify any error of integration. So the variable of integration moves with the
loadings as the mode does: when loading ``(c, a)`` grows by 1, ``u`` shifts by ``shift[c] * t[a]``, where
``t = (1, u)``. That leaves the likelihood as it is, and takes the part that cancels out of both terms.

No inverse of the loadings appears, so a singular covariance of the random effects is an ordinary point.
"""

import math
from typing import NamedTuple

from sksurvjm.joint.kernels.arrays import Blocks, Posterior, Rules, Units
from sksurvjm.joint.kernels.matrices import add, dots, multiply, product, scaled, transpose, whiten
from sksurvjm.joint.kernels.posterior import integrate
from sksurvjm.joint.kernels.scratch import empty, zeros
from sksurvjm.joint.kernels.shapes import GAUSSIAN
from sksurvjm.numerics import Array, routine, scratch_kernel


class _Move(NamedTuple):
    """What happens as each column of κ changes, and `u` follows it."""

    shift: Array  # (columns, 1 + effects)
    profile: Array  # (columns, columns): the curvature in κ
    rows: Array  # (columns, m): the derivative of each row's predictor


@scratch_kernel
def add_derivatives(
    scratch: Array,
    units: Units,
    counts: Array,
    loadings: Array,
    blocks: Blocks,
    rules: Rules,
    gradient: Array,
    hessian: Array,
) -> tuple[float, int]:
    """Set each unit's gradient, and add it `counts` times to the lower triangle of its group's Hessian.

    Returns their log-likelihood, and how many of the integrals were rough.
    """
    total, rough = 0.0, 0
    for unit in range(len(counts)):
        scratch[0] = 1
        group, count = units.group[unit], counts[unit]
        posterior = integrate(scratch, units, unit, loadings[group], blocks, rules)
        total += count * posterior.log_likelihood
        rough += posterior.rough
        t, root = product(scratch, posterior.frame, posterior.nodes), empty(scratch, 1, posterior.mass.size)
        for n in range(root.size):
            root[0, n] = math.sqrt(posterior.mass[0, n])
        moment, bends, usual = _moments(scratch, posterior, scaled(scratch, t, root))
        move = _move(scratch, posterior, usual, units.gram[unit], loadings[group], blocks)
        mean, square = _scores(scratch, posterior, move, t, root, loadings[group], blocks)
        _add_hessian(scratch, posterior, move, count, moment, bends, mean, square, blocks, hessian[group])
        _add_powers(posterior, move, count, t, moment, mean, loadings[group], blocks, hessian[group])
        for e in range(len(blocks.column)):
            c, a = blocks.column[e], blocks.place[e]
            gradient[unit, e] = mean[c, a] + move.shift[c, a]
    return total, rough


@routine
def _moments(scratch: Array, posterior: Posterior, weighted: Array) -> tuple[Array, Array, Array]:
    """Return ``E[t t']``, ``E[t[a] t[b] (f'' - usual)]`` by pair and row, and each row's usual f''.

    `weighted` is `t` times the root of the mass. Pair (a, b), with b <= a, is number ``a (a + 1) / 2 + b``.
    """
    size, moment = len(weighted), dots(scratch, weighted, weighted)
    pairs = empty(scratch, size * (size + 1) // 2, weighted.shape[1])
    for a in range(size):
        for b in range(a + 1):
            multiply(weighted, a, weighted, b, pairs, a * (a + 1) // 2 + b)
    bends = dots(scratch, pairs, posterior.curvature)
    usual, excess = empty(scratch, 1, bends.shape[1]), empty(scratch, 1, bends.shape[1])
    for j in range(usual.size):
        # Any value gives the same derivatives; the mean is steadiest, and the cap keeps `_move` definite.
        usual[0, j], excess[0, j] = min(bends[0, j], 0.0), max(bends[0, j], 0.0)
    for a in range(size):
        for b in range(a + 1):
            p, over_nodes, rest = a * (a + 1) // 2 + b, moment[a, b], posterior.rest[a, b]
            for j in range(usual.size):
                bends[p, j] += excess[0, j] * rest - usual[0, j] * over_nodes
            moment[a, b] = moment[b, a] = over_nodes + rest
    return moment, bends, usual


@routine
def _move(
    scratch: Array, posterior: Posterior, usual: Array, gram: Array, loadings: Array, blocks: Blocks
) -> _Move:
    columns, size = loadings.shape
    design, weight = posterior.design, posterior.weight
    weighted = scaled(scratch, design, scaled(scratch, weight, usual))
    profile = zeros(scratch, columns, columns)
    for block in range(len(blocks.shape)):
        first, last = blocks.first[block], blocks.first[block + 1]
        if blocks.shape[block] == GAUSSIAN:
            part, sign = gram[first:last], -1.0
        else:
            part, sign = dots(scratch, weighted[first:last], design[first:last]), 1.0
        for c in range(last - first):
            for d in range(last - first):
                profile[first + c, first + d] = sign * part[c, d]
        if blocks.powered[block]:
            slopes = scaled(scratch, dots(scratch, posterior.mass, posterior.slope), weight)
            mixed = dots(scratch, design[first : last - 1], slopes)
            for c in range(first, last - 1):
                profile[c, last - 1] = profile[last - 1, c] = mixed[c - first, 0] / loadings[last - 1, 0]
    cross = product(scratch, posterior.across, profile)
    root = dots(scratch, cross, posterior.across)
    for a in range(size):
        for b in range(size):
            root[a, b] = (a == b) - root[a, b]
    whiten(root)
    half = product(scratch, root, cross)
    back = transpose(scratch, half)
    shift, regained = product(scratch, back, root), product(scratch, back, half)
    rows = product(scratch, shift, posterior.coefficients)
    add(profile, regained)
    add(rows, design)
    return _Move(shift, profile, rows)


@routine
def _scores(
    scratch: Array, posterior: Posterior, move: _Move, t: Array, root: Array, loadings: Array, blocks: Blocks
) -> tuple[Array, Array]:
    """Return moments over the nodes of `rho`, the log integrand's derivative in each column along its move.

    They are ``E[rho t']``, and the second moments of those of its elements that are entries. The first
    entries have ``t[0] = 1``, so these begin with ``E[rho rho']``.
    """
    pull = product(scratch, move.shift, posterior.form)
    for c in range(len(pull)):
        for a in range(len(t)):
            pull[c, a] = posterior.pull[c, a] - pull[c, a]
    rho = product(scratch, product(scratch, pull, posterior.frame), posterior.nodes)
    add(rho, product(scratch, scaled(scratch, move.rows, posterior.weight), posterior.slope))
    for block in range(len(blocks.shape)):
        if blocks.powered[block]:
            last = blocks.first[block + 1] - 1
            for j in range(posterior.bounds[block], posterior.bounds[block + 1]):
                share = posterior.weight[0, j] / loadings[last, 0]
                for n in range(rho.shape[1]):
                    rho[last, n] += share * posterior.value[j, n]
    weighted, scores = scaled(scratch, rho, root), empty(scratch, len(blocks.column), root.size)
    for e in range(len(scores)):
        multiply(weighted, blocks.column[e], t, blocks.place[e], scores, e)
    square, mean = dots(scratch, scores, scores), dots(scratch, weighted, scaled(scratch, t, root))
    return mean, square


@routine
def _add_hessian(
    scratch: Array,
    posterior: Posterior,
    move: _Move,
    count: float,
    moment: Array,
    bends: Array,
    mean: Array,
    square: Array,
    blocks: Blocks,
    hessian: Array,
) -> None:
    """Add the Hessian of the entries e = (c, a) and f = (d, b), for f <= e."""
    column, place, shift, profile = blocks.column, blocks.place, move.shift, move.profile
    left, right = empty(scratch, len(column), bends.shape[1]), empty(scratch, len(column), bends.shape[1])
    for a in range(len(moment)):
        first, last = blocks.entry[a], blocks.entry[a + 1]
        for e in range(first, last):
            multiply(move.rows, column[e], posterior.weight, 0, left, e)
        for f in range(last):
            multiply(move.rows, column[f], bends, a * (a + 1) // 2 + place[f], right, f)
        from_rows = dots(scratch, left[first:last], right[:last])
        for e in range(first, last):
            c = column[e]
            for b in range(a + 1):
                both, rest, own = moment[a, b], posterior.rest[a, b], mean[c, a]
                crossed, shifted = mean[c, b], shift[c, b]
                for f in range(blocks.entry[b], min(blocks.entry[b + 1], e + 1)):
                    d = column[f]
                    hessian[e, f] += count * (
                        square[e, f]
                        - own * mean[d, b]
                        + from_rows[e - first, f]
                        + both * profile[c, d]
                        + rest * square[c, d]
                        + (crossed + shifted) * shift[d, a]
                        + shifted * mean[d, a]
                    )


@routine
def _add_powers(
    posterior: Posterior,
    move: _Move,
    count: float,
    t: Array,
    moment: Array,
    mean: Array,
    loadings: Array,
    blocks: Blocks,
    hessian: Array,
) -> None:
    """Add the cross derivatives of each factor on a block's weights, beyond their mean in `_move`."""
    mass, weight = posterior.mass[0], posterior.weight[0]
    for block in range(len(blocks.shape)):
        if not blocks.powered[block]:
            continue
        last, plain = blocks.first[block + 1] - 1, 0.0
        power = loadings[last, 0]
        for j in range(posterior.bounds[block], posterior.bounds[block + 1]):
            for n in range(len(mass)):
                plain += weight[j] * mass[n] * posterior.value[j, n]
            for a in range(1, len(t)):
                total = 0.0
                for n in range(len(mass)):
                    total += mass[n] * posterior.slope[j, n] * (t[a, n] - moment[0, a])
                for e in range(blocks.entry[a], blocks.entry[a + 1]):
                    hessian[e, last] += count * total * weight[j] / power * move.rows[blocks.column[e], j]
        # Zero but for the error of integration, which would swamp the slight curvature near a family's limit.
        hessian[last, last] += count * (plain / power - mean[last, 0] - move.shift[last, 0]) / power
