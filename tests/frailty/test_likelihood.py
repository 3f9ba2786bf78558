"""Each law against brute-force integration, and every derivative against finite differences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model
from sksurvjm.cohort import read_rows
from sksurvjm.frailty._blocks import StackedHazards
from sksurvjm.frailty._fit import _first_curve, choose_law
from sksurvjm.frailty._options import choose_settings, frailty_name, read_columns
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.frailty.laws import LAWS, Cells
from sksurvjm.frailty.likelihood._step import EXACT

Gamma, InverseGaussian = LAWS["gamma"], LAWS["inverse_gaussian"]
LogNormal, PositiveStable = LAWS["lognormal"], LAWS["positive_stable"]

# With index 1/2, the positive stable distribution is Levy's.
DISTRIBUTIONS = {
    "gamma": ({"variance": 0.7}, stats.gamma(1 / 0.7, scale=0.7)),
    "inverse_gaussian": ({"variance": 0.7}, stats.invgauss(0.7, scale=1 / 0.7)),
    "lognormal": ({"variance": 4.0}, stats.lognorm(2.0)),
    "positive_stable": ({"alpha": 0.5}, stats.levy(scale=0.5)),
}
GRID = np.exp(np.linspace(-30, 12, 20001))
WEIBULL = {"baseline": "weibull", "baseline_parameters": {"rate": 0.2, "shape": 1.3}}


def families():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=12), "family": np.repeat([0, 1, 2], [1, 4, 7])})
    entry = rng.uniform(0, 2, 12)
    y = pd.DataFrame(
        {"event": np.arange(12) % 4 > 0, "time": entry + rng.uniform(0.1, 3, 12), "entry": entry}
    )
    return X, y


def brute_force(X, y, multipliers, masses):
    """Each family's likelihood, as a sum over multipliers of shape (n_atoms, n_subjects)."""
    risk = multipliers * np.exp(0.4 * X["x"].to_numpy())
    time, entry, event = (y[name].to_numpy() for name in ("time", "entry", "event"))
    joint = (risk * 0.2 * 1.3 * time**0.3) ** event * np.exp(-risk * 0.2 * time**1.3)
    reached = np.exp(-risk * 0.2 * entry**1.3)
    members = [X["family"].to_numpy() == k for k in range(3)]
    return np.log(
        [masses @ joint[:, m].prod(axis=1) / (masses @ reached[:, m].prod(axis=1)) for m in members]
    )


@pytest.mark.parametrize("frailty", [*DISTRIBUTIONS, "discrete"])
def test_likelihood_equals_brute_force_integration(frailty):
    X, y = families()
    if frailty == "discrete":
        atoms, masses = np.array([3.0, 0.0, 0.8]), np.array([0.2, 0.3, 0.5])
        stated = {"support": atoms, "weights": masses}
    else:
        stated, distribution = DISTRIBUTIONS[frailty]
        atoms, masses = GRID, GRID * distribution.pdf(GRID)
    model = Model.from_parameters(
        {"x": 0.4}, frailty=frailty, frailty_parameters=stated, cluster="family", **WEIBULL
    )
    assert_allclose(model.log_likelihood(X, y), brute_force(X, y, atoms[:, None], masses), atol=1e-8)


def test_random_coefficients_equal_brute_force_integration():
    X, y = families()
    covariance = np.array([[0.5, 0.2], [0.2, 0.3]])
    model = Model.from_parameters(
        {"x": 0.4},
        frailty="lognormal",
        random="1 + x",
        frailty_parameters={"variance": covariance},
        cluster="family",
        **WEIBULL,
    )
    points = np.stack(np.meshgrid(*[np.linspace(-5, 5, 121)] * 2), axis=2).reshape(-1, 2)
    multipliers = np.exp(points[:, :1] + points[:, 1:] * X["x"].to_numpy())
    expected = brute_force(X, y, multipliers, stats.multivariate_normal(cov=covariance).pdf(points))
    assert_allclose(model.log_likelihood(X, y), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("law", "sigma", "name"),
    [
        (Gamma(), 0.7**0.5, "gamma"),
        (InverseGaussian(), 0.7**0.5, "inverse_gaussian"),
        (LogNormal(), 2.0, "lognormal"),
        (PositiveStable(), 1.0, "positive_stable"),
    ],
)
@pytest.mark.parametrize(("events", "hazard"), [(0, 0.3), (2, 1.0), (150, 60.0)])
def test_posterior_equals_brute_force(law, sigma, name, events, hazard):
    with np.errstate(divide="ignore"):
        height = DISTRIBUTIONS[name][1].logpdf(GRID) + (events + 1) * np.log(GRID) - hazard * GRID
    mass = np.exp(height - height.max())
    below = integrate.cumulative_trapezoid(mass, initial=0)
    found = law.posterior(Cells.shared(np.array([1.0 * events])), np.array([hazard]), np.array([sigma]), 0.95)
    assert found["frailty"].item() == pytest.approx(mass @ GRID / mass.sum(), rel=1e-7)
    assert_allclose(
        found[["lower", "upper"]].iloc[0], np.interp([0.025, 0.975], below / below[-1], GRID), rtol=5e-3
    )


