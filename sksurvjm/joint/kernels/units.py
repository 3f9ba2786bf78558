"""The kernel that integrates units one after another, and what is read off its results."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.kernels.arrays import (
    MOST_DIMENSIONS,
    MOST_NODES,
    Blocks,
    Indices,
    Integrands,
    Plain,
    Rules,
)
from sksurvjm.joint.kernels.derivatives import add_second_moments, find_score
from sksurvjm.joint.kernels.integrand import read_unit
from sksurvjm.joint.kernels.lanes import WIDTH
from sksurvjm.joint.kernels.layout import GROUP, SEED, Tables, lay_out
from sksurvjm.joint.kernels.matrices import add, with_scratch
from sksurvjm.joint.kernels.posterior import integrate
from sksurvjm.joint.kernels.shapes import GAUSSIAN
from sksurvjm.joint.kernels.views import as_views, fold, keep_small
from sksurvjm.numerics import Array, scratch_kernel

_POSTERIOR, _GRADIENT, _HESSIAN = range(3)
_LOG_LIKELIHOOD, _ROUGH, _NODES, _SIZE = range(4)
_KEPT_NUMBERS = 2**20


class _Results(NamedTuple):
    facts: Array  # (units, 4)
    # For each unit, matrices with a column for each of (1, u): the posterior's basis, moments and residual,
    # or else the score's mean and shift.
    matrices: Array
    slopes: Array  # (rows, 1): their posterior means
    nodes: Array  # (2 + effects, n): the mass and (1, z) of as many units as there is room for; or no lines
    second: Array  # (groups * pairs of columns, pairs of (1, u))


@scratch_kernel
def _integrate_units(
    arrays: tuple[Array, Array, Array],
    given: Tables[Plain],
    settings: Rules,
    results: _Results,
    task: int,
    first: int,
) -> int:
    """Fill in the results from the unit `first` on, and return the first for whose nodes there is no room."""
    keep_small()
    scratch, loadings, counts = as_views(arrays)
    tables, rules, out = as_views(given), as_views(settings), as_views(results)
    size, columns, used = loadings.columns, tables.linear.columns, 0
    with_means = task != _POSTERIOR or out.slopes.lines > 0
    for number in range(first, tables.units.lines):
        scratch[0, 0] = WIDTH
        unit = read_unit(scratch, tables, number, loadings, 0.0 if rules.support.columns else 1.0)
        seed, guess = tables.units[number, SEED], tables.modes[number]
        posterior = integrate(scratch, unit.integrand, tables.roughness, rules, seed, guess, with_means)
        nodes, matrices = (
            posterior.nodes,
            fold(out.matrices[number], out.matrices.columns // size, size, size),
        )
        if out.nodes.lines:
            if used + nodes.columns > out.nodes.columns:
                return number
            add(out.nodes[:, used:], posterior.mass, 1.0)
            add(out.nodes[1:, used:], nodes, 1.0)
            used += nodes.columns
        out.facts[number, _LOG_LIKELIHOOD], out.facts[number, _ROUGH] = (
            posterior.log_likelihood,
            posterior.rough,
        )
        out.facts[number, _NODES], out.facts[number, _SIZE] = nodes.columns, nodes.lines
        row, segments = 0, tables.segments
        for k in range(0, segments.columns if out.slopes.lines else 0, 4):
            add(
                out.slopes[segments[number, k] :],
                posterior.means[row : row + segments[number, k + 1], 0],
                1.0,
            )
            row += segments[number, k + 1]
        if task == _POSTERIOR:
            add(matrices, posterior.basis, 1.0)
            add(matrices[size:], posterior.moments, 1.0)
            add(matrices[2 * size :], posterior.residual, 1.0)
            continue
        score = find_score(scratch, unit, posterior)
        add(matrices, score.mean, 1.0)
        add(matrices[columns:], score.shift, 1.0)
        if task == _HESSIAN:
            group, pairs = tables.units[number, GROUP], columns * (columns + 1) >> 1
            second = out.second[group * pairs : (group + 1) * pairs]
            add_second_moments(scratch, posterior, score, counts[0, number], second)
    return tables.units.lines


def prepare(units: Integrands, blocks: Blocks, rules: Rules) -> Tables[Plain]:
    """Return the units as the kernel reads them, under these rules or finer ones."""
    random = np.unique(blocks.column[blocks.place > 0])
    directions = np.count_nonzero(random >= blocks.first[np.count_nonzero(blocks.shape == GAUSSIAN)])
    return lay_out(units, blocks, bool(rules.samples.size and directions > rules.limits[0, MOST_DIMENSIONS]))


def _run(
    tables: Tables[Plain],
    loadings: Array,
    rules: Rules,
    task: int,
    *,
    counts: Array | None = None,
    slopes: bool = False,
    room: int = 0,
    first: int = 0,
) -> tuple[_Results, int]:
    (groups, columns, size), n = loadings.shape, len(tables.units)
    pairs = groups * _n_pairs(columns) * (task == _HESSIAN), -(-_n_pairs(size) // WIDTH) * WIDTH
    flat = (
        np.ascontiguousarray(loadings).reshape(-1, size),
        np.zeros((1, 0)) if counts is None else counts[None],
    )

    def attempt(scratch: Array) -> tuple[_Results, int]:
        shapes = [
            (n, 4),
            (n, size * (3 * size if task == _POSTERIOR else 2 * columns)),
            (len(tables.design) * slopes, 1),
            ((1 + size) * bool(room), room),
            pairs,
        ]
        results = _Results(*map(np.zeros, shapes))
        return results, _integrate_units((scratch, *flat), tables, rules, results, task, first)

    return with_scratch(attempt)


def _n_pairs(size: int) -> int:
    return size * (size + 1) // 2


@cache
def _pair_numbers(size: int) -> Indices:
    high, low = np.maximum.outer(*[np.arange(size)] * 2), np.minimum.outer(*[np.arange(size)] * 2)
    return high * (high + 1) // 2 + low


class Derivatives(NamedTuple):
    """Of some units' log-likelihoods, in the entries of the loadings."""

    log_likelihood: Array  # (units,)
    scores: Array  # (units, entries)
    hessian: Array  # (groups, entries, entries), of the sum by `counts`; zeros if there are none
    n_rough: int  # how many integrals were sampled, or had fewer nodes than their spreads ask for
    n_nodes: int


