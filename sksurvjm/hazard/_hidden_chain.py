"""The probability of what was seen of subjects whose transitions could go unseen.

A subject's vector of state probabilities is carried through their hidden spells. Over a stretch of time it is
multiplied by the product integral of the transition rates, in which a transition that would have been seen
only takes probability away. An event with an exact time multiplies it by that event's rates, and an
examination sets the states that it rules out to zero. What is left at the end adds up to the likelihood
(Kalbfleisch and Lawless, 1985; Joly and others, 2002).

Each of these is a *factor*. Where the rates change smoothly, a short panel of time takes two matrix
exponentials, of two mixtures of the rates at its Gauss nodes. That is of fourth order (Blanes and Moan,
2006).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sksurvjm.cohort import count_before, count_up_to
from sksurvjm.exceptions import DataError
from sksurvjm.hazard._hidden_kernel import ChainDerivatives, Factors, Graph, carry
from sksurvjm.hazard._spells import Spells, ragged
from sksurvjm.hazard._transitions import Transitions
from sksurvjm.numerics import Array, Index, legendre_rule

_MOST_NODES = 200
_MIXTURES = 0.5 + np.array([[1, -1], [-1, 1]]) / np.sqrt(3)
# Powers of time are smooth in log time. These are the panels' edges there, counted back from a stretch's end.
_DEPTHS = 0.25 / 0.15 * (1.15 ** np.arange(30) - 1)


class Panels(NamedTuple):
    """How time is cut for a product integral.

    Attributes
    ----------
    breaks : ndarray
        The times at which the rates jump.
    longest : float
    steady : bool
        Whether the rates are taken to be constant over a panel.
    singular_at : float or None
        A time from which the rates may follow a power law.
    """

    breaks: Array
    longest: float
    steady: bool
    singular_at: float | None = None

    def cut(self, start: Array, stop: Array) -> tuple[Index, Array, Array]:
        """Return each panel's stretch, in order of time, and its nodes and their weights, with a row each."""
        first = count_up_to(self.breaks, start)
        sizes = np.maximum(count_before(self.breaks, stop) - first, 0) + 1
        owner, place = ragged(sizes)
        edges, at = np.pad(self.breaks, 1), first[owner] + place
        low = np.where(place == 0, start[owner], edges[at])
        width = np.where(place == sizes[owner] - 1, stop[owner], edges[at + 1]) - low
        sizes = np.maximum(np.ceil(width / self.longest), 1).astype(np.intp)
        part, place = ragged(sizes)
        owner, width = owner[part], (width / sizes)[part]
        low = low[part] + place * width
        nodes, weights = legendre_rule(1 if self.steady else 2)
        if self.singular_at is None:
            return owner, low[:, None] + width[:, None] * nodes, width[:, None] * weights
        high = np.maximum(low + width - self.singular_at, 1e-200)
        depth = np.log1p(width / np.maximum(low - self.singular_at, 1e-40 * high))
        sizes = np.maximum(np.searchsorted(_DEPTHS, depth), 1)
        part, place = ragged(sizes)
        place = sizes[part] - 1 - place
        deepest = np.minimum(_DEPTHS[place + 1], depth[part])[:, None]
        width = deepest - _DEPTHS[place, None]
        elapsed = high[part, None] * np.exp(width * nodes - deepest)
        return owner[part], self.singular_at + elapsed, elapsed * width * weights


