"""The super learner: a weighted average of models, chosen by out-of-fold Brier score."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import Prediction, Request, WeightType, clone_for_weights
from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.metrics import Cause, GroupLabels, Origin
from sksurvjm.model_selection._folds import Seed, Splitter
from sksurvjm.model_selection._held_out import Models, fit_arguments, fit_model, read_models
from sksurvjm.model_selection.ensemble._base import OutOfFoldEstimator
from sksurvjm.numerics import Array, Index
from sksurvjm.prediction import ask_inner
from sksurvjm.records import finite, require, stored


@stored("super_learner")
class SuperLearner(OutOfFoldEstimator):
    """The weighted average of several models' predictions that has the least out-of-fold Brier score.

    The weights are not negative, sum to 1, and minimise the Brier score averaged over the landmarks. The
    models that get any weight are then fitted to all the subjects. The average is defined wherever each of
    those is.

    Parameters
    ----------
    models : dict of str to estimator
        Estimators, pipelines or searches. Their parameters are set as ``name__parameter``. One that fails
        in a fold, or has no prediction at a landmark, gets no weight, with a warning.
    landmarks : array of shape (n_landmarks,)
    horizon : float
    cv, random_state, cause, landmark_origin, censoring, weight_type, n_jobs
        As for :func:`compare_models`.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    weights_ : Series
        By model.
    brier_ : Series
        Each model's out-of-fold Brier score. The ensemble's own needs an outer loop, such as
        :func:`compare_models`.
    models_ : dict of str to estimator
        The fitted models that have weight.

    References
    ----------
    van der Laan, Polley and Hubbard (2007), Statistical Applications in Genetics and Molecular Biology 6, 25.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> models = {name: sj.FrailtyPHRegressor(formula=name) for name in ["age", "extent"]}
    >>> sj.SuperLearner(models, landmarks=[0], horizon=1826, cv=2).fit(X, y).weights_.round(1).to_dict()
    {'age': 0.0, 'extent': 1.0}
    """

    models_: dict[str, BaseEstimator]
    _weights: dict[str, float]
    _brier: dict[str, float]
    _score_scales: dict[str, tuple[float, float]]

    def __init__(
        self,
        models: Models,
        *,
        landmarks: ArrayLike,
        horizon: float,
        cv: Splitter = 5,
        random_state: Seed = 0,
        cause: Cause = 1,
        landmark_origin: Origin = "zero",
        censoring: BaseEstimator | None = None,
        weight_type: WeightType = "sampling",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.models = models
        self.landmarks = landmarks
        self.horizon = horizon
        self.cv = cv
        self.random_state = random_state
        self.cause = cause
        self.landmark_origin = landmark_origin
        self.censoring = censoring
        self.weight_type = weight_type
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Cohort,
        y: OutcomeTable,
        sample_weight: PerSubject | None = None,
        groups: GroupLabels | None = None,
        follow_up_end: PerSubject | str | None = None,
    ) -> Self:
        """Choose the weights and fit the models; the optional arguments are as for :func:`compare_models`."""
        models = read_models(self.models)
        if clashing := [name for name in models if "__" in name or name in self.get_params(deep=False)]:
            raise ValueError(f"Rename the models {first_few(clashing)}: a name is a prefix for parameters.")
        study = self._study(X, y, sample_weight, groups, follow_up_end)
        stacked = self._out_of_fold(models, X, y, study)
        errors = stacked.risks.sub(stacked.case, axis=0).mul(
            np.sqrt(stacked.weight / len(stacked.weight)), axis=0
        )
        brier = (errors**2).sum(skipna=False)
        if len(lacking := brier.index[brier.isna()]):
            problem = f"{first_few(lacking)} gave no prediction for some subjects at the landmarks"
            if len(lacking) == len(models):
                raise DataError(f"{problem}. Choose landmarks and a horizon that the models cover.")
            warnings.warn(f"{problem}, and so no weight is given there.", FitFailedWarning, stacklevel=2)
        errors = errors.drop(columns=lacking)
        weights = pd.Series(_shortest_mixture(errors.to_numpy()), errors.columns)

        used = weights.index[weights > 0]
        fitted = Parallel(n_jobs=self.n_jobs)(
            delayed(_fit_with_scale)(
                clone_for_weights(models[name], study.weights), X, y, *fit_arguments(study)
            )
            for name in used
        )
        self.models_ = {name: model for name, (model, _) in zip(used, fitted, strict=True)}
        self._score_scales = {name: scale for name, (_, scale) in zip(used, fitted, strict=True)}
        self._weights = {name: float(weights.get(name, 0.0)) for name in models}
        self._brier = {name: float(brier[name]) for name in models}
        return self

    @property
    def weights_(self) -> pd.Series:
        """Each model's weight."""
        check_is_fitted(self)
        return pd.Series(self._weights, name="weight")

    @property
    def brier_(self) -> pd.Series:
        """Each model's out-of-fold Brier score."""
        check_is_fitted(self)
        return pd.Series(self._brier, name="brier")

    def _answer(self, X: Cohort, request: Request) -> Prediction:
        each = replace(self._in_own_terms(X, request)[0], weights=None)
        parts = (
            self._weights[name] * ask_inner(model, X, each).estimate for name, model in self.models_.items()
        )
        return Prediction(request.summed(np.clip(sum(parts) / sum(self._weights.values()), 0, 1)))

    def predict(self, X: Cohort) -> Array:
        """Return the weighted mean of the models' standardised risk scores, at each subject's landmark.

        Unlike a probability, it is defined at every landmark, also outside a landmark model's grid.
        """
        check_is_fitted(self)
        scores = [
            self._weights[name] * (np.asarray(self.models_[name].predict(X)) - mean) / spread
            for name, (mean, spread) in self._score_scales.items()
        ]
        return np.sum(scores, axis=0)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "models_")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; with `deep`, also each model by name, and its own parameters."""
        params = super().get_params(deep)
        for name, model in self._named().items() if deep else ():
            params |= {name: model} | {f"{name}__{key}": value for key, value in model.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, replace a model by its name, or set its parameters as ``name__parameter``."""
        self.models = params.pop("models", self.models)
        if replaced := {name: params.pop(name) for name in self._named() if name in params}:
            self.models = self._named() | replaced
        return super().set_params(**params)

    def _fitted(self) -> list[BaseEstimator]:
        return list(self.models_.values())

    def _named(self) -> dict[str, BaseEstimator]:
        # scikit-learn reads and sets parameters before they are valid; `fit` reports what is wrong.
        try:
            return read_models(self.models)
        except (TypeError, ValueError):
            return {}

    def _after_load(self) -> None:
        weights = list(self._weights.values())
        require(finite(weights, least=0) and abs(sum(weights) - 1) < 1e-6, "weights that sum to 1")
        used = {name for name, weight in self._weights.items() if weight}
        require(used == self.models_.keys() == self._score_scales.keys(), "a model for each weight")


def _shortest_mixture(errors: Array) -> Array:
    """Return the convex weights that minimise the length of the weighted sum of the columns."""
    from scipy.optimize import nnls

    # The objective is homogeneous, so asking only that the weights sum to about 1 leaves their ratios exact.
    system = np.vstack([np.linalg.qr(errors, mode="r"), np.ones(errors.shape[1])])
    weights = nnls(system, np.eye(len(system))[-1])[0]
    return weights / weights.sum()


def _fit_with_scale(
    model: BaseEstimator, X: Cohort, y: OutcomeTable, weight: Array, groups: Index | None, end: Array | None
) -> tuple[BaseEstimator, tuple[float, float]]:
    scores = np.asarray(fit_model(model, X, y, weight, groups, end).predict(X))
    mean = np.average(scores, weights=weight)
    spread = np.sqrt(np.average((scores - mean) ** 2, weights=weight))
    return model, (float(mean), float(spread) if np.ptp(scores[weight > 0]) else 1.0)
