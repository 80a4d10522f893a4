"""All constraints of a fitted table: learning them, and summing their evidence per cell."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from rowdist import progress
from rowdist.conditional.backoff import ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.counting import KeyCounter, count_distributions, iter_blocks
from rowdist.conditional.planning import ColumnPlan, DistributionPlanner, PlannerInputs
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.dependency import DependencyConstraint
from rowdist.constraints.learners import COLUMN_LEARNERS, TABLE_LEARNERS
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.weights import WEIGHTS
from rowdist.kernels.runtime import map_in_parallel
from rowdist_sql.aggregation.sampling import draw_rows
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows
from rowdist_sql.features.encoding import TableEncoder

MIN_SELECTION_SAMPLE_SIZE = 4096  # rows on which predictors are selected
# The sample grows as this * sqrt(row_count), so that it holds both rows of some groups of two.
SAMPLE_SIZE_SQRT_FACTOR = 20
# A constraint with this fraction of the strongest one's evidence may supply the suggestion.
MIN_SUGGESTION_EVIDENCE_RATIO = 0.25
# These measure how unusual a value is. An extreme value stays extreme although a formula holds.
STATISTICAL_CHECKS = (Check.CONDITIONAL, Check.DEPENDENCY)
# These name the cause of a text's other violations, so they are reported first. Lowest first.
CAUSAL_CHECKS = (Check.SPELLING, Check.PLACEHOLDER)


@dataclass(frozen=True, eq=False)
class ConstraintSet:
    distributions: list[ConditionalDistribution]
    """The whole-table counts, to which constraints refer by index."""
    constraints: list[Constraint]
    fitted_weights: dict[str, float]
    """The weight table at the time of the fit. It is empty in a file of format 2."""

    @cached_property
    def weights(self) -> dict[str, float]:
        return WEIGHTS | self.fitted_weights

    def iter_violations(
        self, encoder: TableEncoder, rows: EncodedRows
    ) -> Iterator[tuple[slice, Constraint, Violations]]:
        """Yield all violations in `rows`, each with the block that its row indices refer to."""
        for block, block_rows in iter_blocks(rows, self.distributions):
            batch = BatchContext(encoder, block_rows, self.distributions)
            confirmed: dict[int, BoolArray] = {}
            for constraint in self.constraints:
                for feature_index, row_mask in constraint.find_confirmed_cells(batch):
                    confirmed[feature_index] = row_mask | confirmed.get(feature_index, False)
            for constraint, violations in _find_violations(batch, self.constraints):
                discounted = self._discount_confirmed_cells(constraint, violations, confirmed)
                yield block, constraint, discounted

    def compute_evidence(self, encoder: TableEncoder, rows: EncodedRows) -> FloatArray:
        """Return the summed log-odds evidence against each cell, with shape (columns, rows)."""
        evidence = np.zeros((len(encoder.columns), len(rows)))
        for block, _, violations in self.iter_violations(encoder, rows):
            block_evidence = evidence[encoder.get_column_index(violations.feature_index), block]
            block_evidence[violations.row_indices] += violations.compute_evidence(self.weights)
        return evidence

    def explain_cells(
        self, encoder: TableEncoder, rows: EncodedRows, cells: tuple[IntArray, IntArray]
    ) -> list[Finding]:
        """Return one finding for each of `cells`, given as (column indices, row indices).

        Every cell must have positive evidence.
        """
        column_indices, row_indices = cells
        distinct_rows, inverse_indices = np.unique(row_indices, return_inverse=True)
        finding_by_cell: dict[int, Finding] = {}
        for block, block_rows in iter_blocks(rows[distinct_rows], self.distributions):
            is_in_block = (block.start <= inverse_indices) & (inverse_indices < block.stop)
            if not is_in_block.any():
                continue
            batch = BatchContext(encoder, block_rows, self.distributions)
            constraints_by_feature = defaultdict(list)
            for constraint in self.constraints:
                for feature_index in constraint.get_feature_indices(batch):
                    constraints_by_feature[feature_index].append(constraint)
            for column_index in np.unique(column_indices[is_in_block]).tolist():
                cell_indices = np.flatnonzero(is_in_block & (column_indices == column_index))
                subset = batch.select_rows(inverse_indices[cell_indices] - block.start)
                feature_index = encoder.primary_indices[column_index]
                findings = self._select_findings(
                    subset, feature_index, constraints_by_feature[feature_index]
                )
                finding_by_cell.update(zip(cell_indices.tolist(), findings, strict=True))
        return [finding_by_cell[i] for i in range(len(row_indices))]

    def _select_findings(
        self, batch: BatchContext, feature_index: int, constraints: list[Constraint]
    ) -> list[Finding]:
        """Return each row's strongest finding, preferring an eligible one with a suggestion."""
        row_count = len(batch.rows)
        evidence = np.zeros((len(constraints), row_count))
        for constraint, violations in _find_violations(batch, constraints):
            if violations.feature_index == feature_index:
                scores = evidence[constraints.index(constraint)]
                scores[violations.row_indices] = violations.compute_evidence(self.weights)
        min_evidence = MIN_SUGGESTION_EVIDENCE_RATIO * evidence.max(axis=0)
        is_text = batch.encoder.features[feature_index].type == "text"
        for priority, check in enumerate(CAUSAL_CHECKS if is_text else (), 1):
            is_cause = np.array([constraint.check == check for constraint in constraints])
            is_eligible = is_cause[:, None] & (evidence >= min_evidence)
            evidence += is_eligible * priority * evidence.max(axis=0)
        # An exact dependency states the same rule as nearness does, and more simply.
        is_dependency = [constraint.check == Check.DEPENDENCY for constraint in constraints]
        for index, constraint in enumerate(constraints):
            if isinstance(constraint, DependencyConstraint):
                is_eligible = evidence[index] >= min_evidence
                strongest = evidence[is_dependency].max(axis=0)
                evidence[index, is_eligible] = np.nextafter(strongest[is_eligible], np.inf)
        finding_by_row: dict[int, Finding] = {}
        is_pending = np.ones(row_count, bool)
        # Findings are costly, so a row asks its next constraint only while it has no suggestion.
        for constraint_indices in np.argsort(-evidence, axis=0, kind="stable"):
            is_pending &= evidence[constraint_indices, np.arange(row_count)] >= min_evidence
            for index in np.unique(constraint_indices[is_pending]).tolist():
                constraint = constraints[index]
                needs_suggestion = not is_text or constraint.check != Check.PLACEHOLDER
                row_indices = np.flatnonzero(is_pending & (constraint_indices == index))
                findings = constraint.suggest_repair(batch, feature_index, row_indices)
                for i, finding in zip(row_indices.tolist(), findings, strict=True):
                    is_pending[i] = finding.suggestion is None and needs_suggestion
                    if i not in finding_by_row or finding.suggestion is not None:
                        finding_by_row[i] = finding._replace(check=constraint.check)
        return [finding_by_row[i] for i in range(row_count)]

    def _discount_confirmed_cells(
        self, constraint: Constraint, violations: Violations, confirmed: dict[int, BoolArray]
    ) -> Violations:
        """Scale down the signals of a statistical check in the cells that a formula confirms."""
        if constraint.check not in STATISTICAL_CHECKS or violations.feature_index not in confirmed:
            return violations
        is_confirmed = confirmed[violations.feature_index][violations.row_indices]
        factors = np.where(is_confirmed, self.weights["attribution.confirmed"], 1)
        signals = {name: factors * values for name, values in violations.signals.items()}
        return violations._replace(signals=signals)


