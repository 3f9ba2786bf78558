"""Fixed chunks of work on threads, in an order that does not depend on the number of threads."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock, local
from typing import TypeVar

import numba
from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# The limit is the whole process's, so of fits on several threads the first sets it and the last lifts it.
_lock, _limit, _holders = Lock(), ExitStack(), 0
_libraries = cache(ThreadpoolController)
# While a thread is fitting, its `pools` by their size. A worker has none, so it never waits for itself.
_own = local()


@contextmanager
def managed_threads() -> Iterator[None]:
    """Keep BLAS to one thread, and our own threads from one pass over the chunks to the next.

    BLAS's others would spin between our small products, on the cores that we need. Ours take as long to start
    as a small pass takes to run.
    """
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _holders += 1
    outermost = not hasattr(_own, "pools")
    vars(_own).setdefault("pools", {})
    try:
        yield
    finally:
        for pool in vars(_own).pop("pools").values() if outermost else ():
            pool.shutdown()
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


def chunk_slices(n: int, largest: int) -> list[slice]:
    """Cut ``range(n)`` into equal slices of at most `largest`: one, or an even number of them."""
    count = -(-n // largest)
    count += count > 1 and count % 2
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


def map_chunks(
    function: Callable[[Item], Result], chunks: Sequence[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Yield ``function(chunk)`` for each chunk, in order, computed on up to `n_jobs` threads."""
    # joblib lowers numba's thread limit in its workers to their share of the cores.
    limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    threads = 1 if n_jobs is None else min(effective_n_jobs(n_jobs), limit, len(chunks))
    if threads <= 1:
        yield from map(function, chunks)
        return
    with ExitStack() as stack:
        if not hasattr(_own, "pools"):
            pool = stack.enter_context(ThreadPoolExecutor(threads))
        else:
            pool = _own.pools.setdefault(threads, ThreadPoolExecutor(threads))
        waiting = deque(pool.submit(function, chunk) for chunk in chunks)
        try:
            while waiting:
                yield waiting[0].result()
                waiting.popleft()
        finally:
            # Leaving the map early, as Ctrl-C does, cancels the chunks that have not started.
            wait([future for future in waiting if not future.cancel()])
