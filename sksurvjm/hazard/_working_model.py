"""The working model, which says where in its interval an event probably fell.

Landmark models and metrics need event times, and an interval gives none. Both get them from this piecewise
exponential model, in which each group of subjects has a hazard for each cause in each cell of a time grid.

The log density of a time, and each of its derivatives, is a value at the event less an integral up to it. It
is therefore linear in a small table by group, cell and cause, and one sparse matrix reads every subject's
value from that table. A step of the fit so costs little more than one pass over the subjects.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from sksurvjm.cohort import sort_key
from sksurvjm.hazard._spells import ragged
from sksurvjm.numerics import Array, Index, maximise

# A time this close to the edge of a cell is on it.
_ROUNDING = 1e-9


class FollowUp(NamedTuple):
    """Subjects who are followed from `entry`, and who leave in ``(after, exit]``.

    `cause` is 0 for censoring, and `mass` is the subject's weight, above 0.
    """

    entry: Array
    after: Array
    exit: Array
    cause: Index
    mass: Array


class GroupChanges(NamedTuple):
    """The times at which subjects move from an `old` group to a `new` one, sorted by subject and time."""

    subject: Index
    time: Array
    old: Index
    new: Index


class Endings(NamedTuple):
    """The ways in which follow-up can have ended: one for each cell that a subject's interval meets.

    Attributes
    ----------
    subject : ndarray of int
    first : ndarray of int of shape (n_subjects,)
        Each subject's first ending.
    low, high : ndarray of float
        The part of the interval that lies in the cell. They are equal for an exact time.
    """

    subject: Index
    first: Index
    low: Array
    high: Array

    @classmethod
    def of(cls, follow_up: FollowUp, edges: Array) -> Endings:
        """Cut the intervals at the edges of the cells."""
        last = _cell(edges, follow_up.exit)
        start = np.minimum(np.searchsorted(edges, follow_up.after + _ROUNDING, side="right") - 1, last)
        subject, place = ragged(last - start + 1)
        cell = start[subject] + place
        low = np.maximum(edges[cell], follow_up.after[subject])
        return cls(
            subject, np.flatnonzero(place == 0), low, np.minimum(edges[cell + 1], follow_up.exit[subject])
        )

    @property
    def time(self) -> Array:
        """The middle of each ending."""
        return (self.low + self.high) / 2


@dataclass(frozen=True, eq=False)
class WorkingFit:
    """A working model at some coefficients.

    Attributes
    ----------
    coef : ndarray
    log_posterior : float
    share : ndarray
        Each ending's probability, given its subject's interval.
    scores, counted_scores : ndarray
        Tables of the log density's derivatives: by every coefficient, and by the free ones where they count.
    ends : pair of sparse arrays
        They read each subject's weighted value at their exit and at their entry from a table.
    residual, jacobian : ndarray
        The estimating equations, and minus their derivatives by every coefficient.
    complete : ndarray
        The information on the free coefficients if the times were known.
    """

    coef: Array
    log_posterior: float
    share: Array
    scores: Array
    counted_scores: Array
    ends: tuple[csr_array, csr_array]
    residual: Array
    jacobian: Array
    complete: Array

    def respond(self, gradient: Array) -> tuple[Array, Array]:
        """Return how a function with this gradient in the free coefficients moves with the equations.

        The second array is each subject's influence on the function.
        """
        by_equation = np.linalg.lstsq(self.jacobian[:, -len(gradient) :].T, gradient)[0].astype(np.float64)
        at_exit, at_entry = (end @ (self.counted_scores @ by_equation) for end in self.ends)
        return by_equation, at_exit - at_entry


class WorkingModel:
    """Log hazards ``offset + design @ coef``, by group, cell and cause, with a normal prior.

    Parameters
    ----------
    follow_up : FollowUp
    group : ndarray of int of shape (n_subjects,)
        Each subject's group at entry.
    edges : ndarray of shape (n_cells + 1,)
    design : ndarray of shape (n_groups, n_cells, n_causes, n_coefficients)
    offset : ndarray of shape (n_causes,)
    counted : ndarray of shape (n_cells,)
        1 in the cells whose expected score is set to 0, and 0 in the others. Those still help to place the
        events, but say nothing about the coefficients.
    prior : ndarray
        The standard deviations of the last coefficients, which are the free ones.
    changes : GroupChanges, optional

    Attributes
    ----------
    endings : Endings
    reader : sparse array
        Reads each ending's log density, or its derivatives, from a table.
    """

    def __init__(
        self,
        follow_up: FollowUp,
        group: Index,
        edges: Array,
        design: Array,
        offset: Array,
        counted: Array,
        prior: Array,
        changes: GroupChanges | None = None,
    ) -> None:
        self.mass, self.edges, self.design, self.offset = follow_up.mass, edges, design, offset
        self.precision, self.free = prior**-2.0, slice(-len(prior), None)
        self.counts_all, self.counted = counted.all(), design[..., self.free] * counted[:, None, None]
        self.endings = endings = Endings.of(follow_up, edges)
        several = np.diff(endings.first, append=len(endings.subject))[endings.subject] > 1
        self.width = np.where(several, endings.high - endings.low, 1.0)
        time, cause = endings.time, follow_up.cause[endings.subject]
        entries = self._reader(group, follow_up.entry, 0)
        if changes is None or not len(changes.time):
            self.reader = self._reader(group[endings.subject], time, cause)
        else:
            # A change adds the old group's hazard up to its time, and takes away the new group's.
            moves = self._reader(changes.old, changes.time, 0) - self._reader(changes.new, changes.time, 0)
            keys, subjects = sort_key(changes.subject, changes.time), np.arange(len(group))
            first = np.searchsorted(changes.subject, subjects)
            sure = np.searchsorted(keys, sort_key(subjects, follow_up.after))
            past = np.searchsorted(keys, sort_key(endings.subject, time))
            last_group = np.where(
                past > first[endings.subject], changes.new[past - 1], group[endings.subject]
            )
            entries -= _summing(first, sure, len(keys)) @ moves
            inside = _summing(np.minimum(sure[endings.subject], past), past, len(keys)) @ moves
            self.reader = self._reader(last_group, time, cause) + inside
        self.entries = _scaled(entries, self.mass)
        self.at_entry = self.entries.sum(axis=0)

    def _reader(self, group: Index, time: Array, cause: Index | int) -> csr_array:
        """Return the matrix that reads from a `_table` the values of follow-up that ends at these times."""
        (n_groups, n_cells, n_causes, _), cell = self.design.shape, _cell(self.edges, time)
        slots = n_causes + 2
        place = (group * n_cells + cell) * slots
        columns = np.column_stack([place + cause, place + slots - 1]).ravel()
        values = np.column_stack([np.ones(len(time)), self.edges[cell] - time]).ravel()
        shape = len(time), n_groups * n_cells * slots
        return csr_array((values, columns, 2 * np.arange(len(time) + 1)), shape)

    def fit(self, fixed: Array) -> WorkingFit:
        """Solve for the coefficients that follow the `fixed` ones."""
        start = np.zeros(len(self.precision))
        first = self._at(np.append(fixed, start))
        scale = np.linalg.inv(first.complete)

        def evaluate(coef: Array) -> tuple[float, Array, Array]:
            fit = self._at(np.append(fixed, coef)) if coef.any() else first
            slope = fit.jacobian[:, self.free]
            if self.counts_all:
                return fit.log_posterior, fit.residual, slope
            # Equations that leave out some cells are no likelihood's score, so their size is minimised.
            return (
                -float(fit.residual @ scale @ fit.residual) / 2,
                fit.residual @ scale @ slope,
                slope.T @ scale @ slope,
            )

        return self._at(np.append(fixed, maximise(evaluate, start, max_step=1.0).x))

    def _at(self, coef: Array) -> WorkingFit:
        endings, edges, reader = self.endings, self.edges, self.reader
        log_hazard = np.minimum(self.offset + self.design @ coef, 30)[..., None]
        hazard = np.exp(log_hazard)
        scores, counted = (_table(x, (hazard * x).sum(axis=2), edges) for x in (self.design, self.counted))
        table = _table(log_hazard, hazard.sum(axis=2), edges)[:, 0]
        density = reader @ table
        highest = np.maximum.reduceat(density, endings.first)
        share = self.width * np.exp(density - highest[endings.subject])
        total = np.add.reduceat(share, endings.first)
        share /= total[endings.subject]
        pull = self.precision * coef[self.free]
        value = self.mass @ (highest + np.log(total)) - self.at_entry @ table - pull @ coef[self.free] / 2

        weight = self.mass[endings.subject] * share
        sums = csr_array((weight, np.arange(len(share)), np.append(endings.first, len(share)))) @ reader
        totals = weight @ reader - self.at_entry
        by_cell = totals.reshape(*hazard.shape[:2], -1)
        leaving = by_cell[..., :-1].sum(axis=2)
        staying = leaving.sum(axis=1, keepdims=True) - np.cumsum(leaving, axis=1)
        exposure = staying * np.diff(edges) - by_cell[..., -1]
        expected = exposure[..., None, None] * hazard * self.counted
        information = np.tensordot(expected, self.design, axes=([0, 1, 2], [0, 1, 2]))
        information[:, self.free] += np.diag(self.precision)
        # What is lost by not knowing the times is the variance of the scores within the intervals (Louis).
        within = reader.T @ _scaled(reader, weight) - sums.T @ _scaled(sums, 1 / self.mass)
        jacobian = information - counted.T @ (within @ scores)
        residual, ends = totals @ counted - pull, (sums, self.entries)
        return WorkingFit(
            coef, value, share, scores, counted, ends, residual, jacobian, information[:, self.free]
        )


def _cell(edges: Array, time: Array) -> Index:
    """Return the cell ``(edges[j], edges[j + 1]]`` of each time."""
    return np.clip(np.searchsorted(edges, time - _ROUNDING) - 1, 0, len(edges) - 2)


def _summing(start: Index, stop: Index, size: int) -> csr_array:
    """Return the matrix whose rows add up the items ``start:stop`` of `size`."""
    row, place = ragged(stop - start)
    return csr_array((np.ones(len(row)), (row, start[row] + place)), (len(start), size))


def _scaled(matrix: csr_array, by_row: Array) -> csr_array:
    values = matrix.data * np.repeat(by_row, np.diff(matrix.indptr))
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def _table(at_event: Array, rate: Array, edges: Array) -> Array:
    """Return, by group and cell, the values at the cell's start for each way of ending, and then the rate."""
    whole = rate * np.diff(edges)[:, None]
    before = (np.cumsum(whole, axis=1) - whole)[:, :, None]
    values = np.pad(at_event, [(0, 0), (0, 0), (1, 0), (0, 0)]) - before
    return np.concatenate([values, rate[:, :, None]], axis=2).reshape(-1, rate.shape[-1])
