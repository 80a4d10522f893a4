"""Serial numbers, and numbers that increase with time.

Densely packed measurements have duplicates and gaps by chance, while serial numbers have neither.
A number is a time if its digits encode one, or if it almost never falls as a date column rises.
"""

from dataclasses import dataclass

import numpy as np

from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.arrays import FloatArray, count_sorted_values
from rowdist_sql.features import NumericFeature, TimelineFeature
from rowdist_sql.features.columns import FeatureTransform
from rowdist_sql.features.operands import SqlOperands
from rowdist_sql.schema.fields import SECONDS_PER_YEAR
from rowdist_sql.type_inference.semantic import name_hints
from rowdist_sql.type_inference.semantic.base import (
    IDENTIFIER_TYPE,
    MIN_CONFORMING_FRACTION,
    FeatureSpecs,
    InferenceContext,
    InferredType,
)
from rowdist_sql.type_inference.semantic.calendar_features import (
    YYYYMMDD_UNITS_PER_YEAR,
    infer_calendar_features,
)
from rowdist_sql.type_inference.semantic.codes import is_bell_shaped
from rowdist_sql.type_inference.semantic.dates import (
    TimelineTransform,
    describe_date_features,
    is_age_like,
)
from rowdist_sql.winsorization import compute_trimmed_range

MIN_ROW_COUNT = 50
MIN_EXPECTED_COUNT = 10  # duplicates or gaps; observing none of 10 has a probability of 1 in 22,000
MAX_OBSERVED_TO_EXPECTED_RATIO = 0.1  # allows for rows that were entered twice or deleted
MAX_MEDIAN_GAP = 100  # between consecutive serial numbers, in multiples of their increment
MAX_UNIFORM_DEVIATION = 0.1  # of a quantile from that of a uniform distribution, over the range
MAX_ROWS_PER_SERIAL = 20  # the mean number of rows per invoice number

COMPARISON_ROW_COUNT = 2048  # sampled rows that are compared with a date column
MAX_COMPARED_DATE_COUNT = 4  # keeps the time linear in the number of columns
LAG_FRACTION = 0.05  # compared rows are this fraction of all rows apart, to tolerate local disorder
MIN_INCREASING_FRACTION = 0.99  # of the compared pairs whose numbers differ
YEAR_RANGE = (1900, 2100)
YYYYMM_UNITS_PER_YEAR = 100
UNIX_SECONDS_RANGE = (1e9, 2e9)  # from 2001 to 2033
MAX_UNIX_SPAN_SECONDS = 5e8  # 16 years; account numbers that begin with 1 span twice that
DEFAULT_ANNUAL_GROWTH_RATIO = 4  # a number's assumed growth per year over its range, without dates
MIN_NUMERIC_YEAR_SPAN = (
    10  # over this many years, the year is informative, as a car's model year is
)


@dataclass(frozen=True)
class UpperClipTransform(FeatureTransform):
    """The cell, clipped to the fitted `maximum`."""

    name = "up to"
    output_type = "number"

    maximum: float

    def build_sql(self, operands: SqlOperands) -> str:
        maximum = operands.build_literal(self.maximum)
        return f"CASE WHEN {operands.number} > {maximum} THEN {maximum} ELSE {operands.number} END"


