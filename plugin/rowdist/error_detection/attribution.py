"""Attribution: which of the suspect cells of a row is the erroneous one."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rowdist_sql.arrays import BoolArray, FloatArray, IntArray

MAX_LOG_ODDS_RATIO = 50  # prevents overflow


class CellDependencies(NamedTuple):
    """The effect of repairing each suspect cell on the other cells of its row.

    The first four arrays have one entry per ordered pair of suspect cells. With each pair, the
    reversed pair is present too.
    """

    dependent_indices: IntArray
    repaired_indices: IntArray
    remaining_fractions: FloatArray
    """The fraction of the dependent cell's evidence that remains once the other is repaired."""
    is_joint: BoolArray
    """Whether one constraint reported both, so that their evidence is directly comparable."""
    repair_gains: FloatArray
    """Per cell: the decrease, upon its repair, in the expected number of other findings."""


def attribute_errors(
    evidence: FloatArray,
    prior_log_odds: FloatArray,
    dependencies: CellDependencies,
    weights: Mapping[str, float],
) -> FloatArray:
    """Return each suspect cell's probability of being erroneous. Both arrays are per cell.

    A cell loses the part of its probability that the repair of another suspect cell removes.
    Cells that repair each other divide it, in favor of the one whose repair gains the most.
    """
    dependents, repaired, remaining_fractions, is_joint, repair_gains = dependencies
    cell_count = len(evidence)
    # One repaired finding mirrors the cell's own violation. Only further ones add evidence.
    bonuses = weights["attribution.further_gain"] * np.maximum(repair_gains - 1, 0)
    log_odds = prior_log_odds + evidence + bonuses
    probabilities = expit(log_odds)

    remaining_evidence = remaining_fractions * evidence[dependents]
    remaining_probabilities = expit(prior_log_odds[dependents] + remaining_evidence)
    losses = np.maximum(1 - remaining_probabilities / probabilities[dependents], 0)
    losses[remaining_fractions == 1] = 0
    reverse = np.empty(len(dependents), np.int64)
    reverse[np.lexsort([dependents, repaired])] = np.lexsort([repaired, dependents])

    log_odds_weights = np.where(
        is_joint, weights["attribution.joint_log_odds"], weights["attribution.log_odds"]
    )
    log_odds_ratios = (
        np.log(probabilities[repaired] / probabilities[dependents])
        + log_odds_weights * (log_odds[repaired] - log_odds[dependents])
        + weights["attribution.remaining_evidence"]
        * (remaining_evidence[reverse] - remaining_evidence)
        + weights["attribution.gain"] * (repair_gains[repaired] - repair_gains[dependents])
    )
    odds = losses * losses[reverse] * np.exp(np.minimum(log_odds_ratios, MAX_LOG_ODDS_RATIO))
    total_odds = 1 + np.bincount(dependents, odds, cell_count)
    shares = 1 - np.bincount(dependents, odds * losses, cell_count) / total_odds
    one_way_losses = probabilities[repaired] * (1 - losses[reverse]) * losses
    np.multiply.at(shares, dependents, 1 - one_way_losses)
    return np.asarray(shares * probabilities)
