"""The small-sample sandwich, against the textbook forms for least squares."""

import numpy as np
from scipy.linalg import fractional_matrix_power

from sksurvjm.inference import Covariance, delta_method, sandwich


def least_squares(sizes):
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    X = np.column_stack([np.ones(len(cluster)), cluster % 2, 100 * rng.normal(size=len(cluster))])
    inverse = np.linalg.inv(X.T @ X)
    rest = np.eye(len(X)) - X @ inverse @ X.T
    return X, inverse, rest, rest @ rng.normal(size=len(X)), [cluster == g for g in range(len(sizes))]


def test_unequal_clusters_get_bell_and_mccaffreys_variance_and_degrees_of_freedom():
    X, inverse, rest, residual, members = least_squares([3, 4, 5, 9, 20, 6])
    adjusted = [inverse @ X[m].T @ fractional_matrix_power(rest[np.ix_(m, m)], -0.5) for m in members]
    influence = np.array([a @ residual[m] for a, m in zip(adjusted, members, strict=True)])
    spread = np.array([a @ rest[m] for a, m in zip(adjusted, members, strict=True)])
    roots = np.linalg.eigvalsh(np.einsum("gpn,hpn->pgh", spread, spread))
    scores = np.array([X[m].T @ residual[m] for m in members])
    found = sandwich(inverse, scores, information=np.array([X[m].T @ X[m] for m in members]))
    np.testing.assert_allclose(found.matrix, influence.T @ influence, rtol=1e-8)
    np.testing.assert_allclose(found.df, roots.sum(axis=1) ** 2 / (roots**2).sum(axis=1), rtol=1e-8)


def test_copies_count_as_clusters_and_many_need_no_correction():
    scores = np.random.default_rng(0).normal(size=(5, 2))
    information = np.eye(2) * np.arange(1, 6)[:, None, None]
    twice = sandwich(np.eye(2), np.tile(scores, (2, 1)), information=np.tile(information, (2, 1, 1)))
    counted = sandwich(np.eye(2), scores, np.full(5, 2.0), information)
    np.testing.assert_allclose(counted.matrix, twice.matrix)
    np.testing.assert_allclose(counted.df, twice.df)
    equal = sandwich(np.eye(2), scores)
    np.testing.assert_allclose(equal.matrix, scores.T @ scores * 5 / 4)
    assert equal.df.tolist() == [4, 4]
    many = sandwich(np.eye(2), scores, np.full(5, 10.0), information)
    np.testing.assert_allclose(many.matrix, 10 * scores.T @ scores)
    assert np.isinf(many.df).all()


def test_delta_method_of_a_ratio():
    covariance, (a, b) = Covariance.normal(np.array([[1e-12, 1e-4], [1e-4, 4e4]])), (3e-5, 2e3)
    gradient = np.array([1 / b, -a / b**2])
    se = delta_method(lambda x: x[:1] / x[1:], np.array([a, b]), covariance.root())
    np.testing.assert_allclose(se, np.sqrt(gradient @ covariance.matrix @ gradient), rtol=1e-6)
