"""Subjects who cannot be scored at a date: the mark in their history, and the error that finds more."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sksurvjm.cohort._history import UNSCORED, History
from sksurvjm.exceptions import DataError

# A reason for each subject, or None.
Reasons = NDArray[np.object_]


class MissingValueError(DataError):
    """Some subjects, `ids`, lack a value of `column` that the model needs; the others could be served."""

    def __init__(self, message: str, column: Hashable = None, ids: object = ()) -> None:
        super().__init__(message)
        self.column, self.ids = column, ids if isinstance(ids, pd.Index) else pd.Index(ids)


def mark_unscored(history: History, reasons: Reasons) -> History:
    """Return a history, of at least one visit each, that is as of a date and says who has no prediction."""
    return history.with_field(UNSCORED, pa.array(reasons, pa.string()), history.offsets[1:] - 1)


def unscored(history: History) -> Reasons:
    """Return the reasons that `mark_unscored` left, if any."""
    reasons = np.full(history.n_subjects, None)
    if UNSCORED in history:
        records = history.records(UNSCORED)
        reasons[records.subject] = records.values.to_pylist()
    return reasons
