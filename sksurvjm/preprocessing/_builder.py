"""One row per subject and landmark, with features of the history up to that landmark."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from sksurvjm.base import check_duration, read_grid
from sksurvjm.cohort import (
    ENTRY,
    PLANNED,
    History,
    Outcome,
    Rows,
    at_risk,
    count_up_to,
    name_list,
    require_columns,
    tied,
    upper_edge,
)
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.hazard import Spells
from sksurvjm.preprocessing._base import (
    VISITS,
    RowTransformer,
    check_numeric,
    new_frame,
    take_columns,
    with_products,
)
from sksurvjm.preprocessing._mixed import MixedModel
from sksurvjm.preprocessing._records import (
    Records,
    entries,
    is_numeric,
    outside_gaps,
    recurrences_so_far,
    visits_up_to,
    window_ends,
)
from sksurvjm.preprocessing._summaries import OF_ANY_FIELD, SUMMARIES, Windows

_MIXED = ("mixed_value", "mixed_slope")


class LandmarkBuilder(RowTransformer):
    """Build one row per subject and landmark, for predicting the next `horizon` from the history so far.

    The features at landmark ``s`` use only values recorded at or before ``s``. `transform` gives one row
    per grid landmark, for fitting and scoring, and one at the subject's own landmark, for predicting.
    Whose row it is and its span are in the index, so later steps need ``set_output(transform="pandas")``.

    Parameters
    ----------
    landmarks : array-like of float
        The grid to train on.
    horizon : float
        The length of the window ``(s, s + horizon]``.
    features : str, list of str or dict, default="last"
        The summaries of every visit field, or a dict of them by field, which leaves other fields out.
        ``"last"`` keeps the field's name and the others are named ``<field>_<summary>``. A summary that
        the history does not define is NaN.

        - Of any field: ``"last"``, ``"first"``, ``"count"`` and ``"time_since_last"``.
        - Of numeric fields: ``"mean"``, ``"min"``, ``"max"``, ``"sd"``, ``"slope"`` (least squares) and
          ``"time_weighted_mean"`` (each value weighted by how long it was the latest).
        - ``"mixed_value"`` and ``"mixed_slope"``: the subject's expected level at the landmark, and
          slope, under a linear mixed model fitted to the training subjects. They are never NaN.
    lookback : float, optional
        Summarise only the values recorded in ``(s - lookback, s]``.
    interactions : bool or list of str, default=False
        Output columns whose effect may change with the landmark; True for all numeric ones. Adds
        ``<column>_x_landmark``.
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
    mixed_models_ : dict
        By field, the fitted mixed model, with ``coef``, ``covariance`` and ``residual_variance``.
    feature_names_in_ : ndarray of object
    n_features_in_ : int
    """

    def __init__(
        self,
        landmarks: ArrayLike,
        horizon: float,
        features: str | Sequence[str] | Mapping[str, str | Sequence[str]] = "last",
        *,
        lookback: float | None = None,
        interactions: bool | Sequence[str] = False,
        recurrences: bool = False,
        landmark_origin: Literal["zero", "entry"] = "zero",
    ) -> None:
        self.landmarks = landmarks
        self.horizon = horizon
        self.features = features
        self.lookback = lookback
        self.interactions = interactions
        self.recurrences = recurrences
        self.landmark_origin = landmark_origin

    def _learn(self, baseline: pd.DataFrame, history: History) -> None:
        self.landmarks_ = read_grid(self.landmarks, "landmarks")
        if not len(self.landmarks_):
            raise ValueError("landmarks must hold at least one time.")
        check_duration(self.horizon, "horizon")
        if self.lookback is not None:
            check_duration(self.lookback, "lookback")
        check_choice("landmark_origin", self.landmark_origin, ("zero", "entry"))
        self.features_ = self._read_features(history)
        self.mixed_models_ = {
            name: MixedModel.fit(Records(history, name), baseline.index)
            for name, summaries in self.features_.items()
            if set(summaries) & set(_MIXED)
        }
        self._has_entries = ENTRY in history.fields
        self.fields_ = list(self.features_)

    def _read_features(self, history: History) -> dict[str, list[str]]:
        known = [*SUMMARIES, *_MIXED]
        by_field = self.features if isinstance(self.features, Mapping) else None
        for summaries in [self.features] if by_field is None else by_field.values():
            if not name_list(summaries):
                raise ValueError('features must name at least one summary, such as "last".')
            if unknown := [summary for summary in name_list(summaries) if summary not in known]:
                raise ValueError(
                    f"Unknown features {first_few(unknown)}: choose from {first_few(known, len(known))}, "
                    "or pass a dict of them by visit field."
                )
        features = {}
        for name in history.names if by_field is None else by_field:
            require_columns([name], history.names, VISITS)
            summaries = name_list(self.features if by_field is None else by_field[name])
            general = [summary for summary in summaries if summary in OF_ANY_FIELD]
            # A list for every field means "where it applies", unless that would drop a field altogether.
            if by_field is None and general and not is_numeric(history.fields[name]):
                summaries = general
            if summaries != general:
                check_numeric([name], history, f"its features are {first_few(summaries)}")
            features[name] = summaries
        return features

    def _expand(self, baseline: pd.DataFrame, history: History, outcome: Outcome | None) -> Rows:
        if PLANNED in history.fields:
            raise DataError(
                "A landmark model uses only the history up to the landmark, so it cannot follow a planned "
                "covariate path. Use a StartStopSplitter for that."
            )
        n, grid = history.n_subjects, self.landmarks_
        origins = self._origins(history, baseline.index, outcome)
        times = np.column_stack([origins[:, None] + grid, history.landmarks()])
        keep = np.ones((n, len(grid) + 1), dtype=bool)
        if outcome is not None:
            keep = at_risk(outcome.entry[:, None], outcome.time[:, None], times)
            keep[:, -1] = False
        subject, position = np.nonzero(keep)
        start = times[subject, position]
        visits = visits_up_to(history, subject, start)
        in_risk = outside_gaps(history, subject, visits)
        if outcome is not None:
            subject, position, start = subject[in_risk], position[in_risk], start[in_risk]
            visits, in_risk = visits[in_risk], in_risk[in_risk]
            _check_trainable(subject, grid, outcome)

        # An own landmark on the grid takes the grid's exact value, so that it falls in that stratum.
        origin = origins[subject]
        nearest = grid[np.maximum(count_up_to(grid, upper_edge(start) - origin) - 1, 0)]
        own = position == len(grid)
        landmark = np.where(tied(origin + nearest, start), nearest, start - origin)

        columns = self._summarise(history, subject, start, visits)
        if self.recurrences:
            columns.append(("n_recurrences", recurrences_so_far(history, subject, visits)))
        columns = [*take_columns(baseline, subject), *columns, ("landmark", landmark)]
        features = new_frame(columns, pd.RangeIndex(len(subject)))
        if self.interactions is True:
            interacting = list(features.iloc[:, :-1].select_dtypes(["number", "bool"]))
        else:
            interacting = [] if self.interactions is False else name_list(self.interactions)
        features = with_products(features, interacting, {"x_landmark": landmark})

        stop, recurrence = window_ends(history, subject, visits, start + self.horizon)
        return Rows(
            "landmark",
            features,
            baseline.index,
            subject,
            start,
            stop,
            in_risk,
            recurrence,
            own,
            origin,
            grid=grid,
            grid_position=np.where(own, -1, position),
            horizon=float(self.horizon),
        )

    def _origins(self, history: History, ids: pd.Index, outcome: Outcome | None) -> NDArray[np.float64]:
        """Return the time from which each subject's grid counts; it comes from X, as predict has no y."""
        origins = np.zeros(history.n_subjects)
        if self.landmark_origin == "zero":
            return origins
        if self._has_entries or ENTRY in history.fields:
            origins = entries(history, np.nan)
        wrong = np.isnan(origins)
        if outcome is not None:
            wrong |= ~tied(origins, outcome.entry)
        if wrong.any():
            raise DataError(
                f'landmark_origin="entry" needs the entry of subjects {first_few(ids[wrong])} in X. '
                "Pass entry_time to make_cohort or nest_visits, and use no landmark before the entry."
            )
        return origins

    def _summarise(
        self,
        history: History,
        subject: NDArray[np.intp],
        landmark: NDArray[np.float64],
        visits: NDArray[np.intp],
    ) -> list[tuple[str, Any]]:
        if self.lookback is None:
            forgotten = history.offsets[subject]
        else:
            forgotten = visits_up_to(history, subject, landmark, lag=self.lookback)
        columns = []
        for name, summaries in self.features_.items():
            records = Records(history, name)
            windows = Windows(records, records.before[forgotten], records.before[visits], landmark)
            mixed = {}
            if name in self.mixed_models_:
                mixed = dict(zip(_MIXED, self.mixed_models_[name].predict(windows), strict=True))
            for summary in summaries:
                values = mixed[summary] if summary in mixed else SUMMARIES[summary](windows)
                columns.append((name if summary == "last" else f"{name}_{summary}", values))
        return columns

    def _time_columns(self, rows: Rows, spells: Spells) -> dict[str, NDArray[np.float64]]:
        return {"landmark": rows.features["landmark"].to_numpy()[spells.row], "time": spells.stop}


def _check_trainable(subject: NDArray[np.intp], grid: NDArray[np.float64], outcome: Outcome) -> None:
    if not len(subject):
        raise DataError(
            f"No one is at risk at the landmarks {first_few(grid)}: follow-up runs from "
            f"{outcome.entry.min():g} to {outcome.time.max():g}. Check their units or, on an age clock, "
            'pass landmark_origin="entry".'
        )
