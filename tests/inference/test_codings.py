"""Tests do not depend on how a model is written."""

import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sksurvjm as sj


def fit(formula, trial):
    return sj.FrailtyPHRegressor(formula=formula).fit(*trial)


@pytest.mark.parametrize(
    ("nested", "crossed"),
    [
        ("sex / age", "sex * age"),
        ("sex / ns(age, 2)", "sex * ns(age, 2)"),
        ("sex:C(albumin > 3.5):age", "(sex * C(albumin > 3.5)):age + age"),
        ("age:C(time > 3)", "age * I(time > 3)"),
        (
            "age:I(time <= 2) + age:I((time > 2) & (time <= 5)) + age:I(time > 5)",
            "age * (I(time > 2) + I(time > 5))",
        ),
    ],
)
def test_a_slope_for_each_level_has_the_tests_of_an_interaction(nested, crossed, trial):
    ours, theirs = (fit(formula, trial).anova() for formula in (nested, crossed))
    assert_allclose(ours, theirs.loc[ours.index], rtol=1e-4)
    assert len(ours) == len(theirs)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("log(age)", "age + albumin"),
        ("ns(age, 2)", "age + albumin + stage"),
        ("age + offset(albumin / 10)", "age + stage"),
        ("age", "age + stage + offset(albumin / -10)"),
    ],
)
def test_a_likelihood_ratio_needs_nested_terms(small, large, trial):
    with pytest.raises(ValueError, match="nothing like"):
        sj.likelihood_ratio_test(fit(small, trial), fit(large, trial))


def test_an_offset_is_nested_in_its_term(trial):
    small, large = fit("scale(age) + offset(-albumin)", trial), fit("age + albumin", trial)
    test = sj.likelihood_ratio_test(small, large)
    assert test[:2] == pytest.approx((2 * (large.log_likelihood_ - small.log_likelihood_), 1))


def test_a_pipeline_reports_in_the_units_before_its_scaler(trial):
    X, y = trial[0][["age", "albumin", "trt"]].astype(float), trial[1]
    model = sj.FrailtyPHRegressor(formula="ns(age, 2) + albumin + trt * time")
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), clone(model)).fit(X, y)
    ours, theirs = (sj.hazard_ratio_table(each, X, y) for each in (pipeline, model.fit(X, y)))
    assert_frame_equal(ours, theirs, rtol=1e-5)
