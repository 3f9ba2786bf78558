"""Families for markers that are counts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import special

from sksurvjm.joint.kernels.shapes import EXPONENTIAL, LOGISTIC
from sksurvjm.joint.spec._loadings import ONE, exp_of, value_of
from sksurvjm.joint.spec.families._family import Constant, DensityRows, DensityTerm, Family, log_rising
from sksurvjm.numerics import Array, Flags


class Poisson(Family, name="poisson"):
    """Counts with mean ``exp(predictor)``."""

    expects = "whole numbers of 0 or more"

    def accepts(self, y: Array) -> Flags:
        return np.isfinite(y) & (y >= 0) & (y == np.round(y))

    def blocks(self, own: Sequence[int]) -> list[DensityTerm]:
        return [DensityTerm(EXPONENTIAL)]

    def rows(self, y: Array) -> list[DensityRows]:
        return [DensityRows(np.arange(len(y)))]

    def tilt(self, y: Array) -> Array | None:
        return y

    def kind(self, y: Array) -> Array:
        return y

    def constant(self, own: Array, kind: Array) -> Constant:
        return -special.gammaln(kind + 1), 0.0, 0.0

    def link(self, y: Array) -> Array:
        return np.log(y + 0.5)

    def start(self, spread: float) -> tuple[float, list[float]]:
        return spread, []

    def mean(self, own: Array, predictor: Array) -> Array:
        return np.exp(predictor)

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        return np.where(y < 0, 0, special.pdtr(np.floor(np.abs(y)), np.exp(predictor)))

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.poisson(np.exp(predictor)), dtype=np.float64)


class NegativeBinomial(Poisson, name="negative_binomial"):
    """Counts with mean ``mu = exp(predictor)`` and variance ``mu + mu**2 / size``; ``own = [log(size)]``."""

    names = ("size",)
    has_limit = True

    def blocks(self, own: Sequence[int]) -> list[DensityTerm]:
        shifted = DensityTerm(LOGISTIC, ONE, [value_of(own[0])])
        return [shifted, shifted._replace(power=[(1.0, exp_of(own[0]))])]

    def rows(self, y: Array) -> list[DensityRows]:
        some = np.flatnonzero(y)
        return [DensityRows(some, 1.0, 1.0, y[some]), DensityRows(np.arange(len(y)), -1.0, 1.0)]

    def tilt(self, y: Array) -> Array | None:
        return None

    def constant(self, own: Array, kind: Array) -> Constant:
        value, first, second = log_rising(np.exp(own[0]), kind)
        return value - special.gammaln(kind + 1), first[:, None], second[:, None]

    def start(self, spread: float) -> tuple[float, list[float]]:
        return spread, [np.log(3)]

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        below = special.betainc(np.exp(own[0]), np.floor(np.abs(y)) + 1, special.expit(own[0] - predictor))
        return np.where(y < 0, 0, below)

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        return 1.0 * rng.poisson(rng.gamma(np.exp(own[0]), np.exp(predictor - own[0])))
