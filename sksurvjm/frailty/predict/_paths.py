"""Subjects' covariate paths: the past that updates a frailty, and the future that a prediction runs along."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sksurvjm.cohort import RECURRENCE, Events, Rows, later, position_after
from sksurvjm.exceptions import DataError, UndefinedWarning, first_few
from sksurvjm.frailty._encoding import Encoding
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.hazard import Levels, Transitions, ragged, read_features
from sksurvjm.numerics import Array, Flags, Index

_AT_ONCE = 250_000


@dataclass(frozen=True)
class Happened:
    """The events of some rows' histories, numbered as a model's `transitions` number them."""

    transitions: Transitions
    events: Events
    code: Index

    @classmethod
    def read(cls, rows: Rows, transitions: Transitions) -> Happened:
        """Return the events that a model takes account of."""
        if not transitions.has_history:
            # One hazard serves an event whether or not it recurs in these data.
            if RECURRENCE not in rows.events.names or rows.kind == "landmark":
                return cls(transitions, Events.none(), np.zeros(0, dtype=np.intp))
            transitions = replace(transitions, recurrent=(True, *transitions.recurrent[1:]))
        return cls(transitions, *transitions.number(rows.events))

    @property
    def changes(self) -> Flags:
        """Which events changed the state."""
        return ~np.array(self.transitions.recurrent)[self.code - 1]

    def latest(self, chosen: Flags, subject: Index, time: Array) -> tuple[Index, Array]:
        """Return the number and the time of the last chosen event by each time; 0 if there is none."""
        if not chosen.any():
            return np.zeros(len(subject), dtype=np.intp), np.zeros(len(subject))
        events = self.events.select(chosen)
        last = position_after(events.subject, events.time, subject, time) - 1
        own = (last >= 0) & (events.subject[last] == subject)
        return self.code[chosen][last] * own, np.maximum(events.time[last], 0) * own

    def origins(self, rows: Rows, row: Index, gap_time: bool) -> Array:
        """Return when the rows' clocks began: those of the hazards that end a state, and of recurrences."""
        if rows.kind == "landmark" or not gap_time:
            return np.broadcast_to(rows.start[row] if rows.kind == "landmark" else 0.0, (2, len(row)))
        kinds = self.changes, self.code > 0
        return np.array([self.latest(chosen, rows.subject[row], rows.start[row])[1] for chosen in kinds])

    def ending(self, subject: Index, start: Array, stop: Array, entry: Array) -> Array:
        """Count, for each transition, the events within each of some spans, which are in order."""
        events, changes, counts = self.events, self.changes, np.zeros((len(self.transitions), len(start)))
        if not len(start) or not len(changes):
            return counts
        # Events of one day follow each other, so each one's state is read from their order.
        last = np.maximum.accumulate(np.where(changes, np.arange(len(changes)), -1))
        last = np.append(-1, last[:-1])
        state = self.code[last] * ((last >= 0) & (events.subject[last] == events.subject))
        span = position_after(subject, stop, events.subject, events.time) - 1
        inside = (subject[span] == events.subject) & later(events.time, start[span])
        inside &= ~later(events.time, stop[span]) & (changes | later(events.time, entry[span]))
        for own, (source, code) in zip(counts, self.transitions.pairs, strict=True):
            own += np.bincount(span[inside & (state == source) & (self.code == code)], minlength=len(start))
        return counts


@dataclass(frozen=True)
class Paths:
    """Encoded rows, in order of subject and time: each subject's past, then the current row and later ones.

    The row that holds the landmark is cut there, so that no row is both past and future.

    Attributes
    ----------
    transitions : Transitions
    landmark : ndarray of shape (n,)
    first, current, end : ndarray of int of shape (n,)
        A subject's past is ``first:current``, and their future ``current:end``.
    cluster : ndarray of int of shape (n,)
        The training cluster whose posterior replaces the subject's own, or -1.
    X, effects : list of ndarray
        For each hazard, the rows' standardised covariates, and what multiplies each of its functions of time
        in the log relative hazard. The first function is the constant.
    design, stratum, state, start, stop, entry : ndarray
        Per row. A stratum that a fold lacked is -1.
    events : ndarray of shape (n_transitions, n_rows)
        Those that end a past row.
    origins : ndarray of shape (2, n_rows)
        As `Happened.origins`.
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
    start: Array
    stop: Array
    entry: Array
    events: Array
    origins: Array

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
    ) -> Paths:
        """Read the paths of the subjects whose rows `now` hold their `landmark`, as far as `until`."""
        encoding, columns, subject = record.encoding, record.encoding.columns, rows.subject[now]
        happened = Happened.read(rows, encoding.transitions)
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
        state = happened.latest(happened.changes, subject, rows.start[row])[0]
        events = np.zeros((len(record.hazards), len(row)))
        events[:, past] = happened.ending(subject[past], start[past], stop[past], entry[past])
        X, effects = _encode(record, frame, ids, state, past)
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

    def over_strata(self, strata: Levels, predict: Callable[[Paths], Array]) -> Array:
        """Return a prediction; in a stratum that training lacked, its average over the others."""
        if not (unseen := self.stratum < 0).any():
            return predict(self)
        return strata.average(
            lambda level: predict(replace(self, stratum=np.where(unseen, level, self.stratum)))
        )

    def within_follow_up(self, strata: Levels, predict: Callable[[Paths], Array]) -> Array:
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

    def take(self, subjects: Index) -> Paths:
        """Return the paths of some subjects."""
        names = ("landmark", "first", "current", "end", "cluster")
        return replace(self, **{name: getattr(self, name)[subjects] for name in names})

    def by_state(self) -> Iterator[tuple[int, Index]]:
        """Yield each state that is held at a landmark, and the subjects in it."""
        state = self.state[self.current]
        for code in np.flatnonzero(np.bincount(state)).tolist():
            yield code, np.flatnonzero(state == code)

    def chunks(self, subjects: Index, per_subject: int, per_row: int) -> list[Index]:
        """Cut some subjects into groups that make arrays of a modest size."""
        # Futures are padded to one length, so those of like length go together.
        order = subjects[np.argsort((self.end - self.current)[subjects], kind="stable")]
        cost = np.cumsum(per_subject + per_row * (self.end - self.first)[order]) // _AT_ONCE
        return np.split(order, np.flatnonzero(np.diff(cost)) + 1)


def _encode(
    record: FrailtyRecord, frame: pd.DataFrame, ids: pd.Index, state: Index, past: Flags
) -> tuple[list[Array], list[Array]]:
    """Return `Paths.X` and `Paths.effects`; a row may lack the values of hazards that it cannot meet."""
    transitions, coded, effects = record.encoding.transitions, {}, []
    for hazard, (source, _) in zip(record.hazards, transitions.pairs, strict=True):
        covariates, design, earlier = hazard.covariates, hazard.covariates.design, {source}
        if (key := (id(covariates), source)) not in coded:
            for _ in transitions.events:
                earlier |= {before for before, code in transitions.pairs if code in earlier}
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
    message = f"Some predictions for subjects {first_few(ids[undefined])} are NaN: {reason}."
    warnings.warn(message, UndefinedWarning, stacklevel=4)