@dataclass(frozen=True)
class HiddenChain:
    """The factors of some subjects' hidden spells, which need only the rates at their points of time.

    Attributes
    ----------
    subjects : ndarray of int
    spell, time, width : ndarray of shape (n_points,)
        Where the rates are needed, and the length of time that each point stands for; 0 at an exact event.
    state, had : ndarray of int of shape (n_nodes,)
        What each node of the chain is, as in `Spells`.
    """

    subjects: Index
    spell: Index
    time: Array
    width: Array
    state: Index
    had: Index
    graph: Graph
    factors: Factors

    @classmethod
    def of(cls, spells: Spells, transitions: Transitions, panels: Panels) -> HiddenChain:
        """Return the chain of spells that are all hidden."""
        opens = np.flatnonzero(np.diff(spells.subject, prepend=-1))
        bits = np.array([0, *map(transitions.once_bit, range(1, len(transitions.events) + 1))])
        # A node remembers an event while it could happen again, or may yet be found.
        watched = int(np.bitwise_or.reduce(spells.shows)) * (not transitions.examined)
        kept = np.array(transitions.once_after) | watched
        starts = np.column_stack([spells.state, spells.had & kept[spells.state]])[opens]
        starts, start = np.unique(starts, axis=0, return_inverse=True)
        state, had, (hazard, source, target) = _nodes(transitions, starts.tolist(), kept.tolist())
        event = np.array([code for _, code in transitions.pairs])[hazard]
        is_final, final = (state > 0) & (state <= transitions.n_causes), event <= transitions.n_causes

        owner, time, width = panels.cut(spells.start, spells.stop)
        size, ends_final = time.shape[1], (spells.event > 0) & (spells.event <= transitions.n_causes)
        late = (spells.unwatched & bits[spells.event]) != 0
        late = np.where(ends_final, spells.uncertain, late | transitions.examined)
        exact = np.flatnonzero((spells.event > 0) & ~late)
        masks, rule = np.unique(spells.unwatched, return_inverse=True)
        moves = ~final & (transitions.examined | ((masks[:, None] & bits[event]) != 0))
        codes = np.arange(len(bits))[:, None]
        gain = np.vstack([moves, moves | final, event == codes])
        flows = np.arange(len(gain)) < 2 * len(masks)

        shown, seen = np.unique(spells.shows, return_inverse=True)
        fits = state == shown[:, None] if transitions.examined else (had & shown[:, None]) == shown[:, None]
        allowed = np.vstack([np.where(shown[:, None], fits & ~is_final, True), state == codes, state >= 0])
        seen = np.where(ends_final & spells.uncertain, len(shown) + spells.event, seen)

        spell = np.append(np.repeat(owner, size), exact)
        point, weight = np.zeros((len(spell), 2), dtype=np.intp), np.zeros((len(spell), 2))
        point[: time.size] = np.repeat(np.arange(time.size).reshape(-1, size), size, axis=0)
        weight[: time.size, :size] = (width[:, None] * (_MIXTURES if size == 2 else 1)).reshape(-1, size)
        point[time.size :], weight[time.size :, 0] = np.arange(time.size, len(spell))[:, None], 1
        rules = np.append(
            (rule + len(masks) * spells.uncertain)[spell[: time.size]], 2 * len(masks) + spells.event[exact]
        )
        check = np.full(len(spell), len(allowed) - 1)
        check[np.flatnonzero(np.diff(spell[: time.size], append=-1))] = seen
        order = np.argsort(spell, kind="stable")
        first = np.searchsorted(spell[order], np.append(opens, len(spells)))
        return cls(
            spells.subject[opens],
            spell,
            np.append(time, spells.stop[exact]),
            np.append(width, np.zeros(len(exact))),
            state,
            had,
            Graph(hazard, source, target, gain, flows, allowed),
            Factors(first, start.ravel(), point[order], weight[order], rules[order], check[order]),
        )

    def filter(self, rate: Array) -> tuple[Array, Array]:
        """Return each subject's log-likelihood, and the probability of each node at the end, given it.

        `rate` has a row for each point, and a column for each transition.
        """
        return self.carry(rate, ChainDerivatives.none())

    def carry(self, rate: Array, derivatives: ChainDerivatives) -> tuple[Array, Array]:
        """Return `filter`, and add to the `derivatives`."""
        value, held = np.zeros(len(self.subjects)), np.zeros((len(self.subjects), len(self.state)))
        carry(self.graph, self.factors, np.ascontiguousarray(rate), derivatives, value, held)
        return value, held


def _nodes(transitions: Transitions, starts: list[list[int]], kept: list[int]) -> tuple[Index, Index, Index]:
    """Return the state and `had` of each node that follows the starts, and each edge's hazard and ends."""
    nodes, edges = [(state, had) for state, had in starts], []
    for number, (state, had) in enumerate(nodes):
        for place, (source, event) in enumerate(transitions.pairs):
            if source != state or had & (bit := transitions.once_bit(event)):
                continue
            reached = (event, (had | bit) & kept[event] * (event > transitions.n_causes))
            reached = (state, had) if transitions.recurrent[event - 1] else reached
            nodes += [reached] * (reached not in nodes)
            edges.append((place, number, nodes.index(reached)))
        if len(nodes) > _MOST_NODES:
            raise DataError(
                f"The events can come in so many orders that there are over {_MOST_NODES} combinations to "
                "follow unseen. Model fewer of them as states, and the others as visit fields."
            )
    states, masks = np.array(nodes, dtype=np.intp).T
    return states, masks, np.ascontiguousarray(np.array(edges, dtype=np.intp).reshape(-1, 3).T)
