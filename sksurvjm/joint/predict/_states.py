"""The course of an event history after each subject's landmark, averaged over their random effects."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sksurvjm.cohort import later, position_after
from sksurvjm.hazard import Chain, Question, occupancy, spread
from sksurvjm.joint._model import Model
from sksurvjm.joint.kernels import posterior_nodes
from sksurvjm.joint.kernels.arrays import Integrands
from sksurvjm.joint.likelihood._integrands import hazard_design
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Index, chunk_slices, legendre_rule

# Each Gauss point is a piece of time, so the cumulative hazards have the accuracy of the rule, and only their
# division among the states is of second order.
N_CUTS, N_POINTS = 32, 4
_AT_ONCE = 200_000


class FuturePieces(NamedTuple):
    """The time after each subject's landmark, as short pieces that each hold one Gauss point."""

    subject: Index
    time: Array
    weight: Array
    covariates: Array
    first: Index  # (subjects + 1,): where each one's pieces begin
    read: Index  # (subjects, times): how many of them lie before each time that is asked for
    state: list[tuple[int, int]]  # each subject's at the landmark, and the events that they have had

    @classmethod
    def lay_out(
        cls,
        model: Model,
        subjects: JointSubjects,
        times: Array,
        n_cuts: int,
        n_points: int,
        also: Array | None = None,
    ) -> "FuturePieces":
        """Cut the future at the `times`, at `n_cuts` more, and at each subject's line of `also`."""
        rule, n = model.time_quadrature, len(subjects)
        times = np.maximum(times, subjects.end[:, None])
        more = [] if also is None else [np.minimum(also, times.max(axis=1, keepdims=True))]
        cuts = np.sort(np.hstack([times, spread(subjects.end, times, n_cuts), *more]), axis=1)
        fresh = later(cuts, np.column_stack([subjects.end, cuts[:, :-1]]))
        future = subjects.future.cut(np.nonzero(fresh)[0], cuts[fresh])
        future = future.where(later(cuts[future.subject, -1], future.start) & np.isfinite(future.stop))
        span, start, stop = rule.panels(future)
        time, weight = rule.scale(start, stop, *legendre_rule(n_points), np.arange(len(span))[:, None])
        span, owner = np.repeat(span, n_points), future.subject[span]
        first = n_points * np.searchsorted(owner, np.arange(n + 1))
        asked = position_after(owner, stop, np.repeat(np.arange(n), times.shape[1]), times.ravel())
        read = n_points * asked.reshape(times.shape) - first[:-1, None]
        now = subjects.future.where(subjects.future.last(np.arange(n)))
        state = list(zip(now.state.tolist(), now.had.tolist(), strict=True))
        return cls(
            future.subject[span], time.ravel(), weight.ravel(), future.covariates[span], first, read, state
        )


def mean_occupancy(chain: Chain, log_hazard: Array, weight: Array, read: Index, mass: Array) -> Array:
    """Return what each state holds at each time, averaged over log hazards (nodes, pieces, transitions)."""
    hazards = np.minimum(log_hazard, 300)
    np.exp(hazards, out=hazards)
    hazards *= np.repeat(weight, hazards.shape[2]).reshape(hazards.shape[1:])  # so that NumPy's loop is long
    return np.tensordot(mass, occupancy(chain, hazards[None], read[None])[0], 1)


def walk_states(
    model: Model,
    question: Question,
    subjects: JointSubjects,
    integrands: Integrands,
    times: Array,
    plug_in: bool,
) -> Callable[[Array], Array]:
    """Lay out the future once, and return the answer to a question as a function of the parameters."""
    structure, future = model.structure, FuturePieces.lay_out(model, subjects, times, N_CUTS, N_POINTS)
    design = hazard_design(structure, subjects, future.subject, future.time, future.covariates)
    chains = {own: question.chain(*own) for own in set(future.state)}
    columns = [slice(*model.blocks.first[structure.block(k) :][:2]) for k in range(len(structure.hazards))]

    def average(i: int, loadings: Array, points: Array, mass: Array) -> Array:
        chain, own = chains[future.state[i]], slice(*future.first[i : i + 2])
        slopes = np.zeros((own.stop - own.start, len(chain.place), len(points)))
        for edge, place in enumerate(chain.place):
            rows = loadings[columns[place]]
            slopes[:, edge] = design[place, own, : len(rows)] @ rows
        held = np.zeros((times.shape[1], chain.size))
        for part in chunk_slices(len(mass), max(_AT_ONCE // max(len(slopes), 1), 1)):
            log_hazard = np.tensordot(points[:, part].T, slopes, (1, 2))
            held += mean_occupancy(chain, log_hazard, future.weight[own], future.read[i], mass[part])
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
