"""The step from hazards to probabilities."""

from typing import NamedTuple

import numpy as np

from sksurvjm.hazard._questions import Chain
from sksurvjm.numerics import Array, Flags, Index, kernel

# Below this hazard, six terms of the exponential series are exact in double precision.
_SMALL = 5e-3
# Of very many jumps, competing causes take neighbours together while their hazard is below this. Only their
# order is lost, which moves a probability by a few millionths.
_MERGED = 2e-3


class Steps(NamedTuple):
    """The jumps of step baselines: each subject's pieces of time hold the lines ``low:high`` of `sizes`."""

    sizes: Array  # (n_jumps, n_transitions)
    low: Index  # (n, n_pieces)
    high: Index
    levels: tuple[int, ...] = (0,)  # as `Jumps.levels`

    @classmethod
    def one_each(cls, hazards: Array) -> "Steps":
        """Return the steps under which each piece's hazards act at one moment."""
        low = np.zeros((hazards.shape[0], hazards.shape[2]), dtype=np.intp)
        return cls(np.ones((1, hazards.shape[3])), low, low + 1)


def spread(start: Array, times: Array, size: int) -> Array:
    """Return `size` cuts that close in on the start as far as the first time, and widen steadily after it."""
    elapsed = np.maximum(times - start[:, None], 0)
    last = elapsed.max(axis=1, keepdims=True)
    first = np.where(elapsed > 0, elapsed, last).min(axis=1, keepdims=True)
    first = np.maximum(first, 1e-8 * last + 1e-300)
    shares = np.arange(1, size + 1) / (size + 1)
    return start[:, None] + first * np.sinh(shares * np.arcsinh(np.sqrt(last / first))) ** 2


def occupancy(chain: Chain, hazards: Array, read: Index, steps: Steps | None = None) -> Array:
    """Return the probability of each state, or its tally, for subjects who start in ``chain.state``.

    The chain is Markov at each node of a frailty or of random effects; the caller averages over them.

    Parameters
    ----------
    chain : Chain
    hazards : ndarray of shape (n, n_nodes, n_pieces, n_transitions)
        The cumulative hazards over successive pieces of time; with `steps`, the multipliers of the jumps.
    read : ndarray of int of shape (n, n_times)
        How many pieces lie before each time.
    steps : Steps, optional
        At a jump, those who leave a state share out in proportion to its hazards and go no further, which is
        Aalen and Johansen's product. Without steps the hazards act steadily, with an error of second order in
        the pieces' length.

    Returns
    -------
    ndarray of shape (n, n_nodes, n_times, n_states)
    """
    out = np.zeros((*hazards.shape[:2], read.shape[1], chain.size))
    if len(chain.place) > 1 or steps is not None:
        first = np.flatnonzero(np.diff(chain.source, prepend=-1, append=-1))
        edges, jumps = (first, chain.source, chain.target, chain.counted), steps or Steps.one_each(hazards)
        hazards, read = np.ascontiguousarray(hazards), np.ascontiguousarray(read)
        competing = len(first) == 2 and not chain.counted.any()
        lines = jumps.sizes, jumps.low, jumps.high, np.array(jumps.levels if competing else (0,), np.intp)
        _walk(hazards, read, *lines, *edges, int(chain.state), steps is None, out)
        return out
    total = np.cumsum(np.pad(hazards.sum(axis=3), ((0, 0), (0, 0), (1, 0))), axis=2)
    total = np.take_along_axis(total, read[:, None], axis=2)
    out[..., chain.state] = 1 if chain.counted.all() else np.exp(-total)
    for target, counted in zip(chain.target, chain.counted, strict=True):
        out[..., target] = total if counted else -np.expm1(-total)
    return out


@kernel
def _walk(
    hazards: Array,
    read: Index,
    sizes: Array,
    low: Index,
    high: Index,
    levels: Index,
    first: Index,
    source: Index,
    target: Index,
    counted: Flags,
    state: int,
    steady: bool,
    out: Array,
) -> None:
    """Move the probability along the chain; the transitions ``first[g]:first[g + 1]`` have one source."""
    n, n_nodes, n_pieces, _ = hazards.shape
    size = out.shape[3]
    held, arrived, after = np.empty(size), np.empty(size), np.empty((n_pieces + 1, size))
    for i in range(n):
        for node in range(n_nodes):
            for s in range(size):
                held[s], arrived[s] = s == state, 0.0
                after[0, s] = held[s]
            for piece in range(n_pieces):
                at = low[i, piece]
                while at < high[i, piece]:
                    j, span = at, 1
                    for level in range(1, len(levels)):
                        if at & (4 * span - 1) or at + 4 * span > high[i, piece]:
                            break
                        line, total = levels[level] + (at >> 2 * level), 0.0
                        for k in range(len(source)):
                            total += hazards[i, node, piece, k] * sizes[line, k]
                        if total * total * held[state] > _MERGED**2:
                            break
                        j, span = line, 4 * span
                    at += span
                    for g in range(len(first) - 1):
                        s, total = source[first[g]], 0.0
                        for k in range(first[g], first[g + 1]):
                            if not counted[k]:
                                total += hazards[i, node, piece, k] * sizes[j, k]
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
                        exposed = held[s] * present + (arrived[s] * newcomers if steady else 0.0)
                        for k in range(first[g], first[g + 1]):
                            # Those who leave at a jump were at risk of a recurrence at it.
                            share = held[s] if counted[k] and not steady else exposed
                            arrived[target[k]] += share * hazards[i, node, piece, k] * sizes[j, k]
                        held[s] = held[s] * left + arrived[s] * (present if steady else 1.0)
                        arrived[s] = 0.0
                for s in range(size):
                    after[piece + 1, s] = held[s] + arrived[s]
            for t in range(read.shape[1]):
                for s in range(size):
                    out[i, node, t, s] = after[read[i, t], s]
