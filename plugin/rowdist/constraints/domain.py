"""The `domain` check: a column has a closed list of values."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from rowdist.conditional.backoff import ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.peer_groups import PeerGroup
from rowdist.conditional.planning import ColumnPlan, is_plain_number
from rowdist.conditional.variables import CategoricalVariable, QuantizedVariable
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.learning import LearningContext
from rowdist.formatting.values import format_value
from rowdist.kernels.group_counts import FIRST_VALUE_CODE, UNSEEN_CODE
from rowdist.text.placeholders import CATEGORY_WORDS
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

RARE_COUNT_RATIO = 7  # a value is rare if the typical value is this many times as frequent
TAIL_COUNT_RATIO = 20  # at this ratio, a value may have come from another column
INTENTIONAL_COUNT = 100  # in this many rows, such a value is as likely to be intended
MAX_VIOLATION_FRACTION = 0.2  # of the present cells, below a gap
MIN_GAP = np.log(4)  # in log count, between the members of the list and the other values
MAX_GAP_PROBABILITY = 0.4  # a gap that valid values show more often does not close a list
PRIOR_SPACING = 2  # in log count, expected between successive valid values before any is seen
SPACING_WINDOW = 8  # the members above a gap, from which their spacing is estimated
MAX_SIGNIFICANCE_PER_GAP = 0.6  # evenly frequent members do not make a narrow gap conclusive
MAX_NUMERIC_CODE_COUNT = 128  # distinct numbers; with more, the column is a measurement
MIN_SOURCE_FRACTION = 0.01  # of another column's present cells, for a value to belong there
MIN_SHARED_FRACTION = 0.25  # of two columns' cells, for one value to show that they share a list
MAX_LISTED_MEMBER_COUNT = 8
GENERIC_CATEGORIES = CATEGORY_WORDS | {"other", "others", "mixed", "both", "all", "no", "yes", ""}


@dataclass(frozen=True, eq=False, kw_only=True)
class DomainConstraint(Constraint):
    """Every value is one of the column's frequent values.

    A long tail of valid values has counts that decline gradually. A closed list has a gap in its
    sorted counts, below which are the errors.
    """

    check = Check.DOMAIN

    distribution_index: int
    typical_count: int
    """The first quartile, over rows, of the count of the row's value."""
    gap_counts: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    """Ascending: the largest count below each gap."""
    gap_significances: FloatArray = field(default_factory=lambda: np.zeros(0))
    """For each gap: -log P(a gap as wide among valid values), or that of a higher gap if more."""
    source_features: dict[str, int] = field(default_factory=dict)
    """By the text of a rare value: the feature of another column, in which it is frequent."""

    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        return batch.distributions[self.distribution_index].target.feature_indices[:1]

    def describe_rule(self, batch: BatchContext) -> str:
        if not len(self.gap_counts):  # a long tail, and not a closed list
            return ""
        distribution = batch.distributions[self.distribution_index]
        name = batch.encoder.features[distribution.target.feature_indices[0]].name
        codes = np.flatnonzero(self.find_members(distribution)).tolist()
        if len(codes) > MAX_LISTED_MEMBER_COUNT:
            return f"{name} is one of {len(codes):,} values"
        members = (distribution.target.decode_value(batch.encoder, code) for code in codes)
        verb = "is" if len(codes) == 1 else "is one of:"
        return f"{name} {verb} {', '.join(map(format_value, members))}"

    def find_members(self, distribution: ConditionalDistribution) -> BoolArray:
        """Return for each code whether it is a fitted value that no gap or other column rejects."""
        counts = distribution.value_counts
        is_foreign = self._find_foreign_codes(distribution)
        return np.asarray((counts > self.gap_counts.max(initial=0)) & ~is_foreign)

    def _find_foreign_codes(self, distribution: ConditionalDistribution) -> BoolArray:
        target = distribution.target
        if not self.source_features or not isinstance(target, CategoricalVariable):
            return np.zeros(target.code_count, bool)
        return np.array([text in self.source_features for text in target.texts])

    def _score_foreign_codes(self, distribution: ConditionalDistribution) -> FloatArray:
        """Score each value of another column from 0 to 1, by how few other rare values there are.

        In a long tail of valid values, some also occur in other columns by coincidence.
        """
        counts, is_foreign = distribution.value_counts, self._find_foreign_codes(distribution)
        tail_count = counts[counts * TAIL_COUNT_RATIO <= self.typical_count].sum()
        score = np.sqrt(counts[is_foreign].sum() / max(tail_count, 1))
        return np.asarray(is_foreign * score / (1 + counts / INTENTIONAL_COUNT))

    def _differ_in_form(self, batch: BatchContext, row_indices: IntArray) -> BoolArray:
        """Flag the cells with a set of character classes that no member has."""
        distribution = batch.distributions[self.distribution_index]
        target = distribution.target
        if not len(row_indices) or not isinstance(target, CategoricalVariable):
            return np.zeros(len(row_indices), bool)
        forms = set(map(_classify_form, target.texts[self.find_members(distribution)]))
        text_indices, texts = pd.factorize(target.get_cell_texts(batch.rows, row_indices))
        return np.asarray(np.array([_classify_form(t) not in forms for t in texts])[text_indices])

    def _find_sequence_extensions(self, distribution: ConditionalDistribution) -> BoolArray:
        """Flag the numeric codes that may continue the members' sequence, as a new year does."""
        target = distribution.target
        assert isinstance(target, QuantizedVariable)
        point_codes = target.get_point_code(np.arange(len(target.points)))
        members = target.points[self.find_members(distribution)[point_codes]]
        is_extension = np.zeros(target.code_count, bool)
        is_extension[[FIRST_VALUE_CODE, -1]] = True  # the intervals beyond all fitted values
        if len(members) > 1:
            excess = np.maximum(members[0] - target.points, target.points - members[-1])
            is_extension[point_codes] = (excess > 0) & (excess <= np.diff(members).min())
        return is_extension

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        distribution = batch.distributions[self.distribution_index]
        counts = distribution.value_counts.clip(1)
        is_violation = counts * RARE_COUNT_RATIO < self.typical_count
        if isinstance(distribution.target, QuantizedVariable):
            is_violation &= counts <= self.gap_counts.max(initial=0)
            is_violation &= ~self._find_sequence_extensions(distribution)
        is_violation[:UNSEEN_CODE] = False
        codes = batch.get_codes(distribution.target)
        if not len(row_indices := np.flatnonzero(is_violation[codes])):
            return
        codes = codes[row_indices]
        gap_indices = np.searchsorted(self.gap_counts, counts[codes])
        is_below_gap = gap_indices < len(self.gap_counts)
        differs_in_form = np.zeros(len(codes))
        differs_in_form[is_below_gap] = self._differ_in_form(batch, row_indices[is_below_gap])
        signals: dict[str, FloatArray | float] = {
            "domain.intercept": 1.0,
            "domain.rarity": np.log(self.typical_count / (RARE_COUNT_RATIO * counts[codes])),
            "domain.gap": np.append(self.gap_significances, 0)[gap_indices],
            "domain.form": differs_in_form,
            "domain.other_column": self._score_foreign_codes(distribution)[codes],
        }
        yield Violations(distribution.target.feature_indices[0], row_indices, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        distribution = batch.distributions[self.distribution_index]
        target, all_rows = (
            distribution.target,
            PeerGroup(batch.encoder, distribution.marginal_level),
        )
        codes = batch.get_codes(target)[row_indices]
        for row_index, code in zip(row_indices, codes.tolist(), strict=True):
            count, clause = int(distribution.value_counts[code]), ""
            claim = batch.describe_cell(feature_index, row_index)
            if isinstance(target, CategoricalVariable):
                if (source := self.source_features.get(target.texts[code])) is not None:
                    clause = f", which is a usual value of {batch.encoder.features[source].name}"
            elif count and target.decode_value(batch.encoder, code) is None:
                claim = target.describe_code(batch.encoder, code)  # the count is of an interval
            yield Finding(
                all_rows.describe_count(count, claim) + clause,
                explanation_after_value=all_rows.describe_count(count, "that") + clause,
            )


def _classify_form(text: str) -> tuple[bool, ...]:
    """Return whether `text` has a digit, a capital, and a lower-case letter."""
    return tuple(any(map(test, text)) for test in (str.isdigit, str.isupper, str.islower))


def _find_gaps(counts: IntArray, min_member_count: int) -> tuple[IntArray, FloatArray]:
    """Return `gap_counts` and `gap_significances` for the positive, descending `counts`.

    The spacings of valid values' log counts are taken to be exponential, with a rate that is
    estimated from the members above the gap. The last gap is that to an unseen value.
    """
    next_counts = np.append(counts[1:], 1)
    tail_counts = (counts.sum() - np.cumsum(counts)).clip(1)
    # Many different values below a gap narrow it: together they are not rare.
    gaps = np.log(counts / (1 + np.sqrt(next_counts * tail_counts)))
    member_counts = np.arange(1, len(counts) + 1)
    is_gap = (gaps >= MIN_GAP) & (member_counts >= min_member_count)
    indices = np.flatnonzero(is_gap & (tail_counts <= MAX_VIOLATION_FRACTION * counts.sum()))
    window_sizes = np.minimum(member_counts[indices], SPACING_WINDOW)
    spans = np.log(counts[indices + 1 - window_sizes] / counts[indices])
    significances = window_sizes * np.log1p(gaps[indices] / (spans + PRIOR_SPACING))
    significances = np.minimum(significances, MAX_SIGNIFICANCE_PER_GAP * gaps[indices])
    is_significant = significances >= -np.log(MAX_GAP_PROBABILITY)
    gap_counts, significances = next_counts[indices[is_significant]], significances[is_significant]
    return gap_counts[::-1].copy(), np.maximum.accumulate(significances)[::-1].copy()


def _find_source_features(
    context: LearningContext, distribution: ConditionalDistribution, typical_count: int
) -> dict[str, int]:
    """Return the rare values that are frequent in a column with a different list of values."""
    target, counts = distribution.target, distribution.value_counts
    assert isinstance(target, CategoricalVariable)
    rare_codes = np.flatnonzero((counts > 0) & (counts * TAIL_COUNT_RATIO <= typical_count))
    rare_counts = {
        text: count
        for text, count in zip(target.texts[rare_codes], counts[rare_codes].tolist(), strict=True)
        if any(map(str.isalpha, text)) and text.casefold() not in GENERIC_CATEGORIES
    }
    if not rare_counts:
        return {}
    own_counts = _count_frequent_values(distribution)
    sources: dict[str, int] = {}
    shared_values = set()
    for plan in context.plans:
        if not plan.is_categorical or plan.feature_index == target.feature_index:
            continue
        other_counts = _count_frequent_values(context.sample.distributions[plan.value_index])
        texts = [text for text in other_counts if text in rare_counts]
        shared = own_counts.keys() & other_counts.keys()
        # Two columns with one list, such as an origin and a destination, validate each other.
        if len(shared) > 1 or all(
            sum(frequent[text] for text in shared) > MIN_SHARED_FRACTION * sum(frequent.values())
            for frequent in (own_counts, other_counts)
        ):
            shared_values.update(texts)
        for text in texts:
            if other_counts[text] >= RARE_COUNT_RATIO * rare_counts[text]:
                sources.setdefault(text, plan.feature_index)
    return {text: source for text, source in sources.items() if text not in shared_values}


def _count_frequent_values(distribution: ConditionalDistribution) -> dict[str, int]:
    assert isinstance(distribution.target, CategoricalVariable)
    counts = distribution.value_counts
    codes = np.flatnonzero(counts > MIN_SOURCE_FRACTION * distribution.present_count)
    return dict(zip(distribution.target.texts[codes], counts[codes].tolist(), strict=True))


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    distribution = context.sample.distributions[plan.value_index]
    counts = np.sort(distribution.value_counts[distribution.value_counts > 0])
    feature = context.encoder.features[plan.feature_index]
    is_numeric_code = is_plain_number(feature) and len(counts) <= MAX_NUMERIC_CODE_COUNT
    if not len(counts) or not (plan.is_categorical or is_numeric_code):
        return
    typical_count = int(counts[np.searchsorted(np.cumsum(counts), counts.sum() / 4)])
    # One dominant number, such as 0, does not make the other numbers invalid.
    gap_counts, significances = _find_gaps(counts[::-1], 1 if plan.is_categorical else 3)
    if typical_count <= RARE_COUNT_RATIO or not (plan.is_categorical or len(gap_counts)):
        return
    constraint = DomainConstraint(
        distribution_index=plan.value_index,
        typical_count=typical_count,
        gap_counts=gap_counts,
        gap_significances=significances,
        source_features=(
            _find_source_features(context, distribution, typical_count)
            if plan.is_categorical
            else {}
        ),
    )
    support = int(distribution.value_counts[constraint.find_members(distribution)].sum())
    yield replace(constraint, support=support, violation_count=int(counts.sum()) - support)
