"""Second derivatives of the likelihood of intervals, and maxima that lie far from the start."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sksurvjm as sj
from sksurvjm.frailty.laws import LAWS, Cells, Intervals


@pytest.mark.parametrize("frailty", [None, "gamma"])
@pytest.mark.parametrize(("n_causes", "n_pieces"), [(1, 1), (2, 4), (3, 4)])
def test_the_hessian_of_wide_intervals_equals_differences(frailty, n_causes, n_pieces):
    rng = np.random.default_rng(0)
    base = [Cells.shared(rng.poisson(1, 4).astype(float)) for _ in range(n_causes)]
    parent, copies = np.array([0, 0, 0, 1, 3]), np.array([1.0, 2, 1, 1, 3])
    law = Intervals([LAWS[frailty]()] * n_causes, base, parent, np.arange(5) % n_causes, copies, n_pieces)
    hazard = rng.uniform(0.5, 1.5, len(law.cells.events)) / n_pieces / n_causes
    change = rng.normal(size=(len(hazard), 2))

    def terms(hazard):
        return law.terms(law.cells, hazard, np.full(law.n_parameters, 0.4), np.array([1.0, 2, 1, 0.5]))

    slopes = [(terms(hazard - 1e-5 * own).mean - terms(hazard + 1e-5 * own).mean) / 2e-5 for own in change.T]
    assert_allclose(terms(hazard).bend(change), np.transpose(slopes), atol=1e-5)


def test_raw_powers_reach_the_maximum_of_orthogonal_ones():
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"age": rng.uniform(50, 75, 200), "sex": rng.integers(2, size=200)})
    y = pd.DataFrame({"event": True, "time": rng.exponential(np.exp(np.sin(X["age"] / 3) * X["sex"]))})
    raw, orthogonal = (
        sj.FrailtyPHRegressor(formula=f"poly(age, 4, raw={raw}) * sex").fit(X, y) for raw in (True, False)
    )
    assert raw.log_likelihood_ == pytest.approx(orthogonal.log_likelihood_, abs=1e-5)


@pytest.mark.parametrize("alpha", [0.9, 0.6, 0.3])
def test_a_left_censored_pair_keeps_the_heavy_tail(alpha):
    X = pd.DataFrame({"x": [0.0, 0], "pair": 0})
    y = pd.DataFrame({"event": True, "after": 0.0, "time": [1.0, 3]})
    stated = {"frailty": "positive_stable", "frailty_parameters": {"alpha": alpha}, "cluster": "pair"}
    model = sj.FrailtyPHRegressor.from_parameters({"x": 0.5}, baseline_parameters={"rate": 1}, **stated)
    both = np.exp(-(np.array([0, 1, 3, 4]) ** alpha)) @ [1, -1, -1, 1]
    assert model.log_likelihood(X, y).sum() == pytest.approx(np.log(both), abs=1e-5)


def test_a_left_censored_pair_with_a_wide_lognormal_frailty():
    X, normal = pd.DataFrame({"x": [0.0, 0], "pair": 0}), np.linspace(-9, 9, 2001)
    y = pd.DataFrame({"event": [True, True], "after": 0.0, "time": 1.0})
    stated = {"frailty": "lognormal", "frailty_parameters": {"variance": 4}, "cluster": "pair"}
    model = sj.FrailtyPHRegressor.from_parameters({"x": 0.5}, baseline_parameters={"rate": 1}, **stated)
    both = np.average(np.expm1(-np.exp(2 * normal)) ** 2, weights=np.exp(-(normal**2) / 2))
    assert model.log_likelihood(X, y).sum() == pytest.approx(np.log(both), abs=1e-7)
