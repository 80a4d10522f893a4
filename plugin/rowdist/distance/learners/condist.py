"""ConDist with automatic thresholds. Equation numbers are those of the threshold paper.

Two values of a target attribute are close if they have similar conditional distributions over its
context attributes, each of which is weighted by an impact that depends on its correlation.
"""

from dataclasses import dataclass

import numpy as np

from rowdist.distance.components import DistanceComponent, LookupDistance
from rowdist.distance.learners.base import (
    LearnedDistances,
    Learner,
    build_range_distance,
    compute_mutual_information,
)
from rowdist_sql.aggregation.cooccurrence import CooccurrenceCounts
from rowdist_sql.arrays import FloatArray
from rowdist_sql.errors import validate_number

MAX_IMPACT = 8 / 27  # the maximum of Eq. 6, at a correlation of 2/3


@dataclass(frozen=True)
class ConDist(Learner):
    threshold: float | None = None
    """One correlation threshold for all pairs, as first published. None computes one per pair."""

    description = (
        "ConDist: values are close if they occur with the same values of correlated columns"
    )
    is_metric = True

    def __post_init__(self) -> None:
        if self.threshold is not None:
            validate_number("threshold", self.threshold, 0, 1)

    def learn_distances(self, counts: CooccurrenceCounts) -> LearnedDistances:
        # Every matrix is indexed by [target, context].
        entropy, information_gain = compute_mutual_information(counts)  # Eq. 3
        target_entropy = np.where(entropy > 0, entropy, 1)[:, None]
        correlation = np.minimum(information_gain / target_entropy, 1)  # Eq. 4
        np.fill_diagonal(correlation, 1)
        if self.threshold is None:
            threshold = np.outer(entropy, entropy) / counts.row_count  # Eq. 14
            excess = np.maximum(correlation - threshold, 0)
            adjusted_correlation = excess / np.maximum(1 - threshold, 1e-12)  # Eq. 18
        else:
            threshold = np.full_like(correlation, self.threshold)
            is_context = correlation >= threshold - 1e-12  # Eq. 5
            adjusted_correlation = np.where(is_context, correlation, 0)
        np.fill_diagonal(adjusted_correlation, 1)
        impact = adjusted_correlation * (1 - adjusted_correlation / 2) ** 2  # Eq. 6, 17
        weights = 1 + impact.sum(axis=1) / (len(impact) * MAX_IMPACT)

        components: list[DistanceComponent] = []
        for i, feature in enumerate(counts.features):
            component = (
                build_range_distance(feature)
                if feature.is_ordered
                else _learn_value_distances(counts, i, impact[i])
            )
            components.append(component.scale_distances(weights[i]))
        details = {"correlation": correlation, "threshold": threshold, "impact": impact}
        return LearnedDistances(components, weights, impact - np.diag(impact.diagonal()), details)


def _learn_value_distances(
    counts: CooccurrenceCounts, target: int, impact: FloatArray
) -> LookupDistance:
    """Compute the distances between the values of feature `target`, with a maximum of 1."""
    from scipy.spatial.distance import pdist, squareform

    marginal_counts = counts.get_marginal_counts(target)[:, None]
    distances = sum(  # Eq. 2
        impact[context] * pdist(counts.get_joint_counts(target, context) / marginal_counts)
        for context in np.flatnonzero(impact).tolist()
    )
    table = squareform(distances)
    # The target is one of its own contexts, which adds this between any two different values.
    min_distance = impact[target] * np.sqrt(2)
    max_distance = max(table.max(), min_distance)
    lookup = LookupDistance(table, max_distance, min_distance)
    return lookup.scale_distances(1 / max_distance)  # Eq. 1
