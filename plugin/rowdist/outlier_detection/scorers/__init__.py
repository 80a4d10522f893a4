"""The scorers that the default outlier score combines.

A small neighborhood detects rare combinations but misses clusters of outliers, and a large one
does the opposite. The scorers therefore cover several scales, and any one of them can make a row
an outlier.
"""

from rowdist.outlier_detection.scorers.base import Scorer
from rowdist.outlier_detection.scorers.distance_based import (
    KnnDistanceScorer,
    LandmarkDistanceScorer,
    LocalDensityScorer,
)

# Used by new fits. A saved result stores its own scorers.
DEFAULT_SCORERS: list[Scorer] = [
    LocalDensityScorer(),
    KnnDistanceScorer(),
    LandmarkDistanceScorer(landmark_divisor=16),
    LandmarkDistanceScorer(landmark_divisor=4),
    LandmarkDistanceScorer(landmark_divisor=1),
]
