"""The Markov chain that a subject follows from the state held at their landmark."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from sksurvjm.hazard._transitions import Transitions
from sksurvjm.numerics import Flags, Index

_MOST_NODES = 3000
# A state, and a mask of the events that have happened and cannot happen again.
_Node = tuple[int, int]
_TALLY: _Node = (-1, 0)


class Chain(NamedTuple):
    """The transitions that can follow from one state, as a graph whose node 0 is where the subject starts.

    A node is a state. Where events that happen only once can come in several orders, a state has a node for
    each set of them that may precede it, so that nobody has one twice. If the graph has no cycle, every edge
    leads to a higher node.

    Attributes
    ----------
    place : ndarray of int
        The transitions that are used, by their places in the model.
    recurs : ndarray of bool
        For each of those, whether it only adds to a count, and leaves the subject where they are.
    hazard, source, target : ndarray of int
        For each edge, in order of source: its position in `place`, and the nodes that it joins.
    tally : ndarray of int
        For each edge that changes the state, a node that also counts it, or -1.
    state : ndarray of int
        For each node, its state; -1 for the node that holds a count.
    slot : ndarray of int
        For each node, the one of the `size` results to which it adds.
    """

    place: Index
    recurs: Flags
    hazard: Index
    source: Index
    target: Index
    tally: Index
    state: Index
    slot: Index
    size: int

    @classmethod
    def from_state(
        cls,
        transitions: Transitions,
        state: int,
        had: int,
        awaited: Collection[int] = (),
        counted: Collection[int] = (),
    ) -> Chain:
        """Return the chain of a subject who `had` some events, with a result for each state.

        It stops at the next of the `awaited` events. The `counted` events add up in one further result.
        """
        # Given the frailty, a recurrence changes nothing else; an outcome that recurs ends at the next.
        ends = {*awaited, *range(1, transitions.n_causes + 1)} - set(counted)
        edges: dict[_Node, list[tuple[int, _Node]]] = {}
        finished: list[_Node] = []

        def leaving(node: _Node) -> list[tuple[int, _Node]]:
            found: list[tuple[int, _Node]] = []
            for place, (source, event) in enumerate(transitions.pairs):
                bit = transitions.once_bit(event)
                if source != node[0] or node[1] < 0 or node[1] & bit:
                    continue
                if event in ends:
                    found.append((place, (event, -1)))
                elif not transitions.recurrent[event - 1]:
                    found.append((place, (event, (node[1] | bit) & transitions.once_after[event])))
                elif event in counted:
                    found.append((place, _TALLY))
            return found

        def visit(node: _Node) -> None:
            edges[node] = leaving(node)
            if len(edges) > _MOST_NODES:
                raise ValueError(
                    f"The events of this model can come in so many orders that there are over {_MOST_NODES} "
                    "combinations to follow. Model fewer of them as states, and the others as visit fields."
                )
            for _, target in reversed(edges[node]):
                if target not in edges:
                    visit(target)
            finished.append(node)

        visit((state, had & transitions.once_after[state]))
        nodes = [node for node in reversed(finished) if node != _TALLY] + [_TALLY] * bool(counted)
        number = {node: k for k, node in enumerate(nodes)}
        table = [(place, number[node], number[to]) for node in nodes for place, to in edges.get(node, ())]
        places, source, target = np.array(table, dtype=np.intp).reshape(-1, 3).T
        place, hazard = np.unique(places, return_inverse=True)
        states, size = np.array([node[0] for node in nodes]), len(transitions.events) + 1
        slot = np.where(states < 0, size, states)
        # To be in an awaited state already is not to have entered it again.
        slot[0] *= state not in awaited
        recurs = np.isin(place, places[states[target] < 0])
        tally = np.where(np.isin(states[target], list(counted)), len(nodes) - 1, -1)
        return cls(place, recurs, hazard, source, target, tally, states, slot, size + bool(counted))

    @property
    def returns(self) -> bool:
        """Whether a subject can be at risk of one transition in two separate stays."""
        ahead = np.zeros((len(self.state), self.size), dtype=bool)
        moves = ~self.recurs[self.hazard] & np.isin(self.target, self.source)
        source, target = self.source[moves], self.target[moves]
        ahead[source, self.state[target]] = True
        for _ in range(self.size):
            np.logical_or.at(ahead, source, ahead[target])
        return bool(ahead[source, self.state[source]].any())

    def stay(self, node: int) -> tuple[Chain, Index]:
        """Return the chain of a single stay in a node, with a result for each node, and those nodes."""
        own = np.flatnonzero(self.source == node)
        tallied = self.tally[own] >= 0
        nodes = np.concatenate([[node], self.target[own], self.tally[own][tallied][:1]])
        edges, used = np.arange(len(own)), self.hazard[own]
        tally = np.where(tallied, len(nodes) - 1, -1)
        ends = 0 * edges, edges + 1, tally
        slot = np.arange(len(nodes))
        return Chain(
            self.place[used], self.recurs[used], edges, *ends, self.state[nodes], slot, len(nodes)
        ), nodes
