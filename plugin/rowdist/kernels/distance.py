"""Row distances, computed from one row to a tile of LANE_COUNT rows at a time without gathers.

The distance between rows a and b is a sum of three types of term, always added in this order:

    lookup    table[bin of a, bin of b]
    axis      |coordinate of a - coordinate of b|
    product   a lookup term times an axis term that is clipped to a maximum

Indices in hot loops are cast to uint64, which removes numba's check for negative indices.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rowdist.kernels.runtime import compile_inline, compile_kernel, map_in_parallel, run_in_parallel
from rowdist.kernels.simd import (
    LANE_COUNT,
    add_lanes,
    compute_abs_difference,
    count_tiles,
    create_aligned_array,
    create_zero_lanes,
    load_lanes,
    multiply_lanes,
    select_minimum,
    store_lanes,
)

FloatArray = NDArray[np.floating[Any]]
Float32Array = NDArray[np.float32]
BinIndexArray = NDArray[np.uint32]
IntArray = NDArray[np.int64]

BINS_PER_BLOCK = 128  # a 32 KB block of a tile, which stays in the L1 cache while it is filled
TERMS_PER_PAIR = 16  # terms in one pair, the unit of work of `run_in_parallel`


class PackedTables(NamedTuple):
    """The square, symmetric distance tables of the lookup terms and then of the product terms."""

    entries: Float32Array
    """(entry_count,): all tables, flattened and concatenated."""
    entry_offsets: IntArray
    """(table_count + 1,): the start of each table in `entries`."""
    bin_offsets: IntArray
    """(table_count + 1,): each table's first bin index. Bins are numbered across all tables."""
    max_differences: Float32Array
    """(product_count,): the maximum to which each product's axis term is clipped."""

    @classmethod
    def from_tables(
        cls, tables: list[NDArray[Any]], max_differences: list[float]
    ) -> "PackedTables":
        return cls(
            np.concatenate([np.zeros(0), *(table.ravel() for table in tables)], dtype=np.float32),
            np.cumsum([0, *(table.size for table in tables)]),
            np.cumsum([0, *(len(table) for table in tables)]),
            np.array(max_differences, np.float32),
        )


class Points(NamedTuple):
    """Rows as the kernels read them: a bin index per table, and a coordinate per axis."""

    bin_indices: BinIndexArray
    """(row_count, lookup_count + product_count), contiguous."""
    coordinates: Float32Array
    """(row_count, axis_count + product_count), contiguous and finite."""

    def select_rows(self, rows: IntArray) -> "Points":
        return Points(self.bin_indices.take(rows, axis=0), self.coordinates.take(rows, axis=0))

    def select_range(self, rows: slice) -> "Points":
        return Points(self.bin_indices[rows], self.coordinates[rows])


class Tile(NamedTuple):
    """LANE_COUNT rows, transposed so that each occupies one SIMD lane."""

    bin_distances: Float32Array
    """(bin_count, LANE_COUNT): the distance from each bin to the row's bin in the same table."""
    coordinates: Float32Array
    """(axis_count + product_count, LANE_COUNT)"""


@compile_kernel
def create_tile(tables: PackedTables, points: Points) -> Tile:
    """Return an uninitialized tile that can hold rows of `points`."""
    bin_distances = create_aligned_array(tables.bin_offsets[-1])
    return Tile(bin_distances, create_aligned_array(points.coordinates.shape[1]))


@compile_inline
def get_table_row_offset(tables: PackedTables, table: int, bin_index: int) -> int:
    """Return the offset for which `entries[offset + j]` is the distance from `bin_index` to j."""
    first_bin = tables.bin_offsets[table]
    bin_count = tables.bin_offsets[table + 1] - first_bin
    offset: int = tables.entry_offsets[table] + (bin_index - first_bin) * bin_count - first_bin
    return offset