def infer_serial(name: str, context: InferenceContext) -> InferredType | None:
    """Match a serial number as an identifier, and an increasing number as a timeline."""
    if name not in context.list_columns("number"):
        return None
    numbers = context.get_sorted_finite(name)
    if len(numbers) < MIN_ROW_COUNT:
        return None
    integers = numbers[(numbers == np.floor(numbers)) & (np.abs(numbers) < 2**53)]
    is_integer = len(integers) >= MIN_CONFORMING_FRACTION * len(numbers)
    is_quantity = name_hints.is_quantity_name(name)
    if is_integer and (calendar_units := _infer_calendar_units_per_year(name, integers)):
        is_date = calendar_units == YYYYMMDD_UNITS_PER_YEAR
        return _build_timeline_type(name, context, calendar_units, is_timestamp=is_date)

    unix_units = _infer_unix_units_per_year(numbers)
    span = float(np.ptp(compute_trimmed_range(numbers)))
    if unix_units and name_hints.is_time_name(name):
        return _build_timeline_type(name, context, unix_units, is_timestamp=True)
    if (
        is_integer
        and not is_quantity
        and _is_serial(name, integers, context.ranges[name].present_count)
    ):
        if name in context.options.named_columns:
            return _build_timeline_type(name, context, DEFAULT_ANNUAL_GROWTH_RATIO * span)
        return IDENTIFIER_TYPE
    if unix_units and not (is_quantity or name_hints.is_code_name(name) or is_bell_shaped(numbers)):
        return _build_timeline_type(name, context, unix_units, is_timestamp=True)
    return _build_timeline_type(name, context, _estimate_annual_growth(name, context, span))


def _build_timeline_type(
    name: str, context: InferenceContext, units_per_year: float, *, is_timestamp: bool = False
) -> InferredType | None:
    """Return the timeline's features, or None if `units_per_year` is 0 or it is like an age."""
    numbers = context.get_sorted_finite(name)
    if not units_per_year or is_age_like(name, numbers, units_per_year):
        return None
    features: FeatureSpecs = [(TimelineFeature, TimelineTransform(units_per_year))]
    minimum, maximum = compute_trimmed_range(numbers)
    span = maximum - minimum
    is_wide_year_range = units_per_year == 1 and span >= MIN_NUMERIC_YEAR_SPAN
    if is_wide_year_range and not _estimate_annual_growth(name, context, span):
        features.append((NumericFeature, UpperClipTransform(float(maximum))))
        return InferredType(features, "a year; later ones are not odd")
    if is_timestamp:
        time_zone = "" if units_per_year == YYYYMMDD_UNITS_PER_YEAR else "UTC"
        features += infer_calendar_features(name, context, time_zone, units_per_year)
    return InferredType(features, f"growing with time: {describe_date_features(features)}")


