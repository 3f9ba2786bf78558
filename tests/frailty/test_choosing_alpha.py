"""The penalty that cross-validation chooses, against the truth of a simulation."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model


def genes(n, p, effect=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("gene")
    time = rng.exponential(np.exp(effect * (X["gene0"] - X["gene1"])))
    return X, pd.DataFrame({"event": time < 2, "time": np.minimum(time, 2)})


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_it_is_nearly_as_good_as_the_best_penalty(l1_ratio):
    X, y = genes(150, 40)
    true = np.r_[-1, 1, np.zeros(38)]

    def error(alpha):
        return np.sum((Model(alpha=alpha, l1_ratio=l1_ratio).fit(X, y).coef_ - true) ** 2)

    errors = [error(alpha) for alpha in 3.0 ** np.arange(-1, 6)]
    assert error("cv") < 1.5 * min(errors) < min(errors[0], errors[-1])


def test_the_choice_is_kept_and_does_not_depend_on_order_or_scale_of_weights():
    X, y = genes(120, 10)
    weight = 1 + np.arange(120) % 3
    model = Model(alpha="cv", l1_ratio=1).fit(X, y, weight)
    assert_allclose(Model(alpha=model.alpha_, l1_ratio=1).fit(X, y, weight).coef_, model.coef_)
    turned = Model(alpha="cv", l1_ratio=1).fit(X[::-1], y[::-1], 0.1 * weight[::-1])
    assert turned.alpha_ == pytest.approx(model.alpha_)
    sj.save(model, file := io.BytesIO())
    assert sj.load(io.BytesIO(file.getvalue())).alpha_ == model.alpha_


def test_overlapping_landmark_rows_do_not_make_noise_look_real():
    X, y = genes(150, 30, effect=0)
    table = X.join(y).assign(id=range(150))
    X, y = sj.make_cohort(table, id="id", event_time="time", event="event", baseline=list(X))
    model = make_pipeline(sj.LandmarkBuilder(np.arange(8) / 20, 2), Model(alpha="cv", l1_ratio=1))
    assert np.abs(model.fit(X, y)[-1].coef_).sum() < 0.3


@pytest.mark.parametrize(
    "options", [{"baseline": "weibull"}, {"strata": "ward"}, {"cluster": "ward", "frailty": None}], ids=str
)
def test_with_causes_and_delayed_entry(options):
    X, y = genes(200, 8)
    X = X.assign(ward=np.arange(200) % 10)
    other = np.random.default_rng(1).exponential(5, 200)
    y = y.assign(event=np.where(other < y["time"], 2, y["event"]), time=np.minimum(other, y["time"]))
    y = y[y["time"] > 0.02].assign(entry=0.02)
    coef = Model(alpha="cv", l1_ratio=1, **options).fit(X.loc[y.index], y).coef_
    assert_allclose(coef[0, :8], np.r_[-1, 1, np.zeros(6)], atol=0.35)
