"""Robust scaling of a number's deviation from its expected range into a tail score.

A value is mapped to a *coordinate* on a linear or arcsinh scale. Its *deviation* is the distance
from the expected center, in units of the expected spread. Its *tail score* is
log(deviation / typical_deviation) / tail_scale, which adapts to how heavy the column's tail is.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rowdist.conditional.backoff import BackoffHierarchy, ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext, DistinctKeys
from rowdist.conditional.histograms import Histogram
from rowdist.kernels.group_counts import FIRST_VALUE_CODE
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

# The log ratio between these two quantiles of the deviations is the tail scale.
TYPICAL_QUANTILE, TAIL_QUANTILE = 0.9, 0.98
MIN_TYPICAL_DEVIATION = 0.5
MIN_TAIL_SCALE = 0.35  # approximately that of a normal distribution
TAIL_SCALE_PSEUDOCOUNT = 30  # with this many rows the scale is doubled, since few show no tail
MAX_TAIL_SCORE = 20
MIN_SPREAD_FRACTION = 0.02  # of the column's median absolute deviation
CENTER_PSEUDOCOUNT_RANGE = (0.3, 5)  # bounds on the parent center's weight, in rows
SPREAD_PSEUDOCOUNT = 7  # weight, in rows, of a level's typical error in a group's spread
SAME_SIDE_WEIGHT = 0.8  # weight of the spread on the value's side of the center
MIN_HIERARCHY_WEIGHT = 0.1  # added to each hierarchy's mixture weight
MAX_SPREAD_RATIO = 1e20  # between a group's spread and its column's, either way
COMMON_VALUE_FRACTION = 0.1  # a value in this fraction of its finest group has a novelty of 0


class ExpectedRange(NamedTuple):
    """The expected coordinate, and the spread on each side of it, per row or distinct key."""

    center: FloatArray
    lower_spread: FloatArray
    upper_spread: FloatArray
    novelty: FloatArray
    """A multiplier of the evidence: from 0, if the exact value is frequent in its group, to 1."""

    def select_rows(self, selector: IntArray | BoolArray) -> "ExpectedRange":
        return ExpectedRange._make(array[selector] for array in self)


@dataclass(frozen=True, eq=False)
class RobustScaler:
    linear_threshold: float
    """Larger magnitudes are compared by ratio, and smaller ones by difference. May be inf."""
    min_spread: float
    """Added to every spread, in coordinate units."""
    is_grouped: bool = False
    """Whether a value is compared with its groups, rather than with the whole column."""
    upper_limit: float = np.inf
    """If finite, only a value above it can be too high: on a timeline, new rows are later."""
    inner_bounds: tuple[float, float] = (-np.inf, np.inf)
    """Fitted values are clipped to these, so that repeated errors widen no expected range."""
    level_errors: list[list[float]] = field(default_factory=list)
    """The typical error of each level of each hierarchy. Empty unless `is_grouped`."""
    typical_deviation: float = 1
    """The deviation up to which the tail score is 0."""
    tail_scale: float = 1
    """Multiplying a deviation by exp(tail_scale) adds 1 to its tail score."""

    @classmethod
    def from_histogram(cls, histogram: Histogram, *, use_log_scale: bool) -> "RobustScaler":
        """Return an uncalibrated scaler with `linear_threshold` and `min_spread` set."""
        scaler = cls(histogram.estimate_linear_threshold() if use_log_scale else np.inf, 0)
        coordinates = scaler.compute_coordinates(histogram.compute_quantiles())
        offsets = np.abs(coordinates - np.median(coordinates))
        spread = np.median(offsets[offsets > 0]) if offsets.any() else abs(coordinates[0]) or 1
        return replace(scaler, min_spread=MIN_SPREAD_FRACTION * float(spread))

    @property
    def is_exact_in_groups(self) -> bool:
        """Whether some level predicts the value to within `min_spread`."""
        return any(min(errors) <= self.min_spread for errors in self.level_errors)

    def calibrate_on_sample(
        self, sample: BatchContext, distribution: ConditionalDistribution, decimal_count: int
    ) -> "RobustScaler":
        """Return a copy with `level_errors`, `typical_deviation` and `tail_scale` fitted."""
        code_coordinates = self._compute_target_coordinates(distribution)
        hierarchies = distribution.conditioned_hierarchies if self.is_grouped else []
        level_errors = [
            [level.compute_typical_error(code_coordinates) for level in hierarchy.levels]
            for hierarchy in hierarchies
        ]
        scaler = replace(self, level_errors=level_errors)
        values = distribution.numeric_target.quantity.compute_values(sample.rows)
        expected = scaler.estimate_ranges(sample, distribution, decimal_count)
        deviations = scaler._compute_deviations(values, expected)
        deviations = deviations[~np.isnan(deviations)]
        if not len(deviations):
            return scaler
        quantiles = np.quantile(deviations, [TYPICAL_QUANTILE, TAIL_QUANTILE], method="lower")
        typical_deviation, tail_deviation = quantiles.clip(MIN_TYPICAL_DEVIATION, 1e300)
        tail_scale = max(np.log(tail_deviation / typical_deviation), MIN_TAIL_SCALE)
        tail_scale *= 1 + TAIL_SCALE_PSEUDOCOUNT / len(deviations)
        return replace(scaler, typical_deviation=typical_deviation, tail_scale=tail_scale)

    def compute_coordinates(self, values: FloatArray) -> FloatArray:
        if self.linear_threshold < np.inf:
            return np.asarray(np.arcsinh(values / self.linear_threshold))
        return values

    def compute_values(self, coordinates: FloatArray) -> FloatArray:
        """Invert `compute_coordinates`."""
        if self.linear_threshold < np.inf:
            return np.asarray(np.sinh(coordinates.clip(-700, 700)) * self.linear_threshold)
        return coordinates

    def standardize_offsets(self, values: FloatArray, expected: ExpectedRange) -> FloatArray:
        """Return signed offsets from the center, in a unit that errors on one side do not widen."""
        unit = self.min_spread + min(map(min, self.level_errors))
        with np.errstate(all="ignore"):
            offsets = self.compute_coordinates(values) - expected.center
            spreads = np.minimum(expected.lower_spread, expected.upper_spread)
            return np.asarray(offsets / (spreads + unit))

    def compute_tail_scores(self, values: FloatArray, expected: ExpectedRange) -> FloatArray:
        """Return scores up to MAX_TAIL_SCORE, with 0 for a typical value and for NaN."""
        with np.errstate(over="ignore"):
            ratios = np.fmax(self._compute_deviations(values, expected) / self.typical_deviation, 1)
        return np.asarray(np.minimum(np.log(ratios) / self.tail_scale, MAX_TAIL_SCORE))

    def estimate_ranges(
        self, batch: BatchContext, distribution: ConditionalDistribution, decimal_count: int
    ) -> ExpectedRange:
        """Return each row's range, widened by the error of rounding to `decimal_count`.

        The hierarchies' ranges are averaged with inverse-variance weights.
        """
        row_count = len(batch.rows)
        code_coordinates = self._compute_target_coordinates(distribution)
        marginal = distribution.marginal_level.compute_statistics(
            np.zeros(1, np.int64), np.zeros(1, bool), code_coordinates
        )
        expected = ExpectedRange(
            center=marginal.medians,
            lower_spread=marginal.medians - marginal.lower_quantiles,
            upper_spread=marginal.upper_quantiles - marginal.medians,
            novelty=np.ones(1),
        )
        if self.level_errors:
            # The weighted sums of the center and of both spreads, then the total weight.
            sums = np.zeros((4, row_count))
            min_novelty = np.ones(row_count)
            # Spreads are squared in this unit, so that no column's scale overflows or underflows.
            unit = expected.lower_spread + expected.upper_spread + self.min_spread
            for (hierarchy, distinct_keys), errors in zip(
                batch.iter_distinct_keys(distribution), self.level_errors, strict=True
            ):
                center, lower_spread, upper_spread, novelty = _estimate_hierarchy_ranges(
                    expected, hierarchy, distinct_keys, errors, code_coordinates
                )
                spread = (lower_spread + upper_spread) / 2 + self.min_spread
                relative_spread = (spread / unit).clip(1 / MAX_SPREAD_RATIO, MAX_SPREAD_RATIO)
                weight = (hierarchy.weight + MIN_HIERARCHY_WEIGHT) / relative_spread**2
                terms = np.array([center, lower_spread, upper_spread, np.ones(len(center))])
                sums += (weight * terms).take(distinct_keys.inverse_indices, 1)
                min_novelty = np.minimum(min_novelty, novelty.take(distinct_keys.inverse_indices))
            expected = ExpectedRange._make([*sums[:3] / sums[3], min_novelty])
        quantity = distribution.numeric_target.quantity
        rounding_error = quantity.compute_rounding_error(batch.rows.cells, decimal_count)
        expected = expected._replace(
            lower_spread=expected.lower_spread + rounding_error,
            upper_spread=expected.upper_spread + rounding_error,
        )
        return ExpectedRange._make(
            array if len(array) == row_count else np.broadcast_to(array, row_count)
            for array in expected
        )

    def _compute_target_coordinates(self, distribution: ConditionalDistribution) -> FloatArray:
        points = distribution.numeric_target.points.clip(*self.inner_bounds)
        return compute_code_coordinates(self.compute_coordinates(points))

    def _compute_deviations(self, values: FloatArray, expected: ExpectedRange) -> FloatArray:
        """Return each value's absolute distance from its center, in units of the spread."""
        with np.errstate(all="ignore"):
            offsets = self.compute_coordinates(values) - expected.center
            upper_weight = np.where(offsets > 0, SAME_SIDE_WEIGHT, 1 - SAME_SIDE_WEIGHT)
            spread = (
                expected.lower_spread
                + upper_weight * (expected.upper_spread - expected.lower_spread)
                + self.min_spread
            )
            if self.upper_limit < np.inf:
                offsets[(offsets > 0) & (values <= self.upper_limit)] = 0
            return np.asarray(np.abs(offsets) / spread)


