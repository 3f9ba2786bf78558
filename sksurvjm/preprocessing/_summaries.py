"""Summaries of one visit field over the window that ends at each landmark."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import Records, count_so_far, holds_numbers
from sksurvjm.numerics import Array, Index, kernel
from sksurvjm.preprocessing._records import Arrivals, pick, values_of


class Moments(NamedTuple):
    """Per window: means, sums of centred products of time and value, and the weighted mean."""

    mean_time: Array
    mean: Array
    time_time: Array
    time_value: Array
    value_value: Array
    time_weighted_mean: Array


@dataclass(frozen=True)
class Windows:
    """The records of one field that each landmark row summarises: those at positions ``first:end``."""

    records: Records
    first: Index
    end: Index
    landmark: Array

    @classmethod
    def before(
        cls, records: Records, subject: Index, landmark: Array, edge: Array, lookback: float | None
    ) -> Windows:
        """Return the records in ``(landmark - lookback, landmark]``; `edge` is the landmark's upper edge."""
        first, end = np.empty((2, len(subject)), dtype=np.intp)
        _bounds(records.offsets, records.time, subject, edge, float(lookback or np.inf), first, end)
        windows = cls(records, first, end, landmark)
        return windows._as_available(subject, edge) if records.delayed and len(records) else windows

    def _as_available(self, subject: Index, edge: Array) -> Windows:
        """Return the windows without the records that were pending or corrected at the landmark."""
        records, arrivals = self.records, Arrivals.of(self.records)
        latest = arrivals.latest(records, subject, self.landmark)
        first, end = self.first.copy(), np.maximum(latest + 1, self.first)
        replaced = np.where(records.corrected, np.roll(records.available, -1), np.inf)
        corrections = np.roll(records.corrected, 1)[arrivals.record]
        n_corrected = count_so_far(
            records.subject[corrections], arrivals.time[corrections], subject, self.landmark
        )
        # Mostly those that have arrived are the first few. The other windows get a copy of their records.
        row = np.flatnonzero((latest >= 0) & (arrivals.newest[latest] != latest) | (n_corrected > 0))
        counts = (self.end - self.first)[row]
        owner = np.repeat(np.arange(len(row)), counts)
        record = np.arange(len(owner)) + (self.end[row] - np.cumsum(counts))[owner]
        seen = (records.available[record] <= edge[row][owner]) & (replaced[record] > edge[row][owner])
        counts = np.bincount(owner[seen], minlength=len(row))
        end[row] = len(records) + np.cumsum(counts)
        first[row] = end[row] - counts
        record = np.append(np.arange(len(records)), record[seen])
        copied = Records(records.history, records.visit[record], records.values.take(record))
        return Windows(copied, first, end, self.landmark)

    @cached_property
    def sum(self) -> Array:
        """The sum of the values in each window."""
        return self._add_up(self.records.numbers)

    @property
    def any(self) -> Array:
        """1 where a window holds a label, or a number other than 0."""
        numeric = holds_numbers(self.records.values.type)
        return np.minimum(self._add_up(1.0 * (self.records.numbers != 0)) if numeric else self.count, 1)

    def _add_up(self, values: Array) -> Array:
        out = np.empty(len(self.end))
        _sums(values, self.first, self.end, out)
        return out

    @cached_property
    def count(self) -> Array:
        """The number of records in each window."""
        return np.subtract(self.end, self.first, dtype=np.float64)

    @cached_property
    def moments(self) -> Moments:
        """The moments of each window, NaN where it is empty."""
        out = np.full((len(Moments._fields), len(self.end)), np.nan)
        _moments(self.records.time, self.records.numbers, self.first, self.end, self.landmark, out)
        return Moments(*out)

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        """The least and the greatest value in each window, NaN where it is empty."""
        least, greatest = np.empty(len(self.end)), np.empty(len(self.end))
        _extremes(self.records.numbers, self.first, self.end, least, greatest)
        return least, greatest

    def record(self, position: Index) -> Index:
        """Return the given record of each window, or -1 for an empty window."""
        return np.where(self.end > self.first, position, -1)


