"""Events before the exit, against the same question written out by hand as competing causes."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import sksurvjm as sj

NAMES = {"id": "id", "visit_time": None, "event_time": "time", "event": "death"}
WINDOW = {"landmark": 1, "horizon": 2}


@pytest.fixture(scope="module")
def histories():
    """On a grid of quarters, so that events meet the landmark, the horizon and each other."""
    rng, n = np.random.default_rng(0), 300
    entry = rng.integers(0, 6, n) / 4
    subjects = pd.DataFrame(
        {
            "id": range(n),
            "entry": entry,
            "time": entry + rng.integers(1, 24, n) / 4,
            "death": rng.random(n) < 0.6,
        }
    )
    events = pd.DataFrame({"id": np.tile(range(n), 3), "event": np.repeat(["relapse", "stay", "stay"], n)})
    events["time"] = rng.integers(1, 20, 3 * n) / 4
    events = events[events["time"] <= subjects["time"].to_numpy()[events["id"]]]
    X, y = sj.make_cohort(
        subjects, entry_time="entry", events=events, recurrent=["stay"], duplicates="first", **NAMES
    )
    return subjects, events, X, y, rng.random(n)


@pytest.mark.parametrize("name", ["relapse", "stay"])
@pytest.mark.parametrize("metric", [sj.dynamic_concordance, sj.dynamic_brier, sj.dynamic_calibration])
def test_a_named_event_has_the_final_one_competing(histories, metric, name):
    subjects, events, X, y, risk = histories
    by_hand = subjects[["entry", "time"]].assign(event=2 * subjects["death"])
    for i, times in events[events["event"] == name].groupby("id")["time"]:
        if name == "relapse" and times.min() <= 1:
            by_hand.loc[i, ["entry", "time"]] = 0, 0.5
        elif times.max() > 1:
            by_hand.loc[i, ["time", "event"]] = times[times > 1].min(), 1
    by_hand["entry"] = by_hand["entry"].clip(upper=by_hand["time"] - 0.01)
    weight = 1 + np.arange(len(y)) % 3
    found = metric(y, risk, X=X, cause=name.title(), sample_weight=weight, **WINDOW)
    assert_frame_equal(found.summary(), metric(by_hand, risk, sample_weight=weight, **WINDOW).summary())


def test_the_final_event_goes_by_its_name_and_ignores_the_others(histories):
    _, _, X, y, risk = histories
    expected, risk = sj.dynamic_auc(y, risk, **WINDOW).summary(), pd.Series(risk, y.index)
    for made, asked in ((1, "death"), ("death", 1), ("death", "death")):
        risk.attrs["cause"] = made
        assert_frame_equal(sj.dynamic_auc(y, risk, X=X, cause=asked, **WINDOW).summary(), expected)
    with pytest.raises(sj.DataError, match="its cause is death, not relapse"):
        sj.dynamic_auc(y, risk, X=X, cause="relapse", **WINDOW)


def test_an_unknown_name_is_refused(histories):
    _, _, X, y, risk = histories
    with pytest.raises(sj.DataError, match="the events are 'death', 'relapse', 'stay'"):
        sj.dynamic_auc(y, risk, X=X, cause="remission", **WINDOW)
    with pytest.raises(sj.DataError, match="pass the cohort as X="):
        sj.dynamic_auc(y, risk, cause="relapse", **WINDOW)
