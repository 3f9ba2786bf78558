"""Maximum likelihood for one sample: first without frailty, then with it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sksurvjm.exceptions import DataError, first_few
from sksurvjm.frailty.laws import Law, sum_by
from sksurvjm.frailty.likelihood._smooth import SmoothLikelihood
from sksurvjm.frailty.likelihood._state import LikelihoodPoint, plain_pull
from sksurvjm.frailty.likelihood._step import EXACT, StepLikelihood
from sksurvjm.frailty.likelihood._unseen import UnseenLikelihood
from sksurvjm.numerics import Array, Flags, Index, Maximum, Objective, maximise, maximise_sparse

Likelihood = StepLikelihood | SmoothLikelihood

# A frailty that gains less log-likelihood than this is no frailty.
_NO_GAIN = 1e-7
# The last Newton step starts within the root of this, in standard errors, and ends within about 1e-6.
_TOLERANCE = 1e-6
# A search is judged after each round of steps: by its gain, and by how far out its estimates are.
_ROUND, _LEVELLED, _FAR = 15, 0.1, 10.0
_MOST_TERMS = 5000


@dataclass(frozen=True)
class FitSettings:
    """The choices of an estimator that concern the fit, after defaults."""

    baseline: str
    efron: bool
    alpha: float
    l1_ratio: float
    max_iter: int
    n_jobs: int | None
    verbose: bool


@dataclass(frozen=True)
class LikelihoodFit:
    """The maximum of a sample's likelihood.

    Attributes
    ----------
    likelihood
        Last evaluated at the maximum; without frailty if that vanished.
    columns : ndarray of int
        The covariates that it holds. The lasso has set the others' coefficients to 0.
    maximum : Maximum
        With any penalty.
    log_likelihood : float
    gain : float
        Over the same model without frailty, with any penalty.
    n_parameters : float
        Fewer than the count if there is a penalty.
    """

    likelihood: Likelihood
    columns: Index
    maximum: Maximum
    log_likelihood: float
    gain: float
    n_parameters: float


def estimate(whole: Likelihood, law: Law, settings: FitSettings) -> LikelihoodFit:
    """Fit a sample under a law, given its likelihood without frailty."""
    p = whole.sample.X.shape[1]
    start = np.append(np.zeros(p), whole.curve.coef if isinstance(whole, SmoothLikelihood) else [])
    likelihood, columns, plain = _search_columns(whole, start, settings)
    best, fits = plain, []
    # A covariate that separates the events does so with any frailty, but is by then too far out to move.
    separating = np.isin(np.arange(p), columns[plain.diverging[: len(columns)]])
    if law.n_parameters and np.isfinite(plain.value):
        if separating.any():
            # There is no maximum, so the search goes on only to bring the other estimates near their limits.
            settings = replace(settings, max_iter=min(settings.max_iter, _ROUND))
        for parameters in law.starts(_rough_variance(likelihood.state)):
            start = np.insert(_widened(plain.x, columns, p), p, parameters)
            fits.append(_search_columns(whole.with_data(whole.sample, law), start, settings))
        candidate, chosen, found = max(fits, key=lambda fit: fit[2].value)
        vanished = np.allclose(found.x[len(chosen) :][: law.n_parameters], law.absent(), atol=1e-6)
        if found.value > plain.value + _NO_GAIN and not vanished:
            likelihood, columns, best = candidate, chosen, found
        elif np.isinf(found.value):
            best = replace(plain, converged=False)
    value, _, information = objective(likelihood, settings, EXACT)(best.x)
    if not np.isfinite(value):
        raise DataError(
            "The likelihood is not finite on these data; check the covariates and offsets for extreme values."
        )
    ridge, lasso = _penalties(likelihood, settings, len(best.x))
    diverging = best.diverging | np.pad(separating[columns], (0, len(best.x) - len(columns)))
    best = replace(
        best, value=value - float(lasso @ np.abs(best.x)), information=information, diverging=diverging
    )
    shrunk = float(ridge @ np.diag(best.covariance())) if ridge.any() else 0.0
    size = len(best.x) - likelihood.law.n_parameters + law.n_parameters - shrunk
    restriction = likelihood.state.terms.restriction if likelihood.law.n_parameters else 0.0
    gain = max(best.value - restriction - plain.value, 0.0) * bool(likelihood.law.n_parameters)
    return LikelihoodFit(
        likelihood, columns, best, value - restriction + float(ridge @ best.x**2) / 2, gain, size
    )


def evaluated(likelihood: Likelihood, x: Array) -> tuple[float, Array, Array]:
    """Evaluate a likelihood at a fitted model's parameters; a step baseline is estimated anew."""
    with np.errstate(all="ignore"):
        point = likelihood.evaluate(x, EXACT)
    if not np.isfinite(point[0]):
        raise DataError("The model's likelihood is not finite on these data; check the covariates' units.")
    return point


