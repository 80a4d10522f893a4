"""The constraint that a column is the sum, difference, product or mean of others.

Changing any one cell would repair a row that violates it. The error is attributed to the cell whose
repaired value is most probable in its column, and could most easily have been mistyped as the
observed one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import OSA
from rapidfuzz.process import cpdist

from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.histograms import Histogram
from rowdist.conditional.planning import ColumnPlan
from rowdist.conditional.quantities import Quantity
from rowdist.conditional.relations import Equation
from rowdist.constraints.base import Check, Constraint, Finding, Violations
from rowdist.constraints.learning import LearningContext
from rowdist.constraints.relation_constraint import RelationConstraint, get_relation_counts
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows

MAX_FREQUENT_VALUE_COUNT = 256
MAX_DECIMAL_COUNT = 6  # used for a column with no inferred precision
RANGE_QUANTILE_LEVELS = np.array([0.02, 0.98])
DECIMAL_SHIFT_FACTORS = (10, 0.1, 100, 0.01, 1000, 0.001, -1)
# The probability that an error turns a value into one given decimal shift or digit edit of it.
DECIMAL_SHIFT_PROBABILITY, DIGIT_EDIT_PROBABILITY = 0.05, 0.005
NEAR_MISS_RATIO = 0.02  # of the error to the result
COMMON_NEAR_MISS_FRACTION = 0.05  # with as many near misses, the equation is only approximate
MAX_LOG_RATIO = 8  # bounds the log probability ratios between values, and between cells


@dataclass(frozen=True, eq=False)
class TermDistribution:
    """A coarse distribution of one column of an equation."""

    decimal_count: int
    frequent_values: FloatArray
    """Sorted values that occur more than once."""
    probabilities: FloatArray
    """For each of `frequent_values`. All other values share the remainder."""
    lower_bound: float
    upper_bound: float
    """With `lower_bound`, the range of nearly all values."""

    @classmethod
    def from_histogram(cls, histogram: Histogram) -> "TermDistribution":
        indices = np.sort(np.argsort(-histogram.counts, kind="stable")[:MAX_FREQUENT_VALUE_COUNT])
        indices = indices[histogram.counts[indices] > 1]
        decimal_count = histogram.infer_decimal_count()
        return cls(
            MAX_DECIMAL_COUNT if decimal_count is None else decimal_count,
            histogram.values[indices],
            (histogram.counts[indices] - 1) / histogram.row_count,
            *histogram.compute_quantiles(RANGE_QUANTILE_LEVELS).tolist(),
        )

    @property
    def step(self) -> float:
        return float(10.0**-self.decimal_count)

    def compute_probabilities(self, values: FloatArray) -> FloatArray:
        """Return each value's probability: uniform in the range, and decaying outside it."""
        width = self.upper_bound - self.lower_bound + self.step
        excess = np.abs(values - values.clip(self.lower_bound, self.upper_bound)) / width
        probabilities = (1 - self.probabilities.sum()) * self.step / width / (1 + 4 * excess) ** 2
        probabilities[(values < 0) & (self.lower_bound >= 0)] *= np.exp(-MAX_LOG_RATIO)
        if len(self.frequent_values):
            indices = np.searchsorted(self.frequent_values, values)
            is_frequent = self.frequent_values.take(indices, mode="clip") == values
            probabilities[is_frequent] += self.probabilities[indices[is_frequent]]
        return np.asarray(probabilities)


