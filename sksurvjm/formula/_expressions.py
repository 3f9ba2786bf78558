"""One factor of a formula: Python's syntax tree, checked and rewritten as the few nodes that we evaluate."""

import ast
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sksurvjm.exceptions import DataError
from sksurvjm.formula._bases import BASES, SCALES
from sksurvjm.formula._tree import MOST_DEPTH, OPERATIONS, Node, as_numbers, number

ASSOCIATIONS = ("value", "slope", "area", "variability")
# These make a factor of their own kind, so cannot stand inside arithmetic.
_OUTERMOST = ("C", "offset", *BASES)
_WITHOUT_PREFIX = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "minimum", "maximum")
_CONSTANTS = {"np.pi": np.pi, "np.e": np.e, "np.inf": np.inf}
_LOGICAL = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    **dict.fromkeys([ast.BitAnd, ast.And], "logical_and"),
    **dict.fromkeys([ast.BitOr, ast.Or], "logical_or"),
    **dict.fromkeys([ast.Invert, ast.Not], "logical_not"),
}
# Python's & and | bind more tightly than a comparison, so that it reads a > 2 | b as a > (2 | b). Its words
# for them bind as R's symbols do.
_AS_WORDS = {"&": "and", "|": "or", "!": "not"}
_FROM_R = {
    "strata": "name the strata in the model's strata=",
    **dict.fromkeys(["cluster", "frailty"], "name the clusters in FrailtyPHRegressor's cluster="),
    **dict.fromkeys(["factor", "as.factor"], "a column of categories is written C(x)"),
    **dict.fromkeys(["rcs", "pspline"], "a natural cubic spline is written ns(x, 3)"),
    "tt": "an effect that changes with time is written x:log(time)",
}
_OFFERED = (
    f"Formulas offer I, {', '.join((*_WITHOUT_PREFIX, *SCALES, *BASES))}, C, offset, and NumPy's ufuncs, "
    "where, clip and isin, as np.*. Nothing that depends on the other rows is allowed, because a prediction "
    "would depend on the rest of the batch: use center(), scale() or a fixed number"
)


class Name(NamedTuple):
    """A name in a formula; one in backticks is a column's, whatever it says."""

    text: str
    quoted: bool


class Expression(NamedTuple):
    """A factor of a formula: its text, tidied; its tree; and its text as it can be read again."""

    label: str
    tree: Node
    source: str = ""


