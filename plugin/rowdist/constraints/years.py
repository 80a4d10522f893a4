"""Detection of an anomalous date that would be typical on the same day of another year.

An *interval* is the time between two date columns of a row. It is *shifted* if it is more than
half a year from the median interval, and *repairable* if removing whole years makes it typical.
Dates and intervals are in seconds unless stated otherwise.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.peer_groups import PeerGroup, ReferenceInterval
from rowdist.conditional.quantities import Formula
from rowdist.conditional.variables import QuantizedVariable
from rowdist.constraints.base import Check, Finding, Violations
from rowdist.constraints.isolated_values import extract_isolated_values
from rowdist.constraints.robust_scaler import compute_code_coordinates
from rowdist.constraints.tails import QuantityConstraint
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.schema.fields import SECONDS_PER_DAY, SECONDS_PER_YEAR
from rowdist_sql.type_inference.semantic.sentinels import is_sentinel_date

INTERVAL_QUANTILE_LEVELS = (np.arange(200) + 0.5) / 200
MAX_SHIFTED_FRACTION = 0.1  # an interval that is shifted in more rows is not used
COMMON_SHIFT_FRACTION = 0.05  # repairable intervals in this fraction of rows are intentional
TRIM_FRACTION = 0.02  # of the dates, trimmed from each end of the column's range
EDGE_WINDOW_FRACTION = 0.04  # of the dates, in the window just inside each end
# A date with no interval is scored only if it precedes `min_date` by more than this.
MIN_EARLY_SECONDS = SECONDS_PER_YEAR / 12
MAX_YEAR_COUNT = 10_000  # dates and shifts of a larger magnitude are ignored


@dataclass(frozen=True, eq=False)
class YearConstraint(QuantityConstraint):
    """Scores a date by its intervals or, in a row that has none, by its isolation in the column."""

    check = Check.RANGE

    min_date: float = 0
    """With `max_date`, the column's range after trimming TRIM_FRACTION from each end."""
    max_date: float = 0
    edge_widths: tuple[float, float] = (SECONDS_PER_DAY, SECONDS_PER_DAY)
    """The widths of the two edge windows. A repaired date may be one width outside the range;
    each further width subtracts 1 from the evidence."""
    interval_distribution_indices: list[int] = field(default_factory=list)
    """For each interval that involves the column: the index of its distribution."""
    interval_quantiles: list[FloatArray] = field(default_factory=list)
    """For each interval: its unshifted values at INTERVAL_QUANTILE_LEVELS."""
    unrepairable_fractions: list[float] = field(default_factory=list)
    """For each interval: the fraction of rows in which it is shifted and not repairable."""
    repairable_fractions: list[float] = field(default_factory=list)
    """For each interval: the fraction of rows in which it is shifted and repairable."""

    def calibrate_on_sample(self, sample: BatchContext) -> "YearConstraint | None":
        feature_index = self.get_feature_index(sample)
        dates = sample.rows.cells[:, feature_index]
        dates = dates[np.isfinite(dates)]
        if not len(dates):
            return None
        levels = [
            TRIM_FRACTION,
            TRIM_FRACTION + EDGE_WINDOW_FRACTION,
            1 - TRIM_FRACTION - EDGE_WINDOW_FRACTION,
            1 - TRIM_FRACTION,
        ]
        quantiles = np.quantile(dates, levels, method="lower").tolist()
        min_date, lower_window_end, upper_window_start, max_date = quantiles
        edge_widths = (
            lower_window_end - min_date + SECONDS_PER_DAY,
            max_date - upper_window_start + SECONDS_PER_DAY,
        )
        constraint = replace(self, min_date=min_date, max_date=max_date, edge_widths=edge_widths)
        for distribution_index, formula in _iter_interval_formulas(sample, feature_index):
            intervals = formula.compute_values(sample.rows) * formula.unit_seconds
            constraint = constraint._add_interval(distribution_index, intervals)
        return constraint.count_sample_violations(sample, constraint._compute_log_ratios(sample))

    def _add_interval(self, distribution_index: int, intervals: FloatArray) -> "YearConstraint":
        """Return a copy that uses `intervals`, or self if they vary too much to reveal a year."""
        intervals = intervals[~np.isnan(intervals)]
        if not len(intervals):
            return self
        median = np.quantile(intervals, 0.5, method="lower")
        shifts = np.rint((intervals - median) / SECONDS_PER_YEAR)
        quantiles = np.quantile(intervals[shifts == 0], INTERVAL_QUANTILE_LEVELS, method="lower")
        if np.mean(shifts != 0) > MAX_SHIFTED_FRACTION or np.ptp(quantiles) > SECONDS_PER_YEAR / 2:
            return self
        repaired = (intervals - shifts * SECONDS_PER_YEAR)[shifts != 0]
        lower_bound, upper_bound = quantiles[0] - SECONDS_PER_DAY, quantiles[-1] + SECONDS_PER_DAY
        is_typical = (lower_bound <= repaired) & (repaired <= upper_bound)
        repairable_count = int(np.count_nonzero(is_typical))
        unrepairable_fraction = (len(repaired) - repairable_count + 0.5) / len(intervals)
        repairable_fraction = max(repairable_count - 1, 0) / len(intervals)
        return replace(
            self,
            interval_distribution_indices=[*self.interval_distribution_indices, distribution_index],
            interval_quantiles=[*self.interval_quantiles, quantiles],
            unrepairable_fractions=[*self.unrepairable_fractions, unrepairable_fraction],
            repairable_fractions=[*self.repairable_fractions, repairable_fraction],
        )

    def describe_rule(self, batch: BatchContext) -> str:
        name = self.get_quantity(batch).format_name(batch.encoder)
        source = "the row's other dates" if self.interval_quantiles else "the other rows"
        return f"the year of {name} agrees with {source}"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        log_ratios = self._compute_log_ratios(batch)
        isolated_dates = extract_isolated_values(batch, self.get_feature_index(batch))
        is_isolated = np.abs(isolated_dates) <= MAX_YEAR_COUNT * SECONDS_PER_YEAR
        row_indices = np.flatnonzero((log_ratios > 0) | is_isolated)
        strictness = np.log1p(self.get_distribution(batch).present_count)
        signals = {
            "range.year_shift": log_ratios[row_indices],
            "range.isolated_date": strictness * is_isolated[row_indices],
        }
        yield Violations(self.get_feature_index(batch), row_indices, signals)

    def _compute_log_ratios(self, batch: BatchContext) -> FloatArray:
        """Return each row's log-likelihood ratio of the repaired date to the observed one."""
        evidence = np.zeros(len(batch.rows))
        dates = _extract_dates(batch, self.get_feature_index(batch))
        shifts, has_no_interval = self._estimate_year_shifts(batch, dates)
        shifted_rows = np.flatnonzero(shifts)
        if len(shifted_rows):
            evidence[shifted_rows] = self._score_by_intervals(
                batch.select_rows(shifted_rows), dates[shifted_rows], shifts[shifted_rows]
            )
        early_rows = np.flatnonzero(has_no_interval & (dates < self.min_date - MIN_EARLY_SECONDS))
        if len(early_rows):
            evidence[early_rows] = self._score_by_isolation(batch, dates[early_rows])
        # A sentinel such as 1970-01-01 has no correct year.
        scored_rows = np.flatnonzero(evidence)
        evidence[scored_rows[is_sentinel_date(dates[scored_rows])]] = 0
        return evidence

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        subset, target = batch.select_rows(row_indices), self.get_distribution(batch).numeric_target
        dates = _extract_dates(subset, feature_index)
        shifts, has_no_interval = self._estimate_year_shifts(subset, dates)
        has_no_interval |= shifts == 0  # an isolated date whose interval is typical
        shifts = np.where(has_no_interval, self._compute_shifts_into_range(dates), shifts)
        repaired = _subtract_years(dates, shifts)
        interval_findings = self._build_interval_findings(subset, dates)
        for i, date in enumerate(dates):
            suggestion = target.quantity.decode_value(batch.encoder, repaired[i])
            if not has_no_interval[i]:
                yield interval_findings[i]._replace(suggestion=suggestion)
            else:
                # If the following year is in range too, the repair is ambiguous.
                is_unique = repaired[i] + SECONDS_PER_YEAR > self.max_date + self.edge_widths[1]
                reference = ReferenceInterval.from_group(
                    self.get_marginal_group(batch), target, date
                )
                yield Finding(reference.describe_violation(), suggestion if is_unique else None)

    def _build_interval_findings(
        self, batch: BatchContext, dates: FloatArray
    ) -> dict[int, Finding]:
        """Return {row index: finding} for the rows that have an interval.

        The other date is listed as a supporting feature if either date could be the wrong one.
        """
        findings = {}
        feature_index = self.get_feature_index(batch)
        intervals = self._compute_intervals(batch, dates)
        is_plausible = self._measure_range_excess(batch, dates, dates) == 0
        is_plausible &= np.count_nonzero(~np.isnan(intervals), axis=0) == 1
        for index, seconds in zip(self.interval_distribution_indices, intervals, strict=True):
            distribution, formula = batch.distributions[index], get_formula(batch, index)
            all_rows = PeerGroup(batch.encoder, distribution.marginal_level)
            [other_index] = {*formula.feature_indices} - {feature_index}
            is_ambiguous = is_plausible & ~_has_unshifted_interval(batch, other_index)
            values = np.round(seconds / formula.unit_seconds, formula.decimal_count)
            is_end_date = formula.feature_index == feature_index
            for i in np.flatnonzero(~np.isnan(seconds)).tolist():
                reference = ReferenceInterval.from_group(
                    all_rows, distribution.numeric_target, values[i]
                )
                findings[i] = Finding(
                    reference.describe_violation(),
                    supporting_feature_indices=(other_index,) if is_ambiguous[i] else (),
                    explanation_after_interval=reference.describe_coverage() if is_end_date else "",
                )
        return findings

    def _compute_intervals(self, batch: BatchContext, dates: FloatArray) -> list[FloatArray]:
        """Return the values of each interval, with `dates` substituted for the column's cells."""
        cells, feature_index = batch.rows.cells, self.get_feature_index(batch)
        intervals: list[FloatArray] = []
        for index in self.interval_distribution_indices:
            formula = get_formula(batch, index)
            if formula.feature_index == feature_index:
                intervals.append(dates - cells[:, formula.positive_term_indices[0]])
            else:
                intervals.append(cells[:, formula.feature_index] - dates)
        return intervals

    def _estimate_year_shifts(
        self, batch: BatchContext, dates: FloatArray
    ) -> tuple[FloatArray, BoolArray]:
        """Return how many years too late each date is, and a mask of the rows with no interval.

        The row's last defined interval decides the shift.
        """
        shifts = np.full(len(dates), np.nan)
        for index, quantiles, seconds in zip(
            self.interval_distribution_indices,
            self.interval_quantiles,
            self._compute_intervals(batch, dates),
            strict=True,
        ):
            is_end_date = get_formula(batch, index).feature_index == self.get_feature_index(batch)
            sign = 1 if is_end_date else -1
            median = quantiles[len(quantiles) // 2]
            interval_shifts = np.rint((seconds - median) * (sign / SECONDS_PER_YEAR))
            shifts = np.where(np.isnan(interval_shifts), shifts, interval_shifts)
        return np.where(np.abs(shifts) < MAX_YEAR_COUNT, shifts, 0), np.isnan(shifts)

    def _score_by_intervals(
        self, batch: BatchContext, dates: FloatArray, shifts: FloatArray
    ) -> FloatArray:
        """Return the minimum evidence over the intervals, since the correct year repairs all."""
        repaired = _subtract_years(dates, shifts)
        min_scores = np.full(len(dates), np.nan)
        for i, seconds in enumerate(self._compute_intervals(batch, repaired)):
            quantiles = self.interval_quantiles[i]
            # Estimate the repaired interval's density with a box kernel.
            interquartile_range = float(np.ptp(np.quantile(quantiles, [0.25, 0.75])))
            radius = max(interquartile_range, SECONDS_PER_DAY) / 2
            upper_ranks = quantiles.searchsorted(seconds + radius, "right")
            lower_ranks = quantiles.searchsorted(seconds - radius)
            repaired_density = (upper_ranks - lower_ranks) / len(quantiles) / (2 * radius)
            observed_density = self.unrepairable_fractions[i] / SECONDS_PER_YEAR
            discount = max(1 - self.repairable_fractions[i] / COMMON_SHIFT_FRACTION, 0)
            scores = np.log(np.maximum(repaired_density / observed_density, 1)) * discount
            scores[_is_in_shifted_group(batch, self.interval_distribution_indices[i])] = 0
            min_scores = np.fmin(min_scores, np.where(np.isnan(seconds), np.nan, scores))
        penalties = self._measure_range_excess(batch, repaired, dates)
        return np.asarray(np.fmax(min_scores - penalties, 0))

    def _measure_range_excess(
        self, batch: BatchContext, candidates: FloatArray, dates: FloatArray
    ) -> FloatArray:
        """Return how many edge widths, beyond the first, each of `candidates` is out of range.

        A row whose observed `dates` or other dates are later than all fitted ones is allowed
        another half year.
        """
        feature_index, cells = self.get_feature_index(batch), batch.rows.cells
        is_newer = dates > self.get_distribution(batch).numeric_target.points[-1]
        for index in self.interval_distribution_indices:
            [other_index] = {*get_formula(batch, index).feature_indices} - {feature_index}
            is_newer |= cells[:, other_index] > batch.encoder.features[other_index].quantiles[-1]
        is_newer &= ~np.isnan(cells[:, feature_index])
        lower_excess = self.min_date - candidates
        upper_excess = candidates - self.max_date - is_newer * SECONDS_PER_YEAR / 2
        excess = np.maximum(lower_excess / self.edge_widths[0], upper_excess / self.edge_widths[1])
        return np.asarray(excess.clip(1) - 1)

    def _compute_shifts_into_range(self, dates: FloatArray) -> FloatArray:
        """Return the shifts, negative for early dates, that reach the range's first year."""
        return np.floor((dates - self.min_date + self.edge_widths[0]) / SECONDS_PER_YEAR)

    def _score_by_isolation(self, batch: BatchContext, dates: FloatArray) -> FloatArray:
        """Score early dates by log(expected / observed row count) between them and the range.

        A true tail of old dates thins out gradually, and leaves no long period empty.
        """
        distribution, all_rows = self.get_distribution(batch), self.get_marginal_group(batch)
        target = distribution.numeric_target
        cutoff = self.min_date - MIN_EARLY_SECONDS
        edge_density = EDGE_WINDOW_FRACTION * distribution.present_count / self.edge_widths[0]
        cutoff_code = target.get_point_code(int(np.searchsorted(target.points, cutoff)))
        early_count = all_rows.count_rows_between(target.get_point_code(0) - 1, cutoff_code - 1)
        count_ratios = edge_density * (cutoff - dates) / max(early_count, 1)
        shifts = self._compute_shifts_into_range(dates)
        repaired = _subtract_years(dates, shifts)
        is_repairable = (shifts < 0) & (repaired <= self.max_date + self.edge_widths[1])
        return np.asarray(np.log(np.maximum(count_ratios, 1)) * is_repairable)


def _extract_dates(batch: BatchContext, feature_index: int) -> FloatArray:
    """Return each row's date, including an isolated one, or NaN."""
    cells = batch.rows.cells[:, feature_index]
    dates = np.fmax(cells, extract_isolated_values(batch, feature_index))
    return np.where(np.abs(dates) > MAX_YEAR_COUNT * SECONDS_PER_YEAR, np.nan, dates)


def get_formula(batch: BatchContext, distribution_index: int) -> Formula:
    formula = batch.distributions[distribution_index].numeric_target.quantity
    assert isinstance(formula, Formula)
    return formula


def _iter_interval_formulas(
    batch: BatchContext, feature_index: int
) -> Iterator[tuple[int, Formula]]:
    """Yield the distribution index and formula of each interval from or to `feature_index`."""
    for distribution_index, distribution in enumerate(batch.distributions):
        target = distribution.target
        if (
            isinstance(target, QuantizedVariable)
            and isinstance(target.quantity, Formula)
            and target.quantity.unit_seconds
            and feature_index in target.feature_indices
        ):
            yield distribution_index, target.quantity


def _is_shifted(batch: BatchContext, distribution_index: int, values: FloatArray) -> BoolArray:
    """Return whether each of `values`, in the formula's unit, is a shifted interval."""
    distribution = batch.distributions[distribution_index]
    all_rows = PeerGroup(batch.encoder, distribution.marginal_level)
    median = all_rows.compute_median(distribution.numeric_target)
    unit_seconds = get_formula(batch, distribution_index).unit_seconds
    return np.asarray(np.abs(values - median) * unit_seconds > SECONDS_PER_YEAR / 2)


def _has_unshifted_interval(batch: BatchContext, feature_index: int) -> BoolArray:
    """Return whether any interval corroborates each row's date in `feature_index`."""
    is_corroborated = np.zeros(len(batch.rows), bool)
    for distribution_index, formula in _iter_interval_formulas(batch, feature_index):
        values = formula.compute_values(batch.rows)
        is_corroborated |= ~np.isnan(values) & ~_is_shifted(batch, distribution_index, values)
    return is_corroborated


def _is_in_shifted_group(batch: BatchContext, distribution_index: int) -> BoolArray:
    """Return whether each row has a group with a shifted median, such as a yearly plan."""
    distribution = batch.distributions[distribution_index]
    code_coordinates = compute_code_coordinates(distribution.numeric_target.points)
    row_mask = np.zeros(len(batch.rows), bool)
    for hierarchy, distinct_keys in batch.iter_distinct_keys(distribution):
        for level, keys in zip(hierarchy.levels, distinct_keys.level_keys, strict=True):
            statistics = level.compute_statistics(keys, distinct_keys.is_counted, code_coordinates)
            is_shifted = _is_shifted(batch, distribution_index, statistics.medians)
            row_mask |= ((statistics.peer_counts > 1) & is_shifted)[distinct_keys.inverse_indices]
    return row_mask


def _subtract_years(dates: FloatArray, year_counts: FloatArray) -> FloatArray:
    """Subtract calendar years from `dates`, keeping the day of the month and the time of day."""
    months = np.floor(dates).astype(np.int64).astype("M8[s]").astype("M8[M]")
    shifted_months = (months - 12 * year_counts.astype(np.int64)).astype("M8[s]")
    return np.asarray(dates + (shifted_months - months.astype("M8[s]")).astype(float))
