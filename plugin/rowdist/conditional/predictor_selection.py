"""Greedy selection of a target's predictors, by leave-one-out log-likelihood on a sample."""

from typing import NamedTuple

import numpy as np

from rowdist.conditional.backoff import BackoffHierarchy, ConditionalDistribution
from rowdist.conditional.variables import Variable
from rowdist.kernels.group_counts import (
    FIRST_VALUE_CODE,
    UNSEEN_CODE,
    UNUSABLE_CODE,
    compute_backoff_probabilities,
    compute_log_likelihoods,
)
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder

MAX_HIERARCHY_COUNT = 2
MAX_CANDIDATE_COLUMN_COUNT = 24  # the most associated columns, tried as the first predictor
MAX_REFINED_CANDIDATE_COUNT = 6  # the best first predictors, tried again at deeper levels
PSEUDOCOUNT_CANDIDATES = np.array([0.03, 0.3, 3, 30, 300])
MIN_LOG_LIKELIHOOD_GAIN = 4  # in nats, summed over the sample
MIN_GAIN_PER_ROW_BY_LEVEL = (0.005, 0.03, 0.1)  # in nats; the length is the maximum depth
# A gain of this fraction of the remaining log loss waives the per-row minimum, since the
# predictor may explain the few exceptions to a rule.
SUFFICIENT_GAIN_FRACTION = 0.2
MAX_KEY_COUNT = 1 << 19  # cap on the estimated distinct keys of a level after the first
MAX_KEY_SPACE_SIZE = 1 << 49  # so that the key spaces of all hierarchies together fit in 63 bits
EM_ITERATION_COUNT = 10
MIN_MIXTURE_WEIGHT = 0.2  # a numeric target's hierarchies with less are dropped


class GroupedSample(NamedTuple):
    """The sample rows that have a target value, sorted by group and then by target code."""

    row_indices: IntArray
    group_indices: IntArray
    """-1 for a row that is in no group."""
    target_codes: IntArray
    probabilities: FloatArray
    """The leave-one-out P(target code | group) of each row."""


