"""Appending of a run to a result table in SQLite, PostgreSQL or MySQL, in one transaction."""

import datetime as dt
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from rowdist_sql.connections.drivers import (
    ResolvedTable,
    execute_statement,
    get_column_names,
    get_dialect_name,
    quote_qualified_name,
)
from rowdist_sql.errors import RowdistError, format_names, get_first_line
from rowdist_sql.queries import render_query
from rowdist_sql.writers.key_conversion import (
    cast_if_lossless,
    check_collation,
    make_lossy_key_error,
    normalize_key,
)
from rowdist_sql.writers.markers import format_constraint, read_comment, write_comment
from rowdist_sql.writers.overwrite_checks import TableTarget, find_added_columns
from rowdist_sql.writers.result_schema import parse_marker
from rowdist_sql.writers.table_loading import (
    cast_to_storable,
    create_table_from_query,
    get_sql_type,
    has_row_security,
    insert_rows,
    is_source_server,
)

STAGING_TABLE = "rowdist_staged_keys"
# Stored key types to which a server does not convert every equal value, such as 2.0 to an integer.
_STRICT_KEY_TYPES = {int: pa.int64(), dt.date: pa.date32()}


def append_results(
    connection: sa.Connection,
    rows: pa.Table,
    replaced_keys: pa.Table,
    stored_table: ResolvedTable,
    target: TableTarget,
) -> None:
    """Delete the stored rows whose keys are in `replaced_keys`, and insert `rows`."""
    table = quote_qualified_name(connection.engine, stored_table.schema, stored_table.name)
    added_columns = find_added_columns(
        target, get_column_names(connection, table), rows.column_names
    )
    key_columns = list(target.schema.key_columns)
    may_convert = not _has_source_key_types(connection, table, target)
    if may_convert:
        query = f"SELECT {_join_names(connection, key_columns)} FROM {table} LIMIT 1"
        for stored_key in execute_statement(connection, query).all():
            examples = dict(zip(key_columns, stored_key, strict=True))
            rows = _cast_keys(rows, examples)
            replaced_keys = _cast_keys(replaced_keys, examples)
    rows = cast_to_storable(connection, rows)
    replaced_keys = cast_to_storable(connection, replaced_keys)
    reference_columns = key_columns[replaced_keys.num_columns :]  # such as the neighbor's key
    if may_convert and reference_columns:
        references = rows.select(reference_columns)
        with _create_staging_table(connection, table, references, target.name):
            _check_round_trip(connection, references, target.name)

    with _create_staging_table(connection, table, replaced_keys, target.name):
        if may_convert:
            _check_round_trip(connection, replaced_keys, target.name)
        parts = _build_query_parts(connection, table, replaced_keys.column_names)
        suffix = "_mysql" if get_dialect_name(connection.engine) == "mysql" else ""
        if any("string" in str(key_type) for key_type in replaced_keys.schema.types):
            check_collation(
                lambda query: execute_statement(connection, query).all(), target.name, parts, suffix
            )
        with _add_columns(connection, stored_table, rows.select(added_columns).schema, target):
            execute_statement(connection, render_query(f"delete_by_key{suffix}", **parts))
            if has_row_security(connection, table):
                _check_deleted(connection, parts, target.name)
            insert_rows(connection, rows, table)


def _join_names(connection: sa.Connection, columns: Sequence[str]) -> str:
    return ", ".join(quote_qualified_name(connection.engine, column) for column in columns)


def _has_source_key_types(connection: sa.Connection, table: str, target: TableTarget) -> bool:
    """Return whether `table` declares the same key types as the source, on the same server."""
    if not is_source_server(target.provenance, connection.engine):
        return False

    def describe_types(columns: Sequence[str], relation: str) -> list[tuple[Any, ...]]:
        query = f"SELECT {_join_names(connection, columns)} FROM {relation} LIMIT 0"
        with execute_statement(connection, query) as result:
            assert result.cursor is not None
            # The DB-API fields type_code, display_size, internal_size, precision and scale.
            return [tuple(column)[1:6] for column in result.cursor.description]

    key_columns, source = target.schema.key_columns, f"({target.provenance.select_sql}\n) AS s"
    return describe_types([*key_columns], table) == describe_types([*key_columns.values()], source)


def _cast_keys(rows: pa.Table, examples: dict[str, Any]) -> pa.Table:
    """Cast each key column to the type of its stored value in `examples`, if that is lossless."""
    for index, column in enumerate(rows.column_names):
        if key_type := _STRICT_KEY_TYPES.get(type(examples.get(column))):
            rows = rows.set_column(index, column, cast_if_lossless(rows[column], key_type))
    return rows


