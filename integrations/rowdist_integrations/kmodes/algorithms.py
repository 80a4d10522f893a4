"""kmodes' k-modes and k-prototypes algorithms, run on encoded rows with a learned distance."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from kmodes import kmodes, kprototypes

from rowdist.distance.metric import Metric
from rowdist.distance.pair_distance import (
    VectorDimension,
    build_dimensions,
    build_vectors,
    pack_dimensions,
)
from rowdist.kernels.pair_distance import compute_distances_to_vector, compute_indexed_distances
from rowdist_integrations.kmodes.centroids import decode_centroid_vectors
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.errors import RowdistError
from rowdist_sql.features.encoded_rows import EncodedRows


class ClusteringRun(NamedTuple):
    """The run with the lowest cost among all initializations."""

    centroids: FloatArray
    """(clusters, features), in the format of `EncodedRows.cells`."""
    epoch_count: int
    epoch_costs: list[float]


def run_k_modes(
    metric: Metric,
    rows: EncodedRows,
    weights: FloatArray | None,
    init: str | EncodedRows,
    **options: Any,
) -> ClusteringRun:
    """Run k-modes from `init`, which is a method name or the initial centroids.

    `options` are passed to `kmodes.KModes`.
    """
    initial_cells = (rows[:0] if isinstance(init, str) else init).cells
    dissimilarity = _CategoricalDissimilarity(build_dimensions(metric), rows.cells, initial_cells)
    host_init = (
        init if isinstance(init, str) else _encode_initial_modes(dissimilarity, initial_cells)
    )
    estimator = kmodes.KModes(cat_dissim=dissimilarity, init=host_init, **options)
    estimator.fit(dissimilarity.encode_rows(rows.cells), sample_weight=weights)
    centroids = dissimilarity.decode_codes(estimator.cluster_centroids_)
    return ClusteringRun(centroids, estimator.n_iter_, estimator.epoch_costs_)


def run_k_prototypes(
    metric: Metric,
    rows: EncodedRows,
    weights: FloatArray | None,
    init: str | EncodedRows,
    **options: Any,
) -> ClusteringRun:
    """Run k-prototypes, with means computed on the learned scales.

    The arguments are as in `run_k_modes`, and `weights` must be positive.
    """
    # kmodes requires a numeric and a categorical column, so a constant one of each is appended.
    # It is selected only if no other dimension of its type varies.
    padding = [
        VectorDimension(np.zeros((1, 1)), is_categorical) for is_categorical in (False, True)
    ]
    dimensions = [*build_dimensions(metric), *padding]
    initial_rows = rows[:0] if isinstance(init, str) else init
    pad_width = [(0, 0), (0, len(padding))]
    vectors = np.pad(build_vectors(metric, rows.cells), pad_width)
    initial_vectors = np.pad(build_vectors(metric, initial_rows.cells), pad_width)

    varying = np.flatnonzero(np.ptp(np.vstack([vectors, initial_vectors]), axis=0)).tolist()
    numeric = [i for i in varying if not dimensions[i].is_categorical] or [-2]
    categorical = [i for i in varying if dimensions[i].is_categorical] or [-1]
    numeric_class = _NumericDissimilarity if weights is None else _WeightedNumericDissimilarity
    num_dissim = numeric_class([dimensions[i] for i in numeric])
    cat_dissim = _CategoricalDissimilarity(
        [dimensions[i] for i in categorical],
        vectors[:, categorical],
        initial_vectors[:, categorical],
    )

    host_init: Any = init
    if len(initial_vectors):
        host_init = [
            num_dissim.encode_rows(initial_vectors[:, numeric]),
            _encode_initial_modes(cat_dissim, initial_vectors[:, categorical]),
        ]
    numbers = num_dissim.encode_rows(vectors[:, numeric])
    host_input = np.hstack([numbers, cat_dissim.encode_rows(vectors[:, categorical])])
    code_columns = list(range(numbers.shape[1], host_input.shape[1]))
    # With a weight below 1, kmodes can treat a nonempty cluster as empty, so weights are rescaled.
    min_weight = 1.0 if weights is None else float(weights.min())
    estimator = kprototypes.KPrototypes(
        num_dissim=num_dissim, cat_dissim=cat_dissim, gamma=1.0, init=host_init, **options
    )
    estimator.fit(host_input, None, code_columns, None if weights is None else weights / min_weight)

    means, modes = np.hsplit(estimator.cluster_centroids_, code_columns[:1])
    centroids = np.tile(vectors[0], (len(means), 1))  # supplies the constant dimensions
    centroids[:, numeric] = num_dissim.decode_means(means)
    centroids[:, categorical] = cat_dissim.decode_codes(modes)
    cells = decode_centroid_vectors(metric, centroids[:, : -len(padding)], rows)
    epoch_costs = [cost * min_weight for cost in estimator.epoch_costs_]
    return ClusteringRun(cells, estimator.n_iter_, epoch_costs)


class _NumericDissimilarity:
    """kmodes' `num_dissim`, on the numeric dimensions of the rows' vectors."""

    def __init__(self, dimensions: list[VectorDimension]) -> None:
        self.distance_tables = pack_dimensions(dimensions)

    def encode_rows(self, rows: FloatArray) -> FloatArray:
        return rows

    def decode_means(self, means: FloatArray) -> FloatArray:
        return means

    def __call__(self, means: FloatArray, row: FloatArray, **_: Any) -> FloatArray:
        return compute_distances_to_vector(*self.distance_tables, self.decode_means(means), row)


class _WeightedNumericDissimilarity(_NumericDissimilarity):
    """A `num_dissim` that corrects kmodes' weighted means.

    kmodes 0.12.2 divides a cluster's weighted sums by an incorrect total weight. The mean of an
    appended column of ones is wrong by the same factor, so dividing by it cancels the error.
    """

    def encode_rows(self, rows: FloatArray) -> FloatArray:
        return np.column_stack([rows, np.ones(len(rows))])

    def decode_means(self, means: FloatArray) -> FloatArray:
        factors = means[:, -1:]
        return means[:, :-1] / np.where(factors == 0, 1, factors)  # 0 for an empty cluster


class _CategoricalDissimilarity:
    """kmodes' `cat_dissim`, on codes that kmodes' own label encoding leaves unchanged.

    kmodes encodes a column's values by rank, so the codes are consecutive from 0. Values that occur
    only in the initial centroids come last. Code c of column j is `values[offsets[j] + c]`.
    """

    def __init__(
        self, dimensions: list[VectorDimension], rows: FloatArray, initial_centroids: FloatArray
    ) -> None:
        self.distance_tables = pack_dimensions(dimensions)
        values = [
            np.append(np.unique(row_values), np.setdiff1d(centroid_values, row_values))
            for row_values, centroid_values in zip(rows.T, initial_centroids.T, strict=True)
        ]
        self.values: FloatArray = np.concatenate(values)
        self.offsets = np.cumsum([0, *map(len, values)])[:-1]

    def encode_rows(self, rows: FloatArray) -> IntArray:
        columns = zip(np.split(self.values, self.offsets[1:]), rows.T, strict=True)
        return np.column_stack([pd.Index(values).get_indexer(cells) for values, cells in columns])

    def decode_codes(self, codes: Any) -> FloatArray:
        value_indices: IntArray = codes.astype(np.int64) + self.offsets
        return self.values.take(value_indices)

    def __call__(self, a: Any, b: Any, **_: Any) -> FloatArray:
        a, b = np.asarray(a, np.int32), np.asarray(b, np.int32)  # kmodes may pass object arrays
        return compute_indexed_distances(*self.distance_tables, self.values, self.offsets, a, b)


def _encode_initial_modes(
    dissimilarity: _CategoricalDissimilarity, initial_centroids: FloatArray
) -> IntArray:
    codes = dissimilarity.encode_rows(initial_centroids)
    if codes.max() > np.iinfo(np.uint16).max:  # kmodes casts the codes to uint16
        raise RowdistError("kmodes cannot start from a column's 65,537th value. Use Clusterer.")
    return codes
