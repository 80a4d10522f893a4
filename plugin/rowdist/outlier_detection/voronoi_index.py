"""An inverted-file index for approximate search: one Voronoi cell of rows per landmark."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rowdist.distance.metric import Metric
from rowdist.kernels.distance import Float32Array, compute_distance_matrix
from rowdist.kernels.neighbor_search import (
    create_empty_ranks,
    pack_ranks,
    search_subtree,
    unpack_ranks,
)
from rowdist.kernels.runtime import map_in_parallel
from rowdist.kernels.search_tree import (
    SearchTree,
    build_tree,
    find_voronoi_nodes,
    iter_point_blocks,
)
from rowdist.outlier_detection.inconsistency import InconsistencyModel
from rowdist.outlier_detection.outlier_model import (
    BLOCK_ROW_COUNT,
    ScorerSet,
    compute_knn_distances,
)
from rowdist.outlier_detection.reference_set import (
    ReferenceSet,
    Shard,
    compute_typical_distance,
    drop_self_matches,
    locate_in_shard,
    merge_by_index,
)
from rowdist.outlier_detection.scoring_job import COST_SAMPLE_SIZES, RowPartition, ScoringJob
from rowdist.parallel.partitions import PartitionedDataset
from rowdist_sql.arrays import FloatArray, HashArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows

CELLS_PER_SHARD = 2_500_000  # target for rows * features; these are table cells, not Voronoi cells
MIN_SHARD_COUNT = 8  # balances the load across cores
BLOCK_POINT_COUNT = 512  # points in a block, the subtree to which a row's first search is limited
# Below this `SearchCost.growth_exponent`, pruning is so effective that a block is a whole shard.
PRUNING_EXPONENT_THRESHOLD = 0.8
# The minimum and target block sizes, in rows per requested neighbor. A shard is also large enough
# for about one block of the target size.
MIN_BLOCK_ROWS_PER_NEIGHBOR = 4
BLOCK_ROWS_PER_NEIGHBOR = 16
# The Voronoi cells that one query visits hold at least this fraction, and this number, of rows.
MIN_SEARCH_FRACTION = 0.025
MIN_SEARCH_ROW_COUNT = 10_000


class MeasuredShard(NamedTuple):
    """A shard of complete Voronoi cells, with approximate measures of each row."""

    shard: Shard
    voronoi_nodes: dict[int, int]
    """The node of each Voronoi cell in the shard's tree, by Voronoi id."""
    hashes: HashArray
    """(rows,): the content hash of each row."""
    approximate_measures: FloatArray
    """(rows, 1 + scorers): the mean k-NN distance within the row's block, which is an upper bound
    on the exact one, and then each scorer's measure within the block. Global measures are exact."""
    inconsistency_scores: FloatArray
    """(rows,): zeros if there is no inconsistency model."""


class _RoutedRows(NamedTuple):
    """The rows that one input partition sends to one shard in the shuffle."""

    shard_id: int
    rows: EncodedRows
    row_indices: IntArray
    voronoi_ids: IntArray
    global_measures: FloatArray
    inconsistency_scores: FloatArray


