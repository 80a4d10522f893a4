"""Nominal codes stored as numbers: postal codes, cards, phones, stores and products.

Integers are codes if their name says so, or if they have nine or more digits and are not bell-
shaped. Otherwise three tests must pass: they have a fixed width or are consecutive; rows with equal
numbers agree on another column where rows with adjacent numbers do not; and no quantity correlates
with them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rowdist_sql.aggregation.sampling import slice_evenly, sort_columns
from rowdist_sql.arrays import FloatArray, IntArray, count_sorted_values
from rowdist_sql.features import CategoricalFeature
from rowdist_sql.features.columns import INDICATOR_WEIGHT, FeatureTransform
from rowdist_sql.features.operands import SqlOperands
from rowdist_sql.schema.fields import Field
from rowdist_sql.type_inference.semantic import name_hints
from rowdist_sql.type_inference.semantic.base import (
    MIN_CONFORMING_FRACTION,
    InferenceContext,
    InferredType,
)
from rowdist_sql.winsorization import compute_trimmed_range

COMPARISON_ROW_COUNT = 4096  # sampled rows that are used to compare columns
MAX_COMPARED_COLUMN_COUNT = 24  # per type (numeric, categorical), which keeps the time linear
COMPARISON_BIN_COUNT = 8  # quantile bins of a numeric column that is compared

MIN_DISTINCT_COUNT = 10  # with fewer values, neither shape nor agreement is significant
MIN_CODE_WIDTH = 4  # many measurements always have two or three digits
LONG_CODE_WIDTH = 9  # almost no measurement always has this many significant digits
MAX_CODE_WIDTH = 39  # digits of a 128-bit integer, the widest exact type
FIXED_WIDTH_FRACTION = 0.95  # of the distinct values; the others may be errors
ZIP_CODE_WIDTH = 5
MIN_FULL_ZIP_FRACTION = 0.8  # the other postal codes may have lost their leading zeros
MAX_ROUND_FRACTION = 0.6  # prices and rounded amounts end in 0, 5 or 9; by chance, 30% of codes do
MIN_NORMAL_CORRELATION = 0.96  # with normal quantiles; a few clusters of codes stay below it
MIN_CONSECUTIVE_FRACTION = 0.9  # of the differences between adjacent values must be 1
MIN_CONSECUTIVE_COUNT = 20  # excludes months, ratings and grades
YEAR_RANGE = (1700, 2100)

# The fraction of the disagreement between adjacent numbers that must vanish between equal numbers.
MIN_AGREEMENT_GAIN = 0.3
# Ages are consecutive too, and rows with one age often belong to one person.
MIN_CONSECUTIVE_AGREEMENT_GAIN = 0.9
MIN_Z_SCORE = 4  # high, because many columns are tested
MAX_RANK_CORRELATION = 0.4  # totals correlate with prices, and flight times with distances


@dataclass(frozen=True)
class MalformedTransform(FeatureTransform):
    """The cell if it is not an integer in [lower_bound, upper_bound), and otherwise NULL.

    As a category alone, a card number with an extra digit would be just another rare card.
    """

    name = "malformed"
    weight = INDICATOR_WEIGHT

    lower_bound: float
    upper_bound: float

    def build_sql(self, operands: SqlOperands) -> str:
        number = operands.number
        is_malformed = (
            f"{number} <> {operands.build_floor(number)} "
            f"OR {number} < {operands.build_literal(self.lower_bound)} "
            f"OR {number} >= {operands.build_literal(self.upper_bound)}"
        )
        return f"CASE WHEN {is_malformed} THEN {operands.value} END"

    def build_field(self, sql: str, source: Field) -> Field:
        """Return a field in the exact type of `source`, whose unparseable cells are malformed."""
        return Field(sql, "number", source.is_inexact, unparseable_sql=source.unparseable_sql)


def infer_code(name: str, context: InferenceContext) -> InferredType | None:
    """Match a code as a category, with a second feature for values of an atypical width."""
    if name not in context.list_columns("number") or not _is_code(name, context):
        return None
    widths = _count_digits(context.get_sorted_finite(name))
    quantile_levels = [1 - MIN_CONFORMING_FRACTION, MIN_CONFORMING_FRACTION]
    min_width, max_width = np.quantile(widths, quantile_levels, method="nearest").tolist()
    if min_width < max_width:  # if some codes lost one leading zero, a few lost two
        min_width -= 1
    lower_bound = 10.0 ** (min_width - 1) if min_width > 1 else 0
    malformed = MalformedTransform(lower_bound, 10.0**max_width)
    return InferredType(
        [(CategoricalFeature, FeatureTransform()), (CategoricalFeature, malformed)], "a code"
    )


def is_bell_shaped(sorted_numbers: FloatArray) -> bool:
    """Match normal or log-normal numbers, such as salaries. Codes are uniform or clustered."""
    numbers = sorted_numbers.clip(*compute_trimmed_range(sorted_numbers))
    if numbers[0] == numbers[-1]:
        return False
    uniform_quantiles = (np.arange(len(numbers)) + 0.5) / len(numbers)
    # Tukey's lambda distribution with lambda = 0.14 approximates the normal one.
    normal_quantiles = uniform_quantiles**0.14 - (1 - uniform_quantiles) ** 0.14
    logarithms = np.log1p(numbers - min(numbers[0], 0))
    scaled = numbers / np.abs(numbers).max()  # so that the squares do not overflow
    correlations = np.corrcoef([scaled, logarithms, normal_quantiles, uniform_quantiles])
    normal_correlation, uniform_correlation = correlations[:2, 2:].max(axis=0)
    return bool(normal_correlation > max(uniform_correlation, MIN_NORMAL_CORRELATION))


def _has_code_width(numbers: FloatArray) -> bool:
    """Return False for numbers so large that they are integers only because they are floats."""
    width = np.quantile(_count_digits(numbers), MIN_CONFORMING_FRACTION, method="nearest")
    return bool(width <= MAX_CODE_WIDTH)


def _is_code(name: str, context: InferenceContext) -> bool:
    numbers = context.get_sorted_finite(name)
    integers = numbers[(numbers >= 0) & (numbers == np.floor(numbers))]
    if len(integers) < MIN_CONFORMING_FRACTION * len(numbers) or name_hints.is_quantity_name(name):
        return False
    values = count_sorted_values(integers)[0]
    if len(values) < 3 or not _has_code_width(numbers):
        return False
    width = _find_fixed_width(values)
    is_like_measurement = np.median(integers) == 0 or is_bell_shaped(values)
    if name_hints.is_code_name(name) or (width >= LONG_CODE_WIDTH and not is_like_measurement):
        return True
    is_median_a_year = YEAR_RANGE[0] <= np.median(values) <= YEAR_RANGE[1]
    if is_median_a_year and np.ptp(values[1:-1]) <= np.ptp(YEAR_RANGE):
        return False
    if width >= MIN_CODE_WIDTH and not is_like_measurement:
        return _is_nominal(name, context, MIN_AGREEMENT_GAIN)
    return _are_consecutive(values) and _is_nominal(name, context, MIN_CONSECUTIVE_AGREEMENT_GAIN)


def _is_nominal(name: str, context: InferenceContext, min_gain: float) -> bool:
    """Return whether the other columns depend on the column's value but not on its order."""
    subsample = slice_evenly(len(context.get_sample(name)), COMPARISON_ROW_COUNT)
    numbers = context.get_sample(name)[subsample]
    numeric_names = [other for other in context.list_columns("number") if other != name]
    ranks = {
        other: _compute_centered_ranks(context.get_sample(other)[subsample])
        for other in numeric_names[:MAX_COMPARED_COLUMN_COUNT]
    }
    quantity_ranks = [ranks[other] for other in ranks if not name_hints.is_code_name(other)]
    if _has_rank_correlation(_compute_centered_ranks(numbers), quantity_ranks):
        return False

    categorical_names = [
        other for other in context.fields if other not in context.quantitative_fields
    ]
    if len(categorical_names) > MAX_COMPARED_COLUMN_COUNT:
        categorical_names = sort_columns(context.statistics.engine, categorical_names)
    hash_fields = [  # 52 bits, which a double holds exactly
        (other, Field(f"(hash({context.fields[other].text_sql}) >> 12)", "number"))
        for other in categorical_names[:MAX_COMPARED_COLUMN_COUNT]
    ]
    label_columns = [hashes[subsample] for hashes in context.statistics.sample_numbers(hash_fields)]
    label_columns += [np.floor((rank + 0.5) * COMPARISON_BIN_COUNT) for rank in ranks.values()]
    code_columns = [np.unique(labels, return_inverse=True)[1] for labels in label_columns]
    return _has_agreement_gain(numbers, code_columns, min_gain)


