"""Fitted baselines, by stratum, as a prediction reads them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from sksurvjm.cohort import count_before, count_up_to, later, sort_key
from sksurvjm.hazard._baselines import Baseline
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.records import finite, increasing, positions, require, stored


@stored("step")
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
    factor : ndarray of shape (n_times,)
        By which each jump exceeds the likelihood's, so that competing events at one time share out the
        right probability.
    follow_up : ndarray of shape (n_strata,)
        The last time at which anyone was at risk.
    tail : ndarray of shape (n_strata, k)
        The jump that one event would make, at equal steps from the stratum's last event (or from `origin`) to
        the end of its follow-up.
    drift : ndarray of shape (n_times, n_parameters)
        The derivatives of the log jumps.
    variance : ndarray of shape (n_times,)
        The independent variances of the log jumps.
    blocks : ndarray of int
        The first jump of each block, and then the number of jumps; empty if there are no blocks.
    origin : float
        The earliest time at which anyone was at risk.
    mean : ndarray of shape (n_times,), optional
        The events expected at each time of someone at risk; where events are tied, less than the jump.
    """

    time: Array
    stratum: Index
    jump: Array
    factor: Array
    follow_up: Array
    tail: Array
    drift: Array
    variance: Array
    blocks: Index
    origin: float = 0.0
    mean: Array | None = None

    @cached_property
    def counting(self) -> StepCurve:
        """The curve that adds up expected events."""
        return replace(self, jump=self.jump / self.factor if self.mean is None else self.mean)

    def spread(self, step: float, positions: Array) -> StepCurve:
        """Return the curve with each jump shared among `positions`, from 0 to 1, of the step around it."""
        n, width = len(positions), np.minimum(step, 2 * np.maximum(self.time - self.origin, 0))
        times = self.time[:, None] + width[:, None] * (positions - 0.5)
        # Shares of neighbouring jumps may fall at one time.
        keys, place = np.unique(sort_key(np.repeat(self.stratum, n), times.ravel()), return_inverse=True)
        shares = csr_array((np.full(len(place), 1 / n), (place, np.arange(len(place)) // n)))
        jump, follow_up = np.maximum(shares @ self.jump, 1e-100), self.follow_up.copy()
        np.maximum.at(follow_up, self.stratum, self.time + width / 2)
        return replace(
            self,
            time=keys.imag,
            stratum=keys.real.astype(np.intp),
            jump=jump,
            factor=jump / np.maximum(shares @ (self.jump / self.factor), 1e-100),
            follow_up=follow_up,
            drift=shares @ (self.jump[:, None] * self.drift) / jump[:, None],
            variance=shares @ (self.jump**2 * self.variance) / jump**2,
            blocks=np.append(np.sort(place), len(keys))[self.blocks * n],
            mean=None if self.mean is None else shares @ self.mean,
        )

    @cached_property
    def _index(self) -> tuple[Array, Index, Array, Array]:
        grid, rank = np.unique(self.time, return_inverse=True)
        # Summed within a stratum, a small baseline is not lost in the rounding of a large one.
        parts = np.split(self.jump, np.flatnonzero(np.diff(self.stratum)) + 1)
        within = np.concatenate([[0], *map(np.cumsum, parts)])
        return grid, self.stratum * (len(grid) + 1) + rank + 1, within, np.append(0, np.cumsum(self.jump))

    @cached_property
    def _errors(self) -> tuple[Array, Array]:
        """The running sums of the jumps' derivatives, and of their independent variances."""
        # A jump that only a gross outlier is at risk for can be so large that its error is infinite.
        with np.errstate(over="ignore"):
            parts = self.jump * self.drift.T, self.jump**2 * self.variance
            drift, variance = (np.insert(np.cumsum(part, axis=-1), 0, 0, axis=-1) for part in parts)
        return drift, variance

    def place(self, stratum: Index, time: Array) -> Index:
        """Return the position just past a stratum's jumps up to each time."""
        grid, keys = self._index[:2]
        count = count_up_to(grid, time)
        return (
            np.searchsorted(keys, stratum * (len(grid) + 1) + count, "right")
            if len(self.follow_up) > 1
            else count
        )

    def cumulative(self, stratum: Index, time: Array) -> Array:
        """Return the cumulative hazard, flat after the last event."""
        return self.up_to(stratum, self.place(stratum, time))

    def up_to(self, stratum: Index, place: Index) -> Array:
        """Return the sum of a stratum's jumps before each position."""
        return np.where(np.append(-1, self.stratum)[place] == stratum, self._index[2][place], 0)

    def covers(self, stratum: Index, time: Array) -> Flags:
        """Return where the data say anything about the hazard."""
        return ~later(time, self.follow_up[stratum])

    def rate(self, stratum: Index, time: Array) -> Array:
        """Return the next jump, spread evenly over the time since the one before; 0 after the last."""
        grid, keys = self._index[:2]
        place = np.searchsorted(keys, stratum * (len(grid) + 1) + count_before(grid, time), "right")
        since = np.where(
            np.diff(self.stratum, prepend=-1), self.time - self.origin, np.diff(self.time, prepend=0)
        )
        return np.where(
            np.append(self.stratum, -1)[place] == stratum, np.append(self.jump / since, 0)[place], 0
        )

    def direction(self, number: int, low: Index, high: Index) -> Array:
        """Return the change in the sum of the jumps ``low:high`` along one parameter."""
        return self._errors[0][number, high] - self._errors[0][number, low]

    def total(self, low: Index, high: Index) -> Array:
        """Return the sum of the jumps ``low:high``, to the few digits that an error needs."""
        return self._index[3][high] - self._index[3][low]

    def relative_error(self, low: Index, high: Index) -> Array:
        """Return the independent error of that sum, as a share of it."""
        total, variance = self.total(low, high), self._errors[1]
        return np.sqrt(variance[high] - variance[low]) / np.where(total > 0, total, np.inf)

    def single_jump(self, stratum: Index, time: Array) -> Array:
        """Return the jump that one event would make at a time: the larger of those known on each side."""
        place, sizes = self.place(stratum, time), np.append(self.jump * self.variance, 0)
        owner = np.append(self.stratum, -1)
        before, after = (np.where(owner[at] == stratum, sizes[at], 0) for at in (place - 1, place))
        last, k = np.full(len(self.follow_up), self.origin), self.tail.shape[1]
        last[self.stratum] = self.time
        progress = (time - last[stratum]) / np.maximum(self.follow_up - last, 1e-100)[stratum]
        beyond = self.tail[stratum, np.clip(np.ceil(progress * k) - 1, 0, k - 1).astype(np.intp)]
        return np.maximum(before, np.where(after > 0, after, beyond))

    def _after_load(self) -> None:
        n, n_strata, blocks = len(self.time), len(self.follow_up), self.blocks
        by_jump = [self.time, self.stratum, self.jump, self.factor, self.variance, self.mean]
        require(
            n and all(each is None or each.shape == (n,) for each in by_jump),
            "arrays with one value for each jump",
        )
        require(self.drift.ndim == 2 and len(self.drift) == n, "a row of drift for each jump")
        require(
            self.tail.ndim == 2 and self.tail.size and self.tail.shape[:1] == self.follow_up.shape,
            "a tail for each stratum",
        )
        require(finite(self.time, self.follow_up, self.origin, least=0), "finite times")
        require((self.jump >= 0).all() and (self.factor > 0).all(), "jumps of 0 or more")
        ordered = np.where(np.diff(self.stratum), np.diff(self.stratum), np.diff(self.time)) > 0
        require(positions(self.stratum, n_strata) and ordered.all(), "jumps in order of stratum and time")
        covering = increasing(blocks) and (not len(blocks) or (blocks[0], blocks[-1]) == (0, n))
        require(covering, "blocks that cover the jumps")


@stored("smooth")
@dataclass(frozen=True)
class SmoothCurve:
    """A smooth baseline per stratum, with their coefficients end to end, which are its *directions*."""

    baselines: list[Baseline]
    coef: Array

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

    def _integrate(self, stratum: Index, time: Array) -> Iterator[tuple[Flags, Array, Array]]:
        for number, (baseline, part) in enumerate(zip(self.baselines, self.parts, strict=True)):
            inside = (stratum == number) & (time > 0)
            yield inside, *baseline.cumulative(self.coef[part], time[inside])

    def cumulative(self, stratum: Index, time: Array) -> Array:
        """Return the cumulative hazard."""
        total = np.zeros(time.shape)
        for inside, values, _ in self._integrate(stratum, time):
            total[inside] = values
        return total

    def covers(self, stratum: Index, time: Array) -> Flags:
        """Return true, since a smooth baseline extrapolates."""
        return np.ones(time.shape, dtype=bool)

    def rate(self, stratum: Index, time: Array) -> Array:
        """Return the hazard."""
        return np.exp(self.design(stratum, time) @ self.coef)

    def directions(self, stratum: Index, time: Array) -> Iterator[Array]:
        """Yield the change in the cumulative hazard along each direction."""
        for inside, _, gradient in self._integrate(stratum, time):
            for column in gradient.T:
                change = np.zeros(time.shape)
                change[inside] = column
                yield change

    def _after_load(self) -> None:
        size = sum(baseline.n_parameters for baseline in self.baselines)
        require(self.coef.shape == (size,) and finite(self.coef), f"{size} finite coefficients")
        shapes = (each.shape(self.coef[own]) for each, own in zip(self.baselines, self.parts, strict=True))
        require(min(shapes) > 0, "a positive shape")
