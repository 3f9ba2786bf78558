"""Folds and splits keep a patient's admissions together."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

import sksurvjm as sj

QUESTION = {"landmarks": [0], "horizon": 1}


@pytest.fixture(scope="module")
def cohort():
    rng, mrn = np.random.default_rng(0), np.repeat(np.arange(60), 3)
    x = rng.normal(size=60)[mrn]
    stays = pd.DataFrame({"stay": range(180), "mrn": mrn, "x": x, "year": rng.uniform(0, 10, 180)})
    stays["time"], stays["event"] = np.minimum(time := rng.exponential(np.exp(-x)), 2), time < 2
    names = {"id": "stay", "patient": "mrn", "event_time": "time", "event": "event"}
    return sj.make_cohort(stays, **names, baseline=["x", "year"])


class Stranger(TransformerMixin, BaseEstimator):
    """Fails if it is fitted to only some of a patient's three admissions, which share their `x`."""

    def fit(self, X, y=None):
        assert (X["x"].value_counts() == 3).all()
        return self

    def transform(self, X):
        return X


class StrangerClassifier(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        assert (X.groupby("x")["year"].nunique() == 3).all()
        return super().fit(X, y, sample_weight)


def test_outer_and_inner_folds_hold_whole_patients(cohort):
    X, y = cohort
    plain = make_pipeline(Stranger(), sj.FrailtyPHRegressor(frailty=None))
    inner = GridSearchCV(StrangerClassifier(), {"C": [1]}, cv=KFold(2, shuffle=True), error_score="raise")
    models = {
        "search": GridSearchCV(plain, {}, cv=KFold(2, shuffle=True), error_score="raise"),
        "ensemble": sj.RecalibratedPredictor(plain, **QUESTION, cv=2),
        "landmark": make_pipeline(sj.LandmarkBuilder([0], 1), sj.LandmarkPredictor(inner, n_bins=1)),
    }
    result = sj.compare_models(models, X, y, **QUESTION, cv=2, verbose=False)
    assert result.failures.empty
    for train, test in result.folds:
        assert not set(y["mrn"].iloc[train]) & set(y["mrn"].iloc[test])
    with pytest.raises(sj.DataError, match="lost its column 'mrn'"):
        sj.compare_models(models, X, y[["event", "time"]], **QUESTION, verbose=False)


def test_standard_errors_are_by_patient(cohort):
    X, y = cohort
    stated = sj.dynamic_auc(y[["event", "time"]], X["x"], landmark=0, horizon=1, groups=y["mrn"])
    assert sj.dynamic_auc(y, X["x"], landmark=0, horizon=1).se == stated.se


def test_a_temporal_split_has_no_patient_on_both_sides(cohort):
    X, y = cohort
    _, X_later, y_past, y_later = sj.temporal_split(X, y, origin="year", at=4)
    first = X["year"].groupby(y["mrn"]).transform("min")
    assert y_past.index.equals(X.index[X["year"] <= 4])
    assert X_later.index.equals(X.index[first > 4])
    assert not set(y_past["mrn"]) & set(y_later["mrn"])
    stated = sj.temporal_split(X, y[["event", "time"]], origin="year", at=4, groups=y["mrn"])[1]
    assert stated.index.equals(X_later.index)


def test_a_prevalent_split_shares_out_all_follow_up(cohort):
    X, y = cohort
    _, _, past, later = sj.temporal_split(X, y, origin="year", at=4, prevalent=True)
    assert len(past.index.intersection(later.index))
    assert past["time"].sum() + (later["time"] - later["entry"]).sum() == pytest.approx(y["time"].sum())
    assert past["event"].sum() + later["event"].sum() == y["event"].sum()
    with pytest.raises(ValueError, match="Choose one"):
        sj.temporal_split(X, y, origin="year", at=4, prevalent=True, groups=y["mrn"])
