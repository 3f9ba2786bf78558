"""From the hazards of a chain to the probabilities of its states: Aalen and Johansen's product integral."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from sksurvjm.cohort import sort_key, upper_edge
from sksurvjm.hazard._chain import Chain
from sksurvjm.hazard._curves import StepCurve
from sksurvjm.numerics import Array, Flags, Index, kernel

# Below this hazard, six terms of the exponential series are exact in double precision.
_SMALL = 5e-3
# Jumps are taken one by one while they, times the nodes of a frailty, are at most this many.
_MANY_JUMPS = 2000
# A run of jumps is one step while its hazard is below the first of these or, as few subjects are left to
# move, below the second. The error is of third order in that hazard.
_RUN, _LONGEST_RUN = 0.02, 0.25
# The exponential series of a run ends with the first term that is below this.
_LAST_TERM = 1e-8
# Round a cycle, those who arrive within a piece of time are moved on until this share of them is left.
_NEGLIGIBLE, _MOST_SWEEPS = 1e-13, 500


class JumpTable:
    """The jumps of a chain's step baselines on one clock, in order of stratum and time.

    A prediction that took every jump would cost subjects times jumps, which is the square of a study's size.
    So where jumps are many, the table also sums up runs of 4, of 16 and so on. With the order of the jumps in
    a run, to second order, that is all that a subject with a small hazard needs of it (Magnus's expansion).

    Attributes
    ----------
    sizes : ndarray of shape (n_lines, n_transitions)
        First the single jumps, then the sums of each length of run.
    order : ndarray of shape (n_runs, n_transitions, n_transitions)
        How much more of one hazard comes before another than if both were spread evenly over the run.
    levels : ndarray of int
        The first line of each length of run.
    """

    def __init__(self, chain: Chain, curves: Sequence[StepCurve], n_nodes: int = 1) -> None:
        keys = [sort_key(curve.stratum, curve.time) for curve in curves]
        self._keys, size = np.unique(np.concatenate(keys)), len(curves)
        sums, orders = [np.zeros((len(self._keys), size))], [np.zeros((0, size, size))]
        for column, own, curve in zip(sums[0].T, keys, curves, strict=True):
            column[np.searchsorted(self._keys, own)] = curve.jump
        # At one jump the ways out of a state compete, but nobody makes two moves.
        state = np.zeros(size, dtype=np.intp)
        state[chain.hazard] = chain.state[chain.source]
        apart = (state[:, None] != state) | chain.recurs[:, None] | chain.recurs
        while len(self._keys) * n_nodes > _MANY_JUMPS and (n := len(sums[-1]) // 4):
            parts = sums[-1][: 4 * n].reshape(n, 4, size)
            before = (np.cumsum(parts, axis=1) - parts).transpose(0, 2, 1) @ parts
            if len(sums) == 1:
                within = -0.5 * apart * (parts.transpose(0, 2, 1) @ parts)
            else:
                within = orders[-1][: 4 * n].reshape(n, 4, size, size).sum(axis=1)
            orders.append(within + (before - before.transpose(0, 2, 1)) / 2)
            sums.append(parts.sum(axis=1))
        self.sizes, self.order = np.vstack(sums), np.vstack(orders)
        self.levels = np.array([*accumulate(map(len, sums[:-1]), initial=0)], dtype=np.intp)

    def place(self, stratum: Index, time: Array) -> Index:
        """Return the line just past a stratum's jumps up to each time."""
        return np.searchsorted(self._keys, sort_key(stratum, upper_edge(time)), "right")


class Steps(NamedTuple):
    """Which jumps lie in each subject's pieces of time: the lines ``low:high`` of a table."""

    table: JumpTable
    low: Index  # (n, n_pieces)
    high: Index


def spread(start: Array, times: Array, size: int) -> Array:
    """Return `size` cuts that close in on the start as far as the first time, and widen steadily after it."""
    elapsed = np.maximum(times - start[:, None], 0)
    last = elapsed.max(axis=1, keepdims=True)
    first = np.where(elapsed > 0, elapsed, last).min(axis=1, keepdims=True)
    first = np.maximum(first, 1e-8 * last + 1e-300)
    shares = np.arange(1, size + 1) / (size + 1)
    return start[:, None] + first * np.sinh(shares * np.arcsinh(np.sqrt(last / first))) ** 2


def occupancy(chain: Chain, hazards: Array, read: Index, steps: Steps | bool = False) -> Array:
    """Return the probability of each state, and any count, for subjects who start at the chain's node 0.

    The chain is Markov at each node of a frailty or of random effects; the caller averages over them.

    Parameters
    ----------
    chain : Chain
    hazards : ndarray of shape (n, n_nodes, n_pieces, n_transitions)
        The cumulative hazards of ``chain.place`` over successive pieces of time; with `Steps`, the
        multipliers of the jumps.
    read : ndarray of int of shape (n, n_times)
        How many pieces lie before each time.
    steps : Steps or bool
        If false the hazards act steadily, with an error of second order in the pieces' length. If true each
        piece is one jump. At a jump, those who leave a state share out in proportion to its hazards, and go
        no further.

    Returns
    -------
    ndarray of shape (n, n_nodes, n_times, chain.size)
    """
    out = np.zeros((*hazards.shape[:2], read.shape[1], chain.size))
    if isinstance(steps, Steps):
        jumps = steps.table.sizes, steps.table.order, steps.table.levels, steps.low, steps.high
    elif len(chain.source) > 1 or (chain.tally >= 0).any():
        low, size = np.zeros((len(hazards), hazards.shape[2]), dtype=np.intp), hazards.shape[3]
        jumps = np.ones((1, size)), np.zeros((0, size, size)), np.zeros(1, dtype=np.intp), low, low + 1
    else:
        total = np.cumsum(np.pad(hazards.sum(axis=3), ((0, 0), (0, 0), (1, 0))), axis=2)
        total = np.take_along_axis(total, read[:, None], axis=2)
        out[..., chain.slot[0]] = 1 if chain.recurs.all() else np.exp(-total)
        for target, recurs in zip(chain.target, chain.recurs, strict=True):
            out[..., chain.slot[target]] = total if recurs else -np.expm1(-total)
        return out
    first = np.searchsorted(chain.source, np.arange(len(chain.state) + 1))
    graph = first, chain.hazard, chain.source, chain.target, chain.tally, chain.recurs, chain.slot
    arguments: list[Any] = [*map(np.ascontiguousarray, (hazards, read, *jumps, *graph)), not steps, out]
    _multiply(*arguments)
    return out


@kernel
def _multiply(
    hazards: Array,
    read: Index,
    sizes: Array,
    order: Array,
    levels: Index,
    low: Index,
    high: Index,
    first: Index,
    hazard: Index,
    source: Index,
    target: Index,
    tally: Index,
    recurs: Flags,
    slot: Index,
    steady: bool,
    out: Array,
) -> None:
    """Carry the probability along the chain; the edges ``first[s]:first[s + 1]`` leave node ``s``.

    It is one function because a call for each jump would cost more than the jump does.
    """
    n, n_nodes, n_pieces, n_hazards = hazards.shape
    size, n_edges = len(slot), len(source)
    held, arrived, term = np.empty(size), np.zeros(size), np.empty(size)
    rate, flow, after = np.empty(n_hazards), np.empty(n_edges), np.empty((n_pieces + 1, size))
    left_nodes: Any = np.flatnonzero(first[1:] > first[:-1])
    moves = ~recurs[hazard]
    for i in range(n):
        for node in range(n_nodes):
            for s in range(size):
                held[s] = after[0, s] = s == 0
            for piece in range(n_pieces):
                at = low[i, piece]
                while at < high[i, piece]:
                    # Take the longest run that starts here and has a small hazard, or else one jump.
                    line, span, moving, run_hazard = at, 1, 0.0, 0.0
                    if len(levels) > 1:
                        for s in left_nodes:
                            moving += held[s]
                    for level in range(1, len(levels)):
                        if at & (4 * span - 1) or at + 4 * span > high[i, piece]:
                            break
                        longer, total = levels[level] + (at >> 2 * level), 0.0
                        for k in range(n_hazards):
                            total += 0.0 if recurs[k] else hazards[i, node, piece, k] * sizes[longer, k]
                        if not (total <= _LONGEST_RUN and total**3 * moving <= _RUN**3):
                            break
                        line, span, run_hazard = longer, 4 * span, total
                    at += span
                    for k in range(n_hazards):
                        rate[k] = hazards[i, node, piece, k] * sizes[line, k]

                    if span > 1:
                        # The exponential series of the summed hazards, between two halves of the correction
                        # for their order. Step 0 and the last are the corrections.
                        n_terms, bound, run = 2, run_hazard, line - levels[1]
                        while bound > _LAST_TERM:
                            n_terms, bound = n_terms + 1, bound * run_hazard / n_terms
                        for step in range(n_terms + 1):
                            if step == 0 or step == n_terms:
                                for e in range(n_edges):
                                    flow[e] = 0.0
                                for e in range(n_edges):
                                    if moves[e]:
                                        k, s, t = hazard[e], source[e], target[e]
                                        half = 0.5 * held[s] * hazards[i, node, piece, k]
                                        for f in range(first[s], first[s + 1]):
                                            flow[f] -= half * order[run, k, hazard[f]]
                                        for f in range(first[t], first[t + 1]):
                                            flow[f] += half * order[run, k, hazard[f]]
                                for e in range(n_edges):
                                    flow[e] *= hazards[i, node, piece, hazard[e]]
                            else:
                                share = 1 / step
                                for e in range(n_edges):
                                    mass = held[source[e]] if step == 1 else term[source[e]]
                                    flow[e] = mass * rate[hazard[e]] * share
                            for s in range(size):
                                term[s] = 0.0
                            for e in range(n_edges):
                                term[target[e]] += flow[e]
                                if moves[e]:
                                    term[source[e]] -= flow[e]
                                if tally[e] >= 0:
                                    term[tally[e]] += flow[e]
                            for s in range(size):
                                held[s] += term[s]
                        continue

                    for sweep in range(_MOST_SWEEPS):
                        for s in left_nodes:
                            total = 0.0
                            for e in range(first[s], first[s + 1]):
                                total += rate[hazard[e]] if moves[e] else 0.0
                            # The shares of the step for which those present, and those who arrive, stay.
                            if total < _SMALL:
                                rest = 1 / 24 - total * (1 / 120 - total * (1 / 720))
                                newcomers = 1 / 2 - total * (1 / 6 - total * rest)
                                present = 1 - total * newcomers
                                left = 1 - total * present
                            else:
                                left = np.exp(-total)
                                present = (1 - left) / total
                                newcomers = (1 - present) / total
                            old, new = held[s] if sweep == 0 else 0.0, arrived[s] if steady else 0.0
                            exposed = old * present + new * newcomers
                            held[s] = (old * left if sweep == 0 else held[s]) + new * present
                            arrived[s] -= new
                            for e in range(first[s], first[s + 1]):
                                # Those who leave at a jump were at risk of a recurrence at it.
                                mass = (exposed if moves[e] or steady else old) * rate[hazard[e]]
                                arrived[target[e]] += mass
                                if tally[e] >= 0:
                                    arrived[tally[e]] += mass
                        returned = 0.0
                        if steady:
                            for s in left_nodes:
                                returned += arrived[s]
                        if not returned > _NEGLIGIBLE:
                            break
                    for s in range(size):
                        held[s] += arrived[s]
                        arrived[s] = 0.0
                for s in range(size):
                    after[piece + 1, s] = held[s]
            for t in range(read.shape[1]):
                for s in range(size):
                    out[i, node, t, slot[s]] += after[read[i, t], s]
