"""The Gaussian measurements as a quadratic in ``t = (1, v, u)``, at given noise levels `v`."""

from functools import cache
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.kernels.batched import inverse_roots
from sksurvjm.joint.kernels.bridges import bridge_grams
from sksurvjm.joint.likelihood.extended._arrays import PaddedSubjects
from sksurvjm.joint.likelihood.extended._rules import noise_rule
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.numerics import Array

# The search for the noise levels moves by at most this many of their prior standard deviations in a step, and
# ends once it moves by less than this many of their posterior ones.
_LONGEST_STEP, _SETTLED, _MOST_STEPS = 1.5, 0.05, 20
_WHOLE_STEPS = 4


class SubjectLoadings(NamedTuple):
    """Each subject's lines of the structure's `loadings` and `extra_loadings`, or derivatives in those."""

    main: Array
    extra: Array


class MarkerQuadratic(NamedTuple):
    """One Gaussian marker's log density: ``-precision * |X @ loadings @ t|^2 / 2``.

    Axes after the first are for the components. The last three fields are None unless the marker wanders.
    """

    loadings: Array  # (n, columns, len(t))
    weighted: Array  # (n, components or 1, columns, len(t)): X' X @ loadings, with the bridges whitened
    precision: Array  # (n, components): relative to the typical subject's
    ratio: Array | None = None  # the motion's variance over the noise's
    gram_slope: Array | None = None  # the derivative of X' X in that ratio
    log_det_slope: Array | None = None


class NormalComponents(NamedTuple):
    """The normal distributions that some quadratics in `t` make with the prior, at given noise levels."""

    centre: Array  # (n, components, len(t))
    root: Array  # (n, components, len(u), len(u)): of the covariance of u
    log_mass: Array  # (n, components): the integral over u, times the prior of v without its constant


def measurement_quadratic(
    structure: Structure, subjects: PaddedSubjects, loadings: SubjectLoadings, levels: Array
) -> tuple[Array, list[MarkerQuadratic]]:
    """Return `Q`, for which the log density is ``t' Q t / 2``, and each marker's share of it.

    `levels` holds ``(1, v)`` for each subject and component. The density lacks its families' constants.
    """
    (n, n_components, given), size, rows = levels.shape, 1 + structure.n_normals, structure.extra_rows
    quadratic, markers = np.zeros((n, n_components, size, size)), []
    for block, (k, _) in enumerate(structure.marker_blocks[: structure.loadings.n_gaussian]):
        part, own = structure.parts[k], loadings.main[:, structure.columns(block)]
        width, log_sd = own.shape[1], np.zeros((n, n_components))
        if part.noise is not None:
            log_sd = np.einsum("nsa,na->ns", levels, loadings.extra[:, rows.noise + part.noise, :given])
            quadratic[..., 0, 0] -= 2 * subjects.counts[:, [k]] * log_sd
        precision = np.exp(-2 * log_sd)
        if part.process is None:
            gram = subjects.gram[:, None, structure.columns(block), :width]
            marker = MarkerQuadratic(own, gram @ own[:, None], precision)
        else:
            process = structure.wandering.index(k)
            amplitude = loadings.extra[:, rows.amplitude + process, :1]
            both = np.zeros((n, width + subjects.knots.shape[1], size))
            both[:, :width, : own.shape[2]] = own
            both[:, width:, structure.motion_normals(process)] = amplitude[:, :, None] * subjects.root
            ratio, runs = amplitude**2 * precision, np.ascontiguousarray(subjects.runs[:, process])
            gram, log_det = bridge_grams(*subjects.wandering[process], runs, np.diff(subjects.knots), ratio)
            quadratic[..., 0, 0] -= log_det[0]
            marker = MarkerQuadratic(both, gram[0] @ both[:, None], precision, ratio, gram[1], log_det[1])
        square = marker.loadings.mT[:, None] @ marker.weighted
        used = slice(square.shape[-1])
        quadratic[..., used, used] -= square if part.noise is None else precision[..., None, None] * square
        markers.append(marker)
    return quadratic, markers