@dataclass(frozen=True, eq=False)
class FormulaConstraint(RelationConstraint):
    check = Check.FORMULA

    terms: list[TermDistribution]
    """For each feature of the equation, the result first."""
    near_miss_fraction: float
    """Of the fitted rows: those that violate the equation by a small part of their result."""

    def find_violations(self, batch: BatchContext) -> Iterator[Violations]:
        equation = self._get_equation(batch)
        outcomes = equation.compute_values(batch.rows)
        row_indices = np.flatnonzero(outcomes == 0)
        log_ratios, has_shift = self._compute_log_ratios(equation, batch.rows.cells[row_indices])
        undefined_rows = np.flatnonzero(np.isnan(outcomes))
        is_missing = np.isnan(
            [batch.rows.cells[undefined_rows, i] for i in equation.feature_indices]
        )
        is_imputable = is_missing & (is_missing.sum(axis=0) == 1)
        near_miss_rate = min(self.near_miss_fraction / COMMON_NEAR_MISS_FRACTION, 1)
        for i, feature_index in enumerate(equation.feature_indices):
            missing_rows = undefined_rows[is_imputable[i]]
            if not len(row_indices) + len(missing_rows):
                continue
            padding = np.zeros(len(missing_rows))
            is_violation = np.append(np.ones(len(row_indices)), padding)
            signals = {
                "formula.violation": is_violation,
                "formula.strictness": self.strictness * is_violation,
                "formula.near_miss_rate": near_miss_rate * is_violation,
                "formula.decimal_shift": np.append(has_shift, padding),
                "formula.cell_log_ratio": np.append(log_ratios[i], padding),
                "formula.imputable": 1 - is_violation,
            }
            yield Violations(feature_index, np.append(row_indices, missing_rows), signals)

    def find_confirmed_cells(self, batch: BatchContext) -> Iterator[tuple[int, BoolArray]]:
        """Yield each feature of the equation, with a mask of the rows that satisfy it."""
        equation = self._get_equation(batch)
        is_satisfied = equation.compute_values(batch.rows) == 1
        for feature_index in equation.feature_indices:
            yield feature_index, is_satisfied

    def suggest_repair(
        self, batch: BatchContext, feature_index: int, row_indices: IntArray
    ) -> Iterator[Finding]:
        equation, explanation = self._get_equation(batch), self.describe_support(batch)
        other_indices = self.list_other_features(batch, feature_index)
        for repair in self._repair_cells(equation, feature_index, batch.rows.cells[row_indices]):
            suggestion = batch.encoder.features[feature_index].decode_cell(float(repair))
            yield Finding(explanation, suggestion, other_indices)

    def _get_equation(self, batch: BatchContext) -> Equation:
        equation = self.get_relation(batch)
        assert isinstance(equation, Equation)
        return equation

    def _compute_log_ratios(
        self, equation: Equation, cells: FloatArray
    ) -> tuple[FloatArray, BoolArray]:
        """Return each cell's log likelihood ratio to the likeliest, with shape (terms, rows).

        Also return for each row whether a decimal shift explains that likeliest cell.
        """
        if not len(cells):
            return np.zeros((len(self.terms), 0)), np.zeros(0, bool)
        results = [self._score_repairs(equation, i, cells) for i in equation.feature_indices]
        scores, is_shift = map(np.array, zip(*results, strict=True))
        log_ratios = np.maximum(scores - scores.max(axis=0), -MAX_LOG_RATIO)
        return log_ratios, is_shift[scores.argmax(axis=0), np.arange(len(cells))]

    def _repair_cells(
        self, equation: Equation, feature_index: int, cells: FloatArray
    ) -> FloatArray:
        """Return the value at the column's precision that satisfies `equation`, or NaN."""
        decimal_count = self.terms[equation.feature_indices.index(feature_index)].decimal_count
        with np.errstate(all="ignore"):
            solutions = equation.solve_for_column(feature_index, cells)
            repaired = cells.copy()
            repaired[:, feature_index] = solutions.round(decimal_count) + 0.0
        is_repaired = equation.compute_values(EncodedRows(repaired)) == 1
        fallback = solutions if feature_index == equation.feature_index else np.nan
        return np.where(is_repaired, repaired[:, feature_index], fallback)

    def _score_repairs(
        self, equation: Equation, feature_index: int, cells: FloatArray
    ) -> tuple[FloatArray, BoolArray]:
        """Return the log likelihood that this cell is wrong, and whether by a decimal shift."""
        term = self.terms[equation.feature_indices.index(feature_index)]
        values, repairs = (
            cells[:, feature_index],
            self._repair_cells(equation, feature_index, cells),
        )
        with np.errstate(all="ignore"):
            is_shift = _is_decimal_shift(values, repairs, term.step)
            error_probabilities = (
                DECIMAL_SHIFT_PROBABILITY * is_shift
                + DIGIT_EDIT_PROBABILITY * _is_digit_edit(values / term.step, repairs / term.step)
                + term.step / (np.abs(values) + np.abs(repairs) + 100 * term.step) / 4
            )
            ratios = term.compute_probabilities(repairs) / term.compute_probabilities(values)
            scores = np.log(error_probabilities) + np.log(ratios).clip(
                -MAX_LOG_RATIO, MAX_LOG_RATIO
            )
        scores = np.nan_to_num(scores, nan=-100, neginf=-100)
        return np.where(np.isinf(values), 100, scores), is_shift


def _is_decimal_shift(values: FloatArray, repairs: FloatArray, step: float) -> BoolArray:
    """Return whether each value is its repair with another sign or decimal point, to one `step`."""
    shifted = np.outer(DECIMAL_SHIFT_FACTORS, repairs)
    # A value of a few steps is near some shift of any repair.
    return np.asarray((np.abs(shifted - values) < np.minimum(step, np.abs(values) / 5)).any(axis=0))


def _is_digit_edit(values: FloatArray, repairs: FloatArray) -> BoolArray:
    """Return whether two integers differ by one digit, or by a transposition of two."""
    is_valid = (np.abs(values) < 2**53) & (np.abs(repairs) < 2**53)
    texts = np.where(is_valid, np.rint([values, repairs]), 0).astype(np.int64).astype(str).tolist()
    return np.asarray(cpdist(*texts, scorer=OSA.distance) == 1)


def _estimate_near_miss_fraction(equation: Equation, sample: EncodedRows) -> float:
    outcomes = equation.compute_values(sample)
    cells = sample.cells[outcomes == 0]
    with np.errstate(all="ignore"):
        ratios = equation.predict_results(cells) / cells[:, equation.feature_index]
    near_miss_count = int(np.count_nonzero(np.abs(ratios - 1) < NEAR_MISS_RATIO))
    # In a small table, a few wrong final digits do not make the equation approximate.
    return float(max(near_miss_count - 3, 0) / np.count_nonzero(~np.isnan(outcomes)))


def learn_constraints(context: LearningContext, plan: ColumnPlan) -> Iterator[Constraint]:
    for index in plan.relation_indices:
        distribution = context.sample.distributions[index]
        equation = distribution.numeric_target.quantity
        if isinstance(equation, Equation):
            support, violation_count = get_relation_counts(distribution)
            histograms = (context.histograms[Quantity(i)] for i in equation.feature_indices)
            terms = list(map(TermDistribution.from_histogram, histograms))
            near_miss_fraction = _estimate_near_miss_fraction(equation, context.sample.rows)
            yield FormulaConstraint(
                index, terms, near_miss_fraction, support=support, violation_count=violation_count
            )
