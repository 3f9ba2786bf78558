"""The arrays that the kernels read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sksurvjm.numerics import Array

Indices = NDArray[np.int64]


class Units(NamedTuple):
    """The data of several integrals; a block's columns are stored from position 0."""

    gram: Array  # (units, Gaussian columns, widest Gaussian block)
    linear: Array  # (units, columns)
    design: Array  # (rows, widest row block)
    weight: Array  # (rows,)
    starts: Indices  # (units, blocks): where the unit's rows of each block begin
    bounds: Indices  # (units, blocks + 1): the same, counting only the unit's own rows
    group: Indices  # (units,): which loadings apply
    # The rest is empty unless an event is known only to lie in an interval.
    panel_size: Indices = np.zeros(0, np.int64)  # (rows,): the points in the row's panel of it, or 0
    event_block: Indices = np.zeros(0, np.int64)  # (units,): the block of that event's hazard


class Blocks(NamedTuple):
    """The structure of the columns.

    The *entries* are the loadings that can differ from 0: the first few of each column. They are numbered
    by their place in (1, u), and within that by column, so entry ``c`` is the constant of column ``c``.
    """

    first: Indices  # (blocks + 1,): the first column of each
    shape: Indices  # (blocks,): the function f, or GAUSSIAN
    powered: Indices  # (blocks,): 1 if the block's last column holds no data, but a factor on its weights
    entry: Indices  # (2 + effects,): the first of each place
    column: Indices  # (entries,)
    place: Indices  # (entries,): in (1, u)


class Rules(NamedTuple):
    """Where the integrand is evaluated; log weights are for Lebesgue measure over ``sqrt(2 pi)``."""

    nodes: Array  # one-dimensional rules of rising size, end to end
    log_weights: Array
    starts: Indices  # (rules + 1,)
    reach: Array  # (rules,): the largest spread of a row that each integrates well
    most_nodes: int  # of a product rule
    most_dimensions: int  # of a product rule; beyond it, `samples` are used
    samples: Array  # (effects, n): quasi-random normal points
    support: Array  # (1 + effects, n): the points (1, u) of a discrete prior; none if it is normal
    support_log_weights: Array  # (1, n)


class Posterior(NamedTuple):
    """One unit's posterior: ``(1, u) = frame @ nodes + e``, with normal `e` that no row depends on."""

    log_likelihood: float
    rough: bool  # whether the integral was sampled, or had fewer nodes than its spreads ask for
    mass: Array  # (1, n), summing to 1
    nodes: Array  # (1 + dimensions, n), starting with a line of ones
    frame: Array  # (1 + effects, 1 + dimensions)
    rest: Array  # (1 + effects, 1 + effects): the covariance of e
    across: Array  # (1 + effects, columns): the loadings, transposed
    pull: Array  # (columns, 1 + effects): maps (1, u) to the closed-form part's derivative in κ
    form: Array  # (1 + effects, 1 + effects): that part and the prior are -t'form t / 2, for t = (1, u)
    bounds: Indices  # (blocks + 1,): where each block begins among the unit's m rows
    design: Array  # (columns, m)
    coefficients: Array  # (1 + effects, m): of the rows' predictors on (1, u)
    weight: Array  # (1, m), with any factor applied
    value: Array  # (m, n): f
    slope: Array  # (m, n)
    curvature: Array  # (m, n)
