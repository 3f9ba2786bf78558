"""The Fine-Gray estimator."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from sksurvjm.base import HazardsMixin, Prediction, Request, WeightType, read_weights
from sksurvjm.cohort import (
    Cohort,
    Outcome,
    OutcomeTable,
    PerSubject,
    Rows,
    UnseenRule,
    as_frame,
    by_partition,
    name_list,
)
from sksurvjm.exceptions import UndefinedWarning, first_few
from sksurvjm.formula import restricted
from sksurvjm.frailty._cox_checks import CoxChecks
from sksurvjm.frailty._estimator import FrailtyPHRegressor
from sksurvjm.frailty._fit import finished, fit_study, kind_needed
from sksurvjm.frailty._options import choose_settings, read_columns
from sksurvjm.frailty._penalty import cross_validate_alpha
from sksurvjm.frailty._reader import read_training
from sksurvjm.frailty._record import FrailtyRecord, Hazard
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.frailty.fine_gray._data import check_fixed, first_events, read_cause, stated_steps
from sksurvjm.frailty.fine_gray._incidence import incidences
from sksurvjm.frailty.laws import Law
from sksurvjm.frailty.predict import RecordEstimator
from sksurvjm.hazard import (
    Endpoint,
    Spells,
    StepCurve,
    allow_for_rounding,
    join_outcome,
    learned_cause,
    transitions_of,
)
from sksurvjm.inference import Estimates, Regression, RegressionMixin, wald_summary
from sksurvjm.metrics import concordance
from sksurvjm.numerics import Array, Index, managed_threads
from sksurvjm.partitions import is_partitioned
from sksurvjm.records import require, stored


@stored("fine_gray")
class FineGrayRegressor(CoxChecks, RegressionMixin, HazardsMixin, RecordEstimator):
    """Regression for the risk of one cause among competing ones: ``F(t) = 1 - exp(-H0(t) * exp(x @ coef))``.

    ``F`` is the cumulative incidence, and ``-log(1 - F)`` is the cumulative subdistribution hazard. A
    positive coefficient means a higher risk of the cause, whether by hastening it or by putting off the
    others. The standard errors are a sandwich, and allow for the estimated censoring.

    `X` is time-fixed data, a cohort whose covariates do not change, or the rows of a
    :class:`~sksurvjm.LandmarkBuilder`. The competing causes get models with the same terms, which serve only
    to predict survival, or a risk from a later time than the model starts at.

    Parameters
    ----------
    formula : str, optional
        The covariates, as a right-hand side; by default every column but the cluster and the strata. It may
        hold ``offset(x)``, and effects that change with time, such as ``x:log(time)``.
    cause : int or str, default=1
        A cause of the final event, by number or by name; or the name of an event before the exit, with which
        the final event then competes.
    strata : str or list of str, optional
        Columns whose combinations each have their own baseline.
    cluster : str, optional
        The column whose values are the independent units of the standard errors; by default, subjects.
    censoring_by : str or list of str, optional
        Columns within whose combinations entry and censoring are estimated; by default the strata. Name any
        that censoring depends on, or give ``[]`` to pool many small strata. Each landmark has its own too.
    ties : {"efron", "breslow"}, default="efron"
        Efron's rule is that of R's ``coxph``, and Breslow's that of ``cmprsk::crr``.
    alpha, l1_ratio, unseen_levels, weight_type, max_iter
        As for :class:`~sksurvjm.FrailtyPHRegressor`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,)
        Log subdistribution hazard ratios, in the order of `terms_`.
    terms_, event_names_ : list of str
        The last are the causes of the final event.
    cause_ : int or str
        The cause's number, or the name of an event before the exit.
    alpha_ : float
    inference_df_ : float
        The degrees of freedom of intervals for predictions; infinite unless there are few clusters.
    schema_ : Schema
    record_ : FrailtyRecord
        The whole model as plain data.
    converged_ : bool
    n_iter_, n_causes_, n_features_in_ : int
    n_subjects_ : float
    feature_names_in_ : ndarray of object

    References
    ----------
    Fine and Gray (1999). A proportional hazards model for the subdistribution of a competing risk. Journal of
    the American Statistical Association 94, 496-509.

    Geskus (2011). Cause-specific cumulative incidence estimation and the Fine and Gray model under both left
    truncation and right censoring. Biometrics 67, 39-49.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", event_time="years", event="status",
    ...                       event_codes={0: 0, 1: 2, 2: 1}, baseline=["age", "sex"])
    >>> model = sj.FineGrayRegressor().fit(X, y)  # death, with transplant competing
    >>> model.terms_, model.coef_.round(3).tolist()
    (['age', 'sex[T.m]'], [0.046, 0.444])
    >>> sj.predict_risk(model, X[:2], 5, landmark=0).round(2).tolist()
    [0.35, 0.32]
    """

    capabilities = frozenset({"intervals"})

    def __init__(
        self,
        formula: str | None = None,
        cause: int | str = 1,
        *,
        strata: Hashable | Sequence[Hashable] | None = None,
        cluster: Hashable | None = None,
        censoring_by: Hashable | Sequence[Hashable] | None = None,
        ties: str = "efron",
        alpha: float | Literal["cv"] = 0.0,
        l1_ratio: float = 0.0,
        unseen_levels: UnseenRule = "error",
        weight_type: WeightType = "sampling",
        max_iter: int = 100,
    ) -> None:
        self.formula = formula
        self.cause = cause
        self.strata = strata
        self.cluster = cluster
        self.censoring_by = censoring_by
        self.ties = ties
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.unseen_levels = unseen_levels
        self.weight_type = weight_type
        self.max_iter = max_iter

    @managed_threads()
    def fit(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> Self:
        """Fit by the weighted partial likelihood.

        Parameters
        ----------
        X : dataframe or array
        y : dataframe or structured array
            One row per subject: ``event``, ``time`` and, under delayed entry, ``entry``.
        sample_weight : array of shape (n_subjects,) or Series by id, optional
            Sampling weights or counts, as `weight_type` says.

        Returns
        -------
        self
        """
        if not (isinstance(self.formula, str | None) and pd.api.types.is_scalar(self.cluster)):
            raise ValueError("A Fine-Gray model takes one formula as text, and one column as its cluster.")
        options = {k: v for k, v in self.get_params().items() if k not in ("cause", "censoring_by")}
        cox = FrailtyPHRegressor(frailty=None, baseline="breslow", **options)
        groups = name_list(self.strata if self.censoring_by is None else self.censoring_by)
        columns, settings = replace(read_columns(cox), censoring_by=groups), choose_settings(cox)
        rows, given = read_training(frame := as_frame(X), y)
        cause, target = read_cause(self.cause, rows, given)
        weights = read_weights(sample_weight, given.ids, self.weight_type)
        steps = stated_steps(rows, given, weights)
        rows, outcome, weights = first_events(*allow_for_rounding(rows, given, steps), weights, target)
        study = EncodedCohort.learn(rows, outcome, weights, columns, self.formula, settings, False, steps)
        check_fixed(study)
        if self.alpha == "cv":
            null = fit_study(study, Law(), settings, None, list(frame.columns))[0]
            null = replace(null, reported=cause - 1)
            settings = replace(settings, alpha=cross_validate_alpha(null, rows, outcome, weights))
        record, searches = fit_study(study, Law(), settings, None, list(frame.columns))
        encoding = replace(record.encoding, schema=given.schema)
        if target is not None:
            encoding = replace(encoding, target=target, final=tuple(given.names))
        record = replace(record, encoding=encoding, reported=cause - 1)
        return self._keep(finished(record, [searches[cause - 1]], X, kind_needed(rows, frame)))

    @classmethod
    def from_record(cls, record: FrailtyRecord, **parameters: Any) -> Self:
        """Return a model that predicts from another's `record_`; the `parameters` serve only a new fit."""
        steps = all(isinstance(hazard.curve, StepCurve) for hazard in record.hazards)
        require(record.encoding.columns.censoring_by is not None and steps, "subdistribution hazards")
        require(record.statistics and 0 <= record.reported < len(record.hazards), "a fit for its cause")
        return cls(**parameters)._keep(record)

    def _keep(self, record: FrailtyRecord) -> Self:
        encoding, hazard = record.encoding, record.hazards[record.reported]
        self._keep_record(record)
        covariates = hazard.covariates
        self._keep_hazards(
            encoding.transitions, [covariates.design], [hazard.coef / covariates.scale], record.covariance
        )
        self._keep_clock(encoding.origin, encoding.schema, None)
        self.parts_, self.event_names_ = ["hazard"], list(encoding.final or self.event_names_)
        self.cause_ = encoding.target or record.reported + 1
        return self

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return the log subdistribution hazard ratios, with Wald intervals and p-values.

        Parameters
        ----------
        level : float, default=0.95

        Returns
        -------
        pandas.DataFrame
            Indexed by ``(part, term)``, where the part is ``"hazard"``, with columns ``coef``, ``se``,
            ``lower``, ``upper`` and ``p``. A coefficient that the lasso set to zero has no standard error.
        """
        fit = self._regression()
        se = np.where(self._checked_hazard(None).coef_places < 0, np.nan, fit.covariance.se)
        return wald_summary([Estimates("hazard", self.terms_, fit.coef, se, df=fit.covariance.df)], level)

    def predict(self, X: Cohort) -> Array:
        """Predict each subject's log relative subdistribution hazard; higher is riskier.

        An effect that changes with time is taken as it was at the median event in training.

        Returns
        -------
        ndarray of shape (n_subjects,)
        """
        if is_partitioned(X):
            return by_partition(type(self).predict, locals())
        rows, hazard = self._rows(X), self._checked_hazard(None)
        frame, covariates = rows.features.take(rows.own_rows()), hazard.covariates
        plain = covariates.design.matrix(frame, rows.ids) / covariates.scale
        return _linear_predictor(hazard, plain) + covariates.design.offset(frame, rows.ids)

    def score(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> float:
        """Return the concordance of `predict` with the events of the cause.

        Each event is compared with those in its stratum, and at its landmark, who were then event-free or had
        had a competing event.
        """
        study, hazard, rows = self._study(X, y, sample_weight), self._checked_hazard(None), self._rows(X)
        part, spells, strata = study.parts[hazard.place], study.spells, study.stratum
        if rows.grid is not None and rows.grid_position is not None:
            strata = strata * len(rows.grid) + rows.grid_position[spells.row]
        risk = _linear_predictor(hazard, part.X) + (0 if part.offset is None else part.offset)
        ends = part.spells.event > 0
        stop = np.where((spells.event > 0) & ~ends, 2 * spells.stop.max(), spells.stop)
        return concordance(spells.start, stop, ends, risk, strata, study.spell_weight(slice(None)))

    def jumps_since(self, X: Cohort, landmark: PerSubject | None) -> tuple[Array | None, Array]:
        """Return when each subject's baseline starts, if not at time 0, and the times of its steps."""
        record = self._predicting()
        steps = [hazard.curve.time for hazard in record.hazards if isinstance(hazard.curve, StepCurve)]
        times = np.unique(np.concatenate(steps))
        if record.encoding.grid is None:
            return None, times
        rows = self._rows(X)
        return rows.start[rows.own_rows()], times

    def _answer(self, X: Cohort, request: Request) -> Prediction:
        record, rows, with_se = self._predicting(), self._rows(X), request.level is not None
        encoding, own, endpoint = record.encoding, rows.own_rows(), self._endpoint(request)
        clock = np.column_stack([request.landmark, request.times])
        served = np.ones(len(own), dtype=bool)
        if encoding.grid is not None:
            clock = clock - rows.start[own, None]
            served = rows.served(encoding.grid, exactly="landmark" in encoding.columns.strata)[own]
        had = replace(rows, target=encoding.target).past_target[own]
        chosen, size = np.flatnonzero(served & ~had), request.times.shape[1]
        frame, ids, strata = rows.features.take(own[chosen]), rows.ids[chosen], encoding.strata
        weights = None if request.weights is None else request.weights[chosen]

        def predict(stratum: Index) -> Array:
            return incidences(record, frame, ids, stratum, clock[chosen], endpoint, with_se, weights)

        n_curves = 3 if endpoint else len(record.hazards) + 1
        found = np.full((len(own), n_curves, size + with_se * (size if weights is None else 1)), np.nan)
        if len(chosen):
            stratum = strata.codes(frame, ids)
            values = np.where((stratum < 0)[:, None, None], np.nan, predict(np.maximum(stratum, 0)))
            lacking = np.isnan(values)
            if strata.size > 1 and lacking.any() and strata.averages():
                # A stratum whose follow-up has ended counts as unseen.
                strata.admit(
                    strata.index[np.unique(stratum[lacking.any(axis=(1, 2)) & (stratum >= 0)])], None
                )
                values = np.where(lacking, strata.average(lambda k: predict(np.full(len(ids), k))), values)
            found[chosen] = values
        if (undefined := np.isnan(found[..., :size]).any(axis=(1, 2)) & ~had).any():
            warnings.warn(
                f"Some predictions for subjects {first_few(rows.ids[undefined])} are NaN. A Fine-Gray model "
                "says nothing past its training follow-up or horizon, nor at a landmark outside its grid.",
                UndefinedWarning,
                stacklevel=2,
            )
        estimate = request.summed(found[..., :size])
        if not with_se:
            return Prediction(estimate)
        return Prediction(
            estimate, np.where(np.isnan(estimate), np.nan, found[..., size:]), self.inference_df_
        )

    def _endpoint(self, request: Request) -> Endpoint | None:
        """Return what is asked in terms of the fitted hazards, unless it is the risk of another cause."""
        record = self._record()
        if request.path is not None:
            raise ValueError("A Fine-Gray model's covariates are fixed, so it follows no planned path.")
        another = ValueError(
            f"This Fine-Gray model is of cause {self.cause_!r}, not {request.cause or 'any'!r}. Ask for "
            f"cause={self.cause_!r}, or fit another."
        )
        try:
            cause = learned_cause(request.cause, record.encoding.target, self.event_names_)
        except ValueError:
            raise another from None
        if cause is None:
            return None
        endpoint = Endpoint.read(cause, (), len(record.hazards))
        if record.reported + 1 not in endpoint.final:
            raise another
        return endpoint

    def _checked_hazard(self, cause: int | str | None) -> Hazard:
        record = self._record()
        if cause not in (None, "hazard", self.cause_, record.encoding.transitions.name(record.reported + 1)):
            raise ValueError(f"This Fine-Gray model is of cause {self.cause_!r}, not {cause!r}.")
        return record.hazards[record.reported]

    def _study(
        self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None, exact: bool = False
    ) -> EncodedCohort:
        record, rows = self._record(), self._rows(X)
        record.encoding.schema.check_outcome((outcome := rows.outcome(y)).schema)
        weights = read_weights(sample_weight, outcome.ids, self.weight_type)
        rows, outcome = allow_for_rounding(rows, outcome, record.encoding.resolution)
        study = EncodedCohort.read(*first_events(rows, outcome, weights, record.encoding.target), record)
        check_fixed(study)
        return study

    def _regression(self) -> Regression:
        hazard = self._checked_hazard(None)
        errors, scale = self.record_.covariance_of(hazard.coef_places), hazard.covariates.scale
        errors = replace(errors, matrix=errors.matrix / scale / scale[:, None])
        return Regression({"hazard": hazard.covariates.design}, hazard.coef / scale, errors)

    def _unadjusted(self, variables: Collection[Hashable]) -> Self:
        formula = restricted(self.formula, variables, self._record().features)
        return clone(self).set_params(formula=formula, alpha=0.0)

    def _spells_at_risk(self, rows: Rows, outcome: Outcome) -> dict[str, Spells]:
        record, everyone = self._record(), read_weights(None, outcome.ids)
        rows, outcome, weights = first_events(rows, outcome, everyone, record.encoding.target)
        spells = join_outcome(rows, outcome, transitions_of(rows, outcome))
        spells = replace(spells, event=(spells.event == record.reported + 1).astype(np.int64))
        return {"hazard": spells.where(weights.values[spells.subject] > 0)}


def _linear_predictor(hazard: Hazard, X: Array) -> Array:
    assert isinstance(hazard.curve, StepCurve)
    timing = hazard.covariates.timing(np.median(hazard.curve.time, keepdims=True))
    # Unlike a matrix product, this sum gives equal rows exactly equal risks.
    return np.sum(X * (timing * hazard.coef), axis=1)
