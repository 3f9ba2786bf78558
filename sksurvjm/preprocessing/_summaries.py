"""Summaries of one visit field over the window that ends at each landmark."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sksurvjm.numerics import kernel
from sksurvjm.preprocessing._records import Records, pick


class Moments(NamedTuple):
    """Per window: means, sums of centred products of time and value, extremes, and the weighted mean."""

    mean_time: NDArray[np.float64]
    mean: NDArray[np.float64]
    time_time: NDArray[np.float64]
    time_value: NDArray[np.float64]
    value_value: NDArray[np.float64]
    min: NDArray[np.float64]
    max: NDArray[np.float64]
    time_weighted_mean: NDArray[np.float64]


@dataclass(frozen=True)
class Windows:
    """Runs ``first:end`` of a field's records, each within one subject and summarised at a `landmark`."""

    records: Records
    first: NDArray[np.intp]
    end: NDArray[np.intp]
    landmark: NDArray[np.float64]

    @cached_property
    def count(self) -> NDArray[np.float64]:
        """The number of records in each window."""
        return (self.end - self.first).astype(np.float64)

    @cached_property
    def moments(self) -> Moments:
        """The moments of each window, NaN where it is empty."""
        out = np.full((len(Moments._fields), len(self.end)), np.nan)
        _moments(self.records.time, self.records.numbers, self.first, self.end, self.landmark, out)
        return Moments(*out)

    def record(self, position: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the given record of each window, or -1 for an empty window."""
        return np.where(self.end > self.first, position, -1)


def _ratio(top: NDArray[np.float64], bottom: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0)


Summary = Callable[[Windows], Any]
OF_ANY_FIELD: dict[str, Summary] = {
    "last": lambda w: w.records.values(w.record(w.end - 1)),
    "first": lambda w: w.records.values(w.record(w.first)),
    "count": lambda w: w.count,
    "time_since_last": lambda w: np.maximum(w.landmark - pick(w.records.time, w.record(w.end - 1)), 0),
}
SUMMARIES: dict[str, Summary] = {
    **OF_ANY_FIELD,
    "mean": lambda w: w.moments.mean,
    "min": lambda w: w.moments.min,
    "max": lambda w: w.moments.max,
    "sd": lambda w: np.sqrt(_ratio(w.moments.value_value, w.count - 1)),
    "slope": lambda w: _ratio(w.moments.time_value, w.moments.time_time),
    "time_weighted_mean": lambda w: w.moments.time_weighted_mean,
}


@kernel
def _moments(
    time: NDArray[np.float64],
    value: NDArray[np.float64],
    first: NDArray[np.intp],
    end: NDArray[np.intp],
    landmark: NDArray[np.float64],
    out: NDArray[np.float64],
) -> None:
    # Two passes per window. Differences of running sums would be quicker, but would cancel badly and let
    # one subject's rounding, or infinity, reach the next.
    for i in range(len(end)):
        a, b = first[i], end[i]
        if a == b:
            continue
        sum_time = sum_value = area = length = 0.0
        low = high = value[a]
        for j in range(a, b):
            sum_time += time[j]
            sum_value += value[j]
            low, high = min(low, value[j]), max(high, value[j])
            held = max((time[j + 1] if j + 1 < b else landmark[i]) - time[j], 0.0)
            area += held * value[j]
            length += held
        mean_time, mean = sum_time / (b - a), sum_value / (b - a)
        time_time = time_value = value_value = 0.0
        for j in range(a, b):
            time_time += (time[j] - mean_time) ** 2
            time_value += (time[j] - mean_time) * (value[j] - mean)
            value_value += (value[j] - mean) ** 2
        out[0, i], out[1, i], out[2, i], out[3, i] = mean_time, mean, time_time, time_value
        out[4, i], out[5, i], out[6, i] = value_value, low, high
        out[7, i] = area / length if length > 0 else value[b - 1]
