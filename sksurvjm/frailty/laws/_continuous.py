"""What the continuous frailties with one parameter share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax

from sksurvjm.frailty.laws._law import Cells, Law, Terms
from sksurvjm.inference import Covariance, Estimates
from sksurvjm.numerics import Array, Index, chunk_slices

GRID = np.linspace(-1, 1, 1025)


class Continuous(Law):
    """A law with one parameter ``sigma``, where 0 is no frailty."""

    n_parameters = 1
    reported = "variance"
    # Whether the standardised posterior depends on the events alone.
    rule_by_events = False
    stated: tuple[str, ...] = ("variance",)

    @classmethod
    def given(cls, variance: Array) -> tuple[Law, Array]:
        if not 0 <= variance < np.inf:
            raise ValueError(f"A variance must be 0 or more; got {variance}.")
        return cls(), np.sqrt([float(variance)])

    def expand(self, events: Array, hazard: Array, sigma: float) -> Iterator[Array]:
        """Yield the log integral, then its derivatives in: H; sigma; H twice; H and sigma; sigma twice."""
        raise NotImplementedError

    def histogram(self, sigma: float) -> tuple[Array, Array]:
        """Return fine bins of the log frailty: their edges, and their log probabilities up to a constant."""
        raise NotImplementedError

    def starts(self, variance: float) -> list[Array]:
        return [np.sqrt([variance])]

    def terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        value, by_h, by_s, by_hh, by_hs, by_ss = self.expand(cells.events, hazard, parameters[0])
        # A cluster that met no hazard cannot change, though its derivatives may be infinite.
        curvature, cross = (np.where(hazard > 0, weight * part, 0)[:, None] for part in (by_hh, by_hs))
        hessian = np.array([[weight @ by_ss]])
        return Terms(value, -weight * by_h, lambda change: curvature * change, cross, by_s[:, None], hessian)

    def log_integral(self, events: Array, hazard: Array, parameters: Array) -> Array:
        return next(self.expand(events, hazard, parameters[0]))

    def quantiles(self, events: Array, hazard: Array, parameters: Array, levels: Array) -> Array:
        edges, prior = self.histogram(abs(parameters[0]))
        middle, width = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        out = np.empty((len(events), len(levels)))
        for part in chunk_slices(len(events), 256):
            height = prior + events[part, None] * middle - hazard[part, None] * np.exp(middle)
            mass = np.exp(height - height.max(axis=1, keepdims=True))
            below = np.cumsum(mass, axis=1)
            target = below[:, -1:] * levels
            place = np.argmax(below[:, None] >= target[:, :, None], axis=2)
            excess = (np.take_along_axis(below, place, 1) - target) / np.take_along_axis(mass, place, 1)
            out[part] = np.exp(edges[place + 1] - excess * width[place])
        return out

    def gauss_rule(
        self, cells: Cells, hazard: Array, parameters: Array, size: int
    ) -> tuple[Array, Array, Array]:
        value = self.log_integral(cells.events, hazard, parameters)
        centre, spread, diagonal, beside = self.recurrence(
            cells.events, hazard, max(abs(parameters[0]), 1e-6), size
        )
        # Golub and Welsch (1969): the nodes are the eigenvalues of the recurrence's matrix.
        matrix, order = np.zeros((len(diagonal), size, size)), np.arange(size)
        matrix[:, order, order], matrix[:, order[1:], order[:-1]] = diagonal, beside
        distinct = np.arange(len(matrix))
        if not np.isfinite(matrix).all():
            return super().gauss_rule(cells, hazard * np.nan, parameters, size)
        if self.rule_by_events:
            _, first, distinct = np.unique(cells.events, return_index=True, return_inverse=True)
            matrix = matrix[first]
        nodes, vectors = np.linalg.eigh(matrix)
        return (
            value,
            np.maximum(centre[:, None] + spread[:, None] * nodes[distinct], 1e-300),
            vectors[distinct, 0] ** 2,
        )

    def recurrence(
        self, events: Array, hazard: Array, sigma: float, size: int
    ) -> tuple[Array, Array, Array, Array]:
        """Return each posterior's mean and standard deviation, and its orthonormal polynomials' recurrence.

        That is for the standardised frailty, by Stieltjes' procedure on the `histogram`.
        """
        edges, prior = self.histogram(sigma)
        narrowest = 1 / np.sqrt(2 + events.max() + 1 / sigma**2)
        stride = int(np.clip(0.4 * narrowest / np.median(np.diff(edges)), 1, 8))
        middle, prior = (edges[1::stride] + edges[:-1:stride]) / 2, prior[::stride]
        out = np.zeros((len(events), 2 + 2 * size))
        for part in chunk_slices(len(events), 256):
            mass = softmax(prior + events[part, None] * middle - hazard[part, None] * np.exp(middle), axis=1)
            z = np.exp(middle) - (centre := mass @ np.exp(middle))[:, None]
            z /= (spread := np.sqrt(np.sum(mass * z * z, axis=1)))[:, None]
            previous, current, beside = np.zeros_like(z), np.sqrt(mass), np.zeros(len(z))
            out[part, 0], out[part, 1] = centre, spread
            for k in range(size):
                following = z * current
                out[part, 2 + k] = diagonal = np.einsum("cn,cn->c", following, current)
                following -= diagonal[:, None] * current + beside[:, None] * previous
                out[part, 2 + size + k] = beside = np.sqrt(np.einsum("cn,cn->c", following, following))
                previous, current = current, following / np.maximum(beside, 1e-100)[:, None]
        return out[:, 0], out[:, 1], out[:, 2 : 2 + size], out[:, 2 + size : -1]

    def describe(self, parameters: Array) -> dict[str, Any]:
        return {"variance": float(parameters[0] ** 2)}

    def summary(self, part: str, parameters: Array, covariance: Covariance) -> Estimates:
        se = 2 * np.abs(parameters) * covariance.se
        return Estimates(part, [self.reported], parameters**2, se, "log", covariance.df)


def normalise(height: Array, owner: Index, place: Index) -> tuple[Array, Array]:
    """Return the log of each group's sum of ``exp(height)``, and each item's share of it."""
    peak = np.maximum.reduceat(height, np.flatnonzero(place == 0))
    mass = np.exp(height - peak[owner])
    total = np.bincount(owner, mass)
    return peak + np.log(total), mass / total[owner]
