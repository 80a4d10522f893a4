"""Nearest-neighbor search returns exactly the brute-force result."""

import pytest

import rowdist
from rowdist.distance.learners import METHODS
from support.metric_laws import assert_neighbors
from support.tables import (
    append_unseen_rows,
    make_high_cardinality_table,
    make_independent_table,
    make_random_table,
)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [1, 5, 300])
def test_neighbors_equal_brute_force(method, k):
    frame = make_random_table(11, 600)
    metric, rows = rowdist.fit(frame, method), append_unseen_rows(frame)
    assert_neighbors(metric, rows, k)


@pytest.mark.slow
@pytest.mark.parametrize(
    "frame",
    [
        *(make_random_table(seed, 1500) for seed in range(12)),
        make_high_cardinality_table(3000),
        make_independent_table(),
    ],
)
def test_pruned_search_equals_brute_force(frame):
    assert_neighbors(rowdist.fit(frame), append_unseen_rows(frame), 7)
