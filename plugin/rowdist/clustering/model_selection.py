"""Selection of k by penalized likelihood, among the values that are stable under subsampling."""

from typing import NamedTuple

import numpy as np

from rowdist import progress
from rowdist.clustering.kmeans import ClusterSolution, DistinctRows, compute_silhouette
from rowdist.clustering.latent_class import ASSIGNMENT_COST_WEIGHT, LatentClassModel
from rowdist.clustering.search import search_clusters
from rowdist.kernels.clustering import LabelArray, assign_clusters
from rowdist_sql.arrays import FloatArray

# Every k up to EXHAUSTIVE_MAX_K is tried. Above it, k increases until it reaches MAX_AUTOMATIC_K or
# MAX_TRIALS_WITHOUT_IMPROVEMENT consecutive values bring no improvement.
EXHAUSTIVE_MAX_K = 10
MAX_AUTOMATIC_K = 30
MAX_TRIALS_WITHOUT_IMPROVEMENT = 3
RESAMPLE_COUNT = 4  # subsamples on which stability is measured
RESAMPLE_FRACTION = 2 / 3  # fraction of the rows in each
STABILITY_THRESHOLD = 0.8
MIN_SILHOUETTE_RATIO = 0.8  # an unstable k with this fraction of the best silhouette is promising
# A further cluster needs the evidence of this many columns. Two related columns provide less.
SELECTION_PENALTY_WEIGHT = 1.8
# A larger k wins if it raises the silhouette by more than this. With few columns, well-separated
# clusters can have little likelihood evidence.
MIN_SILHOUETTE_GAIN = 0.1
# One column determines the labels if it gives this proportional reduction in error.
SINGLE_COLUMN_THRESHOLD = 0.97
STRONG_SILHOUETTE = 0.7  # clusters with this silhouette are clear without comparison
MIN_SILHOUETTE_MARGIN = 0.05  # required margin over the silhouette of the shuffled columns
# A single cluster with correlated columns can reach WEAK_SILHOUETTE, so a lower silhouette must
# also be MIN_SHUFFLED_SILHOUETTE_RATIO times that of the shuffled columns.
WEAK_SILHOUETTE = 0.25
MIN_SHUFFLED_SILHOUETTE_RATIO = 3


class ClusterCountTrial(NamedTuple):
    """The quality of the best solution for one value of k."""

    k: int
    silhouette: float
    stability: float
    """The mean Jaccard index between each cluster and its best match in each subsample's fit."""
    negative_log_likelihood: float
    """Includes `assignment_cost` with a weight of ASSIGNMENT_COST_WEIGHT."""
    assignment_cost: float
    is_single_column_split: bool
    """Whether one column alone determines the labels."""

    def compute_penalized_loss(self, penalty_weight: float = SELECTION_PENALTY_WEIGHT) -> float:
        """Return the negative log-likelihood with `assignment_cost` at `penalty_weight`."""
        extra_weight = penalty_weight - ASSIGNMENT_COST_WEIGHT
        return self.negative_log_likelihood + extra_weight * self.assignment_cost


def choose_k(
    model: LatentClassModel, rows: DistinctRows, starts: int, seed: int
) -> tuple[int, list[ClusterCountTrial], bool]:
    """Return the chosen k, all trials, and whether the clusters are clearer than chance."""
    rng = np.random.default_rng(seed)
    bin_indices = rows.expand_duplicates()
    row_count = len(bin_indices)
    subsamples = []
    for _ in range(RESAMPLE_COUNT):
        is_sampled = rng.permutation(row_count) < RESAMPLE_FRACTION * row_count
        subsamples.append(DistinctRows.from_bin_indices(bin_indices[is_sampled]))

    trials: list[ClusterCountTrial] = []
    for k in range(2, 1 + min(MAX_AUTOMATIC_K, len(rows.bin_indices), row_count - 1)):
        is_exhaustive = k <= EXHAUSTIVE_MAX_K
        if not is_exhaustive and k > _find_promising_k(trials) + MAX_TRIALS_WITHOUT_IMPROVEMENT:
            break
        progress.report_progress("Choosing k", k / EXHAUSTIVE_MAX_K if is_exhaustive else None)
        subsample_solutions = [
            search_clusters(model, sample, min(k, len(sample.bin_indices)), starts, seed + 1 + i)
            for i, sample in enumerate(subsamples)
        ]
        solution = search_clusters(model, rows, k, starts, seed)
        trials.append(_evaluate_solution(model, rows, solution, subsample_solutions))
    if not trials:
        return 1, trials, False

    # The null model shuffles each column independently.
    best_separated = max(trials, key=lambda trial: trial.silhouette)
    shuffled_rows = DistinctRows.from_bin_indices(rng.permuted(bin_indices, axis=0))
    null_k = min(best_separated.k, len(shuffled_rows.bin_indices))
    null_solution = search_clusters(model, shuffled_rows, null_k, starts, seed)
    null_silhouette = compute_silhouette(shuffled_rows, null_solution)
    has_clear_clusters = _is_above_null_model(best_separated.silhouette, null_silhouette)
    return _select_best_trial(_select_stable_trials(trials)).k, trials, has_clear_clusters


