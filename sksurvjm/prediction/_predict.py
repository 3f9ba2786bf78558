"""Dynamic predictions as labelled tables."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import read_times
from sksurvjm.cohort import PLANNED, as_frame, later, read_per_subject, split_cohort
from sksurvjm.inference import normal_quantile
from sksurvjm.numerics import Array
from sksurvjm.prediction._query import Query


def predict_survival(
    model: Any, X: Any, times: ArrayLike, *, landmark: Any, path: Any = None, **options: Any
) -> pd.DataFrame:
    """Predict the probability of no event by each time, given the history and no event by the landmark.

    Nothing recorded after the landmark reaches the model. For recurrent events, "no event" means no further
    one.

    Parameters
    ----------
    model : estimator, Pipeline or search
        Fitted. The last step may be from another package, if it has ``predict_survival_function`` or
        ``predict_cumulative_incidence``.
    X : dataframe or array
        A cohort, or time-fixed data, with one row per subject.
    times : float or array of shape (n_times,)
        On the study clock, in any order. A time at or before the landmark gives 1.
    landmark : float, pandas.Series or "last_visit"
        The time to which the subjects are known to be event-free. A Series is matched by id.
    path : dataframe or dict, optional
        Planned values of step covariates, such as ``{"time": [6], "treated": [1]}``. Each acts after its
        time, which must not be before the landmark. With an id column, a row applies to that subject alone.
        By default, step covariates stay at their last value.
    **options
        For the final estimator, such as ``frailty="fitted"`` or ``plug_in=True``.

    Returns
    -------
    pandas.DataFrame
        Subjects by times, in the order asked.
    """
    columns, query = _time_index(times), Query.prepare(model, X, landmark, path)
    curves = query.incidence(columns, **options)
    table = pd.DataFrame(curves[:, 0], query.ids, columns)
    # Its complement is the risk of any event, which with a single cause answers either question.
    cause = {"cause": "any"} if curves.shape[1] > 2 else {}
    table.attrs = _question(query, landmark, times=_Times(columns.tolist()), **cause)
    return table


def predict_incidence(
    model: Any,
    X: Any,
    times: ArrayLike,
    *,
    landmark: Any,
    cause: int | str = 1,
    path: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Predict the probability of an event of one cause between the landmark and each time.

    The other causes compete, so the incidences of all causes and survival sum to 1. `cause` is a number or
    ``"any"``; the other parameters are those of :func:`predict_survival`.

    Returns
    -------
    pandas.DataFrame
        Subjects by times, in the order asked.
    """
    columns, query = _time_index(times), Query.prepare(model, X, landmark, path)
    table = pd.DataFrame(of_cause(query.incidence(columns, **options), cause), query.ids, columns)
    table.attrs = _question(query, landmark, times=_Times(columns.tolist()), cause=cause)
    return table


def predict_risk(
    model: Any,
    X: Any,
    horizon: float,
    *,
    landmark: Any,
    cause: int | str = 1,
    path: Any = None,
    **options: Any,
) -> pd.Series:
    """Predict the probability of an event in ``(landmark, landmark + horizon]``, given none by the landmark.

    Parameters
    ----------
    model, X, landmark, path, **options
        As for :func:`predict_survival`.
    horizon : float
        The length of the window.
    cause : int or "any", default=1

    Returns
    -------
    pandas.Series
        By id. Its ``attrs`` hold the landmark, horizon and cause, which the metrics check.
    """
    query = Query.prepare(model, X, landmark, path)
    curves = query.incidence(_window_ends(query, horizon), **options)
    risk = pd.Series(of_cause(curves, cause)[:, 0], query.ids, name="risk")
    risk.attrs = _question(query, landmark, horizon=float(horizon), cause=cause)
    return risk


def predict_event_count(
    model: Any, X: Any, times: ArrayLike, *, landmark: Any, path: Any = None, **options: Any
) -> pd.DataFrame:
    """Predict the expected number of recurrent events between the landmark and each time.

    The parameters are those of :func:`predict_survival`; the model ends in a ``FrailtyPHRegressor``.

    Returns
    -------
    pandas.DataFrame
        Subjects by times, in the order asked.
    """
    columns, query = _time_index(times), Query.prepare(model, X, landmark, path)
    return pd.DataFrame(query.expected_count(columns, **options), query.ids, columns)


