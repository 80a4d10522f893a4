"""Table profiling: which columns a fit uses, their semantic types, and their distributions."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist_sql.aggregation.engine import Engine
from rowdist_sql.aggregation.statistics import (
    MAX_QUANTILE_COUNT,
    ColumnStatistics,
    NumericRange,
    select_order_statistics,
)
from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import RowdistError, format_names
from rowdist_sql.features import (
    CategoricalFeature,
    Feature,
    NumericFeature,
    OrdinalFeature,
    TextFeature,
)
from rowdist_sql.features.base import MIN_IDENTIFIER_ROW_COUNT
from rowdist_sql.features.columns import Column, ExclusionReason, FeatureTransform
from rowdist_sql.schema.fields import Field
from rowdist_sql.schema.table import Table
from rowdist_sql.type_inference.semantic import BASIC_TYPE_RULES, SEMANTIC_TYPE_RULES, free_text
from rowdist_sql.type_inference.semantic.base import (
    FeatureSpecs,
    InferenceContext,
    InferredType,
    TypeRule,
)
from rowdist_sql.type_inference.semantic.basic_types import ID_NAME_PATTERN
from rowdist_sql.type_inference.semantic.column_options import ColumnOptions
from rowdist_sql.type_inference.semantic.dates import find_late_outliers
from rowdist_sql.type_inference.semantic.sentinels import SentinelTransform, find_sentinels
from rowdist_sql.type_inference.semantic.stored_as_text import (
    find_quantitative_text_columns,
    has_non_iso_dates,
)

MAX_COLUMN_COUNT = 500
MAX_FREQUENT_COUNT = 1024  # categories of one feature that have their own bin
MAX_FREQUENT_TEXT_COUNT = 128  # for free text, whose bins serve only clusters and contexts
MAX_TOTAL_BIN_COUNT = 8192  # over all features; the count matrix has this many rows and columns
# Limits on a nearly unique text column, since all of its texts are held in memory.
MAX_TEXT_COUNT = 500_000
MAX_CHARACTER_COUNT = 25_000_000
MAX_ABSOLUTE_QUANTILE = 1e150  # keeps the square of a quantile finite


class TableProfile(NamedTuple):
    """The result of `build_table_profile`."""

    columns: list[Column]
    features: list[Feature]
    """Grouped by column, in the order of `columns`."""
    fields: dict[str, Field]
    """The SQL of each of `columns`."""
    left_out: dict[str, str]
    """The value of the `ExclusionReason` of each unused column."""
    notes: list[str]


class _PlannedFeature(NamedTuple):
    """A feature whose distribution has not been queried yet."""

    name: str
    feature_class: type[Feature]
    transform: FeatureTransform
    field: Field

    @property
    def is_numeric(self) -> bool:
        return issubclass(self.feature_class, NumericFeature)

    @property
    def can_be_text(self) -> bool:
        is_plain = self.feature_class is CategoricalFeature and self.transform == FeatureTransform()
        return is_plain and self.field.type == "text" and not ID_NAME_PATTERN.search(self.name)

    def build_feature_arguments(self, row_count: int, missing_count: int) -> dict[str, Any]:
        return {
            "name": self.name,
            "transform": self.transform,
            "type": self.field.type,
            "row_count": row_count,
            "missing_count": missing_count,
        }


def build_table_profile(
    engine: Engine, options: ColumnOptions, *, infer_semantic_types: bool
) -> TableProfile:
    """Infer each column's type, and query the marginal distribution of each feature.

    With `infer_semantic_types`, dates, codes, sentinels, free text and numbers stored as text are
    recognized. Otherwise only the storage type and `options` determine a column's feature.
    """
    names, exclusions = select_candidate_columns(engine.table, options)
    statistics = ColumnStatistics(engine, names)
    engine.prepare_columns(names)
    table = engine.table

    fields = {name: table.fields[name] for name in names}
    parsed_fields = {}
    if infer_semantic_types:
        declared_categories = {*options.categorical, *options.ordinal}
        candidates = {name: fields[name] for name in names if name not in declared_categories}
        parsed_fields = find_quantitative_text_columns(candidates, statistics)
    fields |= parsed_fields
    fields = {name: options.apply_declared_type(name, fields[name], statistics) for name in names}
    sentinels = {}
    if infer_semantic_types:
        sentinels = _find_all_sentinels(InferenceContext(fields, options, statistics))
    fields = {name: fields[name].remove_sentinels(sentinels.get(name, ())) for name in names}

    context = InferenceContext(fields, options, statistics)
    rules = SEMANTIC_TYPE_RULES if infer_semantic_types else BASIC_TYPE_RULES
    inferred_types = {name: _infer_type(name, context, rules) for name in names}
    plan = [
        _PlannedFeature(
            name, feature_class, transform, transform.derive_field(fields[name], fields)
        )
        for name, inferred_type in inferred_types.items()
        for feature_class, transform in inferred_type.features
    ]
    features, unique_columns = _build_features(
        plan, statistics, options, infer_free_text=infer_semantic_types
    )

    columns = []
    primary_features = {feature.name: feature for feature in reversed(features)}
    for name, inferred_type in inferred_types.items():
        if name not in primary_features:
            exclusions[name] = unique_columns.get(name, ExclusionReason.IDENTIFIER)
            continue
        is_stored_as_text = name in parsed_fields
        descriptions = ["stored as text" if is_stored_as_text else "", inferred_type.description]
        column = Column(
            name=name,
            type=None if primary_features[name].values == (None,) else fields[name].type,
            parse_format=fields[name].parse_format,
            sentinels=tuple(sentinels.get(name, ())),
            description=", ".join(filter(None, descriptions)),
            option=options.get_option(name),
            is_stored_as_text=is_stored_as_text,
            has_non_iso_dates=is_stored_as_text
            and has_non_iso_dates(name, parsed_fields[name], statistics),
        )
        columns.append(column)
    exclusions = {name: exclusions[name] for name in table.fields if name in exclusions}
    if not columns:
        reasons = "; ".join(f"{name!r}: {exclusions[name]}" for name in list(exclusions)[:8])
        raise RowdistError(f"No usable column ({reasons}). Name one as categorical to use it.")

    notes = [
        *table.notes,
        *(field.note for field in fields.values() if field.note),
        *_build_exclusion_notes(exclusions),
        *_build_letter_case_notes(features),
    ]
    used_fields = {column.name: fields[column.name] for column in columns}
    left_out = {name: reason.value for name, reason in exclusions.items()}
    return TableProfile(columns, features, used_fields, left_out, notes)


def select_candidate_columns(
    table: Table, options: ColumnOptions
) -> tuple[list[str], dict[str, ExclusionReason]]:
    """Return the columns that a fit may use, and the reason for each other one. No row is read."""
    options.validate_columns(table)
    exclusions = options.find_excluded_columns(table)
    names = [name for name in table.fields if name not in exclusions]
    if len(names) > MAX_COLUMN_COUNT:
        raise RowdistError(
            f"{len(names):,} columns are more than the limit of {MAX_COLUMN_COUNT}. Exclude some."
        )
    return names, exclusions


def _find_all_sentinels(context: InferenceContext) -> dict[str, list[float]]:
    """Return each column's values that must not affect its scale: sentinels and very late dates."""
    sentinels = {
        name: find_sentinels(name, context)
        for name in context.list_columns("number", "date", "timestamp")
    }
    for name in context.list_columns("date", "timestamp"):
        late_outliers = find_late_outliers(name, context, sentinels[name])
        sentinels[name] = sorted({*sentinels[name], *late_outliers})
    return sentinels


