"""A visit field as a step function of time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort import History, later
from sksurvjm.preprocessing._records import Records, pick, visits_up_to


@dataclass(frozen=True)
class Step:
    """The value in force: the last record, `lag` after it was made and for at most `expiry`.

    `initial` stands in whenever no record is in force.
    """

    history: History
    name: str
    initial: Any = None
    lag: float = 0.0
    expiry: float = np.inf

    @cached_property
    def records(self) -> Records:
        """The field's records, dated when they take effect."""
        lagged = replace(self.history, time=self.history.time + self.lag) if self.lag else self.history
        return Records(lagged, self.name)

    def changes(self) -> list[tuple[NDArray[np.intp], NDArray[np.float64]]]:
        """Return the subjects and times, other than visits, at which the value may change."""
        changes = [(self.records.subject, self.records.time)] if self.lag else []
        if np.isfinite(self.expiry):
            expires = self.records.time + self.expiry
            lapses = later(self._superseded, expires)
            changes.append((self.records.subject[lapses], expires[lapses]))
        return changes

    def latest(
        self, subject: NDArray[np.intp], time: NDArray[np.float64], visits: NDArray[np.intp]
    ) -> NDArray[np.intp]:
        """Return the last record to have taken effect by each time, given `visits_up_to` those times."""
        if self.lag:
            visits = visits_up_to(self.history, subject, time, self.lag)
        return self.records.latest(subject, visits)

    def in_force(self, latest: NDArray[np.intp], time: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the latest records, or -1 for those that have expired just after each time."""
        if np.isinf(self.expiry):
            return latest
        return np.where(later(pick(self.records.time, latest) + self.expiry, time), latest, -1)

    def count(self, latest: NDArray[np.intp], subject: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the number of records so far."""
        return np.where(latest < 0, 0.0, latest + 1 - self.records.offsets[subject])

    def total(self, latest: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the sum of the values recorded so far."""
        return pick(self._running_sum(self.records.numbers), latest, 0.0)

    def cumulative(self, latest: NDArray[np.intp], time: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the integral of the value in force up to each time; an unknown value adds nothing."""
        records, initial = self.records, float(self.initial or 0)

        def area(value: NDArray[np.float64], length: NDArray[np.float64]) -> NDArray[np.float64]:
            held = np.minimum(length, self.expiry)
            return value * held + initial * (length - held)

        first = np.diff(records.subject, prepend=-1) > 0
        since_previous = area(np.roll(records.numbers, 1), records.time - np.roll(records.time, 1))
        reached = self._running_sum(np.where(first, initial * np.maximum(records.time, 0), since_previous))
        since_latest = area(pick(records.numbers, latest), np.maximum(time - pick(records.time, latest), 0))
        return np.where(latest < 0, initial * time, pick(reached, latest) + since_latest)

    @property
    def _superseded(self) -> NDArray[np.float64]:
        """When the subject's next record takes effect."""
        last = np.diff(self.records.subject, append=-1) != 0
        return np.where(last, np.inf, np.roll(self.records.time, -1))

    def _running_sum(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        # Restarted for each subject: differences of one long sum would depend on the rest of the batch.
        return pd.Series(values).groupby(self.records.subject).cumsum(skipna=False).to_numpy()
