"""Only `weight_type` says what weights mean: never their scale, nor whether they are whole."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import sksurvjm as sj
from sksurvjm.base import Weights, clone_for_weights


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    x, frailty = rng.normal(size=300), np.repeat(rng.gamma(1, 1, 100), 3)
    time = np.ceil(20 * rng.exponential(4 / frailty * np.exp(-0.5 * x))) / 20
    table = pd.DataFrame({"id": range(300), "x": x, "ward": np.arange(300) // 3, "died": time < 4})
    visits = pd.DataFrame({"id": range(300), "t": 0.0, "z": rng.normal(size=300)})
    X, y = sj.make_cohort(
        table.assign(time=np.minimum(time, 4)), visits, id="id", event_time="time", event="died",
        visit_time="t", baseline=["x", "ward"], varying=["z"],
    )  # fmt: skip
    return X, y, np.where(table["died"], 1, 6)


def cox(X, y, weight, **options):
    return sj.FrailtyPHRegressor(formula="x", **options).fit(X, y, weight)


ANSWERS = {
    "cox": lambda X, y, w: cox(X, y, w).summary(),
    "frailty": lambda X, y, w: cox(X, y, w, cluster="ward").summary(),
    "auc": lambda X, y, w: sj.dynamic_auc(y, X["x"], landmark=0, horizon=3, sample_weight=w).se,
    "transitions": lambda X, y, w: sj.transition_table(X, y, w),
    "ratios": lambda X, y, w: sj.hazard_ratio_table(cox(X, y, w), X, y, sample_weight=w).astype(float),
}


@pytest.mark.filterwarnings("ignore::sksurvjm.BoundaryWarning")
@pytest.mark.parametrize("name", ANSWERS)
def test_whole_sampling_weights_are_like_any_others(sample, name):
    X, y, weight = sample
    assert_allclose(ANSWERS[name](X, y, weight), ANSWERS[name](X, y, weight * np.pi), rtol=1e-6, atol=1e-9)


def test_equal_sampling_weights_give_the_sandwich_of_the_subjects(sample):
    X, y, _ = sample
    robust = cox(X, y, None, frailty=None, cluster="id")
    assert_allclose(cox(X, y, np.full(300, 7)).summary(), robust.summary())


def test_counts_must_be_whole_and_the_type_known(sample):
    X, y, weight = sample
    with pytest.raises(sj.DataError, match="number of repeats"):
        cox(X, y, weight / 4, weight_type="counts")
    with pytest.raises(ValueError, match="weight_type must be one of"):
        cox(X, y, weight, weight_type="frequency")


def test_a_comparison_tells_every_candidate_what_the_weights_are():
    steps = Pipeline([("last", sj.FrailtyPHRegressor())])
    search = GridSearchCV(steps, {"last": [sj.FrailtyPHRegressor(alpha=1)]})
    told = clone_for_weights(search, Weights(np.array([1.0, 2]), sampled=False))
    assert told.estimator[-1].weight_type == told.param_grid["last"][0].weight_type == "counts"
    assert steps[-1].weight_type == search.param_grid["last"][0].weight_type == "sampling"
    with pytest.raises(ValueError, match="is to be fitted with sampling weights"):
        clone_for_weights(told, Weights(np.array([0.5, 1.5]), sampled=True))
