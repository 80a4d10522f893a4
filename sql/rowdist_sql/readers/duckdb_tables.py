"""Reader for DuckDB files, connections and relations.

The user's settings, macros and transactions could change the meaning of rowdist's SQL. A shared
connection therefore runs only one SELECT, and jobs use a copy of its result. A file that can be
opened exclusively is scanned without copying.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa

from rowdist_sql.connections import catalog
from rowdist_sql.connections.duckdb_connections import (
    Connection,
    convert_duckdb_errors,
    open_shared,
    try_open_exclusive,
)
from rowdist_sql.connections.sql_logging import add_sql_logging
from rowdist_sql.errors import (
    SINGLE_SELECT_MESSAGE,
    RowdistError,
    build_unknown_name_error,
    validate_single_table,
)
from rowdist_sql.queries import quote_literal, render_query
from rowdist_sql.readers.statements import strip_terminator
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.keys import TEXT_ONLY_TYPES, WIDE_INTEGER_TYPES
from rowdist_sql.schema.stores import Store
from rowdist_sql.schema.table import (
    BATCH_ROW_COUNT,
    Provenance,
    Source,
    Table,
    build_table,
    copy_to_table,
)

_USER_CONNECTION_LOCK = threading.RLock()  # a DuckDB connection is not thread-safe


def read_duckdb(
    database: Path | Connection, name: str | None, query: str | None, exit_stack: ExitStack
) -> Source | Table:
    """Return a copy of a view or query, or a Source that rereads a base table for each job.

    An exclusively opened file stays open in `exit_stack`, so that a job need not reopen it.
    """
    label = repr(str(database)) if isinstance(database, Path) else "the DuckDB connection"
    derived_provenance = Provenance(database, is_derived=True)
    with convert_duckdb_errors(label), ExitStack() as stack:
        connection, is_exclusive = stack.enter_context(_open_connection(database))
        if query is not None:
            table = read_relation(_bind_select(connection, query))
            return replace(table, provenance=derived_provenance)
        entry = _find_table(connection, name, label)
        relation = connection.sql(f"FROM {entry.qualified_name}")
        if entry.is_view:
            return replace(read_relation(relation), name=entry.name, provenance=derived_provenance)
        primary_key, foreign_keys = _query_key_columns(connection, entry)
        columns = tuple(relation.columns)
        provenance = Provenance(database, columns, primary_key, table_name=entry.name)
        if is_exclusive:
            exit_stack.enter_context(stack.pop_all())
    return Source(entry.name, provenance, partial(_open_snapshot, database, entry, foreign_keys))


def read_relation(relation: duckdb.DuckDBPyRelation) -> Table:
    """Return a copy of `relation`. Types that Arrow would round are transferred as text."""
    with convert_duckdb_errors("the query"):
        names, sql_types = relation.columns, relation.types
        lossy_mask = [
            sql_type.id in (*WIDE_INTEGER_TYPES, *TEXT_ONLY_TYPES) for sql_type in sql_types
        ]
        expressions = [
            f"#{position}::VARCHAR" if is_lossy else f"#{position}"
            for position, is_lossy in enumerate(lossy_mask, 1)
        ]
        with relation.project(", ".join(expressions)).to_arrow_reader(BATCH_ROW_COUNT) as reader:
            schema = pa.schema(zip(names, reader.schema.types, strict=True))
            table = copy_to_table("query", schema, (batch.columns for batch in reader))
    restored_fields = {
        name: Field.from_duckdb_type(f"{table.fields[name].sql}::{sql_type}", sql_type)
        for name, sql_type, is_lossy in zip(names, sql_types, lossy_mask, strict=True)
        if is_lossy
    }
    return replace(table.replace_fields(restored_fields), provenance=Provenance(is_derived=True))


@contextmanager
def _open_snapshot(
    database: Path | Connection, entry: catalog.CatalogEntry, foreign_keys: Sequence[str]
) -> Iterator[Table]:
    """Yield a table that cannot change during a job, with `foreign_keys` as categorical."""
    with ExitStack() as stack:
        with convert_duckdb_errors(repr(entry.name)):
            connection, is_exclusive = stack.enter_context(_open_connection(database))
            if is_exclusive:  # the file lock blocks every writer until the job ends
                table = build_table(entry.name, Store(connection, entry.qualified_name))
            else:
                relation = connection.sql(f"FROM {entry.qualified_name}")
                table = replace(read_relation(relation), name=entry.name)
                stack.close()
        yield table.replace_fields(
            {name: replace(table.get_field(name), is_categorical=True) for name in foreign_keys}
        )


@contextmanager
def _open_connection(database: Path | Connection) -> Iterator[tuple[Connection, bool]]:
    """Yield a connection and whether it is exclusive. One opened from a path is closed on exit."""
    if isinstance(database, Connection):
        connection = add_sql_logging(database)
        with _USER_CONNECTION_LOCK, _preserve_insertion_order(connection):
            yield connection, False
    elif exclusive_connection := try_open_exclusive(database):
        with exclusive_connection:
            yield exclusive_connection, True
    else:
        with open_shared(database) as connection, _preserve_insertion_order(connection):
            yield connection, False


@contextmanager
def _preserve_insertion_order(connection: Connection) -> Iterator[None]:
    """Enable `preserve_insertion_order` temporarily, unless the configuration is locked."""
    settings = "current_setting('preserve_insertion_order'), current_setting('lock_configuration')"
    [(is_enabled, is_locked)] = connection.execute(f"SELECT {settings}").fetchall()
    with ExitStack() as stack:
        if not is_enabled and not is_locked:
            connection.execute("SET preserve_insertion_order = true")
            stack.callback(connection.execute, "SET preserve_insertion_order = false")
        yield


def _bind_select(connection: Connection, query: str) -> duckdb.DuckDBPyRelation:
    """Return the relation of `query`, which must be a single SELECT."""
    query = strip_terminator(query, "postgresql")  # DuckDB follows PostgreSQL's lexical rules
    statements = connection.extract_statements(query)
    statement_types = [statement.type for statement in statements]
    if statement_types == [duckdb.StatementType.SELECT]:
        return connection.sql(query)
    # A statement with a PIVOT has the type MULTI. It is a SELECT if it parses as a subquery.
    if statement_types == [duckdb.StatementType.MULTI]:
        with suppress(duckdb.ParserException):
            return connection.sql(f"FROM ({statements[0].query}\n)")
    raise RowdistError(SINGLE_SELECT_MESSAGE)


def _find_table(
    connection: Connection, name: str | None, database_label: str
) -> catalog.CatalogEntry:
    """Return the table or view called `name` or, without a name, the only one."""
    entries = catalog.list_catalog_entries(connection)
    names = [entry.name for entry in entries]
    if not name:
        validate_single_table(names, database_label)
        return entries[0]
    if entry := catalog.find_catalog_entry(entries, name):
        return entry
    raise build_unknown_name_error("table", name, names, database_label)


def _query_key_columns(
    connection: Connection, entry: catalog.CatalogEntry
) -> tuple[tuple[str, ...], list[str]]:
    """Return the columns of the primary key, and the columns of all foreign keys."""
    database, schema, name = map(quote_literal, (entry.database, entry.schema, entry.name))
    query = render_query("key_constraints_duckdb", database=database, schema=schema, name=name)
    primary_key: list[str] = []
    foreign_keys: list[str] = []
    for is_primary, columns in connection.execute(query).fetchall():
        (primary_key if is_primary else foreign_keys).extend(columns)
    return tuple(primary_key), foreign_keys
