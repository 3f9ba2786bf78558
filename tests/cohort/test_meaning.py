"""Where data could mean two things, a cohort asks; and once told, every model reads them alike."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm.cohort import parse_numbers, read_column, split_cohort

NAMES = {"id": "id", "event_time": "time", "event": "event"}


def diagnoses(n=200, seed=0):
    """Return subjects, and visits with a marker and a diagnosis that is recorded once, or never."""
    rng = np.random.default_rng(seed)
    subjects = pd.DataFrame({"id": range(n), "time": rng.exponential(5, n), "event": rng.random(n) < 0.7})
    visits = pd.DataFrame(
        {"id": np.arange(n).repeat(3), "t": np.outer(subjects["time"], [0, 0.3, 0.6]).ravel()}
    )
    visits["m"] = rng.normal(size=n).repeat(3) + rng.normal(0, 0.5, 3 * n)
    visits["dx"] = np.where((visits.index % 3 == visits["id"] % 2) & (visits["id"] % 5 < 2), 1.0, np.nan)
    return subjects, visits


def build(subjects, visits, **options):
    return sj.make_cohort(subjects, visits, **NAMES, visit_time="t", varying=["m", "dx"], **options)


COEFFICIENTS = {
    "cox": lambda *cohort: sj.FrailtyPHRegressor().fit(*cohort).coef_,
    "splitter": lambda *cohort: (
        make_pipeline(sj.StartStopSplitter(), sj.FrailtyPHRegressor()).fit(*cohort)[-1].coef_
    ),
    "builder": lambda *cohort: sj.LandmarkBuilder([0, 1], 2, ["last", "max"]).to_table(*cohort).iloc[:, 4:],
    "joint": lambda *cohort: (
        sj.JointModelPredictor(["m"], "dx", trajectory="1 + dx", random="1").fit(*cohort).summary()["coef"]
    ),
}


@pytest.mark.parametrize("model", COEFFICIENTS)
def test_an_indicator_is_the_field_with_its_zeros_written_out(model):
    subjects, visits = diagnoses()
    visits.loc[2, "dx"] = 0  # subject 0 recovers
    written_out = visits.assign(dx=visits["dx"].mask(visits["dx"].isna() & (visits["t"] == 0), 0.0))
    expected = COEFFICIENTS[model](*build(subjects, written_out))
    for kept in (visits, visits.assign(dx=visits["dx"].map({1: "Yes", 0: "no"}))):
        with pytest.raises(sj.DataError, match=r"true for 80 of the 80 subjects.*indicators=\['dx'\]"):
            build(subjects, kept)
        assert_allclose(COEFFICIENTS[model](*build(subjects, kept, indicators=["dx"])), expected, atol=1e-6)


def test_a_field_can_be_said_not_to_be_an_indicator():
    subjects, visits = diagnoses()
    assert sj.read_schema(build(subjects, visits)[0]).indicators == ("dx",)
    assert sj.read_schema(build(subjects, visits, indicators={"dx": False})[0]).indicators == ()
    visits.loc[2, "dx"] = 0
    for stated in ([], {"dx": False}):
        table = sj.StartStopSplitter().to_table(*build(subjects, visits, indicators=stated))
        assert table.query("id == 2")["dx"].isna().all()
    with pytest.raises(sj.DataError, match="indicators= names 'xd'"):
        build(subjects, visits, indicators=["xd"])


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 599), min_size=1, max_size=5))
def test_a_few_false_records_never_change_the_answer_silently(rows):
    subjects, visits = diagnoses()
    visits.loc[rows, "dx"] = 0
    with pytest.raises(sj.DataError, match="indicators="):
        build(subjects, visits)


def test_a_model_decides_for_new_patients():
    subjects, visits = diagnoses()
    X, y = build(subjects, visits)
    model = sj.FrailtyPHRegressor().fit(X, y)
    new = sj.nest_visits(visits.query("id == 2"), id="id", visit_time="t", varying=["m", "dx"])
    assert_allclose(*(sj.predict_risk(model, each, 2, landmark=1) for each in (new, X.loc[[2]])))


def test_a_recipe_keeps_the_indicators_of_training():
    subjects, visits = diagnoses()
    recipe = sj.Recipe(**NAMES, visit_time="t", varying=["m", "dx"])
    recipe.make_cohort(subjects, visits)
    visits.loc[2, "dx"] = 0
    assert sj.read_schema(recipe.make_cohort(subjects, visits)[0]).indicators == ("dx",)


@pytest.mark.parametrize(
    "mark",
    ["", "NA", "N/A", "n/a", "null", "NULL", "None", "nan", "#N/A", "1.#IND", "-", "--", "?", "na", ".a"],
)
def test_text_among_numbers_is_missing_only_if_read_csv_says_so(mark):
    column = pd.Series(["1", "2", mark, ".", "3"], name="protein")
    if pd.read_csv(io.StringIO(f"a,b\n1,{mark}"))["b"].isna().all():
        assert_array_equal(parse_numbers(column), [1, 2, np.nan, np.nan, 3])
    else:
        with pytest.raises(sj.DataError, match=f"'protein' holds text.*'{mark.replace('?', '.')}'"):
            parse_numbers(column)


def test_a_dash_among_grades_is_asked_about_and_can_be_a_level():
    column = pd.Series(["-", "1", "2", "3"], name="protein")
    with pytest.raises(sj.DataError, match="such as '-'"):
        read_column(column)
    assert read_column(column.astype("category")).notna().all()


def test_one_decimal_does_not_turn_grades_into_quantities():
    grades = ["1", "2", "3"] * 20
    assert read_column(pd.Series(grades)).dtype == object
    with pytest.raises(sj.DataError, match="codes or quantities"):
        read_column(pd.Series([*grades, "2.5"]))


def admissions(step):
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame({"id": range(200), "time": 2000.0, "event": 0})
    time = np.ceil(rng.uniform(0, 1900, 500) / step) * step
    return subjects, pd.DataFrame({"id": rng.integers(0, 200, 500), "time": time, "event": "admission"})


def count(subjects, stays, **options):
    X = sj.make_cohort(subjects, **NAMES, events=stays, recurrent=["admission"], **options)[0]
    return len(split_cohort(X)[1].events().time)


@pytest.mark.parametrize("step", [1e-6, 1])
def test_equal_rows_on_a_fine_clock_are_one_event(step):
    subjects, stays = admissions(step)
    assert count(subjects, pd.concat([stays, stays[:40]])) == len(stays.drop_duplicates())


@pytest.mark.parametrize("step", [365.25 / 12, 91])
def test_equal_rows_on_a_coarse_clock_are_asked_about(step):
    subjects, stays = admissions(step)
    with pytest.raises(sj.DataError, match=r"duplicates=\{'admission'"):
        count(subjects, stays)
    assert count(subjects, stays, duplicates={"admission": "sum"}) == len(stays)
    assert count(subjects, stays, duplicates="first") == len(stays.drop_duplicates()) < len(stays)
    assert count(subjects, stays.assign(number=stays.index)) == len(stays)


def test_the_order_of_tied_events_is_asked_about_where_subjects_differ():
    subjects = pd.DataFrame({"id": range(5), "time": 9.0, "event": 1})
    events = pd.DataFrame(
        {"id": np.arange(5).repeat(2), "time": [1, 2, 1, 2, 2, 1, 2, 1, 3, 3], "event": ["a", "b"] * 5}
    )
    with pytest.raises(sj.DataError, match=r"Subjects 4 have 'a' and 'b' at one time.*ordered category"):
        sj.make_cohort(subjects, **NAMES, events=events)
    stated = events.astype({"event": pd.CategoricalDtype(["b", "a"], ordered=True)})
    assert sj.read_schema(sj.make_cohort(subjects, **NAMES, events=stated)[0]).events == ("b", "a")


@pytest.mark.parametrize("model", ["cox", "splitter"])
def test_an_outcome_in_single_precision_keeps_its_ties(model):
    subjects, visits = diagnoses()
    at_exit = pd.DataFrame({"id": subjects["id"], "t": subjects["time"], "m": 5.0 * subjects["event"]})
    X, y = build(subjects, pd.concat([visits, at_exit]))
    assert_allclose(
        COEFFICIENTS[model](X, y.astype({"time": "float32"})), COEFFICIENTS[model](X, y), atol=1e-9
    )


@pytest.mark.parametrize("unit", ["hours", "days", "years"])
def test_aware_times_in_any_zones_are_converted(unit):
    start = pd.Timestamp("2021-03-20 09:00", tz="Europe/Paris")
    times = pd.Series(start + pd.to_timedelta([0, 100, 400], "h"))
    subjects = pd.DataFrame({"id": [1], "start": start, "time": times.iloc[-1], "event": 1})

    def read(t):
        visits = pd.DataFrame({"id": 1, "t": t, "m": 1.5})
        X = sj.make_cohort(
            subjects, visits, **NAMES, visit_time="t", varying=["m"], origin="start", time_unit=unit
        )[0]
        return split_cohort(X)[1].time

    mixed = [t.tz_convert(zone) for t, zone in zip(times, ["UTC", "Etc/UTC", "Asia/Tokyo"], strict=True)]
    for other in (times.dt.tz_convert("Etc/UTC"), mixed):
        assert_allclose(read(other), read(times))
    with pytest.raises(sj.DataError, match="times with a time zone and times without"):
        read([*mixed[:2], pd.Timestamp("2021-03-22")])


def test_integers_of_128_bits():
    table = pl.DataFrame({"time": [1.0, 2], "event": [1, 0]}).with_columns(
        id=pl.Series([2**100, 2**100 + 1], dtype=pl.Int128), x=pl.Series([3, None], dtype=pl.Int128)
    )
    X = sj.make_cohort(table, **NAMES, baseline=["x"])[0]
    assert list(X.index) == [str(2**100), str(2**100 + 1)]
    assert_array_equal(X["x"], [3, np.nan])


def test_options_name_a_test_by_its_code():
    subjects, visits = diagnoses(20)
    X, y = sj.make_cohort(
        subjects, visits.assign(code=50912), **NAMES, visit_time="t", test="code", value="m"
    )

    def tables(code):
        builder = sj.LandmarkBuilder([1], 2, {code: ["last", "mean"]}, interactions=[code])
        options = {
            "initial": {code: 0},
            "lag": {code: 0.1},
            "total": [code],
            "by_period": [code],
            "cuts": [1],
        }
        return builder.to_table(X, y), sj.StartStopSplitter(columns=[code], **options).to_table(X, y)

    assert all(a.equals(b) for a, b in zip(tables(50912), tables("50912"), strict=True))


def test_a_split_by_date_needs_the_examinations():
    subjects, visits = sj.datasets.make_examinations(200, random_state=0)
    options = {"origin": np.linspace(2000, 2010, 200), "at": 2008.0}
    with pytest.raises(sj.DataError, match="each examination as a visit"):
        sj.temporal_split(*sj.make_cohort(subjects, **NAMES, event_after="after"), **options)
    X, y = sj.make_cohort(subjects, visits, **NAMES, event_after="after", visit_time="t")
    y_then = sj.temporal_split(X, y, **options)[2]
    held = visits[visits["t"] <= 2008 - options["origin"][visits["id"]]]
    assert_allclose(y_then["time"], held.groupby("id")["t"].max())


def test_a_y_that_was_built_by_hand_is_asked_about_its_intervals():
    table = pd.DataFrame(
        {"id": range(6), "after": [np.nan, 1, 2, np.nan, 1, 3], "time": [1.0, 2, 3, 2, 4, 5], "event": True}
    )
    names = {"id": "id", "event_time": "time", "event": "event"}
    X, plain = sj.make_cohort(table, **names)
    for y in (table[["event", "time", "after"]], plain.assign(after=table["after"])):
        with pytest.raises(sj.DataError, match=r"y\['after'\] is empty for 2 events"):
            sj.observed_curves(X, y)
    # Once make_cohort has its answer, the exact events are empty again, and nobody asks twice.
    answered = table.assign(after=table["after"].fillna(table["time"]))
    X, y = sj.make_cohort(answered, **names, event_after="after")
    for outcome in (y, y.join(table["id"].rename("other"))):
        assert sj.observed_curves(X, outcome).at([1])["risk"].item() == pytest.approx(1 / 6)

    deaths = pd.DataFrame({"event": np.repeat([1, 2, 0], 6), "time": np.arange(1.0, 19)})
    deaths["after"] = np.where(deaths["event"] == 1, 0, np.nan)
    with pytest.raises(sj.DataError, match="events="):
        sj.dynamic_auc(deaths, np.arange(18), landmark=0, horizon=5)


def test_an_exact_age_at_entry_beside_completed_years_at_exit():
    table = pd.DataFrame({"id": range(4), "in": [50.7, 50.2, 51.5, 50.0], "out": [50, 52, 51, 53], "died": 1})
    names = {"id": "id", "event_time": "out", "event": "died", "rounded": "down", "time_resolution": 1}
    _, y = sj.make_cohort(table, **names, entry_time="in")
    np.testing.assert_allclose(y[["after", "time"]][:3], [[50.7, 51], [52, 53], [51.5, 52]])
    # Those who die in the year of their first visit have entered too.
    _, first = sj.make_cohort(table, **names, visit_time="in", entry_at_first_visit=True)
    np.testing.assert_allclose(first[["entry", "after", "time"]], y[["entry", "after", "time"]])
    with pytest.raises(sj.DataError, match="before entry for subjects 0"):
        sj.make_cohort(table.assign(out=[49, 52, 51, 53]), **names, entry_time="in")
