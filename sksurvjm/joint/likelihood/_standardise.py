"""Starting values, and standardised coordinates for the parameters.

Least squares starts each marker, and a constant rate each hazard. Every term is centred and scaled, so that
the optimiser's steps and tolerances mean the same whatever the units of the data. A marker or a term that
cannot be estimated is refused here, by name.
"""

from typing import NamedTuple

import numpy as np

from sksurvjm.exceptions import DataError
from sksurvjm.formula import check_full_rank
from sksurvjm.joint.likelihood.extended._rules import normal_sample
from sksurvjm.joint.spec._hazard import LogHazard
from sksurvjm.joint.spec._measurements import Measurements
from sksurvjm.joint.spec._structure import MarkerPart, Structure
from sksurvjm.joint.spec._subjects import CodedSpells, JointSubjects
from sksurvjm.joint.spec._trajectories import SubjectTimes
from sksurvjm.joint.spec._visits import visit_events
from sksurvjm.numerics import Array

# The test for a marker without noise looks at the subjects behind this many measurements.
_LOOKED_AT = 400
# Fewer repeats of a sign or a grade than this can all agree by chance.
_FEWEST_REPEATS = 20


class Standardisation(NamedTuple):
    """The parameters are ``start + axes @ x``, for `x` of order 1.

    `effects` is the lower triangular matrix that turns random effects of order 1 into the model's own.
    """

    start: Array
    axes: Array
    effects: Array

    def __call__(self, x: Array) -> Array:
        return self.start + self.axes @ x


def standardise_parameters(
    structure: Structure, subjects: JointSubjects, weight: Array, sparse: bool = False
) -> Standardisation:
    """Return a start from least squares and constant hazards, having checked that every term varies.

    For a `sparse` fit, a hazard's coefficient is 0 exactly when its own coordinate is.
    """
    size, q = structure.n_parameters, structure.n_effects
    scaling = Standardisation(np.zeros(size), np.eye(size), np.eye(q))
    for part, found in zip(structure.parts, subjects.measurements, strict=True):
        try:
            _scale_marker(structure, part, subjects, found, weight[found.subject], scaling)
        except DataError as error:
            raise DataError(f"In the trajectory of {part.marker.name!r}: {error}") from None
    # The random effects start uncorrelated in their own coordinates, sharing half of each marker's variance.
    shares = np.full(q, 0.5**0.5)
    for part in structure.parts:
        shares[part.effects] /= len(part.random) ** 0.5
    shares[: structure.n_noise] = shares[
        structure.n_marker_effects : structure.n_effects - structure.specification.frailty
    ] = 0.3
    scaling.start[list(structure.powers.values())] = 0.5
    factor = np.pad(scaling.effects * shares, [(0, 0), (0, structure.specification.n_factors)])
    for positions in structure.cholesky:
        scaling.start[positions[positions >= 0]] = factor[positions >= 0]
        for column in positions.T:
            free = np.flatnonzero(column >= 0)
            scaling.axes[np.ix_(column[free], column[free])] = scaling.effects[np.ix_(free, free)]
    _scale_hazards(structure, subjects, weight, scaling, sparse)
    return scaling


def _scale_marker(
    structure: Structure,
    part: MarkerPart,
    subjects: JointSubjects,
    found: Measurements,
    weight: Array,
    scaling: Standardisation,
) -> None:
    """Start one marker at its least-squares fit, and make its fixed and random terms orthonormal."""
    basis = structure.trajectories.values(
        part.basis, SubjectTimes(subjects.covariates, found.subject, found.time)
    )
    fixed, random = list(range(len(part.fixed))), part.random_columns
    for terms, columns in {tuple(part.fixed): fixed, tuple(part.random): random}.items():
        if terms:
            check_full_rank(basis[:, columns], terms, constant=False)
    weighted = basis.T * (weight / weight.sum())
    gram, response = weighted @ basis, part.family.link(found.value)
    root = _inverse_root(gram[np.ix_(fixed, fixed)])
    beta = root @ (root.T @ (weighted[fixed] @ response))
    spread = np.sqrt(np.average((response - basis[:, : len(beta)] @ beta) ** 2, weights=weight))
    if spread <= 1e-9 * np.abs(response).max():
        raise DataError(
            "the fixed terms fit every value exactly, which leaves nothing to model; drop the marker."
        )
    if _never_changes(found) if part.family.discrete else _fits_exactly(part, found, basis, spread):
        raise DataError(
            "each subject's values lie exactly on a curve of their own, so there is no measurement error to "
            f"model. Take {part.marker.name!r} out of the markers, and name it in `formula` as a step "
            "covariate."
        )
    unit, own = part.family.start(spread)
    scaling.start[part.beta], scaling.start[part.own] = beta, own
    scaling.axes[np.ix_(part.beta, part.beta)] = unit * root
    if part.process is not None:
        typical = np.sqrt(np.average(subjects.end[found.subject], weights=weight) - structure.origin)
        scaling.axes[part.process, part.process], scaling.start[part.process] = (
            unit / typical,
            unit / typical / 2,
        )
    block = np.ix_(part.effects, part.effects)
    scaling.effects[block] = unit * _inverse_root(
        gram[np.ix_(random, random)] * (structure.cholesky[0][block] >= 0)
    )


