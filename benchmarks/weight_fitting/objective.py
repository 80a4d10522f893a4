"""The fit: a penalized log loss of the error model's own confidences.

In column c of table t, a cell with confidence p is labeled erroneous with probability

    background[t] + (1 - background[t]) * completeness[t, c] * p.

`completeness` is the fraction of the true errors that have a label. Its log odds are a term of the
table plus a term of the column, which are fitted with the weights and then discarded. `background`
is the measured error rate of the cells that have no evidence.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, logit

from rowdist.error_detection.error_model import MAX_CONFIDENCE
from rowdist.error_detection.priors import MIN_EVIDENCE
from weight_fitting.tables import DIRTY, INJECTED, REAL
from weight_fitting.weight_table import DECIMAL_COUNT

# The penalty is a normal prior. Its deviation is this fraction of each starting weight's magnitude.
RELATIVE_DEVIATION = 0.07
MIN_WEIGHT_MAGNITUDE = 0.5
# The number of independent errors that each group of tables is worth, split equally among them.
GROUP_ERROR_COUNT = 300
ERROR_COUNT_OFFSET = 10  # added to a table's error count, so that a few errors get less weight
# The center and the deviation of the prior of logit(completeness). The nearly clean tables have
# errors of their own, beside the injected ones.
COMPLETENESS_PRIORS = {REAL: (0.0, 1.0), DIRTY: (4.0, 0.3), INJECTED: (2.0, 0.5)}
# The deviation of a column's term. Unlabeled errors cluster in columns that nobody has corrected.
COLUMN_COMPLETENESS_DEVIATIONS = {REAL: 2.0, DIRTY: 1.0, INJECTED: 3.0}
FIXED_WEIGHT_NAMES = [
    "prior.intercept",  # sets the scale of saved evidence and of the outlier score
    "attribution.confirmed",  # is a factor of the extracted signals
]
NONLINEAR_PREFIXES = ("prior.", "attribution.")
FINITE_DIFFERENCE_STEP = 0.01
MAX_SAMPLED_CELL_COUNT = 600  # expected, for each label in each table
ROUND_COUNT = 3


class TrainingTable:
    """An importance sample of a table's cells, with the model linearized in its other weights.

    A cell's probability is expit(evidence + prior) * expit(share log odds), where the second factor
    is the effect of attribution. `prior_slopes` and `share_slopes` have shape (cells, weights).
    """

    def __init__(self, table, starting_weights):
        self.table = table
        evidence = table.compute_evidence(starting_weights)
        self.sample_indices, self.cell_weights = _sample_cells(table, evidence, starting_weights)
        self.is_error = table.is_error[self.sample_indices]
        columns, self.column_codes = np.unique(
            table.column_indices[self.sample_indices], return_inverse=True
        )
        self.column_count = len(columns)
        errors_with_evidence = table.is_error[table.is_labeled & (evidence > MIN_EVIDENCE)]
        self.background_rate = (table.error_count - errors_with_evidence.sum() + 1) / (
            table.labeled_count - len(errors_with_evidence) + 2
        )
        is_sampled = np.isin(table.cell_indices, self.sample_indices)
        self.signals = table.signals[is_sampled]
        self.cell_indices = np.searchsorted(self.sample_indices, table.cell_indices[is_sampled])

        self.starting_offsets = self.compute_offsets(starting_weights, evidence)
        slopes = np.zeros((2, len(self.sample_indices), len(starting_weights)))
        for i, (name, value) in enumerate(starting_weights.items()):
            if name.startswith(NONLINEAR_PREFIXES) and name not in FIXED_WEIGHT_NAMES:
                shifted = starting_weights | {name: value + FINITE_DIFFERENCE_STEP}
                slopes[..., i] = self.compute_offsets(shifted, evidence) - self.starting_offsets
        self.prior_slopes, self.share_slopes = map(
            sparse.csr_array, slopes / FINITE_DIFFERENCE_STEP
        )

    def compute_offsets(self, weights, evidence=None):
        """Return the sampled cells' priors and share log odds, with shape (2, cells)."""
        evidence = self.table.compute_evidence(weights) if evidence is None else evidence
        priors = self.table.compute_priors(evidence, weights)
        probabilities = self.table.compute_probabilities(evidence, priors, weights)
        # Where attribution raises a probability, that counts as a part of the cell's prior.
        priors = np.maximum(priors, logit(probabilities.clip(max=1 - 1e-6)) - evidence)
        shares = probabilities / expit(evidence + priors)
        return np.array([priors, logit(shares.clip(1e-4, 1 - 1e-4))])[:, self.sample_indices]


