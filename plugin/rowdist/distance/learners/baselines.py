"""Baseline distances, which use no context features.

Each is the mean over the features of 1 - similarity, with numbers scaled by their range.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from rowdist.distance.components import DistanceComponent
from rowdist.distance.learners.base import LearnedDistances, Learner, build_range_distance
from rowdist.distance.learners.lookup_tables import (
    build_lookup_distance,
    count_values_per_bin,
    describe_zero_distances,
)
from rowdist_sql.aggregation.cooccurrence import CooccurrenceCounts
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features import Feature


class _BaselineLearner(Learner):
    @abstractmethod
    def compute_similarity(
        self, feature: Feature, a: FloatArray, b: FloatArray
    ) -> FloatArray | float:
        """Return the similarity of two different values whose row counts are `a` and `b`."""

    def learn_distances(self, counts: CooccurrenceCounts) -> LearnedDistances:
        feature_count = len(counts.features)
        components = [
            self._build_component(feature, counts.get_marginal_counts(i))
            for i, feature in enumerate(counts.features)
        ]
        return LearnedDistances(
            [component.scale_distances(1 / feature_count) for component in components],
            weights=np.ones(feature_count),
            context_weights=np.zeros((feature_count, feature_count)),
            notes=describe_zero_distances(counts.features, components),
        )

    def _build_component(self, feature: Feature, marginal_counts: IntArray) -> DistanceComponent:
        if feature.is_ordered:
            return build_range_distance(feature)
        value_counts = marginal_counts / count_values_per_bin(feature)
        similarity = self.compute_similarity(feature, value_counts[:, None], value_counts)
        table = np.ones((feature.bin_count,) * 2) - similarity
        return build_lookup_distance(
            table, infrequent_distance=table[-1, -1] if feature.has_infrequent_bin else 0
        )


@dataclass(frozen=True)
class Gower(_BaselineLearner):
    description = "Gower: the mean of mismatches and range-scaled numbers"
    is_metric = True

    def compute_similarity(self, feature: Feature, a: FloatArray, b: FloatArray) -> float:
        return 0


@dataclass(frozen=True)
class Eskin(_BaselineLearner):
    description = "Eskin: a mismatch counts for less in a column with many values"
    is_metric = True

    def compute_similarity(self, feature: Feature, a: FloatArray, b: FloatArray) -> float:
        return len(feature.values) ** 2 / (len(feature.values) ** 2 + 2)


@dataclass(frozen=True)
class OF(_BaselineLearner):
    description = "occurrence frequency: a mismatch between rare values counts for more"
    is_metric = False

    def compute_similarity(self, feature: Feature, a: FloatArray, b: FloatArray) -> FloatArray:
        return _compute_log_similarity(feature.row_count / a, feature.row_count / b)


@dataclass(frozen=True)
class IOF(_BaselineLearner):
    description = "inverse occurrence frequency: a mismatch between common values counts for more"
    is_metric = False

    def compute_similarity(self, feature: Feature, a: FloatArray, b: FloatArray) -> FloatArray:
        return _compute_log_similarity(a, b)


def _compute_log_similarity(a: FloatArray, b: FloatArray) -> FloatArray:
    return np.asarray(1 / (1 + np.log(a) * np.log(b)))
