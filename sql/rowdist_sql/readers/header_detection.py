"""Detection of the title rows, header rows and first data row of a CSV file or sheet.

A *typed value* is a cell that looks like a number, date or boolean, and a *typed column* is one
whose present cells are mostly typed values. The main evidence for a header is text in typed
columns. An ambiguous layout raises an error that names the option that resolves it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, compress, zip_longest
from typing import NamedTuple, TypeVar

from rowdist_sql.errors import RowdistError, format_names, validate_number
from rowdist_sql.type_inference.parsing.notations import MISSING_MARKERS

# The layout is detected from the first HEAD_ROW_COUNT rows. In a wide file, reading stops earlier,
# once there are both HEAD_CELL_COUNT cells and WIDE_HEAD_ROW_COUNT rows.
HEAD_ROW_COUNT = 1000
HEAD_CELL_COUNT = 100_000
WIDE_HEAD_ROW_COUNT = 50
# This many rows decide whether a column is typed. Above WIDE_COLUMN_COUNT columns, the number of
# columns compensates for a smaller sample.
TYPE_SAMPLE_ROW_COUNT = 100
WIDE_COLUMN_COUNT = 500
WIDE_TYPE_SAMPLE_ROW_COUNT = 8
MAX_TITLE_ROW_COUNT = 30  # also the maximum of the `header` option
HEADER_OPTION_HINT = "(header=2, --header-rows 2)"

_TYPED_VALUE = re.compile(r"(?i)\W*\d[\d\WeTZ]*|true|false")

_Row = TypeVar("_Row")


@dataclass(frozen=True)
class ReaderOptions:
    """The file options of `rowdist.table`, which documents them. None means detect."""

    header: int | None = None
    separator: str | None = None
    quote: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.header, bool | None):
            validate_number(
                "The number of header rows", self.header, 0, MAX_TITLE_ROW_COUNT, is_integer=True
            )
        if self.decimal not in (None, ".", ","):
            raise RowdistError(f"The decimal mark cannot be {self.decimal!r}. Use '.' or ','.")

    @property
    def conventions(self) -> list[str]:
        """The parsing conventions that the options fix: "." or ",", and "day" or "month"."""
        conventions = [self.decimal] if self.decimal else []
        if self.day_first is not None:
            conventions.append("day" if self.day_first else "month")
        return conventions


class Layout(NamedTuple):
    """Where the data of a file or sheet starts, and what its columns are called."""

    data_start_index: int
    """The number of rows above the data, including empty rows."""
    column_names: list[str]
    """One name per cell of a data row. An unnamed column has an empty string."""
    notes: list[str]
    nonempty_unnamed_indices: set[int]
    """The indices of the unnamed columns that have a value in the head rows."""
    header_rows: Sequence[Sequence[str]] = ()
    """The title and header rows, each padded to one cell per name."""


def read_head_rows(rows: Iterable[_Row], count_cells: Callable[[_Row], int]) -> list[_Row]:
    """Consume and return the first `rows`, from which the layout is detected."""
    head_rows, cell_count = [], 0
    for row in rows:
        head_rows.append(row)
        cell_count += count_cells(row)
        max_row_count = WIDE_HEAD_ROW_COUNT if cell_count >= HEAD_CELL_COUNT else HEAD_ROW_COUNT
        if len(head_rows) >= max_row_count:
            break
    return head_rows


def detect_layout(name: str, head_rows: Sequence[Sequence[str]], header: int | None) -> Layout:
    """Return the layout of file `name`. `header` is the header row count, or None to detect it."""
    # All other indices refer to `rows`, which omits the empty rows.
    original_indices = [i for i, row in enumerate(head_rows) if "".join(row).strip()]
    rows = [list(map(str.strip, head_rows[i])) for i in original_indices]
    if not rows:
        raise RowdistError(f"{name!r} is empty. Check the file.")
    column_count = _compute_modal_width(rows)
    title_count = _count_title_rows(rows) if header is None or header else 0
    notes = []
    if header is None:
        if _has_second_header_row(rows[title_count:]):
            second_row = format_names(rows[title_count + 1], max_count=4)
            raise RowdistError(
                f"{name!r} seems to have more than one row of header: the row {second_row} has "
                "text in columns of numbers or dates. If that row is data, pass header=True "
                f"(--header). Otherwise, pass the number of header rows {HEADER_OPTION_HINT}."
            )
        header = _is_header_row(name, rows[title_count], rows[title_count + 1 :])
        if not header:
            notes.append(
                f"{name!r} seems to have no header, so its columns are 'column1' and so on. "
                "If it has one, pass header=True (--header)."
            )
    if not header:  # a sparse first row is then data, unless it is a short row with one value
        title_count = min(
            i for i, row in enumerate(rows) if len(row) == column_count or sum(map(bool, row)) > 1
        )
    elif header > 1:
        title_count = _find_multirow_header_start(name, rows, title_count, header)
    if title_count:
        first_cells = (next(filter(None, row))[:40] for row in rows[:title_count])
        titles = format_names(first_cells, max_count=3)
        notes.append(f"Left out of {name!r} as titles: the rows that begin {titles}.")
    if not header:
        names = [""] * column_count
        unnamed_indices = _find_nonempty_unnamed_columns(names, rows[title_count:])
        return Layout(original_indices[title_count], names, notes, unnamed_indices)

    header_stop = title_count + header
    data_rows = rows[header_stop:]
    names = _join_header_rows(rows[title_count:header_stop])
    column_count = _compute_modal_width(data_rows or [names])
    has_extra_names = any(names[column_count:])
    if has_extra_names or any(any(row[len(names) : column_count]) for row in data_rows):
        column_count = len(names)  # the rows do not match the header, which the parser will report
    names = _resize_row(names, column_count)
    return Layout(
        data_start_index=original_indices[header_stop - 1] + 1,
        column_names=names,
        notes=notes,
        nonempty_unnamed_indices=_find_nonempty_unnamed_columns(names, data_rows),
        header_rows=[_resize_row(row, column_count) for row in rows[:header_stop]],
    )


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Rename duplicates as DuckDB does: a, a_1, a_2. Empty and unique names do not change."""
    used_names = set(names)
    last_suffixes: dict[str, int] = {}
    unique_names = []
    for name in names:
        unique_name = name
        while name and name in last_suffixes and unique_name in used_names:
            last_suffixes[name] += 1
            unique_name = f"{name}_{last_suffixes[name]}"
        last_suffixes.setdefault(name, 0)
        used_names.add(unique_name)
        unique_names.append(unique_name)
    return unique_names


