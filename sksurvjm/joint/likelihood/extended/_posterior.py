"""Each subject's posterior as weighted nodes, by importance sampling from a normal approximation."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.kernels.batched import evaluate_rows
from sksurvjm.joint.kernels.lanes import WIDTH
from sksurvjm.joint.likelihood.extended._arrays import PaddedSubjects
from sksurvjm.joint.likelihood.extended._measurements import (
    SubjectLoadings,
    measurement_quadratic,
    noise_levels,
    normal_components,
)
from sksurvjm.joint.likelihood.extended._rules import noise_rule, normal_rule, normal_sample
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.numerics import Array

# The nodes correct for a centre that is off, so the mode need not be found to more than this.
_MODE_DECREMENT, _MOST_STEPS = 0.03, 100
# One for each lane. Newton's method comes down an exponential one unit at a time, hence the long ones.
_STEP_LENGTHS = np.array([0.0, 1.0, 1 / 256, 1 / 16, 1 / 4, 0.6, 2.0, 8.0])
# Arrays of about this many numbers stay in the processor's cache, and are long enough to hide Python's work.
_AT_ONCE = 150_000


class RowValues(NamedTuple):
    """The rows' log-likelihood at some nodes. Arrays broadcast to (n, components, rows, nodes)."""

    total: Array  # summed over the rows
    slope: Array  # its derivative in each row's predictor
    curvature: Array
    functions: list[Array]
    input_slopes: list[Array]  # the predictors' derivative in each input of the functions


class RowPredictors:
    """The rows' predictors as functions of `t`: a linear part, plus weighted functions of linear inputs."""

    def __init__(self, structure: Structure, subjects: PaddedSubjects, loadings: SubjectLoadings) -> None:
        functions, rows, n_features = structure.functions, structure.extra_rows, len(structure.features)
        self.subjects, self.functions = subjects, functions
        self.linear = (subjects.design @ loadings.main)[:, None]
        self.inputs = []
        for k, one in enumerate(functions.inputs):
            matrix = np.zeros((*subjects.design.shape[:2], 1 + structure.n_normals))
            matrix[..., : self.linear.shape[3]] = (
                subjects.features @ loadings.extra[:, k * n_features : (k + 1) * n_features]
            )
            if one.process is not None:
                sd = loadings.extra[:, rows.process_sd + one.process, 0, None, None]
                matrix[..., structure.motion_normals(one.process)] = sd * subjects.motion[:, k]
            self.inputs.append(matrix[:, None])
        terms = subjects.modifiers * loadings.extra[:, None, rows.coef :, 0]
        self.weights = [
            terms[..., functions.function == f].sum(axis=2)[:, None, :, None]
            for f in range(len(functions.labels))
        ]

    def __call__(self, t: Array, with_curvature: bool = False) -> RowValues:
        """Evaluate the rows at nodes of shape (n, components, len(t), nodes)."""
        x, subjects = self.linear @ t[:, :, : self.linear.shape[3]], self.subjects
        values, slopes = self.functions.with_slopes([matrix @ t for matrix in self.inputs], self.weights)
        for weight, value in zip(self.weights, values, strict=True):
            x += weight * value
        if x.shape[3] == 1:
            x = x.repeat(WIDTH, axis=3)
        found = evaluate_rows(x, subjects.terms, subjects.data[0], subjects.n_events, with_curvature)
        return RowValues(*found, values, slopes)

    def approximation(self, point: Array, found: RowValues, lane: Array) -> Array:
        """Return `T`, for which ``t' T t / 2`` follows the rows' log-likelihood near a point.

        The point is one `lane` of the nodes that were evaluated. As in the method of Gauss and Newton, the
        curvature of the functions is left out, so the approximation is always concave.
        """

        def at_point(values: Array) -> Array:
            return values[np.arange(len(lane)), 0, :, lane * (values.shape[3] > 1)][..., None]

        jacobian = np.zeros((*self.subjects.design.shape[:2], point.shape[1]))
        jacobian[..., : self.linear.shape[3]] = self.linear[:, 0]
        for matrix, slope in zip(self.inputs, found.input_slopes, strict=True):
            jacobian += at_point(slope) * matrix[:, 0]
        jacobian[..., 0] = 0
        curvature = at_point(found.curvature)
        site = jacobian.mT @ (curvature * jacobian)
        site[:, 0] = site[:, :, 0] = (jacobian.mT @ at_point(found.slope) - site @ point[..., None])[..., 0]
        return site


