"""Lookup tables for the learners that may leave different values at distance 0."""

from collections.abc import Sequence

import numpy as np

from rowdist.distance.components import DistanceComponent, LookupDistance
from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import format_names
from rowdist_sql.features import Feature


def count_values_per_bin(feature: Feature) -> FloatArray:
    """Count the distinct values in each bin. Dividing by this gives an average value's counts."""
    value_counts = np.ones(feature.bin_count)
    if feature.has_infrequent_bin:
        value_counts[-1] = len(feature.values) - feature.frequent_count
    return value_counts


def build_lookup_distance(table: FloatArray, infrequent_distance: float = 0) -> LookupDistance:
    """Wrap `table`, with a zero diagonal, as a component. Unseen values get its maximum.

    If `infrequent_distance` is 0, the minimum positive distance is used.
    """
    table = table.copy()
    np.fill_diagonal(table, 0)
    maximum = table.max() or 1.0
    infrequent_distance = infrequent_distance or table.min(where=table > 0, initial=maximum)
    return LookupDistance(table, maximum, infrequent_distance)


def describe_zero_distances(
    features: Sequence[Feature], components: Sequence[DistanceComponent]
) -> list[str]:
    """Return one warning if any feature has two values at distance 0, and otherwise none."""
    first_zero_pairs = {}
    for feature, component in zip(features, components, strict=True):
        if isinstance(component, LookupDistance):
            zero_pairs = np.argwhere(np.triu(component.table == 0, 1))
            if len(zero_pairs):
                first_zero_pairs[feature] = zero_pairs[0]
    if not first_zero_pairs:
        return []
    affected = sorted(first_zero_pairs, key=lambda feature: feature.name)
    names = format_names(feature.name for feature in affected)
    feature = affected[0]
    a, b = first_zero_pairs[feature]
    return [
        f"This method leaves different values at distance 0 in {names}, "
        f"such as {feature.values[a]!r} and {feature.values[b]!r} in {feature.name!r}. "
        "The default method keeps all values apart."
    ]
