"""A sheet's merged ranges, whose value is stored only in their top left cell."""

from collections.abc import Sequence
from typing import NamedTuple

from rowdist_sql.errors import format_names
from rowdist_sql.readers.header_detection import MAX_TITLE_ROW_COUNT, Layout

MAX_HEADER_ROW_COUNT = 4  # a taller range in the first row is a group of data rows

Columns = list[list[str]]
"""The text of a sheet's cells, indexed by column and then by row."""


class MergedRange(NamedTuple):
    """Indices into `Columns`. Like a slice, it excludes `bottom` and `right`."""

    top: int
    left: int
    bottom: int
    right: int


def clip_ranges(ranges: Sequence[MergedRange], columns: Columns) -> list[MergedRange]:
    """Return the ranges that have a value, limited to the extent of `columns`."""
    row_count = len(columns[0]) if columns else 0
    return [
        MergedRange(top, left, min(bottom, row_count), min(right, len(columns)))
        for top, left, bottom, right in ranges
        if 0 <= left < len(columns) and top < row_count and columns[left][top].strip()
    ]


def count_header_rows(columns: Columns, ranges: Sequence[MergedRange]) -> int | None:
    """Return the height of a header with merged group names beside vertically merged names.

    Return None if the first row that is not a title has no such structure.
    """
    if not ranges:
        return None
    for row_index in range(min(MAX_TITLE_ROW_COUNT, len(columns[0]))):
        row_ranges = [merged_range for merged_range in ranges if merged_range.top == row_index]
        cell_count = sum(bool(column[row_index].strip()) for column in columns)
        covered_count = sum(
            merged_range.right - merged_range.left - 1 for merged_range in row_ranges
        )
        if cell_count > 1 and 2 * (cell_count + covered_count) > len(columns):  # not a title
            heights = {merged_range.bottom - merged_range.top for merged_range in row_ranges}
            group_heights = {
                bottom - top for top, left, bottom, right in row_ranges if right - left > 1
            }
            has_groups = group_heights and min(group_heights) < max(heights) <= MAX_HEADER_ROW_COUNT
            return max(heights) if has_groups else None
    return None


def fill_down(columns: Columns, ranges: Sequence[MergedRange]) -> None:
    """Copy each range's value to all rows of its first column."""
    for top, left, bottom, _ in ranges:
        columns[left][top:bottom] = [columns[left][top]] * (bottom - top)


def fill_across(columns: Columns, ranges: Sequence[MergedRange], layout: Layout) -> Layout:
    """Copy each data range's value to the named columns that it covers, and return the layout.

    A range that spans all columns is a heading or footnote: its rows are removed, with a note.
    """
    names = _propagate_merged_names(columns, ranges, layout)
    used_indices = {i for i, name in enumerate(names) if name} | layout.nonempty_unnamed_indices
    data_ranges = [
        merged_range for merged_range in ranges if merged_range.top >= layout.data_start_index
    ]
    heading_indices: set[int] = set()
    headings = []
    for top, left, bottom, right in data_ranges:
        covered_indices = [i for i in range(left, right) if i in used_indices]
        if len(covered_indices) == len(used_indices) > 1:
            heading_indices.update(range(top, bottom))
            headings.append(columns[left][top].strip()[:40])
        for i in covered_indices:
            columns[i][top:bottom] = columns[left][top:bottom]
    notes = list(layout.notes)
    if headings:
        for column in columns:
            column[:] = [cell for i, cell in enumerate(column) if i not in heading_indices]
        examples = format_names(headings, max_count=3)
        notes.append(f"Left out as headings merged across all columns: {examples}.")
    return layout._replace(column_names=names, notes=notes)


def _propagate_merged_names(
    columns: Columns, ranges: Sequence[MergedRange], layout: Layout
) -> list[str]:
    """Return the column names, with a merged name copied to the non-empty columns that it spans."""
    names = list(layout.column_names)
    for _, left, bottom, right in ranges:
        if bottom == layout.data_start_index:  # the range ends in the header's last row
            for i in range(left + 1, right):
                if not names[i] and any(map(str.strip, columns[i][layout.data_start_index :])):
                    names[i] = names[left]
    return names
