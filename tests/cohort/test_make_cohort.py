import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj
from sksurvjm.cohort import split_cohort

NAMES = {"id": "id", "visit_time": "t", "event_time": "exit", "event": "died"}
NAMES |= {"baseline": ["age", "sex"], "varying": ["bili", "drug"]}


@pytest.fixture
def subjects():
    columns = {
        "id": [7, 3, 5],
        "age": [50, 61.5, 72],
        "sex": ["f", "m", "f"],
        "exit": [4, 2.5, 9],
        "died": [1, 1, 0],
    }
    return pd.DataFrame(columns).assign(unused="x")


@pytest.fixture
def visits():
    columns = {"id": [7, 7, 7, 3, 3], "t": [-1, 0, 2, 0.5, 2.5], "bili": [1.5, np.nan, 2, 0.25, 3]}
    return pd.DataFrame(columns).assign(drug=["a", "b", None, "a", "a"])


EXPECTED = {
    7: [(-1, 1.5, "a"), (0, None, "b"), (2, 2, None)],
    3: [(0.5, 0.25, "a"), (2.5, 3, "a")],
    5: [],
}


def build(*tables, **options):
    return sj.make_cohort(*tables, **{**NAMES, **options})


def histories(X):
    return {
        key: [tuple(visit.values()) for visit in row] for key, row in zip(X.index, X["visits"], strict=True)
    }


def assert_clean(cohort, ids=(7, 3, 5)):
    X, y = (frame.loc[list(ids)].set_axis([7, 3, 5]) for frame in cohort)
    assert histories(X) == EXPECTED
    assert X[["age", "sex"]].to_dict("list") == {"age": [50, 61.5, 72], "sex": ["f", "m", "f"]}
    assert y.to_dict("list") == {"event": [True, True, False], "time": [4, 2.5, 9]}


def test_two_tables(subjects, visits):
    before = subjects.copy(), visits.copy()
    X, y = build(subjects, visits)
    assert_clean((X, y))
    assert X.index.tolist() == y.index.tolist() == [7, 3, 5]
    assert (X.index.name, list(X), y["event"].dtype) == ("id", ["age", "sex", "visits"], bool)
    fields = [("time", pa.float64()), ("bili", pa.float64()), ("drug", pa.string())]
    assert X["visits"].dtype.pyarrow_dtype == pa.large_list(pa.struct(fields))
    assert_frame_equal(subjects, before[0])
    assert_frame_equal(visits, before[1])


def test_the_cohort_shares_no_memory_with_the_tables(subjects, visits):
    cohort = build(subjects, visits)
    subjects.loc[:, ["id", "age", "exit"]] = 0
    visits.loc[:, ["t", "bili"]] = 0
    assert_clean(cohort)


def test_one_long_table_even_with_baseline_values_on_one_row(subjects, visits):
    long = subjects.merge(visits, how="left")
    assert_clean(build(long))
    long.loc[long["id"].duplicated(), ["age", "sex", "exit", "died"]] = np.nan
    assert_clean(build(long))


def test_nest_visits_gives_the_same_x(subjects, visits):
    names = {key: value for key, value in NAMES.items() if "event" not in key}
    X = sj.nest_visits(subjects.drop(columns=["exit", "died"]), visits, **names)
    assert_frame_equal(X, build(subjects, visits)[0])
    assert histories(sj.nest_visits(subjects, visits[:0], **names)) == {7: [], 3: [], 5: []}


def test_shuffled_rows_and_any_index(subjects, visits):
    assert_clean(
        build(subjects[::-1].set_axis([0, 0, 0]), visits.iloc[[4, 2, 0, 3, 1]].set_axis(list("aabbc")))
    )
    assert_clean(build(subjects.set_index("id"), visits.set_index("id")))
    assert_clean(build(subjects.set_index("id", drop=False), visits))


