"""scikit-learn's classifiers that need more than a plain call of `fit`."""

from copy import deepcopy
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_integer_dtype
from scipy.sparse import issparse
from sklearn.metrics import hinge_loss, log_loss
from sklearn.utils.class_weight import compute_class_weight

from sksurvjm.learners._adapter import Adapter, Defaults, LearnerData, Matrix, Rarity, patience, rounds_at
from sksurvjm.numerics import Array

# Above this many rows, histogram boosting's early_stopping="auto" is on.
_LONG_TABLE = 10_000
# The quantiles of a longer column are found from about so many of its values.
_ENOUGH_FOR_QUANTILES = 50_000
LEAF_SIZE = "min_samples_leaf min_samples_split min_weight_fraction_leaf"


class CalibratedClassifier(Adapter):
    """A regression, which cannot memorise subjects, or a model that calibrates itself out of fold."""

    @property
    def calibrated(self) -> bool:
        return hasattr(self.model, "predict_proba")


class ClassificationTrees(Adapter):
    """A tree or a forest. Grown in full, nearly every leaf would hold no event and the rest only one."""

    def defaults(self, rarity: Rarity) -> Defaults:
        return {LEAF_SIZE: rarity.rows_for(3)}


class StagedBoosting(Adapter):
    """A booster that can replay its predictions round by round."""

    @property
    def n_rounds(self) -> int:
        """The number of rounds that were fitted."""
        return len(self.model.estimators_)

    def after_rounds(self, X: Matrix, shares: tuple[float, ...]) -> list[Array]:
        rounds = rounds_at(shares, self.n_rounds)
        staged = enumerate(islice(self.model.staged_predict_proba(X), rounds[-1]), 1)
        found = {k: risk for k, risk in staged if k in rounds}
        return [found[k] for k in rounds]


class GradientBoosting(StagedBoosting):
    """Exact gradient boosting. It has no penalty, so only large leaves keep its Newton steps short."""

    can_stop_early = True

    def defaults(self, rarity: Rarity) -> Defaults:
        return {LEAF_SIZE: rarity.rows_for(3), "max_depth max_leaf_nodes": rarity.depth}

    def validation_share(self, n_rows: int) -> float:
        return 0.0 if self.model.n_iter_no_change is None else self.model.validation_fraction

    def fit(self, train: LearnerData, validation: LearnerData | None) -> None:
        if validation is None:
            return super().fit(train, None)

        def losses() -> Any:
            for risk in self.model.staged_predict_proba(validation.X):
                yield log_loss(
                    validation.y, risk, sample_weight=validation.weight, labels=self.model.classes_
                )

        fit_with_monitor(self.model, train, losses())


def fit_with_monitor(model: Any, train: LearnerData, losses: Any) -> None:
    """Fit gradient boosting until `losses`, which yields the held-out loss after each round, levels off."""
    n_rounds = model.n_iter_no_change
    spent = patience(n_rounds, model.tol)
    model.set_params(n_iter_no_change=None).fit(*train, monitor=lambda *_: spent(next(losses)))
    model.set_params(n_iter_no_change=n_rounds)


class HistogramBoosting(StagedBoosting):
    """Histogram gradient boosting.

    A leaf's value is its excess of events over the number expected. With no penalty, one event in a leaf
    that expects a hundredth of one sends the log odds far away, and later rounds never bring them back.
    """

    can_stop_early = True

    @property
    def reads_categories(self) -> bool:  # type: ignore[override]
        return self.model.categorical_features is not None

    @property
    def n_rounds(self) -> int:
        return self.model.n_iter_

    def defaults(self, rarity: Rarity) -> Defaults:
        return {
            "l2_regularization": rarity.penalty,
            "max_leaf_nodes max_depth": rarity.n_leaves,
            # Decided once, so that the shorter tables of the folds are treated as the whole one is.
            "early_stopping": rarity.n_rows > _LONG_TABLE,
        }

    def validation_share(self, n_rows: int) -> float:
        stops, share = self.model.early_stopping, self.model.validation_fraction or 0
        if not (n_rows > _LONG_TABLE if stops == "auto" else stops):
            return 0.0
        return share if share < 1 else share / n_rows

    def fit(self, train: LearnerData, validation: LearnerData | None) -> None:
        X = ready_to_bin(train.X, None if train.weight is None else self.model.max_bins)
        if validation is None:
            return super().fit(train._replace(X=X), None)
        given = self.model.early_stopping
        watched = dict(zip(("X_val", "y_val", "sample_weight_val"), validation, strict=True))
        self.model.set_params(early_stopping=True).fit(X, train.y, train.weight, **watched)
        self.model.set_params(early_stopping=given)


def ready_to_bin(X: Matrix, n_bins: int | None) -> Matrix:
    """Return training features that histogram boosting can bin, and given `n_bins` can bin quickly.

    It fails on a column with no value, as of a rare test in a fold, which is therefore set to 0. With
    weights, it sorts a column again for each quantile, unless the column has no more values than bins. So
    each value is moved to the nearest of `n_bins` quantiles. The booster then cuts midway between those, and
    every original value falls on the same side of each cut as the value that stood in for it.
    """
    if issparse(X):
        return X
    table = pd.DataFrame(X, copy=False).copy(deep=False)
    for place, kind in enumerate(table.dtypes):
        if not (is_float_dtype(kind) or is_integer_dtype(kind)):
            continue
        values = table.iloc[:, place].to_numpy(np.float64, na_value=np.nan)
        known = values[np.isfinite(values)]
        if np.isnan(values).all():
            table.isetitem(place, np.zeros(len(values)))
        elif n_bins is not None:
            some = np.sort(known[:: 1 + len(known) // _ENOUGH_FOR_QUANTILES])
            if np.count_nonzero(np.diff(some)) >= n_bins:
                kept = np.unique(some[((np.arange(n_bins) + 0.5) / n_bins * len(some)).astype(np.intp)])
                nearest = kept[np.searchsorted((kept[1:] + kept[:-1]) / 2, values)]
                table.isetitem(place, np.where(np.isnan(values), np.nan, nearest))
    return table if isinstance(X, pd.DataFrame) else table.to_numpy()


class TrainedByEpochs(Adapter):
    """A network or a linear model that is trained by stochastic gradients.

    Its own early stopping goes by accuracy, which is level when events are rare. So it is trained an epoch
    at a time, judged by its loss, and kept as it was at its best.
    """

    can_stop_early = True

    def validation_share(self, n_rows: int) -> float:
        stops = self.model.early_stopping and hasattr(self.model, "partial_fit")
        return self.model.validation_fraction if stops else 0.0

    def fit(self, train: LearnerData, validation: LearnerData | None) -> None:
        if validation is None:
            return super().fit(train, None)
        model, given, classes = self.model, self.model.get_params(), np.unique(train.y)
        changed: dict[str, Any] = {"early_stopping": False}
        if given.get("class_weight") == "balanced":  # which one epoch cannot work out
            balanced = compute_class_weight("balanced", classes=classes, y=train.y)
            changed["class_weight"] = dict(zip(classes, balanced, strict=True))
        model.set_params(**changed)
        weighted = {} if train.weight is None else {"sample_weight": train.weight}
        spent, least, best, n_epochs = patience(model.n_iter_no_change, model.tol), np.inf, None, 0
        X, y, weight = validation
        while n_epochs < model.max_iter:
            model.partial_fit(train.X, train.y, classes=classes, **weighted)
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
