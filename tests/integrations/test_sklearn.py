"""The scikit-learn transformers and Clusterer, alone and in pipelines."""

import pickle
import subprocess
import sys
import weakref

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist, squareform
from sklearn.base import clone
from sklearn.cluster import DBSCAN, HDBSCAN, AgglomerativeClustering, KMeans, SpectralClustering
from sklearn.manifold import TSNE
from sklearn.metrics import adjusted_rand_score, pairwise_distances, silhouette_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import rowdist
from rowdist import RowdistError
from rowdist.distance.embedding import fit_embedding
from rowdist.distance.learners import METHODS
from rowdist_integrations.kmodes import KPrototypes
from rowdist_integrations.pyod import KNN, LOF, MultiScale
from rowdist_integrations.sklearn import (
    Affinity,
    Clusterer,
    Distances,
    Embedding,
    Encoder,
    NeighborGraph,
    PairDistance,
    RadiusGraph,
)
from rowdist_sql.type_inference.semantic import profiling

TRANSFORMERS = [Distances, Affinity, NeighborGraph, RadiusGraph, Embedding, Encoder]


@pytest.fixture(scope="module")
def new_rows(orders):
    """Rows with unseen categories, missing values and extreme numbers."""
    rows = orders[:40].replace({"region": {"north": "abroad", "south": "at sea", "east": None}})
    rows.loc[:3, "total"] = np.inf, -np.inf, 1e7, np.nan
    return rows


@pytest.fixture(scope="module")
def planted_clusters():
    rng, true_labels = np.random.default_rng(0), np.arange(120) % 3
    frame = pd.DataFrame({name: [f"{name}{g}" for g in true_labels] for name in "abcd"})
    frame = frame.mask(rng.random(frame.shape) < 0.03)
    return frame.assign(x=10 * true_labels + rng.normal(size=120)), true_labels


def assert_graph_matches_matrix(graph, matrix, neighbor_counts):
    """Assert that each row stores its nearest neighbors, even at 0, by distance and then index."""
    assert graph.shape == matrix.shape
    np.testing.assert_array_equal(np.diff(graph.indptr), neighbor_counts)
    order = matrix.argsort(axis=1, kind="stable")
    counts_by_row = np.broadcast_to(neighbor_counts, len(matrix))
    is_neighbor = np.arange(matrix.shape[1]) < counts_by_row[:, None] + np.zeros((len(matrix), 1))
    np.testing.assert_array_equal(graph.indices, order[is_neighbor])
    np.testing.assert_array_equal(graph.data, np.take_along_axis(matrix, order, 1)[is_neighbor])


@pytest.mark.parametrize("estimator_class", [*TRANSFORMERS, Clusterer])
@pytest.mark.slow
def test_estimator_passes_sklearn_checks(estimator_class):
    results = check_estimator(estimator_class(), on_skip=None)
    assert len(results) > 30
    # scikit-learn runs this one only if SciPy was imported in its array API mode.
    not_passed = {result["check_name"] for result in results if result["status"] != "passed"}
    assert not_passed <= {"check_array_api_input"}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_transformers_match_brute_force(orders, new_rows, method):
    metric = rowdist.fit(orders, method)
    matrix = metric.pairwise(new_rows, orders)

    def transform_new_rows(transformer):
        return transformer.set_params(metric=metric).fit(orders).transform(new_rows)

    np.testing.assert_array_equal(transform_new_rows(Distances()), matrix)
    np.testing.assert_allclose(transform_new_rows(Affinity(2)), np.exp(-matrix / 2), rtol=1e-6)
    assert_graph_matches_matrix(transform_new_rows(NeighborGraph(4)), matrix, 5)
    for radius in (0, *np.quantile(matrix, [0.03, 0.4], method="lower")):
        graph = transform_new_rows(RadiusGraph(radius))
        assert_graph_matches_matrix(graph, matrix, (matrix <= radius).sum(axis=1))
    points = fit_embedding(metric, orders, 16).embed_rows(new_rows)
    np.testing.assert_array_equal(transform_new_rows(Embedding()), points)
    clusters, model = rowdist.cluster(orders, 4, metric=metric), Clusterer(4, metric=metric)
    np.testing.assert_array_equal(model.fit_predict(orders), clusters.labels)
    np.testing.assert_array_equal(model.predict(new_rows), clusters.predict(new_rows))


