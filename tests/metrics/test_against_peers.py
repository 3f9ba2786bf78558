import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import sksurvjm as sj
from sksurvjm.metrics._concordance import concordance

WINDOW = {"landmark": 0, "horizon": 2}


@pytest.mark.parametrize("transplant", ["transplant_censored", "transplant_competing"])
@pytest.mark.parametrize("number", range(3))
def test_pbc_matches_riskregression(reference, number, transplant):
    case = reference("metrics")["cases"][number]
    table = sj.datasets.load_pbc()
    last = table[table["year"] <= case["landmark"]].groupby("id").last()
    risk = expit(-5 + 1.1 * last["log_bili"] + 0.05 * last["age"])
    competing = transplant == "transplant_competing"
    y = pd.DataFrame({"event": last["status" if competing else "death"], "time": last["years"]})
    window = {"landmark": case["landmark"], "horizon": case["horizon"], "cause": 1 + competing}
    expected = case[transplant]
    for name, metric in (("auc", sj.dynamic_auc), ("brier", sj.dynamic_brier)):
        result = metric(y, risk, **window)
        assert result.estimate == pytest.approx(expected[name][0], abs=1e-6)
        assert result.se == pytest.approx(expected[name][1], rel=0.03)
        assert result.n_at_risk == case["at_risk"]
    null = result.estimate / (1 - sj.dynamic_scaled_brier(y, risk, **window).estimate)
    assert null == pytest.approx(expected["null_brier"], abs=1e-6)


def test_without_ties_equals_scikit_survival(simulate):
    peer = pytest.importorskip("sksurv.metrics")
    X, y, risk = simulate(400, 0)
    y = np.rec.fromarrays([y["event"] > 0, y["time"]], names=["died", "years"])
    auc = peer.cumulative_dynamic_auc(y, y, risk, [2.0])[0][0]
    assert sj.dynamic_auc(y, risk, **WINDOW).estimate == pytest.approx(auc, abs=1e-12)
    brier = peer.brier_score(y, y, 1 - risk, [2.0])[1][0]
    assert sj.dynamic_brier(y, risk, **WINDOW).estimate == pytest.approx(brier, abs=1e-12)

    horizons = np.array([0.3, 1.0, 1.2, 2.0])
    survival = (1 - risk[:, None]) ** (horizons / 2)
    scores = peer.brier_score(y, y, survival, horizons)[1]
    integrated = sj.dynamic_integrated_brier(y, 1 - survival, landmark=0, horizon=horizons)
    assert integrated.estimate == pytest.approx(np.trapezoid([0, *scores], [0, *horizons]) / 2, abs=1e-12)
    # Uno's estimator has the same target, but also compares cases with those censored later.
    uno = peer.concordance_index_ipcw(y, y, risk, tau=2.0)[0]
    assert sj.dynamic_concordance(y, risk, **WINDOW).estimate == pytest.approx(uno, abs=0.01)
    harrell = peer.concordance_index_censored(y["died"], y["years"], X["x"].round(1))[0]
    assert concordance(0, y["years"], y["died"], X["x"].round(1)) == pytest.approx(harrell, abs=1e-12)


