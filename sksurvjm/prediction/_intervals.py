"""Confidence intervals for survival and risk, from the uncertainty of the fitted parameters."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, WhichFrailty
from sksurvjm.cohort import Cohort
from sksurvjm.hazard import Cause
from sksurvjm.inference import t_quantile
from sksurvjm.numerics import Array, Flags
from sksurvjm.partitions import is_partitioned
from sksurvjm.prediction._partitioned import predict_by_partition
from sksurvjm.prediction._predict import by_subject, question, time_index, unless_early, window_ends
from sksurvjm.prediction._query import Query, spared


def predict_survival_interval(
    model: BaseEstimator,
    X: Cohort,
    times: ArrayLike,
    *,
    landmark: Landmark,
    cause: Cause | None = None,
    level: float = 0.95,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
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

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age"], varying=["log_bili"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_survival_interval(model, X.loc[[4]], [4, 5], landmark=3).round(2)
             estimate    se  lower  upper
    id time
    4  4         0.93  0.02   0.89   0.96
       5         0.87  0.02   0.81   0.91
    """
    if is_partitioned(X):
        return predict_by_partition(predict_survival_interval, locals(), "landmark")
    columns, query = time_index(times), Query.prepare(model, X, landmark, path, frailty, plug_in)
    found = survival_band(query, columns, cause, level)
    table = dict(zip(found, map(np.ravel, unless_early(query, columns, *found.values())), strict=True))
    return pd.DataFrame(table, by_subject(query.ids, columns))


def predict_risk_interval(
    model: BaseEstimator,
    X: Cohort,
    horizon: float,
    *,
    landmark: Landmark,
    cause: Cause = 1,
    level: float = 0.95,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict the risk in a window, with a confidence interval for the uncertainty of the fitted parameters.

    See :func:`predict_risk` for the risk and :func:`predict_survival_interval` for the interval.

    Returns
    -------
    pandas.DataFrame
        By id, with the columns ``estimate``, ``se``, ``lower`` and ``upper``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age"], varying=["log_bili"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_risk_interval(model, X.loc[[2, 4]], 2, landmark=3).round(2)
        estimate    se  lower  upper
    id
    2       0.07  0.02   0.05   0.11
    4       0.13  0.02   0.09   0.19
    """
    if is_partitioned(X):
        return predict_by_partition(predict_risk_interval, locals(), "landmark")
    query = Query.prepare(model, X, landmark, path, frailty, plug_in)
    table = risk_interval(query, horizon, cause, level)
    table.attrs = question(query, landmark, horizon=float(horizon), cause=cause)
    return table


def predict_event_count_interval(
    model: BaseEstimator,
    X: Cohort,
    times: ArrayLike,
    *,
    landmark: Landmark,
    cause: Cause | None = None,
    level: float = 0.95,
    path: Path | None = None,
) -> pd.DataFrame:
    """Predict the expected number of recurrent events, with a pointwise confidence interval.

    The interval is for the expectation of :func:`predict_event_count`, whose parameters these are, and not
    for the number that one subject will have. It is symmetric on the log scale, by the delta method.

    Returns
    -------
    pandas.DataFrame
        Indexed by id and time, with the columns ``estimate``, ``se``, ``lower`` and ``upper``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> subjects, _, events = sj.datasets.make_admissions(200, random_state=0)
    >>> X, y = sj.make_cohort(subjects, id="id", event_time="time", event="death", baseline=["x"],
    ...                       events=events, recurrent=["admission"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_event_count_interval(model, X[:1], [1, 3], landmark=0).round(1)
             estimate   se  lower  upper
    id time
    0  1          0.4  0.1    0.3    0.6
       3          1.1  0.1    0.9    1.3
    """
    if is_partitioned(X):
        return predict_by_partition(predict_event_count_interval, locals(), "landmark")
    columns, query = time_index(times), Query.prepare(model, X, landmark, path)
    counts, errors, df = query.ask(columns, cause, estimand="count", level=level)
    assert errors is not None
    estimate, se = (values.ravel() for values in unless_early(query, columns, counts, errors))
    lower, upper = rate_limits(estimate, se, level, df)
    table = {"estimate": estimate, "se": se, "lower": lower, "upper": upper}
    return pd.DataFrame(table, by_subject(query.ids, columns))


def risk_interval(query: Query, horizon: float, cause: Cause, level: float) -> pd.DataFrame:
    """Return the table of `predict_risk_interval`."""
    columns = risk_band(query, window_ends(query, horizon), cause, level)
    return pd.DataFrame({name: values[:, 0] for name, values in columns.items()}, query.ids)


def risk_band(query: Query, times: ArrayLike, cause: Cause, level: float) -> dict[str, Array]:
    """Return the columns of `survival_band` for the cumulative incidence of one cause."""
    curves, errors, df = query.ask(times, cause, level=level)
    assert errors is not None
    estimate, se = unless_early(query, times, curves[:, 1], errors[:, 1])
    return band(estimate, se, False, level, df)


def survival_band(query: Query, times: ArrayLike, cause: Cause | None, level: float) -> dict[str, Array]:
    """Return survival's ``estimate``, ``se``, ``lower`` and ``upper``, each of shape (n, n_times)."""
    curves, errors, df = query.ask(times, cause, level=level)
    assert errors is not None
    return band(spared(curves, cause), errors[:, int(cause is not None)], True, level, df)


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

    Where p is exactly 0, the estimator gives as `se` what one event would change, as it does where p is 1.
    """
    with np.errstate(all="ignore"):
        low, high = rate_limits(hazard, se * np.exp(hazard), level, df)
        least = -np.log(-np.expm1(np.log((1 - level) / 2) * se))
    return np.where(np.isinf(hazard), least, low), np.where(np.isinf(hazard), np.inf, high)


def rate_limits(rate: Array, se: Array, level: float, df: float) -> tuple[Array, Array]:
    """Return confidence limits for an expected number of events, symmetric for its log.

    At exactly 0 that log says nothing, and the estimator gives as `se` what one event would add: the upper
    limit is then that of a Poisson count of 0.
    """
    with np.errstate(all="ignore"):
        factor = np.exp(t_quantile(level, df) * se / rate)
        low, high = rate / factor, rate * factor
    return np.where(rate <= 0, 0.0, low), np.where(rate <= 0, -np.log((1 - level) / 2) * se, high)