def objective(likelihood: Likelihood, settings: FitSettings, *accuracy: float) -> Objective:
    """Return the log-likelihood less the ridge penalty."""

    def evaluate(x: Array) -> tuple[float, Array, Array]:
        with np.errstate(all="ignore"):
            value, gradient, information = likelihood.evaluate(x, *accuracy)
        if not settings.alpha:
            return value, gradient, information
        ridge = _penalties(likelihood, settings, len(x))[0]
        return value - float(ridge @ x**2) / 2, gradient - ridge * x, information + np.diag(ridge)

    return evaluate


def search(evaluate: Objective, start: Array, likelihood: Likelihood, settings: FitSettings) -> Maximum:
    """Run the optimiser with an estimator's settings; a search that cannot start has the value -inf."""
    sample, lasso = likelihood.sample, _penalties(likelihood, settings, len(start))[1]
    tol = _TOLERANCE * float(np.mean(sample.count if len(sample.count) else sample.multiplicity))
    noise = (likelihood.law.noise + 1e-10 * (sample.timing is not None)) * np.abs(sample.weight).sum()
    # Nearly collinear terms, as powers or an effect and its change are, have large coefficients.
    longest = 2.0 if sample.timing is None and likelihood.law.n_parameters else 1e6
    try:
        if lasso.any():
            return maximise_sparse(evaluate, start, lasso, tol=tol, max_iter=settings.max_iter, noise=noise)
        options: dict[str, Any] = {"tol": tol, "max_step": longest, "first_step": 2.0, "noise": noise}
        best, n_iter = None, 0
        while best is None or (best.out_of_steps and n_iter < settings.max_iter):
            before, steps = best, min(_ROUND, settings.max_iter - n_iter)
            with np.errstate(over="ignore"):  # in the gradient of a wild trial step, which is turned down
                best = maximise(evaluate, start, max_iter=steps, verbose=settings.verbose, **options)
            start, n_iter = best.x, n_iter + best.n_iter
            # Newton's method reaches a maximum in a few steps. Many long ones that gain nothing lead to none.
            far = (best.diverging & (np.abs(best.x) > _FAR)).any()
            if before is not None and far and best.value - before.value < _LEVELLED:
                return replace(best, n_iter=n_iter, out_of_steps=False)
        return replace(best, n_iter=n_iter)
    except FloatingPointError:
        return Maximum(start, -np.inf, np.eye(len(start)), False, np.zeros(len(start), dtype=bool), 0)


def _penalties(likelihood: Likelihood, settings: FitSettings, size: int) -> tuple[Array, Array]:
    """Return the weights of half the squares of the parameters, and of their absolute values."""
    spread = np.pad(likelihood.sample.spread, (0, size - len(likelihood.sample.spread)))
    return settings.alpha * (1 - settings.l1_ratio) * spread**2, settings.alpha * settings.l1_ratio * spread


def _widened(x: Array, columns: Index, p: int) -> Array:
    """Return the parameters with a coefficient of 0 for each covariate that is not among `columns`."""
    wide = np.append(np.zeros(p), x[len(columns) :])
    wide[columns] = x[: len(columns)]
    return wide


