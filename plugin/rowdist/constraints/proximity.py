"""The `dependency` check by nearness: one or two numbers, such as coordinates, set a category."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.estimation import estimate_probabilities
from rowdist.conditional.neighborhoods import NEIGHBOR_COUNT, LabeledPoints, argsort_by_proximity
from rowdist.conditional.peer_groups import choose_has_or_have
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.quantities import Quantity
from rowdist.constraints.base import Check, Finding, Violations
from rowdist.constraints.distribution_constraint import DistributionConstraint
from rowdist.constraints.learning import LearningContext
from rowdist.formatting.values import format_count
from rowdist.kernels.group_counts import FIRST_VALUE_CODE, UNSEEN_CODE
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows

MIN_POINT_COUNT = 40  # distinct values of a coordinate, and distinct points of a constraint
MAX_POINT_COUNT = 1 << 15
VALIDATION_POINT_COUNT = 2048
MAX_CANDIDATE_COUNT = 4  # the numeric columns most associated with a category
MIN_ERROR_REDUCTION = 0.85  # by the nearest neighbor's category, over a random row's
# A sample has more of its points at a boundary, so screening accepts a reduction that is lower
# by this * sqrt(categories / points), down to MIN_SCREENING_ERROR_REDUCTION.
BOUNDARY_ALLOWANCE = 2
MIN_SCREENING_ERROR_REDUCTION = 0.4
MIN_DEPTH = 2  # nearest neighbors with other categories that make a violation
MAX_DISTANCE_RATIO = 20
MAX_STRICTNESS_RATIO = 200
FREQUENT_ROW_COUNT = 10  # a category with fewer rows is less likely to have a neighbor


@dataclass(frozen=True, eq=False)
class ProximityConstraint(DistributionConstraint):
    """A row has the category of its nearest neighbors in `coordinate_indices`."""

    check = Check.DEPENDENCY

    coordinate_indices: tuple[int, ...]
    """One or two numeric features."""
    points: LabeledPoints
    is_sampled: bool
    """Whether `points` leaves out some of the fitted rows."""

    def describe_rule(self, batch: BatchContext) -> str:
        names = " and ".join(batch.encoder.features[i].name for i in self.coordinate_indices)
        return f"{self.get_column_name(batch)} is that of the nearest rows in {names}"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        distribution, points = self.get_distribution(batch), self.points
        codes = batch.get_codes(distribution.target)
        coordinates = batch.rows.cells[:, self.coordinate_indices]
        is_usable = (codes >= UNSEEN_CODE) & np.isfinite(coordinates).all(axis=1)
        rows = np.flatnonzero(is_usable & ~points.is_local_majority(coordinates, codes))
        if not len(rows):
            return
        neighbors = points.find_neighbors(coordinates[rows], codes[rows])
        neighbor_codes = points.codes[neighbors.point_indices]
        depths = _compute_depths(neighbor_codes, codes[rows])
        is_violation = depths >= MIN_DEPTH
        if not len(rows := rows[is_violation]):
            return
        neighbor_codes = neighbor_codes[is_violation]
        neighbor_distances = neighbors.distances[is_violation, : MIN_DEPTH + 1].mean(axis=1)
        match_distances = points.compute_match_distances(coordinates[rows], codes[rows])
        ratios = match_distances / neighbor_distances.clip(np.finfo(np.float32).tiny)
        other_counts = distribution.value_counts[codes[rows]] - batch.is_counted[rows]
        frequency = np.log1p(other_counts.clip(0, FREQUENT_ROW_COUNT)) / np.log1p(
            FREQUENT_ROW_COUNT
        )
        depth = np.log(depths[is_violation] / MIN_DEPTH) / np.log(NEIGHBOR_COUNT / MIN_DEPTH)
        unanimity = (neighbor_codes == neighbor_codes[:, :1]).mean(axis=1)
        strictness = math.log1p(
            min(self.support / (self.violation_count + 1), MAX_STRICTNESS_RATIO)
        )
        estimate = estimate_probabilities(batch.select_rows(rows), distribution)
        signals = {
            "dependency.neighbor_strictness": strictness * frequency * depth,
            "dependency.neighbor_unanimity": depth * unanimity,
            "dependency.neighbor_distance": frequency * np.log(ratios.clip(1, MAX_DISTANCE_RATIO)),
            # Only a nearly exact dependency outweighs the neighbors.
            "dependency.neighbor_corroboration": estimate.corroboration**4,
        }
        yield Violations(self.get_feature_index(batch), rows, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        target = self.get_distribution(batch).target
        coordinates = batch.rows.cells[row_indices][:, self.coordinate_indices]
        codes = batch.get_codes(target)[row_indices]
        neighbor_indices = self.points.find_neighbors(coordinates, codes).point_indices
        depths = _compute_depths(self.points.codes[neighbor_indices], codes)
        for location, point_indices, depth in zip(
            coordinates, neighbor_indices, depths, strict=True
        ):
            nearer_codes = self.points.codes[point_indices[:depth]]
            code = statistics.mode(nearer_codes.tolist())
            agreeing_indices = point_indices[:depth][nearer_codes == code]
            corners = np.vstack([location, self.points.coordinates[agreeing_indices]])
            yield Finding(
                self._describe_box(batch, corners.min(axis=0), corners.max(axis=0), code),
                target.decode_value(batch.encoder, code),
                self.coordinate_indices,
            )

    def _describe_box(
        self, batch: BatchContext, lower: FloatArray, upper: FloatArray, code: int
    ) -> str:
        """State how many of the rows between the corners `lower` and `upper` have `code`."""
        distribution, points = self.get_distribution(batch), self.points
        is_inside = np.ones(len(points.codes), bool)
        conditions = []
        for axis, feature_index in enumerate(self.coordinate_indices):
            values = points.coordinates[:, axis]
            start, end = _round_outward(lower[axis], upper[axis])
            is_inside &= (start <= values) & (values <= end)
            quantity = Quantity(feature_index)
            conditions.append(quantity.format_range(batch.encoder, start, end))
        if distribution.present_count < distribution.code_counts.sum():
            conditions.append(f"a usable {self.get_column_name(batch)}")
        row_counts = points.row_counts[is_inside]
        count = int(row_counts[points.codes[is_inside] == code].sum())
        claim = distribution.target.describe_code(batch.encoder, code)
        size, condition = int(row_counts.sum()), " and ".join(conditions)
        if self.is_sampled:  # lead with a count that is exact for the whole table
            all_rows = self.get_marginal_group(batch)
            return (
                f"{all_rows.describe_count(int(distribution.value_counts[code]), claim)}, "
                f"which includes {count:,} of {size:,} sampled with {condition}"
            )
        return (
            f"{count:,} of the {format_count(size, 'row')} with {condition} "
            f"{choose_has_or_have(count)} {claim}"
        )


def _round_outward(start: float, end: float) -> tuple[float, float]:
    """Widen an interval to drop the decimals past the third significant digit of its width."""
    if not start < end:
        return start, end
    scale = 10.0 ** np.clip(2 - np.floor(np.log10(end - start)), 0, 15)
    return min(np.floor(start * scale) / scale, start), max(np.ceil(end * scale) / scale, end)


def _compute_depths(neighbor_codes: IntArray, codes: IntArray) -> IntArray:
    """Return the number of each row's neighbors that are nearer than the first with its code."""
    return np.asarray(np.cumprod(neighbor_codes != codes[:, None], axis=1).sum(axis=1))


