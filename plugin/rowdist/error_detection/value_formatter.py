"""Formatting of a number or date in the style of a text column, learned from its cells."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from rowdist.formatting.values import format_exact
from rowdist_sql.type_inference.parsing.date_serials import EPOCH
from rowdist_sql.type_inference.parsing.month_names import LOCALES, list_month_names

THOUSANDS_SEPARATORS = ("", ",", ".", " ", "'", "\u2019", "\xa0", "\u2009", "\u202f")
# The groups are the prefix, the digits with their separators, and the suffix.
NUMBER_PATTERN = re.compile(rf"(\D*?)\+?(\d(?:[\d{''.join(THOUSANDS_SEPARATORS)}]*\d)?)(\D*)")
NEGATIVE_SIGNS = re.compile(r"[-\u2212()]")
# Splits a date into runs of digits, letters or punctuation. An abbreviation keeps its period.
TOKEN_PATTERN = re.compile(r"\d+|[^\W\d]{3,}\.?|[^\W\d]+|\W+")
SERIAL_DIRECTIVE = "%serial"  # a spreadsheet's day number
MONTHS_DIRECTIVE = "%months"  # followed by the twelve month names, each preceded by "|"
STRFTIME_DIRECTIVES = "%Y %m %d %H %M %S %-m %-d %-H %y %I %-I %b %B %p %a %A %f %Y%m%d".split()  # noqa: SIM905
MIN_MATCH_FRACTION = 0.6  # of the examples must match each token for a date format to be used


@dataclass(frozen=True, eq=False)
class ValueFormatter:
    text_by_value: dict[str, str] = field(default_factory=dict)
    """The column's text for each frequent value, keyed by `format_exact(value)`."""
    datetime_tokens: tuple[str, ...] = ()
    """The format of a date or time, as literals and directives. Empty if none was learned."""
    prefix: str = ""
    """With the next four fields, the format of a number."""
    thousands_separator: str = ""
    decimal_separator: str = "."
    min_decimal_count: int = 0
    suffix: str = ""
    time_zone: str = ""
    """The zone in which to display a timezone-aware column, whose values are held in UTC."""
    negative: str = ""
    """The template of a negative number, with {} for its digits. If empty, "-" is prepended."""

    @classmethod
    def from_examples(
        cls, examples: list[tuple[Any, str]], time_zone: str = ""
    ) -> "ValueFormatter":
        """Learn the format from (value, text) pairs, sorted by decreasing frequency."""
        examples = [(_convert_time_zone(value, time_zone), text) for value, text in examples]
        text_by_value = {format_exact(value): text for value, text in reversed(examples)}
        datetime_examples = [
            (value, text) for value, text in examples if isinstance(value, dt.date | dt.time)
        ]
        if datetime_examples:
            return cls(
                text_by_value, _infer_datetime_tokens(datetime_examples), time_zone=time_zone
            )
        number_examples = [
            (value, match)
            for value, text in examples
            if type(value) in (int, float) and (match := NUMBER_PATTERN.fullmatch(text))
        ]
        if not number_examples:
            return cls(text_by_value, time_zone=time_zone)
        return cls(text_by_value)._fit_number_format(number_examples)

    def _fit_number_format(self, examples: list[tuple[Any, re.Match[str]]]) -> "ValueFormatter":
        """Return a copy with the modal affixes, and the separators that reproduce most texts."""
        affix_counts = Counter(
            (NEGATIVE_SIGNS.sub("", match[1]), NEGATIVE_SIGNS.sub("", match[3]))
            for _, match in examples
        )
        [((prefix, suffix), _)] = affix_counts.most_common(1)
        templates = Counter(f"{match[1]}{{}}{match[3]}" for value, match in examples if value < 0)
        negative_template = max(templates, key=templates.__getitem__, default="")

        def build_candidate(thousands_separator: str, decimal_separator: str) -> "ValueFormatter":
            decimal_counts = sorted(
                len(match[2].partition(decimal_separator)[2]) for _, match in examples
            )
            return replace(
                self,
                prefix=prefix,
                suffix=suffix,
                negative=negative_template,
                thousands_separator=thousands_separator,
                decimal_separator=decimal_separator,
                min_decimal_count=decimal_counts[len(decimal_counts) // 20],  # 5th percentile
            )

        def count_matches(formatter: "ValueFormatter") -> int:
            return sum(formatter._format_number(value) == match[0] for value, match in examples)

        # A thousands separator that no example has cannot match more texts than "" does.
        characters = {"", *"".join(match[2] for _, match in examples)}
        candidates = [
            build_candidate(thousands_separator, decimal_separator)
            for thousands_separator, decimal_separator in product(THOUSANDS_SEPARATORS, ".,")
            if thousands_separator != decimal_separator and thousands_separator in characters
        ]
        return max(candidates, key=count_matches)

    def format_value(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        value = _convert_time_zone(value, self.time_zone)
        exact_text = format_exact(value)
        if exact_text in self.text_by_value:
            return self.text_by_value[exact_text]
        if self.datetime_tokens and isinstance(value, dt.date | dt.time):
            return "".join(_format_token(value, token) for token in self.datetime_tokens)
        is_number = type(value) in (int, float) and np.isfinite(float(value))
        return self._format_number(value) if is_number and self.text_by_value else exact_text

    def _format_number(self, number: float) -> str:
        magnitude = round(abs(number) * 100, 10) if "%" in self.suffix else abs(number)
        integer_part, _, decimals = np.format_float_positional(magnitude, trim="-").partition(".")
        digits = f"{int(integer_part):,}".replace(",", self.thousands_separator)
        decimals = decimals.ljust(self.min_decimal_count, "0")
        if decimals:
            digits += self.decimal_separator + decimals
        if number < 0 and self.negative:
            return self.negative.replace("{}", digits)
        return f"{'-' if number < 0 else ''}{self.prefix}{digits}{self.suffix}"


def _convert_time_zone(value: Any, time_zone: str) -> Any:
    """Convert a naive UTC timestamp to `time_zone`, if set. Other values pass through."""
    if time_zone and isinstance(value, pd.Timestamp):
        return value.tz_localize("UTC").tz_convert(time_zone)
    return value


def _infer_datetime_tokens(examples: list[tuple[Any, str]]) -> tuple[str, ...]:
    """Return the token that best reproduces each run of the texts, or () if one fits too few."""
    template_runs = TOKEN_PATTERN.findall(examples[0][1])
    split_examples = [(value, TOKEN_PATTERN.findall(text)) for value, text in examples]
    aligned = [(value, runs) for value, runs in split_examples if len(runs) == len(template_runs)]
    tokens = []
    for i, template_run in enumerate(template_runs):
        match_counts = {}
        for candidates in _generate_candidate_tokens(template_run):
            for token in candidates:
                match_counts[token] = sum(
                    _format_token(value, token) == runs[i] for value, runs in aligned
                )
            if max(match_counts.values()) == len(aligned):
                break
        if max(match_counts.values()) < MIN_MATCH_FRACTION * len(examples):
            return ()
        tokens.append(max(match_counts, key=match_counts.__getitem__))
    return tuple(tokens)


def _generate_candidate_tokens(text: str) -> Iterator[list[str]]:
    """Yield batches of tokens that may produce `text`. All but the first load locale data."""
    yield [*STRFTIME_DIRECTIVES, text, SERIAL_DIRECTIVE]
    if len(text) <= 2 or not text[0].isalpha():
        return
    for locale in LOCALES:
        yield [
            "|".join([MONTHS_DIRECTIVE, *map(change_case, variant)])
            for names in list_month_names(locale)
            for variant in (
                names,
                [name.rstrip(".") for name in names],
                [name[:3] for name in names],
                [f"{name[:3]}." for name in names],
            )
            for change_case in (str.lower, str.capitalize, str.upper)
        ]


def _format_token(value: dt.date | dt.time, token: str) -> str:
    """Expand one directive for `value`. Any other token is a literal."""
    if isinstance(value, dt.date) and token == SERIAL_DIRECTIVE:
        return str(value.toordinal() - EPOCH.toordinal())
    if isinstance(value, dt.date) and token.startswith(MONTHS_DIRECTIVE):
        return token.split("|")[value.month]
    if token not in STRFTIME_DIRECTIVES:
        return token
    # The "-" flag (no zero padding) is not portable, so it is emulated.
    text = value.strftime(token.replace("-", ""))
    return str(int(text)) if "-" in token else text
