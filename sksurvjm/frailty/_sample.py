"""The plain arrays that a likelihood sums over, and the part of it that every baseline shares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sksurvjm.frailty._kernels import gather
from sksurvjm.frailty._law import Cells, Law, Terms, sum_by
from sksurvjm.numerics import Array, Index

_ROWS_IN_CACHE = 4096


@dataclass(frozen=True)
class Sample:
    """Spells ``(start, stop]`` on the baseline's clock, for one cause, in order of `stop`.

    Under delayed entry every cluster has a twin of opposite weight, which holds a copy of its pre-entry
    spells and nothing else. Summing over clusters then divides by the probability of reaching entry.

    Attributes
    ----------
    X : ndarray of shape (n, p)
        Standardised covariates.
    start, stop : ndarray of shape (n,)
    event, at_risk : ndarray of bool of shape (n,)
    stratum, subject, cell : ndarray of int of shape (n,)
    before : ndarray of int of shape (n,)
        The subject's previous spell; for a first spell, any other.
    copies : ndarray of shape (n,)
        How many times the spell counts within its cluster.
    cells : Cells
    weight : ndarray of shape (n_clusters,) or (2 * n_clusters,)
        How many times each cluster counts, followed by the twins.
    n_clusters : int
    """

    X: Array
    start: Array
    stop: Array
    event: np.ndarray
    at_risk: np.ndarray
    stratum: Index
    subject: Index
    before: Index
    cell: Index
    copies: Array
    cells: Cells
    weight: Array
    n_clusters: int

    @cached_property
    def rows(self) -> Index:
        """The position of every spell."""
        return np.arange(len(self.start))

    @cached_property
    def failed(self) -> Index:
        """The spells that end in an event."""
        return np.flatnonzero(self.event)

    @cached_property
    def repeats(self) -> Array:
        """The weight of each spell's cluster."""
        return self.weight[self.cells.cluster][self.cell]

    @cached_property
    def count(self) -> Array:
        """How many events each of the `failed` spells stands for."""
        return self.copies[self.failed] * self.repeats[self.failed]

    @cached_property
    def event_covariates(self) -> Array:
        """The sum of the covariates over the events."""
        return self.count @ self.X[self.failed]

    def by_cell(self, values: Array) -> Array:
        """Sum one value per spell within cells."""
        return sum_by(self.cell, values, len(self.cells.events))

    def covariate_sums(self, weight: Array) -> Array:
        """Sum the weighted covariates within cells."""
        shape = len(self.cells.events), len(weight)
        return sparse.csc_array((weight, self.cell, np.arange(len(weight) + 1)), shape=shape) @ self.X

    def table_sums(self, table: Array, low: Index, high: Index, weight: Array) -> Array:
        """Sum within cells what each spell accumulates of a table."""
        out = np.zeros((len(self.cells.events), table.shape[1]))
        gather(table, low, high, weight, self.cell, out)
        return out

    def per_copy(self, scores: Array) -> Array:
        """Scale clusters' scores so that their squares add up as those of independent copies would."""
        return scores / np.sqrt(np.maximum(self.weight, 1e-300))[:, None]

    def gram(self, weight: Array) -> Array:
        """Return ``X' diag(weight) X``."""
        total = np.zeros((self.X.shape[1],) * 2)
        for first in range(0, len(weight), _ROWS_IN_CACHE):
            block = self.X[first : first + _ROWS_IN_CACHE]
            total += (block * weight[first : first + _ROWS_IN_CACHE, None]).T @ block
        return total


@dataclass(frozen=True)
class State:
    """The likelihood at one point, less the baseline's own factor at the events.

    Attributes
    ----------
    risk : ndarray of shape (n,)
        Each spell's relative hazard at frailty 1.
    exposure : ndarray of shape (n,)
        The baseline's cumulative hazard over the spell.
    hazard : ndarray of shape (n_cells,)
    pull : ndarray of shape (n,)
        Minus the derivative of the log-likelihood in the spell's exposure.
    """

    sample: Sample
    risk: Array
    exposure: Array
    hazard: Array
    terms: Terms
    pull: Array

    @classmethod
    def at(cls, sample: Sample, law: Law, risk: Array, exposure: Array, parameters: Array) -> State:
        """Integrate out the frailties."""
        hazard = sample.by_cell(risk * exposure)
        terms = law.terms(sample.cells, hazard, parameters, sample.weight)
        return cls(sample, risk, exposure, hazard, terms, terms.mean[sample.cell] * risk)

    @property
    def value(self) -> float:
        """The weighted sum of the clusters' log integrals."""
        return float(self.sample.weight @ self.terms.value)

    def derivatives(self) -> tuple[Array, Array, Array]:
        """Differentiate in the coefficients and the law's parameters, at a fixed baseline.

        Returns the gradient, the information, and each cell's mixed derivative in its hazard and in these.
        """
        sample, terms, expected = self.sample, self.terms, self.pull * self.exposure
        p = sample.X.shape[1]
        gradient = np.append(sample.event_covariates - expected @ sample.X, terms.score)
        information = np.zeros((len(gradient),) * 2)
        information[:p, :p] = sample.gram(expected)
        if not len(terms.score):
            return gradient, information, terms.cross
        slopes = sample.covariate_sums(self.risk * self.exposure)
        mixed = np.hstack([terms.bend(slopes), terms.cross])
        information[:p] -= slopes.T @ mixed
        information[p:, :p] = information[:p, p:].T
        information[p:, p:] = -terms.hessian
        return gradient, information, mixed
