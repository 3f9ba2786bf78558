"""The joint log-likelihood as a sum over partitions, and a sample of the subjects to start the search on."""

from __future__ import annotations

from typing import Any

import numpy as np

from sksurvjm.inference import stand_in_scores
from sksurvjm.joint.likelihood._integration import Integration
from sksurvjm.joint.likelihood._log_likelihood import JointLikelihood
from sksurvjm.joint.spec._specification import Specification
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.joint.spec._subjects import JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
from sksurvjm.numerics import Array, Index
from sksurvjm.partitions import Parts, condensed, spanning_rows

Weighted = tuple[JointSubjects, Array]

# The sample has between these numbers of subjects with each outcome, and otherwise a partition's worth.
_FEWEST, _MOST = 300, 40_000
# From each partition, so many subjects with each marker are in it, however seldom that is measured.
_OF_EACH_MARKER = 30


class PartitionedLikelihood(JointLikelihood):
    """The sum of the partitions' own likelihoods."""

    def __init__(
        self, structure: Structure, parts: Parts[Weighted], integration: Integration, near: Array
    ) -> None:
        self.structure, self.integrals, self.rough, self.n_nodes = structure, np.zeros(0), 0.0, 0.0
        self._parts = parts.map(_likelihood, structure.specification, integration, near)

    def __call__(
        self, parameters: Array, integration: Integration | None = None, with_information: bool = True
    ) -> tuple[float, Array, Array]:
        point, integrals, means = self._parts.total(_evaluate, parameters, integration, with_information)
        self.integrals = np.concatenate(integrals)
        self.rough, self.n_nodes = means / max(len(self.integrals), 1)
        return point

    def scores(self, parameters: Array) -> Array:
        """Return a few rows with the sums of products of the subjects' scores, which are weighted here."""
        return stand_in_scores(*self._parts.total(_scores, parameters))


def _likelihood(part: Weighted, specification: Specification, integration: Integration, near: Array) -> Any:
    return JointLikelihood(Structure(specification), *part, integration, None, near, keep=False), part[1]


def _evaluate(part: tuple[JointLikelihood, Array], *arguments: Any) -> tuple[Any, ...]:
    likelihood = part[0]
    with np.errstate(all="ignore"):
        point = likelihood(*arguments)
    return (
        point,
        [likelihood.integrals],
        np.array([likelihood.rough, likelihood.n_nodes]) * len(likelihood.integrals),
    )


def _scores(part: tuple[JointLikelihood, Array], parameters: Array) -> tuple[list[Array], int]:
    return [condensed(part[1][:, None] * part[0].scores(parameters))], len(part[1])


def sample_of(parts: Parts[Weighted], specification: Specification, by_cause: Index) -> Parts[Weighted]:
    """Return one part, whose subjects are weighted to stand for all; `by_cause` counts those.

    Among them are enough for every term that varies to do so, and an event of each cause in each stratum.
    """
    stride = np.maximum(by_cause // np.clip(by_cause // len(parts), _FEWEST, _MOST), 1)
    return parts.map(_some_subjects, specification, stride).summed().map(_joined)


def _some_subjects(part: Weighted, specification: Specification, stride: Index) -> list[Weighted]:
    (subjects, weight), structure = part, Structure(specification)
    past, stands_for = subjects.past.where(~subjects.past.pre_entry), np.zeros(len(weight))
    stands_for[past.subject[spanning_rows(past.covariates, subjects.group[past.subject])]] = 1
    stands_for[np.unique(subjects.group * len(stride) + subjects.event, return_index=True)[1]] = 1
    for marker, found in zip(structure.parts, subjects.measurements, strict=True):
        if len(found.subject):
            points = SubjectTimes(subjects.covariates, found.subject, found.time)
            basis = np.column_stack([structure.trajectories.values(marker.basis, points), found.value])
            stands_for[found.subject[spanning_rows(basis, 0 * found.subject)]] = 1
            stands_for[np.unique(found.subject)[:_OF_EACH_MARKER]] = 1
    for cause, step in enumerate(stride):
        others = np.flatnonzero((subjects.event == cause) & (stands_for == 0))
        stands_for[others[::step]] = len(others) / max(len(others[::step]), 1)
    chosen = np.flatnonzero(stands_for)
    return [(subjects.take(chosen), (stands_for * weight)[chosen])]


def _joined(parts: list[Weighted]) -> Weighted:
    subjects, weights = zip(*parts, strict=True)
    return JointSubjects.joined(subjects), np.concatenate(weights)
