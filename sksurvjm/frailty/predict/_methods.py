"""The estimator's methods that predict."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import certain_before, read_times
from sksurvjm.cohort import Cohort, PerSubject, Rows, later, read_landmark, require_columns
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.frailty.predict._incidence import answer, standard_error
from sksurvjm.frailty.predict._paths import Happened, Paths, check_has_past, warn_undefined
from sksurvjm.frailty.predict._posterior import Past
from sksurvjm.frailty.predict._scores import Scores
from sksurvjm.hazard import START, Question, StepCurve, check_learned, landmark_answer
from sksurvjm.inference import normal_quantile
from sksurvjm.numerics import Array, Index


class Predictions(Scores):
    """The predictions of `FrailtyPHRegressor`."""

    @property
    def state_names_(self) -> list[str]:
        """The states in which a subject can be found: the first, those passed through, and the final ones."""
        encoding = self._record().encoding
        return [START, *(encoding.final or map(encoding.transitions.name, encoding.transitions.states[1:]))]

    def predict_cumulative_incidence(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: PerSubject | None = None,
        frailty: str = "marginal",
        plug_in: bool = False,
        event: str | None = None,
        states: bool = False,
    ) -> Array:
        """Predict the probability of no event, and of each cause, by each time, given none by the landmark.

        The frailty is integrated over its posterior given the subject's own history. Covariates keep their
        last values, unless `X` holds a planned path. For recurrent events this is the next event. In an
        event history it is the final event, through any state.

        Parameters
        ----------
        X : dataframe or array
        times : array of shape (n_times,) or (n_subjects, n_times)
            On the study clock. A time before the landmark gives survival 1; one past the follow-up of a step
            baseline gives NaN, with a warning.
        landmark : float or array of shape (n_subjects,), optional
            A time to which the subjects are known to be event-free, if later than their last visit (or than
            0, for time-fixed `X`).
        frailty : {"marginal", "fitted"}, default="marginal"
            ``"fitted"`` uses the posterior of the subject's cluster given all of its training data, in place
            of the subject's history. A cluster that was not in training stays marginal.
        plug_in : bool, default=False
            Fix the frailty at its posterior mean, and do not integrate.
        event : str, optional
            A named event of the history. The rows are then: neither yet, that event first, and the final
            event first. They are NaN for those who have had it, unless it recurs.
        states : bool, default=False
            Give a row for each of ``state_names_`` instead.

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first.
        """
        rows, grid, served, paths = self._paths(X, times, landmark, frailty)
        question = self._question(paths, event, states)
        curves = self._answer(question, paths, grid[served], plug_in)
        return self._complete(question, rows, grid, served, curves)

    def predict_cumulative_incidence_se(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: PerSubject | None = None,
        frailty: str = "marginal",
        plug_in: bool = False,
        event: str | None = None,
        states: bool = False,
        weights: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return `predict_cumulative_incidence` and its standard error, by the delta method.

        The error carries the uncertainty of the coefficients, the frailty's parameters and the baseline. It
        is not available for ``frailty="fitted"``. Where a step baseline has no event in the window, so that a
        risk is 0, it is the hazard that one event would add. With `weights`, of shape (n_subjects, n_times),
        both results are of the weighted sum over the times.

        Returns
        -------
        estimate, se : ndarray of shape (n_subjects, n_causes + 1, n_times)
        """
        model = self._record()
        if frailty == "fitted":
            raise ValueError(
                'Standard errors need frailty="marginal"; frailties_ has intervals for the fitted ones.'
            )
        if model.covariance.kind == "given":
            raise ValueError("A model from from_parameters has no estimation error, so no standard errors.")
        rows, grid, served, paths = self._paths(X, times, landmark, frailty)
        question, own = self._question(paths, event, states), None if weights is None else weights[served]

        def both(paths: Paths) -> Array:
            values = answer(model, question, paths, grid[served], plug_in)
            errors = standard_error(model, question, paths, grid[served], plug_in, values, own)
            return np.concatenate([values, errors], axis=2)

        curves, errors = np.split(
            paths.within_follow_up(model.encoding.strata, both), [grid.shape[1]], axis=2
        )
        ahead = later(grid[served], paths.landmark[:, None])[:, None, : None if weights is None else 1]
        errors[question.unlearned(paths.state[paths.current])[..., None] & ahead] = np.inf
        estimate = self._complete(question, rows, grid, served, curves)
        if weights is not None:
            estimate = np.sum(estimate * weights[:, None], axis=2, keepdims=True)
        error = np.zeros((rows.n_subjects, *errors.shape[1:]))
        error[served] = errors
        return estimate, np.where(np.isnan(estimate), np.nan, landmark_answer(error, rows))

    def jump_times(self, X: Cohort, *, landmark: PerSubject | None = None) -> Array:
        """Return the study times at which the predicted curves may jump; none for a smooth baseline.

        Parameters
        ----------
        X : dataframe or array
        landmark : float or array of shape (n_subjects,), optional

        Returns
        -------
        ndarray of shape (n_times,) or (n_subjects, n_times)
        """
        model = self._record()
        steps = [hazard.curve.time for hazard in model.hazards if isinstance(hazard.curve, StepCurve)]
        times, gap_time = np.unique(np.concatenate([np.zeros(0), *steps])), model.encoding.columns.gap_time
        if not gap_time and model.encoding.grid is None:
            return times
        rows = self._rows(X)
        happened = Happened.read(rows, model.encoding.transitions)
        origins = happened.origins(rows, _current_rows(rows, landmark)[0], gap_time)
        return origins[int(happened.transitions.recurrent[0]), :, None] + times

    def predict_expected_count(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: PerSubject | None = None,
        frailty: str = "marginal",
        event: str | None = None,
    ) -> Array:
        """Predict the expected number of recurrent events between the landmark and each time.

        Past recurrences update the subject's frailty, and there are none after the final event. `event` says
        which to count, if several recur. The other parameters are those of `predict_cumulative_incidence`.

        Returns
        -------
        ndarray of shape (n_subjects, n_times)
        """
        model = self._record()
        transitions = model.encoding.transitions
        if model.statistics is None and len(transitions.events) == 1:
            # Published parameters do not say whether their one event recurs.
            transitions = replace(transitions, recurrent=(True,))
        question = Question.of_counts(transitions, event)
        rows, grid, served, paths = self._paths(X, times, landmark, frailty)
        return self._complete(question, rows, grid, served, self._answer(question, paths, grid, False))[:, 0]

    def predict_frailty(
        self, X: Cohort, *, landmark: PerSubject | None = None, cause: int | str = 1, level: float = 0.95
    ) -> pd.DataFrame:
        """Predict each subject's frailty from their own history, given survival to their landmark.

        Parameters
        ----------
        X : dataframe or array
        landmark : float or array of shape (n_subjects,), optional
            As for `predict_cumulative_incidence`.
        cause : int or str, default=1
            Or a part of the summary, where each transition has a frailty of its own.
        level : float, default=0.95

        Returns
        -------
        pandas.DataFrame
            By subject, with the columns of ``frailties_``.
        """
        model = self._record()
        hazard = model.hazards[0] if model.shared else model.hazard(cause)
        normal_quantile(level)  # refuses a level outside (0, 1)
        if self._record().encoding.kind == "landmark":
            raise ValueError("Landmark rows carry no frailty.")
        rows, _, _, paths = self._paths(X, 0.0, landmark, "marginal")
        posterior = Past(model, hazard, paths).posterior()
        return hazard.frailty.posterior(posterior.cells, posterior.exposure, level).set_axis(rows.ids)

    def _question(self, paths: Paths, event: str | None, states: bool) -> Question:
        encoding = self.record_.encoding
        if encoding.grid is None:
            return Question.of_probabilities(paths.transitions, event, states)
        check_learned(encoding.target, event)
        if states:
            raise ValueError("A landmark model learns one event, so it has no states; use predict_states.")
        return Question.of_probabilities(paths.transitions, None, False)

    def _answer(self, question: Question, paths: Paths, times: Array, plug_in: bool) -> Array:
        model = self.record_
        return paths.within_follow_up(
            model.encoding.strata, lambda own: answer(model, question, own, times, plug_in)
        )

    def _paths(
        self, X: Cohort, times: ArrayLike, landmark: PerSubject | None, frailty: str
    ) -> tuple[Rows, Array, Index, Paths]:
        """Return the rows, each subject's times, the subjects that the model serves, and their paths."""
        check_choice("frailty", frailty, ("marginal", "fitted"))
        rows, encoding = self._rows(X), self.record_.encoding
        (now, start), grid = _current_rows(rows, landmark), read_times(times, rows.n_subjects)
        check_has_past(self.record_, rows, start)
        served = np.arange(rows.n_subjects)
        if encoding.grid is not None:
            served = served[rows.served(encoding.grid, exactly="landmark" in encoding.columns.strata)[now]]
        until = grid[served].max(axis=1, initial=0)
        paths = Paths.read(
            rows, self.record_, now[served], start[served], until, history=self.record_.has_frailty
        )
        if frailty == "fitted":
            paths = replace(paths, cluster=self._training_cluster(rows, now))
        return rows, grid, served, paths

    def _training_cluster(self, rows: Rows, now: Index) -> Index:
        """Return each subject's place among the training clusters, or -1."""
        clusters, columns = self.record_.clusters, self.record_.encoding.columns
        if clusters is None:
            raise ValueError(
                'frailty="fitted" needs a model that was fitted with a frailty and a cluster, since no other '
                'keeps ids. Give cluster="id" for a frailty of each subject. A saved model keeps them only '
                "with include_data=True."
            )
        features = columns.with_cluster(rows).features
        require_columns(clusters.columns, features.columns)
        return clusters.find(features[clusters.columns].take(now), rows.ids)

    def _complete(self, question: Question, rows: Rows, times: Array, served: Index, values: Array) -> Array:
        """Return the predictions of every subject, with NaN and one warning where there is none."""
        encoding = self.record_.encoding
        out = np.full((rows.n_subjects, *values.shape[1:]), np.nan)
        out[served] = values
        if encoding.horizon is not None:
            start = rows.start[rows.own_rows()][:, None]
            out = np.where(later(times, start + encoding.horizon)[:, None], np.nan, out)
            out = certain_before(out, later(times, start))
        excluded = question.excluded(rows.events, rows.n_subjects)
        warn_undefined(rows.ids, np.isnan(out).any(axis=(1, 2)) & ~excluded, encoding)
        out[excluded] = np.nan
        return landmark_answer(out, rows)


def _current_rows(rows: Rows, landmark: PerSubject | None) -> tuple[Index, Array]:
    """Return the row that holds each subject's landmark, and that landmark."""
    now = rows.own_rows()
    if landmark is None:
        return now, rows.start[now]
    start = read_landmark(landmark, rows.ids)
    if (early := later(rows.start[now], start)).any():
        raise DataError(
            f"Subjects {first_few(rows.ids[early])} have visits after `landmark`; cut X with as_of."
        )
    if rows.kind == "start_stop":
        reached = np.bincount(rows.subject[~later(rows.start, start[rows.subject])])
        now = np.searchsorted(rows.subject, np.arange(rows.n_subjects)) + reached - 1
    return now, start
