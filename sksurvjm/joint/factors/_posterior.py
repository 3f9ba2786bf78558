"""The random effects given the Gaussian measurements, at a cost that is linear in the markers.

The subscripts in this file are ``n`` for subjects, ``j`` for markers, ``c`` and ``d`` for a marker's
coefficients, ``p`` and ``q`` for its own random effects, ``s`` and ``t`` for the constant and the factors,
and ``a`` and ``b`` for the random coefficients that remain. docs/joint-kernels.md derives the formulas.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy import einsum

from sksurvjm.joint.factors._layout import FactorLayout, padded
from sksurvjm.numerics import Array, Index

contract = partial(np.einsum, optimize=True)


class FactorPosterior:
    """The normal distribution of (1, u) given the Gaussian measurements, for subjects who share loadings.

    Attributes
    ----------
    log_likelihood : ndarray of shape (subjects,)
        Of those measurements, but for the constants of their family.
    remaining : ndarray of shape (subjects, remaining coefficients, 1 + random ones)
        Their mean, and a square root of their covariance: each subject's loadings for the kernels.
    """

    def __init__(self, layout: FactorLayout, gram: Array, loadings: Array) -> None:
        self.layout, whole, gram = layout, padded(loadings), layout.cross_products(gram)
        self._size, random = loadings.shape[1], whole[layout.remaining[layout.random]]
        self._shared = shared = whole[layout.gaussian][:, :, layout.shared]
        own, own_random = whole[layout.gaussian[:, :, None], layout.own[:, None]], random[:, layout.own]

        # Given the factors, a marker's own effects have the mean `-shrink @ shared @ (1, f)`.
        self._weighted = einsum("jcdn,jdq->jcqn", gram, own)
        precision = einsum("jcp,jcqn->jpqn", own, self._weighted) + np.eye(own.shape[2])[:, :, None]
        self._own_covariance, own_volume = _invert(precision)
        self._shrink = einsum("jpqn,jcqn->jpcn", self._own_covariance, self._weighted)
        self._gram = gram - einsum("jcqn,jqdn->jcdn", self._weighted, self._shrink)

        self._pairs = einsum("jcs,jdt->jcdst", shared, shared)
        quadratic = np.tensordot(self._gram, self._pairs, ([0, 1, 2], [0, 1, 2]))
        inverse, volume = _invert((quadratic[:, 1:, 1:] + np.eye(len(layout.shared) - 1)).T[None].copy())
        self._factor_covariance = np.pad(inverse[0].T, [(0, 0), (1, 0), (1, 0)])
        self._factor_mean = -(self._factor_covariance @ quadratic[:, :, :1])[:, :, 0]
        self._factor_mean[:, 0] = 1
        left = np.sum(quadratic[:, 0] * self._factor_mean, axis=1)
        self.log_likelihood = -(own_volume + volume + left) / 2

        # The covariances of the own effects, given the factors, and of the factors with what remains.
        self._own_link = einsum("jpqn,ajq->jpan", self._own_covariance, own_random)
        through_own = einsum("ajq,jcs->jqcas", own_random, shared)
        slopes = random[:, layout.shared] - np.tensordot(self._shrink, through_own, ([0, 1, 2], [0, 1, 2]))
        self._factor_link = self._factor_covariance @ slopes.mT
        covariance = slopes @ self._factor_link + contract("ajq,jqbn->nab", own_random, self._own_link)
        self._root = _root(covariance)
        self.remaining = np.zeros((len(left), len(layout.remaining), 1 + len(layout.random)))
        self.remaining[:, :, 0] = loadings[layout.remaining, 0]
        self.remaining[:, layout.random] = np.dstack([slopes @ self._factor_mean[:, :, None], self._root])

    def scores(self, kernel_scores: Array, weight: Array | None = None) -> tuple[Index, Array]:
        """Return some cells of the loadings, and the gradient of the whole log-likelihood in them.

        `kernel_scores` is that of the remaining terms in `remaining`. The gradient has a column for each
        subject or, given their `weight`, is their sum.
        """
        layout, n, r = self.layout, len(kernel_scores), len(self.layout.random)
        slope = kernel_scores[:, : len(layout.remaining)]
        # The posterior means of the remaining terms' slope, and of its square plus their curvature.
        first = slope[:, layout.random, None]
        second = np.linalg.solve(self._root.mT, kernel_scores[:, len(layout.remaining) :].reshape(n, r, r)).mT
        mean, link = self._factor_mean[:, :, None], self._factor_link
        with_factors = first @ mean.mT + second @ link.mT
        moments = self._factor_covariance + mean @ (mean + link @ first).mT + link @ with_factors
        moments = (moments + moments.mT) / 2  # which only the error of integration changes

        pulled = einsum("jcqn,jqan->jcan", self._weighted, self._own_link)
        spread, crossed = (
            np.tensordot(self._pairs, moments.T, 2),
            np.tensordot(self._shared, with_factors.T, 1),
        )
        second = np.ascontiguousarray(np.moveaxis(second, 0, 2))
        with_shared = einsum("jcen,jedn->jcdn", self._gram, spread) + einsum(
            "jcan,jdan->jcdn", pulled, crossed
        )
        with_own = einsum("jcdn,jdan->jcan", self._gram, crossed) + einsum("jcbn,ban->jcan", pulled, second)
        own = einsum("jcdn,jqdn->jcqn", with_shared - np.eye(spread.shape[1])[:, :, None], self._shrink)
        own -= einsum("jcan,jqan->jcqn", with_own, self._own_link)
        own_random = einsum("abn,jqbn->ajqn", second, self._own_link)
        own_random -= einsum("jcan,jqcn->ajqn", crossed, self._shrink)

        if weight is None:
            shared = -einsum("jcdn,jdtn->jctn", self._gram, np.tensordot(self._shared, moments.T, 1))
            shared -= einsum("jcan,tan->jctn", pulled, np.ascontiguousarray(with_factors.T))
        else:
            # Summing first avoids the largest array of all.
            summed = np.tensordot(self._gram, moments * weight[:, None, None], 1)
            shared = -einsum("jcdst,jds->jct", summed, self._shared)
            shared -= np.tensordot(pulled, with_factors * weight[:, None, None], ([2, 3], [1, 0]))
        random, fixed = layout.remaining[layout.random], np.delete(np.arange(slope.shape[1]), layout.random)
        others = [own, own_random, with_factors.transpose(1, 2, 0), slope.T[fixed]]
        values = [shared, *(others if weight is None else (each @ weight for each in others))]
        places = [
            np.broadcast_arrays(*pair)
            for pair in [
                (layout.gaussian[:, :, None], layout.shared),
                (layout.gaussian[:, :, None], layout.own[:, None]),
                (random[:, None, None], layout.own),
                (random[:, None], layout.shared),
                (layout.remaining[fixed], layout.shared[:1]),
            ]
        ]
        real = [(line >= 0) & (column >= 0) for line, column in places]
        cells = [
            (line * self._size + column)[kept] for (line, column), kept in zip(places, real, strict=True)
        ]
        return np.concatenate(cells), np.concatenate([v[kept] for v, kept in zip(values, real, strict=True)])

    def decomposition(self) -> tuple[Array, Array]:
        """Return two arrays (subjects, 1 + u, ...) that tie (1, u) to the kernels' (1, z) and the factors.

        The mean of (1, u) given `z` is the first times (1, z). The second times its own transpose is the part
        of the covariance that comes through the factors; `own_covariance` has the rest.
        """
        layout, (n, s) = self.layout, self._factor_mean.shape
        given_factors, own_link = (
            np.zeros((n, self._size + 1, s)),
            np.zeros((n, self._size + 1, len(layout.random))),
        )
        given_factors[:, layout.own] = -np.moveaxis(self._shrink.swapaxes(2, 3) @ self._shared[:, None], 2, 0)
        given_factors[:, layout.shared] = np.eye(s)
        own_link[:, layout.own] = np.moveaxis(self._own_link, 3, 0)
        link = (given_factors @ self._factor_link + own_link) @ np.linalg.inv(self._root).mT
        basis = np.dstack([given_factors @ self._factor_mean[:, :, None], link])
        return basis[:, :-1], given_factors[:, :-1, 1:] @ np.linalg.cholesky(
            self._factor_covariance[:, 1:, 1:]
        )

    def own_covariance(self, weights: Array) -> Array:
        """Return the covariance of (1, u) given the factors, summed by each line of `weights`."""
        return self._block_diagonal(self._own_covariance @ weights.T)

    def random_effects(self, factor: Array, moments: Array, with_covariance: bool) -> tuple[Array, Array]:
        """Return the mean of ``factor @ u`` and perhaps its covariance, given the moments of (1, z)."""
        (basis, shared), own = self.decomposition(), self.layout.own
        basis, centre, (n, size) = factor @ basis[:, 1:], moments[:, :, :1], (len(moments), len(factor))
        if not with_covariance:
            return (basis @ centre)[:, :, 0], np.zeros((n, 0, size))
        # The prior's covariance includes that of a standard normal z, which the posterior's replaces.
        change = (moments - centre * centre.mT)[:, 1:, 1:] - np.eye(len(self.layout.random))
        blocks = np.pad(factor, 1)[own[:, :, None], own[:, None]]
        apart = self._block_diagonal(contract("jap,jpqn,jbq->jabn", blocks, self._own_covariance, blocks))
        shared, linked = factor @ shared[:, 1:], basis[:, :, 1:]
        covariance = apart[:, 1 : size + 1, 1 : size + 1] + shared @ shared.mT + linked @ change @ linked.mT
        return (basis @ centre)[:, :, 0], covariance

    def _block_diagonal(self, blocks: Array) -> Array:
        out, own = np.zeros((blocks.shape[3], self._size + 1, self._size + 1)), self.layout.own
        out[:, own[:, :, None], own[:, None]] = np.moveaxis(blocks, 3, 0)
        return out[:, :-1, :-1]


def given_gaussian_markers(
    layout: FactorLayout, gram: Array, group: Index, loadings: Array
) -> tuple[Array, list[tuple[Index, FactorPosterior]]]:
    """Return every subject's loadings for the kernels, and each group's members with their posterior."""
    found = [
        (members, FactorPosterior(layout, gram[members].reshape(len(members), -1), loadings[number]))
        for number, members in _members(group)
    ]
    remaining = np.empty((len(group), *found[0][1].remaining.shape[1:]))
    for members, posterior in found:
        remaining[members] = posterior.remaining
    return remaining, found


def _members(group: Index) -> Iterator[tuple[int, Index]]:
    return ((number, np.flatnonzero(group == number)) for number in np.unique(group))


def _invert(matrices: Array) -> tuple[Array, Array]:
    """Invert positive definite matrices (j, q, q, n) in place, and sum their log determinants over `j`.

    LAPACK would take them one at a time, and for matrices this small the calls cost more than the work.
    """
    volume = np.zeros(matrices.shape[3])
    for k in range(matrices.shape[1]):
        pivot, column = matrices[:, k, k].copy(), matrices[:, :, k].copy()
        volume += np.log(pivot).sum(axis=0)
        column[:, k], matrices[:, :, k], matrices[:, k, k] = 0, 0, 1
        matrices[:, k] /= pivot[:, None]
        matrices -= column[:, :, None] * matrices[:, None, k]
    return matrices, volume


def _root(covariance: Array) -> Array:
    """Return Cholesky factors that can be inverted, though an association be 0 or two act alike."""
    least = 1e-10 * einsum("naa->na", covariance) + 1e-200
    return np.linalg.cholesky(covariance + least[:, :, None] * np.eye(least.shape[1]))
