"""One unit's integral: find the mode, keep the directions that the rows see, and sum over nodes there."""

import math
from typing import NamedTuple

from sksurvjm.joint.kernels.arrays import MOST_DIMENSIONS, MOST_NODES, PILOTS, RuleTables
from sksurvjm.joint.kernels.integrand import Integrand, evaluate, find_mode
from sksurvjm.joint.kernels.lanes import WIDTH, exp, if_less, load, store
from sksurvjm.joint.kernels.matrices import add, add_product, copy, product, scaled, whiten, zeros
from sksurvjm.joint.kernels.nodes import choose_rules, find_axes, place_nodes
from sksurvjm.joint.kernels.views import Matrix, keep_small
from sksurvjm.numerics import routine

# The nodes are evaluated this many at a time, which keeps their derivatives in the processor's cache.
TILE = 64


class UnitPosterior(NamedTuple):
    """One unit's posterior: ``(1, u) = basis @ (1, z) + e``, with normal `e` that no row depends on."""

    log_likelihood: float
    rough: bool  # whether the integral was sampled, or had fewer nodes than its spreads ask for
    integrand: Integrand  # in (1, z)
    nodes: Matrix  # (1 + dimensions, n): the points (1, z)
    mass: Matrix  # (1, n), summing to 1
    basis: Matrix  # (1 + effects, 1 + dimensions)
    residual: Matrix  # (1 + effects, 1 + effects): the covariance of e
    moments: Matrix  # E[(1, z) (1, z)']
    means: Matrix  # E[the terms' derivatives (1, z)'], if they were asked for
    derivatives: Matrix  # the terms', at the last tile of nodes


@routine
def integrate(
    scratch: Matrix,
    integrand: Integrand,
    roughness: Matrix,
    rules: RuleTables[Matrix],
    seed: int,
    guess: Matrix,
    with_means: bool,
) -> UnitPosterior:
    """Return the log-likelihood and the posterior of one unit."""
    keep_small()
    size, count = integrand.quadratic.lines, rules.support.columns
    basis, residual, levels = zeros(scratch, size, size), zeros(scratch, size, size), zeros(scratch, 1, 0)
    volume, peak, rough, sampled = 1.0, -math.inf, False, False
    if count:
        for a in range(size):
            basis[a, a] = 1.0
    else:
        mode, root, volume, peak = find_mode(scratch, integrand, guess)
        rows = copy(scratch, integrand.coefficients.T)
        axes, spread = find_axes(scratch, product(scratch, root, rows), integrand.terms, roughness, False)
        levels, sampled = spread, axes.lines > rules.limits[0, MOST_DIMENSIONS]
        if sampled:
            # A switch of axes as the parameters change would make a sampling error jump.
            axes, levels = find_axes(scratch, product(scratch, root, rows), integrand.terms, roughness, True)
            count, rough = rules.samples.columns, True
        else:
            levels, count, rough = choose_rules(scratch, spread, rules, rules.limits[0, MOST_NODES])
        along, basis = product(scratch, axes, root), basis[:, : 1 + axes.lines]
        add(basis, mode.T, 1.0)
        add(basis[:, 1:], along.T, 1.0)
        add_product(residual, root.T, root)
        add(residual, product(scratch, along.T, along), -1.0)

    pilots = rules.limits[0, PILOTS] if sampled else 0
    while True:
        if rules.support.columns:
            nodes, mass = rules.support[1:], copy(scratch, rules.support[0])
        else:
            some = min(count, max(count >> 4, 128)) if pilots else count
            nodes, mass = place_nodes(scratch, rules, levels, some, seed + pilots if sampled else 0)
        quadratic = product(scratch, product(scratch, basis.T, integrand.quadratic), basis)
        coefficients = product(scratch, integrand.coefficients, basis)
        reduced = Integrand(quadratic, coefficients, integrand.terms, integrand.data, integrand.n_derivatives)
        log_sum, moments, means, last = _weigh(scratch, reduced, nodes, mass, peak, with_means)
        if not pilots:
            log_sum += math.log(volume)
            return UnitPosterior(log_sum, rough, reduced, nodes, mass, basis, residual, moments, means, last)
        # A pilot sample moves the basis to the posterior's mean and covariance. The fewer nodes carry the
        # mass, the more the covariance leans on the last one.
        lean = 2 * product(scratch, mass, copy(scratch, mass.T))[0, 0]
        for k in range(1, moments.lines):
            moments[k, k] += lean
        root = copy(scratch, moments)
        volume /= whiten(root)
        basis = product(scratch, product(scratch, basis, moments), copy(scratch, root.T))
        pilots -= 1


@routine
def _weigh(
    scratch: Matrix, integrand: Integrand, nodes: Matrix, mass: Matrix, peak: float, with_means: bool
) -> tuple[float, Matrix, Matrix, Matrix]:
    """Turn the weights in `mass` into shares; return the log integral and the posterior's last fields."""
    keep_small()
    size = nodes.lines
    sums = zeros(scratch, size + integrand.n_derivatives, size)
    # Without a mode to go by, the highest node must be among the first that are seen.
    kept, tile = scratch[0, 0], TILE if peak > -math.inf else nodes.columns
    derivatives = sums
    for start in range(0, nodes.columns, tile):
        scratch[0, 0] = kept
        part = slice(start, min(start + tile, nodes.columns))
        some, share = nodes[:, part], mass[:, part]
        value, derivatives = evaluate(scratch, integrand, some, True)
        for n in range(some.columns if start == 0 else 0):
            peak = value[0, n] if value[0, n] > peak and share[0, n] else peak
        for n in range(0, some.columns, WIDTH):
            # Exact zeros keep the huge terms of a hopeless node out of every later sum.
            relative = load(value, 0, n) - peak
            store(share, 0, n, load(share, 0, n) * if_less(relative, -200.0, 0.0, exp(relative)))
        weighted = copy(scratch, scaled(scratch, some, share).T)
        add_product(sums, some, weighted)
        if with_means:
            add_product(sums[size:], derivatives, weighted)
    total, means = sums[0, 0], zeros(scratch, sums.lines, size)
    add(means, sums, 1 / total)
    for n in range(0, mass.columns, WIDTH):
        store(mass, 0, n, load(mass, 0, n) / total)
    return peak + math.log(total), means[:size], means[size:], derivatives
