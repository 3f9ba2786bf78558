"""What a fit reports of its subjects, in a form that adds up over partitions."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sksurvjm.base import Ranges
from sksurvjm.joint.likelihood._standardise import association_moments
from sksurvjm.joint.predict._support import learn_ranges
from sksurvjm.joint.spec._measurements import log_jacobian
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.numerics import Array


class Totals(NamedTuple):
    """The sums behind a record's `Training`. `associations` has each partition's size, mean and deviation."""

    n_subjects: float
    n_late: int
    last_exits: list[float]
    ranges: Ranges
    associations: dict[str, list[tuple[float, float, float]]]
    events: Array
    measurements: Array
    time_at_risk: float
    log_jacobian: float

    @classmethod
    def of(
        cls,
        structure: Structure,
        subjects: JointSubjects,
        weight: Array,
        parameters: Array,
        sampled: bool,
        late: bool,
    ) -> Totals:
        """Return the sums for some subjects of a cohort, in which some may have entered `late`."""
        past = subjects.past
        followed = weight[past.subject] * ~past.pre_entry
        counts = [weight[found.subject] for found in subjects.measurements]
        markers = zip(structure.parts, subjects.measurements, counts, strict=True)
        return cls(
            float(len(weight) if sampled else weight.sum()),
            int(late),
            [float(subjects.end.max())],
            learn_ranges(structure, subjects),
            _typical_associations(structure, subjects, weight, parameters, late),
            structure.ended(past) @ followed,
            np.array([count.sum() for count in counts]),
            float(followed @ (past.stop - past.start)),
            sum(
                float(count @ log_jacobian(part.marker, part.family, found)) for part, found, count in markers
            ),
        )

    def pooled_associations(self) -> dict[str, tuple[float, float]]:
        """Return each association's mean and standard deviation over all partitions."""
        pooled = {}
        for label, parts in self.associations.items():
            size, mean, sd = np.array(parts).T
            centre = np.average(mean, weights=size)
            pooled[label] = (
                float(centre),
                float(np.sqrt(np.average(sd**2 + (mean - centre) ** 2, weights=size))),
            )
        return pooled


def _typical_associations(
    structure: Structure, subjects: JointSubjects, weight: Array, parameters: Array, late: bool
) -> dict[str, list[tuple[float, float, float]]]:
    """Return each association's size, mean and deviation: as measured, or halfway through follow-up."""
    halfway = replace(subjects, end=(structure.origin + subjects.end) / 2)
    if late or subjects.covariates.steps:
        halfway = subjects  # by the exit, everyone has entered and has their covariates
    moments = association_moments(structure, halfway, weight, parameters)
    typical = {label: [(float(weight.sum()), *own)] for label, own in moments.items()}
    for part, found in zip(structure.parts, subjects.measurements, strict=True):
        if not part.family.discrete and (label := f"value({part.marker.label})") in typical:
            values = found.value
            typical[label] = [(len(values), float(values.mean()), float(values.std()))] if len(values) else []
    return typical
