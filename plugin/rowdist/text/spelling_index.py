"""Matching of texts to the canonical spellings of a column, given its values and their counts."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from rowdist.text import typos
from rowdist.text.edit_distance import count_edits, find_nearest
from rowdist.text.normalization import build_spelling_key, fold_texts, split_words
from rowdist_sql.arrays import IntArray, StringArray

MAX_INDEXED_VALUE_COUNT = 50_000  # the most frequent values; the others are not checked
MAX_TEXT_LENGTH = 250  # longer texts are prose, and are not checked
MAX_CANONICAL_COUNT = 1024  # the most frequent values or words, with which others are compared
MIN_COUNT_RATIO = 3  # the canonical value of a typo is at least this many times as frequent
RARE_COUNT_RATIO = 7  # at this ratio, a value is rare beside another
MIN_PEER_ROW_COUNT = 10  # a value in fewer rows may itself be a typo
MAX_EDIT_FRACTION = 0.4  # edits per character of a typo with several
MIN_SIMILARITY = 0.3  # below it, the nearest value is unrelated
MIN_NUMBER_SEPARATION = 0.5  # below it, a number with one more digit is another quantity
MIN_PREFIX_LENGTH = 5  # of a truncated value
TRUNCATION_SIMILARITY = 0.8
MAX_CODE_LENGTH = 4
MIN_WORD_LENGTH = 5  # most edits of a shorter word give another valid word
MIN_WORD_VALUE_COUNT = 10  # distinct values that contain a canonical word
VALID_WORD_RATIO = 20  # a word is valid unless a similar one is used this many times as often
EXCESS_SUFFIXES = tuple("-_,;:/*")


class MatchType(Enum):
    EQUIVALENT = auto()
    """Equal but for case, accents, punctuation, spacing, abbreviations or HTML entities."""
    SINGLE_EDIT = auto()
    SIMILAR = auto()
    """Several edits apart, or truncated."""
    WORD = auto()
    """One word is a single edit from a word that is frequent beside the same neighbor."""


class SpellingMatch(NamedTuple):
    type: MatchType
    suggestion: str
    canonical_index: int
    """The index of `suggestion` among the column's values; -1 for a WORD match."""
    count_ratio: float
    """The frequency of the canonical spelling over that of the text."""
    similarity: float = 1
    canonical_word: str = ""


