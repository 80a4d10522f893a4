"""Formatting of single values for messages, summaries and explanations."""

import datetime as dt

import numpy as np
import pandas as pd

MAX_VALUE_LENGTH = 60  # characters; `format_value` truncates longer text
MAX_SHORT_NUMBER_LENGTH = 14  # characters; a longer float may be a widened float32


def escape_unprintable(text: str) -> str:
    """Replace unprintable characters, which could control a terminal, with Python escapes."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )


def format_value(value: object) -> str:
    """Format `value` concisely: floats are rounded, and text is escaped and truncated."""
    if value is None:
        return "missing"
    if isinstance(value, float | np.floating):
        number = float(value)
        return f"{number:.0f}" if 1e3 <= abs(number) < 1e12 else f"{number:.4g}"
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, dt.time) and not (value.second or value.microsecond):
        return f"{value:%H:%M}"
    text = escape_unprintable(str(value)) or '""'
    return text if len(text) <= MAX_VALUE_LENGTH else text[: MAX_VALUE_LENGTH - 3] + "..."


def format_exact(value: object) -> str:
    """Format `value` for use in a query: numbers are not rounded, and strings are unchanged."""
    if isinstance(value, float):
        text = repr(float(value))
        is_long = len(text) > MAX_SHORT_NUMBER_LENGTH
        if is_long and abs(value) < 1e6 and float(np.float32(value)) == value:
            text = str(np.float32(value))  # the decimal as entered, before its storage as float32
        return text.removesuffix(".0")
    if isinstance(value, str):
        return value or '""'
    if isinstance(value, dt.timedelta) and value < dt.timedelta(0):
        # str() writes minus one hour as "-1 day, 23:00:00".
        hours, remainder = divmod(-value, dt.timedelta(hours=1))
        return f"-{hours}:{str(remainder).removeprefix('0:')}"
    return str(value) if isinstance(value, int | dt.timedelta) else format_value(value)


def format_distinct_pair(first: object, second: object) -> tuple[str, str]:
    """Format two unequal values, using `repr` if `format_value` gives both the same text."""
    if format_value(first) == format_value(second):
        return escape_unprintable(repr(first)), escape_unprintable(repr(second))
    return format_value(first), format_value(second)


def format_percent(fraction: float) -> str:
    """Format `fraction` as a whole percentage, without rounding it to 0% or 100%."""
    if 0 < fraction < 0.01:
        return "<1%"
    return ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of `noun`, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
