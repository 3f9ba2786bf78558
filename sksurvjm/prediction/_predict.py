"""Dynamic predictions as labelled tables."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, WhichFrailty, read_times
from sksurvjm.cohort import Cohort, later, read_per_subject
from sksurvjm.exceptions import UndefinedWarning, first_few
from sksurvjm.hazard import Cause, listed
from sksurvjm.numerics import Array
from sksurvjm.partitions import is_partitioned
from sksurvjm.prediction._partitioned import predict_by_partition
from sksurvjm.prediction._query import Query, spared


def predict_survival(
    model: BaseEstimator,
    X: Cohort,
    times: ArrayLike,
    *,
    landmark: Landmark,
    cause: Cause | None = None,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict the probability of no event by each time, given the history and no event by the landmark.

    Nothing recorded after the landmark reaches the model. For recurrent events, "no event" means no further
    one. In an event history it means no final event, whatever comes before.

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
    cause : int, str or list of them, optional
        As for :func:`predict_risk`. The curve is then 1 less the cumulative incidence of that event, so
        ``["relapse", "death"]`` gives relapse-free survival.
    path : dataframe or dict, optional
        Planned values of step covariates, such as ``{"time": [6], "treated": [1]}``. Each acts after its
        time, which must not be before the landmark. With an id column, a row applies to that subject alone.
        By default, step covariates stay at their last value.
    frailty : {"marginal", "fitted"}, default="marginal"
        For a ``FrailtyPHRegressor``, ``"fitted"`` uses what all the training data say of the subject's
        cluster, in place of the subject's own history. A cluster that was not in training stays marginal.
    plug_in : bool, default=False
        Fix the frailty or the random effects at their posterior mean, in place of averaging over them.

    Returns
    -------
    pandas.DataFrame
        Subjects by times, in the order asked.

    References
    ----------
    van Houwelingen, H. C. and Putter, H. (2012). Dynamic Prediction in Clinical Survival Analysis.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age"], varying=["log_bili"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_survival(model, X.loc[[2, 4]], [4, 5], landmark=3).round(2)
    time     4     5
    id
    2     0.96  0.93
    4     0.93  0.87
    """
    if is_partitioned(X):
        return predict_by_partition(predict_survival, locals(), "landmark")
    columns, query = time_index(times), Query.prepare(model, X, landmark, path, frailty, plug_in)
    curves = unless_early(query, columns, query.ask(columns, cause).estimate)[0]
    table = pd.DataFrame(spared(curves, cause), query.ids, columns)
    # Its complement is the risk of any event, which with a single cause answers either question.
    asked = {"cause": cause} if cause is not None else {"cause": "any"} if curves.shape[1] > 2 else {}
    table.attrs = question(query, landmark, times=_SharedTuple(columns.tolist()), **asked)
    return table


def predict_incidence(
    model: BaseEstimator,
    X: Cohort,
    times: ArrayLike,
    *,
    landmark: Landmark,
    cause: Cause = 1,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict the probability of an event of one cause between the landmark and each time.

    The other causes compete, so the incidences of all causes and survival sum to 1. `cause` is as for
    :func:`predict_risk`; the other parameters are those of :func:`predict_survival`.

    Returns
    -------
    pandas.DataFrame
        Subjects by times, in the order asked.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["node4"], events={"recurrence": ("recurrence_time", "recurrence")})
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_incidence(model, X.loc[[2]], [365, 730], landmark=0, cause="recurrence").round(2)
    time   365   730
    id
    2     0.18  0.31
    """
    if is_partitioned(X):
        return predict_by_partition(predict_incidence, locals(), "landmark")
    columns, query = time_index(times), Query.prepare(model, X, landmark, path, frailty, plug_in)
    table = pd.DataFrame(*unless_early(query, columns, query.risk(columns, cause)), query.ids, columns)
    table.attrs = question(query, landmark, times=_SharedTuple(columns.tolist()), cause=cause)
    return table


def predict_risk(
    model: BaseEstimator,
    X: Cohort,
    horizon: float,
    *,
    landmark: Landmark,
    cause: Cause = 1,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.Series:
    """Predict the probability of an event in ``(landmark, landmark + horizon]``, given none by the landmark.

    Parameters
    ----------
    model, X, landmark, path, frailty, plug_in
        As for :func:`predict_survival`.
    horizon : float
        The length of the window.
    cause : int, str or list of them, default=1
        A cause of the final event, by its number or name, or ``"any"`` for all of them. The name of an event
        before the exit asks for its next occurrence, with which the final event competes; that risk is NaN
        for those who have had an event that cannot happen again. A list asks for the first of its events.

    Returns
    -------
    pandas.Series
        By id. Its ``attrs`` hold the landmark, horizon and cause, which the metrics check.

    References
    ----------
    van Houwelingen, H. C. and Putter, H. (2012). Dynamic Prediction in Clinical Survival Analysis.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["node4"], events={"recurrence": ("recurrence_time", "recurrence")})
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_risk(model, X.loc[[2, 4]], 730, landmark=0).round(2).tolist()
    [0.16, 0.39]
    >>> either = ["recurrence", "death"]
    >>> sj.predict_risk(model, X.loc[[2, 4]], 730, landmark=0, cause=either).round(2).tolist()
    [0.33, 0.61]
    """
    if is_partitioned(X):
        return predict_by_partition(predict_risk, locals(), "landmark")
    query = Query.prepare(model, X, landmark, path, frailty, plug_in)
    ends = window_ends(query, horizon)
    (values,) = unless_early(query, ends, query.risk(ends, cause))
    risk = pd.Series(values[:, 0], query.ids, name="risk")
    risk.attrs = question(query, landmark, horizon=float(horizon), cause=cause)
    return risk


def predict_event_count(
    model: BaseEstimator,
    X: Cohort,
    times: ArrayLike,
    *,
    landmark: Landmark,
    cause: Cause | None = None,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict the expected number of recurrent events between the landmark and each time.

    There are none after the final event, so someone who is likely to die soon expects few. `cause` names the
    event to count, if several recur. The other parameters are those of :func:`predict_survival`; the model
    ends in a ``FrailtyPHRegressor`` or a ``JointModelPredictor``.

    Returns
    -------
    pandas.DataFrame
        Subjects by times, in the order asked.

    References
    ----------
    Cook, R. J. and Lawless, J. F. (2007). The Statistical Analysis of Recurrent Events.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> subjects, _, events = sj.datasets.make_admissions(200, random_state=0)
    >>> X, y = sj.make_cohort(subjects, id="id", event_time="time", event="death", baseline=["x"],
    ...                       events=events, recurrent=["admission"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_event_count(model, X[:2], [1, 3], landmark=0).round(1)
    time    1    3
    id
    0     0.4  1.1
    1     0.5  1.2
    """
    if is_partitioned(X):
        return predict_by_partition(predict_event_count, locals(), "landmark")
    columns, query = time_index(times), Query.prepare(model, X, landmark, path, frailty, plug_in)
    counts = query.ask(columns, cause, estimand="count").estimate[:, 0]
    return pd.DataFrame(*unless_early(query, columns, counts), query.ids, columns)