class SpellingIndex:
    def __init__(self, texts: StringArray, counts: IntArray) -> None:
        """Index a column's distinct `texts`. Those with a count of 0 are ignored."""
        self.texts, self.counts = texts, counts
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        self.indices: list[int] = [
            i for i in order[:MAX_INDEXED_VALUE_COUNT].tolist() if len(texts[i]) <= MAX_TEXT_LENGTH
        ]
        """Of the indexed values, most frequent first."""
        self._words = {text: split_words(text) for text in texts[self.indices]}
        self._keys = {text: build_spelling_key(words) for text, words in self._words.items()}
        self._canonical_by_key: dict[str, int] = {}
        for index, key in zip(self.indices, self._keys.values(), strict=True):
            other = self._canonical_by_key.setdefault(key, index)
            if other != index and self._rank_value(index) > self._rank_value(other):
                self._canonical_by_key[key] = index
        candidates = np.array([*self._canonical_by_key.values()], np.int64)
        candidates = candidates[np.argsort(-counts[candidates], kind="stable")]
        self._candidates = candidates[counts[candidates] >= MIN_COUNT_RATIO][:MAX_CANONICAL_COUNT]

    @cached_property
    def value_separation(self) -> float:
        """1 if no two frequent values are one edit apart; near 0 if many are, as among codes."""
        counts = self.counts[self._candidates]
        if not len(counts):
            return 0
        is_frequent = counts * RARE_COUNT_RATIO >= counts[len(counts) // 20]
        return _measure_separation(self.texts[self._candidates[is_frequent]])

    @cached_property
    def word_separation(self) -> float:
        """The same measure for the frequent words."""
        return _measure_separation(np.array(self._canonical_words, object))

    def match_texts(self, texts: StringArray, counts: IntArray) -> dict[int, SpellingMatch]:
        """Return the match of each text that has one, by its index. Counts are at least 1."""
        matches = dict(self._match_equivalents(texts, counts))
        for match_remaining in (
            self._match_typos,
            self._match_truncations,
            self._match_words,
        ):
            remaining = [
                i
                for i, text in enumerate(texts)
                if i not in matches and 0 < len(text) <= MAX_TEXT_LENGTH
            ]
            for i, match in match_remaining(texts[remaining], counts[remaining]):
                matches[remaining[i]] = match
        return matches

    @cached_property
    def _style_counts(self) -> Counter[tuple[bool, ...]]:
        return Counter(map(classify_style, self._words))

    def _rank_value(self, index: int) -> tuple[float, bool, str]:
        """Rank equivalent spellings by their count, and by how usual their style is."""
        text = self.texts[index]
        return self._compute_mass(text, self.counts[index]), not text.isascii(), text

    def _compute_mass(self, text: str, count: int) -> float:
        return count * math.sqrt(self._style_counts[classify_style(text)] or 1)

    def _match_equivalents(
        self, texts: StringArray, counts: IntArray
    ) -> Iterator[tuple[int, SpellingMatch]]:
        for i, text in enumerate(texts):
            key = self._keys.get(text) or build_spelling_key(split_words(text))
            index = self._canonical_by_key.get(key)
            if not key or index is None or (canonical := self.texts[index]) == text:
                continue
            mass = self._compute_mass(canonical, self.counts[index])
            ratio = max(mass / self._compute_mass(text, counts[i]), 1)
            # Case can distinguish two short codes that are both frequent: mW and MW, SBc and Sbc.
            is_code = text.strip() != canonical.strip() and (
                len(key) < typos.MIN_WORD_LENGTH
                or (
                    len(key) <= MAX_CODE_LENGTH and any(map(_has_irregular_case, (text, canonical)))
                )
            )
            is_identifier = not len(self._candidates) and " " not in text + canonical
            if not is_identifier and (not is_code or ratio >= RARE_COUNT_RATIO):
                yield i, SpellingMatch(MatchType.EQUIVALENT, canonical, index, ratio)

    def _match_typos(
        self, texts: StringArray, counts: IntArray
    ) -> Iterator[tuple[int, SpellingMatch]]:
        # Candidates are sorted by count, so those eligible for a text are a prefix.
        limits = np.searchsorted(-self.counts[self._candidates], -MIN_COUNT_RATIO * counts, "right")
        queries = np.flatnonzero(limits)
        if not len(queries):
            return
        nearest, edits = find_nearest(
            fold_texts(texts[queries]), fold_texts(self.texts[self._candidates]), limits[queries]
        )
        lengths = np.fromiter(map(len, texts[queries]), np.int64)
        indices = self._candidates[nearest]
        is_rare = self.counts[indices] >= RARE_COUNT_RATIO * counts[queries]
        is_near = (edits == 1) | (is_rare & (edits <= MAX_EDIT_FRACTION * lengths))
        queries, indices = queries[is_near], indices[is_near]
        similarities = typos.compute_similarity(texts[queries], self.texts[indices])
        exact_edits = count_edits(texts[queries], self.texts[indices], max_edits=1)
        has_quantities = self.value_separation < MIN_NUMBER_SEPARATION
        for j in np.flatnonzero(similarities >= MIN_SIMILARITY):
            i, index = int(queries[j]), int(indices[j])
            text, canonical = texts[i], self.texts[index]
            is_single_edit = exact_edits[j] == 1
            if (
                typos.are_numeric_variants(text, canonical)
                or (has_quantities and typos.differ_in_numbers(text, canonical))
                or typos.differ_in_designator(text, canonical)
                or self._has_only_valid_words(text, canonical)
                or (is_single_edit and self._are_series_members(text, index))
            ):
                continue
            match_type = MatchType.SINGLE_EDIT if is_single_edit else MatchType.SIMILAR
            ratio = self.counts[index] / counts[i]
            yield i, SpellingMatch(match_type, canonical, index, ratio, similarities[j])

    def _has_only_valid_words(self, text: str, canonical: str) -> bool:
        """Return whether the words that differ from `canonical` are common in other values."""
        words, canonical_words = self._words.get(text) or split_words(text), self._words[canonical]
        if len(words) < 2 or len(words) != len(canonical_words):
            return False
        return all(
            self._word_counts[a] >= MIN_COUNT_RATIO
            and self._measure_word_usage(a) * VALID_WORD_RATIO >= self._measure_word_usage(b)
            for a, b in zip(words, canonical_words, strict=True)
            if a != b
        )

    def _measure_word_usage(self, word: str) -> float:
        """Return the geometric mean of its values and its rows: typos add values, but few rows."""
        return math.sqrt(self._word_counts[word] * self._word_row_counts[word])

    def _are_series_members(self, text: str, canonical_index: int) -> bool:
        min_count = max(self.counts[canonical_index] / RARE_COUNT_RATIO, MIN_PEER_ROW_COUNT)
        peers = self.texts[self._candidates[self.counts[self._candidates] >= min_count]]
        return typos.are_series_members(text, self.texts[canonical_index], peers)

    def _match_truncations(
        self, texts: StringArray, counts: IntArray
    ) -> Iterator[tuple[int, SpellingMatch]]:
        """Match the texts that are a frequent value cut off within a word."""
        index_by_text = dict(zip(self.texts[self._candidates], self._candidates, strict=True))
        candidates = sorted(index_by_text)
        for i, text in enumerate(texts if candidates else ()):
            canonical = candidates[bisect_left(candidates, text) % len(candidates)]
            if len(text) < MIN_PREFIX_LENGTH or not canonical.startswith(text):
                continue
            index = int(index_by_text[canonical])
            ratio = self.counts[index] / counts[i]
            if ratio >= MIN_COUNT_RATIO and canonical[len(text) - 1 : len(text) + 1].isalpha():
                yield (
                    i,
                    SpellingMatch(
                        MatchType.SIMILAR, canonical, index, ratio, TRUNCATION_SIMILARITY
                    ),
                )

    @cached_property
    def _word_counts(self) -> Counter[str]:
        """The occurrences of each word in the distinct values that have several words."""
        return Counter(chain.from_iterable(w for w in self._words.values() if len(w) > 1))

    @cached_property
    def _word_row_counts(self) -> Counter[str]:
        """The same, with each value counted once for each of its rows."""
        row_counts = self._word_counts.copy()
        for index in self.indices[: np.count_nonzero(self.counts[self.indices] > 1)]:
            words = self._words[self.texts[index]]
            for word in words if len(words) > 1 else ():
                row_counts[word] += int(self.counts[index]) - 1
        return row_counts

    @cached_property
    def _canonical_words(self) -> list[str]:
        return [
            word
            for word, count in self._word_counts.most_common(MAX_CANONICAL_COUNT)
            if count >= MIN_WORD_VALUE_COUNT and len(word) >= MIN_WORD_LENGTH - 1 and word.isalpha()
        ]

    @cached_property
    def _bigram_counts(self) -> Counter[tuple[str, str]]:
        """The occurrences of each pair of adjacent words. An empty word is an end of the value."""
        return Counter(
            chain.from_iterable(pairwise(["", *w, ""]) for w in self._words.values() if len(w) > 1)
        )

    def _match_words(
        self, texts: StringArray, counts: IntArray
    ) -> Iterator[tuple[int, SpellingMatch]]:
        if not self._canonical_words:
            return
        word_lists = [self._words.get(text) or split_words(text) for text in texts]
        indices_by_word = defaultdict(list)
        for i, words in enumerate(word_lists):
            for word in words if len(words) > 1 else ():
                if self._word_counts.get(word, 0) <= 2 and len(word) >= MIN_WORD_LENGTH - 1:
                    indices_by_word[word].append(i)
        rare_words = [*indices_by_word]
        nearest, edits = find_nearest(rare_words, self._canonical_words, max_edits=1)
        for j in np.flatnonzero(edits == 1):
            word, canonical = rare_words[j], self._canonical_words[nearest[j]]
            similarity = typos.estimate_typo_plausibility(word, canonical)
            for i in indices_by_word[word] if similarity else ():
                padded = ["", *word_lists[i], ""]
                position = padded.index(word)
                previous_word, next_word = padded[position - 1], padded[position + 1]
                bigram_counts = [
                    self._bigram_counts[bigram]
                    for neighbor, bigram in (
                        (previous_word, (previous_word, canonical)),
                        (next_word, (canonical, next_word)),
                    )
                    # A word of no other value shows nothing about the words beside it.
                    if not neighbor or self._word_counts[neighbor] > 1
                ]
                bigram_count = min(bigram_counts, default=0)
                frequency = math.sqrt(self._word_counts[canonical] * (1 + bigram_count))
                ratio = frequency / max(self._word_counts[word], counts[i])
                suggestion = typos.replace_word(texts[i], word, canonical)
                if ratio >= MIN_COUNT_RATIO and suggestion != texts[i]:
                    yield (
                        i,
                        SpellingMatch(MatchType.WORD, suggestion, -1, ratio, similarity, canonical),
                    )


def _measure_separation(texts: StringArray) -> float:
    return float(1 - typos.have_single_edit_neighbor(texts).mean()) ** 4


def _has_irregular_case(text: str) -> bool:
    return not (text.isupper() or text.islower() or text.istitle())


def classify_style(text: str) -> tuple[bool, ...]:
    """Return the letter case of `text`, and which signs of careless entry it has."""
    has_excess_space = text != text.strip() or "  " in text
    has_excess_punctuation = text.endswith(EXCESS_SUFFIXES) or "''" in text
    has_entity = "&" in text and ";" in text
    return text.isupper(), text.islower(), has_excess_space, has_excess_punctuation, has_entity
