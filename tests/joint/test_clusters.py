"""Standard errors that allow for centres."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import sksurvjm as sj
from tests.io.zoo import reloaded


@pytest.fixture(scope="module")
def cohort():
    subjects, visits = sj.datasets.make_joint(120, random_state=0)
    return sj.make_cohort(
        subjects,
        visits,
        id="id",
        visit_time="t",
        event_time="time",
        event="event",
        baseline=["x"],
        varying=["m1"],
    )


def fit(X, y, sample_weight=None, **options):
    return sj.JointModelPredictor(["m1"], baseline="weibull", **options).fit(X, y, sample_weight)


def test_copies_of_a_subject_in_one_centre_add_nothing(cohort):
    X, y = cohort
    # Equal sampling weights give the sandwich over subjects.
    single = fit(X, y, np.ones(len(X)))
    twice = [pd.concat([table, table], ignore_index=True) for table in (X.assign(centre=X.index), y)]
    model = fit(*twice, cluster="centre")
    assert_allclose(model.summary()[["coef", "se"]], single.summary()[["coef", "se"]], rtol=2e-3)
    counted = fit(X.assign(centre=X.index), y, np.full(len(X), 2), cluster="centre", weight_type="counts")
    assert_frame_equal(counted.summary(), model.summary(), rtol=1e-3)
    assert_frame_equal(reloaded(model).summary(), model.summary())


def test_few_centres_have_t_intervals(cohort):
    X, y = cohort
    weight = 1.0 * (np.arange(len(X)) > 0)
    model = fit(X.assign(centre=np.arange(len(X)) % 8), y, weight, cluster="centre")
    assert 1 < model.inference_df_ <= 7
    assert_allclose(model.summary()["coef"], fit(X[1:], y[1:]).summary()["coef"], rtol=1e-4)
    risk = sj.predict_risk_interval(model, X[y["time"] > 1][:3], 2, landmark=1)
    assert (risk["lower"] < risk["estimate"]).all()
    with pytest.raises(sj.DataError, match="single cluster"):
        fit(X.assign(centre=1), y, cluster="centre")
    with pytest.raises(ValueError, match="outermost"):
        fit(X, y, cluster=["x", "age"])
