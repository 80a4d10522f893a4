"""Constraints on the residual of a formula, and on the interval between two dates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.histograms import Histogram
from rowdist.conditional.planning import ColumnPlan, is_plain_number
from rowdist.conditional.quantities import Formula, Quantity
from rowdist.constraints.base import Check, Constraint, Violations
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.robust_scaler import RobustScaler
from rowdist.constraints.tails import (
    MIN_ROW_COUNT,
    TailConstraint,
    resolve_decimal_count,
)
from rowdist.constraints.years import get_formula
from rowdist_sql.schema.fields import SECONDS_PER_DAY, SECONDS_PER_YEAR

# Date intervals use a log scale if their 99th percentile exceeds this multiple of their median.
SKEWED_INTERVAL_RATIO = 4
MAX_SPREAD_YEARS = 0.1  # in a wider range of intervals, whole years repair a date by chance


@dataclass(frozen=True, eq=False)
class ResidualConstraint(TailConstraint):
    """A formula's residual is constant, or near that of the row's groups."""

    check = Check.FORMULA

    is_exact: bool = False
    """Whether the residual is constant in the whole table, so that it implies a missing cell."""

    def describe_rule(self, batch: BatchContext) -> str:
        """Return "" for an approximate formula, which is a tendency rather than a rule."""
        if not self.is_exact:
            return ""
        target = self.get_distribution(batch).numeric_target
        median = self.get_marginal_group(batch).compute_median(target)
        constant = target.quantity.format_bound(batch.encoder, median, 0)
        return f"{target.quantity.format_name(batch.encoder)} = {constant}"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        tail, feature_index = self.find_tail_rows(batch), self.get_feature_index(batch)
        is_strict = self.is_exact or self.scaler.is_exact_in_groups
        signal_name = "formula.exact_tail" if is_strict else "formula.approximate_tail"
        missing_rows = np.flatnonzero(self.is_exact & np.isnan(batch.rows.cells[:, feature_index]))
        row_indices = np.append(tail.row_indices, missing_rows)
        signals = {
            signal_name: np.pad(tail.scores * tail.expected.novelty, (0, len(missing_rows))),
            "formula.imputable": (np.arange(len(row_indices)) >= len(tail.scores)).astype(float),
        }
        yield Violations(feature_index, row_indices, signals)


@dataclass(frozen=True, eq=False)
class IntervalConstraint(TailConstraint):
    """The time between two dates of a row is near that of the row's groups."""

    check = Check.RANGE

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        tail = self.find_tail_rows(batch)
        # Whole years are left to YearConstraint, which weighs both dates alike.
        year_length = SECONDS_PER_YEAR / get_formula(batch, self.distribution_index).unit_seconds
        centers = self.scaler.compute_values(tail.expected.center)
        repaired = tail.values - year_length * np.rint((tail.values - centers) / year_length)
        leap_day = year_length * SECONDS_PER_DAY / SECONDS_PER_YEAR
        repaired -= np.clip(repaired - centers, -leap_day, leap_day)
        is_wrong_year = self.scaler.compute_tail_scores(repaired, tail.expected) == 0
        upper_bounds = self.scaler.compute_values(tail.expected.center + tail.expected.upper_spread)
        is_wrong_year &= upper_bounds - centers < MAX_SPREAD_YEARS * year_length
        signals = {"range.interval_tail": tail.scores * tail.expected.novelty * ~is_wrong_year}
        yield Violations(self.get_feature_index(batch), tail.row_indices, signals)


def _build_scaler(histogram: Histogram, formula: Formula) -> tuple[RobustScaler, bool]:
    """Return an uncalibrated scaler for the result of `formula`, and whether that is constant."""
    lower_decile, median, upper_decile, top_percentile = histogram.compute_quantiles(
        np.array([0.1, 0.5, 0.9, 0.99])
    )
    is_skewed = bool(formula.unit_seconds and top_percentile > SKEWED_INTERVAL_RATIO * median > 0)
    scaler = RobustScaler.from_histogram(histogram, use_log_scale=formula.is_product or is_skewed)
    step = 0.25 if formula.is_integer else 10.0**-formula.decimal_count
    resolution = float(np.ptp(scaler.compute_coordinates(np.array([median, median + step]))))
    is_exact = upper_decile - lower_decile <= formula.tolerance
    min_spread = resolution if is_exact and resolution else max(resolution, scaler.min_spread)
    return replace(scaler, min_spread=min_spread, is_grouped=True), bool(is_exact)


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    for index in plan.formula_indices:
        formula = context.sample.distributions[index].numeric_target.quantity
        assert isinstance(formula, Formula)
        histogram = context.histograms[formula]
        if histogram.row_count < MIN_ROW_COUNT:
            continue
        scaler, is_exact = _build_scaler(histogram, formula)
        if is_plain_number(context.encoder.features[plan.feature_index]):
            decimal_count = context.histograms[Quantity(plan.feature_index)].infer_decimal_count()
            residual = ResidualConstraint(
                index, scaler, resolve_decimal_count(decimal_count), is_exact
            )
            yield residual.calibrate_on_sample(context.sample)
        else:
            yield IntervalConstraint(index, scaler).calibrate_on_sample(context.sample)
