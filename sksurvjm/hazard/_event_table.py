"""The events of a cohort that Dask holds: all that a baseline hazard is set up from."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import Levels, Outcome
from sksurvjm.hazard._spells import Spells
from sksurvjm.hazard._transitions import Transitions, check_counts
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.partitions import stacked


class EventTable(NamedTuple):
    """For each partition, a row for each event, with no id. It adds up over partitions."""

    arrays: list[tuple[Index, Array, Array, Array]]
    strata: list[pd.DataFrame]

    @classmethod
    def of(
        cls, followed: Spells, outcome: Outcome, weight: Array, strata: pd.DataFrame, row: Index
    ) -> EventTable:
        """Return the events that end some spells; `row` is each spell's among the columns of the `strata`."""
        ends = np.flatnonzero(followed.event)
        subject, time = followed.subject[ends], followed.stop[ends]
        width = (time - outcome.after[subject]) * followed.uncertain[ends]
        own = strata.take(row[ends]).reset_index(drop=True)
        return cls([(followed.event[ends].astype(np.int16), time, width, weight[subject])], [own])

    def joined(self, strata: Levels, transitions: Transitions, n_subjects: int, where: str = "") -> AllEvents:
        """Return the events of all partitions, having refused a cause that has none."""
        cause, time, width, weight = map(np.concatenate, zip(*self.arrays, strict=True))
        check_counts(np.bincount(cause, minlength=len(transitions) + 1)[1:], n_subjects, where)
        frame = stacked(self.strata)
        return AllEvents(cause, strata.codes(frame, frame.index), time, width, weight)


class AllEvents(NamedTuple):
    """Events, each within `width` before its `time`."""

    cause: Index
    stratum: Index
    time: Array
    width: Array
    weight: Array

    def left_out(self, strata: Levels) -> Flags:
        """Return the strata that a smooth baseline leaves out, if any, for lack of events."""
        return strata.left_out([self.stratum[self.cause == cause] for cause in np.unique(self.cause)])

    def of_cause(self, cause: int) -> tuple[Index, Array, Array, Array]:
        """Return one cause's events, as `stratum_baselines` takes them."""
        own = self.cause == cause
        return self.stratum[own], self.time[own], self.width[own], self.weight[own]
