"""What the other rows imply about a cell that has no usable value."""

from collections.abc import Iterator

from rowdist.conditional.backoff import ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.peer_groups import PeerGroup
from rowdist.conditional.variables import QuantizedVariable
from rowdist.constraints.base import Finding
from rowdist.constraints.conditional import (
    MIN_ERROR_REDUCTION,
    FindingCache,
    suggest_majority_value,
)
from rowdist_sql.arrays import IntArray


def iter_imputations(
    batch: BatchContext, distribution: ConditionalDistribution, row_indices: IntArray
) -> Iterator[Finding | None]:
    """Yield for each row a finding that suggests its peers' majority value, or None."""
    cache: FindingCache = {}
    for marginal_group, *groups in batch.list_peer_groups(distribution, row_indices):
        # In a weakly predictive level, a few numbers may agree by coincidence.
        reliable_groups = [
            group
            for group in groups
            if not isinstance(distribution.target, QuantizedVariable)
            or distribution.compute_error_reduction(group.level) >= MIN_ERROR_REDUCTION
        ]
        finding = suggest_majority_value(reliable_groups, distribution, cache)
        finding = finding or suggest_majority_value([marginal_group], distribution, cache)
        yield finding if finding and finding.suggestion is not None else None


def iter_unusable_findings(
    batch: BatchContext, distribution: ConditionalDistribution, row_indices: IntArray
) -> Iterator[Finding]:
    """Yield each row's imputation, or else the number of rows that have a usable value."""
    name = batch.encoder.features[distribution.target.feature_indices[0]].name
    all_rows = PeerGroup(batch.encoder, distribution.marginal_level)
    fallback = Finding(all_rows.describe_count(distribution.present_count, f"a usable {name}"))
    return (finding or fallback for finding in iter_imputations(batch, distribution, row_indices))
