"""Where each parameter of a joint model sits, and how the parameters make the kernels' loadings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import cast

import numpy as np

from sksurvjm.exceptions import DataError
from sksurvjm.formula import TIME, Association
from sksurvjm.hazard import Spells
from sksurvjm.joint.kernels.shapes import EXPONENTIAL, GAUSSIAN
from sksurvjm.joint.spec._hazard import LinearForm, LogHazard
from sksurvjm.joint.spec._loadings import ONE, Factor, Loadings, Product, value_of
from sksurvjm.joint.spec._marker import Marker
from sksurvjm.joint.spec._specification import MarkerSpecification, Specification
from sksurvjm.joint.spec._subjects import CodedSpells
from sksurvjm.joint.spec._trajectories import CONSTANT, ELAPSED, Feature, Trajectories
from sksurvjm.joint.spec.families import DensityTerm, Family
from sksurvjm.numerics import Array, Flags, Index

# The work per subject grows with the fourth power of the number of random effects, unless they share factors.
MOST_EFFECTS, MOST_EFFECTS_WITH_FACTORS = 24, 1000
FRAILTY = ("frailty", "log")


@dataclass(frozen=True)
class MarkerPart:
    """One marker: `beta` and `own` are positions among the parameters, `effects` among the random effects.

    `fixed` and `random` are the terms as a summary names them, and `basis` lists each once, the fixed first,
    as `Trajectories` names them.
    """

    marker: Marker
    family: Family
    fixed: list[str]
    random: list[str]
    basis: list[str]
    beta: Index
    own: Index
    effects: Index

    @property
    def random_columns(self) -> list[int]:
        """The place of each random term in the basis."""
        return [list(dict.fromkeys(self.fixed + self.random)).index(term) for term in self.random]

    @property
    def blocks(self) -> list[DensityTerm]:
        return self.family.blocks(self.own.tolist())

    def predictor(self, basis: Array, parameters: Array, effects: Array) -> Array:
        """Return the trajectory on each line of `basis`, with that line's random effects."""
        fixed = np.sum(basis[:, : len(self.beta)] * parameters[self.beta], axis=1)
        return fixed + np.sum(basis[:, self.random_columns] * effects[:, self.effects], axis=1)


