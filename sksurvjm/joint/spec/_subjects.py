"""A cohort as the joint model sees it: measurements, and spans of time with constant covariates."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort import MissingValueError, later, position_after, sort_key
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula import TIME
from sksurvjm.hazard import ragged
from sksurvjm.joint.spec._measurements import Measurements
from sksurvjm.numerics import Array, Flags, Index


class CodedSpells(NamedTuple):
    """Stretches ``(start, stop]`` with constant state and covariates, sorted by subject and time.

    The fields are those of `Spells`, and `covariates` holds the covariates' part of every hazard's terms.
    """

    subject: Index
    start: Array
    stop: Array
    event: NDArray[np.int64]
    pre_entry: Flags
    state: Index
    had: Index
    uncertain: Flags
    covariates: Array

    def where(self, keep: Flags | Index) -> CodedSpells:
        return CodedSpells._make(values[keep] for values in self)

    def last(self, subject: Index) -> Index:
        """Return the position of the last span of each of some subjects."""
        return np.searchsorted(self.subject, subject, side="right") - 1

    def at(self, subject: Index, time: Array) -> Index:
        """Return the position of the last span to have started by each time, for subjects that have one."""
        return position_after(self.subject, self.start, subject, time) - 1

    def cut(self, subject: Index, time: Array) -> CodedSpells:
        """Cut the spans at those of some times, sorted by subject and time, that lie inside them."""
        if not len(self.subject):
            return self
        at = np.maximum(self.at(subject, time), 0)
        inside = (self.subject[at] == subject) & later(time, self.start[at]) & later(self.stop[at], time)
        at, time = at[inside], time[inside]
        spans, first = self.where(np.insert(np.arange(len(self.subject)), at, at)), at + np.arange(len(at))
        spans.stop[first] = spans.start[first + 1] = time
        spans.event[first] = 0
        return spans


class StepCovariate(NamedTuple):
    """The changes of a step covariate of the trajectories, sorted by subject and time."""

    subject: Index
    time: Array
    value: pd.api.extensions.ExtensionArray

    def at(self, subject: Index, time: Array) -> pd.api.extensions.ExtensionArray:
        """Return the last value recorded up to each time, which is missing before the first."""
        last = np.searchsorted(sort_key(self.subject, self.time), sort_key(subject, time), side="right") - 1
        own = np.append(self.subject, -1)[last] == subject
        return self.value.take(np.where(own, last, -1), allow_fill=True)


class TrajectoryCovariates(NamedTuple):
    """What a trajectory can depend on besides time: baseline columns, and visit fields as step functions."""

    ids: pd.Index
    baseline: dict[Hashable, pd.api.extensions.ExtensionArray]
    steps: dict[Hashable, StepCovariate]

    def take(self, chosen: Index) -> TrajectoryCovariates:
        return TrajectoryCovariates(
            self.ids[chosen],
            {name: values.take(chosen) for name, values in self.baseline.items()},
            {name: _take(steps, chosen) for name, steps in self.steps.items()},
        )

    def frame(self, columns: Iterable[Hashable], subject: Index, time: Array, known: Array) -> pd.DataFrame:
        """Return some columns at some times, with each step covariate as last recorded up to `known`."""
        data = {
            name: self._step(name, subject, known)
            if name in self.steps
            else self.baseline[name].take(subject)
            for name in columns
            if name != TIME
        }
        return pd.DataFrame({**data, TIME: time}, copy=False)

    def _step(self, name: Hashable, subject: Index, known: Array) -> pd.api.extensions.ExtensionArray:
        values = self.steps[name].at(subject, known)
        if (unknown := pd.isna(values)).any():
            ids = self.ids[subject[unknown]].unique()
            message = (
                f"The step covariate {name!r} is needed before it is first recorded, for subjects "
                f"{first_few(ids)}: by a lag, by an area, which counts from time 0, or for a time asked for. "
                'Record its earlier values or, if it is known at entry, choose pre_entry="first_value".'
            )
            raise MissingValueError(message, name, ids)
        return values

    def changes(self) -> tuple[Index, Array]:
        """Return the subjects and times, in order, at which any step covariate changes."""
        keys = np.unique(
            np.concatenate([sort_key(steps.subject, steps.time) for steps in self.steps.values()])
        )
        return keys.real.astype(np.intp), keys.imag


Ragged = TypeVar("Ragged", CodedSpells, Measurements, StepCovariate)


@dataclass(frozen=True)
class JointSubjects:
    """What is known of each subject up to `end`: their exit or, for a prediction, their landmark.

    Attributes
    ----------
    group : ndarray of int
        Which loadings apply: a number for each pair of stratum and covariance group.
    event : ndarray of int
        The cause of the final event, or 0.
    past : Spans
        The time survived, with its events.
    future : Spans
        For a prediction, from the landmark to infinity, in the state held at the landmark.
    unwatched : ndarray or None
        The time after which each subject may have fallen ill unseen, if any may have; else infinity. The
        spells are then what is on record, with an illness at the examination that found it.
    """

    covariates: TrajectoryCovariates
    group: NDArray[np.int64]
    entry: Array
    end: Array
    event: NDArray[np.int64]
    measurements: list[Measurements]
    past: CodedSpells
    future: CodedSpells
    unwatched: Array | None = None

    def __len__(self) -> int:
        return len(self.end)

    @property
    def ids(self) -> pd.Index:
        return self.covariates.ids

    def require_states(self, what: str) -> None:
        """Refuse something that needs to know every subject's state at every time."""
        if self.unwatched is not None:
            raise DataError(
                f"{what} needs to know who is at risk, but subjects "
                f"{first_few(self.ids[np.isfinite(self.unwatched)])} may have fallen ill unseen. Compare the "
                "fit with a larger model by its likelihood."
            )

    def take(self, chosen: Index) -> JointSubjects:
        """Return the subjects at some positions."""
        if len(chosen) == len(self) and np.array_equal(chosen, np.arange(len(self))):
            return self
        return JointSubjects(
            self.covariates.take(chosen),
            self.group[chosen],
            self.entry[chosen],
            self.end[chosen],
            self.event[chosen],
            [_take(found, chosen) for found in self.measurements],
            _take(self.past, chosen),
            _take(self.future, chosen),
            None if self.unwatched is None else self.unwatched[chosen],
        )

    @classmethod
    def joined(cls, parts: Sequence[JointSubjects]) -> JointSubjects:
        """Return several sets of subjects, none of whom may have fallen ill unseen, as one."""
        first, own = np.cumsum([0, *map(len, parts[:-1])]), [part.covariates for part in parts]
        covariates = TrajectoryCovariates(
            own[0].ids.append([each.ids for each in own[1:]]),
            {name: _end_to_end([each.baseline[name] for each in own]) for name in own[0].baseline},
            {name: _join([each.steps[name] for each in own], first) for name in own[0].steps},
        )
        return cls(
            covariates,
            np.concatenate([part.group for part in parts]),
            np.concatenate([part.entry for part in parts]),
            np.concatenate([part.end for part in parts]),
            np.concatenate([part.event for part in parts]),
            [_join(each, first) for each in zip(*(part.measurements for part in parts), strict=True)],
            _join([part.past for part in parts], first),
            _join([part.future for part in parts], first),
        )

    def at_entry(self) -> tuple[Index, JointSubjects]:
        """Return the late entrants, with nothing known of them but how they reached their entry."""
        before = self.past.where(self.past.pre_entry)
        late = np.unique(before.subject)
        nothing = [_take(found, late[:0]) for found in self.measurements]
        return late, replace(
            self, event=0 * self.event, measurements=nothing, past=before, unwatched=None
        ).take(late)


def _take(table: Ragged, chosen: Index) -> Ragged:
    if not len(table.subject):
        return table
    first = np.searchsorted(table.subject, chosen)
    counts = np.searchsorted(table.subject, chosen, side="right") - first
    owner, place = ragged(counts)
    rows = first[owner] + place
    return type(table)(owner, *(values[rows] for values in table[1:]))


def _join(tables: Sequence[Ragged], first: Index) -> Ragged:
    moved = (table._replace(subject=table.subject + k) for table, k in zip(tables, first, strict=True))
    return type(tables[0])(*map(_end_to_end, zip(*moved, strict=True)))


def _end_to_end(arrays: Sequence[Any]) -> Any:
    return (
        np.concatenate(arrays)
        if isinstance(arrays[0], np.ndarray)
        else pd.concat(map(pd.Series, arrays)).array
    )
