"""The `rowdist` command: its subcommands, outputs, error messages and exit statuses."""

import os
import signal
import subprocess
import sys
import time

import duckdb
import numpy as np
import pandas as pd
import pytest

import rowdist
from rowdist.cli import main

COMMAND = [sys.executable, "-m", "rowdist"]


@pytest.fixture
def run_command(orders, tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in a directory that contains shop.duckdb."""
    monkeypatch.chdir(tmp_path)
    with duckdb.connect("shop.duckdb") as connection:
        connection.from_df(orders).create("orders")

    def run_and_capture(command_line, *extra_arguments, status=0):
        """Assert that the command exits with `status`, and return its stdout and stderr."""
        try:
            exit_status = main([*command_line.split(), *extra_arguments])
        except SystemExit as system_exit:
            exit_status = system_exit.code
        stdout, stderr = capsys.readouterr()
        assert exit_status == status, stderr
        return stdout + stderr

    return run_and_capture


@pytest.mark.minimum_versions
@pytest.mark.slow
def test_demo_prints_its_sections_in_order(run_command):
    output = run_command("demo")
    k = rowdist.cluster(rowdist.table(rowdist.demo.expenses(), key="claim")).k
    expected_phrases = ["synthetic", "planted", "may be wrong", "rows with", "oddest"]
    expected_phrases.append(f"{k} clusters in 5,000 rows")
    assert sorted(expected_phrases, key=output.index) == expected_phrases


@pytest.mark.slow
def test_outliers_are_printed_and_written_to_file_and_table(run_command, orders):
    output = run_command(
        "outliers shop.duckdb --key order_id --exclude region,age -k 5 "
        "--output scores.csv --into scores"
    )
    assert "Columns used: product, channel" in output
    assert "Left out: order_id (key), region (excluded), age (excluded)" in output
    expected = rowdist.outliers(orders.drop(columns=["region", "age"]), 5).scores
    with duckdb.connect("shop.duckdb") as connection:
        stored = connection.sql("FROM scores ORDER BY order_id").df()
    for written in (pd.read_csv("scores.csv"), stored):
        assert list(written) == ["order_id", "score", "reason"]
        np.testing.assert_allclose(written["score"], expected)
    unkeyed_command = "outliers shop.duckdb --table orders --into scores"
    assert "never replaced" in run_command(unkeyed_command, "--replace", status=1)
    keyed_command = f"{unkeyed_command} --key order_id"
    assert "replace" in run_command(keyed_command, status=1)
    assert "Wrote table scores" in run_command(keyed_command, "--replace")


@pytest.mark.slow
def test_saved_metric_keeps_its_options_and_is_reused(run_command, orders):
    run_command(
        "fit shop.duckdb --method condist --option threshold=.02 --weight age=2 --output m",
        "--ordinal",
        "region=north,east,south,west",
    )
    metric = rowdist.load("m")
    assert (metric.options, metric.user_weights) == ({"threshold": 0.02}, {"age": 2})
    assert metric.summary().loc["region", "kind"] == "ordinal (4)"
    run_command("cluster shop.duckdb --metric m -k 3 --output groups.parquet")
    expected = rowdist.cluster(orders, 3, metric=metric).labels
    np.testing.assert_array_equal(pd.read_parquet("groups.parquet")["cluster"], expected)


@pytest.mark.parametrize("command", ["outliers", "cluster"])
@pytest.mark.slow
def test_against_applies_saved_result_to_new_rows(run_command, orders, command):
    new_rows = rowdist.demo.orders(30, seed=1)
    new_rows.to_csv("new.csv", index=False)
    run_command(f"{command} shop.duckdb --save today")
    run_command(f"{command} new.csv --key order_id --against today --output placed.csv")
    expected = getattr(rowdist, command)(orders).apply(new_rows).to_frame()
    np.testing.assert_allclose(pd.read_csv("placed.csv").iloc[:, 1], expected.iloc[:, 1])
    new_rows.drop(columns="total").to_csv("new.csv", index=False)
    assert "No column 'total'" in run_command(f"{command} new.csv --against today", status=1)


@pytest.mark.slow
def test_neighbors_lists_closest_pairs_or_neighbors_of_one_row(run_command):
    assert "closest pairs" in run_command("neighbors shop.duckdb -k 2 --output near.parquet")
    assert len(pd.read_parquet("near.parquet")) == 1200
    assert "most like order_id 100004" in run_command(
        "neighbors shop.duckdb --key order_id --of 100004"
    )


@pytest.mark.minimum_versions
@pytest.mark.slow
def test_report_is_named_after_the_table_by_default(run_command, tmp_path):
    assert "Wrote orders-report.html" in run_command("report shop.duckdb -k 2")
    assert "<svg" in (tmp_path / "orders-report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("outliers nowhere.duckdb", "No file"),
        ("outliers shop.duckdb --table order", "Did you mean 'orders'?"),
        ("cluster shop.duckdb --exclude totl", "Did you mean 'total'?"),
        ("cluster shop.duckdb -k 900", "distinct rows"),
        ("outliers shop.duckdb --output shop.duckdb", "is the source"),
        ("fit shop.duckdb --output shop.duckdb", "is the source"),
        ("outliers shop.duckdb --save shop.duckdb", "is the source"),
        ("outliers shop.duckdb --metric shop.duckdb", "damaged"),
        ("outliers shop.duckdb --metric m --method gower", "does not go with"),
        ("outliers shop.duckdb --output same.csv --save same.csv", "two files"),
    ],
)
def test_invalid_input_prints_one_error_line(run_command, command_line, message):
    [output] = [
        text for text in run_command(command_line, status=1).splitlines() if "compiling" not in text
    ]
    assert message in output


@pytest.mark.slow
def test_locked_database_prints_one_error_line(run_command):
    with duckdb.connect("shop.duckdb"):
        process = subprocess.run([*COMMAND, "fit", "shop.duckdb"], capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "is locked" in process.stderr


@pytest.mark.slow
def test_cluster_supports_by_save_like_and_sql(run_command, orders):
    output = run_command("cluster shop.duckdb -k 4 --exclude age --by age,region --save first")
    assert all(phrase in output for phrase in ("mean age", "region: ", "Saved first"))
    saved_clusters, later_rows = rowdist.load("first"), orders[orders["items"] > 2]
    later_rows.to_csv("later.csv", index=False)
    refit_output = run_command("cluster later.csv --like first --output again.csv")
    assert "age" not in refit_output.splitlines()[0]
    assert np.mean(pd.read_csv("again.csv")["cluster"] == saved_clusters.predict(later_rows)) > 0.9
    with duckdb.connect("shop.duckdb") as connection:
        connection.execute("CREATE SCHEMA old; CREATE TABLE old.orders AS FROM orders LIMIT 99")
    for table, row_count in [("orders", 600), ("old.orders", 99)]:
        query = run_command(f"cluster shop.duckdb --table {table} --against first --sql")
        with duckdb.connect("shop.duckdb") as connection:
            sql_labels = connection.sql(query).df()["cluster"].tolist()
            assert sql_labels == saved_clusters.labels[:row_count].tolist()
    assert run_command("cluster later.csv --against first --sql mysql").startswith(
        saved_clusters.to_sql("later", "mysql")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--by agee --save more", "Did you mean 'age'?"),
        ("--sql oracle --save more", "oracle"),
        ("--sql --by age", "--by does not go with it"),
        ("--like first -k 3", "has 2 clusters"),
        ("--like first --against first", "--like does not go with --against"),
        ("--like metric", "rowdist cluster --save"),
    ],
)
def test_invalid_cluster_options_are_rejected_before_saving(
    run_command, orders, tmp_path, options, message
):
    clusters = rowdist.cluster(orders, 2)
    clusters.save("first")
    clusters.metric.save("metric")
    assert message in run_command(f"cluster shop.duckdb {options}", status=1)
    assert not (tmp_path / "more").exists()


def test_markup_and_control_characters_are_printed_literally(run_command):
    values = ["[bold]x[/nope]", "\x1b[2J", ":smile:"]
    pd.DataFrame({"[red]\x1b]0;": values * 5, "n": [1, 2, 3] * 5}).to_parquet("t.parquet")
    output = run_command("cluster t.parquet -k 3")
    assert "\x1b" not in output
    assert all(value in output for value in ("[bold]x[/nope]", "\\x1b[2J", ":smile:"))


@pytest.mark.slow
def test_help_imports_no_large_library():
    script = "import sys, rowdist.cli as cli; cli.build_parser().format_help(); print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pandas", "numba", "duckdb", "rich"} & set(loaded_modules)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_interrupt_removes_temporary_and_output_files(run_command, tmp_path, signal_number):
    spill_directory = tmp_path / "spill"
    spill_directory.mkdir()
    long_query = "SELECT random() AS a, random() AS b FROM range(10000000000)"
    process = subprocess.Popen(
        [*COMMAND, "outliers", "shop.duckdb", "--query", long_query, "--output", "scores.csv"],
        env=os.environ | {"TMPDIR": str(spill_directory)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        # Wait until DuckDB has spilled to disk.
        while process.poll() is None and not any(spill_directory.glob("*/*/*")):
            time.sleep(0.05)
        process.send_signal(signal_number)
        _, stderr = process.communicate(timeout=60)
        assert (stderr, process.returncode) == ("rowdist: Stopped.\n", 130)
    finally:
        process.kill()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["shop.duckdb", "spill"]
