"""Dates and timestamps, compared by weekday, time of day and the interval since a related date.

The position on the timeline has little weight, since every new row is later than the fitted ones.
"""

import datetime as dt
from dataclasses import dataclass
from typing import Any

import numpy as np

from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.aggregation.statistics import select_order_statistics
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features import (
    CategoricalFeature,
    Feature,
    NumericFeature,
    SkewedFeature,
    TimelineFeature,
)
from rowdist_sql.features.columns import FeatureTransform
from rowdist_sql.features.operands import SqlOperands
from rowdist_sql.schema.fields import SECONDS_PER_DAY, SECONDS_PER_YEAR
from rowdist_sql.type_inference.semantic import name_hints
from rowdist_sql.type_inference.semantic.base import FeatureSpecs, InferenceContext, InferredType
from rowdist_sql.type_inference.semantic.calendar_features import infer_calendar_features
from rowdist_sql.type_inference.semantic.skewed import compute_skew_weight
from rowdist_sql.winsorization import compute_trimmed_range

# Dates are like ages if they span this many years, and the last tenth of their range holds less
# than this fraction of the rows.
MIN_AGE_SPAN_YEARS = 20
MAX_RECENT_FRACTION = 0.05
RANGE_MARGIN_FRACTION = 0.5  # of the fitted range; see `compute_range_margin`
MAX_LATE_OUTLIER_COUNT = 100
# The spread of the interval between related dates, over that between independent dates.
MAX_RELATED_SPREAD_RATIO = 0.6
MIN_PAIR_COUNT = 10  # rows in which both dates are present
MAX_COMPARED_COLUMN_COUNT = 16  # keeps the time linear in the number of columns
COMPARISON_ROW_COUNT = 4096  # sampled rows that are used to find related dates

_SECONDS_BY_UNIT = {"day": SECONDS_PER_DAY, "hour": 3600, "minute": 60, "second": 1}


@dataclass(frozen=True)
class TimelineTransform(FeatureTransform):
    """The unchanged cell, as a coordinate on a timeline."""

    name = "position"
    weight = 0.02

    units_per_year: float = SECONDS_PER_YEAR
    """How much the cell increases in one year."""


@dataclass(frozen=True)
class DateDifferenceTransform(FeatureTransform):
    """The seconds from the date in `reference_column` to the cell."""

    name = "gap"
    output_type = "interval"
    preserves_value = False
    is_date_derived = True

    reference_column: str

    def build_sql(self, operands: SqlOperands) -> str:
        reference = operands.get_column_number(self.reference_column)
        return operands.convert_nan_to_null(f"{operands.number} - {reference}")

    def format_value(self, value: Any) -> str:
        seconds = value.total_seconds() if isinstance(value, dt.timedelta) else value
        units = (unit for unit, size in _SECONDS_BY_UNIT.items() if not 0 < abs(seconds) < size)
        unit = next(units, "second")
        amount = round(abs(seconds) / _SECONDS_BY_UNIT[unit], 1)
        duration = f"{amount:g} {unit}" if amount == 1 else f"{amount:g} {unit}s"
        return f"{duration} {'before' if seconds < 0 else 'after'} {self.reference_column}"


def infer_date(name: str, context: InferenceContext) -> InferredType | None:
    """Match a date or timestamp column that has a finite cell."""
    if name not in context.list_columns("date", "timestamp"):
        return None
    seconds = context.get_sorted_finite(name)
    if not len(seconds):
        return None
    if is_age_like(name, seconds, SECONDS_PER_YEAR):
        description = "a date that is compared like an age"
        return InferredType([(NumericFeature, FeatureTransform())], description)
    features: FeatureSpecs = [(TimelineFeature, TimelineTransform())]
    features += infer_calendar_features(name, context, context.fields[name].time_zone)
    if reference_column := _find_reference_date(name, context):
        intervals = context.get_sample(name) - context.get_sample(reference_column)
        feature_class = _select_interval_feature_class(intervals)
        features.append((feature_class, DateDifferenceTransform(reference_column)))
    return InferredType(features, describe_date_features(features))


