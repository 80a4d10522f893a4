"""The distinct values of a categorical or text column, and constraints that depend only on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.peer_groups import choose_has_or_have
from rowdist.conditional.variables import CategoricalVariable
from rowdist.constraints.base import Constraint
from rowdist.formatting.values import format_count
from rowdist.kernels.group_counts import FIRST_VALUE_CODE, UNSEEN_CODE
from rowdist_sql.arrays import IntArray, StringArray


@dataclass(frozen=True, eq=False)
class ColumnValues:
    variable: CategoricalVariable
    counts: IntArray
    """The number of fitted rows with each code of `variable`; 0 for the reserved codes."""
    row_count: int

    @property
    def feature_index(self) -> int:
        return self.variable.feature_index

    @property
    def texts(self) -> StringArray:
        return self.variable.texts

    def find_unseen_texts(self, batch: BatchContext) -> tuple[IntArray, StringArray, IntArray]:
        """Return the rows with an unseen value, their distinct texts, and each row's text index."""
        row_indices = np.flatnonzero(batch.get_codes(self.variable) == UNSEEN_CODE)
        texts = self.variable.get_cell_texts(batch.rows, row_indices)
        return row_indices, *np.unique(texts, return_inverse=True)

    def describe_count(self, count: int, claim: str) -> str:
        """Return a sentence such as "3 of the 900 rows have town Boaz"."""
        subject = format_count(self.row_count, "row")
        return f"{count:,} of the {subject} {choose_has_or_have(count)} {claim}"


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnValuesConstraint(Constraint):
    """A constraint on the values of one column, whatever the rest of their rows."""

    distribution_index: int | None = None
    """Of the column's value. None for nearly unique text, which has no distribution."""
    text_feature_index: int | None = None
    """The feature that holds the values and counts, if there is no distribution."""

    @cached_property
    def _values_cache(self) -> list[ColumnValues]:
        return []

    def get_values(self, batch: BatchContext) -> ColumnValues:
        if not self._values_cache:
            self._values_cache.append(
                build_column_values(batch, self.distribution_index, self.text_feature_index)
            )
        return self._values_cache[0]

    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        return (self.get_values(batch).feature_index,)

    def get_column_name(self, batch: BatchContext) -> str:
        return batch.encoder.features[self.get_values(batch).feature_index].name


def build_column_values(
    batch: BatchContext, distribution_index: int | None, text_feature_index: int | None
) -> ColumnValues:
    if distribution_index is not None:
        distribution = batch.distributions[distribution_index]
        assert isinstance(distribution.target, CategoricalVariable)
        row_count = int(distribution.code_counts.sum())
        return ColumnValues(distribution.target, distribution.value_counts, row_count)
    assert text_feature_index is not None
    feature = batch.encoder.features[text_feature_index]
    counts = np.append(np.zeros(FIRST_VALUE_CODE, np.int64), feature.counts)
    if feature.missing_count:
        counts[FIRST_VALUE_CODE + int(feature.missing_code)] = 0
    variable = CategoricalVariable(text_feature_index, feature.values, np.zeros(0))
    return ColumnValues(variable, counts, feature.row_count)