@pytest.mark.parametrize("dtype", [None, "category"])
@pytest.mark.parametrize("ids", [("007", "7", "é"), (2**62 + 1, 2**62 + 2, 2**62), (0.5, 1.5, 2.5)])
def test_kinds_of_id(ids, dtype, subjects, visits):
    rename = dict(zip((7, 3, 5), ids, strict=True))
    subjects["id"], visits["id"] = (
        pd.Series(map(rename.get, t["id"]), dtype=dtype) for t in (subjects, visits)
    )
    assert_clean(build(subjects, visits), ids)


def test_an_id_of_two_columns(subjects, visits):
    two = [
        t.assign(patient=(t["id"] == 5) + 1, eye=np.where(t["id"] == 3, "R", "L")) for t in (subjects, visits)
    ]
    X, y = build(*two, id=["patient", "eye"])
    assert X.index.names == ["patient", "eye"]
    assert_clean((X, y), [(1, "L"), (1, "R"), (2, "L")])
    assert_array_equal(split_cohort(sj.as_of(X, y["time"][::-1]))[1].landmarks(), y["time"])


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        lambda t: pytest.importorskip("polars").from_pandas(t),
        lambda t: t.convert_dtypes(),
        lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
        lambda t: t.astype(object),
        lambda t: t.astype({c: "float32" for c in t if t[c].dtype.kind in "if"}),
        lambda t: t.astype({c: "category" for c in t if c in ("id", "sex", "drug", "died", "t")}),
        lambda t: t.astype({c: "string" for c in t if c in ("bili", "age", "exit", "t", "drug")}),
        lambda t: t.astype({c: bool for c in t if c == "died"}),
    ],
    ids=["arrow", "polars", "nullable", "arrow dtypes", "object", "float32", "category", "text", "bool"],
)
def test_libraries_and_dtypes(convert, subjects, visits):
    assert_clean(build(convert(subjects), convert(visits)))


def test_odd_column_names(subjects, visits):
    odd = {"age": "âge (y)", "bili": "a`b + 'c'", "t": "time", "id": "1/0"}
    tables = (table.rename(columns=odd) for table in (subjects, visits))
    X, _ = build(*tables, id="1/0", visit_time="time", baseline="âge (y)", varying=["a`b + 'c'", "drug"])
    assert histories(X) == EXPECTED
    assert (list(X), split_cohort(X)[1].names) == (["âge (y)", "visits"], ["a`b + 'c'", "drug"])


def test_empty_repeated_and_split_rows(subjects, visits):
    split = pd.concat(
        [visits.drop(columns="drug"), visits.drop(columns="bili"), visits[:2]], ignore_index=True
    )
    X, y = build(subjects.reindex([9, 0, 1, 1, 2]), split.reindex([*split.index, 99]))
    assert_clean((X, y))
    assert X.index.dtype == np.int64


def test_stray_spaces_blank_text_and_empty_rows_after_the_exit(subjects, visits):
    untidy = visits.assign(drug=["a ", " b", "", "a", "a"])
    assert_clean(
        build(
            subjects.assign(sex=["f", " m", "f "]), pd.concat([untidy, pd.DataFrame({"id": [7], "t": [6]})])
        )
    )


def test_times_that_differ_by_rounding_are_tied(subjects):
    visits = pd.DataFrame(
        {"id": 7, "t": [0.3, 0.1 + 0.2, 0.1 * 7], "bili": [1, None, 2], "drug": [None, "a", "b"]}
    )
    for exit in (0.7, 2005.7 - 2005, np.float32(0.7)):
        X, _ = build(subjects.assign(exit=exit), visits)
        assert [visit[1:] for visit in histories(X)[7]] == [(1, "a"), (2, "b")]


@pytest.mark.parametrize(("rule", "kept"), [("first", 4), ("last", 2), ("mean", 4), ("min", 1), ("max", 9)])
def test_rules_for_different_values_at_one_time(rule, kept, subjects):
    visits = pd.DataFrame(
        {"id": 7, "t": [1, 1, 1, 0, 1, 1, 1], "bili": [None, 4, 9, 5, 1, 9, 2], "drug": "a"}
    )
    assert histories(build(subjects, visits, duplicates=rule)[0])[7] == [(0, 5, "a"), (1, kept, "a")]
    with pytest.raises(
        sj.DataError, match=r"'bili' has different values at one time for subjects 7\..*duplicates="
    ):
        build(subjects, visits)


