"""The `placeholder` check in text: no stand-in such as "Unknown" among real values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.column_values import (
    ColumnValuesConstraint,
    build_column_values,
)
from rowdist.constraints.learning import LearningContext
from rowdist.text.placeholders import find_placeholders
from rowdist_sql.arrays import FloatArray, IntArray

MIN_OPEN_RARE_VALUE_COUNT = 10  # values in at most two rows; with fewer, the list is closed
MAX_OPEN_FRACTION = 0.2  # of the present cells; more frequent placeholders are a convention
MAX_CLOSED_FRACTION = 0.03  # the same in a closed list, where they are an ordinary category
MAX_CODE_LENGTH = 3  # the median length of values among which "NA" or "-" is one more code
# A placeholder in this fraction of the cells, or in this many, may be a convention. With both,
# it is the column's code for a missing value, and is not reported.
CONVENTION_FRACTION, CONVENTION_COUNT = 0.02, 100


@dataclass(frozen=True, eq=False, kw_only=True)
class TextPlaceholderConstraint(ColumnValuesConstraint):
    """No value is a conventional stand-in for a missing one."""

    check = Check.PLACEHOLDER

    placeholder_codes: IntArray
    is_open: bool
    """Whether the column holds names or free text, rather than a closed list."""
    has_short_codes: bool

    def describe_rule(self, batch: BatchContext) -> str:
        return f"{self.get_column_name(batch)} has no placeholder for a missing value"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        values = self.get_values(batch)
        codes = batch.get_codes(values.variable)
        is_violation = np.isin(codes, self.placeholder_codes)
        unseen_rows, texts, text_indices = values.find_unseen_texts(batch)
        if len(texts):
            is_placeholder = find_placeholders(texts, self.is_open, self.has_short_codes)
            is_violation[unseen_rows] = is_placeholder[text_indices]
        if len(row_indices := np.flatnonzero(is_violation)):
            present_count = self.support + self.violation_count
            counts = values.counts[codes[row_indices]]
            prevalence = counts / present_count / CONVENTION_FRACTION + counts / CONVENTION_COUNT
            signals: dict[str, FloatArray | float] = {
                "placeholder.text": 1.0,
                "placeholder.open_vocabulary": float(self.is_open),
                "placeholder.text_prevalence": np.log1p(prevalence),
            }
            yield Violations(values.feature_index, row_indices, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        values = self.get_values(batch)
        counts = values.counts[batch.get_codes(values.variable)[row_indices]]
        clause = ", which is a placeholder for a missing value"
        for row_index, count in zip(row_indices, counts.tolist(), strict=True):
            cell = batch.describe_cell(feature_index, row_index)
            yield Finding(
                values.describe_count(count, cell) + clause,
                explanation_after_value=values.describe_count(count, "that") + clause,
            )


def learn_placeholders(
    context: LearningContext, distribution_index: int | None, text_feature_index: int | None
) -> Iterator[Constraint]:
    values = build_column_values(context.sample, distribution_index, text_feature_index)
    codes = np.flatnonzero(values.counts)
    if not len(codes):
        return
    texts, counts = values.texts[codes], values.counts[codes]
    present_count = int(counts.sum())
    # The mistyped values of a closed list are rare too, but leave most rows to a few values.
    is_open = bool(
        np.count_nonzero(counts <= 2) >= MIN_OPEN_RARE_VALUE_COUNT
        and np.sort(counts)[-MIN_OPEN_RARE_VALUE_COUNT:].sum()
        < (1 - MAX_OPEN_FRACTION) * present_count
    )
    lengths = np.fromiter(map(len, texts), np.int64)
    has_short_codes = bool(2 * counts[lengths <= MAX_CODE_LENGTH].sum() > present_count)
    codes = codes[find_placeholders(texts, is_open, has_short_codes)]
    max_count = max(CONVENTION_FRACTION * present_count, CONVENTION_COUNT)
    codes = codes[values.counts[codes] <= max_count]
    violation_count = int(values.counts[codes].sum())
    max_fraction = MAX_OPEN_FRACTION if is_open else MAX_CLOSED_FRACTION
    if (is_open or violation_count) and violation_count <= max_fraction * present_count:
        yield TextPlaceholderConstraint(
            support=present_count - violation_count,
            violation_count=violation_count,
            distribution_index=distribution_index,
            text_feature_index=text_feature_index,
            placeholder_codes=codes,
            is_open=is_open,
            has_short_codes=has_short_codes,
        )
