"""Creation and bulk loading of tables in SQLite, PostgreSQL and MySQL, with exact keys."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from rowdist_sql.connections.drivers import (
    execute_statement,
    get_dialect_name,
    quote_qualified_name,
)
from rowdist_sql.connections.sql_logging import add_sql_logging
from rowdist_sql.schema.table import Provenance
from rowdist_sql.writers.file_writer import to_text_column
from rowdist_sql.writers.markers import format_constraint
from rowdist_sql.writers.overwrite_checks import TableTarget

SUPPORTED_DIALECTS = ("sqlite", "postgresql", "mysql")
INSERT_BATCH_ROW_COUNT = 1 << 14

# Prefixes of an Arrow type's name -> the SQL type in each of SUPPORTED_DIALECTS. The first match
# applies. In SQLite, "" declares a column without type affinity.
_SQL_TYPES: dict[str | tuple[str, ...], tuple[str, ...]] = {
    "bool": ("BOOLEAN",) * 3,
    "uint64": ("", "NUMERIC(20)", "BIGINT UNSIGNED"),
    ("int", "uint"): ("INTEGER", "BIGINT", "BIGINT"),
    ("float", "double"): ("REAL", "DOUBLE PRECISION", "DOUBLE"),
    "decimal": ("", "NUMERIC", "DECIMAL(65, {0.scale})"),
    "date": ("DATE",) * 3,
    "timestamp[us, tz": ("TIMESTAMP", "TIMESTAMPTZ", "DATETIME(6)"),
    "timestamp": ("TIMESTAMP", "TIMESTAMP", "DATETIME(6)"),
    "time": ("TIME", "TIME", "TIME(6)"),
    ("binary", "large_binary"): ("BLOB", "BYTEA", "LONGBLOB"),
    "": ("TEXT", "TEXT", "LONGTEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"),
}


def create_table_from_rows(
    connection: sa.Connection, rows: pa.Table, create_clause: str, table: str, target: TableTarget
) -> None:
    """Create `table` and insert `rows`. `create_clause` is "CREATE [TEMPORARY] TABLE"."""
    rows = cast_to_storable(connection, rows)
    definition = _build_table_definition(connection, rows.schema, target)
    execute_statement(connection, f"{create_clause} {table} {definition}")
    insert_rows(connection, rows, table)


def create_table_from_query(
    connection: sa.Connection, create_clause: str, table: str, query: str
) -> None:
    """Create `table` with the rows of `query`. `create_clause` is "CREATE [TEMPORARY] TABLE"."""
    primary_key = "".join(f"({column})" for column in _get_required_key_columns(connection))
    execute_statement(connection, f"{create_clause} {table} {primary_key} AS {query}")


def cast_to_storable(connection: sa.Connection, rows: pa.Table) -> pa.Table:
    """Cast each column of `rows` to a type that the database stores without loss."""
    dialect = get_dialect_name(connection.engine)
    return pa.table([_cast_column(column, dialect) for column in rows.columns], rows.column_names)


def insert_rows(connection: sa.Connection, rows: pa.Table, table: str) -> None:
    """Insert `rows`, which must come from `cast_to_storable`, into the quoted `table`."""
    engine = connection.engine
    column_list = ", ".join(quote_qualified_name(engine, name) for name in rows.column_names)
    destination = f"{table} ({column_list})"
    cursor: Any = add_sql_logging(connection.connection.cursor())
    batches = _iter_row_batches(rows, get_dialect_name(engine))
    if engine.driver == "psycopg" and not has_row_security(connection, table):
        with cursor.copy(f"COPY {destination} FROM STDIN") as copy:
            for row in chain.from_iterable(batches):
                copy.write_row(row)
        return
    placeholder = "?"
    if connection.dialect.paramstyle != "qmark":
        placeholder, destination = "%s", destination.replace("%", "%%")
    statement = f"INSERT INTO {destination} VALUES ({', '.join([placeholder] * rows.num_columns)})"
    for batch in batches:
        cursor.executemany(statement, batch)


def has_row_security(connection: sa.Connection, table: str) -> bool:
    """Return whether PostgreSQL applies policies to `table` for this user, which rules out COPY."""
    is_postgresql = get_dialect_name(connection.engine) == "postgresql"
    return is_postgresql and bool(connection.scalar(sa.select(sa.func.row_security_active(table))))


def is_source_server(provenance: Provenance, engine: sa.Engine) -> bool:
    """Return whether `engine` connects to the source's server database, as the same user."""
    source = provenance.location
    url_parts = ("host", "port", "database", "username", "query")
    return (
        isinstance(source, sa.Engine)
        and get_dialect_name(source) == get_dialect_name(engine) != "sqlite"
        and all(getattr(source.url, part) == getattr(engine.url, part) for part in url_parts)
    )


