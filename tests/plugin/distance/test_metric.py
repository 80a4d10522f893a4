"""Metric.pairwise, explain and value_distances on ordinary tables."""

import numba
import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.distance.learners import METHODS
from support.tables import (
    append_unseen_rows,
    make_clustered_table,
    make_independent_table,
    make_random_table,
)


def test_values_with_similar_contexts_are_close_and_independent_values_equidistant():
    metric = rowdist.fit(make_clustered_table()[0])
    correlated = metric.value_distances("place")
    assert correlated.loc["p00", "p01"] < correlated.loc["p00", "p10"] / 5
    independent = rowdist.fit(make_independent_table()).value_distances("C").to_numpy()
    np.testing.assert_allclose(independent, independent.max() * (1 - np.eye(4)))


def test_mean_pairwise_distance_is_one(orders):
    assert rowdist.fit(orders).pairwise(orders).mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_pairwise_equals_sum_of_column_distances(method):
    frame = make_random_table(3, 70)
    metric, rows = rowdist.fit(frame, method), append_unseen_rows(frame)
    cells, distances = metric.encoder.encode_rows(rows).cells, metric.pairwise(rows)
    expected = metric.compute_column_distances(cells[:, None], cells[None]).sum(axis=2)
    np.testing.assert_allclose(distances, expected, rtol=1e-4, atol=1e-6)
    contributions = metric.explain(rows.iloc[[0]], rows.iloc[[9]])
    assert contributions.sum() == pytest.approx(distances[0, 9], rel=1e-5)


def test_explain_accepts_series_and_dicts(orders):
    metric = rowdist.fit(orders)
    contributions = metric.explain(orders.iloc[0], orders.iloc[0].to_dict() | {"region": "abroad"})
    assert contributions[contributions > 0].index.tolist() == ["region"]


def test_gower_matches_hand_computed_distances():
    frame = pd.DataFrame({"x": [-10, -5, 0], "word": ["a", "a", "b"]})
    assert rowdist.fit(frame[["x"]], "gower").pairwise(frame)[0].tolist() == [0, 0.5, 1]
    assert rowdist.fit(frame, "gower").pairwise(frame)[0].tolist() == [0, 0.25, 1]
    assert rowdist.fit(frame, "gower", weights={"word": 3}).pairwise(frame)[0, 2] == 2


def test_distance_is_independent_of_other_rows_column_order_and_threads(orders, monkeypatch):
    metric, rows = rowdist.fit(orders), append_unseen_rows(orders)
    expected = metric.pairwise(rows)
    for i, j in [(0, 1), (600, 601), (602, 5), (7, 604)]:
        assert metric.pairwise(rows.iloc[[i]], rows.iloc[[j]])[0, 0] == expected[i, j]
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    np.testing.assert_array_equal(metric.pairwise(rows[rows.columns[::-1]]), expected)


def test_empty_queries_give_empty_results(orders):
    result = rowdist.outliers(orders)
    assert result.metric.pairwise(orders[:0], orders).shape == (0, 600)
    assert result.metric.pairwise(orders, orders[:0]).shape == (600, 0)
    assert result.metric.neighbors(orders, 2, orders[:0])[0].shape == (0, 2)
    assert result.score(orders[:0]).shape == (0,)
    assert rowdist.cluster(orders, 2).predict(orders[:0]).shape == (0,)
