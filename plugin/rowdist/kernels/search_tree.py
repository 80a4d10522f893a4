"""A k-d tree over the distinct rows, extended to lookup terms.

A point is a distinct row. Each node stores the bounding box of its points' coordinates and the set
of their bins, from which `neighbor_search` computes a lower bound on the distance to the node.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rowdist.kernels.distance import (
    BinIndexArray,
    Float32Array,
    IntArray,
    PackedTables,
    Points,
    get_table_row_offset,
)
from rowdist.kernels.runtime import compile_inline, compile_kernel

MAX_LEAF_SIZE = 32  # in points
MAX_NODE_BIN_COUNT = 8  # per node and table; with more bins, the term's lower bound is 0
SPLIT_SAMPLE_SIZE = 128  # points sampled to choose a node's split
# Favors splits on lookup terms, which leave a margin between the children and so prune more.
LOOKUP_SPLIT_WEIGHT = 2.0
# Added to a split key per bin index, as a fraction of the term's typical distance.
TIE_BREAK_FRACTION = 1e-6
HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # from xorshift64*: odd, with well-mixed bits

NODE_START, NODE_STOP, NODE_CHILD = range(3)  # the columns of `SearchTree.nodes`


class SearchTree(NamedTuple):
    """The tree in flat arrays. Node 0 is the root."""

    points: Points
    """The distinct rows, ordered so that each node is a contiguous range."""
    nodes: IntArray
    """(node_count, 3): start, stop and left child (0 in a leaf). The right child is left + 1."""
    node_bins: BinIndexArray
    """(node_count, lookup_count, 1 + MAX_NODE_BIN_COUNT): the number of distinct bins, then those.

    A number above MAX_NODE_BIN_COUNT marks an overflow, and the list is then incomplete.
    """
    node_bounds: Float32Array
    """(node_count, axis_count, 2): the minimum and maximum coordinate in the node."""
    point_indices: IntArray
    """(row_count,): the index of each row's point."""
    row_indices: IntArray
    """(row_count,): the row indices, sorted by point and then by row."""
    row_offsets: IntArray
    """(point_count + 1,): the start of each point's rows in `row_indices`."""


def build_tree(
    tables: PackedTables, points: Points, cell_ids: IntArray | None = None
) -> SearchTree:
    """Build the tree over the distinct rows of `points`.

    `cell_ids` is (row_count,) and sorted: each row's Voronoi cell. If it is given, the rows of
    each cell form one subtree.
    """
    first_rows, group_indices = deduplicate_points(points)
    order = first_rows.copy()
    point_cell_ids = order[:0] if cell_ids is None else cell_ids[first_rows]
    nodes = _build_nodes(tables, points, order, point_cell_ids)
    point_by_first_row = np.empty(len(group_indices), np.int64)  # defined only at `first_rows`
    point_by_first_row[order] = np.arange(len(order))
    point_indices = point_by_first_row[first_rows][group_indices]
    ordered_points = points.select_rows(order)
    node_bins, node_bounds = _compute_node_bounds(
        ordered_points, len(tables.max_differences), nodes
    )
    row_indices, row_offsets = _group_rows_by_point(point_indices, len(order))
    return SearchTree(
        ordered_points, nodes, node_bins, node_bounds, point_indices, row_indices, row_offsets
    )


def find_voronoi_nodes(tree: SearchTree, cell_ids: IntArray) -> dict[int, int]:
    """Return the root node of each Voronoi cell, for the `cell_ids` passed to `build_tree`."""
    point_cell_ids = cell_ids[tree.row_indices[tree.row_offsets[:-1]]]
    first_cell_ids = point_cell_ids[tree.nodes[:, NODE_START]]
    last_cell_ids = point_cell_ids[tree.nodes[:, NODE_STOP] - 1]
    single_cell_nodes = np.flatnonzero(first_cell_ids == last_cell_ids)
    # A parent precedes its children, so a cell's first node is its root.
    distinct_ids, first_indices = np.unique(first_cell_ids[single_cell_nodes], return_index=True)
    return dict(zip(distinct_ids.tolist(), single_cell_nodes[first_indices].tolist(), strict=True))


