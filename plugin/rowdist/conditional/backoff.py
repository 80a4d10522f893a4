"""Counts of a target variable in nested groups of rows, for backoff smoothing.

A *group* is the set of rows that agree on some predictor variables. A *key* packs a group and a
target code into one mixed-radix integer, with one digit per predictor and the target code last.
A cell's *peers* are the other rows of its group that have a target value.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rowdist.conditional.variables import BinnedVariable, QuantizedVariable, Variable
from rowdist.kernels.group_counts import (
    FIRST_VALUE_CODE,
    MISSING_CODE,
    UNSEEN_CODE,
    UNUSABLE_CODE,
    compute_group_statistics,
)
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

NO_COORDINATES = np.zeros(0)  # passed as `code_coordinates` to skip the quantiles
TYPICAL_ERROR_QUANTILE = 0.8  # of a level's absolute errors
ERROR_SAMPLE_SIZE = 1000  # evenly spaced rows from which that quantile is estimated

MIN_DETERMINING_ERROR_REDUCTION = 0.9  # of a level whose predictors determine the target
# A lower reduction suffices if most large groups are unanimous: the predictors may determine the
# target in some groups only, or an error may be repeated in a fifth of one group.
MIN_PARTIAL_ERROR_REDUCTION = 0.7
MIN_UNANIMOUS_GROUP_FRACTION = 0.65
MIN_LARGE_GROUP_PEER_COUNT = 9


class GroupStatistics(NamedTuple):
    """Statistics of the peers of each queried cell. Every array has one entry per query."""

    peer_counts: IntArray
    match_counts: IntArray
    """Peers with the same target code as the cell."""
    competitor_counts: IntArray
    """Peers with the competing value: the most frequent one other than the cell's."""
    competitor_codes: IntArray
    lower_quantiles: FloatArray
    """Of the peers' coordinates. All three quantiles are 0 without peers or coordinates."""
    medians: FloatArray
    upper_quantiles: FloatArray


@dataclass(frozen=True, eq=False)
class BackoffLevel:
    """The target counts in the groups formed by one list of predictors."""

    predictors: list[Variable]
    target_code_count: int
    keys: IntArray
    """The distinct keys that occur, sorted."""
    cumulative_counts: IntArray
    """Shape (len(keys) + 1,): the number of rows with a smaller key, then the total."""

    def compute_statistics(
        self,
        query_keys: IntArray,
        is_counted: BoolArray,
        code_coordinates: FloatArray = NO_COORDINATES,
    ) -> GroupStatistics:
        """Compute the peer statistics of each key in `query_keys`, where -1 means no group.

        A cell for which `is_counted` is true is left out of its own group. `code_coordinates` maps
        each target code to the number from which quantiles are computed.
        """
        counts, quantiles = compute_group_statistics(
            self.keys,
            self.cumulative_counts,
            self.target_code_count,
            query_keys,
            is_counted,
            code_coordinates,
        )
        return GroupStatistics(*counts, *quantiles)

    def has_clear_majority(self, query_keys: IntArray, statistics: GroupStatistics) -> BoolArray:
        """Return whether over two thirds of each cell's peers agree, with no predictor missing."""
        modal_counts = np.maximum(statistics.match_counts, statistics.competitor_counts)
        is_clear = 3 * modal_counts > 2 * statistics.peer_counts
        groups = query_keys // self.target_code_count
        for predictor in reversed(self.predictors):
            groups, codes = np.divmod(groups, predictor.code_count)
            is_clear &= codes != MISSING_CODE
        return np.asarray(is_clear)

    def compute_training_statistics(
        self, code_coordinates: FloatArray = NO_COORDINATES
    ) -> tuple[IntArray, IntArray, GroupStatistics]:
        """Return the target code, row count and leave-one-out statistics of each counted key.

        Keys with no target value or no peers are omitted.
        """
        is_counted = np.ones(len(self.keys), bool)
        statistics = self.compute_statistics(self.keys, is_counted, code_coordinates)
        target_codes = self.keys % self.target_code_count
        is_usable = (statistics.peer_counts > 0) & (target_codes >= UNSEEN_CODE)
        return (
            target_codes[is_usable],
            np.diff(self.cumulative_counts)[is_usable],
            GroupStatistics._make(array[is_usable] for array in statistics),
        )

    def compute_typical_error(self, code_coordinates: FloatArray) -> float:
        """Return the TYPICAL_ERROR_QUANTILE of |a row's coordinate - its peers' median|."""
        target_codes, row_counts, statistics = self.compute_training_statistics(code_coordinates)
        if not len(row_counts):
            return 0
        ranks = np.linspace(1, row_counts.sum(), ERROR_SAMPLE_SIZE)
        key_indices = np.searchsorted(np.cumsum(row_counts), ranks)
        coordinates = code_coordinates[target_codes[key_indices]]
        errors = np.abs(coordinates - statistics.medians[key_indices])
        return float(np.sort(errors)[int(ERROR_SAMPLE_SIZE * TYPICAL_ERROR_QUANTILE)])

    @cached_property
    def accuracy(self) -> float:
        """The smoothed leave-one-out accuracy of predicting the peers' mode. A tie counts half."""
        _, row_counts, statistics = self.compute_training_statistics()
        correctness = (1 + np.sign(statistics.match_counts - statistics.competitor_counts)) / 2
        return float(((correctness * row_counts).sum() + 0.5) / (row_counts.sum() + 1))


