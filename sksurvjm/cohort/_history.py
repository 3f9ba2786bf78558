"""Every subject's visits, as flat arrays: the one reader and writer of a history."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from sksurvjm.cohort._events import RECURRENCE, Events
from sksurvjm.cohort._labels import label_key
from sksurvjm.cohort._packed import Packed, Placed, holds_numbers
from sksurvjm.cohort._schema import Schema
from sksurvjm.cohort._time import later, time_order
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.numerics import Array, Flags, Index

# Reserved visit fields, with `RECURRENCE`; each is absent from a history that has no use for it.
AT_RISK = "_at_risk"  # a step field: false opens a gap in risk, true closes it
PLANNED = "_planned"  # true on a hypothetical visit after the landmark
ENTRY = "_entry"  # true on the visit at the subject's delayed entry
AVAILABLE = "_available"  # when the visit's values could first be seen, if that is after its time
UNSCORED = "_unscored"  # in a cohort as of a date: why a subject has no prediction there
# Followed by an event's name: how many times it happened at the visit's time.
ONCE, RECURS = "_event:", "_recurrent:"
# Followed by an event's name: the start of its interval, at the visit that found it; and true at the last
# time at which a subject who did not have it was known to be free of it.
AFTER, FREE = "_after:", "_free:"
EXAMINED = "_examined"  # true on the visits that showed the state, or may have looked for an event
RESULTS = "_results"  # the fields that are packed together
_YES_NO = dict.fromkeys(("y", "yes", "true", "present"), 1) | dict.fromkeys(("n", "no", "false", "absent"), 0)


@dataclass(frozen=True)
class History:
    """Every subject's visits, end to end and sorted by time within a subject.

    Attributes
    ----------
    offsets : ndarray of shape (n_subjects + 1,)
        Subject ``i`` owns visits ``offsets[i]:offsets[i + 1]``; starts at 0.
    time : ndarray of shape (n_visits,)
    fields : dict of str to pyarrow.Array
        With `packed`, the storage: an element per visit in each array. Read it through `records`.
    schema : Schema
    changes_only : tuple of str
        The fields that lost values equal to the one before, some of which may have been measurements.
    packed : Packed or None
        The fields that are stored together, where there are many and most are missing at any visit.
    hides_events : bool
        Whether `as_of` dropped events that came after the landmarks.
    """

    offsets: Index
    time: Array
    fields: dict[str, pa.Array]
    schema: Schema = Schema()  # noqa: RUF009
    changes_only: tuple[str, ...] = ()
    packed: Packed | None = None
    hides_events: bool = False

    def __contains__(self, name: object) -> bool:
        return name in self._kinds

    @property
    def n_subjects(self) -> int:
        """The number of subjects."""
        return len(self.offsets) - 1

    @property
    def names(self) -> list[str]:
        """The user's fields, without the reserved ones."""
        return [name for name in self._kinds if not is_reserved(name)]

    @property
    def has_only_values(self) -> bool:
        """Whether there are no events, gaps in risk, plans or other marks, apart from entries."""
        return not any(is_reserved(name) for name in self._kinds if name not in (ENTRY, AVAILABLE))

    @cached_property
    def subject(self) -> Index:
        """The position of each visit's subject."""
        return np.repeat(np.arange(self.n_subjects), np.diff(self.offsets))

    @cached_property
    def _kinds(self) -> Mapping[str, pa.Array]:
        return self.fields if self.packed is None else self.packed.kinds | self.fields

    @cached_property
    def available(self) -> Array:
        """When each visit's values could first be seen.

        Values of one time that arrived apart are in visits of their own, in the order of their arrival.
        """
        if AVAILABLE not in self.fields:
            return self.time
        return np.fmax(self.time, self.fields[AVAILABLE].cast(pa.float64()).to_numpy(zero_copy_only=False))

    def records(self, name: str, *, versions: bool = False) -> Records:
        """Return the values of a field; among many sparse fields, at a cost that follows their number.

        A value that was corrected later is left out, unless all `versions` are asked for.
        """
        packed = self.packed if self.packed is not None and name in self.packed.kinds else None
        records = Records(self, *(Placed.present(self.fields[name]) if packed is None else packed.read(name)))
        if versions or not records.delayed or not records.corrected.any():
            return records
        return Records(self, records.visit[~records.corrected], records.values.filter(~records.corrected))

    def field_type(self, name: str) -> pa.DataType:
        """Return the type of a field's values."""
        return self._kinds[name].type

    def is_numeric(self, name: str) -> bool:
        """Return whether a field holds numbers or booleans; one of no type at all counts as numeric."""
        return holds_numbers(self.field_type(name))

    def check_measurements(self, name: str) -> None:
        """Refuse a field whose repeated values were dropped, for a model that needs every measurement."""
        if name in self.changes_only:
            raise DataError(
                f"{name!r} came from start-stop rows, where a value that repeats is no new measurement, so "
                "only its changes were kept. Build the cohort from the measurements themselves, with "
                "make_cohort."
            )

    def check_whole(self, exit: Array) -> None:
        """Refuse a history that may have lost events before the subjects' `exit`."""
        if self.hides_events and later(exit, self.landmarks()).any():
            raise DataError(
                "X was cut by as_of, which hid later events, but y follows its subjects beyond that. Pass "
                "the whole cohort as X: predictions and metrics cut it at their landmark themselves."
            )

    def flag(self, name: str) -> Flags:
        """Return the visits at which a reserved field is true."""
        if name not in self.fields:
            return np.zeros(len(self.time), dtype=bool)
        return self.fields[name].cast(pa.bool_()).fill_null(False).to_numpy(zero_copy_only=False)

    def recorded(self, name: str) -> Flags:
        """Return the visits at which a field has a value."""
        recorded = np.zeros(len(self.time), dtype=bool)
        recorded[self.records(name).visit] = True
        return recorded

    def measured(self, names: Iterable[str]) -> Flags:
        """Return the visits that measured any of some fields; one whose results arrived apart counts once."""
        measured = np.logical_or.reduce([self.recorded(name) for name in names])
        if AVAILABLE in self.fields:
            visit = np.flatnonzero(measured)
            measured[visit[Records(self, visit, pa.nulls(len(visit))).corrected]] = False
        return measured

    def numeric(self, name: str) -> Array:
        """Return a numeric or boolean field at every visit, NaN where nothing was recorded."""
        records, values = self.records(name), np.full(len(self.time), np.nan)
        values[records.visit] = records.numbers
        return values

    def entries(self, fill: float = 0.0) -> Array:
        """Return each subject's time of entry, or `fill` if the history marks none."""
        times, entered = np.full(self.n_subjects, fill), np.flatnonzero(self.flag(ENTRY))
        times[np.searchsorted(self.offsets, entered, side="right") - 1] = self.time[entered]
        return times

    def events(self) -> Events:
        """Return the events that the history holds."""
        stored = list(filter(_is_event, self.fields))
        if not stored:
            return Events.none()
        visits = [np.repeat(each.visit, each.numbers.astype(np.intp)) for each in map(self.records, stored)]
        kind = np.repeat(np.arange(len(stored)), [len(each) for each in visits])
        order = np.argsort(visit := np.concatenate(visits), kind="stable")
        return Events(
            self.subject[visit[order]],
            self.time[visit[order]],
            kind[order],
            tuple(name.split(":", 1)[-1] for name in stored),
            tuple(not name.startswith(ONCE) for name in stored),
        ).in_turn()

    @property
    def unseen_marks(self) -> list[str]:
        """The reserved fields that say when an event could have gone unseen."""
        return list(filter(_marks_unseen, self.fields))

    def landmarks(self) -> Array:
        """Return each subject's landmark: the last visit that took place, and at least 0."""
        end = self.offsets[1:]
        if PLANNED in self:
            end = end - np.bincount(self.subject[self.flag(PLANNED)], minlength=self.n_subjects)
        seen = end > self.offsets[:-1]
        landmark = np.zeros(self.n_subjects)
        landmark[seen] = np.maximum(self.time[end[seen] - 1], 0)
        return landmark

    def known_times(self) -> tuple[Index, Array]:
        """Return the subject and time of everything that is recorded."""
        return self.subject, self.time

    def read_as(self, fitted: Schema) -> History:
        """Return new subjects' history as a model reads it, or refuse it if it means something else."""
        fitted.check(self.schema)
        if later(self.landmarks(), 0.0).any():  # at time 0, everybody is in the first state
            fitted.check_events(self.schema)
        names = self.schema.indicators if fitted.indicators is None else fitted.indicators
        history = replace(self, schema=replace(self.schema, reentered=fitted.reentered))
        if AVAILABLE in history:
            # Predictions start from the last visit, at which some results may still have been pending.
            landmark = history.landmarks()
            history = history.with_visits(np.arange(len(landmark)), landmark)[0]
            pending = later(history.available, np.maximum(history.time, landmark[history.subject]))
            history = history.select(~pending)
        return history.with_indicators(names or ())

    def with_indicators(self, names: Iterable[str]) -> History:
        """Return the history in which these fields are 0 until recorded, with yes and no as 1 and 0."""
        history = replace(self, schema=replace(self.schema, indicators=(names := tuple(names))))
        for name in names:
            if name in self and not self.is_numeric(name):
                records = self.records(name, versions=True)
                if (numbers := as_numbers(records.values)) is None:
                    labels = first_few(records.values.unique().to_pylist())
                    raise DataError(
                        f"Visit field {name!r} holds text ({labels}), "
                        "but an indicator must hold numbers, or yes and no. Convert it."
                    )
                history = history.with_field(name, numbers, records.visit)
        return history

    def select(self, keep: Flags) -> History:
        """Return the history of the same subjects with only the chosen visits."""
        offsets = np.concatenate([[0], np.cumsum(keep)])[self.offsets]
        return self._rearranged(offsets, self.time[keep], np.flatnonzero(keep))

    def at_times(self, time: Array) -> History:
        """Return the history with its visits at other times."""
        order = time_order(self.subject, time)
        return self._rearranged(self.offsets, time[order], order)

    def _rearranged(self, offsets: Index, time: Array, source: Index) -> History:
        """Return a history whose visits come from these of ours; -1 gives an empty one."""
        visit = pa.array(source, mask=source < 0)
        fields = {name: field.take(visit) for name, field in self.fields.items()}
        return replace(
            self, offsets=offsets, time=time, fields=fields, packed=self.packed and self.packed.take(visit)
        )

    def take(self, subjects: Index) -> History:
        """Return the histories of some subjects, in any order and with repeats; of none, the field types."""
        counts = np.diff(self.offsets)[subjects]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        visit = np.arange(offsets[-1]) + np.repeat(self.offsets[subjects] - offsets[:-1], counts)
        return self._rearranged(offsets, self.time[visit], visit)

    def without(self, *names: str) -> History:
        """Return the history without some fields, which it need not have. The visits stay."""
        fields = {name: field for name, field in self.fields.items() if name not in names}
        return replace(self, fields=fields, packed=self.packed and self.packed.without(names))

    def with_field(self, name: str, values: pa.Array | ArrayLike, visit: Index | None = None) -> History:
        """Return the history with a field added or replaced: a value for every visit, or for those named."""
        field = values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)
        if visit is not None:
            field = Placed(visit, field).spread(len(self.time))
        changes_only = tuple(other for other in self.changes_only if other != name)
        packed = self.packed and self.packed.without([name])
        return replace(self, fields=self.fields | {name: field}, changes_only=changes_only, packed=packed)

    def with_visits(self, subject: Index, time: Array) -> tuple[History, Index]:
        """Return the history with a visit (empty, if new) at each of these times, and where each one is."""
        order = time_order(subject, time)
        subject, time = subject[order], time[order]
        place = self._first_not_before(subject, time)
        new = place == self.offsets[subject + 1]
        # What is known at once, as an event is, must not share a visit with a result that arrives later.
        new[~new] = later(self.available[place[~new]], time[~new])
        opens = new.copy()
        opens[1:] &= (subject[1:] != subject[:-1]) | later(time[1:], time[:-1])
        visit = np.empty(len(order), dtype=np.intp)
        visit[order] = place + np.cumsum(opens) - new
        if not opens.any():
            return self, visit
        source = np.insert(np.arange(len(self.time)), place[opens], -1)
        offsets = self.offsets + np.searchsorted(subject[opens], np.arange(self.n_subjects + 1))
        return self._rearranged(offsets, np.insert(self.time, place[opens], time[opens]), source), visit

    def _first_not_before(self, subject: Index, time: Array) -> Index:
        """Bisect each subject's own visits, all at once."""
        low, high = self.offsets[subject], self.offsets[subject + 1]
        while len(open := np.flatnonzero(low < high)):
            middle = (low[open] + high[open]) // 2
            before = later(time[open], self.time[middle])
            low[open[before]], high[open[~before]] = middle[before] + 1, middle[~before]
        return low

    def with_records(self, name: str, subject: Index, time: Array, values: pa.Array | ArrayLike) -> History:
        """Return the history with a field added or replaced by these records, at visits old or new."""
        history, visit = self.with_visits(subject, time)
        return history.with_field(name, values, visit)

    def with_events(self, events: Events) -> History:
        """Return the history with these events in place of its own, at visits old or new."""
        history, visit = self.without(*filter(_is_event, self.fields)).with_visits(
            events.subject, events.time
        )
        for kind, (name, recurs) in enumerate(zip(events.names, events.recurrent, strict=True)):
            at, count = np.unique(visit[events.kind == kind], return_counts=True)
            if name == RECURRENCE:
                history = history.with_field(name, count > 0 if (count == 1).all() else count, at)
            else:
                history = history.with_field((RECURS if recurs else ONCE) + name, count.astype(np.int32), at)
        return history

    def followed_by(self, plan: History) -> History:
        """Return the history with the visits of `plan` after each subject's own, marked as planned."""
        n = len(self.time)
        order = np.argsort(np.concatenate([self.subject, plan.subject]), kind="stable")
        time, planned = np.concatenate([self.time, plan.time])[order], order >= n
        history = self._rearranged(self.offsets + plan.offsets, time, np.where(planned, -1, order))
        for name in plan.names:
            past, ahead = history.records(name), plan.records(name)
            values = pa.concat_arrays([past.values.cast(ahead.values.type), ahead.values])
            visit = np.concatenate([past.visit, np.flatnonzero(planned)[ahead.visit]])
            history = history.with_field(name, values, visit)
        return replace(history.with_field(PLANNED, planned), changes_only=self.changes_only)


