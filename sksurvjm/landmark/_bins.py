"""The window after a landmark in bins of about equal pooled hazard, and the rows that are at risk in each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sksurvjm.landmark._sample import MOST_TIMES, LandmarkSample
from sksurvjm.numerics import Array, Index, ProductLimit

# Survival through a bin is never taken to be less, so that its logarithm is finite.
_LEAST = 1e-12
# The spread of the bins' log hazards about a straight line, above which they are cut again.
_UNEVEN = 0.1
# Thinning adds to the variance of a bin's estimated hazard about the share that is the hazard of its run.
_HAZARD_PER_RUN, _MOST_RUNS = 0.1, 3
_GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Bins:
    """Bins of time since the landmark, and how the hazard runs inside them.

    Attributes
    ----------
    ends : ndarray of shape (n_bins,)
    times : ndarray of shape (n_times,)
        Where the curves are known; the ends are among them.
    pooled : ndarray of shape (n_causes, n_times)
        The cumulative incidence of each cause that occurred: Aalen and Johansen's, until it is `adjusted`.
    """

    ends: Array
    times: Array
    pooled: Array

    @classmethod
    def learn(cls, sample: LandmarkSample, n_bins: int) -> Bins:
        """Find at most `n_bins` bins, each with an event."""
        fit = ProductLimit(sample.time, sample.event, weight=sample.weight)
        hazard, times = np.cumsum(fit.hazard.sum(axis=1)), fit.times
        ends = np.append(times[_quantiles(hazard, n_bins)[:-1]], sample.time.max())
        known = np.union1d(times if len(times) <= MOST_TIMES else times[_quantiles(hazard, MOST_TIMES)], ends)
        return cls(ends, known, np.array([fit.incidence(cause).at(known) for cause in sample.causes]))

    def adjusted(self, sample: LandmarkSample, cells: PersonPeriods, hazard: Array) -> Bins:
        """Return the bins with the curves of a subject of average risk, given the `hazard` of each cell.

        The pooled hazard also falls as those at high risk fail or are censored. As in Breslow's baseline,
        this one counts everyone at risk by their relative hazard.
        """
        fit = ProductLimit(sample.time, sample.event, weight=sample.weight)
        last, of_time = np.searchsorted(self.ends, sample.time), np.searchsorted(self.ends, fit.times)
        entering = np.bincount(cells.bin, cells.entered * hazard)
        mean = entering / np.bincount(cells.bin, cells.entered)
        # A spell leaves its last bin's risk set before the next event, if that is in the same bin.
        leaving = sample.weight * hazard[cells.last] / mean[last] * (np.append(of_time, -1)[fit.last] == last)
        left = np.append(0, np.cumsum(np.bincount(fit.last, leaving, len(of_time) + 1)[:-1]))
        left = left[1:] - left[np.searchsorted(of_time, of_time)]
        relative = np.maximum(((entering / mean)[of_time] - left) / fit.at_risk[:, 0], 1e-3)
        rate = np.clip(fit.hazard.sum(axis=1), _LEAST, 1 - _LEAST)
        fit.hazard *= (-np.expm1(np.log1p(-rate) / relative) / rate)[:, None]
        return replace(
            self, pooled=np.array([fit.incidence(cause).at(self.times) for cause in sample.causes])
        )

    def evened(self, incidence: Array) -> Bins | None:
        """Return bins of equal hazard for a subject with this `incidence` at `times`, if it is uneven now."""
        hazard, place = -np.log(np.maximum(1 - incidence, _LEAST)), np.arange(len(self))
        level = np.log(np.maximum(np.diff(hazard[np.searchsorted(self.times, self.ends)], prepend=0), _LEAST))
        if len(self) < 3 or np.std(level - np.polyval(np.polyfit(place, level, 1), place)) < _UNEVEN:
            return None
        ends = self.times[np.append(_quantiles(hazard, len(self))[:-1], -1)]
        return None if np.array_equal(ends, self.ends) else replace(self, ends=ends)

    def __len__(self) -> int:
        return len(self.ends)

    def _pooled_at(self, time: Array) -> Array:
        return np.array([np.interp(time, np.append(0, self.times), np.append(0, own)) for own in self.pooled])

    @property
    def _rises(self) -> tuple[Array, Array, Array]:
        """Each cause's pooled incidence at the start of each bin, its rise there, and the pooled hazard."""
        bounds = self._pooled_at(np.append(0, self.ends))
        survival = np.maximum(1 - bounds.sum(axis=0), _LEAST)
        return bounds[:, :-1], np.diff(bounds), np.maximum(-np.diff(np.log(survival)), _LEAST)

    @property
    def hazard(self) -> Array:
        """The pooled cumulative hazard of any event over each bin."""
        return self._rises[2]

    @property
    def shares(self) -> Array:
        """Each cause's share of the events in each bin, of shape (n_causes, n_bins)."""
        rise = self._rises[1]
        return rise / np.maximum(rise.sum(axis=0), _LEAST)

    def incidence(self, risk: Array, elapsed: Array) -> Array:
        """Return the incidence at times of shape (n, m), from risks of shape (n, n_causes, n_bins).

        Inside a bin, a subject's hazard is proportional to the pooled one.
        """
        before, rise, pooled = self._rises
        survives = np.maximum(1 - risk.sum(axis=1), _LEAST)
        gain = risk * (np.cumprod(survives, axis=1) / survives)[:, None]
        place = np.minimum(np.searchsorted(self.ends, elapsed), len(self) - 1)
        passed = (self._pooled_at(elapsed) - before[:, place]) / np.maximum(rise[:, place], _LEAST)
        # How far through the bin's pooled hazard a time is, and so through the subject's own risk.
        through = -np.log1p(np.clip(passed, 0, 1) * np.expm1(-pooled[place])) / pooled[place]
        own = np.maximum(-np.log(np.take_along_axis(survives, place, axis=1)), _LEAST)
        share = np.moveaxis(np.expm1(-own * np.minimum(through, 1)) / np.expm1(-own), 0, 1)
        earlier, current = (
            np.take_along_axis(v, place[:, None], axis=2) for v in (np.cumsum(gain, 2) - gain, gain)
        )
        return earlier + current * share

    def expand(self, sample: LandmarkSample, causes: list[int] | None = None) -> PersonPeriods:
        """Return the bins that each spell was seen in. A part of a sample needs the `causes` of the whole."""
        last = np.searchsorted(self.ends, sample.time)
        spell = np.repeat(np.arange(len(last)), last + 1)
        final = np.cumsum(last + 1) - 1
        place = np.arange(len(spell)) - (final - last)[spell]
        event = np.zeros(len(spell), dtype=np.int64)
        event[final] = np.searchsorted([0, *(causes or sample.causes)], sample.event)
        # The spells of one row, which differ only in where an interval's event was put, share their cells.
        key = (sample.row[spell] * len(self) + place) * (len(self.pooled) + 1) + event
        _, first, cell = np.unique(key, return_index=True, return_inverse=True)
        return PersonPeriods(
            sample.row[spell[first]],
            place[first],
            event[first],
            sample.subject[spell[first]],
            np.bincount(cell, sample.weight[spell]).astype(np.float64),
            cell[final],
        )

    def weights(self, sample: LandmarkSample, cells: PersonPeriods, hazard: Array) -> Array:
        """Return the weight of each cell, given its `hazard`, with less for a spell censored inside it.

        Those who would be censored after a share ``f`` of a bin with hazard ``h`` fail at odds
        ``expm1(f h)``, where the whole bin has ``expm1(h)``. Counting their survivors at the ratio of the two
        puts that right, whatever the censoring depends on. For a small hazard it is just ``f``.
        """
        censored = np.flatnonzero((sample.event == 0) & (sample.time < self.ends[cells.bin[cells.last]]))
        cell = cells.last[censored]
        place, own = cells.bin[cell], np.clip(hazard[cell], _LEAST, -np.log(_LEAST))
        survival = np.maximum(1 - np.append(0, self.pooled.sum(axis=0)), _LEAST)
        bounds = [np.append(0, self.ends)[place], sample.time[censored]]
        start, exit = survival[np.searchsorted(self.times, bounds, side="right")]
        seen = np.clip(np.log(start / exit) / self.hazard[place], 0, 1)
        unseen = sample.weight[censored] * (1 - np.expm1(seen * own) / np.expm1(own))
        weight = cells.entered - np.bincount(cell, unseen, len(cells.row))
        return np.where(weight > 1e-9 * cells.entered, weight, 0)


