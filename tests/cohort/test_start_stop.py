import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import sksurvjm as sj
from sksurvjm.cohort import read_outcome, split_cohort

COLUMNS = {"id": "id", "start": "start", "stop": "stop", "event": "event"}


def table(*rows):
    return pd.DataFrame(rows, columns=["id", "start", "stop", "event", "dose"])


def visits(X, subject):
    return [{k: v for k, v in visit.items() if v is not None} for visit in X["visits"][subject]]


def test_entry_gap_recurrence_and_merging():
    rows = table(
        ("a", 1, 2, 0, 5),
        ("a", 2, 3, 1, 5),
        ("a", 3, 4, 1, 6),
        ("a", 6, 8, 1, 6),
        ("b", 0, 9, 0, None),
        [None] * 5,
    )
    X, y, account = sj.from_start_stop(rows, **COLUMNS, varying=["dose"], recurrent=True, return_account=True)
    assert visits(X, "a") == [
        {"time": 1, "dose": 5, "_entry": True},
        {"time": 3, "dose": 6, "_recurrence": True},
        {"time": 4, "_recurrence": True, "_at_risk": False},
        {"time": 6, "_at_risk": True},
        {"time": 8, "_recurrence": True},
    ]
    assert y.to_dict("list") == {"event": [True, False], "time": [8, 9], "entry": [1, 0]}
    assert account.tolist() == ["used", "merged", "used", "used", "used", "empty"]
    assert visits(sj.as_of(X, 5), "a")[2:] == [
        {"time": 4, "_recurrence": True, "_at_risk": False},
        {"time": 5},
    ]


@pytest.mark.parametrize("dtype", [int, bool, "category", str])
def test_splitting_and_shuffling_rows_changes_nothing(dtype):
    heart = sj.datasets.load_heart().astype({"transplant": dtype})
    middle = (heart["start"] + heart["stop"]) / 2
    halves = pd.concat([heart.assign(stop=middle, event=0), heart.assign(start=middle * (1 + 1e-15))])
    options = {**COLUMNS, "baseline": ["age"], "varying": ["transplant"]}
    X, y = sj.from_start_stop(heart, **options)
    X_split, y_split = sj.from_start_stop(halves.sample(frac=1, random_state=0), **options)
    assert X_split.loc[X.index, "visits"].tolist() == X["visits"].tolist()
    assert_frame_equal(y_split.loc[y.index], y, check_dtype=False)
    assert (len(X), y["event"].sum(), list(y)) == (103, 75, ["event", "time"])


def test_the_splitter_gives_the_table_back():
    cgd = sj.datasets.load_cgd()
    gapped = cgd.assign(tstart=cgd["tstart"] + 0.5)
    for rows in (cgd, gapped):
        X, y = sj.from_start_stop(rows, id="id", start="tstart", stop="tstop", event="status", recurrent=True)
        assert split_cohort(X)[1].flag("_recurrence").sum() == 76
        back = sj.StartStopSplitter().fit(X, y).to_table(X, y)
        assert_array_equal(
            back[["id", "start", "stop", "event"]].astype(float), rows[["id", "tstart", "tstop", "status"]]
        )


def test_calendar_dates_and_competing_causes():
    rows = table((1, 0, 7, "none", 1), (1, 7, 21, "death", 2), (2, 14, 28, "moved", 1))
    day = pd.Timestamp("2020-03-01")
    dated = rows.assign(**{end: day + pd.to_timedelta(rows[end], unit="D") for end in ("start", "stop")})
    codes = {"none": 0, "death": 1, "moved": 2}
    X, y = sj.from_start_stop(
        dated, **COLUMNS, varying="dose", event_codes=codes, origin=day, time_unit="weeks"
    )
    assert_allclose(y[["event", "time", "entry"]], [[1, 3, 0], [2, 4, 2]])
    assert_allclose(split_cohort(X)[1].time, [0, 1, 2])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("a", 0, 3, 0, 1), ("a", 2, 4, 1, 1)], {}, "subjects 'a' overlap"),
        ([("a", 0, 3, 1, 1), ("a", 3, 4, 1, 1)], {}, "'a' have rows after an event. Pass recurrent=True"),
        ([("a", 3, 2, 1, 1)], {}, "before .* subjects 'a'"),
        ([("a", -1, 3, 1, 1)], {}, "'start' is missing, negative or infinite for subjects 'a'"),
        ([("a", 0, np.inf, 1, 1)], {}, "'stop' is missing, negative or infinite"),
        ([("a", 0, 3, None, 1)], {}, "'event' is missing for subjects 'a'"),
        ([("a", 0, 3, 2, 1)], {}, "holds 2, and is neither boolean nor 0/1"),
        ([("a", 0, 3, 0, 1), ("a", 3, 4, 1, 2)], {"baseline": ["dose"]}, "'dose' varies within subjects 'a'"),
        ([("a", 0, 3, 2, 1)], {"recurrent": True, "event_codes": {2: 2}}, "of one kind"),
        ([], {}, "no subjects"),
    ],
)
def test_errors(rows, options, message):
    with pytest.raises(sj.DataError, match=message):
        sj.from_start_stop(table(*rows), **COLUMNS, **options)