def iter_point_blocks(
    tree: SearchTree, max_block_size: int, min_node_size: int
) -> Iterator[tuple[slice, int]]:
    """Partition the points into nodes that are leaves or have at most `max_block_size` points.

    Yields each block's range, and the deepest node that contains it and has at least
    `min_node_size` points (the root if none has).
    """
    stack = [(0, 0)]
    while stack:
        node, enclosing_node = stack.pop()
        start, stop, child = tree.nodes[node].tolist()
        if stop - start >= min_node_size:
            enclosing_node = node
        if child and stop - start > max_block_size:
            stack += [(child, enclosing_node), (child + 1, enclosing_node)]
        else:
            yield slice(start, stop), enclosing_node


def deduplicate_points(points: Points) -> tuple[IntArray, IntArray]:
    """Group equal rows. Return each group's first row, and each row's group index.

    Groups are numbered by first occurrence. Rows are compared bitwise, so -0.0 differs from 0.0.
    """
    return _find_distinct_rows(points.bin_indices, points.coordinates.view(np.uint32))


@compile_kernel
def _find_distinct_rows(
    bin_indices: BinIndexArray, coordinate_bits: BinIndexArray
) -> tuple[IntArray, IntArray]:
    """Deduplicate with a linear-probing hash table whose load factor is at most 0.5."""
    row_count = len(bin_indices)
    bucket_count = 2
    while bucket_count < 2 * row_count:
        bucket_count *= 2
    buckets = np.zeros(bucket_count, np.uint32)  # a group index plus 1, or 0 if empty
    first_rows, group_indices = np.empty(row_count, np.int64), np.empty(row_count, np.int64)
    group_count = 0
    for row in range(row_count):
        row_hash = _hash_row(_hash_row(0, bin_indices, row), coordinate_bits, row)
        bucket = row_hash & (bucket_count - 1)
        while buckets[bucket]:
            other = first_rows[buckets[bucket] - 1]
            if _is_equal_row(bin_indices, row, other) and _is_equal_row(
                coordinate_bits, row, other
            ):
                break
            bucket = (bucket + 1) & (bucket_count - 1)
        if not buckets[bucket]:
            first_rows[group_count] = row
            group_count += 1
            buckets[bucket] = group_count
        group_indices[row] = buckets[bucket] - 1
    return first_rows[:group_count], group_indices


@compile_inline
def _hash_row(state: int, array: BinIndexArray, row: int) -> int:
    for i in range(array.shape[1]):
        state = (state + array[row, i]) * HASH_MULTIPLIER
        state ^= state >> 32  # folds the well-mixed high bits into the low ones that pick a bucket
    return state


@compile_inline
def _is_equal_row(array: BinIndexArray, a: int, b: int) -> bool:
    is_equal = True
    for i in range(array.shape[1]):
        is_equal &= array[a, i] == array[b, i]  # branchless, for speed
    return is_equal


@compile_kernel
def _group_rows_by_point(point_indices: IntArray, point_count: int) -> tuple[IntArray, IntArray]:
    """Return `SearchTree.row_indices` and `row_offsets`, by a counting sort of the rows.

    `offsets[point + 1]` is the write cursor: it advances from the point's start to its stop.
    """
    offsets = np.zeros(point_count + 2, np.int64)
    row_indices = np.empty(len(point_indices), np.int64)
    for point in point_indices:
        offsets[point + 2] += 1
    for point in range(point_count):
        offsets[point + 2] += offsets[point + 1]
    for row, point in enumerate(point_indices):
        row_indices[offsets[point + 1]] = row
        offsets[point + 1] += 1
    return row_indices, offsets[:-1]


