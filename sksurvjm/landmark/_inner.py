"""Fitting another library's estimator to weighted rows, with no subject on both sides of any split in it."""

from __future__ import annotations

from functools import partial
from types import FunctionType, ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, issparse
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import StackingClassifier
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter

from sksurvjm.base import innermost, is_search, weight_parameter
from sksurvjm.landmark._folds import draws_folds, folds_of_subjects, hold_out
from sksurvjm.learners import (
    LearnerData,
    Matrix,
    adapt,
    adapt_final,
    everything_in,
    last_step,
    parameters,
    takes_weights,
)
from sksurvjm.metrics import concordance
from sksurvjm.numerics import Array, Index

_SUBJECT = "_subject"


def fit_clone(
    estimator: BaseEstimator, X: pd.DataFrame, y: NDArray[Any], subject: Index, weight: Array
) -> Any:
    """Fit a copy of a learner to weighted rows, several of which share a subject."""
    model = clone(estimator, safe=False)
    unweighted = bool((weight == 1).all())
    if not unweighted and not takes_weights(model):
        # Rounding the running total keeps the total weight of any run of rows, to within one row.
        copies = np.diff(np.floor(np.cumsum(weight) + 0.5), prepend=0).astype(np.intp)
        rows, unweighted = np.repeat(np.arange(len(X)), copies), True
        X, y, subject = X.take(rows).reset_index(drop=True), y[rows], subject[rows]
    # Routing would refuse arguments that are addressed by name, unless the user had requested each.
    with config_context(enable_metadata_routing=False):
        _fit(model, X, y, subject, None if unweighted else weight)
    return model


def _fit(
    model: Any,
    X: Matrix,
    y: NDArray[Any],
    subject: Index | None,
    weight: Array | None,
    transform: bool = False,
) -> Matrix:
    """Fit a model in place; with `transform`, return what it makes of `X`."""
    if type(model) is Pipeline:  # a subclass may resample the rows between its steps
        for place, (_, step) in enumerate(model.steps, 1):
            last = place == len(model.steps)
            if step not in (None, "passthrough"):
                X = _fit(step, X, y, subject, weight if last else None, transform or not last)
        return X
    splits = draws_folds(model) or has_fit_parameter(model, "groups") or _needs_subjects(parameters(model))
    if transform or splits:
        return _fit_with_folds(model, X, y, subject, weight, transform)
    learner = adapt(model)
    if not (share := learner.validation_share(len(y))):
        return learner.fit(LearnerData(X, y, weight), None)
    # With a subject's rows on both sides, the held-out loss would keep falling as subjects are memorised.
    sides = hold_out(share, y, _known(model, subject), parameters(model).get("random_state"))
    return learner.fit(*map(LearnerData(csr_matrix(X) if issparse(X) else X, y, weight).take, sides))


def _fit_with_folds(
    model: Any, X: Matrix, y: Any, subject: Index | None, weight: Array | None, transform: bool
) -> Matrix:
    """Fit a model on folds of subjects if it draws any, and tell the estimators in it whose rows they get."""
    given = parameters(model)
    options: dict[Any, Any] = {} if weight is None else {weight_parameter(model): weight}
    if subject is not None and has_fit_parameter(model, "groups"):
        options["groups"] = subject
    if folded := draws_folds(model):
        model.cv = folds = [
            list(sides) for sides in folds_of_subjects(given["cv"], y, _known(model, subject))
        ]
        # Accuracy, the default, is the same for every candidate when few rows end in an event.
        if given.get("scoring", "") in (None, "warn") and adapt_final(model).task == "classes":
            binary = "roc_auc" if len(np.unique(y)) == 2 else given["scoring"]
            model.scoring = "neg_log_loss" if hasattr(innermost(model), "predict_proba") else binary
    if stood_in := _needs_subjects(given):
        if is_search(model):  # whose grid may put any of its candidates into the estimator
            model.estimator = _SubjectAware(model.estimator)
        # These hand all their rows, in order, to their transformers or to their final estimator.
        joins_columns = isinstance(model, ColumnTransformer | FeatureUnion)
        final = model.final_estimator if isinstance(model, StackingClassifier) else None
        for name, part in () if is_search(model) else given.items():
            if _needs_subjects(part):
                setattr(
                    model, name, _with_stand_ins(part, subject if joins_columns or part is final else None)
                )
        if subject is not None and not joins_columns:
            X, y = _indexed(X, y, subject)
    if transform and hasattr(model, "fit_transform"):
        result = model.fit_transform(X, y, **options)
    else:
        model.fit(X, y, **options)
        result = model.transform(X) if transform else None
    # Positions and subjects are as large as the training set, and mean nothing for other data.
    if folded:
        model.cv = given["cv"]
        for sides in folds:  # of which a search keeps a list of its own
            sides.clear()
    if stood_in:
        _without_stand_ins(model, set())
    return result


