"""Subjects' covariate paths: the past that updates a frailty, and the future that a prediction runs along."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from sksurvjm.cohort import RECURRENCE, Rows, later, position_after, tied
from sksurvjm.exceptions import UndefinedWarning, first_few
from sksurvjm.frailty._encoding import Encoding
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty.laws import Cells, sum_by
from sksurvjm.hazard import Levels, ragged, read_features
from sksurvjm.numerics import Array, Flags, Index


def clock_origin(rows: Rows, gap_time: bool) -> Array:
    """Return, for each row, the study time from which the baseline's clock counts."""
    if rows.kind == "landmark":
        return rows.start
    events = rows.events
    if not gap_time or RECURRENCE not in events.names or not len(events.time):
        return np.zeros(len(rows.start))
    last = position_after(events.subject, events.time, rows.subject, rows.start) - 1
    return np.where((last >= 0) & (events.subject[last] == rows.subject), events.time[last], 0)


@dataclass(frozen=True)
class Paths:
    """Encoded rows, in order of subject and time: each subject's past, then the current row and later ones.

    The row that holds the landmark is cut there, so that no row is both past and future.

    Attributes
    ----------
    landmark : ndarray of shape (n,)
    first, current, end : ndarray of int of shape (n,)
        A subject's past is ``first:current``, and their future ``current:end``.
    X, offset : list of ndarray
        For each hazard, the rows' standardised covariates and offset.
    design, stratum, start, stop, recurrence, origin : ndarray
        Per row. `recurrence` counts the events that end it, `origin` is the study time from which the
        baseline's clock counts, and a stratum that a fold lacked is -1.
    cluster : ndarray of int of shape (n,)
        The training cluster whose posterior replaces the subject's own, or -1.
    """

    landmark: Array
    first: Index
    current: Index
    end: Index
    cluster: Index
    X: list[Array]
    offset: list[Array]
    design: Array
    stratum: Index
    start: Array
    stop: Array
    recurrence: Array
    origin: Array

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
        if encoding.transitions.has_history or any(h.covariates.design.clock for h in record.hazards):
            raise ValueError("Predictions of event histories and changing effects are not supported yet.")
        recurs = RECURRENCE in rows.events.names and rows.kind != "landmark"
        place = np.full(rows.n_subjects, -1)
        place[subject] = np.arange(len(now))
        row = np.flatnonzero(place[rows.subject] >= 0) if rows.kind == "start_stop" else now
        owner, start = place[rows.subject[row]], rows.start[row]
        ahead = (row == now[owner]) | ((row > now[owner]) & (start < until[owner]))
        behind = history & (row <= now[owner]) & rows.at_risk[row]
        if columns.pre_entry == "entrants":
            # The distribution describes entrants, so only what followed entry updates it.
            behind &= rows.known_for(encoding.used)[row] & (rows.kind != "flat")
        if columns.pre_entry == "entrants" or recurs:
            start = np.maximum(start, rows.origin[row])
        start = np.maximum(start, encoding.origin)
        stop = np.minimum(rows.stop[row], landmark[owner])
        behind &= later(stop, start)

        pick = np.repeat(np.arange(len(row)), behind.astype(np.intp) + ahead)
        past = behind[pick] & (np.diff(pick, prepend=-1) > 0)
        row, owner = row[pick], owner[pick]
        frame = read_features(rows, row, encoding.used, past, columns.pre_entry)
        ids = rows.ids[rows.subject[row]]
        end = np.cumsum(np.bincount(owner, minlength=len(now)))
        first = end - np.diff(end, prepend=0)
        recurrence = np.zeros(len(row))
        if recurs:
            recurrence += (rows.count_events(rows.stop) - rows.count_events(rows.start))[row] * (
                past & (row < now[owner])
            )
        distinct = {id(hazard.covariates): hazard.covariates for hazard in record.hazards}
        coded = {key: (own.matrix(frame, ids), own.offset(frame, ids)) for key, own in distinct.items()}
        return cls(
            landmark=landmark,
            first=first,
            current=first + np.bincount(owner[past], minlength=len(now)),
            end=end,
            cluster=np.full(len(now), -1),
            X=[coded[id(hazard.covariates)][0] for hazard in record.hazards],
            offset=[coded[id(hazard.covariates)][1] for hazard in record.hazards],
            design=encoding.random_matrix(frame, ids),
            stratum=encoding.strata.codes(frame, ids) if strata else np.zeros(len(row), dtype=np.intp),
            start=np.where(past, start[pick], np.maximum(rows.start[row], landmark[owner])),
            stop=stop[pick],
            recurrence=recurrence,
            origin=clock_origin(rows, columns.gap_time)[row],
        )

    def risk(self, hazard: Hazard, row: Index) -> Array:
        """Return a hazard's relative hazards on some rows."""
        return hazard.risk(self.X[hazard.place][row], self.offset[hazard.place][row])

    def over_strata(self, strata: Levels, predict: Callable[[Paths], Array]) -> Array:
        """Return a prediction; in a stratum that a fold lacked, its average over the others."""
        if not (unseen := self.stratum < 0).any():
            return predict(self)
        return strata.average(
            lambda level: predict(replace(self, stratum=np.where(unseen, level, self.stratum)))
        )

    def chunks(self, per_subject: int, per_row: int) -> Iterator[tuple[Index, Paths]]:
        """Yield groups of subjects, and their paths, that make arrays of a modest size."""
        # Futures are padded to one length, so those of like length go together.
        order = np.argsort(self.end - self.current, kind="stable")
        cost = np.cumsum((per_subject + per_row * (self.end - self.first))[order]) // 250_000
        for part in np.split(order, np.flatnonzero(np.diff(cost)) + 1) if len(order) else ():
            names = ("landmark", "first", "current", "end", "cluster")
            yield part, replace(self, **{name: getattr(self, name)[part] for name in names})


