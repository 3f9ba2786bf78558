"""Cohorts from Dask tables, against those of the same tables in memory."""

import warnings
from datetime import date

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import sksurvjm as sj
from sksurvjm.partitions import Tally

PLAIN = {"id": "id", "visit_time": "t", "event_time": "exit", "event": "died"}


def assert_same(found, expected):
    found = found.compute()
    assert sj.read_schema(found) == sj.read_schema(expected)
    assert len(found) == len(expected)
    assert_frame_equal(found.loc[expected.index], expected)


def assert_same_cohort(*tables, n_partitions=5, **keywords):
    expected = sj.make_cohort(*tables, **keywords)
    found = sj.make_cohort(*(dd.from_pandas(table, n_partitions, sort=False) for table in tables), **keywords)
    for own, other in zip(found, expected, strict=True):
        assert_same(own, other)


def assert_same_error(*tables, **keywords):
    with pytest.raises(sj.DataError) as expected:
        sj.make_cohort(*tables, **keywords)
    with pytest.raises(sj.DataError) as found:
        sj.make_cohort(*(dd.from_pandas(table, 5, sort=False) for table in tables), **keywords)
    assert str(found.value) == str(expected.value)


def long_table(n=40, **columns):
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(n), 2)
    exit = 2 + rng.random(n)
    table = pd.DataFrame({"id": who, "t": [0.0, 1.0] * n, "exit": exit[who], "died": who % 2 == 0})
    return table.assign(x=rng.normal(size=2 * n), **columns)


@pytest.mark.parametrize("n_partitions", [1, 7])
def test_the_cohort_is_that_of_the_tables_in_memory(registry, whole, n_partitions):
    X, y = registry.partitioned(n_partitions)
    assert_same(X, whole[0])
    assert_same(y, whole[1])
    assert sj.read_schema(X).indicators == ("stroke",)


def test_there_may_be_more_partitions_than_subjects():
    assert_same_cohort(long_table(3), n_partitions=6, varying=["x"], **PLAIN)


def test_a_field_is_an_indicator_only_if_it_is_one_in_all_partitions():
    only_true = np.where(np.arange(80) == 7, 1.0, np.nan)
    table = long_table(rare=only_true, mixed=np.where(np.arange(80) == 70, 0.0, only_true))
    assert_same_cohort(table, varying=["rare", "mixed"], **PLAIN)


def test_text_is_read_as_in_the_whole_column():
    codes = np.array(["1.5", "2.5"] * 37 + ["a", "b", "c", "d", " e", "e"], object)
    table = long_table(code=codes, number=np.where(np.arange(80) < 70, "3", np.arange(80).astype(str)) + ".5")
    table["town"] = np.where(table["id"] == 3, "Ayr", "NA")
    table["grade"] = pd.Categorical(np.where(table["id"] == 5, "low", "high"), ["low", "high"], ordered=True)
    table["count"] = pd.array(np.where(table["id"] == 9, None, 2), "Int64")
    assert_same_cohort(table, baseline=["town", "grade", "count"], varying=["code", "number"], **PLAIN)


@pytest.mark.parametrize("n_tests", [3, 15])
def test_the_tests_are_those_of_all_partitions(n_tests):
    table = long_table()
    results = table[["id", "t"]].assign(
        test=[f"t{k % n_tests}" for k in range(80)], value=table["x"].round(3).astype(str)
    )
    results.loc[5, ["test", "value"]] = "smear", "clear"
    subjects = table.drop_duplicates("id")[["id", "exit", "died"]]
    assert_same_cohort(subjects, results, test="test", value="value", **PLAIN)


def test_many_sparse_fields_are_stored_as_in_memory():
    sparse = {f"f{k}": np.where(np.arange(80) % 14 == k, k + 2.0, np.nan) for k in range(14)}
    assert_same_cohort(long_table(**sparse), varying=list(sparse), **PLAIN)


@pytest.mark.parametrize("rule", ["first", "last"])
def test_duplicates_go_by_the_order_of_the_rows(rule):
    table = long_table()
    assert_same_cohort(
        pd.concat([table, table.assign(x=-table["x"])], ignore_index=True),
        varying=["x"],
        duplicates=rule,
        **PLAIN,
    )


