"""Fitted baselines, by stratum, as a prediction reads them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sksurvjm.cohort import count_before, count_up_to, later
from sksurvjm.hazard import Baseline
from sksurvjm.numerics import Array, Index


@dataclass(frozen=True)
class StepCurve:
    """A cumulative hazard that jumps at the event times.

    An error in its log jumps has three parts: `drift` times the error in the model's parameters; a shift
    shared by each block of neighbouring jumps, through which frailties and clusters correlate them; and an
    independent error of variance one over the jump's events. The first two are its *directions*.

    Attributes
    ----------
    time, stratum, jump : ndarray of shape (n_times,)
        In order of stratum and then time.
    follow_up : ndarray of shape (n_strata,)
        The last time at which anyone was at risk.
    drift : ndarray of shape (n_times + 1, n_parameters)
        Running sums of the jumps' derivatives.
    variance : ndarray of shape (n_times + 1,)
        Running sums of the jumps' independent variances.
    blocks : ndarray of int
        The first jump of each block, and then the number of jumps; empty if there are no blocks.
    """

    time: Array
    stratum: Index
    jump: Array
    follow_up: Array
    drift: Array
    variance: Array
    blocks: Index

    @cached_property
    def _index(self) -> tuple[Array, Index, Array, Array]:
        grid, rank = np.unique(self.time, return_inverse=True)
        # Summed within a stratum, a small baseline is not lost in the rounding of a large one.
        parts = np.split(self.jump, np.flatnonzero(np.diff(self.stratum)) + 1)
        within = np.concatenate([[0], *map(np.cumsum, parts)])
        return grid, self.stratum * (len(grid) + 1) + rank + 1, within, np.append(0, np.cumsum(self.jump))

    def _place(self, stratum: Index, time: Array) -> Index:
        grid, keys = self._index[:2]
        count = count_up_to(grid, time)
        return (
            np.searchsorted(keys, stratum * (len(grid) + 1) + count, "right")
            if len(self.follow_up) > 1
            else count
        )

    def cumulative(self, stratum: Index, time: Array) -> Array:
        """Return the cumulative hazard, flat after the last event."""
        place = self._place(stratum, time)
        return np.where(np.append(-1, self.stratum)[place] == stratum, self._index[2][place], 0)

    def covers(self, stratum: Index, time: Array) -> np.ndarray:
        """Return where the data say anything about the hazard."""
        return ~later(time, self.follow_up[stratum])

    def rate(self, stratum: Index, time: Array) -> Array:
        """Return the next jump, spread evenly over the time since the one before; 0 after the last."""
        grid, keys = self._index[:2]
        place = np.searchsorted(keys, stratum * (len(grid) + 1) + count_before(grid, time), "right")
        since = np.where(np.diff(self.stratum, prepend=-1), self.time, np.diff(self.time, prepend=0))
        return np.where(
            np.append(self.stratum, -1)[place] == stratum, np.append(self.jump / since, 0)[place], 0
        )

    def directions(self, stratum: Index, time: Array) -> Iterator[Array]:
        """Yield the change in the cumulative hazard along each direction, up to a constant per stratum."""
        place, total = self._place(stratum, time), self._index[3]
        for column in self.drift.T:
            yield column[place]
        for first, last in zip(self.blocks[:-1], self.blocks[1:], strict=True):
            yield total[np.clip(place, first, last)]

    def independent_variance(self, stratum: Index, time: Array) -> Array:
        """Return the running sum of the independent variances, up to a constant per stratum."""
        return self.variance[self._place(stratum, time)]


@dataclass(frozen=True)
class SmoothCurve:
    """A smooth baseline per stratum, with their coefficients end to end.

    Its directions are the model's `n_before` other parameters, which leave it alone, and then its own.
    """

    baselines: list[Baseline]
    coef: Array
    n_before: int

    @property
    def parts(self) -> list[slice]:
        """Where each stratum's coefficients are."""
        ends = np.cumsum([baseline.n_parameters for baseline in self.baselines]).tolist()
        return [slice(*span) for span in zip([0, *ends[:-1]], ends, strict=True)]

    def design(self, stratum: Index, time: Array) -> Array:
        """Return the basis of the log hazard, for 1-D arrays."""
        design = np.zeros((len(time), len(self.coef)))
        for number, (baseline, part) in enumerate(zip(self.baselines, self.parts, strict=True)):
            design[stratum == number, part] = baseline.design(time[stratum == number])
        return design

    def _integrate(self, stratum: Index, time: Array) -> Iterator[tuple[np.ndarray, Array, Array]]:
        for number, (baseline, part) in enumerate(zip(self.baselines, self.parts, strict=True)):
            inside = (stratum == number) & (time > 0)
            yield inside, *baseline.cumulative(self.coef[part], time[inside])

    def cumulative(self, stratum: Index, time: Array) -> Array:
        """Return the cumulative hazard."""
        total = np.zeros(time.shape)
        for inside, values, _ in self._integrate(stratum, time):
            total[inside] = values
        return total

    def covers(self, stratum: Index, time: Array) -> np.ndarray:
        """Return true, since a smooth baseline extrapolates."""
        return np.ones(time.shape, dtype=bool)

    def rate(self, stratum: Index, time: Array) -> Array:
        """Return the hazard."""
        return np.exp(self.design(stratum, time) @ self.coef)

    def directions(self, stratum: Index, time: Array) -> Iterator[Array]:
        """Yield the change in the cumulative hazard along each direction."""
        yield from [np.zeros(time.shape)] * self.n_before
        for inside, _, gradient in self._integrate(stratum, time):
            for column in gradient.T:
                change = np.zeros(time.shape)
                change[inside] = column
                yield change

    def independent_variance(self, stratum: Index, time: Array) -> Array:
        """Return zero: the directions hold all of the error."""
        return np.zeros(time.shape)
