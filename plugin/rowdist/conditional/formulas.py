"""Discovery of the sum or product that predicts a column up to noise or to a constant per group."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rowdist.conditional.quantities import TIME_UNIT_NAMES, Formula
from rowdist.conditional.relations import Equation
from rowdist_sql.aggregation.sampling import slice_evenly
from rowdist_sql.arrays import FloatArray, IntArray
from rowdist_sql.features.encoded_rows import EncodedRows

MAX_TERM_COUNT = 8
MIN_PAIR_COUNT, MAX_PAIR_COUNT = 30, 256  # row pairs on which a formula is evaluated
RESIDUAL_CAP_QUANTILE = 0.9  # residuals are capped at this quantile of the target's differences
MAX_TERM_COST_RATIO = 0.92  # a term is added only if it reduces the loss below this ratio
TERM_PENALTY = 1.25  # cost multiplier per term
GROUP_PENALTY = 1.5  # cost multiplier for a formula that holds only within groups
BASE_COST = 0.01  # added before the penalties, so that the simpler of two exact formulas wins
NEAR_EXACT_COST_THRESHOLD = 0.1
MAX_FORMULA_COST = 0.75
SIGNIFICANT_DIGITS = 5  # to which a formula's typical result is rounded
INTERVAL_SIGNIFICANT_DIGITS = 3  # the same for an interval between dates


class FormulaCandidate(NamedTuple):
    cost: float
    """The residual loss relative to using no terms, times the penalties. Lower is better."""
    formula: Formula


def find_formula(
    sample: EncodedRows,
    feature_index: int,
    term_indices: Sequence[int],
    groupings: list[IntArray],
) -> FormulaCandidate | None:
    """Return the lowest-cost formula for a feature in terms of the features `term_indices`.

    Each of `groupings` gives a group code per sample row; all zeros means the whole table. A
    formula is evaluated on differences between rows of one group, so no constant is fitted.
    """
    if not term_indices:
        return None
    feature_indices = [feature_index, *term_indices]
    best = FormulaCandidate(MAX_FORMULA_COST, Formula(feature_index, False, (), ()))
    for group_codes in groupings:
        order = np.argsort(group_codes, kind="stable")
        order = order[np.isfinite(sample.cells[order, feature_index])]
        pair_starts = np.flatnonzero(np.diff(group_codes[order]) == 0)
        pair_starts = pair_starts[slice_evenly(len(pair_starts), MAX_PAIR_COUNT)]
        first = sample.cells[order[pair_starts]][:, feature_indices].T
        second = sample.cells[order[pair_starts + 1]][:, feature_indices].T
        penalty = GROUP_PENALTY if group_codes.any() else 1
        with np.errstate(all="ignore"):
            log_ratios = np.log(np.abs(first / second))
            for is_product, differences in [(False, first - second), (True, log_ratios)]:
                cost, formula = _select_terms_greedily(differences, feature_indices, is_product)
                if cost * penalty < best.cost:
                    best = FormulaCandidate(cost * penalty, formula)
    return best if len(best.formula.feature_indices) > 1 else None


def assign_formulas(candidates: Sequence[FormulaCandidate | None]) -> dict[int, Formula]:
    """Map each feature index to its best formula. A near-exact one is also solved for its terms."""
    formulas: dict[int, Formula] = {}
    for cost, formula in sorted(filter(None, candidates), key=lambda candidate: candidate.cost):
        formulas.setdefault(formula.feature_index, formula)
        if cost < NEAR_EXACT_COST_THRESHOLD:
            for term_index in formula.feature_indices[1:]:
                formulas.setdefault(term_index, formula.solve_for_feature(term_index))
    return formulas


def is_redundant(formula: Formula, equations: Sequence[Equation], sample: EncodedRows) -> bool:
    """Return whether `formula` is one of `equations`, or one without terms that are usually 0."""
    indices = set(formula.feature_indices)
    for equation in equations:
        if indices == set(equation.feature_indices):
            return True
        if indices < set(equation.feature_indices):
            values = formula.compute_values(sample)
            if np.median(values[~np.isnan(values)]) == formula.is_product:
                return True
    return False


def _select_terms_greedily(
    differences: FloatArray, feature_indices: list[int], is_product: bool
) -> FormulaCandidate:
    """Run forward selection of terms with coefficients of 1 or -1, under capped absolute loss.

    `differences` has shape (features, row pairs), with the target first.
    """
    differences = differences[:, np.isfinite(differences[0])]
    residuals = differences[0]
    formula = Formula(feature_indices[0], is_product, (), ())
    if len(residuals) < MIN_PAIR_COUNT:
        return FormulaCandidate(1, formula)
    residual_cap = np.sort(np.abs(residuals))[int(RESIDUAL_CAP_QUANTILE * len(residuals))]
    if not residual_cap:
        return FormulaCandidate(1, formula)

    feature_count = len(differences)
    signed_terms = np.concatenate([differences, -differences])
    excluded_terms = [0, feature_count]
    initial_loss = loss = np.fmin(np.abs(residuals), residual_cap).mean()
    while len(formula.feature_indices) <= MAX_TERM_COUNT:
        losses = np.fmin(np.abs(residuals - signed_terms), residual_cap).mean(axis=1)
        losses[excluded_terms] = np.inf
        if losses.min() >= MAX_TERM_COST_RATIO * loss or loss < 1e-9 * initial_loss:
            break
        is_negative, i = divmod(int(losses.argmin()), feature_count)
        residuals = residuals - signed_terms[losses.argmin()]
        loss = losses.min()
        excluded_terms += [i, feature_count + i]
        if is_negative:
            indices = (*formula.negative_term_indices, feature_indices[i])
            formula = replace(formula, negative_term_indices=indices)
        else:
            indices = (*formula.positive_term_indices, feature_indices[i])
            formula = replace(formula, positive_term_indices=indices)
    term_count = len(formula.feature_indices) - 1
    return FormulaCandidate((BASE_COST + loss / initial_loss) * TERM_PENALTY**term_count, formula)


def build_interval_formula(
    sample: EncodedRows, feature_index: int, reference_index: int
) -> Formula | None:
    """Return the time since the date `reference_index`, in the largest unit its median reaches."""
    seconds = np.abs(sample.cells[:, feature_index] - sample.cells[:, reference_index])
    seconds = seconds[np.isfinite(seconds) & (seconds > 0)]
    median_seconds = np.median(seconds) if len(seconds) else max(TIME_UNIT_NAMES)
    unit_seconds = next((unit for unit in TIME_UNIT_NAMES if median_seconds >= unit), 1)
    formula = Formula(feature_index, False, (reference_index,), (), unit_seconds)
    return fit_formula_precision(formula, sample)


def fit_formula_precision(formula: Formula, sample: EncodedRows) -> Formula | None:
    """Return `formula` with `decimal_count` set, or None if it is undefined on all of `sample`.

    Precision follows the magnitude of the result for a ratio or an interval, and the spread of
    the target column for a sum.
    """
    values = formula.compute_values(sample)
    is_defined = ~np.isnan(values)
    if not is_defined.any():
        return None
    if not formula.is_product and (values[is_defined] % 1 == 0).all():
        return replace(formula, decimal_count=0, is_integer=True)
    if formula.is_product or formula.unit_seconds:
        magnitudes = np.abs(values[is_defined])
    else:
        cells = sample.cells[is_defined, formula.feature_index]
        magnitudes = np.abs(cells - np.median(cells))
    quantile_level = RESIDUAL_CAP_QUANTILE if formula.unit_seconds else 0.5
    typical_magnitude = np.quantile(magnitudes, quantile_level) or 1
    digit_count = INTERVAL_SIGNIFICANT_DIGITS if formula.unit_seconds else SIGNIFICANT_DIGITS
    # The 5% margin keeps the exponent stable for a magnitude near a power of ten.
    exponent = int(np.floor(np.log10(typical_magnitude * 1.05)))
    return replace(formula, decimal_count=digit_count - 1 - exponent)
