"""Made-up subjects, who have some columns and visit fields of one real subject and the rest of another."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator

from sksurvjm.base import WhichFrailty
from sksurvjm.cohort import (
    Cohort,
    Events,
    History,
    as_frame,
    as_of,
    history_column,
    history_to_column,
    plain_column,
    require_columns,
    split_cohort,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard import Cause
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.prediction._batches import batches
from sksurvjm.prediction._query import Query

PAST_EVENTS = "past events"


class _FieldRecords(NamedTuple):
    """One field's records, end to end: subject ``i`` owns ``offsets[i]:offsets[i + 1]``."""

    offsets: Index
    time: Array
    values: pa.Array


@dataclass(frozen=True)
class Donors:
    """Subjects as of their landmarks, taken apart into the inputs that can be swapped among them.

    An input is a baseline column, the whole history of a visit field, or the past events. A history moves
    with its landmark, so each value stays as old as it was. Entry and gaps in risk are never swapped.

    Attributes
    ----------
    frame : pandas.DataFrame
        The first cohort, whose subjects come first and are the only ones that receive.
    visits : History or None
        Their visits, without the fields.
    """

    frame: pd.DataFrame
    landmark: Array
    columns: dict[Hashable, pd.Series]
    visits: History | None
    fields: dict[str, _FieldRecords]
    events: Events
    as_array: bool
    marks: dict[str, _FieldRecords] = field(default_factory=dict)

    @classmethod
    def read(cls, cohorts: Sequence[Cohort], landmarks: Sequence[Array]) -> Donors:
        """Cut some cohorts at their landmarks, and pool them; each must have all that the first has."""
        frames, landmark = list(map(as_frame, cohorts)), np.concatenate(landmarks)
        nested, as_array = history_column(frames[0]), isinstance(cohorts[0], np.ndarray)
        names = [name for name in frames[0].columns if nested is None or name != nested]
        for frame in frames:
            require_columns(names, frame.columns, "X" if frame is frames[0] else "background")
        columns = {name: _pooled_column([frame[name] for frame in frames]) for name in names}
        if nested is None:
            return cls(frames[0], landmark, columns, None, {}, Events.none(), as_array)
        histories = [split_cohort(as_of(*pair))[1] for pair in zip(frames, landmarks, strict=True)]
        first = histories[0]
        for history in histories[1:]:
            first.schema.check(history.schema)
            if lacking := [name for name in first.names if name not in history]:
                raise DataError(f"background lacks the visit fields {first_few(lacking)}; build it as X.")
        fields = {name: _pooled_field(histories, name) for name in first.names}
        visits = first.without(*first.names, *first.unseen_marks)
        # When an event could have gone unseen is part of the past events, and is swapped with them.
        marks = {
            name: _pooled_field(
                [
                    each if name in each else each.with_field(name, pa.nulls(len(each.time)))
                    for each in histories
                ],
                name,
            )
            for name in dict.fromkeys(name for each in histories for name in each.unseen_marks)
        }
        return cls(frames[0], landmark, columns, visits, fields, _pooled_events(histories), as_array, marks)

    @property
    def inputs(self) -> list[Hashable]:
        """The names of the inputs: baseline columns, visit fields, and the past events if there are any."""
        return [*self.columns, *self.fields, *[PAST_EVENTS] * bool(self.events.names)]

    @property
    def size(self) -> int:
        """About how much work a made-up subject is, in the units of `batches`."""
        n_records = sum(len(each.time) for each in self.fields.values()) + len(self.events.time)
        # Every visit has room for every field.
        return (2 + n_records // len(self.landmark)) * (1 + len(self.inputs) // 12)

    def risks(
        self,
        model: BaseEstimator,
        own: Index,
        donor: Index,
        swapped: Flags,
        horizons: Array,
        cause: Cause,
        frailty: WhichFrailty = "marginal",
        plug_in: bool = False,
    ) -> Array:
        """Return the risks of the subjects `own`, with the inputs that are `swapped` taken from `donor`."""
        risks, swapped = [], np.broadcast_to(swapped, (len(own), len(self.inputs)))
        for part in batches(np.full(len(own), self.size)):
            source, start = np.where(swapped[part].T, donor[part], own[part]), self.landmark[own[part]]
            query = Query.prepare(model, self.mixed(own[part], source), start, None, frailty, plug_in)
            risks.append(query.risk(start[:, None] + horizons, cause))
        return np.concatenate(risks)

    def mixed(self, own: Index, source: Index) -> Cohort:
        """Return a cohort of the subjects `own`, with input ``j`` from the subjects ``source[j]``."""
        values = {name: self.columns[name].take(source[j]) for j, name in enumerate(self.columns)}
        table = {name: column.reset_index(drop=True) for name, column in values.items()}
        if self.visits is not None:
            history = self._history(self.visits.take(own), own, source[len(self.columns) :])
            table[history_column(self.frame)] = pd.Series(history_to_column(history))
        frame = pd.DataFrame({name: table[name] for name in self.frame}).set_axis(self.frame.index[own])
        return frame.to_numpy() if self.as_array else frame

    def _history(self, history: History, own: Index, source: Index) -> History:
        if self.fields:
            pairs = zip(self.fields.values(), source, strict=False)
            subjects, times, rows = zip(
                *(self._moved(f.offsets, f.time, own, s) for f, s in pairs), strict=True
            )
            history, visit = history.with_visits(np.concatenate(subjects), np.concatenate(times))
            visits = np.split(visit, np.cumsum([len(row) for row in rows])[:-1])
            for (name, each), row, visit in zip(self.fields.items(), rows, visits, strict=True):
                history = history.with_field(name, each.values.take(row), visit)
        if not (events := self.events).names:
            return history
        for name, marks in self.marks.items():
            subject, time, row = self._moved(marks.offsets, marks.time, own, source[-1])
            values = marks.values.take(row)
            if pa.types.is_floating(values.type):  # the start of an interval moves with its end
                values = np.asarray(values) + (time - marks.time[row])
            history = history.with_records(name, subject, time, values)
        offsets = np.searchsorted(events.subject, np.arange(len(self.landmark) + 1))
        subject, time, row = self._moved(offsets, events.time, own, source[-1])
        return history.with_events(events._replace(subject=subject, time=time, kind=events.kind[row]))

    def _moved(self, offsets: Index, time: Array, own: Index, source: Index) -> tuple[Index, Array, Index]:
        """Return the new subject, the new time and the position of each of the sources' records."""
        counts = offsets[source + 1] - offsets[source]
        subject = np.repeat(np.arange(len(own)), counts)
        row = np.arange(len(subject)) + (offsets[source] - np.cumsum(counts) + counts)[subject]
        ours, theirs = self.landmark[own][subject], self.landmark[source][subject]
        return subject, np.where(ours == theirs, time[row], ours - (theirs - time[row])), row


def _pooled_column(parts: list[pd.Series]) -> pd.Series:
    if all(part.dtype == parts[0].dtype for part in parts):
        return pd.concat(parts, ignore_index=True)
    pooled = plain_column(pd.concat([plain_column(part).astype(object) for part in parts], ignore_index=True))
    return pooled.astype("category") if isinstance(parts[0].dtype, pd.CategoricalDtype) else pooled


def _pooled_field(histories: list[History], name: str) -> _FieldRecords:
    records = [history.records(name) for history in histories]
    # A field that was never recorded for a new patient has no type of its own to keep.
    kind = max(records, key=len).values.type
    values = [part.values.cast(kind) if len(part) else pa.array([], kind) for part in records]
    counts = np.concatenate([[0], *(np.diff(part.offsets) for part in records)])
    return _FieldRecords(
        np.cumsum(counts), np.concatenate([part.time for part in records]), pa.concat_arrays(values)
    )


def _pooled_events(histories: list[History]) -> Events:
    parts = [history.events() for history in histories]
    recurrent = {
        name: recurs for part in parts[::-1] for name, recurs in zip(part.names, part.recurrent, strict=True)
    }
    parts = [part.recoded(list(recurrent), list(recurrent.values())) for part in parts]
    before = np.cumsum([0, *(history.n_subjects for history in histories)])
    return parts[0]._replace(
        subject=np.concatenate([part.subject + count for part, count in zip(parts, before, strict=False)]),
        time=np.concatenate([part.time for part in parts]),
        kind=np.concatenate([part.kind for part in parts]),
    )