def _never_changes(found: Measurements) -> bool:
    """Return whether every subject keeps their first value, over enough repeats for that to be no chance."""
    repeated = np.diff(found.subject) == 0
    return bool(repeated.sum() >= _FEWEST_REPEATS and not np.diff(found.value)[repeated].any())


def _fits_exactly(part: MarkerPart, found: Measurements, basis: Array, spread: float) -> bool:
    """Return whether each subject's own trajectory fits them exactly, which leaves no maximum."""
    size, counts = len(part.random), np.bincount(found.subject)
    rows = np.flatnonzero(((counts > size) & (counts <= 20 * _LOOKED_AT))[found.subject])
    for chosen in (rows[:_LOOKED_AT], rows)[: 1 + (len(rows) > _LOOKED_AT)]:
        first = np.flatnonzero(np.diff(found.subject[chosen], prepend=-1))
        owner = np.repeat(np.arange(len(first)), np.diff(first, append=len(chosen)))
        if len(chosen) - size * len(first) <= len(part.basis):
            return False
        # Gram-Schmidt within every subject at once leaves what their random terms cannot fit.
        left = np.column_stack([basis[chosen], part.family.link(found.value[chosen]) / spread])
        lengths = np.add.reduceat(left**2, first)
        for column in part.random_columns:
            dots = np.add.reduceat(left * left[:, [column]], first)
            length = np.where(dots[:, column] > 1e-24 * lengths[:, column], dots[:, column], np.inf)
            left -= left[:, [column]] * (dots / length[:, None])[owner]
        terms = left[:, :-1] / np.sqrt(lengths.sum(axis=0)[:-1] + 1e-300)
        terms = terms[:, np.linalg.norm(terms, axis=0) > 1e-9]
        if np.std(left[:, -1] - terms @ np.linalg.lstsq(terms, left[:, -1])[0]) > 1e-5:
            return False
    return True


def _inverse_root(lower: Array) -> Array:
    """Return the lower triangular `R` with ``R @ R.T`` the inverse of a matrix, given its lower triangle."""
    scale = np.sqrt(np.diag(lower))
    flipped = (lower / np.outer(scale, scale)).T[::-1, ::-1]
    return np.tril(np.linalg.inv(np.linalg.cholesky(flipped)).T[::-1, ::-1]) / scale[:, None]


def association_moments(
    structure: Structure, subjects: JointSubjects, weight: Array, parameters: Array
) -> dict[str, tuple[float, float]]:
    """Return the mean and standard deviation of each association at the subjects' exits, under the prior."""
    points = SubjectTimes(subjects.covariates, np.arange(len(subjects)), subjects.end)
    features = structure.trajectories.features(structure.features, points, subjects.end)
    share, factor, moments = weight / weight.sum(), structure.factor(parameters)[0], {}
    for association, linear in structure.forms.items():
        fixed, random = linear._replace(random=[])(features, parameters, factor), np.zeros(factor.shape[1])
        for column, effect in linear.random:
            random = random + features[:, [column]] * factor[effect]
        mean = share @ fixed
        variance = share @ ((fixed - mean) ** 2 + np.sum(random**2, axis=-1))
        for one in structure.functions.inputs:
            if one.association == association and one.process is not None:
                lived = subjects.end - structure.origin
                gained = lived if association.kind == "value" else lived**3 / 3
                variance += parameters[structure.functions.process_sd[one.process]] ** 2 * (share @ gained)
        moments[association.label] = (float(mean), float(np.sqrt(variance)))
    return moments


