import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_validate

import sksurvjm as sj
from tests.joint.cohorts import cohort

CASES = ["pbc_value", "pbc_piecewise", "pbc_value_slope", "pbc_area", "pbc_two_markers", "pbc_five_markers"]


@pytest.fixture(scope="module")
def late_entry(reference):
    return cohort(reference("late_entry_subjects"), reference("late_entry_visits"))


@pytest.mark.parametrize("name", [*CASES, "pbc_competing", "late_entry"])
def test_reference_fit(name, reference, request):
    case = reference("joint")[name]
    spec, (X, y) = case["model"], request.getfixturevalue(case["data"])
    model = sj.JointModelPredictor(
        spec["markers"],
        association=spec.get("association", "value"),
        baseline=spec["baseline"],
        knots=spec.get("knots"),
    ).fit(X, y)
    table = model.summary()
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=0.02)
    assert model.log_likelihood(X, y).sum() == pytest.approx(model.log_likelihood_, abs=1e-4)

    several = len(case["hazard"]) > 1
    parts = {"hazard" + cause[-2:] * several: terms for cause, terms in case["hazard"].items()} | case[
        "markers"
    ]
    for part, terms in parts.items():
        for term, expected in terms.items():
            if term == "residual_sd":
                row = table.loc[("variance", f"residual_sd({part})")]
                assert row["coef"] == pytest.approx(expected, abs=0.03 * row["se"])
            else:
                assert table.loc[(part, term), "coef"] == pytest.approx(expected[0], abs=0.03 * expected[1])
                assert table.loc[(part, term), "se"] == pytest.approx(expected[1], rel=0.02)
    covariance = np.array(case["random_effects_covariance"])
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    np.testing.assert_allclose(model.random_effects_covariance_ / scale, covariance / scale, atol=0.002)
    if "weibull_shape" in case:
        shape = table.xs("shape", level="term")
        assert (abs(shape["coef"] - case["weibull_shape"]) < 0.03 * shape["se"]).all()
    if curves := case.get("survival"):
        new = X.loc[list(map(int, curves["by_id"]))]
        survival = sj.predict_survival(model, new, curves["times"], landmark=curves["landmark"])
        np.testing.assert_allclose(survival, list(curves["by_id"].values()), atol=0.001)


def worked_model(support, weights):
    # The marker's random intercept is b / 2, so the hazard doubles for every half of it.
    return sj.JointModelPredictor.from_parameters(
        {"x": np.log(2), "random_effects(m: Intercept)": 2 * np.log(2)},
        marker_parameters={"m": {"Intercept": 2, "x": 0.3, "residual_sd": 0.5}},
        baseline_parameters={"rate": 0.1},
        support=support,
        weights=weights,
        trajectory="x",
        random="1",
        association="random_effects",
    )


def test_worked_examples():
    patients = pd.DataFrame({"id": ["a", "b"], "x": [1, 0], "t": 1.0, "m": [2.8, 2.5]})
    X = sj.nest_visits(patients, id="id", visit_time="t", baseline=["x"], varying=["m"])
    known = sj.predict_survival(worked_model([0], [1]), X, [3], landmark=1)
    np.testing.assert_allclose(known[3], [0.670320, 0.818731], atol=1e-6)

    model = worked_model([0, 0.5], [0.6, 0.4])
    np.testing.assert_allclose(model.predict_random_effects(X).weights[1], [0.473658, 0.498634], atol=1e-6)
    np.testing.assert_allclose(
        sj.predict_survival(model, X, [3], landmark=1)[3], [0.565646, 0.744728], atol=1e-6
    )


@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
def test_three_spline_trajectories_converge_in_every_fold(pbc):
    model = sj.JointModelPredictor(
        ["log_bili", "albumin", "log_protime"], trajectory="ns(time, 3)", random="ns(time, 3)"
    )
    scorer = sj.dynamic_scorer("auc", landmarks=[2], horizon=3)
    folds = KFold(5, shuffle=True, random_state=0)
    result = cross_validate(model, *pbc, cv=folds, scoring=scorer, return_estimator=True, error_score="raise")
    assert all(fitted.converged_ for fitted in result["estimator"])
    assert result["test_score"].mean() > 0.85


SIMULATED = {
    "id": "id",
    "visit_time": "t",
    "event_time": "time",
    "event": "death",
    "baseline": ["x"],
    "varying": ["m"],
}
FORMULAS = {
    "pbc_value_by_trt": "age + value(log_bili) * trt",
    "pbc_value_by_time": "age + trt + value(log_bili):time",
}


@pytest.mark.parametrize("name", [*FORMULAS, "illness_joint", "recurrent_joint", "interval_joint"])
def test_reference_fit_of_a_wider_model(name, reference, pbc):
    case, data = reference("events")[name], name.removesuffix("_joint")
    if name in FORMULAS:
        marker, (X, y) = "log_bili", pbc
    else:
        options = {"event_after": "lower"} if data == "interval" else {"events": reference(f"{data}_events")}
        options |= {"recurrent": ["admission"]} if data == "recurrent" else {}
        tables = reference(f"{data}_subjects"), reference(f"{data}_visits")
        marker, (X, y) = "m", sj.make_cohort(*tables, **SIMULATED, **options)
    model = sj.JointModelPredictor([marker], FORMULAS.get(name), baseline="weibull").fit(X, y)
    table = model.summary()
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(case["log_likelihood"], abs=0.02)
    assert model.log_likelihood(X, y).sum() == pytest.approx(model.log_likelihood_, abs=1e-3)
    parts = case["hazard"] | {marker: case["marker"]}
    if "frailty_power" in case:
        parts["frailty"] = {"power": case["frailty_power"]}
        assert model.frailty_variance_ == pytest.approx(case["frailty_variance"], rel=0.02)
    for part, terms in parts.items():
        for term, (estimate, se) in terms.items():
            assert table.loc[(part, term), "coef"] == pytest.approx(estimate, abs=0.03 * se)
            assert table.loc[(part, term), "se"] == pytest.approx(se, rel=0.02)
    shape = table.xs("shape", level="term")
    assert (
        abs(shape["coef"] - [case["weibull_shape"][part] for part in model.parts_]) < 0.03 * shape["se"]
    ).all()
