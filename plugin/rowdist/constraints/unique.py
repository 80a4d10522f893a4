"""The `unique` check: nearly all values of a column occur once."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from rowdist.conditional.backoff import ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.planning import ColumnPlan, is_plain_number
from rowdist.conditional.quantities import Quantity
from rowdist.conditional.variables import QuantizedVariable
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.pattern import MAX_EXACT_INTEGER
from rowdist.constraints.text_format import compute_strictness, describe_row_count
from rowdist_sql.arrays import FloatArray, IntArray

PLACEHOLDER_FRACTION = 0.02  # a more frequent value is a deliberate placeholder, such as 0
ROUND_NUMBER_MULTIPLE = 100  # people prefer multiples of this, so their duplicates are ignored
MAX_COLLISION_SIZE = 4  # a randomly drawn value can occur this often
MIN_SINGLETON_RATIO = 45  # singletons for each value that occurs 2 to MAX_COLLISION_SIZE times
MAX_COLLISION_RATIO = 5  # between the observed and expected collision counts, either way


@dataclass(frozen=True, eq=False, kw_only=True)
class UniqueConstraint(Constraint):
    check = Check.UNIQUE

    distribution_index: int
    strictness: float
    """From `compute_uniqueness`."""

    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        return batch.distributions[self.distribution_index].target.feature_indices

    def describe_rule(self, batch: BatchContext) -> str:
        return describe_uniqueness(batch.encoder.features[self.get_feature_indices(batch)[0]].name)

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        distribution = batch.distributions[self.distribution_index]
        counts = _count_duplicates(distribution)[batch.get_codes(distribution.target)]
        row_indices = np.flatnonzero(counts)
        signals = compute_signals(counts[row_indices], self.strictness)
        yield Violations(distribution.target.feature_indices[0], row_indices, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        distribution = batch.distributions[self.distribution_index]
        counts, row_count = distribution.code_counts, int(distribution.code_counts.sum())
        for code in batch.get_codes(distribution.target)[row_indices].tolist():
            claim = distribution.target.describe_code(batch.encoder, code)
            yield explain_duplicate(int(counts[code]), row_count, claim)


def describe_uniqueness(column_name: str) -> str:
    return f"each {column_name} occurs once"


def explain_duplicate(count: int, row_count: int, claim: str) -> Finding:
    suffix = ", where most have one of their own"
    return Finding(
        describe_row_count(count, row_count, claim) + suffix,
        explanation_after_value=describe_row_count(count, row_count, "that") + suffix,
    )


def compute_signals(counts: IntArray, strictness: float) -> dict[str, FloatArray | float]:
    """Return the signals of values that occur `counts` times."""
    return {"unique.strictness": strictness, "unique.log_count": np.log(counts)}


def compute_uniqueness(value_counts: IntArray) -> float | None:
    """Return the log odds that a value occurs once, or None if the column is not nearly unique."""
    singleton_count = int(np.count_nonzero(value_counts == 1))
    collision_count = np.count_nonzero((value_counts > 1) & (value_counts <= MAX_COLLISION_SIZE))
    if singleton_count <= max(value_counts.sum() / 2, MIN_SINGLETON_RATIO * collision_count):
        return None
    return compute_strictness(singleton_count, int(np.count_nonzero(value_counts > 1)))


def are_duplicates_random(sample: list[str], value_counts: IntArray) -> bool:
    """Return whether codes drawn at random would collide about as often as in `value_counts`.

    The codes take each character independently, with its frequency at that index in `sample`. Far
    fewer duplicates than that show a counter or an enforced key, and far more show copying.
    """
    collision_probability = np.prod(
        [
            sum(count**2 for count in Counter(characters).values()) / len(sample) ** 2
            for characters in zip_longest(*sample)
        ]
    )
    expected_count = collision_probability * float(value_counts.sum()) ** 2 / 2
    observed_count = np.count_nonzero(value_counts > 1)
    return bool(
        expected_count / MAX_COLLISION_RATIO < observed_count < expected_count * MAX_COLLISION_RATIO
    )


def select_duplicate_counts(value_counts: IntArray, present_count: int) -> IntArray:
    """Return `value_counts` with 0 for the singletons and the placeholders."""
    max_count = max(PLACEHOLDER_FRACTION * present_count, MAX_COLLISION_SIZE)
    return np.where((value_counts > 1) & (value_counts <= max_count), value_counts, 0)


def _count_duplicates(distribution: ConditionalDistribution) -> IntArray:
    """Return for each code its number of rows if it is a violation, and otherwise 0."""
    target = distribution.target
    counts = select_duplicate_counts(distribution.value_counts, distribution.present_count)
    if isinstance(target, QuantizedVariable):
        # Keep only the codes that represent a single number, and not a round one.
        codes = target.get_point_code(np.flatnonzero(target.points % ROUND_NUMBER_MULTIPLE))
        counts[np.isin(np.arange(target.code_count), codes, invert=True)] = 0
    return counts


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    distribution = context.sample.distributions[plan.value_index]
    if plan.is_categorical:
        counts = distribution.value_counts
    else:
        histogram = context.histograms[Quantity(plan.feature_index)]
        feature = context.encoder.features[plan.feature_index]
        if not is_plain_number(feature) or histogram.infer_decimal_count() != 0:
            return
        if np.median(np.abs(histogram.values)) > MAX_EXACT_INTEGER:
            return  # every float of this size is an integer, and distinct integers share one
        counts = histogram.counts
    if (strictness := compute_uniqueness(counts)) is not None:
        violation_count = int(_count_duplicates(distribution).sum())
        yield UniqueConstraint(
            support=int(distribution.present_count) - violation_count,
            violation_count=violation_count,
            distribution_index=plan.value_index,
            strictness=strictness,
        )
