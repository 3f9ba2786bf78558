"""Other libraries' learners against the truth of a simulation, and what must hold for every learner."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis

import sksurvjm as sj
from sksurvjm.base import copy_averaging

CODES = {0: 0, 1: 1, 2: 2}
SMALL = {"n_estimators": 30, "max_depth": 2, "learning_rate": 0.25, "n_jobs": 1, "random_state": 0}


def coded(last):
    text = (OneHotEncoder(drop="first"), make_column_selector(dtype_include=[object, "string"]))
    return make_pipeline(make_column_transformer(text, remainder=StandardScaler()), last)


def learner(name):
    if name in ("cox", "aft"):
        return pytest.importorskip("xgboost").XGBRegressor(objective=f"survival:{name}", **SMALL)
    if name == "xgboost":
        return pytest.importorskip("xgboost").XGBClassifier(**SMALL)
    if name == "lightgbm":
        return pytest.importorskip("lightgbm").LGBMClassifier(verbose=-1, **SMALL)
    if name == "hazardous":
        options = {"max_leaf_nodes": 4, "ipcw_strategy": "kaplan-meier", "n_horizons_per_observation": 2}
        boost = pytest.importorskip("hazardous").SurvivalBoost
        return coded(boost(n_iter=8, learning_rate=0.35, show_progressbar=False, random_state=0, **options))
    if name == "lifelines":
        return coded(pytest.importorskip("lifelines").CoxPHFitter())
    if name == "histogram":
        return HistGradientBoostingClassifier(max_iter=10, max_depth=2, random_state=0)
    return coded(CoxPHSurvivalAnalysis() if name == "sksurv" else LogisticRegression(tol=1e-8))


@pytest.mark.parametrize("name", ["cox", "aft", "xgboost", "lightgbm", "hazardous", "lifelines"])
def test_curves_of_competing_causes_are_calibrated(simulate, nest, landmark, name):
    train, test = (simulate(1500, seed, competing=0.08, digits=1) for seed in (0, 1))
    (X, y), (new, _) = (nest(table, ["x", "site"], event_codes=CODES) for table in (train, test))
    fitted = pickle.loads(pickle.dumps(landmark(learner(name), [0, 1]).fit(X, y)))
    times, rate = np.array([1, 3]), test[["rate"]].to_numpy()
    failed = -np.expm1(-(rate + 0.08) * times)
    for cause, own in {2: 0.08, 1: rate}.items():
        risk = sj.predict_incidence(fitted, new, 1 + times, landmark=1, cause=cause)
        error = risk - failed * own / (rate + 0.08)
        assert (
            error.groupby(pd.qcut(risk[4].rank(method="first"), 3, labels=False)).mean().abs().max(axis=None)
            < 0.055
        )
    assert np.sqrt((error**2).mean(axis=None)) < 0.085
    assert_allclose(sj.predict_incidence(fitted, new[5:6], 1 + times, landmark=1), risk[5:6], atol=1e-9)


def test_lifelines_in_a_pipeline_equals_it_alone(simulate, nest, landmark):
    fitter = pytest.importorskip("lifelines").CoxPHFitter
    X, y = nest(simulate(150))
    piped = landmark(make_pipeline(SimpleImputer(), StandardScaler(), fitter()))
    assert_allclose(clone(piped).fit(X, y).predict(X), landmark(fitter()).fit(X, y).predict(X), atol=1e-6)


@pytest.mark.parametrize("name", ["cox", "aft"])
def test_xgboost_can_be_tuned_and_needs_no_unit(simulate, nest, landmark, name):
    table = simulate(300)
    search = GridSearchCV(learner(name), {"min_child_weight": [1e6, 1]}, cv=2)
    years = landmark(search).fit(*nest(table))
    assert years[-1].estimator_.best_params_ == {"min_child_weight": 1}
    days = landmark(search, [0, 256, 512], 768).fit(*nest(table.assign(time=256 * table["time"])))
    assert_allclose(days.predict(nest(table)[0]), years.predict(nest(table)[0]), atol=0.01)


@pytest.mark.parametrize("name", ["lightgbm", "cox", "histogram"])
def test_labels_mean_the_same_however_they_are_kept(simulate, nest, landmark, name):
    table = simulate(300).rename(columns={"x": 'sodium ["mmol"], <1'})
    table["stage"] = pd.Categorical(np.where(table["m"] > 0, 3, 1), [3, 2, 1])
    X, y = nest(table, ['sodium ["mmol"], <1', "site", "stage"])
    fitted = landmark(learner(name), calibration_folds=None).fit(X, y)
    risk, west = fitted.predict(X), (X["site"] == "west").to_numpy()
    assert risk[west].mean() > risk[~west].mean() + 0.05
    retyped = X.assign(site=(X["site"].str.upper() + " ").astype("category"), stage=X["stage"].astype(float))
    assert_allclose(fitted.predict(retyped[west]), risk[west])
    with pytest.raises(
        sj.DataError, match=r"'site' has the levels 'east', unseen in training \(subjects 0, 1"
    ):
        fitted.predict(X.assign(site="east"))


@pytest.mark.parametrize("name", ["histogram", "logistic", "strata"])
def test_in_a_fold_an_unseen_level_gets_the_average_of_the_others(simulate, nest, landmark, name):
    X, y = nest(simulate(200), ["x", "site"])
    chosen = (
        pytest.importorskip("lifelines").CoxPHFitter(strata="site") if name == "strata" else learner(name)
    )
    fitted = landmark(chosen, [0]).fit(X, y)
    shares = X["site"].value_counts(normalize=True)
    expected = sum(share * fitted.predict(X[:3].assign(site=site)) for site, share in shares.items())
    averaging, seen = copy_averaging(fitted)
    risk = averaging.predict(X[:3].assign(site=["east", X["site"].iloc[1], "east"]))
    assert_allclose(risk, [expected[0], fitted.predict(X[1:2])[0], expected[2]])
    assert seen == {"site": ["east"]}


def test_a_column_selector_finds_text_by_the_type_that_it_was_given(simulate, nest, landmark):
    X, y = nest(simulate(100), ["site"])
    text = make_column_transformer((OneHotEncoder(), make_column_selector(dtype_include="string")))
    fitted = landmark(
        make_pipeline(text, HistGradientBoostingClassifier(max_iter=1, random_state=0)),
        calibration_folds=None,
    )
    assert fitted.fit(X.astype({"site": "string"}), y)[-1].estimator_[-1].n_features_in_ == 3


PATHS = ["logistic", "sksurv", "lifelines", "cox", "lightgbm"]


@pytest.mark.parametrize("name", PATHS)
def test_a_far_origin_changes_nothing_and_no_id_is_kept(simulate, nest, landmark, name):
    table = simulate(150).assign(id=[f"MRN{k:04d}" for k in range(150)])
    # Some leave on the day that they enter.
    table["time"] = np.where(np.arange(150) < 4, 0, np.ceil(table["time"] * 512) / 512)
    risks = []
    for zero in (0.0, 2005.0):
        X, y = nest(table.assign(entry=zero, time=table["time"] + zero), ["x", "site"])
        model = landmark(learner(name), zero + np.arange(3), time_resolution=None)
        fitted = model.set_params(landmarkbuilder__interactions=["m"]).fit(X, y)
        risks.append(sj.predict_incidence(fitted, X, zero + np.array([1.6, 3]), landmark=zero + 0.5))
    assert_allclose(*risks, atol=1e-6)
    assert b"MRN" not in pickle.dumps(fitted)


def test_a_model_is_no_larger_for_more_subjects(simulate, nest, landmark):
    def size(n):
        X, y = nest(simulate(n).assign(note=[f"MRN{k}" for k in range(n)]), ["x", "note"])
        inner = make_pipeline(
            make_column_transformer(("drop", ["note"]), remainder="passthrough"), LogisticRegression()
        )
        stored = pickle.dumps(landmark(GridSearchCV(inner, {}, cv=2)).fit(X, y))
        assert b"MRN" not in stored
        return len(stored)

    assert size(3000) < size(1000) + 200


@pytest.mark.parametrize("name", ["logistic", "lifelines", "cox", "aft", "lightgbm"])
def test_sampling_weights_undo_a_biased_sample_whatever_their_scale(simulate, nest, landmark, name):
    table = simulate(1600, effect=0)
    case = table["event"].astype(bool) & (table["time"] <= 3)
    kept = case | (np.arange(1600) % 3 == 0)
    (X, y), weight = nest(table[kept], ["x", "site"]), np.where(case, 1.0, 3.0)[kept]
    risks = [
        landmark(learner(name), [0]).fit(X, y, landmarkpredictor__sample_weight=weight * scale).predict(X)
        for scale in (0.3, 0.3 / 512)
    ]
    assert np.average(risks[0], weights=weight) == pytest.approx(-np.expm1(-0.36), abs=0.035)
    assert_allclose(*risks)


def test_a_regressor_of_the_mean_is_refused(simulate, nest, landmark):
    with pytest.raises(TypeError, match="survival:cox"):
        landmark(pytest.importorskip("xgboost").XGBRegressor()).fit(*nest(simulate(50)))


def test_a_lifelines_model_of_ones_own_is_read_only_where_it_is_right(simulate):
    fitter = pytest.importorskip("lifelines").CoxPHFitter
    table = simulate(200)[["x", "site", "time", "event"]]
    short = (table["site"] == "west") & (table["time"] > 2)
    table = table.assign(time=table["time"].mask(short, 2), event=table["event"].mask(short, 0))
    model, asked = (
        fitter(strata="site").fit(table, "time", "event"),
        pd.DataFrame({"x": 0.0, "site": ["west", "north"]}),
    )
    with pytest.warns(sj.UndefinedWarning, match="to time 2 in some strata"):
        survival = sj.predict_survival(model, asked, [2, 2.1], landmark=1)
    assert survival.isna().to_numpy().tolist() == [[False, True], [False, False]]
    with pytest.raises(sj.DataError, match="'east'"):
        sj.predict_risk(model, asked.assign(site="east"), 1, landmark=0)

    table = table.drop(columns="site")
    late = fitter().fit(table.assign(entry=table["time"] / 2), "time", "event", entry_col="entry")
    with pytest.raises(ValueError, match="entry_col='entry'"):
        sj.predict_risk(late, asked[["x"]], 1, landmark=0)
    at_once = fitter().fit(table.assign(entry=0.0), "time", "event", entry_col="entry")
    assert_allclose(
        *(
            sj.predict_risk(m, asked[["x"]], 1, landmark=1)
            for m in (at_once, fitter().fit(table, "time", "event"))
        ),
        atol=1e-5,
    )
