"""Discovery of the sums, differences, products and means that hold exactly in most rows.

Candidates come from a few rows: those with two terms from an exhaustive search, and longer ones
from a robust regression. Each is then verified on the whole sample.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rowdist.conditional.relations import Equation, is_close
from rowdist_sql.arrays import FloatArray
from rowdist_sql.features.encoded_rows import EncodedRows

SCREENING_ROW_COUNT, REGRESSION_ROW_COUNT = 48, 256
MAX_PAIRED_TERM_COUNT = 12  # the most associated columns, of which every pair is tried
MAX_REGRESSOR_COUNT = 32
MIN_ROWS_PER_REGRESSOR = 4
REGRESSION_ITERATION_COUNT = 12
MIN_SUPPORT = 20  # rows that satisfy an equation
MIN_SUPPORT_FRACTION = 0.75
MIN_TERM_SUPPORT = 2  # rows that satisfy an equation only because of one of its terms
MAX_SHUFFLED_FRACTION = 0.3  # of the rows that satisfy an equation after shuffling the results
MIN_ROUNDED_FRACTION = 0.02  # of the rows, that a wider tolerance must add to the support
# Results whose precision is over this fraction of their interdecile range must match exactly.
MAX_STEP_RATIO = 0.05
MAX_VERIFIED_COUNT = 4  # candidates per column
PRODUCT_FACTORS = (1, 100, 0.01)  # a term or the result may be a percentage


def find_equation(
    sample: EncodedRows, feature_index: int, term_indices: Sequence[int], mode: float, step: float
) -> Equation | None:
    """Return the best equation whose result is `feature_index`, or None.

    `term_indices` is sorted by decreasing association. Rows whose result equals `mode` satisfy
    too many equations to be used. `step` is the precision of the results, or 0 if unrounded.
    """
    results = sample.cells[:, feature_index]
    row_indices = np.flatnonzero(np.isfinite(results) & (results != mode))
    if len(term_indices) < 2 or len(row_indices) < MIN_SUPPORT:
        return None
    cells = sample.cells[row_indices[:REGRESSION_ROW_COUNT]]
    sorted_results = np.sort(cells[:, feature_index])
    if step > MAX_STEP_RATIO * (
        sorted_results[-len(cells) // 10] - sorted_results[len(cells) // 10]
    ):
        step = 0
    with np.errstate(all="ignore"):
        candidates = [
            *_iter_two_term_equations(
                cells[:SCREENING_ROW_COUNT], feature_index, term_indices, step
            ),
            *_iter_regression_equations(cells, feature_index, term_indices, step),
        ]
    if not candidates:
        return None
    rows = sample[row_indices]
    candidates.sort(key=lambda candidate: -candidate[0])
    equations = dict.fromkeys(equation for _, equation in candidates)
    verified = (
        _verify_equation(equation, rows, term_indices, step)
        for equation in list(equations)[:MAX_VERIFIED_COUNT]
    )
    return min(filter(None, verified), key=lambda item: _rank_equation(item, rows), default=None)


def select_distinct_equations(
    equations: Iterable[Equation | None], sample: EncodedRows
) -> list[Equation]:
    """Return one of each set of equations that are rearrangements of each other."""
    equation_by_features: dict[frozenset[int], Equation] = {}
    # A sum's rearrangements are equivalent, but a product is exact only for its rounded result.
    ranked = sorted(
        filter(None, equations),
        key=lambda item: _rank_equation(item, sample)[0 if item.is_product else 1 :],
    )
    for equation in ranked:
        equation_by_features.setdefault(frozenset(equation.feature_indices), equation)
    return list(equation_by_features.values())


def _rank_equation(equation: Equation, rows: EncodedRows) -> tuple[int, int, int]:
    """Return a sort key: fewest violations, then fewest terms, then fewest negative terms."""
    violation_count = int(np.count_nonzero(equation.compute_values(rows) == 0))
    return violation_count, len(equation.feature_indices), len(equation.negative_term_indices)


def _compute_match_fractions(
    results: FloatArray, predictions: FloatArray, tolerance: float
) -> FloatArray:
    """Return the fraction of matching rows, which are the last axis; 0 if there are too few."""
    match_counts = is_close(results, predictions, tolerance).sum(axis=-1)
    row_counts = np.maximum(np.isfinite(predictions).sum(axis=-1), MIN_SUPPORT)
    fractions = match_counts / row_counts
    # The margin allows for sampling error.
    return np.asarray(fractions * (fractions >= MIN_SUPPORT_FRACTION - 0.1))


def _iter_two_term_equations(
    cells: FloatArray, feature_index: int, term_indices: Sequence[int], step: float
) -> Iterator[tuple[float, Equation]]:
    """Yield the best pair of terms under each operator, with its fraction of matching rows."""
    indices = term_indices[:MAX_PAIRED_TERM_COUNT]
    first, second = cells.T[indices, None], cells.T[None, indices]
    sums, products, ratios = first + second, first * second, first / second
    forms = [(False, False, 1.0, sums), (False, False, 0.5, sums), (False, True, 1, first - second)]
    for factor in PRODUCT_FACTORS:
        forms += [(True, False, factor, products), (True, True, factor, ratios)]
    for is_product, is_negative, factor, values in forms:
        fractions = _compute_match_fractions(cells[:, feature_index], factor * values, step)
        np.fill_diagonal(fractions, 0)
        if fractions.any():
            pair = tuple(indices[i] for i in divmod(int(fractions.argmax()), len(indices)))
            terms = (pair[:1], pair[1:]) if is_negative else (pair, ())
            yield fractions.max(), Equation(feature_index, is_product, *terms, factor)


def _iter_regression_equations(
    cells: FloatArray, feature_index: int, term_indices: Sequence[int], step: float
) -> Iterator[tuple[float, Equation]]:
    """Yield a sum or mean and a product of over two terms, by rounding regression coefficients."""
    values = cells.T[[feature_index, *term_indices]]
    for is_product in (False, True):
        columns = np.log(np.abs(values)) if is_product else values
        is_usable = np.isfinite(columns[1:]).mean(axis=1) >= MIN_SUPPORT_FRACTION
        max_count = min(MAX_REGRESSOR_COUNT, len(cells) // MIN_ROWS_PER_REGRESSOR)
        regressors = np.flatnonzero(is_usable)[:max_count]
        if len(regressors) < 3:
            continue
        coefficients = _fit_sparse_regression(columns[0], columns[1 + regressors])
        indices, largest = np.take(term_indices, regressors), np.abs(coefficients).max()
        positive, negative = (
            indices[sign * coefficients > largest / 2].tolist() for sign in (1, -1)
        )
        if not positive or len(positive + negative) < 3:
            continue
        is_mean = largest < 0.5 and not is_product and not negative
        factor = 1 / len(positive) if is_mean else 1
        equation = Equation(feature_index, is_product, tuple(positive), tuple(negative), factor)
        tolerance = step * len(positive + negative) / 2
        if fraction := _compute_match_fractions(
            values[0], equation.predict_results(cells), tolerance
        ):
            yield float(fraction), equation


def _fit_sparse_regression(results: FloatArray, terms: FloatArray) -> FloatArray:
    """Return coefficients by iteratively reweighted least squares, or zeros if none fit closely.

    The Cauchy loss ignores wrong rows. An L1 penalty, which grows with the index into `terms`,
    chooses among collinear terms. `terms` has shape (terms, rows).
    """
    is_complete = np.isfinite(results) & np.isfinite(terms).all(axis=0)
    if is_complete.sum() >= MIN_ROWS_PER_REGRESSOR * len(terms):
        results, terms = results[is_complete], terms[:, is_complete]
    results, terms = (np.where(np.abs(array) < 1e100, array, 0) for array in (results, terms))
    spread = np.median(np.abs(results - np.median(results)))
    # Rows with large cells start with low weights, since a wrong one would dominate the fit.
    magnitudes = np.abs(np.vstack([results, terms]))
    leverages = (magnitudes / (magnitudes.mean(axis=1, keepdims=True) + 1e-100)).max(axis=0)
    weights = 1 / (spread * (1 + leverages**2)) ** 2
    penalties, coefficients = np.linspace(0.1, 1, len(terms)), np.ones(len(terms))
    for iteration in range(REGRESSION_ITERATION_COUNT if spread else 0):
        weighted_terms = terms * weights
        gram = weighted_terms @ terms.T + np.diag(penalties / (np.abs(coefficients) + 1e-3))
        try:
            coefficients = np.linalg.solve(gram, weighted_terms @ results)
        except np.linalg.LinAlgError:
            break
        residuals = np.abs(results - coefficients @ terms)
        scale = np.partition(residuals, len(residuals) // 2)[len(residuals) // 2]
        if scale < 1e-4 * spread or iteration == REGRESSION_ITERATION_COUNT - 1:
            return coefficients
        if iteration >= 2 and not scale < spread / iteration / 2:
            break
        weights = 1 / (residuals**2 + scale**2)
    return np.zeros(len(terms))


def _verify_equation(
    equation: Equation, rows: EncodedRows, term_indices: Sequence[int], step: float
) -> Equation | None:
    """Return `equation` with its tolerance and sparse terms, or None if it is a coincidence."""
    equation = _add_sparse_terms(_fit_tolerance(equation, rows, step), rows, term_indices)
    values = equation.compute_values(rows)
    cells, holds = rows.cells[~np.isnan(values)], values[~np.isnan(values)] == 1
    if holds.sum() < max(MIN_SUPPORT, MIN_SUPPORT_FRACTION * len(holds)):
        return None
    results, predictions = cells[:, equation.feature_index], equation.predict_results(cells)
    shuffled_results = np.roll(results, 1)
    if is_close(shuffled_results, predictions, equation.tolerance).mean() > MAX_SHUFFLED_FRACTION:
        return None
    for term_index in equation.feature_indices[1:]:
        # A term is needed in the rows whose prediction changes when it is set to its median.
        terms = cells[:, term_index].copy()
        cells[:, term_index] = np.median(terms)
        is_needed = ~is_close(predictions, equation.predict_results(cells), equation.tolerance)
        cells[:, term_index] = terms
        # An equation that holds only where the result is a copy of one term says nothing more.
        is_distinct = ~is_close(predictions, terms, equation.tolerance)
        for row_mask in (is_needed, is_distinct):
            if holds[row_mask].sum() < max(MIN_TERM_SUPPORT, row_mask.sum() / 2):
                return None
    return equation


def _fit_tolerance(equation: Equation, rows: EncodedRows, step: float) -> Equation:
    """Allow for a rounded result, a truncated one, or rounded terms, if enough rows need it."""
    results = rows.cells[:, equation.feature_index]
    predictions = equation.predict_results(rows.cells)
    is_sum = not equation.is_product and equation.factor == 1
    # A sum is exact unless its terms were rounded, whereas other results are normally rounded.
    step_counts = [0, len(equation.feature_indices) / 2] if is_sum else [0, 0.5, 1]
    tolerance, support = 0.0, 0
    for step_count in step_counts:
        wider_support = int(is_close(results, predictions, step_count * step).sum())
        min_gain = 0 if step_count < 1 else max(MIN_ROUNDED_FRACTION * support, 3)
        if wider_support > support + min_gain:
            tolerance, support = step_count * step, wider_support
    return replace(equation, tolerance=tolerance)


def _add_sparse_terms(
    equation: Equation, rows: EncodedRows, term_indices: Sequence[int]
) -> Equation:
    """Extend a sum by the terms that are 0 in most rows, and that repair the others."""
    while not equation.is_product and equation.factor == 1:
        unused = [i for i in term_indices if i not in equation.feature_indices]
        outcomes = equation.compute_values(rows)
        cells = rows.cells[np.flatnonzero(outcomes == 0)[:SCREENING_ROW_COUNT]]
        if not unused or not len(cells):
            break
        with np.errstate(all="ignore"):
            extended = equation.predict_results(cells) + np.vstack(
                [cells.T[unused], -cells.T[unused]]
            )
        repairs = is_close(cells[:, equation.feature_index], extended, equation.tolerance)
        is_negative, i = divmod(int(repairs.sum(axis=1).argmax()), len(unused))
        terms = [equation.positive_term_indices, equation.negative_term_indices]
        terms[is_negative] += (unused[i],)
        longer = replace(equation, positive_term_indices=terms[0], negative_term_indices=terms[1])
        if np.nansum(longer.compute_values(rows)) < np.nansum(outcomes) + MIN_TERM_SUPPORT:
            break
        equation = longer
    return equation
