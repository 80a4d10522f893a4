"""Cluster labels and the automatic choice of k."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_mutual_info_score, silhouette_score

import rowdist
from rowdist.clustering.grid import FeatureGrid
from rowdist.clustering.kmeans import DistinctRows
from rowdist.clustering.latent_class import LatentClassModel
from rowdist.clustering.search import merge_clusters
from support.segmented_tables import make_segmented_table
from support.tables import append_unseen_rows, make_clustered_table, make_random_table


def compute_weighted_distances(result, left, right):
    """Return the pairwise distances that clustering uses: capped, and weighted by feature."""
    metric = result.metric
    left_cells = metric.encoder.encode_rows(left).cells
    right_cells = metric.encoder.encode_rows(right).cells
    max_distances = [
        component.compute_max_typical_distance(feature) if feature.values else np.inf
        for feature, component in zip(metric.encoder.features, metric.components, strict=True)
    ]
    feature_distances = metric.compute_feature_distances(left_cells[:, None], right_cells[None])
    return np.minimum(feature_distances, max_distances) @ result.centroids.grid.feature_weights


@pytest.mark.parametrize("seed", range(8))
def test_labels_match_brute_force_kernel_kmeans(seed):
    frame = make_random_table(seed, 100).assign(more=np.arange(100) % 7)
    result = rowdist.cluster(frame, 3)
    distances = compute_weighted_distances(result, frame, frame)
    memberships = np.eye(3)[result.labels]  # (rows, k)
    memberships /= memberships.sum(axis=0)
    costs = distances @ memberships - np.diag(memberships.T @ distances @ memberships) / 2
    np.testing.assert_allclose(costs[np.arange(100), result.labels], costs.min(axis=1), atol=1e-5)
    np.testing.assert_array_equal(result.predict(frame), result.labels)
    assert (np.diff(np.bincount(result.labels)) <= 0).all()
    assert set(result.predict(append_unseen_rows(frame))) == {0, 1, 2}


def test_predict_handles_category_absent_from_clustered_rows():
    frame, _ = make_clustered_table(2)
    train, held_out = frame[frame.place != "p11"], frame[frame.place == "p11"]
    result = rowdist.cluster(train, 2, metric=rowdist.fit(frame))
    nearest = compute_weighted_distances(result, held_out, train).argmin(axis=1)
    np.testing.assert_array_equal(result.predict(held_out), result.labels[nearest])


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 3, 5])
def test_automatic_k_recovers_planted_clusters(k):
    frame, true_labels = make_clustered_table(k)
    result = rowdist.cluster(frame)
    assert (result.k, result.notes, result.curve.idxmax()) == (k, [], k)
    assert adjusted_mutual_info_score(true_labels, result.labels) == 1


def test_silhouette_curve_matches_sklearn():
    frame, _ = make_clustered_table(row_count=120)
    result = rowdist.cluster(frame)
    distances = compute_weighted_distances(result, frame, frame)
    expected = silhouette_score(distances, result.labels, metric="precomputed")
    assert result.curve[result.k] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_noise_warns_of_no_clear_clusters(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(800, 3))).assign(a=rng.choice(list("xyz"), 800))
    with pytest.warns(rowdist.RowdistWarning, match="no clear clusters"):
        rowdist.cluster(frame)


@pytest.mark.slow
def test_independent_binary_columns_dominate_only_when_weighted():
    rng = np.random.default_rng(0)
    true_labels = rng.integers(0, 4, 1500)
    noisy_labels = np.where(rng.random((7, 1500)) < 0.3, rng.integers(0, 4, (7, 1500)), true_labels)
    codes = noisy_labels * 25 + rng.integers(0, 25, noisy_labels.shape)
    frame = pd.DataFrame(np.r_[codes, rng.integers(0, 2, (4, 1500))].T).astype(str)
    assert adjusted_mutual_info_score(true_labels, rowdist.cluster(frame, 4).labels) > 0.85
    weighted = rowdist.cluster(frame, 2, metric=rowdist.fit(frame, weights={"10": 3}))
    assert adjusted_mutual_info_score(frame[10], weighted.labels) == 1


def test_k_is_limited_to_distinct_row_count():
    frame = pd.DataFrame({"a": ["x"] * 20_000 + ["y", "z"], "b": [1] * 20_000 + [2, 3]})
    assert np.bincount(rowdist.cluster(frame, 3).labels).tolist() == [20_000, 1, 1]
    with pytest.raises(rowdist.RowdistError, match="only 3 distinct rows"):
        rowdist.cluster(frame, 4)
    assert rowdist.cluster(frame[:5]).k == 1


def test_all_k_clusters_are_nonempty_in_small_mixed_table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 4))).assign(a=rng.choice(list("xyz"), 60))
    assert [len(set(rowdist.cluster(frame, k).labels)) for k in (1, 3, 40, 60)] == [1, 3, 40, 60]


def test_labels_are_invariant_to_column_order(orders):
    labels = rowdist.cluster(orders, 7, seed=3).labels
    np.testing.assert_array_equal(rowdist.cluster(orders.iloc[:, ::-1], 7, seed=3).labels, labels)


@pytest.mark.slow
@pytest.mark.parametrize("extreme_value", [np.inf, 1e12, -1e5])
@pytest.mark.parametrize("k", [3, None])
def test_extreme_value_does_not_form_a_cluster(extreme_value, k):
    frame, true_labels = make_clustered_table()
    frame.loc[0, "x"] = extreme_value
    assert adjusted_mutual_info_score(true_labels[1:], rowdist.cluster(frame, k).labels[1:]) == 1
    assert rowdist.cluster(frame, k).k == 3


@pytest.mark.slow
@pytest.mark.parametrize("is_k_given", [True, False])
@pytest.mark.parametrize(
    "sizes", [[2500, 300, 60, 20], [100] * 14, [900, 500, 300, *range(30, 120, 10)]], ids=len
)
def test_small_and_numerous_clusters_are_recovered(sizes, is_k_given):
    frame, true_labels = make_segmented_table(sizes)
    result = rowdist.cluster(frame, len(sizes) if is_k_given else None)
    assert result.k == len(sizes)
    assert pd.crosstab(true_labels, result.labels, normalize="index").max(axis=1).min() > 0.85
    assert adjusted_mutual_info_score(true_labels, result.labels) > 0.97


@pytest.mark.slow
def test_automatic_k_search_continues_past_unstable_k():
    rng, true_labels = np.random.default_rng(0), np.arange(1320) % 22
    is_noise = rng.random((8, 1320)) < 0.25
    noisy_labels = np.where(is_noise, rng.integers(22, size=(8, 1320)), true_labels)
    result = rowdist.cluster(pd.DataFrame(noisy_labels.T).map("v{}".format))
    assert result.k == 22
    assert result.stability[:10].max() < 0.8


@pytest.mark.slow
def test_small_cluster_is_recovered_despite_sampling_and_excess_k():
    frame, true_labels = make_segmented_table([20_000, 9000, 150])
    for k in (3, 5):
        labels = rowdist.cluster(frame, k).labels
        assert np.mean((labels == k - 1) == (true_labels == 2)) > 0.999
        assert np.bincount(labels).min() > 100


@pytest.mark.slow
def test_co_missing_columns_do_not_form_a_cluster():
    frame, true_labels = make_segmented_table([900, 400, 40])
    is_missing = np.random.default_rng(1).random(len(frame)) < 0.35
    frame.loc[is_missing, ["word0", "word1", "number0", "coin", "hum"]] = None
    assert adjusted_mutual_info_score(true_labels, rowdist.cluster(frame).labels) > 0.95


def test_merge_clusters_matches_exhaustive_pair_search():
    frame, _ = make_segmented_table([200, 100, 50])
    metric = rowdist.fit(frame)
    rows = metric.encoder.encode_rows(frame)
    grid = FeatureGrid.from_rows(metric, rows)
    bin_indices = grid.quantize_rows(rows)
    model = LatentClassModel(grid, DistinctRows.from_bin_indices(bin_indices))
    labels = pd.factorize(frame["word0"])[0].astype(np.int32)
    cluster_counts = list(grid.count_bins(bin_indices, labels, 9).T)
    merged = merge_clusters(model, np.transpose(cluster_counts), 3)
    while len(cluster_counts) > 3:
        candidates = [
            [cluster_counts[i] + cluster_counts[j], *np.delete(cluster_counts, [i, j], axis=0)]
            for i, j in itertools.combinations(range(len(cluster_counts)), 2)
        ]
        cluster_counts = min(
            candidates, key=lambda counts: model.compute_total_loss(np.transpose(counts))
        )
    assert sorted(merged.T.tolist()) == sorted(np.array(cluster_counts).tolist())


@pytest.mark.slow
def test_feature_weight_is_monotonic_in_user_weight():
    frame, true_labels = make_segmented_table([500] * 3)
    user_weights = [0, 0.1, 0.9, 1, 1.5, 2, 30]
    results = [
        rowdist.cluster(frame, 3, metric=rowdist.fit(frame, weights={"coin": weight}))
        for weight in user_weights
    ]
    feature_weights = [
        clusters.centroids.grid.feature_weights[frame.columns.get_loc("coin")]
        for clusters in results
    ]
    assert feature_weights == sorted(feature_weights)
    for clusters in results[:4]:  # user weights up to 1
        assert adjusted_mutual_info_score(true_labels, clusters.labels) > 0.99
    assert adjusted_mutual_info_score(frame["coin"], results[-1].labels) > 0.5
    halved_metric = rowdist.fit(frame, weights=dict.fromkeys(frame, 0.5))
    halved_labels = rowdist.cluster(frame, 3, metric=halved_metric).labels
    np.testing.assert_array_equal(halved_labels, results[user_weights.index(1)].labels)


@pytest.mark.slow
def test_stable_larger_k_is_preferred_to_single_column_split():
    rng = np.random.default_rng(0)
    true_labels = rng.integers(3, size=2000)
    centers = np.array([[0, 0, 0, 0], [30, 9, 1.6, -1.6], [30, 9, -1.6, 1.6]])
    frame = pd.DataFrame(rng.normal(centers[true_labels]))
    frame["line"] = np.where(true_labels, "fibre", "none")
    result = rowdist.cluster(frame)
    assert (result.curve.idxmax(), result.k) == (2, 3)
    assert result.stability[3] > 0.9
    assert adjusted_mutual_info_score(true_labels, result.labels) > 0.8
    assert list(result.stability.index) == list(result.curve.index) == list(range(2, 11))
    assert "stability: 2: 1.00, 3: " in repr(result)
    assert rowdist.cluster(frame, 3).stability.empty


@pytest.mark.slow
def test_clusters_of_isotropic_gaussian_are_unstable():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 6)))
    assert rowdist.cluster(frame).stability.mean() < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("method", ["e2dm", "gower"])
def test_clusters_are_recovered_from_high_cardinality_columns(method):
    rng = np.random.default_rng(0)
    true_labels = rng.integers(4, size=5000)
    is_noise = rng.random((7, 5000)) < 0.3
    noisy_labels = np.where(is_noise, rng.integers(4, size=(7, 5000)), true_labels)
    codes = noisy_labels * 100 + rng.integers(100, size=noisy_labels.shape)
    frame = pd.DataFrame(codes.T).map("v{}".format)
    frame = frame.assign(x=rng.normal(size=5000), few=rng.choice([*"abc"], 5000))
    labels = rowdist.cluster(frame, 4, metric=method).labels
    assert adjusted_mutual_info_score(true_labels, labels) > 0.85
