"""The one way kernels are compiled."""

import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from threading import Lock
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import intrinsic, overload, register_jitable

from sksurvjm.numerics._fingerprint import fingerprint

Function = TypeVar("Function", bound=Callable[..., Any])

_MATHS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_lock = Lock()
_unused: set[Callable[..., Any]] = set()
_uncached: set[Callable[..., Any]] = set()


def kernel(function: Function) -> Function:
    """Compile a function of plain arrays on first use, cached on disk and free of the GIL.

    Sums may be reordered and fused, which lets loops run in vector form. NaN and infinity keep their
    meaning, because the optimiser relies on them to reject a step. One kernel may call another.
    """
    return _kernel(function, _nrt=True)


def scratch_kernel(function: Function) -> Function:
    """Compile a kernel that allocates nothing, and so need not count references to its arrays."""
    return _kernel(function, _nrt=False)


def routine(function: Function) -> Function:
    """Compile a function that only scratch kernels call, which needs no entry point for Python."""
    return cast(Function, register_jitable(_nrt=False, no_cfunc_wrapper=True, **_MATHS)(function))


def callback(function: Callable[..., Any], signature: Any) -> Callable[[], int]:
    """Return what compiles a routine by itself and gives its address, at which any kernel can call it."""
    options: dict[str, Any] = {"_nrt": False, **_MATHS}
    compiled = _lazily(partial(numba.cfunc, signature, **options), function)
    return lambda: int(compiled().address)


def instruction(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make an operation for kernels from a function of types that returns a signature and its generator."""
    function.extends_numba = True  # type: ignore[attr-defined]
    return cast(Callable[..., Any], intrinsic(function))


def unused_kernels() -> list[str]:
    """Name the package's kernels that this process has not needed so far."""
    names = (f"{function.__module__}.{function.__name__}" for function in _unused)
    return sorted(name for name in names if name.startswith("sksurvjm."))


def kernels_are_cached() -> bool:
    """Return whether every kernel used so far has found a cache directory."""
    return not _uncached


def _kernel(function: Function, **options: Any) -> Function:
    options |= {"no_cfunc_wrapper": True, **_MATHS}
    compiled = _lazily(partial(numba.njit, nogil=True, **options), function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*map(_writable, arguments))

    overload(call, jit_options=cast(Any, options), strict=False)(lambda *_: function)
    return cast(Function, call)


def _lazily(decorator: Callable[..., Any], function: Callable[..., Any]) -> Callable[[], Any]:
    """Put off numba's decorator until first use, when all that the function calls has been defined."""
    _unused.add(function)

    @cache
    def decorate() -> Any:
        try:
            return decorator(cache=True)(_keyed(function))
        except RuntimeError:  # No cache directory can be written.
            _uncached.add(function)
            return decorator(cache=False)(function)

    def compiled() -> Any:
        with _lock:
            return decorate()

    return compiled


def _keyed(function: Any) -> FunctionType:
    """Return a copy of a function, named after all that its machine code depends on.

    numba files its cache under a function's name, and notices a change only in that function's own file.
    """
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    checks = "_checked" if numba.config.BOUNDSCHECK else ""  # type: ignore[attr-defined]
    digest, reached = fingerprint(function, _MATHS)
    _unused.difference_update(reached)
    copy.__qualname__ += f"_{digest}{checks}"
    return copy


def _writable(argument: Any) -> Any:
    """Copy a read-only array, as pandas and Arrow hand out, for which numba would compile afresh."""
    if isinstance(argument, tuple):
        return getattr(argument, "_make", tuple)(map(_writable, argument))
    return argument.copy() if isinstance(argument, np.ndarray) and not argument.flags.writeable else argument


class _Notice(event.Listener):
    """Tells someone at a terminal or in a notebook, once, why they are waiting."""

    given = False

    def on_start(self, started: event.Event) -> None:
        module = getattr(started.data["dispatcher"].py_func, "__module__", None) or ""
        if module.startswith("sksurvjm.") and not self.given:
            self.given = True
            if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
                print("sksurvjm is compiling its kernels for first use.", file=sys.stderr, flush=True)

    def on_end(self, ended: event.Event) -> None:
        pass


_NOTICE = _Notice()
event.register("numba:compile", _NOTICE)
