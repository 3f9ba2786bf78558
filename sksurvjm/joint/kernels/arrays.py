"""The arrays that describe the integrals."""

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from sksurvjm.joint.kernels.views import Matrix
from sksurvjm.numerics import Array

Indices = NDArray[np.int64]
# The kernels are given two-dimensional arrays, and read them as views.
Plain = NDArray[Any]
Stored = TypeVar("Stored", Plain, Matrix)
MOST_NODES, MOST_DIMENSIONS, PILOTS = range(3)


class Integrands(NamedTuple):
    """The data of several integrals; a block's columns are stored from position 0.

    The rows of an interval that holds an event are the last of their blocks, at the same points in each.
    """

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
    """The structure of the columns; Gaussian blocks come first.

    The *entries* are the loadings that can differ from 0: the first few of each column. They are numbered
    by their place in (1, u), and within that by column, so entry ``c`` is the constant of column ``c``.
    """

    first: Indices  # (blocks + 1,): the first column of each
    shape: Indices  # (blocks,): the number of its shape, or GAUSSIAN
    powered: Indices  # (blocks,): 1 if the block's last column holds no data, but a factor on its weights
    column: Indices  # (entries,)
    place: Indices  # (entries,): in (1, u)
    size: int  # of (1, u)


class RuleTables(NamedTuple, Generic[Stored]):
    """Where the integrand is evaluated."""

    # One-dimensional rules of rising size, end to end, and then the one that `samples` draws from. A line
    # holds a node, its weight for Lebesgue measure over sqrt(2 pi), and that for the normal distribution.
    ladder: Stored
    starts: Stored  # (1, rules + 1)
    reach: Stored  # (1, rules - 1): the largest spread of a row that each integrates well
    # The MOST_NODES of a product rule and its MOST_DIMENSIONS, beyond which `samples` are used; and how many
    # PILOTS then come first.
    limits: Stored
    samples: Stored  # (effects, n): quasi-random positions in the last rule
    support: Stored  # (2 + effects, n): the weights of a discrete prior, and its points (1, u); or no columns


Rules = RuleTables[Plain]