class PredictorSelector:
    def __init__(
        self,
        encoder: TableEncoder,
        association: FloatArray,
        sample: EncodedRows,
        predictors: list[Variable],
        row_count: int,
    ) -> None:
        """`association` has shape (features, features). `row_count` is that of the whole table."""
        self.encoder = encoder
        self.association = association
        self.sample = sample
        self.predictors = predictors
        self.predictor_features = [predictor.feature_indices for predictor in predictors]
        self.row_count = row_count
        # Each predictor's codes are renumbered densely, keeping the reserved codes, so that the
        # sample size bounds them.
        self.code_count = FIRST_VALUE_CODE + len(sample)
        self.predictor_codes = np.empty((len(predictors), len(sample)), np.int64)
        for i, predictor in enumerate(predictors):
            codes = np.append(range(FIRST_VALUE_CODE), predictor.encode_rows(encoder, sample))
            _, dense_codes = np.unique(codes, return_inverse=True)
            self.predictor_codes[i] = dense_codes[FIRST_VALUE_CODE:]

    def select_predictors(
        self, target: Variable, binned_target: Variable | None = None
    ) -> ConditionalDistribution:
        """Return the distribution of `target`, with predictors and weights but no counts yet.

        A numeric target has too many codes to select on, so `binned_target` is used instead.
        """
        codes = (binned_target or target).encode_rows(self.encoder, self.sample)
        row_indices = np.flatnonzero(codes >= FIRST_VALUE_CODE)
        row_indices = row_indices[_argsort_codes(codes[row_indices])]
        codes = codes[row_indices]
        if not len(codes) or codes[0] == codes[-1]:
            return build_marginal_distribution(target)
        marginals = np.maximum(np.bincount(codes)[codes] - 1, 1) / len(codes)
        ungrouped = GroupedSample(row_indices, np.zeros(len(codes), np.int64), codes, marginals)

        candidates = self._find_candidates(target)
        gains = self._compute_gains(ungrouped, candidates)
        best_indices = np.argsort(-gains.max(axis=1), kind="stable")[:MAX_REFINED_CANDIDATE_COUNT]
        candidates, gains = candidates[best_indices], gains[best_indices]

        selections: list[dict[int, float]] = []
        probabilities = []
        root_features = set[int]()  # read by the first predictor of an earlier hierarchy
        while len(selections) < MAX_HIERARCHY_COUNT:
            is_available = [
                root_features.isdisjoint(self.predictors[i].feature_indices) for i in candidates
            ]
            selection, grouped = self._select_levels(
                ungrouped, candidates[is_available], gains[is_available], target.code_count
            )
            if not selection:
                break
            selections.append(selection)
            probabilities.append(grouped.probabilities[_argsort_codes(grouped.row_indices)])
            root_features.update(self.predictors[next(iter(selection))].feature_indices)
        if not selections:
            return build_marginal_distribution(target)

        weights = _fit_mixture_weights(np.array(probabilities))
        if binned_target:
            # A low-weight hierarchy can still contradict a category, but barely locates a number.
            weights[weights < MIN_MIXTURE_WEIGHT] = 0
        hierarchies = [
            BackoffHierarchy(
                [self.predictors[i] for i in selection],
                list(selection.values()),
                weight,
                target.code_count,
            )
            for selection, weight in zip(
                selections, (weights / weights.sum()).tolist(), strict=True
            )
            if weight
        ]
        return ConditionalDistribution(target, hierarchies)

    def _find_candidates(self, target: Variable) -> IntArray:
        """Return the indices of the most associated predictors that read no feature of `target`."""
        target_features = set(target.feature_indices)
        feature_by_predictor = {
            i: features[0]
            for i, features in enumerate(self.predictor_features)
            if target_features.isdisjoint(features)
        }
        negated_associations = (-self.association[target.feature_indices[0]]).tolist()
        ranked_features = sorted(
            dict.fromkeys(feature_by_predictor.values()), key=negated_associations.__getitem__
        )
        top_features = set(ranked_features[:MAX_CANDIDATE_COLUMN_COUNT])
        return np.array(
            [i for i, feature in feature_by_predictor.items() if feature in top_features], np.int64
        )

    def _compute_gains(self, grouped: GroupedSample, candidates: IntArray) -> FloatArray:
        """Return the log-likelihood gain of each split, with shape (candidates, pseudocounts)."""
        codes = np.empty((len(candidates), len(grouped.row_indices)), np.int64)
        for candidate, candidate_codes in zip(candidates.tolist(), codes, strict=True):
            # With mode="clip", NumPy writes to `out` without a buffer.
            self.predictor_codes[candidate].take(
                grouped.row_indices, out=candidate_codes, mode="clip"
            )
        log_likelihoods = compute_log_likelihoods(
            codes,
            self.code_count,
            grouped.group_indices,
            grouped.target_codes,
            grouped.probabilities,
            PSEUDOCOUNT_CANDIDATES,
        )
        return np.asarray(log_likelihoods - np.log(grouped.probabilities).sum())

    def _select_levels(
        self,
        grouped: GroupedSample,
        candidates: IntArray,
        gains: FloatArray,
        target_code_count: int,
    ) -> tuple[dict[int, float], GroupedSample]:
        """Select the levels of one hierarchy, given the `gains` of `candidates` at the first.

        Return {predictor index: pseudocount} in level order, and the sample in its finest groups.
        """
        selection: dict[int, float] = {}
        key_space_size = target_code_count
        for min_gain_per_row in MIN_GAIN_PER_ROW_BY_LEVEL:
            log_loss = -np.log(grouped.probabilities).sum()
            min_gain = min_gain_per_row * len(grouped.row_indices)
            min_gain = min(min_gain, SUFFICIENT_GAIN_FRACTION * log_loss)
            min_gain = max(min_gain, MIN_LOG_LIKELIHOOD_GAIN)
            if not len(candidates) or log_loss < min_gain:
                break
            if selection:
                gains = self._compute_gains(grouped, candidates)
            best_index, pseudocount_index = np.unravel_index(gains.argmax(), gains.shape)
            predictor_index = int(candidates[best_index])
            pseudocount = PSEUDOCOUNT_CANDIDATES[pseudocount_index]
            key_space_size *= self.predictors[predictor_index].code_count
            if gains.max() < min_gain or key_space_size > MAX_KEY_SPACE_SIZE:
                break
            refined = self._split_groups(grouped, predictor_index, pseudocount)
            key_count = (refined.group_indices.max() + 1) * target_code_count
            if selection and min(self.row_count, key_count) > MAX_KEY_COUNT:
                break
            selection[predictor_index] = float(pseudocount)
            grouped = refined
            candidates = np.delete(candidates, best_index)
        return selection, grouped

    def _split_groups(
        self, grouped: GroupedSample, predictor_index: int, pseudocount: float
    ) -> GroupedSample:
        """Split every group by one more predictor, and update the probabilities."""
        codes = self.predictor_codes[predictor_index][grouped.row_indices]
        probabilities = compute_backoff_probabilities(
            codes,
            self.code_count,
            grouped.group_indices,
            grouped.target_codes,
            grouped.probabilities,
            pseudocount,
        )
        groups = grouped.group_indices * (codes.max() + 1) + codes
        groups[(grouped.group_indices < 0) | (codes == UNUSABLE_CODE) | (codes == UNSEEN_CODE)] = -1
        order = _argsort_codes(groups + 1)
        group_indices = np.cumsum(np.diff(groups[order], prepend=-1) > 0) - 1
        return GroupedSample(
            grouped.row_indices[order],
            group_indices,
            grouped.target_codes[order],
            probabilities[order],
        )


def build_marginal_distribution(target: Variable) -> ConditionalDistribution:
    """Return a distribution of `target` with no predictors and no counts yet."""
    return ConditionalDistribution(target, [BackoffHierarchy([], [], 1.0, target.code_count)])


def _argsort_codes(codes: IntArray) -> IntArray:
    """Stably argsort non-negative `codes`. NumPy uses a radix sort if they fit in 16 bits."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


def _fit_mixture_weights(probabilities: FloatArray) -> FloatArray:
    """Fit by expectation-maximization, from `probabilities` of shape (hierarchies, rows)."""
    weights = np.full(len(probabilities), 1 / len(probabilities))
    for _ in range(EM_ITERATION_COUNT if len(probabilities) > 1 else 0):
        joint_probabilities = weights[:, None] * probabilities
        weights = (joint_probabilities / joint_probabilities.sum(axis=0)).mean(axis=1)
    return weights