@dataclass(frozen=True, eq=False)
class VoronoiIndex:
    """The rows of a job, sharded by their nearest landmark."""

    job: ScoringJob
    measured_shards: PartitionedDataset[MeasuredShard]
    voronoi_fractions: FloatArray
    """The estimated fraction of the rows in each Voronoi cell."""

    @classmethod
    def from_job(
        cls, job: ScoringJob, scorer_set: ScorerSet, inconsistency_model: InconsistencyModel | None
    ) -> "VoronoiIndex":
        """Shuffle the rows into shards, and compute their approximate measures."""
        metric, k = job.metric, job.neighbor_count
        index = metric.build_index(job.landmarks)
        landmarks = index.reference_points
        # Numbering the Voronoi cells in tree order gives adjacent cells similar ids.
        voronoi_id_by_landmark = index.tree.point_indices
        typical_distance = compute_typical_distance(index.tables, landmarks)

        def assign_voronoi_cells(rows: EncodedRows) -> tuple[IntArray, FloatArray]:
            """Return each row's Voronoi id and global measures."""
            nearest_landmarks = np.empty(len(rows), np.int64)
            global_measures = scorer_set.compute_global_measures(
                index.tables, index.build_points(rows), landmarks, nearest_landmarks
            )
            return voronoi_id_by_landmark[nearest_landmarks], global_measures

        sampled_ids, _ = assign_voronoi_cells(job.sample_rows(COST_SAMPLE_SIZES[1]))
        sizes = np.bincount(sampled_ids, minlength=len(voronoi_id_by_landmark))
        table_cell_count = job.row_count * len(metric.encoder.features)
        shard_count = max(table_cell_count // CELLS_PER_SHARD, MIN_SHARD_COUNT)
        shard_count = min(shard_count, 1 + job.row_count // (BLOCK_ROWS_PER_NEIGHBOR * k))
        # Consecutive Voronoi cells form shards of about equal size.
        shard_id_by_voronoi_id = np.maximum(np.cumsum(sizes) - 1, 0) * shard_count // sizes.sum()

        def route_rows(partition: RowPartition) -> dict[int, _RoutedRows]:
            voronoi_ids, global_measures = assign_voronoi_cells(partition.rows)
            if inconsistency_model:
                inconsistency_scores = inconsistency_model.score_rows(metric, partition.rows)
            else:
                inconsistency_scores = np.zeros(len(global_measures))
            shard_ids = shard_id_by_voronoi_id[voronoi_ids]
            rows_by_shard = {}
            for shard_id in np.unique(shard_ids).tolist():
                indices = np.flatnonzero(shard_ids == shard_id)
                rows_by_shard[shard_id] = _RoutedRows(
                    shard_id,
                    partition.rows.select_rows(indices).drop_unused_unseen(),
                    partition.row_indices[indices],
                    voronoi_ids[indices],
                    global_measures[indices],
                    inconsistency_scores[indices],
                )
            return rows_by_shard

        if job.search_cost.growth_exponent < PRUNING_EXPONENT_THRESHOLD:
            block_size = job.row_count
        else:
            block_size = max(BLOCK_POINT_COUNT, BLOCK_ROWS_PER_NEIGHBOR * k)
        routed_rows = job.partitions.shuffle_partitions(route_rows, shard_count, "Scoring")
        measured_shards = routed_rows.map_partitions(
            partial(_build_measured_shard, metric, scorer_set, k, block_size, typical_distance)
        )
        return cls(job, measured_shards.cache_partitions("Finding neighbours"), sizes / sizes.sum())

    @cached_property
    def reference(self) -> ReferenceSet:
        shards = self.measured_shards.map_partitions(lambda measured: measured.shard)
        return ReferenceSet(self.job.metric, shards, self.job.landmarks, self.job.neighbor_count)

    def collect_by_id(self, get_values: Callable[[MeasuredShard], FloatArray]) -> FloatArray:
        """Apply `get_values` to every shard, and concatenate the results in id order."""
        shard_values = self.measured_shards.map_partitions(
            lambda measured: (measured.shard.shard_id, get_values(measured))
        )
        values_by_shard = dict(shard_values.collect_partitions())
        return np.concatenate([values_by_shard[shard_id] for shard_id in self.reference.id_slices])

    def get_approximate_measures(self, ids: IntArray) -> FloatArray:
        """Return (ids, 1 + scorers): the approximate measures of the given reference rows."""
        id_slices = self.reference.id_slices

        def select_in_shard(measured: MeasuredShard) -> tuple[IntArray, FloatArray]:
            output_indices, local_indices = locate_in_shard(ids, id_slices[measured.shard.shard_id])
            return output_indices, measured.approximate_measures[local_indices]

        selections = self.measured_shards.map_partitions(select_in_shard)
        return merge_by_index(selections.collect_partitions())

    def find_neighbors(self, rows: EncodedRows) -> tuple[Float32Array, IntArray]:
        """Return the distances and ids (rows, k) of the nearest other rows in nearby cells."""
        metric, search_k = self.job.metric, self.job.neighbor_count + 1
        query_indices, voronoi_ids = self._select_voronoi_cells(rows)

        def search_shard(measured: MeasuredShard) -> tuple[int, IntArray]:
            index, tree = measured.shard.ensure_index(metric)
            # The (query, Voronoi cell) pairs whose cell is in this shard.
            pairs = np.flatnonzero(np.isin(voronoi_ids, list(measured.voronoi_nodes)))
            shard_queries, point_by_pair = np.unique(query_indices[pairs], return_inverse=True)
            points = index.build_points(rows[shard_queries])
            ranks = create_empty_ranks(len(rows), search_k)
            for voronoi_id, node in measured.voronoi_nodes.items():
                point_indices = point_by_pair[voronoi_ids[pairs] == voronoi_id]
                row_indices = shard_queries[point_indices]
                ranks[row_indices] = search_subtree(
                    index.tables, tree, node, points.select_rows(point_indices), ranks[row_indices]
                )
            return measured.shard.shard_id, ranks

        shard_ranks = self.measured_shards.map_partitions(search_shard)
        return drop_self_matches(*self.reference.merge_shard_ranks(shard_ranks))

    def _select_voronoi_cells(self, rows: EncodedRows) -> tuple[IntArray, IntArray]:
        """Return the pairs to search, as parallel arrays of row indices and Voronoi ids.

        Each row visits the cells by ascending landmark distance, until they hold enough rows.
        """
        job, index = self.job, self.reference.landmark_index
        min_count = max(MIN_SEARCH_ROW_COUNT, BLOCK_ROWS_PER_NEIGHBOR * (job.neighbor_count + 1))
        min_fraction = max(MIN_SEARCH_FRACTION, min_count / job.row_count)
        points = index.build_points(rows)
        fractions = self.voronoi_fractions.astype(np.float32)

        def select_for_block(start: int) -> IntArray:
            block_points = points.select_range(slice(start, start + BLOCK_ROW_COUNT))
            distances = compute_distance_matrix(index.tables, block_points, index.tree.points)
            _, order = unpack_ranks(np.sort(pack_ranks(distances)))
            preceding_fractions = np.cumsum(fractions[order], axis=1) - fractions[order]
            row_offsets, visit_indices = np.nonzero(preceding_fractions < min_fraction)
            return np.array([start + row_offsets, order[row_offsets, visit_indices]])

        query_indices, voronoi_ids = np.hstack(
            map_in_parallel(select_for_block, range(0, len(rows), BLOCK_ROW_COUNT), len(rows))
        )
        return query_indices, voronoi_ids


def _build_measured_shard(
    metric: Metric,
    scorer_set: ScorerSet,
    k: int,
    block_size: int,
    typical_distance: float,
    batches: list[_RoutedRows],
) -> MeasuredShard:
    """Index the rows routed to one shard, and measure each against the neighbors in its block."""
    rows = EncodedRows.concatenate_rows(batch.rows for batch in batches)
    row_indices = np.concatenate([batch.row_indices for batch in batches])
    voronoi_ids = np.concatenate([batch.voronoi_ids for batch in batches])
    global_measures = np.concatenate([batch.global_measures for batch in batches])
    inconsistency_scores = np.concatenate([batch.inconsistency_scores for batch in batches])

    # Sort by Voronoi id, and by hash within it. NumPy's stable sort is fastest on 16-bit keys.
    hashes = rows.hash_rows(metric.encoder.features)
    order = np.argsort(hashes)
    order = order[np.argsort(voronoi_ids[order].astype(np.int16), kind="stable")]
    index = metric.build_index(rows)
    rows, voronoi_ids = rows.select_rows(order), voronoi_ids[order]
    tree = build_tree(index.tables, index.build_points(rows), voronoi_ids)

    ranks = create_empty_ranks(len(tree.points.bin_indices), max(min(k + 1, len(rows)), 2))
    for block, node in iter_point_blocks(tree, block_size, MIN_BLOCK_ROWS_PER_NEIGHBOR * k):
        search_subtree(index.tables, tree, node, tree.points.select_range(block), ranks[block])
    distances, ids = drop_self_matches(*unpack_ranks(ranks))
    distances[np.isinf(distances)] = typical_distance  # a shard's only row has no neighbor
    knn_distances = compute_knn_distances(distances)[tree.point_indices]
    first_rows = order[_get_first_rows(tree)]
    measures = ScorerSet(scorer_set.scorers, knn_distances, 0).fill_local_measures(
        distances, ids, typical_distance, global_measures[first_rows]
    )
    return MeasuredShard(
        Shard(batches[0].shard_id, rows, row_indices[order], tree),
        find_voronoi_nodes(tree, voronoi_ids),
        hashes[order],
        np.column_stack([knn_distances, measures[tree.point_indices]]),
        inconsistency_scores[order],
    )


def _get_first_rows(tree: SearchTree) -> IntArray:
    """Return the index of the first row at each distinct point of `tree`."""
    return tree.row_indices[tree.row_offsets[:-1]]
