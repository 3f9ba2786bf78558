"""The clusters that hold an event in an interval, as a sum over the nodes of their frailties."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sksurvjm.exceptions import DataError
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
        self.layout = layout
        shape = [logs.shape[1] for _, logs in rules]
        check_size(pieces, int(np.prod(shape)))
        nodes = np.indices(shape).reshape(len(shape), -1)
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
        fine, coarse, self.within, self.before = _components(self.layout.n_pieces)
        self.mine = self.layout.cause == np.arange(len(pieces))[:, None]
        by_event, multiplier = pieces.transpose(2, 1, 0), self.multiplier.transpose(1, 0, 2)
        # Arrays are (event, component, node) here, so that sums are products of small matrices.
        self.total = np.maximum(self.within @ by_event @ multiplier, 1e-300)
        own = np.einsum("kqj,kj->jq", pieces, self.mine) @ self.within.T
        # Each component is a stretch's own hazard, times the mean survival over it.
        self.amount, self.failed = own[..., None] * self.own[:, None], -np.expm1(-self.total)
        self.mass = np.exp(-self.before @ by_event @ multiplier)
        self.mass *= self.failed / self.total
        first, second = (np.array([fine, coarse]) @ (self.amount * self.mass)).transpose(1, 0, 2)
        # Extrapolation cuts an error of second order, and is left out where the two rules are far apart.
        gain = (second < 2 * first) / 3
        probability = np.maximum(first + gain * (first - second), 1e-300)
        self.mass *= np.column_stack([fine, fine - coarse]) @ np.stack(
            [1 / probability, gain / probability], 1
        )
        return probability

    @cached_property
    def _decay(self) -> Array:
        return decay_slope(self.total, self.failed)

    def _by_node(self) -> tuple[Array, Array]:
        """Return each log probability's slopes in all causes' pieces at a multiplier of 1, and in its own."""
        portion = self.amount * self.mass
        return self.within.T @ (portion * self._decay) - self.before.T @ portion, self.within.T @ self.mass

    def gradient(self) -> Array:
        share, (every, own) = self.share[self.layout.owner], self._by_node()
        slopes = (every @ (self.multiplier * share).transpose(1, 2, 0)).T
        slopes += self.mine[:, None] * np.einsum("jqn,jn->qj", own, self.own * share)
        return np.append(self._to_base(self.share), slopes)

    @cached_property
    def _hessian(self) -> tuple[Array, Array]:
        """By event, the nodes' slopes, and the components' mean second derivatives over the probability.

        Those are in each cause's hazard within the component, and then in each one's hazard before it.
        """
        (n_causes, size, _), slope = self.multiplier.shape, self._decay
        share, (every, own) = self.share[self.layout.owner], self._by_node()
        by_cause = zip(self.multiplier, self.mine, strict=True)
        slopes = np.hstack([z[:, None] * (every + mine[:, None, None] * own) for z, mine in by_cause])
        pairs = (self.multiplier[:, None] * self.multiplier * share).reshape(n_causes**2, size, -1)
        pairs, portion = np.ascontiguousarray(pairs.transpose(1, 2, 0)), self.amount * self.mass
        mine = self.mine.T[:, None, :, None]

        def mean(weight: Array) -> Array:
            return (weight @ pairs).reshape(size, -1, n_causes, n_causes)

        within = mean(portion * (slope**2 + _decay_curve(self.total, slope)))
        within += (1.0 * mine + mine.swapaxes(2, 3)) * mean(self.mass * slope)
        mixed = -mean(portion * slope) - mine * mean(self.mass)
        return slopes, np.block([[within, mixed], [mixed.swapaxes(2, 3), mean(portion)]])

    def bend(self, base: Array, pieces: Array) -> Array:
        layout, (slopes, blocks) = self.layout, self._hessian
        (n_causes, n_pieces, size, width), of_base = pieces.shape, np.zeros(base.shape)
        sums = np.stack([self.within, self.before], axis=1).reshape(-1, n_pieces)
        by_piece = pieces.transpose(2, 1, 0, 3).reshape(size, n_pieces, -1)
        bent = blocks @ (sums @ by_piece).reshape(size, -1, 2 * n_causes, width)
        bent = (sums.T @ bent.reshape(size, len(sums), -1)).reshape(size, n_pieces, n_causes, width)
        change = slopes.swapaxes(1, 2) @ pieces.reshape(-1, size, width).swapaxes(0, 1)
        if self.share.shape[1] > 1:
            exposed = layout.cells.total(self.of_cells.transpose(1, 2, 0) @ base.swapaxes(0, 1))
            height = (layout.members @ change.reshape(size, -1)).reshape(exposed.shape) - exposed
            height = (height - self.share[:, None] @ height) * self.share[..., None]
            change = change * self.share[layout.owner, :, None] - height[layout.owner]
            of_base = -(self.of_cells.swapaxes(0, 1) @ height[layout.cells.cluster]).swapaxes(0, 1)
        bent = bent.swapaxes(1, 2) - (slopes @ change).reshape(size, n_causes, n_pieces, width)
        return np.vstack([of_base.reshape(-1, width), bent.transpose(1, 2, 0, 3).reshape(-1, width)])


def check_size(pieces: Array, n_nodes: int) -> None:
    """Refuse more intervals than memory holds at every node."""
    if n_nodes * pieces[0].size > MOST_VALUES:
        raise DataError(
            f"{pieces.shape[2]} events in intervals are too many for these frailties, whose limit is "
            f"{MOST_VALUES // (n_nodes * pieces.shape[1])}. Use fewer causes or random terms, or "
            "frailty=None with a cluster, which gives sandwich standard errors."
        )


def _components(n_pieces: int) -> tuple[Array, Array, Array, Array]:
    """Return the pieces and then their pairs: which each rule counts, and what is in and before each."""
    first = np.append(np.arange(n_pieces), np.arange(0, n_pieces - 1, 2))[:, None]
    fine, piece = np.arange(len(first)) < n_pieces, np.arange(n_pieces)
    within = (first <= piece) & (piece < first + 2 - fine[:, None])
    return fine.astype(float), (~fine).astype(float), within.astype(float), (piece < first).astype(float)


def decay_slope(x: Array, failed: Array) -> Array:
    """Return the slope of ``log(failed / x)``, for ``failed = 1 - exp(-x)``; by a series near 0."""
    formula = 1 / np.maximum(failed, 1e-3) - 1 - 1 / np.maximum(x, 1e-3)
    return np.where(x < 2e-3, x / 12 - 0.5, formula)


def _decay_curve(x: Array, slope: Array) -> Array:
    """Return the derivative of `decay_slope`, from its value."""
    return np.where(
        x < 0.02, 1 / 12 - x * x / 240, -slope * (1 + slope) - (1 + 2 * slope) / np.maximum(x, 0.02)
    )
