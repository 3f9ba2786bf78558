import pickle

import numpy as np
import pandas as pd
import pytest

import sksurvjm as sj

WINDOW = {"landmark": 1, "horizon": 2}
ONE_ORDER = [
    sj.dynamic_auc,
    sj.dynamic_brier,
    sj.dynamic_calibration,
    sj.dynamic_concordance,
    sj.dynamic_decision_curve,
    sj.dynamic_log_loss,
    sj.dynamic_roc_curve,
    sj.dynamic_scaled_brier,
]


@pytest.fixture
def scored(simulate):
    X, y, risk = simulate(300, 7, late=True, competing=0.05)
    ids = pd.Index([f"p{i}" for i in range(300)], name="id")
    return X.set_axis(ids), y.set_axis(ids), pd.Series(risk, ids)


@pytest.mark.parametrize("metric", ONE_ORDER)
def test_subjects_not_at_risk_and_the_form_of_the_input_change_nothing(scored, metric):
    _, y, risk = scored
    at_risk = (y["entry"] <= 1) & (y["time"] > 1)
    expected = metric(y[at_risk], risk[at_risk], **WINDOW)
    shuffled = y.sample(frac=1, random_state=0)
    for result in (
        metric(y, risk.where(at_risk).astype("Float64"), **WINDOW),
        metric(shuffled, risk[shuffled.index], **WINDOW),
        metric(y.to_records(index=False), risk.tolist(), **WINDOW),
        pickle.loads(pickle.dumps(expected)),
    ):
        pd.testing.assert_frame_equal(result.summary(), expected.summary())
    assert expected.n_at_risk == at_risk.sum()
    assert "<table" in expected._repr_html_()


def test_landmarks_counted_from_entry(scored):
    _, y, risk = scored
    since_entry = pd.DataFrame({"event": y["event"], "time": y["time"] - y["entry"]})
    expected = sj.dynamic_concordance(since_entry, risk, **WINDOW).summary()
    on_age = y.assign(time=y["time"] + 60, entry=y["entry"] + 60)
    risk.attrs["landmark"] = on_age["entry"].to_numpy() + 1
    by_origin = sj.dynamic_concordance(on_age, risk, landmark_origin="entry", **WINDOW)
    by_series = sj.dynamic_concordance(on_age, risk, landmark=on_age["entry"][::-1] + 1, horizon=2)
    pd.testing.assert_frame_equal(by_origin.summary(), expected)
    pd.testing.assert_frame_equal(by_series.summary(), expected)


def test_the_next_recurrence_is_scored_and_a_gap_censors():
    table = pd.DataFrame(
        [
            *[("again", 0, 0.5, 1), ("again", 0.5, 2, 1), ("again", 2, 9, 0)],
            *[("at landmark", 0, 1, 1), ("at landmark", 1, 9, 1)],
            *[("in a gap", 0, 0.5, 0), ("in a gap", 1.5, 2, 1)],
            *[("gap opens", 0, 1.5, 0), ("gap opens", 2, 2.5, 1)],
            *[("event, then gap", 0, 2.5, 1), ("event, then gap", 4, 5, 0)],
            ("at exit", 0, 3, 1),
            ("never", 0, 5, 0),
        ],
        columns=["id", "start", "stop", "event"],
    )
    X, y = sj.from_start_stop(table, id="id", start="start", stop="stop", event="event", recurrent=True)
    by_hand = pd.DataFrame({"event": [1, 1, 0, 0, 1, 1, 0], "time": [2, 9, 0.5, 1.5, 2.5, 3, 5]})
    risk = np.array([0.9, 0.5, 0.1, 0.3, 0.4, 0.7, 0.2])
    result = sj.dynamic_brier(y, risk, X=X, **WINDOW)
    pd.testing.assert_frame_equal(result.summary(), sj.dynamic_brier(by_hand, risk, **WINDOW).summary())
    assert (result.n_at_risk, result.n_cases) == (6, 3)
    with pytest.raises(sj.DataError, match="recurrent"):
        sj.dynamic_brier(y, risk, **WINDOW)


@pytest.mark.parametrize(
    "attrs", [{"landmark": 2.0}, {"landmark": "last_visit"}, {"horizon": 3}, {"cause": 2}]
)
def test_a_risk_for_another_question_is_refused(scored, attrs):
    _, y, risk = scored
    risk.attrs = {"landmark": 0.7 + 0.1 + 0.2, "horizon": 2, "cause": 1}
    assert sj.dynamic_auc(y, risk, **WINDOW).estimate > 0.5
    risk.attrs |= attrs
    with pytest.raises(sj.DataError, match=f"its {next(iter(attrs))} is"):
        sj.dynamic_auc(y, risk, **WINDOW)


