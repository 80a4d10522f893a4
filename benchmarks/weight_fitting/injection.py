"""Injection of errors that violate every type of constraint, into a table of text cells."""

import string
from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

REPEAT_COUNTS = [1, 1, 1, 1, 1, 1, 2, 3, 5, 12]  # rows with one error, drawn uniformly
MAX_ATTEMPTS_PER_ERROR = 50
MAX_DOMAIN_SIZE = 20
MIN_QUANTITY_CARDINALITY = 15  # a numeric column with fewer distinct values may hold codes
TEXT_PLACEHOLDERS = ["Unknown", "unknown", "?", "-", "TBD", "none", "n/a", "xxx", "not given"]
NUMERIC_PLACEHOLDERS = ["0", "-1", "-99", "-999", "999", "9999", "99999"]
UNIT_FACTORS = [10, 10, 0.1, 100, 0.01, 1000, 2.2046, 3.2808, -1]
SPREADSHEET_EPOCH = pd.Timestamp("1899-12-30")


class Corruption(NamedTuple):
    column_names: list[str]
    """The columns to which it applies."""
    corrupt_text: Callable[[str, pd.Series, np.random.Generator], str]
    """Maps a cell, its column's present cells and a generator to the erroneous cell."""


def format_cells(frame):
    """Return `frame` as text, with "" for a missing cell and integers without a decimal point."""
    columns = {
        name: column.map(_format_number) if column.dtype.kind == "f" else column.astype(str)
        for name, column in frame.items()
    }
    return pd.DataFrame(columns).astype(object).mask(frame.isna(), "")


def add_constrained_columns(frame, rng):
    """Return `frame` with two generated groups of columns, of types that public tables lack."""
    row_count = len(frame)
    amounts = rng.lognormal(4, rng.uniform(0.3, 1), row_count).round(2)
    fees = rng.lognormal(2, 0.6, row_count).round(2)
    counts = rng.integers(1, 20, row_count)
    days = pd.Timestamp("2015-01-01") + pd.to_timedelta(np.arange(row_count), "D")
    digits = rng.integers(1, 10, (row_count, 12))
    check_digits = -(digits @ np.tile([1, 3], 6)) % 10  # EAN-13
    groups = [
        {"amount": amounts, "fee": fees, "amount_with_fee": amounts + fees},
        {"item_count": counts, "item_price": fees, "item_total": counts * fees},
        {"lower_limit": amounts, "upper_limit": amounts + rng.uniform(1, 40, row_count).round(2)},
        {"read_on": days, "odometer": rng.integers(5, 90, row_count).cumsum()},
        {"barcode": ["".join(map(str, row)) for row in np.c_[digits, check_digits]]},
        {"reference": [f"RF-{number:06}" for number in rng.choice(10**6, row_count, False)]},
        {"branch": rng.choice([f"{n:05}" for n in rng.integers(1000, 40_000, 25)], row_count)},
    ]
    first, second = rng.choice(len(groups), 2, replace=False)
    return frame.assign(**groups[first] | groups[second])


def inject_errors(frame, error_rate, rng, focus_column_names=()):
    """Return the cells of `frame` as text with about `error_rate` of them changed, and their mask.

    Each error picks a corruption, and then a column, uniformly; but a third of the errors pick one
    of `focus_column_names` if the corruption applies to any. A repeated error gives equal cells
    the same erroneous text. A row has at most one error.
    """
    clean = format_cells(frame)
    dirty = clean.copy()
    corruptions = [kind for kind in _list_corruptions(frame, clean) if kind.column_names]
    ordered_pairs = _list_ordered_pairs(frame)
    error_count = max(round(error_rate * clean.size), 2)
    has_error = np.zeros(len(clean), bool)
    for _ in range(MAX_ATTEMPTS_PER_ERROR * error_count):
        if (remaining_count := error_count - has_error.sum()) <= 0:
            break
        if ordered_pairs and rng.random() < 1 / len(corruptions):
            pair = list(ordered_pairs[rng.integers(len(ordered_pairs))])
            row = rng.choice(np.flatnonzero(~has_error))
            dirty.loc[row, pair] = clean.loc[row, pair[::-1]].to_numpy()
            has_error[row] = True
            continue
        column_names, corrupt_text = corruptions[rng.integers(len(corruptions))]
        focused_names = [name for name in column_names if name in focus_column_names]
        name = rng.choice(focused_names if focused_names and rng.random() < 1 / 3 else column_names)
        cells = clean[name][(clean[name] != "") & ~has_error]
        if cells.empty:
            continue
        repeat_count = min(rng.choice(REPEAT_COUNTS), remaining_count)
        cells_in_order = cells.sample(frac=1, random_state=rng)
        equal_cells = cells_in_order[cells_in_order == cells_in_order.iloc[0]]
        targets = equal_cells if len(equal_cells) >= 5 * repeat_count else cells_in_order
        seed = rng.integers(2**32)
        for row, text in targets[:repeat_count].items():
            dirty.loc[row, name] = corrupt_text(text, cells, np.random.default_rng(seed))
            has_error[row] = dirty.loc[row, name] != text
    return dirty, (dirty != clean).to_numpy()


def _list_corruptions(frame, cells):
    cardinalities = frame.nunique()
    dates = list(frame.select_dtypes("datetime"))
    numbers = list(frame.select_dtypes("number"))
    quantities = [name for name in numbers if cardinalities[name] >= MIN_QUANTITY_CARDINALITY]
    texts = [name for name in frame if name not in dates + numbers]
    words = [name for name in texts if cells[name].str.contains("[A-Za-z]{4}").mean() > 0.5]
    codes = [name for name in texts if cells[name].str.contains(r"\d").mean() > 0.5]
    domains = [name for name in frame if cardinalities[name] <= MAX_DOMAIN_SIZE]
    repeating = [name for name in frame if 1 < cardinalities[name] < len(frame) / 3]
    keys = [name for name in texts if cardinalities[name] > 0.95 * len(frame)]
    return [
        Corruption(quantities, _annotate_number),
        Corruption(dates, _corrupt_date),
        Corruption(domains, _draw_invalid_code),
        Corruption(codes, _corrupt_code),
        Corruption(words, _change_format),
        Corruption(words, _make_typo),
        Corruption(words, _make_spelling_variant),
        Corruption(words, partial(_draw_placeholder, TEXT_PLACEHOLDERS)),
        Corruption(quantities, partial(_draw_placeholder, NUMERIC_PLACEHOLDERS)),
        Corruption(quantities, _change_unit),
        Corruption(quantities, _replace_digit),
        Corruption([name for name in repeating if name in texts], _copy_other_cell),
        Corruption(repeating + quantities, _copy_other_cell),
        Corruption(keys, _copy_other_cell),
        Corruption(list(frame), partial(_draw_placeholder, [""])),
    ]


def _list_ordered_pairs(frame):
    """Return the pairs of columns with overlapping ranges whose first never exceeds the second."""
    return [
        (lower, upper)
        for dtype in ("number", "datetime")
        for lower, upper in permutations(frame.select_dtypes(dtype), 2)
        if not (frame[lower] > frame[upper]).any()
        and (frame[lower] < frame[upper]).mean() > 0.5
        and frame[lower].quantile(0.9) > frame[upper].median()
    ]


def _format_number(number):
    return f"{number:.12g}"


def _annotate_number(text, _cells, rng):
    templates = ["{} kg", "{}%", "~{}", "<{}", "{}?", "{0}-{0}", "ca. {}", "{}o", "see note"]
    return rng.choice(templates).format(text)


def _corrupt_date(text, _cells, rng):
    date = pd.Timestamp(text)
    variants = [
        str((date - SPREADSHEET_EPOCH).days),
        f"{date.year + rng.choice([-100, -10, -1, 1, 10, 100])}{text[4:]}",
        f"{text[:5]}{text[8:10]}-{text[5:7]}{text[10:]}",  # day and month swapped
        f"1900-01-01{text[10:]}",
    ]
    return rng.choice(variants)


def _draw_invalid_code(text, cells, rng):
    alphabet = string.digits if text[0].isdigit() else string.ascii_uppercase
    code = "".join(rng.choice(list(alphabet), min(len(text), 3)))
    code = code.lower() if text.islower() else code
    return text if (cells == code).any() else code


def _corrupt_code(text, cells, rng):
    index = rng.integers(len(text))
    variants = [
        text.lstrip("0") if text.startswith("0") else text[:-1],
        text[:index] + text[index] + text[index:],
        text.replace("-", "").replace("0", "O", 1),
        _replace_digit(text, cells, rng),
    ]
    return rng.choice(variants)


def _change_format(text, _cells, rng):
    misdecoded = text.replace("e", "é", 1).encode().decode("latin-1")
    return rng.choice([text.upper(), text.upper(), text.lower(), f"{text}*", misdecoded])


def _make_typo(text, _cells, rng):
    index, letter = rng.integers(len(text)), rng.choice(list(string.ascii_lowercase))
    prefix, character, suffix = text[:index], text[index], text[index + 1 :]
    variants = [
        prefix + suffix,
        prefix + letter + suffix,
        prefix + character + letter + suffix,
        prefix + suffix[:1] + character + suffix[1:],
    ]
    return rng.choice(variants)


def _make_spelling_variant(text, _cells, rng):
    variants = [
        text.replace("-", " ") if "-" in text else text.replace(" ", "-"),
        text.replace(" ", "", 1),
        text.replace("a", "á", 1),
        text.replace("&", "&amp;") if "&" in text else text.replace(" ", "&nbsp;", 1),
        text[: max(4, len(text) * 3 // 4)].strip(),
        text.title(),
    ]
    return rng.choice(variants)


def _draw_placeholder(placeholders, _text, _cells, rng):
    return rng.choice(placeholders)


def _change_unit(text, _cells, rng):
    decimal_count = len(text.partition(".")[2])
    return _format_number(round(float(text) * rng.choice(UNIT_FACTORS), decimal_count))


def _replace_digit(text, _cells, rng):
    """Replace one of the first four digits of `text`."""
    indices = [i for i, character in enumerate(text) if character.isdigit()][:4]
    if not indices:
        return text
    index = rng.choice(indices)
    return f"{text[:index]}{rng.integers(1, 10)}{text[index + 1 :]}"


def _copy_other_cell(_text, cells, rng):
    return cells.iloc[rng.integers(len(cells))]
