"""The joint log-likelihood of a cohort, with its gradient and observed information.

The kernels integrate over each subject's random effects, and differentiate in the *loadings*: the matrix that
turns standard normal random effects into the coefficients of each marker's mean and each log hazard. Here
their results are added over batches of subjects, and the chain rule gives derivatives in the parameters.
"""

from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.joint.kernels import differentiate, prepare
from sksurvjm.joint.kernels.arrays import Blocks, Integrands, Plain, Rules
from sksurvjm.joint.kernels.layout import GROUP, Tables
from sksurvjm.joint.kernels.units import Derivatives
from sksurvjm.joint.likelihood._integrands import build_integrands, follow_up_points
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._onsets import Onsets, possible_histories
from sksurvjm.joint.likelihood._time_quadrature import TimeQuadrature
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Index, chunk_slices, map_chunks

# Batches are kept between passes up to this many bytes; the rest are built again on each pass.
KEPT_BYTES = 2**30


class IntegrandBatch(NamedTuple):
    """Some subjects' integrands as the kernels read them, with each one's weight and subject.

    The weights in `counts` are negative for the probability of surviving to a delayed entry, by which a
    subject's likelihood is divided.
    """

    tables: Tables[Plain]
    counts: Array
    subject: Index
    onsets: Onsets | None = None  # if the integrands are those of the subjects' possible histories

    @property
    def group(self) -> Index:
        """Each subject's group of loadings."""
        group = self.tables.units[:, GROUP]
        return group if self.onsets is None else group[np.diff(self.onsets.owner, prepend=-1) > 0]

    def differentiate(self, loadings: Array, blocks: Blocks, rules: Rules, hessian: bool) -> Derivatives:
        """Return each subject's log-likelihood and scores, and perhaps their weighted sum's Hessian."""
        method = differentiate if self.onsets is None else self.onsets.differentiate
        return method(self.tables, loadings, blocks, rules, self.counts if hessian else None)


