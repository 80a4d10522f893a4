"""KModes and KPrototypes, compared with kmodes itself and with brute-force assignment."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pytest
from kmodes import kmodes, kprototypes
from kmodes.util.dissim import matching_dissim, ng_dissim
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import rowdist
from rowdist import RowdistError, RowdistWarning
from rowdist.distance.learners import METHODS
from rowdist_integrations.kmodes import Clusterer, KModes, KPrototypes

CATEGORICAL_COLUMNS = ["product", "channel", "delivery", "payment"]


@pytest.fixture(scope="module")
def mixed_frame(orders):
    return orders[:150].drop(columns="order_id")


def select_input(estimator_class, mixed_frame):
    return mixed_frame[CATEGORICAL_COLUMNS] if estimator_class is KModes else mixed_frame


def assert_nearest_centroids(model, rows, labels):
    """Assert that each label is the nearest centroid, and return each row's distance to it."""
    distances = model.metric_.pairwise(rows, model.describe())
    np.testing.assert_array_equal(labels, distances.argmin(axis=1))
    return distances.min(axis=1)


@pytest.mark.parametrize("estimator_class", [KModes, KPrototypes])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_labels_and_cost_match_brute_force(mixed_frame, estimator_class, method):
    """The fitted rows omit some of the metric's categories and include an unseen one."""
    frame = select_input(estimator_class, mixed_frame)
    metric = rowdist.fit(frame, method)
    subset = frame[frame["channel"] != "store"].replace({"payment": {"card": "cheque"}})
    model = estimator_class(3, metric=metric, n_init=1).fit(subset)
    cost = assert_nearest_centroids(model, subset, model.labels_).sum()
    assert model.cost_ == pytest.approx(cost, rel=1e-5)
    assert model.epoch_costs_[-1] == pytest.approx(cost, rel=1e-4)  # the cost computed by kmodes
    new_rows = frame.replace({"product": {"toys": "kites"}})[frame.columns[::-1]]
    assert_nearest_centroids(model, new_rows, model.predict(new_rows))


@pytest.mark.parametrize("init", ["Cao", "Huang", "random"])
def test_gower_on_categories_matches_host_kmodes(init):
    # More frequent values sort first, so both implementations break ties between modes equally.
    codes = np.random.default_rng(1).choice(3, (300, 4), p=[0.55, 0.3, 0.15])
    categories = np.array(["a", "b", "c"])[codes]
    adapter = KModes(4, metric="gower", init=init, n_init=2).fit(categories)
    host = kmodes.KModes(4, init=init, n_init=2, random_state=0).fit(categories)
    assert isinstance(adapter, kmodes.KModes)
    np.testing.assert_array_equal(adapter.labels_, host.labels_)
    np.testing.assert_array_equal(adapter.cluster_centroids_, host.cluster_centroids_)
    assert adapter.cost_ * 4 == host.cost_


@pytest.mark.parametrize("estimator_class", [KModes, KPrototypes, Clusterer])
def test_planted_clusters_are_recovered_after_clone_and_pickle(estimator_class):
    rng = np.random.default_rng(0)
    true_labels = np.arange(150) % 3
    frame = pd.DataFrame({name: [f"{name}{g}" for g in true_labels] for name in "abcde"})
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    if estimator_class is not KModes:
        frame["x"] = 10 * true_labels + rng.normal(size=150)
    model = estimator_class(3)
    labels = model.fit_predict(frame)
    assert adjusted_rand_score(true_labels, labels) > 0.95
    np.testing.assert_array_equal(clone(model).fit(frame).labels_, labels)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(frame), labels)


@pytest.mark.parametrize("estimator_class", [KModes, KPrototypes])
@pytest.mark.parametrize("init", ["Cao", "Huang", "random"])
@pytest.mark.slow
def test_parallel_runs_match_serial_runs(mixed_frame, estimator_class, init):
    frame = select_input(estimator_class, mixed_frame)
    serial, parallel = (
        estimator_class(3, init=init, n_init=2, n_jobs=n_jobs).fit(frame) for n_jobs in (1, 2)
    )
    np.testing.assert_array_equal(serial.labels_, parallel.labels_)
    assert_nearest_centroids(parallel, frame, parallel.labels_)


