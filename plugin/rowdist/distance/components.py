"""Distance components: the distance in one feature. A row distance is their sum.

Every learner returns these types, so all methods share the kernels, the neighbor search and the
saved format. Each component's `build_terms` reduces it to the terms that the kernels evaluate.

A cell is an encoded value. For a categorical feature it is an index into `Feature.values`, or a
negative hash if the value was unseen in the fit. For a numeric feature it is the number, or NaN
if the value is missing or unparseable.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features import Feature, UnseenValues
from rowdist_sql.features.numeric import (
    NAN_PAYLOAD_MASK,
    compute_circular_distances,
    extract_unparseable_codes,
)

# Even a linear scale turns logarithmic at this coordinate, so that infinity has a finite one.
DEFAULT_LOG_THRESHOLD = 1e6


class DistanceTerm(NamedTuple):
    """One addend of a distance, for an array of cells. Between cells a and b its value is

        table[bin_indices[a], bin_indices[b]]
            * min(|coordinates[a] - coordinates[b]|, max_difference)

    A factor whose fields are None is 1.
    """

    table: Any = None
    bin_indices: Any = None
    coordinates: Any = None
    max_difference: float = np.inf


@dataclass(frozen=True, eq=False)
class LookupDistance:
    """The distance in a categorical or ordinal feature, as a lookup table."""

    table: FloatArray
    """(bins, bins): a bin for each frequent value, then one shared by any infrequent values."""
    mismatch_distance: float
    """The distance of a plain mismatch, and a lower bound on an unseen value's default distance."""
    infrequent_distance: float
    """The distance between two different values in the infrequent bin."""
    rare_distances: FloatArray | None = None
    """(bins + 1,): from a singleton or unseen value to each bin, then to another such value. If
    None, singletons get no special treatment and unseen values get the maximum distance."""

    def scale_distances(self, factor: float) -> Self:
        """Return a copy whose distances are multiplied by `factor`."""
        return replace(
            self,
            table=self.table * factor,
            mismatch_distance=self.mismatch_distance * factor,
            infrequent_distance=self.infrequent_distance * factor,
            rare_distances=None if self.rare_distances is None else self.rare_distances * factor,
        )

    @cached_property
    def table_with_unseen(self) -> FloatArray:
        """(bins + 1, bins + 1): `table`, with a last bin for unseen values."""
        table = np.pad(self.table.astype(float), (0, 1))
        table[-1, :-1] = table[:-1, -1] = self.unseen_distances[:-1]
        return table

    def compute_max_typical_distance(self, feature: Feature) -> float:
        """Return the maximum distance, ignoring the penalty for singleton and unseen values."""
        typical_bins = slice(None if self.rare_distances is None else feature.repeated_value_count)
        maximum = self.table[typical_bins, typical_bins].max(initial=self.mismatch_distance)
        return float(max(maximum, self.infrequent_distance))

    def is_rare(self, feature: Feature, cells: FloatArray) -> BoolArray:
        """Flag unseen values and, if `rare_distances` is set, singletons in the infrequent bin."""
        if self.rare_distances is None:
            return cells < 0
        return (cells < 0) | (cells >= max(feature.frequent_count, feature.repeated_value_count))

    def get_bin_indices(self, feature: Feature, cells: FloatArray) -> IntArray:
        """Return each cell's index into `table_with_unseen`."""
        bin_indices = np.minimum(cells, feature.frequent_count)
        return np.where(self.is_rare(feature, cells), len(self.table), bin_indices).astype(np.int64)

    def build_terms(
        self,
        feature: Feature,
        cells: FloatArray,
        infrequent_cells: FloatArray,
        unseen: UnseenValues | None = None,
    ) -> list[DistanceTerm]:
        """Return the terms whose sum is this distance, for `cells`.

        `infrequent_cells` is `Feature.find_infrequent_cells` of the reference rows: their sorted,
        distinct cells that share a bin. Both sides of a comparison must pass the same array.
        `unseen` has the texts of the unseen values in `cells`, for components that compare text.
        """
        bin_indices = self.get_bin_indices(feature, cells)
        terms = [DistanceTerm(self.table_with_unseen, bin_indices)]
        if len(infrequent_cells):  # unequal values in one bin still have a positive distance
            is_rare = bin_indices == len(self.table)
            is_infrequent = cells >= feature.frequent_count
            bin_types = np.select([is_rare, is_infrequent], [2, 1])  # 0 for a frequent value
            within_bin = np.diag([0, self.infrequent_distance, self.unseen_distances[-1]])
            terms.append(build_inequality_term(within_bin, bin_types, cells, infrequent_cells))
        return terms

    @property
    def unseen_distances(self) -> FloatArray:
        """(bins + 1,): from an unseen value to each bin, then to another unseen value."""
        if self.rare_distances is not None:
            return self.rare_distances
        maximum = max(self.table.max(), self.mismatch_distance, self.infrequent_distance)
        return np.full(len(self.table) + 1, maximum, float)


