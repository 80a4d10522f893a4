"""Per-cluster aggregates of any source column, for `Clusters.describe(by=)`."""

import numpy as np
import pandas as pd

from rowdist.distance.metric import Metric
from rowdist.formatting.values import format_value
from rowdist.kernels.clustering import LabelArray
from rowdist_sql.features import CategoricalFeature
from rowdist_sql.features.base import to_python_value
from rowdist_sql.schema.fields import QUANTITATIVE_TYPES
from rowdist_sql.schema.table import Table
from rowdist_sql.type_inference.parsing.text_columns import parse_text_columns

MAX_LISTED_VALUE_COUNT = 6  # the remaining values of a category are aggregated together


def aggregate_by_cluster(
    table: Table, name: str, metric: Metric, labels: LabelArray, k: int
) -> pd.DataFrame:
    """Return one record per cluster that aggregates the column `name`.

    A number or boolean gets its mean, a temporal column its median, and any other column the
    fractions of its most frequent values. An empty cluster gets missing values.
    """
    field = table.get_field(name)
    is_code = False  # such as a postal code, whose mean is meaningless
    if name in metric.names:
        feature = metric.get_primary_feature(name)[0]
        is_code = isinstance(feature, CategoricalFeature) and len(set(feature.values) - {None}) > 2
        if field.type == "text" and feature.type in QUANTITATIVE_TYPES:
            field = parse_text_columns(table, [name])[name]
    if field.type in (*QUANTITATIVE_TYPES, "boolean") and not (is_code or field.is_categorical):
        groups = table.select_expressions([field.number_sql])[0].to_pandas().groupby(labels)
        if field.type in ("number", "boolean"):
            return groups.mean().reindex(range(k)).to_frame(f"mean {name}")
        medians = groups.quantile(0.5, "lower").dropna()
        medians = medians.map(lambda number: to_python_value(field.type, number))
        return medians.reindex(range(k)).to_frame(f"median {name}")

    texts = table.select_expressions([field.text_sql])[0].to_pandas()
    codes, values = pd.factorize(texts, use_na_sentinel=False)
    top_codes = np.argsort(-np.bincount(codes), kind="stable")[:MAX_LISTED_VALUE_COUNT]
    headers = [
        f"{name}: {format_value(None if pd.isna(value) else value)}" for value in values[top_codes]
    ]
    indicators = pd.DataFrame(codes[:, None] == top_codes, columns=headers)
    if len(values) > MAX_LISTED_VALUE_COUNT:
        indicators[f"{name}, any other"] = ~indicators.any(axis=1)
    return indicators.groupby(labels).mean().reindex(range(k))
