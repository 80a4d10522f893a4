"""Reader for delimited text. The dialect is detected first, and every row must conform to it."""

import csv
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TextIO

import pyarrow as pa

from rowdist_sql.errors import RowdistError
from rowdist_sql.readers.bare_quotes import find_enclosing_cell
from rowdist_sql.readers.csv_blocks import EnclosedRowsError, MalformedRowError, iter_blocks
from rowdist_sql.readers.csv_dialects import (
    SEPARATORS,
    CsvDialect,
    detect_dialect,
    reject_unsplit_rows,
    set_field_size_limit,
)
from rowdist_sql.readers.files import build_column_mismatch_error, report_decoding_errors
from rowdist_sql.readers.header_detection import (
    MAX_TITLE_ROW_COUNT,
    Layout,
    ReaderOptions,
    deduplicate_names,
    detect_layout,
    read_head_rows,
)
from rowdist_sql.readers.text_tables import Block, BlockStream, build_text_table
from rowdist_sql.schema.table import Table

# The start of an HTML, XML or MHTML document, which some programs export as .xls or .csv.
_MARKUP = re.compile(
    r"(?i)\s*(<(!doctype|\?xml|html|head|meta|style|body|table)[\s>]|MIME-Version:)"
)
_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=(.)"?\s*')  # an optional first line, which Excel reads


class _CsvRow(NamedTuple):
    """A row and its 1-based line numbers. A quoted line break makes a row span several lines."""

    cells: list[str]
    line_number: int
    next_line_number: int


class _CsvFile(NamedTuple):
    """An open file whose header has been read. `blocks` reads the data rows lazily."""

    name: str
    layout: Layout
    separator: str
    blocks: Iterable[Block]


def read_csv(
    name: str, files: list[tuple[str, Path]], options: ReaderOptions, exit_stack: ExitStack
) -> Table:
    """Return one table from `files`, the display name and path of each part.

    Every part must have the separator and the header row count of the first. The rows are read
    on first use, which must happen before `exit_stack` closes the files.
    """
    first_file = exit_stack.enter_context(_open_csv_file(*files[0], options))
    header = options.header or any(first_file.layout.column_names)
    part_options = replace(options, header=header, separator=first_file.separator)

    def iter_parts() -> Generator[BlockStream, None, None]:
        yield BlockStream(first_file.name, first_file.layout.header_rows, first_file.blocks)
        for part_name, path in files[1:]:
            with _open_csv_file(part_name, path, part_options) as part_file:
                yield _align_columns(first_file, part_file)

    parts = exit_stack.enter_context(closing(iter_parts()))
    is_comma_separated = first_file.separator == ","
    return build_text_table(
        name, first_file.layout, parts, options, default_to_decimal_point=is_comma_separated
    )


@contextmanager
def _open_csv_file(name: str, path: Path, options: ReaderOptions) -> Iterator[_CsvFile]:
    encoding = options.encoding or "utf-8"
    with report_decoding_errors(name, encoding):
        file = path.open(encoding=encoding, newline="")
    with file:
        with report_decoding_errors(name, encoding), set_field_size_limit():
            dialect, layout, start_line = _read_head(name, _seek_line(file, 1), options)
        blocks = _iter_data_blocks(name, file, start_line, dialect, layout, options)
        with closing(blocks):
            yield _CsvFile(name, layout, dialect.separator, blocks)


def _iter_data_blocks(
    name: str,
    file: TextIO,
    start_line: int,
    dialect: CsvDialect,
    layout: Layout,
    options: ReaderOptions,
) -> Generator[Block, None, None]:
    """Yield the rows from `start_line` on. After an error, reread them to find its line number."""
    column_count = len(layout.column_names)
    check_quotes = options.quote is None
    with report_decoding_errors(name, options.encoding or "utf-8"):
        try:
            _seek_line(file, start_line)
            yield from iter_blocks(file, dialect, column_count, check_quotes=check_quotes)
        except MalformedRowError as error:
            _seek_line(file, start_line)
            _reject_malformed_rows(name, file, start_line, dialect, column_count)
            raise RowdistError(f"Cannot read {name!r}: {error}. Check the file.") from error
        except EnclosedRowsError as error:
            with set_field_size_limit():
                rows = _iter_rows(name, _seek_line(file, start_line), start_line, dialect)
                enclosing_row = next(row for row in rows if error.args[0] in row.cells)
            raise _build_bare_quote_error(name, enclosing_row, dialect) from None


