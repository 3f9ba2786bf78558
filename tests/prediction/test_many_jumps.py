"""Competing causes on a step baseline with very many event times, whose neighbours are taken together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sksurvjm as sj
from sksurvjm.frailty.predict import _plan

TIMES = [0.2, 0.5, 1, 2]


@pytest.fixture(scope="module")
def cohort():
    rng, n = np.random.default_rng(0), 12_000
    X = pd.DataFrame({"x": rng.normal(size=n), "site": np.arange(n) // 40})
    frailty = rng.gamma(2, 0.5, (n // 40, 2))[X["site"]]
    times = rng.exponential(size=(n, 2)) / frailty / np.exp(np.outer(X["x"], [0.8, -0.4]))
    times[:, 1] **= 0.5
    y = pd.DataFrame({"event": times.argmin(axis=1) + 1, "time": times.min(axis=1)})
    y.attrs["competing_causes"] = True
    return X, y


def test_against_the_sum_over_every_event(cohort):
    X, y = cohort
    model, new = sj.FrailtyPHRegressor(formula="1").fit(X, y), X[:1]
    later = y[y["time"] > 0.1]
    expected = [np.mean((later["event"] == 1) & (later["time"] <= time)) for time in TIMES]
    assert_allclose(sj.predict_incidence(model, new, TIMES, landmark=0.1).iloc[0], expected, atol=1e-5)


def test_a_frailty_for_each_cause(cohort, monkeypatch):
    model = sj.FrailtyPHRegressor(formula="x", cluster="site").fit(*cohort)
    new = pd.DataFrame({"x": [-3.0, 0.0, 3.0], "site": -1})
    found = sj.predict_incidence(model, new, TIMES, landmark=0.1)
    monkeypatch.setattr(_plan, "_MOST_JUMPS", 10**6)
    exact = sj.predict_incidence(model, new, TIMES, landmark=0.1)
    assert 0 < np.abs(found - exact).max(axis=None) < 1e-4  # as the docs state
