"""DILCA with relevance-redundancy context selection (Ienco, Pensa and Meo)."""

from dataclasses import dataclass

import numpy as np

from rowdist.distance.components import DistanceComponent, LookupDistance
from rowdist.distance.learners.base import (
    LearnedDistances,
    Learner,
    build_range_distance,
    compute_mutual_information,
)
from rowdist.distance.learners.lookup_tables import (
    build_lookup_distance,
    count_values_per_bin,
    describe_zero_distances,
)
from rowdist_sql.aggregation.cooccurrence import CooccurrenceCounts
from rowdist_sql.arrays import FloatArray


@dataclass(frozen=True)
class DILCA(Learner):
    description = (
        "DILCA: values are close if the values of a few related columns predict them alike"
    )
    is_metric = False

    def learn_distances(self, counts: CooccurrenceCounts) -> LearnedDistances:
        entropy, information = compute_mutual_information(counts)
        # Symmetric uncertainty, rounded so that feature order breaks ties, and not rounding error.
        uncertainty = (2 * information / np.maximum(entropy[:, None] + entropy, 1e-300)).round(10)
        context_weights = np.zeros_like(uncertainty)
        components: list[DistanceComponent] = []
        for target, feature in enumerate(counts.features):
            if feature.is_ordered:
                components.append(build_range_distance(feature))
                continue
            context = _select_context(uncertainty, target)
            context_weights[target, context] = 1
            components.append(_learn_value_distances(counts, target, context))
        details: dict[str, FloatArray] = {
            "symmetric_uncertainty": uncertainty,
            "context": context_weights,
        }
        notes = describe_zero_distances(counts.features, components)
        weights = np.ones(len(components))
        return LearnedDistances(components, weights, context_weights, details, notes)


def _select_context(uncertainty: FloatArray, target: int) -> list[int]:
    """Select features by descending relevance to `target`, skipping redundant ones.

    A feature is redundant if its symmetric uncertainty with a selected feature is at least that
    with the target.
    """
    context: list[int] = []
    for candidate in np.argsort(-uncertainty[target], kind="stable").tolist():
        relevance = uncertainty[candidate, target]
        if candidate != target and (uncertainty[candidate, context] < relevance).all():
            context.append(candidate)
    return context


def _learn_value_distances(
    counts: CooccurrenceCounts, target: int, context: list[int]
) -> LookupDistance:
    """Compute d(a, b) as the root mean square of P(a | x) - P(b | x) over context values x."""
    from scipy.spatial.distance import pdist, squareform

    feature = counts.features[target]
    if not context:
        return build_lookup_distance(np.ones((feature.bin_count,) * 2))
    joint_counts = np.hstack([counts.get_joint_counts(target, j) for j in context])
    joint_counts = joint_counts[:, joint_counts.any(axis=0)]
    conditionals = joint_counts / joint_counts.sum(axis=0) / count_values_per_bin(feature)[:, None]
    return build_lookup_distance(squareform(pdist(conditionals)) / np.sqrt(conditionals.shape[1]))
