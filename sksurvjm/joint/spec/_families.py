"""The distributions of a measurement given its linear predictor.

A family writes its log density as rows of the kernels' shapes, plus a term that is free of the predictor.
Its own parameters `own` are unconstrained; `report` and `given` convert from and to the user's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from sksurvjm.joint.kernels.shapes import CAUCHY, EXPONENTIAL, GAUSSIAN, LOGISTIC, PROBIT
from sksurvjm.joint.spec._loadings import ONE, Factor, Sum, exp_of, value_of
from sksurvjm.numerics import Array


class Block(NamedTuple):
    """A sum over rows of ``power * weight * shape(sign * (scale * predictor - extra @ extras))``."""

    shape: int
    scale: Factor = ONE
    extras: Sequence[Factor] = ()
    power: Sum = ()


class Rows(NamedTuple):
    """The data of one `Block`; `measurement` holds each row's position, in order."""

    measurement: NDArray[np.intp]
    sign: Any = 1.0
    extra: Any = 0.0
    weight: Any = 1.0


class Family:
    """The interface, with the defaults of a family that has no parameter of its own."""

    names: ClassVar[tuple[str, ...]] = ()
    expects: ClassVar[str] = "finite numbers"
    discrete: ClassVar[bool] = True
    # Whether the family tends to a valid, simpler one as its last parameter goes to infinity.
    has_limit: ClassVar[bool] = False

    @property
    def n_parameters(self) -> int:
        return len(self.labels)

    @property
    def labels(self) -> list[str]:
        return list(self.names)

    def accepts(self, y: Array) -> NDArray[np.bool_]:
        return np.isfinite(y)

    def blocks(self, own: Sequence[int]) -> list[Block]:
        """Return the blocks, given the positions of the family's parameters."""
        raise NotImplementedError

    def rows(self, y: Array) -> list[Rows]:
        raise NotImplementedError

    def tilt(self, y: Array) -> Array | None:
        """Return the coefficient of the first block's predictor, if the log density has a linear term."""
        return None

    def kind(self, y: Array) -> Array:
        """Return all that `constant` needs to know of each value."""
        return np.zeros(len(y))

    def constant(self, own: Array, kind: Array) -> tuple[Any, Any, Any]:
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

    def given(self, values: Mapping[str, Any]) -> Array:
        return np.log([values[name] for name in self.names])

    def mean(self, own: Array, predictor: Array) -> Array:
        return predictor

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        raise NotImplementedError

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def record(self, y: Array) -> Array:
        """Return what a measurement of each value would read."""
        return np.abs(np.round(y)) if self.discrete else y


@dataclass(frozen=True)
class Gaussian(Family):
    """Normal errors, censored at any detection limits; ``own = [-log(sd)]``."""

    lower: float = -np.inf
    upper: float = np.inf
    names = ("residual_sd",)
    discrete = False

    def blocks(self, own: Sequence[int]) -> list[Block]:
        shapes = [GAUSSIAN, PROBIT] if np.isfinite([self.lower, self.upper]).any() else [GAUSSIAN]
        return [Block(shape, exp_of(own[0]), [exp_of(own[0])]) for shape in shapes]

    def rows(self, y: Array) -> list[Rows]:
        side = self.kind(y)
        seen, hidden = np.flatnonzero(side == 0), np.flatnonzero(side)
        return [Rows(seen, 1.0, y[seen, None]), Rows(hidden, side[hidden], self.record(y[hidden, None]))]

    def kind(self, y: Array) -> Array:
        # The margin keeps a value that was stored as the limit in single precision at the limit.
        margin = 1e-7 * np.abs(y)
        return 1.0 * (y + margin >= self.upper) - (y - margin <= self.lower)

    def constant(self, own: Array, kind: Array) -> tuple[Any, Any, Any]:
        seen = 1.0 * (kind == 0)
        return seen * (own[0] - np.log(2 * np.pi) / 2), seen[:, None], 0.0

    def link(self, y: Array) -> Array:
        return self.record(y)

    def start(self, spread: float) -> tuple[float, list[float]]:
        return spread, [-np.log(spread / 2)]

    def report(self, own: Array) -> tuple[Array, Array]:
        return np.exp(-own), -np.diag(np.exp(-own))

    def given(self, values: Mapping[str, Any]) -> Array:
        return -super().given(values)

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        return special.ndtr((y - predictor) * np.exp(own[0]))

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        return rng.normal(predictor, np.exp(-own[0]))

    def record(self, y: Array) -> Array:
        return np.clip(y, self.lower, self.upper)


