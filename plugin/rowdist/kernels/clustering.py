"""The assignment and update steps of Lloyd's algorithm, for several random starts at once.

`bin_indices` is (row_count, column_count) uint32, with bins numbered across all columns. `costs`
and `counts` are (bin_count, start_count * k), and a start's k centroids are adjacent columns.
Labels are (row_count, start_count) int32, from 0 to k - 1.
"""

import numpy as np
from numpy.typing import NDArray

from rowdist.kernels.distance import TERMS_PER_PAIR, BinIndexArray, Float32Array, FloatArray
from rowdist.kernels.runtime import compile_kernel, run_in_parallel
from rowdist.kernels.simd import (
    LANE_COUNT,
    add_lanes,
    count_tiles,
    create_aligned_array,
    create_zero_lanes,
    load_lanes,
    store_lanes,
)

LabelArray = NDArray[np.int32]


def assign_clusters(
    bin_indices: BinIndexArray, costs: FloatArray, k: int
) -> tuple[LabelArray, Float32Array]:
    """Return each row's minimum-cost label in each start, and that float32 cost.

    Both are (row_count, start_count). A row's cost is the sum over its bins. Ties go to the
    lowest label.
    """
    row_count, centroid_count = len(bin_indices), costs.shape[1]
    tile_count = count_tiles(centroid_count)
    padded_costs = create_aligned_array(len(costs) * tile_count)
    padded_costs[:] = 0
    padded_costs.reshape(len(costs), -1)[:, :centroid_count] = costs
    labels = np.empty((row_count, centroid_count // k), np.int32)
    min_costs = np.empty(labels.shape, np.float32)

    def assign_range(start: int, stop: int) -> None:
        rows = slice(start, stop)
        _assign_rows(bin_indices[rows], padded_costs, tile_count, k, labels[rows], min_costs[rows])

    run_in_parallel(assign_range, row_count, row_count * tile_count * LANE_COUNT // TERMS_PER_PAIR)
    return labels, min_costs


@compile_kernel
def _assign_rows(
    bin_indices: BinIndexArray,
    costs: Float32Array,
    tile_count: int,
    k: int,
    labels: LabelArray,
    min_costs: Float32Array,
) -> None:
    """Fill `labels` and `min_costs`. `costs` is (bin_count * tile_count, LANE_COUNT), by bin."""
    tile_totals = create_aligned_array(tile_count)
    totals = tile_totals.reshape(-1)
    for row in range(len(bin_indices)):
        for tile in range(tile_count):
            total = create_zero_lanes()
            for column in range(bin_indices.shape[1]):
                bin_costs = load_lanes(costs, bin_indices[row, column] * tile_count + tile)
                total = add_lanes(total, bin_costs)
            store_lanes(tile_totals, tile, total)
        for start in range(labels.shape[1]):
            best_label, min_cost = 0, totals[np.uint64(start * k)]
            for label in range(1, k):
                cost = totals[np.uint64(start * k + label)]
                best_label = label if cost < min_cost else best_label
                min_cost = min(cost, min_cost)
            labels[row, start], min_costs[row, start] = best_label, min_cost


@compile_kernel
def update_cluster_counts(
    bin_indices: BinIndexArray,
    row_weights: FloatArray,
    old_labels: LabelArray,
    new_labels: LabelArray,
    k: int,
    counts: FloatArray,
) -> FloatArray:
    """Update `counts` in place, and return the (start_count,) total weight of reassigned rows.

    `row_weights` is (row_count,): each row's multiplicity. An old label of -1 means unassigned.
    """
    reassigned = np.zeros(old_labels.shape[1])
    for row in range(len(bin_indices)):
        for start in range(old_labels.shape[1]):
            if old_labels[row, start] != new_labels[row, start]:
                reassigned[start] += row_weights[row]
                for bin_index in bin_indices[row]:
                    counts[bin_index, start * k + new_labels[row, start]] += row_weights[row]
                    if old_labels[row, start] >= 0:
                        counts[bin_index, start * k + old_labels[row, start]] -= row_weights[row]
    return reassigned
