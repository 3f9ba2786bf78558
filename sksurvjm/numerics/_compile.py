"""The one way kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function of plain arrays on first use, cached on disk and free of the GIL.

    Sums may be reordered and fused, which lets loops run in vector form. NaN and infinity keep their
    meaning, because the optimiser relies on them to reject a step.
    """
    options = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    return cast(Function, options(function))