def test_labels_have_no_mean(subjects):
    visits = pd.DataFrame({"id": 7, "t": 1, "bili": 1, "drug": pd.Categorical(["b", "a"])})
    assert histories(build(subjects, visits, duplicates="last")[0])[7] == [(1, 1, "a")]
    with pytest.raises(sj.DataError, match=r"'drug' has different.*\('first', 'last'\)"):
        build(subjects, visits, duplicates="mean")


@pytest.fixture
def labs(visits):
    labs = visits.melt(["id", "t"], var_name="test").dropna()
    return pd.concat([labs, labs[:2]], ignore_index=True)


def test_one_row_per_test(subjects, labs):
    options = {"test": "test", "value": "value"}
    other = pd.DataFrame({"id": [5], "t": [99], "test": ["chol"], "value": ["<1"]})
    for table in (labs, labs.astype({"value": str, "test": "category"}), pd.concat([labs, other])):
        assert_clean(build(subjects, table, **options))
    assert_clean(build(subjects, labs, **options, varying=()))
    with pytest.raises(sj.DataError, match=r"'bil' in varying= is neither.*'bili', 'drug'"):
        build(subjects, labs, **options, varying=["bil"])
    with pytest.raises(sj.DataError, match="'test' is missing beside a result for subjects 5"):
        build(subjects, pd.concat([labs, other.drop(columns="test")]), **options)
    new = sj.nest_visits(subjects, labs, id="id", visit_time="t", varying=["bili", "chol"], **options)
    assert histories(new)[3] == [(0.5, 0.25, None), (2.5, 3, None)]


def dated(subjects, visits, zone=None):
    start = pd.Series(
        pd.to_datetime(["2019-12-30", "2020-02-27", "2021-06-01"]).tz_localize(zone), subjects["id"]
    )
    subjects = subjects.assign(
        start=start.array, exit=start.array + pd.to_timedelta(subjects["exit"] * 14, "D") / 2
    )
    return subjects, visits.assign(t=start[visits["id"]].array + pd.to_timedelta(visits["t"] * 7, "D"))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates(zone, subjects, visits):
    tables = dated(subjects, visits, zone)
    assert_clean(build(*tables, origin="start", time_unit="weeks"))
    assert_clean(build(tables[0].merge(tables[1], how="left"), origin="start", time_unit="weeks"))
    assert_clean(build(tables[0].assign(exit=subjects["exit"]), tables[1], origin="start", time_unit="weeks"))
    assert_allclose(
        build(*tables, origin="start", time_unit="years")[1]["time"], subjects["exit"] * 7 / [366, 366, 365]
    )


def test_date_objects_durations_and_age_as_the_clock(subjects, visits):
    durations = (t.assign(**{c: pd.to_timedelta(t[c], "h")}) for t, c in ((subjects, "exit"), (visits, "t")))
    assert_clean(build(*durations, time_unit="hours"))
    day = dt.date(2020, 1, 1)
    one = pd.DataFrame(
        {"id": [1], "born": day.replace(1960), "in": day, "exit": day.replace(2024), "died": 1}
    )
    for table in (one, pa.Table.from_pandas(one)):
        options = {
            "visit_time": "in",
            "entry_time": "in",
            "baseline": (),
            "varying": (),
            "time_unit": "years",
        }
        assert_allclose(build(table, origin="born", **options)[1][["entry", "time"]], [[60, 64]])
        assert_allclose(build(table, origin="2016-01-01", **options)[1][["entry", "time"]], [[4, 8]])