def normal_components(quadratic: Array, levels: Array) -> NormalComponents:
    """Integrate ``exp(t' Q t / 2)`` over the prior of `u`, for each subject and component."""
    given = levels.shape[2]
    root = inverse_roots(np.eye(quadratic.shape[-1] - given) - quadratic[..., given:, given:])
    slope = np.einsum("nsab,nsb->nsa", quadratic[..., :given], levels)
    whitened = np.einsum("nsab,nsa->nsb", root, slope[..., given:])
    centre = np.concatenate([levels, np.einsum("nsab,nsb->nsa", root, whitened)], axis=2)
    peak = np.sum((slope[..., :given] - levels) * levels, axis=2) + 1 + np.sum(whitened**2, axis=2)
    return NormalComponents(centre, root, peak / 2 + np.log(np.diagonal(root, axis1=2, axis2=3)).sum(axis=2))


def noise_levels(
    structure: Structure, subjects: PaddedSubjects, loadings: SubjectLoadings, n_nodes: int, search: bool
) -> tuple[Array, Array]:
    """Return each subject's nodes ``(1, v)``, and their log weights.

    They follow a parabola through the measurements' marginal likelihood, around where the last search ended.
    A `search` first repeats that until the parabola stays where it is.
    """
    n, size = len(subjects), structure.n_noise
    if not size:
        return np.ones((n, 1, 1)), np.zeros((n, 1))
    (stencil, fit), centre, root = _parabola_rule(size), subjects.mode[:, 1 : 1 + size], subjects.noise_root
    scales = loadings.extra[:, structure.extra_rows.noise :, 1 : 1 + size][:, :size]
    for number in range(1, _MOST_STEPS + 1):
        levels, log_slope = _levels(centre, root, scales, stencil)
        heights = (
            log_slope
            + normal_components(
                measurement_quadratic(structure, subjects, loadings, levels)[0], levels
            ).log_mass
        )
        parabola = (np.where(np.isfinite(heights).all(axis=1, keepdims=True), heights, 0) @ fit).reshape(
            n, 1 + size, -1
        )
        curvature, axes = np.linalg.eigh(-2 * parabola[:, 1:, 1:])
        # No posterior is taken to be much wider than the last, or than the prior.
        curvature = np.maximum(curvature, np.maximum(0.1, np.sum((root @ axes) ** 2, axis=1) / 4))
        rescale = (axes / np.sqrt(curvature)[:, None]) @ axes.mT
        step, new_root = 2 * rescale @ parabola[:, 1:, :1], root @ rescale
        move = (new_root @ step)[..., 0]
        new_centre = centre + move / np.maximum(np.abs(move).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)
        moving = np.maximum(np.abs(step[..., 0]), np.abs(np.log(curvature))).max(axis=1) > _SETTLED
        if not (search and moving.any()) or number == _MOST_STEPS:
            break
        # Over a wide and skewed posterior, whole steps can go back and forth for ever.
        share = min(1.0, _WHOLE_STEPS / number)
        centre[moving] += share * (new_centre - centre)[moving]
        root[moving] += share * (new_root - root)[moving]
    nodes, log_weights = noise_rule(size, n_nodes)
    levels, log_slope = _levels(new_centre, new_root, scales, nodes)
    return levels, log_weights + log_slope + np.linalg.slogdet(new_root)[1][:, None]


def _levels(centre: Array, root: Array, scales: Array, nodes: Array) -> tuple[Array, Array]:
    """Return standard normal nodes as ``(1, v)``, and the log Jacobian of the bend that they are given.

    The likelihood of a log standard deviation is skewed, but is nearly normal in the cube root of the
    precision (Wilson and Hilferty). The nodes bend that way as far as the measurements outweigh the prior.
    `scales` turns `v` into the log standard deviations.
    """
    measured = np.maximum(1 - np.sum(root**2, axis=2), 0)
    bend = (2 / 3 * measured * np.einsum("nab,nba->na", scales, root))[:, None] * nodes
    levels = np.ones((len(centre), len(nodes), 1 + nodes.shape[1]))
    levels[..., 1:] = centre[:, None] + (nodes * (1 + bend / 2 + bend**2 / 6)) @ root.mT
    return levels, np.log(1 + bend + bend**2 / 2).sum(axis=2)


@cache
def _parabola_rule(size: int) -> tuple[Array, Array]:
    """Return three points on each axis, and what fits heights there by a symmetric form in ``(1, z)``."""
    stencil = noise_rule(size, 1)[0]
    ones = np.column_stack([np.ones(len(stencil)), stencil])
    return stencil, np.linalg.pinv((ones[:, :, None] * ones[:, None]).reshape(len(ones), -1), rtol=1e-10).T