@dataclass(frozen=True, eq=False)
class NumericDistance:
    """The distance in a numeric feature: `scale_factor` times the difference of two coordinates.

    A monotonic, piecewise linear scale maps each number to its coordinate.
    """

    knots: FloatArray
    """The scale's breakpoints, ascending, in the feature's units."""
    knot_coordinates: FloatArray
    """The coordinate of each knot. The median has coordinate 0."""
    extrapolation_slope: float
    """The slope of the scale beyond the outer knots."""
    missing_distance: float
    """A missing number has the median's coordinate, and adds this to a non-missing one."""
    log_threshold: float = DEFAULT_LOG_THRESHOLD
    """The absolute coordinate beyond which the scale is logarithmic."""
    scale_factor: float = 1.0
    unparseable_offset: float = 3.0
    """An unparseable cell counts as missing, but its coordinate is 1 to 2 times this, by the hash
    of its text."""

    def scale_distances(self, factor: float) -> "NumericDistance":
        return replace(self, scale_factor=self.scale_factor * factor)

    def compute_coordinates(self, numbers: FloatArray) -> FloatArray:
        """Map `numbers` to coordinates, without `scale_factor`. NaN stays NaN."""
        with np.errstate(over="ignore"):
            overshoot = numbers - numbers.clip(self.knots[0], self.knots[-1])
            extrapolation = overshoot * self.extrapolation_slope
        coordinates: FloatArray = (
            np.interp(numbers, self.knots, self.knot_coordinates) + extrapolation
        )
        is_extreme = np.abs(coordinates) > self.log_threshold
        if is_extreme.any():
            extremes = coordinates[is_extreme]
            excess = np.minimum(np.abs(extremes) - self.log_threshold, 1e300)
            coordinates[is_extreme] = np.copysign(self.log_threshold + np.log1p(excess), extremes)
        return coordinates

    def build_terms(
        self,
        feature: Feature,
        cells: FloatArray,
        infrequent_cells: FloatArray,
        unseen: UnseenValues | None = None,
    ) -> list[DistanceTerm]:
        """Return the coordinate term, then the missing indicator."""
        coordinates = self.compute_coordinates(cells)
        is_missing = np.isnan(cells)
        if is_missing.any():
            offsets = _compute_unparseable_offsets(cells[is_missing])
            coordinates[is_missing] = offsets * self.unparseable_offset
        return [
            DistanceTerm(coordinates=coordinates * self.scale_factor),
            build_indicator_term(is_missing, self.missing_distance * self.scale_factor),
        ]


@dataclass(frozen=True, eq=False)
class CircularDistance:
    """The distance in a periodic feature: the shorter arc, times `slope` and `scale_factor`.

    The kernels get the arc as an L1 distance over `coordinate_count` coordinates. Each increases
    along one sector of the circle and decreases along the opposite one. The result is exact
    unless the two times are in opposite sectors, where it is up to one sector too short.
    """

    period: float
    center: float
    """The time imputed for a missing cell."""
    slope: float
    missing_distance: float
    scale_factor: float = 1.0
    unparseable_offset: float = 3.0
    coordinate_count: int = 3

    def scale_distances(self, factor: float) -> "CircularDistance":
        return replace(self, scale_factor=self.scale_factor * factor)

    def build_terms(
        self,
        feature: Feature,
        cells: FloatArray,
        infrequent_cells: FloatArray,
        unseen: UnseenValues | None = None,
    ) -> list[DistanceTerm]:
        """Return the coordinate terms, then the missing indicator."""
        is_missing = np.isnan(cells)
        times = np.where(is_missing, self.center, cells)
        sector_width = self.period / 2 / self.coordinate_count
        offsets = (
            _compute_unparseable_offsets(cells) * self.unparseable_offset / self.coordinate_count
        )
        terms = []
        for i in range(self.coordinate_count):
            arcs = compute_circular_distances(times, self.center + i * sector_width, self.period)
            within_sector = (arcs - self.period / 4).clip(-sector_width / 2, sector_width / 2)
            coordinates = within_sector * self.slope + offsets
            terms.append(DistanceTerm(coordinates=coordinates * self.scale_factor))
        return [*terms, build_indicator_term(is_missing, self.missing_distance * self.scale_factor)]


