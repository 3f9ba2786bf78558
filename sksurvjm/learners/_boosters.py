"""XGBoost, LightGBM and CatBoost.

Each weighs a leaf by the second derivatives of its rows, whose sum is about the number of events expected
in it. So their penalties are in units of events, and grow with the number of windows that repeat an event.
"""

import warnings
from abc import ABC, abstractmethod
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier

from sksurvjm.learners._adapter import Adapter, Defaults, LearnerData, Matrix, Rarity, Task, rounds_at
from sksurvjm.numerics import Array

_COX, _AFT = "survival:cox", "survival:aft"
# These libraries have no setting for the share to hold out.
_VALIDATION_SHARE = 0.1


class Booster(Adapter):
    """What the three libraries share."""

    can_stop_early = reads_categories = reads_missing = True
    calibrated = gives_curves = False
    # The parameters that turn early stopping on.
    stopping: tuple[str, ...]

    @property
    def task(self) -> Task | None:
        return "classes" if is_classifier(self.model) else None

    def validation_share(self, n_rows: int) -> float:
        given = self.model.get_params()
        return _VALIDATION_SHARE * any((given.get(name) or 0) > 0 for name in self.stopping)


class DaskBooster(Booster, ABC):
    """A library whose classifier can be fitted across a Dask cluster."""

    @abstractmethod
    def for_one_machine(self) -> Any:
        """Return the classifier, even if it was given as the library's estimator for Dask."""

    @abstractmethod
    def fit_partitions(self, X: Any, y: Any, weight: Any) -> Any:
        """Fit the classifier to Dask's frames, and return it as one for one machine."""


class XGBoost(DaskBooster):
    """XGBoost's classifiers, and its regressor with the objective "survival:cox" or "survival:aft"."""

    needs_plain_names = needs_numbered_levels = True
    scores_survival = False
    stopping = ("early_stopping_rounds",)

    @property
    def task(self) -> Task | None:
        return "one cause" if self.model.objective in (_COX, _AFT) else super().task

    @property
    def takes_weights(self) -> bool:
        return self.model.objective != _COX  # whose risk sets leave the weights out

    def defaults(self, rarity: Rarity) -> Defaults:
        if self.model.booster == "gblinear":
            return {}
        return {
            "reg_lambda lambda": rarity.penalty,
            "min_child_weight": rarity.repeats,
            "max_depth max_leaves": rarity.depth,
            "learning_rate eta n_estimators": 0.1,
        }

    def validation_share(self, n_rows: int) -> float:
        from xgboost.callback import EarlyStopping

        watched = any(isinstance(callback, EarlyStopping) for callback in self.model.callbacks or ())
        return _VALIDATION_SHARE if watched else super().validation_share(n_rows)

    def fit(self, train: LearnerData, validation: LearnerData | None) -> None:
        if _categories(train.X):
            self.model.set_params(enable_categorical=True)
        if self.model.objective == _AFT:
            return self._fit_aft(train, validation)
        label = _cox_labels if self.model.objective == _COX else np.asarray
        watched = {}
        if validation is not None:
            X, y, weight = validation
            weights = None if weight is None else [weight]
            watched = {"eval_set": [(X, label(y))], "sample_weight_eval_set": weights, "verbose": False}
        self.model.fit(train.X, label(train.y), sample_weight=train.weight, **watched)

    def _fit_aft(self, train: LearnerData, validation: LearnerData | None) -> None:
        """Train through the native interface, since the scikit-learn one cannot take a censored label."""
        import xgboost

        model = self.model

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
            options["base_score"] = train.y["time"].sum() / train.y["event"].sum()
        booster = xgboost.train(
            options,
            matrix(*train),
            model.get_num_boosting_rounds(),
            evals=[] if validation is None else [(matrix(*validation), "validation_0")],
            early_stopping_rounds=model.early_stopping_rounds,
            callbacks=model.callbacks,
            verbose_eval=False,
        )
        model.load_model(booster.save_raw())

    def after_rounds(self, X: Matrix, shares: tuple[float, ...]) -> list[Array]:
        model = self.model
        if model.booster == "gblinear":
            return []
        n_rounds = getattr(model, "best_iteration", model.get_booster().num_boosted_rounds() - 1) + 1
        predict = model.predict_proba if self.task == "classes" else self.risk_score
        return [predict(X, iteration_range=(0, k)) for k in rounds_at(shares, n_rounds)]

    def for_one_machine(self) -> Any:
        from xgboost import XGBClassifier

        return XGBClassifier(**self.model.get_params())

    def fit_partitions(self, X: Any, y: Any, weight: Any) -> Any:
        from xgboost.dask import DaskXGBClassifier

        if len(X.select_dtypes("category").columns):
            self.model.set_params(enable_categorical=True)
        fitted = DaskXGBClassifier(**self.model.get_params()).fit(X, y, sample_weight=weight)
        self.model.load_model(fitted.get_booster().save_raw())
        return self.model

    def risk_score(self, X: Matrix, **options: Any) -> Array:
        margin = self.model.predict(X, output_margin=True, **options).astype(np.float64)
        return margin if self.model.objective == _COX else -margin


