"""Canonical forms of text, in which values are compared."""

import html
import re
import unicodedata
from collections.abc import Iterable

COMBINING_ACCENTS = re.compile("[\u0300-\u036f]")
MAX_CODE_LENGTH = 3  # in a text this short, punctuation distinguishes values
SEPARATORS = "-_.,;:/!'`\"()*\u2010\u2013\u2014\u2018\u2019\u201c\u201d\u200b\ufeff"
ABBREVIATIONS = {
    "avenue": "ave",
    "boulevard": "blvd",
    "company": "co",
    "corporation": "corp",
    "department": "dept",
    "drive": "dr",
    "fort": "ft",
    "incorporated": "inc",
    "international": "intl",
    "limited": "ltd",
    "mount": "mt",
    "road": "rd",
    "saint": "st",
    "sainte": "ste",
    "street": "st",
    "university": "univ",
}

_DIGIT = re.compile(r"\d")
_SPACE_BY_SEPARATOR = str.maketrans(dict.fromkeys(SEPARATORS, " "))
_SEPARATOR_RUN = f"[{re.escape(SEPARATORS)}]++"
_SEPARATORS_OUTSIDE_NUMBERS = re.compile(rf"{_SEPARATOR_RUN}(?!\d)|(?<=[^\W\d]){_SEPARATOR_RUN}")
_LETTER_SPACING = re.compile(r"(?<!\d) | (?!\d)")


def fold_texts(texts: Iterable[str]) -> list[str]:
    """Fold case, and reduce each run of whitespace to one space."""
    return [" ".join(text.casefold().split()) for text in texts]


def normalize_text(text: str | None) -> str:
    """Fold case and compatibility forms (NFKD), and remove whitespace and accents."""
    if text and not text.isascii():
        text = COMBINING_ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return "".join((text or "").casefold().split())


def split_words(text: str) -> list[str]:
    """Return the words of `text`, without case, accents, HTML entities or punctuation.

    Punctuation is kept where it has a meaning: within a number, or in a code such as "A-".
    """
    if "&" in text:
        text = html.unescape(text).replace("&", " and ")
    if not text.isascii():
        text = COMBINING_ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    text = text.casefold().strip()
    if len(text) <= MAX_CODE_LENGTH:
        return [text.removesuffix(".")]
    if _DIGIT.search(text):
        return _SEPARATORS_OUTSIDE_NUMBERS.sub(" ", text).split()
    return text.translate(_SPACE_BY_SEPARATOR).split()


def build_spelling_key(words: list[str]) -> str:
    """Return a key that is equal for all ways of spacing and abbreviating `words`."""
    if len(words) > 1:
        words = [ABBREVIATIONS.get(word, word) for word in words]
    key = "".join(words)
    return key if key.isalpha() else _LETTER_SPACING.sub("", " ".join(words))
