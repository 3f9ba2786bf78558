"""The clusters that hold an event in an interval, as a sum over the nodes of their frailties."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sksurvjm.exceptions import DataError
from sksurvjm.frailty.laws._interval_kernel import bend_intervals, competing_intervals
from sksurvjm.frailty.laws._law import Cells
from sksurvjm.numerics import Array, Index

# The cells' multipliers at each node, and the logs of the nodes' parts of each cluster's integral.
Rule = tuple[Array, Array]
MOST_VALUES = 30_000_000


@dataclass(frozen=True)
class Layout:
    """The clusters that hold an interval: their cells, where those came from, and each event's among them.

    The last three fields are those of the `Intervals` law.
    """

    clusters: Index
    cells: Cells
    source: Index
    parent: Index
    owner: Index
    members: sparse.csr_array
    cause: Index
    copies: Array
    n_pieces: int


class Mixture:
    """The clusters that hold an interval of the only cause, summed over nodes.

    Arrays are (cause or piece, event, node). `rules` has one for each cause.
    """

    def __init__(self, layout: Layout, pieces: Array, place: Array, rules: list[Rule]) -> None:
        self.layout, self.rules = layout, rules
        shape = [logs.shape[1] for _, logs in rules]
        check_size(pieces, int(np.prod(shape)))
        self.nodes = nodes = np.indices(shape).reshape(len(shape), -1)
        self.of_cells = np.array([rule[0].take(own, axis=1) for rule, own in zip(rules, nodes, strict=True)])
        self.multiplier = self.of_cells.take(layout.parent, axis=1)
        self.own = self.multiplier[layout.cause, np.arange(len(place))]
        survived = np.einsum("kj,kjn->jn", place * pieces.sum(axis=1), self.multiplier)
        height = layout.members @ (np.log(self._probability(pieces) / self.own) + survived)
        for (_, logs), own in zip(rules, nodes, strict=True):
            height += logs.take(own, axis=1)
        peak = height.max(axis=1, keepdims=True)
        self.share = np.exp(height - peak)
        total = self.share.sum(axis=1, keepdims=True)
        self.value, self.share = (peak + np.log(total))[:, 0], self.share / total

    def under(self, rules: list[Rule]) -> Mixture:
        """Return the `value` and `gradient` under slightly different rules, from the nodes of these.

        Each new node's weight is shared among the old nodes as polynomial interpolation would. There must be
        one cell for each cluster.
        """
        moved, share = copy(self), self.share
        for (old, old_logs), (new, logs), own in zip(self.rules, rules, self.nodes, strict=True):
            if new is not old:
                same = np.eye(old.shape[1])
                gaps, steps = old[:, :, None] - old[:, None] + same, new[:, :, None] - old[:, None]
                steps[steps == 0] = 1e-100
                lagrange = steps.prod(axis=2, keepdims=True) / steps / gaps.prod(axis=2)[:, None]
                peak = old_logs.max(axis=1, keepdims=True)
                ratio = np.einsum("cm,cmi->ci", np.exp(logs - peak), lagrange) / np.exp(old_logs - peak)
                share = share * ratio.take(own, axis=1)
        total = share.sum(axis=1)
        moved.value, moved.share = self.value + np.log(total), share / total[:, None]
        return moved

    def _probability(self, pieces: Array) -> Array:
        """Return each interval's probability at each node, and keep what its derivatives need."""
        failed = np.maximum(-np.expm1(-pieces[0, 0, :, None] * self.own), 1e-300)
        self.slope = self.own * (1 - failed) / failed
        return failed

    def _to_base(self, weight: Array) -> Array:
        return -np.einsum("kcn,cn->kc", self.of_cells, weight[self.layout.cells.cluster]).ravel()

    def gradient(self) -> Array:
        """Return the derivatives of the log integrals in the base cells' hazards, and then the pieces'."""
        share = self.share.take(self.layout.owner, axis=0)
        return np.append(self._to_base(self.share), np.einsum("jn,jn->j", share, self.slope))

    @cached_property
    def _curvature(self) -> tuple[sparse.csr_array, Array]:
        """The Hessian: a root of the covariance of the nodes' gradients, and their own mean curvature."""
        layout, n_nodes = self.layout, self.share.shape[1]
        cluster = np.append(layout.cells.cluster, layout.owner)
        share = self.share.take(cluster, axis=0)
        root = (np.vstack([-self.of_cells[0], self.slope]) - self.gradient()[:, None]) * np.sqrt(share)
        columns = (cluster[:, None] * n_nodes + np.arange(n_nodes)).ravel()
        rows = np.arange(len(root) + 1) * n_nodes
        own = np.einsum("jn,jn->j", share[-len(self.own) :], self.slope * (self.slope + self.own))
        return sparse.csr_array((root.ravel(), columns, rows), shape=(len(root), self.share.size)), -own

    def bend(self, base: Array, pieces: Array) -> Array:
        """Return the change in `gradient` for each change, along the last axis, in the hazards."""
        (root, own), change = self._curvature, pieces[0, 0]
        bent = root @ (root.T @ np.vstack([base[0], change * self.layout.copies[:, None]]))
        bent[-len(own) :] += own[:, None] * change
        return bent


