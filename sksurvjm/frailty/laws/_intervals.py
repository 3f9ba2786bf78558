"""The log integral of clusters in which some events are known only to lie in an interval.

Given the frailties, such an event of cause ``k`` has the probability ``I``: the integral over its interval of
``h_k(t)`` times survival from the interval's start. With one cause that is ``1 - exp(-H)``. With several, the
interval is cut into pieces, within each of which the causes' hazards are taken to keep their ratio, and the
error of that is extrapolated away.

The frailties are integrated by a Gauss rule for the posterior that exact events in the intervals would give.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.special import exprel, logsumexp

from sksurvjm.exceptions import DataError
from sksurvjm.frailty.laws._law import Cells, Law, Terms, sum_by
from sksurvjm.numerics import Array, Index

# The nodes for each frailty, by how many causes have one.
_NODES = {0: 1, 1: 14, 2: 8, 3: 5}
_MOST_VALUES = 30_000_000
# Of the differences in the laws' parameters.
_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Intervals(Law):
    """The causes' independent laws, joined by events in intervals.

    The hazards that it takes are those of each cause's `base` cells, and then those of the pieces, in the
    order (cause, piece, event).

    Attributes
    ----------
    laws : list of Law
    base : list of Cells
        Alike but for their events, which are the exact ones.
    parent, cause : ndarray of int of shape (n_events,)
        The base cell whose multiplier acts in each interval, and the cause of its event.
    copies : ndarray of shape (n_events,)
        How many times each counts within its cluster; its hazards are multiplied by that.
    n_pieces : int
        One, or an even number.
    """

    laws: list[Law]
    base: list[Cells]
    parent: Index
    cause: Index
    copies: Array
    n_pieces: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_parameters", sum(law.n_parameters for law in self.laws))
        object.__setattr__(
            self, "noise", max(law.noise for law in self.laws) + 1e-8 * bool(self.n_parameters)
        )

    @cached_property
    def parts(self) -> list[slice]:
        """Where each law's parameters are."""
        ends = np.cumsum([law.n_parameters for law in self.laws]).tolist()
        return [slice(*span) for span in zip([0, *ends[:-1]], ends, strict=True)]

    @property
    def cells(self) -> Cells:
        """Every cell, with each interval's event in its first piece."""
        size, cluster = len(self.laws), self.base[0].cluster
        pieces = np.zeros((size, self.n_pieces, len(self.cause)))
        pieces[self.cause, 0, np.arange(len(self.cause))] = self.copies
        events = np.concatenate([*(cells.events for cells in self.base), pieces.ravel()])
        owner = np.append(np.tile(cluster, size), np.tile(cluster[self.parent], size * self.n_pieces))
        return Cells(events, owner, np.empty((len(events), 0)))

    def starts(self, variance: float) -> list[Array]:
        return [
            np.concatenate(each) for each in zip(*(law.starts(variance) for law in self.laws), strict=True)
        ]

    def absent(self) -> Array:
        return np.concatenate([law.absent() for law in self.laws])

    @cached_property
    def _mixed(self) -> _Layout:
        clusters, owner = np.unique(self.base[0].cluster[self.parent], return_inverse=True)
        cells, source = self.base[0].take(clusters)
        members = sparse.csr_array((self.copies, (owner, np.arange(len(owner)))))
        return _Layout(clusters, cells, source, np.searchsorted(source, self.parent), owner, members)

    def _split(self, values: Array) -> tuple[Array, Array]:
        """Return the values of the base cells, by cause, and of one copy of the pieces."""
        size, rest = len(self.laws), values.shape[1:]
        n_base = size * len(self.base[0].events)
        pieces = values[n_base:].reshape(size, self.n_pieces, len(self.cause), *rest)
        return values[:n_base].reshape(size, -1, *rest), pieces / self.copies.reshape(-1, *[1] * len(rest))

    def _exact(self, base: Array, pieces: Array, parameters: Array) -> tuple[list[Cells], Array, Array]:
        """Return the clusters as if each event were at its mean place in its interval, and that place."""
        layout, whole = self._mixed, pieces.sum(axis=1)
        size, ones = len(layout.source), np.ones(len(layout.clusters))
        cells = [
            replace(
                layout.cells,
                events=own.events[layout.source]
                + sum_by(layout.parent, self.copies * (self.cause == k), size),
            )
            for k, own in enumerate(self.base)
        ]
        place = np.full(len(self.cause), 0.5)
        for left in (2, 1, 0) if self.n_parameters else (0,):
            hazard = base[:, layout.source] + [
                sum_by(layout.parent, self.copies * place * own, size) for own in whole
            ]
            if left:
                every = zip(self.laws, cells, hazard, self.parts, strict=True)
                means = np.array([law.terms(c, h, parameters[part], ones).mean for law, c, h, part in every])
                place = -_log_mean_decay(np.sum(means[:, layout.parent] * whole, axis=0))[0]
        return cells, hazard, place

    def terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        if len(self.laws) == 1 and self.laws[0].is_none:
            return self._without_frailty(cells, hazard, weight)
        (base, pieces), layout, size = self._split(hazard), self._mixed, len(parameters)
        exact, own_weight, plain_weight = (
            self._exact(base, pieces, parameters),
            weight[layout.clusters],
            weight.copy(),
        )
        plain_weight[layout.clusters] = 0
        every = zip(self.laws, self.base, base, self.parts, strict=True)
        plain = [law.terms(own, h, parameters[part], plain_weight) for law, own, h, part in every]
        value, scores = sum(t.value for t in plain), np.hstack([t.scores for t in plain])
        cross, hessian = np.zeros((len(hazard), size)), np.zeros((size, size))
        for k, (terms, part) in enumerate(zip(plain, self.parts, strict=True)):
            cross[k * base.shape[1] : (k + 1) * base.shape[1], part], hessian[part, part] = (
                terms.cross,
                terms.hessian,
            )
        places = np.append(
            np.arange(len(base))[:, None] * base.shape[1] + layout.source, np.arange(base.size, len(hazard))
        )
        cell_weight = weight[cells.cluster[places]]

        def moved(*directions: int) -> tuple[_Mixture, ...]:
            step = _STEP * np.isin(np.arange(size), directions)
            return tuple(_Mixture(self, pieces, *exact, parameters + side * step) for side in (1, -1))

        # The laws have few parameters, and each its own form, so these derivatives are differences.
        centre, bends = _Mixture(self, pieces, *exact, parameters), np.zeros((size, size))
        for a in range(size):
            up, down = moved(a)
            scores[layout.clusters, a] = (up.value - down.value) / (2 * _STEP)
            cross[places, a] = cell_weight * (up.gradient() - down.gradient()) / (2 * _STEP)
            bends[a, a] = own_weight @ (up.value + down.value - 2 * centre.value)
        for a, b in combinations(range(size), 2):
            up, down = moved(a, b)
            both = own_weight @ (up.value + down.value - 2 * centre.value)
            bends[a, b] = bends[b, a] = (both - bends[a, a] - bends[b, b]) / 2
        mean = np.concatenate([*(t.mean for t in plain), np.zeros(pieces.size)])
        value[layout.clusters], mean[places] = centre.value, -cell_weight * centre.gradient()

        def bend(change: Array) -> Array:
            (of_base, of_pieces), out = self._split(change), np.zeros_like(change)
            if size:
                out[: base.size] = np.vstack([t.bend(own) for t, own in zip(plain, of_base, strict=True)])
            moving = slice(0 if size else -pieces.size, None)
            for j in range(change.shape[1]):
                bent = centre.bend(of_base[:, layout.source, j] if size else None, of_pieces[..., j])
                out[places[moving], j] = cell_weight[moving] * bent
            return out

        return Terms(value, mean, bend, cross, scores, hessian + bends / _STEP**2)

    def _without_frailty(self, cells: Cells, hazard: Array, weight: Array) -> Terms:
        """Return the terms of one cause alone, which have a closed form."""
        n_base = len(self.base[0].events)
        within, mean = hazard[n_base:] / self.copies, weight[cells.cluster]
        failed = -np.expm1(-within)
        value = sum_by(cells.cluster, np.append(-hazard[:n_base], self.copies * np.log(failed)), len(weight))
        mean[n_base:] *= -np.exp(-within) / failed
        curvature = np.append(np.zeros(n_base), mean[n_base:] / failed / self.copies)[:, None]
        cross, scores, hessian = (np.zeros((size, 0)) for size in (len(hazard), len(weight), 0))
        return Terms(value, mean, lambda change: curvature * change, cross, scores, hessian)

    def as_exact(self, hazard: Array, parameters: Array) -> list[tuple[Cells, Array]]:
        """Return, for each cause, cells and hazards of exact events that give the same posterior means."""
        (base, pieces), layout, found = self._split(hazard), self._mixed, []
        exact, ones = self._exact(base, pieces, parameters), np.ones(len(layout.clusters))
        means = (
            -_Mixture(self, pieces, *exact, parameters).gradient()[: exact[1].size].reshape(exact[1].shape)
        )
        for k, (law, part, cells, own) in enumerate(zip(self.laws, self.parts, *exact[:2], strict=True)):
            for _ in range(4 * (len(own) == len(ones))):
                terms = law.terms(cells, own, parameters[part], ones)
                own = np.maximum(
                    own + (terms.mean - means[k]) / (terms.bend(ones[:, None])[:, 0] + 1e-9), own / 2
                )
            events, whole = self.base[k].events.copy(), base[k].copy()
            events[layout.source], whole[layout.source] = cells.events, own
            found.append((replace(self.base[k], events=events), whole))
        return found