def is_typed_value(cell: str) -> bool:
    """Return whether `cell` looks like a number, date or boolean."""
    return bool(_TYPED_VALUE.fullmatch(cell))


def _compute_modal_width(rows: list[list[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _resize_row(row: list[str], column_count: int) -> list[str]:
    """Return `row` truncated or padded with empty cells to `column_count`."""
    return (row + [""] * column_count)[:column_count]


def _find_nonempty_unnamed_columns(names: list[str], data_rows: list[list[str]]) -> set[int]:
    """Return the indices of unnamed columns with a value. The last row may be a total: skip it."""
    complete_rows = [row for row in data_rows[:-1] if len(row) == len(names)]
    return {i for i, name in enumerate(names) if not name and any(row[i] for row in complete_rows)}


def _count_title_rows(rows: list[list[str]]) -> int:
    """Return the index of the first row that spans the table.

    A *dense* column has a value in most rows. A complete row has a value in every dense column
    except perhaps the first, which a header may leave unnamed. The first complete row is chosen
    if it looks like a header; otherwise an earlier row that fills most dense columns is.
    """
    nonempty_indices = [set(compress(range(len(row)), row)) for row in rows]
    value_counts = Counter(chain(*nonempty_indices))
    dense_columns = {i for i, value_count in value_counts.items() if 2 * value_count > len(rows)}
    required_columns = set(sorted(dense_columns)[1:]) or dense_columns
    candidates = range(min(len(rows), MAX_TITLE_ROW_COUNT))
    complete_index = next((i for i in candidates if required_columns <= nonempty_indices[i]), None)
    if complete_index is not None and _has_text_above_values(
        rows[complete_index], rows[complete_index + 1 :]
    ):
        return complete_index
    for i in candidates:
        if i == complete_index or 2 * len(nonempty_indices[i] & dense_columns) > len(dense_columns):
            return i
    return 0


def _find_multirow_header_start(
    name: str, rows: list[list[str]], title_count: int, header_row_count: int
) -> int:
    """Return the index of the first header row, counting back from the start of the data.

    The upper header rows can be as sparse as titles, so `title_count` may include them.
    """
    if len(rows) < header_row_count:
        raise RowdistError(
            f"{name!r} has fewer than {header_row_count} rows, but header={header_row_count} "
            "(--header-rows). Check the file."
        )
    stop = title_count
    max_stop = min(title_count + header_row_count, len(rows))
    with suppress(RowdistError):  # an ambiguous row is treated as data
        while stop < max_stop and _is_header_row(name, rows[stop], rows[stop + 1 :]):
            stop += 1
    return max(stop - header_row_count, 0)


def _join_header_rows(header_rows: list[list[str]]) -> list[str]:
    """Return each column's header cells joined with ": ", from top to bottom.

    An upper cell also applies to the empty cells to its right.
    """
    names = []
    labels = [""] * len(header_rows)  # one per header row, inherited from the previous column
    for cells in zip_longest(*header_rows, fillvalue=""):
        top_level = next((level for level, cell in enumerate(cells) if cell), None)
        if top_level is None:
            names.append("")
            continue
        labels = [*labels[:top_level], *cells[top_level:]]
        # In a row of units, a dash means that the column has none.
        distinct_labels = dict.fromkeys(label for label in labels if label.strip("-"))
        names.append(": ".join(distinct_labels) or labels[top_level])
    return names


def _has_second_header_row(rows: list[list[str]]) -> bool:
    """Return whether `rows[1]` has no typed value in a typed column, and has text in at least two.

    One suffices if it is the row's only present cell, as in a row of units.
    """
    if len(rows) < 2 or rows[1] == rows[0]:
        return False
    text_count = 0
    for is_text in _iter_text_flags(rows[1], rows[2:]):
        if not is_text:
            return False
        text_count += 1
    present_count = sum(cell.lower() not in MISSING_MARKERS for cell in rows[1])
    return text_count > 0 and text_count >= min(2, present_count)


def _has_text_above_values(row: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether the text cells of `row` in typed columns outnumber its typed values."""
    margin = 0  # text cells minus typed values, over the typed columns seen so far
    remaining_value_count = sum(map(is_typed_value, row))
    for is_text in _iter_text_flags(row, rows_below):
        if is_text:
            margin += 1
        else:
            margin -= 1
            remaining_value_count -= 1
        if margin > remaining_value_count:  # the remaining cells cannot change the result
            return True
    return False


def _iter_text_flags(row: list[str], rows_below: list[list[str]]) -> Iterator[bool]:
    """Yield, for each present cell of `row` in a typed column, whether that cell is text."""
    is_wide = len(row) > WIDE_COLUMN_COUNT
    sample_rows = rows_below[: WIDE_TYPE_SAMPLE_ROW_COUNT if is_wide else TYPE_SAMPLE_ROW_COUNT]
    for i, cell in enumerate(row):
        if cell.lower() in MISSING_MARKERS:
            continue
        present_cells = [
            sample_row[i]
            for sample_row in sample_rows
            if i < len(sample_row) and sample_row[i].lower() not in MISSING_MARKERS
        ]
        if 2 * sum(map(is_typed_value, present_cells)) > len(present_cells):
            yield not is_typed_value(cell)


def _has_constant_groups(rows: list[list[str]]) -> bool:
    """Return whether entire rows recur but share few cells otherwise, like a repeated header."""
    distinct_rows = set(map(tuple, rows))
    cell_counts = Counter(cell for row in distinct_rows for cell in enumerate(row))
    unshared_count = sum(count == 1 for count in cell_counts.values())
    return 2 * len(distinct_rows) <= len(rows) and 2 * unshared_count > cell_counts.total()


def _is_header_row(name: str, row: list[str], rows_below: list[list[str]]) -> bool:
    """Return whether `row` is a header, or raise RowdistError if that is ambiguous.

    A header has text in typed columns, or only text that rarely recurs in its own column. A data
    row consists mostly of typed values and of cells that recur.
    """
    is_repeated = row in rows_below
    rows_below = [row_below for row_below in rows_below if row_below != row] or rows_below
    if _has_text_above_values(row, rows_below):
        return True
    cells = {i: cell for i, cell in enumerate(row) if cell}
    recurring_indices = {
        i
        for i, cell in cells.items()
        if any(row_below[i : i + 1] == [cell] for row_below in rows_below)
    }
    typed_indices = {i for i, cell in cells.items() if is_typed_value(cell)}
    is_ambiguous = is_repeated and _has_constant_groups(rows_below)
    if not typed_indices and 4 * len(recurring_indices) <= len(cells) and not is_ambiguous:
        return True
    is_range_index = list(cells.values()) == [str(i) for i in range(len(cells))]  # pandas' default
    resembles_data = 2 * len(recurring_indices | typed_indices) > len(cells)
    if recurring_indices and resembles_data and not is_range_index:
        return False
    raise RowdistError(
        f"Cannot tell whether {format_names(row, max_count=4)} in {name!r} is a header or a row of "
        "data. Pass header=True or header=False (--header or --no-header)."
    )
