"""The one codec: it writes any record by the annotations of its class, and reads it back against them."""

import dataclasses
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from inspect import get_annotations
from numbers import Integral, Real
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from sksurvjm.io._archive import ModelFileError
from sksurvjm.io._arrays import Json, fingerprint
from sksurvjm.io._entries import Entry, Packer, number
from sksurvjm.records import OPTIONS, STORED, TRAINING_DATA, StoredAs

TAG = "record"
_COLLECTIONS: dict[Any, type] = {list: list, Sequence: list, tuple: tuple, set: set, frozenset: frozenset}


class Field(NamedTuple):
    """A field of a record, or a fitted attribute of an estimator, and its `key` in a file."""

    name: str
    key: str
    hint: Any
    required: bool
    training_data: bool


def stored_name(cls: type) -> str | None:
    """Return the name under which a class was declared with `stored`."""
    return next((name for name, known in STORED.items() if known is cls), None)


@cache
def fields_of(cls: Any) -> dict[str, Field]:
    """Return what a class declares, by name."""
    annotated = {name: base for base in reversed(cls.__mro__) for name in get_annotations(base)}
    options, required = [], {}
    if dataclasses.is_dataclass(cls):
        for each in dataclasses.fields(cls):
            required[each.name] = each.default is each.default_factory is dataclasses.MISSING
            options += [each.name] * (cls in OPTIONS and each.init)
    elif issubclass(cls, tuple):
        required = {name: name not in cls._field_defaults for name in annotated}
    elif issubclass(cls, BaseEstimator):
        # Other annotations are of parameters, or of constants of the class.
        own = (name for name, base in annotated.items() if not base.__module__.startswith("sklearn."))
        required = {
            name: not hasattr(cls, name)
            for name in own
            if "_" in (name[0], name[-1]) and get_origin(_hint(annotated[name], name)) is not ClassVar
        }
    return {
        name: _field(name, Any if name in options else _hint(annotated[name], name), needed)
        for name, needed in required.items()
    }


def _hint(cls: type, name: str) -> Any:
    """Evaluate one annotation alone, since the others may use names that only a type checker imports."""
    holder = SimpleNamespace(__annotations__={name: get_annotations(cls)[name]})
    return get_type_hints(holder, vars(sys.modules[cls.__module__]), include_extras=True)[name]


def _field(name: str, hint: Any, required: bool) -> Field:
    hint, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    key = next((mark.key for mark in marks if isinstance(mark, StoredAs)), name.strip("_"))
    return Field(name, key, hint, required, TRAINING_DATA in marks)


def _is_record(cls: Any) -> bool:
    """Return whether a type is that of a record, or a base class of some."""
    if not isinstance(cls, type) or cls in (object, Hashable) or issubclass(cls, BaseEstimator):
        return False
    declared = dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")
    return declared or any(cls in known.__mro__ for known in STORED.values())


def _item_hints(hint: Any, size: int) -> Iterable[Any]:
    hints = get_args(hint)
    return hints if get_origin(hint) is tuple and hints[-1] is not ... else [hints[0]] * size


def _element_type(hint: Any) -> np.dtype[Any] | None:
    """Return the type of an annotated array's elements; None if it is not stated."""
    element = get_args(get_args(hint)[-1])[0] if get_args(hint) else Any
    return None if element is Any else np.dtype(element)


def write(packer: Packer, value: Any, hint: Any) -> Json:
    """Describe a value of an annotated type."""
    origin = get_origin(hint) or hint
    if value is None:
        return None
    if origin in (Union, UnionType):
        choices = [choice for choice in get_args(hint) if choice is not NoneType]
        return write(packer, value, next((each for each in choices if _is_a(value, each)), choices[0]))
    if origin in (float, bool):
        return number(value) if origin is float else bool(value)
    if origin is np.ndarray:
        array = np.asarray(value, _element_type(hint))
        return array if array.dtype.kind in "biuf" else packer.values(array)
    if origin is pd.Index:
        return packer.values(value)
    if origin in _COLLECTIONS:
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        return [write(packer, *pair) for pair in zip(items, _item_hints(hint, len(items)), strict=True)]
    if origin in (dict, Mapping):
        keys, values = get_args(hint)
        pairs = [[write(packer, key, keys), write(packer, item, values)] for key, item in value.items()]
        return dict(pairs) if keys is str and all(type(key) is str for key, _ in pairs) else pairs
    return write_record(packer, value) if _is_record(origin) else packer.value(value)


def _is_a(value: object, hint: Any) -> bool:
    origin = get_origin(hint) or hint
    if origin is Literal:
        return isinstance(value, str | int) and value in get_args(hint)
    return origin is Any or isinstance(value, {float: Real, int: Integral}.get(origin, origin))


def write_record(packer: Packer, record: Any) -> Json:
    """Describe a record. One with `to_dict` and `from_dict` has a form of its own."""
    cls = type(record)
    tag = {TAG: name} if (name := stored_name(cls)) else {}
    if hasattr(cls, "from_dict"):
        return tag | record.to_dict()
    if not dataclasses.is_dataclass(cls):
        held = getattr(record, "__dict__", ())
        if lost := [key for key in held if not isinstance(getattr(cls, key, None), cached_property)]:
            raise TypeError(f"{cls.__name__} holds {lost[0]!r}, so it must be a dataclass to be saved.")
    extra = record._for_readers() if hasattr(cls, "_for_readers") else {}
    return tag | _plain(packer, extra) | write_fields(packer, record)


