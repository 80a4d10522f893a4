"""The entry points for writing results, which dispatch to the writer for a file or a table."""

import datetime as dt
import os
import tempfile
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import pyarrow as pa

from rowdist_sql.connections.duckdb_connections import Connection
from rowdist_sql.connections.locations import (
    DATABASE_SUFFIXES,
    Database,
    Location,
    detect_file_format,
    is_sqlalchemy,
    resolve_location,
)
from rowdist_sql.connections.permissions import restrict_mode
from rowdist_sql.errors import RowdistError, format_names, redact_passwords
from rowdist_sql.schema.table import Provenance
from rowdist_sql.writers import duckdb_writer, file_writer
from rowdist_sql.writers.overwrite_checks import TableTarget, has_content, validate_output_directory
from rowdist_sql.writers.result_schema import RUN_AT_COLUMN, ResultSchema

JOURNAL_SUFFIXES = (".wal", "-wal", "-journal")  # of DuckDB's and SQLite's journal files
# DuckDB fails concurrent writers of one database, where a server would make them wait.
_EMBEDDED_DATABASE_LOCK = threading.Lock()


def validate_target(
    target: Database | None,
    name: str | None,
    *,
    replace: bool,
    provenance: Provenance,
    schema: ResultSchema,
    append: bool = False,
) -> None:
    """Raise the errors that `write_results` would raise, before the results are computed."""
    if append:
        _validate_append(name, replace=replace, provenance=provenance)
    if name is None:
        file_writer.validate_target(_resolve_file(target), schema, provenance, replace=replace)
        return
    with _lock_database(target, provenance):
        database, writer = _select_table_writer(target, name, provenance)
        if not isinstance(database, Path) or database.exists():
            writer.validate_target(database, TableTarget(name, replace, provenance, schema, append))


def write_results(
    rows: pa.Table,
    target: Database | None,
    name: str | None,
    *,
    replace: bool,
    provenance: Provenance,
    schema: ResultSchema,
    replaced_keys: pa.Table | None = None,
) -> None:
    """Write `rows` to the file `target` or, given a `name`, to that table of the database `target`.

    The database defaults to the source's. Given `replaced_keys`, the rows are appended with a
    RUN_AT_COLUMN, and the table's existing rows with those keys are deleted.
    """
    if replaced_keys is not None:
        now = pa.scalar(dt.datetime.now(dt.UTC), pa.timestamp("us", "UTC"))
        rows = rows.append_column(RUN_AT_COLUMN, pa.repeat(now, len(rows)))
        replaced_keys = replaced_keys.rename_columns(rows.column_names[: replaced_keys.num_columns])
    _validate_column_names(rows.column_names)
    if name is None:
        file_writer.write_results(rows, _resolve_file(target), schema, provenance, replace=replace)
        return
    table = TableTarget(name, replace, provenance, schema, append=replaced_keys is not None)
    with _lock_database(target, provenance):
        database, writer = _select_table_writer(target, name, provenance)
        if isinstance(database, Path) and not has_content(database):
            if _try_create_database(database, writer, rows, table):
                return
            # Validation creates the file, so its mode is restricted before it holds any rows.
            writer.validate_target(database, table)
            restrict_mode(database, provenance.read_restrictions)
        writer.write_results(rows, database, table, replaced_keys)


def _lock_database(target: Database | None, provenance: Provenance) -> AbstractContextManager[Any]:
    database = provenance.location if target is None else resolve_location(target)
    return _EMBEDDED_DATABASE_LOCK if isinstance(database, Path | Connection) else nullcontext()


def _validate_append(name: str | None, *, replace: bool, provenance: Provenance) -> None:
    if name is None:
        raise RowdistError(
            "append=True requires a database table, but name=None. Pass name= (--into)."
        )
    if replace:
        raise RowdistError("replace=True and append=True conflict. Pass either one, not both.")
    if not provenance.key:
        raise RowdistError(
            "The source has no key, which append=True requires to identify the rows of each run. "
            "Pass one (key=, --key)."
        )


def _validate_column_names(names: list[str]) -> None:
    """Raise if two `names` differ only in letter case, which databases ignore."""
    lowercase_names = [name.lower() for name in names]
    duplicates = [name for name in names if lowercase_names.count(name.lower()) > 1]
    if duplicates:
        raise RowdistError(
            f"The results would have columns {format_names(duplicates)}. Rename the key."
        )


def _try_create_database(
    path: Path, writer: ModuleType, rows: pa.Table, table: TableTarget
) -> bool:
    """Build a database in a temporary directory and link it to `path`. Return whether it worked.

    A failure leaves no file behind, and a file that another process created is never removed.
    """
    if any(os.path.lexists(f"{path}{suffix}") for suffix in ("", *JOURNAL_SUFFIXES)):
        return False
    with suppress(OSError):  # `path` exists by now, or the file system has no hard links
        with tempfile.TemporaryDirectory(".partial", ".rowdist-", path.parent) as directory:
            temporary_path = Path(directory, path.name)
            writer.write_results(rows, temporary_path, table, None)
            restrict_mode(temporary_path, table.provenance.read_restrictions)
            os.link(temporary_path, path)
            return True
    return False


def _resolve_file(target: Database | None) -> Path:
    path = resolve_location(target)
    if not isinstance(path, Path):
        raise RowdistError("Give a .parquet, .csv or .tsv path, or the name of a table to write.")
    return path


def _select_table_writer(
    target: Database | None, name: str, provenance: Provenance
) -> tuple[Location, ModuleType]:
    """Return the database, and the module with its `validate_target` and `write_results`."""
    if not name:
        raise RowdistError("The table's name is empty. Pass a non-empty name= (--into).")
    if "://" in name or redact_passwords(name) != name:
        raise RowdistError("The table's name is a URL. Give that as the database (--database).")
    database = provenance.location if target is None else resolve_location(target)
    file_format = _detect_database_format(database, target) if isinstance(database, Path) else None
    if database is not None and (file_format == "duckdb" or isinstance(database, Connection)):
        return database, duckdb_writer
    if database is not None and (file_format == "sqlite" or is_sqlalchemy(database)):
        from rowdist_sql.writers import database_writer  # deferred: SQLAlchemy is slow to import

        return database, database_writer
    raise RowdistError(
        f"There is no database to write table {name!r} in. Give a .duckdb or .sqlite path, "
        "a URL or a connection, or write a file instead."
    )


def _detect_database_format(path: Path, target: Database | None) -> str | None:
    """Return the format of `path` from its content or, if new, its URL scheme or its suffix."""
    if has_content(path):
        return detect_file_format(path)
    validate_output_directory(path)
    scheme = str(target).partition(":///")[0].partition("+")[0]
    return scheme if scheme in ("duckdb", "sqlite") else DATABASE_SUFFIXES.get(path.suffix.lower())
