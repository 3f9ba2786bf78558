"""A piecewise exponential model of events that lie in intervals, with each span's influence on its fit.

The log density of a time, and each of its derivatives, is a value at the event less an integral up to it. So
it is linear in a small table by group, cell and cause, and one sparse matrix reads all of them from theirs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sksurvjm.numerics import Array, Index

# A time this close to the edge of a cell is on it.
_ROUNDING = 1e-9


class Spans(NamedTuple):
    """Follow-up from `entry` that ends in ``(after, exit]``, by a `cause` from 1 on or by censoring."""

    entry: Array
    after: Array
    exit: Array
    cause: Index
    mass: Array


class Paths(NamedTuple):
    """The ways in which the spans can have ended: one for each cell that an interval meets."""

    span: Index
    first: Index  # each span's first path
    time: Array
    width: Array  # of the part of the interval that the path stands for; 1 where there is only one
    reader: csr_array

    @classmethod
    def of(cls, spans: Spans, group: Index, edges: Array, shape: tuple[int, ...]) -> Paths:
        """Cut the spans at the edges; `shape` is the number of groups, cells and causes."""
        last = _cell(edges, spans.exit)
        start = np.minimum(np.searchsorted(edges, spans.after + _ROUNDING, side="right") - 1, last)
        n = last - start + 1
        span, first = np.repeat(np.arange(len(n)), n), np.cumsum(n) - n
        cell = np.arange(len(span)) - (first - start)[span]
        low, high = np.maximum(edges[cell], spans.after[span]), np.minimum(edges[cell + 1], spans.exit[span])
        time, width = (low + high) / 2, np.where(n[span] > 1, high - low, 1.0)
        return cls(span, first, time, width, _reader(group[span], time, spans.cause[span], edges, shape))


def _cell(edges: Array, time: Array) -> Index:
    """Return the cell ``(edges[j], edges[j + 1]]`` of each time."""
    return np.clip(np.searchsorted(edges, time - _ROUNDING) - 1, 0, len(edges) - 2)


def _reader(group: Index, time: Array, cause: Index, edges: Array, shape: tuple[int, ...]) -> csr_array:
    """Return the matrix that reads from a `_table` the values of follow-up that ends at these times."""
    cell, slots = _cell(edges, time), shape[2] + 2
    place = (group * shape[1] + cell) * slots
    columns = np.column_stack([place + cause, place + slots - 1]).ravel()
    values = np.column_stack([np.ones(len(time)), edges[cell] - time]).ravel()
    return csr_array(
        (values, columns, 2 * np.arange(len(time) + 1)), (len(time), shape[0] * shape[1] * slots)
    )


def _scaled(matrix: csr_array, by_row: Array) -> csr_array:
    values = matrix.data * np.repeat(by_row, np.diff(matrix.indptr))
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _table(at_event: Array, rate: Array, edges: Array) -> Array:
    """Return, by group and cell, the values at the cell's start for each way of ending, and then the rate."""
    whole = rate * np.diff(edges)[:, None]
    values = (
        np.pad(at_event, [(0, 0), (0, 0), (1, 0), (0, 0)]) - (np.cumsum(whole, axis=1) - whole)[:, :, None]
    )
    return np.concatenate([values, rate[:, :, None]], axis=2).reshape(-1, rate.shape[-1])


@dataclass(frozen=True, eq=False)
class Fit:
    """A working model at some coefficients.

    Attributes
    ----------
    share : ndarray
        Each path's probability, given its span.
    scores, counted_scores : ndarray
        Tables of the log density's derivatives: by every coefficient, and by the free ones where they count.
    ends : pair of sparse arrays
        They read each span's weighted value at its exit and at its entry from a table.
    residual, jacobian : ndarray
        Of the equations, and minus their derivatives by every coefficient.
    complete : ndarray
        The same by the free coefficients, if the times were known.
    """

    coef: Array
    share: Array
    scores: Array
    counted_scores: Array
    ends: tuple[csr_array, csr_array]
    residual: Array
    jacobian: Array
    complete: Array

    def respond(self, gradient: Array) -> tuple[Array, Array]:
        """Return how a function with this gradient in the free coefficients moves with the equations.

        The second array is each span's influence on it.
        """
        by_equation = np.linalg.lstsq(self.jacobian[:, -len(gradient) :].T, gradient)[0].astype(np.float64)
        at_exit, at_entry = (end @ (self.counted_scores @ by_equation) for end in self.ends)
        return by_equation, at_exit - at_entry