@dataclass(frozen=True, eq=False)
class BackoffHierarchy:
    """Nested levels: level i groups the rows by the first i + 1 predictors."""

    predictors: list[Variable]
    pseudocounts: list[float]
    """For each level: the weight, in rows, of the parent level's estimate."""
    weight: float
    """The mixture weight among the hierarchies of one ConditionalDistribution."""
    target_code_count: int
    keys: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The distinct keys over all predictors, sorted. Empty until the table is counted."""
    counts: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The number of rows with each key."""

    def __post_init__(self) -> None:
        # Kernels do no bounds checking, so a corrupt saved file must be rejected here.
        if len(self.keys) != len(self.counts) or (np.diff(self.keys, prepend=-1) <= 0).any():
            raise ValueError(
                "BackoffHierarchy.keys must be non-negative, strictly increasing and as long as "
                f"counts (got {len(self.keys)} keys and {len(self.counts)} counts)"
            )

    @cached_property
    def key_space_size(self) -> int:
        """The exclusive upper bound of the keys."""
        group_count = math.prod(predictor.code_count for predictor in self.predictors)
        return group_count * self.target_code_count

    def pack_keys(self, predictor_codes: list[IntArray], target_codes: IntArray) -> IntArray:
        """Return each row's key, from one array of codes per predictor and the target codes."""
        keys = target_codes.copy()
        stride = self.target_code_count
        for predictor, codes in zip(self.predictors[::-1], predictor_codes[::-1], strict=True):
            keys += stride * codes
            stride *= predictor.code_count
        return keys

    def compute_level_keys(self, keys: IntArray) -> list[IntArray]:
        """Project `keys` onto each level, coarsest first.

        A key becomes -1 from the first level whose predictor is unusable or unseen in that row.
        """
        finest_groups, target_codes = np.divmod(keys, self.target_code_count)
        level_keys = []
        is_grouped = np.ones(len(keys), bool)
        stride = self.key_space_size // self.target_code_count
        for predictor in self.predictors:
            stride //= predictor.code_count
            groups = finest_groups // stride
            codes = groups - groups // predictor.code_count * predictor.code_count
            is_grouped = is_grouped & (codes != UNUSABLE_CODE) & (codes != UNSEEN_CODE)
            level_keys.append(
                np.where(is_grouped, groups * self.target_code_count + target_codes, -1)
            )
        return level_keys

    @cached_property
    def levels(self) -> list[BackoffLevel]:
        """The levels, coarsest first."""
        return [
            build_level(
                self.predictors[: depth + 1],
                self.target_code_count,
                keys[keys >= 0],
                self.counts[keys >= 0],
            )
            for depth, keys in enumerate(self.compute_level_keys(self.keys))
        ]