@contextmanager
def _create_staging_table(
    connection: sa.Connection, table: str, keys: pa.Table, table_name: str
) -> Iterator[None]:
    """Hold `keys` in STAGING_TABLE, whose columns have the types of those in `table`."""
    select = f"SELECT {_join_names(connection, keys.column_names)} FROM {table} LIMIT 0"
    create_table_from_query(connection, "CREATE TEMPORARY TABLE", STAGING_TABLE, select)
    try:
        insert_rows(connection, keys, STAGING_TABLE)
    except connection.dialect.loaded_dbapi.DataError as error:
        cause = get_first_line(Exception(error.args[-1]))
        raise make_lossy_key_error(table_name, keys.column_names, repr(cause)) from None
    yield
    # Without TEMPORARY, DROP TABLE would commit the transaction in MySQL.
    temporary = "TEMPORARY" if get_dialect_name(connection.engine) == "mysql" else ""
    execute_statement(connection, f"DROP {temporary} TABLE {STAGING_TABLE}")


def _check_round_trip(connection: sa.Connection, keys: pa.Table, table_name: str) -> None:
    """Raise if STAGING_TABLE does not hold exactly the `keys` that were inserted in it."""
    for column, key_type in zip(keys.column_names, keys.schema.types, strict=True):
        query = f"SELECT {quote_qualified_name(connection.engine, column)} FROM {STAGING_TABLE}"
        staged_values = execute_statement(connection, query).scalars()
        staged = {normalize_key(value, key_type) for value in staged_values}
        for value in keys[column].to_pylist():
            if normalize_key(value, key_type) not in staged:
                raise make_lossy_key_error(table_name, [column], f"{str(value)!r} would change")


def _build_query_parts(
    connection: sa.Connection, table: str, key_columns: Sequence[str]
) -> dict[str, str]:
    """Return the template parts of the queries that compare `table` with STAGING_TABLE.

    "exact" identifies a key by its exact text, and "collated" (MySQL) by its collation weights.
    """
    keys = [quote_qualified_name(connection.engine, column) for column in key_columns]
    parts = {"table": table, "stage": STAGING_TABLE, "keys": ", ".join(keys)}
    if get_dialect_name(connection.engine) != "mysql":
        return parts | {"exact": ", ".join(f"CAST({key} AS TEXT)" for key in keys)}

    def build_hash_sql(expressions: Iterator[str]) -> str:
        encoded = ", ".join(f"hex({expression})" for expression in expressions)
        return f"sha2(concat_ws(',', {encoded}), 256)"

    return parts | {
        "exact": build_hash_sql(f"concat({key})" for key in keys),
        "collated": build_hash_sql(f"weight_string(concat({key}))" for key in keys),
    }


def _check_deleted(connection: sa.Connection, parts: dict[str, str], table_name: str) -> None:
    """Raise if a row with a staged key survived the DELETE."""
    remaining_key = execute_statement(connection, render_query("matched_keys", **parts)).first()
    if remaining_key:
        raise RowdistError(
            f"A row-level security policy of table {table_name!r} prevents deleting the earlier "
            f"result for key {format_names(remaining_key)}. "
            "Allow DELETE, or write to another table."
        )


@contextmanager
def _add_columns(
    connection: sa.Connection, stored_table: ResolvedTable, columns: pa.Schema, target: TableTarget
) -> Iterator[None]:
    """Add `columns` and, with them, the marker. If the block fails, the columns are dropped.

    An adopted table is left unmarked until then: a user who may append need not own the table.
    """
    if not columns.names:
        yield
        return
    engine, dialect = connection.engine, get_dialect_name(connection.engine)
    table = quote_qualified_name(engine, stored_table.schema, stored_table.name)
    comment = read_comment(connection, stored_table)
    actions = [
        f"ADD {quote_qualified_name(engine, column.name)} {get_sql_type(column.type, dialect)}"
        for column in columns
    ]
    if not parse_marker(comment):
        write_comment(connection, table, f"{comment} {target.schema.marker}".lstrip())
        if dialect == "sqlite":
            actions[0] += f" {format_constraint(target.schema.marker)}"
    if dialect != "sqlite":  # SQLite accepts only one action per statement
        actions = [", ".join(actions)]
    for action in actions:
        execute_statement(connection, f"ALTER TABLE {table} {action}")
    try:
        yield
    except BaseException:
        if dialect == "mysql":  # ALTER TABLE has committed implicitly
            with suppress(sa.exc.SQLAlchemyError):
                connection.rollback()
                drops = ", ".join(
                    f"DROP {quote_qualified_name(engine, name)}" for name in columns.names
                )
                execute_statement(connection, f"ALTER TABLE {table} {drops}")
        raise
