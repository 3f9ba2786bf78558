"""The clusters that hold an event in an interval, as a sum over the nodes of their frailties."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.special import exprel, logsumexp

from sksurvjm.exceptions import DataError
from sksurvjm.frailty.laws._law import Cells
from sksurvjm.numerics import Array, Index

if TYPE_CHECKING:
    from sksurvjm.frailty.laws._intervals import Intervals

# The nodes for each frailty, by how many causes have one.
_NODES = {0: 1, 1: 14, 2: 8, 3: 5}
_MOST_VALUES = 30_000_000


@dataclass(frozen=True)
class Layout:
    """The clusters that hold an interval: their cells, where those came from, and each event's among them."""

    clusters: Index
    cells: Cells
    source: Index
    parent: Index
    owner: Index
    members: sparse.csr_array


class Mixture:
    """The clusters that hold an interval, summed over nodes. Arrays are (cause or piece, event, node)."""

    def __init__(
        self,
        law: Intervals,
        pieces: Array,
        cells: list[Cells],
        hazard: Array,
        place: Array,
        parameters: Array,
    ) -> None:
        self.law, layout = law, law.layout
        size = _NODES.get(sum(not own.is_none for own in law.laws), 3)
        every = zip(law.laws, cells, hazard, law.parts, strict=True)
        rules = [own.gauss_rule(c, h, parameters[part], size) for own, c, h, part in every]
        shape = [shares.shape[1] for _, _, shares in rules]
        if np.prod(shape) * pieces[0].size > _MOST_VALUES:
            raise DataError(
                f"{len(place)} events in intervals are too many for these frailties, whose limit is "
                f"{_MOST_VALUES // (np.prod(shape) * law.n_pieces)}. Use fewer causes or random terms, or "
                "frailty=None with a cluster, which gives sandwich standard errors."
            )
        nodes = np.indices(shape).reshape(len(shape), -1)
        self.of_cells = np.array([rule[1][:, own] for rule, own in zip(rules, nodes, strict=True)])
        self.multiplier = self.of_cells[:, layout.parent]
        self.own = self.multiplier[law.cause, np.arange(len(place))]
        fine, coarse, self.within, self.before = _components(law.n_pieces)

        # Each component is a stretch's own hazard, times the mean survival over it.
        self.amount, total, earlier = self._sums(pieces)
        mass = np.exp(-earlier) * exprel(-total)
        first, second = (np.tensordot(weights, self.amount * mass, 1) for weights in (fine, coarse))
        # Extrapolation cuts an error of second order, and is left out where the two rules are far apart.
        gain = (second < 2 * first) / 3 * (law.n_pieces > 1)
        probability = np.maximum(first + gain * (first - second), 1e-300)
        self.mass = (fine[:, None, None] + gain * (fine - coarse)[:, None, None]) * mass / probability
        self.slope, self.curve = log_mean_decay(total)

        as_exact = np.log(self.own) - np.einsum("kj,kjn->jn", place * pieces.sum(axis=1), self.multiplier)
        height = layout.members @ (np.log(probability) - as_exact)
        for (value, _, shares), own in zip(rules, nodes, strict=True):
            height += value[:, None] + np.log(np.maximum(shares, 1e-300))[:, own]
        self.value = height[:, 0] if height.shape[1] == 1 else logsumexp(height, axis=1)
        self.share = np.exp(height - self.value[:, None])

    def _sums(self, pieces: Array) -> tuple[Array, Array, Array]:
        """Return each component's hazard of the event's cause, of all causes, and of all causes before it."""
        within, before = (np.einsum("rq,kqj->krj", matrix, pieces) for matrix in (self.within, self.before))
        own = np.take_along_axis(within, self.law.cause[None, None], 0)[0][..., None] * self.own
        return own, *(np.einsum("krj,kjn->rjn", part, self.multiplier) for part in (within, before))

    def _to_pieces(self, by_own: Array, by_total: Array, by_earlier: Array) -> Array:
        """Apply the transpose of `_sums`."""
        within, before = (np.einsum("rjn,kjn->krj", part, self.multiplier) for part in (by_total, by_earlier))
        mine = self.law.cause == np.arange(len(within))[:, None]
        within += mine[:, None] * np.einsum("rjn,jn->rj", by_own, self.own)
        return (
            np.einsum("rq,krj->kqj", self.within, within) + np.einsum("rq,krj->kqj", self.before, before)
        ).ravel()

    def _to_base(self, weight: Array) -> Array:
        return -np.einsum("kcn,cn->kc", self.of_cells, weight[self.law.layout.cells.cluster]).ravel()

    def gradient(self) -> Array:
        """Return the derivatives of the log integrals in the base cells' hazards, and then the pieces'."""
        mass = self.mass * self.share[self.law.layout.owner]
        portion = self.amount * mass
        return np.append(self._to_base(self.share), self._to_pieces(mass, portion * self.slope, -portion))

    def bend(self, base: Array | None, pieces: Array) -> Array:
        """Return the change in `gradient`; without frailty there is no `base`, and only the pieces'."""
        layout, (amount, total, earlier) = self.law.layout, self._sums(pieces)
        rate = self.slope * total - earlier
        change = np.sum(self.mass * (amount + self.amount * rate), axis=0)
        if base is None:
            rate, mass = rate - change, self.mass
        else:
            height = layout.members @ change - layout.cells.total(
                np.einsum("kc,kcn->cn", base, self.of_cells)
            )
            height -= np.sum(self.share * height, axis=1, keepdims=True)
            rate, mass = rate - change + height[layout.owner], self.mass * self.share[layout.owner]
        portion = (amount + self.amount * rate) * mass
        bent = self._to_pieces(
            mass * rate, portion * self.slope + self.amount * mass * self.curve * total, -portion
        )
        return bent if base is None else np.append(self._to_base(self.share * height), bent)


def _components(n_pieces: int) -> tuple[Array, Array, Array, Array]:
    """Return the pieces and then their pairs: which each rule counts, and what is in and before each."""
    first = np.append(np.arange(n_pieces), np.arange(0, n_pieces - 1, 2))[:, None]
    fine, piece = np.arange(len(first)) < n_pieces, np.arange(n_pieces)
    within = (first <= piece) & (piece < first + 2 - fine[:, None])
    return fine.astype(float), (~fine).astype(float), within.astype(float), (piece < first).astype(float)


def log_mean_decay(x: Array) -> tuple[Array, Array]:
    """Return the first two derivatives of ``log((1 - exp(-x)) / x)``, by a series where they cancel."""
    safe = np.maximum(x, 0.01)
    inverse, odds = 1 / safe, 1 / np.expm1(np.minimum(safe, 700))
    slope = np.where(x < 0.01, -0.5 + x * (1 / 12 - x * x / 720), odds - inverse)
    return slope, np.where(x < 0.01, 1 / 12 - x * x / 240, inverse**2 - odds * (1 + odds))
