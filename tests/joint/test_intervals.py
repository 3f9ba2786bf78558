"""Events known only to lie between two examinations."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings, strategies as st
from scipy import integrate, special, stats

import sksurvjm as sj
from sksurvjm import JointModelPredictor
from tests.joint.brute_force import effects_grid, weibull
from tests.joint.cohorts import cohort, line_model, one_subject, simulated

B, MASS = effects_grid([[0.8, 0.05], [0.05, 0.06]], size=61, reach=6.5)
T = np.array([0.0, 1.0, 2.5, 3.0])
MARKERS = {
    "gaussian": (None, [0.9, 0.7, 1.9, 1.6], lambda y, m: stats.norm.pdf(y, m, 0.4)),
    "bernoulli": ({}, [0, 1, 0, 1], lambda y, m: stats.bernoulli.pmf(y, special.expit(m))),
}


def line(t):
    return 0.5 + B[:, 0] + (0.2 + B[:, 1]) * t


@pytest.mark.parametrize("family", MARKERS)
@pytest.mark.parametrize(
    ("n_causes", "entry", "after"), [(1, None, 0.0), (1, 1.0, 2.0), (2, None, 2.0), (2, 1.0, 1.0)]
)
def test_the_likelihood_and_the_residuals_equal_brute_force(family, n_causes, entry, after):
    own, values, density = MARKERS[family]
    X, y = one_subject(T, 4.0, n_causes, entry, m=values, dose=[1.0, 1, 3, 3])
    coef = [{"dose": 0.3, "value(m)": 0.8}, {"dose": -0.2, "value(m)": -0.5}][:n_causes]
    baselines = [{"rate": 0.05, "shape": 2.0}, {"rate": 0.1, "shape": 1.0}][:n_causes]
    model = line_model(coef, family, own, baseline_parameters=baselines)

    # On each piece, the hazards and their integrals since 0 at every value of the random effects.
    pieces, total = {}, np.zeros((n_causes, 1, len(B)))
    for low, high in [(0, 1), (1, 2), (2, 2.5), (2.5, 4)]:
        grid, dose = np.linspace(low + 1e-12, high, 101), 1 if high <= 2.5 else 3
        logs = [
            [weibull(t, **base) + c["dose"] * dose + c["value(m)"] * line(t) for t in grid]
            for c, base in zip(coef, baselines, strict=True)
        ]
        total = total[:, -1:] + integrate.cumulative_simpson(np.exp(logs), x=grid, axis=1, initial=0)
        pieces[low] = grid, np.exp(logs)[-1] * np.exp(-total.sum(axis=0)), total
    before = pieces[entry or 0][2][:, :1]
    # Values after the last clear examination are left out.
    clear = [density(v, line(t)) for t, v in zip(T, values, strict=True) if t <= after]
    measured = MASS * np.prod(clear, axis=0)
    inside = [piece for low, piece in pieces.items() if low >= after]
    chance = sum(integrate.simpson(f @ measured, x=grid) for grid, f, _ in inside)
    accrued = (
        sum(integrate.simpson(f * (total - before) @ measured, x=grid) for grid, f, total in inside) / chance
    )

    y = y.assign(after=after)
    exact = np.log(chance / (MASS @ np.exp(-before.sum(axis=(0, 1)))))
    assert model.log_likelihood(X, y).item() == pytest.approx(exact, abs=1e-4)
    np.testing.assert_allclose(np.ravel(model.residuals(X, y)), np.eye(n_causes)[-1] - accrued, atol=1e-3)


@pytest.mark.parametrize("baseline", ["spline", "weibull", "piecewise", "exponential"])
def test_narrow_intervals_give_the_exact_fit(baseline):
    X, y, _ = simulated(150, n_causes=2, max_entry=2)
    width = 1e-6
    # Knots of its own keep a piecewise hazard from jumping inside an interval.
    model = JointModelPredictor(["m1"], baseline=baseline, knots=[4.0] if baseline == "piecewise" else None)
    exact, value = model.fit(X, y).summary(), model.log_likelihood_
    narrow = model.fit(X, y.assign(after=y["time"] - width)).summary()
    assert model.log_likelihood_ - np.log(width) * (y["event"] > 0).sum() == pytest.approx(value, abs=2e-3)
    np.testing.assert_allclose(narrow[["coef", "se"]], exact[["coef", "se"]], rtol=1e-3, atol=1e-4)


def test_with_no_association_a_weibull_fit_is_that_of_lifelines():
    lifelines = pytest.importorskip("lifelines")
    X, y, _ = simulated(300)
    y = y.assign(
        after=2 * np.floor(y["time"] / 2).where(y["event"] > 0),
        time=y["time"].where(y["event"] == 0, 2 * np.ceil(y["time"] / 2)),
    )
    model = JointModelPredictor(["m1"], "1", association=[], baseline="weibull").fit(X, y)
    failed = y["event"] > 0
    peer = lifelines.WeibullFitter().fit_interval_censoring(
        y["after"].where(failed, y["time"]), y["time"].where(failed, np.inf)
    )
    shape = model.summary().loc[("baseline", "shape")]
    np.testing.assert_allclose(
        shape[["coef", "se"]], peer.summary.loc["rho_", ["coef", "se(coef)"]], rtol=1e-3
    )


def test_whole_years_are_intervals():
    subjects, visits = sj.datasets.make_joint(300, random_state=0)
    failed = subjects["event"] > 0
    subjects.loc[~failed, "time"] = np.ceil(subjects["time"])
    visits = visits[visits["t"] <= np.floor(subjects["time"].to_numpy()[visits["id"]])]
    X, y = cohort(subjects.assign(time=np.ceil(subjects["time"])), visits)
    model = JointModelPredictor(["m1"], baseline="weibull").fit(X, y)
    assert model.time_resolution_ == model.summary().loc[("time", "resolution"), "coef"] == pytest.approx(1)
    end = np.ceil(subjects["time"].to_numpy())
    stated = JointModelPredictor(["m1"], baseline="weibull").fit(
        X, y.assign(time=end, after=np.where(failed, end - 1, np.nan))
    )
    assert stated.time_resolution_ is None
    pd.testing.assert_frame_equal(model.summary()[:-1], stated.summary(), rtol=1e-6)
    assert model.log_likelihood(X, y).sum() == pytest.approx(model.log_likelihood_, abs=1e-4)
    assert 0.6 < model.score(X, y) < 0.9
    assert model.set_params(time_resolution=None).fit(X, y.assign(time=end)).time_resolution_ is None


@settings(max_examples=15, deadline=None, derandomize=True)
@given(edges=st.lists(st.floats(3, 9), min_size=3, max_size=3, unique=True), cause=st.integers(1, 2))
def test_the_probabilities_of_neighbouring_intervals_add_up(edges, cause):
    low, middle, high = sorted(edges)
    assume(min(middle - low, high - middle) > 1e-6)
    baselines = [{"rate": 0.05, "shape": 1.4}, {"rate": 0.1, "shape": 0.8}]
    model = line_model([{"value(m)": 0.8}, {"value(m)": -0.5}], baseline_parameters=baselines)
    X, y = one_subject(T, 9.0, 2, m=MARKERS["gaussian"][1])

    def chance(after, time):
        return np.exp(model.log_likelihood(X, y.assign(event=cause, after=after, time=time)).item())

    assert chance(low, middle) + chance(middle, high) == pytest.approx(chance(low, high), rel=2e-3)
