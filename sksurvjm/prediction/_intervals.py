"""Confidence intervals for survival and risk, from the uncertainty of the fitted parameters."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.cohort import Cohort
from sksurvjm.inference import t_quantile
from sksurvjm.numerics import Array, Flags
from sksurvjm.prediction._path import Path
from sksurvjm.prediction._predict import by_subject, question, time_index, unless_early, window_ends
from sksurvjm.prediction._query import Landmark, Query, of_cause


def predict_survival_interval(
    model: BaseEstimator,
    X: Cohort,
    times: ArrayLike,
    *,
    landmark: Landmark,
    level: float = 0.95,
    path: Path | None = None,
    **options: object,
) -> pd.DataFrame:
    """Predict survival, with a pointwise confidence interval for the uncertainty of the fitted parameters.

    The interval is symmetric on the complementary log-log scale, by the delta method, so it stays within 0
    and 1. It uses Student's t if the fit has few clusters. Where the training data hold no event, survival is
    1, ``se`` is the hazard that one event would add, and the lower limit is exact for a Poisson count of 0.

    `level` is the coverage, and the other parameters are those of :func:`predict_survival`. The model ends in
    a ``FrailtyPHRegressor`` or a ``JointModelPredictor``.

    Returns
    -------
    pandas.DataFrame
        Indexed by id and time, with the columns ``estimate``, ``se``, ``lower`` and ``upper``.
    """
    columns, query = time_index(times), Query.prepare(model, X, landmark, path)
    found = survival_band(query, columns, level, **options)
    table = dict(zip(found, map(np.ravel, unless_early(query, columns, *found.values())), strict=True))
    return pd.DataFrame(table, by_subject(query.ids, columns))


def predict_risk_interval(
    model: BaseEstimator,
    X: Cohort,
    horizon: float,
    *,
    landmark: Landmark,
    cause: int | str = 1,
    level: float = 0.95,
    path: Path | None = None,
    **options: object,
) -> pd.DataFrame:
    """Predict the risk in a window, with a confidence interval for the uncertainty of the fitted parameters.

    See :func:`predict_risk` for the risk and :func:`predict_survival_interval` for the interval.

    Returns
    -------
    pandas.DataFrame
        By id, with the columns ``estimate``, ``se``, ``lower`` and ``upper``.
    """
    query = Query.prepare(model, X, landmark, path)
    table = risk_interval(query, horizon, cause, level, **options)
    table.attrs = question(query, landmark, horizon=float(horizon), cause=cause)
    return table


def risk_interval(
    query: Query, horizon: float, cause: int | str, level: float, **options: object
) -> pd.DataFrame:
    """Return the table of `predict_risk_interval`."""
    columns = risk_band(query, window_ends(query, horizon), cause, level, **options)
    return pd.DataFrame({name: values[:, 0] for name, values in columns.items()}, query.ids)


def risk_band(
    query: Query, times: ArrayLike, cause: int | str, level: float, **options: object
) -> dict[str, Array]:
    """Return the columns of `survival_band` for the cumulative incidence of one cause."""
    column, asked = query.cause(cause)
    curves, errors = unless_early(query, times, *query.incidence_with_se(times, None, **asked, **options))
    se = errors[:, 0 if column == "any" else int(column)]
    return band(of_cause(curves, column), se, False, level, query.df)


def survival_band(query: Query, times: ArrayLike, level: float, **options: object) -> dict[str, Array]:
    """Return survival's ``estimate``, ``se``, ``lower`` and ``upper``, each of shape (n, n_times)."""
    estimate, se = (values[:, 0] for values in query.incidence_with_se(times, None, **options))
    return band(estimate, se, True, level, query.df)


def band(estimate: Array, se: Array, stays: Flags | bool, level: float, df: float) -> dict[str, Array]:
    """Return the columns of an interval for a probability: of staying as one is, or else of an event."""
    with np.errstate(divide="ignore"):
        hazard = -np.where(stays, np.log(estimate), np.log1p(-np.clip(estimate, 0, 1)))
    low, high = hazard_limits(hazard, se, level, df)
    lower, upper = (
        np.where(stays, np.exp(-high), -np.expm1(-low)),
        np.where(stays, np.exp(-low), -np.expm1(-high)),
    )
    return {"estimate": estimate, "se": np.where(np.isinf(se), 1.0, se), "lower": lower, "upper": upper}


def hazard_limits(hazard: Array, se: Array, level: float, df: float) -> tuple[Array, Array]:
    """Return confidence limits for ``hazard = -log(p)`` from the standard error of p.

    They are symmetric for the hazard's log. Where p is exactly 1 or 0 that log says nothing, and the
    estimator gives as `se` what one event would change: the limit is then that of a Poisson count of 0.
    """
    width, unseen = t_quantile(level, df) * se, -np.log((1 - level) / 2) * se
    with np.errstate(all="ignore"):
        factor = np.exp(width / (np.exp(-hazard) * hazard))
        low = np.where(np.isinf(hazard), -np.log(-np.expm1(-unseen)), hazard / factor)
        high = np.where(np.isinf(hazard), np.inf, hazard * factor)
    return np.where(hazard <= 0, 0.0, low), np.where(hazard <= 0, unseen, high)