def _function_moments(
    structure: Structure, moments: dict[str, tuple[float, float]], checked: bool
) -> dict[str, tuple[float, float]]:
    """Return the same for the functions of the associations, taking those as independent and normal.

    If `checked`, a function that adds nothing to a hazard's other terms is refused.
    """
    functions, normals = structure.functions, normal_sample(len(moments), 512)
    draws = {label: mean + sd * z for (label, (mean, sd)), z in zip(moments.items(), normals, strict=True)}
    values = functions.values([draws[one.association.label] for one in functions.inputs])
    draws |= dict(zip(functions.labels, values, strict=True))
    for rate in structure.rates if checked else ():
        for modifier in {rate.modifiers[j] for j in rate.function_terms}:
            own = {
                term: draws[label]
                for term, label, other in zip(
                    rate.design.terms, rate.marker_labels, rate.modifiers, strict=True
                )
                if label and other == modifier
            }
            check_full_rank(np.column_stack(list(own.values())), list(own))
    return {label: (float(draws[label].mean()), float(draws[label].std())) for label in functions.labels}


def _scale_hazards(
    structure: Structure, subjects: JointSubjects, weight: Array, scaling: Standardisation, sparse: bool
) -> None:
    """Start each baseline at its stratum's event rate, and standardise the hazards' terms."""
    moments = association_moments(structure, subjects, weight, scaling.start)
    for label, (mean, sd) in moments.items():
        if sd <= 1e-7 * abs(mean):
            raise DataError(
                f"{label!r} is the same for every subject, so has no effect to estimate. Give the marker a "
                "random term in time, or drop this association."
            )
    if structure.functions.terms:
        moments = _function_moments(structure, moments, not sparse) | moments
    followed = subjects.past.where(~subjects.past.pre_entry)
    counts = [np.bincount(followed.subject, ended, len(subjects)) for ended in structure.ended(followed)]
    if structure.visits:
        counts.append(
            np.bincount(visit_events(followed, subjects.measurements).subject, minlength=len(subjects))
        )
    n_strata, n_groups = structure.specification.strata.size, structure.specification.groups.size
    for hazard, at_risk, count in zip(structure.rates, structure.acting(followed), counts, strict=True):
        spans = followed if at_risk.all() else followed.where(at_risk)
        stratum = subjects.group[spans.subject] // n_groups
        exposure = weight[spans.subject] * (spans.stop - spans.start)
        events = np.bincount(subjects.group // n_groups, weight * count, n_strata)
        offset = hazard.offset_values(spans.covariates)
        expected = np.bincount(stratum, exposure * np.exp(offset - offset.max()), n_strata)
        level = np.log(events / expected) - offset.max()
        scaling.start[hazard.base] = level[:, None] * hazard.baseline.constant
        _scale_terms(hazard, spans, exposure / exposure.sum(), moments, scaling.axes, sparse)


def _scale_terms(
    hazard: LogHazard,
    spans: CodedSpells,
    share: Array,
    moments: dict[str, tuple[float, float]],
    axes: Array,
    sparse: bool,
) -> None:
    """Make each coefficient that of its centred and standardised term."""
    modifiers = hazard.modifier_values(spans.stop, spans.covariates)
    centre = share @ modifiers
    variance = share @ (modifiers - centre) ** 2
    pairs = list(zip(hazard.modifiers, hazard.marker_labels, strict=True))
    for j, (modifier, association) in enumerate(pairs):
        mean, sd = (1.0, 0.0) if association is None else moments[association]
        # An interaction is centred by its main effects, as far as the formula has them.
        centred = association is not None and not sparse
        of_modifier = centred and (modifier, None) in pairs
        of_marker = centred and modifier is not None and (None, association) in pairs
        first, second = (0.0 if of_marker else centre[j]), (0.0 if of_modifier else mean)
        spread = np.sqrt(variance[j] * (sd**2 + second**2) + first**2 * sd**2)
        slope = 1 / spread if spread > 1e-10 * abs(first * second) else 1.0
        axes[hazard.coef[j], hazard.coef[j]] = slope
        if of_modifier:
            axes[hazard.coef[pairs.index((modifier, None))], hazard.coef[j]] = -slope * mean
        if of_marker:
            axes[hazard.coef[pairs.index((None, association))], hazard.coef[j]] = -slope * centre[j]
        left = centre[j] * mean * (1 - of_modifier - of_marker)
        axes[hazard.base, hazard.coef[j]] = -slope * left * hazard.baseline.constant
