"""The search for the time at which each subject's curve falls to a half."""

import numpy as np

from sksurvjm.cohort import later
from sksurvjm.numerics import Array, Flags, Index

# Each round of the search reads a curve at these shares of the bracket, and at these distances from where a
# straight line puts the crossing. Every reading of a band costs a standard error, so rounds must be few.
_SHARES, _NEAR = np.array([0.25, 0.5, 0.75]), np.array([-0.15, -0.03, -3e-3, -5e-5, 5e-5, 3e-3, 0.03, 0.15])
N_PROBES = len(_SHARES) + len(_NEAR)
# While there is no bracket, it is read at these multiples of the last time.
_OUTWARDS = 2 ** np.linspace(0.5, 7, N_PROBES)
# Tens of thousands of years, on a clock in seconds: a curve that is above a half here stays there.
FARTHEST = 1e12
# Across a bracket of this relative width, a straight line is right to about ten digits.
_NARROW = 1e-5


class Jumps:
    """The times since each subject's landmark at which their curve may jump, and a moment before each.

    Reading a curve just before a jump too tells at once whether it crosses at the jump. The times are worked
    out when they are asked for, since there are as many as subjects times jumps.
    """

    def __init__(self, origin: Array, times: Array, landmark: Array) -> None:
        self.origin, self.landmark = origin, landmark
        self._times = np.pad(np.atleast_2d(times), [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
        self._row = np.arange(len(self._times))[:, None]

    def at(self, place: Index) -> Array:
        """Return the times at some places in each subject's list, which ends in infinity."""
        before, jump = self._jump(place // 2), self._jump(place // 2 + 1)
        return np.where(place % 2, jump, np.clip(jump * (1 - _NARROW / 2), before, jump))

    def count_below(self, time: Array) -> Index:
        """Count the times in each subject's list that are below theirs, which is given as a column."""
        passed = np.zeros(time.shape, dtype=np.intp)
        for bit in reversed(range(self._times.shape[1].bit_length())):
            passed += (self._jump(passed + 2**bit) < time) * 2**bit
        return 2 * passed + (self.at(2 * passed) < time)

    def _jump(self, number: Index) -> Array:
        """Return the times of some jumps, counting from 1."""
        time = self._times[self._row, np.minimum(number, self._times.shape[1] - 1)]
        return self.origin[:, None] + time - self.landmark[:, None]


class Bracket:
    """Each subject's times ``(low, high]`` since the landmark in which a curve falls to a half, or ends.

    It closes in on the curve's `jumps` first, so that the time of a step is found exactly.
    """

    def __init__(self, jumps: Jumps) -> None:
        self.jumps, self.landmark, n = jumps, jumps.landmark, len(jumps.landmark)
        self.low, self.high, self.above, self.below = (
            np.zeros(n),
            np.full(n, np.inf),
            np.ones(n),
            np.full(n, np.nan),
        )
        self.flat, self.settled = np.zeros((2, n), dtype=bool)
        self.guess = np.full(n, np.nan)

    def probes(self) -> Array:
        """Return the times at which to read each curve next, in order; 0 where the search is over."""
        low, high = self.low[:, None], self.high[:, None]
        first = self.jumps.count_below(np.nextafter(low, np.inf))
        count = self.jumps.count_below(high) - first
        guess = np.where(
            np.isnan(self.guess), self._share(), (self.guess - self.low) / (self.high - self.low)
        )
        known, guess = ~np.isnan(self.below)[:, None], guess[:, None]
        # Among jumps, the probes are at least one apart.
        apart = np.maximum(
            np.abs(_NEAR),
            (np.abs(np.arange(len(_NEAR)) - 3.5) - 0.5 + 1e-3) / np.maximum(count, 1) * (count > 0),
        )
        near = np.hstack([np.clip(guess + np.sign(_NEAR) * apart, 1e-9, 1 - 1e-9), _SHARES + 0 * low])
        shares = np.where(known, np.sort(near, axis=1), np.arange(1, N_PROBES + 1) / (N_PROBES + 1))
        among = self.jumps.at(first + (count * shares).astype(np.intp))
        outwards = np.where(low > 0, low, 1 / _OUTWARDS[-1]) * _OUTWARDS
        between = np.where(np.isinf(high), outwards, low + (high - low) * shares)
        wide = (high - low > _NARROW * low) & later(
            self.landmark[:, None] + high, self.landmark[:, None] + low
        )
        # A step curve that has passed its last jump will not cross, wherever exactly it ends.
        wide &= (low < FARTHEST) & ~(self.flat[:, None] & ~known & np.isfinite(high))
        wide &= ~self.settled[:, None]
        return np.where(count > 0, among, np.where(wide, between, 0))

    def narrow(self, probes: Array, values: Array) -> None:
        """Move the ends to the nearest of some readings of the curves, which are in order of time."""
        rows, inside = np.arange(len(probes)), (probes > self.low[:, None]) & (probes < self.high[:, None])
        fallen = np.where(inside & ~(values > 0.5), probes, np.inf)
        place = fallen.argmin(axis=1)
        moved = fallen[rows, place] < self.high
        self.high = np.where(moved, probes[rows, place], self.high)
        self.below = np.where(moved, values[rows, place], self.below)
        standing = np.where(inside & (probes < self.high[:, None]), probes, 0)
        place = standing.argmax(axis=1)
        moved = standing[rows, place] > 0
        self.flat = np.where(moved, (values[rows, place] == self.above) & (self.above < 1), self.flat)
        self.low = np.where(moved, probes[rows, place], self.low)
        self.above = np.where(moved, values[rows, place], self.above)
        self._interpolate(probes, values)

    def _interpolate(self, probes: Array, values: Array) -> None:
        """Guess the crossing by a cubic through the nearest readings, and see whether that settles it."""
        distance = np.abs(probes - ((self.low + self.high) / 2)[:, None])
        nearest = np.sort(np.argsort(distance, axis=1, kind="stable")[:, :4], axis=1)
        probes, values = (np.take_along_axis(part, nearest, axis=1) for part in (probes, values))
        with np.errstate(all="ignore"):
            cubic, slopes = _interpolated(probes, values), np.diff(values) / np.diff(probes)
            # The most that a corner could hide, given how much the slope is seen to change.
            doubt = np.ptp(slopes, axis=1) / np.abs(slopes).min(axis=1) * (self.high - self.low)
        usable = (probes[:, 0] <= self.low) & (self.low < cubic) & (cubic < self.high)
        usable &= (self.high <= probes[:, -1]) & ~self.settled
        if usable.any():
            ends = probes[:, :1], np.nextafter(probes[:, -1:], np.inf)
            usable &= np.equal(*map(self.jumps.count_below, ends))[:, 0]
        self.guess = np.where(usable, cubic, np.where(self.settled, self.guess, np.nan))
        self.settled |= usable & (doubt < _NARROW / 10 * cubic)

    def crossing(self) -> Array:
        """Return where each curve falls to a half; NaN if it ends or levels off first."""
        high = np.where(np.isnan(self.below), np.nan, self.high)
        steep = (self.above - self.below) * high > 100 * (high - self.low)
        at_jump = steep | (self.jumps.at(self.jumps.count_below(high[:, None]))[:, 0] == high)
        between = np.where(self.settled, self.guess, self.low + self._share() * (high - self.low))
        return np.where(at_jump, high, between)

    def has_no_curve(self) -> Flags:
        """Return whose curve is undefined from the landmark on."""
        return np.isfinite(self.high) & np.isnan(self.below) & ~later(self.landmark + self.low, self.landmark)

    def _share(self) -> Array:
        """Return how far through the bracket a straight line between its ends gets to a half."""
        return (self.above - 0.5) / (self.above - np.nan_to_num(self.below))


def _interpolated(probes: Array, values: Array) -> Array:
    """Return the time at which a polynomial in the values, through all the readings, gets to a half."""
    gaps = values[:, None, :] - values[:, :, None]
    factors = np.where(np.eye(values.shape[1], dtype=bool), 1, (values[:, None, :] - 0.5) / gaps)
    return probes[:, 0] + np.sum((probes - probes[:, :1]) * factors.prod(axis=2), axis=1)