def test_centroids_are_decoded_to_original_values():
    days = [dt.date(2020, 1, day) for day in (1, 2, 3, 21, 22, 23)]
    frame = pd.DataFrame(
        {
            "word": ["a", "a", "a", None, None, None],
            "x": [1, 2, 6, 101, 102, 109],
            "flag": [True] * 3 + [False] * 3,
            "gaps": [4, 5, 6, None, None, None],
            "same": 7,
            "day": days,
        }
    )
    model = KPrototypes(2, metric="gower", init=frame.iloc[[0, 5]]).fit(frame)
    assert isinstance(model, kprototypes.KPrototypes)
    assert model.describe().to_numpy().tolist() == [
        ["a", 3, True, 5, 7, days[1]],
        [None, 104, False, None, 7, days[4]],
    ]
    assert model.cluster_centroids_[0].tolist() == [3, 5, 7, days[1], "a", True]
    centroids = model.cluster_centroids_
    for init in (centroids[::-1], [centroids[::-1, :4], centroids[::-1, 4:]]):
        refitted = KPrototypes(2, metric="gower", init=init).fit(frame)
        assert refitted.labels_.tolist() == [1, 1, 1, 0, 0, 0]


def test_zero_weight_numeric_centroid_is_the_median():
    frame = pd.DataFrame({"word": list("aabbb"), "x": [1, 2, 3, 4, 50]})
    model = KPrototypes(2, metric=rowdist.fit(frame, weights={"x": 0})).fit(frame)
    assert model.describe()["x"].tolist() == [3, 3]


def test_init_accepts_values_absent_from_the_rows():
    frame = pd.DataFrame({"x": list("aabbcd"), "y": list("ppqqrr")})
    init = np.array([["c", "q"], ["new", "p"]])
    model = KModes(2, metric=rowdist.fit(frame, "gower"), init=init).fit(frame[:4])
    assert model.cluster_centroids_.tolist() == [["b", "q"], ["a", "p"]]


@pytest.mark.parametrize("estimator_class", [KModes, KPrototypes])
def test_predict_handles_category_absent_from_fitted_rows(estimator_class):
    """'d' has the same co-occurrences as 'c', so it belongs to the cluster of 'c'."""
    frame = pd.DataFrame({"x": list("abcd") * 30, "y": list("pqrr") * 30})
    model = estimator_class(3, metric=rowdist.fit(frame)).fit(frame[frame["x"] != "d"])
    new_rows = pd.DataFrame({"x": ["d"], "y": ["unseen"]})
    assert_nearest_centroids(model, new_rows, model.predict(new_rows))
    assert model.predict(new_rows) == model.labels_[2]


def test_clusterer_predict_handles_category_absent_from_fitted_rows():
    frame = pd.DataFrame({"x": list("abcd") * 30, "y": list("pqrr") * 30})
    metric, subset = rowdist.fit(frame), frame[frame["x"] != "d"]
    model = Clusterer(3, metric=metric).fit(subset)
    rows_by_cluster = [subset[model.labels_ == label] for label in range(3)]
    costs = [
        metric.pairwise(frame, rows).mean(axis=1) - metric.pairwise(rows).mean() / 2
        for rows in rows_by_cluster
    ]
    np.testing.assert_array_equal(model.predict(frame), np.argmin(costs, axis=0))


@pytest.mark.parametrize("k", [3, 12])
def test_mostly_numeric_table_has_no_empty_cluster(k):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 4))).assign(word=rng.choice(list("abc"), 40))
    assert len(set(KPrototypes(k, n_init=1).fit(frame).labels_)) == k


@pytest.mark.parametrize("extreme_value", [1e12, np.inf])
def test_extreme_value_falls_back_to_distinct_row_initialization(extreme_value):
    frame = pd.DataFrame({"x": [*np.linspace(0, 1, 30), extreme_value]})
    model = KPrototypes(6, metric=rowdist.fit(frame[:30], "gower"), n_init=1).fit(frame)
    assert len(set(model.labels_)) == 6
    assert (model.labels_ == model.labels_[-1]).sum() == 1
    assert np.isfinite(model.cost_)


@pytest.mark.parametrize("estimator_class", [KModes, KPrototypes])
def test_n_clusters_is_limited_by_distinct_row_count(estimator_class):
    frame = pd.DataFrame({"word": list("abc") * 5, "same": 1.5})
    model = estimator_class(3).fit(frame)
    assert adjusted_rand_score(frame["word"], model.labels_) == 1
    assert model.cost_ == 0
    with pytest.warns(RowdistWarning, match="3 distinct rows"):
        model = estimator_class(4).fit(frame)
    assert (len(model.cluster_centroids_), model.cost_) == (3, 0)
    with pytest.raises(RowdistError, match="15 rows to cluster, too few for 16"):
        estimator_class(16).fit(frame)


