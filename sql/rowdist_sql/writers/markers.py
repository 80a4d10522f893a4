"""Storage of a table's marker: in its comment or, in SQLite, in the name of a constraint."""

import re

import sqlalchemy as sa

from rowdist_sql.connections.drivers import (
    ResolvedTable,
    execute_statement,
    get_dialect_name,
    quote_qualified_name,
)
from rowdist_sql.queries import quote_literal
from rowdist_sql.writers.result_schema import Marker


def format_constraint(marker: Marker) -> str:
    """Return a SQLite constraint that is named `marker` and always holds."""
    return f'CONSTRAINT "{marker}" CHECK (1)'


def read_comment(connection: sa.Connection, table: ResolvedTable) -> str:
    """Return the comment of `table` or, in SQLite, the names of its constraints."""
    dialect = get_dialect_name(connection.engine)
    if dialect == "sqlite":
        catalog = quote_qualified_name(connection.engine, table.schema, "sqlite_master")
        query = f"SELECT name, sql FROM {catalog} WHERE type = 'table'"
        rows = execute_statement(connection, query).all()
        definition = next(row.sql for row in rows if row.name == table.name)
        return " ".join(re.findall(r'CONSTRAINT "([^"]*)"', definition))
    if dialect == "postgresql":
        query = "SELECT obj_description(CAST(:table AS regclass), 'pg_class')"
        parameters = {"table": quote_qualified_name(connection.engine, table.schema, table.name)}
    else:
        query = (
            "SELECT table_comment FROM information_schema.tables "
            "WHERE table_schema = :schema AND table_name = :name"
        )
        parameters = {"schema": table.schema or "", "name": table.name}
    return connection.scalar(sa.text(query), parameters) or ""


def write_comment(connection: sa.Connection, table: str, comment: str) -> None:
    """Set the comment of `table`, given as SQL. SQLite has no comments."""
    dialect = get_dialect_name(connection.engine)
    if dialect == "sqlite":
        return
    if dialect == "postgresql":  # COMMENT takes no parameters; E'' ignores the session's settings
        escaped = comment.replace("\\", "\\\\")
        execute_statement(connection, f"COMMENT ON TABLE {table} IS E{quote_literal(escaped)}")
    else:
        statement = f"ALTER TABLE {table.replace('%', '%%')} COMMENT = %s"
        connection.exec_driver_sql(statement, (comment,))
