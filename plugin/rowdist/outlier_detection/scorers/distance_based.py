"""Scorers based on a row's distances to other rows."""

import math
from dataclasses import dataclass

import numpy as np

from rowdist.outlier_detection.scorers.base import Neighborhood, Scorer
from rowdist_sql.arrays import FloatArray


@dataclass(frozen=True)
class LocalDensityScorer(Scorer):
    """The mean ratio of a row's mean k-NN distance to its neighbors' (simplified LOF)."""

    knn_smoothing: float = 0.25
    """Fraction of the typical k-NN distance added to both terms, which are 0 for duplicates."""
    distance_smoothing: float = 0.03
    """Fraction of the typical distance also added, so that tiny gaps in dense data score low."""

    def compute_measure(self, neighborhood: Neighborhood) -> FloatArray:
        smoothing = (
            self.knn_smoothing * neighborhood.typical_knn_distance
            + self.distance_smoothing * neighborhood.typical_distance
        )
        densities = 1 / (neighborhood.neighbor_knn_distances + smoothing)
        return np.asarray((neighborhood.knn_distances + smoothing) * densities.mean(axis=1))

    def get_unit(self, typical_distance: float) -> float:
        return 1  # a ratio is dimensionless


@dataclass(frozen=True)
class KnnDistanceScorer(Scorer):
    """A row's mean distance to its k nearest neighbors."""

    def compute_measure(self, neighborhood: Neighborhood) -> FloatArray:
        return neighborhood.knn_distances


@dataclass(frozen=True)
class LandmarkDistanceScorer(Scorer):
    """A row's mean distance to the nearest 1 / `landmark_divisor` of the landmarks."""

    is_global = True

    landmark_divisor: int = 1
    trimmed_fraction: float = 0.01
    """The farthest landmarks, which are never used. Otherwise an extreme one would replace the
    self-match of each row that is a landmark, and raise the measures of those rows alone."""

    def compute_measure(self, neighborhood: Neighborhood) -> FloatArray:
        distances = neighborhood.landmark_distances
        other_count = distances.shape[1] - 1
        untrimmed_count = other_count - math.ceil(self.trimmed_fraction * other_count)
        count = max(min(other_count // self.landmark_divisor, untrimmed_count), 1)
        # A first distance of 0 is a self-match, which the next landmark replaces.
        replacements = np.where(distances[:, 0] == 0, distances[:, count], 0)
        sums = np.einsum("ij->i", distances[:, :count])  # several times faster than sum()
        return np.asarray((sums.astype(float) + replacements) / count)
