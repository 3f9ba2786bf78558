"""Inference beside an estimate that is infinite, or on the boundary."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import sksurvjm as sj
from sksurvjm.inference import Estimates, wald_summary


@pytest.mark.parametrize(
    "options", [{}, {"baseline": "weibull"}, {"frailty": None, "cluster": "ward"}], ids=str
)
def test_a_level_without_events_leaves_the_others_as_they_are_without_it(options):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(
        {"g": np.resize(list("abc"), 240), "x": rng.normal(size=240), "ward": np.arange(240) // 4}
    )
    time = np.where(X["g"] == "a", 9, rng.exponential(np.exp(-0.5 * X["x"])))
    y, others = pd.DataFrame({"event": time < 1, "time": np.minimum(time, 1)}), X["g"] != "a"
    model = sj.FrailtyPHRegressor(formula="g + x", **options)
    expected = sj.predict_risk_interval(model.fit(X[others], y[others]), X[1:3], 0.5, landmark=0)
    with pytest.warns(ConvergenceWarning, match="may be infinite"):
        found = sj.predict_risk_interval(model.fit(X, y), X[:3], 0.5, landmark=0)
    assert_allclose(found[1:], expected, rtol=1e-3)
    assert found["upper"].iloc[0] > 0.05 and model.summary().loc[("hazard", "g[T.b]"), "p"] > 0.5


def test_a_correlation_is_significant_only_if_its_interval_excludes_zero():
    table = wald_summary([Estimates("frailty", list("abc"), [0.98, 0.9, 0.3], [0.2, 0.05, 0.1], "atanh")])
    assert (table["p"] < 0.05).tolist() == (table["lower"] > 0).tolist() == [False, True, True]


def test_a_singular_covariance_is_no_reason_to_drop_the_frailty():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"centre": np.arange(600) // 30, "trt": np.arange(600) % 2})
    # Both arms of a centre have the same times, but for a power that is the same in every centre.
    base, effect = np.repeat(rng.exponential(size=300), 2), rng.normal(0, 0.6, 20)[X["centre"]]
    y = pd.DataFrame({"event": True, "time": base * np.exp(effect * (1 + X["trt"]))})
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = sj.FrailtyPHRegressor(cluster="centre", random="1 + trt").fit(X, y)
    assert model.at_boundary_ and "frailty=None" not in str(said[0].message)
