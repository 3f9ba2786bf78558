"""Survival and cumulative incidence in the future, averaged over each unit's posterior."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.kernels.arrays import Blocks, Indices, Integrands, Rules
from sksurvjm.joint.kernels.lanes import WIDTH, exp, filled, if_less, load, store
from sksurvjm.joint.kernels.matrices import add, add_product, copy, empty, product, with_scratch, zeros
from sksurvjm.joint.kernels.units import Nodes, posterior_nodes
from sksurvjm.joint.kernels.views import Matrix, as_views, keep_small
from sksurvjm.numerics import Array, partial_integrals, routine, scratch_kernel


class Future(NamedTuple):
    """Each unit's future, as panels of Gauss-Legendre points.

    A panel with a `target` below 0 moves the clock on. Any other ends at a requested time, and answers it.
    """

    causes: Indices  # the block of each competing hazard
    starts: Indices  # (units + 1,): where each one's panels begin
    design: Array  # (causes, panels, points, at least their columns)
    weight: Array  # (panels, points)
    target: Indices  # (panels,): the line of the result


def incidence(
    units: Integrands,
    loadings: Array,
    blocks: Blocks,
    rules: Rules,
    future: Future,
    out: Array,
    plug_in: bool = False,
) -> None:
    """Fill the targets' lines of `out` (requests, 1 + causes) with survival and each cause's incidence.

    With `plug_in`, they are those at the posterior mean.
    """
    (n_causes, panels, points, width), size = future.design.shape, loadings.shape[2]
    columns = np.column_stack([blocks.first[future.causes], np.diff(blocks.first)[future.causes]])
    design = np.ascontiguousarray(future.design).reshape(n_causes * panels * points, width)
    shared = design, np.ascontiguousarray(future.weight), partial_integrals(points), out
    for found in posterior_nodes(units, loadings, blocks, rules):
        nodes = _at_the_mean(found) if plug_in else found
        starts, group = future.starts[nodes.units.start : nodes.units.stop + 1], units.group[nodes.units]
        places = np.column_stack([starts[:-1], starts[1:], nodes.starts[:-1], nodes.starts[1:], nodes.sizes])
        own = nodes.mass[None], nodes.points, (loadings[group] @ nodes.basis).reshape(-1, size)
        indices = columns, places, np.ascontiguousarray(future.target, np.int64)[None]
        with_scratch(partial(_average, (*shared, *own), indices))


def _at_the_mean(nodes: Nodes) -> Nodes:
    used, n = nodes.starts[-1], len(nodes.sizes)
    mean = np.add.reduceat(nodes.points[:, :used] * nodes.mass[:used], nodes.starts[:-1], axis=1)
    points, mass = np.ascontiguousarray(np.repeat(mean, WIDTH, axis=1)), np.full(n * WIDTH, 1 / WIDTH)
    return nodes._replace(starts=WIDTH * np.arange(n + 1), mass=mass, points=points)


@scratch_kernel
def _average(arrays: tuple[Array, ...], indices: tuple[Indices, ...], buffer: Array) -> None:
    keep_small()
    design, weight, within, out, mass, every_node, kappa = as_views(arrays)
    columns, places, target = as_views(indices)
    scratch, causes, points = as_views((buffer,))[0], columns.lines, weight.columns
    for unit in range(places.lines):
        scratch[0, 0] = WIDTH
        own, height = slice(places[unit, 2], places[unit, 3]), kappa.lines // places.lines
        nodes = every_node[: places[unit, 4], own]
        loadings = copy(scratch, kappa[unit * height : (unit + 1) * height, : nodes.lines])
        # Survival is carried at each node; incidence needs only its sum, which is left lane by lane.
        alive, so_far = copy(scratch, mass[:, own]), zeros(scratch, 1 + causes, WIDTH)
        kept = scratch[0, 0]
        for panel in range(places[unit, 0], places[unit, 1]):
            scratch[0, 0] = kept
            predictor = zeros(scratch, causes * points, nodes.lines)
            for k in range(causes):
                first, width, line = columns[k, 0], columns[k, 1], (k * weight.lines + panel) * points
                rows = design[line : line + points, :width]
                add_product(predictor[k * points :], rows, loadings[first : first + width])
            answer = target[0, panel]
            left, sums = (
                (alive, so_far) if answer < 0 else (empty(scratch, 1, nodes.columns), copy(scratch, so_far))
            )
            _advance(scratch, product(scratch, predictor, nodes), weight[panel], within, alive, left, sums)
            if answer < 0:
                continue
            totals, whole = zeros(scratch, 1 + causes, 1), 0.0
            for n in range(WIDTH):
                add(totals, sums[:, n], 1.0)
            for k in range(1 + causes):
                whole += totals[k, 0]
            # Dividing by the whole removes the rounding that could put a probability above 1.
            for k in range(1 + causes):
                out[answer, k] = totals[k, 0] / whole


@routine
def _advance(
    scratch: Matrix, hazard: Matrix, weight: Matrix, within: Matrix, alive: Matrix, left: Matrix, sums: Matrix
) -> None:
    """Set the mass `left` after one panel, with its sum in line 0 of `sums`; add each cause's loss below."""
    keep_small()
    points, causes = weight.columns, sums.lines - 1
    overall, shares = empty(scratch, points, WIDTH), empty(scratch, causes, WIDTH)
    store(sums, 0, 0, 0.0)
    for n in range(0, alive.columns, WIDTH):
        whole = filled(0.0)
        for j in range(points):
            total = filled(0.0)
            for row in range(j, hazard.lines, points):
                x = load(hazard, row, n)
                store(hazard, row, n, weight[0, j] * exp(if_less(300.0, x, 300.0, x)))
                total += load(hazard, row, n)
            store(overall, j, 0, total)
            whole += total
        before = load(alive, 0, n)
        after = before * exp(0.0 - whole)
        store(left, 0, n, after)
        store(sums, 0, 0, load(sums, 0, 0) + after)
        if causes == 1:
            store(sums, 1, 0, load(sums, 1, 0) + (before - after))
            continue
        # The loss is exact; only its division among the causes needs survival inside the panel.
        first = accrued = everything = filled(0.0)
        for j in range(points):
            total = filled(0.0)
            for i in range(points):
                total += within[j, i] * load(overall, i, 0)
            # A hazard too steep for the panel can make the polynomial behind `within` dip.
            accrued = if_less(total, accrued, accrued, total)
            first = first if j else accrued
            survival = exp(first - accrued)
            everything += load(overall, j, 0) * survival
            for k in range(causes):
                share = load(hazard, k * points + j, n) * survival
                store(shares, k, 0, share + load(shares, k, 0) if j else share)
        for k in range(causes):
            lost = (before - after) * (load(shares, k, 0) / (everything + 1e-300))
            store(sums, k + 1, 0, load(sums, k + 1, 0) + lost)
