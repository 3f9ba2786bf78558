"""The one tolerance by which times that differ only by rounding are tied."""

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.numerics._types import Array, Flags, Index

# Hundreds of roundings in double precision, and 0.2 ms in seconds since 1970.
_RELATIVE = 1e-13
# A difference keeps the rounding of its terms, as in 0.1 + 0.2 - 0.3 or 2005.3 - 2005.
_NEAR_ZERO = 1e-12
_SINGLE = float(np.finfo(np.float32).eps)
# How times are commonly divided, coarsest first: decimals, and a week, month, year or day into its parts.
_PARTS = (1, 10, 7, 12, 24, 365.25 / 12, 60, 100, 365.25, 365)


def upper_edge(time: ArrayLike) -> Array:
    """Return the largest time that is still tied with each time."""
    t = np.asarray(time, dtype=np.float64)
    edge = t * (1 + (np.copysign(_RELATIVE, t) if (t < 0).any() else _RELATIVE))
    edge += _NEAR_ZERO
    return edge


def later(a: ArrayLike, b: ArrayLike) -> Flags:
    """Return where `a` is after `b` by more than rounding."""
    return np.asarray(a) > upper_edge(b)


def tied(a: ArrayLike, b: ArrayLike) -> Flags:
    """Return where two times are equal but for rounding."""
    return ~later(a, b) & ~later(b, a)


def count_up_to(sorted_times: Array, time: ArrayLike) -> Index:
    """Count the sorted times that are before, or tied with, each time."""
    return np.searchsorted(sorted_times, upper_edge(time), side="right")


def count_before(sorted_times: Array, time: ArrayLike) -> Index:
    """Count the sorted times that are before each time by more than rounding."""
    return np.searchsorted(upper_edge(sorted_times), np.asarray(time), side="left")


def tied_in_single(a: Array, b: Array) -> Flags:
    """Return where two times are equal but for the rounding of single precision."""
    with np.errstate(invalid="ignore"):
        return np.abs(a - b) < 1.5 * _SINGLE * np.minimum(np.abs(a), np.abs(b))


def from_single(times: Array) -> Array:
    """Return, for times that were rounded to single precision, the simplest that they can have been.

    A time stored as ``float32(0.1)`` or ``float32(7 / 12)`` so ties with the one that a user types, and one
    tolerance serves from then on. Each result depends on its own time alone.
    """
    distinct, position = np.unique(times, return_inverse=True)
    left = np.flatnonzero(np.isfinite(distinct) & (distinct != np.rint(distinct)))
    for parts in (*_PARTS, *10.0 ** np.arange(3, 16)):
        time = distinct[left]
        simple = np.rint(time * parts) / parts
        found = simple.astype(np.float32) == time
        if parts in (1, 10, 100, 1000):
            # A sum of short decimals can be off by one more rounding, unless the origin is so far that
            # this would join times that single precision tells apart.
            found |= (np.nextafter(simple.astype(np.float32), time.astype(np.float32)) == time) & (
                np.abs(time) * parts < 1e5
            )
        distinct[left[found]], left = simple[found], left[~found]
    return distinct[position].reshape(np.shape(times))
