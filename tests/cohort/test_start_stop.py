import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import sksurvjm as sj
from sksurvjm.cohort import split_cohort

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
    assert_allclose(y, [[1, 3, 0], [2, 4, 2]])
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
