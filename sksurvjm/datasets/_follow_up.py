"""What the simulators share: event times, visits, and delayed entry, before which nobody is seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import hyp1f1

from sksurvjm.numerics import Array, Flags, Index

CENSORING_RATE = 0.07
_RAREST_ENTRY = 1e-3
# An exit must be at least this multiple of its entry, so that the two stay apart in single precision.
APART = 1 + 1e-6


def draw_entrants(draw: Callable[[int], tuple[Flags, list[NDArray[Any]]]], n: int) -> list[NDArray[Any]]:
    """Return the arrays of the first `n` units to enter; ``draw(size)`` gives who enters, and the arrays."""
    batches, drawn, entered = [], 0, 0
    while entered < n:
        if drawn * _RAREST_ENTRY > max(entered, 10):
            raise ValueError(f"Only {entered} of {drawn} draws survived to entry; lower max_entry.")
        size = max(n - entered, 1000) if drawn else n
        enters, arrays = draw(size)
        batches.append([array[enters] for array in arrays])
        drawn, entered = drawn + size, entered + int(enters.sum())
    return [np.concatenate(parts)[:n] for parts in zip(*batches, strict=True)]


class TrendingWeibull(NamedTuple):
    """Hazards that are ``exp(level + trend * t)`` times one whose integral is ``rate * t ** shape``."""

    rate: float
    shape: float
    level: Array
    trend: Array

    def cumulative(self, t: Array | float) -> Array:
        """Integrate each hazard from 0, in closed form."""
        rate, shape, level, trend = self
        return rate * np.exp(level) * t**shape * hyp1f1(shape, shape + 1, trend * t)

    def draw(self, rng: np.random.Generator, start: Array | float, end: float) -> Array:
        """Draw each one's first event after `start`; infinity if there is none by the `end`."""
        rate, shape, level, trend = self
        times, target = (
            np.full(level.shape, np.inf),
            self.cumulative(start) + rng.exponential(size=level.shape),
        )
        happens = self.cumulative(end) > target
        level, trend, target = level[happens], trend[happens], target[happens]
        # The log cumulative hazard is convex or concave in log time, by the sign of the trend. Either way the
        # solution without a trend lies on the side from which Newton's steps never overshoot.
        t = np.minimum((target / (rate * np.exp(level))) ** (1 / shape), end)
        moving = np.arange(len(t))
        while len(moving):
            a, b, now = level[moving], trend[moving], t[moving]
            total = TrendingWeibull(rate, shape, a, b).cumulative(now)
            miss = np.log(total / target[moving])
            t[moving] = now * np.exp(-miss * total / (rate * shape * now**shape * np.exp(a + b * now)))
            moving = moving[np.abs(miss) > 1e-7]
        times[happens] = t
        return times


def visit_times(rng: np.random.Generator, entry: Array, exit: Array, interval: float) -> tuple[Index, Array]:
    """Return the subject and time of each visit: at entry, then a little off a regular schedule."""
    planned = np.floor((exit - entry) / interval).astype(np.intp) + 2
    subject = np.repeat(np.arange(len(entry)), planned)
    number = np.arange(len(subject)) - np.repeat(np.cumsum(planned) - planned, planned)
    t = entry[subject] + interval * (number + rng.uniform(-0.3, 0.3, len(subject)) * (number > 0))
    attended = t < exit[subject]
    return subject[attended], t[attended]
