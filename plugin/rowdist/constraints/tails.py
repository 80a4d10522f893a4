"""The base of the constraints that bound a quantity: a number, a date or a formula's result."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.peer_groups import ReferenceInterval
from rowdist.conditional.quantities import Formula, Quantity
from rowdist.conditional.variables import describe_predictors
from rowdist.constraints.base import Finding
from rowdist.constraints.distribution_constraint import DistributionConstraint
from rowdist.constraints.robust_scaler import ExpectedRange, RobustScaler
from rowdist_sql.arrays import FloatArray, IntArray

MIN_ROW_COUNT = 20  # a quantity with fewer values gets no constraint
MAX_DECIMAL_COUNT = 6  # used for a column with no inferred precision
MIN_VIOLATION_SCORE = 5  # a row with this score counts toward `violation_count`


@dataclass(frozen=True, eq=False)
class QuantityConstraint(DistributionConstraint):
    """A constraint on the numeric target of one distribution."""

    def get_quantity(self, batch: BatchContext) -> Quantity:
        return self.get_distribution(batch).numeric_target.quantity

    def set_counts(self, sample: BatchContext, violation_fraction: float) -> Self:
        """Return a copy in which `violation_fraction` of the rows that have a value violate it."""
        present_count = self.get_distribution(sample).present_count
        count = min(round(violation_fraction * present_count), present_count)
        return replace(self, support=present_count - count, violation_count=count)

    def count_sample_violations(self, sample: BatchContext, scores: FloatArray) -> Self:
        """Return a copy whose counts are extrapolated from the `scores` of rows of `sample`."""
        present_count = np.count_nonzero(
            ~np.isnan(self.get_quantity(sample).compute_values(sample.rows))
        )
        violation_count = np.count_nonzero(scores >= MIN_VIOLATION_SCORE)
        return self.set_counts(sample, int(violation_count) / max(int(present_count), 1))


class TailRows(NamedTuple):
    """The rows of a batch that have a positive tail score. Each array has one entry per row."""

    row_indices: IntArray
    values: FloatArray
    expected: ExpectedRange
    scores: FloatArray


@dataclass(frozen=True, eq=False)
class TailConstraint(QuantityConstraint):
    """The quantity is near its expected range. A subclass turns the tail scores into signals."""

    scaler: RobustScaler
    decimal_count: int = 0
    """The column's precision, to which suggestions are rounded."""

    def calibrate_on_sample(self, sample: BatchContext) -> Self:
        """Return a copy with its scaler and its counts fitted."""
        distribution = self.get_distribution(sample)
        scaler = self.scaler.calibrate_on_sample(sample, distribution, self.decimal_count)
        calibrated = replace(self, scaler=scaler)
        scores = calibrated.find_tail_rows(sample).scores
        return calibrated.count_sample_violations(sample, scores)

    def describe_rule(self, batch: BatchContext) -> str:
        """Return "" without groups, since the column's gap constraint states its range."""
        if not self.scaler.level_errors:
            return ""
        hierarchies = self.get_distribution(batch).conditioned_hierarchies
        predictors = [predictor for hierarchy in hierarchies for predictor in hierarchy.predictors]
        names = describe_predictors(batch.encoder, predictors)
        name = self.get_quantity(batch).format_subject(batch.encoder)
        return f"{name} is near that of the rows with similar {names}"

    def estimate_ranges(self, batch: BatchContext) -> tuple[FloatArray, ExpectedRange]:
        """Return each row's value and its expected range."""
        distribution = self.get_distribution(batch)
        expected = self.scaler.estimate_ranges(batch, distribution, self.decimal_count)
        return self.get_quantity(batch).compute_values(batch.rows), expected

    def find_tail_rows(self, batch: BatchContext) -> TailRows:
        values, expected = self.estimate_ranges(batch)
        scores = self.scaler.compute_tail_scores(values, expected)
        indices = np.flatnonzero(scores)
        return TailRows(indices, values[indices], expected.select_rows(indices), scores[indices])

    def find_repair_factors(self, batch: BatchContext) -> FloatArray:
        """Return for each row the multiplier that repairs its cell, or NaN."""
        return np.full(len(batch.rows), np.nan)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        distribution, subset = self.get_distribution(batch), batch.select_rows(row_indices)
        target = distribution.numeric_target
        quantity = target.quantity
        is_date_interval = isinstance(quantity, Formula) and quantity.unit_seconds
        values, factors = quantity.compute_values(subset.rows), self.find_repair_factors(subset)
        for i, groups in enumerate(batch.list_peer_groups(distribution, row_indices)):
            intervals = (
                ReferenceInterval.from_group(group, target, values[i])
                for group in (groups if self.scaler.is_grouped else groups[:1])
            )
            interval = max(intervals, key=lambda candidate: candidate.informativeness)
            cells = subset.rows.cells[i]
            interval_width = interval.upper_bound - interval.lower_bound
            repaired = quantity.solve_for_cell(interval.median, interval_width, cells)
            if np.isnan(repaired):
                repaired = float(factors[i]) * interval.observed_value
            repaired = round(repaired, self.decimal_count)
            is_repair = np.isfinite(repaired) and repaired != cells[quantity.feature_index]
            yield Finding(
                interval.describe_violation(),
                quantity.decode_value(batch.encoder, repaired) if is_repair else None,
                interval.group.predictor_feature_indices + target.feature_indices[1:],
                explanation_after_interval=interval.describe_coverage() if is_date_interval else "",
            )


def resolve_decimal_count(decimal_count: int | None) -> int:
    return MAX_DECIMAL_COUNT if decimal_count is None else decimal_count
