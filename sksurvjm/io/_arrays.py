"""JSON text with its arrays kept apart, as raw bytes that any language can read."""

import json
import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# What JSON holds, and NumPy arrays.
Json: TypeAlias = Any

_TYPES = {"float64": "<f8", "int64": "<i8"}
# An array with no columns takes no bytes, so its number of rows needs a limit of its own.
_MOST_EMPTY_ROWS = 2**20


def to_text(description: Json) -> tuple[bytes, bytes]:
    """Return a description's JSON, and the bytes of its arrays. Equal arrays are stored once."""
    offsets: dict[bytes, int] = {}
    stored = bytearray()

    def store(array: NDArray[Any]) -> Json:
        kind = "float64" if array.dtype.kind == "f" else "int64"
        if (content := array.astype(_TYPES[kind]).tobytes()) not in offsets:
            offsets[content] = len(stored)
            stored.extend(content)
        return {"type": kind, "shape": list(array.shape), "offset": offsets[content]}

    text = json.dumps(description, allow_nan=False, separators=(",", ":"), default=store)
    return text.encode(), bytes(stored)


def from_text(text: bytes, stored: bytes) -> Json:
    """Return a description with its arrays in place."""
    blocks: dict[tuple[str, int, int], NDArray[Any]] = {}
    room = len(_TYPES) * len(stored)

    def fetch(entry: dict[str, Json]) -> Json:
        nonlocal room
        if entry.keys() != {"type", "shape", "offset"} or entry["type"] not in list(_TYPES):
            return entry
        kind, shape, offset = entry["type"], entry["shape"], entry["offset"]
        if not all(type(n) is int and 0 <= n <= len(stored) + _MOST_EMPTY_ROWS for n in [*shape, offset]):
            raise ValueError("an array must lie inside the stored arrays")
        if (key := (kind, offset, count := math.prod(shape))) not in blocks:
            # Counting all that is read keeps many overlapping arrays from filling the memory.
            room -= 8 * count
            if room < 0 or offset + 8 * count > len(stored):
                raise ValueError("an array must lie inside the stored arrays")
            blocks[key] = np.frombuffer(stored, _TYPES[kind], count, offset).astype(kind)
        return blocks[key].reshape(shape)

    return json.loads(text, object_hook=fetch)


def fingerprint(description: Json) -> str:
    """Return a text that is the same for two loaded descriptions only if they are equal."""
    return json.dumps(description, default=lambda array: (array.ctypes.data, array.shape, array.strides))
