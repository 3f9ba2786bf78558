"""No single patient decides a score, its interval, or whether a rule applies to everyone else."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator

import sksurvjm as sj


def closing_at(end, n=1500):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=n)})
    failure = rng.exponential(10 * np.exp(-X["x"]))
    y = pd.DataFrame({"event": failure <= end, "time": np.minimum(failure, end)})
    return X, y, -np.expm1(-0.4 * np.exp(X["x"].to_numpy())), np.argmax(failure > 30)


def test_those_censored_at_the_horizon_are_controls_whoever_is_followed_longer():
    _, y, risk, survivor = closing_at(4)
    for time in (4, 4.01, 9):
        y.loc[survivor, "time"] = time
        found = sj.dynamic_brier(y, risk, landmark=0, horizon=4)
        assert found.estimate == pytest.approx(np.mean((y["event"] - risk) ** 2))


@pytest.mark.parametrize("event", [False, True])
@pytest.mark.parametrize("metric", [sj.dynamic_auc, sj.dynamic_brier])
def test_one_patient_does_not_stand_for_all_who_were_censored_just_short(metric, event):
    _, y, risk, survivor = closing_at(3.99)
    y.loc[survivor] = event, 3.995 if event else 4.5
    with pytest.warns(sj.UndefinedWarning, match="one subject would decide|no control"):
        assert np.isnan(metric(y, risk, landmark=0, horizon=4).estimate)


def test_within_one_cluster_the_subjects_are_the_units_even_beside_a_stray():
    _, y, risk, _ = closing_at(5)
    plain = sj.dynamic_auc(y, risk, landmark=0, horizon=4)
    site = np.zeros(len(y))
    for strays in (0, 1, 3):
        site[:strays] = 1
        found = sj.dynamic_auc(y, risk, landmark=0, horizon=4, groups=site)
        assert found.interval() == pytest.approx(plain.interval(), abs=1e-12 + 3e-4 * strays)


def test_an_interval_narrows_gradually_as_cases_are_added():
    def width(n_cases):
        y = pd.DataFrame(
            {"event": np.arange(400) < n_cases, "time": np.where(np.arange(400) < n_cases, 1, 3)}
        )
        return np.ptp(sj.dynamic_log_loss(y, np.full(400, 0.03), landmark=0, horizon=2).interval())

    assert np.abs(np.diff(np.log([width(n) for n in range(7, 18)]))).max() < 0.2


def test_a_landmark_with_one_case_does_not_count_as_much_as_the_rest():
    X, y, _, _ = closing_at(4)
    y.loc[~y["event"], "time"] = 9
    model = sj.FrailtyPHRegressor(baseline="weibull").fit(X, y)
    grid = {"landmarks": [0, 5], "horizon": 3}
    scorer = sj.dynamic_scorer("auc", **grid)
    with pytest.warns(sj.UndefinedWarning, match="no case"):
        before = scorer(model, X, y)
    y.loc[X["x"].idxmin()] = True, 6
    assert scorer(model, X, y) == pytest.approx(before, abs=0.08)  # an equal share would halve it
    result = sj.validate_models({"model": model}, X, y, metrics=["auc"], verbose=False, **grid)
    assert result.mean_scores.loc["model", "auc"] == pytest.approx(scorer(model, X, y))


def test_one_pair_in_one_fold_is_no_auc():
    X, y, _, _ = closing_at(5, n=30)
    pair, everyone = [y["time"].idxmin(), y["time"].idxmax()], np.arange(30)
    tests = [pair, *([i] for i in everyone if i not in pair)]
    folds = [(np.setdiff1d(everyone, test), test) for test in tests]
    models = {"cox": FrozenEstimator(sj.FrailtyPHRegressor().fit(X, y))}
    with pytest.warns(sj.UndefinedWarning, match="few folds"):
        result = sj.compare_models(
            models, X, y, landmarks=[0], horizon=3, cv=folds, metrics="auc", verbose=False
        )
    assert result.scores["auc"].isna().all()


def test_importance_does_not_turn_on_whether_the_weights_are_exactly_equal():
    X, y, _, _ = closing_at(5, n=200)
    model, options = sj.FrailtyPHRegressor().fit(X, y), {"landmarks": [0], "horizon": 3, "random_state": 0}
    weight = np.append(1 + 1e-6, np.ones(199))
    plain = sj.marker_importance(model, X, y, **options)
    nearly = sj.marker_importance(model, X, y, sample_weight=weight, groups=np.zeros(200), **options)
    np.testing.assert_allclose(nearly, plain, rtol=1e-4)
