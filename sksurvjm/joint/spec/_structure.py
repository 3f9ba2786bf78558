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
from sksurvjm.joint.kernels.shapes import EXPONENTIAL, GAUSSIAN, SHAPES
from sksurvjm.joint.spec._extra_loadings import extra_loadings
from sksurvjm.joint.spec._functions import FunctionInput, MarkerFunctions
from sksurvjm.joint.spec._hazard import LinearForm, LogHazard
from sksurvjm.joint.spec._loadings import ONE, Factor, Loadings, Product, value_of
from sksurvjm.joint.spec._marker import Marker
from sksurvjm.joint.spec._process import ProcessGrid
from sksurvjm.joint.spec._specification import MarkerSpecification, Specification
from sksurvjm.joint.spec._subjects import CodedSpells, JointSubjects
from sksurvjm.joint.spec._trajectories import CONSTANT, ELAPSED, Feature, Trajectories
from sksurvjm.joint.spec._visits import VISITS_PART, open_to_visits
from sksurvjm.joint.spec.families import DensityTerm, Family
from sksurvjm.numerics import Array, Flags, Index

# The work per subject grows with the fourth power of the number of random effects, unless they share factors.
MOST_EFFECTS, MOST_EFFECTS_WITH_FACTORS = 24, 1000
# Each marker with a noise for each subject multiplies the nodes of every integral by about five.
MOST_NOISE_LEVELS = 3
FRAILTY, VISIT_EFFECT, LOG_SD = ("frailty", "log"), (VISITS_PART, "log"), "log_sd"


