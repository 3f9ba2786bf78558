"""One question to a fitted model: subjects cut at their landmarks, and answers conditioned on those."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from sksurvjm.base import SurvivalEstimator, certain_before, is_search, read_times, unwrap
from sksurvjm.cohort import (
    RECURRENCE,
    UNSCORED,
    Cohort,
    History,
    OutcomeTable,
    PerSubject,
    as_frame,
    as_of,
    check_unit,
    history_column,
    later,
    match_labels,
    read_landmark,
    read_rows,
    split_cohort,
)
from sksurvjm.exceptions import DataError, UndefinedWarning, first_few
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.prediction._foreign import check_one_row_each, foreign_incidence, takes
from sksurvjm.prediction._path import Path, Plan

Landmark: TypeAlias = PerSubject | str
# Where other packages' estimators keep the times at which their curves jump.
_FOREIGN_JUMPS = ("unique_times_", "time_grid_", "durations")


@dataclass(frozen=True)
class Query:
    """A final estimator, and what the steps before it made of the subjects as of their landmarks."""

    estimator: BaseEstimator
    features: Any  # a cohort, or whatever the last transformer returns
    ids: pd.Index
    landmark: Array
    recurrent: bool
    unit: str | None
    plan: Plan | None

    @classmethod
    def prepare(
        cls, model: BaseEstimator, X: Cohort, landmark: Landmark, path: Path | Plan | None = None
    ) -> Query:
        """Cut the histories at the landmark, add any planned path, and run the model's transformers."""
        if is_search(estimator := unwrap(model)[1]):
            raise NotFittedError(
                f"This {type(estimator).__name__} has no best_estimator_: fit it, with refit on."
            )
        frame, history, landmark = read_subjects(X, landmark)
        check_unit(getattr(estimator, "time_unit_", None), None if history is None else history.unit)
        plan = None if path is None else Plan.read(path, frame.index)
        if history is not None and UNSCORED in history:
            from sksurvjm.prediction._partial import PartialQuery  # which is built on this class

            return PartialQuery.start(model, frame, history, landmark, plan)
        return cls.of(model, X, frame, history, landmark, plan)

    @classmethod
    def of(
        cls,
        model: BaseEstimator,
        X: Cohort,
        frame: pd.DataFrame,
        history: History | None,
        landmark: Array,
        plan: Plan | None,
    ) -> Query:
        """Return the query about subjects that `prepare` has read; only the `history`'s form matters."""
        transformers, estimator = unwrap(model)
        features = X if history is None else as_of(frame, landmark)
        if plan is not None:
            features = plan.follow(features, landmark)
        for transformer in transformers:
            # A prediction reads only each subject's own row, so a grid of other landmarks would be waste.
            features = getattr(transformer, "transform_own", transformer.transform)(features)
        if plan is not None and history_column(features) is None and read_rows(features).kind == "flat":
            raise DataError("path= would have no effect, because this model does not use the visit history.")
        recurrent = history is not None and RECURRENCE in history
        unit = getattr(estimator, "time_unit_", None) or (None if history is None else history.unit)
        return cls(estimator, features, frame.index, landmark, recurrent, unit, plan)

    def notes(self) -> dict[str, object]:
        """Return what an answer's ``attrs`` should say of it, besides the question."""
        return {}

    @property
    def df(self) -> float:
        """The degrees of freedom of the model's standard errors."""
        return float(getattr(self.estimator, "inference_df_", np.inf))

    def cause(self, cause: int | str) -> tuple[int | str, dict[str, str]]:
        """Return a cause's place in the curves, and the keywords that ask the estimator for those curves."""
        if not isinstance(cause, str) or cause == "any":
            return cause, {}
        final = list(getattr(self.estimator, "event_names_", ()))
        if (place := match_labels([cause], final)[0]) >= 0:
            return int(place) + 1, {}
        predict = getattr(self.estimator, "predict_cumulative_incidence", None)
        if predict is None or not takes(predict, "event"):
            raise ValueError(
                f"cause must be a number, 'any' or an event that the model predicts "
                f"({first_few(final, 20) or 'it knows no names'}); got {cause!r}."
            )
        return 1, {"event": cause}

    def risk(self, times: ArrayLike, cause: int | str, **options: object) -> Array:
        """Return one cause's cumulative incidence since the landmark, of shape (n, n_times)."""
        column, asked = self.cause(cause)
        return of_cause(self.incidence(times, **asked, **options), column)

    def incidence(self, times: ArrayLike, **options: object) -> Array:
        """Return survival and the cumulative incidences, given no event by the landmark."""
        asked, ahead = self._times(times)
        predict = getattr(self.estimator, "predict_cumulative_incidence", None)
        if predict is not None and takes(predict, "landmark"):
            curves = self._checked(predict(self.features, _grid(asked), landmark=self.landmark, **options))
        else:
            both = np.column_stack([self.landmark, asked])
            if isinstance(self.estimator, SurvivalEstimator):
                curves = self.estimator.predict_cumulative_incidence(self.features, _grid(both), **options)
            else:
                check_one_row_each(np.shape(self.features)[0], len(self.ids))
                curves = foreign_incidence(self.estimator, self.features, both, **options)
            curves = self._conditioned(self._checked(curves))
        return _known_before(curves, ahead, options)

    def incidence_with_se(
        self, times: ArrayLike, weights: Array | None, **options: object
    ) -> tuple[Array, Array]:
        """Return `incidence`, or its sum over the times with `weights`, and the standard error of that."""
        asked, ahead = self._times(times)
        predict = self._method("predict_cumulative_incidence_se", "intervals")
        if weights is not None:
            estimate, se = predict(self.features, asked, landmark=self.landmark, weights=weights, **options)
            return self._checked(estimate), se
        estimate, se = predict(self.features, _grid(asked), landmark=self.landmark, **options)
        return _known_before(self._checked(estimate), ahead, options), np.where(ahead[:, None], se, 0.0)

    def jump_times(self) -> Array:
        """Return the times at which each subject's curves may jump or bend, of shape (n, k)."""
        if hasattr(self.estimator, "jump_times"):
            times = self.estimator.jump_times(self.features, landmark=self.landmark)
        else:
            found = (getattr(self.estimator, name, None) for name in _FOREIGN_JUMPS)
            times = np.unique(next((values for values in found if values is not None), []))
        times = np.broadcast_to(np.asarray(times, dtype=np.float64), (len(self.ids), np.shape(times)[-1]))
        return times if self.plan is None else np.hstack([times, self.plan.times(len(self.ids))])

    def expected_count(self, times: ArrayLike, **options: object) -> Array:
        """Return the expected number of events between the landmark and each time."""
        asked, ahead = self._times(times)
        predict = self._method("predict_expected_count", "expected counts")
        counts = predict(self.features, _grid(asked), landmark=self.landmark, **options)
        return np.where(ahead, self._checked(counts), 0.0)

    def _times(self, times: ArrayLike) -> tuple[Array, Flags]:
        """Return the times to ask for, none before the landmark, and which are after it."""
        asked = read_times(times, len(self.ids))
        ahead = later(asked, self.landmark[:, None])
        return np.where(ahead, asked, self.landmark[:, None]), ahead

    def _method(self, name: str, what: str) -> Callable[..., Any]:
        if not hasattr(self.estimator, name):
            raise TypeError(f"{type(self.estimator).__name__} gives no {what}: it has no method {name}.")
        return getattr(self.estimator, name)

    def _checked(self, answer: ArrayLike) -> Array:
        values = np.asarray(answer, dtype=np.float64)
        check_one_row_each(len(values), len(self.ids))
        return values

    def _conditioned(self, curves: Array) -> Array:
        """Divide by survival to the landmark, the first time: 1 for a model that has already done so."""
        alive = curves[:, :1, :1]
        if (gone := alive.ravel() <= 0).any():
            warnings.warn(
                f"The model gives subjects {first_few(self.ids[gone])} no chance of reaching the landmark, "
                "so their predictions are NaN.",
                UndefinedWarning,
                stacklevel=2,
            )
        alive = np.where(alive > 0, alive, np.nan)
        survival = curves[:, :1, 1:] / alive
        if curves.shape[1] == 2:
            # Where few survive to the landmark, a difference of incidences near 1 has no digits left.
            incidence = np.where(alive < 0.5, 1 - survival, (curves[:, 1:, 1:] - curves[:, 1:, :1]) / alive)
        else:
            incidence = (curves[:, 1:, 1:] - curves[:, 1:, :1]) / alive
        return np.clip(np.concatenate([survival, incidence], axis=1), 0, 1)