@dataclass(frozen=True)
class _Layout:
    """The clusters that hold an interval: their cells, where those came from, and each event's among them."""

    clusters: Index
    cells: Cells
    source: Index
    parent: Index
    owner: Index
    members: sparse.csr_array


class _Mixture:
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
        self.law, layout = law, law._mixed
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
        self.slope, self.curve = _log_mean_decay(total)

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
        return own, *(np.einsum("krj,kjn->rjn", part, self.multiplier) for part in (within, before))  # type: ignore[return-value]

    def _to_pieces(self, by_own: Array, by_total: Array, by_earlier: Array) -> Array:
        """Apply the transpose of `_sums`."""
        within, before = (np.einsum("rjn,kjn->krj", part, self.multiplier) for part in (by_total, by_earlier))
        mine = self.law.cause == np.arange(len(within))[:, None]
        within += mine[:, None] * np.einsum("rjn,jn->rj", by_own, self.own)
        return (
            np.einsum("rq,krj->kqj", self.within, within) + np.einsum("rq,krj->kqj", self.before, before)
        ).ravel()

    def _to_base(self, weight: Array) -> Array:
        return -np.einsum("kcn,cn->kc", self.of_cells, weight[self.law._mixed.cells.cluster]).ravel()

    def gradient(self) -> Array:
        """Return the derivatives of the log integrals in the base cells' hazards, and then the pieces'."""
        mass = self.mass * self.share[self.law._mixed.owner]
        portion = self.amount * mass
        return np.append(self._to_base(self.share), self._to_pieces(mass, portion * self.slope, -portion))

    def bend(self, base: Array | None, pieces: Array) -> Array:
        """Return the change in `gradient`; without frailty there is no `base`, and only the pieces'."""
        layout, (amount, total, earlier) = self.law._mixed, self._sums(pieces)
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
    return 1.0 * fine, 1.0 - fine, 1.0 * within, 1.0 * (piece < first)


def _log_mean_decay(x: Array) -> tuple[Array, Array]:
    """Return the first two derivatives of ``log((1 - exp(-x)) / x)``, by a series where they cancel."""
    safe = np.maximum(x, 0.01)
    inverse, odds = 1 / safe, 1 / np.expm1(np.minimum(safe, 700))
    slope = np.where(x < 0.01, -0.5 + x * (1 / 12 - x * x / 720), odds - inverse)
    return slope, np.where(x < 0.01, 1 / 12 - x * x / 240, inverse**2 - odds * (1 + odds))
