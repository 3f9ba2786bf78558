"""The kernels' own matrix routines, at every size that meets an edge of their tiles."""

from itertools import product as combinations

import numba
import numpy as np

from sksurvjm.joint.kernels import matrices
from sksurvjm.joint.kernels.scratch import with_scratch, zeros


@numba.njit
def products(scratch, a, b, b_transposed, factors):
    scratch[0] = 1
    found = matrices.product(scratch, a, b), matrices.dots(scratch, a, b_transposed)
    return (*found, matrices.dots(scratch, a, a), matrices.scaled(scratch, b, factors))


def test_products_equal_numpys_and_write_nowhere_else():
    rng = np.random.default_rng(0)
    for m, inner, n in combinations(range(8), range(10), range(14)):
        a, b, factors = rng.normal(size=(m, inner)), rng.normal(size=(inner, n)), rng.normal(size=(1, n))
        scratch, expected = np.full(500, np.nan), [a @ b, a @ b, a @ a.T, b * factors]
        found = products(scratch, a, b, b.T.copy(), factors)
        np.testing.assert_allclose(np.concatenate(found, None), np.concatenate(expected, None), atol=1e-13)
        assert np.isnan(scratch[1 + sum(part.size for part in expected) :]).all()


def test_the_buffer_grows_until_it_is_enough():
    @numba.njit
    def run(scratch):
        scratch[0] = 1
        return (zeros(scratch, 3000, 1000) + 1).sum()

    assert with_scratch(run) == 3e6
