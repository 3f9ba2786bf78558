"""The product limit against worked cases, a product of matrices written out, and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose

from sksurvjm.numerics import ProductLimit


def test_kaplan_meier_and_greenwood_by_hand():
    fit = ProductLimit(np.array([0.3, 0.1 + 0.2, 0.3, 2, 3, 4]), np.array([1, 1, 0, 1, 0, 1]))
    survival = fit.occupancy()
    assert_allclose(survival.values, [1, 4 / 6, 4 / 6 * 2 / 3, 0])
    assert_allclose([survival.at(0.3), survival.at(0.3, before=True)], [4 / 6, 1])
    greenwood = survival.values[1:3] ** 2 * np.cumsum([2 / (6 * 4), 1 / (3 * 2)])
    assert_allclose((survival.influence(np.eye(4)) ** 2).sum(axis=0), [0, *greenwood, 0], atol=1e-15)


def test_the_censoring_curve_lets_events_leave_first():
    fit = ProductLimit(np.array([1.0, 1, 2, 3]), np.array([False, True, True, False]), censored_first=True)
    assert_allclose(fit.occupancy().values, [1, 2 / 3, 1 / 3])


def test_no_event_leaves_the_curve_level():
    for n in (0, 3):
        curve = ProductLimit(np.ones(n), np.zeros(n, int)).incidence()
        assert curve.at([0, 5]).tolist() == [0, 0]
        assert not curve.influence(np.ones(1)).any()
        assert curve.influence(np.ones((1, 0))).shape == (n, 0)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 10_000))
def test_any_graph_of_states_with_entry_and_weights(seed):
    rng, n = np.random.default_rng(seed), 25
    start = rng.integers(0, 3, n) * (np.arange(n) > 2) * 1.0
    stop, state, target = start + rng.integers(1, 5, n), np.arange(n) % 3, rng.integers(0, 4, n)
    event, weight = (target + 1) * (rng.random(n) < 0.7), rng.uniform(0.5, 2, n)

    def curves(weight):
        fit = ProductLimit(
            stop, event, start=start, weight=weight, state=state, target=target, initial=start == 0
        )
        return [*map(fit.occupancy, range(4)), fit.incidence([2, 4])]

    p = np.bincount(state, weight * (start == 0), 4) / weight[start == 0].sum()
    count, expected = 0, [[*p, 0]]
    for t in np.unique(stop[event > 0]):
        matrix = np.eye(4)
        for i in np.flatnonzero((stop == t) & (event > 0)):
            hazard = weight[i] / weight[(state == state[i]) & (start < t) & (stop >= t)].sum()
            matrix[state[i], state[i]] -= hazard
            matrix[state[i], target[i]] += hazard
            count += p[state[i]] * hazard * (event[i] in (2, 4))
        p = p @ matrix
        expected.append([*p, count])
    assert_allclose(np.transpose([c.values for c in curves(weight)]), expected, atol=1e-12)

    gradient, direction = rng.normal(size=len(expected)), rng.normal(size=n)
    up, down = (curves(weight * np.exp(step * direction)) for step in (1e-5, -1e-5))
    for curve, higher, lower in zip(curves(weight), up, down, strict=True):
        slope = gradient @ (higher.values - lower.values) / 2e-5
        assert curve.influence(gradient) @ direction == pytest.approx(slope, abs=1e-7)
