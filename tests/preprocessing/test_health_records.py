"""Sparse tests, diagnoses, several lookbacks and dates."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import sksurvjm as sj

NAMES = {"id": "id", "visit_time": "t", "event_time": "exit", "event": "event"}


def test_many_sparse_tests_equal_a_groupby():
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame({"id": range(40), "exit": 9, "event": 1})
    results = pd.DataFrame(
        {"id": rng.integers(0, 40, 900), "t": rng.uniform(-1, 5, 900), "value": rng.random(900)}
    )
    results["test"] = rng.choice([f"t{k}" for k in range(20)], 900)
    tests = sorted(set(results["test"]))
    X, y = sj.make_cohort(subjects, results, **NAMES, test="test", value="value", varying=tests)
    table = sj.LandmarkBuilder([1, 3], 2, ["last", "mean", "count"]).to_table(X, y)
    for s, rows in table.set_index("id").groupby("landmark"):
        groups = results[results["t"] <= s].sort_values("t").groupby(["id", "test"])["value"]
        for summary, suffix in {"last": "", "mean": "_mean", "count": "_count"}.items():
            expected = groups.agg(summary).unstack().reindex(range(40))
            expected = expected.fillna(0) if summary == "count" else expected
            assert_allclose(rows[[name + suffix for name in tests]], expected[tests])


def test_a_list_of_lookbacks_gives_the_columns_of_each(cohort, random_tables):
    X, _ = cohort(*random_tables(0))

    def build(lookback):
        return sj.LandmarkBuilder([1, 3], 2, {"x": ["last", "sum"]}, lookback=lookback).fit_transform(X)

    rows = build([0.5, 2.0, None])
    assert list(rows.columns[1:-1]) == ["x_last_0.5", "x_sum_0.5", "x_last_2", "x_sum_2", "x", "x_sum"]
    assert_array_equal(rows.iloc[:, 1:-1], np.hstack([build(n)[["x", "x_sum"]] for n in (0.5, 2, None)]))


@pytest.mark.parametrize("true", [True, 1, 1.0])
def test_a_diagnosis_is_zero_until_it_is_made(cohort, true):
    subjects = {"id": [1, 2], "exit": 9, "event": 1}
    visits = {"id": [1, 1, 2], "t": [0, 2, 0], "stroke": [None, true, None], "smokes": [0, None, 1]}
    X, y = cohort(subjects, visits)
    features = {"stroke": ["last", "any", "max", "time_since_first"], "smokes": ["last", "any"]}
    builder = sj.LandmarkBuilder([1, 3], 2, features).fit(X)
    assert builder.indicators_ == ["stroke"]
    expected = [[0, 0, 0, np.nan, 0, 0], [1, 1, 1, 1, 0, 0], *[[0, 0, 0, np.nan, 1, 1]] * 2]
    assert_array_equal(builder.to_table(X, y).iloc[:, 4:], expected)
    assert list(sj.StartStopSplitter().to_table(X, y)["stroke"]) == [0, 1, 0]
    assert list(sj.LandmarkBuilder([2, 5], 2, lookback=1).to_table(X, y)["stroke"]) == [1, 0, 0, 0]

    # What a field is was settled in training, whatever a new patient's few values suggest.
    new = cohort({"id": [3], "exit": 9, "event": 1}, {"id": [3], "t": 2, "stroke": None, "smokes": 1})[0]
    assert_array_equal(builder.transform(new).iloc[0][["stroke", "smokes"]], [0, np.nan])


def test_in_a_fold_a_diagnosis_that_nobody_has_is_zero(cohort):
    X, y = cohort({"id": [1, 2], "exit": 9, "event": 1}, {"id": [2], "t": 0, "stroke": 1.0})
    builder = sj.LandmarkBuilder([1], 2).fit(X[:1])
    assert list(builder.to_table(X, y)["stroke"]) == [0, 1]


def test_any_label_counts(cohort):
    X, y = cohort({"id": [1], "exit": 9, "event": 1}, {"id": [1], "t": 2, "drug": "statin"})
    assert list(sj.LandmarkBuilder([1, 3], 2, "any").to_table(X, y)["drug_any"]) == [0, 1]


def test_own_rows_are_those_of_transform(pbc):
    X = sj.as_of(pbc[0], 2.5)
    builder = sj.LandmarkBuilder([1, 2, 3], 2, ["last", "slope"], interactions=True).fit(pbc[0])
    assert_array_equal(builder.transform_own(X), builder.transform(X).query("own"))


@pytest.mark.parametrize(
    "transformer", [sj.StartStopSplitter(), sj.LandmarkBuilder([0], 1, "mixed_value")], ids=type
)
def test_another_unit_is_refused_and_no_id_is_kept(cohort, transformer):
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta([0, 40, 90, 400], "D")
    ids = ["MRN1", "MRN2"]
    visits = {"id": np.repeat(ids, 3), "t": [*day[:3]] * 2, "x": [1, 3, 2, 5, 4, 7]}
    tables = {"id": ids, "exit": day[3], "event": 1, "name": pd.Categorical(ids)}, visits
    fitted = clone(transformer).fit(*cohort(*tables, origin=day[0], time_unit="years"))
    assert b"MRN" not in pickle.dumps(fitted)
    with pytest.raises(sj.DataError, match="in years, but these are in days"):
        fitted.transform(cohort(*tables, origin=day[0], time_unit="days")[0])
