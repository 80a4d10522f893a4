"""Outlier scores for tables in which an exact neighbor search for every row is too expensive.

1. Every row gets an estimate from the neighbors within its block of the search tree, with a bias
   correction that is fitted on an exact search for a few probe rows.
2. The CANDIDATE_COUNT highest estimates are refined by a search of the nearby Voronoi cells.
3. The EXACT_SEARCH_COUNT highest of those are refined by a search of the whole table.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rowdist.kernels.distance import Float32Array
from rowdist.outlier_detection.inconsistency import InconsistencyModel
from rowdist.outlier_detection.outlier_model import (
    Ensemble,
    OutlierModel,
    ScorerSet,
    clip_sorted_tails,
    compute_knn_distances,
)
from rowdist.outlier_detection.reference_set import drop_self_matches, merge_by_index
from rowdist.outlier_detection.score_estimation import BiasCorrection, ScoreEstimator
from rowdist.outlier_detection.scorers import DEFAULT_SCORERS
from rowdist.outlier_detection.scoring_job import CALIBRATION_SAMPLE_SIZE, ScoringJob
from rowdist.outlier_detection.voronoi_index import MeasuredShard, VoronoiIndex
from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.arrays import FloatArray, HashArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows

PROBE_COUNT = 1024  # rows on which the bias corrections are fitted
CANDIDATE_COUNT = 16_000  # distinct rows that are refined in step 2
EXACT_SEARCH_COUNT = 1500  # distinct rows that are refined in step 3


class OutlierCandidates(NamedTuple):
    """High-scoring reference rows, as parallel arrays. `MeasuredShard` describes the last three."""

    scores: FloatArray
    ids: IntArray
    hashes: HashArray
    approximate_measures: FloatArray
    inconsistency_scores: FloatArray

    def find_top_indices(self, count: int) -> IntArray:
        """Return the indices of the `count` highest scores. The lower id wins a tie."""
        return np.lexsort((self.ids, -self.scores))[:count]

    def select_rows(self, indices: IntArray) -> "OutlierCandidates":
        return OutlierCandidates._make(array[indices] for array in self)

    def merge_candidates(self, other: "OutlierCandidates") -> "OutlierCandidates":
        """Return the CANDIDATE_COUNT highest-scoring rows of the union."""
        union = OutlierCandidates._make(map(np.concatenate, zip(self, other, strict=True)))
        return union.select_rows(union.find_top_indices(CANDIDATE_COUNT))


class ApproximateScoring:
    """Runs the three steps on construction. `estimator` can then score any shard."""

    def __init__(self, job: ScoringJob) -> None:
        self.job = job
        self.inconsistency_model = None if job.k else _fit_inconsistency_model(job)
        scorer_set = ScorerSet([] if job.k else list(DEFAULT_SCORERS), np.zeros(0), 0)
        self.voronoi_index = VoronoiIndex.from_job(job, scorer_set, self.inconsistency_model)
        self.reference = self.voronoi_index.reference

        probes = job.sample_rows(PROBE_COUNT, seed_offset=1)
        typical_distance = self.reference.typical_distance
        *_, distances, ids = self.reference.find_k_nearest(probes, job.neighbor_count + 1)
        # The nearest reference row is the probe itself or a duplicate of it.
        approximate_measures = self.voronoi_index.get_approximate_measures(ids[:, 0])
        distances, ids = drop_self_matches(distances, ids)
        approximate_distances = self.voronoi_index.find_neighbors(probes)[0]
        self._distance_correction = (
            distances.sum(dtype=float) / approximate_distances.sum(dtype=float)
            if approximate_distances.any()
            else 1
        )
        self._knn_correction = BiasCorrection.from_probes(
            approximate_measures, compute_knn_distances(distances)[:, None], typical_distance
        )

        sample_slice = slice_evenly(job.row_count, CALIBRATION_SAMPLE_SIZE)
        sample_measures = self.voronoi_index.collect_by_id(
            lambda measured: measured.approximate_measures[sample_slice].copy()
        )
        typical_knn_distance = clip_sorted_tails(self._knn_correction(sample_measures)).mean()
        self._scorer_set = replace(scorer_set, typical_knn_distance=float(typical_knn_distance))
        exact_measures = self._compute_measures(
            distances, ids, approximate_measures, self._search_knn_distances
        )
        correction = BiasCorrection.from_probes(
            approximate_measures, exact_measures, typical_distance
        )
        ensemble = None
        if scorer_set.scorers:
            ensemble = Ensemble.from_measures(
                self._scorer_set, correction(sample_measures)[:, 1:], typical_distance
            )
        self.estimator = self._refine_top_scores(ScoreEstimator(correction, ensemble))

    @property
    def note(self) -> str:
        return (
            f"An exact search of all {self.job.row_count:,} rows would take long, so only the "
            f"{EXACT_SEARCH_COUNT:,} oddest had one. The other scores are estimates; "
            "exact=True or --exact searches for every row."
        )

    def collect_results(self) -> tuple[OutlierModel, FloatArray]:
        """Return the fitted model and the scores of all rows, in table order."""
        ensemble, score_shard = self.estimator.ensemble, self.estimator.score_shard
        if ensemble:
            knn_distances = self.voronoi_index.collect_by_id(
                lambda measured: self._knn_correction(measured.approximate_measures)[:, 0]
            )
            scorer_set = replace(ensemble.scorer_set, knn_distances=knn_distances)
            ensemble = replace(ensemble, scorer_set=scorer_set)
        indexed_scores = self.voronoi_index.measured_shards.map_partitions(
            lambda measured: (measured.shard.row_indices, score_shard(measured))
        )
        model = OutlierModel(self.reference, ensemble, self.inconsistency_model)
        return model, merge_by_index(indexed_scores.collect_partitions())

    def _refine_top_scores(self, estimator: ScoreEstimator) -> ScoreEstimator:
        """Run steps 2 and 3, and return `estimator` with the refined scores."""
        candidates = _select_candidates(self.voronoi_index, estimator)
        rows = self.reference.select_by_id(candidates.ids)
        distances, ids = self._find_approximate_neighbors(rows)
        measures = self._compute_measures(
            distances, ids, candidates.approximate_measures, self._estimate_knn_distances
        )
        candidates.scores[:] = estimator.score_measures(measures, candidates.inconsistency_scores)

        top_indices = candidates.find_top_indices(EXACT_SEARCH_COUNT)
        *_, distances, ids = self.reference.find_neighbors(rows[top_indices], exclude_self=True)
        measures = self._compute_measures(
            distances, ids, candidates.approximate_measures[top_indices], self._search_knn_distances
        )
        candidates.scores[top_indices] = estimator.score_measures(
            measures, candidates.inconsistency_scores[top_indices]
        )
        candidates = candidates.select_rows(np.argsort(candidates.hashes))
        return estimator._replace(
            refined_hashes=candidates.hashes, refined_scores=candidates.scores
        )

    def _compute_measures(
        self,
        distances: Float32Array,
        ids: IntArray,
        approximate_measures: FloatArray,
        get_knn_distances: Callable[[IntArray], FloatArray],
    ) -> FloatArray:
        """Recompute the local columns of `approximate_measures` from more accurate neighbors.

        `distances` and `ids` are (rows, k). `get_knn_distances` maps the ids of reference rows to
        their mean k-NN distances.
        """
        measures = np.column_stack([compute_knn_distances(distances), approximate_measures[:, 1:]])
        if self._scorer_set.scorers:
            distinct_ids, inverse_indices = np.unique(ids, return_inverse=True)
            scorer_set = replace(self._scorer_set, knn_distances=get_knn_distances(distinct_ids))
            scorer_set.fill_local_measures(
                distances, inverse_indices, self.reference.typical_distance, measures[:, 1:]
            )
        return measures

    def _estimate_knn_distances(self, ids: IntArray) -> FloatArray:
        return self._knn_correction(self.voronoi_index.get_approximate_measures(ids))[:, 0]

    def _search_knn_distances(self, ids: IntArray) -> FloatArray:
        distances, _ = self._find_approximate_neighbors(self.reference.select_by_id(ids))
        return compute_knn_distances(distances)

    def _find_approximate_neighbors(self, rows: EncodedRows) -> tuple[Float32Array, IntArray]:
        """Search the nearby Voronoi cells, and return the neighbors' distances and ids.

        The search misses some neighbors, so the distances are scaled by the ratio of exact to
        approximate distances among the probes.
        """
        distances, ids = self.voronoi_index.find_neighbors(rows)
        return distances * np.float32(self._distance_correction), ids


def _fit_inconsistency_model(job: ScoringJob) -> InconsistencyModel:
    model = job.learn_constraint_set()
    evidence = model.compute_evidence(job.metric.encoder, job.sample_rows(CALIBRATION_SAMPLE_SIZE))
    return InconsistencyModel.from_evidence(job.metric, model, evidence)


def _select_candidates(voronoi_index: VoronoiIndex, estimator: ScoreEstimator) -> OutlierCandidates:
    """Return the CANDIDATE_COUNT distinct rows with the highest estimated scores."""
    id_slices = voronoi_index.reference.id_slices

    def select_in_shard(measured: MeasuredShard) -> OutlierCandidates:
        shard, _, hashes, measures, inconsistency_scores = measured
        scores = estimator.score_shard(measured)
        ids = id_slices[shard.shard_id].start + np.arange(len(hashes))
        # Duplicates are adjacent within a shard.
        distinct_indices = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        min_score = np.sort(scores[distinct_indices])[-CANDIDATE_COUNT:][0]
        candidates = OutlierCandidates(scores, ids, hashes, measures, inconsistency_scores)
        candidates = candidates.select_rows(distinct_indices[scores[distinct_indices] >= min_score])
        return candidates.select_rows(candidates.find_top_indices(CANDIDATE_COUNT))

    shard_candidates = voronoi_index.measured_shards.map_partitions(select_in_shard)
    return shard_candidates.reduce_partitions(OutlierCandidates.merge_candidates, "Scoring")
