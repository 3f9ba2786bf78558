from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import sksurvjm as sj
from sksurvjm.metrics import METRICS, ValidationStudy, horizons_for

WINDOW = {"landmark": 1, "horizon": 2}


def _curves(risk):
    return risk[:, None] * horizons_for(METRICS.values(), 2) / 2


@pytest.mark.parametrize("name", METRICS)
def test_influence_equals_the_change_from_repeating_a_subject(simulate, name):
    _, y, risk = simulate(83, 3, competing=0.08, censoring=0.3)
    y["time"] = np.ceil(y["time"] * 4) / 4
    risks, metric, copies = _curves(risk**0.5), METRICS[name], 200

    def estimate(rows):
        window = ValidationStudy(y.take(rows), horizon=2).window(0)
        return metric.estimate_from_curves(window, risks[rows][window.subject], threshold=0.4)

    everyone = np.repeat(np.arange(83), copies)
    base = estimate(everyone)
    kinds = y.assign(late=y["time"] > 2).reset_index().groupby(["event", "late"])["index"].first()
    for i in kinds:
        change = estimate(np.append(everyone, i)).estimate - base.estimate
        assert change == pytest.approx(base.influence[i * copies], rel=0.01, abs=1e-8)


def test_intervals_cover_under_censoring_delayed_entry_and_competing_causes(simulate):
    names = ["auc", "concordance", "brier", "scaled_brier", "log_loss", "observed_over_expected", "slope"]

    def estimates(n, seed, **design):
        _, y, risk = simulate(n, seed, competing=0.08, late=True, **design)
        window = ValidationStudy(y, horizon=2).window(1)
        return [METRICS[name].estimate(window, risk[window.subject]) for name in names]

    truth = [e.estimate for e in estimates(600_000, 10**6, censoring=0)]
    covered = [
        [e.lower <= true <= e.upper for e, true in zip(estimates(800, seed), truth, strict=True)]
        for seed in range(1000)
    ]
    coverage = pd.Series(np.mean(covered, axis=0), names)
    assert coverage.between(0.93, 0.97).all(), coverage


def test_the_true_risk_scores_best_and_a_distortion_is_detected(simulate):
    _, y, risk = simulate(20_000, 4, competing=0.05, late=True)
    distorted = {"extreme": expit(2 * logit(risk)), "high": risk**0.7, "flat": np.full(len(y), risk.mean())}
    for metric in (sj.dynamic_brier, sj.dynamic_log_loss):
        score = partial(metric, y, **WINDOW)
        assert all(score(risk).estimate < score(other).estimate for other in distorted.values())
    true = sj.dynamic_calibration(y, risk, **WINDOW)
    assert true.slope.lower < 1 < true.slope.upper
    assert true.observed_over_expected.lower < 1 < true.observed_over_expected.upper
    assert true.ici.lower == 0 < true.ici.estimate < 0.01
    assert (true.curve["observed"] - true.curve["predicted"]).abs().max() < 0.04
    assert true.table["predicted"].between(true.table["lower"], true.table["upper"]).sum() >= 8

    extreme = sj.dynamic_calibration(y, distorted["extreme"], **WINDOW)
    assert extreme.slope.estimate == pytest.approx(0.5, abs=0.03)
    assert extreme.ici.lower > 0.8 * extreme.ici.estimate
    at_risk = (y["entry"] <= 1) & (y["time"] > 1)
    assert extreme.ici.estimate == pytest.approx(
        np.abs(distorted["extreme"] - risk)[at_risk].mean(), abs=0.01
    )
    assert sj.dynamic_calibration(y, distorted["high"], **WINDOW).observed_over_expected.upper < 0.8
    assert sj.dynamic_auc(y, distorted["flat"], **WINDOW).estimate == pytest.approx(0.5, abs=1e-12)


def test_miscalibration_in_one_subgroup_shows_there(simulate):
    X, y, risk = simulate(9000, 5)
    X["site"] = np.repeat(["north", "south", "tiny"], [4480, 4480, 40])
    risk = np.where(X["site"] == "south", risk / 2, risk)
    result = sj.dynamic_calibration(y, risk, X=X, by="site", **WINDOW)
    for site, truth in (("north", 1), ("south", 2)):
        ratio = result[site].observed_over_expected
        assert ratio.estimate == pytest.approx(truth, abs=3 * ratio.se)
        assert (ratio.lower > 1) == (site == "south")
    table = result.summary().xs("slope", level="metric")
    assert table["sparse"].tolist() == [False, False, True]
    assert table["n_at_risk"].sum() == (y["time"] > 1).sum()
    south = X["site"] == "south"
    assert (
        result["south"].ici.estimate == sj.dynamic_calibration(y[south], risk[south], **WINDOW).ici.estimate
    )


@pytest.mark.parametrize("library", ["sksurvjm", "sksurv"])
def test_a_censoring_model_removes_the_bias_of_informative_censoring(simulate, library):
    if library == "sksurv":
        model = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis()
    else:
        model = sj.FrailtyPHRegressor(frailty=None)
    X, y, risk = simulate(4000, 6, censoring=0.25, informative=0.7)

    def ratio(**options):
        result = sj.dynamic_calibration(y, risk, landmark=0, horizon=2, **options)
        return (
            [r.observed_over_expected for r in result.values()]
            if "by" in options
            else result.observed_over_expected
        )

    assert ratio().upper < 0.97
    modelled = ratio(censoring=model, X=X)
    assert modelled.lower < 1 < modelled.upper
    assert not hasattr(model, "coef_")

    X["high"] = (X["x"] > 0).astype(float)
    by_half = ratio(censoring=model, X=X, by="high")
    assert [abs(half.estimate - 1) < 3 * half.se for half in by_half] == [True, True]


def test_the_interval_of_the_ici_reaches_zero_for_a_calibrated_risk(simulate):
    samples = (simulate(500, seed) for seed in range(200))
    lower = [
        METRICS["ici"].estimate(ValidationStudy(y, horizon=2).window(0), risk).lower for _, y, risk in samples
    ]
    assert np.mean(np.equal(lower, 0)) >= 0.93
