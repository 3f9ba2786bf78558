"""Learners with their default settings, on records as a hospital keeps them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.ensemble import RandomSurvivalForest

import sksurvjm as sj


def two_groups(n, seed):
    """One in five has a hazard of 0.4, the rest 0.04, and three features are noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "m"]).assign(
        x=1.0 * (np.arange(n) % 5 == 0)
    )
    time = rng.exponential(1 / np.where(table["x"], 0.4, 0.04))
    return table.assign(time=np.minimum(time, 6), event=time < 6)


@pytest.mark.parametrize("kind", ["classifier", "cox"])
def test_a_booster_that_overfits_keeps_a_strong_effect(kind, nest, landmark):
    xgboost = pytest.importorskip("xgboost")
    learner = xgboost.XGBRegressor(objective="survival:cox") if kind == "cox" else xgboost.XGBClassifier()
    model = landmark(learner.set_params(n_jobs=1, random_state=0)).fit(
        *nest(two_groups(1500, 0), ["x", "a", "b"])
    )
    new = nest(two_groups(1000, 1), ["x", "a", "b"])[0]
    risk = sj.predict_risk(model, new, 3, landmark=1).groupby(new["x"]).mean()
    assert_allclose(risk, -np.expm1([-0.12, -1.2]), atol=0.06)


def test_calibration_keeps_a_monotonic_constraint(nest, simulate, landmark):
    X, y = nest(simulate(500))
    learner = HistGradientBoostingClassifier(
        max_iter=16, learning_rate=0.4, monotonic_cst={"x": 1}, random_state=0
    )
    model = landmark(learner, n_bins=3).fit(X, y)
    new = nest(simulate(60).assign(x=np.linspace(-3, 3, 60), m=0.0))[0]
    risk = sj.predict_risk(model, new, 3, landmark=1).to_numpy()
    assert np.diff(risk).min() > -1e-12
    assert risk[-1] > risk[0] + 0.3


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("n_tested", [0, 1])
def test_a_test_that_nearly_nobody_had_changes_nothing(n_tested, early_stopping, nest, simulate, landmark):
    table = simulate(300).assign(rare=[2.5] * n_tested + [np.nan] * (300 - n_tested))
    learner = HistGradientBoostingClassifier(max_iter=4, early_stopping=early_stopping, random_state=0)
    risks = []
    for baseline in (["x"], ["x", "rare"]):
        X, y = nest(table, baseline)
        risks.append(sj.predict_risk(landmark(learner, n_bins=2).fit(X, y), X, 3, landmark=1))
    assert_allclose(*risks)


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_codes_are_never_read_as_a_quantity(dtype, nest, simulate, landmark):
    table = simulate(200)
    X, y = nest(table)
    codes = table["site"].map({"north": "250.1", "south": "250.10", "west": "401.9"}).astype(dtype)
    for learner in (LogisticRegression(), make_pipeline(StandardScaler(), LogisticRegression())):
        with pytest.raises(sj.DataError, match=r"'code'.*OneHotEncoder"):
            landmark(learner).fit(X.assign(code=codes.array), y)


def test_a_high_risk_group_that_mostly_leaves_at_once_keeps_its_risk(nest, landmark):
    x, quantile = np.tile([0, 1], 4000), (np.arange(8000) + 0.5) / 8000
    failure = -np.log(quantile) / np.where(x, 0.5, 0.05)
    censoring = np.where(x & (np.arange(8000) % 20 != 1), 0.1, 9)
    table = pd.DataFrame(
        {"x": x, "m": 0.0, "time": np.minimum(failure, censoring), "event": failure < censoring}
    )
    X, y = nest(table)
    risk = landmark(LogisticRegression(C=100), [0]).fit(X, y).predict(X[:2])
    assert_allclose(risk, -np.expm1([-0.15, -1.5]), atol=0.02)


@pytest.mark.parametrize("kind", ["forest", "boost"])
def test_a_learner_of_curves_does_not_learn_the_date_of_the_extract(kind, nest, landmark):
    rng = np.random.default_rng(0)
    left, m = rng.integers(1, 17, 1500) / 2, rng.choice([-1.0, 1.0], 1500)
    rate = 0.12 * np.exp(m)
    time = rng.exponential(1 / rate)
    X, y = nest(
        pd.DataFrame({"x": 2024 - left, "m": m, "time": np.minimum(time, left), "event": time < left})
    )
    learner = RandomSurvivalForest(10, min_samples_leaf=15, random_state=0)
    if kind == "boost":
        options = {
            "n_horizons_per_observation": 1,
            "ipcw_strategy": "kaplan-meier",
            "show_progressbar": False,
        }
        boost = pytest.importorskip("hazardous").SurvivalBoost
        learner = boost(n_iter=5, learning_rate=0.5, max_leaf_nodes=6, random_state=0, **options)
    with pytest.warns(UserWarning, match=r"fitted to 1,0\d\d of 1,500 landmark rows.*'x'"):
        risk = landmark(learner, [0], calibration_folds=2).fit(X, y).predict(X[left < 2])
    assert risk.mean() == pytest.approx(-np.expm1(-3 * rate[left < 2]).mean(), abs=0.05)


def test_a_forest_keeps_every_row_of_a_landmark_that_anyone_follows_to_the_horizon():
    X, y = sj.make_cohort(
        sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years", event="death",
        baseline=["age"], varying=["log_bili", "chol"],
    )  # fmt: skip
    builder = sj.LandmarkBuilder(every=0.7, horizon=3, features=["last", "slope"])
    forest = sj.LandmarkPredictor(RandomSurvivalForest(1, max_depth=1, bootstrap=False))
    tree = make_pipeline(builder, forest).fit(X, y)[-1].estimator_.estimators_[0].tree_
    table = builder.to_table(X, y)
    assert table["chol_slope"].isna().mean() > 0.3
    assert (table["landmark"] + 3 < y["time"].max()).sum() <= tree.n_node_samples[0] < len(table)
