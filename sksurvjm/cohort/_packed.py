"""Sparse values, and the form in which many sparse visit fields are stored together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sksurvjm.numerics import Index


class Placed(NamedTuple):
    """Values, and where each belongs: its row of a table, or its visit."""

    place: Index
    values: pa.Array

    @classmethod
    def present(cls, field: pa.Array) -> Placed:
        """Return the values of an array that are not missing."""
        missing = field.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        place = np.flatnonzero(~missing)
        return cls(place, field.take(place) if missing.any() else field)

    def select(self, which: Index) -> Placed:
        """Return some of the values."""
        return Placed(self.place[which], self.values.take(which))

    def spread(self, length: int) -> pa.Array:
        """Return the values in their places, and null in every other."""
        if len(self.place) == length and (self.place[1:] > self.place[:-1]).all():
            return pa.concat_arrays([self.values])  # a copy, since they may be the user's own memory
        source = np.full(length, -1)
        source[self.place] = np.arange(len(self.place))
        return self.values.take(pa.array(source, mask=source < 0))


def holds_numbers(kind: pa.DataType) -> bool:
    """Return whether a type is one of numbers or booleans; no type at all counts as one."""
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)
    return any(is_kind(kind) for is_kind in tests)


def with_levels(values: pa.Array, levels: pa.Array, ordered: bool) -> pa.DictionaryArray:
    """Return values as a dictionary of known levels, followed by any others that they hold."""
    coded = values.dictionary_encode()
    seen = coded.dictionary.cast(levels.type) if len(levels) else coded.dictionary
    levels = levels.cast(seen.type)
    levels = pa.concat_arrays([levels, seen.filter(pc.invert(pc.is_in(seen, levels)))])
    return pa.DictionaryArray.from_arrays(
        pc.index_in(seen, levels).take(coded.indices), levels, ordered=ordered
    )


@dataclass(frozen=True)
class Packed:
    """Many fields in one array, whose size follows the number of results.

    Attributes
    ----------
    results : pyarrow.ListArray
        For each visit, a list of ``{field, value}``; with ``label`` too, if any field holds text.
    kinds : dict of str to pyarrow.Array
        For each field, an empty array with its type and levels.
    """

    results: pa.Array
    kinds: dict[str, pa.Array]

    @classmethod
    def of(cls, fields: Mapping[str, Placed], n_visits: int) -> Packed:
        """Pack fields, each of which has at most one value at a visit."""
        offsets = np.zeros(n_visits + 1, dtype=np.int32)
        for visit, _ in fields.values():
            offsets[visit + 1] += 1
        np.cumsum(offsets, out=offsets)
        free, n = offsets[:-1].copy(), offsets[-1]
        code, value = np.empty(n, dtype=np.intp), np.zeros(n)
        texts = []
        for k, (visit, values) in enumerate(fields.values()):
            place = free[visit]
            free[visit], code[place] = place + 1, k
            if holds_numbers(values.type):
                value[place] = values.to_numpy(zero_copy_only=False)
            else:
                texts.append(Placed(place.astype(np.intp), values.cast(pa.string())))
        parts = {"value": pa.array(value)}
        if texts:
            places, labels = zip(*texts, strict=True)
            label = Placed(np.concatenate(places), pa.concat_arrays(labels).dictionary_encode()).spread(n)
            parts["value"] = pa.array(value, mask=label.is_valid().to_numpy(zero_copy_only=False))
            parts["label"] = label
        kinds = {name: field.values.take(np.arange(0)) for name, field in fields.items()}
        return cls.listing(offsets, code, parts, kinds)

    @classmethod
    def listing(
        cls, offsets: NDArray[np.int32], code: Index, parts: dict[str, pa.Array], kinds: dict[str, pa.Array]
    ) -> Packed:
        """Pack results that are in order of visit and then of `code`, their field's position in `kinds`."""
        small = code.astype(np.int16 if len(kinds) < 2**15 else np.int32, copy=False)
        parts = {"field": pa.DictionaryArray.from_arrays(small, pa.array(list(kinds), pa.string()))} | parts
        return cls(
            pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(parts.values(), list(parts))), kinds
        )

    @cached_property
    def _flat(self) -> pa.StructArray:
        return self.results.flatten()

    @cached_property
    def _by_field(self) -> tuple[dict[str, Index], NDArray[np.int32]]:
        """Where the results of each field are, and the visit of every result."""
        coded = self._flat.field("field").dictionary_encode()
        names = coded.dictionary.to_pylist()
        codes = coded.indices.to_numpy().astype(np.min_scalar_type(len(names)))
        order = np.argsort(codes, kind="stable")  # a radix sort, for integers this small
        ends = np.cumsum(np.bincount(codes, minlength=len(names)))
        lengths = self.results.value_lengths().fill_null(0).to_numpy()
        visit = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        return dict(zip(names, np.split(order, ends), strict=False)), visit

    def read(self, name: str) -> Placed:
        """Return one field."""
        kind, (places, visit) = self.kinds[name], self._by_field
        place = places.get(name, np.arange(0))
        values = self._flat.field("value" if holds_numbers(kind.type) else "label").take(place)
        if pa.types.is_dictionary(kind.type):
            # The labels of all the fields share one dictionary.
            values = with_levels(values.cast(pa.string()), kind.dictionary, kind.type.ordered)
        else:
            values = values.cast(kind.type)
        return Placed(visit[place].astype(np.intp), values)

    def take(self, visit: pa.Array) -> Packed:
        """Return the results at some visits; null stands for a visit that has none."""
        results = self.results.take(visit)
        if results.null_count:
            results = type(results).from_arrays(results.offsets, results.values)
        return replace(self, results=results)

    def without(self, names: Iterable[str]) -> Packed:
        """Return the other fields."""
        gone = self.kinds.keys() & names
        if not gone:
            return self
        return Packed.of(
            {name: self.read(name) for name in self.kinds if name not in gone}, len(self.results)
        )
