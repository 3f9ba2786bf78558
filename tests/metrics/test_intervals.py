"""Events found at examinations, against the scores that their true times give."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import expit, logit

import sksurvjm as sj
from sksurvjm.metrics import METRICS, ValidationStudy

NAMES = ["auc", "brier", "concordance", "observed_over_expected", "slope", "ici"]


def examine(n, seed, *, shape=1.4, rate=0.09, jitter=0.5, competing=0.0, late=0.0):
    """Return a covariate, the outcome as examinations two years apart find it, and with the true times."""
    rng = np.random.default_rng(seed)
    x, rows = rng.normal(size=n), np.arange(n)
    onset = (rng.exponential(size=n) / (rate * np.exp(0.9 * x))) ** (1 / shape)
    first = np.minimum(onset, rng.exponential(1 / (competing + 1e-12), n))
    entry = rng.uniform(0, late, n) * (rng.random(n) < 0.6)
    exams = np.cumsum(np.column_stack([entry, rng.uniform(2 - jitter, 2 + jitter, (n, 5))]), axis=1)
    last = exams[rows, np.minimum(rng.geometric(0.15, n), 5)]
    event = np.where(first == onset, 1, 2) * (first <= last)
    true = pd.DataFrame({"event": event, "time": np.minimum(first, last), "entry": entry})
    found = np.clip((exams < first[:, None]).sum(axis=1), 1, 5)
    seen = true.assign(
        time=np.where(event == 1, exams[rows, found], true["time"]),
        # No onset is hidden here, so the competing event is given as an interval that is all but exact.
        after=np.select([event == 1, event == 2], [exams[rows, found - 1], first - 1e-9], np.nan),
    )
    return x[first > entry], seen[first > entry], true[first > entry]


def scores(y, risk, landmark, names=NAMES):
    window = ValidationStudy(y, horizon=3).window(landmark)
    pair = window.given(risk[window.subject])
    return [METRICS[name].estimate(*pair) for name in names]


@pytest.mark.parametrize(
    ("design", "landmark"),
    [
        ({}, 0),
        ({}, 1),
        ({"jitter": 0}, 3),
        ({"shape": 0.7, "rate": 0.25}, 1),
        ({"competing": 0.08, "late": 3}, 3),
    ],
)
def test_a_miscalibrated_risk_gets_the_scores_of_the_true_times(design, landmark):
    x, seen, true = examine(12_000, 0, **design)
    risk = expit(2.2 * x - 0.3)
    found, expected = scores(seen, risk, landmark), scores(true, risk, landmark)
    assert expected[4].upper < 0.7
    gaps = np.abs([ours.estimate - theirs.estimate for ours, theirs in zip(found, expected, strict=True)])
    assert (gaps < [0.01, 0.005, 0.01, 0.04, 0.03, 0.01]).all(), gaps
    at_end = scores(seen.drop(columns="after"), risk, landmark, ["brier"])[0]
    assert abs(at_end.estimate - expected[1].estimate) > 0.01 or landmark
    ours, naive = (abs(e.n_at_risk - expected[0].n_at_risk) for e in (found[0], at_end))
    assert ours <= naive / 5


def test_the_auc_depends_on_the_order_of_the_risks_alone():
    x, seen, _ = examine(300, 1)
    first, second = (sj.dynamic_auc(seen, risk, landmark=1, horizon=3) for risk in (x, np.exp(3 * x)))
    assert_frame_equal(first.summary(), second.summary())


def test_intervals_cover():
    names = ["auc", "brier", "observed_over_expected"]

    def estimates(n, seed, which):
        x, *outcomes = examine(n, seed, competing=0.04, late=1)
        return scores(outcomes[which], expit(2.2 * x - 0.3), 1, names)

    truth = [e.estimate for e in estimates(300_000, 10**6, 1)]
    found = [estimates(400, seed, 0) for seed in range(120)]
    covered = [[e.lower <= true <= e.upper for e, true in zip(row, truth, strict=True)] for row in found]
    assert (np.abs(np.mean(covered, axis=0) - 0.95) < 0.05).all(), np.mean(covered, axis=0)


def test_influence_equals_the_change_from_repeating_a_subject():
    x, seen, _ = examine(60, 2, competing=0.1)

    def estimates(extra):
        window = ValidationStudy(seen, horizon=3, sample_weight=2000 + extra, weight_type="counts").window(2)
        pair = window.given(expit(x)[window.subject])
        return [METRICS[name].estimate(*pair) for name in ("auc", "brier", "slope")]

    base = estimates(np.zeros(60))
    # One of each kind: found by the landmark, across it, across the horizon, exact, and censored.
    kinds = seen.assign(a=seen["after"] < 2, b=seen["time"] > 2, c=seen["time"] > 5).reset_index()
    for i in kinds.groupby(["event", "a", "b", "c"])["index"].first():
        for before, after in zip(base, estimates(np.arange(60) == i), strict=True):
            expected = before.influence[i] / np.sqrt(2000)
            assert after.estimate - before.estimate == pytest.approx(expected, rel=0.01, abs=1e-8)


def test_narrow_intervals_give_the_scores_of_exact_times():
    x, _, true = examine(500, 3, competing=0.05, late=2)
    narrow = true.assign(after=true["time"] - 1e-7)
    for ours, theirs in zip(scores(narrow, expit(x), 1), scores(true, expit(x), 1), strict=True):
        assert_frame_equal(ours.summary(), theirs.summary(), atol=1e-5)


def test_whole_years_need_no_model_at_whole_landmarks_and_serve_between_them():
    x, _, true = examine(6000, 4, jitter=0)
    years = true.assign(time=np.ceil(true["time"]), after=np.ceil(true["time"]).where(true["event"] > 0) - 1)
    for landmark, within in ((1, 1e-9), (0.5, 0.005)):
        found, expected = (scores(y, expit(x), landmark, ["auc", "brier"]) for y in (years, true))
        assert list(map(float, found)) == pytest.approx(list(map(float, expected)), abs=within)


def test_curves_subgroups_and_a_censoring_model_follow():
    x, seen, true = examine(8000, 5)
    risk, window = expit(1.2 * x - 0.5), {"landmark": 2, "horizon": 3}

    def both(function, risk=risk, **options):
        return (function(y, risk, **window | options) for y in (seen, true))

    found, expected = both(sj.dynamic_calibration, n_groups=4)
    assert_frame_equal(found.table.iloc[:, 2:], expected.table.iloc[:, 2:], atol=0.03)
    found, expected = both(sj.dynamic_decision_curve, thresholds=[0.2, 0.4])
    assert_frame_equal(found.table, expected.table, atol=0.015)
    found, _ = both(sj.dynamic_roc_curve)
    assert np.trapezoid(found.table["tpr"], found.table["fpr"]) == pytest.approx(found.auc.estimate)
    curves = expit(logit(risk)[:, None] + [-1.7, -0.6, 0])
    found, expected = both(sj.dynamic_integrated_brier, curves, horizon=[0.7, 1.9, 3])
    assert found.estimate == pytest.approx(expected.estimate, abs=0.005)
    found, expected = both(sj.dynamic_brier, by=x > 0)
    assert_frame_equal(found.summary()[["estimate"]], expected.summary()[["estimate"]], atol=0.008)
    found, expected = both(sj.dynamic_auc, X=pd.DataFrame({"x": x}), censoring=sj.FrailtyPHRegressor())
    assert found.estimate == pytest.approx(expected.estimate, abs=0.01)


def test_one_who_may_have_been_at_risk_needs_a_risk():
    x, seen, _ = examine(100, 6)
    risk = np.where(seen["after"] < 1, np.nan, x)
    with pytest.warns(sj.UndefinedWarning, match="no prediction"):
        assert np.isnan(sj.dynamic_roc_curve(seen, risk, landmark=1, horizon=3).auc.estimate)
