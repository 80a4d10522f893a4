"""The exact `dependency` check: the values of some columns determine that of another."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rowdist.conditional.backoff import BackoffLevel, GroupStatistics
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.estimation import compute_competitor_similarities, estimate_probabilities
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.variables import describe_predictors
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.conditional import FindingCache, suggest_majority_value
from rowdist.constraints.distribution_constraint import DistributionConstraint
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.regimes import compute_regime_log_ratios
from rowdist.kernels.group_counts import UNSEEN_CODE
from rowdist_sql.arrays import FloatArray, IntArray

CLEAR_MAJORITY_ODDS = 4  # the strictness counts in full where at most a fifth of a group differs
MAX_VIOLATION_RATIO = 0.125  # with more violations per obeying row, no rule is listed
MAX_MAJORITY_ODDS = 100  # a larger group is likelier to hold a valid exception too
MAX_STRICTNESS_RATIO = 500  # obeying rows per violation; even the strictest rule has exceptions
MAX_EXCEPTION_FRACTION = 0.3  # of the obeying rows: one exception of this size gives no evidence


class _ExceptionCounts(NamedTuple):
    """How a level's rows obey its dependency. An exception is a (group, minority value) pair."""

    support: int
    violation_count: int
    exception_count: int
    repeated_exception_count: int
    scatter_fractions: FloatArray
    """By target code: the fraction of the other values' obeying rows whose group it occurs in.

    A value that is an exception in most groups is independent of them, as a valid one is not.
    """

    def compute_strictness(self, exception_sizes: IntArray) -> FloatArray:
        """Return the log of the obeying rows per violation, for exceptions of these row counts.

        Repeats of an exception count less than distinct ones, but an exception that covers much
        of the table is a part of the rule.
        """
        effective_count = math.sqrt((self.exception_count + 1) * (self.violation_count + 1))
        size_limits = (self.support * MAX_EXCEPTION_FRACTION / exception_sizes) ** 2
        ratio = min(self.support / effective_count, MAX_STRICTNESS_RATIO)
        return np.asarray(np.log1p(np.minimum(ratio, size_limits)))


