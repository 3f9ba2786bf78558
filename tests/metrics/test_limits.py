"""No interval has zero width for want of data, or leaves the range of its metric."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy.special import expit, logit
from scipy.stats import beta

import sksurvjm as sj
from sksurvjm.metrics import METRICS, ValidationStudy, horizons_for, mean_of, paired_difference

WINDOW = {"landmark": 0, "horizon": 2}
RANGES = {
    "sensitivity": (0, 1),
    "specificity": (0, 1),
    **dict.fromkeys(["auc", "concordance", "brier", "integrated_brier", "ici"], (0, 1)),
    **dict.fromkeys(["log_loss", "observed_over_expected"], (0, np.inf)),
    "scaled_brier": (-np.inf, 1),
    "net_benefit": (-1, 1),
    "slope": (-np.inf, np.inf),
}


def outcome(n_cases, n_controls):
    counts = [n_cases, n_controls]
    return pd.DataFrame({"event": np.repeat([1, 0], counts), "time": np.repeat([1.0, 3.0], counts)})


@pytest.mark.parametrize("n_cases", [1, 3, 12, 80])
def test_a_perfect_auc_has_the_exact_binomial_limit(n_cases):
    y = outcome(n_cases, 100)
    best, worst = (sj.dynamic_auc(y, sign * y["time"], **WINDOW) for sign in (-1, 1))
    for level in (0.95, 0.8):
        limit = beta.ppf((1 - level) / 2, n_cases, 1)  # Clopper and Pearson's, for all successes
        assert best.interval(level) == pytest.approx((limit, 1))
        assert worst.interval(level) == pytest.approx((0, 1 - limit))


def test_one_pair_out_of_order_proves_no_more_than_none():
    y = outcome(12, 100)
    risk = -np.arange(112.0)
    perfect = sj.dynamic_auc(y, risk, **WINDOW)
    risk[[11, 12]] = risk[[12, 11]]
    assert sj.dynamic_auc(y, risk, **WINDOW).lower <= perfect.lower


def test_few_cases_still_give_intervals_that_cover():
    rng, y, covered = np.random.default_rng(0), outcome(3, 40), []
    for _ in range(200):
        found = sj.dynamic_auc(y, rng.normal(1.8124 * y["event"]), **WINDOW)  # a true AUC of 0.9
        covered.append(found.lower <= 0.9 <= found.upper)
    assert np.mean(covered) >= 0.95


def test_a_brier_score_with_no_case_allows_for_one():
    found = sj.dynamic_brier(outcome(0, 20), np.full(20, 0.1), **WINDOW)
    assert found.lower < found.estimate == pytest.approx(0.01)
    assert found.upper > 0.01 + beta.ppf(0.975, 1, 20) * (0.81 - 0.01)


def test_a_scaled_brier_limit_stays_below_one():
    y = outcome(15, 15)
    risk = np.where(np.arange(30) == 0, 0.2, y["event"])
    found = sj.dynamic_scaled_brier(y, risk, **WINDOW)
    assert found.estimate + 2 * found.se > 1
    assert found.estimate < found.upper < 1


def test_two_perfect_models_may_differ_but_two_that_rank_alike_do_not(simulate):
    y = outcome(3, 40)
    first, second = (sj.dynamic_auc(y, y["event"] + k * np.arange(43) / 99, **WINDOW) for k in (-1, 1))
    gap = paired_difference(first, second)
    assert (gap["lower"] < -0.5, gap["upper"] > 0.5, gap["p"]) == (True, True, 1)
    gap = paired_difference(first, sj.dynamic_auc(y, np.ones(43), **WINDOW))
    assert gap["estimate"] == 0.5
    assert gap["lower"] < 0
    assert gap["p"] > 0.05

    _, y, risk = simulate(300, 0)
    gap = paired_difference(*(sj.dynamic_auc(y, scores, **WINDOW) for scores in (risk, risk**2)))
    assert gap == {"estimate": 0, "se": 0, "lower": 0, "upper": 0, "p": 1}


def test_a_calibration_band_is_wide_where_it_meets_no_case():
    risk = np.linspace(0.9, 0.1, 40)
    with pytest.warns(sj.UndefinedWarning, match="separate"):
        found = sj.dynamic_calibration(outcome(10, 30), risk, groups=np.arange(40) // 7, n_groups=4, **WINDOW)
    assert (found.curve["upper"] - found.curve["lower"]).min() > 0.03
    assert (found.table["upper"] - found.table["lower"]).min() > 0.25


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(1, 5), st.integers(0, 1), *[st.sampled_from([0, 0.2, 0.5, 1])] * 2),
        min_size=1,
        max_size=30,
    ),
    st.booleans(),
)
def test_every_limit_is_inside_the_range_and_apart(subjects, intervals):
    time, event, *risks = np.array([*subjects, (5, 0, 0, 0), (5, 0, 0.2, 0)]).T
    y = pd.DataFrame({"event": event, "time": time, "after": time - intervals})
    study, steps = ValidationStudy(y, horizon=2), horizons_for(METRICS.values(), 2) / 2
    windows = [study.window(s) for s in (0, 1)]
    placed = [[w.given(np.outer(risk, steps)[w.subject]) for w in windows] for risk in risks]
    for name, metric in METRICS.items():
        low, high = RANGES[name]
        found = [[metric.estimate_from_curves(*pair, threshold=0.5) for pair in row] for row in placed]
        if any(e.undefined for row in found for e in row):
            continue
        means = [mean_of(row) for row in found]
        for e in [*found[0], *means]:
            assert low <= e.lower <= e.estimate <= e.upper <= high, name
            assert e.upper - e.lower > 1e-3, name
        gap = paired_difference(*means)
        assert low - high <= gap["lower"] <= gap["estimate"] <= gap["upper"] <= high - low, name
        assert gap["upper"] - gap["lower"] > 1e-3 or not means[0].sparse, name
        assert (gap["p"] < 0.05) == (gap["lower"] > 0 or gap["upper"] < 0), name

    with warnings.catch_warnings(action="ignore", category=sj.UndefinedWarning):
        calibration = sj.dynamic_calibration(y, risks[0], **WINDOW)
    for table in (calibration.table.dropna(), calibration.curve):
        assert (
            (table["lower"] >= 0) & (table["upper"] - table["lower"] > 1e-3) & (table["upper"] <= 1)
        ).all()
    benefit = sj.dynamic_decision_curve(y, risks[0], thresholds=[0.1, 0.5], **WINDOW).table
    assert ((benefit["lower"] >= -1) & (benefit["lower"] < benefit["upper"]) & (benefit["upper"] <= 1)).all()


def test_a_difference_of_icis_allows_for_the_noise_in_each(simulate):
    def gap(n, seed):
        _, y, risk = simulate(n, seed)
        window = ValidationStudy(y, horizon=2).window(0)
        shifted = expit(logit(risk) + 0.2)
        return paired_difference(
            *(METRICS["ici"].estimate(window, r) for r in (shifted, risk))
        ), shifted - risk

    truth = gap(50_000, 0)[1].mean()
    found = [gap(300, seed)[0] for seed in range(100)]
    assert np.mean([g["lower"] <= truth <= g["upper"] for g in found]) >= 0.92
