"""Row keys, which must be unique, non-missing, and written back with their exact values."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow.compute as pc

from rowdist_sql.errors import RowdistError, format_names
from rowdist_sql.queries import quote_literal
from rowdist_sql.schema.fields import (
    MAX_EPOCH_SECONDS,
    MIN_EPOCH_SECONDS,
    ROUNDED_STORAGE_TYPE,
    Field,
)
from rowdist_sql.schema.table import Table

WIDE_INTEGER_TYPES = ("hugeint", "uhugeint", "bignum")
# DuckDB types that Arrow, files or other databases would round or reject.
TEXT_ONLY_TYPES = ("time with time zone", "time_ns", "bit", "interval")
MAX_EXACT_DIGITS = 15  # significant decimal digits that always round-trip through a DOUBLE


def attach_key(table: Table, names: Sequence[str]) -> Table:
    """Return `table` with the columns `names` as its key. Raise if they do not identify rows."""
    table = table.infer_types(names)
    key = {name: _build_exact_key_sql(table, name) for name in names}
    if key:
        _check_unique(table, key)
    inferred_key = tuple(name for name in key if table.fields[name].parse_as)
    provenance = replace(table.provenance, key=tuple(key), inferred_key=inferred_key)
    return replace(table, key=key, provenance=provenance)


def find_row_index(table: Table, key: object) -> int:
    """Return the index of the row with `key`, which is a row number if the table has no key."""
    values = key if isinstance(key, tuple | list) else [key]
    if not table.key:
        number = "".join(map(str, values)).removesuffix(".0")
        if len(values) == 1 and number.isdecimal() and int(number) < len(table):
            return int(number)
        raise RowdistError(f"No row has the number {format_names(values)}. Rows count from 0.")
    if len(values) == len(table.key):
        conditions = [
            _build_equality_sql(table, name, value)
            for name, value in zip(table.key, values, strict=True)
        ]
        is_match = table.select_expressions([" AND ".join(conditions)])[0]
        index: int = pc.index(is_match, True).as_py()
        if index >= 0:
            return index
    raise RowdistError(
        f"No row has {format_names(table.key)} = {format_names(values)}. "
        "Check the key's columns and value."
    )


def _build_exact_key_sql(table: Table, name: str) -> str:
    """Return SQL for the key column `name`: in its type if that round-trips, or else as text."""
    field = table.get_field(name)

    def has_matching_row(condition: str) -> bool:
        return bool(table.select_expressions([f"bool_or({condition})"])[0][0].as_py())

    as_text = f"{field.sql}::VARCHAR"
    if field.parse_as:  # in a file, the keys 007 and 1.50 differ from 7 and 1.5
        is_integer = field.type == "number" and not field.is_inexact and not field.unparseable_sql
        return field.sql if is_integer else field.raw_text_sql
    if field.storage_type in TEXT_ONLY_TYPES:
        return as_text
    if field.storage_type in WIDE_INTEGER_TYPES:
        as_decimal = f"try_cast({as_text} AS DECIMAL(38, 0))"
        has_overflow = has_matching_row(f"{field.sql} IS NOT NULL AND {as_decimal} IS NULL")
        return as_text if has_overflow else as_decimal
    if field.type in ("date", "timestamp"):  # Python's date range is narrower than a database's
        is_out_of_range = has_matching_row(
            f"{field.number_sql} NOT BETWEEN {MIN_EPOCH_SECONDS} AND {MAX_EPOCH_SECONDS}"
        )
        return (field.raw_text_sql or as_text) if is_out_of_range else field.sql
    if field.storage_type == "double" and field.raw_text_sql:
        digits = rf"trim(regexp_replace({field.raw_text_sql}, '\D', '', 'g'), '0')"
        is_rounded = has_matching_row(
            f"length({digits}) > {MAX_EXACT_DIGITS} AND {as_text} <> {field.raw_text_sql}"
        )
        return field.raw_text_sql if is_rounded else field.sql
    exceeds_mantissa = field.storage_type == "double" and has_matching_row(
        f"abs({field.number_sql}) >= {2**53}"
    )
    if exceeds_mantissa or field.storage_type == ROUNDED_STORAGE_TYPE:
        raise RowdistError(
            f"Key {name!r} holds values with so many digits that they may have been rounded. "
            "Cast it to an integer type or to text, or omit it to number the rows."
        )
    return field.sql


def _check_unique(table: Table, key: dict[str, str]) -> None:
    is_missing = " OR ".join(
        _build_is_missing_sql(table.fields[name], key_sql) for name, key_sql in key.items()
    )
    distinct_count = f"count(DISTINCT row({', '.join(key.values())}))"
    aggregates = [f"count_if({is_missing})", f"count(*) - {distinct_count}"]
    counts = table.select_expressions(aggregates).to_pylist()[0]
    for count, violation in zip(counts.values(), ("missing", "repeated"), strict=True):
        if count:
            raise RowdistError(
                f"Key {format_names(key)} is {violation} in {int(count):,} of the rows. "
                "Choose a unique key, or leave it out to number the rows."
            )


def _build_is_missing_sql(field: Field, key_sql: str) -> str:
    may_be_nan = field.is_inexact and key_sql == field.sql
    return f"{field.number_sql if may_be_nan else key_sql} IS NULL"


def _build_equality_sql(table: Table, name: str, value: object) -> str:
    """Return the condition that the key column `name` equals `value`.

    The values are also compared in a wider type, because a cast to the key's type would round
    100001.6 to an integer key, and truncate a timestamp to a date.
    """
    field, key_sql, literal = table.fields[name], table.key[name], quote_literal(str(value))
    condition = f"{key_sql} = try(cast_to_type({literal}, {key_sql}))"
    wider_type = {"number": "DOUBLE", "date": "TIMESTAMP"}.get(field.type)
    if wider_type and key_sql != field.raw_text_sql and field.storage_type != "float":
        condition += f" AND {field.sql}::{wider_type} = try_cast({literal} AS {wider_type})"
    return condition
