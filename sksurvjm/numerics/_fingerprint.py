"""A digest of everything that goes into a kernel's machine code."""

import dis
import hashlib
import inspect
from collections.abc import Callable, Iterator
from enum import Enum
from types import CodeType, FunctionType, ModuleType
from typing import get_args, get_origin

import numpy as np


def fingerprint(function: Callable[..., object], options: object = None) -> tuple[str, set[object]]:
    """Return a digest of a function, all that it reaches, and `options`; and the functions and classes.

    It reads the code in memory, since the file may have changed after the import. Comments, docstrings and
    line numbers do not count, and neither does code outside the function's own top-level package.
    """
    package, digest = function.__module__.partition(".")[0], hashlib.sha256()
    seen: set[object] = set()

    def visit(item: object) -> None:
        item = inspect.unwrap(item) if callable(item) else item
        if isinstance(item, np.ndarray):
            digest.update(repr((item.dtype, item.shape)).encode() + item.tobytes())
        elif isinstance(item, tuple | list):
            digest.update(b"(%d" % len(item))
            for element in item:
                visit(element)
        elif isinstance(item, set | frozenset):
            visit(sorted(item, key=repr))
        elif isinstance(item, dict):
            visit(list(item.items()))
        elif isinstance(
            item, int | float | complex | str | bytes | np.generic | np.dtype | slice | Enum | None
        ):
            digest.update(repr(item).encode())
        elif arguments := get_args(item):
            visit([get_origin(item), arguments])
        elif isinstance(item, FunctionType | type):
            digest.update(item.__qualname__.encode())
            if item.__module__.partition(".")[0] == package and item not in seen:
                seen.add(item)
                visit(_class_parts(item) if isinstance(item, type) else _function_parts(item))

    visit([function, options])
    return digest.hexdigest()[:16], seen


def _class_parts(kind: type) -> list[object]:
    """Return a class's methods and fields, whose order decides what a kernel reads from a named tuple."""
    methods = [member for member in vars(kind).values() if isinstance(member, FunctionType)]
    return [inspect.get_annotations(kind), methods]


def _function_parts(function: FunctionType) -> list[object]:
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    names = function.__globals__
    # Annotations that are kept as text name the classes of the arguments all the same.
    hints = [names.get(hint) if isinstance(hint, str) else hint for hint in function.__annotations__.values()]
    parts: list[object] = [
        function.__defaults__,
        enclosed,
        hints,
        list(_operations(function.__code__, names)),
    ]
    if hasattr(function, "extends_numba"):
        # Its module defines types and their operators, which a kernel uses without naming them.
        parts += [item for item in names.values() if getattr(item, "__module__", "") == function.__module__]
    return parts


def _operations(code: CodeType, names: dict[str, object]) -> Iterator[object]:
    """Yield each operation and its operand, with a global name replaced by what it stands for."""
    operand = None
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            operand = names.get(step.argval, step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(operand, ModuleType):
            operand = step.argval, getattr(operand, step.argval, None)
        elif isinstance(step.argval, CodeType):
            operand = list(_operations(step.argval, names))
        else:
            operand = step.argval
        yield step.opname, operand