class Structure:
    """What follows from a specification.

    The parameters are, in order: each marker's fixed effects and family parameters; the free elements of
    each group's `L`, by rows; any loadings on shared factors; any frailty's standard deviation and powers;
    each hazard's coefficients; and each hazard's baseline coefficients, by stratum.

    Attributes
    ----------
    parts : list of MarkerPart
    cholesky : ndarray of shape (covariance groups, effects, effects + factors)
        The position of each element of `L`, where the random effects are ``L @ u``; -1 where it is 0. The
        log of a frailty is the last effect, and any shared factors are the last of `u`.
    powers : dict
        By event, the position of the power with which the frailty acts on it, unless that is 1.
    hazards : list of Hazard
        One for each transition.
    features : list of Feature
        All that the hazards see of the trajectories' terms.
    marker_blocks : list of (int, int)
        The kernels' blocks in order, as (marker, its block); one block per hazard follows them.
    breaks : ndarray
        The times at which some hazard is not smooth.
    bends : int
        How much a hazard can bend between them.
    """

    def __init__(self, specification: Specification) -> None:
        self.specification, self.transitions = specification, specification.transitions
        self.origin = specification.origin
        designs = (design for one in specification.markers for design in (one.fixed, one.random))
        self.trajectories = Trajectories(designs, self.origin)
        self.n_parameters = self.n_effects = 0
        self.parts = [self._add_marker(one) for one in specification.markers]
        self.n_marker_effects, self.n_effects = self.n_effects, self.n_effects + specification.frailty
        self._check_size()
        self.cholesky = self._add_covariance()
        events = dict.fromkeys(event for _, event in self.transitions.pairs)
        powered = specification.frailty and self.transitions.recurs.any()
        once = [event for event in events if powered and not self.transitions.recurrent[event - 1]]
        self.powers = dict(zip(once, self._take(len(once)).tolist(), strict=True))
        self.features: list[Feature] = [CONSTANT]
        self.hazards = list(self._add_hazards())
        listed = [(k, j) for k, part in enumerate(self.parts) for j in range(len(part.blocks))]
        self.marker_blocks = sorted(listed, key=lambda at: self.parts[at[0]].blocks[at[1]].shape != GAUSSIAN)
        self.loadings = self._loadings()
        breaks = [*map(self.trajectories.breaks, self.features), *(h.breaks for h in self.hazards)]
        self.breaks = np.unique(np.concatenate(breaks))
        self.bends = self.trajectories.bends + any(design.clock for design in specification.hazards)
        self.singular = any(baseline.singular for baseline in specification.baselines)

    @property
    def n_causes(self) -> int:
        return self.transitions.n_causes

    @property
    def effect_names(self) -> list[tuple[str, str]]:
        names = [(part.marker.label, term) for part in self.parts for term in part.random]
        return names + [FRAILTY] * self.specification.frailty

    @property
    def penalised(self) -> Index:
        """The positions of the hazards' coefficients."""
        return np.concatenate([hazard.coef for hazard in self.hazards])

    @property
    def linking(self) -> Index:
        """The positions of the coefficients without which the markers and the hazards separate."""
        linked = [association is not None for h in self.hazards for association in h.design.associations]
        return self.penalised[np.array(linked, dtype=bool)]

    @property
    def may_drift(self) -> Index:
        """The positions of the parameters that have valid limits, or are free if `L` is singular."""
        limits = [part.own for part in self.parts if part.family.has_limit]
        powers = np.array(list(self.powers.values()), dtype=np.intp)
        return np.concatenate([self.cholesky[self.cholesky >= 0], *limits, powers])

    @property
    def frailty_sd(self) -> int:
        """The position of the standard deviation of the log of a frailty, if there is one."""
        return int(self.cholesky[0, -1, self.n_effects - 1])

    def factor(self, parameters: Array) -> Array:
        """Return `L` for each covariance group."""
        return np.where(self.cholesky < 0, 0.0, parameters[self.cholesky])

    def least_shape(self, parameters: Array) -> float:
        """Return the lowest power of time that any cumulative baseline hazard follows near 0."""
        return min(h.baseline.shape(parameters[at]) for h in self.hazards for at in h.base)

    def at_risk(self, spans: CodedSpells) -> Flags:
        """Return, for each hazard and span, whether it acts there."""
        spells = cast(Spells, spans)  # they have the fields that the rule reads
        return np.array([self.transitions.at_risk(spells, place) for place in range(len(self.hazards))])

    def ended(self, spans: CodedSpells) -> Flags:
        """Return, for each hazard and span, whether its event ends the span."""
        return self.at_risk(spans) & (spans.event == np.array(self.transitions.pairs)[:, 1:])

    def block(self, place: int) -> int:
        """Return the kernels' block of one hazard."""
        return len(self.marker_blocks) + place

    def columns(self, block: int) -> slice:
        """Return the columns of a block."""
        return slice(*self.loadings.blocks.first[block : block + 2])

    def _take(self, *shape: int) -> Index:
        positions = self.n_parameters + np.arange(np.prod(shape, dtype=np.intp)).reshape(shape)
        self.n_parameters += positions.size
        return positions

    def _add_marker(self, one: MarkerSpecification) -> MarkerPart:
        fixed, random, family = one.fixed.terms, one.random.terms, one.family
        if not random:
            raise ValueError(
                f"The marker {one.marker.name!r} needs at least one random effect, such as random='1'."
            )
        shifted = self.origin > 0 and one.from_origin
        basis = [ELAPSED if shifted and term == TIME else term for term in dict.fromkeys(fixed + random)]
        effects = self.n_effects + np.arange(len(random))
        self.n_effects += len(random)
        beta, own = self._take(len(fixed)), self._take(family.n_parameters)
        return MarkerPart(one.marker, family, fixed, random, basis, beta, own, effects)

    def _check_size(self) -> None:
        k, parts = self.specification.n_factors, self.parts
        if not k and self.n_effects > MOST_EFFECTS:
            raise DataError(
                f"The model has {self.n_effects} random effects, and the limit is {MOST_EFFECTS}. Pass "
                "n_factors=, such as 5, which correlates any number of Gaussian markers through that many "
                "shared factors; or drop markers, or simplify their `random` formulas."
            )
        if k > (most := self.n_marker_effects - max(len(part.random) for part in parts)):
            raise ValueError(
                f"n_factors={k} is more than these markers can identify: with {most}, their random effects "
                "can already have any covariance. Leave n_factors out, or lower it."
            )
        others = sum(len(p.random) for p in parts if any(block.shape != GAUSSIAN for block in p.blocks))
        if others > MOST_EFFECTS or self.n_effects > MOST_EFFECTS_WITH_FACTORS:
            raise DataError(
                f"The model has {self.n_effects} random effects, {others} of them in markers that are not "
                f"Gaussian or have detection limits. The limits are {MOST_EFFECTS_WITH_FACTORS} and "
                f"{MOST_EFFECTS}. Drop markers, or simplify their `random` formulas."
            )

    def _add_covariance(self) -> Index:
        owner = np.repeat(np.arange(len(self.parts)), [len(part.random) for part in self.parts])
        k, size = self.specification.n_factors, len(owner)
        # With shared factors, those alone link one marker to another.
        forms = {"full": owner if k else 0 * owner, "block": owner, "diagonal": np.arange(size)}
        together = forms[self.specification.covariance]
        free = np.tril(together[:, None] == together)
        cholesky = np.full((self.specification.groups.size, self.n_effects, self.n_effects + k), -1)
        cholesky[:, :size, :size][:, free] = self._take(len(cholesky), free.sum())
        cholesky[0, :size, self.n_effects :] = self._take(size, k)
        if self.specification.frailty:
            cholesky[:, size, size] = self._take(1)
        return cholesky

    def _add_hazards(self) -> Iterator[LogHazard]:
        specification = self.specification
        coefs = [self._take(len(design.terms)) for design in specification.hazards]
        for place, (design, baseline) in enumerate(
            zip(specification.hazards, specification.baselines, strict=True)
        ):
            yield LogHazard(
                design,
                baseline,
                coefs[place],
                self._take(specification.strata.size, baseline.n_parameters),
                [None if one is None else self._summary(one) for one in design.associations],
                specification.covariate_places[design],
                specification.frailty,
            )

    def _summary(self, association: Association) -> LinearForm:
        """Return an association as a sum over `features`."""
        if association.kind == "random_effects":
            names = [f"{marker}: {term}" for marker, term in self.effect_names]
            return LinearForm([], [(0, names.index(association.marker))])
        part = next(part for part in self.parts if part.marker.label == association.marker)
        lag, seen = float(part.marker.lag or 0), {}
        for column, term in enumerate(part.basis):
            if feature := self.trajectories.feature(association.kind, lag, term):
                if feature not in self.features:
                    self.features.append(feature)
                seen[column] = self.features.index(feature)
        random = zip(part.random_columns, part.effects.tolist(), strict=True)
        return LinearForm(
            [(seen[column], at) for column, at in enumerate(part.beta.tolist()) if column in seen],
            [(seen[column], effect) for column, effect in random if column in seen],
        )

    def _loadings(self) -> Loadings:
        blocks: list[tuple[int, int, bool]] = []
        products: list[Product] = []
        lines = self.cholesky.tolist()
        groups = list(enumerate(product(range(self.specification.strata.size), lines)))

        def add(column: int, factor: Factor, coefficient: float = 1.0) -> None:
            products.extend((group, column, 0, coefficient, factor, ONE) for group, _ in groups)

        def add_linear(first: int, linear: LinearForm, scale: Factor) -> None:
            for group, (_, factor) in groups:
                products.extend((group, first + c, 0, 1.0, scale, value_of(p)) for c, p in linear.fixed)
                products.extend(
                    (group, first + c, 1 + a, 1.0, scale, value_of(p))
                    for c, effect in linear.random
                    for a, p in enumerate(factor[effect])
                    if p >= 0
                )

        first = 0
        for k, j in self.marker_blocks:
            part, block = self.parts[k], self.parts[k].blocks[j]
            random = list(zip(part.random_columns, part.effects, strict=True))
            add_linear(first, LinearForm(list(enumerate(part.beta)), random), block.scale)
            for c, factor in enumerate(block.extras, first + len(part.basis)):
                add(c, factor)
            size = len(part.basis) + len(block.extras)
            for coefficient, factor in block.power:
                add(first + size, factor, coefficient)
            blocks.append((block.shape, size + bool(block.power), bool(block.power)))
            first += blocks[-1][1]

        for hazard, (_, event) in zip(self.hazards, self.transitions.pairs, strict=True):
            for group, (stratum, _) in groups:
                own = enumerate(hazard.base[stratum], first)
                products.extend((group, column, 0, 1.0, value_of(p), ONE) for column, p in own)
            for term, p in zip(hazard.terms, hazard.coef, strict=True):
                if isinstance(term, LinearForm):
                    add_linear(first, term, value_of(p))
                else:
                    add(first + term, value_of(p))
            if hazard.offset is not None:
                add(first + hazard.offset, ONE)
            if hazard.frailty is not None:
                power = value_of(self.powers[event]) if event in self.powers else ONE
                add_linear(first, LinearForm([], [(hazard.frailty, self.n_effects - 1)]), power)
            blocks.append((EXPONENTIAL, hazard.width, False))
            first += hazard.width
        return Loadings(blocks, products, len(groups), self.cholesky.shape[2])
