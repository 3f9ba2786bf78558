"""The form of a joint model: its terms, where each parameter sits, and how they make the loadings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sksurvjm.exceptions import DataError
from sksurvjm.formula import Design
from sksurvjm.hazard import Baseline
from sksurvjm.joint.kernels.shapes import EXPONENTIAL, GAUSSIAN
from sksurvjm.joint.spec._families import Block, Family
from sksurvjm.joint.spec._loadings import ONE, Factor, Loadings, Product, value_of
from sksurvjm.joint.spec._marker import Marker
from sksurvjm.joint.spec._subjects import Reader
from sksurvjm.joint.spec._trajectories import CONSTANT, Feature, Trajectories
from sksurvjm.numerics import Array

Positions = NDArray[np.intp]
COVARIANCES = ("full", "block", "diagonal")
# The work per subject grows with the fourth power of the number of random effects.
MOST_EFFECTS = 24


@dataclass(frozen=True)
class MarkerPart:
    """One marker: `beta` and `own` are positions among the parameters, `effects` among the random effects."""

    marker: Marker
    family: Family
    fixed: list[str]
    random: list[str]
    beta: Positions
    own: Positions
    effects: Positions

    @property
    def basis(self) -> list[str]:
        """The fixed terms, then the random ones that are not among them."""
        return list(dict.fromkeys(self.fixed + self.random))

    @property
    def blocks(self) -> list[Block]:
        return self.family.blocks(self.own.tolist())


class Linear(NamedTuple):
    """A sum of columns times fixed and random effects, as pairs (column, parameter) and (column, effect)."""

    fixed: list[tuple[int, int]]
    random: list[tuple[int, int]]


class Structure:
    """Everything about a joint model but the values of its parameters.

    Attributes
    ----------
    parts : list of MarkerPart
    cholesky : ndarray of shape (covariance groups, effects, effects)
        The position of each element of `L`, where the random effects are ``L @ u``; -1 where it is 0.
    associations : dict of str to Linear
        By label, a sum over `features`.
    hazard : ndarray of shape (causes, covariates + associations)
        The positions of the hazards' coefficients.
    base : list of ndarray of shape (strata, coefficients)
        By cause, the positions of the baseline's coefficients.
    marker_blocks : list of (int, int)
        The kernels' blocks in order, as (marker, its block); one block per cause follows them.
    """

    def __init__(
        self,
        reader: Reader,
        trajectories: Trajectories,
        baselines: Sequence[Baseline],
        covariance: str,
    ) -> None:
        self.reader, self.trajectories, self.baselines = reader, trajectories, list(baselines)
        self.n_parameters = self.n_effects = 0
        self.parts = [self._add_marker(*pair) for pair in zip(reader.markers, reader.families, strict=True)]
        if self.n_effects > MOST_EFFECTS:
            raise DataError(
                f"The model has {self.n_effects} random effects, and the limit is {MOST_EFFECTS}. Drop "
                "markers, or simplify their `random` formulas."
            )
        self.cholesky = self._add_covariance(covariance)
        self.features: list[Feature] = []
        self.associations = dict(pair for part in self.parts for pair in self._associations(part))
        self.hazard = self._take(len(baselines), len(self.hazard_terms))
        self.base = [self._take(reader.strata.size, baseline.n_parameters) for baseline in baselines]
        listed = [(k, j) for k, part in enumerate(self.parts) for j in range(len(part.blocks))]
        self.marker_blocks = sorted(listed, key=lambda at: self.parts[at[0]].blocks[at[1]].shape != GAUSSIAN)
        self.loadings = self._loadings()
        breaks = [*map(trajectories.breaks, self.features), *(baseline.breaks for baseline in baselines)]
        self.breaks = np.unique(np.concatenate(breaks))
        self.singular = any(baseline.singular for baseline in baselines)

    @property
    def covariates(self) -> Design:
        return self.reader.covariates

    @property
    def n_causes(self) -> int:
        return len(self.baselines)

    @property
    def hazard_terms(self) -> list[str]:
        return [*self.covariates.terms, *self.associations]

    @property
    def effect_names(self) -> list[tuple[str, str]]:
        return [(part.marker.name, term) for part in self.parts for term in part.random]

    def factor(self, parameters: Array) -> Array:
        """Return `L` for each covariance group."""
        return np.where(self.cholesky < 0, 0.0, parameters[self.cholesky])

    def least_shape(self, parameters: Array) -> float:
        """Return the lowest power of time that any cumulative baseline hazard follows near 0."""
        pairs = zip(self.baselines, self.base, strict=True)
        return min(baseline.shape(parameters[at]) for baseline, base in pairs for at in base)

    def cause_columns(self, cause: int) -> slice:
        """Return the columns of the block of a cause, counted from 0."""
        block = len(self.marker_blocks) + cause
        return slice(*self.loadings.blocks.first[block : block + 2])

    def _take(self, *shape: int) -> Positions:
        positions = self.n_parameters + np.arange(np.prod(shape, dtype=np.intp)).reshape(shape)
        self.n_parameters += positions.size
        return positions

    def _add_marker(self, marker: Marker, family: Family) -> MarkerPart:
        fixed, random = (self.trajectories.designs[str(f)].terms for f in (marker.trajectory, marker.random))
        if not random:
            raise ValueError(
                f"The marker {marker.name!r} needs at least one random effect, such as random='1'."
            )
        effects = self.n_effects + np.arange(len(random))
        self.n_effects += len(random)
        return MarkerPart(
            marker, family, fixed, random, self._take(len(fixed)), self._take(family.n_parameters), effects
        )

    def _add_covariance(self, covariance: str) -> Positions:
        owner = np.repeat(np.arange(len(self.parts)), [len(part.random) for part in self.parts])
        together = {"full": 0 * owner, "block": owner, "diagonal": np.arange(len(owner))}[covariance]
        free = np.tril(together[:, None] == together)
        cholesky = np.full((self.reader.groups.size, *free.shape), -1)
        cholesky[:, free] = self._take(len(cholesky), free.sum())
        return cholesky

    def _associations(self, part: MarkerPart) -> Iterator[tuple[str, Linear]]:
        name, lag = part.marker.name, float(part.marker.lag or 0)
        for kind in part.marker.association or ():
            if kind == "random_effects":
                for term, effect in zip(part.random, part.effects, strict=True):
                    yield f"random_effects({name}: {term})", Linear([], [(self._column(CONSTANT), effect)])
                continue
            fixed, random = (
                [
                    (self._column(feature), position)
                    for term, position in zip(terms, positions, strict=True)
                    if (feature := self.trajectories.feature(kind, lag, term))
                ]
                for terms, positions in ((part.fixed, part.beta), (part.random, part.effects))
            )
            yield f"{kind}({name})", Linear(fixed, random)

    def _column(self, feature: Feature) -> int:
        if feature not in self.features:
            self.features.append(feature)
        return self.features.index(feature)

    def _loadings(self) -> Loadings:
        blocks: list[tuple[int, int, bool]] = []
        products: list[Product] = []
        n_groups = self.reader.strata.size * len(self.cholesky)

        def add(column: int, factor: Factor, coefficient: float = 1.0) -> None:
            products.extend((group, column, 0, coefficient, factor, ONE) for group in range(n_groups))

        def add_linear(first: int, linear: Linear, scale: Factor) -> None:
            for group in range(n_groups):
                products.extend((group, first + c, 0, 1.0, scale, value_of(p)) for c, p in linear.fixed)
                for c, effect in linear.random:
                    line = enumerate(self.cholesky[group % len(self.cholesky), effect].tolist())
                    products.extend(
                        (group, first + c, 1 + a, 1.0, scale, value_of(p)) for a, p in line if p >= 0
                    )

        first = 0
        for k, j in self.marker_blocks:
            part, block = self.parts[k], self.parts[k].blocks[j]
            random = [
                (part.basis.index(term), effect)
                for term, effect in zip(part.random, part.effects, strict=True)
            ]
            add_linear(first, Linear(list(enumerate(part.beta)), random), block.scale)
            for c, factor in enumerate(block.extras, first + len(part.basis)):
                add(c, factor)
            size = len(part.basis) + len(block.extras)
            for coefficient, factor in block.power:
                add(first + size, factor, coefficient)
            blocks.append((block.shape, size + bool(block.power), bool(block.power)))
            first += blocks[-1][1]

        n_covariates = len(self.covariates.terms)
        for base, hazard in zip(self.base, self.hazard, strict=True):
            for group in range(n_groups):
                own = [*base[group // len(self.cholesky)], *hazard[:n_covariates]]
                products.extend((group, first + c, 0, 1.0, value_of(p), ONE) for c, p in enumerate(own))
            size = base.shape[1] + n_covariates
            for linear, p in zip(self.associations.values(), hazard[n_covariates:], strict=True):
                add_linear(first + size, linear, value_of(p))
            blocks.append((EXPONENTIAL, size + len(self.features), False))
            first += blocks[-1][1]
        return Loadings(blocks, products, n_groups, self.n_effects)
