"""Rules that need little beyond the storage type: row numbers, flags, numbers and categories."""

import re

import numpy as np

from rowdist_sql.features import CategoricalFeature, NumericFeature, OrdinalFeature
from rowdist_sql.features.base import MIN_IDENTIFIER_ROW_COUNT
from rowdist_sql.features.columns import FeatureTransform
from rowdist_sql.type_inference.semantic.base import IDENTIFIER_TYPE, InferenceContext, InferredType

ID_NAME_PATTERN = re.compile(r"(?i:(^|[_\s.-])id$)|[a-z](Id|ID)$")
MAX_DELETED_FRACTION = 0.25  # deleted rows per remaining row, in a sequence of row numbers
MIN_BINARY_ROW_COUNT = 10  # fewer rows may have only two values by chance


def infer_row_number(name: str, context: InferenceContext) -> InferredType | None:
    """Match unique integers that count from 0 or 1, with gaps for a few deleted rows."""
    field = context.fields[name]
    value_range = context.ranges.get(name)
    row_count = context.statistics.row_count
    is_row_number = (
        value_range
        and name not in context.options.named_columns
        and value_range.present_count == row_count >= MIN_IDENTIFIER_ROW_COUNT
        and field.type == "number"
        and value_range.is_integer
        and value_range.minimum in (0, 1)
        and row_count - 1 <= (value_range.maximum or 0) <= (1 + MAX_DELETED_FRACTION) * row_count
        and context.statistics.count_distinct(name, field) == row_count
    )
    return IDENTIFIER_TYPE if is_row_number else None


def infer_declared_numeric(name: str, context: InferenceContext) -> InferredType | None:
    """Treat a column in `numeric=` as a plain number, even if it is a date, a code or skewed."""
    return infer_numeric(name, context) if name in context.options.numeric else None


def infer_binary(name: str, context: InferenceContext) -> InferredType | None:
    """Treat two distinct numbers as categories, so that 0 and 1 behave like "no" and "yes"."""
    value_range = context.ranges.get(name)
    if (
        not value_range
        or value_range.present_count < MIN_BINARY_ROW_COUNT
        or context.fields[name].type != "number"
    ):
        return None
    bounds = np.array([value_range.minimum, value_range.maximum])
    is_binary = np.isin(context.get_sorted_finite(name), bounds).all()
    return infer_categorical(name, context) if is_binary else None


def infer_numeric(name: str, context: InferenceContext) -> InferredType | None:
    """Match any quantitative column, except a constant or integers that are named as an ID."""
    value_range = context.ranges.get(name)
    if not value_range or value_range.finite_minimum is None:
        return None
    if value_range.minimum == value_range.maximum:
        return None  # a constant has no scale; as a category, any other value is a mismatch
    is_id = value_range.is_integer and ID_NAME_PATTERN.search(name)
    if is_id and name not in context.options.numeric:
        return None
    return InferredType([(NumericFeature, FeatureTransform())])


def infer_categorical(name: str, context: InferenceContext) -> InferredType:
    """Match every column. It is ordinal if its categories have a declared order."""
    feature_class = OrdinalFeature if context.fields[name].category_order else CategoricalFeature
    return InferredType([(feature_class, FeatureTransform())])