class StudentT(Family):
    """Errors ``scale * t(df)``; ``own = [-log(scale * sqrt(df)), log(df)]``."""

    names = ("residual_scale", "df")
    has_limit = True
    discrete = False

    def blocks(self, own: Sequence[int]) -> list[Block]:
        return [Block(CAUCHY, exp_of(own[0]), [exp_of(own[0])], [(0.5, ONE), (0.5, exp_of(own[1]))])]

    def rows(self, y: Array) -> list[Rows]:
        return [Rows(np.arange(len(y)), 1.0, y[:, None])]

    def constant(self, own: Array, kind: Array) -> tuple[Any, Any, Any]:
        value, first, second = _log_rising(np.exp(own[1]) / 2, np.array(0.5))
        return own[0] + value - np.log(np.pi) / 2, [1.0, first], [0.0, second]

    def start(self, spread: float) -> tuple[float, list[float]]:
        return spread, [-np.log(spread), np.log(5)]

    def report(self, own: Array) -> tuple[Array, Array]:
        logs = np.array([[-1, -0.5], [0, 1]])
        return np.exp(logs @ own), np.exp(logs @ own)[:, None] * logs

    def given(self, values: Mapping[str, Any]) -> Array:
        scale, df = super().given(values)
        return np.array([-scale - df / 2, df])

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        scale, df = self.report(own)[0]
        return special.stdtr(df, (y - predictor) / scale)

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        scale, df = self.report(own)[0]
        return predictor + scale * rng.standard_t(df, len(predictor))


class Bernoulli(Family):
    """A sign that is present with probability ``expit(predictor)``."""

    expects = "0 and 1, or True and False"

    def accepts(self, y: Array) -> NDArray[np.bool_]:
        return (y == 0) | (y == 1)

    def blocks(self, own: Sequence[int]) -> list[Block]:
        return [Block(LOGISTIC)]

    def rows(self, y: Array) -> list[Rows]:
        return [Rows(np.arange(len(y)), 2 * y - 1)]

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


class Poisson(Family):
    """Counts with mean ``exp(predictor)``."""

    expects = "whole numbers of 0 or more"

    def accepts(self, y: Array) -> NDArray[np.bool_]:
        return np.isfinite(y) & (y >= 0) & (y == np.round(y))

    def blocks(self, own: Sequence[int]) -> list[Block]:
        return [Block(EXPONENTIAL)]

    def rows(self, y: Array) -> list[Rows]:
        return [Rows(np.arange(len(y)))]

    def tilt(self, y: Array) -> Array | None:
        return y

    def kind(self, y: Array) -> Array:
        return y

    def constant(self, own: Array, kind: Array) -> tuple[Any, Any, Any]:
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