def test_other_mistakes_get_clear_errors(scored):
    X, y, risk = scored
    for wrong, message in (
        (risk[::-1], "different order"),
        (risk.rename(str.upper), "different ids"),
        (risk[:-1], "one row per subject"),
        (X["x"], r"outside \[0, 1\]"),
        (["high"] * 300, "must hold numbers"),
    ):
        with pytest.raises(sj.DataError, match=message):
            sj.dynamic_brier(y, wrong, **WINDOW)
    for options, message in (
        ({"cause": 3}, "causes up to 2"),
        ({"cause": 0}, "cause must be"),
        ({"horizon": 0}, "horizon must be"),
        ({"landmark": -1}, "negative"),
        ({"landmark_origin": "birth"}, "landmark_origin"),
        ({"by": "sex"}, "pass the cohort"),
        ({"by": "sex", "X": X}, "no column 'sex'"),
        ({"by": [1, 2]}, "one label for each"),
    ):
        with pytest.raises(ValueError, match=message):
            sj.dynamic_brier(y, risk, **WINDOW | options)
    with pytest.raises(sj.DataError, match="looks like survival"):
        sj.dynamic_integrated_brier(y, np.column_stack([1 - risk / 2, 1 - risk]), landmark=1, horizon=[1, 2])


@pytest.mark.parametrize("metric", ONE_ORDER)
@pytest.mark.parametrize(
    ("landmark", "horizon", "reason"),
    [(9, 1, "no one is at risk"), (0, 9, "follow-up ends before the horizon")],
)
def test_an_undefined_result_is_nan_with_one_warning(metric, landmark, horizon, reason):
    y = pd.DataFrame({"event": [1, 0, 1, 0], "time": [1.0, 2, 3, 4]})
    with pytest.warns(sj.UndefinedWarning, match=reason) as caught:
        result = metric(y, [0.4, 0.3, 0.2, 0.1], landmark=landmark, horizon=horizon)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert result.summary()[["se", "lower", "upper"]].isna().all(axis=None)


def test_no_case_and_missing_predictions():
    y = pd.DataFrame({"event": [1, 0, 1, 0], "time": [1.0, 2, 3, 4]})
    with pytest.warns(sj.UndefinedWarning, match="no case"):
        assert np.isnan(sj.dynamic_auc(y, [0.1] * 4, landmark=1, horizon=1).estimate)
    assert sj.dynamic_brier(y, [0.1] * 4, landmark=1, horizon=1).estimate == pytest.approx(0.01)
    with pytest.warns(sj.UndefinedWarning, match="no prediction"):
        assert np.isnan(sj.dynamic_auc(y, [0.1, 0.2, np.nan, 0.1], landmark=1, horizon=2).estimate)


def test_subgroups_keep_missing_labels_and_warn_once(scored):
    _, y, risk = scored
    labels = pd.Series(np.where(np.arange(300) < 200, "<b>", None), y.index)
    labels[y["time"] < 1] = "gone"
    with pytest.warns(sj.UndefinedWarning, match="group 'gone'") as caught:
        result = sj.dynamic_auc(y, risk, by=labels[::-1], **WINDOW)
    assert len(caught) == 1
    assert len(result) == 3
    assert result.summary()["n_at_risk"].sum() == sj.dynamic_auc(y, risk, **WINDOW).n_at_risk
    assert "&lt;b&gt;" in result._repr_html_()


def test_a_column_of_any_prediction_table_is_checked_like_a_risk():
    X, y = sj.make_cohort(
        sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years", event="status",
        event_codes={0: 0, 1: 2, 2: 1}, varying=["log_bili"],
    )  # fmt: skip
    model = sj.FrailtyPHRegressor(frailty=None).fit(X, y)
    incidence = sj.predict_incidence(model, X, [4, 5], landmark=2)
    any_event = 1 - sj.predict_survival(model, X, [4, 5], landmark=2)
    interval = sj.predict_risk_interval(model, X, 3, landmark=2)
    for risk, cause in ((incidence[5], 1), (interval["estimate"], 1), (any_event[5], "any")):
        asked = {"landmark": 2, "horizon": 3, "cause": cause}
        expected = sj.dynamic_brier(y, sj.predict_risk(model, X, **asked), **asked).estimate
        assert sj.dynamic_brier(y, risk, **asked).estimate == pytest.approx(expected)
        for other in ({"landmark": 1, "horizon": 4}, {"horizon": 2}, {"cause": 2}):
            with pytest.raises(sj.DataError, match="another question"):
                sj.dynamic_brier(y, risk, **asked | other)
    with pytest.raises(sj.DataError, match=r"for the time 4, 5, but .* is 6\.0, 7\.0"):
        sj.dynamic_integrated_brier(y, incidence, landmark=2, horizon=[4, 5])
