"""Per-cluster statistics of labeled rows, equal to those of a GROUP BY on the labels."""

from dataclasses import dataclass

import numpy as np

from rowdist.clustering.grid import FeatureGrid
from rowdist.kernels.clustering import LabelArray
from rowdist.kernels.runtime import map_in_parallel
from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.arrays import FloatArray, IntArray, build_slices
from rowdist_sql.features.encoded_rows import EncodedRows

QUARTILE_LEVELS = np.array([0.25, 0.5, 0.75])
MEDOID_CANDIDATE_COUNT = 8192  # in total, divided equally among the clusters


@dataclass(frozen=True, eq=False)
class ClusterStatistics:
    """The data behind `Clusters.traits` and `describe`.

    An axis of length k + 1 has one entry per cluster, and then one for all rows.
    """

    bin_counts: FloatArray
    """(bins, k): the number of each cluster's rows in each bin of the grid."""
    quartiles: FloatArray
    """(features, k + 1, 3): NaN where there are no numbers."""
    median_split_fractions: FloatArray
    """(features, k + 1, 3): the fractions of rows below, at and above the overall median."""
    medoids: EncodedRows
    """Each cluster's most central row. All NaN for an empty cluster."""


def compute_cluster_statistics(
    grid: FeatureGrid, rows: EncodedRows, labels: LabelArray, counts: FloatArray
) -> tuple[ClusterStatistics, IntArray]:
    """Return the statistics, and each medoid's index in `rows` (-1 for an empty cluster).

    `rows` may be a sample of the rows that `counts` (bins, k) covers.
    """
    k, feature_count = counts.shape[1], len(grid.points)
    order = np.argsort(labels.astype(np.int16), kind="stable")
    cluster_slices = build_slices(np.bincount(labels, minlength=k))

    def summarize_feature(i: int) -> FloatArray:
        if not len(grid.points[i]):  # categorical
            return np.full((2, k + 1, 3), np.nan)
        cells = rows.cells[:, i].take(order)
        groups = [np.sort(cells[group_slice]) for group_slice in (*cluster_slices, slice(None))]
        return _compute_order_statistics(groups)

    summaries = map_in_parallel(summarize_feature, range(feature_count), len(rows))
    quartiles, split_fractions = np.stack(summaries, axis=1)
    members = [order[cluster_slice] for cluster_slice in cluster_slices]
    medoid_indices = _find_medoids(grid, rows, members, counts)
    has_medoid = medoid_indices >= 0
    medoid_cells = np.full((k, feature_count), np.nan)
    medoid_cells[has_medoid] = rows.cells[medoid_indices[has_medoid]]
    medoids = EncodedRows(medoid_cells, rows.unseen).drop_unused_unseen()
    return ClusterStatistics(counts, quartiles, split_fractions, medoids), medoid_indices


def _compute_order_statistics(groups: list[FloatArray]) -> FloatArray:
    """Return (2, groups, 3): the quartiles and the median split fractions of each group.

    Each group is sorted, and the last one holds all rows.
    """
    result = np.full((2, len(groups), 3), np.nan)
    quartiles, split_fractions = result
    for i, cells in reversed(list(enumerate(groups))):  # the overall median is needed first
        present_count = cells.searchsorted(np.inf, "right")  # NaN sorts last
        if present_count:
            quartiles[i] = cells[np.ceil(QUARTILE_LEVELS * present_count).astype(int) - 1]
            median = quartiles[-1, 1]
            start, stop = cells.searchsorted(median), cells.searchsorted(median, "right")
            split_fractions[i] = start, stop - start, present_count - stop
            split_fractions[i] /= len(cells)
    return result


def _find_medoids(
    grid: FeatureGrid, rows: EncodedRows, members: list[IntArray], counts: FloatArray
) -> IntArray:
    """Return the index of each cluster's approximate medoid, or -1 if it has no `members`.

    It is the row, among an evenly spaced sample, with the lowest mean distance to the cluster.
    """
    k = len(members)
    candidates = [
        indices[slice_evenly(len(indices) * k, MEDOID_CANDIDATE_COUNT)] for indices in members
    ]
    bin_indices = grid.quantize_rows(rows[np.concatenate(candidates)])
    mean_distances = grid.compute_mean_distances(counts).T
    medoid_indices = np.full(k, -1)
    for label, candidate_slice in enumerate(build_slices(map(len, candidates))):
        if len(candidates[label]):
            distances = mean_distances[label].take(bin_indices[candidate_slice]).sum(axis=1)
            medoid_indices[label] = candidates[label][distances.argmin()]
    return medoid_indices