@compile_kernel
def _build_nodes(
    tables: PackedTables, points: Points, order: IntArray, cell_ids: IntArray
) -> IntArray:
    """Return `SearchTree.nodes`, and permute `order` in place so that each node is a range of it.

    `cell_ids` is empty, or sorted and aligned with `order`; splits between cells come first.
    Nodes are split depth first, so that a node's points are still cached for its children.
    """
    nodes = np.empty((2 * len(order) + 1, 3), np.int64)
    keys, sample = np.empty(len(order), np.float32), np.empty(SPLIT_SAMPLE_SIZE, np.float32)
    nodes[0, NODE_START], nodes[0, NODE_STOP] = 0, len(order)
    stack, top, node_count = np.zeros(len(order) + 1, np.int64), 0, 1
    while top >= 0:
        node = stack[top]
        top -= 1
        start, stop = nodes[node, NODE_START], nodes[node, NODE_STOP]
        nodes[node, NODE_CHILD], middle = 0, start
        if len(cell_ids) and cell_ids[start] != cell_ids[stop - 1]:
            while 2 * cell_ids[middle] <= cell_ids[start] + cell_ids[stop - 1]:
                middle += 1
        elif stop - start > MAX_LEAF_SIZE:
            _compute_split_keys(tables, points, order[start:stop], keys)
            middle += _partition_rows(order[start:stop], keys, sample)
        if middle > start:
            left, right = node_count, node_count + 1
            nodes[node, NODE_CHILD] = left
            nodes[left, NODE_START], nodes[left, NODE_STOP] = start, middle
            nodes[right, NODE_START], nodes[right, NODE_STOP] = middle, stop
            stack[top + 1], stack[top + 2] = right, left
            top, node_count = top + 2, node_count + 2
    return nodes[:node_count]