def _infer_type(name: str, context: InferenceContext, rules: Sequence[TypeRule]) -> InferredType:
    """Return the result of the first matching rule, plus a feature for any sentinels."""
    inferred_type = next(filter(None, (rule(name, context) for rule in rules)))
    if inferred_type.features and context.fields[name].sentinel_sql:
        features: FeatureSpecs = [
            *inferred_type.features,
            (CategoricalFeature, SentinelTransform()),
        ]
        return inferred_type._replace(features=features)
    return inferred_type


def _build_features(
    plan: list[_PlannedFeature],
    statistics: ColumnStatistics,
    options: ColumnOptions,
    *,
    infer_free_text: bool,
) -> tuple[list[Feature], dict[str, ExclusionReason]]:
    """Return the features of `plan`, and the reason for each column that proves nearly unique."""
    features: dict[tuple[str, FeatureTransform], Feature] = {}

    numeric_plan = [planned for planned in plan if planned.is_numeric]
    numeric_fields = [(planned.name, planned.field) for planned in numeric_plan]
    ranges = statistics.compute_ranges(numeric_fields)
    samples = statistics.sample_sorted_finite(numeric_fields)
    for planned, value_range, sample in zip(numeric_plan, ranges, samples, strict=True):
        feature = _build_numeric_feature(planned, value_range, sample, statistics.row_count)
        features[planned.name, planned.transform] = feature

    categorical_plan = [planned for planned in plan if not planned.is_numeric]
    named_columns = options.named_columns
    is_required = [
        planned.name in named_columns
        or planned.feature_class.is_ordered
        or planned.transform != FeatureTransform()
        for planned in categorical_plan
    ]
    all_value_counts = statistics.count_values(
        [(planned.name, planned.field) for planned in categorical_plan], is_required
    )
    bin_demands = [min(len(counts), MAX_FREQUENT_COUNT) for counts in all_value_counts if counts]
    max_frequent_count = _compute_max_min_fair_limit(bin_demands, MAX_TOTAL_BIN_COUNT)

    exclusions = {}
    for planned, value_counts in zip(categorical_plan, all_value_counts, strict=True):
        is_declared = planned.name in options.declared_columns
        may_be_text = infer_free_text and planned.can_be_text and not is_declared
        if value_counts:
            feature = _build_categorical_feature(planned, value_counts, max_frequent_count)
            if may_be_text and free_text.is_free_text(feature):
                feature = _to_text_feature(feature)
            features[planned.name, planned.transform] = feature
        elif not may_be_text:
            exclusions[planned.name] = ExclusionReason.IDENTIFIER
        elif reason := _find_unique_text_exclusion(planned, statistics):
            exclusions[planned.name] = reason
        else:
            [value_counts] = statistics.count_values([(planned.name, planned.field)], [True])
            feature = _build_categorical_feature(planned, value_counts, max_frequent_count=0)
            features[planned.name, planned.transform] = _to_text_feature(feature)

    used_plan = [planned for planned in plan if planned.name not in exclusions]
    return [features[planned.name, planned.transform] for planned in used_plan], exclusions


