"""One unit's integral: find the mode, keep the directions that the rows see, and place nodes along them."""

import math

import numpy as np

from sksurvjm.joint.kernels.arrays import Array, Blocks, Indices, Posterior, Rules, Units
from sksurvjm.joint.kernels.matrices import product, transpose, whiten
from sksurvjm.joint.kernels.shapes import CAUCHY, GAUSSIAN, ROUGHNESS, evaluate_rows
from sksurvjm.numerics._compile import routine
from sksurvjm.numerics._exp import vector_exp

# The nodes correct for a centre that is off, so the mode need not be found to more than this.
_MODE_DECREMENT = 1e-3
# A direction along which no row's predictor has a standard deviation above this is integrated exactly.
_NEGLIGIBLE_SPREAD = 1e-7
_HUGE = 1e7


@routine
def integrate(units: Units, unit: int, loadings: Array, blocks: Blocks, rules: Rules) -> Posterior:
    """Return the log-likelihood and the posterior of one unit, under the loadings of its group."""
    size = loadings.shape[1]
    pull, form = _closed_form(units.gram[unit], units.linear[unit], loadings, blocks.first, blocks.shape)
    bounds, design, weight = _read_rows(units, unit, loadings, blocks)
    coefficients = product(transpose(loadings), design)
    rough = False
    if rules.support.shape[1]:
        nodes, log_mass = rules.support, rules.support_log_weights.copy()
        frame, rest, log_volume = np.zeros((size, size)), np.zeros((size, size)), 0.0
        for a in range(size):
            frame[a, a] = 1.0
    else:
        for a in range(1, size):
            form[a, a] += 1.0
        centre, root, log_volume = _mode(form, coefficients, weight, bounds, blocks.shape)
        # Pivots can switch as the parameters move, which would make a sampling error jump.
        for pivot in (True, False):
            axes, spread = _axes(product(root, coefficients), bounds, blocks.shape, pivot)
            rough = len(axes) > rules.most_dimensions
            if not rough:
                break
        if rough:
            nodes, log_mass = _samples(rules.samples, len(axes))
        else:
            nodes, log_mass, rough = _product_rule(spread, rules)
        frame, rest = _frame(centre, root, axes)

    predictor = product(product(transpose(coefficients), frame), nodes)
    flat, count = np.empty((3, predictor.size)), len(log_mass)
    for block in range(len(blocks.shape)):
        evaluate_rows(
            blocks.shape[block], predictor.ravel(), flat, bounds[block] * count, bounds[block + 1] * count
        )
    terms = flat.reshape(3, len(weight), count)
    for j in range(len(weight)):
        for n in range(count):
            log_mass[n] += weight[j] * terms[0, j, n]
    bent = product(product(product(transpose(frame), form), frame), nodes)
    for a in range(len(nodes)):
        for n in range(len(log_mass)):
            log_mass[n] -= nodes[a, n] * bent[a, n] / 2
    top = -np.inf
    for n in range(len(log_mass)):
        top = max(top, log_mass[n])
    total = 0.0
    for n in range(len(log_mass)):
        # Exact zeros keep the huge terms of a hopeless node out of every later sum.
        log_mass[n] = vector_exp(log_mass[n] - top) * (log_mass[n] > top - 200)
        total += log_mass[n]
    for n in range(len(log_mass)):
        log_mass[n] *= 1 / total
    log_likelihood = log_volume + top + math.log(total)
    return Posterior(
        log_likelihood,
        rough,
        log_mass,
        nodes,
        frame,
        rest,
        pull,
        form,
        bounds,
        design,
        coefficients,
        weight,
        terms,
    )


@routine
def _closed_form(
    gram: Array, linear: Array, loadings: Array, first: Indices, shape: Indices
) -> tuple[Array, Array]:
    """Return the derivative in κ of the closed-form part, and that part as ``-t'form t / 2``."""
    columns, size = loadings.shape
    pull, form = np.zeros((columns, size)), np.zeros((size, size))
    for block in range(len(shape)):
        if shape[block] == GAUSSIAN:
            for c in range(first[block], first[block + 1]):
                for d in range(first[block], first[block + 1]):
                    element = gram[c, d - first[block]]
                    for a in range(size):
                        pull[c, a] -= element * loadings[d, a]
                for a in range(size):
                    for b in range(size):
                        form[a, b] -= loadings[c, a] * pull[c, b]
    for c in range(columns):
        pull[c, 0] += linear[c]
        for a in range(size):
            form[a, 0] -= linear[c] * loadings[c, a]
            form[0, a] -= linear[c] * loadings[c, a]
    return pull, form


