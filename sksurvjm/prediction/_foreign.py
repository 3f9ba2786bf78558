"""Curves from other packages' estimators, each of which has its own way of giving them."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import Prediction, Request, SurvivalEstimator, check_one_row_each, read_times
from sksurvjm.cohort import Cohort, PerSubject, count_up_to, later, name_list, require_columns
from sksurvjm.exceptions import DataError, UndefinedWarning, first_few
from sksurvjm.numerics import Array, chunk_slices

# Such estimators answer on one grid for all their rows, so a grid for each row costs rows squared.
_ROWS_AT_ONCE = 500
# Where scikit-survival, hazardous and lifelines keep the times at which their curves jump.
_JUMPS = ("unique_times_", "time_grid_", "durations")


def takes(method: Callable[..., Any], name: str) -> bool:
    """Return whether a method has a parameter of that name."""
    return name in inspect.signature(method).parameters


def is_lifelines(estimator: object) -> bool:
    """Return whether a model is fitted as lifelines' regression models are, to one table."""
    return hasattr(estimator, "fit") and takes(estimator.fit, "duration_col")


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
        found = (getattr(self.estimator, name, None) for name in _JUMPS)
        return np.unique(next((values for values in found if values is not None), []))

    def predict_cumulative_incidence(self, X: Cohort, times: ArrayLike) -> Array:
        """Return survival, then the incidence of each cause; NaN past the follow-up that it covers."""
        if not any(
            hasattr(self.estimator, f"predict_{c}") for c in ("cumulative_incidence", "survival_function")
        ):
            raise TypeError(
                f"{self._title} has neither predict_survival_function nor predict_cumulative_incidence. For "
                "a learner that gives only scores or classes, use LandmarkBuilder and LandmarkPredictor."
            )
        asked, blocks, unreached = read_times(times, np.shape(X)[0]), [], np.inf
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
        check_one_row_each(np.shape(X)[0], len(request.ids))
        return super()._answer(X, request)

    def _on_grid(self, X: Cohort, grid: Array) -> tuple[Array, Array | float]:
        """Return the curves at sorted times, and the last time covered, by row if that differs."""
        if hasattr(self.estimator, "predict_cumulative_incidence"):
            return np.asarray(self.estimator.predict_cumulative_incidence(X, times=grid), np.float64), np.inf
        survival, reach = survival_on_grid(self.estimator, X, grid)
        return np.stack([survival, 1 - survival], axis=1), reach


def survival_on_grid(
    estimator: BaseEstimator, X: Cohort, grid: Array, **options: Any
) -> tuple[Array, Array | float]:
    """Return survival of shape (n, len(grid)), and the last time covered, after which it is NaN."""
    predict = estimator.predict_survival_function
    if is_lifelines(estimator):
        survival, reach = _lifelines_survival(
            estimator, pd.DataFrame(X).reset_index(drop=True), grid, options
        )
    elif takes(predict, "times"):
        survival, reach = np.asarray(predict(X, times=grid, **options), dtype=np.float64), np.inf
    else:
        curves = predict(X, **options)  # scikit-survival's step functions, which share their steps
        steps, reach = count_up_to(curves[0].x, grid), float(curves[0].x[-1])
        survival = np.where(steps > 0, np.array([curve.y[steps - 1] for curve in curves]), 1.0)
    return np.where(later(grid, np.reshape(reach, (-1, 1))), np.nan, survival), reach


def _lifelines_survival(
    estimator: BaseEstimator, rows: pd.DataFrame, grid: Array, options: dict[str, Any]
) -> tuple[Array, Array | float]:
    # The answer has a column per subject, and groups the columns by stratum.
    predict, follow_up = estimator.predict_survival_function, float(np.max(estimator.durations))
    if not takes(predict, "conditional_after"):  # Aalen's model ignores `times` and answers at its own
        curves = predict(rows, **options)[rows.index]
        steps = count_up_to(curves.index.to_numpy(np.float64), grid)
        return np.where(steps > 0, curves.to_numpy().T[:, steps - 1], 1.0), follow_up
    if getattr(estimator, "baseline_estimation_method", None) != "breslow":
        return predict(rows, times=grid, **options)[rows.index].to_numpy().T, np.inf
    _check_entry(estimator)
    reach = _follow_up(estimator, rows)
    survival = predict(rows, times=grid, **options)[rows.index].to_numpy().T
    # Cox's curve is held flat outside the training times: before the first it would start below 1.
    return np.where(later(np.min(estimator.durations), grid), 1.0, survival), reach


def _check_entry(estimator: BaseEstimator) -> None:
    """Refuse a Cox model whose baseline counted subjects as at risk before they entered."""
    if getattr(estimator, "entry_col", None) is None:
        return
    first_event = np.min(
        estimator.durations.to_numpy(), initial=np.inf, where=estimator.event_observed.to_numpy(bool)
    )
    if not later(first_event, np.max(estimator.entries)):
        raise ValueError(
            f"This {type(estimator).__name__} was fitted with entry_col={estimator.entry_col!r}. lifelines "
            "uses delayed entry for the coefficients but not for Breslow's baseline, so its risks are too "
            "low. Fit FrailtyPHRegressor with an entry column in y, or pass lifelines "
            'baseline_estimation_method="spline".'
        )


def _follow_up(estimator: BaseEstimator, rows: pd.DataFrame) -> Array | float:
    """Return the last training time of a Cox model, in each row's stratum if it has strata."""
    if not (strata := name_list(estimator.strata)):
        return float(estimator.durations.max())
    require_columns(strata, rows.columns)
    # No public attribute has the training times by stratum: the baseline shows only those of events.
    ends = estimator._predicted_partial_hazards_["T"].groupby(level=strata, observed=True).max()
    asked = rows.set_index(strata).index
    if (unseen := ~asked.isin(ends.index)).any():
        raise DataError(
            f"The strata {first_few(asked[unseen].unique())} of {first_few(strata)} were not seen in "
            "training, so have no baseline; merge rare strata into others."
        )
    return ends.reindex(asked).to_numpy(np.float64)
