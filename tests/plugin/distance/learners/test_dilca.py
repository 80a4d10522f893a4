"""DILCA against a row-by-row reference implementation."""

import math

import numpy as np
import pytest

import rowdist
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


def compute_reference_dilca(target, others):
    """Return the row distances in column `target`, with its context selected from `others`."""

    def compute_symmetric_uncertainty(a, b):
        return 2 * compute_mutual_information(a, b) / (compute_entropy(a) + compute_entropy(b))

    context = sorted(others, key=lambda x: -compute_symmetric_uncertainty(x, target))
    # Each selected feature removes the later features that it makes redundant.
    for i, selected in enumerate(context):
        context[i + 1 :] = [
            x
            for x in context[i + 1 :]
            if compute_symmetric_uncertainty(x, selected) < compute_symmetric_uncertainty(x, target)
        ]

    def compute_conditional(value, x, condition):
        """Return P(target = value | x = condition)."""
        return list(zip(target, x, strict=True)).count((value, condition)) / x.count(condition)

    def compute_distance(a, b):
        differences = [
            compute_conditional(a, x, v) - compute_conditional(b, x, v)
            for x in context
            for v in set(x)
        ]
        return math.sqrt(np.mean(np.square(differences)))

    return compute_value_distances(target, compute_distance)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("table_type", TABLE_TYPES)
def test_dilca_equals_reference_implementation(table_type, seed):
    frame = make_correlated_table(table_type, seed)
    categories, numbers = extract_columns(frame)
    cells = [*categories.values(), *map(compute_octile_bins, numbers.values())]
    expected = sum(
        compute_reference_dilca(y, [x for x in cells if x is not y]) for y in categories.values()
    )
    expected += sum(map(compute_range_distances, numbers.values()))
    actual = rowdist.fit(frame, "dilca").pairwise(frame)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_dilca_drops_a_duplicate_context_column():
    frame = make_correlated_table("categorical")[["a", "b"]].assign(copy=lambda table: table["b"])
    assert rowdist.fit(frame, "dilca").details["context"].loc["a"].tolist() == [0, 1, 0]