class Timeline:
    """Paths cut into pieces at the given study times, of shape (n, m), none of them before the landmark.

    Attributes
    ----------
    row : ndarray of int of shape (n, n_pieces)
        The row in force on each future piece.
    column : ndarray of int of shape (n, m)
        How many pieces lie before each time.
    stratum, clock, owner : ndarray
        The points at which a baseline is read: the start of every past row and future piece, then each end.
    """

    def __init__(self, paths: Paths, times: Array) -> None:
        self.paths, n = paths, len(times)
        self._past_owner, place = ragged(paths.current - paths.first)
        past = self._past = paths.first[self._past_owner] + place
        ahead = paths.current[:, None] + np.arange((paths.end - paths.current).max())
        last = times.max(axis=1, keepdims=True)
        changes = np.where(ahead < paths.end[:, None], paths.start.take(ahead, mode="clip"), last)
        edges = np.hstack([np.minimum(changes, last), times])
        order = np.argsort(edges, axis=1, kind="stable")
        edges = np.take_along_axis(edges, order, axis=1)
        self.column = np.argsort(order, axis=1)[:, ahead.shape[1] :]
        passed = np.cumsum(order[:, :-1] < ahead.shape[1], axis=1)
        self.row = np.minimum(paths.current[:, None] + passed, paths.end[:, None]) - 1
        self.edges, self.design = edges, paths.design[self.row]

        rows = np.append(past, self.row)
        self._distinct, self._inverse = np.unique(rows, return_inverse=True)
        study_times = np.concatenate(
            [paths.start[past], edges[:, :-1].ravel(), paths.stop[past], edges[:, 1:].ravel()]
        )
        origin = np.tile(paths.origin[rows], 2)
        self.stratum = np.tile(paths.stratum[rows], 2)
        self.clock = (
            np.where(tied(study_times, origin), 0, study_times - origin) if origin.any() else study_times
        )
        self.owner = np.tile(np.append(self._past_owner, np.repeat(np.arange(n), self.row.shape[1])), 2)
        self._cells, self._cell = Cells.group(self._past_owner, n, paths.recurrence[past], paths.design[past])

    def at_times(self, by_piece: Array | Index, initial: float = 0.0) -> Array:
        """Read values at the pieces' ends, on the last axis, at the times asked for."""
        column = self.column.reshape(len(self.column), *[1] * (by_piece.ndim - 2), -1)
        return np.where(column > 0, np.take_along_axis(by_piece, column - 1, axis=-1), initial)

    def covered(self, hazard: Hazard) -> Flags:
        """Return, for each time, whether the baseline is known all the way from the landmark."""
        ends = slice(len(self.clock) - self.row.size, None)
        known = hazard.curve.covers(self.stratum[ends], self.clock[ends]).reshape(self.row.shape)
        return self.at_times(np.cumsum(~known & later(self.edges[:, 1:], self.edges[:, :-1]), axis=1)) == 0

    def hazards(self, hazard: Hazard, baseline: Array) -> tuple[Cells, Array, Array]:
        """Return the cells of each subject's past, their hazards, and the hazards of the future pieces.

        `baseline` is the cumulative baseline at `clock`. Recurrences are of the first cause.
        """
        risk = self.paths.risk(hazard, self._distinct)[self._inverse]
        amounts = np.minimum(risk * np.clip(baseline[len(risk) :] - baseline[: len(risk)], 0, 1e100), 1e60)
        cells = replace(self._cells, events=0 * self._cells.events) if hazard.place else self._cells
        past = sum_by(self._cell, amounts[: len(self._past)], len(cells.events))
        cluster, n = self.paths.cluster, len(self.row)
        if (cluster >= 0).any():
            fitted, fitted_hazard = hazard.frailty.cells, hazard.frailty.cell_hazard
            assert fitted is not None and fitted_hazard is not None
            both = Cells(
                np.append(cells.events, fitted.events),
                np.append(cells.cluster, fitted.cluster + n),
                np.vstack([cells.design, fitted.design]),
            )
            cells, source = both.take(np.where(cluster < 0, np.arange(n), cluster + n))
            past = np.append(past, fitted_hazard)[source]
        return cells, past, amounts[len(self._past) :].reshape(self.row.shape)


def warn_undefined(ids: pd.Index, values: Array, encoding: Encoding) -> None:
    """Say, once, why some subjects' predictions are NaN."""
    undefined = np.isnan(values).any(axis=tuple(range(1, values.ndim)))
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
