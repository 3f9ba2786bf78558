import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj


@pytest.fixture
def example(cohort):
    return cohort(
        {"id": ["A", "B", "C"], "entry": [0, 1, 3], "exit": [4, 6, 5], "event": [1, 0, 1]},
        {"id": ["A", "A", "B", "C"], "t": [0, 2, 1, 3], "treated": [0, 1, 0, 1]},
    )


def test_the_worked_example(example):
    model = sj.FrailtyPHRegressor.from_parameters(
        {"treated": np.log(2)}, baseline="exponential", baseline_parameters={"rate": 0.01}, frailty=None
    )
    audit = sj.audit_risk_set(*example, 4, model=model)
    assert list(audit.index) == ["A", "B", "C"]
    assert list(audit["event"]) == [True, False, False]
    assert_array_equal(audit[["treated", "treated_recorded"]], [[1, 2], [0, 1], [1, 3]])
    assert_allclose(audit[["hazard", "share"]], [[0.02, 0.4], [0.01, 0.2], [0.02, 0.4]])


@pytest.mark.parametrize(
    ("time", "treated"), [(1, {"A": 0}), (2, {"A": 0, "B": 0}), (5, {"B": 0, "C": 1}), (7, {})]
)
def test_entries_exits_and_values_at_the_time_itself(example, time, treated):
    assert sj.audit_risk_set(*example, time)["treated"].to_dict() == treated


def test_the_splitters_options_apply(example):
    splitter = sj.StartStopSplitter(lag={"treated": 1.5}, expiry={"treated": 1})
    audit = sj.audit_risk_set(*example, 4, model=splitter)
    assert_array_equal(audit[["treated", "treated_recorded"]], [[1, 2], [np.nan] * 2, [np.nan] * 2])


def test_gaps_and_recurrences(recurrent):
    _, X, y = recurrent
    assert sj.audit_risk_set(X, y, 5)["event"].to_dict() == {"a": True, "b": False}
    assert list(sj.audit_risk_set(X, y, 6).index) == ["b"]


def test_through_a_pipeline_the_shares_multiply_to_the_partial_likelihood(cohort):
    rng = np.random.default_rng(0)
    X, y = cohort(
        {"id": range(20), "exit": 1 + rng.random(20), "event": rng.random(20) < 0.5},
        {"id": np.repeat(range(20), 2), "t": [0.5, 1] * 20, "x": rng.normal(50, 10, 40)},
    )
    steps = sj.StartStopSplitter(), SimpleImputer(), StandardScaler(), sj.FrailtyPHRegressor(frailty=None)
    model = make_pipeline(*steps).set_output(transform="pandas").fit(X, y)
    audits = [sj.audit_risk_set(X, y, time, model=model) for time in y.loc[y["event"], "time"]]
    assert audits[0]["x"].min() > 10
    shares = [audit.loc[audit["event"], "share"].item() for audit in audits]
    assert np.log(shares).sum() == pytest.approx(model[-1].log_likelihood_)


def test_no_shares_after_the_last_event_of_a_step_baseline(pbc):
    X, y = pbc
    model = sj.FrailtyPHRegressor(frailty=None, formula="age").fit(X, y)
    with pytest.warns(sj.UndefinedWarning, match="after the last event"):
        assert sj.audit_risk_set(X, y, 14.2, model=model)["share"].isna().tolist() == [True, True]


def test_time_fixed_data(pbc):
    X, y = pbc
    assert list(sj.audit_risk_set(X[["age"]], y, 10).index) == list(y.index[y["time"] >= 10])


def test_other_models_are_refused(pbc):
    with pytest.raises(TypeError, match="StartStopSplitter or a FrailtyPHRegressor"):
        sj.audit_risk_set(*pbc, 1, model=sj.LandmarkBuilder([1], 1))
