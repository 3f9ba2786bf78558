"""Fixed chunks of work on threads, in an order that does not depend on the number of threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba
from joblib import effective_n_jobs

Item = TypeVar("Item")
Result = TypeVar("Result")


def chunk_slices(n: int, largest: int) -> list[slice]:
    """Cut ``range(n)`` into equal slices of at most `largest`: one, or an even number of them."""
    count = -(-n // largest)
    count += count > 1 and count % 2
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


def map_chunks(
    function: Callable[[Item], Result], chunks: Iterable[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Yield ``function(chunk)`` for each chunk, in order, computed on up to `n_jobs` threads."""
    # joblib lowers numba's thread limit in its workers to their share of the cores.
    limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    threads = 1 if n_jobs is None else min(effective_n_jobs(n_jobs), limit)
    if threads == 1:
        yield from map(function, chunks)
        return
    # Leaving the map early, as Ctrl-C does, cancels the chunks that have not started.
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, chunks)
