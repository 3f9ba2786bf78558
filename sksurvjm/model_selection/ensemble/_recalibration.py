"""Logistic recalibration of a model's risk within a horizon."""

import warnings
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base import Prediction, Request, WeightType, clone_for_weights
from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject, later
from sksurvjm.exceptions import DataError, UndefinedWarning
from sksurvjm.metrics import RISK_FLOOR, Cause, GroupLabels, Origin, fit_logistic, log_odds
from sksurvjm.model_selection._folds import Seed, Splitter
from sksurvjm.model_selection._held_out import fit_arguments, fit_model
from sksurvjm.model_selection.ensemble._base import OutOfFoldEstimator
from sksurvjm.numerics import Array
from sksurvjm.prediction import ask_inner
from sksurvjm.records import finite, require, stored


@stored("recalibrated")
class RecalibratedPredictor(OutOfFoldEstimator):
    """A model whose risk within the horizon is corrected: ``logit(new) = intercept + slope * logit(old)``.

    One line for all the landmarks is fitted to out-of-fold risks, with censoring weights. It keeps the order
    of the subjects. Before the horizon a subject's curve keeps its shape, as under proportional hazards; past
    it nothing was calibrated, and the prediction is NaN. Competing causes keep their share of the rest.

    Parameters
    ----------
    estimator : estimator, Pipeline or search
        Wrap a fitted model in scikit-learn's ``FrozenEstimator`` to recalibrate it to new data unchanged.
    landmarks : array of shape (n_landmarks,)
    horizon : float
    fit_slope : bool, default=True
        If false the slope is 1, which suits a sample with few events.
    cause : int, str or list of them, default=1
        The event whose risk is corrected. The risk of an event before the exit, or of the first of several,
        is a question apart from that of the final event, so correcting one leaves the other as it was.
    cv, random_state, landmark_origin, censoring, weight_type, n_jobs
        As for :func:`compare_models`.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    estimator_ : estimator
        Fitted to all the subjects.
    intercept_, slope_ : float
        0 and 1 for a calibrated model. The slope is never negative: at 0 everyone gets the same risk.

    References
    ----------
    van Houwelingen (2000), Statistics in Medicine 19, 3401-3415.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_colon(), id="id", event_time="time", event="death",
    ...                       baseline=["age", "extent"])
    >>> model = sj.RecalibratedPredictor(sj.FrailtyPHRegressor(), landmarks=[0], horizon=1826, cv=2)
    >>> round(model.fit(X, y).slope_, 1)
    1.0
    """

    estimator_: BaseEstimator
    intercept_: float
    slope_: float

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        landmarks: ArrayLike,
        horizon: float,
        fit_slope: bool = True,
        cause: Cause = 1,
        cv: Splitter = 5,
        random_state: Seed = 0,
        landmark_origin: Origin = "zero",
        censoring: BaseEstimator | None = None,
        weight_type: WeightType = "sampling",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.landmarks = landmarks
        self.horizon = horizon
        self.fit_slope = fit_slope
        self.cause = cause
        self.cv = cv
        self.random_state = random_state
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
        """Fit the line and the model; the optional arguments are as for :func:`compare_models`."""
        if self.cause == "any":
            raise ValueError('Recalibration corrects one cause; for "any", merge the causes in y.')
        study = self._study(X, y, sample_weight, groups, follow_up_end)
        stacked = self._out_of_fold(self._named(), X, y, study)
        x, case, weight = log_odds(stacked.risks["estimator"].to_numpy()), stacked.case, stacked.weight
        if np.isnan(x).any():
            raise DataError(
                "The model gave no prediction for some subjects at the landmarks, so it cannot be "
                "recalibrated. Choose landmarks and a horizon that it covers."
            )
        # Centred on "no change", so that a slope which the risks cannot determine stays at 1.
        centre = np.average(x, weights=weight)
        design = np.column_stack([np.ones(len(x)), x - centre])
        slope = max(1 + fit_logistic(design, case, weight, offset=x)[0][1], 0.0) if self.fit_slope else 1.0
        shift = fit_logistic(design[:, :1], case, weight, offset=slope * design[:, 1])[0][0]
        self.intercept_, self.slope_ = float(shift - slope * centre), float(slope)
        self.estimator_ = fit_model(
            clone_for_weights(self.estimator, study.weights), X, y, *fit_arguments(study)
        )
        return self

    def _answer(self, X: Cohort, request: Request) -> Prediction:
        request, asked = self._in_own_terms(X, request)
        own = self._endpoint(self.cause_)
        if len(own.final) == 1 and not own.earlier and not (asked and asked.earlier):
            curves = self._corrected(X, replace(request, cause=None), own.final[0])
            return Prediction(request.summed(curves if asked is None else asked.curves(curves)))
        if asked and asked.matches(own):
            return Prediction(request.summed(self._corrected(X, request, 1)))
        return ask_inner(self.estimator_, X, request)

    def _corrected(self, X: Cohort, request: Request, cause: int) -> Array:
        """Return the model's curves with the one at place `cause` recalibrated, up to the horizon."""
        start, grid = request.landmark, request.times
        end = start[:, None] + self.horizon
        inside = np.column_stack([np.minimum(grid, end), end])
        old = ask_inner(self.estimator_, X, replace(request, times=inside, weights=None)).estimate

        hazard = -np.log1p(-np.clip(old[:, cause], 0, 1 - RISK_FLOOR))
        # A risk of exactly 0 has no shape of its own, so it takes that of a constant hazard.
        progress = np.clip((inside - start[:, None]) / self.horizon, 0, 1)
        np.divide(hazard, hazard[:, -1:], out=progress, where=hazard[:, -1:] != 0)
        before = old[:, cause, -1:]
        after = np.minimum(expit(self.intercept_ + self.slope_ * log_odds(before)), 1 - RISK_FLOOR)
        new = old * ((1 - after) / np.maximum(1 - before, RISK_FLOOR))[:, :, None]
        new[:, cause] = -np.expm1(np.log1p(-after) * progress)
        new[:, 0] = np.maximum(1 - new[:, 1:].sum(axis=1), 0)

        if (beyond := later(grid, end)).any():
            warnings.warn(
                f"Recalibration reaches {self.horizon:g} after the landmark; later times give NaN.",
                UndefinedWarning,
                stacklevel=2,
            )
        return np.where(beyond[:, None], np.nan, new[:, :, :-1])

    def predict(self, X: Cohort) -> Array:
        """Return the model's own risk score at each subject's landmark, since the order is unchanged."""
        check_is_fitted(self)
        return np.asarray(self.estimator_.predict(X))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def _fitted(self) -> list[BaseEstimator]:
        return [self.estimator_]

    def _named(self) -> dict[str, BaseEstimator]:
        return {"estimator": self.estimator}

    def _after_load(self) -> None:
        require(finite(self.intercept_) and finite(self.slope_, least=0), "a finite, rising line")
