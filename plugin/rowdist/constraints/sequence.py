"""The constraint that a number never falls along a date or a serial number, perhaps per group.

The fitted rows that are in order are kept as *anchors*. A row is checked against the nearest anchor
of its group on each side. A *spike* lies outside two anchors that are in order; a *reset* is a fall
after which the sequence continues from the lower value.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.inequality_search import BoundaryTest, GapDistribution
from rowdist.conditional.quantities import Quantity
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.day_month_swap import swap_day_and_month
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.relation_constraint import MAX_STRICTNESS
from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features import Feature, TimelineFeature

MAX_AXIS_COUNT, MAX_GROUPING_COUNT = 4, 8  # columns that are tried in each role
MIN_AXIS_VALUE_COUNT = MIN_MEAN_GROUP_SIZE = 5
MIN_RISE_COUNT = 30
MIN_VALUE_COUNT = 60  # a number with fewer, such as a month or a week, may start again
MAX_FALL_RATIO = 0.25  # of falls to rises, between consecutive rows
MAX_RESET_RATIO = 0.1  # the same for resets
SCREENING_PAIR_COUNT = 512
# The dips of a growing quantity are smaller than its rises, and a wrong reading's are larger.
BOUNDARY_TEST = BoundaryTest(min_median_margin=3.7, min_mirrored_fraction=0.7)
MAX_SPIKE_LENGTH = 4  # consecutive wrong rows
MAX_ANCHOR_COUNT = 20_000  # evenly spaced; at most as many again are kept at the groups' ends


class _Neighbors(NamedTuple):
    """Each row's nearest anchors, or NaN where its group has none on that side."""

    previous_positions: FloatArray
    previous_values: FloatArray
    next_positions: FloatArray
    next_values: FloatArray


