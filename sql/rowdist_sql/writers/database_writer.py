"""Atomic writing of a result table in SQLite, PostgreSQL or MySQL."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from rowdist_sql.connections.catalog import to_ascii_lowercase
from rowdist_sql.connections.drivers import (
    MYSQL_SET_UTC,
    ResolvedTable,
    create_sqlite_engine,
    execute_statement,
    get_column_names,
    get_dialect_name,
    open_session,
    quote_qualified_name,
    resolve_table,
)
from rowdist_sql.errors import RowdistError
from rowdist_sql.queries import render_query
from rowdist_sql.writers.appending import append_results
from rowdist_sql.writers.markers import read_comment, write_comment
from rowdist_sql.writers.overwrite_checks import ExistingTable, TableTarget, validate_table_target
from rowdist_sql.writers.result_schema import parse_marker
from rowdist_sql.writers.table_loading import (
    SUPPORTED_DIALECTS,
    create_table_from_query,
    create_table_from_rows,
)

# PostgreSQL truncates a longer identifier, possibly to the name of another table.
MAX_IDENTIFIER_BYTES = 63
LOCK_TIMEOUT_SECONDS = 60  # to wait for another writer of the same table, on MySQL
MYSQL_ACCESS_DENIED = 1044  # ER_DBACCESS_DENIED_ERROR


def validate_target(database: Path | sa.Engine, target: TableTarget) -> None:
    """Raise unless the table `target` may be written in `database`."""
    with _open_database(database, target) as connection:
        _resolve_writable_table(connection, target)


def write_results(
    rows: pa.Table, database: Path | sa.Engine, target: TableTarget, replaced_keys: pa.Table | None
) -> None:
    """Create or replace the table. With `replaced_keys`, delete those keys' rows and append."""
    with _open_database(database, target) as connection, _begin_transaction(connection):
        is_mysql = get_dialect_name(connection.engine) == "mysql"
        _acquire_table_lock(connection, target)
        if is_mysql:
            _configure_mysql_session(connection, target)
        resolved = _resolve_writable_table(connection, target)
        exists = resolved.name in resolved.relation_types
        table = quote_qualified_name(connection.engine, resolved.schema, resolved.name)
        if exists and replaced_keys is not None:
            append_results(connection, rows, replaced_keys, resolved, target)
        elif is_mysql:
            _replace_by_rename(connection, rows, target)
        else:
            if exists:
                execute_statement(connection, f"DROP TABLE {table}")
            _check_identifier_lengths(connection, rows.column_names)
            create_table_from_rows(connection, rows, "CREATE TABLE", table, target)
            write_comment(connection, table, str(target.schema.marker))


def _acquire_table_lock(connection: sa.Connection, target: TableTarget) -> None:
    """Wait for other writers of the table. In SQLite, BEGIN IMMEDIATE has already done so."""
    dialect = get_dialect_name(connection.engine)
    unqualified_name = target.name.rpartition(".")[2]
    lock_id = _hash_name(unqualified_name.lower())
    if dialect == "postgresql":
        execute_statement(connection, f"SELECT pg_advisory_xact_lock({lock_id})")
    if dialect == "mysql":
        query = f"SELECT get_lock('rowdist_{lock_id:08x}', {LOCK_TIMEOUT_SECONDS})"
        if not execute_statement(connection, query).scalar():
            raise RowdistError(
                f"Another process is writing table {target.name!r}, and did not finish within "
                f"{LOCK_TIMEOUT_SECONDS} seconds. Try again later."
            )


def _configure_mysql_session(connection: sa.Connection, target: TableTarget) -> None:
    """Make MySQL reject values that do not fit, and write timestamps in the zone of the read."""
    execute_statement(connection, "SET sql_mode = concat(@@sql_mode, ',STRICT_ALL_TABLES')")
    # An append deletes by key, but the key has no index.
    execute_statement(connection, "SET sql_safe_updates = 0")
    if target.provenance.table_name:  # a base table is read in UTC
        execute_statement(connection, MYSQL_SET_UTC)


def _hash_name(name: str) -> int:
    return zlib.crc32(name.encode())


@contextmanager
def _open_database(database: Path | sa.Engine, target: TableTarget) -> Iterator[sa.Connection]:
    engine = (
        create_sqlite_engine(database, is_writable=True) if isinstance(database, Path) else database
    )
    if get_dialect_name(engine) not in SUPPORTED_DIALECTS:
        raise RowdistError(f"Cannot write atomically to {engine.name}. Write a file instead.")
    with open_session(engine, f"write table {target.name!r} in") as connection:
        yield connection


@contextmanager
def _begin_transaction(connection: sa.Connection) -> Iterator[None]:
    """Run the block in a transaction that is committed if the block succeeds.

    SQLite's is managed explicitly, because its driver does not begin one for DROP TABLE.
    """
    if connection.engine.name != "sqlite":
        yield
        connection.commit()
        return
    if connection.connection.in_transaction:  # the user's transaction, in an in-memory database
        begin, commit = "SAVEPOINT rowdist", "RELEASE rowdist"
        rollback_statements = ["ROLLBACK TO rowdist", commit]
    else:  # IMMEDIATE takes the write lock first, so that a second writer waits instead of failing
        begin, commit, rollback_statements = "BEGIN IMMEDIATE", "COMMIT", ["ROLLBACK"]
    execute_statement(connection, begin)
    try:
        yield
        execute_statement(connection, commit)
    except BaseException:
        with suppress(sa.exc.SQLAlchemyError):  # some failures have rolled back already
            for statement in rollback_statements:
                execute_statement(connection, statement)
        raise
    connection.commit()


