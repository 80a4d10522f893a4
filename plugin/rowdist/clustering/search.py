"""The search for the k clusters with the lowest loss under the latent class model.

Two initializations compete: k-means, which finds large clusters, and agglomerative merging of many
microclusters, which finds small ones. Throughout, `counts` is (bins, clusters).
"""

import numpy as np

from rowdist.clustering.grid import FeatureGrid
from rowdist.clustering.kmeans import (
    ClusterSolution,
    DistanceCostModel,
    DistinctRows,
    fit_kmeans,
    run_lloyd,
    run_lloyd_from_counts,
)
from rowdist.clustering.latent_class import LatentClassModel, SufficientStatistics
from rowdist.kernels.clustering import assign_clusters
from rowdist_sql.arrays import FloatArray, IntArray

MAX_LATENT_CLASS_COUNT = 50  # merging is quadratic in k, so a larger k uses k-means alone
MIN_CLUSTER_SIZE = 8  # a smaller latent class is treated as noise
MIN_LIKELIHOOD_ROW_COUNT = 128  # with fewer rows, no cluster can be small relative to the others
HIGH_CARDINALITY_THRESHOLD = 32  # on the median number of frequent categories per feature
# The search starts from MICROCLUSTERS_PER_CLUSTER * k + EXTRA_MICROCLUSTER_COUNT microclusters.
MICROCLUSTERS_PER_CLUSTER = 3
EXTRA_MICROCLUSTER_COUNT = 16
SEEDING_ROUND_COUNT = 6  # batches in which the microclusters' seeds are drawn
# A row is drawn with probability proportional to this power of its distance to the nearest seed.
SEEDING_DISTANCE_EXPONENT = 6
HIGH_COST_ROW_FRACTION = 0.2  # fraction of the rows that is searched again for a missed cluster
MERGE_RETENTION_FRACTION = 0.4  # rows are reassigned whenever merging leaves this fraction
MICROCLUSTER_ITERATION_COUNT = 2  # Lloyd iterations on microclusters
INITIAL_ITERATION_COUNT = 4  # Lloyd iterations of the k-means initialization
INITIAL_ROWS_PER_CLUSTER = 250  # the k-means initialization runs on k times this many rows


def search_clusters(
    model: LatentClassModel, rows: DistinctRows, k: int, starts: int, seed: int
) -> ClusterSolution:
    """Return the best solution found.

    It falls back to k-means if k is large, the rows are few, or the table has fewer than k latent
    classes. In the last case, k-means starts from those classes and splits them further.
    """
    grid, rng = model.grid, np.random.default_rng(seed)
    if k > MAX_LATENT_CLASS_COUNT or len(rows.inverse_indices) < _compute_min_row_count(grid, k):
        return fit_kmeans(grid, rows, k, starts, rng)

    def compute_loss(solution: ClusterSolution) -> float:
        return model.compute_total_loss(solution.bin_counts)

    sample = rows.sample_evenly(INITIAL_ROWS_PER_CLUSTER * k)
    initial = fit_kmeans(grid, sample, k, starts, rng, max_iterations=INITIAL_ITERATION_COUNT)
    microcluster_count = MICROCLUSTERS_PER_CLUSTER * k + EXTRA_MICROCLUSTER_COUNT
    counts = _build_microclusters(grid, rows, microcluster_count, rng)
    kmeans_solution = run_lloyd_from_counts(model, rows, initial.bin_counts)
    best = min(kmeans_solution, _merge_in_stages(model, rows, counts, k), key=compute_loss)
    if _drop_small_clusters(best).shape[1] < k:  # a missed cluster would be among high-cost rows
        high_cost_rows = _select_high_cost_rows(rows, best)
        extra_counts = _build_microclusters(grid, high_cost_rows, EXTRA_MICROCLUSTER_COUNT, rng)
        counts = np.hstack([best.bin_counts, extra_counts])
        counts = run_lloyd_from_counts(model, rows, counts, MICROCLUSTER_ITERATION_COUNT).bin_counts
        best = min(best, _merge_in_stages(model, rows, counts, k), key=compute_loss)
    counts = _drop_small_clusters(best)
    if counts.shape[1] == k:
        return best
    return fit_kmeans(grid, rows, k, starts, rng, initial_counts=counts)


def refine_clusters(
    model: LatentClassModel, rows: DistinctRows, counts: FloatArray, starts: int, seed: int
) -> ClusterSolution:
    """Continue from a previous fit's `counts`.

    If a cluster has (almost) vanished, a new search competes, so that a new cluster can replace it.
    """

    def compute_loss(solution: ClusterSolution) -> float:
        statistics = model.compute_statistics(solution.bin_counts)
        return float(model.compute_negative_log_likelihoods(statistics).sum())

    warm_solution = run_lloyd_from_counts(model, rows, counts)
    if warm_solution.cluster_sizes.min() >= MIN_CLUSTER_SIZE:
        return warm_solution
    cold_solution = search_clusters(model, rows, counts.shape[1], starts, seed)
    return min(warm_solution, cold_solution, key=compute_loss)