def batch_slices(structure: Structure, n: int, rows_each: int = 1) -> list[slice]:
    """Cut `n` subjects into batches of a fraction of a second, so that Ctrl-C is prompt."""
    largest = int(np.clip(2048 * (40 / structure.loadings.n_entries) ** 2, 256, 2048))
    if structure.marker_by_marker:
        largest = int(np.clip(2**24 // structure.n_effects**2, 32, 512))
    return chunk_slices(n, max(min(largest, max(-(-n // 2), 64), 2**19 // rows_each), 1))


class JointLikelihood:
    """The sum over subjects of ``log P(measurements, exit) - log P(survival to entry)``.

    The quadrature over time is fixed when this is built: `integration` sets its resolution, and the
    parameters `near` say how steep a Weibull baseline is at 0. Each call may name another rule for the random
    effects, so that a search can mix cheap and exact evaluations. One that is called once need not `keep`
    its batches.

    Attributes
    ----------
    integrals : ndarray
        The logarithm of each integral in the last call, times its count.
    rough : float
        The share of them that were sampled, or had fewer nodes than their error bound needs.
    n_nodes : float
        Their mean number of nodes.
    """

    def __init__(
        self,
        structure: Structure,
        subjects: JointSubjects,
        weight: Array,
        integration: Integration,
        n_jobs: int | None,
        near: Array | None = None,
        keep: bool = True,
    ) -> None:
        self.structure, self.n_jobs = structure, n_jobs
        self.integrals, self.rough, self.n_nodes = np.zeros(0), 0.0, 0.0
        self._subjects, self._weight, self._integration = subjects, weight, integration
        self._rules = integration.rules(self._blocks)
        self._time_quadrature = TimeQuadrature(structure, integration.resolution, near)
        self._slices = batch_slices(structure, len(subjects))
        self._kept: dict[int, list[IntegrandBatch]] = {}
        self._room, self._kinds = KEPT_BYTES * keep, []
        for part, found in zip(structure.parts, subjects.measurements, strict=True):
            codes, kinds = pd.factorize(part.family.kind(found.value))
            self._kinds.append((kinds, np.bincount(codes, weight[found.subject], minlength=len(kinds))))

    @property
    def _blocks(self) -> Blocks:
        return self.structure.loadings.blocks

    def __call__(
        self, parameters: Array, integration: Integration | None = None, with_information: bool = True
    ) -> tuple[float, Array, Array]:
        """Return the log-likelihood, its gradient, and the information (valid only `with_information`)."""
        if self.structure.singular and self.structure.least_shape(parameters) <= 0:
            # The cumulative hazard is infinite, which no sum over points would show.
            return np.nan, np.zeros(len(parameters)), np.zeros((len(parameters), len(parameters)))
        value, gradient, information = self._integrate(parameters, integration, with_information)
        constant, slope, curvature = self._family_constants(parameters)
        return float(value + constant), gradient + slope, information - np.diag(curvature)

    def _integrate(
        self, parameters: Array, integration: Integration | None, with_information: bool
    ) -> tuple[float, Array, Array]:
        """Return the same for the integrals over the random effects alone."""
        loadings = self.structure.loadings
        matrix, groups = loadings(parameters), np.arange(loadings.shape[0])[:, None]
        rules = self._rules if integration is None else integration.rules(loadings.blocks)

        def add_up(number: int) -> tuple[Any, ...]:
            sums = []
            for batch in self._batches(number):
                with np.errstate(all="ignore"):
                    found = batch.differentiate(matrix, loadings.blocks, rules, with_information)
                    gradient = (batch.counts * (batch.group == groups)) @ found.scores
                    sums.append(([batch.counts * found.log_likelihood], gradient, *found[2:]))
            return reduce(_plus, sums)

        parts = map_chunks(add_up, range(len(self._slices)), self.n_jobs)
        integrals, gradient, hessian, n_rough, n_nodes = reduce(_plus, parts)
        self.integrals = np.concatenate(integrals)
        value, n = self.integrals.sum(), len(self.integrals)
        self.rough, self.n_nodes = n_rough / n, n_nodes / n
        gradient, hessian = loadings.chain(parameters, gradient, hessian)
        return value, gradient, -hessian

    def _family_constants(self, parameters: Array) -> tuple[float, Array, Array]:
        """Return the part of the log densities that no random effect enters, and two derivatives of it."""
        value, slope, curvature = 0.0, np.zeros(len(parameters)), np.zeros(len(parameters))
        for marker, (kinds, counts) in zip(self.structure.parts, self._kinds, strict=True):
            constant, first, second = marker.family.constant(parameters[marker.own], kinds)
            value += np.sum(counts * constant)
            slope[marker.own] = np.sum(counts[:, None] * first, axis=0)
            curvature[marker.own] = np.sum(counts[:, None] * second, axis=0)
        return value, slope, curvature

    def _family_scores(self, parameters: Array, subjects: JointSubjects) -> Array:
        """Return each subject's gradient of that part."""
        out = np.zeros((len(subjects), len(parameters)))
        for marker, found in zip(self.structure.parts, subjects.measurements, strict=True):
            first = marker.family.constant(parameters[marker.own], marker.family.kind(found.value))[1]
            np.add.at(out, (found.subject[:, None], marker.own), first)
        return out

    def scores(self, parameters: Array) -> Array:
        """Return the gradient of each subject's own log-likelihood, given survival to entry; unweighted."""
        loadings, out = self.structure.loadings, self._family_scores(parameters, self._subjects)
        matrix, jacobian = loadings(parameters), loadings.jacobian(parameters)

        def fill(number: int) -> None:
            for batch in self._batches(number):
                scores = batch.differentiate(matrix, loadings.blocks, self._rules, False).scores
                for group in np.unique(batch.group):
                    own = batch.group == group
                    out[batch.subject[own]] += (
                        np.sign(batch.counts[own, None]) * scores[own] @ jacobian[group]
                    )

        list(map_chunks(fill, range(len(self._slices)), self.n_jobs))
        return out

    def _lay_out(self, integrands: Integrands) -> Tables[Plain]:
        return prepare(integrands, self._blocks, self._rules)

    def _batches(self, number: int) -> list[IntegrandBatch]:
        """Return one slice of the subjects' integrands, and those of any late entrants among them."""
        if number in self._kept:
            return self._kept[number]
        chosen = np.arange(self._slices[number].start, self._slices[number].stop)
        subjects, weight = self._subjects.take(chosen), self._weight[chosen]
        parts = [(subjects, weight, chosen)]
        if subjects.past.pre_entry.any():
            late, entrants = subjects.at_entry()
            parts.append((entrants, -weight[late], chosen[late]))
        batches = []
        for recorded, counts, subject in parts:
            some, onsets = (
                (recorded, None)
                if recorded.unwatched is None
                else possible_histories(self._time_quadrature, recorded)
            )
            integrands = build_integrands(self.structure, some, follow_up_points(self._time_quadrature, some))
            batches.append(IntegrandBatch(self._lay_out(integrands), counts, subject, onsets))
        if (number + 1) * sum(array.nbytes for batch in batches for array in batch.tables) < self._room:
            self._kept[number] = batches
        return batches


def _plus(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(add, a, b))
