"""Predictions, metrics and comparisons by partition, against those in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

WINDOW = {"landmark": 400, "horizon": 600}
GRID = {"landmarks": [400, 800], "horizon": 600}


@pytest.fixture(scope="module")
def model(whole):
    return sj.FrailtyPHRegressor(formula="age + marker").fit(*whole)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (sj.predict_risk, (600,)),
        (sj.predict_survival, ([500, 900],)),
        (sj.predict_incidence, ([500, 900],)),
        (sj.predict_risk_interval, (600,)),
        (sj.predict_survival_interval, ([500, 900],)),
        (sj.predict_restricted_mean, (600,)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_predictions_are_those_in_memory(function, arguments, model, parts, whole):
    landmark = pd.Series(np.linspace(0, 450, len(whole[0])), whole[0].index)
    found = function(model, parts[0], *arguments, landmark=landmark).compute().sort_index(kind="stable")
    expected = function(model, whole[0], *arguments, landmark=landmark)
    (assert_frame_equal if expected.ndim > 1 else assert_series_equal)(found, expected, rtol=1e-12)


def test_a_pipeline_predicts_by_partition(parts, whole):
    model = make_pipeline(sj.LandmarkBuilder(**GRID), sj.FrailtyPHRegressor(formula="age + marker")).fit(
        *whole
    )
    X = sj.as_of(parts[0], 400)
    assert_allclose(model.predict(X).compute(), model.predict(X.compute()))
    curves = model[-1].predict_cumulative_incidence
    rows = model[0].transform(X)
    assert_allclose(curves(rows, [500, 900]).compute(), curves(model[0].transform(X.compute()), [500, 900]))
    found = sj.check_support(model, X, [5000])
    assert_frame_equal(
        found.compute().sort_index(kind="stable"), sj.check_support(model, sj.as_of(whole[0], 400), [5000])
    )


def test_a_lazy_prediction_is_of_the_model_as_it_was(parts, whole):
    model = sj.FrailtyPHRegressor(formula="age").fit(*whole)
    lazy, expected = sj.predict_risk(model, parts[0], **WINDOW), sj.predict_risk(model, whole[0], **WINDOW)
    model.set_params(formula="marker").fit(*whole)
    assert_series_equal(lazy.compute().sort_index(), expected)


def test_metrics_are_those_in_memory(model, parts, whole):
    (X, y), risk = parts, sj.predict_risk(model, parts[0], **WINDOW)
    known = sj.predict_risk(model, whole[0], **WINDOW)
    for metric in (sj.dynamic_auc, sj.dynamic_brier):
        expected = metric(whole[1], known, **WINDOW, X=whole[0], by="sex", groups="region")
        for outcome in (y, whole[1]):
            found = metric(outcome, risk, **WINDOW, X=X, by="sex", groups=X["region"])
            assert_frame_equal(found.summary(), expected.summary())
    scorer = sj.dynamic_scorer("auc", **GRID)
    assert scorer(model, X, y) == pytest.approx(scorer(model, *whole))
    with pytest.raises(sj.DataError, match="another question"):
        sj.dynamic_auc(y, risk, landmark=400, horizon=300)


def test_a_comparison_is_that_in_memory(parts, whole):
    models = {
        "cox": sj.FrailtyPHRegressor(formula="age + marker"),
        "landmark": make_pipeline(sj.LandmarkBuilder(**GRID), sj.FrailtyPHRegressor(formula="marker")),
    }
    weight = pd.Series(1.0 + np.arange(len(whole[1])) % 3, whole[1].index)
    options = {
        **GRID,
        "cv": 2,
        "verbose": False,
        "sample_weight": weight,
        "by": "sex",
        "metrics": ["auc", "brier"],
    }
    found, expected = (sj.compare_models(models, *data, **options) for data in (parts, whole))
    assert_frame_equal(found.scores, expected.scores, rtol=1e-5)
    assert_frame_equal(found.subgroup_means, expected.subgroup_means, rtol=1e-5)


def test_a_comparison_refuses_a_step_before_it_fits_any(parts):
    model = make_pipeline(sj.LandmarkBuilder(**GRID), SimpleImputer(), sj.FrailtyPHRegressor())
    with pytest.raises(NotImplementedError, match="SimpleImputer"):
        sj.compare_models({"imputed": model}, *parts, **GRID)


def test_other_functions_are_refused_by_name(model, parts):
    with pytest.raises(NotImplementedError, match=r"^observed_curves needs"):
        sj.observed_curves(*parts)
    with pytest.raises(NotImplementedError, match=r"^bootstrap_validate needs"):
        sj.bootstrap_validate({"cox": model}, *parts, **GRID)


def test_an_outcome_in_another_order_is_matched_by_id(model, parts, whole):
    weight = pd.Series(1.0 + np.arange(len(whole[1])) % 3, whole[1].index)
    options = {**GRID, "verbose": False, "sample_weight": weight, "metrics": ["auc"]}
    scorer, models = sj.dynamic_scorer("auc", **GRID), {"cox": model}
    validated = sj.validate_models(models, *whole, **options)
    compared = sj.compare_models(models, *whole, cv=2, **options)
    for X, y in ((parts[0], whole[1]), (whole[0], parts[1])):
        assert scorer(model, X, y) == pytest.approx(scorer(model, *whole))
        assert_frame_equal(sj.validate_models(models, X, y, **options).scores, validated.scores)
        assert_frame_equal(
            sj.compare_models(models, X, y, cv=2, **options).scores, compared.scores, rtol=1e-5
        )


def test_a_risk_may_be_a_dask_array_or_a_pandas_series(model, parts, whole):
    score = pd.Series(model.predict(whole[0]), whole[0].index)
    expected = sj.dynamic_auc(whole[1], score, **WINDOW).estimate
    lazy = model.predict(parts[0])
    assert sj.dynamic_auc(parts[1], lazy, **WINDOW).estimate == pytest.approx(expected)
    assert sj.dynamic_auc(whole[1], lazy, X=parts[0], **WINDOW).estimate == pytest.approx(expected)
    assert sj.dynamic_auc(parts[1], score, **WINDOW).estimate == pytest.approx(expected)
    with pytest.raises(sj.DataError, match="risk is a Dask array"):
        sj.dynamic_auc(whole[1], lazy, **WINDOW)


@pytest.mark.parametrize("kind", [np.asarray, list, pd.Series])
def test_values_without_ids_are_not_paired_with_partitions(kind, model, parts, whole):
    (X, y), age = parts, kind(whole[0]["age"].to_numpy())
    for call in (
        lambda: sj.FrailtyPHRegressor().fit(X, y, sample_weight=age),
        lambda: sj.predict_risk(model, X, 600, landmark=age),
        lambda: sj.dynamic_auc(y, age, **WINDOW),
        lambda: sj.dynamic_auc(y, X["age"], by=age, **WINDOW),
    ):
        with pytest.raises(sj.DataError, match="has no ids"):
            call()


def test_each_partition_follows_its_own_subjects_path(model, parts, whole):
    path = pd.DataFrame({"id": [30, 31, 200], "time": 500.0, "marker": [3.0, -3.0, 2.0]})
    found, expected = (sj.predict_risk(model, X, path=path, **WINDOW) for X in (parts[0], whole[0]))
    assert_series_equal(found.compute().sort_index(), expected)
    with pytest.raises(sj.DataError, match="path has ids that X lacks: 9999"):
        sj.predict_risk(model, parts[0], path=path.assign(id=[30, 31, 9999]), **WINDOW)


@pytest.mark.filterwarnings("ignore::sksurvjm.UndefinedWarning")
def test_the_reasons_for_no_score_are_those_of_every_partition(model, registry, make_registry):
    recipe, later = sj.Recipe(**registry.keywords), make_registry(40, seed=1)
    recipe.make_cohort(registry.subjects, registry.visits)
    later.subjects.loc[[5, 6, 7], "age"] = 9999
    lazy, risk = (
        sj.predict_risk(model, recipe.nest_visits(*tables, errors="not_scored"), **WINDOW)
        for tables in (later.tables(3), (later.subjects, later.visits))
    )
    expected = sj.why_not_scored(risk)
    assert expected.notna().sum() == 3
    assert_series_equal(sj.why_not_scored(lazy).compute().sort_index(), expected)
    assert_series_equal(sj.why_not_scored(lazy.compute()).sort_index().notna(), expected.notna())


def test_folds_of_patients_do_not_depend_on_the_partitions(make_registry):
    registry = make_registry(300)
    registry.subjects["patient"] = registry.subjects["id"] * 7 % 100
    found, expected = (
        sj.compare_models({"cox": sj.FrailtyPHRegressor(formula="age")}, *data, cv=2, verbose=False, **GRID)
        for data in (registry.partitioned(3, patient="patient"), registry.in_memory(patient="patient"))
    )
    assert_frame_equal(found.scores, expected.scores, rtol=1e-5)
