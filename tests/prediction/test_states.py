"""State probabilities, named events and counts of fitted models: against plain counts and reference fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model, JointModelPredictor
from sksurvjm.model_selection import pool
from sksurvjm.prediction import predict_states, predict_states_interval

NAMES = {"id": "id", "visit_time": None, "event_time": "time", "event": "death"}
MARKED = NAMES | {"visit_time": "t", "varying": ["m"]}
TERMS = ["lev5fu", "node4", "age"]
RELAPSE = {"recurrence": ("recurrence_time", "recurrence")}


@pytest.fixture(scope="module")
def colon():
    return sj.make_cohort(sj.datasets.load_colon(), **NAMES, baseline=TERMS, events=RELAPSE)


@pytest.fixture(scope="module")
def illness(reference):
    tables = [reference(f"illness_{name}") for name in ("subjects", "visits", "events")]
    X, y = sj.make_cohort(*tables[:2], **MARKED, baseline=["x"], events=tables[2])
    return tables, X, y, JointModelPredictor(["m"], baseline="weibull").fit(X, y)


def draw_histories(n, seed, steps=0, entry=False):
    """Two events in either order of a diamond, and two causes; with `steps`, on a coarse grid."""
    rng = np.random.default_rng(seed)
    a, b, end = rng.exponential([[2], [3], [4]], (3, n))
    a[b < a] = np.inf
    if steps:
        a, b, end = (np.ceil(t * steps) / steps for t in (a, b, end))
    censored = np.ceil(rng.uniform(2, 12, n))
    table = pd.DataFrame({"id": np.arange(n), "time": np.minimum(end, censored), "x": rng.normal(size=n)})
    table["death"] = (end <= censored) * rng.integers(1, 3, n)
    table["entry"] = np.floor(rng.uniform(0, 2, n)) * entry
    for name, time in (("a", a), ("b", b)):
        table[name], table[f"{name}_time"] = time <= table["time"], np.minimum(time, table["time"])
    table = table[table["entry"] < table["time"]]
    options = {"events": {"a": ("a_time", "a"), "b": ("b_time", "b")}, "event_codes": {0: 0, 1: 1, 2: 2}}
    return table, sj.make_cohort(table, **NAMES, baseline=["x"], entry_time="entry", **options)


def aalen_johansen(table, landmark, end, state):
    """The product over moments: each recorded time has one for a, then b, then death."""
    moves = [
        (table[name].to_numpy(), table[f"{name}_time"].to_numpy(), k) for k, name in ((1, "a"), (2, "b"))
    ]
    moves += [(table["death"].to_numpy() == k, table["time"].to_numpy(), 2 + k) for k in (1, 2)]
    now, held = np.zeros(len(table), dtype=int), np.eye(5)[state]
    for time in np.unique([t for had, times, _ in moves for t in times[had & (times <= end)]]):
        followed = ((table["entry"] < time) & (table["time"] >= time)).to_numpy()
        todo = np.array([had & (times == time) for had, times, _ in moves])
        for left in (3, 2, 1):
            moving = todo.sum(axis=0) == left
            target, step = np.argmax(todo, axis=0), np.eye(5)
            for i in np.flatnonzero(moving & followed):
                share = 1 / np.sum(followed & (now == now[i]))
                step[now[i], [now[i], target[i] + 1]] += -share, share
            held = held @ step if time > landmark else held
            now[moving], todo[target[moving], np.flatnonzero(moving)] = target[moving] + 1, False
    return held


@pytest.mark.parametrize(("n", "steps", "entry"), [(500, 0, False), (300, 1, False), (300, 2, True)])
def test_without_covariates_it_is_aalen_johansen(n, steps, entry):
    table, (X, y) = draw_histories(n, 0, steps, entry)
    model = Model(formula="1").fit(X, y)
    state = np.select([table["b"] & (table["b_time"] <= 1), table["a"] & (table["a_time"] <= 1)], [2, 1])
    for code in range(3):
        found = predict_states(model, X[state == code][:1], [1, 4, 7], landmark=1)
        assert list(found) == model.state_names_ and list(found)[:3] == ["start", "a", "b"]
        assert_allclose(found, [aalen_johansen(table, 1, end, code) for end in (1, 4, 7)], atol=1e-10)


@pytest.mark.parametrize("time_scale", ["calendar", "gap"])
def test_tied_and_same_day_events_give_the_plain_shares(time_scale):
    table = pd.DataFrame(
        {
            "id": range(8),
            "recurrence_time": [1, 1, 1, 1, 1, 3, 3, 3],
            "recurrence": [1, 1, 1, 1, 0, 0, 0, 0],
            "time": [1, 2, 3, 3, 1, 3, 3, 3],
            "death": [1, 1, 0, 0, 1, 0, 0, 0],
        }
    )
    X, y = sj.make_cohort(table, **NAMES, baseline=[], events=RELAPSE)
    model = Model(time_scale=time_scale).fit(X, y)
    assert sj.predict_risk(model, X[:1], 1, landmark=0, cause="recurrence").item() == pytest.approx(4 / 8)
    found = predict_states(model, X[:1], [1, 2.6], landmark=0)
    assert_allclose(found.iloc[1], np.array([3, 2, 3]) / 8)
    if time_scale == "calendar":
        assert_allclose(found.iloc[0], np.array([3, 3, 2]) / 8)


def test_colon_reference(reference):
    expected = reference("events")["colon_cox"]["states"]
    table = sj.datasets.load_colon().query("recurrence == 0 or recurrence_time < time")
    model = Model().fit(*sj.make_cohort(table, **NAMES, baseline=TERMS, events=RELAPSE))
    new = pd.DataFrame(expected["patient"] | {"id": list(expected["from"]), "recurrence": [0, 1]})
    new = new.assign(recurrence_time=[400, 100], time=400, death=0)
    X = sj.make_cohort(new, **NAMES, baseline=TERMS, events=RELAPSE)[0]
    found = predict_states(model, X, expected["times"], landmark=expected["landmark"])
    assert list(found) == expected["columns"] and found.index.names == ["id", "time"]
    for state, values in expected["from"].items():
        assert_allclose(found.loc[state], values, atol=0.003)
    assert_array_equal(*(predict_states(model, own[:1], [730], landmark=0) for own in (X, new[TERMS])))
    with pytest.raises(sj.DataError, match="no history"):
        predict_states(model, new[TERMS], [730], landmark=365)
    with pytest.raises(sj.DataError, match="no history"):
        model.score(new[TERMS], new[["death", "time"]].rename(columns={"death": "event"}))


def test_joint_reference(illness, reference):
    expected, (_, X, _, model) = reference("events")["illness_joint"]["states"], illness
    X = X.loc[list(map(int, expected["by_id"]))]
    found = predict_states(model, X, expected["times"], landmark=expected["landmark"])
    assert list(found) == expected["columns"]
    assert_allclose(found, np.vstack(list(expected["by_id"].values())), atol=1e-4)


@pytest.fixture(scope="module")
def fitted(illness):
    _, X, y, joint = illness
    options = [{}, {"time_scale": "gap"}, {"baseline": "weibull", "formula": "x + m + x:time"}]
    return [joint, *(Model(**own).fit(X, y) for own in options)]


@settings(derandomize=True, max_examples=12, deadline=None)
@given(which=st.integers(0, 3), landmark=st.floats(0, 3))
def test_the_answers_agree_and_later_events_move_none(which, landmark, illness, fitted):
    (subjects, visits, events), X, y, _ = illness
    model, times, X = fitted[which], landmark + np.array([0, 1, 3]), X[y["time"] > landmark][:8]
    states = predict_states(model, X, times, landmark=landmark)
    assert_allclose(states.sum(axis=1), 1)
    assert (states >= 0).all(axis=None)
    ill = X.index.isin(events.query("time <= @landmark")["id"])
    assert_array_equal(states.xs(times[0], level="time"), np.column_stack([~ill, ill, 0 * ill]))
    last = states.xs(times[2], level="time")
    assert_allclose(sj.predict_risk(model, X, 3, landmark=landmark), last["death"], atol=1e-4)
    falls_ill = sj.predict_risk(model, X, 3, landmark=landmark, cause="Illness")
    assert_array_equal(falls_ill.isna(), ill)
    assert (falls_ill > last["illness"])[~ill].all() and (falls_ill < 1 - last["start"])[~ill].all()

    others = events[events["time"] <= landmark]
    fresh = subjects[~subjects["id"].isin(events["id"]) & (subjects["time"] > landmark)]
    others = pd.concat([others, fresh[["id", "time"]].assign(event="illness")])
    changed = sj.make_cohort(subjects, visits, **MARKED, baseline=["x"], events=others)[0].loc[X.index]
    assert_array_equal(predict_states(model, changed, times, landmark=landmark), states)
    assert_allclose(predict_states(model, X[3:4], times, landmark=landmark), states[9:12], atol=1e-9)


@pytest.mark.parametrize("engine", [Model(formula="age"), JointModelPredictor(["log_bili"], random="1")])
def test_without_named_events_the_states_are_survival_and_the_causes(engine, pbc, pbc_competing):
    for X, y in (pbc, pbc_competing):
        model, X = engine.fit(X[:150], y[:150]), X[:3]
        found = predict_states_interval(model, X, [4], landmark=2).droplevel("time")
        assert list(found.index.unique("state")) == ["start", *model.event_names_]
        assert_allclose(found.xs("start", level=1), sj.predict_survival_interval(model, X, [4], landmark=2))
        for name in model.event_names_:
            assert_allclose(
                found.xs(name, level=1), sj.predict_risk_interval(model, X, 2, landmark=2, cause=name)
            )
        direct = model.predict_cumulative_incidence(sj.as_of(X, 2), [4], states=True)
        assert_allclose(direct.ravel(), found["estimate"])


@pytest.mark.parametrize("options", [{}, {"baseline": "weibull"}, {"time_scale": "gap"}], ids=str)
def test_a_named_event_is_a_competing_cause(options):
    table = sj.datasets.load_colon().query("recurrence == 0 or recurrence_time < time")
    X, y = sj.make_cohort(table, **NAMES, baseline=TERMS, events=RELAPSE)
    first = pd.DataFrame({"event": np.where(table["recurrence"], 1, 2 * table["death"])}, X.index)
    first["time"] = np.where(table["recurrence"], table["recurrence_time"], table["time"])
    whole, plain = Model(**options).fit(X, y), Model(**options).fit(X[TERMS], first)
    assert_allclose(
        sj.predict_risk_interval(whole, X[:4], 700, landmark=0, cause="recurrence"),
        sj.predict_risk_interval(plain, X[TERMS][:4], 700, landmark=0),
        rtol=1e-4,
    )


def test_standard_errors_are_those_of_aalen_johansen(colon):
    X, y = colon
    found = predict_states_interval(Model(formula="1").fit(X, y), X[:1], [365, 1825], landmark=0)
    shares = found["estimate"].to_numpy()
    # Almost nobody is censored in five years, so the shares are binomial.
    assert_allclose(found["se"], np.sqrt(shares * (1 - shares) / len(X)), rtol=0.04)
    assert ((found["lower"] < shares) & (shares < found["upper"])).all()


def test_no_interval_has_zero_width_for_want_of_data(colon):
    X, y = colon
    found = predict_states_interval(Model().fit(X, y), X[:1], [0, 2], landmark=0).droplevel("id")
    assert_array_equal(found["estimate"], [1, 0, 0] * 2)
    assert_array_equal(found.loc[0, "lower"], found.loc[0, "upper"])
    width = found.loc[2, "upper"] - found.loc[2, "lower"]
    assert (width > 0).all() and (width < 0.2).all() and found.drop(columns="se").stack().between(0, 1).all()


@pytest.mark.parametrize(
    "engine", [Model(formula="x"), JointModelPredictor(["m"], baseline="weibull", random="1")]
)
def test_a_state_that_nobody_left(engine, illness):
    (subjects, visits, events), *_ = illness
    subjects = subjects.assign(death=subjects["death"] * ~subjects["id"].isin(events["id"]))
    X, y = sj.make_cohort(subjects, visits, **MARKED, baseline=["x"], events=events)
    model = engine.fit(X[:200], y[:200])
    found = predict_states_interval(model, X.loc[[0, 5]], [4], landmark=2)
    assert_allclose(found.loc[5, ["estimate", "lower", "upper"]], [[0, 0, 0], [1, 0, 1], [0, 0, 1]])
    assert (found.loc[0, "lower"] > 0).all() and (found.loc[0, "upper"] < 1).all()
    assert list(sj.predict_risk_interval(model, X.loc[[5]], 2, landmark=2).iloc[0]) == [0, 1, 0, 1]


def test_pipelines_searches_pickles_and_pooled_models(colon):
    X, y = colon
    model, new = Model().fit(X, y), X[y["time"] > 500][:6]
    expected = predict_states_interval(model, new, [900], landmark=500)
    wrapped = [
        make_pipeline(sj.StartStopSplitter(), Model()).fit(X, y),
        GridSearchCV(Model(), {"alpha": [0.0]}, cv=2).fit(X, y),
        pickle.loads(pickle.dumps(model)),
    ]
    for other in wrapped:
        assert_allclose(predict_states_interval(other, new, [900], landmark=500), expected, atol=1e-9)
    pooled = pool([model, model])
    assert_allclose(
        predict_states_interval(pooled, new, [900], landmark=500).iloc[:, :2], expected.iloc[:, :2]
    )
    risks = [sj.predict_risk_interval(m, new, 400, landmark=500, cause="recurrence") for m in (pooled, model)]
    assert_allclose(*(risk.iloc[:, :2] for risk in risks))


def test_questions_that_a_model_cannot_answer(colon):
    X, y = colon
    model = Model().fit(X, y)
    with pytest.raises(ValueError, match=r"'recurrence'.*got 'relapse'"):
        sj.predict_risk(model, X, 100, landmark=0, cause="relapse")
    with pytest.raises(ValueError, match="recurrent event"):
        sj.predict_event_count(model, X, [100], landmark=0)
    with pytest.warns(sj.UndefinedWarning, match="follow-up"):
        assert predict_states(model, X[:1], [4000], landmark=0).isna().all(axis=None)
    for outcome in (None, "recurrence"):
        landmarked = make_pipeline(sj.LandmarkBuilder([365], 365, outcome=outcome), Model(formula="age"))
        with pytest.raises(ValueError, match="does not follow subjects through the states"):
            predict_states(landmarked.fit(X, y), X[:2], [700], landmark=365)


def test_a_covariate_of_a_later_state_is_needed_only_ahead_of_it(colon):
    X, y = colon
    formulas = {"start -> recurrence": "node4", "start -> death": "1", "recurrence -> death": "age"}
    model, ill = (
        Model(formula=formulas).fit(X, y),
        X[sj.datasets.load_colon().eval("recurrence_time < 300 < time").to_numpy()][:3],
    )
    assert_array_equal(
        *(predict_states(model, own, [700], landmark=300) for own in (ill, ill.assign(node4=np.nan)))
    )


@pytest.mark.parametrize("engine", ["frailty", "joint"])
def test_counts_match_the_truth(engine):
    *tables, events, truth = sj.datasets.make_admissions(
        2000, frailty="lognormal", association=engine == "joint", random_state=0, return_truth=True
    )
    X, y = sj.make_cohort(*tables, **MARKED, baseline=["x", "age"], events=events, recurrent=["admission"])
    if engine == "joint":
        model = JointModelPredictor(["m"], baseline="weibull").fit(X, y)
    else:
        model = Model("lognormal", formula="x + age").fit(X, y)
    alive = np.flatnonzero(y["time"] > 2)[:600]
    count = sj.predict_event_count(model, X.iloc[alive], [6], landmark=2, cause="admission")[6]
    true = truth.event_count(2, 4)[alive]
    assert count.mean() == pytest.approx(true.mean(), rel=0.1)
    for half in (count < count.median(), count >= count.median()):
        assert count[half].mean() == pytest.approx(true[half].mean(), rel=0.15)
    risk = sj.predict_risk(model, X.iloc[alive], 4, landmark=2)
    assert risk.mean() == pytest.approx(truth.risk(2, 4)[alive].mean(), abs=0.04)


def test_states_match_the_truth_under_delayed_entry():
    *tables, events, truth = sj.datasets.make_illness_death(
        2500, association=0, max_entry=3, random_state=0, return_truth=True
    )
    X, y = sj.make_cohort(*tables, **MARKED, baseline=["x", "age"], events=events, entry_time="entry")
    alive, ill = (y["time"] > 3).to_numpy(), X.index.isin(events.query("time <= 3")["id"])
    found = predict_states(Model(formula="x + age").fit(X, y), X[alive], [6], landmark=3)
    assert np.abs(found - truth.states(3, 3, ill)[alive]).mean(axis=None) < 0.015


def test_counts_without_covariates_are_the_plain_mean():
    subjects, _, events = sj.datasets.make_admissions(300, random_state=1)
    subjects = subjects.assign(time=np.ceil(subjects["time"])).query("death == 1 or time > 5")
    events = events[events["id"].isin(subjects["id"])].assign(
        time=np.ceil(events["time"]), exact=events["time"]
    )
    X, y = sj.make_cohort(subjects, **NAMES, baseline=[], events=events, recurrent=["admission"])
    model = Model(None).fit(X, y)
    found = sj.predict_event_count(model, X[:1], [2, 5], landmark=0).iloc[0]
    assert_allclose(found, [np.sum(events["time"] <= t) / len(subjects) for t in (2, 5)], rtol=2e-3)


def test_both_engines_are_compared_on_a_named_event(illness):
    _, X, y, _ = illness
    models = {"cox": Model(), "joint": JointModelPredictor(["m"], baseline="weibull", random="1")}
    result = sj.compare_models(models, X[:300], y[:300], landmarks=[1, 2], horizon=2, cause="illness", cv=2)
    assert (result.mean_scores["auc"] > 0.6).all()


@pytest.mark.parametrize("engine", [Model(formula="x"), JointModelPredictor(["m"], random="1")])
def test_a_window_that_ends_before_the_earliest_entry_is_undefined(engine, illness):
    subjects, visits, _ = illness[0]
    late = subjects.assign(time=subjects["time"] + 50, entry=50), visits.assign(t=visits["t"] + 50)
    X, y = sj.make_cohort(*late, **MARKED, baseline=["x"], entry_time="entry")
    model = engine.fit(X[:150], y[:150])
    for predict in (sj.predict_risk, sj.predict_risk_interval, predict_states, sj.predict_survival_interval):
        with pytest.warns(sj.UndefinedWarning, match="before the earliest training entry, at 50"):
            assert np.isnan(predict(model, X[:2], 5, landmark=0)).all(axis=None)
    assert (sj.predict_risk(model, X[:2], 55, landmark=0) > 0).all()
