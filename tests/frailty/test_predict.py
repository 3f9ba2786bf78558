"""Predictions against closed forms and simulation, and the rules that every prediction follows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model
from sksurvjm.base import copy_averaging

MARKERS = "age + log_bili + albumin"
GAMMA = {"frailty": "gamma", "frailty_parameters": {"variance": 0.5}}
NAMES = {"id": "id", "start": "start", "stop": "stop", "event": "event"}


def history(*rows, **options):
    table = pd.DataFrame(rows, columns=["start", "stop", "event", "x"]).assign(id=1)
    return sj.from_start_stop(table, **NAMES, varying=["x"], **options)[0]


def stated(rate=0.1, **options):
    return Model.from_parameters({"x": np.log(2)}, baseline_parameters={"rate": rate}, **options)


def test_the_history_updates_the_frailty_once():
    X, model = history((0, 1, 0, 0), (1, 9, 0, 1)), stated(**GAMMA)
    past, future = 0.1 + 0.2 * 2, 0.2 * 2
    expected = ((1 + 0.5 * past) / (1 + 0.5 * (past + future))) ** 2
    assert_allclose(sj.predict_survival(model, X, [5, 3, 1], landmark=3), [[expected, 1, 1]])
    assert_allclose(model.predict_survival_function(X, [5], landmark=3), expected)
    assert_allclose(
        sj.predict_survival(model, X, [5], landmark=3, plug_in=True), np.exp(-future / (1 + 0.5 * past))
    )
    assert_allclose(model.predict(sj.as_of(X, 3)), np.log(2 / (1 + 0.5 * past)))
    assert_allclose(model.row_hazard(X, 3.0), [np.nan, 0.2 / (1 + 0.5 * past)], rtol=1e-6)


def test_a_planned_path_changes_the_hazard_from_its_time():
    X, plan = history((0, 20, 0, 0)), {"time": [6, 8], "x": [1, 0]}
    found = sj.predict_survival(stated(), X, [5, 7, 10], landmark=2, path=plan)
    assert_allclose(-np.log(found), [[0.3, 0.6, 1.0]])


def test_entrants_are_updated_only_since_entry():
    X = history((4, 9, 0, 0))
    for pre_entry, past in (("entrants", 0.2), ("first_value", 0.6)):
        frailty = stated(**GAMMA, pre_entry=pre_entry).predict_frailty(sj.as_of(X, 6))
        assert frailty["frailty"].item() == pytest.approx(1 / (1 + 0.5 * past))


def test_recurrences_update_the_frailty_and_gaps_do_not():
    X, model = history((0, 1, 1, 0), (1, 2, 1, 0), (4, 9, 0, 0), recurrent=True), stated(**GAMMA)
    shape, rate = 2 + 2, 2 + 0.1 * 3
    assert_allclose(sj.predict_event_count(model, X, [5, 15], landmark=5), [[0, shape / rate]])
    assert_allclose(sj.predict_survival(model, X, [15], landmark=5), (rate / (rate + 1)) ** shape)
    assert_allclose(model.predict_frailty(sj.as_of(X, 1))["frailty"], 3 / 2.1)


@pytest.mark.parametrize(
    "frailty", [{}, GAMMA, {**GAMMA, "frailty": "lognormal", "random": "1 + x"}], ids=str
)
def test_gap_time_with_a_constant_hazard_is_calendar_time(frailty):
    if "random" in frailty:
        frailty = {**frailty, "frailty_parameters": {"variance": [[0.3, 0.1], [0.1, 0.2]]}}
    X, plan = history((0, 1, 1, 0), (1, 9, 0, 1), recurrent=True), {"time": [6], "x": [0]}
    counts = [
        sj.predict_event_count(stated(0.3, time_scale=scale, **frailty), X, [2, 4, 10], landmark=2, path=plan)
        for scale in ("calendar", "gap")
    ]
    assert_allclose(*counts, rtol=1e-3)


def test_gap_time_count_equals_simulation():
    weibull = {"baseline": "weibull", "baseline_parameters": {"rate": 0.3, "shape": 2}}
    model = Model.from_parameters({"x": 0.0}, time_scale="gap", **weibull, **GAMMA)
    X, rng = history((0, 2, 1, 0), (2, 9, 0, 0), recurrent=True), np.random.default_rng(0)
    z = rng.gamma(3, 1 / (2 + 0.3 * (4 + 1)), (200_000, 1))
    draws = rng.exponential(size=(200_000, 20)) / (0.3 * z)
    draws[:, 0] += 1
    events = 2 + np.cumsum(np.sqrt(draws), axis=1)
    expected = [np.sum(events <= time, axis=1).mean() for time in (5, 9)]
    assert_allclose(sj.predict_event_count(model, X, [5, 9], landmark=3).iloc[0], expected, rtol=5e-3)
    assert sj.predict_risk(model, X, 2, landmark=3).item() == pytest.approx(
        np.mean(events[:, 0] <= 5), abs=3e-3
    )


def test_random_coefficients_predict_by_the_ratio_of_likelihoods():
    model = stated(
        frailty="lognormal", random="1 + x", frailty_parameters={"variance": [[0.5, 0.1], [0.1, 0.4]]}
    )
    X = history((0, 1, 0, 0), (1, 9, 0, 1))
    survived = [
        model.log_likelihood(X, pd.DataFrame({"event": False, "time": t}, X.index)).item() for t in (3, 7)
    ]
    assert_allclose(
        sj.predict_survival(model, X, [7], landmark=3), np.exp(np.diff(survived).item()), rtol=1e-5
    )


def test_competing_incidence_equals_its_integral():
    model = Model.from_parameters(
        [{"x": 0.5}, {"x": -0.5}],
        baseline="weibull",
        baseline_parameters=[{"rate": 0.2, "shape": 0.7}, {"rate": 0.05, "shape": 2}],
        **GAMMA,
    )

    def density(t):
        first, second = 0.2 * np.exp(0.5) * t**0.7, 0.05 * np.exp(-0.5) * t**2
        return 0.7 * first / t * (1 + first / 2) ** -3 * (1 + second / 2) ** -2

    found = model.predict_cumulative_incidence(pd.DataFrame({"x": [1.0]}), [1, 8])[0]
    assert_allclose(found[1], [integrate.quad(density, 0, t)[0] for t in (1, 8)], atol=1e-5)
    assert_allclose(found.sum(axis=0), 1)


def test_competing_incidence_without_covariates_is_near_aalen_johansen(pbc_competing):
    X, y = pbc_competing
    times = np.unique(y["time"][(y["event"] > 0) & (y["time"] <= 8)])
    at_risk = np.sum(y["time"].to_numpy() >= times[:, None], axis=1)
    rates = (
        np.array([[np.sum((y["time"] == t) & (y["event"] == k)) for t in times] for k in (1, 2)]) / at_risk
    )
    before = np.append(1, np.cumprod(1 - rates.sum(axis=0))[:-1])
    estimate, se = Model(None).fit(X[[]], y).predict_cumulative_incidence_se(X[[]][:1], [8])
    assert_allclose(estimate[0, 1:, 0], rates @ before, rtol=3e-3)
    # The delta-method variance of that estimator, from independent Poisson increments.
    later = np.cumsum((rates[1] * before)[::-1])[::-1]
    variance = (later**2 * rates[0] + (before - later) ** 2 * rates[1]) @ (1 / at_risk)
    assert se[0, 2, 0] == pytest.approx(np.sqrt(variance), rel=0.01)


def test_a_fitted_frailty_is_used_only_on_request(kidney):
    X, y = kidney
    model = Model(cluster="id").fit(X, y)
    new = X[:1].iloc[[0, 0]].assign(id=[21, 999])
    marginal = model.predict_survival_function(new, [100])
    fitted = model.predict_survival_function(new, [100], frailty="fitted")
    assert marginal[0] == marginal[1] == fitted[1]
    assert_array_equal(model.predict_survival_function(new.drop(columns="id"), [100]), marginal)
    hazard = model.baseline_cumulative_hazard([100]).iloc[0, 0] * np.exp(new.iloc[0, :2] @ model.coef_)
    mean, shape = model.frailties_.loc[21, "frailty"], 1 / model.frailty_variance_ + 2
    assert fitted[0, 0] == pytest.approx((1 + mean * hazard / shape) ** -shape)
    plugged = model.predict_survival_function(new, [100], frailty="fitted", plug_in=True)
    assert plugged[0, 0] == pytest.approx(np.exp(-mean * hazard))


def test_a_subjects_fitted_frailty_is_its_posterior_at_exit(cgd):
    X, y = cgd
    model = Model(cluster="id", ties="breslow").fit(X, y)
    assert_allclose(model.predict_frailty(sj.as_of(X, y["time"])), model.frailties_)
    counts = [
        sj.predict_event_count(model, X, [200], landmark=0, frailty=f)[200] for f in ("fitted", "marginal")
    ]
    assert_allclose(counts[0] / counts[1], model.frailties_["frailty"])


def test_a_step_baseline_ends_with_the_follow_up(kidney):
    X, y = kidney
    model = Model(None, "id", strata="female").fit(X, y)
    with pytest.warns(sj.UndefinedWarning, match="follow-up") as caught:
        curves = model.predict_survival_function(X[1:3], [536, 562, 563])
    assert len(caught) == 1
    assert_array_equal(np.isnan(curves), [[False, False, True], [False, True, True]])
    assert np.isfinite(Model("gamma", "id", "spline").fit(X, y).predict_survival_function(X, [900])).all()


@pytest.mark.parametrize(("strata", "between"), [(None, True), ("landmark", False)])
def test_landmark_models_serve_their_grid_and_horizon(strata, between, pbc):
    X, y = pbc
    model = make_pipeline(sj.LandmarkBuilder([1, 2, 3], 2), Model(formula=MARKERS, strata=strata)).fit(X, y)
    landmark = pd.Series([0.5, 1, 1.5, 3, 3.5], X.index[:5])
    with pytest.warns(sj.UndefinedWarning, match="grid") as caught:
        risk = sj.predict_risk(model, X[:5], 2, landmark=landmark)
    assert len(caught) == 1
    assert list(risk.notna()) == [False, True, between, True, False]
    with pytest.warns(sj.UndefinedWarning, match="horizon"):
        assert list(sj.predict_survival(model, X[:1], [0.5, 3, 3.1], landmark=1).iloc[0].isna()) == [0, 0, 1]
    assert np.isfinite(model.predict(X)).all()


def test_one_landmark_is_a_cox_model_of_those_at_risk(pbc):
    X, y = pbc
    builder = sj.LandmarkBuilder([2], 3)
    model = make_pipeline(builder, Model(formula=MARKERS)).fit(X, y)
    table = builder.to_table(X, y)
    flat = Model(None, formula=MARKERS).fit(table, table[["event", "time"]])
    risk = sj.predict_risk(model, X.loc[table["id"]], 3, landmark=2)
    assert_allclose(risk, 1 - flat.predict_survival_function(table, [3])[:, 0])
    assert model.score(X, y) == pytest.approx(flat.score(table, table[["event", "time"]]))


def test_a_pipeline_that_drops_the_history_is_still_conditioned(pbc):
    X, y = pbc
    model = make_pipeline(
        FunctionTransformer(sj.as_of, kw_args={"landmark": 0}), Model("gamma", formula=MARKERS)
    ).fit(X, y)
    curves = model[-1].predict_survival_function(sj.as_of(X, 0), [2, 5])
    assert_allclose(sj.predict_survival(model, X, [5], landmark=2)[5], curves[:, 1] / curves[:, 0])


@pytest.fixture(scope="module")
def fitted(pbc, pbc_competing):
    with pytest.warns(sj.BoundaryWarning):
        competing = Model("gamma", formula="age + log_bili", strata="trt").fit(*pbc_competing)
    return [
        Model("gamma", formula="age + log_bili").fit(*pbc),
        competing,
        Model("lognormal", formula="log_bili", baseline="spline").fit(*pbc),
    ]


@settings(derandomize=True, max_examples=12, deadline=None)
@given(which=st.integers(0, 2), subject=st.integers(0, 19), landmark=st.floats(0, 6))
def test_a_curve_falls_from_one_and_ignores_the_batch_and_the_future(which, subject, landmark, fitted, pbc):
    model, X, times = fitted[which], pbc[0][:20], landmark + np.linspace(0, 5, 6)
    batch = sj.predict_survival_interval(model, X, times, landmark=landmark).loc[X.index[subject]]
    alone = sj.predict_survival_interval(
        model, sj.as_of(X[subject : subject + 1], landmark), times, landmark=landmark
    )
    assert_allclose(alone, batch, rtol=1e-6, atol=1e-9)
    assert batch["estimate"].iloc[0] == 1 and batch["se"].iloc[0] == 0
    assert batch["estimate"].is_monotonic_decreasing


def test_recurrences_cannot_be_left_out_of_a_later_prediction(cgd):
    X, y = cgd
    model = Model().fit(X, y)
    assert_allclose(*(sj.predict_risk(model, own, 100, landmark=0) for own in (X, X[["interferon", "age"]])))
    with pytest.raises(sj.DataError, match="no history"):
        sj.predict_risk(model, X[["interferon", "age"]], 100, landmark=200)


def test_in_a_comparison_a_stratum_that_has_ended_is_averaged(kidney):
    X, y = kidney
    model = Model(None, formula="age", strata="female").fit(X, y)
    model, seen = copy_averaging(model)
    curves = model.predict_survival_function(X[1:3].assign(age=40), [100, 562])
    assert curves[1, 1] == pytest.approx(curves[0, 1]) and curves[1, 0] != curves[0, 0]
    assert seen == {"female": [X["female"].iloc[2]]}