@dataclass(frozen=True)
class MarkerPart:
    """One marker: `beta` and `own` are positions among the parameters, `effects` among the random effects.

    `fixed` and `random` are the terms as a summary names them, and `basis` lists each once, the fixed first,
    as `Trajectories` names them. `noise` is the random effect on the log of the residual standard deviation,
    and `process` the position of a Brownian motion's, if the marker has those.
    """

    marker: Marker
    family: Family
    fixed: list[str]
    random: list[str]
    basis: list[str]
    beta: Index
    own: Index
    effects: Index
    noise: int | None
    process: int | None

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

    The parameters are, in order: each marker's fixed effects, family parameters and `process_sd`; the free
    elements of each group's `L`, by rows; any loadings on shared factors; any frailty's standard deviation
    and powers; each hazard's coefficients; and each hazard's baseline coefficients, by stratum.
    Informative visits count as one more hazard, with a frailty of their own.

    Attributes
    ----------
    parts : list of MarkerPart
    cholesky : ndarray of shape (covariance groups, effects, effects + factors)
        The position of each element of `L`, where the random effects are ``L @ u``; -1 where it is 0. The
        markers' noise levels are the first effects, and those of the visits and of a frailty the last; any
        shared factors are the last of `u`.
    powers : dict
        By event, the position of the power with which the frailty acts on it, unless that is 1.
    hazards, rates : list of LogHazard
        One for each transition. The `rates` end with that of any informative visits, which is also `visits`.
    forms : dict
        Each association that a rate depends on, as a sum over `features`; without any Brownian motion.
    functions : MarkerFunctions
        The terms of the rates that are not linear in the random effects.
    wandering : list of int
        The markers that have a Brownian motion.
    extended : bool
        Whether there are such terms or markers, or noise levels, which the main kernels cannot integrate.
    n_independent, n_normals : int
        The standard normals of a subject: `u`, with one for each random effect and shared factor; and those
        with one for each cell of each motion.
    features : list of Feature
        All that the hazards see of the trajectories' terms.
    marker_blocks : list of (int, int)
        The kernels' blocks in order, as (marker, its block); one block per rate follows them.
    breaks : ndarray
        The times at which some hazard is not smooth.
    bends : int
        How much a hazard can bend between them.
    """

    def __init__(self, specification: Specification) -> None:
        self.specification, self.transitions = specification, specification.transitions
        self.origin = specification.origin
        designs = [design for one in specification.markers for design in (one.fixed, one.random)]
        self.trajectories = Trajectories(designs, self.origin)
        noisy = [one for one in specification.markers if one.marker.noise]
        self.n_parameters, self.n_effects, self.n_noise = 0, len(noisy), len(noisy)
        self.parts = [
            self._add_marker(one, noisy.index(one) if one.marker.noise else None)
            for one in specification.markers
        ]
        self.wandering = [k for k, part in enumerate(self.parts) if part.process is not None]
        self.n_marker_effects = self.n_effects
        self.n_effects += bool(specification.visits) + specification.frailty
        self.n_independent = self.n_effects + specification.n_factors
        self.n_normals = self.n_independent + len(self.wandering) * specification.n_cells
        self._check_size()
        self.cholesky = self._add_covariance()
        events = dict.fromkeys(event for _, event in self.transitions.pairs)
        powered = specification.frailty and self.transitions.recurs.any()
        once = [event for event in events if powered and not self.transitions.recurrent[event - 1]]
        self.powers = dict(zip(once, self._take(len(once)).tolist(), strict=True))
        self.features: list[Feature] = [CONSTANT]
        designs = specification.rate_designs
        linked = (
            design.factors[f].association
            for design in designs
            for parts in design.marker_parts
            for f, _ in parts
        )
        self.forms = {one: self._summary(one) for one in dict.fromkeys(linked) if one}
        inputs = [self._as_input(one) for one in self.forms]
        self.rates = list(
            self._add_rates({one.association: one.form for one in inputs if one.process is None})
        )
        self.hazards, self.visits = (
            self.rates[: len(specification.hazards)],
            specification.visits and self.rates[-1],
        )
        process_sd = np.array([self.parts[k].process for k in self.wandering], dtype=np.intp)
        self.functions = MarkerFunctions(self.rates, inputs, process_sd)
        self.extended = bool(self.functions.terms or self.wandering or self.n_noise)
        self._check_extensions()
        listed = [(k, j) for k, part in enumerate(self.parts) for j in range(len(part.blocks))]
        self.marker_blocks = sorted(listed, key=lambda at: self.parts[at[0]].blocks[at[1]].shape != GAUSSIAN)
        self.loadings = self._loadings()
        if self.extended:
            precisions = [int(self.parts[k].own[0]) for k in self.wandering]
            factors = np.tile(self.cholesky, (specification.strata.size, 1, 1))
            self.extra_loadings, self.extra_rows = extra_loadings(
                self.functions, len(self.features), precisions, self.n_noise, factors
            )
        breaks = [*map(self.trajectories.breaks, self.features), *(h.breaks for h in self.rates)]
        self.breaks = np.unique(np.concatenate(breaks))
        self.bends = self.trajectories.bends + any(design.clock for design in designs)
        self.singular = any(baseline.singular for baseline in specification.baselines)

    @property
    def n_causes(self) -> int:
        return self.transitions.n_causes

    @property
    def effect_names(self) -> list[tuple[str, str]]:
        names = [(part.marker.label, LOG_SD) for part in self.parts if part.noise is not None]
        names += [(part.marker.label, term) for part in self.parts for term in part.random]
        return (
            names + [VISIT_EFFECT] * bool(self.specification.visits) + [FRAILTY] * self.specification.frailty
        )

    @property
    def penalised(self) -> Index:
        """The positions of the hazards' coefficients."""
        return np.concatenate([hazard.coef for hazard in self.hazards])

    @property
    def linking(self) -> Index:
        """The positions of the coefficients without which the markers and the hazards separate."""
        linked = [association is not None for h in self.rates for association in h.design.associations]
        return np.concatenate([rate.coef for rate in self.rates])[np.array(linked, dtype=bool)]

    @property
    def may_drift(self) -> Index:
        """The positions of the parameters that have valid limits, or are free if `L` is singular."""
        limits = [part.own for part in self.parts if part.family.has_limit]
        powers = np.array(list(self.powers.values()), dtype=np.intp)
        return np.concatenate([self.cholesky[self.cholesky >= 0], *limits, powers, self.functions.process_sd])

    @property
    def marker_by_marker(self) -> bool:
        """Whether the Gaussian markers are integrated out one at a time, given the shared factors."""
        return self.specification.n_factors > 0 and not self.extended

    @property
    def frailty_sd(self) -> int:
        """The position of the standard deviation of the log of a frailty, if there is one."""
        return int(self.cholesky[0, -1, self.n_effects - 1])

    @property
    def visit_sd(self) -> int:
        """The position of the standard deviation of the subjects' own log rates of informative visits."""
        return int(self.cholesky[0, self.n_marker_effects, self.n_marker_effects])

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

    def acting(self, spans: CodedSpells) -> Flags:
        """Return `at_risk` for all the rates."""
        visits = [open_to_visits(spans.pre_entry, spans.uncertain)] if self.visits else []
        return np.vstack([self.at_risk(spans), *visits])

    def process_grid(self, subjects: JointSubjects) -> ProcessGrid:
        """Return the knots of the subjects' Brownian motions; there is only one if no marker wanders."""
        if not self.wandering:
            return ProcessGrid(subjects.end[:, None])
        return ProcessGrid.over_follow_up(
            self.origin, subjects.entry, subjects.end, self.specification.n_cells
        )

    def motion_normals(self, process: int) -> slice:
        """Return where one Brownian motion's standard normals are, in a vector that begins ``(1, u)``."""
        first = 1 + self.n_independent + process * self.specification.n_cells
        return slice(first, first + self.specification.n_cells)

    def cut_at_motions(self, spans: CodedSpells, grid: ProcessGrid) -> CodedSpells:
        """Cut spells wherever a hazard moves on to the next knot of a Brownian motion."""
        for lag in {one.lag for one in self.functions.inputs if one.process is not None}:
            subject = np.repeat(np.arange(len(grid.knots)), grid.edges.shape[1])
            spans = spans.cut(subject, grid.edges.ravel() + lag)
        return spans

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

    def _add_marker(self, one: MarkerSpecification, noise: int | None) -> MarkerPart:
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
        process = int(self._take(1)[0]) if one.marker.process else None
        return MarkerPart(one.marker, family, fixed, random, basis, beta, own, effects, noise, process)

    def _check_extensions(self) -> None:
        heavy = [
            p
            for p in self.parts
            if any(b.shape != GAUSSIAN and SHAPES[b.shape].heavy_tailed for b in p.blocks)
        ]
        if self.extended and heavy:
            raise ValueError(
                f"The {heavy[0].marker.family} marker {heavy[0].marker.name!r} cannot share a model with "
                "process=, noise= or functions of associations. For outliers, try noise='subject'."
            )
        if self.n_noise > MOST_NOISE_LEVELS:
            raise ValueError(
                f"At most {MOST_NOISE_LEVELS} markers can have noise='subject'; got {self.n_noise}."
            )
        if self.extended and self.n_effects > MOST_EFFECTS:
            raise DataError(
                f"The model has {self.n_effects} random effects. With a marker's process or noise, or a "
                f"function of an association, the limit is {MOST_EFFECTS}, with or without n_factors. Choose "
                "the markers with a plain model and a lasso, and extend a model of those."
            )

    def _check_size(self) -> None:
        k, parts = self.specification.n_factors, self.parts
        if not k and self.n_effects > MOST_EFFECTS:
            raise DataError(
                f"The model has {self.n_effects} random effects, and the limit is {MOST_EFFECTS}. Pass "
                "n_factors=, such as 5, which correlates any number of Gaussian markers through that many "
                "shared factors; or drop markers, or simplify their `random` formulas."
            )
        if k > (most := self.n_marker_effects - self.n_noise - max(len(part.random) for part in parts)):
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
        noisy = [k for k, part in enumerate(self.parts) if part.noise is not None]
        owner = np.array(noisy + [k for k, part in enumerate(self.parts) for _ in part.random])
        k, size = self.specification.n_factors, len(owner)
        # With shared factors, those alone link one marker to another.
        forms = {"full": owner if k else 0 * owner, "block": owner, "diagonal": np.arange(size)}
        together = forms[self.specification.covariance]
        free = np.tril(together[:, None] == together)
        cholesky = np.full((self.specification.groups.size, self.n_effects, self.n_independent), -1)
        cholesky[:, :size, :size][:, free] = self._take(len(cholesky), free.sum())
        cholesky[0, self.n_noise : size, self.n_effects :] = self._take(size - self.n_noise, k)
        for effect in range(size, self.n_effects):
            cholesky[:, effect, effect] = self._take(1)
        return cholesky

    def _add_rates(self, linear: dict[Association, LinearForm]) -> Iterator[LogHazard]:
        specification, visits = self.specification, self.specification.visits
        designs, baselines = (
            specification.rate_designs,
            specification.baselines + ([visits.baseline] if visits else []),
        )
        coefs = [self._take(len(design.terms)) for design in designs]
        for place, (design, baseline, coef) in enumerate(zip(designs, baselines, coefs, strict=True)):
            base = self._take(specification.strata.size, baseline.n_parameters)
            frailty = specification.frailty or place == len(specification.hazards)
            yield LogHazard(
                design, baseline, coef, base, linear, specification.covariate_places[design], frailty
            )

    def _as_input(self, association: Association) -> FunctionInput:
        """Return an association with the Brownian motion that it sees; a slope is that of the smooth part."""
        for process, marker in enumerate(self.parts[k].marker for k in self.wandering):
            if marker.label == association.marker and association.kind in ("value", "area"):
                return FunctionInput(association, self.forms[association], process, float(marker.lag or 0))
        return FunctionInput(association, self.forms[association], None, 0.0)

    def _summary(self, association: Association) -> LinearForm:
        """Return an association as a sum over `features`."""
        if association.kind == "random_effects":
            names = [f"{marker}: {term}" for marker, term in self.effect_names]
            return LinearForm([], [(0, names.index(association.marker))], [])
        part = next(part for part in self.parts if part.marker.label == association.marker)
        if association.kind == "variability":
            if part.noise is None:
                raise ValueError(
                    f"{association.label} needs each subject to have their own noise: use "
                    f"Marker({part.marker.name!r}, noise='subject')."
                )
            return LinearForm([], [(0, part.noise)], [(0, int(part.own[0]))])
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
            [],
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
                products.extend(linear.products(group, first, factor, scale))

        first = 0
        for k, j in self.marker_blocks:
            part, block = self.parts[k], self.parts[k].blocks[j]
            random = list(zip(part.random_columns, part.effects, strict=True))
            add_linear(first, LinearForm(list(enumerate(part.beta)), random, []), block.scale)
            for c, factor in enumerate(block.extras, first + len(part.basis)):
                add(c, factor)
            size = len(part.basis) + len(block.extras)
            for coefficient, factor in block.power:
                add(first + size, factor, coefficient)
            blocks.append((block.shape, size + bool(block.power), bool(block.power)))
            first += blocks[-1][1]

        for place, hazard in enumerate(self.rates):
            event = None if hazard is self.visits else self.transitions.pairs[place][1]
            for group, (stratum, _) in groups:
                own = enumerate(hazard.base[stratum], first)
                products.extend((group, column, 0, 1.0, value_of(p), ONE) for column, p in own)
            for term, p in zip(hazard.terms.values(), hazard.coef[list(hazard.terms)], strict=True):
                if isinstance(term, LinearForm):
                    add_linear(first, term, value_of(p))
                else:
                    add(first + term, value_of(p))
            if hazard.offset is not None:
                add(first + hazard.offset, ONE)
            if hazard.frailty is not None:
                power = value_of(self.powers[event]) if event in self.powers else ONE
                effect = self.n_marker_effects if hazard is self.visits else self.n_effects - 1
                add_linear(first, LinearForm([], [(hazard.frailty, effect)], []), power)
            blocks.append((EXPONENTIAL, hazard.width, False))
            first += hazard.width
        return Loadings(blocks, products, len(groups), self.n_independent)
