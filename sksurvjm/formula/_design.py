"""Covariates as a numeric matrix: the one place where their columns are checked and coded.

formulaic parses the formula and supplies transforms. The factors are evaluated and coded here, because it
drops missing rows, takes an unseen category for the reference level, and costs milliseconds per call.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.cohort import parse_numbers, plain_column, read_column, require_columns, trimmed
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula._functions import FUNCTIONS, Categories, State, evaluate
from sksurvjm.formula._parse import ALIAS, alias_columns, check_idioms, formula_columns, parse_terms
from sksurvjm.numerics import Array

__all__ = ["INTERCEPT", "Design", "check_full_rank", "formula_columns"]

INTERCEPT = "Intercept"
_MOST_LEVELS = 500
# The share of a term's variance that the terms before it must leave unexplained.
_RANK_TOLERANCE = 1e-12


@dataclass
class _Factor:
    """One expression of a formula: numbers in `width` columns, or categories with `levels`."""

    expression: str
    label: str
    columns: frozenset[Hashable]
    states: list[State] = field(default_factory=list)
    levels: list[Any] | None = None
    width: int = 1

    def learn(self, data: dict[str, Any], n: int) -> None:
        values = self._evaluate(data, n)
        if isinstance(values, Categories):
            self.levels = self._levels(values)
        else:
            self.width = values.shape[1]
        if n and not ALIAS.fullmatch(self.expression):
            self._check_row_wise(values, data, n)

    def values(self, data: dict[str, Any], n: int, ids: Any) -> NDArray[Any]:
        """Return numbers of shape (n, width), or each row's position among the levels."""
        values = self._evaluate(data, n)
        if not isinstance(values, Categories):
            if not ALIAS.fullmatch(self.expression) and not np.isfinite(values).all():
                raise _unknown_error(f"The term {self.label!r}", ids, ~np.isfinite(values.sum(axis=1)))
            return values
        codes, seen = pd.factorize(values.values)
        position = {level: j for j, level in enumerate(self.levels or ())}
        if (codes < 0).any():
            raise _unknown_error(f"The term {self.label!r}", ids, codes < 0)
        found = np.array([position.get(value, -1) for value in seen], dtype=np.intp)
        if (found < 0).any():
            raise DataError(
                f"{self.label!r} has the categories {first_few(np.asarray(seen)[found < 0])}, unseen in "
                f"training (subjects {_subjects(ids, found[codes] < 0)}); the model knows "
                f"{first_few(position, 10)}. Merge rare categories into a known one."
            )
        return found[codes]

    def parts(self, full: bool) -> list[tuple[int, str]]:
        """Return the position and label of each of its columns; `full` keeps the reference level."""
        if self.levels is None:
            return [(j, self.label + f"[{j + 1}]" * (self.width > 1)) for j in range(self.width)]
        # A lone level keeps its column, so that it is reported as constant and not silently dropped.
        full = full or len(self.levels) == 1
        names = [int(v) if isinstance(v, float) and v.is_integer() else v for v in self.levels]
        return [(j, f"{self.label}[{'' if full else 'T.'}{v}]") for j, v in enumerate(names) if full or j]

    def _evaluate(self, data: dict[str, Any], n: int) -> Array | Categories:
        try:
            result = evaluate(self.expression, data, self.states)
            values = result.values if isinstance(result, Categories) else result
            if np.shape(values)[:1] != (n,):
                raise ValueError("it must give one value per row")
            if isinstance(result, Categories):
                return result
            if values.dtype.kind not in "biuf":
                return Categories(values)
            return np.asarray(values, dtype=np.float64).reshape(n, -1 if n else self.width)
        except Exception as error:
            reason = ALIAS.sub("a column", str(error))
            raise DataError(
                f"The term {self.label!r} cannot be computed: {reason}. Formulas offer "
                f"{', '.join(FUNCTIONS)} and np.*; arithmetic needs numeric columns."
            ) from None

    def _levels(self, categories: Categories) -> list[Any]:
        values, reference, declared = categories
        seen = pd.Series(values).dropna().unique()
        if declared is not None:
            levels = list(declared)
        elif isinstance(seen, pd.Categorical):
            levels = seen.sort_values().tolist()
        else:
            levels = sorted(seen.tolist(), key=lambda v: (0, v) if isinstance(v, Real) else (1, str(v)))
        if len(levels) > _MOST_LEVELS:
            raise DataError(
                f"{self.label!r} has {len(levels)} categories ({first_few(levels, 3)}), and the limit is "
                f"{_MOST_LEVELS}. If it identifies subjects or clusters, leave it out of the covariates."
            )
        if reference is not None and reference not in levels:
            raise DataError(f"The reference level of {self.label!r} is not among {first_few(levels, 10)}.")
        return sorted(levels, key=lambda level: level != reference)

    def _check_row_wise(self, whole: Array | Categories, data: dict[str, Any], n: int) -> None:
        """Refuse a term such as ``I(age - age.mean())``, whose value depends on the rest of the batch."""
        values = np.asarray(whole.values if isinstance(whole, Categories) else whole).reshape(n, -1)
        rank = pd.factorize(values[:, 0])[0] if isinstance(whole, Categories) else values[:, 0]
        for row in (rank.argmin(), rank.argmax()):
            alone = self._evaluate({alias: column[row : row + 1] for alias, column in data.items()}, 1)
            if isinstance(alone, Categories):
                same = rank[row] < 0 or alone.values[0] == values[row, 0]
            else:
                same = np.allclose(alone, values[row], equal_nan=True)
            if not same:
                raise DataError(
                    f"The term {self.label!r} depends on the other rows, so a prediction would depend on the "
                    "rest of the batch. Use center(), scale() or a fixed number."
                )