def _to_text_feature(feature: Feature) -> TextFeature:
    arguments = {field.name: getattr(feature, field.name) for field in dataclasses.fields(feature)}
    arguments["frequent_count"] = min(feature.frequent_count, MAX_FREQUENT_TEXT_COUNT)
    return TextFeature(**arguments)


def _find_unique_text_exclusion(
    planned: _PlannedFeature, statistics: ColumnStatistics
) -> ExclusionReason | None:
    """Return why nearly unique text is unusable, or None for natural language within the limits."""
    texts = free_text.sample_texts(statistics.engine, planned.name, planned.field)
    if not free_text.is_natural_language(texts):
        return ExclusionReason.IDENTIFIER
    character_count = statistics.row_count * sum(map(len, texts)) / len(texts)
    if statistics.row_count > MAX_TEXT_COUNT or character_count > MAX_CHARACTER_COUNT:
        return ExclusionReason.TEXT_LIMIT
    return None


def _compute_max_min_fair_limit(demands: list[int], budget: int) -> int:
    """Return the largest limit for which the sum of min(demand, limit) is within `budget`."""
    for satisfied_count, demand in enumerate(sorted(demands)):
        remaining_count = len(demands) - satisfied_count
        if demand * remaining_count > budget:
            return budget // remaining_count
        budget -= demand
    return max(demands, default=0)


