"""The published figures, and the worked examples, through the public API."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model

MARKERS = "age + log_bili + albumin"
BRESLOW = {"ties": "breslow"}
CASES = {
    "heart_efron": ("heart", Model(None)),
    "heart_breslow": ("heart", Model(None, ties="breslow")),
    "pbc_start_stop": ("pbc", make_pipeline(sj.StartStopSplitter(), Model(None, formula=MARKERS))),
    "pbc_landmark": (
        "pbc",
        make_pipeline(sj.LandmarkBuilder(range(6), 3), Model(strata="landmark", formula=MARKERS)),
    ),
    "cgd_robust": ("cgd", Model(None)),
    "kidney_gamma": ("kidney", Model(cluster="id", **BRESLOW)),
    "kidney_inverse_gaussian": ("kidney", Model("inverse_gaussian", "id", **BRESLOW)),
    "rats_gamma": ("rats", Model(cluster="litter", **BRESLOW)),
    "rats_lognormal": ("rats", Model("lognormal", "litter", **BRESLOW)),
    "cgd_gamma": ("cgd", Model(**BRESLOW)),
    "kidney_weibull_gamma": ("kidney", Model("gamma", "id", "weibull")),
    "kidney_weibull_inverse_gaussian": ("kidney", Model("inverse_gaussian", "id", "weibull")),
    "late_entry_weibull_gamma": ("late_entry", Model("gamma", "cluster", "weibull")),
    "late_entry_gamma": ("late_entry", Model("gamma", "cluster", **BRESLOW)),
    "late_entry_gamma_unconditioned": (
        "late_entry",
        Model("gamma", "cluster", pre_entry="entrants", **BRESLOW),
    ),
}

# parfm's standard errors of age are 6% below those of the exact information. These come from central
# differences of the closed-form likelihood, which tests/frailty/test_inference.py repeats for the gamma.
SE_OF_AGE = {"kidney_weibull_gamma": 0.0123997, "kidney_weibull_inverse_gaussian": 0.0124395}


def test_every_reference_case_is_covered(reference):
    assert set(CASES) == set(reference("frailty"))


@pytest.mark.parametrize("name", CASES)
def test_reference(name, reference, request):
    expected, (data, model) = reference("frailty")[name], CASES[name]
    X, y = request.getfixturevalue(data)
    model = clone(model).fit(X, y)
    model = model[-1] if hasattr(model, "steps") else model
    table = model.summary()
    coef, se = np.array(list(expected["coef"].values())).T
    se[0] = SE_OF_AGE.get(name, se[0])
    found = table.loc["hazard"].loc[list(expected["coef"])]
    assert model.converged_
    if "log_partial_likelihood" in expected:
        assert_allclose(found[["coef", "se"]].T, [coef, se], atol=1e-5, rtol=0)
        # The figure has seven digits.
        assert float(f"{model.log_likelihood_:.7g}") == expected["log_partial_likelihood"]
        return
    assert_allclose((found["coef"] - coef) / se, 0, atol=0.15 if name == "rats_lognormal" else 0.03)
    assert_allclose(found["se"], se, rtol=0.05)
    if "frailty_variance" in expected:
        assert model.frailty_variance_ == pytest.approx(expected["frailty_variance"], rel=0.02)
    else:
        gap = model.frailty_variance_ - expected["log_frailty_variance"]
        assert abs(gap) < 0.15 * table.loc[("frailty", "variance"), "se"]
    if "log_likelihood" in expected:
        assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"], abs=0.01)
        assert model.log_likelihood(X, y).sum() == pytest.approx(model.log_likelihood_, abs=1e-8)
        assert table.loc[("baseline", "shape"), "coef"] == pytest.approx(expected["weibull_shape"], rel=1e-3)
    if "log_likelihood_gain_over_cox" in expected:
        gain = (
            model.log_likelihood_
            - clone(model).set_params(frailty=None, ties="breslow").fit(X, y).log_likelihood_
        )
        assert gain == pytest.approx(expected["log_likelihood_gain_over_cox"], abs=0.01)
        assert model.test_frailty().statistic == pytest.approx(2 * gain)


def cohort(rows):
    table = pd.DataFrame(rows, columns=["id", "start", "stop", "event", "treated"])
    return sj.from_start_stop(table, id="id", start="start", stop="stop", event="event", varying=["treated"])


def test_worked_example_of_a_treatment_that_starts_later():
    model = Model.from_parameters({"treated": np.log(2)}, baseline_parameters={"rate": 0.02})
    X, y = cohort([(1, 0, 2, 0, 0), (1, 2, 5, 1, 1)])
    assert np.exp(model.log_likelihood(X, y).item()) == pytest.approx(0.0340858, abs=5e-8)
    assert model.log_likelihood(X, y.assign(event=False)).item() == pytest.approx(-0.160)


def test_worked_example_of_a_risk_set():
    model = Model.from_parameters({"treated": np.log(2)}, baseline_parameters={"rate": 0.01})
    X, y = cohort([("A", 0, 2, 0, 0), ("A", 2, 4, 1, 1), ("B", 1, 6, 0, 0), ("C", 3, 5, 1, 1)])
    audit = sj.audit_risk_set(X, y, 4, model=model)
    assert list(audit.index) == ["A", "B", "C"]
    assert_allclose(audit[["hazard", "share"]].T, [[0.02, 0.01, 0.02], [0.4, 0.2, 0.4]])


@pytest.mark.parametrize(("pre_entry", "likelihood"), [("history", 0.0614453), ("entrants", 0.0896529)])
def test_worked_example_of_selection_at_entry(pre_entry, likelihood):
    model = Model.from_parameters(
        {},
        baseline_parameters={"rate": 0.1},
        frailty="discrete",
        frailty_parameters={"support": [0.5, 2], "weights": [0.5, 0.5]},
        pre_entry=pre_entry,
    )
    X, y = pd.DataFrame(index=[1]), pd.DataFrame({"event": True, "time": 12.0, "entry": 10.0}, index=[1])
    assert np.exp(model.log_likelihood(X, y).item()) == pytest.approx(likelihood, abs=5e-8)
    weight = model.predict_frailty(X, landmark=10)["probability 1"].item()
    assert weight == pytest.approx(0.817574 if pre_entry == "history" else 0.5, abs=5e-7)
