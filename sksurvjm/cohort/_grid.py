"""Grids of time, such as whole years, and how strongly a set of times lies on one.

An event that is recorded on a coarse grid lies in the step that ends at its recorded time. Whether there is
such a grid is a matter of degree, so a grid has a `share` that moves smoothly with the data, and one subject
can change a result only a little. The evidence is in tied times alone. Exact times do not tie, so they
weaken no grid, however many there are.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from sksurvjm.numerics import Array, Flags
from sksurvjm.records import finite, require

# In steps: how far a time may be from a point of a grid and still be on it. Calendar months differ in length,
# so the widest tolerance is allowed where there are too many points for that to happen by chance.
_EXACTLY, _NEARLY, _ROUGHLY, _MANY_POINTS = 1e-6, 0.01, 0.12, 6
# Forty years of months is a coarse grid, and two years of days is not.
_MOST_STEPS = 400
# A grid has faded away at this many times the steps that it is allowed.
_TOO_FINE = 1.4
_MOST_PILES = 2000


@dataclass(frozen=True)
class Grid:
    """The times ``anchor + k * step``, on the study clock or, if `from_entry`, since each subject's entry.

    Attributes
    ----------
    step, anchor : float
    from_entry : bool
    tolerance : float
        In steps. At 0.5, every time is on the grid.
    share : float
        How far the times on the grid are taken to be rounded to it, from 0 to 1.
    coverage : float
        That share, times the part of the events that are on the grid.
    """

    step: float
    anchor: float = 0.0
    from_entry: bool = False
    tolerance: float = _EXACTLY
    share: float = 1.0
    coverage: float = 0.0

    def steps(self, time: Array, entry: Array | float) -> Array:
        """Return how many steps each time is past the anchor."""
        return (time - entry * self.from_entry - self.anchor) / self.step

    def holds(self, time: Array, entry: Array | float) -> Flags:
        """Return which times are on the grid."""
        steps = self.steps(time, entry)
        return np.abs(steps - np.rint(steps)) <= self.tolerance

    def _after_load(self) -> None:
        require(self.step > 0 and finite(self.step, self.anchor), "a positive step and a finite anchor")
        require(0 <= self.share <= 1 and 0 <= self.coverage <= 1, "shares from 0 to 1")


@dataclass(frozen=True)
class Resolution:
    """The grids on which event times were recorded, coarsest first: some may be years, and others months.

    Attributes
    ----------
    grids : tuple of Grid
    tied : bool
        Whether the model keeps the events of one step tied, as a step baseline does.
    """

    grids: tuple[Grid, ...]
    tied: bool = False

    @classmethod
    def of_every_time(cls, step: float) -> Resolution:
        """Return the resolution under which every event lies within one `step` before its time."""
        return cls((Grid(float(step), tolerance=0.5),))

    @property
    def step(self) -> float:
        """The step to which most events were rounded."""
        return self.grids[int(np.argmax(self.rounded_to))].step

    @property
    def reported(self) -> float | None:
        """The step that a model reports, which is none if it keeps the events tied."""
        return None if self.tied else self.step

    @property
    def rounded_to(self) -> Array:
        """The part of the events that were rounded to each grid, and to no coarser one."""
        return np.diff(np.maximum.accumulate([grid.coverage for grid in self.grids]), prepend=0)

    @property
    def mean_width(self) -> float:
        """The mean length of time in which an event is known to lie."""
        return float(self.rounded_to @ [grid.step for grid in self.grids])

    def width(self, time: Array, entry: Array) -> Array:
        """Return the length of time, up to each recorded `time`, in which its event lies; 0 if exact."""
        width, left = np.zeros(len(time)), np.ones(len(time))
        for grid in self.grids:
            taken = left * grid.share * grid.holds(time, entry)
            width, left = width + taken * grid.step, left - taken
        return width

    def step_end(self, time: Array, entry: Array) -> Array:
        """Move times that are inside a step to its end.

        Where only some events are on a grid, only that part of each step, the last, is moved.
        """
        for grid in reversed(self.grids):
            short = -grid.steps(time, entry) % 1
            time = time + np.where((short < grid.coverage) & ~grid.holds(time, entry), short * grid.step, 0)
        return time

    def _after_load(self) -> None:
        require(self.grids, "a grid")


def find_grids(time: Array, entry: Array, count: Array, *, coarse: bool = True) -> tuple[Grid, ...]:
    """Return the grids that some times lie on, coarsest first; each time counts `count` times.

    With `coarse`, a grid fades away as it becomes so fine that rounding to it changes nothing.
    """
    found: list[tuple[Grid, _Piles]] = []
    for piles in _Piles.of(time, entry, count):
        steps = piles.likely_steps(2 if coarse else 0)
        found += [
            (piles.weigh(grid, coarse), piles) for step in steps for grid in piles.grids(step, refit=True)
        ]
    # One grid is found in several ways, of which the best stands.
    distinct: list[tuple[Grid, _Piles]] = []
    found = [(grid, piles) for grid, piles in found if grid.share > 0]
    for grid, piles in sorted(found, key=lambda each: -each[1].merit(each[0])):
        if all(abs(np.log(grid.step / other.step)) > 0.2 for other, _ in distinct):
            distinct.append((grid, piles))
    kept: list[Grid] = []
    for grid, piles in sorted(distinct, key=lambda each: -each[0].step):
        # The piles at whole years are no evidence for half years.
        own = piles.weigh(grid, coarse, [other for other in kept if other.from_entry == grid.from_entry])
        if own.coverage > max((other.coverage for other in kept), default=0) + 1e-9:
            kept.append(own)
    return tuple(kept)


def place_grid(time: Array, entry: Array, count: Array, step: float) -> Grid:
    """Return the grid of a known `step` that holds the most of some times."""
    found = [
        (grid, piles) for piles in _Piles.of(time, entry, count) for grid in piles.grids(step, refit=False)
    ]
    grid = max(found, key=lambda each: each[1].merit(each[0]))[0]
    return replace(grid, coverage=float(np.average(grid.holds(time, entry), weights=count)))


@dataclass(frozen=True)
class _Piles:
    """The commonest distinct times on one clock, largest pile first.

    `total` counts all the times, and `reach` is the time since entry within which nine in ten of them lie.
    """

    time: Array
    size: Array
    from_entry: bool
    starts_at_zero: bool
    total: float
    reach: float

    @classmethod
    def of(cls, time: Array, entry: Array, count: Array) -> Iterator[_Piles]:
        """Yield the piles of the times since entry and, if entry varies, of those on the study clock."""
        stay = time - entry
        for from_entry in [bool(entry.any())] + [False] * bool(np.ptp(entry)):
            values = stay if from_entry else time
            # A difference of times on a far clock carries that clock's rounding.
            keys = np.round(values / (np.abs(stay).max() or 1), 8)
            distinct, place = np.unique(keys, return_inverse=True)
            first = np.empty(len(distinct), dtype=np.intp)
            first[place[::-1]] = np.arange(len(keys))[::-1]  # return_index would need a slower, stable sort
            size = np.bincount(place, count).astype(np.float64)
            if values is stay or not entry.any():
                reach = float(stay[first[np.searchsorted(np.cumsum(size), 0.9 * size.sum())]])
            largest = np.argsort(-size, kind="stable")[:_MOST_PILES]
            starts = from_entry or not entry.any()
            yield cls(values[first[largest]], size[largest], from_entry, starts, float(size.sum()), reach)

    def likely_steps(self, least: int) -> list[float]:
        """Return the steps worth trying: the gaps among the largest piles of at least some size."""
        times = self.time[self.size >= least]
        steps = list(times[:3]) * self.starts_at_zero
        for n_piles in np.unique(np.minimum([2, 3, 4, 8, 16, 64, _MOST_PILES], len(times))):
            gaps = np.diff(np.sort(times[:n_piles]))
            for gap in np.quantile(gaps, [0, 0.5, 0.85], method="lower") if len(gaps) else ():
                # Calendar months are each a little longer or shorter than their mean.
                steps += [gap, gaps.sum() / np.rint(gaps / gap).sum()]
        return sorted({float(f"{step:.12g}") for step in steps if step > 0})

    def grids(self, step: float, *, refit: bool) -> Iterator[Grid]:
        """Yield grids through 0 and through the largest pile: tight ones, and any loose one that fits.

        With `refit`, a loose grid takes the step that suits its piles best.
        """
        n_tied = np.count_nonzero(self.size > 1)
        size = self.size[:n_tied]
        pairs = size * (size - 1)
        for anchor in (0.0, float(self.time[0])):
            time = self.time[:n_tied] - anchor
            point = np.rint(time / step)
            off = np.abs(time / step - point)
            close = pairs * (off < _NEARLY)
            spread = float(np.sqrt(close @ off**2 / close.sum())) if close.any() else 0.0
            yield Grid(step, anchor, self.from_entry, min(max(4 * spread, _EXACTLY), _NEARLY))
            near = off < _ROUGHLY
            if len(set(point[near].tolist())) >= _MANY_POINTS:
                weight = size * point * near
                best = float(weight @ time / (weight @ point)) if refit else step
                yield Grid(best, anchor, self.from_entry, _ROUGHLY)

    def merit(self, grid: Grid) -> float:
        """Return how well a grid fits, mostly by its tied pairs, since a loose one holds others by chance."""
        size = self.size[grid.holds(self.time, 0.0)]
        return float(grid.share * (size @ np.maximum(size - 0.99, 0.01)) * (1 - 2 * round(grid.tolerance, 4)))

    def weigh(self, grid: Grid, coarse: bool, coarser: Sequence[Grid] = ()) -> Grid:
        """Return a grid with its share, which grows as the piles on it stand above those between.

        Piles on the `coarser` grids are not evidence.
        """
        on = own = grid.holds(self.time, 0.0)
        for other in coarser:
            own = own & ~other.holds(self.time, 0.0)
        size, point = self.size[own], np.rint(grid.steps(self.time[own], 0.0))
        height = _height(size)
        # The fewer the ties, the fewer steps a grid may have. Times that all differ are exact.
        allowed = min(100 * (height - 1.5), _MOST_STEPS)
        if not len(size) or (coarse and self.reach / grid.step >= _TOO_FINE * allowed):
            return replace(grid, share=0.0)
        held, between = float(self.size[on].sum()) / self.total, _height(self.size[~on], fewest=10)
        # Any two points lie on some grid, so the two that chose this one are no evidence. Time 0 may be one.
        free = list(dict.fromkeys(point[:100].tolist()))[: 1 + bool(grid.anchor)]
        evidence = _height(size[(point != free[0]) & (point != free[-1])])
        if self.starts_at_zero and not grid.anchor:
            evidence = max(evidence, height / 30)  # a single pile that dwarfs the rest ends the first step
        # The piles between are given the benefit of chance, and a loose grid must stand out further.
        none = 0.6 if grid.tolerance < _ROUGHLY else 0.3
        share = float(ramp((between + 2 * np.sqrt(between)) / evidence, none, 0.1)) if evidence else 0.0
        if coarse:
            share *= float(ramp(self.reach / grid.step / allowed, _TOO_FINE, 1.0))
        return replace(grid, share=share, coverage=min(share * held, 1.0))


def _height(size: Array, fewest: float = 1e-9) -> float:
    """Return the size of a typical pile, in which single times count for little.

    It shrinks towards 0 where the squared sizes add up to less than `fewest`.
    """
    squares = size**2
    return float(squares @ size / (squares.sum() + fewest))


def ramp(value: ArrayLike, zero: float, one: float) -> Array:
    """Return a weight that goes linearly from 0 to 1 as `value` goes from `zero` to `one`."""
    return np.clip((np.asarray(value) - zero) / (one - zero), 0, 1)


def check_step(step: object, others: str) -> None:
    """Refuse a `time_resolution` that is not a length of time; `others` lists what else it may be."""
    number = isinstance(step, Real) and not isinstance(step, bool | np.timedelta64)
    if not (number and 0 < float(step) < np.inf):  # type: ignore[arg-type]
        raise ValueError(
            f"time_resolution must be {others} a positive number on the study clock; got {step!r}."
        )
