"""The terms of the hazards that are not linear in the random effects.

Such a term is its coefficient, times covariates and a function of time, times a function of associations:
``I(value(m) ** 2)``, a column of ``ns(value(m), 3)``, or ``value(a):value(b)``. The value of a marker that
wanders counts among them too, since its Brownian motion is not one of the random effects.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import factorial
from operator import mul
from typing import NamedTuple

import numpy as np

from sksurvjm.formula import Association, Factor, SplineBasis
from sksurvjm.joint.kernels.batched import piecewise_polynomials
from sksurvjm.joint.spec._hazard import LinearForm, LogHazard
from sksurvjm.joint.spec._process import ProcessGrid
from sksurvjm.numerics import Array, Index


class FunctionInput(NamedTuple):
    """An association that some function reads: `form`, plus any Brownian motion as it was `lag` earlier."""

    association: Association
    form: LinearForm
    process: int | None  # which of the model's motions
    lag: float


class FunctionTerm(NamedTuple):
    """One term: the place of its hazard, its place in that design, and the number of its function."""

    rate: int
    term: int
    function: int


class MarkerFunctions:
    """The distinct functions of the associations in all the hazards, and the terms that they multiply.

    Attributes
    ----------
    inputs : list of FunctionInput
    labels : list of str
        One for each function.
    terms : list of FunctionTerm
    coef : ndarray
        The position of each term's coefficient among the parameters.
    process_sd : ndarray
        That of each Brownian motion's standard deviation.
    """

    def __init__(
        self, rates: Sequence[LogHazard], inputs: Sequence[FunctionInput], process_sd: Index
    ) -> None:
        self._rates, self.process_sd = rates, process_sd
        factors: dict[str, Factor] = {}
        products: dict[str, list[tuple[str, int]]] = {}
        self.terms = []
        for place, rate in enumerate(rates):
            for j in rate.function_terms:
                parts = [(rate.design.factors[f], column) for f, column in rate.design.marker_parts[j]]
                factors |= {factor.label: factor for factor, _ in parts}
                label = str(rate.marker_labels[j])
                products[label] = [(factor.label, column) for factor, column in parts]
                self.terms.append(FunctionTerm(place, j, list(products).index(label)))
        self.inputs = [
            one for one in inputs if any(f.association == one.association for f in factors.values())
        ]
        read: list[Association | None] = [one.association for one in self.inputs]
        self._factors = {label: _Curve(f, read.index(f.association)) for label, f in factors.items()}
        self.labels, self._products = list(products), list(products.values())
        self.coef = np.array([rates[term.rate].coef[term.term] for term in self.terms], dtype=np.intp)
        self.function = np.array([term.function for term in self.terms], dtype=np.intp)

    def modifiers(self, time: Array, covariates: Array) -> Array:
        """Return what multiplies each term's function at some times, given the covariates then in force."""
        places = {term.rate for term in self.terms}
        each = {place: self._rates[place].modifier_values(time, covariates) for place in places}
        columns = [each[term.rate][:, term.term] for term in self.terms]
        return np.column_stack(columns) if columns else np.zeros((len(time), 0))

    def values(self, inputs: Sequence[Array]) -> list[Array]:
        """Return each function, given arrays of the associations."""
        curves = {label: curve(inputs[curve.input], False)[0] for label, curve in self._factors.items()}
        return [reduce(mul, (curves[label][j] for label, j in parts)) for parts in self._products]

    def with_slopes(
        self, inputs: Sequence[Array], weights: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        """Return each function, and the derivative of their weighted sum in each association."""
        curves = {label: curve(inputs[curve.input], True) for label, curve in self._factors.items()}
        values, slopes = [], [np.zeros((1,) * one.ndim) for one in inputs]
        for parts, weight in zip(self._products, weights, strict=True):
            own = [curves[label][0][j] for label, j in parts]
            values.append(reduce(mul, own))
            for k, (label, j) in enumerate(parts):
                at = self._factors[label].input
                slopes[at] = slopes[at] + reduce(mul, own[:k] + own[k + 1 :], weight * curves[label][1][j])
        return values, slopes

    def log_ratios(
        self, parameters: Array, points: FunctionPoints, effects: Array, motions: Motions
    ) -> Array:
        """Return what the terms add to each log hazard, of shape (hazards, points, draws).

        `effects` has the shape (points, random effects, draws), or one line for all points.
        """
        inputs = []
        for association, form, process, lag in self.inputs:
            value = form._replace(random=[])(points.features, parameters, effects)[:, None]
            for column, effect in form.random:
                value = value + points.features[:, [column]] * effects[:, effect]
            if process is not None:
                seen = motions.grid.seen(
                    motions.paths[process], points.subject, points.time - lag, association.kind
                )
                value = value + parameters[self.process_sd[process]] * seen
            inputs.append(value)
        values, weights = self.values(inputs), points.modifiers * parameters[self.coef]
        out = np.zeros((len(self._rates), len(points.time), effects.shape[2]))
        for term, weight in zip(self.terms, weights.T, strict=True):
            out[term.rate] += weight[:, None] * values[term.function]
        return out


class FunctionPoints(NamedTuple):
    """Times at which to evaluate the terms, with their `modifiers` and the trajectories' `features` there."""

    subject: Index
    time: Array
    modifiers: Array
    features: Array

    def where(self, keep: Index | slice) -> FunctionPoints:
        return FunctionPoints._make(values[keep] for values in self)


class Motions(NamedTuple):
    """Draws of standard Brownian motions: for each wandering marker, an array (subjects, knots, draws)."""

    grid: ProcessGrid
    paths: list[Array]


class _Curve:
    """A factor of a formula as a function of one association, which is input number `input`."""

    def __init__(self, factor: Factor, input: int) -> None:
        self.factor, self.input = factor, input
        basis = factor.basis
        tabulated = isinstance(basis, SplineBasis) and basis.beyond in ("linear", "extend", "clip")
        self._pieces = _power_form(basis) if isinstance(basis, SplineBasis) and tabulated else None
        # Whether `_inner` is the association itself.
        self._plain = factor.tree.op == "variable" and (basis is None or tabulated)

    def __call__(self, x: Array, with_slopes: bool) -> tuple[Array, Array]:
        """Return its columns along a new first axis, and their derivatives if those are asked for."""
        inner, slope = self._inner(x), np.ones((1,) * (x.ndim + 1))
        if with_slopes and not self._plain:
            step = 1e-7 * np.abs(x).max(axis=(-1, -2), keepdims=True) + 1e-300
            slope = (self._inner(x + step) - inner) / step
        if self._pieces is None:
            return inner, slope
        values, slopes = piecewise_polynomials(inner.ravel(), *self._pieces).reshape(
            2, self.factor.width, *x.shape
        )
        return values, slopes if self._plain else slopes * slope

    def _inner(self, x: Array) -> Array:
        """Return the expression, with any basis that is not a spline applied to it."""
        value = np.asarray(self.factor.tree.evaluate(dict.fromkeys(self.factor.variables, x)))
        if self.factor.basis is None or self._pieces is not None:
            return value[None]
        return self.factor.basis(value.ravel()).T.reshape(self.factor.width, *x.shape)


def _power_form(spline: SplineBasis) -> tuple[Array, Array]:
    """Return where a spline's pieces start, the two beyond its range included, and their coefficients."""
    from scipy.interpolate import BSpline

    curve, starts = (
        BSpline(spline.knots, spline.coefficients, spline.degree),
        np.append(spline.breaks[0], spline.breaks),
    )
    coefficients = np.stack([curve(starts, k) / factorial(k) for k in range(spline.degree + 1)], axis=2)
    coefficients[[0, -1], :, {"clip": 1, "linear": 2, "extend": spline.degree + 1}[spline.beyond] :] = 0
    return starts, coefficients
