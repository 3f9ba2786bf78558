"""The likelihood against its definition, and its derivatives against finite differences."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import sksurvjm as sj
from sksurvjm.cohort._outcome import read_outcome
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._log_likelihood import JointLikelihood
from sksurvjm.joint.likelihood._standardise import standardise_parameters
from sksurvjm.joint.spec._learning import learn_structure
from tests.joint.brute_force import cumulative, effects_grid, weibull
from tests.joint.cohorts import cohort, line_model, one_subject, simulated

B, MASS = effects_grid([[0.8, 0.05], [0.05, 0.06]])
T = np.array([0.0, 1.0, 2.5, 3.0])
Y = np.array([0.9, 0.7, 1.9, 1.6])


def line(t):
    return 0.5 + B[:, 0] + (0.2 + B[:, 1]) * t


def gaussian(times=T, values=Y):
    return np.prod([stats.norm.pdf(y, line(t), 0.4) for t, y in zip(times, values, strict=True)], axis=0)


def by_value(t):
    return weibull(t) + 0.4 * 0.7 + 0.8 * line(t)


def ordinal(y, m):
    edges = np.array([-np.inf, 0, 1.0, 2.5, np.inf])
    return special.expit(m - edges[int(y)]) - special.expit(m - edges[int(y) + 1])


def censored(y, m):
    if y <= 0.8:
        return stats.norm.cdf(0.8, m, 0.4)
    return stats.norm.sf(1.8, m, 0.4) if y >= 1.8 else stats.norm.pdf(y, m, 0.4)


FAMILIES = {
    "gaussian": ({"residual_sd": 0.4}, Y, lambda y, m: stats.norm.pdf(y, m, 0.4)),
    "censored": ({"residual_sd": 0.4}, Y, censored),
    "student_t": (
        {"residual_scale": 0.4, "df": 4},
        [0.9, 6.0, 1.9, 1.6],
        lambda y, m: stats.t.pdf(y, 4, m, 0.4),
    ),
    "bernoulli": ({}, [0, 1, 0, 1], lambda y, m: stats.bernoulli.pmf(y, special.expit(m))),
    "poisson": ({}, [0, 3, 9, 4], lambda y, m: stats.poisson.pmf(y, np.exp(m))),
    "negative_binomial": (
        {"size": 2.5},
        [0, 3, 9, 4],
        lambda y, m: stats.nbinom.pmf(y, 2.5, 2.5 / (2.5 + np.exp(m))),
    ),
    "ordinal": ({"thresholds": [1.0, 2.5]}, [0, 2, 1, 3], ordinal),
}
LIMITS = {"lower_limit": 0.8, "upper_limit": 1.8}


@pytest.mark.parametrize("n_visits", [1, 4])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_equals_brute_force(family, n_visits):
    own, values, density = FAMILIES[family]
    model = line_model(own=own, **({"marker": LIMITS} if family == "censored" else {"family": family}))
    times, values = T[-n_visits:], values[-n_visits:]
    X, y = one_subject(times, 4.0, m=values)
    measured = MASS * np.prod([density(v, line(t)) for t, v in zip(times, values, strict=True)], axis=0)
    exact = np.log(measured @ np.exp(by_value(4.0) - cumulative(by_value, 0, 4)))
    assert model.log_likelihood(X, y).item() == pytest.approx(exact, abs=1e-4)

    ratio = measured @ np.exp(-cumulative(by_value, 0, 7)) / (measured @ np.exp(-cumulative(by_value, 0, 3)))
    assert model.predict_survival_function(X, [7]).item() == pytest.approx(ratio, abs=1e-4)


def lagged(t):
    return max(t - 1.5, 0)


def area(t):
    return (0.5 + B[:, 0]) * t + (0.2 + B[:, 1]) * t**2 / 2


ASSOCIATIONS = [
    ("slope", 0, {"slope(m)": 2.0}, lambda t: 2 * (0.2 + B[:, 1])),
    ("area", 0, {"area(m)": 0.3}, lambda t: 0.3 * area(t)),
    (
        "random_effects",
        0,
        {"random_effects(m: Intercept)": 0.7, "random_effects(m: time)": -1.0},
        lambda t: B @ [0.7, -1.0],
    ),
    (
        ["value", "area"],
        1.5,
        {"value(m)": 0.5, "area(m)": 0.2},
        lambda t: 0.5 * line(lagged(t)) + 0.2 * area(lagged(t)),
    ),
]


@pytest.mark.parametrize(("association", "lag", "coef", "effect"), ASSOCIATIONS)
def test_each_association_equals_brute_force(association, lag, coef, effect):
    def log_hazard(t):
        return weibull(t) + effect(t)

    exact = np.log((MASS * gaussian()) @ np.exp(log_hazard(4.0) - cumulative(log_hazard, 0, 1.5, 4)))
    model = line_model(coef, association=association, lag=lag)
    assert model.log_likelihood(*one_subject(T, 4.0, m=Y)).item() == pytest.approx(exact, abs=2e-5)


def test_curved_trajectory_with_a_covariate_equals_brute_force():
    def curve(t):
        return 0.5 + B[:, 0] + 0.1 * 0.7 * t + (0.05 + B[:, 1] / 4) * t**2

    def log_hazard(t):
        slope = 0.1 * 0.7 + (0.1 + B[:, 1] / 2) * t
        area = (0.5 + B[:, 0]) * t + 0.035 * t**2 + (0.05 + B[:, 1] / 4) * t**3 / 3
        return np.log(0.1) + 0.5 * curve(t) + slope - 0.1 * area

    model = sj.JointModelPredictor.from_parameters(
        {"value(m)": 0.5, "slope(m)": 1.0, "area(m)": -0.1},
        marker_parameters={"m": {"Intercept": 0.5, "x:time": 0.1, "I(time ** 2)": 0.05, "residual_sd": 0.4}},
        baseline_parameters={"rate": 0.1},
        random_effects_covariance=[[0.8, 0.05 / 4], [0.05 / 4, 0.06 / 16]],
        trajectory="x:time + I(time**2)",
        random="I(time**2)",
        association=["value", "slope", "area"],
    )
    measured = MASS * np.prod([stats.norm.pdf(y, curve(t), 0.4) for t, y in zip(T, Y, strict=True)], axis=0)
    exact = np.log(measured @ np.exp(log_hazard(4.0) - cumulative(log_hazard, 0, 4)))
    assert model.log_likelihood(*one_subject(T, 4.0, m=Y)).item() == pytest.approx(exact, abs=2e-5)


@pytest.mark.parametrize("pre_entry", ["history", "first_value", "entrants"])
def test_delayed_entry_and_a_step_covariate_equal_brute_force(pre_entry):
    # The dose changes at 2.5, and the value recorded at the event never acts on it.
    first = [1.0, np.nan] if pre_entry == "history" else [np.nan, 1.0]
    X, y = one_subject(
        [0, 1, 2.5, 3, 4], 4.0, entry=1.0, m=[np.nan, *Y[1:], np.nan], dose=[*first, 3.0, np.nan, 9.0]
    )
    model = line_model({"x": 0.4, "dose": 0.3, "value(m)": 0.8}, pre_entry=pre_entry)

    def log_hazard(t):
        return by_value(t) + 0.3 * (1 if t <= 2.5 else 3)

    prior = MASS * np.exp(-cumulative(log_hazard, 0, 1) * (pre_entry != "entrants"))
    measured = prior * gaussian(T[1:], Y[1:])
    exact = np.log(measured @ np.exp(log_hazard(4.0) - cumulative(log_hazard, 1, 2.5, 4)) / prior.sum())
    assert model.log_likelihood(X, y).item() == pytest.approx(exact, abs=2e-5)

    alive = [measured @ np.exp(-cumulative(log_hazard, 1, 2.5, t)) for t in (3.5, 5)]
    assert sj.predict_survival(model, X, [5], landmark=3.5).iloc[0, 0] == pytest.approx(
        alive[1] / alive[0], abs=2e-5
    )


def test_a_step_covariate_unknown_before_entry_names_the_choices():
    X, y = one_subject([1, 2], 4.0, entry=1.0, m=Y[:2], dose=[1.0, 3.0])
    with pytest.raises(sj.DataError, match=r"'dose'.*first_value.*entrants"):
        line_model({"dose": 0.3, "value(m)": 0.8}).log_likelihood(X, y)
    X, y = one_subject([1, 2], 4.0, entry=1.0, m=Y[:2], dose=[np.nan, 3.0])
    with pytest.raises(sj.DataError, match="'dose' is NaN"):
        line_model({"dose": 0.3, "value(m)": 0.8}, pre_entry="first_value").log_likelihood(X, y)


def test_a_gap_in_risk_adds_no_hazard():
    table = pd.DataFrame(
        {"id": 1, "start": [0, 3.0], "stop": [1, 4.0], "event": [0, 1], "x": 0.7, "m": Y[[0, 3]]}
    )
    X, y = sj.from_start_stop(
        table, id="id", start="start", stop="stop", event="event", baseline=["x"], varying=["m"]
    )
    exposure = cumulative(by_value, 0, 1) + cumulative(by_value, 3, 4)
    exact = np.log((MASS * gaussian(T[[0, 3]], Y[[0, 3]])) @ np.exp(by_value(4.0) - exposure))
    assert line_model().log_likelihood(X, y).item() == pytest.approx(exact, abs=2e-5)


def test_the_projected_integral_equals_the_full_one():
    covariance = np.array([[8, 1, -3, 0], [1, 0.6, -0.5, -0.1], [-3, -0.5, 6, 0.2], [0, -0.1, 0.2, 0.3]]) / 10
    b, mass = effects_grid(covariance, size=27, reach=5.2)

    def log_hazard(t):
        return np.log(0.1) + 0.8 * (0.5 + b[:, 0] + b[:, 1] * t) - 0.6 * (b[:, 2] + (0.1 + b[:, 3]) * t)

    density = stats.norm.pdf(1.2, 0.5 + b[:, 0] + b[:, 1], 0.8) * stats.norm.pdf(
        -0.3, b[:, 2] + 2 * (0.1 + b[:, 3]), 0.9
    )
    exact = np.log((mass * density) @ np.exp(log_hazard(3.0) - cumulative(log_hazard, 0, 3)))
    model = sj.JointModelPredictor.from_parameters(
        {"value(a)": 0.8, "value(b)": -0.6},
        marker_parameters={
            "a": {"Intercept": 0.5, "time": 0.0, "residual_sd": 0.8},
            "b": {"Intercept": 0.0, "time": 0.1, "residual_sd": 0.9},
        },
        baseline_parameters={"rate": 0.1},
        random_effects_covariance=covariance,
    )
    X, y = one_subject([1, 2], 3.0, a=[1.2, np.nan], b=[np.nan, -0.3])
    assert model.log_likelihood(X, y).item() == pytest.approx(exact, abs=2e-5)


def with_a_dose(**options):
    subjects, visits = sj.datasets.make_joint(60, random_state=3, **options)
    return cohort(subjects, visits.assign(dose=np.arange(len(visits)) % 3))


DERIVATIVE_CASES = {
    **{
        name: ({"markers": [name]}, {"markers": [sj.Marker("m1", family=name)]})
        for name in FAMILIES
        if name != "censored"
    },
    "censored": ({}, {"markers": [sj.Marker("m1", lower_limit=0.0, upper_limit=2.5)]}),
    "mixed": (
        {"markers": ["gaussian", "negative_binomial"]},
        {"markers": ["m1", sj.Marker("m2", family="negative_binomial", random="1")], "covariance": "block"},
    ),
    "projected": ({"markers": 3}, {"markers": ["m1", "m2", "m3"], "association": ["value", "slope"]}),
    "causes and entry": (
        {"n_causes": 2, "max_entry": 3},
        {"markers": ["m1"], "formula": "age + dose", "pre_entry": "first_value", "baseline": "weibull"},
    ),
    "groups": ({}, {"markers": ["m1"], "strata": "x", "covariance_by": "x", "association": "area", "lag": 1}),
    "splines": ({}, {"markers": ["m1"], "trajectory": "ns(time, 2) + x", "random": "ns(time, 2)"}),
}


@pytest.mark.parametrize("name", DERIVATIVE_CASES)
def test_derivatives_equal_finite_differences(name):
    data, settings = DERIVATIVE_CASES[name]
    X, y = with_a_dose(**data)
    weight = 1.0 + np.arange(len(y)) % 2
    structure, subjects = learn_structure(sj.JointModelPredictor(**settings), X, read_outcome(y), weight)
    scaling = standardise_parameters(structure, subjects, weight)
    likelihood = JointLikelihood(structure, subjects, weight, Integration(resolution=4), None)
    rng = np.random.default_rng(0)
    at = scaling(rng.normal(0, 0.15, structure.n_parameters))
    _, gradient, information = likelihood(at)
    for move in rng.normal(size=(3, len(at))) @ scaling.axes.T:
        above, below = likelihood(at + 1e-4 * move), likelihood(at - 1e-4 * move)
        assert (above[0] - below[0]) / 2e-4 == pytest.approx(gradient @ move, rel=1e-5, abs=1e-3)
        numeric = (below[1] - above[1]) / 2e-4 @ scaling.axes
        np.testing.assert_allclose(
            move @ information @ scaling.axes, numeric, atol=1e-5 * np.abs(numeric).max()
        )


@pytest.mark.parametrize("families", [["gaussian"], ["gaussian", "bernoulli"]])
def test_sampling_agrees_with_quadrature(families):
    X, y, _ = simulated(200, markers=families)
    markers = [
        sj.Marker(f"m{k + 1}", family=family, random="1" if k else "time")
        for k, family in enumerate(families)
    ]
    exact, sampled, again = (
        sj.JointModelPredictor(markers, integration=method).fit(X, y)
        for method in ("auto", "sampling", "sampling")
    )
    assert np.isnan(exact.integration_error_)
    assert 0 < sampled.integration_error_ < 0.1
    assert abs(sampled.log_likelihood_ - exact.log_likelihood_) < 4 * sampled.integration_error_
    assert sampled.log_likelihood_ == again.log_likelihood_
    a, b = exact.summary(), sampled.summary()
    assert (abs(a["coef"] - b["coef"]) < 0.03 * a["se"]).all()
    np.testing.assert_allclose(b["se"], a["se"], rtol=0.02)
    new = sj.as_of(X, 2)
    np.testing.assert_allclose(
        sampled.predict_survival_function(new, [5]), exact.predict_survival_function(new, [5]), atol=0.002
    )


@pytest.mark.parametrize("name", ["causes and entry", "groups", "student_t", "ordinal"])
def test_each_subjects_score_is_the_gradient_of_their_own_likelihood(name):
    data, settings = DERIVATIVE_CASES[name]
    X, y = with_a_dose(**data)
    weight = 1.0 + np.arange(len(y)) % 2
    structure, subjects = learn_structure(sj.JointModelPredictor(**settings), X, read_outcome(y), weight)
    scaling, fine = standardise_parameters(structure, subjects, weight), Integration(resolution=4)
    at, move = scaling.start, scaling.axes @ np.random.default_rng(0).normal(size=structure.n_parameters)
    scores = JointLikelihood(structure, subjects, weight, fine, None).scores(at)
    for subject in (0, 31, 59):
        alone = JointLikelihood(structure, subjects.take(np.array([subject])), np.ones(1), fine, None)
        numeric = (alone(at + 1e-4 * move)[0] - alone(at - 1e-4 * move)[0]) / 2e-4
        assert scores[subject] @ move == pytest.approx(numeric, abs=1e-4)
