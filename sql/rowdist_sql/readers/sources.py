"""`rowdist.table`: selects the reader for any supported input, and returns a Source."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import duckdb
from numpy.typing import ArrayLike

from rowdist_sql.connections.locations import (
    STANDARD_INPUT,
    Database,
    is_sqlalchemy,
    resolve_location,
)
from rowdist_sql.errors import RowdistError, format_names
from rowdist_sql.readers.csv_files import read_csv
from rowdist_sql.readers.dataframes import read_dataframe
from rowdist_sql.readers.duckdb_tables import read_duckdb, read_relation
from rowdist_sql.readers.files import (
    detect_common_format,
    get_display_name,
    list_part_files,
    open_decompressed,
)
from rowdist_sql.readers.header_detection import ReaderOptions
from rowdist_sql.readers.json_files import is_json, read_json
from rowdist_sql.readers.parquet import read_parquet
from rowdist_sql.schema.keys import attach_key
from rowdist_sql.schema.spooling import SpooledStore
from rowdist_sql.schema.table import Provenance, Source, Table, to_column_names


class ArrowStream(Protocol):
    """A pandas, Polars or Arrow table, or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class LazyFrame(Protocol):
    """A Polars LazyFrame, described structurally because Polars is not a dependency."""

    def collect(self) -> ArrowStream: ...

    def collect_schema(self) -> Any: ...


InMemoryData = ArrayLike | Mapping[Any, Any] | Sequence[Any]
Data = Source | Table | Database | ArrowStream | LazyFrame | InMemoryData
"""Every type that `table` accepts as `source`."""


def table(
    source: Data,
    name: str | None = None,
    *,
    query: str | None = None,
    key: str | Sequence[str] | None = None,
    header: int | None = None,
    separator: str | None = None,
    quote: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
) -> Source:
    """Open a table for reading. The underlying data is never modified.

    Every `data` argument in rowdist accepts `source` directly. Call `table` to select a table or
    query, to set a key, or to pass file options.

    Parameters
    ----------
    source : path, URL, connection or dataframe
        One of:

        - the path of a DuckDB, SQLite, Parquet, CSV, JSON or spreadsheet file, whose format is
          detected from its content. CSV and JSON may be compressed with gzip or Zstandard;
        - a directory or glob pattern of Parquet, CSV or JSON part files;
        - "-" for CSV or JSON on standard input;
        - a SQLAlchemy URL or engine, or a DuckDB connection or relation;
        - a pandas, Polars (eager or lazy) or Arrow table, an array, a list of rows, or a mapping
          of columns. A pandas Series or a mapping of scalars is one row;
        - a previous result of `table`.
    name : str, optional
        The table or view of a database, optionally as "schema.table", or the sheet of a workbook.
        Required if there are several.
    query : str, optional
        A single SELECT statement to run in the database, instead of `name`.
    key : str or sequence of str, optional
        The columns that identify a row in results. Their values must be present and unique. The
        default is the table's primary key, or else the row number; `[]` selects the row number.
    header : bool or int, optional
        Whether a CSV file or sheet has a header, or its number of header rows. Several header
        rows are joined into names such as "price: EUR". Detected by default.
    separator : str, optional
        The character between the cells of a CSV file. By default, it is detected among tab,
        semicolon, vertical bar and comma.
    quote : str, optional
        The quote character of a CSV file, or "" for none. By default, it is detected among the
        double quote and the apostrophe.
    decimal : {".", ","}, optional
        The decimal mark of numbers stored as text. Detected by default.
    day_first : bool, optional
        Whether 01/02/2024 means 1 February. Detected by default.
    encoding : str, optional
        The encoding of a CSV or JSON file, such as "cp1252". The default is UTF-8.

    Returns
    -------
    Source
        A handle to pass as `data`. `len()` gives its number of rows. Parquet files and DuckDB base
        tables are read again by each job; every other source is read once, by this call.

    Raises
    ------
    RowdistError
        If the source cannot be found or read; if its header is ambiguous or a row is malformed; if
        `name` is unknown, or is required but missing; if both `name` and `query` are passed, or
        `query` is not a single SELECT; if `key` is not present and unique; or if a file option is
        passed for a database, Parquet file or dataframe. A column with an ambiguous decimal mark
        or date order raises only when a job uses it.
    """
    options = ReaderOptions(header, separator, quote, decimal, day_first, encoding)
    with ExitStack() as exit_stack:
        reader_result = _dispatch_reader(source, name, query, options, exit_stack)
        if isinstance(reader_result, Table) and isinstance(reader_result.store, SpooledStore):
            len(reader_result)  # reads the rows now, so that later edits of the file have no effect
        return _build_source(reader_result, key, is_user_object=reader_result is source)