@routine
def _read_rows(units: Units, unit: int, loadings: Array, blocks: Blocks) -> tuple[Indices, Array, Array]:
    """Return where each block begins among the unit's rows, and their design and weights."""
    bounds = np.empty(len(blocks.first), np.int64)
    bounds[0] = count = 0
    for block in range(len(blocks.shape)):
        count += units.starts[block, unit + 1] - units.starts[block, unit]
        bounds[block + 1] = count
    design, weight = np.zeros((len(loadings), count)), np.empty(count)
    for block in range(len(blocks.shape)):
        first, last = blocks.first[block], blocks.first[block + 1] - blocks.powered[block]
        power = loadings[last, 0] if blocks.powered[block] else 1.0
        for j in range(bounds[block], bounds[block + 1]):
            row = units.starts[block, unit] + j - bounds[block]
            weight[j] = power * units.weight[row]
            for c in range(last - first):
                design[first + c, j] = units.design[row, c]
    return bounds, design, weight


@routine
def _mode(
    form: Array, coefficients: Array, weight: Array, bounds: Indices, shape: Indices
) -> tuple[Array, Array, float]:
    """Return the mode (1, u), the whitening matrix of the curvature there, and its log determinant or NaN."""
    size, count = coefficients.shape
    state, root = np.zeros((4, size)), np.zeros((size, size))
    centre, step, gradient, whitened = state[0], state[1], state[2], state[3]
    x, f = np.empty(count), np.empty((3, count))
    centre[0], best, log_volume = 1.0, -np.inf, np.nan
    for _ in range(200):
        value = 0.0
        for j in range(count):
            x[j] = coefficients[0, j]
        for a in range(size):
            gradient[a] = 0.0
            for b in range(size):
                gradient[a] -= form[a, b] * centre[b]
            value += centre[a] * gradient[a] / 2
            if a:
                for j in range(count):
                    x[j] += centre[a] * coefficients[a, j]
        for block in range(len(shape)):
            if bounds[block] < bounds[block + 1]:
                evaluate_rows(shape[block], x, f, bounds[block], bounds[block + 1])
            if shape[block] == CAUCHY:
                # An outlier's curvature has the wrong sign; that of the tangent parabola never does.
                for j in range(bounds[block], bounds[block + 1]):
                    f[2, j] = -2 / (1 + x[j] ** 2)
        worst = 0
        for j in range(count):
            value += weight[j] * f[0, j]
            if weight[j] * f[0, j] < weight[worst] * f[0, worst]:
                worst = j
        if best == -np.inf and count and weight[worst] * f[0, worst] < -_HUGE:
            # Newton's method comes down an exponential one unit at a time, so jump to its foot first.
            length = 0.0
            for a in range(1, size):
                length += coefficients[a, worst] ** 2
            if length > 1:
                for a in range(1, size):
                    centre[a] -= (x[worst] + math.log(weight[worst])) / length * coefficients[a, worst]
                continue
        if not value >= best:
            for a in range(1, size):
                step[a] /= 2
                centre[a] -= step[a]
            continue
        best = value
        for a in range(1, size):
            total = gradient[a]
            for j in range(count):
                total += weight[j] * f[1, j] * coefficients[a, j]
            gradient[a] = total
            for b in range(1, a + 1):
                total = form[a, b]
                for j in range(count):
                    total -= weight[j] * f[2, j] * coefficients[a, j] * coefficients[b, j]
                root[a, b] = total
        log_volume, decrement = whiten(root), 0.0
        for a in range(1, size):
            whitened[a] = 0.0
            for b in range(1, a + 1):
                whitened[a] += root[a, b] * gradient[b]
            decrement += whitened[a] ** 2
        for a in range(1, size):
            step[a] = 0.0
            for b in range(a, size):
                step[a] += root[b, a] * whitened[b]
            centre[a] += step[a]
        if decrement < _MODE_DECREMENT or not count:
            return centre, root, log_volume
    return centre, root, np.nan


