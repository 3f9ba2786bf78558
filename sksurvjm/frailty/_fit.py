"""Maximum likelihood for one cause: first without frailty, then with it, then the errors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sksurvjm.exceptions import DataError
from sksurvjm.frailty._breslow import EXACT, BreslowLikelihood
from sksurvjm.frailty._curves import SmoothCurve, StepCurve
from sksurvjm.frailty._law import Cells, Law
from sksurvjm.frailty._risk_sets import RiskSets
from sksurvjm.frailty._sample import Sample, State
from sksurvjm.frailty._smooth import SmoothLikelihood
from sksurvjm.hazard import make_baseline
from sksurvjm.numerics import Array, Index, Maximum, Objective, map_chunks, maximise

Likelihood = BreslowLikelihood | SmoothLikelihood

# A frailty that gains less log-likelihood than this is no frailty.
_NO_GAIN = 1e-7
# The last Newton step starts within the root of this, in standard errors, and ends within about 1e-6.
_TOLERANCE = 1e-6
_N_BLOCKS = 24
_MOST_BASELINE_TERMS = 300


@dataclass(frozen=True)
class Settings:
    """The choices of an estimator that concern the fit, after defaults."""

    law: Law
    baseline: str
    knots: Any
    efron: bool
    sandwich: bool
    alpha: float
    max_iter: int
    n_jobs: int | None
    verbose: bool


@dataclass(frozen=True)
class Hazard:
    """The model of one cause, on standardised covariates.

    Attributes
    ----------
    coef, parameters : ndarray
        Of the covariates, and of the law.
    law : Law
        The law of no frailty if the variance is estimated as zero.
    curve : StepCurve or SmoothCurve
    covariance : ndarray
        Of the coefficients, the law's parameters and the curve's own directions; NaN for a given model.
    cells, cell_hazard
        The training clusters' events and cumulative hazards, which determine their posteriors.
    log_likelihood, gain : float
        The gain is over the same model without frailty, and includes any penalty.
    n_parameters : float
        Fewer than the count if there is a penalty.
    """

    coef: Array
    law: Law
    parameters: Array
    curve: StepCurve | SmoothCurve
    covariance: Array
    cells: Cells
    cell_hazard: Array
    log_likelihood: float = np.nan
    gain: float = np.nan
    n_parameters: float = np.nan

    def risk(self, X: Array) -> Array:
        """Return relative hazards, kept finite however far the covariates lie outside the training data."""
        return np.exp(np.minimum(X @ self.coef, 300))

    @property
    def x(self) -> Array:
        """The parameters in the order of a likelihood."""
        smooth = self.curve.coef if isinstance(self.curve, SmoothCurve) else np.zeros(0)
        return np.concatenate([self.coef, self.parameters, smooth])


def fit_hazard(sample: Sample, settings: Settings) -> tuple[Hazard, Maximum]:
    """Fit one cause."""
    p, law = sample.X.shape[1], settings.law
    likelihood: Likelihood
    if settings.baseline == "breslow":
        likelihood, start = BreslowLikelihood(RiskSets(sample, settings.efron), Law()), np.zeros(p)
    else:
        curve = _starting_curve(sample, settings)
        likelihood, start = SmoothLikelihood(sample, Law(), curve), np.append(np.zeros(p), curve.coef)
    best = plain = search(penalised(likelihood, settings), start, likelihood, settings)
    if law.n_parameters:
        fits = []
        for parameters in law.starts(_rough_variance(likelihood.state)):
            candidate, start = with_law(likelihood, law, settings), np.insert(plain.x, p, parameters)
            fits.append((search(penalised(candidate, settings), start, candidate, settings), candidate))
        found, candidate = max(fits, key=lambda fit: fit[0].value)
        vanished = np.allclose(found.x[p : p + law.n_parameters], law.absent(), atol=1e-6)
        if found.value > plain.value + _NO_GAIN and not vanished:
            best, likelihood = found, candidate
        elif np.isinf(found.value):
            best = replace(plain, converged=False)
    value, _, information = penalised(likelihood, settings, EXACT)(best.x)
    # A covariate that separates the events does so with any frailty, but is by now too far out to move.
    diverging = best.diverging | np.pad(plain.diverging[:p], (0, len(best.x) - p))
    best = replace(best, value=value, information=information, diverging=diverging)
    hazard = _summarise(likelihood, best, settings)
    return replace(hazard, gain=max(value - plain.value, 0.0) * bool(hazard.law.n_parameters)), best


def with_law(likelihood: Likelihood, law: Law, settings: Settings) -> Likelihood:
    """Return the likelihood of the same data and baseline under another law."""
    if isinstance(likelihood, BreslowLikelihood):
        return BreslowLikelihood(likelihood.sets, law, likelihood.jumps, settings.n_jobs)
    return SmoothLikelihood(likelihood.sample, law, likelihood.curve)


def likelihood_at(hazard: Hazard, sample: Sample, settings: Settings) -> Likelihood:
    """Return the likelihood of a sample, evaluated at a fitted model; a step baseline is estimated anew."""
    likelihood: Likelihood
    if isinstance(hazard.curve, SmoothCurve):
        likelihood = SmoothLikelihood(sample, hazard.law, hazard.curve)
    else:
        likelihood = BreslowLikelihood(RiskSets(sample, settings.efron), Law())
        likelihood.evaluate(hazard.coef)
        likelihood = with_law(likelihood, hazard.law, settings)
    with np.errstate(all="ignore"):
        if not np.isfinite(likelihood.evaluate(hazard.x, EXACT)[0]):
            raise DataError(
                "The model's likelihood is not finite on these data; check the covariates' units."
            )
    return likelihood


def penalised(likelihood: Likelihood, settings: Settings, *accuracy: float) -> Objective:
    """Return the objective: the log-likelihood less the ridge penalty."""

    def evaluate(x: Array) -> tuple[float, Array, Array]:
        with np.errstate(all="ignore"):
            value, gradient, information = likelihood.evaluate(x, *accuracy)
        ridge = _ridge(likelihood, settings, len(x))
        return value - float(ridge @ x**2) / 2, gradient - ridge * x, information + np.diag(ridge)

    return evaluate


def search(objective: Objective, start: Array, likelihood: Likelihood, settings: Settings) -> Maximum:
    """Run the optimiser with an estimator's settings; a search that cannot start has the value -inf."""
    noise = likelihood.law.noise * np.abs(likelihood.sample.weight).sum()
    options: dict[str, Any] = {
        "tol": _TOLERANCE * float(np.mean(likelihood.sample.count)),
        "max_iter": settings.max_iter,
        "max_step": 2.0,
        "noise": noise,
        "verbose": settings.verbose,
    }
    try:
        return maximise(objective, start, **options)
    except FloatingPointError:
        return Maximum(start, -np.inf, np.eye(len(start)), False, np.zeros(len(start), dtype=bool), 0)