def _build_numeric_feature(
    planned: _PlannedFeature, value_range: NumericRange, sorted_sample: FloatArray, row_count: int
) -> Feature:
    # The inner quantiles may come from a sample, but the extremes are those of all rows.
    inner_quantiles = select_order_statistics(sorted_sample)[1:-1]
    quantiles = np.array([value_range.finite_minimum, *inner_quantiles, value_range.finite_maximum])
    quantiles = quantiles.clip(-MAX_ABSOLUTE_QUANTILE, MAX_ABSOLUTE_QUANTILE)
    arguments = planned.build_feature_arguments(row_count, row_count - value_range.present_count)
    return planned.feature_class(**arguments, quantiles=quantiles + 0.0)  # -0.0 becomes 0.0


def _build_categorical_feature(
    planned: _PlannedFeature, value_counts: pa.Table, max_frequent_count: int
) -> Feature:
    value_counts = value_counts.sort_by([("count", "descending"), ("text", "ascending")])
    values = tuple(value_counts["text"].to_pylist())
    counts = value_counts["count"].to_numpy()
    missing_count = int(counts[values.index(None)]) if value_counts["text"].null_count else 0
    arguments = planned.build_feature_arguments(int(counts.sum()), missing_count)
    order = planned.field.category_order
    if order:
        _validate_category_order(planned.name, order, values)
    if len(order) < 2 or values == (None,):
        frequent_count = min(len(values), max_frequent_count)
        return CategoricalFeature(
            **arguments, values=values, counts=counts, frequent_count=frequent_count
        )

    count_by_value = dict(zip(values, counts, strict=True))
    values = (*order, None) if missing_count else order
    counts = np.array([count_by_value.get(value, 0) for value in values])
    cumulative_counts = np.cumsum(counts[: len(order)])
    present_count = cumulative_counts[-1]
    ranks = np.linspace(1, present_count, min(present_count, MAX_QUANTILE_COUNT)).round()
    return OrdinalFeature(
        **arguments,
        values=values,
        counts=counts,
        frequent_count=len(values),
        quantiles=np.searchsorted(cumulative_counts, ranks).astype(float),
        bin_edges=np.arange(0.5, len(order) - 1, dtype=np.float64),
    )


def _validate_category_order(
    name: str, order: tuple[str, ...], values: tuple[str | None, ...]
) -> None:
    allowed_values = {*order, None}
    if unlisted_values := [value for value in values if value not in allowed_values]:
        raise RowdistError(
            f"Column {name!r} holds {format_names(unlisted_values)}. Add that to its order."
        )
    has_duplicate_or_missing = len(allowed_values) <= len(order)
    if has_duplicate_or_missing or len(order) > MAX_FREQUENT_COUNT:
        raise RowdistError(
            f"The order of column {name!r} must list at most {MAX_FREQUENT_COUNT:,} values, "
            "each once and none missing."
        )


def _build_exclusion_notes(exclusions: Mapping[str, ExclusionReason]) -> list[str]:
    """Return a warning for each excluded column that the user may have expected to be used."""
    notes = []
    for name, reason in exclusions.items():
        if reason in (ExclusionReason.EXCLUDED, ExclusionReason.KEY):
            continue
        remedy = "among the columns" if reason is ExclusionReason.TEXT_LIMIT else "as categorical"
        notes.append(f"Column {name!r} is left out ({reason}). Name it {remedy} to use it.")
    return notes


def _build_letter_case_notes(features: list[Feature]) -> list[str]:
    """Return a warning for each feature with categories that differ only in letter case."""
    notes = []
    for feature in features:
        # Case matters little in free text, but a shorter column may really be categorical.
        if isinstance(feature, TextFeature) and feature.row_count >= MIN_IDENTIFIER_ROW_COUNT:
            continue
        texts = pa.array(feature.values, pa.large_string())
        lowercase_texts = pc.utf8_lower(texts)
        lowercase_counts = pc.value_counts(lowercase_texts)
        if len(lowercase_counts) < len(lowercase_texts):
            duplicates = lowercase_counts.filter(pc.greater(lowercase_counts.field("counts"), 1))
            variants = texts.filter(pc.equal(lowercase_texts, duplicates[0]["values"])).to_pylist()
            notes.append(
                f"Column {feature.name!r} has values that differ only in letter case, such as "
                f"{format_names(variants)}. They stay distinct."
            )
    return notes