def describe_date_features(features: FeatureSpecs) -> str:
    """Return the summary's text for the features that follow a timeline's primary feature."""
    labels = [
        f"gap since {transform.reference_column}"
        if isinstance(transform, DateDifferenceTransform)
        else transform.name
        for _, transform in features[1:]
    ]
    return f"by {', '.join(labels)}" if labels else "odd only far from the others"


def compute_range_margin(span: float, units_per_year: float) -> float:
    """Return how far beyond a range of width `span` a date is still typical: at least a month."""
    return max(RANGE_MARGIN_FRACTION * span, units_per_year / 12)


def find_late_outliers(name: str, context: InferenceContext, sentinels: list[float]) -> list[float]:
    """Return the fitted dates far later than all others. Only new rows may be that late."""
    seconds = context.get_sorted_finite(name)
    seconds = seconds[~np.isin(seconds, sentinels)]
    if not len(seconds) or is_age_like(name, seconds, SECONDS_PER_YEAR):
        return []
    minimum, maximum = compute_trimmed_range(seconds)
    upper_bound = maximum + compute_range_margin(maximum - minimum, SECONDS_PER_YEAR)
    # The sample may lack the table's latest date.
    candidates = np.unique(np.append(seconds, context.ranges[name].finite_maximum or maximum))
    outliers: list[float] = candidates[candidates > upper_bound][:MAX_LATE_OUTLIER_COUNT].tolist()
    return outliers


def is_age_like(name: str, sorted_dates: FloatArray, units_per_year: float) -> bool:
    """Match dates of birth or construction, whose range does not advance with each new row."""
    minimum, maximum = compute_trimmed_range(sorted_dates)
    span = maximum - minimum
    has_few_recent = np.mean(sorted_dates > maximum - span / 10) < MAX_RECENT_FRACTION
    return bool(
        span >= MIN_AGE_SPAN_YEARS * units_per_year
        and (has_few_recent or name_hints.is_birth_name(name))
    )


def _select_interval_feature_class(intervals: FloatArray) -> type[Feature]:
    quantiles = select_order_statistics(np.sort(intervals[np.isfinite(intervals)]))
    if len(np.unique(quantiles)) <= 2:  # such as a fixed payment term of 30 days
        return CategoricalFeature
    return SkewedFeature if compute_skew_weight(quantiles) else NumericFeature


def _find_reference_date(name: str, context: InferenceContext) -> str | None:
    """Return the earlier date column whose interval to `name` varies least, if any is related."""
    subsample = slice_evenly(len(context.get_sample(name)), COMPARISON_ROW_COUNT)
    dates = context.get_sample(name)[subsample]
    date_names = context.list_columns("date", "timestamp")
    spreads = {}
    for other_index, other_name in enumerate(date_names[:MAX_COMPARED_COLUMN_COUNT]):
        other_dates = context.get_sample(other_name)[subsample]
        is_pair = np.isfinite(dates) & np.isfinite(other_dates)
        if other_name == name or np.count_nonzero(is_pair) < MIN_PAIR_COUNT:
            continue
        ends, starts = dates[is_pair], other_dates[is_pair]
        intervals = ends - starts
        # Ties in the median go to the majority sign, and then to the column order.
        order_key = (np.median(intervals), np.sign(intervals).sum(), date_names.index(name))
        if order_key > (0, 0, other_index):
            spread = _compute_interdecile_range(intervals)
            independent_spread = np.hypot(
                _compute_interdecile_range(ends), _compute_interdecile_range(starts)
            )
            if spread < MAX_RELATED_SPREAD_RATIO * independent_spread:
                spreads[other_name] = spread
    return min(spreads, key=spreads.__getitem__, default=None)


def _compute_interdecile_range(numbers: FloatArray) -> float:
    return float(np.ptp(np.quantile(numbers, [0.1, 0.9])))
