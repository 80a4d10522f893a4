"""Constraints on keys and identifiers, which are read from the table since they are not encoded.

The rules and signals are those of the `pattern` and `unique` checks. Texts are read in batches, so
the memory does not grow with the table.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowdist.constraints import text_format, unique
from rowdist.constraints.base import Check, Finding, Violations
from rowdist.constraints.text_format import TextFormat, TextRule
from rowdist.distance.metric import Metric
from rowdist_sql.aggregation.engine import Cardinality, Engine
from rowdist_sql.aggregation.sampling import draw_sorted_positions
from rowdist_sql.features.columns import UNIQUE_COLUMN_REASONS, ExclusionReason
from rowdist_sql.schema.table import Table

NO_FEATURE_INDEX = -1  # the `feature_index` of an identifier's Violations
MIN_PRESENT_FRACTION = 0.98  # of the rows have a value, if one is required
MAX_UNIQUE_ROW_COUNT = 2_000_000  # a larger table is not searched for duplicate identifiers


@dataclass(frozen=True, eq=False, kw_only=True)
class IdentifierConstraint(ABC):
    """The counterpart of `Constraint` for a column that is read as text."""

    check: ClassVar[Check]

    column_name: str
    support: int
    violation_count: int

    @abstractmethod
    def describe_rule(self) -> str: ...

    @abstractmethod
    def find_violations(self, texts: pa.Array) -> Violations:
        """Return the violations among `texts`, which are null for missing cells."""

    @abstractmethod
    def explain_texts(self, texts: list[str]) -> list[Finding]:
        """Return a finding for each of the violating `texts`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class IdentifierPatternConstraint(IdentifierConstraint):
    check = Check.PATTERN

    text_format: TextFormat

    def describe_rule(self) -> str:
        return self.text_format.describe_rules(self.column_name, self.violation_count)

    def find_violations(self, texts: pa.Array) -> Violations:
        indices, signals = self.text_format.measure_texts(texts.drop_null())
        return Violations(NO_FEATURE_INDEX, np.flatnonzero(texts.is_valid())[indices], signals)

    def explain_texts(self, texts: list[str]) -> list[Finding]:
        return self.text_format.explain_texts(self.column_name, texts)