def test_date_errors(subjects, visits):
    people, seen = dated(subjects, visits)
    options = {"origin": "start", "time_unit": "days"}
    zones = [t.tz_localize(zone) for t, zone in zip(seen["t"], ["UTC", "CET"] * 3, strict=False)]
    for tables, changes, message in [
        ((people, seen), {"origin": None}, "'exit' holds dates. Pass origin="),
        ((people, seen), {"time_unit": None}, "pass time_unit="),
        ((people, seen), {"time_unit": "fortnights"}, "time_unit must be one of"),
        ((people, seen), {"origin": "strat"}, "origin='strat' must be a date, or name a column"),
        ((people, seen), {"origin": 0}, "origin=0 must be a date"),
        ((people, seen), {"origin": "age"}, "origin='age' must be a date"),
        ((people, seen.assign(t=seen["t"].dt.tz_localize("UTC"))), {}, "Mixed time zones: 't'"),
        ((people, seen.assign(t=zones)), {}, "Mixed time zones: 't' has UTC"),
        ((people, seen.assign(t="01/02/2020")), {}, "'t' holds text.*'01/02/2020'.*pd.to_datetime"),
        ((people.assign(start=people["start"][:2]), seen), {}, "'start' is missing for subjects 5"),
        ((subjects.assign(start=people["start"]), visits), {}, "no time column holds any"),
    ]:
        with pytest.raises(ValueError, match=message):
            build(*tables, **{**options, **changes})


def test_event_codes(subjects, visits):
    subjects["died"] = ["dead", "moved", "alive"]
    single = build(subjects, visits, event_codes={"alive": 0, "moved": 0, "dead": 1})[1]["event"]
    assert (single.tolist(), single.dtype) == ([True, False, False], bool)
    assert build(subjects, visits, event_codes={"alive": 0, "moved": 2, "dead": 1})[1]["event"].tolist() == [
        1,
        2,
        0,
    ]


def test_delayed_entry_is_in_y_and_marked_in_the_history(subjects, visits):
    X, y = build(subjects.assign(entry=[1, 0.5, 3]), visits, entry_time="entry")
    history = split_cohort(X)[1]
    assert y["entry"].tolist() == history.time[history.flag("_entry")].tolist() == [1, 0.5, 3]
    assert_array_equal(history.time, [-1, 0, 1, 2, 0.5, 2.5, 3])
    assert_array_equal(history.numeric("bili"), [1.5, np.nan, np.nan, 2, 0.25, 3, np.nan])


def test_the_account_gives_every_rows_fate(subjects):
    rows = [(7, 0.5, "bili", 1), (7, 2, "bili", 2), (7, 2, "bili", 2), (7, 4, "bili", 3), (7, 5, "bili", 4)]
    labs = pd.DataFrame([*rows, (7, 3, "chol", 5), [None] * 4], list("abcdefg"), ["id", "t", "test", "value"])
    options = {"test": "test", "value": "value", "varying": ["bili"], "entry_time": "entry"}
    X, _, account = build(subjects.assign(entry=1), labs, **options, late_visits="drop", return_account=True)
    assert account.tolist() == [
        "before entry",
        "used",
        "merged",
        "at exit",
        "after exit",
        "other test",
        "empty",
    ]
    assert account.index.equals(labs.index)
    assert [visit[:2] for visit in histories(X)[7]] == [(0.5, 1), (1, None), (2, 2), (4, 3)]


