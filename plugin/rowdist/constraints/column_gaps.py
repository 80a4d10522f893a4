"""The constraint that no number or date lies beyond a wide gap in its column."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.histograms import Histogram
from rowdist.conditional.peer_groups import ReferenceInterval
from rowdist.conditional.planning import is_plain_number
from rowdist.constraints.base import Check, Finding, Violations
from rowdist.constraints.gaps import (
    DECIMAL_FACTORS,
    MIN_CLUSTER_ROW_COUNT,
    Gap,
    find_gaps,
    fit_cluster_factor,
    has_negative_convention,
    is_wide_for_outer_count,
    iter_midpoint_gaps,
)
from rowdist.constraints.isolated_values import extract_isolated_values
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.tails import MAX_DECIMAL_COUNT, QuantityConstraint, resolve_decimal_count
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features.encoding import TableEncoder

FENCE_WIDTH = 2  # a value within this many interquartile ranges of the quartiles fits a column
MIN_EXPLAINED_FRACTION = 0.8  # of the outer rows, for a swap or a category to explain them all
MINOR_UNIT_FACTORS = (0.01, 100)  # cents are an error even if one source sent all of them
MAX_ROUNDING_ULPS = 16  # units in the last place; a listed bound is rounded by at most this


@dataclass(frozen=True, eq=False)
class ColumnGapConstraint(QuantityConstraint):
    check = Check.RANGE

    gaps: list[Gap]
    """The lower gap and the upper one."""
    decimal_count: int
    """The column's precision, to which suggestions are rounded."""
    upper_limit: float
    """A value up to this is not too high: on a timeline, new rows are later. May be -inf."""

    def describe_rule(self, batch: BatchContext) -> str:
        quantity = self.get_quantity(batch)
        edges = (float(gap.edge) for gap in self.gaps)
        # Drop the error of floating-point arithmetic, as in 0.8759999999999998.
        bounds = (
            rounded if abs(rounded - edge) <= MAX_ROUNDING_ULPS * math.ulp(edge) else edge
            for edge in edges
            for rounded in [round(edge, self.decimal_count)]
        )
        lower, upper = (quantity.format_bound(batch.encoder, bound, 0) for bound in bounds)
        return f"{quantity.format_subject(batch.encoder)} is from {lower} to {upper}"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        values = self._extract_values(batch)
        lower_gap, upper_gap = self.gaps
        is_high = values > max(upper_gap.edge, self.upper_limit)
        row_indices = np.flatnonzero(is_high | (values < lower_gap.edge))
        log_widths = np.max([gap.compute_log_widths(values[row_indices]) for gap in self.gaps], 0)
        row_indices, log_widths = row_indices[log_widths > 0], log_widths[log_widths > 0]
        if not len(row_indices):
            return
        repaired, partner_indices = self._repair_cells(batch, row_indices)
        is_high = is_high[row_indices]
        outer_counts = np.where(is_high, upper_gap.outer_count, lower_gap.outer_count)
        has_factor = np.where(is_high, upper_gap.factor, lower_gap.factor) != 1
        has_common_cause = has_factor | (partner_indices >= 0)
        signals = {
            "range.gap_width": log_widths,
            "range.gap_outer_count": np.log(np.maximum(outer_counts, 1)) * ~has_common_cause,
            "range.gap_common_cause": (has_common_cause & ~np.isnan(repaired)).astype(float),
        }
        yield Violations(self.get_feature_index(batch), row_indices, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        quantity = self.get_quantity(batch)
        coverage = self._build_inner_interval(batch).describe_coverage()
        for value, partner_index in zip(*self._repair_cells(batch, row_indices), strict=True):
            suggestion = None if np.isnan(value) else quantity.decode_value(batch.encoder, value)
            if partner_index < 0:
                yield Finding(coverage, suggestion)
            else:
                partner_name = batch.encoder.features[partner_index].name
                yield Finding(f"{coverage}, which fits this row's {partner_name}", suggestion)

    def _extract_values(self, batch: BatchContext) -> FloatArray:
        values, feature_index = (
            self.get_quantity(batch).compute_values(batch.rows),
            self.get_feature_index(batch),
        )
        if not batch.encoder.columns[batch.encoder.get_column_index(feature_index)].sentinels:
            return values
        return np.asarray(np.fmax(values, extract_isolated_values(batch, feature_index)))

    def _build_inner_interval(self, batch: BatchContext) -> ReferenceInterval:
        """Return the widest interval of quantization points between the two gaps."""
        target = self.get_distribution(batch).numeric_target
        first = np.searchsorted(target.points[:-1], self.gaps[0].edge)
        last = np.searchsorted(target.points[1:], self.gaps[1].edge, "right")
        _, lower_index = target.find_enclosing_points(target.get_point_code(int(first)))
        upper_index, _ = target.find_enclosing_points(target.get_point_code(int(last)))
        lower_index, upper_index = sorted([lower_index, upper_index])
        all_rows = self.get_marginal_group(batch)
        return ReferenceInterval(all_rows, target, lower_index, upper_index, np.nan)

    def _repair_cells(
        self, batch: BatchContext, row_indices: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """Return each row's repaired value or NaN, and the feature it is swapped with or -1."""
        feature_index, cells = self.get_feature_index(batch), batch.rows.cells[row_indices]
        if not is_plain_number(batch.encoder.features[feature_index]):
            return np.full(len(cells), np.nan), np.full(len(cells), -1)
        values, (lower_gap, upper_gap) = self._extract_values(batch)[row_indices], self.gaps
        cluster_factors = np.where(values > upper_gap.edge, upper_gap.factor, lower_gap.factor)
        median = self.get_marginal_group(batch).compute_median(
            self.get_distribution(batch).numeric_target
        )
        with np.errstate(all="ignore"):
            candidates = np.vstack([cluster_factors * values, np.outer(DECIMAL_FACTORS, values)])
            distances = np.abs(np.log(candidates / (median or np.nan)))
        distances[0] = 0
        distances[(candidates < lower_gap.edge) | (candidates > upper_gap.edge)] = np.inf
        distances[np.isnan(distances)] = np.inf
        nearest = candidates[distances.argmin(axis=0), np.arange(len(values))]
        repaired = np.where(np.isfinite(distances).any(axis=0), nearest, np.nan)
        partner_indices = _find_swap_partners(batch.encoder, cells, feature_index)
        swapped = cells[np.arange(len(cells)), partner_indices]
        repaired = np.where(partner_indices < 0, repaired.round(self.decimal_count), swapped)
        return repaired, partner_indices


def _find_swap_partners(encoder: TableEncoder, cells: FloatArray, feature_index: int) -> IntArray:
    """Return per row a feature whose cell is atypical too until both are swapped, or -1."""
    features = encoder.features

    def find_typical_values(index: int, values: FloatArray) -> BoolArray:
        quantiles = features[index].quantiles
        lower, upper = quantiles[len(quantiles) // 4], quantiles[3 * len(quantiles) // 4]
        margin = FENCE_WIDTH * (upper - lower)
        return np.asarray((lower - margin <= values) & (values <= upper + margin))

    partner_indices = np.full(len(cells), -1)
    for i in sorted(encoder.primary_indices, key=lambda index: features[index].sort_key):
        if i != feature_index and is_plain_number(features[i]) and len(features[i].quantiles):
            is_swap = find_typical_values(feature_index, cells[:, i])
            if is_swap.any():
                is_swap &= find_typical_values(i, cells[:, feature_index])
                partner_indices[is_swap & ~find_typical_values(i, cells[:, i])] = i
    return partner_indices


def _is_explained_by_category(context: LearningContext, is_outer: BoolArray) -> bool:
    """Return whether the outer rows are most of the rows of their categories in some column."""
    if np.count_nonzero(is_outer) < MIN_CLUSTER_ROW_COUNT:
        return False
    for plan in context.plans:
        if plan.is_categorical:
            codes = context.rows.cells[:, plan.feature_index].astype(np.int64)
            codes -= codes.min()
            outer_codes = codes[is_outer]
            peer_counts = np.bincount(codes)[outer_codes] - 1
            outer_peer_counts = np.bincount(outer_codes)[outer_codes] - 1
            if np.mean(2 * outer_peer_counts > peer_counts) >= MIN_EXPLAINED_FRACTION:
                return True
    return False


def _validate_gap(
    context: LearningContext, histogram: Histogram, gap: Gap, width: float
) -> Gap | None:
    """Return `gap` with its factor, or None if its outer rows are a second mode."""
    if gap.side < 0 and has_negative_convention(histogram.values, histogram.counts):
        return None
    feature_index = histogram.quantity.feature_index
    values = histogram.quantity.compute_values(context.rows)
    is_outer = gap.find_outer_values(values)
    if is_plain_number(context.encoder.features[feature_index]):
        partners = _find_swap_partners(context.encoder, context.rows.cells[is_outer], feature_index)
        if np.mean(partners >= 0) >= MIN_EXPLAINED_FRACTION:
            return gap
        is_inner = ~gap.find_outer_values(histogram.values)
        inner_values = np.repeat(histogram.values[is_inner], histogram.counts[is_inner])
        gap = fit_cluster_factor(gap, inner_values, partial(np.multiply, values[is_outer]))
        if gap.factor in DECIMAL_FACTORS and not (inner_values % 1).any():
            # An integer with a shifted decimal point ends in zeros, unlike one from a heavy tail.
            is_integer = (gap.factor * values[is_outer]).round(MAX_DECIMAL_COUNT) % 1 == 0
            gap = gap if is_integer.mean() >= MIN_EXPLAINED_FRACTION else replace(gap, factor=1)
    if gap.factor in MINOR_UNIT_FACTORS:
        return gap
    if gap.factor == 1 and not is_wide_for_outer_count(gap, width):
        return None
    return None if _is_explained_by_category(context, is_outer) else gap


def _prefer_midpoint_gap(context: LearningContext, histogram: Histogram, gap: Gap) -> Gap:
    """Return `gap`, or one before it whose outer rows are the inner ones in another unit."""
    for midpoint_gap in iter_midpoint_gaps(histogram.values, histogram.counts, gap.side):
        if midpoint_gap.outer_count > gap.outer_count:
            validated = _validate_gap(context, histogram, midpoint_gap, 0)
            if validated and validated.factor in DECIMAL_FACTORS:
                return validated
    return gap


def learn_column_gaps(
    context: LearningContext, distribution_index: int, upper_limit: float = -np.inf
) -> Iterator[ColumnGapConstraint]:
    """Yield the constraint on a distribution's target, if that has enough distinct values."""
    distribution = context.sample.distributions[distribution_index]
    histogram = context.histograms[distribution.numeric_target.quantity]
    gaps = find_gaps(histogram.values, histogram.counts, partial(_validate_gap, context, histogram))
    if is_plain_number(context.encoder.features[histogram.quantity.feature_index]):
        gaps = [_prefer_midpoint_gap(context, histogram, gap) for gap in gaps]
    if gaps:
        decimal_count = resolve_decimal_count(histogram.infer_decimal_count())
        is_outer = histogram.values > max(gaps[1].edge, upper_limit)
        is_outer |= histogram.values < gaps[0].edge
        constraint = ColumnGapConstraint(distribution_index, gaps, decimal_count, upper_limit)
        outer_fraction = histogram.counts[is_outer].sum() / histogram.row_count
        yield constraint.set_counts(context.sample, outer_fraction)
