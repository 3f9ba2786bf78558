"""A baseline as a row of steps, and the linear map from their sizes to each spell's exposure."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from sksurvjm.frailty.laws import sum_by
from sksurvjm.frailty.likelihood._kernels import accumulate, distribute, gather, scatter, spanned
from sksurvjm.frailty.likelihood._sample import LikelihoodData, sum_rows
from sksurvjm.hazard import ragged
from sksurvjm.numerics import Array, Index

# Efron's rule takes one step per event. Heavily weighted events share steps, with an error of second order.
_MOST_STEPS_PER_SPELL = 64


class Sweeps:
    """Sums over the steps that a spell is exposed to, and over the spells exposed to a step, by running sums.

    Attributes
    ----------
    clock : ndarray of shape (n_steps,)
        The time of each step, in order of stratum and then time.
    low, high : ndarray of int of shape (n,)
        The rows of a table of running sums between which each spell lies.
    layout : tuple
        ``previous``, ``tie`` and ``share``, as `accumulate` takes them.
    """

    def __init__(self, clock: Array, low: Index, high: Index, layout: tuple[Index, Index, Array]) -> None:
        self.clock, self.low, self.high, self.layout = clock, low, high, layout
        self._table_size = max(len(clock), layout[1].max(initial=0)) + 1

    @cached_property
    def careful(self) -> Sweeps:
        """The same sums without a subtraction, for hazards so unequal that running sums would cancel."""
        return _Tree(self.clock, self.low, self.high, self.layout) if self.low.any() else self

    def new_table(self, n_columns: int) -> Array:
        """Return room for a sweep. Fresh memory costs as much as the sweep, so loops reuse one `table`."""
        return np.empty((self._table_size, n_columns))

    def _running_sums(self, size: Array, values: Array, table: Array | None = None) -> Array:
        table = self.new_table(values.shape[1]) if table is None else table
        table[0] = 0
        accumulate(values, size, *self.layout, table)
        return table

    def exposure(self, size: Array) -> Array:
        """Return the sum of the steps that each spell is exposed to."""
        return spanned(self._running_sums(size, np.ones((len(size), 1))), self.low, self.high)

    def to_spells(
        self, size: Array, values: Array, weight: Array, target: Index, out: Array, table: Array | None = None
    ) -> None:
        """Add each spell's weighted exposure to steps of ``size * values`` to row `target` of `out`."""
        gather(self._running_sums(size, values, table), self.low, self.high, weight, target, out)

    def to_steps(
        self, size: Array, values: Array, weight: Array, source: Index, table: Array | None = None
    ) -> Array:
        """Return, times `size`, the sum over each step's risk set of ``weight * values[source]``."""
        table = self.new_table(values.shape[1]) if table is None else table
        table.fill(0)
        scatter(values, self.low, self.high, weight, source, table)
        distribute(table, size, *self.layout)
        return table[1 : len(size) + 1]