def _compute_error_reduction(codes: IntArray, predicted_codes: IntArray) -> float:
    """Return the proportional reduction in error over predicting a random row's code."""
    baseline_error = 1 - np.sum((np.bincount(codes) / len(codes)) ** 2)
    return float(1 - np.mean(codes != predicted_codes) / baseline_error) if baseline_error else 0


def _screen_coordinates(
    codes: IntArray, candidates: list[int], get_order: Callable[[tuple[int, ...]], IntArray]
) -> tuple[int, ...]:
    """Return the one or two `candidates` that best predict the sample's `codes`, or none."""
    best_indices: tuple[int, ...] = ()
    present_count = np.count_nonzero(codes >= FIRST_VALUE_CODE)
    best_reduction = MIN_SCREENING_ERROR_REDUCTION
    for indices in (*combinations(candidates, 1), *combinations(candidates, 2)):
        ordered_codes = codes[get_order(indices)]
        ordered_codes = ordered_codes[ordered_codes >= FIRST_VALUE_CODE]
        # One coordinate whose values repeat is left to the exact dependency.
        is_repetitive = len(indices) == 1 and 2 * len(ordered_codes) < present_count
        if len(ordered_codes) < MIN_POINT_COUNT or is_repetitive:
            continue
        reduction = _compute_error_reduction(ordered_codes[1:], ordered_codes[:-1])
        if reduction > best_reduction:
            codes_per_point = np.count_nonzero(np.bincount(ordered_codes)) / len(ordered_codes)
            if reduction >= MIN_ERROR_REDUCTION - BOUNDARY_ALLOWANCE * math.sqrt(codes_per_point):
                best_indices, best_reduction = indices, reduction
    return best_indices


