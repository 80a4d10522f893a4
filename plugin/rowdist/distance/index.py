"""Reference rows in the kernels' layout, for distance matrices and nearest-neighbor search."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from rowdist.distance.components import DistanceComponent, DistanceTerm
from rowdist.kernels.distance import (
    Float32Array,
    IntArray,
    PackedTables,
    Points,
    compute_distance_matrix,
)
from rowdist.kernels.neighbor_search import find_nearest_neighbors
from rowdist.kernels.runtime import run_in_chunks
from rowdist.kernels.search_tree import SearchTree, build_tree
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features import Feature
from rowdist_sql.features.encoded_rows import EncodedRows

# Small tables, such as those of missing indicators, are merged into others to save lookups.
MAX_MERGEABLE_BIN_COUNT = 3
MAX_MERGED_BIN_COUNT = 32


class NeighborIndex:
    """Computes distances from any rows to the reference rows, and finds the nearest of them.

    Terms are summed in the order of `Feature.sort_key`, so a distance is bitwise independent of
    the column order and of the other rows in the call.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        components: Sequence[DistanceComponent],
        reference: EncodedRows,
    ) -> None:
        self.reference = reference
        self._feature_components = [
            (i, feature, components[i], feature.find_infrequent_cells(reference.cells[:, i]))
            for i, feature in sorted(enumerate(features), key=lambda pair: pair[1].sort_key)
        ]
        # A term has a table, coordinates, or both. Those with both come last in each list.
        terms = self._build_terms(reference[:0])
        coordinate_indices = [i for i, term in enumerate(terms) if term.table is None]
        product_indices = [
            i
            for i, term in enumerate(terms)
            if term.table is not None and term.coordinates is not None
        ]
        self._lookup_term_groups = _group_lookup_terms(terms) + [[i] for i in product_indices]
        self._coordinate_term_indices = coordinate_indices + product_indices
        tables = [
            reduce(_merge_tables, (terms[i].table for i in group))
            for group in self._lookup_term_groups
        ]
        max_differences = [terms[i].max_difference for i in product_indices]
        self.tables = PackedTables.from_tables(tables, max_differences)

    def build_points(self, rows: EncodedRows) -> Points:
        """Convert `rows` to bin indices into `tables`, and coordinates."""
        bin_indices = np.empty((len(rows), len(self._lookup_term_groups)), np.uint32)
        coordinates = np.empty((len(rows), len(self._coordinate_term_indices)), np.float32)

        def fill_chunk(chunk: slice) -> None:
            terms = self._build_terms(rows[chunk])
            for i, group in enumerate(self._lookup_term_groups):
                merged_bins = np.int64(0)
                for j in group:
                    merged_bins = merged_bins * len(terms[j].table) + terms[j].bin_indices
                bin_indices[chunk, i] = merged_bins + self.tables.bin_offsets[i]
            for i, j in enumerate(self._coordinate_term_indices):
                # Adding 0.0 turns -0.0 into 0.0, so that the two are deduplicated.
                coordinates[chunk, i] = terms[j].coordinates + 0.0

        run_in_chunks(fill_chunk, len(rows))
        return Points(bin_indices, coordinates)

    @cached_property
    def reference_points(self) -> Points:
        return self.build_points(self.reference)

    @cached_property
    def tree(self) -> SearchTree:
        return build_tree(self.tables, self.reference_points)

    @property
    def first_duplicate_indices(self) -> IntArray:
        """For each reference row, the index of the first reference row that is equal to it."""
        return self.tree.row_indices[self.tree.row_offsets[self.tree.point_indices]]

    def build_query_tree(self, rows: EncodedRows) -> SearchTree:
        if rows is self.reference:
            return self.tree
        return build_tree(self.tables, self.build_points(rows))

    def compute_distances(self, rows: EncodedRows) -> Float32Array:
        """Compute the (rows, reference rows) distance matrix."""
        points = self.reference_points if rows is self.reference else self.build_points(rows)
        return compute_distance_matrix(self.tables, points, self.reference_points)

    def find_neighbors(
        self, k: int, queries: EncodedRows | None = None, query_indices: IntArray | None = None
    ) -> tuple[Float32Array, IntArray]:
        """Return the (queries, k) distances and indices of the nearest reference rows.

        If `queries` is None, the queries are the reference rows at `query_indices`, by default
        all of them, and each is excluded from its own neighbors.
        """
        if queries is not None:
            query_tree = self.build_query_tree(queries)
            distances, indices = find_nearest_neighbors(
                self.tables, self.tree, query_tree, k, "Finding neighbours"
            )
            point_indices = query_tree.point_indices  # duplicate queries share one point
            return distances.take(point_indices, axis=0), indices.take(point_indices, axis=0)

        queries = self.reference if query_indices is None else self.reference[query_indices]
        distances, indices = self.find_neighbors(k + 1, queries)
        self_indices = np.arange(len(indices)) if query_indices is None else query_indices
        is_dropped = indices == self_indices[:, None]
        # A row with k + 1 earlier duplicates is not among its results, so drop the last instead.
        is_dropped[:, k] |= ~is_dropped.any(axis=1)
        return distances[~is_dropped].reshape(-1, k), indices[~is_dropped].reshape(-1, k)

    def _build_terms(self, rows: EncodedRows) -> list[DistanceTerm]:
        terms = []
        for i, feature, component, infrequent_cells in self._feature_components:
            terms += component.build_terms(feature, rows.cells[:, i], infrequent_cells, rows.unseen)
        return terms


def _group_lookup_terms(terms: list[DistanceTerm]) -> list[list[int]]:
    """Group the indices of the table-only terms for merging, by first-fit decreasing."""
    bin_counts = {i: len(term.table) for i, term in enumerate(terms) if term.coordinates is None}
    groups: list[list[int]] = []
    for i in sorted(bin_counts, key=bin_counts.__getitem__, reverse=True):
        for group in groups if bin_counts[i] <= MAX_MERGEABLE_BIN_COUNT else ():
            if math.prod(bin_counts[j] for j in [*group, i]) <= MAX_MERGED_BIN_COUNT:
                group.append(i)
                break
        else:
            groups.append([i])
    return groups


def _merge_tables(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return the table of a + b, in which bins i of `a` and j of `b` are bin i * len(b) + j."""
    bin_count = len(a) * len(b)
    return (a[:, None, :, None] + b[None, :, None, :]).reshape(bin_count, bin_count)
