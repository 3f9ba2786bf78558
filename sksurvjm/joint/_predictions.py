"""The joint model's methods for subjects at their landmarks."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import read_times
from sksurvjm.cohort import as_frame, read_per_subject
from sksurvjm.joint._fitted import Fitted
from sksurvjm.joint._summary import effect_index
from sksurvjm.joint.predict._forecast import forecast_markers
from sksurvjm.joint.predict._incidence import predict_incidence
from sksurvjm.joint.predict._risk_score import risk_score
from sksurvjm.joint.predict._simulate import simulate_cohort
from sksurvjm.joint.predict._support import Ranges, outside_ranges
from sksurvjm.numerics import Array


class RandomEffects(NamedTuple):
    """Each subject's posterior distribution of the random effects.

    Attributes
    ----------
    mean : pandas.DataFrame
        Subjects by ``(marker, term)``.
    covariance : ndarray of shape (n_subjects, n_effects, n_effects)
    weights : pandas.DataFrame or None
        For discrete random effects, the probability of each point of the support.
    """

    mean: pd.DataFrame
    covariance: Array
    weights: pd.DataFrame | None


class Predictions(Fitted):
    """A subject's landmark is their last visit; :func:`~sksurvjm.as_of` sets another."""

    _ranges: Ranges

    def predict(self, X: Any, cause: int = 1) -> Array:
        """Predict each subject's log hazard ratio at their landmark, averaged over their random effects.

        Parameters
        ----------
        X : dataframe
        cause : int, default=1

        Returns
        -------
        ndarray of shape (n_subjects,)
            Higher is riskier.
        """
        self._check_cause(cause)
        subjects = self._at_landmark(X)
        now = np.searchsorted(subjects.future.subject, np.arange(len(subjects)))
        return risk_score(self._model, subjects, subjects.future.covariates[now], cause, self.n_jobs)

    def predict_cumulative_incidence(self, X: Any, times: ArrayLike, *, plug_in: bool = False) -> Array:
        """Predict the probability of no event, and of an event of each cause, by each time.

        It is averaged over the random effects, given the subject's measurements and survival to their
        landmark. Step covariates stay at their last value.

        Parameters
        ----------
        X : dataframe
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock. A time before the landmark gives survival 1.
        plug_in : bool, default=False
            Put the posterior mean of the random effects in place of the average, ignoring their uncertainty.

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first, then the cumulative incidence of each cause.
        """
        return self._incidence(X, times, plug_in, with_se=False)[0]

    def predict_cumulative_incidence_se(
        self, X: Any, times: ArrayLike, *, landmark: ArrayLike | None = None, plug_in: bool = False
    ) -> tuple[Array, Array]:
        """Return `predict_cumulative_incidence`, and its standard error from the fitted parameters.

        Parameters
        ----------
        X, times, plug_in
            As for `predict_cumulative_incidence`.
        landmark : array of shape (n_subjects,), optional
            For time-fixed data, which this model does not take: its landmarks are always those in `X`.

        Returns
        -------
        estimate, se : ndarray of shape (n_subjects, n_causes + 1, n_times)
        """
        estimate, se = self._incidence(X, times, plug_in, with_se=True)
        return estimate, se

    def _incidence(self, X: Any, times: ArrayLike, plug_in: bool, with_se: bool) -> list[Array]:
        subjects = self._at_landmark(X)
        grid = read_times(times, len(subjects))
        return predict_incidence(
            self._model, subjects, grid, self.n_jobs, plug_in=bool(plug_in), with_se=with_se
        )

    def predict_markers(self, X: Any, times: ArrayLike, level: float = 0.95) -> pd.DataFrame:
        """Predict each marker's expected measurement, given the history and survival up to the landmark.

        The intervals treat the trajectory as normal, with its exact posterior mean and variance, and add the
        uncertainty of the fitted parameters.

        Parameters
        ----------
        X : dataframe
        times : array of shape (n_times,) or (n_subjects, n_times)
            Before or after the landmark.
        level : float, default=0.95

        Returns
        -------
        pandas.DataFrame
            Indexed by ``(id, marker, time)``, on the marker's own scale: the ``mean`` (a probability for a
            sign), ``lower`` and ``upper`` for the subject's true mean, and ``new_lower`` and ``new_upper``
            for a new measurement. The grades of an ordered category are numbered from 0.
        """
        subjects = self._at_landmark(X)
        return forecast_markers(self._model, subjects, read_times(times, len(subjects)), level, self.n_jobs)

    def _measurements(self, X: Any) -> dict[str, pd.Series]:
        """Return each marker's values by time, on the scale of `predict_markers`."""
        pairs = zip(self._fitted().structure.parts, self._at_landmark(X).measurements, strict=True)
        return {part.marker.name: pd.Series(found.value, found.time) for part, found in pairs}

    def predict_random_effects(self, X: Any) -> RandomEffects:
        """Return the posterior of the random effects, given the history and survival up to the landmark.

        Parameters
        ----------
        X : dataframe

        Returns
        -------
        RandomEffects
            With ``mean``, ``covariance`` and, for discrete random effects, ``weights``.
        """
        subjects = self._at_landmark(X)
        found, ids = self._model.posteriors(subjects, self.n_jobs), subjects.baseline.index
        weights = pd.DataFrame(found.support_mass, ids) if found.support_mass.size else None
        return RandomEffects(
            pd.DataFrame(found.mean, ids, effect_index(self._model.structure)), found.covariance, weights
        )

    def check_support(self, X: Any, times: ArrayLike | None = None) -> pd.DataFrame:
        """List the subjects whose covariates, markers or times lie outside the range of the training data.

        Parameters
        ----------
        X : dataframe
        times : array of shape (n_times,) or (n_subjects, n_times), optional
            The times to be predicted.

        Returns
        -------
        pandas.DataFrame
            Indexed by id, with a row for each quantity out of range: its ``kind`` and ``name``, the farthest
            ``value``, and the ``low`` and ``high`` seen in training. Empty if there is none.
        """
        subjects = self._at_landmark(X)
        if not hasattr(self, "_ranges"):
            raise ValueError("A model from from_parameters has no training data to compare with.")
        grid = None if times is None else read_times(times, len(subjects))
        return outside_ranges(self._model.structure, self._ranges, subjects, grid)

    def simulate(
        self, X: Any, follow_up: Any, visit_times: ArrayLike | None = None, random_state: Any = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Draw a new cohort from the model: random effects, measurements and events.

        Parameters
        ----------
        X : dataframe
            Gives the covariates, any delayed entry, and visits. Its measurements are not used.
        follow_up : float, Series by id or array of shape (n_subjects,)
            When each subject is censored.
        visit_times : array of shape (n_times,) or (n_subjects, n_times), optional
            Visits to add to those in `X`. Every marker is measured at every visit up to the exit.
        random_state : int or numpy.random.Generator, optional

        Returns
        -------
        X, y : cohort
            Without the subjects whose event came before their entry.
        """
        model, cohort = self._fitted(), as_frame(X)
        ends = read_per_subject(follow_up, cohort.index, "follow_up")
        grid = None if visit_times is None else read_times(visit_times, len(cohort))
        return simulate_cohort(model, cohort, ends, grid, np.random.default_rng(random_state))
