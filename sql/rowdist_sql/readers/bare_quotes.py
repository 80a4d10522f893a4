"""Detection of unescaped quotes that enclose several rows in one valid quoted cell."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A cell encloses rows if more than this fraction of its lines have the width of a row.
ROW_LINE_FRACTION = 2 / 3


def find_enclosing_cell(
    columns: Sequence[pa.Array], separator: str, *, is_spaced: bool = False
) -> str | None:
    """Return a multi-line cell whose lines would be complete rows if its quotes were plain text.

    A two-line cell can match by coincidence, so it counts only if most multi-line cells of its
    column match. `is_spaced` means that the file has a space after its separators, as prose does.
    """
    separators_per_row = len(columns) - 1
    for column_index, column in enumerate(columns):
        if not _has_line_break(column):
            continue
        multiline_cells = column.filter(pc.match_substring_regex(column, r"[\r\n]"))
        mask = _could_enclose_rows(multiline_cells, separator, len(columns), is_spaced=is_spaced)
        cells = multiline_cells.filter(mask)
        if not len(cells):
            continue
        lines = pc.split_pattern_regex(cells, r"[\r\n]+")
        line_offsets = lines.offsets.to_numpy()
        separator_counts = pc.count_substring(lines.flatten(), separator).to_numpy().copy()
        # A cell's first and last lines also contain the cells to its left and to its right.
        separator_counts[line_offsets[:-1]] += column_index
        separator_counts[line_offsets[1:] - 1] += separators_per_row - column_index
        has_row_width = separator_counts == separators_per_row
        row_counts = np.add.reduceat(has_row_width.astype(int), line_offsets[:-1])
        is_match = row_counts > ROW_LINE_FRACTION * np.diff(line_offsets)
        if 2 * is_match.sum() <= len(multiline_cells):
            is_match &= row_counts > 2
        if is_match.any():
            return str(cells[int(is_match.argmax())].as_py())
    return None


def _has_line_break(column: pa.Array) -> bool:
    """Return whether any cell has CR or LF. One buffer search is much faster than one per cell."""
    buffer = bytes(column.buffers()[2] or b"")
    return b"\n" in buffer or b"\r" in buffer


def _could_enclose_rows(
    cells: pa.Array, separator: str, column_count: int, *, is_spaced: bool
) -> pa.Array:
    """Return a mask that excludes prose, such as an address with a space after each comma."""
    if column_count == 1:  # every line has a row's width, so the quote must be a line of its own
        return pc.match_substring_regex(cells, r"(?s)^[\r\n].*[\r\n]$")
    separator_counts = pc.count_substring(cells, separator)
    has_enough_separators = pc.greater_equal(separator_counts, column_count - 1)
    if separator == "\t" or is_spaced:
        return has_enough_separators
    is_prose = pc.equal(separator_counts, pc.count_substring(cells, f"{separator} "))
    return pc.and_not(has_enough_separators, is_prose)
