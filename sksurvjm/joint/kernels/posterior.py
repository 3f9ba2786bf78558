"""One unit's integral: find the mode, keep the directions that the rows see, and place nodes along them."""

import math

import numpy as np

from sksurvjm.joint.kernels.arrays import Blocks, Indices, Posterior, Rules, Units
from sksurvjm.joint.kernels.matrices import add, product, transpose, whiten
from sksurvjm.joint.kernels.scratch import empty, flat, zeros
from sksurvjm.joint.kernels.shapes import CAUCHY, GAUSSIAN, ROUGHNESS, evaluate_rows
from sksurvjm.numerics import Array, routine, vector_exp

# The nodes correct for a centre that is off, so the mode need not be found to more than this.
_MODE_DECREMENT = 1e-3
# A direction along which no row's predictor has a standard deviation above this is integrated exactly.
_NEGLIGIBLE_SPREAD = 1e-7
_HUGE = 1e7


@routine
def integrate(
    scratch: Array, units: Units, unit: int, loadings: Array, blocks: Blocks, rules: Rules
) -> Posterior:
    """Return the log-likelihood and the posterior of one unit, under the loadings of its group."""
    size, bounds, across = loadings.shape[1], units.bounds[unit], transpose(scratch, loadings)
    pull, form = _closed_form(
        scratch, units.gram[unit], units.linear[unit], loadings, blocks.first, blocks.shape
    )
    design, weight = _read_rows(scratch, units, unit, loadings, blocks)
    coefficients = product(scratch, across, design)
    if rules.support.shape[1]:
        nodes, mass, rough = rules.support, zeros(scratch, 1, rules.support.shape[1]), False
        add(mass, rules.support_log_weights)
        frame, rest, volume = zeros(scratch, size, size), zeros(scratch, size, size), 1.0
        for a in range(size):
            frame[a, a] = 1.0
    else:
        for a in range(1, size):
            form[a, a] += 1.0
        centre, root, volume = _mode(scratch, form, coefficients, weight[0], bounds, blocks.shape)
        # Pivots can switch as the parameters move, which would make a sampling error jump.
        for pivot in (True, False):
            axes, spread = _axes(scratch, product(scratch, root, coefficients), bounds, blocks.shape, pivot)
            rough = len(axes) > rules.most_dimensions
            if not rough:
                break
        if rough:
            nodes, mass = _samples(scratch, rules.samples, len(axes))
        else:
            nodes, mass, rough = _product_rule(scratch, spread, rules)
        frame, rest = _frame(scratch, centre, root, axes)

    back = transpose(scratch, frame)
    x = product(scratch, transpose(scratch, product(scratch, back, coefficients)), nodes)
    f = empty(scratch, 3 * len(x), mass.size)
    value, slope, curvature = f[: len(x)], f[len(x) : 2 * len(x)], f[2 * len(x) :]
    for block in range(len(blocks.shape)):
        i, j = bounds[block], bounds[block + 1]
        evaluate_rows(
            blocks.shape[block], flat(x[i:j]), flat(value[i:j]), flat(slope[i:j]), flat(curvature[i:j])
        )
    add(mass, product(scratch, weight, value))
    bent = product(scratch, product(scratch, product(scratch, back, form), frame), nodes)
    log_likelihood = math.log(volume) + _normalise(mass[0], nodes, bent)
    return Posterior(
        log_likelihood,
        rough,
        mass,
        nodes,
        frame,
        rest,
        across,
        pull,
        form,
        bounds,
        design,
        coefficients,
        weight,
        value,
        slope,
        curvature,
    )


@routine
def _normalise(mass: Array, nodes: Array, bent: Array) -> float:
    """Turn the log weights, less ``nodes * bent / 2``, into shares; return the log of their sum."""
    top, total = -np.inf, 0.0
    for n in range(len(mass)):
        for a in range(len(nodes)):
            mass[n] -= nodes[a, n] * bent[a, n] / 2
        top = max(top, mass[n])
    for n in range(len(mass)):
        # Exact zeros keep the huge terms of a hopeless node out of every later sum.
        mass[n] = vector_exp(mass[n] - top) * (mass[n] > top - 200)
        total += mass[n]
    for n in range(len(mass)):
        mass[n] *= 1 / total
    return top + math.log(total)


