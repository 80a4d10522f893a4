"""Parallel processing of a stream of blocks. Arrow and NumPy release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

# A single thread produces the blocks and consumes the results, and cannot keep more workers busy.
MAX_THREAD_COUNT = 4

_Block = TypeVar("_Block")
_Result = TypeVar("_Result")


def map_in_threads(
    function: Callable[[_Block], _Result], blocks: Iterable[_Block]
) -> Iterator[_Result]:
    """Yield `function(block)` for each block in order, with a bounded number of blocks pending."""
    thread_count = min(pa.cpu_count(), MAX_THREAD_COUNT)
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for block in blocks:
            pending.append(pool.submit(function, block))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
