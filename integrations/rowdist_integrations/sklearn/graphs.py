"""Sparse graphs of the distances from query rows to the rows of a NeighborIndex."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from rowdist.distance.index import NeighborIndex
from rowdist.distance.metric import Metric, validate_distance_count
from rowdist.kernels.distance import Float32Array, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows

SparseGraph = Any  # a scipy.sparse.csr_matrix

# Neighbors per row that a radius graph finds by tree search. For more, a full scan is as fast.
MAX_SEARCH_NEIGHBOR_COUNT = 100
SCAN_BLOCK_SIZE = 1 << 25  # distances computed at a time in a full scan
# Each level of a connected graph has 1/4 of the rows of the last, which adds 1/3 to the edges.
SUBSAMPLING_FACTOR = 4
MIN_EDGE_DISTANCE = 1e-12  # some hosts treat a distance of 0 as a missing edge


def build_knn_graph(index: NeighborIndex, rows: EncodedRows, k: int) -> SparseGraph:
    """Return the distances to each row's `k` + 1 nearest indexed rows, nearest first.

    If `rows` are the indexed rows, each one's first neighbor is itself.
    """
    validate_distance_count(len(rows), k + 1, "Lower n_neighbors.")
    if rows is index.reference:  # a search would return a row's earlier duplicates before it
        distances, neighbors = index.find_neighbors(k)
        distances = np.pad(distances, [(0, 0), (1, 0)])
        neighbors = np.column_stack([np.arange(len(rows)), neighbors])
    else:
        distances, neighbors = index.find_neighbors(k + 1, rows)
    indptr = np.arange(len(rows) + 1) * (k + 1)
    shape = len(rows), len(index.reference)
    return sparse.csr_matrix((distances.ravel(), neighbors.ravel(), indptr), shape=shape)


def build_radius_graph(index: NeighborIndex, rows: EncodedRows, radius: float) -> SparseGraph:
    """Return the distances to all indexed rows within `radius` of each row, nearest first.

    Only rows whose MAX_SEARCH_NEIGHBOR_COUNT neighbors are all within `radius` need a full scan.
    """
    reference_count = len(index.reference)

    def select_edges(distances: Float32Array, neighbors: IntArray) -> SparseGraph:
        row_count, column_count = distances.shape
        i, j = np.divmod(np.flatnonzero(distances <= radius), column_count)
        edge_distances = distances[i, j]
        targets = np.broadcast_to(neighbors, distances.shape)[i, j]
        order = np.lexsort((edge_distances, i))
        indptr = np.searchsorted(i, range(row_count + 1))
        shape = row_count, reference_count
        return sparse.csr_matrix((edge_distances[order], targets[order], indptr), shape=shape)

    k = min(MAX_SEARCH_NEIGHBOR_COUNT, reference_count)
    distances, neighbors = index.find_neighbors(k, rows)
    is_complete = distances[:, -1] > radius
    incomplete_indices = np.flatnonzero(~is_complete)
    blocks = [select_edges(distances[is_complete], neighbors[is_complete])]
    edge_count = blocks[0].nnz
    for _, distances in _iter_distance_blocks(index, rows[incomplete_indices]):
        blocks.append(select_edges(distances, np.arange(reference_count)))
        edge_count += blocks[-1].nnz
        validate_distance_count(len(rows), edge_count // len(rows), "Lower the radius.")
    stacked_indices = np.r_[np.flatnonzero(is_complete), incomplete_indices]
    return sparse.vstack(blocks, "csr")[np.argsort(stacked_indices)]


def build_connected_graph(metric: Metric, rows: EncodedRows, k: int) -> SparseGraph:
    """Return a connected, symmetric supergraph of the k-NN graph, with no diagonal."""
    validate_distance_count(len(rows), k, "Lower n_neighbors.")
    index = metric.build_index(rows)
    graph = _build_symmetric_graph(np.arange(len(rows)), *index.find_neighbors(k), len(rows))

    # The neighbors of a row in a dense cluster are all inside it. The k-NN graphs of successively
    # smaller samples add the edges between clusters.
    distinct = np.random.default_rng(0).permutation(np.unique(index.first_duplicate_indices))
    sample = distinct if len(distinct) < len(rows) else distinct[::SUBSAMPLING_FACTOR]
    while len(sample) > 1:
        sample_index = metric.build_index(rows[sample])
        distances, neighbors = sample_index.find_neighbors(min(k, len(sample) - 1))
        sample_graph = _build_symmetric_graph(sample, distances, sample[neighbors], len(rows))
        graph = graph.maximum(sample_graph)
        sample = sample[::SUBSAMPLING_FACTOR]

    while True:  # each iteration at least halves the number of components
        component_count, component_labels = connected_components(graph, directed=False)
        if component_count <= 1:
            return graph
        graph = graph.maximum(_find_connecting_edges(index, component_labels))


def _find_connecting_edges(index: NeighborIndex, component_labels: IntArray) -> SparseGraph:
    """Return one short edge out of each connected component.

    Finding the shortest would take a full scan for every row. Instead, start at a component's
    first row, and move to the nearest row outside, to the nearest inside, and outside again.
    """
    rows = index.reference

    def find_nearest(sources: IntArray, *, is_outward: bool) -> tuple[Float32Array, IntArray]:
        """Return for each component c the row nearest to `sources[c]`, with its distance."""
        min_distances, targets = [], []
        for components, distances in _iter_distance_blocks(index, rows[sources]):
            is_inside = components[:, None] == component_labels
            distances[is_inside == is_outward] = np.inf
            min_distances.append(distances.min(axis=1))
            targets.append(distances.argmin(axis=1))
        return np.concatenate(min_distances), np.concatenate(targets)

    _, first_rows = np.unique(component_labels, return_index=True)
    _, outside = find_nearest(first_rows, is_outward=True)
    _, inside = find_nearest(outside, is_outward=False)
    distances, outside = find_nearest(inside, is_outward=True)
    return _build_symmetric_graph(inside, distances[:, None], outside[:, None], len(rows))


def _build_symmetric_graph(
    sources: IntArray, distances: Float32Array, targets: IntArray, node_count: int
) -> SparseGraph:
    """Return the graph with an edge of `distances[i, j]` between sources[i] and targets[i, j]."""
    weights = np.maximum(distances.ravel(), MIN_EDGE_DISTANCE, dtype=float)
    edges = np.repeat(sources, targets.shape[1]), targets.ravel()
    graph = sparse.csr_matrix((weights, edges), shape=(node_count, node_count))
    return graph.maximum(graph.T)


def _iter_distance_blocks(
    index: NeighborIndex, rows: EncodedRows
) -> Iterator[tuple[IntArray, Float32Array]]:
    """Yield blocks of `rows`: their indices, and their distances to all indexed rows."""
    block_row_count = 1 + SCAN_BLOCK_SIZE // len(index.reference)
    for start in range(0, len(rows), block_row_count):
        row_indices = np.arange(start, min(start + block_row_count, len(rows)))
        yield row_indices, index.compute_distances(rows[row_indices])
