"""Parallel parsing of a CSV file's data rows, in blocks.

Arrow's parser splits the cells, but it is too lenient: it reads an unclosed quote to the end of
the file, reads `"a"b` as `ab`, and ignores a quote after a space. It therefore receives only
complete rows that match the grammar in `_BlockParser`, without the spaces before their cells.
"""

import csv
import re
from collections.abc import Iterator
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rowdist_sql.readers.bare_quotes import find_enclosing_cell
from rowdist_sql.readers.csv_dialects import MAX_CELL_LENGTH, CsvDialect
from rowdist_sql.readers.text_tables import ARROW_TEXT_TYPE, Block, clean_block
from rowdist_sql.schema.table import make_positional_names
from rowdist_sql.threads import map_in_threads

# Block lengths, in characters. Each column of a block has a fixed cost, so wide files use longer
# blocks.
MIN_BLOCK_LENGTH = 1 << 22
BLOCK_LENGTH_PER_COLUMN = 1 << 14
MAX_BYTES_PER_CHARACTER = 4  # in UTF-8


class MalformedRowError(Exception):
    """A row has an unclosed quote or the wrong number of cells."""


class EnclosedRowsError(Exception):
    """Two unescaped quotes appear to enclose several rows in one cell, which is `args[0]`."""


def iter_blocks(
    file: TextIO, dialect: CsvDialect, column_count: int, *, check_quotes: bool
) -> Iterator[Block]:
    """Yield the remaining rows of `file` in order. `check_quotes` enables EnclosedRowsError."""
    parser = _BlockParser(dialect, column_count, check_quotes=check_quotes)
    return map_in_threads(parser.parse_block, parser.iter_raw_blocks(file))