class _Tree(Sweeps):
    """Each spell as a few aligned runs of 1, 2, 4, ... steps, whose sums are shared."""

    @cached_property
    def _maps(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The spells by the runs, and the runs by the steps."""
        (previous, tie, share), n_steps = self.layout, len(self.clock)
        steps, tied = np.arange(n_steps), np.flatnonzero(tie)
        # Those who fail at a tied time have the steps before it, and then a run of their own.
        last = np.arange(self._table_size)
        last[tie[tied[::-1]]] = tied[::-1]
        slotted = np.flatnonzero(self.high > n_steps)
        spells, runs = [slotted], [self.high[slotted] - n_steps - 1]
        members, owners, shares = [tied], [tie[tied] - n_steps - 1], [share[tied]]
        high, first = last[self.high], np.maximum.accumulate(np.where(previous == 0, steps, 0))
        low = np.where(self.low > 0, self.low, first[high - (self.high <= n_steps)])
        spell, n_runs = np.arange(len(low)), self._table_size - n_steps - 1
        for level in range(n_steps.bit_length()):
            spell, low, high = (values[low < high] for values in (spell, low, high))
            left, right = low % 2 == 1, high % 2 == 1
            spells += [spell[left], spell[right]]
            runs += [n_runs + low[left], n_runs + high[right] - 1]
            members, owners = [*members, steps], [*owners, n_runs + (steps >> level)]
            shares.append(np.ones(n_steps))
            low, high, n_runs = (low + 1) // 2, high // 2, n_runs + (n_steps >> level) + 1
        spell, run, member, owner = (np.concatenate(part) for part in (spells, runs, members, owners))
        return (
            sparse.csr_array((np.ones(len(run)), (spell, run)), shape=(len(self.low), n_runs)),
            sparse.csr_array((np.concatenate(shares), (owner, member)), shape=(n_runs, n_steps)),
        )

    def exposure(self, size: Array) -> Array:
        return self._maps[0] @ (self._maps[1] @ size)

    def to_spells(
        self, size: Array, values: Array, weight: Array, target: Index, out: Array, table: Array | None = None
    ) -> None:
        out += sum_rows(target, weight, self.exposure(size[:, None] * values), len(out))

    def to_steps(
        self, size: Array, values: Array, weight: Array, source: Index, table: Array | None = None
    ) -> Array:
        return size[:, None] * (self._maps[1].T @ (self._maps[0].T @ (weight[:, None] * values[source])))


class RiskSets(Sweeps):
    """One jump per event time and stratum.

    Efron's rule cuts the jump at a tied time into one step per event, and those who fail then are exposed
    to a falling share of the steps. Maximising over the steps gives his partial likelihood, so the rule is
    only another exposure, and serves every frailty.

    Attributes
    ----------
    time, stratum, deaths : ndarray of shape (n_times,)
        The distinct event times, and the weighted number of events at each.
    reached : ndarray of int of shape (n,)
        The place among them of the last that each spell's stratum has had by its end, or -1.
    when : ndarray of int
        The same for the sample's `failed` spells.
    step_time : ndarray of int of shape (n_steps,)
    step_deaths : ndarray of shape (n_steps,)
    """

    def __init__(self, sample: LikelihoodData, efron: bool) -> None:
        self.sample, failed = sample, sample.failed
        grid = sample.stop[failed]
        grid = grid[np.diff(grid, prepend=-np.inf) > 0]
        high = np.repeat(
            np.arange(len(grid) + 1),
            np.diff(np.searchsorted(sample.stop, grid), prepend=0, append=len(sample.stop)),
        )
        # Nearly every spell starts at 0 or where the one before it stops, which saves a search.
        late = sample.start > 0
        low = high.take(sample.before) * late
        fresh = np.flatnonzero(late & (sample.start != sample.stop.take(sample.before)))
        low[fresh] = np.searchsorted(grid, sample.start[fresh], side="right")
        self.time, self.stratum = grid, np.zeros(len(grid), dtype=np.intp)
        if sample.stratum.any():
            shift = sample.stratum * (len(grid) + 1)
            keys = np.unique(high[failed] + shift[failed])
            self.time, self.stratum = grid[keys % (len(grid) + 1) - 1], keys // (len(grid) + 1)
            low, high = (np.searchsorted(keys, count + shift, side="right") for count in (low, high))
            for count in (low, high):
                count[self.stratum[count - 1] != sample.stratum] = 0
        self._passed, self.when = high, high[failed] - 1
        self.deaths = sum_by(self.when, sample.count)

        steps = np.ones(len(self.time), dtype=np.intp)
        events = self.deaths
        if efron:
            # A count is a number of repeats; any other weight scales one event.
            spells = np.bincount(self.when).astype(np.float64)
            if sample.sampled or not np.array_equal(sample.count, np.rint(sample.count)):
                events = spells
            steps = np.minimum(events, _MOST_STEPS_PER_SPELL * spells).astype(np.intp)
        self.step_time, place = ragged(steps)
        self.first_step, self.step_deaths = np.cumsum(steps) - steps, (self.deaths / steps)[self.step_time]
        n_steps, tied = len(place), steps > 1
        slot = np.where(tied, n_steps + np.cumsum(tied), 0)
        share = 1 - (place + 0.5) / steps[self.step_time] + 0.5 / events[self.step_time]
        previous = np.where(np.diff(self.stratum[self.step_time], prepend=-1), 0, np.arange(n_steps))
        if tied.any():
            last = np.append(0, np.cumsum(steps))
            low, high = last[low], last[high]
            high[failed] = np.where(tied[self.when], slot[self.when], high[failed])
        super().__init__(self.time[self.step_time], low, high, (previous, slot[self.step_time], share))

    @property
    def reached(self) -> Index:
        return self._passed - 1

    def by_time(self, values: Array) -> Array:
        """Sum values of the steps within each event time."""
        return values if len(self.step_time) == len(self.time) else np.add.reduceat(values, self.first_step)

    def at_events(self, values: Array) -> Array:
        """Return, for each failed spell, the mean of the rows of `values` over the steps of its time."""
        share = self.step_deaths / self.deaths[self.step_time]
        return self.by_time(share[:, None] * values)[self.when]