@compile_inline
def fill_tile(tile: Tile, tables: PackedTables, points: Points, start: int, stop: int) -> None:
    """Load rows `start:stop` of `points` into `tile`. Unused lanes repeat the last row."""
    for table in range(points.bin_indices.shape[1]):
        bin_start, bin_stop = tables.bin_offsets[table], tables.bin_offsets[table + 1]
        for block_start in range(bin_start, bin_stop, BINS_PER_BLOCK):
            block_stop = min(block_start + BINS_PER_BLOCK, bin_stop)
            for lane in range(LANE_COUNT):
                row_bin = points.bin_indices[min(start + lane, stop - 1), table]
                offset = get_table_row_offset(tables, table, row_bin)
                for bin_index in range(block_start, block_stop):
                    distance = tables.entries[np.uint64(offset + bin_index)]
                    tile.bin_distances[np.uint64(bin_index), lane] = distance
    for axis in range(points.coordinates.shape[1]):
        for lane in range(LANE_COUNT):
            tile.coordinates[axis, lane] = points.coordinates[min(start + lane, stop - 1), axis]


@compile_inline
def compute_tile_distances(
    tile: Tile, max_differences: Float32Array, points: Points, row: Any
) -> Any:
    """Return a float32 vector of the distances from one row of `points` to each row of `tile`."""
    lookup_count = points.bin_indices.shape[1] - len(max_differences)
    axis_count = points.coordinates.shape[1] - len(max_differences)
    row, total = np.uint64(row), create_zero_lanes()
    for i in range(lookup_count):
        total = add_lanes(total, load_lanes(tile.bin_distances, points.bin_indices[row, i]))
    for i in range(axis_count):
        coordinates = load_lanes(tile.coordinates, i)
        total = add_lanes(total, compute_abs_difference(coordinates, points.coordinates[row, i]))
    for i in range(len(max_differences)):
        coordinates = load_lanes(tile.coordinates, axis_count + i)
        difference = compute_abs_difference(coordinates, points.coordinates[row, axis_count + i])
        clipped = select_minimum(difference, max_differences[i])
        slope = load_lanes(tile.bin_distances, points.bin_indices[row, lookup_count + i])
        total = add_lanes(total, multiply_lanes(clipped, slope))
    return total


@compile_kernel
def _fill_distance_matrix(
    tables: PackedTables, a: Points, b: Points, tile_start: int, tile_stop: int, out: Float32Array
) -> None:
    """Fill `out[i, j]` for every row i of `a`, and the rows j of `b` in the given tiles."""
    tile, partial_row = create_tile(tables, b), create_aligned_array(1)
    for start in range(tile_start * LANE_COUNT, tile_stop * LANE_COUNT, LANE_COUNT):
        width = min(LANE_COUNT, out.shape[1] - start)
        fill_tile(tile, tables, b, start, start + width)
        for row in range(len(out)):
            distances = compute_tile_distances(tile, tables.max_differences, a, row)
            if width == LANE_COUNT:
                store_lanes(out[row, start:], 0, distances)
            else:
                store_lanes(partial_row, 0, distances)
                for lane in range(width):
                    out[row, start + lane] = partial_row[0, lane]


def compute_distance_matrix(tables: PackedTables, a: Points, b: Points) -> Float32Array:
    """Return the float32 distances from each row of `a` (axis 0) to each row of `b` (axis 1)."""
    distances = np.empty((len(a.bin_indices), len(b.bin_indices)), np.float32)
    term_count = a.bin_indices.shape[1] + a.coordinates.shape[1]
    run_in_parallel(
        lambda start, stop: _fill_distance_matrix(tables, a, b, start, stop, distances),
        count_tiles(len(b.bin_indices)),
        distances.size * (1 + term_count // TERMS_PER_PAIR),
    )
    return distances


_EMPTY_TABLES = PackedTables.from_tables([], [])


def compute_manhattan_distances(vectors: NDArray[Any]) -> Float32Array:
    """Return the square float32 matrix of L1 distances between the rows of a finite 2-D array."""
    no_bins = np.empty((len(vectors), 0), np.uint32)
    points = Points(no_bins, np.ascontiguousarray(vectors, np.float32))
    distances = np.empty((len(vectors), len(vectors)), np.float32)

    def fill_tile_distances(start: int) -> None:
        """Compute one tile's part of the lower triangle, and mirror it."""
        rows, columns = slice(start, None), slice(start, start + LANE_COUNT)
        block = compute_distance_matrix(
            _EMPTY_TABLES, points.select_range(rows), points.select_range(columns)
        )
        distances[rows, columns], distances[columns, rows] = block, block.T

    starts = range(0, len(vectors), LANE_COUNT)
    map_in_parallel(fill_tile_distances, starts, vectors.size // TERMS_PER_PAIR)
    return distances
