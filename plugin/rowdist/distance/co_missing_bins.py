"""Detection of co-missing bins: those that mark the same rows as missing in two features.

A missing bin holds missing values, or a frequent placeholder such as "No internet service" that
both features have in the same rows.
"""

import numpy as np

from rowdist_sql.arrays import FloatArray, IntArray, StringArray
from rowdist_sql.features import Feature

MIN_PLACEHOLDER_FRACTION = 0.05  # of the rows; related columns often share rarer values


def label_bins(feature: Feature, bin_count: int, *, last_is_missing: bool) -> StringArray:
    """Return each bin's category: None for missing cells, "" for numbers and infrequent values."""
    labels = np.full(bin_count, "", object)
    labels[: feature.frequent_count] = feature.values[: feature.frequent_count]
    if last_is_missing:
        labels[-1] = None
    return labels


def find_candidate_bins(
    labels: StringArray, bin_counts: FloatArray | IntArray, row_count: int
) -> IntArray:
    """Return the indices of the candidate bins: frequent categories, then missing values."""
    is_frequent = labels.astype(bool) & (bin_counts >= MIN_PLACEHOLDER_FRACTION * row_count)
    missing = [index for index, label in enumerate(labels) if label is None]
    return np.array([*np.flatnonzero(is_frequent), *missing], np.int64)


def find_co_missing_pairs(
    candidates: IntArray,
    labels: StringArray,
    feature_indices: IntArray,
    joint_counts: FloatArray | IntArray,
    row_count: int,
    tolerance: float,
) -> IntArray:
    """Return (pairs, 2): a missing bin in `candidates`, and another feature's with its rows.

    `labels`, `feature_indices` and both axes of `joint_counts` are indexed by bin. Two bins may
    differ in `tolerance` times the rows inside or outside the candidate, whichever are fewer.
    """
    bin_counts = joint_counts.diagonal()
    pairs = [np.zeros((0, 2), np.int64)]
    for index in candidates:
        mismatches = bin_counts[index] + bin_counts - 2 * joint_counts[index]
        is_match = mismatches <= tolerance * min(bin_counts[index], row_count - bin_counts[index])
        matches = np.flatnonzero(is_match & (feature_indices != feature_indices[index]))
        if labels[index] is None or labels[index] in labels[matches]:
            pairs.append(np.c_[np.full(len(matches), index), matches])
    return np.concatenate(pairs)