@dataclass(frozen=True)
class Design:
    """A formula, with the levels, knots and scales that it learned from the training rows.

    Attributes
    ----------
    terms : list of str
        The label of each matrix column.
    columns : list
        The frame columns that the matrix needs.
    term_columns : list of frozenset
        The frame columns that each matrix column reads.
    """

    terms: list[str]
    columns: list[Any]
    term_columns: list[frozenset[Any]]
    _numeric: list[bool]
    _factors: list[_Factor]
    _products: list[tuple[tuple[int, int], ...]]  # per matrix column: (factor, its column or level), ...

    @classmethod
    def learn(cls, formula: str | None, frame: pd.DataFrame, *, intercept: bool = False) -> Design:
        """Learn the coding of a right-hand side, or of every column if `formula` is None.

        Without `intercept` the baseline hazard stands in for it, so categories still drop their reference
        level. With it, the first column is the intercept unless the formula says ``0 +``. Missing values
        are passed over here; `matrix` refuses them.
        """
        columns, terms = _read_formula(formula, list(frame.columns))
        read = [read_column(frame[name], codes=_only_in_c(j, terms)) for j, name in enumerate(columns)]
        numeric = [column.dtype.kind != "O" for column in read]
        data = _data(read, numeric)
        expressions = list(dict.fromkeys(expression for term in terms for expression in term))
        factors = [_name_factor(expression, columns, intercept) for expression in expressions]
        for factor in factors:
            factor.learn(data, len(frame))
        numbered = [tuple(map(expressions.index, term)) for term in terms]
        labels, products, reads = [], [], []
        for coding in _full_rank_codings(numbered, factors, intercept):
            # The first factor varies fastest, as in R.
            for reverse in product(*(factors[f].parts(full) for f, full in reversed(coding.items()))):
                labels.append(":".join(label for _, label in reversed(reverse)) or INTERCEPT)
                products.append(tuple(zip(coding, (j for j, _ in reversed(reverse)), strict=True)))
                reads.append(frozenset().union(*(factors[f].columns for f in coding)))
        return cls(labels, columns, reads, numeric, factors, products)

    def knots(self, column: str) -> list[float]:
        """Return the knots of the splines of a column."""
        calls = tuple(f"{spline}({column}," for spline in ("ns", "bs", "cr"))
        states = [factor.states[0] for factor in self._factors if factor.label.startswith(calls)]
        return [float(knot) for state in states for knot in state["knots"]]

    def matrix(self, frame: pd.DataFrame, ids: Any = None) -> Array:
        """Return the finite matrix of shape (n_rows, n_terms); `ids` names each row's subject in errors."""
        require_columns(self.columns, frame.columns)
        n, ids = len(frame), frame.index if ids is None else ids
        matrix = np.ones((n, len(self.terms)))
        if not n:
            return matrix
        data = _data([frame[name] for name in self.columns], self._numeric)
        for name, numeric, column in zip(self.columns, self._numeric, data.values(), strict=True):
            known = np.isfinite(column) if numeric else pd.notna(column)
            if not known.all():
                raise _unknown_error(f"Column {name!r}", ids, ~known)
        values = [factor.values(data, n, ids) for factor in self._factors]
        for target, parts in zip(matrix.T, self._products, strict=True):
            for f, j in parts:
                target *= values[f][:, j] if self._factors[f].levels is None else values[f] == j
        return matrix


def _read_formula(formula: str | None, available: list[Any]) -> tuple[list[Any], Sequence[tuple[str, ...]]]:
    if formula is None:
        require_columns(available, available)
        return available, [(), *((f"_column{j}_",) for j in range(len(available)))]
    aliased, columns = alias_columns(formula, available)
    check_idioms(formula, aliased)
    terms = parse_terms(aliased)
    if terms is None or not all(ALIAS.search(expression) for term in terms for expression in term):
        raise ValueError(
            f"Cannot read the formula {formula!r}. Give a right-hand side only, such as 'age + sex * trt + "
            "I(dose**2)', with `backticks` around names that hold spaces or symbols."
        )
    # A column that the formula removes again, as in "a * b - b - a:b", is not needed.
    used = sorted({int(j) for term in terms for expression in term for j in ALIAS.findall(expression)})
    renumbered = [
        tuple(ALIAS.sub(lambda m: f"_column{used.index(int(m[1]))}_", e) for e in term) for term in terms
    ]
    return [columns[j] for j in used], renumbered


