"""The course of an event history after each subject's landmark, averaged over their random effects."""

from collections.abc import Callable

import numpy as np

from sksurvjm.cohort import later, position_after
from sksurvjm.hazard import Question, occupancy, spread
from sksurvjm.joint._model import Model
from sksurvjm.joint.kernels import posterior_nodes
from sksurvjm.joint.kernels.arrays import Integrands
from sksurvjm.joint.likelihood._integrands import hazard_design
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, chunk_slices, legendre_rule

# Each Gauss point is a piece of time, so the cumulative hazards have the accuracy of the rule, and only their
# division among the states is of second order.
N_CUTS, N_POINTS = 32, 4
_AT_ONCE = 200_000


def walk_states(
    model: Model,
    question: Question,
    subjects: JointSubjects,
    integrands: Integrands,
    times: Array,
    plug_in: bool,
) -> Callable[[Array], Array]:
    """Lay out the future once, and return the answer to a question as a function of the parameters."""
    structure, rule, n = model.structure, model.time_quadrature, len(subjects)
    times = np.maximum(times, subjects.end[:, None])
    cuts = np.sort(np.hstack([times, spread(subjects.end, times, N_CUTS)]), axis=1)
    fresh = later(cuts, np.column_stack([subjects.end, cuts[:, :-1]]))
    future = subjects.future.cut(np.nonzero(fresh)[0], cuts[fresh])
    future = future.where(later(cuts[future.subject, -1], future.start) & np.isfinite(future.stop))
    span, start, stop = rule.panels(future)
    time, weight = rule.scale(start, stop, *legendre_rule(N_POINTS), np.arange(len(span))[:, None])
    span, weight, owner = np.repeat(span, N_POINTS), weight.ravel(), future.subject[span]
    design = hazard_design(structure, subjects, future.subject[span], time.ravel(), future.covariates[span])
    first = N_POINTS * np.searchsorted(owner, np.arange(n + 1))
    asked = position_after(owner, stop, np.repeat(np.arange(n), times.shape[1]), times.ravel())
    read = N_POINTS * asked.reshape(times.shape) - first[:-1, None]
    now = subjects.future.where(subjects.future.last(np.arange(n)))
    state = list(zip(now.state.tolist(), now.had.tolist(), strict=True))
    chains = {own: question.chain(*own) for own in set(state)}
    columns = [slice(*model.blocks.first[structure.block(k) :][:2]) for k in range(len(structure.hazards))]

    def average(i: int, loadings: Array, points: Array, mass: Array) -> Array:
        chain, own = chains[state[i]], slice(first[i], first[i + 1])
        slopes = np.zeros((own.stop - own.start, len(chain.place), len(points)))
        for edge, place in enumerate(chain.place):
            rows = loadings[columns[place]]
            slopes[:, edge] = design[place, own, : len(rows)] @ rows
        held = np.zeros((times.shape[1], chain.size))
        for part in chunk_slices(len(mass), max(_AT_ONCE // max(len(slopes), 1), 1)):
            log_hazard = np.tensordot(points[:, part].T, slopes, (1, 2))
            hazards = np.exp(np.minimum(log_hazard, 300)) * weight[own, None]
            held += np.tensordot(mass[part], occupancy(chain, hazards[None], read[None, i])[0], 1)
        return held

    def curves(parameters: Array) -> Array:
        problem, held = model.problem(integrands, parameters), []
        for nodes in posterior_nodes(*problem):
            for k, i in enumerate(range(nodes.units.start, nodes.units.stop)):
                own, size = np.arange(*nodes.starts[k : k + 2]), nodes.sizes[k]
                own = own[nodes.mass[own] != 0]
                points, mass = nodes.points[:size, own], nodes.mass[own]
                if plug_in:
                    points, mass = (points @ mass)[:, None], np.ones(1)
                held.append(
                    average(i, problem[1][problem[0].group[i]] @ nodes.basis[k, :, :size], points, mass)
                )
        return question.answer(np.array(held))

    return curves