@routine
def _closed_form(
    scratch: Array, gram: Array, linear: Array, loadings: Array, first: Indices, shape: Indices
) -> tuple[Array, Array]:
    """Return the derivative in κ of the closed-form part, and that part as ``-t'form t / 2``."""
    columns, size = loadings.shape
    pull, form = zeros(scratch, columns, size), zeros(scratch, size, size)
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
def _read_rows(
    scratch: Array, units: Units, unit: int, loadings: Array, blocks: Blocks
) -> tuple[Array, Array]:
    """Return the design and the weights of the unit's rows."""
    bounds, count = units.bounds[unit], units.bounds[unit, -1]
    design, weight = zeros(scratch, len(loadings), count), empty(scratch, 1, count)
    for block in range(len(blocks.shape)):
        first, last = blocks.first[block], blocks.first[block + 1] - blocks.powered[block]
        power = loadings[last, 0] if blocks.powered[block] else 1.0
        for j in range(bounds[block], bounds[block + 1]):
            row = units.starts[unit, block] + j - bounds[block]
            weight[0, j] = power * units.weight[row]
            for c in range(last - first):
                design[first + c, j] = units.design[row, c]
    return design, weight


@routine
def _mode(
    scratch: Array, form: Array, coefficients: Array, weight: Array, bounds: Indices, shape: Indices
) -> tuple[Array, Array, float]:
    """Return the mode (1, u), the whitening matrix of the curvature there, and its determinant or NaN."""
    size, count = coefficients.shape
    state, root = zeros(scratch, 4, size), zeros(scratch, size, size)
    centre, step, gradient, whitened = state[0], state[1], state[2], state[3]
    x, f = empty(scratch, 1, count)[0], empty(scratch, 3, count)
    centre[0], best, volume = 1.0, -np.inf, np.nan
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
                i, k = bounds[block], bounds[block + 1]
                evaluate_rows(shape[block], x[i:k], f[0, i:k], f[1, i:k], f[2, i:k])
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
        volume, decrement = whiten(root), 0.0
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
            return centre, root, volume
    return centre, root, np.nan


@routine
def _axes(scratch: Array, rows: Array, bounds: Indices, shape: Indices, pivot: bool) -> tuple[Array, Array]:
    """Return an orthonormal basis of the columns of `rows`, used up here, and the spread along each axis."""
    size, count = rows.shape
    axes, work, spread = zeros(scratch, size, size), zeros(scratch, 2, count), empty(scratch, 1, size)[0]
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
def _product_rule(scratch: Array, spread: Array, rules: Rules) -> tuple[Array, Array, bool]:
    """Return the smallest product rule that serves each axis's spread, and whether it falls short."""
    levels, allowance, short = empty(scratch, 1, len(spread))[0], 1.0, False
    while True:
        count = 1
        for k in range(len(spread)):
            level = 0
            while rules.reach[level] * allowance < spread[k] and level < len(rules.reach) - 1:
                level += 1
            levels[k], short = level, short or rules.reach[level] < spread[k]
            count *= rules.starts[level + 1] - rules.starts[level]
        if count <= rules.most_nodes or allowance > 1e6:
            break
        allowance *= 1.1
    nodes, log_weights = empty(scratch, 1 + len(spread), count), empty(scratch, 1, count)
    nodes[0, 0], log_weights[0, 0], filled = 1.0, 0.0, 1
    for k in range(len(spread)):
        first, last = rules.starts[int(levels[k])], rules.starts[int(levels[k]) + 1]
        # Backwards, so that the first copy is overwritten last.
        for copy in range(last - first - 1, -1, -1):
            for n in range(filled):
                for a in range(k + 1):
                    nodes[a, copy * filled + n] = nodes[a, n]
                nodes[k + 1, copy * filled + n] = rules.nodes[first + copy]
                log_weights[0, copy * filled + n] = log_weights[0, n] + rules.log_weights[first + copy]
        filled *= last - first
    return nodes, log_weights, short


@routine
def _samples(scratch: Array, samples: Array, dimensions: int) -> tuple[Array, Array]:
    count = samples.shape[1]
    nodes, log_weights = empty(scratch, 1 + dimensions, count), empty(scratch, 1, count)
    for n in range(count):
        nodes[0, n], log_weights[0, n] = 1.0, -math.log(count)
        for k in range(dimensions):
            nodes[k + 1, n] = samples[k, n]
            log_weights[0, n] += samples[k, n] ** 2 / 2
    return nodes, log_weights


@routine
def _frame(scratch: Array, centre: Array, root: Array, axes: Array) -> tuple[Array, Array]:
    """Return the map from nodes to (1, u), and the covariance that the axes leave over."""
    size = len(centre)
    along = product(scratch, axes, root)
    frame, rest = zeros(scratch, size, 1 + len(axes)), zeros(scratch, size, size)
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