def _only_in_c(j: int, terms: Sequence[tuple[str, ...]]) -> bool:
    alias = f"_column{j}_"
    return all(e.startswith(f"C({alias}") for term in terms for e in term if alias in e)


def _name_factor(expression: str, columns: list[Any], intercept: bool) -> _Factor:
    label = ALIAS.sub(lambda match: str(columns[int(match[1])]), expression)
    reads = frozenset(columns[int(j)] for j in ALIAS.findall(expression))
    return _Factor(expression, f"`{label}`" if label == INTERCEPT else label, reads)


def _data(columns: list[pd.Series], numeric: list[bool]) -> dict[str, Any]:
    data = {}
    for j, (column, is_numeric) in enumerate(zip(columns, numeric, strict=True)):
        if column.dtype != np.float64:
            column = parse_numbers(column) if is_numeric else trimmed(plain_column(column))
        data[f"_column{j}_"] = (
            column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()
        )
    return data


def _full_rank_codings(
    terms: list[tuple[int, ...]], factors: list[_Factor], intercept: bool
) -> Iterator[dict[int, bool]]:
    """Yield blocks of columns that span each term once, as {factor: whether it keeps its reference level}.

    A term spans the products of its numeric factors with every subset of its categorical ones, each less
    its reference level. Subsets that an earlier term spans are left out, and a subset absorbs the one that
    lacks a single factor by giving that factor all its levels.
    """
    spanned: set[frozenset[int]] = set() if intercept else {frozenset()}
    for term in terms:
        categorical = [f for f in term if factors[f].levels is not None]
        blocks: list[dict[int, bool]] = []
        for size in range(len(categorical) + 1):
            for subset in combinations(categorical, size):
                block = {f: False for f in term if f in subset or f not in categorical}
                if frozenset(block) in spanned:
                    continue
                spanned.add(frozenset(block))
                blocks.append(block)
        while pair := next(
            ((a, b) for a, b in combinations(blocks, 2) if len(b) == len(a) + 1 and _extends(a, b)), None
        ):
            small, large = pair
            large[(large.keys() - small.keys()).pop()] = True
            blocks.remove(small)
        yield from blocks


def _extends(small: dict[int, bool], large: dict[int, bool]) -> bool:
    return small.items() <= large.items() and not large[(large.keys() - small.keys()).pop()]


def _subjects(ids: Any, rows: NDArray[np.bool_]) -> str:
    return first_few(pd.Index(ids)[rows].unique())


def _unknown_error(what: str, ids: Any, rows: NDArray[np.bool_]) -> DataError:
    return DataError(
        f"{what} is NaN or infinite for subjects {_subjects(ids, rows)}. Impute it (with a SimpleImputer in "
        "the pipeline), give a starting value to a covariate that has none until its first visit "
        "(StartStopSplitter's initial=), or avoid log(0)."
    )


def check_full_rank(matrix: Array, terms: Sequence[str], *, constant: bool = True) -> None:
    """Name any term that is constant, or a linear combination of the others.

    `constant` says that the model has a constant even if no term is the intercept, as a baseline hazard is.
    """
    constant = constant or INTERCEPT in terms
    if not len(matrix):
        raise DataError(f"There are no rows from which to estimate {first_few(terms)}.")
    kept = np.array([term != INTERCEPT for term in terms], dtype=bool)
    names = np.array(terms, dtype=object)[kept]
    if constant and len(matrix) == 1 and len(names):
        raise DataError(f"The effects of {first_few(names)} cannot be estimated from one sample; use more.")
    centre = matrix.mean(axis=0) if constant else np.zeros(len(terms))
    gram = np.zeros((len(terms), len(terms)))
    for start in range(0, len(matrix), 65_536):
        block = matrix[start : start + 65_536] - centre
        gram += block.T @ block
    gram = gram[np.ix_(kept, kept)] / len(matrix)
    scale = np.sqrt(np.diag(gram))
    if (flat := scale <= 1e-10 * np.abs(centre[kept])).any():
        raise DataError(
            f"{first_few(names[flat])} is constant in these rows, so has no effect to estimate; drop it."
        )
    correlation = gram / np.outer(scale, scale)
    residual = correlation.copy()
    for j, name in enumerate(names):
        if residual[j, j] < _RANK_TOLERANCE:
            weights = np.abs(np.linalg.solve(correlation[:j, :j], correlation[:j, j]))
            raise DataError(
                f"{name!r} is collinear with {first_few(names[:j][weights > 1e-4 * weights.max()], 10)} in "
                "these rows, so their effects cannot be told apart; drop one of them."
            )
        residual -= np.outer(residual[j], residual[j]) / residual[j, j]