def compute_jaccard_matrix(first: LabelArray, second: LabelArray, k: int) -> FloatArray:
    """Return (k, k): the Jaccard index of each cluster in `first` with each in `second`."""
    intersections = np.bincount(first * k + second, minlength=k * k).reshape(k, k)
    unions = intersections.sum(axis=0) + intersections.sum(axis=1)[:, None] - intersections
    return np.asarray(intersections / np.maximum(unions, 1))


def _evaluate_solution(
    model: LatentClassModel,
    rows: DistinctRows,
    solution: ClusterSolution,
    subsample_solutions: list[ClusterSolution],
) -> ClusterCountTrial:
    sizes = solution.cluster_sizes
    k = len(sizes)
    labels = solution.labels[rows.inverse_indices]
    jaccard_matrices = []
    for other in subsample_solutions:
        other_labels, _ = assign_clusters(rows.bin_indices, other.costs, len(other.cluster_sizes))
        jaccard_matrices.append(
            compute_jaccard_matrix(labels, other_labels[rows.inverse_indices, 0], k)
        )
    # Compare the labels that the best single feature predicts with always guessing the largest.
    correct_count = model.aggregate_by_feature(solution.bin_counts.max(axis=1)).max()
    error_reduction = correct_count - sizes.max()
    baseline_error_count = sizes.sum() - sizes.max()
    statistics = model.compute_statistics(solution.bin_counts)
    return ClusterCountTrial(
        k=k,
        silhouette=compute_silhouette(rows, solution),
        stability=float(np.max(jaccard_matrices, axis=2).mean()),
        negative_log_likelihood=float(model.compute_negative_log_likelihoods(statistics).sum()),
        assignment_cost=float(sizes @ model.compute_assignment_costs(sizes)),
        is_single_column_split=error_reduction >= SINGLE_COLUMN_THRESHOLD * baseline_error_count,
    )


def _find_promising_k(trials: list[ClusterCountTrial]) -> int:
    """Return the k with the lowest loss among the trials that are stable or well separated.

    If the table has many more than k clear clusters, a trial is well separated but unstable,
    because any of them may be merged.
    """
    min_silhouette = MIN_SILHOUETTE_RATIO * max(trial.silhouette for trial in trials)
    well_separated = [trial for trial in trials if trial.silhouette >= min_silhouette]
    candidates = [*_select_stable_trials(trials), *well_separated]
    return min(candidates, key=ClusterCountTrial.compute_penalized_loss).k


def _select_stable_trials(trials: list[ClusterCountTrial]) -> list[ClusterCountTrial]:
    """Return the trials that reach STABILITY_THRESHOLD or, if none does, the most stable."""
    min_stability = min(STABILITY_THRESHOLD, max(trial.stability for trial in trials))
    return [trial for trial in trials if trial.stability >= min_stability]


def _select_best_trial(trials: list[ClusterCountTrial]) -> ClusterCountTrial:
    """Return the trial with the lowest penalized loss, unless a larger k is more informative."""
    best = min(trials, key=ClusterCountTrial.compute_penalized_loss)
    if best.is_single_column_split:  # a larger k then only has to win without the extra penalty
        max_loss = best.compute_penalized_loss(ASSIGNMENT_COST_WEIGHT)
        refinements = [
            trial
            for trial in trials
            if trial.k > best.k
            and trial.compute_penalized_loss(ASSIGNMENT_COST_WEIGHT) < max_loss
            and not trial.is_single_column_split
        ]
        best = min(refinements, key=ClusterCountTrial.compute_penalized_loss, default=best)
    candidates = [trial for trial in trials if trial.k >= best.k]
    best_separated = max(candidates, key=lambda trial: trial.silhouette)
    if best_separated.silhouette > best.silhouette + MIN_SILHOUETTE_GAIN:
        return best_separated
    return best


def _is_above_null_model(silhouette: float, null_silhouette: float) -> bool:
    if silhouette >= STRONG_SILHOUETTE:
        return True
    has_margin = silhouette >= null_silhouette + MIN_SILHOUETTE_MARGIN
    has_ratio = silhouette >= MIN_SHUFFLED_SILHOUETTE_RATIO * null_silhouette
    return has_margin and (silhouette >= WEAK_SILHOUETTE or has_ratio)
