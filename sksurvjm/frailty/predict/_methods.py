"""How `FrailtyPHRegressor` answers a request for probabilities or counts, and predicts a frailty."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import DynamicEstimator, Prediction, Request, certain_before, read_times
from sksurvjm.cohort import Cohort, PerSubject, Rows, later, read_landmark, require_columns
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.frailty._reader import Reader
from sksurvjm.frailty._record import FrailtyRecord
from sksurvjm.frailty.laws import Centres
from sksurvjm.frailty.predict._covariate_paths import CovariatePaths, check_has_past, warn_undefined
from sksurvjm.frailty.predict._delta_method import delta_covariance, delta_errors
from sksurvjm.frailty.predict._estimates import estimates
from sksurvjm.frailty.predict._past_events import PastEvents
from sksurvjm.frailty.predict._posterior import PastExposure
from sksurvjm.frailty.predict._risk_scores import RiskScores
from sksurvjm.frailty.predict._standard_errors import standard_errors
from sksurvjm.frailty.predict._unseen_states import averaged_over_states, can_average
from sksurvjm.hazard import (
    START,
    Question,
    StepCurve,
    check_examined,
    learned_cause,
    unseen_at,
    warn_of_lapses,
)
from sksurvjm.inference import Covariance, normal_quantile
from sksurvjm.numerics import Array, Flags, Index


class RecordEstimator(Reader, DynamicEstimator):
    """What the Cox and Fine-Gray estimators share: the last time they predict for, and the delta method."""

    def _predicting(self) -> FrailtyRecord:
        """Return the record whose baselines are in true time."""
        return self._record().spread_over_steps or self.record_

    def last_time(self, landmark: float) -> float:
        """Return the end of the horizon for a landmark model, and otherwise the last exit in training."""
        model = self._record()
        if model.encoding.horizon is not None:
            return landmark + model.encoding.horizon
        return (model.statistics and model.statistics.last_exit) or np.nan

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
        origin, times = self.jumps_since(X, landmark)
        return times if origin is None else origin[:, None] + times

    def delta_method(
        self, function: Callable[[Self], Array], landmark: float, times: Array
    ) -> Covariance | None:
        """Return the covariance that the fit's uncertainty gives to a vector function of the estimator."""
        model, moved = self._predicting(), copy(self)
        if model.covariance.kind == "given":
            return None

        def of_record(record: FrailtyRecord) -> Array:
            moved.record_ = record
            return function(moved)

        origin = 0.0 if model.encoding.grid is None else landmark
        return delta_covariance(model, of_record, np.append(landmark, times) - origin)


