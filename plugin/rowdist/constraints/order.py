"""The constraint that one number or date of a row does not exceed another.

`conditional/inequality_search.py` defines a gap and its margin.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.inequality_search import (
    DATE_BOUNDARY_TEST,
    NUMBER_BOUNDARY_TEST,
    GapDistribution,
)
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.relations import Inequality
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.day_month_swap import swap_day_and_month
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.relation_constraint import (
    MAX_STRICTNESS,
    RelationConstraint,
    get_relation_counts,
)
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.schema.fields import SECONDS_PER_DAY, SECONDS_PER_YEAR

TYPICAL_GAP_RATIO = 2.5  # of the largest typical gap to the upper quartile of the positive gaps
TAIL_QUANTILE = 0.99
MAX_SWAPPABLE_GAP = 90 * SECONDS_PER_DAY  # in a wider typical range, swaps fit by chance
MIN_EXCHANGED_COUNT = 4
MIN_EXCHANGED_FRACTION = 0.7  # of the violations, for exchanged cells to be their usual cause


@dataclass(frozen=True, eq=False)
class OrderConstraint(RelationConstraint):
    check = Check.ORDER

    gap_distribution: GapDistribution
    relative_gap_distribution: GapDistribution | None
    """For numbers, whose gaps may grow with their magnitude. None for dates."""
    max_typical_gap: float
    is_exchange_common: bool
    """Whether most violations are two cells in each other's column, so that both are wrong."""
    swap_log_odds: float | None
    """That swapping a day and a month repairs an implausible gap. None if that shows nothing."""
    max_plausible_gap: float
    """Only a larger gap, or a negative one, is tested for a swapped day and month."""

    def describe_rule(self, batch: BatchContext) -> str:
        return self._get_inequality(batch).format_name(batch.encoder, verb=" is")

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        inequality = self._get_inequality(batch)
        gaps = inequality.compute_gaps(batch.rows.cells)
        row_indices = np.flatnonzero((gaps < 0) | (gaps > self.max_plausible_gap))
        if not len(row_indices):
            return
        cells, gaps = batch.rows.cells[row_indices], gaps[row_indices]
        margins = self.gap_distribution.compute_margins(gaps)
        if self.relative_gap_distribution:
            relative_gaps = inequality.compute_relative_gaps(cells)
            margins = np.fmin(
                margins, self.relative_gap_distribution.compute_margins(relative_gaps)
            )
        is_swapped = ~np.isnan(self._swap_dates(inequality, cells))
        is_date = self.relative_gap_distribution is None
        is_negative = (gaps < 0) & ~self._is_wrong_year(gaps)
        for side, feature_index in enumerate(inequality.feature_indices):
            # If only the other date has a day and month to swap, this one is correct.
            is_reversed = is_negative & (is_swapped[side] | ~is_swapped[1 - side])
            signals = {
                "order.reversed_dates" if is_date else "order.reversed_numbers": 1.0 * is_reversed,
                "order.margin": np.minimum(margins, MAX_STRICTNESS) * is_reversed,
                "order.upper_cell": 1.0 * is_reversed * (side == 0),
                "order.exchange": 1.0 * is_reversed * self._is_exchanged(gaps),
                "order.day_month_swap": 1.0 * is_swapped[side],
                "order.day_month_log_odds": (self.swap_log_odds or 0.0) * is_swapped[side],
            }
            is_suspect = is_reversed | is_swapped[side]
            signals = {name: values[is_suspect] for name, values in signals.items()}
            yield Violations(feature_index, row_indices[is_suspect], signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        inequality, cells = self._get_inequality(batch), batch.rows.cells[row_indices]
        side = inequality.feature_indices.index(feature_index)
        other_index, gaps = inequality.feature_indices[1 - side], inequality.compute_gaps(cells)
        feature, explanation = batch.encoder.features[feature_index], self.describe_support(batch)
        swapped_dates = self._swap_dates(inequality, cells)[side]
        for i, is_exchanged in enumerate(self._is_exchanged(gaps)):
            if not np.isnan(swapped_dates[i]):
                clause = ", where this row is usual only with day and month swapped"
                suggestion = feature.decode_cell(swapped_dates[i])
                yield Finding(explanation + clause, suggestion, (other_index,))
            elif is_exchanged:
                yield Finding(explanation, feature.decode_cell(cells[i, other_index]))
            else:
                yield Finding(
                    explanation, None, (other_index,), explanation_after_interval=explanation
                )

    def _get_inequality(self, batch: BatchContext) -> Inequality:
        inequality = self.get_relation(batch)
        assert isinstance(inequality, Inequality)
        return inequality

    def _is_exchanged(self, gaps: FloatArray) -> BoolArray:
        return (gaps < 0) & (-gaps <= self.max_typical_gap) & self.is_exchange_common

    def _is_wrong_year(self, gaps: FloatArray) -> BoolArray:
        """Return whether whole years repair each gap. YearConstraint knows which date is wrong."""
        with np.errstate(invalid="ignore"):
            is_typical = (gaps + SECONDS_PER_DAY) % SECONDS_PER_YEAR <= self.max_typical_gap
        return is_typical & (gaps < -SECONDS_PER_YEAR / 2) & (self.swap_log_odds is not None)

    def _swap_dates(self, inequality: Inequality, cells: FloatArray) -> FloatArray:
        if self.swap_log_odds is None:
            return np.full((2, len(cells)), np.nan)
        return _find_repairing_swaps(inequality, cells, self.max_typical_gap)


def _find_repairing_swaps(inequality: Inequality, cells: FloatArray, max_gap: float) -> FloatArray:
    """Return the upper and lower dates with day and month swapped, with shape (2, rows).

    A date is NaN unless its swap gives a gap from 0 to `max_gap`.
    """
    upper, lower = cells.T[list(inequality.feature_indices)]
    swapped = np.array([swap_day_and_month(upper), swap_day_and_month(lower)])
    gaps = np.array([swapped[0] - lower, upper - swapped[1]])
    return np.where((gaps >= 0) & (gaps <= max_gap), swapped, np.nan)


def _fit_swap_model(
    inequality: Inequality, cells: FloatArray, max_gap: float
) -> tuple[float | None, float]:
    """Return `swap_log_odds` and `max_plausible_gap`, given the largest typical gap."""
    gaps = inequality.compute_gaps(cells)
    atypical_rows = np.flatnonzero((gaps < 0) | (gaps > max_gap))
    is_repairable = np.zeros(len(gaps), bool)
    swaps = _find_repairing_swaps(inequality, cells[atypical_rows], max_gap)
    is_repairable[atypical_rows] = ~np.isnan(swaps).all(axis=0)
    # The rows that no swap repairs show how long the tail of the correct gaps is.
    tail_gap = np.nanquantile(gaps[~is_repairable], TAIL_QUANTILE, method="lower")
    max_plausible_gap = max(max_gap, float(TYPICAL_GAP_RATIO * tail_gap))
    outcomes = is_repairable[(gaps < 0) | (gaps > max_plausible_gap)]
    odds = max(outcomes.sum(), 1) / (np.count_nonzero(~outcomes) + 1)
    return float(np.log(odds).clip(-MAX_STRICTNESS, MAX_STRICTNESS / 2)), max_plausible_gap


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    cells = context.rows.cells
    is_number = context.encoder.features[plan.feature_index].type == "number"
    boundary_test = NUMBER_BOUNDARY_TEST if is_number else DATE_BOUNDARY_TEST
    for index in plan.relation_indices:
        distribution = context.sample.distributions[index]
        inequality = distribution.numeric_target.quantity
        if not isinstance(inequality, Inequality):
            continue
        gaps = inequality.compute_gaps(cells)
        relative_gaps = inequality.compute_relative_gaps(cells) if is_number else gaps
        if not boundary_test.is_sharp(gaps) or not boundary_test.is_sharp(relative_gaps):
            continue
        lower_quartile, upper_quartile = np.quantile(gaps[gaps > 0], [0.25, 0.75], method="lower")
        max_gap = float(TYPICAL_GAP_RATIO * upper_quartile)
        # Exchanged cells mirror the positive gaps, whereas near misses are smaller.
        sizes = -gaps[gaps < 0]
        exchanged_count = np.count_nonzero(sizes <= max_gap)
        is_exchange_common = bool(
            exchanged_count >= max(MIN_EXCHANGED_COUNT, MIN_EXCHANGED_FRACTION * len(sizes))
            and np.median(sizes) > lower_quartile
        )
        is_swappable = not is_number and max_gap <= MAX_SWAPPABLE_GAP
        swap_model = _fit_swap_model(inequality, cells, max_gap) if is_swappable else (None, np.inf)
        support, violation_count = get_relation_counts(distribution)
        yield OrderConstraint(
            index,
            GapDistribution.from_gaps(gaps),
            GapDistribution.from_gaps(relative_gaps) if is_number else None,
            max_gap,
            is_exchange_common,
            *swap_model,
            support=support,
            violation_count=violation_count,
        )
