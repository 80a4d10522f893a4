"""The `dependency` check on the determining side: a default value that determines nothing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rowdist.conditional.backoff import BackoffLevel
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.peer_groups import PeerGroup
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.variables import CategoricalVariable
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.distribution_constraint import DistributionConstraint
from rowdist.constraints.learning import LearningContext
from rowdist.formatting.values import format_count
from rowdist.kernels.group_counts import FIRST_VALUE_CODE
from rowdist_sql.arrays import FloatArray, IntArray

MIN_DISTINCT_COUNT = 8  # targets in the group of a default value
MAX_MODAL_FRACTION = 0.25  # of that group's rows that have its most frequent target
# Groups with several targets per unanimous one. Under a looser rule, a value with many targets
# is more often valid, like the name of a chain of stores.
MAX_MIXED_GROUP_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class DefaultValueConstraint(DistributionConstraint):
    """Each value of a predictor occurs with one target, unlike a default copied into many rows."""

    check = Check.DEPENDENCY

    hierarchy_index: int
    """The predictor is the first of this hierarchy."""
    default_codes: IntArray
    """The predictor's sorted codes that occur with many targets."""
    distinct_counts: IntArray
    """For each of them: the number of those targets."""
    unanimous_group_count: int
    mixed_group_count: int
    """With `unanimous_group_count`: the groups that have several rows."""

    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        return self._get_level(batch).predictors[0].feature_indices

    def describe_rule(self, batch: BatchContext) -> str:
        target_name = self.get_column_name(batch)
        return f"no {self._get_predictor_name(batch)} occurs with many values of {target_name}"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        [predictor] = self._get_level(batch).predictors
        codes = batch.get_codes(predictor)
        if not len(rows := np.flatnonzero(np.isin(codes, self.default_codes))):
            return
        distinct_counts = self.distinct_counts[np.searchsorted(self.default_codes, codes[rows])]
        strictness = math.log1p(self.unanimous_group_count / self.mixed_group_count)
        signals: dict[str, FloatArray | float] = {
            "dependency.default_strictness": strictness,
            "dependency.default_dispersion": np.log(distinct_counts),
            "dependency.default_count": math.log(len(self.default_codes)),
        }
        yield Violations(predictor.feature_indices[0], rows, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        target, level = self.get_distribution(batch).target, self._get_level(batch)
        for code in batch.get_codes(level.predictors[0])[row_indices].tolist():
            group = PeerGroup(batch.encoder, level, code * level.target_code_count)
            target_codes, counts = _count_group_targets(level, code)
            claim = target.describe_code(batch.encoder, int(target_codes[counts.argmax()]))
            yield Finding(
                f"{group.describe_count(int(counts.max()), claim)}, which is the commonest of "
                f"{format_count(len(counts), 'value')}; another "
                f"{self._get_predictor_name(batch)} usually has one"
            )

    def _get_level(self, batch: BatchContext) -> BackoffLevel:
        return self.get_distribution(batch).hierarchies[self.hierarchy_index].levels[0]

    def _get_predictor_name(self, batch: BatchContext) -> str:
        return batch.encoder.features[self.get_feature_indices(batch)[0]].name


def _count_group_targets(level: BackoffLevel, group: int) -> tuple[IntArray, IntArray]:
    """Return the target codes in one group of `level`, and the number of rows with each."""
    bounds = group * level.target_code_count + np.array([FIRST_VALUE_CODE, level.target_code_count])
    start, stop = np.searchsorted(level.keys, bounds)
    target_codes = level.keys[start:stop] % level.target_code_count
    return target_codes, np.diff(level.cumulative_counts[start : stop + 1])


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    distribution = context.sample.distributions[plan.value_index]
    for hierarchy_index, hierarchy in enumerate(distribution.conditioned_hierarchies):
        level = hierarchy.levels[0]
        if not plan.is_categorical or not isinstance(level.predictors[0], CategoricalVariable):
            continue
        groups, target_codes = np.divmod(level.keys, level.target_code_count)
        is_present = (groups >= FIRST_VALUE_CODE) & (target_codes >= FIRST_VALUE_CODE)
        groups, counts = groups[is_present], np.diff(level.cumulative_counts)[is_present]
        distinct_counts, row_counts = np.bincount(groups), np.bincount(groups, counts)
        modal_counts = np.zeros(len(row_counts), np.int64)
        np.maximum.at(modal_counts, groups, counts)
        is_default = distinct_counts >= MIN_DISTINCT_COUNT
        is_default &= modal_counts <= MAX_MODAL_FRACTION * row_counts
        unanimous_count = np.count_nonzero((distinct_counts == 1) & (row_counts > 1))
        mixed_count = np.count_nonzero(distinct_counts > 1)
        if is_default.any() and mixed_count <= MAX_MIXED_GROUP_FRACTION * unanimous_count:
            yield DefaultValueConstraint(
                plan.value_index,
                hierarchy_index,
                np.flatnonzero(is_default),
                distinct_counts[is_default],
                int(unanimous_count),
                int(mixed_count),
                support=int(row_counts[~is_default].sum()),
                violation_count=int(row_counts[is_default].sum()),
            )
