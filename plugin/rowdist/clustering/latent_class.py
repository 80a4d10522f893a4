"""A latent class model on the grid: a row's cost is its negative log-likelihood, in nats.

Distance alone prefers splitting a large cluster to keeping a small one. Here each row also pays an
assignment cost, -log P(cluster), which cancels the gain of a split along a single column. A cluster
of any size is therefore worthwhile only if several columns support it.
"""

from typing import NamedTuple

import numpy as np

from rowdist.clustering.grid import FeatureGrid, get_user_feature_weights
from rowdist.clustering.kmeans import DistanceCostModel, DistinctRows
from rowdist.distance.co_missing_bins import find_candidate_bins, find_co_missing_pairs, label_bins
from rowdist.distance.learners.e2dm.redundancy import compute_redundancy_weights
from rowdist.kernels.distance import Float32Array
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

# Bandwidths of the Gaussian kernel that smooths counts, in units of the feature's mean distance.
NUMERIC_BANDWIDTH = 0.2
CATEGORICAL_BANDWIDTH = 0.5
MAX_KERNEL_DISTANCE = 6  # in bandwidths; the kernel is negligible here but does not underflow
PRIOR_PSEUDOCOUNT = 2  # rows, distributed like the whole table, added to every cluster
# Added to each of the metric's frequent categories, which may be absent from the sampled rows.
UNSAMPLED_VALUE_PSEUDOCOUNT = 0.5
ASSIGNMENT_COST_WEIGHT = 1.2  # a cluster needs the evidence of this many columns to lower the loss
DISTANCE_COST_WEIGHT = 0.1  # nats per column at the mean distance; breaks ties in the likelihood
CO_MISSING_SAMPLE_SIZE = 1024  # rows in which co-missing columns are detected
MAX_MISMATCH_FRACTION = 0.3  # fraction of a missing bin's rows by which its match may differ


class SufficientStatistics(NamedTuple):
    """Per-cluster statistics that are additive: those of a union are the sum of its parts'."""

    weighted_counts: Float32Array
    """(clusters, bins): the row counts times the bin weights."""
    smoothed_counts: Float32Array
    """(clusters, bins): the kernel-smoothed row counts."""
    active_counts: Float32Array
    """(clusters, features): the number of rows in active bins."""
    cluster_sizes: Float32Array
    """(clusters,): the row count of each cluster."""


