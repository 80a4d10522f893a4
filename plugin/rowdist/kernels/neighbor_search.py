"""Exact k-nearest-neighbor search by branch and bound.

Queries that are adjacent in the query tree traverse the reference tree together, as one tile. A
node is pruned when, in every lane, the lower bound on its distances exceeds that lane's k-th best
distance. The bound adds the same terms in the same order as the distance, so rounding cannot make
it exceed a distance, and it does not rely on the triangle inequality.

Results are held as ranks, in a (query_count, k) array with sorted rows. A rank is an int64 sort
key, with a float32 distance in the high 32 bits and a row index in the low 32. It orders by
distance and then by index, because non-negative floats have the same order as their bits.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from rowdist.kernels.distance import (
    Float32Array,
    IntArray,
    PackedTables,
    Points,
    Tile,
    compute_distance_matrix,
    compute_tile_distances,
    create_tile,
    fill_tile,
)
from rowdist.kernels.runtime import compile_inline, compile_kernel, run_in_parallel
from rowdist.kernels.search_tree import (
    MAX_NODE_BIN_COUNT,
    NODE_CHILD,
    NODE_START,
    NODE_STOP,
    SearchTree,
)
from rowdist.kernels.simd import (
    LANE_COUNT,
    add_lanes,
    compare_less_equal,
    compute_abs_difference,
    count_less_equal,
    count_tiles,
    create_aligned_array,
    create_zero_lanes,
    load_lanes,
    select_maximum,
    select_minimum,
    store_lanes,
)

INDEX_BITS = 32
INFINITE_RANK = int(np.float32(np.inf).view(np.int32)) << INDEX_BITS  # an infinite distance's rank
DISTANCES_PER_SORT = 1 << 22  # block size of the brute-force search: 32 MB of ranks

# The cost of a brute-force search per query, in insertion steps. A tree search takes about k * k.
SORT_BASE_COST, SORT_COST_PER_ROW = 10_000, 6

# The rows of `lane_state`: each lane's k-th best distance, and its distance to the current point.
# They are stored in memory, because the accumulators occupy half of AVX2's registers.
KTH_DISTANCE_ROW, LATEST_DISTANCE_ROW = range(2)

NODE_BOUND_COST = 6  # the cost of bounding a node's two children, in distance evaluations
SAMPLED_TILE_COUNT = 24  # query tiles that `estimate_search_cost` runs


def find_nearest_neighbors(
    tables: PackedTables, reference: SearchTree, queries: SearchTree, k: int, description: str = ""
) -> tuple[Float32Array, IntArray]:
    """Return the distances and indices of the k nearest reference rows to each query point.

    Both are (query point count, k), float32 and int64, sorted by distance and then by index. `k`
    is from 1 to the number of reference rows. Progress is reported under `description`.
    """
    ranks = create_empty_ranks(len(queries.points.bin_indices), k)
    return unpack_ranks(_fill_ranks(tables, reference, queries, ranks, description))


def find_neighbors_within(
    tables: PackedTables, reference: SearchTree, queries: SearchTree, k: int, radii: Float32Array
) -> IntArray:
    """Return (query row count, k) ranks that are exact within each query row's radius.

    Reference rows beyond the radius may be omitted. Their entries then hold a sentinel rank that
    sorts after every row at the radius.
    """
    # Equal query rows share a point, which is searched with the largest of their radii.
    radius_bits = np.zeros(len(queries.points.bin_indices), np.int64)
    np.maximum.at(radius_bits, queries.point_indices, radii.view(np.int32).astype(np.int64))
    ranks = np.repeat(((radius_bits[:, None] + 1) << INDEX_BITS) - 1, k, axis=1)
    return _fill_ranks(tables, reference, queries, ranks)[queries.point_indices]


def _fill_ranks(
    tables: PackedTables,
    reference: SearchTree,
    queries: SearchTree,
    ranks: IntArray,
    description: str = "",
) -> IntArray:
    """Fill and return `ranks`, by tree search or by brute force, whichever is cheaper."""

    def search_range(start: int, stop: int) -> None:
        _search_tiles(tables, reference, 0, queries.points, start, stop, ranks)

    k = ranks.shape[1]
    if k * k < SORT_BASE_COST + SORT_COST_PER_ROW * len(reference.row_indices):
        pair_count = len(ranks) * len(reference.points.bin_indices)
        run_in_parallel(search_range, count_tiles(len(ranks)), pair_count, description)
    else:
        _search_brute_force(tables, reference, queries, ranks[:, : len(reference.row_indices)])
    return ranks


def create_empty_ranks(query_count: int, k: int) -> IntArray:
    return np.full((query_count, k), INFINITE_RANK)


def pack_ranks(distances: Float32Array) -> IntArray:
    """Return the unsorted ranks of a (query_count, row_count) distance matrix."""
    distance_bits = distances.view(np.int32).astype(np.int64)
    return (distance_bits << INDEX_BITS) | np.arange(distances.shape[1])


def search_subtree(
    tables: PackedTables, reference: SearchTree, node: int, queries: Points, ranks: IntArray
) -> IntArray:
    """Merge the rows of `node` into `ranks` in place, and return `ranks`.

    `ranks` must be contiguous, and must not already contain any of those rows.
    """
    _search_tiles(tables, reference, node, queries, 0, count_tiles(len(ranks)), ranks)
    return ranks


def unpack_ranks(ranks: IntArray) -> tuple[Float32Array, IntArray]:
    """Return the distances and the row indices. The indices overwrite `ranks`."""
    distance_bits = np.right_shift(ranks, INDEX_BITS, out=np.empty(ranks.shape, np.int32))
    ranks &= (1 << INDEX_BITS) - 1
    return distance_bits.view(np.float32), ranks


def estimate_search_cost(tables: PackedTables, tree: SearchTree, k: int) -> float:
    """Estimate the distance evaluations per query when `tree` is searched for its own points."""
    ranks = create_empty_ranks(len(tree.points.bin_indices), k)
    tiles = np.unique(np.linspace(0, count_tiles(len(ranks)) - 1, SAMPLED_TILE_COUNT).astype(int))
    costs = [_search_tiles(tables, tree, 0, tree.points, i, i + 1, ranks) for i in tiles]
    return float(np.mean(costs))


def _search_brute_force(
    tables: PackedTables, reference: SearchTree, queries: SearchTree, out: IntArray
) -> None:
    """Fill `out` (query point count, k) with ranks, by computing every distance."""
    k, block_size = out.shape[1], 1 + DISTANCES_PER_SORT // len(reference.row_indices)
    for start in range(0, len(out), block_size):
        stop = min(start + block_size, len(out))
        block = queries.points.select_rows(np.arange(start, stop))
        distances = compute_distance_matrix(tables, block, reference.points)
        ranks = pack_ranks(distances[:, reference.point_indices])
        out[start:stop] = np.sort(np.partition(ranks, k - 1)[:, :k])


@compile_kernel
def _search_tiles(
    tables: PackedTables,
    reference: SearchTree,
    root: int,
    queries: Points,
    tile_start: int,
    tile_stop: int,
    ranks: IntArray,
) -> int:
    """Merge the rows under `root` into the `ranks` of the queries in the given tiles.

    Returns the cost, in distance evaluations per lane, summed over the tiles.
    """
    tile, lane_state = create_tile(tables, queries), create_aligned_array(2)
    point_count = reference.nodes[root, NODE_STOP] - reference.nodes[root, NODE_START]
    max_depth = min(len(reference.nodes) // 2, point_count)
    stack = np.empty(max_depth + 2, np.int64)
    bounds, cost = create_aligned_array(len(stack)), 0
    for start in range(tile_start * LANE_COUNT, tile_stop * LANE_COUNT, LANE_COUNT):
        tile_ranks = ranks[start : start + LANE_COUNT]
        fill_tile(tile, tables, queries, start, start + len(tile_ranks))
        for lane in range(LANE_COUNT):  # an unused lane gets -1, so it accepts no point
            lane_state[KTH_DISTANCE_ROW, lane] = (
                _unpack_distance(tile_ranks[lane, -1]) if lane < len(tile_ranks) else -1
            )
        stack[0] = root
        cost += _traverse_tree(
            tile, tables.max_differences, reference, tile_ranks, lane_state, stack, bounds
        )
    return cost


@compile_inline
def _traverse_tree(
    tile: Tile,
    max_differences: Float32Array,
    tree: SearchTree,
    ranks: IntArray,
    lane_state: Float32Array,
    stack: IntArray,
    bounds: Float32Array,
) -> int:
    """Search depth first from `stack[0]`, nearer child first, and return the cost.

    `ranks` has a row for each lane in use. `stack` holds the nodes still to visit, and the
    corresponding rows of `bounds` hold their lower bounds.
    """
    top, cost = 0, 0
    store_lanes(bounds, 0, create_zero_lanes())
    while top >= 0:
        node, bound = stack[top], load_lanes(bounds, top)
        top -= 1
        if not compare_less_equal(bound, load_lanes(lane_state, KTH_DISTANCE_ROW)):
            continue
        child = tree.nodes[node, NODE_CHILD]
        if child:
            left = _compute_lower_bound(tile, tree, child)
            right = _compute_lower_bound(tile, tree, child + 1)
            # The nearer child goes on top. This is branchless, since a branch is unpredictable.
            is_left_nearer = count_less_equal(left, right) >= count_less_equal(right, left)
            left_index, right_index = top + 1 + is_left_nearer, top + 2 - is_left_nearer
            stack[left_index], stack[right_index] = child, child + 1
            store_lanes(bounds, left_index, left)
            store_lanes(bounds, right_index, right)
            top += 2
            cost += NODE_BOUND_COST
            continue
        cost += tree.nodes[node, NODE_STOP] - tree.nodes[node, NODE_START]
        for point in range(tree.nodes[node, NODE_START], tree.nodes[node, NODE_STOP]):
            distances = compute_tile_distances(tile, max_differences, tree.points, point)
            lane_mask = compare_less_equal(distances, load_lanes(lane_state, KTH_DISTANCE_ROW))
            if lane_mask:
                store_lanes(lane_state, LATEST_DISTANCE_ROW, distances)
                _insert_point(tree, point, lane_mask, ranks, lane_state)
    return cost


@compile_inline
def _insert_point(
    tree: SearchTree, point: int, lane_mask: int, ranks: IntArray, lane_state: Float32Array
) -> None:
    """Insert the rows of `point` into the `ranks` of each lane whose bit is set in `lane_mask`."""
    last = np.uint64(ranks.shape[1] - 1)
    while lane_mask:
        lane = np.uint64(trailing_zeros(lane_mask))
        lane_mask &= lane_mask - 1
        distance = np.float32(lane_state[LATEST_DISTANCE_ROW, lane])
        high_bits = np.int64(distance.view(np.int32)) << INDEX_BITS
        for i in range(tree.row_offsets[point], tree.row_offsets[point + 1]):
            rank = high_bits | tree.row_indices[np.uint64(i)]
            if rank >= ranks[lane, last]:
                break
            _insert_rank(ranks, lane, rank)
        lane_state[KTH_DISTANCE_ROW, lane] = _unpack_distance(ranks[lane, last])


@compile_inline
def _insert_rank(ranks: IntArray, lane: Any, rank: int) -> None:
    """Insert `rank` into the sorted row `ranks[lane]` branchlessly, dropping the largest entry."""
    previous = rank
    for i in range(ranks.shape[1]):
        current = ranks[lane, i]
        ranks[lane, i] = min(max(rank, previous), current)
        previous = current


@compile_inline
def _unpack_distance(rank: int) -> Any:
    return np.int32(rank >> INDEX_BITS).view(np.float32)


@compile_inline
def _compute_lower_bound(tile: Tile, tree: SearchTree, node: Any) -> Any:
    """Return a vector of lower bounds on the distance from each lane to any point of `node`."""
    node, total = np.uint64(node), create_zero_lanes()
    for i in range(tree.node_bins.shape[1]):
        bin_count = tree.node_bins[node, i, 0]
        if bin_count <= MAX_NODE_BIN_COUNT:
            minimum = load_lanes(tile.bin_distances, tree.node_bins[node, i, 1])
            for j in range(1, bin_count):
                distances = load_lanes(tile.bin_distances, tree.node_bins[node, i, 1 + j])
                minimum = select_minimum(minimum, distances)
            total = add_lanes(total, minimum)
    for i in range(tree.node_bounds.shape[1]):
        coordinates = load_lanes(tile.coordinates, i)
        low, high = tree.node_bounds[node, i, 0], tree.node_bounds[node, i, 1]
        clipped = select_minimum(select_maximum(coordinates, low), high)
        total = add_lanes(total, compute_abs_difference(coordinates, clipped))
    return total
