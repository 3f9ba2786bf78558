"""Each patient's risk as it stood at each of their visits, or at regular steps."""

from numbers import Integral

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import Path, WhichFrailty, check_duration, read_subjects
from sksurvjm.cohort import (
    PLANNED,
    Cohort,
    History,
    PerSubject,
    later,
    read_per_subject,
    split_cohort,
)
from sksurvjm.hazard import Cause, listed
from sksurvjm.numerics import Array, Index
from sksurvjm.partitions import is_partitioned
from sksurvjm.prediction._batches import queries_over_time, undefined_warnings
from sksurvjm.prediction._intervals import risk_interval
from sksurvjm.prediction._partitioned import predict_by_partition
from sksurvjm.prediction._predict import window_ends
from sksurvjm.preprocessing import regular_times


def risk_history(
    model: BaseEstimator,
    X: Cohort,
    horizon: float,
    *,
    every: float | None = None,
    until: PerSubject | None = None,
    cause: Cause = 1,
    level: float | None = None,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict each patient's risk afresh at each visit, or at regular steps, from what was known then.

    Parameters
    ----------
    model, horizon, cause, path, frailty, plug_in
        As for :func:`predict_risk`.
    X : dataframe
        A cohort of one patient, such as ``X.loc[[id]]``, or of many. Visits before a patient's entry get no
        prediction of their own. A patient with no other visit gets one, at entry.
    every : float, optional
        Predict at entry and then at steps of this length, up to the last visit, and not at the visits.
    until : float, pandas.Series or array of shape (n_subjects,), optional
        Predict only before this time. With `every`, the steps go on until then, so ``until=y["time"]``
        replays each patient's whole follow-up.
    level : float, optional
        The coverage of an interval to add, as :func:`predict_risk_interval` gives.

    Returns
    -------
    pandas.DataFrame
        A row per prediction, indexed by id: ``landmark``, ``risk`` and, given `level`, ``se``, ``lower`` and
        ``upper``.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(
    ...     sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years", event="death",
    ...     varying=["log_bili"],
    ... )
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> sj.risk_history(model, X.loc[[2]], horizon=3, every=2, until=7).round(2)
        landmark  risk
    id...
    2        0.0  0.04
    2        2.0  0.04
    2        4.0  0.09
    2        6.0  0.24
    """
    if is_partitioned(X):
        return predict_by_partition(risk_history, locals(), "until")
    X = read_subjects(X, 0.0, allow_empty=True)[0]
    history = split_cohort(X)[1]
    end = None if until is None else read_per_subject(until, X.index, "until")
    subject, landmark = _at_visits(history, end) if every is None else _at_steps(history, every, end)
    if not len(subject):
        columns = ["landmark", "risk", *["se", "lower", "upper"] * (level is not None)]
        return pd.DataFrame(index=X.index[:0], columns=columns, dtype=np.float64)
    with undefined_warnings(limit=1):
        table = pd.concat(
            pd.DataFrame(query.risk(window_ends(query, horizon), cause), query.ids, ["estimate"])
            if level is None
            else risk_interval(query, horizon, cause, level)
            for query in queries_over_time(model, X, subject, landmark, path, frailty, plug_in)
        )
    table.insert(0, "landmark", landmark)
    table = table.rename(columns={"estimate": "risk"})
    table.attrs = {"cause": cause if isinstance(cause, str | Integral) else tuple(listed(cause))}
    return table


def _at_visits(history: History, end: Array | None) -> tuple[Index, Array]:
    """Return the subject and time of each visit since entry, or of the entry if there is none."""
    entry = history.entries()
    due = history.select(~later(entry[history.subject], history.time) & ~history.flag(PLANNED))
    unseen = np.flatnonzero(np.diff(due.offsets) == 0)
    subject = np.insert(due.subject, due.offsets[unseen], unseen)
    landmark = np.maximum(np.insert(due.time, due.offsets[unseen], entry[unseen]), 0)
    kept = slice(None) if end is None else later(end[subject], landmark)
    return subject[kept], landmark[kept]


def _at_steps(history: History, every: float, end: Array | None) -> tuple[Index, Array]:
    """Return the subject and time of each step from entry: before `end`, or else up to the last visit."""
    check_duration(every, "every")
    entry = history.entries()
    last = np.maximum(history.landmarks(), entry) if end is None else end
    subject, elapsed = regular_times(float(every), np.zeros(len(entry)), last - entry + every)
    landmark = entry[subject] + elapsed
    kept = ~later(landmark, last[subject]) if end is None else later(last[subject], landmark)
    return subject[kept], landmark[kept]
