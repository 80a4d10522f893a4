"""Reader for a Parquet file or a dataset of part files, which DuckDB scans without a copy."""

import glob
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from rowdist_sql.connections.duckdb_connections import Connection, open_scratch_connection
from rowdist_sql.errors import RowdistError, format_names, get_first_line
from rowdist_sql.queries import quote_literal
from rowdist_sql.readers.dataframes import PANDAS_INDEX_PREFIX, attach_categories, attach_time_zones
from rowdist_sql.readers.files import build_column_mismatch_error, list_part_files
from rowdist_sql.readers.partitions import build_partition_list, parse_partitions
from rowdist_sql.readers.time_units import TimeUnit, get_time_unit
from rowdist_sql.schema.fields import ROUNDED_STORAGE_TYPE
from rowdist_sql.schema.stores import Store
from rowdist_sql.schema.table import (
    Provenance,
    Source,
    Table,
    build_select_list,
    build_table,
    make_positional_names,
)


def read_parquet(path: Path) -> Source:
    """Return a Source that rescans the file, directory or glob pattern `path` for each job."""
    with _open_snapshot(path) as table:
        provenance = Provenance(path, tuple(table.fields))
        return Source(path.name, provenance, partial(_open_snapshot, path))


@contextmanager
def _open_snapshot(path: Path) -> Iterator[Table]:
    """Yield the table. The files cannot be locked, so raise on exit if any of them has changed."""
    parts = list_part_files(path)
    initial_versions = list(map(_read_file_version, parts))
    try:
        with open_scratch_connection() as connection:
            yield _build_parquet_table(path, parts, connection)
    finally:  # a changed file also explains any other exception
        if list(map(_read_file_version, parts)) != initial_versions:
            raise RowdistError(f"{path.name!r} changed while it was read. Run the job again.")


