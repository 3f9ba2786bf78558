"""Fitting another library's estimator on landmark rows: weights, and errors that name the features."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from sksurvjm.base import fit_with, weight_parameter
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.landmark._folds import folds_of_subjects


def fit_clone(
    estimator: Any, X: pd.DataFrame, y: NDArray[Any], subject: NDArray[np.intp], weight: NDArray[np.float64]
) -> Any:
    """Fit a copy of a scikit-learn style estimator to weighted rows, several of which share a subject."""
    model = clone(estimator)
    if weight_parameter(model) is None:
        repeated = np.repeat(np.arange(len(X)), _copies(model, weight))
        X, y, subject = X.iloc[repeated].reset_index(drop=True), y[repeated], subject[repeated]
        weight = np.ones(len(y))

    groups = {"groups": subject} if has_fit_parameter(model, "groups") else {}
    with folds_of_subjects(model, X, y, subject) as (rows, target):
        fit_with(model, rows, target, weight, **groups)
    return model


def _copies(model: Any, weight: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return how often to repeat each row for a learner that takes no weights; whole weights are exact."""
    if np.any(weight % 1):
        if not is_classifier(model):
            raise ValueError(
                f"{type(model).__name__} takes no sample_weight, so the weights must be whole numbers, which "
                "repeat subjects. Round them, or choose a learner that takes weights."
            )
        # Censoring weights stay as they are, being at least 1; a user's scale must not empty the sample.
        weight = weight / min(1.0, float(np.median(weight)))
    # Rounding the running total keeps the total weight of any run of rows, to within one row.
    return np.diff(np.floor(np.cumsum(weight) + 0.5), prepend=0).astype(np.intp)


@contextmanager
def naming_bad_features(features: pd.DataFrame, ids: pd.Index) -> Iterator[None]:
    """Say which column and subjects a learner stumbled on; some learners accept NaN or text, so wait."""
    try:
        yield
    except (ValueError, TypeError) as error:
        complaint = str(error).lower()
        if "nan" in complaint or "inf" in complaint:
            check_finite(features, ids)
        text = list(features.select_dtypes(exclude=["number", "bool"]))
        if text and any(word in complaint for word in ("convert", "cast", "numeric")):
            raise DataError(
                f"The learner needs numbers, but columns {first_few(text)} hold text or categories. "
                "Code them first, for example with a OneHotEncoder."
            ) from error
        raise


def check_finite(features: pd.DataFrame, ids: pd.Index) -> None:
    """Refuse missing or infinite features; `ids` has one entry per row."""
    for name, column in features.items():
        if (bad := (column.isna() | column.isin([np.inf, -np.inf])).to_numpy(bool)).any():
            raise DataError(
                f"{name!r} is missing or infinite at a landmark for subjects {first_few(ids[bad].unique())}, "
                "and the learner cannot take that. Put an imputer after the LandmarkBuilder."
            )