class NegativeBinomial(Poisson):
    """Counts with mean ``mu = exp(predictor)`` and variance ``mu + mu**2 / size``; ``own = [log(size)]``."""

    names = ("size",)
    has_limit = True

    def blocks(self, own: Sequence[int]) -> list[Block]:
        shifted = Block(LOGISTIC, ONE, [value_of(own[0])])
        return [shifted, shifted._replace(power=[(1.0, exp_of(own[0]))])]

    def rows(self, y: Array) -> list[Rows]:
        some = np.flatnonzero(y)
        return [Rows(some, 1.0, 1.0, y[some]), Rows(np.arange(len(y)), -1.0, 1.0)]

    def tilt(self, y: Array) -> Array | None:
        return None

    def constant(self, own: Array, kind: Array) -> tuple[Any, Any, Any]:
        value, first, second = _log_rising(np.exp(own[0]), kind)
        return value - special.gammaln(kind + 1), first[:, None], second[:, None]

    def start(self, spread: float) -> tuple[float, list[float]]:
        return spread, [np.log(3)]

    def cdf(self, own: Array, predictor: Array, y: Array) -> Array:
        below = special.betainc(np.exp(own[0]), np.floor(np.abs(y)) + 1, special.expit(own[0] - predictor))
        return np.where(y < 0, 0, below)

    def draw(self, own: Array, predictor: Array, rng: np.random.Generator) -> Array:
        return 1.0 * rng.poisson(rng.gamma(np.exp(own[0]), np.exp(predictor - own[0])))


@dataclass(frozen=True, eq=False)
class Ordinal(Family):
    """Grades with ``P(y >= grades[c]) = expit(predictor - threshold c)``.

    The first threshold is 0, since the trajectory has an intercept; `own` is the log of each gap between
    thresholds. For a category, `categories` are its labels and `grades` their positions.
    """

    grades: Array
    categories: list[Any] = field(default_factory=list)
    names = ("thresholds",)

    @property
    def expects(self) -> str:  # type: ignore[override]
        return f"the grades {self.categories or self.grades.tolist()}"

    @property
    def labels(self) -> list[str]:
        return [f"threshold {c}" for c in range(2, len(self.grades))]

    def accepts(self, y: Array) -> NDArray[np.bool_]:
        return np.isclose(y, self.grades[self.kind(y).astype(int)], rtol=1e-6, atol=0)

    def blocks(self, own: Sequence[int]) -> list[Block]:
        return [Block(LOGISTIC, ONE, [exp_of(p) for p in own])]

    def rows(self, y: Array) -> list[Rows]:
        # expit(a) - expit(b) = expit(a) * expit(-b) * (1 - exp(b - a)): two rows and a constant.
        threshold = (self.kind(y)[:, None] + [0, 1]).ravel()
        used = np.flatnonzero((threshold > 0) & (threshold < len(self.grades)))
        gaps = threshold[used, None] > np.arange(1, len(self.grades) - 1)
        return [Rows(used // 2, 1 - 2.0 * (used % 2), 1.0 * gaps)]

    def kind(self, y: Array) -> Array:
        return np.searchsorted((self.grades[1:] + self.grades[:-1]) / 2, y).astype(np.float64)

    def constant(self, own: Array, kind: Array) -> tuple[Any, Any, Any]:
        gap, between = np.exp(own), kind[:, None] == np.arange(1, len(own) + 1)
        first = gap / np.expm1(gap)
        return between @ np.log(-np.expm1(-gap)), between * first, between * first * (1 - gap - first)

    def link(self, y: Array) -> Array:
        return 2 * self.kind(y) - 1

    def start(self, spread: float) -> tuple[float, list[float]]:
        return max(spread, 1.0), [np.log(2)] * self.n_parameters

    def report(self, own: Array) -> tuple[Array, Array]:
        return np.cumsum(np.exp(own)), np.tri(len(own)) * np.exp(own)

    def given(self, values: Mapping[str, Any]) -> Array:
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


def _log_rising(base: float, count: Array) -> tuple[Array, Array, Array]:
    """Return ``log(gamma(base + count) / gamma(base))`` and its two derivatives in ``log(base)``."""
    some = np.maximum(count, 1e-300)
    # Through the beta function, which does not cancel when the base is huge.
    value = np.where(count > 0, special.gammaln(some) - special.betaln(base, some), 0)
    first = base * (special.digamma(base + count) - special.digamma(base))
    return value, first, first + base**2 * (special.polygamma(1, base + count) - special.polygamma(1, base))
