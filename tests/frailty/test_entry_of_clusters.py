"""Under delayed entry, a centre is not read as a family."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sksurvjm as sj


def entering_one_by_one(n_centres, size):
    rng = np.random.default_rng(0)
    centre, frailty = np.repeat(np.arange(n_centres), size), rng.gamma(1 / 0.3, 0.3, n_centres)
    time, entry = rng.exponential(4 / frailty[centre]), rng.uniform(0, 3, len(centre))
    y = pd.DataFrame({"event": time < 8, "time": np.minimum(time, 8), "entry": entry})
    return pd.DataFrame({"centre": centre})[time > entry], y[time > entry], frailty


def test_large_centres_were_not_selected_whole():
    X, y, frailty = entering_one_by_one(30, 100)
    model = sj.FrailtyPHRegressor(cluster="centre").fit(X, y)
    assert_allclose(model.frailty_variance_, frailty.var() / frailty.mean() ** 2, atol=0.08)


def test_clusters_that_could_be_either_are_asked_about():
    X, y, _ = entering_one_by_one(100, 12)
    with pytest.raises(sj.DataError, match='pre_entry="entrants"'):
        sj.FrailtyPHRegressor(cluster="centre").fit(X, y)
    assert sj.FrailtyPHRegressor(cluster="centre", pre_entry="entrants").fit(X, y).converged_
