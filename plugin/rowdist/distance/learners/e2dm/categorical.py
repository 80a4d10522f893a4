"""The ground distance of a categorical feature, and its distances to rare and unseen values."""

import numpy as np

from rowdist.distance.components import LookupDistance
from rowdist.distance.learners.e2dm.ground_distance import FittedComponent, GroundDistance
from rowdist.distance.learners.e2dm.transport import compute_tree_flows
from rowdist.distance.typo_tolerance import estimate_typo_fraction
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features import Feature
from rowdist_sql.features.numeric import compute_circular_distances

# Distances are in units of a plain mismatch.

MIN_VALUE_DISTANCE = 0.05  # between any two different values
MISSING_DISTANCE = 0.5  # added for a co-missing value, and divided among the co-missing features
# The novelty rate is the Good-Turing probability of an unseen value: singletons / rows. The open
# vocabulary score rises from 0 to 1 between these rates.
LOW_NOVELTY_RATE = 0.001
HIGH_NOVELTY_RATE = 0.005
IGNORED_SINGLETON_COUNT = 2  # subtracted from the singletons in that rate, for small tables
# Typos are nearly all singletons, whereas a long tail has at least half as many doubletons (values
# in two rows). The score also rises from 0 to 1 between these doubleton counts.
NO_TAIL_DOUBLETON_COUNT = 4
LONG_TAIL_DOUBLETON_COUNT = 8
# A rare value's distance over the maximum. At 1, a typo would be no further than a correct value.
RARE_DISTANCE_FACTOR = 2


class CategoricalGroundDistance(GroundDistance):
    """A categorical feature, as a distance table that is normalized to a maximum of 1."""

    def __init__(self, feature: Feature, marginal_counts: IntArray) -> None:
        super().__init__(feature, marginal_counts)
        self.table = 1 - np.eye(feature.bin_count, dtype=np.float32)
        period = feature.transform.period
        if period:  # cyclic values, such as weekdays, start from 0.5 if adjacent to 1 if opposite
            phases = np.array(
                [np.nan if value is None else value for value in feature.values], float
            )
            arcs = compute_circular_distances(phases[:, None], phases, period)
            self.table *= np.nan_to_num(np.interp(arcs, [1, period // 2], [0.5, 1]), nan=1)

    def compute_flows(self, distributions: FloatArray) -> FloatArray:
        return compute_tree_flows(distributions, self.table)

    def update_distances(self, self_weight: float, external_distances: FloatArray) -> None:
        self.table *= self_weight
        self.table += external_distances
        self.table /= self.table.max()

    def build_component(self, redundancy_weight: float, bin_weights: FloatArray) -> FittedComponent:
        """Return the table, scaled so that its mean without co-missing bins is plain mismatch's."""
        feature, fractions = self.feature, self.bin_fractions
        is_co_missing = (bin_weights < 1) & (bin_weights == 1).any()  # unless all bins would be
        present_fractions = np.where(is_co_missing, 0, fractions) / fractions[~is_co_missing].sum()
        table = self.table.astype(float)
        mismatch_probability = 1 - present_fractions @ present_fractions
        learned_mean = present_fractions @ table @ present_fractions
        table *= (1 - MIN_VALUE_DISTANCE) * mismatch_probability / (learned_mean or 1)
        table += MIN_VALUE_DISTANCE
        np.fill_diagonal(table, 0)
        if is_co_missing.any():
            offsets = MISSING_DISTANCE * bin_weights
            _attach_co_missing_bins(table, present_fractions, is_co_missing, offsets)

        # A singleton's distances are fitted to its one row, which would make that row look typical.
        rare_distances = _compute_rare_distances(feature, table, redundancy_weight)
        singleton_bins = np.arange(feature.repeated_value_count, feature.frequent_count)
        table[singleton_bins] = rare_distances[:-1]
        table[:, singleton_bins] = rare_distances[:-1, None]
        table[singleton_bins, singleton_bins] = 0

        # Both means include the pairs of different values within the infrequent bin.
        infrequent = feature.counts[feature.frequent_count :] / feature.counts.sum()
        within_bin_mean = MIN_VALUE_DISTANCE * (infrequent.sum() ** 2 - infrequent @ infrequent)
        return FittedComponent(
            LookupDistance(table, 1, MIN_VALUE_DISTANCE, rare_distances),
            baseline_mean_distance=1 - fractions @ fractions + within_bin_mean,
            mean_distance=fractions @ table @ fractions + within_bin_mean,
        )


def _attach_co_missing_bins(
    table: FloatArray, present_fractions: FloatArray, is_co_missing: BoolArray, offsets: FloatArray
) -> None:
    """Put each co-missing bin at its offset from the center of the other bins, in `table` itself.

    The center is the counterpart of a numeric feature's median. A bin's distance to it is either
    its mean distance to the others or half its maximum, whichever is smaller on average. Both
    satisfy the triangle inequality.
    """
    mean_distances = table @ present_fractions
    half_max_distances = table[:, ~is_co_missing].max(axis=1) / 2
    center_distances = min(mean_distances, half_max_distances, key=present_fractions.dot)
    center_distances = np.maximum(center_distances, MIN_VALUE_DISTANCE)
    distances = np.where(is_co_missing, offsets, center_distances) + offsets[is_co_missing, None]
    table[is_co_missing] = distances
    table[:, is_co_missing] = distances.T
    np.fill_diagonal(table, 0)


def _compute_rare_distances(
    feature: Feature, table: FloatArray, redundancy_weight: float
) -> FloatArray:
    """Compute `LookupDistance.rare_distances`, interpolating by the open vocabulary score.

    In an open vocabulary they are the singletons' mean distances. In a closed one they exceed all
    others, and cancel `redundancy_weight`, because redundant features do not repeat a typo.
    """
    closed_distance = RARE_DISTANCE_FACTOR * max(table.max(), 1) / redundancy_weight
    distances = np.full(len(table) + 1, closed_distance)
    score = estimate_open_vocabulary_score(feature)
    if score:
        singletons = np.arange(feature.repeated_value_count, len(feature.values))
        singleton_bins = np.minimum(singletons, feature.frequent_count)
        bin_fractions = np.bincount(singleton_bins, minlength=len(table)) / len(singletons)
        mean_distances = np.maximum(table, MIN_VALUE_DISTANCE) @ bin_fractions
        open_distances = np.append(mean_distances, mean_distances @ bin_fractions)
        distances = score * open_distances + (1 - score) * distances
    distances[feature.repeated_value_count : feature.frequent_count] = distances[-1]
    return distances


def estimate_open_vocabulary_score(feature: Feature) -> float:
    """Score from 0 to 1 whether unseen values are expected: at a high rate, or from a long tail."""
    singleton_count: float = len(feature.values) - feature.repeated_value_count
    singleton_count *= 1 - estimate_typo_fraction(feature)
    doubleton_count = np.count_nonzero(feature.counts == 2)
    tail_score = (
        np.interp(doubleton_count, [NO_TAIL_DOUBLETON_COUNT, LONG_TAIL_DOUBLETON_COUNT], [0, 1])
        if 0 < singleton_count <= 2 * doubleton_count
        else 0
    )
    novelty_rate = (singleton_count - IGNORED_SINGLETON_COUNT) / feature.row_count
    novelty_score = np.interp(novelty_rate, [LOW_NOVELTY_RATE, HIGH_NOVELTY_RATE], [0, 1])
    return float(max(tail_score, novelty_score))
