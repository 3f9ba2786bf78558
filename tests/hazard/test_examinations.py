"""Events found at examinations, as registries and R lay them out."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

PH = sj.FrailtyPHRegressor
NAMES = {"id": "id", "event_time": "time", "event": "event", "event_after": "clear", "baseline": ["x"]}


def examined(n, gap=2.0):
    """Return subjects who are examined four times, with the true times of their events."""
    rng = np.random.default_rng(0)
    true, exams = rng.exponential(6, n), np.cumsum(rng.uniform(0.7 * gap, 1.3 * gap, (n, 4)), axis=1)
    clear = np.where(exams < true[:, None], exams, 0).max(axis=1)
    found = np.where(exams >= true[:, None], exams, exams[:, -1:]).min(axis=1)
    columns = {"x": rng.normal(size=n), "time": found, "clear": clear, "event": true <= found, "true": true}
    return pd.DataFrame({"id": np.arange(n), **columns})


def test_the_censored_leave_at_their_last_examination():
    subjects = examined(100)
    contact = subjects.assign(time=subjects["time"] + 2 * ~subjects["event"])
    visits = contact[["id", "time"]].rename(columns={"time": "t"}).assign(m=1.5)
    _, y, account = sj.make_cohort(
        contact, visits, **NAMES, visit_time="t", varying=["m"], return_account=True
    )
    assert_allclose(y["time"], subjects["time"])
    assert (account == "after exit").tolist() == (~subjects["event"]).tolist()
    by_hand = contact.rename(columns={"clear": "after"})[["event", "time", "after"]]
    fits = (PH().fit(subjects[["x"]], outcome) for outcome in (by_hand, y.reset_index(drop=True)))
    assert_allclose(*(fit.log_likelihood_ for fit in fits))


def test_an_empty_left_end_is_asked_about_unless_an_interval_starts_at_entry():
    subjects = examined(100)
    with pytest.raises(sj.DataError, match=r"event_after is empty for \d+ events.*before the first"):
        sj.make_cohort(subjects.assign(clear=subjects["clear"].replace(0, np.nan)), **NAMES)
    y = sj.make_cohort(subjects.assign(clear=subjects["clear"].mask(subjects["id"] < 20)), **NAMES)[1]
    assert y["after"][:20].isna().all()


def test_an_illness_in_intervals_beside_exact_deaths_is_asked_about():
    subjects = examined(200)
    cause = subjects["event"] * (1 + subjects["id"] % 2)
    names = NAMES | {"event_codes": {0: 0, 1: 1, 2: 2}}
    with pytest.raises(sj.DataError, match=r"Cause 1 is found at examinations.*events="):
        sj.make_cohort(subjects.assign(event=cause, clear=subjects["clear"].mask(cause == 2)), **names)
    X, y = sj.make_cohort(subjects.assign(event=cause), **names)
    risk = sj.predict_risk(PH(formula="1").fit(X, y), X[:1], 4, landmark=0)
    assert_allclose(risk, np.mean((subjects["true"] < 4) & (cause == 1)), atol=0.03)


def test_a_drug_started_inside_an_interval_has_no_effect_on_a_landmark_model():
    subjects = examined(4000, 3.0)
    started = np.random.default_rng(1).exponential(3, 4000)
    visits = pd.DataFrame({"id": np.tile(subjects["id"], 2), "t": np.append(0 * started, started)})
    visits["drug"] = np.repeat([0.0, 1.0], 4000)
    X, y = sj.make_cohort(subjects, visits, **NAMES, visit_time="t", varying=["drug"], late_visits="drop")
    model = make_pipeline(sj.LandmarkBuilder([1, 2, 4], 2), PH(formula="drug")).fit(X, y)
    assert abs(model[-1].coef_[0]) < 0.1


def test_a_joint_model_ignores_what_the_event_did_to_the_marker():
    subjects, rng = examined(150), np.random.default_rng(1)
    visits = subjects.merge(pd.DataFrame({"t": np.arange(9.0)}), how="cross").query("t <= time")
    visits["m"] = rng.normal(size=150)[visits["id"]] + 0.3 * rng.normal(size=len(visits))

    def fit(jump):
        moved = visits.assign(m=visits["m"] + jump * (visits["event"] & (visits["t"] > visits["true"])))
        X, y = sj.make_cohort(subjects, moved[["id", "t", "m"]], **NAMES, visit_time="t", varying=["m"])
        model = sj.JointModelPredictor(["m"], random="1", baseline="exponential").fit(X, y)
        assert model.log_likelihood(X, y).sum() == pytest.approx(model.log_likelihood_, abs=1e-3)
        return model.coef_

    assert_allclose(fit(3.0), fit(0.0))


@pytest.mark.parametrize(("shape", "spread"), [(2.5, 0.5), (0.5, 2.5), (2, 2.5)])
def test_one_examination_each_follows_a_weibull_hazard(shape, spread):
    rng = np.random.default_rng(0)
    true, seen = rng.weibull(shape, 4000), np.exp(rng.normal(-0.3, spread, 4000))
    subjects = pd.DataFrame(
        {"id": range(4000), "x": rng.normal(size=4000), "time": seen, "event": true < seen}
    )
    X, y = sj.make_cohort(subjects.assign(clear=np.where(true < seen, 0, seen)), **NAMES)
    model, levels = PH().fit(X, y), np.array([0.1, 0.3, 0.6, 0.85])
    times = (-np.log1p(-levels)) ** (1 / shape)
    survival = model.predict_survival_function(X[:100], times)
    assert_allclose(1 - survival.mean(axis=0), levels, atol=0.035)
    sj.save(model, file := io.BytesIO())
    assert_allclose(sj.load(io.BytesIO(file.getvalue())).predict_survival_function(X[:100], times), survival)


@pytest.mark.parametrize("varied", [False, True], ids=["one interval", "nested intervals"])
def test_intervals_that_all_overlap_leak_no_warning(varied):
    rng = np.random.default_rng(0)
    x, seen = rng.normal(size=300), 2 + varied * rng.random(300)
    true = rng.exponential(3 * np.exp(-0.5 * x))
    subjects = pd.DataFrame({"id": range(300), "x": x, "time": seen, "event": true < seen})
    X, y = sj.make_cohort(subjects.assign(clear=np.where(true < seen, 0, seen)), **NAMES)
    builder = sj.LandmarkBuilder([0, 1], 2)
    landmarks = [make_pipeline(builder, last) for last in (PH(), sj.LandmarkPredictor(LogisticRegression()))]
    for model in (PH(), PH(baseline="piecewise"), *landmarks):
        risk = sj.predict_risk(model.fit(X, y), X, 2, landmark=0)
        assert risk.mean() == pytest.approx(np.mean(true < 2), abs=0.06)
        assert 0.55 < sj.dynamic_auc(y, risk, landmark=0, horizon=2).estimate < 0.8
        assert 0 < sj.dynamic_brier(y, risk, landmark=0, horizon=2).estimate < 0.26


def test_those_who_missed_every_examination_raise_no_question_of_rounding():
    subjects = examined(100).round({"time": 0, "clear": 0})
    subjects["clear"] = subjects["clear"].mask(subjects["id"] < 50, subjects["time"] * subjects["event"])
    assert PH().fit(*sj.make_cohort(subjects, **NAMES)).time_resolution_ == 1
