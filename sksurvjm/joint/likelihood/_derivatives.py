"""The joint log-likelihood of a cohort, with its gradient and information."""

from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.joint.kernels.arrays import Units
from sksurvjm.joint.kernels.derivatives import add_derivatives
from sksurvjm.joint.kernels.scratch import with_scratch
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._time_rule import TimeRule
from sksurvjm.joint.likelihood._units import build_units, past_points
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.numerics import Array, Index, chunk_slices, map_chunks

# Batches are kept between passes up to this many bytes; the rest are built again on each pass.
_KEPT_BYTES = 2**30


class Batch(NamedTuple):
    """Units, and how often each counts: negatively for the probability of surviving to entry."""

    units: Units
    counts: Array
    subject: Index


def batch_slices(structure: Structure, n: int, rows_each: int = 1) -> list[slice]:
    """Cut `n` subjects into batches of a fraction of a second, so that Ctrl-C is prompt."""
    largest = int(np.clip(2048 * (40 / structure.loadings.n_entries) ** 2, 64, 2048))
    return chunk_slices(n, max(min(largest, max(-(-n // 2), 64), 2**19 // rows_each), 1))


class Likelihood:
    """The sum over subjects of ``log P(measurements, exit) - log P(survival to entry)``.

    The time integrals are laid out for parameters like those in `near`.

    Attributes
    ----------
    n_rough : int
        How many integrals of the last call were sampled, or had fewer nodes than their error bound needs.
    """

    def __init__(
        self,
        structure: Structure,
        subjects: Subjects,
        weight: Array,
        integration: Integration,
        n_jobs: int | None,
        near: Array | None = None,
    ) -> None:
        self.structure, self.n_jobs, self.n_rough = structure, n_jobs, 0
        self.rules = integration.rules(structure.n_effects)
        self._subjects, self._weight = subjects, weight
        self._time_rule = TimeRule(structure, integration.resolution, near)
        self._slices = batch_slices(structure, len(subjects))
        self._kept: dict[int, list[Batch]] = {}
        self._kinds = []
        for part, found in zip(structure.parts, subjects.measurements, strict=True):
            codes, kinds = pd.factorize(part.family.kind(found.value))
            self._kinds.append((kinds, np.bincount(codes, weight[found.subject], minlength=len(kinds))))

    def __call__(self, parameters: Array) -> tuple[float, Array, Array]:
        """Return the value, the gradient and the information."""
        loadings = self.structure.loadings
        if self.structure.singular and self.structure.least_shape(parameters) <= 0:
            # The cumulative hazard is infinite, which no sum over points would show.
            return np.nan, np.zeros(len(parameters)), np.zeros((len(parameters), len(parameters)))
        matrix, shape = loadings(parameters), (loadings.shape[0], loadings.n_entries)

        def add_up(number: int, scratch: Array) -> tuple[Any, ...]:
            value, rough, gradient, hessian = 0.0, 0, np.zeros(shape), np.zeros((*shape, shape[1]))
            for units, counts, _ in self._batches(number):
                scores = np.empty((len(counts), loadings.n_entries))
                part = add_derivatives(
                    scratch, units, counts, matrix, loadings.blocks, self.rules, scores, hessian
                )
                gradient += (counts * (units.group == np.arange(shape[0])[:, None])) @ scores
                value, rough = value + part[0], rough + part[1]
            return value, rough, gradient, hessian

        parts = map_chunks(
            lambda number: with_scratch(partial(add_up, number)), range(len(self._slices)), self.n_jobs
        )
        value, self.n_rough, gradient, hessian = reduce(lambda a, b: tuple(map(add, a, b)), parts)
        gradient, hessian = loadings.chain(parameters, gradient, hessian)
        for marker, (kinds, counts) in zip(self.structure.parts, self._kinds, strict=True):
            constant, first, second = marker.family.constant(parameters[marker.own], kinds)
            value += np.sum(counts * constant)
            gradient[marker.own] += np.sum(counts[:, None] * first, axis=0)
            hessian[marker.own, marker.own] += np.sum(counts[:, None] * second, axis=0)
        return float(value), gradient, -hessian

    def scores(self, parameters: Array) -> Array:
        """Return the gradient of each subject's own log-likelihood, given survival to entry; unweighted."""
        loadings, out = self.structure.loadings, np.zeros((len(self._subjects), len(parameters)))
        matrix, jacobian = loadings(parameters), loadings.jacobian(parameters)
        hessian = np.zeros((len(matrix), loadings.n_entries, loadings.n_entries))
        for number in range(len(self._slices)):
            for units, counts, subject in self._batches(number):
                scores = np.empty((len(counts), loadings.n_entries))
                problem = units, counts, matrix, loadings.blocks, self.rules, scores, hessian
                with_scratch(lambda scratch: add_derivatives(scratch, *problem))  # noqa: B023
                for group in np.unique(units.group):
                    own = units.group == group
                    out[subject[own]] += np.sign(counts[own, None]) * scores[own] @ jacobian[group]
        for marker, found in zip(self.structure.parts, self._subjects.measurements, strict=True):
            first = marker.family.constant(parameters[marker.own], marker.family.kind(found.value))[1]
            np.add.at(out, (found.subject[:, None], marker.own), first)
        return out

    def _batches(self, number: int) -> list[Batch]:
        if number in self._kept:
            return self._kept[number]
        chosen = np.arange(self._slices[number].start, self._slices[number].stop)
        subjects, weight = self._subjects.take(chosen), self._weight[chosen]
        parts = [(subjects, weight, chosen)]
        if subjects.past.pre_entry.any():
            late, entrants = subjects.at_entry()
            parts.append((entrants, -weight[late], chosen[late]))
        batches = [
            Batch(build_units(self.structure, some, past_points(self._time_rule, some)), *rest)
            for some, *rest in parts
        ]
        if (number + 1) * sum(array.nbytes for batch in batches for array in batch.units) < _KEPT_BYTES:
            self._kept[number] = batches
        return batches
