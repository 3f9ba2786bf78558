"""The learners that are not fitted as scikit-learn's are: those of lifelines, XGBoost and hazardous."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sksurvjm.base import SurvivalEstimator, innermost, unwrap, weight_parameter
from sksurvjm.cohort import as_frame
from sksurvjm.numerics import Array
from sksurvjm.prediction import is_lifelines

# Whatever a step may hand to the next: a frame, an array or a sparse matrix.
Matrix = Any
COX, AFT = "survival:cox", "survival:aft"


def comes_from(model: object, library: str) -> bool:
    """Return whether a model's class, or one that it inherits from, is a library's."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(model).__mro__)


def parameters(model: object) -> dict[str, Any]:
    """Return a model's own parameters; none for anything else, or for one that is frozen."""
    if isinstance(model, type | FrozenEstimator) or not hasattr(model, "get_params"):
        return {}
    return model.get_params(deep=False)


def everything_in(value: object) -> Iterator[object]:
    """Yield a model and its parameters at any depth, the candidates in a parameter grid among them."""
    yield value
    parts = value if isinstance(value, Mapping | list | tuple) else parameters(value)
    for part in parts.values() if isinstance(parts, Mapping) else parts:
        yield from everything_in(part)


def survival_objective(model: object) -> str | None:
    """Return the objective of an XGBoost survival model; None for any other."""
    objective = getattr(model, "objective", None) if comes_from(model, "xgboost") else None
    return objective if objective in (COX, AFT) else None


def learns_all_causes(model: BaseEstimator) -> bool:
    """Return whether a learner takes competing causes at once, as hazardous's do."""
    final = innermost(model)
    return hasattr(final, "predict_cumulative_incidence") and not isinstance(final, SurvivalEstimator)


def classifies(model: BaseEstimator) -> bool:
    """Return whether a learner is a classifier, and no survival model."""
    final = innermost(model)
    return hasattr(final, "__sklearn_tags__") and not learns_all_causes(final) and is_classifier(final)


def is_learner(model: object) -> bool:
    """Return whether a model is a survival learner or a classifier."""
    final = innermost(model)
    if isinstance(final, type) or not hasattr(final, "fit"):
        return False
    if not hasattr(final, "get_params"):
        return is_lifelines(final)
    # Some survival learners are regressors too, so only these libraries' regressors can be told apart.
    plain = type(final).__module__.partition(".")[0] in ("sklearn", "lightgbm", "xgboost")
    return bool(survival_objective(final)) or not (plain and is_regressor(final))


def takes_weights(model: BaseEstimator) -> bool:
    """Return whether weights count as repeated rows; XGBoost's Cox loss leaves them out of the risk sets."""
    if isinstance(model, Pipeline):
        return takes_weights(model[-1])
    if is_lifelines(model):
        return True
    return survival_objective(innermost(model)) != COX and weight_parameter(model) is not None


def reads_categories(model: object) -> bool:
    """Return whether a learner splits on pandas categories itself."""
    boosts = comes_from(model, "lightgbm") or comes_from(model, "xgboost")
    return boosts or parameters(model).get("categorical_features") is not None


def needs_numbers(model: BaseEstimator) -> bool:
    """Return whether every column is sure to be cast to numbers, with no step to encode or drop it."""
    for part in everything_in(model):
        if not hasattr(part, "fit"):
            if callable(part) and not isinstance(part, type):
                return False
            continue
        library, name = type(part).__module__.partition(".")[0], type(part).__name__
        encodes = name.endswith("Encoder") or isinstance(part, ColumnTransformer | FrozenEstimator)
        if library not in ("sklearn", "sksurv", "hazardous") or encodes or reads_categories(part):
            return False
    return True


