"""The kernels' own matrices and vector functions, at every size that meets an edge of their lanes."""

from itertools import product as combinations

import numba
import numpy as np
import pytest

from sksurvjm.joint.kernels import matrices
from sksurvjm.joint.kernels.lanes import WIDTH, exp, load, log, store
from sksurvjm.joint.kernels.matrices import add, copy, with_scratch
from sksurvjm.joint.kernels.views import as_views
from sksurvjm.numerics import scratch_kernel


@scratch_kernel
def products(arrays):
    scratch, a, given, twice, pairs, scaled, dots = as_views(arrays)
    b = copy(scratch, given)
    found = matrices.product(scratch, copy(scratch, a.T).T, b)
    matrices.add_product(found, a, b)
    add(twice, found, 1.0)
    add(pairs, matrices.pair_products(scratch, b), 1.0)
    add(scaled, matrices.scaled(scratch, b, b), 1.0)
    add(dots, matrices.column_dots(scratch, b, b), 1.0)


def multiply(a, b, scratch):
    high, low = np.tril_indices(len(b))
    expected = [2 * a @ b, b[high] * b[low], b * b[:1], np.sum(b * b, axis=0, keepdims=True)]
    found = [np.zeros(part.shape) for part in expected]
    products((scratch, a, b, *found))
    np.testing.assert_allclose(np.concatenate(found, None), np.concatenate(expected, None), atol=1e-12)


def test_products_equal_numpys_and_write_nowhere_else():
    rng = np.random.default_rng(0)
    for m, inner, n in combinations(range(10), range(5), [0, 1, 7, 8, 9, 16, 17]):
        scratch = np.full((1, 2000), np.nan)
        scratch[0, 0] = WIDTH
        multiply(rng.normal(size=(m, inner)), rng.normal(size=(inner, n)), scratch)
        assert np.isnan(scratch[0, int(scratch[0, 0]) :]).all()


def test_the_buffer_grows_until_it_is_enough():
    a, b = np.ones((1000, 1)), np.ones((1, 1000))
    assert with_scratch(lambda scratch: multiply(a, b, scratch) or scratch.size) > 1000**2


@scratch_kernel
def whiten(matrix):
    return matrices.whiten(as_views((matrix,))[0])


@pytest.mark.parametrize("size", [0, 1, 2, 7])
def test_whitening_inverts_choleskys_factor(size):
    root = np.random.default_rng(size).normal(size=(size, size + 3))
    matrix, expected = root @ root.T, np.linalg.inv(np.linalg.cholesky(root @ root.T))
    assert whiten(matrix) == pytest.approx(np.linalg.det(expected))
    np.testing.assert_allclose(matrix, expected, atol=1e-12)


@scratch_kernel
def exp_and_log(array):
    lines = as_views((array,))[0]
    for n in range(0, lines.columns, WIDTH):
        store(lines, 0, n, exp(load(lines, 0, n)))
        store(lines, 1, n, log(load(lines, 1, n)))


def test_the_lanes_exp_and_log_are_numpys():
    x = np.concatenate([np.linspace(-690, 690, 2000) + 0.123, np.geomspace(1e-14, 1, 999), [np.nan]])
    lines = np.array([x, np.exp(x)])
    exp_and_log(lines)
    np.testing.assert_allclose(lines[0], np.exp(x), rtol=1e-13)
    np.testing.assert_allclose(lines[1, :-1], np.log(np.exp(x[:-1])), rtol=1e-14)


@scratch_kernel
def reach(array, how, i, j):
    part = as_views((array,))[0][1:3, :12]
    if how == 0:
        return part[i, j]
    if how == 1:
        return 1.0 * part[i:, :j].lines
    store(part, i, j, load(part, i, j))
    return 0.0


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="Needs NUMBA_BOUNDSCHECK=1.")
@pytest.mark.parametrize(
    ("how", "inside", "outside"),
    [
        (0, (1, 11), [(2, 0), (0, 12), (-1, 0)]),
        (1, (2, 12), [(3, 1), (0, 13)]),
        (2, (1, 8), [(2, 0), (0, 9)]),
    ],
)
def test_an_access_outside_a_view_is_caught_even_inside_its_array(how, inside, outside):
    array = np.zeros((5, 16))
    assert reach(array, how, *inside) == 0
    for place in outside:
        with pytest.raises(IndexError):
            reach(array, how, *place)