@dataclass(frozen=True, eq=False)
class SequenceConstraint(Constraint):
    check = Check.ORDER

    feature_index: int
    axis_index: int
    group_index: int | None
    anchors: FloatArray
    """Shape (3, anchors): group codes, positions on the axis, and values; sorted in that order."""
    step_distribution: GapDistribution
    has_resets: bool
    """Whether resets recur, so that only spikes are violations."""

    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        return self.feature_index, self.axis_index

    def describe_rule(self, batch: BatchContext) -> str:
        features = batch.encoder.features
        rule = f"{features[self.feature_index].name} rises with {features[self.axis_index].name}"
        if self.group_index is None:
            return rule
        return f"{rule} for each {features[self.group_index].name}"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        points = _extract_points(batch.rows.cells, *self._point_indices)
        falls, is_spike = self.measure_falls(points)
        row_indices = np.flatnonzero(falls)
        if not len(row_indices):
            return
        margins = self.step_distribution.compute_margins(-falls[row_indices])
        is_swapped = ~np.isnan(self._swap_dates(batch, points[:, row_indices]))
        for feature_index, mask in [
            (self.feature_index, ~is_swapped),
            (self.axis_index, is_swapped),
        ]:
            signals: dict[str, FloatArray | float] = {
                "order.fall": 1.0,
                "order.fall_margin": np.minimum(margins[mask], MAX_STRICTNESS),
                "order.spike": 1.0 * is_spike[row_indices[mask]],
            }
            yield Violations(feature_index, row_indices[mask], signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        points = _extract_points(batch.rows.cells[row_indices], *self._point_indices)
        neighbors, features = self._find_neighbors(points), batch.encoder.features
        is_axis = feature_index == self.axis_index
        repairs = self._swap_dates(batch, points) if is_axis else self._interpolate(points)
        supporting_indices = tuple({*self._point_indices} - {feature_index, None})
        value, axis = Quantity(self.feature_index), Quantity(self.axis_index)
        for repair, pairs in zip(repairs, np.transpose(neighbors).reshape(-1, 2, 2), strict=True):
            readings = " and ".join(
                f"{value.format_bound(batch.encoder, cell, 0)} at "
                f"{axis.format_bound(batch.encoder, position, 0)}"
                for position, cell in pairs.tolist()
                if not np.isnan(cell)
            )
            yield Finding(
                f"{self.describe_rule(batch)}, and is {readings}",
                features[feature_index].decode_cell(float(repair)),
                tuple(i for i in supporting_indices if i is not None),
            )

    def measure_falls(self, points: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Return how far each of `points` is out of order, or 0, and whether it is a spike."""
        neighbors, values = self._find_neighbors(points), points[2]
        lower, upper = neighbors.previous_values, neighbors.next_values
        is_spike = lower <= upper
        with np.errstate(all="ignore"):
            # Only the first row after a reset is out of order, and not the last one before it.
            falls = np.fmax(lower - values, np.where(lower > upper, 0, values - upper))
        is_violation = (falls > 0) & (is_spike | (not self.has_resets))
        return np.where(is_violation, falls, 0), is_spike

    @property
    def _point_indices(self) -> tuple[int | None, int, int]:
        return self.group_index, self.axis_index, self.feature_index

    @cached_property
    def _anchor_keys(self) -> Any:
        return _build_sort_keys(self.anchors)

    def _find_neighbors(self, points: FloatArray) -> _Neighbors:
        keys, arrays = _build_sort_keys(points), list[FloatArray]()
        previous_indices = np.searchsorted(self._anchor_keys, keys) - 1
        for indices in (previous_indices, np.searchsorted(self._anchor_keys, keys, "right")):
            anchors = self.anchors.take(indices, axis=1, mode="clip")
            is_valid = (indices >= 0) & (indices < self.anchors.shape[1])
            is_valid &= (anchors[0] == points[0]) & np.isfinite(points[1])
            arrays.extend(np.where(is_valid, anchors[1:], np.nan))
        return _Neighbors._make(arrays)

    def _interpolate(self, points: FloatArray) -> FloatArray:
        """Interpolate linearly between anchors in order, at their precision; otherwise NaN."""
        start, lower, end, upper = self._find_neighbors(points)
        with np.errstate(all="ignore"):
            decimal_count = next(
                (i for i in range(6) if (self.anchors[2].round(i) == self.anchors[2]).all()), 6
            )
            values = lower + (upper - lower) * (points[1] - start) / (end - start)
            values = values.round(decimal_count)
        return np.where((lower <= upper) & np.isfinite(values), values, np.nan)

    def _swap_dates(self, batch: BatchContext, points: FloatArray) -> FloatArray:
        """Return each date with day and month swapped if that puts its row in order, or NaN."""
        if not _is_date(batch.encoder.features[self.axis_index]):
            return np.full(points.shape[1], np.nan)
        dates = swap_day_and_month(points[1])
        _, lower, _, upper = self._find_neighbors(np.array([points[0], dates, points[2]]))
        return np.where((lower <= points[2]) & (points[2] <= upper), dates, np.nan)


def _is_date(feature: Feature) -> bool:
    return feature.type in ("date", "timestamp")


def _build_sort_keys(points: FloatArray) -> Any:
    """Return complex numbers, which NumPy orders by group and then by position."""
    return np.ascontiguousarray(points[:2].T).view(np.complex128)[:, 0]


def _extract_points(
    cells: FloatArray, group_index: int | None, axis_index: int, feature_index: int
) -> FloatArray:
    """Return the rows' group codes, positions and values, with shape (3, rows)."""
    groups = np.zeros(len(cells)) if group_index is None else cells[:, group_index]
    return np.array([groups, cells[:, axis_index], cells[:, feature_index]])


def _compute_steps(points: FloatArray) -> FloatArray:
    """Return the changes between sorted `points`; NaN across groups, and at one position."""
    with np.errstate(over="ignore", invalid="ignore"):
        group_steps, axis_steps, steps = np.diff(points)
    return np.where((group_steps == 0) & (axis_steps > 0), steps, np.nan)


def _remove_spikes(points: FloatArray) -> FloatArray:
    """Remove from the sorted `points`, at each fall, the shortest run that restores the order."""
    groups, values = points[0], points[2]
    fall_indices = np.flatnonzero(_compute_steps(points) < 0)
    is_retained = np.ones(len(values), bool)

    def get_values(offset: int) -> FloatArray:
        """Return the values `offset` rows from each fall; infinite beyond its group."""
        indices = fall_indices + offset
        is_inside = groups.take(indices, mode="clip") == groups[fall_indices]
        is_inside &= (indices >= 0) & (indices < len(values))
        outside_value = np.copysign(np.inf, offset)
        return np.asarray(np.where(is_inside, values.take(indices, mode="clip"), outside_value))

    for length in range(1, MAX_SPIKE_LENGTH + 1):
        before, high, low, after = map(get_values, (-length, 0, 1, length + 1))
        # If removing either run restores the order, the one beside the larger step is wrong.
        with np.errstate(over="ignore"):
            is_dip = (after >= high) & ((before > low) | (after - low >= high - before))
        is_peak = (before <= low) & ~is_dip
        for offset in range(length):
            is_retained[(fall_indices[is_dip] + 1 + offset).clip(max=len(values) - 1)] = False
            is_retained[(fall_indices[is_peak] - offset).clip(min=0)] = False
        fall_indices = fall_indices[~(is_dip | is_peak)]
    return np.asarray(points[:, is_retained])


def _fit_sequence(
    cells: FloatArray, group_index: int | None, axis_index: int, feature_index: int
) -> SequenceConstraint | None:
    points = _extract_points(cells, group_index, axis_index, feature_index)
    points = points[:, np.isfinite(points).all(axis=0)]
    points = points[:, np.lexsort(points[::-1])]
    steps = _compute_steps(points)
    rise_count, fall_count = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if rise_count < MIN_RISE_COUNT or fall_count > MAX_FALL_RATIO * rise_count:
        return None
    # Many rows at each of a few positions are groups, and not a sequence.
    if (
        len(steps) > 2 * np.count_nonzero(~np.isnan(steps))
        and len(np.unique(points[1])) < MIN_RISE_COUNT
    ):
        return None
    anchors = _remove_spikes(_remove_spikes(points))
    reset_indices = np.flatnonzero(_compute_steps(anchors) < 0)
    max_reset_count = min(MAX_RESET_RATIO * rise_count, MAX_ANCHOR_COUNT / 2)
    if not BOUNDARY_TEST.is_sharp(steps) or len(reset_indices) > max_reset_count:
        return None
    is_retained = np.zeros(anchors.shape[1], bool)
    is_retained[slice_evenly(len(is_retained), MAX_ANCHOR_COUNT)] = True
    end_indices = np.flatnonzero(np.diff(anchors[0], append=np.inf))
    is_retained[end_indices[slice_evenly(len(end_indices), MAX_ANCHOR_COUNT)]] = True
    is_retained[reset_indices] = is_retained[reset_indices + 1] = True
    constraint = SequenceConstraint(
        feature_index,
        axis_index,
        group_index,
        np.ascontiguousarray(anchors[:, is_retained]),
        GapDistribution.from_gaps(steps),
        len(reset_indices) > 1,
    )
    violation_count = int(np.count_nonzero(constraint.measure_falls(points)[0]))
    support = points.shape[1] - violation_count
    return replace(constraint, support=support, violation_count=violation_count)


def _list_axes(context: LearningContext, feature_indices: list[int]) -> list[int]:
    """Return the dates, then the timelines, then the numbers that count periods evenly."""
    ranks = {}
    for i in feature_indices:
        feature, (_, values, counts) = context.encoder.features[i], context.histograms[Quantity(i)]
        if len(values) < MIN_AXIS_VALUE_COUNT:
            continue
        if _is_date(feature) or isinstance(feature, TimelineFeature):
            ranks[i] = int(not _is_date(feature))
        elif np.mean(np.diff(values) == 1) > 0.9 and counts.max() <= 2 * np.median(counts):
            ranks[i] = 2
    return sorted(ranks, key=ranks.__getitem__)[:MAX_AXIS_COUNT]


def _list_groupings(context: LearningContext) -> list[int | None]:
    """Return None for the whole table, then the categories that have the most groups."""
    features = context.encoder.features
    indices = [
        plan.feature_index
        for plan in context.plans
        if 1 < len(features[plan.feature_index].values) <= context.row_count / MIN_MEAN_GROUP_SIZE
    ]
    indices.sort(key=lambda i: -len(features[i].values))
    return [None, *indices[:MAX_GROUPING_COUNT]]


def _screen_sequences(
    cells: FloatArray, group_index: int | None, axis_index: int, feature_indices: list[int]
) -> FloatArray:
    """Return each feature's ratio of falls to rises in the sample `cells`; infinite if too high."""
    points = _extract_points(cells, group_index, axis_index, axis_index)
    order = np.lexsort(points[1::-1])
    starts = np.flatnonzero(_compute_steps(points[:, order]) > 0)
    starts = starts[slice_evenly(len(starts), SCREENING_PAIR_COUNT)]
    first, second = (cells[order[starts + i]][:, feature_indices] for i in range(2))
    rise_counts, fall_counts = (first < second).sum(axis=0), (first > second).sum(axis=0)
    is_candidate = (rise_counts >= MIN_RISE_COUNT) & (fall_counts <= MAX_FALL_RATIO * rise_counts)
    return np.where(is_candidate, (fall_counts + 1) / np.maximum(rise_counts, 1), np.inf)


def learn_constraints(context: LearningContext) -> Iterator[Constraint]:
    """Yield for each number its strictest sequence, if it has one."""
    features = context.encoder.features
    indices = [plan.feature_index for plan in context.plans if not plan.is_categorical]
    axis_indices = _list_axes(context, indices)
    min_value_count = min(MIN_VALUE_COUNT, len(context.rows) / 2)
    targets = [
        i
        for i in indices
        if features[i].type == "number"
        and len(context.histograms[Quantity(i)].values) >= min_value_count
    ]
    if not targets or not axis_indices:
        return
    keys = [(group, axis) for axis in axis_indices for group in _list_groupings(context)]
    ratios = np.array([_screen_sequences(context.sample.rows.cells, *key, targets) for key in keys])
    for feature_index, fall_ratios in zip(targets, ratios.T, strict=True):
        # Of two axes that rise together, the later in `axis_indices` is checked against the other.
        if feature_index in axis_indices:
            later_axes = axis_indices[axis_indices.index(feature_index) :]
            fall_ratios[[axis in later_axes for _, axis in keys]] = np.inf
        if np.isfinite(fall_ratios.min()):
            group_index, axis_index = keys[int(fall_ratios.argmin())]
            constraint = _fit_sequence(context.rows.cells, group_index, axis_index, feature_index)
            if constraint:
                yield constraint
