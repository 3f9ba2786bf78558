"""The likelihood at one point: the part of it that every baseline shares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sksurvjm.frailty.laws import Law, Terms
from sksurvjm.frailty.likelihood._changing import interpolate
from sksurvjm.frailty.likelihood._kernels import few_moments
from sksurvjm.frailty.likelihood._sample import LikelihoodData, sum_rows
from sksurvjm.frailty.likelihood._sweeps import Sweeps
from sksurvjm.numerics import Array, Index, chunk_slices

_ROWS_IN_CACHE, _FEW_COLUMNS = 4096, 12
# Running sums keep eight digits while log hazards span less than this.
_SAFE_SPAN = 18.0
# A log hazard beyond the first nears overflow. One that exceeds another by the second leaves it no share.
_EXTREME, _DOMINANT = 150.0, 40.0


@dataclass(frozen=True)
class RelativeHazards:
    """The spells' relative hazards at some coefficients, and the sweeps that are weighted by them.

    Every weight here has a row for each node of `interpolate`; with constant effects there is one.

    Attributes
    ----------
    values : ndarray of shape (n_nodes, n)
        At a frailty of 1, times the spell's copies.
    timing : ndarray of shape (n_nodes, p)
        What multiplies the covariates at each node.
    blend : ndarray of shape (n_nodes, n_steps) or None
    excess : ndarray of shape (n,) or None
        What was taken off extreme log hazards.
    """

    sample: LikelihoodData
    sweeps: Sweeps
    values: Array
    timing: Array
    blend: Array | None = None
    excess: Array | None = None

    @classmethod
    def at(
        cls, sample: LikelihoodData, sweeps: Sweeps, coef: Array, relative: bool = False
    ) -> RelativeHazards:
        """Evaluate the hazards; `relative` says that a free baseline makes only their ratios matter."""
        timing, blend, excess = np.ones((1, len(coef))), None, None
        if sample.timing is not None:
            times, place = np.unique(sweeps.clock, return_inverse=True)
            functions = sample.timing(times)
            timing, changes = functions[:1], np.ptp(functions, axis=0) > 0
            if changes.any():
                found = interpolate(functions[:, changes], sample.X[:, changes] * coef[changes])
                if found is None:
                    timing = timing * np.nan
                else:
                    timing, blend = functions[found[0]], found[1].take(place, axis=1)
        logs = (sample.X @ (coef * timing[0]))[None] if blend is None else (coef * timing) @ sample.X.T
        if sample.offset is not None:
            logs += sample.offset
        least, most = logs.min(), logs.max()
        if relative and blend is None and max(-least, most) > _EXTREME:
            excess = _excess(logs[0])
            logs -= excess
        values = np.exp(logs, out=logs)
        if sample.copies is not None:
            values *= sample.copies
        return cls(
            sample, sweeps.careful if most - least > _SAFE_SPAN else sweeps, values, timing, blend, excess
        )

    def sizes(self, size: Array) -> Iterator[Array]:
        """Yield each node's share of the steps."""
        return iter([size]) if self.blend is None else (size * share for share in self.blend)

    def _added(self, parts: Iterable[Array]) -> Array:
        """Sum over the nodes. Each part may be overwritten by the next, so the first is copied."""
        parts = iter(parts)
        total = next(parts) if self.blend is None else next(parts).copy()
        for part in parts:
            total += part
        return total

    def exposure(self, size: Array) -> Array:
        """Return the sum of the steps that each spell is exposed to."""
        parts = [self.sweeps.exposure(own) for own in self.sizes(size)]
        return parts[0][None] if self.blend is None else np.array(parts)

    def to_cells(self, size: Array, values: Array, weight: Array, table: Array | None = None) -> Array:
        """Return each cell's weighted exposure to steps of ``size * values``."""
        out = np.zeros((len(self.sample.cells.events), values.shape[1]))
        for own, w in zip(self.sizes(size), weight, strict=True):
            self.sweeps.to_spells(own, values, w, self.sample.cell, out, table)
        return out

    def to_steps(
        self, size: Array, values: Array, weight: Array, source: Index, table: Array | None = None
    ) -> Array:
        """Return, times `size`, the sum over each step's risk set of ``weight * values[source]``."""
        pairs = zip(self.sizes(size), weight, strict=True)
        return self._added(self.sweeps.to_steps(own, values, w, source, table) for own, w in pairs)

    def total(self, weight: Array) -> Array:
        """Return the sum of the weights over each step's risk set."""
        return self.to_steps(np.ones(len(self.sweeps.clock)), np.ones((1, 1)), weight, self.sample.everyone)[
            :, 0
        ]

    def covariates_by_step(self, size: Array, weight: Array) -> Array:
        """Return, times `size`, the sum of the weighted covariates over each step's risk set."""
        if self.sample.timing is None:
            return self.sweeps.to_steps(size, self.sample.X, weight[0], self.sample.rows)
        X, rows, nodes = (
            self.sample.X,
            self.sample.rows,
            zip(self.sizes(size), weight, self.timing, strict=True),
        )
        return self._added(self.sweeps.to_steps(own, X, w, rows) * timing for own, w, timing in nodes)

    def covariates_by_cell(self, weight: Array) -> Array:
        """Sum the weighted covariates within cells."""
        sample, n_cells = self.sample, len(self.sample.cells.events)
        if sample.timing is None:
            return sum_rows(sample.cell, weight[0], sample.X, n_cells)
        return sum_rows(sample.cell, np.ones(weight.shape[1]), sample.X * (weight.T @ self.timing), n_cells)

    def moments(self, weight: Array) -> tuple[Array, Array]:
        """Return the weighted sums of the covariates, and of their products."""
        X, p = self.sample.X, self.sample.X.shape[1]
        total, gram = np.zeros(p), np.zeros((p, p))
        for w, timing in zip(weight, self.timing, strict=True):
            first, second = np.zeros(p), np.zeros((p, p))
            if p <= _FEW_COLUMNS:
                few_moments(X, w, first, second)
            else:
                for rows in chunk_slices(len(X), _ROWS_IN_CACHE):
                    first += w[rows] @ X[rows]
                    second += (X[rows].T * w[rows]) @ X[rows]
            total += first * timing
            gram += second * timing * timing[:, None]
        return total, gram


