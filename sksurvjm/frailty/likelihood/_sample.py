"""The plain arrays that a likelihood sums over."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from sksurvjm.frailty.laws import Cells, sum_by
from sksurvjm.numerics import Array, Flags, Index


@dataclass(frozen=True)
class LikelihoodData:
    """Spells ``(start, stop]`` on the baseline's clock, in order of `stop`.

    Hazards that are fitted together are stacked: each has its own columns and its own strata.

    Under delayed entry every cluster has a twin of opposite weight, which holds a copy of its pre-entry
    spells and nothing else. Summing over clusters then divides by the probability of reaching entry.

    Attributes
    ----------
    X : ndarray of shape (n, p)
        Standardised covariates.
    terms : list of str
    spread : ndarray of shape (p,)
        The columns' standard deviations, on which a penalty acts.
    offset : ndarray of shape (n,) or None
    timing : callable or None
        If some effects change, the function of time that multiplies each column, with shape (n_times, p).
    corners : list of float
        The times at which `timing` is not smooth.
    start, stop : ndarray of shape (n,)
    event, at_risk : ndarray of bool of shape (n,)
        An event here is one at a known time, during follow-up.
    leaves : ndarray of bool of shape (n,) or None
        If events compete, whether any of them ends the spell.
    stratum, subject, cell : ndarray of int of shape (n,)
    before : ndarray of int of shape (n,)
        The subject's previous spell; for a first spell, any other.
    copies : ndarray of shape (n,) or None
        How many times the spell counts within its cluster, if not once.
    cells : Cells
    weight : ndarray of shape (n_clusters,) or (2 * n_clusters,)
        How many times each cluster counts, followed by the twins.
    n_clusters : int
    sampled : bool
        Whether the weights are sampling weights, and not counts.
    censoring_group : ndarray of int of shape (n,) or None
        If the hazard is Fine and Gray's, the groups within which censoring is estimated.
    columns : ndarray of int or None
        Where the covariates are among the whole sample's, if these are only some.
    """

    X: Array
    terms: list[str]
    spread: Array
    offset: Array | None
    timing: Callable[[Array], Array] | None
    corners: list[float]
    start: Array
    stop: Array
    event: Flags
    at_risk: Flags
    leaves: Flags | None
    stratum: Index
    subject: Index
    before: Index
    cell: Index
    copies: Array | None
    cells: Cells
    weight: Array
    n_clusters: int
    sampled: bool
    censoring_group: Index | None = None
    columns: Index | None = None

    @cached_property
    def rows(self) -> Index:
        """The position of every spell."""
        return np.arange(len(self.start))

    @cached_property
    def everyone(self) -> Index:
        """A zero for every spell, which puts them in one group."""
        return np.zeros(len(self.start), dtype=np.intp)

    @cached_property
    def failed(self) -> Index:
        """The spells that end in an event."""
        return np.flatnonzero(self.event)

    @cached_property
    def repeats(self) -> Array | None:
        """The weight of each spell's cluster, and 0 before entry; None if that is 1 throughout."""
        if (self.weight == 1).all():
            return None
        return self.weight[self.cells.cluster][self.cell] * self.at_risk

    @cached_property
    def multiplicity(self) -> Array:
        """How many times each spell counts towards a risk set."""
        ones = np.ones(len(self.start)) if self.repeats is None else self.repeats
        return ones if self.copies is None else ones * self.copies

    @cached_property
    def count(self) -> Array:
        """How many events each of the `failed` spells stands for."""
        return self.multiplicity[self.failed]

    @cached_property
    def at_events(self) -> Array:
        """The covariates of the `failed` spells, at the times of their events."""
        X = self.X.take(self.failed, axis=0)
        return X if self.timing is None else X * self.timing(self.stop[self.failed])

    @cached_property
    def event_covariates(self) -> Array:
        """The sum of the covariates over the events."""
        return self.count @ self.at_events

    @cached_property
    def event_offset(self) -> float:
        """The sum of the offset over the events."""
        return 0.0 if self.offset is None else float(self.count @ self.offset[self.failed])

    def with_columns(self, columns: Index) -> LikelihoodData:
        """Return the sample with some of its covariates."""
        timing = self.timing
        return replace(
            self,
            X=self.X.take(columns, axis=1),
            terms=[self.terms[j] for j in columns],
            spread=self.spread[columns],
            columns=columns if self.columns is None else self.columns[columns],
            timing=None if timing is None else lambda time: timing(time)[:, columns],
        )

    def by_cell(self, values: Array) -> Array:
        """Sum one value per spell within cells."""
        return sum_by(self.cell, values, len(self.cells.events))

    def by_cluster(self, of_cells: Array, of_events: Array) -> Array:
        """Sum rows of values of the cells, and of the events, within clusters; twins join their clusters."""
        cluster = self.cells.cluster % self.n_clusters
        total = sum_rows(cluster, np.ones(len(cluster)), of_cells, self.n_clusters)
        total += sum_rows(cluster[self.cell[self.failed]], self.count, of_events, self.n_clusters)
        return total


def sum_rows(group: Index, weight: Array, values: Array, size: int) -> Array:
    """Sum the weighted rows of `values` within groups."""
    return sparse.csc_array((weight, group, np.arange(len(weight) + 1)), shape=(size, len(weight))) @ values
