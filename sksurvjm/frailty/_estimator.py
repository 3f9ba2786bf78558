"""The proportional-hazards estimator, with or without frailty."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import HazardsMixin, LikelihoodMixin, SurvivalEstimator, WeightType, read_weights
from sksurvjm.cohort import (
    Cohort,
    OutcomeTable,
    PerSubject,
    Table,
    UnseenRule,
    as_frame,
    tied,
)
from sksurvjm.exceptions import BoundaryWarning, DataError
from sksurvjm.frailty._checks import FrailtyChecks
from sksurvjm.frailty._entry import choose_pre_entry
from sksurvjm.frailty._fit import choose_law, finished, fit_study, kind_needed
from sksurvjm.frailty._options import (
    choose_settings,
    choose_times,
    frailty_name,
    read_columns,
)
from sksurvjm.frailty._partitioned_fit import check_partitioned, fit_partitions
from sksurvjm.frailty._penalty import cross_validate_alpha
from sksurvjm.frailty._published import published_record
from sksurvjm.frailty._reader import read_training
from sksurvjm.frailty._record import FrailtyRecord
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.frailty.laws import Law
from sksurvjm.frailty.predict import Predictions
from sksurvjm.hazard import ByPart, allow_for_rounding
from sksurvjm.numerics import managed_threads
from sksurvjm.partitions import is_partitioned
from sksurvjm.records import stored

# With fewer events than this for each parameter, a variance of zero says little about the truth.
_EVENTS_PER_PARAMETER = 10


@stored("proportional_hazards")
class FrailtyPHRegressor(Predictions, FrailtyChecks, HazardsMixin, LikelihoodMixin, SurvivalEstimator):
    """Proportional hazards given a frailty: ``h(t) = Z * h0(t) * exp(x(t-) @ coef)``.

    The frailty ``Z`` is an unobserved multiplier, one per subject or cluster, which the likelihood integrates
    out. Without it this is Cox's model. Each competing cause, and each transition of an event history, has
    its own baseline, coefficients and independent frailty. Where a named event recurs, one frailty acts on
    it as ``Z``, and on each other event as ``Z ** frailty_power_``.

    `X` is time-fixed data, a cohort (which is split at every visit), or the rows of a
    :class:`~sksurvjm.StartStopSplitter` or a :class:`~sksurvjm.LandmarkBuilder`.

    Parameters
    ----------
    frailty : str or None, default="auto"
        ``"gamma"``, ``"inverse_gaussian"``, ``"positive_stable"``, ``"lognormal"``, ``"discrete"``, or None
        for Cox's model. ``"auto"`` is gamma with `cluster` or recurrent events, log-normal with `random`, and
        otherwise None. Landmark rows have none.
    cluster : str or list of str, optional
        The column, or the name of the id, whose values share a frailty; by default each subject has their
        own. Without frailty it makes the standard errors a sandwich over clusters, as landmark rows and
        recurrences do over subjects. A list, such as ``["hospital", "ward", "surgeon"]``, gives each column a
        log-normal frailty of its own, nested or crossed; see :doc:`/centres`.
    baseline : {"auto", "breslow", "exponential", "weibull", "piecewise", "spline"}, default="auto"
        ``"breslow"`` jumps at each event time; the others are smooth. ``"auto"`` is ``"breslow"``, or a
        spline where events are known only to an interval, or transitions could go unseen (:doc:`/unseen`).
    ties : {"auto", "efron", "breslow"}, default="auto"
        For the Breslow baseline. ``"auto"`` is Efron's rule.
    strata : str or list of str, optional
        Columns whose combinations each have their own baseline.
    formula : str or dict, optional
        The covariates, as a right-hand side; by default every column but the cluster and the strata. It may
        hold ``offset(x)``, and effects that change with the baseline's clock, such as ``x:log(time)``. A dict
        has a formula for each of `parts_`.
    pre_entry : {"auto", "history", "first_value", "entrants"}, default="auto"
        Under delayed entry, ``"history"`` conditions the frailty on survival to entry, which needs the
        covariates from time 0. ``"first_value"`` does too, and takes an unknown value to be the first known
        one. ``"entrants"`` takes the frailty distribution to describe those who entered. ``"auto"`` is
        ``"history"``, but ``"entrants"`` for clusters too large for all their members to have reached entry.
    shared : str or list of str, optional
        Columns, or terms, that have one coefficient in every transition or competing cause. Each keeps its
        own baseline. The summary has these terms once, as the part ``"shared"``.
    random : str, optional
        Terms whose coefficients are normal and vary by cluster, such as ``"1 + trt"``; at most four.
    covariance : {"full", "diagonal"}, default="full"
        Whether those coefficients are correlated, or independent.
    nested : dict or False, optional
        For a list of clusters. ``{"ward": "hospital"}`` says that each hospital labels its own wards, and
        False that a label means the same everywhere. By default it is taken to, and the fit asks if the
        outcomes contradict that.
    time_scale : {"calendar", "gap"}, default="calendar"
        Whether a baseline's clock is the study's, or restarts at each recurrence and on entry to each state.
    time_resolution : "auto", float or None, default="auto"
        With a smooth baseline, the step to which event times were rounded, which makes each an interval.
        ``"auto"`` finds a coarse grid, such as whole years or months; None takes every time as exact.
        What the cohort states, with ``make_cohort(rounded=)``, comes first.
    knots : int or array-like, optional
        The interior knots of a piecewise or spline baseline, or their number; by default at quantiles of the
        event times.
    n_support : int, default=2
        The number of values of a discrete frailty.
    alpha : float or "cv", default=0.0
        The penalty: ``alpha * (l1_ratio * abs(b) + (1 - l1_ratio) * b**2 / 2)`` is subtracted from the
        log-likelihood for each coefficient ``b`` of the standardised covariates. "cv" chooses it by the
        cross-validated log-likelihood, over five folds of whole subjects or clusters.
    l1_ratio : float, default=0.0
        From 0, a ridge, to 1, the lasso. Any value above 0 can set coefficients to exactly zero.
    unseen_levels : {"error", "average"}, default="error"
        What a prediction does with a category or stratum that training lacked: refuse it, or give it the
        training average over the others. :func:`~sksurvjm.compare_models` sets ``"average"`` for its folds.
    weight_type : {"sampling", "counts"}, default="sampling"
        What `sample_weight` means. Sampling weights say how many people each subject stands for: their scale
        changes nothing, and the standard errors are a sandwich. Counts say how many times each was observed.
    max_iter : int, default=100
        The most Newton steps.
    n_jobs : int, optional
        Threads for large frailty fits with a Breslow baseline. The result does not depend on it.
    verbose : bool, default=False
        Show the progress of the fit.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_parts, n_terms)
        Log hazard ratios given the frailty, in the order of `terms_`, with a row for each of `parts_` if
        there are several. A term that a part lacks has 0.
    terms_, parts_, event_names_ : list of str
        The last are the causes of the final event.
    alpha_ : float
        The penalty that was used.
    frailty_variance_ : float, pandas.Series or pandas.DataFrame
        The variance of the frailty; for the log-normal, of its logarithm; for random coefficients, their
        covariance matrix; for several cluster columns, a Series. It is 0 without frailty, and infinite for
        the positive stable.
    frailty_parameters_ : dict
        The ``"variance"``, with ``"alpha"`` and ``"kendall_tau"`` for the positive stable frailty, or
        ``"support"`` and ``"weights"`` for the discrete. Where several hazards have their own frailties, this
        is a list and `frailty_variance_` an array, with one entry for each.
    frailty_power_ : float, pandas.Series or None
        The power by which the frailty of the recurrences acts on the final event; by event if there are
        several.
    at_boundary_ : bool
        Whether a variance is estimated as zero, or the frailty is otherwise degenerate. That is also a
        :class:`~sksurvjm.BoundaryWarning`, unless `frailty`, `cluster` and `random` keep their defaults.
    log_likelihood_ : float
        Without the penalty; with a Breslow baseline, on the scale of Cox's partial likelihood.
    origin_ : float
        Where a step, spline or piecewise baseline starts, which is the earliest training entry; otherwise 0.
    schema_ : Schema
        What the training data mean. New data are checked against it.
    time_unit_ : str or None
    time_resolution_ : float or None
    inference_df_ : float
        The degrees of freedom of intervals for predictions; infinite unless a sandwich has few clusters.
    record_ : FrailtyRecord
        The whole model as plain data.
    converged_ : bool
    n_iter_, n_causes_ : int
    n_parameters_, n_subjects_ : float
    n_features_in_ : int
    feature_names_in_ : ndarray of object

    References
    ----------
    Cox (1972). Regression models and life-tables. Journal of the Royal Statistical Society B 34, 187-220.

    Duchateau and Janssen (2008). The Frailty Model. Springer.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> kidney = sj.datasets.load_kidney()  # two catheters in each patient
    >>> y = kidney[["status", "time"]].rename(columns={"status": "event"})
    >>> model = sj.FrailtyPHRegressor(cluster="id").fit(kidney[["age", "female", "id"]], y)
    >>> model.coef_.round(2).tolist(), round(float(model.frailty_variance_), 2)
    ([0.01, -1.58], 0.41)
    """

    def __init__(
        self,
        frailty: str | None = "auto",
        cluster: Hashable | Sequence[Hashable] | None = None,
        baseline: str = "auto",
        ties: str = "auto",
        strata: Hashable | Sequence[Hashable] | None = None,
        formula: str | Mapping[str, str | None] | None = None,
        pre_entry: str = "auto",
        *,
        shared: Hashable | Sequence[Hashable] | None = None,
        random: str | None = None,
        covariance: str = "full",
        nested: Mapping[Hashable, Hashable] | bool | None = None,
        time_scale: str = "calendar",
        time_resolution: float | str | None = "auto",
        knots: ArrayLike | None = None,
        n_support: int = 2,
        alpha: float | Literal["cv"] = 0.0,
        l1_ratio: float = 0.0,
        unseen_levels: UnseenRule = "error",
        weight_type: WeightType = "sampling",
        max_iter: int = 100,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.frailty = frailty
        self.cluster = cluster
        self.baseline = baseline
        self.ties = ties
        self.strata = strata
        self.formula = formula
        self.pre_entry = pre_entry
        self.shared = shared
        self.random = random
        self.covariance = covariance
        self.nested = nested
        self.time_scale = time_scale
        self.time_resolution = time_resolution
        self.knots = knots
        self.n_support = n_support
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.unseen_levels = unseen_levels
        self.weight_type = weight_type
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    @managed_threads()
    def fit(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> Self:
        """Fit by maximum likelihood, with standard errors.

        Parameters
        ----------
        X : dataframe or array
            For a Dask data frame, see :doc:`/dask`.
        y : dataframe or structured array
            One row per subject: ``event``, ``time`` and, under delayed entry, ``entry``.
        sample_weight : array of shape (n_subjects,) or Series by id, optional
            Sampling weights or counts, as `weight_type` says. A repeated subject stays in their cluster.

        Returns
        -------
        self
        """
        columns = read_columns(self)
        if is_partitioned(X, y):
            record, searches, kind = fit_partitions(self, columns, X, y, sample_weight)
            return self._keep(finished(record, searches, X, kind))
        frame = as_frame(X)
        rows, outcome = read_training(frame, y)
        landmarks = rows.kind == "landmark"
        name = frailty_name(self, landmarks, any(rows.events.recurrent))
        weights = read_weights(sample_weight, outcome.ids, self.weight_type)
        if (
            columns.gap_time
            and rows.events.names
            and not tied(rows.origin, outcome.entry[rows.subject]).all()
        ):
            raise DataError(
                "The first gap counts from entry, which a prediction reads from X, but the entries in y are "
                "not those of X. Build both in one call, with entry_time=."
            )
        intervals, resolution = choose_times(self, rows, outcome, weights, name, columns)
        rows, outcome = allow_for_rounding(rows, outcome, resolution)
        settings = choose_settings(self, intervals, bool(outcome.interval.any()) and not landmarks)
        if self.pre_entry == "auto" and columns.pre_entry == "history" and name is not None:
            columns = replace(columns, pre_entry=choose_pre_entry(rows, outcome, columns, settings.baseline))
        study = EncodedCohort.learn(
            rows, outcome, weights, columns, self.formula, settings, name is not None, resolution
        )
        if self.alpha == "cv":
            null = fit_study(study, Law(), settings, self.knots, list(frame.columns))[0]
            settings = replace(settings, alpha=cross_validate_alpha(null, rows, outcome, weights))
        law = choose_law(study, name, self.n_support, self.covariance == "full")
        record, searches = fit_study(
            study, law, settings, self.knots, list(frame.columns), self.nested is None
        )
        self._keep(finished(record, searches, X, kind_needed(rows, frame)))
        # A frailty that nobody asked for may vanish, and leaves the Cox model that its user expects.
        if (
            self.converged_
            and self.at_boundary_
            and (self.frailty, self.cluster, self.random) != ("auto", None, None)
        ):
            warnings.warn(_boundary_message(self.record_), BoundaryWarning, stacklevel=3)
        return self

    @classmethod
    def from_parameters(
        cls,
        coef: ByPart,
        *,
        baseline: str = "exponential",
        baseline_parameters: ByPart,
        frailty: str | None = None,
        frailty_parameters: ByPart | None = None,
        recurrent: Sequence[str] | bool = False,
        X: Table | None = None,
        **options: Any,
    ) -> Self:
        """Return a published or hypothetical model, ready to predict and to evaluate `log_likelihood`.

        Parameters
        ----------
        coef : dict
            The log hazard ratio of each numeric column or visit field. For competing causes, give a list with
            one dict per cause, and for an event history a dict by part, such as ``"start -> relapse"``. The
            other two dicts may then be given in the same way.
        baseline : {"exponential", "weibull", "piecewise", "spline"}, default="exponential"
        baseline_parameters : dict
            ``rate``, which is one per interval between `knots` if piecewise. A Weibull's cumulative hazard is
            ``rate * t ** shape``. A spline takes its knots as ``times``, and the ``rate`` at each. It
            and a piecewise baseline may start at an ``origin``.
        frailty : str, optional
        frailty_parameters : dict, optional
            ``variance`` (a matrix with `random`); ``alpha`` for the positive stable; ``support`` and
            ``weights`` for the discrete. A frailty that recurrences share with a final event has a ``power``.
        recurrent : list of str or bool, default=False
            The events of `coef` that recur; True if the one event does.
        X : dataframe, optional
            With a `formula`, a table with its columns and their levels. `coef` is then by term.
        **options
            `formula`, `cluster`, `pre_entry`, `random`, `time_scale`, `time_resolution` or `knots`.

        Returns
        -------
        FrailtyPHRegressor
        """
        model = cls(frailty=frailty, baseline=baseline, **options)
        frame = None if X is None else as_frame(X)
        return model._keep(
            published_record(model, coef, baseline_parameters, frailty_parameters, recurrent, frame)
        )

    @classmethod
    def from_record(cls, record: FrailtyRecord, **parameters: Any) -> Self:
        """Return a model that predicts from a record, such as another model's `record_`.

        Parameters
        ----------
        record : FrailtyRecord
        **parameters
            Of the estimator. They matter only if it is fitted again.

        Returns
        -------
        FrailtyPHRegressor
        """
        return cls(**parameters)._keep(record)

    def _check_partitioned(self) -> None:
        check_partitioned(self)

    def _keep(self, record: FrailtyRecord) -> Self:
        """Store a record, and the public attributes that describe it."""
        encoding, transitions = record.encoding, record.encoding.transitions
        self._keep_record(record)
        designs = [hazard.covariates.design for hazard in record.hazards]
        coefs = [hazard.coef / hazard.covariates.scale for hazard in record.hazards]
        self._keep_hazards(transitions, designs, coefs, record.covariance)
        self._keep_clock(encoding.origin, encoding.schema, encoding.resolution)
        self.event_names_ = list(encoding.final or self.event_names_)
        laws = [frailty.asked.describe(frailty.stated) for frailty in record.frailties]
        self.frailty_parameters_ = laws[0] if len(laws) == 1 else laws
        self.frailty_variance_ = (
            laws[0]["variance"] if len(laws) == 1 else np.array([law["variance"] for law in laws])
        )
        self.frailty_power_: float | pd.Series | None = laws[0].get("power")
        if (fit := record.statistics) is not None:
            self.log_likelihood_, self.n_parameters_ = fit.log_likelihood, fit.n_parameters
            self.at_boundary_ = any(frailty.at_boundary for frailty in record.frailties)
        return self


def _boundary_message(record: FrailtyRecord) -> str:
    assert record.statistics is not None
    message = (
        "The frailty converged to the boundary: a variance of zero, a singular covariance or a spare class."
    )
    for hazard, n_events in zip(record.hazards, record.statistics.events, strict=True):
        size = len(hazard.coef) + hazard.frailty.asked.n_parameters
        if hazard.frailty.at_boundary and n_events < _EVENTS_PER_PARAMETER * size:
            return (
                f"{message} With {n_events:g} events that is common whatever the truth, and standard errors "
                "that assume no frailty may be too small. profile_interval shows which variances fit."
            )
    if record.has_frailty:
        return (
            f"{message} The fit is valid, and the rest of the frailty remains. One with fewer cluster "
            "columns, random terms or classes, or a hazard without its own, may fit as well."
        )
    return f"{message} The fit is valid, and frailty=None fits as well."
