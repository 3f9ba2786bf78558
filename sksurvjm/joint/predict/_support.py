"""Where new subjects lie outside the training data."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sksurvjm.base import Quantity, Ranges, outside, ranges_of
from sksurvjm.formula import TIME
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array


def learn_ranges(structure: Structure, subjects: JointSubjects) -> Ranges:
    """Return the smallest and largest training value of each covariate, marker and time."""
    ranges = ranges_of(_values(structure, subjects))
    followed = ~subjects.past.pre_entry
    follow_up = float(subjects.past.start[followed].min()), float(subjects.past.stop[followed].max())
    return [*ranges, (TIME, "landmark", *follow_up), (TIME, "prediction", *follow_up)]


def outside_ranges(
    structure: Structure, ranges: Ranges, subjects: JointSubjects, times: Array | None
) -> pd.DataFrame:
    """Return, for each subject and quantity, the value that lies farthest outside its range."""
    everyone = np.arange(len(subjects))
    checked = [*_values(structure, subjects), Quantity("time", "landmark", everyone, subjects.end)]
    if times is not None:
        checked.append(Quantity("time", "prediction", everyone, np.maximum(times.max(axis=1), subjects.end)))
    return outside(ranges, checked, subjects.ids)


def _values(structure: Structure, subjects: JointSubjects) -> Iterator[Quantity]:
    subject = np.append(subjects.past.subject, subjects.future.subject)
    covariates = np.vstack([subjects.past.covariates, subjects.future.covariates])
    seen = set()
    for design, place in structure.specification.covariate_places.items():
        for j, term in enumerate(design.terms):
            if design.term_columns[j] and design.associations[j] is None and term not in seen:
                seen.add(term)
                yield Quantity("covariate", term, subject, covariates[:, place.start + j])
    everyone = np.arange(len(subjects))
    columns = {name: (everyone, values) for name, values in subjects.covariates.baseline.items()}
    columns |= {name: (steps.subject, steps.value) for name, steps in subjects.covariates.steps.items()}
    for name, (owner, values) in columns.items():
        if name not in seen and pd.api.types.is_numeric_dtype(values.dtype):
            yield Quantity("covariate", name, owner, values.to_numpy(np.float64))
    for part, found in zip(structure.parts, subjects.measurements, strict=True):
        yield Quantity("marker", part.marker.name, found.subject, found.measured)
        yield Quantity(TIME, f"visit({part.marker.name})", found.subject, found.time)