def test_dates_ids_of_two_columns_and_an_extract():
    table = long_table(site=np.repeat(["a", "b"], 40), start=pd.Timestamp("2020-01-01"))
    table["id"] %= 20
    for name in ("t", "exit"):
        table[name] = table["start"] + pd.to_timedelta((table[name] * 100).round(), "D")
    keywords = PLAIN | {"id": ["site", "id"], "origin": "start", "time_unit": "days", "extract": "2020-09-01"}
    assert_same_cohort(table, varying=["x"], **keywords)


def test_a_column_of_dates_has_times_of_day_if_any_partition_does():
    start = pd.Timestamp("2020-01-01")
    table = long_table().assign(start=start, exit=start + pd.Timedelta(days=9))
    table["t"] = start + pd.to_timedelta(table["t"], "D")
    table.loc[table["id"] == 0, "exit"] += pd.Timedelta(hours=5)
    for row in range(61, 69, 2):  # whichever of these is in another partition than the first subject
        late = table.assign(t=table["t"].mask(table.index == row, start + pd.Timedelta(days=9, hours=2)))
        assert_same_error(late, varying=["x"], origin="start", time_unit="days", **PLAIN)


def test_those_who_are_left_out_are_counted_over_all_partitions():
    table = long_table(age=np.where(np.arange(80) // 2 % 10 == 0, np.nan, 50.0))
    table.loc[table["id"].isin([1, 2, 3]), "x"] = np.nan
    keywords = PLAIN | {
        "baseline": ["age"],
        "varying": ["x"],
        "entry_at_first_visit": True,
        "complete_cases": ["age"],
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_same_cohort(table, **keywords)
    assert [str(each.message)[:28] for each in caught] == [
        "3 subjects have no measureme",
        "4 of 40 subjects are not com",
    ] * 2


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.assign(t=table["t"].mask(table.index == 31, 9.0)),
        lambda table: table.assign(exit=table["exit"].mask(table["id"] == 17, -1.0)),
        lambda table: table.assign(x=table["x"].astype(str).mask(table.index == 60, "<5")),
        lambda table: table.assign(id=table["id"].map("p{}".format).mask(table.index == 60, "P3 ")),
    ],
    ids=["late visit", "negative exit", "text among numbers", "id spelled twice"],
)
def test_a_bad_row_gets_the_usual_error(change):
    assert_same_error(change(long_table()), varying=["x"], **PLAIN)


def test_what_is_asked_in_memory_is_asked_of_all_partitions_together():
    who = np.arange(400) // 2
    first = np.where((who % 3 == 0) & (np.arange(400) % 2 == 1), who != 0, np.nan)
    assert_same_error(long_table(200, flag=first), varying=["flag"], **PLAIN)
    assert_same_error(long_table(200).assign(exit=who % 7, t=0.0), **PLAIN)


def test_a_visit_of_nobody_is_refused(registry):
    subjects, visits = registry.tables(3)
    with pytest.raises(sj.DataError, match="the subject table lacks: 44 "):
        sj.make_cohort(subjects[subjects["id"] != 44], visits, **registry.keywords)


def test_parquet_in_and_out(registry, whole, tmp_path):
    for name, table in zip(("subjects", "visits"), registry.tables(3), strict=True):
        table.to_parquet(tmp_path / name)
    cohort = sj.make_cohort(
        dd.read_parquet(tmp_path / "subjects"), dd.read_parquet(tmp_path / "visits"), **registry.keywords
    )
    for name, table in zip("Xy", cohort, strict=True):
        table.to_parquet(tmp_path / name)
    X, y = (dd.read_parquet(tmp_path / name, dtype_backend="pyarrow") for name in "Xy")
    found, expected = sj.FrailtyPHRegressor().fit(X, y), sj.FrailtyPHRegressor().fit(*whole)
    assert found.schema_ == expected.schema_
    assert_frame_equal(found.summary(), expected.summary(), rtol=1e-6)


def test_a_recipe_learns_what_it_would_in_memory(registry, make_registry):
    ours, theirs = sj.Recipe(**registry.keywords), sj.Recipe(**registry.keywords)
    ours.make_cohort(*registry.tables(4))
    theirs.make_cohort(registry.subjects, registry.visits)
    assert ours == theirs
    assert ours._layout == theirs._layout

    later = make_registry(60, seed=1)
    assert_same(ours.make_cohort(*later.tables(3))[0], theirs.make_cohort(later.subjects, later.visits)[0])
    later.visits.loc[0, "marker"] = 1e4
    with pytest.raises(sj.DataError, match=f"for subjects {later.visits['id'][0]}, far outside"):
        ours.make_cohort(*later.tables(3))
    X = ours.nest_visits(*later.tables(3), errors="not_scored")
    assert_same(X, theirs.nest_visits(later.subjects, later.visits, errors="not_scored"))


def test_new_patients_and_their_histories_at_a_landmark(registry):
    keywords = {"id": "id", "visit_time": "day", "baseline": ["region"], "varying": ["marker"]}
    X, expected = (
        sj.nest_visits(*registry.tables(3), **keywords),
        sj.nest_visits(registry.subjects, registry.visits, **keywords),
    )
    assert_same(X, expected)
    assert_same(sj.as_of(X, 400), sj.as_of(expected, 400))


@pytest.mark.parametrize(
    ("keywords", "name"),
    [
        ({"events": {"relapse": "t"}}, "events="),
        ({"rounded": "down"}, "rounded='down'"),
        ({"return_account": True}, "return_account"),
    ],
)
def test_what_needs_the_whole_cohort_is_refused_by_name(keywords, name):
    with pytest.raises(NotImplementedError, match=name):
        sj.make_cohort(dd.from_pandas(long_table(), 2), **PLAIN, **keywords)


def test_categories_that_each_file_lists_for_itself_stay_categories():
    table = long_table(
        dose=pd.array(np.repeat(["2.5", "0.5"], 40), "string[pyarrow]"), stage=np.repeat([3, 1, 2, 4], 20)
    )
    declared, keywords = (
        dict.fromkeys(["dose", "stage"], "category"),
        {"baseline": ["dose"], "varying": ["stage"]},
    )
    found = sj.make_cohort(dd.from_pandas(table, 4).astype(declared), **keywords, **PLAIN)
    assert_same(found[0], sj.make_cohort(table.astype(declared), **keywords, **PLAIN)[0])


def test_ordered_categories_must_agree_between_files():
    table = dd.from_pandas(long_table(stage=np.repeat(["late", "early"], 40)), 2)
    table = table.map_partitions(lambda own: own.assign(stage=pd.Categorical(own["stage"], ordered=True)))
    with pytest.raises(sj.DataError, match="'stage' is an ordered category"):
        sj.make_cohort(table, baseline=["stage"], **PLAIN)


def test_a_pandas_subject_table_is_read_as_it_is():
    visits = long_table(site="a")
    subjects = visits.drop_duplicates("id").set_index(["site", "id"])[["exit", "died"]]
    subjects["smokes"] = np.resize([True, False, None], 40)
    subjects["start"], subjects["exit"] = date(2020, 1, 1), date(2020, 2, 1)
    keywords = PLAIN | {"id": ["site", "id"], "origin": "start", "time_unit": "days", "baseline": ["smokes"]}
    found = sj.make_cohort(subjects, dd.from_pandas(visits, 3), varying=["x"], **keywords)
    for own, expected in zip(found, sj.make_cohort(subjects, visits, varying=["x"], **keywords), strict=True):
        assert_same(own, expected)


def test_results_that_name_only_a_patient_go_to_each_admission():
    keywords = {"id": "stay", "patient": "patient", "origin": "admitted", "time_unit": "hours"}
    keywords |= {"visit_time": "taken", "available_time": "reported", "test": "test", "value": "value"}
    keywords |= {"event_time": "left", "event": "outcome", "event_codes": {"icu": 1, "home": 2}}
    stays, results = sj.datasets.make_hospital(60, random_state=0)
    assert_same_cohort(stays, results, extract=stays["left"].max(), **keywords)
    with pytest.raises(sj.DataError, match="have a 'patient' but no 'stay'"):
        sj.make_cohort(stays, dd.from_pandas(results.assign(stay=np.nan), 2), **keywords)


def test_a_tally_of_single_precision_stays_small():
    values = np.random.default_rng(0).normal(size=200_000).astype(np.float32)
    first, second = (Tally.of(pd.DataFrame({"x": own})) for own in np.split(values, [150_000]))
    both = first + second
    assert len(both.count) < 70_000
    assert (both.values.min(), both.values.max(), both.count.sum()) == (
        values.min(),
        values.max(),
        len(values),
    )
    assert np.average(both.values, weights=both.count) == pytest.approx(values.mean(dtype=float), abs=1e-9)
