"""Four numbers in one vector register.

The kernels' loops are a few dozen elements long. Left to the compiler, each would spend more on its checks
and its remainder than on arithmetic. These operations take C-contiguous matrices, and check no bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from sksurvjm.numerics import instruction

_VECTOR = ir.VectorType(ir.DoubleType(), 4)
_LANES = ir.VectorType(ir.IntType(32), 4)


class _Quad(types.Type):
    pass


@register_model(_Quad)
class _QuadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_QUAD = _Quad("quad")


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the address of ``matrix[i, j]``, given those three as the first arguments."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    line = builder.mul(arguments[1], builder.extract_value(matrix.shape, 1))
    return builder.gep(matrix.data, [builder.add(line, arguments[2])], inbounds=True)


def _first(builder: Any, value: Any) -> Any:
    return builder.insert_element(_VECTOR(None), value, _LANES.element(0))


def _is_matrix(kind: Any) -> bool:
    return (kind.dtype, kind.ndim, kind.layout) == (types.float64, 2, "C")


@instruction
def load(typing: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Return ``matrix[i, j : j + 4]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return (_QUAD(matrix, types.intp, types.intp), generate) if _is_matrix(matrix) else None


@instruction
def repeat(typing: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Return ``matrix[i, j]`` four times."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _first(builder, builder.load(_element(context, builder, signature, arguments)))
        return builder.shuffle_vector(first, first, _LANES(None))

    return (_QUAD(matrix, types.intp, types.intp), generate) if _is_matrix(matrix) else None


@instruction
def single(typing: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Return ``matrix[i, j]`` and three zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _first(builder, builder.load(_element(context, builder, signature, arguments)))

    return (_QUAD(matrix, types.intp, types.intp), generate) if _is_matrix(matrix) else None


@instruction
def store(typing: Any, matrix: Any, i: Any, j: Any, quad: Any) -> Any:
    """Set ``matrix[i, j : j + 4]``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element(context, builder, signature, arguments)
        builder.store(arguments[3], builder.bitcast(address, _VECTOR.as_pointer()), align=8)

    return (types.void(matrix, types.intp, types.intp, quad), generate) if _is_matrix(matrix) else None


@instruction
def zero(typing: Any) -> Any:
    """Return four zeros."""
    return _QUAD(), lambda *_: _VECTOR(None)


@instruction
def add_times(typing: Any, start: Any, x: Any, y: Any) -> Any:
    """Return ``start + x * y``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(
            arguments[0], builder.fmul(*arguments[1:], flags=["contract"]), flags=["contract"]
        )

    return _QUAD(start, x, y), generate


@instruction
def total(typing: Any, quad: Any) -> Any:
    """Return the sum of the four numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = builder.fadd(
            arguments[0], builder.shuffle_vector(arguments[0], arguments[0], _LANES([2, 3, 0, 1]))
        )
        return builder.fadd(*(builder.extract_element(halves, _LANES.element(k)) for k in (0, 1)))

    return types.float64(quad), generate
