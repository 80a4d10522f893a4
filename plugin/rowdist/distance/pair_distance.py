"""A metric as a function of two vectors, for libraries that take a callable `metric=`.

Such a library passes plain vectors and allows only microseconds per call, so each dimension of
the vector gets a small table, precomputed from the metric:

    categorical    table[bin of x, bin of y], or 0 if x = y
    numeric        table[bin of x, bin of y] * |x - y|
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rowdist.distance.components import (
    BinnedSlopeDistance,
    DistanceComponent,
    LookupDistance,
    compute_cell_distances,
)
from rowdist.distance.metric import Metric
from rowdist.distance.text_distance import TextDistance
from rowdist.distance.typo_tolerance import TypoTolerantDistance
from rowdist.kernels.pair_distance import compute_pair_distance
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.errors import RowdistError
from rowdist_sql.features import Feature, UnseenValues
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.readers.sources import Data

# Up to this vector length, scikit-learn's algorithm="auto" builds a ball tree, which averages
# vectors and so corrupts category codes. Vectors are padded beyond it.
MAX_BALL_TREE_DIMENSIONS = 15
FLOAT32_ADDEND_COUNT = 3  # a float64 is the exact sum of this many float32 values


class VectorDimension(NamedTuple):
    """One dimension of a vector.

    A categorical feature has one. A numeric feature has one per coordinate, then a missing
    indicator.
    """

    table: FloatArray
    """(bins, bins): distances if the dimension is categorical, and otherwise slopes."""
    is_categorical: bool
    """If so, code c has bin c + 1. Negative codes share the first bin, and larger ones the last."""
    edges: FloatArray = np.zeros(0)
    """The inner bin boundaries of a numeric dimension."""


def build_dimensions(metric: Metric) -> list[VectorDimension]:
    """Return the dimensions of `build_vectors`. They omit string distances: centroids have none."""
    dimensions = []
    for feature, component in zip(metric.encoder.features, metric.components, strict=True):
        dimensions += _build_feature_dimensions(feature, component)
    return dimensions


def build_vectors(metric: Metric, cells: FloatArray) -> FloatArray:
    """Convert (rows, features) encoded cells to (rows, dimensions) finite vectors."""
    columns = []
    for feature, component, feature_cells in zip(
        metric.encoder.features, metric.components, cells.T, strict=True
    ):
        columns += _encode_feature(feature, component, feature_cells)
    return np.column_stack(columns).astype(float)


def pack_dimensions(dimensions: list[VectorDimension]) -> tuple[FloatArray, IntArray]:
    """Return each dimension's edges and table in one flat array, and that array's layout.

    The layout is (dimensions, 4): edges offset, table offset, bin count and is_categorical.
    """
    segments = [np.append(dimension.edges, dimension.table) for dimension in dimensions]
    offsets = np.cumsum([0, *map(len, segments)])
    layout = [
        (offset, offset + len(dimension.edges), len(dimension.table), dimension.is_categorical)
        for offset, dimension in zip(offsets, dimensions, strict=False)
    ]
    return np.concatenate(segments), np.array(layout, np.int64)


class PairDistance:
    """A fitted metric as a callable for any `metric=` argument, on vectors from `encode`.

    Parameters
    ----------
    metric : Metric
        The result of `rowdist.fit`.

    Attributes
    ----------
    metric : Metric
        The wrapped metric.
    vector_length : int
        The length of an encoded row.

    Raises
    ------
    RowdistError
        If `metric` is not a Metric.
    """

    def __init__(self, metric: Metric) -> None:
        if not isinstance(metric, Metric):
            raise RowdistError("PairDistance needs a fitted Metric. Pass rowdist.fit(data).")
        self.metric = metric
        dimensions = []
        for feature, component in zip(metric.encoder.features, metric.components, strict=True):
            dimensions += _build_dimensions_with_strings(feature, component)
        self._packed_tables, self._layout = pack_dimensions(dimensions)
        self.vector_length = max(
            FLOAT32_ADDEND_COUNT * len(dimensions), MAX_BALL_TREE_DIMENSIONS + 1
        )

    def encode(self, data: Data | EncodedRows) -> FloatArray:
        """Encode rows as vectors for this callable.

        Parameters
        ----------
        data : DataFrame, path or Table
            Rows with the metric's columns.

        Returns
        -------
        ndarray of shape (rows, vector_length)
            Finite numbers that survive conversion to float32. They include category codes, so
            they must not be scaled or averaged.

        Raises
        ------
        RowdistError
            If `data` cannot be read or lacks a column of the metric.
        """
        rows = self.metric.encoder.encode_rows(data)
        columns = []
        for feature, component, cells in zip(
            self.metric.encoder.features, self.metric.components, rows.cells.T, strict=True
        ):
            columns += _encode_feature_with_strings(feature, component, cells, rows.unseen)
        # Store each value as adjacent float32 addends, so that a cast to float32 loses nothing.
        remainder = np.column_stack(columns).astype(float)
        vectors = np.zeros((len(remainder), self.vector_length))
        for i in range(FLOAT32_ADDEND_COUNT):
            addend = remainder.astype(np.float32)
            vectors[:, i : FLOAT32_ADDEND_COUNT * len(columns) : FLOAT32_ADDEND_COUNT] = addend
            remainder -= addend
        return vectors

    def __call__(self, a: Any, b: Any) -> float:
        """Compute the distance between two encoded rows.

        Parameters
        ----------
        a, b : array-like of shape (vector_length,)
            Rows of the result of `encode`.

        Returns
        -------
        float
            The distance.

        Raises
        ------
        RowdistError
            If a vector has another shape, or its category codes were scaled or averaged.
        """
        try:
            a, b = np.ascontiguousarray(a, float), np.ascontiguousarray(b, float)
            has_valid_shape = a.shape == b.shape == (self.vector_length,)
        except (TypeError, ValueError):
            has_valid_shape = False
        if not has_valid_shape:
            raise RowdistError("These rows are not encoded for this metric. Pass them to encode.")
        distance = compute_pair_distance(self._packed_tables, self._layout, a, b)
        if math.isnan(distance):
            raise RowdistError(
                "These rows' codes were averaged or scaled, as a ball tree or a scaler does. "
                "Pass them as encoded, with algorithm='brute'."
            )
        return distance

    def __repr__(self) -> str:
        return f"PairDistance(<{self.metric.method} metric>)"


def _build_feature_dimensions(
    feature: Feature, component: DistanceComponent
) -> list[VectorDimension]:
    """Return the dimensions whose values `_encode_feature` computes."""
    if isinstance(component, LookupDistance):
        lookup = LookupDistance(  # without a subclass's string distance
            component.table,
            component.mismatch_distance,
            component.infrequent_distance,
            component.rare_distances,
        )
        codes = np.arange(-1.0, feature.bin_count)
        table = compute_cell_distances(feature, lookup, codes[:, None], codes)
        # The diagonal applies to unequal codes in one bin: two unseen or two infrequent values.
        table[0, 0] = compute_cell_distances(feature, lookup, codes[:1], codes[:1] - 1)[0]
        table[-1, -1] = lookup.infrequent_distance
        return [VectorDimension(table, is_categorical=True)]
    no_cells = np.zeros(0)
    *coordinate_terms, missing_term = component.build_terms(feature, no_cells, no_cells)
    indicator = VectorDimension(np.pad(missing_term.table, (1, 0)), is_categorical=True)
    if isinstance(component, BinnedSlopeDistance):
        edges = component.edges * component.base_distance.scale_factor
        return [VectorDimension(component.slopes, is_categorical=False, edges=edges), indicator]
    coordinates = [VectorDimension(np.ones((1, 1)), is_categorical=False) for _ in coordinate_terms]
    return [*coordinates, indicator]


def _encode_feature(
    feature: Feature, component: DistanceComponent, cells: FloatArray
) -> list[FloatArray]:
    """Return one array for each of the feature's dimensions."""
    if isinstance(component, LookupDistance):  # rare values belong in the first, negative bin
        return [np.where(component.is_rare(feature, cells), _to_negative_codes(cells), cells)]
    *coordinate_terms, missing_term = component.build_terms(feature, cells, np.zeros(0))
    return [*(term.coordinates for term in coordinate_terms), missing_term.bin_indices]


