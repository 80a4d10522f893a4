"""Conversion of the constraints' evidence into the probability that each cell is erroneous."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from rowdist.conditional.counting import KeyCounter
from rowdist.conditional.variables import has_no_value, is_unusable_value
from rowdist.constraints.base import Check, Finding
from rowdist.constraints.constraint_set import (
    ConstraintSet,
    fit_constraint_set,
)
from rowdist.distance.metric import Metric
from rowdist.error_detection.attribution import CellDependencies, attribute_errors
from rowdist.error_detection.identifier_formats import (
    IdentifierConstraint,
    iter_identifier_findings,
    learn_identifier_formats,
)
from rowdist.error_detection.planner_inputs import build_planner_inputs
from rowdist.error_detection.priors import MIN_EVIDENCE, estimate_prior_log_odds
from rowdist.error_detection.trial_repairs import TrialRepairs
from rowdist.error_detection.value_formatter import ValueFormatter
from rowdist.sampling import sample_by_content
from rowdist_sql.aggregation.engine import Engine
from rowdist_sql.aggregation.sampling import draw_row_indices
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedBatch, EncodedRows
from rowdist_sql.features.encoding import TableEncoder
from rowdist_sql.schema.table import Table

MIN_CONFIDENCE = 0.05  # cells with less are not reported
MAX_CONFIDENCE = 0.99  # counts cannot rule out a true exception
FORMATTER_SAMPLE_SIZE = 4096  # rows from which each column's ValueFormatter is learned
MAX_FORMATTER_EXAMPLE_COUNT = 200  # the most frequent texts in that sample

FINDING_SCHEMA = pa.schema(
    {
        "column": pa.string(),
        "value": pa.string(),
        "suggestion": pa.string(),
        "confidence": pa.float64(),
        "evidence": pa.string(),
        "check": pa.string(),
    }
)


class SuspectCells(NamedTuple):
    """The cells with enough evidence to be reported, before attribution within their rows."""

    column_indices: IntArray
    row_indices: IntArray
    findings: list[Finding]
    dependencies: CellDependencies


class FindingBatch(NamedTuple):
    row_indices: IntArray
    findings: pa.Table
    """One row of FINDING_SCHEMA for each of `row_indices`."""

    @staticmethod
    def concatenate_batches(batches: list["FindingBatch"]) -> "FindingBatch":
        """Concatenate `batches`, and stably sort the result by row index."""
        row_indices = np.concatenate([batch.row_indices for batch in batches])
        findings = pa.concat_tables(batch.findings for batch in batches)
        return FindingBatch(row_indices, findings).sort_by_row()

    def select_findings(self, indices: IntArray) -> "FindingBatch":
        return FindingBatch(self.row_indices[indices], self.findings.take(indices))

    def sort_by_row(self) -> "FindingBatch":
        return self.select_findings(np.argsort(self.row_indices, kind="stable"))

    def sort_by_priority(self) -> "FindingBatch":
        """Stably sort wrong values before missing ones, and each part by descending confidence."""
        confidences = self.findings["confidence"].to_numpy()
        return self.select_findings(np.lexsort([-confidences, is_missing_value(self.findings)]))


def is_missing_value(findings: pa.Table) -> BoolArray:
    """Return a mask of the `findings` that report a missing value, and not a wrong one."""
    return np.asarray(pc.equal(findings["check"], Check.MISSING.value).to_numpy(), bool)


@dataclass(frozen=True, eq=False)
class ErrorModel:
    metric: Metric
    constraint_set: ConstraintSet
    prior_log_odds: FloatArray
    """For each column: the log odds that a cell with no evidence is erroneous."""
    formatters: list[ValueFormatter]
    """One per column."""
    identifier_formats: list[IdentifierConstraint]

    @property
    def identifier_prior_log_odds(self) -> float:
        """The prior of a column outside the metric: that of the metric's cleanest column."""
        return float(self.prior_log_odds.min())

    def find_format_violations(self, table: Table) -> FindingBatch:
        """Return the findings in identifier columns, which the conditional model does not cover."""
        row_indices, records = [], []
        for row_index, name, text, evidence, finding in iter_identifier_findings(
            self.identifier_formats, table, self.constraint_set.weights
        ):
            confidence = MAX_CONFIDENCE * expit(self.identifier_prior_log_odds + evidence)
            if confidence >= MIN_CONFIDENCE and evidence > MIN_EVIDENCE:
                row_indices.append(row_index)
                explanation, check = finding.explanation, finding.check.value
                values = name, text, finding.suggestion, confidence, explanation, check
                records.append(dict(zip(FINDING_SCHEMA.names, values, strict=True)))
        findings = pa.Table.from_pylist(records, FINDING_SCHEMA)
        return FindingBatch(np.array(row_indices, np.int64), findings)

    def find_suspect_cells(
        self, rows: EncodedRows, evidence: FloatArray, is_suspect: BoolArray | None = None
    ) -> SuspectCells:
        """Explain the cells in the mask `is_suspect`, and measure their dependencies.

        By default, they are the cells that could reach MIN_CONFIDENCE. A cell with less evidence
        joins them if several findings assume it to be correct.
        """
        encoder = self.metric.encoder
        if is_suspect is None:
            thresholds = np.maximum(np.log(MIN_CONFIDENCE) - self.prior_log_odds, MIN_EVIDENCE)
            is_suspect = evidence > thresholds[:, None]
        column_indices, row_indices = np.nonzero(is_suspect)
        findings = self.constraint_set.explain_cells(encoder, rows, (column_indices, row_indices))

        columns, shared_rows = _find_shared_supports(encoder, row_indices, findings)
        is_added = (evidence[columns, shared_rows] > MIN_EVIDENCE) & ~is_suspect[
            columns, shared_rows
        ]
        added_cells = columns[is_added], shared_rows[is_added]
        findings += self.constraint_set.explain_cells(encoder, rows, added_cells)
        column_indices, row_indices = np.hstack([(column_indices, row_indices), added_cells])

        trials = TrialRepairs(encoder, self.constraint_set, self.prior_log_odds, rows, evidence)
        dependencies = trials.measure_dependencies(column_indices, row_indices, findings)
        return SuspectCells(column_indices, row_indices, findings, dependencies)

    def find_errors(self, batch: EncodedBatch, evidence: FloatArray | None = None) -> FindingBatch:
        """Return the findings in `batch`. Pass its `evidence` if that is already computed."""
        encoder = self.metric.encoder
        if evidence is None:
            evidence = self.constraint_set.compute_evidence(encoder, batch.rows)
        column_indices, row_indices, findings, dependencies = self.find_suspect_cells(
            batch.rows, evidence
        )
        confidences = MAX_CONFIDENCE * attribute_errors(
            evidence[column_indices, row_indices],
            self.prior_log_odds[column_indices],
            dependencies,
            self.constraint_set.weights,
        )
        confidences = np.minimum(confidences, [finding.max_confidence for finding in findings])

        reported = np.flatnonzero(confidences >= MIN_CONFIDENCE)
        row_indices, column_indices = row_indices[reported], column_indices[reported]
        findings = [findings[i] for i in reported]
        suggestions = (finding.suggestion for finding in findings)
        # Any constraint may impute an empty cell, which is listed with the missing values.
        is_empty = _find_empty_cells(encoder, batch.rows, column_indices, row_indices)
        checks = np.array([finding.check.value for finding in findings], object)
        columns = {
            "column": [encoder.columns[i].name for i in column_indices],
            "value": self._format_cells(batch, column_indices, row_indices),
            "suggestion": list(map(self._format_value, column_indices.tolist(), suggestions)),
            "confidence": confidences[reported],
            "evidence": [finding.explanation for finding in findings],
            "check": np.where(is_empty, Check.MISSING.value, checks),
        }
        return FindingBatch(row_indices, pa.table(columns, schema=FINDING_SCHEMA))

    def _format_cells(
        self, batch: EncodedBatch, column_indices: IntArray, row_indices: IntArray
    ) -> list[str | None]:
        """Return each cell's raw text if the batch has it, and otherwise its formatted value."""
        encoder, rows = self.metric.encoder, batch.rows
        raw_texts = {} if batch.raw_texts is None else batch.raw_texts.take(row_indices).to_pydict()
        cells = zip(column_indices.tolist(), row_indices.tolist(), strict=True)
        texts = []
        for i, (column_index, row_index) in enumerate(cells):
            column_name = encoder.columns[column_index].name
            if column_name in raw_texts:
                texts.append(raw_texts[column_name][i])
            else:
                value = encoder.decode_value(column_index, rows.cells[row_index], rows.unseen)
                texts.append(self._format_value(column_index, value))
        return texts

    def _format_value(self, column_index: int, value: Any) -> str | None:
        return None if value is None else self.formatters[column_index].format_value(value)