@dataclass(frozen=True)
class Records:
    """The values of one visit field, sorted by subject and time. None is missing.

    Attributes
    ----------
    visit : ndarray of int
        Each record's position among the history's visits.
    values : pyarrow.Array
        Numbers, booleans, text, or a dictionary whose levels are in their order.
    """

    history: History
    visit: Index
    values: pa.Array

    def __len__(self) -> int:
        return len(self.visit)

    @cached_property
    def subject(self) -> Index:
        """The position of each record's subject."""
        return self.history.subject[self.visit]

    @cached_property
    def time(self) -> Array:
        """When each record was made."""
        return self.history.time[self.visit]

    @property
    def delayed(self) -> bool:
        """Whether records may have become available after their time."""
        return AVAILABLE in self.history.fields

    @cached_property
    def available(self) -> Array:
        """When each record could first be seen."""
        return self.history.available[self.visit] if self.delayed else self.time

    @cached_property
    def corrected(self) -> Flags:
        """Where the next record is a later version of this one."""
        same_time = ~later(np.roll(self.time, -1), self.time)
        return (np.diff(self.subject, append=-1) == 0) & same_time & self.delayed

    @cached_property
    def offsets(self) -> Index:
        """Subject ``i`` owns records ``offsets[i]:offsets[i + 1]``."""
        return self.before(self.history.offsets)

    def before(self, visits: Index) -> Index:
        """Count the records that come before some positions among the visits."""
        return visits if len(self) == len(self.history.time) else np.searchsorted(self.visit, visits)

    @cached_property
    def numbers(self) -> Array:
        """The values of a numeric or boolean field."""
        return self.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def as_numbers(values: pa.Array) -> Array | None:
    """Return a field's values as numbers, with yes and no as 1 and 0; None if it holds any other text."""
    if holds_numbers(values.type):
        return np.asarray(values.cast(pa.float64(), safe=False))
    coded = values.cast(pa.string()).dictionary_encode()
    numbers = [_YES_NO.get(label_key(label)) for label in coded.dictionary.to_pylist()]
    return None if None in numbers else np.array(numbers, dtype=np.float64)[coded.indices.to_numpy()]


def _is_event(name: object) -> bool:
    return name == RECURRENCE or str(name).startswith((ONCE, RECURS))


def _marks_unseen(name: object) -> bool:
    return name == EXAMINED or str(name).startswith((AFTER, FREE))


def is_reserved(name: object) -> bool:
    """Return whether a field's name is one that a cohort keeps for its own use."""
    return (
        name in (AT_RISK, PLANNED, ENTRY, AVAILABLE, RESULTS, UNSCORED)
        or _is_event(name)
        or _marks_unseen(name)
    )
