import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV

import sksurvjm as sj

GRID = {"landmarks": [1, 2], "horizon": 2}


def test_the_super_learner_finds_the_mixture_with_the_least_brier_score(draw_flat, exponential):
    X, y = draw_flat(2000, 0)
    models = {"a": exponential(a=1, b=0), "b": exponential(a=0, b=1), "backwards": exponential(a=-1, b=-1)}
    learner = sj.SuperLearner(models, **GRID).fit(X, y)
    a, b = (sj.predict_risk(models[name].fit(X, y), X, 2, landmark=1).to_numpy() for name in "ab")

    def brier(share):
        mixed = share * a + (1 - share) * b
        return np.mean([sj.dynamic_brier(y, mixed, landmark=s, horizon=2).estimate for s in (1, 2)])

    best = minimize_scalar(brier, bounds=(0, 1), options={"xatol": 1e-7}).x
    np.testing.assert_allclose(learner.weights_, [best, 1 - best, 0], atol=1e-5)
    assert list(learner.models_) == ["a", "b"]
    assert learner.brier_["a"] == pytest.approx(brier(1))
    np.testing.assert_allclose(
        sj.predict_risk(learner, X, 2, landmark=2), best * a + (1 - best) * b, atol=1e-5
    )
    assert np.corrcoef(learner.predict(X), X.sum(axis=1))[0, 1] > 0.95

    with_truth = sj.SuperLearner(models | {"true": exponential()}, **GRID).fit(X, y)
    assert with_truth.weights_["true"] > 0.8


def test_a_model_without_predictions_gets_no_weight(pbc_three, cox_models):
    with (
        pytest.warns(sj.UndefinedWarning),
        pytest.warns(FitFailedWarning, match="'landmark' gave no prediction"),
    ):
        learner = sj.SuperLearner(cox_models, landmarks=[1, 5], horizon=3, cv=2).fit(*pbc_three)
    assert learner.weights_["landmark"] == 0
    assert learner.weights_.sum() == pytest.approx(1)


def test_the_super_learners_models_can_be_searched(draw_flat, exponential):
    learner = sj.SuperLearner({"one": exponential(a=0), "two": exponential(a=0, b=0)}, cv=2, **GRID)
    search = GridSearchCV(learner, {"one__a": [-0.7, 0.7]}, cv=2).fit(*draw_flat(500, 1))
    assert search.best_estimator_.models["one"].a == 0.7
    assert learner.models["one"].a == 0
    assert clone(learner).set_params(two=exponential(b=3)).get_params()["two__b"] == 3


@pytest.mark.parametrize("competing", [0.0, 0.1])
def test_recalibration_repairs_a_distorted_risk(draw_flat, exponential, competing):
    X, y = draw_flat(8000, 2, competing)
    X_new, y_new = draw_flat(8000, 3, competing)
    distorted = exponential(rate=0.04, a=1.2, b=1.2, competing=competing).fit(X, y)
    repaired = sj.RecalibratedPredictor(distorted, **GRID).fit(X, y)
    scores = sj.validate_models(
        {"distorted": distorted, "repaired": repaired}, X_new, y_new, verbose=False, **GRID
    ).mean_scores
    assert scores.loc["distorted", "slope_upper"] < 0.8
    assert scores.loc["distorted", "observed_over_expected_lower"] > 1.5
    assert scores.loc["repaired", ["slope", "observed_over_expected"]].tolist() == pytest.approx(
        [1, 1], abs=0.08
    )
    assert scores.loc["repaired", "ici"] < 0.015
    assert scores.loc["repaired", "auc"] == pytest.approx(scores.loc["distorted", "auc"], abs=1e-4)

    curves = repaired.predict_cumulative_incidence(X_new, np.linspace(0, 3, 13), landmark=1)
    np.testing.assert_allclose(curves.sum(axis=1), 1)
    assert (curves[:, 0, :5] == 1).all()
    assert (np.diff(curves[:, 1:]) >= 0).all()
    with pytest.warns(sj.UndefinedWarning, match="later times give NaN"):
        late = sj.predict_survival(repaired, X_new[:3], [3, 3.5], landmark=1)
    assert late.isna().all().tolist() == [False, True]


def test_the_slope_can_be_fixed_and_is_never_negative(draw_flat, exponential):
    X, y = draw_flat(1000, 4)
    shifted = sj.RecalibratedPredictor(exponential(rate=0.03), fit_slope=False, landmarks=[1], horizon=2).fit(
        X, y
    )
    assert shifted.slope_ == 1
    risk = sj.predict_risk(shifted, X, 2, landmark=1)
    ratio = sj.dynamic_calibration(y, risk, landmark=1, horizon=2).observed_over_expected
    assert ratio.estimate == pytest.approx(1, abs=0.02)
    assert sj.RecalibratedPredictor(exponential(a=-1, b=-1), **GRID).fit(X, y).slope_ == 0


def test_a_frozen_pipeline_is_recalibrated_without_a_refit(pbc_three, cox_models):
    X, y = pbc_three
    model = cox_models["start-stop"].fit(X[:150], y[:150])
    before = sj.predict_risk(model, X, 2, landmark=1)
    updated = sj.RecalibratedPredictor(FrozenEstimator(model), **GRID).fit(X[150:], y[150:])
    odds = np.exp(updated.intercept_) * (before / (1 - before)) ** updated.slope_
    np.testing.assert_allclose(sj.predict_risk(updated, X, 2, landmark=1), odds / (1 + odds), atol=1e-5)


def test_both_are_estimators_that_can_be_compared(pbc_three, cox_models):
    X, y = pbc_three
    wrappers = {
        "super learner": sj.SuperLearner(cox_models, cv=2, **GRID),
        "recalibrated": sj.RecalibratedPredictor(cox_models["start-stop"], cv=2, **GRID),
    }
    result = sj.compare_models(wrappers, X, y, cv=2, groups=X.index % 7, verbose=False, **GRID)
    assert (result.mean_scores["auc"] > 0.8).all()
    for wrapper in wrappers.values():
        with pytest.raises(NotFittedError):
            wrapper.predict(X)
        fitted = pickle.loads(pickle.dumps(clone(wrapper).fit(X, y)))
        assert fitted.feature_names_in_.tolist() == ["age", "visits"]
        assert np.isfinite(fitted.predict(X)).all()
        assert fitted.score(X, y) > 0.8
        risk = sj.predict_risk(fitted, X, 2, landmark=2)
        np.testing.assert_allclose(1 - fitted.predict_survival_function(sj.as_of(X, 2), [4])[:, 0], risk)
        pd.testing.assert_series_equal(sj.predict_risk(fitted, X[7:8], 2, landmark=2), risk[7:8])
        with pytest.raises(sj.DataError, match="cannot follow a planned"):
            sj.predict_risk(fitted, X, 2, landmark=2, path={"time": [3], "albumin": [4.0]})
        with pytest.raises(sj.DataError, match="No event is seen"):
            clone(wrapper).set_params(landmarks=[365]).fit(X, y)