@pytest.mark.parametrize("method", METHODS)
def test_pair_distance_matches_metric_in_float32_and_float64(orders, new_rows, method):
    metric = rowdist.fit(orders, method, ordinal={"region": ["north", "east", "south", "west"]})
    rows = pd.concat([new_rows, orders[:60]])
    distance = pickle.loads(pickle.dumps(PairDistance(metric)))
    vectors = distance.encode(rows)
    np.testing.assert_array_equal(vectors.astype(np.float32), vectors)
    distances = pairwise_distances(vectors.astype(np.float32), metric=distance)
    np.testing.assert_allclose(distances, metric.pairwise(rows), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(cdist(vectors[:9], vectors, distance), distances[:9], rtol=1e-6)


def test_pair_distance_distinguishes_infrequent_and_unseen_values(monkeypatch):
    monkeypatch.setattr(profiling, "MAX_FREQUENT_COUNT", 1024)  # w1023 is the last frequent value
    metric = rowdist.fit(pd.DataFrame({"word": [f"w{i:04}" for i in range(1100)] * 2}))
    rows = pd.DataFrame({"word": ["w0001", "w1023", "w1024", "w1099", "x", "y", None] * 2})
    encoder = Encoder(metric=metric)
    vectors = encoder.fit_transform(rows).astype(np.float32)
    distances = cdist(vectors, vectors, encoder.distance_)
    np.testing.assert_allclose(distances, metric.pairwise(rows), rtol=1e-6)
    assert (distances == 0).sum() == 28


def test_pair_distance_rejects_unencoded_rows(orders):
    distance = PairDistance(rowdist.fit(orders))
    vectors = distance.encode(orders)
    with pytest.raises(RowdistError, match="algorithm='brute'"):
        NearestNeighbors(algorithm="ball_tree", metric=distance).fit(vectors)
    for row in (vectors[0, :-1], orders.iloc[0]):
        with pytest.raises(RowdistError, match="not encoded"):
            distance(row, row)
    with pytest.raises(RowdistError, match="fitted Metric"):
        PairDistance("gower")


def test_fitted_row_is_its_own_first_neighbor_among_duplicates():
    graph = NeighborGraph(2).fit_transform(pd.DataFrame({"x": list("aaaaab")}))
    assert graph.indices[::3].tolist() == list(range(6))
    assert graph.nnz == 18


def test_dbscan_labels_agree_on_graph_matrix_and_callable(planted_clusters):
    frame, true_labels = planted_clusters
    metric = rowdist.fit(frame, "gower")
    distance, host = PairDistance(metric), DBSCAN(0.3, metric="precomputed")
    labels = make_pipeline(RadiusGraph(0.3, metric=metric), host).fit_predict(frame)
    assert adjusted_rand_score(true_labels, labels) > 0.9
    np.testing.assert_array_equal(host.fit_predict(metric.pairwise(frame)), labels)
    callable_labels = DBSCAN(0.3, metric=distance).fit_predict(distance.encode(frame))
    np.testing.assert_array_equal(callable_labels, labels)
    assert (
        silhouette_score(Distances().fit_transform(frame), true_labels, metric="precomputed") > 0.5
    )


@pytest.mark.parametrize(
    "steps",
    [
        (Affinity(), SpectralClustering(3, affinity="precomputed", random_state=0)),
        (Distances(), HDBSCAN(20, metric="precomputed", copy=True)),
        (Embedding(), KMeans(3, n_init=3, random_state=0)),
        (Clusterer(),),
    ],
)
def test_pipeline_recovers_planted_clusters(planted_clusters, steps):
    frame, true_labels = planted_clusters
    assert adjusted_rand_score(true_labels, make_pipeline(*steps).fit_predict(frame)) > 0.95


def test_sklearn_and_scipy_linkage_agree_on_distance_matrix(planted_clusters):
    matrix = Distances().fit_transform(planted_clusters[0])
    labels = AgglomerativeClustering(3, metric="precomputed", linkage="average").fit_predict(matrix)
    tree = linkage(squareform(matrix), "average")
    assert adjusted_rand_score(labels, fcluster(tree, 3, "maxclust")) == 1


def test_tsne_accepts_neighbor_graph(planted_clusters):
    frame, true_labels = planted_clusters
    tsne = TSNE(perplexity=10, metric="precomputed", init="random", random_state=0)
    points = make_pipeline(NeighborGraph(31), tsne).fit_transform(frame)
    assert silhouette_score(points, true_labels) > 0.5


def test_grid_search_over_metrics(planted_clusters):
    frame, true_labels = planted_clusters
    pipeline = make_pipeline(NeighborGraph(5), KNeighborsClassifier(metric="precomputed"))
    grid = {
        "neighborgraph__metric": ["gower", rowdist.fit(frame)],
        "kneighborsclassifier__n_neighbors": [1, 5],
    }
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(frame, true_labels)
    assert search.cv_results_["mean_test_score"].min() > 0.95


def test_clusterer_description_matches_rowdist_cluster(planted_clusters):
    model = Clusterer().fit(planted_clusters[0])
    assert model.n_clusters_ == 3
    pd.testing.assert_frame_equal(model.describe(), rowdist.cluster(planted_clusters[0]).describe())


def test_set_output_returns_dataframe_with_input_index(orders):
    points = Embedding(2).set_output(transform="pandas").fit_transform(orders[5:50])
    assert list(points.columns) == ["embedding0", "embedding1"]
    assert points.index[0] == 5


def test_all_input_types_give_equal_distances(planted_clusters, tmp_path):
    frame = planted_clusters[0]
    frame.to_parquet(tmp_path / "rows.parquet")
    expected = Distances().fit_transform(frame)
    array = frame.to_numpy()
    for data in (
        array,
        array.tolist(),
        frame.to_dict("records"),
        pl.from_pandas(frame),
        rowdist.table(frame),
        tmp_path / "rows.parquet",
        str(tmp_path / "rows.parquet"),
    ):
        np.testing.assert_array_equal(Distances().fit_transform(data), expected)
        np.testing.assert_array_equal(Distances().fit(data).transform(data), expected)
    np.testing.assert_array_equal(Distances().fit(frame).transform(frame.iloc[3]), expected[3:4])


@pytest.mark.slow
def test_estimator_fitted_on_database_unpickles_in_new_process(planted_clusters, tmp_path):
    frame = planted_clusters[0]
    with duckdb.connect(tmp_path / "shop.duckdb") as connection:
        connection.from_df(frame).create("sales")
        source = rowdist.table(connection, "sales")
        models = [KNN(), LOF(), MultiScale(), KPrototypes(3, n_init=1), Clusterer(3)]
        models.append(make_pipeline(Embedding(), KMeans(3, random_state=0)))
        expected = [model.fit(source).predict(frame).tolist() for model in models]
    source_reference = weakref.ref(source)
    del source
    assert source_reference() is None
    (tmp_path / "shop.duckdb").unlink()
    script = (
        "import pickle, sys; models, frame = pickle.load(sys.stdin.buffer); "
        "print([model.predict(frame).tolist() for model in models])"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps((models, frame)), capture_output=True
    )
    assert process.stdout.decode().strip() == str(expected), process.stderr


@pytest.mark.parametrize("estimator_class", TRANSFORMERS)
def test_clone_shares_metric_and_transforms_empty_input(orders, estimator_class):
    metric = rowdist.fit(orders, "gower")
    transformer = clone(estimator_class(metric=metric)).fit(orders)
    assert transformer.metric_ is metric
    assert transformer.transform(orders[:0]).shape == (0, len(transformer.get_feature_names_out()))


def test_oversized_dense_matrix_is_rejected():
    with pytest.raises(RowdistError, match="Use NeighborGraph"):
        Distances(metric="gower").fit_transform(np.arange(40_000.0)[:, None] / 7)


@pytest.mark.parametrize("host", ["sklearn", "pyod", "kmodes"])
def test_missing_host_error_names_the_extra(host, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == host]:
        monkeypatch.setitem(sys.modules, name, None)
    for name in [name for name in sys.modules if name.startswith(f"rowdist_integrations.{host}")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=rf"pip install 'rowdist\[{host}\]'"):
        __import__(f"rowdist_integrations.{host}")
