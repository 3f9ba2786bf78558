"""A log hazard, or the log rate of visits, as columns that are linear in the random effects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sksurvjm.formula import Association, Design
from sksurvjm.hazard import Baseline
from sksurvjm.joint.spec._loadings import Factor, Product, value_of
from sksurvjm.numerics import Array, Index


class LinearForm(NamedTuple):
    """A sum of columns times fixed and random effects, as pairs (column, parameter) and (column, effect).

    The pairs in `negated` are of parameters too, and are subtracted.
    """

    fixed: list[tuple[int, int]]
    random: list[tuple[int, int]]
    negated: list[tuple[int, int]]

    def __call__(self, columns: Array, parameters: Array, effects: Array) -> Array:
        """Return the sum on each line of `columns`, with that line's random effects."""
        total = np.zeros(len(columns))
        for column, position in self.fixed:
            total += columns[:, column] * parameters[position]
        for column, position in self.negated:
            total -= columns[:, column] * parameters[position]
        for column, effect in self.random:
            total += columns[:, column] * effects[:, effect]
        return total

    def products(self, group: int, first: int, factor: list[list[int]], scale: Factor) -> list[Product]:
        """Return `scale` times the sum as loadings from the column `first` on, given the positions of `L`."""
        signed = [(1.0, c, p) for c, p in self.fixed] + [(-1.0, c, p) for c, p in self.negated]
        return [(group, first + c, 0, sign, scale, value_of(p)) for sign, c, p in signed] + [
            (group, first + c, 1 + a, 1.0, scale, value_of(p))
            for c, effect in self.random
            for a, p in enumerate(factor[effect])
            if p >= 0
        ]


class LogHazard:
    """The baseline's columns, then each distinct product of a modifier and a feature of the trajectories.

    A term is its *modifier*, which is covariates times a function of time, times any association. Terms share
    a column where they can, as ``trt`` does with the intercept of ``value(m):trt``, since the kernels' work
    grows with the square of the columns. A term that is not linear in the random effects has no column, and
    is left to `MarkerFunctions`.

    Attributes
    ----------
    design : Design
    baseline : Baseline
    coef : ndarray of shape (terms,)
        The positions of the coefficients among the parameters.
    base : ndarray of shape (strata, coefficients)
        The positions of the baseline's.
    marker_labels : list of str or None
        What each term takes from the markers, such as ``value(m)`` or ``ns(value(m), 3)[2]``.
    summaries : list of LinearForm or None
        Where that is one association among `linear`, its sum over the structure's features.
    function_terms : list of int
        The terms where it is anything else.
    covariates : slice
        Where the terms' covariates, and then any offset, are in a span's.
    modifiers : list of int or None
        For each term, the first that has the same modifier, or None if that is 1.
    terms : dict
        By term, what its coefficient multiplies: a sum over the columns, or one column.
    offset, frailty : int or None
        The columns that these load on.
    width : int
    """

    def __init__(
        self,
        design: Design,
        baseline: Baseline,
        coef: Index,
        base: Index,
        linear: Mapping[Association, LinearForm],
        covariates: slice,
        frailty: bool,
    ) -> None:
        self.design, self.baseline, self.coef, self.base = design, baseline, coef, base
        self.covariates, forms = covariates, {one.label: form for one, form in linear.items()}
        self.marker_labels = [
            ":".join(design.factors[f].parts(True)[j][1] for f, j in parts) or None
            for parts in design.marker_parts
        ]
        self.summaries = [forms.get(label or "") for label in self.marker_labels]
        self.function_terms = [
            j for j, label in enumerate(self.marker_labels) if label and label not in forms
        ]
        keys = [
            frozenset(part for part in parts if design.factors[part[0]].association is None)
            for parts in design.products
        ]
        self.modifiers = [keys.index(key) if key else None for key in keys]
        self._columns: dict[tuple[int | None, int], int] = {}
        self.width = baseline.n_parameters
        self.terms: dict[int, LinearForm | int] = {}
        for j, (modifier, summary) in enumerate(zip(self.modifiers, self.summaries, strict=True)):
            if summary is not None:
                sums = ([(self._column(modifier, feature), at) for feature, at in pairs] for pairs in summary)
                self.terms[j] = LinearForm(*sums)
            elif j not in self.function_terms:
                self.terms[j] = self._column(modifier, 0)
        self.frailty = self._column(None, 0) if frailty else None
        self.offset = self.width if design.offsets else None
        self.width += bool(design.offsets)
        bends = [*design.corners(), *design.knots()] if design.clock else []
        self.breaks = np.array([*baseline.cuts, *(time for time in bends if time > baseline.origin)])

    def modifier_values(self, time: Array, covariates: Array) -> Array:
        """Return each term's modifier, given the covariates of a span at each time."""
        values = covariates[:, self.covariates][:, : len(self.coef)]
        if self.design.clock:
            return values * self.design.time_functions(time)[:, self.design.time_function]
        return values

    def offset_values(self, covariates: Array) -> Array:
        """Return the offset of each span."""
        return np.zeros(len(covariates)) if self.offset is None else covariates[:, self.covariates.stop - 1]

    def fill(self, out: Array, time: Array, covariates: Array, features: Array) -> Array:
        """Write the columns at some points into the first `width` of `out`, and return it."""
        out[:, : self.baseline.n_parameters] = self.baseline.design(time)
        modifiers = self.modifier_values(time, covariates)
        for (modifier, feature), column in self._columns.items():
            if modifier is None:
                out[:, column] = features[:, feature]
            elif feature:
                out[:, column] = modifiers[:, modifier] * features[:, feature]
            else:
                out[:, column] = modifiers[:, modifier]
        if self.offset is not None:
            out[:, self.offset] = self.offset_values(covariates)
        return out

    def log_ratio(
        self, parameters: Array, time: Array, covariates: Array, features: Array, effects: Array
    ) -> Array:
        """Return the log hazard without its baseline, frailty and `function_terms`, given the effects."""
        values = self.modifier_values(time, covariates) * parameters[self.coef]
        values[:, self.function_terms] = 0
        for column, summary in zip(values.T, self.summaries, strict=True):
            if summary is not None:
                column *= summary(features, parameters, effects)
        return values.sum(axis=1) + self.offset_values(covariates)

    def _column(self, modifier: int | None, feature: int) -> int:
        if (
            modifier is None
            and not feature
            and self.baseline.constant.sum() == self.baseline.constant[0] == 1
        ):
            return 0  # the baseline has the constant as its own first column
        if (modifier, feature) not in self._columns:
            self._columns[modifier, feature] = self.width
            self.width += 1
        return self._columns[modifier, feature]
