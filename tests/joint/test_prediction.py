import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import integrate, stats

import sksurvjm as sj
from tests.joint.brute_force import cumulative, effects_grid, weibull
from tests.joint.cohorts import cohort, line_model, one_subject, simulated

B, MASS = effects_grid([[0.8, 0.05], [0.05, 0.06]], size=101, reach=7)
X1, _ = one_subject([0, 1], 9.0, m=[0.9, 1.4])
quick = settings(max_examples=25, deadline=None, derandomize=True)


def line(t, b=B):
    return 0.5 + b[:, 0] + (0.2 + b[:, 1]) * t


def log_hazard(t, b=B):
    return weibull(t) + 0.4 * 0.7 + 0.8 * line(t, b)


MEASURED = MASS * stats.norm.pdf(0.9, line(0), 0.4) * stats.norm.pdf(1.4, line(1), 0.4)
POSTERIOR = MEASURED * np.exp(-cumulative(log_hazard, 0, 2))
POSTERIOR /= POSTERIOR.sum()


@pytest.fixture(scope="module")
def fitted(pbc_competing):
    return sj.JointModelPredictor(["log_bili", "albumin"]).fit(*pbc_competing)


def test_the_posterior_average_equals_the_ratio_of_integrals():
    model, X = line_model(), sj.as_of(X1, 2)
    times = [2.5, 5, 12]
    average = [POSTERIOR @ np.exp(-cumulative(log_hazard, 2, t)) for t in times]
    censored = [
        model.log_likelihood(X, pd.DataFrame({"event": False, "time": t}, X.index)).item()
        for t in [2, *times]
    ]
    predicted = model.predict_survival_function(X, times)[0]
    np.testing.assert_allclose(predicted, average, atol=2e-5)
    np.testing.assert_allclose(predicted, np.exp(np.subtract(censored[1:], censored[0])), atol=2e-5)


def test_posterior_risk_score_and_plug_in():
    model, X, mean = line_model(), sj.as_of(X1, 2), POSTERIOR @ B
    effects = model.predict_random_effects(X)
    np.testing.assert_allclose(effects.mean["m"].iloc[0], mean, atol=1e-4)
    np.testing.assert_allclose(effects.covariance[0], np.cov(B.T, aweights=POSTERIOR, bias=True), atol=1e-4)
    assert model.predict(X).item() == pytest.approx(0.28 + 0.8 * POSTERIOR @ line(2), abs=1e-4)
    plugged = sj.predict_survival(model, X, [8], landmark=2, plug_in=True).iloc[0, 0]
    assert plugged == pytest.approx(
        np.exp(-cumulative(lambda t: log_hazard(t, mean[None]), 2, 8)).item(), abs=1e-4
    )
    assert abs(plugged - model.predict_survival_function(X, [8]).item()) > 0.02


def test_cumulative_incidence_equals_brute_force():
    def other(t):
        return weibull(t, 0.1, 0.8) - 0.5 * line(t)

    model = line_model(
        [{"x": 0.4, "value(m)": 0.8}, {"x": 0.0, "value(m)": -0.5}],
        baseline_parameters=[{"rate": 0.05, "shape": 1.4}, {"rate": 0.1, "shape": 0.8}],
    )
    posterior = POSTERIOR * np.exp(-cumulative(other, 0, 2))
    grid = np.linspace(2, 7, 401)
    hazards = np.exp([[log_hazard(t), other(t)] for t in grid])
    alive = np.exp(-integrate.cumulative_simpson(hazards.sum(axis=1), x=grid, axis=0, initial=0))
    exact = integrate.simpson(hazards * alive[:, None] @ posterior, x=grid, axis=0) / posterior.sum()
    np.testing.assert_allclose(
        model.predict_cumulative_incidence(sj.as_of(X1, 2), [7])[0, 1:, 0], exact, atol=2e-5
    )


def test_a_covariate_in_the_trajectory_alone_moves_the_prediction():
    model = line_model({"value(m)": 0.8}, own={"x": 1.0, "residual_sd": 0.4}, trajectory="time + x")
    low, high = (
        model.predict_survival_function(one_subject([0], 9.0, x=x, m=[0.9])[0], [3]).item() for x in (0, 2)
    )
    assert high < low - 0.02