def fit_error_model(
    metric: Metric, engine: Engine, seed: int
) -> tuple[ErrorModel, EncodedBatch, FloatArray]:
    """Return the model, the rows it was planned on (all or a sample), and their evidence."""
    engine.count_rows()
    encoder = metric.encoder
    sample_indices = sample_by_content(metric, engine, seed)
    batch = EncodedBatch.concatenate_batches(
        encoder.scan_batches(engine, sample_indices, include_keys=True, include_raw_text=True)
    )
    constraint_set = fit_constraint_set(
        build_planner_inputs(metric),
        batch.rows,
        engine.row_count,
        partial(_count_table_keys, encoder, engine),
    )
    evidence = constraint_set.compute_evidence(encoder, batch.rows)
    examples = engine.collect_rows(encoder.names, sample_indices[:MAX_FORMATTER_EXAMPLE_COUNT])
    time_zones = [field.time_zone for field in encoder.resolve_fields(examples).values()]
    cells = np.nonzero(evidence > MIN_EVIDENCE)
    shape = len(encoder.columns), len(batch.rows)
    model = ErrorModel(
        metric,
        constraint_set,
        estimate_prior_log_odds(cells[0], evidence[cells], shape, constraint_set.weights),
        _learn_formatters(encoder, batch, time_zones),
        learn_identifier_formats(metric, engine),
    )
    return model, batch, evidence


