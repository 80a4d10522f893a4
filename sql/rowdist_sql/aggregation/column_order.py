"""A canonical order of the fitted columns, from their counts and not from their names.

Floating-point sums, tie-breaks and row hashes follow this order.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rowdist_sql.aggregation.cooccurrence import CooccurrenceCounts
from rowdist_sql.aggregation.engine import Engine
from rowdist_sql.features import Feature
from rowdist_sql.features.encoding import build_feature_sql
from rowdist_sql.schema.fields import Field


def count_in_canonical_order(
    engine: Engine, features: Sequence[Feature], fields: dict[str, Field]
) -> CooccurrenceCounts:
    """Count co-occurrences. The result's features have a `column_rank`, and are sorted by it."""
    digests = _hash_columns(features, map(_hash_distribution, features))
    features = sorted(_assign_ranks(features, digests), key=lambda feature: feature.sort_key)
    counts = engine.count_cooccurrences(
        features, [build_feature_sql(feature, fields) for feature in features]
    )

    # Columns with equal distributions are ordered by their joint counts (color refinement).
    keys, distinct_count = digests, 0
    while distinct_count < len(set(keys.values())) < len(keys):
        distinct_count = len(set(keys.values()))
        keys = _refine_keys(counts, keys)
    features = _assign_ranks(features, keys)
    order = sorted(range(len(features)), key=lambda i: features[i].sort_key)
    if order == sorted(order):
        return CooccurrenceCounts(features, counts.matrix)
    bins = np.r_[tuple(counts.bin_slices[i] for i in order)]
    return CooccurrenceCounts([features[i] for i in order], counts.matrix[np.ix_(bins, bins)])


def _hash_distribution(feature: Feature) -> bytes:
    """Hash the marginal distribution. Category labels are omitted, as they are in encoded rows."""
    label = f"{feature.semantic_type} {feature.transform.name} {feature.missing_count}".encode()
    return _hash_bytes([label, feature.counts.tobytes(), feature.quantiles.tobytes()])


def _refine_keys(counts: CooccurrenceCounts, keys: Mapping[str, bytes]) -> dict[str, bytes]:
    """Extend each tied column's key by a hash of its joint counts with every feature."""
    features = counts.features
    key_counts = Counter(keys.values())
    labels = [
        _hash_bytes([keys[feature.name], feature.transform.name.encode()]) for feature in features
    ]

    def hash_joint_counts(i: int) -> bytes:
        if key_counts[keys[features[i].name]] == 1:
            return b""
        labeled_counts = (
            label + counts.get_joint_counts(i, j).tobytes() for j, label in enumerate(labels)
        )
        return _hash_bytes(sorted(labeled_counts))

    digests = _hash_columns(features, map(hash_joint_counts, range(len(features))))
    return {name: key + digests[name] for name, key in keys.items()}


def _hash_columns(features: Sequence[Feature], digests: Iterable[bytes]) -> dict[str, bytes]:
    """Combine the digests of each column's features."""
    by_column: dict[str, list[bytes]] = {}
    for feature, feature_hash in zip(features, digests, strict=True):
        by_column.setdefault(feature.name, []).append(feature_hash)
    return {name: _hash_bytes(parts) for name, parts in by_column.items()}


def _assign_ranks(features: Sequence[Feature], keys: Mapping[str, bytes]) -> list[Feature]:
    """Rank columns by robust statistics, then by `keys`, then by category labels.

    Any change to a cell changes its column's key. The statistics come first so that such a change
    seldom reorders the columns, which would redraw every sample. Equal columns share a rank.
    """
    full_keys = {
        feature.name: (
            _compute_robust_statistics(feature),
            keys[feature.name],
            [value or "" for value in feature.values[: feature.frequent_count]],
        )
        for feature in reversed(features)  # a column's primary feature is the last to be assigned
    }
    sorted_keys = sorted(full_keys.values())
    return [
        replace(feature, column_rank=sorted_keys.index(full_keys[feature.name]))
        for feature in features
    ]


def _compute_robust_statistics(feature: Feature) -> tuple[int, float]:
    """Return the row count of the most frequent category and the median, each 0 if undefined."""
    median = feature.quantiles[len(feature.quantiles) // 2] if len(feature.quantiles) else 0
    return int(feature.counts.max(initial=0)), float(median)


def _hash_bytes(parts: Iterable[bytes]) -> bytes:
    return hashlib.blake2b(b"".join(parts), digest_size=8).digest()