def _search_columns(whole: Likelihood, x: Array, settings: FitSettings) -> tuple[Likelihood, Index, Maximum]:
    """Maximise over the covariates that the penalty leaves in, and return those too."""
    sample, p = whole.sample, whole.sample.X.shape[1]
    lasso = _penalties(whole, settings, len(x))[1][:p]
    if not lasso.any():
        _check_width(p)
        evaluate = objective(whole, settings)
        if isinstance(whole, StepLikelihood) and whole.law.is_none and not settings.alpha:
            evaluate = _checked(whole, evaluate, x)
        return whole, np.arange(p), search(evaluate, x, whole, settings)

    # The information costs the square of the columns, so only those that the gradient calls for come in.
    working: Flags = (x[:p] != 0) | (sample.timing is not None or isinstance(whole, UnseenLikelihood))
    while True:
        columns, rest = np.flatnonzero(working), np.arange(p, len(x))
        _check_width(len(columns))
        likelihood = whole.with_data(sample.with_columns(columns), whole.law)
        evaluate = objective(likelihood, settings)
        best = search(evaluate, x[np.append(columns, rest)], likelihood, settings)
        x = _widened(best.x, columns, p)
        if working.all() or not np.isfinite(evaluate(best.x)[0]):
            break
        pressure = (
            np.abs(sample.event_covariates - likelihood.state.expected[0] @ sample.X) / lasso * ~working
        )
        if not (pressure > 1 + 1e-9).any():
            break
        strongest = np.argsort(-pressure)[: max(20, len(columns))]
        working[strongest[pressure[strongest] > 1]] = True
    kept = np.flatnonzero(np.append(best.x[: len(columns)] != 0, np.ones(len(rest), dtype=bool)))
    columns, best = np.flatnonzero(x[:p]), replace(best, x=best.x[kept], diverging=best.diverging[kept])
    likelihood = whole.with_data(sample.with_columns(columns), whole.law)
    return likelihood, columns, replace(best, information=objective(likelihood, settings)(best.x)[2])


def _check_width(n_terms: int) -> None:
    if n_terms > _MOST_TERMS:
        raise DataError(
            f"The model has {n_terms} coefficients that are not zero, and the limit is {_MOST_TERMS}. Select "
            "columns first, or raise l1_ratio and alpha so that the lasso does."
        )


def _checked(likelihood: StepLikelihood, evaluate: Objective, start: Array) -> Objective:
    """Refuse covariates that vary, but never among those at risk together; keep the point for the search."""
    point, state = evaluate(start), likelihood.state
    n_events = likelihood.sets.deaths.sum()
    if len(start) and np.isfinite(point[0]) and np.linalg.eigvalsh(point[2])[0] < 1e-7 * n_events:
        total, gram = likelihood.total(lambda own, _: own.risk.moments(own.expected))
        variance, axes = np.linalg.eigh(gram - np.outer(total, total) / n_events)
        varies = variance > 1e-6 * n_events
        root = axes[:, varies] / np.sqrt(variance[varies])
        within, axes = np.linalg.eigh(root.T @ point[2] @ root)
        if len(within) and within[0] < 1e-8:
            size = np.abs(root @ axes[:, 0])
            names = np.array(likelihood.sample.terms)[size > 1e-3 * size.max()]
            raise DataError(
                f"{'A combination of ' * (len(names) > 1)}{first_few(names)} is the same for everyone at "
                "risk at each event time, so a step baseline absorbs its effect. Drop it, or keep it only in "
                "interactions."
            )
    return lambda x: point if likelihood.state is state and np.array_equal(x, start) else evaluate(x)


def _rough_variance(state: LikelihoodPoint) -> float:
    """Estimate the variance from the overdispersion of the clusters' events, as a place to start."""
    sample = state.risk.sample
    cluster, weight = sample.cells.cluster[sample.cell], sample.weight[: sample.n_clusters]
    share = np.where(weight > 0, 1 / np.maximum(weight, 1e-300), 0)
    expected = np.einsum("mn,mn->n", plain_pull(state.risk), state.exposure)
    expected = sum_by(cluster, expected, len(sample.weight))[: len(weight)] * share
    events = sum_by(sample.cells.cluster, sample.cells.events)[: len(weight)]
    # Where all intervals overlap, the hazard inside them has no bound.
    expected = np.minimum(expected, 1e50)
    excess = weight @ ((events - expected) ** 2 - events) / (weight @ expected**2)
    # A baseline fitted without frailty has absorbed some of it.
    return float(np.clip(1.5 * excess, 0.15, 1.5))
