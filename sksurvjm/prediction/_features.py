"""What reaches a model's last step: the histories cut at the landmark, and then transformed."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sksurvjm.base import Plan, unwrap
from sksurvjm.cohort import Cohort, OutcomeTable, as_frame, as_of, history_column, read_rows
from sksurvjm.exceptions import DataError
from sksurvjm.numerics import Array, Index
from sksurvjm.partitions import is_partitioned, take_partitioned


def features_at(model: BaseEstimator, X: Cohort, landmark: Array, path: Plan | None) -> Any:
    """Cut any histories at the landmark, add any planned path, and run the model's transformers."""
    features = X if history_column(frame := as_frame(X)) is None else as_of(frame, landmark)
    if path is not None:
        features = path.follow(features, landmark)
    for step in unwrap(model)[0]:
        features = transform(step, features)
    if path is not None and history_column(features) is None and read_rows(features).kind == "flat":
        raise DataError("path= would have no effect, because this model does not use the visit history.")
    return features


def transform(step: BaseEstimator, features: Any) -> Any:
    """Run one transformer. A prediction reads only each subject's own row, so no grid is made for it."""
    return getattr(step, "transform_own", step.transform)(features)


def take_subjects(table: Cohort | OutcomeTable, positions: Index | list[int]) -> Any:
    """Return some rows of `X` or `y`; an array stays one, for the models that need that."""
    if is_partitioned(table):
        return take_partitioned(table, np.asarray(positions))
    return table[positions] if isinstance(table, np.ndarray) else as_frame(table).take(positions)
