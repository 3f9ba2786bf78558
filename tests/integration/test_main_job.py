import inspect

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

quickly = settings(max_examples=8, deadline=None, derandomize=True)
landmarks = st.sampled_from([0.0, 0.5, 2.0, 4.0]) | st.floats(0, 4)


def test_the_main_job():
    df = sj.datasets.load_pbc()
    # fmt: off
    X, y = sj.make_cohort(df, id="id", visit_time="year", event_time="years", event="death",
                          baseline=["age", "trt"], varying=["log_bili", "albumin"])
    models = {
        "start-stop": make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor()),
        "landmark": make_pipeline(sj.LandmarkBuilder(landmarks=[1, 2, 3, 4, 5], horizon=3), sj.FrailtyPHRegressor()),  # noqa: E501
        "joint": sj.JointModelPredictor(markers=["log_bili", "albumin"]),
    }
    # fmt: on
    result = sj.compare_models(models, X, y, landmarks=[1, 2, 3, 4, 5], horizon=3, cv=5)
    pyplot.close(result.plot())
    assert result.scores.index.tolist() == [(name, s) for name in models for s in (1, 2, 3, 4, 5)]
    assert result.scores.index.names == ["model", "landmark"]
    assert result.fits["converged"].all()
    assert (result.scores["auc"] > 0.8).all()
    assert (result.scores["brier"] < result.scores["null_brier"]).all()

    X_new = X.loc[[2, 4]]
    best = models["joint"].fit(X, y)
    survival = sj.predict_survival(best, X_new, times=[6, 7, 8], landmark=5)
    assert survival.index.tolist() == [2, 4]
    assert survival.columns.tolist() == [6, 7, 8]
    assert (np.diff(survival, prepend=1, append=0) < 0).all()
    summary = best.summary()
    assert summary.index.names == ["part", "term"]
    assert {"coef", "se", "lower", "upper", "p"} <= set(summary)
    assert summary.loc["hazard"].index.tolist() == ["age", "trt", "value(log_bili)", "value(albumin)"]
    assert summary.loc["albumin"].index.tolist() == ["Intercept", "time"]


@pytest.mark.parametrize("predict", [sj.predict_survival, sj.predict_risk])
def test_a_prediction_has_no_default_landmark(predict):
    assert inspect.signature(predict).parameters["landmark"].default is inspect.Parameter.empty


@quickly
@given(landmark=landmarks, seed=st.integers(0, 1000))
def test_nothing_after_the_landmark_changes_a_prediction(fitted, table, nest, landmark, seed):
    rng = np.random.default_rng(seed)
    few = table[table["id"] <= 30]
    future = few["year"] > landmark * 1.001
    changed = few.assign(
        log_bili=few["log_bili"].mask(future, rng.normal(0, 5, len(few))),
        year=few["year"].mask(future, few["year"] + rng.uniform(0, 2, len(few))),
        years=99.0,
        death=1 - few["death"],
    )[~future | (rng.random(len(few)) < 0.7)]
    before, after = nest(few)[0], nest(changed)[0]
    times = landmark + np.array([0.5, 3])
    pd.testing.assert_frame_equal(
        sj.predict_survival(fitted, before, times, landmark=landmark),
        sj.predict_survival(fitted, after, times, landmark=landmark),
        check_exact=True,
    )
    assert_array_equal(fitted.predict(sj.as_of(before, landmark)), fitted.predict(sj.as_of(after, landmark)))


@quickly
@given(chosen=st.lists(st.tuples(st.integers(0, 155), landmarks), min_size=2, max_size=4))
def test_a_subject_gets_the_same_alone_and_in_a_batch(fitted, cohort, chosen):
    positions, landmark = map(np.array, zip(*chosen, strict=True))
    X = sj.as_of(cohort[0].iloc[positions], landmark)
    risk, score = sj.predict_risk(fitted, X, 2, landmark="last_visit"), fitted.predict(X)
    for k in range(len(X)):
        alone = X.iloc[[k], ::-1]
        assert_allclose(sj.predict_risk(fitted, alone, 2, landmark=landmark[k]), risk.iloc[k], rtol=1e-9)
        assert_allclose(fitted.predict(alone), score[k], rtol=1e-9)


