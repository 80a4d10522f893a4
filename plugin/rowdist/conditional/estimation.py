"""Leave-one-out estimates of how a cell compares with its peers."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from rowdist.conditional.backoff import ConditionalDistribution
from rowdist.conditional.batch_context import BatchContext
from rowdist.conditional.variables import CategoricalVariable
from rowdist.text.typos import compute_similarity
from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

MARGIN_PSEUDOCOUNT = 2  # added to the peer count, so that a few peers give only a small margin
# The floor of P(value | group) is this * (1 - accuracy) / (peer_count + 1), or the parent
# level's estimate if that is lower: any value may occur in a group that follows no rule.
FLOOR_PSEUDOCOUNT = 0.03


class ConditionalEstimate(NamedTuple):
    """Leave-one-out estimates for the target cell of each row."""

    marginal_probability: FloatArray
    conditional_probability: FloatArray
    margin: FloatArray
    """The maximum over levels of the competitor's lead per peer times the error reduction."""
    competitor_code: IntArray
    """The competing value at that level, or 0 where the margin is 0."""
    corroboration: FloatArray
    """The same maximum of the lead of the cell's own value."""
    is_determined: BoolArray
    """Whether its group in a determining level has a clear majority."""


def estimate_probabilities(
    batch: BatchContext, distribution: ConditionalDistribution
) -> ConditionalEstimate:
    """Estimate P(value | row) by backoff smoothing in each hierarchy, then mix the hierarchies."""
    row_count = len(batch.rows)
    codes = batch.get_codes(distribution.target)
    marginals = _compute_marginal_probabilities(distribution, codes, batch.is_counted)
    conditionals = np.zeros(row_count) if distribution.conditioned_hierarchies else marginals
    row_margins, row_competitors = np.zeros(row_count), np.zeros(row_count, np.int64)
    row_corroborations, is_row_determined = np.zeros(row_count), np.zeros(row_count, bool)
    for hierarchy, distinct_keys in batch.iter_distinct_keys(distribution):
        inverse_indices, target_codes, is_counted, level_keys = distinct_keys
        # These arrays have one entry per distinct key.
        probabilities = _compute_marginal_probabilities(distribution, target_codes, is_counted)
        margins, competitors = np.zeros(len(target_codes)), np.zeros(len(target_codes), np.int64)
        corroborations = np.zeros(len(target_codes))
        for level, keys, pseudocount in zip(
            hierarchy.levels, level_keys, hierarchy.pseudocounts, strict=True
        ):
            statistics = level.compute_statistics(keys, is_counted)
            peer_counts, match_counts = statistics.peer_counts, statistics.match_counts
            floors = FLOOR_PSEUDOCOUNT * (1 - level.accuracy) / (peer_counts + 1)
            smoothed = (match_counts + pseudocount * probabilities) / (peer_counts + pseudocount)
            probabilities = np.maximum(smoothed, np.minimum(probabilities, floors))
            level_margins = (
                (statistics.competitor_counts - match_counts)
                / (peer_counts + MARGIN_PSEUDOCOUNT)
                * distribution.compute_error_reduction(level)
            )
            competitors = np.where(
                level_margins > margins, statistics.competitor_codes, competitors
            )
            margins = np.maximum(level_margins, margins)
            corroborations = np.maximum(-level_margins, corroborations)
            if level in distribution.determining_levels:
                is_row_determined |= level.has_clear_majority(keys, statistics)[inverse_indices]
        conditionals += (hierarchy.weight * probabilities).take(inverse_indices)
        np.maximum(row_corroborations, corroborations.take(inverse_indices), out=row_corroborations)
        updated_rows = np.flatnonzero(margins.take(inverse_indices) > row_margins)
        row_margins[updated_rows] = margins[inverse_indices[updated_rows]]
        row_competitors[updated_rows] = competitors[inverse_indices[updated_rows]]
    return ConditionalEstimate(
        marginals, conditionals, row_margins, row_competitors, row_corroborations, is_row_determined
    )


def _compute_marginal_probabilities(
    distribution: ConditionalDistribution, codes: IntArray, is_counted: BoolArray
) -> FloatArray:
    """Return the leave-one-out frequency of each code, with a minimum count of 1."""
    counts = np.maximum(distribution.value_counts[codes] - is_counted, 1)
    return np.asarray(counts / (distribution.present_count + 1))


def compute_competitor_similarities(
    batch: BatchContext,
    distribution: ConditionalDistribution,
    row_indices: IntArray,
    competitor_codes: IntArray,
) -> FloatArray:
    """Return each category's string similarity to its competitor, or 0 for a numeric target."""
    target, rows = distribution.target, batch.rows
    if not isinstance(target, CategoricalVariable) or not len(row_indices):
        return np.zeros(len(row_indices))
    value_codes, _ = pd.factorize(rows.cells[row_indices, target.feature_index])
    pair_indices, pairs = pd.factorize(value_codes * target.code_count + competitor_codes)
    representatives = np.empty(len(pairs), np.int64)
    representatives[pair_indices] = np.arange(len(pair_indices))
    texts = target.get_cell_texts(rows, row_indices[representatives])
    competitor_texts = target.texts[competitor_codes[representatives]]
    return np.asarray(compute_similarity(texts, competitor_texts)[pair_indices])
