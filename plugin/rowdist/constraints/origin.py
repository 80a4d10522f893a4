"""The `placeholder` check for coordinates: 0, 0 in place of an unknown location."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.peer_groups import choose_has_or_have
from rowdist.conditional.planning import is_plain_number
from rowdist.conditional.variables import is_rounded, is_sentinel_value
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.learning import LearningContext
from rowdist.formatting.values import format_count
from rowdist_sql.arrays import BoolArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder

MAX_LATITUDE, MAX_LONGITUDE = 90, 180
COARSE_DECIMAL_COUNT = 2  # most coordinates have more decimals
MIN_ZERO_OVERLAP = 0.8  # rows with both zeros, per row with either
MAX_ORIGIN_FRACTION = 0.25
# Changes and residuals concentrate around 0, 0, where it is a real value. Locations do not: at
# most MAX_NEAR_FRACTION of them are within NEAR_RADIUS interquartile ranges on both axes.
NEAR_RADIUS = 0.1
MAX_NEAR_FRACTION = 0.03


@dataclass(frozen=True, eq=False)
class OriginConstraint(Constraint):
    """Two coordinates are not both 0."""

    check = Check.PLACEHOLDER

    feature_indices: tuple[int, ...]
    row_count: int
    has_lone_zeros: bool
    """Whether a fitted row has 0 in only one of them. If not, no exact 0 is a real value."""

    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        return self.feature_indices

    def describe_rule(self, batch: BatchContext) -> str:
        return f"{' and '.join(self._get_names(batch))} are not both 0"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        signals = {
            "placeholder.origin": 1.0,
            "placeholder.origin_strictness": math.log1p(self.support / self.violation_count),
        }
        is_zero = {i: _is_zero(batch.encoder, batch.rows, i) for i in self.feature_indices}
        for index, other_index in permutations(self.feature_indices):
            is_violation = is_zero[index]
            if self.has_lone_zeros:
                is_other_empty = np.isnan(batch.rows.cells[:, other_index])
                is_violation = is_violation & (is_zero[other_index] | is_other_empty)
            yield Violations(index, np.flatnonzero(is_violation), signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        first_name, second_name = self._get_names(batch)
        explanation = (
            f"{self.violation_count:,} of the {format_count(self.row_count, 'row')} "
            f"{choose_has_or_have(self.violation_count)} {first_name} 0, "
            f"where {second_name} is 0 too"
        )
        return (Finding(explanation) for _ in row_indices)

    def _get_names(self, batch: BatchContext) -> list[str]:
        return [batch.encoder.features[i].name for i in self.feature_indices]


def _is_zero(encoder: TableEncoder, rows: EncodedRows, feature_index: int) -> BoolArray:
    """Return whether each cell is 0, also if that is the column's sentinel."""
    if list(encoder.columns[encoder.get_column_index(feature_index)].sentinels) == [0]:
        return is_sentinel_value(encoder, rows, feature_index)
    return np.asarray(rows.cells[:, feature_index] == 0)


def _may_be_coordinate(context: LearningContext, feature_index: int) -> bool:
    """Match precise numbers of degrees for which 0 is not a natural bound, as it is for a rate."""
    encoder = context.encoder
    feature = encoder.features[feature_index]
    if not is_plain_number(feature) or not len(feature.quantiles):
        return False
    lower, upper = np.quantile(feature.quantiles, [0.01, 0.99], method="nearest")
    has_sentinel = 0 in encoder.columns[encoder.get_column_index(feature_index)].sentinels
    return bool(
        max(-lower, upper) <= MAX_LONGITUDE
        and (lower < 0 < upper or has_sentinel)
        and is_rounded(feature.quantiles, COARSE_DECIMAL_COUNT).mean() < 0.5
    )


def learn_constraints(context: LearningContext) -> Iterator[Constraint]:
    encoder, rows = context.encoder, context.rows
    indices = [
        p.feature_index for p in context.plans if _may_be_coordinate(context, p.feature_index)
    ]
    if len(indices) < 2:
        return
    is_zero = np.array([_is_zero(encoder, rows, i) for i in indices])
    zeros = is_zero[:, is_zero.any(axis=0)].astype(np.float32)
    joint_counts = zeros @ zeros.T
    union_counts = np.add.outer(joint_counts.diagonal(), joint_counts.diagonal()) - joint_counts
    is_paired = joint_counts > MIN_ZERO_OVERLAP * union_counts
    is_paired &= is_paired.sum(axis=0) == 2  # zeros in more columns at once are an empty record
    for i, j in np.argwhere(np.triu(is_paired & is_paired.T, 1)).tolist():
        points = rows.cells[:, [indices[i], indices[j]]][~is_zero[i] & ~is_zero[j]]
        points = points[np.isfinite(points).all(axis=1)]
        origin_fraction = joint_counts[i, j] / len(rows)
        if not len(points) or origin_fraction > MAX_ORIGIN_FRACTION:
            continue
        lower, upper = np.quantile(points, [0.25, 0.75], axis=0)
        is_near = (np.abs(points) < NEAR_RADIUS * (upper - lower)).all(axis=1)
        has_latitude = np.quantile(np.abs(points), 0.99, axis=0).min() <= MAX_LATITUDE
        if has_latitude and is_near.mean() <= MAX_NEAR_FRACTION:
            origin_count = round(float(origin_fraction) * context.row_count)
            yield OriginConstraint(
                (indices[i], indices[j]),
                context.row_count,
                has_lone_zeros=bool(joint_counts[i, j] < union_counts[i, j]),
                support=round(len(points) * context.row_count / len(rows)),
                violation_count=origin_count,
            )
