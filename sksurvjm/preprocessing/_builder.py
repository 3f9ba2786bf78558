"""One row per subject and landmark, with features of the history up to that landmark."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import check_duration, read_grid
from sksurvjm.cohort import (
    ENTRY,
    PLANNED,
    RECURRENCE,
    Cohort,
    Events,
    History,
    Outcome,
    Rows,
    at_risk,
    count_up_to,
    match_labels,
    name_list,
    read_times,
    tied,
    upper_edge,
)
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.hazard import spread_spells
from sksurvjm.numerics import Array, Index
from sksurvjm.preprocessing._base import Columns, RowTransformer, new_frame, take_columns, with_products
from sksurvjm.preprocessing._field_features import read_features, read_lookbacks, summarise
from sksurvjm.preprocessing._history_features import EventFeatures, recurrences_so_far
from sksurvjm.preprocessing._mixed import MIXED, MixedModel
from sksurvjm.preprocessing._records import follow
from sksurvjm.preprocessing._summaries import BLIND_TO_REPEATS, SUMMARIES
from sksurvjm.records import finite, increasing, require, stored


@stored("landmark_rows")
class LandmarkBuilder(RowTransformer):
    """Build one row per subject and landmark, for predicting the next `horizon` from the history so far.

    The features at landmark ``s`` use only values recorded at or before ``s``. `transform` gives one row
    per grid landmark, for fitting and scoring, and one at the subject's own landmark, for predicting.
    Whose row it is and its span are in the index, so later steps need ``set_output(transform="pandas")``.

    The events of a history are features too: ``state_<event>``, ``time_in_state``, ``n_<event>`` for one that
    recurs, and ``had_<event>``. Any that is constant in training, or follows from the others, is left out.

    Parameters
    ----------
    landmarks : array-like of float
        The grid to train on.
    horizon : float
        The length of the window ``(s, s + horizon]``.
    features : str, list of str or dict, default="last"
        The summaries of every visit field, or a dict of them by field, which leaves other fields out.
        ``"last"`` keeps the field's name and the others are named ``<field>_<summary>``. A summary that
        the history does not define is NaN, but a field that is recorded only when true, such as a
        diagnosis, is 0 until then.

        - Of any field: ``"last"``, ``"first"``, ``"count"``, ``"any"`` (whether there is a label, or a
          number other than 0), ``"time_since_last"`` and ``"time_since_first"``.
        - Of numeric fields: ``"sum"``, ``"mean"``, ``"min"``, ``"max"``, ``"sd"``, ``"slope"`` (least
          squares) and ``"time_weighted_mean"`` (each value weighted by how long it was the latest).
        - ``"mixed_value"`` and ``"mixed_slope"``: the subject's expected level at the landmark, and
          slope, under a linear mixed model fitted to the training subjects. They are never NaN.
    lookback : float or list, optional
        Summarise only the values recorded in ``(s - lookback, s]``. A list gives a set of columns for each,
        named ``<field>_<summary>_<lookback>``. None in it is the whole history, under the plain names.
    outcome : str, optional
        The event of the history to learn, with the final event competing. Those who have had it are not at
        risk, unless it recurs. By default, the final event.
    interactions : bool or list of str, default=False
        Output columns whose effect may change with the landmark; True for all numeric ones. Adds
        ``<column>_x_landmark``, with the landmark counted from the earliest entry in training.
    recurrences : bool, default=False
        Adds ``n_recurrences``: the number of recurrent events up to the landmark.
    landmark_origin : {"zero", "entry"}, default="zero"
        Count `landmarks`, and the ``landmark`` column, from time 0 or from each subject's entry.

    Attributes
    ----------
    landmarks_ : ndarray of float
        The grid, sorted.
    features_ : dict of str to list of str
        The summaries of each field.
    fields_ : list of str
    indicators_ : list of str
        The fields that were recorded only when true.
    outcome_ : str or None
        The event of the history that is learned, as the history spells it.
    schema_ : Schema
        What the training data mean. New data are checked against it.
    time_unit_ : str or None
    mixed_models_ : dict
        By field, the fitted mixed model, with ``coef``, ``covariance`` and ``residual_variance``.
    feature_names_in_ : ndarray of object
    n_features_in_ : int
    """

    landmarks_: Array
    features_: dict[str, list[str]]
    indicators_: list[str]
    mixed_models_: dict[str, MixedModel]
    outcome_: str | None
    _has_entries: bool
    _first_entry: float
    _event_names: list[str]
    _recurrent: list[bool]
    _event_features: EventFeatures | None

    def __init__(
        self,
        landmarks: ArrayLike,
        horizon: float,
        features: str | Sequence[str] | Mapping[str, str | Sequence[str]] = "last",
        *,
        lookback: float | Sequence[float | None] | None = None,
        outcome: str | None = None,
        interactions: bool | Sequence[str] = False,
        recurrences: bool = False,
        landmark_origin: Literal["zero", "entry"] = "zero",
    ) -> None:
        self.landmarks = landmarks
        self.horizon = horizon
        self.features = features
        self.lookback = lookback
        self.outcome = outcome
        self.interactions = interactions
        self.recurrences = recurrences
        self.landmark_origin = landmark_origin

    def transform_own(self, X: Cohort) -> pd.DataFrame:
        """Return only each subject's row at their own landmark, which is all that a prediction reads."""
        return self._expand(*self._read(X), None, own_only=True).to_frame()

    def _learn(self, baseline: pd.DataFrame, history: History, outcome: Outcome | None) -> None:
        self.landmarks_ = read_grid(self.landmarks, "landmarks")
        if not len(self.landmarks_):
            raise ValueError("landmarks must hold at least one time.")
        check_duration(self.horizon, "horizon")
        windowed = any(read_lookbacks(self.lookback).values())
        check_choice("landmark_origin", self.landmark_origin, ("zero", "entry"))
        self.features_ = read_features(self.features, history)
        self.fields_ = list(self.features_)
        for name, summaries in self.features_.items():
            if windowed or not set(summaries) <= set(BLIND_TO_REPEATS):
                history.check_measurements(name)
        self.indicators_ = [name for name in self.fields_ if name in (history.schema.indicators or ())]
        self.mixed_models_ = {
            name: MixedModel.fit(name, history.records(name), baseline.index)
            for name, summaries in self.features_.items()
            if set(summaries) & set(MIXED)
        }
        if outcome is not None:
            history.check_whole(outcome.time)
        self._has_entries = ENTRY in history
        self._first_entry = float(history.entries().min()) if self.landmark_origin == "zero" else 0.0
        events = history.events()
        self._event_names, self._recurrent = list(events.names), list(events.recurrent)
        self.outcome_ = _read_target(self.outcome, events, outcome)
        self._event_features = None
        if set(events.names) - {RECURRENCE}:
            rows = self._spans(baseline.index, history, outcome)
            trained = rows.at_risk & ~rows.own
            subject, start = rows.subject[trained], rows.start[trained]
            others = [
                start - rows.origin[trained],
                recurrences_so_far(events, subject, start) * self.recurrences,
            ]
            self._event_features = EventFeatures.learn(events, subject, start, others)

    def _spans(
        self, ids: pd.Index, history: History, outcome: Outcome | None, own_only: bool = False
    ) -> Rows:
        """Return the rows, as yet without features."""
        if PLANNED in history:
            raise DataError(
                "A landmark model uses only the history up to the landmark, so it cannot follow a planned "
                "covariate path. Use a StartStopSplitter for that."
            )
        grid, horizon, events = self.landmarks_, float(read_times(self.horizon)), history.events()
        if events.names != (RECURRENCE,) or self._event_names:
            events = events.recoded(self._event_names, self._recurrent)
        origins = self._origins(history, ids, outcome)
        if outcome is not None:
            times = origins[:, None] + grid
            subject, position = np.nonzero(at_risk(outcome.entry[:, None], outcome.time[:, None], times))
            start = times[subject, position]
        else:
            asked = np.append(np.arange(0 if own_only else len(grid)), -1)
            subject, position = np.arange(len(ids)).repeat(len(asked)), np.tile(asked, len(ids))
            start = np.where(position < 0, history.landmarks()[subject], origins[subject] + grid[position])
        target = RECURRENCE if RECURRENCE in events.names else self.outcome_
        stop, _, in_risk = follow(history, events, target, subject, start, start + horizon)
        if outcome is not None:
            subject, position = subject[in_risk], position[in_risk]
            start, stop, in_risk = start[in_risk], stop[in_risk], in_risk[in_risk]
            _check_trainable(subject, grid, outcome)
        return Rows(
            "landmark",
            pd.DataFrame(),
            ids,
            subject,
            start,
            stop,
            in_risk,
            position < 0,
            origins[subject],
            grid=grid,
            grid_position=position,
            horizon=horizon,
            events=events,
            schema=history.schema,
            target=self.outcome_,
        )

    def _expand(
        self, baseline: pd.DataFrame, history: History, outcome: Outcome | None, own_only: bool = False
    ) -> Rows:
        rows = self._spans(baseline.index, history, outcome, own_only)
        subject, start, grid = rows.subject, rows.start, self.landmarks_
        columns, edge = take_columns(baseline, subject), upper_edge(start)
        for name, summaries in self.features_.items():
            records = self._records(history, name)
            columns += summarise(
                name,
                records,
                summaries,
                read_lookbacks(self.lookback),
                (subject, start, edge),
                indicator=name in self.indicators_,
                mixed=self.mixed_models_.get(name),
            )
        if self.recurrences:
            columns.append(("n_recurrences", recurrences_so_far(rows.events, subject, start)))
        if self._event_features is not None:
            more, unseen = self._event_features.build(
                rows.events, subject, start, rows.own & ~rows.past_target
            )
            columns += more
            if unseen.any():
                patterns = pd.Index([(), ("state",)], tupleize_cols=False)
                rows = replace(rows, unknown=pd.Categorical.from_codes(unseen.view(np.int8), patterns))

        # An own landmark on the grid takes the grid's exact value, so that it falls in that stratum.
        nearest = grid[np.maximum(count_up_to(grid, edge - rows.origin) - 1, 0)]
        landmark = np.where(tied(rows.origin + nearest, start), nearest, start - rows.origin)
        features = new_frame([*columns, ("landmark", landmark)], pd.RangeIndex(len(subject)))
        if self.interactions is True:
            interacting = list(features.iloc[:0, :-1].select_dtypes(["number", "bool"]))
        else:
            interacting = [] if self.interactions is False else name_list(self.interactions)
        features = with_products(features, interacting, {"x_landmark": landmark - self._first_entry})
        return replace(rows, features=features)

    def _origins(self, history: History, ids: pd.Index, outcome: Outcome | None) -> Array:
        """Return the time from which each subject's grid counts; it comes from X, as predict has no y."""
        origins = np.zeros(history.n_subjects)
        if self.landmark_origin == "zero":
            return origins
        if self._has_entries or ENTRY in history:
            origins = history.entries(np.nan)
        wrong = np.isnan(origins)
        if outcome is not None:
            wrong |= ~tied(origins, outcome.entry)
        if wrong.any():
            raise DataError(
                f'landmark_origin="entry" needs the entry of subjects {first_few(ids[wrong])} in X. '
                "Pass entry_time to make_cohort or nest_visits, and use no landmark before the entry."
            )
        return origins

    def _table(self, rows: Rows, outcome: Outcome) -> tuple[Index, Columns]:
        spells, share = spread_spells(rows, outcome, np.ones(rows.n_subjects))
        competing = outcome.n_causes > 1 or rows.target is not None
        return spells.row, [
            ("landmark", rows.features["landmark"].to_numpy()[spells.row]),
            ("time", spells.stop),
            ("event", spells.event if competing else spells.event > 0),
            *[("weight", share)] * bool(outcome.interval.any()),
            *take_columns(rows.features.drop(columns="landmark"), spells.row),
        ]

    def _after_load(self) -> None:
        super()._after_load()
        check_duration(self.horizon, "horizon")
        require(increasing(self.landmarks_, 1) and finite(self._first_entry), "increasing landmarks")
        require(list(self.features_) == self.fields_, "summaries of each field")
        for name, summaries in self.features_.items():
            known = [*SUMMARIES, *(MIXED if name in self.mixed_models_ else ())]
            require(set(summaries) <= set(known), "known summaries")
        require(
            len(set(self._event_names)) == len(self._event_names) == len(self._recurrent), "distinct events"
        )
        require(self.outcome_ in [None, *self._event_names], "one of its events as its outcome")


def _read_target(name: str | None, events: Events, outcome: Outcome | None) -> str | None:
    """Return the event of the history that `name` means, or None for the final event."""
    if name is None:
        return None
    named = [other for other in events.names if other != RECURRENCE]
    choices = [*named, *(() if outcome is None else outcome.names)]
    place = match_labels([name], choices)[0] if isinstance(name, str) else -1
    if place < 0:
        raise DataError(
            f"outcome={name!r} is not an event of this cohort, which has {first_few(choices, 20) or 'none'}. "
            "Leave it out to learn the final event, or pass events= to make_cohort."
        )
    return named[place] if place < len(named) else None


def _check_trainable(subject: Index, grid: Array, outcome: Outcome) -> None:
    if not len(subject):
        raise DataError(
            f"No one is at risk at the landmarks {first_few(grid)}: follow-up runs from "
            f"{outcome.entry.min():g} to {outcome.time.max():g}. Check their units or, on an age clock, "
            'pass landmark_origin="entry".'
        )
