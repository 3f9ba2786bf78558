"""The compiled product of a hidden chain's factors, with its first and second derivatives.

A matrix exponential is applied to the vector of probabilities by Horner's rule, so the whole product is a
sequence of *stages*, each linear in the vector and in the rates. A backward pass finds how the likelihood
responds to each stage. A second forward pass carries the vector's derivatives in the parameters, and the two
together give the Hessian at the cost of the gradient.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sksurvjm.numerics import Array, Flags, Index, kernel

# An exponential is taken in equal parts, each with at most this hazard, and its series ends at this term.
_PART, _LAST_TERM = 1.5, 1e-11
# A factor that needs more parts is from a wild step of the search, and has no value.
_MOST_PARTS = 300


class Graph(NamedTuple):
    """The edges of a hidden chain, and the rules by which a factor uses them.

    Attributes
    ----------
    hazard, source, target : ndarray of int of shape (n_edges,)
    gain : ndarray of bool of shape (n_rules, n_edges)
        The edges along which probability arrives.
    flows : ndarray of bool of shape (n_rules,)
        Whether the factor is a stretch of time, over which every edge takes probability away, or an event.
    allowed : ndarray of bool of shape (n_checks, n_nodes)
        The nodes that an observation leaves possible.
    """

    hazard: Index
    source: Index
    target: Index
    gain: Flags
    flows: Flags
    allowed: Flags


class Factors(NamedTuple):
    """Subject ``i`` begins at node ``start[i]``, and has the factors ``first[i]:first[i + 1]``.

    Each takes the rates at two `point`s with their `weight`s, by a `rule`, and is followed by a `check`.
    """

    first: Index
    start: Index
    point: Index
    weight: Array
    rule: Index
    check: Index


class ChainDerivatives(NamedTuple):
    """How the log rates depend on the parameters, and the arrays to which the derivatives are added.

    Attributes
    ----------
    design : ndarray of shape (n_points, n_slots)
        Transition ``k`` has the slots ``slots[k]:slots[k + 1]``.
    parameter : ndarray of int of shape (n_strata, n_slots)
        What multiplies each slot, in the `stratum` of a point.
    weight : ndarray of shape (n_subjects,)
        The subjects' weights.
    scores : ndarray of shape (n_subjects, n_parameters)
    pull : ndarray of shape (n_points, n_transitions)
        The weighted derivative of the log-likelihood in each log rate.
    cross : ndarray of shape (n_parameters, n_parameters)
        With its transpose, the weighted second derivatives of the likelihood at fixed slopes of the rates.
    """

    design: Array
    slots: Index
    parameter: Index
    stratum: Index
    weight: Array
    scores: Array
    pull: Array
    cross: Array

    @classmethod
    def none(cls) -> ChainDerivatives:
        """Return what asks for no derivatives."""
        table, places = np.zeros((0, 0)), np.zeros(0, dtype=np.intp)
        return cls(table, places, table.astype(np.intp), places, np.zeros(0), table, table, table)


@kernel
def carry(
    graph: Graph, factors: Factors, rate: Array, out: ChainDerivatives, value: Array, held: Array
) -> None:
    """Set each subject's log-likelihood and last probabilities, and add to any derivatives."""
    hazard, source, target, gain, flows, allowed = graph
    first, start, point, weight, rule, check = factors
    design, slots, parameter, stratum, count, scores, pull, cross = out
    n_nodes, n_edges, n_hazards, size = allowed.shape[1], len(hazard), rate.shape[1], len(cross)
    most = 0
    for i in range(len(start)):
        most = max(most, first[i + 1] - first[i])
    amount, scale = np.empty((most, n_hazards)), np.empty(most)
    n_terms, n_parts = np.empty(most, dtype=np.intp), np.empty(most, dtype=np.intp)
    v, w, u = np.empty(n_nodes), np.empty(n_nodes), np.empty(n_nodes)
    stage, response = np.empty((0, n_nodes)), np.empty((0, n_edges))
    base, old, new = np.empty((n_nodes, size)), np.empty((n_nodes, size)), np.empty((n_nodes, size))
    mixed, direct, slope = np.empty((n_hazards, size)), np.empty(n_hazards), np.empty(design.shape[1])
    for i in range(len(start)):
        low, n, n_stages = first[i], first[i + 1] - first[i], 0
        for f in range(n):
            at = low + f
            for k in range(n_hazards):
                amount[f, k] = weight[at, 0] * rate[point[at, 0], k] + weight[at, 1] * rate[point[at, 1], k]
            n_terms[f] = n_parts[f] = 1
            if flows[rule[at]]:
                for s in range(n_nodes):
                    w[s] = 0.0
                fastest = 0.0
                for e in range(n_edges):
                    w[source[e]] += abs(amount[f, hazard[e]])
                    fastest = max(fastest, w[source[e]])
                if not fastest < _PART * _MOST_PARTS:
                    value[i] = np.nan
                    return
                n_parts[f] = 1 + int(fastest / _PART)
                term = bound = 2 * fastest / n_parts[f]
                # However short the time, the series must reach the states that are several steps away.
                while term > _LAST_TERM or n_terms[f] <= min(n_nodes, 10):
                    n_terms[f] += 1
                    term *= bound / n_terms[f]
            n_stages += n_terms[f] * n_parts[f]
        if n_stages > len(stage):
            stage, response = np.empty((2 * n_stages, n_nodes)), np.empty((2 * n_stages, n_edges))

        for s in range(n_nodes):
            v[s] = s == start[i]
        g = 0
        for f in range(n):
            r = rule[low + f]
            stays = 1.0 * flows[r]
            for _ in range(n_parts[f]):
                for s in range(n_nodes):
                    w[s] = v[s]
                for m in range(n_terms[f], 0, -1):
                    for s in range(n_nodes):
                        stage[g, s], w[s] = w[s], stays * v[s]
                    share = 1 / (m * n_parts[f])
                    for e in range(n_edges):
                        moved = stage[g, source[e]] * amount[f, hazard[e]] * share
                        w[source[e]] -= stays * moved
                        w[target[e]] += gain[r, e] * moved
                    g += 1
                for s in range(n_nodes):
                    v[s] = w[s]
            total = 0.0
            for s in range(n_nodes):
                v[s] *= allowed[check[low + f], s]
                total += v[s]
            for s in range(n_nodes):
                v[s] /= total
            scale[f] = total
            value[i] += np.log(total)
        for s in range(n_nodes):
            held[i, s], u[s] = v[s], 1.0
        if not size:
            continue

        for f in range(n - 1, -1, -1):
            r = rule[low + f]
            stays = 1.0 * flows[r]
            for s in range(n_nodes):
                u[s] *= allowed[check[low + f], s] / scale[f]
            for _ in range(n_parts[f]):
                for s in range(n_nodes):
                    w[s], u[s] = u[s], 0.0
                for m in range(1, n_terms[f] + 1):
                    g, share = g - 1, 1 / (m * n_parts[f])
                    for e in range(n_edges):
                        response[g, e] = (gain[r, e] * w[target[e]] - stays * w[source[e]]) * share
                    for s in range(n_nodes):
                        u[s], w[s] = u[s] + stays * w[s], 0.0
                    for e in range(n_edges):
                        w[source[e]] += response[g, e] * amount[f, hazard[e]]
                for s in range(n_nodes):
                    u[s] += w[s]

        base.fill(0.0)
        for f in range(n):
            at = low + f
            r, a, b = rule[at], point[at, 0], point[at, 1]
            stays, level = 1.0 * flows[r], stratum[a]
            for k in range(n_hazards):
                early, late = weight[at, 0] * rate[a, k], weight[at, 1] * rate[b, k]
                for j in range(slots[k], slots[k + 1]):
                    slope[j] = early * design[a, j] + late * design[b, j]
            mixed.fill(0.0)
            direct.fill(0.0)
            for _ in range(n_parts[f]):
                for s in range(n_nodes):
                    for p in range(size):
                        new[s, p] = base[s, p]
                for m in range(n_terms[f], 0, -1):
                    for s in range(n_nodes):
                        for p in range(size):
                            old[s, p], new[s, p] = new[s, p], stays * base[s, p]
                    share = 1 / (m * n_parts[f])
                    for e in range(n_edges):
                        k, s, t = hazard[e], source[e], target[e]
                        if stage[g, s] == 0:
                            continue
                        step, mass, effect = amount[f, k] * share, stage[g, s] * share, response[g, e]
                        direct[k] += effect * stage[g, s]
                        for p in range(size):
                            mixed[k, p] += effect * old[s, p]
                        for p in range(size):
                            new[s, p] -= stays * step * old[s, p]
                        for j in range(slots[k], slots[k + 1]):
                            new[s, parameter[level, j]] -= stays * mass * slope[j]
                        if gain[r, e]:
                            for p in range(size):
                                new[t, p] += step * old[s, p]
                            for j in range(slots[k], slots[k + 1]):
                                new[t, parameter[level, j]] += mass * slope[j]
                    g += 1
                for s in range(n_nodes):
                    for p in range(size):
                        base[s, p] = new[s, p]
            for s in range(n_nodes):
                kept = allowed[check[at], s] / scale[f]
                for p in range(size):
                    base[s, p] *= kept
            for k in range(n_hazards):
                pull[a, k] += count[i] * direct[k] * weight[at, 0] * rate[a, k]
                pull[b, k] += count[i] * direct[k] * weight[at, 1] * rate[b, k]
                for j in range(slots[k], slots[k + 1]):
                    row, weighted = parameter[level, j], count[i] * slope[j]
                    for p in range(size):
                        cross[row, p] += weighted * mixed[k, p]
        for s in range(n_nodes):
            for p in range(size):
                scores[i, p] += base[s, p]
