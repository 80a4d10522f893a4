"""The reference rows against which any row is scored: the whole fitted table, in shards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rowdist.distance.index import NeighborIndex
from rowdist.distance.metric import Metric
from rowdist.kernels.distance import Float32Array, PackedTables, Points, compute_distance_matrix
from rowdist.kernels.neighbor_search import (
    find_nearest_neighbors,
    find_neighbors_within,
    unpack_ranks,
)
from rowdist.kernels.search_tree import SearchTree, build_tree
from rowdist.parallel.partitions import LocalPartitionedDataset, PartitionedDataset
from rowdist_sql.arrays import FloatArray, IntArray, build_slices
from rowdist_sql.features.encoded_rows import EncodedRows


@dataclass(eq=False)
class Shard:
    """A subset of the reference rows, sorted by content so that table order never breaks a tie."""

    shard_id: int
    rows: EncodedRows
    row_indices: IntArray
    """The index of each row in the table."""
    tree: SearchTree | None = None
    index: NeighborIndex | None = None

    def ensure_index(self, metric: Metric) -> tuple[NeighborIndex, SearchTree]:
        """Return the shard's index and search tree, building them on first use."""
        index = self.index = self.index or metric.build_index(self.rows)
        self.tree = self.tree or build_tree(index.tables, index.build_points(self.rows))
        return index, self.tree

    def restore_table_order(self, scores: FloatArray) -> FloatArray:
        """Reorder `scores` from shard order to table order. The shard must hold every row."""
        return merge_by_index([(self.row_indices, scores)])

    def __getstate__(self) -> dict[str, Any]:
        # The index is cheap to rebuild, and contains much of the metric.
        return vars(self) | {"index": None}


class NearestNeighbors(NamedTuple):
    """The nearest reference rows of a set of query rows. Equal rows may share one point."""

    points: Points
    """The query points, in the encoding of `ReferenceSet.index`."""
    point_indices: IntArray
    """(rows,): the index of each query row's point."""
    distances: Float32Array
    """(points, k): the distances to the neighbors in `ids`."""
    ids: IntArray
    """(points, k): ids of reference rows."""

    @property
    def ids_by_row(self) -> IntArray:
        """(rows, k): the neighbor ids of each query row."""
        return self.ids[self.point_indices]

    def drop_self(self, k: int) -> "NearestNeighbors":
        """Return the nearest k of at least k + 1 neighbors, excluding one at distance 0."""
        distances, ids = self.distances[:, : k + 1].copy(), self.ids[:, : k + 1].copy()
        return NearestNeighbors(self.points, self.point_indices, *drop_self_matches(distances, ids))


