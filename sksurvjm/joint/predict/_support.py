"""Where new subjects lie outside the training data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort import later
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.joint.spec._trajectories import TIME
from sksurvjm.numerics import Array

Ranges = dict[tuple[str, Any], tuple[float, float]]


class _Values(NamedTuple):
    kind: str
    name: Any
    subject: NDArray[np.intp]
    values: Array


def learn_ranges(structure: Structure, subjects: Subjects) -> Ranges:
    """Return the smallest and largest training value of each covariate, marker and time."""
    ranges = {(v.kind, v.name): (v.values.min(), v.values.max()) for v in _values(structure, subjects)}
    at_risk = subjects.past.where(~subjects.past.pre_entry)
    follow_up = (at_risk.start.min(), at_risk.stop.max())
    return ranges | {("time", "landmark"): follow_up, ("time", "prediction"): follow_up}


def outside_ranges(
    structure: Structure, ranges: Ranges, subjects: Subjects, times: Array | None
) -> pd.DataFrame:
    """Return, for each subject and quantity, the value that lies farthest outside its range."""
    everyone = np.arange(len(subjects))
    checked = [*_values(structure, subjects), _Values("time", "landmark", everyone, subjects.end)]
    if times is not None:
        checked.append(_Values("time", "prediction", everyone, np.maximum(times.max(axis=1), subjects.end)))
    tables = []
    for kind, name, subject, values in checked:
        low, high = ranges[kind, name]
        out = np.flatnonzero(later(low, values) | later(values, high))
        out = out[np.argsort(-np.maximum(low - values[out], values[out] - high), kind="stable")]
        out = out[np.unique(subject[out], return_index=True)[1]]
        tables.append(
            pd.DataFrame(
                {"kind": kind, "name": name, "value": values[out], "low": low, "high": high}, subject[out]
            )
        )
    table = pd.concat(tables).sort_index(kind="stable")
    return table.set_axis(subjects.baseline.index[table.index])


def _values(structure: Structure, subjects: Subjects) -> Iterator[_Values]:
    subject = np.append(subjects.past.subject, subjects.future.subject)
    covariates = np.vstack([subjects.past.covariates, subjects.future.covariates])
    for term, column in zip(structure.covariates.terms, covariates.T, strict=True):
        yield _Values("covariate", term, subject, column)
    for name in structure.trajectories.columns:
        if name not in structure.covariates.terms and pd.api.types.is_numeric_dtype(subjects.baseline[name]):
            yield _Values(
                "covariate", name, np.arange(len(subjects)), subjects.baseline[name].to_numpy(np.float64)
            )
    for part, found in zip(structure.parts, subjects.measurements, strict=True):
        yield _Values("marker", part.marker.name, found.subject, found.value)
        yield _Values(TIME, f"visit({part.marker.name})", found.subject, found.time)
