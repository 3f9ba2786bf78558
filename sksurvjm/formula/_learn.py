"""From a parsed formula and the training rows to factors, and the products of them that are columns."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import parse_numbers, read_column
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula._expressions import ASSOCIATIONS, Expression
from sksurvjm.formula._factor import Association, Data, Factor
from sksurvjm.formula._labels import Level, as_level, read_labels
from sksurvjm.formula._parse import MOST_TERMS, Formula, Term
from sksurvjm.formula._tree import TIME, Node, Values

INTERCEPT = "Intercept"
SPREAD = (0.025, 0.25, 0.5, 0.75, 0.975)
MARKER = "marker"  # the node of an association, once its marker is known

Product = tuple[tuple[int, int], ...]  # (factor, its column or level), ...


class Variable(NamedTuple):
    """A column of the data: numbers, or labels, with their `order` if a term compares by it."""

    name: Hashable
    numeric: bool
    order: list[Level] | None = None

    def read(self, column: pd.Series) -> Values:
        """Return its values, whichever dtype they now have."""
        if not self.numeric:
            return read_labels(column, self.order)
        return (column if column.dtype == np.float64 else parse_numbers(column)).to_numpy()


def with_columns(parsed: Formula, columns: Sequence[Hashable]) -> Formula:
    """Return a formula whose variables are the columns' own names, which need not be text."""
    names = (name for name in columns if not isinstance(name, str))
    if not (swaps := {Node("variable", value=str(name)): Node("variable", value=name) for name in names}):
        return parsed
    renamed = (Expression(label, tree.swapped(swaps)) for label, tree in parsed.expressions)
    return parsed._replace(expressions=tuple(renamed))


def with_associations(
    parsed: Formula, markers: Mapping[str, str], associations: Sequence[Association]
) -> Formula:
    """Return a formula with one name for each marker, and some associations as its last main effects."""
    expressions, place = list(parsed.expressions), dict[Association, int]()

    def index(association: Association, default: int) -> int:
        if place.setdefault(association, default) == default:
            expressions[default : default + 1] = [
                Expression(association.label, Node(MARKER, value=association))
            ]
        return place[association]

    moved = {}
    for f, (label, tree) in enumerate(parsed.expressions):
        if tree.op in ASSOCIATIONS:
            if tree.value not in markers:
                known = f"this model's are {first_few(markers, 10)}" if markers else "this formula takes none"
                raise DataError(f"The term {label!r} must name a marker of a joint model, and {known}.")
            moved[f] = index(Association(tree.op, markers[tree.value]), f)
            expressions[f] = expressions[moved[f]]
    added = [(index(association, len(expressions)),) for association in associations]
    terms = [tuple(moved.get(f, f) for f in term) for term in parsed.terms]
    terms = sorted([*(term for term in terms if term not in added), *added], key=len)
    return parsed._replace(expressions=tuple(expressions), terms=tuple(terms))


def time_is_clock(parsed: Formula, columns: Collection[Hashable]) -> bool:
    """Return whether ``time`` in a hazard's formula is the clock; refuse it if it could be either."""
    if not parsed.names_time or TIME not in parsed.variables():
        return False
    if TIME not in columns:
        return True
    names = [tree.variables() or [label] for label, tree in parsed.expressions]
    reads = [{name for f in term for name in names[f]} for term in parsed.terms]
    if any(TIME in variables and len(variables) > 1 for variables in reads):
        raise DataError(
            "The data have a column 'time', and in a hazard's formula time is the clock. For an effect that "
            "changes with time, drop or rename the column. For the column, write `time`, in backticks."
        )
    return False  # the clock alone has no effect to estimate


def learn_variables(
    parsed: Formula, frame: pd.DataFrame, columns: Sequence[Hashable]
) -> tuple[list[Variable], dict[Hashable, Values]]:
    """Return how each column is read, and its values."""
    trees = [expression.tree for expression in parsed.expressions]
    plain = [tree for tree in trees if tree.op != "C" or tree.args[0].op != "variable"]
    outside_c = {name for tree in plain for name in tree.variables()}
    ranking = (node for tree in trees for node in tree.walk() if node.op.startswith(("less", "greater")))
    ranked = {arg.value for node in ranking for arg in node.args if arg.op == "variable"}
    variables, data = [], {}
    for name in columns:
        column = read_column(frame[name], codes=name not in outside_c)
        variable = Variable(name, column.dtype.kind != "O")
        if name in ranked and isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            variable = variable._replace(order=[as_level(level) for level in column.dtype.categories])
        variables.append(variable)
        data[name] = variable.read(column)
    return variables, data


