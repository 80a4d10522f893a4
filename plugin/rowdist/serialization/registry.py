"""The record types of the current saved format. docs/format.md gives each key's meaning.

Every type name and key of a saved file is written out here. After moving or renaming a class,
change its `class_path`. After renaming an attribute, add it to `renamed_attributes`. Neither
changes the format. To change a key or its meaning, raise FORMAT_VERSION and add a migration.
"""

from collections.abc import Mapping
from typing import NamedTuple

FORMAT_VERSION = 3


class RecordType(NamedTuple):
    """The class that a type of record is loaded as, and the record's keys."""

    class_path: str
    """`module:ClassName`. It is a string because those modules import this package to save."""
    keys: str
    """Separated by spaces, as for `collections.namedtuple`."""
    renamed_attributes: Mapping[str, str] = {}
    """Key to attribute name, for the keys whose attribute has a different name."""

    @property
    def attributes(self) -> dict[str, str]:
        """Key to attribute name, which is also the name of the constructor's parameter."""
        return {key: self.renamed_attributes.get(key, key) for key in self.keys.split()}


# The keys of base classes.
_FEATURE_KEYS = "name transform type row_count missing_count column_rank"
_LOOKUP_KEYS = "table mismatch_distance infrequent_distance rare_distances"

RECORD_TYPES = {
    # Metric and encoding
    "metric": RecordType(
        "rowdist.distance.metric:Metric",
        "method options row_count encoder components feature_weights user_weights association "
        "redundancy predictiveness context_weights detail_arrays left_out notes",
    ),
    "table_encoder": RecordType(
        "rowdist_sql.features.encoding:TableEncoder", "columns features reported_notes"
    ),
    "column": RecordType(
        "rowdist_sql.features.columns:Column",
        "name type parse_format sentinels description option is_stored_as_text has_non_iso_dates",
    ),
    "parse_format": RecordType("rowdist_sql.schema.fields:ParseFormat", "convention unit max_year"),
    "encoded_rows": RecordType("rowdist_sql.features.encoded_rows:EncodedRows", "cells unseen"),
    # Features
    "numeric_feature": RecordType(
        "rowdist_sql.features.numeric:NumericFeature", f"{_FEATURE_KEYS} quantiles bin_edges"
    ),
    "skewed_feature": RecordType(
        "rowdist_sql.features.numeric:SkewedFeature", f"{_FEATURE_KEYS} quantiles bin_edges"
    ),
    "timeline_feature": RecordType(
        "rowdist_sql.features.numeric:TimelineFeature", f"{_FEATURE_KEYS} quantiles bin_edges"
    ),
    "time_of_day_feature": RecordType(
        "rowdist_sql.features.numeric:TimeOfDayFeature", f"{_FEATURE_KEYS} quantiles bin_edges"
    ),
    "categorical_feature": RecordType(
        "rowdist_sql.features.categorical:CategoricalFeature",
        f"{_FEATURE_KEYS} values counts frequent_count",
    ),
    "text_feature": RecordType(
        "rowdist_sql.features.categorical:TextFeature",
        f"{_FEATURE_KEYS} values counts frequent_count",
    ),
    "ordinal_feature": RecordType(
        "rowdist_sql.features.categorical:OrdinalFeature",
        f"{_FEATURE_KEYS} values counts frequent_count quantiles bin_edges",
    ),
    # Feature transforms
    "feature_transform": RecordType("rowdist_sql.features.columns:FeatureTransform", ""),
    "timeline_transform": RecordType(
        "rowdist_sql.type_inference.semantic.dates:TimelineTransform", "units_per_year"
    ),
    "upper_clip_transform": RecordType(
        "rowdist_sql.type_inference.semantic.serials:UpperClipTransform", "maximum"
    ),
    "weekday_transform": RecordType(
        "rowdist_sql.type_inference.semantic.calendar_features:WeekdayTransform",
        "time_zone units_per_year",
    ),
    "time_of_day_transform": RecordType(
        "rowdist_sql.type_inference.semantic.calendar_features:TimeOfDayTransform",
        "time_zone units_per_year",
    ),
    "date_difference_transform": RecordType(
        "rowdist_sql.type_inference.semantic.dates:DateDifferenceTransform", "reference_column"
    ),
    "hour_transform": RecordType(
        "rowdist_sql.type_inference.semantic.time_of_day:HourTransform", ""
    ),
    "hour_minute_transform": RecordType(
        "rowdist_sql.type_inference.semantic.time_of_day:HourMinuteTransform", ""
    ),
    "sentinel_transform": RecordType(
        "rowdist_sql.type_inference.semantic.sentinels:SentinelTransform", ""
    ),
    "malformed_transform": RecordType(
        "rowdist_sql.type_inference.semantic.codes:MalformedTransform", "lower_bound upper_bound"
    ),
    # Distance components
    "lookup_distance": RecordType(
        "rowdist.distance.components:LookupDistance",
        "table mismatch_distance infrequent_distance rare_distances",
    ),
    "typo_tolerant_distance": RecordType(
        "rowdist.distance.typo_tolerance:TypoTolerantDistance",
        f"{_LOOKUP_KEYS} canonical_values canonical_indices typo_distance",
    ),
    "text_distance": RecordType(
        "rowdist.distance.text_distance:TextDistance",
        f"{_LOOKUP_KEYS} ngram_idf hash_count max_signature_distance empty_distance "
        "inequality_distance",
    ),
    "numeric_distance": RecordType(
        "rowdist.distance.components:NumericDistance",
        "knots knot_coordinates extrapolation_slope missing_distance log_threshold scale_factor "
        "unparseable_offset",
    ),
    "circular_distance": RecordType(
        "rowdist.distance.components:CircularDistance",
        "period center slope missing_distance scale_factor unparseable_offset coordinate_count",
    ),
    "binned_slope_distance": RecordType(
        "rowdist.distance.components:BinnedSlopeDistance", "base_distance edges slopes"
    ),
    # Outlier detection
    "outliers": RecordType(
        "rowdist.outlier_detection.outliers:Outliers",
        "keys notes drift_baseline outlier_model scores threshold rows stored_row_indices",
    ),
    "outlier_model": RecordType(
        "rowdist.outlier_detection.outlier_model:OutlierModel",
        "reference ensemble inconsistency_model",
    ),
    "reference_set": RecordType(
        "rowdist.outlier_detection.reference_set:ReferenceSet", "metric shards landmarks k"
    ),
    "shard": RecordType(
        "rowdist.outlier_detection.reference_set:Shard", "shard_id rows row_indices"
    ),
    "ensemble": RecordType(
        "rowdist.outlier_detection.outlier_model:Ensemble", "scorer_set center spread log_threshold"
    ),
    "scorer_set": RecordType(
        "rowdist.outlier_detection.outlier_model:ScorerSet",
        "scorers knn_distances typical_knn_distance",
    ),
    "local_density_scorer": RecordType(
        "rowdist.outlier_detection.scorers.distance_based:LocalDensityScorer",
        "weight min_spread knn_smoothing distance_smoothing",
    ),
    "knn_distance_scorer": RecordType(
        "rowdist.outlier_detection.scorers.distance_based:KnnDistanceScorer", "weight min_spread"
    ),
    "landmark_distance_scorer": RecordType(
        "rowdist.outlier_detection.scorers.distance_based:LandmarkDistanceScorer",
        "weight min_spread landmark_divisor trimmed_fraction",
    ),
    "inconsistency_model": RecordType(
        "rowdist.outlier_detection.inconsistency:InconsistencyModel",
        "constraint_set baseline_evidence weight exponent",
    ),
    # Error detection
    "mistakes": RecordType(
        "rowdist.error_detection.mistakes:Mistakes",
        "keys notes drift_baseline error_model total row_indices findings",
    ),
    "error_model": RecordType(
        "rowdist.error_detection.error_model:ErrorModel",
        "metric constraint_set prior_log_odds formatters identifier_formats",
    ),
    "value_formatter": RecordType(
        "rowdist.error_detection.value_formatter:ValueFormatter",
        "text_by_value datetime_tokens prefix thousands_separator decimal_separator "
        "min_decimal_count suffix time_zone negative",
    ),
    "identifier_pattern_constraint": RecordType(
        "rowdist.error_detection.identifier_formats:IdentifierPatternConstraint",
        "column_name support violation_count text_format",
    ),
    "identifier_presence_constraint": RecordType(
        "rowdist.error_detection.identifier_formats:IdentifierPresenceConstraint",
        "column_name support violation_count",
    ),
    "identifier_unique_constraint": RecordType(
        "rowdist.error_detection.identifier_formats:IdentifierUniqueConstraint",
        "column_name support violation_count row_count strictness duplicate_counts",
    ),
    "constraint_set": RecordType(
        "rowdist.constraints.constraint_set:ConstraintSet",
        "distributions constraints fitted_weights",
    ),
    # Conditional distributions
    "conditional_distribution": RecordType(
        "rowdist.conditional.backoff:ConditionalDistribution", "target hierarchies"
    ),
    "backoff_hierarchy": RecordType(
        "rowdist.conditional.backoff:BackoffHierarchy",
        "predictors pseudocounts weight target_code_count keys counts",
    ),
    "categorical_variable": RecordType(
        "rowdist.conditional.variables:CategoricalVariable", "feature_index values unseen_codes"
    ),
    "quantized_variable": RecordType(
        "rowdist.conditional.variables:QuantizedVariable", "quantity points"
    ),
    "binned_variable": RecordType(
        "rowdist.conditional.variables:BinnedVariable", "quantity edges is_integer"
    ),
    "presence_variable": RecordType(
        "rowdist.conditional.variables:PresenceVariable", "feature_index"
    ),
    "precision_variable": RecordType(
        "rowdist.conditional.variables:PrecisionVariable", "feature_index decimal_count"
    ),
    "quantity": RecordType("rowdist.conditional.quantities:Quantity", "feature_index"),
    "non_modal_quantity": RecordType(
        "rowdist.conditional.quantities:NonModalQuantity", "feature_index mode"
    ),
    "formula": RecordType(
        "rowdist.conditional.quantities:Formula",
        "feature_index is_product positive_term_indices negative_term_indices unit_seconds "
        "decimal_count is_integer",
    ),
    # Error detectors
    "conditional_constraint": RecordType(
        "rowdist.constraints.conditional:ConditionalConstraint",
        "support violation_count distribution_index",
    ),
    "number_range_constraint": RecordType(
        "rowdist.constraints.ranges:NumberRangeConstraint",
        "support violation_count distribution_index scaler decimal_count gaps "
        "has_negative_convention",
    ),
    "column_gap_constraint": RecordType(
        "rowdist.constraints.column_gaps:ColumnGapConstraint",
        "support violation_count distribution_index gaps decimal_count upper_limit",
    ),
    "gap": RecordType(
        "rowdist.constraints.gaps:Gap", "side edge linear_threshold decay_length outer_count factor"
    ),
    "timeline_range_constraint": RecordType(
        "rowdist.constraints.ranges:TimelineRangeConstraint",
        "support violation_count distribution_index scaler decimal_count",
    ),
    "equation": RecordType(
        "rowdist.conditional.relations:Equation",
        "feature_index is_product positive_term_indices negative_term_indices factor tolerance",
    ),
    "inequality": RecordType(
        "rowdist.conditional.relations:Inequality",
        "feature_index lower_index",
    ),
    "formula_constraint": RecordType(
        "rowdist.constraints.formula:FormulaConstraint",
        "support violation_count distribution_index terms near_miss_fraction",
    ),
    "term_distribution": RecordType(
        "rowdist.constraints.formula:TermDistribution",
        "decimal_count frequent_values probabilities lower_bound upper_bound",
    ),
    "order_constraint": RecordType(
        "rowdist.constraints.order:OrderConstraint",
        "support violation_count distribution_index gap_distribution relative_gap_distribution "
        "max_typical_gap is_exchange_common swap_log_odds max_plausible_gap",
    ),
    "gap_distribution": RecordType(
        "rowdist.conditional.inequality_search:GapDistribution",
        "quantiles ratios",
    ),
    "sequence_constraint": RecordType(
        "rowdist.constraints.sequence:SequenceConstraint",
        "support violation_count feature_index axis_index group_index anchors step_distribution"
        " has_resets",
    ),
    "residual_constraint": RecordType(
        "rowdist.constraints.residuals:ResidualConstraint",
        "support violation_count distribution_index scaler decimal_count is_exact",
    ),
    "interval_constraint": RecordType(
        "rowdist.constraints.residuals:IntervalConstraint",
        "support violation_count distribution_index scaler decimal_count",
    ),
    "robust_scaler": RecordType(
        "rowdist.constraints.robust_scaler:RobustScaler",
        "linear_threshold min_spread is_grouped upper_limit inner_bounds level_errors "
        "typical_deviation tail_scale",
    ),
    "year_constraint": RecordType(
        "rowdist.constraints.years:YearConstraint",
        "support violation_count distribution_index min_date max_date edge_widths "
        "interval_distribution_indices interval_quantiles unrepairable_fractions "
        "repairable_fractions",
    ),
    "dependency_constraint": RecordType(
        "rowdist.constraints.dependency:DependencyConstraint",
        "support violation_count distribution_index regime_keys regime_log_ratios",
    ),
    "proximity_constraint": RecordType(
        "rowdist.constraints.proximity:ProximityConstraint",
        "support violation_count distribution_index coordinate_indices points is_sampled",
    ),
    "labeled_points": RecordType(
        "rowdist.conditional.neighborhoods:LabeledPoints", "coordinates codes row_counts"
    ),
    "default_value_constraint": RecordType(
        "rowdist.constraints.default_value:DefaultValueConstraint",
        "support violation_count distribution_index hierarchy_index default_codes distinct_counts "
        "unanimous_group_count mixed_group_count",
    ),
    "origin_constraint": RecordType(
        "rowdist.constraints.origin:OriginConstraint",
        "support violation_count feature_indices row_count has_lone_zeros",
    ),
    "missing_value_constraint": RecordType(
        "rowdist.constraints.missing:MissingValueConstraint",
        "support violation_count distribution_index presence_distribution_index",
    ),
    "type_constraint": RecordType(
        "rowdist.constraints.cell_type:TypeConstraint",
        "support violation_count distribution_index marker_counts",
    ),
    "sentinel_constraint": RecordType(
        "rowdist.constraints.sentinel:SentinelConstraint",
        "support violation_count distribution_index convention",
    ),
    "precision_constraint": RecordType(
        "rowdist.constraints.precision:PrecisionConstraint",
        "support violation_count distribution_index convention",
    ),
    "unique_constraint": RecordType(
        "rowdist.constraints.unique:UniqueConstraint",
        "support violation_count distribution_index strictness",
    ),
    "domain_constraint": RecordType(
        "rowdist.constraints.domain:DomainConstraint",
        "support violation_count distribution_index typical_count gap_counts "
        "gap_significances source_features",
    ),
    "spelling_constraint": RecordType(
        "rowdist.constraints.spelling:SpellingConstraint",
        "support violation_count distribution_index text_feature_index variant_codes "
        "variant_signals canonical_codes text_format",
    ),
    "text_placeholder_constraint": RecordType(
        "rowdist.constraints.text_placeholder:TextPlaceholderConstraint",
        "support violation_count distribution_index text_feature_index placeholder_codes "
        "is_open has_short_codes",
    ),
    "pattern_constraint": RecordType(
        "rowdist.constraints.pattern:PatternConstraint",
        "support violation_count feature_index text_format violating_cells violating_counts",
    ),
    "text_format": RecordType(
        "rowdist.constraints.text_format:TextFormat",
        "rules row_count conventions",
    ),
    "text_rule": RecordType(
        "rowdist.constraints.text_format:TextRule",
        "type arguments match_count row_strictness value_strictness",
    ),
    # Drift
    "drift_baseline": RecordType(
        "rowdist.validation.drift:DriftBaseline", "row_count monitored_features"
    ),
    "monitored_feature": RecordType(
        "rowdist.validation.drift:MonitoredFeature",
        "feature_index bin_values bin_fractions window_distances",
    ),
    # Clustering
    "clusters": RecordType(
        "rowdist.clustering.clusters:Clusters",
        "keys notes drift_baseline centroids labels statistics medoid_keys",
    ),
    "centroids": RecordType(
        "rowdist.clustering.centroids:Centroids",
        "grid costs is_distance_only silhouettes stabilities has_clear_clusters",
    ),
    "cluster_statistics": RecordType(
        "rowdist.clustering.statistics:ClusterStatistics",
        "bin_counts quartiles median_split_fractions medoids",
    ),
    "feature_grid": RecordType(
        "rowdist.clustering.grid:FeatureGrid", "metric points feature_weights"
    ),
}
