"""The arrays that the kernels read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]


class Units(NamedTuple):
    """The data of several integrals; a block's columns are stored from position 0."""

    gram: Array  # (units, Gaussian columns, widest Gaussian block)
    linear: Array  # (units, columns)
    design: Array  # (rows, widest row block)
    weight: Array  # (rows,)
    starts: Indices  # (blocks, units + 1): where each unit's rows of a block begin
    group: Indices  # (units,): which loadings apply


class Blocks(NamedTuple):
    """The structure of the columns.

    The *entries* are the loadings that can differ from 0: the first ``width[c]`` of column ``c``. They are
    numbered column by column, from ``entry[c]``.
    """

    first: Indices  # (blocks + 1,): the first column of each
    shape: Indices  # (blocks,): the function f, or GAUSSIAN
    powered: Indices  # (blocks,): 1 if the block's last column holds no data, but a factor on its weights
    width: Indices  # (columns,)
    entry: Indices  # (columns + 1,)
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
    support_log_weights: Array


class Posterior(NamedTuple):
    """One unit's posterior: ``(1, u) = frame @ nodes + e``, with normal `e` that no row depends on."""

    log_likelihood: float
    rough: bool  # whether the integral was sampled, or had fewer nodes than its spreads ask for
    mass: Array  # (n,), summing to 1
    nodes: Array  # (1 + dimensions, n), starting with a line of ones
    frame: Array  # (1 + effects, 1 + dimensions)
    rest: Array  # (1 + effects, 1 + effects): the covariance of e
    pull: Array  # (columns, 1 + effects): maps (1, u) to the closed-form part's derivative in κ
    form: Array  # (1 + effects, 1 + effects): that part and the prior are -t'form t / 2, for t = (1, u)
    bounds: Indices  # (blocks + 1,): where each block begins among the unit's m rows
    design: Array  # (columns, m)
    coefficients: Array  # (1 + effects, m): of the rows' predictors on (1, u)
    weight: Array  # (m,), with any factor applied
    terms: Array  # (3, m, n): f and its two derivatives
