"""Sentinels: numbers such as -9999 that stand for a missing value.

A sentinel is a repeated, isolated value outside the range of all others. A conventional sentinel
needs a gap of a fifth of that range. Any other value needs a gap of many times the range.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rowdist_sql.arrays import BoolArray, FloatArray, IntArray, count_sorted_values
from rowdist_sql.features.columns import INDICATOR_WEIGHT, FeatureTransform
from rowdist_sql.features.operands import SqlOperands
from rowdist_sql.schema.fields import SECONDS_PER_DAY
from rowdist_sql.type_inference.semantic.base import InferenceContext
from rowdist_sql.winsorization import TAIL_FRACTION

MIN_SENTINEL_ROW_COUNT = 2  # a single extreme value must remain an outlier
MIN_SENTINEL_FRACTION = 0.001  # half of the 0.2% to be detected, to allow for sampling error
MIN_OTHER_VALUE_COUNT = 10  # fewer distinct values are a code list, in which wide gaps are typical
MAX_ZERO_FRACTION = 0.75  # in a column with more zeros, they are real values
MAX_NEGATIVE_TAIL_ROW_COUNT = 20  # a real tail with more rows at -1 would continue to -2

# The minimum gap between a sentinel and any other cell, as a multiple of the others' range.
MIN_KNOWN_SENTINEL_GAP = 0.2  # for a conventional sentinel, such as 99 among ages from 18 to 80
MIN_GAP_BELOW = 10.0  # for any other value, and for a conventional sentinel in a code list
MIN_GAP_ABOVE = 100.0  # real prices, fees and limits can be far above the other values
MIN_INNER_GAP_RATIO = 5  # a conventional sentinel's gap over the widest gap within the range

# Surveys use 97 and 777 for "refused".
SENTINEL_PATTERN = re.compile(r"-?(9+[789](\.9+)?|7{3,}|8{3,})|-[19]")
SENTINEL_INTEGERS = (
    -(2**31),
    -(2**15),
    2**15 - 1,
    2**16 - 1,
    2**31 - 1,
    2**32 - 1,
    19000101,
    99991231,
)
SENTINEL_DATES = (
    "0001-01-01 1753-01-01 1800-01-01 1899-12-30 1899-12-31 1900-01-01 1901-01-01 1904-01-01 "
    "1969-12-31 1970-01-01 2099-12-31 2100-01-01 2999-12-31 9999-01-01 9999-12-31"
)


@dataclass(frozen=True)
class SentinelTransform(FeatureTransform):
    """The cell if it is a sentinel. To the column's other features, such a cell is missing."""

    name = "filler"
    weight = INDICATOR_WEIGHT

    def build_sql(self, operands: SqlOperands) -> str:
        return operands.sentinel


def find_sentinels(name: str, context: InferenceContext) -> list[float]:
    """Return the sentinels of a column of numbers or dates. An infinite date is always one."""
    sorted_sample = context.get_sorted_finite(name)
    if context.fields[name].type == "number":
        return _find_isolated_values(sorted_sample, is_sentinel_number)
    sample = context.get_sample(name)
    infinities: list[float] = np.unique(sample[np.isinf(sample)]).tolist()
    return infinities + _find_isolated_values(sorted_sample, is_sentinel_date)


def is_sentinel_date(seconds: FloatArray) -> BoolArray:
    """Return a mask of the times, in seconds since 1970, that fall on one of SENTINEL_DATES."""
    sentinel_days = np.array(SENTINEL_DATES.split(), "datetime64[D]").astype(float)
    return np.isin(seconds // SECONDS_PER_DAY, sentinel_days)


def is_sentinel_number(values: FloatArray) -> BoolArray:
    """Return a mask of the conventional sentinels among a column's repeated `values`."""
    # Seven digits, because a 32-bit float stores -999.9 as -999.900024.
    texts = [f"{value:.0f}" if value.is_integer() else f"{value:.7g}" for value in values.tolist()]
    is_match = np.array([bool(SENTINEL_PATTERN.fullmatch(text)) for text in texts], bool)
    ends_in_nine = np.array([text.endswith("9") for text in texts], bool)
    if np.sum(~is_match) >= MIN_OTHER_VALUE_COUNT and ends_in_nine[~is_match].mean() > 0.5:
        is_match &= values < 0  # among 19.99 and 249, 999 is another price
    return np.asarray(is_match | np.isin(values, (0, *SENTINEL_INTEGERS)))


def _find_isolated_values(
    sorted_sample: FloatArray, is_conventional: Callable[[FloatArray], BoolArray]
) -> list[float]:
    """Return the repeated values that pass `_is_sentinel` against all remaining values."""
    values, counts = count_sorted_values(sorted_sample.clip(-1e300, 1e300))
    min_count = max(MIN_SENTINEL_ROW_COUNT, MIN_SENTINEL_FRACTION * counts.sum())
    repeated = np.flatnonzero(counts >= min_count)
    if not len(repeated):
        return []
    conventional = set(repeated[is_conventional(values[repeated])].tolist())

    # A rejected candidate joins the other values, so the test repeats until none is rejected.
    candidates = sorted(conventional | {repeated[0], repeated[-1]})
    while candidates:
        other_values, other_counts = np.delete(values, candidates), np.delete(counts, candidates)
        if len(other_values) >= 2:
            accepted = [
                i
                for i in candidates
                if _is_sentinel(values[i], counts[i], i in conventional, other_values, other_counts)
            ]
        else:  # there is no range to compare with: reject 0 and unconventional values, or else all
            accepted = [i for i in candidates if i in conventional and values[i] != 0]
            if accepted == candidates:
                return []
        if accepted == candidates:
            break
        candidates = accepted
    return [float(values[i]) for i in candidates]


def _is_sentinel(
    value: float,
    row_count: int,
    is_conventional: bool,
    other_values: FloatArray,
    other_counts: IntArray,
) -> bool:
    """Return whether `value`, in `row_count` rows, is far enough from the sorted `other_values`."""
    cumulative_counts = np.cumsum(other_counts)
    total_count = cumulative_counts[-1]
    tail_count = np.ceil(TAIL_FRACTION * total_count)  # trimmed, so that an outlier masks nothing
    is_above_lower_tail = cumulative_counts > tail_count
    is_below_upper_tail = cumulative_counts - other_counts < total_count - tail_count
    inner_values = other_values[is_above_lower_tail & is_below_upper_tail]
    if len(inner_values) < 2 or inner_values[0] <= value <= inner_values[-1]:
        return False
    width = float(inner_values[-1] - inner_values[0])
    gap = float(np.abs(other_values - value).min()) / width
    is_only_negative = value < 0 <= other_values[0]

    if len(other_values) < MIN_OTHER_VALUE_COUNT:
        is_isolated_negative = is_only_negative and gap * width > np.diff(other_values).max()
        return bool(
            is_conventional and value != 0 and (gap >= MIN_GAP_BELOW or is_isolated_negative)
        )
    if not is_conventional:
        return gap >= (MIN_GAP_BELOW if value < inner_values[0] else MIN_GAP_ABOVE)
    if value == 0 and row_count > MAX_ZERO_FRACTION * (row_count + total_count):
        return False
    if is_only_negative and row_count > min(
        np.median(other_counts[:5]), MAX_NEGATIVE_TAIL_ROW_COUNT
    ):
        return True  # it is too frequent to be the end of the lower tail
    widest_inner_gap = np.diff(inner_values).max()
    return gap >= max(MIN_KNOWN_SENTINEL_GAP, MIN_INNER_GAP_RATIO * widest_inner_gap / width)
