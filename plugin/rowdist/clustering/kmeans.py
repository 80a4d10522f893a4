"""Kernel k-means in time linear in the number of rows.

A centroid is its cluster's histogram in each feature. A row's cost is its mean distance to the
cluster's rows minus half of their mean distance to each other, which takes one lookup per feature.
Throughout, `counts` and `costs` are (bins, clusters), as in `FeatureGrid`.
"""

from typing import NamedTuple, Protocol

import numpy as np

from rowdist.clustering.grid import FeatureGrid
from rowdist.kernels.clustering import LabelArray, assign_clusters, update_cluster_counts
from rowdist.kernels.distance import BinIndexArray, Points
from rowdist.kernels.search_tree import deduplicate_points
from rowdist_sql.arrays import FloatArray, IntArray

MAX_ITERATION_COUNT = 100
CONVERGENCE_FRACTION = 1e-3  # a start has converged when a smaller fraction of rows is reassigned


class DistinctRows(NamedTuple):
    """Quantized rows, deduplicated."""

    bin_indices: BinIndexArray
    """(distinct rows, features): the grid bin of each cell."""
    duplicate_counts: FloatArray
    """(distinct rows,): the number of occurrences of each."""
    inverse_indices: IntArray
    """(rows,): each original row's index among the distinct rows."""

    @classmethod
    def from_bin_indices(cls, bin_indices: BinIndexArray) -> "DistinctRows":
        points = Points(bin_indices, np.empty((len(bin_indices), 0), np.float32))
        first_indices, inverse_indices = deduplicate_points(points)
        duplicate_counts = np.bincount(inverse_indices).astype(float)
        return cls(bin_indices.take(first_indices, axis=0), duplicate_counts, inverse_indices)

    def sample_evenly(self, max_count: int) -> "DistinctRows":
        """Return `max_count` evenly spaced rows, or all rows if no more than that are distinct."""
        if len(self.bin_indices) <= max_count:
            return self
        row_indices = np.arange(max_count) * len(self.inverse_indices) // max_count
        return self.from_bin_indices(self.bin_indices[self.inverse_indices[row_indices]])

    def expand_duplicates(self) -> BinIndexArray:
        return self.bin_indices[self.inverse_indices]


class CostModel(Protocol):
    """The update step of Lloyd's algorithm. A row's cost is the sum of its bins' costs."""

    @property
    def grid(self) -> FeatureGrid: ...

    def compute_costs(self, counts: FloatArray) -> FloatArray:
        """Return the cost of each bin in each cluster."""


class DistanceCostModel(NamedTuple):
    """The kernel k-means cost."""

    grid: FeatureGrid

    def compute_costs(self, counts: FloatArray) -> FloatArray:
        costs = self.grid.compute_mean_distances(counts)
        sizes = np.maximum(self.grid.compute_cluster_sizes(counts), 1)
        within_distances = (costs * counts).sum(axis=0) / sizes
        # Every row is in exactly one bin of the first feature, so those carry the constant term.
        costs[: self.grid.bin_offsets[1]] -= within_distances / 2
        return costs


class ClusterSolution(NamedTuple):
    """The result of Lloyd's algorithm."""

    cost_model: CostModel
    costs: FloatArray
    """(bins, k): the cost of each bin in each cluster."""
    labels: LabelArray
    """(distinct rows,): the lowest-cost cluster of each."""
    bin_counts: FloatArray
    """(bins, k): the number of each cluster's rows in each bin."""

    @property
    def cluster_sizes(self) -> FloatArray:
        return self.cost_model.grid.compute_cluster_sizes(self.bin_counts)


def fit_kmeans(
    grid: FeatureGrid,
    rows: DistinctRows,
    k: int,
    starts: int,
    rng: np.random.Generator,
    *,
    initial_counts: FloatArray | None = None,
    max_iterations: int = MAX_ITERATION_COUNT,
) -> ClusterSolution:
    """Return the best solution of `starts` k-means++ initializations.

    Every start begins with the clusters in `initial_counts`, and draws the remaining seeds.
    """
    model = DistanceCostModel(grid)
    if initial_counts is None:
        initial_costs = np.zeros((grid.bin_offsets[-1], 0))
    else:
        initial_costs = model.compute_costs(initial_counts)
    seeds = _draw_seeds(grid, rows, initial_costs, k - initial_costs.shape[1], starts, rng)
    cost_blocks = []
    for start_seeds in seeds:
        cost_blocks += [initial_costs, grid.compute_bin_distances(rows.bin_indices[start_seeds])]
    return run_lloyd(model, rows, np.hstack(cost_blocks), k, max_iterations)


def run_lloyd_from_counts(
    model: CostModel,
    rows: DistinctRows,
    counts: FloatArray,
    max_iterations: int = MAX_ITERATION_COUNT,
) -> ClusterSolution:
    """Run Lloyd's algorithm from the clusters in `counts`, which may come from other rows."""
    return run_lloyd(model, rows, model.compute_costs(counts), counts.shape[1], max_iterations)


