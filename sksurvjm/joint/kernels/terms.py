"""How a kernel calls a shape, whose code it does not hold."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from sksurvjm.joint.kernels.views import VIEW, Matrix
from sksurvjm.numerics import instruction


class Term(NamedTuple):
    """What a shape reads and writes; all but `data` have a column for each node."""

    x: Matrix
    data: Matrix
    total: Matrix
    slope: Matrix
    curvature: Matrix
    # For rows that do not simply add up. Folded to (leading rows, rows), this and its transpose complete the
    # diagonal `curvature` to the Hessian. It has no lines if the rows add up.
    cross: Matrix
    work: Matrix  # six lines for each row


# The arguments are a term, a number whose meaning is the shape's own, and whether the curvature must be the
# true one. If not, it must never be positive, and `cross` is not read.
Evaluate = Callable[[Term, int, bool], None]
SIGNATURE = types.void(types.NamedUniTuple(VIEW, len(Term._fields), Term), types.int64, types.boolean)


@instruction
def call_shape(typing: Any, address: Any, term: Any, option: Any, exact: Any) -> Any:
    """Call the shape at an address."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        kind = ir.FunctionType(context.get_value_type(types.none), [given.type for given in arguments[1:]])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.void(types.int64, *SIGNATURE.args), generate
