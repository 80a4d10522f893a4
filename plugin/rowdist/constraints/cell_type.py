"""The `type` check: an unparseable or malformed cell in a column of numbers or dates."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.variables import is_sentinel_value, is_unusable_value
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.distribution_constraint import DistributionConstraint
from rowdist.constraints.imputation import iter_unusable_findings
from rowdist.constraints.learning import LearningContext
from rowdist_sql.arrays import IntArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder

# A deliberate marker has no digit ("pending"), or is a bound or an estimate ("<5", "65+", "~3").
MARKER_PATTERN = re.compile(r"\D+|[<>≤≥~≈]=? ?-?[\d.,]+ ?%?|[\d.,]+ ?\+")
MAX_MARKER_COUNT = 100  # further repeats make a marker no more plausible


@dataclass(frozen=True, eq=False)
class TypeConstraint(DistributionConstraint):
    """Every non-empty cell of a column parses as the column's type."""

    check = Check.TYPE

    marker_counts: dict[str, int]
    """The row count of each repeated text that matches MARKER_PATTERN."""

    def describe_rule(self, batch: BatchContext) -> str:
        feature = batch.encoder.features[self.get_feature_index(batch)]
        type_name = "numeric code" if feature.values else feature.type
        return f"{feature.name} is {'an' if type_name == 'interval' else 'a'} {type_name}"

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        feature_index = self.get_feature_index(batch)
        row_indices, text_indices, texts = _find_invalid_cells(
            batch.encoder, batch.rows, feature_index
        )
        if not len(row_indices):
            return
        counts = np.array([self.marker_counts.get(text, 1) for text in texts])
        is_number = np.array([_is_number(text) for text in texts], float)
        present_count = self.get_distribution(batch).present_count
        signals = {
            "type.intercept": 1.0,
            "type.strictness": np.log1p(present_count / (self.violation_count + 1)),
            "type.marker_repetition": np.log(counts.clip(max=MAX_MARKER_COUNT))[text_indices],
            "type.is_number": is_number[text_indices],
        }
        yield Violations(feature_index, row_indices, signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        return iter_unusable_findings(batch, self.get_distribution(batch), row_indices)


def _is_number(text: str) -> bool:
    return re.fullmatch(r"-?\d+(\.\d+)?", text) is not None


def _find_invalid_cells(
    encoder: TableEncoder, rows: EncodedRows, feature_index: int
) -> tuple[IntArray, IntArray, list[str]]:
    """Return the rows with an invalid cell, each one's index into the texts, and the texts."""
    row_indices = np.flatnonzero(
        encoder.features[feature_index].is_missing(rows.cells[:, feature_index])
    )
    missing_rows = rows[row_indices]
    is_invalid = is_unusable_value(encoder, missing_rows, feature_index)
    is_invalid &= ~is_sentinel_value(encoder, missing_rows, feature_index)
    cells = missing_rows.cells[is_invalid]
    column_index = encoder.get_column_index(feature_index)
    feature_range = encoder.feature_ranges[column_index]
    features = [encoder.features[i] for i in feature_range]
    text_indices, hashes = pd.factorize(EncodedRows(cells[:, feature_range]).hash_rows(features))
    representatives = np.empty(len(hashes), np.int64)
    representatives[text_indices] = np.arange(len(cells))
    texts = [
        str(encoder.decode_value(column_index, cells[i], rows.unseen)) for i in representatives
    ]
    return row_indices[is_invalid], text_indices, texts


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    encoder = context.encoder
    column_features = encoder.feature_ranges[encoder.get_column_index(plan.feature_index)]
    if plan.is_categorical and len(column_features) == 1:
        return
    row_indices, text_indices, texts = _find_invalid_cells(
        encoder, context.rows, plan.feature_index
    )
    counts = np.bincount(text_indices).tolist()
    yield TypeConstraint(
        plan.value_index,
        {
            text: count
            for text, count in sorted(zip(texts, counts, strict=True))
            if count > 1 and MARKER_PATTERN.fullmatch(text)
        },
        support=context.sample.distributions[plan.value_index].present_count,
        violation_count=round(len(row_indices) * context.row_count / len(context.rows)),
    )