def _ratio(top: Array, bottom: Array) -> Array:
    # A masked division is several times slower, and wherever `bottom` is 0 so is `top`.
    with np.errstate(invalid="ignore"):
        return top / bottom


Summary = Callable[[Windows], Array | pd.Series]
OF_ANY_FIELD: dict[str, Summary] = {
    "last": lambda w: values_of(w.records, w.record(w.end - 1)),
    "first": lambda w: values_of(w.records, w.record(w.first)),
    "count": lambda w: w.count,
    "any": lambda w: w.any,
    "time_since_last": lambda w: np.maximum(w.landmark - pick(w.records.time, w.record(w.end - 1)), 0),
    "time_since_first": lambda w: np.maximum(w.landmark - pick(w.records.time, w.record(w.first)), 0),
}
# A copy of one moment lets go of the others.
SUMMARIES: dict[str, Summary] = {
    **OF_ANY_FIELD,
    "sum": lambda w: w.sum,
    "mean": lambda w: _ratio(w.sum, w.count),
    "min": lambda w: w.extremes[0],
    "max": lambda w: w.extremes[1],
    "sd": lambda w: np.sqrt(_ratio(w.moments.value_value, np.maximum(w.count - 1, 0))),
    "slope": lambda w: _ratio(w.moments.time_value, w.moments.time_time),
    "time_weighted_mean": lambda w: w.moments.time_weighted_mean.copy(),
}
# Over the whole history, these do not depend on whether a repeated value was recorded again.
BLIND_TO_REPEATS = ("last", "first", "any", "time_since_first", "min", "max", "time_weighted_mean")
# Of a field that is recorded only when true, these are 0 in an empty window.
ZERO_UNTIL_TRUE = ("last", "first", "mean", "min", "max", "sd", "slope", "time_weighted_mean")


@kernel
def _bounds(
    offsets: Index, time: Array, subject: Index, edge: Array, lookback: float, first: Index, end: Index
) -> None:
    a = b = 0
    for i in range(len(subject)):
        # A subject's landmarks mostly rise, so each search carries on from the one before.
        if i == 0 or subject[i] != subject[i - 1] or edge[i] < edge[i - 1]:
            a = b = offsets[subject[i]]
        while b < offsets[subject[i] + 1] and time[b] <= edge[i]:
            b += 1
        while a < b and time[a] + lookback <= edge[i]:
            a += 1
        first[i], end[i] = a, b


@kernel
def _sums(value: Array, first: Index, end: Index, out: Array) -> None:
    total, done = 0.0, 0
    for i in range(len(end)):
        # A window that only extends the one before carries on from it.
        if i == 0 or first[i] != first[i - 1] or end[i] < done:
            total, done = 0.0, first[i]
        for j in range(done, end[i]):
            total += value[j]
        out[i], done = total, end[i]


@kernel
def _extremes(value: Array, first: Index, end: Index, least: Array, greatest: Array) -> None:
    low, high, done = np.inf, -np.inf, 0
    for i in range(len(end)):
        if i == 0 or first[i] != first[i - 1] or end[i] < done:
            low, high, done = np.inf, -np.inf, first[i]
        for j in range(done, end[i]):
            low, high = min(low, value[j]), max(high, value[j])
        done = end[i]
        least[i], greatest[i] = (low, high) if end[i] > first[i] else (np.nan, np.nan)


@kernel
def _moments(
    time: Array,
    value: Array,
    first: Index,
    end: Index,
    landmark: Array,
    out: Array,
) -> None:
    # Two passes per window. Differences of running sums would be quicker, but would cancel badly and let
    # one subject's rounding, or infinity, reach the next.
    for i in range(len(end)):
        a, b = first[i], end[i]
        if a == b:
            continue
        sum_time = sum_value = area = length = 0.0
        for j in range(a, b):
            sum_time += time[j]
            sum_value += value[j]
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
        out[4, i] = value_value
        out[5, i] = area / length if length > 0 else value[b - 1]