def compute_code_coordinates(point_coordinates: FloatArray) -> FloatArray:
    """Return a coordinate for each code of a QuantizedVariable.

    An interval gets its midpoint. Unbounded intervals and reserved codes get the nearest point.
    """
    doubled = np.repeat(point_coordinates, 2)
    return np.concatenate(
        [np.full(FIRST_VALUE_CODE + 1, doubled[0]), (doubled[:-1] + doubled[1:]) / 2, doubled[-1:]]
    )


def _estimate_hierarchy_ranges(
    marginal: ExpectedRange,
    hierarchy: BackoffHierarchy,
    distinct_keys: DistinctKeys,
    level_errors: list[float],
    code_coordinates: FloatArray,
) -> ExpectedRange:
    """Return the range of each distinct key's finest group, with shrinkage.

    The center shrinks toward the parent level's, and the spreads toward the level's typical error.
    """
    center, lower_spread, upper_spread, _ = marginal
    for depth, level in enumerate(hierarchy.levels):
        statistics = level.compute_statistics(
            distinct_keys.level_keys[depth], distinct_keys.is_counted, code_coordinates
        )
        peer_counts, medians = statistics.peer_counts, statistics.medians
        pseudocount = np.clip(hierarchy.pseudocounts[depth] / 10, *CENTER_PSEUDOCOUNT_RANGE)
        center = center + (medians - center) * peer_counts / (peer_counts + pseudocount)

        error = level_errors[depth]
        group_weight = (peer_counts - 1) / (peer_counts + SPREAD_PSEUDOCOUNT)
        group_lower = error + group_weight * (medians - statistics.lower_quantiles - error)
        group_upper = error + group_weight * (statistics.upper_quantiles - medians - error)
        has_peers = peer_counts > 0
        lower_spread = np.where(has_peers, group_lower, lower_spread)
        upper_spread = np.where(has_peers, group_upper, upper_spread)

    # Novelty uses the statistics of the finest level.
    is_point = (distinct_keys.target_codes - FIRST_VALUE_CODE) % 2
    match_fraction = is_point * np.maximum(statistics.match_counts - 1, 0) / (peer_counts + 1)
    # Two equal values in a group of three are the majority.
    match_fraction[(is_point == 1) & (peer_counts == 2) & (statistics.match_counts == 1)] = 1
    novelty = np.maximum(1 - match_fraction / COMMON_VALUE_FRACTION, 0)
    return ExpectedRange(center, lower_spread, upper_spread, novelty)
