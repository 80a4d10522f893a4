"""A Euclidean embedding of a metric, by landmark classical multidimensional scaling (MDS).

Classical MDS embeds a sample of landmark rows, and any row is then projected from its distances
to the landmarks. The time is linear in the rows, and embedding a new row moves no other.
"""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from rowdist.distance.index import NeighborIndex
from rowdist.distance.metric import Metric
from rowdist.kernels.distance import Float32Array
from rowdist_sql.aggregation.sampling import argsort_rows, draw_indices
from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import RowdistError, validate_number
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.readers.sources import Data

LANDMARK_COUNT = 500
# A row's remoteness is its median distance to the sampled rows. A landmark's is at most
# MAX_REMOTENESS_RATIO times the sample's REMOTENESS_QUANTILE.
MAX_REMOTENESS_RATIO = 10
REMOTENESS_QUANTILE = 0.9
BLOCK_ROW_COUNT = 2048  # rows whose landmark distances are in memory at once


@dataclass(frozen=True, eq=False, repr=False)
class Embedding:
    """A fitted map from rows to points whose Euclidean distances approximate `metric`."""

    metric: Metric
    landmarks: NeighborIndex
    mean_squared_distances: FloatArray
    """(landmarks,): each landmark's mean squared distance to all landmarks."""
    axes: FloatArray
    """(landmarks, dimensions): the projection, by descending eigenvalue. Unused axes are 0."""
    median_relative_error: float = 0.0
    """The median of |Euclidean distance - distance| / distance, over sampled pairs of rows."""

    def embed_rows(self, data: Data | EncodedRows) -> Float32Array:
        """Return the (rows, dimensions) coordinates of any rows."""
        rows = self.metric.encoder.encode_rows(data)
        points = np.empty((len(rows), self.axes.shape[1]), np.float32)
        for start in range(0, len(rows), BLOCK_ROW_COUNT):
            block = slice(start, start + BLOCK_ROW_COUNT)
            distances = self.landmarks.compute_distances(rows[block])
            squared_distances = np.square(distances, dtype=float)
            points[block] = (self.mean_squared_distances - squared_distances) @ self.axes
        return points


def fit_embedding(
    metric: Metric, data: Data | EncodedRows, dimensions: int = 2, *, seed: int = 0
) -> Embedding:
    """Fit the `dimensions` axes that best preserve the distances among the rows of `data`."""
    validate_number("The number of dimensions", dimensions, 1, LANDMARK_COUNT, is_integer=True)
    rows = metric.encoder.encode_rows(data)
    if not len(rows):
        raise RowdistError("There are no rows to embed. Check the table or the query's filter.")

    # Separate samples give the landmarks, the scale and the error estimate.
    order = argsort_rows(rows, metric.encoder.features)
    samples = (rows[order[draw_indices(len(rows), LANDMARK_COUNT, i)]] for i in count(seed))
    landmarks = metric.build_index(_drop_extreme_rows(metric, next(samples)))
    squared_distances = np.square(landmarks.compute_distances(landmarks.reference), dtype=float)
    axes = _compute_axes(squared_distances, dimensions)
    unscaled = Embedding(metric, landmarks, squared_distances.mean(axis=0), axes)
    # Few axes underestimate all distances and many overestimate them. One factor corrects that.
    median_ratio = np.median(_compute_distance_ratios(unscaled, next(samples))) or 1.0
    embedding = replace(unscaled, axes=axes / median_ratio)
    errors = np.abs(_compute_distance_ratios(embedding, next(samples)) - 1)
    return replace(embedding, median_relative_error=float(np.median(errors)))


def _drop_extreme_rows(metric: Metric, rows: EncodedRows) -> EncodedRows:
    """Drop extreme outliers, each of which would dominate an axis as a landmark."""
    remoteness = np.median(metric.pairwise(rows), axis=1)
    quantile = np.quantile(remoteness, REMOTENESS_QUANTILE, method="higher")
    return rows[remoteness <= MAX_REMOTENESS_RATIO * quantile] if quantile else rows


def _compute_axes(squared_distances: FloatArray, dimensions: int) -> FloatArray:
    """Compute `Embedding.axes` from the eigenvectors of the double-centered distance matrix."""
    means = squared_distances.mean(axis=0)
    gram_matrix = (means[:, None] + means - means.mean() - squared_distances) / 2
    eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)
    # Negative eigenvalues measure how non-Euclidean the distances are. An axis with a much smaller
    # eigenvalue than that would project new rows by noise.
    noise_floor = max(-eigenvalues[0] / 10, eigenvalues[-1] * 1e-6, 0)
    axis_count = min(dimensions, int(np.count_nonzero(eigenvalues > noise_floor)))
    eigenvalues = eigenvalues[::-1][:axis_count]
    eigenvectors = eigenvectors[:, ::-1][:, :axis_count]
    # Signs vary between LAPACK builds, so make each eigenvector's largest entry positive.
    signs = np.sign(eigenvectors[np.abs(eigenvectors).argmax(axis=0), np.arange(axis_count)])
    axes = eigenvectors * signs / (2 * np.sqrt(eigenvalues))
    return np.pad(axes, [(0, 0), (0, dimensions - axis_count)])


def _compute_distance_ratios(embedding: Embedding, rows: EncodedRows) -> FloatArray:
    """Return Euclidean over true distance for each pair of unequal rows, or [1] if none."""
    points = embedding.embed_rows(rows)
    distances = embedding.metric.pairwise(rows)
    euclidean = np.array([np.linalg.norm(points - point, axis=1) for point in points])
    ratios: FloatArray = euclidean[distances > 0] / distances[distances > 0]
    return ratios if len(ratios) else np.ones(1)
