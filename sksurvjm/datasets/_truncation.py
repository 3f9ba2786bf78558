"""Sampling under delayed entry, where those who fail before entry are never seen."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_RAREST_ENTRY = 1e-3
# An exit must be at least this multiple of its entry, or the two would be read as tied.
APART = 1 + 1e-6


def draw_entrants(
    draw: Callable[[int], tuple[NDArray[np.bool_], list[NDArray[Any]]]], n: int
) -> list[NDArray[Any]]:
    """Return the arrays of the first `n` units to enter; ``draw(size)`` gives who enters, and the arrays."""
    batches, drawn, entered = [], 0, 0
    while entered < n:
        if drawn * _RAREST_ENTRY > max(entered, 10):
            raise ValueError(f"Only {entered} of {drawn} draws survived to entry; lower max_entry.")
        size = max(n - entered, 1000) if drawn else n
        enters, arrays = draw(size)
        batches.append([array[enters] for array in arrays])
        drawn, entered = drawn + size, entered + int(enters.sum())
    return [np.concatenate(parts)[:n] for parts in zip(*batches, strict=True)]