def _ridge(likelihood: Likelihood, settings: Settings, size: int) -> Array:
    return settings.alpha * (np.arange(size) < likelihood.sample.X.shape[1])


def _rough_variance(state: State) -> float:
    """Estimate the variance from the overdispersion of the clusters' events, as a place to start."""
    sample = state.sample
    events = sample.cells.total(sample.cells.events)
    expected = sample.cells.total(sample.by_cell(state.risk * state.exposure * sample.at_risk))
    excess = sample.weight @ ((events - expected) ** 2 - events) / (sample.weight @ expected**2)
    # A baseline fitted without frailty has absorbed some of it.
    return float(np.clip(1.5 * excess, 0.15, 1.5))


def _starting_curve(sample: Sample, settings: Settings) -> SmoothCurve:
    """Return each stratum's baseline at its constant rate."""
    failed, strata = sample.failed, sample.stratum[sample.failed]
    weight = sample.copies * sample.at_risk * sample.repeats
    rates = np.bincount(strata, sample.count) / np.bincount(
        sample.stratum, weight * (sample.stop - sample.start)
    )
    baselines, size = [], 0
    for number in range(len(rates)):
        times, counts = sample.stop[failed][strata == number], sample.count[strata == number]
        baselines.append(make_baseline(settings.baseline, times, settings.knots, counts))
        if (size := size + baselines[-1].n_parameters) > _MOST_BASELINE_TERMS:
            raise DataError(
                f"A smooth baseline in each of {len(rates)} strata has over {_MOST_BASELINE_TERMS} terms. "
                'Use baseline="breslow", or fewer strata.'
            )
    coef = np.concatenate(
        [np.log(rate) * shape.constant for rate, shape in zip(rates, baselines, strict=True)]
    )
    return SmoothCurve(baselines, coef, 0)