@dataclass(frozen=True, eq=False, kw_only=True)
class IdentifierPresenceConstraint(IdentifierConstraint):
    check = Check.MISSING

    def describe_rule(self) -> str:
        return f"{self.column_name} has a value"

    def find_violations(self, texts: pa.Array) -> Violations:
        strictness = text_format.compute_strictness(self.support, self.violation_count)
        signals = {"missing.identifier": 1.0, "missing.identifier_strictness": strictness}
        return Violations(NO_FEATURE_INDEX, np.flatnonzero(texts.is_null()), signals)

    def explain_texts(self, texts: list[str]) -> list[Finding]:
        row_count, claim = self.support + self.violation_count, f"a value for {self.column_name}"
        return [Finding(text_format.describe_row_count(self.support, row_count, claim))] * len(
            texts
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class IdentifierUniqueConstraint(IdentifierConstraint):
    check = Check.UNIQUE

    row_count: int
    strictness: float
    duplicate_counts: dict[str, int]
    """The number of fitted rows with each duplicated text."""

    def describe_rule(self) -> str:
        return unique.describe_uniqueness(self.column_name)

    def find_violations(self, texts: pa.Array) -> Violations:
        indices = pc.index_in(texts, pa.array(list(self.duplicate_counts), texts.type))
        counts = np.array(list(self.duplicate_counts.values()))[np.asarray(indices.drop_null())]
        signals = unique.compute_signals(counts, self.strictness) | {"unique.identifier": 1.0}
        return Violations(NO_FEATURE_INDEX, np.flatnonzero(indices.is_valid()), signals)

    def explain_texts(self, texts: list[str]) -> list[Finding]:
        return [
            unique.explain_duplicate(
                self.duplicate_counts[text], self.row_count, f"{self.column_name} {text}"
            )
            for text in texts
        ]


class IdentifierFinding(NamedTuple):
    row_index: int
    column_name: str
    text: str | None
    evidence: float
    """The sum over the constraints that the cell violates."""
    finding: Finding
    """From the constraint with the most evidence."""


def list_identifier_columns(metric: Metric, table: Table) -> list[str]:
    """Return the columns of `table` that the fit found to be unique in nearly every row."""
    names = [name for name, reason in metric.left_out.items() if reason in UNIQUE_COLUMN_REASONS]
    names += metric.encoder.unique_text_columns
    return [name for name in names if name in table.fields]


def learn_identifier_formats(metric: Metric, engine: Engine) -> list[IdentifierConstraint]:
    """Propose rules from a sample, and keep those that hold over the whole table."""
    names = list_identifier_columns(metric, engine.table)
    if not names:
        return []
    engine.prepare_columns(names)
    # The format of an encoded column belongs to the ConstraintSet.
    samples = _sample_texts(engine, [name for name in names if name in metric.left_out])
    rules_by_column = {name: list[TextRule]() for name in names}
    for name, texts in samples.items():
        is_number = engine.table.fields[name].type != "text"
        rules_by_column[name] = text_format.propose_rules(Counter(texts), is_number=is_number)
    counts = engine.map_partitions(names, partial(_count_outcomes, rules_by_column))

    constraints: list[IdentifierConstraint] = []
    for i, (name, candidates) in enumerate(rules_by_column.items()):
        outcomes = np.sum(counts.column(i).to_pylist(), axis=0)
        present_count, violation_count = outcomes[:2].tolist()
        if present_count >= MIN_PRESENT_FRACTION * engine.row_count:
            missing_count = engine.row_count - present_count
            constraints.append(
                IdentifierPresenceConstraint(
                    column_name=name, support=present_count, violation_count=missing_count
                )
            )
        rules = text_format.select_supported_rules(candidates, outcomes[2:])
        if not rules:
            continue
        if len(rules) < len(candidates):  # the violations of a rejected rule do not count
            recounts = engine.map_partitions([name], partial(_count_outcomes, {name: rules}))
            violation_count = sum(row[1] for row in recounts.column(0).to_pylist())
        constraints.append(
            IdentifierPatternConstraint(
                column_name=name,
                support=present_count - violation_count,
                violation_count=violation_count,
                text_format=TextFormat(rules, engine.row_count),
            )
        )
    return constraints + list(_learn_unique_constraints(metric, engine, samples))


def iter_identifier_violations(
    constraints: Sequence[IdentifierConstraint], table: Table
) -> Iterator[tuple[IdentifierConstraint, Violations]]:
    """Yield the violations in each batch of `table`, with row indices into the whole table."""
    for row_offset, column_constraints, texts, _ in _iter_batches(constraints, table):
        for constraint in column_constraints:
            violations = constraint.find_violations(texts)
            row_indices = row_offset + np.arange(len(texts))[violations.row_indices]
            yield constraint, violations._replace(row_indices=row_indices)


def iter_identifier_findings(
    constraints: Sequence[IdentifierConstraint], table: Table, weights: Mapping[str, float]
) -> Iterator[IdentifierFinding]:
    """Yield one finding for each cell of `table` that violates any of `constraints`."""
    for row_offset, column_constraints, texts, raw_texts in _iter_batches(constraints, table):
        candidates_by_row: dict[int, list[tuple[float, Finding]]] = defaultdict(list)
        for constraint in column_constraints:
            violations = constraint.find_violations(texts)
            indices = np.arange(len(texts))[violations.row_indices]
            if not len(indices):
                continue
            scores = np.broadcast_to(violations.compute_evidence(weights), len(indices))
            findings = constraint.explain_texts(texts.take(indices).to_pylist())
            for i, score, finding in zip(indices.tolist(), scores.tolist(), findings, strict=True):
                candidates_by_row[i].append((score, finding._replace(check=constraint.check)))
        for i, candidates in sorted(candidates_by_row.items()):
            yield IdentifierFinding(
                row_offset + i,
                column_constraints[0].column_name,
                raw_texts[i].as_py(),
                sum(score for score, _ in candidates),
                max(candidates, key=lambda candidate: candidate[0])[1],
            )


def _iter_batches(
    constraints: Sequence[IdentifierConstraint], table: Table
) -> Iterator[tuple[int, list[IdentifierConstraint], pa.Array, pa.Array]]:
    """Yield (first row index, constraints, texts, raw texts) for each batch of each column."""
    names = dict.fromkeys(c.column_name for c in constraints if c.column_name in table.fields)
    table = table.infer_types(names)
    for name in names:
        field = table.fields[name]
        column_constraints = [c for c in constraints if c.column_name == name]
        row_offset = 0
        for arrays in table.iter_batches([*filter(None, [field.text_sql, field.raw_text_sql])]):
            yield row_offset, column_constraints, arrays[0], arrays[-1]
            row_offset += len(arrays[0])


def _sample_texts(engine: Engine, names: list[str]) -> dict[str, list[str]]:
    """Return each column's sorted distinct texts in a sample of the rows."""
    if not names:
        return {}
    positions = draw_sorted_positions(engine, names, text_format.SAMPLE_SIZE)
    sample = engine.collect_rows(names, positions)
    columns = sample.select_expressions([sample.fields[name].text_sql for name in names]).columns
    return {
        name: sorted(set(column.drop_null().to_pylist()))
        for name, column in zip(names, columns, strict=True)
    }


def _count_outcomes(rules_by_column: dict[str, list[TextRule]], table: Table) -> pa.Table:
    """Return one row with a list per column: present rows, violating rows, the rules' outcomes."""
    totals = []
    for name, rules in rules_by_column.items():
        batch_counts = []
        for [texts] in table.iter_batches([table.fields[name].text_sql]):
            present_texts = texts.drop_null()
            is_match, is_violated = text_format.evaluate_rules(rules, present_texts)
            row_counts = np.ones(len(present_texts), np.int64)
            outcomes = text_format.count_rule_outcomes(is_match, is_violated, row_counts)
            batch_counts.append([len(present_texts), is_violated.any(axis=0).sum(), *outcomes.flat])
        totals.append(pa.array([np.sum(batch_counts, axis=0)]))
    return pa.table(totals, [f"column_{i}" for i in range(len(totals))])


def _learn_unique_constraints(
    metric: Metric, engine: Engine, samples: dict[str, list[str]]
) -> Iterator[IdentifierConstraint]:
    names = [
        name
        for name, texts in samples.items()
        if metric.left_out[name] != ExclusionReason.TEXT_LIMIT
        and max(map(len, texts), default=0) <= text_format.MAX_CODE_LENGTH
    ]
    if not names or engine.row_count > MAX_UNIQUE_ROW_COUNT:
        return
    cardinalities = {}

    def has_duplicates(index: int, cardinality: Cardinality) -> bool:
        cardinalities[index] = cardinality
        return cardinality.distinct_count < cardinality.present_count

    cells = [engine.table.fields[name].text_sql for name in names]
    value_counts = engine.count_values(names, cells, has_duplicates)
    for index, (present_count, _) in sorted(cardinalities.items()):
        duplicate_counts = {}
        strictness: float | None = text_format.compute_strictness(present_count, 0)
        if index in value_counts:
            table = value_counts[index].drop_null()
            counts = table["count"].to_numpy()
            is_key = metric.left_out[names[index]] == ExclusionReason.KEY
            if not is_key and unique.are_duplicates_random(samples[names[index]], counts):
                continue
            strictness = unique.compute_uniqueness(counts)
            duplicates = table.filter(unique.select_duplicate_counts(counts, present_count) > 0)
            duplicate_counts = dict(sorted(zip(*duplicates.to_pydict().values(), strict=True)))
        if strictness is not None:
            violation_count = sum(duplicate_counts.values())
            yield IdentifierUniqueConstraint(
                column_name=names[index],
                support=present_count - violation_count,
                violation_count=violation_count,
                row_count=engine.row_count,
                strictness=strictness,
                duplicate_counts=duplicate_counts,
            )
