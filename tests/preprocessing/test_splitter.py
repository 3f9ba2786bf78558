import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sksurvjm as sj
from sksurvjm.cohort._as_of import with_history
from sksurvjm.cohort._history import PLANNED, History
from sksurvjm.cohort._rows import read_rows

quick = settings(derandomize=True, max_examples=25, deadline=None)
seeds = st.integers(0, 10**6)
ONE = {"id": [1], "exit": [10.0], "event": [True]}


def test_pbc_rows_events_and_person_years(pbc, reference):
    expected = reference("frailty")["pbc_start_stop"]
    table = sj.StartStopSplitter().to_table(*pbc)
    assert list(table.columns[:6]) == ["id", "start", "stop", "event", "age", "trt"]
    assert (len(table), table["event"].sum()) == (expected["rows"], expected["events"])
    assert (table["stop"] - table["start"]).sum() == pytest.approx(expected["person_years"], abs=1e-3)


def test_lifelines_fits_the_table_to_our_coefficients(pbc, reference):
    lifelines = pytest.importorskip("lifelines")
    expected = reference("frailty")["pbc_start_stop"]["coef"]
    table = sj.StartStopSplitter().to_table(*pbc)[["id", "start", "stop", "event", *expected]]
    peer = lifelines.CoxTimeVaryingFitter().fit(table, id_col="id", event_col="event")
    ours = sj.FrailtyPHRegressor(frailty=None, formula=" + ".join(expected)).fit(*pbc)
    assert_allclose(peer.params_, [coef for coef, _ in expected.values()], atol=1e-5)
    assert_allclose(peer.params_, ours.coef_, atol=1e-5)


@quick
@given(seeds, st.booleans(), st.booleans())
def test_splitting_conserves_events_and_person_time(cohort, random_tables, seed, delayed, options):
    X, y = cohort(*random_tables(seed, delayed))
    extra = {"cuts": [0.7, 2], "lag": {"x": 0.3}, "expiry": {"z": 1.0}} if options else {}
    table = sj.StartStopSplitter(**extra).to_table(X, y)
    by_subject = table.assign(length=table["stop"] - table["start"]).groupby("id", sort=False)
    assert (table["stop"] > table["start"]).all()
    assert_allclose(by_subject["length"].sum(), y["time"] - y.get("entry", 0))
    assert_array_equal(by_subject["event"].sum(), y["event"])
    assert_array_equal(by_subject["event"].last(), y["event"])


@quick
@given(
    seeds, st.sampled_from([0, 0.5, 0.75]), st.sampled_from([None, 0.5, 1.25]), st.sampled_from([None, 2.0])
)
def test_every_option_equals_its_definition(cohort, random_tables, seed, lag, expiry, initial):
    subjects, visits = random_tables(seed, n=4)
    rows = sj.StartStopSplitter(
        lag={"x": lag},
        expiry=expiry and {"x": expiry},
        initial=initial and {"x": initial},
        cumulative=["x"],
        total=["x"],
        count=["x"],
    ).fit_transform(*cohort(subjects, visits))

    def value(records, t):
        """In force just after t."""
        for when, x in records[::-1]:
            if when + lag <= t:
                return x if t < when + lag + (expiry or np.inf) else initial or np.nan
        return (initial or np.nan) if t >= 0 else np.nan

    for row in rows.reset_index().itertuples():
        records = visits.loc[visits["id"] == row.id, ["t", "x"]].dropna().to_numpy()
        so_far = records[records[:, 0] + lag <= row.start, 1]
        assert_array_equal([value(records, t) for t in np.arange(row.start, row.stop, 0.25)], row.x)
        area = 0.25 * np.nansum([value(records, t) for t in np.arange(-1, row.start, 0.25)])
        assert_allclose(
            [row.x_cumulative, row.x_total, row.x_count], [area, sum(so_far), len(so_far)], atol=1e-12
        )


@quick
@given(seeds, st.sampled_from([0, 1, 2.25]))
def test_a_subjects_present_depends_on_neither_the_future_nor_the_batch(
    cohort, random_tables, seed, landmark
):
    X, _ = cohort(*random_tables(seed))
    splitter = sj.StartStopSplitter(lag={"x": 0.5}, cumulative=["x"], total=["z"], cuts=[landmark]).fit(X)
    full = splitter.transform(X)
    alone = read_rows(splitter.transform(sj.as_of(X.iloc[[-1]], landmark)))
    assert_array_equal(alone.start[alone.own], landmark)
    assert_array_equal(alone.features[alone.own], full.query("id == @X.index[-1] and start == @landmark"))


def test_rows_run_from_zero_and_y_only_selects(cohort):
    X, y = cohort(ONE, {"id": 1, "t": [2, 4, 10], "x": [1, np.nan, 3], "z": [np.nan, 5, 6]})
    splitter = sj.StartStopSplitter().fit(X)
    rows = splitter.transform(X).reset_index()
    assert_array_equal(rows[["start", "stop"]], [[0, 2], [2, 4], [4, 10], [10, np.inf]])
    assert_array_equal(rows[["x", "z"]], [[np.nan, np.nan], [1, np.nan], [1, 5], [3, 6]])
    assert list(rows["unknown"]) == [("x", "z"), ("z",), (), ()]
    # The visit at the event time is never in that event's hazard.
    assert_array_equal(splitter.fit_transform(X, y), rows[["x", "z"]][:3])


