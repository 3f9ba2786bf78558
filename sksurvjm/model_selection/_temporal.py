"""A split by calendar time: the data as they stood on a date, and the subjects who came later."""

from datetime import date

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import (
    Cohort,
    OutcomeTable,
    as_frame,
    as_it_stood,
    later,
    read_outcome,
    read_schema,
    time_at,
)
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.metrics import GroupLabels, read_clusters
from sksurvjm.prediction import take_subjects


def temporal_split(
    X: Cohort,
    y: OutcomeTable,
    *,
    origin: pd.Series | ArrayLike | str | date,
    at: str | date | np.datetime64 | float,
    time_unit: str | None = None,
    groups: GroupLabels | None = None,
    prevalent: bool = False,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, OutcomeTable]:
    """Split a cohort into what was known on a date, and the subjects who entered after it.

    A model that is fitted to the first part could have been fitted on that day: later visits and events are
    gone, and follow-up is censored there. The second part is whole.

    Parameters
    ----------
    X, y : cohort
    origin : Series, array of shape (n_subjects,), str or date
        Each subject's date of time 0: by id, by position, as a baseline column's name, or one for all.
        Numbers will do, such as calendar years, if they are in the unit of the study clock.
    at : date, str or float
        The last day that training knows of; a number if `origin` holds numbers.
    time_unit : str, optional
        The unit of the study clock, for a cohort that does not know it.
    groups : str, Series or array of shape (n_subjects,), optional
        Whose each subject is; by default the cohort's `patient`, if it has one. The later admissions of a
        patient whom training knows are left out, so that nobody is on both sides.
    prevalent : bool, default=False
        Test on the same population from the date on, as a model that went live that day would be. The second
        part then also has those who were still followed, whose ``entry`` is the date, and readmissions.

    Returns
    -------
    X_train, X_test, y_train, y_test

    Examples
    --------
    >>> import sksurvjm as sj
    >>> import pandas as pd
    >>> table = pd.DataFrame({"id": [1, 2, 3], "year": [2010, 2013, 2017], "time": [2, 6, 1], "died": 1})
    >>> X, y = sj.make_cohort(table, id="id", event_time="time", event="died", baseline=["year"])
    >>> X_past, X_later, y_past, y_later = sj.temporal_split(X, y, origin="year", at=2015)
    >>> y_past[["event", "time"]]
        event  time
    id
    1    True   2.0
    2   False   2.0
    """
    if prevalent and groups is not None:
        raise ValueError(
            "groups= keeps each patient on one side, and prevalent=True tests those whom training knows too. "
            "Choose one."
        )
    frame = as_frame(X)
    known = read_schema(y).time_unit or read_schema(frame).time_unit
    if known and time_unit and time_unit.removesuffix("s") != known.removesuffix("s"):
        raise DataError(f"time_unit={time_unit!r}, but the cohort's times are in {known}. Leave it out.")
    if isinstance(origin, str) and origin in frame.columns:
        origin = frame[origin]
    now, outcome = time_at(at, origin, frame.index, known or time_unit), read_outcome(y, frame.index)
    X_train, y_train, entered = as_it_stood(frame, y, now)
    tested = ~entered | (prevalent & later(outcome.time, now) & ~outcome.same_day)
    if not (tested.any() and entered.any()):
        raise DataError(
            f"{'Every' if entered.any() else 'No'} subject had entered by {at}, so one part would be empty. "
            "Choose a date between the first entry and the last."
        )
    if prevalent:
        if (undecided := entered & tested & later(now, outcome.after)).any():
            raise DataError(
                f"The events of subjects {first_few(frame.index[undecided])} lie in intervals that hold the "
                "date, so it is not known who was still at risk. Leave out prevalent=True."
            )
        whole = pd.DataFrame(y, frame.index) if isinstance(y, np.ndarray) else as_frame(y)
        y = whole.assign(entry=np.maximum(outcome.entry, now))
    elif (
        whose := outcome.patient if groups is None else read_clusters(groups, frame.index, frame)
    ) is not None:
        tested &= ~np.isin(whose, whose[entered])
        if not tested.any():
            raise DataError(f"Every group had a subject by {at}, so none is left to test on.")
    newer = np.flatnonzero(tested)
    return X_train, frame.take(newer), y_train, take_subjects(y, newer)
