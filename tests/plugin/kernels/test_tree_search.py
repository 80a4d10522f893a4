"""The search tree and the k-nearest-neighbor search on it, against brute force."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rowdist.kernels import neighbor_search
from rowdist.kernels.search_tree import (
    MAX_LEAF_SIZE,
    build_tree,
    deduplicate_points,
    find_voronoi_nodes,
    iter_point_blocks,
)
from support.reference_distance import TERM_CONFIGURATIONS, TILE_BOUNDARY_SIZES, ReferenceDistance


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=TERM_CONFIGURATIONS)
def terms(request, rng):
    return ReferenceDistance.make_random(rng, **TERM_CONFIGURATIONS[request.param])


@pytest.mark.parametrize("row_count", [0, 1, 2, 64, 65, 1000])
def test_deduplication_numbers_groups_by_first_occurrence(rng, terms, row_count):
    rows = terms.draw_rows(rng, row_count)
    keys = [tuple(row) for row in np.hstack(rows)]
    distinct_keys = list(dict.fromkeys(keys))
    first_rows, group_indices = deduplicate_points(terms.build_points(rows))
    assert first_rows.tolist() == [keys.index(key) for key in distinct_keys]
    assert group_indices.tolist() == [distinct_keys.index(key) for key in keys]


@pytest.mark.parametrize("row_count", [0, 1, 32, 33, 64, 65, 1000])
def test_tree_maps_every_row_to_its_point(rng, terms, row_count):
    rows = terms.draw_rows(rng, row_count)
    tree, points = terms.build_tree(rows), terms.build_points(rows)
    assert len(tree.points.bin_indices) == len({tuple(row) for row in np.hstack(rows)})
    assert_array_equal(tree.points.bin_indices[tree.point_indices], points.bin_indices)
    assert_array_equal(tree.points.coordinates[tree.point_indices], points.coordinates)
    assert_array_equal(tree.row_indices, np.argsort(tree.point_indices, kind="stable"))
    assert_array_equal(tree.row_offsets, np.cumsum([0, *np.bincount(tree.point_indices)]))


@pytest.mark.parametrize("row_count", [1, 32, 33, 1000])
def test_nodes_store_bounding_boxes_and_bin_sets(rng, terms, row_count):
    tree = terms.build_tree(terms.draw_rows(rng, row_count))
    assert tree.nodes[0, :2].tolist() == [0, len(tree.points.bin_indices)]
    for node, (start, stop, child) in enumerate(tree.nodes):
        if child:
            left, right = tree.nodes[child : child + 2]
            assert start == left[0] < left[1] == right[0] < right[1] == stop
        else:
            assert stop - start <= MAX_LEAF_SIZE
        coordinates = tree.points.coordinates[start:stop, : terms.axis_count]
        expected_bounds = [coordinates.min(axis=0), coordinates.max(axis=0)]
        assert_array_equal(tree.node_bounds[node].T, expected_bounds)
        for i in range(len(terms.lookups)):
            bin_count, *bins = tree.node_bins[node, i]
            expected_bins = set(tree.points.bin_indices[start:stop, i])
            if len(expected_bins) > len(bins):
                assert bin_count > len(bins)
            else:
                assert sorted(bins[:bin_count]) == sorted(expected_bins)


def assert_search_is_exact(rng, terms, reference_count, query_count, k):
    reference, queries = terms.draw_rows(rng, reference_count), terms.draw_rows(rng, query_count)
    query_tree = terms.build_tree(queries)
    distances, indices = neighbor_search.find_nearest_neighbors(
        terms.pack_tables(), terms.build_tree(reference), query_tree, k
    )
    matrix = terms.compute_matrix(queries, reference)
    expected_indices = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    assert_array_equal(indices[query_tree.point_indices], expected_indices, strict=True)
    assert_array_equal(distances[query_tree.point_indices], np.sort(matrix)[:, :k], strict=True)


@pytest.mark.parametrize(
    ("reference_count", "k"), [(1, 1), (33, 33), (65, 64), (2000, 1), (2000, 9)]
)
def test_small_k_uses_exact_tree_search(rng, terms, reference_count, k, monkeypatch):
    monkeypatch.delattr(neighbor_search, "compute_distance_matrix")  # disables brute force
    for query_count in TILE_BOUNDARY_SIZES:
        assert_search_is_exact(rng, terms, reference_count, query_count, k)


@pytest.mark.parametrize(("reference_count", "k"), [(129, 129), (500, 200)])
def test_large_k_uses_exact_brute_force(rng, terms, reference_count, k, monkeypatch):
    monkeypatch.delattr(neighbor_search, "_search_tiles")  # disables the tree search
    for query_count in TILE_BOUNDARY_SIZES:
        assert_search_is_exact(rng, terms, reference_count, query_count, k)


@pytest.mark.slow
@pytest.mark.parametrize("k", [5, 200])
def test_search_is_exact_across_threads_and_blocks(rng, k):
    assert_search_is_exact(rng, ReferenceDistance.make_random(rng, [4], 1), 4200, 1100, k)


@pytest.fixture
def voronoi_partition(terms, rng):
    """Rows sorted by Voronoi cell, their cell ids, and the tree that was built with those."""
    codes, coordinates = rows = terms.draw_rows(rng, 700)
    cell_ids = terms.compute_matrix(rows, terms.draw_rows(rng, 9)).argmin(axis=1)
    order = np.argsort(cell_ids, kind="stable")
    rows, cell_ids = (codes[order], coordinates[order]), cell_ids[order]
    return rows, cell_ids, build_tree(terms.pack_tables(), terms.build_points(rows), cell_ids)


def test_subtree_search_is_exact_within_selected_cells(terms, rng, voronoi_partition):
    rows, cell_ids, tree = voronoi_partition
    queries = terms.draw_rows(rng, 70)
    nodes, ranks = find_voronoi_nodes(tree, cell_ids), neighbor_search.create_empty_ranks(70, 3)
    assert list(nodes) == np.unique(cell_ids).tolist()
    selected_ids = list(nodes)[::2]
    for cell_id in selected_ids:
        neighbor_search.search_subtree(
            terms.pack_tables(), tree, nodes[cell_id], terms.build_points(queries), ranks
        )
    matrix = np.where(np.isin(cell_ids, selected_ids), terms.compute_matrix(queries, rows), np.inf)
    distances, indices = neighbor_search.unpack_ranks(ranks)
    assert_array_equal(distances, np.sort(matrix)[:, :3])
    assert_array_equal(indices, np.argsort(matrix, kind="stable")[:, :3])


def test_blocks_partition_points_within_nodes_of_minimum_size(voronoi_partition):
    _, _, tree = voronoi_partition
    point_count, covered = len(tree.points.bin_indices), []
    for block, node in iter_point_blocks(tree, 100, 60):
        start, stop, _ = tree.nodes[node]
        assert start <= block.start < block.stop <= min(stop, block.start + 100)
        assert stop - start >= min(60, point_count)
        covered += range(point_count)[block]
    assert sorted(covered) == list(range(point_count))
