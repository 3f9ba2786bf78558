"""Labels and options to JSON that keeps their types, and back through checks."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sksurvjm.exceptions import first_few
from sksurvjm.io._archive import ModelFileError
from sksurvjm.io._arrays import Json

T = TypeVar("T")

# What a constructor or a check raises when it is given the wrong values.
_REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)
_NOT_FINITE = ("nan", "inf", "-inf")


def number(value: float) -> float | str:
    """Return a number for JSON, which has no infinity and no NaN."""
    return float(value) if math.isfinite(value) else str(float(value))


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
    foreign: list[object] = field(default_factory=list)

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
    """What lies beside a description.

    Attributes
    ----------
    other : callable
        The inverse of `Packer.other`.
    foreign : callable
        Returns the objects of other packages.
    records : dict
        Those read so far.
    """

    other: Callable[[Entry], object]
    foreign: Callable[[], list[object]]
    records: dict[Hashable, object] = field(default_factory=dict)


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

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Refuse the file, at this place, if what is built from the entry refuses its values."""
        try:
            yield
        except ModelFileError:
            raise
        except _REFUSALS as error:
            raise ModelFileError(
                f"The file does not describe a valid model: at {self.path}, {error}"
            ) from error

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

    def each(self, size: int | None = None, *, least: int = 0) -> list[Entry]:
        """Return the entries of a list."""
        items = self._of(list, "a list")
        self.require(size in (None, len(items)), f"a list of {size}")
        self.require(least <= len(items), f"a list of {least} or more")
        return [Entry(item, self.source, f"{self.path}/{k}") for k, item in enumerate(items)]

    def named(self) -> dict[str, Entry]:
        """Return the entries of an object."""
        return {key: self[key] for key in self._of(dict, "an object")}

    def text(self) -> str:
        """Return a string."""
        return self._of(str, "text")

    def choice(self, choices: Collection[str | None]) -> Any:
        """Return one of some strings."""
        self.require(self.json in list(choices), f"one of {first_few(choices, 20)}")
        return self.json

    def flag(self) -> bool:
        """Return true or false."""
        return self._of(bool, "true or false")

    def whole(self, least: int = -(2**62), most: int = 2**62) -> int:
        """Return a whole number within limits."""
        self.require(least <= self._of(int, "a whole number") <= most, f"from {least} to {most}")
        return self.json

    def number(self) -> float:
        """Return any number, which may be infinite or NaN."""
        self.require(type(self.json) in (int, float) or self.json in _NOT_FINITE, "a number")
        return float(self.json)

    def label(self) -> Hashable:
        """Return the name of a column, or a level."""
        value = self.value()
        self.require(pd.api.types.is_hashable(value) and not hasattr(value, "fit"), "a label")
        return value

    def model(self) -> Any:
        """Return an estimator or a transformer."""
        model = self.value()
        self.require(hasattr(model, "fit") and not isinstance(model, type), "a model")
        return model

    def value(self) -> Any:
        """Return what `Packer.value` described."""
        if isinstance(self.json, list):
            return [item.value() for item in self.each()]
        self.require(not isinstance(self.json, np.ndarray), "a value, and not an array")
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
