"""The one tolerance by which times that differ only by rounding are tied."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Just above the spacing of float32, so that a time stored in single precision still ties.
RELATIVE_TOLERANCE = 1.5e-7
# A relative tolerance alone would never tie 0 with 0.1 + 0.2 - 0.3.
_NEAR_ZERO = 1e-13


def upper_edge(time: ArrayLike) -> NDArray[np.float64]:
    """Return the largest time that is still tied with each time."""
    t = np.asarray(time, dtype=np.float64)
    return t * (1 + np.copysign(RELATIVE_TOLERANCE, t)) + _NEAR_ZERO


def later(a: ArrayLike, b: ArrayLike) -> NDArray[np.bool_]:
    """Return where `a` is after `b` by more than rounding."""
    return np.asarray(a) > upper_edge(b)


def tied(a: ArrayLike, b: ArrayLike) -> NDArray[np.bool_]:
    """Return where two times are equal but for rounding."""
    return ~later(a, b) & ~later(b, a)


def count_up_to(sorted_times: NDArray[np.float64], time: ArrayLike) -> NDArray[np.intp]:
    """Count the sorted times that are before, or tied with, each time."""
    return np.searchsorted(sorted_times, upper_edge(time), side="right")


def count_before(sorted_times: NDArray[np.float64], time: ArrayLike) -> NDArray[np.intp]:
    """Count the sorted times that are before each time by more than rounding."""
    return np.searchsorted(upper_edge(sorted_times), np.asarray(time), side="left")
