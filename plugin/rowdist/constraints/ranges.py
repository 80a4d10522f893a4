"""Constraints that a number or date is near the range of its column, or of its groups."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from rowdist.conditional.backoff import ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.histograms import Histogram
from rowdist.conditional.planning import ColumnPlan, is_plain_number
from rowdist.conditional.quantities import Quantity
from rowdist.constraints.base import Check, Constraint, Violations
from rowdist.constraints.column_gaps import learn_column_gaps
from rowdist.constraints.gaps import (
    DECIMAL_FACTORS,
    MAX_OUTER_FRACTION,
    Gap,
    find_gaps,
    fit_cluster_factor,
    has_negative_convention,
    is_wide_for_outer_count,
)
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.robust_scaler import ExpectedRange, RobustScaler
from rowdist.constraints.tails import (
    MIN_ROW_COUNT,
    TailConstraint,
    resolve_decimal_count,
)
from rowdist.constraints.years import YearConstraint
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features import SkewedFeature, TimeOfDayFeature
from rowdist_sql.type_inference.semantic.dates import TimelineTransform

SCALE_ERROR_FACTORS = (*DECIMAL_FACTORS, -1)  # most likely first
# A wrong sign is inferred from a range whose center is this many spreads from 0, on a linear scale.
MIN_SIGN_MARGIN = 4
MAX_DECADE_COUNT = 2
COMMON_NEGATIVE_FRACTION = 0.05  # negatives in this fraction of rows give no evidence
# Negatives are the end of a tail if they are less than this many times as far from 0 as the
# smallest positives.
MAX_NEGATIVE_TAIL_RATIO = 4
MAX_RESCALING_SCORE = 6  # a factor that repairs a larger tail score is no more specific
HALF_TURN, MIN_WRAPPING_ANGLE = 180, 175  # in degrees; a column that wraps reaches both ends
HORIZON_YEARS = 10  # dates up to this long after the fitted ones are not too late


@dataclass(frozen=True, eq=False)
class NumberRangeConstraint(TailConstraint):
    """A number is near the range of its column or, if `scaler.is_grouped`, of its groups."""

    check = Check.RANGE

    gaps: list[Gap] = field(default_factory=list)
    """If grouped: the gaps among the rows' standardized offsets from their groups' centers."""
    has_negative_convention: bool = False
    """Whether a minus sign is a marker, so that only a value's magnitude is checked."""

    def estimate_ranges(self, batch: BatchContext) -> tuple[FloatArray, ExpectedRange]:
        """Return each row's value, in its equivalent form nearest the center, and its range."""
        values, expected = super().estimate_ranges(batch)
        lower, upper = self.scaler.inner_bounds
        if self.has_negative_convention:
            values = np.copysign(values, expected.center)
        elif all(MIN_WRAPPING_ANGLE <= bound <= HALF_TURN for bound in (-lower, upper)):
            offsets = values - self.scaler.compute_values(expected.center)
            is_wrapped = (np.abs(offsets) > HALF_TURN) & (np.abs(values) <= HALF_TURN)
            values = values - is_wrapped * np.copysign(2 * HALF_TURN, offsets)
        return values, expected

    def fit_gaps(self, sample: BatchContext) -> "NumberRangeConstraint":
        """Return a copy with `gaps`. It has none if the groups determine most values exactly."""
        values, expected = self.estimate_ranges(sample)
        offsets = self.scaler.standardize_offsets(values, expected)
        sorted_offsets = np.sort(offsets[np.isfinite(offsets)])

        def validate_gap(gap: Gap, width: float) -> Gap | None:
            is_outer = gap.find_outer_values(offsets)
            outer_expected = expected.select_rows(is_outer)
            with np.errstate(over="ignore"):
                gap = fit_cluster_factor(
                    gap,
                    sorted_offsets[~gap.find_outer_values(sorted_offsets)],
                    lambda factor: self.scaler.standardize_offsets(
                        factor * values[is_outer], outer_expected
                    ),
                )
            return gap if gap.factor != 1 or is_wide_for_outer_count(gap, width) else None

        if self.scaler.is_exact_in_groups:
            return self
        gaps = find_gaps(*np.unique(sorted_offsets, return_counts=True), validate_gap)
        return replace(self, gaps=gaps)

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        distribution = self.get_distribution(batch)
        values, expected = self.estimate_ranges(batch)
        scores = self.scaler.compute_tail_scores(values, expected)
        is_suspect = scores > 0
        if self.gaps:
            offsets = self.scaler.standardize_offsets(values, expected)
            is_suspect |= (offsets < self.gaps[0].edge) | (offsets > self.gaps[1].edge)
        row_indices = np.flatnonzero(is_suspect)
        values, scores = values[row_indices], scores[row_indices]
        expected = expected.select_rows(row_indices)
        rescaled_scores = self._score_rescaled_values(batch, values, expected).min(axis=0)
        # In a range of several decades, some factor makes any value typical.
        reductions = np.maximum(scores - rescaled_scores, 0) / (1 + self._count_decades(expected))
        reductions = np.minimum(reductions, MAX_RESCALING_SCORE)
        # The column's range adds less to the groups' ranges than it shows on its own.
        scope = "marginal" if distribution.conditioned_hierarchies else "column"
        scope = "group" if self.scaler.is_grouped else scope
        signals = {
            f"range.{scope}_tail": expected.novelty * scores,
            f"range.{scope}_rescaling": expected.novelty * reductions,
        }
        if self.gaps:
            offsets = offsets[row_indices]
            log_widths = sum(gap.compute_log_widths(offsets) for gap in self.gaps)
            has_factor = ~np.isnan(self._find_cluster_factors(values, expected))
            signals["range.group_gap_width"] = expected.novelty * log_widths
            signals["range.group_gap_factor"] = has_factor.astype(float)
        if not self.scaler.is_grouped and (is_negative := values < 0).any():
            signals["range.negative"] = is_negative * _compute_negative_surprisal(distribution)
        yield Violations(self.get_feature_index(batch), row_indices, signals)

    def find_repair_factors(self, batch: BatchContext) -> FloatArray:
        """Return the cluster's factor, else the first of SCALE_ERROR_FACTORS that fits, or NaN."""
        values, expected = self.estimate_ranges(batch)
        is_repair = self._score_rescaled_values(batch, values, expected) == 0
        first_factors = np.take(SCALE_ERROR_FACTORS, is_repair.argmax(axis=0))
        factors = self._find_cluster_factors(values, expected)
        return np.where(np.isnan(factors) & is_repair.any(axis=0), first_factors, factors)

    def _find_cluster_factors(self, values: FloatArray, expected: ExpectedRange) -> FloatArray:
        """Return the factor of the gap that each value is beyond, if that repairs it, or NaN."""
        factors = np.full(len(values), np.nan)
        for gap in self.gaps:
            if gap.factor != 1:
                offsets = self.scaler.standardize_offsets(
                    np.outer([1, gap.factor], values), expected
                )
                is_inner = (self.gaps[0].edge <= offsets[1]) & (offsets[1] <= self.gaps[1].edge)
                factors[is_inner & (gap.compute_log_widths(offsets[0]) > 0)] = gap.factor
        return factors

    def _count_decades(self, expected: ExpectedRange) -> FloatArray:
        """Return log10 of the ratio of each range's bounds, or MAX_DECADE_COUNT if it spans 0."""
        lower = self.scaler.compute_values(expected.center - expected.lower_spread)
        upper = self.scaler.compute_values(expected.center + expected.upper_spread)
        with np.errstate(all="ignore"):
            return np.asarray(np.fmin(np.abs(np.log10(upper / lower)), MAX_DECADE_COUNT))

    def _score_rescaled_values(
        self, batch: BatchContext, values: FloatArray, expected: ExpectedRange
    ) -> FloatArray:
        """Return the tail scores after each of SCALE_ERROR_FACTORS, with shape (factors, rows).

        A change of sign scores infinity where both signs are plausible, as for a profit.
        """
        with np.errstate(over="ignore"):
            rescaled = np.outer(SCALE_ERROR_FACTORS, values)
            scores = self.scaler.compute_tail_scores(rescaled, expected)
        center = self.scaler.compute_values(expected.center)
        spreads = np.where(center > 0, -expected.lower_spread, expected.upper_spread)
        inner_bound = self.scaler.compute_values(expected.center + spreads)
        has_one_sign = np.abs(center) > MIN_SIGN_MARGIN * np.abs(center - inner_bound)
        if (values < 0).any() and _compute_negative_surprisal(self.get_distribution(batch)):
            has_one_sign |= values < 0
        scores[-1, ~has_one_sign] = np.inf
        return scores