def test_infrequent_categories_have_correct_distances():
    categories = [f"w{i}" for i in range(1100)]
    frame = pd.DataFrame({"word": categories * 2, "side": list("lr") * 1100})
    model = KModes(3, metric=rowdist.fit(frame, "gower")).fit(frame)
    assert_nearest_centroids(model, frame, model.labels_)
    assert model.epoch_costs_[-1] == pytest.approx(model.cost_)


def test_numeric_codes_are_treated_as_categories():
    codes = np.array([[10, 5], [10, 5], [30, 6], [30, 6]])
    for categorical in (None, [0, 1]):
        model = KModes(2).fit(codes, categorical=categorical)
        assert sorted(model.cluster_centroids_.tolist()) == [[10, 5], [30, 6]]
    with pytest.raises(RowdistError, match="numeric in the metric"):
        KModes(2, metric=rowdist.fit(codes)).fit(codes)
    model = KPrototypes(2).fit(codes, categorical=0)
    assert sorted(model.cluster_centroids_.tolist()) == [[5, 10], [6, 30]]
    np.testing.assert_array_equal(model.predict(codes, categorical=0), model.labels_)
    with pytest.raises(RowdistError, match="numeric in the metric"):
        KPrototypes(2, metric=rowdist.fit(codes)).fit(codes, categorical=0)


def test_sample_weight_affects_modes_and_is_validated():
    frame = pd.DataFrame({"x": list("aaab")})
    model = KModes(1, metric="gower").fit(frame, sample_weight=np.array([1, 1, 1, 5]))
    assert (model.cluster_centroids_.tolist(), model.cost_) == ([["b"]], 3)
    for invalid_weights in ([1, 1], [1, 1, 1, -1], [1, 1, 1, np.nan], list("abcd")):
        with pytest.raises(RowdistError, match="for each of 4 rows"):
            KModes(1).fit(frame, sample_weight=invalid_weights)


@pytest.mark.parametrize("scale", [1, 1e-3])
def test_prototypes_are_weighted_means_and_modes(scale):
    """The initial centroids are poor, so rows with different weights change clusters."""
    rng = np.random.default_rng(0)
    true_labels = np.arange(90) % 3
    frame = pd.DataFrame(
        {"x": 100 * true_labels + rng.normal(size=90), "word": ["a"] * 87 + ["b"] * 3}
    )
    weights = np.r_[0, rng.uniform(0.1, 3, 86), 200, 200, 200] * scale
    metric = rowdist.fit(frame, "gower", weights={"word": 0.01})
    model = KPrototypes(3, metric=metric, init=[[0, "a"], [99, "a"], [101, "a"]])
    labels = model.fit_predict(frame, sample_weight=weights)
    assert adjusted_rand_score(true_labels, labels) == 1
    assert model.epoch_costs_[0] > 2 * model.epoch_costs_[-1]
    means = [np.average(frame.x[labels == i], weights=weights[labels == i]) for i in range(3)]
    np.testing.assert_allclose(model.describe().x.astype(float), means, atol=1e-3)
    assert model.describe().word.tolist() == ["b"] * 3
    assert model.epoch_costs_[-1] == pytest.approx(model.cost_, rel=1e-4)


def test_gamma_scales_categorical_distances(mixed_frame):
    metric = rowdist.fit(mixed_frame)
    tripled = rowdist.fit(mixed_frame, weights=dict.fromkeys([*CATEGORICAL_COLUMNS, "region"], 3))
    model = KPrototypes(3, gamma=3, n_init=1, metric=metric).fit(mixed_frame)
    np.testing.assert_allclose(
        model.metric_.pairwise(mixed_frame), tripled.pairwise(mixed_frame), rtol=1e-6
    )
    expected = KPrototypes(3, n_init=1, metric=tripled).fit(mixed_frame)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert (model.gamma, expected.gamma, expected.metric_) == (3, 1, tripled)
    with pytest.raises(RowdistError, match="gamma must be"):
        KPrototypes(3, gamma=-1).fit(mixed_frame)


