"""Resolution of paths and URLs, and detection of file formats."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Union

from rowdist_sql.connections.duckdb_connections import Connection
from rowdist_sql.connections.file_locks import read_first_bytes
from rowdist_sql.errors import RowdistError

if TYPE_CHECKING:
    import sqlalchemy as sa

FilePath = str | os.PathLike[str]
Database = Union[FilePath, Connection, "sa.URL", "sa.Engine"]
"""A database argument of the public API."""
Location = Union[Path, Connection, "sa.Engine"]
"""A file or database after `resolve_location`."""
FileFormat = Literal["duckdb", "sqlite", "parquet", "zip", "gzip", "zstd", "text"]

STANDARD_INPUT = Path("/dev/stdin")
"""The path that the source "-" denotes, on every operating system."""

DATABASE_SUFFIXES: dict[str, FileFormat] = {
    **dict.fromkeys((".duckdb", ".ddb", ".db"), "duckdb"),
    **dict.fromkeys((".sqlite", ".sqlite3"), "sqlite"),
}
# Regular expressions for the magic bytes at the start of a file.
_SIGNATURES: dict[bytes, FileFormat] = {
    rb"(?s).{8}DUCK.{2}\0\0": "duckdb",
    rb"SQLite format 3\0": "sqlite",
    rb"PAR1[\0-\x1f]": "parquet",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "zip",  # or OLE2, the container of legacy Office files
    rb"\x1f\x8b": "gzip",
    rb"\x28\xb5\x2f\xfd": "zstd",
}
_FILE_URL = re.compile(r"(?s)(duckdb|sqlite|sqlite\+pysqlite):///(?!file:|:)([^?]+).*")
_SERVER_URL = re.compile(r"^[\w+]{2,}:/|\bpassword=|:[^/\\]*@")


def resolve_location(location: Any) -> Any:
    """Return an absolute path for a file, an engine for a server URL, and anything else as is."""
    if is_sqlalchemy(location, "Connection"):
        raise RowdistError("rowdist opens its own SQLAlchemy connection. Pass the engine.")
    if is_sqlalchemy(location, "URL"):
        # The string form of the URL would percent-encode the path.
        if _FILE_URL.fullmatch(f"{location.drivername}:///{location.database or ''}"):
            return to_local_path(location.database).absolute()
    elif not isinstance(location, str | os.PathLike):
        return location
    elif match := _FILE_URL.fullmatch(os.fspath(location)):
        return to_local_path(match[2]).absolute()
    elif not is_url(location):
        return to_local_path(location).absolute()

    from rowdist_sql.connections.drivers import create_url_engine

    return create_url_engine(location if is_sqlalchemy(location, "URL") else os.fspath(location))


def to_local_path(path: FilePath) -> Path:
    """Return `path` with `~` expanded. The error omits a URL, since it may hold a password."""
    if not isinstance(path, str | os.PathLike) or is_url(path):
        raise RowdistError("A database or a URL is given in place of a file. Give a file's path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for ~orders.csv)


def is_url(location: FilePath) -> bool:
    """Return whether `location` looks like a URL or a connection string, and names no file."""
    text = os.fspath(location)
    return bool(_SERVER_URL.search(text)) and not os.path.lexists(text)


def split_glob_path(path: Path) -> tuple[Path, str] | None:
    """Return the base directory and glob pattern of a partitioned source, or None for one file."""
    if path.is_dir():
        return path, "**/*"
    if os.path.lexists(path) or not re.search(r"[*?[]", str(path)):
        return None
    directory = next(parent for parent in path.parents if parent.is_dir())
    return directory, _normalize_pattern(path.relative_to(directory).as_posix())


def _normalize_pattern(pattern: str) -> str:
    """Rewrite each `**` that is not a whole directory name: `**.csv` becomes `**/*.csv`."""
    pattern = re.sub(r"(?<=[^/*])\*{2,}", "*", pattern)
    return re.sub(r"\*{2,}(/?)", lambda match: "**/" if match[1] else "**/*", pattern)


def is_sqlalchemy(value: object, class_name: str = "Engine") -> bool:
    """Test for an instance of `sqlalchemy.<class_name>`, without the slow import of SQLAlchemy."""
    return isinstance(value, getattr(sys.modules.get("sqlalchemy"), class_name, ()))


def detect_file_format(path: Path) -> FileFormat:
    """Return the format of `path` from its magic bytes, regardless of its suffix."""
    try:
        if path.exists() and not path.is_file():
            raise RowdistError(f"{str(path)!r} is not a regular file. Give the path of one.")
        header = read_first_bytes(path, 16)
    except FileNotFoundError:
        raise RowdistError(f"No file {str(path)!r}. Check the path.") from None
    except OSError as error:
        if isinstance(error, PermissionError) and path.suffix.lower() in DATABASE_SUFFIXES:
            return DATABASE_SUFFIXES[path.suffix.lower()]  # Windows locks an open database
        raise RowdistError(f"Cannot open {str(path)!r}: {error.strerror}. Check it.") from error
    for signature, file_format in _SIGNATURES.items():
        if re.match(signature, header):
            return file_format
    return "text"
