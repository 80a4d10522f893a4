"""Detection of category codes in mostly numeric columns, whose non-numeric cells are valid."""

import re

from rowdist_sql.schema.table import Table
from rowdist_sql.type_inference.parsing.notations import Notation
from rowdist_sql.type_inference.parsing.parse_statistics import (
    ParseStatistics,
    bind_cell,
    count_texts,
)

# Up to this fraction of the cells, non-numeric ones are errors unless they recur.
RARE_FRACTION = 0.05
MIN_RECURRING_COUNT = 3  # occurrences that make a text recurring
MIN_RECURRING_PATTERN_COUNT = 10  # distinct recurring patterns that make a column categorical
# A column is categorical if this many letter-prefixed codes each have this many occurrences.
MIN_PREFIXED_CODE_COUNT = 3
MIN_PREFIXED_CODE_FREQUENCY = 10
# Distinct letter sequences required among identifiers: a unit or a currency code has only one.
MIN_LETTER_SEQUENCE_COUNT = 3
MAX_LEVEL_COUNT = 30  # distinct numbers in an ordinal scale

_PREFIXED_CODE_PATTERN = re.compile(r"[^\W\d]+-?\d[\d.]*")
_CODE_PATTERN = re.compile(rf"{_PREFIXED_CODE_PATTERN.pattern}|\d+([-/.]\d+)+")
_IDENTIFIER_PATTERN = re.compile(r"(?=.*[A-Z])(?=.*\d)[A-Z\d][A-Z\d./ -]*")


def has_category_codes(
    table: Table, cell_sql: str, statistics: ParseStatistics, notation: Notation
) -> bool:
    """Return whether the texts that `notation` rejects are codes, like V57 among diagnoses."""
    number_count = statistics.parseable_counts[notation]
    if notation.type != "number" or number_count == statistics.present_count:
        return False
    counts = count_texts(table, cell_sql, f"NOT ({notation.match_sql})")
    prefixed_counts = [
        count for text, count in counts.items() if _PREFIXED_CODE_PATTERN.fullmatch(text)
    ]
    frequent_code_count = sum(count >= MIN_PREFIXED_CODE_FREQUENCY for count in prefixed_counts)
    if frequent_code_count >= MIN_PREFIXED_CODE_COUNT:
        return True
    if 2 * statistics.fraction_count > number_count:  # mostly decimals
        return False

    recurring = {text: count for text, count in counts.items() if count >= MIN_RECURRING_COUNT}
    identifiers = {
        text: count for text, count in counts.items() if _IDENTIFIER_PATTERN.fullmatch(text)
    }
    if len({re.sub(r"[^A-Z]", "", text) for text in identifiers}) < MIN_LETTER_SEQUENCE_COUNT:
        identifiers = {}
    # Quantities in another notation, such as "5ft 3in", count once for each character pattern.
    patterns = {
        text if text in identifiers or _CODE_PATTERN.fullmatch(text) else re.sub(r"\d+", "0", text)
        for text in recurring
    }
    if len(patterns) >= MIN_RECURRING_PATTERN_COUNT:
        return True
    if statistics.present_count - number_count <= RARE_FRACTION * statistics.present_count:
        return False

    majority_threshold = sum(counts.values()) / 2
    if max(sum(prefixed_counts), sum(identifiers.values())) > majority_threshold:
        return True
    if sum(recurring.values()) <= majority_threshold:
        return False
    # A few numbers and a few words that all recur are the levels of a scale: 1, 2, 3, "4 or more".
    level_count_sql = (
        f"count(DISTINCT {cell_sql}) FILTER ({bind_cell(cell_sql, notation.match_sql)})"
    )
    level_count = int(table.select_expressions([level_count_sql])[0][0].as_py())
    return level_count <= min(MAX_LEVEL_COUNT, number_count / MIN_RECURRING_COUNT)
