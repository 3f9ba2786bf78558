"""Rounding, the calendar, and things that happen on one day."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sksurvjm as sj
from sksurvjm.cohort import (
    as_it_stood,
    later,
    read_outcome,
    read_times,
    split_cohort,
    tied,
    time_at,
    unscored,
)
from sksurvjm.cohort._time import time_order
from sksurvjm.cohort.tables._reading import Reading

NAMES = {"id": "id", "visit_time": "t", "event_time": "exit", "event": "died", "varying": ["m"]}
day = pd.to_datetime
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def visit_times(t, **options):
    table = pd.DataFrame({"id": range(len(t)), "t": t, "began": options.pop("began", None)})
    return split_cohort(sj.nest_visits(table, id="id", visit_time="t", **options))[1].time


def since(began, t, unit):
    return visit_times(t, began=began, origin="began", time_unit=unit)


@pytest.mark.parametrize(
    ("origin", "step"), [(1.7e9, 1e-3), (1.7e12, 1), (2005, 1e-8), (0, 1e-10), (-1e9, 1)]
)
def test_only_rounding_is_tied_however_far_the_origin(origin, step):
    assert tied(origin + 0.1 + 0.2, origin + 0.3)
    assert tied(origin + 0.1 + 0.2 - 0.3, origin)
    assert later(origin + step, origin)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_single_precision_ties_with_what_a_user_types(dtype):
    typed = np.array([0.1, -0.3, 7 / 12, 100 / 365.25, 3 / 7, 61.7, 2005.3, 12.3456, 0.00001, 1e7 + 1, 0])
    single = pd.Series(typed).astype("float32").astype(dtype)
    assert tied(visit_times(single), typed).all()
    assert tied(
        read_outcome(pd.DataFrame({"event": True, "time": single.abs() + 0})).time[:-1], abs(typed[:-1])
    ).all()
    assert tied(read_times(np.float32(0.7) + np.float32(0.1)), 0.8)
    X = sj.nest_visits(pd.DataFrame({"id": [1], "t": 0.7, "m": 1}), id="id", visit_time="t", varying=["m"])
    assert sj.as_of(X, np.float32(0.7))["visits"][1] == [{"time": 0.7, "m": 1}]


def test_single_precision_keeps_its_own_times_apart():
    for start in (0.3, 70, 2005, 1.7e9):
        single = (np.float32(start).view(np.int32) + 3 * np.arange(2000, dtype=np.int32)).view(np.float32)
        restored = read_times(single)
        assert later(restored[1:], restored[:-1]).all()
        assert (abs(restored - single) <= 1.5 * np.spacing(single)).all()  # its own rounding, and one more


@pytest.mark.parametrize("single", ["t", "exit"])
def test_a_visit_at_the_exit_stays_there_in_mixed_precision(single):
    exit = np.random.default_rng(0).uniform(1, 9, 200)
    table = pd.DataFrame({"id": range(200), "t": exit, "exit": exit, "died": 1, "m": 1.0})
    assert (
        sj.make_cohort(table.astype({single: "float32"}), **NAMES, return_account=True)[2] == "at exit"
    ).all()


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([-1e18, -1, 0, 1e-9, 0.3, 0.1 + 0.2, 2, 1e18]))))
def test_rows_sort_as_python_sorts_them(rows):
    subject, time = np.reshape(rows, (-1, 2)).T
    assert time_order(subject.astype(int), time).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@quick
@given(st.dates(dt.date(1905, 1, 1), dt.date(2030, 1, 1)), st.integers(-30, 200))
def test_an_anniversary_is_a_whole_number_and_days_between_keep_their_order(began, count):
    for unit in ("months", "years"):
        anniversary = pd.Timestamp(began) + pd.DateOffset(**{unit: count})
        times = since(began, pd.date_range(anniversary - pd.Timedelta(days=2), periods=40), unit)
        assert times[2] == count
        assert (np.diff(times) > 0).all()


def test_fractions_are_of_the_current_month_or_year():
    began, t = (
        day(["2021-02-01", "2020-01-31", "2020-02-29"]),
        day(["2021-02-15", "2020-03-01", "2021-02-28"]),
    )
    assert_allclose(since(began, t, "months"), [0.5, 1 + 1 / 31, 12])
    assert_allclose(since(began, t, "years"), [14 / 365, 30 / 366, 1])


def test_a_duration_ties_with_the_date_at_which_it_ends():
    table = pd.DataFrame(
        {"id": [1], "t": day("2021-04-01"), "exit": pd.Timedelta(days=90), "died": 1, "m": 1}
    )
    assert sj.make_cohort(table, **NAMES, origin="2021-01-01", time_unit="months")[1]["time"][1] == 3


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/New_York", "Australia/Sydney"])
def test_days_are_local_and_hours_are_real(zone):
    noons = pd.date_range("2021-01-01 12:00", periods=365).tz_localize(zone)
    assert_array_equal(since(noons[0], noons, "days"), np.arange(365))
    assert sorted(set(np.diff(since(noons[0], noons, "hours")))) == [23, 24, 25]
    assert (np.diff(since(noons[0], pd.date_range(noons[0], noons[-1], freq="20min"), "days")) > 0).all()


@pytest.mark.parametrize(
    "date", ["9999-12-31", "2999-01-01", "2262-04-11", "2099-12-31", "1900-01-01", "0001-01-01"]
)
@pytest.mark.parametrize("column", ["began", "in", "t", "exit", "clear"])
def test_a_placeholder_date_is_refused_in_any_column(date, column):
    dates = {
        "began": "2020-01-01",
        "in": "2020-02-01",
        "t": "2020-03-01",
        "clear": "2020-04-01",
        "exit": "2021-01-01",
    }
    columns = {name: [dt.date.fromisoformat(text)] * 2 for name, text in dates.items()}
    columns[column][1] = dt.date.fromisoformat(date)
    columns |= {"id": ["a", "b"], "died": [1, 1], "m": [1, 2]}
    options = {"origin": "began", "time_unit": "years", "entry_time": "in", "event_after": "clear"}
    for table in (pd.DataFrame(columns), pa.table(columns), pl.DataFrame(columns)):
        with pytest.raises(sj.DataError, match=f"'{column}' holds {date} for subjects 'b'.*placeholder"):
            sj.make_cohort(table, **NAMES, **options)


def test_real_dates_that_look_like_placeholders_are_kept():
    assert_array_equal(
        since(day(["2098-12-31", "2180-06-01"]), day(["2099-12-31", "2182-06-01"]), "years"), [1, 2]
    )
    assert_array_equal(since(day(["1970-01-01", "1940-01-01"]), day(["2020-01-01"] * 2), "years"), [50, 80])
    assert_array_equal(since(day(["1850-01-01"]), day(["1900-01-01"]), "years"), [50])


def test_an_exit_known_by_its_date_alone_holds_that_whole_day():
    table = pd.DataFrame(
        {
            "id": [1, 2],
            "began": day(["2020-01-01 00:00", "2020-01-01 18:00"]),
            "t": day(["2020-01-03 14:00", "2020-01-01 20:00"]),
            "exit": day(["2020-01-03", "2020-01-01"]),
        }
    ).assign(died=1, m=1.0)
    X, y, account = sj.make_cohort(table, **NAMES, origin="began", time_unit="days", return_account=True)
    assert y["time"].tolist() == split_cohort(X)[1].time.tolist() == [2, 0]
    assert account.tolist() == ["at exit"] * 2


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_an_exit_on_the_day_of_entry_is_a_short_stay(origin):
    rng = np.random.default_rng(0)
    X, entry = pd.DataFrame({"x": rng.normal(size=300)}), origin + rng.integers(0, 4, 300)
    stay = np.floor(rng.exponential(40 * np.exp(-0.5 * X["x"])))
    y = pd.DataFrame({"event": rng.random(300) < 0.8, "time": entry + stay, "entry": entry})
    outcome, by_hand = read_outcome(y), y.assign(time=y["time"] + 0.5 * (stay == 0))
    assert (stay == 0).sum() > 5
    assert_array_equal(outcome.same_day, stay == 0)
    assert later(outcome.time, outcome.entry).all()
    ours, theirs = (sj.FrailtyPHRegressor(frailty=None).fit(X, each) for each in (y, by_hand))
    assert_allclose(ours.coef_, theirs.coef_, rtol=1e-9)
    question = {"landmark": origin + 2, "horizon": 30}
    risk = sj.predict_risk(ours, X, **question)
    scores = [sj.dynamic_brier(each, risk, **question) for each in (y, by_hand)]
    assert scores[0].n_at_risk == ((entry <= origin + 2) & (by_hand["time"] > origin + 2)).sum()
    assert scores[0].estimate == pytest.approx(scores[1].estimate)


def test_entry_at_the_first_measurement():
    visits = pd.DataFrame({"id": [1, 1, 1, 2, 4, 5], "t": [0, 1, 2, -1, 5, 0.5], "m": [None, 1, 2, 3, 4, 5]})
    subjects = pd.DataFrame({"id": range(1, 6), "exit": 5, "died": 1, "in": [0, 0, 0, 0, 3]})
    options = {"entry_time": "in", "entry_at_first_visit": True}
    with pytest.warns(UserWarning, match="2 subjects have no measurement before their exit.*: 3, 4"):
        X, y, account = sj.make_cohort(subjects, visits, **NAMES, **options, return_account=True)
    assert y["entry"].to_dict() == {1: 1, 2: 0, 5: 3}
    assert split_cohort(X)[1].entries().tolist() == [1, 0, 3]
    assert account.tolist() == [
        "before entry",
        "used",
        "used",
        "before entry",
        "never entered",
        "before entry",
    ]
    new = sj.nest_visits(subjects, visits, id="id", visit_time="t", varying=["m"], **options)
    assert split_cohort(new)[1].entries().tolist() == [1, 0, 0, 5, 3]


def test_a_cohort_as_it_stood_equals_one_built_from_the_tables_of_that_day():
    subjects, visits, events = sj.datasets.make_admissions(60, max_entry=2, random_state=0)
    began = day("2010-01-01") + pd.to_timedelta(subjects["id"] * 40, "D")

    def dated(table, *names):
        shift = {name: pd.to_timedelta((table[name] * 365).round(), "D") for name in names}
        return table.assign(**{name: began[table["id"]].array + days for name, days in shift.items()})

    subjects, visits, events = dated(subjects, "time", "entry"), dated(visits, "t"), dated(events, "time")
    subjects["began"], at = began, day("2015-06-30")
    options = NAMES | {
        "event_time": "time",
        "event": "death",
        "entry_time": "entry",
        "recurrent": ["admission"],
    }
    options |= {"origin": "began", "time_unit": "years"}
    X, y = sj.make_cohort(subjects, visits, events=events, **options)
    X_cut, y_cut, entered = as_it_stood(X, y, time_at("2015-06-30", began[::-1], X.index, "years"))
    then = subjects.assign(
        time=subjects["time"].clip(upper=at), death=subjects["death"] * (subjects["time"] <= at)
    )
    then = then[then["entry"] <= at]
    X_then, y_then = sj.make_cohort(
        then, visits[visits["t"] <= at], events=events[events["time"] <= at], **options
    )
    assert 0 < entered.sum() == len(then) < 60
    assert X_cut["visits"].tolist() == X_then["visits"].tolist()
    assert (y_cut.to_dict(), y_cut.attrs) == (y_then.to_dict(), y_then.attrs)


def test_examined_subjects_stood_at_their_last_examination():
    subjects, visits = sj.datasets.make_examinations(100, random_state=0)
    names = NAMES | {"event_time": "time", "event": "event", "event_after": "after"}
    y = as_it_stood(*sj.make_cohort(subjects, visits, **names), np.full(100, 5.0))[1]
    assert_allclose(y["time"], visits[visits["t"] <= 5].groupby("id")["t"].max())
    assert_array_equal(y["event"], subjects["event"] * (subjects["time"] <= 5))
    assert y["after"].notna().equals(y["event"])


def test_a_date_needs_a_unit_and_numbers_do_not():
    ids = pd.Index(["a", "b"])
    assert_allclose(time_at(2010, pd.Series({"b": 2011, "a": 2005.5}), ids, None), [4.5, -1])
    assert_allclose(time_at(dt.date(2020, 3, 1), "2020-01-01", ids, "months"), [2, 2])
    for at, origin, unit, message in [
        ("2020-01-01", "2019-01-01", None, "does not know its unit"),
        ("soon", "2019-01-01", "days", "at must be a date"),
        ("2020-01-01", pd.Series({"a": day("2019-01-01")}), "days", "origin is missing.* subjects 'b'"),
    ]:
        with pytest.raises(sj.DataError, match=message):
            time_at(at, origin, ids, unit)


def test_new_patients_as_of_a_date_know_nothing_later():
    subjects = pd.DataFrame({"id": [1, 2], "began": day(["2020-01-01", "2020-05-01"])})
    visits = pd.DataFrame(
        {"id": [1, 1, 1, 2], "t": day(["2020-02-01", *["2020-04-15"] * 3]), "m": [1, 2, 3, 4]}
    )
    events = pd.DataFrame({"id": [2], "time": day("2020-04-20"), "event": "relapse"})
    reading = Reading(id="id", visit_time="t", varying=["m"], origin="began", time_unit="months")
    X = reading.nest(subjects, visits, events, at="2020-04-01")
    history = split_cohort(X)[1]
    assert (unscored(history).tolist(), history.landmarks().tolist()) == ([None, "not yet entered"], [3, 0])
    assert (history.records("m").numbers.tolist(), len(history.events().time)) == ([1], 0)
