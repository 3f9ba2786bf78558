"""A cohort as it was known at a landmark."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort._frames import as_frame, read_per_subject
from sksurvjm.cohort._history import PLANNED, History, history_column, split_cohort
from sksurvjm.cohort._time import later
from sksurvjm.exceptions import DataError, first_few


def as_of(X: Any, landmark: Any) -> pd.DataFrame:
    """Return a cohort as it was known at a landmark.

    Visits after the landmark are dropped, and one at the landmark is kept. A subject who has none there
    gets an empty one: seen event-free, nothing measured. Estimators predict from the last visit, so they
    predict from the landmark, and none can see past it.

    Parameters
    ----------
    X : dataframe
        A cohort, from :func:`make_cohort`, :func:`nest_visits` or :func:`from_start_stop`.
    landmark : float, pandas.Series or array of shape (n_subjects,)
        One time for all, or one per subject. A Series is matched by id, an array by position.

    Returns
    -------
    pandas.DataFrame
        The same subjects and columns, whether or not they were still at risk.
    """
    X = as_frame(X)
    history = split_cohort(X)[1]
    times = read_landmark(landmark, X.index)
    history = history.select(~later(history.time, times[history.subject]) & ~history.flag(PLANNED))
    history = history.without(PLANNED).with_visits(np.arange(len(times)), times)[0]
    history.time[history.offsets[1:] - 1] = times  # moves a visit that is at the landmark but for rounding
    return with_history(X, history)


def read_landmark(landmark: Any, ids: pd.Index) -> NDArray[np.float64]:
    """Return each subject's landmark, from a number, a Series by id or an array by position."""
    times = read_per_subject(landmark, ids, "landmark")
    if (bad := later(0.0, times)).any():
        raise DataError(
            f"landmark is negative for subjects {first_few(ids[bad])}; follow-up starts at time 0."
        )
    return np.maximum(times, 0)


def with_history(X: pd.DataFrame, history: History) -> pd.DataFrame:
    """Return a cohort with other visits, under the same column name."""
    changed = X.copy(deep=False)
    changed[history_column(X)] = history.to_column()
    return changed
