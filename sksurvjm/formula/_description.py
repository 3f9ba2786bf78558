"""A design in JSON types, as a model file holds it, and the checks on one that is read."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from sksurvjm.cohort import Levels
from sksurvjm.formula._bases import BEYOND, MOST_DEGREE, MOST_DF, Basis, PolynomialBasis, SplineBasis
from sksurvjm.formula._coding import Product
from sksurvjm.formula._corners import jumps
from sksurvjm.formula._expressions import ASSOCIATIONS
from sksurvjm.formula._factor import MOST_LEVELS, Association, Factor, name_of
from sksurvjm.formula._labels import Level, as_level
from sksurvjm.formula._learn import SPREAD, Variable
from sksurvjm.formula._parse import MOST_CHARACTERS, MOST_CROSSED, MOST_TERMS
from sksurvjm.formula._tree import MOST_DEPTH, OPERATIONS, TIME, Node, number
from sksurvjm.numerics import Array

T = TypeVar("T")
_MOST_VARIABLES, _MOST_NESTING = 1_000_000, 10


def describe(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a design in JSON types."""
    return {
        "variables": [
            {"name": _name(name), "type": "number" if numeric else "label", "order": order and list(order)}
            for name, numeric, order in fields["variables"]
        ],
        "clock": fields["clock"],
        "factors": [_describe_factor(factor) for factor in fields["factors"]],
        "terms": [
            {"label": label, "product": [list(part) for part in parts]}
            for label, parts in zip(fields["terms"], fields["products"], strict=True)
        ],
        "offsets": list(fields["offsets"]),
        "event_times": list(fields["event_times"]),
        "strata": [_name(name) for name in fields["strata"]],
    }


def _name(name: Hashable) -> object:
    if isinstance(name, tuple):
        return [_name(part) for part in name]
    plain = name.item() if isinstance(name, np.number | np.bool_ | np.str_) else name
    if not _is_name(plain):
        raise ValueError(f"The name of the column {name!r} must be text or a number to be saved.")
    return plain


def _is_name(name: object) -> bool:
    return isinstance(name, str | int) or (isinstance(name, float) and bool(np.isfinite(name)))


def _read_name(name: object, depth: int = 0) -> Hashable:
    if isinstance(name, list) and depth < _MOST_NESTING:
        return tuple(_read_name(part, depth + 1) for part in name)
    _require(_is_name(name), "a column has no name")
    return name


def _describe_factor(factor: Factor) -> dict[str, Any]:
    common = {"label": factor.label, "type": "number", "expression": _describe_node(factor.tree)}
    if factor.association is not None:
        if factor.label == factor.association.label:
            return {"label": factor.label, "type": "association", **factor.association._asdict()}
        common["association"] = factor.association._asdict()
    if (own := factor.categories) is not None:
        fields = {"levels": [*own.labels], "shares": [*own.shares], "unseen": own.unseen}
        return {**common, "type": "categories", **fields}
    if factor.basis is None:
        return common
    fields = {name: np.asarray(value).tolist() for name, value in vars(factor.basis).items()}
    return {**common, "type": "spline" if isinstance(factor.basis, SplineBasis) else "polynomial", **fields}


def _describe_node(node: Node) -> dict[str, Any]:
    if node.op == "variable":
        return {"variable": _name(node.value)}
    if node.op == "number":  # JSON has no infinity
        return {"number": node.value if np.isfinite(node.value) else str(node.value)}
    if node.op == "text":
        return {"text": node.value}
    return {"op": node.op, "args": [_describe_node(arg) for arg in node.args]}


def read(description: object) -> dict[str, Any]:
    """Return the fields of a design."""
    try:
        return _DescriptionReader(description).design()
    except KeyError as error:
        raise ValueError(f"This is not the description of a formula: it lacks {error}.") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"This is not the description of a formula: {error}.") from None


def _require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(what)


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise ValueError(f"it has {type(value).__name__} in place of {kind.__name__}")
    return value


def _listed(value: object, most: int) -> list[Any]:
    items = _typed(value, list)
    _require(len(items) <= most, f"a list is longer than its limit of {most}")
    return items


def _numbers(value: object, most: int) -> Array:
    items = _listed(value, most)
    _require(all(type(item) in (int, float) for item in items), "a list of numbers holds something else")
    array = np.array(items, dtype=np.float64)
    _require(np.isfinite(array).all(), "a number is not finite")
    return array


def _levels(value: object) -> list[Level]:
    levels = _listed(value, MOST_LEVELS)
    plain = all(isinstance(level, str | int | float) and as_level(level) == level for level in levels)
    _require(plain and len(set(levels)) == len(levels), "levels are not distinct labels")
    return list(levels)


def _association(fields: dict[str, Any]) -> Association:
    _require(fields["kind"] in (*ASSOCIATIONS, "random_effects"), "an association is of an unknown kind")
    return Association(fields["kind"], _typed(fields["marker"], str))


