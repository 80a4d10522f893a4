"""Detection of numbers and dates that a frame or a database stores as text."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.aggregation.statistics import ColumnStatistics
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.schema.fields import QUANTITATIVE_TYPES, Field
from rowdist_sql.schema.table import Table
from rowdist_sql.type_inference.parsing.notations import LOCALIZED_OUTLINE, MISSING_MARKERS
from rowdist_sql.type_inference.parsing.text_columns import parse_text_columns

MAX_CODE_VALUE_COUNT = 30  # up to this many distinct integers are category codes, and stay text
# The largest count over the mean count. Real counts and durations have a more dominant mode.
MAX_UNIFORM_COUNT_RATIO = 3
PREFILTER_ROW_COUNT = 1000  # the sample that rules out columns of words before full parsing
# The unparseable fraction of a sample's cells: one half, less a margin for sampling error.
MAX_SAMPLE_UNPARSEABLE = 0.48
# Single characters only break a tie, since a column of nothing else holds category codes.
SINGLE_CHARACTER_WEIGHT = 1e-4
# Matches a superset of the numbers, dates and times that the parser accepts.
QUANTITATIVE_TEXT_PATTERN = (
    r"(?i)^\W*(q?\d[\d\Weqtz]*([ap]m|utc)?$|(\d+\W+[a-z]{3,9}|[a-z]{3,9}\W+\d+)\W+\d\d)"
    r"|^\d[\d\Wt]*:\d\d\W*([ap]m )?(utc|[a-z]{2,3}t)?[-+:\d]*$"
    rf"|^({LOCALIZED_OUTLINE})$"
)
# The subset of ISO 8601 that SQLite reads: a date with an optional time and zone, or a time.
_ISO_TIME = r"\d\d:\d\d(:\d\d(\.\d+)?)?"
ISO_DATE_PATTERN = rf"\d{{4}}-\d\d-\d\d([ T]{_ISO_TIME} ?(Z|[-+]\d\d:\d\d)?)?|{_ISO_TIME}"


def find_quantitative_text_columns(
    fields: Mapping[str, Field], statistics: ColumnStatistics
) -> dict[str, Field]:
    """Return a parsed field for each text column of `fields` that holds numbers, dates or times."""
    text_sql = {
        name: field.text_sql
        for name, field in fields.items()
        if field.type == "text" and not (field.parse_as or field.is_categorical)
    }
    if not text_sql:
        return {}
    prefilter_sample = statistics.sample_table(list(text_sql), PREFILTER_ROW_COUNT)
    votes = _count_votes(list(text_sql.values()), prefilter_sample)
    candidates = [name for name, vote in zip(text_sql, votes, strict=True) if vote >= 0]
    if not candidates:
        return {}

    sample = statistics.sample_table(candidates)
    parsed_fields = {
        name: field
        for name, field in parse_text_columns(sample, candidates).items()
        if field.type in QUANTITATIVE_TYPES
    }
    integer_sql = {
        name: field.sql
        for name, field in parsed_fields.items()
        if field.type == "number" and not field.is_inexact
    }
    if integer_sql:
        columns = sample.select_expressions(list(integer_sql.values()))
        for name, integers in zip(integer_sql, columns, strict=True):
            if _are_category_codes(integers.drop_null().to_numpy()):
                del parsed_fields[name]
    if len(sample) < statistics.row_count:  # a note would cite the sample's counts and row numbers
        return {
            name: replace(field, note="")
            for name, field in parsed_fields.items()
            if not _has_narrow_majority(sample, field)
        }
    return parsed_fields


def has_non_iso_dates(name: str, parsed_field: Field, statistics: ColumnStatistics) -> bool:
    """Return whether a sampled cell of a text column parses as a date or time but is not ISO."""
    if parsed_field.type not in ("date", "timestamp", "time"):
        return False
    sample = statistics.sample_table([name])
    is_iso = f"regexp_full_match(trim({sample.fields[name].text_sql}), '{ISO_DATE_PATTERN}')"
    condition = f"if({is_iso}, false, {parsed_field.sql} IS NOT NULL)"
    return bool(sample.run_query(f"SELECT 1 FROM {sample.relation} WHERE {condition} LIMIT 1"))


def _has_narrow_majority(sample: Table, field: Field) -> bool:
    """Return whether so much of `sample` is unparseable that most of the whole table may be."""
    if not field.unparseable_sql:
        return False
    counts = sample.select_expressions(
        [f"count({field.unparseable_sql})", f"count({field.text_sql})"]
    )
    return bool(counts[0][0].as_py() > MAX_SAMPLE_UNPARSEABLE * counts[1][0].as_py())


def _are_category_codes(integers: IntArray) -> bool:
    """Match few distinct values, or up to 100 that count from 0 or 1 and are about uniform."""
    values, counts = np.unique(integers, return_counts=True)
    if len(values) <= MAX_CODE_VALUE_COUNT:
        return True
    is_consecutive = values[0] in (0, 1) and values[-1] - values[0] < len(values) <= 100
    return bool(is_consecutive and counts.max() < MAX_UNIFORM_COUNT_RATIO * counts.mean())


def _count_votes(expressions: list[str], table: Table) -> FloatArray:
    """Return, per expression, the cells that may be quantitative minus those that cannot be."""
    columns = table.select_expressions(expressions).columns
    chunks = [chunk.cast(pa.large_string()) for column in columns for chunk in column.chunks]
    cells = pa.chunked_array(chunks, pa.large_string()).fill_null("").combine_chunks()
    encoded_cells = cells.dictionary_encode()
    texts = encoded_cells.dictionary
    normalized_texts = pc.utf8_lower(pc.utf8_trim(texts, " "))
    is_missing = np.asarray(pc.is_in(normalized_texts, pa.array(MISSING_MARKERS, texts.type)))
    is_single_character = np.asarray(pc.equal(pc.utf8_length(texts), 1))
    is_quantitative = np.asarray(pc.match_substring_regex(texts, QUANTITATIVE_TEXT_PATTERN))
    text_votes = np.select(
        [is_missing, is_single_character, is_quantitative], [0, -SINGLE_CHARACTER_WEIGHT, 1], -1
    )
    cell_votes = text_votes[encoded_cells.indices.to_numpy()]
    return np.asarray(cell_votes.reshape(len(expressions), -1).sum(axis=1))
