"""The learner interface, and the computations that several learners share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from rowdist.distance.components import DistanceComponent, NumericDistance
from rowdist_sql.aggregation.cooccurrence import CooccurrenceCounts
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features import Feature
from rowdist_sql.features.numeric import compute_quantile_edges

DEFAULT_BIN_COUNT = 8  # equal-frequency bins per numeric feature


@dataclass(frozen=True)
class LearnedDistances:
    """A learner's result, in the order of `CooccurrenceCounts.features`."""

    components: list[DistanceComponent]
    """One per feature. An ordinal feature's is a numeric distance over its ranks."""
    weights: FloatArray
    """(features,): the learned weights, for display. They are already applied to `components`."""
    context_weights: FloatArray
    """(features, features): [i, j] is the weight of context j in learning target i's distances."""
    details: dict[str, FloatArray] = field(default_factory=dict)
    """Intermediate results for `Metric.details`: (features, features) or (iterations,) arrays."""
    notes: list[str] = field(default_factory=list)
    """Warnings for the user."""
    redundancy: FloatArray | None = None
    """See `Metric.redundancy`. None stands for the identity matrix."""
    predictiveness: FloatArray | None = None
    """See `Metric.predictiveness`. None stands for `CooccurrenceCounts.association`."""


class Learner(ABC):
    """A method of `fit`. Subclasses are dataclasses whose fields are the method's options."""

    description: ClassVar[str]
    is_metric: ClassVar[bool]
    """Whether its distances always satisfy the metric axioms."""
    uses_semantic_types: ClassVar[bool] = False
    """Whether features come from semantic type inference, and not from storage types alone."""

    def compute_bin_edges(self, feature: Feature, features: Sequence[Feature]) -> FloatArray:
        """Return the inner bin boundaries for counting `feature`, a numeric one of `features`."""
        return compute_quantile_edges(feature.quantiles, DEFAULT_BIN_COUNT)

    @abstractmethod
    def learn_distances(self, counts: CooccurrenceCounts) -> LearnedDistances:
        """Learn one distance component for each of `counts.features`."""


def build_range_distance(feature: Feature) -> NumericDistance:
    """Return |x - y| / range. A missing number adds the mean absolute deviation from the median."""
    median = np.median(feature.quantiles)
    value_range = max(float(np.ptp(feature.quantiles)) or 1.0, 1e-300)
    mean_deviation = float(np.abs(feature.quantiles - median).mean()) / value_range
    return NumericDistance(np.array([median]), np.zeros(1), 1 / value_range, mean_deviation or 1.0)


def embed_on_line(table: FloatArray) -> FloatArray:
    """Return zero-mean coordinates x that minimize the sum of (x[i] - x[j] - table[i, j])², i > j.

    This is unidimensional scaling with the order of the points fixed.
    """
    indices = np.arange(len(table))
    signs = np.sign(indices[:, None] - indices, dtype=table.dtype)
    return np.asarray((signs * table).mean(axis=1))


def compute_mutual_information(counts: CooccurrenceCounts) -> tuple[FloatArray, FloatArray]:
    """Return the (features,) entropies and the (features, features) mutual information, in bits."""
    probabilities = counts.matrix / counts.row_count
    logs = np.log2(probabilities, where=probabilities > 0, out=np.zeros_like(probabilities))
    joint_entropy = -counts.aggregate_by_feature_pair(probabilities * logs)
    entropy = joint_entropy.diagonal() + 0.0  # turns -0.0 into 0.0
    information = entropy[:, None] + entropy - joint_entropy
    return entropy, np.where(
        information > 1e-12, information, 0
    )  # smaller values are rounding error