def conditional_incidence(
    model: BaseEstimator,
    X: Cohort,
    times: ArrayLike,
    landmark: Landmark,
    *,
    cause: Cause | None = None,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> Array:
    """Predict survival and each cause's cumulative incidence, given no event by the landmark.

    This is the array behind :func:`predict_survival`, :func:`predict_incidence` and :func:`predict_risk`,
    and has their parameters. `times` may also have a row for each subject.

    Returns
    -------
    ndarray of shape (n_subjects, n_causes + 1, n_times)
        Survival first. With a `cause` there are three curves: nothing yet, that event first, and a competing
        final event first.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age"], varying=["log_bili"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.conditional_incidence(model, X.loc[[2, 4]], [[4], [5]], landmark=3)[..., 0].round(2)
    array([[0.96, 0.04],
           [0.87, 0.13]])
    """
    if is_partitioned(X):
        return predict_by_partition(conditional_incidence, locals(), "landmark")
    return Query.prepare(model, X, landmark, path, frailty, plug_in).ask(times, cause).estimate


def time_index(times: ArrayLike) -> pd.Index:
    """Return the times asked for, as the columns of a table."""
    if np.ndim(times) > 1:
        raise ValueError("times must be one list for all subjects; conditional_incidence takes one for each.")
    read_times(times, 1)
    return pd.Index(np.atleast_1d(np.asarray(times)), name="time")


def by_subject(ids: pd.Index, *levels: pd.Index) -> pd.MultiIndex:
    """Return the index of a long table: each subject, by every combination of the `levels`."""
    places = np.indices([len(ids), *map(len, levels)]).reshape(1 + len(levels), -1)
    ids = ids.take(places[0])
    arrays = [*map(ids.get_level_values, range(ids.nlevels)), *map(pd.Index.take, levels, places[1:])]
    return pd.MultiIndex.from_arrays(arrays, names=[*ids.names, *(level.name for level in levels)])


def unless_early(query: Query, times: ArrayLike, *answers: Array) -> list[Array]:
    """Return answers with NaN for the subjects whose `times` all end before the training follow-up began."""
    origin = getattr(query.estimator, "origin_", 0.0)
    last = read_times(times, len(query.ids)).max(axis=1) if origin else query.landmark
    if not (early := later(last, query.landmark) & ~later(last, origin)).any():
        return list(answers)
    warnings.warn(
        f"The predictions for subjects {first_few(query.ids[early])} are NaN: they end before the earliest "
        f"training entry, at {origin:g}. Landmarks and times are on the study clock.",
        UndefinedWarning,
        stacklevel=3,
    )
    return [np.where(early, np.nan, values.T).T for values in answers]


def window_ends(query: Query, horizon: float) -> Array:
    """Return the end of each subject's window, as a column."""
    if np.ndim(horizon) or (length := read_per_subject(horizon, pd.RangeIndex(1), "horizon"))[0] <= 0:
        raise ValueError(f"horizon must be one positive number; got {horizon!r}.")
    return (query.landmark + length)[:, None]


class _SharedTuple(tuple[float, ...]):
    """Times in ``attrs``, which pandas compares with ``==`` (so no array) and copies at every step."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def question(query: Query, landmark: Landmark, **asked: Any) -> dict[str, Any]:
    """Return the ``attrs`` by which the metrics refuse a prediction that answers another question."""
    if not isinstance(landmark, str):
        each = query.landmark
        landmark = float(each[0]) if len(each) and (each == each[0]).all() else _SharedTuple(each.tolist())
    if not isinstance(cause := asked.get("cause", 1), str | Integral):
        asked["cause"] = tuple(listed(cause))
    schema = query.schema
    known: dict[str, object] = {"recurrent": schema.final_recurs, "time_unit": schema.time_unit}
    known["causes"] = schema.causes_named and len(schema.causes) > 1 and schema.causes
    known = {name: value for name, value in known.items() if value}
    return {"landmark": landmark, **asked, **known, **query.notes()}
