"""Subjects' covariate paths: the past that updates a frailty, and the future that a prediction runs along."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sksurvjm.cohort import Levels, Rows, later
from sksurvjm.exceptions import DataError, UndefinedWarning, first_few
from sksurvjm.frailty._encoding import Encoding
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.predict._past_events import PastEvents
from sksurvjm.hazard import Transitions, ragged, read_features
from sksurvjm.numerics import Array, Flags, Index

_AT_ONCE = 250_000


@dataclass(frozen=True)
class CovariatePaths:
    """Each subject's covariates as a step function of time, coded for the model: a row for each step.

    Rows are in order of subject and time. The row that holds the landmark is cut there, so that each row is
    either past, and informs the frailty, or future, and sets the hazards to come.

    Attributes
    ----------
    transitions : Transitions
    landmark : ndarray of shape (n,)
    first, current, end : ndarray of int of shape (n,)
        A subject's past is ``first:current``, and their future ``current:end``.
    cluster : ndarray of int of shape (n,)
        The training cluster whose posterior replaces the subject's own, or -1.
    centres : ndarray of shape (n, n_hazards, 2) or None
        With several cluster columns, the mean and standard deviation of the log frailty that training found
        for the subject's centres. `cluster` is then -1 if any of them is new.
    X, effects : list of ndarray
        For each hazard, the rows' standardised covariates, and what multiplies each of its functions of time
        in the log relative hazard. The first function is the constant.
    design, stratum, state, had, start, stop, entry : ndarray
        Per row. `design` holds the covariates of any random coefficients, `state` and `had` are as in
        `Spells`, and a stratum that training lacked is -1.
    events : ndarray of shape (n_transitions, n_rows)
        Those that end a past row.
    origins : ndarray of shape (2, n_rows)
        As `PastEvents.origins`.
    """

    transitions: Transitions
    landmark: Array
    first: Index
    current: Index
    end: Index
    cluster: Index
    X: list[Array]
    effects: list[Array]
    design: Array
    stratum: Index
    state: Index
    had: Index
    start: Array
    stop: Array
    entry: Array
    events: Array
    origins: Array
    centres: Array | None = None

    @classmethod
    def read(
        cls,
        rows: Rows,
        record: FrailtyRecord,
        now: Index,
        landmark: Array,
        until: Array,
        *,
        history: bool,
        strata: bool = True,
    ) -> CovariatePaths:
        """Read the paths of the subjects whose rows `now` hold their `landmark`, as far as `until`."""
        encoding, columns, subject = record.encoding, record.encoding.columns, rows.subject[now]
        happened = PastEvents.read(rows, encoding.transitions)
        place = np.full(rows.n_subjects, -1)
        place[subject] = np.arange(len(now))
        row = np.flatnonzero(place[rows.subject] >= 0) if rows.kind == "start_stop" else now
        owner, start = place[rows.subject[row]], rows.start[row]
        ahead = (row == now[owner]) | ((row > now[owner]) & (start < until[owner]))
        behind = history & (row <= now[owner]) & rows.at_risk[row]
        if columns.pre_entry == "entrants":
            # The distribution describes entrants, so only what followed entry updates it.
            behind &= rows.known_for(encoding.used)[row] & (rows.kind != "flat")
        if columns.pre_entry == "entrants" or (
            happened.transitions.recurrent[0] and len(happened.events.names)
        ):
            start = np.maximum(start, rows.origin[row])
        start = np.maximum(start, encoding.origin)
        stop = np.minimum(rows.stop[row], landmark[owner])
        behind &= later(stop, start)

        pick = np.repeat(np.arange(len(row)), behind.astype(np.intp) + ahead)
        past = behind[pick] & (np.diff(pick, prepend=-1) > 0)
        row, owner, start, stop = row[pick], owner[pick], start[pick], stop[pick]
        subject, entry = rows.subject[row], rows.origin[row] * (rows.kind != "landmark")
        frame, ids = read_features(rows, row, encoding.used, past, columns.pre_entry), rows.ids[subject]
        end = np.cumsum(np.bincount(owner, minlength=len(now)))
        first = end - np.diff(end, prepend=0)
        state, had = happened.state(subject, rows.start[row])
        events = np.zeros((len(record.hazards), len(row)))
        events[:, past] = happened.counts(subject[past], start[past], stop[past], entry[past])
        # Where the order of two events is unknown, any state may be the present one.
        unordered = rows.unseen is not None and bool(rows.unseen.names) and len(rows.events.names) > 1
        X, effects = _encode(record, frame, ids, state * (past | (not unordered)), past)
        return cls(
            transitions=happened.transitions,
            landmark=landmark,
            first=first,
            current=first + np.bincount(owner[past], minlength=len(now)),
            end=end,
            cluster=np.full(len(now), -1),
            X=X,
            effects=effects,
            design=encoding.random_matrix(frame, ids),
            stratum=encoding.strata.codes(frame, ids) if strata else np.zeros(len(row), dtype=np.intp),
            state=state,
            had=had,
            start=np.where(past, start, np.maximum(rows.start[row], landmark[owner])),
            stop=stop,
            entry=entry,
            events=events,
            origins=happened.origins(rows, row, columns.gap_time),
        )

    def __len__(self) -> int:
        return len(self.landmark)

    def origin(self, hazard: Hazard, row: Index) -> Array:
        """Return the study time from which a hazard's clock counts on some rows."""
        return self.origins[int(self.transitions.recurs[hazard.place])][row]

    def at_risk(self, hazard: Hazard, row: Index) -> Flags:
        """Return on which of some rows a hazard acts."""
        state, event = self.transitions.pairs[hazard.place]
        return (self.state[row] == state) & (self.had[row] & self.transitions.once_bit(event) == 0)

    def over_strata(self, strata: Levels, predict: Callable[[CovariatePaths], Array]) -> Array:
        """Return a prediction; in a stratum that training lacked, its average over the others."""
        if not (unseen := self.stratum < 0).any():
            return predict(self)
        return strata.average(
            lambda level: predict(replace(self, stratum=np.where(unseen, level, self.stratum)))
        )

    def within_follow_up(self, strata: Levels, predict: Callable[[CovariatePaths], Array]) -> Array:
        """Return `over_strata`; if unseen strata are averaged, so is one whose follow-up has ended."""
        values = self.over_strata(strata, predict)
        if strata.size == 1 or not (ended := np.isnan(values)).any() or not strata.averages():
            return values
        subjects, stratum = np.flatnonzero(ended.any(axis=(1, 2))), self.stratum.copy()
        owner, place = ragged((self.end - self.first)[subjects])
        stratum[self.first[subjects][owner] + place] = -1
        values = np.where(ended, replace(self, stratum=stratum).over_strata(strata, predict), values)
        levels = np.unique(self.stratum[self.current[(ended & ~np.isnan(values)).any(axis=(1, 2))]])
        strata.admit([strata.labels[level] for level in levels if level >= 0], None)
        return values

    def take(self, subjects: Index) -> CovariatePaths:
        """Return the paths of some subjects."""
        names = ("landmark", "first", "current", "end", "cluster", *["centres"] * (self.centres is not None))
        return replace(self, **{name: getattr(self, name)[subjects] for name in names})

    def chunks(self, subjects: Index, per_subject: int, per_row: int) -> list[Index]:
        """Cut some subjects into groups that make arrays of a modest size."""
        # Futures are padded to one length, so those of like length go together.
        order = subjects[np.argsort((self.end - self.current)[subjects], kind="stable")]
        cost = np.cumsum(per_subject + per_row * (self.end - self.first)[order]) // _AT_ONCE
        return np.split(order, np.flatnonzero(np.diff(cost)) + 1)


