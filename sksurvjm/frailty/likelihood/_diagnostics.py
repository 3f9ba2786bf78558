"""Residuals, the test of proportional hazards, and inference on the frailty from its likelihood."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.linalg import pinvh
from scipy.special import chdtrc

from sksurvjm.exceptions import DataError
from sksurvjm.frailty.laws import Law, sum_by
from sksurvjm.frailty.likelihood._maximise import FitSettings, Likelihood, objective, search
from sksurvjm.frailty.likelihood._state import LikelihoodPoint, RelativeHazards, plain_pull
from sksurvjm.frailty.likelihood._step import EXACT, StepLikelihood
from sksurvjm.frailty.likelihood._sweeps import RiskSets
from sksurvjm.inference import normal_quantile
from sksurvjm.numerics import Array, Flags, Index, ProductLimit

TRANSFORMS = ("km", "rank", "identity", "log")
_LARGEST_SIGMA = 20.0


def expected_events(state: LikelihoodPoint, rows: Index) -> Array:
    """Return the events expected of one copy of each of some spells, given the frailty."""
    exposure = state.exposure[:, rows]
    expected = np.sum(np.where(exposure != 0, state.pull[:, rows], 0) * exposure, axis=0)
    return expected / state.risk.sample.multiplicity[rows]


def inverse_information(likelihood: Likelihood, x: Array, settings: FitSettings) -> Array:
    """Evaluate a likelihood at a fitted model's parameters, and return their model-based covariance."""
    return np.linalg.pinv(objective(likelihood, settings, EXACT)(x)[2], hermitian=True).astype(np.float64)


def schoenfeld_residuals(likelihood: Likelihood, coef: Array, efron: bool) -> Array:
    """Return each event's standardised covariates less their mean over its risk set, weighted by hazard."""
    state, sample = likelihood.state, likelihood.sample
    if not isinstance(likelihood, StepLikelihood):
        likelihood = StepLikelihood(sample, state.law, RiskSets(sample, efron))
    risk = RelativeHazards.at(sample, likelihood.sweeps, coef, relative=True)
    if state.law.is_none:
        pull = plain_pull(risk)
    else:
        pull = risk.values * np.where(sample.at_risk, state.terms.mean[sample.cell], 0)
    return sample.at_events - likelihood.sets.at_events(risk.covariates_by_step(1 / risk.total(pull), pull))


def proportional_hazards_test(
    likelihood: StepLikelihood,
    x: Array,
    groups: list[list[int]],
    own: Flags,
    settings: FitSettings,
    transform: str,
    robust: bool,
) -> pd.DataFrame:
    """Return score tests of adding ``covariate * g(time)``: a row for each group of columns, then for all.

    The information allows for everything that was estimated: coefficients, frailty variance and jumps. ``g``
    comes from the tested hazard's `own` spells.
    """
    tested = np.concatenate(groups)
    sample, p, k = likelihood.sample, likelihood.sample.X.shape[1], len(tested)
    grid, values = _timing(likelihood, own, transform)

    def timing(time: Array) -> Array:
        fitted = np.ones((len(time), p)) if sample.timing is None else sample.timing(time)
        return np.hstack([fitted, np.tile(np.interp(time, grid, values)[:, None], k)])

    X, spread = np.hstack([sample.X, sample.X[:, tested]]), np.pad(sample.spread, (0, k))
    wider = likelihood.with_data(replace(sample, X=X, spread=spread, timing=timing), likelihood.law)
    _, gradient, information = objective(wider, settings, EXACT)(np.insert(x, p, np.zeros(k)))
    added = np.isin(np.arange(len(gradient)), p + np.arange(k))
    # The added terms' scores, less what the others explain of them.
    partial = np.eye(len(gradient))[added]
    partial[:, ~added] = -information[added][:, ~added] @ np.linalg.pinv(
        information[~added][:, ~added], hermitian=True
    )
    score, variance = partial @ gradient, partial @ information @ partial.T
    # A change that the model already has leaves nothing to test.
    free = np.diag(variance) > 1e-7 * np.diag(information)[added]
    if robust:
        scores = wider.cluster_scores() @ partial.T
        copies = 1.0 if sample.sampled else np.maximum(sample.weight[: sample.n_clusters], 1)
        variance = (scores.T / copies) @ scores
    statistic, df = np.full(len(groups) + 1, np.nan), np.zeros(len(groups) + 1, dtype=np.int64)
    for row, group in enumerate([*groups, tested]):
        if len(chosen := np.flatnonzero(free & np.isin(tested, np.asarray(group)))):
            size = np.sqrt(np.diag(variance)[chosen])
            correlation = variance[np.ix_(chosen, chosen)] / size / size[:, None]
            inverse, df[row] = pinvh(correlation, rtol=1e-10, return_rank=True)
            statistic[row] = (score[chosen] / size) @ inverse @ (score[chosen] / size)
    return pd.DataFrame({"statistic": statistic, "df": df, "p": chdtrc(df, statistic)})