def predict_survival_interval(
    model: Any,
    X: Any,
    times: ArrayLike,
    *,
    landmark: Any,
    level: float = 0.95,
    path: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Predict survival, with a pointwise confidence interval for the uncertainty of the fitted parameters.

    The interval is normal on the complementary log-log scale, by the delta method, so it stays within 0 and
    1. `level` is its coverage, and the other parameters are those of :func:`predict_survival`. The model ends
    in a ``FrailtyPHRegressor`` or a ``JointModelPredictor``.

    Returns
    -------
    pandas.DataFrame
        Indexed by id and time, with the columns ``estimate``, ``se``, ``lower`` and ``upper``.
    """
    z, columns, query = normal_quantile(level), _time_index(times), Query.prepare(model, X, landmark, path)
    estimate, se = (values[:, 0].ravel() for values in query.incidence_with_se(columns, **options))
    with np.errstate(divide="ignore"):
        low, high = _hazard_bounds(-np.log(estimate), se, z)
    ids = query.ids.repeat(len(columns))
    levels = [*map(ids.get_level_values, range(ids.nlevels)), np.tile(columns, len(query.ids))]
    table = {"estimate": estimate, "se": se, "lower": np.exp(-high), "upper": np.exp(-low)}
    return pd.DataFrame(table, pd.MultiIndex.from_arrays(levels, names=[*ids.names, "time"]))


def predict_risk_interval(
    model: Any,
    X: Any,
    horizon: float,
    *,
    landmark: Any,
    cause: int | str = 1,
    level: float = 0.95,
    path: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Predict the risk in a window, with a confidence interval for the uncertainty of the fitted parameters.

    See :func:`predict_risk` for the risk and :func:`predict_survival_interval` for the interval.

    Returns
    -------
    pandas.DataFrame
        By id, with the columns ``estimate``, ``se``, ``lower`` and ``upper``.
    """
    z, query = normal_quantile(level), Query.prepare(model, X, landmark, path)
    curves, errors = query.incidence_with_se(_window_ends(query, horizon), **options)
    risk, se = of_cause(curves, cause)[:, 0], errors[:, 0 if cause == "any" else int(cause), 0]
    with np.errstate(divide="ignore"):
        low, high = _hazard_bounds(-np.log1p(-np.clip(risk, 0, 1)), se, z)
    table = pd.DataFrame(
        {"estimate": risk, "se": se, "lower": -np.expm1(-low), "upper": -np.expm1(-high)}, query.ids
    )
    table.attrs = _question(query, landmark, horizon=float(horizon), cause=cause)
    return table


def risk_history(
    model: Any, X: Any, horizon: float, *, cause: int | str = 1, level: float | None = None, **options: Any
) -> pd.DataFrame:
    """Predict a patient's risk afresh at each of their visits, from what was known then.

    Parameters
    ----------
    model, horizon, cause, **options
        As for :func:`predict_risk`.
    X : dataframe
        A cohort of one patient, such as ``X.loc[[id]]``, or of several. A patient with no visit from time 0
        on gets one prediction, at 0.
    level : float, optional
        The coverage of an interval to add, as :func:`predict_risk_interval` gives.

    Returns
    -------
    pandas.DataFrame
        A row per visit, indexed by id: ``landmark``, ``risk`` and, given `level`, ``se``, ``lower`` and
        ``upper``.
    """
    X = as_frame(X)
    history = split_cohort(X)[1]
    history = history.select(~later(0.0, history.time) & ~history.flag(PLANNED))
    unseen = np.flatnonzero(np.diff(history.offsets) == 0)
    subject = np.insert(history.subject, history.offsets[unseen], unseen)
    landmark = np.maximum(np.insert(history.time, history.offsets[unseen], 0), 0)
    ask = {"landmark": landmark, "cause": cause, **options}
    if level is None:
        table = predict_risk(model, X.iloc[subject], horizon, **ask).to_frame()
    else:
        table = predict_risk_interval(model, X.iloc[subject], horizon, level=level, **ask)
    table.attrs = {}
    table.insert(0, "landmark", landmark)
    return table.rename(columns={"estimate": "risk"})


def _time_index(times: ArrayLike) -> pd.Index:
    if np.ndim(times) > 1:
        raise ValueError("times must be one list for all subjects; conditional_incidence takes one for each.")
    read_times(times, 1)
    return pd.Index(np.atleast_1d(np.asarray(times)), name="time")


def _window_ends(query: Query, horizon: float) -> Array:
    if np.ndim(horizon) or (length := read_per_subject(horizon, query.ids, "horizon"))[0] <= 0:
        raise ValueError(f"horizon must be one positive number; got {horizon!r}.")
    return (query.landmark + length)[:, None]


def of_cause(curves: Array, cause: int | str) -> Array:
    """Return the cumulative incidence of one cause, or of "any", from curves with survival first."""
    if cause == "any":
        return np.minimum(curves[:, 1:].sum(axis=1), 1)
    if cause not in range(1, curves.shape[1]):
        raise ValueError(
            f"cause must be 'any' or one of the model's, {list(range(1, curves.shape[1]))}; got {cause!r}."
        )
    return curves[:, int(cause)]


class _Times(tuple[float, ...]):
    """Times in ``attrs``, which pandas compares with ``==`` (so no array) and copies at every step."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _question(query: Query, landmark: Any, **asked: Any) -> dict[str, Any]:
    """Return the ``attrs`` by which the metrics refuse a prediction that answers another question."""
    if not isinstance(landmark, str):
        each = query.landmark
        landmark = float(each[0]) if (each == each[0]).all() else _Times(each.tolist())
    return {"landmark": landmark, **asked, **({"recurrent": True} if query.recurrent else {})}


def _hazard_bounds(hazard: Array, se: Array, z: float) -> tuple[Array, Array]:
    """Return bounds on ``hazard = -log(p)`` from the standard error of p, normal for the hazard's log."""
    certain = (hazard <= 0) | np.isinf(hazard)
    with np.errstate(all="ignore"):
        factor = np.where(certain, 1.0, np.exp(z * se / (np.exp(-hazard) * hazard)))
    return hazard / factor, hazard * factor
