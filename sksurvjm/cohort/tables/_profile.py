"""How often each column was measured in training and how it lay, in summaries that identify nobody."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from sksurvjm.cohort._history import History
from sksurvjm.cohort._labels import match_labels
from sksurvjm.cohort._nested import split_cohort
from sksurvjm.cohort._time import count_before, count_up_to, later
from sksurvjm.numerics import Array, Flags, Index, quantile
from sksurvjm.partitions import Tally
from sksurvjm.records import require

# Fewer subjects than this show neither what is usual nor what is rare, and a summary might give them away.
_FEWEST = 20
# A value is far outside training if it passes the extreme by this many times that one's gap to the median.
_FAR = 5
# However complete training was, a few patients with no results are ordinary.
_MOST_CERTAIN = 0.9


class Values(NamedTuple):
    """A column's values, by subject, and the time since entry at which each was known."""

    subject: Index
    elapsed: Array
    values: pd.Series

    def select(self, which: Flags) -> Values:
        """Return some of the values."""
        return Values(self.subject[which], self.elapsed[which], self.values[which])

    @property
    def numbers(self) -> Array:
        """The values of a numeric column."""
        return self.values.to_numpy(np.float64)


@dataclass(frozen=True)
class Batch:
    """Some subjects' columns, each as far as the subject was followed.

    Attributes
    ----------
    followed : ndarray of float
        The time since each subject's entry; NaN for one who is to be left out.
    """

    baseline: pd.DataFrame
    history: History
    followed: Array

    @classmethod
    def of(cls, X: pd.DataFrame, y: pd.DataFrame) -> Batch:
        """Return a cohort as followed to its exits."""
        baseline, history = split_cohort(X)
        return cls(baseline, history, np.maximum(y["time"].to_numpy() - history.entries(), 0))

    @cached_property
    def entry(self) -> Array:
        """Each subject's time of entry."""
        return self.history.entries()

    def column(self, name: Hashable) -> Values:
        """Return a baseline column or a visit field."""
        if name in self.baseline:
            subject = np.flatnonzero(self.baseline[name].notna().to_numpy() & ~np.isnan(self.followed))
            return Values(subject, np.zeros(len(subject)), self.baseline[name].iloc[subject])
        records = self.history.records(str(name))
        elapsed, followed = records.available - self.entry[records.subject], self.followed[records.subject]
        values = Values(records.subject, elapsed, records.values.to_pandas())
        return values.select(~np.isnan(followed) & ~later(elapsed, followed))


@dataclass(frozen=True)
class Stages:
    """Stages of follow-up, since what has been measured depends on how long a subject has been there.

    Attributes
    ----------
    starts : list of float
        Times since entry: 0, then doubling. The last stage has no end.
    reached : list of int
        How many training subjects were followed to each.
    """

    starts: list[float]
    reached: list[int]

    @classmethod
    def learn(cls, followed: Array) -> Stages:
        """Return the stages that enough subjects reached."""
        starts = np.append(0.0, 2.0 ** (np.floor(np.log2(followed.max() or 1)) - np.arange(12, -1, -1)))
        reached = len(followed) - count_before(np.sort(followed), starts)
        n = max(int((reached >= _FEWEST).sum()), 1)
        return cls(starts[:n].tolist(), reached[:n].tolist())

    def of(self, followed: Array) -> Index:
        """Return the stage that each subject is in."""
        return np.maximum(count_up_to(np.array(self.starts), followed) - 1, 0)

    def exposure(self, start: Array | float, stop: Array) -> Array:
        """Return the time that each subject spent in each stage between two times since entry."""
        edges = np.append(self.starts, np.inf)
        return np.diff(np.clip(edges, np.minimum(start, stop)[:, None], stop[:, None]), axis=1)

    def _after_load(self) -> None:
        require(len(self.starts) == len(self.reached) > 0, "a count for each stage")


class ColumnCounts(NamedTuple):
    """What a `Profile` is learned from. It adds up over partitions."""

    seen: Index
    arrivals: Index
    n_subjects: int
    tally: Tally

    @classmethod
    def of(cls, column: Values, stages: Stages, stage: Index) -> ColumnCounts:
        """Count a column's values, given each subject's last `stage`."""
        starts, n = np.array(stages.starts), len(stages.starts)
        first = np.full(len(stage), n)
        np.minimum.at(first, column.subject, arrival := count_before(starts, column.elapsed))
        had = first <= stage
        changes = np.bincount(first[had], minlength=n + 1) - np.bincount(stage[had] + 1, minlength=n + 1)
        n_subjects, tally = (
            int(np.count_nonzero(np.bincount(column.subject))),
            Tally.of(column.values.to_frame()),
        )
        return cls(np.cumsum(changes)[:n], np.bincount(arrival, minlength=n + 1), n_subjects, tally)


