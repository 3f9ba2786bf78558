"""The median time to an event: where a survival curve first falls to a half."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import Landmark, Path, WhichFrailty
from sksurvjm.cohort import Cohort
from sksurvjm.exceptions import UndefinedWarning, first_few
from sksurvjm.hazard import Cause
from sksurvjm.partitions import is_partitioned
from sksurvjm.prediction._batches import queries_by_jumps, undefined_warnings
from sksurvjm.prediction._bracket import FARTHEST, N_PROBES, Bracket, Jumps
from sksurvjm.prediction._intervals import survival_band
from sksurvjm.prediction._partitioned import predict_by_partition
from sksurvjm.prediction._query import Query

# The band is first read at these multiples of the estimated median.
_AROUND = np.array([0.25, 0.5, 0.62, 0.72, 0.82, 0.92, 1, 1.09, 1.22, 1.45, 2])


def predict_median(
    model: BaseEstimator,
    X: Cohort,
    *,
    landmark: Landmark,
    cause: Cause | None = None,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.Series:
    """Predict the median time from the landmark to the final event, or to the event that `cause` names.

    This is the first time at which the curve of :func:`predict_survival`, whose parameters these are, is a
    half or less. With a `cause`, it is when that event's cumulative incidence reaches a half. On a
    step curve it is one of the jumps, exactly. A smooth baseline is followed past the end
    of the training data, as it is there.

    Returns
    -------
    pandas.Series
        By id: the time left, counted from the landmark. NaN where the curve ends, or levels off, above a
        half.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["node4"], events={"recurrence": ("recurrence_time", "recurrence")})
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_median(model, X.loc[[4]], landmark=0).tolist()
    [963.0]
    >>> sj.predict_median(model, X.loc[[4]], landmark=0, cause=["recurrence", "death"]).tolist()
    [499.0]
    """
    if is_partitioned(X):
        return predict_by_partition(predict_median, locals(), "landmark")
    queries = queries_by_jumps(model, X, landmark, 2 * N_PROBES, path, frailty, plug_in, read=False)
    return _medians(queries, cause, None)["estimate"].rename("median")


def predict_median_interval(
    model: BaseEstimator,
    X: Cohort,
    *,
    landmark: Landmark,
    cause: Cause | None = None,
    level: float = 0.95,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict the median time left, with Brookmeyer and Crowley's confidence interval.

    The limits are the times at which the band of :func:`predict_survival_interval` falls to a half.

    Returns
    -------
    pandas.DataFrame
        By id, with the columns ``estimate``, ``lower`` and ``upper``. Each is NaN if its curve does not get
        to a half, so a lower limit may stand alone.

    References
    ----------
    Brookmeyer, R. and Crowley, J. (1982). A confidence interval for the median survival time. Biometrics 38,
    29-41.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age"], varying=["log_bili"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.predict_median_interval(model, X.loc[[4]], landmark=3).round(1)
        estimate  lower  upper
    id
    4        7.3    6.0   10.9
    """
    if is_partitioned(X):
        return predict_by_partition(predict_median_interval, locals(), "landmark")
    queries = queries_by_jumps(model, X, landmark, 2 * N_PROBES, path, frailty, plug_in, read=False)
    return _medians(queries, cause, level)


def _medians(queries: Iterable[Query], cause: Cause | None, level: float | None) -> pd.DataFrame:
    tables = []
    # The search looks past the end of a curve on purpose.
    with undefined_warnings(limit=0):
        for query in queries:
            tables.append(_table(query, cause, level))
    table = pd.concat(tables)
    if (absent := table.pop("absent").to_numpy()).any():
        warnings.warn(
            f"The model has no curve after the landmark of subjects {first_few(table.index[absent])}, so "
            "their medians are NaN. It does not cover that landmark, or they are past the event.",
            UndefinedWarning,
            stacklevel=3,
        )
    return table


def _table(query: Query, cause: Cause | None, level: float | None) -> pd.DataFrame:
    start, jumps = query.landmark[:, None], Jumps(*query.ordered_jumps(), query.landmark)
    median = Bracket(jumps)
    while (probes := median.probes()).any():
        median.narrow(probes, query.survival(start + probes, cause))
    table = {"estimate": median.crossing(), "absent": median.has_no_curve()}
    if level is not None:
        edges = {name: Bracket(jumps) for name in ("lower", "upper")}
        probes = np.where(median.low < FARTHEST, median.low, 0)[:, None] * _AROUND
        while True:
            band = survival_band(query, start + probes, cause, level)
            for name, edge in edges.items():
                edge.narrow(probes, band[name])
            if not (probes := np.sort(np.hstack([edge.probes() for edge in edges.values()]))).any():
                break
            probes = probes[:, probes.any(axis=0)]
        table |= {name: edge.crossing() for name, edge in edges.items()}
    return pd.DataFrame(table, query.ids)
