"""Folds inside another library's estimator that keep each subject's landmark rows together."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.pipeline import FeatureUnion, Pipeline

from sksurvjm.base import takes_groups

_DEFAULT_FOLDS = 5
_SUBJECT = "_subject"


@contextmanager
def folds_of_subjects(
    model: Any, X: pd.DataFrame, y: NDArray[Any], subject: NDArray[np.intp]
) -> Iterator[tuple[pd.DataFrame, Any]]:
    """Make every step of `model` that draws folds split the subjects, and give the `X` and `y` to fit it to.

    A step that sees every row gets its folds as positions. One inside a search or an ensemble sees only some
    rows, so finds their subjects in the index.
    """
    stratify, steps, direct = is_classifier(model), _drawing_folds(model), _seeing_every_row(model)
    given = {path: step.cv for path, step in direct}
    nested = [step for step in steps if all(step is not other for _, other in direct)]
    for path, step in direct:
        step.cv = _folds(given[path], y, subject, stratify=stratify)
    for step in nested:
        if step.cv is None or isinstance(step.cv, int | np.integer) or _is_splitter(step.cv):
            step.cv = _IndexedFolds(step.cv, stratify, type(step).__name__)
    if nested:
        # A step that returns an array drops the index of X, but never touches y.
        X = X.set_axis(pd.Index(subject, name=_SUBJECT))
        yield X, y if y.dtype.names else pd.Series(y, X.index)
    else:
        yield X, y
    # The positions are as large as the training set, and mean nothing for other data.
    for path, step in _seeing_every_row(model):
        step.cv = given[path]


@dataclass(frozen=True)
class _IndexedFolds:
    """A splitter of whichever rows it is given, by the subjects in their index."""

    cv: Any
    stratify: bool
    owner: str

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Any]:
        for part in (X, y):
            if isinstance(part, pd.DataFrame | pd.Series) and part.index.name == _SUBJECT:
                return iter(_folds(self.cv, np.asarray(y), part.index.to_numpy(), stratify=self.stratify))
        raise ValueError(
            f"{self.owner} cannot tell whose rows it is given, so its folds would put a subject on both "
            'sides. Call .set_output(transform="pandas") on the steps before it, or replace it by an '
            "estimator without folds and tune that in a search."
        )

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return int(self.cv.get_n_splits() if _is_splitter(self.cv) else self.cv or _DEFAULT_FOLDS)


def _drawing_folds(value: Any) -> list[Any]:
    """Return the estimators with a `cv` at any depth, the candidates in a parameter grid among them."""
    if isinstance(value, Mapping):
        return _drawing_folds(list(value.values()))
    if isinstance(value, list | tuple):
        return list({id(step): step for part in value for step in _drawing_folds(part)}.values())
    if isinstance(value, type | FrozenEstimator) or not hasattr(value, "get_params"):
        return []
    return [value] * hasattr(value, "cv") + _drawing_folds(value.get_params(deep=False))


def _seeing_every_row(model: Any, path: str = "") -> list[tuple[str, Any]]:
    """Return the steps that see every row and split them in folds, each with its place in the model."""
    if isinstance(model, Pipeline):
        parts = model.steps
    elif isinstance(model, FeatureUnion):
        parts = model.transformer_list
    elif isinstance(model, ColumnTransformer):
        parts = [*model.transformers, ("remainder", model.remainder), *getattr(model, "transformers_", ())]
    else:
        return [(path, model)] * (hasattr(model, "cv") and not isinstance(model, FrozenEstimator))
    return [found for name, step, *_ in parts for found in _seeing_every_row(step, f"{path}__{name}")]


def _is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str)


def _folds(cv: Any, y: NDArray[Any], subject: NDArray[np.intp], *, stratify: bool) -> Any:
    """Return the folds of rows that `cv` stands for, with no subject on both sides."""
    if cv is None or isinstance(cv, int | np.integer):
        cv = (StratifiedGroupKFold if stratify else GroupKFold)(cv or _DEFAULT_FOLDS)
    if not _is_splitter(cv):
        return cv
    if not hasattr(cv, "get_metadata_routing") or takes_groups(cv):
        return list(cv.split(subject[:, None], y, subject))
    # A splitter that ignores groups, such as KFold, is given the subjects to split instead of the rows.
    position = np.unique(subject, return_inverse=True)[1]
    ever_a_case = np.bincount(position, (y["event"] if y.dtype.names else y) > 0) > 0
    return [
        tuple(np.flatnonzero(np.isin(position, side)) for side in sides)
        for sides in cv.split(ever_a_case[:, None], ever_a_case)
    ]
