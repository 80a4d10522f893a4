"""Rules about the characters of one text: what each matches, its wording, and its repair."""

import re
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from rowdist.formatting.values import format_count
from rowdist.text.patterns import CHARACTER_CLASSES, build_regex, escape_characters, extract_pattern

MAX_COUNTER_LENGTH = 16  # in characters, with its prefix

# The traces of a wrong decoding or escaping.
_GARBLED_REGEX = "|".join(
    [
        r"[\x{FFFD}\x{FEFF}\x00-\x08\x{80}-\x{9F}]",
        r"[ÃÂ][\x{A0}-\x{BF}]|Ã[ƒ„†‡‰œŸ]|â€",  # UTF-8 read as Windows-1252
        r"[\p{L}][†‡‰¿¡¤§¶√\x{2039}\x{203A}][\p{Ll}]",  # a letter from another 8-bit encoding
        r"[\p{L}]''[\p{L}]|^[^']*[\p{L}]''$",  # an SQL literal that was not unescaped
        r"[A-Za-z][\x{400}-\x{4FF}]|[\x{400}-\x{4FF}][A-Za-z]",  # Cyrillic within a Latin word
    ]
)
_MONTH_REGEX = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SPREADSHEET_DATE_REGEX = rf"^(?:\d\d?-{_MONTH_REGEX}|{_MONTH_REGEX}-\d\d)$"
_UPPER_CASE_REGEX = r"^[^\p{Ll}]*[\p{Lu}][^\p{Ll}]*$"
_LOWER_CASE_REGEX = r"^[^\p{Lu}]*[\p{Ll}][^\p{Lu}]*$"
# A text with a number, an address such as a URL, or a text whose words have at most three letters.
_CASELESS_REGEX = r"\d|^\S*(?:[_@]|\.[\p{L}])\S*$|^[\p{L}]{0,3}(?:[^\p{L}]+[\p{L}]{0,3})*$"
# One word of four letters, or with no vowel.
_ACRONYM_REGEX = r"^[^\p{L}]*[\p{L}]{4}[^\p{L}]*$|^[B-DF-HJ-NP-TV-XZ]+$"


class RuleType(StrEnum):
    """The values are saved, and name the weights. The comments give the rule's arguments."""

    GARBLED = "garbled"
    SPREADSHEET_DATE = "spreadsheet_date"
    CHECK_DIGIT = "check_digit"  # the scheme
    ZERO_PADDING = "zero_padding"  # the length
    NOT_UPPER_CASE = "not_upper_case"  # "acronyms", if any single word may be one
    NOT_LOWER_CASE = "not_lower_case"
    SINGLE_CASE = "single_case"  # "upper" or "lower"
    SHAPE = "shape"  # the accepted character patterns
    LENGTH = "length"  # the length
    REQUIRED_SYMBOL = "required_symbol"  # the symbol
    OUTER_SEPARATOR = "edge_separator"  # the accepted symbols, in one string
    FOREIGN_SYMBOL = "foreign_symbol"  # the same
    FOREIGN_DIGIT = "foreign_digit"


class RuleDefinition(NamedTuple):
    regex: str
    """Matches the texts that `predicate` describes. It is empty for a check digit."""
    predicate: str
    """A phrase to follow a column's name, as in "3 of the 90 rows have town in capitals"."""
    is_required: bool
    """Whether valid texts match `regex`. Otherwise valid texts do not."""
    exempt_regex: str = ""
    """Matches the texts that never violate the rule."""
    repair_text: Callable[[str], str] = str