def _known(model: object, subject: Index | None) -> Index:
    if subject is None:
        raise ValueError(
            f"{type(model).__name__} cannot tell whose rows it is given, so its folds or early stopping "
            "would put a subject on both sides. Take it out of the ensemble around it, give that dense "
            "features (sparse_output=False), or turn off its own splits and tune it in a search."
        )
    return subject


def _indexed(X: Matrix, y: Any, subject: Index) -> tuple[Matrix, Any]:
    """Put the subjects in the index, which survives whatever rows a search or an ensemble picks."""
    index = pd.Index(subject, name=_SUBJECT)
    if isinstance(X, np.ndarray):
        X = pd.DataFrame(X, index, copy=False)
    elif isinstance(X, pd.DataFrame):
        X = X.set_axis(index)
    return X, y if y.dtype.names else pd.Series(y, index)


def _needs_subjects(value: object) -> bool:
    return any(draws_folds(part) or adapt(part).can_stop_early for part in everything_in(value))


def _with_stand_ins(value: Any, subject: Index | None) -> Any:
    """Return a parameter with each estimator that needs the subjects in a `_SubjectAware`."""
    if not _needs_subjects(value):
        return value
    if isinstance(value, list | tuple):
        return type(value)(_with_stand_ins(part, subject) for part in value)
    return _SubjectAware(value, subject) if hasattr(value, "fit") else value


def _without_stand_ins(value: Any, seen: set[int]) -> Any:
    """Take every stand-in out of a fitted model, which then holds nothing but its own library's objects."""
    if isinstance(value, _SubjectAware):
        return value.inner
    if type(value) is tuple:
        return tuple(_without_stand_ins(part, seen) for part in value)
    if id(value) in seen or isinstance(value, type | FunctionType | ModuleType | pd.DataFrame | pd.Series):
        return value
    if isinstance(value, list):
        value[:] = [_without_stand_ins(part, seen) for part in value]
    elif isinstance(parts := value if isinstance(value, dict) else getattr(value, "__dict__", None), dict):
        seen.add(id(value))
        parts.update({name: _without_stand_ins(part, seen) for name, part in parts.items()})
    return value


class _SubjectAware:
    """Stands in for an estimator while a search or an ensemble fits it, and finds whose rows it gets."""

    def __init__(self, inner: Any, subject: Index | None = None) -> None:
        self.inner, self.subject = inner, subject

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("__"):  # asked before there is any state, as in unpickling
            raise AttributeError(name)
        final = adapt_final(self.inner)
        if name == "score" and final.task == "one cause" and not final.scores_survival:
            return partial(_concordance, self.inner)
        return getattr(self.inner, name)

    def __sklearn_clone__(self) -> _SubjectAware:
        return _SubjectAware(clone(self.inner), self.subject)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.inner)

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted" in vars(self)

    def set_params(self, **params: Any) -> Self:
        self.inner.set_params(**params)
        return self

    def fit(self, X: Matrix, y: Any, sample_weight: Array | None = None, **params: Any) -> Self:
        self._run(X, y, sample_weight, params, transform=False)
        return self

    def fit_transform(self, X: Matrix, y: Any, sample_weight: Array | None = None, **params: Any) -> Matrix:
        return self._run(X, y, sample_weight, params, transform=True)

    def _run(
        self, X: Matrix, y: Any, weight: Array | None, params: dict[str, Any], transform: bool
    ) -> Matrix:
        subject = self.subject
        for part in (X, y):
            if isinstance(part, pd.DataFrame | pd.Series) and part.index.name == _SUBJECT:
                subject = part.index.to_numpy()
        if isinstance(X, pd.DataFrame) and isinstance(X.columns, pd.RangeIndex):
            X = X.to_numpy()  # as it was before `_indexed`
        weight = next((value for name, value in params.items() if name.endswith("sample_weight")), weight)
        self.fitted = True
        return _fit(self.inner, X, np.asarray(y), subject, weight, transform)


def _concordance(
    model: BaseEstimator, X: Matrix, y: NDArray[np.void], sample_weight: Array | None = None
) -> float:
    weight = 1.0 if sample_weight is None else sample_weight
    final, X = last_step(model, X)
    return concordance(0.0, y["time"], y["event"], final.risk_score(X), weight=weight)
