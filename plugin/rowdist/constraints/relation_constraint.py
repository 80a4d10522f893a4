"""The base of the constraints that one relation between the cells of a row defines."""

from dataclasses import dataclass

import numpy as np

from rowdist.conditional.backoff import ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.quantities import Quantity
from rowdist.constraints.base import Constraint

MAX_STRICTNESS = 8


@dataclass(frozen=True, eq=False)
class RelationConstraint(Constraint):
    distribution_index: int
    """Of the distribution that counts the rows in which the relation holds."""

    @property
    def strictness(self) -> float:
        return compute_strictness(self.support, self.violation_count)

    def get_relation(self, batch: BatchContext) -> Quantity:
        return batch.distributions[self.distribution_index].numeric_target.quantity

    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        return self.get_relation(batch).feature_indices

    def describe_rule(self, batch: BatchContext) -> str:
        return self.get_relation(batch).format_name(batch.encoder)

    def describe_support(self, batch: BatchContext) -> str:
        """Return a sentence such as "52 of the 60 rows have revenue = costs + profit"."""
        row_count = self.support + self.violation_count
        is_complete = row_count == batch.distributions[self.distribution_index].code_counts.sum()
        rows = "rows" if is_complete else "rows with these columns filled"
        claim = self.get_relation(batch).format_name(batch.encoder)
        return f"{self.support:,} of the {row_count:,} {rows} have {claim}"

    def list_other_features(self, batch: BatchContext, feature_index: int) -> tuple[int, ...]:
        return tuple(i for i in self.get_feature_indices(batch) if i != feature_index)


def get_relation_counts(distribution: ConditionalDistribution) -> tuple[int, int]:
    """Return the numbers of rows in which the relation of `distribution` holds and does not."""
    counts = distribution.value_counts[distribution.numeric_target.get_point_code(np.arange(2))]
    return int(counts[1]), int(counts[0])


def compute_strictness(support: int, violation_count: int) -> float:
    """Return the log odds that a row obeys a constraint, from 0 to MAX_STRICTNESS."""
    return float(np.log(np.clip(support / (violation_count + 1), 1, np.exp(MAX_STRICTNESS))))