def _compute_negative_surprisal(distribution: ConditionalDistribution) -> float:
    """Return -log(the fraction of negative rows), tapered to 0 at COMMON_NEGATIVE_FRACTION."""
    target = distribution.numeric_target
    first_nonnegative_code = target.get_point_code(np.searchsorted(target.points, 0))
    negative_count = distribution.value_counts[:first_nonnegative_code].sum()
    if negative_count > 1 and _is_tail_through_zero(distribution, int(negative_count)):
        return 0
    fraction = max(negative_count, 1) / max(distribution.present_count, 1)
    return float(-np.log(fraction) * max(1 - fraction / COMMON_NEGATIVE_FRACTION, 0))


def _is_tail_through_zero(distribution: ConditionalDistribution, negative_count: int) -> bool:
    """Return whether the negatives are too near to 0 to be positives with a wrong sign.

    Their median is compared with the smallest positives, and with the lowest median that as many
    random positives could have: two standard errors below the middle rank.
    """
    target = distribution.numeric_target
    cumulative_counts = np.cumsum(distribution.value_counts)
    low_level = max(0.5 - negative_count**-0.5, 0)
    low_rank = negative_count + 1 + low_level * (cumulative_counts[-1] - negative_count)
    ranks = np.minimum(
        [negative_count // 2 + 1, 2 * negative_count, low_rank], cumulative_counts[-1]
    )
    median_negative, small_positive, low_median = (
        target.points[target.find_enclosing_points(int(code))[0]]
        for code in np.searchsorted(cumulative_counts, ranks)
    )
    return bool(-median_negative < max(MAX_NEGATIVE_TAIL_RATIO * small_positive, low_median))


@dataclass(frozen=True, eq=False)
class TimelineRangeConstraint(TailConstraint):
    """A date or year is neither far before the others, nor after `scaler.upper_limit`."""

    check = Check.RANGE

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        tail = self.find_tail_rows(batch)
        signals = {"range.timeline_tail": tail.scores}
        yield Violations(self.get_feature_index(batch), tail.row_indices, signals)


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    feature = context.encoder.features[plan.feature_index]
    if plan.is_categorical or isinstance(feature, TimeOfDayFeature):
        return
    if not is_plain_number(feature):
        yield from _learn_timeline_constraints(context, plan)
    elif plan.range_index is not None:
        yield from _learn_number_constraints(context, plan.range_index)


def _learn_number_constraints(context: LearningContext, index: int) -> Iterator[Constraint]:
    """Yield the constraints on the target of the distribution `index`."""
    distribution = context.sample.distributions[index]
    histogram = context.histograms[distribution.numeric_target.quantity]
    if histogram.row_count < MIN_ROW_COUNT:
        return
    feature = context.encoder.features[histogram.quantity.feature_index]
    use_log_scale = isinstance(feature, SkewedFeature) or histogram.compute_quantiles()[1] > 0
    scaler = RobustScaler.from_histogram(histogram, use_log_scale=use_log_scale)
    for constraint in learn_column_gaps(context, index):
        lower_gap, upper_gap = constraint.gaps
        scaler = replace(scaler, inner_bounds=(lower_gap.edge, upper_gap.edge))
        yield constraint
    decimal_count = resolve_decimal_count(histogram.infer_decimal_count())
    is_convention = has_negative_convention(histogram.values, histogram.counts)
    marginal = NumberRangeConstraint(index, scaler, decimal_count, [], is_convention)
    yield marginal.calibrate_on_sample(context.sample)
    if distribution.conditioned_hierarchies:
        grouped = replace(marginal, scaler=replace(scaler, is_grouped=True))
        yield grouped.calibrate_on_sample(context.sample).fit_gaps(context.sample)


def _find_timeline_end(histogram: Histogram, horizon: float) -> float:
    """Return the top quantile, or the start of an earlier gap that is longer than `horizon`."""
    quantiles = histogram.compute_quantiles()
    late_quantiles = quantiles[-int(MAX_OUTER_FRACTION * len(quantiles)) :]
    return float(late_quantiles[np.append(np.diff(late_quantiles) > horizon, True)][0])


def _learn_timeline_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    feature = context.encoder.features[plan.feature_index]
    histogram = context.histograms[Quantity(plan.feature_index)]
    if histogram.row_count < MIN_ROW_COUNT:
        return
    scaler = RobustScaler.from_histogram(histogram, use_log_scale=False)
    upper_limit = -np.inf
    if isinstance(feature.transform, TimelineTransform):
        horizon = HORIZON_YEARS * feature.transform.units_per_year
        upper_limit = _find_timeline_end(histogram, horizon) + horizon
        scaler = replace(scaler, upper_limit=upper_limit)
    yield from learn_column_gaps(context, plan.value_index, upper_limit)
    yield TimelineRangeConstraint(plan.value_index, scaler).calibrate_on_sample(context.sample)
    is_date = feature.type in ("date", "timestamp")
    if is_date and (year := YearConstraint(plan.value_index).calibrate_on_sample(context.sample)):
        yield year
