"""Storage of a table's rows: a relation on a DuckDB connection, or an Arrow table."""

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property, lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.connections.duckdb_connections import Connection, open_scratch_connection
from rowdist_sql.queries import quote_identifier
from rowdist_sql.schema.fields import Field

_DICTIONARY_STRING_TYPES = (pa.string(), pa.large_string())
_STRING_TYPES = (*_DICTIONARY_STRING_TYPES, pa.string_view())

ColumnGetter = Callable[[pa.Table], pa.ChunkedArray]


class Store:
    """A relation on a connection that rowdist owns.

    `relation` is the SQL that follows FROM. `lock` serializes the use of `connection`, and
    `column_cache` maps SQL expressions to their values in all rows.
    """

    def __init__(
        self, connection: Connection, relation: str, lock: AbstractContextManager[Any] | None = None
    ) -> None:
        self.connection = connection
        self.relation = relation
        self.lock = lock or threading.RLock()
        self.column_cache: dict[str, pa.ChunkedArray] = {}

    def get_fields(self) -> Mapping[str, Field]:
        rows = self.connection.sql(f"FROM {self.relation}")
        return {
            name: Field.from_duckdb_type(quote_identifier(name), duckdb_type)
            for name, duckdb_type in zip(rows.columns, rows.types, strict=True)
        }

    def get_cached_column(self, expression: str) -> pa.ChunkedArray | None:
        """Return the value of `expression` in every row, or None if that requires a query."""
        return self.column_cache.get(expression)

    def __reduce__(self) -> tuple[Any, ...]:
        with self.lock:
            return ArrowStore, (self.connection.sql(f"FROM {self.relation}").to_arrow_table(),)


class ArrowStore(Store):
    """An Arrow table, which DuckDB scans without copying.

    One query takes longer than all other steps of scoring one row. Plain text and numeric columns
    are therefore read directly, and the connection is opened only for other expressions.
    """

    def __init__(self, rows: pa.Table) -> None:
        self.rows = rows
        self.relation = "arrow_rows"
        self.lock = threading.RLock()
        self.column_cache = {}
        self._fields, self._column_getters = _describe_schema(rows.schema.serialize().to_pybytes())

    @cached_property
    def connection(self) -> Connection:  # type: ignore[override]
        return open_scratch_connection().register(self.relation, self.rows)

    def get_fields(self) -> Mapping[str, Field]:
        return self._fields

    def get_cached_column(self, expression: str) -> pa.ChunkedArray | None:
        get_column = self._column_getters.get(expression)
        return get_column(self.rows) if get_column else super().get_cached_column(expression)


@lru_cache(maxsize=16)
def _describe_schema(
    serialized_schema: bytes,
) -> tuple[Mapping[str, Field], Mapping[str, ColumnGetter]]:
    """Return the fields of an Arrow schema, and getters for the expressions that need no query."""
    schema = pa.ipc.read_schema(pa.py_buffer(serialized_schema))
    empty_rows = pa.Table.from_batches([], schema)
    with open_scratch_connection().register("empty_rows", empty_rows) as connection:
        fields = Store(connection, "empty_rows").get_fields()
    getters: dict[str, ColumnGetter] = {}
    for index, (field, arrow_type) in enumerate(zip(fields.values(), schema.types, strict=True)):
        is_string_dictionary = (
            pa.types.is_dictionary(arrow_type) and arrow_type.value_type in _DICTIONARY_STRING_TYPES
        )
        if arrow_type in _STRING_TYPES or is_string_dictionary:
            getters[field.text_sql] = partial(_get_text_column, index)
        elif pa.types.is_floating(arrow_type) or pa.types.is_integer(arrow_type):
            getters[field.number_sql] = partial(_get_number_column, index)
    return fields, getters


def _get_text_column(index: int, rows: pa.Table) -> pa.ChunkedArray:
    """Evaluate `Field.text_sql` for the column at `index`."""
    column = rows.column(index)
    return column if column.type == pa.large_string() else column.cast(pa.large_string())


def _get_number_column(index: int, rows: pa.Table) -> pa.ChunkedArray:
    """Evaluate `Field.number_sql` for the column at `index`: float64, with NaN as null."""
    column = rows.column(index)
    numbers = column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)
    is_nan = pc.is_nan(numbers)
    has_nan = any(chunk.true_count for chunk in is_nan.chunks)
    return pc.if_else(is_nan, None, numbers) if has_nan else numbers