def _sample_cells(table, evidence, weights):
    """Return the sorted indices of a sample that favors high evidence, and their loss weights.

    The n cells of a column with equal evidence mostly have one cause, and count as sqrt(n) cells.
    The table's errors and false alarms, as `weights` finds them, have a total weight of about 1.
    """
    confidences = expit(evidence + table.compute_priors(evidence, weights))
    groups = pd.Series(evidence).groupby([table.column_indices, evidence])
    cell_weights = groups.transform("size").to_numpy() ** -0.5
    cell_weights *= table.is_labeled & (evidence > MIN_EVIDENCE)
    cell_weights /= cell_weights @ np.maximum(table.is_error, confidences) + ERROR_COUNT_OFFSET

    importances = cell_weights * np.sqrt(confidences)
    totals = np.bincount(table.is_error, importances, 2).clip(min=np.finfo(float).tiny)
    probabilities = MAX_SAMPLED_CELL_COUNT * importances / totals[table.is_error.astype(int)]
    rng = np.random.default_rng(len(evidence))
    indices = np.flatnonzero(rng.random(len(evidence)) < probabilities)
    return indices, cell_weights[indices] / np.minimum(probabilities[indices], 1)


class TrainingSet(NamedTuple):
    """The concatenated arrays of several TrainingTables."""

    signals: sparse.csr_array
    cell_indices: np.ndarray
    prior_slopes: sparse.csr_array
    share_slopes: sparse.csr_array
    background_rates: np.ndarray
    completeness_terms: sparse.csr_array
    """Of shape (cells, tables + columns): 1 for each cell's table and for its column."""
    is_error: np.ndarray
    cell_weights: np.ndarray

    @staticmethod
    def concatenate_tables(tables):
        cell_counts = [len(table.is_error) for table in tables]
        starts = np.cumsum([0, *cell_counts[:-1]])
        group_sizes = Counter(table.table.source.group for table in tables)
        table_weights = [GROUP_ERROR_COUNT / group_sizes[t.table.source.group] for t in tables]
        table_terms = sparse.eye_array(len(tables), format="csr")[
            np.repeat(np.arange(len(tables)), cell_counts)
        ]
        column_terms = sparse.block_diag(
            [sparse.csr_array(np.eye(t.column_count)[t.column_codes]) for t in tables]
        )
        return TrainingSet(
            sparse.vstack([table.signals for table in tables], format="csr"),
            np.concatenate([t.cell_indices + i for t, i in zip(tables, starts, strict=True)]),
            sparse.vstack([table.prior_slopes for table in tables], format="csr"),
            sparse.vstack([table.share_slopes for table in tables], format="csr"),
            np.repeat([table.background_rate for table in tables], cell_counts),
            sparse.hstack([table_terms, column_terms], format="csr"),
            np.concatenate([table.is_error for table in tables]),
            np.concatenate([t.cell_weights for t in tables])
            * np.repeat(table_weights, cell_counts),
        )

    def compute_loss(self, parameters, offsets):
        """Return the log loss and its gradient.

        `parameters` holds the weights, and then the terms of logit(completeness). `offsets` holds
        the linearized priors and share log odds at weights of 0.
        """
        weights, completeness_log_odds = np.split(parameters, [self.signals.shape[1]])
        completeness = expit(self.completeness_terms @ completeness_log_odds)
        background = self.background_rates
        weighted_sums = self.signals @ weights
        evidence = np.bincount(self.cell_indices, np.maximum(weighted_sums, 0), len(self.is_error))
        probabilities = expit(evidence + offsets[0] + self.prior_slopes @ weights)
        shares = expit(offsets[1] + self.share_slopes @ weights)
        explained = completeness * MAX_CONFIDENCE * probabilities * shares
        predicted = background + (1 - background) * explained
        likelihoods = np.where(self.is_error, predicted, 1 - predicted)

        by_predicted = self.cell_weights * np.where(self.is_error, -1, 1) / likelihoods
        by_log_explained = by_predicted * (1 - background) * explained
        by_log_odds = by_log_explained * (1 - probabilities)
        by_weights = (
            (by_log_odds[self.cell_indices] * (weighted_sums > 0)) @ self.signals
            + by_log_odds @ self.prior_slopes
            + (by_log_explained * (1 - shares)) @ self.share_slopes
        )
        by_completeness = (by_log_explained * (1 - completeness)) @ self.completeness_terms
        loss = -self.cell_weights @ np.log(likelihoods)
        return loss, np.concatenate([by_weights, by_completeness])


