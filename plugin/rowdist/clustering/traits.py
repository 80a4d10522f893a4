"""Sentences that contrast each cluster with all rows, in the user's values and units.

Throughout, `counts` is (bins, k) for the bins of a single feature.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rowdist.clustering.grid import FeatureGrid
from rowdist.clustering.statistics import ClusterStatistics
from rowdist.distance.column_summary import format_sentinels
from rowdist.formatting.values import format_distinct_pair, format_percent, format_value
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features import Feature, TimeOfDayFeature
from rowdist_sql.features.columns import Column
from rowdist_sql.features.numeric import compute_circular_distances
from rowdist_sql.schema.fields import SECONDS_PER_DAY

MAX_LEADING_TRAIT_COUNT = 3  # per cluster
MAX_SEPARATION_RATIO = 5  # a trait this many times weaker than the strongest is not leading
MAX_LISTED_VALUE_COUNT = 4  # categories named in one trait
# A category's excess is its fraction in the cluster minus its fraction in all rows. It is named
# only if that is at least this fraction of the largest excess.
MIN_LISTED_EXCESS_RATIO = 0.25
MAX_NEGATED_VALUE_COUNT = 2  # as in "neither a nor b"
MIN_RELATIVE_EXCESS = 0.5  # a category is overrepresented in a small cluster above this excess
# If more than HIGH_CARDINALITY_THRESHOLD categories are overrepresented, the top ones are named
# only if they cover MIN_LISTED_COVERAGE of the cluster.
HIGH_CARDINALITY_THRESHOLD = 8
MIN_LISTED_COVERAGE = 0.25
# Missingness is the trait if its fractions in the cluster and in all rows differ by more.
MIN_MISSING_FRACTION_DIFFERENCE = 0.25
# The spread is the trait if the interquartile range differs this many times more than the median.
MIN_SPREAD_TO_MEDIAN_RATIO = 4
TIE_TOLERANCE = 1e-9  # relative tolerance for ties, so that rounding never decides between sums
REDUNDANCY_THRESHOLD = 0.5  # above this, two columns are redundant
ASSOCIATION_THRESHOLD = 0.3  # above this, two columns are associated
# Traits of associated columns describe the same rows if their match counts differ by at most this
# fraction. SAME_PREDICATE_COUNT_TOLERANCE applies instead if their predicates are equal.
COUNT_TOLERANCE = 0.02
SAME_PREDICATE_COUNT_TOLERANCE = 0.2


class Trait(NamedTuple):
    """One record of `Clusters.traits`."""

    cluster: int
    column: str
    separation: float
    """The energy distance, in this column, between the cluster and all rows."""
    trait: str
    leading: bool
    """Whether it is among the strongest, and does not duplicate a stronger trait."""


class _TraitDescription(NamedTuple):
    """The parts of the sentence "<column> is <predicate> <comparison>"."""

    predicate: str
    comparison: str = ""
    match_counts: FloatArray | None = None
    """(k,): the rows of each cluster that satisfy the predicate. None if it is an aggregate."""


def iter_traits(grid: FeatureGrid, statistics: ClusterStatistics) -> Iterator[Trait]:
    """Yield a trait for each non-empty cluster and each column, by descending separation."""
    metric, encoder = grid.metric, grid.metric.encoder
    sizes = grid.compute_cluster_sizes(statistics.bin_counts)
    redundancy = encoder.reduce_to_columns(metric.redundancy)
    association = encoder.reduce_to_columns(metric.association)
    # For bin distributions p and q and distances D, the energy distance is -(p - q)' D (p - q).
    excess = statistics.bin_counts / np.maximum(sizes, 1)
    excess -= statistics.bin_counts.sum(axis=1, keepdims=True) / max(sizes.sum(), 1)
    bin_energies = -excess * grid.apply_block_diagonal(grid.distance_tables, excess)
    energies = np.add.reduceat(bin_energies, grid.bin_offsets[:-1])
    feature_separations = energies[np.argsort(grid.feature_order)].clip(0)
    column_separations = np.add.reduceat(feature_separations, encoder.primary_indices)
    columns = [j for j, name in enumerate(metric.names) if name not in encoder.unique_text_columns]
    sort_keys = [encoder.features[i].sort_key for i in encoder.primary_indices]

    for cluster in np.flatnonzero(sizes).tolist():
        separations = column_separations[:, cluster]
        leading: dict[int, _TraitDescription] = {}
        for j in sorted(columns, key=lambda j: (-separations[j], sort_keys[j])):
            trait = _describe_column(grid, statistics, j, cluster, feature_separations[:, cluster])
            is_duplicate = any(
                _is_duplicate(trait, other, redundancy[j, i], association[j, i], sizes.sum())
                for i, other in leading.items()
            )
            is_strong = separations[j] > separations.max() / MAX_SEPARATION_RATIO
            if len(leading) < MAX_LEADING_TRAIT_COUNT and is_strong and not is_duplicate:
                leading[j] = trait
            name = metric.names[j]
            sentence = f"{format_value(name)} is {trait.predicate} {trait.comparison}".rstrip()
            yield Trait(cluster, name, float(separations[j]), sentence, j in leading)


def _is_duplicate(
    trait: _TraitDescription,
    other: _TraitDescription,
    redundancy: float,
    association: float,
    row_count: float,
) -> bool:
    """Return whether the traits of two columns state the same fact.

    An aggregate, such as a median, never duplicates a category, because it adds a magnitude.
    """
    if trait.match_counts is None or other.match_counts is None:
        return trait.match_counts is other.match_counts and redundancy > REDUNDANCY_THRESHOLD
    minority_count = min(trait.match_counts.sum(), row_count - trait.match_counts.sum())
    is_same_predicate = trait.predicate == other.predicate
    tolerance = SAME_PREDICATE_COUNT_TOLERANCE if is_same_predicate else COUNT_TOLERANCE
    difference = np.abs(trait.match_counts - other.match_counts).sum()
    return redundancy > REDUNDANCY_THRESHOLD or (
        association > ASSOCIATION_THRESHOLD and difference <= tolerance * minority_count
    )


def _describe_column(
    grid: FeatureGrid,
    statistics: ClusterStatistics,
    column: int,
    cluster: int,
    feature_separations: FloatArray,
) -> _TraitDescription:
    """Describe a column by its best-separated feature.

    A secondary feature that only flags some of the cells, such as sentinels, is not eligible.
    """
    encoder = grid.metric.encoder
    feature_range = encoder.feature_ranges[column]
    eligible_indices = [
        i
        for i in feature_range
        if i == feature_range.start or not encoder.features[i].transform.preserves_value
    ]
    i = max(eligible_indices, key=feature_separations.__getitem__)
    feature, counts = encoder.features[i], statistics.bin_counts[grid.bin_slices[i]]
    if not len(grid.points[i]):
        return _describe_categories(feature, counts, cluster)

    column_features = [encoder.features[j] for j in feature_range]
    missing_text = _format_missing(encoder.columns[column], column_features)
    cluster_fractions, overall_fractions = _compute_bin_fractions(counts, cluster)
    quartiles = statistics.quartiles[i, [cluster, -1]]
    missing_excess = cluster_fractions[-1] - overall_fractions[-1]
    if missing_excess > MIN_MISSING_FRACTION_DIFFERENCE or np.isnan(quartiles[0, 1]):
        return _describe_bins(missing_text, counts, cluster, np.array([-1]))
    if -missing_excess > MIN_MISSING_FRACTION_DIFFERENCE:
        present_text = "present" if missing_text == "missing" else f"not {missing_text}"
        return _describe_bins(present_text, counts, cluster, np.arange(len(counts) - 1))
    if isinstance(feature, TimeOfDayFeature):  # the circular median minimizes the mean distance
        times = grid.points[i]
        distances = compute_circular_distances(times[:, None], times, SECONDS_PER_DAY)
        mean_distances = distances @ np.c_[cluster_fractions, overall_fractions][:-1]
        is_minimum = np.isclose(mean_distances, mean_distances.min(axis=0), TIE_TOLERANCE)
        medians = map(feature.decode_cell, times[is_minimum.argmax(axis=0)])
        cluster_median, overall_median = map(format_value, medians)
        return _TraitDescription(f"about {cluster_median}", f"(all rows {overall_median})")
    return _describe_numbers(
        feature, quartiles, statistics.median_split_fractions[i, [cluster, -1]]
    )


def _format_missing(column: Column, features: list[Feature]) -> str:
    """Return the text for the cells that have no number: missing, sentinels, or both."""
    if not column.sentinels:
        return "missing"
    primary_feature, sentinel_feature = features[0], features[-1]
    sentinel_count = sentinel_feature.row_count - sentinel_feature.missing_count
    has_nulls = primary_feature.missing_count > sentinel_count
    return format_sentinels(column) + (" or missing" if has_nulls else "")


def _describe_categories(feature: Feature, counts: FloatArray, cluster: int) -> _TraitDescription:
    """Name the categories that are overrepresented or, if that is shorter, negate the others."""

    def format_bins(bins: IntArray) -> list[str]:
        fallback = "a rare value" if feature.has_infrequent_bin else "new since the fit"
        return [
            format_value(feature.decode_cell(i)) if i < feature.frequent_count else fallback
            for i in bins
        ]

    fractions, overall_fractions = _compute_bin_fractions(counts, cluster)
    excess = fractions - overall_fractions
    top_bins = np.argsort(-excess, kind="stable")[:MAX_LISTED_VALUE_COUNT]
    # Rounding can make the largest excess negative, and its bin must still qualify.
    min_excess = min(MIN_LISTED_EXCESS_RATIO * excess.max(), excess.max())
    bins = top_bins[(excess[top_bins] >= min_excess) & (fractions[top_bins] > 0)]

    relative_size = counts[:, cluster].sum() / counts.sum()
    min_lift = 1 + MIN_RELATIVE_EXCESS * (1 - relative_size)
    overrepresented_bins = np.flatnonzero(fractions > min_lift * overall_fractions)
    is_high_cardinality = len(overrepresented_bins) > HIGH_CARDINALITY_THRESHOLD
    if is_high_cardinality and fractions[bins].sum() < MIN_LISTED_COVERAGE:
        example = format_value(feature.decode_cell(int(excess[: feature.frequent_count].argmax())))
        predicate = f"one of {len(overrepresented_bins):,} values such as {example}"
        return _describe_bins(predicate, counts, cluster, overrepresented_bins)

    if not len(bins):
        bins = np.array([fractions.argmax()])
    *first_names, last_name = format_bins(bins)
    predicate = f"{', '.join(first_names)} or {last_name}" if first_names else last_name
    other_bins = np.setdiff1d(np.flatnonzero(overall_fractions), bins)
    if 0 < len(other_bins) <= MAX_NEGATED_VALUE_COUNT and len(other_bins) < len(bins):
        negation = "not " if len(other_bins) == 1 else "neither "
        predicate = negation + " nor ".join(format_bins(other_bins))
    return _describe_bins(predicate, counts, cluster, bins)


def _describe_numbers(
    feature: Feature, quartiles: FloatArray, split_fractions: FloatArray
) -> _TraitDescription:
    """Describe a difference in spread, in median, or in the fraction on one side of the median.

    Both arrays are (2, 3), for the cluster and for all rows. See `ClusterStatistics`.
    """
    lower, median, upper = (format_value(feature.decode_cell(cell)) for cell in quartiles[0])
    overall = [format_value(feature.decode_cell(cell)) for cell in quartiles[1]]
    lower_shift, median_shift, upper_shift = np.subtract(*quartiles.clip(-1e300, 1e300))
    if (
        lower != upper
        and abs(upper_shift - lower_shift) > MIN_SPREAD_TO_MEDIAN_RATIO * abs(median_shift)
        and lower_shift * upper_shift < 0
    ):
        return _TraitDescription(
            f"{lower} to {upper} in its middle half", f"(all rows {overall[0]} to {overall[2]})"
        )
    if median_shift:
        median, overall_median = format_distinct_pair(*map(feature.decode_cell, quartiles[:, 1]))
        return _TraitDescription(f"about {median}", f"(all rows {overall_median})")
    side = int(np.argmax(split_fractions[0] - split_fractions[1]))
    predicate = ("under ", "", "over ")[side] + median
    return _TraitDescription(predicate, _format_comparison(*split_fractions[:, side]))


def _compute_bin_fractions(counts: FloatArray, cluster: int) -> tuple[FloatArray, FloatArray]:
    """Return the distribution over the bins in the cluster, and in all rows."""
    return counts[:, cluster] / counts[:, cluster].sum(), counts.sum(axis=1) / counts.sum()


def _describe_bins(
    predicate: str, counts: FloatArray, cluster: int, bins: IntArray
) -> _TraitDescription:
    """Return the description of a `predicate` that holds for the rows in `bins`."""
    match_counts = counts[bins].sum(axis=0)
    cluster_fraction = match_counts[cluster] / counts[:, cluster].sum()
    comparison = _format_comparison(cluster_fraction, match_counts.sum() / counts.sum())
    return _TraitDescription(predicate, comparison, match_counts)


def _format_comparison(cluster_fraction: float, overall_fraction: float) -> str:
    return f"({format_percent(cluster_fraction)}; all rows {format_percent(overall_fraction)})"
