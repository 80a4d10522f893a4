"""Corrections for co-missing features: joint missingness counts once, and is no association."""

from typing import NamedTuple

import numpy as np

from rowdist.distance.co_missing_bins import find_candidate_bins, find_co_missing_pairs, label_bins
from rowdist_sql.aggregation.cooccurrence import CooccurrenceCounts, compute_corrected_association
from rowdist_sql.arrays import FloatArray, IntArray

MAX_MISMATCH_FRACTION = 0.2  # of a missing bin's rows, by which a co-missing bin may differ


class CoMissingCorrection(NamedTuple):
    bin_weights: FloatArray
    """(bins,): 1 / (1 + the number of co-missing bins in non-redundant features)."""
    association: FloatArray
    """`CooccurrenceCounts.association`, without the rows that are co-missing in both features."""


def compute_co_missing_correction(
    counts: CooccurrenceCounts, redundancy: FloatArray
) -> CoMissingCorrection:
    bin_pairs = _find_co_missing_bins(counts)
    first_features, second_features = counts.feature_indices[bin_pairs].T
    # Redundant features already share one weight, so their missing bins are not discounted again.
    is_discounted = redundancy[first_features, second_features] == 0
    partner_counts = np.bincount(bin_pairs[is_discounted, 0], minlength=len(counts.matrix))
    association = _compute_association_excluding(counts, np.r_[bin_pairs, bin_pairs[:, ::-1]])
    return CoMissingCorrection(1 / (1 + partner_counts), association)


def _find_co_missing_bins(counts: CooccurrenceCounts) -> IntArray:
    """Return (pairs, 2): a missing bin, and a bin of another feature with nearly the same rows."""
    labels = np.concatenate(
        [
            label_bins(feature, feature.bin_count, last_is_missing=feature.missing_bin_mask[-1])
            for feature in counts.features
        ]
    )
    candidates = find_candidate_bins(labels, counts.matrix.diagonal(), counts.row_count)
    return find_co_missing_pairs(
        candidates,
        labels,
        counts.feature_indices,
        counts.matrix,
        counts.row_count,
        MAX_MISMATCH_FRACTION,
    )


def _compute_association_excluding(counts: CooccurrenceCounts, bin_pairs: IntArray) -> FloatArray:
    """Recompute `counts.association` with the joint counts at the (pairs, 2) `bin_pairs` zeroed."""
    association = counts.association.copy()
    feature_indices = counts.feature_indices
    targets = feature_indices[bin_pairs[:, 0]]
    for target in np.unique(targets):
        target_bins, context_bins = bin_pairs[targets == target].T
        joint_counts = counts.matrix[counts.bin_slices[target]].astype(float)
        joint_counts[target_bins - counts.bin_slices[target].start, context_bins] = 0

        # The margins of the target's contingency table with each feature.
        row_totals = counts.aggregate_by_feature(joint_counts)  # (target bins, features)
        column_totals = joint_counts.sum(axis=0)  # (all bins,)
        margin_products = np.maximum(row_totals[:, feature_indices] * column_totals, 1)
        ratios = np.square(joint_counts) / margin_products
        chi2 = row_totals.sum(axis=0) * (counts.aggregate_by_feature(ratios.sum(axis=0)) - 1)
        nonempty_rows = np.count_nonzero(row_totals, axis=0)
        nonempty_columns = counts.aggregate_by_feature(np.sign(column_totals))
        degrees_of_freedom = (nonempty_rows - 1) * (nonempty_columns - 1)

        corrected = compute_corrected_association(chi2, degrees_of_freedom, counts.row_count)
        contexts = np.unique(feature_indices[context_bins])
        association[target, contexts] = corrected[contexts]
    return association
