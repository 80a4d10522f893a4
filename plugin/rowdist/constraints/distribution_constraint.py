"""The base class of a constraint on the target of one conditional distribution."""

from dataclasses import dataclass

from rowdist.conditional.backoff import ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.peer_groups import PeerGroup
from rowdist.constraints.base import Constraint


@dataclass(frozen=True, eq=False)
class DistributionConstraint(Constraint):
    distribution_index: int
    """The index of its distribution in `ConstraintSet.distributions`."""

    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        return (self.get_feature_index(batch),)

    def get_distribution(self, batch: BatchContext) -> ConditionalDistribution:
        return batch.distributions[self.distribution_index]

    def get_feature_index(self, batch: BatchContext) -> int:
        """Return the index of the feature whose cells are scored."""
        return self.get_distribution(batch).target.feature_indices[0]

    def get_column_name(self, batch: BatchContext) -> str:
        return batch.encoder.features[self.get_feature_index(batch)].name

    def get_marginal_group(self, batch: BatchContext) -> PeerGroup:
        """Return the group of all fitted rows."""
        return PeerGroup(batch.encoder, self.get_distribution(batch).marginal_level)
