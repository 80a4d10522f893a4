"""The `pattern` check for numbers: nearly all have at most some number of decimals."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.variables import FALSE_CODE, TRUE_CODE, PrecisionVariable
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.text_format import compute_strictness, describe_row_count
from rowdist.constraints.value_agreement import measure_convention
from rowdist.formatting.values import format_count
from rowdist_sql.arrays import IntArray


@dataclass(frozen=True, eq=False, kw_only=True)
class PrecisionConstraint(Constraint):
    check = Check.PATTERN

    distribution_index: int
    """Of a PrecisionVariable."""
    convention: float = 0
    """The mean of `measure_convention` over the violating rows."""

    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        return batch.distributions[self.distribution_index].target.feature_indices

    def describe_rule(self, batch: BatchContext) -> str:
        return " has ".join(self._describe_precision(batch))

    def _describe_precision(self, batch: BatchContext) -> tuple[str, str]:
        """Return the column's name, and a phrase such as "at most 2 decimals"."""
        target = batch.distributions[self.distribution_index].target
        assert isinstance(target, PrecisionVariable)
        name = batch.encoder.features[target.feature_index].name
        if target.decimal_count:
            return name, f"at most {format_count(target.decimal_count, 'decimal')}"
        return name, "no decimals"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        distribution = batch.distributions[self.distribution_index]
        counts = distribution.code_counts
        strictness = compute_strictness(counts[TRUE_CODE], max(counts[FALSE_CODE] - 1, 0))
        yield Violations(
            distribution.target.feature_indices[0],
            np.flatnonzero(batch.get_codes(distribution.target) == FALSE_CODE),
            {
                "pattern.decimals": 1.0,
                "pattern.decimals_strictness": strictness,
                "pattern.convention": self.convention,
            },
        )

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        counts = batch.distributions[self.distribution_index].code_counts
        claim = " with ".join(self._describe_precision(batch))
        explanation = describe_row_count(int(counts[TRUE_CODE]), int(counts.sum()), claim)
        return iter([Finding(explanation)] * len(row_indices))


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    if plan.precision_index is not None:
        distribution = context.sample.distributions[plan.precision_index]
        counts, convention = distribution.code_counts, 0.0
        if counts[FALSE_CODE]:
            codes = distribution.target.encode_rows(context.encoder, context.rows)
            scores = measure_convention(context, plan.feature_index, codes == FALSE_CODE)
            convention = float(scores.sum() / max(len(scores), 1))
        yield PrecisionConstraint(
            support=int(counts[TRUE_CODE]),
            violation_count=int(counts[FALSE_CODE]),
            distribution_index=plan.precision_index,
            convention=convention,
        )