class Predictions(RiskScores, RecordEstimator):
    """The predictions of `FrailtyPHRegressor`."""

    capabilities = frozenset({"intervals", "states", "expected counts", "fitted frailties", "plug-in risks"})
    event_names_: list[str]
    inference_df_: float

    @property
    def state_names_(self) -> list[str]:
        """The states in which a subject can be found: the first, those passed through, and the final ones."""
        encoding = self._record().encoding
        transitions = encoding.transitions
        return [START, *encoding.final] if encoding.final else list(map(transitions.name, transitions.states))

    def needs_past(self) -> bool:
        """Return whether earlier values update a frailty, or the entry starts a gap clock."""
        return self._record().has_frailty or self._record().encoding.columns.gap_time

    def _answer(self, X: Cohort, request: Request) -> Prediction:
        model, times, with_se = self._predicting(), request.times, request.level is not None
        if with_se and request.frailty == "fitted":
            raise ValueError(
                'Standard errors need frailty="marginal"; frailties_ has intervals for the fitted ones.'
            )
        if with_se and model.covariance.kind == "given":
            raise ValueError("A model from from_parameters has no estimation error, so no standard errors.")
        rows, served, paths = self._paths(X, times, request.landmark, request.frailty)
        question, own = self._question(paths, request), request.take(served)

        def predict(paths: CovariatePaths) -> Array:
            values = estimates(model, question, paths, own.times, own.plug_in)
            if not with_se:
                return values
            errors = standard_errors(model, question, paths, own.times, own.plug_in, values, own.weights)
            return np.concatenate([values, errors], axis=2)

        found = paths.within_follow_up(model.encoding.strata, predict)
        curves, errors = np.split(found, [times.shape[1]], axis=2)
        hidden = unseen_at(rows, paths.landmark, paths.transitions, model.encoding.examinations)
        lost = np.zeros(rows.n_subjects, dtype=bool)
        if hidden is not None:
            lost[np.unique(hidden.subject)] = ~can_average(model, hidden, question)
            hidden = hidden.where(~lost[hidden.subject])
        if hidden is not None and len(hidden):
            unsure = np.unique(hidden.subject)
            some = own.take(unsure)
            averaged = averaged_over_states(model, rows, hidden, question, some, paths.take(unsure))
            curves[unsure] = averaged(model)
            if with_se:
                spread = delta_errors(
                    model,
                    lambda moved: some.summed(averaged(moved)).ravel(),
                    np.quantile(some.times, np.linspace(0, 1, 9)),
                )
                errors[unsure] = spread.reshape(len(unsure), *errors.shape[1:])
        estimate = request.summed(self._complete(question, rows, times, served, curves, lost))
        if not with_se:
            return Prediction(estimate)
        ahead = own.ahead[:, None, : errors.shape[2]]
        errors[question.unlearned(paths.state[paths.current])[..., None] & ahead] = np.inf
        se = np.zeros(estimate.shape)
        se[served] = errors
        return Prediction(estimate, np.where(np.isnan(estimate), np.nan, se), self.inference_df_)

    def jumps_since(self, X: Cohort, landmark: PerSubject | None) -> tuple[Array | None, Array]:
        """Return when each subject's baseline starts, if not at time 0, and the times of its steps."""
        model = self._predicting()
        steps = [hazard.curve.time for hazard in model.hazards if isinstance(hazard.curve, StepCurve)]
        times, gap_time = np.unique(np.concatenate([np.zeros(0), *steps])), model.encoding.columns.gap_time
        if not gap_time and model.encoding.grid is None:
            return None, times
        rows = self._rows(X)
        happened = PastEvents.read(rows, model.encoding.transitions)
        origins = happened.origins(rows, _current_rows(rows, landmark)[0], gap_time)
        return origins[int(happened.transitions.recurrent[0])], times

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
        rows, _, paths = self._paths(X, 0.0, landmark, "marginal")
        posterior = PastExposure(model, hazard, paths).posterior()
        return hazard.frailty.posterior(posterior.cells, posterior.exposure, level).set_axis(rows.ids)

    def _question(self, paths: CovariatePaths, request: Request) -> Question:
        """Return the states or counts of this model that make up the estimand of a request."""
        model, transitions, cause = self.record_, paths.transitions, request.cause
        if model.encoding.grid is not None:
            if request.estimand != "incidence":
                raise ValueError("A landmark model learns one event, so it has no states and no counts.")
            cause = learned_cause(cause, model.encoding.target, self.event_names_)
        elif request.estimand == "count" and model.statistics is None and len(transitions.events) == 1:
            # Published parameters do not say whether their one event recurs.
            transitions = replace(transitions, recurrent=(True,))
        return Question.read(transitions, request.estimand, cause)

    def _paths(
        self, X: Cohort, times: ArrayLike, landmark: PerSubject | None, frailty: str
    ) -> tuple[Rows, Index, CovariatePaths]:
        """Return the rows, the subjects that the model serves, and their paths."""
        rows, encoding = self._rows(X), self.record_.encoding
        (now, start), grid = _current_rows(rows, landmark), read_times(times, rows.n_subjects)
        if encoding.transitions.examined:
            check_examined(rows, start)
        check_has_past(self.record_, rows, start)
        served = np.arange(rows.n_subjects)
        if encoding.grid is not None:
            served = served[rows.served(encoding.grid, exactly="landmark" in encoding.columns.strata)[now]]
        until = grid[served].max(axis=1, initial=0)
        paths = CovariatePaths.read(
            rows, self.record_, now[served], start[served], until, history=self.record_.has_frailty
        )
        if frailty == "fitted":
            paths = self._with_fitted_frailties(paths, rows, now)
        return rows, served, paths

    def _with_fitted_frailties(self, paths: CovariatePaths, rows: Rows, now: Index) -> CovariatePaths:
        """Return the paths with each subject's place among the training clusters."""
        model = self.record_
        if not (known := [model.clusters] if model.clusters else model.centres):
            raise ValueError(
                'frailty="fitted" needs a model that was fitted with a frailty and a cluster, since no other '
                'keeps ids. Give cluster="id" for a frailty of each subject. A saved model keeps them only '
                "with include_data=True."
            )
        columns = model.encoding.columns
        features = columns.with_cluster(rows).features
        require_columns(columns.clusters, features.columns)
        current = features[columns.clusters].take(now)
        codes, centres = np.column_stack([levels.find(current, rows.ids) for levels in known]), []
        for frailty in (hazard.frailty for hazard in model.hazards):
            if isinstance(law := frailty.asked, Centres):
                assert frailty.cells is not None and frailty.cell_hazard is not None
                centres.append(law.given_training(frailty.cells, frailty.cell_hazard, frailty.stated, codes))
        return replace(
            paths, cluster=codes.min(axis=1), centres=np.stack(centres, axis=1) if centres else None
        )

    def _complete(
        self, question: Question, rows: Rows, times: Array, served: Index, values: Array, lost: Flags
    ) -> Array:
        """Return the predictions of every subject, with NaN and a warning where there is none.

        The `lost` may have changed state unseen, in a way that the model cannot average over.
        """
        encoding = self.record_.encoding
        out = np.full((rows.n_subjects, *values.shape[1:]), np.nan)
        out[served] = values
        if encoding.horizon is not None:
            start = rows.start[rows.own_rows()][:, None]
            out = np.where(later(times, start + encoding.horizon)[:, None], np.nan, out)
            out = certain_before(out, later(times, start))
        excluded = question.excluded(rows.events, rows.n_subjects)
        warn_undefined(rows.ids, np.isnan(out).any(axis=(1, 2)) & ~excluded & ~lost, encoding)
        warn_of_lapses(rows.ids[lost & ~excluded])
        out[excluded | lost] = np.nan
        out[rows.past_target[rows.own_rows()]] = np.nan
        return out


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
