"""Transformers from raw tables to distances, graphs, affinities and vectors."""

from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)

from rowdist.distance.embedding import fit_embedding
from rowdist.distance.metric import Metric, validate_distance_count
from rowdist.distance.pair_distance import PairDistance
from rowdist.kernels.distance import Float32Array
from rowdist_integrations.inputs import TableInputMixin, to_seed
from rowdist_integrations.sklearn import graphs
from rowdist_integrations.sklearn.graphs import SparseGraph
from rowdist_sql.aggregation.sampling import draw_rows
from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import validate_number
from rowdist_sql.features.encoded_rows import EncodedRows

WIDTH_SAMPLE_ROW_COUNT = 1000  # rows sampled to estimate the default `Affinity.width`


class _TableTransformer(
    TableInputMixin,
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """The base of the transformers, which implement `_fit_encoded` and `_transform_encoded`."""

    def __init__(self, *, metric: Metric | str = "e2dm") -> None:
        self.metric = metric

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the metric, unless a fitted one was given, and fit to the rows of `X`.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            The rows to fit. An array's columns are named by position.
        y : ignored
            Accepted for compatibility with scikit-learn.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        RowdistError
            If a parameter is invalid, or `X` cannot be read or has too few rows.
        """
        self._n_features_out = self._fit_encoded(self._fit_and_encode(X))
        return self

    def transform(self, X: Any) -> Any:
        """Transform rows relative to the fitted rows.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            Rows with the columns of the fit, which are matched by name.

        Returns
        -------
        ndarray or csr_matrix of shape (n_samples, n_features_out)
            One row for each row of `X`, as the class describes.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        RowdistError
            If `X` lacks a column of the fit, or a column's type has changed.
        """
        return self._transform_encoded(self._encode_new_rows(X))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit to `X` and transform it, reading it only once.

        Parameters
        ----------
        X : DataFrame, array, path or rowdist.table
            The rows to fit. An array's columns are named by position.
        y : ignored
            Accepted for compatibility with scikit-learn.

        Returns
        -------
        ndarray or csr_matrix of shape (n_samples, n_features_out)
            One row for each row of `X`, as the class describes.

        Raises
        ------
        RowdistError
            If a parameter is invalid, or `X` cannot be read or has too few rows.
        """
        rows = self._fit_and_encode(X)  # a second read of a query could change the row order
        self._n_features_out = self._fit_encoded(rows)
        return self._transform_encoded(rows)

    def _fit_encoded(self, rows: EncodedRows) -> int:
        """Fit to `rows`, and return the number of output columns."""
        self._index = self.metric_.build_index(rows)
        return len(rows)

    def _transform_encoded(self, rows: EncodedRows) -> Any:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # the output dtype is fixed
        return tags


class Distances(_TableTransformer):
    """Transform rows to their dense distances to the fitted rows, for `metric="precomputed"`.

    The output is float32, of shape (n_samples, n_fitted_rows). `transform` raises RowdistError if
    it would have over a billion entries.

    Parameters
    ----------
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`.

    Attributes
    ----------
    metric_ : Metric
        The metric in use.
    """

    def _transform_encoded(self, rows: EncodedRows) -> Float32Array:
        hint = "Use NeighborGraph, RadiusGraph or Embedding."
        validate_distance_count(len(rows), len(self._index.reference), hint)
        return self._index.compute_distances(rows)


class Affinity(Distances):
    """Transform rows to exp(-distance / width) to each fitted row.

    The output is dense float32, for `affinity="precomputed"` and `kernel="precomputed"`.

    Parameters
    ----------
    width : float, optional
        The kernel width. The default is the median nonzero distance in a sample of the fitted rows.
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`.

    Attributes
    ----------
    metric_ : Metric
        The metric in use.
    width_ : float
        The width in use.
    """

    def __init__(self, width: float | None = None, *, metric: Metric | str = "e2dm") -> None:
        self.width = width
        self.metric = metric

    def _fit_encoded(self, rows: EncodedRows) -> int:
        if self.width is None:
            sample = draw_rows(rows, self.metric_.encoder.features, WIDTH_SAMPLE_ROW_COUNT)
            distances = self.metric_.pairwise(sample)
            self.width_ = float(np.median(distances[distances > 0])) if distances.any() else 1.0
        else:
            validate_number("width", self.width, 1e-12)
            self.width_ = self.width
        return super()._fit_encoded(rows)

    def _transform_encoded(self, rows: EncodedRows) -> Float32Array:
        matrix = super()._transform_encoded(rows)
        matrix /= -self.width_
        return np.exp(matrix, out=matrix)


class NeighborGraph(_TableTransformer):
    """Transform rows to a sparse graph of distances to their nearest fitted rows.

    Each row of the CSR matrix has `n_neighbors` + 1 entries, nearest first. The extra one is
    scikit-learn's convention: a fitted row is its own first neighbor.

    Parameters
    ----------
    n_neighbors : int, default 5
        The number of neighbors, which must be less than the number of fitted rows.
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`.

    Attributes
    ----------
    metric_ : Metric
        The metric in use.
    """

    def __init__(self, n_neighbors: int = 5, *, metric: Metric | str = "e2dm") -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric

    def _fit_encoded(self, rows: EncodedRows) -> int:
        name = f"With n_samples = {len(rows):,}, n_neighbors"
        validate_number(name, self.n_neighbors, 1, len(rows) - 1, is_integer=True)
        return super()._fit_encoded(rows)

    def _transform_encoded(self, rows: EncodedRows) -> SparseGraph:
        return graphs.build_knn_graph(self._index, rows, self.n_neighbors)


class RadiusGraph(_TableTransformer):
    """Transform rows to a sparse graph of distances to all fitted rows within `radius`.

    Each row of the CSR matrix is sorted by distance, as DBSCAN requires.

    Parameters
    ----------
    radius : float, default 0.2
        The maximum distance of an edge, inclusive. For DBSCAN, it must be at least `eps`.
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`.

    Attributes
    ----------
    metric_ : Metric
        The metric in use.
    """

    def __init__(self, radius: float = 0.2, *, metric: Metric | str = "e2dm") -> None:
        self.radius = radius
        self.metric = metric

    def _fit_encoded(self, rows: EncodedRows) -> int:
        validate_number("radius", self.radius, 0)
        return super()._fit_encoded(rows)

    def _transform_encoded(self, rows: EncodedRows) -> SparseGraph:
        return graphs.build_radius_graph(self._index, rows, self.radius)


def connected_graph(X: Any, n_neighbors: int = 15, *, metric: Metric | str = "e2dm") -> SparseGraph:
    """Return a connected, symmetric graph of the distances among rows, as HDBSCAN requires.

    Longer edges are added to the nearest-neighbor graph until it is connected. Duplicate rows get a
    tiny positive distance, because hdbscan treats 0 as a missing edge.

    Parameters
    ----------
    X : DataFrame, array, path or rowdist.table
        The rows to fit. An array's columns are named by position.
    n_neighbors : int, default 15
        The minimum number of neighbors of each row. Use at least HDBSCAN's `min_samples`.
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one from `X`.

    Returns
    -------
    csr_matrix of shape (n_samples, n_samples)
        The distances, with no diagonal entries.

    Raises
    ------
    RowdistError
        If a parameter is invalid, or `X` cannot be read or has too few rows.
    """
    transformer = NeighborGraph(n_neighbors, metric=metric).fit(X)
    return graphs.build_connected_graph(
        transformer.metric_, transformer._index.reference, n_neighbors
    )


class Embedding(_TableTransformer):
    """Transform rows to float32 vectors whose Euclidean distances approximate the metric.

    Use it for estimators that compute with coordinates, such as KMeans.

    Parameters
    ----------
    n_components : int, default 16
        The number of dimensions.
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`.
    random_state : int, RandomState or None, default 0
        The random seed.

    Attributes
    ----------
    metric_ : Metric
        The metric in use.
    error_ : float
        The median relative error of the Euclidean distances.
    """

    def __init__(
        self, n_components: int = 16, *, metric: Metric | str = "e2dm", random_state: Any = 0
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.random_state = random_state

    def _fit_encoded(self, rows: EncodedRows) -> int:
        seed = to_seed(self.random_state)
        self._embedding = fit_embedding(self.metric_, rows, self.n_components, seed=seed)
        self.error_ = self._embedding.median_relative_error
        return self.n_components

    def _transform_encoded(self, rows: EncodedRows) -> Float32Array:
        return self._embedding.embed_rows(rows)


class Encoder(_TableTransformer):
    """Transform rows to the vectors that a PairDistance takes.

    The vectors are codes: they must not be scaled or averaged.

    Parameters
    ----------
    metric : Metric or str, default "e2dm"
        A fitted Metric, or the name of a method that learns one in each `fit`.

    Attributes
    ----------
    metric_ : Metric
        The metric in use.
    distance_ : PairDistance
        The callable that computes the distance between two vectors.
    """

    def _fit_encoded(self, rows: EncodedRows) -> int:
        self.distance_ = PairDistance(self.metric_)
        return self.distance_.vector_length

    def _transform_encoded(self, rows: EncodedRows) -> FloatArray:
        return self.distance_.encode(rows)
