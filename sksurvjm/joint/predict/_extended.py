"""Predictions of an extended model, as averages over the weighted nodes of each subject's posterior."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sksurvjm.hazard import Question, occupancy
from sksurvjm.joint._model import Model
from sksurvjm.joint.kernels.bridges import smooth_bridges
from sksurvjm.joint.likelihood._integrands import function_points, hazard_design
from sksurvjm.joint.likelihood.extended._posterior import WeightedPosterior
from sksurvjm.joint.predict._states import FuturePieces, mean_occupancy
from sksurvjm.joint.spec._functions import Motions
from sksurvjm.joint.spec._process import ProcessGrid
from sksurvjm.joint.spec._subjects import CodedSpells, JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
from sksurvjm.numerics import Array

# The future is cut this many times, and each piece gets this many Gauss points.
_N_CUTS, _N_POINTS = 24, 2
# A Brownian motion has this many knots after the landmark, closer together at first.
_FUTURE_KNOTS = 32


def extended_curves(
    model: Model, question: Question, subjects: JointSubjects, times: Array, plug_in: bool
) -> Callable[[Array], Array]:
    """Lay out the future once, and return the answer to a question as a function of the parameters.

    The first call must be at the estimates. Later ones serve only for derivatives, and so take fewer nodes.
    """
    structure, padded = model.structure, model.padded(subjects)
    n_motions, n_hazards = len(structure.wandering), len(structure.hazards)
    # Looking as far ahead as training lasted, whatever is asked, keeps one time's answer free of the others.
    reach = np.maximum(times.max(axis=1) - subjects.end, max(model.follow_up - structure.origin, 0))
    ahead = ProcessGrid(subjects.end[:, None] + reach[:, None] * np.linspace(0, 1, _FUTURE_KNOTS + 1) ** 2)
    future = FuturePieces.lay_out(
        model, subjects, times, _N_CUTS, _N_POINTS, ahead.edges if n_motions else None
    )
    design = hazard_design(structure, subjects, future.subject, future.time, future.covariates)
    points = function_points(structure, subjects, future.subject, future.time, future.covariates)
    points, future_root = points._replace(subject=0 * points.subject), ahead.root()
    chains = {own: question.chain(*own) for own in set(future.state)}

    size = chains[future.state[0]].size

    def held_by(posterior: WeightedPosterior, k: int, factor: Array, parameters: Array) -> Array:
        i, mass = posterior.subjects.position[k], posterior.mass[k].ravel()
        spare, used = np.hstack(list(posterior.spare)), mass > 1e-10
        nodes, spare, mass = np.hstack(list(posterior.nodes[k]))[:, used], spare[:, used], mass[used]
        if plug_in:
            nodes, spare, mass = (nodes @ mass)[:, None], 0 * spare[:, :1], np.ones(1)
        paths = []
        for process in range(n_motions):
            past = posterior.subjects.root[k] @ nodes[structure.motion_normals(process)]
            paths.append(np.vstack([past, past[-1] + future_root[i, 1:] @ spare[process::n_motions]])[None])
        motions = Motions(
            ProcessGrid(np.append(posterior.subjects.knots[k], ahead.knots[i, 1:])[None]), paths
        )
        own, effects = slice(*future.first[i : i + 2]), nodes[: 1 + structure.n_independent]
        logs = structure.functions.log_ratios(
            parameters, points.where(own), (factor @ effects[1:])[None], motions
        )
        for place in range(n_hazards):
            loadings = posterior.loadings.main[k, structure.columns(structure.block(place))]
            logs[place] += design[place, own, : len(loadings)] @ loadings @ effects
        chain = chains[future.state[i]]
        if len(chain.source) > 1:
            return mean_occupancy(chain, logs[chain.place].T, future.weight[own], future.read[i], mass)
        # With one way out only the cumulative hazard matters, so the pieces between two times are merged.
        ends, read = np.unique(np.append(0, future.read[i]), return_inverse=True)
        merging = (
            np.diff(1.0 * (np.arange(own.stop - own.start) < ends[:, None]), axis=0) * future.weight[own]
        )
        hazards = merging @ np.exp(np.minimum(logs[chain.place], 300))
        return np.tensordot(mass, occupancy(chain, hazards.T[None], read[None, 1:])[0], 1)

    def curves(parameters: Array) -> Array:
        held, factors = (
            np.empty((*times.shape, size)),
            model.factors(parameters, subjects.group),
        )
        for posterior in model.weighted_posteriors(padded, parameters, n_motions * _FUTURE_KNOTS):
            for k, i in enumerate(posterior.subjects.position):
                held[i] = held_by(posterior, k, factors[i], parameters)
        return question.answer(held)

    return curves


def mean_function_terms(
    model: Model, subjects: JointSubjects, spans: CodedSpells, time: Array, features: Array
) -> tuple[Array, Array]:
    """Return, for each span, the posterior means of the random effects and of each hazard's function terms.

    The terms are at the subject's `end`, where they have the given `features`, under the span's covariates.
    """
    structure, parameters = model.structure, model.parameters
    factors, functions = model.factors(parameters, subjects.group), structure.functions
    points = function_points(structure, subjects, spans.subject, time, spans.covariates, features)
    effects, terms = np.empty((len(time), structure.n_effects)), np.empty((len(time), len(structure.rates)))
    for posterior in model.weighted_posteriors(model.padded(subjects), parameters, coarse=True):
        position, n = posterior.subjects.position, len(posterior.subjects)
        own = np.flatnonzero(np.isin(spans.subject, position))
        k = np.searchsorted(position, spans.subject[own])
        nodes, mass = (
            posterior.nodes.swapaxes(1, 2).reshape(n, 1 + structure.n_normals, -1),
            posterior.mass.reshape(n, -1),
        )
        drawn = (factors[position] @ nodes[:, 1 : 1 + structure.n_independent])[k]
        paths = [
            posterior.subjects.root @ nodes[:, structure.motion_normals(p)]
            for p in range(len(structure.wandering))
        ]
        motions = Motions(ProcessGrid(posterior.subjects.knots), paths)
        ratios = functions.log_ratios(parameters, points.where(own)._replace(subject=k), drawn, motions)
        effects[own], terms[own] = (
            np.einsum("nak,nk->na", drawn, mass[k]),
            np.einsum("hnk,nk->nh", ratios, mass[k]),
        )
    return effects, terms


class TrueValues(NamedTuple):
    """The posterior of a marker's linear predictor at some times: a mixture over the subject's noise levels.

    Every array has the shape (points, components).
    """

    mean: Array
    variance: Array
    share: Array
    log_noise: Array  # the subject's log residual SD, less the typical one

    @property
    def centre(self) -> Array:
        return np.sum(self.share * self.mean, axis=1)

    @property
    def total_variance(self) -> Array:
        return np.sum(self.share * (self.variance + (self.mean - self.centre[:, None]) ** 2), axis=1)


def true_values(
    model: Model, subjects: JointSubjects, points: list[SubjectTimes]
) -> Callable[[Array], list[TrueValues]]:
    """Return each marker's posterior at its own sorted `points`, as a function of the parameters."""
    structure, padded = model.structure, model.padded(subjects)
    bases = [
        structure.trajectories.values(part.basis, own)
        for part, own in zip(structure.parts, points, strict=True)
    ]
    edges = [np.searchsorted(own.subject, np.arange(len(subjects) + 1)) for own in points]

    def each_subject(parameters: Array) -> Iterator[tuple[int, slice, Array]]:
        factors = model.factors(parameters, subjects.group)
        for posterior in model.weighted_posteriors(padded, parameters):
            share = posterior.mass.sum(axis=2)
            moments = posterior.moments().second / np.maximum(share, 1e-300)[..., None, None]
            for k, i in enumerate(posterior.subjects.position):
                for m, part in enumerate(structure.parts):
                    own = slice(*edges[m][i : i + 2])
                    # The predictor is `weights @ t`, plus any Brownian bridge.
                    basis, weights = (
                        bases[m][own],
                        np.zeros((share.shape[1], own.stop - own.start, moments.shape[2])),
                    )
                    weights[..., 0] = basis[:, : len(part.beta)] @ parameters[part.beta]
                    weights[..., 1 : 1 + structure.n_independent] = (
                        basis[:, part.random_columns] @ factors[i][part.effects]
                    )
                    noise = (
                        np.zeros(structure.n_independent) if part.noise is None else factors[i][part.noise]
                    )
                    log_noise = posterior.levels[k, :, 1:] @ noise[: structure.n_noise]
                    variance = np.zeros(weights.shape[:2])
                    if part.process is not None:
                        _add_motion(posterior, k, m, parameters, points[m].time[own], weights, variance)
                    products = weights @ moments[k]
                    variance += np.maximum(np.sum(products * weights, axis=2) - products[..., 0] ** 2, 0)
                    yield (
                        m,
                        own,
                        np.stack(np.broadcast_arrays(products[..., 0].T, variance.T, share[k], log_noise)),
                    )

    def find(parameters: Array) -> list[TrueValues]:
        found: dict[int, Array] = {}
        for m, own, values in each_subject(parameters):
            if m not in found:
                found[m] = np.empty((4, len(bases[m]), values.shape[2]))
            found[m][:, own] = values
        return [TrueValues(*found[m]) for m in range(len(bases))]

    return find


