"""The one set of time rules: what counts as tied, at risk and inside a window."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sksurvjm.numerics import RELATIVE_TOLERANCE, count_before, count_up_to, later, tied, upper_edge

__all__ = [
    "RELATIVE_TOLERANCE",
    "at_risk",
    "count_before",
    "count_up_to",
    "in_window",
    "later",
    "tied",
    "upper_edge",
]


def at_risk(entry: ArrayLike, time: ArrayLike, landmark: ArrayLike) -> NDArray[np.bool_]:
    """Return who is at risk at a landmark: ``entry <= landmark < time``."""
    return ~later(entry, landmark) & later(time, landmark)


def in_window(time: ArrayLike, landmark: ArrayLike, horizon: ArrayLike) -> NDArray[np.bool_]:
    """Return where a time lies in ``(landmark, landmark + horizon]``."""
    return later(time, landmark) & ~later(time, np.add(landmark, horizon))