@dataclass(frozen=True)
class Profile:
    """What was usual for one column in training. Every number that is on its scale is rounded.

    Attributes
    ----------
    seen : list of int
        For each stage, how many of those who reached it had a value by its start.
    rates : list of float
        The values per subject up to entry, and then per unit of time in each stage.
    n_subjects : int
        How many had any value.
    shares : list of float
        The share of the values up to each of `edges` or, for labels, at each level.
    edges : list of float
    median : float or None
    limits : tuple of float or None
        A value beyond these is far outside anything in training.
    """

    seen: list[int]
    rates: list[float]
    n_subjects: int
    shares: list[float]
    edges: list[float]
    median: float | None = None
    limits: tuple[float, float] | None = None

    @classmethod
    def learn(cls, counts: ColumnCounts, n: int, exposure: Array, levels: list[Hashable] | None) -> Profile:
        """Summarise a column of `n` subjects, given their total `exposure` in each stage."""
        rates = counts.arrivals / np.append(n, np.where(exposure, exposure, 1))
        values, count = counts.tally.values, counts.tally.count
        edges: list[float] = []
        median, limits, shares = None, None, []
        if counts.n_subjects >= _FEWEST:
            if (
                levels is None
                and values.dtype.kind in "biuf"
                and (finite := np.isfinite(values).to_numpy()).any()
            ):
                edges, median, limits = _scale(values.to_numpy(np.float64)[finite], count[finite])
            shares = shares_of(values, edges, levels, count).round(4).tolist()
        rounded = [float(f"{rate:.3g}") for rate in rates]
        return cls(counts.seen.tolist(), rounded, counts.n_subjects, shares, edges, median, limits)

    def far_outside(self, column: Values) -> Flags:
        """Return the values that are far outside anything in training."""
        if self.limits is None:
            return np.zeros(len(column.subject), dtype=bool)
        return (column.numbers < self.limits[0]) | (column.numbers > self.limits[1])

    def chance_of_none(self, stages: Stages, stage: Index) -> float:
        """Return a generous probability that none of the subjects in these stages has a value."""
        seen, reached = np.array(self.seen), np.array(stages.reached)
        # The lower confidence limit, since a code that training saw twice may be far rarer than it seemed.
        least = np.where(seen > 0, betaincinv(np.maximum(seen, 1), reached - seen + 1, 1e-3), 0)
        return float(np.exp(np.log1p(-np.minimum(least, _MOST_CERTAIN))[stage].sum()))

    def _after_load(self) -> None:
        require(len(self.rates) == len(self.seen) + 1, "a rate for each stage")


def shares_of(
    values: pd.Series, edges: list[float], levels: list[Hashable] | None, count: Array | None = None
) -> Array:
    """Return the share of some values at each level or, for numbers, up to each edge."""
    sizes: Array | Index
    if levels is not None:
        sizes = np.bincount(match_labels(values, levels) + 1, count, len(levels) + 1)[1:]
    elif edges:
        sizes = np.bincount(
            np.searchsorted(edges, values.to_numpy(np.float64)), count, len(edges) + 1
        ).cumsum()[:-1]
    else:
        sizes = np.zeros(0)
    return sizes / max(len(values) if count is None else count.sum(), 1)


def _scale(values: Array, count: Array) -> tuple[list[float], float, tuple[float, float]]:
    """Return some quantiles, the median and the limits of a numeric column, each rounded."""
    tail = max(0.01, _FEWEST / 2 / count.sum())
    chances = np.clip([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], tail, 1 - tail)
    quantiles = quantile(values, chances, count)
    low, middle, high = values.min(), quantiles[3], values.max()
    variance = np.average((values - np.average(values, weights=count)) ** 2, weights=count)
    sd = np.sqrt(variance) if high > low else max(abs(middle), 1.0)
    step = _digit(quantiles[4] - quantiles[2] or sd) / 10
    # Halfway between round numbers, so that values which are themselves rounded do not sit on an edge.
    edges = np.unique((np.floor(quantiles / step + 1e-6) + 0.5) * step)
    below, above = _FAR * max(middle - low, sd), _FAR * max(high - middle, sd)
    lower, upper = _round_up(below - low, below), _round_up(high + above, above)
    if low >= 0:  # codes such as -99 stand out sooner
        lower = min(lower, _round_up(2 * sd, sd))
    return [_tidy(edge) for edge in edges], _tidy(np.round(middle / step) * step), (-lower, upper)


def _digit(size: float) -> float:
    """Return the place of a positive number's first digit."""
    return float(10 ** np.floor(np.log10(size)))


def _round_up(value: float, size: float) -> float:
    return _tidy(np.ceil(value / _digit(size)) * _digit(size))


def _tidy(value: float) -> float:
    return float(f"{value:.12g}")
