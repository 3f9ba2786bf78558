"""Residuals, the test of proportional hazards, and inference on the frailty from its likelihood."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from sksurvjm.exceptions import DataError
from sksurvjm.frailty._breslow import EXACT, BreslowLikelihood
from sksurvjm.frailty._fit import Hazard, Likelihood, Settings, likelihood_at, penalised, search, with_law
from sksurvjm.frailty._law import Law, sum_by
from sksurvjm.frailty._risk_sets import RiskSets
from sksurvjm.frailty._sample import Sample, State
from sksurvjm.inference import normal_quantile
from sksurvjm.numerics import Array

TRANSFORMS = ("km", "rank", "identity", "log")
_LARGEST_SIGMA = 20.0


def martingale_residuals(state: State, n_subjects: int) -> Array:
    """Return each subject's events less those expected while at risk, given their cluster's frailty."""
    sample = state.sample
    count = sample.copies * sample.repeats
    expected = np.where(sample.at_risk & (state.exposure > 0), state.pull, 0) * state.exposure / count
    return sum_by(sample.subject, sample.event - expected, n_subjects)


def schoenfeld_residuals(state: State, efron: bool) -> Array:
    """Return each event's standardised covariates less their mean over its risk set, weighted by hazard."""
    sample = state.sample
    sets, pull = RiskSets(sample, efron), np.where(sample.at_risk, state.pull, 0)
    share = sets.step_deaths / sets.deaths[sets.step_time]
    means = sets.to_steps(share / sets.total(pull), sample.X, pull, sample.rows)
    return sample.X[sample.failed] - sets.by_time(means)[sets.when]


def proportional_hazards_test(
    likelihood: BreslowLikelihood, x: Array, settings: Settings, transform: str
) -> pd.DataFrame:
    """Return score tests of adding ``covariate * g(time)``: one row per term, then one for all together.

    The information allows for everything that was estimated: coefficients, frailty variance and jumps.
    """
    _, gradient, information = penalised(likelihood, settings, EXACT)(x)
    sample, sets, state, jumps = likelihood.sample, likelihood.sets, likelihood.state, likelihood.jumps
    p, timing = sample.X.shape[1], _timing(sets, transform)
    observed = (sample.count * timing[sets.when]) @ sample.X[sample.failed]
    timing = timing[sets.step_time]
    exposure = sets.exposure(jumps * timing)
    slopes = sample.covariate_sums(state.risk * exposure)
    bent = state.terms.bend(slopes)
    own = sample.gram(state.pull * sets.exposure(jumps * timing**2)) - slopes.T @ bent
    link = likelihood.link(timing, bent)
    drift, reduction = likelihood.eliminate(link, np.diag(own), EXACT)
    shared = -link.T @ likelihood.drift
    shared[:, :p] += sample.gram(state.pull * exposure)
    if likelihood.law.n_parameters:
        shared -= slopes.T @ state.derivatives()[2]

    regression = shared @ np.linalg.pinv(information, hermitian=True)
    score = observed - (state.pull * exposure) @ sample.X - regression @ gradient
    variance = own - reduction - regression @ shared.T
    if settings.sandwich:
        scores = likelihood.cluster_scores(drift, timing)
        scores -= likelihood.cluster_scores(likelihood.drift, np.ones(len(jumps))) @ regression.T
        variance = scores.T @ scores
    with np.errstate(all="ignore"):
        statistic = np.append(score**2 / np.diag(variance), score @ np.linalg.pinv(variance) @ score)
    df = np.append(np.ones(p, dtype=np.int64), p)
    return pd.DataFrame({"statistic": statistic, "df": df, "p": chdtrc(df, statistic)})


def _timing(sets: RiskSets, transform: str) -> Array:
    """Return the centred function of time at each event time."""
    sample = sets.sample
    grid, place = np.unique(sets.time, return_inverse=True)
    deaths = np.bincount(place, sets.deaths)
    if transform == "km":
        weight = sample.copies * sample.at_risk * sample.repeats
        ends = (
            np.bincount(np.searchsorted(grid, t, "right"), weight, len(grid) + 1)
            for t in (sample.start, sample.stop)
        )
        at_risk = np.cumsum(np.subtract(*ends))[:-1]
        values = 1 - np.append(1, np.cumprod(1 - deaths / at_risk)[:-1])
    else:
        values = {"rank": np.cumsum(deaths) - deaths / 2, "identity": grid, "log": np.log(grid)}[transform]
    return ((values - deaths @ values / deaths.sum()) / (np.ptp(values) or 1))[place]


def profile_interval(hazard: Hazard, sample: Sample, settings: Settings, level: float) -> tuple[float, float]:
    """Return the values of the law's one parameter that a likelihood-ratio test does not reject."""
    from scipy.optimize import brentq

    p, fitted = len(hazard.coef), likelihood_at(hazard, sample, settings)
    others = np.delete(hazard.x, np.arange(len(hazard.parameters)) + p)
    estimate = float(np.abs(hazard.parameters).sum())
    solved = {estimate: others}

    @cache
    def profile(sigma: float) -> float:
        likelihood: Likelihood = with_law(fitted, settings.law if sigma else Law(), settings)
        objective, fixed = penalised(likelihood, settings), [p] * bool(sigma)

        def evaluate(x: Array) -> tuple[float, Array, Array]:
            value, gradient, information = objective(np.insert(x, fixed, sigma))
            return value, np.delete(gradient, fixed), np.delete(np.delete(information, fixed, 0), fixed, 1)

        best = search(
            evaluate, solved[min(solved, key=lambda known: abs(known - sigma))], likelihood, settings
        )
        if not best.converged:
            raise DataError(
                "The likelihood has no maximum at some values of the frailty's parameter, so it has no "
                "profile. Simplify the model, or use the interval in summary()."
            )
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
