"""The gradient and Hessian of the log-likelihood in the loadings, by Louis's formula.

The gradient is the posterior mean of the complete-data score. The Hessian is that score's posterior
covariance, plus the posterior mean of the complete-data Hessian. With precise markers those two are large and
nearly cancel, which would magnify any error of integration. So the variable of integration moves with the
loadings as the mode does: when loading ``(c, a)`` grows by 1, ``u`` shifts by ``shift[c] * t[a]``, where
``t = (1, u)``. That leaves the likelihood as it is, and takes the part that cancels out of both terms.

No inverse of the loadings appears, so a singular covariance of the random effects is an ordinary point.
"""

import math

import numpy as np

from sksurvjm.joint.kernels.arrays import Array, Blocks, Posterior, Rules, Units
from sksurvjm.joint.kernels.matrices import dots, product, transpose, whiten
from sksurvjm.joint.kernels.posterior import integrate
from sksurvjm.joint.kernels.shapes import GAUSSIAN
from sksurvjm.numerics._compile import kernel, routine


@kernel
def add_derivatives(
    units: Units,
    counts: Array,
    loadings: Array,
    blocks: Blocks,
    rules: Rules,
    gradient: Array,
    hessian: Array,
) -> tuple[float, int]:
    """Add the units, each `counts` times, to their group's gradient and the lower triangle of its Hessian.

    Returns their log-likelihood, and how many of the integrals were rough.
    """
    total, rough = 0.0, 0
    for unit in range(len(counts)):
        group, count = units.group[unit], counts[unit]
        posterior = integrate(units, unit, loadings[group], blocks, rules)
        total += count * posterior.log_likelihood
        rough += posterior.rough
        t = product(posterior.frame, posterior.nodes)
        moment, bends, usual = _moments(posterior, t)
        shift, profile, moved = _shift(posterior, usual, units.gram[unit], loadings[group], blocks)
        rho = _rho(posterior, t, shift, moved, loadings[group], blocks)
        mean, spread, covariance = _score_moments(posterior.mass, t, rho, shift, blocks)
        _add_hessian(
            posterior,
            count,
            moment,
            bends,
            shift,
            profile,
            moved,
            mean,
            spread,
            covariance,
            blocks,
            hessian[group],
        )
        _add_powers(posterior, count, t, moment, moved, mean, loadings[group], blocks, hessian[group])
        for e in range(len(blocks.column)):
            gradient[group, e] += count * mean[blocks.column[e], blocks.place[e]]
    return total, rough


