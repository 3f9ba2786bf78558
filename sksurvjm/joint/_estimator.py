"""The joint model of repeated measurements and an event."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_scalar

from sksurvjm.base import LikelihoodMixin, SurvivalEstimator, read_sample_weight
from sksurvjm.cohort import as_frame, read_outcome, split_cohort
from sksurvjm.exceptions import BoundaryWarning, first_few
from sksurvjm.joint._given import given_model
from sksurvjm.joint._inference import Inference
from sksurvjm.joint._learn import learn_structure
from sksurvjm.joint._model import Model
from sksurvjm.joint._predictions import Predictions
from sksurvjm.joint._summary import covariance_frame, marker_parameters, parameter_names
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._maximise import Search, fit_parameters
from sksurvjm.joint.predict._support import learn_ranges
from sksurvjm.joint.spec._marker import Marker
from sksurvjm.numerics import one_blas_thread, report_convergence

_LATE_ENTRY = (
    " Under delayed entry, a trajectory at times when no one was seen may be unidentified: try random='1' or "
    "pre_entry='entrants'."
)


class JointModelPredictor(Predictions, Inference, LikelihoodMixin, SurvivalEstimator):
    """The hazard of an event given latent marker trajectories, fitted with them by maximum likelihood.

    Marker ``k`` measures ``m_k(t) = x_k(t) @ beta_k + z_k(t) @ b_k`` with error, and the random effects ``b``
    of all markers are jointly normal. With the default association, the hazard of each cause is
    ``h0(t) * exp(w(t-) @ gamma + sum_k alpha_k * m_k(t))``. A prediction averages over ``b``, given the
    subject's measurements and survival up to their landmark.

    Parameters
    ----------
    markers : list of str or Marker
        The visit fields to model. A :class:`Marker` overrides the defaults below, and sets a family. They can
        have 24 random effects in all.
    formula : str, optional
        The hazard's covariates ``w``: baseline columns, and visit fields as step covariates. By default,
        every baseline column but the strata.
    trajectory, random : str, default="time"
        The fixed and random terms of a trajectory, in ``time`` and baseline columns, such as
        ``"ns(time, 3) + trt:time"``. Both have an intercept unless they start with ``0 +``.
    association : str or list of str, default="value"
        Any of ``"value"``, ``"slope"``, ``"area"`` and ``"random_effects"``; an empty list for none.
    baseline : {"spline", "weibull", "piecewise", "exponential"}, default="spline"
        The form of ``h0``. The spline is natural and cubic, for the log hazard.
    knots : array-like, optional
        Interior knots of a spline or piecewise baseline. By default they sit at quantiles of the event
        times, and their number grows with the events.
    pre_entry : {"history", "first_value", "entrants"}, default="history"
        Under delayed entry, ``"history"`` conditions the random effects on survival to entry, which needs the
        step covariates from time 0. ``"first_value"`` does too, and takes an unknown value to be the first
        known one. ``"entrants"`` takes their distribution to describe those who entered.
    lag : float, default=0.0
        The hazard at ``t`` sees the trajectories at ``max(t - lag, 0)``.
    strata : str or list of str, optional
        Baseline columns whose combinations, up to 50, each have their own ``h0``.
    covariance : {"full", "block", "diagonal"}, default="full"
        Which random effects are correlated: all, those of one marker, or none.
    covariance_by : str or list of str, optional
        Baseline columns whose combinations each have their own covariance of the random effects.
    alpha : float, default=0.0
        Subtracts ``alpha / 2`` times the squared hazard coefficients of the standardised covariates and
        associations from the log-likelihood.
    integration : {"auto", "sampling"}, default="auto"
        ``"auto"`` uses adaptive quadrature for an integral of up to four dimensions, and quasi-random
        importance sampling beyond.
    resolution : float, default=1.0
        Scales the number of quadrature nodes. Refit with 2 to see that the results do not depend on it.
    n_samples : int, default=1024
        The points of the importance sampler; a power of two.
    max_iter : int, default=100
        The most Newton steps.
    n_jobs : int, optional
        The number of threads. The result does not depend on it.
    verbose : bool, default=False
        Show the progress of the fit.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_causes, n_terms)
        Log hazard ratios of the covariates and the associations, in the order of `terms_`.
    terms_ : list of str
    marker_parameters_ : dict
        By marker, its fixed effects and its family's parameters.
    baseline_parameters_ : dict
        As `from_parameters` takes them: a list under competing causes, and by stratum if there are strata.
    random_effects_covariance_ : pandas.DataFrame
        Indexed by ``(marker, term)``, and first by group under `covariance_by`.
    at_boundary_ : bool
        Whether that covariance is singular, which is also a :class:`~sksurvjm.BoundaryWarning`.
    integration_error_ : float
        If any integral was sampled or ran short of nodes, how much four times the nodes change
        `log_likelihood_`. The fit refines them by itself, up to twice, while that would move the estimates by
        0.1 standard errors. NaN if every integral had the nodes for an error of about 1e-5.
    log_likelihood_ : float
        With all constants, and without the penalty.
    converged_ : bool
    n_iter_, n_causes_ : int
    n_parameters_, n_subjects_ : float
    n_features_in_ : int
    feature_names_in_ : ndarray of object
    """

    def __init__(
        self,
        markers: Sequence[str | Marker],
        formula: str | None = None,
        trajectory: str = "time",
        random: str = "time",
        association: str | Sequence[str] = "value",
        baseline: str = "spline",
        knots: ArrayLike | None = None,
        pre_entry: str = "history",
        *,
        lag: float = 0.0,
        strata: Hashable | Sequence[Hashable] | None = None,
        covariance: str = "full",
        covariance_by: Hashable | Sequence[Hashable] | None = None,
        alpha: float = 0.0,
        integration: str = "auto",
        resolution: float = 1.0,
        n_samples: int = 1024,
        max_iter: int = 100,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.markers = markers
        self.formula = formula
        self.trajectory = trajectory
        self.random = random
        self.association = association
        self.baseline = baseline
        self.knots = knots
        self.pre_entry = pre_entry
        self.lag = lag
        self.strata = strata
        self.covariance = covariance
        self.covariance_by = covariance_by
        self.alpha = alpha
        self.integration = integration
        self.resolution = resolution
        self.n_samples = n_samples
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    @one_blas_thread()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit by maximum likelihood, with standard errors.

        Parameters
        ----------
        X : dataframe
            A cohort. Measurements after the exit, or at the time of the event, are not used.
        y : dataframe or structured array
            One row per subject: ``event``, ``time`` and, under delayed entry, ``entry``.
        sample_weight : array of shape (n_subjects,) or Series by id, optional
            How many times each subject counts.

        Returns
        -------
        self
        """
        check_scalar(self.alpha, "alpha", Real, min_val=0, max_val=np.inf, include_boundaries="left")
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        integration = Integration(self.integration, self.resolution, self.n_samples)
        cohort = as_frame(X)
        outcome = read_outcome(y, split_cohort(cohort)[0].index)
        weight = read_sample_weight(sample_weight, outcome.ids)
        if not (kept := weight > 0).all():
            cut = {name: getattr(outcome, name)[kept] for name in ("event", "time", "entry", "ids")}
            cohort, outcome, weight = cohort[kept], replace(outcome, **cut), weight[kept]
        structure, subjects = learn_structure(self, cohort, outcome, weight)
        search = Search(self.alpha, self.max_iter, self.n_jobs, self.verbose)
        fit = fit_parameters(structure, subjects, weight, integration, search)

        self._keep(Model(structure, fit.parameters, fit.integration, fit.uncertainty, outcome.time.max()))
        self._ranges = learn_ranges(structure, subjects)
        self.feature_names_in_, self.n_features_in_ = (
            np.asarray(cohort.columns, dtype=object),
            cohort.shape[1],
        )
        self.log_likelihood_, self.integration_error_ = fit.log_likelihood, fit.integration_error
        self.n_parameters_, self.n_subjects_ = fit.n_parameters, float(weight.sum())
        self.n_iter_ = fit.maximum.n_iter
        self.converged_ = report_convergence(
            fit.maximum, parameter_names(structure), _LATE_ENTRY if subjects.past.pre_entry.any() else ""
        )
        self.at_boundary_ = bool(fit.spare_effects)
        if self.at_boundary_:
            message = (
                f"The fit converged to the boundary: the random effects {first_few(fit.spare_effects)} have "
                "no variance beyond what the others explain. It is valid, and a simpler `random` may fit as "
                "well."
            )
            warnings.warn(message, BoundaryWarning, stacklevel=3)
        return self

    @classmethod
    def from_parameters(
        cls,
        coef: Mapping[str, float] | Sequence[Mapping[str, float]],
        *,
        marker_parameters: Mapping[str, Mapping[str, Any]],
        baseline: str = "exponential",
        baseline_parameters: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        random_effects_covariance: ArrayLike | None = None,
        support: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        X: Any = None,
        **options: Any,
    ) -> Self:
        """Return a published or hypothetical model, ready to predict, simulate and give `log_likelihood`.

        Parameters
        ----------
        coef : dict
            The hazard's coefficients by term, such as ``{"age": 0.05, "value(bili)": 1.3}``. For competing
            causes, a list with one dict per cause, and likewise for `baseline_parameters`.
        marker_parameters : dict
            By marker, its fixed effects by term and its family's parameters: ``residual_sd`` (Gaussian),
            ``residual_scale`` and ``df`` (Student t), ``size`` (negative binomial), or the ``thresholds``
            after the first, which is 0 (ordinal, with grades 0, 1, ...).
        baseline : {"exponential", "weibull", "piecewise", "spline"}, default="exponential"
        baseline_parameters : dict
            ``rate``, which is one per interval between `knots` if piecewise. A Weibull's cumulative hazard is
            ``rate * t ** shape``. A spline takes its knots as ``times``, and the ``rate`` at each.
        random_effects_covariance : array of shape (n_effects, n_effects), optional
            For normal random effects, in the order of the markers and their `random` terms.
        support : array of shape (n_points, n_effects), optional
            For discrete random effects instead, the values that they take.
        weights : array of shape (n_points,), optional
            The probability of each; equal by default.
        X : dataframe, optional
            A cohort from which the formulas learn any categories, knots and scales.
        **options
            Other parameters of the model. `markers` defaults to the keys of `marker_parameters`.

        Returns
        -------
        JointModelPredictor
        """
        model = cls(baseline=baseline, **{"markers": list(marker_parameters), **options})
        model._keep(
            given_model(
                model,
                coef,
                marker_parameters,
                baseline_parameters,
                random_effects_covariance,
                support,
                weights,
                X,
            )
        )
        return model

    def _keep(self, model: Model) -> None:
        """Store a model, and the public attributes that describe it."""
        structure, strata = model.structure, model.structure.reader.strata
        self._model, self.terms_, self.n_causes_ = model, structure.hazard_terms, structure.n_causes
        baselines = []
        for baseline, base in zip(structure.baselines, structure.base, strict=True):
            # The rate at covariates of 0 overflows if a coefficient has run off, which `fit` reports.
            with np.errstate(over="ignore"):
                by_stratum = [baseline.parameters(model.parameters[at]) for at in base]
            baselines.append(
                dict(zip(strata.labels, by_stratum, strict=True)) if strata.columns else by_stratum[0]
            )
        causes: Any = slice(None) if structure.n_causes > 1 else 0
        self.coef_, self.baseline_parameters_ = model.parameters[structure.hazard[causes]], baselines[causes]
        self.marker_parameters_ = marker_parameters(model)
        self.random_effects_covariance_ = covariance_frame(model)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags
