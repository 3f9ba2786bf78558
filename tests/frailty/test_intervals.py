"""Events known only to an interval, against likelihoods written out in full and against lifelines."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model

NAMES = {"id": "id", "visit_time": None, "event_time": "time", "event_after": "lower"}
LOGS = np.linspace(-22, 5, 271)
LAWS = {
    None: (None, np.ones(1), np.ones(1)),
    "discrete": ({"support": [0.4, 2.4], "weights": [0.7, 0.3]}, np.array([0.4, 2.4]), np.array([0.7, 0.3])),
    **{
        name: ({"variance": 0.7}, np.exp(LOGS), law.pdf(np.exp(LOGS)) * np.exp(LOGS) / 10)
        for name, law in {
            "gamma": stats.gamma(1 / 0.7, scale=0.7),
            "lognormal": stats.lognorm(0.7**0.5),
            "inverse_gaussian": stats.invgauss(0.7, scale=1 / 0.7),
        }.items()
    },
}


@pytest.fixture(scope="module")
def examined(reference):
    return sj.make_cohort(reference("interval_subjects"), **NAMES, event="death", baseline=["x"])


def test_reference(examined, reference):
    expected, model = reference("events")["interval_weibull"], Model(baseline="weibull").fit(*examined)
    (coef, se), table = expected["hazard"]["hazard"]["x"], model.summary()
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=1e-3)
    assert_allclose(table.loc[("hazard", "x"), ["coef", "se"]], [coef, se], rtol=1e-3)
    assert table.loc[("baseline", "shape"), "coef"] == pytest.approx(
        expected["weibull_shape"]["hazard"], rel=1e-4
    )
    assert model.log_likelihood(*examined).sum() == pytest.approx(model.log_likelihood_)


def test_lifelines_agrees(examined):
    lifelines = pytest.importorskip("lifelines")
    X, y = examined
    table = X[["x"]].assign(
        lower=np.where(y["event"], y["after"], y["time"]), upper=y["time"].where(y["event"], np.inf)
    )
    peer = lifelines.WeibullAFTFitter().fit_interval_censoring(table, "lower", "upper")
    model = Model(baseline="weibull").fit(X, y)
    assert model.log_likelihood_ == pytest.approx(peer.log_likelihood_, abs=1e-4)
    assert_allclose(
        model.predict_survival_function(X[:5], [1, 6]),
        peer.predict_survival_function(table[:5], [1, 6]).T,
        atol=1e-4,
    )


def test_the_default_baseline_is_a_spline_and_steps_are_refused(examined):
    assert_allclose(Model().fit(*examined).summary(), Model(baseline="spline").fit(*examined).summary())
    with pytest.raises(sj.DataError, match="no times to jump at"):
        Model(baseline="breslow").fit(*examined)
    with pytest.raises(sj.DataError, match="only to an interval"):
        Model().fit(*examined).test_proportional_hazards(*examined)


def families(n_causes):
    """Exact, interval-censored, left-censored and censored subjects, some entering late, with a dose at 2."""
    table = pd.DataFrame(
        {
            "id": range(8),
            "family": [0, 1, 1, 2, 2, 2, 2, 3],
            "entry": [0, 0, 0.5, 0, 1, 0, 0, 0.3],
            "lower": [0, 1, 2.5, 1.5, 1, 4, 2.2, 3],
            "time": [3, 3.5, 2.5, 4, 2.4, 4, 2.6, 3],
            "event": np.minimum([1, 2, 1, 1, 2, 0, 1, 0], n_causes),
        }
    )
    visits = pd.DataFrame(
        {
            "id": np.repeat(range(8), 2),
            "t": np.tile([0.0, 2], 8),
            "x": np.linspace(-1, 1, 16) * np.tile([1, -1], 8),
        }
    )
    codes = {code: code for code in range(n_causes + 1)}
    names = {**NAMES, "visit_time": "t", "event": "event", "entry_time": "entry", "event_codes": codes}
    return (
        table,
        visits["x"].to_numpy().reshape(8, 2),
        sj.make_cohort(table, visits, **names, baseline=["family"], varying=["x"]),
    )


def written_out(table, doses, causes, atoms, masses):
    """Each family's log-likelihood; `causes` holds a coefficient, a Weibull rate and a shape for each."""
    z = np.stack(np.meshgrid(*[atoms] * len(causes)), axis=-1).reshape(-1, len(causes))
    mass = np.prod(np.meshgrid(*[masses] * len(causes)), axis=0).ravel()
    z, mass = z[mass > 1e-13], mass[mass > 1e-13]
    coef, rate, shape = np.array(causes).T[:, :, None]
    nodes, weights = np.polynomial.legendre.leggauss(24)
    joint, reached = np.ones((2, 4, len(z)))
    for row, (first, second) in zip(table.itertuples(), doses, strict=True):

        def survival(t, first=first, second=second):
            early, late = np.minimum(t, 2) ** shape, np.maximum(t, 2) ** shape - 2**shape
            return np.exp(-z @ (rate * (np.exp(coef * first) * early + np.exp(coef * second) * late)))

        def density(t, k=row.event - 1, first=first, second=second):
            hazard = (
                rate[k] * shape[k] * t ** (shape[k] - 1) * np.exp(coef[k] * np.where(t > 2, second, first))
            )
            return z[:, k, None] * hazard * survival(t)

        if row.lower == row.time:
            own = (density if row.event else survival)(np.array([row.time]))[:, 0]
        else:
            ends = np.unique([row.lower, np.clip(2, row.lower, row.time), row.time]) ** 0.2
            roots = (ends[:-1, None] + np.diff(ends)[:, None] * (nodes + 1) / 2).ravel()
            own = density(roots**5) @ (5 * roots**4 * np.outer(np.diff(ends), weights / 2).ravel())
        joint[row.family] *= own
        reached[row.family] *= survival(np.array([row.entry]))[:, 0]
    return np.log((joint @ mass) / (reached @ mass))