class LatentClassModel:
    """Features are independent given the cluster, each with a kernel-smoothed histogram.

    A bin is *active* if it contributes to the likelihood: it can occur, and is not a missing bin
    that another feature implies. `counts` is (bins, clusters). Features are in the grid's order.
    """

    def __init__(self, grid: FeatureGrid, rows: DistinctRows) -> None:
        self.grid = grid
        self.row_count = len(rows.inverse_indices)
        feature_count = len(grid.feature_order)
        self.feature_by_bin = np.repeat(np.arange(feature_count), np.diff(grid.bin_offsets))
        totals = grid.count_bins(rows.expand_duplicates(), np.zeros(self.row_count, np.int32), 1)
        distance_sums = self.aggregate_by_feature(grid.compute_mean_distances(totals) * totals)
        mean_distances = distance_sums[:, 0] / self.row_count

        marginal_counts = totals[:, 0].copy()
        for i, bin_slice in grid.bin_slices.items():
            frequent_count = grid.metric.encoder.features[i].frequent_count
            marginal_counts[bin_slice][:frequent_count] += UNSAMPLED_VALUE_PSEUDOCOUNT
        is_redundant = _find_redundant_missing_bins(grid, rows, totals[:, 0], self.feature_by_bin)
        self.is_active_bin = (marginal_counts > 0) & ~is_redundant
        marginal_counts *= self.is_active_bin
        feature_totals = self.aggregate_by_feature(marginal_counts)
        feature_totals = np.maximum(feature_totals, UNSAMPLED_VALUE_PSEUDOCOUNT)
        self.bin_fractions = marginal_counts / feature_totals[self.feature_by_bin]

        self.smoothing_kernels = [self._build_smoothing_kernel(i) for i in range(feature_count)]
        self.prior_counts = np.where(self.is_active_bin, PRIOR_PSEUDOCOUNT * self.bin_fractions, 1)
        self_weights = np.concatenate([kernel.diagonal() for kernel in self.smoothing_kernels])
        self._leave_one_out_offsets = (self.prior_counts - self_weights).astype(np.float32)

        weights = _compute_likelihood_weights(grid)[grid.feature_order]
        self.feature_weights = np.where(mean_distances > 0, weights, 0)  # 0 for a constant feature
        self.bin_weights = (self.feature_weights[self.feature_by_bin] * self.is_active_bin)[:, None]
        self.distance_weight = (
            DISTANCE_COST_WEIGHT * self.feature_weights.sum() / (mean_distances.sum() or 1)
        )

    def compute_costs(self, counts: FloatArray) -> FloatArray:
        """Return (bins, clusters): the sum of the distance, likelihood and assignment costs."""
        grid = self.grid
        totals = self.aggregate_by_feature(counts * self.is_active_bin[:, None]) + PRIOR_PSEUDOCOUNT
        smoothed_counts = grid.apply_block_diagonal(self.smoothing_kernels, counts)
        probabilities = (smoothed_counts + self.prior_counts[:, None]) / totals[self.feature_by_bin]
        costs = self.distance_weight * DistanceCostModel(grid).compute_costs(counts)
        costs -= self.bin_weights * np.log(probabilities)
        # Every row is in exactly one bin of the first feature, so those carry the constant term.
        assignment_costs = self.compute_assignment_costs(grid.compute_cluster_sizes(counts))
        costs[: grid.bin_offsets[1]] += ASSIGNMENT_COST_WEIGHT * assignment_costs
        return np.asarray(costs)

    def compute_assignment_costs(self, sizes: FloatArray | Float32Array) -> FloatArray:
        """Return -log P(cluster), the cost per row, for clusters of the given sizes."""
        return np.asarray(-np.log(np.maximum(sizes, 1e-30) / self.row_count))

    def compute_statistics(self, counts: FloatArray) -> SufficientStatistics:
        arrays = (
            counts * self.bin_weights,
            self.grid.apply_block_diagonal(self.smoothing_kernels, counts),
            self.aggregate_by_feature(counts * self.is_active_bin[:, None]),
            self.grid.compute_cluster_sizes(counts),
        )
        return SufficientStatistics._make(
            np.ascontiguousarray(array.T, np.float32) for array in arrays
        )

    def compute_negative_log_likelihoods(self, statistics: SufficientStatistics) -> FloatArray:
        """Return each cluster's negative log-likelihood, including the assignment cost.

        The estimate is leave-one-out, since small clusters would otherwise overfit.
        """
        weighted_counts, smoothed_counts, active_counts, sizes = statistics
        log_counts = np.log(np.maximum(smoothed_counts + self._leave_one_out_offsets, 1e-9))
        normalizers = active_counts * np.log(active_counts + (PRIOR_PSEUDOCOUNT - 1))
        feature_costs = normalizers @ self.feature_weights - np.vecdot(weighted_counts, log_counts)
        assignment_costs = ASSIGNMENT_COST_WEIGHT * sizes * self.compute_assignment_costs(sizes)
        return np.asarray(feature_costs + assignment_costs)

    def compute_distance_sums(self, counts: FloatArray) -> FloatArray:
        """Return (clusters, clusters): the sum of the distances between their rows, in nats."""
        bin_distance_sums = self.grid.apply_block_diagonal(self.grid.distance_tables, counts)
        return np.asarray(self.distance_weight * counts.T @ bin_distance_sums)

    def compute_cluster_losses(
        self, statistics: SufficientStatistics, within_distance_sums: FloatArray
    ) -> FloatArray:
        """Return each cluster's term of the objective.

        `within_distance_sums` is the diagonal of `compute_distance_sums`.
        """
        distance_costs = within_distance_sums / (2 * np.maximum(statistics.cluster_sizes, 1))
        return np.asarray(self.compute_negative_log_likelihoods(statistics) + distance_costs)

    def compute_total_loss(self, counts: FloatArray) -> float:
        """Return the objective that the search minimizes."""
        statistics = self.compute_statistics(counts)
        within_distance_sums = self.compute_distance_sums(counts).diagonal()
        return float(self.compute_cluster_losses(statistics, within_distance_sums).sum())

    def aggregate_by_feature(self, bin_values: FloatArray) -> FloatArray:
        """Sum (bins, ...) over each feature's bins, giving (features, ...)."""
        return np.asarray(np.add.reduceat(bin_values, self.grid.bin_offsets[:-1]))

    def _build_smoothing_kernel(self, position: int) -> FloatArray:
        """Return the kernel of the feature at `position` in the grid's order.

        Entry [a, b] is the fraction of a row in bin b that is counted in bin a.
        """
        i, distances = self.grid.feature_order[position], self.grid.distance_tables[position]
        bin_slice = self.grid.bin_slices[i]
        fractions = self.bin_fractions[bin_slice].astype(np.float32)
        bandwidth = NUMERIC_BANDWIDTH if len(self.grid.points[i]) else CATEGORICAL_BANDWIDTH
        scale = bandwidth * (fractions @ distances @ fractions) or 1
        scaled_distances = np.minimum(distances / scale, MAX_KERNEL_DISTANCE)
        kernel = np.exp(-np.square(scaled_distances)) * fractions[:, None]
        return np.asarray(kernel * (self.is_active_bin[bin_slice] / kernel.sum(axis=0).clip(1e-30)))


