"""From a parsed formula and the training rows to its variables and factors."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sksurvjm.cohort import UnseenRule, parse_numbers, read_column
from sksurvjm.exceptions import DataError, first_few
from sksurvjm.formula._bases import NO_ROWS
from sksurvjm.formula._corners import jumps
from sksurvjm.formula._expressions import ASSOCIATIONS, Expression
from sksurvjm.formula._factor import Association, Data, Factor
from sksurvjm.formula._labels import CodedLabels, Level, as_level, read_labels
from sksurvjm.formula._parse import MOST_TERMS, Formula, Term
from sksurvjm.formula._tree import TIME, Node, Values
from sksurvjm.numerics import Array
from sksurvjm.partitions import refuse

INTERCEPT = "Intercept"
SPREAD = (0.025, 0.25, 0.5, 0.75, 0.975)
MARKER = (
    "marker"  # the node of an association, once its marker is known; a function of it is its one argument
)
_WHOLE_LINE = np.array([-1e9, -1e3, -1, 0, 1, 1e3, 1e9])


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
    renamed = (each._replace(tree=each.tree.swapped(swaps)) for each in parsed.expressions)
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
    for f, (label, tree, _) in enumerate(parsed.expressions):
        if not (nodes := {node for node in tree.walk() if node.op in ASSOCIATIONS}):
            continue
        if any(node.value not in markers for node in nodes):
            known = f"this model's are {first_few(markers, 10)}" if markers else "this formula takes none"
            raise DataError(f"The term {label!r} must name a marker of a joint model, and {known}.")
        association, *others = {Association(node.op, markers[node.value]) for node in nodes}
        if others or tree.variables():
            raise DataError(
                f"The term {label!r} must be a function of one association alone. Multiply it by others, or "
                "by covariates, as in value(a):value(b) or I(value(a)**2):x."
            )
        if tree.op in ASSOCIATIONS:
            moved[f] = index(association, f)
            expressions[f] = expressions[moved[f]]
        else:
            function = tree.swapped(dict.fromkeys(nodes, Node("variable", value=association.label)))
            expressions[f] = Expression(label, Node(MARKER, (function,), association))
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
    names = [tree.variables() or [label] for label, tree, _ in parsed.expressions]
    reads = [{name for f in term for name in names[f]} for term in parsed.terms]
    if any(TIME in variables and len(variables) > 1 for variables in reads):
        raise DataError(
            "The data have a column 'time', and in a hazard's formula time is the clock. For an effect that "
            "changes with time, drop or rename the column. For the column, write `time`, in backticks."
        )
    return False  # the clock alone has no effect to estimate


def learn_variables(
    parsed: Formula, frame: pd.DataFrame | Mapping[Hashable, pd.Series], columns: Sequence[Hashable]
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


def learn_factors(
    parsed: Formula,
    data: Data,
    counts: Mapping[Hashable, Array],
    *,
    clock: bool,
    learnable: bool,
    unseen: UnseenRule,
) -> list[Factor]:
    """Return a factor for each expression. Columns that have `counts` were each tallied on their own."""
    factors, width = [], 0
    for label, tree, _ in parsed.expressions:
        if tree.op == MARKER:
            factors.append(_marker_factor(label, tree, data, learnable))
            continue
        if clock and TIME in (names := tree.variables()) and (len(names) > 1 or tree.op == "offset"):
            raise DataError(
                f"The term {label!r} cannot be split into covariates times a function of time. Write it as a "
                "product of factors, such as x:log(time). An offset cannot change with time."
            )
        label, tallied = f"`{label}`" if label == INTERCEPT else label, counts.keys() & tree.variables()
        if len(tallied) > 1:
            factors.append(_factor_of_several(label, tree, data, unseen))
        else:
            factors.append(Factor.learn(label, tree, data, learnable, unseen, *map(counts.get, tallied)))
        check_width(width := width + factors[-1].width - 1)
    return factors


def _factor_of_several(label: str, tree: Node, data: Data, unseen: UnseenRule) -> Factor:
    """Return a function of several columns whose tallies do not say which values go together."""
    no_rows = {name: _none_of(data[name]) for name in tree.variables()}
    try:
        factor = Factor.learn(label, tree, no_rows, False, unseen)
    except DataError as error:
        refuse("A formula", {f"{label!r}, which learns from several columns,": NO_ROWS in str(error)})
        raise
    refuse("A formula", {f"the levels of {label!r}, which reads several columns,": factor.levels == []})
    return factor


def _none_of(values: Values) -> Values:
    return values._replace(codes=values.codes[:0]) if isinstance(values, CodedLabels) else values[:0]


def _marker_factor(label: str, marker: Node, data: Data, learnable: bool) -> Factor:
    """Return an association, or a function of one that is defined and continuous on the whole line."""
    association = marker.value
    if not marker.args:
        return Factor(label, Node("variable", value=label), association=association)
    sample = {association.label: data.get(association.label, np.zeros(0))}
    factor = replace(Factor.learn(label, marker.args[0], sample, learnable, "error"), association=association)
    if marker.args[0].op == "offset" or jumps(factor):
        raise DataError(
            f"The term {label!r} must be a continuous function of {association.label}, with a coefficient. "
            f"For a threshold, write maximum({association.label} - 2, 0), or a spline."
        )
    with np.errstate(all="ignore"):
        inner = factor.tree.evaluate({association.label: _WHOLE_LINE})
        undefined = np.isnan(inner).any() or np.isinf(inner[np.abs(_WHOLE_LINE) <= 1]).any()
    if undefined or getattr(factor.basis, "beyond", None) == "raise":
        raise DataError(
            f"The term {label!r} is not defined for every {association.label}, and a true value can be any "
            "number. Model the marker on another scale, as with Marker(..., transform='log'), or bound it, "
            f"as in log(maximum({association.label}, 0.1))."
        )
    return factor


def check_width(added: int) -> None:
    """Refuse a formula whose factors and interactions have added too many columns."""
    if added > MOST_TERMS:
        raise DataError(
            f"Categories, splines and interactions add more than {MOST_TERMS} columns to this model, which "
            "is the limit. Merge categories, or leave out interactions."
        )


def split_offsets(parsed: Formula, hazard: bool) -> tuple[list[Term], list[int]]:
    """Return the terms that have coefficients, and the factors that are offsets."""
    offsets = {f: e.label for f, e in enumerate(parsed.expressions) if e.tree.op == "offset"}
    for term in parsed.terms:
        if (found := [offsets[f] for f in term if f in offsets]) and (len(term) > 1 or not hazard):
            raise DataError(f"{found[0]!r} must be a term of its own, and in the formula of a hazard.")
    return [term for term in parsed.terms if not (term and term[0] in offsets)], list(offsets)