@dataclass(frozen=True, eq=False)
class DependencyConstraint(DistributionConstraint):
    """Each row has the majority value of its group, in each of the determining levels."""

    check = Check.DEPENDENCY

    regime_keys: list[IntArray] = field(default_factory=list)
    """For each determining level: the sorted keys of the exceptions that may be regimes."""
    regime_log_ratios: list[FloatArray] = field(default_factory=list)
    """For each of those keys: the log likelihood ratio that it is a regime."""

    def describe_rule(self, batch: BatchContext) -> str:
        if self.violation_count > MAX_VIOLATION_RATIO * self.support:
            return ""
        levels = self.get_distribution(batch).determining_levels
        if not levels:
            return ""
        listed_level = _select_listed_level(levels)
        feature_indices = _collect_predictor_features(listed_level)
        names = describe_predictors(batch.encoder, listed_level.predictors)
        verb = "determines" if len(feature_indices) == 1 else "determine"
        rule = f"{names} {verb} {self.get_column_name(batch)}"
        # The counts are those of `listed_level`, so the other levels are not stated as rules.
        other_names = dict.fromkeys(
            describe_predictors(batch.encoder, level.predictors)
            for level in levels
            if not feature_indices <= _collect_predictor_features(level)
        )
        return f"{rule} (also checked against {'; '.join(other_names)})" if other_names else rule

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        distribution = self.get_distribution(batch)
        if not distribution.determining_levels:
            return
        # Each row is judged in the level in which the majority against it is largest.
        odds, strictness, repetition, regime, extra_predictors = np.zeros((5, len(batch.rows)))
        competitor_codes = np.zeros(len(batch.rows), np.int64)
        for hierarchy, keys in batch.iter_distinct_keys(distribution):
            for level, level_keys in zip(hierarchy.levels, keys.level_keys, strict=True):
                if level not in distribution.determining_levels:
                    continue
                statistics = level.compute_statistics(level_keys, keys.is_counted)
                key_odds = _compute_majority_odds(level, level_keys, statistics)
                rows = np.flatnonzero(key_odds.take(keys.inverse_indices) > odds)
                if not len(rows):
                    continue
                key_indices, counts = keys.inverse_indices[rows], _count_exceptions(level)
                odds[rows] = key_odds[key_indices]
                competitor_codes[rows] = statistics.competitor_codes[key_indices]
                extra_predictors[rows] = len(level.predictors) - 1
                level_index = distribution.determining_levels.index(level)
                regime[rows] = self._get_regime_log_ratios(level_index, level_keys[key_indices])
                sizes = statistics.match_counts[key_indices] + 1
                error_reduction = distribution.compute_error_reduction(level)
                strictness[rows] = error_reduction**2 * counts.compute_strictness(sizes)
                repetition[rows] = np.log10(sizes) * np.log(max(counts.repeated_exception_count, 1))
                target_codes = keys.target_codes[key_indices]
                repetition[rows] *= 1 - counts.scatter_fractions[target_codes]
        if not len(rows := np.flatnonzero(odds)):
            return
        clarity = np.minimum(np.log1p(odds[rows]) / np.log1p(CLEAR_MAJORITY_ODDS), 1)
        clarity *= odds[rows] > 1  # in a group of two, either row may be the exception
        estimate = estimate_probabilities(batch.select_rows(rows), distribution)
        signals = {
            "dependency.strictness": clarity * strictness[rows],
            "dependency.majority_odds": np.log(odds[rows].clip(max=MAX_MAJORITY_ODDS)),
            "dependency.similarity": compute_competitor_similarities(
                batch, distribution, rows, competitor_codes[rows]
            ),
            "dependency.repetition": repetition[rows],
            "dependency.regime": regime[rows],
            "dependency.extra_predictors": extra_predictors[rows],
            "dependency.corroboration": estimate.corroboration,
        }
        yield Violations(self.get_feature_index(batch), rows, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        distribution = self.get_distribution(batch)
        cache: FindingCache = {}
        for groups in batch.list_peer_groups(distribution, row_indices):
            determining = [g for g in groups if g.level in distribution.determining_levels]
            finding = suggest_majority_value(determining, distribution, cache)
            assert finding is not None  # a violation is a minority of one of these groups
            yield finding

    def _get_regime_log_ratios(self, level_index: int, keys: IntArray) -> FloatArray:
        if not self.regime_keys or not len(regime_keys := self.regime_keys[level_index]):
            return np.zeros(len(keys))
        indices = np.searchsorted(regime_keys[:-1], keys)
        return np.where(
            regime_keys[indices] == keys, self.regime_log_ratios[level_index][indices], 0
        )


def _collect_predictor_features(level: BackoffLevel) -> set[int]:
    return {index for variable in level.predictors for index in variable.feature_indices}


def _select_listed_level(levels: list[BackoffLevel]) -> BackoffLevel:
    """Return the first of `levels` with the fewest features, whose rule and counts are listed."""
    return min(levels, key=lambda level: len(_collect_predictor_features(level)))


def _compute_majority_odds(
    level: BackoffLevel, keys: IntArray, statistics: GroupStatistics
) -> FloatArray:
    """Return the ratio of each group's majority to its other rows, or 0 for no violation."""
    is_violation = level.has_clear_majority(keys, statistics)
    is_violation &= statistics.competitor_counts > statistics.match_counts
    is_violation &= keys % level.target_code_count >= UNSEEN_CODE
    other_counts = statistics.peer_counts - statistics.competitor_counts + 1
    return np.asarray(is_violation * statistics.competitor_counts / other_counts)


def _count_exceptions(level: BackoffLevel) -> _ExceptionCounts:
    statistics = level.compute_statistics(level.keys, np.ones(len(level.keys), bool))
    row_counts = np.diff(level.cumulative_counts)
    row_counts *= level.keys % level.target_code_count >= UNSEEN_CODE
    is_obeyed = level.has_clear_majority(level.keys, statistics)
    is_obeyed &= statistics.match_counts > statistics.competitor_counts
    is_exception = _compute_majority_odds(level, level.keys, statistics) > 0
    exception_sizes, support = row_counts[is_exception], int(row_counts[is_obeyed].sum())
    codes, code_count = level.keys % level.target_code_count, level.target_code_count
    reached_counts = np.bincount(codes, is_exception * statistics.competitor_counts, code_count)
    other_counts = support - np.bincount(codes, is_obeyed * row_counts, code_count)
    return _ExceptionCounts(
        support,
        int(exception_sizes.sum()),
        len(exception_sizes),
        int(np.count_nonzero(exception_sizes > 1)),
        np.minimum(reached_counts / np.maximum(other_counts, 1), 1),
    )


def _learn_regimes(
    context: LearningContext, plan: ColumnPlan, level: BackoffLevel
) -> tuple[IntArray, FloatArray]:
    """Return the keys of the exceptions in `level` that may be regimes, and their log ratios."""
    statistics = level.compute_statistics(level.keys, np.ones(len(level.keys), bool))
    is_exception = _compute_majority_odds(level, level.keys, statistics) > 0
    keys = level.keys[is_exception]
    majority_keys = keys - keys % level.target_code_count
    majority_keys += statistics.competitor_codes[is_exception]
    target = context.sample.distributions[plan.value_index].target
    log_ratios = compute_regime_log_ratios(context, level, target, keys, majority_keys)
    return keys[log_ratios > 0], log_ratios[log_ratios > 0]


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    if levels := context.sample.distributions[plan.value_index].determining_levels:
        counts = _count_exceptions(_select_listed_level(levels))
        regimes = [_learn_regimes(context, plan, level) for level in levels]
        yield DependencyConstraint(
            plan.value_index,
            [keys for keys, _ in regimes],
            [log_ratios for _, log_ratios in regimes],
            support=counts.support,
            violation_count=counts.violation_count,
        )
