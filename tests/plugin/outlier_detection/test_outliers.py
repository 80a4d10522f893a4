"""Outlier scores from an exact search."""

import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.distance.learners import METHODS
from support.tables import make_clustered_table, make_random_table, make_sales


def test_score_with_k_equals_mean_knn_distance(orders):
    train, new_rows = orders[:500], orders[490:]
    result = rowdist.outliers(train, 5)
    expected_train = np.sort(result.metric.pairwise(train))[:, 1:6].mean(axis=1)
    np.testing.assert_allclose(result.scores, expected_train, rtol=1e-6)
    expected = np.sort(result.metric.pairwise(new_rows, train))[:, :5].mean(axis=1)
    np.testing.assert_allclose(result.score(new_rows), expected, rtol=1e-6)


def test_default_score_matches_reference_implementation(monkeypatch):
    """Recompute the score of docs/methods.md, with the parameters that the fitted model stores.

    All 400 rows are landmarks, and winsorizing 0.5% clips 2 rows. The conditional model's tests
    check its evidence.
    """
    baseline_fraction, max_excess = 0.6, 13  # not stored in the model, so set on both sides
    module = "rowdist.outlier_detection.inconsistency"
    monkeypatch.setattr(f"{module}.BASELINE_EVIDENCE_QUANTILE", 0.99)  # index 395 of 400
    monkeypatch.setattr(f"{module}.BASELINE_EVIDENCE_FRACTION", baseline_fraction)
    monkeypatch.setattr(f"{module}.MAX_EXCESS_EVIDENCE", max_excess)
    frame, _ = make_clustered_table(row_count=400)
    frame.loc[0, "place"] = "p10"
    result = rowdist.outliers(frame)
    distances = result.metric.pairwise(frame).astype(float)
    order, sorted_distances = np.argsort(distances)[:, 1:], np.sort(distances)[:, 1:]

    def winsorize_values(values):
        return values.clip(*np.sort(values, axis=0)[[2, -3]])

    model = result.outlier_model
    k, ensemble, inconsistency = model.reference.k, model.ensemble, model.inconsistency_model
    local_scorer, _, *landmark_scorers = ensemble.scorer_set.scorers
    knn_distances = sorted_distances[:, :k].mean(axis=1)
    smoothing = local_scorer.knn_smoothing * winsorize_values(knn_distances).mean()
    smoothing += local_scorer.distance_smoothing * np.median(distances.mean(axis=1))
    neighbor_distances = knn_distances[order[:, :k]]
    pair_ratios = (knn_distances[:, None] + smoothing) / (neighbor_distances + smoothing)
    density_ratios = pair_ratios.mean(axis=1)
    global_measures = [
        sorted_distances[:, : 399 // scorer.landmark_divisor][
            :, : int(399 * (1 - scorer.trimmed_fraction))
        ].mean(axis=1)
        for scorer in landmark_scorers
    ]
    measures = np.column_stack([density_ratios, knn_distances, *global_measures])
    center = np.sort(measures, axis=0)[200]
    normal_std_ratio = round(np.sqrt(np.pi / 2), 2)  # standard deviation / mean absolute deviation
    spread = normal_std_ratio * np.abs(winsorize_values(measures) - center).mean(axis=0)
    z_scores = (measures - center) / spread
    # Row 0 alone has two values that are ten times rarer together than under independence.
    joint_counts = frame.groupby(["kind", "place"])["x"].transform("size")
    first_counts = frame.groupby("kind")["x"].transform("size")
    second_counts = frame.groupby("place")["x"].transform("size")
    independent_counts = first_counts * second_counts / 400
    assert np.flatnonzero(independent_counts / joint_counts > 10).tolist() == [0]
    encoder = result.metric.encoder
    evidence = inconsistency.constraint_set.compute_evidence(encoder, encoder.encode_rows(frame))
    baseline = baseline_fraction * np.sort(evidence)[:, [395]]
    odds = np.exp((evidence - baseline).clip(0, max_excess)) - 1
    assert odds.sum(axis=0).argmax() == 0
    total = np.log(np.exp(z_scores).mean(axis=1))
    total += inconsistency.weight * odds.sum(axis=0) ** inconsistency.exponent
    expected = ensemble.log_threshold * np.arcsinh(total / ensemble.log_threshold)
    np.testing.assert_allclose(result.scores, expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_equal_rows_get_equal_finite_scores_in_fit_and_score(seed):
    frame = pd.concat([make_random_table(seed, 400)] * 2, ignore_index=True)
    result = rowdist.outliers(frame)
    assert np.isfinite(result.scores).all()
    np.testing.assert_array_equal(result.scores[:400], result.scores[400:])
    np.testing.assert_allclose(result.score(frame[:40]), result.scores[:40], rtol=1e-12)
    attributions = result.explain(range(20)).groupby("row")["share"]
    np.testing.assert_allclose(attributions.sum(), 1)
    assert attributions.min().min() >= 0


def test_rare_combination_of_frequent_values_ranks_high():
    frame, _ = make_clustered_table(row_count=900)
    frame.loc[0, "place"] = "p10"
    assert rowdist.outliers(frame, 5).scores.argmax() == 0
    assert 0 in rowdist.outliers(frame).oddest(9)


def test_default_score_detects_outlier_cluster_that_masks_small_k():
    frame, _ = make_clustered_table(row_count=3000)
    frame.loc[:39] = ["k9", "p9", 40.0, 40.0, "n0"]
    assert not rowdist.outliers(frame, 5).scores[:40].any()
    result = rowdist.outliers(frame)
    assert set(result.oddest(40)) == set(range(40))
    assert result.explain([0])["column"][0] in ("x", "y")


def test_scores_are_ordered_and_bounded_among_duplicate_rows():
    frame = pd.DataFrame({"x": [1.0] * 50 + [1.1, 9], "word": ["a"] * 51 + ["b"]})
    result = rowdist.outliers(frame)
    assert result.oddest(2).tolist() == [51, 50]
    assert np.abs(result.scores).max() < 100


@pytest.mark.slow
def test_outlier_ranks_first_in_table_wide_enough_for_nested_parallelism():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 200)))
    frame.loc[7] *= 3
    assert rowdist.outliers(frame).oddest(1).tolist() == [7]


@pytest.mark.parametrize("row_count", [2, 3, 10])
def test_tiny_tables_score_finite_and_constant_tables_score_zero(row_count):
    assert np.isfinite(rowdist.outliers(make_clustered_table()[0][:row_count]).scores).all()
    constant_result = rowdist.outliers(pd.DataFrame({"a": ["x"] * row_count, "b": 1}))
    assert not constant_result.scores.any()
    assert constant_result.reasons([0]) == ["no cell stands out"]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_supports_outliers_clusters_and_neighbors(method):
    frame, _ = make_clustered_table(row_count=90)
    assert "oddest" in repr(rowdist.outliers(frame, metric=method))
    assert set(rowdist.cluster(frame, 3, metric=method).labels) == {0, 1, 2}
    assert "closest pairs" in repr(rowdist.neighbors(frame, metric=method))


def test_inconsistent_row_ranks_above_distant_rows():
    frame = make_sales()
    frame.loc[0, "region"] = next(iter({*frame.region} - {frame.region[0]}))
    assert rowdist.outliers(frame).oddest(1).tolist() == [0]


@pytest.mark.slow
def test_extreme_amount_ranks_above_high_confidence_errors():
    frame = rowdist.demo.orders(150_000, seed=1)
    frame.loc[40, "total"] = 5e8
    assert rowdist.outliers(frame).oddest(1) == [40]
