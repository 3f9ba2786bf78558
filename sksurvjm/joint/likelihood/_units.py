"""Subjects as the arrays that the kernels integrate."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sksurvjm.joint.kernels.arrays import Units
from sksurvjm.joint.kernels.shapes import GAUSSIAN
from sksurvjm.joint.likelihood._time_rule import TimeRule
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import Spans, Subjects
from sksurvjm.joint.spec._trajectories import Points
from sksurvjm.numerics import Array

Positions = NDArray[np.intp]


class HazardPoints(NamedTuple):
    """The rows of the cumulative hazards, sorted by subject."""

    span: Positions
    subject: Positions
    time: Array
    weight: Array
    covariates: Array


def past_points(rule: TimeRule, subjects: Subjects) -> HazardPoints:
    """Return the points that integrate the hazard over the time survived."""
    span, time, weight = rule.points(subjects.past, subjects.end)
    return HazardPoints(
        span, subjects.past.subject[span], time, weight, subjects.past.covariates.take(span, axis=0)
    )


def hazard_design(
    structure: Structure, subjects: Subjects, subject: Positions, time: Array, covariates: Array, out: Array
) -> Array:
    """Fill and return `out`, of shape (causes, points, at least their columns), with each cause's design."""
    points = Points(subjects.baseline, subject, time)
    features = structure.trajectories.features(structure.features, points, subjects.end)
    for baseline, target in zip(structure.baselines, out, strict=True):
        first, second = np.cumsum([baseline.n_parameters, covariates.shape[1]])
        target[:, :first] = baseline.design(time)
        target[:, first:second] = covariates
        target[:, second : second + features.shape[1]] = features
    return out


def hazard_at(
    structure: Structure, subjects: Subjects, subject: Positions, time: Array, covariates: Array
) -> Array:
    """Return each cause's design at some points, padded with zeros to the widest."""
    widest = np.diff(structure.loadings.blocks.first)[-structure.n_causes :].max()
    return hazard_design(
        structure, subjects, subject, time, covariates, np.zeros((structure.n_causes, len(time), widest))
    )


def last_spans(spans: Spans, subject: Positions) -> Positions:
    """Return the position of the last span of each of some subjects."""
    return np.searchsorted(spans.subject, subject, side="right") - 1


def build_units(structure: Structure, subjects: Subjects, points: HazardPoints) -> Units:
    """Return one unit per subject: their measurements, the hazard at `points`, and their event."""
    n, loadings, causes = len(subjects), structure.loadings, structure.n_causes
    first, sizes = loadings.blocks.first, np.diff(loadings.blocks.first)
    gram = np.zeros((n, first[loadings.n_gaussian], sizes[: loadings.n_gaussian].max(initial=0)))
    linear = np.zeros((n, first[-1]))
    bases = [
        structure.trajectories.values(part.basis, Points(subjects.baseline, found.subject, found.time))
        for part, found in zip(structure.parts, subjects.measurements, strict=True)
    ]
    by_marker = [
        part.family.rows(found.value)
        for part, found in zip(structure.parts, subjects.measurements, strict=True)
    ]
    owners = [
        subjects.measurements[k].subject[by_marker[k][j].measurement] for k, j in structure.marker_blocks
    ]
    owners = [owner[:0] for owner in owners[: loadings.n_gaussian]] + owners[loadings.n_gaussian :]
    owners += [points.subject] * causes
    offsets = np.cumsum([0, *map(len, owners)])
    counts = np.column_stack([np.bincount(owner, minlength=n) for owner in owners]).astype(np.int64)
    starts = offsets[:-1] + np.cumsum(counts, axis=0) - counts
    bounds = np.column_stack([np.zeros(n, np.int64), np.cumsum(counts, axis=1)])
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

    hazards = design[offsets[-causes - 1] :].reshape(causes, len(points.time), design.shape[1])
    hazard_design(structure, subjects, points.subject, points.time, points.covariates, hazards)
    weight[offsets[-causes - 1] :] = np.tile(points.weight, causes)
    if len(failed := np.flatnonzero(subjects.event)):
        covariates = subjects.past.covariates[last_spans(subjects.past, failed)]
        for cause, at_event in enumerate(
            hazard_at(structure, subjects, failed, subjects.end[failed], covariates)
        ):
            own, place = subjects.event[failed] == cause + 1, structure.cause_columns(cause)
            linear[failed[own], place] = at_event[own, : place.stop - place.start]
    return Units(gram, linear, design, weight, starts, bounds, subjects.group)