@routine
def _moments(posterior: Posterior, t: Array) -> tuple[Array, Array, Array]:
    """Return ``E[t t']``, ``E[t[a] t[b] (f'' - usual)]`` by pair and row, and each row's usual f''.

    Pair (a, b), with b <= a, is number ``a (a + 1) / 2 + b``.
    """
    size, mass, rest = len(t), posterior.mass, posterior.rest
    pairs, moment = np.empty((size * (size + 1) // 2, len(mass))), np.empty((size, size))
    for a in range(size):
        for b in range(a + 1):
            p, total, within = a * (a + 1) // 2 + b, 0.0, rest[a, b]
            for n in range(len(mass)):
                pairs[p, n] = (t[a, n] * t[b, n] + within) * mass[n]
                total += pairs[p, n]
            moment[a, b] = moment[b, a] = total
    bends = dots(pairs, posterior.terms[2])
    usual = np.empty(bends.shape[1])
    for j in range(len(usual)):
        # Any value gives the same derivatives; the mean is steadiest, and the cap keeps `_shift` definite.
        usual[j] = min(bends[0, j], 0.0)
    for a in range(size):
        for b in range(a + 1):
            for j in range(len(usual)):
                bends[a * (a + 1) // 2 + b, j] -= usual[j] * moment[a, b]
    return moment, bends, usual


@routine
def _shift(
    posterior: Posterior, usual: Array, gram: Array, loadings: Array, blocks: Blocks
) -> tuple[Array, Array, Array]:
    """Return how the mode moves with each column, and the curvature in κ and the rows along that move."""
    columns, size = loadings.shape
    design, weighted = posterior.design, np.empty(posterior.design.shape)
    for c in range(columns):
        for j in range(len(usual)):
            weighted[c, j] = design[c, j] * posterior.weight[j] * usual[j]
    profile = np.zeros((columns, columns))
    for block in range(len(blocks.shape)):
        first, last = blocks.first[block], blocks.first[block + 1]
        part = (
            gram[first:last]
            if blocks.shape[block] == GAUSSIAN
            else dots(weighted[first:last], design[first:last])
        )
        sign = -1.0 if blocks.shape[block] == GAUSSIAN else 1.0
        for c in range(last - first):
            for d in range(last - first):
                profile[first + c, first + d] = sign * part[c, d]
        if blocks.powered[block]:
            for j in range(posterior.bounds[block], posterior.bounds[block + 1]):
                slope = 0.0
                for n in range(len(posterior.mass)):
                    slope += posterior.mass[n] * posterior.terms[1, j, n]
                for c in range(first, last - 1):
                    profile[c, last - 1] += slope * posterior.weight[j] * design[c, j] / loadings[last - 1, 0]
                    profile[last - 1, c] = profile[c, last - 1]
    across = transpose(loadings)
    cross = product(across, profile)
    root = dots(cross, across)
    for a in range(size):
        for b in range(size):
            root[a, b] = (a == b) - root[a, b]
    whiten(root)
    half = transpose(product(root, cross))
    shift, regained = product(half, root), dots(half, half)
    moved = product(shift, posterior.coefficients)
    for c in range(columns):
        for d in range(columns):
            profile[c, d] += regained[c, d]
        for j in range(len(usual)):
            moved[c, j] += design[c, j]
    return shift, profile, moved


@routine
def _rho(
    posterior: Posterior, t: Array, shift: Array, moved: Array, loadings: Array, blocks: Blocks
) -> Array:
    """Return the derivative of the log integrand in each column, along its move, at each node."""
    pull, weighted = product(shift, posterior.form), np.empty(moved.shape)
    for c in range(len(pull)):
        for a in range(len(t)):
            pull[c, a] = posterior.pull[c, a] - pull[c, a]
        for j in range(moved.shape[1]):
            weighted[c, j] = moved[c, j] * posterior.weight[j]
    rho, from_rows = (
        product(product(pull, posterior.frame), posterior.nodes),
        product(weighted, posterior.terms[1]),
    )
    for c in range(len(rho)):
        for n in range(rho.shape[1]):
            rho[c, n] += from_rows[c, n]
    for block in range(len(blocks.shape)):
        if blocks.powered[block]:
            last = blocks.first[block + 1] - 1
            for j in range(posterior.bounds[block], posterior.bounds[block + 1]):
                share = posterior.weight[j] / loadings[last, 0]
                for n in range(rho.shape[1]):
                    rho[last, n] += share * posterior.terms[0, j, n]
    return rho


@routine
def _score_moments(
    mass: Array, t: Array, rho: Array, shift: Array, blocks: Blocks
) -> tuple[Array, Array, Array]:
    """Return the mean score of every loading, ``E[rho rho']``, and the entries' covariance over the nodes."""
    root = np.empty(len(mass))
    for n in range(len(mass)):
        root[n] = math.sqrt(mass[n])
    scaled, weighted = np.empty(rho.shape), np.empty(t.shape)
    for c in range(len(rho)):
        for n in range(len(mass)):
            scaled[c, n] = rho[c, n] * root[n]
    for a in range(len(t)):
        for n in range(len(mass)):
            weighted[a, n] = t[a, n] * root[n]
    mean, scores = dots(scaled, weighted), np.empty((len(blocks.column), len(mass)))
    for e in range(len(scores)):
        c, a = blocks.column[e], blocks.place[e]
        average = mean[c, a]
        for n in range(len(mass)):
            scores[e, n] = scaled[c, n] * t[a, n] - average * root[n]
    for c in range(len(rho)):
        for a in range(len(t)):
            mean[c, a] += shift[c, a]
    return mean, dots(scaled, scaled), dots(scores, scores)


@routine
def _add_hessian(
    posterior: Posterior,
    count: float,
    moment: Array,
    bends: Array,
    shift: Array,
    profile: Array,
    moved: Array,
    mean: Array,
    spread: Array,
    covariance: Array,
    blocks: Blocks,
    hessian: Array,
) -> None:
    """Add the Hessian of entries e = (c, a) and f = (d, b), with f innermost for vector form."""
    column, place, n_rows = blocks.column, blocks.place, moved.shape[1]
    by_column, by_place = np.empty((len(profile), 4, len(column))), np.empty((4, len(column)))
    for c in range(len(profile)):
        for f in range(len(column)):
            d, b = column[f], place[f]
            by_column[c, 0, f], by_column[c, 1, f] = profile[c, d], spread[c, d]
            by_column[c, 2, f], by_column[c, 3, f] = mean[c, b] - shift[c, b], shift[c, b]
    by_row, weighted = np.empty((n_rows, len(column))), np.empty((len(profile), n_rows))
    for a in range(len(moment)):
        for f in range(len(column)):
            d, b = column[f], place[f]
            by_place[0, f], by_place[1, f] = moment[a, b], posterior.rest[a, b]
            by_place[2, f], by_place[3, f] = shift[d, a], mean[d, a]
            p = max(a, b) * (max(a, b) + 1) // 2 + min(a, b)
            for j in range(n_rows):
                by_row[j, f] = moved[d, j] * bends[p, j]
        used = 0
        for c in range(len(profile)):
            if a < blocks.width[c]:
                for j in range(n_rows):
                    weighted[used, j] = moved[c, j] * posterior.weight[j]
                used += 1
        from_rows, used = product(weighted[:used], by_row), 0
        for c in range(len(profile)):
            if a < blocks.width[c]:
                e = blocks.entry[c] + a
                for f in range(e + 1):
                    hessian[e, f] += count * (
                        covariance[e, f]
                        + from_rows[used, f]
                        + by_column[c, 0, f] * by_place[0, f]
                        + by_column[c, 1, f] * by_place[1, f]
                        + by_column[c, 2, f] * by_place[2, f]
                        + by_column[c, 3, f] * by_place[3, f]
                    )
                used += 1


@routine
def _add_powers(
    posterior: Posterior,
    count: float,
    t: Array,
    moment: Array,
    moved: Array,
    mean: Array,
    loadings: Array,
    blocks: Blocks,
    hessian: Array,
) -> None:
    """Add the cross derivatives of each factor on a block's weights, beyond their mean in `_shift`."""
    for block in range(len(blocks.shape)):
        if not blocks.powered[block]:
            continue
        last, plain = blocks.first[block + 1] - 1, 0.0
        power = loadings[last, 0]
        for j in range(posterior.bounds[block], posterior.bounds[block + 1]):
            for n in range(t.shape[1]):
                plain += posterior.weight[j] * posterior.mass[n] * posterior.terms[0, j, n]
            for a in range(1, len(t)):
                total = 0.0
                for n in range(t.shape[1]):
                    total += posterior.mass[n] * posterior.terms[1, j, n] * (t[a, n] - moment[0, a])
                total *= count * posterior.weight[j] / power
                for c in range(len(moved)):
                    if a < blocks.width[c]:
                        e, f = blocks.entry[c] + a, blocks.entry[last]
                        hessian[max(e, f), min(e, f)] += total * moved[c, j]
        # Zero but for the error of integration, which would swamp the slight curvature near a family's limit.
        hessian[blocks.entry[last], blocks.entry[last]] += count * (plain / power - mean[last, 0]) / power
