"""A cohort as the joint model sees it: measurements, and spans of time with constant covariates."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort import (
    AT_RISK,
    PLANNED,
    RECURRENCE,
    History,
    Outcome,
    Rows,
    later,
    name_list,
    read_rows,
    require_columns,
    split_cohort,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula import Design
from sksurvjm.hazard import join_outcome
from sksurvjm.joint.spec._families import Family
from sksurvjm.joint.spec._marker import Marker
from sksurvjm.joint.spec._measurements import Measurements, read_measurements
from sksurvjm.numerics import Array
from sksurvjm.preprocessing import VISITS, entries, split_rows

Positions = NDArray[np.intp]
PRE_ENTRY = ("history", "first_value", "entrants")
_MOST_LEVELS = 50


class Spans(NamedTuple):
    """Stretches ``(start, stop]`` with constant hazard covariates, sorted by subject and time."""

    subject: Positions
    start: Array
    stop: Array
    pre_entry: NDArray[np.bool_]
    covariates: Array

    def where(self, keep: NDArray[Any]) -> Spans:
        return Spans(*(values[keep] for values in self))


Ragged = TypeVar("Ragged", Spans, Measurements)


@dataclass(frozen=True)
class Subjects:
    """What is known of each subject up to `end`: their exit or, for a prediction, their landmark.

    `group` numbers each pair of stratum and covariance group. `past` is the time survived, and `future`
    runs from the landmark to infinity.
    """

    baseline: pd.DataFrame
    group: NDArray[np.int64]
    end: Array
    event: NDArray[np.int64]
    measurements: list[Measurements]
    past: Spans
    future: Spans

    def __len__(self) -> int:
        return len(self.end)

    def take(self, chosen: Positions) -> Subjects:
        """Return the subjects at some positions."""
        return Subjects(
            self.baseline.take(chosen),
            self.group[chosen],
            self.end[chosen],
            self.event[chosen],
            [_take(found, chosen) for found in self.measurements],
            _take(self.past, chosen),
            _take(self.future, chosen),
        )

    def at_entry(self) -> tuple[Positions, Subjects]:
        """Return the late entrants, with nothing known of them but that they survived to their entry."""
        before = self.past.where(self.past.pre_entry)
        late = np.unique(before.subject)
        nothing = [_take(found, late[:0]) for found in self.measurements]
        return late, replace(self, event=0 * self.event, measurements=nothing, past=before).take(late)


@dataclass(frozen=True)
class Levels:
    """The combinations of some baseline columns that a model knows; a single one if there are no columns."""

    columns: list[Hashable]
    labels: list[Any]

    @classmethod
    def learn(cls, names: Any, baseline: pd.DataFrame) -> Levels:
        columns = name_list(names)
        if not columns:
            return cls([], [None])
        require_columns(columns, baseline.columns, "The baseline part of X")
        labels = _combinations(columns, baseline).unique().sort_values().tolist()
        if len(labels) > _MOST_LEVELS:
            raise DataError(
                f"{first_few(columns)} has {len(labels)} levels, and each has parameters of its own; the "
                f"limit is {_MOST_LEVELS}. Merge some, or use it as a covariate."
            )
        return cls(columns, labels)

    @property
    def size(self) -> int:
        return len(self.labels)

    def codes(self, baseline: pd.DataFrame) -> NDArray[np.int64]:
        if not self.columns:
            return np.zeros(len(baseline), dtype=np.int64)
        require_columns(self.columns, baseline.columns, "The baseline part of X")
        found = _combinations(self.columns, baseline)
        codes = pd.Index(self.labels, dtype=object, tupleize_cols=False).get_indexer(found.astype(object))
        if (codes < 0).any():
            raise DataError(
                f"{first_few(self.columns)} has the levels {first_few(found[codes < 0].unique())}, unseen in "
                f"training (subjects {first_few(baseline.index[codes < 0])}); the model knows "
                f"{first_few(self.labels, 10)}."
            )
        return codes.astype(np.int64)

    def suffix(self, level: int) -> str:
        """Return the text that marks a level's parameters in a summary."""
        return f" [{self.labels[level]}]" if self.columns else ""