def _find_violations(
    batch: BatchContext, constraints: list[Constraint]
) -> Iterator[tuple[Constraint, Violations]]:
    """Evaluate `constraints` in parallel, and yield their violations in order."""
    results = map_in_parallel(
        lambda constraint: list(constraint.find_violations(batch)), constraints, len(batch.rows)
    )
    for constraint, column_violations in zip(constraints, results, strict=True):
        for violations in column_violations:
            yield constraint, violations


def fit_constraint_set(
    inputs: PlannerInputs,
    rows: EncodedRows,
    row_count: int,
    count_table_keys: Callable[[KeyCounter], pa.Table],
) -> ConstraintSet:
    """Plan the distributions on `rows`, count them over the table, and learn the constraints.

    If `rows` is a sample of the table's `row_count` rows, `count_table_keys` is called to apply a
    KeyCounter to the whole table and sum its results.
    """
    progress.report_progress("Learning what to expect")
    encoder = inputs.encoder
    sample_size = max(MIN_SELECTION_SAMPLE_SIZE, int(SAMPLE_SIZE_SQRT_FACTOR * row_count**0.5))
    sample = draw_rows(rows, encoder.features, sample_size)
    planner = DistributionPlanner(inputs, rows, sample, row_count)
    distributions, plans = planner.build_plans()
    distributions = count_distributions(encoder, distributions, rows, row_count, count_table_keys)

    batch = BatchContext(encoder, sample, distributions, is_counted=np.ones(len(sample), bool))
    context = LearningContext(inputs, row_count, rows, batch, plans, planner.histograms)

    def learn_column(plan: ColumnPlan) -> list[Constraint]:
        return [constraint for learn in COLUMN_LEARNERS for constraint in learn(context, plan)]

    groups = map_in_parallel(learn_column, plans, len(rows))
    groups += map_in_parallel(lambda learn: list(learn(context)), TABLE_LEARNERS, len(rows))
    constraints = [constraint for group in groups for constraint in group]
    return ConstraintSet(distributions, constraints, dict(WEIGHTS))