def read_subjects(X: Cohort, landmark: Landmark) -> tuple[pd.DataFrame, History | None, Array]:
    """Return the subjects as a frame, their history if they have one, and each one's landmark."""
    frame = as_frame(X)
    if not len(frame):
        raise DataError("X holds no subjects.")
    history = None if history_column(frame) is None else split_cohort(frame)[1]
    if isinstance(landmark, str):
        if landmark != "last_visit":
            raise ValueError(f'landmark must be a number, a Series by id or "last_visit"; got {landmark!r}.')
        landmark = 0.0 if history is None else history.landmarks()
    return frame, history, read_landmark(landmark, frame.index)


def take_subjects(table: Cohort | OutcomeTable, positions: Index | list[int]) -> Any:
    """Return some rows of `X` or `y`; an array stays one, for the models that need that."""
    return table[positions] if isinstance(table, np.ndarray) else as_frame(table).take(positions)


def of_cause(curves: Array, cause: int | str) -> Array:
    """Return the cumulative incidence of one cause, or of "any", from curves with survival first."""
    if cause == "any":
        return np.minimum(curves[:, 1:].sum(axis=1), 1)
    if cause not in range(1, curves.shape[1]):
        raise ValueError(
            f"cause must be 'any' or one of the model's, {list(range(1, curves.shape[1]))}; got {cause!r}."
        )
    return curves[:, int(cause)]


def jump_times(model: BaseEstimator, X: Cohort, landmark: Landmark) -> Array:
    """Return the times at which a model's curves may jump, for an estimator that wraps it."""
    return Query.prepare(model, X, landmark).jump_times()


def _known_before(curves: Array, ahead: Flags, options: dict[str, object]) -> Array:
    """Return curves with no event by the landmark; only the estimator knows the state that is held then."""
    return curves if options.get("states") else certain_before(curves, ahead)


def _grid(times: Array) -> Array:
    """Return one row of times if all subjects share it, which spares an estimator some work."""
    return times[0] if (times == times[0]).all() else times


def conditional_incidence(
    model: BaseEstimator,
    X: Cohort,
    times: ArrayLike,
    landmark: Landmark,
    *,
    path: Path | None = None,
    **options: object,
) -> Array:
    """Predict survival and each cause's cumulative incidence, given no event by the landmark.

    This is the array behind :func:`predict_survival`, :func:`predict_incidence` and :func:`predict_risk`,
    and has their parameters. `times` may also have a row for each subject.

    Returns
    -------
    ndarray of shape (n_subjects, n_causes + 1, n_times)
        Survival first.
    """
    return Query.prepare(model, X, landmark, path).incidence(times, **options)
