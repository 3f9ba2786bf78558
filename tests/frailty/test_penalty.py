"""The ridge and the elastic net, against scikit-survival and against their own conditions for a maximum."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model


def genes(n, p):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, p)) + rng.normal(size=(n, 1))).add_prefix("gene")
    time = rng.exponential(np.exp(X["gene1"] - X["gene0"]))
    return X * rng.uniform(0.1, 10, p), pd.DataFrame({"event": time < 2, "time": np.minimum(time, 2)})


@pytest.mark.parametrize(
    ("n", "p", "alpha", "l1_ratio"), [(200, 12, 0.04, 1.0), (200, 12, 0.1, 0.3), (60, 300, 0.1, 0.8)]
)
def test_the_elastic_net_equals_coxnet(n, p, alpha, l1_ratio):
    linear = pytest.importorskip("sksurv.linear_model")
    X, y = genes(n, p)
    # Coxnet takes the mean of the log-likelihood.
    peer = linear.CoxnetSurvivalAnalysis(alphas=[alpha], l1_ratio=l1_ratio, tol=1e-14)
    expected = peer.fit((X - X.mean()) / X.std(ddof=0), y.to_records(index=False)).coef_[:, 0]
    model = Model(alpha=n * alpha, l1_ratio=l1_ratio).fit(X, y)
    assert model.converged_ and 1 < np.count_nonzero(expected) < p
    assert_allclose(model.coef_ * X.std(ddof=0), expected, atol=1e-5)
    assert_array_equal(model.coef_ == 0, expected == 0)
    assert_array_equal(model.summary()["se"].isna(), expected == 0)


def test_a_ridge_takes_more_columns_than_rows_and_constant_ones():
    linear = pytest.importorskip("sksurv.linear_model")
    X, y = genes(40, 90)
    X = ((X - X.mean()) / X.std(ddof=0)).assign(absent=0.0)
    peer = linear.CoxPHSurvivalAnalysis(alpha=5, ties="efron").fit(X, y.to_records(index=False))
    assert_allclose(Model(alpha=5).fit(X, y).coef_, peer.coef_, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"baseline": "weibull"}, {"cluster": "centre", "frailty": "gamma"}], ids=str
)
@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
def test_each_score_is_at_most_the_penalty(options):
    X, y = genes(240, 6)
    X = ((X - X.mean()) / X.std(ddof=0)).assign(centre=np.arange(240) % 20)
    y = y.assign(time=y["time"] * np.exp(X["centre"] % 3))
    model = Model(formula=" + ".join(X.columns[:6]), alpha=9, l1_ratio=1, **options).fit(X, y)
    scores, zero = model.residuals(X, y).to_numpy() @ X.to_numpy()[:, :6], model.coef_ == 0
    assert zero.any() and np.abs(scores[zero]).max() < 9
    assert_allclose(
        scores[~zero], 9 * np.sign(model.coef_[~zero]), rtol=0.02 if not options.get("baseline") else 1e-5
    )
    assert np.isfinite(model.predict_cumulative_incidence_se(X[:3], [1])).all()
    assert not hasattr(model, "aic_")


def test_a_landmark_lasso_drops_markers_one_by_one(pbc):
    def fit(alpha):
        model = Model(
            formula="age + trt + log_bili + albumin + log_ast", strata="landmark", alpha=alpha, l1_ratio=1
        )
        return make_pipeline(sj.LandmarkBuilder([1, 2, 3], 3), model).fit(*pbc)

    assert_allclose(fit(1e-7)[-1].coef_, fit(0)[-1].coef_, atol=1e-6)
    assert [np.count_nonzero(fit(alpha)[-1].coef_) for alpha in (30, 1e4)] == [3, 0]
    assert sj.predict_risk(fit(1e4), pbc[0][:5], 2, landmark=1).nunique() == 1
