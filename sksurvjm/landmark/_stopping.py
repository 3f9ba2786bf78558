"""Early stopping on subjects that training has not seen.

A subject's rows are nearly copies of each other. With some on each side of a learner's own random split, the
held-out loss keeps falling while the learner memorises subjects.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, issparse
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import hinge_loss, log_loss
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import has_fit_parameter

from sksurvjm.landmark._folds import hold_out
from sksurvjm.landmark._libraries import (
    Matrix,
    comes_from,
    everything_in,
    fit_xgboost,
    parameters,
    without_empty_columns,
)
from sksurvjm.metrics import concordance
from sksurvjm.numerics import Array, Index

_SHARE = 0.1
# From this many rows on, HistGradientBoosting's "auto" stops early.
_AUTOMATIC_FROM = 10_001
_LIGHTGBM_NAMES = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")

Part = tuple[Matrix, NDArray[Any], Array | None]


def can_stop_early(model: object) -> bool:
    """Return whether some setting makes a model hold out rows."""
    boosts = comes_from(model, "xgboost") or comes_from(model, "lightgbm")
    return hasattr(model, "fit") and (boosts or "validation_fraction" in parameters(model))


def stops_early(model: Any, n_rows: int) -> bool:
    """Return whether a model, as it is set, holds out some of so many rows."""
    given = parameters(model)
    if comes_from(model, "xgboost"):
        watching = any(hasattr(callback, "stopping_history") for callback in given.get("callbacks") or ())
        return bool(given.get("early_stopping_rounds")) or watching
    if comes_from(model, "lightgbm"):
        return any((given.get(name) or 0) > 0 for name in _LIGHTGBM_NAMES)
    if given.get("validation_fraction") is None or given.get("solver") == "lbfgs":
        return False
    if "early_stopping" not in given:
        return given.get("n_iter_no_change") is not None
    return n_rows >= _AUTOMATIC_FROM if given["early_stopping"] == "auto" else bool(given["early_stopping"])


def stopping_as_for(estimator: BaseEstimator, n_rows: int) -> BaseEstimator:
    """Return a copy of a learner that stops early on a fold if, and only if, it does on all `n_rows`."""
    model = clone(estimator, safe=False)
    for part in everything_in(model):
        if parameters(part).get("early_stopping") == "auto":
            part.set_params(early_stopping=stops_early(part, n_rows))  # type: ignore[attr-defined]
    return model


def fit_stopping_early(model: Any, X: Matrix, y: NDArray[Any], subject: Index, weight: Array | None) -> None:
    """Fit a model in place, and stop by its loss on whole subjects that are held out."""
    given = parameters(model)
    share = given.get("validation_fraction", _SHARE)
    X = csr_matrix(X) if issparse(X) else X
    train, held = (
        (X.iloc[rows] if hasattr(X, "iloc") else X[rows], y[rows], None if weight is None else weight[rows])
        for rows in hold_out(share if share < 1 else share / len(y), y, subject, given.get("random_state"))
    )
    if comes_from(model, "xgboost"):
        fit_xgboost(model, train, held)
    elif comes_from(model, "lightgbm"):
        renamed = has_fit_parameter(model, "eval_X")
        watched = {"eval_X": (held[0],), "eval_y": (held[1],)} if renamed else {"eval_set": [held[:2]]}
        model.fit(*train, eval_sample_weight=[held[2]], **watched)
    elif has_fit_parameter(model, "X_val"):
        model.set_params(early_stopping=True).fit(
            without_empty_columns(model, train[0]),
            *train[1:],
            X_val=held[0],
            y_val=held[1],
            sample_weight_val=held[2],
        )
        model.set_params(early_stopping=given["early_stopping"])
    elif has_fit_parameter(model, "monitor"):
        model.set_params(n_iter_no_change=None).fit(*train, monitor=_monitor(model, held, given))
        model.set_params(n_iter_no_change=given["n_iter_no_change"])
    elif hasattr(model, "partial_fit"):
        _fit_by_epochs(model, train, held, given)
    else:
        raise ValueError(
            f"{type(model).__name__} holds out rows to stop early, and cannot be told which, so a subject "
            "would be on both sides. Turn its early stopping off, and tune the number of rounds in a search."
        )


def _patience(given: dict[str, Any]) -> Callable[[float], bool]:
    """Return a function that takes each round's loss, and says whether it has stopped falling."""
    losses: list[float] = []

    def spent(loss: float) -> bool:
        losses.append(loss)
        earlier, recent = losses[: -given["n_iter_no_change"]], losses[-given["n_iter_no_change"] :]
        return bool(earlier) and not min(recent) < min(earlier) - (given["tol"] or 0)

    return spent


def _monitor(model: Any, held: Part, given: dict[str, Any]) -> Callable[..., bool]:
    """Return the callback of gradient boosting, which reads the held-out loss one stage at a time."""
    X, y, weight = held

    def losses() -> Iterator[float]:
        if not y.dtype.names:
            for risk in model.staged_predict_proba(X):
                yield log_loss(y, risk, sample_weight=weight, labels=model.classes_)
        for score in model.staged_predict(X):
            if given["loss"] == "coxph":
                yield _cox_loss(score, y, np.ones(len(y)) if weight is None else weight)
            else:  # the score is a time
                yield concordance(0.0, y["time"], y["event"], score, weight=1.0 if weight is None else weight)

    stages, spent = losses(), _patience(given)
    return lambda *_: spent(next(stages))


def _cox_loss(score: Array, y: NDArray[np.void], weight: Array) -> float:
    """Return minus Breslow's partial log-likelihood, per row."""
    place = np.unique(-y["time"], return_inverse=True)[1]
    score = score - score.max()
    at_risk = np.cumsum(np.bincount(place, weight * np.exp(score)))[place]
    return float(np.average(y["event"] * (np.log(at_risk) - score), weights=weight))


def _fit_by_epochs(model: Any, train: Part, held: Part, given: dict[str, Any]) -> None:
    """Train a network or a linear model an epoch at a time, and keep it as it was at its best.

    The loss is not the accuracy that they use themselves, which is level when events are rare.
    """
    (X, y, weight), classes = held, np.unique(train[1])
    changed: dict[str, Any] = {"early_stopping": False}
    if given.get("class_weight") == "balanced":  # which one epoch cannot work out
        balanced = compute_class_weight("balanced", classes=classes, y=train[1])
        changed["class_weight"] = dict(zip(classes, balanced, strict=True))
    model.set_params(**changed)
    weighted = {} if train[2] is None else {"sample_weight": train[2]}
    spent, least, best, n_epochs = _patience(given), np.inf, None, 0
    while n_epochs < given["max_iter"]:
        model.partial_fit(*train[:2], classes=classes, **weighted)
        n_epochs += 1
        if hasattr(model, "predict_proba"):
            loss = log_loss(y, model.predict_proba(X), sample_weight=weight, labels=classes)
        else:
            loss = hinge_loss(y, model.decision_function(X), sample_weight=weight, labels=classes)
        if best is None or loss < least:
            least, best = loss, deepcopy(model)
        if spent(loss):
            break
    vars(model).update(vars(best), n_iter_=n_epochs)
    model.set_params(**{name: given[name] for name in changed})
