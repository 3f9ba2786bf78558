"""A visit field as a step function of time."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from sksurvjm.cohort import History, Records, later, position_after
from sksurvjm.numerics import Array, Index
from sksurvjm.preprocessing._records import Arrivals, pick


@dataclass(frozen=True)
class StepFunction:
    """The value in force: the last record, `lag` after it was made and for at most `expiry`.

    `initial` stands in whenever no record is in force. No record acts before it is available.
    """

    name: str
    records: Records
    initial: Hashable = None
    lag: float = 0.0
    expiry: float = np.inf

    @cached_property
    def arrivals(self) -> Arrivals:
        """The records in the order in which they take effect."""
        return Arrivals.of(self.records, self.lag)

    @property
    def time(self) -> Array:
        """When each arrival takes effect."""
        return self.arrivals.time

    @cached_property
    def _shifted(self) -> bool:
        return bool(self.lag) or self.records.delayed

    @cached_property
    def _life(self) -> Array:
        """How long the value in force after each arrival has left until it expires."""
        age = self.time - (self.records.time[self.arrivals.newest] + self.lag)
        return np.maximum(self.expiry - age, 0)

    def changes(self) -> list[tuple[Index, Array]]:
        """Return the subjects and times, other than visits, at which the value may change."""
        changes = [(self.records.subject, self.time)] if self._shifted else []
        if np.isfinite(self.expiry):
            expires = self.time + self._life
            lapses = later(self._superseded, expires)
            changes.append((self.records.subject[lapses], expires[lapses]))
        return changes

    def latest(self, subject: Index, time: Array, visits: Index) -> Index:
        """Return the last arrival by each time, given the position just past the visits by then."""
        if self._shifted:
            return self.arrivals.latest(self.records, subject, time)
        end = self.records.before(visits)
        return end * (end > self.records.offsets[subject]) - 1

    def in_force(self, latest: Index, time: Array) -> Index:
        """Return the record in force after the latest arrivals, or -1 if it has expired by each time."""
        record = np.append(self.arrivals.newest, -1)[latest] if self.records.delayed else latest
        if np.isinf(self.expiry):
            return record
        return np.where(later(pick(self.time + self._life, latest), time), record, -1)

    def count(self, latest: Index, subject: Index) -> Array:
        """Return the number of records so far."""
        if self.records.delayed:
            return self._so_far(np.ones(len(self.records)), latest)
        return np.where(latest < 0, 0.0, latest + 1 - self.records.offsets[subject])

    def total(self, latest: Index) -> Array:
        """Return the sum of the values recorded so far."""
        return self._so_far(self.records.numbers, latest)

    def _so_far(self, values: Array, latest: Index) -> Array:
        if self.records.delayed:  # a correction adds only what it changes
            values = (values - np.roll(np.where(self.records.corrected, values, 0), 1))[self.arrivals.record]
        return pick(self._running_sum(values), latest, 0.0)

    def cumulative(self, latest: Index, time: Array) -> Array:
        """Return the integral of the value in force up to each time; an unknown value adds nothing."""
        records, initial = self.records, float(self.initial or 0)  # type: ignore[arg-type]

        def area(arrival: Index, length: Array) -> Array:
            held = np.minimum(length, pick(self._life, arrival))
            return pick(records.numbers[self.arrivals.newest], arrival) * held + initial * (length - held)

        first = np.diff(records.subject, prepend=-1) > 0
        since_previous = area(np.arange(len(records)) - 1, self.time - np.roll(self.time, 1))
        reached = self._running_sum(np.where(first, initial * np.maximum(self.time, 0), since_previous))
        since_latest = area(latest, np.maximum(time - pick(self.time, latest), 0))
        return np.where(latest < 0, initial * time, pick(reached, latest) + since_latest)

    @property
    def _superseded(self) -> Array:
        """When the subject's next record takes effect."""
        last = np.diff(self.records.subject, append=-1) != 0
        return np.where(last, np.inf, np.roll(self.time, -1))

    def _running_sum(self, values: Array) -> Array:
        # Restarted for each subject: differences of one long sum would depend on the rest of the batch.
        return pd.Series(values).groupby(self.records.subject).cumsum(skipna=False).to_numpy()


def values_in_force(history: History, subject: Index, time: Array) -> History:
    """Return a history for each of some subjects, who may repeat: one visit, with the latest values."""
    visits, fields = position_after(history.subject, history.time, subject, time), {}
    for name in history.names:
        step = StepFunction(name, history.records(name, versions=True))
        record = step.in_force(step.latest(subject, time, visits), time)
        fields[name] = step.records.values.take(pa.array(record, mask=record < 0))
    return History(np.arange(len(subject) + 1), time, fields, history.schema)