@quickly
@given(landmark=landmarks, offsets=st.lists(st.floats(-5, 3), max_size=6))
def test_curves_start_at_one_and_never_rise(fitted, cohort, landmark, offsets):
    times = landmark + np.array([*offsets, 3, 0])
    X = cohort[0][:20]
    survival = sj.predict_survival(fitted, X, times, landmark=landmark)
    assert_array_equal(survival.columns, times)
    in_order = survival.to_numpy()[:, np.argsort(times)]
    assert (survival.to_numpy()[:, times <= landmark] == 1).all()
    assert (np.diff(in_order) <= 1e-12).all()
    assert (in_order >= 0).all()
    assert (in_order[:, -1] < 1).all()

    rows = sj.as_of(X, landmark) if len(fitted) == 1 else fitted[:-1].transform(sj.as_of(X, landmark))
    assert_allclose(fitted[-1].predict_survival_function(rows, times), survival, atol=1e-7)
    curves = fitted[-1].predict_cumulative_incidence(rows, times)
    assert curves.shape == (20, 2, len(times))
    assert_allclose(curves.sum(axis=1), 1)


def test_competing_causes_give_curves_that_sum_to_one(kind, build, nest):
    pbc = sj.datasets.load_pbc()
    X, y = nest(pbc, event="status", event_codes={0: 0, 1: 2, 2: 1})
    model = build(kind).fit(X, y)
    risks = [sj.predict_risk(model, X, 3, landmark=2, cause=cause) for cause in (1, 2)]
    assert_allclose(sum(risks) + sj.predict_survival(model, X, [5], landmark=2)[5], 1)
    for cause, risk in enumerate(risks, 1):
        assert risk.attrs == {"landmark": 2, "horizon": 3, "cause": cause}
        assert sj.dynamic_auc(y, risk, landmark=2, horizon=3, cause=cause).estimate > 0.7
    if kind != "classifier":
        assert {"hazard 1", "hazard 2"} <= set(model[-1].summary().index.unique("part"))


def test_rows_pair_by_position_and_a_bootstrap_may_repeat_ids(kind, build, cohort, fitted):
    X, y = cohort
    with pytest.raises(sj.DataError, match="different order"):
        build(kind).fit(X, y[::-1])
    with pytest.raises(sj.DataError, match="different order"):
        fitted.score(X, y[::-1])
    drawn = np.random.default_rng(0).integers(len(X), size=len(X))
    repeated = build(kind).fit(X.iloc[drawn], y.iloc[drawn])
    renamed = build(kind).fit(X.iloc[drawn].reset_index(drop=True), y.iloc[drawn].to_records(index=False))
    assert_allclose(repeated.predict(X), renamed.predict(X), rtol=1e-9)


SIGNATURES = {
    "make_cohort": "subjects, visits=None, *, id, visit_time, event_time, event, baseline=(), varying=(), "
    "entry_time=None, event_codes=None",
    "nest_visits": "subjects, visits=None, *, id, visit_time, baseline=(), varying=()",
    "from_start_stop": "table, *, id, start, stop, event, baseline=(), varying=(), recurrent=False",
    "as_of": "X, landmark",
    "LandmarkBuilder": "landmarks, horizon, features='last'",
    "FrailtyPHRegressor": "frailty='auto', cluster=None, baseline='auto', ties='auto', strata=None, "
    "formula=None, pre_entry='auto'",
    "JointModelPredictor": "markers, formula=None, trajectory='time', random='time', association='value', "
    "baseline='spline', knots=None, pre_entry='history'",
    "LandmarkPredictor": "estimator",
    "predict_survival": "model, X, times, *, landmark",
    "predict_risk": "model, X, horizon, *, landmark, cause=1",
    "dynamic_auc": "y, risk, *, landmark, horizon, cause=1",
    "dynamic_brier": "y, risk, *, landmark, horizon, cause=1",
    "dynamic_calibration": "y, risk, *, landmark, horizon, cause=1",
    "dynamic_scorer": "metric, *, landmarks, horizon",
    "compare_models": "models, X, y, *, landmarks, horizon, cv=5, groups=None, n_jobs=None",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_public_signature_may_only_grow(name):
    before = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    now = inspect.signature(getattr(sj, name)).parameters
    positional = [key for key, one in before.items() if one.kind is one.POSITIONAL_OR_KEYWORD]
    assert list(now)[: len(positional)] == positional
    for key, one in before.items():
        assert now[key].kind is one.kind
        assert one.default is one.empty or now[key].default == one.default
    assert all(
        one.default is not one.empty or one.kind is one.VAR_KEYWORD
        for key, one in now.items()
        if key not in before
    )
