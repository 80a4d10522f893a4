"""The PyOD detectors, compared with PyOD itself and with scores computed by hand."""

import pickle
import threading
import warnings

import numba
import numpy as np
import pandas as pd
import pytest
from pyod.models import knn, lof
from pyod.models.base import BaseDetector
from pyod.models.combination import average, maximization
from pyod.models.iforest import IForest
from pyod.utils.utility import standardizer
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import rowdist
from rowdist import RowdistError, RowdistWarning
from rowdist.distance.learners import METHODS
from rowdist.kernels import neighbor_search
from rowdist_integrations.pyod import KNN, LOF, MultiScale
from rowdist_integrations.sklearn import Embedding, PairDistance

DETECTORS = [KNN, LOF, MultiScale]


@pytest.fixture(scope="module")
def train_test_rows(orders):
    """Rows to fit and rows to score, with a noise column so that no two distances tie."""
    frame = orders[:200].assign(noise=np.random.default_rng(0).normal(size=200))
    return frame[:160], frame[160:].replace({"region": {"north": "abroad"}})


@pytest.mark.parametrize("method", METHODS)
def test_scores_match_host_on_precomputed_matrix(train_test_rows, method):
    train_rows, test_rows = train_test_rows
    metric = rowdist.fit(train_rows, method)
    train_distances = metric.pairwise(train_rows).astype(float)
    test_distances = metric.pairwise(test_rows, train_rows).astype(float)
    pairs = [(LOF(7, metric=method), lof.LOF(7, metric="precomputed"))]
    for reduction in ("largest", "mean", "median"):
        host = knn.KNN(method=reduction, metric="precomputed")
        pairs.append((KNN(method=reduction, metric=method), host))
    for adapter, host in pairs:
        adapter.fit(train_rows)
        host.fit(train_distances)
        np.testing.assert_allclose(adapter.decision_scores_, host.decision_scores_, rtol=1e-5)
        scores = adapter.decision_function(test_rows)
        np.testing.assert_allclose(scores, host.decision_function(test_distances), rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_multiscale_matches_rowdist_outliers(train_test_rows, method):
    train_rows, test_rows = train_test_rows
    result = rowdist.outliers(train_rows, metric=method)
    detector = MultiScale(metric=method).fit(train_rows)
    np.testing.assert_array_equal(detector.decision_scores_, result.scores)
    np.testing.assert_array_equal(detector.decision_function(test_rows), result.score(test_rows))
    pd.testing.assert_frame_equal(detector.explain([3]), result.explain([3]))


def test_predictions_match_host_on_precomputed_matrix(train_test_rows):
    train_rows, test_rows = train_test_rows
    adapter = KNN(contamination=0.2, method="mean").fit(train_rows)
    host = knn.KNN(contamination=0.2, method="mean", metric="precomputed")
    host.fit(adapter.metric_.pairwise(train_rows).astype(float))
    test_distances = adapter.metric_.pairwise(test_rows, train_rows).astype(float)
    np.testing.assert_array_equal(adapter.labels_, host.labels_)
    for name in ("predict", "predict_proba", "predict_confidence"):
        np.testing.assert_allclose(
            getattr(adapter, name)(test_rows), getattr(host, name)(test_distances)
        )


@pytest.mark.parametrize("detector_class", DETECTORS)
def test_detector_implements_pyod_interface(train_test_rows, detector_class):
    train_rows, test_rows = train_test_rows
    metric = rowdist.fit(train_rows)
    detector = detector_class(contamination=0.1, metric=metric)
    assert isinstance(detector, BaseDetector)
    with pytest.raises(NotFittedError):
        detector.decision_function(test_rows)
    scores = detector.fit(train_rows).decision_function(test_rows)
    assert abs(detector.labels_.sum() - 16) <= 1
    labels = detector.predict(test_rows)
    np.testing.assert_array_equal(labels, scores > detector.threshold_)
    for strategy in ("linear", "unify"):
        probabilities = detector.predict_proba(test_rows, strategy)
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        assert (np.diff(probabilities[scores.argsort(), 1]) >= 0).all()
    assert detector.predict_confidence(test_rows)[scores.argmin()] > 0.99
    labels_with_rejection = detector.predict_with_rejection(test_rows, T=4, c_r=0.1)
    assert ((labels_with_rejection == labels) | (labels_with_rejection == -2)).all()
    assert clone(detector).metric is metric
    for copy in (clone(detector).fit(train_rows), pickle.loads(pickle.dumps(detector))):
        reordered_rows = test_rows[test_rows.columns[::-1]]
        np.testing.assert_array_equal(copy.decision_function(reordered_rows), scores)


def test_pyod_combination_ranks_injected_outlier_first(train_test_rows):
    frame = train_test_rows[0].copy()
    frame.loc[9, ["total", "items", "age"]] = 1e6, 900, 400
    raw_scores = [detector_class().fit(frame).decision_scores_ for detector_class in DETECTORS]
    scores = standardizer(np.column_stack(raw_scores))
    assert average(scores).argmax() == maximization(scores).argmax() == 9


@pytest.mark.parametrize(("adapter_class", "host_class"), [(KNN, knn.KNN), (LOF, lof.LOF)])
@pytest.mark.parametrize("columns", [["product", "noise"], None])
def test_host_detector_accepts_pair_distance(train_test_rows, adapter_class, host_class, columns):
    train_rows, test_rows = train_test_rows
    metric = rowdist.fit(train_rows, columns=columns)
    distance = PairDistance(metric)
    host_detector = host_class(metric=distance).fit(distance.encode(train_rows))
    detector = adapter_class(metric=metric).fit(train_rows)
    np.testing.assert_allclose(host_detector.decision_scores_, detector.decision_scores_, rtol=1e-4)
    scores = host_detector.decision_function(distance.encode(test_rows))
    np.testing.assert_allclose(scores, detector.decision_function(test_rows), rtol=1e-4)


def test_iforest_on_embedding_detects_injected_outlier(train_test_rows):
    frame = train_test_rows[0].copy()
    frame.loc[9, ["total", "items", "age"]] = 1e6, 900, 400
    pipeline = make_pipeline(Embedding(), IForest(random_state=0)).fit(frame)
    scores = pipeline.decision_function(frame)
    assert scores[9] > np.quantile(scores, 0.95)


def test_lof_matches_manual_calculation():
    points = pd.DataFrame({"x": [0, 0, 1, 3], "y": [0, 1, 1, 0]})
    detector = LOF(2, metric=rowdist.fit(points, "gower", weights={"x": 3})).fit(points)
    np.testing.assert_allclose(detector.decision_scores_, [7 / 8, 4 / 3, 7 / 8, 2], rtol=1e-6)


@pytest.mark.parametrize("detector_class", DETECTORS)
@pytest.mark.parametrize("near_value", [1, 1e-4])
def test_duplicates_have_equal_finite_scores_below_outlier(detector_class, near_value):
    frame = pd.DataFrame({"x": [0] * 50 + [near_value, 10], "word": "a"})
    detector = detector_class(metric="gower").fit(frame)
    for scores in (detector.decision_scores_, detector.decision_function(frame)):
        assert len(set(scores[:50])) == 1
        assert scores[:51].max() < scores[51] < 1000


def test_lof_of_duplicates_matches_manual_calculation():
    """The duplicates' gap is (1 + 10) / 2, so their k-distance is 5.5 * 20 / 50 = 2.2."""
    scores = LOF(metric="gower").fit(pd.DataFrame({"x": [0] * 50 + [1, 10]})).decision_scores_
    mean_reachability = (9 + 19 * 10) / 20
    np.testing.assert_allclose(scores, [1] * 51 + [mean_reachability / 2.2], rtol=1e-6)


def test_lof_is_finite_when_nearly_all_rows_are_duplicates():
    duplicates, distinct_row = pd.DataFrame({"x": ["a"] * 50}), pd.DataFrame({"x": ["b"]})
    detector = LOF().fit(duplicates)
    np.testing.assert_allclose(detector.decision_scores_, 1)
    assert 1 < detector.decision_function(distinct_row)[0] < 100
    scores = LOF().fit(pd.concat([duplicates, distinct_row])).decision_scores_
    np.testing.assert_allclose(scores[-1], 2.5)


@pytest.mark.parametrize(
    ("k", "contamination", "flagged_count", "message"),
    [
        (20, 0.2, 13, "13 rows tie .* all of them .* 13 outliers, .* asks for 10"),
        (20, 0.1, 0, "13 rows tie .* none of them .* 0 outliers, .* asks for 5"),
        (5, 0.2, 0, "50 rows tie .* none of them"),
    ],
)
def test_rows_tied_at_threshold_get_one_label(k, contamination, flagged_count, message):
    frame = pd.DataFrame({"x": ["A"] * 37 + ["B"] * 13})
    with pytest.warns(RowdistWarning, match=message):
        detector = KNN(contamination, k).fit(frame)
    assert detector.labels_.tolist() == [0] * (50 - flagged_count) + [1] * flagged_count
    np.testing.assert_array_equal(detector.predict(frame), detector.labels_)


def test_distinct_scores_emit_no_tie_warning():
    frame = pd.DataFrame({"x": np.arange(101) ** 1.5})
    with warnings.catch_warnings(action="error", category=RowdistWarning):
        assert KNN(0.1, method="mean", metric="gower").fit(frame).labels_.sum() == 10


def test_lof_lowers_n_neighbors_on_small_table(train_test_rows):
    with pytest.warns(RowdistWarning, match="lowered to 7"):
        assert LOF().fit(train_test_rows[0][:8]).n_neighbors_ == 7


@pytest.mark.parametrize(
    ("detector", "message"),
    [
        (KNN(method="meen"), "Did you mean 'mean'"),
        (KNN(n_neighbors=160), "from 1 to 159"),
        (KNN(metric="gover"), "Did you mean 'gower'"),
        (KNN(metric="euclidean"), "needs an array of numbers.*Leave it out"),
        (KNN(p=1), "takes no p=1"),
        (LOF(metric_params={"w": [1, 2]}), "takes no metric_params"),
        (LOF(n_jobs=0), "n_jobs"),
        (LOF(0), "n_neighbors"),
        (LOF(contamination=0.7), "contamination"),
        (MultiScale("auto"), "contamination"),
    ],
)
def test_invalid_parameter_raises_error(train_test_rows, detector, message):
    with pytest.raises(RowdistError, match=message):
        detector.fit(train_test_rows[0])


@pytest.mark.parametrize(("adapter_class", "host_class"), [(KNN, knn.KNN), (LOF, lof.LOF)])
def test_host_search_parameters_do_not_affect_scores(train_test_rows, adapter_class, host_class):
    train_rows, test_rows = train_test_rows
    expected = adapter_class().fit(train_rows).decision_function(test_rows)
    for options in (
        host_class().get_params(),
        {"algorithm": "kd_tree", "leaf_size": 3, "n_jobs": -1},
    ):
        detector = clone(adapter_class(**options)).fit(train_rows)
        assert isinstance(detector, host_class)
        np.testing.assert_array_equal(detector.decision_function(test_rows), expected)


@pytest.mark.parametrize(("adapter_class", "host_class"), [(KNN, knn.KNN), (LOF, lof.LOF)])
@pytest.mark.parametrize(
    "options",
    [
        {"metric": "cosine"},
        {"metric": "minkowski", "p": 1},
        {"metric": "mahalanobis", "metric_params": {"V": np.diag([1.0, 4, 9])}},
        {"metric": lambda a, b: np.abs(a - b).max()},
    ],
)
def test_host_metric_falls_back_to_host(adapter_class, host_class, options):
    train_rows, test_rows = np.random.default_rng(0).normal(size=(2, 60, 3))
    with pytest.warns(RowdistWarning, match="this is stock PyOD"):
        detector = adapter_class(**options).fit(train_rows)
    host_detector = host_class(**options).fit(train_rows)
    np.testing.assert_array_equal(detector.labels_, host_detector.labels_)
    np.testing.assert_array_equal(
        detector.decision_function(test_rows), host_detector.decision_function(test_rows)
    )
    detector.set_params(**adapter_class().get_params()).fit(train_rows)
    np.testing.assert_array_equal(
        detector.predict_proba(test_rows), adapter_class().fit(train_rows).predict_proba(test_rows)
    )


def test_lof_without_novelty_rejects_new_rows(train_test_rows):
    train_rows, test_rows = train_test_rows
    detector = LOF(novelty=False).fit(train_rows)
    np.testing.assert_array_equal(detector.decision_scores_, LOF().fit(train_rows).decision_scores_)
    with pytest.raises(RowdistError, match="novelty=False"):
        detector.predict(test_rows)


@pytest.mark.parametrize(
    ("n_jobs", "max_thread_count"), [(1, 1), (2, 2), (-3, 2), (-1, 4), (99, 4)]
)
def test_n_jobs_limits_search_threads(monkeypatch, n_jobs, max_thread_count):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 4)
    threads, run_in_parallel = set(), neighbor_search.run_in_parallel

    def spy_on_parallel_run(function, *arguments):
        def record_thread(first, last):
            threads.add(threading.current_thread())
            function(first, last)

        run_in_parallel(record_thread, *arguments)

    monkeypatch.setattr(neighbor_search, "run_in_parallel", spy_on_parallel_run)
    frame = np.random.default_rng(0).normal(size=(6000, 12))
    KNN(metric="gower", n_jobs=n_jobs).fit(frame).decision_function(frame)
    assert min(max_thread_count, 2) <= len(threads) <= max_thread_count
    assert numba.config.NUMBA_NUM_THREADS == 4


def test_n_jobs_leaves_numba_config_unchanged(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 4)
    thread_settings, run_in_parallel = [], neighbor_search.run_in_parallel

    def spy_on_parallel_run(*arguments):
        thread_settings.append(numba.config.NUMBA_NUM_THREADS)
        run_in_parallel(*arguments)

    monkeypatch.setattr(neighbor_search, "run_in_parallel", spy_on_parallel_run)
    KNN(metric="gower", n_jobs=1).fit(np.random.default_rng(0).normal(size=(100, 3)))
    assert thread_settings == [4]
