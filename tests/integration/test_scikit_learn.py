import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_html_repr, get_tags

import sksurvjm as sj

GRID = {"landmarks": [1, 2], "horizon": 3}
FOLDS = KFold(2, shuffle=True, random_state=0)


@pytest.fixture
def model(kind, build):
    """A ColumnTransformer, which renames the history, and then the model with an imputer and a scaler."""
    before = make_column_transformer(
        (StandardScaler(), ["age"]),
        (OneHotEncoder(drop="first", sparse_output=False), ["trt"]),
        remainder="passthrough",
    )
    steps = [step for _, step in build(kind, impute=True).steps]
    return make_pipeline(before, *steps).set_output(transform="pandas")


@pytest.fixture(scope="module")
def gappy(table, nest):
    """Some subjects have no value until their second visit, so the imputer has work to do."""
    return nest(table.assign(log_bili=table["log_bili"].mask((table["year"] == 0) & (table["id"] % 5 == 0))))


def by_hand(model, X, y, weight=None):
    """Yield each fold's fitted model and its test positions."""
    for train, test in FOLDS.split(X):
        options = {} if weight is None else {f"{model.steps[-1][0]}__sample_weight": weight[train]}
        yield clone(model).fit(X.iloc[train], y.iloc[train], **options), test


def test_cross_validation_equals_a_loop(model, gappy):
    X, y = gappy
    fits = list(by_hand(model, X, y))
    scorer = sj.dynamic_scorer("auc", **GRID)
    for scoring, score in ((None, type(model).score), (scorer, scorer)):
        found = cross_val_score(model, X, y, cv=FOLDS, scoring=scoring, n_jobs=2, error_score="raise")
        assert_allclose(found, [score(fit, X.iloc[test], y.iloc[test]) for fit, test in fits])
        assert (found > 0.75).all()
    predicted = cross_val_predict(model, X, y, cv=FOLDS)
    for fit, test in fits:
        assert_allclose(predicted[test], fit.predict(X.iloc[test]))


def test_a_search_picks_the_better_model_and_predicts_with_it(model, gappy):
    X, y = gappy
    name, last = model.steps[-1]
    if isinstance(last, sj.LandmarkPredictor):
        grid = {f"{name}__estimator__logisticregression__C": [1e-6, 1.0]}
    else:
        grid = {f"{name}__alpha": [1e6, 1.0]}
    search = GridSearchCV(model, grid, cv=FOLDS, scoring=sj.dynamic_scorer("neg_brier", **GRID)).fit(X, y)
    assert search.best_index_ == 1
    direct = model.set_params(**search.best_params_).fit(X, y)
    assert_allclose(sj.predict_risk(search, X, 3, landmark=2), sj.predict_risk(direct, X, 3, landmark=2))


def test_a_cache_a_clone_and_a_pickle_change_nothing(model, gappy, tmp_path):
    X, y = gappy
    cached = clone(model).set_params(memory=str(tmp_path)).fit(X, y)
    copies = [clone(cached).fit(X, y), pickle.loads(pickle.dumps(model.fit(X, y)))]
    for copy in copies:
        assert_array_equal(sj.predict_risk(copy, X, 3, landmark=2), sj.predict_risk(cached, X, 3, landmark=2))
    assert type(model[-1]).__name__ in estimator_html_repr(model)
    assert_array_equal(model[:-1].get_feature_names_out(), model[-1].feature_names_in_)
    assert model[-1].n_features_in_ == len(model[-1].feature_names_in_)


def test_the_history_is_the_most_important_column(fitted, cohort):
    scorer = sj.dynamic_scorer("auc", **GRID)
    found = permutation_importance(fitted, *cohort, scoring=scorer, n_repeats=1, random_state=0)
    assert cohort[0].columns[found.importances_mean.argmax()] == "visits"


