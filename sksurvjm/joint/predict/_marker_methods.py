"""The joint model's methods for what it knows of the markers, and for drawing new cohorts."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import read_times
from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject, Table, as_frame, read_per_subject
from sksurvjm.joint._model import HasModel
from sksurvjm.joint._summary import effect_index
from sksurvjm.joint.predict._forecast import forecast_markers
from sksurvjm.joint.predict._simulate import simulate_cohort
from sksurvjm.joint.predict._support import outside_ranges
from sksurvjm.numerics import Array
from sksurvjm.prediction import Query


class RandomEffects(NamedTuple):
    """Each subject's posterior distribution of the random effects.

    Attributes
    ----------
    mean : pandas.DataFrame
        Subjects by ``(marker, term)``. A marker's own noise level comes first, as ``(marker, "log_sd")``. Any
        ``("visits", "log")`` and ``("frailty", "log")`` come last.
    covariance : ndarray of shape (n_subjects, n_effects, n_effects)
    weights : pandas.DataFrame or None
        For discrete random effects, the probability of each point of the support.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", varying=["log_bili"])
    >>> effects = sj.JointModelPredictor(["log_bili"]).fit(X, y).predict_random_effects(X[:3])
    >>> effects.mean.columns.tolist(), effects.covariance.shape
    ([('log_bili', 'Intercept'), ('log_bili', 'time')], (3, 2, 2))
    """

    mean: pd.DataFrame
    covariance: Array
    weights: pd.DataFrame | None


class MarkerMethods(HasModel):
    """A subject's landmark is their last visit; :func:`~sksurvjm.as_of` sets another."""

    def predict_markers(
        self,
        X: Cohort,
        times: ArrayLike,
        level: float = 0.95,
        *,
        path: Table | Mapping[str, ArrayLike] | None = None,
    ) -> pd.DataFrame:
        """Predict each marker's expected measurement, given the history and survival up to the landmark.

        The intervals allow for what is unknown of the subject's trajectory, and of the fitted parameters.

        Parameters
        ----------
        X : dataframe
        times : array of shape (n_times,) or (n_subjects, n_times)
            Before or after the landmark.
        level : float, default=0.95
        path : dataframe or dict, optional
            Planned values of the step covariates, as for :func:`~sksurvjm.predict_risk`.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``(id, marker, time)``, on the measured scale: the ``mean`` (a probability for a
            sign), ``lower`` and ``upper`` for the subject's true mean, and ``new_lower`` and ``new_upper``
            for a new measurement. The grades of an ordered category are numbered from 0. A transformed
            Student-t marker has no mean, and its median given the trajectory stands in.
        """
        if path is not None:
            X = Query.prepare(self, X, "last_visit", path).features
        subjects = self._fitted().at_landmark(X)
        return forecast_markers(self._model, subjects, read_times(times, len(subjects)), level, self.n_jobs)

    def _measurements(self, X: Cohort) -> dict[str, pd.Series]:
        """Return each marker's values by time, on the scale of `predict_markers`."""
        pairs = zip(self._fitted().structure.parts, self._fitted().at_landmark(X).measurements, strict=True)
        return {part.marker.name: pd.Series(found.measured, found.time) for part, found in pairs}

    def predict_random_effects(self, X: Cohort, y: OutcomeTable | None = None) -> RandomEffects:
        """Return the posterior of the random effects, given the history and survival up to the landmark.

        Parameters
        ----------
        X : dataframe
        y : dataframe, optional
            Condition on the outcome instead: on each subject's whole follow-up, and how it ended. This
            describes a fit, and is of no use for prediction.

        Returns
        -------
        RandomEffects
            With ``mean``, ``covariance`` and, for discrete random effects, ``weights``.
        """
        subjects = self._fitted().at_landmark(X) if y is None else self._fitted().observed(X, y)
        found, ids = self._model.posteriors(subjects, self.n_jobs, covariance=True), subjects.ids
        weights = pd.DataFrame(found.support_mass, ids) if found.support_mass.size else None
        return RandomEffects(
            pd.DataFrame(found.mean, ids, effect_index(self._model.structure, True)),
            found.covariance,
            weights,
        )

    def check_support(self, X: Cohort, times: ArrayLike | None = None) -> pd.DataFrame:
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
        subjects = self._fitted().at_landmark(X)
        if (training := self._model.record.training) is None:
            raise ValueError("A model from from_parameters has no training data to compare with.")
        grid = None if times is None else read_times(times, len(subjects))
        return outside_ranges(self._model.structure, training.ranges, subjects, grid)

    def simulate(
        self,
        X: Cohort,
        follow_up: PerSubject,
        visit_times: ArrayLike | None = None,
        random_state: int | np.random.Generator | None = None,
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Draw a new cohort from the model: random effects, measurements and events.

        Parameters
        ----------
        X : dataframe
            Gives the covariates, any delayed entry, and visits. Its measurements and events are not used.
        follow_up : float, Series by id or array of shape (n_subjects,)
            When each subject is censored.
        visit_times : array of shape (n_times,) or (n_subjects, n_times), optional
            Visits to add to those in `X`. Every marker is measured at every visit up to the exit. A model
            of informative visits takes none, and measures at entry and at visits that it draws.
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
