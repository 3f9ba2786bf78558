"""The first of several events, and states entered again, in every kind of model and in the metrics."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

NAMES = {"id": "id", "visit_time": "t", "event_time": "time", "baseline": ["x"], "varying": ["m"]}
FINAL = {"event": "status", "event_codes": {"alive": 0, "death": 1, "moved": 2}}
N, END = 1200, 4.0


@pytest.fixture(scope="module")
def tables():
    """Relapses, each followed by a remission, a fracture that happens once, and two final events."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=N)
    final = rng.exponential([8, 12], (N, 2))
    subjects = pd.DataFrame({"id": range(N), "x": x, "time": np.minimum(final.min(axis=1), END)})
    subjects["status"] = np.where(
        final.min(axis=1) < END, np.array(["death", "moved"])[final.argmin(axis=1)], "alive"
    )
    gaps = rng.exponential(size=(N, 12)) * np.where(np.arange(12) % 2, 0.7, 3 * np.exp(-0.6 * x)[:, None])
    events = pd.DataFrame({"id": np.arange(N).repeat(12), "time": gaps.cumsum(axis=1).ravel()})
    events["event"] = np.tile(["relapse", "remission"], 6 * N)
    fractures = pd.DataFrame({"id": range(N), "time": rng.exponential(6, N), "event": "fracture"})
    events = pd.concat([events, fractures], ignore_index=True)
    events = events[events["time"] < subjects["time"].to_numpy()[events["id"]]]
    visits = pd.DataFrame({"id": np.arange(N).repeat(3), "t": np.tile([0, 0.5, 1], N)})
    visits["m"] = rng.normal(size=N).repeat(3) + rng.normal(size=3 * N)
    return subjects, visits[visits["t"] < subjects["time"].to_numpy().repeat(3)], events


@pytest.fixture(scope="module")
def cohort(tables):
    return sj.make_cohort(*tables[:2], **NAMES, **FINAL, events=tables[2])


def first_of(tables, cause, landmark):
    """Return who is at risk at the landmark, and a plain outcome of the first of some events."""
    subjects, _, events = tables
    own = events[events["event"].isin(cause)]
    time = own[own["time"] > landmark].groupby("id")["time"].min().reindex(subjects["id"])
    code = np.select([time.notna() | subjects["status"].isin(cause), subjects["status"] != "alive"], [1, 2])
    had = subjects["id"].isin(own.query("event == 'fracture' and time <= @landmark")["id"])
    y = pd.DataFrame(
        {"event": code, "time": np.fmin(time.to_numpy(), subjects["time"].to_numpy())}, time.index
    )
    return ((subjects["time"] > landmark) & ~had).to_numpy(), y


CAUSES = [["relapse"], ["relapse", "death"], ["fracture", "relapse", "moved"], ["death", "moved"]]


@pytest.mark.parametrize("cause", CAUSES, ids=str)
def test_a_metric_scores_the_first_of_the_events(cause, tables, cohort):
    (X, y), (at_risk, plain) = cohort, first_of(tables, cause, 1)
    risk = (X["x"].rank(pct=True) / 2).to_numpy()
    for metric in (sj.dynamic_auc, sj.dynamic_brier):
        found = metric(y, risk, landmark=1, horizon=2, cause=[name.title() for name in cause], X=X)
        expected = metric(plain[at_risk], risk[at_risk], landmark=1, horizon=2)
        assert_allclose([found.estimate, found.se], [expected.estimate, expected.se])


@pytest.mark.parametrize("kind", ["frailty", "joint", "landmark", "landmark Cox"])
def test_every_model_predicts_the_share_who_have_one(kind, tables, cohort, tmp_path):
    X, y = cohort
    for cause in CAUSES[1:3]:
        builder = sj.LandmarkBuilder([1], 2, outcome=cause)
        if kind.startswith("landmark"):
            last = (
                sj.FrailtyPHRegressor(formula="x")
                if "Cox" in kind
                else sj.LandmarkPredictor(LogisticRegression())
            )
            model = make_pipeline(builder, last).fit(X, y)
        elif cause is CAUSES[1]:
            joint = sj.JointModelPredictor(["m"], formula="x", random="1", baseline="exponential")
            model = (joint if kind == "joint" else sj.FrailtyPHRegressor(formula="x")).fit(X, y)
        at_risk, plain = first_of(tables, cause, 1)
        alive = (y["time"] > 1).to_numpy()
        risk = sj.predict_risk(model, X[alive], 2, landmark=1, cause=cause)
        assert (risk.notna() == at_risk[alive]).all()
        assert risk.mean() == pytest.approx(
            ((plain["event"] == 1) & (plain["time"] <= 3))[at_risk].mean(), abs=0.025
        )
    assert (
        sj.dynamic_auc(y[alive], risk, landmark=1, horizon=2, cause=cause[::-1], X=X[alive]).estimate > 0.55
    )
    with pytest.raises(ValueError, match="cause"):
        sj.dynamic_auc(y[alive], risk, landmark=1, horizon=2, cause="relapse", X=X[alive])
    sj.save(model, tmp_path / "model")
    again = sj.predict_risk(sj.load(tmp_path / "model"), X[alive][:9], 2, landmark=1, cause=cause)
    assert_allclose(again, risk[:9])


def test_comparisons_and_ensembles_take_a_list(cohort):
    (X, y), cause = (table[:500] for table in cohort), ["relapse", "death"]
    question = {"landmarks": [1], "horizon": 2, "cause": cause, "cv": 2}
    landmark = make_pipeline(sj.LandmarkBuilder([1], 2, outcome=cause), sj.FrailtyPHRegressor(formula="x"))
    models = {"states": sj.FrailtyPHRegressor(formula="x", shared="x"), "landmark": landmark}
    result = sj.compare_models(models, X, y, **question, verbose=False)
    assert (result.mean_scores["auc"] > 0.55).all() and "relapse or death" in result.describe()
    for ensemble in (
        sj.SuperLearner(models, **question),
        sj.RecalibratedPredictor(clone(landmark), **question),
    ):
        risk = sj.predict_risk(ensemble.fit(X, y), X[y["time"] > 1], 2, landmark=1, cause=cause)
        assert 0.4 < risk.mean() < 0.7


def test_the_landmark_means_the_same_in_every_estimator(cohort):
    X, y = cohort
    new, cox = X[y["time"] > 1][:5], sj.FrailtyPHRegressor(formula="x + m").fit(X, y)
    for model in (cox, sj.pool([cox, cox])):
        expected = sj.conditional_incidence(model, new, [2, 3], 0.7, cause="relapse")
        assert_allclose(
            model.predict_cumulative_incidence(new, [2, 3], landmark=0.7, cause="relapse"), expected
        )
        assert_allclose(
            model.predict_cumulative_incidence(sj.as_of(new, 0.7), [2, 3], event="Relapse"), expected
        )
    for last in (sj.FrailtyPHRegressor(formula="x"), sj.LandmarkPredictor(LogisticRegression())):
        model = make_pipeline(sj.LandmarkBuilder([1], 2), last).fit(X, y)
        rows = model[0].transform(sj.as_of(new, 1))
        whole = last.predict_survival_function(rows, [1.5, 3])
        assert_allclose(
            last.predict_survival_function(rows, [3], landmark=1.5)[:, 0], whole[:, 1] / whole[:, 0]
        )
        with pytest.raises(sj.DataError, match="visits after"):
            last.predict_cumulative_incidence(rows, [3], landmark=0.5)
