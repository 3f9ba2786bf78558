"""The kernels' one kind of array: a view of a matrix, which owns no memory.

An element of a NumPy array takes numba some forty instructions to reach, for negative indices and counted
references. Compiling those would be most of a first fit. A view takes five. It is indexed like NumPy's, but
that no index is negative, and that a slice always keeps both dimensions.

With ``NUMBA_BOUNDSCHECK=1`` every access is checked.
"""

from __future__ import annotations

import operator
from typing import Any, Protocol

from llvmlite import ir
from numba import types
from numba.extending import (
    lower_builtin,
    make_attribute_wrapper,
    models,
    overload_attribute,
    register_model,
    type_callable,
)

from sksurvjm.numerics import instruction

_INTEGER = ir.IntType(64)
_FIELDS = ("lines", "columns", "line_step", "column_step")


class Matrix(Protocol):
    """What a kernel may do with a view."""

    lines: int
    columns: int

    @property
    def T(self) -> Matrix:
        """The transpose, as a view."""

    def __getitem__(self, index: Any) -> Any: ...
    def __setitem__(self, index: tuple[int, int], value: float) -> None: ...


class ViewType(types.Type):
    """numba's type for a `Matrix`."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"view({dtype})")


VIEW = ViewType(types.float64)


@register_model(ViewType)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: ViewType) -> None:
        members = [("data", types.CPointer(kind.dtype)), *((name, types.int64) for name in _FIELDS)]
        super().__init__(manager, kind, members)


make_attribute_wrapper(ViewType, "lines", "lines")
make_attribute_wrapper(ViewType, "columns", "columns")


def require(context: Any, builder: ir.IRBuilder, *pairs: tuple[ir.Value, ir.Value]) -> None:
    """Under bounds checks, raise an IndexError unless ``0 <= a < b`` for each pair."""
    if context.enable_boundscheck:
        for index, size in pairs:
            with builder.if_then(builder.icmp_unsigned(">=", index, size), likely=False):
                context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))


def address(context: Any, builder: ir.IRBuilder, view: ir.Value, i: ir.Value, j: ir.Value) -> ir.Value:
    """Return the address of an element."""
    if context.enable_boundscheck:
        require(context, builder, (i, builder.extract_value(view, 1)), (j, builder.extract_value(view, 2)))
    data, line_step, column_step = (builder.extract_value(view, k) for k in (0, 3, 4))
    return builder.gep(data, [builder.add(builder.mul(i, line_step), builder.mul(j, column_step))])


def _with(builder: ir.IRBuilder, view: ir.Value, *fields: ir.Value | None) -> ir.Value:
    for k, field in enumerate(fields):
        view = view if field is None else builder.insert_value(view, field, k)
    return view


def _parts(builder: ir.IRBuilder, kind: Any, index: ir.Value) -> list[tuple[types.Type, ir.Value]]:
    if hasattr(kind, "types"):
        return [(part, builder.extract_value(index, k)) for k, part in enumerate(kind.types)]
    return [(kind, index)]


def _is_element(index: Any) -> bool:
    return hasattr(index, "types") and all(isinstance(part, types.Integer) for part in index.types)


@type_callable(operator.getitem)
def _type_get(typing: Any) -> Any:
    return lambda view, index: (
        (view.dtype if _is_element(index) else view) if isinstance(view, ViewType) else None
    )


@type_callable(operator.setitem)
def _type_set(typing: Any) -> Any:
    return lambda view, index, value: (
        types.none if isinstance(view, ViewType) and _is_element(index) else None
    )


@lower_builtin(operator.getitem, ViewType, types.Any)
def _get(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    view, parts = arguments[0], _parts(builder, signature.args[1], arguments[1])
    if _is_element(signature.args[1]):
        return builder.load(address(context, builder, view, parts[0][1], parts[1][1]))
    data, sizes = builder.extract_value(view, 0), []
    for axis, (kind, index) in enumerate(parts):
        size = builder.extract_value(view, 1 + axis)
        if isinstance(kind, types.Integer):
            start, stop = index, builder.add(index, _INTEGER(1))
        else:
            start, stop = builder.extract_value(index, 0), builder.extract_value(index, 1)
            stop = builder.select(builder.icmp_signed("==", stop, _INTEGER(2**63 - 1)), size, stop)
        if context.enable_boundscheck:
            require(
                context,
                builder,
                *((a, builder.add(b, _INTEGER(1))) for a, b in [(start, stop), (stop, size)]),
            )
        data = builder.gep(data, [builder.mul(start, builder.extract_value(view, 3 + axis))])
        sizes.append(builder.sub(stop, start))
    return _with(builder, view, data, *sizes)


@lower_builtin(operator.setitem, ViewType, types.BaseTuple, types.Any)
def _set(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    (_, i), (_, j) = _parts(builder, signature.args[1], arguments[1])
    value = context.cast(builder, arguments[2], signature.args[2], signature.args[0].dtype)
    builder.store(value, address(context, builder, arguments[0], i, j))
    return context.get_dummy_value()


@instruction
def _transpose(typing: Any, view: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return _with(
            builder, arguments[0], None, *(builder.extract_value(arguments[0], k) for k in (2, 1, 4, 3))
        )

    return view(view), generate


@overload_attribute(ViewType, "T")
def _transposed(view: Any) -> Any:
    def get(view: Any) -> Any:
        return _transpose(view)

    return get


@instruction
def as_views(typing: Any, given: Any) -> Any:
    """Return a tuple of C-contiguous 2-D arrays as the same tuple of views."""
    kinds = [ViewType(kind.dtype) for kind in given]
    result = types.BaseTuple.from_types(kinds, getattr(given, "instance_class", None))

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        views = []
        for (kind, value), view in zip(_parts(builder, given, arguments[0]), kinds, strict=True):
            array = context.make_array(kind)(context, builder, value)
            lines, columns = (builder.extract_value(array.shape, k) for k in (0, 1))
            blank = context.get_value_type(view)(None)
            views.append(_with(builder, blank, array.data, lines, columns, columns, _INTEGER(1)))
        return context.make_tuple(builder, result, views)

    return (result(given), generate) if all((kind.ndim, kind.layout) == (2, "C") for kind in given) else None


@instruction
def fold(typing: Any, line: Any, lines: Any, columns: Any, width: Any) -> Any:
    """Return a view of one line as a matrix, whose lines begin `width` elements apart."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        view, lines, columns, width = arguments
        step = builder.extract_value(view, 4)
        if context.enable_boundscheck:
            room = builder.add(builder.extract_value(view, 2), _INTEGER(1))
            require(context, builder, (builder.mul(lines, width), room))
        return _with(builder, view, None, lines, columns, builder.mul(width, step))

    return line(line, types.int64, types.int64, types.int64), generate


@instruction
def keep_small(typing: Any) -> Any:
    """Ask that the calling function be neither unrolled nor inlined: its loops are too short to gain."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none(), generate