def _timing(likelihood: StepLikelihood, own: Flags, transform: str) -> tuple[Array, Array]:
    """Return the event times, and the centred function of time at each."""
    sample = likelihood.sample
    failed = own[sample.failed]
    grid, place = np.unique(sample.stop[sample.failed][failed], return_inverse=True)
    deaths = sum_by(place, sample.count[failed])
    if transform == "km":
        weight = sample.multiplicity * own
        survival = ProductLimit(sample.stop, sample.event, start=sample.start, weight=weight).occupancy()
        values = 1 - survival.at(grid, before=True)
    else:
        values = {"rank": np.cumsum(deaths) - deaths / 2, "identity": grid, "log": np.log(grid)}[transform]
    return grid, (values - deaths @ values / deaths.sum()) / (np.ptp(values) or 1)


def profile_interval(
    likelihood: Likelihood, plain: Law, x: Array, place: int, settings: FitSettings, level: float
) -> tuple[float, float]:
    """Return the values of the parameter ``x[place]`` of a law that a likelihood-ratio test does not reject.

    Where it is 0 the law is `plain`, which lacks it and any parameters that then mean nothing.
    """
    from scipy.optimize import brentq

    estimate, lost = abs(x[place]), place + np.arange(likelihood.law.n_parameters - plain.n_parameters)
    # The law is the same if all of its parameters change sign.
    x = np.where(np.isin(np.arange(len(x)), lost) & (x[place] < 0), -x, x)
    solved = {estimate: np.delete(x, place)}

    @cache
    def profile(sigma: float) -> float:
        own = likelihood.with_data(likelihood.sample, likelihood.law if sigma else plain)
        whole, fixed = objective(own, settings), [place] * bool(sigma)

        def evaluate(free: Array) -> tuple[float, Array, Array]:
            value, gradient, information = whole(np.insert(free, fixed, sigma))
            return value, np.delete(gradient, fixed), np.delete(np.delete(information, fixed, 0), fixed, 1)

        start = solved[min(solved, key=lambda known: abs(known - sigma))] if sigma else np.delete(x, lost)
        best = search(evaluate, start, own, settings)
        if not best.converged:
            raise DataError(
                "The likelihood has no maximum at some values of the frailty's parameter, so it has no "
                "profile. Simplify the model, or use the interval in summary()."
            )
        if sigma:
            solved[sigma] = best.x
        return best.value

    floor = profile(estimate) - normal_quantile(level) ** 2 / 2

    def crossing(inside: float, outside: float) -> float:
        return float(brentq(lambda sigma: profile(sigma) - floor, inside, outside, xtol=1e-6))

    lower = 0.0 if profile(0.0) >= floor else crossing(estimate, 0.0)
    inside = estimate
    while inside < _LARGEST_SIGMA:
        outside = 1.3 * inside + 0.2
        if profile(outside) < floor:
            return lower, crossing(inside, outside)
        inside = outside
    return lower, np.inf