def _excess(logs: Array) -> Array:
    """Return what to take off log hazards so that none overflows, and every share of a risk set stays."""
    values, place = np.unique(logs, return_inverse=True)
    excess = np.append(0, np.cumsum(np.maximum(np.diff(values) - _DOMINANT, 0)))
    typical = int(np.median(place))
    return (excess - excess[typical] + values[typical] * (abs(values[typical]) > _EXTREME / 2))[place]


@dataclass(frozen=True)
class LikelihoodPoint:
    """The likelihood at given relative hazards and steps, less the baseline's own factor at the events.

    Attributes
    ----------
    size : ndarray of shape (n_steps,)
        The baseline's cumulative hazard over each step.
    parameters : ndarray
        Of the law.
    """

    risk: RelativeHazards
    size: Array
    law: Law
    parameters: Array

    @cached_property
    def exposure(self) -> Array:
        """The baseline's cumulative hazard over each spell."""
        return self.risk.exposure(self.size)

    @cached_property
    def hazard(self) -> Array:
        """Each cell's cumulative hazard at a frailty of 1."""
        return self.risk.sample.by_cell(np.einsum("mn,mn->n", self.risk.values, self.exposure))

    @cached_property
    def terms(self) -> Terms:
        """The frailties integrated out."""
        sample = self.risk.sample
        return self.law.terms(sample.cells, self.hazard, self.parameters, sample.weight)

    @cached_property
    def pull(self) -> Array:
        """Minus the derivative of the log-likelihood in each spell's exposure."""
        if self.law.is_none:
            return plain_pull(self.risk)
        return self.terms.mean.take(self.risk.sample.cell) * self.risk.values

    @cached_property
    def expected(self) -> Array:
        """The events that each spell is expected to have, given its cluster's history."""
        return self.pull * self.exposure

    @property
    def value(self) -> float:
        """The weighted sum of the clusters' log integrals."""
        return (
            -float(self.expected.sum())
            if self.law.is_none
            else float(self.risk.sample.weight @ self.terms.value)
        )

    def derivatives(self) -> tuple[Array, Array, Array]:
        """Differentiate in the coefficients and the law's parameters, at a fixed baseline.

        Returns the gradient, the information, and each cell's mixed derivative in its hazard and in these.
        """
        risk, sample = self.risk, self.risk.sample
        total, gram = risk.moments(self.expected)
        if self.law.is_none:
            return sample.event_covariates - total, gram, np.zeros((0, 0))
        terms, p = self.terms, len(total)
        slopes = risk.covariates_by_cell(risk.values * self.exposure)
        mixed = np.hstack([terms.bend(slopes), terms.cross])
        information = np.zeros((mixed.shape[1],) * 2)
        information[:p] = -slopes.T @ mixed
        information[:p, :p] += gram
        information[p:, :p] = information[:p, p:].T
        information[p:, p:] = -terms.hessian
        return np.append(sample.event_covariates - total, sample.weight @ terms.scores), information, mixed

    def link(self, mixed: Array) -> Array:
        """Return minus the information between the log steps and the parameters of `derivatives`."""
        risk = self.risk
        direct = risk.covariates_by_step(-self.size, self.pull)
        if self.law.is_none:
            return direct
        link = risk.to_steps(self.size, mixed, risk.values, risk.sample.cell)
        link[:, : direct.shape[1]] += direct
        return link

    def cluster_scores(self) -> Array:
        """Return each cluster's part of the gradient of `derivatives`."""
        sample = self.risk.sample
        scores = sample.by_cluster(-self.risk.covariates_by_cell(self.expected), sample.at_events)
        if not self.law.n_parameters:
            return scores
        own = (sample.weight[:, None] * self.terms.scores).reshape(
            -1, sample.n_clusters, self.law.n_parameters
        )
        return np.hstack([scores, own.sum(axis=0)])

    def baseline_scores(self, directions: Array, at_events: Array) -> Array:
        """Return each cluster's score along directions of the log steps, given those at the events."""
        return self.risk.sample.by_cluster(-self.risk.to_cells(self.size, directions, self.pull), at_events)

    def cluster_information(self, drift: Array, clusters: Index) -> Array:
        """Return clusters' parts of the information, without frailty, as the log steps follow `drift`.

        The first columns of `drift` go with the coefficients.
        """
        risk, sample, p = self.risk, self.risk.sample, self.risk.sample.X.shape[1]
        cluster, parts = sample.cells.cluster[sample.cell], []
        for chosen in clusters:
            pull = plain_pull(risk) * (cluster == chosen)
            part = (drift.T * (self.size * risk.total(pull))) @ drift
            link = risk.covariates_by_step(self.size, pull).T @ drift
            part[:p] += link
            part[:, :p] += link.T
            part[:p, :p] += risk.moments(pull * self.exposure)[1]
            parts.append(part)
        return np.array(parts)


def plain_pull(risk: RelativeHazards) -> Array:
    """Return `LikelihoodPoint.pull` without frailty, where a cluster and its twin cancel before entry."""
    return risk.values if risk.sample.repeats is None else risk.values * risk.sample.repeats