def _cox_labels(y: NDArray[np.void]) -> Array:
    """Return XGBoost's labels for a Cox loss: the ranks of the times, negative for the censored.

    Among tied times it charges a row only for the events that come before it in the table, so a table sorted
    by site would give site an effect. Ties are therefore broken: events first, and among them at random.
    """
    order = np.lexsort((np.random.default_rng(0).random(len(y)), ~y["event"], y["time"]))
    return np.where(y["event"], 1.0, -1.0) * (1 + np.argsort(order))


class LightGBM(DaskBooster):
    """LightGBM's classifier, whose parameters each go by several names."""

    needs_plain_names = True
    stopping = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")

    def defaults(self, rarity: Rarity) -> Defaults:
        return {
            "reg_lambda lambda_l2 lambda l2_regularization": rarity.penalty,
            "min_child_weight min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian min_hessian "
            "min_child_samples min_data_in_leaf min_data_per_leaf min_data min_samples_leaf": rarity.repeats,
            "num_leaves num_leaf max_leaves max_leaf max_leaf_nodes max_depth": rarity.n_leaves,
            "verbose verbosity": -1,
        }

    def fit(self, train: LearnerData, validation: LearnerData | None) -> None:
        if validation is None:
            return super().fit(train, None)
        X, y, weight = validation
        renamed = not version("lightgbm").startswith("4.6.")
        watched = {"eval_X": (X,), "eval_y": (y,)} if renamed else {"eval_set": [(X, y)]}
        self.model.fit(*train, eval_sample_weight=[weight], **watched)

    def for_one_machine(self) -> Any:
        from lightgbm import LGBMClassifier

        return LGBMClassifier(
            **{name: value for name, value in self.model.get_params().items() if name != "client"}
        )

    def fit_partitions(self, X: Any, y: Any, weight: Any) -> Any:
        from lightgbm import DaskLGBMClassifier

        with warnings.catch_warnings():
            # The library says this even of its own default, which the workers' threads take the place of.
            warnings.filterwarnings("ignore", "Parameter n_jobs will be ignored")
            return DaskLGBMClassifier(**self.model.get_params()).fit(X, y, sample_weight=weight).to_local()

    def after_rounds(self, X: Matrix, shares: tuple[float, ...]) -> list[Array]:
        rounds = rounds_at(shares, self.model.best_iteration_ or self.model.n_iter_)
        return [self.model.predict_proba(X, num_iteration=k) for k in rounds]


class CatBoost(Booster):
    """CatBoost's classifier, which must be told which columns are categories."""

    needs_numbered_levels = True
    stopping = ("early_stopping_rounds", "od_wait", "od_pval", "use_best_model")

    def defaults(self, rarity: Rarity) -> Defaults:
        return {
            "l2_leaf_reg reg_lambda": rarity.penalty,
            "depth max_depth": rarity.depth + 1,
            "iterations n_estimators num_boost_round num_trees learning_rate eta": 200,
            "learning_rate eta iterations n_estimators num_boost_round num_trees": 0.06,
            # Its other coding of a category is a mean of the outcome, over the subject's own rows too.
            "one_hot_max_size": 255,
            "verbose silent logging_level": False,
            "allow_writing_files train_dir save_snapshot": False,
        }

    def fit(self, train: LearnerData, validation: LearnerData | None) -> None:
        from catboost import Pool

        categories = self.model.get_params().get("cat_features", _categories(train.X))
        train_pool, validation_pool = (
            part and Pool(part.X, part.y, weight=part.weight, cat_features=categories)
            for part in (train, validation)
        )
        self.model.fit(train_pool, eval_set=validation_pool)

    def after_rounds(self, X: Matrix, shares: tuple[float, ...]) -> list[Array]:
        return [self.model.predict_proba(X, ntree_end=k) for k in rounds_at(shares, self.model.tree_count_)]


def _categories(X: Matrix) -> list[str]:
    return list(X.iloc[:0].select_dtypes("category")) if isinstance(X, pd.DataFrame) else []