def differentiate(
    tables: Tables[Plain], loadings: Array, blocks: Blocks, rules: Rules, counts: Array | None
) -> Derivatives:
    """Return each unit's log-likelihood and gradient and, given `counts` of one sign, their sum's Hessian."""
    (groups, columns, size), n, c, a = loadings.shape, len(tables.units), blocks.column, blocks.place
    task, powers = _GRADIENT if counts is None else _HESSIAN, blocks.first[1:][blocks.powered > 0] - 1
    results = _run(tables, loadings, rules, task, counts=counts, slopes=len(powers) > 0)[0]
    mean, gradient = results.matrices[:, : columns * size], results.matrices[:, columns * size :]
    gradient += mean
    hessian, entry, group = np.zeros((groups, len(c), len(c))), c * size + a, tables.units[:, GROUP]
    if counts is not None:
        pairs = _pair_numbers(columns)[c][:, c] * results.second.shape[1] + _pair_numbers(size)[a][:, a]
        hessian = results.second.reshape(groups, -1).take(pairs, axis=1)
        # Where ``[c, b] * [d, a]`` is, for the entries (c, a) and (d, b).
        crossed = (c[:, None] * size + a) * (columns * size) + (c * size + a[:, None])
        for number in np.unique(group) if groups > 1 else [0]:
            own = group == number if groups > 1 else slice(None)
            means, gradients = (_weighted_square(part[own], counts[own]) for part in (mean, gradient))
            hessian[number] += gradients.take(crossed) - means.take(crossed) - means[entry][:, entry]
        plain = results.slopes[len(results.slopes) - n * len(powers) :].reshape(len(powers), n)
        for column, unshifted in zip(powers, plain, strict=True):
            # Zero but for the error of integration, which would swamp the curvature near a family's limit.
            error = counts * (unshifted - gradient[:, column * size]) / loadings[group, column, 0]
            hessian[:, column, column] += np.bincount(group, error, groups)
    facts = results.facts.T
    n_rough, n_nodes = int(facts[_ROUGH].sum()), int(facts[_NODES].sum())
    return Derivatives(facts[_LOG_LIKELIHOOD], gradient[:, entry], hessian, n_rough, n_nodes)