@pytest.mark.parametrize(
    ("of_subjects", "of_visits", "options", "message"),
    [
        (
            {},
            {"t": [0, 1, 400, 0, 300]},
            {},
            r"2 visits are after.*subjects 7, 3.*units.*late_visits=\"drop\"",
        ),
        ({"died": [2, 2, 1]}, {}, {}, "'died' holds 1, 2, and is neither boolean nor 0/1.*event_codes"),
        ({"died": ["y", "y", "n"]}, {}, {}, "'died' holds 'n', 'y'"),
        ({"died": [0, 1, 2]}, {}, {"event_codes": {0: 0, 2: 1}}, "holds 0, 1, 2, and event_codes lacks 1"),
        ({}, {}, {"event_codes": {0: 0, 1: "death"}}, "event_codes must map"),
        ({"died": [1, None, 0]}, {}, {}, "'died' is missing for subjects 3"),
        ({"exit": [4, None, -1]}, {}, {}, "'exit' is missing, negative or infinite for subjects 3, 5"),
        ({"exit": [4, 3, np.inf]}, {}, {}, "'exit' is missing, negative or infinite for subjects 5"),
        ({"in": [0, 0, 10]}, {}, {"entry_time": "in"}, "before entry for subjects 5"),
        ({"in": [4 + 1e-9, 0, 0]}, {}, {"entry_time": "in"}, "before entry for subjects 7"),
        ({"id": [7, 3, 3]}, {}, {}, "'died' varies within subjects 3"),
        ({"id": [7, 3, 3], "died": 1, "exit": 9}, {}, {}, "'age' varies within subjects 3.*varying="),
        ({}, {"id": [7, 7, 7, 3, 4]}, {}, "the subject table lacks: 4"),
        ({}, {"id": list("77733")}, {}, "lacks: '7', '3'.*same type"),
        ({}, {"id": [7, 7, None, 3, 3]}, {}, r"1 rows with values but no 'id' \(rows 2\)"),
        ({"id": ["a", "b", "a "]}, {}, {}, "'a', 'a ' are blank, or differ only in spaces"),
        ({"id": [7, 3, "7"]}, {}, {}, "7, '7' are blank, or differ only in spaces or type"),
        ({"id": [2.0**60, 3, 5]}, {}, {}, "too long for floating point"),
        ({}, {"t": [0, 1, 2, None, 1]}, {}, "'t' is missing or infinite at a visit of subjects 3"),
        ({}, {"bili": ["1,5", "2", "2", "3,1", "1"]}, {}, "'bili' holds text.*'1,5'"),
        ({}, {"bili": [1.5, "<0.1", 2, 3, 1]}, {}, "'bili' holds text.*'<0.1'"),
        ({"age": ["50,5", "61", "72"]}, {}, {}, "'age' holds text.*'50,5'"),
        ({}, {}, {"varying": ["billi"]}, "visit table has no column 'billi'; it has 'id', 't', 'bili'"),
        ({}, {}, {"baseline": ["bili"]}, "both baseline and varying"),
        ({}, {"time": 1}, {"varying": ["time"]}, "keeps the name 'time'"),
        ({"visits": 1}, {}, {"baseline": ["visits"]}, "keeps the name 'visits'"),
    ],
)
def test_errors_name_the_column_and_the_subjects(of_subjects, of_visits, options, message, subjects, visits):
    with pytest.raises(sj.DataError, match=message):
        build(subjects.assign(**of_subjects), visits.assign(**of_visits), **options)


@pytest.mark.parametrize("option", [{"duplicates": "drop"}, {"late_visits": "keep"}, {"test": "drug"}])
def test_bad_options(option, subjects, visits):
    with pytest.raises(ValueError, match=next(iter(option))):
        build(subjects, visits, **option)


def test_a_file_name_is_no_table():
    with pytest.raises(sj.DataError, match=r"got str\. Read a file"):
        build("visits.csv")


def test_parquet_round_trip(subjects, visits, tmp_path):
    visits["drug"] = pd.Categorical(visits["drug"], ["b", "a"], ordered=True)
    X, y = build(subjects, visits)
    X.to_parquet(tmp_path / "X.parquet")
    y.to_parquet(tmp_path / "y.parquet")
    back = [pd.read_parquet(tmp_path / f"{name}.parquet", dtype_backend="pyarrow") for name in "Xy"]
    assert_clean(back)
    assert histories(sj.as_of(back[0], 1)) == histories(sj.as_of(X, 1))
    assert split_cohort(back[0])[1].records("drug").values.dictionary.to_pylist() == ["b", "a"]


def test_as_of_cuts_and_marks_the_landmark(subjects, visits):
    X, _ = build(subjects, visits)
    empty = (None, None)
    assert histories(sj.as_of(X, 0)) == {7: EXPECTED[7][:2], 3: [(0, *empty)], 5: [(0, *empty)]}
    each = sj.as_of(X, pd.Series({3: 1, 5: 8, 7: 2}))
    assert histories(each) == {7: EXPECTED[7], 3: [EXPECTED[3][0], (1, *empty)], 5: [(8, *empty)]}
    assert histories(sj.as_of(X, 2 - 1e-12))[7][2:] == [(2 - 1e-12, 2, None)]
    assert_frame_equal(sj.as_of(each, [2, 1, 8]), each)
    assert histories(X) == EXPECTED


