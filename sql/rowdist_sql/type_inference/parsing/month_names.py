"""Month names in the main European languages."""

import unicodedata
from collections.abc import Iterable
from functools import cache

LOCALES = (
    *("en_GB", "de", "fr", "es", "it", "pt", "nl", "pl", "de_AT", "sv", "da", "nb", "fi"),
    *("cs", "sk", "sl", "hu", "ro", "el", "tr", "ru", "uk", "bg"),
)
"""Locales with no conflicting names. Croatian is omitted: 'listopad' is November in Polish."""

_ENGLISH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_ENGLISH_MONTH_NUMBERS = {
    name[:end]: i for i, name in enumerate(_ENGLISH_NAMES, 1) for end in (3, None)
}
_SPREADSHEET_ABBREVIATIONS = {"de": {"mrz": 3}}  # absent from the Unicode locale data


@cache
def list_month_names(locale: str) -> list[tuple[str, ...]]:
    """Return the twelve names in each form: wide or abbreviated, genitive or nominative."""
    from babel.dates import get_month_names  # imported late: most tables need no locale data

    forms = [
        get_month_names(width, context, locale)
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
    ]
    return list(dict.fromkeys(tuple(form[month] for month in range(1, 13)) for form in forms))


def find_month_numbers(words: Iterable[str]) -> dict[str, int]:
    """Map to its number each month name of English and of the languages that `words` are in.

    Names and `words` are in lower case. The result is empty if English accounts for all matches.
    """
    month_numbers = dict(_ENGLISH_MONTH_NUMBERS)
    unmatched = set(words) - _ENGLISH_MONTH_NUMBERS.keys()
    for locale in LOCALES:
        if not unmatched:
            break
        localized = _build_month_numbers(locale)
        if unmatched & localized.keys():
            month_numbers = localized | month_numbers
            unmatched -= localized.keys()
    return month_numbers if len(month_numbers) > len(_ENGLISH_MONTH_NUMBERS) else {}


def _build_month_numbers(locale: str) -> dict[str, int]:
    """Map to its month each name, with and without accents, and each unique 3-letter prefix."""
    month_numbers = {
        variant.lower().rstrip("."): month
        for names in list_month_names(locale)
        for month, name in enumerate(names, 1)
        for variant in (name, _remove_accents(name))
    }
    prefixes = {
        name[:3]: month
        for name, month in month_numbers.items()
        if all(number == month for other, number in month_numbers.items() if other[:3] == name[:3])
    }
    return prefixes | month_numbers | _SPREADSHEET_ABBREVIATIONS.get(locale, {})


def _remove_accents(text: str) -> str:
    decomposed = unicodedata.normalize("NFD", text)
    return "".join(character for character in decomposed if not unicodedata.combining(character))