def test_whole_weights_equal_repeated_subjects_in_the_fit_and_the_score(kind, build, cohort):
    X, y = cohort
    weight = np.arange(len(X)) % 3
    X_many, y_many = (part.iloc[np.repeat(np.arange(len(X)), weight)] for part in cohort)
    model = build(kind)
    if kind == "classifier":  # the weights reach the learner, but not a scaler before it
        model[-1].estimator.set_params(standardscaler="passthrough")
    model[-1].set_params(weight_type="counts")
    repeated = clone(model).fit(X_many, y_many)
    model.fit(X, y, **{f"{model.steps[-1][0]}__sample_weight": weight})
    assert_allclose(
        sj.predict_risk(model, X, 3, landmark=2), sj.predict_risk(repeated, X, 3, landmark=2), atol=1e-4
    )
    assert model.score(X, y, sample_weight=weight) == pytest.approx(model.score(X_many, y_many), abs=1e-12)


def test_routed_weights_reach_the_fit_and_the_score(kind, build, cohort):
    X, y = cohort
    weight, model = np.random.default_rng(0).uniform(0.5, 2, len(X)), build(kind)
    scorer = sj.dynamic_scorer("neg_brier", **GRID)
    expected = [
        (fit.score(*held, sample_weight=weight[test]), scorer(fit, *held, weight[test]), scorer(fit, *held))
        for fit, test in by_hand(model, X, y, weight)
        for held in [(X.iloc[test], y.iloc[test])]
    ]
    own, weighted, plain = np.transpose(expected)
    scoring = {"plain": scorer, "weighted": clone(scorer, safe=False).set_score_request(sample_weight=True)}
    with config_context(enable_metadata_routing=True):
        model[-1].set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        found = cross_validate(model, X, y, cv=FOLDS, scoring=scoring, params={"sample_weight": weight})
        search = GridSearchCV(model, {}, cv=FOLDS).fit(X, y, sample_weight=pd.Series(weight, X.index))
        assert 0.75 < search.best_estimator_.score(X, y) < 1
    assert_allclose([found["test_weighted"], found["test_plain"]], [weighted, plain])
    assert search.best_score_ == pytest.approx(own.mean())


def test_without_routing_a_search_weights_its_scorer(cohort):
    X, y = cohort
    weight, scorer = np.arange(len(X)) % 3 + 1.0, sj.dynamic_scorer("auc", **GRID)
    model = sj.FrailtyPHRegressor(frailty=None)
    search = GridSearchCV(model, {}, cv=FOLDS, scoring=scorer)
    fits = by_hand(make_pipeline(model), X, y, weight)
    expected = np.mean([scorer(fit, X.iloc[test], y.iloc[test], weight[test]) for fit, test in fits])
    assert search.fit(X, y, sample_weight=weight).best_score_ == pytest.approx(expected)


def test_a_fitted_model_holds_no_copy_of_the_visits(kind, build, table, nest):
    # The same events, with eight times the visits: only the size of the history differs.
    noise = np.random.default_rng(0).normal(0, 0.2, 8 * len(table))
    dense = pd.concat([table.assign(year=table["year"] - k / 1000) for k in range(8)])
    dense["log_bili"] += noise
    sizes = [len(pickle.dumps(build(kind).fit(*nest(visits)))) for visits in (table, dense)]
    assert sizes[1] - sizes[0] < len(dense)


@pytest.mark.parametrize("meta", [sj.SuperLearner, sj.RecalibratedPredictor])
def test_an_ensemble_routes_weights_and_groups(meta, build, cohort):
    X, y = cohort
    inner = build("start-stop")
    model = meta({"rows": inner} if meta is sj.SuperLearner else inner, cv=2, **GRID)
    params = {"sample_weight": np.arange(len(X)) % 3 + 1.0, "groups": np.arange(len(X)) // 4}
    expected = [
        clone(model)
        .fit(X.iloc[train], y.iloc[train], **{name: values[train] for name, values in params.items()})
        .score(X.iloc[test], y.iloc[test], params["sample_weight"][test])
        for train, test in FOLDS.split(X)
    ]
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True, groups=True).set_score_request(sample_weight=True)
        assert_allclose(cross_val_score(model, X, y, cv=FOLDS, params=params), expected)
    assert_array_equal(model.fit(X, y).feature_names_in_, X.columns)
    assert "StartStopSplitter" in estimator_html_repr(model)
    assert get_tags(model).input_tags == get_tags(inner[-1]).input_tags
