"""The questions that a design's terms raise, each as combinations of coefficients that would be zero."""

from collections.abc import Hashable, Iterator
from itertools import combinations

import numpy as np

from sksurvjm.formula._bases import SplineBasis
from sksurvjm.formula._coding import Product
from sksurvjm.formula._corners import corners
from sksurvjm.formula._design import Design
from sksurvjm.formula._factor import Factor
from sksurvjm.numerics import Array

GLOBAL = "GLOBAL"


def hypotheses(design: Design) -> Iterator[tuple[Hashable, Array]]:
    """Yield the name of each test, and its rows of weights on the coefficients.

    The hypotheses are that a variable has no effect, that its effect is linear, that some variables do not
    interact, and that no variable has an effect.
    """
    holding: dict[Hashable, list[int]] = {name: [] for name in design.names}
    for j, names in enumerate(design.term_variables):
        for name in names:
            holding[name].append(j)
    flat = {name: list(_flat(design, name, columns)) for name, columns in holding.items()}
    for name, columns in holding.items():
        if columns:
            yield name, _sparing(_picking(design, columns), flat[name])
            if len(bends := _non_linear(design, name, columns)):
                yield f"{name} (non-linear)", bends
    for crossed, columns in _interactions(design).items():
        spared = [move for name in crossed for move in flat[name]]
        yield ":".join(map(str, crossed)), _sparing(_picking(design, columns), spared)
    if columns := [j for j, names in enumerate(design.term_variables) if names]:
        yield GLOBAL, _picking(design, columns)


def _picking(design: Design, columns: list[int]) -> Array:
    weights = np.zeros((len(columns), len(design.terms)))
    weights[np.arange(len(columns)), columns] = 1
    return weights


def _flat(design: Design, name: Hashable, columns: list[int]) -> Iterator[Array]:
    """Yield the combinations of a variable's columns that do not depend on it.

    The slopes of ``sex / age``, one for each sex, hold the effect of age too, and so do those of
    ``age:I(time <= 2) + age:I(time > 2)``. That common slope is no effect of sex or time.
    """
    groups: dict[frozenset[tuple[int, int]], dict[int, tuple[int, int]]] = {}
    for j in columns:
        own = [part for part in design.products[j] if name in design.factors[part[0]].variables]
        if len(own) == 1:
            groups.setdefault(frozenset(design.products[j]) - {*own}, {})[j] = own[0]
    for group in (group for group in groups.values() if len(group) > 1):
        factors = [design.factors[f] for f, _ in group.values()]
        whole = len(set(factors)) == 1 and len(factors[0].levels or ()) == len(group)
        if whole or _partition(factors, name):
            yield _picking(design, list(group)).sum(axis=0)


def _partition(factors: list[Factor], name: Hashable) -> bool:
    """Return whether exactly one of some conditions on a number holds, between any two of their corners."""
    if not all(f.tree.is_test and f.levels is None and f.variables == {name} for f in factors):
        return False
    if not (edges := corners(factors, name)) or any(n.op == "text" for f in factors for n in f.tree.walk()):
        return False
    x = np.convolve([edges[0] - 1, *edges, edges[-1] + 1], [0.5, 0.5], "valid")
    return bool(np.all(sum(factor.values({name: x}, None) for factor in factors) == 1))


def _sparing(weights: Array, moves: list[Array]) -> Array:
    """Return the combinations of some rows that no move of the coefficients changes."""
    for move in moves:
        if (change := weights @ move).any():
            pivot = np.flatnonzero(change)[0]
            weights = np.delete(weights - np.outer(change / change[pivot], weights[pivot]), pivot, axis=0)
    return weights


def _interactions(design: Design) -> dict[tuple[Hashable, ...], list[int]]:
    """Return the columns of each interaction, with those of the higher ones that contain it."""
    labels: dict[frozenset[Hashable], tuple[Hashable, ...]] = {}
    columns: dict[frozenset[Hashable], list[int]] = {}
    for j, parts in enumerate(design.products):
        groups = list(dict.fromkeys(tuple(design.factors[f].tree.variables()) for f, _ in parts))
        for size in range(2, len(groups) + 1):
            for subset in combinations(groups, size):
                names = dict.fromkeys(name for group in subset for name in group)
                labels.setdefault(frozenset(names), tuple(names))
                columns.setdefault(frozenset(names), []).append(j)
    return {labels[key]: list(dict.fromkeys(columns[key])) for key in sorted(labels, key=len)}


def _non_linear(design: Design, name: Hashable, columns: list[int]) -> Array:
    """Return what must be zero for an effect to be linear in a variable, or in what its spline is of."""
    used = {f for j in columns for f, _ in design.products[j]}
    own = {f: design.factors[f] for f in sorted(used) if design.factors[f].variables == {name}}
    cores = {f: factor.tree.core() for f, factor in own.items() if factor.levels is None}
    shared = [core for core in cores.values() if all(core in factor.tree.walk() for factor in own.values())]
    rows = [np.empty((0, len(design.terms)))]
    if not shared:
        return rows[0]
    # Each group holds the columns of one factor, times one column of whatever it interacts with.
    groups: dict[tuple[int, Product], list[int]] = {}
    for j in columns:
        inside = [f for f, _ in design.products[j] if f in own]
        if len(inside) == 1 and cores.get(inside[0]) == shared[0]:
            others = tuple(part for part in design.products[j] if part[0] not in own)
            groups.setdefault((inside[0], others), []).append(j)
        elif inside:
            rows.append(_picking(design, [j]))
    rows += [_bends(own[f]) @ _picking(design, group) for (f, _), group in groups.items()]
    return np.vstack(rows)


def _bends(factor: Factor) -> Array:
    """Return the combinations of a factor's coefficients that are zero for any straight line."""
    if not isinstance(factor.basis, SplineBasis):
        return np.eye(factor.width)[1:]
    breaks = factor.basis.breaks
    x = np.linspace(breaks[:-1], breaks[1:], factor.basis.degree + 2).ravel()
    line = np.linalg.qr(np.column_stack([np.ones_like(x), x - x.mean()])).Q
    basis = factor.basis(x)
    _, size, directions = np.linalg.svd(basis - line @ (line.T @ basis), full_matrices=False)
    return directions[size > 1e-9 * np.linalg.norm(basis)]
