"""A patient's risk as it stood at each of their visits."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.base import Path, WhichFrailty, read_subjects
from sksurvjm.cohort import PLANNED, Cohort, later, split_cohort
from sksurvjm.hazard import Cause
from sksurvjm.prediction._batches import queries, undefined_warnings
from sksurvjm.prediction._intervals import risk_interval
from sksurvjm.prediction._predict import window_ends


def risk_history(
    model: BaseEstimator,
    X: Cohort,
    horizon: float,
    *,
    cause: Cause = 1,
    level: float | None = None,
    path: Path | None = None,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Predict a patient's risk afresh at each of their visits, from what was known then.

    Parameters
    ----------
    model, horizon, cause, path, frailty, plug_in
        As for :func:`predict_risk`.
    X : dataframe
        A cohort of one patient, such as ``X.loc[[id]]``, or of several. Visits before a patient's entry get
        no prediction of their own. A patient with no other visit gets one, at entry.
    level : float, optional
        The coverage of an interval to add, as :func:`predict_risk_interval` gives.

    Returns
    -------
    pandas.DataFrame
        A row per visit, indexed by id: ``landmark``, ``risk`` and, given `level`, ``se``, ``lower`` and
        ``upper``.
    """
    X = read_subjects(X, 0.0)[0]
    history = split_cohort(X)[1]
    entry = history.entries()
    due = history.select(~later(entry[history.subject], history.time) & ~history.flag(PLANNED))
    unseen = np.flatnonzero(np.diff(due.offsets) == 0)
    subject = np.insert(due.subject, due.offsets[unseen], unseen)
    landmark = np.maximum(np.insert(due.time, due.offsets[unseen], entry[unseen]), 0)
    # Each prediction holds a copy of its patient's history, so all at once would take the visits squared.
    copies = queries(
        model, X, subject, landmark, 1 + np.diff(history.offsets)[subject], path, frailty, plug_in
    )
    with undefined_warnings(limit=1):
        table = pd.concat(
            pd.DataFrame(query.risk(window_ends(query, horizon), cause), query.ids, ["estimate"])
            if level is None
            else risk_interval(query, horizon, cause, level)
            for query in copies
        )
    table.insert(0, "landmark", landmark)
    return table.rename(columns={"estimate": "risk"})