def _count_digits(numbers: FloatArray) -> IntArray:
    return np.asarray(np.log10(np.maximum(numbers, 1)).astype(int) + 1)


def _find_fixed_width(values: FloatArray) -> int:
    """Return the digit count of the distinct `values`, or 0 if it varies or they are round."""
    if len(values) < MIN_DISTINCT_COUNT:
        return 0
    if np.isin(values % 10, (0, 5, 9)).mean() > MAX_ROUND_FRACTION:
        return 0
    widths = _count_digits(values)
    width = int(np.median(widths))
    if width == ZIP_CODE_WIDTH and np.mean(widths <= width) >= FIXED_WIDTH_FRACTION:
        return width if np.mean(widths == width) >= MIN_FULL_ZIP_FRACTION else 0
    return width if np.mean(widths == width) >= FIXED_WIDTH_FRACTION else 0


def _are_consecutive(values: FloatArray) -> bool:
    if len(values) < MIN_CONSECUTIVE_COUNT:
        return False
    return bool(np.mean(np.diff(values) == 1) >= MIN_CONSECUTIVE_FRACTION)


def _compute_centered_ranks(numbers: FloatArray) -> FloatArray:
    """Return ranks from -0.5 to 0.5. Ties share their mean rank, and a missing cell has rank 0."""
    is_present = ~np.isnan(numbers)
    _, codes, counts = np.unique(numbers[is_present], return_inverse=True, return_counts=True)
    ranks = np.zeros(len(numbers))
    ranks[is_present] = (np.cumsum(counts) - counts / 2)[codes] / len(codes) - 0.5
    return ranks