@dataclass(frozen=True, eq=False)
class ReferenceSet:
    """The reference rows. A row's id is its index in the shards, concatenated by `shard_id`."""

    metric: Metric
    shards: list[Shard] | PartitionedDataset[Shard]
    landmarks: EncodedRows
    """A small sample of the rows that represents the whole table."""
    k: int
    """The number of nearest neighbors on which a score is based."""

    def __len__(self) -> int:
        return int(max(id_slice.stop for id_slice in self.id_slices.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the shards as a list, without their trees and indexes."""
        shards = self.shard_dataset.map_partitions(
            lambda shard: Shard(shard.shard_id, shard.rows, shard.row_indices)
        )
        return ReferenceSet, (self.metric, shards.collect_partitions(), self.landmarks, self.k)

    @property
    def shard_dataset(self) -> PartitionedDataset[Shard]:
        if isinstance(self.shards, PartitionedDataset):
            return self.shards
        return LocalPartitionedDataset.from_partitions(self.shards)

    @cached_property
    def id_slices(self) -> dict[int, slice]:
        """The range of ids in each shard, by ascending `shard_id`."""
        sizes = self.shard_dataset.map_partitions(lambda shard: (shard.shard_id, len(shard.rows)))
        size_by_shard = dict(sorted(sizes.collect_partitions()))
        return dict(zip(size_by_shard, build_slices(size_by_shard.values()), strict=True))

    @cached_property
    def index(self) -> NeighborIndex:
        """An index that can compute distances to the landmarks."""
        if self._single_shard:
            return self._single_shard.ensure_index(self.metric)[0]
        return self.landmark_index

    @cached_property
    def landmark_index(self) -> NeighborIndex:
        return self.metric.build_index(self.landmarks)

    @cached_property
    def landmark_points(self) -> Points:
        return self.index.build_points(self.landmarks)

    @cached_property
    def typical_distance(self) -> float:
        return compute_typical_distance(self.index.tables, self.landmark_points)

    def find_neighbors(self, rows: EncodedRows, *, exclude_self: bool) -> NearestNeighbors:
        """Find `self.k` neighbors. `exclude_self` skips one reference row at distance 0."""
        if not exclude_self:
            return self.find_k_nearest(rows, self.k)
        points, point_indices, distances, ids = self.find_k_nearest(rows, self.k + 1)
        return NearestNeighbors(points, point_indices, *drop_self_matches(distances, ids))

    def find_k_nearest(self, rows: EncodedRows, k: int) -> NearestNeighbors:
        """Find each row's exact `k` nearest reference rows, by ascending distance."""
        if self._single_shard:
            index, tree = self._single_shard.ensure_index(self.metric)
            queries = tree if rows is self._single_shard.rows else index.build_query_tree(rows)
            distances, ids = find_nearest_neighbors(
                index.tables, tree, queries, k, "Finding neighbours"
            )
            return NearestNeighbors(queries.points, queries.point_indices, distances, ids)
        metric = self.metric  # Spark serializes `search_shard`, so it must not capture `self`
        # Each row's smallest k-th neighbor distance in the shards searched so far.
        max_distances = np.full(len(rows), np.inf, np.float32)

        def search_shard(shard: Shard) -> tuple[int, IntArray]:
            index, tree = shard.ensure_index(metric)
            queries = index.build_query_tree(rows)
            ranks = find_neighbors_within(index.tables, tree, queries, k, max_distances)
            np.minimum(max_distances, unpack_ranks(ranks[:, -1].copy())[0], out=max_distances)
            return shard.shard_id, ranks

        distances, ids = self.merge_shard_ranks(self.shard_dataset.map_partitions(search_shard))
        return NearestNeighbors(self.index.build_points(rows), np.arange(len(rows)), distances, ids)

    def merge_shard_ranks(
        self, shard_ranks: PartitionedDataset[tuple[int, IntArray]]
    ) -> tuple[Float32Array, IntArray]:
        """Return the distances and ids of the nearest neighbors across all shards.

        Each partition is a shard id and its ranks (rows, k). A rank packs a distance and an index
        within the shard into one sortable integer.
        """
        id_slices = self.id_slices

        def add_id_offset(partition: tuple[int, IntArray]) -> IntArray:
            shard_id, ranks = partition
            return ranks + int(id_slices[shard_id].start)

        global_ranks = shard_ranks.map_partitions(add_id_offset)
        return unpack_ranks(global_ranks.reduce_partitions(_merge_ranks, "Finding neighbours"))

    def select_by_id(self, ids: IntArray) -> EncodedRows:
        id_slices = self.id_slices
        return self._collect_rows(lambda shard: locate_in_shard(ids, id_slices[shard.shard_id]))

    def select_by_row_index(self, row_indices: IntArray) -> EncodedRows:
        """Return the rows at `row_indices` in the table."""
        distinct_indices, inverse_indices = np.unique(row_indices, return_inverse=True)

        def locate_rows(shard: Shard) -> tuple[IntArray, IntArray]:
            local_indices = np.flatnonzero(np.isin(shard.row_indices, distinct_indices))
            output_indices = np.searchsorted(distinct_indices, shard.row_indices[local_indices])
            return output_indices, local_indices

        return self._collect_rows(locate_rows)[inverse_indices]

    def _collect_rows(
        self, locate_rows: Callable[[Shard], tuple[IntArray, IntArray]]
    ) -> EncodedRows:
        """Gather rows. `locate_rows` returns their indices in the output and in the shard."""

        def select_in_shard(shard: Shard) -> tuple[IntArray, EncodedRows]:
            output_indices, local_indices = locate_rows(shard)
            return output_indices, shard.rows[local_indices]

        selections = self.shard_dataset.map_partitions(select_in_shard).collect_partitions()
        unseen = {code: text for _, rows in selections for code, text in rows.unseen.items()}
        cells = merge_by_index([(indices, rows.cells) for indices, rows in selections])
        return EncodedRows(cells, unseen)

    @cached_property
    def _single_shard(self) -> Shard | None:
        """The only shard, if all rows are in one shard in memory."""
        is_single = isinstance(self.shards, list) and len(self.shards) == 1
        return self.shard_dataset.collect_partitions()[0] if is_single else None


def compute_typical_distance(tables: PackedTables, landmarks: Points) -> float:
    """Return the median of the landmarks' mean distances to each other, or 1 if that is 0."""
    mean_distances = compute_distance_matrix(tables, landmarks, landmarks).mean(axis=1)
    return float(np.median(mean_distances)) or 1.0


def drop_self_matches(distances: Float32Array, ids: IntArray) -> tuple[Float32Array, IntArray]:
    """Drop each row's first neighbor if it is at distance 0, and otherwise its last.

    Both arguments are (rows, k + 1), sorted by distance, and are modified in place. The results
    are (rows, k) views, no longer sorted.
    """
    is_self = distances[:, 0] == 0
    distances[is_self, 0], ids[is_self, 0] = distances[is_self, -1], ids[is_self, -1]
    return distances[:, :-1], ids[:, :-1]


def locate_in_shard(ids: IntArray, id_slice: slice) -> tuple[IntArray, IntArray]:
    """Return, for the ids within a shard's `id_slice`, their indices in `ids` and in the shard."""
    indices = np.flatnonzero((id_slice.start <= ids) & (ids < id_slice.stop))
    return indices, ids[indices] - id_slice.start


def merge_by_index(fragments: Sequence[tuple[IntArray, NDArray[Any]]]) -> NDArray[Any]:
    """Scatter (indices, values) pairs into one array. The indices must cover it exactly once."""
    _, first_values = fragments[0]
    length = sum(len(indices) for indices, _ in fragments)
    merged = np.empty_like(first_values, shape=(length, *first_values.shape[1:]))
    for indices, values in fragments:
        merged[indices] = values
    return merged


def _merge_ranks(left: IntArray, right: IntArray) -> IntArray:
    """Return each row's k smallest ranks from two (rows, k) arrays."""
    return np.sort(np.hstack([left, right]))[:, : left.shape[1]]