class _DescriptionReader:
    def __init__(self, description: object) -> None:
        self.description = _typed(description, dict)
        self.clock = _typed(self.description["clock"], bool)
        self.variables = list(map(self.variable, _listed(self.description["variables"], _MOST_VARIABLES)))
        self.numeric = {name: numeric for name, numeric, _ in self.variables}
        _require(len(self.numeric) == len(self.variables), "a variable is listed twice")
        _require(not (self.clock and TIME in self.numeric), "time is both the clock and a column")
        self.numeric.update({TIME: True} if self.clock else {})
        self.nodes_left = MOST_CHARACTERS + len(self.variables)

    def design(self) -> dict[str, Any]:
        most = MOST_TERMS + len(self.variables)
        factors = [self.factor(_typed(each, dict)) for each in _listed(self.description["factors"], most)]
        _require(sum(factor.width - 1 for factor in factors) <= MOST_TERMS, "its factors are too wide")
        terms = [_typed(term, dict) for term in _listed(self.description["terms"], MOST_TERMS + len(factors))]
        products = [self.product(term["product"], factors) for term in terms]
        offsets = [self.product([[f, 0]], factors)[0][0] for f in _listed(self.description["offsets"], most)]
        for factor in (factors[f] for f in offsets):
            plain = factor.levels is None and factor.basis is None and factor.association is None
            _require(plain and not (self.clock and TIME in factor.variables), "an offset is not a number")
        strata = _listed(self.description["strata"], _MOST_VARIABLES)
        times = _numbers(self.description["event_times"], len(SPREAD))
        _require(len(times) in (0, len(SPREAD)), "the quantiles of the event times are incomplete")
        return {
            "terms": [_typed(term["label"], str) for term in terms],
            "variables": self.variables,
            "factors": factors,
            "products": products,
            "offsets": offsets,
            "clock": self.clock,
            "event_times": times.tolist(),
            "strata": [_read_name(name) for name in strata],
        }

    def variable(self, variable: object) -> Variable:
        fields = _typed(variable, dict)
        name, kind, order = _read_name(fields["name"]), fields["type"], fields["order"]
        _require(kind in ("number", "label"), "a variable is of an unknown type")
        return Variable(name, kind == "number", None if order is None else _levels(order))

    def product(self, parts: object, factors: list[Factor]) -> Product:
        pairs = tuple((_typed(f, int), _typed(j, int)) for f, j in _listed(parts, MOST_CROSSED))
        exist = all(0 <= f < len(factors) and 0 <= j < factors[f].width for f, j in pairs)
        _require(exist, "a term multiplies a column that does not exist")
        return pairs

    def factor(self, fields: dict[str, Any]) -> Factor:
        label, kind = _typed(fields["label"], str), fields["type"]
        if kind == "association":
            association = _association(fields)
            return Factor(label, Node("variable", value=association.label), association=association)
        if "association" in fields:
            association = _association(_typed(fields["association"], dict))
            self.numeric[association.label] = True
            factor = self.factor({key: value for key, value in fields.items() if key != "association"})
            del self.numeric[association.label]
            _require(
                factor.variables == {association.label} and not jumps(factor),
                "a marker's function is not one",
            )
            return replace(factor, association=association)
        tree = self.node(fields["expression"], 0)
        names = tree.variables()
        _require(names and not (self.clock and TIME in names and len(names) > 1), "a factor cannot be split")
        if kind == "categories":
            levels, shares = _levels(fields["levels"]), _numbers(fields["shares"], MOST_LEVELS)
            _require(len(shares) == len(levels) and ((shares >= 0) & (shares <= 1)).all(), "shares are wrong")
            own = Levels([name_of(label, tree)], list(levels), shares.tolist(), fields.get("unseen", "error"))
            return Factor(label, tree, categories=own)
        _require(tree.op != "variable" or self.numeric[tree.value], "a label is used as a number")
        return Factor(label, tree, None if kind == "number" else self.basis(kind, fields))

    def basis(self, kind: object, fields: dict[str, Any]) -> Basis:
        if kind == "polynomial":
            alpha, beta, scale = (_numbers(fields[name], MOST_DEGREE) for name in ("alpha", "beta", "scale"))
            _require(0 < len(alpha) == len(beta) == len(scale) and scale.all(), "a polynomial is incomplete")
            return PolynomialBasis(alpha, beta, scale)
        _require(kind == "spline", "a factor is of an unknown type")
        most = MOST_DF + 2 * MOST_DEGREE + 2
        knots, degree = _numbers(fields["knots"], most), _typed(fields["degree"], int)
        rows = [_numbers(row, most) for row in _listed(fields["coefficients"], most)]
        # SciPy's compiled code trusts these shapes.
        _require(0 <= degree <= MOST_DEGREE and degree < len(rows), "a spline's degree is out of range")
        _require(len(knots) == len(rows) + degree + 1, "a spline's knots do not match its coefficients")
        rising = (np.diff(knots) >= 0).all() and (np.diff(knots[degree : len(rows) + 1]) > 0).all()
        _require(rising, "a spline's knots are out of order")
        _require(len({len(row) for row in rows}) == 1 and len(rows[0]), "a spline's coefficients are ragged")
        _require(fields["beyond"] in BEYOND, "a spline has no rule beyond its range")
        return SplineBasis(knots, degree, np.array(rows), fields["beyond"])

    def node(self, node: object, depth: int) -> Node:
        self.nodes_left -= 1
        _require(depth <= 2 * MOST_DEPTH and self.nodes_left >= 0, "its expressions are too large")
        fields = _typed(node, dict)
        if "variable" in fields:
            name = _read_name(fields["variable"])
            _require(name in self.numeric, "an expression reads an unlisted variable")
            return Node("variable", value=name)
        if "number" in fields:
            return number(fields["number"])
        if "text" in fields:
            return Node("text", value=_typed(fields["text"], str))
        op, args = fields["op"], tuple(self.node(arg, depth + 1) for arg in _typed(fields["args"], list))
        if op == "isin":
            _require(args and all(arg.op in ("number", "text") for arg in args[1:]), "isin needs constants")
        else:
            _require(op in OPERATIONS and len(args) == OPERATIONS[op][1], "an operation is not allowed")
        return Node(op, args)
