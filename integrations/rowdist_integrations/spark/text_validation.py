"""The check that a text column which was numeric or temporal at fit is still mostly parseable.

On one machine, parsing performs this check. A worker cannot, because the unparseable cells may be
the majority of its batch and a minority of the DataFrame.
"""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from rowdist.distance.metric import Metric
from rowdist_integrations.spark.dataframes import SparkFrame
from rowdist_integrations.spark.executors import SparkEngine
from rowdist_sql.errors import RowdistError
from rowdist_sql.features import Feature
from rowdist_sql.features.columns import Column
from rowdist_sql.features.field_resolution import resolve_fitted_fields
from rowdist_sql.schema.fields import QUANTITATIVE_TYPES
from rowdist_sql.schema.table import Table
from rowdist_sql.type_inference.parsing.column_types import is_mostly_unparseable
from rowdist_sql.type_inference.parsing.parse_statistics import format_type_plural


def list_parsed_columns(frame: SparkFrame, metric: Metric) -> list[str]:
    """Return the text columns of `frame` that `metric` parses as numbers, dates or times."""
    fields = frame.get_fields(frame.get_metric_columns(metric))
    return [
        column.name
        for column in metric.encoder.columns
        if column.type in QUANTITATIVE_TYPES and fields[column.name].type == "text"
    ]


def validate_parsed_columns(engine: SparkEngine, metric: Metric) -> None:
    """Raise RowdistError if most cells of a parsed column are unparseable, over all partitions."""
    names = list_parsed_columns(engine.frame, metric)
    if not names or not engine.row_count:
        return
    columns = [column for column in metric.encoder.columns if column.name in names]
    features = [feature for feature in metric.encoder.primary_features if feature.name in names]
    counts = engine.map_partitions(names, partial(_count_cells, columns, features))
    for i, (column, feature) in enumerate(zip(columns, features, strict=True)):
        parseable_count = sum(counts[2 * i].to_pylist())
        unparseable_count = sum(counts[2 * i + 1].to_pylist())
        present_count = parseable_count + unparseable_count
        if is_mostly_unparseable(unparseable_count, present_count):
            raise RowdistError(
                f"Column {column.name!r} should hold {format_type_plural(feature.type)}, as at "
                f"fit, but {unparseable_count:,} of its {present_count:,} cells are unparseable or "
                "in another unit. Correct or empty those cells, exclude the column, or fit it as "
                "categorical."
            )


def _count_cells(columns: Sequence[Column], features: Sequence[Feature], table: Table) -> pa.Table:
    """Return one row with the parseable and then the unparseable cell count of each column."""
    expressions = []
    for field in resolve_fitted_fields(table, columns, features).values():
        expressions.append(f"count({field.sql}) + count({field.sentinel_sql or 'NULL'})")
        expressions.append(f"count({field.unparseable_sql or 'NULL'})")
    counts = table.select_expressions(expressions)
    return counts.rename_columns([str(i) for i in range(len(expressions))])