def read_expression(tokens: Sequence[str], names: Mapping[str, Name]) -> Expression:
    """Return a factor, from tokens in which every name has been replaced by its key in `names`.

    Python parses them and nothing runs it. No name of a user's reaches that parser, so none can be
    taken for a keyword or for code.
    """
    try:
        syntax = ast.parse(" ".join(_AS_WORDS.get(token, token) for token in tokens), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError("a function's arguments are not valid arithmetic") from None
    _check_depth(syntax)
    if not {"and", "or"} & set(tokens):
        _check_depth(syntax := _WithSymbols().visit(syntax))
    columns = set()
    for node in ast.walk(syntax):
        if isinstance(node, ast.Name):
            name = names.get(node.id, Name(node.id, quoted=True))
            node.id = name.text
            if name.quoted:
                columns.add(node)
    label = ast.unparse(syntax)
    try:
        return Expression(label, _SyntaxReader(columns).node(syntax, outermost=True))
    except (ValueError, OverflowError, TypeError) as error:
        raise DataError(f"The formula's term {label!r} cannot be computed: {error}.") from None


def _check_depth(syntax: ast.AST) -> None:
    level = [syntax]
    for _ in range(MOST_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ValueError(f"its arithmetic is nested more than {MOST_DEPTH} deep")


class _WithSymbols(ast.NodeTransformer):
    """Puts & and | back, so that a term's label shows them with the brackets that they were read with."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        symbol = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda left, right: ast.BinOp(left, symbol, right), map(self.visit, node.values))


class _SyntaxReader(NamedTuple):
    """Turns Python's syntax tree into nodes; the `quoted` names are columns, whatever they say."""

    quoted: set[ast.Name]

    def node(self, syntax: ast.expr, outermost: bool = False) -> Node:
        match syntax:
            case ast.Name(id=name) if name in _CONSTANTS and syntax not in self.quoted:
                return number(_CONSTANTS[name])
            case ast.Name(id=name):
                return Node("variable", value=name)
            case ast.Constant(value=str(text)):
                return Node("text", value=text.strip())
            case ast.Constant(value=int(value) | float(value)):
                return number(value)
            case ast.BinOp(op=ast.BitXor()):
                raise ValueError("in arithmetic, a power is written x**2")
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return Node(_OPERATORS[type(op)], (self.node(left), self.node(right)))
            case ast.UnaryOp(op, operand):
                return Node(_OPERATORS[type(op)], (self.node(operand),))
            case ast.BoolOp(op, [left, right]):
                return Node(_OPERATORS[type(op)], (self.node(left), self.node(right)))
            case ast.Compare(ast.UnaryOp(ast.Invert())):
                raise ValueError("put brackets around a comparison that ~ negates, as in ~(a > 2)")
            case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return Node(_OPERATORS[type(op)], (self.node(left), self.node(right)))
            case ast.Compare(left, [ast.In()], [options]):
                return self.among(left, options)
            case ast.Compare(ops=[_, _, *_]) | ast.BoolOp():
                raise ValueError("join comparisons as in (a < x) & (x < b)")
            case ast.Call(ast.Name(id=name) as function, args, keywords) if function not in self.quoted:
                return self.call(name, args, keywords, outermost)
        raise ValueError(f"{ast.unparse(syntax)} is not arithmetic. {_OFFERED}")

    def call(self, name: str, args: list[ast.expr], keywords: list[ast.keyword], outermost: bool) -> Node:
        if name in _FROM_R:
            raise ValueError(_FROM_R[name])
        if name in _OUTERMOST and not outermost:
            raise ValueError(f"{name}() cannot stand inside arithmetic; multiply it by others as in a:b")
        if name in ("C", *BASES, *SCALES) and args:
            options = {str(keyword.arg): self.constant(keyword.value) for keyword in keywords}
            return Node(name, (self.node(args[0]),), ([self.constant(arg) for arg in args[1:]], options))
        op, size = _operation(name)
        if keywords or len(args) != size:
            raise ValueError(f"{name}() takes {size} argument{'s' * (size > 1)} and no keywords")
        if op in ASSOCIATIONS:
            return Node(op, value=ast.unparse(args[0]))
        if op == "isin":
            return self.among(*args)
        return self.node(args[0], outermost) if op == "I" else Node(op, tuple(map(self.node, args)))

    def among(self, values: ast.expr, options: ast.expr) -> Node:
        if not isinstance(constants := self.constant(options), list):
            raise ValueError("the values to look for must be a list, such as ['a', 'b']")
        leaves = (Node("text", value=v.strip()) if isinstance(v, str) else number(v) for v in constants)
        return Node("isin", (self.node(values), *leaves))

    def constant(self, syntax: ast.expr) -> Any:
        """Return an option of a transform: a number, text, None, or a list of those."""
        match syntax:
            case ast.Constant(value=str() | int() | float() | None as value):
                return value
            case ast.List(items) | ast.Tuple(items):
                return [self.constant(item) for item in items]
            case ast.Call(ast.Name("np.array" | "contr.treatment"), [value], []):
                return self.constant(value)
            case ast.Call(ast.Name("contr.treatment"), [], [ast.keyword("base", value)]):
                return self.constant(value)
        tree = self.node(syntax)
        if tree.variables() or any(node.op in (*SCALES, *ASSOCIATIONS) for node in tree.walk()):
            raise ValueError(f"{ast.unparse(syntax)} must be a constant")
        return float(as_numbers(tree.evaluate({})))


def _operation(name: str) -> tuple[str, int]:
    """Return the operation that a function's name stands for, and its number of arguments."""
    if name in ("I", *_OUTERMOST, *SCALES, *ASSOCIATIONS):
        return name, 1
    if name == "np.isin":
        return "isin", 2
    if name in _WITHOUT_PREFIX or name.startswith("np."):
        bare = name.removeprefix("np.")
        op = "rint" if bare == "round" else getattr(vars(np).get(bare), "__name__", "")
        if op in OPERATIONS:
            return _LOGICAL.get(op, op), OPERATIONS[op][1]
    raise ValueError(f"it calls {name}(). {_OFFERED}")
