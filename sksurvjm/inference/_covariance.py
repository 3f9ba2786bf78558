"""The covariance of a fit's estimates: from the information, or a sandwich over independent clusters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sksurvjm.numerics import Array, chunk_slices
from sksurvjm.records import require

Kind = Literal["information", "sandwich", "penalised", "given"]

# From this many clusters on, the plain sandwich and normal intervals hold their level.
MANY_CLUSTERS = 50
_ROWS_AT_ONCE = 16_384


@dataclass(frozen=True)
class Covariance:
    """The covariance of some estimates, and what may be inferred with it.

    Attributes
    ----------
    matrix : ndarray of shape (p, p)
        NaN for parameters that were given and not estimated.
    kind : {"information", "sandwich", "penalised", "given"}
        Only a fit of the first kind has a likelihood ratio or an information criterion.
    df : ndarray of shape (p,)
        The degrees of freedom of each estimate's t distribution; infinite for a normal one.
    """

    matrix: Array
    kind: Kind
    df: Array

    @classmethod
    def normal(cls, matrix: Array, kind: Kind = "information") -> Covariance:
        """Return a covariance that is known well enough for normal intervals."""
        return cls(matrix, kind, np.full(len(matrix), np.inf))

    @classmethod
    def unknown(cls, size: int) -> Covariance:
        """Return that of published parameters."""
        return cls.normal(np.full((size, size), np.nan), "given")

    @property
    def se(self) -> Array:
        """The standard errors."""
        return np.sqrt(np.maximum(np.diag(self.matrix), 0))

    def of(self, jacobian: Array) -> Covariance:
        """Return the covariance of ``jacobian @ estimates``; each has the fewest `df` of its parts."""
        return Covariance(jacobian @ self.matrix @ jacobian.T, self.kind, self.fewest_df(jacobian))

    def fewest_df(self, weights: Array) -> Array:
        """Return each combination's degrees of freedom: the fewest of the estimates that enter it."""
        return np.where(weights != 0, self.df, np.inf).min(axis=1, initial=np.inf)

    def root(self) -> Array:
        """Return uncorrelated moves of one standard error, as the columns of a square root."""
        if self.kind == "given":
            raise ValueError("A model from from_parameters has no standard errors, so it gives no intervals.")
        # On the scale of correlations, so that a parameter in small units keeps its digits.
        scale = np.where(self.se > 0, self.se, 1.0)
        variance, axes = np.linalg.eigh(self.matrix / scale / scale[:, None])
        return scale[:, None] * axes * np.sqrt(np.maximum(variance, 0))

    def _after_load(self) -> None:
        require(
            self.matrix.ndim == 2 and self.matrix.shape == 2 * self.df.shape,
            "a square matrix, with df for each row",
        )
        require(not (self.df <= 0).any(), "positive degrees of freedom")


def sandwich(
    inverse: Array, scores: Array | list[Array], copies: Array | None = None, information: Array | None = None
) -> Covariance:
    """Return the covariance of estimates that solve a sum of independent clusters' scores.

    Estimates are drawn towards the clusters that they come from, so with fewer than `MANY_CLUSTERS` the
    scores are too small. Each is then enlarged by its cluster's leverage, which removes that bias, and the
    degrees of freedom are Satterthwaite's (Bell and McCaffrey, 2002). With equal clusters these are the
    familiar ``G / (G - 1)`` and ``G - 1``.

    Parameters
    ----------
    inverse : ndarray of shape (p, p)
        The inverse of the whole information.
    scores : ndarray of shape (n_clusters, p)
        Of one copy of each cluster, with any sampling weight applied. A list holds a few columns in each
        array, which for a large cohort saves joining them.
    copies : ndarray of shape (n_clusters,), optional
        How many independent clusters each row stands for.
    information : ndarray of shape (n_clusters, q, q), optional
        One copy's part of the information about the first `q` parameters, with the others eliminated. Only
        the shares matter, and only with few clusters; by default, and for the other parameters, they are
        equal.
    """
    columns = scores if isinstance(scores, list) else [scores]
    copies = np.ones(len(columns[0])) if copies is None else copies
    n_clusters, df = copies.sum(), np.full(len(inverse), np.inf)
    if n_clusters <= 1:
        return Covariance(np.full(inverse.shape, np.nan), "sandwich", df)
    if n_clusters >= MANY_CLUSTERS:
        matrix = np.zeros(inverse.shape)
        for rows in chunk_slices(len(copies), _ROWS_AT_ONCE):
            influence = np.hstack([each[rows] for each in columns]) @ inverse
            matrix += (influence.T * copies[rows]) @ influence
        return Covariance(matrix, "sandwich", df)
    influence, q = np.hstack(columns) @ inverse, 0 if information is None else information.shape[1]
    df[q:] = n_clusters - 1
    influence[:, q:] *= np.sqrt(n_clusters / (n_clusters - 1))
    if information is not None and q:
        influence[:, :q], df[:q] = _allow_for_leverage(influence[:, :q], copies, information)
    return Covariance((influence.T * copies) @ influence, "sandwich", df)


def _allow_for_leverage(influence: Array, copies: Array, information: Array) -> tuple[Array, Array]:
    """Return the clusters' enlarged influences, and each parameter's degrees of freedom."""
    total = np.tensordot(copies, information, 1)
    scale = np.sqrt(np.maximum(np.diag(total), 1e-30))
    size, axes = np.linalg.eigh(total / scale / scale[:, None])
    # In these coordinates the information is the identity, and the clusters' leverages sum to it.
    root = axes / np.sqrt(np.maximum(size, 1e-12)) / scale[:, None]
    leverage = root.T @ information @ root
    share, own_axes = np.linalg.eigh(leverage)
    # A direction that one cluster alone determines has a score of 0, and nothing to enlarge.
    gain = np.where(share < 1 - 1e-8, 1 / np.sqrt(np.maximum(1 - share, 1e-8)), 0)
    enlarge = (own_axes * gain[:, None]) @ own_axes.mT
    whitened = np.linalg.solve(root, influence.T).T
    weights = enlarge @ root.T  # by cluster, coordinate and parameter
    levered = leverage @ weights
    own = np.sum(weights * levered, axis=1)
    shared = np.einsum("gap,hap->pgh", levered, levered)
    alone = np.einsum("pgg->gp", shared)
    trace = copies @ (own - alone)
    squares = copies @ (own**2 - 2 * own * alone) + shared**2 @ copies @ copies
    df = np.clip(trace**2 / np.maximum(squares, 1e-300), 1, copies.sum() - 1)
    return np.einsum("gab,gb->ga", enlarge, whitened) @ root.T, df


def stand_in_scores(condensed: list[Array], n_clusters: int) -> Array:
    """Return rows that give the `sandwich` of all clusters' scores, from those that partitions condensed."""
    rows = np.vstack(condensed)
    return np.pad(rows, [(0, max(min(n_clusters, MANY_CLUSTERS) - len(rows), 0)), (0, 0)])
