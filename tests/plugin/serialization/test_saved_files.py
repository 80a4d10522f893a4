"""Saving and loading in the current format: round trips, corruption and overwrite protection."""

import json
import pickle
import subprocess
import sys
import zipfile

import duckdb
import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.distance.learners import METHODS
from rowdist.outlier_detection import outlier_model, scoring_job
from rowdist.outlier_detection.scorers.distance_based import LocalDensityScorer
from rowdist.serialization import archive, registry
from support.tables import append_unseen_rows, make_random_table


@pytest.mark.parametrize("method", METHODS)
def test_metric_round_trip_preserves_distances(method, tmp_path):
    frame = make_random_table(3, 80)
    metric, rows = rowdist.fit(frame, method), append_unseen_rows(frame)
    metric.save(tmp_path / "metric")
    loaded = rowdist.load(tmp_path / "metric")
    np.testing.assert_array_equal(loaded.pairwise(rows), metric.pairwise(rows))
    assert (repr(loaded), loaded.options) == (repr(metric), metric.options)


@pytest.mark.slow
def test_results_load_without_database_and_in_new_process(orders, tmp_path):
    with duckdb.connect(tmp_path / "secret.duckdb") as database:
        database.from_df(orders).create("orders")
        source = rowdist.table(database, "orders", key="order_id")
        outliers, clusters = rowdist.outliers(source), rowdist.cluster(source)
    (tmp_path / "secret.duckdb").unlink()
    for name, result in [("outliers", outliers), ("clusters", clusters)]:
        result.save(tmp_path / name)
        assert b"secret" not in zipfile.ZipFile(tmp_path / name).read(archive.HEADER_FILENAME)
        for restored in (rowdist.load(tmp_path / name), pickle.loads(pickle.dumps(result))):
            pd.testing.assert_frame_equal(restored.to_frame(), result.to_frame())
            assert repr(restored) == repr(result)
    script = """
import json, rowdist
batch = rowdist.demo.orders(20, seed=1)
outliers, clusters = rowdist.load("outliers"), rowdist.load("clusters")
print(json.dumps([outliers.score(batch).tolist(), clusters.predict(batch).tolist()]))
"""
    actual = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))
    batch = rowdist.demo.orders(20, seed=1)
    assert actual == [outliers.score(batch).tolist(), clusters.predict(batch).tolist()]


@pytest.mark.slow
def test_saved_scores_are_independent_of_changed_defaults(orders, tmp_path, monkeypatch):
    result = rowdist.outliers(orders)
    result.save(tmp_path / "outliers")
    monkeypatch.setattr(scoring_job, "DEFAULT_SCORERS", [LocalDensityScorer(knn_smoothing=1)])
    monkeypatch.setattr(scoring_job, "DEFAULT_NEIGHBOR_COUNT", 3)
    monkeypatch.setattr(outlier_model, "SCORE_LOG_THRESHOLD", 2)
    monkeypatch.setattr("rowdist_sql.winsorization.TAIL_FRACTION", 0.2)
    assert not np.allclose(rowdist.outliers(orders, metric=result.metric).scores, result.scores)
    np.testing.assert_allclose(rowdist.load(tmp_path / "outliers").score(orders), result.scores)


@pytest.mark.slow
def test_corruption_is_rejected_or_has_no_effect(orders, tmp_path):
    metric, path = rowdist.fit(orders), tmp_path / "metric"
    metric.save(path)
    original, messages = path.read_bytes(), []
    for offset in np.random.default_rng(0).choice(len(original), 60):
        truncated = original[:offset]
        bit_flipped = truncated + bytes([original[offset] ^ 4]) + original[offset + 1 :]
        for corrupted in (truncated, bit_flipped):
            path.write_bytes(corrupted)
            try:
                distances = rowdist.load(path).pairwise(orders[:9])
                np.testing.assert_array_equal(distances, metric.pairwise(orders[:9]))
            except rowdist.RowdistError as error:
                messages.append(str(error))
    assert len(messages) > 100
    assert all("damaged" in message for message in messages)


def test_newer_format_version_is_rejected(orders, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(registry, "FORMAT_VERSION", registry.FORMAT_VERSION + 1)
        rowdist.fit(orders).save(tmp_path / "metric")
    with pytest.raises(rowdist.RowdistError, match="Upgrade rowdist"):
        rowdist.load(tmp_path / "metric")


@pytest.mark.slow
def test_save_and_write_never_overwrite_source_files(orders, tmp_path):
    csv, parquet = tmp_path / "orders.csv", tmp_path / "orders.parquet"
    orders.to_csv(csv, index=False)
    orders.to_parquet(parquet)
    original = csv.read_bytes(), parquet.read_bytes()
    glob_source = rowdist.table(duckdb.connect(), query=f"FROM '{tmp_path}/*.parquet'")
    for attempt in (
        lambda: rowdist.outliers(csv).save(csv),
        lambda: rowdist.fit(csv).save(parquet),
        lambda: rowdist.outliers(glob_source).write(parquet),
    ):
        with pytest.raises(rowdist.RowdistError, match="Choose another"):
            attempt()
    assert (csv.read_bytes(), parquet.read_bytes()) == original