class _BlockParser:
    """Splits a file into blocks of complete rows, and parses each block independently."""

    def __init__(self, dialect: CsvDialect, column_count: int, *, check_quotes: bool) -> None:
        self.check_quotes = check_quotes
        self.original_separator = dialect.separator
        self.column_names = make_positional_names(column_count)
        self.translation_table = _build_ascii_translation(dialect)
        self.dialect = CsvDialect(
            *(character.translate(self.translation_table) for character in dialect)
        )

        separator, quote = map(_escape_as_hex, self.dialect)
        terminators = rf"{separator}\r\n"
        cell = f"[^ {quote}{terminators}][^{terminators}]*"
        if quote:
            cell = f"{cell}|(?:{quote}[^{quote}]*{quote})+"
        # If the separator is a space, consecutive spaces are one separator and not empty cells.
        empty_cell = r"[\r\n]" if dialect.separator == " " else f"[{terminators}]"
        self.terminated_cell_pattern = f"(?:(?:{cell})[{terminators}]|{empty_cell})"
        self.complete_rows_pattern = rf"^(?: |{self.terminated_cell_pattern})*(?:{cell})?[\r\n]"

    def iter_raw_blocks(self, file: TextIO) -> Iterator[bytes]:
        """Yield UTF-8 blocks that end at the end of a row, never at a quoted line break."""
        block_length = max(MIN_BLOCK_LENGTH, BLOCK_LENGTH_PER_COLUMN * len(self.column_names))
        remainder = b""  # the incomplete row at the end of the previous block
        while text := file.read(block_length) + file.readline():
            if self.translation_table:
                text = text.translate(self.translation_table)
            final_line_break = b"" if text[-1] in "\r\n" else b"\n"
            block = remainder + text.encode() + final_line_break
            remainder = self._find_incomplete_suffix(block)
            if len(remainder) < len(block):
                yield block[: len(block) - len(remainder)]
            if len(remainder) > MAX_BYTES_PER_CHARACTER * MAX_CELL_LENGTH:
                break
        if remainder:
            raise MalformedRowError("a row is not terminated")

    def parse_block(self, raw_block: bytes) -> Block:
        """Return the cleaned cells of one result of `iter_raw_blocks`."""
        original_byte_count = len(raw_block)
        raw_block = self._remove_leading_spaces(raw_block)
        table, skipped_rows = self._split_cells(raw_block)
        if not all(map(self._is_blank_row, skipped_rows)):
            raise MalformedRowError("a row has the wrong number of cells")
        columns = [
            column.chunk(0) if column.num_chunks else pa.array([], ARROW_TEXT_TYPE)
            for column in table.combine_chunks()
        ]
        if self.translation_table:
            columns = [self._reverse_translation(column) for column in columns]
        if self.check_quotes and self.dialect.quote.encode() in raw_block:
            is_spaced = original_byte_count - len(raw_block) >= len(table)
            if cell := find_enclosing_cell(columns, self.original_separator, is_spaced=is_spaced):
                raise EnclosedRowsError(cell)
        block = clean_block(columns)
        if len(columns) == 1:
            return block._replace(empty_row_count=block.empty_row_count + len(skipped_rows))
        return block

    def _find_incomplete_suffix(self, block: bytes) -> bytes:
        """Return what follows the last complete row of `block`."""
        if not self.dialect.quote or self.dialect.quote.encode() not in block:
            return b""
        suffixes = pc.replace_substring_regex(_wrap_in_array(block), self.complete_rows_pattern, "")
        suffix: bytes = suffixes[0].as_py()
        return suffix

    def _split_cells(self, raw_block: bytes) -> tuple[pa.Table, list[str]]:
        """Return the rows that have the expected number of cells, and the text of the others."""
        skipped_rows: list[str] = []

        def skip_row(row: Any) -> str:
            skipped_rows.append(row.text)
            return "skip"

        read_options = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(raw_block) + 2,
            skip_rows=1,
            column_names=self.column_names,
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.dialect.separator,
            quote_char=self.dialect.quote or False,
            newlines_in_values=True,
            # In a single column an empty line may be a missing value, so it is counted in a note.
            ignore_empty_lines=len(self.column_names) > 1,
            invalid_row_handler=skip_row,
        )
        convert_options = pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(self.column_names, ARROW_TEXT_TYPE)
        )
        # The extra first line stops Arrow from removing a leading U+FEFF as a byte order mark.
        buffer = pa.py_buffer(b"\n" + raw_block)
        table = pyarrow.csv.read_csv(buffer, read_options, parse_options, convert_options)
        return table, skipped_rows

    def _reverse_translation(self, column: pa.Array) -> pa.Array:
        cells = [cell.translate(self.translation_table) for cell in column.to_pylist()]
        return pa.array(cells, ARROW_TEXT_TYPE)

    def _remove_leading_spaces(self, raw_block: bytes) -> bytes:
        """Return `raw_block` without the spaces before its cells."""
        if b" " not in raw_block:
            return raw_block
        unpadded_pattern = f"^{self.terminated_cell_pattern}*$"
        if pc.match_substring_regex(_wrap_in_array(raw_block), unpadded_pattern)[0].as_py():
            return raw_block
        pattern = self.terminated_cell_pattern
        if len(self.column_names) == 1:
            # Removing the spaces between CR and LF would merge two line breaks into one.
            pattern += r"|(?<=\r) +\n"
        return b"".join(re.findall(pattern.encode(), raw_block))

    def _is_blank_row(self, row_text: str) -> bool:
        try:
            content = "".join(*self.dialect.create_reader([row_text]))
        except csv.Error:  # a cell exceeds the csv module's field size limit
            return False
        return not content.translate(self.translation_table).strip()


def _build_ascii_translation(dialect: CsvDialect) -> dict[int, str]:
    """Return a `str.translate` table that swaps a non-ASCII separator or quote with an ASCII one.

    Arrow accepts only non-NUL ASCII for both. The table is its own inverse, and is usually empty.
    """
    substitutes = (character for character in "\x01\x02\x03" if character not in dialect)
    swaps = {
        character: next(substitutes)
        for character in dialect
        if character and not "\0" < character <= "\x7f"
    }
    reverse_swaps = {substitute: original for original, substitute in swaps.items()}
    return str.maketrans(swaps | reverse_swaps)


def _escape_as_hex(text: str) -> str:
    """Return ASCII `text` as escapes that both RE2 and `re` accept, also in a character class."""
    return "".join(rf"\x{ord(character):02x}" for character in text)


def _wrap_in_array(content: bytes) -> pa.Array:
    return pa.array([content], pa.large_binary())