def run_lloyd(
    model: CostModel, rows: DistinctRows, costs: FloatArray, k: int, max_iterations: int
) -> ClusterSolution:
    """Run Lloyd's algorithm from one or more starts at once. `costs` is (bins, starts * k).

    Returns the start with the fewest empty clusters and, among those, the lowest total cost.
    """
    grid = model.grid
    labels = np.full((len(rows.bin_indices), costs.shape[1] // k), -1, np.int32)  # -1: unassigned
    counts = np.zeros(costs.shape)
    best_key, best_solution = None, None
    for remaining_iterations in reversed(range(max_iterations)):
        new_labels, min_costs = assign_clusters(rows.bin_indices, costs, k)
        moved_counts = update_cluster_counts(
            rows.bin_indices, rows.duplicate_counts, labels, new_labels, k, counts
        )
        is_empty = (grid.compute_cluster_sizes(counts) == 0).reshape(-1, k)
        has_converged = moved_counts < CONVERGENCE_FRACTION * len(rows.inverse_indices)
        is_finished = has_converged | (remaining_iterations == 0)
        for start in np.flatnonzero(is_finished):
            total_cost = float((rows.duplicate_counts * min_costs[:, start]).sum())
            sort_key = (is_empty[start].sum(), total_cost)
            if best_key is None or sort_key < best_key:
                clusters = slice(start * k, start * k + k)
                best_key = sort_key
                best_solution = ClusterSolution(
                    model, costs[:, clusters], new_labels[:, start], counts[:, clusters].copy()
                )
        if is_finished.all():
            break

        costs = model.compute_costs(counts)
        if isinstance(model, DistanceCostModel):  # reseed empty clusters with the highest-cost rows
            for start in np.flatnonzero(is_empty.any(axis=1)):
                empty_clusters = start * k + np.flatnonzero(is_empty[start])
                seeds = np.argsort(-min_costs[:, start])[: len(empty_clusters)]
                costs[:, empty_clusters] = grid.compute_bin_distances(rows.bin_indices[seeds])
        labels = new_labels
        if is_finished.any():
            is_running = np.repeat(~is_finished, k)
            costs = costs[:, is_running]
            counts = counts.compress(is_running, 1)
            labels = new_labels.compress(~is_finished, 1)
    assert best_solution is not None
    return best_solution


def compute_silhouette(rows: DistinctRows, solution: ClusterSolution) -> float:
    """Return the mean silhouette (Rousseeuw, 1987), using one lookup per feature and cluster."""
    grid, sizes, labels = solution.cost_model.grid, solution.cluster_sizes, solution.labels
    bin_distances = grid.compute_mean_distances(solution.bin_counts)
    # With k = 1 each cluster is a separate start, so this is (distinct rows, clusters).
    _, mean_distances = assign_clusters(rows.bin_indices, bin_distances, 1)
    row_indices, size_by_row = np.arange(len(mean_distances)), sizes[labels]
    # a: the mean distance to the other rows of its cluster. b: to the nearest other cluster.
    a = mean_distances[row_indices, labels] * size_by_row / np.maximum(size_by_row - 1, 1)
    mean_distances[row_indices, labels] = np.inf
    mean_distances[:, sizes == 0] = np.inf
    b = np.minimum(mean_distances.min(axis=1), 1e30)
    silhouettes = (b - a) / np.maximum(np.maximum(a, b), 1e-30) * (size_by_row > 1)
    return float(np.average(silhouettes, weights=rows.duplicate_counts))


def _draw_seeds(
    grid: FeatureGrid,
    rows: DistinctRows,
    initial_costs: FloatArray,
    seed_count: int,
    starts: int,
    rng: np.random.Generator,
) -> IntArray:
    """Return (starts, seed_count): distinct rows to add to the centroids in `initial_costs`.

    Greedy k-means++: each seed is the best of a few candidates, drawn with probability
    proportional to their distance from the nearest centroid so far.
    """
    start_indices = np.arange(starts)
    seeds = np.empty((starts, seed_count), np.int64)
    min_distances = np.full((starts, len(rows.bin_indices)), np.inf, np.float32)
    sampling_weights = np.tile(rows.duplicate_counts, (starts, 1))
    initial_count = initial_costs.shape[1]
    if initial_count:
        _, min_costs = assign_clusters(rows.bin_indices, initial_costs, initial_count)
        min_distances[:] = min_costs.T.clip(0)
        sampling_weights *= min_distances
    for i in range(seed_count):
        candidate_count = 2 + int(np.log(initial_count + seed_count)) if initial_count + i else 1
        candidates = np.array(
            [
                np.searchsorted(cumulative, rng.random(candidate_count) * cumulative[-1])
                for cumulative in sampling_weights.cumsum(axis=1)
            ]
        )
        bin_distances = grid.compute_bin_distances(rows.bin_indices[candidates.ravel()])
        _, distances = assign_clusters(rows.bin_indices, bin_distances, 1)
        distances = distances.T.reshape(starts, candidate_count, -1)
        updated_distances = np.minimum(distances, min_distances[:, None])
        row_weights = rows.duplicate_counts.astype(np.float32)
        best_indices = np.einsum("str,r->st", updated_distances, row_weights).argmin(axis=1)
        seeds[:, i] = candidates[start_indices, best_indices]
        min_distances = updated_distances[start_indices, best_indices]
        sampling_weights = min_distances * rows.duplicate_counts
    return seeds
