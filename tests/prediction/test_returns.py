"""Events in any order and states entered again, against closed forms, plain counts and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, linalg, stats

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model
from sksurvjm.hazard import _product_integral

NAMES = {"id": "id", "event_time": "time", "event": "death"}
STATES = ["start", "ill", "well", "death"]
# Each transition's rate, Weibull shape and coefficient.
RELAPSING = {
    "start -> ill": (0.5, 1.2, 0.4),
    "start -> death": (0.05, 1.0, 0.0),
    "ill -> well": (0.9, 1.4, -0.3),
    "ill -> death": (0.2, 0.9, 0.2),
    "well -> ill": (0.4, 1.3, 0.4),
    "well -> death": (0.05, 1.0, 0.0),
}
STEADY = {part: (rate, 1.0, coef) for part, (rate, _, coef) in RELAPSING.items()}


def stated(parts, **options):
    return Model.from_parameters(
        {part: {"x": values[2]} for part, values in parts.items()},
        baseline="weibull",
        baseline_parameters={part: {"rate": values[0], "shape": values[1]} for part, values in parts.items()},
        **options,
    )


def patient(*events):
    table = pd.DataFrame(events, columns=["time", "event"]).astype({"time": float, "event": str}).assign(id=1)
    return sj.nest_visits(pd.DataFrame({"id": [1], "x": 0.0}), id="id", baseline=["x"], events=table)


def generator(x=0.0):
    rates = pd.DataFrame(0.0, STATES, STATES)
    for part, (rate, _, coef) in STEADY.items():
        rates.loc[tuple(part.split(" -> "))] = rate * np.exp(coef * x)
    return rates.to_numpy() - np.diag(rates.sum(axis=1))


def simulate(parts, n, seed, end, gap=False, variance=0.0, spread=1.0):
    """Return the subjects and their events, each transition with its own frailty."""
    rng = np.random.default_rng(seed)
    x, end = spread * rng.normal(size=n), np.broadcast_to(end, n)
    frailty = rng.gamma(1 / variance, variance, (len(parts), n)) if variance else np.ones((len(parts), n))
    ends = np.array([[STATES.index(name) for name in part.split(" -> ")] for part in parts])
    rate, shape, coef = np.array(list(parts.values())).T[..., None]
    who, now, state, found = np.arange(n), np.zeros(n), np.zeros(n, int), []
    while len(who):
        more = rng.exponential(size=(len(parts), len(who))) / (rate * np.exp(coef * x[who]) * frailty[:, who])
        times = now + more ** (1 / shape) if gap else (now**shape + more) ** (1 / shape)
        times[ends[:, :1] != state] = np.inf
        now, state = times.min(axis=0), ends[times.argmin(axis=0), 1]
        found.append(pd.DataFrame({"id": who, "time": now, "event": state})[now <= end[who]])
        who, now, state = (each[(now <= end[who]) & (state < 3)] for each in (who, now, state))
    events = pd.concat(found, ignore_index=True)
    died = events[events["event"] == 3].set_index("id")["time"].reindex(range(n))
    subjects = pd.DataFrame({"id": range(n), "x": x, "death": died.notna(), "time": np.fmin(died, end)})
    events = events[events["event"] < 3]
    return subjects, events.assign(event=np.array(STATES)[events["event"]])


def shares(subjects, events, time):
    last = (
        events[events["time"] <= time].groupby("id")["event"].last().reindex(subjects["id"]).fillna("start")
    )
    last[(subjects["death"] & (subjects["time"] <= time)).to_numpy()] = "death"
    return last.value_counts(normalize=True).reindex(STATES, fill_value=0).to_numpy()


@pytest.mark.parametrize(("time_scale", "error"), [("calendar", 3e-6), ("gap", 2e-4)])
def test_constant_hazards_give_the_matrix_exponential(time_scale, error):
    model, rates = stated(STEADY, time_scale=time_scale), generator()
    for row, events in enumerate(
        [[], [(0.2, "ill"), (0.5, "well"), (0.8, "ill")], [(0.2, "ill"), (1, "well")]]
    ):
        found = sj.predict_states(model, patient(*events), [2, 5], landmark=1)[STATES]
        assert_allclose(found, [linalg.expm(t * rates)[row] for t in (1, 4)], atol=error)
    stays = integrate.quad_vec(lambda t: linalg.expm(t * rates)[2], 0, 4)[0]
    relapses = sj.predict_event_count(model, patient(*events), [5], landmark=1, cause="ill")
    assert_allclose(relapses, stays @ np.maximum(rates[:, 1], 0), atol=10 * error)
    if time_scale == "calendar":
        assert_allclose(
            sj.predict_time_in_states(model, patient(*events), 4, landmark=1)[STATES], [stays], atol=1e-5
        )


def test_a_cause_is_its_next_occurrence():
    model, ill = stated(STEADY), patient((0.5, "ill"))
    # From "ill", a relapse needs a recovery first.
    onward = np.array([[-1.1, 0.9, 0, 0.2], [0, -0.45, 0.4, 0.05], [0] * 4, [0] * 4])
    expected = linalg.expm(3 * onward)[0]
    assert_allclose(sj.predict_risk(model, ill, 3, landmark=1, cause="ill"), expected[2], atol=3e-6)
    assert_allclose(
        sj.predict_risk(model, ill, 3, landmark=1, cause=["ill", "death"]), expected[2:].sum(), atol=3e-6
    )
    assert_allclose(sj.predict_median(model, ill, landmark=1, cause=["well", "death"]), np.log(2) / 1.1)
    assert_allclose(
        sj.predict_median(model, ill, landmark=1, cause="well"), -np.log(1 - 0.55 / 0.9) / 1.1, rtol=1e-5
    )
    lost = 0.9 / 1.1 * (3 + np.expm1(-3.3) / 1.1)
    assert_allclose(sj.predict_restricted_mean(model, ill, 3, landmark=1, cause="well"), 3 - lost, rtol=1e-6)


@pytest.mark.parametrize(("gap", "variance"), [(False, 0.0), (True, 0.0), (False, 0.6)])
def test_clocks_and_frailties_equal_simulation(gap, variance):
    options = {"frailty": "gamma", "frailty_parameters": {"variance": variance}} if variance else {}
    model = stated(RELAPSING, time_scale="gap" if gap else "calendar", **options)
    drawn = simulate(RELAPSING, 120_000, 0, 4.0, gap, variance, spread=0)
    found = sj.predict_states(model, patient(), [1.5, 4], landmark=0)[STATES]
    assert_allclose(found, [shares(*drawn, time) for time in (1.5, 4)], atol=4.5e-3)


@pytest.fixture(scope="module")
def relapsing():
    subjects, events = simulate(STEADY, 1500, 1, 5.0)
    return subjects, events, *sj.make_cohort(subjects, **NAMES, baseline=["x"], events=events)


def test_without_covariates_or_censoring_the_answers_are_plain_counts(relapsing, monkeypatch):
    subjects, events, X, y = relapsing
    assert sj.read_schema(X).reentered == ("ill", "well")
    model, expected = Model(formula="1").fit(X, y), [shares(subjects, events, time) for time in (1, 4.5)]
    count = np.sum((events["event"] == "ill") & (events["time"] <= 4.5)) / len(X)
    for most, error in [(2000, 2e-6), (10**6, 1e-10)]:  # runs of jumps, then single ones
        monkeypatch.setattr(_product_integral, "_MANY_JUMPS", most)
        assert_allclose(sj.predict_states(model, X[:1], [1, 4.5], landmark=0)[STATES], expected, atol=error)
        assert_allclose(
            sj.predict_event_count(model, X[:1], [4.5], landmark=0, cause="ill"), count, atol=error
        )
    band = sj.predict_states_interval(model, X[:1], [4.5], landmark=0)
    assert_allclose(band["se"], np.sqrt(band["estimate"] * (1 - band["estimate"]) / len(X)), rtol=0.06)
    each = events[(events["event"] == "ill") & (events["time"] <= 4.5)].groupby("id").size()
    band = sj.predict_event_count_interval(model, X[:1], [4.5], landmark=0, cause="ill")
    assert_allclose(band["se"], stats.sem(each.reindex(X.index, fill_value=0)), rtol=0.06)


def test_runs_of_jumps_equal_single_ones_at_any_risk(relapsing, monkeypatch):
    _, _, X, y = relapsing
    model, new = Model().fit(X, y), X[:5].assign(x=[-6.0, -2, 0, 2, 6])
    found = sj.predict_states(model, new, [0.7, 4.5], landmark=0.1)
    monkeypatch.setattr(_product_integral, "_MANY_JUMPS", 10**6)
    assert 0 < np.abs(found - sj.predict_states(model, new, [0.7, 4.5], landmark=0.1)).max(axis=None) < 3e-6


def test_a_fit_recovers_the_truth_and_survives_a_file(relapsing, tmp_path):
    _, _, X, y = relapsing
    model = Model(baseline="weibull").fit(X, y)
    table = model.summary().xs("x", level="term").loc[list(STEADY)]
    assert (np.abs(table["coef"] - [values[2] for values in STEADY.values()]) < 3 * table["se"]).all()
    new = X[y["time"] > 2][:20]
    found = sj.predict_states(model, new, [4], landmark=2)
    held = sj.predict_states(model, new, [2], landmark=2)[STATES].to_numpy()
    truth = [row @ linalg.expm(2 * generator(x)) for row, x in zip(held, new["x"], strict=True)]
    assert_allclose(found[STATES], truth, atol=0.05)
    sj.save(model, tmp_path / "model")
    assert_array_equal(sj.predict_states(sj.load(tmp_path / "model"), new, [4], landmark=2), found)


@pytest.fixture(scope="module")
def either_order():
    rng, n = np.random.default_rng(0), 3000
    times = pd.DataFrame(rng.exponential([1.5, 2.5, 7], (n, 3)), columns=["a", "b", "end"])
    table = pd.DataFrame({"id": range(n), "time": times["end"].clip(upper=5), "death": times["end"] < 5})
    table = table.join(times[["a", "b"]].where(times[["a", "b"]].lt(table["time"], axis=0)))
    return table, *sj.make_cohort(table, **NAMES, events={"a": "a", "b": "b"})


def test_an_event_that_happens_once_is_not_had_twice(either_order):
    table, X, y = either_order
    model, both = Model().fit(X, y), (table["b"] < table["a"]) & (table["a"] < 1) & (table["time"] > 1)
    for name in "ab":
        risk = sj.predict_risk(model, X[:1], 3, landmark=0, cause=name)
        # Not exactly, since a state's hazard of death is learned from those who have had both events too.
        assert_allclose(risk, np.mean(table[name] <= 3), atol=2e-3)
        assert sj.predict_risk(model, X[both.to_numpy()], 3, landmark=1, cause=name).isna().all()
    states = sj.predict_states(model, X[both.to_numpy()][:1], [4], landmark=1).iloc[0]
    assert states["b"] == 0 and states["a"] == pytest.approx(np.exp(-3 / 7), abs=0.03)
    counts = sj.transition_table(X, y)
    assert counts.loc[("a", "b"), "subjects"] == np.sum(table["a"] < table["b"].fillna(np.inf))
    assert_allclose(counts.loc[[("a", "b"), ("b", "a")], "rate"], [1 / 2.5, 1 / 1.5], rtol=0.1)


def test_a_lone_return_is_asked_about(either_order):
    table = either_order[0]
    events = table.melt("id", ["a", "b"], "event", "when").dropna().rename(columns={"when": "time"})
    long = sj.make_cohort(table, **NAMES, events=events)
    assert_array_equal(sj.transition_table(*long), sj.transition_table(*either_order[1:]))
    lone = table[table["a"] < table["b"]].iloc[:1]
    events = pd.concat([events, lone[["id", "time"]].assign(event="a")])
    with pytest.raises(sj.DataError, match=r"'a' a second time.*reentered=\['a'\]"):
        sj.make_cohort(table, **NAMES, events=events)
    assert sj.read_schema(sj.make_cohort(table, **NAMES, events=events, reentered=["A"])[0]).reentered == (
        "a",
    )


def test_a_state_that_is_left_and_entered_again_on_one_day():
    subjects = pd.DataFrame({"id": [1], "time": 9, "death": 1})
    events = pd.DataFrame(
        {"id": 1, "time": [1, 3, 3, 5, 5, 7], "event": ["in", "in", "out", "in", "out", "out"]}
    )
    table = sj.transition_table(*sj.make_cohort(subjects, **NAMES, events=events))
    assert table.loc[[("in", "out"), ("out", "in"), ("out", "death")], "events"].tolist() == [3, 2, 1]
    with pytest.raises(sj.DataError, match="no change of state between"):
        sj.make_cohort(subjects, **NAMES, events=events[events["event"] == "in"])


def test_a_count_has_one_error_on_both_clocks_if_the_hazards_are_constant():
    subjects, _, events = sj.datasets.make_admissions(150, random_state=0)
    X, y = sj.make_cohort(subjects, **NAMES, baseline=["x"], events=events, recurrent=["admission"])
    models = (Model(baseline="exponential", time_scale=clock).fit(X, y) for clock in ("calendar", "gap"))
    bands = [
        sj.predict_event_count_interval(model, X[y["time"] > 1][:2], [3], landmark=1) for model in models
    ]
    assert_allclose(*bands, rtol=2e-3)


def test_a_joint_model_simulates_its_own_predictions():
    model = sj.JointModelPredictor.from_parameters(
        {part: {"value(m)": coef} for part, (_, _, coef) in STEADY.items()},
        marker_parameters={"m": {"Intercept": 0.0, "time": 0.2, "residual_sd": 0.5}},
        baseline="exponential",
        baseline_parameters={part: {"rate": rate} for part, (rate, _, _) in STEADY.items()},
        random_effects_covariance=[[1.0, 0], [0, 0.05]],
    )
    visits = pd.DataFrame({"id": range(3000), "t": 0.0, "m": np.nan})
    blank = sj.nest_visits(visits, id="id", visit_time="t", varying=["m"])
    X, y = model.simulate(blank, follow_up=3, random_state=0)
    drawn = sj.predict_states(model, X[~y["event"].astype(bool)], [3], landmark=3).sum() / len(X)
    drawn["death"] = y["event"].mean()
    assert_allclose(sj.predict_states(model, blank[:1], [3], landmark=0).iloc[0], drawn, atol=0.025)
    assert sj.read_schema(X).reentered == ("ill", "well")


@pytest.mark.parametrize(
    "model", [Model(formula="x"), Model(baseline="weibull"), sj.JointModelPredictor(["m"])]
)
def test_a_hazard_that_cannot_be_identified_is_named(model):
    subjects, visits, events = sj.datasets.make_illness_death(200, random_state=0)
    found = subjects[~subjects["id"].isin(events["id"])].query("death == 1")[["id", "time"]][:10]
    events = pd.concat([events, found.assign(event="found at death")])
    X, y = sj.make_cohort(
        subjects, visits, **NAMES, visit_time="t", baseline=["x"], varying=["m"], events=events
    )
    with pytest.raises(sj.DataError, match="hazard of 'found at death -> death' cannot be identified"):
        model.fit(X, y)
