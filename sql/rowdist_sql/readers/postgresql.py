"""Reader that uses PostgreSQL's COPY, which is several times faster than fetching rows."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa

from rowdist_sql.connections.sql_logging import add_sql_logging
from rowdist_sql.queries import render_query
from rowdist_sql.schema.table import Table, copy_to_table, make_positional_names
from rowdist_sql.type_inference.parsing.casts import NUMERIC_CAST_TYPES, try_cast_column
from rowdist_sql.type_inference.parsing.column_types import infer_column_types

BATCH_BYTES = 1 << 23  # the amount of CSV text that is parsed at a time

# The PostgreSQL types that Arrow parses while copying. All others are stored as text.
_ARROW_TYPES = {
    "bool": pa.bool_(),
    **dict.fromkeys(("int2", "int4", "int8"), pa.int64()),
    "float4": pa.float32(),
    "float8": pa.float64(),
}
_TEMPORAL_TYPES = ("date", "time", "timetz", "timestamp", "timestamptz", "interval")
# The DuckDB types to try for a column stored as text. Unlike Arrow, DuckDB parses infinite dates.
_CAST_CANDIDATES = {
    "numeric": NUMERIC_CAST_TYPES,
    "money": NUMERIC_CAST_TYPES,
    "bytea": ["BLOB"],
    **{type_name: [type_name] for type_name in _TEMPORAL_TYPES},
}
# Server-side expressions for the types whose default text form is unsuitable.
_EXPORT_TEMPLATES = {
    "bpchar": "{}::text",  # removes the padding
    "money": "{}::numeric",
    "bytea": "encode({}, 'hex')",
    "interval": render_query("format_interval_postgresql", cell="{0}"),
    "numeric": "nullif({}, 'NaN')",
}
_ARRAY_OIDS_QUERY = (
    "SELECT oid FROM pg_catalog.pg_type WHERE typcategory = 'A' AND oid = ANY(%s::oid[])"
)
_TRANSACTION_SETTINGS = (
    "datestyle = ISO",
    "extra_float_digits = 3",
    "client_encoding = UTF8",
    "synchronize_seqscans = off",  # otherwise the row order depends on concurrent scans
)


def copy_query_result(connection: sa.Connection, table_name: str, select_sql: str) -> Table:
    """Stream the result of `select_sql` into a local table, and type its columns."""
    driver_connection: Any = connection.connection.driver_connection
    cursor: Any = add_sql_logging(psycopg.Cursor(driver_connection))
    for setting in _TRANSACTION_SETTINGS:
        cursor.execute(f"SET LOCAL {setting}")
    # This also validates the query: binary results require a single statement, and a subquery
    # cannot contain a data-modifying statement.
    describe_sql = f"SELECT * FROM ({select_sql}\n) AS q LIMIT 0"
    description = cursor.execute(describe_sql, binary=True).description
    names = [column.name for column in description]
    type_names = [re.sub(r"\(.*\)", "", column.type_display) for column in description]
    # psycopg knows only the built-in types, so the catalog identifies the arrays.
    type_oids = [column.type_code for column in description]
    array_oids = {oid for (oid,) in cursor.execute(_ARRAY_OIDS_QUERY, [type_oids])}

    aliases = make_positional_names(len(description))
    select_list = ", ".join(
        _EXPORT_TEMPLATES.get(type_name, "{}").format(alias)
        for type_name, alias in zip(type_names, aliases, strict=True)
    )
    export_sql = f"SELECT {select_list} FROM ({select_sql}\n) AS q({', '.join(aliases)})"
    arrow_types = [_ARROW_TYPES.get(type_name, pa.string()) for type_name in type_names]
    with cursor.copy(f"COPY ({export_sql}) TO STDOUT (FORMAT csv)") as copy:
        batches = (_parse_chunk(chunk, arrow_types) for chunk in _iter_chunks(copy))
        table = copy_to_table(table_name, pa.schema(zip(names, arrow_types, strict=True)), batches)

    fields = dict(table.fields)
    for name, type_name, oid in zip(names, type_names, type_oids, strict=True):
        if oid in array_oids:
            fields[name] = replace(fields[name], type="nested")
        elif type_name in _CAST_CANDIDATES:
            cast_field = try_cast_column(table, name, _CAST_CANDIDATES[type_name])
            fields[name] = cast_field or infer_column_types(table, [name]).fields[name]
    return replace(table, fields=fields)


def _iter_chunks(copy: Any) -> Iterator[bytearray]:
    """Yield about BATCH_BYTES of complete rows at a time. The server sends one row per message.

    Each chunk starts with an empty line, or Arrow would drop a leading U+FEFF as a byte order mark.
    """
    chunk = bytearray(b"\n")
    for row in copy:
        chunk += row
        if len(chunk) >= BATCH_BYTES:
            yield chunk
            chunk = bytearray(b"\n")
    if len(chunk) > 1:
        yield chunk


def _parse_chunk(chunk: bytearray, arrow_types: list[pa.DataType]) -> list[pa.Array]:
    """Return the columns of `chunk`. An empty cell is NULL unless it is quoted."""
    names = make_positional_names(len(arrow_types))
    arrow_table = pyarrow.csv.read_csv(
        pa.py_buffer(chunk),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(chunk) + 1),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict(zip(names, arrow_types, strict=True)),
            true_values=["t"],
            false_values=["f"],
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return list(arrow_table.columns)