@dataclass(frozen=True, eq=False)
class ConditionalDistribution:
    """P(target | predictors), as a mixture of backoff hierarchies."""

    target: Variable
    hierarchies: list[BackoffHierarchy]
    """Never empty: if no predictor is informative, there is one hierarchy with no predictors."""

    @cached_property
    def code_counts(self) -> IntArray:
        """The number of rows with each target code."""
        hierarchy = self.hierarchies[0]
        target_codes = hierarchy.keys % hierarchy.target_code_count
        counts = np.bincount(target_codes, hierarchy.counts, hierarchy.target_code_count)
        return counts.astype(np.int64)

    @cached_property
    def marginal_level(self) -> BackoffLevel:
        """The level with no predictors, whose only group is the whole table."""
        codes = np.flatnonzero(self.code_counts)
        return build_level([], self.target.code_count, codes, self.code_counts[codes])

    @cached_property
    def value_counts(self) -> IntArray:
        """`code_counts`, with 0 for the reserved codes."""
        return np.where(np.arange(len(self.code_counts)) < FIRST_VALUE_CODE, 0, self.code_counts)

    @cached_property
    def present_count(self) -> int:
        """The number of rows that have a target value."""
        return int(self.code_counts[UNSEEN_CODE:].sum())

    @property
    def numeric_target(self) -> QuantizedVariable:
        """The target, which must be numeric."""
        assert isinstance(self.target, QuantizedVariable)
        return self.target

    @property
    def conditioned_hierarchies(self) -> list[BackoffHierarchy]:
        """The hierarchies that have at least one predictor."""
        return [hierarchy for hierarchy in self.hierarchies if hierarchy.predictors]

    @cached_property
    def determining_levels(self) -> list[BackoffLevel]:
        """The coarsest level of each hierarchy, if any, whose predictors determine the target."""
        levels = (
            next(filter(self._is_determining, hierarchy.levels), None)
            for hierarchy in self.conditioned_hierarchies
        )
        return [level for level in levels if level]

    def _is_determining(self, level: BackoffLevel) -> bool:
        if any(map(_is_measurement, level.predictors)):
            return False
        error_reduction = self.compute_error_reduction(level)
        if not MIN_PARTIAL_ERROR_REDUCTION <= error_reduction < MIN_DETERMINING_ERROR_REDUCTION:
            return error_reduction >= MIN_DETERMINING_ERROR_REDUCTION
        _, row_counts, statistics = level.compute_training_statistics()
        is_large = statistics.peer_counts >= MIN_LARGE_GROUP_PEER_COUNT
        large_group_count = (row_counts / (statistics.peer_counts + 1))[is_large].sum()
        unanimous_count = np.sum(is_large & (statistics.competitor_counts == 0))
        return bool(unanimous_count > MIN_UNANIMOUS_GROUP_FRACTION * large_group_count)

    def compute_error_reduction(self, level: BackoffLevel) -> float:
        """Return the proportional reduction in error of `level` over the marginal, in [0, 1]."""
        marginal_accuracy = self.marginal_level.accuracy
        return max(level.accuracy - marginal_accuracy, 0) / (1 - marginal_accuracy)


def _is_measurement(variable: Variable) -> bool:
    """Return whether `variable` is a bin or a fractional number, neither of which is a key."""
    if isinstance(variable, QuantizedVariable):
        return bool((variable.points % 1).any())
    return isinstance(variable, BinnedVariable)


def build_level(
    predictors: list[Variable], target_code_count: int, keys: IntArray, counts: IntArray
) -> BackoffLevel:
    """Build a level from unsorted `keys`, summing the `counts` of duplicates."""
    order = np.argsort(keys, kind="stable")  # fast on runs that are already sorted
    keys = keys[order]
    cumulative_counts = np.append(0, np.cumsum(counts[order]))
    run_starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return BackoffLevel(
        predictors,
        target_code_count,
        keys[run_starts],
        np.append(cumulative_counts[run_starts], cumulative_counts[-1]),
    )
