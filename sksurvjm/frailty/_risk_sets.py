"""The jumps of a step baseline, and the linear map from their sizes to each spell's exposure."""

import numpy as np

from sksurvjm.frailty._kernels import accumulate, distribute, scatter
from sksurvjm.frailty._law import ragged, sum_by
from sksurvjm.frailty._sample import Sample
from sksurvjm.numerics import Array, Index

# Efron's rule takes one step per event. Heavily weighted events share steps, with an error of second order.
_MOST_STEPS_PER_SPELL = 64


class RiskSets:
    """One jump per event time and stratum, in order of stratum and then time.

    Efron's rule cuts the jump at a tied time into one step per event, and those who fail then are exposed
    to a falling share of the steps. Maximising over the steps gives his partial likelihood, so the rule is
    only another exposure, and serves every frailty.

    Attributes
    ----------
    time, stratum, deaths : ndarray of shape (n_times,)
        The distinct event times, and the weighted number of events at each.
    when : ndarray of int
        The place among them of each of the sample's `failed` spells.
    step_time : ndarray of int of shape (n_steps,)
    step_deaths : ndarray of shape (n_steps,)
    """

    def __init__(self, sample: Sample, efron: bool) -> None:
        self.sample, failed = sample, sample.failed
        grid = np.unique(sample.stop[failed])
        high = np.cumsum(np.bincount(np.searchsorted(sample.stop, grid), minlength=len(sample.stop)))
        # Nearly every spell starts at 0 or where the one before it stops, which saves a search.
        low = np.where(sample.start > 0, high[sample.before], 0)
        fresh = np.flatnonzero((sample.start > 0) & (sample.start != sample.stop[sample.before]))
        low[fresh] = np.searchsorted(grid, sample.start[fresh], side="right")
        self.time, self.stratum = grid, np.zeros(len(grid), dtype=np.intp)
        if sample.stratum.any():
            shift = sample.stratum * (len(grid) + 1)
            keys = np.unique(high[failed] + shift[failed])
            self.time, self.stratum = grid[keys % (len(grid) + 1) - 1], keys // (len(grid) + 1)
            low, high = (np.searchsorted(keys, count + shift, side="right") for count in (low, high))
            for count in (low, high):
                count[self.stratum[count - 1] != sample.stratum] = 0
        self.when = high[failed] - 1
        self.deaths = sum_by(self.when, sample.count)

        steps = np.ones(len(self.time), dtype=np.intp)
        events = self.deaths
        if efron:
            # A whole weight is a number of repeats; any other weight scales one event.
            spells = sum_by(self.when, np.ones(len(failed)))
            events = self.deaths if np.array_equal(sample.count, np.rint(sample.count)) else spells
            steps = np.minimum(events, _MOST_STEPS_PER_SPELL * spells).astype(np.intp)
        self.step_time, place = ragged(steps)
        self.step_deaths = (self.deaths / steps)[self.step_time]
        n_steps, tied = len(place), steps > 1
        slot = np.where(tied, n_steps + np.cumsum(tied), 0)
        share = 1 - (place + 0.5) / steps[self.step_time] + 0.5 / events[self.step_time]
        previous = np.where(np.diff(self.stratum[self.step_time], prepend=-1), 0, np.arange(n_steps))
        self._layout, self._table_size = (previous, slot[self.step_time], share), n_steps + 1 + tied.sum()
        if tied.any():
            last = np.append(0, np.cumsum(steps))
            low, high = last[low], last[high]
            high[failed] = np.where(tied[self.when], slot[self.when], high[failed])
        self.low, self.high = low, high

    def by_time(self, values: Array) -> Array:
        """Sum values of the steps within each event time."""
        if len(self.step_time) == len(self.time):
            return values
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.step_time, prepend=-1)))

    def new_table(self, n_columns: int) -> Array:
        """Return room for a sweep. Fresh memory costs as much as the sweep, so loops reuse one `table`."""
        return np.empty((self._table_size, n_columns))

    def _running_sums(self, size: Array, values: Array, table: Array | None = None) -> Array:
        table = self.new_table(values.shape[1]) if table is None else table
        table[0] = 0
        accumulate(values, size, *self._layout, table)
        return table

    def exposure(self, size: Array) -> Array:
        """Return the sum of the jumps that each spell is exposed to."""
        table = self._running_sums(size, np.ones((len(size), 1)))[:, 0]
        return table[self.high] - table[self.low]

    def to_cells(self, size: Array, values: Array, weight: Array, table: Array | None = None) -> Array:
        """Return each cell's weighted exposure to jumps of ``size * values``."""
        return self.sample.table_sums(self._running_sums(size, values, table), self.low, self.high, weight)

    def to_steps(
        self, size: Array, values: Array, weight: Array, source: Index, table: Array | None = None
    ) -> Array:
        """Return, times `size`, the sum over each step's risk set of ``weight * values[source]``."""
        table = self.new_table(values.shape[1]) if table is None else table
        table.fill(0)
        scatter(values, self.low, self.high, weight, source, table)
        distribute(table, size, *self._layout)
        return table[1 : len(size) + 1]

    def total(self, weight: Array) -> Array:
        """Return the sum of the weights over each step's risk set."""
        ones, everyone = np.ones(len(self.step_time)), np.zeros(len(weight), dtype=np.intp)
        return self.to_steps(ones, np.ones((1, 1)), weight, everyone)[:, 0]