def _fit_constraint(
    context: LearningContext, plan: ColumnPlan, coordinate_indices: tuple[int, ...]
) -> Iterator[ProximityConstraint]:
    """Yield the constraint if the nearest neighbors predict the category almost perfectly."""
    encoder, rows = context.encoder, context.rows
    codes = context.sample.distributions[plan.value_index].target.encode_rows(encoder, rows)
    coordinates = rows.cells[:, coordinate_indices]
    usable = np.flatnonzero((codes >= FIRST_VALUE_CODE) & np.isfinite(coordinates).all(axis=1))
    # The order of the hashes is random, and independent of the order of the rows.
    features = [encoder.features[i] for i in (*coordinate_indices, plan.feature_index)]
    hashes = EncodedRows(np.column_stack([coordinates, codes])[usable]).hash_rows(features)
    _, first_indices, row_counts = np.unique(hashes, return_index=True, return_counts=True)
    selected = usable[first_indices[:MAX_POINT_COUNT]]
    points = LabeledPoints(coordinates[selected], codes[selected], row_counts[:MAX_POINT_COUNT])

    validation = selected[:VALIDATION_POINT_COUNT]
    neighbors = points.find_neighbors(coordinates[validation], codes[validation])
    neighbor_codes = points.codes[neighbors.point_indices]
    depths = _compute_depths(neighbor_codes, codes[validation])
    # At a boundary, either of the nearest points may be on the row's side.
    predicted_codes = np.where(depths < MIN_DEPTH, codes[validation], neighbor_codes[:, 0])
    if _compute_error_reduction(codes[validation], predicted_codes) < MIN_ERROR_REDUCTION:
        return
    row_count = round(len(usable) * context.row_count / len(rows))
    violation_count = round(np.mean(depths >= MIN_DEPTH) * row_count)
    yield ProximityConstraint(
        plan.value_index,
        coordinate_indices,
        points,
        is_sampled=len(row_counts) > MAX_POINT_COUNT or len(rows) < context.row_count,
        support=row_count - violation_count,
        violation_count=violation_count,
    )


def learn_constraints(context: LearningContext) -> Iterator[ProximityConstraint]:
    sample = context.sample
    numeric_indices = [
        plan.feature_index
        for plan in context.plans
        if not plan.is_categorical
        and len(context.histograms[Quantity(plan.feature_index)].values) >= MIN_POINT_COUNT
    ]
    get_order = cache(lambda indices: argsort_by_proximity(sample.rows.cells[:, indices]))
    for plan in context.plans:
        if not plan.is_categorical:
            continue
        associations = context.inputs.association[plan.feature_index]
        strongest = sorted(numeric_indices, key=lambda i: -associations[i])[:MAX_CANDIDATE_COUNT]
        codes = sample.get_codes(sample.distributions[plan.value_index].target)
        candidates = [i for i in numeric_indices if i in strongest]
        if coordinate_indices := _screen_coordinates(codes, candidates, get_order):
            yield from _fit_constraint(context, plan, coordinate_indices)