@dataclass(frozen=True, eq=False)
class BinnedSlopeDistance:
    """The numeric distance of published E2DM (Eq. 12): slopes[bin of x, bin of y] * |x - y|."""

    base_distance: NumericDistance
    edges: FloatArray
    """The inner bin boundaries, as coordinates. A boundary belongs to the lower bin."""
    slopes: FloatArray
    """(bins, bins): the distance per unit of coordinate difference, for each pair of bins."""

    def scale_distances(self, factor: float) -> "BinnedSlopeDistance":
        return replace(self, base_distance=self.base_distance.scale_distances(factor))

    def build_terms(
        self,
        feature: Feature,
        cells: FloatArray,
        infrequent_cells: FloatArray,
        unseen: UnseenValues | None = None,
    ) -> list[DistanceTerm]:
        """Return the product of slope and coordinate difference, then the missing indicator."""
        base_term, missing_term = self.base_distance.build_terms(feature, cells, infrequent_cells)
        edges = self.edges * self.base_distance.scale_factor
        bin_indices = np.searchsorted(edges, base_term.coordinates)
        return [DistanceTerm(self.slopes, bin_indices, base_term.coordinates), missing_term]


DistanceComponent = LookupDistance | NumericDistance | CircularDistance | BinnedSlopeDistance


def build_indicator_term(is_set: BoolArray, distance: float) -> DistanceTerm:
    """Return a term that is `distance` between cells that differ in `is_set`, and otherwise 0."""
    return DistanceTerm(np.array([[0, distance], [distance, 0]]), is_set.astype(np.int8))


def build_inequality_term(
    table: FloatArray, bin_indices: Any, cells: FloatArray, infrequent_cells: FloatArray
) -> DistanceTerm:
    """Return a term that is the entry of `table` between unequal cells, and 0 between equal ones.

    The 52-bit hashes of unseen values do not fit a float32 coordinate. They are recoded as -2 minus
    their index in `infrequent_cells`, or as -1 if no reference row has them.
    """
    codes = cells.copy()
    unseen_cells = cells[cells < 0]
    indices = np.searchsorted(infrequent_cells, unseen_cells)
    is_in_reference = np.append(infrequent_cells, 0)[indices] == unseen_cells
    codes[cells < 0] = np.where(is_in_reference, -2 - indices, -1)
    return DistanceTerm(table, bin_indices, codes, max_difference=1)


def _compute_unparseable_offsets(cells: FloatArray) -> FloatArray:
    """Return a hash in [1, 2] for each unparseable cell, and 0 for the others.

    Different texts get different offsets, so that they do not mask each other as outliers.
    """
    codes = extract_unparseable_codes(cells)
    return np.where(codes, 1 + codes / NAN_PAYLOAD_MASK, 0)


def compute_cell_distances(
    feature: Feature,
    component: DistanceComponent,
    a: FloatArray,
    b: FloatArray,
    unseen: UnseenValues | None = None,
) -> FloatArray:
    """Compute one feature's distances between the cells `a` and `b`, which broadcast together."""
    infrequent_cells = feature.find_infrequent_cells(b.ravel())
    a_terms = component.build_terms(feature, a, infrequent_cells, unseen)
    b_terms = component.build_terms(feature, b, infrequent_cells, unseen)
    distances = np.zeros(np.broadcast_shapes(a.shape, b.shape))
    for a_term, b_term in zip(a_terms, b_terms, strict=True):
        difference = table_entry = 1
        if a_term.coordinates is not None:
            difference = np.minimum(
                np.abs(a_term.coordinates - b_term.coordinates), a_term.max_difference
            )
        if a_term.table is not None:
            table_entry = a_term.table[a_term.bin_indices, b_term.bin_indices]
        distances += difference * table_entry
    return distances
