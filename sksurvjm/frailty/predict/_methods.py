"""The estimator's methods that predict."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import certain_before, read_sample_weight, read_times
from sksurvjm.cohort import (
    Cohort,
    OutcomeTable,
    PerSubject,
    Rows,
    just_before,
    later,
    read_landmark,
    require_columns,
)
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.frailty._reader import Reader
from sksurvjm.frailty._record import Hazard
from sksurvjm.frailty.laws import Cells
from sksurvjm.frailty.predict._counts import expected_count
from sksurvjm.frailty.predict._incidence import incidence, incidence_error
from sksurvjm.frailty.predict._paths import Paths, Timeline, clock_origin, warn_undefined
from sksurvjm.hazard import Levels, StepCurve, check_learned, join_outcome, landmark_answer, read_features
from sksurvjm.inference import normal_quantile
from sksurvjm.metrics import concordance
from sksurvjm.numerics import Array, Index

# A positive stable frailty has a finite mean only after some exposure.
_LEAST_HAZARD = 1e-12


class Predictions(Reader):
    """The predictions of `FrailtyPHRegressor`."""

    def predict(self, X: Cohort, *, cause: int | str = 1) -> Array:
        """Predict each subject's log relative hazard at their landmark; higher is riskier.

        It is the linear predictor plus the log of the factor by which the subject's own history has changed
        their expected frailty.

        Parameters
        ----------
        X : dataframe or array
        cause : int or str, default=1

        Returns
        -------
        ndarray of shape (n_subjects,)
        """
        rows, model = self._rows(X), self._record()
        hazard, now = model.hazard(cause), rows.own_rows()
        law, parameters, landmark = hazard.frailty.law, hazard.frailty.parameters, rows.start[now]
        paths = Paths.read(
            rows, model, now, landmark, landmark, history=not law.is_none, strata=not law.is_none
        )
        covariates, row = hazard.covariates, paths.current
        score = (paths.X[hazard.place][row] + covariates.centre / covariates.scale) @ hazard.coef
        score += paths.offset[hazard.place][row] + covariates.level

        def learned(paths: Paths) -> Array:
            cells, past, design = _past(paths, hazard)
            after = law.mean(cells, past + _LEAST_HAZARD, parameters, design)
            before = law.mean(
                replace(cells, events=0 * cells.events), 0 * past + _LEAST_HAZARD, parameters, 0 * design
            )
            return np.log(np.maximum(after / before, 1e-300))[:, 0]

        return (
            score
            if law.is_none or not len(now)
            else score + paths.over_strata(model.encoding.strata, learned)
        )

    def predict_cumulative_incidence(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: PerSubject | None = None,
        frailty: str = "marginal",
        plug_in: bool = False,
        event: str | None = None,
    ) -> Array:
        """Predict the probability of no event, and of each cause, by each time, given none by the landmark.

        The frailty is integrated over its posterior given the subject's own history. Covariates keep their
        last values, unless `X` holds a planned path. For recurrent events this is the next event.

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
            event first.

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first.
        """
        model, (rows, grid, served, paths) = self._record(), self._paths(X, times, landmark, frailty)
        check_learned(model.encoding.target, event)
        curves = paths.over_strata(
            model.encoding.strata, lambda own: incidence(model.hazards, own, grid[served], plug_in)
        )
        return landmark_answer(self._complete(rows, grid, served, curves), rows)

    def predict_cumulative_incidence_se(
        self,
        X: Cohort,
        times: ArrayLike,
        *,
        landmark: PerSubject | None = None,
        frailty: str = "marginal",
        plug_in: bool = False,
        event: str | None = None,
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
        check_learned(model.encoding.target, event)
        strata, own = model.encoding.strata, None if weights is None else weights[served]
        curves = paths.over_strata(
            strata, lambda paths: incidence(model.hazards, paths, grid[served], plug_in)
        )
        estimate = self._complete(rows, grid, served, curves)
        if weights is not None:
            estimate = np.sum(estimate * weights[:, None], axis=2, keepdims=True)
        error = np.zeros_like(estimate)
        error[served] = paths.over_strata(
            strata, lambda paths: incidence_error(model, paths, grid[served], plug_in, own)
        )
        return landmark_answer(estimate, rows), landmark_answer(
            np.where(np.isnan(estimate), np.nan, error), rows
        )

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
        return clock_origin(rows, gap_time)[_current_rows(rows, landmark)[0], None] + times

    def predict_expected_count(
        self, X: Cohort, times: ArrayLike, *, landmark: PerSubject | None = None, frailty: str = "marginal"
    ) -> Array:
        """Predict the expected number of recurrent events between the landmark and each time.

        Past recurrences update the subject's frailty. The parameters are those of
        `predict_cumulative_incidence`.

        Returns
        -------
        ndarray of shape (n_subjects, n_times)
        """
        model = self._record()
        if (
            not (model.statistics is None or model.encoding.transitions.recurrent[0])
            or len(model.hazards) > 1
        ):
            raise ValueError(
                "Expected counts need a start-stop model of one recurrent event; build the cohort with "
                "from_start_stop(..., recurrent=True)."
            )
        rows, grid, _, paths = self._paths(X, times, landmark, frailty)
        hazard, gap_time = model.hazards[0], model.encoding.columns.gap_time
        count = paths.over_strata(
            model.encoding.strata, lambda own: expected_count(hazard, own, grid, gap_time)
        )
        warn_undefined(rows.ids, count, model.encoding)
        return count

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
        level : float, default=0.95

        Returns
        -------
        pandas.DataFrame
            By subject, with the columns of ``frailties_``.
        """
        hazard = self._record().hazard(cause)
        normal_quantile(level)  # refuses a level outside (0, 1)
        if self._record().encoding.kind == "landmark":
            raise ValueError("Landmark rows carry no frailty.")
        rows, _, _, paths = self._paths(X, 0.0, landmark, "marginal")
        cells, past, _ = _past(paths, hazard)
        return hazard.frailty.posterior(cells, past, level).set_axis(rows.ids)

    def row_hazard(self, X: Cohort, time: float) -> Array:
        """Return the hazard at a time, of any cause, given each subject's own history before it.

        A step baseline's rate is its next jump, spread over the time since the one before.

        Parameters
        ----------
        X : dataframe or array
        time : float

        Returns
        -------
        ndarray of shape (n_rows,)
            One value per start-stop row; NaN on rows that do not hold `time` or lack a covariate.
        """
        rows, model = self._rows(X), self._record()
        if rows.kind == "landmark":
            raise ValueError("Landmark rows overlap, so a subject has no one hazard at a time.")
        require_columns(model.encoding.used, rows.features.columns)
        complete = rows.features[model.encoding.used].notna().all(axis=1).to_numpy()
        now = np.flatnonzero(later(time, rows.start) & ~later(time, rows.stop) & complete)
        out = np.full(len(rows.start), np.nan)
        if len(now):
            before = np.full(len(now), just_before(time))
            paths = Paths.read(rows, model, now, before, before, history=model.has_frailty)
            row, out[now] = paths.current, 0
            for hazard in model.hazards:
                cells, past, design = _past(paths, hazard)
                mean = hazard.frailty.law.mean(
                    cells, past + _LEAST_HAZARD, hazard.frailty.parameters, design
                )[:, 0]
                rate = hazard.curve.rate(paths.stratum[row], time - paths.origin[row])
                out[now] += rate * paths.risk(hazard, row) * mean
        return out

    def score(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> float:
        """Return the concordance of the linear predictor with the events of cause 1.

        Each event is compared with those then at risk in its stratum, and at its landmark for landmark rows,
        by the covariates in force just before it. On time-fixed data this is Harrell's C.

        Parameters
        ----------
        X, y : cohort
        sample_weight : array of shape (n_subjects,) or Series by id, optional
            How many times each subject counts.

        Returns
        -------
        float
        """
        rows, model = self._rows(X), self._record()
        encoding, columns, outcome = model.encoding, model.encoding.columns, rows.outcome(y)
        hazard = model.hazards[0]
        if encoding.transitions.has_history or hazard.covariates.design.clock:
            raise ValueError("Predictions of event histories and changing effects are not supported yet.")
        if rows.kind == "flat":
            outcome.require_history()
        spells = join_outcome(rows, outcome)
        counted = ~spells.pre_entry
        row, ids = spells.row[counted], rows.ids[spells.subject[counted]]
        frame = read_features(rows, row, encoding.used, np.zeros(len(row), dtype=bool), columns.pre_entry)
        strata = Levels.learn(columns.strata, frame, ids)[1]
        if rows.grid is not None and rows.grid_position is not None:
            strata = strata * len(rows.grid) + rows.grid_position[row]
        origin = spells.renewed[counted] * columns.gap_time
        # Unlike a matrix product, this sum gives equal rows exactly equal risks.
        risk = np.sum(hazard.covariates.matrix(frame, ids) * hazard.coef, axis=1) + hazard.covariates.offset(
            frame, ids
        )
        start, stop = spells.start[counted] - origin, spells.stop[counted] - origin
        weight = read_sample_weight(sample_weight, outcome.ids)[spells.subject[counted]]
        return concordance(start, stop, spells.event[counted] == 1, risk, strata, weight)

    def _paths(
        self, X: Cohort, times: ArrayLike, landmark: PerSubject | None, frailty: str
    ) -> tuple[Rows, Array, Index, Paths]:
        """Return the rows, each subject's times, the subjects that the model serves, and their paths."""
        check_choice("frailty", frailty, ("marginal", "fitted"))
        rows, encoding = self._rows(X), self.record_.encoding
        (now, start), grid = _current_rows(rows, landmark), read_times(times, rows.n_subjects)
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
                'keeps ids. Give cluster="id" for a frailty of each subject.'
            )
        features = columns.with_cluster(rows).features
        require_columns(clusters.columns, features.columns)
        return clusters.find(features[clusters.columns].take(now), rows.ids)

    def _complete(self, rows: Rows, times: Array, served: Index, values: Array) -> Array:
        """Return the predictions of every subject, with NaN and one warning where there is none."""
        encoding = self.record_.encoding
        out = np.full((rows.n_subjects, *values.shape[1:]), np.nan)
        out[served] = values
        if encoding.horizon is not None:
            start = rows.start[rows.own_rows()][:, None]
            out = np.where(later(times, start + encoding.horizon)[:, None], np.nan, out)
            out = certain_before(out, later(times, start))
        warn_undefined(rows.ids, out, encoding)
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


def _past(paths: Paths, hazard: Hazard) -> tuple[Cells, Array, Array]:
    """Return the cells and hazards of each subject's past, and the random terms' current covariates."""
    line = Timeline(paths, paths.landmark[:, None])
    cells, past, _ = line.hazards(hazard, hazard.curve.cumulative(line.stratum, line.clock))
    return cells, past, line.design
