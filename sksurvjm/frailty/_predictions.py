"""The estimator's methods that predict."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import certain_before, read_sample_weight, read_times
from sksurvjm.cohort import (
    RELATIVE_TOLERANCE,
    Rows,
    has_ids,
    later,
    plain_column,
    read_landmark,
    require_columns,
)
from sksurvjm.exceptions import DataError, check_choice, first_few
from sksurvjm.frailty._counts import expected_count
from sksurvjm.frailty._encoding import read_labels
from sksurvjm.frailty._fitted import Fitted
from sksurvjm.frailty._law import Cells
from sksurvjm.frailty._paths import Paths, Timeline, warn_undefined
from sksurvjm.frailty._predict import incidence, incidence_error
from sksurvjm.hazard import join_outcome
from sksurvjm.inference import normal_quantile
from sksurvjm.metrics import concordance
from sksurvjm.numerics import Array, Index

# A positive stable frailty has a finite mean only after some exposure.
_LEAST_HAZARD = 1e-12


class Predictions(Fitted):
    """The predictions of `FrailtyPHRegressor`."""

    def predict(self, X: Any, *, cause: int = 1) -> Array:
        """Predict each subject's log relative hazard at their landmark; higher is riskier.

        It is the linear predictor plus the log of the factor by which the subject's own history has changed
        their expected frailty.

        Parameters
        ----------
        X : dataframe or array
        cause : int, default=1

        Returns
        -------
        ndarray of shape (n_subjects,)
        """
        rows, model = self._rows(X), self._fitted()
        hazard, encoding, now = model.hazard(cause), model.encoding, rows.own_rows()
        law, landmark, varies = hazard.law, rows.start[now], hazard.law.n_parameters > 0
        paths = Paths.read(rows, encoding, now, landmark, landmark, history=varies, strata=varies)
        score = (paths.X[paths.current] + encoding.centre / encoding.scale) @ hazard.coef
        if varies and len(now):
            cells, past, design = self._past(paths, cause)
            blank = replace(cells, events=0 * cells.events)
            after = law.mean(cells, past + _LEAST_HAZARD, hazard.parameters, design)
            before = law.mean(blank, 0 * past + _LEAST_HAZARD, hazard.parameters, 0 * design)
            score += np.log(np.maximum(after / before, 1e-300))[:, 0]
        return score

    def predict_cumulative_incidence(
        self,
        X: Any,
        times: ArrayLike,
        *,
        landmark: Any = None,
        frailty: str = "marginal",
        plug_in: bool = False,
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

        Returns
        -------
        ndarray of shape (n_subjects, n_causes + 1, n_times)
            Survival first.
        """
        model, (rows, grid, served, paths) = self._fitted(), self._paths(X, times, landmark, frailty)
        return self._complete(rows, grid, served, incidence(model.hazards, paths, grid[served], plug_in))

    def predict_cumulative_incidence_se(
        self,
        X: Any,
        times: ArrayLike,
        *,
        landmark: Any = None,
        frailty: str = "marginal",
        plug_in: bool = False,
    ) -> tuple[Array, Array]:
        """Return `predict_cumulative_incidence` and its standard error, by the delta method.

        The error carries the uncertainty of the coefficients, the frailty's parameters and the baseline. It
        is not available for ``frailty="fitted"``.

        Returns
        -------
        estimate, se : ndarray of shape (n_subjects, n_causes + 1, n_times)
        """
        model = self._fitted()
        if frailty == "fitted":
            raise ValueError(
                'Standard errors need frailty="marginal"; frailties_ has intervals for the fitted ones.'
            )
        if np.isnan(model.hazards[0].covariance).any():
            raise ValueError("A model from from_parameters has no estimation error, so no standard errors.")
        rows, grid, served, paths = self._paths(X, times, landmark, frailty)
        estimate = self._complete(rows, grid, served, incidence(model.hazards, paths, grid[served], plug_in))
        error = np.zeros_like(estimate)
        error[served] = incidence_error(model.hazards, paths, grid[served], plug_in)
        return estimate, np.where(np.isnan(estimate), np.nan, error)

    def predict_expected_count(
        self, X: Any, times: ArrayLike, *, landmark: Any = None, frailty: str = "marginal"
    ) -> Array:
        """Predict the expected number of recurrent events between the landmark and each time.

        Past recurrences update the subject's frailty. The parameters are those of
        `predict_cumulative_incidence`.

        Returns
        -------
        ndarray of shape (n_subjects, n_times)
        """
        model = self._fitted()
        if not model.recurrent or len(model.hazards) > 1 or model.kind == "landmark":
            raise ValueError(
                "Expected counts need a start-stop model of one recurrent event; build the cohort with "
                "from_start_stop(..., recurrent=True)."
            )
        rows, grid, _, paths = self._paths(X, times, landmark, frailty)
        count = expected_count(model.hazards[0], paths, grid, model.encoding.columns.gap_time)
        warn_undefined(rows.ids, count, model.encoding)
        return count

    def predict_frailty(
        self, X: Any, *, landmark: Any = None, cause: int = 1, level: float = 0.95
    ) -> pd.DataFrame:
        """Predict each subject's frailty from their own history, given survival to their landmark.

        Parameters
        ----------
        X : dataframe or array
        landmark : float or array of shape (n_subjects,), optional
            As for `predict_cumulative_incidence`.
        cause : int, default=1
        level : float, default=0.95

        Returns
        -------
        pandas.DataFrame
            By subject, with the columns of ``frailties_``.
        """
        hazard = self._fitted().hazard(cause)
        normal_quantile(level)  # refuses a level outside (0, 1)
        if self._fitted().kind == "landmark":
            raise ValueError("Landmark rows carry no frailty.")
        rows, _, _, paths = self._paths(X, 0.0, landmark, "marginal")
        cells, past, _ = self._past(paths, cause)
        return self._model.posterior(hazard, cells, past, level).set_axis(rows.ids)

    def row_hazard(self, X: Any, time: float) -> Array:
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
        rows, model = self._rows(X), self._fitted()
        if rows.kind == "landmark":
            raise ValueError("Landmark rows overlap, so a subject has no one hazard at a time.")
        require_columns(model.encoding.used, rows.features.columns)
        complete = rows.features[model.encoding.used].notna().all(axis=1).to_numpy()
        now = np.flatnonzero(later(time, rows.start) & ~later(time, rows.stop) & complete)
        out = np.full(len(rows.start), np.nan)
        if len(now):
            before = np.full(len(now), time * (1 - 3 * RELATIVE_TOLERANCE))
            paths = Paths.read(rows, model.encoding, now, before, before, history=model.has_frailty)
            row, out[now] = paths.current, 0
            for cause, hazard in enumerate(model.hazards, 1):
                cells, past, design = self._past(paths, cause)
                mean = hazard.law.mean(cells, past + _LEAST_HAZARD, hazard.parameters, design)[:, 0]
                rate = hazard.curve.rate(paths.stratum[row], time - paths.origin[row])
                out[now] += rate * hazard.risk(paths.X[row]) * mean
        return out

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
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
        rows, model = self._rows(X), self._fitted()
        encoding, columns, outcome = model.encoding, model.encoding.columns, rows.outcome(y)
        spells = join_outcome(rows, outcome)
        counted = ~spells.pre_entry
        row, ids = spells.row[counted], rows.ids[spells.subject[counted]]
        frame = columns.take(rows, row, encoding.used, np.zeros(len(row), dtype=bool))
        strata = (
            read_labels(frame, columns.strata, ids)[0]
            if columns.strata
            else np.zeros(len(row), dtype=np.intp)
        )
        if rows.grid is not None and rows.grid_position is not None:
            strata = strata * len(rows.grid) + rows.grid_position[row]
        origin = columns.clock_origin(rows)[row] * columns.gap_time
        # Unlike a matrix product, this sum gives equal rows exactly equal risks.
        risk = np.sum(encoding.matrix(frame, ids) * model.hazards[0].coef, axis=1)
        start, stop = spells.start[counted] - origin, spells.stop[counted] - origin
        weight = read_sample_weight(sample_weight, outcome.ids)[spells.subject[counted]]
        return concordance(start, stop, spells.event[counted] == 1, risk, strata, weight)

    def _past(self, paths: Paths, cause: int) -> tuple[Cells, Array, Array]:
        """Return the cells and hazards of each subject's past, and the random terms' current covariates."""
        hazard, line = self._model.hazard(cause), Timeline(paths, paths.landmark[:, None])
        cells, past, _ = line.hazards(hazard, hazard.curve.cumulative(line.stratum, line.clock), cause == 1)
        return cells, past, line.design

    def _paths(
        self, X: Any, times: ArrayLike, landmark: Any, frailty: str
    ) -> tuple[Rows, Array, Index, Paths]:
        """Return the rows, each subject's times, the subjects that the model serves, and their paths."""
        check_choice("frailty", frailty, ("marginal", "fitted"))
        rows, encoding = self._rows(X), self._model.encoding
        now, grid = rows.own_rows(), read_times(times, rows.n_subjects)
        start, served = rows.start[now], np.arange(rows.n_subjects)
        if landmark is not None:
            start = read_landmark(landmark, rows.ids)
            if (early := later(rows.start[now], start)).any():
                raise DataError(
                    f"Subjects {first_few(rows.ids[early])} have visits after `landmark`; cut X with as_of."
                )
            if rows.kind == "start_stop":
                reached = np.bincount(rows.subject[~later(rows.start, start[rows.subject])])
                now = np.searchsorted(rows.subject, served) + reached - 1
        if encoding.grid is not None:
            served = served[rows.served(encoding.grid, exactly="landmark" in encoding.columns.strata)[now]]
        until = grid[served].max(axis=1, initial=0)
        paths = Paths.read(rows, encoding, now[served], start[served], until, history=self._model.has_frailty)
        if frailty == "fitted":
            paths = replace(paths, cluster=self._training_cluster(rows, now))
        return rows, grid, served, paths

    def _training_cluster(self, rows: Rows, now: Index) -> Index:
        """Return each subject's place among the training clusters, or -1."""
        clusters, name = self._model.clusters, self._model.encoding.columns.cluster
        if not len(clusters):
            raise ValueError('frailty="fitted" needs a model that was fitted with a frailty.')
        if name is not None:
            require_columns([name], rows.features.columns)
            return clusters.get_indexer(np.asarray(plain_column(rows.features[name]))[now])
        if not (clusters.is_unique and has_ids(clusters) and has_ids(rows.ids)):
            raise DataError(
                'frailty="fitted" finds a subject by id, so X needs an index of unique ids, as in the fit.'
            )
        return clusters.get_indexer(rows.ids)

    def _complete(self, rows: Rows, times: Array, served: Index, values: Array) -> Array:
        """Return the predictions of every subject, with NaN and one warning where there is none."""
        encoding = self._model.encoding
        out = np.full((rows.n_subjects, *values.shape[1:]), np.nan)
        out[served] = values
        if encoding.horizon is not None:
            start = rows.start[rows.own_rows()][:, None]
            out = np.where(later(times, start + encoding.horizon)[:, None], np.nan, out)
            out = certain_before(out, later(times, start))
        warn_undefined(rows.ids, out, encoding)
        return out
