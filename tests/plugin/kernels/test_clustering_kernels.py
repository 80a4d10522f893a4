"""The assignment and update steps of clustering, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rowdist.kernels.clustering import assign_clusters, update_cluster_counts


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("row_count", [0, 1, 65, 40_000])
@pytest.mark.parametrize(("start_count", "k"), [(1, 1), (9, 7), (1, 64), (13, 5), (43, 3)])
def test_assignment_selects_minimum_cost_label(rng, row_count, start_count, k):
    bin_indices = (rng.integers(4, size=(row_count, 3)) + np.array([0, 4, 8])).astype(np.uint32)
    costs = rng.integers(8, size=(12, start_count * k)) / 4  # sums are exact, and have ties
    totals = sum(costs[column] for column in bin_indices.T).reshape(row_count, start_count, k)
    labels, min_costs = assign_clusters(bin_indices, costs, k)
    assert_array_equal(labels, totals.argmin(axis=2))
    assert_array_equal(min_costs, totals.min(axis=2))


@pytest.mark.parametrize("row_count", [0, 1, 200])
def test_incremental_count_update_matches_recount(rng, row_count):
    start_count, k = 3, 4
    bin_indices = (rng.integers(4, size=(row_count, 2)) + np.array([0, 4])).astype(np.uint32)
    weights = rng.integers(1, 5, row_count).astype(float)
    old_labels = rng.integers(-1, k, (row_count, start_count), np.int32)
    new_labels = rng.integers(k, size=(row_count, start_count), dtype=np.int32)

    def count_bins(labels):
        has_bin = (bin_indices[:, :, None] == np.arange(8)).any(axis=1)
        is_member = (labels[:, :, None] == np.arange(k)).reshape(row_count, start_count * k)
        return has_bin.T @ (weights[:, None] * is_member)

    counts = count_bins(old_labels)
    reassigned = update_cluster_counts(bin_indices, weights, old_labels, new_labels, k, counts)
    assert_array_equal(reassigned, weights @ (old_labels != new_labels))
    assert_array_equal(counts, count_bins(new_labels))
