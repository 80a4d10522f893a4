"""Semantic type inference. Each rule is a function that returns a column's type, or None."""

from rowdist_sql.type_inference.semantic import (
    basic_types,
    codes,
    dates,
    serials,
    skewed,
    time_of_day,
)
from rowdist_sql.type_inference.semantic.base import TypeRule

SEMANTIC_TYPE_RULES: list[TypeRule] = [
    basic_types.infer_declared_numeric,
    dates.infer_date,
    time_of_day.infer_time_of_day,
    basic_types.infer_row_number,
    time_of_day.infer_hour,
    time_of_day.infer_hour_minute,
    serials.infer_serial,
    basic_types.infer_binary,
    codes.infer_code,
    skewed.infer_skewed,
    basic_types.infer_numeric,
    basic_types.infer_categorical,
]
"""The rules of the default method. The first rule that returns a type determines the column."""

BASIC_TYPE_RULES: list[TypeRule] = [
    basic_types.infer_row_number,
    basic_types.infer_numeric,
    basic_types.infer_categorical,
]
"""The rules of the published methods, which treat columns as their papers do."""
