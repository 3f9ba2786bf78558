import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj
from sksurvjm.base import DynamicEstimator, Prediction

QUIET = {"random_state": 0, "verbose": False}


class Spy(DynamicEstimator):
    """Records what it is fitted to, and refuses to be scored on a subject that it has seen."""

    fits: list[pd.DataFrame] = []  # noqa: RUF012

    def __init__(self, cluster=None, most_copies=np.inf):
        self.cluster = cluster
        self.most_copies = most_copies

    def fit(self, X, y):
        if X["who"].value_counts().max() > self.most_copies:
            raise ValueError("too many copies")
        self.fits.append(X)
        self.seen_ = set(X["who"])
        return self

    def score(self, X, y):
        assert not self.seen_ & set(X["who"])
        return 0.0

    def predict(self, X):
        return X["x"].to_numpy()

    def _answer(self, X, request):
        risk = X[["x"]].to_numpy() + 0 * request.times
        return Prediction(np.stack([1 - risk, risk, 0 * risk][: 2 + (request.cause is not None)], axis=1))


@pytest.fixture
def small():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(60), "who": np.arange(60), "site": np.repeat(list("abcdef"), 10)})
    Spy.fits.clear()
    return X, pd.DataFrame({"event": rng.random(60) < 0.8, "time": rng.exponential(1.2 - X["x"])})


def test_the_correction_is_that_of_a_plain_loop(pbc):
    X, y = pbc[0][["age", "trt"]].assign(who=range(312)), pbc[1]

    class Recorded(sj.FrailtyPHRegressor):
        def fit(self, X, y):
            drawn.append(X.index)
            return super().fit(X, y)

    drawn, pipeline = [], make_pipeline(StandardScaler(), Recorded()).set_output(transform="pandas")
    found = sj.bootstrap_validate(
        {"cox": pipeline}, X, y, landmarks=[0, 2], horizon=4, n_resamples=5, **QUIET
    )

    def scores(train, test):
        model = sj.FrailtyPHRegressor().fit(X.loc[train], y.loc[train])
        new, outcome = (table.loc[test].reset_index(drop=True) for table in (X, y))
        risks = {s: sj.predict_risk(model, new, 4, landmark=s) for s in (0, 2)}
        metrics = sj.dynamic_auc, sj.dynamic_brier
        return np.array(
            [[m(outcome, risks[s], landmark=s, horizon=4).estimate for m in metrics] for s in risks]
        )

    assert [(len(ids), ids.is_unique) for ids in drawn] == [(312, True)] + [(312, False)] * 5
    apparent = scores(X.index, X.index)
    optimism = np.mean([scores(ids, ids) - scores(ids, X.index) for ids in drawn[1:]], axis=0)
    for suffix, expected in {"": apparent - optimism, "_apparent": apparent, "_optimism": optimism}.items():
        columns = [f"auc{suffix}", f"brier{suffix}"]
        assert_allclose(found.scores[columns], expected, atol=1e-7)
        assert_allclose(found.mean_scores.loc["cox", columns], expected.mean(axis=0), atol=1e-7)
    assert (found.scores["auc_lower"] < found.scores["auc"]).all()
    assert f"{found.mean_scores['auc'].iloc[0]:.3f}" in repr(pickle.loads(pickle.dumps(found)))
    assert found.table().loc["cox", "AUC"].startswith(f"{found.mean_scores['auc'].iloc[0]:.3f} (")


def test_the_optimism_is_that_of_rms():
    # rms 6.5: validate(cph(...), B = 1000) on these data gives Dxy 0.288920, with optimism 0.0607.
    rng = np.random.default_rng(1)
    X = rng.normal(size=(120, 8))
    time = rng.exponential(np.exp(-X[:, 0] / 2))
    y = pd.DataFrame({"event": time < 3, "time": np.minimum(time, 3)})
    ask = {"landmarks": [0], "horizon": 3, "metrics": ["concordance"], "n_resamples": 100}
    found = sj.bootstrap_validate({"cox": sj.FrailtyPHRegressor()}, X, y, **ask, **QUIET).mean_scores.iloc[0]
    assert 2 * found["concordance_apparent"] - 1 == pytest.approx(0.288920, abs=1e-6)
    assert 2 * found["concordance_optimism"] == pytest.approx(0.0607, abs=0.015)  # three Monte Carlo errors


