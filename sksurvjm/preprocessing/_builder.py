"""One row per subject and landmark, with features of the history up to that landmark."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import (
    Quantity,
    Ranges,
    check_duration,
    outside,
    pooled_ranges,
    ranges_of,
    read_grid,
    read_times as read_asked,
)
from sksurvjm.cohort import (
    ENTRY,
    PLANNED,
    RECURRENCE,
    Cohort,
    History,
    Outcome,
    Rows,
    Unseen,
    name_list,
    read_times,
    upper_edge,
)
from sksurvjm.exceptions import DataError, check_choice
from sksurvjm.hazard import Cause, spread_spells
from sksurvjm.numerics import Array, Index
from sksurvjm.partitions import refuse
from sksurvjm.preprocessing._base import (
    Columns,
    RowTransformer,
    Training,
    new_frame,
    take_columns,
    with_products,
)
from sksurvjm.preprocessing._field_features import read_features, read_lookbacks, summarise
from sksurvjm.preprocessing._history_features import (
    EventFeatures,
    events_so_far,
    read_target,
    recurrences_so_far,
)
from sksurvjm.preprocessing._imputation import count_values, filled, learn_fill_values
from sksurvjm.preprocessing._landmark_times import (
    Followed,
    RollingLandmarks,
    check_trainable,
    entry_origins,
    on_grid,
    since_origin,
)
from sksurvjm.preprocessing._mixed import MIXED, MixedModel
from sksurvjm.preprocessing._records import follow
from sksurvjm.preprocessing._summaries import BLIND_TO_REPEATS, SUMMARIES
from sksurvjm.records import finite, increasing, require, stored

# From so many fields on, as with diagnosis codes, flags and counts take one byte each and not eight.
_MANY_FIELDS = 100


@stored("landmark_rows")
class LandmarkBuilder(RowTransformer):
    """Build one row per subject and landmark, for predicting the next `horizon` from the history so far.

    A landmark is a time from which a prediction is made. The row of a subject who is at risk at landmark
    ``s`` summarises the values recorded at or before ``s``. Follow the builder with
    :class:`FrailtyPHRegressor` or :class:`LandmarkPredictor`, which learn what happens in
    ``(s, s + horizon]``.

    `transform` gives one row per training landmark, for fitting and scoring, and one at the subject's own
    landmark, for predicting. The index says whose each row is, so any step between the builder and the
    estimator needs ``set_output(transform="pandas")``.

    The events of a history are features too: ``state_<event>``, ``time_in_state``, ``n_<event>`` for one that
    recurs, and ``had_<event>``. Any that is constant in training, or follows from the others, is left out.

    Parameters
    ----------
    landmarks : array-like of float, optional
        The times to train on. The model then serves any landmark from the first to the last of them.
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
    every : float, optional
        In place of `landmarks`: train at each multiple of this, for as long as anyone is followed. The model
        then serves any subject at any time. The ``landmark`` feature stays within the range at which ten or
        more training subjects were at risk, so no trend is extrapolated.
    impute : bool, default=False
        Fill a missing number with its mean in the training rows. Missing text becomes the level
        ``"missing"``, or the commonest level if none was missing in training.
    lookback : float or list, optional
        Summarise only the values recorded in ``(s - lookback, s]``. A list gives a set of columns for each,
        named ``<field>_<summary>_<lookback>``. None in it is the whole history, under the plain names.
    outcome : str or list of str, optional
        The event to learn, as ``cause=`` names it in :func:`~sksurvjm.predict_risk`: the next occurrence of
        an event of the history, or the first of several events. Any other final event competes. By default,
        and if only causes of the final event are named, all of those are learned.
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
        The landmarks of training, sorted.
    features_ : dict of str to list of str
        The summaries of each field.
    fields_ : list of str
    indicators_ : list of str
        The fields that were recorded only when true.
    outcome_ : str, tuple of str or None
        The event of the history that is learned, as the history spells it.
    schema_ : Schema
        What the training data mean. New data are checked against it.
    time_unit_ : str or None
    fill_values_ : dict or None
        With `impute`, what fills each column.
    mixed_models_ : dict
        By field, the fitted mixed model, with ``coef``, ``covariance`` and ``residual_variance``.
    feature_names_in_ : ndarray of object
    n_features_in_ : int

    References
    ----------
    van Houwelingen, H. C. (2007). Dynamic prediction by landmarking in event history analysis. Scandinavian
    Journal of Statistics 34, 70-85.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(
    ...     sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years", event="death",
    ...     baseline=["age"], varying=["albumin"],
    ... )
    >>> builder = sj.LandmarkBuilder(every=1, horizon=3, features=["last", "min"])
    >>> builder.to_table(X, y).head(4).round(2)
       id  landmark  time  event    age  albumin  albumin_min
    0   1       0.0   1.1   True  58.77     2.60         2.60
    1   1       1.0   0.1   True  58.77     2.94         2.60
    2   2       0.0   3.0  False  56.45     4.14         4.14
    3   2       1.0   3.0  False  56.45     3.55         3.55
    """

    landmarks_: Array
    features_: dict[str, list[str]]
    indicators_: list[str]
    mixed_models_: dict[str, MixedModel]
    outcome_: str | tuple[str, ...] | None
    _has_entries: bool
    _first_entry: float
    _event_names: list[str]
    _recurrent: list[bool]
    _event_features: EventFeatures | None
    fill_values_: dict[Hashable, Hashable] | None
    _rolling: RollingLandmarks | None
    _ranges: Ranges | None

    def __init__(
        self,
        landmarks: ArrayLike | None = None,
        horizon: float | None = None,
        features: str | Sequence[str] | Mapping[str, str | Sequence[str]] = "last",
        *,
        every: float | None = None,
        impute: bool = False,
        lookback: float | Sequence[float | None] | None = None,
        outcome: Cause | None = None,
        interactions: bool | Sequence[str] = False,
        recurrences: bool = False,
        landmark_origin: Literal["zero", "entry"] = "zero",
    ) -> None:
        self.landmarks = landmarks
        self.horizon = horizon
        self.features = features
        self.every = every
        self.impute = impute
        self.lookback = lookback
        self.outcome = outcome
        self.interactions = interactions
        self.recurrences = recurrences
        self.landmark_origin = landmark_origin

    def transform_own(self, X: Cohort) -> pd.DataFrame:
        """Return only each subject's row at their own landmark, which is all that a prediction reads."""
        baseline, history = self._read(X)
        return self._expand(
            baseline, history, None, (np.arange(len(baseline)), history.landmarks())
        ).to_frame()

    def transform_at(self, X: Cohort, subject: Index, landmark: Array) -> pd.DataFrame:
        """Return the rows for many predictions of each subject, without copying any history.

        The result is that of ``transform_own(as_of(X.iloc[subject], landmark))``.

        Parameters
        ----------
        X : dataframe
        subject : ndarray of int
            Positions in `X`, which may repeat.
        landmark : ndarray of float
            For each of them, a time on the study clock that is not before their entry.
        """
        rows = self._expand(*self._read(X), None, (subject, landmark))
        # Each row becomes a subject of its own, who has had only the events up to its landmark.
        events, each = events_so_far(rows.events, subject, landmark), np.arange(len(subject))
        ids, stop = rows.ids[subject], landmark + (rows.horizon or 0.0)
        return replace(rows, ids=ids, subject=each, stop=stop, events=events).to_frame()

    def check_support(self, X: Cohort, times: ArrayLike | None = None) -> pd.DataFrame:
        """List the subjects whose covariates, markers or times lie outside the range of the training data.

        The arguments and the result are those of :func:`~sksurvjm.check_support`, at the last visit.
        """
        baseline, history = self._read(X)
        if self._ranges is None:
            raise ValueError("This builder was saved without the ranges of its training data; fit it again.")
        everyone, landmark = np.arange(len(baseline)), history.landmarks()
        origins = self._origins(history, baseline.index, None)
        checked = [Quantity("time", "landmark", everyone, landmark - origins)]
        if times is not None:
            ahead = np.maximum(read_asked(times, len(everyone)).max(axis=1) - landmark, 0)
            checked.append(Quantity("time", "horizon", everyone, ahead))
        return outside(self._ranges, [*self._quantities(baseline, history), *checked], baseline.index)

    def _quantities(self, baseline: pd.DataFrame, history: History) -> Iterator[Quantity]:
        for name, column in baseline.select_dtypes("number").items():
            yield Quantity("covariate", name, np.arange(len(column)), column.to_numpy(float, na_value=np.nan))
        indicators = set(self.indicators_)
        for name in self.fields_:
            if name not in indicators and history.is_numeric(name):
                yield Quantity("marker", name, (records := history.records(name)).subject, records.numbers)

    def _check_partitioned(self) -> None:
        asked = self.features.values() if isinstance(self.features, Mapping) else [self.features]
        used = [name for own in asked for name in name_list(own)]
        refuse(type(self).__name__, {f"the summary {name!r}": name in used for name in MIXED})

    def _learn_from_all(self, total: Callable[..., Any]) -> None:
        ranges, entries, followed = total(self._summarise)
        self._first_entry = min(entries) if self.landmark_origin == "zero" else 0.0
        if followed is not None and self._rolling is not None:
            self._rolling, self.landmarks_ = RollingLandmarks.learn(self._rolling.every, followed)
        self._ranges = [
            *pooled_ranges(ranges),
            ("time", "landmark", float(self.landmarks_[0]), float(self.landmarks_[-1])),
            ("time", "horizon", 0.0, self._horizon()),
        ]
        if self.impute:
            self.fill_values_ = learn_fill_values(
                total(lambda part: count_values(self._expand(*part).features))
            )

    def _summarise(self, training: Training) -> tuple[Ranges, list[float], Followed | None]:
        """Return some subjects' ranges, their first entry and, in a partition, their follow-up."""
        baseline, history, outcome = training
        followed = None
        if self._rolling is not None and outcome is not None and outcome.partial:
            followed = self._followed(baseline.index, history, outcome)
        return ranges_of(self._quantities(baseline, history)), [float(history.entries().min())], followed

    def _followed(self, ids: pd.Index, history: History, outcome: Outcome) -> Followed:
        origins = self._origins(history, ids, outcome)
        times = outcome.entry - origins, outcome.time - origins, history.landmarks() - origins
        return Followed.of(float(read_times(self.every or 0)), *times)

    def _horizon(self) -> float:
        if self.horizon is None:
            raise ValueError("horizon must be given: the length of the window after each landmark.")
        check_duration(self.horizon, "horizon")
        return float(read_times(self.horizon))

    def _learn_landmarks(self, ids: pd.Index, history: History, outcome: Outcome | None) -> None:
        check_choice("landmark_origin", self.landmark_origin, ("zero", "entry"))
        self._has_entries, self._rolling, self._first_entry = ENTRY in history, None, 0.0
        if (self.landmarks is None) == (self.every is None):
            raise ValueError("Give either landmarks, a list of times, or every, the step between them.")
        if self.every is None:
            self.landmarks_ = read_grid(self.landmarks, "landmarks")
            if not len(self.landmarks_):
                raise ValueError("landmarks must hold at least one time.")
            return
        check_duration(self.every, "every")
        if outcome is None:
            raise ValueError("every= needs y in fit, to know for how long each subject is followed.")
        followed = self._followed(ids, history, outcome)
        self._rolling, self.landmarks_ = RollingLandmarks.learn(float(read_times(self.every)), followed)

    def _learn(self, baseline: pd.DataFrame, history: History, outcome: Outcome | None) -> None:
        self._learn_landmarks(baseline.index, history, outcome)
        self._horizon()
        self.fill_values_ = None
        windowed = any(read_lookbacks(self.lookback).values())
        self.features_ = read_features(self.features, history)
        self.fields_ = list(self.features_)
        for name, summaries in self.features_.items():
            if windowed or not set(summaries) <= set(BLIND_TO_REPEATS):
                history.check_measurements(name)
        indicators = set(history.schema.indicators or ())
        self.indicators_ = [name for name in self.fields_ if name in indicators]
        self.mixed_models_ = {
            name: MixedModel.fit(name, history.records(name), baseline.index)
            for name, summaries in self.features_.items()
            if set(summaries) & set(MIXED)
        }
        if outcome is not None:
            history.check_whole(outcome.time)
        events = history.events()
        self._event_names, self._recurrent = list(events.names), list(events.recurrent)
        self.outcome_ = read_target(self.outcome, events, outcome.names if outcome else history.schema.causes)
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
        self, ids: pd.Index, history: History, outcome: Outcome | None, own: tuple[Index, Array] | None = None
    ) -> Rows:
        """Return the rows, as yet without features; given `own` subjects and landmarks, only those."""
        if PLANNED in history:
            raise DataError(
                "A landmark model uses only the history up to the landmark, so it cannot follow a planned "
                "covariate path. Use a StartStopSplitter for that."
            )
        grid, horizon, events = self.landmarks_, self._horizon(), history.events()
        if events.names != (RECURRENCE,) or self._event_names:
            events = events.recoded(self._event_names, self._recurrent)
        origins = self._origins(history, ids, outcome)
        if own is not None:
            (subject, start), position = own, np.full(len(own[0]), -1)
        else:
            grid, subject, position = on_grid(grid, self._rolling, history, outcome, origins)
            start = origins[subject] + grid[position]
        if own is None and outcome is None:  # each subject's own row follows those of the grid
            everyone = np.arange(len(ids))
            place = np.searchsorted(subject, everyone, side="right")
            subject, position = np.insert(subject, place, everyone), np.insert(position, place, -1)
            start = np.insert(start, place, history.landmarks())
        target = RECURRENCE if RECURRENCE in events.names else self.outcome_
        stop, _, in_risk = follow(history, events, target, subject, start, start + horizon)
        if outcome is not None:
            subject, position = subject[in_risk], position[in_risk]
            start, stop, in_risk = start[in_risk], stop[in_risk], in_risk[in_risk]
            check_trainable(subject, grid, outcome)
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
            unseen=Unseen.of(history),
            schema=history.schema,
            target=self.outcome_,
            rolling=self._rolling is not None,
        )

    def _expand(
        self,
        baseline: pd.DataFrame,
        history: History,
        outcome: Outcome | None,
        own: tuple[Index, Array] | None = None,
    ) -> Rows:
        rows = self._spans(baseline.index, history, outcome, own)
        subject, start, indicators = rows.subject, rows.start, set(self.indicators_)
        columns, edge = take_columns(baseline, subject), upper_edge(start)
        for name, summaries in self.features_.items():
            records = self._records(history, name)
            columns += summarise(
                name,
                records,
                summaries,
                read_lookbacks(self.lookback),
                (subject, start, edge),
                indicator=name in indicators,
                compact=len(self.fields_) >= _MANY_FIELDS,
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

        landmark = since_origin(rows)
        if self._rolling is not None:
            landmark = np.clip(landmark, self._rolling.earliest, self._rolling.latest)
        features = new_frame([*columns, ("landmark", landmark)], pd.RangeIndex(len(subject)))
        if self.fill_values_:
            features = filled(features, self.fill_values_)
        if self.interactions is True:
            interacting = list(features.iloc[:0, :-1].select_dtypes(["number", "bool"]))
        else:
            interacting = [] if self.interactions is False else name_list(self.interactions)
        features = with_products(features, interacting, {"x_landmark": landmark - self._first_entry})
        return replace(rows, features=features)

    def _origins(self, history: History, ids: pd.Index, outcome: Outcome | None) -> Array:
        """Return the time from which each subject's grid counts; it comes from X, as predict has no y."""
        if self.landmark_origin == "zero":
            return np.zeros(history.n_subjects)
        return entry_origins(history, ids, outcome, self._has_entries)

    def _table(self, rows: Rows, outcome: Outcome) -> tuple[Index, Columns]:
        spells, share = spread_spells(rows, outcome, np.ones(rows.n_subjects))
        competing = outcome.n_causes > 1 or rows.target is not None
        return spells.row, [
            ("landmark", since_origin(rows)[spells.row]),
            ("time", spells.stop),
            ("event", spells.event if competing else spells.event > 0),
            *[("weight", share)] * bool(outcome.interval.any()),
            *take_columns(rows.features.drop(columns="landmark"), spells.row),
        ]

    def _after_load(self) -> None:
        super()._after_load()
        self._horizon()
        require(increasing(self.landmarks_, 1) and finite(self._first_entry), "increasing landmarks")
        require(list(self.features_) == self.fields_, "summaries of each field")
        for name, summaries in self.features_.items():
            known = [*SUMMARIES, *(MIXED if name in self.mixed_models_ else ())]
            require(set(summaries) <= set(known), "known summaries")
        require(
            len(set(self._event_names)) == len(self._event_names) == len(self._recurrent), "distinct events"
        )
        require(
            self.outcome_ is None or set(name_list(self.outcome_)) & set(self._event_names),
            "one of its events as its outcome",
        )
