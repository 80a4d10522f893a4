"""Lossless conversion of keys to the types of an existing table."""

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from rowdist_sql.errors import RowdistError, format_names
from rowdist_sql.queries import render_query


def cast_if_lossless(keys: pa.ChunkedArray, key_type: pa.DataType) -> pa.ChunkedArray:
    """Return `keys` as `key_type` if casting them back restores them, and else unchanged."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        converted = keys.cast(key_type)
        if not len(keys) or converted.cast(keys.type).equals(keys):
            return converted
    return keys


def normalize_key(value: Any, key_type: pa.DataType) -> Any:
    """Return a form of `value` that is equal for a key of `key_type` and its exact stored copy."""
    with suppress(ValueError, ArithmeticError):  # a value that does not parse equals no key
        if pa.types.is_timestamp(key_type) or pa.types.is_date(key_type):
            timestamp = dt.datetime.fromisoformat(str(value))
            return (
                timestamp.astimezone(dt.UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
            )
        if pa.types.is_time(key_type):
            if isinstance(value, dt.timedelta):  # as MySQL's driver returns a time
                return (dt.datetime.min + value).time()
            return dt.time.fromisoformat(str(value))
        if pa.types.is_boolean(key_type):
            return value
        type_checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        if any(is_type(key_type) for is_type in type_checks):
            return Decimal(str(value))
    return bytes(value) if isinstance(value, bytes | memoryview) else str(value)


def check_collation(
    fetch_rows: Callable[[str], Sequence[Any]],
    table_name: str,
    parts: Mapping[str, str],
    query_suffix: str = "",
) -> None:
    """Raise if the table's collation makes a staged key equal to a different key.

    `parts` fills in the queries, whose names end in `query_suffix`.
    """
    staged_keys = set(map(tuple, fetch_rows("SELECT {exact} FROM {stage}".format_map(parts))))
    matched_keys = set(map(tuple, fetch_rows(render_query(f"matched_keys{query_suffix}", **parts))))
    [(collated_count,)] = fetch_rows(render_query(f"collated_key_count{query_suffix}", **parts))
    if matched_keys - staged_keys or collated_count < len(staged_keys):
        raise RowdistError(
            f"The collation of the key of table {table_name!r} treats different keys as equal, as "
            "it may 'a' and 'A'. Give the key a binary collation, or write to another table."
        )


def make_lossy_key_error(table_name: str, columns: Sequence[str], cause: str) -> RowdistError:
    return RowdistError(
        f"The type of {format_names(columns)} in table {table_name!r} cannot hold these keys "
        f"exactly: {cause}. Widen that type, cast the source's key, or write to another table."
    )