def _count_table_keys(encoder: TableEncoder, engine: Engine, key_counter: KeyCounter) -> pa.Table:
    def count_partition_keys(partition: Table) -> Iterator[pa.Table]:
        for batch in encoder.read_batches(partition, encoder.resolve_fields(partition)):
            yield from key_counter(batch.rows)

    return engine.count_keys(encoder.names, count_partition_keys)


def _find_empty_cells(
    encoder: TableEncoder, rows: EncodedRows, column_indices: IntArray, row_indices: IntArray
) -> BoolArray:
    """Return whether each cell has neither a value, nor a sentinel, nor unparseable text."""
    is_empty = np.zeros(len(row_indices), bool)
    for column_index in np.unique(column_indices).tolist():
        is_in_column = column_indices == column_index
        arguments = encoder, rows[row_indices[is_in_column]], encoder.primary_indices[column_index]
        is_empty[is_in_column] = has_no_value(*arguments) & ~is_unusable_value(*arguments)
    return is_empty


def _find_shared_supports(
    encoder: TableEncoder, row_indices: IntArray, findings: list[Finding]
) -> IntArray:
    """Return (2, cells): the column and row of each cell that several findings assume correct."""
    supports = [finding.supporting_feature_indices for finding in findings]
    column_indices = np.fromiter(
        map(encoder.get_column_index, chain.from_iterable(supports)), np.int64
    )
    column_count = len(encoder.columns)
    keys = (
        row_indices.repeat(np.fromiter(map(len, supports), np.intp)) * column_count + column_indices
    )
    keys, citation_counts = np.unique(keys, return_counts=True)
    return np.array(np.divmod(keys[citation_counts > 1], column_count)[::-1])


def _learn_formatters(
    encoder: TableEncoder, sample: EncodedBatch, time_zones: list[str]
) -> list[ValueFormatter]:
    """Return one formatter per column, learned from its raw texts if it was parsed from text."""
    formatters = [ValueFormatter(time_zone=time_zone) for time_zone in time_zones]
    if sample.raw_texts is None:
        return formatters
    row_indices = draw_row_indices(sample.rows, encoder.features, FORMATTER_SAMPLE_SIZE)
    for column_name, texts in sample.raw_texts.take(row_indices).to_pydict().items():
        column_index = encoder.names.index(column_name)
        row_by_text = dict(zip(texts, row_indices, strict=True))
        examples = []
        for text, _ in Counter(filter(None, texts)).most_common(MAX_FORMATTER_EXAMPLE_COUNT):
            cells = sample.rows.cells[row_by_text[text]]
            value = encoder.decode_value(column_index, cells, sample.rows.unseen)
            if not isinstance(value, str | None):
                examples.append((value, text))
        formatters[column_index] = ValueFormatter.from_examples(examples, time_zones[column_index])
    return formatters
