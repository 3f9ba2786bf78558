"""A frailty with a few values, whose support and weights are both fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtri, softmax

from sksurvjm.frailty.laws._law import Cells, Law, Terms, reported_errors
from sksurvjm.inference import Covariance, Estimates
from sksurvjm.numerics import Array


@dataclass(frozen=True)
class Discrete(Law, name="discrete"):
    """A frailty of `size` values whose mean is `average`.

    The classes' probabilities are proportional to the squares of one vector, and their shares of the mean
    to the squares of another. Both vectors end in 1, and the rest of them are the parameters. So an empty
    class, or one that never fails, is an ordinary point.
    """

    size: int
    average: float = 1.0
    stated = ("support", "weights")

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_parameters", 2 * self.size - 2)

    @classmethod
    def to_fit(cls, n_support: int) -> Law:
        return cls(n_support)

    @classmethod
    def given(cls, support: Array, weights: Array) -> tuple[Law, Array]:
        paired = support.ndim == 1 and support.shape == weights.shape and len(support) > 1
        if not (
            paired
            and support.min() >= 0 < support.max()
            and weights.min() > 0
            and np.isclose(weights.sum(), 1)
        ):
            raise ValueError(
                "support must hold two or more values, none negative, with positive weights that sum to 1."
            )
        order = np.argsort(support)
        parameters = np.maximum(cls.encode(support[order], weights[order]), 1e-100)
        return cls(len(support), float(support @ weights)), parameters

    @staticmethod
    def encode(support: Array, weights: Array) -> Array:
        """Return the parameters of a law with increasing support."""
        shares = support * weights
        return np.sqrt(np.concatenate([weights[:-1] / weights[-1], shares[:-1] / shares[-1]]))

    def starts(self, variance: float) -> list[Array]:
        # A mixture's likelihood can have several maxima, so the mass starts level, low and high.
        rank = (np.arange(self.size) + 0.5) / self.size
        support = np.exp(1.5 * np.sqrt(variance) * ndtri(rank))
        return [self.encode(support, softmax(tilt * rank)) for tilt in (0, -3.5, 3.5)]

    def absent(self) -> Array:
        return np.ones(self.n_parameters)

    def _logs(self, parameters: Array) -> tuple[Array, Array]:
        """Return the logs of the support and of the weights."""
        squares = np.column_stack([parameters.reshape(2, -1) ** 2, np.ones(2)])
        weights, shares = np.log(np.maximum(squares / squares.sum(axis=1, keepdims=True), 1e-300))
        return shares - weights + np.log(self.average), weights

    def _heights(self, events: Array, hazard: Array, parameters: Array) -> Array:
        log_support, log_weights = self._logs(parameters)
        return log_weights + events[:, None] * log_support - hazard[:, None] * np.exp(log_support)

    def log_integral(self, events: Array, hazard: Array, parameters: Array) -> Array:
        return logsumexp(self._heights(events, hazard, parameters), axis=1)

    def terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        heights = self._heights(cells.events, hazard, parameters)
        value = logsumexp(heights, axis=1)
        share, support = np.exp(heights - value[:, None]), np.exp(self._logs(parameters)[0])
        (w_first, w_second), (s_first, s_second) = (self._derivatives(parameters, half) for half in (0, 1))
        z_first, z_second = s_first - w_first, s_second - w_second

        expected = hazard[:, None] * support
        residual = cells.events[:, None] - expected
        scores = w_first + residual[:, :, None] * z_first
        score = np.einsum("ck,ckp->cp", share, scores)
        scores -= score[:, None]
        mean, mass = share @ support, weight[:, None] * share
        curvature = np.sum(mass * (support - mean[:, None]) ** 2, axis=1, keepdims=True)
        hessian = (
            np.einsum("ckp,ckq->pq", mass[:, :, None] * scores, scores, optimize=True)
            + np.tensordot(mass.sum(axis=0), w_second, 1)
            + np.tensordot((mass * residual).sum(axis=0), z_second, 1)
            - (z_first.T * (mass * expected).sum(axis=0)) @ z_first
        )
        cross = -np.einsum("ck,ckp->cp", mass * support, scores + z_first)
        return Terms(value, weight * mean, lambda change: curvature * change, cross, score, hessian)

    def _derivatives(self, parameters: Array, half: int) -> tuple[Array, Array]:
        """Differentiate, twice, the logs of the normalised squares that one half of the parameters gives."""
        own = np.arange(len(parameters)) // (self.size - 1) == half
        root, classes = parameters * own, np.arange(self.size - 1)
        pull = 2 * root / (1 + root @ root)
        first = np.tile(-pull, (self.size, 1))
        second = np.tile(np.outer(pull, pull) - 2 * np.diag(own) / (1 + root @ root), (self.size, 1, 1))
        first[classes, own] += 2 / parameters[own]
        second[classes, own, own] -= 2 / parameters[own] ** 2
        return first, second

    def atoms(self, cells: Cells, hazard: Array, parameters: Array, design: Array) -> tuple[Array, Array]:
        support = np.exp(self._logs(parameters)[0])
        order = np.argsort(support)
        shares = softmax(self._heights(cells.events, hazard, parameters), axis=1)
        return np.tile(support[order], (len(hazard), 1, 1)), shares[:, order]

    def gauss_rule(
        self, cells: Cells, hazard: Array, parameters: Array, size: int
    ) -> tuple[Array, Array, Array]:
        support, shares = self.atoms(cells, hazard, parameters, cells.design)
        return self.log_integral(cells.events, hazard, parameters), support[:, 0], shares

    def mean(self, cells: Cells, hazard: Array, parameters: Array, design: Array) -> Array:
        # Not through `terms`, whose derivatives overflow beside a huge hazard.
        support, shares = self.atoms(cells, hazard, parameters, design)
        return np.sum(support * shares[:, None], axis=2)

    def quantiles(self, events: Array, hazard: Array, parameters: Array, levels: Array) -> Array:
        support, shares = self.atoms(Cells.shared(events), hazard, parameters, np.empty(0))
        return support[0, 0, np.sum(np.cumsum(shares, axis=1)[:, None, :-1] < levels[:, None], axis=2)]

    def posterior(self, cells: Cells, hazard: Array, parameters: Array, level: float) -> pd.DataFrame:
        shares = self.atoms(cells, hazard, parameters, np.empty(0))[1]
        columns = {f"probability {k + 1}": share for k, share in enumerate(shares.T)}
        return super().posterior(cells, hazard, parameters, level).assign(**columns)

    def describe(self, parameters: Array) -> dict[str, Any]:
        support, weights = np.exp(self._logs(parameters))
        order = np.argsort(support)
        variance = float(weights @ (support - self.average) ** 2)
        return {"variance": variance, "support": support[order], "weights": weights[order]}

    def is_degenerate(self, parameters: Array) -> bool:
        found = self.describe(parameters)
        return bool(found["weights"].min() < 1e-6 or np.diff(found["support"]).min() < 1e-3)

    def summary(self, part: str, parameters: Array, covariance: Covariance) -> Estimates:
        names = [f"{kind} {k + 1}" for kind in ("support", "weight") for k in range(self.size)]

        def reported(values: Array) -> Array:
            return np.hstack([*self.describe(values).values()])

        values, errors = reported(parameters), reported_errors(reported, parameters, covariance)
        scales = ["log"] * (self.size + 1) + ["logit"] * self.size
        return Estimates(part, ["variance", *names], values, errors.se, scales, errors.df)
