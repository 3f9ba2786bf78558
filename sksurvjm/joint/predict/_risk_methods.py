"""The joint model's methods for the risk of events after each subject's landmark."""

from numpy.typing import ArrayLike

from sksurvjm.base import read_times
from sksurvjm.cohort import Cohort, PerSubject, as_frame, as_of, read_landmark, split_cohort, tied
from sksurvjm.joint._model import HasModel
from sksurvjm.joint.predict._incidence import predict_incidence
from sksurvjm.joint.predict._risk_score import risk_score
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.numerics import Array


class RiskMethods(HasModel):
    """A subject's landmark is their last visit; :func:`~sksurvjm.as_of` sets another."""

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
        return risk_score(self._fitted(), self._at(X, None), cause, self.n_jobs)

    def predict_cumulative_incidence(
        self, X: Cohort, times: ArrayLike, *, landmark: PerSubject | None = None, plug_in: bool = False
    ) -> Array:
        """Predict the probability of no event, and of an event of each cause, by each time.

        It is averaged over the random effects, given the subject's measurements and survival to their
        landmark. Step covariates stay at their last value.

        Parameters
        ----------
        X : dataframe
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock. A time before the landmark gives survival 1.
        landmark : float, Series by id or array of shape (n_subjects,), optional
            By default, each subject's last visit.
        plug_in : bool, default=False
            Put the posterior mean of the random effects in place of the average, ignoring their uncertainty.

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first, then the cumulative incidence of each cause.
        """
        return self._incidence(X, times, landmark, plug_in, with_se=False)[0]

    def predict_cumulative_incidence_se(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: PerSubject | None = None,
        weights: Array | None = None,
        plug_in: bool = False,
    ) -> tuple[Array, Array]:
        """Return `predict_cumulative_incidence`, and its standard error from the fitted parameters.

        Parameters
        ----------
        X, times, landmark, plug_in
            As for `predict_cumulative_incidence`.
        weights : array of shape (n_subjects, n_times), optional
            Give the weighted sum over the times instead, as for an area under the curve.

        Returns
        -------
        estimate, se : ndarray of shape (n_subjects, n_causes + 1, n_times)
        """
        estimate, se = self._incidence(X, times, landmark, plug_in, with_se=True, weights=weights)
        return estimate, se

    def _incidence(
        self,
        X: Cohort,
        times: ArrayLike,
        landmark: PerSubject | None,
        plug_in: bool,
        with_se: bool,
        weights: Array | None = None,
    ) -> list[Array]:
        subjects = self._at(X, landmark)
        grid = read_times(times, len(subjects))
        return predict_incidence(
            self._model, subjects, grid, self.n_jobs, plug_in=bool(plug_in), with_se=with_se, weights=weights
        )

    def _at(self, X: Cohort, landmark: PerSubject | None) -> Subjects:
        model, cohort = self._fitted(), as_frame(X)
        if landmark is not None:
            times = read_landmark(landmark, cohort.index)
            # A cohort that already ends there keeps any planned path.
            if not tied(times, split_cohort(cohort)[1].landmarks()).all():
                cohort = as_of(cohort, times)
        return model.at_landmark(cohort)
