"""The joint model's methods for the risk of events after each subject's landmark."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import read_times
from sksurvjm.cohort import Cohort, PerSubject, as_frame, as_of, later, read_landmark, split_cohort, tied
from sksurvjm.hazard import Question
from sksurvjm.joint._model import HasModel
from sksurvjm.joint.predict._incidence import predict_incidence
from sksurvjm.joint.predict._risk_score import risk_score
from sksurvjm.numerics import Array


class RiskMethods(HasModel):
    """A subject's landmark is their last visit; :func:`~sksurvjm.as_of` sets another."""

    @property
    def state_names_(self) -> list[str]:
        """The states in which a subject can be found: the first, those passed through, and the final ones."""
        transitions = self._fitted().structure.transitions
        return [transitions.name(code) for code in transitions.states]

    def predict(self, X: Cohort, cause: int | str = 1) -> Array:
        """Predict each subject's log hazard ratio at their landmark, averaged over their random effects.

        Parameters
        ----------
        X : dataframe
        cause : int or str, default=1
            A cause of the final event, or the name of any event.

        Returns
        -------
        ndarray of shape (n_subjects,)
            Higher is riskier. NaN for a subject in a state from which that event does not happen.
        """
        return risk_score(self._fitted(), self._fitted().at_landmark(X), cause, self.n_jobs)

    def predict_cumulative_incidence(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: PerSubject | None = None,
        plug_in: bool = False,
        event: str | None = None,
        states: bool = False,
    ) -> Array:
        """Predict the probability of no event, and of an event of each cause, by each time.

        It is averaged over the random effects, given the subject's measurements and survival to their
        landmark. Step covariates stay at their last value. In an event history, the event is the final one,
        through any state.

        Parameters
        ----------
        X : dataframe
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock. A time before the landmark gives survival 1.
        landmark : float, Series by id or array of shape (n_subjects,), optional
            By default, each subject's last visit.
        plug_in : bool, default=False
            Put the posterior mean of the random effects in place of the average, ignoring their uncertainty.
        event : str, optional
            A named event of the history. The rows are then: neither yet, that event first, and the final
            event first. They are NaN for those who have had it, unless it recurs.
        states : bool, default=False
            Give a row for each of ``state_names_`` instead.

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first, then the cumulative incidence of each cause.
        """
        question = Question.of_probabilities(self._fitted().structure.transitions, event, states)
        return self._answer(question, X, times, landmark, plug_in, with_se=False)[0]

    def predict_cumulative_incidence_se(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: PerSubject | None = None,
        weights: Array | None = None,
        plug_in: bool = False,
        event: str | None = None,
        states: bool = False,
    ) -> tuple[Array, Array]:
        """Return `predict_cumulative_incidence`, and its standard error from the fitted parameters.

        Parameters
        ----------
        X, times, landmark, plug_in, event, states
            As for `predict_cumulative_incidence`.
        weights : array of shape (n_subjects, n_times), optional
            Give the weighted sum over the times instead, as for an area under the curve.

        Returns
        -------
        estimate, se : ndarray of shape (n_subjects, n_causes + 1, n_times)
        """
        question = Question.of_probabilities(self._fitted().structure.transitions, event, states)
        estimate, se = self._answer(question, X, times, landmark, plug_in, with_se=True, weights=weights)
        return estimate, se

    def predict_expected_count(
        self, X: Cohort, times: ArrayLike, *, landmark: PerSubject | None = None, event: str | None = None
    ) -> Array:
        """Predict the expected number of recurrent events between the landmark and each time.

        There are none after the final event. `event` says which to count, if several recur. The other
        parameters are those of `predict_cumulative_incidence`.

        Returns
        -------
        ndarray of shape (n_subjects, n_times)
        """
        question = Question.of_counts(self._fitted().structure.transitions, event)
        return self._answer(question, X, times, landmark, False, with_se=False)[0][:, 0]

    def _answer(
        self,
        question: Question,
        X: Cohort,
        times: ArrayLike,
        landmark: PerSubject | None,
        plug_in: bool,
        with_se: bool,
        weights: Array | None = None,
    ) -> list[Array]:
        cohort = self._cut(X, landmark)
        subjects = self._model.at_landmark(cohort)
        grid, n = read_times(times, len(subjects)), len(subjects)
        options = {"plug_in": bool(plug_in), "with_se": with_se}
        found = predict_incidence(
            self._model, question, subjects, grid, self.n_jobs, weights=weights, **options
        )
        if with_se:
            ahead = later(grid, subjects.end[:, None])[:, None, : None if weights is None else 1]
            state = subjects.future.state[subjects.future.last(np.arange(n))]
            found[1][question.unlearned(state)[..., None] & ahead] = np.inf
        for values in found if question.event else ():
            values[question.excluded(split_cohort(cohort)[1].events(), n)] = np.nan
        return found

    def _cut(self, X: Cohort, landmark: PerSubject | None) -> pd.DataFrame:
        cohort = as_frame(X)
        if landmark is not None:
            times = read_landmark(landmark, cohort.index)
            # A cohort that already ends there keeps any planned path.
            if not tied(times, split_cohort(cohort)[1].landmarks()).all():
                cohort = as_of(cohort, times)
        return cohort
