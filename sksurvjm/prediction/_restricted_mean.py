"""The mean time free of an event within a horizon: the area under a survival curve."""

import numpy as np
import pandas as pd
from scipy.special import exprel
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, WhichFrailty
from sksurvjm.cohort import Cohort
from sksurvjm.hazard import Cause
from sksurvjm.numerics import Array
from sksurvjm.partitions import is_partitioned
from sksurvjm.prediction._areas import POINTS, areas_under, quadrature
from sksurvjm.prediction._batches import queries_by_jumps, undefined_warnings
from sksurvjm.prediction._intervals import hazard_limits, survival_band
from sksurvjm.prediction._partitioned import predict_by_partition
from sksurvjm.prediction._predict import window_ends
from sksurvjm.prediction._query import Query
from sksurvjm.prediction._states import state_names, states_estimand

# A standard error needs fewer digits, and its cost grows with the square of the times.
_STRETCHES = 64


def predict_restricted_mean(
    model: BaseEstimator,
    X: Cohort,
    horizon: float,
    *,
    landmark: Landmark,
    cause: Cause | None = None,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.Series:
    """Predict the mean time free of the final event in ``(landmark, landmark + horizon]``.

    This is the area under the curve of :func:`predict_survival`, summed exactly if the curve is a step
    function. It is NaN, with a warning, if the curve ends before the horizon. With a `cause` it is the
    horizon less the mean time lost to that event; the parameters are those of :func:`predict_survival`.

    Returns
    -------
    pandas.Series
        By id: a time from 0 to `horizon`, counted from the landmark.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age"], varying=["log_bili"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_restricted_mean(model, X.loc[[2, 4]], 5, landmark=3).round(1).tolist()
    [4.6, 4.2]
    """
    if is_partitioned(X):
        return predict_by_partition(predict_restricted_mean, locals(), "landmark")
    ids, areas = areas_under(
        lambda query, times: query.survival(times, cause)[:, None],
        model,
        X,
        landmark,
        horizon,
        path,
        frailty,
        plug_in,
    )
    return pd.Series(areas[:, 0], ids, name="restricted_mean").clip(upper=horizon)


def predict_restricted_mean_interval(
    model: BaseEstimator,
    X: Cohort,
    horizon: float,
    *,
    landmark: Landmark,
    cause: Cause | None = None,
    level: float = 0.95,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict the restricted mean, with a confidence interval for the uncertainty of the fitted parameters.

    The standard error allows for the covariance of the curve across times. The interval is that of
    :func:`predict_survival_interval` for the share of the horizon that is spent event-free, so it stays
    between 0 and `horizon`.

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
    >>> sj.predict_restricted_mean_interval(model, X.loc[[4]], 5, landmark=3).round(1)
        estimate   se  lower  upper
    id
    4        4.2  0.1    4.0    4.4
    """
    if is_partitioned(X):
        return predict_by_partition(predict_restricted_mean_interval, locals(), "landmark")
    with undefined_warnings(limit=1):
        return pd.concat(
            _interval(query, horizon, cause, level)
            for query in queries_by_jumps(model, X, landmark, POINTS, path, frailty, plug_in)
        )


def predict_time_in_states(
    model: BaseEstimator,
    X: Cohort,
    horizon: float,
    *,
    landmark: Landmark,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict the mean time spent in each state in ``(landmark, landmark + horizon]``.

    Each is the area under a curve of :func:`predict_states`, which counts every stay in the state. The time
    in a final state, such as death, is the time lost to it. The parameters are those of :func:`predict_risk`.

    Returns
    -------
    pandas.DataFrame
        By id, with a column for each state. Each row sums to `horizon`.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["node4"], events={"recurrence": ("recurrence_time", "recurrence")})
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_time_in_states(model, X.loc[[2, 4]], 1825, landmark=0).round()
    state   start  recurrence  death
    id
    2      1269.0       208.0  348.0
    4       810.0       267.0  748.0
    """
    if is_partitioned(X):
        return predict_by_partition(predict_time_in_states, locals(), "landmark")
    names: list[pd.Index] = []

    def occupancy(query: Query, times: Array) -> Array:
        curves = query.ask(times, estimand=states_estimand(query, X)).estimate
        names[:] = [state_names(query, curves.shape[1])]
        return curves

    ids, areas = areas_under(occupancy, model, X, landmark, horizon, path, frailty, plug_in)
    return pd.DataFrame(areas, ids, names[0])


def _interval(query: Query, horizon: float, cause: Cause | None, level: float) -> pd.DataFrame:
    times, widths = quadrature(query, horizon)
    survival = query.survival(times, cause)
    estimate = np.minimum(np.sum(areas := survival * widths, axis=1), horizon)
    times, weights = _stretches(times, np.nan_to_num(survival, nan=1.0), np.nan_to_num(areas))
    _, errors, df = query.ask(times, cause, level=level, weights=weights)
    assert errors is not None
    se = errors[:, int(cause is not None), 0]
    with np.errstate(divide="ignore"):
        low, high = hazard_limits(-np.log(estimate / horizon), se / horizon, level, df)
    lower, upper = horizon * np.exp(-high), horizon * np.exp(-low)
    if (flat := survival[:, -2] == 1).any():
        # With no event in the training data, the limit is the mean under the highest plausible steady hazard.
        floor = survival_band(query, window_ends(query, horizon), cause, level)["lower"][:, 0]
        with np.errstate(divide="ignore"):
            lower, upper = (
                np.where(flat, horizon * exprel(np.log(floor)), lower),
                np.where(flat, horizon, upper),
            )
    table = pd.DataFrame({"estimate": estimate, "se": se, "lower": lower, "upper": upper}, query.ids)
    return table.where(table["estimate"].notna(), axis=0)


def _stretches(times: Array, survival: Array, areas: Array) -> tuple[Array, Array]:
    """Return a few times, with weights under which the survival there sums to the same area.

    A curve of few steps keeps one time on each, and so loses nothing. Otherwise each time stands for a
    stretch, at the stretch's mean cumulative hazard: an error in survival grows with that.
    """
    n, tiny = len(times), np.finfo(np.float64).tiny
    hazard = np.maximum.accumulate(-np.log(np.maximum(survival, tiny)), axis=1)
    step = np.cumsum(np.diff(hazard, axis=1, prepend=hazard[:, :1]) > 0, axis=1)
    # A stretch errs by about its area times its rise in hazard, which this spreads evenly.
    doubt = np.cumsum(np.sqrt(areas * np.diff(hazard, axis=1, prepend=0)), axis=1)
    even = (doubt / (doubt[:, -1:] + tiny) * (_STRETCHES - 1)).astype(np.intp)
    stretch = np.where(step[:, -1:] < _STRETCHES, step, even)
    size = stretch.max() + 1
    key = (stretch + size * np.arange(n)[:, None]).ravel()
    total, moment = (
        np.bincount(key, part.ravel(), n * size).reshape(n, size) for part in (areas, areas * hazard)
    )
    between = (hazard[:, 1:] + hazard[:, :-1]) / 2
    place = np.array([np.searchsorted(*pair) for pair in zip(between, moment / (total + tiny), strict=True)])
    height = np.take_along_axis(survival, place, axis=1)
    return np.take_along_axis(times, place, axis=1), total / np.where(height > 0, height, 1)