def test_a_planned_step_covariate_changes_the_hazard_from_its_time():
    X = one_subject([0, 1], 9.0, m=[0.9, 1.4], dose=[0.0, 0.0])[0]
    model = line_model({"x": 0.4, "dose": -1.0, "value(m)": 0.8})
    survival = sj.predict_survival(
        model, X, [3, 6], landmark=2, path=pd.DataFrame({"time": [4.0], "dose": [1.0]})
    )
    exposures = (
        cumulative(log_hazard, 2, 3),
        cumulative(log_hazard, 2, 4) + cumulative(log_hazard, 4, 6) / np.e,
    )
    np.testing.assert_allclose(survival.iloc[0], np.exp(-np.array(exposures)) @ POSTERIOR, atol=2e-5)
    with pytest.raises(sj.DataError, match="cannot set the marker 'm'"):
        sj.predict_survival(model, X, [6], landmark=2, path=pd.DataFrame({"time": [4.0], "m": [1.0]}))


@quick
@given(
    landmark=st.floats(0, 12),
    times=st.lists(st.floats(0, 14), min_size=1, max_size=5),
    row=st.integers(0, 19),
)
def test_curves_are_valid_and_free_of_the_batch_and_the_grid(fitted, pbc_competing, landmark, times, row):
    X = sj.as_of(pbc_competing[0].iloc[:20], landmark)
    curves = fitted.predict_cumulative_incidence(X, times)
    np.testing.assert_allclose(curves.sum(axis=1), 1, atol=1e-12)
    assert ((curves >= 0) & (curves <= 1)).all()
    assert (curves[:, 0, np.array(times) <= landmark] == 1).all()
    assert (np.diff(curves[:, 0, np.argsort(times)]) <= 0).all()
    assert (np.diff(curves[:, 1:, np.argsort(times)]) >= -1e-9).all()
    np.testing.assert_array_equal(
        fitted.predict_cumulative_incidence(X.iloc[[row]], times[:1]), curves[[row]][..., :1]
    )
    assert fitted.predict(X.iloc[[row]]).item() == pytest.approx(fitted.predict(X)[row], rel=1e-12)


@quick
@given(landmark=st.floats(0, 8), shift=st.floats(-5, 5))
def test_nothing_after_the_landmark_changes_a_prediction(fitted, landmark, shift):
    table = sj.datasets.load_pbc().query("id <= 12")
    changed = table.assign(log_bili=table["log_bili"] + shift * (table["year"] > landmark * 1.001 + 1e-6))
    columns = {
        "id": "id",
        "visit_time": "year",
        "baseline": ["age", "trt"],
        "varying": ["log_bili", "albumin"],
    }
    a, b = (
        sj.predict_risk(fitted, sj.nest_visits(t, **columns), 3, landmark=landmark) for t in (table, changed)
    )
    pd.testing.assert_series_equal(a, b, check_exact=True)


def test_intervals_carry_the_parameters_uncertainty():
    # With no association and a constant hazard, the standard error has a closed form.
    X, y, _ = simulated(150)
    model = sj.JointModelPredictor(["m1"], formula="1", association=[], baseline="exponential").fit(X, y)
    rate, events = y["event"].sum() / y["time"].sum(), y["event"].sum()
    table = sj.predict_survival_interval(model, X.iloc[:2], [5], landmark=2)
    np.testing.assert_allclose(table["estimate"], np.exp(-3 * rate), rtol=1e-6)
    np.testing.assert_allclose(table["se"], 3 * rate * np.exp(-3 * rate) / np.sqrt(events), rtol=1e-3)
    with pytest.raises(ValueError, match="no standard errors"):
        sj.predict_risk_interval(line_model(), X1, 3, landmark=2)


def test_marker_forecast_has_the_posterior_moments():
    row = line_model().predict_markers(sj.as_of(X1, 2), [4], level=0.9).loc[(1, "m", 4)]
    mean = POSTERIOR @ line(4)
    sd = np.sqrt(POSTERIOR @ (line(4) - mean) ** 2)
    expected = [mean, *stats.norm.interval(0.9, mean, sd), *stats.norm.interval(0.9, mean, np.hypot(sd, 0.4))]
    np.testing.assert_allclose(row, expected, atol=1e-3)


