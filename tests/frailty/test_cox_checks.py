"""Residuals and tests of proportional hazards, against R's survival 3.5 and against refitting."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model


@pytest.fixture(scope="module")
def entry():
    """The first visit of each patient in pbcseq."""
    table = sj.datasets.load_pbc().drop_duplicates("id").set_index("id")
    y = table[["death", "futime"]].set_axis(["event", "time"], axis=1)
    return table[["age", "sex", "bili", "stage"]], y


def test_each_variable_has_one_test(entry):
    # cox.zph(coxph(Surv(futime, status == 2) ~ ns(age, 2) + factor(stage) + sex * log(bili), entry))
    model = Model(formula="ns(age, 2) + C(stage) + sex * log(bili)").fit(*entry)
    table = model.test_proportional_hazards(*entry)
    assert table["df"].to_dict() == {"age": 2, "stage": 3, "sex": 1, "bili": 1, "sex:bili": 1, "GLOBAL": 8}
    expected = [0.59138915, 7.69377291, 0.01343366, 0.28258256, 0.26960759, 8.82742167]
    assert_allclose(table["statistic"], expected, rtol=1e-4)


def test_residuals_equal_rs(entry):
    # resid(coxph(Surv(futime, status == 2) ~ age + sex + log(bili), entry), type)
    model = Model(formula="age + sex + log(bili)").fit(*entry)
    for kind, rows, expected in [
        ("deviance", [0, 1, 2], [0.4914952336, -1.4477776570, 1.2287826921]),
        ("cox_snell", [0, 1, 2], [1 - 0.4144924942, 1.0480300721, 1 - 0.7857750103]),
        ("dfbeta", 1, [-0.00037270015, 0.011803544695, 0.003384157332]),
        ("scaled_schoenfeld", -2, [-0.04078815951, 6.080614733, 1.0744070791]),
    ]:
        assert_allclose(model.residuals(*entry, kind=kind).iloc[rows], expected, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"frailty": None}, {"baseline": "weibull"}], ids=str)
def test_dfbeta_is_the_change_from_leaving_out_a_little_of_each_unit(options, simulate):
    X, y = simulate(60, 4, variance=0.8, max_entry=1, random_state=3)
    model = Model(cluster="cluster", **options)
    dfbeta = model.fit(X, y).residuals(X, y, kind="dfbeta")
    unit = X.index == dfbeta.index[5] if "frailty" in options else X["cluster"] == dfbeta.index[5]
    up, down = (model.fit(X, y, 1 + step * unit).coef_ for step in (0.01, -0.01))
    assert_allclose(dfbeta.iloc[5], (up - down) / 0.02, atol=1e-5)


def test_a_coefficient_that_the_lasso_drops_has_no_influence_to_report(entry):
    X, y = entry[0][["age", "bili"]].assign(noise=np.arange(312) % 2), entry[1]
    model = Model(alpha=20, l1_ratio=1).fit(X, y)
    for kind in ("dfbeta", "scaled_schoenfeld"):
        assert model.residuals(X, y, kind=kind).isna().all().tolist() == [False, False, True]


def test_an_event_history_is_tested_in_every_transition():
    X, y = sj.make_cohort(
        sj.datasets.load_colon(), id="id", event_time="time", event="death", baseline=["age", "rx"],
        events={"recurrence": ("recurrence_time", "recurrence")},
    )  # fmt: skip
    model = Model().fit(X, y)
    table = model.test_proportional_hazards(X, y)
    assert table.index.unique("part").tolist() == model.parts_
    assert_allclose(table.loc[model.parts_[2]], model.test_proportional_hazards(X, y, cause=model.parts_[2]))
    with pytest.raises(ValueError, match="Choose one of the hazards"):
        model.residuals(X, y)
