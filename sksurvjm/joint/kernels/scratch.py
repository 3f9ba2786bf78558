"""The kernels' temporary arrays, cut one after another from a single buffer.

One integral needs some fifty small arrays. Allocating them and counting their references would take a third
of its time. ``scratch[0]`` is the position of the first free element: a kernel sets it back to release
everything that was cut since, so no such array may outlive the kernel's step.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from sksurvjm.numerics import Array, array_routine, instruction, routine

Result = TypeVar("Result")
_FIRST_SIZE, _GROWTH = 2**19, 4


class ScratchFull(Exception):
    """The buffer is too small."""


def with_scratch(run: Callable[[Array], Result]) -> Result:
    """Return ``run(scratch)``, starting it again with a larger buffer until one is enough."""
    size = _FIRST_SIZE
    while True:
        try:
            return run(np.empty(size))
        except ScratchFull:
            size *= _GROWTH


@instruction
def _address(typing: Any, array: Any, position: Any) -> tuple[Any, Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, arguments[0]).data, arguments[1:])

    return numba.types.CPointer(array.dtype)(array, position), generate


@routine
def _reserve(scratch: Array, count: int) -> Any:
    start = int(scratch[0])
    if start + count > len(scratch):
        raise ScratchFull
    scratch[0] = start + count
    return _address(scratch, start)


@array_routine
def empty(scratch: Array, lines: int, columns: int) -> Array:
    """Return a matrix whose elements are not set."""
    return numba.carray(_reserve(scratch, lines * columns), (lines, columns))


@array_routine
def zeros(scratch: Array, lines: int, columns: int) -> Array:
    """Return a matrix of zeros."""
    address = _reserve(scratch, lines * columns)
    for k in range(lines * columns):
        address[k] = 0.0
    return numba.carray(address, (lines, columns))


@array_routine
def flat(matrix: Array) -> Array:
    """Return a view of a matrix as a vector."""
    return numba.carray(_address(matrix, 0), (matrix.size,))