def _resolve_writable_table(connection: sa.Connection, target: TableTarget) -> ResolvedTable:
    """Resolve `target.name`, and raise if that table may not be written.

    The result always has a schema, so that every later statement refers to the same table.
    """
    inspector = sa.inspect(connection)
    fold_case = _get_case_folding(connection)
    table = resolve_table(inspector, target.name, fold_case, inspector.default_schema_name)
    _check_identifier_lengths(connection, [table.name])
    is_postgresql = get_dialect_name(connection.engine) == "postgresql"
    uses_search_path = is_postgresql and table.name == target.name
    if table.name in table.relation_types:
        validate_table_target(_describe_existing_table(connection, table), target)
    elif uses_search_path and inspector.has_table(table.name):
        raise RowdistError(
            f"A new table {table.name!r} would shadow one that is later in the search path. "
            "Give the name with its schema."
        )
    return table


def _describe_existing_table(connection: sa.Connection, resolved: ResolvedTable) -> ExistingTable:
    schema, name, relation_types = resolved
    table = quote_qualified_name(connection.engine, schema, name)
    dialect = get_dialect_name(connection.engine)
    columns = get_column_names(connection, table)
    if relation_types[name] == "view":
        return ExistingTable(name, columns, marker=None, is_view=True)
    marker = parse_marker(read_comment(connection, resolved))
    dependents: list[str] = []
    if dialect != "sqlite":
        query = sa.text(render_query(f"dependents_{dialect}"))
        dependents += connection.scalars(query, {"schema": schema, "name": name, "table": table})
    return ExistingTable(name, columns, marker, is_view=False, dependents=dependents)


def _get_case_folding(connection: sa.Connection) -> Callable[[str], str]:
    """Return the function under which two quoted names of the same table are equal."""
    dialect = get_dialect_name(connection.engine)
    query = "SELECT @@lower_case_table_names"
    if dialect == "mysql" and execute_statement(connection, query).scalar():
        return str.lower
    return to_ascii_lowercase if dialect == "sqlite" else str


def _check_identifier_lengths(connection: sa.Connection, names: list[str]) -> None:
    if get_dialect_name(connection.engine) != "postgresql":
        return
    for name in names:
        if len(name.encode()) > MAX_IDENTIFIER_BYTES:
            raise RowdistError(
                f"{name!r} is over {MAX_IDENTIFIER_BYTES} bytes. Choose a shorter name."
            )


def _replace_by_rename(connection: sa.Connection, rows: pa.Table, target: TableTarget) -> None:
    """Create or replace a table atomically in MySQL, which cannot roll back CREATE TABLE.

    The rows are loaded into a temporary table, which is dropped with the connection. One statement
    copies it to a permanent table, and another renames the copy to the target.
    """
    schema, name, _ = _resolve_writable_table(connection, target)
    prefix = f"rowdist_{_hash_name(name):08x}"
    table, staging_table, new_table, old_table = (
        quote_qualified_name(connection.engine, schema, table_name)
        for table_name in (name, prefix, f"{prefix}_new", f"{prefix}_old")
    )
    drop_work_tables = f"DROP TABLE IF EXISTS {new_table}, {old_table}"
    execute_statement(connection, drop_work_tables)  # a killed run may have left them
    try:
        if _can_create_temporary_table(connection, staging_table):
            create_table_from_rows(
                connection, rows, "CREATE TEMPORARY TABLE", staging_table, target
            )
            query = f"SELECT * FROM {staging_table}"
            create_table_from_query(connection, "CREATE TABLE", new_table, query)
        else:
            create_table_from_rows(connection, rows, "CREATE TABLE", new_table, target)
        write_comment(connection, new_table, str(target.schema.marker))
        connection.commit()
        renames = [f"{new_table} TO {table}"]
        # Validate again, because the table may have been created or changed during the load.
        if name in _resolve_writable_table(connection, target).relation_types:
            renames.insert(0, f"{table} TO {old_table}")
        execute_statement(connection, f"RENAME TABLE {', '.join(renames)}")
    finally:
        with suppress(sa.exc.SQLAlchemyError):
            execute_statement(connection, drop_work_tables)


def _can_create_temporary_table(connection: sa.Connection, table: str) -> bool:
    """Return whether the MySQL user has the privilege, by creating and dropping `table`."""
    try:
        execute_statement(connection, f"CREATE TEMPORARY TABLE {table} (n INTEGER PRIMARY KEY)")
    except sa.exc.OperationalError as error:
        if error.orig and error.orig.args[0] == MYSQL_ACCESS_DENIED:
            return False
        raise
    execute_statement(connection, f"DROP TEMPORARY TABLE {table}")
    return True