def _plain(packer: Packer, value: object) -> Json:
    if isinstance(value, dict):
        return {key: _plain(packer, item) for key, item in value.items()}
    return [_plain(packer, item) for item in value] if isinstance(value, list) else packer.value(value)


def write_fields(packer: Packer, holder: object) -> Json:
    """Describe the declared fields of a record or an estimator."""
    return {
        field.key: write(packer, getattr(holder, field.name), field.hint)
        for field in fields_of(type(holder)).values()  # type: ignore[arg-type]
        if hasattr(holder, field.name) and (packer.include_data or not field.training_data)
    }


def read(entry: Entry, hint: Any) -> Any:
    """Return a value of an annotated type, or say where the file has something else."""
    origin = get_origin(hint) or hint
    if origin in (Union, UnionType):
        return _read_union(entry, get_args(hint))
    if origin is Literal:
        return entry.choice(get_args(hint))
    if origin in _PLAIN:
        return _PLAIN[origin](entry)
    if origin is np.ndarray:
        return _read_array(entry, _element_type(hint))
    if origin in _COLLECTIONS:
        hints = list(_item_hints(hint, len(entry.each())))
        return _COLLECTIONS[origin](map(read, entry.each(len(hints)), hints))
    if origin in (dict, Mapping):
        keys, values = get_args(hint)
        if keys is str and isinstance(entry.json, dict):
            return {key: read(item, values) for key, item in entry.named().items()}
        return dict(read(pair, tuple[keys, values]) for pair in entry.each())  # type: ignore[valid-type]
    if _is_record(origin):
        return read_record(entry, origin)
    entry.require(isinstance(value := entry.value(), origin), f"a {origin.__name__}")
    return value


def _read_index(entry: Entry) -> pd.Index:
    return pd.Index([item.label() for item in entry.each()], tupleize_cols=False)


_PLAIN: dict[Any, Any] = {
    bool: Entry.flag,
    int: Entry.whole,
    float: Entry.number,
    str: Entry.text,
    Hashable: Entry.label,
    object: Entry.label,
    pd.Index: _read_index,
    BaseEstimator: Entry.model,
    Any: Entry.value,
}


def _read_union(entry: Entry, choices: Sequence[Any]) -> Any:
    if not entry and NoneType in choices:
        return None
    choices = [choice for choice in choices if choice is not NoneType]
    if TAG in entry and (named := STORED.get(entry[TAG].text())):
        choices = [choice for choice in choices if choice in named.__mro__] or choices
    for choice in choices[:-1]:
        with suppress(ModelFileError):
            return read(entry, choice)
    return read(entry, choices[-1])


def _read_array(entry: Entry, element: np.dtype[Any] | None) -> Any:
    if isinstance(entry.json, list) and (element is None or element.kind == "O"):
        return _read_index(entry).to_numpy(object, copy=True)
    entry.require(isinstance(array := entry.json, np.ndarray) and array.ndim, "an array")
    if element is None:
        return array
    entry.require((array.dtype.kind == "f") == (element.kind == "f"), f"an array of {element.name}")
    return array.astype(element, copy=False)


def read_record(entry: Entry, expected: type = object) -> Any:
    """Return a record. Equal ones that cannot change are one object, as they were after the fit."""
    cls: Any = expected
    if (
        TAG in entry
        or stored_name(expected)
        or not (dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"))
    ):
        names = [name for name, known in STORED.items() if issubclass(known, expected) and _is_record(known)]
        cls = STORED[entry[TAG].choice(names)]
    if dataclasses.is_dataclass(cls) and not cls.__dataclass_params__.frozen:  # type: ignore[union-attr]
        return _build(entry, cls)
    if (key := (cls, fingerprint(entry.json))) not in entry.source.records:
        entry.source.records[key] = _build(entry, cls)
    return entry.source.records[key]


def _build(entry: Entry, cls: Any) -> Any:
    with entry.checking():
        if hasattr(cls, "from_dict"):
            return cls.from_dict({key: item.json for key, item in entry.named().items() if key != TAG})
        values = read_fields(entry, cls)
        listed = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        later = {each.name: values.pop(each.name) for each in listed if not each.init and each.name in values}
        return restore(cls(**values), later)


def read_fields(entry: Entry, cls: type) -> dict[str, Any]:
    """Return the declared fields that a description has. One that it lacks has a default, or may be None."""
    present = entry.named()
    return {
        field.name: read(entry[field.key], field.hint) if _is_read(field, present) else None
        for field in fields_of(cls).values()
        if field.key in present or field.required
    }


def _is_read(field: Field, present: Mapping[str, Entry]) -> bool:
    return field.key in present or NoneType not in get_args(field.hint)


def restore(holder: Any, values: Mapping[str, object]) -> Any:
    """Give an object the values that its constructor does not take, and let it check itself."""
    for name, value in values.items():
        object.__setattr__(holder, name, value)
    if hasattr(holder, "_after_load"):
        holder._after_load()
    return holder