@compile_inline
def _compute_split_keys(
    tables: PackedTables, points: Points, rows: IntArray, keys: Float32Array
) -> None:
    """Set `keys[i]` to the coordinate of `rows[i]` on the term with the largest sampled spread.

    A lookup term has no coordinate, so its farthest sampled pair serve as pivots, and the key is
    the difference between the distances to the two.
    """
    bin_indices, coordinates = points.bin_indices, points.coordinates
    lookup_count = bin_indices.shape[1] - len(tables.max_differences)
    axis_count = coordinates.shape[1] - len(tables.max_differences)
    half = len(rows) // 2
    stride = max(1, half // (SPLIT_SAMPLE_SIZE // 2))
    best_term, max_spread, pivot_a, pivot_b = 0, -1.0, 0, 0
    for term in range(lookup_count + axis_count):
        spread, max_distance, farthest_a, farthest_b = 0.0, -1.0, 0, 0
        for i in range(0, half, stride):
            a, b = rows[i], rows[i + half]
            if term < lookup_count:
                offset = get_table_row_offset(tables, term, bin_indices[a, term])
                distance = LOOKUP_SPLIT_WEIGHT * tables.entries[offset + bin_indices[b, term]]
            else:
                axis = term - lookup_count
                distance = abs(coordinates[a, axis] - coordinates[b, axis])
            spread += distance
            if distance > max_distance:
                max_distance, farthest_a, farthest_b = distance, a, b
        if spread > max_spread:
            best_term, max_spread, pivot_a, pivot_b = term, spread, farthest_a, farthest_b
    if best_term < lookup_count:
        offset_a = get_table_row_offset(tables, best_term, bin_indices[pivot_a, best_term])
        offset_b = get_table_row_offset(tables, best_term, bin_indices[pivot_b, best_term])
        # Separates the bins that are equidistant from both pivots.
        tie_break = TIE_BREAK_FRACTION * max_spread / min(half, SPLIT_SAMPLE_SIZE)
        for i in range(len(rows)):
            bin_index = bin_indices[rows[i], best_term]
            difference = tables.entries[offset_a + bin_index] - tables.entries[offset_b + bin_index]
            keys[i] = difference + tie_break * bin_index
    else:
        for i in range(len(rows)):
            keys[i] = coordinates[rows[i], best_term - lookup_count]


@compile_inline
def _partition_rows(rows: IntArray, keys: Float32Array, sample: Float32Array) -> int:
    """Move the rows with the lower keys to the front of `rows`, and return their number.

    The pivot is the sampled key that comes closest to an even split into full leaves. Equal keys
    stay on one side, unless all sampled keys are equal. `sample` is a scratch buffer.
    """
    sample_size = min(len(rows), SPLIT_SAMPLE_SIZE)
    for i in range(sample_size):
        sample[i] = keys[i * len(rows) // sample_size]
    leaf_count = (len(rows) + MAX_LEAF_SIZE - 1) // MAX_LEAF_SIZE
    target_count = max(1, leaf_count // 2) * MAX_LEAF_SIZE
    target_rank = target_count * sample_size // len(rows)
    min_error, pivot = sample_size, np.float32(np.inf)
    for i in range(sample_size):
        rank = 0
        for j in range(sample_size):
            rank += sample[j] <= sample[i]  # branchless, for speed
        if 0 < rank < sample_size and abs(rank - target_rank) < min_error:
            min_error, pivot = abs(rank - target_rank), sample[i]
    if min_error == sample_size:  # no key divides the sample
        return target_count
    left_count = 0
    for i in range(len(rows)):  # an unconditional swap is faster than an unpredictable branch
        rows[i], rows[left_count] = rows[left_count], rows[i]
        left_count += keys[i] <= pivot
    return left_count


@compile_kernel
def _compute_node_bounds(
    points: Points, product_count: int, nodes: IntArray
) -> tuple[BinIndexArray, Float32Array]:
    """Return `SearchTree.node_bins` and `node_bounds`, computed bottom-up.

    Product terms are omitted: their lower bound is always 0.
    """
    lookup_count = points.bin_indices.shape[1] - product_count
    axis_count = points.coordinates.shape[1] - product_count
    bins = np.zeros((len(nodes), lookup_count, 1 + MAX_NODE_BIN_COUNT), np.uint32)
    bounds = np.empty((len(nodes), axis_count, 2), np.float32)
    for node in range(len(nodes) - 1, -1, -1):
        start, stop = nodes[node, NODE_START], nodes[node, NODE_STOP]
        left = nodes[node, NODE_CHILD]
        for i in range(lookup_count):
            if not left:
                _add_distinct_bins(bins[node, i], points.bin_indices[start:stop, i])
            elif max(bins[left, i, 0], bins[left + 1, i, 0]) > MAX_NODE_BIN_COUNT:
                bins[node, i, 0] = MAX_NODE_BIN_COUNT + 1
            else:
                for child in range(left, left + 2):
                    _add_distinct_bins(bins[node, i], bins[child, i, 1 : 1 + bins[child, i, 0]])
        for i in range(axis_count):
            low, high = np.float32(np.inf), np.float32(-np.inf)
            if left:
                for child in range(left, left + 2):
                    low, high = min(low, bounds[child, i, 0]), max(high, bounds[child, i, 1])
            else:
                for row in range(start, stop):
                    coordinate = points.coordinates[row, i]
                    low, high = min(low, coordinate), max(high, coordinate)
            bounds[node, i, 0], bounds[node, i, 1] = low, high
    return bins, bounds


@compile_inline
def _add_distinct_bins(bin_set: Any, bin_indices: Any) -> None:
    """Add `bin_indices` to `bin_set`, which is one node's and table's row of `node_bins`."""
    for bin_index in bin_indices:
        if bin_set[0] > MAX_NODE_BIN_COUNT:
            return
        is_new = True
        for i in range(bin_set[0]):
            is_new &= bin_set[1 + i] != bin_index  # branchless, for speed
        if is_new:
            bin_set[0] += 1
            if bin_set[0] <= MAX_NODE_BIN_COUNT:
                bin_set[bin_set[0]] = bin_index
