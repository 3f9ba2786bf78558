import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis, IPCRidge
from sksurv.metrics import concordance_index_censored
from sksurv.nonparametric import cumulative_incidence_competing_risks
from sksurv.tree import SurvivalTree
from sksurv.util import Surv

import sksurvjm as sj

FEATURES = {"log_bili": "last", "albumin": "last"}
COLUMNS = ["age", "trt", "log_bili", "albumin", "landmark"]


def logistic():
    return LogisticRegression(solver="newton-cholesky", tol=1e-10)


def model(learner, landmarks=(0, 2, 4), horizon=3, features=FEATURES, **options):
    return make_pipeline(
        sj.LandmarkBuilder(landmarks, horizon, features), sj.LandmarkPredictor(learner, **options)
    )


def incidence(fitted, X, landmark, times):
    return fitted[-1].predict_cumulative_incidence(fitted[:-1].transform(sj.as_of(X, landmark)), times)


def own_features(fitted, X, landmark):
    return fitted[0].transform(sj.as_of(X, landmark)).query("own").reset_index(drop=True)


def test_a_scikit_survival_learner_equals_its_fit_to_the_table(pbc):
    X, y = pbc
    fitted = model(make_pipeline(StandardScaler(), CoxPHSurvivalAnalysis())).fit(X, y)
    table = fitted[0].to_table(X, y)
    peer = CoxPHSurvivalAnalysis().fit(table[COLUMNS], Surv.from_dataframe("event", "time", table))
    elapsed = np.array([3, table.loc[table["event"], "time"].iloc[5], 0.5])
    expected = [curve(elapsed) for curve in peer.predict_survival_function(own_features(fitted, X, 2.7))]
    assert_allclose(incidence(fitted, X, 2.7, 2.7 + elapsed)[:, 0], expected, atol=1e-7)


@pytest.mark.parametrize(("name", "options"), [("CoxPHFitter", {"strata": "trt"}), ("WeibullAFTFitter", {})])
def test_a_lifelines_learner_equals_its_fit_to_the_table(pbc, name, options):
    fitter = getattr(pytest.importorskip("lifelines"), name)
    X, y = pbc
    learner = fitter(**options)
    fitted = model(learner).fit(X, y)
    peer = fitter(**options).fit(fitted[0].to_table(X, y).drop(columns="id"), "time", "event")
    expected = peer.predict_survival_function(own_features(fitted, X, 1), times=[3]).sort_index(axis=1)
    assert_allclose(incidence(fitted, X, 1, [4])[:, 0], expected.T, atol=1e-5)
    assert not hasattr(learner, "params_")


def test_aalens_additive_model_is_read_on_its_own_times(pbc):
    fitter = pytest.importorskip("lifelines").AalenAdditiveFitter
    X, y = pbc
    fitted = model(fitter(coef_penalizer=1.0)).fit(X, y)
    peer = fitter(coef_penalizer=1.0).fit(fitted[0].to_table(X, y).drop(columns="id"), "time", "event")
    # An additive hazard can be negative, and a survival curve must not rise.
    expected = peer.predict_survival_function(own_features(fitted, X, 1)).min().clip(upper=1)
    assert_allclose(incidence(fitted, X, 1, [4])[:, 0, 0], expected, atol=1e-9)


def test_our_cox_model_as_the_learner_equals_it_as_the_last_step(pbc):
    X, y = pbc
    cox = sj.FrailtyPHRegressor(frailty=None)
    direct = make_pipeline(sj.LandmarkBuilder([0, 2, 4], 3, FEATURES), cox).fit(X, y)
    assert_allclose(incidence(model(cox).fit(X, y), X, 1, [2, 4]), incidence(direct, X, 1, [2, 4]), atol=1e-8)


def aalen_johansen(y, landmark):
    later = y[y["time"] > landmark]
    times, curves = cumulative_incidence_competing_risks(later["event"].to_numpy(), later["time"].to_numpy())
    return lambda at: curves[1:, np.searchsorted(times, at + 1e-9) - 1]


@pytest.mark.parametrize("learner", [DummyClassifier(), SurvivalTree(min_samples_leaf=200)])
def test_without_covariates_the_incidence_is_aalen_johansens(pbc_competing, learner):
    X, y = pbc_competing
    times = y.query("event > 0 and 2 < time <= 8")["time"].to_numpy()
    fitted = model(learner, [2], 6, n_bins=None).fit(X, y)
    assert_allclose(incidence(fitted, X[:1], 2, times)[0, 1:], aalen_johansen(y, 2)(times), atol=1e-5)


