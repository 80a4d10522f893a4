"""Reader for the result of any DB-API driver.

Cells are copied as text, because the values of one column may differ in type. Each column is
then cast according to the Python types that the driver returned for it.
"""

import datetime as dt
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from rowdist_sql.connections.drivers import execute_statement, get_dialect_name
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.table import Table, copy_to_table
from rowdist_sql.type_inference.parsing.casts import (
    BATCH_CELL_COUNT,
    NUMERIC_CAST_TYPES,
    try_cast_column,
)
from rowdist_sql.type_inference.parsing.column_types import infer_column_types

# The first set that contains all of a column's Python types selects the DuckDB types to try.
_CAST_CANDIDATES: list[tuple[set[type], Sequence[str]]] = [
    ({bool}, ["BOOLEAN"]),
    ({int, Decimal}, NUMERIC_CAST_TYPES),
    ({int, Decimal, float}, ["DOUBLE"]),
    ({dt.date}, ["DATE"]),
    ({dt.date, dt.datetime}, ["TIMESTAMP"]),
    ({dt.time, dt.timedelta}, ["TIME", "INTERVAL"]),  # MySQL's TIME can be either
    ({bytes, memoryview}, ["BLOB"]),
]
# A declared SQLite type that contains one of these substrings is not text.
_NON_TEXT_TYPE_SUBSTRINGS = ("int", "real", "floa", "doub", "num", "dec", "bool", "date", "time")
# The (type code, length) of TINYINT(1) and BIT(1) in a MySQL cursor's description.
_MYSQL_BOOLEAN_TYPES = [(1, 1), (16, 1)]


def fetch_table(connection: sa.Connection, table_name: str, select_sql: str) -> Table:
    """Stream the result of `select_sql` into a local table, and type its columns."""
    declared_types = []
    if connection.engine.name == "sqlite":
        declared_types = _query_sqlite_declared_types(connection, select_sql)
    result = execute_statement(connection, select_sql, stream_results=True)
    names = list(result.keys())
    if get_dialect_name(connection.engine) == "mysql":
        declared_types = [
            "bool" if (type_code, length) in _MYSQL_BOOLEAN_TYPES else ""
            for _, type_code, _, length, *_ in result.cursor.description
        ]
    declared_types = declared_types or [""] * len(names)
    types_by_column: list[set[type]] = [set() for _ in names]

    def iter_batches() -> Iterator[list[pa.Array]]:
        for rows in result.partitions(BATCH_CELL_COUNT // 8 // len(names) + 1):
            columns = zip(*rows, strict=True)
            yield [
                _convert_to_text_array(cells, value_types)
                for cells, value_types in zip(columns, types_by_column, strict=True)
            ]

    schema = pa.schema((name, pa.string()) for name in names)
    with result:
        table = copy_to_table(table_name, schema, iter_batches())

    fields, untyped_names = {}, []
    for index, name in enumerate(names):
        field = _cast_by_value_types(table, name, types_by_column[index], declared_types[index])
        fields[name] = field or table.fields[name]
        if field is None:
            untyped_names.append(name)
    table = replace(table, fields=fields)
    return infer_column_types(table, untyped_names, default_conventions=["."])


def _query_sqlite_declared_types(connection: sa.Connection, select_sql: str) -> list[str]:
    """Return each result column's declared type in lower case, using a temporary view.

    Only a SELECT can define a view, so this also rejects every other statement.
    """
    view = f"rowdist_{uuid.uuid4().hex}"
    with ExitStack() as stack:
        # query_only forbids even a temporary view. It is restored before `select_sql` is executed.
        if execute_statement(connection, "PRAGMA query_only").scalar():
            execute_statement(connection, "PRAGMA query_only = OFF")
            stack.callback(execute_statement, connection, "PRAGMA query_only = ON")
        execute_statement(connection, f"CREATE TEMP VIEW {view} AS {select_sql}")
        stack.callback(execute_statement, connection, f"DROP VIEW temp.{view}")
        columns = execute_statement(connection, f"PRAGMA temp.table_info({view})")
        return [column.type.lower() for column in columns]


def _cast_by_value_types(
    table: Table, name: str, value_types: set[type], declared_type: str
) -> Field | None:
    """Return the typed field of column `name`, or None if its type must be inferred from text."""
    text_field = table.fields[name]
    if value_types & {list, tuple, dict}:
        return replace(text_field, type="nested")
    if "bool" in declared_type:
        if value_types == {bytes}:  # MySQL's BIT(1), in hexadecimal
            return Field(f"({text_field.sql} = '01')", "boolean")
        if boolean_field := try_cast_column(table, name, ["BOOLEAN"]):
            return boolean_field
    for python_types, sql_types in _CAST_CANDIDATES:
        if value_types and value_types <= python_types:
            return try_cast_column(table, name, sql_types)
    is_text = not any(substring in declared_type for substring in _NON_TEXT_TYPE_SUBSTRINGS)
    return text_field if len(value_types) <= 1 and is_text else None


def _convert_to_text_array(cells: Sequence[Any], column_types: set[type]) -> pa.Array:
    """Return `cells` as strings, and add their Python types to the set `column_types`."""
    batch_types = set(map(type, cells)) - {type(None)}
    column_types |= batch_types
    if batch_types <= {str} or batch_types <= {int, float}:
        with suppress(pa.ArrowInvalid, OverflowError):  # an integer exceeds 64 bits
            return pa.array(cells).cast(pa.string())
    return pa.array([None if cell is None else _format_cell(cell) for cell in cells], pa.string())


def _format_cell(cell: Any) -> str:
    """Return text that DuckDB can cast: bytes in hex, timestamps in UTC, durations as H:MM:SS."""
    if isinstance(cell, bytes | memoryview):
        return cell.hex()
    if isinstance(cell, dt.datetime) and cell.tzinfo:
        return str(cell.astimezone(dt.UTC).replace(tzinfo=None))
    if isinstance(cell, dt.timedelta):
        sign = "-" if cell.days < 0 else ""
        hours, remainder = divmod(abs(cell), dt.timedelta(hours=1))
        return f"{sign}{hours}{str(remainder).removeprefix('0')}"
    return str(cell)
