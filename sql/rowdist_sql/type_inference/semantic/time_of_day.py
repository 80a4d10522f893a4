"""Times of day, which wrap at midnight: stored as times, as hours, or as HHMM numbers."""

import datetime as dt
from dataclasses import dataclass

import numpy as np

from rowdist_sql.arrays import count_sorted_values
from rowdist_sql.features import CategoricalFeature, TimeOfDayFeature
from rowdist_sql.features.columns import FeatureTransform
from rowdist_sql.features.operands import SqlOperands
from rowdist_sql.type_inference.semantic import basic_types, name_hints
from rowdist_sql.type_inference.semantic.base import (
    MIN_CONFORMING_FRACTION,
    FeatureSpecs,
    InferenceContext,
    InferredType,
)
from rowdist_sql.type_inference.semantic.codes import MalformedTransform

# This many arbitrary numbers all end in 00 to 59 with a probability of 1 in 4 million.
MIN_DISTINCT_TIME_COUNT = 30
MIN_DISTINCT_MINUTE_COUNT = 10  # round prices have fewer distinct endings
MIN_DISTINCT_HOUR_COUNT = 5


@dataclass(frozen=True)
class HourMinuteTransform(FeatureTransform):
    """The seconds since midnight of an HHMM number such as 1745, or NULL outside 0 to 2400."""

    name = "hours and minutes"
    output_type = "time"

    def build_sql(self, operands: SqlOperands) -> str:
        number = operands.number
        hours = operands.build_remainder(operands.build_floor(f"{number} / 100"), 24)
        minutes = operands.build_remainder(number, 100)
        return f"CASE WHEN {number} BETWEEN 0 AND 2400 THEN ({hours} * 60 + {minutes}) * 60 END"

    def format_value(self, value: object) -> object:
        return 100 * value.hour + value.minute if isinstance(value, dt.time) else value


@dataclass(frozen=True)
class HourTransform(FeatureTransform):
    """The seconds since midnight of an hour, or NULL outside 0 to 24."""

    name = "hour"
    output_type = "time"

    def build_sql(self, operands: SqlOperands) -> str:
        hours = operands.build_remainder(operands.number, 24)
        return f"CASE WHEN {operands.number} BETWEEN 0 AND 24 THEN {hours} * 3600 END"

    def format_value(self, value: object) -> object:
        return value.hour if isinstance(value, dt.time) else value


def infer_time_of_day(name: str, context: InferenceContext) -> InferredType | None:
    """Match a column of type time, unless it is constant."""
    if context.fields[name].type == "time" and basic_types.infer_numeric(name, context):
        return InferredType([(TimeOfDayFeature, FeatureTransform())])
    return None


def infer_hour(name: str, context: InferenceContext) -> InferredType | None:
    """Match integers from 0 to 24 in a column that is named as an hour."""
    if name not in context.list_columns("number") or not name_hints.is_hour_name(name):
        return None
    numbers = context.get_sorted_finite(name)
    is_hour = np.isin(numbers, range(25))
    if len(np.unique(numbers[is_hour])) < MIN_DISTINCT_HOUR_COUNT:
        return None
    if is_hour.mean() < MIN_CONFORMING_FRACTION:
        return None
    features: FeatureSpecs = [
        (TimeOfDayFeature, HourTransform()),
        (CategoricalFeature, MalformedTransform(0, 25)),
    ]
    return InferredType(features, "in hours")


def infer_hour_minute(name: str, context: InferenceContext) -> InferredType | None:
    """Match numbers whose distinct values are nearly all valid and varied HHMM times."""
    if name not in context.list_columns("number"):
        return None
    numbers = context.get_sorted_finite(name)
    if len(numbers) < MIN_DISTINCT_TIME_COUNT:
        return None
    if np.median(numbers) > 2400 or numbers[-1] < 100 * MIN_DISTINCT_HOUR_COUNT:
        return None
    hours, minutes = np.divmod(count_sorted_values(numbers)[0], 100)
    is_time = (hours >= 0) & (hours <= 24) & (minutes < 60) & (minutes == np.floor(minutes))
    min_time_count = max(MIN_DISTINCT_TIME_COUNT, MIN_CONFORMING_FRACTION * len(is_time))
    if (
        np.count_nonzero(is_time) < min_time_count
        or len(set(hours[is_time])) < MIN_DISTINCT_HOUR_COUNT
        or len(set(minutes)) < MIN_DISTINCT_MINUTE_COUNT
    ):
        return None
    features: FeatureSpecs = [
        (TimeOfDayFeature, HourMinuteTransform()),
        (CategoricalFeature, MalformedTransform(0, 2401)),
    ]
    return InferredType(features, "spelt as hours and minutes")
