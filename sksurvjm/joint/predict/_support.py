"""Where new subjects lie outside the training data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import later
from sksurvjm.formula import TIME
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array, Index

Ranges = list[tuple[str, object, float, float]]


class _Values(NamedTuple):
    kind: str
    name: object
    subject: Index
    values: Array


def learn_ranges(structure: Structure, subjects: JointSubjects) -> Ranges:
    """Return the smallest and largest training value of each covariate, marker and time."""
    found = (v for v in _values(structure, subjects) if len(v.values))
    ranges = [(v.kind, v.name, float(v.values.min()), float(v.values.max())) for v in found]
    followed = ~subjects.past.pre_entry
    follow_up = float(subjects.past.start[followed].min()), float(subjects.past.stop[followed].max())
    return [*ranges, (TIME, "landmark", *follow_up), (TIME, "prediction", *follow_up)]


def outside_ranges(
    structure: Structure, ranges: Ranges, subjects: JointSubjects, times: Array | None
) -> pd.DataFrame:
    """Return, for each subject and quantity, the value that lies farthest outside its range."""
    everyone = np.arange(len(subjects))
    checked = [*_values(structure, subjects), _Values("time", "landmark", everyone, subjects.end)]
    if times is not None:
        checked.append(_Values("time", "prediction", everyone, np.maximum(times.max(axis=1), subjects.end)))
    tables, limits = [], {(kind, name): (low, high) for kind, name, low, high in ranges}
    for kind, name, subject, values in checked:
        low, high = limits.get((kind, name), (-np.inf, np.inf))
        out = np.flatnonzero(later(low, values) | later(values, high))
        out = out[np.argsort(-np.maximum(low - values[out], values[out] - high), kind="stable")]
        out = out[np.unique(subject[out], return_index=True)[1]]
        tables.append(
            pd.DataFrame(
                {"kind": kind, "name": name, "value": values[out], "low": low, "high": high}, subject[out]
            )
        )
    table = pd.concat(tables).sort_index(kind="stable")
    return table.set_axis(subjects.ids[table.index])


def _values(structure: Structure, subjects: JointSubjects) -> Iterator[_Values]:
    subject = np.append(subjects.past.subject, subjects.future.subject)
    covariates = np.vstack([subjects.past.covariates, subjects.future.covariates])
    seen = set()
    for design, place in structure.specification.covariate_places.items():
        for j, term in enumerate(design.terms):
            if design.term_columns[j] and design.associations[j] is None and term not in seen:
                seen.add(term)
                yield _Values("covariate", term, subject, covariates[:, place.start + j])
    everyone = np.arange(len(subjects))
    columns = {name: (everyone, values) for name, values in subjects.covariates.baseline.items()}
    columns |= {name: (steps.subject, steps.value) for name, steps in subjects.covariates.steps.items()}
    for name, (owner, values) in columns.items():
        if name not in seen and pd.api.types.is_numeric_dtype(values.dtype):
            yield _Values("covariate", name, owner, values.to_numpy(np.float64))
    for part, found in zip(structure.parts, subjects.measurements, strict=True):
        yield _Values("marker", part.marker.name, found.subject, found.measured)
        yield _Values(TIME, f"visit({part.marker.name})", found.subject, found.time)
