"""Expanded rows: whose each row is and which span it covers, carried in a frame's index.

Imputers, scalers and encoders pass an index through and cannot alter it, so the final estimator can always
tie its rows back to the subjects.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort._events import Events
from sksurvjm.cohort._frames import ROW, as_frame, has_ids
from sksurvjm.cohort._outcome import Outcome, read_outcome
from sksurvjm.cohort._schema import Schema
from sksurvjm.cohort._storage import SCHEMA, history_column, schema_text, stored_schema
from sksurvjm.cohort._time import later, tied, upper_edge
from sksurvjm.cohort._types import Cohort, OutcomeTable
from sksurvjm.cohort._unseen import Unseen
from sksurvjm.exceptions import DataError
from sksurvjm.numerics import Array, Flags, Index

Kind = Literal["flat", "start_stop", "landmark"]

_SHARED = ("position", "subject", "id", "start", "stop", "at_risk", "recurrence", "own", "origin")
# These may be followed by levels for the event to learn, the events and the schema.
_LEVELS: dict[Kind, tuple[str, ...]] = {
    "start_stop": (*_SHARED, "unknown"),
    "landmark": (*_SHARED, "grid", "horizon"),
}
_DESCRIPTIONS = {
    "flat": "one row per subject",
    "start_stop": "the rows of a StartStopSplitter",
    "landmark": "the rows of a LandmarkBuilder",
}
_KEEP_THE_INDEX = (
    "If a step after StartStopSplitter or LandmarkBuilder dropped the index that says whose each row is, "
    'call .set_output(transform="pandas") on the pipeline.'
)


@dataclass(frozen=True)
class Rows:
    """Rows of features, sorted by subject, with what the index says about each.

    Attributes
    ----------
    kind : {"flat", "start_stop", "landmark"}
    features : pandas.DataFrame
        To be read by position.
    ids : pandas.Index
        One per subject, including any that has no training row.
    subject : ndarray of int
        The position in `ids` of each row's subject.
    start, stop : ndarray of float
        The span ``(start, stop]`` on the study clock. A flat row covers ``(0, inf)``. A landmark row runs
        from its landmark to the horizon, the next `target` event or the next gap in risk.
    at_risk : ndarray of bool
        False inside a gap in risk, and after a `target` event that happens once. Entry and exit are in
        `y`, not here.
    own : ndarray of bool
        The row that starts at the subject's own landmark: one per subject, except among training rows.
    origin : ndarray of float
        For a landmark row, the time from which the grid counts: 0, or the subject's entry. For a start-stop
        row, the subject's entry if the history marks one, else 0.
    unknown : pandas.Categorical or None
        For start-stop rows, the tuple of step covariates that had no value, before any imputer. For landmark
        rows, ``("state",)`` where the subject is in a state that no training row was in.
    grid : ndarray of float or None
        For landmark rows, the landmarks that are trained on, counted from `origin`.
    grid_position : ndarray of int or None
        Each landmark row's place in `grid`; -1 for an own row.
    horizon : float or None
    events : Events
        All those of the history. Start-stop rows are cut at each.
    unseen : Unseen or None
        When the history would not have shown them.
    schema : Schema
    target : str, tuple of str or None
        For landmark rows, the event to learn, or those of which the first is learned; None for the final one.
    cuts : tuple of float
        For start-stop rows, the times at which everyone's follow-up was split.
    rolling : bool
        For landmark rows, whether they come at regular steps, so that a model of them serves any time.
    """

    kind: Kind
    features: pd.DataFrame
    ids: pd.Index
    subject: Index
    start: Array
    stop: Array
    at_risk: Flags
    own: Flags
    origin: Array
    unknown: pd.Categorical | None = None
    grid: Array | None = None
    grid_position: Index | None = None
    horizon: float | None = None
    events: Events = field(default_factory=Events.none)
    schema: Schema = Schema()  # noqa: RUF009
    target: str | tuple[str, ...] | None = None
    cuts: tuple[float, ...] = ()
    rolling: bool = False
    unseen: Unseen | None = None

    @property
    def n_subjects(self) -> int:
        """The number of subjects."""
        return len(self.ids)

    def known_times(self) -> tuple[Index, Array]:
        """Return the subject and time of each row's two ends, and of every event."""
        subjects = [self.subject, self.subject, self.events.subject]
        return np.concatenate(subjects), np.concatenate([self.stop, self.start, self.events.time])

    @property
    def landmark(self) -> Array:
        """Per row, on the study clock: a landmark row's landmark, otherwise its subject's own."""
        if self.kind == "landmark":
            return self.start
        own = np.full(self.n_subjects, np.nan)
        own[self.subject[self.own]] = self.start[self.own]
        return own[self.subject]

    def count_events(self, time: Array, which: Flags | None = None) -> Index:
        """Return how many events, or how many of those chosen, each row's subject has had by its `time`."""
        events = self.events if which is None else self.events.select(which)
        return count_so_far(events.subject, events.time, self.subject, time)

    def _recurrence(self) -> Flags:
        """Return where a recurrent event ends the row, which the index shows to users."""
        recurs = np.array(self.events.recurrent, dtype=bool)[self.events.kind]
        if not recurs.any():
            return np.zeros(len(self.subject), dtype=bool)
        events = self.events.select(recurs)
        last = position_after(events.subject, events.time, self.subject, self.stop) - 1
        return (last >= 0) & (events.subject[last] == self.subject) & tied(events.time[last], self.stop)

    @property
    def past_target(self) -> Flags:
        """Where a landmark row's subject has had a `target` event that cannot happen again."""
        once = self.events.among(self.target) & self.events.once(self.schema.reentered)
        if not once.any():
            return np.zeros(len(self.subject), dtype=bool)
        return self.count_events(self.start, once[self.events.kind]) > 0

    @property
    def known(self) -> Flags:
        """Where every step covariate had a value, before any imputer."""
        return self.known_for(self.features.columns)

    def known_for(self, used: Collection[Hashable]) -> Flags:
        """Return `known` for a model that reads only the columns `used`.

        A step covariate that a later step renamed counts as used, since it can no longer be traced.
        """
        if self.unknown is None:
            return np.ones(len(self.subject), dtype=bool)
        unused = set(self.features.columns) - set(used)
        return np.array([unused.issuperset(names) for names in self.unknown.categories])[self.unknown.codes]

    def own_rows(self) -> Index:
        """Return, for each subject in order, the row that a prediction starts from."""
        rows = np.flatnonzero(self.own)
        if len(rows) != self.n_subjects:
            raise DataError(
                "These are training rows from fit_transform(X, y), which lack the subjects' own landmarks. "
                "Predict from the rows of transform(X)."
            )
        return rows

    def served(self, grid: Array, *, exactly: bool = False) -> Flags:
        """Return the landmark rows within a fitted grid's range or, if `exactly`, on one of its points.

        Rolling landmarks have no range. A row in a state that training never saw is not served.
        """
        if exactly:
            inside = np.any(tied(self.start[:, None], self.origin[:, None] + grid), axis=1)
        else:
            inside = ~later(self.origin + grid[0], self.start) & ~later(self.start, self.origin + grid[-1])
            inside |= self.rolling
        return inside & self.known

    def without_rows(self) -> Rows:
        """Return what holds of any rows of this kind, with no subject's data."""
        arrays = {
            name: own[:0].copy()
            for name, own in vars(self).items()
            if hasattr(own, "shape") and name != "grid"
        }
        return replace(self, **arrays | {"features": self.features.iloc[:0].reset_index(drop=True).copy()})

    def outcome(self, y: OutcomeTable) -> Outcome:
        """Check `y`, and that it has one row for each of these subjects."""
        if self.kind == "flat" and len(getattr(y, "shape", ())) and len(y) != self.n_subjects:
            raise DataError(
                f"X has {self.n_subjects} rows but y has {len(y)}: both need one row per subject. "
                + _KEEP_THE_INDEX
            )
        return read_outcome(y, self.ids, self)

    def to_frame(self) -> pd.DataFrame:
        """Return the features, indexed so that `read_rows` can rebuild the rest."""
        n_rows = len(self.subject)
        # One hash table serves both ends, because nearly every stop is the next row's start.
        fresh = np.flatnonzero(self.stop != np.roll(self.start, -1))
        codes, times = pd.factorize(np.concatenate([self.start, self.stop[fresh]]))
        stop_codes = np.roll(codes[:n_rows], -1)
        stop_codes[fresh] = codes[n_rows:]
        by_subject = np.zeros(self.n_subjects)
        by_subject[self.subject] = self.origin
        origin_codes, origins = pd.factorize(by_subject)
        # A level keeps its unused values, so it also remembers how many rows and subjects there were.
        levels = [
            (pd.RangeIndex(n_rows), np.arange(n_rows)),
            (pd.RangeIndex(self.n_subjects), self.subject),
            (self.ids.to_flat_index(), self.subject),
            (times, codes[:n_rows]),
            (times, stop_codes),
            *(([False, True], flag.view(np.int8)) for flag in (self.at_risk, self._recurrence(), self.own)),
            (origins, origin_codes[self.subject]),
        ]
        names = [ROW if name == "id" and not has_ids(self.ids) else name for name in _LEVELS[self.kind]]
        same = np.zeros(n_rows, dtype=np.int8)
        if self.kind == "landmark":
            levels += [(self.grid, self.grid_position), ([self.horizon], same)]
            names += ["unknown"] * (self.unknown is not None)
        if self.unknown is not None:
            levels.append((self.unknown.categories, self.unknown.codes))
        carried = self.events, self.unseen
        events = _Carried(joblib.hash(carried), *carried) if self.events.names else None
        for name, value in {
            "outcome": self.target,
            "events": events,
            "cuts": self.cuts or None,
            "rolling": self.rolling or None,
            SCHEMA: schema_text(replace(self.schema, levels=())),
        }.items():
            if value is not None:
                names.append(name)
                levels.append((pd.Index([value], tupleize_cols=False), same))
        values, positions = zip(*levels, strict=True)
        frame = self.features.copy(deep=False)
        frame.index = pd.MultiIndex(values, positions, names=names, verify_integrity=False)
        return frame


