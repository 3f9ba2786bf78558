"""Covariates as a numeric matrix: the one place where their columns are checked and coded."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sksurvjm.cohort import UnseenRule, require_columns
from sksurvjm.exceptions import DataError
from sksurvjm.formula import _corners, _description
from sksurvjm.formula._coding import Product, learn_products
from sksurvjm.formula._factor import Association, Data, Factor, not_finite
from sksurvjm.formula._labels import CodedLabels, Level
from sksurvjm.formula._learn import (
    SPREAD,
    Variable,
    learn_factors,
    learn_variables,
    split_offsets,
    time_is_clock,
    with_associations,
    with_columns,
)
from sksurvjm.formula._parse import every_column, formula_columns, parse
from sksurvjm.formula._rank import check_full_rank
from sksurvjm.formula._tree import TIME, Node
from sksurvjm.numerics import Array, Index
from sksurvjm.partitions import Tally


@dataclass(frozen=True, eq=False)
class Design:
    """A formula, with the levels, knots and scales that it learned from the training rows.

    Column ``j``, for a row ``i`` at time ``t``, is the product of three parts::

        matrix(frame)[i, j] * time_functions([t])[0, time_function[j]] * (its marker_parts[j] at t)

    Only a hazard's design has the last two, and an offset.

    Attributes
    ----------
    terms : list of str
        The label of each column.
    variables : list of Variable
        The frame columns that it reads.
    factors : list of Factor
    products : list of tuple
        For each column, the factors that it multiplies, each with one of its columns or levels.
    offsets : list of int
        The factors that are added with no coefficient.
    clock : bool
        Whether ``time`` is the clock, so that some effect changes with it.
    event_times : list of float
        If so, the `SPREAD` quantiles of the event times, over which such an effect is reported.
    strata : list
        The columns that have a baseline for each value.
    """

    terms: list[str]
    variables: list[Variable]
    factors: list[Factor]
    products: list[Product]
    offsets: list[int]
    clock: bool
    event_times: list[float]
    strata: list[Hashable]

    @classmethod
    def learn(
        cls,
        formula: str | None,
        frame: pd.DataFrame | Mapping[Hashable, Tally],
        *,
        intercept: bool = False,
        times: ArrayLike | None = None,
        strata: Collection[Hashable] = (),
        markers: Mapping[str, str] | None = None,
        associations: Sequence[Association] = (),
        samples: Mapping[str, Array] | None = None,
        stated: bool = False,
        unseen: UnseenRule = "error",
    ) -> Design:
        """Learn the coding of a right-hand side, or of every column if `formula` is None.

        Parameters
        ----------
        formula : str or None
        frame : DataFrame, or dict of Tally
            The training rows, or the tally of each column over all partitions.
            Missing values are passed over here; `matrix` refuses them.
        intercept : bool
            Make the first column the intercept, unless the formula says ``0 +``. Otherwise the baseline
            hazard stands in for it, so categories still drop their reference level.
        times : array-like, optional
            The event times. They make this a hazard's design, in which ``time`` is the clock and
            ``offset()`` is allowed, and they place the knots of splines in ``time``.
        strata : list
            The columns that have a baseline for each value, which absorbs ``sex`` in ``arm * sex``.
        markers : dict, optional
            What may stand inside ``value()``, ``slope()`` and ``area()``, and the marker's name in labels.
        associations : list of Association
            Main effects to add to the formula's.
        samples : dict, optional
            By the label of an association, typical values, from which a function of it learns its knots.
        stated : bool
            Refuse to learn any knot or scale from the rows, as a model made from parameters must.
        unseen : {"error", "average"}
            With ``"average"``, a level that these rows lack gets the average of the levels' effects, even if
            the formula names it.
        """
        available, hazard = list(frame), times is not None
        columns = formula_columns(formula, available, clock=hazard)
        require_columns(columns, available)
        parsed = every_column(columns) if formula is None else parse(formula, available)
        clock = hazard and time_is_clock(parsed, columns)
        parsed = with_associations(with_columns(parsed, columns), markers or {}, associations)
        terms, offsets = split_offsets(parsed, hazard)
        tallies = {} if isinstance(frame, pd.DataFrame) else frame
        values = {name: own.values for name, own in tallies.items()} or frame
        variables, data = learn_variables(parsed, values, columns)
        events = np.asarray(times if clock else (), dtype=np.float64)
        if clock:
            data[TIME] = events
        data.update((samples or {}).items())
        counts = {name: tallies[name].count for name in columns if tallies}
        factors = learn_factors(parsed, data, counts, clock=clock, learnable=not stated, unseen=unseen)
        for association in filter(None, (factor.association for factor in factors)):
            # Any values show that a spline of it spans the association itself.
            data.setdefault(association.label, np.linspace(-3, 3, 7))
        in_baseline = {*strata, *[TIME] * clock}
        absorbed = {f for f, factor in enumerate(factors) if factor.variables <= in_baseline}
        labels, products = learn_products(terms, factors, None if intercept else absorbed, data)
        spread = np.quantile(events, SPREAD).tolist() if len(events) and not stated else []
        design = cls(labels, variables, factors, products, offsets, clock, spread, list(strata))
        for label, names in zip(labels, design.term_variables, strict=True):
            if clock and names == {TIME}:
                raise DataError(
                    f"The term {label!r} is a function of time alone, which belongs to the baseline hazard. "
                    "Multiply it by a covariate, as in x:log(time), or drop it."
                )
        return design

    def to_dict(self) -> dict[str, Any]:
        """Return the design in JSON types."""
        return _description.describe(vars(self))

    @classmethod
    def from_dict(cls, description: object) -> Design:
        """Return the design that `to_dict` described; anything else is a ValueError."""
        return cls(**_description.read(description))

    @cached_property
    def columns(self) -> list[Hashable]:
        """The frame columns that `matrix` and `offset` need."""
        return [variable.name for variable in self.variables]

    @cached_property
    def names(self) -> dict[Hashable, None]:
        """Every variable in order: the frame columns, ``"time"``, and associations by their labels."""
        return dict.fromkeys(name for factor in self.factors for name in factor.tree.variables())

    @cached_property
    def term_variables(self) -> list[frozenset[Hashable]]:
        """The `names` that each column depends on."""
        return [frozenset().union(*(self.factors[f].variables for f, _ in parts)) for parts in self.products]

    @cached_property
    def variable_labels(self) -> list[str]:
        """The variable of each column or, joined by colons, those that interact in it."""
        return [":".join(str(name) for name in self.names if name in own) for own in self.term_variables]

    @cached_property
    def term_columns(self) -> list[frozenset[Hashable]]:
        """The frame columns that each column reads."""
        columns = frozenset(self.columns)
        return [variables & columns for variables in self.term_variables]

    @cached_property
    def associations(self) -> list[Association | None]:
        """The first summary of a marker that each column depends on, if any."""
        return [self.factors[parts[0][0]].association if parts else None for parts in self.marker_parts]

    @cached_property
    def marker_parts(self) -> list[Product]:
        """The associations, and functions of them, that each column multiplies."""
        return [tuple(sorted(p for p in parts if self.factors[p[0]].association)) for parts in self.products]

    @cached_property
    def time_function(self) -> Index:
        """Which of the `time_functions` multiplies each column; 0 is the constant."""
        place = {parts: k for k, parts in enumerate(self._time_products)}
        return np.array([place[self._time_part(parts)] for parts in self.products], dtype=np.intp)

    def matrix(self, frame: pd.DataFrame, ids: ArrayLike | None = None) -> Array:
        """Return the covariates' part of each column; `ids` names each row's subject in errors."""
        return self._from_frame(self._covariate_products, frame, ids, self.variables)

    def offset(self, frame: pd.DataFrame, ids: ArrayLike | None = None) -> Array:
        """Return the sum of the offsets on each row."""
        if not self.offsets:
            return np.zeros(len(frame))
        needed = frozenset().union(*(self.factors[f].variables for f in self.offsets))
        variables = [variable for variable in self.variables if variable.name in needed]
        return self._from_frame([((f, 0),) for f in self.offsets], frame, ids, variables).sum(axis=1)

    def time_functions(self, times: ArrayLike) -> Array:
        """Return the distinct functions of time, of shape (n_times, n_functions); the first is 1."""
        times = np.asarray(times, dtype=np.float64)
        return self._multiply(self._time_products, {TIME: times}, len(times), None)

    def at(self, values: pd.DataFrame) -> tuple[Array, Array]:
        """Return the whole columns and the offset at stated values of variables, time and associations.

        A column or an offset that needs a variable which is not stated is 0.
        """
        known = {variable.name: variable for variable in self.variables}
        data = _read(
            values,
            [known.get(name, Variable(name, True)) for name in values.columns if name in self.names],
            None,
        )
        stated = np.array([names <= data.keys() for names in self.term_variables], dtype=bool)
        matrix = np.zeros((len(values), len(self.terms)))
        matrix[:, stated] = self._multiply(list(compress(self.products, stated)), data, len(values), None)
        offsets: list[Product] = [((f, 0),) for f in self.offsets if self.factors[f].variables <= data.keys()]
        return matrix, self._multiply(offsets, data, len(values), None).sum(axis=1)

    def corners(self, variable: Hashable = TIME, terms: Collection[str] | None = None) -> list[float]:
        """Return where the terms, or some of them, jump or bend, as ``maximum(time / 12 - 2, 0)`` does."""
        return _corners.corners(self._factors_of(terms), variable)

    def knots(self, variable: Hashable = TIME, terms: Collection[str] | None = None) -> list[float]:
        """Return the values of a variable at the knots of its splines, their bounds included."""
        return _corners.knots(self._factors_of(terms), variable)

    def levels(self, variable: Hashable) -> list[Level] | None:
        """Return a variable's categories, the reference first, if a term takes it as such."""
        plain = Node("variable", value=variable)
        return next((f.levels for f in self.factors if f.tree == plain and f.levels is not None), None)

    def steps_in_time(self, variable: Hashable) -> list[float] | None:
        """Return the times at which a variable's effect jumps, if it is constant between them."""
        terms = [
            term for term, names in zip(self.terms, self.term_variables, strict=True) if variable in names
        ]
        timed = [factor for factor in self._factors_of(terms) if TIME in factor.variables]
        if not all(factor.levels is not None or factor.tree.is_test for factor in timed):
            return None
        return [time for time in self.corners(TIME, terms) if time > 0] or None

    def is_linear(self, variable: Hashable) -> bool:
        """Return whether each unit of a variable has the same effect, at given values of the others."""
        plain = Node("variable", value=variable)
        for parts in self.products:
            own = [self.factors[f] for f, _ in parts if variable in self.factors[f].variables]
            if len(own) > 1 or any(f.width > 1 or f.basis is not None or f.tree.core() != plain for f in own):
                return False
        return not any(variable in self.factors[f].variables for f in self.offsets)

    def bands(self, variable: Hashable, values: Array) -> Index | None:
        """Return the band of each of some rising values, if the terms only cut a variable into bands."""
        own = [factor for factor in self.factors if variable in factor.variables]
        if not all(f.variables == {variable} and (f.levels is not None or f.tree.is_test) for f in own):
            return None
        coded = np.column_stack([factor.values({variable: values}, None) for factor in own])
        return np.cumsum(np.append(False, np.diff(coded, axis=0).any(axis=1)))

    def check_rank(
        self,
        matrix: Array,
        *,
        strata: Index | None = None,
        times: ArrayLike = (),
        penalised: bool = False,
    ) -> None:
        """Name any column of a hazard's `matrix` that has no effect of its own.

        `strata` holds each row's code, and `times` the event times. A penalty has one best fit whatever the
        columns, so waives the check.
        """
        if penalised and len(matrix):
            return
        overlap = None
        if self.clock or any(self.associations):
            kinds = np.array([self.marker_parts.index(parts) for parts in self.marker_parts])
            functions = self.time_functions(times if self.clock else [1.0])
            functions /= np.maximum(np.linalg.norm(functions, axis=0), np.finfo(float).tiny)
            overlap = (functions.T @ functions)[np.ix_(self.time_function, self.time_function)]
            overlap *= kinds == kinds[:, None]
        constant = np.array([association is None for association in self.associations], dtype=bool)
        check_full_rank(matrix, self.terms, constant=constant, strata=strata, overlap=overlap)

    def _factors_of(self, terms: Collection[str] | None) -> Iterable[Factor]:
        chosen = (p for t, p in zip(self.terms, self.products, strict=True) if terms is None or t in terms)
        return [self.factors[f] for f in dict.fromkeys(f for parts in chosen for f, _ in parts)]

    def _time_part(self, parts: Product) -> Product:
        return tuple(sorted(part for part in parts if self.clock and TIME in self.factors[part[0]].variables))

    @cached_property
    def _time_products(self) -> list[Product]:
        return list(dict.fromkeys([(), *map(self._time_part, self.products)]))

    @cached_property
    def _covariate_products(self) -> list[Product]:
        columns = frozenset(self.columns)
        plain = [factor.association is None and factor.variables <= columns for factor in self.factors]
        return [tuple(part for part in parts if plain[part[0]]) for parts in self.products]

    def _from_frame(
        self, products: list[Product], frame: pd.DataFrame, ids: ArrayLike | None, variables: list[Variable]
    ) -> Array:
        require_columns([variable.name for variable in variables], frame.columns)
        if not len(frame):
            return np.ones((0, len(products)))
        ids = frame.index if ids is None else ids
        return self._multiply(products, _read(frame, variables, ids), len(frame), ids)

    def _multiply(self, products: list[Product], data: Data, n: int, ids: ArrayLike | None) -> Array:
        matrix = np.empty((n, len(products)))
        used = dict.fromkeys(f for parts in products for f, _ in parts)
        # A factor with one level may have no column, but its unseen levels are still reported.
        lone = (
            f for f, x in enumerate(self.factors) if x.levels and x.width == 1 and x.variables <= data.keys()
        )
        values = {f: self.factors[f].values(data, ids) for f in (*used, *lone)}
        for target, parts in zip(matrix.T, products, strict=True):
            column: Array | float = 1.0
            for k, (f, j) in enumerate(parts):
                part = self.factors[f].column(values[f], j)
                column = column * part if k else part
            target[:] = column
        return matrix


def _read(frame: pd.DataFrame, variables: list[Variable], ids: ArrayLike | None) -> Data:
    data = {}
    for variable in variables:
        values = data[variable.name] = variable.read(frame[variable.name])
        known = values.codes >= 0 if isinstance(values, CodedLabels) else np.isfinite(values)
        if not known.all():
            raise not_finite(f"Column {variable.name!r}", ids, ~known, column=variable.name)
    return data
