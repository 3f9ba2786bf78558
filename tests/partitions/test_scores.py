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