def _summarise(likelihood: Likelihood, best: Maximum, settings: Settings) -> Hazard:
    """Keep what inference and prediction need of a likelihood that was last evaluated at its maximum."""
    sample, law, x = likelihood.sample, likelihood.law, best.x
    p, ridge = sample.X.shape[1], _ridge(likelihood, settings, len(x))
    m, covariance = p + law.n_parameters, best.covariance()
    size = len(x) - law.n_parameters + settings.law.n_parameters - float(ridge @ np.diag(covariance))
    curve: StepCurve | SmoothCurve
    if isinstance(likelihood, BreslowLikelihood):
        curve, covariance = _step_curve(likelihood, covariance, settings)
    else:
        curve = SmoothCurve(likelihood.curve.baselines, x[m:], m)
        if settings.sandwich:
            influence = likelihood.cluster_scores() @ covariance
            covariance = influence.T @ influence
    cells, source = sample.cells.take(np.arange(sample.n_clusters if settings.law.n_parameters else 0))
    value = best.value + float(ridge @ x**2) / 2
    return Hazard(
        x[:p], law, x[p:m], curve, covariance, cells, likelihood.state.hazard[source], value, 0, size
    )


def _step_curve(
    likelihood: BreslowLikelihood, covariance: Array, settings: Settings
) -> tuple[StepCurve, Array]:
    """Return the fitted step baseline, and the covariance of the parameters and its blocks."""
    sets, sample, jumps = likelihood.sets, likelihood.sample, likelihood.jumps
    jump, m = sets.by_time(jumps), len(covariance)
    blocks = np.zeros(0, dtype=np.intp)
    if settings.sandwich or likelihood.law.n_parameters:
        blocks = _blocks(sets.deaths, jump)
        block = np.repeat(np.arange(len(blocks) - 1), np.diff(blocks))[sets.step_time]
        deaths, first = np.bincount(block, sets.step_deaths), np.searchsorted(sets.step_time, blocks[:-1])

        def project(part: slice) -> Array:
            basis = (block[:, None] == np.arange(part.start, part.stop)).astype(np.float64)
            if settings.sandwich:
                return likelihood.cluster_scores(basis)
            return np.add.reduceat(likelihood.coupling(basis, sets.new_table(basis.shape[1])), first)

        projected = np.hstack(
            list(map_chunks(project, likelihood.column_groups(len(deaths)), settings.n_jobs))
        )
        if settings.sandwich:
            scores = likelihood.cluster_scores(likelihood.drift, np.ones(len(jumps)))
            influence = np.hstack([scores @ covariance, projected / deaths])
            covariance = influence.T @ influence
        else:
            covariance = np.pad(covariance, (0, len(deaths)))
            covariance[m:, m:] = np.linalg.pinv(np.diag(deaths) - projected, hermitian=True)
        # The independent errors already move a block by this much.
        covariance[m:, m:] -= np.diag(1 / deaths)

    follow_up = np.zeros(sample.stratum.max() + 1)
    np.maximum.at(follow_up, sample.stratum, sample.stop * sample.at_risk)
    drift = np.zeros((len(jump) + 1, m))
    # A jump that only a gross outlier is at risk for can be so large that its error is infinite.
    with np.errstate(over="ignore"):
        np.cumsum(sets.by_time(jumps[:, None] * likelihood.drift), axis=0, out=drift[1:])
        variance = np.append(0, np.cumsum(sets.by_time(jumps**2 / sets.step_deaths)))
    return StepCurve(sets.time, sets.stratum, jump, follow_up, drift, variance, blocks), covariance


def _blocks(deaths: Array, jump: Array) -> Index:
    """Cut the jumps into blocks that are short both in events and in hazard."""
    # Under delayed entry the first jumps weigh most, so the cube root makes their blocks shorter.
    progress = np.cbrt(np.cumsum(deaths) / deaths.sum()) + np.cumsum(jump) / jump.sum()
    inner = np.searchsorted(progress, 2 * np.arange(1, _N_BLOCKS) / _N_BLOCKS + 1e-9)
    return np.unique(np.concatenate([[0], inner, [len(jump)]]))
