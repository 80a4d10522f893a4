"""Decorators that compile kernels, and the thread pool that runs them."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar, cast

import numba

from rowdist import progress
from rowdist.kernels.caching import KernelCache

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")

# Work is measured in pairs: one pair is the cost of one distance between two rows.
PAIRS_PER_CALL = 1 << 28  # maximum per call: under a second, which bounds the latency of Ctrl-C
PAIRS_PER_THREAD = 1 << 17  # minimum per call: less does not repay the cost of scheduling it
CALLS_PER_THREAD = 8  # for load balancing, so that one slow range does not idle the other threads
CHUNK_ROW_COUNT = 1 << 14  # small enough that a column's temporary arrays fit in the CPU cache

_thread_state = threading.local()
_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def compile_kernel(function: F) -> F:
    """Compile `function` as a cached entry point that releases the GIL.

    fastmath is off, because results depend on the order of summation.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    compiled._cache = KernelCache(f"{function.__module__}.{function.__name__}")
    return cast(F, compiled)


def compile_inline(function: F) -> F:
    """Compile `function` for inlining into kernels.

    It must not allocate arrays, because reference counting is disabled for speed.
    """
    options = {"forceinline": True, "_nrt": False, "no_cpython_wrapper": True}
    return cast(F, numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function))


def run_in_parallel(
    function: Callable[[int, int], object], item_count: int, pair_count: int, description: str = ""
) -> None:
    """Call `function(start, stop)` on disjoint ranges that cover `range(item_count)`.

    `pair_count` estimates the total work, and determines the number of ranges. Progress is
    reported under `description`, unless it is empty. A thread pool is used because numba's
    `prange` is both thread-safe and fork-safe only with TBB.
    """
    thread_count = _thread_limit.get() or numba.config.NUMBA_NUM_THREADS
    balanced_call_count = min(pair_count // PAIRS_PER_THREAD, CALLS_PER_THREAD * thread_count)
    call_count = min(item_count, max(balanced_call_count, pair_count // PAIRS_PER_CALL))
    # Nested calls run inline: a worker that waited on its own pool could deadlock.
    if call_count < 2 or hasattr(_thread_state, "is_worker"):
        function(0, item_count)
        return
    pool = _get_thread_pool(os.getpid(), thread_count)
    futures = [
        pool.submit(function, item_count * i // call_count, item_count * (i + 1) // call_count)
        for i in range(call_count)
    ]
    try:
        for completed_count, future in enumerate(futures, start=1):
            future.result()
            if description:
                progress.report_progress(description, completed_count / call_count)
    finally:
        for future in futures:
            future.cancel()


def run_in_chunks(function: Callable[[slice], object], row_count: int) -> None:
    """Call `function` in parallel on slices that cover `range(row_count)`.

    It is meant for NumPy operations, which release the GIL.
    """

    def process_chunks(start: int, stop: int) -> None:
        for chunk in range(start, stop):
            function(slice(chunk * CHUNK_ROW_COUNT, (chunk + 1) * CHUNK_ROW_COUNT))

    chunk_count = (row_count + CHUNK_ROW_COUNT - 1) // CHUNK_ROW_COUNT
    run_in_parallel(process_chunks, chunk_count, chunk_count * PAIRS_PER_THREAD)


def map_in_parallel(function: Callable[[T], R], items: Sequence[T], row_count: int) -> list[R]:
    """Return `function(item)` for each item, where a call makes a few passes over `row_count`."""
    results: list[Any] = [None] * len(items)

    def process_items(start: int, stop: int) -> None:
        results[start:stop] = map(function, items[start:stop])

    pair_count = len(items) * row_count * PAIRS_PER_THREAD // CHUNK_ROW_COUNT
    run_in_parallel(process_items, len(items), pair_count)
    return results


@contextmanager
def set_thread_limit(n_jobs: int | None) -> Iterator[None]:
    """Limit the parallel work that the current thread starts to `n_jobs` threads.

    As in joblib, -1 means all threads and -2 all but one. None and 0 also mean all.
    """
    available, requested = numba.config.NUMBA_NUM_THREADS, n_jobs or -1
    limit = min(requested, available) if requested > 0 else max(available + 1 + requested, 1)
    token = _thread_limit.set(limit)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@cache
def _get_thread_pool(_pid: int, thread_count: int) -> ThreadPoolExecutor:
    """Return a shared pool. `_pid` is in the cache key because a fork inherits no threads."""

    def mark_as_worker() -> None:
        _thread_state.is_worker = True

    return ThreadPoolExecutor(
        thread_count, thread_name_prefix="rowdist", initializer=mark_as_worker
    )
