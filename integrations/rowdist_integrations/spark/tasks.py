"""rowdist's public functions for Spark DataFrames."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, types
from pyspark.sql.functions import monotonically_increasing_id
from pyspark.sql.pandas.types import from_arrow_schema

from rowdist.clustering.clusters import Clusters, fit_clusters, validate_cluster_options
from rowdist.distance.fitting import ColumnNames, build_column_options, fit_metric, resolve_metric
from rowdist.distance.metric import Metric
from rowdist.error_detection.constraint_listing import build_constraint_frame
from rowdist.error_detection.error_model import (
    FINDING_SCHEMA,
    ErrorModel,
    FindingBatch,
    fit_error_model,
)
from rowdist.error_detection.identifier_formats import list_identifier_columns
from rowdist.error_detection.mistakes import Mistakes
from rowdist.outlier_detection.approximate_scoring import ApproximateScoring
from rowdist.outlier_detection.outliers import Outliers
from rowdist.outlier_detection.scoring_job import (
    RowPartition,
    ScoringJob,
    compute_exact_scores,
    validate_k,
)
from rowdist.sampling import read_batch, sample_by_content
from rowdist.streaming import BatchFunction, map_batches
from rowdist_integrations.spark.dataframes import SparkFrame
from rowdist_integrations.spark.executors import SparkEngine, open_spark_engine
from rowdist_integrations.spark.partitions import SparkPartitionedDataset
from rowdist_integrations.spark.text_validation import list_parsed_columns, validate_parsed_columns
from rowdist_sql.aggregation.engine import DuckDBEngine
from rowdist_sql.arrays import FloatArray, HashArray, IntArray
from rowdist_sql.errors import RowdistError, emit_warnings
from rowdist_sql.features.encoded_rows import EncodedBatch, EncodedRows
from rowdist_sql.schema.table import Table
from rowdist_sql.type_inference.semantic.column_options import ColumnOptions

MAX_EXACT_ROW_COUNT = 2_000_000  # exact=True collects every row on the driver


def fit(
    data: DataFrame,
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
    """Learn a metric as `rowdist.fit` does, with the counts computed on the executors.

    Parameters
    ----------
    data : pyspark.sql.DataFrame
        A DataFrame of a classic Spark session. It must not be a stream.
    method : str, default "e2dm"
        The learning method.
    columns, exclude : str or sequence of str, optional
        The columns to use (by default, all) and the columns to omit.
    categorical, numeric : str or sequence of str, optional
        Columns whose inferred type is overridden.
    ordinal : mapping of str to sequence, optional
        The ordered levels of each ordinal column.
    weights : mapping of str to float, optional
        Factors on the distances of individual columns.
    **options
        Options of `method`.

    Returns
    -------
    Metric
        The same metric as on one machine. It does not depend on Spark.

    Raises
    ------
    RowdistError
        If an argument is invalid, `data` is empty or a stream, or its categorical columns have too
        many distinct values for the driver.
    """
    frame = SparkFrame(data)
    column_options = build_column_options(columns, exclude, categorical, numeric, ordinal)
    with open_spark_engine(frame, _list_included_columns(frame, column_options)) as engine:
        return fit_metric(engine, column_options, method, weights or {}, options)


def outliers(
    data: DataFrame,
    k: int | None = None,
    *,
    metric: Metric | str | None = None,
    seed: int = 0,
    exact: bool = False,
    output: str = "score",
) -> DataFrame:
    """Score each row as `rowdist.outliers` does.

    Parameters
    ----------
    data : pyspark.sql.DataFrame
        A DataFrame of a classic Spark session. It must not be a stream.
    k : int, optional
        The number of neighbors. By default, several scales are combined.
    metric : Metric or str, optional
        A fitted Metric, or the name of a method that learns one from `data`. By default, one is
        learned as in `fit`.
    seed : int, default 0
        The random seed for sampling.
    exact : bool, default False
        Whether to search exactly even on a large table, which collects all rows on the driver.
    output : str, default "score"
        The name of the new column.

    Returns
    -------
    pyspark.sql.DataFrame
        `data` with a column of double outlier scores. Spark recomputes the column in each action.

    Raises
    ------
    RowdistError
        If an argument is invalid, `data` is empty or a stream or already has the column `output`,
        or the driver would exceed a limit in docs/spark.md.
    """
    with _open_task_engine(data, metric, output, exact=exact) as engine, ExitStack() as cleanup:
        validate_k(k, engine.count_rows())
        fitted_metric = resolve_metric(engine, metric)
        sample_indices = sample_by_content(fitted_metric, engine, seed)
        sample = read_batch(fitted_metric, engine, sample_indices).rows
        encoded = engine.map_to_rdd(fitted_metric.names, partial(_encode_partition, fitted_metric))
        partitions = SparkPartitionedDataset[RowPartition](encoded, cleanup)
        job = ScoringJob(fitted_metric, engine.row_count, partitions, sample, k, seed)
        if not (exact or job.should_search_exactly()):
            return _append_approximate_scores(engine.frame, output, ApproximateScoring(job))
        score = partial(compute_exact_scores(job)[0].score_rows, exclude_self=True)
    return _append_row_results(engine.frame, output, "double", fitted_metric, score)


def mistakes(
    data: DataFrame, metric: Metric | str | None = None, seed: int = 0, *, output: str = "mistakes"
) -> DataFrame:
    """Find erroneous cells as `rowdist.mistakes` does.

    Parameters
    ----------
    data : pyspark.sql.DataFrame
        A DataFrame of a classic Spark session. It must not be a stream.
    metric : Metric or str, optional
        A fitted Metric, or the name of a method that learns one from `data`. By default, one is
        learned as in `fit`.
    seed : int, default 0
        The random seed for sampling.
    output : str, default "mistakes"
        The name of the new column.

    Returns
    -------
    pyspark.sql.DataFrame
        `data` with a column that holds each row's findings as an array of structs, with wrong
        values before missing ones. Spark recomputes the column in each action.

    Raises
    ------
    RowdistError
        If an argument is invalid, `data` is empty or a stream or already has the column `output`,
        or the driver would exceed a limit in docs/spark.md.
    """
    with _open_task_engine(data, metric, output, with_identifiers=True) as engine:
        error_model, _, _ = fit_error_model(resolve_metric(engine, metric), engine, seed)
    return _append_findings(engine.frame, output, error_model)


def list_constraints(
    data: DataFrame, metric: Metric | str | None = None, seed: int = 0
) -> pd.DataFrame:
    """Return the rules that `mistakes` learns from `data`, as `Mistakes.list_constraints` does.

    Parameters
    ----------
    data : pyspark.sql.DataFrame
        A DataFrame of a classic Spark session. It must not be a stream.
    metric : Metric or str, optional
        As for `mistakes`.
    seed : int, default 0
        The random seed for sampling.

    Returns
    -------
    pandas.DataFrame
        One row per constraint: `check`, `columns`, `description`, `support`, `violation_count`.

    Raises
    ------
    RowdistError
        If an argument is invalid, `data` is empty or a stream, or the driver would exceed a limit
        in docs/spark.md.
    """
    with _open_task_engine(data, metric, None, with_identifiers=True) as engine:
        error_model, _, _ = fit_error_model(resolve_metric(engine, metric), engine, seed)
    return build_constraint_frame(error_model)


def cluster(
    data: DataFrame,
    k: int | None = None,
    *,
    metric: Metric | str | None = None,
    seed: int = 0,
    starts: int = 10,
    exact: bool = False,
    output: str = "cluster",
) -> DataFrame:
    """Cluster the rows as `rowdist.cluster` does.

    Parameters
    ----------
    data : pyspark.sql.DataFrame
        A DataFrame of a classic Spark session. It must not be a stream.
    k : int, optional
        The number of clusters. By default, it is chosen from the data.
    metric : Metric or str, optional
        A fitted Metric, or the name of a method that learns one from `data`. By default, one is
        learned as in `fit`.
    seed : int, default 0
        The random seed for sampling.
    starts : int, default 10
        The number of random initializations.
    exact : bool, default False
        Whether to fit on all rows instead of a sample, which collects them on the driver.
    output : str, default "cluster"
        The name of the new column.

    Returns
    -------
    pyspark.sql.DataFrame
        `data` with a column of integer cluster labels. Spark recomputes the column in each action.

    Raises
    ------
    RowdistError
        If an argument is invalid, `data` is empty or a stream or already has the column `output`,
        or the driver would exceed a limit in docs/spark.md.
    """
    validate_cluster_options(k, starts)
    with _open_task_engine(data, metric, output, exact=exact) as engine:
        clusters = fit_clusters(engine, k, metric, seed, starts, exact=exact)
    return _append_row_results(
        engine.frame, output, "int", clusters.metric, clusters.centroids.predict
    )


def apply(
    result: Outliers | Mistakes | Clusters, data: DataFrame, *, output: str | None = None
) -> DataFrame:
    """Apply a result that was fitted on one machine to each row of a DataFrame or stream.

    Parameters
    ----------
    result : Outliers, Mistakes or Clusters
        A result of `rowdist.outliers`, `mistakes` or `cluster`, or of `rowdist.load`.
    data : pyspark.sql.DataFrame
        A DataFrame or stream with the columns of the fit.
    output : str, optional
        The name of the new column. The default is "score", "mistakes" or "cluster".

    Returns
    -------
    pyspark.sql.DataFrame
        `data` with the column that `outliers`, `mistakes` or `cluster` would add. Spark recomputes
        the column in each action.

    Raises
    ------
    RowdistError
        If `result` has another type, `data` lacks a column of the fit or already has the column
        `output`, or most cells of a text column cannot be parsed as its fitted type. The last
        check runs a Spark job, and is skipped for a stream.
    """
    if not isinstance(result, Outliers | Mistakes | Clusters):
        raise RowdistError(
            f"Cannot apply a {type(result).__name__}. "
            "Pass a result of rowdist.outliers, mistakes or cluster, and then the DataFrame."
        )
    frame = SparkFrame(data)
    parsed_names = list_parsed_columns(frame, result.metric)
    if parsed_names and not data.isStreaming:
        with open_spark_engine(frame, parsed_names) as engine:
            validate_parsed_columns(engine, result.metric)
    if isinstance(result, Outliers):
        return _append_row_results(
            frame, output or "score", "double", result.metric, result.outlier_model.score_rows
        )
    if isinstance(result, Mistakes):
        return _append_findings(frame, output or "mistakes", result.error_model)
    return _append_row_results(
        frame, output or "cluster", "int", result.metric, result.centroids.predict
    )


def _append_row_results(
    frame: SparkFrame, output: str, result_type: str, metric: Metric, function: BatchFunction
) -> DataFrame:
    """Append a column with the result of `function` on the encoded rows."""
    names = frame.get_metric_columns(metric)
    compute_column = partial(_compute_row_results, metric, function)
    return frame.append_column(output, result_type, names, compute_column)


def _compute_row_results(metric: Metric, function: BatchFunction, table: Table) -> pa.Array:
    return pa.array(map_batches(metric, table, function))


def _encode_partition(metric: Metric, table: Table) -> RowPartition:
    """Encode a batch. Its row indices are all 0, because scores are joined to rows by hash."""
    rows = metric.encoder.encode_rows(table)
    return RowPartition(rows, np.zeros(len(rows), np.int64))


def _append_approximate_scores(
    frame: SparkFrame, output: str, scoring: ApproximateScoring
) -> DataFrame:
    """Append the approximate scores, joined to the rows by the hash of their cells."""
    emit_warnings([scoring.note])
    metric, estimator = scoring.job.metric, scoring.estimator
    scores = scoring.voronoi_index.measured_shards.map_partitions(
        lambda shard: (shard.hashes, estimator.score_shard(shard))
    )
    assert isinstance(scores, SparkPartitionedDataset)
    # Spark unpersists the RDD when the returned DataFrame is garbage collected.
    scores.rdd.persist(StorageLevel.DISK_ONLY).count()
    pairs, schema = scores.rdd.flatMap(_iter_distinct_scores), "hash long, score double"
    scores_by_hash = frame.data.sparkSession.createDataFrame(pairs, schema, verifySchema=False)
    hashed = _append_row_results(frame, output, "long", metric, partial(_hash_rows, metric))
    positional_names = frame.data.columns
    numbered = hashed.toDF(*positional_names, "hash").withColumn(
        "id", monotonically_increasing_id()
    )
    sorted_rows = numbered.join(scores_by_hash, "hash", "left").sort("id")
    return sorted_rows.select(*positional_names, "score").toDF(*frame.column_names, output)


def _hash_rows(metric: Metric, rows: EncodedRows) -> IntArray:
    return rows.hash_rows(metric.encoder.features).view(np.int64)


def _iter_distinct_scores(shard: tuple[HashArray, FloatArray]) -> Iterator[tuple[int, float]]:
    """Return a (hash, score) pair for each distinct row hash."""
    hashes, scores = shard
    distinct_hashes, first_indices = np.unique(hashes.view(np.int64), return_index=True)
    return zip(distinct_hashes.tolist(), scores[first_indices].tolist(), strict=True)


def _append_findings(frame: SparkFrame, output: str, error_model: ErrorModel) -> DataFrame:
    result_type = types.ArrayType(from_arrow_schema(FINDING_SCHEMA)).simpleString()
    metric = error_model.metric
    names = frame.get_metric_columns(metric) + list_identifier_columns(metric, frame.schema_table)
    return frame.append_column(
        output, result_type, names, partial(_find_errors_by_row, error_model)
    )


def _find_errors_by_row(error_model: ErrorModel, table: Table) -> pa.Array:
    """Return a list array with the findings of each row of `table`."""
    batch = EncodedBatch.concatenate_batches(
        error_model.metric.encoder.scan_batches(DuckDBEngine(table), include_raw_text=True)
    )
    finding_batch = FindingBatch.concatenate_batches(
        [error_model.find_format_violations(table), error_model.find_errors(batch)]
    )
    row_indices, findings = finding_batch.sort_by_priority().sort_by_row()
    offsets = np.searchsorted(row_indices, np.arange(len(batch.rows) + 1)).astype(np.int32)
    columns = [column.combine_chunks() for column in findings.columns]
    return pa.ListArray.from_arrays(
        offsets, pa.StructArray.from_arrays(columns, findings.column_names)
    )


@contextmanager
def _open_task_engine(
    data: DataFrame,
    metric: Metric | str | None,
    output: str | None,
    *,
    exact: bool = False,
    with_identifiers: bool = False,
) -> Iterator[SparkEngine]:
    """Validate a task's arguments, and yield an engine over the columns that it reads."""
    frame = SparkFrame(data)
    if output is not None:
        frame.validate_output_name(output)  # fail before any Spark job runs
    if isinstance(metric, Metric):
        names = frame.get_metric_columns(metric)
        if with_identifiers:
            names = names + list_identifier_columns(metric, frame.schema_table)
    else:
        names = _list_included_columns(frame, ColumnOptions())
    with open_spark_engine(frame, names) as engine:
        if exact and engine.row_count > MAX_EXACT_ROW_COUNT:
            raise RowdistError(
                f"exact=True would collect {engine.row_count:,} rows, more than the limit of "
                f"{MAX_EXACT_ROW_COUNT:,}. Leave it out, or run rowdist on one machine."
            )
        if isinstance(metric, Metric):
            validate_parsed_columns(engine, metric)
        yield engine


def _list_included_columns(frame: SparkFrame, column_options: ColumnOptions) -> list[str]:
    excluded_names = column_options.find_excluded_columns(frame.schema_table)
    return [name for name in frame.column_names if name not in excluded_names]
