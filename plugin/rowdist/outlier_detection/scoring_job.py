"""A table to be scored, the estimated cost of an exact search, and exact scoring."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowdist.conditional.counting import KeyCounter
from rowdist.constraints.constraint_set import (
    ConstraintSet,
    fit_constraint_set,
)
from rowdist.distance.metric import Metric, validate_distance_count, validate_neighbor_count
from rowdist.error_detection.planner_inputs import build_planner_inputs
from rowdist.kernels.neighbor_search import estimate_search_cost
from rowdist.outlier_detection.inconsistency import InconsistencyModel
from rowdist.outlier_detection.outlier_model import (
    Ensemble,
    OutlierModel,
    ScorerSet,
    clip_sorted_tails,
    compute_knn_distances,
)
from rowdist.outlier_detection.reference_set import ReferenceSet, Shard
from rowdist.outlier_detection.scorers import DEFAULT_SCORERS
from rowdist.parallel.partitions import PartitionedDataset
from rowdist_sql.aggregation.key_counts import merge_key_counts
from rowdist_sql.aggregation.sampling import (
    argsort_rows,
    compute_sampling_keys,
    select_smallest_keys,
    slice_evenly,
)
from rowdist_sql.arrays import FloatArray, HashArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows

DEFAULT_NEIGHBOR_COUNT = 14  # lowered to an eighth of the rows in a small table
LANDMARK_COUNT = 512
CALIBRATION_SAMPLE_SIZE = 65_536  # rows on which baselines, centers and spreads are estimated
# A table above either limit is spilled to disk.
MAX_IN_MEMORY_ROW_COUNT = 2_000_000
MAX_IN_MEMORY_CELL_COUNT = 24_000_000
MAX_EXACT_SEARCH_COST = 8e11  # in distance terms; about twice the cost of approximate scoring
COST_SAMPLE_SIZES = (4096, 32_768)  # the search cost is extrapolated from samples of these sizes


class RowPartition(NamedTuple):
    """A batch of rows, and their indices in the table."""

    rows: EncodedRows
    row_indices: IntArray


class SearchCost(NamedTuple):
    """The cost of an exact search for one row's neighbors."""

    term_count: float
    """The number of distance terms evaluated in the larger of the two samples."""
    growth_exponent: float
    """The cost is proportional to row_count to this power. It is 1 if nothing can be pruned."""


def can_fit_in_memory(metric: Metric, row_count: int) -> bool:
    cell_count = row_count * len(metric.encoder.features)
    return row_count <= MAX_IN_MEMORY_ROW_COUNT and cell_count <= MAX_IN_MEMORY_CELL_COUNT


def validate_k(k: int | None, row_count: int) -> None:
    """Raise RowdistError if `k` is invalid or too large for a table of `row_count` rows."""
    validate_neighbor_count(1 if k is None else k, row_count, exclude_self=True)
    validate_distance_count(row_count, k or 1, "Lower k.")


