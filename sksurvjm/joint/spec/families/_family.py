"""The distributions of a measurement given its linear predictor.

A family writes its log density as rows of the kernels' shapes, plus a term that is free of the predictor.
Its own parameters `own` are unconstrained; `report` and `given` convert from and to the user's.
A subclass with a `name` is thereby known to `Marker`. If no shape serves it, `new_shape` adds one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from sksurvjm.joint.spec._loadings import ONE, Factor, Sum
from sksurvjm.numerics import Array, Flags, Index

FAMILIES: dict[str, type[Family]] = {}
# A value, its gradient and the diagonal of its Hessian, each of which may be the same for all measurements.
Constant = tuple[Array | float, Array | float, Array | float]


class DensityTerm(NamedTuple):
    """A sum over rows of ``power * weight * shape(sign * (scale * predictor - extra @ extras))``."""

    shape: int
    scale: Factor = ONE
    extras: Sequence[Factor] = ()
    power: Sum = ()


class DensityRows(NamedTuple):
    """The data of one `DensityTerm`; `measurement` holds each row's position, in order."""

    measurement: Index
    sign: Array | float = 1.0
    extra: Array | float = 0.0
    weight: Array | float = 1.0


class Family:
    """The interface, with the defaults of a family that has no parameter of its own."""

    names: ClassVar[tuple[str, ...]] = ()
    expects: ClassVar[str] = "finite numbers"
    discrete: ClassVar[bool] = True
    # Whether the family tends to a valid, simpler one as its last parameter goes to infinity.
    has_limit: ClassVar[bool] = False

    def __init_subclass__(cls, name: str) -> None:
        FAMILIES[name] = cls

    @property
    def n_parameters(self) -> int:
        return len(self.labels)

    @property
    def labels(self) -> list[str]:
        return list(self.names)

    def accepts(self, y: Array) -> Flags:
        return np.isfinite(y)

    def blocks(self, own: Sequence[int]) -> list[DensityTerm]:
        """Return the blocks, given the positions of the family's parameters."""
        raise NotImplementedError

    def rows(self, y: Array) -> list[DensityRows]:
        raise NotImplementedError

    def tilt(self, y: Array) -> Array | None:
        """Return the coefficient of the first block's predictor, if the log density has a linear term."""
        return None

    def kind(self, y: Array) -> Array:
        """Return all that `constant` needs to know of each value."""
        return np.zeros(len(y))

    def constant(self, own: Array, kind: Array) -> Constant:
        """Return the term that is free of the predictor, its gradient, and its (diagonal) Hessian."""
        return 0.0, 0.0, 0.0

    def link(self, y: Array) -> Array:
        """Return a rough value of the predictor behind each measurement."""
        return y

    def start(self, spread: float) -> tuple[float, list[float]]:
        """Return the unit of the predictor and starting parameters, from the residual SD of `link`."""
        return 1.0, []

    def report(self, own: Array) -> tuple[Array, Array]:
        """Return the parameters as labelled, all positive, and their Jacobian."""
        return np.exp(own), np.diag(np.exp(own))

    def given(self, values: Mapping[str, ArrayLike]) -> Array:
        return np.log(np.array([values[name] for name in self.names], dtype=np.float64))

    def mean(self, own: Array, predictor: Array) -> Array:
        return predictor

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        raise NotImplementedError

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def record(self, y: Array) -> Array:
        """Return what a measurement of each value would read."""
        return np.abs(np.round(y)) if self.discrete else y


def log_rising(base: float, count: Array) -> tuple[Array, Array, Array]:
    """Return ``log(gamma(base + count) / gamma(base))`` and its two derivatives in ``log(base)``."""
    some = np.maximum(count, 1e-300)
    # Through the beta function, which does not cancel when the base is huge.
    value = np.where(count > 0, special.gammaln(some) - special.betaln(base, some), 0)
    first = base * (special.digamma(base + count) - special.digamma(base))
    return value, first, first + base**2 * (special.polygamma(1, base + count) - special.polygamma(1, base))
