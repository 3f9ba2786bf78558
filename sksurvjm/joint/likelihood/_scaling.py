"""Starting values, and coordinates in which the optimiser sees no units."""

from typing import NamedTuple

import numpy as np

from sksurvjm.exceptions import DataError
from sksurvjm.formula import check_full_rank
from sksurvjm.joint.spec._measurements import Measurements
from sksurvjm.joint.spec._structure import MarkerPart, Structure
from sksurvjm.joint.spec._subjects import Subjects
from sksurvjm.joint.spec._trajectories import Points
from sksurvjm.numerics import Array


class Scaling(NamedTuple):
    """The parameters are ``start + axes @ x``, for `x` of order 1.

    `effects` is the lower triangular matrix that turns random effects of order 1 into the model's own.
    """

    start: Array
    axes: Array
    effects: Array

    def __call__(self, x: Array) -> Array:
        return self.start + self.axes @ x


def make_scaling(structure: Structure, subjects: Subjects, weight: Array) -> Scaling:
    """Return a start from least squares and constant hazards, having checked that every term varies."""
    size, q = structure.n_parameters, structure.n_effects
    scaling = Scaling(np.zeros(size), np.eye(size), np.zeros((q, q)))
    for part, found in zip(structure.parts, subjects.measurements, strict=True):
        try:
            _scale_marker(structure, part, subjects, found, weight[found.subject], scaling)
        except DataError as error:
            raise DataError(f"In the trajectory of {part.marker.name!r}: {error}") from None
    # The random effects start uncorrelated in their own coordinates, sharing half of each marker's variance.
    shares = np.concatenate(
        [np.full(len(part.random), (2 * len(part.random)) ** -0.5) for part in structure.parts]
    )
    factor = scaling.effects * shares
    for positions in structure.cholesky:
        scaling.start[positions[positions >= 0]] = factor[positions >= 0]
        for column in positions.T:
            free = np.flatnonzero(column >= 0)
            scaling.axes[np.ix_(column[free], column[free])] = scaling.effects[np.ix_(free, free)]
    _scale_hazards(structure, subjects, weight, factor, scaling)
    return scaling


def _scale_marker(
    structure: Structure,
    part: MarkerPart,
    subjects: Subjects,
    found: Measurements,
    weight: Array,
    scaling: Scaling,
) -> None:
    basis = structure.trajectories.values(part.basis, Points(subjects.baseline, found.subject, found.time))
    fixed, random = np.arange(len(part.fixed)), [part.basis.index(term) for term in part.random]
    for terms in dict.fromkeys([tuple(part.fixed), tuple(part.random)]):
        if terms:
            check_full_rank(basis[:, [part.basis.index(term) for term in terms]], terms, constant=False)
    weighted = basis.T * (weight / weight.sum())
    gram, response = weighted @ basis, part.family.link(found.value)
    root = _inverse_root(gram[np.ix_(fixed, fixed)])
    beta = root @ (root.T @ (weighted[fixed] @ response))
    spread = np.sqrt(np.average((response - basis[:, : len(beta)] @ beta) ** 2, weights=weight))
    if spread <= 1e-9 * np.abs(response).max():
        raise DataError(
            "the fixed terms fit every value exactly, which leaves nothing to model; drop the marker."
        )
    unit, own = part.family.start(spread)
    scaling.start[part.beta], scaling.start[part.own] = beta, own
    scaling.axes[np.ix_(part.beta, part.beta)] = unit * root
    block = np.ix_(part.effects, part.effects)
    scaling.effects[block] = unit * _inverse_root(
        gram[np.ix_(random, random)] * (structure.cholesky[0][block] >= 0)
    )


def _inverse_root(lower: Array) -> Array:
    """Return the lower triangular `R` with ``R @ R.T`` the inverse of a matrix, given its lower triangle."""
    scale = np.sqrt(np.diag(lower))
    flipped = (lower / np.outer(scale, scale)).T[::-1, ::-1]
    return np.tril(np.linalg.inv(np.linalg.cholesky(flipped)).T[::-1, ::-1]) / scale[:, None]


def _scale_hazards(
    structure: Structure, subjects: Subjects, weight: Array, factor: Array, scaling: Scaling
) -> None:
    spans = subjects.past.where(~subjects.past.pre_entry)
    stratum = subjects.group // structure.reader.groups.size
    exposure = weight[spans.subject] * (spans.stop - spans.start)
    covariates = spans.covariates
    if structure.covariates.terms:
        # Each stratum has its own baseline, so only variation within strata counts.
        first = np.unique(stratum[spans.subject], return_index=True)[1]
        check_full_rank(covariates - covariates[first][stratum[spans.subject]], structure.covariates.terms)
    centre = exposure @ covariates / exposure.sum()
    means, variances = list(centre), list(exposure @ (covariates - centre) ** 2 / exposure.sum())

    everyone, share = np.arange(len(subjects)), weight / weight.sum()
    points = Points(subjects.baseline, everyone, subjects.end)
    features = structure.trajectories.features(structure.features, points, subjects.end)
    for label, linear in structure.associations.items():
        fixed = sum((features[:, c] * scaling.start[p] for c, p in linear.fixed), np.zeros(len(share)))
        random = np.zeros((features.shape[1], len(factor)))
        for c, effect in linear.random:
            random[c] += factor[effect]
        means.append(share @ fixed)
        variances.append(
            share @ (fixed - means[-1]) ** 2 + np.sum((features.T * share) @ features * (random @ random.T))
        )
        if variances[-1] <= (1e-7 * means[-1]) ** 2:
            raise DataError(
                f"{label!r} is the same for every subject, so has no effect to estimate. Give the marker a "
                "random term in time, or drop this association."
            )

    slopes = 1 / np.sqrt(variances)
    at_risk = np.bincount(stratum[spans.subject], exposure, minlength=structure.reader.strata.size)
    for cause, (baseline, base, hazard) in enumerate(
        zip(structure.baselines, structure.base, structure.hazard, strict=True)
    ):
        events = np.bincount(stratum, weight * (subjects.event == cause + 1), minlength=len(at_risk))
        scaling.start[base] = np.log(events / at_risk)[:, None] * baseline.constant
        scaling.axes[hazard, hazard] = slopes
        scaling.axes[base[:, :, None], hazard] = -np.outer(baseline.constant, slopes * means)