@dataclass(eq=False)
class ScoringJob:
    """An encoded table and the options for scoring it."""

    metric: Metric
    row_count: int
    partitions: PartitionedDataset[RowPartition]
    """All rows of the table."""
    sample: EncodedRows
    """All rows or, for a large table, a sample that is independent of the row order."""
    k: int | None
    """None selects the ensemble score, and a number the mean k-NN distance."""
    seed: int

    def __post_init__(self) -> None:
        if self.k:  # there is no inconsistency model to detect typos, so the distance must
            self.metric = self.metric.drop_typo_tolerance()

    @property
    def neighbor_count(self) -> int:
        if self.k:
            return self.k
        return min(DEFAULT_NEIGHBOR_COUNT, max(self.row_count // 8, 2), self.row_count - 1)

    @cached_property
    def sample_order(self) -> IntArray:
        """The permutation that sorts `sample` by content."""
        return argsort_rows(self.sample, self.metric.encoder.features)

    @cached_property
    def _sampling_keys(self) -> HashArray:
        return compute_sampling_keys(self.sample, self.metric.encoder.features)

    @cached_property
    def landmarks(self) -> EncodedRows:
        return self.sample_rows(LANDMARK_COUNT).drop_unused_unseen()

    def sample_rows(self, max_count: int, seed_offset: int = 0) -> EncodedRows:
        """Draw up to `max_count` rows, independently of the row order."""
        indices = select_smallest_keys(self._sampling_keys, max_count, self.seed + seed_offset)
        return self.sample.select_rows(indices)

    def learn_constraint_set(self) -> ConstraintSet:
        """Select the predictors on the sample, and count their keys in all partitions."""

        def count_all_keys(count_keys: KeyCounter) -> pa.Table:
            counts = self.partitions.map_partitions(
                lambda partition: merge_key_counts(count_keys(partition.rows))
            )
            return counts.reduce_partitions(
                lambda left, right: merge_key_counts([left, right]), "Counting"
            )

        return fit_constraint_set(
            build_planner_inputs(self.metric), self.sample, self.row_count, count_all_keys
        )

    def should_search_exactly(self) -> bool:
        """Return whether the table fits in memory and an exact search is within the cost limit."""
        if not can_fit_in_memory(self.metric, self.row_count):
            return False
        brute_force_cost = self.row_count**2 * len(self.metric.encoder.features)
        if brute_force_cost <= MAX_EXACT_SEARCH_COST / 2:
            return True
        term_count, exponent = self.search_cost
        growth = (self.row_count / min(COST_SAMPLE_SIZES[1], len(self.sample))) ** exponent
        return bool(self.row_count * term_count * growth <= MAX_EXACT_SEARCH_COST)

    @cached_property
    def search_cost(self) -> SearchCost:
        """The cost, counted rather than timed so that every machine chooses the same algorithm."""

        def count_terms_per_row(sample_size: int) -> float:
            rows = self.sample_rows(sample_size)
            index = self.metric.build_index(rows)
            bin_indices, coordinates = index.tree.points
            visited_count = estimate_search_cost(
                index.tables, index.tree, min(self.neighbor_count + 1, len(rows))
            )
            terms_per_point: int = bin_indices.shape[1] + coordinates.shape[1]
            # Duplicate rows share one point, and hence one search.
            return visited_count * terms_per_point * len(bin_indices) / len(rows)

        small_cost, large_cost = map(count_terms_per_row, COST_SAMPLE_SIZES)
        size_ratio = COST_SAMPLE_SIZES[1] / COST_SAMPLE_SIZES[0]
        exponent = np.log(large_cost / small_cost) / np.log(size_ratio)
        return SearchCost(large_cost, float(np.clip(exponent, 0, 1)))

    def build_single_shard(self) -> Shard:
        """Return all rows as one shard."""
        if len(self.sample) == self.row_count:
            return Shard(0, self.sample.select_rows(self.sample_order), self.sample_order)
        partitions = self.partitions.collect_partitions()
        rows = EncodedRows.concatenate_rows(partition.rows for partition in partitions)
        row_indices = np.concatenate([partition.row_indices for partition in partitions])
        order = argsort_rows(rows, self.metric.encoder.features)
        return Shard(0, rows.select_rows(order), row_indices[order])


def compute_exact_scores(job: ScoringJob) -> tuple[OutlierModel, FloatArray]:
    """Fit the model with an exact search. Return it and the scores of all rows, in table order."""
    metric = job.metric
    sample_slice = slice_evenly(job.row_count, CALIBRATION_SAMPLE_SIZE)
    with ThreadPoolExecutor(1) as executor:  # overlaps the steps that would leave a core idle
        shard_future = executor.submit(job.build_single_shard)
        index_future = executor.submit(lambda: shard_future.result().ensure_index(metric))
        constraint_set = None if job.k else job.learn_constraint_set()
        shard = shard_future.result()
        if constraint_set:
            evidence = constraint_set.compute_evidence(metric.encoder, shard.rows)
            inconsistency_model = InconsistencyModel.from_evidence(
                metric, constraint_set, evidence[:, sample_slice]
            )
            inconsistency_future = executor.submit(inconsistency_model.score_evidence, evidence)
        index_future.result()
        reference = ReferenceSet(metric, [shard], job.landmarks, job.neighbor_count)
        neighbors = reference.find_neighbors(shard.rows, exclude_self=True)
    knn_distances = compute_knn_distances(neighbors.distances)[neighbors.point_indices]
    if constraint_set is None:
        return OutlierModel(reference, None, None), shard.restore_table_order(knn_distances)

    typical_knn_distance = float(clip_sorted_tails(knn_distances[sample_slice]).mean())
    scorer_set = ScorerSet(list(DEFAULT_SCORERS), knn_distances, typical_knn_distance)
    measures = scorer_set.compute_measures(reference, neighbors)
    ensemble = Ensemble.from_measures(
        scorer_set, measures[neighbors.point_indices[sample_slice]], reference.typical_distance
    )
    distance_scores = ensemble.compute_soft_maximum(measures)[neighbors.point_indices]
    scores = ensemble.combine_scores(distance_scores, inconsistency_future.result())
    return OutlierModel(reference, ensemble, inconsistency_model), shard.restore_table_order(scores)
