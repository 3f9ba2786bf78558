"""Survival and cumulative incidence after each subject's landmark."""

from collections.abc import Callable
from copy import copy

import numpy as np

from sksurvjm.cohort import later, sort_key
from sksurvjm.hazard import Question
from sksurvjm.joint._model import Model
from sksurvjm.joint.kernels import Future, incidence
from sksurvjm.joint.kernels.arrays import Integrands
from sksurvjm.joint.likelihood._integrands import (
    HazardPoints,
    build_integrands,
    follow_up_points,
    hazard_design,
)
from sksurvjm.joint.likelihood._onsets import averaged, possible_histories
from sksurvjm.joint.likelihood._time_quadrature import cut_geometrically
from sksurvjm.joint.predict._extended import extended_curves
from sksurvjm.joint.predict._states import N_CUTS, N_POINTS, walk_states
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, legendre_rule

# Dividing the events among causes needs survival inside a panel, so their first panel is shorter by this.
_SHORTER_FOR_CAUSES = 8
# About how many panels `cut_geometrically` adds; it only sizes the batches.
_WIDENED_PANELS = 8


def predict_incidence(
    model: Model,
    question: Question,
    subjects: JointSubjects,
    times: Array,
    n_jobs: int | None,
    *,
    plug_in: bool,
    with_se: bool,
    weights: Array | None,
) -> list[Array]:
    """Return the array (subjects, columns, times), or its weighted sum, and perhaps its standard error."""
    if subjects.unwatched is not None:
        return _over_onsets(model, question, subjects, times, n_jobs, plug_in, with_se, weights)
    walked = question.transitions.has_history or question.counts or model.structure.extended

    def work(some: JointSubjects, part: slice) -> tuple[Array, ...]:
        # Looking as far as training did, whatever is asked, keeps one time's answer free of the other times.
        reach = np.maximum(np.maximum(times[part].max(axis=1), model.follow_up), some.end)
        if model.structure.extended:
            each = extended_curves(model, question, some, times[part], plug_in)
        else:
            integrands = build_integrands(model.structure, some, _with_lookahead(model, some, reach))
            if walked:
                each = walk_states(model, question, some, integrands, times[part], plug_in)
            else:
                each = _first_event(model, some, integrands, times[part], reach, plug_in)

        def curves(parameters: Array) -> Array:
            found = each(parameters) if walked else question.merged(each(parameters))
            if weights is None:
                return found
            return np.sum(found * weights[part][:, None], axis=2, keepdims=True)

        return (curves(model.parameters), *([model.standard_error(curves)] if with_se else []))

    rows_each = model.time_quadrature.most_points * (
        times.shape[1] + len(model.structure.breaks) + _WIDENED_PANELS
    )
    rows_each += walked * N_CUTS * N_POINTS * len(model.structure.hazards)
    return model.in_batches(work, subjects, n_jobs, rows_each)


def _over_onsets(
    model: Model,
    question: Question,
    subjects: JointSubjects,
    times: Array,
    n_jobs: int | None,
    plug_in: bool,
    with_se: bool,
    weights: Array | None,
) -> list[Array]:
    """Return `predict_incidence`, averaged over the histories that may have led up to each landmark.

    The risk of the illness itself is for someone who has not had it, so it is conditional on that.
    """
    each, onsets = possible_histories(model.time_quadrature, subjects)
    state = each.future.state[each.future.last(np.arange(len(each)))]
    if any(map(question.transitions.once_bit, question.events)):
        free = np.bincount(onsets.owner, state == 0)[onsets.owner] > 0
        onsets = onsets._replace(log_weight=np.where(free & (state > 0), -np.inf, onsets.log_weight))
    moved, own = copy(model), None if weights is None else weights[onsets.owner]

    def answer(parameters: Array) -> Array:
        moved.parameters = parameters
        (found,) = predict_incidence(
            moved, question, each, times[onsets.owner], n_jobs, plug_in=plug_in, with_se=False, weights=own
        )
        return averaged(onsets.posterior(moved.posteriors(each, n_jobs).log_likelihood)[1], found)

    return [answer(model.parameters), *([model.standard_error(answer)] if with_se else [])]


def _first_event(
    model: Model, subjects: JointSubjects, integrands: Integrands, times: Array, reach: Array, plug_in: bool
) -> Callable[[Array], Array]:
    """Lay out the future once, and return competing causes' curves as a function of the parameters."""
    structure, rule = model.structure, model.time_quadrature
    first = model.time_scale(reach) / (_SHORTER_FOR_CAUSES if structure.n_causes > 1 else 1)
    future = cut_geometrically(subjects.future, subjects.end, first, reach)
    span, start, stop = rule.panels(future)
    owner = future.subject[span]
    request = np.flatnonzero(later(times, subjects.end[:, None]))
    asked_by, asked_at = request // times.shape[1], times.ravel()[request]
    holder = np.searchsorted(sort_key(owner, start), sort_key(asked_by, asked_at)) - 1
    farthest = np.full(len(subjects), -1)
    np.maximum.at(farthest, asked_by, holder)
    crossed = np.flatnonzero(np.arange(len(owner)) < farthest[owner])
    # Each request is answered from the start of its panel, before the clock moves past that panel.
    panel, stop, target = (
        np.append(holder, crossed),
        np.append(asked_at, stop[crossed]),
        np.append(request, -1 - crossed),
    )
    order = np.argsort(panel, kind="stable")
    panel, stop, target = panel[order], stop[order], target[order].astype(np.int64)

    size = rule.most_points
    nodes, weights = legendre_rule(size)
    time, weight = rule.scale(start[panel], stop, nodes, weights, np.arange(len(panel))[:, None])
    covariates = future.covariates.take(np.repeat(span[panel], size), axis=0)
    design = hazard_design(structure, subjects, np.repeat(owner[panel], size), time.ravel(), covariates)
    design = design.reshape(structure.n_causes, len(panel), size, design.shape[-1])
    starts = np.searchsorted(owner[panel], np.arange(len(subjects) + 1)).astype(np.int64)
    ahead = Future(structure.block(0) + np.arange(structure.n_causes), starts, design, weight, target)

    def curves(parameters: Array) -> Array:
        out = np.zeros((times.size, 1 + structure.n_causes))
        out[:, 0] = 1
        incidence(*model.problem(integrands, parameters), ahead, out, plug_in)
        return out.reshape(*times.shape, -1).transpose(0, 2, 1)

    return curves


def _with_lookahead(model: Model, subjects: JointSubjects, reach: Array) -> HazardPoints:
    """Add rows of no weight in the future, so that the nodes resolve all that the future hazard sees."""
    past, n = follow_up_points(model.time_quadrature, subjects), len(subjects)
    shares = np.linspace(0.02, 1, 4 * model.structure.bends) ** 2
    subject = np.repeat(np.arange(n), len(shares))
    time = (subjects.end[:, None] + (reach - subjects.end)[:, None] * shares).ravel()
    covariates = subjects.future.covariates[subjects.future.at(subject, time)]
    at_risk = np.tile(np.arange(len(model.structure.rates)) < len(model.structure.hazards), (len(time), 1))
    ahead = HazardPoints(0 * subject, subject, time, np.zeros(len(time)), covariates, at_risk, 0 * subject)
    order = np.argsort(np.append(past.subject, subject), kind="stable")
    return HazardPoints(*(np.concatenate(pair).take(order, axis=0) for pair in zip(past, ahead, strict=True)))
