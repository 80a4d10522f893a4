"""Sources, whose data may change, and tables, which are immutable snapshots of a source."""

import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from rowdist_sql.arrays import IntArray
from rowdist_sql.connections.duckdb_connections import (
    Connection,
    convert_duckdb_errors,
    open_scratch_connection,
)
from rowdist_sql.connections.locations import Location
from rowdist_sql.connections.permissions import ReadRestriction, find_read_restrictions
from rowdist_sql.connections.sql_logging import add_sql_logging
from rowdist_sql.errors import RowdistError, build_unknown_name_error, format_names
from rowdist_sql.queries import render_query
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.stores import ArrowStore, Store

BATCH_ROW_COUNT = 1 << 17
MAX_SMALL_TABLE_ROW_COUNT = 1 << 16  # see `Table.is_small`


@dataclass(frozen=True)
class Provenance:
    """The origin of a table, so that results can be written next to it but never over it."""

    location: Location | None = field(default=None, repr=False)
    columns: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    table_name: str | None = None
    """The name of the table in its database, if it is a base table."""
    is_derived: bool = False
    """Whether the source is a view or a query, which may read any table or file."""
    select_sql: str = field(default="", repr=False)
    """The SELECT that a server ran, from which a result table copies the key's types."""
    inferred_key: tuple[str, ...] = ()
    """The key columns whose types were inferred from a file's text."""
    upstream: "tuple[Provenance, ...]" = ()
    """The provenances of the fit that was applied to this table."""
    read_restrictions: frozenset[ReadRestriction] = frozenset()
    """The restrictions of the source's files when they were read, and those of `upstream`."""

    def __post_init__(self) -> None:
        restrictions = self.read_restrictions or find_read_restrictions(self.location)
        inherited = (parent.read_restrictions for parent in self.upstream)
        object.__setattr__(self, "read_restrictions", restrictions.union(*inherited))

    def list_lineage(self) -> "list[Provenance]":
        """Return this provenance and all of those upstream of it."""
        lineage = [self]
        for parent in self.upstream:
            lineage += parent.list_lineage()
        return lineage

    def __getstate__(self) -> dict[str, Any]:
        """Omit connections and SQL from a pickle, because they may hold a password."""
        path = self.location if isinstance(self.location, Path) else None
        return vars(self) | {"location": path, "select_sql": ""}


