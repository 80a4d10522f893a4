"""Reader for SQLAlchemy databases: one SELECT, streamed into a local copy."""

import re
import warnings
from dataclasses import replace
from pathlib import Path

import sqlalchemy as sa

from rowdist_sql.connections.drivers import (
    MYSQL_MAX_LIMIT,
    MYSQL_SET_UTC,
    create_sqlite_engine,
    describe_database,
    execute_statement,
    get_dialect_name,
    open_session,
    quote_qualified_name,
    resolve_table,
)
from rowdist_sql.errors import (
    SINGLE_SELECT_MESSAGE,
    RowdistError,
    build_unknown_name_error,
    format_names,
    validate_single_table,
)
from rowdist_sql.queries import render_query
from rowdist_sql.readers.cursors import fetch_table
from rowdist_sql.readers.statements import mask_non_code, strip_terminator
from rowdist_sql.schema.keys import attach_key
from rowdist_sql.schema.table import Provenance, Table

_MYSQL_FLOAT_TYPE_CODE = 4
_READ_ONLY_STATEMENTS = {
    "postgresql": "SET TRANSACTION READ ONLY",
    "mysql": "SET SESSION TRANSACTION READ ONLY",
}
# A query's first keyword, after whitespace, parentheses and non-executable comments.
_SELECT_PREFIX = re.compile(
    r"(?is)(\s|\(|(--|#)[^\n]*\n|/\*(?!M?!).*?\*/)*+(select|with|values|table)\b"
)
_ORDER_BY_WITHOUT_LIMIT = re.compile(r"(?is)\border\s+by\b(?!.*\b(limit|fetch)\b)")


def read_database(database: Path | sa.Engine, name: str | None, query: str | None) -> Table:
    """Return a copy of the result of `query`, of table `name`, or else of the only table."""
    if query is not None and not _SELECT_PREFIX.match(query):
        raise RowdistError(SINGLE_SELECT_MESSAGE)
    engine = create_sqlite_engine(database) if isinstance(database, Path) else database
    with open_session(engine, "read") as connection, warnings.catch_warnings():
        warnings.simplefilter("ignore", sa.exc.SAWarning)  # reflection warns of unknown types
        dialect_name = get_dialect_name(engine)
        if statement := _READ_ONLY_STATEMENTS.get(dialect_name):
            execute_statement(connection, statement)
        if query is not None:
            select_sql = strip_terminator(query, dialect_name)
            provenance = Provenance(database, is_derived=True, select_sql=select_sql)
            return replace(_copy_rows(connection, "query", select_sql), provenance=provenance)

        inspector = sa.inspect(connection)
        name = name or _find_only_table(inspector, describe_database(engine))
        schema, name, relation_types = resolve_table(inspector, name, str.lower)
        if name not in relation_types:
            raise build_unknown_name_error("table", name, relation_types, describe_database(engine))
        if dialect_name == "mysql":  # not done for a query, because it would change its filters
            execute_statement(connection, MYSQL_SET_UTC)
        is_view = relation_types[name] == "view"
        select_sql = f"SELECT * FROM {quote_qualified_name(engine, schema, name)}"
        provenance = Provenance(
            database, table_name=name, is_derived=is_view, select_sql=select_sql
        )
        table = replace(_copy_rows(connection, name, select_sql), provenance=provenance)
        if is_view:
            return table
        primary_key, foreign_keys = _query_key_columns(connection, schema, name)
        return _attach_constraints(table, primary_key, foreign_keys)


def _copy_rows(connection: sa.Connection, name: str, select_sql: str) -> Table:
    if connection.engine.driver == "psycopg":
        from rowdist_sql.readers.postgresql import copy_query_result

        return copy_query_result(connection, name, select_sql)
    if get_dialect_name(connection.engine) == "mysql":
        select_sql = _widen_mysql_floats(connection, select_sql)
    return fetch_table(connection, name, select_sql)


def _widen_mysql_floats(connection: sa.Connection, select_sql: str) -> str:
    """Return `select_sql` with FLOAT columns as DOUBLE, since MySQL sends six digits of a FLOAT."""
    describe_sql = f"SELECT * FROM ({select_sql}\n) AS q LIMIT 0"
    try:
        with execute_statement(connection, describe_sql) as result:
            type_codes = {name: type_code for name, type_code, *_ in result.cursor.description}
    except sa.exc.DBAPIError:  # the query cannot be nested, or its error is clearer without nesting
        return select_sql
    if _MYSQL_FLOAT_TYPE_CODE not in type_codes.values():
        return select_sql
    if _ORDER_BY_WITHOUT_LIMIT.search(mask_non_code(select_sql, "mysql")):
        # MariaDB ignores the ORDER BY of a subquery that has no LIMIT.
        select_sql += f"\nLIMIT {MYSQL_MAX_LIMIT}"
    expressions = []
    for name, type_code in type_codes.items():
        column = quote_qualified_name(connection.engine, name)
        is_float = type_code == _MYSQL_FLOAT_TYPE_CODE
        expressions.append(f"{column} + 0e0 AS {column}" if is_float else column)
    return f"SELECT {', '.join(expressions)} FROM ({select_sql}\n) AS q"


def _query_key_columns(
    connection: sa.Connection, schema: str | None, name: str
) -> tuple[list[str], list[str]]:
    """Return the columns of the primary key, and the columns of all foreign keys."""
    if get_dialect_name(connection.engine) == "mysql":  # reflection misreads a name with a backtick
        query = sa.text(render_query("key_constraints_mysql"))
        rows = connection.execute(query, {"schema": schema, "name": name}).all()
        primary_key = [column for is_primary, column in rows if is_primary]
        foreign_keys = [column for is_primary, column in rows if not is_primary]
        return primary_key, foreign_keys
    inspector = sa.inspect(connection)
    constraints = inspector.get_foreign_keys(name, schema)
    foreign_keys = [
        column for constraint in constraints for column in constraint["constrained_columns"]
    ]
    return inspector.get_pk_constraint(name, schema)["constrained_columns"], foreign_keys


def _attach_constraints(table: Table, primary_key: list[str], foreign_keys: list[str]) -> Table:
    """Return `table` keyed by `primary_key`, with the `foreign_keys` columns as categorical."""
    fields = {
        name: replace(field, is_categorical=name in foreign_keys)
        for name, field in table.fields.items()
    }
    table = table.replace_fields(fields)
    try:
        return attach_key(table, primary_key)
    except RowdistError:  # SQLite allows NULL in a primary key
        key_names = format_names(primary_key)
        note = f"Primary key {key_names} is missing or repeated, so the rows are numbered."
        return replace(table, notes=(*table.notes, note))


def _find_only_table(inspector: sa.Inspector, database_label: str) -> str:
    names = list(resolve_table(inspector, "", str.lower).relation_types)
    validate_single_table(names, database_label)
    return names[0]
