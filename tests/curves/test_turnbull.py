"""Curves of events in intervals, against the likelihood written out and against Kaplan-Meier."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax

import sksurvjm as sj


def examined(seed, n=150, competing=True):
    """Whole-numbered examinations that are often missed, after delayed entry."""
    rng = np.random.default_rng(seed)
    entry = rng.integers(0, 3, n) * (rng.random(n) < 0.5)
    time, end = entry + rng.exponential(5, n), rng.integers(4, 8, n)
    after = np.maximum(np.floor(time) - rng.integers(0, 3, n), entry)
    found = np.minimum(np.ceil(time) + rng.integers(0, 2, n), 7)
    event = (time <= end) * rng.integers(1, 2 + competing, n)
    return pd.DataFrame(
        {
            "entry": entry,
            "after": np.where(event, after, np.nan),
            "time": np.where(event, found, end),
            "event": event,
        }
    )


def test_the_curve_maximises_the_likelihood_under_entry_and_competing_causes():
    y, cell, cause = examined(0), np.r_[1:8, 1:8, 9], np.repeat([1, 2, 0], [7, 7, 1])
    entry, after, time, event = y.to_numpy().T[:, :, None]
    seen = np.where(event > 0, (cell > after) & (cell <= time) & (cause == event), cell > time)

    def loss(x):
        return -np.log(seen @ softmax(x) / ((cell > entry) @ softmax(x))).sum()

    mass = softmax(minimize(loss, np.zeros(15), tol=1e-9).x)
    assert_allclose(sj.observed_curves(y[[]], y).at(range(1, 8))["risk"], np.cumsum(mass[:7]), atol=1e-4)
    later = sj.observed_curves(y[[]], y, landmark=2, cause=2).at(5)["risk"]
    assert later.item() == pytest.approx(mass[9:12].sum() / mass[cell > 2].sum(), abs=1e-4)


def test_the_error_is_the_infinitesimal_jackknife():
    y = examined(5, n=40, competing=False)  # the curve rises on both sides of time 4, with no level stretch

    def at(weight=None):
        return sj.observed_curves(y[[]], y, landmark=1, sample_weight=weight).at(4).iloc[0]

    found = at()
    slopes = [(at(1 + 1e-3 * own)["risk"] - found["risk"]) / 1e-3 for own in np.eye(len(y))]
    assert found["se"] == pytest.approx(np.linalg.norm(slopes), rel=0.01)


@pytest.mark.parametrize("rounded", ["up", "down"])
def test_declared_rounding_gives_the_risk_in_true_time(rounded):
    rng = np.random.default_rng(0)
    time, arm = rng.exponential(4, 500), np.arange(500) % 2
    recorded = np.where(time < 6, {"up": np.ceil, "down": np.floor}[rounded](time), 6)
    table = pd.DataFrame({"id": range(500), "time": recorded, "event": time < 6, "arm": arm})
    X, y = sj.make_cohort(table, id="id", event_time="time", event="event", baseline=["arm"], rounded=rounded)
    curves = sj.observed_curves(X, y, by="arm")
    risk = np.array([np.mean(time[arm == k] <= 3) for k in (0, 1)])
    assert_allclose(curves.at(3)[["risk", "se"]].T, [risk, np.sqrt(risk * (1 - risk) / 250)], atol=1e-5)
    # Each subject stands for twelve, whose events are spread evenly over the year.
    who = np.repeat(np.arange(500), 12)
    spread = np.floor(time[who]) + np.tile(np.arange(0.5, 12), 500) / 12
    exact = pd.DataFrame({"time": np.minimum(spread, 6), "event": spread < 6})
    same = sj.observed_curves(exact[[]], exact, by=arm[who], groups=who)
    assert curves.test().chi2 == pytest.approx(same.test().chi2, rel=1e-4)


def test_groups_at_a_landmark_between_examinations_show_no_false_effect():
    rng, n = np.random.default_rng(0), 4000
    time, begun = rng.exponential(4, n), rng.exponential(2, n)
    found = np.minimum(np.ceil(time), 6)
    subjects = pd.DataFrame(
        {"id": range(n), "after": np.where(time < 6, found - 1, 6), "time": found, "ill": time < 6}
    )
    visits = pd.DataFrame({"id": range(n), "t": begun, "drug": True})[begun < found]
    X, y = sj.make_cohort(
        subjects,
        visits,
        id="id",
        visit_time="t",
        event_time="time",
        event="ill",
        event_after="after",
        varying=["drug"],
    )
    curves = sj.observed_curves(X, y, by="drug", landmark=1.5)
    assert_allclose(curves.at(4)["risk"], -np.expm1(-2.5 / 4), atol=0.035)
    assert curves.test().p > 0.05
    by_label = sj.observed_curves(X, y, by=begun <= 1.5, landmark=1.5)
    assert_allclose(by_label.at(4)["risk"], curves.at(4)["risk"], atol=1e-4)


def test_a_level_stretch_is_less_certain_away_from_its_middle():
    # One examination each. Those at 2 to 5 pool to a risk of 0.4, between 0.3 at time 1 and 0.5 at time 6.
    seen, n_ill = np.repeat([1.0, 2, 3, 4, 5, 6], 20), [6, 10, 8, 8, 6, 10]
    ill = np.tile(np.arange(20), 6) < np.repeat(n_ill, 20)
    y = pd.DataFrame({"event": ill, "after": np.where(ill, 0, seen), "time": seen})
    found = sj.observed_curves(y[[]], y).at([2, 3.5, 5])
    assert_allclose(found["risk"], 0.4, atol=1e-6)
    # The line from (1, 0.3) through the middle, (3.5, 0.4), to (6, 0.5) is 0.06 off at either end.
    binomial = 0.4 * 0.6 / 80
    assert_allclose(found["se"] ** 2, binomial + np.minimum([0.06**2, 0, 0.06**2], binomial), rtol=1e-4)
    assert sj.observed_curves(y[[]], y).at(3)["se"].item() ** 2 == pytest.approx(binomial + 0.02**2, rel=1e-4)


def test_the_first_rise_does_not_give_the_median_its_lower_limit():
    rng = np.random.default_rng(0)
    seen = rng.uniform(0, 8, 300)
    ill = rng.exponential(5, 300) < seen
    y = pd.DataFrame({"event": ill, "after": np.where(ill, 0, seen), "time": seen})
    median = sj.observed_curves(y[[]], y).median().iloc[0]
    assert 1 < median["lower"] < 5 * np.log(2) < median["upper"]
