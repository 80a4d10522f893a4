"""Large tables: approximate search, sampling, and no quadratic memory."""

import pickle

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import rowdist
from rowdist import sampling
from rowdist.kernels import neighbor_search
from rowdist.outlier_detection import approximate_scoring, scoring_job, voronoi_index
from rowdist_sql.aggregation import statistics
from support.tables import make_ledger, make_random_table

CORRUPTED_ROW_INDICES = range(500, 30_000, 3000)


@pytest.mark.slow
def test_large_table_is_processed_without_a_full_distance_matrix():
    frame = rowdist.demo.orders(200_000)
    metric = rowdist.fit(frame)
    distances, indices = metric.neighbors(frame, 2)
    expected = np.sort(metric.pairwise(frame[-20:], frame))[:, 1:3]
    np.testing.assert_array_equal(distances[-20:], expected)
    assert (indices != np.arange(200_000)[:, None]).all()
    scores = rowdist.outliers(frame, 2, metric=metric).scores
    np.testing.assert_allclose(scores, distances.mean(axis=1), rtol=1e-6)
    assert np.bincount(rowdist.cluster(frame, 4, metric=metric).labels).min() > 30_000
    with pytest.raises(rowdist.RowdistError, match=r"limit.*Use neighbors"):
        metric.pairwise(frame)


@pytest.fixture
def large_database(monkeypatch):
    """Lower the size limits, and return a connection to an orders table that exceeds them."""
    monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROW_COUNT", 20_000)
    monkeypatch.setattr(sampling, "SAMPLE_SIZE", 10_000)
    monkeypatch.setattr(scoring_job, "MAX_IN_MEMORY_ROW_COUNT", 20_000)
    monkeypatch.setattr(approximate_scoring, "CANDIDATE_COUNT", 2000)
    monkeypatch.setattr(approximate_scoring, "EXACT_SEARCH_COUNT", 450)
    monkeypatch.setattr(voronoi_index, "MIN_SEARCH_ROW_COUNT", 2000)
    monkeypatch.setattr("rowdist_sql.schema.table.BATCH_ROW_COUNT", 7000)
    connection = duckdb.connect()
    orders = rowdist.demo.orders(30_000)
    orders.loc[CORRUPTED_ROW_INDICES, "total"] = 9000 + np.array(CORRUPTED_ROW_INDICES)
    connection.from_df(orders).create("orders")
    return connection


def make_overlapping_clusters(row_count=30_000):
    """Return eight overlapping clusters, in which a tree search can prune little."""
    rng = np.random.default_rng(0)
    true_labels = rng.integers(8, size=row_count)
    numbers = {
        f"x{i}": rng.normal(size=8)[true_labels] + rng.normal(size=row_count) for i in range(8)
    }
    is_noise = rng.random((6, row_count)) < 0.4
    noisy_labels = np.where(is_noise, rng.integers(8, size=(6, row_count)), true_labels)
    letters = np.array([*"abcdefgh"])
    categories = {f"w{i}": letters[codes] for i, codes in enumerate(noisy_labels)}
    return pd.DataFrame(numbers | categories)


def compute_top_overlap(first, second, row_count):
    """Return the fraction of the `row_count` highest-scoring rows that two results share."""
    return np.isin(first.oddest(row_count), second.oddest(row_count)).mean()


@pytest.mark.slow
def test_approximate_scores_warn_match_exact_scores_and_survive_saving(large_database, tmp_path):
    with pytest.warns(rowdist.RowdistWarning, match="all 30,000 rows .* only the 450 oddest"):
        result = rowdist.outliers(large_database)
    exact = rowdist.outliers(large_database, exact=True)
    assert (len(result.scores), exact.notes) == (30_000, [])
    assert set(CORRUPTED_ROW_INDICES) <= set(exact.oddest(100)) & set(result.oddest(100))
    assert compute_top_overlap(result, exact, 300) >= 0.95
    assert np.corrcoef(result.scores, exact.scores)[0, 1] > 0.9
    row_indices = [29_999, 3, 15_000, 3]
    explanation = result.explain(row_indices)
    totals = large_database.sql("SELECT total FROM orders").fetchnumpy()["total"]
    assert explanation.query("column == 'total'")["value"].tolist() == totals[row_indices].tolist()
    large_database.execute("DELETE FROM orders WHERE order_id = 100001")
    pd.testing.assert_frame_equal(result.explain(row_indices), explanation)

    result.save(tmp_path / "saved")
    new_rows = rowdist.demo.orders(300, seed=1)
    for loaded in (rowdist.load(tmp_path / "saved"), pickle.loads(pickle.dumps(result))):
        assert "oddest" in repr(loaded)
        pd.testing.assert_frame_equal(loaded.explain(row_indices), explanation)
        assert loaded.reasons() == result.reasons()
        np.testing.assert_array_equal(loaded.score(new_rows), result.score(new_rows))


@pytest.mark.slow
def test_large_applied_result_saves_only_top_rows(large_database, tmp_path):
    applied = rowdist.outliers(rowdist.demo.orders(1000)).apply(large_database)
    applied.save(tmp_path / "saved")
    loaded = rowdist.load(tmp_path / "saved")
    assert loaded.reasons() == applied.reasons()
    with pytest.raises(rowdist.RowdistError, match="saved without its rows"):
        loaded.explain([applied.scores.argmin()])


