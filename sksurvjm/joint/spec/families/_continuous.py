"""Families for markers on a continuous scale."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from sksurvjm.joint.kernels.shapes import CAUCHY, GAUSSIAN, PROBIT
from sksurvjm.joint.spec._loadings import ONE, exp_of
from sksurvjm.joint.spec.families._family import Constant, DensityRows, DensityTerm, Family, log_rising
from sksurvjm.numerics import Array


@dataclass(frozen=True)
class Gaussian(Family, name="gaussian"):
    """Normal errors, censored at any detection limits; ``own = [-log(sd)]``."""

    lower: float = -np.inf
    upper: float = np.inf
    names = ("residual_sd",)
    discrete = False

    def blocks(self, own: Sequence[int]) -> list[DensityTerm]:
        shapes = [GAUSSIAN, PROBIT] if np.isfinite([self.lower, self.upper]).any() else [GAUSSIAN]
        return [DensityTerm(shape, exp_of(own[0]), [exp_of(own[0])]) for shape in shapes]

    def rows(self, y: Array) -> list[DensityRows]:
        side = self.kind(y)
        seen, hidden = np.flatnonzero(side == 0), np.flatnonzero(side)
        return [
            DensityRows(seen, 1.0, y[seen, None]),
            DensityRows(hidden, side[hidden], self.record(y[hidden, None])),
        ]

    def kind(self, y: Array) -> Array:
        # The margin keeps a value that was stored as the limit in single precision at the limit.
        margin = 1e-7 * np.abs(y)
        return 1.0 * (y + margin >= self.upper) - (y - margin <= self.lower)

    def constant(self, own: Array, kind: Array) -> Constant:
        seen = 1.0 * (kind == 0)
        return seen * (own[0] - np.log(2 * np.pi) / 2), seen[:, None], 0.0

    def link(self, y: Array) -> Array:
        return self.record(y)

    def start(self, spread: float) -> tuple[float, list[float]]:
        return spread, [-np.log(spread / 2)]

    def report(self, own: Array) -> tuple[Array, Array]:
        return np.exp(-own), -np.diag(np.exp(-own))

    def given(self, values: Mapping[str, ArrayLike]) -> Array:
        return -super().given(values)

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        return special.ndtr((y - predictor) * np.exp(own[0]))

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        return rng.normal(predictor, np.exp(-own[0]))

    def record(self, y: Array) -> Array:
        return np.clip(y, self.lower, self.upper)


class StudentT(Family, name="student_t"):
    """Errors ``scale * t(df)``; ``own = [-log(scale * sqrt(df)), log(df)]``."""

    names = ("residual_scale", "df")
    has_limit = True
    discrete = False

    def blocks(self, own: Sequence[int]) -> list[DensityTerm]:
        return [DensityTerm(CAUCHY, exp_of(own[0]), [exp_of(own[0])], [(0.5, ONE), (0.5, exp_of(own[1]))])]

    def rows(self, y: Array) -> list[DensityRows]:
        return [DensityRows(np.arange(len(y)), 1.0, y[:, None])]

    def constant(self, own: Array, kind: Array) -> Constant:
        value, first, second = log_rising(np.exp(own[1]) / 2, np.array(0.5))
        return own[0] + value - np.log(np.pi) / 2, np.append(1.0, first), np.append(0.0, second)

    def start(self, spread: float) -> tuple[float, list[float]]:
        return spread, [-np.log(spread), np.log(5)]

    def report(self, own: Array) -> tuple[Array, Array]:
        logs = np.array([[-1, -0.5], [0, 1]])
        return np.exp(logs @ own), np.exp(logs @ own)[:, None] * logs

    def given(self, values: Mapping[str, ArrayLike]) -> Array:
        scale, df = super().given(values)
        return np.array([-scale - df / 2, df])

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        scale, df = self.report(own)[0]
        return special.stdtr(df, (y - predictor) / scale)

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        scale, df = self.report(own)[0]
        return predictor + scale * rng.standard_t(df, len(predictor))
