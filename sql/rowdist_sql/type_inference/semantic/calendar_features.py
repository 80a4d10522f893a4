"""The weekday and the time of day of a timestamp, in its column's time zone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rowdist_sql.features import CategoricalFeature, TimeOfDayFeature
from rowdist_sql.features.columns import FeatureTransform
from rowdist_sql.features.operands import DuckDBOperands, SqlOperands
from rowdist_sql.schema.fields import SECONDS_PER_DAY, SECONDS_PER_YEAR, Field
from rowdist_sql.type_inference.semantic.base import FeatureSpecs, InferenceContext
from rowdist_sql.winsorization import compute_trimmed_range

WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday
YYYYMMDD_UNITS_PER_YEAR = 10_000  # the yearly increase of a number such as 20240131
MIN_WEEK_COUNT = 2  # in a shorter range, a weekday may be unseen only because it is later
CONSTANT_TIME_FRACTION = 0.95  # with this fraction at one time of day, timestamps are only dates


@dataclass(frozen=True)
class WeekdayTransform(FeatureTransform):
    """The local weekday, from 0 for Monday to 6 for Sunday."""

    name = "weekday"
    preserves_value = False
    is_date_derived = True
    period = len(WEEKDAY_NAMES)
    weight = 0.5  # it is uninformative in most tables

    time_zone: str
    units_per_year: float

    def build_sql(self, operands: SqlOperands) -> str:
        if self.units_per_year == YYYYMMDD_UNITS_PER_YEAR:
            days = operands.convert_yyyymmdd_to_days(operands.number)
        else:
            seconds = _build_local_seconds_sql(operands, self.time_zone, self.units_per_year)
            days = operands.build_floor(f"{seconds} / {SECONDS_PER_DAY}")
        return operands.build_integer_modulo(f"{days} + {EPOCH_WEEKDAY}", self.period)

    def build_field(self, sql: str, source: Field) -> Field:
        return Field(sql, "number")  # an integer, which converts to text faster than a double

    def format_value(self, value: Any) -> str:
        return WEEKDAY_NAMES[value]


@dataclass(frozen=True)
class TimeOfDayTransform(FeatureTransform):
    """The seconds since local midnight."""

    name = "time of day"
    output_type = "time"
    preserves_value = False
    is_date_derived = True

    time_zone: str
    units_per_year: float

    def build_sql(self, operands: SqlOperands) -> str:
        seconds = _build_local_seconds_sql(operands, self.time_zone, self.units_per_year)
        return operands.build_modulo(seconds, SECONDS_PER_DAY)

    def format_value(self, value: Any) -> str:
        return f"{value:%H:%M} {self.time_zone}".strip()


def infer_calendar_features(
    name: str, context: InferenceContext, time_zone: str, units_per_year: float = SECONDS_PER_YEAR
) -> FeatureSpecs:
    """Return a weekday and a time-of-day feature, each if the column's range and steps allow it."""
    operands = DuckDBOperands(context.fields[name], context.fields)
    local_sql = _build_local_seconds_sql(operands, time_zone, units_per_year)
    local_field = Field.from_number_sql(local_sql, "timestamp")
    [seconds] = context.statistics.sample_numbers([(name, local_field)])
    seconds = np.sort(seconds[np.isfinite(seconds)])
    if not len(seconds):
        return []

    features: FeatureSpecs = []
    span = np.ptp(compute_trimmed_range(seconds))
    day_steps = np.diff(np.unique(seconds // SECONDS_PER_DAY))
    # The weekdays of monthly dates are arbitrary.
    if span >= 7 * MIN_WEEK_COUNT * SECONDS_PER_DAY and np.median(day_steps) <= 7:
        features.append((CategoricalFeature, WeekdayTransform(time_zone, units_per_year)))
    modal_time_count = np.unique(seconds % SECONDS_PER_DAY, return_counts=True)[1].max()
    if span >= SECONDS_PER_DAY and modal_time_count < CONSTANT_TIME_FRACTION * len(seconds):
        features.append((TimeOfDayFeature, TimeOfDayTransform(time_zone, units_per_year)))
    return features


def _build_local_seconds_sql(operands: SqlOperands, time_zone: str, units_per_year: float) -> str:
    """Return SQL for the cell's local time in seconds since 1970."""
    if units_per_year == YYYYMMDD_UNITS_PER_YEAR:
        return f"({operands.convert_yyyymmdd_to_days(operands.number)} * {SECONDS_PER_DAY})"
    seconds = operands.number
    if units_per_year != SECONDS_PER_YEAR:
        seconds = f"({seconds} / {round(units_per_year / SECONDS_PER_YEAR)})"
    return operands.convert_to_local_seconds(seconds, time_zone)
