"""Values and arrays to JSON, and back through checks of every type, shape and range."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from sksurvjm.exceptions import first_few
from sksurvjm.io._archive import ModelFileError
from sksurvjm.numerics import Array, Index

Json: TypeAlias = Any
Shape: TypeAlias = int | None
T = TypeVar("T")

_TYPES = {"float64": "<f8", "int64": "<i8"}
_NOT_FINITE = ("nan", "inf", "-inf")


def number(value: float) -> float | str:
    """Return a number for JSON, which has no infinity and no NaN."""
    return float(value) if math.isfinite(value) else str(float(value))


def numbers(values: Iterable[float]) -> list[float | str]:
    """Return a few numbers as a list."""
    return [number(value) for value in values]


@dataclass
class Packer:
    """Collects what goes beside a description.

    Attributes
    ----------
    other : callable
        Describes a value that is not plain data, such as a model.
    foreign : list
        The objects of other packages.
    """

    other: Callable[[Packer, object], Json]
    include_data: bool
    arrays: bytearray = field(default_factory=bytearray)
    foreign: list[object] = field(default_factory=list)

    def array(self, values: ArrayLike) -> Json:
        """Store an array, and return where it is."""
        array = np.asarray(values)
        kind, offset = "int64" if array.dtype.kind in "iu" else "float64", len(self.arrays)
        self.arrays += array.astype(_TYPES[kind]).tobytes()
        return {"type": kind, "shape": list(array.shape), "offset": offset}

    def values(self, values: Iterable[object]) -> list[Json]:
        """Describe each of some values."""
        return [self.value(value) for value in values]

    def value(self, value: object) -> Json:
        """Describe a label, an option or a model, so that it keeps its type."""
        if isinstance(value, np.datetime64 | dt.datetime):
            stamp = pd.Timestamp(value)
            return {
                "timestamp": [stamp.isoformat(), getattr(stamp.tz, "key", getattr(stamp.tz, "zone", None))]
            }
        if isinstance(value, np.timedelta64 | dt.timedelta):
            return {"nanoseconds": pd.Timedelta(value).value}
        match value.item() if isinstance(value, np.generic) else value:
            case (None | bool() | int() | str()) as plain:
                return plain
            case float() as real:
                return real if math.isfinite(real) else {"number": str(real)}
            case list() as items:
                return self.values(items)
            case (tuple() | range()) as items:
                return {"tuple": self.values(items)}
            case (set() | frozenset()) as items:
                return {"tuple": self.values(sorted(items, key=repr))}
            case Mapping() as pairs:
                return {"pairs": [self.values(pair) for pair in pairs.items()]}
            case (np.ndarray() | pd.Index() | pd.Series()) as items:
                return {"vector": self.value(items.tolist())}
            case dt.date() as day:
                return {"date": day.isoformat()}
            case Decimal() as decimal:
                return {"decimal": str(decimal)}
            case pd.Interval() as band:
                return {"interval": self.values([band.left, band.right, band.closed])}
            case pd.Period() as period:
                return {"period": [str(period), period.freqstr]}
        return self.other(self, value)


@dataclass
class Source:
    """What lies beside a description; `other` is the inverse of `Packer.other`."""

    other: Callable[[Entry], object]
    arrays: bytes
    foreign: Callable[[], list[object]]
    n_read: int = 0


@dataclass(frozen=True)
class Entry:
    """A place in a description. Each method returns what is there, or says where the file is wrong."""

    json: Json
    source: Source
    path: str = ""

    def require(self, condition: object, expected: str) -> None:
        """Refuse the file unless a condition holds of this entry."""
        if not condition:
            raise ModelFileError(f"The file does not describe a valid model: {self.path} must be {expected}.")

    def _of(self, kind: type[T], expected: str) -> T:
        self.require(type(self.json) is kind, expected)
        return self.json

    def __contains__(self, key: str) -> bool:
        return isinstance(self.json, dict) and key in self.json

    def __getitem__(self, key: str) -> Entry:
        self.require(key in self, f"an object with {key!r}")
        return Entry(self.json[key], self.source, f"{self.path}/{key}")

    def __bool__(self) -> bool:
        return self.json is not None

    def maybe(self, read: Callable[[Entry], T]) -> T | None:
        """Return None for null, and otherwise what a function reads."""
        return read(self) if self else None

    def each(self, size: Shape = None, *, least: int = 0, most: float = math.inf) -> list[Entry]:
        """Return the entries of a list."""
        items = self._of(list, "a list")
        self.require(size in (None, len(items)), f"a list of {size}")
        self.require(least <= len(items) <= most, f"a list of {least} to {most}")
        return [Entry(item, self.source, f"{self.path}/{k}") for k, item in enumerate(items)]

    def named(self) -> dict[str, Entry]:
        """Return the entries of an object."""
        return {key: self[key] for key in self._of(dict, "an object")}

    def text(self) -> str:
        """Return a string."""
        return self._of(str, "text")

    def texts(self) -> list[str]:
        """Return distinct strings."""
        texts = [item.text() for item in self.each()]
        self.require(len(set(texts)) == len(texts), "without repeats")
        return texts

    def choice(self, choices: Collection[str | None]) -> Any:
        """Return one of some strings."""
        self.require(self.json in list(choices), f"one of {first_few(choices, 20)}")
        return self.json

    def flag(self) -> bool:
        """Return true or false."""
        return self._of(bool, "true or false")

    def whole(self, least: int = 0, most: int = 2**62) -> int:
        """Return a whole number within limits."""
        self.require(least <= self._of(int, "a whole number") <= most, f"from {least} to {most}")
        return self.json

    def number(self) -> float:
        """Return any number, which may be infinite or NaN."""
        self.require(type(self.json) in (int, float) or self.json in _NOT_FINITE, "a number")
        return float(self.json)

    def finite(self, least: float = -math.inf) -> float:
        """Return a finite number."""
        self.require(math.isfinite(value := self.number()), "finite")
        self.require(value >= least, f"at least {least}")
        return value

    def positive(self) -> float:
        """Return a finite number above 0."""
        self.require((value := self.finite()) > 0, "above 0")
        return value

    def vector(self, size: Shape = None, least: float = -math.inf) -> Array:
        """Return a list of finite numbers."""
        return np.array([item.finite(least) for item in self.each(size)], dtype=np.float64)

    def rising(self, values: Array, least: int = 0) -> Array:
        """Return values that were read here, if there are enough and they increase."""
        self.require(
            len(values) >= least and (values[1:] > values[:-1]).all(), f"{least} or more, increasing"
        )
        return values

    def _stored(self, kind: str, shape: tuple[Shape, ...]) -> NDArray[Any]:
        self["type"].choice([kind])
        stored = self.source.arrays
        found = [size.whole(0, len(stored) + 2**20) for size in self["shape"].each(len(shape))]
        self.require(
            all(want in (None, n) for want, n in zip(shape, found, strict=True)), f"of shape {shape}"
        )
        offset, count = self["offset"].whole(), math.prod(found)
        # Counting all that is read keeps many entries from naming the same large block.
        self.source.n_read += 8 * count
        self.require(max(offset + 8 * count, self.source.n_read) <= len(stored), "inside the stored arrays")
        return np.frombuffer(stored, _TYPES[kind], count, offset).astype(kind).reshape(found)

    def any_array(self, *shape: Shape) -> Array:
        """Return a stored array of numbers; None in its shape is any length."""
        return self._stored("float64", shape)

    def array(self, *shape: Shape, least: float = -math.inf) -> Array:
        """Return a stored array of finite numbers."""
        self.require(np.isfinite(array := self.any_array(*shape)).all(), "finite")
        self.require((array >= least).all(), f"at least {least}")
        return array

    def positions(self, size: Shape, below: int) -> Index:
        """Return a stored vector of positions in something of length `below`."""
        array = self._stored("int64", (size,))
        self.require(((array >= 0) & (array < below)).all(), f"from 0 to {below - 1}")
        return array.astype(np.intp)

    def label(self) -> Hashable:
        """Return the name of a column, or a level."""
        value = self.value()
        self.require(pd.api.types.is_hashable(value) and not hasattr(value, "fit"), "a label")
        return value

    def labels(self, size: Shape = None) -> list[Any]:
        """Return distinct labels."""
        labels = [item.label() for item in self.each(size)]
        self.require(len(set(labels)) == len(labels), "without repeats")
        return labels

    def model(self) -> Any:
        """Return an estimator or a transformer."""
        model = self.value()
        self.require(hasattr(model, "fit") and not isinstance(model, type), "a model")
        return model

    def value(self) -> Any:
        """Return what `Packer.value` described."""
        if isinstance(self.json, list):
            return [item.value() for item in self.each()]
        if not isinstance(self.json, dict):
            return self.json
        tag = next(filter(self.__contains__, _TAGS), None)
        return self.source.other(self) if tag is None else _TAGS[tag](self[tag])


def _timestamp(entry: Entry) -> pd.Timestamp:
    text, zone = entry.each(2)
    # Only a name in the time zone database: pandas would take some other strings for a path.
    entry.require(not zone or not zone.text().startswith(("dateutil/", "/", ".")), "in a named time zone")
    stamp = pd.Timestamp(text.text())
    return stamp.tz_convert(zone.text()) if zone else stamp


def _vector(entry: Entry) -> NDArray[Any]:
    values = [item.value() for item in entry.each()]
    leaves = np.array(values, dtype=object)
    return np.array(values) if all(isinstance(leaf, int | float) for leaf in leaves.ravel()) else leaves


_TAGS: dict[str, Callable[[Entry], object]] = {
    "number": Entry.number,
    "tuple": lambda entry: tuple(item.value() for item in entry.each()),
    "pairs": lambda entry: {key.label(): item.value() for key, item in (p.each(2) for p in entry.each())},
    "vector": _vector,
    "timestamp": _timestamp,
    "date": lambda entry: dt.date.fromisoformat(entry.text()),
    "nanoseconds": lambda entry: pd.Timedelta(entry.whole(-(2**63) + 1, 2**63 - 1)),
    "decimal": lambda entry: Decimal(entry.text()),
    "interval": lambda entry: pd.Interval(*(item.label() for item in entry.each(3))),
    "period": lambda entry: pd.Period(*(item.text() for item in entry.each(2))),
}
