"""The window after a landmark in bins of about equal pooled hazard, and the rows that are at risk in each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sksurvjm.landmark._sample import MOST_TIMES, Sample
from sksurvjm.numerics import Array, Index

# Survival through a bin is never taken to be less, so that its logarithm is finite.
_LEAST = 1e-12


@dataclass(frozen=True)
class Bins:
    """Bins of time since the landmark, with the Aalen-Johansen curves of all the training rows.

    Attributes
    ----------
    ends : ndarray of shape (n_bins,)
    times : ndarray of shape (n_times,)
        Where the curves are known; the ends are among them.
    pooled : ndarray of shape (n_causes, n_times)
        The cumulative incidence of each cause that occurred.
    """

    ends: Array
    times: Array
    pooled: Array

    @classmethod
    def learn(cls, sample: Sample, n_bins: int) -> Bins:
        """Find at most `n_bins` bins, each with an event."""
        times, place = np.unique(sample.time, return_inverse=True)
        at_risk = np.cumsum(np.bincount(place, sample.weight)[::-1])[::-1]
        rates = (
            np.array([np.bincount(place, sample.weight * (sample.event == k)) for k in sample.causes])
            / at_risk
        )
        rate = rates.sum(axis=0)
        pooled = np.cumsum(rates * np.append(1, np.cumprod(1 - rate)[:-1]), axis=1)
        hazard, last = np.cumsum(rate), len(times) - 1

        def quantiles(n: int) -> Index:
            return np.unique(np.searchsorted(hazard, hazard[-1] * (np.arange(1, n + 1) / n - 1e-9)))

        ends, known = np.append(quantiles(n_bins)[:-1], last), np.flatnonzero(rate)
        known = np.union1d(known if len(known) <= MOST_TIMES else quantiles(MOST_TIMES), ends)
        return cls(times[ends], times[known], pooled[:, known])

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

    def expand(self, sample: Sample) -> Cells:
        """Return the bins that each spell was seen in."""
        last = np.searchsorted(self.ends, sample.time)
        spell = np.repeat(np.arange(len(last)), last + 1)
        final = np.cumsum(last + 1) - 1
        place = np.arange(len(spell)) - (final - last)[spell]
        event = np.zeros(len(spell), dtype=np.int64)
        event[final] = np.searchsorted([0, *sample.causes], sample.event)
        # The spells of one row, which differ only in where an interval's event was put, share their cells.
        key = (sample.row[spell] * len(self) + place) * (len(self.pooled) + 1) + event
        _, first, cell = np.unique(key, return_index=True, return_inverse=True)

        censored = np.flatnonzero((sample.event == 0) & (sample.time < self.ends[last]))
        starts, exits = np.append(0, self.ends)[last[censored]], sample.time[censored]
        survival = np.maximum(1 - np.append(0, self.pooled.sum(axis=0)), _LEAST)
        start, exit = survival[np.searchsorted(self.times, [starts, exits], side="right")]
        seen = np.clip(np.log(start / exit) / self.hazard[last[censored]], 0, 1)
        weight = sample.weight[spell]
        weight[final[censored]] = 0
        return Cells(
            sample.row[spell[first]],
            place[first],
            event[first],
            sample.subject[spell[first]],
            np.bincount(cell, weight),
            Partial(cell[final[censored]], sample.weight[censored], seen),
        )


class Partial(NamedTuple):
    """The spells censored inside a bin: their cell, their weight, and the share of its hazard seen."""

    cell: Index
    weight: Array
    seen: Array


class Cells(NamedTuple):
    """A line for each row and bin at risk; `event` counts among the causes that occurred."""

    row: Index
    bin: Index
    event: NDArray[np.int64]
    subject: Index
    whole: Array
    partial: Partial

    def weight(self, hazard: Array) -> Array:
        """Return the weights, given the hazard over its whole bin of each spell that is censored inside one.

        Those who would have been censored after a share ``f`` of a bin with hazard ``h`` fail at odds
        ``expm1(f h)``, and should at ``expm1(h)``. Counting the survivors at the ratio of the two puts that
        right, whatever the censoring depends on. For a small hazard it is just ``f``.
        """
        cell, weight, seen = self.partial
        hazard = np.clip(hazard, _LEAST, -np.log(_LEAST))
        return self.whole + np.bincount(
            cell, weight * np.expm1(seen * hazard) / np.expm1(hazard), len(self.row)
        )
