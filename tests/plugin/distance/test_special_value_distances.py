"""Distances to missing, unseen, infrequent, constant and extreme values."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.distance.learners import METHODS
from rowdist_sql.type_inference.semantic import profiling
from support.metric_laws import assert_metric
from support.tables import (
    make_clustered_table,
    make_high_cardinality_table,
)


def test_all_missing_value_markers_are_equivalent():
    def compute_distances(word, number, timestamp):
        words = pd.Series(["a", word, "b", word, "a"], dtype=object)
        numbers = pd.Series([1.0, number, 3.0, number, 8.0], dtype=object)
        timestamps = pd.Series(
            [pd.Timestamp(day, unit="D") for day in (1, 2, 4)] + [timestamp] * 2, dtype=object
        )
        frame = pd.DataFrame({"w": words, "n": numbers, "m": timestamps})
        return rowdist.fit(frame).pairwise(frame)

    expected = compute_distances(None, None, None)
    assert not expected.diagonal().any()
    for missing in (np.nan, pd.NA, pd.NaT):
        np.testing.assert_array_equal(compute_distances(missing, missing, missing), expected)


def test_unseen_value_is_no_closer_than_any_seen_value():
    metric = rowdist.fit(pd.DataFrame({"v": list("aaccd"), "w": list("xxyyy")}))
    queries = pd.DataFrame({"v": ["a", "c", "b", "b", "e", None], "w": "x"})
    distances, learned = metric.pairwise(queries), metric.value_distances("v")
    assert distances[0, 1] == np.float32(learned.loc["a", "c"])
    assert distances[2, 3] == 0
    assert distances[2, [0, 1, 4, 5]].min() >= np.float32(learned.to_numpy().max())
    assert metric.neighbors(queries, 1, queries[3:4])[1].tolist() == [[2]]


@pytest.mark.parametrize("constant", ["same", 5, None, np.nan])
def test_constant_column_contributes_only_for_a_different_value(constant):
    frame = pd.DataFrame({"x": [1, 2, 4], "c": constant})
    metric = rowdist.fit(frame, "gower")
    different_value = "other" if constant == "same" else 1e9
    assert metric.explain(frame.iloc[[0]], frame.iloc[[1]])["c"] == 0
    assert metric.pairwise(frame, frame.assign(c=different_value))[0, 0] == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("extreme", [1e12, np.inf, -np.inf, 1.7e308])
@pytest.mark.parametrize("row_count", [40, 600])
def test_extreme_value_is_distant_and_barely_changes_other_distances(extreme, row_count):
    frame, _ = make_clustered_table(row_count=row_count)
    corrupted = frame.copy()
    corrupted.loc[0, "x"] = extreme
    before, after = rowdist.fit(frame).pairwise(frame), rowdist.fit(corrupted).pairwise(corrupted)
    assert after[1:, 1:].max() < after[0, 1:].min() < 1000
    assert np.abs(after - before)[1:, 1:].mean() < (0.04 if row_count < 100 else 0.005)
    scores = rowdist.outliers(corrupted).scores
    assert scores.argmax() == 0
    if row_count > 100:
        assert np.corrcoef(scores[1:], rowdist.outliers(frame).scores[1:])[0, 1] > 0.98


@pytest.mark.parametrize("method", METHODS)
def test_extreme_floats_give_finite_distances(method):
    frame = pd.DataFrame({"tiny": [0, 5e-324, 0, 0], "huge": [-1.7e308, 1.7e308, 0, np.inf]})
    assert np.isfinite(rowdist.fit(frame, method).pairwise(frame + 1, frame)).all()


def test_extreme_value_in_sparse_column_keeps_other_nonzero_values_distant():
    frame = pd.DataFrame({"x": [1e12, 5, 6, 7] + [0] * 996})
    assert rowdist.fit(frame).pairwise(frame[1:5])[0, 3] > 1


def test_infrequent_values_share_a_bin_but_have_positive_distance(monkeypatch):
    frequent_count = 1000  # below the table's number of distinct codes
    monkeypatch.setattr(profiling, "MAX_FREQUENT_COUNT", frequent_count)
    frame = make_high_cardinality_table()
    metric = rowdist.fit(frame, columns=["code", "half"])
    feature = metric.encoder.features[0]
    by_descending_count = sorted(
        frame.code.value_counts().items(), key=lambda pair: (-pair[1], pair[0])
    )
    assert feature.frequent_count == frequent_count
    assert feature.values == tuple(value for value, _ in by_descending_count)
    # Rows 0 to 2 are frequent, 3 to 5 infrequent, and 6 and 7 unseen.
    rows = pd.DataFrame(
        {"code": [*feature.values[:3], *feature.values[-3:], "new", "newer"], "half": "0"}
    )
    distances = metric.pairwise(rows)
    assert_metric(distances, rows)
    infrequent_distance = np.float32(metric.components[0].infrequent_distance)
    assert distances[3, 4] == distances[4, 5] == infrequent_distance
    np.testing.assert_array_equal(distances[3, :3], distances[5, :3])
    # Unseen values are treated as singletons.
    assert distances[6, 7] == distances[6, 3] == distances[3, 4]
    np.testing.assert_array_equal(distances[3, :3], distances[6, :3])