def learn_factors(parsed: Formula, data: Data, *, clock: bool, learnable: bool) -> list[Factor]:
    """Return a factor for each expression."""
    factors, width = [], 0
    for label, tree in parsed.expressions:
        if tree.op == MARKER:
            factors.append(Factor(label, Node("variable", value=label), association=tree.value))
            continue
        if clock and TIME in (names := tree.variables()) and (len(names) > 1 or tree.op == "offset"):
            raise DataError(
                f"The term {label!r} cannot be split into covariates times a function of time. Write it as a "
                "product of factors, such as x:log(time). An offset cannot change with time."
            )
        factors.append(Factor.learn(f"`{label}`" if label == INTERCEPT else label, tree, data, learnable))
        _check_width(width := width + factors[-1].width - 1)
    return factors


def split_offsets(parsed: Formula, hazard: bool) -> tuple[list[Term], list[int]]:
    """Return the terms that have coefficients, and the factors that are offsets."""
    offsets = {f: e.label for f, e in enumerate(parsed.expressions) if e.tree.op == "offset"}
    for term in parsed.terms:
        if (found := [offsets[f] for f in term if f in offsets]) and (len(term) > 1 or not hazard):
            raise DataError(f"{found[0]!r} must be a term of its own, and in the formula of a hazard.")
    return [term for term in parsed.terms if not (term and term[0] in offsets)], list(offsets)


def learn_products(
    terms: Sequence[Term], factors: Sequence[Factor], absorbed: Collection[int] | None
) -> tuple[list[str], list[Product]]:
    """Return the label of each column, and what it multiplies.

    `absorbed` lists the factors whose products a baseline spans, as it does the constant; None means that
    there is no baseline.
    """
    labels, products, width = [], [], 0
    for coding in _full_rank_codings(terms, factors, absorbed):
        if sum(factors[f].association is not None for f in coding) > 1:
            raise DataError(
                f"The term {':'.join(factors[f].label for f in coding)!r} multiplies two markers."
            )
        parts = [factors[f].parts(full) for f, full in reversed(coding.items())]
        _check_width((width := width + prod(map(len, parts))) - len(factors))
        # The first factor varies fastest, as in R.
        for reverse in product(*parts):
            labels.append(":".join(label for _, label in reversed(reverse)) or INTERCEPT)
            products.append(tuple(zip(coding, (j for j, _ in reversed(reverse)), strict=True)))
    return labels, products


def _check_width(added: int) -> None:
    if added > MOST_TERMS:
        raise DataError(
            f"Categories, splines and interactions add more than {MOST_TERMS} columns to this model, which "
            "is the limit. Merge categories, or leave out interactions."
        )


def _full_rank_codings(
    terms: Sequence[Term], factors: Sequence[Factor], absorbed: Collection[int] | None
) -> Iterator[dict[int, bool]]:
    """Yield blocks of columns that span each term once, as {factor: whether it keeps its reference level}.

    A term spans the products of its numeric factors with every subset of its categorical ones, each less
    its reference level. Subsets that an earlier term spans are left out, and a subset absorbs the one that
    lacks a single factor by giving that factor all its levels.
    """
    spanned: set[frozenset[int]] = set()
    # A term that modifies no effect stays, so that it is reported and not silently dropped.
    modifiers = {f for term in terms if not all(f in (absorbed or ()) for f in term) for f in term}
    implied = None if absorbed is None else modifiers.intersection(absorbed)
    for term in terms:
        categorical = [f for f in term if factors[f].levels is not None]
        blocks: list[dict[int, bool]] = []
        for size in range(len(categorical) + 1):
            for subset in combinations(categorical, size):
                block = {f: False for f in term if f in subset or f not in categorical}
                if frozenset(block) in spanned or (implied is not None and implied.issuperset(block)):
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


def _extends(small: Mapping[int, bool], large: Mapping[int, bool]) -> bool:
    return small.items() <= large.items() and not large[(large.keys() - small.keys()).pop()]
