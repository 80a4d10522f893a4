"""Fitting a Metric: profile the columns, count co-occurrences, then run a learner."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rowdist import progress
from rowdist.distance.components import DistanceComponent, LookupDistance, compute_cell_distances
from rowdist.distance.learners import METHODS
from rowdist.distance.learners.base import Learner
from rowdist.distance.metric import Metric
from rowdist_sql.aggregation.column_order import count_in_canonical_order
from rowdist_sql.aggregation.engine import Engine, open_engine
from rowdist_sql.errors import (
    RowdistError,
    build_unknown_name_error,
    emit_warnings,
    validate_number,
)
from rowdist_sql.features import Feature, NumericFeature, OrdinalFeature
from rowdist_sql.features.encoding import TableEncoder
from rowdist_sql.readers.sources import Data
from rowdist_sql.schema.table import to_column_names
from rowdist_sql.type_inference.semantic.column_options import ColumnOptions
from rowdist_sql.type_inference.semantic.profiling import (
    build_table_profile,
    select_candidate_columns,
)

ColumnNames = str | Sequence[str]

MAX_COLUMN_WEIGHT = 1_000_000


def fit(
    data: Data,
    method: str = "e2dm",
    *,
    columns: ColumnNames | None = None,
    exclude: ColumnNames = (),
    categorical: ColumnNames = (),
    numeric: ColumnNames = (),
    ordinal: Mapping[str, Sequence[object]] | None = None,
    weights: Mapping[str, float] | None = None,
    **options: Any,
) -> Metric:
    """Learn a distance between rows from the co-occurrence counts of a table's values.

    Parameters
    ----------
    data : DataFrame, path or Table
        The training rows: any source that `rowdist.table` accepts, or its result.
    method : str, default "e2dm"
        The learner: "e2dm", "e2dm-paper", "condist", "dilca", "gower", "eskin", "of" or "iof".
    columns : str or sequence of str, optional
        The only columns to use. By default all are used except unsuitable ones such as
        identifiers, which `Metric.left_out` lists.
    exclude : str or sequence of str, optional
        Columns to ignore.
    categorical, numeric : str or sequence of str, optional
        Columns to treat as categorical or as numeric, whatever their inferred type.
    ordinal : mapping of str to sequence, optional
        Columns to treat as ordinal, each with its values in ascending order.
    weights : mapping of str to float, optional
        A factor from 0 to 1,000,000 for each named column's distances. The default is 1.
    **options
        The method's options. "e2dm" takes `max_iter` and `transport`; "e2dm-paper" takes `bins`,
        `binning`, `beta`, `decay`, `tolerance` and `max_iter`; "condist" takes `threshold`.

    Returns
    -------
    Metric
        The fitted distance.

    Raises
    ------
    RowdistError
        If `data` cannot be read or has no rows or usable columns; if a method, option or column
        name is unknown; if an option or weight is out of range; or if every weight is 0.

    Warns
    -----
    RowdistWarning
        Once for each entry of `Metric.notes`.
    """
    column_options = build_column_options(columns, exclude, categorical, numeric, ordinal)
    with open_engine(data) as engine:
        return fit_metric(engine, column_options, method, weights or {}, options)


def build_column_options(
    columns: ColumnNames | None = None,
    exclude: ColumnNames = (),
    categorical: ColumnNames = (),
    numeric: ColumnNames = (),
    ordinal: Mapping[str, Sequence[object]] | None = None,
) -> ColumnOptions:
    """Validate and normalize the column arguments of `fit`."""
    if not isinstance(ordinal, Mapping | None):
        raise RowdistError('ordinal must give each column its order, as in {"size": ["S", "M"]}.')
    value_orders = {str(name): order for name, order in (ordinal or {}).items()}
    return ColumnOptions(
        None if columns is None else to_column_names(columns),
        to_column_names(exclude),
        to_column_names(categorical),
        to_column_names(numeric),
        value_orders,
    )


def fit_metric(
    engine: Engine,
    column_options: ColumnOptions,
    method: str,
    weights: Mapping[str, float],
    options: dict[str, Any],
) -> Metric:
    """Fit a metric on the rows of an open engine. See `fit` for the other parameters."""
    learner = _create_learner(method, options)
    weights = {str(name): weight for name, weight in weights.items()}
    for name, weight in weights.items():
        engine.table.get_field(name)  # raises if there is no such column
        validate_number(f"The weight of {name!r}", weight, 0, MAX_COLUMN_WEIGHT)

    progress.report_progress("Reading the columns")
    profile = build_table_profile(
        engine, column_options, infer_semantic_types=learner.uses_semantic_types
    )
    if unused_names := weights.keys() & profile.left_out.keys():
        raise RowdistError(
            f"Column {min(unused_names)!r} has a weight but is left out. "
            "Name it in categorical= or numeric=, or remove its weight."
        )
    if not any(weights.get(column.name, 1) for column in profile.columns):
        raise RowdistError("Every column has weight 0. Give at least one a positive weight.")
    features = [
        replace(feature, bin_edges=learner.compute_bin_edges(feature, profile.features))
        if isinstance(feature, NumericFeature)
        else feature
        for feature in profile.features
    ]

    # Learning in canonical order makes the result bitwise independent of column order and names.
    progress.report_progress("Counting")
    counts = count_in_canonical_order(engine, features, profile.fields)
    progress.report_progress("Learning")
    learned = learner.learn_distances(counts)

    # Restore the table's column order, and apply the user's weights.
    keys = [(feature.name, feature.transform) for feature in counts.features]
    index_by_key = {key: i for i, key in enumerate(keys)}
    order = [index_by_key[feature.name, feature.transform] for feature in features]
    pair_order = np.ix_(order, order)
    features = [counts.features[i] for i in order]
    user_factors = np.array([weights.get(feature.name, 1.0) for feature in features])
    components = [
        _convert_ordinal_to_lookup(feature, learned.components[i]).scale_distances(factor)
        for feature, i, factor in zip(features, order, user_factors, strict=True)
    ]
    redundancy = np.eye(len(order)) if learned.redundancy is None else learned.redundancy
    predictiveness = (
        counts.association if learned.predictiveness is None else learned.predictiveness
    )
    metric = Metric(
        method=method,
        options=dict(vars(learner)),
        row_count=engine.row_count,
        encoder=TableEncoder(profile.columns, features, profile.notes),
        components=components,
        feature_weights=learned.weights[order] * user_factors,
        user_weights=weights,
        association=counts.association[pair_order],
        redundancy=redundancy[pair_order],
        predictiveness=predictiveness[pair_order],
        context_weights=learned.context_weights[pair_order],
        detail_arrays={
            name: array[pair_order] if array.ndim == 2 else array
            for name, array in learned.details.items()
        },
        left_out=profile.left_out,
        notes=profile.notes + learned.notes,
        provenance=copy.copy(engine.table.provenance),  # a copy holds no connection
    )
    emit_warnings(metric.notes)
    return metric


def count_training_rows(engine: Engine, metric: Metric | str | None) -> int:
    """Count the rows. That reads the source, so first reject a table too wide to fit."""
    if not isinstance(metric, Metric):
        select_candidate_columns(engine.table, ColumnOptions())
    return engine.count_rows()


def resolve_metric(engine: Engine, metric: Metric | str | None) -> Metric:
    """Return `metric` if it is fitted; otherwise fit the method that it names, or the default."""
    if isinstance(metric, Metric):
        engine.prepare_columns(metric.names)
        return metric
    if metric is not None and not isinstance(metric, str):
        raise RowdistError(
            f"metric must be a fitted Metric or a method's name, not a {type(metric).__name__}."
        )
    return fit_metric(engine, ColumnOptions(), metric or "e2dm", {}, {})


def _create_learner(method: str, options: dict[str, Any]) -> Learner:
    if method not in METHODS:
        raise build_unknown_name_error("method", method, METHODS)
    default_options = vars(METHODS[method]())
    for name in options.keys() - default_options.keys():
        raise build_unknown_name_error("option", name, default_options, f"method {method!r}")
    return METHODS[method](**options)


def _convert_ordinal_to_lookup(feature: Feature, component: DistanceComponent) -> DistanceComponent:
    """Tabulate an ordinal feature's distance, which is learned over its ranks, by value."""
    if not isinstance(feature, OrdinalFeature):
        return component
    ranks = np.array(
        [np.nan if value is None else rank for rank, value in enumerate(feature.values)], float
    )
    distances = compute_cell_distances(feature, component, ranks[:, None], ranks)
    return LookupDistance(distances, distances.max(), 0)
