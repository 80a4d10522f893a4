"""The categories of a row's nearest neighbors in one or two numeric coordinates."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

NEIGHBOR_COUNT = 16
POINTS_PER_GRID_CELL = 8
MIN_GRID_MATCH_COUNT = 3  # points with a row's code that make a search for its neighbors needless
SPREAD_QUANTILES = (0.05, 0.95)  # each coordinate is divided by the distance between these
MAX_SCALED_COORDINATE = 1e6  # larger magnitudes are clipped, so that distances stay finite
Z_ORDER_BIT_COUNT = 8  # per coordinate
# Each bin index with a 0 before each of its bits, which is its binary digits read in base 4.
Z_ORDER_KEYS = np.array([int(f"{i:b}", 4) for i in range(1 << Z_ORDER_BIT_COUNT)])


class Neighbors(NamedTuple):
    """The nearest points of each query, nearest first. Shapes are (queries, NEIGHBOR_COUNT)."""

    point_indices: IntArray
    distances: FloatArray


@dataclass(frozen=True, eq=False)
class LabeledPoints:
    """Distinct (coordinates, category code) pairs: more than NEIGHBOR_COUNT of them."""

    coordinates: FloatArray
    """Shape (points, 1) or (points, 2), and finite."""
    codes: IntArray
    row_counts: IntArray

    def __post_init__(self) -> None:
        if not NEIGHBOR_COUNT < len(self.codes) == len(self.coordinates) == len(self.row_counts):
            raise ValueError(
                "LabeledPoints.coordinates, codes and row_counts must have one length, over "
                f"{NEIGHBOR_COUNT} (got {len(self.codes)} codes)"
            )

    def find_neighbors(self, coordinates: FloatArray, codes: IntArray) -> Neighbors:
        """Return each query's neighbors, without the point that has its coordinates and code."""
        distances, indices = self._tree.query(self._scale(coordinates), NEIGHBOR_COUNT + 1)
        is_own_point = (distances == 0) & (self.codes[indices] == codes[:, None])
        ranks = np.arange(NEIGHBOR_COUNT) + np.maximum.accumulate(is_own_point, axis=1)[:, :-1]
        return Neighbors(
            np.take_along_axis(indices, ranks, 1), np.take_along_axis(distances, ranks, 1)
        )

    def compute_match_distances(self, coordinates: FloatArray, codes: IntArray) -> FloatArray:
        """Return the distance to the nearest point that has the code at other coordinates.

        It is infinite if there is none.
        """
        queries = _append_code_axis(self._scale(coordinates), codes)
        distances, _ = self._code_tree.query(
            queries, 2, distance_upper_bound=3 * MAX_SCALED_COORDINATE
        )
        return np.asarray(np.where(distances[:, 0] > 0, distances[:, 0], distances[:, 1]))

    def is_local_majority(self, coordinates: FloatArray, codes: IntArray) -> BoolArray:
        """Return whether each code is the majority of its grid cell: a test without a search."""
        return np.asarray(self._majority_codes[self._find_grid_cells(coordinates)] == codes)

    @cached_property
    def _spreads(self) -> FloatArray:
        lower, upper = np.quantile(self.coordinates, SPREAD_QUANTILES, axis=0, method="nearest")
        return np.where(upper > lower, upper / 2 - lower / 2, 1)

    @cached_property
    def _center(self) -> FloatArray:
        return np.asarray(np.quantile(self.coordinates, 0.5, axis=0, method="nearest"))

    def _scale(self, coordinates: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            scaled = (coordinates - self._center) / self._spreads
        return np.asarray(scaled.clip(-MAX_SCALED_COORDINATE, MAX_SCALED_COORDINATE))

    @cached_property
    def _tree(self) -> "cKDTree":
        return _build_tree(self._scale(self.coordinates))

    @cached_property
    def _code_tree(self) -> "cKDTree":
        return _build_tree(_append_code_axis(self._scale(self.coordinates), self.codes))

    @cached_property
    def _grid_edges(self) -> FloatArray:
        """Shape (coordinates, edges): the inner edges of equal-frequency bins."""
        point_count, axis_count = self.coordinates.shape
        bin_count = math.ceil((point_count / POINTS_PER_GRID_CELL) ** (1 / axis_count))
        ranks = np.arange(1, bin_count) * point_count // bin_count
        return np.asarray(np.sort(self.coordinates, axis=0)[ranks].T)

    def _find_grid_cells(self, coordinates: FloatArray) -> IntArray:
        cells = np.zeros(len(coordinates), np.int64)
        for edges, values in zip(self._grid_edges, coordinates.T, strict=True):
            cells = cells * (len(edges) + 1) + np.searchsorted(edges, values)
        return cells

    @cached_property
    def _majority_codes(self) -> IntArray:
        """For each grid cell: the code of over three quarters of its points, or -1."""
        axis_count, edge_count = self._grid_edges.shape
        cells, code_count = self._find_grid_cells(self.coordinates), self.codes.max() + 1
        keys, counts = np.unique(cells * code_count + self.codes, return_counts=True)
        key_cells, key_codes = np.divmod(keys, code_count)
        is_majority = 4 * counts > 3 * np.bincount(cells)[key_cells]
        is_majority &= counts >= MIN_GRID_MATCH_COUNT
        majority_codes = np.full((edge_count + 1) ** axis_count, -1)
        majority_codes[key_cells[is_majority]] = key_codes[is_majority]
        return majority_codes


def _build_tree(points: FloatArray) -> "cKDTree":
    from scipy.spatial import cKDTree  # slow to import, and most tables need no tree

    return cKDTree(points, balanced_tree=False)


def _append_code_axis(scaled: FloatArray, codes: IntArray) -> FloatArray:
    """Add an axis on which different codes are farther apart than any two points with one code."""
    return np.column_stack([scaled, codes * 4 * MAX_SCALED_COORDINATE])


def argsort_by_proximity(coordinates: FloatArray) -> IntArray:
    """Return one row per distinct finite point, in an order in which most successors are near.

    `coordinates` has one or two columns. With two, this is the Z-order curve over their ranks.
    """
    row_indices = np.flatnonzero(np.isfinite(coordinates).all(axis=1))
    row_count = len(row_indices)
    point_keys, curve_keys = np.zeros((2, row_count), np.int64)
    for axis, values in enumerate(coordinates[row_indices].T):
        _, value_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks = (np.cumsum(counts) - counts)[value_indices]
        point_keys = point_keys * row_count + ranks
        bins = (ranks << Z_ORDER_BIT_COUNT) // max(row_count, 1)
        curve_keys |= Z_ORDER_KEYS[bins] << axis
    _, order = np.unique(curve_keys * row_count**2 + point_keys, return_index=True)
    return row_indices[order]
