"""The log-likelihood of a joint model with shared factors, its gradient, and the hazards' information."""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.factors._layout import FactorLayout
from sksurvjm.joint.factors._posterior import FactorPosterior, contract, given_gaussian_markers
from sksurvjm.joint.kernels import differentiate, prepare
from sksurvjm.joint.kernels.arrays import Blocks, Integrands, Plain
from sksurvjm.joint.kernels.layout import Tables
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._log_likelihood import JointLikelihood
from sksurvjm.numerics import Array, Index, map_chunks


class IntegratedGroup(NamedTuple):
    """Subjects who share loadings, with the kernels' results for what the Gaussian markers leave."""

    number: int
    subject: Index
    counts: Array
    posterior: FactorPosterior
    log_likelihood: Array
    scores: Array
    hessian: Array
    n_rough: float


class FactorLikelihood(JointLikelihood):
    """A `JointLikelihood` that never forms a matrix over all the parameters, of which there are thousands."""

    @cached_property
    def layout(self) -> FactorLayout:
        return FactorLayout(self.structure)

    @property
    def _blocks(self) -> Blocks:
        return self.layout.blocks

    def _lay_out(self, integrands: Integrands) -> Tables[Plain]:
        return prepare(self.layout.for_kernels(integrands), self._blocks, self._rules)

    def derivatives(
        self, parameters: Array, informed: Index | None = None, integration: Integration | None = None
    ) -> tuple[float, Array, Array]:
        """Return the log-likelihood, its gradient, and the information of the parameters at `informed`.

        Those must not act on a Gaussian measurement.
        """
        loadings, at = self.structure.loadings, np.zeros(0, np.intp) if informed is None else informed
        if self.structure.singular and self.structure.least_shape(parameters) <= 0:
            return np.nan, np.zeros(len(parameters)), np.zeros((len(at), len(at)))
        matrix, jacobian = loadings(parameters), loadings.cell_jacobian(parameters)
        cells, slopes = matrix[0].size, jacobian[:, at]

        def add_up(number: int) -> tuple[Array, ...]:
            totals, gradient, hessian = np.zeros(2), np.zeros((len(matrix), cells)), np.zeros((len(at),) * 2)
            for found in self._groups(number, matrix, informed is not None, integration):
                totals += np.array([found.counts @ found.log_likelihood, found.n_rough])
                places, scores = found.posterior.scores(found.scores, found.counts)
                gradient[found.number, places] += scores
                if informed is not None:
                    first = found.number * cells + self.layout.remaining[0] * matrix.shape[2]
                    own = slopes[first : (found.number + 1) * cells].toarray()
                    hessian += self._hessian(found, own.reshape(-1, matrix.shape[2], len(at)))
            return totals, gradient.ravel(), hessian

        parts = map_chunks(add_up, range(len(self._slices)), self.n_jobs)
        (value, n_rough), by_cell, hessian = reduce(lambda a, b: tuple(map(add, a, b)), parts)
        self.rough = n_rough / len(self._subjects)
        if informed is not None:
            hessian += loadings.cell_curvature(parameters, by_cell, at)
        constant, gradient, _ = self._family_constants(parameters)
        return float(value + constant), gradient + by_cell @ jacobian, -hessian

    def scores_by_slice(self, parameters: Array) -> Iterator[tuple[slice, Array]]:
        """Yield runs of subjects, and the gradient of each one's own log-likelihood, unweighted."""
        loadings = self.structure.loadings
        matrix, jacobian = loadings(parameters), loadings.cell_jacobian(parameters)
        for number, some in enumerate(self._slices):
            out = self._family_scores(parameters, self._subjects.take(np.arange(some.start, some.stop)))
            for found in self._groups(number, matrix, False, None):
                places, scores = found.posterior.scores(found.scores)
                own = jacobian[found.number * matrix[0].size + places].T @ scores
                out[found.subject - some.start] += (np.sign(found.counts) * own).T
            yield some, out

    def own_effects(self, parameters: Array) -> Iterator[tuple[Index, Array]]:
        """Yield some subjects at a time, and the means of their `u` given their Gaussian measurements."""
        for number in range(len(self._slices)):
            tables, _, subject, _ = self._batches(number)[0]
            given = tables.gram, self._subjects.group[subject], self.structure.loadings(parameters)
            for own, posterior in given_gaussian_markers(self.layout, *given)[1]:
                yield subject[own], posterior.decomposition()[0][:, 1:, 0]

    def _groups(
        self, number: int, matrix: Array, with_hessians: bool, integration: Integration | None
    ) -> Iterator[IntegratedGroup]:
        rules = self._rules if integration is None else integration.rules(self._blocks)
        for tables, counts, subject, _ in self._batches(number):
            group = self._subjects.group[subject]
            remaining, posteriors = given_gaussian_markers(self.layout, tables.gram, group, matrix)
            each = np.ones(len(counts)) if with_hessians else None
            found = differentiate(tables, remaining, self._blocks, rules, each)
            for own, posterior in posteriors:
                value = posterior.log_likelihood + found.log_likelihood[own]
                results = value, found.scores[own], found.hessian[own], found.n_rough / len(posteriors)
                yield IntegratedGroup(group[own[0]], subject[own], counts[own], posterior, *results)

    def _hessian(self, found: IntegratedGroup, slopes: Array) -> Array:
        """Return the Hessian in parameters that move the remaining loadings by `slopes`, to first order."""
        random, (basis, factors), n = self.layout.random, found.posterior.decomposition(), len(found.counts)
        # Part of a change moves the coefficients along the directions that the kernels integrate over.
        moved = [
            np.tensordot(basis[:, :, 0], slopes, (1, 1)),
            np.tensordot(basis[:, :, 1:], slopes[random], (1, 1)),
        ]
        moves = np.hstack([each.reshape(n, -1, slopes.shape[2]) for each in moved])
        weighted = found.counts[:, None, None] * found.hessian @ moves
        hessian = np.tensordot(moves, weighted, ([0, 1], [0, 1]))
        # The rest adds independent normal noise to them, which counts through its variance alone.
        slope = found.scores[:, random]
        second = found.hessian[:, random[:, None], random] + slope[:, :, None] * slope[:, None]
        second *= found.counts[:, None, None]
        own = found.posterior.own_covariance(second.reshape(n, -1).T).reshape(
            *second.shape[1:], *slopes.shape[1:2] * 2
        )
        hessian += contract("aup,abuv,bvq->pq", slopes[random], own, slopes[random])
        for sign, along in (1, np.tensordot(factors, slopes[random], (1, 1))), (-1, moved[1]):
            hessian += sign * np.tensordot(along, second[:, None] @ along, ([0, 1, 2], [0, 1, 2]))
        return hessian
