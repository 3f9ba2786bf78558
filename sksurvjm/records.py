"""How a class declares what a model file keeps of it.

A *record* is a dataclass or a named tuple of fitted values. Its annotations are its whole declaration: the
codec in `io` writes each field by its type, and checks that type when it reads the field back. A field that a
file lacks takes its default. An estimator declares its fitted attributes in the same way, by annotating them
in its class body.

Two optional methods complete a declaration. ``_after_load(self)`` checks what types cannot say, such as that
two arrays have one length, and derives whatever is not stored. ``_for_readers(self)`` returns further entries
for programs in other languages; they are written, and never read back.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

T = TypeVar("T")
C = TypeVar("C", bound=type[Any])

# The only classes that a file can name. Nothing is ever imported on a file's word.
STORED: dict[str, type[Any]] = {}
OPTIONS: set[type[Any]] = set()

TRAINING_DATA = "training data"
# A field that describes single subjects or clusters. Only `include_data` saves it, so it needs a default.
TrainingData: TypeAlias = Annotated[T, TRAINING_DATA]


@dataclass(frozen=True)
class StoredAs:
    """In ``Annotated[...]``, the key of a field in a file, so that the field itself can be renamed."""

    key: str


def stored(name: str, *, options: bool = False) -> Callable[[C], C]:
    """Return a class decorator that gives the class its name in model files.

    An estimator needs a name, and so does a record that is one of several which a field may hold.

    Parameters
    ----------
    name : str
        It never changes, whatever the class is later called.
    options : bool
        Whether the constructor takes a user's options, which are kept as given and not held to their types.
    """

    def register(cls: C) -> C:
        if (known := STORED.get(name)) and known.__qualname__ != cls.__qualname__:
            raise ValueError(f"{name!r} is already the stored name of {known.__qualname__}.")
        STORED[name] = cls
        OPTIONS.update([cls] * options)
        return cls

    return register


def require(condition: object, expected: str) -> None:
    """Refuse a loaded record unless a condition holds; `expected` completes "it must have"."""
    if not condition:
        raise ValueError(f"it must have {expected}")


def finite(*values: ArrayLike, least: float = -np.inf) -> bool:
    """Return whether all of some numbers and arrays are finite, and none is below `least`."""
    return all(np.all(np.isfinite(each) & (np.asarray(each) >= least)) for each in values)


def increasing(values: ArrayLike, at_least: int = 0) -> bool:
    """Return whether some times are finite, not negative and increasing, and there are enough of them."""
    array = np.asarray(values)
    return array.ndim == 1 and len(array) >= at_least and finite(array, least=0) and all(np.diff(array) > 0)


def positions(values: ArrayLike, below: int, least: int = 0) -> bool:
    """Return whether a vector holds only positions in something of length `below`."""
    array = np.asarray(values)
    return array.ndim == 1 and bool(np.all((least <= array) & (array < below)))