@dataclass(frozen=True)
class _Carried:
    """The events as one label of an index, which pandas hashes and compares once for every row."""

    digest: str
    events: Events = field(compare=False)
    unseen: Unseen | None = field(compare=False)

    def __repr__(self) -> str:
        return f"<{len(self.events.time)} events>"


def sort_key(subject: Index, time: Array) -> NDArray[np.complex128]:
    """Pack subject and time in one number; NumPy orders complex numbers by real, then imaginary part."""
    key = np.empty(len(subject), dtype=np.complex128)
    key.real, key.imag = subject, time
    return key


def position_after(owner: Index, when: Array, subject: Index, time: Array) -> Index:
    """Return the position just past each subject's items up to a time, among items sorted by both."""
    return np.searchsorted(sort_key(owner, when), sort_key(subject, upper_edge(time)), side="right")


def count_so_far(owner: Index, when: Array, subject: Index, time: Array) -> Index:
    """Count each subject's items up to a time, among items sorted by their `owner` and by `when`."""
    if not len(owner):
        return np.zeros(len(subject), dtype=np.intp)
    return position_after(owner, when, subject, time) - np.searchsorted(owner, subject)


def read_rows(X: Cohort, kind: Kind | None = None) -> Rows:
    """Read time-fixed data, or the output of either transformer.

    Parameters
    ----------
    X : data frame or array
    kind : str, optional
        The kind of rows that the caller needs, such as the kind it was fitted on.
    """
    frame = as_frame(X)
    if history_column(frame) is not None:
        raise DataError(
            "X still holds its visit history. Put a StartStopSplitter or a LandmarkBuilder before this step."
        )
    names = tuple("id" if name == ROW else name for name in frame.index.names)
    found: Kind = next((k for k in _LEVELS if _LEVELS[k] == names[: len(_LEVELS[k])]), "flat")
    if kind is not None and found != kind:
        raise DataError(
            f"This step needs {_DESCRIPTIONS[kind]}, but X has {_DESCRIPTIONS[found]}. {_KEEP_THE_INDEX}"
        )
    if found == "flat":
        n = len(frame)
        always = np.ones(n, dtype=bool)
        return Rows(
            "flat",
            frame,
            frame.index,
            np.arange(n),
            np.zeros(n),
            np.full(n, np.inf),
            always,
            always,
            np.zeros(n),
            schema=stored_schema(frame).without_history(),
        )

    frame = _in_original_order(frame)
    levels = dict(zip(names, frame.index.levels, strict=True))
    codes = dict(zip(names, frame.index.codes, strict=True))

    def values(name: str) -> NDArray[Any]:
        return levels[name].to_numpy().take(codes[name])

    extra: dict[str, Any] = {name: values(name) for name in _SHARED[3:] if name != "recurrence"}
    if "unknown" in levels:
        extra["unknown"] = pd.Categorical.from_codes(codes["unknown"], levels["unknown"])
    if found == "landmark":
        extra["grid"], extra["grid_position"] = levels["grid"].to_numpy(), codes["grid"].astype(np.intp)
        extra["horizon"] = float(levels["horizon"][0])
    if "events" in levels:
        extra["events"], extra["unseen"] = levels["events"][0].events, levels["events"][0].unseen
    extra["schema"], extra["target"] = stored_schema(frame), levels.get("outcome", [None])[0]
    extra["cuts"], extra["rolling"] = levels.get("cuts", [()])[0], "rolling" in levels
    ids = levels["id"].rename(None) if has_ids(levels["id"]) else levels["id"]
    if len(ids) and isinstance(ids[0], tuple):
        ids = pd.MultiIndex.from_tuples(ids)
    return Rows(found, frame, ids, values("subject"), **extra)


def _in_original_order(frame: pd.DataFrame) -> pd.DataFrame:
    """Check that every row the transformer made is here exactly once."""
    assert isinstance(frame.index, pd.MultiIndex)
    row = frame.index.levels[0].to_numpy().take(frame.index.codes[0])
    expected = np.arange(len(frame.index.levels[0]))
    if np.array_equal(row, expected):
        return frame
    order = np.argsort(row)
    if not np.array_equal(row[order], expected):
        raise DataError(
            f"Rows went missing or were repeated after the transformer: it made {len(expected)} and "
            f"{len(row)} arrived. Impute missing values instead of dropping rows, and select subjects "
            "in X and y before the transformer."
        )
    return frame.iloc[order]