def _add_motion(
    posterior: WeightedPosterior,
    k: int,
    m: int,
    parameters: Array,
    time: Array,
    weights: Array,
    variance: Array,
) -> None:
    """Add the Brownian motion of marker `m` in subject `k` to its `weights` on `t`, and its `variance`.

    The motion is the line between its knots, plus a bridge that follows the nearby measurements' residuals.
    After the last knot it keeps its value, and gains variance.
    """
    structure, subjects, process = (
        posterior.structure,
        posterior.subjects,
        posterior.structure.wandering.index(m),
    )
    marker, knots = posterior.markers[structure.marker_blocks.index((m, 0))], subjects.knots[k]
    columns, *places = (values[slice(*subjects.runs[k, process])] for values in subjects.wandering[process])
    asked = ProcessGrid(knots[None]).locate(np.zeros(len(time), np.intp), time)
    cell, share = (np.concatenate(pair) for pair in zip(places, asked, strict=True))
    at_knots, n = marker.loadings[k, columns.shape[1] :], len(columns)
    line = at_knots[cell] + share[:, None] * np.diff(at_knots, axis=0)[cell]
    residuals = -line
    residuals[:n] -= columns @ marker.loadings[k, : columns.shape[1]]
    order = np.lexsort((share, cell))
    back, sd = np.argsort(order)[n:], np.exp(-parameters[structure.parts[m].own[0]])
    assert marker.ratio is not None
    for s, (ratio, precision) in enumerate(zip(marker.ratio[k], marker.precision[k], strict=True)):
        mean, left = smooth_bridges(
            residuals[order], 1 * (order < n), cell[order], share[order], np.diff(knots), ratio
        )
        weights[s] += sd * (line[n:] + mean[back])
        variance[s] += sd**2 / precision * (left[back] + ratio * np.maximum(time - knots[-1], 0))