@pytest.mark.parametrize("law", [Gamma(), InverseGaussian(), LogNormal(), PositiveStable()])
@pytest.mark.parametrize("sigma", [-0.8, 0.004, 0.03, 0.033, 2.5])
def test_derivatives_of_a_law(law, sigma):
    events, hazard, step = np.array([0.0, 1, 2, 5, 40]), np.array([0.02, 2.0, 0.5, 7.0, 30.0]), 2e-6
    found = np.array(list(law.expand(events, hazard, sigma)))

    def slope(dh, ds):
        up, down = (np.array(list(law.expand(events, hazard + s * dh, sigma + s * ds))) for s in (1, -1))
        return (up - down) / (2 * step)

    assert_allclose(found[[1, 3, 4]], slope(step, 0)[:3], rtol=1e-5, atol=1e-5)
    assert_allclose(found[[2, 4, 5]], slope(0, step)[:3], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("law", [Gamma(), InverseGaussian(), LogNormal(), PositiveStable()])
def test_a_vanishing_variance_leaves_no_frailty(law):
    events, hazard = np.array([0.0, 1, 6]), np.array([0.5, 2.0, 3.0])
    assert_allclose(law.log_integral(events, hazard, np.array([1e-7])), -hazard, atol=1e-9)


OPTIONS = [{"frailty": name} for name in (None, *DISTRIBUTIONS)]
OPTIONS += [{"frailty": "discrete", "n_support": 3}, {"random": "1 + x1"}]


@pytest.mark.parametrize("law", OPTIONS, ids=str)
@pytest.mark.parametrize("baseline", ["efron", "breslow", "weibull", "piecewise", "spline"])
def test_derivatives_of_the_likelihood(law, baseline, simulate):
    X, y = simulate(30, 3, max_entry=2, random_state=1)
    X, y = X.assign(side=np.arange(90) % 2), y.assign(time=np.ceil(y["time"] * 4) / 4)
    step_baseline = baseline in ("efron", "breslow")
    model = Model(
        cluster="cluster", strata="side", **{"ties" if step_baseline else "baseline": baseline}, **law
    )
    check_derivatives(model, read_rows(X), y, 1.0 + np.arange(90) % 3)


def check_derivatives(model, rows, y, weight):
    outcome = rows.outcome(y)
    settings = choose_settings(model, outcome.interval.any())
    study = EncodedCohort.learn(
        rows, outcome, (weight, False), read_columns(model), model.formula, settings, True
    )
    law = choose_law(study, frailty_name(model, recurrent=True), model.n_support)
    smooth = range(len(study.parts) * (settings.baseline != "breslow"))
    curves = [_first_curve(study, place, settings, None) for place in smooth]
    block = StackedHazards.all_of(study, [law] * len(study.parts), False, curves)[0]
    law, curves = block.joined([law] * len(block.places)), block.curves
    likelihood = block.likelihood(settings).with_data(block.sample, law)
    coef = np.resize([0.3, -0.2], block.sample.X.shape[1])
    x = np.concatenate([coef, law.starts(0.3)[-1] + 0.05, *(curve.coef + 0.1 for curve in curves)])
    _, gradient, information = likelihood.evaluate(x, EXACT)
    for direction in np.random.default_rng(0).normal(size=(2, len(x))):
        up, down = (likelihood.evaluate(x + side * 1e-4 * direction, EXACT) for side in (1, -1))
        assert (up[0] - down[0]) / 2e-4 == pytest.approx(gradient @ direction, rel=1e-4, abs=1e-4)
        assert_allclose((down[1] - up[1]) / 2e-4, information @ direction, rtol=1e-3, atol=5e-3)


@pytest.mark.parametrize("frailty", ["gamma", "lognormal"])
@pytest.mark.parametrize("baseline", ["breslow", "weibull"])
def test_derivatives_with_a_shared_frailty_and_changing_effects(frailty, baseline):
    subjects, _, events = sj.datasets.make_admissions(25, max_entry=1, random_state=0)
    names = {"id": "id", "visit_time": None, "event_time": "time", "event": "death", "entry_time": "entry"}
    X, y = sj.make_cohort(subjects, **names, baseline=["x"], events=events, recurrent=["admission"])
    model = Model(frailty, baseline=baseline, formula={"admission": "x + x:time", "death": "x"})
    check_derivatives(model, read_rows(sj.StartStopSplitter().fit_transform(X, y)), y, np.ones(len(y)))


@pytest.mark.parametrize("law", OPTIONS, ids=str)
def test_derivatives_with_intervals(law, simulate):
    X, y = simulate(12, 3, max_entry=2, random_state=1)
    causes = 1 + np.arange(36) % 2 * ("random" not in law and law["frailty"] != "positive_stable")
    y = y.assign(
        event=y["event"] * causes,
        after=np.where(y["event"], np.maximum(y["time"] - 2, y["entry"]), y["time"]),
    )
    check_derivatives(
        Model(cluster="cluster", baseline="weibull", **law), read_rows(X), y, 1.0 + np.arange(36) % 3
    )