def spells(*rows, **options):
    X, y = sj.from_start_stop(table(*rows), **COLUMNS, varying=["dose"], **options)
    return sj.StartStopSplitter().to_table(X, y)[["start", "stop", "event", "dose"]].astype(float).to_numpy()


def test_a_row_of_no_length_holds_no_time_and_the_later_value_stands():
    rows = [("a", 0, 2, 0, 1), ("a", 2, 5, 1, None), ("a", 2, 2, 0, 7), ("a", 2, 2, 0, 8), ("a", 5, 5, 0, 9)]
    assert_array_equal(spells(*rows), [(0, 2, 0, 1), (2, 5, 1, 8)])
    assert_array_equal(
        spells(("a", 0, 2, 0, 1), ("a", 3, 3, 0, 7), ("a", 4, 5, 1, None)), [(0, 2, 0, 1), (4, 5, 1, 7)]
    )


@pytest.mark.parametrize(
    ("rows", "recurrent", "expected"),
    [
        ([(0, 5, 0, 1), (5, 5, 1, 9)], False, [(0, 5, 1, 1)]),
        ([(3, 3, 1, 1)], False, [(3, 3, 1, 1)]),
        ([(0, 2, 0, 1), (5, 5, 1, 1)], False, [(0, 2, 0, 1), (5, 5, 1, 1)]),
        ([(0, 0, 1, 1), (0, 4, 0, 1)], True, [(0, 0, 1, 1), (0, 4, 0, 1)]),
        ([(0, 2, 1, 1), (2, 2, 1, 1), (2, 2, 1, 1)], True, [(0, 2, 1, 1), (2, 2, 1, 1), (2, 2, 1, 1)]),
        ([(0, 2, 0, 1), (2, 2, 1, 1), (2, 4, 0, 1)], True, [(0, 2, 1, 1), (2, 4, 0, 1)]),
        ([(0, 1, 0, 1), (2, 2, 1, 1), (3, 4, 0, 1)], True, [(0, 1, 0, 1), (2, 2, 1, 1), (3, 4, 0, 1)]),
    ],
)
def test_an_event_on_a_row_of_no_length_is_kept(rows, recurrent, expected):
    found = spells(*[("a", *row) for row in rows], recurrent=recurrent)
    assert_allclose(found, expected, atol=0.005)
    assert (found[:, 1] > found[:, 0]).all()


def test_recurrences_and_a_final_event():
    rows = table(("a", 0, 2, 0, 1), ("a", 2, 3, 0, 1), ("a", 3, 5, 1, 1), ("b", 0, 4, 0, 1))
    options = {"events": {"admission": "admitted"}, "recurrent": ["admission"]}
    X, y = sj.from_start_stop(rows.assign(admitted=[1, 1, 0, 1]), **COLUMNS, **options)
    events = split_cohort(X)[1].events()
    assert (events.time.tolist(), *events[3:]) == ([2, 3, 4], ("admission",), (True,))
    assert y.to_dict("list") == {"event": [True, False], "time": [5, 4]}


def test_a_cohort_knows_what_it_cannot_stand_for():
    rows = table(("a", 0, 2, 1, 5), ("a", 2, 3, 0, 5)).assign(score=[1, 2])
    X, y = sj.from_start_stop(rows, **COLUMNS, varying=["dose", "score"], recurrent=True)
    history = split_cohort(sj.as_of(X.iloc[:1], 1))[1]
    history.check_measurements("score")
    with pytest.raises(sj.DataError, match=r"'dose' came from start-stop rows.*make_cohort"):
        history.check_measurements("dose")
    with pytest.raises(sj.DataError, match="recurrent events, but X has lost the visits"):
        read_outcome(y.iloc[:1]).require_history()
