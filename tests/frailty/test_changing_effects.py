"""Offsets and effects that change with time, against R's survival 3.5-3 and rows cut at every event."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.pipeline import make_pipeline

import sksurvjm as sj
from sksurvjm import FrailtyPHRegressor as Model


@pytest.mark.parametrize(
    ("function", "coef", "se", "likelihood"),
    [
        (
            "time",
            [1.962290416e-02, -0.7735692247, -1.142476205e-02, 8.122967125e-05],
            6.145825913e-05,
            -291.7705136,
        ),
        (
            "log(time)",
            [0.009892040066, -0.778970407166, -0.006959815099, 0.005463133237],
            0.008169738987,
            -292.5423421,
        ),
    ],
)
def test_tt_in_r(function, coef, se, likelihood, heart):
    model = Model(formula=f"age + surgery + transplant + age:{function}").fit(*heart)
    assert_allclose(model.coef_, coef, rtol=1e-5)
    assert model.summary()["se"].iloc[3] == pytest.approx(se, rel=1e-6)
    assert model.log_likelihood_ == pytest.approx(likelihood, abs=1e-6)


def test_offsets_strata_weights_and_clusters_in_r(rats):
    X, y = rats
    model = Model(formula="rx + male + offset(litter / 100)").fit(X, y)
    assert_allclose(
        [*model.coef_, model.log_likelihood_], [0.8078368461, -3.0879059358, -199.0329604], rtol=1e-6
    )
    model = Model(None, "litter", strata="male", formula="rx + rx:log(time) + offset(litter / 100)")
    table = model.fit(X, y, 0.5 + np.arange(1, 301) % 7 / 4).summary()
    assert_allclose(table["coef"], [-9.460168108, 2.365337060], rtol=1e-6)
    assert_allclose(table["se"], [5.592101295, 1.283089859], rtol=1e-5)


def test_an_offset_is_a_known_coefficient(kidney):
    X, y = kidney
    free = Model(cluster="id", baseline="weibull").fit(X, y)
    fixed = Model(
        cluster="id", baseline="weibull", formula=f"age + offset({float(free.coef_[1])!r} * female)"
    ).fit(X, y)
    assert_allclose(fixed.summary()["coef"], free.summary()["coef"].drop(("hazard", "female")), rtol=1e-5)
    assert_allclose(fixed.log_likelihood(X, y), free.log_likelihood(X, y), atol=1e-5)
    assert_allclose(fixed.baseline_cumulative_hazard([99]), free.baseline_cumulative_hazard([99]), rtol=1e-5)
    assert_allclose(
        fixed.predict_survival_function(X, [99]), free.predict_survival_function(X, [99]), atol=1e-6
    )


@pytest.mark.parametrize("frailty", [None, "gamma"])
@pytest.mark.parametrize(
    ("term", "function"),
    [
        ("I(time > 3)", lambda t: 1.0 * (t > 3)),
        ("log(time)", np.log),
        ("maximum(time - 2, 0)", lambda t: np.maximum(t - 2, 0)),
    ],
)
def test_a_changing_effect_equals_a_row_for_every_event_time(frailty, term, function, simulate):
    X, y = simulate(30, 4, variance=1.0, max_entry=1, random_state=0)
    y = y.assign(time=np.ceil(y["time"] * 8) / 8)
    ends = np.unique(y["time"])
    visits = X.assign(id=X.index).merge(
        pd.DataFrame({"t": np.append(0, ends[:-1]), "g": function(ends)}), how="cross"
    )
    rows = sj.nest_visits(
        visits.assign(late=visits["x2"] * visits["g"]),
        id="id",
        visit_time="t",
        baseline=list(X),
        varying=["late"],
    )
    changing = Model(frailty, "cluster", formula=f"x1 + x2 + x2:{term}").fit(X, y)
    cut = Model(frailty, "cluster").fit(rows, y)
    assert_allclose(changing.summary(), cut.summary(), rtol=1e-5, atol=1e-7)
    assert_allclose(
        changing.baseline_cumulative_hazard([2, 6]), cut.baseline_cumulative_hazard([2, 6]), rtol=1e-6
    )
    for kind in ("martingale", "schoenfeld"):
        assert_allclose(changing.residuals(X, y, kind=kind), cut.residuals(rows, y, kind=kind), atol=1e-6)


def test_a_spline_in_time_on_landmark_rows_solves_the_partial_likelihood(pbc):
    builder = sj.LandmarkBuilder([1, 2], 4)
    model = Model(formula="log_bili + log_bili:ns(time, 3) + age:time", strata="landmark", ties="breslow")
    model, table = make_pipeline(builder, model).fit(*pbc)[-1], builder.to_table(*pbc)
    events, design = table[table["event"] > 0], model.record_.hazards[0].covariates.design
    X = design.time_functions(events["time"])[:, None, design.time_function] * design.matrix(table)
    at_risk = (table["time"].to_numpy() >= events[["time"]].to_numpy()) & (
        table["landmark"].to_numpy() == events[["landmark"]].to_numpy()
    )
    share = at_risk * np.exp(X @ model.coef_)
    share, own = (
        share / share.sum(axis=1, keepdims=True),
        (np.arange(len(events)), np.flatnonzero(table["event"])),
    )
    assert np.log(share[own]).sum() == pytest.approx(model.log_likelihood_, abs=1e-7)
    assert_allclose(X[own].sum(axis=0), np.einsum("en,enp->p", share, X), rtol=1e-7)


def test_a_weibull_shape_that_depends_on_a_covariate(simulate):
    X, y = simulate(60, 3, random_state=0)
    x, time, event = X["x2"].to_numpy(), y["time"].to_numpy(), y["event"].to_numpy()

    def likelihood(p):
        level, power = np.exp(p[0] * x + p[2]) * p[3], p[3] + p[1] * x
        return event @ np.log(level * time ** (power - 1)) - np.sum(level * time**power / power)

    model = Model(baseline="weibull", formula="x2 + x2:log(time)").fit(X, y)
    found = model.summary()["coef"].to_numpy()
    assert likelihood(found) == pytest.approx(model.log_likelihood_, abs=1e-6)
    assert_allclose(optimize.approx_fprime(found, likelihood), 0, atol=1e-3)


def test_a_far_origin_only_moves_the_main_effect(simulate):
    X, y = simulate(60, 3, max_entry=1, random_state=0)
    near = Model(formula="x2 + x2:time").fit(X, y)
    far = Model(formula="x2 + x2:time").fit(X, y.assign(time=y["time"] + 2000, entry=y["entry"] + 2000))
    assert far.converged_
    assert_allclose(far.coef_ @ [[1, 0], [2000, 1]], near.coef_, rtol=1e-5)


def test_memory_follows_the_subjects_and_not_their_square(simulate):
    peaks = []
    for size in (1000, 4000):
        X, y = simulate(size, 1, random_state=0)
        tracemalloc.start()
        Model(formula="x1 + x2 + x2:log(time)").fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 6 * peaks[0] and peaks[1] < 4000 * 4000
