"""Each subject's likelihood given their random effects, as the arrays that the kernels integrate.

Gaussian measurements enter through their cross-products, and an exact event through its log hazard, which is
linear in the random effects. Everything else is a row of a design matrix: one for each measurement of another
family, and one for each quadrature point of each cumulative hazard.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.kernels.arrays import Integrands
from sksurvjm.joint.kernels.shapes import GAUSSIAN
from sksurvjm.joint.likelihood._time_quadrature import TimeQuadrature
from sksurvjm.joint.spec._functions import FunctionPoints
from sksurvjm.joint.spec._hazard import LogHazard
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import CodedSpells, JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
from sksurvjm.joint.spec._visits import visit_events
from sksurvjm.numerics import Array, Flags, Index


class HazardPoints(NamedTuple):
    """The quadrature points of the cumulative hazards, sorted by subject.

    Each has the spell that holds it (`span`), its time and weight, and the covariates then in force.
    """

    span: Index
    subject: Index
    time: Array
    weight: Array
    covariates: Array
    at_risk: Flags  # (points, rates)
    panel_size: Index  # the points in its panel if the event may have happened there, otherwise 0


def follow_up_points(rule: TimeQuadrature, subjects: JointSubjects) -> HazardPoints:
    """Return the points that integrate the hazards over the time survived."""
    structure, past = rule.structure, subjects.past
    pieces = structure.cut_at_motions(past, structure.process_grid(subjects))
    span, time, weight, size = rule.points(pieces, subjects.end)
    if pieces is not past:
        span = past.at(pieces.subject, pieces.start)[span]
    covariates, at_risk = past.covariates.take(span, axis=0), structure.acting(past).T.take(span, axis=0)
    return HazardPoints(
        span, past.subject[span], time, weight, covariates, at_risk, size * past.uncertain[span]
    )


def exact_events(structure: Structure, subjects: JointSubjects) -> tuple[CodedSpells, Index]:
    """Return the spells that end at an event of known time or a visit, in order, and its rate's place."""
    past = subjects.past
    place, span = np.nonzero(structure.ended(past) & ~past.uncertain)
    events = past.where(span)
    if structure.visits:
        visits = visit_events(past, subjects.measurements)
        events = CodedSpells._make(map(np.concatenate, zip(events, visits, strict=True)))
        place = np.append(place, np.full(len(visits.subject), len(structure.hazards)))
    order = np.argsort(events.subject, kind="stable")
    return events.where(order), place[order]


def function_points(
    structure: Structure,
    subjects: JointSubjects,
    subject: Index,
    time: Array,
    covariates: Array,
    features: Array | None = None,
) -> FunctionPoints:
    """Return what the terms that are not linear in the random effects need to know of some times."""
    if features is None:
        features = (
            features_at(structure, subjects, subject, time)
            if structure.functions.terms
            else covariates[:, :0]
        )
    return FunctionPoints(subject, time, structure.functions.modifiers(time, covariates), features)


def features_at(structure: Structure, subjects: JointSubjects, subject: Index, time: Array) -> Array:
    """Return the values, slopes and areas of the trajectories' terms that enter a hazard, at some times."""
    points = SubjectTimes(subjects.covariates, subject, time)
    return structure.trajectories.features(structure.features, points, subjects.end)


def hazard_design(
    structure: Structure,
    subjects: JointSubjects,
    subject: Index,
    time: Array,
    covariates: Array,
    rates: Sequence[LogHazard] = (),
) -> Array:
    """Return the design matrix of each log hazard, or of some `rates`, padded with zeros to the widest."""
    features, rates = features_at(structure, subjects, subject, time), rates or structure.hazards
    out = np.zeros((len(rates), len(time), max(rate.width for rate in rates)))
    for hazard, target in zip(rates, out, strict=True):
        hazard.fill(target, time, covariates, features)
    return out


