"""`connected_graph`, and the docs' recipes for hdbscan and umap-learn."""

import re

import numpy as np
import pandas as pd
import pytest
from hdbscan import HDBSCAN
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import rowdist
from rowdist import RowdistError
from rowdist_integrations.sklearn import connected_graph
from support.paths import REPOSITORY_ROOT

DOCUMENTATION_PATH = REPOSITORY_ROOT / "docs/adapters.md"
TRUE_LABELS = np.arange(600) % 4


def make_clustered_frame(*, has_duplicates):
    """Return four separated clusters. With `has_duplicates`, most rows occur over 30 times."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: [f"{name}{g}" for g in TRUE_LABELS] for name in "abcd"})
    if has_duplicates:
        offsets = rng.choice(5, 600, p=[0.3, 0.3, 0.3, 0.05, 0.05]) / 5
    else:
        offsets = rng.random(600)
    return frame.assign(x=10 * TRUE_LABELS + offsets)


def run_recipe(host, frame):
    """Execute the documentation's code block that imports `host`, and return its variables."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", DOCUMENTATION_PATH.read_text("utf-8"))
    (recipe,) = (block for block in blocks if f"from {host} import" in block)
    namespace = {"orders": frame, "metric": rowdist.fit(frame)}
    exec(recipe, namespace)
    return namespace


@pytest.mark.parametrize("k", [1, 8])
@pytest.mark.parametrize("has_duplicates", [False, True])
def test_graph_is_connected_and_contains_exact_nearest_neighbors(has_duplicates, k):
    frame = make_clustered_frame(has_duplicates=has_duplicates)
    matrix, graph = rowdist.fit(frame).pairwise(frame), connected_graph(frame, k)
    assert connected_components(graph, directed=False)[0] == 1
    assert (graph != graph.T).nnz == 0
    assert not graph.diagonal().any()
    assert graph.data.min() > 0
    edges = graph.tocoo()
    np.testing.assert_allclose(edges.data, matrix[edges.row, edges.col], atol=1e-9)
    nearest = [np.sort(row.data)[:k] for row in graph]
    np.testing.assert_allclose(nearest, np.sort(matrix)[:, 1 : k + 1], atol=1e-9)


@pytest.mark.parametrize("has_duplicates", [False, True])
def test_hdbscan_on_graph_matches_dense_matrix(has_duplicates):
    frame = make_clustered_frame(has_duplicates=has_duplicates)
    host = HDBSCAN(min_cluster_size=60, min_samples=8, metric="precomputed")
    dense_labels = host.fit_predict(rowdist.fit(frame).pairwise(frame).astype(float))
    assert adjusted_rand_score(dense_labels, host.fit_predict(connected_graph(frame, 8))) > 0.99


def test_dense_clusters_are_connected_directly_not_via_outlier():
    """No row has a duplicate, and only the last two rows have neighbors in two clusters."""
    centers = np.repeat([[0, 0], [1, 0], [50, 0]], 40, axis=0)
    points = centers + np.random.default_rng(0).random(centers.shape) / 100
    frame = pd.DataFrame([*points, (0.505, 50), (25.5, 50)])
    graph = connected_graph(frame, 20, metric="gower")
    assert graph[:40, 40:80].nnz > 0


def test_identical_rows_are_connected_and_n_neighbors_is_validated():
    frame = pd.DataFrame({"x": ["a"] * 20})
    assert connected_components(connected_graph(frame, 3))[0] == 1
    with pytest.raises(RowdistError, match="from 1 to 19"):
        connected_graph(frame, 20)


def test_hdbscan_recipe_recovers_planted_clusters():
    labels = run_recipe("hdbscan", make_clustered_frame(has_duplicates=False))["labels"]
    assert adjusted_rand_score(TRUE_LABELS, labels) > 0.9


def test_hdbscan_recipe_separates_clusters_of_duplicates():
    labels = run_recipe("hdbscan", make_clustered_frame(has_duplicates=True))["labels"]
    assert (labels >= 0).mean() > 0.85
    assert pd.Series(TRUE_LABELS).groupby(labels).nunique().drop(-1, errors="ignore").max() == 1


@pytest.mark.parametrize("has_duplicates", [False, True])
@pytest.mark.slow
def test_umap_recipe_preserves_neighborhoods(has_duplicates):
    points = run_recipe("umap", make_clustered_frame(has_duplicates=has_duplicates))["points"]
    assert points.shape == (600, 2)
    predicted = cross_val_predict(KNeighborsClassifier(), points, TRUE_LABELS)
    assert (predicted == TRUE_LABELS).mean() > 0.95
