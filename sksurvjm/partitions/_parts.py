"""One value for each partition, held by Dask, and sums over them."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from io import BytesIO
from typing import Any, Generic, TypeVar

import numpy as np

from sksurvjm.numerics import managed_threads

T = TypeVar("T")
U = TypeVar("U")

# So many sums are added in one task, which bounds how many a worker holds.
_FAN_IN = 3
# A step baseline has a parameter for each event time, and all of them go to the workers on purpose.
_LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


def plus(a: Any, b: Any) -> Any:
    """Add two partitions' results: tuples and dicts by item, and all else by ``+``, which joins lists."""
    if a is None or b is None:  # a partition that had nothing to add
        return b if a is None else a
    if isinstance(a, tuple):
        return getattr(a, "_make", tuple)(map(plus, a, b))
    if isinstance(a, dict):
        return a | {key: plus(a[key], value) if key in a else value for key, value in b.items()}
    return a + b


@dataclass(frozen=True)
class _Steps:
    """Functions that are applied in turn, each with its further arguments."""

    calls: tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...] = ()

    def run(self, value: Any) -> Any:
        with managed_threads():
            for function, arguments in self.calls:
                value = None if value is None else function(value, *arguments)
        return value


@dataclass(frozen=True)
class Parts(Generic[T]):
    """A value for each partition, which is computed when it is needed and then forgotten.

    All the steps since the last `keep` run in one task for each partition. Tasks change nothing, and sums are
    added in a fixed order, so it makes no difference which worker runs one, or how often. A step that returns
    None says that its partition has nothing to give, and the later ones pass it over.
    """

    sources: list[Any]
    steps: _Steps = _Steps()

    def __len__(self) -> int:
        return len(self.sources)

    @staticmethod
    def of(values: Iterable[U]) -> Parts[U]:
        """Return parts that hold values of this process."""
        from dask import delayed

        return Parts([delayed(value, traverse=False) for value in values])

    @staticmethod
    def zip(*parts: Parts[Any]) -> Parts[Any]:
        """Return tuples of several sets of parts. A set of one goes with every partition."""
        from dask import delayed

        n = max(map(len, parts))
        columns = (each.tasks() * (n if len(each) == 1 else 1) for each in parts)
        return Parts([delayed(_as_tuple)(*row) for row in zip(*columns, strict=True)])

    def map(self, function: Callable[..., U | None], *arguments: Any) -> Parts[U]:
        """Return ``function(value, *arguments)`` of each partition."""
        return Parts(self.sources, _Steps((*self.steps.calls, (function, arguments))))

    def take(self, positions: Iterable[int]) -> Parts[T]:
        """Return some of the partitions."""
        return Parts([self.sources[k] for k in positions], self.steps)

    def filled(self) -> Parts[T]:
        """Return the partitions that have anything to give."""
        return self.take(k for k, found in enumerate(self.map(lambda _: True).compute()) if found)

    def summed(self) -> Parts[T]:
        """Return one part, which holds the sum of all by `plus`."""
        from dask import delayed

        tasks = self.tasks()
        while len(tasks) > 1:
            tasks = [delayed(_sum)(*tasks[k : k + _FAN_IN]) for k in range(0, len(tasks), _FAN_IN)]
        return Parts(tasks)

    def keep(self) -> Parts[T]:
        """Compute the values, and leave them with the workers.

        They are kept as bytes, whose size Dask knows and can spill to disk, and on which no task leaves a
        cached array.
        """
        import dask

        with dask.config.set(_LARGE_GRAPHS):
            kept = dask.persist(*self.map(_stored).tasks())
        return Parts(list(kept)).map(pickle.loads)

    def compute(self) -> list[T]:
        """Bring every value to this process."""
        import dask

        with dask.config.set(_LARGE_GRAPHS):
            return list(dask.compute(*self.tasks()))

    def total(self, function: Callable[..., U | None], *arguments: Any) -> U:
        """Return the sum of ``function(value, *arguments)`` over the partitions."""
        return self.map(function, *arguments).summed().compute()[0]

    def tasks(self) -> list[Any]:
        """Return a delayed value for each partition."""
        from dask import delayed

        if not self.steps.calls:
            return self.sources
        steps = delayed(self.steps, traverse=False)  # one copy of the arguments serves every task
        return [delayed(_Steps.run)(steps, source) for source in self.sources]


def _stored(value: object) -> bytes:
    """Pickle a value with its positions and codes in the fewest bytes, since less then spills to disk."""
    from cloudpickle import Pickler

    class Narrowing(Pickler):
        def reducer_override(self, item: Any) -> Any:
            if type(item) is np.ndarray and item.dtype == np.int64 and item.size and item.min() >= 0:
                return np.asarray, (item.astype(np.min_scalar_type(item.max())), np.int64)
            return super().reducer_override(item)

    Narrowing(file := BytesIO()).dump(value)
    return file.getvalue()


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values


def _sum(*values: Any) -> Any:
    return reduce(plus, values)