def _encode(
    record: FrailtyRecord, frame: pd.DataFrame, ids: pd.Index, state: Index, past: Flags
) -> tuple[list[Array], list[Array]]:
    """Return the paths' `X` and `effects`; a row may lack the values of hazards that it cannot meet."""
    transitions, coded, effects = record.encoding.transitions, {}, []
    for hazard, (source, _) in zip(record.hazards, transitions.pairs, strict=True):
        covariates, design = hazard.covariates, hazard.covariates.design
        if (key := (id(covariates), source)) not in coded:
            earlier = {source, *(s for s in transitions.states if source in transitions.following(s))}
            if (met := np.where(past, state == source, np.isin(state, list(earlier)))).all():
                coded[key] = covariates.matrix(frame, ids), covariates.offset(frame, ids)
            else:
                coded[key] = X, offset = np.zeros((len(met), len(design.terms))), np.zeros(len(met))
                if met.any():
                    own = frame[design.columns][met], ids[met]
                    X[met], offset[met] = covariates.matrix(*own), covariates.offset(*own)
        X, offset = coded[key]
        by_function = np.zeros((len(hazard.coef), design.time_function.max(initial=0) + 1))
        by_function[np.arange(len(hazard.coef)), design.time_function] = hazard.coef
        effects.append(X @ by_function)
        effects[-1][:, 0] += offset
    pairs = zip(record.hazards, transitions.pairs, strict=True)
    return [coded[id(hazard.covariates), source][0] for hazard, (source, _) in pairs], effects


def check_has_past(model: FrailtyRecord, rows: Rows, landmark: Array) -> None:
    """Refuse time-fixed data where the events that they leave out would change the prediction."""
    encoding, transitions = model.encoding, model.encoding.transitions
    recurs = transitions.recurs.any() and (model.has_frailty or encoding.columns.gap_time)
    needed = recurs or len(transitions.states) > 1 + transitions.n_causes
    if needed and rows.kind == "flat" and model.statistics and later(landmark, encoding.origin).any():
        raise DataError(
            "This model's predictions depend on the events before the landmark, and X has no history to say "
            "what those were. Keep the cohort's visits column, or build X with nest_visits(..., events=)."
        )


def warn_undefined(ids: pd.Index, undefined: Flags, encoding: Encoding) -> None:
    """Say, once, why some subjects' predictions are NaN."""
    if not undefined.any():
        return
    reason = (
        "a step baseline ends with the training follow-up. Ask for earlier times, or use a smooth baseline"
    )
    if encoding.grid is not None:
        where = "on" if "landmark" in encoding.columns.strata else "within the range of"
        reason = (
            f"the model serves landmarks {where} its grid ({first_few(encoding.grid, 10)}), as far as its "
            f"horizon of {encoding.horizon:g} and the training follow-up reach. Set the landmark with as_of"
        )
    message = f"Some predictions for subjects {first_few(ids[undefined].unique())} are NaN: {reason}."
    warnings.warn(message, UndefinedWarning, stacklevel=4)
