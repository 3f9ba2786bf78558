"""A classifier's curves against the truth of a simulation, and against closed forms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sksurv.nonparametric import kaplan_meier_estimator

import sksurvjm as sj
from sksurvjm.landmark._bins import Bins
from sksurvjm.landmark._sample import LandmarkSample


def logistic(**options):
    return LogisticRegression(solver="newton-cholesky", tol=1e-10, **options)


class Noting(DummyClassifier):
    def fit(self, X, y, sample_weight=None):
        self.table_ = X.assign(label=y, weight=sample_weight)
        return super().fit(X, y, sample_weight)


def test_the_rows_of_a_small_cohort(nest, landmark):
    table = pd.DataFrame(
        {"x": range(6), "m": 0.0, "time": [1, 2.1, 2.2, 3.3, 9, 9], "event": [1, 1, 0, 1, 0, 0]}
    )
    fitted = landmark(Noting(), [0], 4, n_bins=2).fit(*nest(table))[-1]
    # The Nelson-Aalen steps are 1/6, 1/5 and 1/3, so half the hazard has passed at 2.1.
    assert_array_equal(fitted.bins_, [2.1, 4])
    assert fitted.estimator_.table_[["x", "bin", "label"]].to_numpy().tolist() == [
        [0, 0, 1],
        [1, 0, 1],
        [2, 0, 0],
        [3, 0, 0],
        [3, 1, 1],
        [4, 0, 0],
        [4, 1, 0],
        [5, 0, 0],
        [5, 1, 0],
    ]


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 12), st.booleans())
def test_without_covariates_any_bins_give_kaplan_meier(simulate, nest, landmark, seed, n_bins, tied):
    table = simulate(60, seed, censoring=0.3)
    X, y = nest(table.assign(time=np.ceil(4 * table["time"]) / 4) if tied else table)
    fitted = landmark(DummyClassifier(), [0], 4, n_bins=n_bins, time_resolution=None).fit(X, y)
    times, survival = kaplan_meier_estimator(y["event"], y["time"])
    asked = np.isin(times, y["time"][y["event"]]) & (times <= 4)
    assert_allclose(
        sj.predict_survival(fitted, X[:1], times[asked], landmark=0).iloc[0], survival[asked], atol=1e-5
    )


@pytest.mark.parametrize("n_bins", [1, 2, "auto"])
def test_censoring_inside_a_bin_that_depends_on_a_feature_leaves_no_bias(nest, landmark, n_bins):
    x, quantile = np.arange(4000) % 2, (np.arange(4000) // 2 + 0.5) / 2000
    failure = -np.log(quantile) / (0.3 + 0.9 * x)
    censoring = np.where(x & (np.arange(4000) % 6 > 1), 0.4, 2)
    table = pd.DataFrame(
        {"x": x, "m": 0.0, "time": np.minimum(failure, censoring), "event": failure < censoring}
    )
    X, y = nest(table)
    fitted = landmark(logistic(), [0], 1, n_bins=n_bins).fit(X, y)
    assert_allclose(fitted.predict(X[:2]), -np.expm1([-0.3, -1.2]), atol=0.02)


def test_the_date_of_entry_is_not_learned_as_risk(simulate, nest, landmark):
    table = simulate(3000, effect=0, censoring=1e-9, digits=1)
    left = np.linspace(0.05, 8, 200).repeat(15)
    table = table.assign(x=2024 - left, event=table["time"] < left, time=np.minimum(table["time"], left))
    X, y = nest(table)
    learner = HistGradientBoostingClassifier(max_depth=2, max_iter=20, random_state=0)
    fitted = landmark(learner, [0]).fit(X, y)
    assert fitted.predict(X[left < 2]).mean() == pytest.approx(-np.expm1(-0.36), abs=0.04)


@pytest.mark.parametrize("weights", [None, "balanced"])
def test_a_linear_learner_is_calibrated_at_every_time_and_risk(simulate, nest, landmark, weights):
    table = simulate(5000, effect=1.2, competing=0.1)
    X, y = nest(table.assign(west=table["site"] == "west"), ["x", "west"], event_codes={0: 0, 1: 1, 2: 2})
    fitted = landmark(logistic(class_weight=weights), [0]).fit(X, y)
    times, rate = np.array([0.2, 1, 3]), table[["rate"]].to_numpy()
    failed, thirds = -np.expm1(-(rate + 0.1) * times), pd.qcut(table["rate"], 3, labels=False)
    for cause, own in {1: rate, 2: 0.1}.items():
        error = sj.predict_incidence(fitted, X, times, landmark=0, cause=cause) - failed * own / (rate + 0.1)
        assert error.groupby(thirds.to_numpy()).mean().abs().max(axis=None) < 0.03


def test_causes_of_opposite_shapes_keep_them(nest, landmark):
    rng = np.random.default_rng(0)
    early, late = 8 * rng.weibull(0.4, 2000), 3 * rng.weibull(5, 2000)
    table = pd.DataFrame({"x": rng.normal(size=2000), "m": 0.0, "time": np.minimum(early, late)})
    X, y = nest(table.assign(event=1 + (late < early)), event_codes={0: 0, 1: 1, 2: 2})
    fitted = landmark(logistic(), [0]).fit(X, y)
    for cause in (1, 2):
        seen = [((y["event"] == cause) & (y["time"] <= t)).mean() for t in (0.1, 1.5, 3)]
        assert_allclose(
            sj.predict_incidence(fitted, X, [0.1, 1.5, 3], landmark=0, cause=cause).mean(), seen, atol=0.005
        )


def test_a_forest_that_memorises_its_rows_is_calibrated_out_of_fold(simulate, nest, landmark):
    X, y = nest(simulate(600, effect=0))
    new, forest = (
        nest(simulate(600, 1, effect=0))[0],
        ExtraTreesClassifier(10, min_samples_split=3, random_state=0),
    )
    risk = sj.predict_risk(landmark(forest).fit(X, y), new, 3, landmark=1)
    assert np.sqrt(np.mean((risk + np.expm1(-0.36)) ** 2)) < 0.05
    raw = sj.predict_risk(landmark(forest, calibration_folds=None).fit(X, y), new, 3, landmark=1)
    assert raw.std() > 0.15


def test_a_cause_that_never_happens_and_a_column_named_bin(simulate, nest, landmark):
    table = simulate(200).rename(columns={"x": "bin"})
    X, y = nest(table.assign(event=2 * table["event"]), ["bin"], event_codes={0: 0, 1: 1, 2: 2})
    fitted, single = landmark(logistic()).fit(X, y), landmark(logistic()).fit(*nest(simulate(200)))
    assert not sj.predict_risk(fitted, X, 3, landmark=1).any()
    assert_allclose(
        sj.predict_risk(fitted, X, 3, landmark=1, cause=2),
        sj.predict_risk(single, X.rename(columns={"bin": "x"}), 3, landmark=1),
    )


def test_thinning_keeps_every_event_and_each_rows_time_at_risk(simulate):
    table = simulate(6000)
    time, ones = table["time"].clip(upper=3).to_numpy(), np.ones(6000)
    event = (table["event"] * (table["time"] < 3)).to_numpy()
    sample = LandmarkSample(table, np.arange(6000), time, event, np.arange(6000), ones)
    bins = Bins.learn(sample, 10)
    cells = bins.expand(sample)
    weight = bins.weights(sample, cells, bins.hazard[cells.bin])
    thinned = cells.thinned(weight)
    assert_array_equal(thinned[cells.event > 0], weight[cells.event > 0])
    assert_allclose(np.bincount(cells.row, thinned), np.bincount(cells.row, weight))
    assert_allclose(np.bincount(cells.bin, thinned), np.bincount(cells.bin, weight), rtol=0.05)
    assert np.bincount(cells.row, (thinned > 0) & (cells.event == 0)).max() == 3
