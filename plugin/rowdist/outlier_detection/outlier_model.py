"""The fitted outlier model: the mean k-NN distance, or an ensemble of scorers."""

from dataclasses import dataclass

import numpy as np

from rowdist.kernels.distance import Float32Array, PackedTables, Points, compute_distance_matrix
from rowdist.kernels.runtime import run_in_chunks, run_in_parallel
from rowdist.outlier_detection.inconsistency import InconsistencyModel
from rowdist.outlier_detection.reference_set import NearestNeighbors, ReferenceSet
from rowdist.outlier_detection.scorers.base import Neighborhood, Scorer
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.winsorization import compute_trimmed_range

SCORE_LOG_THRESHOLD = 10  # the score is roughly linear below this value, and logarithmic above
MEAN_DEVIATION_TO_STD = 1.25  # standard deviation / mean absolute deviation, for a normal variable
BLOCK_ROW_COUNT = 240  # rows whose distances to the landmarks fit in the CPU cache
SORTING_COST = 32  # cost of sorting, per landmark distance, in pair comparisons


def compute_knn_distances(distances: Float32Array) -> FloatArray:
    """Return the row means of `distances` (rows, k), in float64."""
    return np.asarray(np.einsum("ij->i", distances, dtype=float) / distances.shape[1])


@dataclass(frozen=True, eq=False)
class ScorerSet:
    """The scorers, and the statistics of the reference rows that they need."""

    scorers: list[Scorer]
    knn_distances: FloatArray
    """The mean k-NN distance of each reference row, indexed by id."""
    typical_knn_distance: float

    def compute_measures(self, reference: ReferenceSet, neighbors: NearestNeighbors) -> FloatArray:
        """Return (points, scorers): every scorer's measure of each of `neighbors.points`."""
        measures = self.compute_global_measures(
            reference.index.tables, neighbors.points, reference.landmark_points
        )
        return self.fill_local_measures(
            neighbors.distances, neighbors.ids, reference.typical_distance, measures
        )

    def compute_global_measures(
        self,
        tables: PackedTables,
        points: Points,
        landmarks: Points,
        nearest_landmarks: IntArray | None = None,
    ) -> FloatArray:
        """Return (points, scorers), with zeros in the columns of the local scorers.

        `nearest_landmarks` is an optional output: the index of each point's nearest landmark.
        """
        measures = np.zeros((len(points.bin_indices), len(self.scorers)))
        unused = np.zeros(0)

        def measure_range(start: int, stop: int) -> None:
            for block_start in range(start, stop, BLOCK_ROW_COUNT):
                block = slice(block_start, min(block_start + BLOCK_ROW_COUNT, stop))
                distances = compute_distance_matrix(tables, points.select_range(block), landmarks)
                if nearest_landmarks is not None:
                    nearest_landmarks[block] = distances.argmin(axis=1)
                distances.sort(axis=1)
                neighborhood = Neighborhood(unused, unused, unused, distances, np.nan, np.nan)
                self._run_scorers(measures[block], neighborhood, is_global=True)

        pair_count = SORTING_COST * len(landmarks.bin_indices) * len(measures)
        run_in_parallel(measure_range, len(measures), pair_count, "Scoring")
        return measures

    def fill_local_measures(
        self, distances: Float32Array, ids: IntArray, typical_distance: float, measures: FloatArray
    ) -> FloatArray:
        """Write the local scorers' columns of `measures` in place, and return it.

        `distances` and `ids` are (points, k), and `ids` indexes `self.knn_distances`.
        """

        def measure_chunk(chunk: slice) -> None:
            neighborhood = Neighborhood(
                distances=distances[chunk],
                knn_distances=compute_knn_distances(distances[chunk]),
                neighbor_knn_distances=self.knn_distances[ids[chunk]],
                landmark_distances=np.zeros(0),
                typical_knn_distance=self.typical_knn_distance,
                typical_distance=typical_distance,
            )
            self._run_scorers(measures[chunk], neighborhood, is_global=False)

        run_in_chunks(measure_chunk, len(measures))
        return measures

    def _run_scorers(
        self, measures: FloatArray, neighborhood: Neighborhood, *, is_global: bool
    ) -> None:
        for i, scorer in enumerate(self.scorers):
            if scorer.is_global == is_global:
                measures[:, i] = scorer.compute_measure(neighborhood)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Combines measures (rows, scorers) into one score per row."""

    scorer_set: ScorerSet
    center: FloatArray
    """(scorers,): the median of each measure."""
    spread: FloatArray
    """(scorers,): a robust estimate of each measure's standard deviation."""
    log_threshold: float

    @classmethod
    def from_measures(
        cls, scorer_set: ScorerSet, measures: FloatArray, typical_distance: float
    ) -> "Ensemble":
        """Calibrate the standardization on the measures of a sample of rows."""
        winsorized = clip_sorted_tails(measures)
        center = winsorized[len(winsorized) // 2].copy()
        min_spreads = [
            scorer.min_spread * scorer.get_unit(typical_distance) for scorer in scorer_set.scorers
        ]
        mean_deviations = np.abs(winsorized - center).mean(axis=0)
        spread = np.maximum(MEAN_DEVIATION_TO_STD * mean_deviations, min_spreads)
        return cls(scorer_set, center, spread, SCORE_LOG_THRESHOLD)

    def normalize_measures(self, measures: FloatArray) -> FloatArray:
        return (measures - self.center) / self.spread

    def compute_soft_maximum(self, measures: FloatArray) -> FloatArray:
        """Return the weighted log-mean-exp of each row's z-scores. A typical row gets about 0."""
        scores = np.empty(len(measures))
        weights = [scorer.weight for scorer in self.scorer_set.scorers]

        def combine_chunk(chunk: slice) -> None:
            # Column-major order lets NumPy process one scorer at a time.
            z_scores = np.asfortranarray(self.normalize_measures(measures[chunk]))
            maximums = z_scores.max(axis=1)
            exponentials = np.exp(z_scores - maximums[:, None])
            scores[chunk] = maximums + np.log(np.average(exponentials, axis=1, weights=weights))

        run_in_chunks(combine_chunk, len(measures))
        return scores

    def combine_scores(
        self, distance_scores: FloatArray, inconsistency_scores: FloatArray | float
    ) -> FloatArray:
        """Return the sum of the two scores, compressed logarithmically above `log_threshold`."""
        total = distance_scores + inconsistency_scores
        return np.asarray(self.log_threshold * np.arcsinh(total / self.log_threshold))


@dataclass(frozen=True, eq=False)
class OutlierModel:
    """Scores any row against the fitted table."""

    reference: ReferenceSet
    ensemble: Ensemble | None
    """None if the score is the mean k-NN distance."""
    inconsistency_model: InconsistencyModel | None

    def score_rows(self, rows: EncodedRows, *, exclude_self: bool = False) -> FloatArray:
        """Return one score per row.

        With `exclude_self`, a row that is in the reference set is not its own neighbor. An ensemble
        always excludes it, so that equal rows get equal scores whether they are fitted or new.
        """
        neighbors = self.reference.find_neighbors(
            rows, exclude_self=exclude_self or self.ensemble is not None
        )
        if self.ensemble is None:
            return compute_knn_distances(neighbors.distances)[neighbors.point_indices]
        measures = self.ensemble.scorer_set.compute_measures(self.reference, neighbors)
        distance_scores = self.ensemble.compute_soft_maximum(measures)[neighbors.point_indices]
        inconsistency_scores: FloatArray | float = 0
        if self.inconsistency_model:
            inconsistency_scores = self.inconsistency_model.score_rows(self.reference.metric, rows)
        return self.ensemble.combine_scores(distance_scores, inconsistency_scores)


def clip_sorted_tails(values: FloatArray) -> FloatArray:
    """Sort `values` along the first axis, and winsorize both tails."""
    sorted_values = np.sort(values, axis=0)
    return sorted_values.clip(*compute_trimmed_range(sorted_values))
