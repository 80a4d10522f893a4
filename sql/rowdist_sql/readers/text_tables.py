"""Assembly of a Table from blocks of text cells, without empty, header or total rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.errors import format_names
from rowdist_sql.queries import quote_identifier
from rowdist_sql.readers.header_detection import (
    HEADER_OPTION_HINT,
    Layout,
    ReaderOptions,
    deduplicate_names,
)
from rowdist_sql.readers.repeated_headers import find_repeated_headers
from rowdist_sql.readers.totals import LabeledRow, Section, find_total_rows
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.spooling import SpooledStore, collect_batches
from rowdist_sql.schema.table import Table, make_positional_names
from rowdist_sql.type_inference.parsing.column_types import TypeInferrer

# The type in which DuckDB exports text, so that a stored column can be used without conversion.
ARROW_TEXT_TYPE = pa.large_string()


class Block(NamedTuple):
    """Consecutive rows, as returned by `clean_block`."""

    columns: list[pa.Array]
    trimmed_cell_count: int
    """The number of non-empty cells that had surrounding whitespace."""
    empty_row_count: int
    """The number of rows that were removed."""


class BlockStream(NamedTuple):
    """The contents of one file or sheet."""

    name: str
    header_rows: Sequence[Sequence[str]]
    blocks: Iterable[Block]
    """The rows below the header."""


def clean_block(columns: Sequence[pa.Array]) -> Block:
    """Trim the cells, replace empty cells with NULL, and remove the rows that are all NULL."""
    column_count, row_count = len(columns), len(columns[0])
    cells = pa.concat_arrays(columns)  # one call per step, since there may be thousands of columns
    trimmed_cells = pc.utf8_trim_whitespace(cells)
    trimmed_lengths = pc.binary_length(trimmed_cells).to_numpy()
    is_present = trimmed_lengths > 0
    is_shortened = trimmed_lengths < pc.binary_length(cells).to_numpy()
    trimmed_cell_count = int(np.count_nonzero(is_present & is_shortened))
    validity = pa.py_buffer(np.packbits(is_present, bitorder="little"))
    cells = pa.Array.from_buffers(cells.type, len(cells), [validity, *trimmed_cells.buffers()[1:]])

    is_nonempty_row = is_present.reshape(column_count, row_count).any(axis=0)
    nonempty_count = int(is_nonempty_row.sum())
    if nonempty_count < row_count:
        cells = cells.filter(np.tile(is_nonempty_row, column_count))
    clean_columns = [cells.slice(i * nonempty_count, nonempty_count) for i in range(column_count)]
    return Block(clean_columns, trimmed_cell_count, row_count - nonempty_count)


def build_text_table(
    name: str,
    layout: Layout,
    parts: Iterable[BlockStream],
    options: ReaderOptions,
    *,
    default_to_decimal_point: bool,
) -> Table:
    """Return a table of text columns with the rows of `parts`. Types are inferred on demand.

    The rows are read on first use, so a job that rejects the header reads none of them. With
    `default_to_decimal_point`, an ambiguous 1.234 is read as a fraction.
    """
    column_count = len(layout.column_names)
    notes = list(layout.notes)
    part_sizes: list[tuple[str, int]] = []
    store = SpooledStore(partial(_collect_rows, name, column_count, parts, notes, part_sizes))

    def has_values(index: int) -> bool:
        if index in layout.nonempty_unnamed_indices:
            return True
        return bool(store.rows[index].null_count < len(store.rows))  # this reads the rows

    header_names = {i: text for i, text in enumerate(layout.column_names) if text}
    default_names = {
        i: f"column{i + 1}" for i in range(column_count) if i not in header_names and has_values(i)
    }
    names = header_names | default_names  # in this order, so that a header's name takes precedence
    unique_names = dict(zip(names, deduplicate_names(list(names.values())), strict=True))
    if new_names := [unique_names[i] for i in names if unique_names[i] != names[i]]:
        notes.append(
            f"Repeated column names in {name!r} are read as {format_names(new_names)}. "
            f"If the header has several rows, pass their number {HEADER_OPTION_HINT}. "
            "If the first row is data, pass header=False (--no-header)."
        )
    fields = {
        unique_names[i]: Field(quote_identifier(column), "text", storage_type="varchar")
        for i, column in enumerate(make_positional_names(column_count))
        if i in names
    }
    table = Table(name, fields, store, notes=notes)
    default_conventions = ["."] if default_to_decimal_point else []
    type_inferrer = TypeInferrer(table, options.conventions, default_conventions, part_sizes)
    return replace(table, type_inferrer=type_inferrer)


def _collect_rows(
    name: str,
    column_count: int,
    parts: Iterable[BlockStream],
    notes: list[str],
    part_sizes: list[tuple[str, int]],
) -> pa.Table:
    """Return the rows of all `parts`, without repeated headers and totals.

    Every removal or change is described in `notes`, and each part's name and remaining row count
    are appended to `part_sizes`.
    """
    schema = pa.schema((column, ARROW_TEXT_TYPE) for column in make_positional_names(column_count))
    counts: Counter[str] = Counter()
    sections: list[Section] = []
    part_names, part_stops = [], []

    def iter_batches() -> Iterator[pa.RecordBatch]:
        for part in parts:
            part_start = counts["rows"]
            section_starts = [part_start]
            for block in part.blocks:
                batch = pa.record_batch(block.columns, schema=schema)
                header_indices = find_repeated_headers(part.name, block.columns, part.header_rows)
                if len(header_indices):
                    # The index of the row after each header, once the headers are removed.
                    next_indices = header_indices - np.arange(len(header_indices))
                    section_starts += (counts["rows"] + next_indices).tolist()
                    batch = batch.take(np.delete(np.arange(len(batch)), header_indices))
                counts.update(
                    rows=len(batch),
                    trimmed_cells=block.trimmed_cell_count,
                    empty_rows=block.empty_row_count,
                    header_rows=len(header_indices),
                )
                yield batch
            for start, stop in pairwise([*section_starts, counts["rows"]]):
                if start < stop:
                    sections.append(Section(part_start, start, stop))
            part_names.append(part.name)
            part_stops.append(counts["rows"])

    rows = collect_batches(schema, iter_batches())
    labeled_rows = find_total_rows(rows, sections)
    notes.extend(_iter_cleaning_notes(name, labeled_rows, counts))
    total_indices = [row.row_index for row in labeled_rows if row.is_sum]
    row_counts = np.diff(part_stops - np.searchsorted(total_indices, part_stops), prepend=0)
    part_sizes.extend(zip(part_names, row_counts.tolist(), strict=True))
    boundaries = pairwise([-1, *total_indices, len(rows)])
    return pa.concat_tables(rows[total_index + 1 : stop] for total_index, stop in boundaries)


def _iter_cleaning_notes(
    name: str, labeled_rows: Sequence[LabeledRow], counts: Counter[str]
) -> Iterator[str]:
    for label, is_sum in dict.fromkeys((row.label, row.is_sum) for row in labeled_rows):
        if is_sum:
            yield f"Left out of {name!r} as a total: the last row, {label!r}."
        else:
            yield f"The last row of {name!r}, {label!r}, is kept: it is no sum of the rows above."
    if counts["header_rows"]:
        yield f"Repeated header rows left out of {name!r}: {counts['header_rows']:,}."
    if counts["empty_rows"]:
        yield f"Empty rows left out of {name!r}: {counts['empty_rows']:,}."
    if counts["trimmed_cells"]:
        yield f"Cells of {name!r} with spaces trimmed from their ends: {counts['trimmed_cells']:,}."
