"""Typo detection by edit distance: a lookup of corrections, and a string similarity."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from rich.cells import cell_len

from rowdist.text.edit_distance import Strings, compute_edit_matrix, count_edits, find_nearest
from rowdist.text.normalization import fold_texts, normalize_text
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray, StringArray

MAX_TYPO_EDITS = 4
MIN_WORD_LENGTH = 3  # shorter values are codes, which are often within one edit at random
UNRELATED_EDIT_FRACTION = 0.6  # edits per character of the longer text at which similarity is 0
SINGLE_EDIT_SIMILARITY = 0.6  # lower bound for one edit, in a text of two or more characters

_WORD = re.compile(r"[^\W_]+")
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"\d+")
# A Roman numeral, a lone capital, or a capital that ends a lower-case word.
_DESIGNATOR = re.compile(r"\b(?:[IVX]+|[A-Z])\b|(?<=[a-z])[A-Z]\b")


class TypoIndex:
    """An index of canonical values. Codes (no more letters than digits) are excluded."""

    def __init__(self, values: Iterable[str | None]) -> None:
        self.indices: dict[str, int] = {}
        """Maps each normalized value to the index of its first occurrence."""
        self._by_digits: dict[str, list[str]] = defaultdict(list)
        for index, text in enumerate(map(normalize_text, values)):
            digits = _extract_digits(text)
            if text not in self.indices and sum(map(str.isalpha, text)) > max(len(digits), 1):
                self.indices[text] = index
                self._by_digits[digits].append(text)

    def find_corrections(self, texts: Iterable[str | None]) -> IntArray:
        """Return the index of each text's nearest value with the same digits, or -1.

        A value of width 4 tolerates one edit, of 9 two, and so on. A wide character has width 2.
        """
        normalized = [normalize_text(text) for text in texts]
        groups: dict[str, list[int]] = defaultdict(list)
        for position, text in enumerate(normalized):
            if (digits := _extract_digits(text)) in self._by_digits:
                groups[digits].append(position)
        corrections = np.full(len(normalized), -1, np.int64)
        for digits, positions in groups.items():
            queries, values = [normalized[i] for i in positions], self._by_digits[digits]
            nearest, distances = find_nearest(queries, values, max_edits=MAX_TYPO_EDITS)
            for position, index, edits in zip(positions, nearest, distances.tolist(), strict=True):
                if edits <= MAX_TYPO_EDITS and edits < math.isqrt(cell_len(values[index])):
                    corrections[position] = self.indices[values[index]]
        return corrections


def are_single_edit_typos(
    a: Strings, b: Strings, lengths: IntArray, min_length: int = MIN_WORD_LENGTH
) -> BoolArray:
    """Flag the normalized pairs that are within one edit and have lengths[i] >= `min_length`."""
    return (count_edits(a, b, max_edits=1) <= 1) & (lengths >= min_length)


def compute_similarity(a: StringArray, b: StringArray) -> FloatArray:
    """Return the similarity of each a[i] to b[i], from 0 to 1.

    The first edit is relative to the whole text, and any others to the words that differ:
    "Finley and Company" is not a typo of "Miller and Company".
    """
    edits = count_edits(fold_texts(a), fold_texts(b))
    lengths = np.array([max(len(x), len(y), 1) for x, y in zip(a, b, strict=True)])
    differing_lengths = lengths.copy()
    for i in np.flatnonzero((edits > 1) & (edits < UNRELATED_EDIT_FRACTION * lengths)):
        differing_lengths[i] -= _count_shared_word_characters(a[i], b[i])
    fraction = np.minimum(edits, 1) / lengths + np.maximum(edits - 1, 0) / differing_lengths.clip(1)
    lower_bound = SINGLE_EDIT_SIMILARITY * ((edits == 1) & (lengths > 1))
    return np.asarray(np.maximum(1 - fraction / UNRELATED_EDIT_FRACTION, lower_bound))


def have_single_edit_neighbor(texts: StringArray) -> BoolArray:
    """Flag each text that is exactly one edit from another of `texts`."""
    folded = fold_texts(texts)
    return np.asarray((compute_edit_matrix(folded, folded, max_edits=1) == 1).any(axis=1))


def are_numeric_variants(text: str, value: str) -> bool:
    """Return whether the two differ only in their digits, or are both short numbers."""
    are_short = text.isdigit() and value.isdigit() and len(value) < MIN_WORD_LENGTH
    return are_short or _DIGIT.sub("9", text) == _DIGIT.sub("9", value)


def differ_in_numbers(text: str, value: str) -> bool:
    """Return whether the two are equal but for numbers of any length: "5 kg" and "15 kg"."""
    return _NUMBER.sub("9", text) == _NUMBER.sub("9", value)


def are_series_members(text: str, value: str, others: StringArray) -> bool:
    """Return whether both and one of `others` differ at one index only: FuseP, FuseA, FuseF."""
    a, b = text.casefold(), value.casefold()
    if len(a) != len(b):
        return False
    indices = [i for i in range(len(a)) if a[i] != b[i]]
    if len(indices) != 1:
        return False
    prefix, suffix = a[: indices[0]], a[indices[0] + 1 :]
    candidates = {other.casefold() for other in others if len(other) == len(text)} - {a, b}
    return any(other.startswith(prefix) and other.endswith(suffix) for other in candidates)


def differ_in_designator(text: str, value: str) -> bool:
    """Return whether the two differ only in a label: "Zone B" and "Zone C", or PumpA and PumpB."""
    (stem, label_count), (value_stem, value_label_count) = (
        _DESIGNATOR.subn("#", spelling) for spelling in (text, value)
    )
    return stem == value_stem != "#" and label_count == value_label_count > 0


def estimate_typo_plausibility(word: str, canonical: str) -> float:
    """Return from 0 to 1 how unlikely `word`, one edit from `canonical`, is to be a valid word.

    Valid words often differ in their first or last letter (inflections), or in one vowel.
    """
    length_factor = min((len(canonical) - MIN_WORD_LENGTH) / MIN_WORD_LENGTH / 2, 1)
    if sorted(word) == sorted(canonical):
        return (1 + length_factor) / 2
    if word[0] != canonical[0] or word[-1] != canonical[-1]:
        return 0
    return length_factor


def replace_word(text: str, word: str, replacement: str) -> str:
    """Replace the lower-case `word` in `text`, keeping the letter case that it has there."""

    def restore_case(match: re.Match[str]) -> str:
        if match[0].isupper():
            return replacement.upper()
        return replacement.capitalize() if match[0][0].isupper() else replacement

    return re.sub(rf"\b{re.escape(word)}\b", restore_case, text, flags=re.IGNORECASE)


def _extract_digits(text: str) -> str:
    return "".join(_DIGIT.findall(text))


def _count_shared_word_characters(a: str, b: str) -> int:
    """Count the characters of the common words, or 0 if one text has all the other's words."""
    a_words, b_words = (set(_WORD.findall(text.casefold())) for text in (a, b))
    is_subset = a_words <= b_words or b_words <= a_words
    return 0 if is_subset else sum(len(word) + 1 for word in a_words & b_words)
