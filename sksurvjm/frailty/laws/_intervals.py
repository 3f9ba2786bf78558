"""The log integral of clusters in which some events are known only to lie in an interval.

Given the frailties, such an event of cause ``k`` has the probability ``I``: the integral over its interval of
``h_k(t)`` times survival from the interval's start. With one cause that is ``1 - exp(-H)``. With several, the
interval is cut into pieces, within each of which the causes' hazards are taken to keep their ratio, and the
error of that is extrapolated away.

The frailties are integrated by a Gauss rule for the posterior that exact events in the intervals would give,
or on a grid if their tail is heavy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from sksurvjm.frailty.laws._gamma import Gamma
from sksurvjm.frailty.laws._law import Cells, Law, Terms, sum_by
from sksurvjm.frailty.laws._mixture import (
    MOST_VALUES,
    CompetingMixture,
    Layout,
    Mixture,
    Rule,
    check_size,
    decay_slope,
)
from sksurvjm.numerics import Array, Index

# Of the differences in the laws' parameters.
_STEP = 1e-3
# Above this standard deviation, such a step moves a gamma frailty's nodes by little of the gaps between them.
_SETTLED = 0.05
# The nodes for each frailty, by how many causes have one.
_NODES = {0: 1, 1: 14, 2: 8, 3: 5}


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
    def layout(self) -> Layout:
        """The clusters that hold an interval."""
        clusters, owner = np.unique(self.base[0].cluster[self.parent], return_inverse=True)
        cells, source = self.base[0].take(clusters)
        members = sparse.csr_array((self.copies, (owner, np.arange(len(owner)))))
        return Layout(
            clusters,
            cells,
            source,
            np.searchsorted(source, self.parent),
            owner,
            members,
            self.cause,
            self.copies,
            self.n_pieces,
        )

    def _split(self, values: Array) -> tuple[Array, Array]:
        """Return the values of the base cells, by cause, and of one copy of the pieces."""
        size, rest = len(self.laws), values.shape[1:]
        n_base = size * len(self.base[0].events)
        pieces = values[n_base:].reshape(size, self.n_pieces, len(self.cause), *rest)
        return values[:n_base].reshape(size, -1, *rest), pieces / self.copies.reshape(-1, *[1] * len(rest))

    def _exact(self, base: Array, pieces: Array, parameters: Array) -> tuple[list[Cells], Array, Array]:
        """Return the clusters as if each event were at its mean place in its interval, and that place."""
        layout, whole = self.layout, pieces.sum(axis=1)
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
                total = np.sum(means[:, layout.parent] * whole, axis=0)
                place = -decay_slope(total, -np.expm1(-total))
        return cells, hazard, place

    def _mixtures(
        self, parameters: Array, pieces: Array, cells: list[Cells], hazard: Array, place: Array
    ) -> Callable[[Array], Mixture]:
        """Return the mixture as a function of parameters near these, which finds each rule once."""
        if len(self.laws) == 1 and (
            n_nodes := self.laws[0].grid_size(cells[0], parameters, MOST_VALUES // len(place))
        ):
            check_size(pieces, n_nodes)
            # Exact events would cut off the heavy tail, which a cluster that fails at once keeps.
            own = hazard[0] - sum_by(self.layout.parent, self.copies * place * pieces[0, 0], hazard.shape[1])
            return lambda x: Mixture(
                self.layout, pieces, 0 * place, [self.laws[0].grid_rule(cells[0], own, x, n_nodes)]
            )
        size = _NODES.get(sum(not own.is_none for own in self.laws), 3)

        @cache
        def rule(k: int, *own: float) -> Rule:
            value, nodes, shares = self.laws[k].gauss_rule(cells[k], hazard[k], np.array(own), size)
            return nodes, value[:, None] + np.log(np.maximum(shares, 1e-300))

        def rules(x: Array) -> list[Rule]:
            return [rule(k, *x[part]) for k, part in enumerate(self.parts)]

        kind = Mixture if len(self.laws) == 1 else CompetingMixture
        light = all(isinstance(law, Gamma) or law.is_none for law in self.laws)
        if kind is CompetingMixture and light and (np.abs(parameters) > _SETTLED).all():
            # The intervals cost far more than the rules, so they are evaluated at one set of nodes.
            centre = kind(self.layout, pieces, place, rules(parameters))
            return lambda x: centre.under(rules(x))
        return lambda x: kind(self.layout, pieces, place, rules(x))

    def terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        if len(self.laws) == 1 and self.laws[0].is_none:
            return self._without_frailty(cells, hazard, weight)
        (base, pieces), layout, size = self._split(hazard), self.layout, len(parameters)
        mixture = self._mixtures(parameters, pieces, *self._exact(base, pieces, parameters))
        own_weight, plain_weight = weight[layout.clusters], weight.copy()
        plain_weight[layout.clusters] = 0
        every = zip(self.laws, self.base, base, self.parts, strict=True)
        plain = [law.terms(own, h, parameters[part], plain_weight) for law, own, h, part in every]
        value, scores = np.sum([t.value for t in plain], axis=0), np.hstack([t.scores for t in plain])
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

        def moved(*directions: int) -> tuple[Mixture, ...]:
            step = _STEP * np.isin(np.arange(size), directions)
            return tuple(mixture(parameters + side * step) for side in (1, -1))

        # The laws have few parameters, and each its own form, so these derivatives are differences.
        centre, bends = mixture(parameters), np.zeros((size, size))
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
            if not change.size:  # a model with no covariate
                return change
            (of_base, of_pieces), out = self._split(change), np.zeros_like(change)
            if size:
                out[: base.size] = np.vstack([t.bend(own) for t, own in zip(plain, of_base, strict=True)])
            out[places] = cell_weight[:, None] * centre.bend(of_base[:, layout.source], of_pieces)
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
        (base, pieces), layout, found = self._split(hazard), self.layout, []
        exact, ones = self._exact(base, pieces, parameters), np.ones(len(layout.clusters))
        means = (
            -self._mixtures(parameters, pieces, *exact)(parameters)
            .gradient()[: exact[1].size]
            .reshape(exact[1].shape)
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