def define_rule(rule_type: str, arguments: Sequence[str]) -> RuleDefinition:
    argument = arguments[0] if arguments else ""
    match RuleType(rule_type):
        case RuleType.GARBLED:
            return RuleDefinition(_GARBLED_REGEX, "with garbled characters", False, "", _ungarble)
        case RuleType.SPREADSHEET_DATE:
            return RuleDefinition(_SPREADSHEET_DATE_REGEX, "converted to a date", False)
        case RuleType.CHECK_DIGIT:
            return RuleDefinition("", f"with a valid {argument} check digit", True, r"[^\w -]")
        case RuleType.ZERO_PADDING:
            return define_rule(RuleType.LENGTH, arguments)._replace(
                exempt_regex=rf"\D|^0|^$|^\d{{{argument}}}",
                repair_text=lambda text: text.zfill(int(argument)),
            )
        case RuleType.NOT_UPPER_CASE:
            acronym_regex = r"^\S*$" if argument else _ACRONYM_REGEX
            exempt_regex = f"{_CASELESS_REGEX}|{acronym_regex}"
            return RuleDefinition(
                _UPPER_CASE_REGEX, "in capitals", False, exempt_regex, _capitalize
            )
        case RuleType.NOT_LOWER_CASE:
            predicate = "in lower case"
            return RuleDefinition(_LOWER_CASE_REGEX, predicate, False, _CASELESS_REGEX, _capitalize)
        case RuleType.SINGLE_CASE if argument == "upper":
            # A unit, a prefix or a remark may be in lower case: "5 kg", "McKAY", "ROME (old)".
            exempt_regex = r"^(?:[^\p{Ll}]*[\p{Ll}]){0,2}[^\p{Ll}]*$|^[\p{Lu}]{2,}[^\p{L}]"
            return RuleDefinition(_UPPER_CASE_REGEX, "in capitals", True, exempt_regex, str.upper)
        case RuleType.SINGLE_CASE:
            exempt_regex = r"^[^\p{Lu}]*$|^[^\p{Lu}].*[\p{Ll}]|^[\p{Lu}]{1,4}$"
            return RuleDefinition(_LOWER_CASE_REGEX, "in lower case", True, exempt_regex, str.lower)
        case RuleType.SHAPE:
            predicate = "in the shape " + " or ".join(f'"{pattern}"' for pattern in arguments)
            return RuleDefinition("|".join(map(build_regex, arguments)), predicate, True)
        case RuleType.LENGTH:
            length = int(argument)
            predicate = f"of {format_count(length, 'character')}"
            # A counter gains a digit between 9... and 10..., after any prefix.
            exempt_regex = "|".join(
                rf"^\D{{{prefix_length}}}{digits}\d{{{digit_count}}}$"
                for digits, suffix_length in (("9", length - 2), ("10", length - 1))
                for prefix_length in range(suffix_length + 1)
                for digit_count in [suffix_length - prefix_length]
                if length <= MAX_COUNTER_LENGTH
            )
            return RuleDefinition(f"(?s)^.{{{length}}}$", predicate, True, exempt_regex)
        case RuleType.REQUIRED_SYMBOL:
            return RuleDefinition(escape_characters(argument), f'with "{argument}" in it', True)
        case RuleType.FOREIGN_SYMBOL:
            regex = rf"[^\p{{L}}\p{{M}}\p{{N}}\s{escape_characters(argument)}]"
            return RuleDefinition(regex, "with unusual symbols", False)
        case RuleType.FOREIGN_DIGIT:
            regex = r"[\p{Ll}]\d|^[^\p{L}]*\d[^\p{L}]*$"
            return RuleDefinition(regex, "with digits for letters", False)
        case RuleType.OUTER_SEPARATOR:
            foreign_regex = define_rule(RuleType.FOREIGN_SYMBOL, arguments).regex
            return RuleDefinition(
                rf"^[\s,;]|[\s,;-]$|{foreign_regex}$",
                "with a stray character at one end",
                False,
                r"^[^\p{L}\p{N}]*$",
                partial(_trim_outer_separators, argument),
            )


def _ungarble(text: str) -> str:
    with suppress(UnicodeError):
        text = text.encode("cp1252").decode()
    return text.replace("''", "'").replace("\ufeff", "")


def _capitalize(text: str) -> str:
    """Capitalize each word, except for the inner words of up to two letters, such as "of"."""
    return re.sub(r"(?<= )\w\w(?= )", lambda match: match[0].lower(), string.capwords(text))


def _trim_outer_separators(accepted_symbols: str, text: str) -> str:
    symbols = {symbol for symbol in text if extract_pattern(symbol) not in CHARACTER_CLASSES}
    separators = string.whitespace + ",;"
    return text.lstrip(separators).rstrip(
        "".join(symbols - set(accepted_symbols)) + separators + "-"
    )
