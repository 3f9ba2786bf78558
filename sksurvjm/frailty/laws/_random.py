"""Normal random coefficients, integrated by adaptive Gauss-Hermite quadrature."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logsumexp

from sksurvjm.exceptions import DataError, first_few
from sksurvjm.frailty.laws._law import Cells, Law, Terms, reported_errors
from sksurvjm.inference import Covariance, Estimates, normal_quantile
from sksurvjm.numerics import Array, Index, hermite_rule
from sksurvjm.records import finite, require, stored

NODES_PER_TERM = {1: 41, 2: 15, 3: 9, 4: 6}
_AT_ONCE = 500_000
_MOST_NODES = 100_000_000


class NormalEffects(Law):
    """A law of normal effects on the log hazard, which predicts through the quadrature of `atoms`."""

    def mean(self, cells: Cells, hazard: Array, parameters: Array, design: Array) -> Array:
        multiplier, share = self.atoms(cells, hazard, parameters, design)
        return np.einsum("nqk,nk->nq", multiplier, share)

    def log_survival(
        self, cells: Cells, hazard: Array, parameters: Array, future: Array, design: Array
    ) -> Array:
        multiplier, share = self.atoms(cells, hazard, parameters, design)
        failed = -np.expm1(-np.cumsum(future[:, :, None] * multiplier, axis=1))
        return np.log1p(-np.minimum(np.einsum("nqk,nk->nq", failed, share), 1 - 1e-16))


@stored("random coefficients")
@dataclass(frozen=True, eq=False)
class RandomCoefficients(NormalEffects):
    """Coefficients ``b = whitening @ L @ v`` for standard normal ``v``.

    The parameters fill the triangle ``L``. `whitening` makes the terms uncorrelated and of size 1, so that
    the search does not depend on their units. Unless the coefficients are `correlated`, both matrices are
    diagonal.
    """

    names: list[str]
    whitening: Array
    correlated: bool = True
    name = "lognormal"
    noise = 1e-5

    def __post_init__(self) -> None:
        if len(self.names) not in NODES_PER_TERM:
            raise DataError(
                f"random has {len(self.names)} terms ({first_few(self.names)}); "
                f"it needs from 1 to {max(NODES_PER_TERM)}."
            )
        object.__setattr__(self, "n_parameters", len(self._triangle[0]))
        object.__setattr__(self, "n_nodes", NODES_PER_TERM[len(self.names)] ** len(self.names))

    @classmethod
    def scaled_to(cls, names: list[str], design: Array, share: Array, correlated: bool) -> Law:
        """Return the law for rows of the terms' covariates, each with its share of the data."""
        if not correlated:
            return cls(names, np.diag(np.sqrt(share.sum() / (share @ design**2))), False)
        upper = np.linalg.qr(np.sqrt(share / share.sum())[:, None] * design, mode="r")
        return cls(names, np.linalg.inv(upper * np.sign(np.diag(upper))[:, None]))

    @classmethod
    def given(cls, names: list[str], variance: Array) -> tuple[Law, Array]:
        size, matrix = len(names), np.atleast_2d(variance)
        if (
            matrix.shape != (size, size)
            or not np.allclose(matrix, matrix.T)
            or np.linalg.eigvalsh(matrix)[0] <= 0
        ):
            raise ValueError(f"variance must be the positive definite covariance matrix of {names}.")
        return cls(names, np.linalg.cholesky(matrix).astype(float)), np.eye(size)[np.tril_indices(size)]

    def check_size(self, cells: Cells) -> None:
        """Refuse more cells than memory allows."""
        if len(cells.events) * self.n_nodes > _MOST_NODES:
            raise DataError(
                f"The clusters hold {len(cells.events)} distinct values of {first_few(self.names)}, and the "
                f"limit for these terms is {_MOST_NODES // self.n_nodes}. Round the covariates, or use fewer "
                "terms."
            )

    @property
    def _triangle(self) -> tuple[Index, ...]:
        return (np.tril_indices if self.correlated else np.diag_indices)(len(self.names))

    def _root(self, parameters: Array) -> Array:
        lower = np.zeros_like(self.whitening)
        lower[self._triangle] = parameters
        return self.whitening @ lower

    def starts(self, variance: float) -> list[Array]:
        return [np.sqrt(variance / len(self.names)) * np.eye(len(self.names))[self._triangle]]

    def _nodes(self, cells: Cells, hazard: Array, parameters: Array) -> tuple[Array, Array, Array, Array]:
        """Return the log integrals, the nodes for ``v``, their weights, and the cells' multipliers."""
        size, loading = len(self.names), cells.design @ self._root(parameters)
        mode = np.zeros((len(cells.first), size))
        for _ in range(200):
            expected = hazard * np.exp(np.sum(loading * mode[cells.cluster], axis=1))
            gradient = cells.total((cells.events - expected)[:, None] * loading) - mode
            precision = np.eye(size) + cells.total(np.einsum("j,ja,jb->jab", expected, loading, loading))
            # Beside a huge hazard, rounding loses the prior's identity matrix and leaves a singular one.
            precision *= 1 + 1e-12 * np.eye(size)
            step = np.linalg.solve(precision, gradient[:, :, None])[:, :, 0]
            if not np.abs(step).max() > 1e-10:
                break
            # The quadratic model holds while no multiplier changes by more than a factor of e.
            change = np.maximum.reduceat(np.abs(np.sum(loading * step[cells.cluster], axis=1)), cells.first)
            mode += step / np.maximum(change, 1)[:, None]
        factor = np.linalg.cholesky(precision)
        standard, mass = hermite_rule(*[NODES_PER_TERM[size]] * size)
        nodes = mode[:, None] + standard @ np.linalg.inv(factor)
        log_multiplier = np.einsum("ja,jka->jk", loading, nodes[cells.cluster])
        multiplier = np.exp(log_multiplier)
        height = cells.total(cells.events[:, None] * log_multiplier - hazard[:, None] * multiplier)
        height += np.log(mass) + (np.sum(standard**2, axis=1) - np.einsum("cka,cka->ck", nodes, nodes)) / 2
        total = logsumexp(height, axis=1)
        value = total - np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
        return value, nodes, np.exp(height - total[:, None]), multiplier

    def terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        try:
            parts = [
                (source, self._terms(group, hazard[source], parameters, weight[clusters]))
                for clusters, group, source in self._groups(cells)
            ]
        except np.linalg.LinAlgError:
            # A wild trial step, which a result that is not finite turns down.
            blank, size = super().terms(cells, hazard * np.nan, parameters, weight), len(parameters)
            cross, scores, hessian = (np.zeros((n, size)) for n in (len(hazard), len(weight), size))
            return replace(blank, cross=cross, scores=scores, hessian=hessian)
        value, mean, cross, scores = (
            np.concatenate([getattr(part, name) for _, part in parts])
            for name in ("value", "mean", "cross", "scores")
        )
        hessian = np.sum([part.hessian for _, part in parts], axis=0)

        def bend(change: Array) -> Array:
            return np.vstack([part.bend(change[source]) for source, part in parts])

        return Terms(value, mean, bend, cross, scores, hessian)

    def _groups(self, cells: Cells) -> Iterator[tuple[Index, Cells, Index]]:
        """Yield runs of clusters that make arrays of a modest size, with their cells and their places."""
        run = cells.first * self.n_nodes // _AT_ONCE
        for clusters in np.split(np.arange(len(run)), np.flatnonzero(np.diff(run)) + 1):
            yield clusters, *cells.take(clusters)

    def _terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        value, nodes, share, multiplier = self._nodes(cells, hazard, parameters)
        (a, b), design, cluster = self._triangle, cells.design @ self.whitening, cells.cluster
        residual = cells.events[:, None] - hazard[:, None] * multiplier
        scores = cells.total(residual[:, :, None] * design[:, None])[:, :, a] * nodes[:, :, b]
        score = np.einsum("ck,ckp->cp", share, scores)
        scores -= score[:, None]
        mass = (weight[:, None] * share)[cluster] * multiplier
        tilted = mass[:, :, None] * nodes[cluster]
        second = np.einsum("ja,jc,jbd->abcd", hazard[:, None] * design, design, tilted.mT @ nodes[cluster])
        flat = scores.reshape(-1, len(a))
        hessian = (flat.T * (weight[:, None] * share).ravel()) @ flat - second[a, b][:, a, b]

        # The Hessian in the hazards is the posterior covariance of the multipliers, kept as its factor.
        excess = multiplier - np.sum(share[cluster] * multiplier, axis=1, keepdims=True)
        columns = cluster[:, None] * share.shape[1] + np.arange(share.shape[1])
        starts = np.arange(0, excess.size + 1, share.shape[1])
        spread = sparse.csr_array((excess.ravel(), columns.ravel(), starts), shape=(len(cluster), share.size))
        node_weight = (weight[:, None] * share).reshape(-1, 1)
        cross = -design[:, a] * tilted.sum(axis=1)[:, b] - spread @ (node_weight * flat)

        def bend(change: Array) -> Array:
            return spread @ (node_weight * (spread.T @ change))

        return Terms(value, mass.sum(axis=1), bend, cross, score, hessian)

    def atoms(self, cells: Cells, hazard: Array, parameters: Array, design: Array) -> tuple[Array, Array]:
        _, nodes, share, _ = self._nodes(cells, hazard, parameters)
        return np.exp(design @ self._root(parameters) @ nodes.mT), share

    def gauss_rule(
        self, cells: Cells, hazard: Array, parameters: Array, size: int
    ) -> tuple[Array, Array, Array]:
        try:
            value, _, share, multiplier = self._nodes(cells, hazard, parameters)
        except np.linalg.LinAlgError:
            return super().gauss_rule(cells, hazard * np.nan, parameters, size)
        return value, multiplier, share

    def posterior(self, cells: Cells, hazard: Array, parameters: Array, level: float) -> pd.DataFrame:
        tables = [
            self._posterior(group, hazard[source], parameters, level)
            for _, group, source in self._groups(cells)
        ]
        columns = pd.MultiIndex.from_product([self.names, ["coef", "lower", "upper"]])
        return pd.DataFrame(np.vstack(tables), columns=columns)

    def _posterior(self, cells: Cells, hazard: Array, parameters: Array, level: float) -> Array:
        _, nodes, share, _ = self._nodes(cells, hazard, parameters)
        effects = nodes @ self._root(parameters).T
        mean = np.einsum("ck,cka->ca", share, effects)
        half = normal_quantile(level) * np.sqrt(
            np.einsum("ck,cka->ca", share, (effects - mean[:, None]) ** 2)
        )
        return np.stack([mean, mean - half, mean + half], axis=2).reshape(len(mean), -1)

    def describe(self, parameters: Array) -> dict[str, Any]:
        root = self._root(parameters)
        return {"variance": pd.DataFrame(root @ root.T, index=self.names, columns=self.names)}

    def is_degenerate(self, parameters: Array) -> bool:
        return bool(np.abs(parameters[np.equal(*self._triangle)]).min() < 1e-4)

    def summary(self, part: str, parameters: Array, covariance: Covariance) -> Estimates:
        size, (a, b) = len(self.names), np.triu_indices(len(self.names) * self.correlated, 1)

        def reported(values: Array) -> Array:
            matrix = self._root(values) @ self._root(values).T
            variance = np.diag(matrix)
            return np.append(variance, matrix[a, b] / np.sqrt(np.maximum(variance[a] * variance[b], 1e-300)))

        values, errors = reported(parameters), reported_errors(reported, parameters, covariance)
        # Wald errors do not hold on the boundary.
        edge = self.is_degenerate(parameters) if self.correlated else np.abs(parameters) < 1e-4
        se, df = np.where(edge, np.nan, errors.se), errors.df.min()
        variances = [f"var({name})" for name in self.names]
        pairs = [f"cor({self.names[i]}, {self.names[j]})" for i, j in zip(a, b, strict=True)]
        return Estimates(part, variances + pairs, values, se, ["log"] * size + ["atanh"] * len(pairs), df)

    def _after_load(self) -> None:
        require(
            self.whitening.shape == (len(self.names),) * 2 and finite(self.whitening), "a square whitening"
        )
