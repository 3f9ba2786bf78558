"""Each library's learner is used by its own rules, with defaults that suit rare events."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sksurv.ensemble import (
    ComponentwiseGradientBoostingSurvivalAnalysis,
    GradientBoostingSurvivalAnalysis,
    RandomSurvivalForest,
)
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import kaplan_meier_estimator

import sksurvjm as sj
from sksurvjm.learners import Rarity, with_defaults
from sksurvjm.learners._scikit_learn import ready_to_bin

NOISE = ["a", "b", "c"]


def make(name, **options):
    if name == "histogram":
        return HistGradientBoostingClassifier(random_state=0, **options)
    if name == "lightgbm":
        return pytest.importorskip("lightgbm").LGBMClassifier(n_jobs=1, random_state=0, **options)
    if name == "catboost":
        return pytest.importorskip("catboost").CatBoostClassifier(thread_count=1, random_state=0, **options)
    xgboost, options = pytest.importorskip("xgboost"), {"n_jobs": 1, "random_state": 0, **options}
    if name == "cox":
        return xgboost.XGBRegressor(objective="survival:cox", **options)
    return xgboost.XGBClassifier(**options)


def rare(n, seed):
    """One subject in twenty has the event within three years, and three features are noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 5)), columns=["x", "m", *NOISE])
    rate = 0.01 * np.exp(1.2 * table["x"])
    time = rng.exponential(1 / rate)
    return table.assign(time=np.minimum(time, 4), event=time < 4, risk=-np.expm1(-3 * rate))


@pytest.mark.parametrize("name", ["histogram", "xgboost", "cox", "lightgbm", "forest"])
def test_an_untuned_learner_predicts_a_rare_event(name, nest, landmark):
    learner = RandomSurvivalForest(15, random_state=0) if name == "forest" else make(name)
    model, new = landmark(learner, [0, 1], n_bins=4), rare(1000, 1)
    model.fit(*nest(rare(2000, 0), ["x", *NOISE]))
    risk = sj.predict_risk(model, nest(new, ["x", *NOISE])[0], 3, landmark=0)
    assert np.mean((risk - new["risk"]) ** 2) < 0.45 * new["risk"].var()


def test_what_the_user_chose_is_left_alone():
    rarity = Rarity(n_rows=90_000, n_cases=900, repeats=2.0)
    own = make("histogram", l2_regularization=0.5, max_depth=9, early_stopping=False)
    assert with_defaults(own, rarity).get_params() == own.get_params()
    assert with_defaults(make("lightgbm", lambda_l2=1.0), rarity).reg_lambda == 0
    assert with_defaults(make("xgboost", n_estimators=7), rarity).learning_rate is None

    forest = RandomForestClassifier()
    vote = VotingClassifier([("boost", make_pipeline(make("histogram"))), ("forest", forest)])
    search = with_defaults(
        GridSearchCV(vote, {"boost__histgradientboostingclassifier__max_depth": [9]}), rarity
    )
    (_, boost), (_, trees) = search.estimator.estimators
    assert (boost[0].max_leaf_nodes, boost[0].l2_regularization) == (31, 60)
    assert (trees.min_samples_leaf, forest.min_samples_leaf) == (300, 1)


def test_a_search_may_choose_the_librarys_own_default(simulate, nest, landmark):
    search = GridSearchCV(make("histogram", max_iter=2), {"l2_regularization": [0.0]}, cv=2)
    fitted = landmark(search, n_bins=2).fit(*nest(simulate(100)))
    assert fitted[-1].estimator_.best_estimator_.l2_regularization == 0


def counted(name):
    if name == "trees":
        return GradientBoostingSurvivalAnalysis(
            n_estimators=5, min_samples_leaf=9, max_depth=2, random_state=0
        )
    if name == "components":
        return ComponentwiseGradientBoostingSurvivalAnalysis(n_estimators=5, random_state=0)
    if name == "AalenAdditiveFitter":
        return pytest.importorskip("lifelines").AalenAdditiveFitter(coef_penalizer=1.0)
    return getattr(pytest.importorskip("lifelines"), name)(penalizer=0.3)


@pytest.mark.parametrize(
    "name", ["trees", "components", "CoxPHFitter", "WeibullAFTFitter", "AalenAdditiveFitter"]
)
def test_counts_are_repeats_where_a_library_would_not_make_them_so(name, simulate, nest, landmark):
    table = simulate(60)
    count = np.where(table["event"], 1, 4) + (table["x"] > 0)
    X, y = nest(table)
    model = landmark(counted(name), [0], calibration_folds=None, weight_type="counts")
    weighted = model.fit(X, y, landmarkpredictor__sample_weight=count.to_numpy()).predict(X)
    assert_allclose(weighted, model.fit(*nest(table.loc[table.index.repeat(count)])).predict(X), atol=1e-6)


@pytest.mark.parametrize("name", ["trees", "cox"])
def test_sampling_weights_reach_a_learner_that_takes_none(name, simulate, nest, landmark):
    table = simulate(500, effect=0)
    case = (table["event"] > 0) & (table["time"] <= 3)
    kept = case | (np.arange(500) % 3 == 0)
    (X, y), weight = nest(table[kept]), np.where(case, 0.21, 0.63)[kept]
    model = landmark(counted(name) if name == "trees" else CoxPHSurvivalAnalysis(), [0])
    risk = model.fit(X, y, landmarkpredictor__sample_weight=weight).predict(X)
    times, survival = kaplan_meier_estimator(table["event"] > 0, table["time"])
    assert np.average(risk, weights=weight) == pytest.approx(1 - survival[times <= 3][-1], abs=0.02)