class PersonPeriods(NamedTuple):
    """The person-period table: a cell for each landmark row and each bin in which it is at risk.

    Attributes
    ----------
    row, bin, subject : ndarray of int
    event : ndarray of int
        Counted among the causes that occurred.
    entered : ndarray of float
        The weight of the spells that reach it.
    last : ndarray of int of shape (n_spells,)
        The cell in which each spell ends.
    """

    row: Index
    bin: Index
    event: NDArray[np.int64]
    subject: Index
    entered: Array
    last: Index

    def thinned(self, weight: Array) -> Array:
        """Return weights that keep every event, and at most three of each row's event-free cells.

        A row's cells differ only in the bin, so a learner needs few of them. In each run of bins, the one
        that is kept takes the weight of the others, and is drawn in proportion to its own. Each row's time at
        risk is then exact, and each bin's is right on average.
        """
        spared, n_bins = np.flatnonzero((self.event == 0) & (weight > 0)), self.bin.max() + 1
        hazard = n_bins * (weight @ (self.event > 0)) / weight.sum()
        n_runs = min(int(np.ceil(hazard / _HAZARD_PER_RUN)), _MOST_RUNS)
        run = self.row[spared] * n_runs + self.bin[spared] * n_runs // n_bins
        first = np.flatnonzero(np.diff(run, prepend=-1))
        total, reached = np.add.reduceat(weight[spared], first), np.cumsum(weight[spared])
        # Multiples of the golden ratio are spread more evenly than random numbers, and need no seed.
        drawn = reached[first] - weight[spared[first]] + total * ((0.5 + run[first] * _GOLDEN) % 1)
        kept = np.clip(np.searchsorted(reached, drawn), first, np.append(first[1:], len(run)) - 1)
        thinned = np.where(self.event > 0, weight, 0)
        thinned[spared[kept]] = total
        return thinned


def _quantiles(hazard: Array, n: int) -> Index:
    """Return where a cumulative hazard reaches each of `n` equal steps."""
    return np.unique(np.searchsorted(hazard, hazard[-1] * (np.arange(1, n + 1) / n - 1e-9)))
