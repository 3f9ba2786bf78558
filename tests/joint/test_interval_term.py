"""The kernels' term for an event known only to lie in an interval, on one unit built by hand."""

import numpy as np
import pytest
from scipy import integrate

from sksurvjm.joint.kernels import differentiate, prepare, summarise
from sksurvjm.joint.kernels.arrays import Blocks, Integrands
from sksurvjm.joint.kernels.shapes import EXPONENTIAL
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.numerics import legendre_rule
from tests.joint.brute_force import effects_grid

# Each cause has the log hazard a + b t, and these are the loadings of a and b on (1, u).
CAUSES = np.array(
    [
        [[-1.0, 0.6, 0.0], [0.2, 0.1, 0.2]],
        [[-1.5, -0.4, 0.2], [-0.3, 0.0, 0.15]],
        [[-2.0, 0.2, 0.0], [0.4, 0.05, -0.1]],
    ]
)
U, MASS = effects_grid(np.eye(2), size=61)


def problem(n_causes, cause, after, edges):
    """Survival to `after`, and then panels of unlike sizes between the edges."""
    panels = [
        (0, after, 8),
        *((a, b, 7 + k) for k, (a, b) in enumerate(zip([after, *edges], edges, strict=False))),
    ]
    time = np.concatenate([a + (b - a) * legendre_rule(size)[0] for a, b, size in panels])
    weight = np.concatenate([(b - a) * legendre_rule(size)[1] for a, b, size in panels])
    sizes = np.concatenate([np.full(size, size * (k > 0)) for k, (_, _, size) in enumerate(panels)])
    bounds = len(time) * np.arange(n_causes + 1)[None]
    units = Integrands(
        np.zeros((1, 0, 0)),
        np.zeros((1, 2 * n_causes)),
        np.tile(np.column_stack([np.ones(len(time)), time]), (n_causes, 1)),
        np.tile(weight, n_causes),
        bounds[:, :-1],
        bounds,
        np.zeros(1, np.int64),
        np.tile(sizes, n_causes),
        np.array([cause]),
    )
    column, place = np.indices((2 * n_causes, 3)).reshape(2, -1)
    blocks = Blocks(
        2 * np.arange(n_causes + 1), np.full(n_causes, EXPONENTIAL), np.zeros(n_causes, int), column, place, 3
    )
    return units, CAUSES[:n_causes].reshape(1, -1, 3), blocks, Integration(resolution=3).rules(blocks)


def density(n_causes, cause, t, times_cumulative=None):
    a, b = (CAUSES[:n_causes, :, :1] + CAUSES[:n_causes, :, 1:] @ U.T).transpose(1, 0, 2)
    cumulative = np.exp(a) * np.expm1((b + 1e-13) * t) / (b + 1e-13)
    factor = 1 if times_cumulative is None else cumulative[times_cumulative]
    return MASS @ (factor * np.exp(a[cause] + b[cause] * t - cumulative.sum(axis=0)))


CASES = [(1, 0, 1.0, [2.0]), (1, 0, 0.0, [1.0, 6.0]), (2, 0, 1.0, [2.5]), (3, 1, 0.0, [1.0, 1.5, 3.0])]


@pytest.mark.parametrize(("n_causes", "cause", "after", "edges"), CASES)
def test_the_term_is_the_integral_of_the_density(n_causes, cause, after, edges):
    found = summarise(*problem(n_causes, cause, after, edges))
    exact = integrate.quad(lambda t: density(n_causes, cause, t), after, edges[-1])[0]
    assert found.log_likelihood.item() == pytest.approx(np.log(exact), abs=1e-6)
    for other, rows in enumerate(found.row_means.reshape(n_causes, -1)):
        accrued = integrate.quad(lambda t, k=other: density(n_causes, cause, t, k), after, edges[-1])[0]
        assert -rows.sum() == pytest.approx(accrued / exact, abs=1e-5)


@pytest.mark.parametrize("n_causes", [1, 2])
@pytest.mark.parametrize("width", [2.0**-12, 2.0**-45])
def test_a_narrow_interval_is_an_exact_time(n_causes, width):
    found = summarise(*problem(n_causes, n_causes - 1, 2.0, [2 + width])).log_likelihood.item()
    assert found - np.log(width) == pytest.approx(
        np.log(density(n_causes, n_causes - 1, 2 + width / 2)), abs=1e-7
    )


@pytest.mark.parametrize("case", [*CASES, (2, 1, 2.0, [2 + 1e-9])])
def test_its_derivatives_equal_finite_differences(case):
    units, loadings, blocks, rules = problem(*case)
    tables = prepare(units, blocks, rules)
    move = np.random.default_rng(0).normal(size=loadings.shape)
    below, at, above = (
        differentiate(tables, loadings + k * 1e-5 * move, blocks, rules, np.ones(1)) for k in (-1, 0, 1)
    )
    assert (above.log_likelihood - below.log_likelihood) / 2e-5 == pytest.approx(
        at.scores @ move.ravel(), abs=1e-5
    )
    np.testing.assert_allclose((above.scores - below.scores) / 2e-5, at.hessian @ move.ravel(), atol=1e-4)
