"""Character patterns: a run of capitals is A, of other letters a, and of digits 9.

Any other character stands for itself, so "INV-2041b" has the pattern "A-9a".
"""

import re
import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.arrays import BoolArray

CHARACTER_CLASSES = {"A": ("Lu", "Lt"), "a": ("Ll", "Lo", "Lm", "M"), "9": ("N",)}
"""Maps each pattern symbol to its Unicode general categories."""

MAX_LISTED_BYTE_COUNT = 50_000  # of non-ASCII texts, for their characters to replace the classes

_REPEATED_SYMBOL = re.compile(f"([{''.join(CHARACTER_CLASSES)}])\\1+")
_UNICODE_CLASS = re.compile(r"\\p\{(\w+)\}")
_ASCII_RANGES = {"Lu": "A-Z", "Ll": "a-z", "L": "A-Za-z", "N": "0-9"}


def extract_pattern(text: str) -> str:
    """Return the character pattern of `text`."""
    return _REPEATED_SYMBOL.sub(r"\1", "".join(map(_classify_character, text)))


def build_regex(pattern: str) -> str:
    """Return the RE2 expression that matches exactly the texts with `pattern`."""
    runs = {
        symbol: "[" + "".join(rf"\p{{{category}}}" for category in categories) + "]+"
        for symbol, categories in CHARACTER_CLASSES.items()
    }
    return f"^{''.join(runs.get(symbol) or escape_characters(symbol) for symbol in pattern)}$"


def escape_characters(characters: str) -> str:
    """Return the RE2 expression that matches `characters` literally, also inside brackets."""
    return "".join(f"\\x{{{ord(character):X}}}" for character in characters)


class TextMatcher:
    """Matches RE2 expressions against texts that are not null.

    A Unicode class takes a millisecond to compile, so where possible it is replaced by those of its
    characters that occur in the texts.
    """

    def __init__(self, texts: pa.Array) -> None:
        self.texts = texts
        non_ascii_texts = texts.filter(pc.invert(pc.string_is_ascii(texts)))
        self._categories: dict[str, str] | None = None
        if non_ascii_texts.nbytes <= MAX_LISTED_BYTE_COUNT:
            characters = set("".join(non_ascii_texts.to_pylist()))
            self._categories = {c: unicodedata.category(c) for c in characters if not c.isascii()}

    def match_regex(self, regex: str) -> BoolArray:
        """Return whether each text contains a match. Unicode classes must be inside brackets."""
        if not len(self.texts):
            return np.zeros(0, bool)
        return np.asarray(
            pc.match_substring_regex(self.texts, _UNICODE_CLASS.sub(self._expand_class, regex))
        )

    def _expand_class(self, match: re.Match[str]) -> str:
        if self._categories is None:
            return match[0]
        characters = [
            c for c, category in self._categories.items() if category.startswith(match[1])
        ]
        return _ASCII_RANGES.get(match[1], "") + "".join(characters)


@cache
def _classify_character(character: str) -> str:
    category = unicodedata.category(character)
    for symbol, prefixes in CHARACTER_CLASSES.items():
        if category.startswith(prefixes):
            return symbol
    return character
