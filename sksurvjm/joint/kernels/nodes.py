"""The directions that a unit's rows see, and the nodes along them."""

import math

from sksurvjm.joint.kernels.arrays import RuleTables
from sksurvjm.joint.kernels.lanes import WIDTH
from sksurvjm.joint.kernels.layout import START, STOP
from sksurvjm.joint.kernels.matrices import add, add_product, column_dots, copy, product, zeros
from sksurvjm.joint.kernels.views import Matrix, keep_small
from sksurvjm.numerics import routine

# A direction along which no row's predictor has a standard deviation above this is integrated exactly.
_NEGLIGIBLE_SPREAD = 1e-7
_POWER_STEPS = 4


@routine
def find_axes(
    scratch: Matrix, whitened: Matrix, terms: Matrix, roughness: Matrix, smooth: bool
) -> tuple[Matrix, Matrix]:
    """Return an orthonormal basis of the columns of `whitened`, used up here, and each axis's spread.

    The widest axes come first. Each is the longest column left or, if they must be `smooth` in the
    parameters, near the first principal component.
    """
    keep_small()
    size = whitened.lines
    axes, spread, rank = zeros(scratch, size, size), zeros(scratch, 1, size), 0
    while rank < size - 1:
        lengths, chosen, longest = column_dots(scratch, whitened, whitened), -1, _NEGLIGIBLE_SPREAD**2
        for j in range(whitened.columns):
            if lengths[0, j] > longest:
                chosen, longest = j, longest if smooth else lengths[0, j]
        if chosen < 0:
            break
        axis = copy(scratch, whitened[:, chosen])
        for _ in range(_POWER_STEPS if smooth else 0):
            axis = product(scratch, whitened, product(scratch, whitened.T, axis))
        length, opposite = math.sqrt(column_dots(scratch, axis, axis)[0, 0]), zeros(scratch, size, 1)
        add(axes[rank], axis.T, 1 / length)
        add(opposite, axis, -1 / length)
        along = product(scratch, axes[rank], whitened)
        add_product(whitened, opposite, along)
        for k in range(terms.lines):
            for j in range(terms[k, START], terms[k, STOP]):
                spread[0, rank] = max(spread[0, rank], abs(along[0, j]) * roughness[0, k])
        rank += 1
    return axes[:rank], spread[0, :rank]


@routine
def choose_rules(
    scratch: Matrix, spread: Matrix, rules: RuleTables[Matrix], most_nodes: int
) -> tuple[Matrix, int, bool]:
    """Return the smallest rule that serves each spread, their product's size, and whether it falls short."""
    keep_small()
    levels, allowance, short = zeros(scratch, 1, spread.columns), 1.0, False
    while True:
        count = 1
        for k in range(spread.columns):
            level = 0
            while rules.reach[0, level] * allowance < spread[0, k] and level < rules.reach.columns - 1:
                level += 1
            levels[0, k], short = level, short or rules.reach[0, level] < spread[0, k]
            count *= rules.starts[0, level + 1] - rules.starts[0, level]
        if count <= most_nodes:
            return levels, count, short
        allowance *= 1.1


@routine
def place_nodes(
    scratch: Matrix, rules: RuleTables[Matrix], levels: Matrix, count: int, seed: int
) -> tuple[Matrix, Matrix]:
    """Return `count` nodes ``(1, z)``, padded with nodes of no weight, and their weights.

    They are a product rule or, with a `seed` above 0, a quasi-random sample from the last rule. The weights
    are for Lebesgue measure, scaled to be exact for the normal distribution.
    """
    keep_small()
    padded = (count + WIDTH - 1) & -WIDTH
    nodes, weights, period = zeros(scratch, 1 + levels.columns, padded), zeros(scratch, 2, padded), 1
    for n in range(count):
        nodes[0, n] = weights[0, n] = weights[1, n] = 1.0
    for k in range(levels.columns):
        level = rules.reach.columns if seed else int(levels[0, k])
        first, size = rules.starts[0, level], rules.starts[0, level + 1] - rules.starts[0, level]
        # Shifting each unit's binary digits makes the units' errors independent, so that they cancel.
        seed = (seed * 48271) % 2147483647
        index, run, digits = 0, 0, (seed >> 7) & (size - 1)
        for n in range(count):
            at = first + (rules.samples[k, n] ^ digits if seed else index)
            nodes[k + 1, n] = rules.ladder[at, 0]
            weights[0, n] *= rules.ladder[at, 1]
            weights[1, n] *= rules.ladder[at, 2]
            run += 1
            if run == period:
                index, run = index + 1 if index + 1 < size else 0, 0
        period *= size
    normal = 0.0
    for n in range(count):
        normal += weights[1, n]
    out = zeros(scratch, 1, padded)
    weights[1, 0] = 1 / normal
    add_product(out, weights[1, :1], weights[0])
    return nodes, out