@dataclass(frozen=True, eq=False)
class Table:
    """An immutable snapshot of a source, which has the same row order in every scan."""

    name: str
    fields: Mapping[str, Field]
    store: Store
    key: Mapping[str, str] = field(default_factory=dict)
    """For each key column, the SQL expression for its exact value."""
    notes: Sequence[str] = ()
    """Messages about the reader's decisions. Those of a file are complete only once it is read."""
    conventions: tuple[str, ...] = ()
    """The decimal separators and date orders that the text columns determine unambiguously."""
    provenance: Provenance = Provenance()
    type_inferrer: "Callable[[Sequence[str]], Table] | None" = None
    """For a file's text, returns the table with the types of the named columns inferred."""
    typed_columns: frozenset[str] = frozenset()
    """The columns whose types have been inferred so far."""
    is_subset: bool = False
    """Whether this is a subset of a table's rows, in which most cells may be unparseable."""

    def __len__(self) -> int:
        if isinstance(self.store, ArrowStore):
            return len(self.store.rows)
        return int(self.select_expressions(["count(*)"])[0][0].as_py())

    @property
    def is_small(self) -> bool:
        """Whether fetching the cells is faster than planning the queries that aggregate them."""
        return len(self) <= MAX_SMALL_TABLE_ROW_COUNT

    @property
    def relation(self) -> str:
        return self.store.relation

    def get_field(self, name: str) -> Field:
        if name not in self.fields:
            raise build_unknown_name_error("column", name, self.fields, repr(self.name))
        return self.fields[name]

    def infer_types(self, names: Iterable[str]) -> "Table":
        """Return the table with the types of the columns `names` inferred too.

        Inference is slow for a file, so it is deferred until a column is used.
        """
        typed_columns = self.typed_columns.union(names)
        if self.type_inferrer is None or typed_columns == self.typed_columns:
            return self
        typed = self.type_inferrer([name for name in self.fields if name in typed_columns])
        return replace(
            self,
            fields=typed.fields,
            notes=typed.notes,
            conventions=typed.conventions,
            typed_columns=typed_columns,
        )

    def select_rows(self, indices: IntArray) -> "Table":
        """Return the subset of the rows at `indices`, which must be in ascending order."""
        name = f"indices_{zlib.crc32(indices.tobytes())}_{len(indices)}"
        with self.open_connection() as connection:
            connection.register(name, pa.table({"row_index": indices}))
        relation = f"({render_query('take_rows', positions=name, relation=self.relation)})"
        return replace(self, store=Store(connection, relation, self.store.lock), is_subset=True)

    def replace_fields(self, new_fields: Mapping[str, Field]) -> "Table":
        return replace(self, fields={**self.fields, **new_fields})

    @contextmanager
    def open_connection(self) -> Iterator[Connection]:
        """Yield the store's connection under its lock, converting DuckDB's errors."""
        with convert_duckdb_errors(repr(self.name)), self.store.lock:
            yield add_sql_logging(self.store.connection)  # logging may be enabled after the open

    def run_query(self, query: str) -> pa.Table:
        with self.open_connection() as connection:
            return connection.sql(query).to_arrow_table()

    @contextmanager
    def create_temporary_table(self, query: str) -> Iterator[str]:
        """Materialize `query` and yield the name of the table, which is dropped on exit."""
        name = f"rowdist_{uuid.uuid4().hex}"
        with self.open_connection() as connection:
            connection.execute(f"CREATE TEMP TABLE {name} AS {query}")
            try:
                yield name
            finally:
                connection.execute(f"DROP TABLE {name}")

    def select_expressions(self, expressions: Sequence[str], limit: int | None = None) -> pa.Table:
        """Evaluate `expressions`, as columns _0, _1 and so on, with at most `limit` result rows."""
        cached_columns, uncached = self._split_cached(expressions)
        limit_clause = "" if limit is None else f" LIMIT {limit}"
        query = f"SELECT {build_select_list(uncached)} FROM {self.relation}{limit_clause}"
        queried_columns = iter(self.run_query(query).columns if uncached else [])
        columns = [
            next(queried_columns) if column is None else column.slice(0, limit)
            for column in cached_columns
        ]
        return pa.table(columns, [f"_{i}" for i in range(len(columns))])

    def fetch_columns(self, expressions: Sequence[str]) -> list[pa.ChunkedArray]:
        """Evaluate `expressions` over all rows and cache the values. For small tables only."""
        columns: list[pa.ChunkedArray] = self.select_expressions(expressions).columns
        self.store.column_cache.update(zip(expressions, columns, strict=True))
        return columns

    def iter_batches(self, expressions: Sequence[str]) -> Iterator[list[pa.Array]]:
        """Yield one array per expression for each batch of rows, and at least one batch.

        The store's lock is held until the iterator is exhausted.
        """
        cached_columns, uncached = self._split_cached(expressions)

        def merge_columns(
            start: int, row_count: int, queried_columns: Iterator[pa.Array]
        ) -> list[pa.Array]:
            return [
                next(queried_columns)
                if column is None
                else column.slice(start, row_count).combine_chunks()
                for column in cached_columns
            ]

        if not uncached:
            for start in range(0, max(len(self), 1), BATCH_ROW_COUNT):
                yield merge_columns(start, BATCH_ROW_COUNT, iter([]))
            return
        start = 0
        for batch in self._iter_query_batches(uncached):
            yield merge_columns(start, len(batch), iter(batch.columns))
            start += len(batch)

    def _split_cached(self, expressions: Sequence[str]) -> tuple[list[Any], list[str]]:
        """Return each expression's cached column or None, and the expressions that have None."""
        columns = [self.store.get_cached_column(expression) for expression in expressions]
        uncached = [sql for sql, column in zip(expressions, columns, strict=True) if column is None]
        return columns, uncached

    def _iter_query_batches(self, expressions: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self.open_connection() as connection:
            rows = connection.sql(f"SELECT {build_select_list(expressions)} FROM {self.relation}")
            with rows.to_arrow_reader(BATCH_ROW_COUNT) as reader:
                empty_batch = pa.RecordBatch.from_pylist([], reader.schema)
                yield next(reader, empty_batch)  # so that an empty table still has column types
                yield from reader


@dataclass(frozen=True, eq=False)
class Source:
    """A data source with an optional key, as returned by `rowdist.table`.

    Pass it to any function that takes a table. `len(source)` is its current row count.

    Attributes
    ----------
    name : str
        The name of the table or file, for messages.
    provenance : Provenance
        The location, column names and key of the source.
    open_snapshot : callable
        Returns a context manager that yields the current rows as a `Table`. A job opens one
        snapshot, and reads nothing else.
    """

    name: str
    provenance: Provenance
    open_snapshot: Callable[[], AbstractContextManager[Table]]

    def __repr__(self) -> str:
        return f"<rowdist table {self.name!r}: {format_names(self.provenance.columns)}>"

    def __len__(self) -> int:
        with self.open_snapshot() as table:
            return len(table)


def to_column_names(columns: object) -> list[str]:
    """Return None, one column name or several as a list of strings. Frames may use numbers."""
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return [str(name) for name in columns]
    return [] if columns is None else [str(columns)]


def build_select_list(expressions: Iterable[str]) -> str:
    """Return a SELECT list that names the `expressions` _0, _1 and so on."""
    return ", ".join(f"{expression} AS _{i}" for i, expression in enumerate(expressions))


def make_positional_names(count: int) -> list[str]:
    """Return the names c0, c1 and so on. DuckDB would conflate 'a' and 'A', and reject ''."""
    return [f"c{i}" for i in range(count)]


def build_table(name: str, store: Store, names: Sequence[str] = ()) -> Table:
    """Return a table over `store`. `names` are the user's column names, if the store's differ."""
    with convert_duckdb_errors(repr(name)):
        fields = store.get_fields()
    names = names or list(fields)
    duplicates = sorted(column for column, count in Counter(names).items() if count > 1)
    if duplicates:
        raise RowdistError(f"Column name {format_names(duplicates)} appears twice. Rename one.")
    return Table(name, dict(zip(names, fields.values(), strict=True)), store)


def copy_to_table(name: str, schema: pa.Schema, batches: Iterable[Sequence[pa.Array]]) -> Table:
    """Copy `batches` of columns into a temporary table, which fixes the row order and can spill.

    Python iterates over the batches, not DuckDB, so their errors and KeyboardInterrupt propagate.
    """
    connection, columns = open_scratch_connection(), make_positional_names(len(schema))
    with convert_duckdb_errors(repr(name)):
        empty_rows = pa.Table.from_batches([], schema).rename_columns(columns)
        connection.register("empty_rows", empty_rows)
        connection.execute("CREATE TEMP TABLE copied AS FROM empty_rows").unregister("empty_rows")
        connection.begin()
        for batch in batches:
            connection.from_arrow(pa.table(list(batch), columns)).insert_into("copied")
        connection.commit()
    return build_table(name, Store(connection, "copied"), schema.names)