def get_sql_type(arrow_type: pa.DataType, dialect: str) -> str:
    sql_types = next(
        types for prefixes, types in _SQL_TYPES.items() if str(arrow_type).startswith(prefixes)
    )
    return sql_types[SUPPORTED_DIALECTS.index(dialect)].format(arrow_type)


def _get_required_key_columns(connection: sa.Connection) -> list[str]:
    """Return the definition of an invisible primary key, if a MySQL server requires one."""
    if get_dialect_name(connection.engine) != "mysql":
        return []
    settings = "'sql_require_primary_key', 'innodb_force_primary_key'"
    query = f"SHOW VARIABLES WHERE variable_name IN ({settings}) AND value = 'ON'"
    is_required = execute_statement(connection, query).all()
    return ["rowdist_row BIGINT AUTO_INCREMENT PRIMARY KEY INVISIBLE"] if is_required else []


def _build_table_definition(
    connection: sa.Connection, schema: pa.Schema, target: TableTarget
) -> str:
    """Return the part of CREATE TABLE that follows the table's name.

    On the source's server, the key columns copy the source's types through an empty SELECT.
    """
    engine, dialect = connection.engine, get_dialect_name(connection.engine)
    source_keys = target.schema.key_columns if is_source_server(target.provenance, engine) else {}
    declarations = _get_required_key_columns(connection)
    select_list = []
    for name, arrow_type in zip(schema.names, schema.types, strict=True):
        column, sql_type = quote_qualified_name(engine, name), get_sql_type(arrow_type, dialect)
        if name in source_keys:
            select_list.append(f"{quote_qualified_name(engine, source_keys[name])} AS {column}")
        elif source_keys and dialect == "postgresql":  # which takes every type from the SELECT
            select_list.append(f"NULL::{sql_type} AS {column}")
        else:
            declarations.append(f"{column} {sql_type}")
            select_list.append(f"NULL AS {column}")
    if dialect == "sqlite":
        declarations.append(format_constraint(target.schema.marker))
    columns = f"({', '.join(declarations)})" if declarations else ""
    if not source_keys:
        return columns
    source = f"({target.provenance.select_sql}\n) AS s"
    return f"{columns} AS SELECT {', '.join(select_list)} FROM {source} LIMIT 0"


def _cast_column(column: pa.ChunkedArray, dialect: str) -> pa.ChunkedArray:
    """Return `column` in a type that `dialect` stores exactly, falling back to text."""
    arrow_type = column.type
    if arrow_type.num_fields:
        return to_text_column(column)
    if pa.types.is_timestamp(arrow_type):
        candidate_types = [pa.timestamp("us", "UTC" if arrow_type.tz else None)]
    elif dialect == "sqlite" and (pa.types.is_decimal(arrow_type) or arrow_type == pa.uint64()):
        has_fraction = getattr(arrow_type, "scale", 0)
        candidate_types = [pa.int64(), pa.float64()] if has_fraction else [pa.int64()]
    else:
        return column
    for candidate_type in candidate_types:
        with suppress(pa.ArrowInvalid):
            if column.cast(candidate_type).cast(arrow_type).equals(column):
                return column.cast(candidate_type)
    return column.cast(pa.string())


def _iter_row_batches(rows: pa.Table, dialect: str) -> Iterator[list[tuple[Any, ...]]]:
    """Yield `rows` as lists of tuples of the Python values that the driver accepts."""

    def to_driver_values(column: pa.Array) -> list[Any]:
        values: list[Any] = column.to_pylist()
        if dialect == "sqlite" and pa.types.is_temporal(column.type):  # SQLite stores these as text
            return [None if value is None else str(value) for value in values]
        return values

    for batch in rows.to_batches(INSERT_BATCH_ROW_COUNT):
        yield list(zip(*map(to_driver_values, batch.columns), strict=True))
