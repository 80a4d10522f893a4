"""Storage of a parsed file as Arrow columns, which DuckDB scans without copying.

Inserting text into a DuckDB table takes three times as long as parsing it. Large tables are
instead spilled to a memory-mapped temporary file, which the operating system caches as it can.
"""

import hashlib
import mmap
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import IO
from weakref import WeakSet

import pyarrow as pa

from rowdist_sql.queries import quote_identifier
from rowdist_sql.schema.stores import ArrowStore
from rowdist_sql.schema.table import BATCH_ROW_COUNT
from rowdist_sql.spill import spill_to_map

MAX_IN_MEMORY_BYTES = 1 << 25  # larger tables are spilled and memory-mapped

_LIVE_MAPS: WeakSet[mmap.mmap] = WeakSet()
_LIVE_MAPS_LOCK = threading.Lock()


class SpooledStore(ArrowStore):
    """An Arrow store that is loaded on first use, and can materialize expressions as columns."""

    def __init__(self, read_rows: Callable[[], pa.Table]) -> None:
        self.relation = "arrow_rows"
        self.lock = threading.RLock()
        self.column_cache = {}
        self._pending_readers = [read_rows]  # emptied by the first access to `rows`
        self._arrow_store: ArrowStore | None = None

    @property
    def rows(self) -> pa.Table:
        with self.lock:
            if self._pending_readers:
                self._set_rows(self._pending_readers.pop()())
            return self._rows

    def get_cached_column(self, expression: str) -> pa.ChunkedArray | None:
        with self.lock:
            rows = self.rows
            if expression in self._column_indices:
                return rows.column(self._column_indices[expression])
            if expression in self.column_cache:
                return self.column_cache[expression]
            self._arrow_store = self._arrow_store or ArrowStore(rows)
            return self._arrow_store.get_cached_column(expression)

    def cache_expressions(self, expressions: Iterable[str]) -> None:
        """Evaluate `expressions` once, and append their values as columns for later scans."""
        with self.lock:
            rows = self.rows
            uncached = {
                _make_column_name(expression): expression
                for expression in expressions
                if self.resolve_expression(expression) not in self._column_indices
            }
            if not uncached:
                return
            select_list = ", ".join(f"{sql} AS {name}" for name, sql in uncached.items())
            query = self.connection.sql(f"SELECT {select_list} FROM {self.relation}")
            with query.to_arrow_reader(BATCH_ROW_COUNT) as reader:
                values = collect_batches(reader.schema, reader)
            for name, column in zip(values.column_names, values.columns, strict=True):
                rows = rows.append_column(name, column)  # `pa.table` would read every mapped page
            self._set_rows(rows)
            self.connection.register(self.relation, self._rows)

    def resolve_expression(self, expression: str) -> str:
        """Return the quoted name of the column that caches `expression`, or else `expression`."""
        name = _make_column_name(expression)
        return name if name in self._column_indices else expression

    def _set_rows(self, rows: pa.Table) -> None:
        self._rows = rows
        self._column_indices = {
            quote_identifier(name): index for index, name in enumerate(rows.column_names)
        }
        self._arrow_store = None


def collect_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """Return `batches` as one table, which is memory-mapped if it exceeds MAX_IN_MEMORY_BYTES."""
    batches = _release_pages_between_batches(batches)
    buffered_batches = deque[pa.RecordBatch]()
    byte_count = 0
    for batch in batches:
        buffered_batches.append(batch)
        byte_count += batch.nbytes
        if byte_count > MAX_IN_MEMORY_BYTES:
            break
    else:
        return pa.Table.from_batches(buffered_batches, schema)

    def write_batches(file: IO[bytes]) -> None:
        with pa.ipc.new_stream(file, schema) as writer:
            while buffered_batches:
                writer.write_batch(buffered_batches.popleft())
            for batch in batches:
                writer.write_batch(batch)

    memory_map = spill_to_map(write_batches)
    with _LIVE_MAPS_LOCK:
        _LIVE_MAPS.add(memory_map)
    return pa.ipc.open_stream(pa.py_buffer(memory_map)).read_all()


def _release_pages_between_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield `batches`, and release the pages of all spilled tables after each one.

    A batch may be computed from mapped text, whose pages would otherwise stay resident.
    """
    for batch in batches:
        yield batch
        if sys.platform != "win32":
            with _LIVE_MAPS_LOCK:
                for memory_map in _LIVE_MAPS:
                    memory_map.madvise(mmap.MADV_DONTNEED)


def _make_column_name(expression: str) -> str:
    """Return the quoted name under which the values of `expression` are cached."""
    return quote_identifier(f"cached_{hashlib.sha256(expression.encode()).hexdigest()[:32]}")
