"""Reader for in-memory tables: pandas, Polars, Arrow and NumPy."""

import datetime as dt
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral, Number
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from duckdb import sqltype

from rowdist_sql.connections.duckdb_connections import convert_duckdb_errors
from rowdist_sql.errors import RowdistError, get_first_line
from rowdist_sql.schema.fields import ROUNDED_STORAGE_TYPE, Field, FieldType
from rowdist_sql.schema.stores import ArrowStore
from rowdist_sql.schema.table import Table, build_table, make_positional_names

PANDAS_INDEX_PREFIX = "__index_level_"  # starts an unnamed index's column name in Arrow and Parquet

_CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)
# For object columns, in order of preference: (class of every cell, converter, Arrow type).
_NUMERIC_CONVERSIONS = [(Integral, int, pa.decimal128(38)), (Number, float, pa.float64())]


def read_dataframe(frame: Any) -> Table:
    """Return a table of the current contents of `frame`."""
    try:
        arrow_table = _convert_to_arrow(frame)
    except _CONVERSION_ERRORS as error:
        raise RowdistError(
            f"Cannot read a table from this {type(frame).__name__}: {get_first_line(error)}. "
            "Pass a path, a database URL or connection, or a pandas, Polars or Arrow table."
        ) from error
    names, columns = [], []
    for name, column in zip(arrow_table.column_names, arrow_table, strict=True):
        if not name.startswith(PANDAS_INDEX_PREFIX):
            names.append(name)
            columns.append(_cast_for_duckdb(column))
    if not columns:
        raise RowdistError("The data has no columns. Pass a table with at least one.")
    with convert_duckdb_errors("the data"):
        store = ArrowStore(pa.table(columns, names=make_positional_names(len(columns))))
    table = _adjust_lossy_fields(build_table("data", store, names), arrow_table)
    table = attach_time_zones(table, arrow_table.schema)
    # Polars exports every Enum as ordered, but an enum is a nominal category.
    keep_order = not type(frame).__module__.startswith("polars")
    return attach_categories(table, dict(zip(names, columns, strict=True)), keep_order=keep_order)


def _adjust_lossy_fields(table: Table, arrow_table: pa.Table) -> Table:
    """Return `table` with fields that account for the Arrow types that DuckDB cannot represent."""
    for name, arrow_type in zip(arrow_table.column_names, arrow_table.schema.types, strict=True):
        if name not in table.fields:
            continue
        if pa.types.is_decimal256(arrow_type):  # `_cast_for_duckdb` stored it as text
            text_sql = table.fields[name].sql
            field = Field.from_duckdb_type(f"{text_sql}::DOUBLE", sqltype("DOUBLE"), text_sql)
            table = table.replace_fields({name: field})
        if arrow_type == pa.duration("ns") and _has_nanoseconds(arrow_table[name]):
            field = replace(table.fields[name], storage_type=ROUNDED_STORAGE_TYPE)
            table = table.replace_fields({name: field})
    return table


def _has_nanoseconds(durations: pa.ChunkedArray) -> bool:
    """Return whether any duration is finer than a microsecond, which is DuckDB's resolution."""
    return bool((durations.drop_null().cast(pa.int64()).to_numpy() % 1000).any())


def attach_time_zones(table: Table, schema: pa.Schema) -> Table:
    """Return `table` with the time zones of the timestamps in `schema`, which DuckDB drops."""
    fields = {
        column.name: replace(table.fields[column.name], time_zone=column.type.tz)
        for column in schema
        if column.name in table.fields and getattr(column.type, "tz", None)
    }
    return table.replace_fields(fields)


def attach_categories(
    table: Table, columns: Mapping[str, pa.ChunkedArray], *, keep_order: bool
) -> Table:
    """Return `table` with the dictionary-encoded `columns` as categorical fields.

    With `keep_order`, an ordered dictionary also sets the field's `category_order`.
    """
    fields = dict(table.fields)
    for name, column in columns.items():
        if pa.types.is_dictionary(column.type):
            is_ordered = keep_order and column.type.ordered
            values = column.combine_chunks().dictionary.to_pylist() if is_ordered else []
            category_order = to_category_texts(values, fields[name].type)
            fields[name] = replace(fields[name], is_categorical=True, category_order=category_order)
    return replace(table, fields=fields)


