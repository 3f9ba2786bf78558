"""Offsets, changing effects, modified associations, transformed markers and doses in a trajectory."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import sksurvjm as sj
from sksurvjm import JointModelPredictor, Marker
from tests.joint.brute_force import cumulative, effects_grid, weibull
from tests.joint.cohorts import cohort, line_model, one_subject, simulated

B, MASS = effects_grid([[0.8, 0.05], [0.05, 0.06]], size=101, reach=7)
T, Y = np.array([0.0, 1.0, 2.5, 3.0]), np.array([0.9, 0.7, 1.9, 1.6])


def line(t):
    return 0.5 + B[:, 0] + (0.2 + B[:, 1]) * t


def check_against_brute_force(model, X, y, log_hazard, curve=line, corners=(), **options):
    """Compare the likelihood of an event at 4, and survival from 3 to 6."""

    def survival(stop):
        return np.exp(-cumulative(log_hazard, 0, *(c for c in corners if c < stop), stop))

    measured = MASS * np.prod([stats.norm.pdf(v, curve(t), 0.4) for t, v in zip(T, Y, strict=True)], axis=0)
    if y is not None:
        exact = np.log(measured @ (np.exp(log_hazard(4.0)) * survival(4)))
        assert model.log_likelihood(X, y).item() == pytest.approx(exact, abs=3e-5)
    found = sj.predict_survival(model, X, [6], landmark=3, **options).iloc[0, 0]
    assert found == pytest.approx(measured @ survival(6) / (measured @ survival(3)), abs=3e-5)
    return measured * survival(3) / (measured @ survival(3))


TERMS = {
    "offset(2 * x)": ({"value(m)": 0.8}, lambda t: 1.4 + 0.8 * line(t)),
    "x + x:log(time)": (
        {"x": 0.4, "x:log(time)": 0.5, "value(m)": 0.8},
        lambda t: 0.28 + 0.35 * np.log(t) + 0.8 * line(t),
    ),
    "value(m) * x": (
        {"x": 0.4, "value(m)": 0.8, "value(m):x": -0.5},
        lambda t: 0.28 + (0.8 - 0.35) * line(t),
    ),
    "value(m):time + slope(m):x": (
        {"value(m)": 0.8, "value(m):time": -0.1, "slope(m):x": 2.0},
        lambda t: (0.8 - 0.1 * t) * line(t) + 1.4 * (0.2 + B[:, 1]),
    ),
    "area(m):I(1.0 * (time > 2)):x": (
        {"value(m)": 0.3, "area(m):I(1.0 * (time > 2)):x": 0.2},
        lambda t: 0.3 * line(t) + 0.14 * (t > 2) * t * line(t / 2),
    ),
}


@pytest.mark.parametrize("formula", TERMS)
def test_each_kind_of_term_equals_brute_force(formula):
    coef, effect = TERMS[formula]
    model, (X, y) = line_model(coef, formula=formula), one_subject(T, 4.0, m=Y)
    posterior = check_against_brute_force(model, X, y, lambda t: weibull(t) + effect(t), corners=[2])
    assert model.predict(X).item() == pytest.approx(posterior @ effect(3.0), abs=1e-4)


def test_a_formula_for_each_cause():
    X, y, _ = simulated(300, n_causes=2)
    formulas = {"hazard 1": "x + offset(0.25 * age)", "hazard 2": "age + value(m1):x"}
    model = JointModelPredictor(["m1"], formulas, baseline="weibull").fit(X, y)
    table = model.summary()
    assert list(table.loc["hazard 1"].index) == ["x", "value(m1)"]
    assert list(table.loc["hazard 2"].index) == ["age", "value(m1)", "value(m1):x"]
    # At the maximum, each cause's martingale residuals solve the score equations of its own terms only.
    residuals = model.residuals(X, y)
    np.testing.assert_allclose([X["x"] @ residuals[1], X["age"] @ residuals[2]], 0, atol=1e-3)
    assert abs(X["age"] @ residuals[1]) > 0.5
    rebuilt = JointModelPredictor.from_parameters(
        [dict(zip(model.terms_, row, strict=True)) for row in model.coef_],
        marker_parameters=model.marker_parameters_,
        baseline="weibull",
        baseline_parameters=model.baseline_parameters_,
        random_effects_covariance=model.random_effects_covariance_,
        formula=formulas,
    )
    assert rebuilt.log_likelihood(X, y).sum() == pytest.approx(model.log_likelihood_, abs=1e-4)


def test_an_association_by_group_is_the_same_fit_in_any_coding():
    X, y, _ = simulated(200)
    plain = JointModelPredictor(["m1"], "value(m1) * x").fit(X, y)
    far = JointModelPredictor(["m1"], "value(m1) * x").fit(X.assign(x=2005 + X["x"]), y)
    assert far.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-5)
    ratio = plain.contrast({"value(m1)": 1, "x": 1}, {"value(m1)": 0, "x": 1})
    terms = [("hazard", "value(m1)"), ("hazard", "value(m1):x")]
    assert ratio["coef"].item() == pytest.approx(plain.summary().loc[terms, "coef"].sum())
    assert ratio["se"].item() == pytest.approx(
        plain.coef_covariance_.loc[terms, terms].to_numpy().sum() ** 0.5
    )
    assert plain.anova().loc[("hazard", "value(m1)"), "df"] == 2


def dose(t):
    return 1.0 if t < 1 else 3.0 if t < 4 else 0.0


def dosed(t, level=dose):
    return line(t) - 0.3 * level(t)


def dosed_area(t):
    return t * line(t / 2) - 0.3 * (min(t, 1) + 3 * np.clip(t - 1, 0, 3))


@pytest.mark.parametrize(
    ("association", "lag", "summary"),
    [
        ("value", 0, lambda t: dosed(t, lambda t: dose(t - 1e-9))),
        ("value", 0.5, lambda t: dosed(max(t - 0.5, 0))),
        ("area", 0, lambda t: dosed_area(t)),
        ("slope", 0, lambda t: 0.2 + B[:, 1]),
    ],
)
def test_a_dose_in_the_trajectory_equals_brute_force(association, lag, summary):
    # A measurement sees the dose of its own visit, and the dose recorded at the event never acts on it.
    X, y = one_subject([*T, 4], 4.0, m=[*Y, np.nan], dose=[1, 3, 3, np.nan, 0])
    own = {"dose": -0.3, "residual_sd": 0.4}
    model = line_model(
        {f"{association}(m)": 0.4}, own=own, trajectory="time + dose", association=association, lag=lag
    )
    plan = pd.DataFrame({"time": [4.0], "dose": [0.0]})
    corners = [0.5, 1, 1.5, 4, 4.5]
    check_against_brute_force(model, X, y, lambda t: weibull(t) + 0.4 * summary(t), dosed, corners, path=plan)


def test_a_planned_dose_moves_the_forecast():
    X = one_subject(T, 9.0, m=Y, dose=[1, 3, 3, 3])[0]
    model = line_model(own={"dose": -0.3, "residual_sd": 0.4}, trajectory="time + dose")
    plan = pd.DataFrame({"time": [4.0], "dose": [1.0]})
    change = model.predict_markers(X, [3.5, 5], path=plan) - model.predict_markers(X, [3.5, 5])
    np.testing.assert_allclose(change, [[0] * 5, [0.6] * 5], atol=1e-9)


def test_a_dose_unknown_before_entry_names_the_choices():
    X, y = one_subject([1, 2], 4.0, entry=1.0, m=Y[:2], dose=[1.0, 3.0])
    options = {"own": {"dose": -0.3, "residual_sd": 0.4}, "trajectory": "time + dose"}
    with pytest.raises(sj.DataError, match=r"'dose'.*first_value.*entrants"):
        line_model(**options).log_likelihood(X, y)
    known = one_subject([0, 1, 2], 4.0, entry=1.0, m=[np.nan, *Y[:2]], dose=[1.0, 1.0, 3.0])
    found = line_model(**options, pre_entry="first_value").log_likelihood(X, y)
    assert found.item() == pytest.approx(line_model(**options).log_likelihood(*known).item(), abs=1e-12)


def test_simulation_recovers_a_dose_effect_and_a_changing_association():
    rng, n = np.random.default_rng(1), 1200
    subjects = pd.DataFrame({"id": range(n), "x": rng.integers(0, 2, n), "entry": rng.uniform(0, 1, n)})
    visits = pd.DataFrame({"id": np.repeat(range(n), 5), "t": np.tile(np.arange(0, 10, 2.0), n), "m": np.nan})
    X, _ = cohort(
        subjects.assign(time=10, event=0), visits.assign(dose=rng.integers(0, 3, len(visits))), ["x"]
    )
    settings = {"formula": "x + value(log(m)):time", "trajectory": "time + dose", "baseline": "weibull"}
    settings["markers"] = [Marker("m", transform="log")]
    coef = [
        {"x": x, "value(log(m))": a, "value(log(m)):time": b}
        for x, a, b in [(0.4, 1.0, -0.12), (0, 0.2, 0.05)]
    ]
    marker = {"Intercept": 0.5, "time": 0.1, "dose": -0.4, "residual_sd": 0.3}
    truth = JointModelPredictor.from_parameters(
        coef,
        marker_parameters={"m": marker},
        baseline_parameters=[{"rate": 0.05, "shape": 1.2}, {"rate": 0.03, "shape": 1.0}],
        random_effects_covariance=[[0.8, 0.02], [0.02, 0.02]],
        **settings,
    )
    table = JointModelPredictor(**settings).fit(*truth.simulate(X, 10, random_state=0)).summary()
    assert (abs(table["coef"] - truth.summary()["coef"]) < 3 * table["se"]).all()
    assert table.loc[[("hazard 1", "value(log(m)):time"), ("log(m)", "dose")], "upper"].max() < 0


TRANSFORMS = {
    "log": (np.exp, lambda v: 1 / v),
    "sqrt": (np.square, lambda v: 0.5 / np.sqrt(v)),
    "logit": (special.expit, lambda v: 1 / (v * (1 - v))),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transformed_marker_is_the_model_of_its_transform_with_a_jacobian(transform):
    inverse, slope = TRANSFORMS[transform]
    subjects, visits = sj.datasets.make_joint(150, random_state=0)
    visits["m1"] = 0.2 * visits["m1"] + 2
    visits["raw"] = inverse(visits["m1"])
    X, y = cohort(subjects, visits)
    plain = JointModelPredictor(["m1"], "value(m1):x").fit(X, y)
    model = JointModelPredictor([Marker("raw", transform=transform)], "value(raw):x").fit(X, y)
    assert model.terms_ == [f"value({transform}(raw))", f"value({transform}(raw)):x"]
    np.testing.assert_allclose(model.summary(), plain.summary(), rtol=1e-5, atol=1e-9)
    assert model.log_likelihood_ == pytest.approx(plain.log_likelihood_ + np.log(slope(visits["raw"])).sum())
    assert model.log_likelihood(X, y).sum() == pytest.approx(model.log_likelihood_, abs=1e-4)
    ours, theirs = (one.predict_markers(sj.as_of(X[:5], 2), [3, 5]) for one in (model, plain))
    np.testing.assert_allclose(
        ours[["new_lower", "new_upper"]], inverse(theirs[["new_lower", "new_upper"]]), rtol=1e-5
    )
    assert set(ours.index.get_level_values("marker")) == {"raw"}


def test_the_forecast_of_a_logged_marker_is_the_mean_of_a_log_normal():
    model = line_model({"value(log(m))": 0.0}, marker={"transform": "log"})
    row = model.predict_markers(one_subject([0], 9.0, m=[np.nan])[0], [2]).iloc[0]
    variance = 0.8 + 4 * 0.05 + 4 * 0.06
    expected = np.exp(0.9 + 0.08 + np.array([variance / 2, *stats.norm.interval(0.95, 0, variance**0.5)]))
    np.testing.assert_allclose(row[["mean", "lower", "upper"]], expected, rtol=1e-5)


def test_a_value_outside_the_domain_names_its_subjects_unless_it_is_below_a_limit():
    X, y = one_subject([0, 1], 4.0, m=[0.0, 2.0])
    with pytest.raises(sj.DataError, match=r"above 0 under transform='log', but has 0.* for subjects 1"):
        line_model({"value(log(m))": 0.8}, marker={"transform": "log"}).log_likelihood(X, y)
    limited = line_model({"value(log(m))": 0.8}, marker={"transform": "log", "lower_limit": 0.5})
    logged = line_model({"value(m)": 0.8}, marker={"lower_limit": np.log(0.5)})
    expected = logged.log_likelihood(*one_subject([0, 1], 4.0, m=[-9, np.log(2)])).item() - np.log(2)
    assert limited.log_likelihood(X, y).item() == pytest.approx(expected)
    for marker in Marker("m", transform="cube"), Marker("m", transform="log", family="poisson"):
        with pytest.raises(ValueError, match="transform of 'm'"):
            JointModelPredictor([marker]).fit(X, y)


@pytest.mark.parametrize("lag", [0.0, 0.7])
@pytest.mark.parametrize("term", ["I(1.0 * (time > 2))", "I(1.0 * (time >= 2))", "maximum(time - 2, 0)"])
def test_a_slope_at_a_corner_is_the_one_on_its_own_side(term, lag):
    marker = {"trajectory": f"time + {term}", "association": "slope", "lag": lag}
    model = line_model({"slope(m)": 1.5}, own={term: 0.8, "residual_sd": 0.4}, marker=marker)
    corner = 2 + lag
    at, before = (
        model.log_likelihood(*one_subject(T[:2], time, m=Y[:2])).item() for time in (corner, corner - 1e-3)
    )
    assert at == pytest.approx(before, abs=2e-3)
    X = one_subject(T[:2], 4.0, m=Y[:2])[0]
    at, after = (model.predict(sj.as_of(X, time)).item() for time in (corner, corner + 1e-3))
    assert at == pytest.approx(after, abs=2e-3)
