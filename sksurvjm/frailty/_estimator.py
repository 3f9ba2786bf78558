"""The proportional-hazards estimator, with or without frailty."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from sksurvjm.base import LikelihoodMixin, SurvivalEstimator, read_sample_weight
from sksurvjm.cohort import as_frame, history_column
from sksurvjm.exceptions import BoundaryWarning
from sksurvjm.frailty._curves import SmoothCurve
from sksurvjm.frailty._fit import Hazard, fit_hazard
from sksurvjm.frailty._fitted import Model, split_by_default
from sksurvjm.frailty._inference import Inference
from sksurvjm.frailty._options import choose_settings, frailty_name, given_model, read_columns
from sksurvjm.frailty._predictions import Predictions
from sksurvjm.frailty._study import Study
from sksurvjm.numerics import one_blas_thread, report_convergence


class FrailtyPHRegressor(Predictions, Inference, LikelihoodMixin, SurvivalEstimator):
    """Proportional hazards given a frailty: ``h(t) = Z * h0(t) * exp(x(t-) @ coef)``.

    The frailty ``Z`` is an unobserved multiplier, one per subject or cluster, which the likelihood integrates
    out. Without it this is Cox's model. Competing causes have separate hazards and independent frailties.

    `X` is time-fixed data, a cohort (which is split at every visit), or the rows of a
    :class:`~sksurvjm.StartStopSplitter` or a :class:`~sksurvjm.LandmarkBuilder`.

    Parameters
    ----------
    frailty : str or None, default="auto"
        ``"gamma"``, ``"inverse_gaussian"``, ``"positive_stable"``, ``"lognormal"``, ``"discrete"``, or None
        for Cox's model. ``"auto"`` is gamma, except that it is None on landmark rows and log-normal with
        `random`.
    cluster : str, optional
        The column whose values share a frailty; by default each subject has their own. Without frailty it
        makes the standard errors a sandwich over clusters, as landmark rows and recurrences do over subjects.
    baseline : {"breslow", "exponential", "weibull", "piecewise", "spline"}, default="breslow"
        ``"breslow"`` jumps at each event time; the others are smooth.
    ties : {"auto", "efron", "breslow"}, default="auto"
        For the Breslow baseline. ``"auto"`` is Efron's rule without frailty, and Breslow's with it.
    strata : str or list of str, optional
        Columns whose combinations each have their own baseline.
    formula : str, optional
        The covariates, as a right-hand side; by default every column but the cluster and the strata.
    pre_entry : {"history", "first_value", "entrants"}, default="history"
        Under delayed entry, ``"history"`` conditions the frailty on survival to entry, which needs the
        covariates from time 0. ``"first_value"`` does too, and takes an unknown value to be the first known
        one. ``"entrants"`` takes the frailty distribution to describe those who entered.
    random : str, optional
        Terms whose coefficients are normal and vary by cluster, such as ``"1 + trt"``; at most four.
    time_scale : {"calendar", "gap"}, default="calendar"
        For recurrent events, whether the baseline's clock runs on or restarts at each event.
    knots : array-like, optional
        The interior knots of a piecewise or spline baseline; by default at quantiles of the event times.
    n_support : int, default=2
        The number of values of a discrete frailty.
    alpha : float, default=0.0
        Subtracts ``alpha / 2`` times the squared coefficients of the standardised covariates from the
        log-likelihood.
    max_iter : int, default=100
        The most Newton steps.
    n_jobs : int, optional
        Threads for large frailty fits with a Breslow baseline. The result does not depend on it.
    verbose : bool, default=False
        Show the progress of the fit.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_causes, n_terms)
        Log hazard ratios given the frailty, in the order of `terms_`.
    terms_ : list of str
    frailty_variance_ : float or pandas.DataFrame
        The variance of the frailty; for the log-normal, of its logarithm; for random coefficients, their
        covariance matrix. It is 0 without frailty, and infinite for the positive stable.
    frailty_parameters_ : dict
        The ``"variance"``, with ``"alpha"`` and ``"kendall_tau"`` for the positive stable frailty, or
        ``"support"`` and ``"weights"`` for the discrete. Under competing causes, this is a list and
        `frailty_variance_` an array, with one entry per cause.
    at_boundary_ : bool
        Whether a variance is estimated as zero, or the frailty is otherwise degenerate. That is also a
        :class:`~sksurvjm.BoundaryWarning`, unless `frailty`, `cluster` and `random` keep their defaults.
    log_likelihood_ : float
        Without the penalty; with a Breslow baseline, on the scale of Cox's partial likelihood.
    converged_ : bool
    n_iter_, n_causes_ : int
    n_parameters_, n_subjects_ : float
    n_features_in_ : int
    feature_names_in_ : ndarray of object
    """

    def __init__(
        self,
        frailty: str | None = "auto",
        cluster: Hashable | None = None,
        baseline: str = "breslow",
        ties: str = "auto",
        strata: Hashable | Sequence[Hashable] | None = None,
        formula: str | None = None,
        pre_entry: str = "history",
        *,
        random: str | None = None,
        time_scale: str = "calendar",
        knots: ArrayLike | None = None,
        n_support: int = 2,
        alpha: float = 0.0,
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
        self.random = random
        self.time_scale = time_scale
        self.knots = knots
        self.n_support = n_support
        self.alpha = alpha
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    @one_blas_thread()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit by maximum likelihood, with standard errors.

        Parameters
        ----------
        X : dataframe or array
        y : dataframe or structured array
            One row per subject: ``event``, ``time`` and, under delayed entry, ``entry``.
        sample_weight : array of shape (n_subjects,) or Series by id, optional
            How many times each subject counts. A repeated subject stays in their cluster.

        Returns
        -------
        self
        """
        columns, frame = read_columns(self), as_frame(X)
        rows = split_by_default(frame, y)
        outcome, name = rows.outcome(y), frailty_name(self, rows.kind == "landmark")
        weight = read_sample_weight(sample_weight, outcome.ids)
        study = Study.read(rows, outcome, weight, columns, frailty=name is not None)
        settings = choose_settings(self, name, rows, study)
        fits = [fit_hazard(study.sample(cause), settings) for cause in range(1, outcome.n_causes + 1)]

        hazards, clusters = [hazard for hazard, _ in fits], study.clusters[: None if name else 0]
        kind = rows.kind if history_column(frame) is None and rows.kind != "flat" else None
        model = Model(study.encoding, settings, hazards, clusters, kind, bool(rows.recurrence.any()))
        self._keep(model, list(frame.columns), named=hasattr(X, "columns"))
        self.log_likelihood_ = float(sum(hazard.log_likelihood for hazard in hazards))
        self.n_parameters_ = float(sum(hazard.n_parameters for hazard in hazards))
        self.n_subjects_ = float(weight.sum())
        self.n_iter_ = max(maximum.n_iter for _, maximum in fits)
        self.converged_ = True
        for cause, (hazard, maximum) in enumerate(fits, 1):
            self.converged_ &= report_convergence(maximum, self._parameter_names(hazard, cause))
        self.at_boundary_ = name is not None and any(
            not hazard.law.n_parameters or hazard.law.is_degenerate(hazard.parameters) for hazard in hazards
        )
        # A frailty that nobody asked for often vanishes, and leaves the Cox model that its user expects.
        if self.at_boundary_ and (self.frailty, self.cluster, self.random) != ("auto", None, None):
            message = (
                "The frailty converged to the boundary: a variance of zero, a singular covariance or a "
                "spare class. The fit is valid, and a simpler frailty (or frailty=None) fits as well."
            )
            warnings.warn(message, BoundaryWarning, stacklevel=3)
        return self

    @classmethod
    def from_parameters(
        cls,
        coef: Mapping[Any, float] | list[Mapping[Any, float]],
        *,
        baseline: str = "exponential",
        baseline_parameters: Mapping[str, Any] | list[Mapping[str, Any]],
        frailty: str | None = None,
        frailty_parameters: Mapping[str, Any] | list[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> Self:
        """Return a published or hypothetical model, ready to predict and to evaluate `log_likelihood`.

        Parameters
        ----------
        coef : dict
            The log hazard ratio of each numeric column or visit field. For competing causes, give a list with
            one dict per cause; the other two dicts may then be lists too.
        baseline : {"exponential", "weibull", "piecewise", "spline"}, default="exponential"
        baseline_parameters : dict
            ``rate``, which is one per interval between `knots` if piecewise. A Weibull's cumulative hazard is
            ``rate * t ** shape``. A spline takes its knots as ``times``, and the ``rate`` at each.
        frailty : str, optional
        frailty_parameters : dict, optional
            ``variance`` (a matrix with `random`); ``alpha`` for the positive stable; ``support`` and
            ``weights`` for the discrete.
        **options
            `cluster`, `pre_entry`, `random`, `time_scale` or `knots`.

        Returns
        -------
        FrailtyPHRegressor
        """
        model = cls(frailty=frailty, baseline=baseline, **options)
        encoding, settings, hazards = given_model(model, coef, baseline_parameters, frailty_parameters)
        model._keep(Model(encoding, settings, hazards, pd.Index([]), None, True), encoding.used, named=True)
        return model

    def _keep(self, model: Model, columns: list[Any], named: bool) -> None:
        """Store a model, and the public attributes that describe it."""
        self._model, self._columns_in, self.n_features_in_ = model, columns, len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.asarray(columns, dtype=object)
        self.terms_, self.n_causes_ = list(model.encoding.design.terms), len(model.hazards)
        coef = np.array([hazard.coef / model.encoding.scale for hazard in model.hazards])
        laws = [law.describe(parameters) for law, parameters in map(model.stated_law, model.hazards)]
        alone = self.n_causes_ == 1
        self.coef_ = coef[0] if alone else coef
        self.frailty_parameters_ = laws[0] if alone else laws
        self.frailty_variance_ = laws[0]["variance"] if alone else np.array([law["variance"] for law in laws])

    def _parameter_names(self, hazard: Hazard, cause: int) -> list[str]:
        names = [*self.terms_, *["frailty variance"] * hazard.law.n_parameters]
        if isinstance(hazard.curve, SmoothCurve):
            names += [f"baseline {name}" for baseline in hazard.curve.baselines for name in baseline.names]
        return [name + f" (cause {cause})" * (self.n_causes_ > 1) for name in names]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags
