"""Check digit schemes, computed on whole arrays so that millions of codes take seconds."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist.text.patterns import TextMatcher
from rowdist_sql.arrays import BoolArray, IntArray

MIN_CODE_LENGTH = 8
_LUHN_DOUBLES = np.array([0, 2, 4, 6, 8, 1, 3, 5, 7, 9], np.uint8)  # the digit sum of 2 * index
_LETTER_OFFSET = ord("A") - ord("0") - 10  # makes A 10 and Z 35


def _compute_luhn_remainders(digits: IntArray) -> IntArray:
    return np.asarray((digits[:, ::2].sum(1) + _LUHN_DOUBLES[digits[:, 1::2]].sum(1)) % 10)


def _compute_ean_remainders(digits: IntArray) -> IntArray:
    return np.asarray((digits[:, ::2].sum(1) + 3 * digits[:, 1::2].sum(1)) % 10)


def _compute_modulo_11_remainders(digits: IntArray) -> IntArray:
    """The only letter is X, which stands for 10."""
    return np.asarray(np.minimum(digits, 10) @ np.arange(1, digits.shape[1] + 1) % 11)


def _compute_iban_remainders(digits: IntArray) -> IntArray:
    """ISO 7064 MOD 97-10, with the first four characters moved to the end."""
    remainders = np.zeros(len(digits), np.int64)
    for column in np.roll(digits[:, ::-1], -4, axis=1).T:
        remainders = (remainders * np.where(column < 10, 10, 100) + column) % 97
    return remainders - 1


# By scheme: each form of its codes, and a function that is 0 for a valid code. The function takes
# the characters' values from right to left, with shape (codes, length).
SCHEMES: dict[str, dict[str, Callable[[IntArray], IntArray]]] = {
    "ISBN": {
        r"97[89]\d{10}": _compute_ean_remainders,
        r"\d{9}[\dX]": _compute_modulo_11_remainders,
    },
    "EAN": {r"\d{8}|\d{12,14}": _compute_ean_remainders},
    "ISSN": {r"\d{7}[\dX]": _compute_modulo_11_remainders},
    "IBAN": {r"[A-Z]{2}\d\d[A-Z\d]{11,30}": _compute_iban_remainders},
    "Luhn": {r"\d{8,19}": _compute_luhn_remainders},
}


def validate_check_digits(texts: pa.Array, scheme: str) -> BoolArray:
    """Return whether each text is a valid code of `scheme`, ignoring case, spaces and hyphens."""
    codes = pc.ascii_upper(pc.replace_substring(pc.replace_substring(texts, " ", ""), "-", ""))
    matcher, lengths = TextMatcher(codes), np.asarray(pc.binary_length(codes))
    is_valid = np.zeros(len(texts), bool)
    for regex, compute_remainders in SCHEMES[scheme].items():
        has_form = matcher.match_regex(f"^(?:{regex})$")
        for length in np.unique(lengths[has_form]).tolist():
            indices = np.flatnonzero(has_form & (lengths == length))
            buffer = codes.take(indices).cast(pa.binary(length)).buffers()[1]
            digits = np.frombuffer(buffer, np.int8, len(indices) * length) - ord("0")
            digits[digits > 9] -= _LETTER_OFFSET
            values = digits.reshape(-1, length)[:, ::-1].astype(np.int64)
            is_valid[indices] = compute_remainders(values) == 0
    return is_valid
