"""A single cell's group, and the evidence sentences that state its counts."""

import math
from typing import NamedTuple

import numpy as np

from rowdist.conditional.backoff import BackoffLevel
from rowdist.conditional.quantities import Formula, NonModalQuantity
from rowdist.conditional.variables import BinnedVariable, QuantizedVariable, Variable
from rowdist.formatting.values import format_count
from rowdist.kernels.group_counts import UNSEEN_CODE
from rowdist_sql.features.encoding import TableEncoder
from rowdist_sql.type_inference.semantic.profiling import MAX_ABSOLUTE_QUANTILE

# Fractions trimmed from each end of a group, tried in order until the observed value is outside.
TRIM_FRACTIONS = (0.02, 0.1, 0.25)
# Above this ratio of rows with no value to rows in the interval, a sentence excludes the former.
MAX_UNMENTIONED_MISSING_RATIO = 0.1
COVERAGE_PSEUDOCOUNT = 8  # halves the coverage of a group with this many peers


class PeerGroup(NamedTuple):
    """The group of one cell in one backoff level. The counts are those of `GroupStatistics`."""

    encoder: TableEncoder
    level: BackoffLevel
    key: int = 0
    """The cell's key in `level`."""
    peer_count: int = 0
    match_count: int = 0
    competitor_count: int = 0
    competitor_code: int = 0

    @property
    def target_code(self) -> int:
        return self.key % self.level.target_code_count

    @property
    def predictor_feature_indices(self) -> tuple[int, ...]:
        return tuple(i for predictor in self.level.predictors for i in predictor.feature_indices)

    def count_rows_between(self, first_code: int, last_code: int) -> int:
        """Count the group's rows with a target code from `first_code` to `last_code` inclusive."""
        return self._count_rows_below(last_code + 1) - self._count_rows_below(first_code)

    def count_present_rows(self) -> int:
        """Count the group's rows that have a target value."""
        return self.count_rows_between(UNSEEN_CODE, self.level.target_code_count - 1)

    def get_code_at_rank(self, rank: int) -> int:
        """Return the target code at the zero-based `rank` among the rows that have a value."""
        row_offset = self._count_rows_below(UNSEEN_CODE) + rank
        key_index = self.level.cumulative_counts.searchsorted(row_offset, "right") - 1
        return int(self.level.keys[key_index]) % self.level.target_code_count

    def compute_median(self, target: QuantizedVariable) -> float:
        """Return the group's median, rounded down to a quantization point of `target`."""
        code = self.get_code_at_rank(self.count_present_rows() // 2)
        return float(target.points[target.find_enclosing_points(code)[0]])

    def describe_count(
        self, row_count: int, claim: str, extra_condition: str = "", excluded_count: int = 0
    ) -> str:
        """Return a sentence such as "24 of the 25 rows with town Boaz have region north".

        There, `row_count` is 24 and `claim` is "region north". `extra_condition` narrows the
        group, and `excluded_count` is the number of the group's rows that do not meet it.
        """
        conditions = self._describe_conditions() + ([extra_condition] if extra_condition else [])
        group_size = self.count_rows_between(0, self.level.target_code_count - 1) - excluded_count
        subject = format_count(group_size, "row")
        if conditions:
            subject += f" with {' and '.join(conditions)}"
        return f"{row_count:,} of the {subject} {choose_has_or_have(row_count)} {claim}"

    def _describe_conditions(self) -> list[str]:
        """Describe each predictor's value, omitting a bin that an exact value already implies."""
        codes: dict[Variable, int] = {}
        remaining_digits = self.key // self.level.target_code_count
        for predictor in reversed(self.level.predictors):
            remaining_digits, codes[predictor] = divmod(remaining_digits, predictor.code_count)
        exact_features = [
            predictor.feature_indices
            for predictor, code in codes.items()
            if isinstance(predictor, QuantizedVariable) and predictor.is_point_code(code)
        ]
        return [
            predictor.describe_code(self.encoder, code)
            for predictor, code in reversed(codes.items())
            if not isinstance(predictor, BinnedVariable)
            or predictor.feature_indices not in exact_features
        ]

    def _count_rows_below(self, code: int) -> int:
        """Count the level's rows whose key is less than this group's key for `code`."""
        key_index = self.level.keys.searchsorted(self.key - self.target_code + code)
        return int(self.level.cumulative_counts[key_index])


def choose_has_or_have(row_count: int) -> str:
    return "has" if row_count == 1 else "have"


class ReferenceInterval(NamedTuple):
    """The central range of a group, between two quantization points, and a value to compare."""

    group: PeerGroup
    variable: QuantizedVariable
    lower_point_index: int
    upper_point_index: int
    observed_value: float

    @classmethod
    def from_group(
        cls, group: PeerGroup, variable: QuantizedVariable, observed_value: float
    ) -> "ReferenceInterval":
        """Return the widest trimmed range that excludes `observed_value`, else the narrowest."""
        max_rank = group.count_present_rows() - 1
        is_above_median = group.target_code > group.get_code_at_rank(max_rank // 2)
        for trim_fraction in TRIM_FRACTIONS:
            # The trimmed count is rounded up at the end nearer to the observed value.
            far_trim = int(trim_fraction * max_rank)
            near_trim = math.ceil(trim_fraction * max_rank)
            if is_above_median:
                lower_rank, upper_rank = far_trim, max_rank - near_trim
            else:
                lower_rank, upper_rank = near_trim, max_rank - far_trim
            lower_index, _ = variable.find_enclosing_points(group.get_code_at_rank(lower_rank))
            _, upper_index = variable.find_enclosing_points(group.get_code_at_rank(upper_rank))
            if not variable.points[lower_index] <= observed_value <= variable.points[upper_index]:
                break
        return cls(group, variable, lower_index, upper_index, float(observed_value))

    @property
    def lower_bound(self) -> float:
        return float(self.variable.points[self.lower_point_index])

    @property
    def upper_bound(self) -> float:
        return float(self.variable.points[self.upper_point_index])

    @property
    def median(self) -> float:
        group_median = self.group.compute_median(self.variable)
        return float(np.clip(group_median, self.lower_bound, self.upper_bound))

    @property
    def row_count(self) -> int:
        """The number of the group's rows inside the interval."""
        return self.group.count_rows_between(
            self.variable.get_point_code(self.lower_point_index),
            self.variable.get_point_code(self.upper_point_index),
        )

    @property
    def informativeness(self) -> float:
        """A score in [0, 1], high for a narrow, well-populated interval far from the value."""
        excess = max(self.lower_bound - self.observed_value, self.observed_value - self.upper_bound)
        excess = min(excess, MAX_ABSOLUTE_QUANTILE)
        if not excess > 0:
            return 0
        coverage = self.row_count / (self.group.peer_count + COVERAGE_PSEUDOCOUNT)
        return coverage**2 * excess / (excess + self.upper_bound - self.lower_bound)

    def describe_violation(self) -> str:
        """Return `describe_coverage()`, plus the observed value if it is a formula's result."""
        quantity = self.variable.quantity
        if not isinstance(quantity, Formula) or math.isnan(self.observed_value):
            return self.describe_coverage()
        observed_text = quantity.format_bound(self.group.encoder, self.observed_value, 0)
        return f"{self.describe_coverage()}; this one has {observed_text}"

    def describe_coverage(self) -> str:
        """Return a sentence such as "96 of the 100 rows have age from 30 to 45"."""
        quantity, encoder = self.variable.quantity, self.group.encoder
        claim = quantity.format_range(encoder, self.lower_bound, self.upper_bound)
        undefined_count = self.group.count_rows_between(0, UNSEEN_CODE)
        if isinstance(quantity, NonModalQuantity):
            mode_text = quantity.format_bound(encoder, quantity.mode, 0)
            condition = f"{quantity.format_name(encoder)} other than {mode_text}"
        elif undefined_count > MAX_UNMENTIONED_MISSING_RATIO * self.row_count:
            condition = f"a usable {quantity.format_name(encoder)}"
        else:
            return self.group.describe_count(self.row_count, claim)
        return self.group.describe_count(self.row_count, claim, condition, undefined_count)
