"""Adjusted curves against the Cox model's formulas, and against each engine's own errors for one patient."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sksurvjm as sj


def test_a_cox_contrast_has_the_variance_of_its_formula(deaths):
    X, y = (part[:300] for part in deaths)
    model = sj.FrailtyPHRegressor(formula="sex + age", ties="breslow").fit(X, y)
    z, coef = X[["sex", "age"]].to_numpy(float), model.summary().loc["hazard", "coef"].to_numpy()
    time = y["time"].to_numpy()
    at_risk = (time >= time[y["event"].to_numpy() & (time <= 1500), None]) * np.exp(z @ coef)
    jump = 1 / at_risk.sum(axis=1)
    risk, by_jump, by_coef = [], [], []
    for sex in (0, 1):
        given = np.column_stack([np.full(300, sex), z[:, 1]])
        risk.append(-np.expm1(-jump.sum() * np.exp(given @ coef)))
        slope = (1 - risk[-1]) * np.exp(given @ coef) / 300
        by_jump.append(slope.sum())
        by_coef.append(jump.sum() * slope @ given - slope.sum() * jump**2 @ at_risk @ z)

    def se(signs):
        gradient = signs @ np.array(by_coef)
        fit = (signs @ by_jump) ** 2 * jump @ jump + gradient @ model.coef_covariance_.to_numpy() @ gradient
        return np.sqrt(fit + np.var(signs @ risk) / 300)

    curves = sj.adjusted_curves(model, X, "sex")
    assert_allclose(
        curves.at(1500)[["risk", "se"]].T, [np.mean(risk, axis=1), list(map(se, np.eye(2)))], rtol=1e-4
    )
    gap = curves.contrast(1500).loc[(1, "risk difference")]
    assert gap["upper"] - gap["estimate"] == pytest.approx(1.959964 * se(np.array([-1, 1])), rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"baseline": "weibull"},
        {"strata": "rx", "formula": "age"},
        {"cluster": "site", "formula": "rx + age"},
    ],
    ids=str,
)
def test_one_patient_has_the_errors_of_a_prediction(deaths, options):
    X, y = deaths[0][:400].assign(site=lambda X: X["age"] // 3 + 50 * X["sex"]), deaths[1][:400]
    model = sj.FrailtyPHRegressor(**{"frailty": None} | options).fit(X, y)
    patient = X[:1]
    curves = sj.adjusted_curves(model, patient, "rx", landmark=200)
    expected = sj.predict_risk_interval(model, patient, 1000, landmark=200)
    assert_allclose(curves.at(1200).iloc[:, :2], expected.iloc[:, :2], rtol=2e-3)
    expected = sj.predict_restricted_mean_interval(model, patient, 1000, landmark=200)
    assert_allclose(curves.restricted_mean(1200).iloc[:, :2], expected.iloc[:, :2], rtol=1e-2)


@pytest.mark.parametrize("baseline", ["breslow", "weibull"])
def test_one_patient_has_the_median_of_a_prediction(deaths, baseline):
    X, y = (part[:200] for part in deaths)
    model = sj.FrailtyPHRegressor(formula="rx", baseline=baseline).fit(X, y)
    ill = X[:1].assign(rx=pd.Categorical(["Obs"], dtype=X["rx"].dtype))
    median = sj.adjusted_curves(model, ill, "rx").median().iloc[0]
    assert_allclose(median[:2], sj.predict_median_interval(model, ill, landmark=0).iloc[0, :2], rtol=5e-3)


def test_states_counts_and_a_frailty(relapses, infections):
    X, y = (part[:300] for part in relapses)
    model = sj.FrailtyPHRegressor(formula="age").fit(X, y)
    found = sj.adjusted_curves(model, X[:1], "age", cause="death").at(1500)
    assert_allclose(
        found.iloc[:, :2], sj.predict_risk_interval(model, X[:1], 1500, landmark=0).iloc[:, :2], rtol=0.01
    )
    # Those who have relapsed or left by the landmark are not averaged over.
    free = (y["time"] > 400) & sj.predict_risk(model, X, 600, landmark=400, cause="recurrence").notna()
    found = sj.adjusted_curves(model, X, "rx", values=["Obs"], y=y, landmark=400, cause="recurrence").at(1000)
    expected = sj.predict_risk(model, X[free], 600, landmark=400, cause="recurrence").mean()
    assert found["risk"].item() == pytest.approx(expected)

    X, y = infections
    model = sj.FrailtyPHRegressor().fit(X, y)
    found = sj.adjusted_curves(model, X[:1], "interferon").at(250)
    expected = sj.predict_event_count_interval(model, X[:1], [250], landmark=0)
    assert_allclose(found.iloc[:, :4], expected, rtol=5e-3)


def test_a_fine_and_gray_model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"arm": np.arange(200) % 2})
    y = pd.DataFrame({"time": rng.exponential(size=200), "event": rng.integers(3, size=200)})
    model = sj.FineGrayRegressor().fit(X, y)
    expected = sj.predict_risk_interval(model, X[:2], 1, landmark=0)
    assert_allclose(sj.adjusted_curves(model, X, "arm").at(1).iloc[:, :4], expected, rtol=5e-3)


@pytest.fixture(scope="module")
def pbc():
    columns = {"id": "id", "visit_time": "year", "event_time": "years", "event": "death"}
    table = sj.datasets.load_pbc().query("id < 120")
    return sj.make_cohort(table, **columns, baseline=["age", "trt"], varying=["log_bili"])


def test_joint_landmark_pooled_and_loaded_models(pbc):
    X, y = pbc
    landmark = make_pipeline(sj.LandmarkBuilder([1, 2], horizon=3), sj.FrailtyPHRegressor())
    sj.save(landmark.fit(X, y), file := io.BytesIO())
    noise = np.random.default_rng(0).normal(0, 8, (3, len(X)))
    pooled = sj.pool(
        [sj.FrailtyPHRegressor(formula="age + trt").fit(X.assign(age=X["age"] + each), y) for each in noise]
    )
    for model in (
        sj.JointModelPredictor(markers=["log_bili"]).fit(X, y),
        sj.load(io.BytesIO(file.getvalue())),
        pooled,
    ):
        found = sj.adjusted_curves(model, X.loc[[2]], "trt", landmark=1).at(4)
        expected = sj.predict_risk_interval(model, X.loc[[2]], 3, landmark=1)
        assert_allclose(found.iloc[:, :2], expected.iloc[:, :2], rtol=5e-3)
    risk = sj.adjusted_curves(landmark, X[:1], "log_bili", values=[0, 1.5], landmark=1).at(4)["risk"]
    ratio = np.exp(1.5 * landmark[-1].summary().loc[("hazard", "log_bili"), "coef"])
    assert np.log1p(-risk.iloc[1]) / np.log1p(-risk.iloc[0]) == pytest.approx(ratio)


def test_a_model_with_no_errors_says_so_and_gives_none(pbc):
    X, y = pbc
    model = make_pipeline(
        sj.LandmarkBuilder([0], horizon=3), sj.LandmarkPredictor(LogisticRegression(max_iter=500))
    ).fit(X, y)
    with pytest.warns(sj.UndefinedWarning, match="no standard errors"):
        curves = sj.adjusted_curves(model, X, "trt")
    expected = [sj.predict_risk(model, X.assign(trt=k), 2, landmark=0).mean() for k in (0, 1)]
    assert_allclose(curves.at(2)["risk"], expected)
    assert curves.at(2)[["se", "lower", "upper"]].isna().all(axis=None)
    assert curves.contrast(2).isna().all().tolist() == [False, True, True, True]
    with pytest.warns(sj.UndefinedWarning, match="past its follow-up"):
        assert curves.at(4)["risk"].isna().all()


def test_weights_as_repeats_and_refusals(deaths):
    X, y = (part[:200] for part in deaths)
    model, weight = sj.FrailtyPHRegressor().fit(X, y), np.arange(200) % 3
    counted = sj.adjusted_curves(
        model, X, "age", sample_weight=weight, weight_type="counts", values=[50, 70.5]
    )
    repeated = sj.adjusted_curves(model, X.take(np.repeat(np.arange(200), weight)), "age", values=[50, 70.5])
    pd.testing.assert_frame_equal(counted.contrast(1000), repeated.contrast(1000), rtol=1e-4)
    assert len(sj.adjusted_curves(model, X, "age").groups) == 3
    with pytest.raises(sj.DataError, match="no level 'Levv'"):
        sj.adjusted_curves(model, X, "rx", values=["Levv"])
    with pytest.raises(ValueError, match="no rank test"):
        counted.test()


@pytest.mark.parametrize("landmarks", [False, True])
def test_a_model_of_one_event_gives_its_own_curves(relapses, landmarks):
    X, y = (part[:200] for part in relapses)
    model = sj.FineGrayRegressor("age", cause="recurrence")
    if landmarks:
        model = make_pipeline(
            sj.LandmarkBuilder([0], 900, outcome="recurrence"), sj.FrailtyPHRegressor(formula="age")
        )
    curves = sj.adjusted_curves(model.fit(X, y), X, "age", values=[50])
    expected = sj.predict_risk(model, X.assign(age=50), 700, landmark=0, cause="recurrence").mean()
    assert curves.event == "recurrence" and curves.at(700)["risk"].item() == pytest.approx(expected)
    if not landmarks:
        with pytest.raises(ValueError, match="Fine-Gray model is of cause 'recurrence'"):
            sj.adjusted_curves(model, X, "age", cause="death")


def test_the_sample_is_one_of_the_outermost_clusters():
    rng, ward = np.random.default_rng(0), np.arange(400) // 10
    X = pd.DataFrame({"arm": np.arange(400) % 2, "ward": ward, "hospital": ward // 4})
    X["age"] = rng.normal(size=10)[X["hospital"]] + rng.normal(0, 0.3, 400)
    log_rate = X["age"] + rng.normal(0, 0.6, 40)[ward] + rng.normal(0, 0.7, 10)[X["hospital"]]
    y = pd.DataFrame({"event": True, "time": rng.exponential(np.exp(-log_rate))})
    model = sj.FrailtyPHRegressor(cluster=["ward", "hospital"]).fit(X, y)
    found, by_hospital, by_ward = (
        sj.adjusted_curves(model, X, "arm", values=[0], groups=groups).at(1)["se"].item()
        for groups in (None, "hospital", "ward")
    )
    assert found == by_hospital > by_ward
