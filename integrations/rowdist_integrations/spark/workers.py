"""Code for a worker's Python process, which reads a partition in batches of bounded size."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import numba
import pyarrow as pa
from pyspark import TaskContext

from rowdist_sql.connections.duckdb_connections import open_scratch_connection
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.stores import ArrowStore
from rowdist_sql.schema.table import BATCH_ROW_COUNT, Table

BATCH_BYTES = 1 << 26  # a batch ends at this size or at BATCH_ROW_COUNT rows


def iter_tables(batches: Iterable[pa.RecordBatch], fields: Mapping[str, Field]) -> Iterator[Table]:
    """Return the record batches of one partition as a few larger Tables."""
    initialize_worker()
    return (to_table(rows, fields, is_subset=True) for rows in _coalesce_batches(batches))


def to_table(rows: pa.Table, fields: Mapping[str, Field], *, is_subset: bool) -> Table:
    """Wrap `rows` from Spark in a Table with the `fields` that the driver resolved."""
    return Table("data", fields, ArrowStore(rows), is_subset=is_subset)


def _coalesce_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Merge Spark's batches, which are so small that query planning would dominate their cost."""
    pending, row_count, byte_count = [], 0, 0
    for batch in batches:
        pending.append(batch)
        row_count, byte_count = row_count + len(batch), byte_count + batch.nbytes
        if row_count >= BATCH_ROW_COUNT or byte_count >= BATCH_BYTES:
            yield pa.Table.from_batches(pending)
            pending, row_count, byte_count = [], 0, 0
    if row_count:
        yield pa.Table.from_batches(pending)


@cache
def initialize_worker() -> None:
    """Limit threads to the task's CPUs, and create DuckDB's files in Spark's local directory.

    Spark kills workers without running their cleanup, but it does delete that directory.
    """
    cpu_count = numba.config.NUMBA_NUM_THREADS = TaskContext.get().cpus()
    previous_directory = tempfile.tempdir
    tempfile.tempdir = os.environ["SPARK_LOCAL_DIRS"].split(",")[0]
    try:
        with open_scratch_connection() as connection:
            connection.execute(f"SET threads = {cpu_count}")
    finally:
        tempfile.tempdir = previous_directory
