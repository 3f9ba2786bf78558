"""What a cohort knows survives indexing, transformers and files, whichever way its fields are stored."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj
from sksurvjm.cohort import as_frame, read_outcome, split_cohort, with_history, with_plan

# Written by version 0.1.0. They must always open, so never write them again.
SAVED = Path(__file__).parent / "saved"
GRADES = ["none", "mild", "bad"]


def read(source):
    return pd.read_parquet(source, dtype_backend="pyarrow")


def saved(name):
    return read(SAVED / f"{name}_X.parquet"), read(SAVED / f"{name}_y.parquet")


def records(history, name):
    found = history.records(name)
    return list(zip(found.subject.tolist(), found.time.tolist(), found.values.to_pylist(), strict=True))


def test_a_saved_cohort_of_visits_opens_whole():
    X, y = saved("visits")
    baseline, history = split_cohort(X)
    assert baseline.to_dict("list") == {"age": [50, 61.5, 72], "arm": ["active", "placebo", "active"]}
    assert records(history, "bili") == [(0, -1, 1.5), (0, 2, 2), (1, 0.5, 0.25), (1, 2.5, 3)]
    assert records(history, "drug") == [(0, -1, "x"), (0, 0, "y"), (1, 0.5, "x"), (1, 2.5, "x")]
    assert records(history, "grade") == [(0, -1, "mild"), (0, 0, "none"), (0, 2, "bad"), (1, 2.5, "mild")]
    assert history.records("grade").values.dictionary.to_pylist() == GRADES
    assert history.records("sign").numbers.tolist() == [1, 0, 1, 1, 0]
    outcome = read_outcome(y, X.index)
    assert_array_equal([outcome.event, outcome.time], [[1, 2, 0], [4, 2.5, 9]])
    assert history.entries().tolist() == outcome.entry.tolist() == [0, 0.5, 1]
    assert (history.schema.time_unit, history.events().names, list(X.index)) == (None, (), ["a", "b", "c"])


def test_a_saved_cohort_of_recurrences_opens_whole():
    X, y = saved("recurrent")
    assert read_outcome(y, X.index).recurrent
    table = sj.StartStopSplitter().to_table(X, y)
    expected = [(1, 3, 1, 5), (3, 4, 1, 6), (6, 8, 1, 6), (0, 9, 0, 2)]
    assert_array_equal(table[["start", "stop", "event", "dose"]].astype(float), expected)


def test_a_saved_cohort_of_many_tests_opens_whole():
    history = split_cohort(sj.as_of(saved("tests")[0], 5))[1]
    assert [records(history, name) for name in history.names] == [[(k % 2, k / 4, k)] for k in range(20)]


def study(n_fields, unit="days"):
    """Return a cohort with every kind of field; with many sparse ones, they are stored together."""
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(12), "D")
    subjects = pd.DataFrame({"id": list("wxyz"), "age": [1.0, 2, 3, 5], "exit": day[-1], "end": [0, 1, 2, 1]})
    subjects["arm"] = pd.Categorical(["b", "a", "a", "b"], ["b", "a"])
    subjects["stage"] = pd.Categorical([1, 3, 2, 1], [3, 2, 1])
    visits = pd.DataFrame({"id": list("wxy") * 4, "t": day, "sign": np.arange(12) % 5 == 0})
    visits["grade"] = pd.Categorical((["bad", None, "mild"] * 4), GRADES, ordered=True)
    visits["class"] = pd.Categorical([2, 3, None, None] * 3, [3, 2, 1])
    visits["drug"] = ["q", None, None, "p"] * 3
    for k in range(n_fields):
        visits[f"test{k}"] = np.where(np.arange(12) == k % 13, k + 0.5, np.nan)
    events = pd.DataFrame({"id": ["x", "x", "w"], "time": day[[2, 3, 5]], "event": ["flare", "flare", "ill"]})
    return sj.make_cohort(
        subjects,
        visits,
        id="id",
        visit_time="t",
        event_time="exit",
        event="end",
        event_codes={0: 0, 1: 1, 2: 2},
        baseline=["age", "arm", "stage"],
        varying=list(visits.columns[2:]),
        events=events,
        recurrent=["flare"],
        origin=day[0],
        time_unit=unit,
    )


def contents(X):
    history = split_cohort(as_frame(X))[1]
    fields = {name: (records(history, name), history.field_type(name)) for name in history.names}
    levels = [history.records(name).values.dictionary.to_pylist() for name in ("grade", "class")]
    return list(fields.items()), levels, history.schema.time_unit, [list(part) for part in history.events()]


def through_parquet(frame, **options):
    return read(io.BytesIO(frame.to_parquet(**options)))


def through_a_transformer(X):
    scale = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    return scale.set_output(transform="pandas").fit_transform(X)


JOURNEYS = {
    "iloc": lambda frame: frame.iloc[[3, 2, 1, 0]].iloc[::-1],
    "splitter": lambda frame: pd.concat(train_test_split(frame, random_state=0)).sort_index(),
    "pickle": lambda frame: pickle.loads(pickle.dumps(frame)),
    "parquet": through_parquet,
    "row groups": lambda frame: through_parquet(frame, row_group_size=1),
    "arrow": lambda frame: as_frame(pq.read_table(io.BytesIO(frame.to_parquet()))),
}


@pytest.mark.parametrize("n_fields", [2, 30])
@pytest.mark.parametrize("journey", JOURNEYS)
def test_units_names_and_levels_survive(journey, n_fields):
    X, y = study(n_fields)
    moved = JOURNEYS[journey](X)
    assert contents(moved) == contents(through_a_transformer(moved)) == contents(X)
    assert contents(X)[1:3] == ([GRADES, [3, 2, 1]], "days")
    baseline = as_frame(moved)
    assert [sj.cohort.plain_column(baseline[c]).cat.categories.tolist() for c in ("arm", "stage")] == [
        ["b", "a"],
        [3, 2, 1],
    ]
    outcome = read_outcome(JOURNEYS[journey](y))
    assert (outcome.names, outcome.unit) == (("end_1", "end_2"), "days")
    assert read_outcome(JOURNEYS[journey](y)[:2]).declared == ("end_1", "end_2")


@pytest.mark.parametrize("n_fields", [2, 30])
def test_polars_keeps_the_results_and_its_id_column_is_no_covariate(n_fields):
    X, _ = study(n_fields)
    back = as_frame(pl.read_parquet(io.BytesIO(X.to_parquet())))
    assert (list(back), list(back.index)) == (list(X), list(X.index))
    ours, theirs = split_cohort(X)[1], split_cohort(back)[1]
    for name in ("sign", "grade", "drug", "test1"):
        assert records(theirs, name) == records(ours, name)
    assert theirs.events().names == ours.events().names


def test_cohorts_in_different_units_cannot_be_joined():
    with pytest.raises(sj.DataError, match="'days', 'weeks'"):
        sj.as_of(pd.concat([study(2)[0], study(2, "weeks")[0]]), 1)


def test_many_fields_read_and_change_as_few_do():
    few, many = (split_cohort(study(n)[0])[1] for n in (2, 30))
    assert (few.packed, list(many.fields)) == (None, ["_recurrent:flare", "_event:ill"])
    plan = {
        "grade": pd.Series([" BAD", "worst"]),
        "test1": pd.Series([7, None]),
        "drug": pd.Series(["P", "r"]),
    }
    for change in (
        lambda h: h,
        lambda h: h.take(np.array([2, 2, 0, 3])),
        lambda h: h.take(np.arange(0)),
        lambda h: h.select(h.time > 3).without("drug"),
        lambda h: h.with_records("test0", np.array([3, 0]), np.array([0.5, 3]), [8.0, 9.0]),
        lambda h: with_plan(h, pd.RangeIndex(4), np.array([0, 3]), np.array([20.0, 30]), plan),
    ):
        ours, theirs = change(few), change(many)
        theirs = split_cohort(with_history(study(30)[0].iloc[: theirs.n_subjects], theirs))[1]
        assert all(records(theirs, name) == records(ours, name) for name in ours.names)
    assert [value for _, time, value in records(theirs, "grade") if time >= 20] == ["bad", "worst"]
    assert [value for _, time, value in records(theirs, "drug") if time >= 20] == ["p", "r"]


results = st.tuples(st.integers(0, 2), st.integers(0, 4), st.integers(0, 3), st.integers(0, 5))


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(results, min_size=1, max_size=40), st.sampled_from([4, 14]), st.integers(0, 4))
def test_a_rule_for_each_test_equals_a_groupby(rows, n_tests, landmark):
    labs = pd.DataFrame(rows, columns=["id", "t", "test", "value"])
    rules = dict(enumerate(["first", "last", "mean", "max"]))
    names = {"id": "id", "visit_time": "t", "test": "test", "value": "value", "varying": range(n_tests)}
    X = sj.nest_visits(pd.DataFrame({"id": range(3)}), labs, **names, duplicates=rules)
    history = split_cohort(sj.as_of(X, landmark))[1]
    for test, rule in rules.items():
        own = labs[(labs["test"] == test) & (labs["t"] <= landmark)]
        expected = (own.drop_duplicates() if rule == "mean" else own).groupby(["id", "t"])["value"].agg(rule)
        assert_allclose(np.reshape(records(history, str(test)), (-1, 3)), expected.reset_index())


def test_memory_follows_the_number_of_results():
    rng, n = np.random.default_rng(0), 20_000
    for n_tests in (50, 500):
        labs = {
            "id": rng.integers(0, 200, n),
            "t": rng.random(n),
            "test": rng.integers(0, n_tests, n),
            "v": 1.0,
        }
        X = sj.nest_visits(pd.DataFrame(labs), id="id", visit_time="t", test="test", value="v")
        assert pa.array(X["visits"]).nbytes < 24 * n
        history = split_cohort(X)[1]
        assert sum(len(history.records(name)) for name in history.names) == n


def test_batches_with_other_tests_can_be_joined():
    def batch(who, tests):
        labs = pd.DataFrame({"id": who, "t": np.arange(13.0), "test": tests, "v": 1.0 + who})
        return sj.nest_visits(labs, id="id", visit_time="t", test="test", value="v")

    joined = pd.concat([batch(0, list("abcdefghijklm")), batch(1, list("zbcdefghijklm"))])
    for X in (joined, joined.iloc[[0, 1]]):
        history = split_cohort(X)[1]
        assert [records(history, name) for name in "abz"] == [
            [(0, 0, 1)],
            [(0, 1, 1), (1, 1, 2)],
            [(1, 0, 2)],
        ]


def test_many_tests_in_numbers_or_in_text_give_one_cohort():
    rng = np.random.default_rng(0)
    labs = pd.DataFrame(rng.integers(0, [5, 6, 16, 4], (300, 4)), columns=["id", "t", "test", "v"])
    labs["v"] = labs["v"].where(labs["v"] > 0) / 2
    names = {"id": "id", "visit_time": "t", "test": "test", "value": "v", "varying": range(14)}
    names |= {"event_time": "exit", "event": "died", "late_visits": "drop", "return_account": True}
    labs = labs.assign(exit=4, died=1)
    numbers, text = (
        sj.make_cohort(t, **names, duplicates="min") for t in (labs, labs.astype({"v": "string"}))
    )
    assert numbers[0]["visits"].tolist() == text[0]["visits"].tolist()
    assert numbers[0]["visits"].dtype == text[0]["visits"].dtype
    assert numbers[2].equals(text[2])
    with pytest.raises(sj.DataError, match="different values at one time"):
        sj.make_cohort(labs, **names)