@pytest.mark.parametrize(("gamma", "column"), [(0, "side"), (1000, "word")])
def test_gamma_trades_off_numeric_and_categorical_columns(gamma, column):
    frame = pd.DataFrame({"word": list("ab") * 20, "side": [0, 0, 1, 1] * 10})
    rows = frame.assign(side=frame.side * 50 + np.arange(40) / 40)
    labels = KPrototypes(2, gamma=gamma).fit_predict(rows)
    assert adjusted_rand_score(frame[column], labels) == 1


def test_label_encoded_input_matches_host_kmodes():
    codes = np.random.default_rng(1).choice(3, (300, 4), p=[0.55, 0.3, 0.15])
    # The arguments are positional, to check that the adapter has the host's parameter order.
    adapter = KModes(4, 100, matching_dissim, "Huang", 2, 0, 0, metric="gower")
    host = kmodes.KModes(4, 100, matching_dissim, "Huang", 2, 0, 0)
    np.testing.assert_array_equal(adapter.fit_predict(codes), host.fit_predict(codes), strict=True)
    np.testing.assert_array_equal(adapter.predict(codes), host.predict(codes), strict=True)


@pytest.mark.parametrize("method", ["e2dm", "gower"])
def test_string_array_has_its_numeric_columns_restored(method):
    texts = np.array([[x, "ab"[x > 5], 7, "w"] for x in (1, 2, 3, 11, 12, 13)])
    model = KPrototypes(2, metric=method).fit(texts, categorical=[1, 2])
    centroids = sorted(model.cluster_centroids_.tolist())
    assert centroids == [[pytest.approx(x, abs=0.5), w, "7", "w"] for x, w in [(2, "a"), (12, "b")]]
    np.testing.assert_array_equal(model.predict(texts, categorical=[1, 2]), model.labels_)


def test_host_fallback_sets_labels_without_iterating():
    labels = KModes(2, cat_dissim=ng_dissim).fit_predict(np.array([[0, 1], [0, 1], [0, 2]]))
    assert labels[0] == labels[1] != labels[2]


def test_kmodes_warns_about_mostly_unique_numeric_column(mixed_frame):
    with pytest.warns(RowdistWarning, match="numbers in 'total' as labels"):
        KModes(2).fit(mixed_frame)


def test_init_accepts_rank_encoded_categories():
    frame = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "p": list("zzyyxx"), "q": list("aabbcc")})
    init = [np.array([3.5, 3.5, 3.5]), np.array([[2, 0], [0, 2], [1, 1]])]  # q, then p
    adapter = KPrototypes(3, init=init, gamma=100, metric="gower").fit(frame, categorical=[2, 1])
    host = kprototypes.KPrototypes(3, init=init, gamma=100).fit(frame, categorical=[2, 1])
    np.testing.assert_array_equal(adapter.labels_, host.labels_)
    np.testing.assert_array_equal(adapter.cluster_centroids_[:, 1:], host.cluster_centroids_[:, 1:])


@pytest.mark.parametrize(
    ("adapter_class", "host_class", "options"),
    [
        (KModes, kmodes.KModes, {"cat_dissim": ng_dissim}),
        (KPrototypes, kprototypes.KPrototypes, {"num_dissim": lambda a, b: abs(a - b).sum(1)}),
    ],
)
def test_custom_dissimilarity_falls_back_to_host(adapter_class, host_class, options):
    codes = np.random.default_rng(0).choice(4, (40, 3))
    options = options | {"n_clusters": 3, "n_init": 1, "random_state": 0}
    with pytest.warns(RowdistWarning, match="this is stock kmodes"):
        model = adapter_class(**options).fit(codes, categorical=[2])
    host_model = host_class(**options).fit(codes, categorical=[2])
    np.testing.assert_array_equal(model.cluster_centroids_, host_model.cluster_centroids_)
    np.testing.assert_array_equal(
        model.predict(codes, [2]), host_model.predict(codes, categorical=[2])
    )
    assert model.cost_ == host_model.cost_
    with pytest.raises(RowdistError, match="each name a distance"):
        adapter_class(**options, metric="gower").fit(codes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "Haung"}, "Did you mean 'huang'"),
        ({"init": np.array([["a"], ["b"]])}, "needs the 4 columns"),
        ({"init": np.full((3, 4), "a")}, "needs 2 rows"),
        ({"n_init": 0}, "n_init"),
        ({"metric": len}, "fitted Metric"),
    ],
)
def test_invalid_parameter_raises_error(mixed_frame, options, message):
    with pytest.raises(RowdistError, match=message):
        KModes(2, **options).fit(mixed_frame[CATEGORICAL_COLUMNS])