def build_integrands(structure: Structure, subjects: JointSubjects, points: HazardPoints) -> Integrands:
    """Return one integrand per subject: their measurements, the hazards at `points`, and their events.

    The rows of the design are those of the markers that are not Gaussian, then those of each hazard in turn.
    """
    n, loadings = len(subjects), structure.loadings
    first, sizes = loadings.blocks.first, np.diff(loadings.blocks.first)
    gram = np.zeros((n, first[loadings.n_gaussian], sizes[: loadings.n_gaussian].max(initial=0)))
    linear = np.zeros((n, first[-1]))
    bases = [
        structure.trajectories.values(
            part.basis, SubjectTimes(subjects.covariates, found.subject, found.time)
        )
        for part, found in zip(structure.parts, subjects.measurements, strict=True)
    ]
    by_marker = [
        part.family.rows(found.value)
        for part, found in zip(structure.parts, subjects.measurements, strict=True)
    ]
    acting = [slice(None) if on.all() else np.flatnonzero(on) for on in points.at_risk.T]
    owners = [
        subjects.measurements[k].subject[by_marker[k][j].measurement] for k, j in structure.marker_blocks
    ]
    owners = [owner[:0] for owner in owners[: loadings.n_gaussian]] + owners[loadings.n_gaussian :]
    owners += [points.subject[on] for on in acting]
    offsets = np.cumsum([0, *map(len, owners)])
    edges = np.column_stack([np.searchsorted(owner, np.arange(n + 1)) for owner in owners]).astype(np.int64)
    bounds = np.column_stack([np.zeros(n, np.int64), np.cumsum(np.diff(edges, axis=0), axis=1)])
    design, weight = np.zeros((offsets[-1], sizes[loadings.n_gaussian :].max())), np.empty(offsets[-1])

    for block, (k, j) in enumerate(structure.marker_blocks):
        part, found, rows = structure.parts[k], subjects.measurements[k], by_marker[k][j]
        extra = np.broadcast_to(rows.extra, (len(rows.measurement), len(part.blocks[j].extras)))
        columns = np.vstack([bases[k].take(rows.measurement, axis=0).T, -extra.T]) * rows.sign
        subject = found.subject[rows.measurement]
        if part.blocks[j].shape == GAUSSIAN:
            for c, d in combinations_with_replacement(range(len(columns)), 2):
                total = np.bincount(subject, columns[c] * columns[d], minlength=n)
                gram[:, first[block] + c, d] = gram[:, first[block] + d, c] = total
        else:
            design[offsets[block] : offsets[block + 1], : len(columns)] = columns.T
            weight[offsets[block] : offsets[block + 1]] = rows.weight
        if j == 0 and (tilt := part.family.tilt(found.value)) is not None:
            for c, column in enumerate(bases[k].T):
                linear[:, first[block] + c] = np.bincount(found.subject, tilt * column, minlength=n)

    features = features_at(structure, subjects, points.subject, points.time)
    for place, (hazard, on) in enumerate(zip(structure.rates, acting, strict=True)):
        own = slice(*offsets[structure.block(place) :][:2])
        hazard.fill(design[own], points.time[on], points.covariates[on], features[on])
        weight[own] = points.weight[on]
    event_block = _add_events(structure, subjects, linear)
    integrands = Integrands(gram, linear, design, weight, offsets[:-1] + edges[:-1], bounds, subjects.group)
    if not points.panel_size.any():
        return integrands
    panels = [np.zeros(offsets[structure.block(0)], np.int64), *(points.panel_size[on] for on in acting)]
    return integrands._replace(panel_size=np.concatenate(panels), event_block=event_block)


def _add_events(structure: Structure, subjects: JointSubjects, linear: Array) -> Index:
    """Add the log rates of exact events to `linear`; return which hazard ends each censoring interval."""
    events, rate = exact_events(structure, subjects)
    for place in np.unique(rate):
        own = events.where(rate == place)
        (design,) = hazard_design(
            structure, subjects, own.subject, own.stop, own.covariates, [structure.rates[place]]
        )
        for target, column in zip(
            linear[:, structure.columns(structure.block(place))].T, design.T, strict=True
        ):
            target += np.bincount(own.subject, column, len(subjects))
    event_block, inside = (
        np.zeros(len(subjects), dtype=np.int64),
        subjects.past.where(subjects.past.uncertain),
    )
    place, span = np.nonzero(structure.ended(inside))
    event_block[inside.subject[span]] = structure.block(0) + place
    return event_block
