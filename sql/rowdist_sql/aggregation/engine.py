"""The `Engine` interface through which tasks query a table, and its DuckDB implementation.

The Spark implementation is in `rowdist_integrations.spark`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.aggregation.cooccurrence import (
    MAX_UNNESTED_ROW_COUNT,
    CooccurrenceCounts,
    count_cooccurrences,
    is_small_frame,
)
from rowdist_sql.aggregation.key_counts import merge_key_counts
from rowdist_sql.arrays import IntArray, sort_hash_indices
from rowdist_sql.errors import RowdistError
from rowdist_sql.features import Feature
from rowdist_sql.queries import render_query
from rowdist_sql.readers.sources import Data, open_source
from rowdist_sql.schema.table import Table


class Cardinality(NamedTuple):
    """The number of a column's cells that are present, and of the distinct values among them."""

    present_count: int
    distinct_count: int


CardinalityFilter = Callable[[int, Cardinality], bool]
"""Given an expression's index and cardinality, returns whether to fetch its value counts."""
KeyCounter = Callable[[Table], Iterator[pa.Table]]
"""Maps a partition to tables with the columns (key, rows)."""


class Engine(ABC):
    """Queries on one snapshot of a table. In each, `names` are the columns that it reads."""

    table: Table
    """The schema. The rows may be stored elsewhere."""

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @abstractmethod
    def map_partitions(self, names: Sequence[str], query: Callable[[Table], pa.Table]) -> pa.Table:
        """Run `query` on each partition and concatenate the results, which must be small."""

    @abstractmethod
    def count_values(
        self, names: Sequence[str], cells: Sequence[str], should_fetch: CardinalityFilter
    ) -> dict[int, pa.Table]:
        """Return (text, count) tables, by index, for the SQL `cells` that pass `should_fetch`.

        `cells[i]` reads the column `names[i]`.
        """

    @abstractmethod
    def count_cooccurrences(
        self, features: Sequence[Feature], cells: Sequence[str]
    ) -> CooccurrenceCounts:
        """Count the rows in every pair of bins. `cells[i]` is the SQL of `features[i]`."""

    @abstractmethod
    def count_keys(self, names: Sequence[str], key_counter: KeyCounter) -> pa.Table:
        """Return the unordered sum of the (key, rows) tables of all partitions."""

    @abstractmethod
    def collect_rows(self, names: Sequence[str], positions: IntArray | None = None) -> Table:
        """Return the rows at the sorted `positions`, or all rows, as a local table."""

    @abstractmethod
    def find_indices_by_hash_rank(
        self, names: Sequence[str], row_hash: str, ranks: IntArray
    ) -> IntArray:
        """Return the positions of the rows at `ranks` when sorted by the SQL `row_hash`."""

    @cached_property
    def checksums(self) -> dict[tuple[str, ...], list[int]]:
        """A cache of column checksums, keyed by their SQL."""
        return {}

    def prepare_columns(self, names: Sequence[str]) -> None:
        """Declare the columns that later queries read. For a text file, infer their types."""
        self.table = self.table.infer_types(names)

    def count_rows(self) -> int:
        """Return `row_count`, or raise a RowdistError if it is 0."""
        if self.row_count:
            return self.row_count
        raise RowdistError(
            f"{self.table.name!r} has no rows. Check the table or the query's filter."
        )


class DuckDBEngine(Engine):
    """An engine on a local table, which is a single partition."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._hash_orders: dict[str, IntArray] = {}  # holds only the latest row hash

    @cached_property
    def row_count(self) -> int:
        return len(self.table)

    def map_partitions(self, names: Sequence[str], query: Callable[[Table], pa.Table]) -> pa.Table:
        return query(self.table)

    def count_values(
        self, names: Sequence[str], cells: Sequence[str], should_fetch: CardinalityFilter
    ) -> dict[int, pa.Table]:
        if is_small_frame(self.table):
            return _count_values_in_memory(self.table, cells, should_fetch)
        return _count_values_in_duckdb(self.table, cells, should_fetch)

    def count_cooccurrences(
        self, features: Sequence[Feature], cells: Sequence[str]
    ) -> CooccurrenceCounts:
        return count_cooccurrences(self.table, features, cells)

    def count_keys(self, names: Sequence[str], key_counter: KeyCounter) -> pa.Table:
        return merge_key_counts(key_counter(self.table))

    def collect_rows(self, names: Sequence[str], positions: IntArray | None = None) -> Table:
        if positions is None or len(positions) == self.row_count:
            return self.table
        return self.table.select_rows(positions)

    def find_indices_by_hash_rank(
        self, names: Sequence[str], row_hash: str, ranks: IntArray
    ) -> IntArray:
        if row_hash not in self._hash_orders:
            hashes = self.table.select_expressions([row_hash])[0].to_numpy()
            self._hash_orders = {row_hash: sort_hash_indices(hashes)}
        return self._hash_orders[row_hash][ranks]


@contextmanager
def open_engine(data: Data) -> Iterator[DuckDBEngine]:
    """Open an engine on one snapshot of `data`."""
    with open_source(data) as source, source.open_snapshot() as table:
        yield DuckDBEngine(table)


def build_value_counts_query(table: Table, cells: Sequence[str]) -> str:
    """Return a query of (column_index, text, count), where `column_index` indexes `cells`."""
    return "\nUNION ALL\n".join(
        render_query("value_counts", column_index=index, cell=cell, relation=table.relation)
        for index, cell in enumerate(cells)
    )


def _build_unnested_value_counts_query(table: Table, cells: Sequence[str]) -> str:
    """Return a query with a single GROUP BY, for the same rows as `build_value_counts_query`."""
    return render_query(
        "value_counts_unnested",
        indices=list(range(len(cells))),
        cells=", ".join(cells),
        relation=table.relation,
    )


def split_by_column_index(value_counts: pa.Table, indices: Sequence[int]) -> dict[int, pa.Table]:
    """Split the result of `build_value_counts_query` into a (text, count) table per index."""
    counts, column_indices = value_counts.select(["text", "count"]), value_counts["column_index"]
    return {index: counts.filter(pc.equal(column_indices, index)) for index in indices}


def _count_values_in_duckdb(
    table: Table, cells: Sequence[str], should_fetch: CardinalityFilter
) -> dict[int, pa.Table]:
    is_short = len(table) <= MAX_UNNESTED_ROW_COUNT
    build_query = _build_unnested_value_counts_query if is_short else build_value_counts_query
    with (
        table.create_temporary_table(build_query(table, cells)) as counts_table,
        table.open_connection() as connection,
    ):
        cardinalities = connection.execute(render_query("cardinality", value_counts=counts_table))
        indices = [
            index
            for index, present_count, distinct_count in cardinalities.fetchall()
            if should_fetch(index, Cardinality(present_count, distinct_count))
        ]
        query = f"FROM {counts_table} WHERE list_contains({indices}, column_index)"
        value_counts = table.run_query(query)
    return split_by_column_index(value_counts, indices)


def _count_values_in_memory(
    table: Table, cells: Sequence[str], should_fetch: CardinalityFilter
) -> dict[int, pa.Table]:
    value_counts = {}
    for index, column in enumerate(table.fetch_columns(cells)):
        texts, counts = column.value_counts().flatten()
        cardinality = Cardinality(len(column) - column.null_count, len(texts) - texts.null_count)
        if should_fetch(index, cardinality):
            value_counts[index] = pa.table({"text": texts, "count": counts})
    return value_counts
