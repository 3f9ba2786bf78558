"""Errors, intervals, residuals and tests, against R and against likelihoods written out in full.

The figures marked R are from the package survival 3.5-3.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import gammaln

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model


def gamma_terms(events, hazard, variance):
    shape = 1 / variance
    rising = gammaln(shape + events) - gammaln(shape) + events * np.log(variance)
    return rising - (shape + events) * np.log1p(variance * hazard)


def jacobian(function, x, step=1e-4):
    return np.array([function(x + move) - function(x - move) for move in step * np.eye(len(x))]) / (2 * step)


def test_weibull_errors_equal_those_of_the_closed_form(kidney):
    X, y = kidney
    model = Model("gamma", "id", "weibull").fit(X, y)
    time, event, family = y["time"].to_numpy(), y["event"].to_numpy(), X["id"].to_numpy() - 1
    covariates = X[["age", "female"]].to_numpy()

    def likelihood(x):
        cumulative = np.exp(covariates @ x[:2] + x[3]) * time ** x[4]
        clusters = gamma_terms(np.bincount(family, event), np.bincount(family, cumulative), x[2])
        return event @ np.log(cumulative * x[4] / time) + clusters.sum()

    table = model.summary()
    estimate = table["coef"].to_numpy()
    assert likelihood(estimate) == pytest.approx(model.log_likelihood_)
    covariance = np.linalg.inv(-jacobian(lambda x: jacobian(likelihood, x), estimate))
    assert_allclose(table["se"], np.sqrt(np.diag(covariance)), rtol=1e-4)

    def survival(x):
        cumulative = np.exp(covariates[0] @ x[:2] + x[3]) * np.array([50, 200]) ** x[4]
        return np.exp(np.diff(gamma_terms(0, cumulative, x[2])).item())

    slope = jacobian(survival, estimate, 1e-6)
    found, se = model.predict_cumulative_incidence_se(X[:1], [200], landmark=50)
    assert found[0, 0, 0] == pytest.approx(survival(estimate))
    assert se[0, 0, 0] == pytest.approx(np.sqrt(slope @ covariance @ slope), rel=1e-3)


class Dense:
    """A gamma frailty with delayed entry, in the coefficients, the variance and every log jump."""

    def __init__(self, X, y):
        self.X, self.event = X[["x1", "x2"]].to_numpy(), y["event"].to_numpy(float)
        self.member = 1.0 * (np.unique(X["cluster"])[:, None] == X["cluster"].to_numpy())
        self.times, self.deaths = np.unique(y["time"][self.event > 0], return_counts=True)
        self.exposed = [1.0 * (self.times <= y[name].to_numpy()[:, None]) for name in ("time", "entry")]

    def __call__(self, x):
        risk, events = np.exp(self.X @ x[:2]), self.member @ self.event
        whole, early = (self.member @ (risk * (exposed @ np.exp(x[3:]))) for exposed in self.exposed)
        clusters = gamma_terms(events, whole, x[2]) - gamma_terms(0, early, x[2])
        return self.event @ self.X @ x[:2] + self.deaths @ x[3:] + clusters.sum()

    def estimate(self, model):
        jumps = np.diff(model.baseline_cumulative_hazard(self.times)["baseline"], prepend=0)
        return np.concatenate([model.coef_, [model.frailty_variance_], np.log(jumps)])


def test_step_baseline_reaches_the_maximum_over_every_jump(simulate):
    X, y = simulate(40, 3, variance=1.0, max_entry=4, random_state=0)
    model, dense = Model(cluster="cluster").fit(X, y), Dense(X, y)
    estimate = dense.estimate(model)
    assert_allclose(jacobian(dense, estimate), 0, atol=1e-5)
    assert dense(estimate) + dense.deaths.sum() == pytest.approx(model.log_likelihood_)
    covariance = np.linalg.inv(-jacobian(lambda x: jacobian(dense, x), estimate))
    assert_allclose(model.summary()["se"], np.sqrt(np.diag(covariance))[:3], rtol=1e-4)

    for landmark, time in [(0, 1.5), (2, 3), (2, 9)]:

        def survival(x, ends=(landmark, time)):
            cumulative = np.exp(dense.X[0] @ x[:2]) * ((dense.times <= np.c_[[*ends]]) @ np.exp(x[3:]))
            return np.exp(np.diff(gamma_terms(0, cumulative, x[2])).item())

        slope = jacobian(survival, estimate)
        found, se = model.predict_cumulative_incidence_se(X[:1], [time], landmark=landmark)
        assert found[0, 0, 0] == pytest.approx(survival(estimate))
        assert se[0, 0, 0] == pytest.approx(np.sqrt(slope @ covariance @ slope), rel=0.01)


def test_profile_interval_loses_the_right_likelihood(simulate):
    X, y = simulate(100, 3, variance=1.0, max_entry=4, random_state=0)
    y = y.assign(time=np.ceil(y["time"]))
    model, dense = Model(cluster="cluster", ties="breslow").fit(X, y), Dense(X, y)
    estimate = dense.estimate(model)
    lower, upper = model.profile_interval(X, y, level=0.9)
    assert 0 < lower < model.frailty_variance_ < upper
    for end in (lower, upper):
        best = optimize.minimize(lambda x, end=end: -dense(np.insert(x, 2, end)), np.delete(estimate, 2))
        assert 2 * (dense(estimate) + best.fun) == pytest.approx(stats.chi2.ppf(0.9, 1), abs=1e-3)


def test_profile_interval_and_test_agree_about_zero(rats, heart):
    model = Model(cluster="litter").fit(*rats)
    result = model.test_frailty()
    assert result.p == pytest.approx(stats.chi2.sf(result.statistic, 1) / 2) and result.p > 0.025
    assert model.profile_interval(*rats)[0] == 0
    with pytest.warns(sj.BoundaryWarning):
        lower, upper = Model("gamma", formula="age").fit(*heart).profile_interval(*heart)
    assert lower == 0 < upper


def test_efron_ties_with_frailty_match_r(kidney):
    model = Model(cluster="id").fit(*kidney)
    assert_allclose(model.coef_, [0.0052223424, -1.5832435460], rtol=1e-4)
    assert model.frailty_variance_ == pytest.approx(0.40776138, rel=1e-3)
    assert model.log_likelihood_ == pytest.approx(-181.63863, abs=1e-5)
    assert_allclose(model.frailties_["frailty"][:3], [1.4450311, 1.2893907, 1.0929634], rtol=1e-4)


def test_sandwich_errors_match_r(rats):
    assert_allclose(Model(None, "litter").fit(*rats).summary()["se"], [0.2927113024, 0.7206625115], rtol=1e-6)
    exponential = Model(None, "litter", "exponential", time_resolution=None).fit(*rats)
    assert_allclose(exponential.summary()["se"], [0.2553856467, 0.7119863734, 0.2197455669], rtol=1e-5)


def test_stratified_curve_and_its_error_match_r(kidney):
    X, y = kidney
    model = Model(None, strata="female", formula="age").fit(X, y)
    estimate, se = model.predict_cumulative_incidence_se(X[:1].assign(age=40, female=1), [30, 150, 300])
    assert_allclose(estimate[0, 0], [0.78460836, 0.45906497, 0.19367462], rtol=1e-6)
    assert_allclose(se[0, 0], [0.058671073, 0.077047842, 0.066561121], rtol=1e-4)


def test_clustered_error_of_a_curve_is_unmoved_by_copying_members(simulate):
    X, y = simulate(600, 1, variance=1e-6, random_state=0)
    copies = np.repeat(np.arange(600), 4)
    plain = Model(None, ties="breslow", formula="x1 + x2").fit(X, y)
    copied = Model(None, "cluster", ties="breslow").fit(X.iloc[copies], y.iloc[copies])
    errors = [fit.predict_cumulative_incidence_se(X[:3], [3, 6])[1] for fit in (plain, copied)]
    assert_allclose(*errors, rtol=0.1)


def test_residuals_and_concordance_match_r(heart):
    model = Model(None).fit(*heart)
    assert_allclose(model.residuals(*heart)[:5], [0.56666157, 0.79967013, 0.66389304, 0.56993931, 0.84213729])
    schoenfeld = model.residuals(*heart, kind="schoenfeld")
    assert_allclose(schoenfeld["age"][:4], [6.0377267, -4.3056503, 4.8661499, 4.4828508], rtol=1e-6)
    assert_allclose(schoenfeld.sum(), 0, atol=1e-6)
    assert model.score(*heart) == pytest.approx(0.63576012)


def test_residuals_with_frailty(cgd):
    model = Model(cluster="id").fit(*cgd)
    # For a gamma frailty, events less those expected is (frailty - 1) / variance.
    assert_allclose(
        model.residuals(*cgd), (model.frailties_["frailty"] - 1) / model.frailty_variance_, atol=1e-6
    )
    assert_allclose(model.residuals(*cgd, kind="schoenfeld").sum(), 0, atol=1e-4)


@pytest.mark.parametrize(
    ("transform", "statistics"),
    [
        ("km", [0.866874711, 1.716414429, 0.097395059, 0.202934388, 3.473102299]),
        ("identity", [1.7572909, 1.5122005, 1.3761106, 0.1220293, 4.6879484]),
        ("log", [0.4365690329, 1.0578983580, 0.0099433792, 0.1266544431, 2.1162989486]),
    ],
)
def test_proportional_hazards_test_matches_r(transform, statistics, heart):
    table = Model(None).fit(*heart).test_proportional_hazards(*heart, transform=transform)
    assert_allclose(table["statistic"], statistics, rtol=1e-5)


@pytest.mark.parametrize("model", [Model(cluster="cluster"), Model(None, "cluster")], ids=repr)
def test_proportional_hazards_test_agrees_with_fitting_the_interaction(model, simulate):
    X, y = simulate(300, 3, variance=1.0, max_entry=1, random_state=2)
    y = y.assign(time=np.ceil(y["time"]))
    table = model.fit(X, y).test_proportional_hazards(X, y, transform="identity")
    visits = X.assign(id=X.index).merge(X[:11].assign(t=np.arange(11.0))[["t"]], how="cross")
    visits["late"] = visits["x2"] * visits["t"]
    cohort = sj.nest_visits(visits, id="id", visit_time="t", baseline=list(X), varying=["late"])
    late = model.fit(cohort, y).summary().loc[("hazard", "late")]
    assert table.loc["x2", "statistic"] ** 0.5 == pytest.approx(abs(late["coef"] / late["se"]), rel=0.03)