class WeightedPosterior:
    """Some subjects' posteriors of `t`.

    Without a `search`, the nodes are placed by one Newton step from where the last search ended. They then
    move smoothly with the parameters, as differences need. The nodes also span `n_spare` more standard
    normals, for a Brownian motion's future.

    Attributes
    ----------
    log_likelihood : ndarray of shape (n,)
        Without the families' constants.
    nodes : ndarray of shape (n, components, len(t), nodes)
    mass : ndarray of shape (n, components, nodes)
    spare : ndarray of shape (n_spare, nodes)
    """

    def __init__(
        self,
        structure: Structure,
        subjects: PaddedSubjects,
        loadings: SubjectLoadings,
        n_nodes: int,
        search: bool,
        n_spare: int = 0,
    ) -> None:
        self.structure, self.subjects, self.loadings = structure, subjects, loadings
        self.levels, log_weights = noise_levels(structure, subjects, loadings, n_nodes, search)
        quadratic, self.markers = measurement_quadratic(structure, subjects, loadings, self.levels)
        events = subjects.linear[:, None] @ loadings.main
        quadratic[..., 0, : events.shape[2]] += events
        quadratic[..., : events.shape[2], 0] += events
        self.predictors, middle = RowPredictors(structure, subjects, loadings), [self.levels.shape[1] // 2]
        if search:
            self.site = self._find_mode(quadratic[:, middle], self.levels[:, middle])
        else:
            found = self.predictors(subjects.mode[:, None, :, None], True)
            self.site = self.predictors.approximation(subjects.mode, found, np.zeros(len(subjects), np.intp))
        self.normal = normal_components(quadratic + self.site[:, None], self.levels)

        given, free = self.levels.shape[2], self.normal.root.shape[2]
        normals, self.spare, log_rule = _normals(free, n_spare, n_nodes)
        # With a leading 1 among the normals, one product gives the nodes.
        affine = np.zeros((*self.normal.centre.shape, 1 + free))
        affine[..., 0], affine[..., given:, 1:] = (
            self.normal.centre,
            self.normal.root * subjects.signs[:, None, None, given:],
        )
        self.nodes = (affine.reshape(-1, 1 + free) @ normals).reshape(*affine.shape[:3], -1)
        self.rows = self.predictors(self.nodes)
        left_out = (
            self.rows.total - np.einsum("nsak,nsak->nsk", self.nodes, self.site[:, None] @ self.nodes) / 2
        )
        log_mass = left_out + log_rule + (log_weights + self.normal.log_mass)[..., None]
        peak = log_mass.max(axis=(1, 2), keepdims=True)
        # Exact zeros keep the huge terms of a hopeless node out of every later sum.
        mass = np.where(log_mass - peak < -200, 0, np.exp(log_mass - peak))
        total = mass.sum(axis=(1, 2), keepdims=True)
        self.mass, self.log_likelihood = mass / total, (peak + np.log(total))[:, 0, 0]

    def _find_mode(self, quadratic: Array, levels: Array) -> Array:
        """Move the subjects' `mode` to that of one component, and return the rows' approximation there.

        Each lane tries another length of the step. The first step leads back to 0, in case the last mode was
        for very different parameters.
        """
        everyone, given = np.arange(len(levels)), levels.shape[2]
        point, prior = np.hstack([levels[:, 0], self.subjects.mode[:, given:]]), np.eye(quadratic.shape[2])
        step, moving = np.hstack([0 * levels[:, 0], -point[:, given:]]), np.ones(len(levels), bool)
        for number in range(_MOST_STEPS):
            tried = (point[..., None] + step[..., None] * _STEP_LENGTHS)[:, None]
            found = self.predictors(tried, True)
            height = found.total + np.sum(tried * ((quadratic - prior) @ tried), axis=2) / 2
            best = np.argmax(np.where(np.isnan(height[:, 0]), -np.inf, height[:, 0]), axis=1)
            point = tried[everyone, 0, :, best]
            site = self.predictors.approximation(point, found, best)
            total = quadratic + site[:, None]
            step = normal_components(total, levels).centre[:, 0] - point
            decrement = np.einsum("na,nab,nb->n", step, prior - total[:, 0], step)
            moving &= (decrement > _MODE_DECREMENT) & ((best > 0) | (number == 0))
            if not moving.any():
                break
            step[~moving] = 0
        # The noise levels keep the place from which their own search made its last step.
        self.subjects.mode[:, given:] = np.where(np.isfinite(point[:, given:]), point[:, given:], 0)
        return site

    @cached_property
    def weighted_nodes(self) -> Array:
        """The nodes times their mass, of shape (n, components, nodes, len(t))."""
        return (self.nodes * self.mass[:, :, None]).mT

    @cached_property
    def row_moments(self) -> list[Array]:
        """The mean of `t` times the rows' derivative in their linear part, and then in each input."""
        slope, plain = self.rows.slope, self.rows.slope @ self.weighted_nodes
        return [
            plain,
            *(
                each * plain if each.shape[3] == 1 else (each * slope) @ self.weighted_nodes
                for each in self.rows.input_slopes
            ),
        ]

    @cached_property
    def plain_moments(self) -> Array:
        """``E[t t']`` as the nodes give it, by component, each times the component's probability."""
        return self.nodes @ self.weighted_nodes

    @cached_property
    def moments(self) -> Array:
        """`plain_moments`, with far less error.

        Precise measurements magnify any error in these. By Stein's identity, each component's moments are
        those of its normal approximation, plus a correction that holds only the gradient of what that left
        out.
        """
        given, (centre, root, _) = self.levels.shape[2], self.normal
        pull = -self.site[:, None] @ self.plain_moments
        for matrix, moments in zip(
            [self.predictors.linear, *self.predictors.inputs], self.row_moments, strict=True
        ):
            pull[:, :, : matrix.shape[3]] += matrix.mT @ moments
        covariance, share = root @ root.mT, self.plain_moments[..., :1, :1]
        pull = covariance @ pull[:, :, given:]
        half = share / 2 * centre[..., None] * centre[:, :, None]
        half[:, :, given:] += pull[..., :1] * centre[:, :, None]
        half[..., given:, given:] += (
            share * covariance + pull[..., given:] - pull[..., :1] * centre[:, :, None, given:]
        ) / 2
        return half + half.mT


def _normals(free: int, n_spare: int, n_nodes: int) -> tuple[Array, Array, Array]:
    """Return the nodes ``(1, z)`` of the posterior's normals, the spare ones, and their log weights."""
    if not n_spare:
        normals, log_rule = normal_rule(free, n_nodes)
        return np.vstack([np.ones(len(log_rule)), normals]), normals[:0], log_rule
    # The first coordinates of a Sobol sequence are the most even, so the two kinds take them in turn.
    order = np.argsort(np.argsort(np.append(np.arange(free) + 0.5, np.arange(n_spare))))
    normals = normal_sample(free + n_spare, n_nodes)[order]
    return np.vstack([np.ones(n_nodes), normals[:free]]), normals[free:], np.full(n_nodes, -np.log(n_nodes))


def weighted_posteriors(
    structure: Structure,
    groups: Iterable[PaddedSubjects],
    loadings: SubjectLoadings,
    n_nodes: int,
    search: bool = True,
    n_spare: int = 0,
) -> Iterator[WeightedPosterior]:
    """Yield the posteriors of a few subjects at a time; `loadings` has a line for each group of subjects."""
    n_components = len(noise_rule(structure.n_noise, n_nodes)[0])
    for padded in groups:
        each = n_components * (padded.design.shape[1] + structure.n_normals) * (n_nodes + structure.n_normals)
        n_parts = -(-len(padded) * each // _AT_ONCE)
        size = -(-len(padded) // n_parts)
        for first in range(0, len(padded), size):
            some = padded[first : first + size]
            own = SubjectLoadings(*(matrix[some.group] for matrix in loadings))
            with np.errstate(all="ignore"):
                found = WeightedPosterior(structure, some, own, n_nodes, search, n_spare)
            yield found
