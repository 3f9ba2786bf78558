"""The gradient and Hessian of the log-likelihood in the loadings, by Louis's formula.

With ``rho`` the derivative of the log integrand in κ and ``t = (1, u)``, the complete-data score of loading
``(c, a)`` is ``rho[c] * t[a]``. The gradient is its posterior mean. The Hessian is its posterior covariance
plus the posterior mean of the complete-data Hessian. No inverse of the loadings appears, so a singular
covariance of the random effects is an ordinary point.
"""

import math

import numpy as np

from sksurvjm.joint.kernels.arrays import Array, Blocks, Posterior, Rules, Units
from sksurvjm.joint.kernels.matrices import dots, product, transpose, whiten
from sksurvjm.joint.kernels.posterior import integrate
from sksurvjm.joint.kernels.shapes import GAUSSIAN
from sksurvjm.numerics._compile import kernel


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
    """Add the units, each `counts` times, to their group's gradient and lower triangle of the Hessian.

    Returns their log-likelihood, and how many were integrated by sampling.
    """
    total, sampled = 0.0, 0
    for unit in range(len(counts)):
        group = units.group[unit]
        posterior = integrate(units, unit, loadings[group], blocks, rules)
        score, curvature = _derivatives(posterior, units.gram[unit], units.design, loadings[group], blocks)
        total += counts[unit] * posterior.log_likelihood
        sampled += posterior.sampled
        for e in range(len(score)):
            gradient[group, e] += counts[unit] * score[e]
            for f in range(e + 1):
                hessian[group, e, f] += counts[unit] * curvature[e, f]
    return total, sampled


@kernel
def _derivatives(
    posterior: Posterior, gram: Array, design: Array, loadings: Array, blocks: Blocks
) -> tuple[Array, Array]:
    mass, width, entry = posterior.mass, blocks.width, blocks.entry
    t = product(posterior.frame, posterior.nodes)
    rho = _rho(posterior, t, design, loadings, blocks)
    scores, mean = np.zeros((entry[-1], len(mass))), np.empty(entry[-1])
    for c in range(len(width)):
        for a in range(width[c]):
            e, total = entry[c] + a, 0.0
            for n in range(len(mass)):
                scores[e, n] = rho[c, n] * t[a, n]
                total += mass[n] * scores[e, n]
            mean[e] = total
    curvature = _expected_hessian(posterior, t, gram, design, loadings, blocks, mean)
    _steady(posterior, t, rho, loadings, blocks, scores, mean, curvature)
    root = np.empty(len(mass))
    for n in range(len(mass)):
        root[n] = math.sqrt(mass[n])
    for e in range(len(mean)):
        for n in range(len(mass)):
            scores[e, n] = (scores[e, n] - mean[e]) * root[n]
    covariance = dots(scores, scores)
    for e in range(len(mean)):
        for f in range(e + 1):
            curvature[e, f] += covariance[e, f]
    if len(posterior.nodes) < len(t):
        _add_rest(posterior, t, rho, root, blocks, mean, curvature)
    return mean, curvature


@kernel
def _rho(posterior: Posterior, t: Array, design: Array, loadings: Array, blocks: Blocks) -> Array:
    """Return the derivative of the log integrand in each column, at each node."""
    rho = product(posterior.pull, t)
    for block in range(len(blocks.shape)):
        low, high = posterior.bounds[block], posterior.bounds[block + 1]
        if low == high:
            continue
        first, last = blocks.first[block], blocks.first[block + 1] - blocks.powered[block]
        weighted = np.zeros((last - first, high - low))
        for j in range(high - low):
            for c in range(last - first):
                weighted[c, j] = posterior.weight[low + j] * design[posterior.rows[low + j], c]
        from_rows = product(weighted, posterior.terms[1][low:high])
        for c in range(last - first):
            for n in range(t.shape[1]):
                rho[first + c, n] += from_rows[c, n]
        if blocks.powered[block]:
            for j in range(low, high):
                for n in range(t.shape[1]):
                    rho[last, n] += posterior.weight[j] / loadings[last, 0] * posterior.terms[0, j, n]
    return rho


