import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score

import sksurvjm as sj

GRID = {"landmarks": [1, 2], "horizon": 2}


def _calibration(part, utility):
    return lambda *args, **window: utility(getattr(sj.dynamic_calibration(*args, **window), part).estimate)


BY_HAND = {
    "auc": sj.dynamic_auc,
    "concordance": sj.dynamic_concordance,
    "scaled_brier": sj.dynamic_scaled_brier,
    "neg_brier": lambda *args, **window: -sj.dynamic_brier(*args, **window).estimate,
    "neg_log_loss": lambda *args, **window: -sj.dynamic_log_loss(*args, **window).estimate,
    "net_benefit": lambda *args, **window: sj.dynamic_net_benefit(*args, threshold=0.2, **window),
    "neg_ici": _calibration("ici", lambda value: -value),
    "neg_slope_error": _calibration("slope", lambda value: -abs(value - 1)),
    "neg_observed_over_expected_error": _calibration(
        "observed_over_expected", lambda value: -abs(np.log(value))
    ),
}


@pytest.mark.parametrize("cause", [1, "any"])
@pytest.mark.parametrize("metric", BY_HAND)
def test_a_scorer_is_the_mean_of_its_metric(draw_flat, exponential, metric, cause):
    X, y = draw_flat(400, 0, competing=0.1)
    model = exponential(competing=0.1).fit(X, y)
    expected = [
        float(
            BY_HAND[metric](
                y, sj.predict_risk(model, X, 2, landmark=s, cause=cause), landmark=s, horizon=2, cause=cause
            )
        )
        for s in (1, 2)
    ]
    scorer = sj.dynamic_scorer(
        metric, threshold=0.2 if metric == "net_benefit" else None, cause=cause, **GRID
    )
    assert pickle.loads(pickle.dumps(scorer))(model, X, y) == pytest.approx(np.mean(expected))


def test_the_integrated_brier_scorer_takes_twelve_steps(draw_flat, exponential):
    X, y = draw_flat(400, 0)
    model, horizons = exponential().fit(X, y), np.arange(1, 13) / 6
    risks = 1 - sj.predict_survival(model, X, 1 + horizons, landmark=1)
    expected = sj.dynamic_integrated_brier(y, risks, landmark=1, horizon=horizons).estimate
    assert sj.dynamic_scorer("neg_integrated_brier", landmarks=[1], horizon=2)(model, X, y) == pytest.approx(
        -expected
    )


def test_a_search_finds_the_truth_although_a_landmark_is_undefined(draw_flat, exponential):
    X, y = draw_flat(1500, 1)
    scorer = sj.dynamic_scorer("neg_brier", landmarks=[1, 500], horizon=2)
    search = GridSearchCV(exponential(), {"a": [0.0, 0.7, 2.0]}, scoring=scorer, cv=2)
    with pytest.warns(sj.UndefinedWarning, match="skipped.*landmark 500: no one is at risk"):
        search.fit(X, y)
    assert search.best_params_ == {"a": 0.7}


def test_a_missing_prediction_is_never_skipped(pbc_three, cox_models):
    model = cox_models["landmark"].fit(*pbc_three)
    with pytest.warns(sj.UndefinedWarning):
        assert np.isnan(sj.dynamic_scorer("auc", landmarks=[1, 5], horizon=3)(model, *pbc_three))


def test_no_model_sees_a_visit_after_the_landmark(pbc_three, cox_models):
    X, y = pbc_three
    scorer = sj.dynamic_scorer("neg_brier", **GRID)
    for model in cox_models.values():
        model.fit(X, y)
        assert scorer(model, X, y) == scorer(model, sj.as_of(X, 2), y)
    serial = cross_val_score(cox_models["landmark"], X, y, scoring=scorer, cv=2)
    np.testing.assert_array_equal(
        cross_val_score(cox_models["landmark"], X, y, scoring=scorer, cv=2, n_jobs=2), serial
    )


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("brier", {}, "neg_brier"),
        ("net_benefit", {}, "needs threshold"),
        ("auc", {"threshold": 0.1}, "no other takes one"),
        ("auc", {"landmarks": []}, "empty"),
        ("auc", {"horizon": -1}, "horizon"),
    ],
)
def test_mistakes_are_refused_before_any_fit(metric, options, message):
    with pytest.raises(ValueError, match=message):
        sj.dynamic_scorer(metric, **GRID | options)
