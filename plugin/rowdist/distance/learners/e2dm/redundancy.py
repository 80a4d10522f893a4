"""Detection of redundant features from the co-occurrence counts.

Two features are redundant if one predicts the other, if one is a discretization of the other, or
if both belong to one one-hot encoding.
"""

from collections.abc import Iterator

import numpy as np

from rowdist_sql.aggregation.cooccurrence import CooccurrenceCounts
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features import Feature

# Redundancy rises linearly from 0 to 1 between these predictabilities. A binary feature and its
# copy, with 2% of errors each, have a predictability of 0.85.
REDUNDANCY_THRESHOLDS = (0.7, 0.8)
# Added to both the observed and the expected disagreements, so that a few rows prove nothing.
DISAGREEMENT_PSEUDOCOUNT = 2
# From this fraction of the rows, missing counts as a value of the predicted feature.
MAX_MISSING_FRACTION = 0.4

MAX_DISCRETIZED_VALUE_COUNT = 32
# A discretization has about this predictability or more, even if its cuts split the counted bins.
MIN_DISCRETIZED_PREDICTABILITY = 0.4
# The reduction in out-of-order rows, relative to independence, that marks a discretization.
MIN_MONOTONIC_FRACTION = 0.95
# A cut is in a gap if the density there is this many times lower than in both adjacent intervals.
MIN_GAP_SPARSITY_RATIO = 3
DENSITY_WINDOW_FRACTION = 0.01  # of the rows, on each side of a point, to estimate its density

# One-hot indicators may co-occur at this fraction of the rate under independence in total, and at
# twice that for any one pair.
MAX_ONE_HOT_OVERLAP = 0.1
MIN_ONE_HOT_COVERAGE = 0.6  # of the rows; two of three equally frequent indicators cover 2/3


def compute_redundancy(counts: CooccurrenceCounts, is_candidate: BoolArray) -> FloatArray:
    """Compute the (features, features) redundancy, from 0 to 1, with a diagonal of 1.

    Pairs that are False in `is_candidate` get 0.
    """
    predictability = _compute_predictability(counts) * is_candidate
    predictability = np.maximum(predictability, predictability.T)
    redundancy = np.interp(predictability, REDUNDANCY_THRESHOLDS, [0, 1])
    for i, j, is_discretization in _find_discretizations(counts, predictability):
        redundancy[i, j] = redundancy[j, i] = is_discretization
    for feature_indices in _find_one_hot_groups(counts):
        redundancy[np.ix_(feature_indices, feature_indices)] = 1
    redundancy *= is_candidate
    np.fill_diagonal(redundancy, 1)
    return redundancy


def compute_redundancy_weights(redundancy: FloatArray) -> FloatArray:
    """Return each feature's weight, such that a group of redundant features sums to about 1."""
    weights = 1 / redundancy.sum(axis=1)
    # Renormalize, since a feature such as an order number is redundant with many separate groups,
    # and the first step has reduced the weight of each.
    return np.asarray(weights / (redundancy @ weights))


def _compute_predictability(counts: CooccurrenceCounts) -> FloatArray:
    """Compute [i, j]: the proportional reduction in disagreement on j, given agreement on i.

    This is Goodman and Kruskal's tau over pairs of distinct rows, so a high-cardinality predictor
    gets no spurious score. Sharing the missing or infrequent bin of i is not agreement, and a
    missing value in j is not disagreement.
    """
    features = counts.features
    is_ignored = [
        feature.missing_bin_mask
        & (feature.missing_count < MAX_MISSING_FRACTION * feature.row_count)
        for feature in features
    ]
    is_counted = 1.0 - np.concatenate(is_ignored)
    predictability = np.zeros((len(features),) * 2)
    for i, feature in enumerate(features):
        # A group is the rows that share one value of feature i.
        is_group = (counts.get_marginal_counts(i) > 1) & ~feature.missing_bin_mask
        is_group[-1] &= not feature.has_infrequent_bin
        if not is_group.any():
            continue
        joint_counts = counts.matrix[counts.bin_slices[i]][is_group] * is_counted
        group_sizes = counts.aggregate_by_feature(joint_counts)  # (groups, features)
        row_counts = group_sizes.sum(axis=0)
        group_counts = np.count_nonzero(group_sizes, axis=0)

        group_squares = counts.aggregate_by_feature(np.square(joint_counts))
        observed = row_counts - (group_squares / np.maximum(group_sizes, 1)).sum(axis=0)
        total_squares = counts.aggregate_by_feature(np.square(joint_counts.sum(axis=0)))
        ungrouped = row_counts - total_squares / np.maximum(row_counts, 1)
        expected = ungrouped * (row_counts - group_counts) / np.maximum(row_counts - 1, 1)
        predictability[i] = _compute_error_reduction(observed, expected)

    # A predictor must be present in at least half as many rows as the feature that it predicts.
    present_counts = np.array([feature.row_count - feature.missing_count for feature in features])
    return np.where(2 * present_counts[:, None] >= present_counts, predictability, 0)


def _compute_error_reduction(observed: FloatArray, expected: FloatArray) -> FloatArray:
    """Return 1 - observed / expected disagreements, smoothed."""
    return 1 - (observed + DISAGREEMENT_PSEUDOCOUNT) / (expected + DISAGREEMENT_PSEUDOCOUNT)


