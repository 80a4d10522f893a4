"""The `pattern` check for the encoded columns: categories, free text and numeric codes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.planning import ColumnPlan, is_plain_number
from rowdist.conditional.variables import CategoricalVariable
from rowdist.constraints import text_format
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.text_format import TextFormat
from rowdist.constraints.value_agreement import measure_convention
from rowdist.kernels.group_counts import FIRST_VALUE_CODE
from rowdist.text.check_digits import MIN_CODE_LENGTH
from rowdist_sql.aggregation.sampling import draw_indices
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features import Feature
from rowdist_sql.features.encoded_rows import EncodedRows

MAX_EXACT_INTEGER = 2**53  # a larger number has lost its last digits in the encoded cell
MIN_CONVENTION = 0.1  # a lower score has no effect, and is not stored


@dataclass(frozen=True, eq=False, kw_only=True)
class PatternConstraint(Constraint):
    """A column's texts have one format."""

    check = Check.PATTERN

    feature_index: int
    text_format: TextFormat
    violating_cells: FloatArray
    """The sorted cells, among the feature's vocabulary and the fitted rows, that violate it."""
    violating_counts: IntArray
    """The number of fitted rows with each of `violating_cells`."""

    def get_feature_indices(self, batch: BatchContext) -> tuple[int, ...]:
        return (self.feature_index,)

    def describe_rule(self, batch: BatchContext) -> str:
        name = batch.encoder.features[self.feature_index].name
        return self.text_format.describe_rules(name, self.violation_count)

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        feature = batch.encoder.features[self.feature_index]
        cells = batch.rows.cells[:, self.feature_index]
        is_candidate = cells < 0 if feature.values else np.ones(len(cells), bool)
        if len(self.violating_cells):
            is_candidate |= np.isin(cells, self.violating_cells)
        row_indices = np.flatnonzero(is_candidate)
        if not len(row_indices):
            return
        distinct_cells, inverse_indices = np.unique(cells[row_indices], return_inverse=True)
        texts = _get_cell_texts(feature, batch.rows, distinct_cells)
        indices, signals = self.text_format.measure_texts(texts.drop_null())
        indices = np.flatnonzero(texts.is_valid())[indices]
        signals["pattern.log_count"] = np.log(self._get_fitted_counts(distinct_cells[indices]))
        is_violating = np.isin(inverse_indices, indices)
        signal_indices = np.searchsorted(indices, inverse_indices[is_violating])
        row_signals = {name: values[signal_indices] for name, values in signals.items()}
        yield Violations(self.feature_index, row_indices[is_violating], row_signals)

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        feature = batch.encoder.features[feature_index]
        cells = batch.rows.cells[row_indices, feature_index]
        distinct_cells, inverse_indices = np.unique(cells, return_inverse=True)
        texts = _get_cell_texts(feature, batch.rows, distinct_cells).to_pylist()
        findings = self.text_format.explain_texts(feature.name, texts)
        frequent_values = set(filter(None, feature.values[: feature.frequent_count])) - set(texts)
        findings = [_discard_misspelled_repair(finding, frequent_values) for finding in findings]
        return (findings[i] for i in inverse_indices)

    def _get_fitted_counts(self, cells: FloatArray) -> IntArray:
        """Return the number of fitted rows with each of the violating `cells`, and at least 1."""
        indices = np.searchsorted(self.violating_cells, cells)
        is_fitted = np.append(self.violating_cells, np.nan)[indices] == cells
        return np.where(is_fitted, np.append(self.violating_counts, 1)[indices], 1).clip(1)


def _discard_misspelled_repair(finding: Finding, frequent_values: set[str]) -> Finding:
    """Drop a suggestion that is one edit from a frequent value, which `spelling` then suggests."""
    repair = finding.suggestion
    if repair is None or repair in frequent_values or repair.isdecimal():
        return finding
    match = process.extractOne(repair, frequent_values, scorer=Levenshtein.distance, score_cutoff=1)
    return finding._replace(suggestion=None) if match else finding