@dataclass(frozen=True)
class Reader:
    """Reads cohorts as one model needs them."""

    markers: list[Marker]
    families: list[Family]
    covariates: Design
    strata: Levels
    groups: Levels
    pre_entry: str

    def observed(self, X: pd.DataFrame, outcome: Outcome) -> Subjects:
        """Return the subjects as followed to their exit."""
        baseline, history = split_cohort(X)
        rows = hazard_rows(X, self.covariates.columns)
        spells = join_outcome(rows, outcome)
        _refuse_recurrences(history, baseline.index, later(outcome.time[history.subject], history.time))
        past = self._spans(rows, spells.row, spells.start, spells.stop, spells.pre_entry)
        history = before_exit(history, outcome)
        return self._subjects(baseline, history, outcome.time, outcome.event, past, past.where(np.arange(0)))

    def at_landmark(self, X: pd.DataFrame) -> Subjects:
        """Return the subjects as known at their own landmarks."""
        baseline, history = split_cohort(X)
        _refuse_recurrences(history, baseline.index, True)
        rows, landmark, entry = (
            hazard_rows(X, self.covariates.columns),
            history.landmarks(),
            entries(history, 0.0),
        )
        own, entered = landmark[rows.subject], entry[rows.subject]
        # A row that holds the entry counts twice: once up to it, and once from it.
        row = np.repeat(np.arange(len(own)), 2)
        start = np.column_stack([rows.start, np.maximum(rows.start, entered)]).ravel()
        stop = np.minimum(rows.stop[row], np.column_stack([entered, own]).ravel())
        keep = np.flatnonzero(later(stop, start) & rows.at_risk[row])
        past = self._spans(rows, row[keep], start[keep], stop[keep], keep % 2 == 0)
        row = np.flatnonzero(later(rows.stop, own))
        future = self._spans(rows, row, np.maximum(rows.start, own)[row], rows.stop[row], row < 0)
        if PLANNED in history.fields:
            history = self._without_plans(history)
        return self._subjects(baseline, history, landmark, np.zeros(len(baseline), np.int64), past, future)

    def _without_plans(self, history: History) -> History:
        planned = history.flag(PLANNED)
        for name in {marker.name for marker in self.markers} & set(history.fields) - set(
            self.covariates.columns
        ):
            if (history.recorded(name) & planned).any():
                raise DataError(
                    f"A planned path cannot set the marker {name!r}: the model forecasts it. Only the step "
                    "covariates in `formula` can be planned."
                )
        return history.select(~planned)

    def _subjects(
        self,
        baseline: pd.DataFrame,
        history: History,
        end: Array,
        event: NDArray[np.int64],
        past: Spans,
        future: Spans,
    ) -> Subjects:
        require_columns([marker.name for marker in self.markers], history.names, VISITS)
        measurements = [
            read_measurements(marker, family, history, baseline.index)
            for marker, family in zip(self.markers, self.families, strict=True)
        ]
        group = self.strata.codes(baseline) * self.groups.size + self.groups.codes(baseline)
        return Subjects(baseline, group, end, event, measurements, past, future)

    def _spans(
        self, rows: Rows, row: Positions, start: Array, stop: Array, pre_entry: NDArray[np.bool_]
    ) -> Spans:
        if self.pre_entry == "entrants":
            entered = ~pre_entry
            row, start, stop, pre_entry = row[entered], start[entered], stop[entered], pre_entry[entered]
        require_columns(self.covariates.columns, rows.features.columns)
        subject, frame = rows.subject[row], rows.features[self.covariates.columns]
        if rows.kind == "flat":
            first = np.diff(row, prepend=-1) != 0
            matrix = self.covariates.matrix(frame.take(row[first]), rows.ids[subject[first]])
            return Spans(subject, start, stop, pre_entry, matrix[np.cumsum(first) - 1])
        assert rows.unknown is not None
        features = frame.take(row).reset_index(drop=True)
        if (unknown := pre_entry & ~rows.known[row]).any():
            if self.pre_entry == "history":
                steps = dict.fromkeys(name for names in rows.unknown[row[unknown]].unique() for name in names)
                raise DataError(
                    f"The step covariates {first_few(steps)} are unknown before the entry of subjects "
                    f"{first_few(rows.ids[subject[unknown]].unique())}, so their survival to entry is "
                    "unknown. Record the earlier values, or choose pre_entry='first_value' (the first value "
                    "held from time 0) or pre_entry='entrants' (the random effects describe those who enter)."
                )
            # A first value recorded after entry leaves a span at risk unknown, which the design refuses.
            first_values = frame.groupby(rows.subject).first().take(subject).reset_index(drop=True)
            features = features.fillna(first_values[pre_entry])
        matrix = self.covariates.matrix(features, rows.ids[subject])
        # Rows are split at every visit; joining the unchanged ones saves points in the time integral.
        fresh = np.ones(len(row), dtype=bool)
        fresh[1:] = (matrix[1:] != matrix[:-1]).any(axis=1) | (start[1:] != stop[:-1])
        fresh[1:] |= (subject[1:] != subject[:-1]) | (pre_entry[1:] != pre_entry[:-1])
        return Spans(subject[fresh], start[fresh], stop[np.roll(fresh, -1)], pre_entry[fresh], matrix[fresh])


def hazard_rows(X: pd.DataFrame, columns: Sequence[Hashable]) -> Rows:
    """Return the rows on which some columns are constant; any that are visit fields are step covariates."""
    baseline, history = split_cohort(X)
    steps = [name for name in history.names if name in columns and name not in baseline]
    if steps or AT_RISK in history.fields:
        return split_rows(X, columns=steps)
    return read_rows(baseline)


def before_exit(history: History, outcome: Outcome) -> History:
    """Keep the visits up to the exit, but not one at an event: a value never acts on an event at its time."""
    exit, failed = outcome.time[history.subject], outcome.event[history.subject] > 0
    keep = np.where(failed, later(exit, history.time), ~later(history.time, exit)) & ~history.flag(PLANNED)
    return history if keep.all() else history.select(keep)


def _refuse_recurrences(history: History, ids: pd.Index, counted: Any) -> None:
    if (again := history.flag(RECURRENCE) & counted).any():
        raise DataError(
            f"Subjects {first_few(ids[history.subject[again]].unique())} are followed past an event, but a "
            "joint model ends at the first. Keep the follow-up to the first event, or use FrailtyPHRegressor."
        )


def _combinations(columns: list[Hashable], baseline: pd.DataFrame) -> pd.Index:
    frame = baseline[columns]
    if (missing := frame.isna().any(axis=1).to_numpy()).any():
        raise DataError(
            f"{first_few(columns)} is missing for subjects {first_few(baseline.index[missing])}; impute it."
        )
    return pd.MultiIndex.from_frame(frame).to_flat_index() if len(columns) > 1 else pd.Index(frame.iloc[:, 0])


def _take(ragged: Ragged, chosen: Positions) -> Ragged:
    first = np.searchsorted(ragged.subject, chosen)
    counts = np.searchsorted(ragged.subject, chosen, side="right") - first
    owner, place = spread_out(counts)
    rows = first[owner] + place
    return type(ragged)(owner, *(values[rows] for values in ragged[1:]))


def spread_out(counts: Positions) -> tuple[Positions, Positions]:
    """Return, for `counts[i]` items of each ``i``, their owner ``i`` and their place among its items."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