def to_category_texts(values: Sequence[object], field_type: FieldType) -> tuple[str, ...]:
    """Return the category text of each value in a column of `field_type`.

    `values` are Python objects, or strings that are cast to `field_type` first.
    """
    if not values:
        return ()
    table = read_dataframe(pd.DataFrame({"value": pd.Series(values, dtype=object)}))
    field = table.get_field("value")
    if field.type == "text" and field_type not in ("text", "nested", "binary"):
        sql_type = "DOUBLE" if field_type == "number" else field_type
        field = Field(f"{field.sql}::{sql_type}", field_type, is_inexact=True)
    table = replace(table, name="the order")  # shown in the message of a failed cast
    return tuple(table.select_expressions([field.text_sql])[0].to_pylist())


def _convert_to_arrow(frame: Any) -> pa.Table:
    if isinstance(frame, pd.Series):
        frame = pd.DataFrame([dict(frame)])  # a single row
    elif isinstance(frame, Mapping):
        has_columns = all(map(pd.api.types.is_list_like, frame.values()))
        frame = pd.DataFrame(frame if has_columns else [dict(frame)])
    elif isinstance(frame, np.ndarray | list | tuple):
        frame = pd.DataFrame(frame)
    if isinstance(frame, pd.DataFrame):
        # Without the copy, Arrow would share numeric buffers, so later edits of the frame would
        # change the numeric columns but not the text columns.
        columns = [_convert_series(column) for _, column in frame.copy().items()]
        return pa.table(columns, names=[str(name) for name in frame.columns])
    polars = sys.modules.get("polars")  # an optional dependency, which is never imported here
    if polars and isinstance(frame, polars.LazyFrame):
        try:
            frame = frame.collect()
        except (polars.exceptions.PolarsError, OSError) as error:
            raise RowdistError(f"Cannot collect the LazyFrame: {get_first_line(error)}.") from error
    if not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError("it has no rows and columns")
    return pa.table(frame)


def _convert_series(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        categories = _convert_series(pd.Series(column.cat.categories))
        if isinstance(categories, pa.ChunkedArray):
            categories = categories.combine_chunks()
        return pa.DictionaryArray.from_arrays(
            codes, categories, mask=codes < 0, ordered=bool(column.cat.ordered)
        )
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    with suppress(*_CONVERSION_ERRORS):
        # Arrow converts the underlying array faster than the Series.
        is_primitive = column.dtype.kind in "fi" or isinstance(column.dtype, pd.StringDtype)
        array = pa.array(column.values if is_primitive else column, from_pandas=True)
        # Arrow infers the type from the first cell, so it truncates timestamps after a date.
        if pa.types.is_date(array.type) and any(isinstance(cell, dt.datetime) for cell in column):
            return pa.array(pd.to_datetime(column), from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):  # such as intervals and UUIDs
            return array
    return _convert_objects(column)


def _convert_objects(column: pd.Series) -> pa.Array:
    """Convert cells that fit no built-in Arrow type: to numbers if all are, and else to text."""
    cells = [
        None if is_missing else cell for cell, is_missing in zip(column, column.isna(), strict=True)
    ]
    for number_class, convert, arrow_type in _NUMERIC_CONVERSIONS:
        if all(cell is None or isinstance(cell, number_class) for cell in cells):
            with suppress(*_CONVERSION_ERRORS):
                numbers = [None if cell is None else convert(cell) for cell in cells]
                return pa.array(numbers, arrow_type)
    texts = (
        None if cell is None else str(cell).encode(errors="backslashreplace") for cell in cells
    )
    return pa.array(texts, pa.string())


def _cast_for_duckdb(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` in an Arrow type that DuckDB can scan."""
    is_dictionary = pa.types.is_dictionary(column.type)
    value_type = column.type.value_type if is_dictionary else column.type
    if getattr(value_type, "extension_name", "").startswith("pandas."):
        array = column.combine_chunks()
        values = array.dictionary if is_dictionary else array
        values = _convert_series(pd.Series(value_type.to_pandas_dtype().__from_arrow__(values)))
        if is_dictionary:
            is_ordered = column.type.ordered
            values = pa.DictionaryArray.from_arrays(array.indices, values, ordered=is_ordered)
        return pa.chunked_array([values])
    if pa.types.is_null(value_type) or (is_dictionary and column.null_count == len(column)):
        return pa.chunked_array([pa.nulls(len(column), pa.string())])
    if pa.types.is_decimal256(column.type):
        return column.cast(pa.string())
    if pa.types.is_float16(value_type) or pa.types.is_decimal256(value_type):
        return column.cast(pa.float64())
    if is_dictionary and pa.types.is_nested(value_type):
        return pa.chunked_array([chunk.dictionary_decode() for chunk in column.chunks], value_type)
    return column