OWN = {
    "gaussian": None,
    "student_t": {"residual_scale": 0.4, "df": 4},
    "bernoulli": {},
    "poisson": {},
    "negative_binomial": {"size": 2.5},
    "ordinal": {"thresholds": [1.0, 2.5]},
}


@pytest.mark.parametrize("family", OWN)
def test_forecasts_and_survival_match_simulation(family):
    model, n = line_model(family=family, own=OWN[family]), 20_000
    blank = sj.nest_visits(
        pd.DataFrame({"id": range(n), "x": 0.7, "t": 0.0, "m": np.nan}),
        id="id",
        visit_time="t",
        baseline=["x"],
        varying=["m"],
    )
    X, y = model.simulate(blank, follow_up=5, random_state=0)
    values = np.array([visits[0]["m"] for visits in X["visits"]])
    forecast = model.predict_markers(blank.iloc[:1], [0], level=0.8).iloc[0]
    assert values.mean() == pytest.approx(forecast["mean"], abs=4 * values.std() / n**0.5)
    np.testing.assert_allclose(
        np.quantile(values, [0.1, 0.9]), forecast[["new_lower", "new_upper"]], atol=0.04
    )
    survival = model.predict_survival_function(blank.iloc[:1], [1, 3, 4.9])[0]
    np.testing.assert_allclose([(y["time"] > t).mean() for t in (1, 3, 4.9)], survival, atol=2 / n**0.5)


def test_a_fit_to_its_own_simulation_recovers_the_model():
    X, y, _ = simulated(1500, n_causes=2, max_entry=3)
    model = sj.JointModelPredictor(["m1"], baseline="weibull").fit(X, y)
    again = sj.JointModelPredictor(["m1"], baseline="weibull").fit(
        *model.simulate(X, follow_up=10, visit_times=np.arange(10), random_state=1)
    )
    assert again.n_subjects_ < len(X)
    difference = (again.summary()["coef"] - model.summary()["coef"]) / again.summary()["se"]
    assert difference.abs().max() < 3.5


def test_a_fitted_model_is_rebuilt_from_its_parameters(fitted, pbc_competing):
    X, y = pbc_competing
    rebuilt = sj.JointModelPredictor.from_parameters(
        [dict(zip(fitted.terms_, row, strict=True)) for row in fitted.coef_],
        marker_parameters=fitted.marker_parameters_,
        baseline="spline",
        baseline_parameters=fitted.baseline_parameters_,
        random_effects_covariance=fitted.random_effects_covariance_,
    )
    pd.testing.assert_series_equal(rebuilt.log_likelihood(X, y), fitted.log_likelihood(X, y), atol=1e-5)
    pd.testing.assert_series_equal(rebuilt.summary()["coef"], fitted.summary()["coef"])


def test_support_check_lists_what_is_out_of_range(fitted):
    table = pd.DataFrame(
        {"id": [1, 2, 3], "age": [50, 95, 50], "trt": 1, "t": 0.0, "log_bili": [0, 0, 9], "albumin": 3}
    )
    X = sj.nest_visits(
        table, id="id", visit_time="t", baseline=["age", "trt"], varying=["log_bili", "albumin"]
    )
    found = fitted.check_support(X, [[5], [5], [30]])
    assert list(zip(found.index, found["name"], found["value"], strict=True)) == [
        (2, "age", 95),
        (3, "log_bili", 9),
        (3, "prediction", 30),
    ]
    assert fitted.check_support(X.iloc[:1]).empty


def test_score_is_the_concordance_of_risks_known_before_each_event():
    subjects, visits = sj.datasets.make_joint(50, max_entry=2, random_state=4)
    (X, y), model = cohort(subjects, visits), sj.JointModelPredictor(["m1"])
    model.fit(*simulated(200)[:2])
    wins = []
    for id_, time in y.loc[y["event"] > 0, "time"].items():
        risk = pd.Series(model.predict(sj.as_of(X, time * (1 - 1e-6))), X.index)
        wins += list(risk[id_] > risk[(y["entry"] < time) & (y["time"] > time)])
    assert model.score(X, y) == pytest.approx(np.mean(wins))
