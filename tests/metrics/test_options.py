"""Weights, clusters, the end of follow-up, labels and clocks."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import sksurvjm as sj
from sksurvjm.metrics import METRICS, ValidationStudy, horizons_for
from sksurvjm.metrics._accuracy import weighted_mean
from sksurvjm.metrics._registry import metric

WINDOW = {"landmark": 1, "horizon": 2}


def everything(y, risk, landmark=1, **options):
    window = ValidationStudy(y, horizon=2, **options).window(landmark)
    pair = window.given(np.outer(risk, horizons_for(METRICS.values(), 2) / 2)[window.subject])
    return pd.concat(m.estimate_from_curves(*pair, threshold=0.3).summary() for m in METRICS.values())


@pytest.fixture(params=["exact", "intervals"])
def scored(request, simulate):
    _, y, risk = simulate(200, 8, late=True, competing=0.05)
    if request.param == "intervals":
        after = y["entry"] + np.floor(y["time"] - y["entry"])
        y = y.assign(after=after.where(y["event"] > 0), time=np.where(y["event"] > 0, after + 1, y["time"]))
    return y, risk


def test_counts_repeat_subjects(scored):
    (y, risk), weight = scored, np.arange(200) % 4
    rows = np.repeat(np.arange(200), weight)
    many = y.take(rows).reset_index(drop=True)
    counts = {"sample_weight": weight, "weight_type": "counts"}
    assert_frame_equal(everything(y, risk, **counts), everything(many, risk[rows]), atol=1e-7)
    weighted = sj.dynamic_calibration(y, risk, **counts, **WINDOW)
    repeated = sj.dynamic_calibration(many, risk[rows], **WINDOW)
    for part in ("table", "curve"):
        assert_frame_equal(getattr(weighted, part), getattr(repeated, part), atol=1e-7)


def test_the_scale_of_sampling_weights_changes_nothing(scored):
    (y, risk), weight = scored, np.random.default_rng(0).uniform(0.5, 2, 200)
    expected = everything(y, risk, sample_weight=weight)
    for scale in (1e-6, 1e4):
        assert_frame_equal(everything(y, risk, sample_weight=scale * weight), expected, atol=1e-7)
    assert_frame_equal(everything(y, risk, sample_weight=np.full(200, 0.1)), everything(y, risk), atol=1e-7)


def test_sampling_weights_have_the_standard_error_of_a_survey_mean(simulate):
    _, y, risk = simulate(200, 9, censoring=0)
    weight, loss = np.random.default_rng(0).uniform(5, 20, 200), ((y["time"] <= 2) - risk) ** 2
    mean = np.average(loss, weights=weight)
    se = np.sqrt(np.sum((weight * (loss - mean)) ** 2) * 200 / 199) / weight.sum()
    found = sj.dynamic_brier(y, risk, landmark=0, horizon=2, sample_weight=weight)
    assert (found.estimate, found.se, found.n_at_risk) == pytest.approx((mean, se, 200))


def test_copies_in_one_cluster_add_nothing(simulate):
    _, y, risk = simulate(200, 9)
    rows = np.repeat(np.arange(200), 3)
    found = sj.dynamic_auc(y.take(rows).reset_index(drop=True), risk[rows], groups=rows, **WINDOW)
    assert found.se == pytest.approx(sj.dynamic_auc(y, risk, **WINDOW).se)


def test_the_end_of_follow_up_keeps_the_extract_date_from_winning():
    rng = np.random.default_rng(0)
    ids, left, failure = (
        pd.RangeIndex(20_000, name="id"),
        rng.uniform(0, 10, 20_000),
        rng.exponential(10, 20_000),
    )
    y = pd.DataFrame({"event": failure < left, "time": np.minimum(failure, left)}, ids)
    truth = -np.expm1(-0.2)
    true, learned = np.full(20_000, truth), np.where(left < 3, 1.0, truth)
    assert sj.dynamic_brier(y, learned, **WINDOW).estimate < sj.dynamic_brier(y, true, **WINDOW).estimate

    whole = (y["time"] > 1) & (left >= 3)
    plain = np.mean(((failure <= 3) - truth)[whole] ** 2)
    X = pd.DataFrame({"left": left}, ids)
    for end in (left, X["left"][::-1], "left"):
        found = sj.dynamic_brier(y, learned, X=X, follow_up_end=end, **WINDOW)
        assert (found.estimate, found.n_at_risk) == pytest.approx((plain, whole.sum()))
    with pytest.raises(sj.DataError, match="follow_up_end is missing"):
        sj.dynamic_brier(y, true, follow_up_end=X["left"][1:], **WINDOW)
    with pytest.raises(sj.DataError, match="follow_up_end must hold numbers"):
        sj.dynamic_brier(y, true, follow_up_end=pd.Series(pd.Timestamp("2020-01-01"), ids), **WINDOW)


@pytest.mark.parametrize("option", ["by", "groups"])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_labels_that_differ_only_in_case_are_refused(simulate, option, dtype):
    _, y, risk = simulate(60, 0)
    with pytest.raises(sj.DataError, match="both 'Male' and 'male '"):
        sj.dynamic_auc(y, risk, **WINDOW, **{option: pd.Series(["Male", "male ", "f"] * 20, dtype=dtype)})


def test_a_far_origin_changes_nothing(scored):
    y, risk = scored
    y = y.assign(**{name: y[name].round(2) for name in y.columns.drop("event")})
    far = y.assign(**{name: y[name] + 1.7e9 for name in y.columns.drop("event")})
    assert_frame_equal(everything(far, risk, 1.7e9 + 1), everything(y, risk), atol=1e-5)
    X = pd.DataFrame({"x": np.log(risk)})
    modelled = {"X": X, "censoring": sj.FrailtyPHRegressor(), "horizon": 2}
    found, expected = (
        sj.dynamic_brier(t, risk, landmark=s, **modelled) for t, s in ((far, 1.7e9 + 1), (y, 1))
    )
    assert found.estimate == pytest.approx(expected.estimate, abs=1e-4)


@pytest.mark.parametrize("origin", ["zero", "entry"])
def test_a_death_on_the_day_of_entry_is_a_case(origin):
    entry = np.array([3.0, 1, 2, 0]) * (origin == "entry")
    y = pd.DataFrame({"event": [1, 1, 0, 0], "time": entry + np.array([0, 1, 5, 5]), "entry": entry})
    found = sj.dynamic_brier(y, [0.5, 0.9, 0.2, 0.1], landmark=0, horizon=2, landmark_origin=origin)
    assert (found.estimate, found.n_cases) == pytest.approx(((0.25 + 0.01 + 0.04 + 0.01) / 4, 2))


def test_a_risk_in_another_unit_is_refused(simulate):
    _, y, risk = simulate(60, 0)
    y.attrs["time_unit"], risk = "years", pd.Series(risk)
    risk.attrs["time_unit"] = "days"
    with pytest.raises(sj.DataError, match="unit of time is days, not years"):
        sj.dynamic_auc(y, risk, **WINDOW)


def test_a_decorated_statistic_is_a_whole_metric(simulate):
    X, y, _ = simulate(100, 0, censoring=0)
    model, grid = sj.FrailtyPHRegressor().fit(X, y), {"landmarks": [0], "horizon": 2}
    expected = np.mean(np.abs((y["time"] <= 2) - sj.predict_risk(model, X, 2, landmark=0)))

    @metric("Absolute error", "neg_absolute", utility=np.negative, bounds=(0, 1))
    def absolute(window, risk):
        return weighted_mean(window, np.abs(window.case - risk))

    try:
        assert sj.dynamic_scorer("neg_absolute", **grid)(model, X, y) == pytest.approx(-expected)
        found = sj.validate_models({"cox": model}, X, y, metrics=["absolute"], verbose=False, **grid)
        assert found.table()["Absolute error"].item().startswith(f"{expected:.3f} (")
    finally:
        del METRICS[absolute.name]
