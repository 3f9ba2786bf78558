"""One question to a fitted model: subjects cut at their landmarks, and answers conditioned on those."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError

from sksurvjm.base import SurvivalEstimator, certain_before, is_search, read_times, unwrap
from sksurvjm.cohort import (
    RECURRENCE,
    as_frame,
    as_of,
    history_column,
    later,
    read_landmark,
    read_rows,
    split_cohort,
)
from sksurvjm.exceptions import DataError, UndefinedWarning, first_few
from sksurvjm.numerics import Array
from sksurvjm.prediction._foreign import check_one_row_each, foreign_incidence, takes
from sksurvjm.prediction._path import with_path


@dataclass(frozen=True)
class Query:
    """A final estimator, and what the steps before it made of the subjects as of their landmarks."""

    estimator: Any
    features: Any
    ids: pd.Index
    landmark: Array
    recurrent: bool

    @classmethod
    def prepare(cls, model: Any, X: Any, landmark: Any, path: Any = None) -> Query:
        """Cut the histories at the landmark, add any planned path, and run the model's transformers."""
        transformers, estimator = unwrap(model)
        if is_search(estimator):
            raise NotFittedError(
                f"This {type(estimator).__name__} has no best_estimator_: fit it, with refit on."
            )
        frame = as_frame(X)
        if not len(frame):
            raise DataError("X holds no subjects.")
        history = None if history_column(frame) is None else split_cohort(frame)[1]
        if isinstance(landmark, str):
            if landmark != "last_visit":
                raise ValueError(
                    f'landmark must be a number, a Series by id or "last_visit"; got {landmark!r}.'
                )
            landmark = 0.0 if history is None else history.landmarks()
        landmark = read_landmark(landmark, frame.index)
        features = X if history is None else as_of(frame, landmark)
        if path is not None:
            features = with_path(features, path, landmark)
        for transformer in transformers:
            features = transformer.transform(features)
        if path is not None and history_column(features) is None and read_rows(features).kind == "flat":
            raise DataError("path= would have no effect, because this model does not use the visit history.")
        return cls(
            estimator, features, frame.index, landmark, history is not None and RECURRENCE in history.fields
        )

    def incidence(self, times: ArrayLike, **options: Any) -> Array:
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
        return certain_before(curves, ahead)

    def incidence_with_se(self, times: ArrayLike, **options: Any) -> tuple[Array, Array]:
        """Return `incidence`, and its standard error from the uncertainty of the fitted parameters."""
        asked, ahead = self._times(times)
        predict = self._method("predict_cumulative_incidence_se", "intervals")
        estimate, se = predict(self.features, _grid(asked), landmark=self.landmark, **options)
        return certain_before(self._checked(estimate), ahead), np.where(ahead[:, None], se, 0.0)

    def expected_count(self, times: ArrayLike, **options: Any) -> Array:
        """Return the expected number of events between the landmark and each time."""
        asked, ahead = self._times(times)
        predict = self._method("predict_expected_count", "expected counts")
        counts = predict(self.features, _grid(asked), landmark=self.landmark, **options)
        return np.where(ahead, self._checked(counts), 0.0)

    def _times(self, times: ArrayLike) -> tuple[Array, NDArray[np.bool_]]:
        """Return the times to ask for, none before the landmark, and which are after it."""
        asked = read_times(times, len(self.ids))
        ahead = later(asked, self.landmark[:, None])
        return np.where(ahead, asked, self.landmark[:, None]), ahead

    def _method(self, name: str, what: str) -> Any:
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


def _grid(times: Array) -> Array:
    """Return one row of times if all subjects share it, which spares an estimator some work."""
    return times[0] if (times == times[0]).all() else times


def conditional_incidence(
    model: Any, X: Any, times: ArrayLike, landmark: Any, *, path: Any = None, **options: Any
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
