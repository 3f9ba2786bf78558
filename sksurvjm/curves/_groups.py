"""The groups that ``by=`` makes: from labels, a baseline column, or what was known at a landmark."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import (
    Cohort,
    History,
    Outcome,
    OutcomeTable,
    as_frame,
    history_column,
    later,
    read_cohort,
    read_outcome,
    require_columns,
)
from sksurvjm.exceptions import DataError
from sksurvjm.metrics import GroupLabels, read_labels
from sksurvjm.numerics import Array, Index
from sksurvjm.preprocessing import last_values

MOST_GROUPS = 50
EVERYONE, MISSING = "all", "missing"


class Grouping(NamedTuple):
    """Each subject's group.

    Attributes
    ----------
    labels : list
        In the order of a category's levels, or sorted. Subjects with no value form a last group.
    code : ndarray of int of shape (n_subjects,)
        The position in `labels`, or -1 for a subject who was not under observation when they were read.
    n_known : int
        The number of groups, without that of the missing values.
    from_history : bool
        Whether the groups were read at the landmark, and so say nothing of the time before it.
    """

    labels: list[Hashable]
    code: Index
    n_known: int
    from_history: bool = False


def read_subjects_and_outcome(X: Cohort, y: OutcomeTable) -> tuple[pd.DataFrame, History | None, Outcome]:
    """Return the baseline columns, the history if `X` has one, and the outcome."""
    if history_column(frame := as_frame(X)) is not None:
        return read_cohort(frame, y)
    outcome = read_outcome(y, frame.index)
    outcome.require_history()
    return frame, None, outcome


def read_grouping(
    by: GroupLabels | None, baseline: pd.DataFrame, history: History | None, outcome: Outcome, landmark: Array
) -> Grouping:
    """Return the groups; a visit field or an event of the history is read at each subject's `landmark`."""
    everyone = np.arange(len(outcome.time))
    if by is None:
        return Grouping([EVERYONE], 0 * everyone, 1)
    column = None
    if history is not None and isinstance(by, str) and by not in baseline.columns:
        events = history.events()
        require_columns([by], [*baseline.columns, *history.names, *events.names])
        if by in history.names:
            column = field_at(history, by, landmark)
        else:
            had = (events.kind == events.names.index(by)) & ~later(events.time, landmark[events.subject])
            column = pd.Series(np.isin(everyone, events.subject[had]))
    if column is None:
        return _coded(read_labels(by, "by", outcome.ids, baseline), everyone, len(everyone))
    present = np.flatnonzero(~later(outcome.entry, landmark))
    # A value that only those who have left ever had makes no group.
    followed = later(outcome.time, landmark)
    present = present[followed[present] | column.isin(column[followed].unique()).to_numpy()[present]]
    return _coded(column.take(present), present, len(everyone))._replace(from_history=True)


def field_at(history: History, name: str, time: Array) -> pd.Series:
    """Return each subject's last value of a visit field by their time; an indicator is 0 until recorded."""
    values = pd.Series(last_values(history, name, np.arange(len(time)), time))
    return values.fillna(0.0) if name in (history.schema.indicators or ()) else values


def distinct_values(column: pd.Series) -> list[Hashable]:
    """Return a column's levels, or its sorted values, with whole numbers as integers."""
    values = pd.Categorical(column).categories
    whole = values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all()
    return (values.astype(np.int64) if whole else values).tolist()


def _coded(column: pd.Series, subject: Index, n_subjects: int) -> Grouping:
    labels, own = distinct_values(column), pd.Categorical(column).codes.astype(np.intp)
    if len(labels) > MOST_GROUPS:
        raise DataError(
            f"by has {len(labels)} values, and at most {MOST_GROUPS} groups can be compared. Merge them, or "
            "cut a number into a few ranges, as in by=pd.qcut(X['age'], 3)."
        )
    code = np.full(n_subjects, -1)
    code[subject] = np.where(own < 0, len(labels), own)
    missing = [f"({MISSING})" if MISSING in labels else MISSING] * bool((own < 0).any())
    return Grouping([*labels, *missing], code, len(labels))
