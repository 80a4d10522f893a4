"""The Engine for Spark: DuckDB aggregates each batch of rows, and Spark merges the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.sql import DataFrame, functions, types
from pyspark.sql.pandas.types import to_arrow_schema

from rowdist_integrations.spark import workers
from rowdist_integrations.spark.dataframes import SparkFrame
from rowdist_integrations.spark.partitions import load_from_chunks, serialize_to_chunks
from rowdist_sql.aggregation.cooccurrence import CooccurrenceCounts, count_cooccurrences
from rowdist_sql.aggregation.engine import (
    Cardinality,
    CardinalityFilter,
    Engine,
    KeyCounter,
    build_value_counts_query,
    split_by_column_index,
)
from rowdist_sql.aggregation.key_counts import merge_key_counts
from rowdist_sql.arrays import IntArray
from rowdist_sql.errors import RowdistError
from rowdist_sql.features import Feature
from rowdist_sql.schema.table import Table

# Limits on the distinct values of all categorical columns, which the driver must collect.
MAX_VALUE_COUNT = 1_000_000
MAX_VALUE_BYTES = 100_000_000
# The low bits of a monotonically increasing id, which hold a row's index within its partition.
ROW_INDEX_BITS = 33


@contextmanager
def open_spark_engine(frame: SparkFrame, names: Iterable[str]) -> Iterator["SparkEngine"]:
    """Yield an engine over the columns `names`, persisted so that all passes read the same rows."""
    if frame.data.isStreaming:
        raise RowdistError(
            "A stream cannot be fitted. Fit on a table, and pass the stream to apply."
        )
    snapshot = frame.data.select(_build_id_column(), *frame.build_columns(names))
    with _persist_frame(snapshot) as data:
        yield SparkEngine(frame, data)


class SparkEngine(Engine):
    """An Engine over `data`: a monotonically increasing `id`, and some columns of `frame`."""

    def __init__(self, frame: SparkFrame, data: DataFrame) -> None:
        self.frame = frame
        self.data = data
        self.table = frame.schema_table

    @cached_property
    def row_count(self) -> int:
        return int(self._partition_sizes["count"].to_numpy().sum())

    def map_partitions(self, names: Sequence[str], query: Callable[[Table], pa.Table]) -> pa.Table:
        def serialize_results(tables: Iterator[Table]) -> Iterator[pa.Table]:
            """Yield each result in Arrow's IPC format, so that Spark needs no schema for it."""
            for table in tables:
                result = query(table)
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, result.schema) as stream:
                    stream.write_table(result)
                yield pa.table({"result": [sink.getvalue().to_pybytes()]})

        rows = self._map_in_arrow(names, serialize_results, "result binary").collect()
        return pa.concat_tables(pa.ipc.open_stream(row.result).read_all() for row in rows)

    def count_values(
        self, names: Sequence[str], cells: Sequence[str], should_fetch: CardinalityFilter
    ) -> dict[int, pa.Table]:
        def count_partition(tables: Iterator[Table]) -> Iterator[pa.Table]:
            return (table.run_query(build_value_counts_query(table, cells)) for table in tables)

        schema = "column_index int, text string, count long"  # as in value_counts.sql
        partials = self._map_in_arrow(names, count_partition, schema)
        totals = partials.groupBy("column_index", "text").agg(functions.sum("count").alias("count"))
        with _persist_frame(totals):
            sizes = totals.groupBy("column_index").agg(
                functions.count("text").alias("values"),
                functions.expr("sum(if(text IS NULL, 0, count))").alias("present"),
                functions.expr("coalesce(sum(octet_length(text)), 0)").alias("bytes"),
            )
            selected_sizes = [
                size
                for size in sorted(sizes.collect())
                if should_fetch(size.column_index, Cardinality(size.present, size["values"]))
            ]
            _check_collectable(selected_sizes, names)
            column_indices = [size.column_index for size in selected_sizes]
            is_selected = functions.col("column_index").isin(column_indices)
            value_counts = totals.where(is_selected).toArrow()
            return split_by_column_index(value_counts, column_indices)

    def count_cooccurrences(
        self, features: Sequence[Feature], cells: Sequence[str]
    ) -> CooccurrenceCounts:
        """Sum the nonzero entries in the upper triangle of each partition's count matrix."""
        bin_count = sum(feature.bin_count for feature in features)
        # Workers need only the first infrequent value, which shows that there is an infrequent bin.
        truncated_features = [
            replace(
                feature,
                values=feature.values[: feature.frequent_count + 1],
                counts=feature.counts[: feature.frequent_count + 1],
            )
            for feature in features
        ]

        def count_partition(tables: Iterator[Table]) -> Iterator[pa.Table]:
            matrix = np.zeros((bin_count, bin_count), np.int64)
            for table in tables:
                matrix += count_cooccurrences(table, truncated_features, cells).matrix
            nonzero_indices = np.flatnonzero(np.triu(matrix > 0))
            yield pa.table({"flat_index": nonzero_indices, "count": matrix.take(nonzero_indices)})

        names = [feature.name for feature in features]
        partials = self._map_in_arrow(names, count_partition, "flat_index int, count long")
        flat_indices, totals = partials.groupBy("flat_index").sum("count").toArrow().columns
        i, j = np.divmod(flat_indices.to_numpy(), bin_count)
        counts = CooccurrenceCounts(features, np.zeros((bin_count, bin_count), np.int64))
        counts.matrix[i, j] = counts.matrix[j, i] = totals.to_numpy()
        _check_row_count(counts.row_count, self.row_count)
        return counts

    def count_keys(self, names: Sequence[str], key_counter: KeyCounter) -> pa.Table:
        def count_partition(tables: Iterator[Table]) -> Iterator[pa.Table]:
            return (merge_key_counts(key_counter(table)) for table in tables)

        partials = self._map_in_arrow(names, count_partition, "key long, rows long")
        return partials.groupBy("key").agg(functions.sum("rows").alias("rows")).toArrow()

    def collect_rows(self, names: Sequence[str], positions: IntArray | None = None) -> Table:
        """Collect the rows at the sorted `positions`, or all rows, on the driver."""
        rows = self._add_row_indices(self.data)
        if positions is not None:
            selection = self._to_broadcast_frame(pa.table({"position": positions}))
            rows = rows.join(selection, "position")
        collected = rows.select("position", *self.frame.get_positional_names(names)).toArrow()
        _check_row_count(len(collected), self.row_count if positions is None else len(positions))
        order = np.argsort(collected["position"].to_numpy())
        sorted_rows = collected.drop_columns("position").take(order)
        is_subset = len(sorted_rows) < self.row_count
        return workers.to_table(sorted_rows, self.frame.get_fields(names), is_subset=is_subset)

    def find_indices_by_hash_rank(
        self, names: Sequence[str], row_hash: str, ranks: IntArray
    ) -> IntArray:
        def hash_partition(tables: Iterator[Table]) -> Iterator[pa.Table]:
            return (table.select_expressions([row_hash]) for table in tables)

        hashes = self._map_in_arrow(names, hash_partition, "hash long")
        indexed_hashes = self._add_row_indices(hashes.select(_build_id_column(), "hash"))
        # After the sort, new ids give the ranks, and `row` is the original position.
        sorted_rows = indexed_hashes.sort("hash").select(
            _build_id_column(), functions.col("position").alias("row")
        )
        with _persist_frame(sorted_rows):
            ranked_rows = SparkEngine(self.frame, sorted_rows)._add_row_indices(sorted_rows)
            requests = pa.table({"position": ranks, "request": np.arange(len(ranks))})
            matches = ranked_rows.join(self._to_broadcast_frame(requests), "position")
            collected = matches.select("request", "row").toArrow()
        row_indices: IntArray = collected.sort_by("request")["row"].to_numpy()
        _check_row_count(len(row_indices), len(ranks))
        return row_indices

    def map_to_rdd(self, names: Sequence[str], function: Callable[[Table], object]) -> RDD:
        """Return an RDD with the result of `function` for each batch of the columns `names`."""

        def serialize_results(tables: Iterator[Table]) -> Iterator[pa.Table]:
            for table in tables:
                yield pa.table({"chunk": serialize_to_chunks(function(table))})

        chunks = self._map_in_arrow(names, serialize_results, "chunk binary").rdd
        return chunks.map(lambda row: row.chunk).mapPartitions(load_from_chunks)

    def _map_in_arrow(
        self,
        names: Sequence[str],
        function: Callable[[Iterator[Table]], Iterable[pa.Table]],
        schema: str,
    ) -> DataFrame:
        """Apply `function` to the batches of each partition.

        Its result columns are matched by position to the DDL `schema`.
        """
        fields = self.frame.get_fields(names)
        arrow_schema = to_arrow_schema(types.StructType.fromDDL(schema))

        def apply_function(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for result in function(workers.iter_tables(batches, fields)):
                renamed = result.rename_columns(arrow_schema.names)
                yield from renamed.cast(arrow_schema).to_batches(1 << 16)

        columns = self.data.select(*self.frame.get_positional_names(fields))
        return columns.mapInArrow(apply_function, schema)

    @cached_property
    def _partition_sizes(self) -> pa.Table:
        """The (partition, count) of each nonempty partition, in order."""
        return self.data.groupBy(_build_partition_column()).count().toArrow().sort_by("partition")

    def _add_row_indices(self, data: DataFrame) -> DataFrame:
        """Add `position`, the 0-based index in the whole table. `data` has `self.data`'s ids."""
        sizes = self._partition_sizes["count"].to_numpy()
        partitions = self._partition_sizes.select(["partition"])
        offsets = self._to_broadcast_frame(
            partitions.append_column("start", [sizes.cumsum() - sizes])
        )
        joined = data.select("*", _build_partition_column()).join(offsets, "partition")
        index_in_partition = functions.col("id") % (1 << ROW_INDEX_BITS)
        return joined.withColumn("position", functions.col("start") + index_in_partition)

    def _to_broadcast_frame(self, table: pa.Table) -> DataFrame:
        return functions.broadcast(self.data.sparkSession.createDataFrame(table))


@contextmanager
def _persist_frame(data: DataFrame) -> Iterator[DataFrame]:
    """Persist `data` on the executors' disks within the block. Lost partitions are recomputed."""
    try:
        yield data.persist(StorageLevel.DISK_ONLY)
    finally:
        data.unpersist()


def _build_id_column() -> Any:
    return functions.monotonically_increasing_id().alias("id")


def _build_partition_column() -> Any:
    return functions.shiftright("id", ROW_INDEX_BITS).alias("partition")


def _check_row_count(row_count: int, expected_count: int) -> None:
    """Raise RowdistError if the counts differ, as when a lost partition's source has changed."""
    if row_count != expected_count:
        raise RowdistError(
            "The DataFrame's rows changed while it was read. Write it to a table, and pass that."
        )


def _check_collectable(sizes: list[Any], names: Sequence[str]) -> None:
    """Raise RowdistError if the distinct values of the columns exceed the driver's limits."""
    for unit, limit in [("values", MAX_VALUE_COUNT), ("bytes", MAX_VALUE_BYTES)]:
        total = sum(size[unit] for size in sizes)
        if total > limit:
            largest = max(sizes, key=lambda size: size[unit])
            raise RowdistError(
                f"The categories come to {total:,} {unit}, more than the limit of {limit:,}; "
                f"column {names[largest.column_index]!r} has {largest[unit]:,}. "
                "Exclude it from the fit, or group its values first."
            )