def _build_dimensions_with_strings(
    feature: Feature, component: DistanceComponent
) -> list[VectorDimension]:
    """Return the dimensions whose values `_encode_feature_with_strings` computes."""
    if isinstance(component, TextDistance):
        per_hash_table = np.pad(component.per_hash_distances, (1, 0))
        inequality_table = np.array([[component.inequality_distance]])
        tables = [*[per_hash_table] * component.hash_count, inequality_table]
        return [VectorDimension(table, is_categorical=True) for table in tables]
    dimensions = _build_feature_dimensions(feature, component)
    if isinstance(component, TypoTolerantDistance):
        typo_counts = np.array([[2, 1], [1, 0]])  # bin 0 is a typo, and bin 1 a correct value
        typo_table = typo_counts * component.typo_distance
        dimensions.append(VectorDimension(typo_table, is_categorical=True))
    return dimensions


def _encode_feature_with_strings(
    feature: Feature, component: DistanceComponent, cells: FloatArray, unseen: UnseenValues
) -> list[FloatArray]:
    """Extend `_encode_feature` with MinHash signatures and typo codes."""
    if isinstance(component, TextDistance):
        return [*component.compute_signatures(feature, cells, unseen), cells]
    if isinstance(component, TypoTolerantDistance):
        corrected = component.resolve_typos(feature, cells, unseen)
        typo_codes = np.where(corrected == cells, 0, _to_negative_codes(cells))
        return [*_encode_feature(feature, component, corrected), typo_codes]
    return _encode_feature(feature, component, cells)


def _to_negative_codes(codes: FloatArray) -> FloatArray:
    """Map the codes 0, 1, ... to -2, -3, ..., which share the first bin but stay distinct."""
    return np.where(codes >= 0, -2 - codes, codes)
