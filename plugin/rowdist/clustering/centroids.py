"""Fitted centroids, represented as the cost of each bin of the grid in each cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rowdist import progress
from rowdist.clustering.grid import FeatureGrid
from rowdist.clustering.kmeans import DistanceCostModel, DistinctRows, run_lloyd_from_counts
from rowdist.clustering.latent_class import LatentClassModel
from rowdist.clustering.model_selection import (
    EXHAUSTIVE_MAX_K,
    ClusterCountTrial,
    choose_k,
    compute_jaccard_matrix,
)
from rowdist.clustering.search import refine_clusters, search_clusters
from rowdist.distance.metric import Metric
from rowdist.kernels.clustering import LabelArray, assign_clusters
from rowdist.kernels.distance import BinIndexArray
from rowdist_sql.aggregation.sampling import draw_indices
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.errors import RowdistError
from rowdist_sql.features.encoded_rows import EncodedRows

SEARCH_SAMPLE_SIZE = 8192  # rows used to choose k and to search for the clusters
FINAL_ITERATION_COUNT = 5  # Lloyd iterations on all rows, after the search
MAX_INTEGER_COST_SUM = 2**23  # float32 adds integers exactly up to twice this value


@dataclass(frozen=True, eq=False)
class Centroids:
    """A fitted clustering. A row belongs to the cluster in which its bins' costs sum lowest."""

    grid: FeatureGrid
    costs: FloatArray
    """(bins, k): the cost of each bin of the grid in each cluster."""
    is_distance_only: bool
    """Whether the costs are kernel k-means costs. See `search_clusters` for when they are."""
    silhouettes: FloatArray
    """The mean silhouette for k = 2, 3, ... Empty if k was given."""
    stabilities: FloatArray
    """The stability for k = 2, 3, ... Empty if k was given."""
    has_clear_clusters: bool | None
    """Whether the best silhouette exceeds that of shuffled columns. None if k was given."""

    @property
    def k(self) -> int:
        return int(self.costs.shape[1])

    @cached_property
    def integer_costs(self) -> FloatArray:
        """The costs scaled to non-negative integers, so that every engine computes equal sums."""
        excess_costs = self.costs - self.costs.min(axis=1, keepdims=True)
        max_sum = np.maximum.reduceat(excess_costs.max(axis=1), self.grid.bin_offsets[:-1]).sum()
        return np.asarray(np.rint(excess_costs / (max_sum or 1) * MAX_INTEGER_COST_SUM))

    def predict(self, rows: EncodedRows) -> LabelArray:
        return self.assign_labels(self.grid.quantize_rows(rows))

    def assign_labels(self, bin_indices: BinIndexArray) -> LabelArray:
        """Return the lowest-cost cluster for each row of `bin_indices` (rows, features)."""
        return assign_clusters(bin_indices, self.integer_costs, self.k)[0][:, 0]


class WarmStart(NamedTuple):
    """A previous fit whose k and cluster numbers are preserved."""

    centroids: Centroids
    labels: LabelArray
    """The labels that it predicts for the rows now being fitted."""


def draw_search_sample(candidates: IntArray, seed: int) -> IntArray:
    """Return up to SEARCH_SAMPLE_SIZE of the ascending indices `candidates`, still ascending."""
    return candidates[np.sort(draw_indices(len(candidates), SEARCH_SAMPLE_SIZE, seed))]


def fit_centroids(
    metric: Metric,
    rows: EncodedRows,
    search_indices: IntArray,
    k: int | None,
    starts: int,
    seed: int,
    warm_start: WarmStart | None,
) -> tuple[Centroids, LabelArray, FloatArray]:
    """Search for clusters in `rows[search_indices]`, and refine them on all `rows`.

    Returns the centroids, the label of each row, and the row counts (bins, k).
    """
    grid = FeatureGrid.from_rows(metric, rows[search_indices])
    bin_indices = grid.quantize_rows(rows)
    search_rows = distinct_rows = DistinctRows.from_bin_indices(bin_indices[search_indices])
    distinct_count = len(search_rows.bin_indices)
    is_sampled = len(search_indices) < len(rows)
    if distinct_count < (k or EXHAUSTIVE_MAX_K) and is_sampled:  # nearly all rows are duplicates
        return fit_centroids(metric, rows, np.arange(len(rows)), k, starts, seed, warm_start)
    if distinct_count < (k or 1):
        raise _build_too_few_rows_error(distinct_count, k)

    model = LatentClassModel(grid, search_rows)
    has_clear_clusters = None
    trials: list[ClusterCountTrial] = []
    if k is None:
        k, trials, has_clear_clusters = choose_k(model, search_rows, starts, seed)
    progress.report_progress("Clustering")
    if warm_start is None:
        solution = search_clusters(model, search_rows, k, starts, seed)
    else:
        initial_counts = grid.count_bins(bin_indices, warm_start.labels, k)
        if warm_start.centroids.is_distance_only:
            solution = run_lloyd_from_counts(DistanceCostModel(grid), search_rows, initial_counts)
        else:
            solution = refine_clusters(model, search_rows, initial_counts, starts, seed)
    if is_sampled:
        distinct_rows = DistinctRows.from_bin_indices(bin_indices)
        solution = run_lloyd_from_counts(
            solution.cost_model, distinct_rows, solution.bin_counts, FINAL_ITERATION_COUNT
        )

    # Number the clusters by descending size, or by their best match in the previous fit.
    if warm_start is None:
        order = np.argsort(-solution.cluster_sizes, kind="stable")
    else:
        from scipy.optimize import linear_sum_assignment  # slow to import

        new_labels = solution.labels[distinct_rows.inverse_indices]
        _, order = linear_sum_assignment(-compute_jaccard_matrix(warm_start.labels, new_labels, k))
    centroids = Centroids(
        grid=grid,
        costs=solution.costs[:, order],
        is_distance_only=isinstance(solution.cost_model, DistanceCostModel),
        silhouettes=np.array([trial.silhouette for trial in trials]),
        stabilities=np.array([trial.stability for trial in trials]),
        has_clear_clusters=has_clear_clusters,
    )
    labels = centroids.assign_labels(distinct_rows.bin_indices)[distinct_rows.inverse_indices]
    counts = grid.count_bins(bin_indices, labels, k)
    nonempty_count = int(np.count_nonzero(grid.compute_cluster_sizes(counts)))
    if warm_start is None and nonempty_count < k:  # some distinct rows are at distance 0
        raise _build_too_few_rows_error(nonempty_count, k)
    return centroids, labels, counts


def _build_too_few_rows_error(distinct_count: int, k: int | None) -> RowdistError:
    return RowdistError(
        f"k is {k}, but there are only {distinct_count:,} distinct rows, counting those at almost "
        "no distance as one. Lower k."
    )