@pytest.mark.slow
def test_top_rows_and_threshold_are_accurate_without_pruning(large_database):
    train_indices, new_indices = np.split(np.arange(40_000), [30_000])
    frame = make_overlapping_clusters(40_000)
    result = rowdist.outliers(frame.iloc[train_indices], flag=0.01, exact=False)
    exact = rowdist.outliers(frame.iloc[train_indices], flag=0.01, exact=True)
    assert result.notes
    assert compute_top_overlap(result, exact, 300) >= 0.95
    assert 0.007 < result.apply(frame.iloc[new_indices]).flags.mean() < 0.014


@pytest.mark.slow
@pytest.mark.parametrize("k", [1, 5, 300])
def test_top_rows_and_new_rows_get_exact_knn_distances(large_database, k):
    frame = make_overlapping_clusters()
    result, new_rows = rowdist.outliers(frame, k), frame[:50].assign(x0=0.5, w0="unseen")
    top_indices = result.oddest(100)
    distances = np.sort(result.metric.pairwise(frame.iloc[top_indices], frame))
    np.testing.assert_allclose(
        result.scores[top_indices], distances[:, 1 : k + 1].mean(axis=1), 1e-6
    )
    distances = np.sort(result.metric.pairwise(new_rows, frame))
    np.testing.assert_allclose(result.score(new_rows), distances[:, :k].mean(axis=1), 1e-6)


@pytest.mark.parametrize("k", [3, 40])
def test_radius_limited_search_finds_all_neighbors_within_each_radius(k):
    frame = make_overlapping_clusters(2000)
    metric = rowdist.fit(frame)
    index = metric.build_index(metric.encoder.encode_rows(frame))
    queries = metric.encoder.encode_rows(pd.concat([frame[:70]] * 2))
    distances, indices = index.find_neighbors(k, queries)
    radii = distances[np.arange(140), np.random.default_rng(0).integers(k, size=140)]
    ranks = neighbor_search.find_neighbors_within(
        index.tables, index.tree, index.build_query_tree(queries), k, radii
    )
    is_within = distances <= radii[:, None]
    _, actual_indices = neighbor_search.unpack_ranks(ranks)
    np.testing.assert_array_equal(actual_indices[is_within], indices[is_within])
    assert not is_within.all()


@pytest.mark.slow
def test_approximate_search_excludes_self_matches(large_database):
    frame = make_overlapping_clusters()
    result = rowdist.outliers(frame, 1, exact=False)
    exact = rowdist.outliers(frame, 1, exact=True)
    assert result.notes
    assert exact.scores.min() > 0
    assert result.scores.min() > 0


@pytest.mark.slow
def test_search_algorithm_depends_on_cost_not_row_count(monkeypatch):
    monkeypatch.setattr(scoring_job, "MAX_EXACT_SEARCH_COST", 3e9)
    assert rowdist.outliers(rowdist.demo.orders(60_000), 5).notes == []
    assert "estimates" in rowdist.outliers(make_overlapping_clusters(20_000), 5).notes[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_table", [make_overlapping_clusters, make_ledger, rowdist.demo.orders]
)
@pytest.mark.parametrize("row_count", [5000, 30_000])
def test_scores_are_invariant_to_row_order(large_database, make_table, row_count, monkeypatch):
    monkeypatch.setattr(statistics, "SAMPLE_ROW_COUNT", 8000)
    frame, order = make_table(row_count), np.random.default_rng(0).permutation(row_count)
    expected = rowdist.outliers(frame).scores[order]
    np.testing.assert_array_equal(rowdist.outliers(frame.iloc[order]).scores, expected)
    findings = [rowdist.mistakes(table).to_frame() for table in (frame, frame.iloc[order])]
    assert sorted(findings[0]["row"]) == sorted(order[findings[1]["row"]])


def test_neighbor_ties_are_independent_of_row_order():
    rng = np.random.default_rng(0)
    frame, order = pd.DataFrame(rng.integers(3, size=(800, 7))), rng.permutation(800)
    expected = rowdist.outliers(frame, metric="gower").scores[order]
    shuffled_scores = rowdist.outliers(frame.iloc[order], metric="gower").scores
    np.testing.assert_array_equal(shuffled_scores, expected)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_approximate_search_gives_equal_rows_equal_finite_scores(seed, monkeypatch):
    monkeypatch.setattr(scoring_job, "MAX_IN_MEMORY_ROW_COUNT", 0)
    monkeypatch.setattr(approximate_scoring, "CANDIDATE_COUNT", 40)
    monkeypatch.setattr(approximate_scoring, "EXACT_SEARCH_COUNT", 10)
    row_count, k = [2, 30, 700][seed % 3], [None, 2][seed % 2]
    frame = make_random_table(seed, row_count)
    result = rowdist.outliers(pd.concat([frame] * 2, ignore_index=True), k)
    assert np.isfinite(result.scores).all()
    np.testing.assert_array_equal(*np.split(result.scores, 2))
    assert len(result.reasons()) == min(10, len(result.scores))


@pytest.mark.slow
def test_sampled_clusters_match_exact_clusters(large_database):
    sampled = rowdist.cluster(large_database, 4)
    exact = rowdist.cluster(large_database, 4, exact=True)
    assert "sample of 10,000" in repr(sampled)
    assert adjusted_rand_score(sampled.labels, exact.labels) > 0.95
    assert sampled.labels[sampled.describe()["typical_row"]].tolist() == [0, 1, 2, 3]
