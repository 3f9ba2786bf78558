import threading

import numpy as np
import pytest
from scipy import integrate, optimize
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info, threadpool_limits

from sksurvjm.exceptions import DataError
from sksurvjm.hazard import BASELINES, given_baseline, make_baseline
from sksurvjm.numerics._chunks import chunk_slices, managed_threads, map_chunks
from sksurvjm.numerics._optimise import maximise, report_convergence
from sksurvjm.numerics._quadrature import hermite_rule

EVENTS = np.random.default_rng(0).weibull(1.3, 150) * 4


def test_newton_climbs_a_curved_valley():
    def evaluate(x):
        return -optimize.rosen(x), -optimize.rosen_der(x), optimize.rosen_hess(x)

    maximum = maximise(evaluate, np.array([-1.2, 1.0]))
    assert report_convergence(maximum, ["a", "b"])
    np.testing.assert_allclose(maximum.x, 1, atol=1e-8)
    np.testing.assert_allclose(
        maximum.covariance(), np.linalg.inv(optimize.rosen_hess(np.ones(2))), rtol=1e-3
    )


def test_newton_leaves_a_saddle():
    def evaluate(x):
        return x[0] ** 2 - x[0] ** 4, 2 * x - 4 * x**3, np.atleast_2d(12 * x**2 - 2)

    assert abs(maximise(evaluate, np.zeros(1)).x[0]) == pytest.approx(0.5**0.5)


def test_a_parameter_heading_to_infinity_is_named():
    def evaluate(x):
        tail = np.exp(-x[0])
        return -tail - x[1] ** 2, np.array([tail, -2 * x[1]]), np.diag([tail, 2])

    maximum = maximise(evaluate, np.ones(2))
    with pytest.warns(ConvergenceWarning, match="of 'runaway' did not"):
        assert not report_convergence(maximum, ["runaway", "settled"])
    assert report_convergence(maximum, [None, "settled"])


@pytest.mark.parametrize("kind", sorted(BASELINES))
def test_cumulative_hazard_and_derivatives(kind):
    baseline = make_baseline(kind, EVENTS)
    coef = np.random.default_rng(1).normal(0, 0.3, baseline.n_parameters)
    times, weight = np.array([0.0, 0.1, 2.0, 7.0, 25.0]), np.array([1.0, -2, 3, 4, 0.5])
    total, gradient = baseline.cumulative(coef, times)
    exact = [
        integrate.quad(lambda u: np.exp(baseline.design(u) @ coef), 0, t, points=baseline.breaks, limit=200)[
            0
        ]
        for t in times[1:]
    ]
    np.testing.assert_allclose(total, [0, *exact], rtol=1e-7)
    numeric = optimize.approx_fprime(coef, lambda c: baseline.cumulative(c, times)[0], 1e-7)
    np.testing.assert_allclose(gradient, numeric, rtol=1e-5, atol=1e-6)
    numeric = optimize.approx_fprime(coef, lambda c: weight @ baseline.cumulative(c, times)[1], 1e-7)
    np.testing.assert_allclose(
        baseline.cumulative_hessian(coef, times, weight), np.atleast_2d(numeric), rtol=1e-5, atol=1e-6
    )

    same, same_coef = given_baseline(
        kind, baseline.parameters(coef), baseline.breaks if kind == "piecewise" else None
    )
    np.testing.assert_allclose(same.cumulative(same_coef, times)[0], total)


def test_weibull_parameters_mean_what_they_say():
    baseline, coef = given_baseline("weibull", {"rate": 0.2, "shape": 1.5})
    assert baseline.cumulative(coef, [4.0])[0] == pytest.approx(0.2 * 8)


def test_a_knot_with_no_events_is_refused():
    with pytest.raises(DataError, match="starts at 99"):
        make_baseline("piecewise", EVENTS, [2, 99])


def test_the_normal_rule_gives_a_lognormal_mean():
    nodes, weights = hermite_rule(9, 7, 5)
    slope = np.array([0.5, 0.3, 0.2])
    assert weights @ np.exp(nodes @ slope) == pytest.approx(np.exp(slope @ slope / 2), rel=1e-8)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_chunks_cover_the_range_in_order(n_jobs):
    parts = map_chunks(lambda part: list(range(23))[part], chunk_slices(23, 5), n_jobs)
    assert [i for part in parts for i in part] == list(range(23))


def test_a_fit_keeps_its_threads_between_passes_and_no_longer():
    def thread(_):
        assert list(map_chunks(abs, [-1, -2], 2)) == [1, 2]
        return threading.current_thread()

    with managed_threads():
        used = {each for _ in range(5) for each in map_chunks(thread, range(4), 2)}
        with pytest.raises(ZeroDivisionError):
            list(map_chunks(lambda k: 1 / k, range(50), 2))
        used.update(map_chunks(thread, range(4), 2))
    assert len(used) <= 2
    assert not any(each.is_alive() for each in used - {threading.current_thread()})


def test_blas_gets_its_threads_back_when_the_last_of_overlapping_fits_ends():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = threads(), managed_threads(), managed_threads()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == before


def counted(evaluate):
    def counting(x):
        counting.calls += 1
        return evaluate(x)

    counting.calls = 0
    return counting


def test_a_likelihood_with_no_upper_bound_is_given_up_early():
    @counted
    def evaluate(x):
        size = 1 + x[0] ** 2
        slope, curvature = x[0] / size, (x[0] ** 2 - 1) / size**2
        return np.log(size) / 2 - x[1] ** 2, np.array([slope, -2 * x[1]]), np.diag([curvature, 2])

    maximum = maximise(evaluate, np.full(2, 2.0))
    assert evaluate.calls < 40
    with pytest.warns(ConvergenceWarning, match="of 'runaway' did not") as caught:
        assert not report_convergence(maximum, ["runaway", "settled"])
    assert "max_iter" not in str(caught[0].message)


def test_a_distant_maximum_is_not_taken_for_none():
    maximum = maximise(lambda x: (-((x[0] - 150) ** 2), 300 - 2 * x, np.array([[2.0]])), np.zeros(1))
    assert maximum.x == pytest.approx(150)


def test_more_steps_are_advised_only_if_they_ran_out():
    def parabola(bias):
        return lambda x: (-x @ x / 200, bias - x / 100, np.array([[bias + 0.01]]))

    short = maximise(parabola(0.0), np.array([30.0]), max_iter=2)
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        report_convergence(short, [None])
    # The gradient promises a gain that the value never shows.
    stuck = maximise(parabola(50.0), np.zeros(1))
    with pytest.warns(ConvergenceWarning, match="stopped short") as caught:
        report_convergence(stuck, [None])
    assert "max_iter" not in str(caught[0].message)
