"""A joint model at work: it reads a cohort, and gives each subject a posterior."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from sksurvjm.cohort import Cohort, OutcomeTable, as_frame, read_outcome, split_cohort
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.inference import Covariance, delta_method
from sksurvjm.joint._record import JointRecord
from sksurvjm.joint.factors._layout import FactorLayout
from sksurvjm.joint.factors._posterior import given_gaussian_markers
from sksurvjm.joint.kernels import summarise
from sksurvjm.joint.kernels.arrays import Blocks, Integrands, Rules
from sksurvjm.joint.likelihood._integrands import build_integrands, follow_up_points
from sksurvjm.joint.likelihood._log_likelihood import batch_slices
from sksurvjm.joint.likelihood._onsets import averaged, possible_histories
from sksurvjm.joint.likelihood._time_quadrature import TimeQuadrature
from sksurvjm.joint.likelihood.extended._arrays import PaddedSubjects, pad_subjects
from sksurvjm.joint.likelihood.extended._measurements import SubjectLoadings
from sksurvjm.joint.likelihood.extended._posterior import WeightedPosterior, weighted_posteriors
from sksurvjm.joint.spec._measurements import log_jacobian
from sksurvjm.joint.spec._onsets import is_plain
from sksurvjm.joint.spec._reading import read_at_landmark, read_observed
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Index, map_chunks


class Posteriors(NamedTuple):
    """For each subject, given their measurements, events and survival so far."""

    log_likelihood: Array
    mean: Array  # (n, effects)
    covariance: Array  # (n, effects, effects), if it was asked for
    support_mass: Array  # (n, points of a discrete prior)
    exposure: Array  # (n, hazards): the expected cumulative hazard since entry


class Model:
    """A record, and what is derived from it."""

    def __init__(self, record: JointRecord, structure: Structure | None = None) -> None:
        self.record, self.parameters = record, record.parameters
        self.structure = structure or Structure(record.specification)
        # A model that was not fitted has no follow-up of its own.
        self.follow_up = record.training.follow_up if record.training else 0.0

    def __reduce__(self) -> tuple[type[Model], tuple[JointRecord]]:
        return Model, (self.record,)

    @cached_property
    def factor_layout(self) -> FactorLayout | None:
        return FactorLayout(self.structure) if self.structure.marker_by_marker else None

    @cached_property
    def blocks(self) -> Blocks:
        """The columns of the loadings that `problem` gives."""
        return (self.factor_layout or self.structure.loadings).blocks

    @cached_property
    def rules(self) -> Rules:
        return self.record.integration.rules(self.blocks)

    @cached_property
    def inferred(self) -> Index:
        """The positions of the parameters that have standard errors."""
        return np.arange(len(self.parameters)) if self.record.inferred is None else self.record.inferred

    def covariance(self, at: Index) -> Covariance:
        """Return the covariance of the parameters at some positions; NaN for those that have none."""
        whole, place = self.record.covariance, np.full(len(self.parameters), -1)
        place[self.inferred] = np.arange(len(self.inferred))
        place, known = place[at], place[at] >= 0
        matrix = np.where(known[:, None] & known, whole.matrix[np.ix_(place, place)], np.nan)
        return Covariance(matrix, whole.kind, np.where(known, whole.df[place], np.inf))

    @cached_property
    def time_quadrature(self) -> TimeQuadrature:
        return TimeQuadrature(self.structure, self.record.integration.resolution, self.parameters)

    def at_landmark(self, X: Cohort) -> JointSubjects:
        """Read subjects as they are known at their own landmarks."""
        cohort = as_frame(X)
        if not len(cohort):
            raise DataError("X has no subjects.")
        return read_at_landmark(self.record.specification, *split_cohort(cohort))

    def observed(self, X: Cohort, y: OutcomeTable) -> JointSubjects:
        """Read subjects as they were followed to their exit."""
        baseline, history = split_cohort(as_frame(X))
        return read_observed(
            self.record.specification,
            baseline,
            history,
            read_outcome(y, baseline.index, history),
            is_plain(self.structure),
        )

    def time_scale(self, reach: Array) -> Array:
        """Return a length of time over which one panel follows the hazard, for each `reach`."""
        origin = self.structure.origin
        if self.follow_up:
            return np.full(len(reach), self.follow_up - origin)
        # With no clock of its own, the model allows for a reach that is far too long.
        return np.where(reach > origin, (reach - origin) / 128, 1)

    def problem(self, integrands: Integrands, parameters: Array) -> tuple[Integrands, Array, Blocks, Rules]:
        """Return the first arguments of the kernels."""
        loadings = self.loadings(parameters, integrands.group)
        if layout := self.factor_layout:
            loadings, _ = given_gaussian_markers(layout, integrands.gram, integrands.group, loadings)
            integrands = layout.for_kernels(integrands)
        return integrands, loadings, self.blocks, self.rules

    def loadings(self, parameters: Array, group: Index, extra: bool = False) -> Array:
        """Return the loadings, or the `extra` ones, of every group as far as `group` needs them."""
        loadings = self.structure.extra_loadings if extra else self.structure.loadings
        return np.concatenate([loadings(values) for values in self._variants(parameters, group)])

    def padded(self, subjects: JointSubjects) -> list[PaddedSubjects]:
        """Lay out subjects for the integrals of an extended model."""
        return list(pad_subjects(self.time_quadrature, subjects))

    def weighted_posteriors(
        self, padded: list[PaddedSubjects], parameters: Array, n_spare: int = 0, coarse: bool = False
    ) -> Iterator[WeightedPosterior]:
        """Yield the posteriors of an extended model, for a few subjects at a time.

        Any `parameters` but the model's own array are taken to be for a derivative, after a call with that.
        They get fewer nodes, which follow the parameters smoothly. So few are also enough for a `coarse`
        mean.
        """
        group, own = np.concatenate([some.group for some in padded]), parameters is self.parameters
        loadings = SubjectLoadings(self.loadings(parameters, group), self.loadings(parameters, group, True))
        n_nodes = max(
            self.record.integration.n_samples
            // (4 if self.structure.n_noise else 1)
            // (8 if coarse or not own else 1),
            64,
        )
        return weighted_posteriors(self.structure, padded, loadings, int(n_nodes), own, n_spare)

    def factors(self, parameters: Array, group: Index) -> Array:
        """Return each subject's `L`, by which their random effects are ``L @ u``."""
        factors = np.array([self.structure.factor(values) for values in self._variants(parameters, group)])
        if factors.shape[:2] == (1, 1):
            return np.broadcast_to(factors[0], (len(group), *factors.shape[2:]))
        return factors[group // self.structure.loadings.shape[0], group % factors.shape[1]]

    def _variants(self, parameters: Array, group: Index) -> list[Array]:
        """Return the parameters and, if a level is unseen, those that average strata, groups and both."""
        structure, specification = self.structure, self.record.specification
        if group.max(initial=0) < structure.loadings.shape[0]:
            return [parameters]
        variants = np.tile(parameters, (4, 1))
        for hazard in structure.rates:
            variants[1::2, hazard.base] = specification.strata.shares @ parameters[hazard.base]
        if specification.groups.size == 1:
            return list(variants)
        factors = structure.factor(parameters) * np.sqrt(specification.groups.shares)[:, None, None]
        average = np.linalg.qr(np.hstack(list(factors)).T).R.T
        # Whole columns of a factor can change sign freely; fixed signs keep it smooth in the parameters.
        average *= np.where(np.diag(average) < 0, -1, 1)
        free = structure.cholesky[0] >= 0
        variants[2:, structure.cholesky[:, free]] = average[free]
        return list(variants)

    def in_batches(
        self,
        work: Callable[[JointSubjects, slice], tuple[NDArray[Any], ...]],
        subjects: JointSubjects,
        n_jobs: int | None,
        rows_each: int = 1,
    ) -> list[NDArray[Any]]:
        """Apply `work` to each batch of subjects and its place among them, and join the results."""
        slices = batch_slices(self.structure, len(subjects), rows_each)
        results = map_chunks(
            lambda part: work(subjects.take(np.arange(part.start, part.stop)), part), slices, n_jobs
        )
        joined = [np.concatenate(pieces) for pieces in zip(*results, strict=True)]
        # A log-likelihood of minus infinity leaves no posterior either.
        if not (known := (joined[0] > -np.inf).reshape(len(subjects), -1).all(axis=1)).all():
            raise DataError(
                f"The history of subjects {first_few(subjects.ids[~known])} is too extreme for the model to "
                "give it any probability. Check their values and units; `check_support` lists those outside "
                "the training data."
            )
        return joined

    def covariance_root(self) -> Array:
        """Return uncorrelated moves of one standard error, as columns; parameters with no error stay put."""
        root = np.zeros((len(self.parameters), len(self.inferred)))
        root[self.inferred] = self.record.covariance.root()
        return root

    def standard_error(self, function: Callable[[Array], Array]) -> Array:
        """Return the delta-method standard error of a function of the parameters."""
        root = self.covariance_root()
        assert self.record.training is not None
        return delta_method(function, self.parameters, root, self.record.training.steps)

    def posteriors(self, subjects: JointSubjects, n_jobs: int | None, covariance: bool = False) -> Posteriors:
        """Return every subject's posterior."""
        if subjects.unwatched is not None:
            each, onsets = possible_histories(self.time_quadrature, subjects)
            found = self.posteriors(each, n_jobs, covariance)
            value, average = onsets.posterior(found.log_likelihood)
            mean, spread = average @ found.mean, found.covariance
            if covariance:
                apart = found.mean - mean[onsets.owner]
                spread = spread + apart[:, :, None] * apart[:, None]
            return Posteriors(
                value, mean, *(averaged(average, own) for own in (spread, found.support_mass, found.exposure))
            )

        def work(some: JointSubjects, _: slice) -> Posteriors:
            if self.structure.extended:
                return self._extended_posteriors(some)
            points = follow_up_points(self.time_quadrature, some)
            integrands = build_integrands(self.structure, some, points)
            found = self.summarise(integrands, self.parameters, covariance)
            hazard, point = np.nonzero(points.at_risk.T)
            terms = (
                found.exposure[len(integrands.weight) - len(point) :]
                * ~some.past.pre_entry[points.span[point]]
            )
            size = len(self.structure.rates)
            exposure = -np.bincount(points.subject[point] * size + hazard, terms, len(some) * size)
            return found._replace(
                exposure=exposure.reshape(-1, size)[:, : len(self.structure.hazards)].astype(np.float64)
            )

        return Posteriors(*self.in_batches(work, subjects, n_jobs))

    def _extended_posteriors(self, subjects: JointSubjects) -> Posteriors:
        structure, n, size = self.structure, len(subjects), 1 + self.structure.n_independent
        value, moments, places = np.empty(n), np.empty((n, size, size)), np.arange(len(structure.hazards))
        # Inside an event's interval, the slopes of its hazard add up to 1 less the cumulative hazard.
        inside = structure.ended(subjects.past) & subjects.past.uncertain
        exposure = np.column_stack([np.bincount(subjects.past.subject, own, n) for own in inside]).astype(
            np.float64
        )
        for posterior in self.weighted_posteriors(self.padded(subjects), self.parameters):
            own, sums = posterior.subjects.position, posterior.moments()
            value[own], moments[own] = (
                posterior.log_likelihood,
                sums.second[..., :size, :size].sum(axis=1),
            )
            exposure[own] -= np.einsum(
                "nr,nrh->nh", sums.by_linear[..., 0], posterior.subjects.rate[..., None] == places
            )
        centre, factor = moments[:, 1:, :1], self.factors(self.parameters, subjects.group)
        spread = factor @ (moments[:, 1:, 1:] - centre * centre.mT) @ factor.mT
        return Posteriors(value, (factor @ centre)[:, :, 0], spread, np.zeros((n, 0)), exposure)

    def summarise(self, integrands: Integrands, parameters: Array, covariance: bool = False) -> Posteriors:
        """Return the units' posteriors, with the mean term of each row in place of the exposure."""
        group, n, size = integrands.group, len(integrands.group), self.structure.n_effects
        loadings, spread = self.loadings(parameters, group), np.zeros((n, size * covariance, size))
        if layout := self.factor_layout:
            loadings, priors = given_gaussian_markers(layout, integrands.gram, group, loadings)
            integrands = layout.for_kernels(integrands)
        value, moments, rows, mass = summarise(integrands, loadings, self.blocks, self.rules)
        if layout:
            mean, factor = np.empty((n, size)), self.structure.factor(parameters)[0]
            for own, prior in priors:
                value[own] += prior.log_likelihood
                mean[own], spread[own] = prior.random_effects(factor, moments[own], covariance)
            return Posteriors(value, mean, spread, mass, rows)
        centre, factor = moments[:, 1:, :1], self.factors(parameters, group)
        if covariance:
            spread = factor @ (moments[:, 1:, 1:] - centre * centre.mT) @ factor.mT
        return Posteriors(value, (factor @ centre)[:, :, 0], spread, mass, rows)

    def log_likelihood(self, subjects: JointSubjects, n_jobs: int | None) -> Array:
        """Return each subject's log-likelihood, given how they reached their entry."""
        value = self.posteriors(subjects, n_jobs).log_likelihood
        for part, found in zip(self.structure.parts, subjects.measurements, strict=True):
            constant = part.family.constant(self.parameters[part.own], part.family.kind(found.value))[0]
            constant = constant + log_jacobian(part.marker, part.family, found)
            value += np.bincount(found.subject, constant, minlength=len(value))
        if subjects.past.pre_entry.any():
            late, entrants = subjects.at_entry()
            value[late] -= self.posteriors(entrants, n_jobs).log_likelihood
        return np.where((subjects.event > 0) & (subjects.end <= self.structure.origin), -np.inf, value)


class HasModel:
    """Base of the estimator's groups of methods."""

    _model: Model
    n_jobs: int | None

    def _fitted(self) -> Model:
        check_is_fitted(self, "record_")
        return self._model