@pytest.mark.parametrize("administrative", [False, True])
def test_without_censoring_equals_scikit_learn(simulate, administrative):
    _, y, risk = simulate(500, 1, censoring=0, competing=0.1)
    risk = np.clip(risk.round(2), 0.01, 0.99)
    case = ((y["time"] <= 2) & (y["event"] == 1)).to_numpy()
    if administrative:
        y = y.assign(event=y["event"] * (y["time"] <= 2), time=y["time"].clip(upper=2))
    for ours, theirs in (
        (sj.dynamic_auc, metrics.roc_auc_score),
        (sj.dynamic_brier, metrics.brier_score_loss),
        (sj.dynamic_log_loss, metrics.log_loss),
        (sj.dynamic_scaled_brier, metrics.r2_score),
    ):
        assert ours(y, risk, **WINDOW).estimate == pytest.approx(theirs(case, risk), abs=1e-12)
    fpr, tpr, thresholds = metrics.roc_curve(case, risk, drop_intermediate=False)
    roc = sj.dynamic_roc_curve(y, risk, **WINDOW).table
    np.testing.assert_allclose(roc, np.column_stack([thresholds, fpr, tpr]), atol=1e-12)

    _, false_positives, _, true_positives = metrics.confusion_matrix(case, risk >= 0.2).ravel()
    benefit = (true_positives - false_positives / 4) / 500
    assert sj.dynamic_net_benefit(y, risk, threshold=0.2, **WINDOW).estimate == pytest.approx(benefit)
    row = sj.dynamic_decision_curve(y, risk, **WINDOW).table.loc[0.2]
    assert row["net_benefit"] == pytest.approx(benefit)
    assert row["treat_all"] == pytest.approx(case.mean() - (1 - case.mean()) / 4)

    calibration = sj.dynamic_calibration(y, risk, n_groups=2, **WINDOW)
    line = LogisticRegression(C=1e12, tol=1e-10).fit(logit(risk)[:, None], case)
    assert calibration.slope.estimate == pytest.approx(line.coef_[0, 0], abs=1e-5)
    assert calibration.observed_over_expected.estimate == pytest.approx(case.mean() / risk.mean())
    halves = pd.DataFrame({"predicted": risk, "observed": case}).groupby(risk > np.median(risk)).mean()
    np.testing.assert_allclose(calibration.table[["predicted", "observed"]], halves)


def _by_hand(time, event, risk, horizon):
    """The definitions, by loops; events come before censorings at a tie."""

    def uncensored(until):
        steps = np.unique(time[(event == 0) & (time <= until)])
        exposed = [np.sum((time > u) | ((time == u) & (event == 0))) for u in steps]
        return np.prod(
            [1 - np.sum((time == u) & (event == 0)) / n for u, n in zip(steps, exposed, strict=True)]
        )

    weight = np.array(
        [
            1 / uncensored(min(t, horizon) - 0.5) if e or t >= horizon else 0.0
            for t, e in zip(time, event, strict=True)
        ]
    )
    case = (time <= horizon) & (event == 1)
    in_order = (np.sign(risk[:, None] - risk) + 1) / 2
    pairs = np.outer(weight * case, weight)
    with_controls, with_later = pairs * ~case, pairs * (~case | (time > time[:, None]))
    return [
        np.average(in_order, weights=with_controls),
        np.average(in_order, weights=with_later),
        np.mean(weight * (case - risk) ** 2),
    ]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(1, 8), st.integers(0, 2), st.integers(0, 4), st.integers(0, 3)), max_size=25
    ),
    st.sampled_from([1.0, 0.1, 86400.0]),
)
def test_heavy_ties_follow_the_definitions_in_any_unit(subjects, unit):
    length, event, level, entry = np.array([*subjects, (4, 1, 2, 0), (8, 0, 1, 2)]).T
    time, risk = entry + length, level / 4
    inside = (entry <= 2) & (time > 2)
    expected = _by_hand(time[inside], event[inside], risk[inside], 5)
    # Summing in the new unit leaves the ties off by rounding.
    y = pd.DataFrame({"event": event, "time": entry * unit + length * unit, "entry": entry * unit})
    found = [
        metric(y, risk, landmark=2 * unit, horizon=3 * unit).estimate
        for metric in (sj.dynamic_auc, sj.dynamic_concordance, sj.dynamic_brier)
    ]
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_concordance_on_counting_process_rows_equals_a_loop():
    rng = np.random.default_rng(2)
    start = rng.integers(0, 6, 200)
    stop, event = start + rng.integers(1, 5, 200), rng.random(200) < 0.4
    risk, strata = rng.integers(0, 6, 200), rng.choice(["a", "b", "c"], 200)
    t = stop[:, None]
    compared = (
        event[:, None] & (start < t) & ((t < stop) | ((t == stop) & ~event)) & (strata[:, None] == strata)
    )
    expected = ((np.sign(risk[:, None] - risk) + 1) / 2)[compared].mean()
    assert concordance(start * 0.1, start * 0.1 + (stop - start) * 0.1, event, risk, strata) == pytest.approx(
        expected
    )
    with pytest.warns(sj.UndefinedWarning, match="concordance"):
        assert np.isnan(concordance(start, stop, np.zeros(200), risk))
