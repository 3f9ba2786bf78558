"""The product-limit estimate of Kaplan and Meier, and of Aalen and Johansen, with its influence function."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dtbtrs

from sksurvjm.numerics._ties import count_before, count_up_to, later
from sksurvjm.numerics._types import Array, Flags, Index


class ProductLimit:
    """The course of a population through some states, estimated from spells of follow-up with no model.

    At each time with an event, the hazard of a transition is the weight of the spells that make it over the
    weight at risk in its state. With one kind of event this gives the Kaplan-Meier curve, and with several
    the Aalen-Johansen curves. An event that leads back to its own state is a recurrence, whose `incidence`
    is the mean count of Nelson and Aalen, or of Ghosh and Lin if there are deaths too.

    Parameters
    ----------
    stop : ndarray of shape (n_spells,)
        When each spell ends. Times that differ only by rounding are tied.
    event : ndarray of shape (n_spells,)
        0 or False for censoring, otherwise the kind of event, counted from 1.
    start : ndarray of shape (n_spells,), optional
        A spell is at risk in ``(start, stop]``; by default from the beginning.
    weight : ndarray of shape (n_spells,), optional
    state : ndarray of int of shape (n_spells,), optional
        The state that each spell is spent in; by default 0. The states that can be left come first.
    target : ndarray of int of shape (n_spells,), optional
        The state that each event leads to; by default the one with the number of its kind.
    initial : ndarray of bool of shape (n_spells,), optional
        The spells whose states are the mix at the beginning; by default everyone begins in state 0.
    censored_first : bool, default=False
        Whether a spell that is censored at the time of an event has left before it. This is for the curve
        of the censoring itself, where the roles are swapped.

    Attributes
    ----------
    times : ndarray of shape (n_times,)
        The distinct times with an event.
    transitions : ndarray of int of shape (n_transitions, 3)
        The state, the target and the kind of each transition that occurs.
    at_risk : ndarray of shape (n_times, n_states)
        The weight at risk in each state that can be left.
    events, hazard : ndarray of shape (n_times, n_transitions)
    first, last : ndarray of int of shape (n_spells,)
        A spell is at risk at ``times[first:last]``.
    """

    def __init__(
        self,
        stop: Array,
        event: Index | Flags,
        *,
        start: Array | None = None,
        weight: Array | None = None,
        state: Index | None = None,
        target: Index | None = None,
        initial: Flags | None = None,
        censored_first: bool = False,
    ) -> None:
        n = len(stop)
        self.weight = np.ones(n) if weight is None else weight
        self.state = np.zeros(n, np.intp) if state is None else state
        self.initial, self.n_states = initial, int(self.state.max(initial=0)) + 1
        self._ended = ended = np.flatnonzero((event != 0) & (self.weight > 0))

        order = np.argsort(stop)  # a search in order stays in the processor's cache
        times = np.sort(stop[ended])
        self.times = times[np.append(True, later(times[1:], times[:-1]))[: len(times)]]
        self.last = np.empty(n, np.intp)
        self.last[order] = (count_before if censored_first else count_up_to)(self.times, stop[order])
        if censored_first:
            self.last[ended] = count_up_to(self.times, stop[ended])
        self.first = np.zeros(n, np.intp)
        if start is not None:
            self.first = np.minimum(count_up_to(self.times, start), self.last)

        kind = event[ended].astype(np.intp)
        moves = self.state[ended], kind if target is None else target[ended], kind
        shape = tuple(part.max(initial=0) + 1 for part in moves)
        code = np.ravel_multi_index(moves, shape)
        codes = np.flatnonzero(np.bincount(code))
        self.transitions = np.column_stack(np.unravel_index(codes, shape))
        self._transition = np.searchsorted(codes, code)

        self.events = self._table(self.last[ended], self._transition, len(codes), self.weight[ended])[1:]
        self.at_risk = self._sum_at_risk(self.weight)
        if start is not None and weight is not None:  # weights that come and go leave a trace of rounding
            self.at_risk[self._sum_at_risk(np.sign(weight)) == 0] = 0
        exposed = self.at_risk[:, self.transitions[:, 0]]
        self._per_exposed = np.divide(1, exposed, out=np.zeros(exposed.shape), where=exposed > 0)
        self.hazard = self.events * self._per_exposed

    def occupancy(self, state: int = 0) -> ProductLimitCurve:
        """Return the probability of being in a state; for state 0 of simple data, the survival curve."""
        source, target, _ = self.transitions.T
        return ProductLimitCurve(self, 1.0 * (target == state) - (source == state), state)

    def incidence(self, kinds: ArrayLike = 1) -> ProductLimitCurve:
        """Return the mean number of events of some kinds so far, which for a final event is its risk."""
        return ProductLimitCurve(self, np.isin(self.transitions[:, 2], kinds).astype(np.float64))

    def _table(self, step: Index, column: Index, n_columns: int, values: Array) -> Array:
        """Sum values by their number of times passed, from 0, and their column."""
        size = (len(self.times) + 1) * n_columns
        total = np.bincount(step * n_columns + column, values, size).astype(np.float64, copy=False)
        return total.reshape(len(self.times) + 1, n_columns)

    def _sum_at_risk(self, values: Array) -> Array:
        change = self._table(self.last, self.state, self.n_states, values)
        if self.first.any():
            change -= self._table(self.first, self.state, self.n_states, values)
        return np.cumsum(change[:0:-1], axis=0)[::-1]

    @cached_property
    def _recursion(self) -> Array:
        """The equations ``p[k] - p[k - 1] @ transition_matrix[k] = 0``, in LAPACK's banded form.

        Solving them takes the product over all times in one call, and solving their transpose gives its
        derivatives. Neither divides by a probability, so a curve may fall to 0.
        """
        size = self.n_states
        band = np.zeros((len(self.times) + 1, size, 2 * size))
        band[:-1, :, size] = -1
        for (source, target, _), hazard in zip(self.transitions, self.hazard.T, strict=True):
            if source != target:
                band[:-1, source, size] += hazard
                if target < size:
                    band[:-1, source, size + target - source] -= hazard
        staying = band[:-1, :, size]
        staying[staying > -1e-12] = 0  # everyone at risk left, and the rest is rounding
        return band.reshape(-1, 2 * size).T

    def _solve(self, right: Array, backward: bool = False) -> Array:
        if not right.size:  # LAPACK's wrapper writes out of bounds if there is no right-hand side
            return right
        columns = right.reshape(right.shape[0] * self.n_states, -1)
        solution = dtbtrs(self._recursion, columns, uplo="L", trans="T" if backward else "N", diag="U")[0]
        return solution.reshape(right.shape)

    @cached_property
    def _probabilities(self) -> Array:
        """The probability of each state that can be left, at the beginning and after each time."""
        begin = np.zeros((len(self.times) + 1, self.n_states))
        if self.initial is None:
            begin[0, 0] = 1
        else:
            begin[0] = np.bincount(self.state, self.weight * self.initial, self.n_states)
            begin[0] /= begin[0].sum()
        return self._solve(begin)


@dataclass(frozen=True, eq=False)
class ProductLimitCurve:
    """One step function of a `ProductLimit`: the probability of a state, or the incidence of an event.

    Attributes
    ----------
    fit : ProductLimit
    gain : ndarray of shape (n_transitions,)
        What a subject who makes each transition adds to the curve.
    state : int, optional
        The state whose probability it is.
    """

    fit: ProductLimit
    gain: Array
    state: int | None = None

    @cached_property
    def values(self) -> Array:
        """The curve at the beginning, and after each of the fit's `times`."""
        fit = self.fit
        if self.state is not None and self.state < fit.n_states:
            return fit._probabilities[:, self.state]
        flow = fit._probabilities[:-1, fit.transitions[:, 0]] * fit.hazard
        return np.append(0.0, np.cumsum(flow @ self.gain))

    def steps(self, times: ArrayLike, before: bool = False) -> Index:
        """Return the position in `values` of each time, or of the moment just `before` it."""
        return (count_before if before else count_up_to)(self.fit.times, times)

    def at(self, times: ArrayLike, before: bool = False) -> Array:
        """Return the curve at each time, or just `before` it."""
        return self.values[self.steps(times, before)]

    def influence(self, gradient: Array) -> Array:
        """Return each spell's influence on statistics of the curve: their derivatives by its log weight.

        Summed within a subject or a cluster, the squares add up to the infinitesimal jackknife variance,
        which for a Kaplan-Meier curve with no delayed entry is Greenwood's. The cost is linear in the spells.

        Parameters
        ----------
        gradient : ndarray of shape (n_times + 1,) or (n_times + 1, n_statistics)
            The derivatives of each statistic by `values`.

        Returns
        -------
        ndarray of shape (n_spells,) or (n_spells, n_statistics)
        """
        fit, size = self.fit, self.fit.n_states
        # A jump of the curve moves its value then, and every later one.
        by_jump = np.cumsum(gradient.reshape(len(gradient), -1)[::-1], axis=0)[::-1]
        # What the statistic gains from probability that is put into a state at each time.
        worth = np.zeros((len(by_jump), size, by_jump.shape[1]))
        for source, gain, hazard in zip(fit.transitions[:, 0], self.gain, fit.hazard.T, strict=True):
            worth[:-1, source] += gain * hazard[:, None] * by_jump[1:]
        worth = fit._solve(worth, backward=True)

        # A spell raises the hazard of its own transition, and dilutes every hazard while it is at risk.
        influence, diluted = np.zeros((len(fit.weight), by_jump.shape[1])), np.zeros(worth.shape)
        for j, (source, target, _) in enumerate(fit.transitions):
            moved = (
                self.gain[j] * by_jump[1:] - worth[1:, source] + (worth[1:, target] if target < size else 0)
            )
            by_event = moved * (fit._probabilities[:-1, source] * fit._per_exposed[:, j])[:, None]
            spells = fit._ended[fit._transition == j]
            influence[spells] = by_event[fit.last[spells] - 1]
            diluted[1:, source] += by_event * fit.hazard[:, j, None]
        np.cumsum(diluted, axis=0, out=diluted)
        influence -= diluted[fit.last, fit.state]
        if fit.first.any():
            influence += diluted[fit.first, fit.state]
        if fit.initial is not None:
            begun = worth[0] + np.outer(np.arange(size) == self.state, by_jump[0])
            begun = (begun - fit._probabilities[0] @ begun) / (fit.weight @ fit.initial)
            influence[fit.initial] += begun[fit.state[fit.initial]]
        influence *= fit.weight[:, None]
        return influence.reshape(len(influence), *gradient.shape[1:])