class CompetingMixture(Mixture):
    """The same for several causes, whose intervals are in pieces."""

    def _probability(self, pieces: Array) -> Array:
        n_causes, n_pieces, size = pieces.shape
        axes = np.zeros((size, n_causes, self.nodes.max() + 1))
        for k, (points, _) in enumerate(self.rules):
            axes[:, k, : points.shape[1]] = points[self.layout.parent]
        self._arguments = np.ascontiguousarray(pieces.transpose(2, 0, 1)), self.layout.cause, axes, self.nodes
        self.slopes, probability = (
            np.empty((size, n_causes * n_pieces, self.nodes.shape[1])),
            np.empty(self.own.shape),
        )
        competing_intervals(*self._arguments, probability[:0], probability, self.slopes, np.zeros((0,) * 4))
        return probability

    def gradient(self) -> Array:
        return np.append(self._to_base(self.share), (self.slopes @ self.share[self.layout.owner, :, None]).T)

    @cached_property
    def _bends(self) -> Array:
        (size, n_causes, n_pieces), share = self._arguments[0].shape, self.share[self.layout.owner]
        bends = np.empty((size, 3 * n_pieces // 2, 2 * n_causes, 2 * n_causes))
        competing_intervals(*self._arguments, share, np.empty(share.shape), self.slopes[:0], bends)
        return bends

    def bend(self, base: Array, pieces: Array) -> Array:
        layout, change = self.layout, (np.ascontiguousarray(base), np.ascontiguousarray(pieces))
        out = np.empty((base[..., 0].size + pieces[..., 0].size, base.shape[2]))
        parts = out[: base[..., 0].size].reshape(base.shape), out[base[..., 0].size :].reshape(pieces.shape)
        first_cell = np.append(layout.cells.first, base.shape[1])
        clusters = first_cell, layout.members.indptr.astype(np.intp), layout.members.indices.astype(np.intp)
        bend_intervals(
            clusters, layout.copies, self.share, self.of_cells, self.slopes, self._bends, change, parts
        )
        return out


def check_size(pieces: Array, n_nodes: int) -> None:
    """Refuse more intervals than memory holds at every node."""
    if n_nodes * pieces[0].size > MOST_VALUES:
        raise DataError(
            f"{pieces.shape[2]} events in intervals are too many for these frailties, whose limit is "
            f"{MOST_VALUES // (n_nodes * pieces.shape[1])}. Use fewer causes or random terms, or "
            "frailty=None with a cluster, which gives sandwich standard errors."
        )


def decay_slope(x: Array, failed: Array) -> Array:
    """Return the slope of ``log(failed / x)``, for ``failed = 1 - exp(-x)``; by a series near 0."""
    formula = 1 / np.maximum(failed, 1e-3) - 1 - 1 / np.maximum(x, 1e-3)
    return np.where(x < 2e-3, x / 12 - 0.5, formula)
