"""ConDist against a row-by-row reference implementation of its equations."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist_sql.errors import RowdistError
from support.reference_methods import (
    TABLE_TYPES,
    compute_entropy,
    compute_mutual_information,
    compute_octile_bins,
    compute_range_distances,
    compute_value_distances,
    extract_columns,
    make_correlated_table,
)


def compute_reference_impact(target, context, fixed_threshold):
    """Return the correlation, threshold and impact of `context` on `target`."""
    correlation = compute_mutual_information(target, context) / compute_entropy(target)
    threshold = fixed_threshold
    if threshold is None:
        threshold = compute_entropy(target) * compute_entropy(context) / len(target)
    if target is context:
        adjusted = 1
    elif fixed_threshold is None:
        adjusted = (correlation - threshold) / (1 - threshold) if correlation > threshold else 0
    else:
        adjusted = correlation if correlation >= threshold else 0
    return correlation, threshold, adjusted * (1 - adjusted / 2) ** 2


def compute_reference_distances(x, contexts, impacts):
    """Compute Eq. 2 for column `x`, between all rows."""

    def compute_conditional(y, value, condition):
        """Return P(y = value | x = condition)."""
        return list(zip(x, y, strict=True)).count((condition, value)) / x.count(condition)

    def compute_context_distance(y, a, b):
        return math.hypot(
            *(compute_conditional(y, v, a) - compute_conditional(y, v, b) for v in set(y))
        )

    def compute_distance(a, b):
        return sum(
            impact * compute_context_distance(y, a, b)
            for y, impact in zip(contexts, impacts, strict=True)
        )

    return compute_value_distances(x, compute_distance)


@pytest.mark.parametrize("threshold", [None, 0, 0.02, 0.2, 1])
@pytest.mark.parametrize("table_type", TABLE_TYPES)
def test_condist_equals_reference_implementation(table_type, threshold):
    frame = make_correlated_table(table_type)
    categories, numbers = extract_columns(frame)
    cells = [
        categories[name] if name in categories else compute_octile_bins(numbers[name])
        for name in frame
    ]
    # (targets, contexts, 3): the correlation, threshold and impact of each pair of columns.
    pairs = np.array([[compute_reference_impact(x, y, threshold) for y in cells] for x in cells])
    expected = 0
    for name, x, impacts in zip(frame, cells, pairs[..., 2], strict=True):
        if name in categories:
            distances = compute_reference_distances(x, cells, impacts)
            distances /= distances.max()
        else:
            distances = compute_range_distances(numbers[name])
        expected += (1 + impacts.sum() / (len(cells) * 8 / 27)) * distances

    metric = rowdist.fit(frame, "condist", threshold=threshold)
    np.testing.assert_allclose(metric.pairwise(frame), expected, rtol=1e-5, atol=1e-6)
    for i, name in enumerate(["correlation", "threshold", "impact"]):
        np.testing.assert_allclose(metric.details[name], pairs[..., i], atol=1e-12)


def test_condist_matches_hand_computed_example():
    frame = pd.DataFrame({"x": list("aabbccdd"), "y": list("ppppqqqq")})
    metric = rowdist.fit(frame, "condist")
    pair = {name: table.loc["x", "y"] for name, table in metric.details.items()}
    # H(x) = 2, H(y) = 1 and H(x | y) = 1, so the adjusted correlation is 1/3.
    assert pair == pytest.approx({"correlation": 1 / 2, "threshold": 2 / 8, "impact": 25 / 108})
    assert metric.details["correlation"].loc["y", "x"] == 1
    table = metric.value_distances("x")
    assert table.loc["a", "c"] == pytest.approx(1 + (1 / 4 + 25 / 108) / (2 * 8 / 27))
    assert table.loc["a", "b"] / table.loc["a", "c"] == pytest.approx(27 / 52)


def test_correlation_equal_to_fixed_threshold_counts_as_context():
    frame = pd.DataFrame({"x": list("aabbccdd"), "y": list("ppppqqqq")})
    impacts = [rowdist.fit(frame, "condist", threshold=t).details["impact"] for t in (0.5, 0.51)]
    assert [impact.loc["x", "y"] for impact in impacts] == pytest.approx([9 / 32, 0])


def test_independent_columns_give_plain_mismatch():
    frame = pd.DataFrame(itertools.product("abc", "de", "fghi"), columns=["p", "q", "r"])
    mismatches = (frame.to_numpy()[:, None] != frame.to_numpy()).sum(axis=2)
    actual = rowdist.fit(frame, "condist").pairwise(frame)
    np.testing.assert_allclose(actual, mismatches * (1 + (1 / 4) / (3 * 8 / 27)), rtol=1e-6)


def test_target_is_its_own_context_when_threshold_exceeds_one():
    frame = pd.DataFrame({"x": list("abcdefgh"), "y": list("stuvwxyz")})
    metric = rowdist.fit(frame, "condist")
    assert (metric.details["threshold"] > 1).all(axis=None)
    np.testing.assert_allclose(metric.details["impact"], np.eye(2) / 4)


@pytest.mark.parametrize("threshold", [-0.1, 2, "auto", math.nan])
def test_invalid_threshold_is_rejected(threshold):
    with pytest.raises(RowdistError, match="threshold must be a number from 0 to 1"):
        rowdist.fit(make_correlated_table("categorical"), "condist", threshold=threshold)
