"""The numeric `placeholder` check: a sentinel such as -9999 among real values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.estimation import estimate_probabilities
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.variables import is_sentinel_value
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.distribution_constraint import DistributionConstraint
from rowdist.constraints.imputation import iter_unusable_findings
from rowdist.constraints.isolated_values import extract_isolated_values
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.value_agreement import measure_convention
from rowdist_sql.arrays import IntArray
from rowdist_sql.type_inference.semantic.sentinels import is_sentinel_number


@dataclass(frozen=True, eq=False)
class SentinelConstraint(DistributionConstraint):
    """No cell of a column is one of its `Column.sentinels`."""

    check = Check.PLACEHOLDER

    convention: float = 0
    """The mean of `measure_convention` over the rows with a sentinel."""

    def describe_rule(self, batch: BatchContext) -> str:
        return f"{self.get_column_name(batch)} has no placeholder value"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        feature_index, distribution = self.get_feature_index(batch), self.get_distribution(batch)
        is_sentinel = is_sentinel_value(batch.encoder, batch.rows, feature_index)
        is_sentinel &= np.isnan(extract_isolated_values(batch, feature_index))
        row_indices = np.flatnonzero(is_sentinel)
        if not len(row_indices):
            return
        estimate = estimate_probabilities(batch.select_rows(row_indices), distribution)
        strictness = np.log1p(distribution.present_count / (self.violation_count + 1))
        column = batch.encoder.columns[batch.encoder.get_column_index(feature_index)]
        is_conventional = (
            column.type != "number" or is_sentinel_number(np.array(column.sentinels, float)).any()
        )
        signals = {
            "placeholder.numeric_unconventional": float(not is_conventional),
            "placeholder.numeric_convention": (not is_conventional) * self.convention,
            "placeholder.numeric_strictness": strictness,
            "placeholder.numeric_imputability": estimate.margin,
        }
        yield Violations(feature_index, row_indices, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        return iter_unusable_findings(batch, self.get_distribution(batch), row_indices)


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    encoder = context.encoder
    if encoder.columns[encoder.get_column_index(plan.feature_index)].sentinels:
        is_sentinel = is_sentinel_value(encoder, context.rows, plan.feature_index)
        scores = measure_convention(context, plan.feature_index, is_sentinel)
        yield SentinelConstraint(
            plan.value_index,
            convention=float(scores.sum() / max(len(scores), 1)),
            support=context.sample.distributions[plan.value_index].present_count,
            violation_count=round(is_sentinel.mean() * context.row_count),
        )