@pytest.mark.parametrize("frailty", LAWS)
@pytest.mark.parametrize(("n_causes", "tolerance"), [(1, 1e-6), (2, 1e-4)])
def test_the_likelihood_equals_its_integral(frailty, n_causes, tolerance):
    (table, doses, cohort), (stated, atoms, masses) = families(n_causes), LAWS[frailty]
    causes = [(0.5, 0.2, 0.8), (-0.4, 0.05, 1.8)][:n_causes]
    model = Model.from_parameters(
        [{"x": coef} for coef, _, _ in causes],
        baseline="weibull",
        baseline_parameters=[{"rate": rate, "shape": shape} for _, rate, shape in causes],
        frailty=frailty,
        frailty_parameters=stated,
        cluster="family",
    )
    assert_allclose(
        model.log_likelihood(*cohort), written_out(table, doses, causes, atoms, masses), atol=tolerance
    )


@pytest.mark.parametrize(
    ("options", "n_causes"),
    [
        ({"frailty": None, "baseline": "spline", "formula": "x1 + x2:time"}, 2),
        ({"frailty": "gamma", "baseline": "piecewise"}, 2),
        ({"frailty": "positive_stable", "baseline": "weibull"}, 1),
        ({"random": "1 + x1", "baseline": "exponential"}, 1),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
def test_narrow_intervals_give_the_exact_fit(options, n_causes, simulate):
    X, y = simulate(40, 4, variance=1.0, max_entry=1, random_state=1)
    y = y.assign(event=y["event"] * (1 + np.arange(len(y)) % n_causes))
    width = 1e-7 * (y["event"] > 0) * (np.arange(len(y)) % 5 > 0)
    exact = Model(cluster="cluster", **options).fit(X, y)
    narrow = clone(exact).fit(X, y.assign(after=y["time"] - width))
    assert_allclose(narrow.summary()[["coef", "se"]], exact.summary()[["coef", "se"]], rtol=2e-3, atol=1e-4)
    assert narrow.log_likelihood_ - np.log(width[width > 0]).sum() == pytest.approx(
        exact.log_likelihood_, abs=1e-3
    )
    assert_allclose(narrow.residuals(X, y.assign(after=y["time"] - width)), exact.residuals(X, y), atol=1e-3)


def test_frailties_and_residuals_follow_the_intervals(simulate):
    X, y = simulate(60, 5, variance=1.0, random_state=0)
    y = y.assign(
        after=np.where(y["event"], y["time"] // 3 * 3, y["time"]),
        time=np.where(y["event"], y["time"] // 3 * 3 + 3, y["time"]),
    )
    model = Model(cluster="cluster", baseline="weibull").fit(X, y)
    # For a gamma frailty, a cluster's residuals add up to (frailty - 1) / variance.
    totals = model.residuals(X, y).groupby(X["cluster"]).sum()
    assert_allclose(totals, (model.frailties_["frailty"] - 1) / model.frailty_variance_, atol=1e-5)
    lower, upper = model.profile_interval(X, y)
    assert lower < 1 < upper and model.test_frailty().p < 1e-4
    counts = np.resize([1, 2, 3], len(X))
    repeats = np.repeat(np.arange(len(X)), counts)
    model.set_params(weight_type="counts")
    weighted, repeated = clone(model).fit(X, y, counts), clone(model).fit(X.iloc[repeats], y.iloc[repeats])
    assert_allclose(weighted.summary()[["coef", "se"]], repeated.summary()[["coef", "se"]], rtol=1e-5)


@pytest.mark.parametrize(("rounding", "rounded"), [(np.ceil, None), (np.floor, "down")])
@pytest.mark.parametrize("baseline", ["weibull", "spline", "piecewise"])
def test_whole_years_are_intervals(rounding, rounded, baseline):
    rng = np.random.default_rng(0)
    time = rng.exponential(2, 1500)
    table = pd.DataFrame(
        {
            "id": range(1500),
            "x": rng.normal(size=1500),
            "event": time < 6,
            "time": np.where(time < 6, rounding(time), 6),
        }
    )
    X, y = sj.make_cohort(table, id="id", event_time="time", event="event", baseline=["x"], rounded=rounded)
    model = make_pipeline(sj.StartStopSplitter(), Model(baseline=baseline)).fit(X, y)
    assert model[-1].time_resolution_ == model[-1].summary().loc[("time", "resolution"), "coef"] == 1
    assert sj.predict_risk(model, X, 1, landmark=0).mean() == pytest.approx(np.mean(time < 1), abs=0.01)
    assert Model(baseline=baseline, time_resolution=None).fit(X, y).time_resolution_ == (rounded and 1)
