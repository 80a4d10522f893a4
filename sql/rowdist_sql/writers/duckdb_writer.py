"""Writing of a result table in DuckDB, in one transaction."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from rowdist_sql.connections.catalog import CatalogEntry, list_catalog_entries, to_ascii_lowercase
from rowdist_sql.connections.duckdb_connections import (
    Connection,
    build_open_error,
    convert_duckdb_errors,
)
from rowdist_sql.connections.sql_logging import add_sql_logging
from rowdist_sql.queries import quote_identifier, quote_literal, render_query
from rowdist_sql.writers.key_conversion import check_collation, make_lossy_key_error
from rowdist_sql.writers.overwrite_checks import (
    ExistingTable,
    TableTarget,
    find_added_columns,
    validate_table_target,
)
from rowdist_sql.writers.result_schema import parse_marker


def validate_target(database: Path | Connection, target: TableTarget) -> None:
    """Raise unless the table `target` may be written in `database`."""
    with _open_database(database, target) as connection:
        _validate_existing_table(connection, _resolve_table(connection, target.name), target)


def write_results(
    rows: pa.Table, database: Path | Connection, target: TableTarget, replaced_keys: pa.Table | None
) -> None:
    """Create or replace the table. With `replaced_keys`, delete those keys' rows and append."""
    with _open_database(database, target) as connection, _register_rows(connection, rows) as view:
        table = _resolve_table(connection, target.name)
        exists = _validate_existing_table(connection, table, target)
        with _begin_transaction(connection):
            if exists and replaced_keys is not None:
                _append_rows(connection, view, replaced_keys, table, target)
            else:
                verb = "CREATE OR REPLACE" if exists else "CREATE"
                connection.execute(f"{verb} TABLE {table.qualified_name} AS FROM {view}")
                _mark_table(connection, table, target)


def _append_rows(
    connection: Connection,
    rows_view: str,
    replaced_keys: pa.Table,
    table: CatalogEntry,
    target: TableTarget,
) -> None:
    """Delete the stored rows whose keys are in `replaced_keys`, and insert those of `rows_view`."""
    stored_types = _get_column_types(connection, table.qualified_name)
    result_types = _get_column_types(connection, rows_view)
    added_columns = find_added_columns(target, list(stored_types), list(result_types))
    quoted_keys = {column: quote_identifier(column) for column in replaced_keys.column_names}
    with _register_rows(connection, replaced_keys) as keys_view:
        for column in target.schema.key_columns:
            relation = keys_view if column in quoted_keys else rows_view
            types = result_types[column], stored_types[column]
            _check_round_trip(connection, relation, column, *types, target.name)
        casts = [f"{key}::{stored_types[column]} AS {key}" for column, key in quoted_keys.items()]
        parts = {
            "table": table.qualified_name,
            "keys": ", ".join(quoted_keys.values()),
            "exact": ", ".join(f"{key}::VARCHAR" for key in quoted_keys.values()),
            "stage": f"(SELECT {', '.join(casts)} FROM {keys_view}) AS staged",
        }
        if any(stored_types[column] == "VARCHAR" for column in quoted_keys):
            check_collation(lambda query: connection.execute(query).fetchall(), target.name, parts)
        for column in added_columns:
            definition = f"{quote_identifier(column)} {result_types[column]}"
            connection.execute(f"ALTER TABLE {table.qualified_name} ADD COLUMN {definition}")
        _mark_table(connection, table, target)
        connection.execute(render_query("delete_by_key", **parts))
        connection.execute(f"INSERT INTO {table.qualified_name} BY NAME FROM {rows_view}")


def _get_column_types(connection: Connection, relation: str) -> dict[str, str]:
    return {row[0]: row[1] for row in connection.execute(f"DESCRIBE FROM {relation}").fetchall()}