def fit_weights(tables, starting_weights, relative_deviation=RELATIVE_DEVIATION):
    """Return the weights that minimize the penalized loss on `tables`, a list of TrainingTable.

    Each round minimizes the linearized model, and then recomputes the priors and the attribution.
    No weight changes its sign.
    """
    training_set = TrainingSet.concatenate_tables(tables)
    start = np.fromiter(starting_weights.values(), float)
    weight_deviations = relative_deviation * np.maximum(abs(start), MIN_WEIGHT_MAGNITUDE)
    weight_deviations[np.isin(list(starting_weights), FIXED_WEIGHT_NAMES)] = 0
    completeness_priors = [COMPLETENESS_PRIORS[table.table.source.group] for table in tables]
    for table in tables:
        deviation = COLUMN_COMPLETENESS_DEVIATIONS[table.table.source.group]
        completeness_priors += [(0, deviation)] * table.column_count
    centers, deviations = np.hstack([[start, weight_deviations], np.transpose(completeness_priors)])
    bounds = [(None, None)] * len(centers)
    for i in np.flatnonzero(start * weight_deviations):
        z_score_of_zero = -start[i] / weight_deviations[i]
        bounds[i] = (z_score_of_zero, None) if start[i] > 0 else (None, z_score_of_zero)

    def compute_penalized_loss(z_scores, offsets):
        loss, gradient = training_set.compute_loss(centers + deviations * z_scores, offsets)
        return loss + z_scores @ z_scores / 2, gradient * deviations + z_scores

    z_scores, vector, weights = np.zeros(len(centers)), start, starting_weights
    for round_index in range(ROUND_COUNT):
        offsets = np.hstack(
            [t.compute_offsets(weights) if round_index else t.starting_offsets for t in tables]
        )
        offsets -= [training_set.prior_slopes @ vector, training_set.share_slopes @ vector]
        z_scores = minimize(
            compute_penalized_loss, z_scores, (offsets,), "L-BFGS-B", True, bounds=bounds, tol=1e-6
        ).x
        vector = (centers + deviations * z_scores)[: len(start)]
        weights = dict(zip(starting_weights, vector.tolist(), strict=True))
    return {name: round(value, DECIMAL_COUNT) + 0.0 for name, value in weights.items()}


def fit_held_out_weights(tables, starting_weights, relative_deviation=RELATIVE_DEVIATION):
    """Return for each of `tables` the weights of a fit that has seen none of its rows.

    Each table of `real` and `dirty` has its own fold. The nearly clean tables are spread over
    those folds, each with all of its samples.
    """
    sources = [table.table.source for table in tables]
    fold_count = sum(source.group != INJECTED for source in sources)
    paths = list(dict.fromkeys(s.path for s in sorted(sources, key=lambda s: s.group == INJECTED)))
    folds = [paths.index(source.path) % (fold_count or len(paths)) for source in sources]
    weights_by_fold = {
        held_out_fold: fit_weights(
            [table for table, fold in zip(tables, folds, strict=True) if fold != held_out_fold],
            starting_weights,
            relative_deviation,
        )
        for held_out_fold in set(folds)
    }
    return [weights_by_fold[fold] for fold in folds]