class WorkingModel:
    """Sets to 0 the score that is expected over the cells that are `counted`, with a normal prior.

    The log hazard is ``offset + design @ coef``, by group, cell and cause. Only the last coefficients are
    free: those with a standard deviation in `prior`.
    """

    def __init__(
        self,
        spans: Spans,
        group: Index,
        edges: Array,
        design: Array,
        offset: Array,
        counted: Array,
        prior: Array,
    ) -> None:
        self.mass, self.edges, self.design, self.offset = spans.mass, edges, design, offset
        self.precision, self.free = prior**-2.0, slice(-len(prior), None)
        self.counted = design[..., self.free] * counted[:, None, None]
        self.paths = Paths.of(spans, group, edges, design.shape)
        self.entries = _scaled(_reader(group, spans.entry, 0 * group, edges, design.shape), spans.mass)
        self.at_entry = self.entries.sum(axis=0)

    def fit(self, fixed: Array) -> Fit:
        """Solve for the coefficients that follow the `fixed` ones."""
        fit = self._at(np.append(fixed, np.zeros(len(self.precision))))
        for _ in range(200):
            scale = np.linalg.inv(fit.complete)
            if (distance := fit.residual @ scale @ fit.residual) < 1e-12:
                break
            # Newton's step, or where that fails the EM algorithm's, which is slow and safe.
            for step in (np.linalg.lstsq(fit.jacobian[:, self.free], fit.residual)[0], scale @ fit.residual):
                trial = self._at(np.append(fixed, fit.coef[self.free] + step / max(1, np.abs(step).max())))
                if trial.residual @ scale @ trial.residual < distance:
                    break
            fit = trial
        return fit

    def _at(self, coef: Array) -> Fit:
        paths, edges, reader = self.paths, self.edges, self.paths.reader
        log_hazard = np.minimum(self.offset + self.design @ coef, 30)[..., None]
        hazard = np.exp(log_hazard)
        scores, counted = (_table(x, (hazard * x).sum(axis=2), edges) for x in (self.design, self.counted))
        density = reader @ _table(log_hazard, hazard.sum(axis=2), edges)[:, 0]
        share = paths.width * np.exp(density - np.maximum.reduceat(density, paths.first)[paths.span])
        share /= np.add.reduceat(share, paths.first)[paths.span]
        weight = self.mass[paths.span] * share
        sums = csr_array((weight, np.arange(len(share)), np.append(paths.first, len(share)))) @ reader
        totals = weight @ reader - self.at_entry
        by_cell = totals.reshape(*hazard.shape[:2], -1)
        ending = by_cell[..., :-1].sum(axis=2)
        exposure = (ending.sum(axis=1, keepdims=True) - np.cumsum(ending, axis=1)) * np.diff(edges) - by_cell[
            ..., -1
        ]
        expected = exposure[..., None, None] * hazard * self.counted
        information = np.tensordot(expected, self.design, axes=([0, 1, 2], [0, 1, 2]))
        information[:, self.free] += np.diag(self.precision)
        # What is lost by not knowing the times is the variance of the scores within the spans (Louis).
        within = reader.T @ _scaled(reader, weight) - sums.T @ _scaled(sums, 1 / self.mass)
        jacobian = information - counted.T @ (within @ scores)
        residual = totals @ counted - self.precision * coef[self.free]
        return Fit(
            coef, share, scores, counted, (sums, self.entries), residual, jacobian, information[:, self.free]
        )
