"""Other packages' fitted estimators, asked as this package's are."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import Prediction, Request, SurvivalEstimator, check_one_row_each, read_times
from sksurvjm.cohort import Cohort, PerSubject, later
from sksurvjm.exceptions import UndefinedWarning
from sksurvjm.learners import adapt
from sksurvjm.numerics import Array, chunk_slices

# Such estimators answer on one grid for all their rows, so a grid for each row costs rows squared.
_ROWS_AT_ONCE = 500


class ForeignModel(SurvivalEstimator):
    """Another package's fitted estimator, as one of this package's.

    It needs ``predict_cumulative_incidence(X, times=)`` or ``predict_survival_function``.
    """

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    @property
    def _title(self) -> str:
        return type(self.estimator).__name__

    @property
    def event_names_(self) -> list[str]:
        """The names of the causes, if the estimator has any."""
        return list(getattr(self.estimator, "event_names_", ()))

    def jump_times(self, X: Cohort, *, landmark: PerSubject | None = None) -> Array:
        """Return the times at which the estimator's curves jump."""
        return np.unique(adapt(self.estimator).jump_times)

    def predict_cumulative_incidence(self, X: Cohort, times: ArrayLike) -> Array:
        """Return survival, then the incidence of each cause; NaN past the follow-up that it covers."""
        if not any(
            hasattr(self.estimator, f"predict_{c}") for c in ("cumulative_incidence", "survival_function")
        ):
            raise TypeError(
                f"{self._title} has neither predict_survival_function nor predict_cumulative_incidence. For "
                "a learner that gives only scores or classes, use LandmarkBuilder and LandmarkPredictor."
            )
        asked, blocks, unreached = read_times(times, _n_rows(X)), [], np.inf
        for rows in chunk_slices(len(asked), _ROWS_AT_ONCE):
            grid, place = np.unique(asked[rows], return_inverse=True)
            part = X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]  # type: ignore[index]
            curves, reach = self._on_grid(part, grid)
            check_one_row_each(len(curves), len(asked[rows]))
            short = later(asked[rows].max(axis=1), reach)
            unreached = np.min(np.broadcast_to(reach, short.shape), initial=unreached, where=short)
            blocks.append(np.take_along_axis(curves, place.reshape(len(curves), 1, -1), axis=2))
        if np.isfinite(unreached):
            warnings.warn(
                f"{self._title} was fitted on follow-up to time {unreached:g}"
                f"{' in some strata' * bool(np.ndim(reach))}; later predictions are NaN.",
                UndefinedWarning,
                stacklevel=2,
            )
        return np.concatenate(blocks)

    def _answer(self, X: Cohort, request: Request) -> Prediction:
        check_one_row_each(_n_rows(X), len(request.ids))
        return super()._answer(X, request)

    def _on_grid(self, X: Cohort, grid: Array) -> tuple[Array, Array | float]:
        """Return the curves at sorted times, and the last time covered, by row if that differs."""
        if hasattr(self.estimator, "predict_cumulative_incidence"):
            return np.asarray(self.estimator.predict_cumulative_incidence(X, times=grid), np.float64), np.inf
        survival, reach = adapt(self.estimator).survival(X, grid)
        survival = np.where(later(grid, np.reshape(reach, (-1, 1))), np.nan, survival)
        return np.stack([survival, 1 - survival], axis=1), reach


def _n_rows(features: Any) -> int:
    """Return the length of whatever a transformer made, which may be a sparse matrix."""
    return int(np.shape(features)[0])
