"""The one way kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_MATHS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "no_cfunc_wrapper": True, **_MATHS}


def kernel(function: Function) -> Function:
    """Compile a function of plain arrays on first use, cached on disk and free of the GIL.

    Sums may be reordered and fused, which lets loops run in vector form. NaN and infinity keep their
    meaning, because the optimiser relies on them to reject a step.
    """
    return _compile(function, _nrt=True)


def scratch_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, and so need not count references to its arrays."""
    return _compile(function, _nrt=False)


def routine(function: Function) -> Function:
    """Compile a function that only scratch kernels call, which needs no entry point for Python."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True)


def array_routine(function: Function) -> Function:
    """Compile a routine that returns one array, which numba allows only where references are counted."""
    return cast(Function, register_jitable(_nrt=True, **_MATHS)(function))


def instruction(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make an operation for kernels from a function of types that returns a signature and its generator."""
    return cast(Callable[..., Any], intrinsic(function))


def _compile(function: Function, **options: Any) -> Function:
    return cast(Function, numba.njit(**_OPTIONS, **options)(function))