def _get_cell_texts(feature: Feature, rows: EncodedRows, cells: FloatArray) -> pa.Array:
    """Return the text of each of the sorted `cells`, or null if it is missing or has none."""
    if not feature.values:
        is_integer = (np.abs(cells) <= MAX_EXACT_INTEGER) & (cells == np.floor(cells))
        integers = pa.array(np.where(is_integer, cells, 0).astype(np.int64), mask=~is_integer)
        return integers.cast(pa.large_string())
    texts = [rows.unseen[cell] for cell in cells[cells < 0].tolist()]
    texts += [feature.values[code] for code in cells[cells >= 0].astype(np.int64).tolist()]
    array = pa.array(texts, pa.large_string())
    return pc.if_else(pc.equal(pc.utf8_trim_whitespace(array), ""), None, array)


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[PatternConstraint]:
    feature = context.encoder.features[plan.feature_index]
    distribution = context.sample.distributions[plan.value_index]
    if isinstance(distribution.target, CategoricalVariable):
        if feature.type in ("text", "number"):
            cells = np.append(
                np.arange(len(feature.values), dtype=float), distribution.target.unseen_codes
            )
            counts = distribution.value_counts[FIRST_VALUE_CODE:]
            order = np.argsort(cells)
            yield from _learn_format(
                context, plan.feature_index, cells[order], counts[order], context.row_count
            )
    elif is_plain_number(feature):
        cells = context.sample.rows.cells[:, plan.feature_index]
        is_long_integer = (cells >= 10 ** (MIN_CODE_LENGTH - 1)) & (cells == np.floor(cells))
        if 2 * is_long_integer.sum() > np.isfinite(cells).sum():
            yield from learn_from_rows(context, plan.feature_index)


def learn_from_rows(context: LearningContext, feature_index: int) -> Iterator[PatternConstraint]:
    """Learn the format of a column whose values have no distribution."""
    vocabulary = np.arange(len(context.encoder.features[feature_index].values), dtype=float)
    all_cells = np.append(vocabulary, context.rows.cells[:, feature_index])
    cells, counts = np.unique(all_cells, return_counts=True)
    counts -= np.isin(cells, vocabulary)
    return _learn_format(context, feature_index, cells, counts, len(context.rows))


def _learn_format(
    context: LearningContext,
    feature_index: int,
    cells: FloatArray,
    counts: IntArray,
    row_count: int,
) -> Iterator[PatternConstraint]:
    """Learn from the sorted distinct `cells`, which include the whole vocabulary."""
    feature = context.encoder.features[feature_index]
    texts = _get_cell_texts(feature, context.rows, cells)
    has_text = np.asarray(texts.is_valid())
    texts, cells, counts = texts.drop_null(), cells[has_text], counts[has_text]
    indices = np.flatnonzero(counts)
    indices = indices[draw_indices(len(indices), text_format.SAMPLE_SIZE)]
    sample = dict(zip(texts.take(indices).to_pylist(), counts[indices].tolist(), strict=True))
    candidates = text_format.propose_rules(sample, is_number=feature.type == "number")
    is_match, is_violated = text_format.evaluate_rules(candidates, texts)
    outcomes = text_format.count_rule_outcomes(is_match, is_violated, counts)
    if rules := text_format.select_supported_rules(candidates, outcomes):
        suspect_indices = np.flatnonzero(is_violated.any(axis=0))
        is_violating = np.zeros(len(texts), bool)
        _, is_violated = text_format.evaluate_rules(rules, texts.take(suspect_indices))
        is_violating[suspect_indices] = is_violated.any(axis=0)
        conventions = _learn_conventions(
            context, feature_index, cells[is_violating], texts.filter(is_violating)
        )
        yield PatternConstraint(
            support=int(counts[~is_violating].sum()),
            violation_count=int(counts[is_violating].sum()),
            feature_index=feature_index,
            text_format=TextFormat(rules, row_count, conventions),
            violating_cells=cells[is_violating],
            violating_counts=counts[is_violating],
        )


def _learn_conventions(
    context: LearningContext, feature_index: int, cells: FloatArray, texts: pa.Array
) -> dict[str, float]:
    """Return `TextFormat.conventions`, given the sorted violating `cells` and their `texts`."""
    if not len(cells):
        return {}
    row_cells = context.rows.cells[:, feature_index]
    is_violating = np.isin(row_cells, cells)
    scores = measure_convention(context, feature_index, is_violating)
    if not scores.any():
        return {}
    patterns, pattern_indices = np.unique(
        [*map(text_format.extract_leading_pattern, texts.to_pylist())], return_inverse=True
    )
    indices = pattern_indices[np.searchsorted(cells, row_cells[is_violating])]
    means = np.bincount(indices, scores) / np.bincount(indices).clip(1)
    return {str(patterns[i]): float(means[i]) for i in np.flatnonzero(means >= MIN_CONVENTION)}