def open_lazy_source(
    data: Data, name: str | None, query: str | None, options: ReaderOptions
) -> Source:
    """Return a Source as `table` does, but keep a CSV file open and read its rows on first use."""
    with ExitStack() as exit_stack:
        reader_result = _dispatch_reader(data, name, query, options, exit_stack)
        if isinstance(reader_result, Table) and isinstance(reader_result.store, SpooledStore):
            weakref.finalize(reader_result.store, exit_stack.pop_all().close)
    return _build_source(reader_result, None, is_user_object=reader_result is data)


@contextmanager
def open_source(data: Data) -> Iterator[Source]:
    """Yield a Source for one job. Its files stay open, and are read lazily, until the exit."""
    with ExitStack() as exit_stack:
        reader_result = _dispatch_reader(data, None, None, ReaderOptions(), exit_stack)
        yield _build_source(reader_result, None, is_user_object=reader_result is data)


def _build_source(
    reader_result: Source | Table, key: str | Sequence[str] | None, *, is_user_object: bool
) -> Source:
    """Return a Source with `key` attached. `is_user_object` means that no reader was needed."""
    if isinstance(reader_result, Table):  # a copy, so every job gets the same snapshot
        provenance = replace(reader_result.provenance, columns=tuple(reader_result.fields))
        snapshot = replace(reader_result, provenance=provenance)
        if key is not None:
            snapshot = attach_key(snapshot, to_column_names(key))
        return Source(snapshot.name, snapshot.provenance, partial(_open_copied_snapshot, snapshot))
    if is_user_object and key is None:
        return reader_result
    provenance = reader_result.provenance
    if key is not None:
        provenance = replace(provenance, key=tuple(to_column_names(key)))
    open_snapshot = partial(_open_keyed_snapshot, reader_result, provenance)
    keyed_source = Source(reader_result.name, provenance, open_snapshot)
    if to_column_names(key):
        with keyed_source.open_snapshot():  # validates the key now, and not only in the first job
            pass
    return keyed_source


def _dispatch_reader(
    source: Any, name: str | None, query: str | None, options: ReaderOptions, exit_stack: ExitStack
) -> Source | Table:
    """Read `source` with its format's reader. Text and DuckDB files stay open in `exit_stack`."""
    if name is not None and query is not None:
        raise RowdistError("Give a table's name or a query, not both.")
    is_standard_input = isinstance(source, str) and source == "-"
    source = STANDARD_INPUT if is_standard_input else resolve_location(source)
    parts = list_part_files(source) if isinstance(source, Path) else []
    file_format = detect_common_format(parts) if parts else None
    if file_format in ("duckdb", "sqlite", "zip"):  # "zip" is a workbook
        source = parts[0]
    passed_options = [option for option, value in vars(options).items() if value is not None]
    if passed_options and file_format not in ("text", "zip"):
        raise RowdistError(
            f"Only a CSV file or a sheet takes {format_names(passed_options)}. Remove that option."
        )

    if file_format == "duckdb" or isinstance(source, duckdb.DuckDBPyConnection):
        return read_duckdb(source, name, query, exit_stack)
    # SQLAlchemy and calamine are imported only when needed, to keep the startup time low.
    if file_format == "sqlite" or is_sqlalchemy(source):
        from rowdist_sql.readers.databases import read_database

        return read_database(source, name, query)
    if file_format == "zip" and query is None:
        from rowdist_sql.readers.spreadsheets import read_sheet

        return replace(read_sheet(source, name, options), provenance=Provenance(source))
    if name is not None or query is not None:
        raise RowdistError("A table's name or a query needs a database. Pass this source alone.")
    if file_format == "parquet":
        return read_parquet(source)
    if file_format == "text":
        text_table = _read_text_files(get_display_name(source), parts, options, exit_stack)
        return replace(text_table, provenance=Provenance(source))
    if isinstance(source, duckdb.DuckDBPyRelation):
        return read_relation(source)
    return source if isinstance(source, Source | Table) else read_dataframe(source)


def _read_text_files(
    name: str, parts: list[Path], options: ReaderOptions, exit_stack: ExitStack
) -> Table:
    """Return one table from `parts`, which must be all CSV or all JSON."""
    files = [
        (get_display_name(part), exit_stack.enter_context(open_decompressed(part)))
        for part in parts
    ]
    json_names: list[str] = []
    csv_names: list[str] = []
    for part_name, path in files:
        (json_names if is_json(part_name, path, options.encoding) else csv_names).append(part_name)
    if json_names and csv_names:
        raise RowdistError(
            f"{json_names[-1]!r} is JSON but {csv_names[-1]!r} is not, so they are not parts of "
            "one table. Pass one file, or a pattern such as '*.csv'."
        )
    if json_names:
        return read_json(name, files, options)
    return read_csv(name, files, options, exit_stack)


@contextmanager
def _open_copied_snapshot(snapshot: Table) -> Iterator[Table]:
    yield snapshot


@contextmanager
def _open_keyed_snapshot(source: Source, provenance: Provenance) -> Iterator[Table]:
    with source.open_snapshot() as snapshot:
        yield attach_key(replace(snapshot, provenance=provenance), provenance.key)
