"""Curves from other packages' estimators, each of which has its own way of giving them."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.cohort import count_up_to, later
from sksurvjm.exceptions import UndefinedWarning
from sksurvjm.numerics import Array

# Such estimators answer on one grid for all their rows, so a grid for each row costs rows squared.
_ROWS_AT_ONCE = 500


def takes(method: Callable[..., Any], name: str) -> bool:
    """Return whether a method has a parameter of that name."""
    return name in inspect.signature(method).parameters


def is_lifelines(estimator: Any) -> bool:
    """Return whether a model is fitted as lifelines' regression models are, to one table."""
    return hasattr(estimator, "fit") and takes(estimator.fit, "duration_col")


def foreign_incidence(estimator: Any, X: Any, times: Array, **options: Any) -> Array:
    """Return survival, then any cumulative incidences, of shape (n, n_causes + 1, m); `times` is (n, m)."""
    if not hasattr(estimator, "predict_cumulative_incidence") and not hasattr(
        estimator, "predict_survival_function"
    ):
        raise TypeError(
            f"{type(estimator).__name__} has neither predict_survival_function nor "
            "predict_cumulative_incidence. For a learner that gives only scores or classes, use "
            "LandmarkBuilder and LandmarkPredictor."
        )
    blocks, unreached = [], False
    for start in range(0, len(times), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        grid, place = np.unique(times[rows], return_inverse=True)
        part = X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]
        curves, reach = _on_grid(estimator, part, grid, options)
        check_one_row_each(len(curves), len(times[rows]))
        unreached |= bool(later(grid[-1], reach))
        blocks.append(np.take_along_axis(curves, place.reshape(len(curves), 1, -1), axis=2))
    if unreached:
        warnings.warn(
            f"{type(estimator).__name__} was fitted on follow-up to time {reach:g}; later predictions are "
            "NaN.",
            UndefinedWarning,
            stacklevel=2,
        )
    return np.concatenate(blocks)


def check_one_row_each(n_rows: int, n_subjects: int) -> None:
    """Check that a model answered once per subject."""
    if n_rows != n_subjects:
        raise ValueError(
            f"The model gave {n_rows} rows for {n_subjects} subjects. After StartStopSplitter or "
            "LandmarkBuilder, end the pipeline with FrailtyPHRegressor, or wrap another learner in "
            "LandmarkPredictor."
        )


def _on_grid(estimator: Any, X: Any, grid: Array, options: dict[str, Any]) -> tuple[Array, float]:
    """Return the curves at sorted times, and the last time that the model covers."""
    if hasattr(estimator, "predict_cumulative_incidence"):
        return np.asarray(
            estimator.predict_cumulative_incidence(X, times=grid, **options), dtype=np.float64
        ), np.inf
    survival, reach = survival_on_grid(estimator, X, grid, **options)
    return np.stack([survival, 1 - survival], axis=1), reach


def survival_on_grid(estimator: Any, X: Any, grid: Array, **options: Any) -> tuple[Array, float]:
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
    return np.where(later(grid, reach), np.nan, survival), reach


def _lifelines_survival(
    estimator: Any, rows: pd.DataFrame, grid: Array, options: dict[str, Any]
) -> tuple[Array, float]:
    # The answer has a column per subject, and groups the columns by stratum.
    predict, follow_up = estimator.predict_survival_function, float(np.max(estimator.durations))
    if not takes(predict, "conditional_after"):  # Aalen's model ignores `times` and answers at its own
        curves = predict(rows, **options)[rows.index]
        steps = count_up_to(curves.index.to_numpy(np.float64), grid)
        return np.where(steps > 0, curves.to_numpy().T[:, steps - 1], 1.0), follow_up
    survival = predict(rows, times=grid, **options)[rows.index].to_numpy().T
    if getattr(estimator, "baseline_estimation_method", None) != "breslow":
        return survival, np.inf
    # Cox's curve is held flat outside the training times: before the first it would start below 1.
    return np.where(later(np.min(estimator.durations), grid), 1.0, survival), follow_up