def _build_bare_quote_error(name: str, row: _CsvRow, dialect: CsvDialect) -> RowdistError:
    return RowdistError(
        f"Lines {row.line_number:,} to {row.next_line_number - 1:,} of {name!r} look like separate "
        "rows, but two quotes enclose them in one cell. Pass quote='' if the quotes are plain "
        f"text, or quote={dialect.quote!r} if it is one cell (--quote)."
    )


def _seek_line(file: TextIO, line_number: int) -> TextIO:
    """Position `file` at the 1-based `line_number`, after any byte order mark, and return it."""
    file.seek(0)
    if file.read(1) != "\ufeff":
        file.seek(0)
    for _ in range(line_number - 1):
        file.readline()
    return file


def _read_head(name: str, file: TextIO, options: ReaderOptions) -> tuple[CsvDialect, Layout, int]:
    """Return the dialect, the layout, and the 1-based number of the first line of data."""
    head_lines = read_head_rows(file, lambda line: max(map(line.count, SEPARATORS))) or [""]
    if _MARKUP.match("".join(head_lines[:MAX_TITLE_ROW_COUNT])):
        raise RowdistError(
            f"{name!r} is a web page or XML, regardless of its extension. Open it in a "
            "spreadsheet, and save it as xlsx or CSV."
        )
    separator = options.separator
    if directive := _SEPARATOR_DIRECTIVE.fullmatch(head_lines[0]):
        separator = separator or directive[1]
        head_lines[0] = "\n"  # an empty line preserves the line numbers
    dialect = detect_dialect(head_lines, separator, options.quote)

    rows = _iter_rows(name, chain(head_lines, file), 1, dialect)
    head_rows = read_head_rows(rows, lambda row: len(row.cells))
    if not options.separator:
        reject_unsplit_rows(name, [row.cells for row in head_rows if row.cells])
    layout = detect_layout(name, [row.cells for row in head_rows], options.header)
    rows_above_data = head_rows[: layout.data_start_index]
    if options.quote is None:
        _reject_bare_quotes(name, rows_above_data, dialect)
    start_line = rows_above_data[-1].next_line_number if rows_above_data else 1
    return dialect, layout, start_line


def _reject_bare_quotes(name: str, rows: Iterable[_CsvRow], dialect: CsvDialect) -> None:
    """Raise if a multi-line cell of a title or header row appears to enclose data rows."""
    for row in rows:
        if row.next_line_number > row.line_number + 1:
            columns = [pa.array([cell]) for cell in row.cells]
            if find_enclosing_cell(columns, dialect.separator):
                raise _build_bare_quote_error(name, row, dialect)


def _align_columns(first_file: _CsvFile, part_file: _CsvFile) -> BlockStream:
    """Return the rows of `part_file` with its columns in the order of `first_file`."""
    names = deduplicate_names(first_file.layout.column_names)
    part_names = deduplicate_names(part_file.layout.column_names)
    if part_names == names:
        return BlockStream(part_file.name, part_file.layout.header_rows, part_file.blocks)
    if sorted(part_names) != sorted(names) or len(set(names)) < len(names):
        raise build_column_mismatch_error(first_file.name, names, part_file.name, part_names)
    indices = [part_names.index(name) for name in names]
    header_rows = [[row[i] for i in indices] for row in part_file.layout.header_rows]
    blocks = (
        block._replace(columns=[block.columns[i] for i in indices]) for block in part_file.blocks
    )
    return BlockStream(part_file.name, header_rows, blocks)


def _iter_rows(
    name: str, lines: Iterable[str], start_line: int, dialect: CsvDialect
) -> Iterator[_CsvRow]:
    """Parse `lines`, the first of which has the number `start_line`, with the csv module."""
    reader = dialect.create_reader(lines)
    line_number = start_line
    try:
        for cells in reader:
            next_line_number = start_line + reader.line_num
            yield _CsvRow(cells, line_number, next_line_number)
            line_number = next_line_number
    except csv.Error as error:
        raise RowdistError(
            f"Line {line_number:,} of {name!r} has a quote that does not close at the end of its "
            "cell. Correct it, or name the file's quote, or '' for none (quote=, --quote)."
        ) from error


def _reject_malformed_rows(
    name: str, file: TextIO, start_line: int, dialect: CsvDialect, column_count: int
) -> None:
    """Raise with the line number of the first malformed row, which the block parser lacks."""
    with set_field_size_limit():
        for cells, line_number, _ in _iter_rows(name, file, start_line, dialect):
            if len(cells) != column_count and "".join(cells).strip():
                raise RowdistError(
                    f"Line {line_number:,} of {name!r} does not have {column_count} cells but "
                    f"{len(cells)}. Correct or remove it, or name the separator "
                    "(separator=, --separator)."
                )
