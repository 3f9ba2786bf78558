"""Hazards that a fixed rule in time would integrate badly, against adaptive integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import sksurvjm as sj
from tests.joint.brute_force import weibull
from tests.joint.cohorts import cohort, line_model, one_subject, simulated

# With next to no variance the trajectory is known, and what is left is the integral over time.
KNOWN = 1e-14 * np.eye(2)
X1, _ = one_subject([0], 9.0, m=[0.5])


def exposure(log_hazard, stop, start=0.0, corners=None):
    return integrate.quad(lambda t: np.exp(log_hazard(t)), start, stop, points=corners, limit=500)[0]


@pytest.mark.parametrize("shape", [0.1, 0.3, 0.5, 0.8, 3.0])
def test_a_weibull_hazard_of_any_shape(shape):
    model = line_model(covariance=KNOWN, baseline_parameters={"rate": 0.02, "shape": shape})
    # In u = t**shape the baseline is flat.
    exact = exposure(lambda u: np.log(0.02) + 0.28 + 0.8 * (0.5 + 0.2 * u ** (1 / shape)), 4**shape)
    assert -np.log(model.predict_survival_function(X1, [4]).item()) == pytest.approx(exact, rel=1e-5)


def test_a_steeply_falling_hazard_is_fitted_as_lifelines_fits_it():
    lifelines = pytest.importorskip("lifelines")
    rng = np.random.default_rng(0)
    time = rng.weibull(0.25, 400)
    subjects = pd.DataFrame({"id": range(400), "time": np.clip(time, 1e-6, 5), "event": 1 * (time < 5)})
    visits = pd.DataFrame({"id": np.repeat(range(400), 2), "t": np.tile([-1.0, 0], 400)})
    visits["m"] = np.repeat(rng.normal(size=400), 2) + rng.normal(size=800)
    marker = sj.Marker("m", random="1", association=[])
    model = sj.JointModelPredictor([marker], baseline="weibull").fit(*cohort(subjects, visits, []))
    peer = lifelines.WeibullFitter().fit(subjects["time"], subjects["event"])
    assert model.summary().loc[("baseline", "shape"), "coef"] == pytest.approx(peer.rho_, rel=1e-3)


@pytest.mark.parametrize("horizon", [20, 60, 500])
def test_incidence_long_after_everyone_has_failed(horizon):
    model = line_model(
        [{"value(m)": 0.8}, {"value(m)": -0.5}],
        covariance=KNOWN,
        baseline_parameters=[{"rate": 0.05, "shape": 1.4}, {"rate": 0.1, "shape": 1.0}],
    )

    def flow(t, state):
        m = 0.5 + 0.2 * t
        hazards = np.array([0.07 * t**0.4 * np.exp(0.8 * m), 0.1 * np.exp(-0.5 * m)])
        return state[0] * np.append(-hazards.sum(), hazards)

    exact = integrate.solve_ivp(flow, (0, min(horizon, 30)), [1, 0, 0], rtol=1e-10, atol=1e-12).y[:, -1]
    np.testing.assert_allclose(model.predict_cumulative_incidence(X1, [horizon])[0, :, 0], exact, atol=1e-5)


def test_a_fitted_model_far_beyond_its_follow_up_keeps_the_causes_apart():
    X, y, _ = simulated(300, n_causes=2)
    model, new = sj.JointModelPredictor(["m1"], baseline="weibull").fit(X, y), sj.as_of(X.iloc[:20], 0)
    curves = model.predict_cumulative_incidence(new, [30, 60, 120])
    assert (np.diff(curves[:, 1:]) > -1e-5).all()
    fine = sj.JointModelPredictor(["m1"], baseline="weibull", resolution=4).fit(X, y)
    np.testing.assert_allclose(curves, fine.predict_cumulative_incidence(new, [30, 60, 120]), atol=2e-3)


@pytest.mark.parametrize(
    ("association", "summary"),
    [
        ("value", lambda t: 0.5 + 0.2 * t - 0.9 * max(t - 2, 0)),
        ("slope", lambda t: 0.2 - 0.9 * (t > 2)),
        ("area", lambda t: 0.5 * t + 0.1 * t**2 - 0.45 * max(t - 2, 0) ** 2),
    ],
)
def test_a_broken_stick(association, summary):
    model = line_model(
        {f"{association}(m)": 0.8},
        own={"maximum(time - 2, 0)": -0.9, "residual_sd": 0.4},
        covariance=KNOWN,
        trajectory="time + maximum(time - 2, 0)",
        association=association,
    )
    exact = exposure(lambda t: weibull(t) + 0.8 * summary(t), 5, corners=[2])
    assert -np.log(model.predict_survival_function(X1, [5]).item()) == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("maximum(2 - time, 0)", lambda t: max(2 - t, 0)),
        ("minimum(2, time)", lambda t: min(2, t)),
        ("minimum(time, 2)", lambda t: min(2, t)),
        ("I(1.0 * (2 < time))", lambda t: t > 2),
        ("I(1.0 * (time > 2))", lambda t: t > 2),
    ],
)
def test_a_corner_written_either_way_round(term, value):
    model = line_model(own={term: -0.9, "residual_sd": 0.4}, covariance=KNOWN, trajectory=f"time + {term}")
    exact = exposure(lambda t: weibull(t) + 0.28 + 0.8 * (0.5 + 0.2 * t - 0.9 * value(t)), 5, corners=[2])
    assert -np.log(model.predict_survival_function(X1, [5]).item()) == pytest.approx(exact, rel=1e-8)


@pytest.mark.parametrize("spline", ["ns(time, 4)", "bs(time, df=5)", "cr(time, df=4)"])
def test_the_slope_of_a_spline_is_integrated_between_its_knots(spline):
    X, y, _ = simulated(150)
    model = sj.JointModelPredictor(["m1"], trajectory=spline, association="slope", baseline="weibull").fit(
        X, y
    )
    finer = sj.JointModelPredictor(**model.get_params() | {"resolution": 6}).fit(X, y)
    assert model.log_likelihood_ == pytest.approx(finer.log_likelihood_, abs=2e-3)


def test_the_slope_of_a_curve_at_time_0():
    model = line_model(
        {"slope(m)": 0.8},
        own={"I(time ** 2)": 0.1, "residual_sd": 0.4},
        covariance=KNOWN,
        trajectory="time + I(time**2)",
        association="slope",
    )
    assert model.predict(sj.as_of(X1, 0)).item() == pytest.approx(0.8 * 0.2, abs=1e-8)


def test_simulated_events_do_not_depend_on_a_censoring_time_that_nobody_reaches():
    X = cohort(
        pd.DataFrame({"id": range(200), "time": 1.0, "event": 1, "x": 0.7}),
        pd.DataFrame({"id": range(200), "t": 0.0, "m": 0.5}),
        ["x"],
    )[0]
    model = line_model(covariance=KNOWN)
    near, far = (model.simulate(X, follow_up, random_state=0)[1] for follow_up in (30, 3000))
    assert near["event"].all()
    np.testing.assert_allclose(far["time"], near["time"], rtol=1e-5)
    exposures = [exposure(lambda t: weibull(t) + 0.28 + 0.8 * (0.5 + 0.2 * t), t) for t in far["time"]]
    assert stats.kstest(exposures, "expon").pvalue > 0.01