def _compute_likelihood_weights(grid: FeatureGrid) -> FloatArray:
    """Return a weight for each feature of the metric, where 1 is one independent column.

    Redundant features share a single weight.
    """
    metric = grid.metric
    user_weights = get_user_feature_weights(metric)
    transform_weights = np.array([feature.transform.weight for feature in metric.encoder.features])
    redundancy_weights = compute_redundancy_weights(metric.redundancy)
    weights = grid.feature_weights * redundancy_weights * transform_weights
    return np.asarray(weights * user_weights / np.median(user_weights[user_weights > 0]))


def _find_redundant_missing_bins(
    grid: FeatureGrid, rows: DistinctRows, totals: FloatArray, feature_by_bin: IntArray
) -> BoolArray:
    """Return a mask of the missing bins that another feature implies.

    Excluding them makes a block of co-missing columns count once. Of each co-missing pair the
    earlier candidate is retained, which prefers a category to missing.
    """
    labels = np.empty(len(totals), object)
    for i, bin_slice in grid.bin_slices.items():
        feature = grid.metric.encoder.features[i]
        bin_count = bin_slice.stop - bin_slice.start
        last_is_missing = not (feature.values and feature.has_infrequent_bin)
        labels[bin_slice] = label_bins(feature, bin_count, last_is_missing=last_is_missing)
    bins = find_candidate_bins(labels, totals, len(rows.inverse_indices))

    sample = rows.sample_evenly(CO_MISSING_SAMPLE_SIZE).expand_duplicates()
    indicators = (sample[:, feature_by_bin[bins]] == bins).astype(np.float32)  # (rows, bins)
    varying = np.flatnonzero(np.ptp(indicators, axis=0))
    features = np.take(grid.feature_order, feature_by_bin[bins])
    joint_counts = indicators.T @ indicators
    co_missing_pairs = find_co_missing_pairs(
        varying, labels[bins], features, joint_counts, len(sample), MAX_MISMATCH_FRACTION
    )
    missing, matches = co_missing_pairs.T  # indices into `bins`
    # Redundant features are exempt, because they already share one weight.
    has_separate_weight = grid.metric.redundancy[features[missing], features[matches]] == 0
    is_implied = (matches < missing) & has_separate_weight
    return np.isin(np.arange(len(totals)), bins[missing[is_implied]])
