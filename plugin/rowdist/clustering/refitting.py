"""Support for `cluster(like=)`: refitting the previous metric, and reporting changed clusters."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rowdist.clustering.model_selection import compute_jaccard_matrix
from rowdist.distance.fitting import build_column_options, fit_metric
from rowdist.distance.learners import METHODS
from rowdist.distance.metric import Metric
from rowdist.formatting.values import format_percent
from rowdist.kernels.clustering import LabelArray
from rowdist_sql.aggregation.engine import Engine
from rowdist_sql.features import CategoricalFeature, Feature, NumericFeature, OrdinalFeature
from rowdist_sql.type_inference.semantic.column_options import ColumnOptions
from rowdist_sql.type_inference.semantic.profiling import build_table_profile

MIN_UNCHANGED_OVERLAP = 0.5  # a cluster with a lower Jaccard index is reported as changed


def fit_metric_like(previous: Metric, engine: Engine, method: str | None = None) -> Metric:
    """Fit the columns of `previous` with its column options, weights, method and method options.

    A different `method` gets its default options.
    """
    column_options = _restore_column_options(previous, engine)
    if any(column.option is None for column in previous.encoder.columns):
        column_options = _infer_numeric_option(previous, engine, column_options)
    method = method or previous.method
    method_options = previous.options if method == previous.method else {}
    return fit_metric(engine, column_options, method, previous.user_weights, method_options)


def _restore_column_options(previous: Metric, engine: Engine) -> ColumnOptions:
    """Return the recorded options. Columns that were detected as categories stay categories."""
    options = {column.name: column.option for column in previous.encoder.columns}
    categorical, ordinal = [], {}
    for feature in _list_single_features(previous.encoder.features):
        option = options[feature.name]
        if type(feature) is CategoricalFeature:
            if option != "numeric" and (len(feature.values) > 1 or option == "categorical"):
                categorical.append(feature.name)
        elif type(feature) is OrdinalFeature and (
            option == "ordinal" or not engine.table.get_field(feature.name).category_order
        ):
            codes = [code for code, value in enumerate(feature.values) if value is not None]
            ordinal[feature.name] = [feature.decode_cell(code) for code in codes]
    has_explicit_columns = any(option in ("columns", None) for option in options.values())
    return build_column_options(
        columns=previous.names if has_explicit_columns else None,
        exclude=[name for name in engine.table.fields if name not in (*options, *engine.table.key)],
        categorical=categorical,
        numeric=[name for name, option in options.items() if option == "numeric"],
        ordinal=ordinal,
    )


def _infer_numeric_option(
    previous: Metric, engine: Engine, column_options: ColumnOptions
) -> ColumnOptions:
    """Declare as numeric each column that was plainly numeric and would not be detected as such.

    Files saved before format 3 do not record the options.
    """

    def get_numeric_names(features: Sequence[Feature]) -> set[str]:
        single_features = _list_single_features(features)
        return {feature.name for feature in single_features if type(feature) is NumericFeature}

    profile = build_table_profile(
        engine, column_options, infer_semantic_types=METHODS[previous.method].uses_semantic_types
    )
    undetected = get_numeric_names(previous.encoder.features) - get_numeric_names(profile.features)
    return replace(column_options, numeric=sorted(undetected))


def _list_single_features(features: Sequence[Feature]) -> list[Feature]:
    """Return the features of the columns that have only one."""
    feature_counts = Counter(feature.name for feature in features)
    return [feature for feature in features if feature_counts[feature.name] == 1]


def describe_cluster_changes(previous_labels: LabelArray, labels: LabelArray, k: int) -> list[str]:
    """Return a note for each cluster that is now empty, or whose rows have largely changed."""
    notes = []
    for label, overlap in enumerate(compute_jaccard_matrix(previous_labels, labels, k).diagonal()):
        if label not in labels:
            notes.append(f"Cluster {label} has no rows now.")
        elif overlap < MIN_UNCHANGED_OVERLAP:
            notes.append(
                f"Cluster {label} has changed: of the rows that either fit puts in it, "
                f"both put {format_percent(overlap)} there."
            )
    return notes
