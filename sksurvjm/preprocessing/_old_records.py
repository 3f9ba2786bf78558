"""One visit field as dated records, and look-ups of what had been recorded by a time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sksurvjm.cohort import AT_RISK, ENTRY, RECURRENCE, History, later, upper_edge


def sort_key(subject: NDArray[np.intp], time: NDArray[np.float64]) -> NDArray[np.complex128]:
    """Pack subject and time in one number; NumPy orders complex numbers by real, then imaginary part."""
    key = np.empty(len(subject), dtype=np.complex128)
    key.real, key.imag = subject, time
    return key


def visits_up_to(
    history: History, subject: NDArray[np.intp], time: NDArray[np.float64], lag: float = 0.0
) -> NDArray[np.intp]:
    """Return, for each subject and time, the position just past the last visit at least `lag` before it."""
    visits = sort_key(history.subject, history.time + lag)
    return np.searchsorted(visits, sort_key(subject, upper_edge(time)), side="right")


def is_numeric(values: pa.Array) -> bool:
    """Return whether a field holds numbers or booleans; one with no value at all counts as numeric."""
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)
    return any(is_kind(values.type) for is_kind in kinds)


@dataclass(frozen=True)
class Records:
    """The visits at which one field has a value.

    A record is named by its position here; -1 means none.
    """

    history: History
    name: str

    @cached_property
    def _recorded(self) -> NDArray[np.bool_]:
        return self.history.recorded(self.name)

    @cached_property
    def before(self) -> NDArray[np.intp]:
        """For each position among the visits, and the end, the number of records before it."""
        return np.concatenate([[0], np.cumsum(self._recorded)])

    @cached_property
    def offsets(self) -> NDArray[np.intp]:
        """Subject ``i`` owns records ``offsets[i]:offsets[i + 1]``."""
        return self.before[self.history.offsets]

    @cached_property
    def subject(self) -> NDArray[np.intp]:
        """The position of each record's subject."""
        return self.history.subject[self._recorded]

    @cached_property
    def time(self) -> NDArray[np.float64]:
        """When each record was made."""
        return self.history.time[self._recorded]

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """The value of each record of a numeric field."""
        return self.history.numeric(self.name)[self._recorded]

    def latest(self, subject: NDArray[np.intp], visits: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return each subject's last record before the positions that `visits_up_to` gave."""
        end = self.before[visits]
        return np.where(end > self.offsets[subject], end - 1, -1)

    def values(self, record: NDArray[np.intp], fill: Any = None) -> Any:
        """Return records' values as a column of a frame: floats, or else text or categories."""
        field = self.history.fields[self.name]
        if is_numeric(field):
            return pick(self.numbers, record, np.nan if fill is None else fill)
        column = field.filter(pa.array(self._recorded)).take(pa.array(record, mask=record < 0)).to_pandas()
        if fill is not None and column.dtype == "category" and fill not in column.cat.categories:
            column = column.cat.set_categories([fill, *column.cat.categories])
        # scikit-learn's imputers look for NaN, not for the None that Arrow gives.
        return column.where(record >= 0, np.nan if fill is None else fill)


def pick(values: NDArray[np.float64], record: NDArray[np.intp], fill: float = np.nan) -> NDArray[np.float64]:
    """Return one value per record, and `fill` for -1."""
    return np.append(values, fill)[record]


def outside_gaps(history: History, subject: NDArray[np.intp], visits: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return where subjects are not in a gap in risk, at the positions that `visits_up_to` gave."""
    if AT_RISK not in history.fields:
        return np.ones(len(subject), dtype=bool)
    records = Records(history, AT_RISK)
    return records.values(records.latest(subject, visits), fill=1.0) > 0


def entries(history: History, fill: float) -> NDArray[np.float64]:
    """Return each subject's time of entry, or `fill` if the history marks none."""
    times, entered = np.full(history.n_subjects, fill), history.flag(ENTRY)
    times[history.subject[entered]] = history.time[entered]
    return times


def recurrences_so_far(
    history: History, subject: NDArray[np.intp], visits: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return the subjects' numbers of recurrences before the positions that `visits_up_to` gave."""
    before = np.concatenate([[0.0], np.cumsum(history.flag(RECURRENCE))])
    return before[visits] - before[history.offsets[subject]]


def window_ends(
    history: History, subject: NDArray[np.intp], visits: NDArray[np.intp], horizon_end: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return where each window ends, at the next recurrence or gap if sooner, and if by a recurrence."""
    ends = recurs = history.flag(RECURRENCE)
    if AT_RISK in history.fields:
        ends = recurs | (history.recorded(AT_RISK) & ~history.flag(AT_RISK))
    enders = np.append(np.flatnonzero(ends), len(ends))
    following = enders[np.searchsorted(enders, visits)]
    following[following >= history.offsets[subject + 1]] = -1
    time = pick(history.time, following, np.inf)
    inside = ~later(time, horizon_end)
    return np.where(inside, time, horizon_end), inside & np.append(recurs, False)[following]
