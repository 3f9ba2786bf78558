"""The array methods of the estimators that predict from a landmark, written once over `answer`."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from sksurvjm.base._arguments import read_times
from sksurvjm.base._estimator import SurvivalEstimator
from sksurvjm.base._request import Landmark, Prediction, Request, WhichFrailty, read_subjects
from sksurvjm.cohort import Cohort, as_of, by_partition, later, read_landmark, read_rows
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.hazard import Cause, Estimand
from sksurvjm.numerics import Array
from sksurvjm.partitions import is_partitioned


class DynamicEstimator(SurvivalEstimator):
    """An estimator that predicts from a landmark itself: it declares its `capabilities` and has `_answer`."""

    def _answer(self, X: Cohort, request: Request) -> Prediction:
        """Answer a request that is within the `capabilities`, and has no time before a landmark."""
        raise NotImplementedError

    def predict_cumulative_incidence(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: Landmark | None = None,
        cause: Cause | None = None,
        states: bool = False,
        frailty: WhichFrailty = "marginal",
        plug_in: bool = False,
        event: Cause | None = None,
    ) -> Array:
        """Predict the probability of no event, and of each cause, by each time, given none by the landmark.

        Frailties and random effects are averaged over, given the subject's history up to the landmark. In an
        event history the event is the final one, through any state.

        Parameters
        ----------
        X : dataframe or array
            A cohort, time-fixed data, or the rows that the transformer before this estimator makes.
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock. A time at or before the landmark gives survival 1.
        landmark : float, Series by id or array of shape (n_subjects,), optional
            The time to which the subjects are known to be event-free; nothing later is used. By default it
            is each one's last visit, or 0 for time-fixed data. A transformer's rows cannot be cut, so for
            them it must not be earlier than that.
        cause, event : int, str or list of them, optional
            Two names for the event of interest, as for :func:`~sksurvjm.predict_risk`. There are then three
            curves: nothing yet, that event first, and a competing final event first.
        states : bool, default=False
            Give a curve for each of ``state_names_`` instead.
        frailty, plug_in
            As for :func:`~sksurvjm.predict_survival`.

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first. It is NaN, with a warning, where the model does not reach.
        """
        if is_partitioned(X):
            return by_partition(type(self).predict_cumulative_incidence, locals(), "landmark")
        X, request = self._request(X, times, landmark, "states" if states else "incidence", cause, event)
        return self.answer(X, replace(request, frailty=frailty, plug_in=plug_in)).estimate

    def predict_survival_function(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: Landmark | None = None,
        cause: Cause | None = None,
        frailty: WhichFrailty = "marginal",
        plug_in: bool = False,
        event: Cause | None = None,
    ) -> Array:
        """Predict the probability of no event by each time: the first of `predict_cumulative_incidence`.

        Returns
        -------
        ndarray of shape (n_subjects, n_times)
        """
        if is_partitioned(X):
            return by_partition(type(self).predict_survival_function, locals(), "landmark")
        X, request = self._request(X, times, landmark, "incidence", cause, event)
        return self.answer(X, replace(request, frailty=frailty, plug_in=plug_in)).estimate[:, 0]

    def predict_cumulative_incidence_se(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: Landmark | None = None,
        cause: Cause | None = None,
        states: bool = False,
        frailty: WhichFrailty = "marginal",
        plug_in: bool = False,
        weights: Array | None = None,
        event: Cause | None = None,
    ) -> tuple[Array, Array]:
        """Return `predict_cumulative_incidence`, and its standard error from the fitted parameters.

        Where a step baseline has no event in the window, so that a risk is 0, the error is the hazard that
        one event would add. With `weights`, of shape (n_subjects, n_times), both results are of the weighted
        sum over the times.

        Returns
        -------
        estimate, se : ndarray of shape (n_subjects, n_causes + 1, n_times)
        """
        X, request = self._request(X, times, landmark, "states" if states else "incidence", cause, event)
        weights = None if weights is None else np.broadcast_to(weights, request.times.shape)
        request = replace(request, level=0.95, weights=weights, frailty=frailty, plug_in=plug_in)
        estimate, se, _ = self.answer(X, request)
        assert se is not None
        return estimate, se

    def predict_expected_count(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: Landmark | None = None,
        cause: Cause | None = None,
        frailty: WhichFrailty = "marginal",
        event: Cause | None = None,
    ) -> Array:
        """Predict the expected number of recurrent events between the landmark and each time.

        There are none after the final event. `cause` says which to count, if several recur. The other
        parameters are those of `predict_cumulative_incidence`.

        Returns
        -------
        ndarray of shape (n_subjects, n_times)
        """
        if is_partitioned(X):
            return by_partition(type(self).predict_expected_count, locals(), "landmark")
        X, request = self._request(X, times, landmark, "count", cause, event)
        return self.answer(X, replace(request, frailty=frailty)).estimate[:, 0]

    def _request(
        self,
        X: Cohort,
        times: ArrayLike,
        landmark: Landmark | None,
        estimand: Estimand,
        cause: Cause | None,
        event: Cause | None,
    ) -> tuple[Cohort, Request]:
        """Return the subjects as of their landmarks, and the question about them."""
        check_is_fitted(self)
        if cause is not None and event is not None:
            raise ValueError("cause and event are two names for one thing; give only one.")
        frame, history, start = read_subjects(X, landmark if isinstance(landmark, str) else "last_visit")
        ids = frame.index
        if history is None:
            rows = read_rows(frame)
            ids, start = rows.ids, rows.start[rows.own_rows()]
        if landmark is not None and not isinstance(landmark, str):
            last, start = start, read_landmark(landmark, ids)
            if history is not None:
                X = as_of(frame, start)
            elif (early := later(last, start)).any():
                raise DataError(
                    f"The rows of subjects {first_few(ids[early])} were made from visits after `landmark`; "
                    "cut the cohort with as_of before the transformer."
                )
        return X, Request(
            ids, start, read_times(times, len(ids)), estimand, event if cause is None else cause
        )
