"""Quantiles of values that may each stand for several."""

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.numerics._types import Array


def quantile(values: Array, levels: ArrayLike, count: Array | None = None) -> Array:
    """Return NumPy's usual quantiles of the sample in which each value is repeated `count` times."""
    if count is None:
        return np.asarray(np.quantile(values, np.asarray(levels)))
    order = np.argsort(values)
    reached = np.cumsum(count[order])
    rank = np.asarray(levels) * (reached[-1] - 1)
    below, above = (
        values[order][np.searchsorted(reached, k, side="right")] for k in (rank // 1, np.ceil(rank))
    )
    return below + rank % 1 * (above - below)
