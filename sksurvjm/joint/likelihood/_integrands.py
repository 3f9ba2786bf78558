"""Each subject's likelihood given their random effects, as the arrays that the kernels integrate.

Gaussian measurements enter through their cross-products, and an exact event through its log hazard, which is
linear in the random effects. Everything else is a row of a design matrix: one for each measurement of another
family, and one for each quadrature point of each cumulative hazard.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from sksurvjm.joint.kernels.arrays import Integrands
from sksurvjm.joint.kernels.shapes import GAUSSIAN
from sksurvjm.joint.likelihood._time_quadrature import TimeQuadrature
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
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
    at_risk: Flags  # (points, hazards)
    panel_size: Index  # the points in its panel if the event may have happened there, otherwise 0


def follow_up_points(rule: TimeQuadrature, subjects: JointSubjects) -> HazardPoints:
    """Return the points that integrate the hazards over the time survived."""
    past = subjects.past
    span, time, weight, size = rule.points(past, subjects.end)
    covariates, at_risk = (
        past.covariates.take(span, axis=0),
        rule.structure.at_risk(past).T.take(span, axis=0),
    )
    return HazardPoints(
        span, past.subject[span], time, weight, covariates, at_risk, size * past.uncertain[span]
    )


def features_at(structure: Structure, subjects: JointSubjects, subject: Index, time: Array) -> Array:
    """Return the values, slopes and areas of the trajectories' terms that enter a hazard, at some times."""
    points = SubjectTimes(subjects.covariates, subject, time)
    return structure.trajectories.features(structure.features, points, subjects.end)


def hazard_design(
    structure: Structure, subjects: JointSubjects, subject: Index, time: Array, covariates: Array
) -> Array:
    """Return the design matrix of each log hazard at some times, padded with zeros to the widest."""
    features = features_at(structure, subjects, subject, time)
    out = np.zeros((len(structure.hazards), len(time), max(hazard.width for hazard in structure.hazards)))
    for hazard, target in zip(structure.hazards, out, strict=True):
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
    for place, (hazard, on) in enumerate(zip(structure.hazards, acting, strict=True)):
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
    """Add the log hazards of exact events to `linear`; return which hazard ends each censoring interval."""
    spans = subjects.past.where(np.flatnonzero(subjects.past.event))
    event_block = np.zeros(len(subjects), dtype=np.int64)
    if len(spans.subject):
        designs = hazard_design(structure, subjects, spans.subject, spans.stop, spans.covariates)
        for place, (hazard, ended) in enumerate(zip(structure.hazards, structure.ended(spans), strict=True)):
            block, exact = structure.block(place), ended & ~spans.uncertain
            np.add.at(
                linear[:, structure.columns(block)],
                spans.subject[exact],
                designs[place, exact, : hazard.width],
            )
            event_block[spans.subject[ended & spans.uncertain]] = block
    return event_block
