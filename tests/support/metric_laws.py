"""Assertions of the metric axioms and of exact neighbor search."""

import numpy as np


def assert_metric(distances, frame):
    """Assert the metric axioms on `distances`, the square matrix between the rows of `frame`."""
    row_ids = frame.astype(str).where(frame.notna(), "").groupby(list(frame)).ngroup().to_numpy()
    assert np.isfinite(distances).all()
    assert (distances >= 0).all()
    np.testing.assert_array_equal(distances == 0, row_ids[:, None] == row_ids)
    np.testing.assert_array_equal(distances, distances.T)
    for intermediate in distances.astype(float):
        assert (distances <= (intermediate[:, None] + intermediate) * (1 + 1e-6) + 1e-6).all()


def assert_neighbors(metric, rows, k):
    """Assert that `metric.neighbors` equals a stable sort of `metric.pairwise`.

    Check both a search within `rows` and a search with separate queries.
    """
    distances = metric.pairwise(rows)
    reference_count = len(rows) - 4
    without_self = distances + np.diag(np.full(len(rows), np.inf, np.float32))
    for (neighbor_distances, neighbor_indices), expected in [
        (metric.neighbors(rows, k), without_self),
        (metric.neighbors(rows[:reference_count], k, rows), distances[:, :reference_count]),
    ]:
        order = np.argsort(expected, axis=1, kind="stable")[:, :k]
        np.testing.assert_array_equal(neighbor_indices, order)
        np.testing.assert_array_equal(neighbor_distances, np.take_along_axis(expected, order, 1))
