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

from sksurvjm.hazard import ragged
from sksurvjm.inference import Covariance, Estimates, slopes
from sksurvjm.numerics import Array, Index, hermite_rule
from sksurvjm.records import finite, require, stored

# The laws that `frailty` can name. A subclass with ``name=``, in any file of this folder, enters itself.
LAWS: dict[str | None, type[Law]] = {}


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

    @classmethod
    def group(cls, cluster: Index, n_clusters: int, events: Array, design: Array) -> tuple[Cells, Index]:
        """Group rows by cluster and by their random terms' covariates; return the cells and each row's."""
        if not design.shape[1]:
            return cls.shared(sum_by(cluster, events, n_clusters)), cluster
        # A blank row in each cluster gives a cell to those that have none.
        blank = np.setdiff1d(np.arange(n_clusters), cluster)
        keys = pd.DataFrame(
            np.column_stack([np.append(cluster, blank), np.pad(design, ((0, len(blank)), (0, 0)))])
        )
        cell = keys.groupby(list(keys.columns)).ngroup().to_numpy(copy=True)
        distinct = np.empty((cell.max() + 1, keys.shape[1]))
        distinct[cell] = keys.to_numpy()
        cell = cell[: len(cluster)]
        counts = sum_by(cell, events, len(distinct))
        return cls(counts, distinct[:, 0].astype(np.intp), distinct[:, 1:]), cell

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

    def _after_load(self) -> None:
        n = len(self.cluster)
        require(
            self.events.shape == self.cluster.shape == self.design.shape[:-1] == (n,), "one row for each cell"
        )
        require(finite(self.events, least=0) and finite(self.design), "finite values")
        require(
            n and not self.cluster[0] and np.isin(np.diff(self.cluster), (0, 1)).all(),
            "every cluster's cells, in order",
        )


def sum_by(group: Index, values: NDArray[Any], size: int = 0) -> Array:
    """Sum values within at least `size` groups, as floats even if there are none."""
    return np.asarray(np.bincount(group, values, size), dtype=np.float64)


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
    scores : ndarray of shape (n_clusters, n_parameters)
        Unweighted.
    hessian : ndarray of shape (n_parameters, n_parameters)
    restriction : float
        The part of `value` that only corrects the bias of a variance, and is not reported as likelihood.
    """

    value: Array
    mean: Array
    bend: Callable[[Array], Array]
    cross: Array
    scores: Array
    hessian: Array
    restriction: float = 0.0


@stored("no frailty")
class Law:
    """A frailty shared by a cluster. On its own, the law of no frailty.

    In the methods that predict, `cells` and `hazard` are each subject's past, and `design` holds the random
    terms' covariates on the subject's future pieces of time, with shape (n, n_pieces, n_random_terms).

    Attributes
    ----------
    name : str or None
    stated : tuple of str
        The keys of ``frailty_parameters``, in the order that `given` takes their values.
    n_parameters : int
    n_nodes : int
        How many numbers are kept per cell.
    noise : float
        The error of a cluster's log integral.
    whole_events : bool
        Whether the integral is defined only for a whole number of events.
    """

    name: str | None = None
    stated: tuple[str, ...] = ()
    n_parameters = 0
    n_nodes = 1
    noise = 0.0
    whole_events = False

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            cls.name, LAWS[name] = name, stored(f"{name} frailty")(cls)

    @property
    def is_none(self) -> bool:
        """Whether this is the law of no frailty, whose log integral is linear in the hazard."""
        return type(self) is Law

    @classmethod
    def to_fit(cls, n_support: int) -> Law:
        """Return the law for an estimator's options."""
        return cls()

    @classmethod
    def given(cls, *values: Any) -> tuple[Law, Array]:
        """Return the law and the parameters that the `stated` values describe."""
        return cls(), np.zeros(0)

    def check(self, most_events: float, alone: bool, baseline: str) -> None:
        """Refuse data that the law cannot be fitted to; `alone` says that each subject is a cluster."""

    def starts(self, variance: float) -> list[Array]:
        """Return the parameters to search from, given a rough variance."""
        return [np.zeros(0)]

    def absent(self) -> Array:
        """Return the parameters at which there is no frailty."""
        return np.zeros(self.n_parameters)

    def terms(self, cells: Cells, hazard: Array, parameters: Array, weight: Array) -> Terms:
        """Integrate the frailty out of each cluster."""
        cross, scores, hessian = (np.zeros((size, 0)) for size in (len(hazard), len(weight), 0))
        return Terms(-cells.total(hazard), weight[cells.cluster], np.zeros_like, cross, scores, hessian)

    def log_integral(self, events: Array, hazard: Array, parameters: Array) -> Array:
        """Return the value alone, for 1-D arrays."""
        return -hazard

    def quantiles(self, events: Array, hazard: Array, parameters: Array, levels: Array) -> Array:
        """Return quantiles of each cluster's posterior frailty, with shape (n_clusters, n_levels)."""
        return np.ones((len(events), len(levels)))

    def describe(self, parameters: Array) -> dict[str, Any]:
        """Return the parameters as users state them; there is always a ``"variance"``."""
        return {"variance": 0.0}

    def summary(self, part: str, parameters: Array, covariance: Covariance) -> Estimates:
        """Return the reported parameters, with their errors."""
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

    def gauss_rule(
        self, cells: Cells, hazard: Array, parameters: Array, size: int
    ) -> tuple[Array, Array, Array]:
        """Return the log integrals, and a rule for each posterior that changes smoothly with the parameters.

        It has about `size` nodes: the cells' multipliers at each, and the clusters' weights.
        """
        return -cells.total(hazard), np.ones((len(hazard), 1)), np.ones((len(cells.first), 1))

    def grid_size(self, cells: Cells, parameters: Array, room: int) -> int:
        """Return the nodes of `grid_rule`, or 0 for a Gauss rule; memory has `room` for so many."""
        return 0

    def grid_rule(self, cells: Cells, hazard: Array, parameters: Array, size: int) -> tuple[Array, Array]:
        """Return frailties that reach far into a heavy tail, and the logs of their parts of the integral."""
        raise NotImplementedError

    def posterior(self, cells: Cells, hazard: Array, parameters: Array, level: float) -> pd.DataFrame:
        """Return each cluster's posterior mean and central interval."""
        tails = np.array([1 - level, 1 + level]) / 2
        lower, upper = self.quantiles(cells.total(cells.events), cells.total(hazard), parameters, tails).T
        mean = self.mean(cells, hazard, parameters, cells.design[:, None])[:, 0]
        return pd.DataFrame({"frailty": mean, "lower": lower, "upper": upper})


def reported_errors(
    function: Callable[[Array], Array], parameters: Array, covariance: Covariance
) -> Covariance:
    """Return the covariance of a smooth function of a law's parameters."""
    return covariance.of(np.array(list(slopes(function, parameters, np.eye(len(parameters)), 1e-6))).T)


LAWS[None] = Law