def test_as_of_finds_the_history_under_any_name_and_in_any_library(subjects, visits):
    X, _ = build(subjects, visits)
    scale = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    renamed = sj.as_of(scale.set_output(transform="pandas").fit_transform(X), 1)
    assert renamed["remainder__visits"].tolist() == sj.as_of(X, 1)["visits"].tolist()
    assert histories(sj.as_of(pa.Table.from_pandas(X), 1)) == histories(sj.as_of(X, 1))
    with pytest.raises(sj.DataError, match="make_cohort"):
        sj.as_of(visits, 1)


def test_the_outcome_is_refused_as_a_covariate(subjects, visits):
    long = subjects.merge(visits)
    for tables, names in (
        ((subjects, visits), {"baseline": ["age", "exit"]}),
        ((long,), {"baseline": ["died"]}),
        ((long,), {"varying": ["bili", "died"]}),
    ):
        with pytest.raises(sj.DataError, match=r"'(exit|died)' is part of the outcome"):
            build(*tables, **names)
    rows = {"id": "id", "start": "start", "stop": "stop", "event": "event"}
    with pytest.raises(sj.DataError, match="'stop', 'event' is part of the outcome"):
        sj.from_start_stop(sj.datasets.load_heart(), **rows, varying=["event", "stop"])
    X, _ = build(subjects, visits.rename(columns={"bili": "died"}), varying=["died"])
    assert X.loc[3, "visits"] == [{"time": 0.5, "died": 0.25}, {"time": 2.5, "died": 3}]


def test_a_study_with_no_visits_gets_event_codes_and_dates():
    rats = sj.datasets.load_rats()
    start = pd.Timestamp("2020-01-01")
    table = rats.assign(
        rat=np.arange(len(rats)),
        end=start + pd.to_timedelta(rats["time"], unit="D"),
        fate=rats["status"].map({0: "alive", 1: "tumour"}),
    )
    names = {"id": "rat", "visit_time": None, "baseline": ["rx"]}
    outcome = {"event_time": "end", "event": "fate", "origin": start, "time_unit": "days"}
    with pytest.raises(sj.DataError, match=r"event_codes=\{'alive': \.\.\., 'tumour': \.\.\.\}"):
        sj.make_cohort(table, **names, **outcome)
    X, y = sj.make_cohort(table, **names, **outcome, event_codes={"alive": 0, "tumour": 1})
    assert_frame_equal(sj.nest_visits(table, **names), X)
    flat = sj.FrailtyPHRegressor(frailty=None).fit(rats[["rx"]], rats.rename(columns={"status": "event"}))
    assert_allclose(sj.FrailtyPHRegressor(frailty=None).fit(X, y).summary(), flat.summary())
    with pytest.raises(ValueError, match="need visit_time="):
        sj.nest_visits(table, **names, varying=["time"])


def test_a_cohort_that_lost_its_shape_says_how(subjects, visits, tmp_path):
    X, y = build(subjects, visits)
    X.to_csv(tmp_path / "X.csv")
    stacked = pd.concat([X[:1], build(subjects, visits, varying=["drug", "bili"])[0][1:]])
    for damaged in (pd.read_csv(tmp_path / "X.csv", index_col="id"), stacked):
        with pytest.raises(sj.DataError, match="lost the type of a visit history"):
            sj.FrailtyPHRegressor().fit(damaged, y)
    with pytest.raises(sj.DataError, match=r"X\.loc\[\[id\]\]"):
        sj.as_of(X.loc[7], 1)
    with pytest.raises(sj.DataError, match=r"columns 'event', 'time'.* got tuple"):
        sj.FrailtyPHRegressor().fit(X[["age"]], (y["event"], y["time"]))