def _has_rank_correlation(ranks: FloatArray, other_ranks: Sequence[FloatArray]) -> bool:
    """Return whether any absolute Spearman correlation exceeds MAX_RANK_CORRELATION."""
    return any(
        abs(ranks @ other) > MAX_RANK_CORRELATION * np.sqrt((ranks @ ranks) * (other @ other))
        for other in other_ranks
    )


def _has_agreement_gain(
    numbers: FloatArray, code_columns: Sequence[IntArray], min_gain: float
) -> bool:
    """Return whether equal `numbers` agree on some column far more often than adjacent ones do."""
    is_present = ~np.isnan(numbers)
    _, value_indices, counts = np.unique(
        numbers[is_present], return_inverse=True, return_counts=True
    )
    repeated = np.flatnonzero(counts[:-1] > 1)  # the largest value has no successor
    if len(repeated) < MIN_DISTINCT_COUNT - 1:
        return False
    equal_pair_counts = counts[repeated] * (counts[repeated] - 1)
    adjacent_pair_counts = counts[repeated] * counts[repeated + 1]
    for codes in code_columns:
        # A sparse contingency table. The key of (next value, same code) is `code_count` higher.
        code_count = codes.max() + 1
        keys, key_counts = np.unique(
            value_indices * code_count + codes[is_present], return_counts=True
        )
        next_indices = np.searchsorted(keys, keys + code_count).clip(max=len(keys) - 1)
        next_counts = key_counts[next_indices] * (keys[next_indices] == keys + code_count)
        # For each value, the probability that two rows have the same code.
        equal_matches = np.bincount(keys // code_count, key_counts * (key_counts - 1))
        adjacent_matches = np.bincount(keys // code_count, key_counts * next_counts)
        equal_agreement = equal_matches[repeated] / equal_pair_counts
        adjacent_agreement = adjacent_matches[repeated] / adjacent_pair_counts
        gains = equal_agreement - adjacent_agreement
        significant_gain = MIN_Z_SCORE * gains.std() / np.sqrt(len(gains))
        if gains.mean() > max(min_gain * (1 - adjacent_agreement.mean()), significant_gain):
            return True
    return False
