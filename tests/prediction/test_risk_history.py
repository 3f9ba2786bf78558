"""Risks at regular steps equal those of one call for each step, and a ward is scored at any hour."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm.prediction import _batches

NAMES = {"id": "id", "visit_time": "t", "event_time": "time", "event": "event"}


@pytest.fixture(scope="module")
def tables():
    rng, n = np.random.default_rng(0), 150
    entry, level = rng.random(n), rng.normal(size=n)
    stay = np.minimum(0.05 + rng.exponential(3 * np.exp(-0.6 * level)), 4)
    ill = rng.exponential(3, n)
    subjects = pd.DataFrame({"id": [f"p{k}" for k in range(n)], "x": rng.normal(size=n), "entry": entry})
    subjects = subjects.assign(
        time=entry + stay, event=stay < 4, at=entry + np.minimum(ill, stay), ill=ill < stay
    )
    who = np.r_[np.arange(n), rng.integers(n, size=3 * n)]
    since = np.r_[np.zeros(n), rng.random(3 * n)] * stay[who]
    visits = pd.DataFrame({"id": subjects["id"].to_numpy()[who], "t": entry[who] + since})
    return subjects, visits.assign(m=level[who] + 0.3 * rng.normal(size=4 * n))


def landmarks(last, **options):
    builder = sj.LandmarkBuilder(
        every=0.5, horizon=1, features=["last", "slope", "time_since_last"], **options
    )
    return make_pipeline(builder, SimpleImputer(), last).set_output(transform="pandas")


MODELS = {
    "cox": (landmarks(sj.FrailtyPHRegressor(), lookback=1, landmark_origin="entry"), {"level": 0.9}),
    "learner": (landmarks(sj.LandmarkPredictor(LogisticRegression())), {}),
    "illness": (landmarks(sj.FrailtyPHRegressor(), outcome="illness"), {"cause": "illness"}),
    "start-stop": (sj.FrailtyPHRegressor(baseline="weibull"), {}),
    "joint": (sj.JointModelPredictor(["m"], random="1", baseline="weibull"), {}),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_step_is_the_risk_that_one_call_gives(tables, name, monkeypatch):
    monkeypatch.setattr(_batches, "_BATCH", 40)
    events = None if name == "joint" else {"illness": ("at", "ill")}
    X, y = sj.make_cohort(*tables, **NAMES, entry_time="entry", baseline=["x"], varying=["m"], events=events)
    model, options = MODELS[name]
    model.fit(X, y)
    X, y = X[:25], y[:25]
    table = sj.risk_history(model, X, 1, every=0.7, until=y["time"], **options)
    assert (
        table.groupby(level=0, sort=False).size().tolist() == np.ceil((y["time"] - y["entry"]) / 0.7).tolist()
    )
    step = ((table["landmark"] - y["entry"].reindex(table.index)) / 0.7).round()
    for _, part in table.groupby(step.to_numpy()):
        predict = sj.predict_risk_interval if "level" in options else sj.predict_risk
        expected = pd.DataFrame(predict(model, X.loc[part.index], 1, landmark=part["landmark"], **options))
        assert_allclose(part.drop(columns="landmark"), expected, rtol=1e-9)
    assert table["risk"].notna().mean() > 0.5


@pytest.mark.parametrize(
    "model",
    [
        sj.FrailtyPHRegressor(baseline="weibull"),
        sj.FrailtyPHRegressor(baseline="weibull", time_scale="gap"),
        make_pipeline(sj.StartStopSplitter(cuts=[2], by_period=["m"]), sj.FrailtyPHRegressor()),
        make_pipeline(sj.StartStopSplitter(count=["m"]), sj.FrailtyPHRegressor()),
    ],
    ids=["plain", "gap", "periods", "count"],
)
def test_step_covariates_are_those_that_had_arrived_by_each_step(tables, model, monkeypatch):
    monkeypatch.setattr(_batches, "_BATCH", 40)
    subjects, visits = tables
    later = visits.index >= len(subjects)
    visits = visits.assign(
        seen=visits["t"] + later * (visits.index % 3), grade=np.where(visits["m"] > 0.5, "high", "low")
    )
    visits["drug"] = np.where(later & (visits.index % 4 == 0), 1, np.nan)
    fields = {"baseline": ["x"], "varying": ["m", "grade", "drug"], "available_time": "seen"}
    X, y = sj.make_cohort(subjects, visits, **NAMES, entry_time="entry", **fields)
    model.fit(X, y)
    X, y = X[:20], y[:20]
    table = sj.risk_history(model, X, 0.3, every=0.7, until=np.minimum(y["time"], 4))
    for _, part in table.groupby(table.groupby(level=0).cumcount().to_numpy()):
        assert_allclose(
            part["risk"], sj.predict_risk(model, X.loc[part.index], 0.3, landmark=part["landmark"])
        )
    assert table["risk"].nunique() > 40


@pytest.fixture(scope="module")
def hospital():
    stays, results = sj.datasets.make_hospital(200, random_state=0)
    recipe = sj.Recipe(
        id=["site", "stay"], patient="patient", origin="admitted", time_unit="hours", event_time="left",
        event="outcome", event_codes={"icu": 1, "home": 2}, baseline=["age"],
        visit_time="taken", test="test", value="value",
    )  # fmt: skip
    X, y = recipe.make_cohort(stays, results, extract="2024-07-01")
    model = sj.FrailtyPHRegressor(formula="age", baseline="exponential").fit(X, y)
    return stays, results, recipe, model, X, y


@pytest.mark.parametrize("errors", ["raise", "not_scored"])
@pytest.mark.parametrize("n", [0, 1])
def test_a_ward_with_no_results_and_an_id_of_two_columns(hospital, n, errors):
    stays, results, recipe, model, X, _ = hospital
    ward = recipe.nest_visits(stays[:n], results[:0], at=stays["admitted"][0], errors=errors)
    risk = sj.predict_risk(model, ward, 24, landmark="last_visit")
    assert risk.index.names == ["site", "stay"]
    assert_allclose(risk, sj.predict_risk(model, X, 24, landmark=0)[:n])


def test_alerts_refuse_the_risks_of_another_cause(hospital):
    *_, model, X, y = hospital
    risks = sj.risk_history(model, X, 24, every=24, until=y["time"], cause="home")
    assert sj.alert_table(risks, y, 0, horizon=24, cause=2)["events"].item() == (y["event"] == 2).sum()
    with pytest.raises(sj.DataError, match="its cause is home"):
        sj.alert_table(risks, y, 0, horizon=24)


def test_where_the_steps_end(tables):
    model = sj.FrailtyPHRegressor(baseline="weibull").fit(*sj.make_cohort(*tables, **NAMES, baseline=["x"]))
    visits = pd.DataFrame({"id": [1, 1, 2], "t": [0, 0.3, 0], "x": 0.0, "m": 1.0})
    X = sj.nest_visits(visits, id="id", visit_time="t", baseline=["x"], varying=["m"])

    def times(**options):
        return sj.risk_history(model, X, 1, **options)["landmark"].round(9).tolist()

    assert times(every=0.1) == [0, 0.1, 0.2, 0.3, 0]
    assert times(every=0.1, until=[0.3, 0.15]) == [0, 0.1, 0.2, 0, 0.1]
    assert times(until=0.3) == [0, 0]
    assert times(every=1, until=0) == []
    for every, message in [(0, "every must be"), (1e-12, "would make")]:
        with pytest.raises(ValueError, match=message):
            times(every=every)


@pytest.fixture(scope="module")
def ward(tables):
    """A recipe, a model, and tables of stays that began an hour before Santiago's clocks changed."""
    subjects, visits = tables

    def dated(admitted):
        start = pd.Timestamp(admitted, tz="America/Santiago")
        stays = subjects.assign(admitted=start, time=start + pd.to_timedelta(10 * subjects["time"], "h"))
        return stays, visits.assign(t=start + pd.to_timedelta(10 * visits["t"], "h"))

    recipe = sj.Recipe(**NAMES, origin="admitted", time_unit="hours", baseline=["x"], varying=["m"])
    builder = sj.LandmarkBuilder(every=6, horizon=12, impute=True)
    model = make_pipeline(builder, sj.FrailtyPHRegressor()).fit(*recipe.make_cohort(*dated("2023-01-01")))
    return recipe, model, dated


