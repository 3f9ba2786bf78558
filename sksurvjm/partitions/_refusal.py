"""The error for all that needs a whole cohort in one memory."""

from collections.abc import Mapping
from inspect import currentframe
from traceback import walk_stack
from typing import NoReturn


def refuse(owner: str, asked: Mapping[str, object]) -> None:
    """Refuse the first of some features that is asked for; each is given by its name."""
    for name in filter(asked.get, asked):
        _raise(f"{owner} with {name}")


def refuse_caller() -> NoReturn:
    """Refuse the function or method of this package that the user's own code called."""
    frames = (frame for frame, _ in walk_stack(currentframe()))
    *_, outermost = (frame for frame in frames if frame.f_globals.get("__name__", "").startswith("sksurvjm."))
    scope, code = outermost.f_locals, outermost.f_code
    owner = type(scope["self"]) if "self" in scope else scope.get("cls")
    _raise(code.co_qualname if owner is None else f"{owner.__name__}.{code.co_name}")


def _raise(what: str) -> NoReturn:
    raise NotImplementedError(
        f"{what} needs the whole cohort in one memory, so it cannot take a Dask data frame. Call .compute() "
        "on the data, or on a sample of the subjects."
    )
