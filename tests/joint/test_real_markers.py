"""Markers that wander, have a noise of their own or act non-linearly, and visits that are informative."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone

import sksurvjm as sj
from sksurvjm import JointModelPredictor, Marker
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood.extended._log_likelihood import ExtendedLikelihood
from tests.joint.brute_force import cumulative, effects_grid, weibull
from tests.joint.cohorts import cohort, line_model, one_subject, simulated
from tests.joint.dense_paths import DensePaths

T, Y = np.array([1.0, 1.3, 1.4, 2.5, 3.0]), np.array([0.9, 0.2, 0.7, 1.9, 1.3])
COVARIANCE = np.array([[0.25, 0.1, 0.02], [0.1, 0.8, 0.05], [0.02, 0.05, 0.06]])
FEATURES = ["process", "noise", "curve", "visits"]


def stated(features, n_causes=1, **options):
    """Return a model with some of the features, and the same model for the dense calculation."""
    process, noise, curve, visits = (name in features for name in FEATURES)
    marker = Marker("m", process="brownian" if process else None, noise="subject" if noise else None)
    coefs = [{"x": 0.4, "value(m)": link} for link in (0.6, -0.3)[:n_causes]]
    terms = {"I(value(m) ** 2)": 0.15} if curve else {}
    terms |= {"variability(m)": 0.7} if noise else {}
    seen = {"coef": {"value(m)": 0.5}, "baseline": {"rate": 1.2}, "variance": 0.09} if visits else None
    model = JointModelPredictor.from_parameters(
        [coef | terms for coef in coefs],
        markers=[marker],
        formula=" + ".join(["x", *terms]),
        marker_parameters={
            "m": {"Intercept": 0.5, "time": 0.2, "residual_sd": 0.4}
            | ({"process_sd": 0.5} if process else {})
        },
        baseline_parameters=[{"rate": 0.05}] * n_causes,
        random_effects_covariance=COVARIANCE if noise else COVARIANCE[1:, 1:],
        visit_parameters=seen,
        **options,
    )

    def log_hazard(link):
        return lambda t, m, log_noise: (
            np.log(0.05) + 0.28 + link * m + 0.15 * curve * m**2 + 0.7 * noise * log_noise
        )

    kept = np.array([noise, 1, 1])
    rates = (
        [log_hazard(coef["value(m)"]) for coef in coefs],
        (lambda m: np.log(1.2) + 0.5 * m) if visits else None,
    )
    return model, DensePaths(COVARIANCE * np.outer(kept, kept), 0.5 * process, *rates, 0.3)


@pytest.mark.parametrize(
    ("features", "n_causes", "entry"),
    [
        *(([name], 1, 0.0) for name in FEATURES),
        (["process"], 2, 1.0),
        (["visits"], 2, 1.0),
        (FEATURES, 2, 1.0),
    ],
)
def test_each_likelihood_and_prediction_equals_a_dense_calculation(features, n_causes, entry):
    # A subject's error from the knots of a Brownian motion is largest when their visits depend on it.
    model, dense = stated(features, n_causes, resolution=3 if features == FEATURES else 1)
    tolerance = 0.015 if "process" in features else 0.002
    X, y = one_subject(T, 4.0, event=n_causes, entry=entry or None, m=Y)
    found = model.log_likelihood(X, y).item()
    assert found == pytest.approx(dense.log_likelihood(T, Y, 4.0, n_causes, entry), abs=tolerance)
    times = [0.5, 1.35, 3.0, 5.0]
    risk, mean, sd = dense.predictions(T, Y, 3.2, entry, times)
    assert sj.predict_risk(model, X, 2.8, landmark=3.2, cause=1).item() == pytest.approx(
        risk, abs=tolerance / 4
    )
    forecast = model.predict_markers(sj.as_of(X, 3.2), times)
    np.testing.assert_allclose(forecast["mean"], mean, atol=tolerance)
    np.testing.assert_allclose((forecast["upper"] - forecast["lower"]) / 3.92, sd, atol=tolerance)


def test_hundreds_of_measurements_of_a_brownian_motion_have_their_exact_density():
    rng = np.random.default_rng(0)
    t = np.sort(np.append(rng.uniform(0, 4, 400), [0, 2, 4]))
    covariance = 0.8 + 0.05 * np.add.outer(t, t) + 0.06 * np.outer(t, t) + 0.25 * np.minimum.outer(t, t)
    law = stats.multivariate_normal(0.5 + 0.2 * t, covariance + 0.16 * np.eye(len(t)))
    values, own = law.rvs(random_state=rng), {"residual_sd": 0.4, "process_sd": 0.5}
    model = line_model({"x": 0.0}, own=own, marker={"process": "brownian", "association": []})
    X, y = one_subject(t, 4.0, event=0, m=values)
    assert model.log_likelihood(X, y).item() == pytest.approx(law.logpdf(values) - 0.05 * 4**1.4, abs=1e-4)
    fitted = law.mean + covariance @ np.linalg.solve(law.cov, values - law.mean)
    np.testing.assert_allclose(model.residuals(X, y, kind="marker")["fitted"], fitted, atol=1e-8)


def test_the_area_of_a_lagged_brownian_motion_acts_on_the_hazard():
    # With a tiny hazard, the likelihood of an event is the mean of a log-normal.
    own, marker = (
        {"residual_sd": 0.4, "process_sd": 0.5},
        {"process": "brownian", "association": "area", "lag": 1.0},
    )
    rate = {"rate": 1e-9, "shape": 1.0}
    model = line_model({"area(m)": 0.3}, own=own, marker=marker, baseline_parameters=rate, resolution=2)
    variance = np.array([3, 4.5]) @ COVARIANCE[1:, 1:] @ [3, 4.5] + 0.25 * 3**3 / 3
    exact = np.log(1e-9) + 0.3 * (0.5 * 3 + 0.2 * 4.5) + 0.09 * variance / 2
    assert model.log_likelihood(*one_subject([0.0], 4.0, m=[np.nan])).item() == pytest.approx(exact, abs=2e-3)


def test_a_spline_and_a_product_of_a_value_and_a_sign_equal_brute_force():
    formula = "ns(value(m), knots=[1], bounds=[0, 2]) + value(m):value(s)"
    spline, sign = formula.split(" + ")[0], np.array([0, 1, 0, 1, 1.0])
    covariance = [[0.8, 0.3], [0.3, 1.5]]
    model = JointModelPredictor.from_parameters(
        {f"{spline}[1]": 0.7, f"{spline}[2]": 1.1, "value(s)": 0.2, "value(m):value(s)": -0.3},
        markers=["m", Marker("s", family="bernoulli")],
        marker_parameters={
            "m": {"Intercept": 0.5, "time": 0.2, "residual_sd": 0.4},
            "s": {"Intercept": -0.2, "time": 0.1},
        },
        formula=formula,
        random="1",
        baseline="weibull",
        baseline_parameters={"rate": 0.05, "shape": 1.4},
        random_effects_covariance=covariance,
    )
    b, mass = effects_grid(covariance, size=81, reach=7)
    # The spline is read off the contrasts, which the formula's own tests compare with R.
    grid = np.linspace(-8, 10, 1801)
    curve = model.contrast({"value(m)": grid, "value(s)": 0}, {"value(m)": 0, "value(s)": 0})["coef"]

    def log_hazard(t):
        m, s = 0.5 + 0.2 * t + b[:, 0], -0.2 + 0.1 * t + b[:, 1]
        return weibull(t) + np.interp(m, grid, curve) + 0.2 * s - 0.3 * m * s

    for t, value, present in zip(T, Y, sign, strict=True):
        mass = mass * stats.norm.pdf(value, 0.5 + 0.2 * t + b[:, 0], 0.4)
        mass = mass * stats.logistic.cdf((2 * present - 1) * (-0.2 + 0.1 * t + b[:, 1]))
    X, y = one_subject(T, 4.0, m=Y, s=sign)
    alive = mass * np.exp(-cumulative(log_hazard, 0, 4))
    assert model.log_likelihood(X, y).item() == pytest.approx(
        np.log(alive @ np.exp(log_hazard(4.0))), abs=3e-4
    )
    expected = alive @ cumulative(log_hazard, 0, 4) / alive.sum()
    assert model.residuals(X, y.assign(event=0)).item() == pytest.approx(-expected, abs=3e-4)
    assert model.predict(sj.as_of(X, 4)).item() == pytest.approx(
        alive @ (log_hazard(4.0) - weibull(4)) / alive.sum(), abs=3e-4
    )
    assert sj.predict_survival(model, X, [3], landmark=3).iloc[0, 0] == 1
    within = mass @ (np.exp(-cumulative(log_hazard, 0, 3.2)) - np.exp(-cumulative(log_hazard, 0, 4)))
    assert model.log_likelihood(X, y.assign(after=3.2)).item() == pytest.approx(np.log(within), abs=3e-4)


def template(n, max_entry=0.0):
    rng = np.random.default_rng(n)
    subjects = pd.DataFrame({"id": np.arange(n), "x": rng.normal(size=n), "time": 9.0, "event": 1})
    subjects["entry"] = max_entry * rng.random(n) * (rng.random(n) < 0.3)
    return cohort(subjects, pd.DataFrame({"id": subjects["id"], "t": subjects["entry"], "m": 0.0}), ["x"])[0]


@pytest.fixture(scope="module")
def everything():
    """A model with all four features and delayed entry, a cohort from it, and its fit."""
    truth = stated(FEATURES)[0]
    X, y = truth.simulate(template(100, 2.0), follow_up=4, random_state=0)
    return truth, X, y, clone(truth).set_params(resolution=0.5, covariance="diagonal").fit(X, y)


def test_a_fit_of_all_four_together_finds_the_truth(everything):
    truth, X, y, model = everything
    found, true = model.summary(), truth.summary()["coef"]
    shared = found.index.intersection(true.index)
    assert {("visits", "value(m)"), ("variance", "process_sd(m)"), ("variance", "sd(m: log_sd)")} < set(
        shared
    )
    assert model.converged_
    assert (abs(found["coef"] - true)[shared] < 3 * found["se"][shared]).all()
    assert model.log_likelihood(X, y).sum() == pytest.approx(model.log_likelihood_, abs=0.3)


def test_the_gradient_and_the_information_equal_differences(everything):
    X, y, rng = *everything[1:3], np.random.default_rng(0)
    model = stated(FEATURES, 2)[0]._model
    subjects, point = model.observed(X[:5], y[:5]), model.parameters
    assert subjects.past.pre_entry.any()
    likelihood = ExtendedLikelihood(
        model.structure, subjects, rng.uniform(1, 2, 5), Integration(n_samples=2**13), None
    )
    likelihood.axes = np.eye(len(point))
    value, gradient, information = likelihood(point)
    for move in rng.normal(size=(3, len(point))) / 100:
        up, down = (likelihood(point + sign * move, with_information=False)[0] for sign in (1, -1))
        assert (up - down) / 2 == pytest.approx(gradient @ move, abs=2e-3)
        assert 2 * value - up - down == pytest.approx(move @ information @ move, rel=0.05)


def test_all_four_together_predict_draw_and_are_saved(everything, tmp_path):
    _, X, y, model = everything
    some = X[(y["time"] > 2.5).to_numpy()][:3]
    interval = sj.predict_risk_interval(model, some[:1], 1.5, landmark=2.5, cause=1)
    risk = sj.predict_risk(model, some, 1.5, landmark=2.5, cause=1)
    assert interval["lower"].item() < risk.iloc[0] < interval["upper"].item() < risk.iloc[0] + 0.3
    assert interval["estimate"].item() == pytest.approx(risk.iloc[0], rel=1e-9)
    sj.save(model, tmp_path / "model.sjm")
    pd.testing.assert_series_equal(
        sj.predict_risk(sj.load(tmp_path / "model.sjm"), some, 1.5, landmark=2.5, cause=1), risk
    )
    again = JointModelPredictor.from_parameters(
        dict(zip(model.terms_, model.coef_, strict=True)),
        resolution=0.5,
        markers=model.markers,
        formula=model.formula,
        marker_parameters=model.marker_parameters_,
        baseline_parameters=model.baseline_parameters_,
        random_effects_covariance=model.random_effects_covariance_,
        visit_parameters=model.visit_parameters_,
    )
    np.testing.assert_allclose(sj.predict_risk(again, some, 1.5, landmark=2.5, cause=1), risk, atol=3e-3)
    assert ("hazard", "value(m) (non-linear)") in model.anova().index
    assert (
        model.contrast({"value(m)": 1}, {"value(m)": 0}, "visits")["coef"].item()
        == model.visit_parameters_["coef"]["value(m)"]
    )
    assert len(sj.EffectDisplay.from_estimator(model, X, "value(m)").lines_) == 1
    assert list(
        sj.PatientDisplay.from_estimator(model, some[:1], 4, landmark=2.5, level=None).marker_axes_
    ) == ["m"]
    assert ("hazard", "variability(m)", "per unit") in sj.hazard_ratio_table(model, X, y).index


def test_a_forecast_covers_new_measurements_of_steady_and_unsteady_subjects():
    model = stated(["process", "noise"])[0]
    X, y = model.simulate(
        template(400), follow_up=3.5, visit_times=np.arange(0.25, 2.3, 0.25), random_state=1
    )
    fitted = model.residuals(X, y, kind="marker")["observed"].xs(2.25, level="time").droplevel("marker")
    forecast = model.predict_markers(sj.as_of(X.loc[fitted.index], 2.2), [2.25], level=0.8).droplevel([1, 2])
    inside, width = (
        fitted.between(forecast["new_lower"], forecast["new_upper"]),
        forecast["new_upper"] - forecast["new_lower"],
    )
    assert inside.groupby(width > width.median()).mean().between(0.72, 0.88).all()
    assert width.quantile(0.9) > 1.5 * width.quantile(0.1)


def test_being_seen_often_raises_a_risk_only_if_visits_are_informative():
    seldom, often = (
        one_subject(t, 4.0, m=0.5 + 0.2 * t)[0] for t in (np.array([0, 3.0]), np.linspace(0, 3, 16))
    )
    noisy = {"m": {"Intercept": 0.5, "time": 0.2, "residual_sd": 50.0}}
    options = {
        "marker_parameters": noisy,
        "baseline_parameters": {"rate": 0.05},
        "random_effects_covariance": COVARIANCE[1:, 1:],
    }
    ratios = []
    for visits in (None, {"coef": {"value(m)": 0.8}, "baseline": {"rate": 1.0}, "variance": 0.0}):
        model = JointModelPredictor.from_parameters({"value(m)": 1.0}, visit_parameters=visits, **options)
        ratios.append(np.divide(*(sj.predict_risk(model, X, 1, landmark=3).item() for X in (often, seldom))))
    assert ratios[0] == pytest.approx(1, abs=0.01)
    assert ratios[1] > 5


@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
def test_counts_order_units_and_threads_do_not_change_an_extended_fit():
    subjects, visits = sj.datasets.make_joint(150, random_state=3)
    model = JointModelPredictor(
        [Marker("m1", noise="subject")], "age + I(value(m1) ** 2)", baseline="weibull", strata="x"
    )
    copies = [
        pd.concat([table, table[table["id"] < 60].eval("id = id + 1000")]) for table in (subjects, visits)
    ]
    repeated = clone(model).fit(*cohort(*copies))
    X, y = cohort(subjects[::-1], visits.assign(m1=100 * visits["m1"]))
    counted = model.set_params(weight_type="counts", n_jobs=2).fit(X, y, sample_weight=1 + (X.index < 60))
    first, second = (fit.summary().loc["hazard"] for fit in (repeated, counted))
    np.testing.assert_allclose(second["coef"] / second["se"], first["coef"] / first["se"], atol=0.05)


def test_a_brownian_motion_is_the_same_in_days_as_in_years():
    visits, found = sj.datasets.load_pbc().query("id <= 100"), []
    for unit in (1, 365.25):
        timed = visits.assign(t=unit * visits["year"], exit=unit * visits["years"])
        X, y = sj.make_cohort(
            timed, id="id", visit_time="t", event_time="exit", event="death", varying=["log_bili"]
        )
        model = JointModelPredictor([Marker("log_bili", process="brownian", random="1")]).fit(X, y)
        wander = model.marker_parameters_["log_bili"]["process_sd"] * unit**0.5
        found.append([wander, *model.coef_, *sj.predict_risk(model, X[:5], 3 * unit, landmark=2 * unit)])
    np.testing.assert_allclose(*found, rtol=1e-6)


@pytest.mark.parametrize(
    ("marker", "options", "message"),
    [
        (Marker("m1", noise="subject"), {}, "a subject's own noise cannot be told apart"),
        (Marker("m1", process="brownian"), {}, "a Brownian motion cannot be told apart"),
        (Marker("m1"), {"visits": "informative"}, "several times after entry"),
        (Marker("m1", association="variability"), {}, r"use Marker\('m1', noise='subject'\)"),
        (Marker("m1", process="brownian", family="student_t"), {}, "only if it is Gaussian"),
        (Marker("m1", family="student_t"), {"formula": "I(value(m1) ** 2)"}, "cannot share a model"),
        (Marker("m1", process="wiener"), {}, "process of 'm1'"),
        (Marker("m1"), {"formula": "I(2 * value(m1))"}, "collinear"),
        (Marker("m1"), {"visits": True}, "visits"),
    ],
)
def test_a_term_that_cannot_be_identified_is_refused(marker, options, message):
    X, y, _ = simulated(80, visit_interval=100)
    with pytest.raises(ValueError, match=message):
        JointModelPredictor([marker], trajectory="1", random="1", **options).fit(X, y)


def test_the_information_is_sound_when_noise_differs_widely_and_measurements_are_few():
    own, marker = {"residual_sd": 0.5}, {"noise": "subject"}
    truth = line_model(own=own, marker=marker, covariance=np.diag([1.0, 1.0, 0.04]))
    visits = np.cumsum(np.random.default_rng(0).exponential(1.5, (1000, 5)), axis=1)
    subjects = truth._model.observed(*truth.simulate(template(1000), 6, visits, random_state=0))
    likelihood, point = (
        ExtendedLikelihood(truth._model.structure, subjects, np.ones(1000), Integration(), None),
        truth._model.parameters,
    )
    outer, likelihood.axes = likelihood(point)[2], np.eye(len(point))
    # At the true parameters, the information and the outer products of the scores estimate the same matrix.
    ratios = np.linalg.eigvals(np.linalg.solve(outer, likelihood(point)[2])).real
    assert 0.5 < ratios.min() < ratios.max() < 2
