"""The signals of the conditional and dependency constraints, recomputed with pandas."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.conditional.batch_context import BatchContext
from rowdist.constraints.conditional import ConditionalConstraint
from rowdist.constraints.dependency import DependencyConstraint
from support.tables import make_sales


def count_peers(groups, values):
    """Return each row's peer count, match count and competitor count."""
    counts = pd.crosstab(groups, values).loc[groups].to_numpy()
    is_row_value = pd.get_dummies(values).to_numpy()
    return counts.sum(axis=1) - 1, counts[is_row_value] - 1, (counts * ~is_row_value).max(axis=1)


def compute_accuracy(match_counts, competitor_counts):
    """Return the smoothed accuracy of predicting the peers' mode, with a tie counting half."""
    correct_count = np.sum(1 + np.sign(match_counts - competitor_counts)) / 2
    return (correct_count + 0.5) / (len(match_counts) + 1)


def compute_error_reduction(frame):
    _, matches, competitors = count_peers(frame.town, frame.region)
    _, table_matches, table_competitors = count_peers(np.zeros(len(frame)), frame.region)
    baseline = compute_accuracy(table_matches, table_competitors)
    return (compute_accuracy(matches, competitors) - baseline) / (1 - baseline)


def find_region_violations(frame, constraint_type):
    """Return the violations in `region`, and the only hierarchy of its distribution."""
    error_model = rowdist.mistakes(frame).error_model
    encoder, model = error_model.metric.encoder, error_model.constraint_set
    batch = BatchContext(encoder, encoder.encode_rows(frame), model.distributions)
    [constraint] = [
        constraint
        for constraint in model.constraints
        if isinstance(constraint, constraint_type) and constraint.get_column_name(batch) == "region"
    ]
    [hierarchy] = constraint.get_distribution(batch).hierarchies
    [violations] = constraint.find_violations(batch)
    return violations, hierarchy


def make_regions():
    return make_sales(600)[["town", "region"]].assign(region=lambda rows: rows.region.str[0])


def test_dependency_signals_match_documented_formula():
    """The town determines the region in all rows but one."""
    frame = make_regions()
    frame.loc[0, "region"] = min({*frame.region} - {frame.region[0]})
    violations, _ = find_region_violations(frame, DependencyConstraint)
    assert violations.row_indices.tolist() == [0]
    strictness = compute_error_reduction(frame) ** 2 * np.log(1 + 599 / 2)
    assert violations.signals["dependency.strictness"] == pytest.approx([strictness])
    peer_count = (frame.town == frame.town[0]).sum() - 1
    assert violations.signals["dependency.majority_odds"] == pytest.approx([np.log(peer_count)])


def test_conditional_signals_match_documented_formula():
    """A third of the regions are random, so the town predicts but does not determine them."""
    frame = make_regions()
    frame.loc[:199, "region"] = np.random.default_rng(0).choice([*"nsew"], 200)
    violations, hierarchy = find_region_violations(frame, ConditionalConstraint)
    [pseudocount] = hierarchy.pseudocounts

    peers, matches, competitors = count_peers(frame.town, frame.region)
    marginals = count_peers(np.zeros(len(frame)), frame.region)[1] / (len(frame) + 1)
    conditionals = (matches + pseudocount * marginals) / (peers + pseudocount)
    margins = np.maximum(competitors - matches, 0) / (peers + 2) * compute_error_reduction(frame)
    rows, signals = violations.row_indices, violations.signals
    assert rows.tolist() == np.flatnonzero(margins).tolist()
    np.testing.assert_allclose(signals["conditional.margin"], -np.log(1 - margins[rows]))
    surprisals = np.log(np.maximum(marginals / conditionals, 1))
    np.testing.assert_allclose(signals["conditional.surprisal"], surprisals[rows])
