"""A visit field as a step function of time."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sksurvjm.cohort import Records, later
from sksurvjm.numerics import Array, Index
from sksurvjm.preprocessing._records import latest, pick


@dataclass(frozen=True)
class StepFunction:
    """The value in force: the last record, `lag` after it was made and for at most `expiry`.

    `initial` stands in whenever no record is in force.
    """

    name: str
    records: Records
    initial: Hashable = None
    lag: float = 0.0
    expiry: float = np.inf

    @cached_property
    def time(self) -> Array:
        """When each record takes effect."""
        return self.records.time + self.lag

    def changes(self) -> list[tuple[Index, Array]]:
        """Return the subjects and times, other than visits, at which the value may change."""
        changes = [(self.records.subject, self.time)] if self.lag else []
        if np.isfinite(self.expiry):
            expires = self.time + self.expiry
            lapses = later(self._superseded, expires)
            changes.append((self.records.subject[lapses], expires[lapses]))
        return changes

    def latest(self, subject: Index, time: Array, visits: Index) -> Index:
        """Return the last record in effect by each time, given the position just past the visits by then."""
        if self.lag:
            return latest(self.records, subject, time, self.lag)
        at_every_visit = len(self.records) == len(self.records.history.time)
        end = visits if at_every_visit else np.searchsorted(self.records.visit, visits)
        return np.where(end > self.records.offsets[subject], end - 1, -1)

    def in_force(self, latest: Index, time: Array) -> Index:
        """Return the latest records, or -1 for those that have expired just after each time."""
        if np.isinf(self.expiry):
            return latest
        return np.where(later(pick(self.time, latest) + self.expiry, time), latest, -1)

    def count(self, latest: Index, subject: Index) -> Array:
        """Return the number of records so far."""
        return np.where(latest < 0, 0.0, latest + 1 - self.records.offsets[subject])

    def total(self, latest: Index) -> Array:
        """Return the sum of the values recorded so far."""
        return pick(self._running_sum(self.records.numbers), latest, 0.0)

    def cumulative(self, latest: Index, time: Array) -> Array:
        """Return the integral of the value in force up to each time; an unknown value adds nothing."""
        records, initial = self.records, float(self.initial or 0)  # type: ignore[arg-type]

        def area(value: Array, length: Array) -> Array:
            held = np.minimum(length, self.expiry)
            return value * held + initial * (length - held)

        first = np.diff(records.subject, prepend=-1) > 0
        since_previous = area(np.roll(records.numbers, 1), self.time - np.roll(self.time, 1))
        reached = self._running_sum(np.where(first, initial * np.maximum(self.time, 0), since_previous))
        since_latest = area(pick(records.numbers, latest), np.maximum(time - pick(self.time, latest), 0))
        return np.where(latest < 0, initial * time, pick(reached, latest) + since_latest)

    @property
    def _superseded(self) -> Array:
        """When the subject's next record takes effect."""
        last = np.diff(self.records.subject, append=-1) != 0
        return np.where(last, np.inf, np.roll(self.time, -1))

    def _running_sum(self, values: Array) -> Array:
        # Restarted for each subject: differences of one long sum would depend on the rest of the batch.
        return pd.Series(values).groupby(self.records.subject).cumsum(skipna=False).to_numpy()