def _read_file_version(path: Path) -> tuple[int, ...] | None:
    """Return the file's inode, size and change times, or None if it is inaccessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _build_parquet_table(path: Path, parts: list[Path], connection: Connection) -> Table:
    """Return a table that scans `parts`, with the metadata that only their Arrow schemas have.

    That metadata is: names that differ only in case, time units, time zones and category orders.
    """
    with _open_part(parts[0]) as file:
        schema = file.schema_arrow
        ordered_names = []  # the ordered categoricals, whose order is reliable if pandas wrote it
        if schema.pandas_metadata and file.num_row_groups:
            ordered_names = [
                field.name for field in schema if getattr(field.type, "ordered", False)
            ]
        first_row_group = file.read_row_group(0, ordered_names) if ordered_names else {}
    schemas = [schema, *map(_read_schema, parts[1:])]
    partitions = [parse_partitions(path, part) for part in parts]
    root = os.path.commonpath([part.parent for part in parts])
    part_labels = [os.path.relpath(part, root) for part in parts]
    _validate_columns(part_labels, schemas, partitions)

    scan, aliases = _build_scan(path, parts, connection)
    aliases_by_name = {
        name: alias
        for name, alias in zip(schema.names, aliases, strict=False)
        if not name.startswith(PANDAS_INDEX_PREFIX)
    }
    expressions = {
        name: _convert_time_unit(name, alias, part_labels, schemas)
        for name, alias in aliases_by_name.items()
    }
    for name in partitions[0]:
        if name not in expressions:  # a stored column takes precedence over a directory name
            values = build_partition_list([partition[name] for partition in partitions])
            expressions[name] = f"({values})[file_index::BIGINT + 1]"
    if not expressions:
        raise RowdistError(f"{path.name!r} has no columns. Pass a table with at least one.")
    store = Store(connection, f"(SELECT {build_select_list(expressions.values())} FROM {scan})")
    table = build_table(path.name, store, list(expressions))

    table = _flag_rounded_durations(table, scan, aliases_by_name, schemas)
    categoricals = {name: first_row_group[name] for name in ordered_names if name in expressions}
    return attach_categories(attach_time_zones(table, schema), categoricals, keep_order=True)


def _build_scan(path: Path, parts: list[Path], connection: Connection) -> tuple[str, list[str]]:
    """Return a FROM item that scans `parts`, and the positional aliases of its stored columns."""
    files = ", ".join(quote_literal(glob.escape(str(part))) for part in parts)
    # hive_partitioning would also use the directories above `path`, and let them replace stored
    # columns. union_by_name widens the parts' types, instead of casting them to the first part's.
    scan = f"read_parquet([{files}], hive_partitioning = false, union_by_name = {len(parts) > 1})"
    column_count = len(build_table(path.name, Store(connection, scan)).fields)
    aliases = make_positional_names(column_count)  # so that no stored column shadows file_index
    return f"{scan} AS parts({', '.join(aliases)})", aliases


def _flag_rounded_durations(
    table: Table, scan: str, aliases_by_name: dict[str, str], schemas: list[pa.Schema]
) -> Table:
    """Set ROUNDED_STORAGE_TYPE on the duration fields with a value finer than a microsecond."""
    for name, alias in aliases_by_name.items():
        part_indices = [
            i for i, schema in enumerate(schemas) if schema.field(name).type == pa.duration("ns")
        ]
        if not part_indices:
            continue
        condition = f"{alias} % 1000 != 0 AND file_index IN {part_indices}"
        if table.run_query(f"SELECT 1 FROM {scan} WHERE {condition} LIMIT 1").num_rows:
            field = replace(table.fields[name], storage_type=ROUNDED_STORAGE_TYPE)
            table = table.replace_fields({name: field})
    return table


def _validate_columns(
    part_labels: list[str], schemas: list[pa.Schema], partitions: list[dict[str, str | None]]
) -> None:
    """Require every part to have the first one's stored columns and partition columns."""
    stored_names = list(map(_list_column_names, schemas))
    if duplicates := [name for name, count in Counter(stored_names[0]).items() if count > 1]:
        raise RowdistError(f"Column name {format_names(duplicates)} appears twice. Rename one.")
    all_names = [
        sorted({*names, *partition})
        for names, partition in zip(stored_names, partitions, strict=True)
    ]
    for names_by_part in (stored_names, all_names):
        for label, names in zip(part_labels, names_by_part, strict=True):
            if names != names_by_part[0]:
                raise build_column_mismatch_error(part_labels[0], names_by_part[0], label, names)

    # DuckDB matches columns whose names differ only in case by position.
    lowercase_counts = Counter(map(str.lower, stored_names[0]))
    colliding_names = [
        [name for name in schema.names if lowercase_counts[name.lower()] > 1] for schema in schemas
    ]
    for label, names in zip(part_labels, colliding_names, strict=True):
        if names != colliding_names[0]:
            raise RowdistError(
                f"Columns {format_names(names)} differ only in case, and are in another order in "
                f"{label!r} than in {part_labels[0]!r}. Rename one, or save the parts in one order."
            )


def _convert_time_unit(
    name: str, alias: str, part_labels: list[str], schemas: list[pa.Schema]
) -> str:
    """Return SQL for the stored column `name`, converted from each part's own time unit."""
    indices_by_unit: dict[TimeUnit, list[int]] = {}
    for index, schema in enumerate(schemas):
        field = schema.field(name)
        if not pa.types.is_null(field.type):
            indices_by_unit.setdefault(get_time_unit(field), []).append(index)
    example_indices = {unit.description: indices[0] for unit, indices in indices_by_unit.items()}
    if len(example_indices) > 1:
        contents = " but ".join(
            f"{description or schemas[index].field(name).type} in {part_labels[index]!r}"
            for description, index in example_indices.items()
        )
        raise RowdistError(f"Column {name!r} holds {contents}. Save the parts with one type.")
    branches = [
        f"WHEN file_index IN {indices} THEN {unit.template.format(f'{alias}::BIGINT')}"
        for unit, indices in indices_by_unit.items()
        if unit.template
    ]
    return f"CASE {' '.join(branches)} END" if branches else alias


def _read_schema(part: Path) -> pa.Schema:
    with _open_part(part) as file:
        return file.schema_arrow


@contextmanager
def _open_part(part: Path) -> Iterator[Any]:
    """Yield a `pyarrow.parquet.ParquetFile`, converting read errors to RowdistError."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(part) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise RowdistError(f"Cannot read {part.name!r}: {get_first_line(error)}.") from error


def _list_column_names(schema: pa.Schema) -> list[str]:
    """Return the sorted column names, without those of an unnamed pandas index."""
    return sorted(name for name in schema.names if not name.startswith(PANDAS_INDEX_PREFIX))
