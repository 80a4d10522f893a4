"""Expansion of a path to its part files, and decompression of each to a seekable file."""

import glob
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from rowdist_sql.connections.locations import (
    STANDARD_INPUT,
    FileFormat,
    detect_file_format,
    split_glob_path,
)
from rowdist_sql.errors import RowdistError, format_names, get_first_line

COMPRESSED_FORMATS = ("gzip", "zstd")
# For each versioned table format, a glob pattern that matches in the table's root directory.
TABLE_FORMAT_MARKERS = {
    "a Delta Lake": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie",
}


def is_stream(path: Path) -> bool:
    """Return whether `path` is standard input or a named pipe, which can be read only once."""
    return path == STANDARD_INPUT or path.is_fifo()


def get_display_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else path.name


def list_part_files(path: Path) -> list[Path]:
    """Return `[path]` for a file, or the non-empty files of a directory or glob pattern.

    The files are in natural order, so part-2 precedes part-10.
    """
    location = split_glob_path(path)
    if not location:
        return [path]
    directory, pattern = location
    parts = [
        part
        for part in directory.glob(pattern)
        if not _is_hidden(part.relative_to(directory)) and part.is_file() and part.stat().st_size
    ]
    _reject_table_formats({directory, *(part.parent for part in parts)})
    if not parts:
        raise RowdistError(f"No file with any content matches {str(path)!r}. Check the path.")
    return sorted(parts, key=_build_natural_sort_key)


def _reject_table_formats(directories: Iterable[Path]) -> None:
    """Raise if a directory is within a table whose log selects the current data files."""
    resolved_directories = {directory.resolve() for directory in directories}
    ancestors = {parent for directory in resolved_directories for parent in directory.parents}
    for directory in sorted(resolved_directories | ancestors):
        for table_format, marker in TABLE_FORMAT_MARKERS.items():
            if glob.glob(marker, root_dir=directory):  # noqa: PTH207 (it ignores PermissionError)
                raise RowdistError(
                    f"{str(directory)!r} is {table_format} table, whose files include deleted and "
                    "outdated rows. Read it with that format's library or DuckDB extension, and "
                    "pass the resulting Arrow table or relation."
                )


def detect_common_format(parts: Sequence[Path]) -> FileFormat:
    """Return the format of all `parts`. Streams and compressed files are assumed to be text."""
    example_names: dict[FileFormat, str] = {}
    for part in parts:
        file_format = "text" if is_stream(part) else detect_file_format(part)
        example_names["text" if file_format in COMPRESSED_FORMATS else file_format] = part.name
    if len(parts) > 1 and example_names.keys() not in ({"text"}, {"parquet"}):
        raise RowdistError(
            "Only parts that are all Parquet, all CSV or all JSON make one table, not "
            f"{format_names(example_names.values())}. Pass one file, or a pattern such as '*.csv'."
        )
    return next(iter(example_names))


@contextmanager
def open_decompressed(path: Path) -> Iterator[Path]:
    """Yield `path` or, for a stream or compressed file, a temporary uncompressed copy."""
    if not is_stream(path) and detect_file_format(path) not in COMPRESSED_FORMATS:
        yield path
        return
    name = get_display_name(path)
    with tempfile.TemporaryDirectory(prefix="rowdist-") as directory:
        content_path = path
        try:
            if is_stream(path):
                content_path = Path(directory, "streamed")
                with content_path.open("wb") as copy, _open_stream(path) as stream:
                    shutil.copyfileobj(stream, copy)
            file_format = detect_file_format(content_path)
            if file_format in COMPRESSED_FORMATS:
                compressed_path, content_path = content_path, Path(directory, "unpacked")
                with (
                    content_path.open("wb") as copy,
                    pa.input_stream(compressed_path, file_format) as stream,
                ):
                    shutil.copyfileobj(stream, copy)
        except OSError as error:
            raise RowdistError(
                f"Cannot unpack {name!r}: {get_first_line(error)}. Check that it is not "
                "truncated, and that the temporary directory has free space."
            ) from error
        if detect_file_format(content_path) != "text":
            raise RowdistError(
                f"{name!r} is neither CSV nor JSON. Save it as an uncompressed file, and pass "
                "that file's path."
            )
        yield content_path


@contextmanager
def report_decoding_errors(name: str, encoding: str) -> Iterator[None]:
    """Convert a decoding failure or an unknown `encoding` to a RowdistError about file `name`."""
    try:
        yield
    except (UnicodeError, LookupError) as error:
        raise RowdistError(
            f"Cannot read {name!r} as {encoding} text. Save it as UTF-8, or name its "
            "encoding, such as 'cp1252' or 'utf-16' (encoding=, --encoding)."
        ) from error


def build_column_mismatch_error(
    first_name: str, first_columns: Sequence[str], part_name: str, part_columns: Sequence[str]
) -> RowdistError:
    """Return the error for a part whose columns differ from those of the first part."""
    mismatched_columns = sorted(set(first_columns) ^ set(part_columns)) or part_columns
    return RowdistError(
        f"{first_name!r} and {part_name!r} differ in columns {format_names(mismatched_columns)}, "
        "so they are not parts of one table. Pass a pattern that excludes one of them."
    )


def _open_stream(path: Path) -> IO[bytes]:
    if path == STANDARD_INPUT:
        return open(sys.stdin.fileno(), "rb", closefd=False)
    return path.open("rb")


def _is_hidden(relative_path: Path) -> bool:
    """Return whether the path is a writer's metadata, such as _SUCCESS or .part-0.crc."""
    return any(name.startswith(("_", ".")) for name in relative_path.parts)


def _build_natural_sort_key(path: Path) -> list[str | int]:
    tokens = re.split(r"(\d+)", str(path))  # the digit sequences are at the odd indices
    return [int(token) if i % 2 else token for i, token in enumerate(tokens)]
