"""The text of `Metric.summary`: each column's type, contexts and closest values.

A column's contexts are the other columns from which the distances between its values are learned.
"""

from collections.abc import Sequence

import numpy as np

from rowdist.distance.components import DistanceComponent, LookupDistance
from rowdist.distance.text_distance import TextDistance
from rowdist.formatting.values import format_value
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features import Feature
from rowdist_sql.features.base import to_python_value
from rowdist_sql.features.columns import Column

MAX_LISTED_COUNT = 3  # column names or sentinels in one list
MAX_LISTED_PAIR_COUNT = 2  # pairs of close values
REDUNDANCY_THRESHOLD = 0.5  # columns with a higher redundancy are listed as sharing their weight
# Only the most frequent values are compared: distances between rarer ones are mostly noise.
MAX_COMPARED_VALUE_COUNT = 30
MIN_CONTEXT_FRACTION = 0.1  # a listed context's weight, relative to the largest
MAX_CLOSE_DISTANCE_FRACTION = 0.9  # a listed pair's distance, relative to the largest


def describe_column_type(
    column: Column, primary_feature: Feature, column_names: Sequence[str], redundancy: FloatArray
) -> str:
    """Describe the column's type, its sentinels and the columns that it is redundant with.

    `redundancy` has one entry for each of `column_names`.
    """
    description = ", ".join(filter(None, [primary_feature.description, column.description]))
    if column.sentinels:
        description += f"; {format_sentinels(column)} set aside"
    redundant_indices = np.flatnonzero(redundancy > REDUNDANCY_THRESHOLD).tolist()
    redundant_names = [format_value(column_names[i]) for i in redundant_indices]
    if redundant_names:
        description += f"; shares its say with {', '.join(redundant_names[:MAX_LISTED_COUNT])}"
    if len(redundant_names) > MAX_LISTED_COUNT:
        description += f" and {len(redundant_names) - MAX_LISTED_COUNT} more"
    return description


def format_sentinels(column: Column) -> str:
    """List the column's sentinel values, or only the first if there are many."""
    values = [
        format_value(to_python_value(column.type or "number", sentinel))
        for sentinel in column.sentinels
    ]
    return " or ".join(values if len(values) <= MAX_LISTED_COUNT else [values[0], "the like"])


def format_strongest_contexts(column_names: Sequence[str], context_weights: FloatArray) -> str:
    """List the columns with the largest `context_weights`, in descending order."""
    order = np.argsort(-context_weights, kind="stable")[:MAX_LISTED_COUNT]
    threshold = MIN_CONTEXT_FRACTION * context_weights.max()
    return ", ".join(format_value(column_names[i]) for i in order if context_weights[i] > threshold)


def format_closest_values(feature: Feature, component: DistanceComponent) -> str:
    """List the closest pairs of a feature's categories. Numbers and free text give ""."""
    if not isinstance(component, LookupDistance) or isinstance(component, TextDistance):
        return ""
    first, second = np.triu_indices(min(feature.frequent_count, MAX_COMPARED_VALUE_COUNT), 1)
    distances = component.table[first, second]
    pairs = []
    for i in np.argsort(distances, kind="stable")[:MAX_LISTED_PAIR_COUNT]:
        if distances[i] < MAX_CLOSE_DISTANCE_FRACTION * distances.max():
            a, b = feature.decode_cell(first[i]), feature.decode_cell(second[i])
            pairs.append(f"{format_value(a)} ~ {format_value(b)}")
    return "; ".join(pairs)
