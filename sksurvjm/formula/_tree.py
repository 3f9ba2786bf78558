"""The tree of one expression, the operations that it may hold, and its value on some rows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from sksurvjm.formula._labels import CodedLabels, choose, compare, is_among
from sksurvjm.numerics import Array

TIME = "time"
MOST_DEPTH = 100
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
# Each works row by row, so no value depends on the rest of the batch, and none can grow the data.
OPERATIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{
        function.__name__: (function, function.nin)
        for function in vars(np).values()
        if isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None
    },
    "where": (np.where, 3),
    "clip": (np.clip, 3),
}

Values = Array | CodedLabels


@dataclass(frozen=True)
class Node:
    """An operation on other nodes, or a leaf.

    Attributes
    ----------
    op : str
        ``"variable"``, ``"number"`` or ``"text"`` for a leaf; ``"isin"`` or a key of `OPERATIONS`; or, before
        it has learned from the data, the name of a transform.
    args : tuple of Node
    value
        A leaf's name or constant, or the options of a transform.
    """

    op: str
    args: tuple[Node, ...] = ()
    value: Any = None

    def walk(self) -> Iterator[Node]:
        """Yield this node and all below it."""
        yield self
        for arg in self.args:
            yield from arg.walk()

    def variables(self) -> list[Hashable]:
        """Return the names that it reads, in order."""
        return list(dict.fromkeys(node.value for node in self.walk() if node.op == "variable"))

    def swapped(self, swaps: Mapping[Node, Node]) -> Node:
        """Return it with some nodes in place of others."""
        if self in swaps:
            return swaps[self]
        return Node(self.op, tuple(arg.swapped(swaps) for arg in self.args), self.value)

    def __hash__(self) -> int:
        # The options of a transform are lists, which have no hash.
        return hash((self.op, None if self.args else self.value))

    def core(self) -> Node:
        """Return it without any shift or change of unit."""
        varying = [arg for arg in self.args if arg.variables()]
        linear = self.op in ("add", "subtract", "multiply", "negative", "positive")
        if len(varying) == 1 and (linear or (self.op == "divide" and varying[0] is self.args[0])):
            return varying[0].core()
        return self

    @property
    def is_test(self) -> bool:
        """Whether its value is true or false."""
        return self.op in (*COMPARISONS, "isin") or self.op.startswith("logical_")

    def evaluate(self, data: Mapping[Hashable, Values]) -> Any:
        """Return its value on each row, or one value if it reads no variable."""
        if self.op == "variable":
            return data[self.value]
        if self.op == "number":
            return np.float64(self.value)
        if self.op == "text":
            return CodedLabels(np.zeros((), dtype=np.intp), [self.value])
        args = [arg.evaluate(data) for arg in self.args]
        if self.op == "isin":
            return is_among(args[0], args[1:])
        if any(isinstance(arg, CodedLabels) for arg in args):
            if self.op in COMPARISONS:
                return compare(self.op, *args)
            if self.op == "where" and not isinstance(args[0], CodedLabels):
                return choose(*args)
        with np.errstate(all="ignore"):
            numbers = [as_numbers(arg) for arg in args]
            result = OPERATIONS[self.op][0](*numbers)
        if self.is_test or self.op == "where":
            result = _undefined_stays(self.op, numbers, result)
        return result


def _undefined_stays(op: str, args: list[Array], result: Any) -> Any:
    """Return NaN where a condition depends on an undefined value, as in log(x) > 1 for a negative x.

    NumPy would call the condition false. As in R, false and anything is false, and true or anything is true.
    """
    unknown = reduce(np.logical_or, map(np.isnan, args[:1] if op == "where" else args))
    if op in ("logical_and", "logical_or"):
        settles = (arg == 0 if op == "logical_and" else np.abs(arg) > 0 for arg in args)
        unknown = unknown & ~reduce(np.logical_or, settles)
    return np.where(unknown, np.nan, result) if unknown.any() else result


def as_numbers(values: Values) -> Array:
    """Return values as floats, in which a huge power is infinite and costs nothing."""
    if isinstance(values, CodedLabels):
        raise ValueError("arithmetic needs numeric columns")
    return np.asarray(values, dtype=np.float64)


def number(value: float) -> Node:
    """Return a constant."""
    return Node("number", value=float(value))
