"""The base class of the estimators."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from sksurvjm.cohort import Cohort
from sksurvjm.numerics import Array, Flags


class SurvivalEstimator(BaseEstimator):
    """Base class of the estimators, which implement ``predict_cumulative_incidence``."""

    def predict_cumulative_incidence(self, X: Cohort, times: ArrayLike) -> Array:
        """Predict the probability of no event, and of an event of each cause, by each time.

        Parameters
        ----------
        X : dataframe
            The subjects, each known to be event-free at their own landmark.
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock. A time before the landmark gives survival 1.

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first, then the cumulative incidence of each cause.
        """
        raise NotImplementedError

    def predict_survival_function(self, X: Cohort, times: ArrayLike, **options: object) -> Array:
        """Predict the probability of no event by each time, given none by the subject's landmark.

        Parameters
        ----------
        X : dataframe
            The subjects. Each one's landmark is their last visit; :func:`~sksurvjm.as_of` sets another.
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock. A time before the landmark gives 1.
        **options
            As for ``predict_cumulative_incidence``.

        Returns
        -------
        ndarray of shape (n_subjects, n_times)
        """
        return self.predict_cumulative_incidence(X, times, **options)[:, 0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def certain_before(curves: Array, ahead: Flags) -> Array:
    """Return curves with survival 1 and no incidence at the times that are not `ahead` of the landmark."""
    event_free = (np.arange(curves.shape[1]) == 0)[:, None]
    return np.where(ahead[:, None], curves, event_free)
