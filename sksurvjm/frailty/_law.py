"""What the likelihood and the predictions need from a distribution of frailties.

A law maps a cluster's events ``d`` and cumulative hazard ``H`` to ``log E[Z**d * exp(-Z * H)]``. Its
parameters are unconstrained, and a variance enters as a square: zero variance is then an ordinary
stationary point, which Newton's method reaches as quickly as any other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

from sksurvjm.numerics import Array, Index, hermite_rule


@dataclass(frozen=True)
class Cells:
    """Groups of rows that share one multiplier of the hazard, sorted by cluster.

    A shared frailty has one cell per cluster; random coefficients have one per value of their covariates.

    Attributes
    ----------
    events : ndarray of shape (n_cells,)
    cluster : ndarray of int of shape (n_cells,)
        Every cluster has a cell.
    design : ndarray of shape (n_cells, n_random_terms)
    """

    events: Array
    cluster: Index
    design: Array

    @classmethod
    def shared(cls, events: Array) -> Cells:
        """Return one cell per cluster."""
        return cls(events, np.arange(len(events)), np.empty((len(events), 0)))

    @cached_property
    def first(self) -> Index:
        """Each cluster's first cell."""
        return np.flatnonzero(np.diff(self.cluster, prepend=-1))

    @cached_property
    def _sizes(self) -> Index:
        return np.bincount(self.cluster)

    def total(self, values: Array) -> Array:
        """Sum values over each cluster's cells."""
        return values if len(self.first) == len(self.cluster) else np.add.reduceat(values, self.first)

    def take(self, clusters: Index) -> tuple[Cells, Index]:
        """Return the cells of the listed clusters, renumbered in that order, and where each came from."""
        owner, place = ragged(self._sizes[clusters])
        source = self.first[clusters][owner] + place
        return Cells(self.events[source], owner, self.design[source]), source


def sum_by(group: Index, values: NDArray[Any], size: int = 0) -> Array:
    """Sum values within at least `size` groups, as floats even if there are none."""
    return np.asarray(np.bincount(group, values, size), dtype=np.float64)


def ragged(sizes: Index) -> tuple[Index, Index]:
    """Lay groups of the given sizes end to end; return each item's group and its place within it."""
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]


@dataclass(frozen=True)
class Terms:
    """The clusters' log integrals, and the derivatives of their weighted sum.

    Attributes
    ----------
    value : ndarray of shape (n_clusters,)
        Unweighted.
    mean : ndarray of shape (n_cells,)
        Minus the derivative in the cell's hazard: its posterior mean multiplier, times the weight.
    bend : callable
        Multiplies an array of shape (n_cells, m) by the Hessian in the hazards.
    cross : ndarray of shape (n_cells, n_parameters)
    score : ndarray of shape (n_parameters,)
    hessian : ndarray of shape (n_parameters, n_parameters)
    """

    value: Array
    mean: Array
    bend: Callable[[Array], Array]
    cross: Array
    score: Array
    hessian: Array


class Law:
    """A frailty shared by a cluster. On its own, the law of no frailty.

    In the methods that predict, `cells` and `hazard` are each subject's past, and `design` holds the random
    terms' covariates on the subject's future pieces of time, with shape (n, n_pieces, n_random_terms).

    Attributes
    ----------
    n_parameters : int
    n_nodes : int
        How many numbers are kept per cell.
    noise : float
        The error of a cluster's log integral.
    whole_events : bool
        Whether the integral is defined only for a whole number of events.
    """

    n_parameters = 0
    n_nodes = 1
    noise = 0.0
    whole_events = False

    def starts(self, variance: float) -> list[Array]:
        """Return the parameters to search from, given a rough variance."""
        return [np.zeros(0)]

    def absent(self) -> Array:
        """Return the parameters at which there is no frailty."""
        return np.zeros(self.n_parameters)

    def terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        """Integrate the frailty out of each cluster."""
        empty = np.zeros((len(hazard), 0))
        return Terms(-cells.total(hazard), weight[cells.cluster], np.zeros_like, empty, empty[0], empty[:0])

    def log_integral(self, events: Array, hazard: Array, parameters: Array) -> Array:
        """Return the value alone, for 1-D arrays."""
        return -hazard

    def quantiles(self, events: Array, hazard: Array, parameters: Array, levels: Array) -> Array:
        """Return quantiles of each cluster's posterior frailty, with shape (n_clusters, n_levels)."""
        return np.ones((len(events), len(levels)))

    def describe(self, parameters: Array) -> dict[str, Any]:
        """Return the parameters as users state them; there is always a ``"variance"``."""
        return {"variance": 0.0}

    def summary(self, part: str, parameters: Array, covariance: Array, level: float) -> pd.DataFrame:
        """Return the Wald table of the reported parameters."""
        raise NotImplementedError

    def is_degenerate(self, parameters: Array) -> bool:
        """Return whether some, but not all, of the variation has vanished."""
        return False

    def log_survival(
        self, cells: Cells, hazard: Array, parameters: Array, future: Array, design: Array
    ) -> Array:
        """Return the log probability of no event through each piece, whose hazards are `future`."""
        total = np.cumsum(np.column_stack([hazard, future]), axis=1)
        events = np.repeat(cells.events, total.shape[1])
        value = self.log_integral(events, total.ravel(), parameters).reshape(total.shape)
        return value[:, 1:] - value[:, :1]

    def mean(self, cells: Cells, hazard: Array, parameters: Array, design: Array) -> Array:
        """Return the posterior mean multiplier on each piece; an axis of length 1 serves them all."""
        return self.terms(cells, hazard, parameters, np.ones(len(cells.first))).mean[cells.first, None]

    def atoms(self, cells: Cells, hazard: Array, parameters: Array, design: Array) -> tuple[Array, Array]:
        """Return a quadrature of the posterior: multipliers (n, n_pieces or 1, m) and weights (n or 1, m)."""
        nodes, weights = hermite_rule(15 if self.n_parameters else 1)
        values = self.quantiles(cells.total(cells.events), cells.total(hazard), parameters, ndtr(nodes[:, 0]))
        return values[:, None], weights[None]

    def posterior(self, cells: Cells, hazard: Array, parameters: Array, level: float) -> pd.DataFrame:
        """Return each cluster's posterior mean and central interval."""
        tails = np.array([1 - level, 1 + level]) / 2
        lower, upper = self.quantiles(cells.events, hazard, parameters, tails).T
        mean = self.mean(cells, hazard, parameters, cells.design[:, None])[:, 0]
        return pd.DataFrame({"frailty": mean, "lower": lower, "upper": upper})


def delta_method(
    function: Callable[[Array], Array], parameters: Array, covariance: Array
) -> tuple[Array, Array]:
    """Return a smooth function of a law's parameters, and its standard errors."""
    steps = 1e-6 * np.eye(len(parameters))
    jacobian = np.array([function(parameters + step) - function(parameters - step) for step in steps]) / 2e-6
    return function(parameters), np.sqrt(np.sum(jacobian * (covariance @ jacobian), axis=0))