def _weighted_square(lines: Array, counts: Array) -> Array:
    # A matrix times its own transpose takes half the time.
    weighted = lines * np.sqrt(np.abs(counts))[:, None]
    return np.sign(counts[0]) * (weighted.T @ weighted)


class PosteriorMoments(NamedTuple):
    """Of some units' posteriors."""

    log_likelihood: Array  # (units,)
    moments: Array  # (units, 1 + effects, 1 + effects): the second moments of (1, u)
    # (rows,): for a hazard, minus the mean of the row's part of the cumulative hazard. In an interval that
    # holds an event only each block's sum means that: the hazard accrued up to the unknown time.
    row_means: Array
    support_mass: Array  # (units, points of a discrete prior)


def summarise(units: Integrands, loadings: Array, blocks: Blocks, rules: Rules) -> PosteriorMoments:
    """Return the moments of each unit's posterior."""
    n, padded = len(units.group), rules.support.shape[1]
    results = _run(prepare(units, blocks, rules), loadings, rules, _POSTERIOR, slopes=True, room=n * padded)[
        0
    ]
    mass = results.nodes[:1].reshape(n, padded)[:, : int(rules.support[1:2].sum())]
    basis, moments, residual = _posterior_matrices(results, loadings)
    rows = results.slopes[: len(units.weight), 0]
    if units.panel_size.any():
        # The slopes of a block add up to its count of events less its cumulative hazard.
        everyone, block = np.arange(n), np.maximum(units.event_block, 0)
        counts = np.diff(units.bounds)[everyone, block]
        last = (units.starts[everyone, block] + counts - 1)[counts > 0]
        rows[last] -= units.panel_size[last] > 0
    return PosteriorMoments(
        results.facts[:, _LOG_LIKELIHOOD], basis @ moments @ basis.transpose(0, 2, 1) + residual, rows, mass
    )


def _posterior_matrices(results: _Results, loadings: Array) -> Array:
    size = loadings.shape[2]
    return results.matrices.reshape(len(results.facts), 3, size, size).transpose(1, 0, 2, 3)


class Nodes(NamedTuple):
    """The posteriors of a run of units: ``(1, u) = basis[i] @ points[:, starts[i]:starts[i + 1]] + e``.

    No row depends on `e`, so rows of no weight in the future make the nodes serve for the hazards there.
    Each unit's nodes are padded to a whole number of lanes with some of no mass.
    """

    units: slice
    starts: Indices  # (units + 1,)
    mass: Array  # (n,), summing to 1 for each unit
    points: Array  # (1 + effects, n)
    basis: Array  # (units, 1 + effects, 1 + effects)
    sizes: Indices  # (units,): how many lines of `points`, and columns of `basis`, are not 0


def posterior_nodes(units: Integrands, loadings: Array, blocks: Blocks, rules: Rules) -> Iterator[Nodes]:
    """Yield the units' posteriors as weighted nodes, in runs that keep the memory bounded."""
    tables, first = prepare(units, blocks, rules), 0
    most = max(rules.limits[0, MOST_NODES], rules.samples.shape[1], rules.support.shape[1])
    room = min(max(_KEPT_NUMBERS // ((1 + blocks.size) * most), 1), len(units.group)) * int(
        -(-most // WIDTH) * WIDTH
    )
    while first < len(units.group):
        results, stop = _run(tables, loadings, rules, _POSTERIOR, room=room, first=first)
        counts, sizes = np.ascontiguousarray(results.facts[first:stop, [_NODES, _SIZE]].T, np.int64)
        basis = _posterior_matrices(results, loadings)[0, first:stop]
        yield Nodes(
            slice(first, stop),
            np.append(0, np.cumsum(counts)),
            results.nodes[0],
            results.nodes[1:],
            basis,
            sizes,
        )
        first = stop
