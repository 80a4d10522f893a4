"""A job reads one snapshot of its source, and its result does not depend on the source."""

import os
import pickle
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowdist
from rowdist import plots, progress, sampling
from rowdist.outlier_detection import scoring_job
from rowdist_integrations.pyod import MultiScale
from support.tables import make_ledger

TASKS = [rowdist.outliers, rowdist.cluster, rowdist.neighbors]


def call_during_step(step, change):
    """Return a context in which `change` is called once, when a job first reports `step`."""
    pending_changes = [change]

    def handle_progress(description, _):
        if description == step and pending_changes:
            pending_changes.pop()()

    return progress.register_listener(handle_progress)


@pytest.fixture(params=["whole", "sampled"])
def sampling_mode(request, monkeypatch):
    """Run a test with the default limits, and with limits that force sampling and batching."""
    if request.param == "sampled":
        monkeypatch.setattr(sampling, "MAX_UNSAMPLED_ROW_COUNT", 560)
        monkeypatch.setattr(sampling, "SAMPLE_SIZE", 550)
        monkeypatch.setattr(scoring_job, "MAX_IN_MEMORY_ROW_COUNT", 560)
        monkeypatch.setattr("rowdist.clustering.centroids.SEARCH_SAMPLE_SIZE", 200)
        monkeypatch.setattr("rowdist_sql.schema.table.BATCH_ROW_COUNT", 250)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("by_path", [False, True])
@pytest.mark.slow
def test_concurrent_duckdb_write_does_not_affect_running_job(
    orders, tmp_path, sampling_mode, task, by_path
):
    expected = task(rowdist.table(orders, key="order_id")).to_frame()
    with duckdb.connect(tmp_path / "shop.duckdb") as database:
        database.from_df(orders).create("orders")
        source = rowdist.table(tmp_path / "shop.duckdb" if by_path else database, key="order_id")
        move_sql = (
            "DELETE FROM orders WHERE order_id = 100001; INSERT INTO orders (order_id) SELECT 1"
        )
        with call_during_step("Learning", lambda: database.cursor().execute(move_sql)):
            pd.testing.assert_frame_equal(task(source).to_frame(), expected)
        assert 1 in task(source).to_frame()["order_id"].tolist()  # the next job reads the change


@pytest.mark.slow
def test_duckdb_file_is_locked_against_writers_during_job(orders, tmp_path):
    with duckdb.connect(path := tmp_path / "shop.duckdb") as database:
        database.from_df(orders).create("orders")
    command, statuses = [sys.executable, "-c", f"import duckdb; duckdb.connect('{path}')"], []

    def try_to_write():
        rowdist.table(path)  # a second reader must not release the first one's lock
        statuses.append(subprocess.run(command, capture_output=True).returncode)

    with call_during_step("Learning", try_to_write):
        rowdist.outliers(path)
    try_to_write()
    assert statuses == [1, 0]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("step", ["Counting", "Learning"])
@pytest.mark.parametrize("change_type", ["renamed over", "rewritten", "shortened", "removed"])
@pytest.mark.slow
def test_parquet_file_changed_during_job_is_rejected(orders, tmp_path, task, step, change_type):
    orders.to_parquet(path := tmp_path / "orders.parquet")
    orders[::-1].to_parquet(other_path := tmp_path / "other.parquet")
    change = {
        "renamed over": lambda: os.replace(other_path, path),  # noqa: PTH105
        "rewritten": lambda: path.write_bytes(other_path.read_bytes()),
        "shortened": lambda: orders[:20].to_parquet(path),
        "removed": path.unlink,
    }[change_type]
    with call_during_step(step, change), pytest.raises(rowdist.RowdistError, match="changed while"):
        task(rowdist.table(path, key="order_id"))


def test_key_is_validated_for_each_job(orders):
    database = duckdb.connect()
    database.from_df(orders).create("orders")
    source = rowdist.table(database, key="order_id")
    database.execute("INSERT INTO orders FROM orders LIMIT 1")
    with pytest.raises(rowdist.RowdistError, match="repeated in 1 of"):
        rowdist.outliers(source)


def test_later_edit_of_dataframe_does_not_affect_source(orders):
    frame = orders.copy()
    source = rowdist.table(frame, key="order_id")
    frame.iloc[:] = frame[::-1].to_numpy()
    expected = rowdist.outliers(rowdist.table(orders, key="order_id")).to_frame()
    pd.testing.assert_frame_equal(rowdist.outliers(source).to_frame(), expected)


@pytest.mark.parametrize("is_applied", [False, True])
@pytest.mark.slow
def test_result_is_usable_after_connection_closes(orders, tmp_path, sampling_mode, is_applied):
    with duckdb.connect() as database:
        database.from_df(orders).create("orders")
        source = rowdist.table(database, key="order_id")
        outliers, clusters, neighbors = (task(source) for task in TASKS)
        if is_applied:
            outliers, clusters = outliers.apply(source), clusters.apply(source)
    for i, result in enumerate([outliers, clusters, neighbors]):
        assert "order_id" in repr(result)
        result.write(tmp_path / f"{i}.csv")
    assert plots.cluster_map(clusters).svg()
    assert outliers.reasons([0, 599]) == outliers.reasons(orders.iloc[[0, 599]])
    outliers.save(tmp_path / "outliers")
    for restored in (rowdist.load(tmp_path / "outliers"), pickle.loads(pickle.dumps(outliers))):
        assert restored.reasons() == outliers.reasons(orders.iloc[outliers.oddest()])
    written_frame = pd.read_csv(tmp_path / "0.csv")
    assert written_frame["reason"][outliers.oddest()].tolist() == outliers.reasons()


@pytest.mark.slow
def test_estimator_explains_fitted_row_by_index(orders, sampling_mode):
    detector = MultiScale().fit(orders)
    expected = detector.explain(orders.iloc[[3]]).drop(columns="row")
    pd.testing.assert_frame_equal(detector.explain([3]).drop(columns="row"), expected)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.slow
def test_source_can_be_pickled(orders, tmp_path, suffix):
    getattr(orders, f"to_{suffix}")(path := tmp_path / f"orders.{suffix}", index=False)
    source = rowdist.table(path, key="order_id")
    restored = pickle.loads(pickle.dumps(source))
    pd.testing.assert_frame_equal(
        *(rowdist.outliers(data).to_frame() for data in (source, restored))
    )


def test_integer_row_is_distinguished_from_row_indices():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (80, 3)))
    outliers = rowdist.outliers(frame)
    assert outliers.reasons(frame.iloc[50]) == outliers.reasons([50])
    assert outliers.explain(pd.Series([5, 7], [8, 9]))["row"].unique().tolist() == [5, 7]


@pytest.mark.parametrize("source", ["chunks", "row groups", "deleted rows"])
@pytest.mark.slow
def test_small_chunks_preserve_row_order(source, tmp_path):
    table = pa.Table.from_pandas(make_ledger(3000), preserve_index=False)
    parts = [table[:1], table[2048:2250], table[2250:2253], table[2253:]]
    data = rows = pa.concat_tables(parts)
    if source == "row groups":
        with pq.ParquetWriter(data := tmp_path / "rows.parquet", table.schema) as file:
            for part in parts:
                file.write_table(part)
    if source == "deleted rows":
        with duckdb.connect(data := tmp_path / "rows.duckdb") as database:
            database.from_arrow(table).create("t")
            database.execute("DELETE FROM t WHERE entry BETWEEN 52001 AND 54047")
    expected = rowdist.outliers(rows.combine_chunks())
    np.testing.assert_array_equal(expected.score(data), expected.scores)