def test_visits_before_zero_are_history_and_a_subject_may_have_none(cohort):
    subjects = {"id": [1, 2], "exit": [3.0, 4.0], "event": [1, 0]}
    table = sj.StartStopSplitter().to_table(*cohort(subjects, {"id": 1, "t": [-2, -1], "x": [7, 8]}))
    assert_array_equal(table.astype(float), [[1, 0, 3, 1, 8], [2, 0, 4, 0, np.nan]])


def test_rounding_leaves_no_sliver_and_loses_no_event(cohort):
    subjects = {"id": [1, 2, 3], "exit": [0.1 + 0.2, 0.3, 1.0], "event": [1, 1, 0]}
    visits = {"id": [1, 1, 3, 3], "t": [0, 0.3, 0, 0.9 - 0.6 + 1e-15], "x": [1, 2, 3, 4]}
    table = sj.StartStopSplitter(cuts=[0.7 - 0.4]).to_table(*cohort(subjects, visits))
    assert list(table["event"]) == [True, True, False, False]
    assert table["stop"][:3].nunique() == 1
    assert table["start"][3] == table["stop"][0]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_fields_are_carried(cohort, dtype):
    visits = {"id": 1, "t": [1, 2, 3], "drug": pd.Series(["b", None, "a"], dtype=dtype)}
    X, _ = cohort(ONE, visits)
    carried = sj.StartStopSplitter().fit_transform(X)["drug"]
    assert carried.isna().tolist() == [True, False, False, False]
    splitter = sj.StartStopSplitter(initial={"drug": "none"}).fit(X)
    assert list(splitter.transform(X)["drug"]) == ["none", "b", "b", "a"]
    unmeasured, _ = cohort(ONE, {"id": [1], "t": [0], "drug": [np.nan]})
    assert list(splitter.transform(unmeasured)["drug"]) == ["none"]


def test_effects_by_period(cohort):
    X, y = cohort(ONE | {"age": 50}, {"id": 1, "t": [3, 6], "x": [1, 2]})
    table = sj.StartStopSplitter(cuts=[8, 3], by_period=["age", "x"]).to_table(X, y)
    assert_array_equal(table["start"], [0, 3, 6, 8])
    assert_array_equal(table.filter(like="age"), [[50, 0, 0], [0, 50, 0], [0, 50, 0], [0, 0, 50]])
    assert_array_equal(table.filter(like="x_period"), [[np.nan, 0, 0], [0, 1, 0], [0, 2, 0], [0, 0, 2]])


def test_recurrences_and_gaps_come_back_as_they_went_in(recurrent):
    table, X, y = recurrent
    result = sj.StartStopSplitter(recurrences=True).to_table(X, y)
    pd.testing.assert_frame_equal(result[table.columns], table.astype({"event": bool}), check_dtype=False)
    assert list(result["n_recurrences"]) == [0, 1, 2, 0, 0]


def test_competing_causes_keep_their_codes(pbc_competing):
    X, y = pbc_competing
    assert_array_equal(sj.StartStopSplitter().to_table(X, y).groupby("id")["event"].sum(), y["event"])


def test_planned_visits_split_rows_but_leave_the_landmark(cohort):
    X, _ = cohort(ONE, {"id": 1, "t": [0], "x": [0]})
    fields = {"x": pa.array([0.0, None, 1.0]), PLANNED: pa.array([None, None, True])}
    planned = with_history(X, History(np.array([0, 3]), np.array([0.0, 2, 6]), fields))
    rows = read_rows(sj.StartStopSplitter().fit(X).transform(planned))
    assert_array_equal([rows.start, rows.landmark, rows.features["x"]], [[0, 2, 6], [2, 2, 2], [0, 0, 1]])
    with pytest.raises(sj.DataError, match="planned"):
        sj.LandmarkBuilder([1], 3).fit(X).transform(planned)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["y"]}, "no column 'y'"),
        ({"columns": ["drug"], "lag": {"x": 1}}, "lag.*no column 'x'"),
        ({"lag": 1}, "dict by visit field"),
        ({"lag": {"x": -1}}, "at least 0"),
        ({"expiry": {"x": 0}}, "above 0"),
        ({"initial": {"x": "none"}}, "must be a number"),
        ({"cumulative": ["drug"]}, "'drug' holds text"),
        ({"cuts": [np.nan]}, "finite"),
        ({"by_period": ["x"]}, "needs cuts"),
        ({"by_period": ["drug"], "cuts": [1]}, "'drug' hold text"),
        ({"count": ["x"]}, "two columns named 'x_count'"),
    ],
)
def test_bad_options_are_refused_at_fit(cohort, options, message):
    X, _ = cohort(ONE | {"x_count": 1}, {"id": [1], "t": 0, "x": 1, "drug": "a"})
    with pytest.raises(ValueError, match=message):
        sj.StartStopSplitter(**options).fit(X)
