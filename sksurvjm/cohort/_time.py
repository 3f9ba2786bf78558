"""The one set of time rules: what counts as tied and as at risk."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.numerics import (
    Array,
    Flags,
    Index,
    count_before,
    count_up_to,
    from_single,
    later,
    tied,
    upper_edge,
)

__all__ = [
    "at_risk",
    "count_before",
    "count_up_to",
    "later",
    "tied",
    "upper_edge",
]


def at_risk(entry: ArrayLike, time: ArrayLike, landmark: ArrayLike) -> Flags:
    """Return who is at risk at a landmark: ``entry <= landmark < time``."""
    edge = upper_edge(landmark)
    return ~(np.asarray(entry) > edge) & (np.asarray(time) > edge)


def time_order(subject: Index, time: Array) -> Index:
    """Return the order that sorts rows by subject, then by time; equal rows keep theirs."""
    n, same = len(time), subject[1:] == subject[:-1]
    if ((subject[1:] > subject[:-1]) | (same & (time[1:] >= time[:-1]))).all():
        return np.arange(n)
    # One number holds the subject, a rounded time and the row. It sorts many times quicker than lexsort.
    row_bits = n.bit_length()
    time_bits = min(63 - row_bits - int(subject.max()).bit_length(), 50)
    low, high = time.min(), time.max()
    if time_bits < 1 or not low < high < low + 1e300 or high - low < 1e-200:
        return np.lexsort((time, subject))
    keys = ((time - low) * ((2.0**time_bits - 1) / (high - low))).astype(np.int64)
    keys |= subject.astype(np.int64, copy=False) << time_bits
    keys <<= row_bits
    keys |= np.arange(n)
    keys.sort()
    order = keys & (2**row_bits - 1)
    keys >>= row_bits
    # Only rows with one rounded time can still be out of order.
    pairs = np.flatnonzero(keys[1:] == keys[:-1])
    if len(pairs := pairs[time[order[pairs]] > time[order[pairs + 1]]]):
        unsorted = np.unique(keys[pairs])
        starts = np.searchsorted(keys, unsorted)
        counts = np.searchsorted(keys, unsorted, side="right") - starts
        close = np.arange(counts.sum()) + np.repeat(starts + counts - np.cumsum(counts), counts)
        order[close] = order[close][np.lexsort((time[order[close]], keys[close]))]
    return order


def resolution(times: ArrayLike) -> float:
    """Return the smallest step between times that are not tied; infinity if all are."""
    distinct = np.unique(times)
    return float(np.diff(distinct)[later(distinct[1:], distinct[:-1])].min(initial=np.inf))


def just_before(time: ArrayLike) -> Array:
    """Return times that are earlier than these, but by little more than rounding."""
    return np.asarray(time) - 3 * (upper_edge(time) - np.asarray(time))


def is_single(values: object) -> bool:
    """Return whether a number, an array or a column of any dtype is in single precision."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    return bool(getattr(dtype, "numpy_dtype", dtype) == np.float32)


def read_times(values: ArrayLike) -> Array:
    """Return a user's times in double precision, without the rounding of single if they came in that."""
    given = values if hasattr(values, "dtype") else np.asarray(values)
    times = np.asarray(given, dtype=np.float64)
    return from_single(times) if is_single(given) or is_single(np.asarray(given)) else times