def _find_discretizations(
    counts: CooccurrenceCounts, predictability: FloatArray
) -> Iterator[tuple[int, int, bool]]:
    """Yield (i, j, is_discretization) for ordered features i and coarser features j.

    It is True if j's values are intervals of i. It is False if i has gaps between j's values,
    since i then shows clusters of its own. Other pairs are not yielded.
    """
    features = counts.features
    is_ordered = np.array([feature.is_ordered for feature in features])
    cardinalities = np.array(
        [
            len(np.unique(feature.quantiles)) if feature.is_ordered else feature.bin_count
            for feature in features
        ]
    )
    is_coarser = ~is_ordered | (cardinalities < cardinalities[:, None])
    is_candidate = (
        (predictability > MIN_DISCRETIZED_PREDICTABILITY)
        & is_ordered[:, None]
        & is_coarser
        & (cardinalities <= MAX_DISCRETIZED_VALUE_COUNT)
    )
    for i, j in np.argwhere(is_candidate).tolist():
        joint_counts = counts.get_joint_counts(i, j)[~features[i].missing_bin_mask]
        joint_counts = joint_counts[:, ~features[j].missing_bin_mask]
        joint_counts = joint_counts[:, joint_counts.any(axis=0)]
        if joint_counts.shape[1] < 2:
            continue
        mean_bin_indices = np.arange(len(joint_counts)) @ joint_counts / joint_counts.sum(axis=0)
        joint_counts = joint_counts[:, np.argsort(mean_bin_indices)]
        bin_sizes, interval_sizes = joint_counts.sum(axis=1), joint_counts.sum(axis=0)
        row_count = joint_counts.sum()

        # In a discretization, a bin and an interval share rows only if their rank ranges overlap.
        bin_ends, interval_ends = bin_sizes.cumsum()[:, None], interval_sizes.cumsum()
        bin_starts, interval_starts = bin_ends - bin_sizes[:, None], interval_ends - interval_sizes
        is_out_of_order = (bin_ends <= interval_starts) | (interval_ends <= bin_starts)
        observed = joint_counts[is_out_of_order].sum()
        expected = bin_sizes @ is_out_of_order @ (interval_sizes / row_count)
        if _has_density_gaps(features[i], np.r_[0, interval_ends] / row_count):
            yield i, j, False
        elif _compute_error_reduction(observed, expected) > MIN_MONOTONIC_FRACTION:
            yield i, j, True


def _has_density_gaps(feature: Feature, cuts: FloatArray) -> bool:
    """Return whether at least half of the inner `cuts`, quantile levels in [0, 1], are in gaps."""
    values, tie_counts = np.unique(feature.quantiles, return_counts=True)
    midranks = (tie_counts.cumsum() - tie_counts / 2) / tie_counts.sum()

    def compute_window_widths(levels: FloatArray) -> FloatArray:
        lower = np.interp(levels - DENSITY_WINDOW_FRACTION, midranks, values)
        upper = np.interp(levels + DENSITY_WINDOW_FRACTION, midranks, values)
        return np.asarray(upper - lower)

    interval_widths = compute_window_widths((cuts[1:] + cuts[:-1]) / 2)
    adjacent_widths = np.maximum(interval_widths[1:], interval_widths[:-1])
    is_gap = compute_window_widths(cuts[1:-1]) > MIN_GAP_SPARSITY_RATIO * adjacent_widths
    return bool(np.mean(is_gap) >= 0.5)


def _find_one_hot_groups(counts: CooccurrenceCounts) -> Iterator[IntArray]:
    """Yield the indices of binary features that are mutually exclusive and cover most rows."""
    # Either bin of a binary feature may be its indicator. Sort them all by descending count.
    bins = np.flatnonzero(np.bincount(counts.feature_indices)[counts.feature_indices] == 2)
    bins = bins[np.argsort(-counts.matrix.diagonal()[bins], kind="stable")]
    feature_indices = counts.feature_indices[bins]
    observed = counts.matrix[np.ix_(bins, bins)]
    bin_sizes = observed.diagonal()
    expected = np.outer(bin_sizes, bin_sizes / counts.row_count)
    rarely_co_occur = observed <= 2 * MAX_ONE_HOT_OVERLAP * expected
    is_exclusive = np.triu(rarely_co_occur & (feature_indices[:, None] != feature_indices))

    for first in range(len(bins)):
        members = [first]
        is_candidate = is_exclusive[first].copy()
        while is_candidate.any():  # greedily add the largest bin that excludes all members
            members.append(int(is_candidate.argmax()))
            is_candidate &= is_exclusive[members[-1]]

        # Two members must be three indicators with one dropped, so neither is a majority.
        is_valid_pair = len(members) == 2 and 2 * bin_sizes[first] < counts.row_count
        has_coverage = bin_sizes[members].sum() >= MIN_ONE_HOT_COVERAGE * counts.row_count
        if not ((len(members) > 2 or is_valid_pair) and has_coverage):
            continue
        block, pairs = np.ix_(members, members), np.triu_indices(len(members), 1)
        observed_overlap = observed[block][pairs].sum() + DISAGREEMENT_PSEUDOCOUNT
        expected_overlap = expected[block][pairs].sum() + DISAGREEMENT_PSEUDOCOUNT
        if observed_overlap <= MAX_ONE_HOT_OVERLAP * expected_overlap:
            is_assigned = np.isin(feature_indices, feature_indices[members])
            is_exclusive[is_assigned] = is_exclusive[:, is_assigned] = False
            yield feature_indices[members]