def test_counts_are_resampled_one_by_one(small):
    (X, y), counts = small, np.arange(60) % 3
    rows, ask = (
        np.repeat(np.arange(60), counts),
        {"landmarks": [0], "horizon": 0.5, "n_resamples": 3, **QUIET},
    )
    weighted = sj.bootstrap_validate({"m": Spy()}, X, y, sample_weight=counts, weight_type="counts", **ask)
    written_out = (table.take(rows).reset_index(drop=True) for table in small)
    assert_allclose(weighted.scores, sj.bootstrap_validate({"m": Spy()}, *written_out, **ask).scores)


@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True, random_state=0)])
def test_no_inner_fold_splits_the_copies_of_a_subject(small, cv):
    search = GridSearchCV(Spy(), {"most_copies": [99]}, cv=cv, error_score="raise")
    models = {
        "search": search,
        "nested": sj.SuperLearner({"inner": search}, landmarks=[0], horizon=0.5, cv=cv),
    }
    found = sj.bootstrap_validate(models, *small, landmarks=[0], horizon=0.5, n_resamples=2, **QUIET)
    assert found.failures.empty
    assert search.cv is cv
    # The super learner fits its member to three folds and then to everyone; the search, likewise.
    outer = Spy.fits[-16:][3::4]
    for fold in outer[:3]:
        copies = fold["who"].value_counts()
        assert copies.equals(outer[3]["who"].value_counts()[copies.index])


def test_a_landmark_learners_folds_keep_copies_together(pbc):
    def apart(learner, X, y, sample_weight=None):
        assert not set(X["age"]) & set(fitted_to[-1]["age"])
        return 0.0

    class Recorded(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            fitted_to.append(X)
            return super().fit(X, y, sample_weight)

    fitted_to, X = [], pbc[0].assign(age=np.linspace(0, 1, 312))
    search = GridSearchCV(Recorded(), {"max_iter": [1000]}, cv=2, scoring=apart, error_score="raise")
    grid = {"landmarks": [0, 2], "horizon": 3}
    model = make_pipeline(
        sj.LandmarkBuilder(features={"log_bili": "last"}, **grid), sj.LandmarkPredictor(search)
    )
    assert sj.bootstrap_validate({"m": model}, X, pbc[1], n_resamples=1, **grid, **QUIET).failures.empty


def test_clusters_are_drawn_whole_and_each_copy_is_a_cluster(small):
    search = GridSearchCV(Spy(cluster="site"), {"most_copies": [99]}, cv=GroupKFold(2), error_score="raise")
    ask = {"landmarks": [0], "horizon": 0.5, "n_resamples": 4, "groups": "site"}
    assert sj.bootstrap_validate({"m": search}, *small, **ask, **QUIET).failures.empty
    resamples = Spy.fits[5::3]
    assert not all(X["who"].is_unique for X in resamples)
    for X in resamples:
        assert X.groupby("site")["who"].nunique().tolist() == [10] * 6


def test_failed_resamples_are_reported_and_left_out(small):
    ask = {"landmarks": [0], "horizon": 0.5, "n_resamples": 10}
    with pytest.warns(FitFailedWarning, match="'picky' failed in . of 10 resamples.*too many copies"):
        found = sj.bootstrap_validate({"picky": Spy(most_copies=3), "easy": Spy()}, *small, **ask, **QUIET)
    assert list(found.failures.index.unique("model")) == ["picky"]
    assert found.mean_scores.notna().all(axis=None)
    with pytest.raises(ValueError, match="n_resamples"):
        sj.bootstrap_validate({"m": Spy()}, *small, **ask | {"n_resamples": 0})
    with pytest.raises(sj.DataError, match="several subjects or groups"):
        sj.bootstrap_validate({"m": Spy()}, *small, groups=np.zeros(60), **ask)
