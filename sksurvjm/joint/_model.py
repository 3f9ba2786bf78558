"""A joint model with values for its parameters, and the posterior that it gives each subject."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sksurvjm.exceptions import DataError, first_few
from sksurvjm.joint.kernels.arrays import Rules, Units
from sksurvjm.joint.kernels.scratch import with_scratch
from sksurvjm.joint.kernels.summaries import summarise
from sksurvjm.joint.likelihood._derivatives import batch_slices
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._time_rule import TimeRule
from sksurvjm.joint.likelihood._units import build_units, past_points
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.numerics import Array, map_chunks


class Uncertainty(NamedTuple):
    """The covariance of the estimates, as ``root @ root.T``, and a short step along each column of `root`."""

    root: Array
    steps: Array


class Posteriors(NamedTuple):
    """For each subject, given their measurements and survival so far."""

    log_likelihood: Array
    mean: Array  # (n, effects)
    covariance: Array  # (n, effects, effects)
    support_mass: Array  # (n, points of a discrete prior)
    exposure: Array  # (n, causes): the expected cumulative hazard since entry


@dataclass(frozen=True)
class Model:
    """`follow_up` is the longest in training, and 0 for a model that was not fitted."""

    structure: Structure
    parameters: Array
    integration: Integration
    uncertainty: Uncertainty | None = None
    follow_up: float = 0.0

    @cached_property
    def rules(self) -> Rules:
        return self.integration.rules(self.structure.n_effects)

    @cached_property
    def time_rule(self) -> TimeRule:
        return TimeRule(self.structure, self.integration.resolution, self.parameters)

    def time_scale(self, reach: Array) -> Array:
        """Return a length of time over which one panel follows the hazard, for each `reach`."""
        # A model that was not fitted has no clock of its own, so it allows for a reach that is far too long.
        return np.full(len(reach), self.follow_up) if self.follow_up else np.where(reach > 0, reach / 128, 1)

    def in_batches(
        self,
        work: Callable[[Subjects, slice], tuple[Array, ...]],
        subjects: Subjects,
        n_jobs: int | None,
        rows_each: int = 1,
    ) -> list[Array]:
        """Apply `work` to each batch of subjects and its place among them, and join the results."""
        slices = batch_slices(self.structure, len(subjects), rows_each)
        results = map_chunks(
            lambda part: work(subjects.take(np.arange(part.start, part.stop)), part), slices, n_jobs
        )
        joined = [np.concatenate(pieces) for pieces in zip(*results, strict=True)]
        # A log-likelihood of minus infinity leaves no posterior either.
        if not (known := (joined[0] > -np.inf).reshape(len(subjects), -1).all(axis=1)).all():
            raise DataError(
                f"The history of subjects {first_few(subjects.baseline.index[~known])} is too extreme for "
                "the model to give it any probability. Check their values and units; `check_support` lists "
                "those outside the training data."
            )
        return joined

    def standard_error(self, function: Callable[[Array], Array]) -> Array:
        """Return the delta-method standard error of a function of the parameters."""
        if self.uncertainty is None:
            raise ValueError("A model from from_parameters has no standard errors, so it gives no intervals.")
        moves = zip(self.uncertainty.root.T, self.uncertainty.steps, strict=True)
        slopes = (
            (function(self.parameters + step * move) - function(self.parameters - step * move)) / (2 * step)
            for move, step in moves
        )
        return np.sqrt(sum(slope**2 for slope in slopes))

    def posteriors(self, subjects: Subjects, n_jobs: int | None) -> Posteriors:
        """Return every subject's posterior."""

        def work(some: Subjects, _: slice) -> Posteriors:
            points = past_points(self.time_rule, some)
            units = build_units(self.structure, some, points)
            found = self.summarise(units, self.parameters)
            hazards = found.exposure[len(units.weight) - self.structure.n_causes * len(points.time) :]
            by_cause = hazards.reshape(self.structure.n_causes, -1) * ~some.past.pre_entry[points.span]
            exposure = [-np.bincount(points.subject, rows, minlength=len(some)) for rows in by_cause]
            return found._replace(exposure=np.column_stack(exposure))

        return Posteriors(*self.in_batches(work, subjects, n_jobs))

    def summarise(self, units: Units, parameters: Array) -> Posteriors:
        """Return the units' posteriors, with the mean term of each row in place of the exposure."""
        n, size, loadings = len(units.group), 1 + self.structure.n_effects, self.structure.loadings
        value, moments, rows = np.empty(n), np.empty((n, size, size)), np.empty(len(units.weight))
        mass = np.empty((n, self.rules.support_log_weights.size))
        problem = units, loadings(parameters), loadings.blocks, self.rules
        with_scratch(lambda scratch: summarise(scratch, *problem, value, moments, rows, mass))
        mean = moments[:, 1:, :1]
        covariance = moments[:, 1:, 1:] - mean * mean.transpose(0, 2, 1)
        factor = self.structure.factor(parameters)[units.group % len(self.structure.cholesky)]
        return Posteriors(
            value, (factor @ mean)[:, :, 0], factor @ covariance @ factor.transpose(0, 2, 1), mass, rows
        )

    def log_likelihood(self, subjects: Subjects, n_jobs: int | None) -> Array:
        """Return each subject's log-likelihood, given survival to their entry."""
        value = self.posteriors(subjects, n_jobs).log_likelihood
        for part, found in zip(self.structure.parts, subjects.measurements, strict=True):
            constant = part.family.constant(self.parameters[part.own], part.family.kind(found.value))[0]
            value += np.bincount(found.subject, constant + np.zeros(len(found.value)), minlength=len(value))
        if subjects.past.pre_entry.any():
            late, entrants = subjects.at_entry()
            value[late] -= self.posteriors(entrants, n_jobs).log_likelihood
        return value
