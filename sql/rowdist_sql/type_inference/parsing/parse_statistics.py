"""Counts of the cells in a text column that each notation parses, computed by DuckDB."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.queries import fill_template, quote_literal, render_query
from rowdist_sql.schema.fields import FieldType
from rowdist_sql.schema.spooling import collect_batches
from rowdist_sql.schema.table import Table
from rowdist_sql.threads import map_in_threads
from rowdist_sql.type_inference.parsing.date_serials import SERIAL_PATTERN
from rowdist_sql.type_inference.parsing.digit_masks import DIGIT_MASK_SCHEMA, count_digit_masks
from rowdist_sql.type_inference.parsing.month_names import find_month_numbers
from rowdist_sql.type_inference.parsing.multi_select import is_multi_select
from rowdist_sql.type_inference.parsing.notations import (
    LOCALIZED_OUTLINE,
    MISSING_MARKERS,
    MONTH_WORD,
    Notation,
    build_localized_notations,
)

# A property that holds for this fraction of a column's cells is attributed to the whole column.
MIN_CONSENSUS_FRACTION = 0.95
MAX_TEXT_COUNT = 10_000  # distinct texts that `count_texts` returns
MISSING_MARKERS_SQL = ", ".join(map(quote_literal, MISSING_MARKERS))

_CODE_PATTERN = r"0\d+|\d{19,}"  # a leading zero, or too many digits for a BIGINT
_MEASUREMENT_PATTERN = r"-?[\d.,]+ \pL{1,3}"  # a number and a unit, such as "12 kg"
_PLACEHOLDER_MAX_YEAR = 2068  # for SQL that only tests whether a cell is a date
_TYPE_PLURALS = {
    "number": "numbers",
    "boolean": "true or false",
    "date": "dates",
    "timestamp": "dates",
    "time": "times",
    "interval": "durations",
}


class ParseStatistics(NamedTuple):
    """The statistics of one text column: a result row of parse_statistics.sql."""

    parseable_counts: dict[Notation, int]
    """The number of cells that each notation parses."""
    present_count: int
    """The number of cells that are neither NULL nor a missing marker."""
    missing_markers: list[str]
    code_example: str | None
    """A cell of digits with a leading zero, or with 19 digits or more."""
    fraction_count: int
    """The number of cells that end in a fractional part."""
    serial_count: int
    """The number of cells with the digits of a spreadsheet date serial, whatever their value."""
    triplet_count: int
    """The number of cells such as 612 345 678, which may be telephone or registration numbers."""
    measurement_example: str | None
    """A cell with a number and a unit, such as "12 kg"."""
    units: list[str]
    """The percent and currency signs that occur."""
    is_multi_select: bool
    """Whether the cells list the selected options of a multiple-choice question, as "1,3" does."""

    def find_best_notations(self, field_type: FieldType | None = None) -> list[Notation]:
        """Return the notations of `field_type`, or of any type, that parse the most cells."""
        counts = {
            notation: count
            for notation, count in self.parseable_counts.items()
            if not field_type or format_type_plural(notation.type) == format_type_plural(field_type)
        }
        max_count = max(counts.values())
        return [notation for notation, count in counts.items() if count == max_count]

    def infer_convention(self) -> str:
        """Return the decimal mark or date order that the cells prove, or ''."""
        conventions = {notation.convention for notation in self.find_best_notations()}
        max_count = max(self.parseable_counts.values())
        parses_nearly_all = max_count >= MIN_CONSENSUS_FRACTION * self.present_count
        if len(conventions) == 1 and parses_nearly_all and not self.is_multi_select:
            return conventions.pop()
        return ""


class MatchingCells(NamedTuple):
    """The cells that meet a condition."""

    cell_count: int
    examples: list[str]
    """The first few, each formatted with its row number."""


def compute_parse_statistics(
    table: Table, names: Sequence[str], notations: Sequence[Notation]
) -> dict[str, ParseStatistics]:
    """Return the statistics of the text columns `names`, from one scan of `table`."""
    if not names:
        return {}
    masks = _collect_digit_masks(table, names, notations)
    notations = [*notations, *_find_localized_notations(masks)]
    # DuckDB is slow to plan a date's condition, so notations that no cell can match are omitted.
    candidates = [
        notation
        for notation in notations
        if not notation.prefilter_pattern
        or _has_full_match(masks["_cell"], notation.prefilter_pattern)
    ]
    conditions = [bind_cell("_cell", notation.match_sql) for notation in candidates]
    counts_sql = [f"coalesce(sum(_rows) FILTER ({condition}), 0)" for condition in conditions]
    query = render_query(
        "parse_statistics",
        parseable_counts=", ".join(counts_sql),
        missing=MISSING_MARKERS_SQL,
        code_pattern=_CODE_PATTERN,
        measurement_pattern=_MEASUREMENT_PATTERN,
        serial_pattern=SERIAL_PATTERN,
        column_count=len(names),
    )
    with table.open_connection() as connection:
        rows = connection.register("digit_masks", masks).execute(query).fetchall()
        connection.unregister("digit_masks")

    statistics_by_name = {}
    for name, (candidate_counts, *other_values) in zip(names, rows, strict=True):
        parseable_counts = dict.fromkeys(notations, 0)
        parseable_counts.update(zip(candidates, candidate_counts, strict=True))
        statistics = ParseStatistics(parseable_counts, *other_values)
        if statistics.is_multi_select:  # based on the digit masks, so confirm it on the values
            is_confirmed = is_multi_select(_count_present_texts(table, name))
            statistics = statistics._replace(is_multi_select=is_confirmed)
        statistics_by_name[name] = statistics
    return statistics_by_name


def _count_present_texts(table: Table, name: str) -> dict[str, int]:
    cell_sql = table.fields[name].sql
    is_present = f"lower({cell_sql}) NOT IN ({MISSING_MARKERS_SQL})"
    [histogram] = table.select_expressions([f"histogram({cell_sql}) FILTER ({is_present})"])[0]
    return dict(histogram.as_py())


def _collect_digit_masks(
    table: Table, names: Sequence[str], notations: Sequence[Notation]
) -> pa.Table:
    """Return the digit masks of the columns `names` with their counts, in DIGIT_MASK_SCHEMA.

    Cells whose validity depends on their digits stay verbatim. So do codes and measurements,
    because notes quote them.
    """
    verbatim_patterns = [_CODE_PATTERN, _MEASUREMENT_PATTERN, LOCALIZED_OUTLINE]
    verbatim_patterns += filter(None, (notation.prefilter_pattern for notation in notations))
    verbatim_pattern = _anchor_pattern("|".join(verbatim_patterns))
    count_batch = partial(count_digit_masks, verbatim_pattern=verbatim_pattern)
    batches = table.iter_batches([table.fields[name].sql for name in names])
    return collect_batches(DIGIT_MASK_SCHEMA, map_in_threads(count_batch, batches))


def _find_localized_notations(masks: pa.Table) -> list[Notation]:
    """Return notations for any month names in `masks` that are not English."""
    is_date_like = pc.match_substring_regex(masks["_cell"], _anchor_pattern(LOCALIZED_OUTLINE))
    if not pc.any(is_date_like).as_py():
        return []
    is_date_like = is_date_like.to_numpy()
    column_indices, row_counts = masks["_column"].to_numpy(), masks["_rows"].to_numpy()
    # Locale data is slow to load, so over 1/20 of a column must match: an address can by accident.
    date_like_counts = np.bincount(column_indices, row_counts * is_date_like)
    is_date_column = 20 * date_like_counts > np.bincount(column_indices, row_counts)
    dates = masks["_cell"].filter(is_date_like & is_date_column[column_indices])
    words = pc.struct_field(pc.extract_regex(dates, f"(?P<word>{MONTH_WORD})"), "word")
    month_numbers = find_month_numbers(pc.utf8_lower(words.unique()).to_pylist())
    return build_localized_notations(month_numbers) if month_numbers else []


def _has_full_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, _anchor_pattern(pattern))).as_py())


def _anchor_pattern(pattern: str) -> str:
    """Return a pattern that matches only whole cells, in any letter case."""
    return f"(?i)^(?:{pattern})$"


def find_matching_cells(table: Table, cell_sql: str, condition: str) -> MatchingCells:
    """Return the non-missing cells that meet `condition`, an SQL template with {cell}."""
    query = render_query(
        "matching_cells",
        cell=cell_sql,
        relation=table.relation,
        missing=MISSING_MARKERS_SQL,
        condition=bind_cell("_cell", condition),
    )
    rows = table.run_query(query).to_pylist()
    examples = [f"{row['_cell'][:40]!r} in data row {row['_row']:,}" for row in rows]
    return MatchingCells(rows[0]["_count"] if rows else 0, examples)


def count_texts(table: Table, cell_sql: str, condition: str) -> dict[str, int]:
    """Return the most frequent non-missing texts that meet `condition`, with their counts."""
    query = render_query(
        "repeated_values",
        cell=cell_sql,
        relation=table.relation,
        missing=MISSING_MARKERS_SQL,
        condition=bind_cell("_cell", condition),
        limit=MAX_TEXT_COUNT,
    )
    return {row["_cell"]: row["_rows"] for row in table.run_query(query).to_pylist()}


def bind_cell(cell_sql: str, condition: str) -> str:
    """Return the SQL template `condition` applied to the expression `cell_sql`."""
    return fill_template(condition, cell=cell_sql, last_year=_PLACEHOLDER_MAX_YEAR)


def format_type_plural(field_type: FieldType) -> str:
    """Return the plural noun for `field_type` in messages. Dates and timestamps share one."""
    return _TYPE_PLURALS.get(field_type, field_type)
