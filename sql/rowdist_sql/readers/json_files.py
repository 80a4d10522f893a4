"""Reader for JSON with one object per row, either as JSON Lines or in a top-level array."""

import codecs
import glob
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from rowdist_sql.connections.duckdb_connections import (
    convert_duckdb_errors,
    open_scratch_connection,
)
from rowdist_sql.errors import RowdistError, format_names
from rowdist_sql.queries import quote_literal, render_query
from rowdist_sql.readers.files import build_column_mismatch_error, report_decoding_errors
from rowdist_sql.readers.header_detection import ReaderOptions
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.stores import Store
from rowdist_sql.schema.table import Table, build_table, make_positional_names
from rowdist_sql.type_inference.parsing.column_types import TypeInferrer

# The start of an object, of an array of objects, or of an empty array.
_JSON_PREFIX = re.compile(r'\ufeff?\s*((\[\s*)?\{\s*"|\[\s*\]\s*\Z)')


def is_json(name: str, path: Path, encoding: str | None) -> bool:
    """Return whether the text file at `path` starts like a JSON table."""
    encoding = encoding or "utf-8"
    with (
        report_decoding_errors(name, encoding),
        path.open(encoding=encoding, errors="replace") as file,
    ):
        return bool(_JSON_PREFIX.match(file.read(4096)))


def read_json(name: str, files: Sequence[tuple[str, Path]], options: ReaderOptions) -> Table:
    """Return one table from `files`, the display name and path of each part.

    Values are copied as text and typed like CSV cells, because DuckDB would guess a date's order.
    """
    connection = open_scratch_connection()
    with ExitStack() as stack, convert_duckdb_errors(repr(name)):
        paths = [stack.enter_context(_transcode_to_utf8(*file, options.encoding)) for file in files]
        path_literals = ", ".join(quote_literal(glob.escape(str(path))) for path in paths)
        objects_sql = (
            f"read_json_objects([{path_literals}], "
            "format = 'auto', compression = 'uncompressed', hive_partitioning = false)"
        )
        is_nested: dict[str, bool] = {}
        # For each part index and key, the number of objects that have the key.
        key_counts: dict[int, dict[str, int]] = defaultdict(dict)
        statistics = connection.execute(render_query("json_keys", objects=objects_sql)).fetchall()
        for part_index, key, object_count, has_nested_value in statistics:
            is_nested[key] = is_nested.get(key, False) or has_nested_value
            key_counts[part_index][key] = object_count
        if not is_nested:
            raise RowdistError(f"{name!r} has no JSON objects. Check the file.")
        connection.execute(_build_copy_query(objects_sql, list(is_nested), options.decimal))
        count_sql = "SELECT part_index, count(*) FROM copied GROUP BY ALL ORDER BY ALL"
        row_counts = dict(connection.execute(count_sql).fetchall())
        connection.execute("ALTER TABLE copied DROP part_index")
    part_sizes = [(files[index][0], row_count) for index, row_count in row_counts.items()]
    notes = _compare_part_keys(part_sizes, [key_counts[index] for index in row_counts])
    table = build_table(name, Store(connection, "copied"), list(is_nested))
    nested_fields = {
        key: Field(table.fields[key].sql, "nested") for key in is_nested if is_nested[key]
    }
    table = replace(table.replace_fields(nested_fields), notes=notes)
    return replace(table, type_inferrer=TypeInferrer(table, options.conventions, ["."], part_sizes))


@contextmanager
def _transcode_to_utf8(name: str, path: Path, encoding: str | None) -> Iterator[Path]:
    """Yield the file or a copy of it in UTF-8 with no byte order mark, as DuckDB requires."""
    with path.open("rb") as file:
        has_byte_order_mark = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
    if encoding is None and not has_byte_order_mark:
        yield path
        return
    encoding = encoding or "utf-8"
    with tempfile.TemporaryDirectory(prefix="rowdist-") as directory:
        copy_path = Path(directory, name)
        with (
            report_decoding_errors(name, encoding),
            path.open(encoding=encoding) as original,
            copy_path.open("w", encoding="utf-8") as copy,
        ):
            copy.write(original.read(1).removeprefix("\ufeff"))
            shutil.copyfileobj(original, copy)
        yield copy_path


def _build_copy_query(objects_sql: str, keys: Sequence[str], decimal: str | None) -> str:
    """Return SQL that creates the table `copied`, with `part_index` and one text column per key."""
    # One JSON Pointer (RFC 6901) per key.
    pointers = ", ".join(
        quote_literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys
    )
    select_list = f"file_index, json_extract_string(json, [{pointers}]) AS cells"
    cell_template = "cells[{0}]"
    if decimal == ",":  # the option describes strings, so JSON numbers are rewritten to match it
        select_list += f", json_type(json, [{pointers}]) AS types"
        cell_template = "if(types[{0}] = 'DOUBLE', replace(cells[{0}], '.', ','), cells[{0}])"
    columns = ", ".join(
        f"nullif(trim({cell_template.format(position)}), '') AS {column}"
        for position, column in enumerate(make_positional_names(len(keys)), 1)
    )
    return (
        f"CREATE TEMP TABLE copied AS SELECT file_index AS part_index, {columns} "
        f"FROM (SELECT {select_list} FROM {objects_sql})"
    )


def _compare_part_keys(
    part_sizes: Sequence[tuple[str, int]], key_counts: Sequence[dict[str, int]]
) -> list[str]:
    """Raise if a part lacks a required key, and return a note if it lacks an optional one.

    Some writers omit null values, so a key is optional if any part has it in only some objects.
    """
    optional_keys = {
        key
        for (_, row_count), counts in zip(part_sizes, key_counts, strict=True)
        for key, object_count in counts.items()
        if object_count < row_count
    }
    required_keys = [sorted(counts.keys() - optional_keys) for counts in key_counts]
    for (part_name, _), keys in zip(part_sizes, required_keys, strict=True):
        if keys != required_keys[0]:
            raise build_column_mismatch_error(part_sizes[0][0], required_keys[0], part_name, keys)
    absent_keys = sorted(optional_keys - optional_keys.intersection(*key_counts))
    if not absent_keys:
        return []
    key_names = format_names(absent_keys)
    return [f"Some JSON parts never have {key_names}, which is read as missing there."]