@kernel
def _expected_hessian(
    posterior: Posterior, t: Array, gram: Array, design: Array, loadings: Array, blocks: Blocks, mean: Array
) -> Array:
    """Return the posterior mean of the complete-data Hessian: one full square per block."""
    size, width, entry = len(t), blocks.width, blocks.entry
    # Pair (a, b), with b <= a, is number a (a + 1) / 2 + b.
    pairs, moment = np.zeros((size * (size + 1) // 2, t.shape[1])), np.zeros((size, size))
    for a in range(size):
        for b in range(a + 1):
            p, total = a * (a + 1) // 2 + b, 0.0
            for n in range(t.shape[1]):
                pairs[p, n] = (t[a, n] * t[b, n] + posterior.rest[a, b]) * posterior.mass[n]
                total += pairs[p, n]
            moment[a, b] = moment[b, a] = total
    hessian = np.zeros((len(mean), len(mean)))
    for block in range(len(blocks.shape)):
        low, high = posterior.bounds[block], posterior.bounds[block + 1]
        first, last = blocks.first[block], blocks.first[block + 1] - blocks.powered[block]
        if blocks.shape[block] == GAUSSIAN:
            for c in range(first, last):
                for d in range(first, last):
                    for a in range(width[c]):
                        for b in range(width[d]):
                            hessian[entry[c] + a, entry[d] + b] = -gram[c, d - first] * moment[a, b]
        elif low < high:
            widest, columns = 1, np.zeros(((last - first) * (last - first + 1) // 2, high - low))
            for c in range(last - first):
                widest = max(widest, width[first + c])
                for d in range(c + 1):
                    for j in range(high - low):
                        row = design[posterior.rows[low + j]]
                        columns[c * (c + 1) // 2 + d, j] = posterior.weight[low + j] * row[c] * row[d]
            by_row = dots(pairs[: widest * (widest + 1) // 2], posterior.terms[2][low:high])
            for c in range(last - first):
                for d in range(c + 1):
                    for a in range(width[first + c]):
                        for b in range(width[first + d]):
                            p, total = max(a, b) * (max(a, b) + 1) // 2 + min(a, b), 0.0
                            for j in range(high - low):
                                total += columns[c * (c + 1) // 2 + d, j] * by_row[p, j]
                            e, f = entry[first + c] + a, entry[first + d] + b
                            hessian[e, f] = hessian[f, e] = total
            if blocks.powered[block]:
                for e in range(entry[first], entry[last]):
                    hessian[entry[last], e] = hessian[e, entry[last]] = mean[e] / loadings[last, 0]
    return hessian


@kernel
def _steady(
    posterior: Posterior,
    t: Array,
    rho: Array,
    loadings: Array,
    blocks: Blocks,
    scores: Array,
    mean: Array,
    hessian: Array,
) -> None:
    """Take out of the scores their regression on the posterior's own score, and add it back exactly.

    With precise markers both halves of Louis's formula are large and nearly cancel, which magnifies any
    error of integration. The posterior's score has mean 0, and integration by parts gives its covariance
    with anything, so the part that cancels need not be integrated at all.
    """
    frame, entry, mass = posterior.frame, blocks.entry, posterior.mass
    size = frame.shape[1]
    if size == 1:
        return
    moves = transpose(product(loadings, frame))  # how κ moves along each axis
    own, precision, change = product(moves, rho), np.zeros((size, size)), np.zeros((size, len(mean)))
    for k in range(1, size):
        for c in range(len(rho)):
            for e in range(len(mean)):
                change[k, e] += moves[k, c] * hessian[entry[c], e]
        for j in range(1, k + 1):
            for c in range(len(rho)):
                precision[k, j] -= moves[j, c] * change[k, entry[c]]
            for a in range(1, len(frame)):
                precision[k, j] += frame[a, k] * frame[a, j]
        for a in range(1, len(frame)):
            for n in range(len(mass)):
                own[k, n] -= frame[a, k] * t[a, n]
        for c in range(len(rho)):
            for a in range(1, blocks.width[c]):
                change[k, entry[c] + a] += mean[entry[c]] * frame[a, k]
    # An expected precision that is not positive is pure integration error, and no use as a control.
    if not math.isfinite(whiten(precision)):
        return
    own, change = product(precision, own), product(precision, change)
    for k in range(1, size):
        average = 0.0
        for n in range(len(mass)):
            average += mass[n] * own[k, n]
        for e in range(len(mean)):
            slope = change[k, e]
            mean[e] += slope * average
            for n in range(len(mass)):
                scores[e, n] += slope * own[k, n]
            for f in range(e + 1):
                hessian[e, f] += slope * change[k, f]


@kernel
def _add_rest(
    posterior: Posterior, t: Array, rho: Array, root: Array, blocks: Blocks, mean: Array, hessian: Array
) -> None:
    """Add, in closed form, what the directions that no row sees contribute to the scores' moments."""
    width, entry, size = blocks.width, blocks.entry, len(t)
    both = np.zeros((size + len(rho), len(root)))
    for a in range(len(both)):
        source = t[a] if a < size else rho[a - size]
        for n in range(len(root)):
            both[a, n] = source[n] * root[n]
    # Second moments of (t, rho): `between` the nodes, and `within` each, of which rho's are by `pull`.
    between = dots(both, both)
    within_tt = posterior.rest
    within_rt = product(posterior.pull, within_tt)
    within_rr = dots(within_rt, posterior.pull)
    for c in range(len(rho)):
        for a in range(width[c]):
            mean[entry[c] + a] += within_rt[c, a]
            for d in range(c + 1):
                # Isserlis's theorem, less the part that the nodes have already given.
                rr, rr_within = between[size + c, size + d] + within_rr[c, d], within_rr[c, d]
                rt, rt_within = between[size + d, a] + within_rt[d, a], within_rt[d, a]
                target = hessian[entry[c] + a, entry[d] :]
                for b in range(width[d]):
                    target[b] += (
                        rr * within_tt[a, b]
                        + rr_within * between[a, b]
                        + rt * within_rt[c, b]
                        + rt_within * between[size + c, b]
                    )
