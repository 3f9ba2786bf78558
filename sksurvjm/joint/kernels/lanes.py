"""Eight numbers at a time, in vector registers.

The kernels' loops are a few dozen elements long. Left to the compiler, each would spend more on its checks
and its remainder than on arithmetic. Lanes take ``+ - * /``, with each other and with plain numbers.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from sksurvjm.joint.kernels.views import VIEW, address, require
from sksurvjm.numerics import instruction

WIDTH = 8
_FLOATS, _INTEGERS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(64), WIDTH)
# Added to a number, this leaves its nearest whole number in the last bits, with the bias of an exponent.
_ROUNDER = 1.5 * 2**52 + 1023


class _LanesType(types.Type):
    pass


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, _FLOATS)


_LANES = _LanesType("lanes")


def _spread(context: Any, builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> ir.Value:
    if kind == _LANES:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _lanewise(build: Callable[..., ir.Value], *kinds: types.Type) -> tuple[Any, Any]:
    """Return the signature and the generator of an operation whose plain numbers fill every lane."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        pairs = zip(signature.args, arguments, strict=True)
        return build(builder, *(_spread(context, builder, *pair) for pair in pairs))

    return _LANES(*(kind if kind == _LANES else types.float64 for kind in kinds)), generate


def _define_arithmetic(name: str, *functions: Callable[..., Any]) -> None:
    generate = _lanewise(lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"]))[1]
    for function in functions:
        type_callable(function)(lambda typing: lambda a, b: _LANES if _LANES in (a, b) else None)
        for kinds in [(_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)]:
            lower_builtin(function, *kinds)(generate)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul)
_define_arithmetic("fdiv", operator.truediv)


def _lanes_at(context: Any, builder: ir.IRBuilder, view: ir.Value, i: ir.Value, j: ir.Value) -> ir.Value:
    if context.enable_boundscheck:
        # The lanes may overhang the last column, into the padding of the line.
        line_step, column_step = builder.extract_value(view, 3), builder.extract_value(view, 4)
        require(context, builder, (builder.add(j, j.type(WIDTH - 1)), line_step), (column_step, j.type(2)))
    return builder.bitcast(address(context, builder, view, i, j), _FLOATS.as_pointer())


@instruction
def load(typing: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Return ``matrix[i, j : j + WIDTH]``, from a matrix whose lines are contiguous and padded."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.load(_lanes_at(context, builder, *arguments), align=8)

    return _LANES(VIEW, types.int64, types.int64), generate


@instruction
def store(typing: Any, matrix: Any, i: Any, j: Any, lanes: Any) -> Any:
    """Set ``matrix[i, j : j + WIDTH]`` to lanes, or to one number."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        value = _spread(context, builder, signature.args[3], arguments[3])
        builder.store(value, _lanes_at(context, builder, *arguments[:3]), align=8)

    return types.void(VIEW, types.int64, types.int64, lanes), generate


@instruction
def filled(typing: Any, number: Any) -> Any:
    """Return a number in every lane."""
    return _lanewise(lambda builder, lanes: lanes, number)


@instruction
def if_less(typing: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """Return ``yes if a < b else no``, lane by lane."""
    return _lanewise(_if_less, a, b, yes, no)


@instruction
def exp(typing: Any, x: Any) -> Any:
    """Return ``exp(x)`` to about 1e-14. It saturates at ``exp(+-700)``."""
    return _lanewise(_exp, x)


@instruction
def log(typing: Any, x: Any) -> Any:
    """Return the logarithm of a positive, finite `x`, to about 1e-15."""
    return _lanewise(_log, x)


def _if_less(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", a, b), yes, no)


def _times_plus(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _plus(builder: ir.IRBuilder, a: ir.Value, number: float) -> ir.Value:
    # A flag of its own keeps numba from allowing the reordering that would undo a rounding.
    return builder.fadd(a, _FLOATS(number), flags=["contract"])


def _polynomial(builder: ir.IRBuilder, x: ir.Value, coefficients: list[float]) -> ir.Value:
    return reduce(lambda total, c: _times_plus(builder, total, x, c), map(_FLOATS, coefficients[::-1]))


def _exp(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Multiply a power of two, written into the bits of an exponent, by a Taylor polynomial."""
    x = _if_less(builder, x, _FLOATS(-700.0), _FLOATS(-700.0), x)
    x = _if_less(builder, _FLOATS(700.0), x, _FLOATS(700.0), x)
    rounded = _times_plus(builder, x, _FLOATS(1 / math.log(2)), _FLOATS(_ROUNDER))
    left = _times_plus(builder, _plus(builder, rounded, -_ROUNDER), _FLOATS(-math.log(2)), x)
    square, terms = builder.fmul(left, left), [1 / math.factorial(k) for k in range(12)]
    # Two half-length chains keep more of the processor busy than one.
    even, odd = (_polynomial(builder, square, terms[k::2]) for k in (0, 1))
    power = builder.bitcast(builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS(52)), _FLOATS)
    return builder.fmul(_times_plus(builder, odd, left, even), power)


def _log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """Take out the nearest power of two, and sum the series of ``2 atanh((m - 1) / (m + 1))``."""
    bits = builder.bitcast(x, _INTEGERS)
    biased = builder.lshr(builder.add(bits, _INTEGERS(round((2 - math.sqrt(2)) * 2**52))), _INTEGERS(52))
    whole = builder.shl(builder.sub(biased, _INTEGERS(1023)), _INTEGERS(52))
    left = builder.bitcast(builder.sub(bits, whole), _FLOATS)
    power = _plus(
        builder, builder.bitcast(builder.or_(biased, _INTEGERS(1075 << 52)), _FLOATS), -(2.0**52) - 1023
    )
    ratio = builder.fdiv(_plus(builder, left, -1.0), _plus(builder, left, 1.0))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / k for k in range(1, 19, 2)])
    return _times_plus(builder, power, _FLOATS(math.log(2)), builder.fmul(ratio, series))
