"""The base class of the estimators, each of which answers a `Request`."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from sksurvjm.base._request import Capability, Prediction, Request, check_one_row_each
from sksurvjm.cohort import Cohort, PerSubject
from sksurvjm.exceptions import UndefinedWarning, first_few
from sksurvjm.hazard import Endpoint
from sksurvjm.inference import Covariance
from sksurvjm.numerics import Array, Flags


class SurvivalEstimator(BaseEstimator):
    """Base class of the estimators.

    A subclass need only give its curves in `predict_cumulative_incidence`, which are then conditioned on the
    landmark. One that does more, such as intervals or states, extends `DynamicEstimator`.
    """

    capabilities: ClassVar[frozenset[Capability]] = frozenset()

    def predict_cumulative_incidence(self, X: Cohort, times: ArrayLike) -> Array:
        """Predict the probability of no event, and of an event of each cause, by each time.

        Parameters
        ----------
        X : dataframe
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock.

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first, then the cumulative incidence of each cause.
        """
        raise NotImplementedError

    def predict_survival_function(self, X: Cohort, times: ArrayLike) -> Array:
        """Predict the probability of no event by each time, of shape (n_subjects, n_times)."""
        return self.predict_cumulative_incidence(X, times)[:, 0]

    def jump_times(self, X: Cohort, *, landmark: PerSubject | None = None) -> Array:
        """Return the study times at which the curves may jump or bend: one row for all, or one each."""
        return np.zeros(0)

    def jumps_since(self, X: Cohort, landmark: PerSubject | None) -> tuple[Array | None, Array]:
        """Return `jump_times` as each subject's origin, or None for time 0, and the times after it.

        One row can then serve everyone, where a row for each would grow with the square of a study's size.
        """
        return None, self.jump_times(X, landmark=landmark)

    def needs_past(self) -> bool:
        """Return whether a prediction can depend on more of the visits than each field's latest value."""
        return True

    def last_time(self, landmark: float) -> float:
        """Return the study time up to which training informs a prediction from a landmark; NaN if unknown."""
        return np.nan

    def delta_method(
        self, function: Callable[[Self], Array], landmark: float, times: Array
    ) -> Covariance | None:
        """Return the covariance that the fit's uncertainty gives to a vector function of the estimator.

        `function` is called with copies whose parameters are slightly moved, and may predict from `landmark`
        to `times`. An estimator with no standard errors returns None.
        """
        return None

    def answer(self, X: Cohort, request: Request) -> Prediction:
        """Answer a request about subjects whose histories end at its landmarks.

        Every prediction function of the package comes here, after it has cut the histories and run any
        transformers. Nothing has happened by a time that is not after the landmark.
        """
        self.check_request(request)
        ahead = request.ahead
        request = replace(request, times=np.where(ahead, request.times, request.landmark[:, None]))
        estimate, se, df = self._answer(X, request)
        check_one_row_each(len(estimate), len(request.ids))
        if request.weights is not None or ahead.all():
            return Prediction(estimate, se, df)
        if request.estimand == "incidence":
            estimate = certain_before(estimate, ahead)
        elif request.estimand == "count":
            estimate = np.where(ahead[:, None], estimate, 0.0)
        return Prediction(estimate, None if se is None else np.where(ahead[:, None], se, 0.0), df)

    def check_request(self, request: Request) -> None:
        """Refuse a request for anything that is not among the estimator's `capabilities`."""
        if lacking := [name for name in request.needs if name not in self.capabilities]:
            raise TypeError(f"{self._title} gives no {' and no '.join(lacking)}.")

    @property
    def _title(self) -> str:
        return type(self).__name__

    def _answer(self, X: Cohort, request: Request) -> Prediction:
        times = np.column_stack([request.landmark, request.times])
        curves = self.predict_cumulative_incidence(X, times[0] if (times == times[0]).all() else times)
        check_one_row_each(len(curves), len(request.ids))
        curves = conditioned(np.asarray(curves, dtype=np.float64), request.ids)
        if request.cause is not None:
            names = getattr(self, "event_names_", ())
            curves = Endpoint.read(request.cause, names, curves.shape[1] - 1).curves(curves)
        return Prediction(request.summed(curves))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def certain_before(curves: Array, ahead: Flags) -> Array:
    """Return curves with survival 1 and no incidence at the times that are not `ahead` of the landmark."""
    event_free = (np.arange(curves.shape[1]) == 0)[:, None]
    return np.where(ahead[:, None], curves, event_free)


def conditioned(curves: Array, ids: pd.Index) -> Array:
    """Return survival and incidences at all times but the first, given no event by that first time."""
    alive = curves[:, :1, :1]
    if (gone := alive.ravel() <= 0).any():
        warnings.warn(
            f"The model gives subjects {first_few(ids[gone])} no chance of reaching the landmark, so their "
            "predictions are NaN.",
            UndefinedWarning,
            stacklevel=2,
        )
    alive = np.where(alive > 0, alive, np.nan)
    survival, incidence = curves[:, :1, 1:] / alive, (curves[:, 1:, 1:] - curves[:, 1:, :1]) / alive
    if curves.shape[1] == 2:
        # Where few survive to the landmark, a difference of incidences near 1 has no digits left.
        incidence = np.where(alive < 0.5, 1 - survival, incidence)
    return np.clip(np.concatenate([survival, incidence], axis=1), 0, 1)
