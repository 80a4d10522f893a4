"""Scalar float64 distances, for calls too small to repay the cost of filling a tile.

`parameters` is a flat float64 array that holds, for each entry of a vector, its bin edges and then
a small square table. `layout` is (entry_count, 4) int64 and locates them, in the LAYOUT_ columns.
`rowdist.distance.pair_distance` builds both.
"""

from typing import Any

import numpy as np

from rowdist.kernels.distance import FloatArray, IntArray
from rowdist.kernels.runtime import compile_inline, compile_kernel

# The columns of `layout`.
LAYOUT_EDGES_OFFSET, LAYOUT_TABLE_OFFSET, LAYOUT_BIN_COUNT, LAYOUT_IS_CATEGORICAL = range(4)


@compile_inline
def _compute_term(parameters: FloatArray, layout: IntArray, i: int, x: float, y: float) -> Any:
    """Return the distance between values `x` and `y` of entry `i`, branchlessly for speed."""
    edges_offset, table_offset = layout[i, LAYOUT_EDGES_OFFSET], layout[i, LAYOUT_TABLE_OFFSET]
    bin_count = layout[i, LAYOUT_BIN_COUNT]
    if layout[i, LAYOUT_IS_CATEGORICAL]:
        # Category code c has index c + 1. Codes out of range are clipped to the first or last.
        x_index = int(min(max(x + 1, 0), bin_count - 1))
        y_index = int(min(max(y + 1, 0), bin_count - 1))
        return parameters[table_offset + x_index * bin_count + y_index] * (x != y)
    x_bin = y_bin = 0
    for edge in range(edges_offset, table_offset):
        x_bin += parameters[edge] < x
        y_bin += parameters[edge] < y
    return parameters[table_offset + x_bin * bin_count + y_bin] * abs(x - y)


@compile_kernel
def compute_distances_to_vector(
    parameters: FloatArray, layout: IntArray, a: FloatArray, b: FloatArray
) -> FloatArray:
    """Return the (row_count,) distances from `a` (row_count, entry_count) to `b` (entry_count,)."""
    distances = np.zeros(len(a))
    for row in range(len(a)):
        for i in range(len(layout)):
            distances[row] += _compute_term(parameters, layout, i, a[row, i], b[i])
    return distances


@compile_kernel
def compute_indexed_distances(
    parameters: FloatArray,
    layout: IntArray,
    values: FloatArray,
    offsets: IntArray,
    a: IntArray,
    b: IntArray,
) -> FloatArray:
    """Return `compute_distances_to_vector` for dictionary-encoded vectors.

    Entry i of an integer vector v encodes `values[offsets[i] + v[i]]`.
    """
    distances = np.zeros(len(a))
    for i in range(len(layout)):
        y = values[offsets[i] + b[i]]
        for row in range(len(a)):
            x = values[offsets[i] + a[row, i]]
            distances[row] += _compute_term(parameters, layout, i, x, y)
    return distances


@compile_kernel
def compute_pair_distance(
    parameters: FloatArray, layout: IntArray, a: FloatArray, b: FloatArray
) -> float:
    """Return the distance between two vectors, or NaN if a category code is not an integer.

    `a` and `b` are (3 * entry_count,) or longer. Each entry is stored as three addends, which
    preserve a float64 when a host library casts the vector to float32.
    """
    total = 0.0
    for i in range(len(layout)):
        x = a[3 * i] + a[3 * i + 1] + a[3 * i + 2]
        y = b[3 * i] + b[3 * i + 1] + b[3 * i + 2]
        if layout[i, LAYOUT_IS_CATEGORICAL] and (x != np.floor(x) or y != np.floor(y)):
            return np.nan
        total += _compute_term(parameters, layout, i, x, y)
    return total
