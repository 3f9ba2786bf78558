"""Fitting another library's estimator on landmark rows: weights, and inner folds that keep subjects whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sksurvjm.base import fit_with, weight_parameter
from sksurvjm.exceptions import DataError, first_few

_DEFAULT_FOLDS = 5
# Before that, TargetEncoder takes only a number of folds.
_ENCODER_TAKES_FOLDS = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 9)


def fit_clone(
    estimator: Any, X: pd.DataFrame, y: NDArray[Any], subject: NDArray[np.intp], weight: NDArray[np.float64]
) -> Any:
    """Fit a copy of a scikit-learn style estimator to weighted rows, several of which share a subject."""
    model = clone(estimator)
    if weight_parameter(model) is None:
        repeated = np.repeat(np.arange(len(X)), _copies(model, weight))
        X, y, subject = X.iloc[repeated].reset_index(drop=True), y[repeated], subject[repeated]
        weight = np.ones(len(y))

    given = {path: step.cv for path, step in _cross_validating(model)}
    for path, step in _cross_validating(model):
        step.cv = _subject_folds(given[path], y, subject, stratify=is_classifier(model))
    fit_with(model, X, y, weight, **({"groups": subject} if has_fit_parameter(model, "groups") else {}))
    for path, step in _cross_validating(model):
        step.cv = given[path]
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


def _cross_validating(model: Any, path: str = "") -> list[tuple[str, Any]]:
    """Return the steps that see every row and split them in folds, each with its place in the model."""
    if isinstance(model, Pipeline):
        parts = model.steps
    elif isinstance(model, FeatureUnion):
        parts = model.transformer_list
    elif isinstance(model, ColumnTransformer):
        parts = [*model.transformers, ("remainder", model.remainder), *getattr(model, "transformers_", ())]
    else:
        takes_folds = hasattr(model, "cv") and (_ENCODER_TAKES_FOLDS or not isinstance(model, TargetEncoder))
        return [(path, model)] * takes_folds
    return [found for name, step, *_ in parts for found in _cross_validating(step, f"{path}__{name}")]


def _subject_folds(cv: Any, y: NDArray[Any], subject: NDArray[np.intp], *, stratify: bool) -> Any:
    """Return the folds of rows that `cv` stands for, with no subject on both sides."""
    if cv is None or isinstance(cv, int | np.integer):
        cv = (StratifiedGroupKFold if stratify else GroupKFold)(cv or _DEFAULT_FOLDS)
    if isinstance(cv, str) or not hasattr(cv, "split"):
        return cv
    if not hasattr(cv, "get_metadata_routing") or get_routing_for_object(cv).consumes("split", ["groups"]):
        return list(cv.split(subject[:, None], y, subject))
    # A splitter that ignores groups, such as KFold, is given the subjects to split instead of the rows.
    position = np.unique(subject, return_inverse=True)[1]
    ever_a_case = np.bincount(position, (y["event"] if y.dtype.names else y) > 0) > 0
    return [
        tuple(np.flatnonzero(np.isin(position, side)) for side in sides)
        for sides in cv.split(ever_a_case[:, None], ever_a_case)
    ]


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
