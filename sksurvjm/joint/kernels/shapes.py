"""The functions of linear predictors that rows can add to the log-likelihood.

A *shape* is compiled by itself when a model first needs it, and the kernels call it by its address. Given
the predictors `x` of a term's rows at some nodes, it adds the term's value to `total`, and writes its first
and second derivatives in each row's predictor. `data` begins with the rows' weights.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from sksurvjm.joint.kernels.lanes import WIDTH, exp, filled, if_less, load, log, store
from sksurvjm.joint.kernels.terms import SIGNATURE, Evaluate, Term, call_shape
from sksurvjm.joint.kernels.views import keep_small
from sksurvjm.numerics import callback


class Shape(NamedTuple):
    """A function of a linear predictor, and how hard it is to integrate."""

    address: Callable[[], int]
    roughness: float
    heavy_tailed: bool


GAUSSIAN = 0  # no rows: a Gram matrix
SHAPES: dict[int, Shape] = {}


def new_shape(evaluate: Evaluate, roughness: float, heavy_tailed: bool = False) -> int:
    """Register a shape, and return its number.

    `roughness` is how fine a grid it needs, next to the exponential: singularities nearer the real line need
    a finer one. With a `heavy_tailed` shape, a posterior can be far wider than its mode suggests.
    """
    SHAPES[len(SHAPES) + 1] = Shape(callback(evaluate, SIGNATURE), roughness, heavy_tailed)
    return len(SHAPES)


def compile_shapes() -> None:
    """Compile every shape, or load it from the cache."""
    for shape in SHAPES.values():
        shape.address()


def _exponential(term: Term, option: int, exact: bool) -> None:
    """``-exp(x)``."""
    keep_small()
    for n in range(0, term.x.columns, WIDTH):
        total = load(term.total, 0, n)
        for j in range(term.x.lines):
            x = load(term.x, j, n)
            # The cap is far beyond any node with mass, and keeps products of these terms finite.
            capped = if_less(300.0, x, 300.0, x)
            value = exp(capped) * -term.data[0, j]
            total += value * (x - capped + 1.0)
            store(term.slope, j, n, value)
            store(term.curvature, j, n, value)
        store(term.total, 0, n, total)


def _logistic(term: Term, option: int, exact: bool) -> None:
    """``log(expit(x))``."""
    keep_small()
    for n in range(0, term.x.columns, WIDTH):
        total = load(term.total, 0, n)
        for j in range(term.x.lines):
            x, weight = load(term.x, j, n), term.data[0, j]
            small = exp(if_less(x, 0.0, x, 0.0 - x))
            share = weight / (1.0 + small)
            total += weight * (if_less(x, 0.0, x, 0.0) - log(1.0 + small))
            store(term.slope, j, n, if_less(x, 0.0, share, small * share))
            store(term.curvature, j, n, small * share / (-1.0 - small))
        store(term.total, 0, n, total)


def _probit(term: Term, option: int, exact: bool) -> None:
    """``log(ndtr(x))``."""
    keep_small()
    for j in range(term.x.lines):
        for n in range(term.x.columns):
            x, weight = term.x[j, n], term.data[0, j]
            log_density = -x * x / 2 - 0.9189385332046727
            if x > -30:
                value = math.log(math.erfc(-x * 0.7071067811865476) / 2)
                slope = math.exp(log_density - value)
            else:  # erfc underflows: use the continued fraction of Mills' ratio
                slope = -x - 1 / (x + 2 / (x + 3 / (x + 4 / x)))
                value = log_density - math.log(slope)
            term.total[0, n] += weight * value
            term.slope[j, n], term.curvature[j, n] = weight * slope, -weight * slope * (x + slope)


def _cauchy(term: Term, option: int, exact: bool) -> None:
    """``-log(1 + x**2)``."""
    keep_small()
    for n in range(0, term.x.columns, WIDTH):
        total = load(term.total, 0, n)
        for j in range(term.x.lines):
            x, weight = load(term.x, j, n), term.data[0, j]
            share = 1.0 / (1.0 + x * x)
            # An outlier's curvature has the wrong sign; that of the tangent parabola never does.
            tangent = -2.0 * weight * share
            total -= weight * log(1.0 + x * x)
            store(term.slope, j, n, tangent * x)
            store(term.curvature, j, n, tangent * (2.0 * share - 1.0 if exact else filled(1.0)))
        store(term.total, 0, n, total)


def _powered(term: Term, inner: int, exact: bool) -> None:
    """Multiply the shape at the address `inner`, of all rows but the first, by the first's predictor."""
    keep_small()
    x, data, total, slope, curvature, cross, work = term
    for n in range(0, x.columns, WIDTH):
        store(slope, 0, n, 0.0)
        store(curvature, 0, n, 0.0)
        store(cross, 0, n, 0.0)
    call_shape(inner, Term(x[1:], data, slope[:1], slope[1:], curvature[1:], cross[:0], work), 0, exact)
    for n in range(0, x.columns, WIDTH):
        store(total, 0, n, load(total, 0, n) + x[0, 0] * load(slope, 0, n))
        for j in range(1, x.lines):
            store(cross, j, n, load(slope, j, n))
            store(slope, j, n, x[0, 0] * load(slope, j, n))
            store(curvature, j, n, x[0, 0] * load(curvature, j, n))


EXPONENTIAL = new_shape(_exponential, roughness=1.0)
LOGISTIC = new_shape(_logistic, roughness=0.6)
PROBIT = new_shape(_probit, roughness=1.0)
CAUCHY = new_shape(_cauchy, roughness=3.0, heavy_tailed=True)
POWERED = new_shape(_powered, roughness=0.0)
