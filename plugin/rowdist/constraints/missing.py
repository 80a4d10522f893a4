"""The `missing` check: an empty cell in a row whose group has a value."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.estimation import estimate_probabilities
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.variables import TRUE_CODE, describe_predictors
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.conditional import select_max_surprisal_group
from rowdist.constraints.distribution_constraint import DistributionConstraint
from rowdist.constraints.imputation import iter_imputations
from rowdist.constraints.learning import LearningContext
from rowdist.kernels.group_counts import MISSING_CODE, UNUSABLE_CODE
from rowdist_sql.arrays import FloatArray, IntArray

MIN_INFORMATION, MAX_INFORMATION = 2, 4  # in nats, of the value on which the peers agree
MIN_PRESENT_FRACTION = 0.6
MAX_VIOLATION_RATIO = 0.05  # with more violations per obeying row, no rule is listed


@dataclass(frozen=True, eq=False)
class MissingValueConstraint(DistributionConstraint):
    """A column has a value in every row, or in every row of some groups."""

    check = Check.MISSING

    presence_distribution_index: int | None
    """The index of the distribution of the column's PresenceVariable, if it has predictors."""

    def describe_rule(self, batch: BatchContext) -> str:
        if self.violation_count > MAX_VIOLATION_RATIO * self.support:
            return ""
        rule = f"{self.get_column_name(batch)} has a value"
        if self.presence_distribution_index is None:
            return rule
        hierarchy = batch.distributions[self.presence_distribution_index].hierarchies[0]
        return f"{rule}, depending on {describe_predictors(batch.encoder, hierarchy.predictors)}"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        distribution = self.get_distribution(batch)
        row_indices = np.flatnonzero(batch.get_codes(distribution.target) == MISSING_CODE)
        if not len(row_indices):
            return
        subset = batch.select_rows(row_indices)
        row_count = distribution.code_counts.sum()
        probability: FloatArray | float = max(row_count - distribution.present_count, 1) / row_count
        presence_margin: FloatArray | float = 0
        if self.presence_distribution_index is not None:
            presence = batch.distributions[self.presence_distribution_index]
            estimate = estimate_probabilities(subset, presence)
            probability, presence_margin = estimate.conditional_probability, estimate.margin
        # Agreement on a rare value shows that the peers describe the same entity as the row.
        estimate = estimate_probabilities(subset, distribution)
        competitor_counts = distribution.value_counts[estimate.competitor_code]
        information = np.log(row_count / competitor_counts.clip(1)).clip(
            MIN_INFORMATION, MAX_INFORMATION
        )
        # A column that is mostly empty is optional, whatever the peers have.
        completeness = min(distribution.present_count / row_count / MIN_PRESENT_FRACTION, 1) ** 2
        imputability = completeness * np.sqrt(estimate.margin) * information
        signals = {
            "missing.surprisal": -np.log(probability),
            "missing.presence_margin": -np.log1p(-presence_margin),
            "missing.imputability": imputability,
            "missing.expected_imputability": imputability * probability,
        }
        yield Violations(self.get_feature_index(batch), row_indices, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        """Suggest the peers' majority value, or else state how many rows have a value."""
        imputations = iter_imputations(batch, self.get_distribution(batch), row_indices)
        fallbacks = self._build_presence_findings(batch, row_indices)
        for imputation, fallback in zip(imputations, fallbacks, strict=True):
            yield imputation or fallback

    def _build_presence_findings(self, batch: BatchContext, row_indices: IntArray) -> list[Finding]:
        """Return for each row a finding that states how many comparable rows have a value."""
        distribution, name = self.get_distribution(batch), self.get_column_name(batch)
        has_unusable_cells = distribution.code_counts[UNUSABLE_CODE] > 0
        claim = f"a usable {name}" if has_unusable_cells else f"a value for {name}"
        if self.presence_distribution_index is None:
            all_rows = self.get_marginal_group(batch)
            finding = Finding(all_rows.describe_count(distribution.present_count, claim))
            return [finding] * len(row_indices)
        presence = batch.distributions[self.presence_distribution_index]
        groups = map(select_max_surprisal_group, batch.list_peer_groups(presence, row_indices))
        return [
            Finding(
                group.describe_count(group.count_rows_between(TRUE_CODE, TRUE_CODE), claim),
                supporting_feature_indices=group.predictor_feature_indices,
            )
            for group in groups
        ]


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    distribution = context.sample.distributions[plan.value_index]
    support = distribution.present_count
    violation_count = int(distribution.code_counts[MISSING_CODE])
    if plan.presence_index is not None:
        # Only the groups in which most rows have a value are subject to the rule.
        level = context.sample.distributions[plan.presence_index].hierarchies[0].levels[-1]
        codes, row_counts, statistics = level.compute_training_statistics()
        is_outnumbered = statistics.competitor_counts > statistics.match_counts
        violation_count = int(row_counts[(codes != TRUE_CODE) & is_outnumbered].sum())
    yield MissingValueConstraint(
        plan.value_index, plan.presence_index, support=support, violation_count=violation_count
    )
