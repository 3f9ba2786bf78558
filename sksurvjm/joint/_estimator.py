"""The joint model of repeated measurements and events."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.base import HazardsMixin, LikelihoodMixin, SurvivalEstimator, WeightType
from sksurvjm.cohort import Cohort, OutcomeTable, PerSubject, UnseenRule
from sksurvjm.hazard import ByPart
from sksurvjm.inference import Regression, RegressionMixin
from sksurvjm.joint._diagnostics import Diagnostics
from sksurvjm.joint._fitting import fit_model
from sksurvjm.joint._model import Model
from sksurvjm.joint._published import Published, published_record
from sksurvjm.joint._record import JointRecord
from sksurvjm.joint._summary import public_attributes, regression, summary_table
from sksurvjm.joint.predict._marker_methods import MarkerMethods
from sksurvjm.joint.predict._risk_methods import RiskMethods
from sksurvjm.joint.spec._marker import Marker
from sksurvjm.joint.spec._partitioned import check_partitioned
from sksurvjm.numerics import managed_threads
from sksurvjm.records import stored


@stored("joint")
class JointModelPredictor(
    RiskMethods, MarkerMethods, Diagnostics, RegressionMixin, HazardsMixin, LikelihoodMixin, SurvivalEstimator
):
    """The hazard of an event given latent marker trajectories, fitted with them by maximum likelihood.

    Marker ``k`` measures ``m_k(t) = x_k(t) @ beta_k + z_k(t) @ b_k`` with error, and the random effects ``b``
    of all markers are jointly normal. With the default association, the hazard of each cause or
    transition is ``h0(t) * exp(w(t-) @ gamma + sum_k alpha_k * m_k(t))``. A prediction averages over
    ``b``, given the subject's measurements, events and survival up to their landmark.

    Parameters
    ----------
    markers : list of str or Marker
        The visit fields to model. A :class:`Marker` overrides the defaults below, and sets a family. They can
        have 24 random effects in all, or 1,000 with `n_factors`.
    formula : str or dict, optional
        The hazard's covariates ``w``: baseline columns, and visit fields as step covariates. By default,
        every baseline column but the strata and the cluster. It can hold ``offset(x)``, effects that change
        as in ``x:log(time)``, associations that do, as in ``value(m) * trt`` or ``slope(m):ns(time, 2)``,
        and functions of associations, as in ``ns(value(m), 3)``, ``I(value(m) ** 2)`` or
        ``value(a):value(b)``. A dict gives a formula for each part of the summary.
    trajectory, random : str, default="time"
        The fixed and random terms of a trajectory, in ``time``, baseline columns and step covariates, such as
        ``"ns(time, 3) + trt:time"``. Both have an intercept unless they start with ``0 +``. The default
        counts time from `origin_`, and any other formula from 0.
    association : str or list of str, default="value"
        Any of ``"value"``, ``"slope"``, ``"area"``, ``"random_effects"`` and ``"variability"``; an empty
        list for none.
    baseline : {"spline", "weibull", "piecewise", "exponential"}, default="spline"
        The form of ``h0``. The spline is natural and cubic, for the log hazard.
    knots : int or array-like, optional
        Interior knots of a spline or piecewise baseline, or their number. By default they sit at quantiles
        of the event times, and their number grows with the events.
    pre_entry : {"history", "first_value", "entrants"}, default="history"
        Under delayed entry, ``"history"`` conditions the random effects on survival to entry, which needs the
        step covariates from `origin_`. ``"first_value"`` does too, and takes an unknown value to be the first
        known one. ``"entrants"`` takes their distribution to describe those who entered.
    lag : float, default=0.0
        The hazard at ``t`` sees the trajectories at ``t - lag``, or at `origin_` if that is later.
    frailty : {"auto", "lognormal"} or None, default="auto"
        A random factor that a subject's events share, independent of the markers' random effects. By default
        there is one if an event recurs; it then acts on each other event with a fitted power.
    time_resolution : "auto", float or None, default="auto"
        Event times on a grid of this step are taken as intervals of one step. By default, a grid that is
        coarse next to the follow-up, such as whole years, is found in the data.
    cluster : str, optional
        A baseline column of centres, whose subjects need not be independent. The estimates stay the same, and
        all standard errors become a sandwich over the centres, with t intervals if there are fewer than 50.
    strata : str or list of str, optional
        Baseline columns whose combinations, up to 50, each have their own ``h0``.
    covariance : {"full", "block", "diagonal"}, default="full"
        Which random effects are correlated: all, those of one marker, or none.
    covariance_by : str or list of str, optional
        Baseline columns whose combinations each have their own covariance of the random effects.
    n_factors : int, optional
        Correlate the markers' random effects through this many shared factors, while each marker keeps
        effects of its own too. There can then be several hundred Gaussian markers. Only the hazards'
        parameters get standard errors.
    visits : {"ignorable", "informative"}, default="ignorable"
        With ``"informative"``, the times after entry at which any marker is measured are a recurrent event,
        the part ``"visits"``. Its rate depends on the markers' true values, so being seen often, or seldom,
        updates a risk. It also depends on the hazards' baseline columns, unless a dict of formulas has a key
        ``"visits"``, and on a log-normal factor of the subject's own.
    alpha : float, default=0.0
        The penalty: ``alpha * (l1_ratio * abs(b) + (1 - l1_ratio) * b**2 / 2)`` is subtracted from the
        log-likelihood, for the coefficient ``b`` of each standardised covariate and association of a hazard.
    l1_ratio : float, default=0.0
        From 0, a ridge, to 1, the lasso. Any value above 0 can set coefficients to exactly zero.
    integration : {"auto", "sampling"}, default="auto"
        ``"auto"`` uses adaptive quadrature for an integral of few dimensions, and quasi-random importance
        sampling beyond.
    resolution : float, default=1.0
        Scales the number of quadrature nodes. Refit with 2 to see that the results do not depend on it.
    n_samples : int, default=1024
        The points of the importance sampler; a power of two.
    unseen_levels : {"error", "average"}, default="error"
        What a prediction does with a category or stratum that training lacked: refuse it, or give it the
        training average over the others. :func:`~sksurvjm.compare_models` sets ``"average"`` for its folds.
    weight_type : {"sampling", "counts"}, default="sampling"
        What `sample_weight` means. Sampling weights say how many people each subject stands for: their scale
        changes nothing, and the standard errors are a sandwich. Counts say how many times each was observed.
    max_iter : int, default=100
        The most Newton steps.
    n_jobs : int, optional
        The number of threads. The result does not depend on it.
    verbose : bool, default=False
        Show the progress of the fit.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_parts, n_terms)
        Log hazard ratios of the covariates and the associations, in the order of `terms_`, with a row for
        each of `parts_` if there are several. A term that a part lacks has 0.
    terms_, parts_, event_names_ : list of str
        The last are the causes of the final event.
    marker_parameters_ : dict
        By marker, its fixed effects, its family's parameters, and any knots and scales as ``basis``.
    baseline_parameters_ : dict
        As `from_parameters` takes them: a list under competing causes, by part for an event history, and
        by stratum if there are strata.
    random_effects_covariance_ : pandas.DataFrame
        Indexed by ``(marker, term)``, and first by group under `covariance_by`.
    factor_loadings_ : pandas.DataFrame or None
        With `n_factors`, what each standard normal factor adds to each random effect, the strongest first.
    visit_parameters_ : dict or None
        Those of informative visits, as `from_parameters` takes them.
    frailty_variance_ : float
        The variance of the log of the frailty; 0 without one.
    frailty_power_ : float, pandas.Series or None
        The power by which the frailty of the recurrences acts on the other events; by event if there are
        several.
    origin_ : float
        Where a spline or piecewise baseline starts, which is the earliest training entry; otherwise 0.
    schema_ : Schema
        What the training data mean. New data are checked against it.
    time_unit_ : str or None
    time_resolution_ : float or None
    record_ : JointRecord
        The whole model as plain data, with no id and no subject's row.
    at_boundary_ : bool
        Whether that covariance is singular, which is also a :class:`~sksurvjm.BoundaryWarning`.
    integration_error_ : float
        If any integral was sampled or ran short of nodes, how much the fit's last refinement of them changed
        `log_likelihood_`. NaN if every integral had the nodes for an error of about 1e-5.
    log_likelihood_ : float
        With all constants, and without the penalty.
    converged_ : bool
    n_iter_, n_causes_ : int
    n_parameters_, n_subjects_, inference_df_ : float
    n_features_in_ : int
    feature_names_in_ : ndarray of object

    References
    ----------
    Wulfsohn and Tsiatis (1997). A joint model for survival and longitudinal data measured with error.
    Biometrics 53, 330-339.

    Rizopoulos (2011). Dynamic predictions and prospective accuracy in joint models for longitudinal and
    time-to-event data. Biometrics 67, 819-829.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(
    ...     sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years", event="death",
    ...     baseline=["age"], varying=["log_bili"],
    ... )
    >>> model = sj.JointModelPredictor(["log_bili"]).fit(X, y)
    >>> model.terms_, model.coef_.round(1).tolist()
    (['age', 'value(log_bili)'], [0.1, 1.4])
    >>> sj.predict_risk(model, X.loc[[2, 4]], horizon=2, landmark=3).round(1).tolist()
    [0.1, 0.2]
    """

    record_: JointRecord

    def __init__(
        self,
        markers: Sequence[str | Marker],
        formula: str | Mapping[str, str | None] | None = None,
        trajectory: str = "time",
        random: str = "time",
        association: str | Sequence[str] = "value",
        baseline: str = "spline",
        knots: ArrayLike | None = None,
        pre_entry: str = "history",
        *,
        lag: float = 0.0,
        frailty: str | None = "auto",
        time_resolution: float | str | None = "auto",
        cluster: Hashable | None = None,
        strata: Hashable | Sequence[Hashable] | None = None,
        covariance: str = "full",
        covariance_by: Hashable | Sequence[Hashable] | None = None,
        n_factors: int | None = None,
        visits: str = "ignorable",
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        integration: str = "auto",
        resolution: float = 1.0,
        n_samples: int = 1024,
        unseen_levels: UnseenRule = "error",
        weight_type: WeightType = "sampling",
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
        self.frailty = frailty
        self.time_resolution = time_resolution
        self.cluster = cluster
        self.strata = strata
        self.covariance = covariance
        self.covariance_by = covariance_by
        self.n_factors = n_factors
        self.visits = visits
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.integration = integration
        self.resolution = resolution
        self.n_samples = n_samples
        self.unseen_levels = unseen_levels
        self.weight_type = weight_type
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Cohort, y: OutcomeTable, sample_weight: PerSubject | None = None) -> Self:
        """Fit by maximum likelihood, with standard errors.

        Parameters
        ----------
        X : dataframe
            A cohort. Measurements and events after the exit are not used. For a Dask data frame, see
            :doc:`/dask`.
        y : dataframe or structured array
            One row per subject: ``event``, ``time`` and, where they apply, ``entry`` and ``after``.
        sample_weight : array of shape (n_subjects,) or Series by id, optional
            Sampling weights or counts, as `weight_type` says.

        Returns
        -------
        self
        """
        with managed_threads():
            return self._keep(fit_model(self, X, y, sample_weight))

    @classmethod
    def from_parameters(
        cls,
        coef: ByPart,
        *,
        marker_parameters: Mapping[str, Mapping[str, Any]],
        baseline: str = "exponential",
        baseline_parameters: ByPart,
        random_effects_covariance: ArrayLike | None = None,
        factor_loadings: ArrayLike | None = None,
        support: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        recurrent: Sequence[str] | bool = False,
        frailty_parameters: Mapping[str, Any] | None = None,
        visit_parameters: Mapping[str, Any] | None = None,
        X: Cohort | None = None,
        **options: Any,
    ) -> Self:
        """Return a published or hypothetical model, ready to predict, simulate and give `log_likelihood`.

        Parameters
        ----------
        coef : dict
            The hazard's coefficients by term, such as ``{"age": 0.05, "value(bili)": 1.3}``. For competing
            causes, a list with one dict per cause. For an event history, a dict by part, such as
            ``"start -> relapse"``. Likewise for `baseline_parameters`, unless one dict serves all.
        marker_parameters : dict
            By marker, its fixed effects by term and its family's parameters: ``residual_sd`` (Gaussian),
            ``residual_scale`` and ``df`` (Student t), ``size`` (negative binomial), or the ``thresholds``
            after the first, which is 0 (ordinal, with grades 0, 1, ...). One that wanders has ``process_sd``.
        baseline : {"exponential", "weibull", "piecewise", "spline"}, default="exponential"
        baseline_parameters : dict
            ``rate``, which is one per interval between `knots` if piecewise. A Weibull's cumulative hazard is
            ``rate * t ** shape``. A spline takes its knots as ``times``, and the ``rate`` at each. It
            and a piecewise baseline may start at an ``origin``.
        random_effects_covariance : array of shape (n_effects, n_effects), optional
            For normal random effects, in the order of the markers and their `random` terms. The ``log_sd`` of
            any marker with ``noise="subject"`` comes before them all.
        factor_loadings : array of shape (n_effects, n_factors), optional
            The part of those effects that comes from shared factors.
        support : array of shape (n_points, n_effects), optional
            For discrete random effects instead, the values that they take.
        weights : array of shape (n_points,), optional
            The probability of each; equal by default.
        recurrent : list of str or bool, default=False
            The events of `coef` that recur; True if the one event does.
        frailty_parameters : dict, optional
            The ``variance`` of the log of a frailty and, if recurrences share it with other events, its
            ``power`` on those: a number, or a dict by event.
        visit_parameters : dict, optional
            For informative visits: their ``coef`` by term, their ``baseline`` as an exponential or a spline
            takes it, and the ``variance`` of the log of a subject's own factor.
        X : dataframe, optional
            The cohort that the model was fitted to, for any categories, knots and scales that neither the
            formulas nor the ``basis`` of `marker_parameters` state.
        **options
            Other parameters of the model. `markers` defaults to the keys of `marker_parameters`. Event times
            are exact unless `time_resolution` is a number.

        Returns
        -------
        JointModelPredictor

        Examples
        --------
        >>> import sksurvjm as sj
        >>> model = sj.JointModelPredictor.from_parameters(
        ...     {"age": 0.06, "value(log_bili)": 1.3},
        ...     marker_parameters={"log_bili": {"Intercept": 0.5, "time": 0.2, "residual_sd": 0.35}},
        ...     baseline_parameters={"rate": 0.0005},
        ...     random_effects_covariance=[[1.0, 0.07], [0.07, 0.03]],
        ... )
        >>> model.terms_
        ['age', 'value(log_bili)']
        """
        n_factors = None if factor_loadings is None else np.shape(factor_loadings)[-1]
        implied = {
            "n_factors": n_factors,
            "visits": "ignorable" if visit_parameters is None else "informative",
        }
        model = cls(baseline=baseline, **{"markers": list(marker_parameters), **implied, **options})
        effects = random_effects_covariance, support, weights
        given = Published(
            coef,
            marker_parameters,
            baseline_parameters,
            *effects,
            recurrent,
            frailty_parameters,
            factor_loadings,
            visit_parameters,
        )
        return model._keep(Model(published_record(model, given, X)))

    @classmethod
    def from_record(cls, record: JointRecord, **parameters: Any) -> Self:
        """Return a model that predicts from a record, such as another model's `record_`.

        Parameters
        ----------
        record : JointRecord
        **parameters
            Those of the estimator. Only `n_jobs` affects a prediction; the rest are for a refit.

        Returns
        -------
        JointModelPredictor
        """
        markers = [one.marker for one in record.specification.markers]
        visits = "informative" if record.specification.visits else "ignorable"
        return cls(**{"markers": markers, "visits": visits, **parameters})._keep(Model(record))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Return every estimate, with its standard error from the observed information or a sandwich.

        Parameters
        ----------
        level : float, default=0.95

        Returns
        -------
        pandas.DataFrame
            ``coef``, ``se``, ``lower``, ``upper`` and ``p``, indexed by ``(part, term)``. The parts are
            `parts_`, any ``"visits"``, each marker, ``"variance"``, any ``"frailty"``, and a ``"baseline"``
            for each hazard. ``("time", "resolution")`` is the step of any grid on which the event times lie.
            Intervals are on the log scale for a positive parameter, and on Fisher's for a correlation.
        """
        return summary_table(self._fitted(), level)

    def _check_partitioned(self) -> None:
        check_partitioned(self)

    def _regression(self) -> Regression:
        return regression(self._fitted())

    def _keep(self, model: Model) -> Self:
        self._model, specification = model, model.record.specification
        coefs = [model.parameters[hazard.coef] for hazard in model.structure.hazards]
        self._keep_hazards(specification.transitions, specification.hazards, coefs, model.record.covariance)
        self._keep_clock(specification.origin, specification.schema, specification.time_resolution)
        for name, value in public_attributes(model).items():
            setattr(self, name, value)
        return self
