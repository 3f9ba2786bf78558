"""Families for markers that are present or absent, or graded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from sksurvjm.joint.kernels.shapes import LOGISTIC
from sksurvjm.joint.spec._loadings import ONE, exp_of
from sksurvjm.joint.spec.families._family import Constant, DensityRows, DensityTerm, Family
from sksurvjm.numerics import Array, Flags


class Bernoulli(Family, name="bernoulli"):
    """A sign that is present with probability ``expit(predictor)``."""

    expects = "0 and 1, or True and False"

    def accepts(self, y: Array) -> Flags:
        return (y == 0) | (y == 1)

    def blocks(self, own: Sequence[int]) -> list[DensityTerm]:
        return [DensityTerm(LOGISTIC)]

    def rows(self, y: Array) -> list[DensityRows]:
        return [DensityRows(np.arange(len(y)), 2 * y - 1)]

    def link(self, y: Array) -> Array:
        return 6 * y - 3

    def start(self, spread: float) -> tuple[float, list[float]]:
        return 2.0, []

    def mean(self, own: Array, predictor: Array) -> Array:
        return special.expit(predictor)

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        return np.where(y < 0, 0, np.where(y < 1, special.expit(-predictor), 1))

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        return (rng.logistic(predictor) > 0).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Ordinal(Family, name="ordinal"):
    """Grades with ``P(y >= grades[c]) = expit(predictor - threshold c)``.

    The first threshold is 0, since the trajectory has an intercept; `own` is the log of each gap between
    thresholds. For a category, `categories` are its labels and `grades` their positions.
    """

    grades: Array
    categories: list[object] = field(default_factory=list)
    names = ("thresholds",)

    @property
    def expects(self) -> str:  # type: ignore[override]
        return f"the grades {self.categories or self.grades.tolist()}"

    @property
    def labels(self) -> list[str]:
        return [f"threshold {c}" for c in range(2, len(self.grades))]

    def accepts(self, y: Array) -> Flags:
        return np.isclose(y, self.grades[self.kind(y).astype(int)], rtol=1e-6, atol=0)

    def blocks(self, own: Sequence[int]) -> list[DensityTerm]:
        return [DensityTerm(LOGISTIC, ONE, [exp_of(p) for p in own])]

    def rows(self, y: Array) -> list[DensityRows]:
        # expit(a) - expit(b) = expit(a) * expit(-b) * (1 - exp(b - a)): two rows and a constant.
        threshold = (self.kind(y)[:, None] + [0, 1]).ravel()
        used = np.flatnonzero((threshold > 0) & (threshold < len(self.grades)))
        gaps = threshold[used, None] > np.arange(1, len(self.grades) - 1)
        return [DensityRows(used // 2, 1 - 2.0 * (used % 2), gaps.astype(np.float64))]

    def kind(self, y: Array) -> Array:
        return np.searchsorted((self.grades[1:] + self.grades[:-1]) / 2, y).astype(np.float64)

    def constant(self, own: Array, kind: Array) -> Constant:
        gap, between = np.exp(own), kind[:, None] == np.arange(1, len(own) + 1)
        first = gap / np.expm1(gap)
        return between @ np.log(-np.expm1(-gap)), between * first, between * first * (1 - gap - first)

    def link(self, y: Array) -> Array:
        return 2 * self.kind(y) - 1

    def start(self, spread: float) -> tuple[float, list[float]]:
        return max(spread, 1.0), [np.log(2)] * self.n_parameters

    def report(self, own: Array) -> tuple[Array, Array]:
        return np.cumsum(np.exp(own)), np.tri(len(own)) * np.exp(own)

    def given(self, values: Mapping[str, ArrayLike]) -> Array:
        return np.log(np.diff(np.asarray(values["thresholds"], dtype=np.float64), prepend=0))

    def _thresholds(self, own: Array) -> Array:
        return np.append(0, self.report(own)[0])

    def mean(self, own: Array, predictor: Array) -> Array:
        return self.grades[0] + special.expit(predictor[..., None] - self._thresholds(own)) @ np.diff(
            self.grades
        )

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        edges = np.concatenate([[-np.inf], self._thresholds(own), [np.inf]])
        return special.expit(edges[np.searchsorted(self.grades, y, side="right")] - predictor)

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        return self.grades[np.searchsorted(self._thresholds(own), rng.logistic(predictor))]

    def record(self, y: Array) -> Array:
        return self.grades[self.kind(y).astype(int)]
