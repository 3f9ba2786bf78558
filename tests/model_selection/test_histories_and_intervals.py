"""Comparisons, scorers and ensembles of an event before the exit, and of events found at examinations."""

import pickle

import numpy as np
import pandas as pd
import pytest

import sksurvjm as sj
from sksurvjm.base import DynamicEstimator, Prediction

GRID = {"landmarks": [1, 2], "horizon": 2}


class Relapses(DynamicEstimator):
    """Known constant hazards of relapse and of death; the defaults are the truth of `relapsing`."""

    def __init__(self, rate=0.2, coef=0.8):
        self.rate, self.coef = rate, coef

    def fit(self, X, y, sample_weight=None):
        self.event_names_ = ["death"]
        return self

    def predict(self, X):
        return X["x"].to_numpy()

    def _answer(self, X, request):
        rate = self.rate * np.exp(self.coef * self.predict(X))[:, None] * (request.cause == "relapse")
        neither = np.exp(-(rate + 0.1) * (request.times - request.landmark[:, None]))
        first = [share * (1 - neither) / (rate + 0.1) for share in (rate, 0.1)]
        first = first if request.cause == "relapse" else first[::-1]
        return Prediction(np.stack([neither, *first][: 2 + (request.cause is not None)], axis=1))


@pytest.fixture(scope="module")
def relapsing():
    rng, n = np.random.default_rng(0), 4000
    x, entry = rng.normal(size=n), rng.uniform(0, 1.5, n)
    relapse, death, lost = entry + rng.exponential(size=(3, n)) / [
        0.2 * np.exp(0.8 * x),
        *np.full((2, n), 0.1),
    ]
    exit = np.minimum(death, lost)
    table = pd.DataFrame({"id": range(n), "x": x, "entry": entry, "exit": exit, "death": death < lost})
    return sj.make_cohort(
        table.assign(at=np.minimum(relapse, exit), relapsed=relapse < exit), id="id", visit_time=None,
        entry_time="entry", event_time="exit", event="death", baseline=["x"],
        events={"relapse": ("at", "relapsed")},
    )  # fmt: skip


def test_a_comparison_and_a_scorer_of_relapse_equal_the_metric(relapsing):
    (X, y), weight = relapsing, np.linspace(0.5, 2, 4000)
    model, asked = Relapses().fit(X, y), {"cause": "relapse", "sample_weight": weight}
    result = sj.compare_models({"true": model}, X, y, cv=2, verbose=False, **asked, **GRID)
    risks = {s: sj.predict_risk(model, X, 2, landmark=s, cause="relapse") for s in (1, 2)}
    expected = [sj.dynamic_brier(y, risks[s], X=X, landmark=s, horizon=2, **asked).estimate for s in (1, 2)]
    np.testing.assert_allclose(result.scores["brier"], expected)
    scorer = sj.dynamic_scorer("neg_brier", cause="relapse", **GRID)
    assert scorer(model, X, y, weight) == pytest.approx(-np.mean(expected))
    assert result.mean_scores.loc["true", "observed_over_expected"] == pytest.approx(1, abs=0.06)
    assert result.describe().startswith("Risk of relapse within 2 of")


def test_ensembles_learn_the_risk_of_relapse_and_leave_that_of_death(relapsing):
    X, y = relapsing
    true, wrong = Relapses().fit(X, y), Relapses(rate=0.05, coef=1.3)
    for model in (
        sj.SuperLearner({"wrong": wrong, "true": true}, cause="relapse", cv=2, **GRID),
        sj.RecalibratedPredictor(wrong, cause="Relapse", cv=2, **GRID),
    ):
        model = pickle.loads(pickle.dumps(model.fit(X, y)))
        for cause, within in (("relapse", 0.02), ("death", 1e-12), (1, 1e-12)):
            found, expected = (sj.predict_risk(m, X, 2, landmark=1, cause=cause) for m in (model, true))
            assert (found - expected).abs().mean() < within
        curves = model.predict_cumulative_incidence(X, [1.5, 3], landmark=1, event="relapse")
        np.testing.assert_allclose(curves.sum(axis=1), 1)
        assert model.score(X, y) > 0.65


@pytest.fixture(scope="module")
def examined(draw_flat):
    X, true = draw_flat(10_000, 0)
    rng = np.random.default_rng(1)
    exams = np.cumsum(np.column_stack([np.zeros(10_000), rng.uniform(1.5, 2.5, (10_000, 4))]), axis=1)
    onset = rng.exponential(np.exp(-0.7 * X.sum(axis=1)) / 0.15)
    true = true.assign(event=onset < exams[:, -1], time=np.minimum(onset, exams[:, -1]))
    before, found = np.take_along_axis(
        exams, (exams < true[["time"]].to_numpy()).sum(axis=1)[:, None] + [-1, 0], 1
    ).T
    return X, true.assign(time=found, after=np.where(true["event"], before, np.nan)), true


def test_a_comparison_on_examinations_is_that_of_the_true_times(examined, exponential):
    X, seen, true = examined
    models = {"true": exponential(), "partial": exponential(rate=0.4, b=0)}
    options = {"cv": 2, "verbose": False, "landmarks": [0, 1], "horizon": 3}
    found, expected = (sj.compare_models(models, X, y, **options) for y in (seen, true))
    for table in ("mean_scores", "mean_differences"):
        gaps = (getattr(found, table) - getattr(expected, table)).abs().max()
        assert (gaps["auc"] < 0.01, gaps["brier"] < 0.005) == (True, True), gaps
    np.testing.assert_allclose(found.scores["n_at_risk"], expected.scores["n_at_risk"], rtol=0.02)
    found = pickle.loads(pickle.dumps(found))
    assert found.calibration("true", 1).slope.estimate == found.scores.loc[("true", 1), "slope"]
    scorer = sj.dynamic_scorer("neg_brier", landmarks=[0, 1], horizon=3)
    assert scorer(exponential().fit(X, seen), X, seen) == pytest.approx(
        -found.mean_scores.loc["true", "brier"], abs=1e-3
    )


def test_repeated_folds_and_subgroups_count_each_examined_subject_once(examined, exponential):
    X, seen = (table[:400] for table in examined[:2])
    options = {"by": X["a"] > 0, "metrics": ["brier"], "verbose": False, "landmarks": [1], "horizon": 3}
    once, twice = (
        sj.compare_models({"true": exponential()}, X, seen, cv=2, n_repeats=k, **options).subgroup_scores
        for k in (1, 2)
    )
    pd.testing.assert_frame_equal(once, twice, rtol=0.03)


def test_ensembles_learn_from_examinations(examined, exponential):
    X, seen, true = (table[:3000] for table in examined)
    grid = {"landmarks": [0, 1], "horizon": 3, "cv": 2}
    low = exponential(rate=0.08, a=1.1, b=1.1)
    found, expected = (sj.RecalibratedPredictor(low, **grid).fit(X, y) for y in (seen, true))
    assert (found.intercept_, found.slope_) == pytest.approx((expected.intercept_, expected.slope_), abs=0.06)
    models = {"low": low, "high": exponential(rate=0.3, a=0.4, b=0.4)}
    found, expected = (sj.SuperLearner(models, **grid).fit(X, y).weights_ for y in (seen, true))
    np.testing.assert_allclose(found, expected, atol=0.04)