def _compute_min_row_count(grid: FeatureGrid, k: int) -> float:
    """Return the number of rows that the latent class model needs.

    If most features have high cardinality, sparse counts would support any split.
    """
    features = grid.metric.encoder.features
    cardinality = float(np.median([feature.frequent_count for feature in features]))
    multiplier = cardinality if cardinality > HIGH_CARDINALITY_THRESHOLD else 2
    return max(MIN_LIKELIHOOD_ROW_COUNT, MIN_CLUSTER_SIZE * k * multiplier)


def _drop_small_clusters(solution: ClusterSolution) -> FloatArray:
    """Return the counts of the clusters with at least MIN_CLUSTER_SIZE rows."""
    return solution.bin_counts[:, solution.cluster_sizes >= MIN_CLUSTER_SIZE]


def _select_high_cost_rows(rows: DistinctRows, solution: ClusterSolution) -> DistinctRows:
    costs = assign_clusters(rows.bin_indices, solution.costs, len(solution.cluster_sizes))[1][:, 0]
    indices = np.argsort(-costs)[: 1 + int(HIGH_COST_ROW_FRACTION * len(costs))]
    return DistinctRows.from_bin_indices(rows.bin_indices[indices])


def _build_microclusters(
    grid: FeatureGrid, rows: DistinctRows, target_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return the counts of about `target_count` small k-means clusters."""
    seeds = _draw_distant_seeds(grid, rows, target_count, rng)
    costs = grid.compute_bin_distances(rows.bin_indices[seeds])
    model = DistanceCostModel(grid)
    return run_lloyd(model, rows, costs, len(seeds), MICROCLUSTER_ITERATION_COUNT).bin_counts


def _merge_in_stages(
    model: LatentClassModel, rows: DistinctRows, counts: FloatArray, k: int
) -> ClusterSolution:
    """Merge the clusters down to k, reassigning the rows after each stage."""
    while (stage_k := int(MERGE_RETENTION_FRACTION * counts.shape[1])) > k:
        counts = merge_clusters(model, counts, stage_k)
        counts = run_lloyd_from_counts(model, rows, counts, MICROCLUSTER_ITERATION_COUNT).bin_counts
    return run_lloyd_from_counts(model, rows, merge_clusters(model, counts, k))


def _draw_distant_seeds(
    grid: FeatureGrid, rows: DistinctRows, target_count: int, rng: np.random.Generator
) -> IntArray:
    """Return about `target_count` distinct rows, spread so that even a small cluster has one."""
    min_distances = np.full(len(rows.bin_indices), np.inf)
    weights = rows.duplicate_counts
    max_batch_size = -(-target_count // SEEDING_ROUND_COUNT)  # rounded up
    batches = []
    for _ in range(SEEDING_ROUND_COUNT):
        batch_size = min(max_batch_size, int(np.count_nonzero(weights)))
        if not batch_size:  # every row coincides with a seed
            break
        seeds = rng.choice(len(weights), batch_size, replace=False, p=weights / weights.sum())
        batches.append(seeds)
        bin_distances = grid.compute_bin_distances(rows.bin_indices[seeds])
        _, distances = assign_clusters(rows.bin_indices, bin_distances, batch_size)
        min_distances = np.minimum(min_distances, distances[:, 0])
        weights = rows.duplicate_counts * min_distances**SEEDING_DISTANCE_EXPONENT
    return np.concatenate(batches)


def merge_clusters(model: LatentClassModel, counts: FloatArray, k: int) -> FloatArray:
    """Greedily merge the pair that increases the loss least. Return at most k clusters' counts."""
    counts = counts[:, model.grid.compute_cluster_sizes(counts) > 0]
    cluster_count = counts.shape[1]
    statistics = model.compute_statistics(counts)
    distance_sums = model.compute_distance_sums(counts)
    losses = model.compute_cluster_losses(statistics, distance_sums.diagonal())
    is_active = np.ones(cluster_count, bool)
    merge_costs = np.full((cluster_count, cluster_count), np.inf)

    def update_merge_costs(i: int, others: IntArray) -> None:
        unions = SufficientStatistics(*(array[i] + array[others] for array in statistics))
        within_sums = (
            distance_sums[i, i] + distance_sums[others, others] + 2 * distance_sums[i, others]
        )
        increases = model.compute_cluster_losses(unions, within_sums) - losses[i] - losses[others]
        merge_costs[i, others] = merge_costs[others, i] = increases

    for i in range(1, cluster_count):
        update_merge_costs(i, np.arange(i))
    for _ in range(cluster_count - k):
        i, j = divmod(int(merge_costs.argmin()), cluster_count)  # merge j into i
        losses[i] += losses[j] + merge_costs[i, j]
        for array in (*statistics, counts.T, distance_sums, distance_sums.T):
            array[i] += array[j]
        is_active[j] = False
        merge_costs[j] = merge_costs[:, j] = np.inf
        update_merge_costs(i, np.flatnonzero(is_active & (np.arange(cluster_count) != i)))
    return counts[:, is_active]
