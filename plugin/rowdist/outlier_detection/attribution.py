"""Leave-one-column-out attribution of a row's distance from its neighbors.

For each column, the *similar rows* are the nearest rows when that column is ignored. Their values
in the column give the typical value. The evidence against the cell is the amount by which ignoring
the column lowers the mean neighbor distance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rowdist.distance.metric import Metric
from rowdist.outlier_detection.reference_set import ReferenceSet
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features import UnseenValues
from rowdist_sql.features.encoded_rows import EncodedRows

BLOCK_CELL_COUNT = 1 << 21  # rows * candidates * features that are compared at a time


class NeighborComparison(NamedTuple):
    """The comparison of rows with their similar rows, column by column."""

    evidence: FloatArray
    """(rows, columns): the decrease in mean neighbor distance when the column is ignored."""
    top_feature_indices: IntArray
    """(rows, columns): the column's feature that differs most from the similar rows."""
    typical_cells: FloatArray
    """(rows, features): the typical cell among the similar rows."""
    typical_counts: IntArray
    """(rows, features): the number of similar rows that have the typical cell."""
    match_counts: IntArray
    """(rows, features): the number of similar rows that have the row's cell."""
    neighbor_counts: IntArray
    """(rows,): the number of similar rows."""
    unseen: UnseenValues
    """The text of each unseen value in `typical_cells`."""

    @classmethod
    def create_empty(cls, metric: Metric, row_count: int) -> "NeighborComparison":
        """Allocate uninitialized arrays for `row_count` rows."""
        column_shape = (row_count, len(metric.encoder.columns))
        feature_shape = (row_count, len(metric.encoder.features))
        return cls(
            evidence=np.empty(column_shape),
            top_feature_indices=np.empty(column_shape, int),
            typical_cells=np.empty(feature_shape),
            typical_counts=np.empty(feature_shape, int),
            match_counts=np.empty(feature_shape, int),
            neighbor_counts=np.empty(row_count, int),
            unseen={},
        )

    def set_rows(self, selection: slice | BoolArray, source: "NeighborComparison") -> None:
        """Copy `source` into the selected rows."""
        for target_array, source_array in zip(self[:-1], source[:-1], strict=True):
            target_array[selection] = source_array
        self.unseen.update(source.unseen)


def compare_with_landmarks(reference: ReferenceSet, rows: EncodedRows) -> NeighborComparison:
    """Compare each row with the most similar quarter of the landmarks."""
    landmarks = reference.landmarks
    candidate_ids = np.tile(np.arange(len(landmarks)), (len(rows), 1))
    return compare_with_neighbors(
        reference.metric, rows, candidate_ids, landmarks.select_rows, len(landmarks) // 4
    )


def compare_with_neighbors(
    metric: Metric,
    rows: EncodedRows,
    candidate_ids: IntArray,
    fetch_rows: Callable[[IntArray], EncodedRows],
    similar_count: int,
) -> NeighborComparison:
    """Compare each row with the `similar_count` most similar of its candidates.

    `candidate_ids` is (rows, candidates), and `fetch_rows` returns the rows with the given ids.
    """
    candidate_count = candidate_ids.shape[1]
    similar_count = max(1, min(similar_count, candidate_count - 1))
    comparison = NeighborComparison.create_empty(metric, len(rows))
    block_size = 1 + BLOCK_CELL_COUNT // (candidate_count * len(metric.encoder.features))
    for start in range(0, len(rows), block_size):
        block = slice(start, start + block_size)
        candidates = fetch_rows(candidate_ids[block].ravel())
        comparison.unseen.update(candidates.unseen)
        candidate_cells = candidates.cells.reshape(*candidate_ids[block].shape, -1)
        unseen = candidates.unseen | rows.unseen
        comparison.set_rows(
            block, _compare_block(metric, rows.cells[block], candidate_cells, unseen, similar_count)
        )
    return comparison


def _compare_block(
    metric: Metric,
    cells: FloatArray,
    candidate_cells: FloatArray,
    unseen: UnseenValues,
    similar_count: int,
) -> NeighborComparison:
    """Compare `cells` (rows, features) with `candidate_cells` (rows, candidates, features)."""
    feature_distances = metric.compute_feature_distances(cells[:, None], candidate_cells, unseen)
    distances = feature_distances.sum(axis=2)
    # One candidate at distance 0 is assumed to be the row itself, and is excluded.
    self_matched_rows = np.flatnonzero(distances.min(axis=1) == 0)
    distances[self_matched_rows, distances[self_matched_rows].argmin(axis=1)] = 1e30
    knn_distances = np.partition(distances, similar_count - 1)[:, :similar_count].mean(axis=1)

    comparison = NeighborComparison.create_empty(metric, len(cells))
    comparison.neighbor_counts[:] = similar_count
    row_indices = np.arange(len(cells))[:, None]
    for column, feature_range in enumerate(metric.encoder.feature_ranges):
        column_distances = feature_distances[:, :, feature_range.start : feature_range.stop]
        reduced_distances = distances - column_distances.sum(axis=2)
        similar_indices = np.argpartition(reduced_distances, similar_count - 1)[:, :similar_count]
        reduced_knn_distances = reduced_distances[row_indices, similar_indices].mean(axis=1)
        comparison.evidence[:, column] = np.maximum(knn_distances - reduced_knn_distances, 0)
        feature_sums = column_distances[row_indices, similar_indices].sum(axis=1)
        comparison.top_feature_indices[:, column] = feature_range.start + feature_sums.argmax(1)
        for i in feature_range:
            similar_cells = np.sort(candidate_cells[row_indices, similar_indices, i])
            feature = metric.encoder.features[i]
            comparison.typical_cells[:, i] = feature.compute_typical_cells(similar_cells)
            comparison.typical_counts[:, i] = _count_matches(
                similar_cells, comparison.typical_cells[:, i]
            )
            comparison.match_counts[:, i] = _count_matches(similar_cells, cells[:, i])
    return comparison


def _count_matches(similar_cells: FloatArray, cells: FloatArray) -> IntArray:
    """Count the entries of `similar_cells[i]` that equal `cells[i]`. NaN equals NaN."""
    are_both_missing = np.isnan(similar_cells) & np.isnan(cells)[:, None]
    return np.asarray(((similar_cells == cells[:, None]) | are_both_missing).sum(axis=1))