def _check_round_trip(
    connection: Connection,
    relation: str,
    column: str,
    result_type: str,
    stored_type: str,
    table_name: str,
) -> None:
    """Raise if a key in `column` changes when it is cast to `stored_type` and back."""
    if result_type == stored_type:
        return
    key = quote_identifier(column)
    restored = f"try_cast(try_cast({key} AS {stored_type}) AS {result_type})"
    query = f"SELECT {key}::VARCHAR FROM {relation} WHERE {restored} IS DISTINCT FROM {key} LIMIT 1"
    if changed_keys := connection.execute(query).fetchall():
        raise make_lossy_key_error(table_name, [column], f"{changed_keys[0][0]!r} would change")


def _mark_table(connection: Connection, table: CatalogEntry, target: TableTarget) -> None:
    """Add the marker to the table's comment, unless it has one."""
    comment = _read_comment(connection, table)
    if not parse_marker(comment):
        comment = f"{comment} {target.schema.marker}".lstrip()
        connection.execute(f"COMMENT ON TABLE {table.qualified_name} IS {quote_literal(comment)}")


def _read_comment(connection: Connection, table: CatalogEntry) -> str:
    query = "SELECT database_name, schema_name, table_name, comment FROM duckdb_tables()"
    for *names, comment in connection.execute(query).fetchall():
        if to_ascii_lowercase(quote_identifier(*names)) == to_ascii_lowercase(table.qualified_name):
            return comment or ""
    return ""


@contextmanager
def _register_rows(connection: Connection, rows: pa.Table) -> Iterator[str]:
    """Yield the name of a view of `rows`, which is unregistered on exit."""
    view = f"rowdist_{uuid.uuid4().hex}"
    connection.register(view, rows)
    try:
        yield view
    finally:
        with suppress(duckdb.Error):
            connection.unregister(view)


@contextmanager
def _begin_transaction(connection: Connection) -> Iterator[None]:
    """Run the block in a new transaction, or in the user's open one without ending it."""
    first_id, second_id = (connection.execute("SELECT txid_current()").fetchall() for _ in range(2))
    if first_id == second_id:  # outside a transaction, each statement gets a new id
        yield
        return
    connection.begin()
    try:
        yield
        connection.commit()
    except BaseException:
        with suppress(duckdb.Error):
            connection.rollback()
        raise


@contextmanager
def _open_database(database: Path | Connection, target: TableTarget) -> Iterator[Connection]:
    """Yield the user's connection, or open the file for the duration of the block."""
    with convert_duckdb_errors(f"table {target.name!r}", "write"):
        if not isinstance(database, Path):
            yield add_sql_logging(database)
            return
        try:
            connection = duckdb.connect(database)
        except duckdb.Error as error:
            raise build_open_error(database, error) from error
        with connection:
            yield add_sql_logging(connection)


def _validate_existing_table(
    connection: Connection, table: CatalogEntry, target: TableTarget
) -> bool:
    """Return whether `table` exists. Raise if it exists and may not be modified."""
    for entry in list_catalog_entries(connection):
        if to_ascii_lowercase(entry.qualified_name) == to_ascii_lowercase(table.qualified_name):
            columns = connection.sql(f"FROM {entry.qualified_name}").columns
            marker = parse_marker(_read_comment(connection, entry))
            validate_table_target(ExistingTable(entry.name, columns, marker, entry.is_view), target)
            return True
    return False


def _resolve_table(connection: Connection, name: str) -> CatalogEntry:
    """Split `name` into database, schema and table. Only an existing prefix is a qualifier."""
    query = "SELECT current_database(), current_schema()"
    [(current_database, current_schema)] = connection.execute(query).fetchall()
    query = "SELECT database_name, schema_name FROM duckdb_schemas()"
    prefixes = {}
    for database, schema in connection.execute(query).fetchall():
        prefixes[f"{database}.{schema}."] = database, schema
        if schema == "main":
            prefixes.setdefault(f"{database}.", (database, schema))
        if database == current_database:
            prefixes[f"{schema}."] = database, schema
    for prefix in sorted(prefixes, key=len, reverse=True):
        if to_ascii_lowercase(name).startswith(to_ascii_lowercase(prefix)):
            return CatalogEntry(*prefixes[prefix], name[len(prefix) :])
    return CatalogEntry(current_database, current_schema, name)
