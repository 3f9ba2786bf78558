"""Where an expression in one variable jumps or bends, read from its tree."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from scipy.optimize import brentq

from sksurvjm.exceptions import DataError
from sksurvjm.formula._bases import SplineBasis
from sksurvjm.formula._factor import Factor
from sksurvjm.formula._tree import COMPARISONS, TIME, Node, number

_MOST_CORNERS = 200
_SWITCH_AT_A_TIE = (*COMPARISONS, "maximum", "minimum", "fmax", "fmin", "clip")
_SWITCH_AT_ZERO = ("absolute", "fabs", "sign", "heaviside", "signbit")
_STAIRS = ("floor", "ceil", "trunc", "rint", "floor_divide", "remainder", "fmod")
_POSITIVE = np.geomspace(1e-12, 1e20, 257)
_GRID = np.concatenate([-_POSITIVE[::-1], [0.0], _POSITIVE])


def corners(factors: Iterable[Factor], variable: Hashable) -> list[float]:
    """Return the values of a variable at which some factors, or their slopes, jump."""
    found: set[float] = set()
    for factor in factors:
        # Inner corners come first: they separate those of ``abs(time - 5) < 0.1``, which the grid may not.
        for node in reversed(list(factor.tree.walk())):
            if variable == TIME and node.op in _STAIRS and TIME in node.variables():
                raise DataError(
                    f"The term {factor.label!r} jumps without end, so a hazard cannot be integrated over it. "
                    "Name its steps, as in I(time > 1) + I(time > 2)."
                )
            for left, right in _switches(node):
                found.update(_crossings(left, right, variable, found))
        basis = factor.basis
        if isinstance(basis, SplineBasis) and (basis.degree < 2 or basis.beyond in ("clip", "zero")):
            for knot in basis.breaks if basis.degree < 2 else basis.breaks[[0, -1]]:
                found.update(_crossings(factor.tree, number(knot), variable, found))
    return sorted(found)


def jumps(factor: Factor) -> bool:
    """Return whether a factor has categories, or an operation whose value can jump."""
    basis, stepped = factor.basis, (*_STAIRS, "sign", "heaviside", "signbit")
    if factor.levels is not None or (
        isinstance(basis, SplineBasis) and (not basis.degree or basis.beyond == "zero")
    ):
        return True
    return any(node.is_test or node.op in stepped for node in factor.tree.walk())


def knots(factors: Iterable[Factor], variable: Hashable) -> list[float]:
    """Return the values of a variable at which the splines among some factors have their knots."""
    found: set[float] = set()
    for factor in factors:
        for knot in factor.basis.breaks if isinstance(factor.basis, SplineBasis) else ():
            found.update(_crossings(factor.tree, number(knot), variable, found))
    return sorted(found)


def _switches(node: Node) -> Iterator[tuple[Node, Node]]:
    if node.op in _SWITCH_AT_A_TIE:
        yield from ((node.args[0], other) for other in node.args[1:])
    elif node.op in _SWITCH_AT_ZERO:
        yield node.args[0], number(0)


def _crossings(left: Node, right: Node, variable: Hashable, known: set[float]) -> list[float]:
    difference = Node("subtract", (left, right))
    if difference.variables() != [variable] or any(node.op == "text" for node in difference.walk()):
        return []
    if {left.op, right.op} == {"variable", "number"}:
        return [left.value if left.op == "number" else right.value]
    grid = np.union1d(_GRID, list(known))
    sign = np.sign(difference.evaluate({variable: grid}))
    signed = np.flatnonzero(sign != 0)
    changes = np.flatnonzero(sign[signed[:-1]] * sign[signed[1:]] < 0)
    if len(known) + len(changes) > _MOST_CORNERS:
        raise DataError(f"The formula has more than {_MOST_CORNERS} corners in {variable!r}; simplify it.")
    roots = []
    for low, high in zip(signed[changes], signed[changes + 1], strict=True):
        if high > low + 1:
            roots.append(float(grid[low + 1]))
            continue
        root = brentq(
            lambda t: difference.evaluate({variable: t}), *grid[[low, high]], xtol=1e-300, disp=False
        )
        roots.append(float(f"{root:.14g}"))
    return roots