@pytest.mark.parametrize(
    ("admitted", "at", "hours"),
    [("2024-09-07 22:00", "2024-09-08", 2), ("2024-04-06 22:00", "2024-04-06 23:30", 1.5)],
    ids=["skipped", "repeated"],
)
def test_an_hour_that_the_clocks_skip_or_repeat(ward, admitted, at, hours):
    recipe, model, dated = ward
    stays, results = dated(admitted)
    X = recipe.nest_visits(stays[["id", "admitted", "x"]], results, at=at)
    whole = recipe.nest_visits(stays, results)
    assert_allclose(
        sj.predict_risk(model, X, 12, landmark="last_visit"),
        sj.predict_risk(model, whole, 12, landmark=hours),
    )


@pytest.mark.parametrize("at", [None, "2024-01-02"])
def test_an_empty_ward_has_no_risks(ward, at):
    recipe, model, _ = ward
    stays, results = pd.DataFrame(columns=["id", "admitted", "x"]), pd.DataFrame(columns=["id", "t", "m"])
    X = recipe.nest_visits(stays, results, at=at)
    assert sj.predict_risk(model, X, 12, landmark="last_visit").empty
    assert sj.predict_risk_interval(model, X, 12, landmark=3).shape == (0, 4)
    assert sj.predict_survival(model, X, [6, 12], landmark=0).shape == (0, 2)
    assert list(sj.risk_history(model, X, 12, every=1)) == ["landmark", "risk"]
