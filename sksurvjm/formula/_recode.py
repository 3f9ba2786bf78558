"""One formula's coefficients in the coding that the same formula learned from other rows."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from sksurvjm.formula._bases import PolynomialBasis, SplineBasis
from sksurvjm.formula._design import Design
from sksurvjm.formula._factor import Factor
from sksurvjm.formula._tree import TIME, Node, number
from sksurvjm.numerics import Array


def in_units(design: Design, units: Mapping[Hashable, tuple[float, float]]) -> Design:
    """Return a design that reads ``(x - origin) / unit`` for each variable with an ``(origin, unit)``."""
    swaps = {}
    for name, (origin, unit) in units.items():
        plain = Node("variable", value=name)
        swaps[plain] = Node("divide", (Node("subtract", (plain, number(origin))), number(unit)))
    return replace(design, factors=[replace(f, tree=f.tree.swapped(swaps)) for f in design.factors])


def recoding(design: Design, target: Design, hazard: bool) -> Array:
    """Return the matrix that turns a design's coefficients into those of a target with the same terms.

    This is exact for a shift, a scale or a polynomial. A spline on other knots becomes the target's nearest
    curve, which is flat or straight if it is.
    """
    if design.strata != target.strata or design.products != target.products:
        raise ValueError("their strata or terms differ")
    blends = [_blend(*pair) for pair in zip(design.factors, target.factors, strict=True)]
    place = {frozenset(parts): j for j, parts in enumerate(target.products)}
    in_baseline = {*target.strata, *[TIME] * target.clock}
    matrix = np.zeros((len(place),) * 2)
    for j, parts in enumerate(design.products):
        options = [[(f, k, blends[f][k, own]) for k in np.flatnonzero(blends[f][:, own])] for f, own in parts]
        for chosen in product(*options):
            column = frozenset((f, int(k) - 1) for f, k, _ in chosen if k)
            if column in place:
                matrix[place[column], j] += prod(weight for _, _, weight in chosen)
            elif not (hazard and all(target.factors[f].variables <= in_baseline for f, _ in column)):
                raise ValueError(f"{design.terms[j]!r} has another origin in each, and lacks a main effect")
    return matrix


def _blend(factor: Factor, target: Factor) -> Array:
    """Return each of a factor's columns as a sum of the constant and the target's columns."""
    bases = [vars(each.basis) if each.basis else {} for each in (factor, target)]
    comparable = factor.levels == target.levels and bases[0].keys() == bases[1].keys()
    if comparable and factor.tree == target.tree and all(map(np.array_equal, *(b.values() for b in bases))):
        return np.eye(factor.width + 1)[:, 1:]
    core = target.tree.core()
    if not comparable or factor.levels is not None or factor.tree.core() != core:
        raise ValueError(f"the scale or the levels in {factor.label!r} differ")
    (slope, shift), (own_slope, own_shift) = _line(target.tree, core), _line(factor.tree, core)
    x = _grid(target)
    own = (x - shift) / slope * own_slope + own_shift
    theirs, ours = (f.basis(v) if f.basis else v[:, None] for f, v in ((target, x), (factor, own)))
    theirs = np.column_stack([np.ones_like(x), theirs])
    if not np.isfinite(ours).all():
        raise ValueError(f"the range of {factor.label!r} differs")
    size = np.linalg.norm(theirs, axis=0)
    blend = np.linalg.lstsq(theirs / size, ours)[0]
    return np.where(np.abs(blend) > 1e-12 * np.linalg.norm(ours, axis=0), blend, 0) / size[:, None]


def _line(tree: Node, core: Node) -> tuple[float, float]:
    """Return the slope and the intercept of an expression in its core."""
    zero, one = (tree.swapped({core: number(x)}).evaluate({}) for x in (0, 1))
    return one - zero, zero


def _grid(factor: Factor) -> Array:
    """Return values of a factor's expression that spread as its training rows did."""
    basis = factor.basis
    if isinstance(basis, SplineBasis):
        return np.linspace(basis.breaks[:-1], basis.breaks[1:], 32).ravel()
    x = np.linspace(-2, 2, 4 * factor.width)
    if isinstance(basis, PolynomialBasis) and basis.width > 1 and basis.beta[1]:
        return basis.alpha[0] + x * np.sqrt(basis.beta[1])
    return x
