"""Units as the tables that the kernels read.

A *term* is a run of a unit's rows that one shape evaluates: a block, or the interval that holds an event.
A powered block gains a first row, whose predictor is its power.
"""

from typing import Generic, NamedTuple

import numpy as np

from sksurvjm.joint.kernels.arrays import Blocks, Indices, Integrands, Plain, Stored
from sksurvjm.joint.kernels.interval import INTERVAL
from sksurvjm.joint.kernels.shapes import GAUSSIAN, POWERED, SHAPES
from sksurvjm.numerics import Array, partial_integrals

_Record = tuple[int | np.integer | Indices, ...]
GROUP, SEED = range(2)
ADDRESS, OPTION, DATA, START, STOP, CROSS_START, CROSS_STOP = range(7)


class Tables(NamedTuple, Generic[Stored]):
    """Several units."""

    units: Stored  # (units, 2): the GROUP, and the SEED of any sample
    gaussian: Stored  # (Gaussian blocks, 3): the first column, the columns, and the width of `gram`
    gram: Stored  # a line for each unit
    linear: Stored
    design: Stored
    # For each unit, its runs of rows: the first in `design`, how many, and their first column and columns.
    segments: Stored
    # For each unit and term: the ADDRESS and OPTION of its shape, where its DATA begin, and the START and
    # STOP of its rows and of its cross derivatives.
    terms: Stored
    data: Stored  # (1, n)
    roughness: Stored  # (1, terms)
    modes: Stored  # (units, 1 + effects): as last found, and so where the next search starts


def lay_out(units: Integrands, blocks: Blocks, seeded: bool) -> Tables[Plain]:
    """Return the tables of some units; they need be `seeded` only if an integral may be sampled."""
    n, widths, design, data = len(units.group), np.diff(blocks.first), units.design, units.weight
    counts, inside = np.diff(units.bounds), _rows_inside(units)
    segments: list[_Record] = []
    terms: list[_Record] = []  # address, option, data, rows, cross derivatives
    roughness = []
    for block in np.flatnonzero(blocks.shape != GAUSSIAN):
        shape, first, width = SHAPES[blocks.shape[block]], blocks.first[block], widths[block]
        start, count = units.starts[:, block], counts[:, block] - inside[:, block]
        if blocks.powered[block]:
            segments += [
                (len(design) + np.arange(n), 1, first + width - 1, 1),
                (start, count, first, width - 1),
            ]
            terms.append((SHAPES[POWERED].address(), shape.address(), start, count + 1, count + 1))
            design = np.vstack([design, np.ones((n, design.shape[1]))])
        else:
            segments.append((start, count, first, width))
            terms.append((shape.address(), 0, start, count, 0))
        roughness.append(shape.roughness)
    if inside.any():
        everyone, used = np.arange(n), np.flatnonzero(inside.any(axis=0))
        order = used[np.argsort(used != units.event_block[:, None], axis=1, kind="stable")]
        starts, points, rows = units.starts + counts - inside, inside.max(axis=1), inside.sum(axis=1)
        segments += [(starts[everyone, b], inside[everyone, b], blocks.first[b], widths[b]) for b in order.T]
        offsets, extra = _interval_data(units, starts[everyone, order[:, 0]], points, rows > points)
        terms.append((SHAPES[INTERVAL].address(), points, len(data) + offsets, rows, rows**2))
        data = np.append(data, extra)
        roughness.append(SHAPES[INTERVAL].roughness)

    listed, table = _stack(terms, n), np.empty((n, len(terms), CROSS_STOP + 1), np.int64)
    table[:, :, :START] = listed[:, :, :START]
    table[:, :, [STOP, CROSS_STOP]] = stops = np.cumsum(listed[:, :, START:], axis=1)
    table[:, :, [START, CROSS_START]] = stops - listed[:, :, START:]
    gaussian = np.flatnonzero(blocks.shape == GAUSSIAN)
    return Tables(
        np.column_stack([units.group, _seeds(units) if seeded else np.ones(n, np.int64)]),
        np.column_stack(
            [blocks.first[gaussian], widths[gaussian], np.full(len(gaussian), units.gram.shape[2])]
        ),
        np.ascontiguousarray(units.gram.reshape(n, units.gram[:1].size)),
        np.ascontiguousarray(units.linear),
        np.ascontiguousarray(design),
        _stack(segments, n).reshape(n, 4 * len(segments)),
        table.reshape(n, table[:1].size),
        np.ascontiguousarray(data)[None],
        np.array([roughness]),
        np.zeros((n, blocks.size)),
    )


def _stack(records: list[_Record], n: int) -> Indices:
    """Return the array (units, records, fields), of fields that are one number or one for each unit."""
    out = np.empty((n, len(records), len(records[0])), np.int64)
    for k, record in enumerate(records):
        for place, field in enumerate(record):
            out[:, k, place] = field
    return out


def _by_block(units: Integrands, values: Indices) -> Indices:
    """Return the sums of the rows' values, by unit and block."""
    before = np.append(0, np.cumsum(values))
    return before[units.starts + np.diff(units.bounds)] - before[units.starts]


def _rows_inside(units: Integrands) -> Indices:
    return _by_block(units, 1 * (units.panel_size > 0)) if units.panel_size.size else 0 * units.starts


def _interval_data(
    units: Integrands, first: Indices, points: Indices, competing: Indices
) -> tuple[Indices, Array]:
    """Return where each unit's data begin, and those data: weights, then any matrix of partial integrals."""
    lengths = points * (1 + competing * points)
    offsets, out = np.cumsum(lengths) - lengths, np.empty(lengths.sum())
    for count in np.unique(points[points > 0]):
        own = np.flatnonzero(points == count)
        out[offsets[own, None] + np.arange(count)] = units.weight[first[own, None] + np.arange(count)]
        if not len(own := own[competing[own]]):
            continue
        sizes = units.panel_size[first[own, None] + np.arange(count)]
        patterns, pattern = np.unique(sizes, axis=0, return_inverse=True)
        partial = np.array([_partial_over_panels(panels) for panels in patterns]).reshape(len(patterns), -1)
        out[offsets[own, None] + count + np.arange(count**2)] = partial[pattern.ravel()]
    return offsets, out


def _partial_over_panels(sizes: Indices) -> Array:
    """Return the matrix that integrates up to each point, given the size of each point's panel."""
    out, start = np.tri(len(sizes)), 0
    while start < len(sizes):
        stop = start + int(sizes[start])
        out[start:stop, start:stop], start = partial_integrals(stop - start), stop
    return out


def _seeds(units: Integrands) -> Indices:
    """Return a seed that differs between most units, but depends on neither their order nor their scale.

    It is a hash of how many rows each block has, and of where their design rises from one to the next.
    """
    design, counts = units.design, np.diff(units.bounds)
    rises = np.zeros(len(design), np.int64)
    rises[1:] = (np.diff(design, axis=0) > 1e-6 * np.abs(design[1:]) + 1e-12) @ np.arange(
        1, design.shape[1] + 1
    )
    rises[units.starts[counts > 0]] = 0
    # The sum of each rise times its place in the block, which tells their order.
    ordered = _by_block(units, rises * np.arange(len(rises))) - units.starts * _by_block(units, rises)
    return (ordered * 1009 + counts) @ (1 + 7919 * np.arange(counts.shape[1])) * 40503 % 2147483629 + 1
