"""The joint model's methods for the risk of events after each subject's landmark."""

from collections.abc import Callable
from copy import copy
from typing import Self

import numpy as np

from sksurvjm.base import DynamicEstimator, Prediction, Request
from sksurvjm.cohort import Cohort, as_frame, by_partition, split_cohort
from sksurvjm.hazard import Question, warn_of_lapses
from sksurvjm.inference import Covariance, slopes
from sksurvjm.joint._model import HasModel
from sksurvjm.joint.predict._lapses import predict_across_lapses
from sksurvjm.joint.predict._risk_score import risk_score
from sksurvjm.numerics import Array
from sksurvjm.partitions import is_partitioned


class RiskMethods(HasModel, DynamicEstimator):
    """A subject's landmark is their last visit; :func:`~sksurvjm.as_of` sets another."""

    capabilities = frozenset({"intervals", "states", "expected counts", "plug-in risks"})
    inference_df_: float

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
        if is_partitioned(X):
            return by_partition(type(self).predict, locals())
        return risk_score(self._fitted(), self._fitted().at_landmark(X), cause, self.n_jobs)

    def last_time(self, landmark: float) -> float:
        """Return the last exit in training, or NaN for a model that was not fitted."""
        return self._fitted().follow_up or np.nan

    def delta_method(
        self, function: Callable[[Self], Array], landmark: float, times: Array
    ) -> Covariance | None:
        """Return the covariance that the fit's uncertainty gives to a vector function of the estimator."""
        model, moved = self._fitted(), copy(self)
        if (training := model.record.training) is None:
            return None
        # The copy keeps the fit's own rule for integrals over time, so that only the parameters differ.
        _ = model.time_quadrature
        moved._model = copy(model)

        def of_parameters(parameters: Array) -> Array:
            moved._model.parameters = parameters
            return function(moved)

        kind, root = model.record.covariance.kind, model.covariance_root()
        terms = np.array(list(slopes(of_parameters, model.parameters, root, training.steps)))
        return Covariance(terms.T @ terms, kind, np.full(terms.shape[1], self.inference_df_))

    def _answer(self, X: Cohort, request: Request) -> Prediction:
        model = self._fitted()
        question = Question.read(model.structure.transitions, request.estimand, request.cause)
        subjects, with_se = model.at_landmark(X), request.level is not None
        history = split_cohort(as_frame(X))[1]
        found, lost = predict_across_lapses(model, question, subjects, history, request, self.n_jobs)
        if with_se:
            state = subjects.future.state[subjects.future.last(np.arange(len(subjects)))]
            found[1][question.unlearned(state)[..., None] & request.ahead[:, None, : found[1].shape[2]]] = (
                np.inf
            )
        excluded = (
            question.excluded(history.events(), len(subjects)) if question.events else np.zeros_like(lost)
        )
        warn_of_lapses(subjects.ids[lost & ~excluded])
        for values in found:
            values[excluded | lost] = np.nan
        return Prediction(found[0], found[1], self.inference_df_) if with_se else Prediction(found[0])
