"""A loaded model is the model that was saved."""

import dataclasses
import datetime as dt
import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV, RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj
from tests.io.zoo import NAMES, QUESTION, cox, fitted, reloaded, saved, score

CLOSE = {"rtol": 1e-9, "atol": 1e-12}


def assert_same(a, b, path):
    """Compare everything inside two objects, so that a field which the file forgets is noticed."""
    if isinstance(a, pd.DataFrame | pd.Series):
        (assert_frame_equal if a.ndim == 2 else assert_series_equal)(a, b, **CLOSE)
    elif isinstance(a, np.ndarray | float | np.floating) and np.asarray(a).dtype.kind == "f":
        assert np.shape(a) == np.shape(b), path
        np.testing.assert_allclose(b, a, rtol=1e-12, err_msg=path)
    elif isinstance(a, np.ndarray | list | tuple):
        assert len(a) == len(b), path
        for k, pair in enumerate(zip(a, b, strict=True)):
            assert_same(*pair, f"{path}[{k}]")
    elif isinstance(a, dict):
        assert a.keys() == b.keys(), path
        for key in a:
            assert_same(a[key], b[key], f"{path}[{key!r}]")
    elif dataclasses.is_dataclass(a):
        assert type(a) is type(b), path
        for field in dataclasses.fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name), f"{path}.{field.name}")
    elif isinstance(a, BaseEstimator):
        assert type(a) is type(b), path
        assert_same(state(a), state(b), path)
    elif type(a).__eq__ is object.__eq__ and a is not None:
        assert type(a) is type(b), path
    else:
        assert a == b, path


def state(model):
    ignored = {"_checked_cv_orig", "scorer_"}  # what a search derives from its options
    if isinstance(model, sj.model_selection.PooledModel):
        ignored.add("models")  # which were fitted in the original, and are only patterns
    return {name: value for name, value in vars(model).items() if name not in ignored}


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_model(name):
    _, model, recipe, _, _ = fitted(name)
    content = saved(model, recipe=recipe)
    loaded, read = sj.load(io.BytesIO(content)), sj.load_recipe(io.BytesIO(content))
    assert_same(model, reloaded(model, include_data=True), name)
    final, original = (sj.base.unwrap(each)[1] for each in (loaded, model))
    if hasattr(original, "summary"):
        assert_frame_equal(final.summary(), original.summary(), **CLOSE)
    if hasattr(original, "converged_") and name != "lasso":  # whose zeros have no tests
        assert_frame_equal(final.anova(), original.anova(), **CLOSE)

    expected = score(name, model, recipe)
    assert expected["estimate"].notna().sum() >= 3
    assert_frame_equal(score(name, loaded, read), expected, rtol=1e-7)


@pytest.mark.parametrize("name", ["cox", "start_stop", "landmark", "joint_counts", "search", "super_learner"])
def test_a_loaded_model_is_refitted_as_the_original_was(name):
    _, model, recipe, X, y = fitted(name)
    loaded = pickle.loads(pickle.dumps(reloaded(model)))
    assert loaded.score(X, y) == pytest.approx(model.score(X, y))
    assert_frame_equal(score(name, clone(loaded).fit(X, y), recipe), score(name, model, recipe))


def test_contrasts_and_diagnostics():
    for name in ("cox", "joint", "pooled"):
        model = fitted(name)[1]
        ages = {"age": 70}, {"age": 50}
        assert_frame_equal(reloaded(model).contrast(*ages), model.contrast(*ages), **CLOSE)
    _, model, _, X, y = fitted("gamma")
    loaded = reloaded(model)
    assert loaded.test_frailty() == model.test_frailty()
    assert loaded.aic_ == model.aic_
    assert loaded.profile_interval(X, y) == pytest.approx(model.profile_interval(X, y))
    smaller = cox(cluster="centre").set_params(formula="age").fit(X, y)
    assert sj.likelihood_ratio_test(smaller, loaded) == sj.likelihood_ratio_test(smaller, model)


@pytest.mark.parametrize("name", ["start_stop", "supermodel"])
def test_a_transformer_alone(name):
    _, model, _, X, _ = fitted(name)
    assert_frame_equal(reloaded(model[0]).transform(X), model[0].transform(X))
    assert_frame_equal(reloaded(model[:1]).transform(X), model[0].transform(X))


