"""The one way kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "cache": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile a function of plain arrays on first use, cached on disk and free of the GIL.

    Sums may be reordered and fused, which lets loops run in vector form. NaN and infinity keep their
    meaning, because the optimiser relies on them to reject a step.
    """
    return cast(Function, numba.njit(**_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Compile a function that only kernels call; with no entry point for Python, it compiles sooner."""
    options: dict[str, Any] = {"no_cpython_wrapper": True}
    return cast(Function, numba.njit(**_OPTIONS, **options)(function))
