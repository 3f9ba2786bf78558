"""Contrasts and Wald tests. The figures are from R 4.2's survival and rms, on PBC at entry."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import NotFittedError

import sksurvjm as sj
from sksurvjm.exceptions import UndefinedWarning

# cph(Surv(years, death) ~ rcs(age, c(35, 45, 55, 70)) * trt + stage + pol(albumin, 2) + rcs(log_bili, ...))
REST = "stage + poly(albumin, 2) + ns(log(bili), knots=[0.5], bounds=[-0.5, 2.5])"
FORMULA = f"ns(age, knots=[45, 55], bounds=[35, 70]) * trt + {REST}"
ANOVA = {
    "age": (28.630622, 6),
    "age (non-linear)": (3.405326, 4),
    "trt": (5.566201, 4),
    "stage": (7.418038, 3),
    "albumin": (14.121039, 2),
    "albumin (non-linear)": (1.994681, 1),
    "bili": (97.327898, 2),
    "bili (non-linear)": (0.200379, 1),
    "age:trt": (5.138359, 3),
    "GLOBAL": (193.999694, 14),
}


def cox(formula, data, **options):
    return sj.FrailtyPHRegressor(formula=formula, frailty=None, **options).fit(*data)


@pytest.fixture(scope="module")
def model(trial):
    return cox(FORMULA, trial)


@pytest.mark.parametrize(
    "formula", [FORMULA, FORMULA.replace("poly(albumin, 2)", "center(albumin) + I(albumin**2)")]
)
def test_anova_equals_rms(formula, trial):
    table = cox(formula, trial).anova().loc["hazard"]
    assert list(table.index) == list(ANOVA)
    assert_allclose(table[["chi2", "df"]], list(ANOVA.values()), rtol=1e-4)
    assert_allclose(table["p"], stats.chi2.sf(table["chi2"], table["df"]))


def test_non_linearity_does_not_depend_on_the_basis(trial):
    cubics = ["poly(age, 3)", "bs(age, df=3)", "age + I(age**2) + I(age**3)", "poly(age / 10, 3, raw=True)"]
    rows = [cox(formula, trial).anova().loc[("hazard", "age (non-linear)")] for formula in cubics]
    assert_allclose(rows, [rows[2]] * 4, rtol=1e-4)
    assert list(cox("log(bili) + I(age > 50)", trial).anova().loc["hazard"].index) == [
        "bili",
        "age",
        "GLOBAL",
    ]


def test_contrast_equals_rms(model, trial):
    table = model.contrast({"age": [40, 65], "trt": 1, "stage": 4}, {"age": 50, "trt": 0, "stage": 2})
    expected = [
        [0.108815, 0.412208, -0.699097, 0.916727, 0.791795],
        [1.017205, 0.355705, 0.320035, 1.714374, 0.004241],
    ]
    assert_allclose(table[["coef", "se", "lower", "upper", "p"]], expected, atol=2e-5)
    assert_allclose(table["hazard_ratio"], np.exp(table["coef"]))
    X = trial[0]
    patients = model.contrast(X[:3], X.loc[9])
    assert patients.index.equals(X.index[:3])
    assert_allclose(patients["coef"], model.predict(X[:3]) - model.predict(X.loc[[9]]), atol=1e-10)


def test_covariance_equals_survivals(trial):
    model = cox("age + sex + stage", trial)
    covariance = model.coef_covariance_
    assert covariance.index.equals(model.summary().index)
    assert covariance.columns.equals(covariance.index)
    assert_allclose(
        covariance.iloc[:2, :2], [[7.2853366e-5, -5.2675154e-4], [-5.2675154e-4, 0.05277529]], 1e-4
    )


def test_a_sandwich_is_used(trial):
    data = trial[0].assign(centre=trial[0].index % 60), trial[1]
    assert cox("age + stage", data, cluster="centre").anova().loc[
        ("hazard", "stage"), "chi2"
    ] == pytest.approx(49.509803, rel=1e-4)


def test_few_clusters_give_t_and_f_tests(trial):
    model = cox(
        "age + stage + albumin", (trial[0].assign(centre=trial[0].index % 4), trial[1]), cluster="centre"
    )
    with pytest.warns(UndefinedWarning, match="GLOBAL"):
        table = model.anova().loc["hazard"]
    row = model.summary().loc[("hazard", "age")]
    assert table.loc["age", "p"] == pytest.approx(row["p"])
    assert row["p"] > 2 * stats.chi2.sf(table.loc["age", "chi2"], 1)
    assert_allclose(model.contrast({"age": 51}, {"age": 50}).iloc[0, :5], row)
    assert np.isnan(table.loc["GLOBAL", "p"])


def test_an_effect_that_changes_equals_survivals_tt(trial):
    model = cox("age + log_bili * log(time)", trial)
    table = model.contrast({"log_bili": 1, "time": [1, 5]}, {"log_bili": 0, "time": [1, 5]})
    assert_allclose(table[["coef", "se"]], [[1.174676, 0.125269], [1.020314, 0.115361]], atol=2e-5)
    assert_allclose(model.anova().loc["hazard"].loc[["time", "log_bili:time"], "p"], 0.311365, atol=2e-5)
    with pytest.raises(sj.DataError, match="'log_bili' depends on 'time'"):
        model.contrast({"log_bili": 1}, {"log_bili": 0})
    with pytest.raises(sj.DataError, match="'time' must be the same"):
        model.contrast({"log_bili": 1, "time": 1}, {"log_bili": 1, "time": 2})


def test_strata_and_an_offset(trial):
    model = cox("trt * sex + age + offset(log(bili))", trial, strata="sex")
    men = model.contrast({"trt": 1, "sex": "m"}, {"trt": 0, "sex": "m"})
    assert_allclose(men[["coef", "se"]], [[0.097487, 0.412533]], atol=2e-5)
    assert_allclose(model.contrast({"bili": 6}, {"bili": 2})["hazard_ratio"], 3)
    with pytest.raises(sj.DataError, match="'sex' must be the same"):
        model.contrast({"trt": 1, "sex": "m"}, {"trt": 1, "sex": "f"})


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"agee": 1}, {"agee": 2}, "no variable 'agee'; it has 'age'"),
        (pd.DataFrame({"stage": [1], "sexx": "f"}), {"stage": 2}, "no variable 'sexx'"),
        ({"stage": 5}, {"stage": 2}, "levels 5, unseen in training; the model knows 1, 2, 3, 4"),
        ({"stage": 3, "trt": 1}, {"stage": 2}, "'trt' in both"),
        ({"trt": 1}, {"trt": 0}, "'trt' depends on 'age'"),
        ({"albumin": np.nan}, {"albumin": 3}, "'albumin' is NaN"),
        ({"albumin": "low"}, {"albumin": 3}, "text where numbers"),
        ({"bili": 0}, {"bili": 3}, "NaN or infinite at bili 0"),
        ({"bili": [1, 2]}, {"bili": [3, 4, 5]}, "2 rows and b has 3"),
        ({"bili": [1, 2], "albumin": [1, 2, 3]}, {"bili": 3}, "equally many"),
        ({}, {}, "needs values"),
    ],
)
def test_bad_contrasts(a, b, message, model):
    with pytest.raises(sj.DataError, match=message):
        model.contrast(a, b)


def test_each_cause_has_its_own_terms(pbc_competing):
    X, y = pbc_competing
    model = cox({"hazard 1": "age", "hazard 2": "age + trt"}, (X, y))
    alone = cox("age + trt", (X, y.assign(event=y["event"] == 2)))
    assert_allclose(model.anova().loc["hazard 2"], alone.anova(), rtol=1e-5)
    a, b = {"age": 60, "trt": 1}, {"age": 50, "trt": 0}
    assert_allclose(model.contrast(a, b, "hazard 2"), alone.contrast(a, b), rtol=1e-5)
    assert_allclose(model.contrast(a, b, "hazard 1")["coef"], 10 * model.summary()["coef"].iloc[0])
    with pytest.raises(ValueError, match="one of 'hazard 1', 'hazard 2'"):
        model.contrast(a, b)


def test_a_contrast_of_patients_never_ignores_their_visits(pbc):
    X, y = pbc
    with pytest.raises(sj.DataError, match=r"reads no visits\. Give 'albumin'"):
        cox("age + albumin", pbc).contrast(X[:1], X[1:2])
    model = cox("age", (X, y))
    assert_allclose(model.contrast(X[:1], X[1:2])["coef"], model.coef_ * (X.age.iloc[0] - X.age.iloc[1]))


def test_a_published_model_has_contrasts_but_no_errors():
    model = sj.FrailtyPHRegressor.from_parameters({"x": 0.5}, baseline_parameters={"rate": 1})
    assert_allclose(model.contrast({"x": 3}, {"x": 1})[["coef", "se"]], [[1, np.nan]])
    with pytest.raises(ValueError, match="from_parameters"):
        model.anova()
    with pytest.raises(NotFittedError):
        sj.FrailtyPHRegressor().anova()


def test_associations_and_trajectories_are_variables(pbc):
    formula = "age + value(log_bili) * trt"
    model = sj.JointModelPredictor(["log_bili"], formula=formula, baseline="weibull").fit(*pbc)
    summary, table = model.summary(), model.anova()
    terms = [("hazard", "value(log_bili)"), ("hazard", "value(log_bili):trt")]
    coef, covariance = summary.loc[terms, "coef"], model.coef_covariance_.loc[terms, terms]
    assert_allclose(np.sqrt(np.diag(covariance)), summary.loc[terms, "se"])
    treated = model.contrast({"value(log_bili)": 1, "trt": 1}, {"value(log_bili)": 0, "trt": 1})
    assert_allclose(treated[["coef", "se"]], [[coef.sum(), np.sqrt(covariance.to_numpy().sum())]])
    assert table.loc[terms[0], "chi2"] == pytest.approx(coef @ np.linalg.solve(covariance, coef))
    assert table.loc[terms[1], "p"] == pytest.approx(summary.loc[terms[1], "p"])
    rise = model.contrast({"time": 3}, {"time": 1}, "log_bili")
    assert_allclose(rise[["coef", "se"]].iloc[0], 2 * summary.loc[("log_bili", "time"), ["coef", "se"]])


@pytest.mark.parametrize("options", [{"cluster": "centre"}, {"alpha": 1.0}, {}], ids=str)
def test_no_likelihood_ratio_without_a_likelihood(options, trial):
    X, y = trial[0].assign(centre=trial[0].index % 60), trial[1]
    weight = None if options else np.linspace(0.5, 1.5, len(y))
    small, large = (cox(formula, (X, y, weight), **options) for formula in ("age", "age + sex"))
    for call in (lambda: sj.likelihood_ratio_test(small, large), lambda: large.aic_, lambda: large.bic_):
        with pytest.raises(ValueError, match=r"Wald tests of anova\(\)"):
            call()
    assert not hasattr(large, "aic_")


def test_likelihoods_must_be_comparable(trial):
    X, y = trial
    small = cox("age", trial)
    assert sj.likelihood_ratio_test(small, cox("ns(age, 3) + sex", trial)).df == 3
    for large in (
        cox("age + bili", trial, strata="sex"),
        cox("age + bili", trial, ties="breslow"),
        cox("age + bili", trial, baseline="weibull"),
        cox("age + bili", (X, y.assign(event=y["event"] * (y["time"] < 5)))),
    ):
        with pytest.raises(ValueError, match="not comparable"):
            sj.likelihood_ratio_test(small, large)
    with pytest.raises(ValueError, match="nothing like 'age'"):
        sj.likelihood_ratio_test(small, cox("bili + albumin", trial))
    with pytest.raises(ValueError, match="nested"):
        sj.likelihood_ratio_test(
            cox("age", trial, baseline="weibull"), cox("age + bili", trial, baseline="piecewise")
        )