def test_binned_curves_stay_close_at_the_ends_of_the_bins(pbc_competing):
    X, y = pbc_competing
    fitted = model(SurvivalTree(min_samples_leaf=200), [2], 6).fit(X, y)
    times = 2 + fitted[-1].estimator_.unique_times_[1:]
    assert_allclose(incidence(fitted, X[:1], 2, times)[0, 1:], aalen_johansen(y, 2)(times), atol=1e-3)


def test_without_censoring_a_classifier_of_one_bin_equals_its_fit_to_the_table(pbc):
    X, y = pbc[0], pbc[1].assign(event=True)
    fitted = model(logistic(), n_bins=1).fit(X, y)
    table = fitted[0].to_table(X, y)
    expected = logistic().fit(table[COLUMNS], table["event"]).predict_proba(own_features(fitted, X, 3))
    assert_allclose(incidence(fitted, X, 3, [6])[:, :, 0], expected, atol=1e-9)


@pytest.mark.parametrize(
    "learner",
    [
        CoxnetSurvivalAnalysis(alphas=[0.001]),
        RandomSurvivalForest(5, min_samples_leaf=15, random_state=0),
        RandomSurvivalForest(5, min_samples_leaf=30, random_state=0, low_memory=True),
        HistGradientBoostingClassifier(max_iter=5, random_state=0),
        make_pipeline(StandardScaler(), SelectKBest(k=2), KNeighborsClassifier(25)),
        RidgeClassifier(),
        StackingClassifier([("logistic", logistic())], cv=2),
    ],
    ids=["coxnet", "forest", "scores only", "boosting", "no weights", "no probabilities", "stack"],
)
def test_any_learner_gives_valid_curves_that_need_no_batch(pbc_competing, learner):
    X, y = pbc_competing
    fitted = model(learner).fit(X, y)
    times = np.linspace(0, 5, 21)
    result = incidence(fitted, X, 2, times)
    assert result.shape == (312, 3, 21)
    assert_allclose(result.sum(axis=1), 1)
    assert_array_equal(result[:, 0, times <= 2], 1)
    assert (np.diff(result[:, 1:]) >= -1e-15).all()
    assert_allclose(incidence(fitted, X[7:8], 2, times[::-1]), result[7:8, :, ::-1], atol=1e-12)
    assert_allclose(fitted.predict(sj.as_of(X, 2)), 1 - result[:, 0, -1], atol=1e-12)
    assert fitted.score(X, y) > 0.75


def test_a_learner_that_predicts_time_still_gives_higher_risk_to_the_sicker(pbc):
    assert model(IPCRidge(), [0], 10).fit(pbc[0], pbc[1].assign(event=True)).score(*pbc) > 0.7


def test_trees_are_binned_by_default(pbc):
    tree = SurvivalTree(min_samples_leaf=10, random_state=0)
    binned, exact = model(tree).fit(*pbc)[-1], model(tree, n_bins=None).fit(*pbc)[-1]
    assert len(binned.estimator_.unique_times_) <= 33
    assert len(pickle.dumps(binned)) < len(pickle.dumps(exact)) / 3


@pytest.mark.parametrize(
    "learner", [CoxPHSurvivalAnalysis(), make_pipeline(logistic())], ids=["repeated", "passed"]
)
@pytest.mark.parametrize("routing", [False, True])
def test_counts_equal_repeated_subjects(pbc, learner, routing):
    X, y = pbc[0], pbc[1].assign(event=True)
    weight = np.arange(312) % 3
    repeated = np.repeat(np.arange(312), weight)
    with config_context(enable_metadata_routing=routing):
        weighted = model(clone(learner), weight_type="counts")
        if routing:
            weighted[-1].set_fit_request(sample_weight=True)
        weighted.fit(X, y, **{"sample_weight" if routing else "landmarkpredictor__sample_weight": weight})
    assert_allclose(
        weighted.predict(X), model(learner).fit(X.iloc[repeated], y.iloc[repeated]).predict(X), atol=1e-7
    )


@pytest.mark.parametrize("library", ["lifelines", "sksurvjm"])
def test_a_cox_learners_curve_ends_with_the_follow_up_of_its_stratum(pbc, library):
    X, y = pbc
    cut = (X["trt"] == 1) & (y["time"] > 3)
    y = y.assign(event=y["event"] & ~cut, time=y["time"].mask(cut, 3))
    cox = sj.FrailtyPHRegressor(frailty=None, strata="trt")
    learner = cox if library == "sksurvjm" else pytest.importorskip(library).CoxPHFitter(strata="trt")
    fitted, two = model(learner, [0, 1], 20).fit(X, y), X.drop_duplicates("trt").sort_values("trt")
    with pytest.warns(sj.UndefinedWarning, match="stratum's follow-up") as caught:
        survival = sj.predict_survival(fitted, two, [3, 3.01, 14, 15], landmark=0)
    assert len(caught) == 1
    assert_array_equal(survival.isna(), [[0, 0, 0, 1], [0, 1, 1, 1]])
    direct = make_pipeline(fitted[0], cox).fit(X, y)
    assert_allclose(survival[3], sj.predict_survival(direct, two, [3], landmark=0)[3], atol=5e-3)
    assert np.isfinite(fitted.predict(X)).all()
    with pytest.raises(sj.DataError, match="unseen in training"):
        fitted.predict(X.assign(trt=2))