@pytest.mark.parametrize("name", ["xgboost", "cox", "lightgbm", "catboost", "piped"])
def test_what_a_level_is_called_changes_nothing(name, simulate, nest, landmark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = simulate(300)
    code = np.where(np.arange(300) % 9 == 0, -1, pd.factorize(table["site"], sort=True)[0])
    learner = make(name, n_estimators=10, learning_rate=0.5)
    if name == "piped":
        columns = make_column_transformer((SimpleImputer(), ["x"]), remainder="passthrough")
        learner = make_pipeline(columns.set_output(transform="pandas"), learner)
    risks = []
    for levels in (list("abc"), ["Zürich", "Łódź", "Αθήνα"], [0.5, 1.5, 2.5]):
        X, y = nest(table.assign(site=pd.Categorical.from_codes(code, levels)), ["x", "site"])
        risks.append(landmark(learner, [0], n_bins=2, calibration_folds=None).fit(X, y).predict(X))
        assert_array_equal(risks[-1], risks[0])
    assert np.ptp(risks[0]) > 0.1
    assert not list(tmp_path.iterdir())


def test_tied_times_give_the_order_of_the_table_no_effect(simulate, nest, landmark):
    table = simulate(4000, effect=0).assign(x=np.repeat([0.0, 1.0], 2000), m=0.0)
    X, y = nest(table)
    model = landmark(make("cox", n_estimators=20, learning_rate=0.5), [0], n_bins=2, calibration_folds=None)
    for rows in (slice(None), slice(None, None, -1)):
        ratio = model.fit(X[rows], y[rows])[-1].estimator_.predict(pd.DataFrame({"x": [0.0, 1], "m": 0.0}))
        events = (
            y["event"][y["time"] <= 3].groupby(X["x"]).sum() / y["time"].clip(upper=3).groupby(X["x"]).sum()
        )
        assert ratio[1] / ratio[0] == pytest.approx(events[1] / events[0], abs=0.05)


def test_catboost_stops_early_learns_competing_causes_and_is_saved(simulate, nest, landmark):
    table = simulate(600, competing=0.1)
    X, y = nest(table, ["x", "site"], event_codes={0: 0, 1: 1, 2: 2})
    learner = make("catboost", iterations=200, learning_rate=0.6, early_stopping_rounds=3)
    model = landmark(learner, [0], n_bins=3).fit(X, y)
    assert model[-1].estimator_.tree_count_ < 100
    risk = sj.predict_risk(model, X, 3, landmark=0)
    true = -np.expm1(-3 * (table["rate"] + 0.1)) * table["rate"] / (table["rate"] + 0.1)
    assert np.mean((risk - true) ** 2) < 0.3 * true.var()
    sj.save(model, file := io.BytesIO())
    loaded = sj.load(io.BytesIO(file.getvalue()), trusted=["catboost.core.CatBoostClassifier"])
    assert_allclose(sj.predict_risk(loaded, X, 3, landmark=0), risk)


def test_survival_boost_follows_its_seed_and_holds_out_no_rows(simulate, nest, landmark):
    boost = pytest.importorskip("hazardous").SurvivalBoost
    X, y = nest(simulate(10_100))
    options = {"n_iter": 2, "n_iter_before_feedback": 1, "n_horizons_per_observation": 1}
    model = landmark(boost(random_state=3, show_progressbar=False, **options), [0], calibration_folds=None)
    assert_array_equal(model.fit(X, y).predict(X[:20]), model.fit(X, y).predict(X[:20]))
    fitted = model[-1].estimator_
    assert type(fitted) is boost
    assert not fitted.estimator_.do_early_stopping_
    assert not fitted.weighted_targets_.ipcw_estimator.censoring_estimator_.do_early_stopping_


def test_values_that_stand_in_for_others_fall_in_the_same_leaves():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(size=2000), rng.normal(size=2000), rng.integers(5, size=2000)])
    X[::7, 1] = np.nan
    ready = ready_to_bin(X, 255)
    assert [len(np.unique(column)) for column in ready.T] == [255, 256, 5]
    model = make("histogram", max_iter=10).fit(ready, rng.random(2000) < 0.3, rng.random(2000))
    assert_array_equal(model.predict_proba(X), model.predict_proba(ready))


class Fussy(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        raise ValueError("Eingabe ungültig")


def test_a_missing_value_is_named_whatever_the_learner_says(simulate, nest, landmark):
    X, y = nest(simulate(50))
    X.loc[7, "x"] = np.nan
    with pytest.raises(sj.DataError, match=r"'x' is missing .* subjects 7,"):
        landmark(Fussy()).fit(X, y)
    with pytest.raises(ValueError, match="'C' parameter"):
        landmark(make_pipeline(SimpleImputer(), LogisticRegression(C=np.nan))).fit(X, y)


def test_lifelines_strata_that_do_not_overlap_in_time_end_at_their_last_events():
    fitter = pytest.importorskip("lifelines").CoxPHFitter
    table = pd.DataFrame({"time": range(1, 9), "event": [1, 1, 1, 0] * 2, "site": [*"aaaabbbb"]})
    model = fitter(strata="site").fit(table.assign(x=[0, 1, 0, 1, 1, 0, 1, 0]), "time", "event")
    with pytest.warns(sj.UndefinedWarning, match="in some strata"):
        survival = sj.predict_survival(model, pd.DataFrame({"x": 0, "site": [*"ab"]}), [3, 7, 9], landmark=0)
    assert survival.isna().to_numpy().tolist() == [[False, True, True], [False, False, True]]
