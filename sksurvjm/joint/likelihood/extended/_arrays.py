"""Subjects as rectangular arrays, so that NumPy can integrate many of them at once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from sksurvjm.hazard import ragged
from sksurvjm.joint.kernels.arrays import Indices
from sksurvjm.joint.kernels.layout import lay_out
from sksurvjm.joint.likelihood._integrands import (
    build_integrands,
    exact_events,
    follow_up_points,
    function_points,
)
from sksurvjm.joint.likelihood._time_quadrature import TimeQuadrature
from sksurvjm.joint.spec._functions import FunctionPoints
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
from sksurvjm.numerics import Array, Index

# Subjects are padded to one length with others whose rows number within this factor of their own.
_PADDING = 1.5


class WanderingValues(NamedTuple):
    """The measurements of a marker with a Brownian motion, as `bridge_grams` takes them."""

    columns: Array  # the trajectory's terms, and minus the value
    cell: Index
    share: Array


@dataclass(frozen=True)
class PaddedSubjects:
    """Some subjects' data, and where their last integral was centred. Every array has a line for each.

    The *rows* are those of the main kernels: the points of the cumulative hazards, and the measurements that
    are not Gaussian. A row for each exact event follows, if a function of the markers acts on it.
    """

    position: Index  # among the subjects that were laid out
    group: Indices
    gram: Array  # as in `Integrands`
    linear: Array
    counts: Index  # (n, markers): the number of measurements
    terms: Indices  # as in `Tables`, which has the `data` that they point into
    n_events: Indices
    design: Array  # (n, rows, columns)
    rate: Index  # (n, rows): the hazard of which each is a point after entry, or -1
    modifiers: Array  # (n, rows, function terms)
    features: Array  # (n, rows, features)
    motion: Array  # (n, functions' inputs, rows, cells): what each sees of the normals behind its motion
    knots: Array  # (n, cells + 1)
    root: Array  # (n, cells + 1, cells): as `ProcessGrid.root`
    runs: Index  # (n, motions, 2): the first and the end of the subject's `wandering` values
    signs: Array  # (n, len(t)): the reflection of the subject's nodes
    mode: Array  # (n, len(t)); this and the next are overwritten by each search
    noise_root: Array  # (n, noise levels, noise levels): a root of their posterior covariance
    data: tuple[Array]
    wandering: list[WanderingValues]

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, part: slice | Index) -> PaddedSubjects:
        return replace(self, **{name: array[part] for name, array in self._arrays().items()})

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays().values())

    def _arrays(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)[:-2]}


def pad_subjects(quadrature: TimeQuadrature, subjects: JointSubjects) -> Iterator[PaddedSubjects]:
    """Yield the subjects in groups that have similar numbers of rows."""
    structure, n = quadrature.structure, len(subjects)
    functions, grid = structure.functions, structure.process_grid(subjects)
    points = follow_up_points(quadrature, subjects)
    integrands = build_integrands(structure, subjects, points)
    tables = lay_out(integrands, structure.loadings.blocks, False)

    # Every row in one table: those of the kernels' design, then the events.
    rate, point = np.nonzero(points.at_risk.T)
    events, event_rate = exact_events(structure, subjects)
    if not functions.terms:
        events, event_rate = events.where(event_rate[:0]), event_rate[:0]
    n_design, first = len(tables.design), len(integrands.weight) - len(point)
    hazard_rows = np.append(first + np.arange(len(point)), n_design + np.arange(len(event_rate)))
    found = function_points(
        structure,
        subjects,
        np.append(points.subject[point], events.subject),
        np.append(points.time[point], events.stop),
        np.vstack([points.covariates[point], events.covariates]),
    )
    acts = np.append(rate, event_rate)[:, None] == [term.rate for term in functions.terms]
    found = found._replace(modifiers=found.modifiers * acts)
    counted = np.append(np.where(subjects.past.pre_entry[points.span[point]], -1, rate), 0 * event_rate - 1)
    hazard_row = np.full(n_design + len(event_rate), -1)
    hazard_row[hazard_rows] = np.arange(len(hazard_rows))

    n_events = np.bincount(events.subject, minlength=n)
    own_events = np.column_stack([n_design + np.cumsum(n_events) - n_events, n_events, np.zeros((n, 2), int)])
    segments = np.hstack([tables.segments, own_events]).reshape(n, -1, 4)
    n_rows, root = segments[:, :, 1].sum(axis=1), grid.root()
    wandering, runs = _wandering_values(structure, subjects)
    counts = np.column_stack([np.bincount(one.subject, minlength=n) for one in subjects.measurements])
    signs, size = _signs(structure, subjects), np.floor(np.log(n_rows + 8) / np.log(_PADDING))

    for chosen in (np.flatnonzero(size == value) for value in np.unique(size)):
        start, count, column, width = segments[chosen].reshape(-1, 4).T
        segment, step = ragged(count)
        source, (owner, row) = start[segment] + step, ragged(n_rows[chosen])
        shape = len(chosen), max(n_rows[chosen].max(), 1)
        design = np.zeros((*shape, tables.linear.shape[1]))
        line, j = ragged(width[segment])
        design[owner[line], row[line], column[segment[line]] + j] = tables.design[source[line], j]
        on = hazard_row[source] >= 0
        at, own = (owner[on], row[on]), found.where(hazard_row[source[on]])
        yield PaddedSubjects(
            position=chosen,
            group=subjects.group[chosen],
            gram=integrands.gram[chosen],
            linear=integrands.linear[chosen],
            counts=counts[chosen],
            terms=tables.terms[chosen],
            n_events=n_events[chosen],
            design=design,
            rate=_scatter(shape, at, counted[hazard_row[source[on]]] + 1).astype(np.intp) - 1,
            modifiers=_scatter(shape, at, own.modifiers),
            features=_scatter(shape, at, own.features),
            motion=np.ascontiguousarray(
                _scatter(shape, at, _motions(structure, subjects, root, own)).swapaxes(1, 2)
            ),
            knots=grid.knots[chosen],
            root=root[chosen],
            runs=runs[chosen],
            signs=signs[chosen],
            mode=np.eye(1, signs.shape[1]).repeat(len(chosen), axis=0),
            noise_root=np.tile(np.eye(structure.n_noise), (len(chosen), 1, 1)),
            data=(tables.data,),
            wandering=wandering,
        )


def _scatter(shape: tuple[int, int], at: tuple[Index, Index], values: Array) -> Array:
    out = np.zeros((*shape, *values.shape[1:]))
    out[at] = values
    return out


def _motions(structure: Structure, subjects: JointSubjects, root: Array, points: FunctionPoints) -> Array:
    """Return what each input of the functions sees at some points, of the normals behind its motion."""
    inputs, grid = structure.functions.inputs, structure.process_grid(subjects)
    out = np.zeros((len(points.time), len(inputs), root.shape[2]))
    for k, one in enumerate(inputs):
        if one.process is not None:
            out[:, k] = grid.seen(root, points.subject, points.time - one.lag, one.association.kind)
    return out


def _wandering_values(structure: Structure, subjects: JointSubjects) -> tuple[list[WanderingValues], Index]:
    """Return the measurements of each marker that wanders, and where each subject's begin and end."""
    values, grid = [], structure.process_grid(subjects)
    runs = np.zeros((len(subjects), len(structure.wandering), 2), np.intp)
    for process, k in enumerate(structure.wandering):
        found = subjects.measurements[k]
        points = SubjectTimes(subjects.covariates, found.subject, found.time)
        columns = np.column_stack(
            [structure.trajectories.values(structure.parts[k].basis, points), -found.value]
        )
        values.append(WanderingValues(columns, *grid.locate(found.subject, found.time)))
        edges = np.searchsorted(found.subject, np.arange(len(subjects) + 1))
        runs[:, process] = np.column_stack([edges[:-1], edges[1:]])
    return values, runs


def _signs(structure: Structure, subjects: JointSubjects) -> Array:
    """Return signs that differ between subjects, so that the errors of their samples cancel.

    They are a hash of when the subject entered and of where their values rise, which depends neither on units
    nor on who else is in the cohort.
    """
    lived = np.maximum(subjects.end - structure.origin, 1e-300)
    seed = np.floor(np.clip((subjects.entry - structure.origin) / lived, 0, 1) * 4093 + 0.537)
    for found in subjects.measurements:
        place = ragged(np.bincount(found.subject, minlength=len(subjects)))[1]
        rises = (np.diff(found.value, prepend=0) > 0) & (place > 0)
        seed += np.bincount(found.subject, 4099 + rises * ((place**3 * 7919) % 65521), len(subjects))
    coordinate = np.arange(structure.n_normals + 1, dtype=np.uint64)
    mixed = (seed.astype(np.uint64)[:, None] * np.uint64(1009) + coordinate) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return 1.0 - 2.0 * (mixed >> np.uint64(63))