def test_outside_the_grid_or_past_the_horizon_is_nan_with_one_warning(pbc):
    X, y = pbc
    fitted = model(logistic(), [1, 3, 50]).fit(X, y)
    with pytest.warns(sj.UndefinedWarning, match="landmarks from 1 to 3") as caught:
        survival = incidence(fitted, X[:4], [0.5, 1, 2.5, 4], [0, 4 + 1e-14, 5.5, 6])[:, 0]
    assert len(caught) == 1
    assert_array_equal(np.isnan(survival), [[0, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 1], [0, 0, 1, 1]])
    assert np.isfinite(fitted.predict(X)).all()


@pytest.mark.parametrize("learner", [CoxPHSurvivalAnalysis(), logistic()], ids=type)
def test_a_horizon_past_all_follow_up(pbc, learner):
    X, y = pbc
    with pytest.warns(sj.UndefinedWarning, match="are NaN"):
        survival = incidence(model(learner, [1], 30).fit(X, y), X[:1], 1, [14, 15])[0, 0]
    assert list(np.isnan(survival)) == [False, True]


def test_score_is_harrells_c_within_each_landmark(pbc):
    X, y = pbc
    fitted = model(logistic(), n_bins=1).fit(X, y)
    counts = np.sum(
        [
            concordance_index_censored(
                part["event"], part["time"], fitted[-1].estimator_.decision_function(part[COLUMNS])
            )[1:3]
            for _, part in fitted[0].to_table(X, y).groupby("landmark")
        ],
        axis=0,
    )
    assert fitted.score(X, y) == pytest.approx(counts[0] / counts.sum())


def test_inside_scikit_learn(pbc):
    X, y = pbc
    pipeline = make_pipeline(
        make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough"),
        sj.LandmarkBuilder([1, 3], 3, ["last", "slope"]),
        SimpleImputer(),
        StandardScaler(),
        sj.LandmarkPredictor(logistic()),
    )
    with pytest.raises(sj.DataError, match="set_output"):
        clone(pipeline[1:]).fit(X, y)
    pipeline.set_output(transform="pandas")
    assert cross_val_score(pipeline, X, y, cv=2).min() > 0.75
    assert cross_val_predict(pipeline, X, y, cv=2).shape == (312,)
    search = GridSearchCV(pipeline, {"landmarkpredictor__estimator__C": [1e-6, 1]}, cv=2).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    assert "LandmarkPredictor" in search._repr_html_()
    assert_allclose(sj.predict_risk(search, X, 3, landmark=2), search.predict(sj.as_of(X, 2)))


def test_clear_errors(pbc):
    X, y = pbc
    with pytest.raises(NotFittedError):
        sj.LandmarkPredictor(logistic()).predict(X)
    with pytest.raises(sj.DataError, match="LandmarkBuilder before"):
        sj.LandmarkPredictor(logistic()).fit(X, y)
    with pytest.raises(sj.DataError, match=r"'log_bili_slope' is missing .* subjects 1, .*imputer"):
        model(logistic(), features={"log_bili": "slope"}).fit(X, y)
    with pytest.raises(sj.DataError, match=r"'age' is missing .* subjects 1,"):
        model(CoxPHSurvivalAnalysis()).fit(X, y).predict(X.assign(age=np.nan))
    with pytest.raises(sj.DataError, match="'ward' hold text"):
        model(logistic()).fit(X.assign(ward="north"), y)
    with pytest.raises(sj.DataError, match="no events"):
        model(logistic()).fit(X, y.assign(event=False))
    with pytest.raises(sj.DataError, match="Use a classifier"):
        model(SurvivalTree(), horizon=1, time_resolution=None).fit(X, y.assign(time=np.ceil(y["time"])))
    with pytest.raises(ValueError, match="n_bins must be a whole number above 0"):
        model(logistic(), n_bins=0).fit(X, y)
    with pytest.raises(ValueError, match="calibration_folds must be a whole number above 1"):
        model(logistic(), calibration_folds=1).fit(X, y)
    with pytest.raises(TypeError, match="survival learner or a classifier"):
        model(GridSearchCV(LinearRegression(), {})).fit(X, y)
    with pytest.raises(TypeError, match="gives only classes"):
        model(VotingClassifier([("logistic", logistic())])).fit(X, y)