def _infer_calendar_units_per_year(name: str, sorted_integers: FloatArray) -> float:
    """Return the growth per year of integers such as 2024, 202401 or 20240131, and otherwise 0."""

    def is_within(numbers: FloatArray, minimum: float, maximum: float) -> bool:
        return bool(np.mean((minimum <= numbers) & (numbers <= maximum)) >= MIN_CONFORMING_FRACTION)

    values = sorted_integers[slice_evenly(len(sorted_integers), COMPARISON_ROW_COUNT)]
    if name_hints.is_year_name(name) and is_within(values, *YEAR_RANGE):
        return 1
    if name_hints.is_code_name(name):
        return 0
    if is_within(values // 10_000, *YEAR_RANGE) and is_within(values // 100 % 100, 1, 12):
        return YYYYMMDD_UNITS_PER_YEAR if is_within(values % 100, 1, 31) else 0
    if is_within(values // 100, *YEAR_RANGE) and is_within(values % 100, 1, 12):
        return YYYYMM_UNITS_PER_YEAR
    return 0


def _infer_unix_units_per_year(sorted_numbers: FloatArray) -> float:
    """Return the growth per year of Unix times in s, ms, us or ns, and otherwise 0."""
    minimum, maximum = compute_trimmed_range(sorted_numbers)
    for units_per_second in (1, 1e3, 1e6, 1e9):
        lower_bound = UNIX_SECONDS_RANGE[0] * units_per_second
        upper_bound = min(
            UNIX_SECONDS_RANGE[1] * units_per_second,
            minimum + MAX_UNIX_SPAN_SECONDS * units_per_second,
        )
        if lower_bound <= minimum < maximum < upper_bound:
            return SECONDS_PER_YEAR * units_per_second
    return 0


def _estimate_annual_growth(name: str, context: InferenceContext, span: float) -> float:
    """Return the growth per year of a column that increases with a date, and otherwise 0.

    `span` is the column's trimmed range. In a table without dates, only its name can show growth.
    """
    date_names = context.list_columns("date", "timestamp")[:MAX_COMPARED_DATE_COUNT]
    numbers = context.get_sorted_finite(name)
    if numbers[0] < YEAR_RANGE[0] and len(count_sorted_values(numbers)[0]) <= 2:
        return 0  # a flag that changed once
    for date_name in date_names:
        if _is_increasing_with(context.get_sample(name), context.get_sample(date_name)):
            span_seconds = np.ptp(compute_trimmed_range(context.get_sorted_finite(date_name)))
            return span * SECONDS_PER_YEAR / (span_seconds or SECONDS_PER_YEAR)
    if not date_names and name_hints.is_cumulative_name(name):
        return DEFAULT_ANNUAL_GROWTH_RATIO * span
    return 0


def _is_serial(name: str, sorted_integers: FloatArray, present_count: int) -> bool:
    """Return whether the sample `sorted_integers`, of `present_count` cells, is serial numbers."""
    differences = np.diff(sorted_integers).astype(np.int64)
    gaps = differences[differences > 0]
    row_count, distinct_count = len(sorted_integers), len(gaps) + 1
    if distinct_count < MIN_ROW_COUNT:
        return False
    gaps //= np.gcd.reduce(gaps)  # in multiples of the increment
    sample_gap = float(np.median(gaps))
    table_gap = sample_gap * row_count / present_count
    if table_gap > MAX_MEDIAN_GAP:
        return False
    if (
        name_hints.is_serial_name(name)
        and row_count <= MAX_ROWS_PER_SERIAL * distinct_count
        and not is_bell_shaped(sorted_integers)
    ):
        return True

    quantiles = sorted_integers[(np.linspace(0.05, 0.95, 19) * row_count).astype(int)]
    uniform_quantiles = np.linspace(quantiles[0], quantiles[-1], len(quantiles))
    deviation = np.abs(quantiles - uniform_quantiles).max()
    is_uniform = deviation <= MAX_UNIFORM_DEVIATION * np.ptp(quantiles)
    # Random integers with this median gap have a density of ln(2) / gap rows per increment, and
    # the fraction of duplicates among them is half of that.
    expected_duplicate_count = row_count * np.log(2) / sample_gap / 2
    if _is_far_below_expected(row_count - distinct_count, expected_duplicate_count):
        return bool(is_uniform or table_gap <= 1)  # consecutive blocks may start anywhere
    # A serial may repeat over a few rows. Random integers leave exp(-density) of the values unused.
    expected_gap_count = distinct_count * np.exp(-row_count / distinct_count)
    return bool(is_uniform) and _is_far_below_expected(int(np.sum(gaps > 1)), expected_gap_count)


def _is_far_below_expected(observed_count: int, expected_count: float) -> bool:
    return bool(
        expected_count >= MIN_EXPECTED_COUNT
        and observed_count <= MAX_OBSERVED_TO_EXPECTED_RATIO * expected_count
    )


def _is_increasing_with(numbers: FloatArray, dates: FloatArray) -> bool:
    """Return whether `numbers` rise with the aligned `dates`, and almost never fall."""
    indices = np.flatnonzero(np.isfinite(numbers) & np.isfinite(dates))
    indices = indices[slice_evenly(len(indices), COMPARISON_ROW_COUNT)]
    if len(indices) < MIN_ROW_COUNT:
        return False
    order = indices[np.lexsort((numbers[indices], dates[indices]))]
    lag = int(LAG_FRACTION * len(indices))
    earlier, later = order[:-lag], order[lag:]
    is_later = dates[later] > dates[earlier]
    first, second = numbers[earlier[is_later]], numbers[later[is_later]]
    increase_count, decrease_count = np.sum(first < second), np.sum(first > second)
    return bool(
        increase_count >= lag
        and increase_count >= MIN_INCREASING_FRACTION * (increase_count + decrease_count)
    )
