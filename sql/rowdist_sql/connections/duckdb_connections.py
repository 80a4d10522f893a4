"""The DuckDB connections that rowdist opens. A job's queries run on these, with its settings."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

import duckdb

from rowdist_sql.connections.file_locks import restore_lock
from rowdist_sql.connections.sql_logging import add_sql_logging
from rowdist_sql.errors import RowdistError, get_first_line

Connection = duckdb.DuckDBPyConnection

MEMORY_LIMIT = "768MB"  # above this, DuckDB spills to a private temporary directory


def open_scratch_connection() -> Connection:
    """Open a connection to the process's in-memory database, with private temporary tables."""
    return _configure_session(_get_memory_database(os.getpid()).cursor())


def try_open_exclusive(path: Path) -> Connection | None:
    """Open a DuckDB file read-only. Return None if the user has it open in this process."""
    try:
        return _configure_session(
            duckdb.connect(path, read_only=True, config=_build_config(str(path)))
        )
    except duckdb.ConnectionException:  # DuckDB allows one configuration per file and process
        return None
    except duckdb.Error as error:
        raise build_open_error(path, error) from error


def open_shared(path: Path) -> Connection:
    """Connect to a DuckDB file that the user has open in this process, in the same access mode."""
    try:
        with suppress(duckdb.ConnectionException):
            return _configure_session(duckdb.connect(path, read_only=True))
        return _configure_session(duckdb.connect(path))
    except duckdb.Error as error:
        raise build_open_error(path, error) from error


def build_open_error(path: Path, error: duckdb.Error) -> RowdistError:
    """Return the error for a failure to open `path`, and restore any lock that was released."""
    if isinstance(error, duckdb.ResourceInUseException):  # the user has attached the file
        restore_lock(path)
    is_in_use = isinstance(error, duckdb.ResourceInUseException | duckdb.ConnectionException)
    if is_in_use or "lock" in str(error).lower().split():
        return RowdistError(
            f"{str(path)!r} is locked by another connection. "
            "Close that, or pass it to rowdist in place of the path."
        )
    return RowdistError(f"Cannot open {str(path)!r}: {get_first_line(error)}. Check the file.")


@contextmanager
def convert_duckdb_errors(subject: str, verb: str = "read") -> Iterator[None]:
    """Convert errors to "Cannot `verb` `subject`", and interrupts to KeyboardInterrupt."""
    try:
        yield
    except duckdb.Error as error:
        if get_first_line(error).endswith("failed: KeyboardInterrupt:"):  # only its text survives
            raise KeyboardInterrupt from None
        if isinstance(error, duckdb.InternalException | duckdb.FatalException):
            _get_memory_database.cache_clear()  # the database is invalidated: create another
        raise RowdistError(f"Cannot {verb} {subject}: {get_first_line(error)}.") from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


def _configure_session(connection: Connection) -> Connection:
    """Add SQL logging, and disable the progress bar that DuckDB draws in a notebook or a shell."""
    connection = add_sql_logging(connection)
    connection.execute("SET enable_progress_bar = false")
    return connection


def _build_config(database: str) -> dict[str, Any]:
    spill_directory = _get_temporary_directory(os.getpid()) / str(zlib.crc32(os.fsencode(database)))
    return {
        "autoinstall_known_extensions": False,
        "disabled_optimizers": "in_clause",  # its join does not preserve the row order
        "enable_external_file_cache": False,  # it can serve stale bytes of a modified file
        "memory_limit": MEMORY_LIMIT,
        "perfect_ht_threshold": 16,  # maximum bits of a GROUP BY key that indexes an array directly
        "temp_directory": str(spill_directory),
    }


# The next two functions are cached per process id, because a forked child lacks its parent's
# DuckDB threads.
@cache
def _get_memory_database(_pid: int) -> Connection:
    return duckdb.connect(config=_build_config(":memory:"))


@cache
def _get_temporary_directory(_pid: int) -> Path:
    directory = tempfile.mkdtemp(prefix="rowdist-")
    # Unlike an atexit handler, a finalizer also runs in multiprocessing workers.
    Finalize(None, shutil.rmtree, (directory, True), exitpriority=0)
    return Path(directory)