@routine
def _axes(rows: Array, bounds: Indices, shape: Indices, pivot: bool) -> tuple[Array, Array]:
    """Return an orthonormal basis of the columns of `rows`, used up here, and the spread along each axis."""
    size, count = rows.shape
    axes, work, spread = np.zeros((size, size)), np.zeros((2, count)), np.empty(size)
    length, along = work[0], work[1]
    rank = 0
    while rank < size - 1:
        for j in range(count):
            length[j] = along[j] = 0.0
        for a in range(1, size):
            for j in range(count):
                length[j] += rows[a, j] ** 2
        chosen, longest = -1, _NEGLIGIBLE_SPREAD**2
        for j in range(count):
            if length[j] > longest:
                chosen = j
                if pivot:
                    longest = length[j]
        if chosen < 0:
            break
        for a in range(1, size):
            axes[rank, a] = component = rows[a, chosen] / math.sqrt(length[chosen])
            for j in range(count):
                along[j] += component * rows[a, j]
        for a in range(1, size):
            component = axes[rank, a]
            for j in range(count):
                rows[a, j] -= component * along[j]
        spread[rank] = 0.0
        for block in range(len(shape)):
            for j in range(bounds[block], bounds[block + 1]):
                spread[rank] = max(spread[rank], abs(along[j]) * ROUGHNESS[shape[block]])
        rank += 1
    return axes[:rank], spread[:rank]


@routine
def _product_rule(spread: Array, rules: Rules) -> tuple[Array, Array, bool]:
    """Return the smallest product rule that serves each axis's spread, and whether it falls short."""
    level, allowance, short = np.empty(len(spread), np.int64), 1.0, False
    while True:
        count = 1
        for k in range(len(spread)):
            level[k] = 0
            while rules.reach[level[k]] * allowance < spread[k] and level[k] < len(rules.reach) - 1:
                level[k] += 1
            short |= rules.reach[level[k]] < spread[k]
            count *= rules.starts[level[k] + 1] - rules.starts[level[k]]
        if count <= rules.most_nodes or allowance > 1e6:
            break
        allowance *= 1.1
    nodes, log_weights = np.zeros((1 + len(spread), count)), np.empty(count)
    nodes[0, 0], log_weights[0], filled = 1.0, 0.0, 1
    for k in range(len(spread)):
        first, last = rules.starts[level[k]], rules.starts[level[k] + 1]
        # Backwards, so that the first copy is overwritten last.
        for copy in range(last - first - 1, -1, -1):
            for n in range(filled):
                for a in range(k + 1):
                    nodes[a, copy * filled + n] = nodes[a, n]
                nodes[k + 1, copy * filled + n] = rules.nodes[first + copy]
                log_weights[copy * filled + n] = log_weights[n] + rules.log_weights[first + copy]
        filled *= last - first
    return nodes, log_weights, short


@routine
def _samples(samples: Array, dimensions: int) -> tuple[Array, Array]:
    count = samples.shape[1]
    nodes, log_weights = np.zeros((1 + dimensions, count)), np.empty(count)
    for n in range(count):
        nodes[0, n], log_weights[n] = 1.0, -math.log(count)
        for k in range(dimensions):
            nodes[k + 1, n] = samples[k, n]
            log_weights[n] += samples[k, n] ** 2 / 2
    return nodes, log_weights


@routine
def _frame(centre: Array, root: Array, axes: Array) -> tuple[Array, Array]:
    """Return the map from nodes to (1, u), and the covariance that the axes leave over."""
    size = len(centre)
    along = product(axes, root)
    frame, rest = np.zeros((size, 1 + len(axes))), np.zeros((size, size))
    for a in range(size):
        frame[a, 0] = centre[a]
        for k in range(len(axes)):
            frame[a, k + 1] = along[k, a]
    if len(axes) < size - 1:
        for a in range(1, size):
            for b in range(1, a + 1):
                total = 0.0
                for k in range(a, size):
                    total += root[k, a] * root[k, b]
                for k in range(len(axes)):
                    total -= along[k, a] * along[k, b]
                rest[a, b] = rest[b, a] = total
    return frame, rest