def without_empty_columns(model: object, X: Matrix) -> Matrix:
    """Put 0 in columns with no value, as of a rare test in a fold, for boosters that cannot bin them."""
    if not (isinstance(model, HistGradientBoostingClassifier) or comes_from(model, "hazardous")) or issparse(
        X
    ):
        return X
    empty = np.asarray(pd.isna(X).all(axis=0))
    if not empty.any():
        return X
    if isinstance(X, pd.DataFrame):
        return X.fillna(dict.fromkeys(X.loc[:, empty].select_dtypes("number"), 0))
    return np.where(empty, 0, X)


def last_step(model: BaseEstimator, X: Matrix) -> tuple[BaseEstimator, Matrix]:
    """Return a fitted model's final estimator, and what the steps before it make of `X`."""
    transformers, final = unwrap(model)
    for transformer in transformers:
        X = transformer.transform(X)
    return final, _table(X) if is_lifelines(final) else X


def risk_score(model: BaseEstimator, X: Matrix) -> Array:
    """Return the score of a survival learner; for XGBoost on the log scale, with higher riskier."""
    final, X = last_step(model, X)
    if objective := survival_objective(final):
        return final.predict(X, output_margin=True).astype(np.float64) * (1 if objective == COX else -1)
    return np.asarray(final.predict(X), dtype=np.float64)


def fit_lifelines(model: Any, X: Matrix, y: NDArray[np.void], weight: Array | None) -> None:
    """Fit a lifelines regression model to one table."""
    table, weighted = _table(X).assign(_time=y["time"], _event=y["event"]), {}
    if weight is not None:
        table["_weight"], weighted = weight, {"weights_col": "_weight"}
    with warnings.catch_warnings():
        # It is about standard errors, which on stacked rows are not used.
        warnings.filterwarnings("ignore", r"(?s).*(weights are not integers|Non-integer weights)")
        model.fit(table, duration_col="_time", event_col="_event", **weighted)


def _table(X: Matrix) -> pd.DataFrame:
    return as_frame(X.toarray() if issparse(X) else X).reset_index(drop=True)


def fit_xgboost(model: Any, train: tuple[Matrix, ...], held_out: tuple[Matrix, ...] | None) -> None:
    """Fit any XGBoost model to features, outcomes and weights, watching any that are held out."""
    objective = survival_objective(model)
    if isinstance(train[0], pd.DataFrame) and not train[0].select_dtypes("category").columns.empty:
        model.set_params(enable_categorical=True)
    if objective == AFT:
        return _fit_aft(model, train, held_out)

    def label(y: NDArray[Any]) -> NDArray[Any]:
        return np.where(y["event"], y["time"], -y["time"]) if objective else y

    watched = {}
    if held_out is not None:
        X, y, weight = held_out
        weights = None if weight is None else [weight]
        watched = {"eval_set": [(X, label(y))], "sample_weight_eval_set": weights, "verbose": False}
    model.fit(train[0], label(train[1]), sample_weight=train[2], **watched)


def _fit_aft(model: Any, train: tuple[Matrix, ...], held_out: tuple[Matrix, ...] | None) -> None:
    """Train through the native interface, since the scikit-learn one cannot take a censored label."""
    import xgboost

    def matrix(X: Matrix, y: NDArray[np.void], weight: Array | None) -> xgboost.DMatrix:
        return xgboost.DMatrix(
            X,
            weight=weight,
            label_lower_bound=np.array(y["time"]),
            label_upper_bound=np.where(y["event"], y["time"], np.inf),
            missing=model.missing,
            enable_categorical=model.enable_categorical,
        )

    options = model.get_xgb_params()
    if options["base_score"] is None:  # the default of 0.5 would make the fit depend on the unit of time
        options["base_score"] = train[1]["time"].sum() / train[1]["event"].sum()
    booster = xgboost.train(
        options,
        matrix(*train),
        model.get_num_boosting_rounds(),
        evals=[] if held_out is None else [(matrix(*held_out), "validation_0")],
        early_stopping_rounds=model.early_stopping_rounds,
        callbacks=model.callbacks,
        verbose_eval=False,
    )
    model.load_model(booster.save_raw())
