"""Classification of text as natural language (names, addresses, titles) or as generated IDs."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from rowdist_sql.aggregation.engine import Engine
from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.features import Feature
from rowdist_sql.features.base import MAX_ROWS_PER_IDENTIFIER, MIN_IDENTIFIER_ROW_COUNT
from rowdist_sql.queries import render_query
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.table import Table

# ASCII letters with the capitalization of a word and no digit between them, as in McKay or ann52.
# IDs are written in ASCII, so every run of other letters is a word.
WORD_PATTERN = re.compile(
    r"(?<![A-Za-z\d])(?:[A-Z]?[a-z]+(?:[A-Z][a-z]{2,})*|[A-Z]+)(?<=[A-Za-z]{2})"
    r"(?=\d*(?![A-Za-z\d]))|[^\W\d\x00-\x7f]+"
)
SAMPLE_TEXT_COUNT = 500  # texts examined per column
# The fraction of a text's letters and digits that must be in words, and the number of distinct
# words in the column. Texts without spaces need more: random codes contain words by chance, and
# serial numbers have prefixes.
MIN_WORD_FRACTION = 0.4
MIN_SPACED_WORD_FRACTION = 0.2
MIN_VOCABULARY_SIZE = 10
MIN_SPACED_VOCABULARY_SIZE = 3
FIXED_WIDTH_FRACTION = 0.9  # a column has a fixed width if this fraction of its texts share one
MAX_FIXED_WORD_LENGTH = 10  # longer words do not all have the same length
# A column has a long tail if this fraction of its rows hold values too rare to learn from.
MIN_RARE_ROW_FRACTION = 0.2


def is_natural_language(texts: Sequence[str]) -> bool:
    """Return whether `texts` differ mostly in words. A word in over half of them is ignored."""
    words_by_text = [WORD_PATTERN.findall(text) for text in texts]
    document_counts = Counter(word for words in words_by_text for word in set(words))
    vocabulary = {
        word for word, count in document_counts.items() if count <= max(len(texts) / 2, 2)
    }
    word_lengths = np.array(
        [sum(len(word) for word in words if word in vocabulary) for words in words_by_text]
    )
    non_word_lengths = np.array(
        [sum(map(str.isalnum, WORD_PATTERN.sub("", text))) for text in texts]
    )
    has_spaces = _is_majority(" " in text for text in texts)
    min_word_fraction = MIN_SPACED_WORD_FRACTION if has_spaces else MIN_WORD_FRACTION
    min_vocabulary_size = MIN_SPACED_VOCABULARY_SIZE if has_spaces else MIN_VOCABULARY_SIZE
    return (
        _is_majority(word_lengths > min_word_fraction * (word_lengths + non_word_lengths))
        and len(vocabulary) >= min(min_vocabulary_size, len(texts) / 2)
        and not _are_generated_codes(texts, has_spaces=has_spaces)
    )


def is_free_text(feature: Feature) -> bool:
    """Return whether the categories are natural language, and mostly unique or long-tailed."""
    counts = feature.counts.copy()
    if feature.missing_count:
        counts[int(feature.missing_code)] = 0
    is_infrequent = np.arange(len(counts)) >= feature.frequent_count
    rare_counts = counts[(counts <= MAX_ROWS_PER_IDENTIFIER) | is_infrequent]
    is_mostly_unique = 2 * np.count_nonzero(counts == 1) > counts.sum()
    has_long_tail = (
        len(rare_counts) >= MIN_IDENTIFIER_ROW_COUNT
        and rare_counts.sum() >= MIN_RARE_ROW_FRACTION * counts.sum()
    )
    texts = filter(None, feature.values[slice_evenly(len(counts), SAMPLE_TEXT_COUNT)])
    return bool(is_mostly_unique or has_long_tail) and is_natural_language(list(texts))


def sample_texts(engine: Engine, name: str, field: Field) -> list[str]:
    """Return the SAMPLE_TEXT_COUNT cells with the smallest hashes, whatever the row order."""
    candidates = engine.map_partitions([name], partial(_query_sample_texts, field.text_sql))
    return list(candidates.sort_by("text_hash")["text"][:SAMPLE_TEXT_COUNT].to_pylist())


def _query_sample_texts(cell: str, table: Table) -> pa.Table:
    return table.run_query(
        render_query("sample_texts", cell=cell, relation=table.relation, limit=SAMPLE_TEXT_COUNT)
    )


def _are_generated_codes(texts: Sequence[str], *, has_spaces: bool) -> bool:
    """Match runs of letters such as booking references, license plates and tokens."""
    [(width, count)] = Counter(map(len, texts)).most_common(1)
    is_ascii = _is_majority(map(str.isascii, texts))
    has_fixed_width = count >= FIXED_WIDTH_FRACTION * len(texts) and is_ascii
    has_digits = _is_majority(any(map(str.isdigit, text)) for text in texts)
    is_uppercase = _is_majority(text.isascii() and text.isupper() for text in texts)
    if not is_uppercase:
        return has_fixed_width and width > MAX_FIXED_WORD_LENGTH and not has_spaces
    return (has_fixed_width and has_digits) if has_spaces else (has_fixed_width or has_digits)


def _is_majority(flags: Iterable[bool]) -> bool:
    flags = list(flags)
    return 2 * sum(flags) > len(flags)
