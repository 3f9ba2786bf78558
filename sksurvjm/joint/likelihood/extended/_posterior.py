"""Each subject's posterior as weighted nodes, by importance sampling from a normal approximation."""

from collections.abc import Iterable, Iterator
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
from sksurvjm.joint.likelihood.extended._rules import noise_rule, normal_rule, normal_sample, reflections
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


class PosteriorSums(NamedTuple):
    """Posterior means for some subjects."""

    second: Array  # (n, components, len(t), len(t)): of t t' within each component, times its probability
    first: Array  # (n, len(t)): of t, from the same nodes as the next two
    by_linear: Array  # (n, rows, len(t)): of t times the derivative in each row's predictor
    by_input: list[Array]  # the same, for the derivative in each input of the functions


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
    spare : ndarray of shape (components, n_spare, nodes)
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
        found = self.predictors(subjects.mode[:, None, :, None], True)
        self.site = self.predictors.approximation(subjects.mode, found, np.zeros(len(subjects), np.intp))
        if search:
            self._find_modes(quadratic[:, middle], self.levels[:, middle])
        self.normal = normal_components(quadratic + self.site[:, None], self.levels)

        given, free = self.levels.shape[2], self.normal.root.shape[2]
        normals, spare, log_rule = _normals(free, n_spare, n_nodes)
        signs = reflections(self.levels.shape[1], free + n_spare)
        self.spare = signs[:, free:] * spare
        # With a leading 1 among the normals, one product gives the nodes.
        affine = np.zeros((*self.normal.centre.shape, 1 + free))
        affine[..., 0], affine[..., given:, 1:] = (
            self.normal.centre,
            self.normal.root * (subjects.signs[:, None, None, given:] * signs[:, :free].mT),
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

    def _find_modes(self, quadratic: Array, levels: Array) -> None:
        """Move each subject's `mode`, and their `site` with it, to the mode of one component.

        Each lane tries another length of Newton's step, and a subject leaves the search once theirs is short.
        """
        subjects, given, prior = self.subjects, levels.shape[2], np.eye(quadratic.shape[2])
        own = np.arange(len(subjects))
        for number in range(_MOST_STEPS):
            point, site = subjects.mode[own], self.site[own]
            total = quadratic[own] + site[:, None]
            step = normal_components(total, levels[own]).centre[:, 0] - point
            # The noise levels keep the place from which their own search made its last step.
            step[:, :given] = 0
            decrement, of_rows = (
                np.einsum("na,nab,nb->n", step, each, step) for each in (prior - total[:, 0], -site)
            )
            # The measurements are exactly quadratic, so a short step matters only as far as the rows feel it.
            moving = ~(np.where(np.abs(step).max(axis=1) < 0.5, 3 * of_rows, decrement) < _MODE_DECREMENT)
            # The last mode may have been for very different parameters, and the way back to 0 is then better.
            lost = ~(of_rows < 1e4) & point[:, given:].any(axis=1) & (number == 0)
            step[lost, given:] = -point[lost, given:]
            if not len(own := own[moving]):
                return
            predictors = RowPredictors(
                self.structure, subjects[own], SubjectLoadings(*(each[own] for each in self.loadings))
            )
            tried = (point[moving, :, None] + np.nan_to_num(step[moving, :, None]) * _STEP_LENGTHS)[:, None]
            found = predictors(tried, True)
            height = (found.total + np.sum(tried * ((quadratic[own] - prior) @ tried), axis=2) / 2)[:, 0]
            best = np.argmax(np.where(np.isnan(height), -np.inf, height), axis=1)
            subjects.mode[own] = tried[np.arange(len(own)), 0, :, best]
            self.site[own] = predictors.approximation(subjects.mode[own], found, best)
            own = own[(best > 0) | lost[moving]]

    def moments(self) -> PosteriorSums:
        """Return the posterior means that gradients and summaries need.

        Precise measurements magnify any error in the moments of `t`. By Stein's identity, each component's
        are those of its normal approximation, plus a correction that holds only the gradient of what that
        left out.
        """
        weighted, slope = np.ascontiguousarray((self.nodes * self.mass[:, :, None]).mT), self.rows.slope
        plain, linear = self.nodes @ weighted, slope @ weighted
        by_input = [
            each * linear if each.shape[3] == 1 else (each * slope) @ weighted
            for each in self.rows.input_slopes
        ]
        given, (centre, root, _) = self.levels.shape[2], self.normal
        pull = -self.site[:, None] @ plain
        for matrix, moments in zip(
            [self.predictors.linear, *self.predictors.inputs], [linear, *by_input], strict=True
        ):
            pull[:, :, : matrix.shape[3]] += matrix.mT @ moments
        # `pull` is now the mean of that gradient times `t`. Its first column moves the mean, on both sides of
        # t t'.
        share, pull = plain[..., :1, :1], pull[:, :, given:]
        pull = pull + pull[..., :1] * centre[:, :, None]
        pull[..., given:] += share * np.eye(root.shape[2])
        half = (share * centre[..., None]) * centre[:, :, None]
        half[:, :, given:] += root @ root.mT @ pull
        return PosteriorSums(
            (half + half.mT) / 2,
            plain[:, :, 0].sum(axis=1),
            linear.sum(axis=1),
            [m.sum(axis=1) for m in by_input],
        )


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
