"""A character pattern means the same in Python and in DuckDB."""

import duckdb
import pyarrow as pa
import pytest

from rowdist.text.patterns import TextMatcher, build_regex, extract_pattern

PATTERNS = {
    "INV-2041b": "A-9a",
    "Éa\u0301 ٣٤": "Aa 9",
    "ǅ東京ʰ.½": "Aa.9",
    "a--[1]": "a--[9]",
    "\\d+$": "\\a+$",
}


@pytest.mark.parametrize(("text", "expected"), PATTERNS.items())
def test_pattern_regex_matches_only_texts_with_that_pattern(text, expected):
    assert extract_pattern(text) == expected
    query = "SELECT list_filter(?, lambda text: regexp_matches(text, ?))"
    with duckdb.connect() as connection:
        [matches] = connection.execute(query, [list(PATTERNS), build_regex(expected)]).fetchone()
    assert matches == [text]


@pytest.mark.parametrize("repeat_count", [1, 5000])
@pytest.mark.parametrize("pattern", PATTERNS.values())
def test_matcher_gives_the_same_result_for_few_and_many_texts(pattern, repeat_count):
    is_match = TextMatcher(pa.array(list(PATTERNS) * repeat_count)).match_regex(
        build_regex(pattern)
    )
    assert is_match.tolist() == [other == pattern for other in PATTERNS.values()] * repeat_count