LEVELS = {
    "integers": [10, 20],
    "floats": [0.5, 1.0],
    "booleans": [False, True],
    "dates": [dt.date(2020, 1, 1), dt.date(2021, 1, 1)],
    "timestamps": pd.to_datetime(["2020-01-01", "2021-06-01"]).tz_localize("Europe/Paris"),
    "bands": pd.interval_range(0, 2),
    "periods": pd.period_range("2020", periods=2, freq="Y"),
    "durations": pd.to_timedelta([1, 2], "D"),
}


@pytest.mark.parametrize("kind", LEVELS)
def test_names_and_levels_keep_their_type(kind):
    _, _, _, X, y = fitted("cox")
    levels = pd.Categorical.from_codes(X["trt"], LEVELS[kind])
    flat = pd.DataFrame({7: X["age"], 2.5: X["sex"], ("a", 1): levels, 0: levels[::-1]})
    model = sj.FrailtyPHRegressor(strata=0).fit(flat, y)
    loaded = reloaded(model)
    for found, expected in [
        (loaded.feature_names_in_, model.feature_names_in_),
        (loaded.baseline_cumulative_hazard([1]).columns, model.baseline_cumulative_hazard([1]).columns),
    ]:
        assert [(type(each), each) for each in found] == [(type(each), each) for each in expected]
    assert_series_equal(*(sj.predict_risk(each, flat, 1, landmark=0) for each in (loaded, model)), **CLOSE)


def test_a_model_of_arrays():
    _, _, _, X, y = fitted("cox")
    array = X[["age", "trt"]].to_numpy()
    model = sj.FrailtyPHRegressor().fit(array, y)
    loaded = reloaded(model)
    assert not hasattr(loaded, "feature_names_in_")
    np.testing.assert_allclose(loaded.predict(array), model.predict(array))


def test_options_keep_their_type():
    codes = {Decimal("0.0"): 0, np.int64(1): 1, "x": 2, np.inf: 0}
    recipe = sj.Recipe(
        id=("site", "number"), origin=dt.date(2020, 1, 1), event_codes=codes, events={"a": ("t", "e")}
    )
    assert sj.load_recipe(io.BytesIO(saved(fitted("published")[1], recipe=recipe))) == recipe


def test_searches_with_several_scores_and_by_halving():
    _, _, _, X, y = fitted("cox")
    scoring = {name: sj.dynamic_scorer(name, **QUESTION) for name in ("auc", "neg_brier")}
    grid = [{"alpha": [0.0, 1.0]}, {"baseline": ["weibull"]}]
    for search in (
        GridSearchCV(cox(), grid, scoring=scoring, refit="auc", cv=RepeatedKFold(n_splits=2, n_repeats=1)),
        HalvingGridSearchCV(cox(), grid, cv=2, min_resources=100, random_state=0),
    ):
        loaded = reloaded(search.fit(X, y))
        tables = (pd.DataFrame(each.cv_results_).sort_index(axis=1) for each in (loaded, search))
        assert_frame_equal(*tables, check_dtype=False)
        assert repr(loaded) == repr(search)
        assert loaded.score(X, y) == pytest.approx(search.score(X, y))


def test_settings_of_scikit_learn_go_with_the_model():
    _, _, _, X, y = fitted("start_stop")
    with config_context(transform_output="pandas", enable_metadata_routing=True):
        last = sj.FrailtyPHRegressor().set_fit_request(sample_weight=True)
        model = make_pipeline(sj.StartStopSplitter(), StandardScaler(), last).fit(X, y)
        content, expected = saved(model), model.predict(X)
    loaded = sj.load(io.BytesIO(content))
    np.testing.assert_allclose(loaded.predict(X), expected)
    assert loaded[-1].get_metadata_routing().fit.requests["sample_weight"] is True


def test_saving_twice_gives_the_same_file():
    model = fitted("competing")[1]
    assert saved(model) == saved(model)


def test_only_a_fitted_model_is_saved():
    with pytest.raises(NotFittedError):
        saved(make_pipeline(sj.StartStopSplitter(), cox()))
    with pytest.raises(TypeError, match="model and then a path"):
        sj.save("model.sjm", fitted("cox")[1])
    with pytest.raises(sj.DataError, match=r"years.*days"):
        saved(fitted("cox")[1], recipe=sj.Recipe(id="id", origin="enrolled", time_unit="day"))
