"""Detection of total rows: those labeled as a total that contain the sum of the rows above."""

import math
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.arrays import FloatArray
from rowdist_sql.connections.duckdb_connections import open_scratch_connection
from rowdist_sql.readers.header_detection import is_typed_value
from rowdist_sql.type_inference.parsing.notations import NOTATIONS, Notation
from rowdist_sql.type_inference.parsing.parse_statistics import bind_cell

# The relative tolerance of a sum. Exported cells are rounded, but totals are of exact values.
SUM_TOLERANCE = 0.005

_TOTAL_LABEL = re.compile(r"(?i)(grand )?totals?:?|sum:?")
_SUBTOTAL_LABEL = r"(?i)\b(sub)?totals?\b|^sum\b"


class Section(NamedTuple):
    """Consecutive rows between two headers, or between a header and the end of a part."""

    part_start: int
    start: int
    stop: int


class LabeledRow(NamedTuple):
    """A row with a total's label. It is removed only if `is_sum`."""

    row_index: int
    label: str
    is_sum: bool


def find_total_rows(rows: pa.Table, sections: Sequence[Section]) -> list[LabeledRow]:
    """Return the sections' last rows that have values and a total's label that no other row has.

    A sum may cover its section, its part or the whole table.
    """
    last_rows = [rows.slice(section.stop - 1, 1).to_pylist()[0] for section in sections]

    @cache
    def is_only_in_last_rows(column: str, label: str) -> bool:
        last_row_count = sum(row[column] == label for row in last_rows)
        return bool(pc.sum(pc.equal(rows[column], label)).as_py() == last_row_count)

    @cache
    def compute_cumulative_sums(column: str, label_column: str, notation: Notation) -> FloatArray:
        """Return an array whose element i is the sum of the rows before i, excluding totals."""
        is_total = pc.match_substring_regex(rows[label_column], _SUBTOTAL_LABEL).fill_null(False)
        values = np.nan_to_num(_parse_numbers(rows[column], notation), posinf=0, neginf=0)
        return np.append(0, np.cumsum(np.where(is_total.to_numpy(), 0, values)))

    @cache
    def parse_last_cells(column: str, notation: Notation) -> FloatArray:
        return _parse_numbers(pa.array([row[column] for row in last_rows], pa.string()), notation)

    def is_sum(section_index: int, column: str, label_column: str, notation: Notation) -> bool:
        total = parse_last_cells(column, notation)[section_index]
        if np.isnan(total):
            return False
        part_start, start, stop = sections[section_index]
        cumulative_sums = compute_cumulative_sums(column, label_column, notation)
        if total == 0:  # a balanced ledger has this sum, but so does any column of zeros
            scale = np.ptp(cumulative_sums[start:stop])
            return bool(abs(cumulative_sums[stop - 1] - cumulative_sums[start]) < 1e-9 * scale)
        return any(
            math.isclose(
                cumulative_sums[stop - 1] - cumulative_sums[first_index],
                total,
                rel_tol=SUM_TOLERANCE,
            )
            for first_index in (start, part_start, 0)
        )

    notations = [notation for notation in NOTATIONS if notation.type in ("number", "interval")]
    labeled_rows = []
    for section_index, row in enumerate(last_rows):
        value_columns = [column for column, cell in row.items() if cell and is_typed_value(cell)]
        labels = {column: cell for column, cell in row.items() if cell and not is_typed_value(cell)}
        if not value_columns or len(set(labels.values())) != 1:  # a merged label spans columns
            continue
        label_column, label = next(iter(labels.items()))
        if _TOTAL_LABEL.fullmatch(label) and is_only_in_last_rows(label_column, label):
            has_sum = any(
                is_sum(section_index, column, label_column, notation)
                for column in value_columns
                for notation in notations
            )
            labeled_rows.append(LabeledRow(sections[section_index].stop - 1, label, has_sum))
    return labeled_rows


def _parse_numbers(cells: pa.Array | pa.ChunkedArray, notation: Notation) -> FloatArray:
    """Return each cell's number or duration in seconds, or NaN if `notation` does not match."""
    value_sql = (
        f"epoch({notation.value_sql})" if notation.type == "interval" else notation.value_sql
    )
    expression = bind_cell("cell", f"if({notation.match_sql}, ({value_sql})::DOUBLE, NULL)")
    with open_scratch_connection().register("cells", pa.table({"cell": cells})) as connection:
        numbers = connection.sql(f"SELECT {expression} FROM cells").to_arrow_table()[0]
    return np.asarray(numbers.to_numpy(), float)
